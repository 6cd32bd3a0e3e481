// SPDX-License-Identifier: GPL-2.0-only
/*
 * Alternative paths to a link's peer, for failover.
 *
 * Each end names one address on each of its other RDMA interfaces, in an ADDRESSES frame. No
 * QUERY confirms these addresses, so they serve only to resume this link and for its stripes,
 * and never identify a peer.
 */
#include "internal.h"

static_assert(sizeof(struct sluice_frame_header) +
	      sizeof_field(struct sluice_address_list, addrs) <= SLUICE_TURN_ROOM);

static size_t sluice_address_list_size(const struct sluice_address_list *list)
{
	return list->count * sizeof(list->addrs[0]);
}

/* Whether @link could move to @address, which must be of @like's family. */
bool sluice_address_can_serve(const struct sluice_address *address, const struct sluice_link *link,
			      const struct in6_addr *like)
{
	return address->listener && !sluice_listener_is_lost(address->listener) &&
	       !sluice_addr_is_scoped(&address->addr) &&
	       ipv6_addr_v4mapped(&address->addr) == ipv6_addr_v4mapped(like) &&
	       sluice_interface_vrf(link->snet->net, address->ifindex) == link->vrf;
}

/* Collects one address from each interface but the link's primary one, until @others is full. */
static void sluice_paths_others(const struct sluice_link *link, struct sluice_address_list *others)
{
	struct sluice_net *snet = link->snet;
	int taken[SLUICE_WIRE_ADDRESSES];
	struct sluice_address *address;
	unsigned int i;

	mutex_lock(&snet->listeners_lock);
	list_for_each_entry(address, &snet->addresses, node) {
		for (i = 0; i < others->count && taken[i] != address->ifindex; i++)
			;
		if (i < others->count || i == ARRAY_SIZE(taken) ||
		    address->ifindex == link->ifindex ||
		    !sluice_address_can_serve(address, link, &link->key.path.local))
			continue;
		taken[i] = address->ifindex;
		others->addrs[others->count++] = address->addr;
	}
	mutex_unlock(&snet->listeners_lock);
}

/*
 * Chooses the local address of @path, and returns false if none can serve. Prefers the remote
 * address's subnet, and then an interface other than the primary one, which a route lookup would
 * not avoid.
 */
static bool sluice_paths_choose_local(const struct sluice_link *link, struct sluice_path *path)
{
	struct sluice_net *snet = link->snet;
	struct sluice_address *address;
	int score, best = -1;

	if (sluice_addr_is_scoped(&path->remote))
		return false;
	mutex_lock(&snet->listeners_lock);
	list_for_each_entry(address, &snet->addresses, node) {
		score = 2 * ipv6_prefix_equal(&address->addr, &path->remote, address->prefix_len) +
			(address->ifindex != link->ifindex);
		if (score > best && sluice_address_can_serve(address, link, &path->remote)) {
			best = score;
			path->local = address->addr;
		}
	}
	mutex_unlock(&snet->listeners_lock);
	return best >= 0;
}

/* Updates link->ours after a scan. Returns whether the list has changed. */
static bool sluice_paths_review(struct sluice_link *link)
{
	struct sluice_address_list ours = { .no_stripes = link->ours.no_stripes };
	u32 scans = READ_ONCE(link->snet->scans);
	bool changed;

	if (link->scans == scans || !link->ifindex || sluice_link_is_fixed(link) ||
	    !sluice_setting(link->snet, SLUICE_SET_FAILOVER))
		return false;
	link->scans = scans;
	sluice_paths_others(link, &ours);

	spin_lock_bh(&link->lock);
	changed = ours.count != link->ours.count ||
		  memcmp(ours.addrs, link->ours.addrs, sluice_address_list_size(&ours));
	link->ours = ours;
	spin_unlock_bh(&link->lock);
	return changed;
}

/* Updates link->ours after a change of the settings. Returns whether the peer must be told. */
static bool sluice_paths_review_stripes(struct sluice_link *link)
{
	bool no_stripes = !sluice_link_may_stripe(link);

	if (no_stripes == link->ours.no_stripes)
		return false;
	spin_lock_bh(&link->lock);
	link->ours.no_stripes = no_stripes;
	spin_unlock_bh(&link->lock);
	return link->ours.count;
}

