/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A bridge is what one-sided access adds to a link, from its first use until the
 * link ends.
 *
 * Programs hold tokens, and the kernels deal in keys. To use a token, the initiator
 * dials a side connection and calls the owner, over the link, for the key to the
 * part that it needs. The owner checks who asks, and registers that part on the
 * side connection: a "binding". The initiator keeps the answer as a "permit", and
 * checks each operation against that. To revoke, the owner calls back, and is
 * answered when no operation uses the permit any more.
 *
 * Each channel has a queue of its own, and the queues take turns to post a slice. So one
 * user's backlog, or its wait for a key, delays the others by a few slices at most.
 *
 * When a side connection fails, its permits and bindings go with it. The tokens
 * stay good, and what had nothing in flight goes on over the next one. Calls are
 * frames, so they survive with their link, and an atomic operation runs only once.
 */
#ifndef SLUICE_MEMORY_INTERNAL_H
#define SLUICE_MEMORY_INTERNAL_H

#include "access.h"

/**
 * struct sluice_peer_call - a call of the peer's
 * @call: what it asks
 * @channel: ours, that it came through
 * @ch: the same; referenced while it waits for the work item
 * @grant: likewise
 * @answer: once it is ready
 */
struct sluice_peer_call {
	struct sluice_wire_call call;
	u32 channel;
	struct sluice_channel *ch;
	struct sluice_grant *grant;
	struct sluice_wire_answer answer;
};

/**
 * struct sluice_access_queue - the accesses of one channel; under its bridge's lock
 * @ch: frees the queue with itself. Each access has a reference to it.
 * @node: in the initiator's @queues, while any of the three lists has an access
 * @turn: in its @turns, while the first of @transfers may post
 * @transfers: READs and WRITEs that have more to post, in order
 * @counted: the queue is one of the initiator's @waiting
 * @resolving: the first of @transfers has called for a key
 * @flying: bytes that the channel has in flight
 * @atomics: atomic operations that have not begun their call
 * @calling: those that have
 * @nr_calling: how many
 */
struct sluice_access_queue {
	struct sluice_channel *ch;
	struct list_head node;
	struct list_head turn;
	struct list_head transfers;
	bool counted;
	bool resolving;
	u32 flying;
	struct list_head atomics;
	struct list_head calling;
	unsigned int nr_calling;
};

/**
 * struct sluice_initiator - the end of a bridge that reads and writes
 * @conn: our side connection; changed by the work item
 * @dial: its number and its path
 * @generation: that of the link's connection when it was dialed
 * @up: it is connected, and has not failed
 * @error: why it has failed, or zero
 * @failures: side connections since a move last completed
 * @dialed_at: when the last of them was dialed
 * @queues: those of the channels that have accesses
 * @nr_queues: how many
 * @waiting: how many of them have a READ or WRITE to post
 * @turns: those that may post now
 * @wrs: those in flight
 * @oldest: the first of those
 * @flying: how many there are
 * @completed: moves so far
 * @imports: by grant
 * @keys: learnt since that was last thinned out
 * @advanced_at: when an access last got further
 * @waits_since: when the side connection last did something, or began to owe it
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
	struct {
		struct sluice_access *access;
		u32 len;
	} wrs[SLUICE_RMA_DEPTH];
	unsigned int oldest;
	unsigned int flying;
	u32 completed;
	struct xarray imports;
	unsigned int keys;
	unsigned long advanced_at;
	unsigned long waits_since;
};

/**
 * struct sluice_owner - the end of a bridge whose memory is used
 * @conn: the peer's side connection; the work item's
 * @serial: its number; likewise
 * @generation: that of the link's connection when it was accepted; likewise
 * @exports: by grant; likewise
 * @failed: @conn is useless
 * @request: a new one, to take its place
 * @request_dial: its number and its path
 * @resolves: a bit for each of the peer's calls that waits for a key
 * @revoking: bindings that wait for the peer's answer, the oldest first
 * @released: and those that have it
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
 * struct sluice_rma - see above
 * @link: constant
 * @source: takes turns on @link for calls and answers
 * @rcu: for freeing
 * @work: does all that may sleep
 * @lock: covers the rest, with bottom halves off; comes before the link's
 * @dead: the link has broken
 * @unsent: our calls that have no slot yet
 * @calls: those that have; NULL for one that was withdrawn
 * @calling: a bit for each slot in use
 * @peer_call: the peer's calls
 * @owed: a bit for each that has not been answered
 * @ready: and for each whose answer is to be sent
 * @out: see above
 * @in: likewise
 */
