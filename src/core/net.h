/* SPDX-License-Identifier: GPL-2.0-only */
/* Sluice's state for each network namespace. */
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
 * struct sluice_net - the state of one network namespace
 * @net: the namespace
 * @instance: a random number, by which peers recognise a restart
 * @settings: the numeric sysctls
 * @prefixes: the remote addresses that links are allowed with
 * @counters: the statistics
 * @users: counts the sockets, and the channels on links; unused in the initial namespace
 * @cm_ids: counts the rdma_cm ids, each of which holds a reference to @net
 * @serial: numbers the CM messages of links, so that a peer can tell which is newer
 * @lock: covers the fields from @links to @stopping; taken before a link's lock
 * @links: all links, hashed by address pair
 * @nr_links: the number of @links
 * @links_by_nonce: the links that have a peer, hashed by nonce
 * @remotes: the records of the links' remote addresses
 * @peer_ports: the peers' ports that links are connected to, hashed by instance
 * @dials: the dial slots that links hold; see link/throttle.c
 * @dial_queue: the links that wait for a dial slot
 * @failed: records of the last links that failed, the latest first
 * @conn_reqs: the connection requests whose source address is being confirmed
 * @stopping: the module is being unloaded, or the namespace deleted
 * @node: in sluice_nets, under sluice_nets_lock
 * @listeners_lock: covers @addresses, and changes to @scans
 * @addresses: the local addresses that have an RDMA device, each with its listener or error
 * @scans: counts the scans, each of which may have changed @addresses
 * @scan_work: brings @addresses up to date with the interfaces
 * @again_work: queues @scan_work again after a scan that could not finish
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

	spinlock_t lock; /* covers the fields from links to stopping */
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
	struct mutex listeners_lock; /* covers addresses, and changes to scans */
	struct list_head addresses;
	u32 scans;
	struct work_struct scan_work;
	struct delayed_work again_work;
};

/**
 * struct sluice_remote - the resources that one remote address holds in a namespace
 * @ref: one for the table, and one for each link that has not been freed
 * @node: in the namespace's remotes, under the namespace's lock
 * @addr: the remote address; constant
 * @links: the number of links with @addr; under the namespace's lock
 * @dials: the dial slots held by links that have no peer port yet; under the namespace's lock
 * @half_open: channels that the peer has opened and no program has taken
 * @refusals: channels that exist only to send the peer a RESET
 * @promised: the sum of the channels' receive windows, and of the bytes unread in ended channels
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

/* Localhost is exempt from the limits on an address, since both ends are charged to users. */
static inline bool sluice_remote_is_over(const struct sluice_net *snet,
					 const struct sluice_remote *remote,
					 enum sluice_setting limit, u64 amount)
{
	return amount > sluice_setting(snet, limit) && !ipv6_addr_loopback(&remote->addr);
}

int sluice_nets_init(void);
void sluice_nets_exit(void);

#endif /* SLUICE_NET_H */
