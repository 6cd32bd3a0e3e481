// SPDX-License-Identifier: GPL-2.0-only
/* Charging users, cgroups and sockets, and counting the rings, regions and grants of each user. */
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "user.h"

#define SLUICE_CHARGE_BATCH	SZ_128K

static struct {
	unsigned int limit;
	int refusal;
} sluice_quotas[SLUICE_NR_QUOTAS] __read_mostly = {
	[SLUICE_QUOTA_RINGS] = { 4096, -EUSERS },
	[SLUICE_QUOTA_REGIONS] = { 262144, -ENOSPC },
	[SLUICE_QUOTA_GRANTS] = { 65536, -ETOOMANYREFS },
};

module_param_named(user_rings, sluice_quotas[SLUICE_QUOTA_RINGS].limit, uint, 0644);
MODULE_PARM_DESC(user_rings, "Rings for each user (default: 4096)");
module_param_named(user_regions, sluice_quotas[SLUICE_QUOTA_REGIONS].limit, uint, 0644);
MODULE_PARM_DESC(user_regions, "Registered regions for each user (default: 262144)");
module_param_named(user_grants, sluice_quotas[SLUICE_QUOTA_GRANTS].limit, uint, 0644);
MODULE_PARM_DESC(user_grants, "Grants for each user (default: 65536)");

static DEFINE_SPINLOCK(sluice_users_lock);
static DEFINE_HASHTABLE(sluice_users, 6);

void sluice_user_charge(struct sluice_user *user, long bytes)
{
	percpu_counter_add_batch(&user->bytes, bytes, SLUICE_CHARGE_BATCH);
}

void sluice_payer_charge(const struct sluice_payer *payer, long bytes)
{
	sluice_user_charge(payer->user, bytes);
	if (payer->usage)
		atomic_long_add(bytes, &payer->usage->bytes);
}

unsigned int sluice_quota_limit(enum sluice_quota quota)
{
	return READ_ONCE(sluice_quotas[quota].limit);
}

/* Returns zero, or the errno that names the quota. */
int sluice_quota_take(struct sluice_user *user, enum sluice_quota quota)
{
	int taken = atomic_read(&user->taken[quota]);

	do {
		if ((unsigned int)taken >= sluice_quota_limit(quota))
			return sluice_quotas[quota].refusal;
	} while (!atomic_try_cmpxchg(&user->taken[quota], &taken, taken + 1));
	return 0;
}

void sluice_quota_return(struct sluice_user *user, enum sluice_quota quota)
{
	atomic_dec(&user->taken[quota]);
}

/* For a socket's bookkeeping, whichever task allocates it. May sleep. */
void *sluice_payer_zalloc(const struct sluice_payer *payer, size_t size)
{
	struct mem_cgroup *old = set_active_memcg(payer->memcg);
	void *object = kzalloc(size, GFP_KERNEL_ACCOUNT);

	set_active_memcg(old);
	if (object)
		sluice_payer_charge(payer, size);
	return object;
}

void sluice_payer_free(const struct sluice_payer *payer, void *object, size_t size)
{
	sluice_payer_charge(payer, -(long)size);
	kfree(object);
}

static void sluice_user_free(struct sluice_user *user)
{
	WARN_ON_ONCE(percpu_counter_sum(&user->bytes) || atomic_long_read(&user->promised));
	WARN_ON_ONCE(memchr_inv(user->taken, 0, sizeof(user->taken)));
	percpu_counter_destroy(&user->bytes);
	kfree(user);
}

/* Finds the ledger of @uid, or else enters @fresh, which may be NULL. */
static struct sluice_user *sluice_user_get(kuid_t uid, struct sluice_user *fresh)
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

static struct sluice_user *sluice_user_create(kuid_t uid)
{
	struct sluice_user *user, *fresh;

	fresh = kzalloc(sizeof(*fresh), GFP_KERNEL);
	if (!fresh)
		return NULL;
	if (percpu_counter_init(&fresh->bytes, 0, GFP_KERNEL)) {
		kfree(fresh);
		return NULL;
	}
	refcount_set(&fresh->ref, 1);
	fresh->uid = uid;
	sluice_reclaim_init(fresh);

	user = sluice_user_get(uid, fresh);
	if (user != fresh)
		sluice_user_free(fresh);
	return user;
}

/* The current task pays, as its real user: a set-uid program must not spend root's share. */
int sluice_payer_init(struct sluice_payer *payer)
{
	kuid_t uid = current_uid();

	payer->user = sluice_user_get(uid, NULL) ?: sluice_user_create(uid);
	if (!payer->user)
		return -ENOMEM;
	payer->memcg = get_mem_cgroup_from_mm(current->mm);
	payer->usage = NULL;
	return 0;
}

/* Has a socket's payer, which has not been charged yet, count what the socket holds. */
int sluice_payer_track(struct sluice_payer *payer)
{
	payer->usage = kzalloc(sizeof(*payer->usage), GFP_KERNEL_ACCOUNT);
	if (!payer->usage)
		return -ENOMEM;
	refcount_set(&payer->usage->ref, 1);
	return 0;
}

void sluice_payer_copy(struct sluice_payer *to, const struct sluice_payer *from)
{
	*to = *from;
	refcount_inc(&to->user->ref);
	if (to->usage)
		refcount_inc(&to->usage->ref);
#ifdef CONFIG_MEMCG
	if (to->memcg)
		css_get(&to->memcg->css);
#endif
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

void sluice_payer_release(struct sluice_payer *payer)
{
	if (!payer->user)
		return;
	if (payer->usage && refcount_dec_and_test(&payer->usage->ref)) {
		WARN_ON_ONCE(atomic_long_read(&payer->usage->bytes));
		kfree(payer->usage);
	}
	mem_cgroup_put(payer->memcg);
	sluice_user_put(payer->user);
	*payer = (struct sluice_payer) {};
}
