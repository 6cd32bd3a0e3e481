// SPDX-License-Identifier: GPL-2.0-only
/*
 * Posting and completing READs and WRITEs on a peer's memory.
 *
 * The accesses of one channel are posted in the order of their start, one work request at a
 * time, by whichever event allows it: the start itself, a completion or an answer. So only the
 * first access of a queue can wait for a key.
 *
 * One queue pair keeps its work requests in order, and two do not. So an access starts only when
 * the channel's earlier ones have nothing in flight on a stripe, and uses stripes only when they
 * have nothing in flight at all. The READ of a rendezvous holds up nothing.
 */
#include "import.h"

/* Bounds sluice_transfers_take_turns(): accesses that fail at once never fill the queue pair. */
#define SLUICE_PUMP_BUDGET	(4 * SLUICE_RMA_DEPTH)

/* Releases the keys of a rendezvous, if @access has read its last byte. */
static void sluice_access_release_keys(struct sluice_rma *rma, const struct sluice_access *access)
{
	struct sluice_import *import;
	unsigned int slot;

	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++) {
		import = rma->out[slot].up ? sluice_import_find(&rma->out[slot], &access->token) :
					     NULL;
		if (import && access->offset + access->posted == import->len)
			sluice_import_release(import);
	}
}

/* Ends a READ or WRITE that has nothing left to post, if it has nothing in flight either. */
static void sluice_access_try_finish(struct sluice_rma *rma, struct sluice_access *access)
{
	if (access->in_flight || !list_empty(&access->node))
		return;
	if (!access->error && access->repeatable)
		sluice_access_release_keys(rma, access);
	if (!access->error)
		sluice_count(sluice_link_net(rma->link), access->op == SLUICE_OP_READ ?
			     SLUICE_COUNT_BYTES_READ : SLUICE_COUNT_BYTES_WRITTEN, access->posted);
	sluice_access_end(access, access->error);
}

/* Posts no more of @access, which must not wait for a key. It ends when nothing is in flight. */
void sluice_transfer_dequeue(struct sluice_rma *rma, struct sluice_access *access, int err)
{
	struct sluice_access_queue *queue = access->ch->access_queue;
	/* A failure midway becomes -ECOMM, but a revoke's -ENOKEY may always be partial. */
	bool midway = access->begun && !access->repeatable && err != -ENOKEY;

	access->error = err && midway ? -ECOMM : err;
	queue->write_failed |= err && access->op == SLUICE_OP_WRITE;
	memset(queue->next_segment, 0, sizeof(queue->next_segment));
	list_del_init(&access->node);
	sluice_access_queue_update(rma, queue);
	sluice_access_try_finish(rma, access);
}

static enum sluice_fault sluice_access_resolved(struct sluice_rma *rma, struct sluice_call *call,
						const struct sluice_wire_answer *answer)
{
	enum sluice_fault fault = answer->status ? 0 : sluice_import_learn(rma, call, answer);
	struct sluice_access *access = container_of(call, struct sluice_access, call);
	struct sluice_access_queue *queue = access->ch->access_queue;

	if (fault)
		return fault;
	/* The queue has waited for a round trip, so it goes first. */
	queue->resolving = false;
	list_move(&queue->turn, &rma->sched.turns);
	if (answer->status && answer->status != SLUICE_STATUS_NO_CONN)
		rma->sched.advanced_at = jiffies;
	if (answer->status == SLUICE_STATUS_NO_CONN)
		sluice_initiator_fail(&rma->out[SLUICE_MAIN], -ECONNRESET);
	else if (answer->status == SLUICE_STATUS_NO_KEY && access->refusals < access->retries)
		access->refusals++;
	else if (answer->status)
		sluice_transfer_dequeue(rma, access, sluice_call_status_errno(answer->status));
	else
		access->refusals = 0;
	sluice_transfers_post(rma);
	return SLUICE_OK;
}

