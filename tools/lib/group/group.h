/* SPDX-License-Identifier: MIT */
/*
 * The inside of a group.
 *
 * Every two members have a connection of messages. One thread for each group serves
 * them all, so that a member relays, answers and notices deaths whatever its program
 * is doing. One lock covers everything here. The thread holds it except while it sleeps.
 * The program's calls take it, change the state, and wait for the thread.
 *
 * The program's memory may be in an object that is migrating, whose faults the thread
 * serves. So calls touch that memory only without the lock.
 */
#ifndef SLUICE_GROUP_GROUP_H
#define SLUICE_GROUP_GROUP_H

#include <pthread.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "../abi.h"
#include "address.h"
#include "wire.h"

#define NEVER				UINT64_MAX
#define SLUICE_GROUP_RING_ENTRIES	64
/* The bytes of collective calls, and the multicasts, that one member may queue at another. */
#define SLUICE_PART_WINDOW		(1U << 20)
#define SLUICE_OFFER_WINDOW		256

#define container_of(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
/* For a TAILQ whose entries are linked by @link. The body may remove @entry, and no other. */
#define for_each_safe(entry, head)							\
	for (typeof(entry) _next = TAILQ_FIRST(head);					\
	     (entry = _next) && (_next = TAILQ_NEXT(entry, link), true);)

struct sluice_call;
struct sluice_conn;
struct sluice_move;
struct sluice_watch;

typedef void sluice_ready_fn(struct sluice_group *group, struct sluice_watch *watch, __u32 events);
/* An error that it returns ends the connection. */
typedef int sluice_received_fn(struct sluice_group *group, struct sluice_conn *conn,
			       const struct sluice_message *message);
typedef void sluice_ended_fn(struct sluice_group *group, struct sluice_conn *conn, int error);
typedef void sluice_moved_fn(struct sluice_group *group, struct sluice_move *move, int error);

/* A descriptor that the thread waits for. */
struct sluice_watch {
	int fd;
	__u32 events;		/* zero while it is not watched */
	sluice_ready_fn *ready;
};

/* An encoded message that is kept for later. */
struct sluice_parcel {
	TAILQ_ENTRY(sluice_parcel) link;
	size_t *account;
	size_t len;
	unsigned char bytes[];
};

TAILQ_HEAD(sluice_parcels, sluice_parcel);
TAILQ_HEAD(sluice_extents, sluice_extent);

/* How far the two ends of a connection have got in trusting each other; see admit.c. */
struct sluice_admission {
	enum {
		SLUICE_UNCHECKED,
		SLUICE_AWAITING_CHALLENGE,
		SLUICE_AWAITING_PROOF,
		SLUICE_ADMITTED,
	} stage;
	bool dialed;
	enum sluice_denial denial;	/* why this end has refused the other, or zero */
	/* The dialer's, and then the listener's. */
	union sluice_address ends[2];
	unsigned char nonces[2][SLUICE_WIRE_NONCE];
};

struct sluice_conn {
	struct sluice_admission admission;
	struct sluice_watch watch;
	struct sluice_parcels outbox;	/* what the socket had no room for */
	bool spoiled;			/* a message could not be kept, so no other may follow */
	int error;			/* that a send has taken from the socket */
	sluice_received_fn *received;
	sluice_ended_fn *ended;
};

/* The roll calls between this member and another. All but @asked_at are numbers of calls. */
struct sluice_roll {
	__u64 owed;			/* it has asked for, and had no answer */
	__u64 asked, present;		/* it was last asked for, and has answered for */
	__u64 asked_at;			/* zero once it has answered */
};

/* A member, from its joining until the last use of it. */
struct sluice_node {
	struct sluice_record record;
	unsigned int refs;
	__u32 rank;
	struct sluice_conn conn;
	int socket;			/* the connection's id on the ring, or -1 */
	__u64 peer;			/* on the program's socket */
	__u64 greet_by;			/* until it has been heard from; then zero */

	int error;			/* why it has gone, or zero */
	__u64 gone_order;
	__u64 left_epoch, left_calls;	/* from its BYE; the epoch is zero without one */

