// SPDX-License-Identifier: GPL-2.0-only
/*
 * Resuming a link: replacing its connection without losing or repeating a frame.
 *
 *	dialer					acceptor
 *	RESUME (generation, proof)	->	closes its old connection
 *	closes its old connection	<-	RESUMED (expected packet, proof)
 *	header (expected packet), proof	->
 *
 * Either end may dial, at any time; attempt.c decides when. An end names the packet that it
 * expects only after it has closed its old connection, so the number is final. Each end then
 * replays the packets that the other lacks.
 *
 * An end takes a connection only if its generation is above that of every earlier connection.
 * The end that sent the HELLO dials with even generations, and the other end with odd ones. So
 * when dials cross, both ends keep the same connection, in whatever order they learn of the two.
 */
#include "internal.h"

/* A connection that has received packets for this long counts as working, even without progress. */
#define SLUICE_CONN_STABLE_TIME	(5 * HZ)
/* The peer needs time to close its old connection before it answers on the new connection. */
#define SLUICE_RESUME_GRACE	HZ
/* After this long a silence, never refuse the peer's doubt: its timeout may be the shorter. */
#define SLUICE_REFUSE_DOUBT	(2 * HZ)
/* The HELLO's acceptor dials later: both ends see most failures at once, and one dial is enough. */
#define SLUICE_ACCEPTOR_DELAY	(HZ / 10)

void sluice_resume_start(struct sluice_link *link)
{
	link->resume = (struct sluice_resume) {
		.connected_at = jiffies,
		.attempt_at = jiffies,
	};
	sluice_link_hash_nonce(link);
}

/* Refuses the peer's attempt and closes ours, when the link has broken. */
void sluice_resume_stop(struct sluice_link *link)
{
	struct sluice_attempt *incoming = &link->resume.incoming;

	sluice_link_unhash_nonce(link);
	if (incoming->conn)
		sluice_accept_refuse(link->snet, incoming->conn, &incoming->path, SLUICE_RESUME,
				     SLUICE_CM_UNKNOWN);
	incoming->conn = NULL;
	sluice_attempts_stop(link);
}

/*
 * Ends the outage and the backoff if the connection has worked. Under link->setup and
 * link->lock.
 */
void sluice_resume_review(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	const struct sluice_flow *flow = &link->flow;
	long lasted = link->rx.heard - resume->connected_at;

	if (flow->acked != resume->acked || lasted >= SLUICE_CONN_STABLE_TIME ||
	    (lasted >= 0 && flow->acked == flow->max_sent))
		resume->lost_at = 0;
	if (flow->acked != resume->acked || flow->done != resume->done || lasted >= HZ)
		resume->failures = 0;
}

/* Closes the connection of an interrupted link, and suspends the link. */
static void sluice_resume_suspend(struct sluice_link *link)
{
	struct sluice_resume *resume = &link->resume;
	unsigned long since = jiffies ?: -1UL;

	if (READ_ONCE(link->state) != SLUICE_LINK_S_INTERRUPTED)
		return;
	/* Senders and receivers that saw the link up are in RCU read sections. */
	synchronize_rcu();
	sluice_receiver_stop(link);
	sluice_conn_close(link->conn);

	spin_lock_bh(&link->lock);
	link->conn = NULL;
	sluice_resume_review(link);
	if (sluice_link_awaits_answer(link))
		since = link->silent_since ?: -1UL;
	resume->lost_at = resume->lost_at ?: since;
	resume->acked = link->flow.acked;
	resume->done = link->flow.done;
	sluice_sender_suspend(link);
	sluice_cwnd_leave(link);
	if (link->state == SLUICE_LINK_S_INTERRUPTED)
		sluice_link_set_state(link, SLUICE_LINK_S_SUSPENDED);
	spin_unlock_bh(&link->lock);

	/* If the old path had fallen silent or lost its port, try that path last. */
	resume->cursor = sluice_link_is_in_doubt(link) ||
			 READ_ONCE(link->failure.error) == -ENOLINK;
	resume->nr_extra = 0;
	sluice_attempts_pause(link, link->acceptor ? SLUICE_ACCEPTOR_DELAY : 0);
}

/* Suspends the link, to take the connection of @attempt. Returns whether the link is ready. */
static bool sluice_resume_prepare(struct sluice_link *link, const struct sluice_attempt *attempt,
				  const char *reason)
{
	const struct sluice_path *path = &attempt->path;
	bool allowed;

	spin_lock_bh(&link->lock);
	allowed = sluice_link_may_take(link, path);
	if (allowed)
		sluice_link_interrupt(link, -ETIMEDOUT, reason);
	spin_unlock_bh(&link->lock);
	sluice_resume_suspend(link);

	if (!allowed || READ_ONCE(link->state) != SLUICE_LINK_S_SUSPENDED ||
	    sluice_link_set_port(link, path, &attempt->cm_msg))
		return false;
	/*
	 * Another device may allow fewer fragments. Assume one if the path has changed, or after a
	 * local error, which may have been a failed post.
	 */
	if (sluice_path_equal(path, &link->via) && READ_ONCE(link->failure.error) != -ECONNABORTED)
		return true;
	return !sluice_sender_flatten(link, 1);
}

