// SPDX-License-Identifier: GPL-2.0-only
/* A socket's addresses: where the inet code keeps them, and finding them for a peer. */
#include <linux/inetdevice.h>
#include <linux/security.h>
#include <net/addrconf.h>
#include <net/route.h>
#include <net/transp_v6.h>

#include "internal.h"

/* The unbound address is :: for IPv6 sockets and ::ffff:0.0.0.0 for the others. */
void sluice_sock_get_ends(const struct sock *sk, struct sluice_endpoints *ends)
{
	ipv6_addr_set_v4mapped(sk->sk_rcv_saddr, &ends->path.local);
	ipv6_addr_set_v4mapped(sk->sk_daddr, &ends->path.remote);
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6) {
		ends->path.local = sk->sk_v6_rcv_saddr;
		ends->path.remote = sk->sk_v6_daddr;
	}
#endif
	sluice_path_set_scope(&ends->path, READ_ONCE(sk->sk_bound_dev_if));
	ends->local_port = sk->sk_num;
	ends->remote_port = ntohs(sk->sk_dport);
}

/* What an IPv6 socket keeps in its IPv4 fields. */
static __be32 sluice_addr_to_ipv4(const struct in6_addr *addr)
{
	if (ipv6_addr_v4mapped(addr) || ipv6_addr_any(addr))
		return addr->s6_addr32[3];
	return LOOPBACK4_IPV6;
}

void sluice_sock_set_local(struct sock *sk, const struct in6_addr *addr)
{
	sk->sk_rcv_saddr = sluice_addr_to_ipv4(addr);
	inet_sk(sk)->inet_saddr = sk->sk_rcv_saddr;
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6) {
		sk->sk_v6_rcv_saddr = *addr;
		inet_sk(sk)->pinet6->saddr = *addr;
	}
#endif
}

void sluice_sock_set_remote(struct sock *sk, const struct in6_addr *addr, u16 port)
{
	sk->sk_daddr = sluice_addr_to_ipv4(addr);
	sk->sk_dport = htons(port);
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6)
		sk->sk_v6_daddr = *addr;
#endif
}

/* Writes the remote address of @ends, in sluice_sock_name_size() bytes. */
void sluice_sock_name(const struct sock *sk, const struct sluice_endpoints *ends, void *name)
{
	const struct in6_addr *addr = &ends->path.remote;

	if (sk->sk_family == AF_INET)
		*(struct sockaddr_in *)name = (struct sockaddr_in) {
			.sin_family = AF_INET,
			.sin_port = htons(ends->remote_port),
			.sin_addr.s_addr = addr->s6_addr32[3],
		};
	else
		*(struct sockaddr_in6 *)name = (struct sockaddr_in6) {
			.sin6_family = AF_INET6,
			.sin6_port = htons(ends->remote_port),
			.sin6_addr = *addr,
			.sin6_scope_id = sluice_addr_is_scoped(addr) ? ends->path.scope : 0,
		};
}

static bool sluice_net_has(struct net *net, const struct in6_addr *addr)
{
	if (ipv6_addr_v4mapped(addr))
		return inet_addr_type(net, addr->s6_addr32[3]) == RTN_LOCAL;
	return IS_ENABLED(CONFIG_IPV6) && ipv6_chk_addr(net, addr, NULL, false);
}

static bool sluice_device_has(struct net *net, int ifindex, const struct in6_addr *addr)
{
	struct net_device *dev;
	bool has;

	rcu_read_lock();
	dev = dev_get_by_index_rcu(net, ifindex);
	if (ipv6_addr_v4mapped(addr))
		has = dev && dev == __ip_dev_find(net, addr->s6_addr32[3], false);
	else
		has = IS_ENABLED(CONFIG_IPV6) && dev && ipv6_chk_addr(net, addr, dev, true);
	rcu_read_unlock();
	return has;
}

static int sluice_route_ipv4(struct sock *sk, struct sluice_endpoints *ends)
{
	struct sluice_path *path = &ends->path;
	struct rtable *route;
	struct flowi4 flow;
	bool unicast;

	if (!ipv6_addr_v4mapped(&path->local) && !ipv6_addr_any(&path->local))
		return -ENETUNREACH;
	route = ip_route_connect(&flow, path->remote.s6_addr32[3], path->local.s6_addr32[3],
				 sk->sk_bound_dev_if, IPPROTO_SLUICE, htons(ends->local_port),
				 htons(ends->remote_port), sk);
	if (IS_ERR(route))
		return PTR_ERR(route);
	unicast = !(route->rt_flags & (RTCF_MULTICAST | RTCF_BROADCAST));
	ip_rt_put(route);

	ipv6_addr_set_v4mapped(flow.saddr, &path->local);
	ipv6_addr_set_v4mapped(flow.daddr, &path->remote);
	path->scope = 0;
	return unicast ? 0 : -ENETUNREACH;
}

