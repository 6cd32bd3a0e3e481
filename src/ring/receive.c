// SPDX-License-Identifier: GPL-2.0-only
/*
 * Giving what a socket has received to the receive jobs that wait for it.
 *
 * A stream's bytes go to the first receive. A message goes to the earliest receive that matches its
 * peer, tag and size. If none matches, the sender is passed over until a new receive starts, so
 * that its messages stay in order. Softirq leaves large copies and rendezvous to the work item.
 *
 * A receive waits if the pool has no buffer, or a multishot one if the completion queue is full.
 * When a connection ends or a peer goes, its receives end after the last data has been taken.
 */
#include "internal.h"

/* Copies that an attachment may make at a time, before other sockets get their turns. */
#define SLUICE_RECEIVE_BUDGET	16

/* Ends a receive that will get no more data; @ending is SLUICE_HOOK_END or an errno. */
void sluice_receive_end(struct sluice_job *job, int ending)
{
	if (job->flags & SLUICE_SQE_POOL) {
		job->att->rematch = true;
		job->cqe.region = 0;
		job->cqe.offset = 0;
	}
	if (!job->got && ending == SLUICE_HOOK_END)
		job->cqe.flags = SLUICE_CQE_END;
	sluice_job_abort(job, job->got ? (s64)job->got : min(ending, 0));
}

static int sluice_receive_check(struct sluice_attachment *att, const struct sluice_job *job)
{
	if (!sluice_att_has_messages(att) && sluice_job_has_dmabuf(job))
		return -EOPNOTSUPP;
	if (!sluice_att_has_messages(att))
		return job->len && !job->cqe.peer && !job->cqe.tag && !job->mask ? 0 : -EINVAL;
	if (job->flags & SLUICE_SQE_WAITALL)
		return -EINVAL;
	return job->cqe.peer ? sluice_hook_peer_ending(att->hook.sk, job->cqe.peer) : 0;
}

void sluice_receive_start(struct sluice_attachment *att, struct sluice_job *job)
{
	int err = sluice_receive_check(att, job);

	if (err) {
		sluice_receive_end(job, err);
		return;
	}
	list_add_tail(&job->node, &att->receives);
	if (sluice_att_has_messages(att))
		sluice_hook_rewind(att->hook.sk, job->cqe.peer);
}

/*
 * Gets a receive from the pool a buffer and, if multishot, room for a completion. Returns zero;
 * -EAGAIN if the job must wait; or -EINVAL if the job has been ended.
 */
static int sluice_receive_prepare(struct sluice_attachment *att, struct sluice_job *job)
{
	bool multishot = job->flags & SLUICE_SQE_MULTISHOT;
	int buffer;

	if (!(job->flags & SLUICE_SQE_POOL))
		return 0;
	if (multishot && !sluice_ring_reserve_cqe(att)) {
		/* The attachment keeps its place among the waiters for a buffer. */
		att->needs_buffer = !list_empty(&att->buffer_wait);
		return -EAGAIN;
	}
	buffer = sluice_ring_get_buffer(att);
	if (buffer >= 0) {
		job->ranges[0].offset = buffer * job->len;
		return 0;
	}
	if (multishot)
		sluice_ring_unreserve_cqe(att->ring);
	if (buffer != -EAGAIN)
		sluice_receive_end(job, buffer);
	return buffer;
}

/* Names the pool buffer that the job has taken, if any, in @cqe. */
void sluice_receive_name_buffer(const struct sluice_job *job, struct sluice_cqe *cqe)
{
	if (!(job->flags & SLUICE_SQE_POOL))
		return;
	cqe->flags = SLUICE_CQE_BUFFER;
	cqe->offset = job->ranges[0].offset;
	cqe->buffer = (u32)cqe->offset / (u32)job->len;
}

static void sluice_receive_complete(struct sluice_job *job, u64 len, u64 peer, u64 tag)
{
	bool multishot = job->flags & SLUICE_SQE_MULTISHOT;
	struct sluice_cqe copy = job->cqe, *cqe = multishot ? &copy : &job->cqe;

	cqe->peer = peer;
	cqe->tag = tag;
	sluice_receive_name_buffer(job, cqe);
	job->att->rematch |= !multishot && (job->flags & SLUICE_SQE_POOL);
	if (!multishot) {
		sluice_job_finish(job, len);
		return;
	}
	cqe->flags |= SLUICE_CQE_MORE;
	cqe->result = len;
	sluice_ring_post(job->ring, cqe);
}

