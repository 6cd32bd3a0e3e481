// SPDX-License-Identifier: GPL-2.0-only
/*
 * Receiving a rendezvous: the READ of its payload into a receive's memory.
 *
 * A sender's next rendezvous are read ahead, if each matches a receive that no other sender could
 * take. Those fetches form a pipeline behind that of the channel's first message, and end in order.
 * Only the first fetch can take its message. If it does not, the others fail with it, and their
 * messages share the fate of the first.
 *
 * A READ cannot be stopped. If the attachment ends first, the receive is abandoned: job->att is
 * cleared, and the READ's callback finishes the job.
 */
#include "internal.h"

/* The most fetches in a pipeline. It is refilled when half have ended, which batches the keys. */
#define SLUICE_PIPELINE_DEPTH	32
/* The most rendezvous that share a receipt, while as many more keep the sender's device busy. */
#define SLUICE_RECEIPT_BATCH	8

/* Queues a receive to be finished, if its READ and the fetch before it have both ended. */
static void sluice_fetch_queue(struct sluice_attachment *att, struct sluice_job *job)
{
	lockdep_assert_held(&att->ring->lock);
	if (!job->rma->read_done || job->rma->behind)
		return;
	list_add_tail(&job->link, &att->fetched);
	sluice_att_schedule(att);
}

static void sluice_fetch_done(struct sluice_access *access, int err)
{
	struct sluice_job *job = sluice_job_of(access);
	struct sluice_ring *ring = job->ring;
	struct sluice_attachment *att;

	spin_lock_bh(&ring->lock);
	att = job->att;
	job->rma->error = err;
	job->rma->read_done = true;
	if (att)
		sluice_fetch_queue(att, job);
	spin_unlock_bh(&ring->lock);
	if (!att)
		sluice_job_abort(job, -ECANCELED);
}

/* Starts the READ of @message. The caller has set @ch, @pipeline, @number and @behind. */
static void sluice_fetch_read(struct sluice_job *job, u64 peer,
			      const struct sluice_message *message)
{
	struct sluice_rma_job *rma = job->rma;

	rma->access = (struct sluice_access) {
		.op = SLUICE_OP_READ,
		.token = message->token,
		.local = job->ranges[0],
		.retries = SLUICE_RENDEZVOUS_RETRIES,
		.repeatable = true,
		.done = sluice_fetch_done,
	};
	rma->access.local.len = message->len;
	rma->peer = peer;
	rma->tag = message->tag;
	rma->read_done = false;
	rma->earlier_error = 0;
	sluice_access_start(&rma->access, rma->ch);
}

/* The number of fetches in the pipeline that @first leads. */
static u32 sluice_pipeline_length(const struct sluice_rma_job *first)
{
	return list_prev_entry(first, pipeline)->number - first->number + 1;
}

/* Adds the sender's next message to the pipeline of @first. Returns whether it has. May sleep. */
static bool sluice_pipeline_add(struct sluice_attachment *att, struct sluice_rma_job *first)
{
	struct sluice_msg_head next = { .peer = first->peer };
	u32 length = sluice_pipeline_length(first);
	struct sluice_job *job;

	if (length == SLUICE_PIPELINE_DEPTH ||
	    !sluice_channel_peek_rendezvous(first->ch, length, &next.message))
		return false;
	sluice_receive_match(att, &next, true, &job);
	/* Senders take turns for the pool, and for receives from any peer. */
	if (!job || job->cqe.peer != next.peer ||
	    (job->flags & (SLUICE_SQE_POOL | SLUICE_SQE_DISCARD)) || sluice_job_add_rma(job))
		return false;

	sluice_channel_get(first->ch);
	job->rma->ch = first->ch;
	job->rma->number = first->number + length;
	job->rma->behind = true;
	list_add_tail(&job->rma->pipeline, &first->pipeline);
	sluice_fetch_read(job, next.peer, &next.message);
	return true;
}

static void sluice_pipeline_fill(struct sluice_attachment *att, struct sluice_rma_job *first)
{
	while (sluice_pipeline_add(att, first))
		;
}

