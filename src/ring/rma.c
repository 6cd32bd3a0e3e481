// SPDX-License-Identifier: GPL-2.0-only
/*
 * RMA jobs, which use a peer's memory: READ, WRITE and atomics.
 *
 * A job waits in att->opening until its channel has opened, and then goes to the memory layer. A
 * WRITE stays in att->writes, so that a fence can wait for it. With SLUICE_SQE_NOTIFY it then moves
 * to att->notices, and an empty message tells the peer.
 *
 * A launched operation cannot be stopped. If the attachment ends first, WRITEs are abandoned:
 * job->att is cleared, and the operation's callback finishes the job.
 */
#include "internal.h"

/* Allocates job->rma, unless the job has one already. */
int sluice_job_add_rma(struct sluice_job *job)
{
	job->rma = job->rma ?: sluice_account_zalloc(&job->ring->account, sizeof(*job->rma));
	if (!job->rma)
		return -ENOMEM;
	job->rma->job = job;
	return 0;
}

static void sluice_rma_job_done(struct sluice_access *access, int err)
{
	struct sluice_job *job = sluice_job_of(access);

	if (!job->nr_ranges && !err)
		job->cqe.value = access->operand;
	sluice_job_finish(job, err ?: (s64)job->len);
}

/* A WRITE has ended: queues its message, or lets a fence go on. job->att is NULL if abandoned. */
static void sluice_write_done(struct sluice_access *access, int err)
{
	struct sluice_job *job = sluice_job_of(access);
	bool notify = !err && (job->flags & SLUICE_SQE_NOTIFY);
	struct sluice_ring *ring = job->ring;
	struct sluice_attachment *att;

	spin_lock_bh(&ring->lock);
	att = job->att;
	list_del_init(&job->node);
	if (notify && att)
		list_add_tail(&job->node, &att->notifies);
	if (att && (notify || (list_empty(&att->writes) && !list_empty(&att->starts))))
		sluice_att_schedule_slow(att);
	spin_unlock_bh(&ring->lock);

	if (!notify || !att)
		sluice_job_finish(job, err ?: notify ? -ECOMM : (s64)job->len);
}

static void sluice_rma_job_put_channel(struct sluice_channel *ch)
{
	atomic_dec(&ch->accesses);
	sluice_channel_put(ch);
}

static void sluice_rma_job_launch(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_access *access = &job->rma->access;
	struct sluice_channel *ch = job->rma->ch;
	int err = sluice_channel_connect_result(ch);

	list_del_init(&job->node);
	job->rma->ch = NULL;
	if (err) {
		sluice_job_finish(job, err);
	} else if (job->cqe.op == SLUICE_OP_WRITE) {
		access->done = sluice_write_done;
		access->follows = job->flags & SLUICE_SQE_FOLLOWS;
		spin_lock_bh(&att->ring->lock);
		list_add_tail(&job->node, &att->writes);
		spin_unlock_bh(&att->ring->lock);
		sluice_access_start(access, ch);
	} else {
		access->done = sluice_rma_job_done;
		sluice_access_start(access, ch);
	}
	sluice_rma_job_put_channel(ch);
}

static bool sluice_rma_job_is_decided(const struct sluice_job *job)
{
	return READ_ONCE(job->rma->ch->connected) || READ_ONCE(job->rma->ch->error);
}

void sluice_rma_job_start(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_channel *ch = ERR_PTR(-EINVAL);

	if (sluice_att_has_messages(att) || !(job->cqe.peer || (job->flags & SLUICE_SQE_NOTIFY)))
		ch = sluice_hook_channel(att->hook.sk, job->cqe.peer);
	if (IS_ERR(ch)) {
		sluice_job_finish(job, PTR_ERR(ch));
		return;
	}
	sluice_channel_get(ch);
	/* Counted now, or the channel could open and go idle before the job is launched. */
	atomic_inc(&ch->accesses);
	job->rma->ch = ch;
	job->rma->access.op = job->cqe.op;
	job->rma->access.local = job->ranges[0];
	if (list_empty(&att->opening) && sluice_rma_job_is_decided(job))
		sluice_rma_job_launch(att, job);
	else
		list_add_tail(&job->node, &att->opening);
}

