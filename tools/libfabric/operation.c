// SPDX-License-Identifier: MIT
/*
 * The life of a send, read, write or atomic operation.
 *
 * An operation waits in its peer's queue until the orders allow it to start, and until its step has
 * given the kernel all its data. It finishes when it has no job left and awaits no answer. If its
 * completion level needs that, a flush first shows that the peer's kernel has its last message.
 */
#include "endpoint.h"

#define ATOMIC_ORDERS \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define AFTER_WRITE_ORDERS \
	(FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | \
	 FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW)

/*
 * The orders under which an operation of the first class waits for those of the second. The kernel
 * keeps sends in order, and so it does reads and writes among their own kind. An atomic operation
 * counts as both a read and a write.
 */
static const uint64_t waits_under[SFI_CLASSES][SFI_CLASSES] = {
	[SFI_SEND][SFI_READ] = FI_ORDER_SAR,
	[SFI_SEND][SFI_WRITE] = FI_ORDER_SAW,
	[SFI_SEND][SFI_ATOMIC] = FI_ORDER_SAR | FI_ORDER_SAW,
	[SFI_READ][SFI_WRITE] = FI_ORDER_RAW | FI_ORDER_RMA_RAW,
	[SFI_READ][SFI_ATOMIC] = FI_ORDER_RAR | FI_ORDER_RAW,
	[SFI_WRITE][SFI_READ] = FI_ORDER_WAR | FI_ORDER_RMA_WAR,
	[SFI_WRITE][SFI_ATOMIC] = FI_ORDER_WAR | FI_ORDER_WAW,
	[SFI_ATOMIC][SFI_READ] = FI_ORDER_RAR | FI_ORDER_WAR,
	[SFI_ATOMIC][SFI_WRITE] = FI_ORDER_RAW | FI_ORDER_WAW,
	[SFI_ATOMIC][SFI_ATOMIC] = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW |
				   ATOMIC_ORDERS,
};

/* Makes an operation with @extra bytes for its own use, and copies injected data behind those. */
int sfi_op_alloc(const struct sfi_buffer *buffer, uint64_t flags, size_t extra,
		 struct sfi_op **result)
{
	size_t copied = flags & FI_INJECT ? buffer->len : 0;
	struct iovec copy = { .iov_len = copied };
	struct sfi_op *op;

	if (flags & ~(SFI_TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | SFI_QUIET))
		return -FI_EBADFLAGS;
	if (copied > SFI_INJECT_MAX)
		return -FI_EMSGSIZE;
	if (copied && buffer->dmabuf)
		return sfi_dmabuf_refuse("FI_INJECT");
	op = malloc(sizeof(*op) + extra + copied);
	if (!op)
		return -FI_ENOMEM;
	*op = (struct sfi_op) { .flags = flags, .buffer = *buffer };
	if (copied) {
		copy.iov_base = (char *)op->extra + extra;
		sfi_buffer_read(buffer, 0, copy.iov_base, copied);
		sfi_buffer_init(&op->buffer, &copy, NULL, 1);
	}
	*result = op;
	return 0;
}

struct sfi_op *sfi_op_find(const struct sfi_peer *peer, uint64_t id)
{
	struct sfi_op *op;

	TAILQ_FOREACH(op, &peer->ops, link) {
		if (op->id == id)
			return op->finished ? NULL : op;
	}
	return NULL;
}

static void op_enqueue(struct sfi_op *op, struct sfi_ops *queue)
{
	op->queue = queue;
	TAILQ_INSERT_TAIL(queue, op, turn);
}

static void op_dequeue(struct sfi_op *op)
{
	if (op->queue)
		TAILQ_REMOVE(op->queue, op, turn);
	op->queue = NULL;
}

/* Has @step called for an operation that has started, and is in no queue. */
void sfi_op_resume(struct sfi_op *op, int (*step)(struct sfi_op *op))
{
	op->step = step;
	op_enqueue(op, &op->peer->resumed);
}

/* Queues a ring operation, whose handler must end with sfi_op_job_done(). */
void sfi_op_queue(struct sfi_op *op, struct sluice_sqe sqe, struct sfi_job *job)
{
	op->jobs++;
	sfi_socket_queue(op->peer, sqe, job);
}

static int op_cancel(struct sfi_op *op)
{
	return -ECANCELED;
}

/*
 * What follows a failed write could tell the peer that the data is there. So that is cancelled,
 * and so is all that a connection is given later.
 */
