// SPDX-License-Identifier: GPL-2.0-only
/*
 * Exports: registering grants on an RMA connection that the peer dialed, and deregistering them.
 * Both sleep, so the work item does them.
 *
 * A grant is cut into segments of as many pages as one key can cover. A segment gets its key
 * when the peer first asks for it. A grant's creator pays in advance for the keys on one link's
 * main connection. Keys on stripes, and an open grant's on other links, are charged when made.
 *
 * A revoke calls the peer, and the keys are deregistered when the peer has answered. If no
 * answer comes in time, the RMA connection is closed, which ends all its exports. A peer that has
 * released every key that it was given is not called.
 */
#include <crypto/algapi.h>

#include "internal.h"

/* The most exports that one run of the work item destroys, since calls for keys wait meanwhile. */
#define SLUICE_RELEASE_BUDGET	16

/**
 * struct sluice_export - a grant's keys on one RMA connection
 * @grant: the grant; referenced
 * @in: the RMA connection's owner, which outlives the export
 * @sibling: in the grant's @exports, under the grant's lock
 * @keys: a struct sluice_key for each registered segment
 * @extra: the keys are not those that were paid for in advance
 * @charged: bytes that the grant's user is charged for an @extra export
 * @ch: the last channel that asked for a key, whose timeout applies to a revoke; referenced
 * @answers: answers with a key that the peer has not released, under the RMA state's lock. They
 *	are counted, since an answer and a RELEASE can cross.
 * @node: in @revoking or @released of struct sluice_owner, under the RMA state's lock
 * @call: the REVOKE call to the peer, under the RMA state's lock
 */
struct sluice_export {
	struct sluice_grant *grant;
	struct sluice_owner *in;
	struct list_head sibling;
	struct xarray keys;
	bool extra;
	long charged;
	struct sluice_channel *ch;
	u64 answers;
	struct list_head node;
	struct sluice_call call;
};

static enum sluice_fault sluice_export_released(struct sluice_rma *rma, struct sluice_call *call,
						const struct sluice_wire_answer *answer)
{
	struct sluice_export *export = container_of(call, struct sluice_export, call);

	list_move_tail(&export->node, &export->in->released);
	sluice_rma_kick(rma);
	return SLUICE_OK;
}

void sluice_grant_revoke_exports(struct sluice_grant *grant)
{
	struct sluice_export *export;
	struct sluice_rma *rma;

	spin_lock_bh(&grant->lock);
	grant->revoked = true;
	list_for_each_entry(export, &grant->exports, sibling) {
		rma = export->in->rma;
		export->call.wire.kind = SLUICE_CALL_REVOKE;
		export->call.wire.rma_slot = export->in - rma->in;
		export->call.wire.token = grant->token;
		export->call.answered = sluice_export_released;

		spin_lock(&rma->lock);
		if (export->answers) {
			list_add_tail(&export->node, &export->in->revoking);
			sluice_call_start(rma, &export->call);
		} else {
			list_add_tail(&export->node, &export->in->released);
		}
		/* The work item pushes the link, which sends the call. */
		sluice_rma_kick(rma);
		spin_unlock(&rma->lock);
	}
	spin_unlock_bh(&grant->lock);
}

enum sluice_fault sluice_exports_on_release(struct sluice_link *link,
					    const struct sluice_frame *frame,
					    struct sluice_buffer *buf)
{
	struct sluice_tx_source *rma_source = sluice_link_rma_source(link);
	const struct sluice_wire_token *token = frame->payload;
	struct sluice_export *export;
	struct sluice_rma *rma;

	if (frame->channel >= SLUICE_RMA_SLOTS)
		return SLUICE_FAULT_RESERVED;
	if (!rma_source)
		return SLUICE_OK;
	rma = sluice_rma_of(rma_source);
	spin_lock(&rma->lock);
	export = xa_load(&rma->in[frame->channel].exports, le32_to_cpu(token->id));
	if (export && !crypto_memneq(&export->grant->token, token, sizeof(*token)))
		export->answers -= min_t(u64, export->answers, frame->window);
	spin_unlock(&rma->lock);
	return SLUICE_OK;
}

/* The peer must have stopped using the export's keys, or the connection must have been halted. */
static void sluice_export_destroy(struct sluice_export *export)
{
	struct sluice_grant *grant = export->grant;
	struct sluice_owner *in = export->in;
	struct sluice_rma *rma = in->rma;
	struct sluice_key *key;
	unsigned long segment;

	/* First, so that taking rma->lock waits for a RELEASE that has found the export. */
	xa_erase_bh(&in->exports, le32_to_cpu(grant->token.id));
	spin_lock_bh(&grant->lock);
	list_del(&export->sibling);
	spin_lock(&rma->lock);
	list_del(&export->node);
	sluice_call_withdraw(rma, &export->call);
	spin_unlock(&rma->lock);
	spin_unlock_bh(&grant->lock);

	xa_for_each(&export->keys, segment, key) {
		sluice_conn_dereg_mr(in->conn, key);
		cond_resched();
	}
	xa_destroy(&export->keys);
	if (export->charged)
		sluice_user_charge(grant->user, -export->charged);
	sluice_channel_put(export->ch);
	kfree(export);
	sluice_grant_put(grant);
}

