// SPDX-License-Identifier: GPL-2.0-only
/*
 * The dialing end of a resume: when to dial, and what the answers mean. resume.c describes the
 * exchange.
 *
 * rdma_cm takes a minute to give up a dial on a dead path, so a link starts its next attempt
 * without waiting for the last to end. A recent attempt stays open even when the link no longer
 * needs it, since the peer may already have closed the old connection in its favour.
 */
#include "internal.h"

#define SLUICE_BACKOFF_MAX	HZ
/* The least time between attempts, while a recent attempt is unanswered. */
#define SLUICE_STAGGER		(HZ / 2)
#define SLUICE_ATTEMPT_OLD	(3 * HZ)
/* How often to poll sluice_fabric_is_behind(), since no event reports its end. */
#define SLUICE_FABRIC_WAIT	(HZ / 10)

static unsigned long sluice_attempts_backoff(const struct sluice_resume *resume)
{
	if (!resume->failures)
		return 0;
	return sluice_jitter(min_t(unsigned long, SLUICE_BACKOFF_MAX,
				   SLUICE_BACKOFF_MIN << min(resume->failures - 1, 5U)));
}

/* Puts the next attempt off, by at least @least. */
void sluice_attempts_pause(struct sluice_link *link, unsigned long least)
{
	struct sluice_resume *resume = &link->resume;
	int i;

	for (i = 0; i < SLUICE_EXTRA_ATTEMPT; i++) {
		if (resume->attempts[i].conn &&
		    time_before(jiffies, resume->attempts[i].since + SLUICE_ATTEMPT_OLD))
			least = max_t(unsigned long, least, SLUICE_STAGGER);
	}
	resume->attempt_at = jiffies + max(least, sluice_attempts_backoff(resume));
}

/*
 * Records that the peer accepted an attempt's @conn, or that @conn failed. Under the link's
 * lock.
 */
void sluice_attempts_event(struct sluice_link *link, struct sluice_conn *conn, int err,
			   const void *data, size_t len)
{
	struct sluice_attempt *attempt = link->resume.attempts;
	struct sluice_cm_msg reply = {};

	while (attempt->conn != conn) {
		if (++attempt == link->resume.attempts + SLUICE_ATTEMPTS)
			return;
	}
	if (attempt->error)
		return;

	if (!err)
		err = sluice_link_read_reply(link, &reply, SLUICE_RESUMED, data, len);
	else if (data)
		err = sluice_link_read_refusal(link, &reply, data, len);
	/* No QUERY has confirmed this address, and whoever is believed gets the link's data. */
	if (!err && (!sluice_link_verify(link, &reply, &attempt->path) ||
		     le32_to_cpu(reply.serial) != attempt->generation))
		err = -EPROTO;
	if (!attempt->cm_msg.kind)
		attempt->cm_msg = reply;
	attempt->error = err;
	sluice_link_kick(link);
}

static void sluice_attempt_close(struct sluice_link *link, struct sluice_attempt *attempt)
{
	struct sluice_conn *conn = NULL;

	spin_lock_bh(&link->lock);
	swap(conn, attempt->conn);
	spin_unlock_bh(&link->lock);
	if (conn)
		sluice_conn_close(conn);
}

void sluice_attempts_stop(struct sluice_link *link)
{
	int i;

	for (i = 0; i < SLUICE_ATTEMPTS; i++)
		sluice_attempt_close(link, &link->resume.attempts[i]);
}

/* Whether only new channels wait for the link. A fresh HELLO would give them the real error. */
static bool sluice_link_has_only_connects(struct sluice_link *link)
{
	return READ_ONCE(link->state) == SLUICE_LINK_S_SUSPENDED &&
	       sluice_link_is_acked(link, link->tx.must_ack) && !sluice_link_ops->silent(link, 0);
}

/* Whether @path is the primary path, while the link is up with another remote address. */
static bool sluice_link_has_left(const struct sluice_link *link, const struct sluice_path *path)
{
	return READ_ONCE(link->state) == SLUICE_LINK_S_UP &&
	       sluice_path_equal(path, &link->key.path) &&
	       !ipv6_addr_equal(&path->remote, &link->via.remote);
}

