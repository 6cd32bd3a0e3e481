// SPDX-License-Identifier: GPL-2.0-only
/*
 * Taking a segment through netfilter's hooks.
 *
 * The hooks are called one by one. nf_hook() would hand the segment to an NFQUEUE program, whose
 * verdict comes too late. nf_hook() would also confirm the conntrack entry, which would stay for
 * two minutes since no packet ever ends it.
 */
#include <linux/netfilter.h>
#include <linux/netfilter_ipv4.h>
#include <net/netfilter/nf_conntrack.h>

#include "segment.h"

#ifdef CONFIG_NETFILTER

#define SLUICE_TRACK_TRIES	8

static struct nf_hook_entries __rcu * const *sluice_netfilter_hooks(const struct net *net,
								    bool ipv4)
{
	return ipv4 ? net->nf.hooks_ipv4 : net->nf.hooks_ipv6;
}

/* AppArmor always has a hook, which acts only on a security mark that another hook has set. */
static bool sluice_netfilter_is_only_apparmor(const struct nf_hook_entries *entries)
{
	const struct nf_hook_ops *ops = nf_hook_entries_get_hook_ops(entries)[0];

	return entries->num_hook_entries == 1 && !entries->hooks[0].priv &&
	       ops->hooknum == NF_INET_POST_ROUTING && ops->priority == NF_IP_PRI_SELINUX_FIRST;
}

bool sluice_netfilter_has_hooks(const struct net *net, bool ipv4)
{
	const struct nf_hook_entries *entries;
	unsigned int hook;
	bool has = false;

	rcu_read_lock();
	for (hook = 0; hook < NF_INET_NUMHOOKS && !has; hook++) {
		entries = rcu_dereference(sluice_netfilter_hooks(net, ipv4)[hook]);
		has = entries && hook != NF_INET_FORWARD &&
		      !sluice_netfilter_is_only_apparmor(entries);
	}
	rcu_read_unlock();
	return has;
}

/* Conntrack confirms at the last two priorities. A chain of rules there has private data. */
static bool sluice_netfilter_confirms(const struct nf_hook_entries *entries, unsigned int i)
{
	return !entries->hooks[i].priv &&
	       nf_hook_entries_get_hook_ops(entries)[i]->priority >= NF_IP_PRI_LAST - 1;
}

/* The okfn, for a hook that steals the packet and passes it on by itself. */
static int sluice_netfilter_discard(struct net *net, struct sock *sk, struct sk_buff *skb)
{
	consume_skb(skb);
	return 0;
}

static bool sluice_netfilter_has_old_entry(const struct sk_buff *skb)
{
	enum ip_conntrack_info info;
	struct nf_conn *entry = nf_ct_get(skb, &info);

	return entry && !nf_ct_is_template(entry) && nf_ct_is_confirmed(entry);
}

/*
 * A real TCP connection can have the same addresses and ports, and its conntrack entry would
 * take the segment past the rules as established. In that case the conntrack hook alone is run
 * again, with a random source port.
 */
static unsigned int sluice_netfilter_call(const struct nf_hook_entry *hook, struct sk_buff *skb,
					  struct nf_hook_state *state)
{
	unsigned int verdict = nf_hook_entry_hookfn(hook, skb, state), tries = 0;
	__be16 port;

	while (verdict == NF_ACCEPT && sluice_netfilter_has_old_entry(skb)) {
		if (tries++ == SLUICE_TRACK_TRIES)
			return NF_DROP;
		nf_reset_ct(skb);
		port = tcp_hdr(skb)->source;
		tcp_hdr(skb)->source = htons(get_random_u32_below(U16_MAX) + 1);
		verdict = nf_hook_entry_hookfn(hook, skb, state);
		if (verdict == NF_ACCEPT)
			tcp_hdr(skb)->source = port;
	}
	return verdict;
}

/* @dev is where the segment leaves or arrives. */
int sluice_netfilter_run(struct sluice_segment *segment, unsigned int hook, struct net_device *dev)
{
	bool out = hook == NF_INET_LOCAL_OUT || hook == NF_INET_POST_ROUTING;
	bool ipv4 = sluice_segment_is_ipv4(segment);
	const struct nf_hook_entries *entries;
	struct nf_hook_state state;
	unsigned int i, verdict;

	entries = rcu_dereference(sluice_netfilter_hooks(segment->net, ipv4)[hook]);
	if (!entries)
		return 0;
	nf_hook_state_init(&state, hook, ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6, out ? NULL : dev,
			   out ? dev : NULL, out ? segment->skb->sk : NULL, segment->net,
			   sluice_netfilter_discard);

	for (i = 0; i < entries->num_hook_entries; i++) {
		if (sluice_netfilter_confirms(entries, i))
			continue;
		verdict = sluice_netfilter_call(&entries->hooks[i], segment->skb, &state);
		switch (verdict & NF_VERDICT_MASK) {
		case NF_ACCEPT:
			break;
		case NF_DROP:
			return -EPERM;
		case NF_STOLEN:
			segment->skb = NULL;
			/* Newer kernels free a dropped packet in the hook, and add an errno. */
			return NF_DROP_GETERR(verdict) ? -EPERM : -EREMOTE;
		default:
			return -EREMOTE;
		}
	}
	return sluice_segment_is_translated(segment) ? -EREMOTE : 0;
}

#else

bool sluice_netfilter_has_hooks(const struct net *net, bool ipv4)
{
	return false;
}

int sluice_netfilter_run(struct sluice_segment *segment, unsigned int hook, struct net_device *dev)
{
	return 0;
}

#endif
