// SPDX-License-Identifier: GPL-2.0-only
/*
 * The state machine of a link.
 *
 * A link is dialed while it has channels and no connection. It goes from IDLE through DIALING
 * (dial.c) or ACCEPTING (accept.c) to UP. Its work item dials, checks the timeouts and
 * closes connections.
 *
 * There are two ways to fail, and neither sleeps. Interrupting a link only has its connection
 * replaced (resume.c), and the channels go on. Breaking a link ends its channels: the work item
 * tells them, closes the connection and returns to IDLE. Channels that were still opening may
 * stay, and the link then dials again, so a connect that races with a close does not fail. An
 * idle link with no channels leaves the table.
 */
#include "internal.h"

#define SLUICE_ACCEPT_WAIT	(30 * HZ)
/* Applies if channels wait: the dialer may have gone, and our own dial might work. */
#define SLUICE_ACCEPT_WAIT_SHORT	(5 * HZ)
/* How long the links of a deleted namespace may go on delivering. */
#define SLUICE_DELETED_GRACE	(2 * SLUICE_TICK)
#define SLUICE_BACKOFF_STEPS	5U
/* Transient failures in a row before opening channels fail too: about 20 s of backoff. */
#define SLUICE_MAX_FAILURES	16

static_assert(SLUICE_COUNT_BAD_OVERSIZED - SLUICE_COUNT_BAD_EARLY ==
	      SLUICE_NR_FAULTS - 1 - SLUICE_FAULT_EARLY);

#define TO(state)	BIT(SLUICE_LINK_S_##state)

static const u16 sluice_link_transitions[] = {
	[SLUICE_LINK_S_IDLE] = TO(DIALING) | TO(ACCEPTING) | TO(DEAD),
	[SLUICE_LINK_S_DIALING] = TO(UP) | TO(BROKEN),
	[SLUICE_LINK_S_ACCEPTING] = TO(UP) | TO(BROKEN),
	[SLUICE_LINK_S_UP] = TO(INTERRUPTED) | TO(BROKEN),
	[SLUICE_LINK_S_INTERRUPTED] = TO(SUSPENDED) | TO(BROKEN),
	[SLUICE_LINK_S_SUSPENDED] = TO(UP) | TO(RESUMING) | TO(BROKEN),
	[SLUICE_LINK_S_RESUMING] = TO(UP) | TO(INTERRUPTED) | TO(BROKEN),
	[SLUICE_LINK_S_BROKEN] = TO(IDLE),
	[SLUICE_LINK_S_DEAD] = 0,
};

void sluice_link_set_state(struct sluice_link *link, enum sluice_link_phase state)
{
	lockdep_assert_held(&link->lock);
	WARN_ON_ONCE(!(sluice_link_transitions[link->state] & BIT(state)));
	trace_sluice_link_state(link, state);

	if (state == SLUICE_LINK_S_UP && sluice_link_is_established(link)) {
		sluice_count(link->snet, SLUICE_COUNT_LINKS_RESUMED, 1);
		link->stats.resumes++;
	} else if (state == SLUICE_LINK_S_UP) {
		sluice_count(link->snet, SLUICE_COUNT_LINKS_UP, 1);
		link->rx.heard = jiffies;
		link->empty_since = jiffies;
		link->since = jiffies;
	} else if (state == SLUICE_LINK_S_ACCEPTING) {
		link->since = jiffies;
	}
	if (state == SLUICE_LINK_S_UP) {
		WRITE_ONCE(link->napi_id, link->conn->napi_id);
		WRITE_ONCE(link->no_keys, link->conn->no_keys);
		sluice_rtt_restart(&link->rtt_timer);
	}
	WRITE_ONCE(link->state, state);
}

/* Runs the link's work item as soon as possible. */
void sluice_link_kick(struct sluice_link *link)
{
	lockdep_assert_held(&link->lock);
	link->long_sleep = false;
	if (link->state != SLUICE_LINK_S_DEAD)
		mod_delayed_work(sluice_link_wq, &link->work, 0);
}

static void sluice_link_note_failure(struct sluice_link *link, int err, const char *reason)
{
	lockdep_assert_held(&link->lock);
	if (!reason)
		return;
	trace_sluice_link_error(link, err, reason);
	link->failure.error = err;
	link->failure.reason = reason;
}

