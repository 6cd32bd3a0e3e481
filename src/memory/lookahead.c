// SPDX-License-Identifier: GPL-2.0-only
/*
 * Asking for keys ahead, so that the owner registers the next memory while a transfer runs.
 *
 * A lookahead is an ordinary call for a key that no access waits for. A refusal is ignored, since
 * the access will ask again and be refused itself. All functions need rma->lock.
 */
#include "import.h"

/* Leaves most call slots to accesses that wait. */
#define SLUICE_MAX_LOOKAHEADS	(SLUICE_WIRE_CALLS / 4)
/* Queued accesses whose keys are asked for at once, to share a packet and the owner's wake-up. */
#define SLUICE_LOOKAHEAD_BATCH	8
/* A batch is asked for this many accesses early, since its answers queue behind READ responses. */
#define SLUICE_LOOKAHEAD_LEAD	10

struct sluice_lookahead {
	struct list_head node;		/* in the initiator's lookaheads */
	struct sluice_call call;
};

static void sluice_lookahead_free(struct sluice_rma *rma, struct sluice_lookahead *lookahead)
{
	list_del(&lookahead->node);
	rma->out.nr_lookaheads--;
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

/* Asks for the key to @offset in a grant, for an operation like @access, unless we have the key. */
static void sluice_lookahead_ask(struct sluice_rma *rma, const struct sluice_access *access,
				 const struct sluice_wire_token *token, u64 offset)
{
	struct sluice_import *import = sluice_import_find(rma, token);
	struct sluice_lookahead *lookahead;
	struct sluice_rma_wr unused = {};

	if (rma->out.nr_lookaheads == SLUICE_MAX_LOOKAHEADS ||
	    (import && sluice_import_locate(import, offset, &unused)))
		return;
	lookahead = kzalloc(sizeof(*lookahead), GFP_NOWAIT | __GFP_NOWARN);
	if (!lookahead)
		return;
	lookahead->call.channel = access->ch->id;
	lookahead->call.wire = (struct sluice_wire_call) {
		.kind = access->op == SLUICE_OP_READ ? SLUICE_CALL_READ : SLUICE_CALL_WRITE,
		.serial = cpu_to_le32(rma->out.dial.serial),
		.token = *token,
		.offset = cpu_to_le64(offset),
		.operand = cpu_to_le64(SLUICE_LOOKAHEAD_OPERAND),
	};
	lookahead->call.answered = sluice_lookahead_answered;
	list_add(&lookahead->node, &rma->out.lookaheads);
	rma->out.nr_lookaheads++;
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
		    rma->out.nr_lookaheads == SLUICE_MAX_LOOKAHEADS)
			return;
		access->key_asked = true;
		sluice_lookahead_ask(rma, access, &access->token, access->offset);
	}
}

/* Called before the first access of a queue posts, when it has the key. Acts once a segment. */
void sluice_lookahead(struct sluice_rma *rma, struct sluice_access *access)
{
	const struct sluice_import *import = access->import;
	u64 offset = access->offset + access->posted, end = access->offset + access->local.len;
	u32 within;

	if (offset < access->next_segment)
		return;
	div_u64_rem(sluice_import_position(import, offset), import->segment_size, &within);
	access->next_segment = offset - within + import->segment_size;

	/* recv() READs a large rendezvous in several accesses. */
	if (access->next_segment < (access->repeatable ? import->len : end))
		sluice_lookahead_ask(rma, access, &access->token, access->next_segment);
	else if (!list_is_last(&access->node, &access->ch->access_queue->transfers))
		sluice_lookahead_batch(rma, access);
	else if (access->has_next_token)
		sluice_lookahead_ask(rma, access, &access->next_token, 0);
}

/* Lets @call, for a key, take the place of a lookahead for that key. Returns whether it has. */
bool sluice_lookahead_adopt(struct sluice_rma *rma, struct sluice_call *call)
{
	struct sluice_lookahead *lookahead;

	list_for_each_entry(lookahead, &rma->out.lookaheads, node) {
		const struct sluice_call *old = &lookahead->call;

		if (old->channel != call->channel ||
		    memcmp(&old->wire, &call->wire, offsetofend(struct sluice_wire_call, offset)))
			continue;
		sluice_call_replace(rma, &lookahead->call, call);
		sluice_lookahead_free(rma, lookahead);
		return true;
	}
	return false;
}

/* Keys are valid on only one RMA connection, so call this when the connection is closed. */
void sluice_lookaheads_drop(struct sluice_rma *rma)
{
	struct sluice_lookahead *lookahead, *next;

	list_for_each_entry_safe(lookahead, next, &rma->out.lookaheads, node) {
		sluice_call_withdraw(rma, &lookahead->call);
		sluice_lookahead_free(rma, lookahead);
	}
}
