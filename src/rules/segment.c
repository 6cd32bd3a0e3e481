// SPDX-License-Identifier: GPL-2.0-only
/* Building a segment, and taking it through the steps of the IP layer in their order. */
#include <linux/bpf-cgroup.h>
#include <linux/filter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <net/ip.h>
#include <net/ip6_route.h>
#include <net/tcp.h>
#include <net/xfrm.h>

#include "segment.h"

/* Rules match and clamp the MSS option, which every real SYN has. */
#define SLUICE_TCP_SIZE		(sizeof(struct tcphdr) + TCPOLEN_MSS)

static unsigned int sluice_segment_ip_size(const struct sluice_segment *segment)
{
	return sluice_segment_is_ipv4(segment) ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
}

static void sluice_segment_put_ipv4(struct sk_buff *skb, const struct sluice_path *path)
{
	struct iphdr *ip = skb_put_zero(skb, sizeof(*ip));

	skb->protocol = htons(ETH_P_IP);
	ip->version = IPVERSION;
	ip->ihl = sizeof(*ip) / 4;
	ip->tot_len = htons(sizeof(*ip) + SLUICE_TCP_SIZE);
	ip->frag_off = htons(IP_DF);
	ip->ttl = IPDEFTTL;
	ip->protocol = IPPROTO_TCP;
	ip->saddr = path->local.s6_addr32[3];
	ip->daddr = path->remote.s6_addr32[3];
	ip_send_check(ip);
}

static void sluice_segment_put_ipv6(struct sk_buff *skb, const struct sluice_path *path)
{
	struct ipv6hdr *ip = skb_put_zero(skb, sizeof(*ip));

	skb->protocol = htons(ETH_P_IPV6);
	ip6_flow_hdr(ip, 0, 0);
	ip->payload_len = htons(SLUICE_TCP_SIZE);
	ip->nexthdr = IPPROTO_TCP;
	ip->hop_limit = IPV6_DEFAULT_HOPLIMIT;
	ip->saddr = path->local;
	ip->daddr = path->remote;
}

/* Builds a SYN. On success the caller frees the skb, unless a hook has stolen it. */
int sluice_segment_syn(struct sluice_segment *syn, struct net *net, const struct sluice_tuple *ends)
{
	struct sk_buff *skb;
	struct tcphdr *tcp;

	/* A REJECT rule sends a real reset, which must not match a real TCP connection. */
	*syn = (struct sluice_segment) { net, *ends, get_random_u32() };
	/* A socket's filter would drop an skb from the reserves. */
	skb = alloc_skb(LL_MAX_HEADER + sizeof(struct ipv6hdr) + SLUICE_TCP_SIZE,
			GFP_ATOMIC | __GFP_NOWARN | __GFP_NOMEMALLOC);
	if (!skb)
		return -ENOMEM;
	/* Filters and logs may read a link-layer header. */
	memset(skb->data, 0, LL_MAX_HEADER);
	skb_reserve(skb, LL_MAX_HEADER);
	skb_reset_mac_header(skb);
	skb_reset_network_header(skb);
	if (sluice_segment_is_ipv4(syn))
		sluice_segment_put_ipv4(skb, &ends->path);
	else
		sluice_segment_put_ipv6(skb, &ends->path);

	skb_set_transport_header(skb, skb->len);
	tcp = skb_put_zero(skb, sizeof(*tcp));
	tcp->source = htons(ends->local_port);
	tcp->dest = htons(ends->remote_port);
	tcp->seq = htonl(syn->seq);
	tcp->doff = SLUICE_TCP_SIZE / 4;
	tcp->syn = 1;
	tcp->window = htons(U16_MAX);
	skb_put_u8(skb, TCPOPT_MSS);
	skb_put_u8(skb, TCPOLEN_MSS);
	put_unaligned_be16(ETH_DATA_LEN - sluice_segment_ip_size(syn) - sizeof(*tcp),
			   skb_put(skb, sizeof(__be16)));
	skb->ip_summed = CHECKSUM_UNNECESSARY;
	syn->skb = skb;
	return 0;
}