void sluice_link_break_locked(struct sluice_link *link, int err, bool retry, const char *reason)
{
	bool established = sluice_link_is_established(link);
	bool waiting = err == -ETIMEDOUT || err == -EBUSY;

	if (!(sluice_link_transitions[link->state] & TO(BROKEN)))
		return;
	sluice_link_note_failure(link, err, reason);
	link->failure.fatal = reason;
	if (established && time_after(jiffies, link->since + HZ))
		link->failures = 0;
	if (established && link->nr_channels)
		sluice_count(link->snet, SLUICE_COUNT_LINKS_FAILED, 1);
	link->error = err;
	WRITE_ONCE(link->breaks, link->breaks + 1);
	/* No BYE to a peer that has gone, or has ended the link itself. */
	link->send_bye = link->state == SLUICE_LINK_S_UP && err != -ETIMEDOUT &&
			 err != -ECONNRESET && !sluice_link_is_loopback(link);
	/* A silent or busy peer is dialed until each channel's own timeout ends the wait. */
	link->retry = retry && (waiting || link->failures < SLUICE_MAX_FAILURES);
	if (!waiting || link->failures <= SLUICE_BACKOFF_STEPS)
		link->failures++;
	sluice_link_set_state(link, SLUICE_LINK_S_BROKEN);
	sluice_link_kick(link);
}

/**
 * sluice_link_break() - end a link that is in its handshake or established
 * @link: the link
 * @err: what the link's channels fail with
 * @retry: another dial might work, so channels that are still opening may stay
 * @reason: a constant text for the administrator, or NULL if the end is no failure
 */
void sluice_link_break(struct sluice_link *link, int err, bool retry, const char *reason)
{
	spin_lock_bh(&link->lock);
	sluice_link_break_locked(link, err, retry, reason);
	spin_unlock_bh(&link->lock);
}

/*
 * Gives up the link's connection, to be replaced by a resume. Breaks a link that cannot resume.
 * Under the link's lock.
 */
void sluice_link_interrupt(struct sluice_link *link, int err, const char *reason)
{
	if (!sluice_link_is_established(link) || sluice_link_is_loopback(link)) {
		sluice_link_break_locked(link, err, sluice_error_is_transient(err), reason);
	} else if (sluice_link_transitions[link->state] & TO(INTERRUPTED)) {
		sluice_link_note_failure(link, err, reason);
		sluice_count(link->snet, SLUICE_COUNT_LINKS_INTERRUPTED, 1);
		sluice_link_set_state(link, SLUICE_LINK_S_INTERRUPTED);
		sluice_link_kick(link);
	}
}

/* Breaks the link for bad input. Under the link's lock. */
void sluice_link_fault(struct sluice_link *link, enum sluice_fault fault)
{
	if (link->state == SLUICE_LINK_S_BROKEN)
		return;
	trace_sluice_link_fault(link, fault);
	sluice_count(link->snet, SLUICE_COUNT_PROTOCOL_ERRORS, 1);
	sluice_count(link->snet, SLUICE_COUNT_BAD_EARLY + (fault - SLUICE_FAULT_EARLY), 1);
	pr_warn_ratelimited("closing the link to %pI6c: %s\n", &link->key.path.remote,
			    sluice_fault_name(fault));
	sluice_link_break_locked(link, -EPROTO, false, sluice_fault_name(fault));
}

/* Prepares for traffic with the peer that sent this HELLO or WELCOME. */
int sluice_link_start(struct sluice_link *link, const struct sluice_cm_msg *peer)
{
	lockdep_assert_held(&link->setup);
	link->peer_instance = le64_to_cpu(peer->instance);
	link->peer_serial = le32_to_cpu(peer->serial);
	memset(link->rma_serials, 0, sizeof(link->rma_serials));
	link->acceptor = peer->kind == SLUICE_HELLO;
	link->probed_at = 0;
	link->trip_since = 0;
	link->progress_at = jiffies;
	link->forbidden_at = 0;
	link->scans = READ_ONCE(link->snet->scans) - 1;
	link->rx.offset = sizeof(struct sluice_header);
	sluice_resume_start(link);

	/* Our sequence numbers go on from before the last break, so old marks stay acknowledged. */
	spin_lock_bh(&link->lock);
	sluice_flow_start(&link->flow, link->flow.next, le32_to_cpu(peer->first_seq),
			  le16_to_cpu(peer->credits));
	spin_unlock_bh(&link->lock);
	return sluice_link_set_port(link, &link->key.path, peer) ?:
	       sluice_sender_start(link, le32_to_cpu(peer->max_packet));
}

static bool sluice_link_must_end(const struct sluice_link *link)
{
	return READ_ONCE(link->snet->stopping) ||
	       (link->deleted_at &&
		time_after_eq(jiffies, link->deleted_at + SLUICE_DELETED_GRACE));
}

