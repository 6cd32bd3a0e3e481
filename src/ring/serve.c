// SPDX-License-Identifier: GPL-2.0-only
/* Serving an attachment: starting its jobs, and finishing those that can be. */
#include <linux/sched/signal.h>

#include "internal.h"

/* From this message size on, a READ by the receiver costs less than a copy. */
#define SLUICE_RENDEZVOUS_MIN	SZ_256K
/* Attachments that the BH work serves before it requeues itself. */
#define SLUICE_BH_BUDGET	16
/* Jobs that softirq looks at in one list. */
#define SLUICE_BH_STEPS	128

/* Call at each step through a list of jobs. Returns false if the work item has to take over. */
bool sluice_att_may_walk(struct sluice_attachment *att, bool may_sleep, unsigned int *steps)
{
	if (++*steps % SLUICE_BH_STEPS)
		return true;
	if (may_sleep)
		cond_resched();
	else
		sluice_att_defer(att, true);
	return may_sleep;
}

static void sluice_job_zc_done(struct sluice_zc_notify *zc)
{
	struct sluice_job *job = container_of(zc, struct sluice_job, zc);

	sluice_job_finish(job, zc->error ?: (s64)job->len);
}

/* Returns 1 if a send goes by rendezvous, 0 if it goes in packets, or an errno. */
static int sluice_send_choose_rendezvous(struct sluice_attachment *att,
					 const struct sluice_job *job)
{
	bool asked = job->flags & SLUICE_SQE_RENDEZVOUS, must = asked || sluice_job_has_dmabuf(job);
	struct sluice_channel *ch;

	if (!sluice_att_has_messages(att))
		return asked ? -EINVAL : must ? -EOPNOTSUPP : 0;
	if (job->len < (must ? 1 : SLUICE_RENDEZVOUS_MIN) || (job->flags & SLUICE_SQE_GATHER))
		return 0;
	ch = sluice_hook_channel(att->hook.sk, job->cqe.peer);
	if (IS_ERR(ch) || sluice_link_has_keys(READ_ONCE(ch->link)))
		return 1;
	return must ? -EOPNOTSUPP : 0;
}

static void sluice_send_start(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_send_desc desc = {
		.len = job->len,
		.tag = job->cqe.tag,
		.ranges = job->ranges,
		.nr_ranges = job->len ? job->nr_ranges : 0,
		.zc = &job->zc,
	};
	int err = sluice_send_choose_rendezvous(att, job);

	if (err) {
		if (err > 0)
			err = sluice_rendezvous_start(att, job);
		if (err)
			sluice_job_finish(job, err);
		return;
	}
	job->zc = (struct sluice_zc_notify) { .done = sluice_job_zc_done };
	err = -EINVAL;
	if (sluice_att_has_messages(att) ||
	    (!job->cqe.peer && (!desc.tag || (job->flags & SLUICE_SQE_FORWARD))))
		err = sluice_hook_send(att->hook.sk, job->cqe.peer, &desc);
	/* If the payload is sent in place, the notification may have freed the job already. */
	if (err || !desc.zc)
		sluice_job_finish(job, err ?: (s64)desc.len);
}

static void sluice_flush_job_start(struct sluice_attachment *att, struct sluice_job *job)
{
	int err;

	if (sluice_att_has_messages(att)) {
		err = sluice_flush_start(&job->flush, att->hook.sk, job->cqe.peer);
		if (!err)
			list_add_tail(&job->node, &att->flushes);
	} else {
		job->zc = (struct sluice_zc_notify) { .done = sluice_job_zc_done };
		err = job->cqe.peer ? -EINVAL : sluice_hook_await_ack(att->hook.sk, &job->zc);
	}
	if (err)
		sluice_job_finish(job, err);
}

static void sluice_flush_jobs_check(struct sluice_attachment *att, bool may_sleep)
{
	struct sluice_job *job, *next;
	unsigned int steps = 0;
	int result;

	list_for_each_entry_safe(job, next, &att->flushes, node) {
		if (!sluice_att_may_walk(att, may_sleep, &steps))
			return;
		if (job->cqe.op == SLUICE_OP_SEND) {
			sluice_rendezvous_check(job, 0);
			continue;
		}
		result = sluice_flush_check(&job->flush);
		if (result == -EAGAIN)
			continue;
		sluice_flush_end(&job->flush);
		sluice_job_finish(job, result);
	}
}

static void sluice_cancel_start(struct sluice_attachment *att, struct sluice_job *job)
{
	/* Each cancel looks at every job, so many cancels can take minutes. */
	if (fatal_signal_pending(current)) {
		sluice_job_finish(job, -EINTR);
		return;
	}
	/* Receives that were submitted just before the cancel get the data that is there. */
	sluice_receive_serve(att, true);
	sluice_job_finish(job, sluice_jobs_cancel(att, job->cqe.tag, job->mask));
}

static void sluice_job_start(struct sluice_attachment *att, struct sluice_job *job)
{
	switch (job->cqe.op) {
	case SLUICE_OP_SEND:
		sluice_send_start(att, job);
		break;
	case SLUICE_OP_RECV:
		sluice_receive_start(att, job);
		break;
	case SLUICE_OP_FLUSH:
		sluice_flush_job_start(att, job);
		break;
	case SLUICE_OP_CANCEL:
		sluice_cancel_start(att, job);
		break;
	case SLUICE_OP_REVOKE:
		sluice_revoke_start(att, job);
		break;
	default:
		sluice_rma_job_start(att, job);
		break;
	}
}

