// SPDX-License-Identifier: GPL-2.0-only
/* Taking submissions: each is copied once, checked, and made a job. */
#include "internal.h"

#define SLUICE_MAX_JOBS		65536
/* Jobs allowed even at the user's memory limit, since a receive may be what frees memory. */
#define SLUICE_MIN_JOBS		16
/* Entries between two calls of cond_resched(). */
#define SLUICE_SUBMIT_STEPS	16
#define SLUICE_SQE_JOINS	(SLUICE_SQE_AFTER | SLUICE_SQE_BESIDE)
#define SLUICE_SQE_COMMON	(SLUICE_SQE_QUIET | SLUICE_SQE_JOINS)
#define SLUICE_SQE_NO_SPAN	(SLUICE_SQE_POOL | SLUICE_SQE_DISCARD)

enum {
	SLUICE_HAS_PEER = BIT(0),
	SLUICE_HAS_TAG = BIT(1),
	SLUICE_HAS_MASK = BIT(2),
	SLUICE_HAS_SPAN = BIT(3),
	SLUICE_HAS_TOKEN = BIT(4),
	SLUICE_HAS_OFFSET = BIT(5),
	SLUICE_HAS_OPERAND = BIT(6),
	SLUICE_HAS_COMPARE = BIT(7),
	SLUICE_HAS_RESERVED = BIT(8),
	SLUICE_HAS_TARGET = SLUICE_HAS_PEER | SLUICE_HAS_TOKEN | SLUICE_HAS_OFFSET,
};

/* The flags and the non-zero fields that each operation may have. */
static const struct sluice_op_form {
	u16 flags;
	u16 fields;
} sluice_op_forms[] = {
	[SLUICE_OP_SEND] = { SLUICE_SQE_GATHER | SLUICE_SQE_FORWARD | SLUICE_SQE_FENCE |
			     SLUICE_SQE_RENDEZVOUS,
			     SLUICE_HAS_PEER | SLUICE_HAS_TAG | SLUICE_HAS_SPAN },
	[SLUICE_OP_RECV] = { SLUICE_SQE_NO_SPAN | SLUICE_SQE_MULTISHOT | SLUICE_SQE_WAITALL,
			     SLUICE_HAS_PEER | SLUICE_HAS_TAG | SLUICE_HAS_MASK | SLUICE_HAS_SPAN },
	[SLUICE_OP_FLUSH] = { 0, SLUICE_HAS_PEER },
	[SLUICE_OP_CANCEL] = { 0, SLUICE_HAS_TAG | SLUICE_HAS_MASK },
	[SLUICE_OP_READ] = { 0, SLUICE_HAS_TARGET | SLUICE_HAS_SPAN },
	[SLUICE_OP_WRITE] = { SLUICE_SQE_NOTIFY | SLUICE_SQE_FOLLOWS,
			      SLUICE_HAS_TARGET | SLUICE_HAS_SPAN | SLUICE_HAS_TAG },
	[SLUICE_OP_FETCH_ADD] = { SLUICE_SQE_FENCE, SLUICE_HAS_TARGET | SLUICE_HAS_OPERAND },
	[SLUICE_OP_COMPARE_SWAP] = { SLUICE_SQE_FENCE,
				     SLUICE_HAS_TARGET | SLUICE_HAS_OPERAND | SLUICE_HAS_COMPARE },
	[SLUICE_OP_REVOKE] = { 0, SLUICE_HAS_TOKEN },
};

/* Sets of flags that exclude each other. */
static const u16 sluice_exclusive_flags[] = {
	SLUICE_SQE_JOINS,
	SLUICE_SQE_GATHER | SLUICE_SQE_FORWARD,
	SLUICE_SQE_GATHER | SLUICE_SQE_RENDEZVOUS,
	SLUICE_SQE_NO_SPAN | SLUICE_SQE_WAITALL,
	SLUICE_SQE_POOL | SLUICE_SQE_QUIET,
};

/**
 * struct sluice_new_chain - the chain that is being read from the queue, or a lone job
 * @jobs: the jobs so far
 * @count: the length of @jobs
 * @step: the step of the last job
 * @receive_step: the first step that has a receive, or zero
 */
struct sluice_new_chain {
	struct list_head jobs;
	u32 count;
	u32 step;
	u32 receive_step;
};

static bool sluice_span_is_set(const struct sluice_span *span)
{
	return span->region | span->reserved | span->offset | span->len;
}

