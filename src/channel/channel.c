// SPDX-License-Identifier: GPL-2.0-only
/*
 * Opening, closing and aborting a channel.
 *
 * The opener sends OPEN, and the peer answers with ACCEPT or RESET. An OPEN that meets a full
 * backlog is repeated, with backoff, until the channel's timeout.
 *
 * A channel ends in one of three ways: FIN has gone both ways; one end has closed and, after
 * its last data, sent CLOSE; or the channel is aborted, with a RESET if the peer can be told.
 * Frames are reliable and ordered, and a channel number recurs only after 2^31 others. So an
 * end forgets a channel as soon as it has sent the last frame, unless the socket is still open
 * and must learn if that frame is lost.
 *
 * Code under the channel's lock only notes wake-ups and other follow-up work in ch->events.
 * sluice_channel_unlock() carries them out.
 */
#include <net/sock.h>

#include "internal.h"

#define SLUICE_RETRY_MIN	(HZ / 50)
#define SLUICE_RETRY_STEPS	5
/* An orphan backs off further: nobody waits for it, and thousands may be retrying one socket. */
#define SLUICE_ORPHAN_RETRY_STEPS 8
#define SLUICE_LAST_ACK_TICK	(HZ / 40)

static const u8 sluice_channel_transitions[] = {
	[SLUICE_CHANNEL_NEW] = BIT(SLUICE_CHANNEL_OPEN) | BIT(SLUICE_CHANNEL_RESETTING) |
			       BIT(SLUICE_CHANNEL_ENDED),
	[SLUICE_CHANNEL_OPENING] = BIT(SLUICE_CHANNEL_OPEN) | BIT(SLUICE_CHANNEL_RESETTING) |
				   BIT(SLUICE_CHANNEL_ENDED),
	[SLUICE_CHANNEL_OPEN] = BIT(SLUICE_CHANNEL_RESETTING) | BIT(SLUICE_CHANNEL_ENDED),
	[SLUICE_CHANNEL_RESETTING] = BIT(SLUICE_CHANNEL_ENDED),
	[SLUICE_CHANNEL_ENDED] = 0,
};

void sluice_channel_set_state(struct sluice_channel *ch, enum sluice_channel_state state)
{
	struct sluice_link *link = ch->link;

	lockdep_assert_held(&ch->lock);
	WARN_ON_ONCE(!(sluice_channel_transitions[ch->state] & BIT(state)));
	trace_sluice_channel_state(ch, state);

	/*
	 * Publishes the addresses and instances; pairs with the acquire in
	 * sluice_grant_is_for().
	 */
	smp_store_release(&ch->state, state);
	ch->events |= SLUICE_CH_STATE;
	timer_delete(&ch->timer);
	sluice_channel_recount(ch);

	if (state == SLUICE_CHANNEL_OPEN) {
		WRITE_ONCE(ch->connected, true);
		ch->opened_at = jiffies;
		ch->deadline = jiffies;
	} else if (state == SLUICE_CHANNEL_ENDED) {
		/* Copy the setting: a lingering close may outlast the namespace's state. */
		WRITE_ONCE(ch->timeout, sluice_channel_timeout(ch));
		sluice_link_erase_id(link, ch->id);
		sluice_link_leave(link, &ch->source);
		ch->events |= SLUICE_CH_LEFT;
	}
}

/* Uncharges the socket for receive buffers, all but @left bytes. */
static void sluice_channel_uncharge(struct sluice_channel *ch, u32 left)
{
	sluice_channel_ops->charge(ch->sk, -(int)(ch->charged - left));
	ch->charged = left;
}

/* Detaches the channel from its socket, if there is one. */
void sluice_channel_detach(struct sluice_channel *ch)
{
	if (ch->charged)
		sluice_channel_uncharge(ch, 0);
	ch->sk = NULL;
	ch->listener = NULL;
}

/* Returns the listener that has been waiting, with a reference, once its wait is over. */
static struct sock *sluice_channel_end_deferral(struct sluice_channel *ch)
{
	struct sock *listener = ch->listener;

