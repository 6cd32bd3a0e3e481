// SPDX-License-Identifier: GPL-2.0-only
/*
 * READs and WRITEs on a peer's memory.
 *
 * The accesses of one channel are posted in the order of their start, one work request at a
 * time, by whichever event allows it: the start itself, a completion or an answer. So only the
 * first access of a queue can wait for a key or hold an import while it is queued.
 *
 * When the RMA connection fails, an access with work requests in flight ends with -ECOMM, since
 * its outcome is unknown. A repeatable READ instead goes back to the head of its queue.
 * Accesses with nothing in flight wait for the next connection.
 */
#include "import.h"

/* Bounds sluice_initiator_take_turns(): accesses that fail at once never fill the queue pair. */
#define SLUICE_PUMP_BUDGET	(4 * SLUICE_RMA_DEPTH)

static struct sluice_access *sluice_transfer_first(struct sluice_access_queue *queue)
{
	return list_first_entry_or_null(&queue->transfers, struct sluice_access, node);
}

static void sluice_access_drop_import(struct sluice_rma *rma, struct sluice_access *access)
{
	if (access->import)
		sluice_import_put(rma, access->import);
	access->import = NULL;
}

/* Whether @access has read the last byte of a rendezvous, whose keys are then of no more use. */
static bool sluice_access_ends_rendezvous(const struct sluice_access *access)
{
	return access->repeatable && access->import && !access->error &&
	       access->offset + access->posted == access->import->len;
}

/* Ends a READ or WRITE that has nothing left to post, if it has nothing in flight either. */
static void sluice_access_try_finish(struct sluice_rma *rma, struct sluice_access *access)
{
	if (access->in_flight || !list_empty(&access->node))
		return;
	if (sluice_access_ends_rendezvous(access))
		sluice_import_release(rma, access->import);
	else
		sluice_access_drop_import(rma, access);
	if (!access->error)
		sluice_count(sluice_link_net(rma->link), access->op == SLUICE_OP_READ ?
			     SLUICE_COUNT_BYTES_READ : SLUICE_COUNT_BYTES_WRITTEN, access->posted);
	sluice_access_end(access, access->error);
}

static void sluice_access_dequeue(struct sluice_rma *rma, struct sluice_access *access, int err)
{
	/*
	 * A failure midway becomes -ECOMM, except a revoke's -ENOKEY, which may always be
	 * partial.
	 */
	bool midway = access->posted && !access->repeatable && err != -ENOKEY;

	access->error = err && midway ? -ECOMM : err;
	access->ch->access_queue->write_failed |= err && access->op == SLUICE_OP_WRITE;
	list_del_init(&access->node);
	sluice_access_queue_update(rma, access->ch->access_queue);
	sluice_access_try_finish(rma, access);
}

static enum sluice_fault sluice_initiator_resolved(struct sluice_rma *rma, struct sluice_call *call,
						   const struct sluice_wire_answer *answer)
{
	enum sluice_fault fault = answer->status ? 0 : sluice_import_learn(rma, call, answer);
	struct sluice_access *access = container_of(call, struct sluice_access, call);
	struct sluice_access_queue *queue = access->ch->access_queue;

	if (fault)
		return fault;
	/* The queue has waited for a round trip, so it goes first. */
	queue->resolving = false;
	list_move(&queue->turn, &rma->out.turns);
	if (answer->status && answer->status != SLUICE_STATUS_NO_CONN)
		rma->out.advanced_at = jiffies;
	if (answer->status == SLUICE_STATUS_NO_CONN)
		sluice_initiator_fail(rma, -ECONNRESET);
	else if (answer->status == SLUICE_STATUS_NO_KEY && access->refusals < access->retries)
		access->refusals++;
	else if (answer->status)
		sluice_access_dequeue(rma, access, sluice_call_status_errno(answer->status));
	else
		access->refusals = 0;
	sluice_initiator_post_pending(rma);
	return SLUICE_OK;
}

static int sluice_initiator_resolve(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_call *call = &access->call;

	sluice_access_describe(access,
			       access->op == SLUICE_OP_READ ? SLUICE_CALL_READ : SLUICE_CALL_WRITE);
	call->wire.operand = cpu_to_le64(access->local.len - access->posted);
	call->wire.serial = cpu_to_le32(rma->out.dial.serial);
	call->answered = sluice_initiator_resolved;
	access->ch->access_queue->resolving = true;
	if (!sluice_lookahead_adopt(rma, call))
		sluice_call_start(rma, call);
	return -EINPROGRESS;
}

