// SPDX-License-Identifier: GPL-2.0-only
/* Serving a peer's call on a grant: checking the peer's rights, and running atomic operations. */
#include "internal.h"

static bool sluice_grant_is_for(const struct sluice_grant *grant, const struct sluice_channel *ch)
{
	const struct sluice_grantee *grantee = &grant->grantee;

	/*
	 * Pairs with sluice_channel_set_state(): the fields below are set before a channel
	 * opens.
	 */
	if (!ch || smp_load_acquire(&ch->state) != SLUICE_CHANNEL_OPEN)
		return false;
	if (grantee->ch)
		return grantee->ch == ch;
	return ch->msgs && ch->msgs->instance == grantee->instance &&
	       ch->msgs->peer_instance == grantee->peer_instance &&
	       ch->ends.remote_port == grantee->ends.remote_port &&
	       ipv6_addr_equal(&ch->ends.path.remote, &grantee->ends.path.remote);
}

static enum sluice_call_status sluice_grant_check(const struct sluice_grant *grant,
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
	if (!len || offset > grant->range.len || len > grant->range.len - offset)
		return SLUICE_STATUS_RANGE;
	if (right == SLUICE_GRANT_ATOMIC && !IS_ALIGNED(grant->range.offset + offset, sizeof(u64)))
		return SLUICE_STATUS_ALIGNMENT;
	return SLUICE_STATUS_OK;
}

/*
 * The CPU runs the operation, not the adapter: mlx5 refuses atomics to kernel consumers, and an
 * adapter's atomics would not be atomic against a CPU's.
 */
static u64 sluice_grant_run_atomic(const struct sluice_grant *grant,
				   const struct sluice_wire_call *call)
{
	u64 offset = grant->range.offset + le64_to_cpu(call->offset);
	atomic64_t *word = page_address(grant->range.pages[offset >> PAGE_SHIFT].bv_page) +
			   offset_in_page(offset);

	if (call->kind == SLUICE_CALL_FETCH_ADD)
		return atomic64_fetch_add(le64_to_cpu(call->operand), word);
	return atomic64_cmpxchg(word, le64_to_cpu(call->compare), le64_to_cpu(call->operand));
}

/* Serves the peer's call in @slot: an atomic operation at once, a key through the work item. */
void sluice_grant_serve(struct sluice_rma *rma, u32 slot)
{
	struct sluice_peer_call *peer_calls = &rma->peer_calls[slot];
	struct sluice_grant *grant = sluice_grant_find(&peer_calls->call.token);
	struct sluice_channel *ch = sluice_link_find_id(rma->link, peer_calls->channel);
	enum sluice_call_status status = SLUICE_STATUS_NO_GRANT;

	if (grant && sluice_grant_is_for(grant, ch))
		status = sluice_grant_check(grant, &peer_calls->call);

	if (!status && sluice_call_is_atomic(&peer_calls->call)) {
		peer_calls->answer.value = cpu_to_le64(sluice_grant_run_atomic(grant,
									       &peer_calls->call));
		sluice_count(sluice_link_net(rma->link), SLUICE_COUNT_ATOMICS, 1);
	} else if (!status && refcount_inc_not_zero(&ch->ref)) {
		peer_calls->ch = ch;
		peer_calls->grant = grant;
		rma->in.resolves |= BIT_ULL(slot);
		sluice_rma_kick(rma);
		return;
	} else if (!status) {
		status = SLUICE_STATUS_NO_GRANT;
	}
	sluice_call_answer(rma, slot, status);
	if (grant)
		sluice_grant_put(grant);
}
