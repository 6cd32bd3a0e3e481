// SPDX-License-Identifier: GPL-2.0-only
/*
 * A channel's share of the limits of its user, and of its remote address.
 *
 * A user's limits do not keep one peer from taking all of a server's allowance, so each remote
 * address has limits too. An address is limited by the windows that it was promised and not by
 * bytes received, so that the data path shares no counter.
 */
#include "internal.h"

/* The most that the window lets the channel hold. A reservation is charged separately. */
static u32 sluice_channel_promise(const struct sluice_channel *ch)
{
	if (ch->msgs && ch->msgs->reserved)
		return ch->window.size;
	return max(ch->window.size, sluice_window_unused(&ch->window));
}

static void sluice_channel_recount_remote(struct sluice_channel *ch, bool live)
{
	bool kept = (live || ch->connected) && !ch->orphan;
	bool half_open = kept && !ch->sk;
	bool refusal = ch->state == SLUICE_CHANNEL_RESETTING && !ch->connected &&
		       (ch->id & SLUICE_CHANNEL_YOURS);
	struct sluice_remote *remote = sluice_link_remote(ch->link);
	u32 promised = kept * ch->rx.bytes;

	/* A window that has shrunk counts as before, while that much is queued or offered. */
	if (live) {
		promised += sluice_window_unused(&ch->window);
		promised = max(ch->window.size, min(ch->share.promised, promised));
	}

	if (half_open != ch->share.half_open)
		atomic_add(half_open ? 1 : -1, &remote->half_open);
	if (refusal != ch->share.refusal)
		atomic_add(refusal ? 1 : -1, &remote->refusals);
	if (promised != ch->share.promised)
		atomic64_add((s64)promised - ch->share.promised, &remote->promised);
	ch->share.half_open = half_open;
	ch->share.refusal = refusal;
	ch->share.promised = promised;
}

/* Updates the user's counts. Without @live the channel stops counting for the user. */
void sluice_channel_recount_user(struct sluice_channel *ch, bool live)
{
	struct sluice_user *user = ch->account.user;
	bool orphan = live && ch->orphan;
	u32 growth = 0;

	if (live && !ch->orphan && !ch->eof)
		growth = max(sluice_channel_promise(ch), ch->first_window) - ch->first_window;
	if (live != ch->share.live)
		atomic_add(live ? 1 : -1, &user->channels);
	if (growth != ch->share.growth)
		atomic_long_add((long)growth - ch->share.growth, &user->promised);
	if (orphan != ch->share.orphan || !growth != !ch->share.growth) {
		spin_lock(&user->lock);
		if (orphan || growth)
			list_move_tail(&ch->user_node, orphan ? &user->orphans : &user->grown);
		else
			list_del_init(&ch->user_node);
		spin_unlock(&user->lock);
	}
	ch->share.live = live;
	ch->share.orphan = orphan;
	ch->share.growth = growth;
}

/* Brings the channel's shares up to date, after a change of its state, owner or window. */
void sluice_channel_recount(struct sluice_channel *ch)
{
	u32 timeout = ch->state == SLUICE_CHANNEL_ENDED ? 0 :
		      min_t(u64, ch->timeout ?: ch->keepalive, U32_MAX);
	bool live = ch->state <= SLUICE_CHANNEL_OPEN;

	lockdep_assert_held(&ch->lock);
	if (timeout != ch->share.timeout)
		sluice_link_change_timeout(ch->link, ch->share.timeout, timeout);
	ch->share.timeout = timeout;
	sluice_channel_recount_remote(ch, live);
	if (ch->account.user)
		sluice_channel_recount_user(ch, live);
}

static bool sluice_link_is_within(struct sluice_link *link, enum sluice_setting limit, u64 amount)
{
	return !sluice_remote_is_over(sluice_link_net(link), sluice_link_remote(link), limit,
				      amount);
}

/* Whether @bytes more would stay within @quarters quarters of the remote address's memory limit. */
static bool sluice_link_may_promise(struct sluice_link *link, u32 bytes, u32 quarters)
{
	u64 total = atomic64_read(&sluice_link_remote(link)->promised) + bytes;

	return sluice_link_is_within(link, SLUICE_SET_REMOTE_MEMORY,
				     DIV_ROUND_UP_ULL(div_u64(total * 4, quarters), SZ_1M));
}

/* A peer that lets its refusals pile up gets no answer to further OPENs. */
bool sluice_link_may_answer(struct sluice_link *link)
{
	return sluice_link_is_within(link, SLUICE_SET_REMOTE_REFUSALS,
				     atomic_read(&sluice_link_remote(link)->refusals) + 1);
}

bool sluice_link_may_admit(struct sluice_link *link)
{
	return sluice_link_is_within(link, SLUICE_SET_REMOTE_HALF_OPEN,
				     atomic_read(&sluice_link_remote(link)->half_open) + 1) &&
	       sluice_link_may_promise(link, SLUICE_FIRST_WINDOW, 4);
}

/* Whether the receive window may grow to @window. Growth must leave room for new channels. */
bool sluice_channel_may_grow(struct sluice_channel *ch, u32 window)
{
	bool may = true;

	spin_lock_bh(&ch->lock);
	if (ch->state != SLUICE_CHANNEL_ENDED && window > max(ch->window.size, ch->first_window)) {
		may = window <= SLUICE_FIRST_WINDOW ||
		      sluice_link_may_promise(ch->link, window - ch->window.size, 3);
		sluice_channel_count(ch, SLUICE_COUNT_WINDOWS_LIMITED, !may);
		may = may && sluice_account_may_promise(&ch->account, window);
	}
	spin_unlock_bh(&ch->lock);
	return may;
}
