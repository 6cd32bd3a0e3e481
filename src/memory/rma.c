// SPDX-License-Identifier: GPL-2.0-only
/*
 * Creating and destroying a link's RMA state, and its work item. The state is freed after RCU,
 * so whoever found it with bottom halves off may lock it.
 */
#include "internal.h"

/* The work item's period while something waits for the peer. A failover pauses this much more. */
#define SLUICE_RMA_TICK	(HZ / 8)

struct workqueue_struct *sluice_rma_wq;

/* Keeps the work item ticking, since a peer may acknowledge every packet and still never answer. */
void sluice_rma_watch(struct sluice_rma *rma)
{
	lockdep_assert_held(&rma->lock);
	if (!rma->dead && !delayed_work_pending(&rma->work))
		queue_delayed_work(sluice_rma_wq, &rma->work, SLUICE_RMA_TICK);
}

void sluice_rma_kick(struct sluice_rma *rma)
{
	lockdep_assert_held(&rma->lock);
	if (!rma->dead)
		mod_delayed_work(sluice_rma_wq, &rma->work, 0);
}

/* Unlocks, and sends the pending calls and answers. Not for use in the link's own callbacks. */
void sluice_rma_unlock(struct sluice_rma *rma)
	__releases(&rma->lock)
{
	bool push = !rma->dead && (rma->ready || !list_empty(&rma->unsent));

	spin_unlock(&rma->lock);
	if (push)
		sluice_link_push(rma->link);
	local_bh_enable();
}

static void sluice_rma_work(struct work_struct *work)
{
	struct sluice_rma *rma = container_of(to_delayed_work(work), struct sluice_rma, work);
	bool waits;

	waits = sluice_initiators_work(rma);
	sluice_owners_work(rma);
	sluice_atomics_expire(rma);
	spin_lock_bh(&rma->lock);
	if (sluice_calls_are_pending(rma) || waits) {
		sluice_rma_watch(rma);
		sluice_link_expect_answers(rma->link);
	}
	sluice_rma_unlock(rma);
}

static struct sluice_rma *sluice_rma_alloc(struct sluice_link *link)
{
	struct sluice_rma *rma = kzalloc(sizeof(*rma), GFP_ATOMIC | __GFP_NOWARN);
	u8 slot;

	if (!rma)
		return NULL;
	rma->link = link;
	rma->source.fill = sluice_calls_fill;
	INIT_LIST_HEAD(&rma->source.turn);
	INIT_DELAYED_WORK(&rma->work, sluice_rma_work);
	spin_lock_init(&rma->lock);
	INIT_LIST_HEAD(&rma->unsent);
	INIT_LIST_HEAD(&rma->sched.queues);
	INIT_LIST_HEAD(&rma->sched.turns);
	INIT_LIST_HEAD(&rma->sched.releases);
	INIT_LIST_HEAD(&rma->sched.lookaheads);
	rma->sched.reviewed_at = jiffies - HZ;
	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++) {
		rma->out[slot].rma = rma;
		rma->out[slot].dial.slot = slot;
		xa_init_flags(&rma->out[slot].imports, XA_FLAGS_LOCK_BH);
		INIT_LIST_HEAD(&rma->out[slot].call.node);
		rma->in[slot].rma = rma;
		rma->in[slot].dial.slot = slot;
		xa_init_flags(&rma->in[slot].exports, XA_FLAGS_LOCK_BH);
		INIT_LIST_HEAD(&rma->in[slot].revoking);
		INIT_LIST_HEAD(&rma->in[slot].released);
	}
	return rma;
}

/* Finds or makes an established link's RMA state, or an ERR_PTR(). Bottom halves must be off. */
struct sluice_rma *sluice_rma_get(struct sluice_link *link)
{
	struct sluice_tx_source *rma_source = sluice_link_rma_source(link);
	struct sluice_rma *fresh;

	if (rma_source)
		return sluice_rma_of(rma_source);
	fresh = sluice_rma_alloc(link);
	if (!fresh)
		return ERR_PTR(-ENOMEM);
	rma_source = sluice_link_set_rma_source(link, &fresh->source);
	if (rma_source != &fresh->source)
		kfree(fresh);
	return rma_source ? sluice_rma_of(rma_source) : ERR_PTR(-ECONNRESET);
}

static enum sluice_cm_status sluice_rma_request(struct sluice_link *link, struct sluice_conn *conn,
						const struct sluice_rma_dial *dial)
{
	struct sluice_rma *rma = sluice_rma_get(link);
	struct sluice_owner *in;
	bool free;

	if (IS_ERR(rma))
		return SLUICE_CM_BUSY;
	in = &rma->in[dial->slot];
	spin_lock(&rma->lock);
	free = !rma->dead && !in->request;
	if (free) {
		in->request = conn;
		in->request_dial = *dial;
		sluice_rma_kick(rma);
	}
	spin_unlock(&rma->lock);
	return free ? SLUICE_CM_OK : SLUICE_CM_BUSY;
}

static void sluice_rma_changed(struct sluice_tx_source *rma_source)
{
	struct sluice_rma *rma = sluice_rma_of(rma_source);

	spin_lock(&rma->lock);
	sluice_rma_kick(rma);
	spin_unlock(&rma->lock);
}

static void sluice_rma_review(struct sluice_tx_source *rma_source)
{
	struct sluice_rma *rma = sluice_rma_of(rma_source);
	unsigned int slot;

	spin_lock(&rma->lock);
	for (slot = SLUICE_MAIN + 1; slot < SLUICE_RMA_SLOTS; slot++) {
		if (READ_ONCE(rma->in[slot].conn) || READ_ONCE(rma->out[slot].conn))
			sluice_rma_watch(rma);
	}
	spin_unlock(&rma->lock);
}

static void sluice_rma_broken(struct sluice_tx_source *rma_source, int err)
{
	struct sluice_rma *rma = sluice_rma_of(rma_source);

	spin_lock_bh(&rma->lock);
	rma->dead = true;
	spin_unlock_bh(&rma->lock);
	sluice_link_unschedule(rma->link, rma_source);
	cancel_delayed_work_sync(&rma->work);

	sluice_initiators_stop(rma, err);
	sluice_owners_stop(rma);
	sluice_atomics_expire(rma);
	kfree_rcu(rma, rcu);
}

static const struct sluice_rma_ops sluice_link_rma_ops = {
	.request = sluice_rma_request,
	.changed = sluice_rma_changed,
	.review = sluice_rma_review,
	.list = sluice_stripes_list,
	.broken = sluice_rma_broken,
};

/* Must be called before any link exists. */
int sluice_rma_init(void)
{
	sluice_rma_ops = &sluice_link_rma_ops;
	sluice_frame_register(SLUICE_FRAME_CALL, sluice_calls_frame);
	sluice_frame_register(SLUICE_FRAME_ANSWER, sluice_calls_frame);
	sluice_frame_register(SLUICE_FRAME_RELEASE, sluice_exports_on_release);
	sluice_rma_wq = alloc_workqueue("sluice_rma", WQ_UNBOUND, 0);
	return sluice_rma_wq ? 0 : -ENOMEM;
}

void sluice_rma_exit(void)
{
	destroy_workqueue(sluice_rma_wq);
}
