// SPDX-License-Identifier: MIT
/*
 * Reads and writes, which are Sluice's READ and WRITE on an open grant. A buffer that is short or
 * cannot be pinned goes through the send pool, a part at a time.
 */
#include "endpoint.h"

/* Up to this length, copying costs less than pinning. */
#define COPY_MAX	(2 * SFI_BOUNCE_SIZE)
#define MAX_REPEATS	16

static void rma_queue(struct sfi_op *op, struct sluice_span span, size_t offset,
		      struct sfi_job *job)
{
	struct sluice_sqe sqe = {
		.op = op->class == SFI_READ ? SLUICE_OP_READ : SLUICE_OP_WRITE,
		.span = span,
		.token = sluice_key_token(op->key),
		.remote_offset = op->address + offset,
	};

	if (op->class == SFI_WRITE && (op->jobs || op->peer->running[SFI_WRITE] > 1) &&
	    (op->peer->ep->order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)))
		sqe.flags = SLUICE_SQE_FOLLOWS;
	sfi_op_queue(op, sqe, job);
}

/*
 * Takes the result of a READ or WRITE, and returns whether to submit it again. A READ whose queue
 * pair has failed can be repeated, but a WRITE could undo what the peer has written since.
 */
static bool rma_repeats(struct sfi_op *op, int64_t result)
{
	if (result == -ECOMM && op->class == SFI_READ && !op->error &&
	    op->repeats++ < MAX_REPEATS && sfi_peer_is_reached(op->peer))
		return true;
	if (result < 0) {
		sfi_op_fail(op, result);
	} else {
		op->repeats = 0;
		sfi_peer_answered(op->peer);
	}
	return false;
}

static struct sluice_span pinned_span(const struct sfi_op *op)
{
	return sfi_pin_span(op->pin, op->buffer.iov->iov_base, op->buffer.len);
}

static void rma_pinned_done(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_op *op = container_of(job, struct sfi_op, transfer);

	if (rma_repeats(op, cqe->result))
		rma_queue(op, pinned_span(op), 0, job);
	sfi_op_job_done(op);
}

static void rma_bounced_done(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_bounce *bounce = container_of(job, struct sfi_bounce, job);
	struct sfi_op *op = bounce->op;
	struct sfi_domain *domain = op->peer->ep->domain;
	uint32_t buffer = bounce - domain->bounces;
	struct sluice_span span = sluice_sendbuf_span(domain->ring, buffer, bounce->len);

	if (rma_repeats(op, cqe->result)) {
		rma_queue(op, span, bounce->offset, job);
	} else {
		if (op->class == SFI_READ && !op->error)
			sfi_buffer_write(&op->buffer, bounce->offset,
					 sluice_span_data(domain->ring, span), bounce->len);
		sfi_bounce_release(domain, buffer);
	}
	sfi_op_job_done(op);
}

static int rma_bounce(struct sfi_op *op)
{
	struct sfi_domain *domain = op->peer->ep->domain;
	struct sluice_span span;
	int buffer;

	for (; op->handed < op->buffer.len; op->handed += span.len) {
		buffer = sfi_bounce_take(op->peer);
		if (buffer < 0)
			return buffer;
		span = sluice_sendbuf_span(domain->ring, buffer,
					   MIN(op->buffer.len - op->handed, SFI_BOUNCE_SIZE));
		if (op->class == SFI_WRITE)
			sfi_buffer_read(&op->buffer, op->handed,
					sluice_span_data(domain->ring, span), span.len);
		domain->bounces[buffer] =
			(struct sfi_bounce) { { rma_bounced_done }, op, op->handed, span.len };
		rma_queue(op, span, op->handed, &domain->bounces[buffer].job);
	}
	return 0;
}

