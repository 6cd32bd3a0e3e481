// SPDX-License-Identifier: GPL-2.0-only
/* Imports: the initiator's cache of keys. All but eviction and trimming need rma->lock. */
#include <crypto/algapi.h>

#include "import.h"

#define SLUICE_GFP_IMPORT	(GFP_ATOMIC | __GFP_NOWARN)

struct sluice_import *sluice_import_find(struct sluice_initiator *out,
					 const struct sluice_wire_token *token)
{
	struct sluice_import *import = xa_load(&out->imports, le32_to_cpu(token->id));

	return import && !crypto_memneq(&import->token, token, sizeof(*token)) ? import : NULL;
}

static void sluice_import_destroy(struct sluice_import *import, bool may_sleep)
{
	unsigned long index;
	void *entry;

	xa_for_each(&import->keys, index, entry) {
		kfree(xa_erase_bh(&import->keys, index));
		if (may_sleep)
			cond_resched();
	}
	xa_for_each(&import->earlier, index, entry) {
		xa_erase_bh(&import->earlier, index);
		if (may_sleep)
			cond_resched();
	}
	kfree(import);
}

static void sluice_import_work(struct work_struct *work)
{
	sluice_import_destroy(container_of(work, struct sluice_import, work), true);
}

static void sluice_import_free(struct sluice_import *import)
{
	if (import->nr_keys <= SLUICE_FEW_KEYS) {
		sluice_import_destroy(import, false);
		return;
	}
	INIT_WORK(&import->work, sluice_import_work);
	queue_work(sluice_rma_wq, &import->work);
}

static enum sluice_fault sluice_import_add(struct sluice_initiator *out,
					   const struct sluice_call *call,
					   const struct sluice_wire_answer *answer)
{
	const struct sluice_wire_token *token = &call->wire.token;
	struct sluice_import *import = kzalloc(sizeof(*import), SLUICE_GFP_IMPORT);
	int err;

	if (!import)
		return SLUICE_FAULT_NO_MEMORY;
	import->out = out;
	import->token = *token;
	import->channel = call->channel;
	import->rights = answer->rights;
	import->base = le64_to_cpu(answer->base);
	import->len = le64_to_cpu(answer->value);
	import->segment_size = le32_to_cpu(answer->segment_size);
	import->shift = le32_to_cpu(answer->shift);
	xa_init_flags(&import->earlier, XA_FLAGS_LOCK_BH);
	xa_init_flags(&import->keys, XA_FLAGS_LOCK_BH);
	err = xa_insert(&out->imports, le32_to_cpu(token->id), import, SLUICE_GFP_IMPORT);
	if (!err)
		return SLUICE_OK;
	kfree(import);
	/* The owner has two grants with one id. */
	return err == -EBUSY ? SLUICE_FAULT_CALL : SLUICE_FAULT_NO_MEMORY;
}

/* Forgets the imports that have nothing in flight. Takes rma->lock for one import at a time. */
void sluice_imports_evict(struct sluice_initiator *out)
{
	struct sluice_import *import, *next;
	struct sluice_rma *rma = out->rma;
	unsigned long id;

	spin_lock_bh(&rma->lock);
	list_for_each_entry_safe(import, next, &rma->sched.releases, node) {
		if (import->out != out)
			continue;
		list_del(&import->node);
		sluice_import_free(import);
	}
	out->keys = 0;
	xa_for_each(&out->imports, id, import) {
		if (!import->users)
			sluice_import_free(xa_erase(&out->imports, id));
		spin_unlock_bh(&rma->lock);
		cond_resched();
		spin_lock_bh(&rma->lock);
	}
	spin_unlock_bh(&rma->lock);
}

/* Evicts imports if the cache holds too many keys. Called by the RMA work item. */
void sluice_imports_trim(struct sluice_initiator *out)
{
	/* A stale count is harmless: the work item runs every tick while keys are asked for. */
	if (data_race(out->keys) > SLUICE_MAX_KEYS)
		sluice_imports_evict(out);
}

/* Notes that the owner has accepted the import's token from @channel. May lack memory. */
static bool sluice_import_admit(struct sluice_import *import, u32 channel)
{
	if (sluice_import_is_for(import, channel))
		return true;
	if (xa_insert(&import->earlier, import->channel, xa_mk_value(0), SLUICE_GFP_IMPORT))
		return false;
	import->nr_keys++;
	import->channel = channel;
	return true;
}

