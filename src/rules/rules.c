// SPDX-License-Identifier: GPL-2.0-only
/*
 * Applying the rules to a handshake, at the connecting and the accepting end.
 *
 * The connecting end takes a SYN through the output path and a SYN-ACK through the input path.
 * The accepting end does the reverse.
 *
 * When both ends are in one namespace, the connecting end takes each segment out and in again,
 * as the loopback device does. So a segment keeps its mark and conntrack entry, and NAT sees it
 * only once. The accepting end then only delivers the SYN to its listener.
 */
#include <linux/bpf-cgroup.h>
#include <linux/filter.h>
#include <net/inet6_hashtables.h>
#include <net/inet_hashtables.h>
#include <net/xfrm.h>

#include "core/interfaces.h"
#include "segment.h"

static bool sluice_ipsec_has_policy(const struct net *net)
{
#ifdef CONFIG_XFRM
	int dir;

	for (dir = XFRM_POLICY_IN; dir <= XFRM_POLICY_OUT; dir++) {
		if (READ_ONCE(net->xfrm.policy_count[dir]) ||
		    READ_ONCE(net->xfrm.policy_default[dir]) != XFRM_USERPOLICY_ACCEPT)
			return true;
	}
#endif
	return false;
}

/* Whether the program has given the socket a filter or an IPsec policy. */
bool sluice_sock_has_own_rules(const struct sock *sk)
{
#ifdef CONFIG_XFRM
	if (rcu_access_pointer(sk->sk_policy[XFRM_POLICY_IN]) ||
	    rcu_access_pointer(sk->sk_policy[XFRM_POLICY_OUT]))
		return true;
#endif
	return rcu_access_pointer(sk->sk_filter);
}

static bool sluice_sock_has_filters(struct sock *sk)
{
#ifdef CONFIG_CGROUP_BPF
	if (cgroup_bpf_sock_enabled(sk, CGROUP_INET_INGRESS) ||
	    cgroup_bpf_sock_enabled(sk, CGROUP_INET_EGRESS))
		return true;
#endif
	return sluice_sock_has_own_rules(sk);
}

/* Whether any rule besides plain routes applies to @path. @sk may be NULL. */
bool sluice_rules_exist(struct net *net, struct sock *sk, const struct sluice_path *path)
{
	return sluice_netfilter_has_hooks(net, ipv6_addr_v4mapped(&path->remote)) ||
	       sluice_route_has_policy(net, path) || sluice_ipsec_has_policy(net) ||
	       (sk && sluice_sock_has_filters(sk));
}

/* Whether any socket may have rules that sluice_rules_connect() applies for a local listener. */
bool sluice_rules_reach_listeners(const struct net *net)
{
#ifdef CONFIG_XFRM
	if (READ_ONCE(net->xfrm.policy_count[XFRM_POLICY_MAX + XFRM_POLICY_IN]) ||
	    READ_ONCE(net->xfrm.policy_count[XFRM_POLICY_MAX + XFRM_POLICY_OUT]))
		return true;
#endif
	return cgroup_bpf_enabled(CGROUP_INET_EGRESS);
}

static int sluice_rules_oif(const struct sock *sk, const struct sluice_path *path, int vrf)
{
	return path->scope ?: READ_ONCE(sk->sk_bound_dev_if) ?: vrf;
}

/* Returns the route, or an ERR_PTR() with a verdict, -ENOMEM or -ENETUNREACH. */
static struct dst_entry *sluice_rules_route(struct sock *sk, struct sluice_tuple ends, int vrf)
{
	struct dst_entry *dst;

	dst = sluice_route_lookup(sk, &ends, sluice_rules_oif(sk, &ends.path, vrf));
	if (!IS_ERR(dst) || PTR_ERR(dst) == -ENETUNREACH)
		return dst;
	return ERR_PTR(PTR_ERR(dst) == -ENOMEM || PTR_ERR(dst) == -ENOBUFS ? -ENOMEM : -EPERM);
}

