// SPDX-License-Identifier: GPL-2.0-only
/* Netdevice and address notifiers, for listeners and links. */
#include <linux/inetdevice.h>
#include <net/addrconf.h>

#include "internal.h"

static int sluice_listeners_event(struct net_device *dev)
{
	struct sluice_net *snet = sluice_net(dev_net(dev));

	if (sluice_net_is_wanted(snet))
		sluice_listeners_rescan(snet);
	return NOTIFY_DONE;
}

static int sluice_netdev_event(struct notifier_block *block, unsigned long event, void *ptr)
{
	if (event != NETDEV_UP && event != NETDEV_DOWN && event != NETDEV_CHANGE)
		return NOTIFY_DONE;
	return sluice_listeners_event(netdev_notifier_info_to_dev(ptr));
}

static int sluice_address_event(struct net_device *dev, const struct in6_addr *addr,
				unsigned long event)
{
	/* No fencing without a carrier: network managers delete such a port's addresses too. */
	if (event == NETDEV_DOWN && !sluice_addr_is_loopback(addr))
		sluice_net_lose_address(sluice_net(dev_net(dev)), addr, dev->ifindex,
					sluice_interface_works(dev));
	return sluice_listeners_event(dev);
}

static int sluice_inet_event(struct notifier_block *block, unsigned long event, void *ptr)
{
	struct in_ifaddr *ifa = ptr;
	struct in6_addr addr;

	ipv6_addr_set_v4mapped(ifa->ifa_local, &addr);
	return sluice_address_event(ifa->ifa_dev->dev, &addr, event);
}

static int sluice_inet6_event(struct notifier_block *block, unsigned long event, void *ptr)
{
	struct inet6_ifaddr *ifa = ptr;

	return sluice_address_event(ifa->idev->dev, &ifa->addr, event);
}

static struct notifier_block sluice_netdev_notifier = { .notifier_call = sluice_netdev_event };
static struct notifier_block sluice_inet_notifier = { .notifier_call = sluice_inet_event };
static struct notifier_block sluice_inet6_notifier = { .notifier_call = sluice_inet6_event };

/* Call only when every namespace has its struct sluice_net set up. */
int sluice_listeners_watch(void)
{
	int err;

	err = register_netdevice_notifier(&sluice_netdev_notifier);
	if (err)
		return err;
	/* The address notifiers fail only for a block that is registered already. */
	register_inetaddr_notifier(&sluice_inet_notifier);
	if (IS_ENABLED(CONFIG_IPV6))
		register_inet6addr_notifier(&sluice_inet6_notifier);
	sluice_listeners_rescan_all();
	return 0;
}

void sluice_listeners_unwatch(void)
{
	if (IS_ENABLED(CONFIG_IPV6))
		unregister_inet6addr_notifier(&sluice_inet6_notifier);
	unregister_inetaddr_notifier(&sluice_inet_notifier);
	unregister_netdevice_notifier(&sluice_netdev_notifier);
}
