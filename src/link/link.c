// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a link.
 *
 * A link is dialed while it has members and no connection. Anybody, in any
 * context, may break it. Its work item then closes the connection, tells the
 * members, and dials again if some stayed, or else retires the link. So a
 * connect that meets a link in the moment it closes never notices.
 *
 * The same work item keeps time. A peer that has been quiet for a second is
 * asked for an answer, and each member decides how long it will wait for that.
 */
#include "internal.h"

#define SLUICE_QUIET		HZ
#define SLUICE_SILENT_TICK	(HZ / 5)
/* A silent connection that holds nothing of value is replaced: the peer may have restarted. */
#define SLUICE_PATIENCE		(5 * HZ)
#define SLUICE_ACCEPT_WAIT	(30 * HZ)
#define SLUICE_BACKOFF_MIN	(HZ / 20)
#define SLUICE_BACKOFF_STEPS	5U
/* Connections in a row that may fail, for no lasting reason, before members hear of it. */
#define SLUICE_MAX_FAILURES	5

static const u8 sluice_link_moves[] = {
	[SLUICE_LINK_S_IDLE] = BIT(SLUICE_LINK_S_DIALING) | BIT(SLUICE_LINK_S_ACCEPTING) |
			       BIT(SLUICE_LINK_S_DEAD),
	[SLUICE_LINK_S_DIALING] = BIT(SLUICE_LINK_S_UP) | BIT(SLUICE_LINK_S_BROKEN),
	[SLUICE_LINK_S_ACCEPTING] = BIT(SLUICE_LINK_S_UP) | BIT(SLUICE_LINK_S_BROKEN),
	[SLUICE_LINK_S_UP] = BIT(SLUICE_LINK_S_BROKEN),
	[SLUICE_LINK_S_BROKEN] = BIT(SLUICE_LINK_S_IDLE),
	[SLUICE_LINK_S_DEAD] = 0,
};

void sluice_link_set_state(struct sluice_link *link, enum sluice_link_state state)
{
	lockdep_assert_held(&link->lock);
	WARN_ON_ONCE(!(sluice_link_moves[link->state] & BIT(state)));

	if (state == SLUICE_LINK_S_UP) {
		sluice_count(link->host, SLUICE_COUNT_LINKS_UP, 1);
		link->rx.heard = jiffies;
		link->empty_since = jiffies;
	}
	WRITE_ONCE(link->state, state);
	link->since = jiffies;
}

/* Has the work item look at the link now. */
void sluice_link_kick(struct sluice_link *link)
{
	lockdep_assert_held(&link->lock);
	if (link->state != SLUICE_LINK_S_DEAD)
		mod_delayed_work(sluice_link_wq, &link->work, 0);
}

void sluice_link_break_locked(struct sluice_link *link, int err, bool retry)
{
	bool up = link->state == SLUICE_LINK_S_UP;

	if (!(sluice_link_moves[link->state] & BIT(SLUICE_LINK_S_BROKEN)))
		return;
	if (up && time_after(jiffies, link->since + SLUICE_QUIET))
		link->failures = 0;
	link->abrupt = up && link->members;
	link->error = err;
	/* Running out of time is for each member to decide. */
	link->retry = retry && (err == -ETIMEDOUT || err == -EBUSY ||
				link->failures < SLUICE_MAX_FAILURES);
	link->failures++;
	sluice_link_set_state(link, SLUICE_LINK_S_BROKEN);
	sluice_link_kick(link);
}

/**
 * sluice_link_break() - give up the link's connection, if it has one
 * @link: the link
 * @err: what its members fail with
 * @retry: another dial might work, so members that are still opening may stay
 */
void sluice_link_break(struct sluice_link *link, int err, bool retry)
{
	spin_lock_bh(&link->lock);
	sluice_link_break_locked(link, err, retry);
	spin_unlock_bh(&link->lock);
}

/* Prepares for traffic with the peer that sent this HELLO or WELCOME. */
int sluice_link_start(struct sluice_link *link, const struct sluice_greeting *peer)
{
	lockdep_assert_held(&link->setup);
	link->peer_instance = le64_to_cpu(peer->instance);
	link->peer_serial = le32_to_cpu(peer->serial);
	link->probed_at = 0;
	link->progress_at = jiffies;

	/* Our numbers go on from the last connection's, so that old marks stay behind. */
	spin_lock_bh(&link->lock);
	sluice_flow_start(&link->flow, link->flow.next, le32_to_cpu(peer->first_seq),
			  le16_to_cpu(peer->credits));
	spin_unlock_bh(&link->lock);
	return sluice_sender_start(link, le32_to_cpu(peer->max_packet));
}

