/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A ring is a submission queue and a completion queue in memory shared with a program. A submission
 * becomes a job, which belongs to an attachment: the ring's state for one socket.
 *
 * To serve an attachment is to start its jobs and finish those that can be. Whoever can get the
 * socket's lock does so: the submitter; the softirq that brings the socket data, or the ring's BH
 * work, for what needs no sleep; or the ring's work item, for the rest. A socket's other events
 * only schedule one of the last two, so they never recurse into a socket. The ring's lock is a
 * leaf, and may be taken under any other.
 *
 * When the completion queue is full or the receive pool is empty, the work concerned waits, and
 * SLUICE_RING_STALLED asks the program to enter the ring once it has made room (complete.c).
 *
 * The program can write the whole mapping at any time. So the kernel keeps its own positions, reads
 * each of the program's words once, and masks every index.
 */
#ifndef SLUICE_RING_INTERNAL_H
#define SLUICE_RING_INTERNAL_H

#include "memory/region.h"
#include "message/message.h"
#include "ring.h"

/**
 * struct sluice_ring - the kernel's state of a ring
 * @ref: one for the file, and one for each attachment, job and grant
 * @rcu: delays the free, since a socket's alert may still take @lock
 * @account: charged for the mapping and the jobs
 * @net: the namespace whose counters the ring uses
 * @layout: the mapping's sizes and offsets, as the program was told them
 * @state: the start of the mapping, with the shared positions and flags
 * @sqes: the submission queue, in the mapping
 * @cqes: the completion queue, in the mapping
 * @fill: the fill queue, in the mapping: the numbers of the receive pool's free buffers
 * @attachments: attachments by id; an entry is erased only after it has been marked as gone
 * @next_attachment: the allocation cursor of @attachments
 * @wait: where tasks wait for completions
 * @napi_id: the NAPI id of the socket that was last served; under no lock
 * @bh_work: serves @pending
 * @work: serves @slow
 * @free_work: frees the ring
 * @submit_lock: covers the fields from @regions to @sq_head; taken before a socket's lock
 * @regions: regions by id
 * @next_region: the allocation cursor of @regions
 * @open_grants: the open grants that have not been revoked
 * @sq_head: the position of the next submission
 * @lock: covers the rest, with bottom halves off
 * @closed: nobody takes completions any more
 * @stalled: SLUICE_RING_STALLED is set
 * @cq_tail: the position of the next completion
 * @cq_reserved: entries past @cq_tail that somebody is about to write
 * @fill_head: the position of the next buffer in @fill
 * @jobs: the number of launched jobs that have not had their last completion
 * @finished: jobs that wait only for room in the completion queue
 * @pending: attachments for @bh_work to serve
 * @slow: attachments for @work to serve, since serving them may sleep
 * @buffer_wait: attachments that wait for a buffer, in turn
 * @notice_wait: attachments that wait for the program to take the completion of a notice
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

	struct mutex submit_lock; /* covers the fields from regions to sq_head */
	struct xarray regions;
	u32 next_region;
	struct list_head open_grants;
	u32 sq_head;

	spinlock_t lock; /* covers the fields below, with bottom halves off */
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
	struct list_head notice_wait;
};