/* The SLUICE_HAS_* bits of an entry's non-zero fields. Tests whole words, as this is a hot path. */
static u16 sluice_sqe_fields(const struct sluice_sqe *sqe)
{
	u64 token[2];

	BUILD_BUG_ON(sizeof(token) != sizeof(sqe->token) || ARRAY_SIZE(sqe->reserved) != 3);
	memcpy(token, &sqe->token, sizeof(token));
	return (sqe->peer ? SLUICE_HAS_PEER : 0) | (sqe->tag ? SLUICE_HAS_TAG : 0) |
	       (sqe->mask ? SLUICE_HAS_MASK : 0) | (sqe->remote_offset ? SLUICE_HAS_OFFSET : 0) |
	       (sqe->operand ? SLUICE_HAS_OPERAND : 0) | (sqe->compare ? SLUICE_HAS_COMPARE : 0) |
	       (sluice_span_is_set(&sqe->span) ? SLUICE_HAS_SPAN : 0) |
	       (token[0] | token[1] ? SLUICE_HAS_TOKEN : 0) |
	       (sqe->reserved[0] | sqe->reserved[1] | sqe->reserved[2] ? SLUICE_HAS_RESERVED : 0);
}

static bool sluice_sqe_is_atomic(const struct sluice_sqe *sqe)
{
	return sqe->op == SLUICE_OP_FETCH_ADD || sqe->op == SLUICE_OP_COMPARE_SWAP;
}

/* Whether @span names no memory, and only gives the size of an atomic operation's word. */
static bool sluice_span_is_word(const struct sluice_span *span)
{
	return !(span->region | span->reserved | span->offset) && span->len <= sizeof(u64) &&
	       is_power_of_2(span->len);
}

static bool sluice_sqe_is_sound(const struct sluice_sqe *sqe)
{
	const struct sluice_op_form *form = &sluice_op_forms[sqe->op];
	u16 allowed = form->fields;
	int i;

	if (sqe->flags & SLUICE_SQE_NO_SPAN)
		allowed &= ~SLUICE_HAS_SPAN;
	if (sluice_sqe_is_atomic(sqe) && sluice_span_is_word(&sqe->span))
		allowed |= SLUICE_HAS_SPAN;
	if ((sqe->flags & SLUICE_SQE_FORWARD) ||
	    (sqe->op == SLUICE_OP_WRITE && !(sqe->flags & SLUICE_SQE_NOTIFY)))
		allowed &= ~SLUICE_HAS_TAG;
	if ((sqe->flags & ~(form->flags | SLUICE_SQE_COMMON)) ||
	    (sluice_sqe_fields(sqe) & ~allowed))
		return false;
	if ((sqe->op == SLUICE_OP_READ || sqe->op == SLUICE_OP_WRITE) && !sqe->span.len)
		return false;
	for (i = 0; i < ARRAY_SIZE(sluice_exclusive_flags); i++) {
		u16 rivals = sqe->flags & sluice_exclusive_flags[i];

		if (rivals & (rivals - 1))
			return false;
	}
	if (sqe->flags & SLUICE_SQE_GATHER)
		return !sqe->span.region && !sqe->span.reserved &&
		       sqe->span.len <= SLUICE_MAX_SPANS;
	return !(sqe->flags & SLUICE_SQE_MULTISHOT) || (sqe->flags & SLUICE_SQE_POOL);
}

static int sluice_job_add_span(struct sluice_ring *ring, struct sluice_job *job,
			       const struct sluice_span *span)
{
	bool write = job->cqe.op == SLUICE_OP_RECV || job->cqe.op == SLUICE_OP_READ;
	int err;

	if (!sluice_span_is_set(span))
		return 0;
	if (!job->nr_ranges) {
		job->cqe.region = span->region;
		job->cqe.offset = span->offset;
	}
	err = sluice_ring_use_span(ring, span, write, &job->ranges[job->nr_ranges]);
	if (err)
		return err;
	job->len += span->len;
	/* The parts of a gathered send go into packets, which the CPU may have to copy. */
	return job->ranges[job->nr_ranges++].dmabuf && (job->flags & SLUICE_SQE_GATHER) ?
	       -EOPNOTSUPP : 0;
}