	if (!ch->rx.bytes && !ch->eof && !ch->error && time_before(jiffies, ch->deadline)) {
		timer_reduce(&ch->timer, ch->deadline);
		return NULL;
	}
	ch->listener = NULL;
	sock_hold(listener);
	return listener;
}

static noinline void sluice_channel_unlock_and_act(struct sluice_channel *ch)
	__releases(&ch->lock)
{
	unsigned int events = ch->events;
	struct sluice_link *link = ch->link;
	struct sock *sk = events & SLUICE_CH_FOR_SOCKET ? ch->sk : NULL;
	unsigned int wake = sk ? events & SLUICE_CH_FOR_SOCKET : 0;
	bool lingering = ch->orphan && (events & SLUICE_CH_STATE);
	struct sock *listener = unlikely(ch->listener) ? sluice_channel_end_deferral(ch) : NULL;

	ch->events = 0;
	if (unlikely(ch->charged > ch->rx.foreign))
		sluice_channel_uncharge(ch, ch->rx.foreign);
	if (sk && (ch->msgs || (events & SLUICE_CH_STATE)))
		wake = sluice_channel_ops->sync(sk, ch, wake);
	if (wake)
		sock_hold(sk);
	/* Bottom halves stay off, so that RCU keeps the link from being freed. */
	spin_unlock(&ch->lock);

	if (events & SLUICE_CH_PUSH)
		sluice_link_push(link);
	if (wake) {
		sluice_channel_ops->wake(sk, wake);
		sock_put(sk);
	}
	if (unlikely(listener)) {
		sluice_channel_ops->ready(listener, ch);
		sock_put(listener);
	}
	if (lingering && wq_has_sleeper(sluice_link_waitqueue(link)))
		wake_up_all(sluice_link_waitqueue(link));
	if (events & SLUICE_CH_LEFT)
		sluice_channel_put(ch);
	local_bh_enable();
}

void sluice_channel_unlock(struct sluice_channel *ch)
	__releases(&ch->lock)
{
	if (ch->events || ch->listener || ch->charged > ch->rx.foreign)
		sluice_channel_unlock_and_act(ch);
	else
		spin_unlock_bh(&ch->lock);
}

/* Ends the channel with an error. Data that has arrived can still be read. */
void sluice_channel_abort(struct sluice_channel *ch, int err, bool tell_peer)
{
	if (!ch->error) {
		WRITE_ONCE(ch->error, err);
		ch->events |= SLUICE_CH_STATE | SLUICE_CH_ERROR;
		sluice_channel_drop_unsent(ch, err);
		if (ch->msgs)
			sluice_messages_drop_half(ch);
	}
	if (ch->state == SLUICE_CHANNEL_ENDED)
		return;
	if (!tell_peer || !ch->known) {
		sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
	} else if (ch->state != SLUICE_CHANNEL_RESETTING) {
		sluice_channel_set_state(ch, SLUICE_CHANNEL_RESETTING);
		sluice_channel_schedule(ch);
	}
}

/* Aborts a channel on the kernel's own initiative, and tells the peer if messages are lost. */
void sluice_channel_give_up(struct sluice_channel *ch, int err)
{
	if (ch->msgs && ch->tx.bytes) {
		ch->reset_flags = SLUICE_RESET_CUT;
		/* A peer whose backlog was full has forgotten the channel, so send OPEN again. */
		if (ch->orphan && ch->retries && !ch->known) {
			ch->owes_handshake = true;
			ch->known = true;
		}
	}
	sluice_channel_abort(ch, err, true);
}

void sluice_channel_time_out(struct sluice_channel *ch)
{
	sluice_channel_count(ch, SLUICE_COUNT_TIMEOUTS, 1);
	sluice_link_fail_zc(ch->link, ch->id, -ETIMEDOUT);
	sluice_channel_give_up(ch, -ETIMEDOUT);
}

void sluice_channel_send_open(struct sluice_channel *ch)
{
	ch->known = false;
	ch->owes_handshake = true;
	ch->window.offered = 0;
	mod_timer(&ch->timer, ch->deadline);
	sluice_channel_schedule(ch);
}

