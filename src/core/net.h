/* SPDX-License-Identifier: GPL-2.0-only */
/* A host is Sluice's state for one network namespace. */
#ifndef SLUICE_NET_H
#define SLUICE_NET_H

#include <linux/hashtable.h>
#include <linux/workqueue.h>
#include <net/netns/generic.h>

#include "address.h"
#include "counters.h"
#include "prefixes.h"
#include "settings.h"

/**
 * struct sluice_net - see above
 * @net: the namespace
 * @instance: random, so that peers recognise a restart
 * @settings: its sysctls
 * @prefixes: the remote addresses that it deals with
 * @counters: its counters
 * @users: sockets, and channels on links; not counted in the initial namespace
 * @cm_ids: its rdma_cm ids, each of which holds @net
 * @serial: orders the greetings that it sends
 * @lock: covers the fields down to @stopping; comes before a link's
 * @links: hashed by address pair
 * @nr_links: how many
 * @links_by_nonce: those that have a peer, hashed by nonce
 * @remotes: their remote addresses
 * @peer_ports: the peers' ports that links are connected to, hashed by instance
 * @dials: slots that links hold for their dials
 * @dial_queue: links that wait for such a slot
 * @failed: what is left of the last links that failed, the latest first
 * @conn_reqs: requests whose source is being confirmed
 * @stopping: the module is being unloaded, or the namespace deleted
 * @node: in the list of hosts
 * @listeners_lock: covers @addresses
 * @addresses: where it listens
 * @scans: counts the times that they may have changed
 * @scan_work: keeps them up to date
 * @again_work: asks for another scan, after one that could not finish
 */
struct sluice_net {
	struct net *net;
	u64 instance;
	struct sluice_settings settings;
	struct sluice_prefixes prefixes;
	struct sluice_counters __percpu *counters;
	atomic_t users;
	atomic_t cm_ids;
	atomic_t serial;

	spinlock_t lock; /* see above */
	DECLARE_HASHTABLE(links, 8);
	unsigned int nr_links;
	DECLARE_HASHTABLE(links_by_nonce, 8);
	DECLARE_HASHTABLE(remotes, 8);
	DECLARE_HASHTABLE(peer_ports, 8);
	unsigned int dials;
	struct list_head dial_queue;
	struct list_head failed;
	struct list_head conn_reqs;
	bool stopping;

	struct list_head node;
	struct mutex listeners_lock; /* see above */
	struct list_head addresses;
	u32 scans;
	struct work_struct scan_work;
	struct delayed_work again_work;
};

/**
 * struct sluice_remote - what one remote address holds here
 * @ref: the table's, and one for each link that has not been freed
 * @node: in the host's table, under its lock
 * @addr: constant
 * @links: under the host's lock
 * @dials: slots held by those of its links that have no peer yet; under the host's lock
 * @half_open: channels that it has opened, and no program has taken
 * @refusals: channels that exist only to send it a RESET
 * @promised: the sum of its channels' receive windows, and of what ended ones left unread
 */
struct sluice_remote {
	refcount_t ref;
	struct hlist_node node;
	struct in6_addr addr;
	unsigned int links;
	unsigned int dials;
	atomic_t half_open;
	atomic_t refusals;
	atomic64_t promised;
};

extern unsigned int sluice_net_id;

static inline struct sluice_net *sluice_net(const struct net *net)
{
	return net_generic(net, sluice_net_id);
}

static inline unsigned int sluice_setting(const struct sluice_net *snet, enum sluice_setting which)
{
	return READ_ONCE(snet->settings.value[which]);
}

static inline unsigned long sluice_setting_jiffies(const struct sluice_net *snet,
						   enum sluice_setting which)
{
	return msecs_to_jiffies(sluice_setting(snet, which));
}

static inline void sluice_count(struct sluice_net *snet, enum sluice_counter which, u64 amount)
{
	this_cpu_add(snet->counters->value[which], amount);
}

/* Localhost has no limit of its own, since both its ends are charged to users. */
static inline bool sluice_remote_is_over(const struct sluice_net *snet,
					 const struct sluice_remote *remote,
					 enum sluice_setting limit, u64 amount)
{
	return amount > sluice_setting(snet, limit) && !ipv6_addr_loopback(&remote->addr);
}

int sluice_nets_init(void);
void sluice_nets_exit(void);

#endif /* SLUICE_NET_H */
