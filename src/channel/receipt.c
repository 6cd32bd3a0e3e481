// SPDX-License-Identifier: GPL-2.0-only
/*
 * Receipts tell the peer how many messages a channel has received, and how many of them the
 * program has read.
 *
 * The link's acknowledgment does not show delivery, since frames for a socket that has just
 * closed are acknowledged too. A receipt is sent shortly after the counts change, with data if
 * there is any; in place of each WINDOW frame; and at once when the peer asks or the channel is
 * about to end.
 */
#include "internal.h"

#define SLUICE_RECEIPT_DELAY	(HZ / 20)

/* Sets an open channel's timer for a held batch or a delayed receipt, whichever is due first. */
void sluice_messages_arm(struct sluice_channel *ch)
{
	struct sluice_messages *msgs = ch->msgs;

	if (ch->state != SLUICE_CHANNEL_OPEN)
		return;
	if (msgs->held_bytes)
		timer_reduce(&ch->timer, msgs->held_until);
	if (msgs->receipt_delayed && !msgs->receipt_due)
		timer_reduce(&ch->timer, msgs->receipt_at);
}

void sluice_messages_tick(struct sluice_channel *ch)
{
	struct sluice_messages *msgs = ch->msgs;

	if (msgs->held_bytes && time_after_eq(jiffies, msgs->held_until))
		msgs->held_bytes = 0;
	if (msgs->receipt_delayed && time_after_eq(jiffies, msgs->receipt_at))
		msgs->receipt_due = true;
	sluice_messages_arm(ch);
}

void sluice_messages_delay_receipt(struct sluice_channel *ch)
{
	struct sluice_messages *msgs = ch->msgs;

	if (msgs->receipt_delayed)
		return;
	msgs->receipt_delayed = true;
	msgs->receipt_at = jiffies + SLUICE_RECEIPT_DELAY;
	sluice_messages_arm(ch);
}

/* Adds to the current turn a delayed receipt that would soon need a packet of its own. */
void sluice_messages_hasten_receipt(struct sluice_messages *msgs)
{
	if (msgs->receipt_delayed &&
	    time_after_eq(jiffies + SLUICE_RECEIPT_DELAY / 2, msgs->receipt_at))
		msgs->receipt_due = true;
}

/*
 * Tells a connectionless peer, by a receipt, that our socket is connected. The peer would
 * otherwise send FIN when the channel is idle, which a connected socket takes for the end.
 */
void sluice_messages_set_connected(struct sluice_channel *ch)
{
	ch->msgs->receipt_due |= !ch->msgs->connectionless && !ch->msgs->peer_connected;
}

/* Whether FIN both ways may end the channel. After a final receipt, the end must be a CLOSE. */
bool sluice_messages_may_end(const struct sluice_channel *ch)
{
	const struct sluice_messages *msgs = ch->msgs;

	if (msgs->receipt_due || msgs->delivered != (u32)msgs->written || msgs->peer_final ||
	    ch->orphan)
		return false;
	/* A rendezvous needs the channel until the payload has been read. */
	if (msgs->sent_rendezvous && msgs->peer_read != (u32)msgs->written)
		return false;
	return !msgs->framer.rendezvous ||
	       (!sluice_messages_readable(msgs) && !msgs->receipt_delayed);
}

/* Fills in a receipt that is about to be sent. Returns its frame's flags. */
u8 sluice_messages_make_receipt(struct sluice_channel *ch, struct sluice_receipt *receipt)
{
	struct sluice_messages *msgs = ch->msgs;
	u32 reads = ch->sk ? sluice_channel_ops->reads(ch->sk) : msgs->reads;
	u8 flags = ch->recalls ? SLUICE_RECEIPT_RECALL : 0;

	if (msgs->polls || (msgs->ask_receipt && !ch->tx.bytes))
		flags |= SLUICE_RECEIPT_ASK;
	if (!ch->tx.bytes)
		msgs->ask_receipt = false;
	if (reads != msgs->reads)
		flags |= SLUICE_RECEIPT_READING;
	/* After an abortive close, what was read may not have been acted on. */
	if (ch->orphan && ch->error != -ECONNRESET)
		flags |= SLUICE_RECEIPT_FINAL;
	if (!msgs->connectionless)
		flags |= SLUICE_RECEIPT_CONNECTED;
	if (ch->yields)
		sluice_window_yield(&ch->window);

	receipt->received = cpu_to_le32(msgs->framer.count);
	receipt->read = cpu_to_le32(msgs->read);
	receipt->spent = cpu_to_le32(ch->window.sent);
	ch->recalls = false;
	ch->yields = false;
	msgs->reads = reads;
	msgs->unreported = 0;
	msgs->polls = false;
	msgs->receipt_delayed = false;
	msgs->receipt_due = false;
	return flags;
}

