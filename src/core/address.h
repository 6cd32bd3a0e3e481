/* SPDX-License-Identifier: GPL-2.0-only */
/* Inside Sluice every address is IPv6, with IPv4 in its mapped form. */
#ifndef SLUICE_ADDRESS_H
#define SLUICE_ADDRESS_H

#include <linux/in.h>
#include <net/ipv6.h>

/**
 * struct sluice_path - a pair of IP addresses
 * @local: the local address
 * @remote: the peer's address
 * @scope: the interface index if either address is link-local, and otherwise zero
 */
struct sluice_path {
	struct in6_addr local;
	struct in6_addr remote;
	int scope;
};

/**
 * struct sluice_tuple - the addresses of a connection
 * @path: the IP addresses
 * @local_port: the local port, in host byte order
 * @remote_port: the peer's port, in host byte order
 */
struct sluice_tuple {
	struct sluice_path path;
	u16 local_port;
	u16 remote_port;
};

static inline bool sluice_addr_is_loopback(const struct in6_addr *addr)
{
	return ipv6_addr_loopback(addr) || ipv6_addr_v4mapped_loopback(addr);
}

static inline bool sluice_addr_is_any(const struct in6_addr *addr)
{
	return ipv6_addr_any(addr) || (ipv6_addr_v4mapped(addr) && !addr->s6_addr32[3]);
}

static inline bool sluice_addr_is_scoped(const struct in6_addr *addr)
{
	return (addr->s6_addr32[0] & htonl(0xffc00000)) == htonl(0xfe800000);
}

static inline bool sluice_path_is_loopback(const struct sluice_path *path)
{
	return sluice_addr_is_loopback(&path->local) || sluice_addr_is_loopback(&path->remote);
}

static inline bool sluice_path_equal(const struct sluice_path *a, const struct sluice_path *b)
{
	return ipv6_addr_equal(&a->local, &b->local) && ipv6_addr_equal(&a->remote, &b->remote) &&
	       a->scope == b->scope;
}

static inline void sluice_path_set_scope(struct sluice_path *path, int ifindex)
{
	bool scoped = sluice_addr_is_scoped(&path->local) || sluice_addr_is_scoped(&path->remote);

	path->scope = scoped ? ifindex : 0;
}

/* Returns @ends as the peer sees them. */
static inline struct sluice_tuple sluice_tuple_reverse(const struct sluice_tuple *ends)
{
	return (struct sluice_tuple) {
		.path = { ends->path.remote, ends->path.local, ends->path.scope },
		.local_port = ends->remote_port,
		.remote_port = ends->local_port,
	};
}

#endif /* SLUICE_ADDRESS_H */
