/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * RMA: one-sided READ, WRITE and atomic operations on a peer's memory. A link has RMA state
 * (struct sluice_rma) from the first such operation until the link ends.
 *
 * Programs hold tokens, and only the kernels see remote keys. To use a token, the initiator
 * dials an RMA connection, a second queue pair, and sends a call over the link to the grant's
 * owner for the key to the part that it needs. The owner checks who asks, and registers that
 * part on the RMA connection: an "export". The initiator keeps the answer as an "import", and
 * checks each operation against the import. To revoke a grant, the owner calls the initiator,
 * which answers when no operation uses the import any more. That call is left out if the initiator
 * has released all its keys, as it does when it has read a rendezvous to its end.
 *
 * An open grant is for all the peers of a ring's sockets. The channels of one link share its export
 * and its import, and the owner checks each channel once.
 *
 * Each channel has a queue of its own, and the queues take turns to post one work request. So
 * one channel's backlog, or its wait for a key, delays the others by a few work requests at
 * most.
 *
 * Beside its main RMA connection, the initiator may dial "stripes" on the link's other paths
 * (stripe.c). Each RMA connection has a slot, with an initiator and an owner of its own, and so its
 * own imports and exports. An access always waits for the main connection and its keys, and a large
 * one also posts on the stripes that are ready.
 *
 * When an RMA connection fails, its imports and exports go with it. The tokens stay valid, and
 * operations that had nothing in flight continue on the next connection. Calls are frames, so
 * they survive as long as their link, and an atomic operation runs only once.
 */
#ifndef SLUICE_MEMORY_INTERNAL_H
#define SLUICE_MEMORY_INTERNAL_H

#include "access.h"
#include "balance.h"

#define SLUICE_RMA_SLOTS	SLUICE_WIRE_RMA_SLOTS
/* The slot of the main RMA connection. */
#define SLUICE_MAIN		0

/* The length that a lookahead asks for. */
#define SLUICE_LOOKAHEAD_OPERAND	1

/**
 * struct sluice_peer_call - a call that the peer has made
 * @call: the request
 * @ch: the channel that is called, referenced; valid while the call waits for the work item
 * @grant: the grant that is asked for, referenced; valid while the call waits for the work item
 * @answer: the answer, once ready
 */
struct sluice_peer_call {
	struct sluice_wire_call call;
	struct sluice_channel *ch;
	struct sluice_grant *grant;
	struct sluice_wire_answer answer;
};

/**
 * struct sluice_access_queue - the accesses of one channel; under the RMA state's lock
 * @ch: the channel, which frees the queue when it is freed. Each access holds a reference to @ch.
 * @node: in the scheduler's @queues, while @transfers, @atomics or @calling has an access
 * @turn: in the scheduler's @turns, while the first of @transfers may post
 * @transfers: READs and WRITEs that have more to post, in order
 * @counted: the queue is counted in the scheduler's @waiting
 * @resolving: the first of @transfers has called for a key
 * @attaching: a bit for each slot whose device the first of @transfers needs its dma-buf on
 * @write_failed: a WRITE has failed, since the last one that follows no other
 * @in_flight: bytes that the channel has in flight, by slot
 * @wrs: work requests that the channel has in flight
 * @ordered: those of @wrs that later accesses must not overtake
 * @ordered_striped: those of @ordered that are on stripes
 * @next_segment: by slot, the offset in the grant at which the first of @transfers looks ahead
 * @atomics: atomic operations that have not begun their call
 * @calling: atomic operations whose call has begun
 * @nr_calling: the length of @calling
 */
struct sluice_access_queue {
	struct sluice_channel *ch;
	struct list_head node;
	struct list_head turn;
	struct list_head transfers;
	bool counted;
	bool resolving;
	u8 attaching;
	bool write_failed;
	u32 in_flight[SLUICE_RMA_SLOTS];
	unsigned int wrs;
	unsigned int ordered;
	unsigned int ordered_striped;
	u64 next_segment[SLUICE_RMA_SLOTS];
	struct list_head atomics;
	struct list_head calling;
	unsigned int nr_calling;
};

/**
 * struct sluice_rma_window - how fast an RMA connection is
 * @recent: a decaying sum of the bytes that have completed, as of @period
 * @period: when @recent was last updated, in half-lives
 */
struct sluice_rma_window {
	u64 recent;
	unsigned long period;
};

/**
 * struct sluice_posted - a work request in flight
 * @access: the READ or WRITE
 * @import: has the key; held
 * @offset: where the work request starts in @access
 * @len: the size in bytes
 * @ordered: the work request is counted in its queue's @ordered
 */
struct sluice_posted {
	struct sluice_access *access;
	struct sluice_import *import;
	u64 offset;
	u32 len;
	bool ordered;
};