/* The link may have been broken or fenced during sluice_resume_prepare(). */
static bool sluice_resume_is_prepared(struct sluice_link *link,
				      const struct sluice_attempt *attempt)
{
	return link->state == SLUICE_LINK_S_SUSPENDED && sluice_link_may_take(link, &attempt->path);
}

static void sluice_resume_install(struct sluice_link *link, struct sluice_attempt *attempt,
				  enum sluice_link_phase state)
{
	struct sluice_resume *resume = &link->resume;

	lockdep_assert_held(&link->lock);
	if (!sluice_link_has_used(link, &attempt->path))
		sluice_count(link->snet, SLUICE_COUNT_FAILOVERS, 1);
	swap(link->conn, attempt->conn);
	link->via = attempt->path;
	WRITE_ONCE(link->moved, !sluice_path_equal(&link->via, &link->key.path));
	WRITE_ONCE(resume->generation, attempt->generation);
	if (sluice_before(resume->highest, attempt->generation))
		resume->highest = attempt->generation;

	/* Treat the new connection as probed and not yet answered. */
	resume->connected_at = jiffies ?: -1UL;
	link->probed_at = resume->connected_at;
	link->trip_since = resume->connected_at;
	link->silent_since = resume->connected_at;
	link->rx.heard = resume->connected_at - 1;
	sluice_link_set_state(link, state);
}

static void sluice_resume_finish(struct sluice_link *link)
{
	sluice_attempts_pause(link, SLUICE_RESUME_GRACE);
	link->resume.primary_at = jiffies + SLUICE_PRIMARY_DELAY;
	/* Keep the two ends from trying the primary path at the same time. */
	if (link->acceptor)
		link->resume.primary_at += SLUICE_PRIMARY_DELAY / 2;
	sluice_link_notify_rma(link);
}

/* Resumes on an attempt that the peer has accepted. Clears attempt->conn if the link takes it. */
void sluice_resume_adopt(struct sluice_link *link, struct sluice_attempt *attempt)
{
	u32 expected = le32_to_cpu(attempt->cm_msg.first_seq);
	u32 limit = expected + le16_to_cpu(attempt->cm_msg.credits);

	if (!sluice_resume_prepare(link, attempt,
				   sluice_link_is_late(link) ? "the path was silent" : NULL))
		return;

	spin_lock_bh(&link->lock);
	if (sluice_resume_is_prepared(link, attempt) && !attempt->error) {
		if (sluice_sender_rewind(link, expected, limit)) {
			sluice_resume_install(link, attempt, SLUICE_LINK_S_UP);
			/* Force a packet even with nothing to replay: the peer waits for one. */
			link->flow.ask = true;
			link->tx.proof = sluice_link_first_proof(link, true);
			link->tx.owes_proof = true;
			sluice_sender_run(link);
		} else {
			pr_warn_ratelimited("got a resume at %u, against %u-%u\n", expected,
					    link->flow.acked, link->flow.max_sent);
			sluice_link_fault(link, SLUICE_FAULT_ACK);
		}
	}
	spin_unlock_bh(&link->lock);
	if (!attempt->conn)
		sluice_resume_finish(link);
}

/* Whether this end has heard the peer recently, so that the peer's doubt came only from delay. */
static bool sluice_resume_is_needless(struct sluice_link *link)
{
	bool needless;

	spin_lock_bh(&link->lock);
	needless = link->state == SLUICE_LINK_S_UP &&
		   jiffies - link->rx.heard < min_t(unsigned long, SLUICE_REFUSE_DOUBT,
						    sluice_link_doubt_time(link, link->rx.heard));
	spin_unlock_bh(&link->lock);
	return needless;
}

static enum sluice_cm_status sluice_resume_judge(struct sluice_link *link,
						 const struct sluice_attempt *incoming)
{
	if (!sluice_before(link->resume.generation, incoming->generation))
		return SLUICE_CM_COLLISION;
	if (!sluice_setting(link->snet, SLUICE_SET_FAILOVER) &&
	    !sluice_link_has_used(link, &incoming->path))
		return SLUICE_CM_BUSY;
	if ((incoming->cm_msg.flags & SLUICE_CM_MSG_DOUBT) && sluice_resume_is_needless(link))
		return SLUICE_CM_BUSY;
	return sluice_fabric_is_behind() ? SLUICE_CM_BUSY : SLUICE_CM_OK;
}