/*
 * Routes a segment from @sk and takes it through the output path. Unless the peer is @local, a
 * dial must take the same route as the segment.
 */
static int sluice_rules_send(struct sluice_segment *segment, struct sock *sk, int vrf, bool local)
{
	struct dst_entry *dst = sluice_rules_route(sk, segment->ends, vrf);
	int err = IS_ERR(dst) ? PTR_ERR(dst) : sluice_segment_send(segment, sk, dst);

	if (err || local)
		return err;
	return sluice_route_matches_path(segment->net, skb_dst(segment->skb), &segment->ends.path) ?
	       0 : -EREMOTE;
}

/* Brings the SYN-ACK to the connecting socket on @dev. @listener is set for a local peer. */
static int sluice_rules_answered(const struct sluice_segment *syn, struct sock *sk,
				 struct net_device *dev, struct sock *listener)
{
	struct sluice_segment reply;
	int err;

	err = sluice_segment_reply(&reply, syn);
	if (!err && listener)
		err = sluice_rules_send(&reply, listener, l3mdev_master_ifindex_rcu(dev), true);
	err = err ?: sluice_segment_receive(&reply, sk, dev);
	err = err ?: sluice_segment_deliver(&reply, sk);
	consume_skb(reply.skb);
	return err;
}

static int sluice_rules_handshake(struct sluice_segment *syn, struct sock *sk,
				  struct sock *listener)
{
	const struct sluice_path *path = &syn->ends.path;
	bool local = sluice_route_is_local(syn->net, path, sluice_rules_oif(sk, path, 0));
	struct net_device *dev;
	int err;

	err = sluice_rules_send(syn, sk, 0, local);
	/* Port 0 reaches no program, so only the outgoing SYN is checked. */
	if (err || !syn->ends.remote_port)
		return err;
	dev = READ_ONCE(skb_dst(syn->skb)->dev);
	if (!local)
		return sluice_rules_answered(syn, sk, dev, NULL);
	err = sluice_segment_receive(syn, listener, dev);
	if (err || !listener)
		return err;
	return sluice_segment_check_ipsec(syn, listener) ?:
	       sluice_rules_answered(syn, sk, dev, listener);
}

/**
 * sluice_rules_connect() - apply the rules to an outgoing connection
 * @sk: the connecting socket
 * @ends: both addresses and both ports
 * @listener: the socket that would take the connection if the remote address is local, or NULL
 *
 * Return: zero, a verdict, -ENOMEM or -ENETUNREACH.
 */
int sluice_rules_connect(struct sock *sk, const struct sluice_tuple *ends, struct sock *listener)
{
	struct sluice_segment syn;
	int err;

	local_bh_disable();
	rcu_read_lock();
	err = sluice_segment_syn(&syn, sock_net(sk), ends) ?:
	      sluice_rules_handshake(&syn, sk, listener);
	consume_skb(syn.skb);
	rcu_read_unlock();
	local_bh_enable();
	return err;
}

/* Checks the SYN-ACK's route without building a segment, for when only routes apply. */
static int sluice_rules_route_answer(struct sock *listener, const struct sluice_tuple *ends,
				     int vrf)
{
	struct dst_entry *dst = sluice_rules_route(listener, *ends, vrf);
	bool dialed;

	if (IS_ERR(dst))
		return PTR_ERR(dst);
	dialed = sluice_route_matches_path(sock_net(listener), dst, &ends->path);
	dst_release(dst);
	return dialed ? 0 : -EREMOTE;
}

static int sluice_rules_send_answer(const struct sluice_segment *syn, struct sock *listener,
				    int vrf)
{
	struct sluice_segment reply;
	int err;

	err = sluice_segment_reply(&reply, syn) ?: sluice_rules_send(&reply, listener, vrf, false);
	consume_skb(reply.skb);
	return err;
}