/* Fills a stream's first receive. Returns false when no more can be done for now. */
static bool sluice_receive_bytes(struct sluice_attachment *att)
{
	struct sluice_job *job = list_first_entry_or_null(&att->receives, struct sluice_job, node);
	struct sock *sk = att->hook.sk;
	struct iov_iter iter;
	u64 got;
	u32 len;
	int err;

	if (!job)
		return false;
	if (sluice_hook_unread(sk)) {
		err = sluice_receive_prepare(att, job);
		if (err)
			return err != -EAGAIN;
		len = min_t(u64, job->len - job->got, SLUICE_ATOMIC_COPY_MAX);
		sluice_mem_range_iter(&iter, ITER_DEST, job->ranges, job->got, len);
		job->got += sluice_hook_read(sk, &iter);
	}

	/* A receive from the pool completes at once, so a cancel never has a buffer to return. */
	if (!job->got || (job->got < job->len && !(job->flags & SLUICE_SQE_POOL) &&
			  ((job->flags & SLUICE_SQE_WAITALL) || sluice_hook_unread(sk))))
		return sluice_hook_unread(sk);
	got = job->got;
	job->got = 0;
	sluice_receive_complete(job, got, 0, 0);
	return true;
}

/* Sets *@match to the earliest receive for a message, or NULL. Returns false if deferred. */
bool sluice_receive_match(struct sluice_attachment *att, const struct sluice_msg_head *head,
			  bool may_sleep, struct sluice_job **match)
{
	unsigned int steps = 0;
	struct sluice_job *job;

	*match = NULL;
	list_for_each_entry(job, &att->receives, node) {
		if (!sluice_att_may_walk(att, may_sleep, &steps))
			return false;
		if (sluice_job_is_fetching(job) && !(job->flags & SLUICE_SQE_MULTISHOT))
			continue;
		if (sluice_receive_fits(job, head->peer, head->message.tag, head->message.len)) {
			*match = job;
			break;
		}
	}
	if (!*match || may_sleep ||
	    (head->message.len <= SLUICE_ATOMIC_COPY_MAX && !head->message.rendezvous))
		return true;
	sluice_att_defer(att, true);
	return false;
}

/* Delivers or passes over the next message. Returns false when no more can be done for now. */
static bool sluice_receive_message(struct sluice_attachment *att, bool may_sleep)
{
	struct sock *sk = att->hook.sk;
	struct sluice_msg_head head;
	struct sluice_job *job;
	struct iov_iter iter;
	bool copy;
	int err;

	if (!sluice_hook_peek(sk, &head))
		return false;
	if (sluice_recv_batch(att, &head))
		return true;
	if (!sluice_receive_match(att, &head, may_sleep, &job)) {
		att->needs_buffer = !list_empty(&att->buffer_wait);
		return false;
	}
	if (!job) {
		if (!sluice_report_unclaimed(att, &head))
			return false;
		sluice_hook_pass(sk, &head, true);
		return true;
	}
	if (sluice_job_is_fetching(job)) {
		sluice_hook_pass(sk, &head, false);
		return true;
	}
	copy = head.message.len && !(job->flags & SLUICE_SQE_DISCARD);
	if (copy && !head.message.rendezvous && sluice_job_has_dmabuf(job)) {
		job->cqe.peer = head.peer;
		job->cqe.tag = head.message.tag;
		sluice_receive_end(job, -EOPNOTSUPP);
		return true;
	}
	if (copy && head.message.rendezvous && sluice_job_add_rma(job)) {
		sluice_receive_end(job, -ENOMEM);
		return true;
	}

	err = sluice_receive_prepare(att, job);
	if (err == -EAGAIN && att->needs_buffer && !list_is_singular(&att->receives)) {
		/* Other senders' messages may match receives that need no pool buffer. */
		sluice_hook_pass(sk, &head, false);
		att->rewind = true;
		return true;
	}
	if (err)
		return err != -EAGAIN;

	if (copy && head.message.rendezvous) {
		if (job->flags & SLUICE_SQE_MULTISHOT)
			sluice_ring_unreserve_cqe(att->ring);
		sluice_fetch_start(att, job, &head);
		return true;
	}
	if (copy)
		sluice_mem_range_iter(&iter, ITER_DEST, job->ranges, 0, head.message.len);
	sluice_hook_take(sk, &head, copy ? &iter : NULL);
	sluice_receive_complete(job, head.message.len, head.peer, head.message.tag);
	return true;
}

