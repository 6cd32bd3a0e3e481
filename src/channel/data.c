// SPDX-License-Identifier: GPL-2.0-only
/*
 * The user's end of a channel's queues. Copies can fault, so they are made with
 * the lock dropped: only the reader frees what it reads, and the chunk that a
 * writer fills is reserved.
 */
#include <linux/uio.h>

#include "internal.h"

#define SLUICE_CORK_TIME	(HZ / 5)

/**
 * sluice_channel_read() - copy out what has arrived
 * @ch: the channel
 * @to: where to, or NULL to copy nothing
 * @len: the most to copy
 * @skip: bytes to pass over first; zero if @consume
 * @consume: take the bytes off the queue
 *
 * Return: the number of bytes, or -EFAULT if the first could not be copied.
 */
int sluice_channel_read(struct sluice_channel *ch, struct iov_iter *to, u32 len, u32 skip,
			bool consume)
{
	u32 done = 0, piece, copied;
	bool fault = false;
	const void *data;

	sluice_channel_lock(ch);
	while (done < len && !fault) {
		piece = sluice_queue_peek(&ch->rx, consume ? 0 : skip + done, &data);
		piece = min(piece, len - done);
		if (!piece)
			break;

		sluice_channel_unlock(ch);
		copied = to ? copy_to_iter(data, piece, to) : piece;
		fault = copied < piece;
		done += copied;
		sluice_channel_lock(ch);

		if (consume) {
			sluice_queue_consume(&ch->rx, copied);
			ch->unreported = true;
			if (sluice_window_is_due(&ch->window, ch->rx.bytes))
				sluice_channel_schedule(ch);
		}
	}
	if (unlikely(ch->state != SLUICE_CHANNEL_OPEN || ch->share.promised > ch->window.size))
		sluice_channel_recount(ch);
	if (sluice_channel_window_needs_watch(ch))
		sluice_channel_watch_window(ch);
	sluice_channel_unlock(ch);
	return fault && !done ? -EFAULT : done;
}

static void sluice_channel_wrote(struct sluice_channel *ch, enum sluice_hold hold)
{
	/* After the peer's close, the first write succeeds and brings the reset, as in TCP. */
	if (ch->state != SLUICE_CHANNEL_OPEN) {
		sluice_channel_abort(ch, -EPIPE, true);
		sluice_queue_purge(&ch->tx);
		return;
	}
	if (hold != SLUICE_HOLD_NONE && !ch->held)
		ch->deadline = jiffies + SLUICE_CORK_TIME;
	if (hold == SLUICE_HOLD_CORK)
		timer_reduce(&ch->timer, ch->deadline);
	ch->held = hold != SLUICE_HOLD_NONE;
	sluice_channel_schedule(ch);
}

/**
 * sluice_channel_write() - queue some bytes, and send them if the link is idle
 * @ch: a channel that has been open
 * @from: what is left of the user's write
 * @len: the most to take; not zero
 * @hold: applies if that empties @from. Otherwise the rest must follow, or else
 *	sluice_channel_flush().
 * @gfp: for the queue's memory
 *
 * Return: the number of bytes taken, -ENOMEM or -EFAULT.
 */
int sluice_channel_write(struct sluice_channel *ch, struct iov_iter *from, u32 len,
			 enum sluice_hold hold, gfp_t gfp)
{
	u32 queued = sluice_channel_unsent(ch);
	struct sluice_chunk *chunk = NULL;

	if (queued) {
		spin_lock_bh(&ch->lock);
		chunk = sluice_queue_reserve(&ch->tx);
		spin_unlock_bh(&ch->lock);
	}
	if (!chunk)
		chunk = sluice_chunk_alloc(max(len, queued), &ch->account, gfp);
	if (!chunk)
		return -ENOMEM;

	len = min(len, chunk->size - chunk->end);
	len = copy_from_iter(sluice_chunk_data(chunk) + chunk->end, len, from);

	sluice_channel_lock(ch);
	sluice_queue_commit(&ch->tx, chunk, len);
	if (len)
		sluice_channel_wrote(ch, iov_iter_count(from) ? SLUICE_HOLD_BRIEFLY : hold);
	sluice_channel_unlock(ch);
	return len ?: -EFAULT;
}

/*
 * Whether bytes may join the queue without a word to the link. What is there has asked
 * for a turn or waits for window, unless it is held.
 */
static bool sluice_channel_is_backed_up(const struct sluice_channel *ch)
{
	return ch->state == SLUICE_CHANNEL_OPEN && !ch->tx_shut && !ch->held &&
	       !(ch->msgs && (ch->msgs->held || ch->msgs->peer_final));
}

/**
 * sluice_channel_append() - queue a small write behind others, if that is easy
 * @ch: the channel. For a stream, this may overlap the user's other calls.
 * @tag: of a message
 * @data: its bytes
 * @len: how many
 * @limit: the most that may be unsent afterwards
 *
 * The link learns how much waits from the next write that needs a new chunk.
 *
 * Return: whether it did.
 */
bool sluice_channel_append(struct sluice_channel *ch, u64 tag, const void *data, u32 len, u32 limit)
{
	struct sluice_message_header header = { .len = cpu_to_le32(len), .tag = cpu_to_le64(tag) };
	u32 size = len + (ch->msgs ? sizeof(header) : 0);
	void *place = NULL;

	spin_lock_bh(&ch->lock);
	if (sluice_channel_is_backed_up(ch) && ch->tx.bytes + size <= limit)
		place = sluice_queue_extend(&ch->tx, size);
	if (place && ch->msgs) {
		memcpy(place, &header, sizeof(header));
		ch->msgs->written++;
		sluice_channel_count(ch, SLUICE_COUNT_MESSAGES_SENT, 1);
	}
	if (place)
		memcpy(place + size - len, data, len);
	spin_unlock_bh(&ch->lock);
	return place;
}

/* Lets go of what is held. */
void sluice_channel_flush(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	sluice_channel_uncork(ch);
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

/*
 * Returns whether at most @level bytes are unsent. If not, SLUICE_CH_ROOM
 * comes when that is so. Anybody may call it, under RCU.
 */
bool sluice_channel_await_room(struct sluice_channel *ch, u32 level)
{
	bool room;

	if (sluice_channel_unsent(ch) <= level)
		return true;
	spin_lock_bh(&ch->lock);
	room = ch->tx.bytes <= level;
	if (!room) {
		ch->room_level = level;
		ch->want_room = true;
	}
	spin_unlock_bh(&ch->lock);
	return room;
}

/* Bytes that the peer's kernel may lack: never too few, and zero once it has all. */
u32 sluice_channel_undelivered(struct sluice_channel *ch)
{
	u32 bytes;

	spin_lock_bh(&ch->lock);
	bytes = sluice_channel_unsent(ch);
	if (ch->state != SLUICE_CHANNEL_ENDED && !sluice_link_is_acked(ch->link, ch->mark))
		bytes += ch->in_flight;
	spin_unlock_bh(&ch->lock);
	return min_t(u32, bytes, INT_MAX);
}
