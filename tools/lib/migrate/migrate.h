/* SPDX-License-Identifier: MIT */
/*
 * The inside of migration. The group's lock covers all of it, unless a field says otherwise.
 *
 * The destination gathers an object's pages in a "shadow" mapping that the program does not
 * know, and the source keeps its frozen pages in one. Moving them out or in takes time for
 * each page table. So both ends do that when writing stops, and the handover moves nothing.
 *
 * The adapter never touches them, since it would bypass userfaultfd. Each end has a small
 * staging region of a few slots, and copies pages to and from that. If either end cannot pin
 * its region, or a device cannot READ or WRITE it, the slots travel in messages.
 */
#ifndef SLUICE_MIGRATE_MIGRATE_H
#define SLUICE_MIGRATE_MIGRATE_H

#include "../group/group.h"
#include "sluice_migrate.h"

/* What one page table maps, with pages of 4 KiB. */
#define TABLE_SPAN	(2UL << 20)
#define NR_SLOTS	4
#define MAX_SLOT_PAGES	32
/* From one member, that the program has not taken. */
#define MAX_WAITING_OBJECTS	256

/* A set of an object's pages. */
struct sluice_pageset {
	unsigned long *words;
	__u32 pages, count;
};

/* The addresses that an object has, wherever that is now. */
struct sluice_extent {
	TAILQ_ENTRY(sluice_extent) link;
	__u64 address, size;
	__u64 epoch;		/* in this member's share: the last in which it was known to live */
	__u32 share;		/* in the list of those that have left */
};

struct sluice_arena {
	/* Constant. */
	struct sluice_group *group;
	char *base;
	size_t size, share, page_size;

	TAILQ_HEAD(, sluice_object) objects;
	unsigned int transits;			/* with those that are being closed */
	bool closing;
};

struct sluice_object {
	TAILQ_ENTRY(sluice_object) link;
	/* Constant. */
	struct sluice_arena *arena;
	char *base;
	size_t size;
	__u32 pages;

	pthread_mutex_t heap_lock;		/* covers the allocator */
	__u32 state;				/* atomic, since the allocator reads it */
	bool claimed;				/* the program has it; atomic, for the index */
	bool indexed;
	bool incoming;				/* its last migration came here */
	__u64 source_serial;			/* of the member that it came from, or NEVER */
	struct sluice_transit *transit;
	struct sluice_object_status status;	/* its counts and its error */
};

struct sluice_slot {
	struct sluice_transit *transit;
	enum { SLOT_FREE, SLOT_MOVING, SLOT_WAITING } state;
	bool demanded;
	bool landed;		/* its data has come in messages */
	__u32 count;
	unsigned char pages[MAX_SLOT_PAGES * SLUICE_WIRE_PAGE];	/* as on the wire */
	struct sluice_move move;
};

/* What a thread waits for. */
struct sluice_fault {
	__u32 page;
	bool hole, writes;
};

/* One end of one migration. */
struct sluice_transit {
	struct sluice_arena *arena;
	struct sluice_object *object;
	struct sluice_node *node;		/* with a reference */
	__u64 number;				/* among its source's */
	struct sluice_watch faults;
	char *shadow;
	struct sluice_pageset dirty;		/* at the destination, those still to come */
	__u32 cursor;				/* the next page to copy, or to pull */
	bool frozen;				/* the destination knows the dirty pages */

	char *staging;
	size_t staging_size;
	bool pinned;				/* @window is open */
	bool direct;				/* and the other end's, which @remote is for */
	struct sluice_window window;
	struct sluice_token remote;
	__u32 slot_pages;
	struct sluice_slot slots[NR_SLOTS];

	/* At the source. */
	struct sluice_pageset used;		/* the pages that are no holes */
	bool unsure;				/* or may be, since they could not be found */
	bool accepted, copied;
	bool sealing;				/* a call is moving the pages, without the lock */
	bool sealed;				/* they are in the shadow */
	int sealing_error;
	__u64 given_up_at, answer_by;

	/* At the destination. */
	struct sluice_pageset unasked, touched;	/* both are parts of @dirty */
};

static inline void sluice_object_enter(struct sluice_object *object, __u32 state)
{
	__atomic_store_n(&object->state, state, __ATOMIC_RELAXED);
	object->arena->group->news = true;
}

/* Whether it has its addresses here, or may get them. */
static inline bool sluice_object_is_here(const struct sluice_object *object)
{
	return object->state != SLUICE_OBJECT_GONE || object->transit;
}

static inline bool sluice_ranges_overlap(__u64 a, __u64 a_size, __u64 b, __u64 b_size)
{
	return a - b < b_size || b - a < a_size;
}

/* @size is not zero. */
static inline bool sluice_is_zero(const void *memory, size_t size)
{
	return !*(const char *)memory && !memcmp(memory, (const char *)memory + 1, size - 1);
}

