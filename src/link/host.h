/* SPDX-License-Identifier: GPL-2.0-only */
/* A host is Sluice's state for one network namespace. */
#ifndef SLUICE_HOST_H
#define SLUICE_HOST_H

#include <linux/hashtable.h>
#include <linux/workqueue.h>
#include <net/netns/generic.h>

#include "counters.h"
#include "settings.h"

/**
 * struct sluice_host - see above
 * @net: the namespace
 * @instance: random, so that peers recognise a restart
 * @settings: its sysctls
 * @counters: its counters
 * @users: sockets, and channels on links; not counted in the initial namespace
 * @serial: orders the greetings that it sends
 * @lock: covers @links, @nr_links and @knocks; comes before a link's
 * @links: hashed by address pair
 * @nr_links: how many
 * @knocks: requests whose source is being confirmed
 * @stopping: the module is being unloaded, or the namespace deleted
 * @node: in the list of hosts
 * @service_lock: covers @addresses
 * @addresses: where it listens
 * @scan_work: keeps them up to date
 */
struct sluice_host {
	struct net *net;
	u64 instance;
	struct sluice_settings settings;
	struct sluice_counters __percpu *counters;
	atomic_t users;
	atomic_t serial;

	spinlock_t lock; /* see above */
	DECLARE_HASHTABLE(links, 8);
	unsigned int nr_links;
	struct list_head knocks;
	bool stopping;

	struct list_head node;
	struct mutex service_lock; /* see above */
	struct list_head addresses;
	struct delayed_work scan_work;
};

extern unsigned int sluice_net_id;

static inline struct sluice_host *sluice_host(const struct net *net)
{
	return net_generic(net, sluice_net_id);
}

static inline unsigned int sluice_setting(const struct sluice_host *host, enum sluice_setting which)
{
	return READ_ONCE(host->settings.value[which]);
}

static inline unsigned long sluice_setting_jiffies(const struct sluice_host *host,
						   enum sluice_setting which)
{
	return msecs_to_jiffies(sluice_setting(host, which));
}

static inline void sluice_count(struct sluice_host *host, enum sluice_counter which, u64 amount)
{
	this_cpu_add(host->counters->value[which], amount);
}

void sluice_host_use(struct sluice_host *host);
void sluice_host_unuse(struct sluice_host *host);
void sluice_host_list_links(struct sluice_host *host, struct sluice_listing *listing);

void sluice_service_settle(struct sluice_host *host);
void sluice_service_list(struct sluice_host *host, struct sluice_listing *listing);

#endif /* SLUICE_HOST_H */