/**
 * struct sluice_initiator - an RMA connection on which we read and write the peer's memory
 * @rma: the link's RMA state; constant
 * @conn: the connection; changed by the work item
 * @dial: the slot, serial number and path of @conn
 * @generation: the link's generation when @conn was dialed
 * @up: @conn is connected, and has not failed
 * @was_up: @conn has been connected
 * @probing: @conn is a stripe that has yet to show that it carries data
 * @error: why @conn has failed, or zero
 * @last_error: why the last connection failed, for listings
 * @failures: dials since a work request last completed
 * @dialed_at: when the last dial began, or a stripe was last closed
 * @window: limits what each queue has in flight
 * @wrs: a circular buffer of the work requests in flight
 * @oldest: the index of the oldest of @wrs
 * @in_flight: how many of @wrs are in flight
 * @completed: work requests that have completed on @conn, modulo 2^32
 * @load: the bytes in flight, and the speed
 * @bytes: the bytes that have completed on this path, for listings
 * @recent_bytes: a decaying sum of @bytes, for listings
 * @imports: each struct sluice_import, by grant id
 * @keys: keys learnt since the last eviction from @imports
 * @waits_since: when @conn was dialed, last completed a work request, or got one while idle
 * @call: a stripe's PROBE or CLOSE call
 */
struct sluice_initiator {
	struct sluice_rma *rma;
	struct sluice_conn *conn;
	struct sluice_rma_dial dial;
	u32 generation;
	bool up;
	bool was_up;
	bool probing;
	int error;
	int last_error;
	unsigned int failures;
	unsigned long dialed_at;
	struct sluice_rma_window window;
	struct sluice_posted wrs[SLUICE_RMA_DEPTH];
	unsigned int oldest;
	unsigned int in_flight;
	u32 completed;
	struct sluice_load load;
	u64 bytes;
	u64 recent_bytes;
	struct xarray imports;
	unsigned int keys;
	unsigned long waits_since;
	struct sluice_call call;
};

/**
 * struct sluice_scheduler - a link's READs and WRITEs, and what its initiators share
 * @queues: the access queues that are not empty
 * @nr_queues: the length of @queues
 * @waiting: how many of @queues have a READ or WRITE to post
 * @turns: the queues that may post now, in round robin order
 * @in_flight: the work requests in flight on all RMA connections
 * @shared_at: when more than one channel last had accesses
 * @attaching: one of @queues may wait for a dma-buf to be attached
 * @releases: imports that have left their table, and whose RELEASE frame has not been sent
 * @lookaheads: unanswered calls for keys that no access waits for yet
 * @nr_lookaheads: the length of @lookaheads
 * @advanced_at: when an access last made progress
 * @stripes: a bit for the slot of each stripe that takes new work requests
 * @closing: a bit for the slot of each closed stripe whose owner has not confirmed that
 * @unsettled: those of @closing that had a WRITE in flight
 * @wants_stripes: a large access has posted since @reviewed_at
 * @reviewed_at: when the stripes were last held against the link's paths and the settings
 */
struct sluice_scheduler {
	struct list_head queues;
	unsigned int nr_queues;
	unsigned int waiting;
	struct list_head turns;
	unsigned int in_flight;
	unsigned long shared_at;
	bool attaching;
	struct list_head releases;
	struct list_head lookaheads;
	unsigned int nr_lookaheads;
	unsigned long advanced_at;
	unsigned long stripes;
	unsigned long closing;
	unsigned long unsettled;
	bool wants_stripes;
	unsigned long reviewed_at;
};

/**
 * struct sluice_owner - an RMA connection on which the peer uses our memory
 * @rma: the link's RMA state; constant
 * @conn: the connection; only the work item changes it
 * @dial: the slot, serial number and path of @conn; only the work item changes it
 * @generation: the link's generation when @conn was accepted; set by the work item
 * @forbidden_at: when a stripe was found to break the host's rules, or zero; for the work item
 * @probe_page: a stripe's scratch memory, or NULL; for the work item
 * @probe_key: the key to @probe_page, or NULL; for the work item
 * @exports: each struct sluice_export, by grant id; only the work item changes it
 * @failed: @conn has failed
 * @request: a new RMA connection that waits to replace @conn, or NULL
 * @request_dial: the serial number and path of @request
 * @resolves: a bit for each of the peer's calls that waits for a key
 * @calls: a bit for each of the peer's PROBE and CLOSE calls that waits for the work item
 * @revoking: exports whose revoke the peer has yet to answer, the oldest first
 * @released: revoked exports whose keys the peer no longer uses
 */
struct sluice_owner {
	struct sluice_rma *rma;
	struct sluice_conn *conn;
	struct sluice_rma_dial dial;
	u32 generation;
	unsigned long forbidden_at;
	struct page *probe_page;
	struct sluice_key *probe_key;
	struct xarray exports;
	bool failed;
	struct sluice_conn *request;
	struct sluice_rma_dial request_dial;
	u64 resolves;
	u64 calls;
	struct list_head revoking;
	struct list_head released;
};