/* A wrong key or range would break the queue pair for all channels, so check before posting. */
static int sluice_access_take_import(struct sluice_rma *rma, struct sluice_access *access)
{
	u32 right = access->op == SLUICE_OP_READ ? SLUICE_GRANT_READ : SLUICE_GRANT_WRITE;
	struct sluice_import *import = sluice_import_find(rma, &access->token);
	u64 offset;

	if (!import || !sluice_import_is_for(import, access->ch->id))
		return sluice_initiator_resolve(rma, access);
	if (!(import->rights & right))
		return -EACCES;
	offset = access->offset - import->base;
	if (offset > import->len || access->local.len > import->len - offset)
		return -ERANGE;
	import->users++;
	access->import = import;
	return 0;
}

/*
 * Posts the access's next work request. Returns zero, -EINPROGRESS if the access waits for a
 * key, -EAGAIN if all accesses must wait for the RMA connection, or the access's error.
 */
static int sluice_access_post(struct sluice_rma *rma, struct sluice_access *access)
{
	u64 local = access->local.offset + access->posted;
	struct sluice_initiator *out = &rma->out;
	struct sluice_rma_wr rma_wr = {
		.pages = access->local.pages + (local >> PAGE_SHIFT),
		.offset = offset_in_page(local),
		.len = min_t(u64, access->local.len - access->posted, SZ_1G),
		.in_flight = out->in_flight,
		.write = access->op == SLUICE_OP_WRITE,
		.may_be_long = sluice_rma_window_is_wide(&out->window),
	};
	struct sluice_access_queue *queue = access->ch->access_queue;
	unsigned int slot;
	int ret;

	if (access->follows && queue->write_failed)
		return -ECANCELED;
	if (rma_wr.write)
		queue->write_failed = false;
	if (!out->in_flight && sluice_initiator_path_is_stale(rma)) {
		sluice_initiator_fail(rma, -ECONNRESET);
		return -EAGAIN;
	}
	ret = access->import ? 0 : sluice_access_take_import(rma, access);
	if (ret)
		return ret;
	if (access->import->revoked)
		return -ENOKEY;
	if (!sluice_import_locate(access->import, access->offset + access->posted, &rma_wr))
		return sluice_initiator_resolve(rma, access);
	sluice_lookahead(rma, access);
	if (out->in_flight == SLUICE_RMA_DEPTH)
		return -EAGAIN;

	ret = sluice_conn_post_rma(out->conn, &rma_wr);
	if (ret == -ENOMEM || ret == -EAGAIN)
		return ret;
	if (!out->in_flight)
		out->waits_since = jiffies;
	slot = (out->oldest + out->in_flight++) % SLUICE_RMA_DEPTH;
	out->wrs[slot].access = access;
	out->wrs[slot].len = max(ret, 0);
	access->in_flight++;
	if (ret < 0) {
		sluice_initiator_fail(rma, ret);
		return -EAGAIN;
	}
	sluice_count(sluice_link_net(rma->link), SLUICE_COUNT_RMA_POSTS, 1);
	access->posted += ret;
	queue->in_flight += ret;
	return 0;
}

static void sluice_initiator_take_turns(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out;
	unsigned int budget = SLUICE_PUMP_BUDGET;
	struct sluice_access_queue *queue;
	struct sluice_access *access;
	int err;

	while (out->up && !list_empty(&out->turns)) {
		if (!budget--) {
			sluice_rma_kick(rma);
			return;
		}
		queue = list_first_entry(&out->turns, struct sluice_access_queue, turn);
		access = sluice_transfer_first(queue);
		err = sluice_access_post(rma, access);
		if (err == -EAGAIN)
			return;
		list_del_init(&queue->turn);
		if (err == -EINPROGRESS || (!err && access->posted < access->local.len))
			sluice_access_queue_update(rma, queue);
		else
			sluice_access_dequeue(rma, access, err);
	}
}

void sluice_initiator_post_pending(struct sluice_rma *rma)
{
	int err;

	if (!rma->out.in_flight)
		sluice_rma_window_resume(&rma->out.window);
	sluice_initiator_take_turns(rma);
	err = rma->out.up ? sluice_conn_flush_rma(rma->out.conn) : 0;
	if (err)
		sluice_initiator_fail(rma, err);
}

void sluice_transfer_enqueue(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_access_queue *queue = access->ch->access_queue;

	sluice_initiator_wake(rma);
	list_add_tail(&access->node, &queue->transfers);
	sluice_access_queue_update(rma, queue);
	sluice_initiator_post_pending(rma);
}

void sluice_initiator_revoke(struct sluice_rma *rma, u32 slot)
{
	sluice_import_revoke(rma, slot);
	sluice_initiator_post_pending(rma);
}

/* Retires the oldest work request in flight, and returns its access. */
static struct sluice_access *sluice_initiator_complete_wr(struct sluice_rma *rma, bool completed)
{
	struct sluice_initiator *out = &rma->out;
	struct sluice_access *access = out->wrs[out->oldest].access;
	u32 len = out->wrs[out->oldest].len;

