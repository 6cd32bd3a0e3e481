// SPDX-License-Identifier: GPL-2.0-only
/* The receive pool, and what happens when it or the completion queue runs out. */
#include "rings.h"

#define ONE_OF_MANY	(SLUICE_CQE_BUFFER | SLUICE_CQE_MORE)

static void check_multishot(struct ring *ring, struct end *out, struct end *in)
{
	enum { SENDS = 20, STEP = 211 };
	struct sluice_span all = ring_payload(ring, 0, SENDS * SENDS * STEP / 2);
	uint64_t pooled = ring_recv(ring, in, 0, SLUICE_SQE_POOL);
	long total = 0;

	ring_send(ring, out, 1, 1, SLUICE_SQE_QUIET);
	EQUAL(RECEIVED(ring, pooled, in, 1, 1).flags, SLUICE_CQE_BUFFER);
	meet();

	pooled = ring_recv(ring, in, 0, POOLED);
	for (int i = 0; i < SENDS; total += i++ * STEP) {
		if (!out->stream)
			ring_send(ring, out, i, i * STEP, SLUICE_SQE_QUIET);
		else if (i)
			ring_send_span(ring, out, 0, span_part(all, total, i * STEP),
				       SLUICE_SQE_QUIET);
	}
	for (int i = 0; !in->stream && i < SENDS; i++) {
		struct sluice_cqe cqe = RECEIVED(ring, pooled, in, i, i * STEP);

		/* Whether an empty message takes a buffer is left open. */
		EQUAL(cqe.flags | (i ? 0 : SLUICE_CQE_BUFFER), ONE_OF_MANY);
	}
	for (long done = 0; in->stream && done < total;) {
		struct sluice_cqe cqe = AWAIT(ring, pooled);

		BETWEEN(cqe.result, 1, total - done);
		EQUAL(cqe.flags, ONE_OF_MANY);
		EQUAL(cqe.offset, cqe.buffer * BUFFER_SIZE);
		ring_consume(ring, &cqe, 0, done);
		done += cqe.result;
	}
	GIVES(ring, ring_cancel(ring, in, pooled, EXACTLY), 1);
	GIVES(ring, pooled, -ECANCELED);
	ring_settle(ring, out);
	EQUAL(ring->state->fill_tail - ACQUIRE(ring->state->fill_head), ring->args.recv_buffers);
}

TEST(ring_pool_multishot, ANY_FABRIC | CORE | ANY_HOST)
{
	on_all_paths(check_multishot);
}

TEST(ring_pool_sends_from_its_buffers, SLUICE_ONLY)
{
	const struct sluice_span all = { .region = SLUICE_REGION_RECV_POOL };
	const struct sluice_span own = { SLUICE_REGION_SEND_POOL, 0, 3000, BUFFER_SIZE };
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	long lent = counter("bytes_lent");
	struct sluice_cqe cqe;

	write_payload(ring_memory(ring, own.region, own.offset), 1, own.len);
	GIVES(ring, ring_send_span(ring, &end, 1, own, 0), BUFFER_SIZE);
	cqe = AWAIT(ring, ring_recv(ring, &end, 0, SLUICE_SQE_POOL));
	EQUAL(cqe.result, BUFFER_SIZE);
	GIVES(ring, ring_send_span(ring, &end, cqe.tag, span_part(all, cqe.offset, cqe.result), 0),
	      BUFFER_SIZE);
	ring_consume(ring, &cqe, 1, 0);
	RECEIVED(ring, ring_recv(ring, &end, 0, SLUICE_SQE_POOL), &end, 1, BUFFER_SIZE);
	EQUAL(counter("bytes_lent") - lent, 2 * BUFFER_SIZE);
}

