// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps a listener on each address that an RDMA device serves.
 *
 * Every relevant event only queues a scan, which compares the listeners with the namespace's
 * addresses. rdma_cm knows best which addresses have a device, so the scan tries to listen on
 * every address.
 */
#include <linux/inetdevice.h>
#include <net/addrconf.h>

#include "internal.h"

/* No event reports the end of duplicate address detection, or of a memory shortage. */
#define SLUICE_SCAN_AGAIN	(HZ / 2)

struct sluice_scan {
	struct list_head found;
	bool incomplete;
	bool again;
};

/* Covers sluice_nets, and keeps a scan from being queued for a namespace that has left it. */
static DEFINE_SPINLOCK(sluice_nets_lock);
static LIST_HEAD(sluice_nets);
static struct workqueue_struct *sluice_scan_wq;

static void sluice_scan_note(struct sluice_scan *scan, const struct in6_addr *addr, int ifindex,
			     u8 prefix_len)
{
	struct sluice_address *address;

	if (sluice_addr_is_loopback(addr))
		return;
	address = kzalloc(sizeof(*address), GFP_ATOMIC);
	if (!address) {
		scan->incomplete = true;
		return;
	}
	address->addr = *addr;
	address->ifindex = ifindex;
	address->prefix_len = prefix_len;
	list_add_tail(&address->node, &scan->found);
}

static void sluice_scan_ipv4(struct sluice_scan *scan, struct net_device *dev)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;
	struct in6_addr addr;

	if (!in_dev)
		return;
	in_dev_for_each_ifa_rcu(ifa, in_dev) {
		ipv6_addr_set_v4mapped(ifa->ifa_local, &addr);
		sluice_scan_note(scan, &addr, dev->ifindex, 96 + ifa->ifa_prefixlen);
	}
}

static void sluice_scan_ipv6(struct sluice_scan *scan, struct net_device *dev)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct inet6_dev *in6_dev = __in6_dev_get(dev);
	struct inet6_ifaddr *ifa;

	if (!in6_dev)
		return;
	read_lock_bh(&in6_dev->lock);
	list_for_each_entry(ifa, &in6_dev->addr_list, if_list) {
		if (!(ifa->flags & IFA_F_TENTATIVE))
			sluice_scan_note(scan, &ifa->addr, dev->ifindex, ifa->prefix_len);
		else if (!(ifa->flags & IFA_F_DADFAILED) && netif_carrier_ok(dev))
			scan->again = true;
	}
	read_unlock_bh(&in6_dev->lock);
#endif
}

static void sluice_scan_interfaces(struct sluice_scan *scan, struct net *net)
{
	struct net_device *dev;

	rcu_read_lock();
	for_each_netdev_rcu(net, dev) {
		if (!netif_running(dev) || (dev->flags & IFF_LOOPBACK))
			continue;
		sluice_scan_ipv4(scan, dev);
		sluice_scan_ipv6(scan, dev);
	}
	rcu_read_unlock();
}

/* An @ifindex of zero matches any. */
struct sluice_address *sluice_address_find(struct list_head *list, const struct in6_addr *addr,
					   int ifindex)
{
	struct sluice_address *address;

	list_for_each_entry(address, list, node) {
		if (ipv6_addr_equal(&address->addr, addr) &&
		    (!ifindex || address->ifindex == ifindex))
			return address;
	}
	return NULL;
}

static void sluice_address_free(struct sluice_address *address)
{
	if (address->listener)
		sluice_listener_close(address->listener);
	list_del(&address->node);
	kfree(address);
}

/* Drops stale entries of snet->addresses, and takes the good entries off the scan's list. */
static void sluice_listeners_prune(struct sluice_net *snet, struct sluice_scan *scan)
{
	struct sluice_address *address, *next, *found;

	list_for_each_entry_safe(address, next, &snet->addresses, node) {
		found = sluice_address_find(&scan->found, &address->addr, address->ifindex);
		if (!address->listener || sluice_listener_is_lost(address->listener) ||
		    (!found && !scan->incomplete))
			sluice_address_free(address);
		else if (found)
			sluice_address_free(found);
	}
}

