// SPDX-License-Identifier: GPL-2.0-only
/* The initiator's store of keys. All but eviction needs the bridge's lock. */
#include <crypto/algapi.h>

#include "permit.h"

#define SLUICE_GFP_PERMIT	(GFP_ATOMIC | __GFP_NOWARN)

struct sluice_permit *sluice_permit_find(struct sluice_rma *rma,
					 const struct sluice_wire_token *token)
{
	struct sluice_permit *permit = xa_load(&rma->out.permits, le32_to_cpu(token->id));

	return permit && !crypto_memneq(&permit->token, token, sizeof(*token)) ? permit : NULL;
}

static void sluice_permit_destroy(struct sluice_permit *permit, bool may_sleep)
{
	struct sluice_key *key;
	unsigned long segment;

	xa_for_each(&permit->keys, segment, key) {
		kfree(xa_erase_bh(&permit->keys, segment));
		if (may_sleep)
			cond_resched();
	}
	kfree(permit);
}

static void sluice_permit_work(struct work_struct *work)
{
	sluice_permit_destroy(container_of(work, struct sluice_permit, work), true);
}

static void sluice_permit_free(struct sluice_permit *permit)
{
	if (permit->nr_keys <= SLUICE_FEW_KEYS) {
		sluice_permit_destroy(permit, false);
		return;
	}
	INIT_WORK(&permit->work, sluice_permit_work);
	queue_work(sluice_rma_wq, &permit->work);
}

static enum sluice_fault sluice_permit_add(struct sluice_rma *rma,
					   const struct sluice_wire_token *token,
					   const struct sluice_wire_answer *answer)
{
	struct sluice_permit *permit = kzalloc(sizeof(*permit), SLUICE_GFP_PERMIT);
	int err;

	if (!permit)
		return SLUICE_FAULT_NO_MEMORY;
	permit->token = *token;
	permit->rights = answer->rights;
	permit->len = le64_to_cpu(answer->value);
	permit->segment_size = le32_to_cpu(answer->segment_size);
	permit->shift = le32_to_cpu(answer->shift);
	xa_init_flags(&permit->keys, XA_FLAGS_LOCK_BH);
	err = xa_insert(&rma->out.permits, le32_to_cpu(token->id), permit, SLUICE_GFP_PERMIT);
	if (!err)
		return SLUICE_OK;
	kfree(permit);
	/* The owner has two grants with one id. */
	return err == -EBUSY ? SLUICE_FAULT_CALL : SLUICE_FAULT_NO_MEMORY;
}

/* Forgets the permits that no access holds. Takes the bridge's lock for one at a time. */
void sluice_permits_evict(struct sluice_rma *rma)
{
	struct sluice_permit *permit;
	unsigned long id;

	spin_lock_bh(&rma->lock);
	rma->out.keys = 0;
	xa_for_each(&rma->out.permits, id, permit) {
		if (!permit->users)
			sluice_permit_free(xa_erase(&rma->out.permits, id));
		spin_unlock_bh(&rma->lock);
		cond_resched();
		spin_lock_bh(&rma->lock);
	}
	spin_unlock_bh(&rma->lock);
}

/* For the bridge's work item, which runs every tick while keys are being asked for. */
void sluice_permits_trim(struct sluice_rma *rma)
{
	if (data_race(rma->out.keys) > SLUICE_MAX_KEYS)
		sluice_permits_evict(rma);
}

/* Keeps the owner's good answer to @call. After SLUICE_FAULT_NO_MEMORY it may be repeated. */
enum sluice_fault sluice_permit_learn(struct sluice_rma *rma, const struct sluice_call *call,
				      const struct sluice_wire_answer *answer)
{
	const struct sluice_wire_token *token = &call->wire.token;
	u64 offset = le64_to_cpu(call->wire.offset);
	u32 size = le32_to_cpu(answer->segment_size);
	struct sluice_permit *permit;
	struct sluice_key *key, *old;
	enum sluice_fault fault;

	if (size < SZ_4K || le32_to_cpu(answer->shift) >= size ||
	    (s64)le64_to_cpu(answer->value) < 0)
		return SLUICE_FAULT_CALL;
	rma->out.keys++;
	fault = sluice_permit_find(rma, token) ? 0 : sluice_permit_add(rma, token, answer);
	if (fault)
		return fault;
	permit = sluice_permit_find(rma, token);
	permit->channel = call->channel;

	key = kmalloc(sizeof(*key), SLUICE_GFP_PERMIT);
	if (!key)
		return SLUICE_FAULT_NO_MEMORY;
	key->key = le32_to_cpu(answer->key);
	key->address = le64_to_cpu(answer->address);
	key->flush_key = le32_to_cpu(answer->flush_key);
	old = xa_store(&permit->keys, div_u64(permit->shift + offset, permit->segment_size), key,
		       SLUICE_GFP_PERMIT);
	permit->nr_keys += !old;
	kfree(xa_is_err(old) ? key : old);
	return xa_is_err(old) ? SLUICE_FAULT_NO_MEMORY : SLUICE_OK;
}

/* Sets the remote half of @rma_wr, and cuts it to its segment. Returns false if it has no key. */
bool sluice_permit_locate(struct sluice_permit *permit, u64 offset, struct sluice_rma_wr *rma_wr)
{
	const struct sluice_key *key;
	u32 within;

	key = xa_load(&permit->keys,
		      div_u64_rem(permit->shift + offset, permit->segment_size, &within));
	if (!key)
		return false;
	rma_wr->remote = *key;
	rma_wr->remote.address += within;
	rma_wr->len = min(rma_wr->len, permit->segment_size - within);
	return true;
}

void sluice_permit_put(struct sluice_rma *rma, struct sluice_permit *permit)
{
	if (--permit->users || !permit->revoked)
		return;
	sluice_call_answer(rma, permit->slot, SLUICE_STATUS_OK);
	sluice_permit_free(permit);
}

/* The owner's call in @slot. */
void sluice_permit_revoke(struct sluice_rma *rma, u32 slot)
{
	struct sluice_permit *permit = sluice_permit_find(rma, &rma->peer_call[slot].call.token);

	if (!permit) {
		sluice_call_answer(rma, slot, SLUICE_STATUS_OK);
		return;
	}
	xa_erase(&rma->out.permits, le32_to_cpu(permit->token.id));
	permit->revoked = true;
	permit->slot = slot;
	permit->users++;
	sluice_permit_put(rma, permit);
}