TEST(ring_pool_runs_out, ANY_FABRIC)
{
	struct ring *ring = ring_sized(16, 1);

	for (enum kind kind = STREAM; kind < KINDS; kind++) {
		struct end end = ring_pair(ring, kind, 0);
		long stalls = counter("ring_stalls");
		struct sluice_cqe held;
		uint64_t waiting;

		ring_send(ring, &end, 1, 1, SLUICE_SQE_QUIET);
		held = AWAIT(ring, ring_recv(ring, &end, 0, SLUICE_SQE_POOL));
		EQUAL(held.result, 1);
		waiting = ring_recv(ring, &end, 0, SLUICE_SQE_POOL);
		NOTHING(ring);
		meet();
		ring_send(ring, &end, 2, 1, SLUICE_SQE_QUIET);
		ring_submit(ring);
		EVENTUALLY(ring_stalled(ring));
		EVENTUALLY(counter("ring_stalls") > stalls);
		NOTHING(ring);
		CHECK(ring_stalled(ring));

		ring_give(ring, ring->args.recv_buffers);
		ring_resume(ring);
		GIVES(ring, waiting, -EINVAL);
		ring_consume(ring, &held, 1, 0);
		RECEIVED(ring, ring_recv(ring, &end, 0, SLUICE_SQE_POOL), &end, 2, 1);
		NOTHING(ring);
		CHECK(!ring_stalled(ring));
	}
}

TEST(ring_pool_serves_sockets_in_turn, ANY_FABRIC)
{
	enum { TURNS = 4, SIZE = 100 };
	struct ring *ring = ring_open((struct sluice_ring_args){
		.sq_entries = 32,
		.recv_buffers = 1,
		.recv_buffer_size = SIZE,
	});
	struct sluice_cqe held;
	struct end ends[KINDS];
	uint64_t first;

	ring->arena = ring_register(ring, map_pages(PAGE, MAP_PRIVATE), PAGE, 0);
	for (enum kind kind = STREAM; kind < KINDS; kind++)
		ends[kind] = ring_pair(ring, kind, 0);
	/* With the one buffer gone, all start by waiting. */
	ring_send(ring, &ends[CONNECTED], 9, SIZE, SLUICE_SQE_QUIET);
	held = AWAIT(ring, ring_recv(ring, &ends[CONNECTED], 0, SLUICE_SQE_POOL));
	for (int i = 0; i < KINDS; i++) {
		for (int turn = 0; turn < TURNS; turn++)
			ring_send(ring, &ends[i], turn, SIZE, SLUICE_SQE_QUIET);
		ring_settle(ring, &ends[i]);
	}
	first = ring_recv(ring, &ends[0], 0, POOLED);
	for (int i = 1; i < KINDS; i++)
		ring_recv(ring, &ends[i], 0, POOLED);
	NOTHING(ring);
	ring_consume(ring, &held, 9, 0);

	for (int turn = 0; turn < TURNS; turn++) {
		unsigned int served = 0;

		for (int i = 0; i < KINDS; i++) {
			struct sluice_cqe cqe = NEXT(ring);
			long which = cqe.cookie - first;

			BETWEEN(which, 0, KINDS - 1);
			CHECK(!(served & 1U << which));
			served |= 1U << which;
			EQUAL(cqe.result, SIZE);
			EQUAL(cqe.tag, which == STREAM ? 0 : turn);
			ring_consume(ring, &cqe, turn, 0);
		}
	}
}

/* ofiwg/libfabric#4250 */
TEST(ring_loses_no_completion_unreaped, ANY_FABRIC)
{
	enum { COMPLETIONS = 4, EACH = 20 };
	struct ring *ring = ring_sized(COMPLETIONS, 1);

	for (enum kind kind = STREAM; kind < KINDS; kind++) {
		struct end end = ring_pair(ring, kind, 0);
		uint64_t sent[EACH], received[EACH];
		long stalls = counter("ring_stalls");

		for (int i = 0; i < EACH; i++) {
			sent[i] = ring_send(ring, &end, i, i % 4 ? 100 : 3000, 0);
			received[i] = ring_recv(ring, &end, i % 4 ? 100 : 3000, 0);
		}
		ring_submit(ring);
		EVENTUALLY(ring_stalled(ring) && ring_ready(ring) == COMPLETIONS);
		EVENTUALLY(counter("ring_stalls") > stalls);
		meet();
		for (int i = 0; i < EACH; i++)
			RECEIVED(ring, received[i], &end, i, i % 4 ? 100 : 3000);
		for (int i = 0; i < EACH; i++)
			GIVES(ring, sent[i], i % 4 ? 100 : 3000);
		NOTHING(ring);
		CHECK(!ring_stalled(ring));
	}
}
