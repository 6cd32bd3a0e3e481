// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a job, and chains.
 *
 * A job is launched, waits for its step if it is in a chain, is started under its socket's lock,
 * and finishes exactly once. A finished job holds its completion until the queue has room, so no
 * completion needs memory.
 *
 * A chain's next step starts when all jobs of the current step have finished. If one of them fails,
 * the later steps are cancelled.
 */
#include "internal.h"

/**
 * struct sluice_chain - jobs that run in steps; under the ring's lock
 * @jobs: the jobs that wait for their step, in order
 * @running: the number of unfinished jobs in the current step
 * @failed: a job of the chain has failed
 * @tag: the tag of the last successful receive, for SLUICE_SQE_FORWARD
 * @len: the length of the last successful receive, for SLUICE_SQE_FORWARD
 */
struct sluice_chain {
	struct list_head jobs;
	unsigned int running;
	bool failed;
	u64 tag;
	u64 len;
};

static void sluice_job_unuse(struct sluice_job *job)
{
	while (job->nr_ranges)
		sluice_region_unuse(&job->ranges[--job->nr_ranges]);
}

/* Frees a job that is on no list. */
void sluice_job_drop(struct sluice_job *job)
{
	sluice_job_unuse(job);
	if (job->rma)
		sluice_account_free(&job->ring->account, job->rma, sizeof(*job->rma));
	sluice_account_free(&job->ring->account, job, job->size);
}

static void sluice_job_free(struct sluice_job *job)
{
	struct sluice_ring *ring = job->ring;

	list_del(&job->node);
	WRITE_ONCE(ring->jobs, ring->jobs - 1);
	sluice_job_drop(job);
	sluice_ring_put(ring);
}

/* Writes the completions that wait, as far as there is room. */
void sluice_ring_write_finished(struct sluice_ring *ring)
{
	struct sluice_job *job, *next;

	list_for_each_entry_safe(job, next, &ring->finished, node) {
		if (!ring->closed && !sluice_ring_has_room(ring))
			return;
		if (!ring->closed)
			sluice_ring_write(ring, &job->cqe);
		sluice_job_free(job);
	}
}

/* Queues the completion of a job that is on no list. sluice_ring_write_finished() must follow. */
static void sluice_job_complete(struct sluice_job *job, s64 result, bool success)
{
	/* Release the regions before the program can see the completion, and unregister them. */
	sluice_job_unuse(job);
	job->cqe.result = result;
	if (success && (job->flags & SLUICE_SQE_QUIET))
		sluice_job_free(job);
	else
		list_move_tail(&job->node, &job->ring->finished);
}

/* Cancels the jobs that wait for @step or a later one. */
static void sluice_chain_cancel_from(struct sluice_chain *chain, u32 step)
{
	struct sluice_job *job, *next;

	list_for_each_entry_safe(job, next, &chain->jobs, link) {
		if (job->step < step)
			continue;
		list_del(&job->link);
		sluice_job_complete(job, -ECANCELED, false);
	}
}

/*
 * Hands a job to its attachment to start. The attachment is added to @served with a reference or,
 * if @served is NULL, left to the work item.
 */
static void sluice_job_dispatch(struct sluice_job *job, struct list_head *served)
{
	struct sluice_attachment *att = job->att;

	list_move_tail(&job->node, &att->starts);
	if (!served) {
		sluice_att_schedule_slow(att);
	} else if (list_empty(&att->submitted)) {
		refcount_inc(&att->ref);
		list_add_tail(&att->submitted, served);
	}
}

/*
 * Starts a chain's next step, or frees the chain. After a failure the later steps are cancelled
 * only here, when no SLUICE_SQE_QUIET job is still using its memory.
 */
static void sluice_chain_advance(struct sluice_chain *chain, struct list_head *served)
{
	struct sluice_job *job, *next;
	u32 step = 0;

	list_for_each_entry_safe(job, next, &chain->jobs, link) {
		if (step ? job->step != step : chain->failed)
			break;
		step = job->step;
		list_del(&job->link);
		if (job->error) {
			chain->failed = true;
			sluice_job_complete(job, job->error, false);
			continue;
		}
		if (job->flags & SLUICE_SQE_FORWARD) {
			job->cqe.tag = chain->tag;
			job->len = min(job->len, chain->len);
			job->ranges[0].len = job->len;
		}
		chain->running++;
		sluice_job_dispatch(job, served);
	}
	if (!chain->running) {
		sluice_chain_cancel_from(chain, 0);
		kfree(chain);
	}
}

static void sluice_job_end_locked(struct sluice_job *job, s64 result, bool success)
{
	struct sluice_chain *chain = job->chain;

	if (chain && success && job->cqe.op == SLUICE_OP_RECV) {
		chain->tag = job->cqe.tag;
		chain->len = result;
	}
	sluice_job_complete(job, result, success);
	if (!chain)
		return;
	chain->failed |= !success;
	if (!--chain->running)
		sluice_chain_advance(chain, NULL);
}

static void sluice_job_end(struct sluice_job *job, s64 result, bool success)
{
	struct sluice_ring *ring = job->ring;

	spin_lock_bh(&ring->lock);
	sluice_job_end_locked(job, result, success);
	sluice_ring_write_finished(ring);
	spin_unlock_bh(&ring->lock);
}

/* Ends a job that has started, and takes the job off its list. Works in any context. */
void sluice_job_finish(struct sluice_job *job, s64 result)
{
	sluice_job_end(job, result, result >= 0);
}

