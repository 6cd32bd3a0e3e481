// SPDX-License-Identifier: GPL-2.0-only
/* A namespace's links, by key and by nonce, and its records of remote addresses. */
#include <linux/jhash.h>
#include <linux/wait_bit.h>

#include "internal.h"

/* All the slots of a path share a bucket. */
static u32 sluice_path_hash(const struct sluice_path *path)
{
	return jhash_2words(ipv6_addr_hash(&path->local), ipv6_addr_hash(&path->remote), 0);
}

/* Sets the parameters that all connections of a link have in common. */
void sluice_key_fill_params(struct sluice_net *snet, const struct sluice_link_key *key,
			    struct sluice_conn_params *params)
{
	params->vector_hint = (sluice_path_hash(&key->path) >> 1) + key->slot;
	params->traffic_class = key->traffic_class ?:
				sluice_setting(snet, SLUICE_SET_TRAFFIC_CLASS);
}

struct sluice_link *sluice_link_find(struct sluice_net *snet, const struct sluice_link_key *key)
{
	struct sluice_link *link;

	lockdep_assert_held(&snet->lock);
	hash_for_each_possible(snet->links, link, node, sluice_path_hash(&key->path)) {
		if (sluice_key_equal(&link->key, key) && !READ_ONCE(link->address.no_new_channels))
			return link;
	}
	return NULL;
}

/* Lets the peer's RESUME and RMA_CONNECT messages find the link. */
void sluice_link_hash_nonce(struct sluice_link *link)
{
	spin_lock(&link->snet->lock);
	hash_add(link->snet->links_by_nonce, &link->nonce_node, link->nonce);
	spin_unlock(&link->snet->lock);
}

void sluice_link_unhash_nonce(struct sluice_link *link)
{
	spin_lock(&link->snet->lock);
	hash_del(&link->nonce_node);
	spin_unlock(&link->snet->lock);
}

/* The link that an RMA_CONNECT or a RESUME on @path is for, or NULL if no link's proof matches. */
struct sluice_link *sluice_link_find_by_nonce(struct sluice_net *snet,
					      const struct sluice_path *path,
					      const struct sluice_cm_msg *cm_msg)
{
	struct sluice_link *link;

	lockdep_assert_held(&snet->lock);
	hash_for_each_possible(snet->links_by_nonce, link, nonce_node, le64_to_cpu(cm_msg->nonce)) {
		if (sluice_link_verify(link, cm_msg, path) &&
		    (sluice_link_is_established(link) ||
		     (cm_msg->kind == SLUICE_RESUME &&
		      READ_ONCE(link->state) == SLUICE_LINK_S_ACCEPTING)))
			return link;
	}
	return NULL;
}

void sluice_remote_put(struct sluice_remote *remote)
{
	if (refcount_dec_and_test(&remote->ref))
		kfree(remote);
}

static void sluice_remote_unlist(struct sluice_remote *remote)
{
	hash_del(&remote->node);
	sluice_remote_put(remote);
}

/* Call when the namespace has no links left. */
void sluice_net_drop_remotes(struct sluice_net *snet)
{
	struct sluice_remote *remote;
	struct hlist_node *next;
	int bucket;

	hash_for_each_safe(snet->remotes, bucket, next, remote, node)
		sluice_remote_unlist(remote);
}

/*
 * Finds the record of a remote address, or makes one from *@unused. The channels of a dead link
 * may still be counted in a record, so a record is dropped only when a later search finds it
 * unused.
 */
static struct sluice_remote *sluice_net_get_remote(struct sluice_net *snet,
						   const struct in6_addr *addr,
						   struct sluice_remote **unused)
{
	struct sluice_remote *remote;
	struct hlist_node *next;

	hash_for_each_possible_safe(snet->remotes, remote, next, node, ipv6_addr_hash(addr)) {
		if (ipv6_addr_equal(&remote->addr, addr)) {
			refcount_inc(&remote->ref);
			return remote;
		}
		if (refcount_read(&remote->ref) == 1)
			sluice_remote_unlist(remote);
	}
	swap(remote, *unused);
	refcount_set(&remote->ref, 2);
	remote->addr = *addr;
	hash_add(snet->remotes, &remote->node, ipv6_addr_hash(addr));
	return remote;
}

static void sluice_link_hash(struct sluice_net *snet, struct sluice_link *link,
			     struct sluice_remote **unused)
{
	get_net(snet->net);
	hash_add(snet->links, &link->node, sluice_path_hash(&link->key.path));
	WRITE_ONCE(snet->nr_links, snet->nr_links + 1);
	link->remote = sluice_net_get_remote(snet, &link->key.path.remote, unused);
	WRITE_ONCE(link->remote->links, link->remote->links + 1);
	sluice_failed_link_inherit(link);
}

static void sluice_link_unhash(struct sluice_net *snet, struct sluice_link *link)
{
	hash_del(&link->node);
	WRITE_ONCE(snet->nr_links, snet->nr_links - 1);
	WRITE_ONCE(link->remote->links, link->remote->links - 1);
	sluice_failed_link_add(link);
}