/* Takes a broken link back to idle. */
void sluice_link_clear(struct sluice_link *link)
{
	unsigned int steps = min(max(READ_ONCE(link->failures), 1U) - 1, SLUICE_BACKOFF_STEPS);

	lockdep_assert_held(&link->setup);

	/* Senders and receivers that saw the link up are in RCU read sections. */
	if (link->tx.ring)
		synchronize_rcu();
	sluice_receiver_stop(link);
	sluice_link_ops->broken(link, link->error, link->retry && !sluice_link_must_end(link));
	if (link->send_bye)
		sluice_sender_say_bye(link);
	sluice_link_stop_rma(link);
	if (link->conn)
		sluice_conn_close(link->conn);
	sluice_sender_stop(link);
	sluice_resume_stop(link);
	sluice_link_drop_port(link);
	WRITE_ONCE(link->silence, 0);
	WRITE_ONCE(link->in_doubt, false);

	link->redial_at = jiffies + (link->retry ? sluice_jitter(SLUICE_BACKOFF_MIN << steps) : 0);
	spin_lock_bh(&link->lock);
	link->conn = NULL;
	link->via = link->key.path;
	WRITE_ONCE(link->moved, false);
	link->address.told = false;
	WRITE_ONCE(link->address.peer_lost, false);
	link->ours.count = 0;
	link->theirs.count = 0;
	sluice_sender_forget(link, &link->addr_source);
	if (!link->retry)
		link->failures = 0;
	sluice_link_set_state(link, SLUICE_LINK_S_IDLE);
	spin_unlock_bh(&link->lock);
	sluice_dials_release(link);
}

/* Runs the resume and the timers of an established link. Returns the jiffies until the next run. */
static unsigned long sluice_link_maintain(struct sluice_link *link)
{
	unsigned long next;
	bool doubt;

	sluice_resume_handle_events(link);
	if (!sluice_link_is_established(link))
		return 0;
	next = sluice_link_watch(link, &doubt);
	if (sluice_link_is_loopback(link))
		return next;
	sluice_paths_announce(link);
	sluice_link_review_rma(link);
	return min(next, sluice_attempts_step(link, doubt));
}

/* Does the work of the link's current state. Returns the jiffies until the next run. */
static unsigned long sluice_link_step(struct sluice_link *link)
{
	unsigned long now = jiffies;

	if (sluice_link_is_established(link))
		return sluice_link_maintain(link);

	switch (READ_ONCE(link->state)) {
	case SLUICE_LINK_S_IDLE:
		if (time_before(now, link->redial_at))
			return link->redial_at - now;
		if (READ_ONCE(link->nr_channels) && !READ_ONCE(link->pins))
			sluice_link_dial(link);
		break;
	case SLUICE_LINK_S_DIALING:
		sluice_link_finish_dial(link);
		break;
	case SLUICE_LINK_S_ACCEPTING:
		spin_lock_bh(&link->lock);
		if (link->state == SLUICE_LINK_S_ACCEPTING &&
		    time_after(now, link->since + (link->nr_channels ? SLUICE_ACCEPT_WAIT_SHORT :
								       SLUICE_ACCEPT_WAIT)))
			sluice_link_break_locked(link, -ETIMEDOUT, true, "the peer was silent");
		spin_unlock_bh(&link->lock);
		break;
	default:
		break;
	}
	return SLUICE_TICK;
}

/* Only an established link gets a grace period. */
static void sluice_link_check_prefixes(struct sluice_link *link)
{
	const struct sluice_prefixes *prefixes = &link->snet->prefixes;
	bool own = sluice_prefixes_allow(prefixes, &link->key.path.remote);

	if (own && sluice_prefixes_allow(prefixes, &link->via.remote)) {
		link->forbidden_at = 0;
		return;
	}
	if (!link->forbidden_at)
		link->forbidden_at = jiffies ?: -1UL;
	if (sluice_link_is_established(link) &&
	    time_before(jiffies, link->forbidden_at + SLUICE_PREFIX_GRACE))
		return;

	spin_lock_bh(&link->lock);
	if (own)
		sluice_link_interrupt(link, -EPERM, sluice_link_explain(-EPERM));
	else
		sluice_link_break_locked(link, -EPERM, false, sluice_link_explain(-EPERM));
	spin_unlock_bh(&link->lock);
}

/* Closed sockets could otherwise keep a deleted namespace for their whole linger time. */
static void sluice_link_check_namespace(struct sluice_link *link)
{
	if (!sluice_net_is_deleted(link->snet))
		link->deleted_at = 0;
	else if (!link->deleted_at)
		link->deleted_at = jiffies ?: -1UL;
}

