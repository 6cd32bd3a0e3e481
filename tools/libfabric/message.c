// SPDX-License-Identifier: MIT
/*
 * A message that arrives, and getting its data to where it belongs. send.c has the protocol, and
 * match.c finds the receive.
 *
 * A message that has no receive yet keeps its data in its own allocation, if the data is sent
 * unasked. A receive may come for it at any time, also between two PIECEs.
 */
#include <endian.h>

#include "endpoint.h"

/* Among the messages whose data is coming. */
static struct sfi_message *message_find(struct sfi_peer *peer, uint64_t id)
{
	struct sfi_message *message;

	TAILQ_FOREACH(message, &peer->inbound, arrival) {
		if (message->id == id && !message->landed)
			return message;
	}
	return NULL;
}

/* A message that is matched late still goes before one that was sent after it. */
static void inbound_add(struct sfi_message *message)
{
	struct sfi_messages *inbound = &message->peer->inbound;
	struct sfi_message *before = TAILQ_LAST(inbound, sfi_messages);

	if (message->inbound)
		return;
	message->inbound = true;
	while (before && before->id > message->id)
		before = TAILQ_PREV(before, sfi_messages, arrival);
	if (before)
		TAILQ_INSERT_AFTER(inbound, before, message, arrival);
	else
		TAILQ_INSERT_HEAD(inbound, message, arrival);
}

/* Takes a message that has all its data off its peer, and frees it if it has a receive. */
static void inbound_finish(struct sfi_message *message)
{
	TAILQ_REMOVE(&message->peer->inbound, message, arrival);
	message->inbound = false;
	sfi_pin_put(message->peer->ep->domain, message->pin);
	message->pin = NULL;
	if (message->receive)
		sfi_match_complete(message);
}

static bool message_is_whole(const struct sfi_message *message)
{
	return message->landed && !message->jobs;
}

/* As on verbs, a connection's untagged receives complete in order. */
static bool message_is_ordered(const struct sfi_message *message)
{
	return message->peer->ep->type == FI_EP_MSG && message->receive &&
	       !(message->flags & SFI_F_TAGGED);
}

/* Finishes the peer's whole messages. With @all, it looks past an ordered one that is not whole. */
static void inbound_sweep(struct sfi_peer *peer, bool all)
{
	struct sfi_message *message, *next;
	bool held = false;

	for (message = TAILQ_FIRST(&peer->inbound); message && (all || !held); message = next) {
		next = TAILQ_NEXT(message, arrival);
		if (!message_is_whole(message))
			held |= message_is_ordered(message);
		else if (!held || !message_is_ordered(message))
			inbound_finish(message);
	}
}

/* Follows any change to a message, and may free it. */
static void message_settle(struct sfi_message *message)
{
	if (!message->inbound || !message_is_whole(message))
		return;
	if (message_is_ordered(message))
		inbound_sweep(message->peer, false);
	else
		inbound_finish(message);
}

static void message_stop_direct(struct sfi_message *message)
{
	if (!message->direct)
		return;
	message->direct = false;
	message->jobs++;
	sfi_socket_cancel(message->peer->ep, &message->transfer);
}

/* The message keeps its place, so that its receive gets the error. */
static void message_fail(struct sfi_message *message, int err)
{
	bool awaited = message->announced || (message->flags & SFI_F_WANTS_ACK);

	if (message->landed)
		return;
	message->landed = true;
	message->error = err;
	message_stop_direct(message);
	if (awaited && sfi_peer_is_reached(message->peer))
		sfi_socket_tell(message->peer, SFI_FAIL, message->id);
}

static void message_land(struct sfi_message *message)
{
	message->landed = true;
	if (message->flags & SFI_F_WANTS_ACK)
		sfi_socket_tell(message->peer, SFI_ACK, message->id);
}

/* The error for a receive in a dma-buf, if the data does not come by rendezvous. */
static int message_misses_dmabuf(const struct sfi_message *message)
{
	if (message->len > message->buffer.len)
		return -FI_ETRUNC;
	return sfi_dmabuf_refuse("a message that is not a rendezvous");
}

static void message_fill(struct sfi_message *message, const char *data, size_t len)
{
	if (len > message->len - message->got) {
		message_fail(message, -EPROTO);
	} else if (len && message->buffer.dmabuf) {
		message_fail(message, message_misses_dmabuf(message));
	} else {
		sfi_buffer_write(&message->buffer, message->got, data, len);
		message->got += len;
		if (message->got == message->len)
			message_land(message);
	}
	message_settle(message);
}

void sfi_message_piece(struct sfi_peer *peer, uint64_t id, const char *data, size_t len)
{
	struct sfi_message *message = message_find(peer, id);

	if (!message)
		return;
	/* A sender whose kernel could not send DATA sends PIECEs after all. */
	message_stop_direct(message);
	message_fill(message, data, len);
}

static void message_direct_done(struct sfi_job *job, const struct sluice_cqe *cqe)
{
	struct sfi_message *message = container_of(job, struct sfi_message, transfer);

	message->jobs--;
	message->peer->ep->jobs--;
	if (message->direct) {
		message->direct = false;
		if (cqe->result == (int64_t)message->len)
			message_land(message);
		else
			message_fail(message, cqe->result < 0 ? cqe->result : -ECONNRESET);
	}
	message_settle(message);
}

