// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reservations: memory for announced messages, which are larger than their channel's window.
 *
 * Each message gets all its room at once, so partly received messages never wait for each other.
 * Medium and large messages queue separately, or a few kilobytes would wait behind hundreds of
 * megabytes.
 *
 * A sender that stops in mid-message while others wait has its channel failed after the timeout.
 */
#include "internal.h"

/* Large reservations at a time: more than one, so that a silent sender does not stop the rest. */
#define SLUICE_LARGE_MESSAGES	3
/* Polled, since nothing signals that another socket of the user has freed memory. */
#define SLUICE_RESERVE_RETRY	(HZ / 10)
#define SLUICE_RESERVE_WATCH	HZ

enum { SLUICE_MEDIUM, SLUICE_LARGE };

static struct sluice_user *sluice_reserve_user(const struct sluice_msg_sock *msk)
{
	return sluice_sk(msk->sk)->account.user;
}

static struct sluice_reserve *sluice_reserve_for(struct sluice_msg_sock *msk, u32 size)
{
	return &msk->reserves[size <= sluice_budget_total(msk) / 4 ? SLUICE_MEDIUM : SLUICE_LARGE];
}

static bool sluice_reserve_is_full(const struct sluice_msg_sock *msk,
				   const struct sluice_reserve *reserve, u32 size)
{
	if (reserve == &msk->reserves[SLUICE_LARGE])
		return reserve->count >= SLUICE_LARGE_MESSAGES;
	return reserve->count && reserve->bytes + size > sluice_budget_total(msk);
}

static void sluice_reserve_uncharge(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				    u32 size)
{
	sluice_sock_uncharge(msk->sk, size);
	if (mchan->overdrawn)
		sluice_user_end_overdraft(sluice_reserve_user(msk));
	mchan->overdrawn = false;
}

static bool sluice_reserve_charge(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  u32 size)
{
	/* The first reservation is needed for progress, and further ones only for speed. */
	if (mchan->reserve->count)
		return sluice_sock_precharge_if_free(msk->sk, size);

	/* A message that can be sent at the user's memory limit can be received there too. */
	if (size > SLUICE_SEND_FLOOR + SLUICE_MESSAGE_COST &&
	    !sluice_user_may_reserve(sluice_reserve_user(msk))) {
		mchan->overdrawn = sluice_user_overdraw(sluice_reserve_user(msk));
		if (!mchan->overdrawn)
			return false;
	}
	if (sluice_sock_precharge(msk->sk, size))
		return true;
	sluice_reserve_uncharge(msk, mchan, 0);
	return false;
}

static void sluice_reserve_queue(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				 u32 size)
{
	mchan->reserve = size ? sluice_reserve_for(msk, size) : NULL;
	if (size)
		list_move_tail(&mchan->claim, &mchan->reserve->waiters);
	else
		list_del_init(&mchan->claim);
}

static void sluice_reserve_assign(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  u32 size)
{
	if (!sluice_channel_reserve(mchan->ch, size)) {
		sluice_reserve_uncharge(msk, mchan, size);
		return;
	}
	list_move_tail(&mchan->claim, &mchan->reserve->holders);
	mchan->reserve->bytes += size;
	mchan->reserve->count++;
	mchan->reserved = size;
	mchan->lacked = size;
	mchan->advanced_at = jiffies;
	if (mchan->overdrawn)
		sluice_msg_sock_plan(msk, SLUICE_TASK_RESERVE, SLUICE_RESERVE_WATCH);
}

static void sluice_reserve_serve(struct sluice_msg_sock *msk, struct sluice_reserve *reserve)
{
	struct sluice_msg_chan *mchan;
	u32 size;

	while ((mchan = list_first_entry_or_null(&reserve->waiters, struct sluice_msg_chan,
						 claim))) {
		/* The waiting message may have arrived on an old offer, and another be next. */
		size = sluice_channel_announced(mchan->ch);
		if (!size || sluice_reserve_for(msk, size) != reserve) {
			sluice_reserve_queue(msk, mchan, size);
			sluice_msg_sock_plan(msk, SLUICE_TASK_RESERVE, 0);
		} else if (sluice_reserve_is_full(msk, reserve, size)) {
			break;
		} else if (sluice_reserve_charge(msk, mchan, size)) {
			sluice_reserve_assign(msk, mchan, size);
		} else {
			sluice_msg_sock_plan(msk, SLUICE_TASK_RESERVE, SLUICE_RESERVE_RETRY);
			break;
		}
	}
	if (mchan)
		sluice_msg_sock_plan(msk, SLUICE_TASK_RESERVE, SLUICE_RESERVE_WATCH);
}

/* Reserves room for a channel's announced message of @size bytes, now or in its turn. */
void sluice_reserve_claim(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan, u32 size)
{
	if (!mchan->reserve)
		sluice_reserve_queue(msk, mchan, size);
	sluice_reserve_serve(msk, mchan->reserve);
}

/* Gives up a channel's reservation, or its place among the waiters. */
void sluice_reserve_leave(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	struct sluice_reserve *reserve = mchan->reserve;

	/* An accepted socket may have inherited a reservation, which is in no size class. */
	if (!reserve) {
		sluice_sock_uncharge(msk->sk, mchan->reserved);
		mchan->reserved = 0;
		return;
	}
	sluice_reserve_queue(msk, mchan, 0);
	if (mchan->reserved) {
		sluice_reserve_uncharge(msk, mchan, mchan->reserved);
		reserve->bytes -= mchan->reserved;
		reserve->count--;
		mchan->reserved = 0;
	}
	sluice_reserve_serve(msk, reserve);
}

/*
 * Fails the channels whose reserved message has stopped arriving. A sender has the whole message
 * before announcing it, so only a faulty sender stops.
 */
static void sluice_reserve_watch(struct sluice_msg_sock *msk, struct sluice_reserve *reserve)
{
	unsigned long timeout = sluice_setting_jiffies(sluice_sk_net(msk->sk), SLUICE_SET_TIMEOUT);
	struct sluice_msg_chan *mchan;
	u32 lacks;

	list_for_each_entry(mchan, &reserve->holders, claim) {
		/* An overdrawn channel is always watched: other sockets may need the overdraft. */
		if (list_empty(&reserve->waiters) && !mchan->overdrawn)
			continue;
		lacks = sluice_channel_bytes_awaited(mchan->ch);
		if (lacks)
			sluice_msg_sock_plan(msk, SLUICE_TASK_RESERVE, SLUICE_RESERVE_WATCH);
		/* A silent link is not the sender's fault, and has the channel's own timeout. */
		if (lacks != mchan->lacked || sluice_link_is_late(mchan->ch->link))
			mchan->advanced_at = jiffies;
		else if (lacks && time_after(jiffies, mchan->advanced_at + timeout))
			sluice_channel_fail(mchan->ch, -ETIMEDOUT);
		mchan->lacked = lacks;
	}
}

void sluice_reserves_review(struct sluice_msg_sock *msk)
{
	struct sluice_reserve *reserve;

	for (reserve = msk->reserves; reserve < msk->reserves + SLUICE_RESERVES; reserve++) {
		sluice_reserve_watch(msk, reserve);
		sluice_reserve_serve(msk, reserve);
	}
}

void sluice_reserves_init(struct sluice_msg_sock *msk)
{
	int i;

	memset(msk->reserves, 0, sizeof(msk->reserves));
	for (i = 0; i < SLUICE_RESERVES; i++) {
		INIT_LIST_HEAD(&msk->reserves[i].waiters);
		INIT_LIST_HEAD(&msk->reserves[i].holders);
	}
}