/**
 * struct sluice_rma - a link's RMA state
 * @link: the link; constant
 * @source: takes turns on @link for calls and answers
 * @rcu: for freeing
 * @work: the work item, which does everything that may sleep
 * @lock: covers the fields below, with bottom halves off; taken before the link's lock
 * @dead: the link has broken
 * @unsent: our calls that have no slot yet
 * @calls: our calls that have been sent, by slot; NULL for a call that was withdrawn
 * @calling: a bit for each slot of @calls that awaits an answer
 * @peer_calls: the peer's calls, by slot
 * @owed: a bit for each of the peer's calls whose answer has not been sent
 * @ready: a bit for each of the peer's calls whose answer is ready to be sent
 * @sched: our accesses to the peer's memory
 * @out: the RMA connections that we dial, by slot
 * @in: the RMA connections that the peer dials, by slot
 */
struct sluice_rma {
	struct sluice_link *link;
	struct sluice_tx_source source;
	struct rcu_head rcu;
	struct delayed_work work;

	spinlock_t lock; /* covers the fields below */
	bool dead;
	struct list_head unsent;
	struct sluice_call *calls[SLUICE_WIRE_CALLS];
	u64 calling;
	struct sluice_peer_call peer_calls[SLUICE_WIRE_CALLS];
	u64 owed;
	u64 ready;
	struct sluice_scheduler sched;
	struct sluice_initiator out[SLUICE_RMA_SLOTS];
	struct sluice_owner in[SLUICE_RMA_SLOTS];
};

static inline struct sluice_rma *sluice_rma_of(struct sluice_tx_source *source)
{
	return container_of(source, struct sluice_rma, source);
}

static inline bool sluice_rma_has_waited(const struct sluice_rma *rma, unsigned long since)
{
	unsigned long timeout = sluice_setting_jiffies(sluice_link_net(rma->link),
						       SLUICE_SET_TIMEOUT);

	return time_after_eq(jiffies, since + timeout);
}

/*
 * Whether the timeout has passed, both since @since and since the link was last late. How long
 * to wait for a silent link is for each channel to decide.
 */
static inline bool sluice_rma_is_unanswered(const struct sluice_rma *rma, unsigned long since)
{
	return sluice_rma_has_waited(rma, since) &&
	       sluice_rma_has_waited(rma, sluice_link_late_at(rma->link));
}

/*
 * Whether the link is silent, and @ch no longer waits for it. Even a channel that is no longer
 * open waits out its timeout, since other channels share the RMA connection.
 */
static inline bool sluice_rma_is_given_up(const struct sluice_rma *rma,
					  const struct sluice_channel *ch)
{
	return READ_ONCE(ch->state) != SLUICE_CHANNEL_OPEN && sluice_link_is_late(rma->link) &&
	       sluice_link_silence(rma->link) >= sluice_channel_timeout(ch);
}

/* rma.c */
struct sluice_rma *sluice_rma_get(struct sluice_link *link);
void sluice_rma_kick(struct sluice_rma *rma);
extern struct workqueue_struct *sluice_rma_wq;

void sluice_rma_watch(struct sluice_rma *rma);
void sluice_rma_unlock(struct sluice_rma *rma) __releases(&rma->lock);

/* call.c; the functions that take @rma need rma->lock */
void sluice_calls_fill(struct sluice_tx_source *source, struct sluice_writer *writer);
sluice_frame_handler sluice_calls_frame;
void sluice_calls_schedule(struct sluice_rma *rma);
void sluice_call_start(struct sluice_rma *rma, struct sluice_call *call);
void sluice_call_withdraw(struct sluice_rma *rma, struct sluice_call *call);
void sluice_call_replace(struct sluice_rma *rma, struct sluice_call *old, struct sluice_call *call);
void sluice_call_answer(struct sluice_rma *rma, u32 slot, enum sluice_call_status status);
bool sluice_calls_are_pending(const struct sluice_rma *rma);
int sluice_call_status_errno(u8 status);

/* serve.c */
void sluice_grant_serve(struct sluice_rma *rma, u32 slot, struct sluice_channel *ch,
			const struct sluice_ring *ring);

/* import.c; needs rma->lock */
void sluice_import_revoke(struct sluice_rma *rma, u32 slot);
void sluice_imports_put_release(struct sluice_rma *rma, struct sluice_writer *writer);

/* export.c; the functions that take @in are for the work item */
sluice_frame_handler sluice_exports_on_release;
void sluice_grant_revoke_exports(struct sluice_grant *grant);
void sluice_exports_resolve(struct sluice_owner *in);
bool sluice_exports_release(struct sluice_owner *in);
void sluice_exports_destroy(struct sluice_owner *in);

