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
			if (sluice_window_is_due(&ch->window, ch->rx.bytes))
				sluice_channel_schedule(ch);
		}
	}
	sluice_channel_unlock(ch);
	return fault && !done ? -EFAULT : done;
}

/* Sets the size of the receive window. What has been offered already stands. */
void sluice_channel_resize(struct sluice_channel *ch, u32 window, bool prepaid)
{
	sluice_channel_lock(ch);
	WRITE_ONCE(ch->window.size, window);
	WRITE_ONCE(ch->starved, false);
	ch->used = 0;
	ch->prepaid = prepaid;
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

static void sluice_channel_wrote(struct sluice_channel *ch, enum sluice_hold hold)
{
	/* After the peer's close, the first write succeeds and brings the reset, as in TCP. */
	if (ch->state != SLUICE_CHANNEL_OPEN) {
		sluice_channel_abort(ch, -EPIPE, true);
		sluice_queue_purge(&ch->tx);
		return;
	}
	ch->held = hold != SLUICE_HOLD_NONE;
	if (hold == SLUICE_HOLD_CORK && !timer_pending(&ch->timer))
		mod_timer(&ch->timer, jiffies + SLUICE_CORK_TIME);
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
		chunk = sluice_chunk_alloc(max(len, queued), &ch->payer, gfp);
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

/* Lets go of what is held. */
void sluice_channel_flush(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	ch->held = false;
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

/*
 * Returns whether at most @level bytes are unsent. If not, SLUICE_EVENT_ROOM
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
	bytes = ch->tx.bytes;
	if (ch->state != SLUICE_CHANNEL_ENDED && !sluice_link_is_acked(ch->link, ch->mark))
		bytes += ch->in_flight;
	spin_unlock_bh(&ch->lock);
	return bytes;
}