/* Builds the SYN-ACK for a @syn that has passed the rules. The caller frees the skb. */
int sluice_segment_reply(struct sluice_segment *reply, const struct sluice_segment *syn)
{
	struct sluice_tuple ends = sluice_tuple_reverse(&syn->ends);
	struct nf_conntrack *entry = skb_nfct(syn->skb);
	int err = sluice_segment_syn(reply, syn->net, &ends);

	if (err)
		return err;
	tcp_hdr(reply->skb)->ack = 1;
	tcp_hdr(reply->skb)->ack_seq = htonl(syn->seq + 1);
	/* Conntrack cannot look the SYN's entry up, since the entry was never confirmed. */
	if (entry) {
		nf_conntrack_get(entry);
		skb_set_nfct(reply->skb, (unsigned long)entry | IP_CT_ESTABLISHED_REPLY);
	}
	return 0;
}

/* Whether a rule has changed the addresses or ports, or a security module has added options. */
bool sluice_segment_is_translated(const struct sluice_segment *segment)
{
	const struct sluice_path *path = &segment->ends.path;
	const struct sk_buff *skb = segment->skb;
	const struct tcphdr *tcp;

	if (skb_headlen(skb) != sluice_segment_ip_size(segment) + SLUICE_TCP_SIZE)
		return true;
	tcp = (const void *)skb->data + sluice_segment_ip_size(segment);
	if (ntohs(tcp->source) != segment->ends.local_port ||
	    ntohs(tcp->dest) != segment->ends.remote_port)
		return true;
	if (sluice_segment_is_ipv4(segment))
		return ip_hdr(skb)->saddr != path->local.s6_addr32[3] ||
		       ip_hdr(skb)->daddr != path->remote.s6_addr32[3];
	return !ipv6_addr_equal(&ipv6_hdr(skb)->saddr, &path->local) ||
	       !ipv6_addr_equal(&ipv6_hdr(skb)->daddr, &path->remote);
}

/* Sets the socket that rules on owners and cgroups look at. @sk may be NULL. */
static void sluice_segment_set_socket(struct sluice_segment *segment, struct sock *sk)
{
	struct sk_buff *skb = segment->skb;

	skb_orphan(skb);
	memset(skb->cb, 0, sizeof(skb->cb));
	if (!sk)
		return;
	sock_hold(sk);
	skb->sk = sk;
	skb->destructor = sock_efree;
}

/* The VRF that @dev is in, or NULL. Netfilter sees a packet on both @dev and the VRF. */
static struct net_device *sluice_segment_vrf(struct net_device *dev)
{
	return netif_is_l3_slave(dev) ? netdev_master_upper_dev_get_rcu(dev) : NULL;
}

static int sluice_segment_leave(struct sluice_segment *segment, struct net_device *dev)
{
	int err = sluice_netfilter_run(segment, NF_INET_LOCAL_OUT, dev);

	if (err)
		return err;
	segment->skb->dev = dev;
	return sluice_netfilter_run(segment, NF_INET_POST_ROUTING, dev);
}

/*
 * Takes a segment from @sk through the output path, and consumes @dst. A rule may reroute the
 * segment.
 */
int sluice_segment_send(struct sluice_segment *segment, struct sock *sk, struct dst_entry *dst)
{
	struct net_device *dev = READ_ONCE(dst->dev), *vrf = sluice_segment_vrf(dev);
	struct sk_buff *skb = segment->skb;
	int err;

	sluice_segment_set_socket(segment, sk);
	skb_dst_set(skb, dst);
	skb->mark = READ_ONCE(sk->sk_mark);
	skb->priority = READ_ONCE(sk->sk_priority);
	if (!sluice_route_is_unencrypted(dst))
		return -EREMOTE;

	err = vrf ? sluice_segment_leave(segment, vrf) : 0;
	err = err ?: sluice_segment_leave(segment, dev);
	if (err)
		return err;
	if (!sluice_route_is_unencrypted(skb_dst(skb)))
		return -EREMOTE;
	err = BPF_CGROUP_RUN_PROG_INET_EGRESS(sk, skb);
	return err && err != NET_XMIT_CN ? -EPERM : 0;
}

