// SPDX-License-Identifier: GPL-2.0-only
/*
 * The windows of a mailbox's lines.
 *
 * Every line has the least window, and those that run out of it share SO_RCVBUF
 * evenly. An offer stands until the peer uses it or gives it back, so a window
 * counts until then. Its channel takes an idle one back by itself.
 */
#include "internal.h"

#define SLUICE_GROWTH		4
#define SLUICE_QUIET_LINE	HZ
#define SLUICE_BUDGET_TICK	(HZ / 10)

static u32 sluice_budget_least(const struct sluice_mailbox *box)
{
	return box->line ? SLUICE_FIRST_WINDOW : SLUICE_ENDPOINT_WINDOW;
}

/* The largest window that one line should have. */
static u32 sluice_budget_share(const struct sluice_mailbox *box)
{
	u32 total = sluice_budget_total(box);

	return min(total, sluice_budget_least(box) + total / max(box->nr_sharers, 1U));
}

static u32 sluice_budget_excess(const struct sluice_mailbox *box, u32 size)
{
	return size - min(size, sluice_budget_least(box));
}

static u32 sluice_line_window(const struct sluice_line *line)
{
	return READ_ONCE(line->ch->window.size);
}

static void sluice_budget_set_paid(struct sluice_mailbox *box, struct sluice_line *line, u32 paid)
{
	box->promised += paid - line->paid;
	line->paid = paid;
}

/* Stops counting what a smaller window no longer needs. */
static void sluice_budget_trim(struct sluice_mailbox *box, struct sluice_line *line)
{
	u32 size = sluice_line_window(line), needed;

	if (line->paid <= sluice_budget_excess(box, size))
		return;
	needed = sluice_budget_excess(box, max(size, sluice_channel_committed(line->ch)));
	sluice_budget_set_paid(box, line, min(needed, line->paid));
}

static void sluice_budget_plan(struct sluice_mailbox *box)
{
	long delay = box->balanced_at + SLUICE_BUDGET_TICK - jiffies;

	sluice_mailbox_plan(box, SLUICE_CHORE_BUDGET, clamp_t(long, delay, 0, SLUICE_BUDGET_TICK));
}

static void sluice_budget_join(struct sluice_mailbox *box, struct sluice_line *line)
{
	if (!list_empty(&line->sharer))
		return;
	list_add_tail(&line->sharer, &box->sharers);
	box->nr_sharers++;
	line->used_at = jiffies;
}

static void sluice_budget_leave(struct sluice_mailbox *box, struct sluice_line *line)
{
	box->nr_sharers -= !list_empty(&line->sharer);
	list_del_init(&line->sharer);
}

/* Grows a window towards @size. Returns false if it could not grow at all. */
static bool sluice_budget_grow(struct sluice_mailbox *box, struct sluice_line *line, u32 size)
{
	u32 total = sluice_budget_total(box), free = total - min(total, box->promised);

	sluice_budget_join(box, line);
	size = min3(size, sluice_budget_share(box), sluice_budget_least(box) + line->paid + free);
	if (size <= sluice_line_window(line) || !sluice_channel_may_grow(line->ch, size))
		return false;

	sluice_budget_set_paid(box, line, max(line->paid, sluice_budget_excess(box, size)));
	sluice_channel_resize(line->ch, size);
	return true;
}

/* Returns false if the line's sender has run out of window, and stays so. */
static bool sluice_budget_relieve(struct sluice_mailbox *box, struct sluice_line *line)
{
	return !READ_ONCE(line->ch->starved) || sluice_channel_has_grant(line->ch) ||
	       sluice_budget_grow(box, line, SLUICE_GROWTH * sluice_line_window(line));
}