/* Receives the SYN of a remote peer, and answers it. @syn is NULL if there are no rules. */
static int sluice_rules_answer(struct net *net, struct sluice_segment *syn, struct sock *listener,
			       const struct sluice_tuple *ends, int vrf)
{
	struct net_device *dev = sluice_interface_of(net, &ends->path);
	int err;

	if (!dev)
		return -EADDRNOTAVAIL;
	if (syn) {
		/* Also without a listener: a refusal would reveal that the SYN got through. */
		err = sluice_segment_receive(syn, listener, dev);
		if (err || !listener)
			return err;
		err = sluice_segment_deliver(syn, listener) ?:
		      sluice_rules_send_answer(syn, listener, vrf);
	} else {
		err = sluice_rules_route_answer(listener, ends, vrf);
	}
	/* An interface that is down has no routes, and its link has failed over. */
	if (err == -ENETUNREACH)
		return sluice_interface_works(dev) ? -EPERM : 0;
	return err;
}

static int sluice_rules_deliver(struct sluice_segment *syn, struct sock *listener)
{
	syn->skb->dev = syn->net->loopback_dev;
	__skb_pull(syn->skb, skb_transport_offset(syn->skb));
	return sk_filter(listener, syn->skb) ? -EPERM : 0;
}

/**
 * sluice_rules_accept() - apply the rules to an incoming connection, with bottom halves off
 * @net: the namespace in which the connection arrives
 * @listener: the socket that would take the connection, or NULL
 * @ends: both addresses and both ports
 * @vrf: the VRF of the local address, or zero
 * @local: the peer is in @net, so sluice_rules_connect() has applied most of the rules
 *
 * Return: zero, a verdict, -ENOMEM or -EADDRNOTAVAIL.
 */
int sluice_rules_accept(struct net *net, struct sock *listener, const struct sluice_tuple *ends,
			int vrf, bool local)
{
	struct sluice_tuple theirs = sluice_tuple_reverse(ends);
	struct sluice_segment syn = {};
	bool ruled;
	int err;

	ruled = local ? listener && sluice_sock_has_filters(listener) :
			sluice_rules_exist(net, listener, &ends->path);
	if (!ruled && (local || !listener))
		return 0;

	rcu_read_lock();
	err = ruled ? sluice_segment_syn(&syn, net, &theirs) : 0;
	if (!err && local)
		err = sluice_rules_deliver(&syn, listener);
	else if (!err)
		err = sluice_rules_answer(net, ruled ? &syn : NULL, listener, ends, vrf);
	consume_skb(syn.skb);
	rcu_read_unlock();
	return err;
}

/* Whether TCP would give the connection to another user than @listener's, or to another port. */
bool sluice_tcp_port_conflicts(struct sock *listener, const struct sluice_tuple *ends,
			       int ifindex, int vrf)
{
	const struct sluice_path *path = &ends->path;
	int dif = vrf ?: ifindex, sdif = vrf ? ifindex : 0;
	__be16 port = htons(ends->remote_port);
	struct net *net = sock_net(listener);
	struct sock *tcp = NULL;
	bool conflicts;

	rcu_read_lock();
	if (ipv6_addr_v4mapped(&path->local))
		tcp = sluice_tcp_lookup(__inet_lookup_listener, net, NULL, 0,
					path->remote.s6_addr32[3], port, path->local.s6_addr32[3],
					ends->local_port, dif, sdif);
#if IS_ENABLED(CONFIG_IPV6)
	else
		tcp = sluice_tcp_lookup(inet6_lookup_listener, net, NULL, 0, &path->remote, port,
					&path->local, ends->local_port, dif, sdif);
#endif
	conflicts = tcp && (!uid_eq(tcp->sk_uid, listener->sk_uid) ||
			    tcp->sk_num != ends->local_port);
	rcu_read_unlock();
	return conflicts;
}