/**
 * struct sluice_attachment - a ring's state for one socket
 * @hook: the hook on the socket; holds a reference to the socket
 * @ref: one for the ring's table, and one for whoever is about to serve the attachment
 * @rcu: for freeing
 * @ring: the ring; referenced and constant
 * @id: the index in the ring's table; constant
 * @watch: SLUICE_WATCH_* bits; constant
 * @cookie: the program's value for reports; constant
 * @submitted: in the submitter's list of attachments to serve, under the submit lock
 * @gone: the socket is detached; written under both the socket lock and the ring's lock
 * @pending: in the ring's @pending, under the ring's lock
 * @slow: in the ring's @slow, under the ring's lock
 * @buffer_wait: in the ring's @buffer_wait, under the ring's lock
 * @notice_wait: in the ring's @notice_wait, under the ring's lock
 * @waiting: jobs whose chain has not reached them; under the ring's lock
 * @starts: jobs to start; under the ring's lock
 * @writes: WRITE jobs that are under way; under the ring's lock
 * @notifies: WRITE jobs whose SLUICE_SQE_NOTIFY message is due; under the ring's lock
 * @fetched: receives whose fetch has ended, by their @link; under the ring's lock
 * @receives: receive jobs, in the order of their start
 * @flushes: a message socket's flush jobs, and sends whose rendezvous has yet to be read
 * @opening: RMA jobs that wait for a channel to open
 * @grants: the grants that the program has made on this socket
 * @arrivals: the listener's count of arrivals, as last reported
 * @connects: the socket's count of connects, as last reported
 * @needs_buffer: receiving last stopped for want of a pool buffer
 * @rewind: senders have been passed over for want of a pool buffer
 * @rematch: a receive from the pool has ended, so passed-over messages may match another
 * @departures: receives that name a peer are to be checked for that peer's departure
 * @notice_peer: the peer whose notice of loss has been reported and not taken, or zero
 * @notice_end: the completion queue's tail just after the report for @notice_peer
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
	struct list_head notice_wait;
	struct list_head waiting;
	struct list_head starts;
	struct list_head writes;
	struct list_head notifies;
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
 * struct sluice_rma_job - the extra state of a job that uses a token
 * @access: the READ, WRITE or atomic operation
 * @job: the job; constant
 * @ch: the channel, referenced, while the job waits for it to open or fetches a rendezvous
 * @peer: the sender of the rendezvous that is fetched
 * @tag: the tag of the rendezvous that is fetched
 * @pipeline: a circle of the fetches from @ch, in the order of their messages
 * @number: of the fetch in its pipeline
 * @earlier_error: why the fetch before this one has not taken its message, or zero
 * @error: the result of the rendezvous's READ
 * @read_done: the rendezvous's READ has ended; under the ring's lock
 * @behind: the fetch before this one has not ended; cleared under the ring's lock
 * @decided: @ch has opened or failed
 */
struct sluice_rma_job {
	struct sluice_access access;
	struct sluice_job *job;
	struct sluice_channel *ch;
	u64 peer;
	u64 tag;
	struct list_head pipeline;
	u32 number;
	int earlier_error;
	int error;
	bool read_done;
	bool behind;
	bool decided;
};

struct sluice_chain;
struct sluice_ring_grant;

/**
 * struct sluice_job - a submitted operation
 * @node: in one list of the attachment, or in the ring's @finished
 * @link: in the chain until the job's step begins; a receive's may be in @fetched later
 * @ring: the ring; referenced once the job is launched
 * @size: the size of the job's allocation
 * @att: the attachment; valid while the job is on one of its lists, and NULL once abandoned
 * @rma: the state for using a token, or NULL
 * @chain: the job's chain, or NULL
 * @step: the job's step in @chain, from 1
 * @flags: SLUICE_SQE_* bits
 * @error: why the submission is invalid, or zero
 * @mask: the submitted mask; @cqe keeps the submission's other fields
 * @len: the total length of @ranges; for a receive from the pool, the size of a buffer
 * @got: bytes that a stream's receive has so far
 * @cqe: the job's completion
 * @zc: the zero-copy notification of a send, of a WRITE's message, or of a stream's flush
 * @flush: the state of a message socket's flush
 * @rendezvous: the grant of a send by rendezvous
 * @nr_ranges: how many of @ranges are in use
 * @ranges: the memory of the submission's spans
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
 * struct sluice_send_batch - the submitter's state between small sends; see send_batch.c
 * @socket: the attachment id in the last entry, if that entry was a small send
 * @att: the attachment, referenced and with its socket locked; or NULL
 * @region: the region that was last looked up, or NULL
 * @region_id: the id of @region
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

static inline struct sluice_job *sluice_job_of(struct sluice_access *access)
{
	return container_of(access, struct sluice_rma_job, access)->job;
}

/* Whether the job's memory is out of the CPU's reach. Such a job has one range. */
static inline bool sluice_job_has_dmabuf(const struct sluice_job *job)
{
	return job->nr_ranges && job->ranges[0].dmabuf;
}

/* Whether a receive job is busy with a rendezvous. */
static inline bool sluice_job_is_fetching(const struct sluice_job *job)
{
	return job->rma && job->rma->ch;
}

/* ring.c */
extern struct workqueue_struct *sluice_ring_wq;
void sluice_ring_put(struct sluice_ring *ring);
struct sluice_ring *sluice_ring_create(struct sluice_ring_args *args);
void sluice_ring_close(struct sluice_ring *ring);

/* socket.c; the functions down to sluice_hook_read() also work under the socket's spinlock alone */

/* From sluice_hook_ending(): no more data will come, and there is no error. */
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
int sluice_ring_share(struct sluice_ring *ring, struct sluice_ring *from, u32 id);
int sluice_ring_unregister(struct sluice_ring *ring, u32 id);

