// SPDX-License-Identifier: GPL-2.0-only
/* Serving a peer's call on a grant: checking the peer's rights, and running atomic operations. */
#include "internal.h"

/* The owner's threads can keep changing a word, and must not hold up the link by that. */
#define SLUICE_ATOMIC_TRIES	128

static bool sluice_grant_is_for(const struct sluice_grant *grant, const struct sluice_channel *ch,
				const struct sluice_ring *ring)
{
	const struct sluice_grantee *grantee = &grant->grantee;

	/*
	 * Pairs with sluice_channel_set_state(): the fields below are set before a channel
	 * opens.
	 */
	if (!ch || smp_load_acquire(&ch->state) != SLUICE_CHANNEL_OPEN)
		return false;
	if (grantee->ring)
		return grantee->ring == ring;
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
	u64 offset = le64_to_cpu(call->offset) - grant->base, len = le64_to_cpu(call->operand);
	u32 right = call->kind == SLUICE_CALL_READ ? SLUICE_GRANT_READ : SLUICE_GRANT_WRITE;

	if (sluice_call_is_atomic(call)) {
		right = SLUICE_GRANT_ATOMIC;
		len = call->size;
	}
	if (!(grant->rights & right))
		return SLUICE_STATUS_NO_RIGHT;
	if (!len || offset > grant->range.len || len > grant->range.len - offset)
		return SLUICE_STATUS_RANGE;
	if (right == SLUICE_GRANT_ATOMIC && !IS_ALIGNED(grant->range.offset + offset, len))
		return SLUICE_STATUS_ALIGNMENT;
	return SLUICE_STATUS_OK;
}

/*
 * Runs an atomic operation on one or two bytes, which not every architecture can do. So the rest of
 * their 32-bit word is stored again as it was.
 */
static enum sluice_call_status sluice_atomic_run_short(void *address,
						       const struct sluice_wire_call *call,
						       u64 *found)
{
	atomic_t *word = PTR_ALIGN_DOWN(address, sizeof(*word));
	u32 mask = GENMASK(call->size * BITS_PER_BYTE - 1, 0), new;
	unsigned int start = address - (void *)word, shift, tries;
	int old = atomic_read(word);

	if (IS_ENABLED(CONFIG_CPU_BIG_ENDIAN))
		start = sizeof(*word) - call->size - start;
	shift = start * BITS_PER_BYTE;
	for (tries = 0; tries < SLUICE_ATOMIC_TRIES; tries++) {
		*found = (u32)old >> shift & mask;
		new = le64_to_cpu(call->operand);
		if (call->kind == SLUICE_CALL_FETCH_ADD)
			new += *found;
		else if (*found != (le64_to_cpu(call->compare) & mask))
			return SLUICE_STATUS_OK;
		if (atomic_try_cmpxchg(word, &old, old ^ ((*found ^ new) & mask) << shift))
			return SLUICE_STATUS_OK;
	}
	return SLUICE_STATUS_BUSY;
}

/*
 * The CPU runs the operation, not the adapter: mlx5 refuses atomics to kernel consumers, and an
 * adapter's atomics would not be atomic against a CPU's.
 */
static enum sluice_call_status sluice_grant_run_atomic(const struct sluice_grant *grant,
						       const struct sluice_wire_call *call,
						       u64 *found)
{
	u64 offset = grant->range.offset + le64_to_cpu(call->offset) - grant->base;
	void *word = page_address(grant->range.pages[offset >> PAGE_SHIFT].bv_page) +
		     offset_in_page(offset);
	u64 operand = le64_to_cpu(call->operand), compare = le64_to_cpu(call->compare);
	bool adds = call->kind == SLUICE_CALL_FETCH_ADD;

	if (call->size == sizeof(u64))
		*found = adds ? atomic64_fetch_add(operand, word) :
				atomic64_cmpxchg(word, compare, operand);
	else if (call->size == sizeof(u32))
		*found = (u32)(adds ? atomic_fetch_add(operand, word) :
				      atomic_cmpxchg(word, compare, operand));
	else
		return sluice_atomic_run_short(word, call, found);
	return SLUICE_STATUS_OK;
}

/*
 * Serves the peer's call in @slot: an atomic operation at once, a key through the work item. @ch
 * is the channel that is called, and @ring is its socket's ring; each may be NULL.
 */
void sluice_grant_serve(struct sluice_rma *rma, u32 slot, struct sluice_channel *ch,
			const struct sluice_ring *ring)
{
	struct sluice_peer_call *peer_calls = &rma->peer_calls[slot];
	struct sluice_grant *grant = sluice_grant_find(&peer_calls->call.token);
	enum sluice_call_status status = SLUICE_STATUS_NO_GRANT;
	u64 found;

	if (grant && sluice_grant_is_for(grant, ch, ring))
		status = sluice_grant_check(grant, &peer_calls->call);

	if (!status && sluice_call_is_atomic(&peer_calls->call)) {
		status = sluice_grant_run_atomic(grant, &peer_calls->call, &found);
		peer_calls->answer.value = cpu_to_le64(found);
		sluice_count(sluice_link_net(rma->link), SLUICE_COUNT_ATOMICS, !status);
	} else if (!status && refcount_inc_not_zero(&ch->ref)) {
		peer_calls->ch = ch;
		peer_calls->grant = grant;
		rma->in[peer_calls->call.rma_slot].resolves |= BIT_ULL(slot);
		sluice_rma_kick(rma);
		return;
	} else if (!status) {
		status = SLUICE_STATUS_NO_GRANT;
	}
	sluice_call_answer(rma, slot, status);
	if (grant)
		sluice_grant_put(grant);
}