static int sluice_job_add_spans(struct sluice_ring *ring, struct sluice_job *job,
				const struct sluice_sqe *sqe)
{
	const struct sluice_span __user *spans = u64_to_user_ptr(sqe->span.offset);
	struct sluice_span span = sqe->span;
	int err = 0;
	u64 i;

	if (sluice_sqe_is_atomic(sqe))
		return 0;
	if (sqe->flags & SLUICE_SQE_POOL) {
		if (!ring->layout.recv_buffers)
			return -EINVAL;
		/* The first buffer stands in until the job takes one from the fill queue. */
		span.region = SLUICE_REGION_RECV_POOL;
		span.len = ring->layout.recv_buffer_size;
	}
	if (!(sqe->flags & SLUICE_SQE_GATHER))
		return sluice_job_add_span(ring, job, &span);

	for (i = 0; !err && i < sqe->span.len; i++)
		err = copy_from_user(&span, spans + i, sizeof(span)) ? -EFAULT :
		      sluice_job_add_span(ring, job, &span);
	return err;
}

static int sluice_job_add_target(struct sluice_job *job, const struct sluice_sqe *sqe)
{
	struct sluice_access *access;

	if (!(sluice_op_forms[sqe->op].fields & SLUICE_HAS_TOKEN))
		return 0;
	if (sluice_job_add_rma(job))
		return -ENOMEM;
	access = &job->rma->access;
	memcpy(&access->token, &sqe->token, sizeof(access->token));
	if (sluice_sqe_is_atomic(sqe))
		access->size = sqe->span.len ?: sizeof(u64);
	access->offset = sqe->remote_offset;
	access->operand = sqe->operand;
	access->compare = sqe->compare;
	return 0;
}

/* An invalid entry becomes a job too, so that it fails in its place. */
static struct sluice_job *sluice_job_parse(struct sluice_ring *ring, const struct sluice_sqe *sqe)
{
	bool sound = sqe->op && sqe->op < ARRAY_SIZE(sluice_op_forms) && sluice_sqe_is_sound(sqe);
	size_t spans = sound && (sqe->flags & SLUICE_SQE_GATHER) ? sqe->span.len : 1;
	struct sluice_job *job;

	job = sluice_account_zalloc(&ring->account, struct_size(job, ranges, spans));
	if (!job)
		return NULL;
	job->size = struct_size(job, ranges, spans);
	job->ring = ring;
	INIT_LIST_HEAD(&job->node);
	job->flags = sqe->flags;
	job->mask = sqe->mask;
	job->cqe.op = sqe->op;
	job->cqe.socket = sqe->socket;
	job->cqe.cookie = sqe->cookie;
	job->cqe.peer = sqe->peer;
	job->cqe.tag = sqe->tag;
	job->error = !sound ? -EINVAL :
		     sluice_job_add_spans(ring, job, sqe) ?: sluice_job_add_target(job, sqe);
	return job;
}

static void sluice_new_chain_add(struct sluice_new_chain *chain, struct sluice_job *job)
{
	struct sluice_job *first = list_first_entry_or_null(&chain->jobs, struct sluice_job, link);
	bool misplaced;

	if (!first) {
		chain->count = 0;
		chain->step = 1;
		chain->receive_step = 0;
		misplaced = job->flags & SLUICE_SQE_JOINS;
	} else {
		chain->step += !!(job->flags & SLUICE_SQE_AFTER);
		misplaced = job->flags & SLUICE_SQE_MULTISHOT;
		if (first->flags & SLUICE_SQE_MULTISHOT)
			first->error = -EINVAL;
	}
	job->step = chain->step;
	chain->count++;

	if (job->cqe.op == SLUICE_OP_RECV && !chain->receive_step)
		chain->receive_step = job->step;
	if (job->flags & SLUICE_SQE_FORWARD)
		misplaced |= !chain->receive_step || chain->receive_step == job->step;
	if (misplaced)
		job->error = -EINVAL;
	list_add_tail(&job->link, &chain->jobs);
}

static bool sluice_new_chain_may_launch(const struct sluice_ring *ring,
					const struct sluice_new_chain *chain)
{
	const struct sluice_job *first = list_first_entry(&chain->jobs, struct sluice_job, link);
	unsigned int jobs = READ_ONCE(ring->jobs);

	if (jobs + chain->count <= SLUICE_MIN_JOBS ||
	    (jobs < SLUICE_MAX_JOBS && sluice_user_may_reserve(ring->account.user)))
		return true;
	/* A program at a limit must still be able to cancel. */
	return chain->count == 1 && first->cqe.op == SLUICE_OP_CANCEL &&
	       list_empty(&ring->finished) && jobs < 2 * SLUICE_MAX_JOBS;
}

