// SPDX-License-Identifier: GPL-2.0-only
/* An endpoint's table of peers: finding them, and how long they are kept. */
#include "internal.h"

#define SLUICE_ALL_EVENTS	GENMASK(SLUICE_EVENT_TYPES - 1, 0)
#define SLUICE_RECONTACT_MIN	(HZ / 20)

#define sluice_contact_of(ptr)	rb_entry(ptr, struct sluice_contact, node)

/* The interface is part of a peer's name only if its own address is link-local. */
static int sluice_contact_scope(const struct sluice_endpoints *ends)
{
	return sluice_addr_is_scoped(&ends->path.remote) ? ends->path.scope : 0;
}

static int sluice_contact_compare(const void *key, const struct rb_node *node)
{
	const struct sluice_endpoints *a = key, *b = &sluice_contact_of(node)->ends;

	return a->remote_port - b->remote_port ?: ipv6_addr_cmp(&a->path.remote, &b->path.remote) ?:
	       sluice_contact_scope(a) - sluice_contact_scope(b);
}

static bool sluice_contact_less(struct rb_node *a, const struct rb_node *b)
{
	return sluice_contact_compare(&sluice_contact_of(a)->ends, b) < 0;
}

struct sluice_contact *sluice_contact_find(struct sluice_mailbox *box,
					   const struct sluice_endpoints *ends)
{
	return rb_entry_safe(rb_find(ends, &box->tree, sluice_contact_compare),
			     struct sluice_contact, node);
}

struct sluice_contact *sluice_contact_by_id(struct sluice_mailbox *box, u64 id)
{
	struct sluice_contact *contact = xa_load(&box->index, SLUICE_PEER_INDEX(id));

	return contact && contact->id == id ? contact : ERR_PTR(-ENOENT);
}

/* A ring may have a receive that waits for it. */
static void sluice_contact_depart(struct sluice_mailbox *box)
{
	box->departed = true;
	sluice_sk_alert(box->sk);
}

/* Frees its address and its index for another. */
void sluice_contact_unlist(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	if (contact->removed)
		return;
	contact->removed = true;
	sluice_contact_depart(box);
	rb_erase(&contact->node, &box->tree);
	xa_erase(&box->index, SLUICE_PEER_INDEX(contact->id));
	WRITE_ONCE(box->nr_peers, box->nr_peers - 1);
}

static void sluice_contact_free(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	sluice_contact_unlist(box, contact);
	sluice_event_withdraw(contact, SLUICE_ALL_EVENTS);
	list_del(&contact->queue);
	box->nr_contacts--;
	sluice_account_free(&sluice_sk(box->sk)->account, contact, sizeof(*contact));
}

static bool sluice_contacts_forget_one(struct sluice_mailbox *box)
{
	if (list_empty(&box->spare))
		return false;
	sluice_contact_free(box, list_first_entry(&box->spare, struct sluice_contact, queue));
	sluice_count(sluice_sk_net(box->sk), SLUICE_COUNT_PEERS_FORGOTTEN, 1);
	return true;
}

static bool sluice_contacts_make_room(struct sluice_mailbox *box)
{
	if (box->nr_contacts < sluice_mailbox_setting(box, SLUICE_SET_MAX_PEERS) &&
	    sluice_user_may_reserve(sluice_sk(box->sk)->account.user))
		return true;
	return sluice_contacts_forget_one(box);
}

/* Finds or makes a contact, or returns an ERR_PTR(). sluice_contact_tidy() must follow. */
struct sluice_contact *sluice_contact_get(struct sluice_mailbox *box,
					  const struct sluice_endpoints *ends)
{
	struct sluice_contact *contact = sluice_contact_find(box, ends);
	const struct sluice_account *account = &sluice_sk(box->sk)->account;
	u32 index;
	int i;

	if (contact)
		return contact;
	if (!sluice_contacts_make_room(box))
		return ERR_PTR(-ENOBUFS);
	contact = sluice_account_zalloc(account, sizeof(*contact));
	if (!contact)
		return ERR_PTR(-ENOMEM);
	if (xa_alloc(&box->index, &index, contact, xa_limit_31b, GFP_KERNEL)) {
		sluice_account_free(account, contact, sizeof(*contact));
		return ERR_PTR(-ENOMEM);
	}

	box->generation = box->generation + 1 ?: 1;
	contact->id = (u64)box->generation << 32 | index;
	contact->ends = *ends;
	INIT_LIST_HEAD(&contact->lines);
	sluice_msg_sender_init(&contact->sender);
	INIT_LIST_HEAD(&contact->queue);
	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		INIT_LIST_HEAD(&contact->reports[i].node);
		contact->reports[i].index = i;
	}
	rb_add(&contact->node, &box->tree, sluice_contact_less);
	WRITE_ONCE(box->nr_peers, box->nr_peers + 1);
	box->nr_contacts++;
	return contact;
}

/* The same for an address that the program gave. Without @create, it may be -ENOENT. */
struct sluice_contact *sluice_contact_by_address(struct sluice_mailbox *box,
						 const struct sockaddr_unsized *addr, int len,
						 bool create)
{
	struct sluice_contact *contact;
	struct sluice_endpoints ends;
	int err;

	err = sluice_sock_parse(box->sk, addr, len, &ends);
	if (err)
		return ERR_PTR(err);
	if (!ends.remote_port)
		return ERR_PTR(-EINVAL);
	contact = sluice_contact_find(box, &ends);
	if (contact)
		return contact;

	/* The route may say what 0.0.0.0 stands for. */
	err = sluice_sock_route(box->sk, &ends);
	if (!create)
		return sluice_contact_find(box, &ends) ?: ERR_PTR(-ENOENT);
	return err ? ERR_PTR(sluice_policy_count(box->sk, err)) : sluice_contact_get(box, &ends);
}

/* After any change: puts a contact where it belongs, or frees it. */
void sluice_contact_tidy(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	list_del_init(&contact->queue);
	if (contact->error)
		sluice_contact_depart(box);
	if (contact->added) {
		if (contact->out)
			return;
		list_add_tail(&contact->queue, &box->retries);
		sluice_mailbox_plan(box, SLUICE_CHORE_RETRY, SLUICE_RECONTACT_MIN << box->backoff);
	} else if (!contact->nr_lines) {
		if (!contact->present && !sluice_event_is_pending(contact, SLUICE_ALL_EVENTS))
			sluice_contact_free(box, contact);
		else if (!sluice_contact_loss(contact))
			list_add_tail(&contact->queue, &box->spare);
	}
}

/* The lines have gone. */
void sluice_contacts_clear(struct sluice_mailbox *box)
{
	while (box->tree.rb_node) {
		sluice_contact_free(box, sluice_contact_of(box->tree.rb_node));
		cond_resched();
	}
	while (!list_empty(&box->reports))
		sluice_contact_free(box, sluice_events_first(box));
}
