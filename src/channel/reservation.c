// SPDX-License-Identifier: GPL-2.0-only
/*
 * Room for the message that is arriving.
 *
 * Nothing of a message is read until all of it has arrived, so the window alone could leave a
 * message stuck. A message that fits the window is offered all the room that it lacks as soon
 * as it is first in the queue. A larger message is "announced" by its header, and gets that
 * offer once the socket has precharged memory for it: a reservation.
 */
#include "internal.h"

static bool sluice_messages_may_finish(const struct sluice_channel *ch)
{
	const struct sluice_messages *msgs = ch->msgs;
	const struct sluice_framer *framer = &msgs->framer;

	if (!framer->need || ch->orphan)
		return false;
	if (msgs->reserved && msgs->reserved_for == framer->count + 1)
		return true;
	return !sluice_messages_readable(msgs) && framer->size <= ch->window.size;
}

static bool sluice_messages_fall_short(const struct sluice_channel *ch)
{
	u32 need = ch->msgs->framer.need;

	return need && !sluice_window_admits(&ch->window, need);
}

/* Whether the peer needs an offer, however small, to finish its message. */
bool sluice_messages_offer_is_due(const struct sluice_channel *ch)
{
	return sluice_messages_fall_short(ch) && sluice_messages_may_finish(ch);
}

/* Called before each offer, to cover the rest of a message that may be finished. */
void sluice_messages_extend_offer(struct sluice_channel *ch)
{
	if (sluice_messages_may_finish(ch))
		sluice_window_extend(&ch->window, ch->msgs->framer.need + SLUICE_MESSAGE_MARGIN);
}

/* A channel has one reservation at a time, so that it cannot starve the socket's other channels. */
static u32 sluice_messages_announced(const struct sluice_channel *ch)
{
	const struct sluice_messages *msgs = ch->msgs;

	if (ch->state != SLUICE_CHANNEL_OPEN || ch->orphan || msgs->reserved ||
	    !sluice_messages_fall_short(ch))
		return 0;
	return msgs->framer.size > ch->window.size ? msgs->framer.size : 0;
}

void sluice_messages_check_wants(struct sluice_channel *ch)
{
	bool needs_reservation = sluice_messages_announced(ch);

	if (needs_reservation && !ch->msgs->needs_reservation)
		ch->events |= SLUICE_CH_WINDOW;
	ch->msgs->needs_reservation = needs_reservation;
}

/* The size, with its header, of the message that waits for a reservation, or zero. */
u32 sluice_channel_announced(struct sluice_channel *ch)
{
	u32 size;

	spin_lock_bh(&ch->lock);
	size = sluice_messages_announced(ch);
	spin_unlock_bh(&ch->lock);
	return size;
}

/*
 * Gives the announced message a reservation of @size bytes, which the caller has precharged.
 * Returns false if no message of that size waits any more.
 */
bool sluice_channel_reserve(struct sluice_channel *ch, u32 size)
{
	struct sluice_messages *msgs = ch->msgs;
	bool waits;

	sluice_channel_lock(ch);
	waits = sluice_messages_announced(ch) == size;
	if (waits) {
		WRITE_ONCE(msgs->reserved, size);
		msgs->reserved_for = msgs->framer.count + 1;
		msgs->needs_reservation = false;
		sluice_channel_count(ch, SLUICE_COUNT_MESSAGES_ANNOUNCED, 1);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
	return waits;
}

/* Bytes of the reserved message that have yet to come. */
u32 sluice_channel_bytes_awaited(struct sluice_channel *ch)
{
	const struct sluice_messages *msgs = ch->msgs;
	u32 need;

	spin_lock_bh(&ch->lock);
	need = msgs->reserved_for == msgs->framer.count + 1 ? msgs->framer.need : 0;
	spin_unlock_bh(&ch->lock);
	return need;
}

/* The most that the receive queue can come to hold, by what has been promised so far. */
u32 sluice_channel_committed(struct sluice_channel *ch)
{
	u32 coming = 0;

	spin_lock_bh(&ch->lock);
	if (ch->state == SLUICE_CHANNEL_OPEN) {
		coming = ch->window.offered - ch->window.received;
		if (sluice_messages_may_finish(ch))
			coming = max(coming, ch->msgs->framer.need);
	}
	coming += ch->rx.bytes;
	spin_unlock_bh(&ch->lock);
	return coming;
}
