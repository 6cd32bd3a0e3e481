// SPDX-License-Identifier: GPL-2.0-only
/*
 * What happens to a link that loses an address of its primary path.
 *
 * A link whose local address has gone takes no new channel. If the address went with its port or
 * device, the link may move to another path, and its open channels go on. The link then tells
 * the peer, and both ends set address.no_new_channels, so that new channels dial whoever has the
 * address now.
 *
 * A cluster fences a host by deleting an address from a working interface. A fenced link gives
 * up its connection, and takes no other until the address is back.
 */
#include "internal.h"

static bool sluice_link_has_address(const struct sluice_link *link)
{
	const struct sluice_path *path = &link->key.path;

	if (sluice_link_is_fixed(link) && sluice_link_is_established(link))
		return sluice_interface_has(link->snet->net, link->ifindex, &path->local);
	return sluice_net_has(link->snet->net, path->scope ?: link->vrf, &path->local);
}

static void sluice_link_lose_address(struct sluice_link *link, bool fence)
{
	spin_lock_bh(&link->lock);
	/* Another copy of the address may remain, as when its prefix length is changed. */
	if (fence && link->ifindex && sluice_link_has_address(link)) {
		spin_unlock_bh(&link->lock);
		return;
	}
	WRITE_ONCE(link->address.lost, true);
	if (fence) {
		WRITE_ONCE(link->address.fenced, true);
		sluice_link_interrupt(link, -EADDRNOTAVAIL, "the local address was deleted");
	}
	sluice_link_kick(link);
	spin_unlock_bh(&link->lock);

	sluice_link_notify_rma(link);
}

/* Called from the notifier, so that a fenced link has stopped when the deletion returns. */
void sluice_net_lose_address(struct sluice_net *snet, const struct in6_addr *addr, int ifindex,
			     bool fence)
{
	struct sluice_link *link;
	int bucket;

	spin_lock(&snet->lock);
	hash_for_each(snet->links, bucket, link, node) {
		if (ipv6_addr_equal(&link->key.path.local, addr) &&
		    (!sluice_addr_is_scoped(addr) || link->key.path.scope == ifindex))
			sluice_link_lose_address(link, fence);
	}
	spin_unlock(&snet->lock);
}

/* Under the link's lock, so that a deletion cannot come between the lookup and the stores. */
static void sluice_link_find_address(struct sluice_link *link)
{
	if (!sluice_link_has_address(link))
		return;
	WRITE_ONCE(link->address.lost, false);
	WRITE_ONCE(link->address.fenced, false);
}

/* Acts as if the peer had sent SLUICE_ADDRESSES_LOST. */
void sluice_link_lose_peer_address(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	WRITE_ONCE(link->address.peer_lost, true);
	WRITE_ONCE(link->address.no_new_channels, true);
	spin_unlock_bh(&link->lock);
}

/* Notices that a lost address is back. */
void sluice_link_review_address(struct sluice_link *link)
{
	if (!READ_ONCE(link->address.lost))
		return;
	spin_lock_bh(&link->lock);
	sluice_link_find_address(link);
	spin_unlock_bh(&link->lock);
}

/*
 * Records the link's interface before a handshake. Returns whether the local address still
 * exists: the notifier misses a deletion that comes before the link is in the table.
 */
bool sluice_link_set_interface(struct sluice_link *link, int ifindex)
{
	lockdep_assert_held(&link->setup);
	link->ifindex = ifindex;
	link->vrf = sluice_interface_vrf(link->snet->net, ifindex);
	if (sluice_link_is_loopback(link))
		return true;

	spin_lock_bh(&link->lock);
	WRITE_ONCE(link->address.lost, true);
	sluice_link_find_address(link);
	spin_unlock_bh(&link->lock);
	return !READ_ONCE(link->address.lost);
}

/* Whether the link may resume on @path. Under the link's lock. */
bool sluice_link_may_take(const struct sluice_link *link, const struct sluice_path *path)
{
	return !link->address.fenced &&
	       (!sluice_link_is_fixed(link) || sluice_path_equal(path, &link->key.path));
}
