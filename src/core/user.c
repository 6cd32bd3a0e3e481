// SPDX-License-Identifier: GPL-2.0-only
/* The table of users, with a record for each real user id that holds any resource. */
#include <linux/hashtable.h>
#include <linux/slab.h>

#include "user.h"

#define SLUICE_CHARGE_BATCH	SZ_128K
#define SLUICE_RECLAIM_PAUSE	(HZ / 20)

static DEFINE_SPINLOCK(sluice_users_lock);
static DEFINE_HASHTABLE(sluice_users, 6);
static struct workqueue_struct *sluice_reclaim_wq;
static work_func_t sluice_reclaimer;

/* Sets the work function that reclaims a user's memory. Call before any user is created. */
void sluice_reclaim_register(struct workqueue_struct *wq, work_func_t work)
{
	sluice_reclaim_wq = wq;
	sluice_reclaimer = work;
}

/*
 * Queues the reclaim work, at a limited rate. The caller holds a reference to @user, and is not
 * in a hard interrupt.
 */
void sluice_reclaim_soon(struct sluice_user *user)
{
	if (jiffies - READ_ONCE(user->reclaimed_at) < SLUICE_RECLAIM_PAUSE)
		return;
	WRITE_ONCE(user->reclaimed_at, jiffies);
	refcount_inc(&user->ref);
	if (!queue_work(sluice_reclaim_wq, &user->work))
		refcount_dec(&user->ref);
}

void sluice_user_charge(struct sluice_user *user, long bytes)
{
	percpu_counter_add_batch(&user->bytes, bytes, SLUICE_CHARGE_BATCH);
}

static void sluice_user_free(struct sluice_user *user)
{
	WARN_ON_ONCE(percpu_counter_sum(&user->bytes) || atomic_long_read(&user->promised));
	WARN_ON_ONCE(memchr_inv(user->taken, 0, sizeof(user->taken)));
	percpu_counter_destroy(&user->bytes);
	kfree(user);
}

/* Finds the record of @uid, or else inserts @fresh, which may be NULL. */
static struct sluice_user *sluice_user_find(kuid_t uid, struct sluice_user *fresh)
{
	struct sluice_user *user;

	spin_lock_bh(&sluice_users_lock);
	hash_for_each_possible(sluice_users, user, node, __kuid_val(uid)) {
		if (uid_eq(user->uid, uid))
			break;
	}
	if (user)
		refcount_inc(&user->ref);
	else if (fresh)
		hash_add(sluice_users, &fresh->node, __kuid_val(uid));
	spin_unlock_bh(&sluice_users_lock);
	return user ?: fresh;
}

/* Returns the record of @uid with a reference, or NULL if there is no memory. */
struct sluice_user *sluice_user_get(kuid_t uid)
{
	struct sluice_user *user = sluice_user_find(uid, NULL), *fresh;

	if (user)
		return user;
	fresh = kzalloc(sizeof(*fresh), GFP_KERNEL);
	if (!fresh)
		return NULL;
	if (percpu_counter_init(&fresh->bytes, 0, GFP_KERNEL)) {
		kfree(fresh);
		return NULL;
	}
	refcount_set(&fresh->ref, 1);
	fresh->uid = uid;
	INIT_WORK(&fresh->work, sluice_reclaimer);
	fresh->reclaimed_at = jiffies - SLUICE_RECLAIM_PAUSE;
	spin_lock_init(&fresh->lock);
	INIT_LIST_HEAD(&fresh->orphans);
	INIT_LIST_HEAD(&fresh->grown);

	user = sluice_user_find(uid, fresh);
	if (user != fresh)
		sluice_user_free(fresh);
	return user;
}

void sluice_user_put(struct sluice_user *user)
{
	bool last;

	if (refcount_dec_not_one(&user->ref))
		return;
	spin_lock_bh(&sluice_users_lock);
	last = refcount_dec_and_test(&user->ref);
	if (last)
		hash_del(&user->node);
	spin_unlock_bh(&sluice_users_lock);
	if (last)
		sluice_user_free(user);
}
