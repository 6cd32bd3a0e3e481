// SPDX-License-Identifier: GPL-2.0-only
/* The route that TCP would take, and whether an rdma_cm dial takes the same route. */
#include <linux/security.h>
#include <net/ip6_route.h>
#include <net/route.h>

#include "core/interfaces.h"
#include "rules.h"

static struct dst_entry *sluice_route_ipv4(struct sock *sk, struct sluice_tuple *ends, int oif)
{
	struct sluice_path *path = &ends->path;
	struct rtable *route;
	struct flowi4 flow;

	if (!ipv6_addr_v4mapped(&path->local) && !ipv6_addr_any(&path->local))
		return ERR_PTR(-ENETUNREACH);
	route = ip_route_connect(&flow, path->remote.s6_addr32[3], path->local.s6_addr32[3], oif,
				 IPPROTO_TCP, htons(ends->local_port), htons(ends->remote_port),
				 sk);
	if (IS_ERR(route))
		return ERR_CAST(route);
	if (route->rt_flags & (RTCF_MULTICAST | RTCF_BROADCAST)) {
		ip_rt_put(route);
		return ERR_PTR(-ENETUNREACH);
	}
	ipv6_addr_set_v4mapped(flow.saddr, &path->local);
	ipv6_addr_set_v4mapped(flow.daddr, &path->remote);
	path->scope = 0;
	return &route->dst;
}

static struct dst_entry *sluice_route_ipv6(struct sock *sk, struct sluice_tuple *ends, int oif)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct sluice_path *path = &ends->path;
	struct flowi6 flow = {
		.flowi6_proto = IPPROTO_TCP,
		.flowi6_oif = oif,
		.flowi6_mark = READ_ONCE(sk->sk_mark),
		.flowi6_uid = sk->sk_uid,
		.flowlabel = ip6_make_flowinfo(inet_sk(sk)->pinet6->tclass, 0),
		.saddr = path->local,
		.daddr = path->remote,
		.fl6_sport = htons(ends->local_port),
		.fl6_dport = htons(ends->remote_port),
	};
	struct dst_entry *dst;

	if (ipv6_addr_v4mapped(&path->local))
		return ERR_PTR(-EAFNOSUPPORT);
	security_sk_classify_flow(sk, flowi6_to_flowi_common(&flow));
	dst = ip6_dst_lookup_flow(sock_net(sk), sk, &flow, NULL);
	if (IS_ERR(dst))
		return dst;
	path->local = flow.saddr;
	sluice_path_set_scope(path, oif ?: dst->dev->ifindex);
	return dst;
#else
	return ERR_PTR(-EAFNOSUPPORT);
#endif
}

/* Returns the route, for dst_release(), or an ERR_PTR(). Completes the path in @ends. */
struct dst_entry *sluice_route_lookup(struct sock *sk, struct sluice_tuple *ends, int oif)
{
	return ipv6_addr_v4mapped(&ends->path.remote) ? sluice_route_ipv4(sk, ends, oif) :
							sluice_route_ipv6(sk, ends, oif);
}

/* Whether both ends are in this namespace, and in the VRF of @oif. */
bool sluice_route_is_local(struct net *net, const struct sluice_path *path, int oif)
{
	return sluice_path_is_loopback(path) || sluice_net_has(net, oif, &path->remote);
}

/*
 * Whether IPsec leaves the route alone. A policy without keys yet gives a route that discards or
 * queues.
 */
bool sluice_route_is_unencrypted(const struct dst_entry *dst)
{
	return !dst_xfrm(dst) && !(dst->flags & DST_XFRM_QUEUE) && dst->output != dst_discard_out;
}

/* A dial leaves by the interface that has its source address. Returns whether @dst does too. */
bool sluice_route_leaves_by_source(struct net *net, struct dst_entry *dst,
				   const struct sluice_path *path)
{
	struct net_device *own, *dev;
	bool same;

	rcu_read_lock();
	dev = READ_ONCE(dst->dev);
	own = sluice_interface_of(net, path);
	/* Of several interfaces on one subnet, the routes name only the first. */
	same = own == dev ||
	       (own && l3mdev_master_ifindex_rcu(own) == l3mdev_master_ifindex_rcu(dev) &&
		sluice_interface_is_on_link(own, &path->remote) &&
		sluice_interface_is_on_link(dev, &path->remote));
	rcu_read_unlock();
	return same;
}

/* Whether routes can depend on more than the destination. */
bool sluice_route_has_policy(const struct net *net, const struct sluice_path *path)
{
	bool ipv4 __maybe_unused = ipv6_addr_v4mapped(&path->remote);

#ifdef CONFIG_IP_MULTIPLE_TABLES
	if (ipv4 && net->ipv4.fib_has_custom_rules)
		return true;
#endif
#ifdef CONFIG_IPV6_MULTIPLE_TABLES
	if (!ipv4 && net->ipv6.fib6_has_custom_rules)
		return true;
#endif
	return false;
}

static struct in6_addr sluice_route_next_hop(struct dst_entry *dst, const struct sluice_path *path)
{
	struct in6_addr hop = path->remote;
	const struct rtable *route;

	if (!ipv6_addr_v4mapped(&path->remote))
		return *rt6_nexthop(container_of(dst, struct rt6_info, dst), &path->remote);
	route = container_of(dst, struct rtable, dst);
	if (route->rt_gw_family == AF_INET6)
		return route->rt_gw6;
	hop.s6_addr32[3] = rt_nexthop(route, hop.s6_addr32[3]);
	return hop;
}

/* The route of a dial, or NULL. rdma_cm routes only by the two addresses and the interface. */
static struct dst_entry *sluice_route_of_dial(struct net *net, const struct sluice_path *path,
					      int oif)
{
	struct flowi6 flow6 = { .flowi6_oif = oif, .saddr = path->local, .daddr = path->remote };
	struct flowi4 flow4 = {
		.flowi4_oif = oif,
		.saddr = path->local.s6_addr32[3],
		.daddr = path->remote.s6_addr32[3],
	};
	struct rtable *route;

	if (!ipv6_addr_v4mapped(&path->remote))
		return IS_ENABLED(CONFIG_IPV6) ? ip6_route_output(net, NULL, &flow6) : NULL;
	route = __ip_route_output_key(net, &flow4);
	return IS_ERR(route) ? NULL : &route->dst;
}

/* Whether a dial on @path would take the same interface and gateway as @dst. Under RCU. */
bool sluice_route_matches_path(struct net *net, struct dst_entry *dst,
			       const struct sluice_path *path)
{
	struct in6_addr hop, dialed_hop;
	struct dst_entry *dialed;
	struct net_device *own;
	bool same;

	own = sluice_interface_of(net, path);
	/*
	 * With the interface down only a failed-over link works, and no route describes its
	 * path.
	 */
	if (own && !sluice_interface_works(own))
		return true;
	if (!own || !sluice_route_leaves_by_source(net, dst, path))
		return false;
	if (!sluice_route_has_policy(net, path))
		return true;
	dialed = sluice_route_of_dial(net, path, own->ifindex);
	if (!dialed)
		return false;
	hop = sluice_route_next_hop(dst, path);
	dialed_hop = sluice_route_next_hop(dialed, path);
	same = !dialed->error && ipv6_addr_equal(&hop, &dialed_hop);
	dst_release(dialed);
	return same;
}
