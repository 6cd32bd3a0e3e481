/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A submission becomes a job, which belongs to the attachment of its socket.
 *
 * An attachment is "served" by whoever can get its socket's lock: the submitter;
 * the ring's BH work, which does what needs no sleep; or its work item, for the
 * rest. Events only ask for that, so they never recurse into a socket. The ring's
 * own lock is a leaf, and may be taken under any other.
 *
 * The program can write the whole mapping at any time. So the kernel keeps its
 * own positions, reads each of the program's words once, and masks every index.
 */
#ifndef SLUICE_RING_INTERNAL_H
#define SLUICE_RING_INTERNAL_H

#include "memory/region.h"
#include "message/message.h"
#include "ring.h"

/**
 * struct sluice_ring - see above
 * @ref: its file's, and one for each attachment and job
 * @rcu: an alert may still take @lock
 * @account: of the mapping and the jobs
 * @net: whose counters it uses
 * @layout: as the program was told
 * @state: the start of the mapping
 * @sqes: in it
 * @cqes: likewise
 * @fill: likewise
 * @attachments: by id; an entry is erased only after it has been marked as gone
 * @next_attachment: its allocation cursor
 * @wait: for completions
 * @napi_id: of the socket that was last served; under no lock
 * @bh_work: serves @pending
 * @work: serves @slow
 * @free_work: ends the ring
 * @submit_lock: covers the fields down to @lock; comes before a socket's
 * @regions: by id
 * @next_region: its allocation cursor
 * @sq_head: the next submission
 * @lock: covers the rest, with bottom halves off
 * @closed: nobody takes completions any more
 * @stalled: SLUICE_RING_STALLED is set
 * @cq_tail: the next completion
 * @cq_reserved: entries past it that somebody is about to write
 * @fill_head: the next buffer
 * @jobs: those that have not had their last completion
 * @finished: of those, the ones that wait only for room
 * @pending: attachments to serve
 * @slow: those whose service may sleep
 * @buffer_wait: those that wait for a buffer, in turn
 * @holding: those that wait for the program to take a notice
 */
struct sluice_ring {
	refcount_t ref;
	struct rcu_head rcu;
	struct sluice_account account;
	struct net *net;
	struct sluice_ring_args layout;
	struct sluice_ring_state *state;
	struct sluice_sqe *sqes;
	struct sluice_cqe *cqes;
	u32 *fill;
	struct xarray attachments;
	u32 next_attachment;
	wait_queue_head_t wait;
	u32 napi_id;
	struct sluice_bh_work bh_work;
	struct work_struct work;
	struct work_struct free_work;

	struct mutex submit_lock; /* see above */
	struct xarray regions;
	u32 next_region;
	u32 sq_head;

	spinlock_t lock; /* see above */
	bool closed;
	bool stalled;
	u32 cq_tail;
	u32 cq_reserved;
	u32 fill_head;
	unsigned int jobs;
	struct list_head finished;
	struct list_head pending;
	struct list_head slow;
	struct list_head buffer_wait;
	struct list_head holding;
};

/**
 * struct sluice_attachment - a socket of a ring
 * @hook: holds a reference to the socket
 * @ref: the ring's table's, and that of whoever is about to serve it
 * @rcu: for freeing
 * @ring: constant
 * @id: likewise
 * @watch: likewise
 * @cookie: likewise
 * @submitted: in the submitter's list, under the submit lock
 * @gone: it has been detached; written under both locks
 * @pending: in the ring's list, under its lock
 * @slow: likewise
 * @buffer_wait: likewise
 * @holding: likewise
 * @waiting: jobs whose chain has not reached them; likewise
 * @starts: jobs to start; likewise
 * @writes: those that are under way; likewise
 * @notices: those whose notice is due; likewise
 * @fetched: receives whose READ has ended, by their @link; likewise
 * @receives: in order
 * @flushes: of a message socket, and the sends that wait for a rendezvous
 * @opening: one-sided jobs that wait for a channel to open
 * @grants: those that its program has made
 * @arrivals: see sluice_hook_backlog()
 * @connects: see sluice_hook_connect_result()
 * @needs_buffer: its last service ended for want of a buffer
 * @rewind: it has passed over messages for that
 * @rematch: a receive from the pool has ended since
 * @departures: receives that name a peer are to be checked
 * @notice_peer: the peer whose notice of loss has been reported and not taken, or zero
 * @notice_end: the completion queue's tail after that report
 *
 * The socket lock covers the rest.
 */
struct sluice_attachment {
	struct sluice_ring_hook hook;
	refcount_t ref;
	struct rcu_head rcu;
	struct sluice_ring *ring;
	u32 id;
	u32 watch;
	u64 cookie;
	struct list_head submitted;