static inline __u32 sluice_page_at(const void *list, size_t index)
{
	return sluice_get_le((const char *)list + index * SLUICE_WIRE_PAGE, SLUICE_WIRE_PAGE);
}

/*
 * Whether a READ or WRITE has failed because the other end has given up or gone. The reason
 * then comes over the connection, and is waited for.
 */
static inline bool sluice_move_lost_peer(int error)
{
	return error == -ENOKEY || error == -EPIPE || error == -ECONNRESET || error == -ENOTCONN;
}

/* pageset.c */
int sluice_pageset_init(struct sluice_pageset *set, __u32 pages);
bool sluice_pageset_has(const struct sluice_pageset *set, __u32 page);
void sluice_pageset_put(struct sluice_pageset *set, __u32 page, bool present);
__u32 sluice_pageset_next(const struct sluice_pageset *set, __u32 from);
__u32 sluice_pageset_run(const struct sluice_pageset *set, __u32 first, __u32 most);

/* mapping.c */
int sluice_map_reserve(char *address, size_t size, bool replace);
int sluice_map_fresh(char *address, size_t size);
char *sluice_map_shadow(size_t size);
int sluice_map_move(char *from, char *to, size_t size);
int sluice_map_drain(char *from, char *to, size_t size);
int sluice_map_poison(char *address, size_t size);

/* usage.c */
int sluice_usage_find(const struct sluice_object *object, struct sluice_pageset *used);

/* faults.c */
int sluice_faults_open(struct sluice_transit *transit, sluice_ready_fn *ready);
int sluice_faults_track(struct sluice_transit *transit, bool writes);
void sluice_faults_untrack(struct sluice_transit *transit, char *pages);
void sluice_faults_close(struct sluice_transit *transit);
bool sluice_faults_next(struct sluice_transit *transit, struct sluice_fault *fault);
int sluice_faults_protect(struct sluice_transit *transit, __u32 page, __u32 count, bool on);
int sluice_faults_fill(struct sluice_transit *transit, __u32 page, __u32 count, const void *from);
void sluice_faults_wake(struct sluice_transit *transit, __u32 page, __u32 count);

/* transit.c */
int sluice_transit_open(struct sluice_object *object, struct sluice_node *node, __u64 number,
			__u32 slot_pages);
void sluice_transit_close(struct sluice_transit *transit);
void sluice_transit_send(struct sluice_transit *transit, __u16 type, __u64 value, const void *data,
			 size_t len);
void sluice_transit_meet(struct sluice_transit *transit, const struct sluice_message *message);
__u64 sluice_transit_layout(const struct sluice_arena *arena);
struct sluice_slot *sluice_transit_slot(struct sluice_transit *transit, __u64 index,
					const struct sluice_message *list);
char *sluice_slot_page(const struct sluice_slot *slot, __u32 index);
void sluice_slot_add(struct sluice_slot *slot, __u32 page);
void sluice_slot_send(struct sluice_slot *slot, __u16 type);
void sluice_slot_copy(const struct sluice_slot *slot);
int sluice_slot_land(struct sluice_transit *transit, const struct sluice_message *part);
void sluice_slot_move(struct sluice_slot *slot, __u16 op, sluice_moved_fn *done);

/* object.c */
struct sluice_object *sluice_object_add(struct sluice_arena *arena, char *base, size_t size);
void sluice_object_remove(struct sluice_object *object);
void sluice_object_destroy(struct sluice_object *object);

/* arena.c */
const struct sluice_object *sluice_arena_occupant(const struct sluice_arena *arena,
						  const char *base, size_t size);
bool sluice_arena_overlaps(const struct sluice_arena *arena, const void *memory, size_t len);

/* extent.c */
int sluice_extent_allot(struct sluice_arena *arena, size_t size, char **base);
void sluice_extent_release(struct sluice_arena *arena, const char *base, struct sluice_node *source);
void sluice_extent_pass(const struct sluice_object *object);

/* index.c */
int sluice_index_add(struct sluice_object *object);
void sluice_index_remove(struct sluice_object *object);

/* source.c */
int sluice_source_start(struct sluice_object *object, struct sluice_node *node);
bool sluice_source_is_ready(const struct sluice_object *object);
int sluice_source_freeze(struct sluice_transit *transit);
int sluice_source_hand_over(struct sluice_transit *transit);
int sluice_source_restore(struct sluice_transit *transit, int error);
void sluice_source_let_go(struct sluice_transit *transit, int error);
int sluice_source_receive(struct sluice_transit *transit, const struct sluice_message *message);
void sluice_source_advance(struct sluice_transit *transit);

/* destination.c */
void sluice_destination_start(struct sluice_group *group, struct sluice_node *node,
			      const struct sluice_message *move);
void sluice_destination_end(struct sluice_transit *transit, int error);
int sluice_destination_receive(struct sluice_transit *transit,
			       const struct sluice_message *message);
void sluice_destination_advance(struct sluice_transit *transit);

#endif /* SLUICE_MIGRATE_MIGRATE_H */