/* Sets the timer to repeat an OPEN that met a full backlog. */
void sluice_channel_retry_open(struct sluice_channel *ch)
{
	unsigned long pause = sluice_jitter(SLUICE_RETRY_MIN << ch->retries);

	ch->known = false;
	if (ch->orphan)
		sluice_orphan_await_admission(ch, pause);
	mod_timer(&ch->timer, time_before(jiffies + pause, ch->deadline) ? jiffies + pause :
									   ch->deadline);
	ch->retries = min(ch->retries + 1,
			  ch->orphan ? SLUICE_ORPHAN_RETRY_STEPS : SLUICE_RETRY_STEPS);
}

/* The peer has accepted. A connectionless socket may have written, and closed, meanwhile. */
void sluice_channel_opened(struct sluice_channel *ch)
{
	sluice_channel_set_state(ch, SLUICE_CHANNEL_OPEN);
	if (ch->orphan) {
		sluice_orphan_advance(ch);
		sluice_orphan_arm(ch);
	} else if (ch->msgs) {
		sluice_messages_arm(ch);
	}
	sluice_channel_schedule(ch);
}

/*
 * Ends an open channel if FIN has gone both ways and nothing more is awaited: for a stream with
 * a socket, the acknowledgment of our FIN; for messages, the receipts. Returns whether the
 * channel has ended.
 */
bool sluice_channel_try_finish(struct sluice_channel *ch)
{
	if (!ch->eof || !ch->fin_sent)
		return false;
	if (ch->msgs) {
		if (!sluice_messages_may_end(ch))
			return false;
	} else if (!ch->orphan && !sluice_link_is_acked(ch->link, ch->mark)) {
		mod_timer(&ch->timer, jiffies + SLUICE_LAST_ACK_TICK);
		return false;
	}
	sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
	return true;
}

static void sluice_channel_tick(struct sluice_channel *ch)
{
	if (ch->corked && time_before(jiffies, ch->deadline))
		timer_reduce(&ch->timer, ch->deadline);
	else
		ch->corked = false;
	if (ch->msgs)
		sluice_messages_tick(ch);
	sluice_channel_window_tick(ch);
	sluice_channel_schedule(ch);
	sluice_channel_try_finish(ch);
}

static void sluice_channel_opening_tick(struct sluice_channel *ch)
{
	if (time_after_eq(jiffies, ch->deadline))
		sluice_channel_time_out(ch);
	else if (!ch->known)
		sluice_channel_send_open(ch);
	else
		mod_timer(&ch->timer, ch->deadline);
}

static void sluice_channel_timer(struct timer_list *timer)
{
	struct sluice_channel *ch = container_of(timer, struct sluice_channel, timer);

	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_OPENING)
		sluice_channel_opening_tick(ch);
	else if (ch->state == SLUICE_CHANNEL_OPEN && ch->orphan)
		sluice_orphan_tick(ch);
	else if (ch->state == SLUICE_CHANNEL_OPEN)
		sluice_channel_tick(ch);
	sluice_channel_unlock(ch);
}

struct sluice_message_channel {
	struct sluice_channel ch;
	struct sluice_messages msgs;
};

static size_t sluice_channel_size(bool messages)
{
	return messages ? sizeof(struct sluice_message_channel) : sizeof(struct sluice_channel);
}

/* The new channel has one reference, which its link's table will own. */
struct sluice_channel *sluice_channel_alloc(u8 type, gfp_t gfp)
{
	bool messages = sluice_open_is_for_messages(type);
	struct sluice_channel *ch = kzalloc(sluice_channel_size(messages), gfp);

	if (!ch)
		return NULL;
	if (messages)
		ch->msgs = &container_of(ch, struct sluice_message_channel, ch)->msgs;
	refcount_set(&ch->ref, 1);
	ch->source.fill = sluice_channel_fill;
	INIT_LIST_HEAD(&ch->source.turn);
	spin_lock_init(&ch->lock);
	sluice_queue_init(&ch->rx);
	sluice_queue_init(&ch->tx);
	INIT_LIST_HEAD(&ch->zc_list);
	INIT_LIST_HEAD(&ch->user_node);
	timer_setup(&ch->timer, sluice_channel_timer, 0);
	return ch;
}