/* Takes a broken link back to idle. */
void sluice_link_clear(struct sluice_link *link)
{
	unsigned int steps = min(link->failures - 1, SLUICE_BACKOFF_STEPS);

	lockdep_assert_held(&link->setup);
	if (link->abrupt)
		sluice_count(link->host, SLUICE_COUNT_LINKS_FAILED, 1);

	/* Senders and receivers that saw the link up are in RCU read sections. */
	if (link->tx.ring)
		synchronize_rcu();
	sluice_receiver_stop(link);
	sluice_link_ops->broken(link, link->error, link->retry);
	if (link->conn)
		sluice_conn_close(link->conn);
	sluice_sender_stop(link);

	link->redial_at = jiffies + (link->retry ? SLUICE_BACKOFF_MIN << steps : 0);
	spin_lock_bh(&link->lock);
	link->conn = NULL;
	if (!link->retry)
		link->failures = 0;
	sluice_link_set_state(link, SLUICE_LINK_S_IDLE);
	spin_unlock_bh(&link->lock);
}

/* How long the peer has owed an answer, after asking for one if it is time. */
static unsigned long sluice_link_silence(struct sluice_link *link, unsigned long *next)
{
	unsigned long now = jiffies, heard = READ_ONCE(link->rx.heard);

	if (link->probed_at && time_before(heard, link->probed_at)) {
		*next = SLUICE_SILENT_TICK;
		return now - link->probed_at;
	}
	link->probed_at = 0;
	if (time_before(now, heard + SLUICE_QUIET)) {
		*next = heard + SLUICE_QUIET - now;
		return 0;
	}

	link->probed_at = now ?: -1UL;
	*next = SLUICE_SILENT_TICK;
	sluice_count(link->host, SLUICE_COUNT_KEEPALIVES, 1);
	spin_lock_bh(&link->lock);
	link->flow.ask = true;
	sluice_sender_run(link);
	spin_unlock_bh(&link->lock);
	return 0;
}

/* Whether the peer, though it may answer, has taken nothing for the whole timeout. */
static bool sluice_link_is_stuck(struct sluice_link *link)
{
	unsigned long timeout = sluice_setting_jiffies(link->host, SLUICE_SET_TIMEOUT);

	spin_lock_bh(&link->lock);
	if (link->flow.acked != link->progress ||
	    (link->flow.acked == link->flow.next && list_empty(&link->tx.turns)))
		link->progress_at = jiffies;
	link->progress = link->flow.acked;
	spin_unlock_bh(&link->lock);
	return time_after_eq(jiffies, link->progress_at + timeout);
}

/* Looks after a link that is up. Returns when to look again. */
static unsigned long sluice_link_watch(struct sluice_link *link)
{
	struct sluice_host *host = link->host;
	unsigned long silence, next, idle = 0;
	bool stuck, awaited, precious;

	silence = sluice_link_silence(link, &next);
	stuck = sluice_link_is_stuck(link);
	awaited = (!silence && !stuck) || sluice_link_ops->silent(link, silence);
	if (sluice_host_is_wanted(host))
		idle = sluice_setting_jiffies(host, SLUICE_SET_LINK_IDLE);

	spin_lock_bh(&link->lock);
	/* What closed channels left in flight gets the whole timeout. */
	precious = !sluice_link_is_acked(link, link->tx.precious);
	if (!awaited && (stuck || (!precious && silence >= SLUICE_PATIENCE))) {
		sluice_link_break_locked(link, -ETIMEDOUT, true);
	} else if (!link->members && !precious && !sluice_flow_owes_ack(&link->flow) &&
		   time_after_eq(jiffies, link->empty_since + idle)) {
		sluice_count(host, SLUICE_COUNT_LINKS_IDLED, 1);
		sluice_link_break_locked(link, -ECONNRESET, true);
	}
	spin_unlock_bh(&link->lock);
	return next;
}