/* Starts the READ of the rendezvous at @head. @job stays in att->receives, and is busy. */
void sluice_fetch_start(struct sluice_attachment *att, struct sluice_job *job,
			const struct sluice_msg_head *head)
{
	struct sluice_rma_job *rma = job->rma;

	rma->ch = sluice_fetch_begin(att->hook.sk, head->mchan);
	rma->number = 0;
	rma->behind = false;
	INIT_LIST_HEAD(&rma->pipeline);
	sluice_fetch_read(job, head->peer, &head->message);
	sluice_pipeline_fill(att, rma);
}

/* Whether the pipeline of a fetch that has ended is to be refilled, before the fetch leaves it. */
static bool sluice_pipeline_is_low(const struct sluice_rma_job *first)
{
	u32 length = sluice_pipeline_length(first);
	struct sluice_message next;

	return !first->error && !first->earlier_error && length <= SLUICE_PIPELINE_DEPTH / 2 &&
	       sluice_channel_peek_rendezvous(first->ch, length, &next);
}

/* The first receive whose fetch has ended, or NULL. sluice_fetch_finish() dequeues the job. */
struct sluice_job *sluice_fetch_next(struct sluice_attachment *att, bool may_sleep)
{
	struct sluice_job *job;

	spin_lock_bh(&att->ring->lock);
	job = list_first_entry_or_null(&att->fetched, struct sluice_job, link);
	spin_unlock_bh(&att->ring->lock);
	/* A lone fetch ends at once, and the sender's next message then waits for its turn. */
	if (!job || list_empty(&job->rma->pipeline) || !sluice_pipeline_is_low(job->rma))
		return job;
	if (!may_sleep) {
		sluice_att_defer(att, true);
		return NULL;
	}
	sluice_pipeline_fill(att, job->rma);
	return job;
}

/* Whether a fetch has failed only because of its destination, so that another receive can work. */
static bool sluice_fetch_may_retry(const struct sluice_rma_job *rma)
{
	return rma->error == -ENOMEM || (rma->error == -EOPNOTSUPP && rma->access.local.dmabuf);
}

/* Ends the first fetch of a pipeline at the message socket. Returns the errno for the receive. */
static int sluice_fetch_settle(struct sock *sk, struct sluice_rma_job *rma)
{
	enum sluice_fetch_outcome outcome = SLUICE_FETCH_TAKE;
	u8 batch = min_t(u32, sluice_pipeline_length(rma), SLUICE_RECEIPT_BATCH);
	int err = rma->earlier_error;

	if (!err && (rma->error || list_empty(&rma->pipeline))) {
		if (sluice_fetch_may_retry(rma))
			outcome = SLUICE_FETCH_KEEP;
		else if (rma->error)
			outcome = SLUICE_FETCH_FAIL;
		if (!sluice_fetch_end(sk, rma->ch, outcome) || outcome == SLUICE_FETCH_FAIL)
			return -ECONNRESET;
		return rma->error;
	}
	if (!err && !sluice_fetch_take(sk, rma->ch, batch))
		err = -ECONNRESET;
	sluice_channel_put(rma->ch);
	return err;
}

/* Takes a fetched message off its channel. Returns zero, or the errno for the receive. */
int sluice_fetch_finish(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_rma_job *rma = job->rma, *next = list_next_entry(rma, pipeline);
	int err = sluice_fetch_settle(att->hook.sk, rma);

	rma->ch = NULL;
	list_del(&rma->pipeline);
	spin_lock_bh(&att->ring->lock);
	list_del(&job->link);
	if (next != rma) {
		next->earlier_error = err;
		next->behind = false;
		sluice_fetch_queue(att, next->job);
	}
	spin_unlock_bh(&att->ring->lock);
	return err;
}

/* Abandons a fetch as @att ends. The message stays queued, and the job ends when its READ has. */
void sluice_fetch_abandon(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_rma_job *rma = job->rma;
	bool read_done;

	if (rma->behind || rma->earlier_error)
		sluice_channel_put(rma->ch);
	else
		sluice_fetch_end(att->hook.sk, rma->ch, SLUICE_FETCH_KEEP);
	list_del(&rma->pipeline);
	list_del_init(&job->node);
	sluice_receive_name_buffer(job, &job->cqe);

	spin_lock_bh(&att->ring->lock);
	read_done = rma->read_done;
	if (read_done && !rma->behind)
		list_del(&job->link);
	job->att = NULL;
	spin_unlock_bh(&att->ring->lock);
	if (read_done)
		sluice_job_abort(job, -ECANCELED);
}