/* Moves the channel's charges to @account, or uncharges them if @account is NULL. */
static void sluice_channel_set_account(struct sluice_channel *ch,
				       const struct sluice_account *account)
{
	long cost = sluice_channel_size(ch->msgs) + sluice_queue_cost(&ch->rx);
	struct sluice_account old = ch->account;

	if (account) {
		sluice_account_copy(&ch->account, account);
		sluice_account_charge(account, cost);
	}
	if (old.user)
		sluice_account_charge(&old, -cost);
	sluice_account_release(&old);
}

void sluice_channel_put(struct sluice_channel *ch)
{
	if (!refcount_dec_and_test(&ch->ref))
		return;
	sluice_channel_set_account(ch, NULL);
	sluice_link_put(ch->link);
	if (ch->first_link)
		sluice_link_put(ch->first_link);
	kfree(ch->access_queue);
	kfree_rcu(ch, rcu);
}

/* Applies the settings of the channel's first owner, and takes the owner's reference. */
static void sluice_channel_configure(struct sluice_channel *ch,
				     const struct sluice_channel_config *config)
{
	sluice_channel_get(ch);
	sluice_channel_set_account(ch, config->account);
	ch->window.size = min(config->window, sluice_user_first_window(ch->account.user));
	ch->first_window = ch->window.size;
	ch->timeout = config->timeout;
	ch->uid = config->uid;
	if (config->timestamps)
		ch->rx_time = ktime_get_real();
	if (ch->msgs) {
		ch->msgs->instance = config->instance;
		ch->msgs->connectionless = config->type == SLUICE_OPEN_CONNECTIONLESS;
	}
}

/**
 * sluice_channel_connect() - start opening a channel
 * @snet: the state of @sk's namespace
 * @sk: the owner, whose state may change before this function returns
 * @ends: the channel's addresses and ports
 * @config: the settings from @sk
 *
 * Return: the channel, or an ERR_PTR(). The caller must call sluice_channel_close() and then
 * sluice_channel_put().
 */
struct sluice_channel *sluice_channel_connect(struct sluice_net *snet, struct sock *sk,
					      const struct sluice_tuple *ends,
					      const struct sluice_channel_config *config)
{
	struct sluice_channel *ch;
	struct sluice_link *link;
	int err;

	if (!sluice_account_may_open(config->account)) {
		sluice_reclaim_orphans(config->account->user);
		if (!sluice_account_may_open(config->account))
			return ERR_PTR(-ENOBUFS);
	}
	ch = sluice_channel_alloc(config->type, GFP_KERNEL_ACCOUNT);
	if (!ch)
		return ERR_PTR(-ENOMEM);
	link = sluice_link_join(snet, &ends->path, sluice_channel_hash(ch, ends), config->fixed,
				config->traffic_class);
	if (!link) {
		kfree(ch);
		return ERR_PTR(-ENOMEM);
	}
	ch->link = link;
	ch->link_breaks = sluice_link_breaks(link);
	ch->ends = *ends;
	ch->converted = config->converted;
	ch->state = SLUICE_CHANNEL_OPENING;
	sluice_channel_configure(ch, config);
	ch->deadline = jiffies + sluice_channel_timeout(ch);

	err = sluice_link_alloc_id(link, &ch->id, ch);
	if (err < 0) {
		sluice_link_leave(link, &ch->source);
		refcount_dec(&ch->ref);
		sluice_channel_put(ch);
		return ERR_PTR(-ENOMEM);
	}

	sluice_count(snet, SLUICE_COUNT_CONNECTS, 1);
	sluice_channel_adopt(ch, sk, config);
	return ch;
}

/*
 * Accepts the peer's OPEN and makes the caller the owner. Returns false if the peer has given
 * up. Outside the incoming callback, sluice_link_push() must follow both this function and
 * sluice_channel_refuse().
 */