static void ops_cancel_after_write(struct sfi_peer *peer)
{
	struct sfi_op *op;

	if (!(peer->ep->order & AFTER_WRITE_ORDERS))
		return;
	TAILQ_FOREACH_REVERSE(op, &peer->waiting, sfi_ops, turn) {
		if (op->step == op_cancel)
			break;
		op->step = op_cancel;
	}
	if (peer->ep->type == FI_EP_MSG && !peer->broken && !peer->ep->closing) {
		peer->broken = true;
		shutdown(peer->ep->fd, SHUT_WR);
	}
}

/* Stops an operation. It finishes with its first error, at the next sfi_op_advance(). */
void sfi_op_fail(struct sfi_op *op, int err)
{
	if (op->error)
		return;
	op->error = err;
	op_dequeue(op);
	sfi_send_unchain(op);
	/* The kernel too cancels writes, and one that has been handed over may have followers. */
	if ((err != -ECANCELED || op->jobs) && (op->class == SFI_WRITE || op->class == SFI_ATOMIC))
		ops_cancel_after_write(op->peer);
	if ((op->begun || op->answers) && sfi_peer_is_reached(op->peer))
		sfi_socket_tell(op->peer, op->answers ? SFI_FAIL : SFI_ABORT, op->id);
}

static void op_flushed(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_op *op = container_of(job, struct sfi_op, flush);

	if (cqe->result)
		sfi_op_fail(op, cqe->result);
	else
		sfi_peer_answered(op->peer);
	sfi_op_job_done(op);
}

/* Takes an operation as far as it can go without its step. */
static void op_settle(struct sfi_op *op)
{
	struct sfi_peer *peer = op->peer;

	if (op->jobs || op->finished)
		return;
	sfi_pin_put(peer->ep->domain, op->pin);
	op->pin = NULL;
	if (op->notifies && !op->queue && !op->error) {
		op->notifies = false;
		sfi_op_resume(op, sfi_send_written);
	}
	if (op->queue || (op->class == SFI_READ && op->awaits_match && !op->error))
		return;
	peer->running[op->class] -= op->running;
	op->running = false;
	if (!op->error && (op->awaits_match || op->awaits_ack))
		return;
	/* At any level, a message to a peer that may not be there does not count as sent. */
	if (!op->error && op->unconfirmed &&
	    ((op->flags & FI_TRANSMIT_COMPLETE) || peer->state != SFI_PEER_UP)) {
		op->unconfirmed = false;
		op->flush.done = op_flushed;
		sfi_op_queue(op, (struct sluice_sqe) { .op = SLUICE_OP_FLUSH }, &op->flush);
		return;
	}
	peer->trusted |= op->unconfirmed && !op->error;
	op->finished = true;
}

/* Whether the operation gives a completion if it succeeds. */
static bool op_is_reported(const struct sfi_ep *ep, const struct sfi_op *op)
{
	return !(op->flags & SFI_QUIET) && (!ep->tx_selective || (op->flags & FI_COMPLETION));
}

static void op_complete(struct sfi_op *op)
{
	struct sfi_completion completion = {
		.entry = { .op_context = op->context, .flags = op->kind },
		.source = FI_ADDR_NOTAVAIL,
		.error = op->error,
	};
	struct sfi_ep *ep = op->peer->ep;

	if (!ep->closing && !op->answers) {
		sfi_counter_count(ep->counters[op->kind & FI_SEND ? SFI_COUNT_SEND :
					       op->kind & FI_READ ? SFI_COUNT_READ :
								    SFI_COUNT_WRITE], op->error);
		if (op_is_reported(ep, op) || op->error)
			sfi_cq_add(ep->tx_cq, &completion);
	}
	ep->nr_ops -= !op->answers;
	TAILQ_REMOVE(&op->peer->ops, op, link);
	free(op);
}

/* As on verbs, a completion on a connection stands for the untagged operations before it. */
static bool op_is_ordered(const struct sfi_op *op)
{
	return op->peer->ep->type == FI_EP_MSG && !(op->kind & FI_TAGGED) && !op->answers;
}

static void ops_complete_ordered(struct sfi_peer *peer)
{
	for (struct sfi_op *op = TAILQ_FIRST(&peer->ops), *next; op; op = next) {
		next = TAILQ_NEXT(op, link);
		if (op_is_ordered(op) && !op->finished)
			return;
		if (op->finished)
			op_complete(op);
	}
}

/* May free @op. */
static void op_try_complete(struct sfi_op *op)
{
	op_settle(op);
	if (op->finished && op_is_ordered(op))
		ops_complete_ordered(op->peer);
	else if (op->finished)
		op_complete(op);
}

static bool op_may_start(const struct sfi_op *op)
{
	/* An empty write never reaches the kernel, which keeps the others in order. */
	if (op->class == SFI_WRITE && !op->buffer.len && op->peer->running[SFI_WRITE])
		return false;
	for (int class = 0; class < SFI_CLASSES; class++) {
		if (op->peer->running[class] &&
		    (op->peer->ep->order & waits_under[op->class][class]))
			return false;
	}
	return true;
}

