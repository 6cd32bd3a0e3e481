// SPDX-License-Identifier: GPL-2.0-only
/* Atomic operations on a peer's memory. Each is one call, which the peer's kernel runs. */
#include "internal.h"

/* One channel may use only half of the link's call slots, so that other channels can proceed. */
#define SLUICE_CHANNEL_CALLS	(SLUICE_WIRE_CALLS / 2)

static void sluice_atomics_advance(struct sluice_rma *rma, struct sluice_access_queue *queue)
{
	struct sluice_access *access;

	while (queue->nr_calling < SLUICE_CHANNEL_CALLS && !list_empty(&queue->atomics)) {
		access = list_first_entry(&queue->atomics, struct sluice_access, node);
		list_move_tail(&access->node, &queue->calling);
		queue->nr_calling++;
		sluice_call_start(rma, &access->call);
	}
	sluice_access_queue_update(rma, queue);
}

static void sluice_atomic_end(struct sluice_rma *rma, struct sluice_access *access, int err)
{
	struct sluice_access_queue *queue = access->ch->access_queue;

	list_del(&access->node);
	queue->nr_calling--;
	sluice_atomics_advance(rma, queue);
	sluice_access_end(access, err);
}

static enum sluice_fault sluice_atomic_answered(struct sluice_rma *rma, struct sluice_call *call,
						const struct sluice_wire_answer *answer)
{
	struct sluice_access *access = container_of(call, struct sluice_access, call);

	access->operand = le64_to_cpu(answer->value);
	sluice_atomic_end(rma, access, sluice_call_status_errno(answer->status));
	return SLUICE_OK;
}

void sluice_atomic_enqueue(struct sluice_rma *rma, struct sluice_access *access)
{
	sluice_access_describe(access, access->op == SLUICE_OP_FETCH_ADD ?
				       SLUICE_CALL_FETCH_ADD : SLUICE_CALL_COMPARE_SWAP);
	access->call.answered = sluice_atomic_answered;
	list_add_tail(&access->node, &access->ch->access_queue->atomics);
	sluice_atomics_advance(rma, access->ch->access_queue);
}

static void sluice_atomics_expire_queue(struct sluice_rma *rma,
					struct sluice_access_queue *queue, int unused)
{
	int err = READ_ONCE(queue->ch->error) ?: -ETIMEDOUT;
	struct sluice_access *access, *next;
	LIST_HEAD(behind);
	bool sent;

	spin_lock_bh(&rma->lock);
	list_for_each_entry_safe(access, next, &queue->calling, node) {
		if (!rma->dead && !sluice_rma_is_unanswered(rma, access->call.since) &&
		    !sluice_rma_is_given_up(rma, queue->ch))
			break;
		/* Fail the queued operations too, or each would wait for a timeout of its own. */
		list_splice_init(&queue->atomics, &behind);
		sent = list_empty(&access->call.node);
		sluice_call_withdraw(rma, &access->call);
		sluice_atomic_end(rma, access, sent ? -ECOMM : err);
	}
	sluice_rma_unlock(rma);
	sluice_accesses_fail(&behind, err);
}

/* Gives up the atomic operations that will not be answered. May sleep. */
void sluice_atomics_expire(struct sluice_rma *rma)
{
	sluice_access_queues_visit(rma, 0, sluice_atomics_expire_queue);
}
