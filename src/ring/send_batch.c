// SPDX-License-Identifier: GPL-2.0-only
/*
 * Send batches: consecutive small sends to one socket, under one hold of the socket lock.
 *
 * Such a send needs no job if it can be copied at once. A send that cannot, for any reason, is left
 * to a job, so there is only one place where a send can fail. The shortcut saves 81% of the
 * instructions of a 64-byte message on localhost.
 */
#include "internal.h"

void sluice_send_batch_end(struct sluice_send_batch *batch)
{
	if (batch->att) {
		release_sock(batch->att->hook.sk);
		sluice_att_put(batch->att);
	}
	*batch = (struct sluice_send_batch) {};
}

/* Returns the attachment with its socket locked, if all its earlier jobs have started. */
static struct sluice_attachment *sluice_send_batch_hold(struct sluice_ring *ring,
							struct sluice_send_batch *batch)
{
	struct sluice_attachment *att = batch->att;

	if (!att) {
		att = sluice_att_find(ring, batch->socket);
		if (!att)
			return NULL;
		sluice_sock_lock(att->hook.sk);
		batch->att = att;
		if (!att->gone && sluice_att_has_messages(att))
			sluice_hook_settle(att->hook.sk);
	}
	if (!list_empty(&att->starts))
		sluice_att_serve(att, true);
	return att->gone || !list_empty(&att->starts) ? NULL : att;
}

/* The bytes of a span that lies in one page, or NULL. The submit lock keeps the region alive. */
static const void *sluice_send_batch_data(struct sluice_ring *ring, struct sluice_send_batch *batch,
					  const struct sluice_span *span)
{
	if (!batch->region || batch->region_id != span->region) {
		batch->region = xa_load(&ring->regions, span->region);
		batch->region_id = span->region;
	}
	if (!batch->region || span->reserved)
		return NULL;
	return sluice_region_address(batch->region, span->offset, span->len);
}

static void sluice_send_batch_complete(struct sluice_ring *ring, const struct sluice_sqe *sqe)
{
	struct sluice_cqe cqe = {
		.op = sqe->op,
		.socket = sqe->socket,
		.cookie = sqe->cookie,
		.result = sqe->span.len,
		.peer = sqe->peer,
		.tag = sqe->tag,
		.offset = sqe->span.offset,
		.region = sqe->span.region,
	};

	sluice_ring_post(ring, &cqe);
}

/* Tries to send @sqe, a valid small send in no chain. Returns false if it needs a job. */
bool sluice_send_batch_add(struct sluice_ring *ring, struct sluice_send_batch *batch,
			   const struct sluice_sqe *sqe)
{
	struct sluice_send_desc desc = { .len = sqe->span.len, .tag = sqe->tag };
	bool quiet = sqe->flags & SLUICE_SQE_QUIET, sent;
	struct sluice_attachment *att;

	if (sqe->socket != batch->socket) {
		sluice_send_batch_end(batch);
		batch->socket = sqe->socket;
	}
	desc.bytes = sluice_send_batch_data(ring, batch, &sqe->span);
	att = desc.bytes ? sluice_send_batch_hold(ring, batch) : NULL;
	if (!att || (!quiet && !sluice_ring_reserve_cqe(att)))
		return false;

	sent = sluice_hook_send_small(att->hook.sk, sqe->peer, &desc);
	if (!quiet && sent)
		sluice_send_batch_complete(ring, sqe);
	else if (!quiet)
		sluice_ring_unreserve_cqe(ring);
	return sent;
}