bool sluice_channel_admit(struct sluice_channel *ch, const struct sluice_channel_config *config)
{
	bool waits;

	sluice_channel_lock(ch);
	waits = ch->state == SLUICE_CHANNEL_NEW;
	if (waits) {
		sluice_channel_configure(ch, config);
		ch->owes_handshake = true;
		if (ch->msgs)
			sluice_messages_set_connected(ch);
		sluice_channel_set_state(ch, SLUICE_CHANNEL_OPEN);
		sluice_channel_count(ch, SLUICE_COUNT_ACCEPTS, 1);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock_quietly(ch);
	return waits;
}

/*
 * Has the ready callback tell @listener when an admitted channel gets data or ends, or after
 * @timeout. Call from the incoming callback, without the listener's lock.
 */
void sluice_channel_defer(struct sluice_channel *ch, struct sock *listener, unsigned long timeout)
{
	sluice_channel_lock(ch);
	if (!ch->orphan) {
		ch->listener = listener;
		ch->deadline = jiffies + timeout;
	}
	sluice_channel_unlock_quietly(ch);
}

static const struct {
	int err;
	enum sluice_counter counter;
	u8 flags;
} sluice_refusals[] = {
	{ -EBUSY, SLUICE_COUNT_BACKLOG_FULL, SLUICE_RESET_BUSY },
	{ -EUSERS, SLUICE_COUNT_OPENS_LIMITED, SLUICE_RESET_LIMIT },
	{ -EPERM, SLUICE_COUNT_OPENS_DENIED, SLUICE_RESET_DENIED },
	{ -EREMOTE, SLUICE_COUNT_OPENS_DIVERTED, SLUICE_RESET_DIVERTED },
	{ -EADDRINUSE, SLUICE_COUNT_OPENS_LEFT_TO_TCP, SLUICE_RESET_DIVERTED },
	{ -EADDRNOTAVAIL, SLUICE_COUNT_OPENS_NO_ADDRESS, 0 },
	{ -EXDEV, SLUICE_COUNT_OPENS_REDIRECTED, SLUICE_RESET_FIXED },
};

/* Refuses the peer's OPEN. @err is one of sluice_refusals[], or -ECONNREFUSED. */
void sluice_channel_refuse(struct sluice_channel *ch, int err)
{
	enum sluice_counter counter = SLUICE_COUNT_REFUSALS;
	u8 flags = 0;
	int i;

	if (ch->msgs && !ch->ends.local_port)
		counter = SLUICE_COUNT_PINGS;
	for (i = 0; i < ARRAY_SIZE(sluice_refusals); i++) {
		if (sluice_refusals[i].err == err) {
			counter = sluice_refusals[i].counter;
			flags = sluice_refusals[i].flags;
		}
	}

	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_NEW) {
		ch->reset_flags = flags;
		sluice_channel_count(ch, counter, 1);
		sluice_channel_abort(ch, err, true);
	}
	sluice_channel_unlock_quietly(ch);
}

/* Gives the channel its socket, which learns all that has happened so far. */
void sluice_channel_adopt(struct sluice_channel *ch, struct sock *sk,
			  const struct sluice_channel_config *config)
{
	const struct sluice_account *account = config->account;

	sluice_channel_lock(ch);
	if (memcmp(&ch->account, account, sizeof(*account))) {
		sluice_channel_recount_user(ch, false);
		sluice_channel_set_account(ch, account);
	}
	ch->sk = sk;
	/* The listener's timeout may have changed while the channel was in the accept queue. */
	if (ch->state == SLUICE_CHANNEL_OPEN)
		WRITE_ONCE(ch->timeout, config->timeout);
	ch->keepalive = config->keepalive;
	sluice_channel_recount(ch);
	if (ch->msgs) {
		ch->msgs->priv = config->priv;
		/* An endpoint's reader may be asleep already. */
		ch->events |= sluice_messages_readable(ch->msgs) ? SLUICE_CH_DATA : 0;
	}
	sluice_channel_ops->sync(sk, ch, SLUICE_CH_STATE | (ch->error ? SLUICE_CH_ERROR : 0));
	if (ch->state == SLUICE_CHANNEL_OPENING && !ch->known)
		sluice_channel_send_open(ch);
	else if (ch->error)
		ch->events |= SLUICE_CH_STATE;
	else
		sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

void sluice_channel_set_timeout(struct sluice_channel *ch, unsigned long timeout)
{
	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_OPENING) {
		ch->deadline -= sluice_channel_timeout(ch);
		WRITE_ONCE(ch->timeout, timeout);
		ch->deadline += sluice_channel_timeout(ch);
		timer_reduce(&ch->timer, ch->deadline);
	} else if (timeout || ch->state != SLUICE_CHANNEL_ENDED) {
		WRITE_ONCE(ch->timeout, timeout);
	}
	sluice_channel_recount(ch);
	sluice_channel_unlock(ch);
}