/* Completes the receives whose READ of a rendezvous has ended. */
static void sluice_receive_fetched(struct sluice_attachment *att, bool may_sleep)
{
	struct sluice_job *job;
	bool multishot;
	int err;

	while (!list_empty(&att->fetched) && (job = sluice_fetch_next(att, may_sleep))) {
		multishot = job->flags & SLUICE_SQE_MULTISHOT;
		if (multishot && !sluice_ring_reserve_cqe(att))
			return;
		/* Senders may have been passed over while this receive was busy. */
		if (job->flags & SLUICE_SQE_POOL)
			sluice_hook_rewind(att->hook.sk, 0);
		err = sluice_fetch_finish(att, job);
		if (!err) {
			sluice_receive_complete(job, job->rma->access.local.len,
						job->rma->peer, job->rma->tag);
			continue;
		}
		if (multishot)
			sluice_ring_unreserve_cqe(att->ring);
		job->cqe.peer = job->rma->peer;
		sluice_receive_name_buffer(job, &job->cqe);
		sluice_job_abort(job, err);
	}
}

static void sluice_receive_end_all(struct sluice_attachment *att, int ending, bool may_sleep)
{
	struct sluice_job *job, *next;
	unsigned int steps = 0;
	int err;

	att->departures |= sluice_att_has_messages(att) &&
	sluice_hook_take_departures(att->hook.sk);
	if (!ending && !att->departures && !READ_ONCE(att->hook.sk->sk_err))
		return;
	list_for_each_entry_safe(job, next, &att->receives, node) {
		if (!sluice_att_may_walk(att, may_sleep, &steps))
			return;
		if (sluice_job_is_fetching(job))
			continue;
		err = ending;
		if (!err && job->cqe.peer)
			err = sluice_hook_peer_ending(att->hook.sk, job->cqe.peer);
		else if (!err)
			err = sluice_hook_take_loss(att->hook.sk);
		if (err)
			sluice_receive_end(job, err);
	}
	att->departures = false;
}

/* Keeps or gives up the attachment's wait for a pool buffer, and retries passed-over senders. */
static void sluice_receive_queue_for_pool(struct sluice_attachment *att, bool more)
{
	bool rematch = att->rematch;

	att->rematch = false;
	if (!att->rewind) {
		if (!att->needs_buffer && !more)
			sluice_ring_leave_buffer_wait(att);
	} else if (sluice_ring_may_get_buffer(att) || rematch) {
		att->rewind = false;
		sluice_hook_rewind(att->hook.sk, 0);
		sluice_att_defer(att, false);
	}
}

void sluice_receive_serve(struct sluice_attachment *att, bool may_sleep)
{
	bool more = !list_empty(&att->receives) || (att->watch & SLUICE_WATCH_UNCLAIMED);
	bool messages = sluice_att_has_messages(att);
	struct sock *sk = att->hook.sk;
	int budget, ending;

	sluice_receive_fetched(att, may_sleep);
	/* Sampled first: if the connection had ended, all its data is queued. */
	ending = sluice_hook_ending(sk);
	att->needs_buffer = false;
	for (budget = SLUICE_RECEIVE_BUDGET; more && budget; budget--)
		more = messages ? sluice_receive_message(att, may_sleep) :
				  sluice_receive_bytes(att);
	if (more)
		sluice_att_defer(att, false);
	sluice_receive_queue_for_pool(att, more);

	if (ending && (messages ? sluice_hook_has_message(sk) : sluice_hook_unread(sk)))
		ending = 0;
	sluice_receive_end_all(att, ending, may_sleep);
}
