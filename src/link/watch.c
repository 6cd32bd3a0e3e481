// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeping time for an established link.
 *
 * A peer that has been quiet is asked for an answer. If that is late, the connection
 * is in doubt, which only makes the link look for a better one. Each member decides
 * how long it will wait, and the link ends when none is left waiting.
 */
#include "internal.h"

/* How long a peer may be quiet unasked: if it owes nothing, and if it owes acknowledgments. */
#define SLUICE_QUIET		HZ
#define SLUICE_QUIET_BUSY	(HZ / 4)
/* In place of the first if it has other addresses, since a failover waits for this too. */
#define SLUICE_QUIET_MOVABLE	(HZ / 2)
#define SLUICE_SILENT_TICK	(SLUICE_DOUBT / 2)

static void sluice_link_probe(struct sluice_link *link)
{
	link->probed_at = jiffies ?: -1UL;
	sluice_count(link->host, SLUICE_COUNT_KEEPALIVES, 1);
	link->flow.ask = true;
	sluice_sender_run(link);
}

/* How long the connection has owed an answer, after asking for one if it is time. */
static unsigned long sluice_link_silence(struct sluice_link *link, unsigned long *next)
{
	unsigned long now = jiffies, heard = link->rx.heard;
	bool owes = link->flow.acked != link->flow.top;
	unsigned long quiet = link->theirs.count ? SLUICE_QUIET_MOVABLE : SLUICE_QUIET;
	unsigned long due = heard + (owes ? SLUICE_QUIET_BUSY : quiet);

	*next = SLUICE_SILENT_TICK;
	if (!sluice_link_is_connected(link))
		return 0;
	if (link->probed_at && time_before(heard, link->probed_at))
		return now - link->probed_at;

	link->probed_at = 0;
	sluice_resume_review(link);
	if (time_after_eq(now, due))
		sluice_link_probe(link);
	else if (link->flow.acked != link->progress)
		*next = min_t(unsigned long, due - now, SLUICE_QUIET_BUSY);
	else
		*next = due - now;
	return 0;
}

/* Whether the peer, though it may answer, has taken nothing for @timeout. */
static bool sluice_link_is_stuck(struct sluice_link *link, unsigned long timeout)
{
	if (link->flow.acked != link->progress ||
	    (link->flow.acked == link->flow.top && list_empty(&link->tx.turns)))
		link->progress_at = jiffies;
	link->progress = link->flow.acked;
	return time_after_eq(jiffies, link->progress_at + timeout);
}

static bool sluice_link_is_idle(struct sluice_link *link, unsigned long timeout)
{
	unsigned long idle = 0;

	if (sluice_host_is_wanted(link->host))
		idle = sluice_setting_jiffies(link->host, SLUICE_SET_LINK_IDLE);
	/* The peer may lack our last acknowledgment, and will come back for it. */
	if (idle && (link->state != SLUICE_LINK_S_UP || link->probed_at || link->flow.unsure))
		idle = max(idle, timeout);
	/* A packet that is being dealt with may be about to add a member. */
	if (link->members || link->flow.done != link->flow.expected)
		return false;
	/* One that is being filled may have the last words of a member that has just left. */
	return !link->tx.running && sluice_link_is_acked(link, link->tx.precious) &&
	       !sluice_flow_owes_ack(&link->flow) &&
	       time_after_eq(jiffies, link->empty_since + idle);
}

/* Returns when to look again, and sets *@doubt if the link's connection is silent. */
unsigned long sluice_link_watch(struct sluice_link *link, bool *doubt)
{
	unsigned long timeout = sluice_setting_jiffies(link->host, SLUICE_SET_TIMEOUT);
	unsigned long silence, next;
	bool stuck, awaited;

	spin_lock_bh(&link->lock);
	silence = sluice_link_silence(link, &next);
	stuck = sluice_link_is_stuck(link, timeout);
	sluice_sender_age_spares(link);
	spin_unlock_bh(&link->lock);

	*doubt = silence >= SLUICE_DOUBT;
	/* A new connection does not end the wait, or ones that keep failing would hide it. */
	if (link->resume.lost_at)
		silence = max(silence, jiffies - link->resume.lost_at);
	WRITE_ONCE(link->silence, silence);

	awaited = (!silence && !stuck) || sluice_link_ops->silent(link, silence);
	if (sluice_link_is_ailing(link) && !sluice_link_is_loopback(link)) {
		WRITE_ONCE(link->ailed_at, jiffies);
		sluice_sender_cut_loans(link);
		wake_up_all(&link->acked_wait);
	}

	spin_lock_bh(&link->lock);
	/* What closed channels left in flight gets the whole timeout, at either end. */
	if (!awaited && silence >= timeout) {
		sluice_link_break_locked(link, -ETIMEDOUT, true, "the peer was silent");
	} else if (!awaited && stuck) {
		sluice_link_break_locked(link, -ETIMEDOUT, true, "the peer took nothing");
	} else if (sluice_link_is_established(link) && sluice_link_is_idle(link, timeout)) {
		sluice_count(link->host, SLUICE_COUNT_LINKS_IDLED, 1);
		sluice_link_break_locked(link, -ECONNABORTED, true, NULL);
	}
	spin_unlock_bh(&link->lock);
	return next;
}