/* Takes back what others could use. */
void sluice_budget_chore(struct sluice_mailbox *box)
{
	struct sluice_line *line, *next;
	u32 size;

	box->balanced_at = jiffies;
	list_for_each_entry_safe(line, next, &box->sharers, sharer) {
		if (box->nr_sharers > 1 && !sluice_channel_unread(line->ch) &&
		    time_after(jiffies, line->used_at + SLUICE_QUIET_LINE)) {
			sluice_budget_leave(box, line);
			size = sluice_budget_least(box);
		} else {
			size = sluice_budget_share(box);
		}
		if (sluice_line_window(line) > size) {
			sluice_channel_resize(line->ch, size);
			sluice_channel_recall(line->ch);
		}
		sluice_budget_trim(box, line);
		cond_resched();
	}
	list_for_each_entry(line, &box->sharers, sharer)
		sluice_budget_relieve(box, line);
}

/* Returns whether the line has a message that waits for room. */
static bool sluice_budget_answer(struct sluice_mailbox *box, struct sluice_line *line)
{
	u32 size = sluice_channel_announced(line->ch);

	/* A window that holds two saves the next message its announcement. */
	if (size && size <= sluice_budget_share(box) / 2 && sluice_budget_grow(box, line, 2 * size))
		size = sluice_channel_announced(line->ch);
	if (size)
		sluice_reserve_claim(box, line, size);
	return size;
}

void sluice_budget_review(struct sluice_mailbox *box, struct sluice_line *line)
{
	u32 paid = line->paid;

	sluice_budget_trim(box, line);
	if (line->paid < paid && box->nr_sharers)
		sluice_budget_plan(box);
	if (READ_ONCE(line->ch->state) != SLUICE_CHANNEL_OPEN) {
		sluice_budget_leave(box, line);
		if (!sluice_channel_has_grant(line->ch))
			sluice_reserve_leave(box, line);
	} else if (!sluice_budget_answer(box, line) && !sluice_budget_relieve(box, line)) {
		sluice_budget_plan(box);
	}
}

void sluice_budget_after_read(struct sluice_mailbox *box, struct sluice_line *line)
{
	u32 share = sluice_budget_share(box);

	line->used_at = jiffies;
	if (line->reserved && !sluice_channel_has_grant(line->ch))
		sluice_reserve_leave(box, line);
	if (sluice_line_window(line) > share)
		sluice_channel_resize(line->ch, share);
	else if (!sluice_budget_relieve(box, line) &&
		 (box->nr_sharers > 1 || box->promised > line->paid))
		sluice_budget_plan(box);
	sluice_budget_trim(box, line);
}

/* Takes over what an accepted channel was promised while its listener was an endpoint. */
int sluice_budget_inherit(struct sluice_mailbox *box, struct sluice_line *line)
{
	u32 committed = sluice_channel_committed(line->ch);

	if (sluice_channel_has_grant(line->ch)) {
		if (!sluice_sock_precharge(box->sk, committed))
			return -ENOBUFS;
		line->reserved = committed;
	}
	sluice_budget_set_paid(box, line,
			       sluice_budget_excess(box, max(sluice_line_window(line), committed)));
	return 0;
}

/* The lines go to the accept queue, and the socket goes on paying for them until it stops. */
void sluice_budget_abandon(struct sluice_mailbox *box)
{
	struct sluice_line *line;

	list_for_each_entry(line, &box->lines, node) {
		/* The accepted socket could not return an overdraft. */
		if (line->overdrawn) {
			sluice_channel_close(line->ch, -ENOBUFS);
			sluice_user_repay(sluice_sk(box->sk)->account.user);
		}
		sluice_budget_leave(box, line);
		list_del_init(&line->claim);
		line->reserve = NULL;
		line->reserved = 0;
		line->paid = 0;
	}
	sluice_budget_init(box);
}

void sluice_budget_release(struct sluice_mailbox *box, struct sluice_line *line)
{
	if (line->paid && box->nr_sharers > 1)
		sluice_budget_plan(box);
	sluice_budget_leave(box, line);
	sluice_budget_set_paid(box, line, 0);
	sluice_reserve_leave(box, line);
}

void sluice_budget_init(struct sluice_mailbox *box)
{
	sluice_reserves_init(box);
	INIT_LIST_HEAD(&box->sharers);
	box->promised = 0;
	box->balanced_at = jiffies - SLUICE_BUDGET_TICK;
}
