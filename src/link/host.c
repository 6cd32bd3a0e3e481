// SPDX-License-Identifier: GPL-2.0-only
/*
 * The table of a host's links, and the life of a host.
 *
 * Links and listeners hold their namespace, so outside the initial one they are
 * kept only while the host has users. A namespace that is being deleted
 * therefore has none; only unloading the module finds any left.
 */
#include <linux/jhash.h>
#include <linux/wait_bit.h>

#include "internal.h"

unsigned int sluice_net_id __read_mostly;
const struct sluice_link_ops *sluice_link_ops __read_mostly;
struct workqueue_struct *sluice_link_wq __read_mostly;

bool sluice_host_is_wanted(struct sluice_host *host)
{
	return !READ_ONCE(host->stopping) &&
	       (net_eq(host->net, &init_net) || atomic_read(&host->users));
}

void sluice_host_use(struct sluice_host *host)
{
	if (!net_eq(host->net, &init_net) && atomic_inc_return(&host->users) == 1)
		sluice_service_rescan(host);
}

/* The caller still holds the namespace. */
void sluice_host_unuse(struct sluice_host *host)
{
	if (!net_eq(host->net, &init_net) && atomic_dec_and_test(&host->users))
		sluice_service_rescan(host);
}

/* All the slots of a path share a bucket. */
static u32 sluice_path_hash(const struct sluice_path *path)
{
	return jhash_2words(ipv6_addr_hash(&path->local), ipv6_addr_hash(&path->remote), 0);
}

u32 sluice_key_spread(const struct sluice_link_key *key)
{
	return (sluice_path_hash(&key->path) >> 1) + key->slot;
}

struct sluice_link *sluice_host_find(struct sluice_host *host, const struct sluice_link_key *key)
{
	struct sluice_link *link;

	lockdep_assert_held(&host->lock);
	hash_for_each_possible(host->links, link, node, sluice_path_hash(&key->path)) {
		if (link->key.slot == key->slot && link->key.mirror == key->mirror &&
		    sluice_path_equal(&link->key.path, &key->path))
			return link;
	}
	return NULL;
}

/* Finds or makes a link, and has @hold keep it alive before anybody can retire it. */
static struct sluice_link *sluice_host_hold_link(struct sluice_host *host,
						 const struct sluice_link_key *key,
						 void (*hold)(struct sluice_link *link))
{
	struct sluice_link *link, *fresh = NULL;

	do {
		spin_lock(&host->lock);
		link = sluice_host_find(host, key);
		if (!link && fresh) {
			swap(link, fresh);
			get_net(host->net);
			hash_add(host->links, &link->node, sluice_path_hash(&key->path));
			host->nr_links++;
		}
		if (link)
			hold(link);
		spin_unlock(&host->lock);

		if (!link)
			fresh = sluice_link_alloc(host, key);
	} while (!link && fresh);

	if (fresh)
		sluice_link_put(fresh);
	return link;
}

/* The slot with the fewest channels, and of those the first. */
static u8 sluice_host_choose_slot(struct sluice_host *host, const struct sluice_path *path)
{
	unsigned int slots = sluice_setting(host, SLUICE_SET_LINKS_PER_PEER);
	unsigned int load[SLUICE_WIRE_SLOTS] = {}, slot, best = 0;
	struct sluice_link *link;

	spin_lock(&host->lock);
	hash_for_each_possible(host->links, link, node, sluice_path_hash(path)) {
		if (!link->key.mirror && sluice_path_equal(&link->key.path, path))
			load[link->key.slot] = READ_ONCE(link->members);
	}
	spin_unlock(&host->lock);

	for (slot = 1; slot < slots; slot++) {
		if (load[slot] < load[best])
			best = slot;
	}
	return best;
}

/**
 * sluice_link_join() - become a member of a link, which is dialed if need be
 * @host: whose namespace the caller holds
 * @path: the member's addresses
 *
 * Return: the link, with a reference, or NULL if there is no memory.
 */
struct sluice_link *sluice_link_join(struct sluice_host *host, const struct sluice_path *path)
{
	struct sluice_link_key key = { .path = *path };

	if (sluice_path_is_loopback(path))
		key.path = (struct sluice_path) { IN6ADDR_LOOPBACK_INIT, IN6ADDR_LOOPBACK_INIT };
	key.slot = sluice_host_choose_slot(host, &key.path);
	return sluice_host_hold_link(host, &key, sluice_link_join_this);
}

static void sluice_link_pin(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	link->pins++;
	spin_unlock_bh(&link->lock);
}

/* Finds or makes a link, and keeps it from dying until sluice_host_unpin(). */
struct sluice_link *sluice_host_pin(struct sluice_host *host, const struct sluice_link_key *key)
{
	return sluice_host_hold_link(host, key, sluice_link_pin);
}

void sluice_host_unpin(struct sluice_link *link)
{
	rcu_read_lock();
	spin_lock_bh(&link->lock);
	link->pins--;
	sluice_link_kick(link);
	spin_unlock_bh(&link->lock);
	rcu_read_unlock();
}

