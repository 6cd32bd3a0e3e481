// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a channel.
 *
 * It ends in one of three ways: FIN has gone both ways; one end has closed and,
 * after its last data, sent CLOSE; or it is aborted, with a RESET if the peer
 * can be told. Frames are reliable and ordered, and numbers are not reused, so an
 * end that has said its last word forgets the channel at once, unless its socket
 * is still open and must be told if that word is lost.
 *
 * Code under the channel's lock only notes what should follow, in ch->events.
 * sluice_channel_unlock() does it.
 */
#include <net/sock.h>

#include "internal.h"

#define SLUICE_RETRY_MIN	(HZ / 50)
#define SLUICE_RETRY_STEPS	5
#define SLUICE_LAST_ACK_TICK	(HZ / 40)

const struct sluice_channel_ops *sluice_channel_ops __read_mostly;

static const u8 sluice_channel_moves[] = {
	[SLUICE_CHANNEL_NEW] = BIT(SLUICE_CHANNEL_OPEN) | BIT(SLUICE_CHANNEL_RESETTING),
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
	WARN_ON_ONCE(!(sluice_channel_moves[ch->state] & BIT(state)));

	if (state == SLUICE_CHANNEL_RESETTING)
		atomic_inc(&link->resets);
	else if (ch->state == SLUICE_CHANNEL_RESETTING)
		atomic_dec(&link->resets);
	WRITE_ONCE(ch->state, state);
	ch->events |= SLUICE_EVENT_STATE;
	timer_delete(&ch->timer);

	if (state == SLUICE_CHANNEL_OPEN) {
		WRITE_ONCE(ch->connected, true);
	} else if (state == SLUICE_CHANNEL_ENDED) {
		xa_erase(&link->channels, ch->id);
		sluice_link_leave(link, &ch->member);
		ch->events |= SLUICE_EVENT_LEFT;
	}
}

void sluice_channel_unlock(struct sluice_channel *ch)
	__releases(&ch->lock)
{
	unsigned int events = ch->events;
	struct sluice_link *link = ch->link;
	struct sock *sk = events & SLUICE_EVENTS_OF_SOCKET ? ch->sk : NULL;
	bool lingering = ch->orphan && (events & SLUICE_EVENT_STATE);

	ch->events = 0;
	if (sk) {
		if (events & SLUICE_EVENT_STATE)
			sluice_channel_ops->mirror(sk, ch, events);
		sock_hold(sk);
	}
	/* Bottom halves stay off, which keeps the link's memory. */
	spin_unlock(&ch->lock);

	if (events & SLUICE_EVENT_PUSH)
		sluice_link_push(link);
	if (sk) {
		sluice_channel_ops->wake(sk, events);
		sock_put(sk);
	}
	if (lingering && wq_has_sleeper(&link->acked_wait))
		wake_up_all(&link->acked_wait);
	if (events & SLUICE_EVENT_LEFT)
		sluice_channel_put(ch);
	local_bh_enable();
}