/* Resumes on the peer's attempt. On a refusal, the caller keeps incoming->conn. */
static enum sluice_cm_status sluice_resume_accept(struct sluice_link *link,
						  struct sluice_attempt *incoming)
{
	bool doubt = incoming->cm_msg.flags & SLUICE_CM_MSG_DOUBT;
	struct sluice_conn_params params;
	struct sluice_cm_msg reply;

	if (!sluice_resume_prepare(link, incoming, doubt ? "the path was silent" : NULL))
		return SLUICE_CM_BUSY;
	sluice_link_init_cm_msg(link, SLUICE_RESUMED, &incoming->path, &reply, &params);
	reply.serial = incoming->cm_msg.serial;
	reply.first_seq = cpu_to_le32(link->flow.done);
	sluice_link_prove(link, &reply, &incoming->path);

	spin_lock_bh(&link->lock);
	if (sluice_resume_is_prepared(link, incoming))
		sluice_resume_install(link, incoming, SLUICE_LINK_S_RESUMING);
	spin_unlock_bh(&link->lock);
	if (incoming->conn)
		return SLUICE_CM_BUSY;

	/* The connection counts as a failure until sluice_resume_review() has seen it work. */
	link->resume.failures++;
	if (sluice_conn_accept(link->conn, &params)) {
		spin_lock_bh(&link->lock);
		sluice_link_interrupt(link, -ECONNABORTED, "a connection could not be accepted");
		spin_unlock_bh(&link->lock);
	}
	sluice_resume_finish(link);
	return SLUICE_CM_OK;
}

static bool sluice_resume_take_incoming(struct sluice_link *link, struct sluice_attempt *incoming)
{
	spin_lock_bh(&link->lock);
	*incoming = link->resume.incoming;
	link->resume.incoming.conn = NULL;
	spin_unlock_bh(&link->lock);
	return incoming->conn;
}

/* Suspends an interrupted link, and then handles our finished attempts and the peer's attempt. */
void sluice_resume_handle_events(struct sluice_link *link)
{
	enum sluice_cm_status status;
	struct sluice_attempt incoming;

	sluice_resume_suspend(link);
	sluice_attempts_reap(link);
	if (!sluice_resume_take_incoming(link, &incoming))
		return;

	status = sluice_resume_judge(link, &incoming) ?: sluice_resume_accept(link, &incoming);
	/* Refuse a RESUME that came meanwhile: it would replace the new connection unused. */
	if (!status && READ_ONCE(link->state) == SLUICE_LINK_S_RESUMING &&
	    sluice_resume_take_incoming(link, &incoming))
		status = SLUICE_CM_BUSY;
	if (status)
		sluice_accept_refuse(link->snet, incoming.conn, &incoming.path, SLUICE_RESUME,
				     status);
}

/* Leaves the peer's attempt for the link's work item. Under the link's lock. */
static enum sluice_cm_status sluice_resume_queue(struct sluice_link *link,
						 const struct sluice_attempt *incoming)
{
	/* Accept no generation twice: even a refused RESUME may serve a replay attack. */
	if (!sluice_before(link->resume.peer_generation, incoming->generation))
		return SLUICE_CM_COLLISION;
	link->resume.peer_generation = incoming->generation;

	/* The dialer has our WELCOME and considers the link up, though no packet has come. */
	if (link->state == SLUICE_LINK_S_ACCEPTING) {
		sluice_link_set_state(link, SLUICE_LINK_S_UP);
		sluice_link_interrupt(link, -ETIMEDOUT, "the first packet was late");
	}
	if (link->resume.incoming.conn)
		return SLUICE_CM_BUSY;
	link->resume.incoming = *incoming;
	sluice_link_kick(link);
	return SLUICE_CM_OK;
}

/*
 * Hands the @conn of a RESUME to its link. On a refusal, the caller keeps @conn. The proof makes
 * a QUERY to the source address unnecessary.
 */
enum sluice_cm_status sluice_resume_request(struct sluice_net *snet, struct sluice_conn *conn,
					    const struct sluice_path *path,
					    const struct sluice_cm_msg *cm_msg)
{
	enum sluice_cm_status status = SLUICE_CM_UNKNOWN;
	struct sluice_attempt incoming = {
		.conn = conn,
		.path = *path,
		.generation = le32_to_cpu(cm_msg->serial),
		.cm_msg = *cm_msg,
	};
	struct sluice_link *link;

	spin_lock(&snet->lock);
	link = sluice_link_find_by_nonce(snet, path, cm_msg);
	if (link) {
		spin_lock_bh(&link->lock);
		status = sluice_resume_queue(link, &incoming);
		spin_unlock_bh(&link->lock);
	}
	spin_unlock(&snet->lock);
	return status;
}
