// SPDX-License-Identifier: GPL-2.0-only
/* The addresses that a dual socket connects to by Sluice. */
#include <linux/inetdevice.h>
#include <net/addrconf.h>

#include "internal.h"

static_assert(SLUICE_MAX_DESTINATIONS == SLUICE_MAX_PREFIXES);

static int sluice_destination_read(struct sluice_prefix *prefix, sockptr_t value, size_t offset)
{
	struct sluice_destination given;
	struct in6_addr masked;

	if (copy_from_sockptr_offset(&given, value, offset, sizeof(given)))
		return -EFAULT;
	if (given.prefix_len > 128 || given.reserved)
		return -EINVAL;
	memcpy(&prefix->addr, &given.address, sizeof(prefix->addr));
	prefix->bits = given.prefix_len;
	/* This also catches an IPv4 length that was not counted in the mapped form. */
	ipv6_addr_prefix(&masked, &prefix->addr, prefix->bits);
	return ipv6_addr_equal(&masked, &prefix->addr) ? 0 : -EINVAL;
}

/* From the value of SLUICE_SO_DESTINATIONS. Returns an array for kfree(), or an ERR_PTR(). */
struct sluice_prefix *sluice_destinations_read(sockptr_t value, unsigned int len)
{
	size_t size = sizeof(struct sluice_destination);
	unsigned int i, count = len / size;
	struct sluice_prefix *list;
	int err;

	if (len % size)
		return ERR_PTR(-EINVAL);
	if (count > SLUICE_MAX_DESTINATIONS)
		return ERR_PTR(-E2BIG);
	list = kcalloc(count, sizeof(*list), GFP_KERNEL_ACCOUNT);
	if (!list)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < count; i++) {
		err = sluice_destination_read(&list[i], value, i * size);
		if (err) {
			kfree(list);
			return ERR_PTR(err);
		}
	}
	return list;
}

/* Under RCU. */
static bool sluice_device_is_beside(struct net_device *dev, const struct in6_addr *addr)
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

/* Whether the path leaves by an RDMA interface, and stays in one of its subnets. */
static bool sluice_path_is_on_rdma_subnet(struct net *net, const struct sluice_path *path)
{
	struct net_device *dev;
	int ifindex;
	bool on;

	if (sluice_path_is_loopback(path))
		return false;
	sluice_service_settle(sluice_host(net));
	ifindex = sluice_service_try_lookup(sluice_host(net), path);
	if (ifindex < 0)
		return false;
	rcu_read_lock();
	dev = dev_get_by_index_rcu(net, ifindex);
	on = dev && sluice_device_is_beside(dev, &path->remote);
	rcu_read_unlock();
	return on;
}

/* May sleep. */
bool sluice_destinations_cover(const struct sluice_dual *dual, const struct sluice_path *path)
{
	unsigned int i;

	for (i = 0; i < dual->nr_destinations; i++) {
		if (sluice_prefix_covers(&dual->destinations[i], &path->remote))
			return true;
	}
	return !dual->nr_destinations && sluice_path_is_on_rdma_subnet(sock_net(dual->own), path);
}
