// SPDX-License-Identifier: GPL-2.0-only
/*
 * Memory for messages that are larger than their window.
 *
 * Each gets all its room at once, so messages that are half there never wait for
 * each other. There are two queues for that room, or a few kilobytes would wait
 * behind hundreds of megabytes.
 */
#include "internal.h"

/* More than one, so that a sender that falls silent does not stop the rest. */
#define SLUICE_LARGE_MESSAGES	3
/* Nothing tells when another socket of the user has freed memory. */
#define SLUICE_RESERVE_RETRY	(HZ / 10)
#define SLUICE_RESERVE_WATCH	HZ

enum { SLUICE_MEDIUM, SLUICE_LARGE };

static struct sluice_user *sluice_reserve_user(const struct sluice_mailbox *box)
{
	return sluice_sk(box->sk)->account.user;
}

static struct sluice_reserve *sluice_reserve_for(struct sluice_mailbox *box, u32 size)
{
	return &box->reserves[size <= sluice_budget_total(box) / 4 ? SLUICE_MEDIUM : SLUICE_LARGE];
}

static bool sluice_reserve_is_full(const struct sluice_mailbox *box,
				   const struct sluice_reserve *reserve, u32 size)
{
	if (reserve == &box->reserves[SLUICE_LARGE])
		return reserve->count >= SLUICE_LARGE_MESSAGES;
	return reserve->count && reserve->bytes + size > sluice_budget_total(box);
}

static void sluice_reserve_repay(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	sluice_sock_uncharge(box->sk, size);
	if (line->overdrawn)
		sluice_user_repay(sluice_reserve_user(box));
	line->overdrawn = false;
}

static bool sluice_reserve_pay(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	/* The first is needed for progress, and the others only for speed. */
	if (line->reserve->count)
		return sluice_sock_precharge_if_free(box->sk, size);

	/* What can be sent at the user's limit can be received there too. */
	if (size > SLUICE_SEND_FLOOR + SLUICE_MESSAGE_COST &&
	    !sluice_user_may_reserve(sluice_reserve_user(box))) {
		line->overdrawn = sluice_user_overdraw(sluice_reserve_user(box));
		if (!line->overdrawn)
			return false;
	}
	if (sluice_sock_precharge(box->sk, size))
		return true;
	sluice_reserve_repay(box, line, 0);
	return false;
}

static void sluice_reserve_queue(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	line->reserve = size ? sluice_reserve_for(box, size) : NULL;
	if (size)
		list_move_tail(&line->claim, &line->reserve->waiters);
	else
		list_del_init(&line->claim);
}

static void sluice_reserve_grant(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	if (!sluice_channel_grant(line->ch, size)) {
		sluice_reserve_repay(box, line, size);
		return;
	}
	list_move_tail(&line->claim, &line->reserve->holders);
	line->reserve->bytes += size;
	line->reserve->count++;
	line->reserved = size;
	line->lacked = size;
	line->advanced_at = jiffies;
	if (line->overdrawn)
		sluice_mailbox_plan(box, SLUICE_CHORE_RESERVE, SLUICE_RESERVE_WATCH);
}

static void sluice_reserve_serve(struct sluice_mailbox *box, struct sluice_reserve *reserve)
{
	struct sluice_line *line;
	u32 size;

	while ((line = list_first_entry_or_null(&reserve->waiters, struct sluice_line, claim))) {
		/* That message may have got through on an old offer, and another be next. */
		size = sluice_channel_announced(line->ch);
		if (!size || sluice_reserve_for(box, size) != reserve) {
			sluice_reserve_queue(box, line, size);
			sluice_mailbox_plan(box, SLUICE_CHORE_RESERVE, 0);
		} else if (sluice_reserve_is_full(box, reserve, size)) {
			break;
		} else if (sluice_reserve_pay(box, line, size)) {
			sluice_reserve_grant(box, line, size);
		} else {
			sluice_mailbox_plan(box, SLUICE_CHORE_RESERVE, SLUICE_RESERVE_RETRY);
			break;
		}
	}
	if (line)
		sluice_mailbox_plan(box, SLUICE_CHORE_RESERVE, SLUICE_RESERVE_WATCH);
}

/* Finds room for a line's announced message of @size bytes, now or in its turn. */
void sluice_reserve_claim(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	if (!line->reserve)
		sluice_reserve_queue(box, line, size);
	sluice_reserve_serve(box, line->reserve);
}

/* Gives up a line's room, or its place in the queue. */
void sluice_reserve_leave(struct sluice_mailbox *box, struct sluice_line *line)
{
	struct sluice_reserve *reserve = line->reserve;

	/* An accepted socket may have inherited the room. */
	if (!reserve) {
		sluice_sock_uncharge(box->sk, line->reserved);
		line->reserved = 0;
		return;
	}
	sluice_reserve_queue(box, line, 0);
	if (line->reserved) {
		sluice_reserve_repay(box, line, line->reserved);
		reserve->bytes -= line->reserved;
		reserve->count--;
		line->reserved = 0;
	}
	sluice_reserve_serve(box, reserve);
}

/* A kernel has the whole message before it announces it, so only a faulty one stops. */
static void sluice_reserve_watch(struct sluice_mailbox *box, struct sluice_reserve *reserve)
{
	unsigned long timeout = sluice_setting_jiffies(sluice_sk_net(box->sk), SLUICE_SET_TIMEOUT);
	struct sluice_line *line;
	u32 lacks;

	list_for_each_entry(line, &reserve->holders, claim) {
		/* Other sockets may wait for the overdraft. */
		if (list_empty(&reserve->waiters) && !line->overdrawn)
			continue;
		lacks = sluice_channel_lacks(line->ch);
		if (lacks)
			sluice_mailbox_plan(box, SLUICE_CHORE_RESERVE, SLUICE_RESERVE_WATCH);
		/* How long to wait for a silent link is for the channel to decide. */
		if (lacks != line->lacked || sluice_link_is_ailing(line->ch->link))
			line->advanced_at = jiffies;
		else if (lacks && time_after(jiffies, line->advanced_at + timeout))
			sluice_channel_fail(line->ch, -ETIMEDOUT);
		line->lacked = lacks;
	}
}

void sluice_reserves_chore(struct sluice_mailbox *box)
{
	struct sluice_reserve *reserve;

	for (reserve = box->reserves; reserve < box->reserves + SLUICE_RESERVES; reserve++) {
		sluice_reserve_watch(box, reserve);
		sluice_reserve_serve(box, reserve);
	}
}

void sluice_reserves_init(struct sluice_mailbox *box)
{
	int i;

	memset(box->reserves, 0, sizeof(box->reserves));
	for (i = 0; i < SLUICE_RESERVES; i++) {
		INIT_LIST_HEAD(&box->reserves[i].waiters);
		INIT_LIST_HEAD(&box->reserves[i].holders);
	}
}
