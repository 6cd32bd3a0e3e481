// SPDX-License-Identifier: MIT
/*
 * Reads of a region that its owner could not pin. The reader sends FETCH, and the owner's provider
 * answers with an operation of its own, which sends the bytes as FETCHED.
 */
#include <endian.h>

#include "endpoint.h"

/* The step of a read whose key is private. */
int sfi_fetch_start(struct sfi_op *op)
{
	int err;

	op->tag = op->key;
	op->data = op->address;
	err = sfi_send_part(op, SFI_FETCH, 0);
	op->awaits_match = !err && op->buffer.len;
	op->awaits_ack = false;
	op->unconfirmed = false;
	return err;
}

/* Takes FETCHED. */
void sfi_fetch_piece(struct sfi_peer *peer, uint64_t id, const char *data, size_t len)
{
	struct sfi_op *op = sfi_op_find(peer, id);

	if (!op || op->class != SFI_READ || !op->awaits_match || op->error)
		return;
	if (len > op->buffer.len - op->handed) {
		sfi_op_fail(op, -EPROTO);
	} else {
		sfi_buffer_write(&op->buffer, op->handed, data, len);
		op->handed += len;
		op->awaits_match = op->handed < op->buffer.len;
	}
	sfi_op_advance(op);
}

/* The region is looked up at each step, since the program may have closed it in between. */
static int fetch_answer(struct sfi_op *op)
{
	struct iovec iov = { .iov_len = op->buffer.len };
	int err;

	iov.iov_base = sfi_region_find(op->peer->ep->domain, op->key, op->address, iov.iov_len);
	err = iov.iov_base ? sfi_buffer_init(&op->buffer, &iov, NULL, 1) : -ENOKEY;
	while (!err && op->handed < op->buffer.len)
		err = sfi_send_part(op, SFI_FETCHED, SFI_BUFFER_SIZE);
	op->unconfirmed = false;
	return err;
}

/* Takes FETCH. */
void sfi_fetch_arrived(struct sfi_peer *peer, uint64_t id, const char *data, size_t len)
{
	const struct sfi_buffer none = {};
	struct sfi_header header;
	struct sfi_op *op = NULL;

	if (len == sizeof(header) && !peer->ep->closing)
		sfi_op_alloc(&none, 0, 0, &op);
	if (!op) {
		sfi_socket_tell(peer, SFI_FAIL, id);
		return;
	}
	memcpy(&header, data, len);
	op->peer = peer;
	op->answers = true;
	op->class = SFI_SEND;
	op->id = id;
	op->key = le64toh(header.tag);
	op->address = le64toh(header.data);
	op->buffer.len = le64toh(header.len);
	TAILQ_INSERT_TAIL(&peer->ops, op, link);
	sfi_op_resume(op, fetch_answer);
	sfi_ops_start(peer);
}