static void sluice_sq_advance(struct sluice_ring *ring, u32 head)
{
	ring->sq_head = head;
	/* The entries have been read, and the program may overwrite them. */
	smp_store_release(&ring->state->sq_head, head);
}

/* Launches @chain, whose entries end before @head. */
static int sluice_new_chain_launch(struct sluice_ring *ring, struct sluice_new_chain *chain,
				   u32 head, struct list_head *served)
{
	int err;

	if (list_empty(&chain->jobs))
		return 0;
	if (!sluice_new_chain_may_launch(ring, chain))
		return -EBUSY;
	err = sluice_jobs_launch(ring, &chain->jobs, served);
	if (!err)
		sluice_sq_advance(ring, head);
	return err;
}

static const struct sluice_sqe *sluice_sq_entry(const struct sluice_ring *ring, u32 position)
{
	return &ring->sqes[position & (ring->layout.sq_entries - 1)];
}

/*
 * Whether @sqe, which comes before position @next, may be part of a send batch. If the program
 * joins the next entry to @sqe after this test, that entry fails as misplaced.
 */
static bool sluice_sqe_is_small_send(const struct sluice_ring *ring, const struct sluice_sqe *sqe,
				     u32 next, u32 tail)
{
	return sqe->op == SLUICE_OP_SEND && !(sqe->flags & ~SLUICE_SQE_QUIET) &&
	       sqe->span.len - 1 < SLUICE_COPY_MAX &&
	       !(sluice_sqe_fields(sqe) & ~sluice_op_forms[SLUICE_OP_SEND].fields) &&
	       (next == tail ||
		!(READ_ONCE(sluice_sq_entry(ring, next)->flags) & SLUICE_SQE_JOINS));
}

/* Takes whole chains. Returns zero, or the errno that stopped it before @tail. */
static int sluice_ring_take(struct sluice_ring *ring, u32 tail, struct list_head *served)
{
	struct sluice_new_chain chain = { .jobs = LIST_HEAD_INIT(chain.jobs) };
	struct sluice_send_batch batch = {};
	struct sluice_job *job, *next;
	struct sluice_sqe sqe;
	int err = 0;
	u32 head;

	for (head = ring->sq_head; !err && head != tail; head++) {
		memcpy(&sqe, sluice_sq_entry(ring, head), sizeof(sqe));
		/* Keeps the compiler from reading the shared entry again in place of the copy. */
		barrier_data(&sqe);
		if (!(sqe.flags & SLUICE_SQE_JOINS))
			err = sluice_new_chain_launch(ring, &chain, head, served);
		if (err)
			break;
		if (!(head % SLUICE_SUBMIT_STEPS))
			cond_resched();

		if (!sluice_sqe_is_small_send(ring, &sqe, head + 1, tail)) {
			sluice_send_batch_end(&batch);
		} else if (sluice_send_batch_add(ring, &batch, &sqe)) {
			sluice_sq_advance(ring, head + 1);
			continue;
		}
		job = sluice_job_parse(ring, &sqe);
		if (job)
			sluice_new_chain_add(&chain, job);
		else
			err = -ENOMEM;
	}
	sluice_send_batch_end(&batch);
	err = err ?: sluice_new_chain_launch(ring, &chain, tail, served);
	list_for_each_entry_safe(job, next, &chain.jobs, link)
		sluice_job_drop(job);
	return err;
}

/* Returns how many entries were taken, or an errno if none. Their first steps have started. */
int sluice_ring_submit(struct sluice_ring *ring)
{
	struct sluice_attachment *att, *next;
	LIST_HEAD(served);
	u32 head, tail;
	int err;

	if (mutex_lock_killable(&ring->submit_lock))
		return -EINTR;
	head = ring->sq_head;
	/* Pairs with the program's release, which follows its writes of the entries. */
	tail = smp_load_acquire(&ring->state->sq_tail);
	err = tail - head > ring->layout.sq_entries ? -EINVAL :
						      sluice_ring_take(ring, tail, &served);

	list_for_each_entry_safe(att, next, &served, submitted) {
		list_del_init(&att->submitted);
		sluice_att_serve_and_put(att);
	}
	head = ring->sq_head - head;
	mutex_unlock(&ring->submit_lock);
	return head ?: err;
}
