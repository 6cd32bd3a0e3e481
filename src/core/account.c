// SPDX-License-Identifier: GPL-2.0-only
/* Charging memory to a user, a cgroup and a socket at once. */
#include <linux/cred.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "user.h"

void sluice_account_charge(const struct sluice_account *account, long bytes)
{
	sluice_user_charge(account->user, bytes);
	if (account->usage)
		atomic_long_add(bytes, &account->usage->bytes);
}

/* Allocates at the expense of @account, whichever task is running. May sleep. */
void *sluice_account_zalloc(const struct sluice_account *account, size_t size)
{
	struct mem_cgroup *old = set_active_memcg(account->memcg);
	void *object = kzalloc(size, GFP_KERNEL_ACCOUNT);

	set_active_memcg(old);
	if (object)
		sluice_account_charge(account, size);
	return object;
}

void sluice_account_free(const struct sluice_account *account, void *object, size_t size)
{
	sluice_account_charge(account, -(long)size);
	kfree(object);
}

static struct mem_cgroup *sluice_memcg_get(struct mem_cgroup *memcg)
{
#ifdef CONFIG_MEMCG
	if (memcg)
		css_get(&memcg->css);
#endif
	return memcg;
}

/* Charges go to @uid, and to @memcg or, if that is NULL, to the current task's cgroup. */
int sluice_account_init_for(struct sluice_account *account, kuid_t uid, struct mem_cgroup *memcg)
{
	account->user = sluice_user_get(uid);
	if (!account->user)
		return -ENOMEM;
	account->memcg = memcg ? sluice_memcg_get(memcg) : get_mem_cgroup_from_mm(current->mm);
	account->usage = NULL;
	return 0;
}

/* Charges go to the current task's real user: a set-uid program must not spend root's share. */
int sluice_account_init(struct sluice_account *account)
{
	return sluice_account_init_for(account, current_uid(), NULL);
}

/* Makes @account also count its socket's own usage. Call before the first charge. */
int sluice_account_track(struct sluice_account *account)
{
	account->usage = kzalloc(sizeof(*account->usage), GFP_KERNEL_ACCOUNT);
	if (!account->usage)
		return -ENOMEM;
	refcount_set(&account->usage->ref, 1);
	return 0;
}

void sluice_account_copy(struct sluice_account *to, const struct sluice_account *from)
{
	*to = *from;
	refcount_inc(&to->user->ref);
	if (to->usage)
		refcount_inc(&to->usage->ref);
	sluice_memcg_get(to->memcg);
}

void sluice_account_release(struct sluice_account *account)
{
	if (!account->user)
		return;
	if (account->usage && refcount_dec_and_test(&account->usage->ref)) {
		WARN_ON_ONCE(atomic_long_read(&account->usage->bytes));
		kfree(account->usage);
	}
	mem_cgroup_put(account->memcg);
	sluice_user_put(account->user);
	*account = (struct sluice_account) {};
}