/* Finds or makes a link. @hold runs under snet->lock, before sluice_link_try_unhash() can. */
static struct sluice_link *sluice_net_hold_link(struct sluice_net *snet,
						const struct sluice_link_key *key,
						void (*hold)(struct sluice_link *link))
{
	struct sluice_link *link, *fresh = NULL;
	struct sluice_remote *unused = NULL;

	do {
		spin_lock(&snet->lock);
		link = sluice_link_find(snet, key);
		if (!link && fresh) {
			swap(link, fresh);
			sluice_link_hash(snet, link, &unused);
		}
		if (link)
			hold(link);
		spin_unlock(&snet->lock);

		if (!link) {
			fresh = sluice_link_alloc(snet, key);
			unused = kzalloc(sizeof(*unused), GFP_KERNEL);
		}
	} while (!link && fresh && unused);

	kfree(unused);
	if (fresh)
		sluice_link_put(fresh);
	return link;
}

/*
 * Returns the first slot with the fewest channels. If any links like @key have moved, only their
 * slots count, since a new link would dial only the path that they had to leave.
 */
static u8 sluice_net_choose_slot(struct sluice_net *snet, const struct sluice_link_key *key,
				 unsigned int first)
{
	unsigned int slots = sluice_setting(snet, SLUICE_SET_LINKS_PER_PEER);
	unsigned int load[SLUICE_MAX_LINKS] = {}, slot, best;
	struct sluice_link *link;
	unsigned long moved = 0;

	spin_lock(&snet->lock);
	hash_for_each_possible(snet->links, link, node, sluice_path_hash(&key->path)) {
		slot = link->key.slot - first;
		if (slot >= SLUICE_MAX_LINKS || link->key.passive ||
		    READ_ONCE(link->address.no_new_channels) ||
		    link->key.traffic_class != key->traffic_class ||
		    !sluice_path_equal(&link->key.path, &key->path))
			continue;
		load[slot] = READ_ONCE(link->nr_channels);
		if (READ_ONCE(link->moved))
			moved |= BIT(slot);
	}
	spin_unlock(&snet->lock);

	moved = moved ?: BIT(slots) - 1;
	best = __ffs(moved);
	for (slot = best + 1; slot < SLUICE_MAX_LINKS; slot++) {
		if ((moved & BIT(slot)) && load[slot] < load[best])
			best = slot;
	}
	return best;
}

/**
 * sluice_link_join() - add a channel to a link, which is created and dialed if need be
 * @snet: the namespace, which the caller holds
 * @path: the channel's addresses
 * @hash: channels with equal hashes share a link; zero selects the least used link
 * @fixed: the channel is bound to an interface, and needs a link that never moves
 * @traffic_class: the class that the channel has chosen, or zero
 *
 * Return: the link, with a reference, or NULL if there is no memory.
 */
struct sluice_link *sluice_link_join(struct sluice_net *snet, const struct sluice_path *path,
				     u32 hash, bool fixed, u8 traffic_class)
{
	unsigned int first = fixed && !sluice_path_is_loopback(path) ? SLUICE_WIRE_FIXED_SLOT : 0;
	struct sluice_link_key key = { .path = *path };

	if (sluice_path_is_loopback(path))
		key.path = (struct sluice_path) { IN6ADDR_LOOPBACK_INIT, IN6ADDR_LOOPBACK_INIT };
	else
		key.traffic_class = traffic_class;
	key.slot = first + (hash ? hash % sluice_setting(snet, SLUICE_SET_LINKS_PER_PEER) :
				   sluice_net_choose_slot(snet, &key, first));
	return sluice_net_hold_link(snet, &key, sluice_link_add_channel);
}

static void sluice_link_pin(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	link->pins++;
	spin_unlock_bh(&link->lock);
}

/* Finds or makes a link, and keeps it from dying until sluice_link_unpin(). */
struct sluice_link *sluice_link_get_pinned(struct sluice_net *snet,
					   const struct sluice_link_key *key)
{
	return sluice_net_hold_link(snet, key, sluice_link_pin);
}

void sluice_link_unpin(struct sluice_link *link)
{
	rcu_read_lock();
	spin_lock_bh(&link->lock);
	link->pins--;
	sluice_link_kick(link);
	spin_unlock_bh(&link->lock);
	rcu_read_unlock();
}

/* Takes an idle link out of the table, unless it has channels or pins. Returns whether it did. */
bool sluice_link_try_unhash(struct sluice_link *link)
{
	struct sluice_net *snet = link->snet;
	struct net *net = snet->net;
	bool unused;

	spin_lock(&snet->lock);
	spin_lock_bh(&link->lock);
	unused = !link->nr_channels && !link->pins;
	if (unused)
		sluice_link_set_state(link, SLUICE_LINK_S_DEAD);
	spin_unlock_bh(&link->lock);
	if (unused)
		sluice_link_unhash(snet, link);
	spin_unlock(&snet->lock);

	if (unused) {
		wake_up_var(snet);
		put_net(net);
	}
	return unused;
}

void sluice_net_kick_links(struct sluice_net *snet)
{
	struct sluice_link *link;
	int bucket;

	spin_lock(&snet->lock);
	hash_for_each(snet->links, bucket, link, node) {
		spin_lock_bh(&link->lock);
		sluice_link_kick(link);
		spin_unlock_bh(&link->lock);
	}
	spin_unlock(&snet->lock);
}