void sluice_channel_set_keepalive(struct sluice_channel *ch, unsigned long keepalive)
{
	sluice_channel_lock(ch);
	ch->keepalive = keepalive;
	sluice_channel_recount(ch);
	sluice_channel_unlock(ch);
}

/* The channel must not be opening. */
void sluice_channel_shutdown(struct sluice_channel *ch, bool rx, bool tx)
{
	sluice_channel_lock(ch);
	ch->rx_shut |= rx;
	if (tx) {
		ch->tx_shut = true;
		sluice_channel_uncork(ch);
		ch->fin_sent |= ch->state == SLUICE_CHANNEL_ENDED;
		sluice_channel_schedule(ch);
	}
	ch->events |= SLUICE_CH_STATE;
	sluice_channel_unlock(ch);
}

/* Resets a channel that its owner cannot serve. */
void sluice_channel_fail(struct sluice_channel *ch, int err)
{
	sluice_channel_lock(ch);
	sluice_channel_abort(ch, err, true);
	sluice_channel_unlock(ch);
}

/**
 * sluice_channel_close() - end the owner's use of a channel; the owner keeps its reference
 * @ch: the channel
 * @err: zero to deliver what was written, or else an errno to abort with
 *
 * The peer must learn of data that was left unread: a stream is reset, and a message channel
 * sends a final receipt.
 */
void sluice_channel_close(struct sluice_channel *ch, int err)
{
	sluice_channel_lock(ch);
	sluice_channel_detach(ch);
	ch->orphan = true;
	ch->active_at = jiffies;
	if ((ch->rx.bytes && !ch->msgs) || (ch->state == SLUICE_CHANNEL_OPENING && !ch->tx.bytes))
		err = err ?: -ECONNRESET;
	sluice_queue_purge(&ch->rx);
	sluice_channel_release_zc(ch);
	sluice_channel_recount(ch);
	if (ch->msgs)
		ch->msgs->receipt_due = true;

	if (err) {
		sluice_channel_abort(ch, err, true);
	} else if (ch->state != SLUICE_CHANNEL_OPEN || !sluice_channel_try_finish(ch)) {
		ch->rx_shut = true;
		ch->tx_shut = true;
		sluice_channel_uncork(ch);
		if (ch->state == SLUICE_CHANNEL_OPEN)
			sluice_orphan_arm(ch);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
}

static bool sluice_channel_is_delivered(struct sluice_channel *ch)
{
	bool done;

	spin_lock_bh(&ch->lock);
	done = ch->error || (ch->state == SLUICE_CHANNEL_ENDED &&
			     (!ch->marked || sluice_link_is_acked(ch->link, ch->mark) ||
			      sluice_link_silence(ch->link) >= ch->timeout));
	spin_unlock_bh(&ch->lock);
	return done;
}

/*
 * Waits, after the close, until the peer's kernel has all the data or never will. Returns the
 * time left, which is not positive after a timeout or a signal.
 */
long sluice_channel_linger(struct sluice_channel *ch, long timeout)
{
	struct sluice_link *link;

	do {
		link = READ_ONCE(ch->link);
		timeout = wait_event_interruptible_timeout(*sluice_link_waitqueue(link),
							   sluice_channel_is_delivered(ch) ||
							   READ_ONCE(ch->link) != link, timeout);
	} while (timeout > 0 && READ_ONCE(ch->link) != link);
	return timeout;
}

/* The ring that the channel's socket is attached to, or NULL. Bottom halves must be off. */
const struct sluice_ring *sluice_channel_ring(struct sluice_channel *ch)
{
	const struct sluice_ring *ring;

	spin_lock(&ch->lock);
	ring = ch->sk ? sluice_channel_ops->ring(ch->sk) : NULL;
	spin_unlock(&ch->lock);
	return ring;
}
