// SPDX-License-Identifier: GPL-2.0-only
/*
 * The receive windows of a message socket's channels.
 *
 * Every channel has the least window, and the channels that exhaust theirs share SO_RCVBUF evenly.
 * An offer stands until the peer uses it or gives it back, so a window that has shrunk counts
 * against SO_RCVBUF until then. The channel layer takes back an idle window by itself.
 */
#include "internal.h"

#define SLUICE_GROWTH		4
#define SLUICE_QUIET_CHAN	HZ
#define SLUICE_BUDGET_TICK	(HZ / 10)

static u32 sluice_budget_least(const struct sluice_msg_sock *msk)
{
	return msk->mchan ? SLUICE_FIRST_WINDOW : SLUICE_ENDPOINT_WINDOW;
}

/* The largest window that one channel should have. */
static u32 sluice_budget_share(const struct sluice_msg_sock *msk)
{
	u32 total = sluice_budget_total(msk);

	return min(total, sluice_budget_least(msk) + total / max(msk->nr_sharers, 1U));
}

static u32 sluice_budget_excess(const struct sluice_msg_sock *msk, u32 size)
{
	return size - min(size, sluice_budget_least(msk));
}

static u32 sluice_msg_chan_window(const struct sluice_msg_chan *mchan)
{
	return READ_ONCE(mchan->ch->window.size);
}

static void sluice_budget_set_promised(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				       u32 promised)
{
	msk->promised += promised - mchan->promised;
	mchan->promised = promised;
}

/* Stops counting against SO_RCVBUF what a window that has shrunk no longer needs. */
static void sluice_budget_trim(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	u32 size = sluice_msg_chan_window(mchan), needed;

	if (mchan->promised <= sluice_budget_excess(msk, size))
		return;
	needed = sluice_budget_excess(msk, max(size, sluice_channel_committed(mchan->ch)));
	sluice_budget_set_promised(msk, mchan, min(needed, mchan->promised));
}

static void sluice_budget_plan(struct sluice_msg_sock *msk)
{
	long delay = msk->balanced_at + SLUICE_BUDGET_TICK - jiffies;

	sluice_msg_sock_plan(msk, SLUICE_TASK_BUDGET, clamp_t(long, delay, 0, SLUICE_BUDGET_TICK));
}

static void sluice_budget_join(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	if (!list_empty(&mchan->sharer))
		return;
	list_add_tail(&mchan->sharer, &msk->sharers);
	msk->nr_sharers++;
	mchan->used_at = jiffies;
}

static void sluice_budget_leave(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	msk->nr_sharers -= !list_empty(&mchan->sharer);
	list_del_init(&mchan->sharer);
}

/* Grows a window towards @size. Returns false if the window could not grow at all. */
static bool sluice_budget_grow(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan, u32 size)
{
	u32 total = sluice_budget_total(msk), free = total - min(total, msk->promised);

	sluice_budget_join(msk, mchan);
	size = min3(size, sluice_budget_share(msk),
		    sluice_budget_least(msk) + mchan->promised + free);
	if (size <= sluice_msg_chan_window(mchan) || !sluice_channel_may_grow(mchan->ch, size))
		return false;

	sluice_budget_set_promised(msk, mchan,
				   max(mchan->promised, sluice_budget_excess(msk, size)));
	sluice_channel_resize(mchan->ch, size);
	return true;
}

/* Grows an exhausted window. Returns false if the sender has to go on waiting. */
static bool sluice_budget_grow_if_exhausted(struct sluice_msg_sock *msk,
					    struct sluice_msg_chan *mchan)
{
	return !READ_ONCE(mchan->ch->starved) || sluice_channel_has_reservation(mchan->ch) ||
	       sluice_budget_grow(msk, mchan, SLUICE_GROWTH * sluice_msg_chan_window(mchan));
}

