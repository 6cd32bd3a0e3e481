// SPDX-License-Identifier: GPL-2.0-only
/* Accepting and closing the RMA connections that the peer dials, which the work item does. */
#include "internal.h"

/* The link shows nothing of a stripe's path, and a wait for a key holds up all connections. */
#define SLUICE_STRIPE_KEY_SECONDS	2

static void sluice_owner_close(struct sluice_owner *in)
{
	if (!in->conn)
		return;
	/* Halt first, since on siw an access can outlast its key (SLUICE_QUIRK_EARLY_DEREG). */
	sluice_conn_halt(in->conn);
	sluice_exports_destroy(in);
	sluice_probe_release(in);
	sluice_conn_close(in->conn);
	WRITE_ONCE(in->conn, NULL);
	in->forbidden_at = 0;

	spin_lock_bh(&in->rma->lock);
	in->failed = false;
	spin_unlock_bh(&in->rma->lock);
}

static void sluice_owner_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_owner *in = conn->owner;

	spin_lock(&in->rma->lock);
	in->failed = true;
	sluice_rma_kick(in->rma);
	spin_unlock(&in->rma->lock);
}

/* Whether the peer may be unreachable on @conn, even if the link has recovered on another path. */
static bool sluice_owner_is_silent(struct sluice_conn *conn, int seconds)
{
	struct sluice_owner *in = conn->owner;
	struct sluice_link *link = in->rma->link;

	return sluice_link_is_in_doubt(link) || !sluice_link_is_established(link) ||
	       in->generation != sluice_link_generation(link) || READ_ONCE(in->request) ||
	       (in->dial.slot != SLUICE_MAIN && seconds >= SLUICE_STRIPE_KEY_SECONDS);
}

static const struct sluice_conn_ops sluice_owner_conn_ops = {
	.failed = sluice_owner_failed,
	.is_silent = sluice_owner_is_silent,
};

/* Whether the stripe that @dial asks for fits beside the others. Those from before a resume end. */
static bool sluice_owner_accepts_stripe(struct sluice_rma *rma, const struct sluice_rma_dial *dial)
{
	struct sluice_path others[SLUICE_RMA_SLOTS];
	const struct sluice_owner *in;
	unsigned int count = 0;

	for (in = &rma->in[SLUICE_MAIN + 1]; in < rma->in + SLUICE_RMA_SLOTS; in++) {
		if (in->conn && in->generation == sluice_link_generation(rma->link))
			others[count++] = in->dial.path;
	}
	return sluice_link_accepts_stripe(rma->link, &dial->path, others, count);
}

static void sluice_owner_accept(struct sluice_owner *in, struct sluice_conn *conn,
				const struct sluice_rma_dial *dial)
{
	struct sluice_conn_params params = { .ops = &sluice_owner_conn_ops, .owner = in };
	struct sluice_link *link = in->rma->link;

	if (dial->slot != SLUICE_MAIN && !sluice_owner_accepts_stripe(in->rma, dial)) {
		sluice_link_refuse_rma(link, conn);
		return;
	}
	WRITE_ONCE(in->conn, conn);
	in->dial = *dial;
	in->generation = sluice_link_generation(link);
	if (sluice_link_accept_rma(link, conn, dial, &params) || sluice_link_is_fenced(link))
		sluice_owner_close(in);
}

/* Whether a stripe has been outside the host's rules for longer than their change may take. */
static bool sluice_owner_is_forbidden(struct sluice_owner *in)
{
	if (!in->conn || in->dial.slot == SLUICE_MAIN ||
	    sluice_link_allows_stripe(in->rma->link, &in->dial.path)) {
		in->forbidden_at = 0;
		return false;
	}
	in->forbidden_at = in->forbidden_at ?: jiffies ?: -1UL;
	return time_after_eq(jiffies, in->forbidden_at + SLUICE_PREFIX_GRACE);
}

/* Takes the peer's PROBE or CLOSE call in @slot. Needs rma->lock. */
void sluice_owner_on_call(struct sluice_rma *rma, u32 slot)
{
	rma->in[rma->peer_calls[slot].call.rma_slot].calls |= BIT_ULL(slot);
	sluice_rma_kick(rma);
}

static void sluice_owner_answer(struct sluice_owner *in, u32 slot)
{
	struct sluice_peer_call *peer_call = &in->rma->peer_calls[slot];
	bool is_current = in->conn && le32_to_cpu(peer_call->call.serial) == in->dial.serial;
	enum sluice_call_status status = SLUICE_STATUS_OK;

	if (peer_call->call.kind == SLUICE_CALL_PROBE)
		status = is_current ? sluice_probe_serve(in, &peer_call->answer) :
				      SLUICE_STATUS_NO_CONN;
	else if (is_current)
		sluice_owner_close(in);
	spin_lock_bh(&in->rma->lock);
	in->calls &= ~BIT_ULL(slot);
	sluice_call_answer(in->rma, slot, status);
	sluice_rma_unlock(in->rma);
}

/* Closes the connection if it may not go on, or the peer has dialed a new one. Accepts that. */
static void sluice_owner_renew(struct sluice_owner *in)
{
	struct sluice_conn *request = NULL;
	struct sluice_rma *rma = in->rma;
	struct sluice_rma_dial dial;
	bool failed;
	u64 calls;

	spin_lock_bh(&rma->lock);
	swap(request, in->request);
	dial = in->request_dial;
	failed = in->failed || sluice_link_is_fenced(rma->link);
	calls = in->calls;
	spin_unlock_bh(&rma->lock);

	if (failed || request || sluice_owner_is_forbidden(in))
		sluice_owner_close(in);
	for (; calls; calls &= calls - 1)
		sluice_owner_answer(in, __ffs64(calls));
	if (request)
		sluice_owner_accept(in, request, &dial);
}

void sluice_owners_work(struct sluice_rma *rma)
{
	struct sluice_owner *in;

	for (in = rma->in; in < rma->in + SLUICE_RMA_SLOTS; in++) {
		/* Whoever changes one of these runs the work item again. */
		if (!in->conn && !data_race(in->request || in->resolves || in->calls))
			continue;
		sluice_owner_renew(in);
		sluice_exports_resolve(in);
		if (!sluice_exports_release(in))
			sluice_owner_close(in);
	}
}

/* Called when the link has broken and the work item has stopped. */
void sluice_owners_stop(struct sluice_rma *rma)
{
	struct sluice_owner *in;
	u64 resolves;

	for (in = rma->in; in < rma->in + SLUICE_RMA_SLOTS; in++) {
		sluice_owner_close(in);
		if (in->request)
			sluice_conn_close(in->request);
		for (resolves = in->resolves; resolves; resolves &= resolves - 1) {
			sluice_channel_put(rma->peer_calls[__ffs64(resolves)].ch);
			sluice_grant_put(rma->peer_calls[__ffs64(resolves)].grant);
		}
		xa_destroy(&in->exports);
	}
}
