/* SPDX-License-Identifier: MIT */
/*
 * libsluice: live migration of memory objects in a group. See migration.md in
 * Documentation, and sluice_group.h for the conventions.
 *
 * A call with a timeout of 0 only tries. After -ETIME, poll sluice_group_fd().
 */
#ifndef SLUICE_MIGRATE_H
#define SLUICE_MIGRATE_H

#include <sluice_group.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct sluice_arena;
struct sluice_object;

/**
 * struct sluice_arena_params - the addresses to reserve; the same for all members
 * @address: the first; 32 TiB by default
 * @size: 32 TiB by default
 * @share: the part in which one member creates its objects; 16 GiB by default
 *
 * All are multiples of 2 MiB.
 */
struct sluice_arena_params {
	__u64 address;
	__u64 size;
	__u64 share;
};

enum sluice_object_state {
	SLUICE_OBJECT_OWNED,		/* here, and whole */
	SLUICE_OBJECT_COPYING,		/* still owned, while its pages are copied */
	SLUICE_OBJECT_READ_ONLY,	/* writing has been given up */
	SLUICE_OBJECT_HANDED_OVER,	/* and reading; the destination has yet to answer */
	SLUICE_OBJECT_IN_DOUBT,		/* it has not, and the pages are kept frozen */
	SLUICE_OBJECT_SERVING,		/* the destination owns it, and pulls the dirty pages */
	SLUICE_OBJECT_GONE,		/* nothing of it is here */
	SLUICE_OBJECT_PULLING,		/* owned, while dirty pages are still to come */
	SLUICE_OBJECT_DAMAGED,		/* owned, but those were lost with the source */
};

/* The call that gives up writing, or else reading, would not wait. */
#define SLUICE_OBJECT_F_READY	(1U << 0)

/**
 * struct sluice_object_status - an object, and its last migration
 * @address: where it starts, on every member
 * @size: in bytes
 * @pages_copied: that were sent or received before the handover
 * @pages_dirty: that were written meanwhile
 * @pages_pulled: of those, how many the destination has fetched
 * @pages_demanded: of the pulled, how many out of turn, because they were touched
 * @handover_usecs: at the source, from giving up reading until the destination's answer
 * @state: an enum sluice_object_state
 * @flags: SLUICE_OBJECT_F_* bits
 * @partner_id: of the member at the other end, or SLUICE_NO_MEMBER
 * @error: zero, or the errno that the migration has failed with
 */
struct sluice_object_status {
	__u64 address;
	__u64 size;
	__u64 pages_copied;
	__u64 pages_dirty;
	__u64 pages_pulled;
	__u64 pages_demanded;
	__u64 handover_usecs;
	__u32 state;
	__u32 flags;
	__u32 partner_id;
	__u32 error;
};

/* A group has one, and takes objects while it is open. @params may be NULL. */
int sluice_arena_open(struct sluice_group *group, struct sluice_arena **arena,
		      const struct sluice_arena_params *params, size_t size);
/* Closes its objects too. */
void sluice_arena_close(struct sluice_arena *arena);

/* @size includes the allocator's own needs: 1 KiB, and under 48 bytes for each allocation. */
int sluice_object_create(struct sluice_arena *arena, struct sluice_object **object, size_t size);
/* Takes the next object that has been handed over to this member. */
int sluice_object_next(struct sluice_arena *arena, struct sluice_object **object,
		       __u64 timeout_usecs);
/* Frees the handle, and the object if it is owned. Waits while a new owner needs its pages. */
void sluice_object_close(struct sluice_object *object);
int sluice_object_get_status(struct sluice_object *object, struct sluice_object_status *status,
			     size_t size);
/* A pointer within the object, at first NULL, by which the next owner finds the rest. */
void **sluice_object_root(const struct sluice_object *object);
/* As malloc(). NULL if there is no room, or this member may not write. */
void *sluice_object_alloc(struct sluice_object *object, size_t size);
/* The same, and NULL unless @alignment is a power of two. It needs that much more room. */
void *sluice_object_alloc_aligned(struct sluice_object *object, size_t alignment, size_t size);
/* As realloc(), but a @size of zero does not free. After NULL, @memory is as it was. */
void *sluice_object_realloc(struct sluice_object *object, void *memory, size_t size);
int sluice_object_free(struct sluice_object *object, void *memory);
/* The program's handle of the object that has @pointer within it and is here, or NULL. */
struct sluice_object *sluice_object_find(const void *pointer);

/*
 * The source's calls, in their order. After -ETIME, make the same call again. A call out of
 * turn changes nothing, and gives -EINVAL or -EBUSY, or -EPERM if the object has gone and -EIO
 * if it is damaged. After any other failure the migration is over, and the source is the
 * intact owner.
 */

int sluice_migrate_start(struct sluice_object *object, __u32 rank);
/* Waits until every page has been copied once. */
int sluice_migrate_stop_writing(struct sluice_object *object, __u64 timeout_usecs);
/* Waits until the destination knows the dirty pages, and hands the object over. */
int sluice_migrate_stop_reading(struct sluice_object *object, __u64 timeout_usecs);

/* Waits until the next of those two steps would not wait, and does not take it. */
int sluice_migrate_wait_ready(struct sluice_object *object, __u64 timeout_usecs);
/* At either end: waits until the destination has all. -ECOMM means that it is in doubt. */
int sluice_migrate_wait(struct sluice_object *object, __u64 timeout_usecs);
/* Before the handover. */
int sluice_migrate_abort(struct sluice_object *object);
/* Owns an object again that is in doubt. The program vouches that the destination does not. */
int sluice_migrate_reclaim(struct sluice_object *object);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SLUICE_MIGRATE_H */
