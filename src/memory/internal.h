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
 * When an RMA connection fails, its imports and exports go with it. The tokens stay valid, and
 * operations that had nothing in flight continue on the next connection. Calls are frames, so
 * they survive as long as their link, and an atomic operation runs only once.
 */
#ifndef SLUICE_MEMORY_INTERNAL_H
#define SLUICE_MEMORY_INTERNAL_H

#include "access.h"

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
 * @node: in the initiator's @queues, while @transfers, @atomics or @calling has an access
 * @turn: in the initiator's @turns, while the first of @transfers may post
 * @transfers: READs and WRITEs that have more to post, in order
 * @counted: the queue is counted in the initiator's @waiting
 * @resolving: the first of @transfers has called for a key
 * @write_failed: a WRITE has failed, since the last one that follows no other
 * @in_flight: bytes that the channel has in flight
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
	bool write_failed;
	u32 in_flight;
	struct list_head atomics;
	struct list_head calling;
	unsigned int nr_calling;
};

/**
 * struct sluice_rma_window - how fast an RMA connection is, and whether channels share it
 * @shared_at: when more than one channel last had accesses
 * @recent: a decaying sum of the bytes that have completed, as of @period
 * @period: when @recent was last updated, in half-lives
 */
struct sluice_rma_window {
	unsigned long shared_at;
	u64 recent;
	unsigned long period;
};

/**
 * struct sluice_initiator - the half of a link's RMA state that reads and writes the peer's memory
 * @conn: the RMA connection that we dialed; changed by the work item
 * @dial: the serial number and path of @conn
 * @generation: the link's generation when @conn was dialed
 * @up: @conn is connected, and has not failed
 * @error: why @conn has failed, or zero
 * @failures: dials since a work request last completed
 * @dialed_at: when the last dial began
 * @queues: the access queues that are not empty
 * @nr_queues: the length of @queues
 * @waiting: how many of @queues have a READ or WRITE to post
 * @turns: the queues that may post now, in round robin order
 * @window: limits what each queue has in flight
 * @wrs: a circular buffer of the work requests in flight
 * @oldest: the index of the oldest of @wrs
 * @in_flight: how many of @wrs are in flight
 * @completed: work requests that have completed on @conn, modulo 2^32
 * @imports: each struct sluice_import, by grant id
 * @releases: imports that have left @imports, and whose RELEASE frame has not been sent
 * @keys: keys learnt since the last eviction from @imports
 * @lookaheads: unanswered calls for keys that no access waits for yet
 * @nr_lookaheads: the length of @lookaheads
 * @advanced_at: when an access last made progress
 * @waits_since: when @conn was dialed, last completed a work request, or got one while idle
 */
struct sluice_initiator {
	struct sluice_conn *conn;
	struct sluice_rma_dial dial;
	u32 generation;
	bool up;
	int error;
	unsigned int failures;
	unsigned long dialed_at;
	struct list_head queues;
	unsigned int nr_queues;
	unsigned int waiting;
	struct list_head turns;
	struct sluice_rma_window window;
	struct {
		struct sluice_access *access;
		u32 len;
	} wrs[SLUICE_RMA_DEPTH];
	unsigned int oldest;
	unsigned int in_flight;
	u32 completed;
	struct xarray imports;
	struct list_head releases;
	unsigned int keys;
	struct list_head lookaheads;
	unsigned int nr_lookaheads;
	unsigned long advanced_at;
	unsigned long waits_since;
};

/**
 * struct sluice_owner - the half of a link's RMA state that lets the peer use our memory
 * @conn: the RMA connection that the peer dialed; only the work item uses it
 * @serial: the serial number of @conn; only the work item uses it
 * @generation: the link's generation when @conn was accepted; set by the work item
 * @exports: each struct sluice_export, by grant id; only the work item changes it
 * @failed: @conn has failed
 * @request: a new RMA connection that waits to replace @conn, or NULL
 * @request_dial: the serial number and path of @request
 * @resolves: a bit for each of the peer's calls that waits for a key
 * @revoking: exports whose revoke the peer has yet to answer, the oldest first
 * @released: revoked exports whose keys the peer no longer uses
 */
struct sluice_owner {
	struct sluice_conn *conn;
	u32 serial;
	u32 generation;
	struct xarray exports;
	bool failed;
	struct sluice_conn *request;
	struct sluice_rma_dial request_dial;
	u64 resolves;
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
 * @out: our accesses to the peer's memory
 * @in: the peer's accesses to our memory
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
	struct sluice_initiator out;
	struct sluice_owner in;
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
void sluice_imports_put_release(struct sluice_rma *rma, struct sluice_writer *writer);

/* export.c */
sluice_frame_handler sluice_owner_on_release;
void sluice_grant_revoke_exports(struct sluice_grant *grant);
void sluice_owner_work(struct sluice_rma *rma);
void sluice_owner_stop(struct sluice_rma *rma);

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

/* transfer.c; the first three need rma->lock, and the last three take it */
void sluice_transfer_enqueue(struct sluice_rma *rma, struct sluice_access *access);
void sluice_initiator_revoke(struct sluice_rma *rma, u32 slot);
void sluice_initiator_post_pending(struct sluice_rma *rma);
void sluice_initiator_completed(struct sluice_conn *conn, u32 count);
void sluice_initiator_interrupt(struct sluice_rma *rma, int err);
void sluice_transfers_expire(struct sluice_rma *rma);

/* window.c */
void sluice_rma_window_resume(struct sluice_rma_window *window);
void sluice_rma_window_completed(struct sluice_rma_window *window, u32 len);
bool sluice_rma_window_is_wide(const struct sluice_rma_window *window);
bool sluice_rma_window_is_full(const struct sluice_rma_window *window, u32 in_flight);

/* lookahead.c */
void sluice_lookahead(struct sluice_rma *rma, struct sluice_access *access);
bool sluice_lookahead_adopt(struct sluice_rma *rma, struct sluice_call *call);
void sluice_lookaheads_drop(struct sluice_rma *rma);

/* initiator.c */
void sluice_initiator_fail(struct sluice_rma *rma, int err);
bool sluice_initiator_path_is_stale(struct sluice_rma *rma);
void sluice_initiator_wake(struct sluice_rma *rma);
bool sluice_initiator_work(struct sluice_rma *rma);
void sluice_initiator_stop(struct sluice_rma *rma, int err);

static inline bool sluice_initiator_is_busy(const struct sluice_initiator *out)
{
	return out->in_flight || out->waiting;
}

#endif /* SLUICE_MEMORY_INTERNAL_H */