	bool gone;
	struct list_head pending;
	struct list_head slow;
	struct list_head buffer_wait;
	struct list_head holding;
	struct list_head waiting;
	struct list_head starts;
	struct list_head writes;
	struct list_head notices;
	struct list_head fetched;

	struct list_head receives;
	struct list_head flushes;
	struct list_head opening;
	struct list_head grants;
	unsigned int arrivals;
	unsigned int connects;
	bool needs_buffer;
	bool rewind;
	bool rematch;
	bool departures;
	u64 notice_peer;
	u32 notice_end;
};

/**
 * struct sluice_rma_job - what a job has in addition if it involves a token
 * @access: the operation
 * @job: constant
 * @ch: referenced, while the job waits for it to open, or a receive is busy fetching
 * @peer: of the message that is fetched
 * @tag: likewise
 * @error: of its READ
 * @landed: that has ended; under the ring's lock
 * @decided: @ch has opened or failed
 */
struct sluice_rma_job {
	struct sluice_access access;
	struct sluice_job *job;
	struct sluice_channel *ch;
	u64 peer;
	u64 tag;
	int error;
	bool landed;
	bool decided;
};

struct sluice_chain;
struct sluice_ring_grant;

/**
 * struct sluice_job - an operation
 * @node: in one list of its attachment, or the ring's @finished
 * @link: in its chain, until it starts
 * @ring: referenced, once it is launched
 * @size: of its allocation
 * @att: valid while the job is on one of its lists; cleared if it is abandoned
 * @rma: or NULL
 * @chain: or NULL
 * @step: its place there
 * @flags: SLUICE_SQE_* bits
 * @error: why it is invalid, or zero
 * @mask: as submitted; @cqe has the other fields
 * @len: of its pieces together; in a receive from the pool, of a buffer
 * @got: bytes that a stream's receive has so far
 * @cqe: its completion
 * @zc: of a send, a WRITE's notice, or a stream's flush
 * @flush: of a message socket
 * @rendezvous: of a send
 * @nr_ranges: how many of @ranges are in use
 * @ranges: its spans
 */
struct sluice_job {
	struct list_head node;
	struct list_head link;
	struct sluice_ring *ring;
	struct sluice_attachment *att;
	struct sluice_rma_job *rma;
	struct sluice_chain *chain;
	u32 step;
	u16 size;
	u16 flags;
	int error;
	u64 mask;
	u64 len;
	u64 got;
	struct sluice_cqe cqe;
	union {
		struct sluice_zc_notify zc;
		struct sluice_flush flush;
		struct sluice_ring_grant *rendezvous;
	};
	unsigned int nr_ranges;
	struct sluice_mem_range ranges[];
};

/**
 * struct sluice_send_batch - the submitter's; see streak.c
 * @socket: the id in the last entry, if that was a small send
 * @att: referenced, with its socket locked; or NULL
 * @region: the last that was looked up, or NULL
 * @region_id: its id
 */
struct sluice_send_batch {
	u32 socket;
	struct sluice_attachment *att;
	struct sluice_region *region;
	u32 region_id;
};

static inline bool sluice_att_has_messages(const struct sluice_attachment *att)
{
	return att->hook.sk->sk_type == SOCK_RDM;
}

static inline bool sluice_receive_fits(const struct sluice_job *job, u64 peer, u64 tag, u64 len)
{
	return (!job->cqe.peer || job->cqe.peer == peer) && !((job->cqe.tag ^ tag) & job->mask) &&
	       (len <= job->len || (job->flags & SLUICE_SQE_DISCARD));
}

/* Of a receive. */
static inline bool sluice_job_is_fetching(const struct sluice_job *job)
{
	return job->rma && job->rma->ch;
}

/* ring.c */
extern struct workqueue_struct *sluice_ring_wq;
void sluice_ring_put(struct sluice_ring *ring);
struct sluice_ring *sluice_ring_create(struct sluice_ring_args *args);
void sluice_ring_close(struct sluice_ring *ring);

/* socket.c; the first five also work under the socket's spinlock alone */

/* The end of what can be received, and no error. */
#define SLUICE_HOOK_END	1

int sluice_hook_backlog(struct sock *sk, unsigned int *arrivals);
int sluice_hook_connect_result(struct sock *sk, unsigned int *connects);
int sluice_hook_ending(struct sock *sk);
u32 sluice_hook_unread(struct sock *sk);
u32 sluice_hook_read(struct sock *sk, struct iov_iter *to);
int sluice_hook_send(struct sock *sk, u64 peer, struct sluice_send_desc *desc);
bool sluice_hook_send_small(struct sock *sk, u64 peer, struct sluice_send_desc *desc);
struct sluice_channel *sluice_hook_channel(struct sock *sk, u64 peer);
int sluice_hook_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee);
int sluice_hook_await_ack(struct sock *sk, struct sluice_zc_notify *zc);

