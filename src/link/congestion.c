// SPDX-License-Identifier: GPL-2.0-only
/*
 * A congestion window for very many links to one port of a peer.
 *
 * Each link may have a megabyte in flight. Hundreds of links can fill the queues between two
 * ports until a packet waits longer than the device's retry timer. The device then retransmits
 * packets that were only delayed, which lengthens the queues until queue pairs fail. So the
 * links share a window that follows the queueing delay, and take turns when the window is full.
 */
#include "internal.h"

/* The window shrinks above the first queueing delay, and grows below the second. */
#define SLUICE_QUEUED_HIGH_US	100000
#define SLUICE_QUEUED_LOW_US	50000
#define SLUICE_CWND_MIN		SZ_512K
#define SLUICE_CWND_MAX		SZ_1G
/* Completions on other CPUs could make room for ever, and they admit waiting links too. */
#define SLUICE_HAND_ON_BUDGET	64

void sluice_cwnd_init(struct sluice_cwnd *cwnd)
{
	spin_lock_init(&cwnd->lock);
	cwnd->size = SLUICE_CWND_MIN;
	INIT_LIST_HEAD(&cwnd->waiters);
	cwnd->cut_at = jiffies;
}

/* Whether the link may post a packet. If not, sluice_cwnd_wake_waiters() runs its sender later. */
bool sluice_cwnd_admit(struct sluice_link *link)
{
	struct sluice_cwnd *cwnd = &link->port->cwnd;
	bool may = link->cwnd.admitted;

	link->cwnd.admitted = false;
	if (may)
		return true;
	spin_lock(&cwnd->lock);
	may = cwnd->in_flight < cwnd->size && list_empty(&cwnd->waiters);
	if (!may && !sluice_link_awaits_cwnd(link))
		list_add_tail(&link->cwnd.node, &cwnd->waiters);
	spin_unlock(&cwnd->lock);
	if (!may)
		sluice_link_shorten_sleep(link);
	return may;
}

/* Sets the link's share of the window to @in_flight bytes. */
void sluice_cwnd_charge(struct sluice_link *link, u32 in_flight)
{
	struct sluice_cwnd *cwnd = &link->port->cwnd;

	spin_lock(&cwnd->lock);
	cwnd->in_flight += in_flight - link->cwnd.charged;
	spin_unlock(&cwnd->lock);
	link->cwnd.charged = in_flight;
}

/* Resizes the window after a send that took @queued_us longer than the link's fastest send. */
void sluice_cwnd_adjust(struct sluice_link *link, u32 queued_us)
{
	struct sluice_cwnd *cwnd = &link->port->cwnd;

	spin_lock(&cwnd->lock);
	if (queued_us < SLUICE_QUEUED_LOW_US && !list_empty(&cwnd->waiters)) {
		cwnd->size = min_t(u32, cwnd->size + SLUICE_BUFFER_SIZE / 2, SLUICE_CWND_MAX);
	} else if (queued_us > SLUICE_QUEUED_HIGH_US &&
		   jiffies - cwnd->cut_at > usecs_to_jiffies(queued_us)) {
		/* Cut only for a send that was posted after the last cut. */
		cwnd->size = max_t(u32, cwnd->size / 2, SLUICE_CWND_MIN);
		cwnd->cut_at = jiffies;
	}
	spin_unlock(&cwnd->lock);
}

static struct sluice_link *sluice_cwnd_next(struct sluice_cwnd *cwnd)
{
	struct sluice_link *next = NULL;

	spin_lock(&cwnd->lock);
	if (cwnd->in_flight < cwnd->size)
		next = list_first_entry_or_null(&cwnd->waiters, struct sluice_link, cwnd.node);
	if (next)
		list_del_init(&next->cwnd.node);
	spin_unlock(&cwnd->lock);
	return next;
}

/* Lets waiting links send while there is room. Drops the link's lock; bottom halves stay off. */
void sluice_cwnd_wake_waiters(struct sluice_link *link)
{
	unsigned int budget = SLUICE_HAND_ON_BUDGET;
	struct sluice_link *next;

	while (budget-- && link->port && (next = sluice_cwnd_next(&link->port->cwnd))) {
		spin_unlock(&link->lock);
		spin_lock(&next->lock);
		next->cwnd.admitted = true;
		sluice_sender_run(next);
		next->cwnd.admitted = false;
		spin_unlock(&next->lock);
		spin_lock(&link->lock);
	}
}

/* Called by the link's work item. A stalled link must not keep its share from the other links. */
void sluice_cwnd_review(struct sluice_link *link)
{
	bool stalled = link->cwnd.charged && time_after(jiffies, link->progress_at + SLUICE_TICK);

	if (stalled)
		sluice_cwnd_charge(link, 0);
	if (stalled || sluice_link_awaits_cwnd(link))
		sluice_cwnd_wake_waiters(link);
}

/* The link's connection has gone. Waiting links find the freed room in sluice_cwnd_review(). */
void sluice_cwnd_leave(struct sluice_link *link)
{
	struct sluice_cwnd *cwnd = &link->port->cwnd;

	sluice_cwnd_charge(link, 0);
	spin_lock(&cwnd->lock);
	list_del_init(&link->cwnd.node);
	spin_unlock(&cwnd->lock);
}
