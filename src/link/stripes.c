// SPDX-License-Identifier: GPL-2.0-only
/*
 * The paths of a link's stripes: RMA connections that carry large READs and WRITEs beside the main
 * one. They take the paths that the link could fail over to, if each has a port to itself that is
 * about as fast as the link's. An end knows only its own ports, so both ends check.
 */
#include "internal.h"

/* A port that is this many times slower or faster than the link's serves another purpose. */
#define SLUICE_RATE_RATIO	4

/* The local ports that a link's RMA connections use. The first is that of the link itself. */
struct sluice_used_ports {
	unsigned int count;
	struct sluice_rdma_port ports[SLUICE_WIRE_RMA_SLOTS];
};

/* Whether this end's settings allow stripes on @link. */
bool sluice_link_may_stripe(const struct sluice_link *link)
{
	return sluice_setting(link->snet, SLUICE_SET_STRIPING) &&
	       sluice_setting(link->snet, SLUICE_SET_FAILOVER) && !sluice_link_is_fixed(link);
}

/* Adds the port of the local address of @path. Returns false if that has no listener. */
static bool sluice_ports_add(struct sluice_used_ports *used, struct sluice_net *snet,
			     const struct sluice_path *path)
{
	struct sluice_address *address;

	address = sluice_address_find(&snet->addresses, &path->local, path->scope);
	if (!address || !address->listener)
		return false;
	used->ports[used->count++] = sluice_listener_port(address->listener);
	return true;
}

/* Adds the port of @address, if the port is not in use yet and has a comparable rate. */
static bool sluice_ports_add_stripe(struct sluice_used_ports *used,
				    const struct sluice_address *address)
{
	struct sluice_rdma_port port = sluice_listener_port(address->listener);
	u32 rate = used->ports[0].rate;
	unsigned int i;

	for (i = 0; i < used->count; i++) {
		if (used->ports[i].device == port.device && used->ports[i].number == port.number)
			return false;
	}
	if (max(rate, port.rate) >= SLUICE_RATE_RATIO * min(rate, port.rate))
		return false;
	used->ports[used->count++] = port;
	return true;
}

static bool sluice_address_is_beside(const struct sluice_address *address,
				     const struct in6_addr *remote)
{
	return ipv6_prefix_equal(&address->addr, remote, address->prefix_len);
}

/*
 * Chooses the local address for a stripe to @path->remote. If no local address is on that subnet,
 * the path is routed, and starts from an address that none of @theirs shares a subnet with.
 */
static bool sluice_stripe_choose_local(const struct sluice_link *link, struct sluice_path *path,
				       const struct sluice_address_list *theirs,
				       struct sluice_used_ports *used)
{
	const struct sluice_address *address;
	bool routed = true, fits;
	unsigned int i;

	list_for_each_entry(address, &link->snet->addresses, node)
		routed &= !sluice_address_is_beside(address, &path->remote);
	list_for_each_entry(address, &link->snet->addresses, node) {
		fits = routed || sluice_address_is_beside(address, &path->remote);
		for (i = 0; routed && i < theirs->count; i++)
			fits &= !sluice_address_is_beside(address, &theirs->addrs[i]);
		if (fits && sluice_address_can_serve(address, link, &path->remote) &&
		    sluice_ports_add_stripe(used, address)) {
			path->local = address->addr;
			return true;
		}
	}
	return false;
}

/* Copies the peer's other addresses. The primary one takes the place of that which @link uses. */
static struct sluice_path sluice_stripes_remotes(struct sluice_link *link,
						 struct sluice_address_list *theirs)
{
	struct sluice_path via;
	unsigned int i;

	spin_lock_bh(&link->lock);
	via = link->via;
	*theirs = link->theirs;
	for (i = 0; i < theirs->count; i++) {
		if (ipv6_addr_equal(&theirs->addrs[i], &via.remote) && !link->address.peer_lost)
			theirs->addrs[i] = link->key.path.remote;
	}
	spin_unlock_bh(&link->lock);
	return via;
}

/* Fills in @paths by slot, and returns a bit for each slot that may have a stripe. May sleep. */
unsigned long sluice_link_find_stripes(struct sluice_link *link, struct sluice_path *paths)
{
	struct sluice_net *snet = link->snet;
	struct sluice_used_ports used = {};
	struct sluice_address_list theirs;
	unsigned long slots = 0;
	struct sluice_path via;
	unsigned int slot;

	via = sluice_stripes_remotes(link, &theirs);
	if (!theirs.count || theirs.no_stripes || !sluice_link_may_stripe(link) ||
	    sluice_link_is_fenced(link))
		return 0;
	mutex_lock(&snet->listeners_lock);
	sluice_ports_add(&used, snet, &via);
	for (slot = 1; used.count && slot <= theirs.count; slot++) {
		struct sluice_path *path = &paths[slot];

		*path = (struct sluice_path) { .remote = theirs.addrs[slot - 1] };
		if (!ipv6_addr_equal(&path->remote, &via.remote) &&
		    !sluice_addr_is_scoped(&path->remote) &&
		    sluice_prefixes_allow(&snet->prefixes, &path->remote) &&
		    sluice_stripe_choose_local(link, path, &theirs, &used))
			slots |= BIT(slot);
	}
	mutex_unlock(&snet->listeners_lock);
	return slots;
}

/* Whether the host's rules still allow a stripe that the peer has dialed on @path. */
bool sluice_link_allows_stripe(struct sluice_link *link, const struct sluice_path *path)
{
	return sluice_prefixes_allow(&link->snet->prefixes, &path->remote);
}

/* Whether the peer may have a stripe on @path, beside its stripes on @others. May sleep. */
bool sluice_link_accepts_stripe(struct sluice_link *link, const struct sluice_path *path,
				const struct sluice_path *others, unsigned int nr_others)
{
	struct sluice_path via = sluice_link_via(link);
	struct sluice_net *snet = link->snet;
	struct sluice_used_ports used = {};
	struct sluice_address *address;
	bool accepts;

	mutex_lock(&snet->listeners_lock);
	accepts = sluice_link_may_stripe(link) && sluice_ports_add(&used, snet, &via);
	while (nr_others--)
		sluice_ports_add(&used, snet, others++);
	address = sluice_address_find(&snet->addresses, &path->local, path->scope);
	accepts = accepts && address && sluice_address_can_serve(address, link, &path->remote) &&
		  sluice_listener_has_keys(address->listener) &&
		  sluice_ports_add_stripe(&used, address);
	mutex_unlock(&snet->listeners_lock);
	return accepts;
}