/* Stores the key in a successful answer to @call. May be repeated after SLUICE_FAULT_NO_MEMORY. */
enum sluice_fault sluice_import_learn(struct sluice_rma *rma, const struct sluice_call *call,
				      const struct sluice_wire_answer *answer)
{
	struct sluice_initiator *out = &rma->out[call->wire.rma_slot];
	const struct sluice_wire_token *token = &call->wire.token;
	u64 offset = le64_to_cpu(call->wire.offset);
	u32 size = le32_to_cpu(answer->segment_size);
	struct sluice_import *import;
	struct sluice_key *key, *old;
	enum sluice_fault fault;

	if (size < SZ_4K || le32_to_cpu(answer->shift) >= size ||
	    (s64)le64_to_cpu(answer->value) < 0)
		return SLUICE_FAULT_CALL;
	out->keys++;
	fault = sluice_import_find(out, token) ? 0 : sluice_import_add(out, call, answer);
	if (fault)
		return fault;
	import = sluice_import_find(out, token);
	if (!sluice_import_admit(import, call->channel))
		return SLUICE_FAULT_NO_MEMORY;

	key = kmalloc(sizeof(*key), SLUICE_GFP_IMPORT);
	if (!key)
		return SLUICE_FAULT_NO_MEMORY;
	key->key = le32_to_cpu(answer->key);
	key->address = le64_to_cpu(answer->address);
	key->flush_key = le32_to_cpu(answer->flush_key);
	old = xa_store(&import->keys,
		       div_u64(sluice_import_position(import, offset), import->segment_size), key,
		       SLUICE_GFP_IMPORT);
	import->nr_keys += !old;
	import->answers += !xa_is_err(old);
	kfree(xa_is_err(old) ? key : old);
	return xa_is_err(old) ? SLUICE_FAULT_NO_MEMORY : SLUICE_OK;
}

/*
 * Sets the key and remote address of @rma_wr, and shortens @rma_wr to the segment that holds
 * @offset. Returns false if that segment has no key yet.
 */
bool sluice_import_locate(struct sluice_import *import, u64 offset, struct sluice_rma_wr *rma_wr)
{
	const struct sluice_key *key;
	u32 within;

	key = xa_load(&import->keys, div_u64_rem(sluice_import_position(import, offset),
						 import->segment_size, &within));
	if (!key)
		return false;
	rma_wr->remote = *key;
	rma_wr->remote.address += within;
	rma_wr->len = min(rma_wr->len, import->segment_size - within);
	return true;
}

void sluice_import_put(struct sluice_import *import)
{
	if (--import->users || !import->revoked)
		return;
	sluice_call_answer(import->out->rma, import->slot, SLUICE_STATUS_OK);
	sluice_import_free(import);
}

/* Gives up an import that no later access is expected to use. Spares the owner its REVOKE call. */
void sluice_import_release(struct sluice_import *import)
{
	struct sluice_rma *rma = import->out->rma;

	if (import->users)
		return;
	xa_erase(&import->out->imports, le32_to_cpu(import->token.id));
	list_add_tail(&import->node, &rma->sched.releases);
	/* The link is not pushed, so that the frame shares a packet with the message's receipt. */
	sluice_calls_schedule(rma);
}

void sluice_imports_put_release(struct sluice_rma *rma, struct sluice_writer *writer)
{
	struct sluice_import *import =
		list_first_entry(&rma->sched.releases, struct sluice_import, node);
	struct sluice_frame frame = {
		.type = SLUICE_FRAME_RELEASE,
		.channel = import->out->dial.slot,
		.window = import->answers,
		.len = sizeof(import->token),
		.payload = &import->token,
	};

	sluice_writer_put_frame(writer, &frame);
	list_del(&import->node);
	sluice_import_free(import);
}

/* Handles the owner's REVOKE call in @slot. The answer waits for the work requests in flight. */
void sluice_import_revoke(struct sluice_rma *rma, u32 slot)
{
	const struct sluice_wire_call *call = &rma->peer_calls[slot].call;
	struct sluice_import *import = sluice_import_find(&rma->out[call->rma_slot], &call->token);

	if (!import) {
		sluice_call_answer(rma, slot, SLUICE_STATUS_OK);
		return;
	}
	xa_erase(&import->out->imports, le32_to_cpu(import->token.id));
	import->revoked = true;
	import->slot = slot;
	import->users++;
	sluice_import_put(import);
}