static void sluice_attempt_failed(struct sluice_link *link, struct sluice_attempt *attempt)
{
	bool same = le64_to_cpu(attempt->cm_msg.instance) == link->peer_instance;
	struct sluice_resume *resume = &link->resume;
	int err = attempt->error;

	trace_sluice_attempt(link, attempt);
	/* Only the latest attempt reschedules the next, and not if a connection has come since. */
	if (attempt->generation == resume->highest &&
	    attempt != &resume->attempts[SLUICE_EXTRA_ATTEMPT] &&
	    (!link->conn || time_before(resume->connected_at, attempt->since))) {
		resume->attempt_at = attempt->since + sluice_attempts_backoff(resume);
		/* The peer answered, so try this path again: the next path may be the dead one. */
		resume->retry_path = err == -EBUSY && same && !attempt->again;
	}

	/* Another host has the peer's primary address, and the peer is still on another path. */
	if (err == -ESTALE && !same && sluice_link_has_left(link, &attempt->path))
		sluice_link_lose_peer_address(link);
	/* From here, one of the peer's other addresses may lead to an unrelated host. */
	else if (err == -ESTALE && (same || sluice_link_has_used(link, &attempt->path)))
		sluice_link_break(link, -ECONNRESET, true, same ? "forgotten by the peer" :
								  "the peer has restarted");
	else if (!sluice_error_is_transient(err) && err != -ENOMEM &&
		 sluice_path_equal(&attempt->path, &link->key.path) &&
		 sluice_link_has_only_connects(link))
		sluice_link_break(link, err, true, sluice_link_explain(err));
}

/* Adopts the connection of an accepted attempt, and ends the failed or obsolete attempts. */
void sluice_attempts_reap(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	struct sluice_attempt *attempt;
	bool failed, accepted;

	for (attempt = resume->attempts; attempt < resume->attempts + SLUICE_ATTEMPTS; attempt++) {
		if (!attempt->conn)
			continue;
		spin_lock_bh(&link->lock);
		failed = attempt->error;
		accepted = attempt->cm_msg.kind;
		spin_unlock_bh(&link->lock);

		if (sluice_before(resume->generation, attempt->generation)) {
			if (failed)
				sluice_attempt_failed(link, attempt);
			else if (accepted)
				sluice_resume_adopt(link, attempt);
			else
				continue;
		}
		sluice_attempt_close(link, attempt);
	}
}

/*
 * Closes old unanswered attempts while other links wait for a dial slot. The age limit grows
 * with the failures, in case the peer is only slow.
 */
static void sluice_attempts_yield(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	unsigned long age = SLUICE_ATTEMPT_OLD << min(resume->failures / 4, 2U);
	struct sluice_attempt *attempt;

	if (list_empty(&link->snet->dial_queue))
		return;
	for (attempt = resume->attempts; attempt < resume->attempts + SLUICE_ATTEMPTS; attempt++) {
		if (attempt->conn && time_after(jiffies, attempt->since + age))
			sluice_attempt_close(link, attempt);
	}
}

/* Whether the limits that all links share allow a dial now. */
static bool sluice_attempts_may_dial(struct sluice_link *link)
{
	return !sluice_fabric_is_behind() && sluice_dials_ask(link, link->resume.failures);
}

/*
 * Returns an unused attempt, closing an old attempt if need be, or NULL. The oldest attempt
 * stays open, in case the peer is only slow.
 */
static struct sluice_attempt *sluice_attempts_find_room(struct sluice_link *link)
{
	struct sluice_attempt *attempts = link->resume.attempts, *oldest = attempts, *next = NULL;
	struct sluice_attempt *attempt;

	for (attempt = attempts; attempt < attempts + SLUICE_EXTRA_ATTEMPT; attempt++) {
		if (!attempt->conn)
			return attempt;
		if (sluice_before(attempt->generation, oldest->generation))
			oldest = attempt;
	}
	for (attempt = attempts; attempt < attempts + SLUICE_EXTRA_ATTEMPT; attempt++) {
		if (attempt != oldest &&
		    (!next || sluice_before(attempt->generation, next->generation)))
			next = attempt;
	}
	if (time_before(jiffies, next->since + SLUICE_ATTEMPT_OLD))
		return NULL;
	sluice_attempt_close(link, next);
	return next;
}

static void sluice_attempt_dial(struct sluice_link *link, struct sluice_attempt *attempt,
				const struct sluice_path *path, bool doubt)
{
	struct sluice_conn *conn = sluice_conn_create(link->snet->net, path);
	struct sluice_resume *resume = &link->resume;
	struct sluice_conn_params params;
	struct sluice_cm_msg cm_msg;
	int err = PTR_ERR_OR_ZERO(conn);

	resume->highest += (resume->highest & 1) == link->acceptor ? 2 : 1;
	spin_lock_bh(&link->lock);
	*attempt = (struct sluice_attempt) {
		.conn = err ? NULL : conn,
		.path = *path,
		.generation = resume->highest,
		.since = jiffies,
		.again = resume->retry_path,
		.error = err,
	};
	trace_sluice_attempt(link, attempt);
	spin_unlock_bh(&link->lock);
	sluice_count(link->snet, SLUICE_COUNT_RESUME_ATTEMPTS, 1);
	if (err)
		return;

	sluice_link_init_cm_msg(link, SLUICE_RESUME, path, &cm_msg, &params);
	cm_msg.serial = cpu_to_le32(attempt->generation);
	cm_msg.flags = doubt ? SLUICE_CM_MSG_DOUBT : 0;
	sluice_link_prove(link, &cm_msg, path);
	err = sluice_conn_dial(conn, path, &params);
	if (err) {
		spin_lock_bh(&link->lock);
		sluice_attempts_event(link, conn, err, NULL, 0);
		spin_unlock_bh(&link->lock);
	}
}