	size_t kept;			/* bytes of its messages that wait here */
	struct sluice_parcels later;	/* of an epoch that has not begun here */
	/* The rest belongs to this epoch. */
	struct sluice_parcels parts;	/* for collective calls */
	struct sluice_parcels asks;	/* for pieces of multicasts */
	struct sluice_parcels orders;	/* of multicasts, if it is the one that orders them */
	struct sluice_parcels cancels;	/* of its multicasts whose offers have not come */
	struct sluice_parcel *proposal;	/* or the next view, which it has already */
	bool entered;
	__u64 parts_sent, parts_taken;	/* to it and from it: bytes that have not been credited */
	struct sluice_roll roll;
	__u64 offered;			/* the number of the last multicast that it has offered */
	__u64 offers_taken;		/* and of the last that the program here has taken */
	__u64 has_taken;		/* of the last of ours that it is known to have taken */
	__u64 answered;			/* the last round of queries */
};

/* A connection that has come to the listener, and is not a member's yet. */
struct sluice_caller {
	TAILQ_ENTRY(sluice_caller) link;
	struct sluice_conn conn;
	enum { SLUICE_CALLER_SILENT, SLUICE_CALLER_APPLYING, SLUICE_CALLER_EARLY } state;
	struct sluice_record record;
	__u64 nonce;
	__u64 deadline;
};

/* This member's own way into the group. */
struct sluice_entry {
	struct sluice_hosts hosts;	/* the first members; or only the rendezvous address */
	bool late;			/* the group is running */
	bool founder;
	__u32 members;
	__u64 deadline;
	struct sluice_conn conn;
	__u32 contact;			/* in @hosts */
	int last_error;
	__u64 retry_at, pause;
	int error;
	char why[SLUICE_WHY_SIZE];
};

/* An operation on a window. */
struct sluice_move {
	TAILQ_ENTRY(sluice_move) link;
	struct sluice_window *window;
	__u16 op;
	unsigned int tries;
	size_t offset, len;
	struct sluice_token token;
	__u64 remote_offset;
	sluice_moved_fn *done;
};

/* A pinned part of memory, which is perhaps granted to one member. */
struct sluice_window {
	struct sluice_node *node;
	__u32 region;
	bool granted, revoking, closing;
	struct sluice_token token;
	unsigned int busy;
	void (*closed)(struct sluice_group *group, struct sluice_window *window);
	struct sluice_move revoke;
};

struct sluice_group {
	/* Constant once it is open. */
	__u64 key;
	bool ordered;
	struct sluice_secret secret;
	bool listed_only;		/* callers must come from the host file's addresses */
	struct sluice_ports ports;
	__u32 timeout_ms;
	union sluice_address address;
	int program_socket;
	struct sluice_ring *ring;
	pthread_t thread;

	pthread_mutex_t lock;
	pthread_cond_t changed;

	/* loop.c */
	int epoll, event_fd;
	struct sluice_watch kick, completions;
	bool running, stopping, event_fd_used, news;
	__u64 due;
	unsigned int unwatched;
	unsigned char buffer[SLUICE_WIRE_HEAD_MAX + SLUICE_WIRE_DATA_MAX];

	/* door.c and entry.c */
	struct sluice_watch listener;
	__u64 listen_at;
	TAILQ_HEAD(, sluice_caller) callers;
	struct sluice_record own;
	struct sluice_entry entry;

	/* view.c and node.c */
	struct sluice_parcel *view;
	__u64 epoch, nonce;
	__u32 next_id, next_serial;
	struct sluice_node **nodes, *self;
	__u32 members;
	bool meshing;			/* some member may not have been heard from */
	__u64 departures;

	/* reform.c */
	bool reforming, proposed;
	bool settled;			/* no multicast's outcome is in doubt, nor can be again */
	__u32 wanted, leader_serial;
	__u64 reform_by;

	/* epoch.c */
	bool entering;			/* some veteran may not have entered */
	__u32 first_serial;		/* of the members that are no veterans */
	__u32 last_voters;		/* in the previous epoch, as its leader counted them */

	/* call.c and roll.c */
	struct sluice_call *call;
	__u64 calls, rounds;
	bool roll_calls_owed;

	/* window.c */
	TAILQ_HEAD(, sluice_move) moves;
	unsigned int windows;
	size_t piece;			/* the most that one window should pin */

