// SPDX-License-Identifier: GPL-2.0-only
/* The life of a bridge. Whoever found it with bottom halves off may lock it. */
#include "internal.h"

/* Only while something waits. It adds to the pause of a failover. */
#define SLUICE_BRIDGE_TICK	(HZ / 8)

struct workqueue_struct *sluice_bridge_wq;

/* Something waits for the peer, which may acknowledge everything and still never answer. */
void sluice_bridge_watch(struct sluice_bridge *bridge)
{
	lockdep_assert_held(&bridge->lock);
	if (!bridge->dead && !delayed_work_pending(&bridge->work))
		queue_delayed_work(sluice_bridge_wq, &bridge->work, SLUICE_BRIDGE_TICK);
}

void sluice_bridge_kick(struct sluice_bridge *bridge)
{
	lockdep_assert_held(&bridge->lock);
	if (!bridge->dead)
		mod_delayed_work(sluice_bridge_wq, &bridge->work, 0);
}

/* Also sends what has been asked or answered. Not from the link's own callbacks. */
void sluice_bridge_unlock(struct sluice_bridge *bridge)
	__releases(&bridge->lock)
{
	bool push = !bridge->dead && (bridge->ready || !list_empty(&bridge->unsent));

	spin_unlock(&bridge->lock);
	if (push)
		sluice_link_push(bridge->link);
	local_bh_enable();
}

static void sluice_bridge_work(struct work_struct *work)
{
	struct sluice_bridge *bridge = container_of(to_delayed_work(work), struct sluice_bridge,
						    work);
	bool waits;

	waits = sluice_initiator_work(bridge);
	sluice_owner_work(bridge);
	sluice_atomics_expire(bridge);
	spin_lock_bh(&bridge->lock);
	if (sluice_calls_are_pending(bridge) || waits) {
		sluice_bridge_watch(bridge);
		sluice_link_expect_answers(bridge->link);
	}
	sluice_bridge_unlock(bridge);
}

static struct sluice_bridge *sluice_bridge_alloc(struct sluice_link *link)
{
	struct sluice_bridge *bridge = kzalloc(sizeof(*bridge), GFP_ATOMIC | __GFP_NOWARN);

	if (!bridge)
		return NULL;
	bridge->link = link;
	bridge->source.fill = sluice_calls_fill;
	INIT_LIST_HEAD(&bridge->source.turn);
	INIT_DELAYED_WORK(&bridge->work, sluice_bridge_work);
	spin_lock_init(&bridge->lock);
	INIT_LIST_HEAD(&bridge->unsent);
	INIT_LIST_HEAD(&bridge->out.queues);
	INIT_LIST_HEAD(&bridge->out.turns);
	xa_init_flags(&bridge->out.permits, XA_FLAGS_LOCK_BH);
	xa_init_flags(&bridge->in.bindings, XA_FLAGS_LOCK_BH);
	INIT_LIST_HEAD(&bridge->in.revoking);
	INIT_LIST_HEAD(&bridge->in.released);
	return bridge;
}

/* Finds or makes the bridge of an established link, or an ERR_PTR(). Bottom halves are off. */
struct sluice_bridge *sluice_bridge_get(struct sluice_link *link)
{
	struct sluice_tx_source *rma_source = sluice_link_rma_source(link);
	struct sluice_bridge *fresh;

	if (rma_source)
		return sluice_bridge_of(rma_source);
	fresh = sluice_bridge_alloc(link);
	if (!fresh)
		return ERR_PTR(-ENOMEM);
	rma_source = sluice_link_set_rma_source(link, &fresh->source);
	if (rma_source != &fresh->source)
		kfree(fresh);
	return rma_source ? sluice_bridge_of(rma_source) : ERR_PTR(-ECONNRESET);
}

static enum sluice_cm_status sluice_bridge_request(struct sluice_link *link, struct sluice_conn *conn,
						   const struct sluice_side *side)
{
	struct sluice_bridge *bridge = sluice_bridge_get(link);
	bool free;

	if (IS_ERR(bridge))
		return SLUICE_CM_BUSY;
	spin_lock(&bridge->lock);
	free = !bridge->dead && !bridge->in.request;
	if (free) {
		bridge->in.request = conn;
		bridge->in.request_side = *side;
		sluice_bridge_kick(bridge);
	}
	spin_unlock(&bridge->lock);
	return free ? SLUICE_CM_OK : SLUICE_CM_BUSY;
}

static void sluice_bridge_changed(struct sluice_tx_source *rma_source)
{
	struct sluice_bridge *bridge = sluice_bridge_of(rma_source);

	spin_lock(&bridge->lock);
	sluice_bridge_kick(bridge);
	spin_unlock(&bridge->lock);
}

static void sluice_bridge_broken(struct sluice_tx_source *rma_source, int err)
{
	struct sluice_bridge *bridge = sluice_bridge_of(rma_source);

	spin_lock_bh(&bridge->lock);
	bridge->dead = true;
	spin_unlock_bh(&bridge->lock);
	sluice_link_unschedule(bridge->link, rma_source);
	cancel_delayed_work_sync(&bridge->work);

	sluice_initiator_stop(bridge, err);
	sluice_owner_stop(bridge);
	sluice_atomics_expire(bridge);
	kfree_rcu(bridge, rcu);
}

static const struct sluice_bridge_ops sluice_link_bridge_ops = {
	.request = sluice_bridge_request,
	.changed = sluice_bridge_changed,
	.broken = sluice_bridge_broken,
};

/* Before the links exist. */
int sluice_bridges_init(void)
{
	sluice_bridge_ops = &sluice_link_bridge_ops;
	sluice_frame_register(SLUICE_FRAME_CALL, sluice_calls_frame);
	sluice_frame_register(SLUICE_FRAME_ANSWER, sluice_calls_frame);
	sluice_bridge_wq = alloc_workqueue("sluice_bridge", WQ_UNBOUND, 0);
	return sluice_bridge_wq ? 0 : -ENOMEM;
}

void sluice_bridges_exit(void)
{
	destroy_workqueue(sluice_bridge_wq);
}