/* owner.c */
void sluice_owner_on_call(struct sluice_rma *rma, u32 slot);
void sluice_owners_work(struct sluice_rma *rma);
void sluice_owners_stop(struct sluice_rma *rma);

/* access.c */
void sluice_access_end(struct sluice_access *access, int err);
void sluice_accesses_fail(struct list_head *accesses, int err);
void sluice_access_describe(struct sluice_access *access, u8 kind);
void sluice_access_queue_update(struct sluice_rma *rma, struct sluice_access_queue *queue);
void sluice_access_queues_visit(struct sluice_rma *rma, int err,
				void (*visit)(struct sluice_rma *rma,
					      struct sluice_access_queue *queue, int err));

/* atomic.c */
void sluice_atomic_enqueue(struct sluice_rma *rma, struct sluice_access *access);
void sluice_atomics_expire(struct sluice_rma *rma);

/* transfer.c; all but sluice_initiator_completed() need rma->lock */
void sluice_transfer_enqueue(struct sluice_rma *rma, struct sluice_access *access);
void sluice_transfer_dequeue(struct sluice_rma *rma, struct sluice_access *access, int err);
void sluice_transfers_post(struct sluice_rma *rma);
int sluice_import_post(struct sluice_import *import, struct sluice_access *access);
struct sluice_posted sluice_initiator_retire(struct sluice_initiator *out);
void sluice_initiator_completed(struct sluice_conn *conn, u32 count);

/* recovery.c; for the work item */
void sluice_initiator_interrupt(struct sluice_initiator *out, int err);
void sluice_transfers_expire(struct sluice_rma *rma);

/* attach.c */
bool sluice_access_awaits_attach(struct sluice_rma *rma, struct sluice_access *access,
				 unsigned long slots);
void sluice_transfers_attach(struct sluice_rma *rma);

/* stripe.c; all but sluice_stripes_review() and sluice_stripes_list() need rma->lock */
unsigned long sluice_stripes_for(struct sluice_rma *rma, const struct sluice_access *access,
				 const struct sluice_import *import);
int sluice_stripes_post(struct sluice_import *import, struct sluice_access *access,
			unsigned long stripes);
void sluice_stripe_call(struct sluice_initiator *out, u8 kind, sluice_answer_handler *answered);
void sluice_stripe_closed(struct sluice_initiator *out);
void sluice_stripes_count(struct sluice_initiator *out, u32 bytes);
void sluice_stripes_review(struct sluice_rma *rma);
void sluice_stripes_list(struct sluice_tx_source *rma_source, struct sluice_listing *listing);

/* probe.c */
void sluice_probe_start(struct sluice_initiator *out);
void sluice_probe_completed(struct sluice_initiator *out);
enum sluice_call_status sluice_probe_serve(struct sluice_owner *in,
					   struct sluice_wire_answer *answer);
void sluice_probe_release(struct sluice_owner *in);

/* window.c */
void sluice_rma_window_resume(struct sluice_rma_window *window);
void sluice_rma_window_completed(struct sluice_rma_window *window, u32 len);
bool sluice_initiator_is_wide(const struct sluice_initiator *out);
bool sluice_initiator_is_full(const struct sluice_initiator *out,
			      const struct sluice_access_queue *queue);

/* lookahead.c */
void sluice_lookahead(struct sluice_rma *rma, struct sluice_access *access,
		      const struct sluice_import *import, unsigned long stripes);
bool sluice_lookahead_is_pending(const struct sluice_initiator *out,
				 const struct sluice_access *access);
bool sluice_lookahead_adopt(struct sluice_rma *rma, struct sluice_call *call);
void sluice_lookaheads_drop(struct sluice_initiator *out);

/* initiator.c */
void sluice_initiator_fail(struct sluice_initiator *out, int err);
bool sluice_initiator_path_is_stale(struct sluice_initiator *out);
void sluice_initiator_wake(struct sluice_rma *rma);
void sluice_initiator_dial(struct sluice_initiator *out, const struct sluice_path *path);
bool sluice_initiators_work(struct sluice_rma *rma);
void sluice_initiators_stop(struct sluice_rma *rma, int err);

static inline bool sluice_initiator_is_suspect(const struct sluice_initiator *out)
{
	return out->generation != sluice_link_generation(out->rma->link);
}

static inline bool sluice_scheduler_is_busy(const struct sluice_scheduler *sched)
{
	return sched->in_flight || sched->waiting;
}

static inline struct sluice_access *sluice_transfer_first(struct sluice_access_queue *queue)
{
	return list_first_entry_or_null(&queue->transfers, struct sluice_access, node);
}

#endif /* SLUICE_MEMORY_INTERNAL_H */