static int sluice_route_ipv6(struct sock *sk, struct sluice_endpoints *ends)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct sluice_path *path = &ends->path;
	struct flowi6 flow = {
		.flowi6_proto = IPPROTO_SLUICE,
		.flowi6_oif = path->scope ?: sk->sk_bound_dev_if,
		.flowi6_mark = READ_ONCE(sk->sk_mark),
		.flowi6_uid = sk->sk_uid,
		.saddr = path->local,
		.daddr = path->remote,
		.fl6_sport = htons(ends->local_port),
		.fl6_dport = htons(ends->remote_port),
	};
	int ifindex = flow.flowi6_oif;
	struct dst_entry *dst;

	if (ipv6_addr_v4mapped(&path->local))
		return -EAFNOSUPPORT;
	security_sk_classify_flow(sk, flowi6_to_flowi_common(&flow));
	dst = ip6_dst_lookup_flow(sock_net(sk), sk, &flow, NULL);
	if (IS_ERR(dst))
		return PTR_ERR(dst);
	path->local = flow.saddr;
	sluice_path_set_scope(path, ifindex ?: dst->dev->ifindex);
	dst_release(dst);
#endif
	return 0;
}

static int sluice_parse_ipv4(const struct sockaddr_in *sin, int len, struct sluice_endpoints *ends)
{
	if (len < sizeof(*sin))
		return -EINVAL;
	if (sin->sin_family != AF_INET)
		return -EAFNOSUPPORT;
	ipv6_addr_set_v4mapped(sin->sin_addr.s_addr, &ends->path.remote);
	ends->remote_port = ntohs(sin->sin_port);
	return 0;
}

static int sluice_parse_ipv6(struct sock *sk, const struct sockaddr_in6 *sin6, int len,
			     struct sluice_endpoints *ends)
{
	struct in6_addr *remote = &ends->path.remote;

	if (len < SIN6_LEN_RFC2133)
		return -EINVAL;
	if (sin6->sin6_family != AF_INET6)
		return -EAFNOSUPPORT;
	*remote = sin6->sin6_addr;
	ends->remote_port = ntohs(sin6->sin6_port);

	if (ipv6_addr_any(remote) && ipv6_addr_v4mapped(&ends->path.local))
		ipv6_addr_set_v4mapped(htonl(INADDR_LOOPBACK), remote);
	else if (ipv6_addr_any(remote))
		*remote = (struct in6_addr)IN6ADDR_LOOPBACK_INIT;

	if (ipv6_addr_is_multicast(remote) || (ipv6_addr_v4mapped(remote) && sk->sk_ipv6only))
		return -ENETUNREACH;
	if (!sluice_addr_is_scoped(remote))
		return 0;

	ends->path.scope = sk->sk_bound_dev_if;
	if (len >= sizeof(*sin6) && sin6->sin6_scope_id) {
		if (!sk_dev_equal_l3scope(sk, sin6->sin6_scope_id))
			return -EINVAL;
		ends->path.scope = sin6->sin6_scope_id;
	}
	return ends->path.scope ? 0 : -EINVAL;
}

/* Fills @ends from a locked socket, and the destination that its program gave. */
int sluice_sock_parse(struct sock *sk, const struct sockaddr_unsized *addr, int len,
		      struct sluice_endpoints *ends)
{
	sluice_sock_get_ends(sk, ends);
	ends->path.scope = 0;
	if (sk->sk_family == AF_INET)
		return sluice_parse_ipv4((const struct sockaddr_in *)addr, len, ends);
	return sluice_parse_ipv6(sk, (const struct sockaddr_in6 *)addr, len, ends);
}

/**
 * sluice_sock_route() - find the local address for a destination
 * @sk: a locked socket
 * @ends: from sluice_sock_parse(); its local port is zero if the socket has none yet
 *
 * The local address, bound or else the route's, is what selects the adapter.
 *
 * Return: zero, or the errno that TCP would give.
 */
int sluice_sock_route(struct sock *sk, struct sluice_endpoints *ends)
{
	int ifindex = ends->path.scope ?: sk->sk_bound_dev_if, err;
	struct sluice_path *path = &ends->path;

	err = ipv6_addr_v4mapped(&path->remote) ? sluice_route_ipv4(sk, ends) :
						  sluice_route_ipv6(sk, ends);
	if (err)
		return err;

	if (sluice_path_is_loopback(path)) {
		/* Routing lets some others through, which TCP's handshake would then stop. */
		if (!sluice_net_has(sock_net(sk), &path->local) ||
		    !sluice_net_has(sock_net(sk), &path->remote))
			return -ENETUNREACH;
	} else if (ifindex && !sluice_device_has(sock_net(sk), ifindex, &path->local)) {
		return -ENETUNREACH;
	}
	return sluice_addr_is_any(&path->local) ? -EADDRNOTAVAIL : 0;
}
