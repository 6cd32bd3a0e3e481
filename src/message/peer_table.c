// SPDX-License-Identifier: GPL-2.0-only
/* An endpoint's table of peers: looking them up, and how long they are kept. */
#include "internal.h"

#define SLUICE_ALL_EVENTS	GENMASK(SLUICE_EVENT_TYPES - 1, 0)
#define SLUICE_RECONNECT_MIN	(HZ / 20)

#define sluice_msg_peer_of(ptr)	rb_entry(ptr, struct sluice_msg_peer, node)

/* The interface is part of a peer's name only if the peer's address is link-local. */
static int sluice_msg_peer_scope(const struct sluice_tuple *ends)
{
	return sluice_addr_is_scoped(&ends->path.remote) ? ends->path.scope : 0;
}

static int sluice_msg_peer_compare(const void *key, const struct rb_node *node)
{
	const struct sluice_tuple *a = key, *b = &sluice_msg_peer_of(node)->ends;

	return a->remote_port - b->remote_port ?: ipv6_addr_cmp(&a->path.remote, &b->path.remote) ?:
	       sluice_msg_peer_scope(a) - sluice_msg_peer_scope(b);
}

static bool sluice_msg_peer_less(struct rb_node *a, const struct rb_node *b)
{
	return sluice_msg_peer_compare(&sluice_msg_peer_of(a)->ends, b) < 0;
}

static struct sluice_msg_peer *sluice_msg_peer_find(struct sluice_msg_sock *msk,
						    const struct sluice_tuple *ends)
{
	return rb_entry_safe(rb_find(ends, &msk->tree, sluice_msg_peer_compare),
			     struct sluice_msg_peer, node);
}

struct sluice_msg_peer *sluice_msg_peer_by_id(struct sluice_msg_sock *msk, u64 id)
{
	struct sluice_msg_peer *mpeer = xa_load(&msk->index, SLUICE_PEER_INDEX(id));

	return mpeer && mpeer->id == id ? mpeer : ERR_PTR(-ENOENT);
}

/* A peer has gone. A ring may have to end a receive that names the peer. */
static void sluice_msg_peer_depart(struct sluice_msg_sock *msk)
{
	msk->departed = true;
	sluice_sk_alert(msk->sk);
}

/* Takes a peer out of the lookup tables, so that its address and index can be reused. */
void sluice_msg_peer_unlist(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	if (mpeer->removed)
		return;
	mpeer->removed = true;
	sluice_msg_peer_depart(msk);
	rb_erase(&mpeer->node, &msk->tree);
	xa_erase(&msk->index, SLUICE_PEER_INDEX(mpeer->id));
	WRITE_ONCE(msk->nr_peers, msk->nr_peers - 1);
}

static void sluice_msg_peer_free(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	sluice_msg_peer_unlist(msk, mpeer);
	sluice_event_withdraw(mpeer, SLUICE_ALL_EVENTS);
	list_del(&mpeer->queue);
	msk->nr_mpeers--;
	sluice_account_free(&sluice_sk(msk->sk)->account, mpeer, sizeof(*mpeer));
}

static bool sluice_msg_peers_forget_one(struct sluice_msg_sock *msk)
{
	if (list_empty(&msk->lru))
		return false;
	sluice_msg_peer_free(msk, list_first_entry(&msk->lru, struct sluice_msg_peer, queue));
	sluice_count(sluice_sk_net(msk->sk), SLUICE_COUNT_PEERS_FORGOTTEN, 1);
	return true;
}

static bool sluice_msg_peers_make_room(struct sluice_msg_sock *msk)
{
	if (msk->nr_mpeers < sluice_msg_sock_setting(msk, SLUICE_SET_MAX_PEERS) &&
	    sluice_user_may_reserve(sluice_sk(msk->sk)->account.user))
		return true;
	return sluice_msg_peers_forget_one(msk);
}

