// SPDX-License-Identifier: GPL-2.0-only
/* Checking new connections against the rules for TCP (src/rules), and counting refusals. */
#include "socket.h"

/* Counts a connect that the rules deny or divert, and returns the errno for the socket's caller. */
int sluice_policy_count(struct sock *sk, int err)
{
	if (sluice_route_is_denied(err))
		sluice_count(sluice_sk_net(sk), SLUICE_COUNT_CONNECTS_DENIED, 1);
	if (err != -EREMOTE || sluice_sk(sk)->tentative)
		return err;
	sluice_count(sluice_sk_net(sk), SLUICE_COUNT_CONNECTS_DIVERTED, 1);
	return -EPERM;
}

/* A locked socket's first connect checks: cgroup programs and then, unless @routed, routing. */
int sluice_policy_route(struct sock *sk, struct sluice_tuple *ends, bool routed)
{
	struct sockaddr_in6 name;
	int err;

	sluice_sock_name(sk, ends, &name);
	err = sluice_cgroup_connect(sluice_sk_front(sk), (struct sockaddr_unsized *)&name,
				    sluice_sock_name_size(sk));
	if (!err && !routed)
		err = sluice_sock_route(sk, ends);
	return sluice_policy_count(sk, err);
}

/* The socket of this namespace that would take the connection, with a reference; or NULL. */
static struct sock *sluice_policy_find_listener(struct sock *sk, const struct sluice_tuple *ends)
{
	struct sluice_tuple theirs = sluice_tuple_reverse(ends);
	int oif = ends->path.scope ?: sk->sk_bound_dev_if, ifindex = LOOPBACK_IFINDEX;
	struct net *net = sock_net(sk);
	struct net_device *dev;

	if (!sluice_route_is_local(net, &ends->path, oif))
		return NULL;
	rcu_read_lock();
	dev = sluice_path_is_loopback(&ends->path) ? NULL : sluice_interface_of(net, &theirs.path);
	if (dev)
		ifindex = dev->ifindex;
	rcu_read_unlock();
	return sluice_port_find_listener(net, sk->sk_type, &theirs, ifindex,
					 sluice_interface_vrf(net, oif));
}

/* The checks of a connect that need the local port; they follow sluice_policy_route(). */
int sluice_policy_connect(struct sock *sk, const struct sluice_tuple *ends)
{
	struct sock *listener, *front = sluice_sk_front(sk), *theirs = NULL;
	bool ruled = sluice_rules_exist(sock_net(sk), front, &ends->path);
	int err = 0;

	if (!ruled && !sluice_rules_reach_listeners(sock_net(sk)))
		return 0;
	/* A local listener's cgroup programs see the SYN-ACK, which is checked at this end. */
	listener = sluice_policy_find_listener(sk, ends);
	if (listener)
		theirs = sluice_sk_front(listener);
	if (ruled || (theirs && sluice_rules_exist(sock_net(sk), theirs, &ends->path)))
		err = sluice_rules_connect(front, ends, theirs);
	if (listener)
		sock_put(listener);
	return sluice_policy_count(sk, err);
}

/* Returns an errno for sluice_channel_refuse(), or zero. @listener may be NULL. */
int sluice_policy_accept(struct sock *listener, struct sluice_channel *ch)
{
	struct sock *front = listener ? sluice_sk_front(listener) : NULL;
	const struct sluice_link *link = ch->link;
	struct net *net = sluice_link_net(link)->net;
	bool local;
	int err;

	/* Any peer can claim our instance, so also check the address, which has been confirmed. */
	local = sluice_link_is_to_self(link) &&
		sluice_route_is_local(net, &ch->ends.path, sluice_link_ifindex(link));
	err = sluice_rules_accept(net, front, &ch->ends, sluice_link_vrf(link), local);
	if (err)
		return err == -ENOMEM ? -EBUSY : err;

	/* Checked at each OPEN, since the TCP listener may have come after ours. */
	if (front && ch->converted &&
	    sluice_tcp_port_conflicts(front, &ch->ends, sluice_link_ifindex(link),
				      sluice_link_vrf(link)))
		return -EADDRINUSE;
	return 0;
}
