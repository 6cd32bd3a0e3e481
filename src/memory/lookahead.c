// SPDX-License-Identifier: GPL-2.0-only
/*
 * Asking for keys ahead, so that the owner registers the next memory while a transfer runs.
 *
 * A lookahead is an ordinary call for a key that no access waits for. A refusal is ignored, since
 * the access will ask again and be refused itself. A stripe gets all its keys this way, and
 * is passed over where it has none. All functions need rma->lock.
 */
#include "import.h"

/* Leaves most call slots to accesses that wait. */
#define SLUICE_MAX_LOOKAHEADS	(SLUICE_WIRE_CALLS / 4)
/* Queued accesses whose keys are asked for at once, to share a packet and the owner's wake-up. */
#define SLUICE_LOOKAHEAD_BATCH	8
/* A batch is asked for this many accesses early, since its answers queue behind READ responses. */
#define SLUICE_LOOKAHEAD_LEAD	10
/* Segments that a striped access asks for in advance, since it passes them faster. */
#define SLUICE_STRIPE_LEAD	2

struct sluice_lookahead {
	struct list_head node;		/* in the scheduler's lookaheads */
	struct sluice_call call;
};

static void sluice_lookahead_free(struct sluice_rma *rma, struct sluice_lookahead *lookahead)
{
	list_del(&lookahead->node);
	rma->sched.nr_lookaheads--;
	kfree(lookahead);
}

static enum sluice_fault sluice_lookahead_answered(struct sluice_rma *rma, struct sluice_call *call,
						   const struct sluice_wire_answer *answer)
{
	enum sluice_fault fault = answer->status ? 0 : sluice_import_learn(rma, call, answer);

	if (!fault)
		sluice_lookahead_free(rma, container_of(call, struct sluice_lookahead, call));
	return fault;
}

/* Finds the lookahead that asks for the same key as @call. */
static struct sluice_lookahead *sluice_lookahead_find(struct sluice_rma *rma,
						      const struct sluice_call *call)
{
	struct sluice_lookahead *lookahead;

	list_for_each_entry(lookahead, &rma->sched.lookaheads, node) {
		const struct sluice_call *old = &lookahead->call;

		if (old->channel == call->channel &&
		    !memcmp(&old->wire, &call->wire, offsetofend(struct sluice_wire_call, offset)))
			return lookahead;
	}
	return NULL;
}

/* Asks for the key to @offset in a grant, for an operation like @access, unless we have the key. */
static void sluice_lookahead_ask(struct sluice_initiator *out, const struct sluice_access *access,
				 const struct sluice_wire_token *token, u64 offset)
{
	struct sluice_import *import = sluice_import_find(out, token);
	struct sluice_call call = {
		.channel = access->ch->id,
		.wire.kind = access->op == SLUICE_OP_READ ? SLUICE_CALL_READ : SLUICE_CALL_WRITE,
		.wire.rma_slot = out->dial.slot,
		.wire.serial = cpu_to_le32(out->dial.serial),
		.wire.token = *token,
		.wire.offset = cpu_to_le64(offset),
		.wire.operand = cpu_to_le64(SLUICE_LOOKAHEAD_OPERAND),
		.answered = sluice_lookahead_answered,
	};
	struct sluice_lookahead *lookahead;
	struct sluice_rma *rma = out->rma;

	if (rma->sched.nr_lookaheads == SLUICE_MAX_LOOKAHEADS ||
	    (import && sluice_import_has_key(import, offset)) || sluice_lookahead_find(rma, &call))
		return;
	lookahead = kzalloc(sizeof(*lookahead), GFP_NOWAIT | __GFP_NOWARN);
	if (!lookahead)
		return;
	lookahead->call = call;
	list_add(&lookahead->node, &rma->sched.lookaheads);
	rma->sched.nr_lookaheads++;
	sluice_call_start(rma, &lookahead->call);
}

/* Asks for the first keys of the accesses that are queued behind @access. */
static void sluice_lookahead_batch(struct sluice_rma *rma, struct sluice_access *access)
{
	struct list_head *transfers = &access->ch->access_queue->transfers;
	unsigned int passed = 0, asked = 0;

	list_for_each_entry_continue(access, transfers, node) {
		if (access->key_asked && ++passed < SLUICE_LOOKAHEAD_LEAD)
			continue;
		if (access->key_asked || asked++ == SLUICE_LOOKAHEAD_BATCH ||
		    rma->sched.nr_lookaheads == SLUICE_MAX_LOOKAHEADS)
			return;
		access->key_asked = true;
		sluice_lookahead_ask(&rma->out[SLUICE_MAIN], access, &access->token,
				     access->offset);
	}
}