static void sluice_listeners_open(struct sluice_net *snet, struct sluice_scan *scan)
{
	struct sluice_address *address, *next;
	struct sluice_listener *listener;

	list_for_each_entry_safe(address, next, &scan->found, node) {
		listener = sluice_listener_open(snet->net, &address->addr, address->ifindex);
		address->error = PTR_ERR_OR_ZERO(listener);
		if (address->error == -ENODEV || address->error == -EADDRNOTAVAIL) {
			sluice_address_free(address);
			continue;
		}
		if (!address->error)
			address->listener = listener;
		else if (address->error == -ENOMEM)
			scan->again = true;
		list_move_tail(&address->node, &snet->addresses);
	}
}

/* scan_work is no delayed work: mod_delayed_work() would end a flush before the scan ran. */
static void sluice_listeners_queue(struct sluice_net *snet, unsigned long delay)
{
	spin_lock_bh(&sluice_nets_lock);
	if (!list_empty(&snet->node)) {
		if (delay)
			queue_delayed_work(sluice_scan_wq, &snet->again_work, delay);
		else
			queue_work(sluice_scan_wq, &snet->scan_work);
	}
	spin_unlock_bh(&sluice_nets_lock);
}

static void sluice_listeners_again(struct work_struct *work)
{
	sluice_listeners_rescan(container_of(work, struct sluice_net, again_work.work));
}

static void sluice_listeners_scan(struct work_struct *work)
{
	struct sluice_net *snet = container_of(work, struct sluice_net, scan_work);
	struct sluice_scan scan = { .found = LIST_HEAD_INIT(scan.found) };
	struct net *net = sluice_net_is_wanted(snet) ? maybe_get_net(snet->net) : NULL;

	if (net)
		sluice_scan_interfaces(&scan, net);
	else
		sluice_net_kick_links(snet);

	mutex_lock(&snet->listeners_lock);
	sluice_listeners_prune(snet, &scan);
	sluice_listeners_open(snet, &scan);
	WRITE_ONCE(snet->scans, snet->scans + 1);
	mutex_unlock(&snet->listeners_lock);

	if (scan.again || scan.incomplete)
		sluice_listeners_queue(snet, SLUICE_SCAN_AGAIN);
	if (net)
		put_net(net);
}

void sluice_listeners_rescan(struct sluice_net *snet)
{
	sluice_listeners_queue(snet, 0);
}

void sluice_listeners_rescan_all(void)
{
	struct sluice_net *snet;

	spin_lock_bh(&sluice_nets_lock);
	list_for_each_entry(snet, &sluice_nets, node) {
		if (sluice_net_is_wanted(snet))
			queue_work(sluice_scan_wq, &snet->scan_work);
	}
	spin_unlock_bh(&sluice_nets_lock);
}

/* Waits until the listeners reflect the events so far. */
void sluice_listeners_flush(struct sluice_net *snet)
{
	flush_delayed_work(&snet->again_work);
	flush_work(&snet->scan_work);
}

/* Returns the interface of @path's local address as of the last scan, or a negative errno. */
int sluice_listeners_try_lookup(struct sluice_net *snet, const struct sluice_path *path)
{
	struct sluice_address *address;
	int ret = -ENODEV;

	mutex_lock(&snet->listeners_lock);
	address = sluice_address_find(&snet->addresses, &path->local, path->scope);
	if (address && (!address->listener || !sluice_listener_is_lost(address->listener)))
		ret = address->error ?: address->ifindex;
	mutex_unlock(&snet->listeners_lock);
	return ret;
}

/* Returns the interface of @path's local address, or why it has no listener. Rescans on a miss. */
int sluice_listeners_lookup(struct sluice_net *snet, const struct sluice_path *path)
{
	int ret = sluice_listeners_try_lookup(snet, path);

	if (ret > 0)
		return ret;
	sluice_listeners_rescan(snet);
	sluice_listeners_flush(snet);
	return sluice_listeners_try_lookup(snet, path);
}

