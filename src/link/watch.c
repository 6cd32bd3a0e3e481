// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keepalive, timeouts and the idle close of an established link.
 *
 * A peer that has been quiet gets a probe: a header that asks for an answer. If the answer is
 * later than load can explain (peer_port.c), the connection is in doubt. Doubt only makes the
 * link dial another connection (attempt.c), while it keeps the current one.
 *
 * Each channel has its own timeout. The link breaks when the namespace's timeout has passed and
 * no channel waits any more.
 */
#include "internal.h"

/* Quiet time before a probe, if the peer owes acknowledgments, or else other answers. */
#define SLUICE_QUIET_BUSY	(HZ / 4)
#define SLUICE_QUIET_EXPECTED	(HZ / 2)
/* Quiet time before a probe if the peer owes nothing: this part of the timeout, within bounds. */
#define SLUICE_QUIET_PART	8
#define SLUICE_QUIET_MIN	HZ
#define SLUICE_QUIET_MAX	(15 * HZ)
/*
 * Silence counts from at most this long after the peer's last packet. The peer may have died
 * just after that packet, and the error is due within 2 s after the timeout.
 */
#define SLUICE_SILENCE_START_MAX	(3 * HZ / 2)
#define SLUICE_SILENT_TICK	(SLUICE_LATE_TIME / 2)

/* The shortest timeout that any channel of the link may have. */
static unsigned long sluice_link_timeout(const struct sluice_link *link)
{
	unsigned long timeout = sluice_setting_jiffies(link->snet, SLUICE_SET_TIMEOUT);

	return min(timeout, link->timeout ?: timeout);
}

/* Records a change of a channel's own timeout. Zero means none, as when it joins or leaves. */
void sluice_link_change_timeout(struct sluice_link *link, unsigned long from, unsigned long to)
{
	spin_lock_bh(&link->lock);
	link->nr_timeouts += !!to - !!from;
	if (!link->nr_timeouts) {
		link->timeout = 0;
	} else if (to && (!link->timeout || to < link->timeout)) {
		link->timeout = to;
		link->timeout_at = jiffies;
		sluice_link_shorten_sleep(link);
	}
	spin_unlock_bh(&link->lock);
}

/* Probes sooner for the next SLUICE_TICK, for a wait that no unacknowledged packet shows. */
void sluice_link_expect_answers(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	link->expects_until = jiffies + SLUICE_TICK;
	sluice_link_shorten_sleep(link);
	spin_unlock_bh(&link->lock);
}

/* Whether the link has unacknowledged packets, or waits for the congestion window. */
static bool sluice_link_is_busy(const struct sluice_link *link)
{
	return link->flow.acked != link->flow.max_sent || sluice_link_awaits_cwnd(link);
}

/* Queues the work item to run after @delay, or sooner if the link is busy. */
void sluice_link_sleep(struct sluice_link *link, unsigned long delay)
{
	spin_lock_bh(&link->lock);
	if (link->state == SLUICE_LINK_S_UP && sluice_link_is_busy(link))
		delay = min_t(unsigned long, delay, SLUICE_QUIET_BUSY);
	link->long_sleep = queue_delayed_work(sluice_link_wq, &link->work, delay) &&
			   delay > SLUICE_QUIET_BUSY;
	spin_unlock_bh(&link->lock);
}

void sluice_link_shorten_sleep(struct sluice_link *link)
{
	lockdep_assert_held(&link->lock);
	if (!link->long_sleep)
		return;
	link->long_sleep = false;
	/* Do not requeue a work item that has begun to run: that run may free the link. */
	if (cancel_delayed_work(&link->work))
		queue_delayed_work(sluice_link_wq, &link->work, SLUICE_QUIET_BUSY);
}

static void sluice_link_probe(struct sluice_link *link)
{
	unsigned long latest = link->rx.heard + SLUICE_SILENCE_START_MAX;

	/* Probes were rarer before the timeout was shortened, so count silence only from then. */
	if (link->timeout && time_in_range_open(link->timeout_at, latest, jiffies + 1))
		latest = link->timeout_at;
	link->probed_at = jiffies ?: -1UL;
	link->silent_since = time_before(latest, jiffies) ? latest : jiffies;
	sluice_count(link->snet, SLUICE_COUNT_KEEPALIVES, 1);
	/* On a slow path each answer may come after the next probe, so time the oldest. */
	if (!link->trip_since) {
		link->trip_since = link->probed_at;
		link->flow.probe_pure_acks = link->flow.pure_acks_sent;
	}
	link->flow.ask = true;
	sluice_sender_run(link);
}

static unsigned long sluice_link_idle_time(const struct sluice_link *link)
{
	return clamp_t(unsigned long, sluice_link_timeout(link) / SLUICE_QUIET_PART,
		       SLUICE_QUIET_MIN, SLUICE_QUIET_MAX);
}

/* How long the peer may be quiet before the link sends a probe. */
static unsigned long sluice_link_quiet_time(struct sluice_link *link)
{
	if (sluice_link_awaits_cwnd(link) &&
	    jiffies - READ_ONCE(link->port->answered_at) < SLUICE_QUIET_BUSY)
		return sluice_link_idle_time(link);
	if (sluice_link_is_busy(link))
		return min(sluice_peer_port_quiet(link->port, SLUICE_QUIET_BUSY),
			   sluice_link_idle_time(link));
	if (time_before(jiffies, link->expects_until))
		return SLUICE_QUIET_EXPECTED;
	/* Keep expects_until recent, or it would look like the future once jiffies wraps. */
	link->expects_until = jiffies;
	return sluice_link_idle_time(link);
}

