// SPDX-License-Identifier: GPL-2.0-only
/* A socket's addresses: storing them in the inet fields, parsing them, and routing to a peer. */
#include <net/sock.h>
#include <net/transp_v6.h>

#include "socket.h"

/* The unbound address is :: for IPv6 sockets and ::ffff:0.0.0.0 for the others. */
void sluice_sock_get_ends(const struct sock *sk, struct sluice_tuple *ends)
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

/* The value of a socket's IPv4 address field for @addr, which may be a true IPv6 address. */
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

/* Writes the remote address of @ends to @name, as a sockaddr of sluice_sock_name_size() bytes. */
void sluice_sock_name(const struct sock *sk, const struct sluice_tuple *ends, void *name)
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

static int sluice_parse_ipv4(const struct sockaddr_in *sin, int len, struct sluice_tuple *ends)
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
			     struct sluice_tuple *ends)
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

/* Fills @ends with a locked socket's local address, and the destination that the program gave. */
int sluice_sock_parse(struct sock *sk, const struct sockaddr_unsized *addr, int len,
		      struct sluice_tuple *ends)
{
	sluice_sock_get_ends(sk, ends);
	ends->path.scope = 0;
	if (sk->sk_family == AF_INET)
		return sluice_parse_ipv4((const struct sockaddr_in *)addr, len, ends);
	return sluice_parse_ipv6(sk, (const struct sockaddr_in6 *)addr, len, ends);
}

/* Whether a link on @path would use the interface that @dst and @oif call for. */
static bool sluice_route_suits(struct net *net, struct dst_entry *dst,
			       const struct sluice_path *path, int oif)
{
	int vrf = sluice_interface_vrf(net, oif);

	/*
	 * Routing accepts some loopback paths with a foreign address, which only TCP's handshake
	 * would stop. The localhost link is in no VRF.
	 */
	if (sluice_path_is_loopback(path))
		return !vrf && sluice_net_has(net, 0, &path->local) &&
		       sluice_net_has(net, 0, &path->remote);
	if (oif && oif != vrf && !sluice_interface_has(net, oif, &path->local))
		return false;
	/* IPsec's routes are left to sluice_rules_connect(), which names the cause. */
	return sluice_route_leaves_by_source(net, dst, path) || !sluice_route_is_unencrypted(dst) ||
	       sluice_route_is_local(net, path, oif);
}

/**
 * sluice_sock_route() - find the local address for a destination
 * @sk: a locked socket
 * @ends: from sluice_sock_parse(); its local port is zero if the socket has none yet
 *
 * The local address, whether bound or taken from the route, selects the adapter.
 *
 * Return: zero, or the errno that TCP would give.
 */
int sluice_sock_route(struct sock *sk, struct sluice_tuple *ends)
{
	int oif = ends->path.scope ?: sk->sk_bound_dev_if, err = 0;
	struct dst_entry *dst;

	dst = sluice_route_lookup(sluice_sk_front(sk), ends, oif);
	if (IS_ERR(dst))
		return PTR_ERR(dst);
	if (sluice_addr_is_any(&ends->path.local))
		err = -EADDRNOTAVAIL;
	else if (!sluice_route_suits(sock_net(sk), dst, &ends->path, oif))
		err = -ENETUNREACH;
	dst_release(dst);
	return err;
}