/* complete.c */
bool sluice_ring_has_enough(struct sluice_ring *ring, u32 wanted);
bool sluice_ring_has_room(struct sluice_ring *ring);
void sluice_ring_write(struct sluice_ring *ring, const struct sluice_cqe *cqe);
bool sluice_ring_reserve_cqe(struct sluice_attachment *att);
void sluice_ring_unreserve_cqe(struct sluice_ring *ring);
u32 sluice_ring_post(struct sluice_ring *ring, const struct sluice_cqe *cqe);
bool sluice_ring_is_taken(struct sluice_attachment *att, u32 end);
bool sluice_ring_may_get_buffer(struct sluice_attachment *att);
int sluice_ring_get_buffer(struct sluice_attachment *att);
int sluice_ring_try_get_buffer(struct sluice_ring *ring);
void sluice_ring_leave_buffer_wait(struct sluice_attachment *att);
int sluice_ring_unstall(struct sluice_ring *ring, struct list_head *notified);
int sluice_ring_wait(struct sluice_ring *ring, const struct sluice_enter_args *args);

/* job.c */
void sluice_job_drop(struct sluice_job *job);
void sluice_job_finish(struct sluice_job *job, s64 result);
void sluice_job_abort(struct sluice_job *job, s64 result);
int sluice_jobs_launch(struct sluice_ring *ring, struct list_head *jobs, struct list_head *served);
void sluice_ring_write_finished(struct sluice_ring *ring);
int sluice_jobs_cancel(struct sluice_attachment *att, u64 cookie, u64 mask);

/* submit.c */
int sluice_ring_submit(struct sluice_ring *ring);

/* recv_batch.c */
bool sluice_recv_batch(struct sluice_attachment *att, struct sluice_msg_head *head);

/* send_batch.c */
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
void sluice_att_serve_and_put(struct sluice_attachment *att);
void sluice_att_defer(struct sluice_attachment *att, bool slow);
void sluice_ring_serve_notified(struct sluice_ring *ring, struct list_head *notified);
void sluice_att_serve_bh(struct sluice_ring_hook *hook);
void sluice_ring_bh_work(struct sluice_bh_work *work);
void sluice_ring_work(struct work_struct *work);

/* receive.c */
void sluice_receive_start(struct sluice_attachment *att, struct sluice_job *job);
bool sluice_receive_match(struct sluice_attachment *att, const struct sluice_msg_head *head,
			  bool may_sleep, struct sluice_job **match);
void sluice_receive_name_buffer(const struct sluice_job *job, struct sluice_cqe *cqe);
void sluice_receive_end(struct sluice_job *job, int ending);
void sluice_receive_serve(struct sluice_attachment *att, bool may_sleep);

/* grant.c */
int sluice_ring_grant(struct sluice_ring *ring, struct sluice_grant_args *args);
void sluice_revoke_start(struct sluice_attachment *att, struct sluice_job *job);
int sluice_ring_grant_open(struct sluice_ring *ring, struct sluice_open_grant_args *args);
int sluice_ring_revoke_open(struct sluice_ring *ring, u64 key);
void sluice_grants_revoke_all(struct list_head *grants);
int sluice_rendezvous_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_rendezvous_check(struct sluice_job *job, int otherwise);

/* rma.c */
int sluice_job_add_rma(struct sluice_job *job);
void sluice_rma_job_start(struct sluice_attachment *att, struct sluice_job *job);
void sluice_rma_job_serve(struct sluice_attachment *att);
bool sluice_rma_job_holds_fence(struct sluice_attachment *att, struct list_head *starts);
void sluice_rma_job_cancel(struct sluice_job *job);
void sluice_rma_job_abandon(struct sluice_attachment *att);

/* fetch.c */
void sluice_fetch_start(struct sluice_attachment *att, struct sluice_job *job,
			const struct sluice_msg_head *head);
struct sluice_job *sluice_fetch_next(struct sluice_attachment *att, bool may_sleep);
int sluice_fetch_finish(struct sluice_attachment *att, struct sluice_job *job);
void sluice_fetch_abandon(struct sluice_attachment *att, struct sluice_job *job);

/* report.c */
bool sluice_report_unclaimed(struct sluice_attachment *att, const struct sluice_msg_head *head);
void sluice_report_connections(struct sluice_attachment *att);
void sluice_report_events(struct sluice_attachment *att, bool may_sleep);

#endif /* SLUICE_RING_INTERNAL_H */