/* The timed task: shrinks quiet and oversized windows, and grows exhausted ones. */
void sluice_budget_rebalance(struct sluice_msg_sock *msk)
{
	struct sluice_msg_chan *mchan, *next;
	u32 size;

	msk->balanced_at = jiffies;
	list_for_each_entry_safe(mchan, next, &msk->sharers, sharer) {
		if (msk->nr_sharers > 1 && !sluice_channel_unread(mchan->ch) &&
		    time_after(jiffies, mchan->used_at + SLUICE_QUIET_CHAN)) {
			sluice_budget_leave(msk, mchan);
			size = sluice_budget_least(msk);
		} else {
			size = sluice_budget_share(msk);
		}
		if (sluice_msg_chan_window(mchan) > size) {
			sluice_channel_resize(mchan->ch, size);
			sluice_channel_recall(mchan->ch);
		}
		sluice_budget_trim(msk, mchan);
		cond_resched();
	}
	list_for_each_entry(mchan, &msk->sharers, sharer)
		sluice_budget_grow_if_exhausted(msk, mchan);
}

/* Finds room for the channel's announced message. Returns whether it has needed a reservation. */
static bool sluice_budget_answer(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	u32 size = sluice_channel_announced(mchan->ch);

	/* A window that holds two such messages spares the next one its announcement. */
	if (size && size <= sluice_budget_share(msk) / 2 &&
	    sluice_budget_grow(msk, mchan, 2 * size))
		size = sluice_channel_announced(mchan->ch);
	if (size)
		sluice_reserve_claim(msk, mchan, size);
	return size;
}

void sluice_budget_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	u32 promised = mchan->promised;

	sluice_budget_trim(msk, mchan);
	if (mchan->promised < promised && msk->nr_sharers)
		sluice_budget_plan(msk);
	if (READ_ONCE(mchan->ch->state) != SLUICE_CHANNEL_OPEN) {
		sluice_budget_leave(msk, mchan);
		if (!sluice_channel_has_reservation(mchan->ch))
			sluice_reserve_leave(msk, mchan);
	} else if (!sluice_budget_answer(msk, mchan) &&
	!sluice_budget_grow_if_exhausted(msk, mchan)) {
		sluice_budget_plan(msk);
	}
}

void sluice_budget_after_read(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	u32 share = sluice_budget_share(msk);

	mchan->used_at = jiffies;
	if (mchan->reserved && !sluice_channel_has_reservation(mchan->ch))
		sluice_reserve_leave(msk, mchan);
	if (sluice_msg_chan_window(mchan) > share)
		sluice_channel_resize(mchan->ch, share);
	else if (!sluice_budget_grow_if_exhausted(msk, mchan) &&
		 (msk->nr_sharers > 1 || msk->promised > mchan->promised))
		sluice_budget_plan(msk);
	sluice_budget_trim(msk, mchan);
}

/* Takes over what an accepted channel was promised while its listener was an endpoint. */
int sluice_budget_inherit(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	u32 committed = sluice_channel_committed(mchan->ch);

	if (sluice_channel_has_reservation(mchan->ch)) {
		if (!sluice_sock_precharge(msk->sk, committed))
			return -ENOBUFS;
		mchan->reserved = committed;
	}
	sluice_budget_set_promised(msk, mchan,
				   sluice_budget_excess(msk,
							max(sluice_msg_chan_window(mchan),
							    committed)));
	return 0;
}

/*
 * Forgets the windows and reservations of channels that go to the accept queue. The socket stays
 * charged for the reservations until sluice_sock_stop().
 */
void sluice_budget_abandon(struct sluice_msg_sock *msk)
{
	struct sluice_msg_chan *mchan;

	list_for_each_entry(mchan, &msk->mchans, node) {
		/* An accepted socket could not give back the user's overdraft. */
		if (mchan->overdrawn) {
			sluice_channel_close(mchan->ch, -ENOBUFS);
			sluice_user_end_overdraft(sluice_sk(msk->sk)->account.user);
		}
		sluice_budget_leave(msk, mchan);
		list_del_init(&mchan->claim);
		mchan->reserve = NULL;
		mchan->reserved = 0;
		mchan->promised = 0;
	}
	sluice_budget_init(msk);
}

void sluice_budget_release(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	if (mchan->promised && msk->nr_sharers > 1)
		sluice_budget_plan(msk);
	sluice_budget_leave(msk, mchan);
	sluice_budget_set_promised(msk, mchan, 0);
	sluice_reserve_leave(msk, mchan);
}

void sluice_budget_init(struct sluice_msg_sock *msk)
{
	sluice_reserves_init(msk);
	INIT_LIST_HEAD(&msk->sharers);
	msk->promised = 0;
	msk->balanced_at = jiffies - SLUICE_BUDGET_TICK;
}
