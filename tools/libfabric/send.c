// SPDX-License-Identifier: MIT
/*
 * Sending a message.
 *
 * A short message is sent at once, as EAGER and then any PIECEs. A long one is only announced, and
 * the receiver answers when it has a receive. If the buffer can be pinned, a chain waits in the
 * kernel for the answer READY and then sends DATA, so the message moves while the program computes.
 * DATA is Sluice's own rendezvous, which outlives a failed queue pair.
 *
 * Where either end cannot pin, the answer is PULL, and the sender copies the message in PIECEs.
 *
 * A dma-buf can only send or take DATA that is a rendezvous. So its message is announced at any
 * length, and a domain with FI_HMEM makes all DATA a rendezvous, in case the receive is a dma-buf.
 */
#include <endian.h>

#include "endpoint.h"

static bool op_wants_ack(const struct sfi_op *op)
{
	return op->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
}

/* Sends one message of @kind, with up to @room bytes of what is left of the buffer. */
int sfi_send_part(struct sfi_op *op, enum sfi_kind kind, size_t room)
{
	struct sfi_header header = { htole64(op->tag), htole64(op->data), htole64(op->buffer.len) };
	size_t header_len = kind == SFI_PIECE || kind == SFI_FETCHED ? 0 : sizeof(header);
	struct iovec iov[1 + SFI_IOV_MAX] = { { &header, header_len } };
	struct sfi_buffer part = sfi_buffer_part(&op->buffer, op->handed, room);
	struct msghdr msg = { .msg_iov = iov, .msg_iovlen = 1 + part.count };
	unsigned int flags = (op->kind & FI_TAGGED ? SFI_F_TAGGED : 0) |
			     (op->flags & FI_REMOTE_CQ_DATA ? SFI_F_CQ_DATA : 0) |
			     (op_wants_ack(op) ? SFI_F_WANTS_ACK : 0) |
			     (op->pin ? SFI_F_CHAINED : 0);
	struct sfi_peer *peer = op->peer;
	int err;

	if (peer->full)
		return -EAGAIN;
	memcpy(iov + 1, part.iov, sizeof(part.iov));
	err = sfi_socket_send(peer->ep->fd, peer->id, sfi_tag(kind, flags, op->id), msg);
	if (err == -EAGAIN) {
		peer->full = true;
		sfi_peer_flush(peer);
	}
	if (err)
		return err;
	op->awaits_ack |= !op->begun && op_wants_ack(op);
	op->begun = true;
	op->unconfirmed = true;
	op->handed += part.len;
	return 0;
}

static int send_pieces(struct sfi_op *op)
{
	int err = 0;

	if (op->buffer.dmabuf)
		return sfi_dmabuf_refuse("a receive that is too short, in parts or not pinned");
	while (!err && op->handed < op->buffer.len)
		err = sfi_send_part(op, SFI_PIECE, SFI_BUFFER_SIZE);
	return err;
}

/* The step that tells the peer of a write that has landed. */
int sfi_send_written(struct sfi_op *op)
{
	return sfi_send_part(op, SFI_WRITTEN, 0);
}

static void send_data_ended(struct sfi_op *op, int64_t result)
{
	/* A device without keys has no rendezvous and limits the length. A grant needs memory. */
	bool refused = result == -EOPNOTSUPP || result == -EMSGSIZE || result == -ENOBUFS ||
		       result == -ENOMEM;

	op->chained = false;
	if (refused && !op->buffer.dmabuf)
		sfi_op_resume(op, send_pieces);
	else if (result < 0)
		sfi_op_fail(op, result);
}

/* The chain's completions count only while the chain is wanted. */
static void send_chain_done(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_op *op = container_of(job, struct sfi_op, transfer);

	if (op->chained && cqe->op == SLUICE_OP_SEND)
		send_data_ended(op, cqe->result);
	else if (op->chained && (cqe->result || (cqe->flags & SLUICE_CQE_END)))
		sfi_op_fail(op, cqe->result ?: -ECONNRESET);
	else if (op->chained)
		op->awaits_match = false;
	sfi_op_job_done(op);
}