/* Whether a new export of @grant on @in has keys that nobody has paid for. Needs grant->lock. */
static bool sluice_export_is_extra(const struct sluice_grant *grant, const struct sluice_owner *in)
{
	const struct sluice_export *other;

	if (in->dial.slot != SLUICE_MAIN)
		return true;
	if (!grant->grantee.ring)
		return false;
	list_for_each_entry(other, &grant->exports, sibling) {
		if (other->in == &other->in->rma->in[SLUICE_MAIN])
			return true;
	}
	return false;
}

/* Finds or makes the export of the grant that @peer_calls asks for, or returns an ERR_PTR(). */
static struct sluice_export *sluice_export_get(struct sluice_owner *in,
					       const struct sluice_peer_call *peer_calls)
{
	struct sluice_grant *grant = peer_calls->grant;
	u32 id = le32_to_cpu(grant->token.id);
	struct sluice_export *export = xa_load(&in->exports, id);
	bool revoked;

	/* A new grant hardly ever has the id of one that is still ending, so that is refused. */
	if (export)
		return export->grant == grant ? export : ERR_PTR(-EBUSY);
	export = kzalloc(sizeof(*export), GFP_KERNEL);
	if (!export || xa_reserve_bh(&in->exports, id, GFP_KERNEL)) {
		kfree(export);
		return ERR_PTR(-ENOMEM);
	}
	export->grant = grant;
	refcount_inc(&grant->ref);
	export->ch = peer_calls->ch;
	sluice_channel_get(export->ch);
	export->in = in;
	INIT_LIST_HEAD(&export->sibling);
	xa_init(&export->keys);
	INIT_LIST_HEAD(&export->node);
	INIT_LIST_HEAD(&export->call.node);
	xa_store_bh(&in->exports, id, export, GFP_KERNEL);

	spin_lock_bh(&grant->lock);
	revoked = grant->revoked;
	export->extra = sluice_export_is_extra(grant, in);
	if (!revoked)
		list_add(&export->sibling, &grant->exports);
	spin_unlock_bh(&grant->lock);
	if (!revoked)
		return export;
	sluice_export_destroy(export);
	return ERR_PTR(-ENOKEY);
}

static struct sluice_key *sluice_export_register(struct sluice_export *export,
						 unsigned long segment, u32 size)
{
	const struct sluice_grant *grant = export->grant;
	const struct sluice_mem_range *range = &grant->range;
	struct sluice_conn *conn = export->in->conn;
	u64 base = round_down(range->offset, PAGE_SIZE) + (u64)segment * size;
	u64 start = max(base, range->offset);
	struct sluice_rma_wr rma_wr = {
		.len = min(base + size, range->offset + range->len) - start,
		.read = grant->rights & SLUICE_GRANT_READ,
		.write = grant->rights & SLUICE_GRANT_WRITE,
	};
	long cost = export->extra ? sluice_keys_cost(rma_wr.len) : 0;
	int err = range->dmabuf ? sluice_conn_attach(conn, range->dmabuf) : 0;
	struct sluice_key *key;

	if (err)
		return ERR_PTR(err);
	sluice_mem_range_locate(range, start, &rma_wr);
	/* Peers decide how many keys there are, so those leave the user half of its limit. */
	if (cost && !sluice_user_try_grow(grant->user, cost))
		return ERR_PTR(-ENOBUFS);
	key = xa_reserve(&export->keys, segment, GFP_KERNEL) ? ERR_PTR(-ENOMEM) :
							       sluice_conn_reg_mr(conn, &rma_wr);
	if (IS_ERR(key)) {
		xa_release(&export->keys, segment);
		if (cost)
			sluice_user_charge(grant->user, -cost);
		return key;
	}
	xa_store(&export->keys, segment, key, GFP_KERNEL);
	export->charged += cost;
	sluice_count(sluice_link_net(export->in->rma->link), SLUICE_COUNT_KEYS_REGISTERED, 1);
	return key;
}