static int sluice_segment_route_ipv4(struct sk_buff *skb)
{
	if (ip_route_input_noref(skb, ip_hdr(skb)->daddr, ip_hdr(skb)->saddr, 0, skb->dev))
		return -EPERM;
	return skb_rtable(skb)->rt_type == RTN_LOCAL ? 0 : -EREMOTE;
}

static int sluice_segment_route_ipv6(struct sluice_segment *segment, struct net_device *dev)
{
	struct sk_buff *skb = segment->skb;
	struct flowi6 flow = {
		.flowi6_iif = dev->ifindex,
		.flowi6_mark = skb->mark,
		.flowi6_proto = IPPROTO_TCP,
		.saddr = segment->ends.path.local,
		.daddr = segment->ends.path.remote,
		.fl6_sport = htons(segment->ends.local_port),
		.fl6_dport = htons(segment->ends.remote_port),
	};
	struct dst_entry *dst;

	if (!IS_ENABLED(CONFIG_IPV6))
		return -EAFNOSUPPORT;
	dst = ip6_route_input_lookup(segment->net, dev, &flow, skb, RT6_LOOKUP_F_HAS_SADDR);
	skb_dst_set(skb, dst);
	if (dst->error)
		return -EPERM;
	return container_of(dst, struct rt6_info, dst)->rt6i_flags & RTF_LOCAL ? 0 : -EREMOTE;
}

static int sluice_segment_arrive(struct sluice_segment *segment, struct net_device *dev)
{
	segment->skb->dev = dev;
	segment->skb->skb_iif = dev->ifindex;
	return sluice_netfilter_run(segment, NF_INET_PRE_ROUTING, dev);
}

/*
 * Takes a segment through the input path of @dev, for @sk or for no socket. A segment that was
 * sent in this namespace keeps its route.
 */
int sluice_segment_receive(struct sluice_segment *segment, struct sock *sk, struct net_device *dev)
{
	struct net_device *vrf = sluice_segment_vrf(dev);
	bool ipv4 = sluice_segment_is_ipv4(segment);
	struct sk_buff *skb = segment->skb;
	int err;

	sluice_segment_set_socket(segment, sk);
	if (ipv4) {
		IPCB(skb)->iif = dev->ifindex;
		IPCB(skb)->flags = vrf ? IPSKB_L3SLAVE : 0;
	} else {
		IP6CB(skb)->iif = dev->ifindex;
		IP6CB(skb)->flags = vrf ? IP6SKB_L3SLAVE : 0;
		IP6CB(skb)->nhoff = offsetof(struct ipv6hdr, nexthdr);
	}

	err = sluice_segment_arrive(segment, dev);
	if (!err && vrf)
		err = sluice_segment_arrive(segment, vrf);
	if (err)
		return err;
	/* TPROXY has given the segment to another socket. */
	if (skb->sk && skb->sk != sk)
		return -EREMOTE;

	if (!skb_dst(skb))
		err = ipv4 ? sluice_segment_route_ipv4(skb) :
			     sluice_segment_route_ipv6(segment, dev);
	else if (ipv4 && (skb_dst(skb)->flags & DST_NOPOLICY))
		IPCB(skb)->flags |= IPSKB_NOPOLICY;
	return err ?: sluice_netfilter_run(segment, NF_INET_LOCAL_IN, vrf ?: dev);
}

/*
 * Checks an unencrypted segment against the inbound IPsec policy. A refusal is -EREMOTE, which
 * leaves TCP to find out whether the policy demands encryption or blocks the connection.
 */
int sluice_segment_check_ipsec(struct sluice_segment *segment, struct sock *sk)
{
	int family = sluice_segment_is_ipv4(segment) ? AF_INET : AF_INET6;

	return xfrm_policy_check(sk, XFRM_POLICY_IN, segment->skb, family) ? 0 : -EREMOTE;
}

/*
 * Runs the IPsec policy and the filters of @sk on a received segment. Afterwards only the
 * segment's conntrack entry is usable.
 */
int sluice_segment_deliver(struct sluice_segment *segment, struct sock *sk)
{
	int err = sluice_segment_check_ipsec(segment, sk);

	if (err)
		return err;
	__skb_pull(segment->skb, sluice_segment_ip_size(segment));
	return sk_filter(sk, segment->skb) ? -EPERM : 0;
}