/* Runs the step of the first operation in a queue. Returns whether the next may follow. */
static bool op_step(struct sfi_op *op)
{
	int err;

	if (!op->running && op->queue == &op->peer->waiting) {
		if (!op_may_start(op))
			return false;
		op->running = true;
		op->peer->running[op->class]++;
	}
	err = op->step(op);
	if (err == -EAGAIN)
		return false;
	op_dequeue(op);
	if (err)
		sfi_op_fail(op, err);
	op_try_complete(op);
	return true;
}

/* Runs the steps that can run. An operation that resumes may let a waiting one start. */
void sfi_ops_start(struct sfi_peer *peer)
{
	struct sfi_op *op;

	do {
		while ((op = TAILQ_FIRST(&peer->waiting)) && op_step(op))
			;
	} while ((op = TAILQ_FIRST(&peer->resumed)) && op_step(op));
}

/* Follows any change to an operation, and may free it. */
void sfi_op_advance(struct sfi_op *op)
{
	struct sfi_peer *peer = op->peer;

	op_try_complete(op);
	sfi_ops_start(peer);
}

void sfi_op_job_done(struct sfi_op *op)
{
	op->jobs--;
	op->peer->ep->jobs--;
	sfi_op_advance(op);
}

/* Takes over @op, and frees it on failure. */
ssize_t sfi_op_post(struct sfi_ep *ep, struct sfi_op *op, fi_addr_t to)
{
	struct sfi_domain *domain = ep->domain;
	int err;

	if (!(op->flags & (SFI_LEVELS | SFI_QUIET)))
		op->flags |= ep->tx_flags & SFI_LEVELS;
	sfi_lock(domain);
	/* A program that only injects must still hear that a peer has gone, or throttles. */
	sfi_progress(domain);
	if (!ep->was_up)
		err = ep->state < SFI_EP_ENABLED ? -FI_EOPBADSTATE : -FI_ENOTCONN;
	else if (ep->nr_ops >= ep->max_ops)
		err = domain->error ?: -FI_EAGAIN;
	else
		err = domain->error ?: sfi_peer_by_fi_addr(ep, to, &op->peer);
	if (err) {
		free(op);
	} else {
		bool first = op->class == SFI_WRITE && op->buffer.len && !ep->first_write;
		bool awaited = first && ep->type == FI_EP_MSG && !op_is_reported(ep, op);

		/* As on verbs, an ended connection fails an operation by its completion. */
		if (ep->state != SFI_EP_UP || op->peer->broken)
			op->step = op_cancel;
		op->id = ++domain->last_id & SFI_ID_MASK;
		if (first)
			ep->first_write = op->id;
		op->pin = sfi_dmabuf_hold(&op->buffer);
		ep->nr_ops++;
		TAILQ_INSERT_TAIL(&op->peer->ops, op, link);
		op_enqueue(op, &op->peer->waiting);
		sfi_ops_start(op->peer);
		if (awaited)
			sfi_ep_await_first_write(ep);
	}
	sfi_unlock_idle(domain, err == -FI_EAGAIN);
	return err;
}

/* An operation that waits only for the kernel is left to its result, unless @err is -ECANCELED. */
void sfi_ops_fail(struct sfi_peer *peer, int err)
{
	struct sfi_op *op, *next;

	TAILQ_FOREACH(op, &peer->ops, link) {
		if (!op->finished &&
		    (op->queue || op->awaits_match || op->awaits_ack || err == -ECANCELED))
			sfi_op_fail(op, err);
		op_settle(op);
	}
	for (op = TAILQ_FIRST(&peer->ops); op; op = next) {
		next = TAILQ_NEXT(op, link);
		if (op->finished && !op_is_ordered(op))
			op_complete(op);
	}
	ops_complete_ordered(peer);
	sfi_bounce_forget(peer);
}

/* Whether closing the socket now would lose injected data. */
bool sfi_ops_hold_injected(const struct sfi_peer *peer)
{
	const struct sfi_op *op;

	TAILQ_FOREACH(op, &peer->ops, link) {
		if ((op->flags & FI_INJECT) && !op->error &&
		    (op->queue || op->running || op->awaits_match))
			return true;
	}
	return false;
}

/* For the operations whose jobs have outlasted their endpoint, when the domain closes. */
void sfi_ops_free(struct sfi_peer *peer)
{
	for (struct sfi_op *op = TAILQ_FIRST(&peer->ops), *next; op; op = next) {
		next = TAILQ_NEXT(op, link);
		sfi_pin_put(peer->ep->domain, op->pin);
		free(op);
	}
}
