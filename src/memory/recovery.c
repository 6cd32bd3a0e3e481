// SPDX-License-Identifier: GPL-2.0-only
/*
 * READs and WRITEs whose RMA connection has failed, or that have waited too long.
 *
 * An access with work requests in flight on a failed connection ends with -ECOMM, since its outcome
 * is unknown. The READ of a rendezvous instead goes back to the head of its queue, and is posted
 * again from the first byte that was lost. So does any READ on a stripe, whose failure a program
 * should not notice. Accesses with nothing in flight there go on.
 */
#include "import.h"

/* Lets the first access of @queue wait no longer for a key or an attachment. */
static void sluice_transfers_withdraw(struct sluice_rma *rma, struct sluice_access_queue *queue)
{
	if (queue->resolving)
		sluice_call_withdraw(rma, &sluice_transfer_first(queue)->call);
	queue->resolving = false;
	queue->attaching = 0;
	memset(queue->next_segment, 0, sizeof(queue->next_segment));
}

/* A key is valid on only one RMA connection, so a call for one ends with the connection. */
static void sluice_transfers_forget_keys(struct sluice_rma *rma,
					 struct sluice_access_queue *queue, int unused)
{
	spin_lock_bh(&rma->lock);
	sluice_transfers_withdraw(rma, queue);
	sluice_access_queue_update(rma, queue);
	sluice_rma_unlock(rma);
}

/* A WRITE is never repeated: that could undo what the grant's owner has written since. */
static bool sluice_access_may_repeat(const struct sluice_access *access,
				     const struct sluice_initiator *out)
{
	return !access->error && (access->repeatable || (access->op == SLUICE_OP_READ &&
							 out->dial.slot != SLUICE_MAIN));
}

static void sluice_initiator_lose_wrs(struct sluice_initiator *out)
{
	struct sluice_access *access, *next;
	struct sluice_rma *rma = out->rma;
	struct sluice_posted wr;
	LIST_HEAD(again);

	while (out->in_flight) {
		wr = sluice_initiator_retire(out);
		access = wr.access;
		sluice_transfers_withdraw(rma, access->ch->access_queue);
		if (sluice_access_may_repeat(access, out)) {
			access->posted = min(access->posted, wr.offset);
			list_move(&access->node, &again);
		} else {
			sluice_transfer_dequeue(rma, access, -ECOMM);
		}
	}
	/* The newest access is first in the list, so each queue regains its original order. */
	list_for_each_entry_safe(access, next, &again, node) {
		list_move(&access->node, &access->ch->access_queue->transfers);
		sluice_access_queue_update(rma, access->ch->access_queue);
	}
}

/* Why the READs and WRITEs of a channel should stop waiting, or zero. */
static int sluice_transfers_error(struct sluice_rma *rma, struct sluice_access_queue *queue)
{
	if (sluice_rma_is_given_up(rma, queue->ch))
		return READ_ONCE(queue->ch->error) ?: -ENOKEY;
	if (queue->resolving &&
	    sluice_rma_is_unanswered(rma, sluice_transfer_first(queue)->call.since))
		return -ETIMEDOUT;
	return 0;
}

/* Fails a channel's queued READs and WRITEs with @err, or if @err is zero, only when overdue. */
static void sluice_transfers_fail(struct sluice_rma *rma, struct sluice_access_queue *queue,
				  int err)
{
	struct sluice_access *access, *next;
	LIST_HEAD(failed);

	spin_lock_bh(&rma->lock);
	err = err ?: sluice_transfers_error(rma, queue);
	if (err && !list_empty(&queue->transfers)) {
		sluice_transfers_withdraw(rma, queue);
		queue->write_failed = true;
		list_splice_init(&queue->transfers, &failed);
		sluice_access_queue_update(rma, queue);
	}
	/* The accesses that have begun are at the head, and may have work requests in flight. */
	list_for_each_entry_safe(access, next, &failed, node) {
		if (!access->begun)
			break;
		sluice_transfer_dequeue(rma, access, err);
	}
	sluice_rma_unlock(rma);
	sluice_accesses_fail(&failed, err);
}

/*
 * Cleans up after an RMA connection has been closed. Accesses that were not in flight fail with
 * @err, or go on if @err is zero.
 */
void sluice_initiator_interrupt(struct sluice_initiator *out, int err)
{
	struct sluice_rma *rma = out->rma;

	if (out->dial.slot == SLUICE_MAIN)
		sluice_access_queues_visit(rma, 0, sluice_transfers_forget_keys);

	spin_lock_bh(&rma->lock);
	sluice_lookaheads_drop(out);
	if (out->dial.slot != SLUICE_MAIN)
		sluice_stripe_closed(out);
	sluice_initiator_lose_wrs(out);
	out->completed = 0;
	out->window.recent = 0;
	out->load = (struct sluice_load) {};
	sluice_rma_unlock(rma);
	/* No access takes an import until the next connection is up. */
	sluice_imports_evict(out);

	if (err)
		sluice_access_queues_visit(rma, err, sluice_transfers_fail);
}

/* A posted work request can be cancelled only by closing its queue pair. */
static void sluice_initiator_expire(struct sluice_initiator *out)
{
	struct sluice_access *access;
	unsigned int i;

	for (i = 0; i < out->in_flight; i++) {
		access = out->wrs[(out->oldest + i) % SLUICE_RMA_DEPTH].access;
		if (sluice_rma_is_given_up(out->rma, access->ch)) {
			access->repeatable = false;
			sluice_initiator_fail(out, -ECONNABORTED);
		}
	}
}

/* Ends accesses that wait too long for a key, or on a silent link after their channel ended. */
void sluice_transfers_expire(struct sluice_rma *rma)
{
	unsigned int slot;

	sluice_access_queues_visit(rma, 0, sluice_transfers_fail);
	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++)
		sluice_imports_trim(&rma->out[slot]);

	spin_lock_bh(&rma->lock);
	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++)
		sluice_initiator_expire(&rma->out[slot]);
	sluice_transfers_post(rma);
	sluice_rma_unlock(rma);
}