	/* cast/ */
	TAILQ_HEAD(, sluice_cast) casts;
	size_t nr_casts;
	__u64 sequence;			/* of the last that the program has taken in order */
	bool querying;
	__u64 query, query_departures;	/* the last round, and @departures when it began */

	/* migrate/ */
	struct sluice_arena *arena;
	__u64 migrations;		/* that this member has started */
	struct sluice_extents extents;	/* in this member's share, by address; they outlast an arena */
	struct sluice_extents passed;	/* of objects that have left here during this reform */
	bool share_known;		/* @extents has every object that lives in the share */
};

/* loop.c */
__u64 sluice_now(void);
__u64 sluice_deadline(__u64 timeout_usecs);
struct timespec sluice_timespec(__u64 time);
int sluice_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
int sluice_watch_set(struct sluice_group *group, struct sluice_watch *watch, __u32 events);
void sluice_watch_close(struct sluice_group *group, struct sluice_watch *watch);
bool sluice_loop_is_due(struct sluice_group *group, __u64 time);
void sluice_loop_kick(struct sluice_group *group);
int sluice_loop_wait(struct sluice_group *group, __u64 deadline);
int sluice_loop_open(struct sluice_group *group);
int sluice_loop_start(struct sluice_group *group);
void sluice_loop_stop(struct sluice_group *group);
void sluice_loop_close(struct sluice_group *group);

/* dispatch.c */
int sluice_group_dispatch(struct sluice_group *group, struct sluice_node *node,
			  const struct sluice_message *message);
void sluice_group_advance(struct sluice_group *group);

/* parcel.c */
struct sluice_parcel *sluice_parcel_make(const struct sluice_message *message);
int sluice_parcel_keep(struct sluice_parcels *parcels, const struct sluice_message *message,
		       size_t *account);
struct sluice_message sluice_parcel_message(const struct sluice_parcel *parcel);
void sluice_parcel_drop(struct sluice_parcels *parcels, struct sluice_parcel *parcel);
void sluice_parcels_clear(struct sluice_parcels *parcels);

/* conn.c */
int sluice_message_socket(int family, int flags);
void sluice_conn_init(struct sluice_conn *conn, sluice_received_fn *received,
		      sluice_ended_fn *ended);
int sluice_conn_adopt(struct sluice_group *group, struct sluice_conn *conn, int fd,
		      __u32 timeout_ms);
int sluice_conn_dial(struct sluice_group *group, struct sluice_conn *conn,
		     const union sluice_address *address, __u32 timeout_ms);
void sluice_conn_send(struct sluice_group *group, struct sluice_conn *conn,
		      struct sluice_message message);
void sluice_conn_flush(struct sluice_group *group, struct sluice_conn *conn);
void sluice_conn_stop(struct sluice_group *group, struct sluice_conn *conn);
void sluice_conn_close(struct sluice_group *group, struct sluice_conn *conn);

/* admit.c */
int sluice_admit_dialed(struct sluice_group *group, struct sluice_conn *conn);
int sluice_admit_receive(struct sluice_group *group, struct sluice_conn *conn,
			 const struct sluice_message *message);

/* door.c */
int sluice_door_open(struct sluice_group *group, const union sluice_address *address);
__u32 sluice_door_applicants(const struct sluice_group *group, void *records);
void sluice_door_refuse_all(struct sluice_group *group, int error, __u32 id, __u32 count);
void sluice_door_admit(struct sluice_group *group, const struct sluice_message *view,
		       __u32 first_serial);
void sluice_door_advance(struct sluice_group *group);
void sluice_door_close(struct sluice_group *group);

/* entry.c */
void sluice_entry_init(struct sluice_entry *entry);
void sluice_entry_advance(struct sluice_group *group);

/* place.c */
int sluice_place_find(struct sluice_group *group, const struct sluice_group_params *params,
		      struct sluice_why why);

/* node.c */
struct sluice_node *sluice_node_create(const struct sluice_record *record);
void sluice_node_put(struct sluice_group *group, struct sluice_node *node);
struct sluice_node *sluice_node_find(const struct sluice_group *group, __u64 serial);
union sluice_address sluice_node_address(const struct sluice_group *group,
					 const struct sluice_node *node);
void sluice_node_send(struct sluice_group *group, struct sluice_node *node,
		      struct sluice_message message);