/* Ends a started job as a failure, which stops its chain, even if @result is not negative. */
void sluice_job_abort(struct sluice_job *job, s64 result)
{
	sluice_job_end(job, result, false);
}

static void sluice_job_enlist(struct sluice_job *job, struct sluice_ring *ring)
{
	refcount_inc(&ring->ref);
	WRITE_ONCE(ring->jobs, ring->jobs + 1);
	job->att = xa_load(&ring->attachments, job->cqe.socket);
	if (!job->error && (!job->att || job->att->gone))
		job->error = -EBADF;
	if (!job->error)
		list_add_tail(&job->node, &job->att->waiting);
}

/**
 * sluice_jobs_launch() - hand over one job, or a chain of them
 * @ring: the ring, whose submit lock is held
 * @jobs: the jobs, by their @link; emptied on success
 * @served: gets the attachments that have jobs to start now
 *
 * Return: zero or -ENOMEM.
 */
int sluice_jobs_launch(struct sluice_ring *ring, struct list_head *jobs, struct list_head *served)
{
	struct sluice_job *job, *first = list_first_entry(jobs, struct sluice_job, link);
	struct sluice_chain *chain = NULL;

	if (!list_is_singular(jobs)) {
		chain = kzalloc(sizeof(*chain), GFP_KERNEL_ACCOUNT);
		if (!chain)
			return -ENOMEM;
	}

	spin_lock_bh(&ring->lock);
	list_for_each_entry(job, jobs, link) {
		job->chain = chain;
		sluice_job_enlist(job, ring);
	}
	if (chain) {
		list_replace(jobs, &chain->jobs);
		sluice_chain_advance(chain, served);
	} else if (first->error) {
		sluice_job_complete(first, first->error, false);
	} else {
		sluice_job_dispatch(first, served);
	}
	sluice_ring_write_finished(ring);
	spin_unlock_bh(&ring->lock);
	INIT_LIST_HEAD(jobs);
	return 0;
}

static bool sluice_job_matches(const struct sluice_job *job, u64 cookie, u64 mask)
{
	return !((job->cqe.cookie ^ cookie) & mask);
}

static int sluice_jobs_cancel_waiting(struct sluice_attachment *att, u64 cookie, u64 mask)
{
	struct sluice_job *job, *next;
	LIST_HEAD(cancelled);
	int count = 0;

	spin_lock_bh(&att->ring->lock);
	list_for_each_entry_safe(job, next, &att->waiting, node) {
		if (sluice_job_matches(job, cookie, mask)) {
			list_move_tail(&job->node, &cancelled);
			count++;
		}
	}
	/* Cancelling a job also cancels its chain's later steps, which may be on this list. */
	while ((job = list_first_entry_or_null(&cancelled, struct sluice_job, node))) {
		list_del(&job->link);
		if (!list_empty(&job->chain->jobs) &&
		    list_last_entry(&job->chain->jobs, struct sluice_job, link)->step > job->step)
			sluice_chain_cancel_from(job->chain, job->step + 1);
		sluice_job_complete(job, -ECANCELED, false);
	}
	list_for_each_entry_safe(job, next, &att->starts, node) {
		if (sluice_job_matches(job, cookie, mask)) {
			sluice_job_end_locked(job, -ECANCELED, false);
			count++;
		}
	}
	sluice_ring_write_finished(att->ring);
	spin_unlock_bh(&att->ring->lock);
	return count;
}

/* A cancel callback returns whether the job ends because of the cancel. */
static bool sluice_receive_cancel(struct sluice_attachment *att, struct sluice_job *job)
{
	bool multishot = job->flags & SLUICE_SQE_MULTISHOT;

	if (!sluice_job_is_fetching(job)) {
		sluice_receive_end(job, -ECANCELED);
		return true;
	}
	/* The message that the job is fetching will be its last. */
	job->flags &= ~SLUICE_SQE_MULTISHOT;
	if (att->gone)
		sluice_fetch_abandon(att, job);
	return multishot;
}

static bool sluice_flush_cancel(struct sluice_attachment *att, struct sluice_job *job)
{
	if (job->cqe.op == SLUICE_OP_SEND) {
		if (att->gone)
			sluice_rendezvous_check(job, -ECANCELED);
		return false;
	}
	sluice_flush_end(&job->flush);
	sluice_job_finish(job, -ECANCELED);
	return true;
}

static bool sluice_opening_cancel(struct sluice_attachment *att, struct sluice_job *job)
{
	sluice_rma_job_cancel(job);
	return true;
}

static int sluice_jobs_cancel_in(struct sluice_attachment *att, struct list_head *jobs, u64 cookie,
				 u64 mask,
				 bool (*cancel)(struct sluice_attachment *, struct sluice_job *))
{
	struct sluice_job *job, *next;
	int count = 0;

	list_for_each_entry_safe(job, next, jobs, node) {
		if (sluice_job_matches(job, cookie, mask))
			count += cancel(att, job);
		cond_resched();
	}
	return count;
}

/* Cancels a locked socket's matching jobs, if unstarted or stoppable. Returns how many. */
int sluice_jobs_cancel(struct sluice_attachment *att, u64 cookie, u64 mask)
{
	int count = sluice_jobs_cancel_waiting(att, cookie, mask);

	count += sluice_jobs_cancel_in(att, &att->receives, cookie, mask, sluice_receive_cancel);
	count += sluice_jobs_cancel_in(att, &att->flushes, cookie, mask, sluice_flush_cancel);
	count += sluice_jobs_cancel_in(att, &att->opening, cookie, mask, sluice_opening_cancel);
	return count;
}