static void sluice_link_work(struct work_struct *work)
{
	struct sluice_link *link = container_of(to_delayed_work(work), struct sluice_link, work);
	unsigned long delay;
	bool dead;

	mutex_lock(&link->setup);
	sluice_link_check_namespace(link);
	if (sluice_link_must_end(link))
		sluice_link_break(link, -ECONNABORTED, false, NULL);
	else if (!sluice_link_is_loopback(link))
		sluice_link_check_prefixes(link);
	sluice_link_review_address(link);
	if (READ_ONCE(link->state) == SLUICE_LINK_S_BROKEN)
		sluice_link_clear(link);

	/* A link that was waiting for a dial slot may have lost its last channel. */
	if (READ_ONCE(link->state) == SLUICE_LINK_S_IDLE && !READ_ONCE(link->nr_channels))
		sluice_dials_release(link);
	dead = READ_ONCE(link->state) == SLUICE_LINK_S_IDLE && !link->dials.active &&
	       sluice_link_try_unhash(link);
	if (!dead) {
		delay = sluice_link_step(link);
		sluice_dials_release(link);
		sluice_link_sleep(link, delay);
	}
	mutex_unlock(&link->setup);

	if (dead) {
		/* A kick may have requeued the work just before the link became dead. */
		cancel_delayed_work(&link->work);
		sluice_link_put(link);
	}
}

/* The new link has one reference, which the namespace's table will own. */
struct sluice_link *sluice_link_alloc(struct sluice_net *snet, const struct sluice_link_key *key)
{
	static atomic64_t last_id;
	struct sluice_link *link;

	link = kzalloc(sizeof(*link), GFP_KERNEL);
	if (!link)
		return NULL;
	refcount_set(&link->ref, 1);
	link->snet = snet;
	link->key = *key;
	link->via = key->path;
	link->id = atomic64_inc_return(&last_id);
	sluice_link_init_ids(link);
	init_waitqueue_head(&link->acked_wait);
	mutex_init(&link->setup);
	INIT_DELAYED_WORK(&link->work, sluice_link_work);
	link->redial_at = jiffies;
	link->late_at = jiffies;
	link->expects_until = jiffies;
	INIT_LIST_HEAD(&link->dials.node);
	INIT_LIST_HEAD(&link->cwnd.node);
	spin_lock_init(&link->lock);
	/* Sequence numbers wrap early in every link, so that a wrapping bug shows. */
	sluice_flow_start(&link->flow, -4 * SLUICE_CREDITS, 0, 0);
	link->tx.oldest = link->flow.next;
	link->addr_source.fill = sluice_paths_fill;
	INIT_LIST_HEAD(&link->addr_source.turn);
	INIT_LIST_HEAD(&link->tx.turns);
	INIT_LIST_HEAD(&link->tx.zc_list);
	sluice_receiver_init(link);
	return link;
}

void sluice_link_put(struct sluice_link *link)
{
	if (!refcount_dec_and_test(&link->ref))
		return;
	if (link->remote)
		sluice_remote_put(link->remote);
	sluice_link_destroy_ids(link);
	kfree_rcu(link, rcu);
}

/* Adds a channel, which gets a reference. The caller keeps the link from dying meanwhile. */
void sluice_link_add_channel(struct sluice_link *link)
{
	refcount_inc(&link->ref);
	sluice_net_use(link->snet);
	spin_lock_bh(&link->lock);
	WRITE_ONCE(link->nr_channels, link->nr_channels + 1);
	if (link->state == SLUICE_LINK_S_IDLE ||
	    (link->state == SLUICE_LINK_S_SUSPENDED &&
	     (link->nr_channels == 1 || !link->new_channel)))
		sluice_link_kick(link);
	link->new_channel = link->state == SLUICE_LINK_S_SUSPENDED;
	spin_unlock_bh(&link->lock);
}

/*
 * Removes a channel. The caller keeps its reference, but may no longer use the link's namespace.
 * @source may be NULL.
 */
void sluice_link_leave(struct sluice_link *link, struct sluice_tx_source *source)
{
	sluice_net_unuse(link->snet);
	spin_lock_bh(&link->lock);
	if (source)
		sluice_sender_forget(link, source);
	WRITE_ONCE(link->nr_channels, link->nr_channels - 1);
	if (!link->nr_channels) {
		link->empty_since = jiffies;
		/* The next connect must not inherit the backoff of earlier failures. */
		WRITE_ONCE(link->failures, 0);
		if (link->state != SLUICE_LINK_S_UP)
			sluice_link_kick(link);
	}
	spin_unlock_bh(&link->lock);
}