/* Dials a regular attempt, which unlike an extra attempt puts off the next. */
static void sluice_attempt_start(struct sluice_link *link, struct sluice_attempt *attempt,
				 const struct sluice_path *path, bool doubt)
{
	sluice_attempt_dial(link, attempt, path, doubt);
	link->resume.failures++;
	link->resume.last = *path;
	link->resume.retry_path = false;
	sluice_attempts_pause(link, 0);
}

/* A link with no local use does not dial. It is kept only in case the peer resumes it. */
static bool sluice_link_wants_attempt(struct sluice_link *link, bool doubt)
{
	struct sluice_tx_source *rma_source;
	bool wants;

	spin_lock_bh(&link->lock);
	rma_source = sluice_link_rma_source_locked(link);
	wants = (link->state == SLUICE_LINK_S_SUSPENDED ||
		 (doubt && sluice_link_is_connected(link))) && !link->address.fenced &&
		(link->nr_channels || !sluice_link_is_acked(link, link->tx.must_ack) ||
		 (rma_source && !list_empty(&rma_source->turn)));
	spin_unlock_bh(&link->lock);
	return wants;
}

/* For a link that needs no new connection: closes old attempts, and may try the primary path. */
static void sluice_attempts_idle(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	struct sluice_attempt *attempt;

	resume->retry_path = false;
	for (attempt = resume->attempts; attempt < resume->attempts + SLUICE_ATTEMPTS; attempt++) {
		if (attempt->conn && time_after(jiffies, attempt->since + SLUICE_ATTEMPT_OLD))
			sluice_attempt_close(link, attempt);
	}
	if (READ_ONCE(link->state) != SLUICE_LINK_S_UP)
		return;

	/* If the connection falls silent, try its current path last. */
	resume->cursor = 1;
	if (!link->moved || !sluice_link_has_primary(link) ||
	    time_before(jiffies, resume->primary_at))
		return;
	attempt = sluice_attempts_find_room(link);
	if (!attempt || !sluice_attempts_may_dial(link))
		return;
	resume->primary_at = jiffies + sluice_jitter(SLUICE_PRIMARY_DELAY);
	sluice_attempt_start(link, attempt, &link->key.path, false);
}

/*
 * Dials the primary path at once for a new channel. Another host may have the peer's address by
 * now, and TCP would reach that host immediately, so the channel should not wait for older
 * attempts to expire. Extra attempts do not delay the regular attempts, and back off in case the
 * peer is only slow.
 */
static void sluice_attempts_dial_extra(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	struct sluice_attempt *attempt = &resume->attempts[SLUICE_EXTRA_ATTEMPT];
	unsigned long pause = (SLUICE_STAGGER / 2) << min(resume->nr_extra, 4U);
	bool due;

	if ((resume->nr_extra && time_before(jiffies, attempt->since + pause)) ||
	    !sluice_link_has_primary(link))
		return;
	spin_lock_bh(&link->lock);
	due = link->new_channel && link->state == SLUICE_LINK_S_SUSPENDED;
	spin_unlock_bh(&link->lock);
	if (!due)
		return;
	sluice_attempt_close(link, attempt);
	if (!sluice_attempts_may_dial(link))
		return;

	spin_lock_bh(&link->lock);
	link->new_channel = false;
	spin_unlock_bh(&link->lock);
	resume->nr_extra++;
	sluice_attempt_dial(link, attempt, &link->key.path, false);
}

/* Starts an attempt if one is due. Returns the jiffies until the next call. */
unsigned long sluice_attempts_step(struct sluice_link *link, bool doubt)
{
	long wait = link->resume.attempt_at - jiffies;
	struct sluice_attempt *attempt;

	if (!sluice_link_wants_attempt(link, doubt)) {
		/* Keep attempt_at recent, or it would look like the future once jiffies wraps. */
		if (wait < 0)
			link->resume.attempt_at = jiffies;
		sluice_attempts_idle(link);
		return SLUICE_BACKOFF_MAX;
	}
	sluice_attempts_yield(link);
	attempt = wait > 0 ? NULL : sluice_attempts_find_room(link);
	if (attempt && !sluice_attempts_may_dial(link))
		return link->dials.waits ? SLUICE_TICK : SLUICE_FABRIC_WAIT;
	if (!attempt) {
		sluice_attempts_dial_extra(link);
	} else {
		if (!link->resume.retry_path)
			sluice_paths_next(link, &link->resume.last);
		sluice_attempt_start(link, attempt, &link->resume.last, doubt);
	}
	return wait > 0 ? wait : SLUICE_STAGGER;
}
