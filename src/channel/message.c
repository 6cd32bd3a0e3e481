// SPDX-License-Identifier: GPL-2.0-only
/* Counting and dequeuing a channel's messages. Copies are made without the channel's lock. */
#include "internal.h"

/* Counts a message as written, even if @dropped, and decides whether to hold it for a batch. */
void sluice_messages_wrote(struct sluice_channel *ch, const struct sluice_send_desc *desc,
			   bool dropped)
{
	u32 size = sizeof(struct sluice_message_header) + desc->len;
	struct sluice_messages *msgs = ch->msgs;

	msgs->written++;
	if (dropped)
		return;
	sluice_channel_count(ch, SLUICE_COUNT_MESSAGES_SENT, 1);
	msgs->sent_rendezvous |= desc->rendezvous;
	if (desc->rendezvous || msgs->held_bytes + size >= desc->hold_bytes) {
		msgs->held_bytes = 0;
		return;
	}
	if (!msgs->held_bytes)
		msgs->held_until = jiffies + desc->hold_time;
	msgs->held_bytes += size;
	sluice_messages_arm(ch);
}

static void sluice_channel_peek(struct sluice_channel *ch, u32 offset, void *to, u32 len)
{
	struct kvec vec = { to, len };
	struct sluice_chunk *first = sluice_queue_first(&ch->rx);
	struct iov_iter iter;

	if (likely(offset + len <= READ_ONCE(first->end) - first->start)) {
		memcpy(to, sluice_chunk_data(first) + first->start + offset, len);
		return;
	}
	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, len);
	sluice_queue_copy_out(&ch->rx, offset, &iter, len);
}

/* Describes the message that starts at @offset in the receive queue. */
static void sluice_channel_describe(struct sluice_channel *ch, u32 offset,
				    struct sluice_message *message)
{
	struct sluice_wire_rendezvous rendezvous;
	struct sluice_message_header header;

	sluice_channel_peek(ch, offset, &header, sizeof(header));
	message->tag = le64_to_cpu(header.tag);
	message->stored = le32_to_cpu(header.len);
	message->len = message->stored;
	message->followers = 0;
	message->rendezvous = false;
	message->receipt_batch = 1;
	if (!header.flags)
		return;

	sluice_channel_peek(ch, offset + sizeof(header), &rendezvous, sizeof(rendezvous));
	message->token = rendezvous.token;
	message->len = min_t(u64, le64_to_cpu(rendezvous.len), S64_MAX);
	message->rendezvous = message->len;
}

/**
 * sluice_channel_peek_message() - copy out the first message, and leave it queued
 * @ch: a channel that has a whole message queued
 * @message: returns the message's tag and size, and a rendezvous's token
 * @to: the destination of the payload; not used for a rendezvous
 * @max: the most bytes to copy to @to
 *
 * Return: zero or -EFAULT.
 */
int sluice_channel_peek_message(struct sluice_channel *ch, struct sluice_message *message,
				struct iov_iter *to, u32 max)
{
	sluice_channel_describe(ch, 0, message);
	if (!max || message->rendezvous || !message->len)
		return 0;
	return sluice_queue_copy_out(&ch->rx, sizeof(struct sluice_message_header), to,
				     min(max, message->stored));
}

/* Finds the rendezvous behind a channel's first @skip messages, which must be rendezvous too. */
static bool sluice_channel_find_rendezvous(struct sluice_channel *ch, u32 skip,
					   struct sluice_message *message)
{
	u32 size = sizeof(struct sluice_message_header) + sizeof(struct sluice_wire_rendezvous);

	if (ch->rx.bytes < (skip + 1) * size)
		return false;
	sluice_channel_describe(ch, skip * size, message);
	return message->rendezvous;
}

/* As sluice_channel_find_rendezvous(), for the fetcher of the first @skip messages. */
bool sluice_channel_peek_rendezvous(struct sluice_channel *ch, u32 skip,
				    struct sluice_message *message)
{
	bool found;

	spin_lock_bh(&ch->lock);
	found = sluice_channel_find_rendezvous(ch, skip, message);
	spin_unlock_bh(&ch->lock);
	return found;
}

/* If the first message is the rendezvous of @token and the second is one too, gives its token. */
bool sluice_channel_next_token(struct sluice_channel *ch, const struct sluice_wire_token *token,
			       struct sluice_wire_token *next)
{
	struct sluice_message message;
	bool found;

	spin_lock_bh(&ch->lock);
	found = sluice_channel_find_rendezvous(ch, 0, &message) && message.token.id == token->id &&
		sluice_channel_find_rendezvous(ch, 1, &message);
	spin_unlock_bh(&ch->lock);
	if (found)
		*next = message.token;
	return found;
}

/* Starts @iter at the first message. The bytes stay valid until the socket takes a message. */
void sluice_channel_iter_init(struct sluice_channel *ch, struct sluice_msg_iter *iter)
{
	spin_lock_bh(&ch->lock);
	iter->left = sluice_queue_peek(&ch->rx, 0, &iter->next);
	spin_unlock_bh(&ch->lock);
}

