/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The namespace's rules for TCP, applied to a connection that is about to open.
 *
 * Each end builds the SYN and the SYN-ACK that TCP would exchange, and takes them through
 * routing, netfilter, cgroup programs, IPsec policy and the socket's filter. Neither packet is
 * sent. Besides zero and ordinary errors, there are two verdicts:
 *
 *	-EPERM		a rule refuses the connection
 *	-EREMOTE	a rule translates, encrypts or diverts the connection, which only
 *			TCP can follow
 *
 * A socket argument is the socket that the program sees, which may be the TCP half of a fallback
 * socket.
 */
#ifndef SLUICE_RULES_H
#define SLUICE_RULES_H

#include "compat/compat.h"
#include "core/address.h"

/* route.c */
struct dst_entry *sluice_route_lookup(struct sock *sk, struct sluice_tuple *ends, int oif);
bool sluice_route_is_local(struct net *net, const struct sluice_path *path, int oif);
bool sluice_route_is_unencrypted(const struct dst_entry *dst);
bool sluice_route_leaves_by_source(struct net *net, struct dst_entry *dst,
				   const struct sluice_path *path);
bool sluice_route_has_policy(const struct net *net, const struct sluice_path *path);
bool sluice_route_matches_path(struct net *net, struct dst_entry *dst,
			       const struct sluice_path *path);

/* Whether a failed lookup has met a blackhole, a prohibition or a blocking IPsec policy. */
static inline bool sluice_route_is_denied(int err)
{
	return err == -EINVAL || err == -EACCES || err == -EPERM;
}

/* cgroup.c, whose functions may sleep */
int sluice_cgroup_bind(struct sock *sk, const struct sockaddr_unsized *addr, int len);
int sluice_cgroup_connect(struct sock *sk, const struct sockaddr_unsized *addr, int len);

/* rules.c */
bool sluice_sock_has_own_rules(const struct sock *sk);
bool sluice_rules_exist(struct net *net, struct sock *sk, const struct sluice_path *path);
bool sluice_rules_reach_listeners(const struct net *net);
int sluice_rules_connect(struct sock *sk, const struct sluice_tuple *ends, struct sock *listener);
int sluice_rules_accept(struct net *net, struct sock *listener, const struct sluice_tuple *ends,
			int vrf, bool local);
bool sluice_tcp_port_conflicts(struct sock *listener, const struct sluice_tuple *ends,
			       int ifindex, int vrf);

#endif /* SLUICE_RULES_H */
