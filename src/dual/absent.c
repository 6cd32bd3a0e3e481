// SPDX-License-Identifier: GPL-2.0-only
/*
 * Hosts that Sluice has lately failed to reach, so that the next connect does not wait.
 *
 * An entry is for a pair of addresses, since any user can pick a source that fails.
 */
#include "internal.h"

#define SLUICE_MAX_ABSENTEES	4096

struct sluice_absentee {
	struct hlist_node node;
	struct list_head age;
	u64 instance;		/* of our host, which may have gone */
	struct sluice_path path;
	u64 since;
};

/* Covers the three below. The list has the oldest first. */
static DEFINE_SPINLOCK(sluice_absentees_lock);
static DEFINE_HASHTABLE(sluice_absentees, 8);
static LIST_HEAD(sluice_absentees_by_age);
static unsigned int sluice_nr_absentees;

static u32 sluice_absentee_key(const struct sluice_net *snet, const struct sluice_path *path)
{
	return __ipv6_addr_jhash(&path->remote, snet->instance);
}

static struct sluice_absentee *sluice_absentee_find(const struct sluice_net *snet,
						    const struct sluice_path *path)
{
	struct sluice_absentee *absentee;

	hash_for_each_possible(sluice_absentees, absentee, node, sluice_absentee_key(snet, path)) {
		if (absentee->instance == snet->instance &&
		    sluice_path_equal(&absentee->path, path))
			return absentee;
	}
	return NULL;
}

static void sluice_absentee_drop(struct sluice_absentee *absentee)
{
	hash_del(&absentee->node);
	list_del(&absentee->age);
	WRITE_ONCE(sluice_nr_absentees, sluice_nr_absentees - 1);
	kfree(absentee);
}

static struct sluice_absentee *sluice_absentee_oldest(void)
{
	return list_first_entry(&sluice_absentees_by_age, struct sluice_absentee, age);
}

/* Without memory, the next connect only finds out again. */
void sluice_absentee_add(const struct sluice_net *snet, const struct sluice_path *path)
{
	struct sluice_absentee *absentee = kzalloc(sizeof(*absentee), GFP_KERNEL), *old;

	if (!absentee)
		return;
	absentee->instance = snet->instance;
	absentee->path = *path;
	absentee->since = get_jiffies_64();

	spin_lock(&sluice_absentees_lock);
	old = sluice_absentee_find(snet, path);
	if (old || sluice_nr_absentees == SLUICE_MAX_ABSENTEES)
		sluice_absentee_drop(old ?: sluice_absentee_oldest());
	hash_add(sluice_absentees, &absentee->node, sluice_absentee_key(snet, path));
	list_add_tail(&absentee->age, &sluice_absentees_by_age);
	WRITE_ONCE(sluice_nr_absentees, sluice_nr_absentees + 1);
	spin_unlock(&sluice_absentees_lock);
}

bool sluice_is_absentee(const struct sluice_net *snet, const struct sluice_path *path)
{
	unsigned long memory = sluice_setting_jiffies(snet, SLUICE_SET_FALLBACK_MEMORY);
	struct sluice_absentee *absentee;
	bool absent;

	if (!READ_ONCE(sluice_nr_absentees))
		return false;
	spin_lock(&sluice_absentees_lock);
	absentee = sluice_absentee_find(snet, path);
	absent = absentee && get_jiffies_64() - absentee->since < memory;
	if (absentee && !absent)
		sluice_absentee_drop(absentee);
	spin_unlock(&sluice_absentees_lock);
	return absent;
}

void sluice_absentees_exit(void)
{
	while (sluice_nr_absentees)
		sluice_absentee_drop(sluice_absentee_oldest());
}
