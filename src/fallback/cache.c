// SPDX-License-Identifier: GPL-2.0-only
/*
 * The fallback cache: hosts that Sluice has lately failed to reach, so that the next connect
 * uses TCP without waiting.
 *
 * An entry is for a pair of addresses, since any user can pick a source address that fails.
 */
#include "internal.h"

#define SLUICE_FALLBACK_CACHE_MAX	4096

struct sluice_fallback_entry {
	struct hlist_node node;
	struct list_head age;
	u64 instance;		/* identifies the namespace, which may be gone */
	struct sluice_path path;
	u64 since;
};

/* Covers the cache's table, list and size. The list has the oldest entry first. */
static DEFINE_SPINLOCK(sluice_fallback_cache_lock);
static DEFINE_HASHTABLE(sluice_fallback_cache, 8);
static LIST_HEAD(sluice_fallback_cache_by_age);
static unsigned int sluice_fallback_cache_size;

static u32 sluice_fallback_cache_key(const struct sluice_net *snet, const struct sluice_path *path)
{
	return __ipv6_addr_jhash(&path->remote, snet->instance);
}

static struct sluice_fallback_entry *sluice_fallback_cache_find(const struct sluice_net *snet,
								const struct sluice_path *path)
{
	struct sluice_fallback_entry *entry;

	hash_for_each_possible(sluice_fallback_cache, entry, node,
			       sluice_fallback_cache_key(snet, path)) {
		if (entry->instance == snet->instance && sluice_path_equal(&entry->path, path))
			return entry;
	}
	return NULL;
}

static void sluice_fallback_cache_drop(struct sluice_fallback_entry *entry)
{
	hash_del(&entry->node);
	list_del(&entry->age);
	WRITE_ONCE(sluice_fallback_cache_size, sluice_fallback_cache_size - 1);
	kfree(entry);
}

static struct sluice_fallback_entry *sluice_fallback_cache_oldest(void)
{
	return list_first_entry(&sluice_fallback_cache_by_age, struct sluice_fallback_entry, age);
}

/* A failed allocation is harmless: the next connect tries Sluice again. */
void sluice_fallback_cache_add(const struct sluice_net *snet, const struct sluice_path *path)
{
	struct sluice_fallback_entry *entry = kzalloc(sizeof(*entry), GFP_KERNEL), *old;

	if (!entry)
		return;
	entry->instance = snet->instance;
	entry->path = *path;
	entry->since = get_jiffies_64();

	spin_lock(&sluice_fallback_cache_lock);
	old = sluice_fallback_cache_find(snet, path);
	if (old || sluice_fallback_cache_size == SLUICE_FALLBACK_CACHE_MAX)
		sluice_fallback_cache_drop(old ?: sluice_fallback_cache_oldest());
	hash_add(sluice_fallback_cache, &entry->node, sluice_fallback_cache_key(snet, path));
	list_add_tail(&entry->age, &sluice_fallback_cache_by_age);
	WRITE_ONCE(sluice_fallback_cache_size, sluice_fallback_cache_size + 1);
	spin_unlock(&sluice_fallback_cache_lock);
}

bool sluice_fallback_cache_has(const struct sluice_net *snet, const struct sluice_path *path)
{
	unsigned long memory = sluice_setting_jiffies(snet, SLUICE_SET_FALLBACK_MEMORY);
	struct sluice_fallback_entry *entry;
	bool cached;

	if (!READ_ONCE(sluice_fallback_cache_size))
		return false;
	spin_lock(&sluice_fallback_cache_lock);
	entry = sluice_fallback_cache_find(snet, path);
	cached = entry && get_jiffies_64() - entry->since < memory;
	if (entry && !cached)
		sluice_fallback_cache_drop(entry);
	spin_unlock(&sluice_fallback_cache_lock);
	return cached;
}

void sluice_fallback_cache_exit(void)
{
	while (sluice_fallback_cache_size)
		sluice_fallback_cache_drop(sluice_fallback_cache_oldest());
}