/* Sends an ADDRESSES frame if link->ours or address.lost has changed. */
void sluice_paths_announce(struct sluice_link *link)
{
	bool changed = sluice_paths_review_stripes(link);

	changed |= sluice_paths_review(link);
	if (!changed && READ_ONCE(link->address.lost) == READ_ONCE(link->address.told))
		return;
	local_bh_disable();
	sluice_link_schedule(link, &link->addr_source, sizeof(struct sluice_frame_header));
	sluice_link_push(link);
	local_bh_enable();
}

void sluice_paths_fill(struct sluice_tx_source *source, struct sluice_writer *writer)
{
	struct sluice_frame frame = { .type = SLUICE_FRAME_ADDRESSES };
	struct sluice_link *link = writer->link;

	spin_lock(&link->lock);
	/*
	 * Set address.no_new_channels only when the peer is told. Otherwise a new link could dial
	 * with this key, and its HELLO would end the link at the peer.
	 */
	WRITE_ONCE(link->address.told, link->address.lost);
	if (link->address.lost) {
		WRITE_ONCE(link->address.no_new_channels, true);
		frame.flags = SLUICE_ADDRESSES_LOST;
	}
	if (link->ours.no_stripes && link->ours.count)
		frame.flags |= SLUICE_ADDRESSES_NO_STRIPES;
	frame.len = sluice_address_list_size(&link->ours);
	frame.payload = link->ours.addrs;
	sluice_writer_put_frame(writer, &frame);
	spin_unlock(&link->lock);
}

enum sluice_fault sluice_paths_frame(struct sluice_link *link, const struct sluice_frame *frame,
				     struct sluice_buffer *buf)
{
	struct sluice_address_list theirs = { .count = frame->len / sizeof(struct in6_addr) };
	const struct in6_addr *addr;

	if (frame->len != sluice_address_list_size(&theirs))
		return SLUICE_FAULT_FRAME_SIZE;
	if (frame->channel || frame->window)
		return SLUICE_FAULT_RESERVED;
	theirs.no_stripes = frame->flags & SLUICE_ADDRESSES_NO_STRIPES;
	memcpy(theirs.addrs, frame->payload, frame->len);
	for (addr = theirs.addrs; addr < theirs.addrs + theirs.count; addr++) {
		if (sluice_addr_is_any(addr) || sluice_addr_is_loopback(addr) ||
		    sluice_addr_is_scoped(addr))
			return SLUICE_FAULT_ADDRESS;
	}

	spin_lock(&link->lock);
	link->theirs = theirs;
	WRITE_ONCE(link->address.peer_lost, frame->flags & SLUICE_ADDRESSES_LOST);
	if (link->address.peer_lost)
		WRITE_ONCE(link->address.no_new_channels, true);
	spin_unlock(&link->lock);
	return SLUICE_OK;
}

/*
 * Makes a new path to link->theirs.addrs[@index], or for SLUICE_WIRE_ADDRESSES to the primary
 * remote address. Returns whether the link may try that path.
 */
static bool sluice_paths_make(struct sluice_link *link, unsigned int index,
			      struct sluice_path *path)
{
	bool named, usable;

	*path = (struct sluice_path) { .remote = link->key.path.remote };
	spin_lock_bh(&link->lock);
	named = index < link->theirs.count;
	if (named)
		path->remote = link->theirs.addrs[index];
	usable = (named || (index == SLUICE_WIRE_ADDRESSES && !link->address.peer_lost)) &&
		 sluice_link_may_take(link, path);
	spin_unlock_bh(&link->lock);

	return usable && sluice_setting(link->snet, SLUICE_SET_FAILOVER) &&
	       sluice_prefixes_allow(&link->snet->prefixes, &path->remote) &&
	       sluice_paths_choose_local(link, path) && !sluice_link_has_used(link, path);
}

/* Picks paths round robin: the last connection's path, the primary path, and then the others. */
void sluice_paths_next(struct sluice_link *link, struct sluice_path *path)
{
	unsigned int index, tries;

	for (tries = 0; tries < SLUICE_WIRE_ADDRESSES + 3; tries++) {
		index = link->resume.cursor++ % (SLUICE_WIRE_ADDRESSES + 3);
		if (index >= 2 && sluice_paths_make(link, index - 2, path))
			return;
		*path = index ? link->key.path : link->via;
		if (!index && (!link->moved ||
			       sluice_prefixes_allow(&link->snet->prefixes, &path->remote)))
			return;
		if (index == 1 && link->moved && !READ_ONCE(link->address.peer_lost))
			return;
	}
	*path = link->key.path;
}
