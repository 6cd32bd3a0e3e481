// SPDX-License-Identifier: GPL-2.0-only
/*
 * Orphans: channels whose socket has closed, and which still have something to deliver.
 *
 * An orphan lives until the peer's program has read nothing for the linger time. A stream
 * learns of reads from WINDOW frames. A message channel may wait behind other senders to the
 * same socket, and so polls the peer for receipts. When a user nears its limits, the orphans
 * that have stalled longest are evicted.
 */
#include "internal.h"

/* How many times in a linger time a message channel polls the peer. */
#define SLUICE_LINGER_POLLS	4
/* An orphan has stalled after this long: a reader's kernel reports progress within a second. */
#define SLUICE_STALLED		(2 * HZ)

static unsigned long sluice_orphan_linger(const struct sluice_channel *ch)
{
	return sluice_setting_jiffies(sluice_link_net(ch->link), SLUICE_SET_LINGER);
}

static void sluice_orphan_go_last(struct sluice_channel *ch)
{
	struct sluice_user *user = ch->account.user;

	spin_lock(&user->lock);
	list_move_tail(&ch->user_node, &user->orphans);
	spin_unlock(&user->lock);
}

/* Notes that the peer has made progress, which restarts the orphan's linger time. */
void sluice_orphan_advance(struct sluice_channel *ch)
{
	if (time_after_eq(ch->active_at, jiffies) || ch->state != SLUICE_CHANNEL_OPEN)
		return;
	ch->active_at = jiffies;
	if (ch->msgs)
		ch->msgs->evict_probe = false;
	sluice_orphan_go_last(ch);
}

static void sluice_orphan_poll(struct sluice_channel *ch)
{
	ch->msgs->polls = true;
	ch->msgs->receipt_due = true;
	sluice_channel_schedule(ch);
}

/*
 * @ch is the first orphan of a user that is near its limits. Resets @ch if it has stalled; a
 * message channel first polls the peer to make sure. Returns false if it is too early to tell,
 * and then it is too early for the user's other orphans as well.
 */
bool sluice_orphan_evict(struct sluice_channel *ch)
{
	if (time_before(jiffies, ch->active_at + SLUICE_STALLED))
		return false;
	if (ch->msgs && ch->state == SLUICE_CHANNEL_OPEN) {
		if (!ch->msgs->evict_probe) {
			ch->msgs->evict_probe = true;
			ch->deadline = jiffies + SLUICE_STALLED;
			sluice_orphan_poll(ch);
			sluice_orphan_go_last(ch);
			return true;
		}
		if (time_before(jiffies, ch->deadline))
			return false;
	}
	sluice_channel_count(ch, SLUICE_COUNT_CLOSED_DROPPED, 1);
	sluice_channel_give_up(ch, -ENOBUFS);
	return true;
}

/* Sets an open orphan's timer for the end of the linger time, or for the next poll. */
void sluice_orphan_arm(struct sluice_channel *ch)
{
	unsigned long linger = sluice_orphan_linger(ch), when = ch->active_at + linger;
	unsigned long poll_at = jiffies + linger / SLUICE_LINGER_POLLS;

	mod_timer(&ch->timer, ch->msgs && time_before(poll_at, when) ? poll_at : when);
}

void sluice_orphan_tick(struct sluice_channel *ch)
{
	if (time_after_eq(jiffies, ch->active_at + sluice_orphan_linger(ch))) {
		sluice_channel_time_out(ch);
		return;
	}
	if (ch->msgs)
		sluice_orphan_poll(ch);
	sluice_orphan_arm(ch);
}

/*
 * The peer's backlog is full. Sets the deadline to allow for a retry after @pause, but no later
 * than the end of the linger time.
 */
void sluice_orphan_await_admission(struct sluice_channel *ch, unsigned long pause)
{
	unsigned long end = ch->active_at + sluice_orphan_linger(ch);

	ch->deadline = jiffies + pause + sluice_channel_timeout(ch);
	if (time_after(ch->deadline, end))
		ch->deadline = end;
}