/* Drops the message that sluice_channel_peek_message() found, and its followers. */
void sluice_channel_take(struct sluice_channel *ch, const struct sluice_message *message)
{
	struct sluice_messages *msgs = ch->msgs;

	sluice_channel_lock(ch);
	sluice_queue_consume(&ch->rx, sizeof(struct sluice_message_header) + message->stored);
	if (msgs->reserved_for - (msgs->read + 1) <= message->followers)
		WRITE_ONCE(msgs->reserved, 0);
	msgs->read += 1 + message->followers;
	ch->events |= SLUICE_CH_TAKEN;

	if (ch->state == SLUICE_CHANNEL_OPEN) {
		if (unlikely(ch->share.promised > ch->window.size))
			sluice_channel_recount(ch);
		/* The sender of a rendezvous waits for the receipt, so send that at once. */
		if (message->rendezvous)
			msgs->receipt_due |= ++msgs->unreported >= message->receipt_batch;
		sluice_messages_delay_receipt(ch);
		sluice_messages_check_wants(ch);
		sluice_channel_schedule(ch);
	} else {
		sluice_channel_recount(ch);
		/* The socket sees the channel's end, and any error, after the last message. */
		if (!sluice_messages_readable(msgs))
			ch->events |= SLUICE_CH_STATE | (ch->error ? SLUICE_CH_ERROR : 0);
	}
	sluice_channel_unlock(ch);
}

/* Makes the channel's socket, if there still is one, check the channel's state again. */
void sluice_channel_wake_socket(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	ch->events |= SLUICE_CH_WINDOW;
	sluice_channel_unlock(ch);
}

/*
 * Fails the channel because the first message, a rendezvous, cannot be fetched. Later messages
 * are dropped too, or they would follow a gap. @untold means that the program has not yet been
 * told of the loss.
 */
void sluice_channel_fail_rx(struct sluice_channel *ch, bool untold)
{
	sluice_channel_lock(ch);
	sluice_channel_abort(ch, -ECONNRESET, true);
	sluice_queue_purge(&ch->rx);
	ch->msgs->rx_failed = true;
	ch->msgs->rx_loss = untold;
	ch->msgs->closed = false;
	WRITE_ONCE(ch->msgs->reserved, 0);
	WRITE_ONCE(ch->eof, false);
	ch->events |= SLUICE_CH_STATE | SLUICE_CH_ERROR;
	sluice_channel_unlock(ch);
}

/* The bytes of a DATA frame have been queued, and @framer has seen them. */
void sluice_messages_arrived(struct sluice_channel *ch, const struct sluice_framer *framer)
{
	struct sluice_messages *msgs = ch->msgs;
	u32 whole = framer->count - msgs->framer.count;

	msgs->framer = *framer;
	if (whole) {
		msgs->needs_reservation = false;
		ch->events |= SLUICE_CH_DATA;
		sluice_channel_count(ch, SLUICE_COUNT_MESSAGES_RECEIVED, whole);
		sluice_messages_delay_receipt(ch);
	}
	sluice_messages_check_wants(ch);
}

/* The peer is unreachable. Unless its FIN has come, some of its messages may be lost. */
void sluice_messages_lose_peer(struct sluice_channel *ch)
{
	if (ch->state == SLUICE_CHANNEL_OPEN && !ch->eof)
		ch->msgs->rx_loss = true;
}

/* Drops the partly received message of an aborted channel, since the rest will never come. */
void sluice_messages_drop_half(struct sluice_channel *ch)
{
	struct sluice_messages *msgs = ch->msgs;
	struct sluice_framer *framer = &msgs->framer;

	if (!ch->orphan)
		sluice_queue_retract(&ch->rx, framer->need ? framer->size - framer->need :
							     framer->have);
	if (msgs->reserved_for == framer->count + 1)
		WRITE_ONCE(msgs->reserved, 0);
	framer->need = 0;
	framer->have = 0;
}

void sluice_channel_status(struct sluice_channel *ch, struct sluice_msg_status *status)
{
	const struct sluice_messages *msgs = ch->msgs;

	spin_lock_bh(&ch->lock);
	*status = (struct sluice_msg_status) {
		.written = msgs->written,
		.peer_instance = ch->connected ? msgs->peer_instance : 0,
		.undelivered = (u32)msgs->written - msgs->delivered,
		.unread = (u32)msgs->written - msgs->peer_read,
		.error = ch->error,
		.refusal = sluice_messages_refusal(ch),
		.ended = ch->error || ch->state == SLUICE_CHANNEL_ENDED,
		.closed = msgs->closed,
		.peer_final = msgs->peer_final,
		.rx_loss = msgs->rx_loss,
		.readable = sluice_messages_readable(msgs),
	};
	status->may_idle = ch->state == SLUICE_CHANNEL_OPEN && !msgs->peer_connected &&
			   !ch->tx_shut && !status->unread && !ch->rx.bytes &&
			   !atomic_read(&ch->accesses);
	spin_unlock_bh(&ch->lock);
}

/*
 * Detaches a channel from its connectionless socket, so that an accept queue can take the
 * channel. The socket must have sent nothing.
 */
void sluice_channel_disown(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	sluice_channel_detach(ch);
	sluice_channel_recount(ch);
	ch->msgs->priv = NULL;
	ch->msgs->connectionless = false;
	sluice_messages_set_connected(ch);
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}
