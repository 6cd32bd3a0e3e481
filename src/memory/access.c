// SPDX-License-Identifier: GPL-2.0-only
/* The start and end of an operation on a peer's memory, and the queues in which it waits. */
#include "internal.h"

void sluice_access_end(struct sluice_access *access, int err)
{
	atomic_dec(&access->ch->accesses);
	sluice_channel_put(access->ch);
	access->done(access, err);
}

/* Ends accesses that have been taken from their queue, and have not begun. May sleep. */
void sluice_accesses_fail(struct list_head *accesses, int err)
{
	struct sluice_access *access, *next;

	list_for_each_entry_safe(access, next, accesses, node) {
		local_bh_disable();
		sluice_access_end(access, err);
		local_bh_enable();
		cond_resched();
	}
}

/* Fills in the access's call, for the bytes that it has not posted. */
void sluice_access_describe(struct sluice_access *access, u8 kind)
{
	access->call.channel = access->ch->id;
	access->call.wire = (struct sluice_wire_call) {
		.kind = kind,
		.size = access->size,
		.token = access->token,
		.offset = cpu_to_le64(access->offset + access->posted),
		.operand = cpu_to_le64(access->operand),
		.compare = cpu_to_le64(access->compare),
	};
}

/*
 * Puts a queue that has changed on the right lists. Call before ending the queue's last access,
 * which may free the channel and with it the queue.
 */
void sluice_access_queue_update(struct sluice_rma *rma, struct sluice_access_queue *queue)
{
	bool transfers = !list_empty(&queue->transfers), used = transfers || queue->nr_calling;
	struct sluice_scheduler *sched = &rma->sched;

	lockdep_assert_held(&rma->lock);
	sched->waiting += transfers - queue->counted;
	queue->counted = transfers;
	if (transfers && (sched->waiting > 1 || (sched->in_flight && !queue->wrs)))
		sched->shared_at = jiffies;

	if (!transfers || queue->resolving || queue->attaching ||
	    (!sched->stripes && sluice_initiator_is_full(&rma->out[SLUICE_MAIN], queue)))
		list_del_init(&queue->turn);
	else if (list_empty(&queue->turn))
		list_add_tail(&queue->turn, &sched->turns);

	if (used && list_empty(&queue->node)) {
		list_add_tail(&queue->node, &sched->queues);
		sched->nr_queues++;
	} else if (!used && !list_empty(&queue->node)) {
		list_del_init(&queue->node);
		sched->nr_queues--;
	}
}

/* Calls @visit, with no lock held, for every queue that stays in use throughout. May sleep. */
void sluice_access_queues_visit(struct sluice_rma *rma, int err,
				void (*visit)(struct sluice_rma *rma,
					      struct sluice_access_queue *queue, int err))
{
	struct sluice_scheduler *sched = &rma->sched;
	struct sluice_access_queue *queue;
	unsigned int left;

	spin_lock_bh(&rma->lock);
	for (left = sched->nr_queues; left && sched->nr_queues; left--) {
		queue = list_first_entry(&sched->queues, struct sluice_access_queue, node);
		list_move_tail(&queue->node, &sched->queues);
		sluice_channel_get(queue->ch);
		spin_unlock_bh(&rma->lock);

		visit(rma, queue, err);
		sluice_channel_put(queue->ch);
		cond_resched();
		spin_lock_bh(&rma->lock);
	}
	spin_unlock_bh(&rma->lock);
}

static struct sluice_access_queue *sluice_access_queue_alloc(struct sluice_channel *ch)
{
	struct sluice_access_queue *queue = kzalloc(sizeof(*queue), GFP_ATOMIC | __GFP_NOWARN);

	if (!queue)
		return NULL;
	queue->ch = ch;
	INIT_LIST_HEAD(&queue->node);
	INIT_LIST_HEAD(&queue->turn);
	INIT_LIST_HEAD(&queue->transfers);
	INIT_LIST_HEAD(&queue->atomics);
	INIT_LIST_HEAD(&queue->calling);
	return queue;
}

static int sluice_access_enqueue(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_channel *ch = access->ch;

	if (rma->dead)
		return -ECONNRESET;
	if (!ch->access_queue)
		ch->access_queue = sluice_access_queue_alloc(ch);
	if (!ch->access_queue)
		return -ENOMEM;

	if (access->op == SLUICE_OP_READ || access->op == SLUICE_OP_WRITE)
		sluice_transfer_enqueue(rma, access);
	else
		sluice_atomic_enqueue(rma, access);
	return 0;
}

/* Starts @access through @ch, which has been open. @access may end before this returns. */
void sluice_access_start(struct sluice_access *access, struct sluice_channel *ch)
{
	struct sluice_rma *rma;
	int err;

	sluice_channel_get(ch);
	atomic_inc(&ch->accesses);
	access->ch = ch;
	access->refusals = 0;
	access->posted = 0;
	access->begun = false;
	access->shunned = 0;
	access->in_flight = 0;
	access->key_asked = false;
	access->has_next_token = access->repeatable &&
				 sluice_channel_next_token(ch, &access->token, &access->next_token);

	rcu_read_lock_bh();
	/* Only while the channel is open is its number sure to be known to the link's peer. */
	err = READ_ONCE(ch->state) == SLUICE_CHANNEL_OPEN ? 0 : READ_ONCE(ch->error) ?: -ENOKEY;
	rma = err ? ERR_PTR(err) : sluice_rma_get(ch->link);
	err = PTR_ERR_OR_ZERO(rma);
	if (!err) {
		spin_lock_bh(&rma->lock);
		err = sluice_access_enqueue(rma, access);
		sluice_rma_unlock(rma);
	}
	rcu_read_unlock_bh();
	if (err)
		sluice_access_end(access, err);
}