/* Fills in the answer with the key to the first byte that is asked for. */
static int sluice_export_describe(struct sluice_export *export, struct sluice_peer_call *peer_calls)
{
	u32 size = export->in->conn->key_pages << PAGE_SHIFT;
	const struct sluice_grant *grant = export->grant;
	u32 shift = offset_in_page(grant->range.offset);
	u64 offset = le64_to_cpu(peer_calls->call.offset) - grant->base;
	unsigned long segment = div_u64(shift + offset, size);
	struct sluice_key *key = xa_load(&export->keys, segment);

	swap(export->ch, peer_calls->ch);
	key = key ?: sluice_export_register(export, segment, size);
	if (IS_ERR(key))
		return PTR_ERR(key);
	peer_calls->answer = (struct sluice_wire_answer) {
		.rights = grant->rights,
		.key = cpu_to_le32(key->key),
		.segment_size = cpu_to_le32(size),
		.shift = cpu_to_le32(shift),
		.value = cpu_to_le64(grant->range.len),
		.address = cpu_to_le64(key->address),
		.base = cpu_to_le64(grant->base),
		.flush_key = cpu_to_le32(key->flush_key),
	};
	return 0;
}

static void sluice_export_resolve(struct sluice_owner *in, u32 slot)
{
	struct sluice_rma *rma = in->rma;
	struct sluice_export *export = ERR_PTR(-ENOTCONN);
	struct sluice_peer_call *peer_calls = &rma->peer_calls[slot];
	enum sluice_call_status status = SLUICE_STATUS_OK;
	struct sluice_grant *grant = peer_calls->grant;
	int err;

	if (in->conn && le32_to_cpu(peer_calls->call.serial) == in->dial.serial)
		export = sluice_export_get(in, peer_calls);
	err = PTR_ERR_OR_ZERO(export) ?: sluice_export_describe(export, peer_calls);
	sluice_channel_put(peer_calls->ch);
	/* Nobody pays for an extra export that has no key. */
	if (err && !IS_ERR(export) && export->extra && !export->charged)
		sluice_export_destroy(export);

	spin_lock_bh(&rma->lock);
	/* Give no key once a revoke has begun: the REVOKE call may have been sent already. */
	if (err == -ENOKEY || (!err && !list_empty(&export->node)))
		status = SLUICE_STATUS_NO_GRANT;
	else if (err)
		status = err == -ENOTCONN || in->failed ? SLUICE_STATUS_NO_CONN :
							  SLUICE_STATUS_NO_KEY;
	else
		export->answers++;
	in->resolves &= ~BIT_ULL(slot);
	sluice_call_answer(rma, slot, status);
	/* The answers to a batch of lookaheads share a packet, which the work item sends last. */
	if (le64_to_cpu(peer_calls->call.operand) == SLUICE_LOOKAHEAD_OPERAND)
		spin_unlock_bh(&rma->lock);
	else
		sluice_rma_unlock(rma);
	sluice_grant_put(grant);
}

/* Destroys all exports. The connection must have been halted. */
void sluice_exports_destroy(struct sluice_owner *in)
{
	struct sluice_export *export;
	unsigned long id;

	xa_for_each(&in->exports, id, export)
		sluice_export_destroy(export);
}

/* Whether a revoke waits on a silent link for a channel that has given up. */
static bool sluice_exports_are_given_up(struct sluice_owner *in)
{
	struct sluice_rma *rma = in->rma;
	struct sluice_export *export;
	unsigned long id;

	if (!sluice_link_is_late(rma->link))
		return false;
	/* A revoke that begins just now is seen at the next tick. */
	xa_for_each(&in->exports, id, export) {
		if (!list_empty(&export->node) && sluice_rma_is_given_up(rma, export->ch))
			return true;
		cond_resched();
	}
	return false;
}

/* Destroys some exports whose revoke the peer has answered. Returns false if an answer is late. */
bool sluice_exports_release(struct sluice_owner *in)
{
	struct sluice_export *export, *oldest;
	unsigned int budget = SLUICE_RELEASE_BUDGET;
	struct sluice_rma *rma = in->rma;
	bool waits, late;

	do {
		spin_lock_bh(&rma->lock);
		export = list_first_entry_or_null(&in->released, typeof(*export), node);
		oldest = list_first_entry_or_null(&in->revoking, typeof(*oldest), node);
		waits = !export && oldest;
		late = waits && sluice_rma_has_waited(rma, oldest->call.since);
		if (export && !--budget)
			sluice_rma_kick(rma);
		sluice_rma_unlock(rma);
		if (export)
			sluice_export_destroy(export);
	} while (export && budget);
	return !late && !(waits && sluice_exports_are_given_up(in));
}

/* Answers the peer's calls for keys. */
void sluice_exports_resolve(struct sluice_owner *in)
{
	u64 resolves;

	spin_lock_bh(&in->rma->lock);
	resolves = in->resolves;
	spin_unlock_bh(&in->rma->lock);
	for (; resolves; resolves &= resolves - 1)
		sluice_export_resolve(in, __ffs64(resolves));
}