/* Ends the conversation with an error. What has arrived can still be read. */
void sluice_channel_abort(struct sluice_channel *ch, int err, bool tell_peer)
{
	if (!ch->error) {
		ch->error = err;
		ch->events |= SLUICE_EVENT_STATE | SLUICE_EVENT_ERROR;
		sluice_queue_purge(&ch->tx);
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

static void sluice_channel_time_out(struct sluice_channel *ch)
{
	sluice_channel_count(ch, SLUICE_COUNT_TIMEOUTS, 1);
	sluice_channel_abort(ch, -ETIMEDOUT, true);
}

static unsigned long sluice_channel_timeout(const struct sluice_channel *ch)
{
	return ch->timeout ?: sluice_setting_jiffies(ch->link->host, SLUICE_SET_TIMEOUT);
}

static void sluice_channel_send_open(struct sluice_channel *ch)
{
	ch->known = false;
	ch->greet = true;
	ch->window.offered = 0;
	mod_timer(&ch->timer, ch->deadline);
	sluice_channel_schedule(ch);
}

/* The listener's backlog was full. */
void sluice_channel_retry_open(struct sluice_channel *ch)
{
	ch->known = false;
	timer_reduce(&ch->timer, jiffies + (SLUICE_RETRY_MIN << ch->retries));
	ch->retries = min(ch->retries + 1, SLUICE_RETRY_STEPS);
}

/* An orphan lives for as long as it makes progress. */
void sluice_channel_extend_linger(struct sluice_channel *ch)
{
	ch->deadline = jiffies + sluice_setting_jiffies(ch->link->host, SLUICE_SET_LINGER);
}

/* Ends an open channel if FIN has gone both ways, and ours has arrived or nobody asks. */
bool sluice_channel_try_finish(struct sluice_channel *ch)
{
	if (!ch->eof || !ch->fin_sent)
		return false;
	if (!ch->orphan && !sluice_link_is_acked(ch->link, ch->mark)) {
		mod_timer(&ch->timer, jiffies + SLUICE_LAST_ACK_TICK);
		return false;
	}
	sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
	return true;
}

static void sluice_channel_timer(struct timer_list *timer)
{
	struct sluice_channel *ch = container_of(timer, struct sluice_channel, timer);
	bool opening, open;

	sluice_channel_lock(ch);
	opening = ch->state == SLUICE_CHANNEL_OPENING;
	open = ch->state == SLUICE_CHANNEL_OPEN;
	if (open && !ch->orphan) {
		ch->held = false;
		sluice_channel_schedule(ch);
		sluice_channel_try_finish(ch);
	} else if (open || opening) {
		if (time_after_eq(jiffies, ch->deadline))
			sluice_channel_time_out(ch);
		else if (opening && !ch->known)
			sluice_channel_send_open(ch);
		else
			mod_timer(&ch->timer, ch->deadline);
	}
	sluice_channel_unlock(ch);
}

/* The channel has one reference, which its link's table will own. */
struct sluice_channel *sluice_channel_alloc(gfp_t gfp)
{
	struct sluice_channel *ch = kzalloc(sizeof(*ch), gfp);

	if (!ch)
		return NULL;
	refcount_set(&ch->ref, 1);
	INIT_LIST_HEAD(&ch->member.turn);
	spin_lock_init(&ch->lock);
	sluice_queue_init(&ch->rx);
	sluice_queue_init(&ch->tx);
	timer_setup(&ch->timer, sluice_channel_timer, 0);
	return ch;
}

/* Moves the channel's charges to @payer, or with NULL ends them. */
static void sluice_channel_set_payer(struct sluice_channel *ch, const struct sluice_payer *payer)
{
	struct sluice_payer old = ch->payer;

	if (payer) {
		sluice_payer_copy(&ch->payer, payer);
		sluice_user_count_channel(payer->user, sizeof(*ch));
		sluice_queue_recharge(&ch->rx, payer->user);
	}
	if (old.user)
		sluice_user_count_channel(old.user, -(long)sizeof(*ch));
	sluice_payer_release(&old);
}

void sluice_channel_put(struct sluice_channel *ch)
{
	if (!refcount_dec_and_test(&ch->ref))
		return;
	sluice_channel_set_payer(ch, NULL);
	sluice_link_put(ch->link);
	kfree_rcu(ch, rcu);
}

/* Gives the channel a user, with a reference. */
static void sluice_channel_configure(struct sluice_channel *ch,
				     const struct sluice_channel_config *config)
{
	refcount_inc(&ch->ref);
	sluice_channel_set_payer(ch, config->payer);
	ch->window.size = min_t(u32, config->window, SLUICE_FIRST_WINDOW);
	ch->timeout = config->timeout;
}

/**
 * sluice_channel_connect() - start opening a channel
 * @host: of @sk
 * @sk: its user, whose state may change before this returns
 * @ends: its addresses
 * @config: the rest
 *
 * Return: the channel, for sluice_channel_close() and then _put(), or an ERR_PTR().
 */
struct sluice_channel *sluice_channel_connect(struct sluice_host *host, struct sock *sk,
					      const struct sluice_endpoints *ends,
					      const struct sluice_channel_config *config)
{
	struct sluice_channel *ch;
	struct sluice_link *link;
	int err;

	if (!sluice_user_may_open(config->payer->user))
		return ERR_PTR(-ENOBUFS);
	ch = sluice_channel_alloc(GFP_KERNEL_ACCOUNT);
	if (!ch)
		return ERR_PTR(-ENOMEM);
	link = sluice_link_join(host, &ends->path);
	if (!link) {
		kfree(ch);
		return ERR_PTR(-ENOMEM);
	}
	ch->link = link;
	ch->ends = *ends;
	ch->state = SLUICE_CHANNEL_OPENING;
	sluice_channel_configure(ch, config);
	ch->deadline = jiffies + sluice_channel_timeout(ch);

	err = xa_alloc_cyclic_bh(&link->channels, &ch->id, ch, xa_limit_31b, &link->next_channel,
				 GFP_KERNEL);
	if (err < 0) {
		sluice_link_leave(link, &ch->member);
		refcount_dec(&ch->ref);
		sluice_channel_put(ch);
		return ERR_PTR(-ENOMEM);
	}

	sluice_count(host, SLUICE_COUNT_CONNECTS, 1);
	sluice_channel_adopt(ch, sk, config->payer);
	return ch;
}

/* Accepts the OPEN, from the incoming callback. The caller becomes the user. */
void sluice_channel_admit(struct sluice_channel *ch, const struct sluice_channel_config *config)
{
	sluice_channel_lock(ch);
	sluice_channel_configure(ch, config);
	ch->greet = true;
	sluice_channel_set_state(ch, SLUICE_CHANNEL_OPEN);
	sluice_channel_count(ch, SLUICE_COUNT_ACCEPTS, 1);
	sluice_channel_schedule(ch);
	sluice_channel_unlock_quietly(ch);
}

/* Gives the channel its socket, which learns all that has happened so far. */
void sluice_channel_adopt(struct sluice_channel *ch, struct sock *sk,
			  const struct sluice_payer *payer)
{
	sluice_channel_lock(ch);
	if (ch->payer.user != payer->user || ch->payer.memcg != payer->memcg)
		sluice_channel_set_payer(ch, payer);
	ch->sk = sk;
	sluice_channel_ops->mirror(sk, ch, ch->error ? SLUICE_EVENT_ERROR : 0);
	if (ch->state == SLUICE_CHANNEL_OPENING && !ch->known)
		sluice_channel_send_open(ch);
	else if (ch->error)
		ch->events |= SLUICE_EVENT_STATE;
	sluice_channel_unlock(ch);
}

void sluice_channel_set_timeout(struct sluice_channel *ch, unsigned long timeout)
{
	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_OPENING) {
		ch->deadline -= sluice_channel_timeout(ch);
		ch->timeout = timeout;
		ch->deadline += sluice_channel_timeout(ch);
		timer_reduce(&ch->timer, ch->deadline);
	} else {
		ch->timeout = timeout;
	}
	sluice_channel_unlock(ch);
}

/* The channel is not opening. */
void sluice_channel_shutdown(struct sluice_channel *ch, bool rx, bool tx)
{
	sluice_channel_lock(ch);
	ch->rx_shut |= rx;
	if (tx) {
		ch->tx_shut = true;
		ch->held = false;
		ch->fin_sent |= ch->state == SLUICE_CHANNEL_ENDED;
		sluice_channel_schedule(ch);
	}
	ch->events |= SLUICE_EVENT_STATE;
	sluice_channel_unlock(ch);
}

/**
 * sluice_channel_close() - the user is done, though it keeps its reference
 * @ch: the channel
 * @reset: do not deliver what was written
 *
 * Unread data resets the channel too, so that the peer learns of the loss.
 */
void sluice_channel_close(struct sluice_channel *ch, bool reset)
{
	sluice_channel_lock(ch);
	ch->sk = NULL;
	ch->orphan = true;
	if (reset || ch->rx.bytes || ch->state == SLUICE_CHANNEL_OPENING) {
		sluice_queue_purge(&ch->rx);
		sluice_channel_abort(ch, -ECONNRESET, true);
	} else if (ch->state == SLUICE_CHANNEL_OPEN && !sluice_channel_try_finish(ch)) {
		ch->rx_shut = true;
		ch->tx_shut = true;
		ch->held = false;
		sluice_channel_extend_linger(ch);
		mod_timer(&ch->timer, ch->deadline);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
}

static bool sluice_channel_is_delivered(struct sluice_channel *ch)
{
	bool done;

	spin_lock_bh(&ch->lock);
	done = ch->error || (ch->state == SLUICE_CHANNEL_ENDED &&
			     (!ch->marked || sluice_link_is_acked(ch->link, ch->mark)));
	spin_unlock_bh(&ch->lock);
	return done;
}

/* Waits, after the close, until the peer's kernel has everything or never will. */
void sluice_channel_linger(struct sluice_channel *ch, long timeout)
{
	wait_event_interruptible_timeout(ch->link->acked_wait, sluice_channel_is_delivered(ch),
					 timeout);
}

/* The link's next channel from *@index on, with a reference. */
static struct sluice_channel *sluice_channel_next(struct sluice_link *link, unsigned long *index)
{
	struct sluice_channel *ch;

	cond_resched();
	rcu_read_lock();
	ch = xa_find(&link->channels, index, U32_MAX, XA_PRESENT);
	while (ch && !refcount_inc_not_zero(&ch->ref))
		ch = xa_find_after(&link->channels, index, U32_MAX, XA_PRESENT);
	rcu_read_unlock();
	return ch;
}

/* Calls @visit for each channel of a link, under its lock. Returns whether any said yes. */
static bool sluice_channels_visit(struct sluice_link *link,
				  bool (*visit)(struct sluice_channel *ch, long arg), long arg)
{
	struct sluice_channel *ch;
	unsigned long index = 0;
	bool any = false;

	while ((ch = sluice_channel_next(link, &index))) {
		sluice_channel_lock(ch);
		if (ch->state != SLUICE_CHANNEL_ENDED)
			any |= visit(ch, arg);
		sluice_channel_unlock(ch);
		sluice_channel_put(ch);
		if (index++ == U32_MAX)
			break;
	}
	return any;
}

static bool sluice_channel_fail(struct sluice_channel *ch, long err)
{
	if (ch->state != SLUICE_CHANNEL_OPEN || !sluice_channel_try_finish(ch))
		sluice_channel_abort(ch, err, false);
	return false;
}

/* An OPEN can be repeated, since nothing has been sent after it. */
static bool sluice_channel_fail_or_reopen(struct sluice_channel *ch, long err)
{
	if (ch->state != SLUICE_CHANNEL_OPENING)
		return sluice_channel_fail(ch, err);
	sluice_channel_send_open(ch);
	return true;
}

static void sluice_channels_broken(struct sluice_link *link, int err, bool retry)
{
	sluice_channels_visit(link, retry ? sluice_channel_fail_or_reopen : sluice_channel_fail,
			      err);
}

static bool sluice_channel_endure(struct sluice_channel *ch, long silence)
{
	if (ch->state != SLUICE_CHANNEL_OPEN)
		return false;
	if (silence < sluice_channel_timeout(ch))
		return true;
	sluice_channel_time_out(ch);
	return false;
}

static bool sluice_channels_silent(struct sluice_link *link, unsigned long silence)
{
	return sluice_channels_visit(link, sluice_channel_endure, silence);
}

static const struct sluice_link_ops sluice_channel_link_ops = {
	.fill = sluice_channel_fill,
	.frame = sluice_channel_frame,
	.broken = sluice_channels_broken,
	.silent = sluice_channels_silent,
};

int sluice_channels_init(const struct sluice_channel_ops *ops)
{
	sluice_channel_ops = ops;
	return sluice_links_init(&sluice_channel_link_ops);
}

void sluice_channels_exit(void)
{
	sluice_links_exit();
	/* A channel's timer may still be on its way out. */
	synchronize_rcu();
}