/* Does what the link's state asks for. Returns when to look again, unless kicked. */
static unsigned long sluice_link_step(struct sluice_link *link)
{
	unsigned long now = jiffies;

	switch (READ_ONCE(link->state)) {
	case SLUICE_LINK_S_IDLE:
		if (time_before(now, link->redial_at))
			return link->redial_at - now;
		if (READ_ONCE(link->members) && !READ_ONCE(link->pins))
			sluice_link_dial(link);
		break;
	case SLUICE_LINK_S_DIALING:
		sluice_link_finish_dial(link);
		break;
	case SLUICE_LINK_S_ACCEPTING:
		spin_lock_bh(&link->lock);
		if (link->state == SLUICE_LINK_S_ACCEPTING &&
		    time_after(now, link->since + SLUICE_ACCEPT_WAIT))
			sluice_link_break_locked(link, -ETIMEDOUT, true);
		spin_unlock_bh(&link->lock);
		break;
	case SLUICE_LINK_S_UP:
		return sluice_link_watch(link);
	default:
		break;
	}
	return SLUICE_QUIET;
}

static void sluice_link_work(struct work_struct *work)
{
	struct sluice_link *link = container_of(to_delayed_work(work), struct sluice_link, work);
	bool stopping = READ_ONCE(link->host->stopping), retired;

	mutex_lock(&link->setup);
	if (stopping)
		sluice_link_break(link, -ECONNABORTED, false);
	if (READ_ONCE(link->state) == SLUICE_LINK_S_BROKEN)
		sluice_link_clear(link);

	retired = READ_ONCE(link->state) == SLUICE_LINK_S_IDLE && sluice_host_retire(link);
	if (!retired)
		queue_delayed_work(sluice_link_wq, &link->work, sluice_link_step(link));
	mutex_unlock(&link->setup);

	if (retired) {
		/* Nobody kicks a dead link, but somebody may have just before. */
		cancel_delayed_work(&link->work);
		sluice_link_put(link);
	}
}

/* The link has the reference that the host's table will own. */
struct sluice_link *sluice_link_alloc(struct sluice_host *host, const struct sluice_link_key *key)
{
	static atomic64_t last_id;
	struct sluice_link *link;

	link = kzalloc(sizeof(*link), GFP_KERNEL);
	if (!link)
		return NULL;
	refcount_set(&link->ref, 1);
	link->host = host;
	link->key = *key;
	link->id = atomic64_inc_return(&last_id);
	xa_init_flags(&link->channels, XA_FLAGS_ALLOC | XA_FLAGS_LOCK_BH);
	init_waitqueue_head(&link->acked_wait);
	mutex_init(&link->setup);
	INIT_DELAYED_WORK(&link->work, sluice_link_work);
	link->redial_at = jiffies;
	spin_lock_init(&link->lock);
	/* Numbers wrap early in every link's life, where a mistake would be noticed. */
	sluice_flow_start(&link->flow, -4 * SLUICE_CREDITS, 0, 0);
	INIT_LIST_HEAD(&link->tx.turns);
	sluice_receiver_init(link);
	return link;
}

void sluice_link_put(struct sluice_link *link)
{
	if (!refcount_dec_and_test(&link->ref))
		return;
	xa_destroy(&link->channels);
	kfree_rcu(link, rcu);
}

/* Adds a member, which gets a reference, to a link that cannot die meanwhile. */
void sluice_link_join_this(struct sluice_link *link)
{
	sluice_link_get(link);
	sluice_host_use(link->host);
	spin_lock_bh(&link->lock);
	WRITE_ONCE(link->members, link->members + 1);
	if (link->state == SLUICE_LINK_S_IDLE)
		sluice_link_kick(link);
	spin_unlock_bh(&link->lock);
}

/* The member keeps its reference, but may no longer use the link's host. */
void sluice_link_leave(struct sluice_link *link, struct sluice_member *member)
{
	sluice_host_unuse(link->host);
	spin_lock_bh(&link->lock);
	sluice_sender_forget(link, member);
	WRITE_ONCE(link->members, link->members - 1);
	if (!link->members) {
		link->empty_since = jiffies;
		if (link->state != SLUICE_LINK_S_UP)
			sluice_link_kick(link);
	}
	spin_unlock_bh(&link->lock);
}
