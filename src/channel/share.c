// SPDX-License-Identifier: GPL-2.0-only
/*
 * What the channels of one remote address may hold.
 *
 * A user's limits do not keep one peer from taking all of a server's allowance. These
 * do. They count windows and not bytes, so that the data path shares no counter.
 */
#include "internal.h"

/* Brings the channel's share up to date, after a change of its state, user or window. */
void sluice_channel_account(struct sluice_channel *ch)
{
	bool live = ch->state <= SLUICE_CHANNEL_OPEN;
	bool kept = (live || ch->connected) && !ch->orphan;
	bool half_open = kept && !ch->sk;
	bool refusal = ch->state == SLUICE_CHANNEL_RESETTING && !ch->connected &&
		       (ch->id & SLUICE_CHANNEL_YOURS);
	u32 promised = live ? ch->window.size : kept * ch->rx.bytes;

	lockdep_assert_held(&ch->lock);
	if (half_open != ch->share.half_open)
		atomic_add(half_open ? 1 : -1, &ch->link->remote->half_open);
	if (refusal != ch->share.refusal)
		atomic_add(refusal ? 1 : -1, &ch->link->remote->refusals);
	if (promised != ch->share.promised)
		atomic64_add((s64)promised - ch->share.promised, &ch->link->remote->promised);
	ch->share.half_open = half_open;
	ch->share.refusal = refusal;
	ch->share.promised = promised;
}

/* Whether @bytes more would stay within so many quarters of the allowance. */
static bool sluice_link_may_promise(struct sluice_link *link, u32 bytes, u32 quarters)
{
	u64 total = div_u64((atomic64_read(&link->remote->promised) + bytes) * 4, quarters);

	return !sluice_remote_is_over(link->host, link->remote, SLUICE_SET_REMOTE_MEMORY,
				      DIV_ROUND_UP_ULL(total, SZ_1M));
}

/* A peer that lets its refusals pile up gets no answer to further OPENs. */
bool sluice_link_may_answer(struct sluice_link *link)
{
	return !sluice_remote_is_over(link->host, link->remote, SLUICE_SET_REMOTE_REFUSALS,
				      atomic_read(&link->remote->refusals) + 1);
}

bool sluice_link_may_admit(struct sluice_link *link)
{
	return !sluice_remote_is_over(link->host, link->remote, SLUICE_SET_REMOTE_HALF_OPEN,
				      atomic_read(&link->remote->half_open) + 1) &&
	       sluice_link_may_promise(link, SLUICE_FIRST_WINDOW, 4);
}

/* Whether the receive window may take this size. Growth leaves room for new channels. */
bool sluice_channel_may_grow(struct sluice_channel *ch, u32 window)
{
	bool may;

	spin_lock_bh(&ch->lock);
	may = ch->state == SLUICE_CHANNEL_ENDED ||
	      window <= max_t(u32, ch->window.size, SLUICE_FIRST_WINDOW) ||
	      sluice_link_may_promise(ch->link, window - ch->window.size, 3);
	if (!may)
		sluice_channel_count(ch, SLUICE_COUNT_WINDOWS_LIMITED, 1);
	spin_unlock_bh(&ch->lock);
	return may;
}