void sluice_nodes_send(struct sluice_group *group, struct sluice_message message);
int sluice_node_keep(const struct sluice_group *group, struct sluice_node *node,
		     struct sluice_parcels *parcels, const struct sluice_message *message);
int sluice_node_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message);
void sluice_node_greet(struct sluice_group *group, struct sluice_node *node);
void sluice_node_connect(struct sluice_group *group, struct sluice_node *node, int fd);
void sluice_node_lose(struct sluice_group *group, struct sluice_node *node, int error);
void sluice_node_retire(struct sluice_group *group, struct sluice_node *node, int error);
void sluice_node_forget_epoch(struct sluice_node *node);
void sluice_node_catch_up(struct sluice_group *group, struct sluice_node *node);
const struct sluice_node *sluice_nodes_lost(const struct sluice_group *group, __u64 call);
int sluice_self_check(const struct sluice_group *group);
int sluice_nodes_check(const struct sluice_group *group, __u64 call);
void sluice_nodes_advance(struct sluice_group *group);

/* view.c */
struct sluice_draft {
	struct sluice_record records[SLUICE_GROUP_MAX_MEMBERS];
	__u32 count, limit;
	__u32 next_id, next_serial, first_serial, voters;
	__u32 shares;			/* of the members' arenas */
	unsigned char encoded[SLUICE_WIRE_DATA_MAX];
};

struct sluice_draft *sluice_draft_begin(const struct sluice_group *group, __u32 limit);
void sluice_draft_admit(struct sluice_draft *draft, const void *records, size_t count,
			bool with_id);
struct sluice_message sluice_draft_finish(struct sluice_draft *draft, __u64 nonce, __u64 epoch);
void sluice_view_send(struct sluice_group *group, struct sluice_node *node);
int sluice_view_install(struct sluice_group *group, const struct sluice_message *view);
bool sluice_record_equal(const struct sluice_record *a, const struct sluice_record *b);
bool sluice_record_same_place(const struct sluice_record *a, const struct sluice_record *b);

/* reform.c */
int sluice_reform_receive(struct sluice_group *group, struct sluice_node *node,
			  const struct sluice_message *message);
void sluice_reform_advance(struct sluice_group *group);
int sluice_reform_result(const struct sluice_group *group);

/* epoch.c */
__u32 sluice_epoch_voters(const struct sluice_group *group);
bool sluice_node_is_veteran(const struct sluice_group *group, const struct sluice_node *node);
void sluice_epoch_enter(struct sluice_group *group, const struct sluice_message *view);
void sluice_epoch_advance(struct sluice_group *group);

/* call.c */
int sluice_call_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message);
void sluice_call_advance(struct sluice_group *group);

/* roll.c */
int sluice_roll_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message);
void sluice_roll_advance(struct sluice_group *group);
bool sluice_roll_misses(const struct sluice_group *group, const struct sluice_node *node);

/* window.c */
size_t sluice_window_share(const struct sluice_group *group);
int sluice_window_open(struct sluice_group *group, struct sluice_window *window,
		       struct sluice_node *node, const void *memory, size_t len, __u32 access,
		       __u32 rights);
void sluice_window_move(struct sluice_group *group, struct sluice_window *window,
			struct sluice_move *move);
void sluice_window_revoke(struct sluice_group *group, struct sluice_window *window);
void sluice_window_close(struct sluice_group *group, struct sluice_window *window);
void sluice_windows_submit(struct sluice_group *group);
void sluice_windows_complete(struct sluice_group *group, struct sluice_watch *watch, __u32 events);

/* How the thread calls up into multicast and migration. It holds the lock. */
int sluice_casts_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message);
void sluice_casts_advance(struct sluice_group *group);
bool sluice_casts_are_settled(const struct sluice_group *group);
void sluice_casts_clear(struct sluice_group *group);
int sluice_arena_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message);
void sluice_arena_advance(struct sluice_group *group);
__u32 sluice_arena_shares(const struct sluice_group *group);
int sluice_extents_receive(struct sluice_group *group, const struct sluice_message *message);
void sluice_extents_report(struct sluice_group *group);
void sluice_extents_sweep(struct sluice_group *group);
void sluice_extents_clear(struct sluice_group *group);

#endif /* SLUICE_GROUP_GROUP_H */
