// SPDX-License-Identifier: GPL-2.0-only
/* The table of grants, checking who may use one, and running atomic operations. */
#include <crypto/algapi.h>
#include <linux/random.h>

#include "internal.h"

static DEFINE_XARRAY_FLAGS(sluice_grants, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_BH);
static u32 sluice_next_grant;

/* Gives a grant its token, and lets it be used. If this fails, its callback will not come. */
int sluice_grant_open(struct sluice_grant *grant)
{
	int err;
	u32 id;

	/* Reserved first, so that nobody finds it with half a token. */
	err = xa_alloc_cyclic_bh(&sluice_grants, &id, NULL, xa_limit_31b, &sluice_next_grant,
				 GFP_KERNEL);
	if (err < 0)
		return err;
	grant->token.id = cpu_to_le32(id);
	get_random_bytes(grant->token.secret, sizeof(grant->token.secret));
	refcount_set(&grant->ref, 1);
	spin_lock_init(&grant->lock);
	INIT_LIST_HEAD(&grant->bindings);
	if (grant->grantee.ch)
		sluice_channel_get(grant->grantee.ch);
	xa_store_bh(&sluice_grants, id, grant, GFP_KERNEL);
	return 0;
}

void sluice_grant_put(struct sluice_grant *grant)
{
	if (!refcount_dec_and_test(&grant->ref))
		return;
	if (grant->grantee.ch)
		sluice_channel_put(grant->grantee.ch);
	grant->done(grant);
}

/* Returns it with a reference, or NULL. */
struct sluice_grant *sluice_grant_find(const struct sluice_wire_token *token)
{
	struct sluice_grant *grant;

	rcu_read_lock();
	grant = xa_load(&sluice_grants, le32_to_cpu(token->id));
	if (grant && (crypto_memneq(&grant->token, token, sizeof(*token)) ||
		      !refcount_inc_not_zero(&grant->ref)))
		grant = NULL;
	rcu_read_unlock();
	return grant;
}

/* Once for each grant. Does not sleep. Its callback comes sooner or later, perhaps from here. */
void sluice_grant_revoke(struct sluice_grant *grant)
{
	xa_erase_bh(&sluice_grants, le32_to_cpu(grant->token.id));
	sluice_grant_revoke_bindings(grant);
	sluice_grant_put(grant);
}

static bool sluice_grant_is_for(const struct sluice_grant *grant, const struct sluice_channel *ch)
{
	const struct sluice_grantee *grantee = &grant->grantee;

	/* What is compared below is set before a channel opens. */
	if (!ch || smp_load_acquire(&ch->state) != SLUICE_CHANNEL_OPEN)
		return false;
	if (grantee->ch)
		return grantee->ch == ch;
	return ch->msgs && ch->msgs->instance == grantee->instance &&
	       ch->msgs->peer_instance == grantee->peer_instance &&
	       ch->ends.remote_port == grantee->ends.remote_port &&
	       ipv6_addr_equal(&ch->ends.path.remote, &grantee->ends.path.remote);
}

static enum sluice_status sluice_grant_check(const struct sluice_grant *grant,
					     const struct sluice_wire_call *call)
{
	u64 offset = le64_to_cpu(call->offset), len = le64_to_cpu(call->operand);
	u32 right = call->kind == SLUICE_CALL_READ ? SLUICE_GRANT_READ : SLUICE_GRANT_WRITE;

	if (sluice_call_is_atomic(call)) {
		right = SLUICE_GRANT_ATOMIC;
		len = sizeof(u64);
	}
	if (!(grant->rights & right))
		return SLUICE_STATUS_NO_RIGHT;
	if (!len || offset > grant->piece.len || len > grant->piece.len - offset)
		return SLUICE_STATUS_RANGE;
	if (right == SLUICE_GRANT_ATOMIC && !IS_ALIGNED(grant->piece.offset + offset, sizeof(u64)))
		return SLUICE_STATUS_ALIGNMENT;
	return SLUICE_STATUS_OK;
}

/* Not the adapter's atomics: mlx5 refuses them to the kernel, and a CPU's would not see them. */
static u64 sluice_grant_run_atomic(const struct sluice_grant *grant,
				   const struct sluice_wire_call *call)
{
	u64 offset = grant->piece.offset + le64_to_cpu(call->offset);
	atomic64_t *word = page_address(grant->piece.pages[offset >> PAGE_SHIFT].bv_page) +
			   offset_in_page(offset);

	if (call->kind == SLUICE_CALL_FETCH_ADD)
		return atomic64_fetch_add(le64_to_cpu(call->operand), word);
	return atomic64_cmpxchg(word, le64_to_cpu(call->compare), le64_to_cpu(call->operand));
}

/* The peer's call in @slot wants to use a grant. */
void sluice_grant_serve(struct sluice_bridge *bridge, u32 slot)
{
	struct sluice_asked *asked = &bridge->asked[slot];
	struct sluice_grant *grant = sluice_grant_find(&asked->call.token);
	struct sluice_channel *ch = xa_load(sluice_link_channels(bridge->link), asked->channel);
	enum sluice_status status = SLUICE_STATUS_NO_GRANT;

	if (grant && sluice_grant_is_for(grant, ch))
		status = sluice_grant_check(grant, &asked->call);

	if (!status && sluice_call_is_atomic(&asked->call)) {
		asked->answer.value = cpu_to_le64(sluice_grant_run_atomic(grant, &asked->call));
		sluice_count(sluice_link_host(bridge->link), SLUICE_COUNT_ATOMICS, 1);
	} else if (!status && refcount_inc_not_zero(&ch->ref)) {
		asked->ch = ch;
		asked->grant = grant;
		bridge->in.resolves |= BIT_ULL(slot);
		sluice_bridge_kick(bridge);
		return;
	} else if (!status) {
		status = SLUICE_STATUS_NO_GRANT;
	}
	sluice_call_answer(bridge, slot, status);
	if (grant)
		sluice_grant_put(grant);
}
