/* SPDX-License-Identifier: GPL-2.0-only */
/* Which addresses a namespace has, and on which interfaces. None of these functions sleeps. */
#ifndef SLUICE_INTERFACES_H
#define SLUICE_INTERFACES_H

#include "address.h"

struct net;
struct net_device;

bool sluice_net_has(struct net *net, int ifindex, const struct in6_addr *addr);
bool sluice_interface_has(struct net *net, int ifindex, const struct in6_addr *addr);
int sluice_interface_vrf(struct net *net, int ifindex);

/* sluice_interface_of() and sluice_interface_is_on_link() need the RCU read lock. */
struct net_device *sluice_interface_of(struct net *net, const struct sluice_path *path);
bool sluice_interface_is_on_link(struct net_device *dev, const struct in6_addr *addr);

static inline bool sluice_interface_works(const struct net_device *dev)
{
	return netif_running(dev) && netif_carrier_ok(dev);
}

#endif /* SLUICE_INTERFACES_H */
