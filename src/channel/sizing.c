// SPDX-License-Identifier: GPL-2.0-only
/*
 * Resizing a channel's receive window.
 *
 * The socket decides when the window grows. This file shrinks the window when no data comes, or
 * when a charge fails. An offer cannot be withdrawn, so the peer is asked to give up what it
 * has not used (a recall), and answers with its new count (a yield).
 */
#include "internal.h"

#define SLUICE_WINDOW_IDLE	(2 * HZ)
/* The delay of an offer that is too small to be sent at once. */
#define SLUICE_OFFER_DELAY	(HZ / 2)

static bool sluice_channel_may_receive(const struct sluice_channel *ch)
{
	return ch->state == SLUICE_CHANNEL_OPEN && !ch->orphan && !ch->eof;
}

static void sluice_channel_set_size(struct sluice_channel *ch, u32 size)
{
	WRITE_ONCE(ch->window.size, size);
	sluice_channel_recount(ch);
	if (ch->msgs)
		sluice_messages_check_wants(ch);
	sluice_channel_schedule(ch);
}

/* After a read or new data, sets the timer for a delayed offer or for the idle check. */
void sluice_channel_watch_window(struct sluice_channel *ch)
{
	if (!sluice_channel_may_receive(ch))
		return;
	if (ch->unreported && sluice_window_is_spent(&ch->window))
		timer_reduce(&ch->timer, jiffies + SLUICE_OFFER_DELAY);
	else if (ch->share.growth)
		timer_reduce(&ch->timer, jiffies + SLUICE_WINDOW_IDLE);
}

/* Sets the size of the receive window. What has been offered already stands. */
void sluice_channel_resize(struct sluice_channel *ch, u32 window)
{
	sluice_channel_lock(ch);
	if (window > ch->window.size && !ch->orphan)
		ch->active_at = jiffies;
	WRITE_ONCE(ch->starved, false);
	ch->used = 0;
	sluice_channel_set_size(ch, window);
	sluice_channel_watch_window(ch);
	sluice_channel_unlock(ch);
}

/* Keeps an idle window at @window or more, since the socket waits for data to gather unread. */
void sluice_channel_keep_window(struct sluice_channel *ch, u32 window)
{
	sluice_channel_lock(ch);
	ch->kept_window = window;
	sluice_channel_watch_window(ch);
	sluice_channel_unlock(ch);
}

static void sluice_channel_start_recall(struct sluice_channel *ch)
{
	ch->recalls = true;
	if (ch->msgs)
		ch->msgs->receipt_due = true;
	sluice_channel_count(ch, SLUICE_COUNT_WINDOWS_RECALLED, 1);
	sluice_channel_schedule(ch);
}

/* Asks the peer to give up its unused window. The answer raises SLUICE_CH_WINDOW for messages. */
void sluice_channel_recall(struct sluice_channel *ch)
{
	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_OPEN)
		sluice_channel_start_recall(ch);
	sluice_channel_unlock(ch);
}

static u32 sluice_channel_least_window(const struct sluice_channel *ch)
{
	return max(ch->first_window, ch->kept_window);
}

/* Shrinks an unused window to its first size, or to the size that the socket keeps. */
void sluice_channel_narrow(struct sluice_channel *ch)
{
	u32 least = sluice_channel_least_window(ch), size = least;

	if (!sluice_channel_may_receive(ch) || (ch->msgs && ch->msgs->reserved))
		return;
	/*
	 * Leave room beyond the unread bytes: a stream's reader may be waiting for more, and
	 * only a DATA frame can show that the peer has more to send.
	 */
	if (!ch->msgs) {
		size += ch->rx.bytes;
		ch->used = max_t(u32, ch->used, ch->rx.bytes);
	}
	if (size >= ch->window.size && !ch->halved)
		return;
	ch->halved = false;
	sluice_channel_set_size(ch, min(size, ch->window.size));
	if (sluice_window_unused(&ch->window) > least)
		sluice_channel_start_recall(ch);
	else if (ch->msgs)
		ch->events |= SLUICE_CH_WINDOW;
}

/* Halves the window because the cgroup has refused a charge for data that cannot be dropped. */
void sluice_channel_halve_window(struct sluice_channel *ch)
{
	u32 half = max(ch->window.size / 2, ch->first_window);

	ch->halved = true;
	sluice_channel_set_size(ch, min(half, ch->window.size));
	sluice_reclaim_soon(ch->account.user);
}

/* Called from the timer of an open channel that is not an orphan. */
void sluice_channel_window_tick(struct sluice_channel *ch)
{
	if (!sluice_channel_may_receive(ch))
		return;
	ch->owes_window |= ch->unreported && sluice_window_is_spent(&ch->window);
	sluice_channel_recount(ch);
	if (!ch->share.growth)
		return;
	if (time_before(jiffies, ch->active_at + SLUICE_WINDOW_IDLE))
		timer_reduce(&ch->timer, ch->active_at + SLUICE_WINDOW_IDLE);
	else
		sluice_channel_narrow(ch);
}

/* The peer has given up its window as far as the count @spent. */
enum sluice_fault sluice_channel_on_yield(struct sluice_channel *ch, u32 spent)
{
	if (!sluice_window_take_back(&ch->window, spent))
		return SLUICE_FAULT_WINDOW;
	sluice_channel_recount(ch);
	if (ch->msgs)
		ch->events |= SLUICE_CH_WINDOW;
	else
		ch->owes_window |= sluice_window_slack(&ch->window, ch->rx.bytes) > 0;
	return SLUICE_OK;
}