/* Starts the jobs in att->starts. A chain that adds more meanwhile schedules the work item. */
static void sluice_att_start_jobs(struct sluice_attachment *att)
{
	struct sluice_job *job, *next;
	LIST_HEAD(starts);

	spin_lock_bh(&att->ring->lock);
	list_splice_init(&att->starts, &starts);
	spin_unlock_bh(&att->ring->lock);

	list_for_each_entry_safe(job, next, &starts, node) {
		if ((job->flags & SLUICE_SQE_FENCE) && sluice_rma_job_holds_fence(att, &starts))
			return;
		list_del_init(&job->node);
		sluice_job_start(att, job);
		cond_resched();
	}
}

/* Needs the socket lock or, without @may_sleep, only the socket's spinlock. */
void sluice_att_serve(struct sluice_attachment *att, bool may_sleep)
{
	u32 napi_id;

	if (att->gone)
		return;
	napi_id = sluice_sock_napi_id(att->hook.sk);
	if (napi_id)
		WRITE_ONCE(att->ring->napi_id, napi_id);
	if (may_sleep && sluice_att_has_messages(att))
		sluice_hook_settle(att->hook.sk);
	/* Reports first: a notice that the program has now taken must not stop the sends. */
	if (att->watch) {
		sluice_report_connections(att);
		sluice_report_events(att, may_sleep);
	}
	if (may_sleep) {
		sluice_att_start_jobs(att);
		sluice_rma_job_serve(att);
	} else if (!list_empty(&att->opening)) {
		sluice_att_defer(att, true);
	}
	sluice_receive_serve(att, may_sleep);
	sluice_flush_jobs_check(att, may_sleep);
}

/* Waits for the socket's lock to serve @att, and drops the caller's reference. */
void sluice_att_serve_and_put(struct sluice_attachment *att)
{
	sluice_sock_lock(att->hook.sk);
	sluice_att_serve(att, true);
	release_sock(att->hook.sk);
	sluice_att_put(att);
}

/* Leaves the rest of serving @att to the BH work, or with @slow to the work item. */
void sluice_att_defer(struct sluice_attachment *att, bool slow)
{
	spin_lock_bh(&att->ring->lock);
	if (slow)
		sluice_att_schedule_slow(att);
	else
		sluice_att_schedule(att);
	spin_unlock_bh(&att->ring->lock);
}

/*
 * Dequeues the next attachment to serve, with a reference. The BH work gets none while the
 * completion queue is full.
 */
static struct sluice_attachment *sluice_ring_next(struct sluice_ring *ring, bool slow)
{
	struct sluice_attachment *att = NULL;

	spin_lock_bh(&ring->lock);
	if (slow && !list_empty(&ring->slow)) {
		att = list_first_entry(&ring->slow, struct sluice_attachment, slow);
		list_del_init(&att->slow);
	} else if (!slow && !list_empty(&ring->pending) && sluice_ring_has_room(ring)) {
		att = list_first_entry(&ring->pending, struct sluice_attachment, pending);
		list_del_init(&att->pending);
	}
	if (att)
		refcount_inc(&att->ref);
	spin_unlock_bh(&ring->lock);
	return att;
}

/* Not left to the work item, so that sendmsg() works as soon as the program has taken a notice. */
void sluice_ring_serve_notified(struct sluice_ring *ring, struct list_head *notified)
{
	struct sluice_attachment *att;

	spin_lock_bh(&ring->lock);
	while (!list_empty(notified)) {
		att = list_first_entry(notified, struct sluice_attachment, notice_wait);
		list_del_init(&att->notice_wait);
		refcount_inc(&att->ref);
		spin_unlock_bh(&ring->lock);

		sluice_att_serve_and_put(att);
		spin_lock_bh(&ring->lock);
	}
	spin_unlock_bh(&ring->lock);
}

/* Serves an attachment with bottom halves off, or leaves that until its socket is released. */
void sluice_att_serve_bh(struct sluice_ring_hook *hook)
{
	bh_lock_sock(hook->sk);
	if (sock_owned_by_user_nocheck(hook->sk))
		hook->deferred = true;
	else
		sluice_att_serve(container_of(hook, struct sluice_attachment, hook), false);
	bh_unlock_sock(hook->sk);
}

void sluice_ring_bh_work(struct sluice_bh_work *work)
{
	struct sluice_ring *ring = container_of(work, struct sluice_ring, bh_work);
	struct sluice_attachment *att;
	int budget;

	for (budget = SLUICE_BH_BUDGET; budget; budget--) {
		att = sluice_ring_next(ring, false);
		if (!att)
			return;
		sluice_att_serve_bh(&att->hook);
		sluice_att_put(att);
	}
	sluice_bh_work_queue(work);
}

void sluice_ring_work(struct work_struct *work)
{
	struct sluice_ring *ring = container_of(work, struct sluice_ring, work);
	struct sluice_attachment *att;

	while ((att = sluice_ring_next(ring, true))) {
		if (sluice_sock_lock_if_free(att->hook.sk, &att->hook.deferred)) {
			sluice_att_serve(att, true);
			release_sock(att->hook.sk);
		}
		sluice_att_put(att);
		cond_resched();
	}
}