/* Answers an announcement. */
static void message_fetch(struct sfi_message *message)
{
	struct sfi_buffer part = sfi_buffer_part(&message->buffer, 0, message->len);
	struct sluice_sqe sqe = { .op = SLUICE_OP_RECV, .mask = UINT64_MAX };
	struct sfi_peer *peer = message->peer;

	if ((message->flags & SFI_F_CHAINED) && part.count == 1 && part.len == message->len)
		message->pin = sfi_dmabuf_hold(&part) ?:
			       sfi_pin_get(peer->ep->domain, part.iov, part.desc, true);
	if (!message->pin && part.len && part.dmabuf) {
		message_fail(message, message_misses_dmabuf(message));
		return;
	}
	if (!message->pin) {
		message->landed = !part.len;
		sfi_socket_tell(peer, part.len ? SFI_PULL : SFI_DROP, message->id);
		return;
	}
	sqe.tag = sfi_tag(SFI_DATA, 0, message->id);
	sqe.span = sfi_pin_span(message->pin, part.iov->iov_base, part.len);
	message->direct = true;
	message->jobs++;
	message->transfer.done = message_direct_done;
	sfi_socket_queue(peer, sqe, &message->transfer);
	sfi_socket_tell(peer, SFI_READY, message->id);
}

/* Has the data of a message that has been matched go to @buffer. May free the message. */
void sfi_message_start(struct sfi_message *message, const struct sfi_buffer *buffer)
{
	message->buffer = *buffer;
	if (!buffer->dmabuf) {
		sfi_buffer_write(buffer, 0, message->payload, message->got);
	} else if (message->got && !message->error) {
		/* message_fail() spares a message that has landed. */
		message->error = message_misses_dmabuf(message);
		message_fail(message, message->error);
	}
	inbound_add(message);
	if (message->announced && !message->landed)
		message_fetch(message);
	message_settle(message);
}

/* @model has the header of a message, and @data its first @len bytes. */
static void message_open(const struct sfi_message *model, const char *data, size_t len)
{
	struct sfi_receive *receive = sfi_match_find(model);
	size_t kept = receive || model->announced ? 0 : model->len;
	struct sfi_message *message = malloc(sizeof(*message) + kept);

	if (!message) {
		sfi_domain_fail(model->peer->ep->domain, -ENOMEM);
		return;
	}
	*message = *model;
	if (receive) {
		sfi_match_give(receive, message);
	} else {
		sfi_buffer_init(&message->buffer, &(struct iovec) { message->payload, kept },
				NULL, 1);
		sfi_match_keep(message, sizeof(*message) + kept);
	}
	if (model->announced)
		return;
	inbound_add(message);
	message_fill(message, data, len);
}

static void written_arrived(struct sfi_message *model)
{
	struct sfi_ep *ep = model->peer->ep;
	struct sfi_completion completion = {
		.entry.flags = FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA |
			       (model->tag ? FI_ATOMIC : FI_RMA),
		.entry.len = model->len,
		.entry.data = model->data,
		.source = sfi_match_source(model),
	};

	if (!ep->closing)
		sfi_cq_add(ep->rx_cq ?: ep->rx->rx_cq, &completion);
	message_land(model);
}

/* Takes EAGER, ANNOUNCE or WRITTEN. */
void sfi_message_arrived(struct sfi_peer *peer, uint64_t tag, const char *data, size_t len)
{
	enum sfi_kind kind = sfi_tag_kind(tag);
	struct sfi_header header = {};
	struct sfi_message model = {
		.peer = peer,
		.source = peer->address,
		.flags = sfi_tag_flags(tag),
		.id = tag & SFI_ID_MASK,
		.announced = kind == SFI_ANNOUNCE,
	};

	memcpy(&header, data, MIN(len, sizeof(header)));
	if (len < sizeof(header) ||
	    le64toh(header.len) > (kind == SFI_EAGER ? SFI_EAGER_MAX : SSIZE_MAX)) {
		FI_WARN_SPARSE(&sfi_provider, FI_LOG_EP_DATA, "dropped a malformed message\n");
		return;
	}
	model.tag = le64toh(header.tag);
	model.data = le64toh(header.data);
	model.len = le64toh(header.len);
	if (kind == SFI_WRITTEN)
		written_arrived(&model);
	else
		message_open(&model, data + sizeof(header), len - sizeof(header));
}

/* Fails the peer's messages that are not whole: all of them, or with @id only that one. */
static void messages_fail(struct sfi_peer *peer, const uint64_t *id, int err)
{
	struct sfi_ep *rx = peer->ep->rx;
	struct sfi_messages *kept[] = { &rx->unexpected[0], &rx->unexpected[1], &rx->claimed };
	struct sfi_message *message;

	for (size_t i = 0; peer->unexpected && i < sizeof(kept) / sizeof(*kept); i++) {
		TAILQ_FOREACH(message, kept[i], link) {
			if (message->peer == peer && (!id || message->id == *id))
				message_fail(message, err);
		}
	}
	TAILQ_FOREACH(message, &peer->inbound, arrival) {
		if (!id || message->id == *id)
			message_fail(message, err);
	}
	inbound_sweep(peer, true);
}

/* The sender could not read its buffer, or has given the message up. */
void sfi_message_aborted(struct sfi_peer *peer, uint64_t id)
{
	messages_fail(peer, &id, -FI_EREMOTEIO);
}

void sfi_messages_fail(struct sfi_peer *peer, int err)
{
	messages_fail(peer, NULL, err);
}