static bool sluice_messages_note_counts(struct sluice_messages *msgs, u32 received, u32 read)
{
	if (received - msgs->delivered > (u32)msgs->written - msgs->delivered ||
	    read - msgs->peer_read > received - msgs->peer_read)
		return false;
	if (msgs->peer_final && (received != msgs->delivered || read != msgs->peer_read))
		return false;
	msgs->delivered = received;
	msgs->peer_read = read;
	return true;
}

enum sluice_fault sluice_messages_on_receipt(struct sluice_channel *ch,
					     const struct sluice_frame *frame)
{
	const struct sluice_receipt *receipt = frame->payload;
	struct sluice_messages *msgs = ch->msgs;
	u32 spent = le32_to_cpu(receipt->spent);

	if (ch->orphan && (frame->flags & SLUICE_RECEIPT_READING))
		sluice_orphan_advance(ch);
	if (!sluice_messages_note_counts(msgs, le32_to_cpu(receipt->received),
					 le32_to_cpu(receipt->read)))
		return SLUICE_FAULT_RECEIPT;
	if (spent != ch->window.received && sluice_channel_on_yield(ch, spent))
		return SLUICE_FAULT_WINDOW;
	if (msgs->awaited) {
		msgs->awaited = false;
		ch->events |= SLUICE_CH_RECEIPT;
	}
	if ((frame->flags & SLUICE_RECEIPT_FINAL) && !msgs->peer_final) {
		msgs->peer_final = true;
		sluice_channel_drop_unsent(ch, -EPIPE);
		ch->events |= SLUICE_CH_STATE;
	}

	msgs->peer_connected |= frame->flags & SLUICE_RECEIPT_CONNECTED;
	ch->yields |= frame->flags & SLUICE_RECEIPT_RECALL;
	msgs->receipt_due |= frame->flags & (SLUICE_RECEIPT_ASK | SLUICE_RECEIPT_RECALL);
	sluice_messages_check_wants(ch);
	return SLUICE_OK;
}

/* Sends held messages and asks for a receipt. Returns how many messages have been written. */
u64 sluice_channel_request_receipt(struct sluice_channel *ch)
{
	struct sluice_messages *msgs = ch->msgs;
	u64 written;

	sluice_channel_lock(ch);
	written = msgs->written;
	if ((u32)written != msgs->delivered) {
		msgs->held_bytes = 0;
		msgs->ask_receipt = true;
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
	return written;
}

/**
 * sluice_channel_await_receipt() - learn whether the peer's socket has the messages
 * @ch: a channel, which may have been closed
 * @written: ask about the first @written messages
 * @read: ask instead whether the peer's program has taken the messages
 *
 * Return: zero if so; the channel's errno if that may never happen; or else -EAGAIN, and then
 * SLUICE_CH_RECEIPT or SLUICE_CH_STATE will be raised.
 */
int sluice_channel_await_receipt(struct sluice_channel *ch, u64 written, bool read)
{
	struct sluice_messages *msgs = ch->msgs;
	int err = 0;

	spin_lock_bh(&ch->lock);
	if (msgs->written - written <
	    (u32)msgs->written - (read ? msgs->peer_read : msgs->delivered))
		err = sluice_messages_refusal(ch) ?: -EAGAIN;
	msgs->awaited |= err == -EAGAIN;
	spin_unlock_bh(&ch->lock);
	return err;
}
