// SPDX-License-Identifier: GPL-2.0-only
/*
 * Calls between the two kernels of a link: a CALL frame, and one ANSWER. Each end has a fixed
 * number of slots for its own calls, so an answer never needs memory, and a peer cannot pile up
 * requests.
 */
#include "internal.h"

#define SLUICE_CALL_SIZE \
	(sizeof(struct sluice_frame_header) + sizeof(struct sluice_wire_call))

static_assert(sizeof(struct sluice_wire_answer) <= sizeof(struct sluice_wire_call));
static_assert(BITS_PER_TYPE(u64) == SLUICE_WIRE_CALLS);

int sluice_call_status_errno(u8 status)
{
	static const int errnos[] = {
		[SLUICE_STATUS_OK] = 0,
		[SLUICE_STATUS_NO_GRANT] = -ENOKEY,
		[SLUICE_STATUS_NO_RIGHT] = -EACCES,
		[SLUICE_STATUS_RANGE] = -ERANGE,
		[SLUICE_STATUS_ALIGNMENT] = -EINVAL,
		[SLUICE_STATUS_NO_KEY] = -ENOBUFS,
		[SLUICE_STATUS_NO_CONN] = -EREMOTEIO,
		[SLUICE_STATUS_BUSY] = -EBUSY,
	};

	return status < ARRAY_SIZE(errnos) ? errnos[status] : -EREMOTEIO;
}

static bool sluice_calls_may_send(const struct sluice_rma *rma)
{
	return !list_empty(&rma->unsent) && ~rma->calling;
}

void sluice_calls_schedule(struct sluice_rma *rma)
{
	if (!rma->dead &&
	    (rma->ready || !list_empty(&rma->sched.releases) || sluice_calls_may_send(rma)))
		sluice_link_schedule(rma->link, &rma->source, SLUICE_CALL_SIZE);
}

void sluice_call_start(struct sluice_rma *rma, struct sluice_call *call)
{
	lockdep_assert_held(&rma->lock);
	call->since = jiffies;
	list_add_tail(&call->node, &rma->unsent);
	sluice_rma_watch(rma);
	sluice_calls_schedule(rma);
}

static void sluice_calls_set_slot(struct sluice_rma *rma, const struct sluice_call *old,
				  struct sluice_call *call)
{
	int slot;

	for (slot = 0; slot < SLUICE_WIRE_CALLS; slot++) {
		if (rma->calls[slot] == old)
			rma->calls[slot] = call;
	}
}

/* Cancels @call's callback; @call need not be under way. A sent call's slot awaits the answer. */
void sluice_call_withdraw(struct sluice_rma *rma, struct sluice_call *call)
{
	list_del_init(&call->node);
	sluice_calls_set_slot(rma, call, NULL);
}

/* Starts @call in the place of @old, which is under way and asks the same. */
void sluice_call_replace(struct sluice_rma *rma, struct sluice_call *old, struct sluice_call *call)
{
	call->since = jiffies;
	INIT_LIST_HEAD(&call->node);
	if (list_empty(&old->node))
		sluice_calls_set_slot(rma, old, call);
	else
		list_replace_init(&old->node, &call->node);
}

/* Queues the answer to the peer's call in @slot. The caller has filled in all but the status. */
void sluice_call_answer(struct sluice_rma *rma, u32 slot, enum sluice_call_status status)
{
	lockdep_assert_held(&rma->lock);
	rma->peer_calls[slot].answer.status = status;
	rma->ready |= BIT_ULL(slot);
	sluice_calls_schedule(rma);
}

static void sluice_calls_put_answer(struct sluice_rma *rma, struct sluice_writer *writer)
{
	u32 slot = __ffs64(rma->ready);
	struct sluice_frame frame = {
		.type = SLUICE_FRAME_ANSWER,
		.window = slot,
		.len = sizeof(struct sluice_wire_answer),
		.payload = &rma->peer_calls[slot].answer,
	};

	sluice_writer_put_frame(writer, &frame);
	writer->must_ack = true;
	rma->ready &= ~BIT_ULL(slot);
	rma->owed &= ~BIT_ULL(slot);
}

static void sluice_calls_put_call(struct sluice_rma *rma, struct sluice_writer *writer)
{
	struct sluice_call *call = list_first_entry(&rma->unsent, struct sluice_call, node);
	u32 slot = __ffs64(~rma->calling);
	struct sluice_frame frame = {
		.type = SLUICE_FRAME_CALL,
		.channel = call->channel,
		.window = slot,
		.len = sizeof(call->wire),
		.payload = &call->wire,
	};

	sluice_writer_put_frame(writer, &frame);
	writer->must_ack = true;
	list_del_init(&call->node);
	rma->calls[slot] = call;
	rma->calling |= BIT_ULL(slot);
}