	if (completed) {
		access->completed += len;
		sluice_rma_window_completed(&out->window, len);
	}
	out->oldest = (out->oldest + 1) % SLUICE_RMA_DEPTH;
	out->in_flight--;
	out->completed++;
	access->in_flight--;
	access->ch->access_queue->in_flight -= len;
	sluice_access_queue_update(rma, access->ch->access_queue);
	return access;
}

void sluice_initiator_completed(struct sluice_conn *conn, u32 count)
{
	struct sluice_rma *rma = conn->owner;
	struct sluice_initiator *out = &rma->out;

	spin_lock_bh(&rma->lock);
	out->advanced_at = jiffies;
	out->waits_since = jiffies;
	out->failures = 0;
	while (out->completed != count)
		sluice_access_try_finish(rma, sluice_initiator_complete_wr(rma, true));
	sluice_initiator_post_pending(rma);
	sluice_rma_unlock(rma);
}

/* A WRITE is never repeated: that could undo what the grant's owner has written since. */
static void sluice_access_interrupt(struct sluice_rma *rma, struct sluice_access *access,
				    struct list_head *again)
{
	if (!access->repeatable || access->error) {
		sluice_access_dequeue(rma, access, -ECOMM);
		return;
	}
	access->posted = access->completed;
	sluice_access_drop_import(rma, access);
	list_move(&access->node, again);
}

static void sluice_transfers_withdraw_call(struct sluice_rma *rma,
					   struct sluice_access_queue *queue)
{
	if (queue->resolving)
		sluice_call_withdraw(rma, &sluice_transfer_first(queue)->call);
	queue->resolving = false;
}

/* Keys are valid on only one RMA connection, so drop a queue's when the connection is closed. */
static void sluice_transfers_forget_keys(struct sluice_rma *rma,
					 struct sluice_access_queue *queue, int unused)
{
	spin_lock_bh(&rma->lock);
	sluice_transfers_withdraw_call(rma, queue);
	if (!list_empty(&queue->transfers))
		sluice_access_drop_import(rma, sluice_transfer_first(queue));
	sluice_access_queue_update(rma, queue);
	sluice_rma_unlock(rma);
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
	struct sluice_access *first;
	LIST_HEAD(rest);

	spin_lock_bh(&rma->lock);
	first = sluice_transfer_first(queue);
	err = err ?: sluice_transfers_error(rma, queue);
	if (first && err) {
		sluice_transfers_withdraw_call(rma, queue);
		queue->write_failed = true;
		list_splice_init(&queue->transfers, &rest);
		sluice_access_dequeue(rma, first, err);
	}
	sluice_rma_unlock(rma);
	sluice_accesses_fail(&rest, err);
}

/*
 * Cleans up after the RMA connection has been closed. Accesses that were not in flight fail
 * with @err, or wait for the next connection if @err is zero.
 */
void sluice_initiator_interrupt(struct sluice_rma *rma, int err)
{
	struct sluice_initiator *out = &rma->out;
	struct sluice_access *access, *next;
	LIST_HEAD(again);

	sluice_access_queues_visit(rma, 0, sluice_transfers_forget_keys);

	spin_lock_bh(&rma->lock);
	sluice_lookaheads_drop(rma);
	while (out->in_flight) {
		access = sluice_initiator_complete_wr(rma, false);
		if (!access->in_flight)
			sluice_access_interrupt(rma, access, &again);
	}
	/* The newest access is first in the list, so each queue regains its original order. */
	list_for_each_entry_safe(access, next, &again, node) {
		list_move(&access->node, &access->ch->access_queue->transfers);
		sluice_access_queue_update(rma, access->ch->access_queue);
	}
	out->completed = 0;
	out->window.recent = 0;
	sluice_rma_unlock(rma);
	/* No access takes an import until the next RMA connection is up. */
	sluice_imports_evict(rma);

	if (err)
		sluice_access_queues_visit(rma, err, sluice_transfers_fail);
}

/* Ends accesses that wait too long for a key, or on a silent link after their channel ended. */
void sluice_transfers_expire(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out;
	struct sluice_access *access;
	unsigned int i;

	sluice_access_queues_visit(rma, 0, sluice_transfers_fail);
	sluice_imports_trim(rma);

	spin_lock_bh(&rma->lock);
	/* A posted work request can be cancelled only by closing its queue pair. */
	for (i = 0; i < out->in_flight; i++) {
		access = out->wrs[(out->oldest + i) % SLUICE_RMA_DEPTH].access;
		if (sluice_rma_is_given_up(rma, access->ch)) {
			access->repeatable = false;
			sluice_initiator_fail(rma, -ECONNABORTED);
		}
	}
	sluice_initiator_post_pending(rma);
	sluice_rma_unlock(rma);
}