/* regions.c */
int sluice_ring_add_pool(struct sluice_ring *ring, u32 id, u64 offset, u64 len);
void sluice_ring_drop_regions(struct sluice_ring *ring, bool all);
int sluice_ring_use_span(struct sluice_ring *ring, const struct sluice_span *span, bool write,
			 struct sluice_mem_range *range);
int sluice_ring_register(struct sluice_ring *ring, struct sluice_region_args *args);
int sluice_ring_unregister(struct sluice_ring *ring, u32 id);

/* complete.c */
bool sluice_ring_has_enough(struct sluice_ring *ring, u32 wanted);
bool sluice_ring_has_room(struct sluice_ring *ring);
void sluice_ring_write(struct sluice_ring *ring, const struct sluice_cqe *cqe);
bool sluice_ring_reserve_cqe(struct sluice_attachment *att);
void sluice_ring_unreserve_cqe(struct sluice_ring *ring);
u32 sluice_ring_post(struct sluice_ring *ring, const struct sluice_cqe *cqe);
bool sluice_ring_is_taken(struct sluice_attachment *att, u32 end);
bool sluice_ring_may_draw(struct sluice_attachment *att);
int sluice_ring_draw(struct sluice_attachment *att);
int sluice_ring_try_draw(struct sluice_ring *ring);
void sluice_ring_leave_buffer_wait(struct sluice_attachment *att);
int sluice_ring_resume(struct sluice_ring *ring);
int sluice_ring_wait(struct sluice_ring *ring, const struct sluice_enter_args *args);

/* job.c */
void sluice_job_drop(struct sluice_job *job);
void sluice_job_finish(struct sluice_job *job, s64 result);
void sluice_job_cut(struct sluice_job *job, s64 result);
int sluice_jobs_launch(struct sluice_ring *ring, struct list_head *jobs, struct list_head *served);
void sluice_jobs_flush(struct sluice_ring *ring);
int sluice_jobs_cancel(struct sluice_attachment *att, u64 cookie, u64 mask);

/* submit.c */
int sluice_ring_submit(struct sluice_ring *ring);

/* run.c */
bool sluice_recv_batch(struct sluice_attachment *att, struct sluice_msg_head *head);

/* streak.c */
bool sluice_send_batch_add(struct sluice_ring *ring, struct sluice_send_batch *batch,
			   const struct sluice_sqe *sqe);
void sluice_send_batch_end(struct sluice_send_batch *batch);

/* attach.c */
int sluice_ring_attach(struct sluice_ring *ring, const struct sluice_attach_args *args);
int sluice_ring_detach(struct sluice_ring *ring, u32 id);
struct sluice_attachment *sluice_att_find(struct sluice_ring *ring, u32 id);
void sluice_att_put(struct sluice_attachment *att);
void sluice_att_schedule(struct sluice_attachment *att);
void sluice_att_schedule_slow(struct sluice_attachment *att);

/* serve.c */
bool sluice_att_may_walk(struct sluice_attachment *att, bool may_sleep, unsigned int *steps);
void sluice_att_serve(struct sluice_attachment *att, bool may_sleep);
void sluice_att_defer(struct sluice_attachment *att, bool slow);
void sluice_ring_bh_work(struct sluice_bh_work *work);
void sluice_ring_work(struct work_struct *work);

/* receive.c */
void sluice_receive_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_receive_name_buffer(const struct sluice_job *job, struct sluice_cqe *cqe);
void sluice_receive_end(struct sluice_job *job, int ending);
void sluice_receive_serve(struct sluice_attachment *att, bool may_sleep);

/* grant.c */
int sluice_ring_grant(struct sluice_ring *ring, struct sluice_grant_args *args);
void sluice_revoke_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_att_revoke_all(struct sluice_attachment *att);
int sluice_rendezvous_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_rendezvous_check(struct sluice_job *job, int otherwise);

/* remote.c */
int sluice_job_add_rma(struct sluice_job *job);
void sluice_rma_job_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_rma_job_serve(struct sluice_attachment *att);
bool sluice_rma_job_holds_fence(struct sluice_attachment *att, struct list_head *starts);
void sluice_rma_job_cancel(struct sluice_job *job);
void sluice_rma_job_abandon(struct sluice_attachment *att);
void sluice_fetch_start(struct sluice_attachment *att, struct sluice_job *job,
			const struct sluice_msg_head *head);
struct sluice_job *sluice_fetch_next(struct sluice_attachment *att);
int sluice_fetch_finish(struct sluice_attachment *att, struct sluice_job *job);
void sluice_fetch_abandon(struct sluice_attachment *att, struct sluice_job *job);

/* report.c */
bool sluice_report_unclaimed(struct sluice_attachment *att, const struct sluice_msg_head *head);
void sluice_report_connections(struct sluice_attachment *att);
void sluice_report_events(struct sluice_attachment *att, bool may_sleep);

#endif /* SLUICE_RING_INTERNAL_H */