void sluice_calls_fill(struct sluice_tx_source *source, struct sluice_writer *writer)
{
	struct sluice_rma *rma = sluice_rma_of(source);

	spin_lock(&rma->lock);
	/* Answers first: a key must not arrive after the call that revokes it. */
	while (writer->head_room >= SLUICE_CALL_SIZE && rma->ready)
		sluice_calls_put_answer(rma, writer);
	while (writer->head_room >= SLUICE_CALL_SIZE && !list_empty(&rma->sched.releases))
		sluice_imports_put_release(rma, writer);
	while (writer->head_room >= SLUICE_CALL_SIZE && sluice_calls_may_send(rma))
		sluice_calls_put_call(rma, writer);
	sluice_calls_schedule(rma);
	spin_unlock(&rma->lock);
}

static bool sluice_call_is_sound(const struct sluice_wire_call *call)
{
	if (call->rma_slot >= SLUICE_RMA_SLOTS)
		return false;
	if (call->kind >= SLUICE_CALL_CLOSE && call->rma_slot == SLUICE_MAIN)
		return false;
	if (sluice_call_is_atomic(call))
		return is_power_of_2(call->size) && call->size <= sizeof(u64);
	return !call->size && call->kind >= SLUICE_CALL_READ && call->kind <= SLUICE_CALL_PROBE;
}

static enum sluice_fault sluice_calls_on_call(struct sluice_rma *rma, u32 slot,
					      const struct sluice_frame *frame,
					      struct sluice_channel *ch,
					      const struct sluice_ring *ring)
{
	const struct sluice_wire_call *call = frame->payload;

	if ((rma->owed & BIT_ULL(slot)) || !sluice_call_is_sound(call))
		return SLUICE_FAULT_CALL;
	if (call->reserved)
		return SLUICE_FAULT_RESERVED;

	rma->owed |= BIT_ULL(slot);
	rma->peer_calls[slot] = (struct sluice_peer_call) { .call = *call };
	if (call->kind == SLUICE_CALL_REVOKE)
		sluice_import_revoke(rma, slot);
	else if (call->kind == SLUICE_CALL_CLOSE || call->kind == SLUICE_CALL_PROBE)
		sluice_owner_on_call(rma, slot);
	else
		sluice_grant_serve(rma, slot, ch, ring);
	return SLUICE_OK;
}

static enum sluice_fault sluice_calls_on_answer(struct sluice_rma *rma, u32 slot,
						const struct sluice_wire_answer *answer)
{
	struct sluice_call *call = rma->calls[slot];
	enum sluice_fault fault;

	if (!(rma->calling & BIT_ULL(slot)))
		return SLUICE_FAULT_CALL;
	if (answer->reserved)
		return SLUICE_FAULT_RESERVED;
	fault = call ? call->answered(rma, call, answer) : SLUICE_OK;
	if (fault)
		return fault;
	rma->calls[slot] = NULL;
	rma->calling &= ~BIT_ULL(slot);
	sluice_calls_schedule(rma);
	return SLUICE_OK;
}

enum sluice_fault sluice_calls_frame(struct sluice_link *link, const struct sluice_frame *frame,
				     struct sluice_buffer *buf)
{
	struct sluice_rma *rma = sluice_rma_get(link);
	const struct sluice_ring *ring = NULL;
	struct sluice_channel *ch = NULL;
	enum sluice_fault fault;

	if (IS_ERR(rma))
		return PTR_ERR(rma) == -ENOMEM ? SLUICE_FAULT_NO_MEMORY : SLUICE_OK;
	if (frame->window >= SLUICE_WIRE_CALLS)
		return SLUICE_FAULT_CALL;
	/* A channel's lock precedes the RMA state's. RCU keeps the ring's address from reuse. */
	if (frame->type == SLUICE_FRAME_CALL)
		ch = sluice_link_find_id(link, frame->channel ^ SLUICE_CHANNEL_YOURS);
	if (ch)
		ring = sluice_channel_ring(ch);

	spin_lock(&rma->lock);
	if (frame->type == SLUICE_FRAME_CALL)
		fault = sluice_calls_on_call(rma, frame->window, frame, ch, ring);
	else
		fault = sluice_calls_on_answer(rma, frame->window, frame->payload);
	spin_unlock(&rma->lock);
	return fault;
}

/* Whether any of our calls still waits for its answer. */
bool sluice_calls_are_pending(const struct sluice_rma *rma)
{
	return !list_empty(&rma->unsent) || memchr_inv(rma->calls, 0, sizeof(rma->calls));
}