/* Finds or makes a peer, or returns an ERR_PTR(). sluice_msg_peer_requeue() must follow. */
struct sluice_msg_peer *sluice_msg_peer_get(struct sluice_msg_sock *msk,
					    const struct sluice_tuple *ends)
{
	struct sluice_msg_peer *mpeer = sluice_msg_peer_find(msk, ends);
	const struct sluice_account *account = &sluice_sk(msk->sk)->account;
	u32 index;
	int i;

	if (mpeer)
		return mpeer;
	if (!sluice_msg_peers_make_room(msk))
		return ERR_PTR(-ENOBUFS);
	mpeer = sluice_account_zalloc(account, sizeof(*mpeer));
	if (!mpeer)
		return ERR_PTR(-ENOMEM);
	if (xa_alloc(&msk->index, &index, mpeer, xa_limit_31b, GFP_KERNEL)) {
		sluice_account_free(account, mpeer, sizeof(*mpeer));
		return ERR_PTR(-ENOMEM);
	}

	msk->generation = msk->generation + 1 ?: 1;
	mpeer->id = (u64)msk->generation << 32 | index;
	mpeer->ends = *ends;
	INIT_LIST_HEAD(&mpeer->mchans);
	sluice_msg_sender_init(&mpeer->sender);
	INIT_LIST_HEAD(&mpeer->queue);
	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		INIT_LIST_HEAD(&mpeer->reports[i].node);
		mpeer->reports[i].index = i;
	}
	rb_add(&mpeer->node, &msk->tree, sluice_msg_peer_less);
	WRITE_ONCE(msk->nr_peers, msk->nr_peers + 1);
	msk->nr_mpeers++;
	return mpeer;
}

/*
 * Finds the peer at an address that the program gave, or returns an ERR_PTR(). With @create, an
 * unknown peer is made by sluice_msg_peer_get().
 */
struct sluice_msg_peer *sluice_msg_peer_by_address(struct sluice_msg_sock *msk,
						   const struct sockaddr_unsized *addr, int len,
						   bool create)
{
	struct sluice_msg_peer *mpeer;
	struct sluice_tuple ends;
	int err;

	err = sluice_sock_parse(msk->sk, addr, len, &ends);
	if (err)
		return ERR_PTR(err);
	if (!ends.remote_port)
		return ERR_PTR(-EINVAL);
	mpeer = sluice_msg_peer_find(msk, &ends);
	if (mpeer)
		return mpeer;

	/* The route may say what 0.0.0.0 stands for. */
	err = sluice_sock_route(msk->sk, &ends);
	if (!create)
		return sluice_msg_peer_find(msk, &ends) ?: ERR_PTR(-ENOENT);
	return err ? ERR_PTR(sluice_policy_count(msk->sk, err)) : sluice_msg_peer_get(msk, &ends);
}

/* A sender that was never admitted is not kept, or such senders could push out the real peers. */
static bool sluice_msg_peer_is_kept(const struct sluice_msg_sock *msk,
				    const struct sluice_msg_peer *mpeer)
{
	return sluice_sk_option(msk->sk, SLUICE_OPT_KEEP_PEERS) && !mpeer->removed &&
	       (mpeer->instance || mpeer->told);
}

/* Called after any change to a peer: puts the peer on the right list, or frees the peer. */
void sluice_msg_peer_requeue(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	list_del_init(&mpeer->queue);
	if (mpeer->error)
		sluice_msg_peer_depart(msk);
	if (mpeer->added) {
		if (mpeer->out)
			return;
		list_add_tail(&mpeer->queue, &msk->retries);
		sluice_msg_sock_plan(msk, SLUICE_TASK_RETRY, SLUICE_RECONNECT_MIN << msk->backoff);
	} else if (!mpeer->nr_chans) {
		if (!mpeer->present && !sluice_event_is_pending(mpeer, SLUICE_ALL_EVENTS) &&
		    !sluice_msg_peer_is_kept(msk, mpeer))
			sluice_msg_peer_free(msk, mpeer);
		else if (!sluice_msg_peer_loss(mpeer))
			list_add_tail(&mpeer->queue, &msk->lru);
	}
}

/* Frees all peers. The message channels must have been freed. */
void sluice_msg_peers_clear(struct sluice_msg_sock *msk)
{
	while (msk->tree.rb_node) {
		sluice_msg_peer_free(msk, sluice_msg_peer_of(msk->tree.rb_node));
		cond_resched();
	}
	while (!list_empty(&msk->reports))
		sluice_msg_peer_free(msk, sluice_events_first(msk));
}