static int rma_start(struct sfi_op *op)
{
	const struct sfi_buffer *buffer = &op->buffer;

	if (!op->pin && buffer->count == 1 && buffer->len > (buffer->desc ? 0 : COPY_MAX))
		op->pin = sfi_pin_get(op->peer->ep->domain, buffer->iov, buffer->desc,
				      op->class == SFI_READ);
	if (!op->pin) {
		op->step = rma_bounce;
		return rma_bounce(op);
	}
	op->transfer.done = rma_pinned_done;
	rma_queue(op, pinned_span(op), 0, &op->transfer);
	return 0;
}

static ssize_t rma_post(struct fid_ep *ep, const struct fi_msg_rma *msg, enum sfi_class class,
			uint64_t flags)
{
	bool fetches = class == SFI_READ && msg->rma_iov_count &&
		       msg->rma_iov->key >= SLUICE_KEY_PRIVATE;
	struct sfi_buffer buffer;
	struct sfi_op *op;
	int err;

	if (class == SFI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	err = sfi_buffer_import(sfi_ep_of(ep)->domain, &buffer, msg->msg_iov, msg->desc,
				msg->iov_count, class == SFI_READ);
	if (!err && (msg->rma_iov_count != 1 || msg->rma_iov->len < buffer.len))
		err = -FI_EINVAL;
	if (!err && fetches && buffer.dmabuf)
		err = sfi_dmabuf_refuse("a read of a region that is not pinned");
	err = err ?: sfi_op_alloc(&buffer, flags, 0, &op);
	if (err)
		return err;
	op->step = fetches ? sfi_fetch_start : rma_start;
	op->class = class;
	op->kind = FI_RMA | (class == SFI_READ ? FI_READ : FI_WRITE);
	op->context = msg->context;
	op->key = msg->rma_iov->key;
	op->address = msg->rma_iov->addr;
	op->notifies = flags & FI_REMOTE_CQ_DATA;
	op->data = msg->data;
	return sfi_op_post(sfi_ep_of(ep), op, msg->addr);
}

static ssize_t rma_post_iov(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    uint64_t data, fi_addr_t peer, uint64_t addr, uint64_t key,
			    void *context, enum sfi_class class, uint64_t flags)
{
	struct fi_rma_iov remote = { addr, SIZE_MAX, key };
	struct fi_msg_rma msg = { iov, desc, count, peer, &remote, 1, context, data };

	return rma_post(ep, &msg, class, flags | (flags & SFI_QUIET ? 0 : sfi_ep_of(ep)->tx_flags));
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return rma_post(ep, msg, SFI_READ, flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, uint64_t addr, uint64_t key, void *context)
{
	return rma_post_iov(ep, iov, desc, count, 0, from, addr, key, context, SFI_READ, 0);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			uint64_t addr, uint64_t key, void *context)
{
	return rma_readv(ep, &(struct iovec) { buf, len }, &desc, 1, from, addr, key, context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return rma_post(ep, msg, SFI_WRITE, flags);
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t to, uint64_t addr, uint64_t key, void *context)
{
	return rma_post_iov(ep, iov, desc, count, 0, to, addr, key, context, SFI_WRITE, 0);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			 uint64_t addr, uint64_t key, void *context)
{
	return rma_writev(ep, &(struct iovec) { (void *)buf, len }, &desc, 1, to, addr, key,
			  context);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t to, uint64_t addr, uint64_t key,
			     void *context)
{
	return rma_post_iov(ep, &(struct iovec) { (void *)buf, len }, &desc, 1, data, to, addr, key,
			    context, SFI_WRITE, FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
			  uint64_t addr, uint64_t key)
{
	return rma_post_iov(ep, &(struct iovec) { (void *)buf, len }, NULL, 1, 0, to, addr, key,
			    NULL, SFI_WRITE, SFI_INJECTED);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t to, uint64_t addr, uint64_t key)
{
	return rma_post_iov(ep, &(struct iovec) { (void *)buf, len }, NULL, 1, data, to, addr, key,
			    NULL, SFI_WRITE, SFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma sfi_rma_ops = {
	.size = sizeof(sfi_rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