static int sluice_access_resolve(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_call *call = &access->call;

	sluice_access_describe(access,
			       access->op == SLUICE_OP_READ ? SLUICE_CALL_READ : SLUICE_CALL_WRITE);
	call->wire.operand = cpu_to_le64(access->local.len - access->posted);
	call->wire.serial = cpu_to_le32(rma->out[SLUICE_MAIN].dial.serial);
	call->answered = sluice_access_resolved;
	access->ch->access_queue->resolving = true;
	if (!sluice_lookahead_adopt(rma, call))
		sluice_call_start(rma, call);
	return -EINPROGRESS;
}

static void sluice_initiator_add(struct sluice_import *import, struct sluice_access *access,
				 u32 len)
{
	struct sluice_access_queue *queue = access->ch->access_queue;
	struct sluice_initiator *out = import->out;
	bool ordered = !access->repeatable;

	if (!out->in_flight)
		out->waits_since = jiffies;
	out->wrs[(out->oldest + out->in_flight++) % SLUICE_RMA_DEPTH] =
		(struct sluice_posted) { access, import, access->posted, len, ordered };
	out->load.in_flight += len;
	out->rma->sched.in_flight++;
	import->users++;
	access->in_flight++;
	access->posted += len;
	access->begun = true;
	queue->in_flight[out->dial.slot] += len;
	queue->wrs++;
	queue->ordered += ordered;
	queue->ordered_striped += ordered && out->dial.slot != SLUICE_MAIN;
}

/* Takes the oldest work request off the books. The caller must see to its access. */
struct sluice_posted sluice_initiator_retire(struct sluice_initiator *out)
{
	struct sluice_posted wr = out->wrs[out->oldest];
	struct sluice_access_queue *queue = wr.access->ch->access_queue;

	out->oldest = (out->oldest + 1) % SLUICE_RMA_DEPTH;
	out->in_flight--;
	out->completed++;
	out->load.in_flight -= wr.len;
	out->rma->sched.in_flight--;
	sluice_import_put(wr.import);
	wr.access->in_flight--;
	queue->in_flight[out->dial.slot] -= wr.len;
	queue->wrs--;
	queue->ordered -= wr.ordered;
	queue->ordered_striped -= wr.ordered && out->dial.slot != SLUICE_MAIN;
	sluice_access_queue_update(out->rma, queue);
	return wr;
}

/*
 * Posts the access's next work request on the connection of @import, which has the key. Returns
 * zero, -EBUSY if the channel has enough in flight there, -EAGAIN if the connection takes no more,
 * or -ENOMEM.
 */
int sluice_import_post(struct sluice_import *import, struct sluice_access *access)
{
	struct sluice_initiator *out = import->out;
	struct sluice_rma_wr rma_wr = {
		.len = min_t(u64, access->local.len - access->posted, SZ_1G),
		.in_flight = out->in_flight,
		.write = access->op == SLUICE_OP_WRITE,
	};
	int ret;

	if (sluice_initiator_is_full(out, access->ch->access_queue))
		return -EBUSY;
	if (out->in_flight == SLUICE_RMA_DEPTH)
		return -EAGAIN;
	if (!out->in_flight)
		sluice_rma_window_resume(&out->window);
	rma_wr.may_be_long = sluice_initiator_is_wide(out);
	sluice_mem_range_locate(&access->local, access->local.offset + access->posted, &rma_wr);
	sluice_import_locate(import, access->offset + access->posted, &rma_wr);

	ret = sluice_conn_post_rma(out->conn, &rma_wr);
	if (ret == -ENOMEM || ret == -EAGAIN)
		return ret;
	sluice_initiator_add(import, access, max(ret, 0));
	if (ret < 0) {
		sluice_initiator_fail(out, ret);
		return -EAGAIN;
	}
	sluice_count(sluice_link_net(out->rma->link), SLUICE_COUNT_RMA_POSTS, 1);
	return 0;
}

/*
 * Posts the access's next work request. Returns zero, -EINPROGRESS if the access waits for a key or
 * an attachment, -EBUSY if it waits for one of its channel's completions, -EAGAIN if all accesses
 * must wait for the RMA connection, or the access's error.
 */
