// SPDX-License-Identifier: GPL-2.0-only
/* Which addresses a namespace has, and on which interfaces. */
#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <net/l3mdev.h>
#include <net/route.h>

#include "interfaces.h"

/* Whether @addr is local in the VRF of @ifindex. An @ifindex of zero means no VRF. */
bool sluice_net_has(struct net *net, int ifindex, const struct in6_addr *addr)
{
	struct net_device *dev;
	bool has;

	rcu_read_lock();
	dev = dev_get_by_index_rcu(net, ifindex);
	if (ipv6_addr_v4mapped(addr))
		has = inet_addr_type_dev_table(net, dev, addr->s6_addr32[3]) == RTN_LOCAL;
	else
		has = IS_ENABLED(CONFIG_IPV6) && ipv6_chk_addr(net, addr, dev, false);
	rcu_read_unlock();
	return has;
}

/* The interface that rdma_cm takes for the local address of @path, or NULL. */
struct net_device *sluice_interface_of(struct net *net, const struct sluice_path *path)
{
	struct net_device *dev;

	if (ipv6_addr_v4mapped(&path->local))
		return __ip_dev_find(net, path->local.s6_addr32[3], false);
	for_each_netdev_rcu(net, dev) {
		if (IS_ENABLED(CONFIG_IPV6) && (!path->scope || dev->ifindex == path->scope) &&
		    ipv6_chk_addr(net, &path->local, dev, true))
			return dev;
	}
	return NULL;
}

bool sluice_interface_has(struct net *net, int ifindex, const struct in6_addr *addr)
{
	struct sluice_path path = { .local = *addr, .scope = ifindex };
	struct net_device *dev;
	bool has;

	rcu_read_lock();
	dev = sluice_interface_of(net, &path);
	has = dev && dev->ifindex == ifindex;
	rcu_read_unlock();
	return has;
}

/* The index of the VRF that interface @ifindex is or belongs to, or zero. */
int sluice_interface_vrf(struct net *net, int ifindex)
{
	return ifindex ? l3mdev_master_ifindex_by_index(net, ifindex) : 0;
}

/* Whether @addr is in one of the subnets of @dev. */
bool sluice_interface_is_on_link(struct net_device *dev, const struct in6_addr *addr)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	if (!ipv6_addr_v4mapped(addr))
		return IS_ENABLED(CONFIG_IPV6) && ipv6_chk_prefix(addr, dev);
	if (!in_dev)
		return false;
	in_dev_for_each_ifa_rcu(ifa, in_dev) {
		if (inet_ifa_match(addr->s6_addr32[3], ifa))
			return true;
	}
	return false;
}
