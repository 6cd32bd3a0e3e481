// SPDX-License-Identifier: GPL-2.0-only
/* Charging memory to a user, a cgroup and a socket at once. */
#include <linux/cred.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "user.h"

void sluice_payer_charge(const struct sluice_payer *payer, long bytes)
{
	sluice_user_charge(payer->user, bytes);
	if (payer->usage)
		atomic_long_add(bytes, &payer->usage->bytes);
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

/* The current task pays, as its real user: a set-uid program must not spend root's share. */
int sluice_payer_init(struct sluice_payer *payer)
{
	payer->user = sluice_user_get(current_uid());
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