static void send_chain(struct sfi_op *op)
{
	struct sluice_sqe ready = {
		.op = SLUICE_OP_RECV,
		.tag = sfi_tag(SFI_READY, 0, op->id),
		.mask = UINT64_MAX,
	};
	struct sluice_sqe data = {
		.op = SLUICE_OP_SEND,
		.flags = SLUICE_SQE_AFTER,
		.tag = sfi_tag(SFI_DATA, 0, op->id),
		.span = sfi_pin_span(op->pin, op->buffer.iov->iov_base, op->buffer.len),
	};

	if (op->peer->ep->domain->hmem)
		data.flags |= SLUICE_SQE_RENDEZVOUS;
	op->chained = true;
	op->transfer.done = send_chain_done;
	sfi_op_queue(op, ready, &op->transfer);
	sfi_op_queue(op, data, &op->transfer);
}

void sfi_send_unchain(struct sfi_op *op)
{
	if (!op->chained)
		return;
	op->chained = false;
	op->jobs++;
	sfi_socket_cancel(op->peer->ep, &op->transfer);
}

/* FI_MATCH_COMPLETE is how a short message from host memory reaches a dma-buf. */
static bool send_wants_pin(const struct sfi_op *op)
{
	return op->buffer.len > SFI_EAGER_MAX ||
	       (op->buffer.len && op->peer->ep->domain->hmem && (op->flags & FI_MATCH_COMPLETE));
}

static int send_announcement(struct sfi_op *op)
{
	const struct sfi_buffer *buffer = &op->buffer;
	int err;

	if (!op->pin && !op->peer->full && buffer->count == 1 && send_wants_pin(op))
		op->pin = sfi_pin_get(op->peer->ep->domain, buffer->iov, buffer->desc, false);
	err = sfi_send_part(op, SFI_ANNOUNCE, 0);
	if (err)
		return err;
	op->awaits_match = true;
	if (op->pin)
		send_chain(op);
	return 0;
}

static int send_start(struct sfi_op *op)
{
	if (op->begun)
		return send_pieces(op);
	if (op->buffer.len > SFI_EAGER_MAX || op->peer->throttled || op->buffer.dmabuf ||
	    (op->flags & FI_MATCH_COMPLETE))
		return send_announcement(op);
	return sfi_send_part(op, SFI_EAGER, SFI_BUFFER_SIZE - sizeof(struct sfi_header)) ?:
	       send_pieces(op);
}

/* Takes the receiver's PULL, DROP, FAIL or ACK, or a READY that no chain waits for. */
void sfi_send_answered(struct sfi_peer *peer, enum sfi_kind kind, uint64_t id)
{
	struct sfi_op *op = sfi_op_find(peer, id);

	/* The announcement came from the endpoint that had this address before. */
	if (!op && (kind == SFI_PULL || kind == SFI_READY))
		sfi_socket_tell(peer, SFI_ABORT, id);
	if (!op || !op->begun || op->error)
		return;
	if (kind == SFI_FAIL || kind == SFI_READY || op->class == SFI_READ) {
		sfi_op_fail(op, -FI_EREMOTEIO);
	} else if (kind != SFI_ACK && op->awaits_match) {
		op->awaits_match = false;
		sfi_send_unchain(op);
		if (kind == SFI_PULL)
			sfi_op_resume(op, send_pieces);
	}
	if (kind == SFI_ACK || kind == SFI_DROP) {
		op->awaits_ack = false;
		op->unconfirmed = false;
	}
	sfi_op_advance(op);
}

/* @kind is FI_MSG or FI_TAGGED. */
ssize_t sfi_send(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t kind, uint64_t flags)
{
	struct sfi_buffer buffer;
	struct sfi_op *op;
	int err;

	err = sfi_buffer_import(sfi_ep_of(fid)->domain, &buffer, msg->msg_iov, msg->desc,
				msg->iov_count, false) ?:
	      sfi_op_alloc(&buffer, flags, 0, &op);
	if (err)
		return err;
	op->step = send_start;
	op->class = SFI_SEND;
	op->kind = kind | FI_SEND;
	op->context = msg->context;
	op->tag = msg->tag;
	op->data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	return sfi_op_post(sfi_ep_of(fid), op, msg->addr);
}