/* Whether the peer can have keys to our memory through @link, once the link is up. May sleep. */
bool sluice_link_has_keys(struct sluice_link *link)
{
	const struct sluice_path *path = &link->key.path;
	struct sluice_net *snet = link->snet;
	struct sluice_address *address;
	bool has_keys;

	if (sluice_link_is_established(link) || sluice_link_is_loopback(link))
		return !READ_ONCE(link->no_keys);
	sluice_listeners_flush(snet);
	mutex_lock(&snet->listeners_lock);
	address = sluice_address_find(&snet->addresses, &path->local, path->scope);
	has_keys = !address || !address->listener || sluice_listener_has_keys(address->listener);
	mutex_unlock(&snet->listeners_lock);
	return has_keys;
}

/* Attaches @dmabuf to the device that @link uses. Returns -EOPNOTSUPP if that cannot reach it. */
int sluice_link_attach(struct sluice_link *link, struct sluice_dmabuf *dmabuf)
{
	struct sluice_net *snet = link->snet;
	struct sluice_path path = link->key.path;
	struct sluice_address *address;
	struct ib_device *ibdev = NULL;
	int err;

	if (sluice_link_is_loopback(link))
		return -EOPNOTSUPP;
	if (sluice_link_is_established(link))
		path = sluice_link_via(link);
	else
		sluice_listeners_flush(snet);
	mutex_lock(&snet->listeners_lock);
	address = sluice_address_find(&snet->addresses, &path.local, path.scope);
	if (address && address->listener)
		ibdev = sluice_listener_get_device(address->listener);
	mutex_unlock(&snet->listeners_lock);
	err = ibdev ? sluice_dmabuf_attach_and_put(dmabuf, ibdev) : 0;
	/* A link that has lost its device may fail over, and the next device is attached then. */
	return err == -ENETDOWN ? 0 : err;
}

/* The caller holds the namespace. */
void sluice_listeners_list(struct sluice_net *snet, struct sluice_listing *listing)
{
	struct sluice_address_entry *entry;
	struct sluice_address *address;

	sluice_net_use(snet);
	sluice_listeners_flush(snet);
	mutex_lock(&snet->listeners_lock);
	list_for_each_entry(address, &snet->addresses, node) {
		entry = sluice_listing_add(listing);
		if (!entry)
			continue;
		memcpy(&entry->address, &address->addr, sizeof(entry->address));
		entry->ifindex = address->ifindex;
		entry->error = -address->error;
		if (address->listener)
			sluice_listener_describe(address->listener, entry);
	}
	mutex_unlock(&snet->listeners_lock);
	sluice_net_unuse(snet);
}

void sluice_listeners_start(struct sluice_net *snet)
{
	mutex_init(&snet->listeners_lock);
	INIT_LIST_HEAD(&snet->addresses);
	INIT_WORK(&snet->scan_work, sluice_listeners_scan);
	INIT_DELAYED_WORK(&snet->again_work, sluice_listeners_again);

	spin_lock_bh(&sluice_nets_lock);
	list_add(&snet->node, &sluice_nets);
	spin_unlock_bh(&sluice_nets_lock);
}

void sluice_listeners_stop(struct sluice_net *snet)
{
	struct sluice_address *address, *next;

	spin_lock_bh(&sluice_nets_lock);
	list_del_init(&snet->node);
	spin_unlock_bh(&sluice_nets_lock);
	cancel_delayed_work_sync(&snet->again_work);
	cancel_work_sync(&snet->scan_work);

	mutex_lock(&snet->listeners_lock);
	list_for_each_entry_safe(address, next, &snet->addresses, node)
		sluice_address_free(address);
	mutex_unlock(&snet->listeners_lock);
}

int sluice_listeners_init(void)
{
	sluice_scan_wq = alloc_workqueue("sluice_scan", WQ_UNBOUND, 0);
	return sluice_scan_wq ? 0 : -ENOMEM;
}

void sluice_listeners_exit(void)
{
	destroy_workqueue(sluice_scan_wq);
}