static int sluice_access_post(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_access_queue *queue = access->ch->access_queue;
	bool behind = queue->ordered > (access->repeatable ? 0 : access->in_flight);
	struct sluice_initiator *out = &rma->out[SLUICE_MAIN];
	struct sluice_import *import;
	unsigned long stripes;
	int err;

	if (access->follows && queue->write_failed)
		return -ECANCELED;
	if (access->op == SLUICE_OP_WRITE)
		queue->write_failed = false;
	if (!out->in_flight && sluice_initiator_path_is_stale(out)) {
		sluice_initiator_fail(out, -ECONNRESET);
		return -EAGAIN;
	}
	import = sluice_import_find(out, &access->token);
	if (!import || !sluice_import_is_for(import, access->ch->id))
		return sluice_access_resolve(rma, access);
	err = sluice_import_check(import, access);
	if (err)
		return err;
	if (!sluice_import_has_key(import, access->offset + access->posted))
		return sluice_access_resolve(rma, access);
	stripes = sluice_stripes_for(rma, access, import);
	if (access->local.dmabuf &&
	    sluice_access_awaits_attach(rma, access, BIT(SLUICE_MAIN) | stripes))
		return -EINPROGRESS;
	sluice_lookahead(rma, access, import, stripes);

	if (behind && queue->ordered_striped)
		return -EBUSY;
	if (!stripes || behind)
		return sluice_import_post(import, access);
	return sluice_stripes_post(import, access, stripes);
}

static void sluice_transfers_take_turns(struct sluice_rma *rma)
{
	struct sluice_scheduler *sched = &rma->sched;
	unsigned int budget = SLUICE_PUMP_BUDGET;
	struct sluice_access_queue *queue;
	struct sluice_access *access;
	int err;

	while (rma->out[SLUICE_MAIN].up && !rma->dead && !sched->unsettled &&
	       !list_empty(&sched->turns)) {
		if (!budget--) {
			sluice_rma_kick(rma);
			return;
		}
		queue = list_first_entry(&sched->turns, struct sluice_access_queue, turn);
		access = sluice_transfer_first(queue);
		err = sluice_access_post(rma, access);
		if (err == -EAGAIN)
			return;
		list_del_init(&queue->turn);
		if (err == -EINPROGRESS || (!err && access->posted < access->local.len))
			sluice_access_queue_update(rma, queue);
		else if (err != -EBUSY)
			sluice_transfer_dequeue(rma, access, err);
	}
}

/* Posts whatever may be posted now. */
void sluice_transfers_post(struct sluice_rma *rma)
{
	unsigned long slots = BIT(SLUICE_MAIN) | rma->sched.stripes;
	struct sluice_initiator *out;
	unsigned int slot;
	int err;

	sluice_transfers_take_turns(rma);
	for_each_set_bit(slot, &slots, SLUICE_RMA_SLOTS) {
		out = &rma->out[slot];
		err = out->up ? sluice_conn_flush_rma(out->conn) : 0;
		if (err)
			sluice_initiator_fail(out, err);
	}
}

void sluice_transfer_enqueue(struct sluice_rma *rma, struct sluice_access *access)
{
	struct sluice_access_queue *queue = access->ch->access_queue;

	sluice_initiator_wake(rma);
	list_add_tail(&access->node, &queue->transfers);
	sluice_access_queue_update(rma, queue);
	sluice_transfers_post(rma);
}

void sluice_initiator_completed(struct sluice_conn *conn, u32 count)
{
	struct sluice_initiator *out = conn->owner;
	struct sluice_rma *rma = out->rma;
	struct sluice_posted wr;
	u32 bytes = 0;

	spin_lock_bh(&rma->lock);
	rma->sched.advanced_at = jiffies;
	out->waits_since = jiffies;
	out->failures = 0;
	if (out->probing)
		sluice_probe_completed(out);
	while (out->completed != count) {
		sluice_rma_window_completed(&out->window, out->wrs[out->oldest].len);
		wr = sluice_initiator_retire(out);
		bytes += wr.len;
		sluice_access_try_finish(rma, wr.access);
	}
	sluice_stripes_count(out, bytes);
	sluice_transfers_post(rma);
	sluice_rma_unlock(rma);
}
