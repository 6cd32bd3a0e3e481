// SPDX-License-Identifier: GPL-2.0-only
/*
 * Listing and ending links, for an administrator. A failed link usually leaves the table at once,
 * so the last few failed links are remembered, each until a new link has its key.
 */
#include "internal.h"

#define SLUICE_MAX_FAILED	32

struct sluice_failed_link {
	struct list_head node;
	struct sluice_link_key key;
	const char *reason;
	struct sluice_link_entry entry;
};

/* The administrator's text for an errno of a connection or a dial; NULL if that is no failure. */
const char *sluice_link_explain(int err)
{
	switch (err) {
	case -ECONNRESET:
		return "the queue pair was disconnected or flushed";
	case -ETIMEDOUT:
		return "the adapter got no answer";
	case -ENETDOWN:
		return "the device was removed, or its address changed";
	case -ENOLINK:
		return "the port went down";
	case -ENODEV:
	case -EADDRNOTAVAIL:
		return "no RDMA device has the local address";
	case -EHOSTUNREACH:
	case -ENETUNREACH:
		return "the peer's address is unreachable";
	case -EPROTONOSUPPORT:
		return "Sluice does not listen at the peer's address";
	case -EPROTO:
		return "no protocol version in common, or a bad connection request";
	case -EACCES:
		return "the peer does not accept this address";
	case -EPERM:
		return "the peer is outside allowed_prefixes";
	case -EUSERS:
		return "the peer has too many links with this address";
	case -EOPNOTSUPP:
		return "the device is siw, and siw_mended is not set";
	case -EADDRINUSE:
		return "something else has Sluice's port";
	case -ENOMEM:
		return "out of memory";
	case -EBUSY:
		return NULL;
	default:
		return "the queue pair failed";
	}
}

static enum sluice_link_state sluice_link_state(const struct sluice_link *link)
{
	if (link->state == SLUICE_LINK_S_UP)
		return SLUICE_LINK_UP;
	if (link->state == SLUICE_LINK_S_DEAD)
		return SLUICE_LINK_FAILED;
	if (sluice_link_is_established(link))
		return SLUICE_LINK_RESUMING;
	if (link->nr_channels || link->state == SLUICE_LINK_S_ACCEPTING)
		return SLUICE_LINK_CONNECTING;
	return SLUICE_LINK_CLOSING;
}

static void sluice_link_describe(struct sluice_link *link, struct sluice_link_entry *entry)
{
	memcpy(&entry->local, &link->key.path.local, sizeof(entry->local));
	memcpy(&entry->remote, &link->key.path.remote, sizeof(entry->remote));
	entry->id = link->id;
	entry->slot = link->key.slot;

	spin_lock_bh(&link->lock);
	memcpy(&entry->via_local, &link->via.local, sizeof(entry->via_local));
	memcpy(&entry->via_remote, &link->via.remote, sizeof(entry->via_remote));
	entry->state = sluice_link_state(link);
	if (entry->state == SLUICE_LINK_UP) {
		strscpy(entry->device, link->conn->device, sizeof(entry->device));
		entry->traffic_class = link->conn->traffic_class;
	}
	entry->rtt_us = link->rtt_timer.rtt.smoothed_us;
	entry->channels = link->nr_channels;
	entry->error = -link->failure.error;
	strscpy(entry->reason, link->failure.reason ?: "", sizeof(entry->reason));
	entry->bytes_sent = link->stats.bytes_sent;
	entry->bytes_received = link->stats.bytes_received;
	entry->sends = link->stats.sends;
	entry->receives = link->stats.receives;
	entry->resumes = link->stats.resumes;
	spin_unlock_bh(&link->lock);
}

struct sluice_rtt sluice_link_rtt(struct sluice_link *link)
{
	struct sluice_rtt rtt;

	spin_lock_bh(&link->lock);
	rtt = link->rtt_timer.rtt;
	spin_unlock_bh(&link->lock);
	return rtt;
}

void sluice_net_list_links(struct sluice_net *snet, struct sluice_listing *listing)
{
	struct sluice_failed_link *failed;
	struct sluice_link_entry *entry;
	struct sluice_link *link;
	int bucket;

	for (bucket = 0; bucket < HASH_SIZE(snet->links); bucket++) {
		spin_lock(&snet->lock);
		hlist_for_each_entry(link, &snet->links[bucket], node) {
			entry = sluice_listing_add(listing);
			if (entry)
				sluice_link_describe(link, entry);
		}
		spin_unlock(&snet->lock);
		cond_resched();
	}
	spin_lock(&snet->lock);
	list_for_each_entry(failed, &snet->failed, node) {
		entry = sluice_listing_add(listing);
		if (entry)
			*entry = failed->entry;
	}
	spin_unlock(&snet->lock);
}

void sluice_net_list_paths(struct sluice_net *snet, struct sluice_listing *listing)
{
	struct sluice_tx_source *rma_source;
	struct sluice_link *link;
	int bucket;

	for (bucket = 0; bucket < HASH_SIZE(snet->links); bucket++) {
		spin_lock(&snet->lock);
		rcu_read_lock_bh();
		hlist_for_each_entry(link, &snet->links[bucket], node) {
			rma_source = sluice_link_rma_source(link);
			if (rma_source)
				sluice_rma_ops->list(rma_source, listing);
		}
		rcu_read_unlock_bh();
		spin_unlock(&snet->lock);
		cond_resched();
	}
}

/* Returns zero, or -ENOENT. */
int sluice_net_kill_link(struct sluice_net *snet, u64 id)
{
	struct sluice_link *link = NULL;
	int bucket;

	for (bucket = 0; !link && bucket < HASH_SIZE(snet->links); bucket++) {
		spin_lock(&snet->lock);
		hlist_for_each_entry(link, &snet->links[bucket], node) {
			if (link->id == id)
				break;
		}
		if (link)
			sluice_link_break(link, -ECONNABORTED, false, "ended by an administrator");
		spin_unlock(&snet->lock);
		cond_resched();
	}
	return link ? 0 : -ENOENT;
}

static void sluice_failed_link_free(struct sluice_failed_link *failed)
{
	list_del(&failed->node);
	kfree(failed);
}

void sluice_failed_links_trim(struct sluice_net *snet, unsigned int most)
{
	struct sluice_failed_link *failed, *next;
	unsigned int count = 0;

	list_for_each_entry_safe(failed, next, &snet->failed, node) {
		if (++count > most)
			sluice_failed_link_free(failed);
	}
}

/* Remembers a link that leaves the namespace's table, if a failure ended it. */
void sluice_failed_link_add(struct sluice_link *link)
{
	struct sluice_failed_link *failed;

	lockdep_assert_held(&link->snet->lock);
	if (!link->failure.fatal)
		return;
	failed = kzalloc(sizeof(*failed), GFP_NOWAIT | __GFP_NOWARN);
	if (!failed)
		return;
	failed->key = link->key;
	failed->reason = link->failure.reason;
	sluice_link_describe(link, &failed->entry);
	list_add(&failed->node, &link->snet->failed);
	sluice_failed_links_trim(link->snet, SLUICE_MAX_FAILED);
}

/* A link that enters the table takes over the last failure recorded for its key. */
void sluice_failed_link_inherit(struct sluice_link *link)
{
	struct sluice_failed_link *failed;

	lockdep_assert_held(&link->snet->lock);
	list_for_each_entry(failed, &link->snet->failed, node) {
		if (sluice_key_equal(&failed->key, &link->key)) {
			link->failure.error = -failed->entry.error;
			link->failure.reason = failed->reason;
			sluice_failed_link_free(failed);
			return;
		}
	}
}
