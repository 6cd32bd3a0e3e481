// SPDX-License-Identifier: GPL-2.0-only
/* Reclaiming memory from a user near its limits: idle windows first, then stalled orphans. */
#include "internal.h"

/* A window that has carried nothing for this long is not in use. */
#define SLUICE_WINDOW_UNUSED	(HZ / 10)

/* Returns the first channel of @list with a reference, and moves it to @rotate if that is set. */
static struct sluice_channel *sluice_reclaim_first(struct sluice_user *user, struct list_head *list,
						   struct list_head *rotate)
{
	struct sluice_channel *ch;

	spin_lock_bh(&user->lock);
	ch = list_first_entry_or_null(list, struct sluice_channel, user_node);
	if (ch)
		sluice_channel_get(ch);
	if (ch && rotate)
		list_move_tail(&ch->user_node, rotate);
	spin_unlock_bh(&user->lock);
	return ch;
}

/* Evicts the orphans that have stalled longest, while the user is near its limits. May sleep. */
void sluice_reclaim_orphans(struct sluice_user *user)
{
	struct sluice_channel *ch;
	bool more = true;

	while (more && !list_empty(&user->orphans) && sluice_user_is_full(user) &&
	       (ch = sluice_reclaim_first(user, &user->orphans, NULL))) {
		sluice_channel_lock(ch);
		more = ch->state > SLUICE_CHANNEL_OPEN || sluice_orphan_evict(ch);
		sluice_channel_unlock(ch);
		sluice_channel_put(ch);
		cond_resched();
	}
}

static void sluice_reclaim_windows(struct sluice_user *user)
{
	struct sluice_channel *ch;
	LIST_HEAD(unseen);

	/* user->lock covers the local list too, since channels unlink themselves at any time. */
	spin_lock_bh(&user->lock);
	list_splice_init(&user->grown, &unseen);
	spin_unlock_bh(&user->lock);

	while ((ch = sluice_reclaim_first(user, &unseen, &user->grown))) {
		sluice_channel_lock(ch);
		if (time_after_eq(jiffies, ch->active_at + SLUICE_WINDOW_UNUSED))
			sluice_channel_narrow(ch);
		sluice_channel_unlock(ch);
		sluice_channel_put(ch);
		cond_resched();
	}
}

void sluice_reclaim_work(struct work_struct *work)
{
	struct sluice_user *user = container_of(work, struct sluice_user, work);

	sluice_reclaim_windows(user);
	sluice_reclaim_orphans(user);
	sluice_user_put(user);
}
