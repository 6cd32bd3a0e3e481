// SPDX-License-Identifier: GPL-2.0-only
/*
 * READs and WRITEs whose local memory is a dma-buf. Attaching that to a device sleeps, so an access
 * waits at the head of its queue while the work item does it.
 */
#include "internal.h"

/* Whether the device of one of @slots lacks the access's dma-buf. If so, starts to attach it. */
bool sluice_access_awaits_attach(struct sluice_rma *rma, struct sluice_access *access,
				 unsigned long slots)
{
	unsigned int slot;

	for_each_set_bit(slot, &slots, SLUICE_RMA_SLOTS) {
		if (sluice_conn_is_attached(rma->out[slot].conn, access->local.dmabuf))
			continue;
		access->ch->access_queue->attaching = slots;
		rma->sched.attaching = true;
		sluice_rma_kick(rma);
		return true;
	}
	return false;
}

static void sluice_access_attached(struct sluice_rma *rma, struct sluice_access *access,
				   const int *errors)
{
	struct sluice_access_queue *queue = access->ch->access_queue;
	unsigned int slot;

	queue->attaching = 0;
	rma->sched.advanced_at = jiffies;
	for (slot = SLUICE_MAIN + 1; slot < SLUICE_RMA_SLOTS; slot++)
		access->shunned |= errors[slot] ? BIT(slot) : 0;
	if (errors[SLUICE_MAIN] == -ENETDOWN)
		sluice_initiator_fail(&rma->out[SLUICE_MAIN], -ENETDOWN);
	if (errors[SLUICE_MAIN] && errors[SLUICE_MAIN] != -ENETDOWN)
		sluice_transfer_dequeue(rma, access, errors[SLUICE_MAIN]);
	else
		sluice_access_queue_update(rma, queue);
}

/* Only the work item ends such a wait or closes a connection, so both last without the lock. */
static void sluice_queue_attach(struct sluice_rma *rma, struct sluice_access_queue *queue,
				int unused)
{
	int errors[SLUICE_RMA_SLOTS] = {};
	struct sluice_access *access;
	unsigned long slots;
	unsigned int slot;

	spin_lock_bh(&rma->lock);
	access = sluice_transfer_first(queue);
	slots = queue->attaching;
	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++)
		errors[slot] = (slots & BIT(slot)) && !rma->out[slot].up ? -ENETDOWN : 0;
	spin_unlock_bh(&rma->lock);
	if (!slots)
		return;

	for_each_set_bit(slot, &slots, SLUICE_RMA_SLOTS)
		errors[slot] = errors[slot] ?:
			       sluice_conn_attach(rma->out[slot].conn, access->local.dmabuf);

	spin_lock_bh(&rma->lock);
	sluice_access_attached(rma, access, errors);
	sluice_transfers_post(rma);
	sluice_rma_unlock(rma);
}

/* Attaches the dma-bufs that accesses wait for. Called by the work item. */
void sluice_transfers_attach(struct sluice_rma *rma)
{
	bool attaching = false;

	spin_lock_bh(&rma->lock);
	swap(attaching, rma->sched.attaching);
	spin_unlock_bh(&rma->lock);
	if (attaching)
		sluice_access_queues_visit(rma, 0, sluice_queue_attach);
}