static void sluice_write_notify_end(struct sluice_job *job, int err)
{
	/* Any errno but -ECOMM would tell the program that nothing has been written. */
	sluice_job_finish(job, err ? -ECOMM : (s64)job->len);
}

static void sluice_write_notify_zc_done(struct sluice_zc_notify *zc)
{
	sluice_write_notify_end(container_of(zc, struct sluice_job, zc), zc->error);
}

/*
 * Sends a WRITE's SLUICE_SQE_NOTIFY message. As with a send, the job lasts while its message
 * exceeds the send buffer, so the limit on jobs bounds such messages.
 */
static void sluice_rma_job_notify(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_send_desc desc = { .tag = job->cqe.tag, .zc = &job->zc };
	int err;

	job->zc = (struct sluice_zc_notify) { .done = sluice_write_notify_zc_done };
	err = sluice_hook_send(att->hook.sk, job->cqe.peer, &desc);
	if (err || !desc.zc)
		sluice_write_notify_end(job, err);
}

static void sluice_rma_job_take(struct sluice_attachment *att, struct list_head *from,
				struct list_head *to)
{
	spin_lock_bh(&att->ring->lock);
	list_splice_init(from, to);
	spin_unlock_bh(&att->ring->lock);
}

/* Launches the jobs whose channel has opened or failed, and sends WRITEs' messages. May sleep. */
void sluice_rma_job_serve(struct sluice_attachment *att)
{
	struct sluice_job *job, *next;
	LIST_HEAD(notifies);

	/* Backwards, so that a channel which opens meanwhile lets no job pass an earlier one. */
	list_for_each_entry_reverse(job, &att->opening, node)
		job->rma->decided = sluice_rma_job_is_decided(job);
	list_for_each_entry_safe(job, next, &att->opening, node) {
		if (!job->rma->decided)
			continue;
		sluice_rma_job_launch(att, job);
		/* A fence may have waited for this job. */
		sluice_att_defer(att, true);
		cond_resched();
	}

	sluice_rma_job_take(att, &att->notifies, &notifies);
	list_for_each_entry_safe(job, next, &notifies, node) {
		list_del_init(&job->node);
		sluice_rma_job_notify(att, job);
		cond_resched();
	}
}

/* Whether a fence must wait for a WRITE. If so, all of @starts goes back to att->starts. */
bool sluice_rma_job_holds_fence(struct sluice_attachment *att, struct list_head *starts)
{
	struct sluice_job *job;
	bool holds = false;

	sluice_rma_job_serve(att);
	list_for_each_entry(job, &att->opening, node)
		holds |= job->cqe.op == SLUICE_OP_WRITE;
	spin_lock_bh(&att->ring->lock);
	holds |= !list_empty(&att->writes) || !list_empty(&att->notifies);
	if (holds)
		list_splice_init(starts, &att->starts);
	spin_unlock_bh(&att->ring->lock);
	return holds;
}

/* Cancels an RMA job that waits for its channel to open. */
void sluice_rma_job_cancel(struct sluice_job *job)
{
	sluice_rma_job_put_channel(job->rma->ch);
	sluice_job_finish(job, -ECANCELED);
}

/* Abandons WRITEs as @att ends. They go on, but their SLUICE_SQE_NOTIFY messages are not sent. */
void sluice_rma_job_abandon(struct sluice_attachment *att)
{
	struct sluice_job *job, *next;
	LIST_HEAD(notifies);

	spin_lock_bh(&att->ring->lock);
	list_for_each_entry_safe(job, next, &att->writes, node) {
		list_del_init(&job->node);
		job->att = NULL;
	}
	spin_unlock_bh(&att->ring->lock);

	sluice_rma_job_take(att, &att->notifies, &notifies);
	list_for_each_entry_safe(job, next, &notifies, node)
		sluice_job_finish(job, -ECOMM);
}