struct sluice_rma {
	struct sluice_link *link;
	struct sluice_tx_source source;
	struct rcu_head rcu;
	struct delayed_work work;

	spinlock_t lock; /* see above */
	bool dead;
	struct list_head unsent;
	struct sluice_call *calls[SLUICE_WIRE_CALLS];
	u64 calling;
	struct sluice_peer_call peer_call[SLUICE_WIRE_CALLS];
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

/* Likewise, but how long to wait for a silent link is for each channel to decide. */
static inline bool sluice_rma_is_ignored(const struct sluice_rma *rma, unsigned long since)
{
	return sluice_rma_has_waited(rma, since) &&
	       sluice_rma_has_waited(rma, sluice_link_late_at(rma->link));
}

/*
 * Whether the link is silent, and @ch waits for it no longer. One that has only closed
 * still waits for its timeout, since others share the side connection.
 */
static inline bool sluice_rma_is_given_up(const struct sluice_rma *rma,
					  const struct sluice_channel *ch)
{
	return READ_ONCE(ch->state) != SLUICE_CHANNEL_OPEN && sluice_link_is_late(rma->link) &&
	       sluice_link_silence(rma->link) >= sluice_channel_timeout(ch);
}

/* bridge.c */
struct sluice_rma *sluice_rma_get(struct sluice_link *link);
void sluice_rma_kick(struct sluice_rma *rma);
extern struct workqueue_struct *sluice_rma_wq;

void sluice_rma_watch(struct sluice_rma *rma);
void sluice_rma_unlock(struct sluice_rma *rma) __releases(&rma->lock);

/* call.c; all but the first two need the bridge's lock */
void sluice_calls_fill(struct sluice_tx_source *source, struct sluice_writer *writer);
sluice_frame_handler sluice_calls_frame;
void sluice_call_start(struct sluice_rma *rma, struct sluice_call *call);
void sluice_call_withdraw(struct sluice_rma *rma, struct sluice_call *call);
void sluice_call_answer(struct sluice_rma *rma, u32 slot, enum sluice_status status);
bool sluice_calls_are_pending(const struct sluice_rma *rma);
int sluice_status_errno(u8 status);

/* serve.c */
void sluice_grant_serve(struct sluice_rma *rma, u32 slot);

/* binding.c */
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

/* transfer.c; the last two take the bridge's lock themselves */
void sluice_transfer_enqueue(struct sluice_rma *rma, struct sluice_access *access);
void sluice_initiator_revoke(struct sluice_rma *rma, u32 slot);
void sluice_initiator_pump(struct sluice_rma *rma);
void sluice_initiator_completed(struct sluice_conn *conn, u32 count);
void sluice_initiator_interrupt(struct sluice_rma *rma, int err);
void sluice_transfers_expire(struct sluice_rma *rma);

/* initiator.c */
void sluice_initiator_fail(struct sluice_rma *rma, int err);
bool sluice_initiator_is_left_behind(struct sluice_rma *rma);
void sluice_initiator_wake(struct sluice_rma *rma);
bool sluice_initiator_work(struct sluice_rma *rma);
void sluice_initiator_stop(struct sluice_rma *rma, int err);

static inline bool sluice_initiator_is_busy(const struct sluice_initiator *out)
{
	return out->flying || out->waiting;
}

#endif /* SLUICE_MEMORY_INTERNAL_H */