/* The offset at which the segment after that of @offset starts. */
static u64 sluice_segment_end(const struct sluice_import *import, u64 offset)
{
	u32 within;

	div_u64_rem(sluice_import_position(import, offset), import->segment_size, &within);
	return offset - within + import->segment_size;
}

/*
 * Asks for the keys of a striped access on @out, from @offset up to SLUICE_STRIPE_LEAD segments
 * further. Until @out has an import, its segments are taken to be those of @import.
 */
static void sluice_lookahead_striped(struct sluice_initiator *out, struct sluice_access *access,
				     const struct sluice_import *import, u64 offset, u64 end)
{
	int ahead;

	import = sluice_import_find(out, &access->token) ?: import;
	access->ch->access_queue->next_segment[out->dial.slot] = sluice_segment_end(import, offset);
	for (ahead = 0; ahead <= SLUICE_STRIPE_LEAD && offset < end; ahead++) {
		sluice_lookahead_ask(out, access, &access->token, offset);
		offset = sluice_segment_end(import, offset);
	}
}

/*
 * Called before the first access of a queue posts, when the main connection's @import has the key.
 * Acts once a segment, for the main connection and for each of @stripes.
 */
void sluice_lookahead(struct sluice_rma *rma, struct sluice_access *access,
		      const struct sluice_import *import, unsigned long stripes)
{
	/* recv() READs a large rendezvous in several accesses. */
	u64 end = access->repeatable ? import->len : access->offset + access->local.len;
	struct sluice_access_queue *queue = access->ch->access_queue;
	u64 offset = access->offset + access->posted, *next = queue->next_segment;
	unsigned int slot;

	for_each_set_bit(slot, &stripes, SLUICE_RMA_SLOTS) {
		if (offset >= next[slot])
			sluice_lookahead_striped(&rma->out[slot], access, import, offset, end);
	}
	if (offset < next[SLUICE_MAIN])
		return;
	next[SLUICE_MAIN] = sluice_segment_end(import, offset);

	if (next[SLUICE_MAIN] < end && stripes)
		sluice_lookahead_striped(import->out, access, import, offset, end);
	else if (next[SLUICE_MAIN] < end)
		sluice_lookahead_ask(import->out, access, &access->token, next[SLUICE_MAIN]);
	else if (!list_is_last(&access->node, &queue->transfers))
		sluice_lookahead_batch(rma, access);
	else if (access->has_next_token)
		sluice_lookahead_ask(import->out, access, &access->next_token, 0);
}

/* Whether a key for the channel of @access is on its way for @out. */
bool sluice_lookahead_is_pending(const struct sluice_initiator *out,
				 const struct sluice_access *access)
{
	const struct sluice_lookahead *lookahead;

	list_for_each_entry(lookahead, &out->rma->sched.lookaheads, node) {
		if (lookahead->call.wire.rma_slot == out->dial.slot &&
		    lookahead->call.channel == access->ch->id)
			return true;
	}
	return false;
}

/* Lets @call, for a key, take the place of a lookahead for that key. Returns whether it has. */
bool sluice_lookahead_adopt(struct sluice_rma *rma, struct sluice_call *call)
{
	struct sluice_lookahead *lookahead = sluice_lookahead_find(rma, call);

	if (!lookahead)
		return false;
	sluice_call_replace(rma, &lookahead->call, call);
	sluice_lookahead_free(rma, lookahead);
	return true;
}

/* Keys are valid on only one RMA connection, so call this when the connection is closed. */
void sluice_lookaheads_drop(struct sluice_initiator *out)
{
	struct sluice_lookahead *lookahead, *next;
	struct sluice_rma *rma = out->rma;

	list_for_each_entry_safe(lookahead, next, &rma->sched.lookaheads, node) {
		if (lookahead->call.wire.rma_slot != out->dial.slot)
			continue;
		sluice_call_withdraw(rma, &lookahead->call);
		sluice_lookahead_free(rma, lookahead);
	}
}
