// SPDX-License-Identifier: GPL-2.0-only
/*
 * The socket memory of each user, and its quotas of rings, regions and grants.
 *
 * A charge never fails, so nothing that was promised is ever dropped. The limit
 * acts earlier. Past half of it, a user's buffers stop growing. Past three
 * quarters its large messages are not sent, which leaves room to receive them.
 * Past all of it they come one at a time, and the user gets no new channel. Every
 * channel may still fill its smallest buffers, so their number is limited too.
 */
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/percpu_counter.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "payer.h"

#define SLUICE_CHARGE_BATCH	SZ_128K

static unsigned int user_memory_mb;
module_param(user_memory_mb, uint, 0644);
MODULE_PARM_DESC(user_memory_mb, "MiB of socket memory for each user (default: 0, a quarter of RAM)");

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

struct sluice_user {
	struct hlist_node node;
	refcount_t ref;
	kuid_t uid;
	atomic_t channels;
	atomic_t overdrawn;
	atomic_t taken[SLUICE_NR_QUOTAS];
	struct percpu_counter bytes;
};

static DEFINE_SPINLOCK(sluice_users_lock);
static DEFINE_HASHTABLE(sluice_users, 6);

u64 sluice_user_limit(void)
{
	return (u64)READ_ONCE(user_memory_mb) * SZ_1M ?: (u64)totalram_pages() * PAGE_SIZE / 4;
}

void sluice_user_charge(struct sluice_user *user, long bytes)
{
	percpu_counter_add_batch(&user->bytes, bytes, SLUICE_CHARGE_BATCH);
}

bool sluice_user_may_grow(struct sluice_user *user, long bytes)
{
	return percpu_counter_read_positive(&user->bytes) + bytes <= sluice_user_limit() / 2;
}

/* Charges before it looks, so that callers at the same moment cannot all find the same room. */
bool sluice_user_try_grow(struct sluice_user *user, long bytes)
{
	if (!sluice_user_may_grow(user, bytes))
		return false;
	sluice_user_charge(user, bytes);
	if (percpu_counter_sum_positive(&user->bytes) <= sluice_user_limit() / 2)
		return true;
	sluice_user_charge(user, -bytes);
	return false;
}

bool sluice_user_may_send_large(struct sluice_user *user)
{
	return percpu_counter_read_positive(&user->bytes) < sluice_user_limit() / 4 * 3;
}

bool sluice_user_may_reserve(struct sluice_user *user)
{
	return percpu_counter_read_positive(&user->bytes) < sluice_user_limit();
}

/* One message may be received past the limit, since only that may free the user's senders. */
bool sluice_user_overdraw(struct sluice_user *user)
{
	return !atomic_xchg(&user->overdrawn, 1);
}

void sluice_user_repay(struct sluice_user *user)
{
	atomic_set(&user->overdrawn, 0);
}

bool sluice_user_may_open(struct sluice_user *user)
{
	u64 channels = atomic_read(&user->channels);

	return sluice_user_may_reserve(user) &&
	       channels * (SLUICE_FIRST_WINDOW + SLUICE_SEND_FLOOR) < 2 * sluice_user_limit();
}

void sluice_user_add_channel(struct sluice_user *user, long size)
{
	atomic_inc(&user->channels);
	sluice_user_charge(user, size);
}

void sluice_user_drop_channel(struct sluice_user *user, long size)
{
	atomic_dec(&user->channels);
	sluice_user_charge(user, -size);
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

/* A number that no other cgroup will have, unlike its address. */
u64 sluice_payer_cgroup(const struct sluice_payer *payer)
{
#ifdef CONFIG_MEMCG
	if (payer->memcg)
		return payer->memcg->css.serial_nr;
#endif
	return 0;
}

/* Whether a window may grow. Its charge cannot be reclaimed, so it must not crowd a cgroup. */
bool sluice_payer_may_promise(const struct sluice_payer *payer, long bytes)
{
#ifdef CONFIG_MEMCG
	u64 total = percpu_counter_read_positive(&payer->user->bytes) + bytes;
	struct mem_cgroup *memcg;

	for (memcg = payer->memcg; memcg; memcg = parent_mem_cgroup(memcg)) {
		if (total >> PAGE_SHIFT > READ_ONCE(memcg->memory.max) / 4)
			return false;
	}
#endif
	return sluice_user_may_grow(payer->user, bytes);
}

/* For a socket's bookkeeping, whichever task allocates it. May sleep. */
void *sluice_payer_zalloc(const struct sluice_payer *payer, size_t size)
{
	struct mem_cgroup *old = set_active_memcg(payer->memcg);
	void *object = kzalloc(size, GFP_KERNEL_ACCOUNT);

	set_active_memcg(old);
	if (object)
		sluice_user_charge(payer->user, size);
	return object;
}

void sluice_payer_free(const struct sluice_payer *payer, void *object, size_t size)
{
	sluice_user_charge(payer->user, -(long)size);
	kfree(object);
}

static void sluice_user_free(struct sluice_user *user)
{
	WARN_ON_ONCE(percpu_counter_sum(&user->bytes));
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
	return 0;
}

void sluice_payer_copy(struct sluice_payer *to, const struct sluice_payer *from)
{
	*to = *from;
	refcount_inc(&to->user->ref);
#ifdef CONFIG_MEMCG
	if (to->memcg)
		css_get(&to->memcg->css);
#endif
}

void sluice_payer_release(struct sluice_payer *payer)
{
	struct sluice_user *user = payer->user;
	bool last;

	if (!user)
		return;
	mem_cgroup_put(payer->memcg);
	*payer = (struct sluice_payer) {};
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
