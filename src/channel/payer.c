// SPDX-License-Identifier: GPL-2.0-only
/*
 * The socket memory of each user.
 *
 * A charge never fails, so nothing that was promised is ever dropped. The limit
 * acts earlier: past half of it, a user's buffers stop growing, and past all of
 * it the user gets no new channel. Every channel may still fill its smallest
 * buffers, so their number is limited too.
 */
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/percpu_counter.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "payer.h"

#define SLUICE_CHARGE_BATCH	SZ_128K

static unsigned int user_memory_mb;
module_param(user_memory_mb, uint, 0644);
MODULE_PARM_DESC(user_memory_mb, "MiB of socket memory for each user (default: 0, a quarter of RAM)");

struct sluice_user {
	struct hlist_node node;
	refcount_t ref;
	kuid_t uid;
	atomic_t channels;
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

bool sluice_user_may_open(struct sluice_user *user)
{
	u64 channels = atomic_read(&user->channels), limit = sluice_user_limit();

	return percpu_counter_read_positive(&user->bytes) < limit &&
	       channels * (SLUICE_FIRST_WINDOW + SLUICE_SEND_FLOOR) < 2 * limit;
}

/* Counts a channel of @size bytes in, or with a negative size out. */
void sluice_user_count_channel(struct sluice_user *user, long size)
{
	atomic_add(size < 0 ? -1 : 1, &user->channels);
	sluice_user_charge(user, size);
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

static void sluice_user_free(struct sluice_user *user)
{
	WARN_ON_ONCE(percpu_counter_sum(&user->bytes));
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