/* Sends a probe if one is due. Returns the jiffies until the next run of the work item. */
static unsigned long sluice_link_keep_alive(struct sluice_link *link)
{
	unsigned long quiet = sluice_link_quiet_time(link), now = jiffies;
	unsigned long due = link->rx.heard + quiet;

	link->probed_at = 0;
	sluice_resume_review(link);
	if (time_after_eq(now, due)) {
		sluice_link_probe(link);
		/* An idle link can check for the answer at its next tick. */
		if (quiet < 2 * SLUICE_TICK)
			return SLUICE_SILENT_TICK;
	}
	if (link->flow.acked != link->progress)
		return min_t(unsigned long, link->probed_at ? quiet : due - now, SLUICE_QUIET_BUSY);
	/* Idle links run on the same tick, so that they share the wake-up. */
	return quiet < 2 * SLUICE_TICK ? due - now : SLUICE_TICK - now % SLUICE_TICK;
}

/* How long a wait that began at @since lasts before the link doubts. Under the link's lock. */
unsigned long sluice_link_doubt_time(const struct sluice_link *link, unsigned long since)
{
	/* The link must have time for another connection before its channels time out. */
	return min(sluice_peer_port_doubt_time(link->port, since),
		   max_t(unsigned long, sluice_link_timeout(link) / 3, SLUICE_LATE_TIME));
}

/* Returns how long the peer counts as silent, and sets *@doubt if that is too long. */
static unsigned long sluice_link_measure_silence(struct sluice_link *link, bool *doubt)
{
	unsigned long waited = jiffies - link->probed_at;

	*doubt = waited >= sluice_link_doubt_time(link, link->probed_at);
	return waited < SLUICE_LATE_TIME ? waited : jiffies - link->silent_since;
}

/* Whether the peer has acknowledged nothing for @timeout, though it may answer probes. */
static bool sluice_link_is_stuck(struct sluice_link *link, unsigned long timeout)
{
	if (link->flow.acked != link->progress ||
	    (link->flow.acked == link->flow.max_sent && list_empty(&link->tx.turns)))
		link->progress_at = jiffies;
	link->progress = link->flow.acked;
	return time_after_eq(jiffies, link->progress_at + timeout);
}

static bool sluice_link_is_idle(struct sluice_link *link, unsigned long timeout)
{
	unsigned long idle = 0;

	if (sluice_net_is_wanted(link->snet))
		idle = sluice_setting_jiffies(link->snet, SLUICE_SET_LINK_IDLE);
	/* The peer may lack our last acknowledgment, and would resume the link to get it. */
	if (idle && (link->state != SLUICE_LINK_S_UP || sluice_link_awaits_answer(link) ||
		     link->flow.ack_unconfirmed))
		idle = max(idle, timeout);
	/* A packet that is being delivered may be about to add a channel. */
	if (link->nr_channels || link->flow.done != link->flow.expected)
		return false;
	/* A packet that is being filled may hold the last frames of a channel that just left. */
	return !link->tx.running && sluice_link_is_acked(link, link->tx.must_ack) &&
	       !sluice_flow_owes_ack(&link->flow) &&
	       time_after_eq(jiffies, link->empty_since + idle);
}

/*
 * Checks the link's timeouts, and sets *@doubt if the connection is in doubt. Returns the
 * jiffies until the next run of the work item.
 */
unsigned long sluice_link_watch(struct sluice_link *link, bool *doubt)
{
	unsigned long timeout = sluice_setting_jiffies(link->snet, SLUICE_SET_TIMEOUT);
	unsigned long silence = 0, next = SLUICE_SILENT_TICK, shortest;
	bool stuck, awaited;

	*doubt = false;
	spin_lock_bh(&link->lock);
	if (sluice_link_is_connected(link) && sluice_link_awaits_answer(link))
		silence = sluice_link_measure_silence(link, doubt);
	else if (sluice_link_is_connected(link))
		next = sluice_link_keep_alive(link);
	shortest = sluice_link_timeout(link);
	stuck = sluice_link_is_stuck(link, timeout);
	sluice_cwnd_review(link);
	spin_unlock_bh(&link->lock);

	/* Silence spans connections, or a series of failing connections would hide the outage. */
	if (link->resume.lost_at)
		silence = max(silence, jiffies - link->resume.lost_at);
	WRITE_ONCE(link->silence, silence);
	WRITE_ONCE(link->in_doubt, *doubt || (link->resume.lost_at && silence >= SLUICE_LATE_TIME));

	awaited = (silence < shortest && !stuck) || sluice_link_ops->silent(link, silence);
	if (sluice_link_is_late(link) && !sluice_link_is_loopback(link)) {
		WRITE_ONCE(link->late_at, jiffies);
		sluice_sender_cancel_zc(link);
		wake_up_all(&link->acked_wait);
	}

	spin_lock_bh(&link->lock);
	/* What closed channels left in flight gets the whole timeout, at either end. */
	if (!awaited && silence >= timeout) {
		sluice_link_break_locked(link, -ETIMEDOUT, true, "the peer was silent");
	} else if (!awaited && stuck) {
		sluice_link_break_locked(link, -ETIMEDOUT, true, "the peer took nothing");
	} else if (sluice_link_is_established(link) && sluice_link_is_idle(link, timeout)) {
		sluice_count(link->snet, SLUICE_COUNT_LINKS_IDLED, 1);
		sluice_link_break_locked(link, -ECONNABORTED, true, NULL);
	}
	spin_unlock_bh(&link->lock);
	return next;
}
