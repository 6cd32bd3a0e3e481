/* SPDX-License-Identifier: GPL-2.0-only */
/* A TCP segment that is built only to test the rules. Callers hold RCU, with BHs off. */
#ifndef SLUICE_RULES_SEGMENT_H
#define SLUICE_RULES_SEGMENT_H

#include "rules.h"

/**
 * struct sluice_segment - a SYN or a SYN-ACK
 * @net: the namespace whose rules apply
 * @ends: the addresses and ports, as the segment's sender sees them
 * @seq: the TCP sequence number
 * @skb: the packet, or NULL once a netfilter hook has stolen it
 */
struct sluice_segment {
	struct net *net;
	struct sluice_tuple ends;
	u32 seq;
	struct sk_buff *skb;
};

static inline bool sluice_segment_is_ipv4(const struct sluice_segment *segment)
{
	return ipv6_addr_v4mapped(&segment->ends.path.remote);
}

/* segment.c */
int sluice_segment_syn(struct sluice_segment *syn, struct net *net,
		       const struct sluice_tuple *ends);
int sluice_segment_reply(struct sluice_segment *reply, const struct sluice_segment *syn);
bool sluice_segment_is_translated(const struct sluice_segment *segment);
int sluice_segment_send(struct sluice_segment *segment, struct sock *sk, struct dst_entry *dst);
int sluice_segment_receive(struct sluice_segment *segment, struct sock *sk, struct net_device *dev);
int sluice_segment_check_ipsec(struct sluice_segment *segment, struct sock *sk);
int sluice_segment_deliver(struct sluice_segment *segment, struct sock *sk);

/* netfilter.c */
bool sluice_netfilter_has_hooks(const struct net *net, bool ipv4);
int sluice_netfilter_run(struct sluice_segment *segment, unsigned int hook, struct net_device *dev);

#endif /* SLUICE_RULES_SEGMENT_H */