/* Takes an idle link out of the table, unless somebody needs it. */
bool sluice_host_retire(struct sluice_link *link)
{
	struct sluice_host *host = link->host;
	struct net *net = host->net;
	bool unused;

	spin_lock(&host->lock);
	spin_lock_bh(&link->lock);
	unused = !link->members && !link->pins;
	if (unused) {
		sluice_link_set_state(link, SLUICE_LINK_S_DEAD);
		hash_del(&link->node);
		host->nr_links--;
	}
	spin_unlock_bh(&link->lock);
	spin_unlock(&host->lock);

	if (unused) {
		wake_up_var(host);
		put_net(net);
	}
	return unused;
}

void sluice_host_kick_links(struct sluice_host *host)
{
	struct sluice_link *link;
	int bucket;

	spin_lock(&host->lock);
	hash_for_each(host->links, bucket, link, node) {
		spin_lock_bh(&link->lock);
		sluice_link_kick(link);
		spin_unlock_bh(&link->lock);
	}
	spin_unlock(&host->lock);
}

static void sluice_link_describe(struct sluice_link *link, struct sluice_link_entry *entry)
{
	memcpy(&entry->local, &link->key.path.local, sizeof(entry->local));
	memcpy(&entry->remote, &link->key.path.remote, sizeof(entry->remote));
	entry->id = link->id;
	entry->slot = link->key.slot;

	spin_lock_bh(&link->lock);
	if (link->state == SLUICE_LINK_S_UP) {
		entry->status = SLUICE_LINK_UP;
		strscpy(entry->device, link->conn->device, sizeof(entry->device));
	} else if (link->members || link->state == SLUICE_LINK_S_ACCEPTING) {
		entry->status = SLUICE_LINK_CONNECTING;
	} else {
		entry->status = SLUICE_LINK_CLOSING;
	}
	entry->channels = link->members;
	entry->error = -link->error;
	entry->bytes_sent = link->stats.bytes_sent;
	entry->bytes_received = link->stats.bytes_received;
	entry->sends = link->stats.sends;
	entry->receives = link->stats.receives;
	spin_unlock_bh(&link->lock);
}

void sluice_host_list_links(struct sluice_host *host, struct sluice_listing *listing)
{
	struct sluice_link_entry *entry;
	struct sluice_link *link;
	int bucket;

	spin_lock(&host->lock);
	hash_for_each(host->links, bucket, link, node) {
		entry = sluice_listing_add(listing);
		if (entry)
			sluice_link_describe(link, entry);
	}
	spin_unlock(&host->lock);
}

static bool sluice_host_is_empty(struct sluice_host *host)
{
	bool empty;

	spin_lock(&host->lock);
	empty = !host->nr_links && list_empty(&host->knocks);
	spin_unlock(&host->lock);
	return empty;
}

static int __net_init sluice_host_init(struct net *net)
{
	struct sluice_host *host = sluice_host(net);
	int err;

	host->net = net;
	host->instance = get_random_u64();
	spin_lock_init(&host->lock);
	hash_init(host->links);
	INIT_LIST_HEAD(&host->knocks);

	host->counters = alloc_percpu(struct sluice_counters);
	if (!host->counters)
		return -ENOMEM;
	err = sluice_settings_init(&host->settings, net);
	if (err) {
		free_percpu(host->counters);
		return err;
	}
	sluice_service_start(host);
	return 0;
}

static void __net_exit sluice_host_exit(struct net *net)
{
	struct sluice_host *host = sluice_host(net);

	spin_lock(&host->lock);
	WRITE_ONCE(host->stopping, true);
	spin_unlock(&host->lock);

	sluice_service_stop(host);
	sluice_accept_stop(host);
	sluice_host_kick_links(host);
	wait_var_event(host, sluice_host_is_empty(host));

	sluice_settings_exit(&host->settings);
	free_percpu(host->counters);
}

static struct pernet_operations sluice_host_ops = {
	.init = sluice_host_init,
	.exit = sluice_host_exit,
	.id = &sluice_net_id,
	.size = sizeof(struct sluice_host),
};

static const struct sluice_fabric_ops sluice_link_fabric_ops = {
	.request = sluice_accept_request,
	.changed = sluice_service_rescan_all,
};

int sluice_links_init(const struct sluice_link_ops *ops)
{
	int err;

	sluice_link_ops = ops;
	sluice_link_wq = alloc_workqueue("sluice_link", WQ_UNBOUND, 0);
	if (!sluice_link_wq)
		return -ENOMEM;
	err = sluice_accept_init();
	if (err)
		goto destroy_wq;
	err = sluice_service_init();
	if (err)
		goto exit_accept;
	err = sluice_fabric_init(&sluice_link_fabric_ops);
	if (err)
		goto exit_service;
	err = register_pernet_subsys(&sluice_host_ops);
	if (err)
		goto exit_fabric;
	err = sluice_service_watch();
	if (err)
		goto unregister_pernet;

	/* Peers can connect as soon as modprobe returns. */
	sluice_service_settle(sluice_host(&init_net));
	return 0;

unregister_pernet:
	unregister_pernet_subsys(&sluice_host_ops);
exit_fabric:
	sluice_fabric_exit();
exit_service:
	sluice_service_exit();
exit_accept:
	sluice_accept_exit();
destroy_wq:
	destroy_workqueue(sluice_link_wq);
	return err;
}

/* No socket is left. Channels that linger are reset. */
void sluice_links_exit(void)
{
	sluice_service_unwatch();
	unregister_pernet_subsys(&sluice_host_ops);
	sluice_fabric_exit();
	sluice_service_exit();
	sluice_accept_exit();
	destroy_workqueue(sluice_link_wq);
}
