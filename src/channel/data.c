// SPDX-License-Identifier: GPL-2.0-only
/*
 * The socket's end of a channel's queues. Copies can fault, so they are made with the channel's
 * lock dropped. That is safe because only the reader frees received chunks, and the chunk that
 * a writer fills is reserved.
 */
#include <linux/uio.h>

#include "internal.h"

#define SLUICE_CORK_TIME	(HZ / 5)
/* A large write is sent in bursts of this size, which share a completion and a wake-up. */
#define SLUICE_BURST		SZ_64K

/**
 * sluice_channel_read() - copy out what has arrived
 * @ch: the channel
 * @to: the destination, or NULL to copy nothing
 * @len: the most bytes to copy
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

/* Sends, or holds back, the bytes that have just joined a stream's send queue. */
void sluice_channel_wrote(struct sluice_channel *ch, enum sluice_hold hold)
{
	/* After the peer's close, the first write succeeds and brings the reset, as in TCP. */
	if (ch->state != SLUICE_CHANNEL_OPEN) {
		sluice_channel_abort(ch, -EPIPE, true);
		sluice_queue_purge(&ch->tx);
		return;
	}
	if (hold != SLUICE_HOLD_NONE && !ch->corked)
		ch->deadline = jiffies + SLUICE_CORK_TIME;
	if (hold == SLUICE_HOLD_CORK)
		timer_reduce(&ch->timer, ch->deadline);
	ch->corked = hold != SLUICE_HOLD_NONE;
	if (hold != SLUICE_HOLD_BRIEFLY || ch->tx.bytes >= SLUICE_BURST)
		sluice_channel_schedule(ch);
}

/*
 * Whether new bytes will probably leave soon: the window has room, or the peer has read far more
 * than is queued. The link's pages are few, and are kept for such streams.
 */
static bool sluice_channel_is_flowing(const struct sluice_channel *ch)
{
	return ch->state == SLUICE_CHANNEL_OPEN &&
	       ch->tx.bytes < max_t(u64, sluice_window_room(&ch->window), ch->tx_total / 16);
}

/**
 * sluice_channel_write() - queue some bytes, and send them if the link is idle
 * @ch: a channel that has been open
 * @from: what is left of the program's write
 * @len: the most bytes to take; not zero
 * @hold: applies if this call empties @from. Otherwise the caller must write the rest, or call
 *	sluice_channel_flush().
 * @gfp: for the queue's memory
 *
 * Return: the number of bytes taken, -ENOMEM or -EFAULT.
 */
int sluice_channel_write(struct sluice_channel *ch, struct iov_iter *from, u32 len,
			 enum sluice_hold hold, gfp_t gfp)
{
	struct sluice_chunk *chunk = NULL;
	struct page *page = NULL;
	u32 want = len;

	if (sluice_channel_unsent(ch) || len > SLUICE_BUFFER_SIZE / 2) {
		spin_lock_bh(&ch->lock);
		chunk = sluice_queue_reserve(&ch->tx);
		want = max(len, sluice_queue_next_size(&ch->tx));
		if (!chunk && want > SLUICE_BUFFER_SIZE / 2 && sluice_channel_is_flowing(ch))
			page = sluice_link_get_page(ch->link);
		spin_unlock_bh(&ch->lock);
	}
	if (!chunk)
		chunk = sluice_chunk_alloc_for_stream(want, page, &ch->account, gfp);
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
 * Whether bytes may be appended without scheduling the channel. Bytes that are already queued
 * have asked for a turn or wait for window, unless they are held.
 */
static bool sluice_channel_may_append(const struct sluice_channel *ch)
{
	return ch->state == SLUICE_CHANNEL_OPEN && !ch->tx_shut && !ch->corked &&
	       !(ch->msgs && (ch->msgs->held_bytes || ch->msgs->peer_final));
}

/**
 * sluice_channel_append() - queue a small write behind unsent bytes, if the last chunk has room
 * @ch: the channel. For a stream, this call may overlap the owner's other calls.
 * @tag: the message's tag; ignored for a stream
 * @data: the payload
 * @len: the size of @data
 * @limit: the most bytes that may be unsent afterwards
 *
 * The link is not told of the added bytes until the channel is next scheduled.
 *
 * Return: whether the bytes were queued.
 */
bool sluice_channel_append(struct sluice_channel *ch, u64 tag, const void *data, u32 len, u32 limit)
{
	struct sluice_message_header header = { .len = cpu_to_le32(len), .tag = cpu_to_le64(tag) };
	u32 size = len + (ch->msgs ? sizeof(header) : 0);
	void *place = NULL;

	spin_lock_bh(&ch->lock);
	if (sluice_channel_may_append(ch) && ch->tx.bytes + size <= limit)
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

/* Sends the bytes that were held back to wait for more. */
void sluice_channel_flush(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	sluice_channel_uncork(ch);
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

/*
 * Returns whether at most @level bytes are unsent. If not, SLUICE_CH_ROOM is raised when the
 * send queue falls that far. Callers other than the owner must be under RCU.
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

/* An upper bound on the bytes that the peer's kernel lacks; zero once the peer has them all. */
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

struct sluice_channel_stats sluice_channel_stats(struct sluice_channel *ch)
{
	struct sluice_channel_stats stats;

	spin_lock_bh(&ch->lock);
	stats.sent = ch->tx_total;
	stats.acked = ch->tx_total;
	/* After an error, the link no longer tells an acknowledged packet from a lost one. */
	if (ch->error || !sluice_link_is_acked(ch->link, ch->mark))
		stats.acked -= min_t(u64, ch->in_flight, ch->tx_total);
	stats.received = ch->rx_total;
	spin_unlock_bh(&ch->lock);
	return stats;
}

/* When data last came. The time is kept only from the first call on, since that reads the clock. */
ktime_t sluice_channel_arrival_time(struct sluice_channel *ch)
{
	ktime_t time;

	spin_lock_bh(&ch->lock);
	time = ch->rx_time ?: ktime_get_real();
	ch->rx_time = time;
	spin_unlock_bh(&ch->lock);
	return time;
}
