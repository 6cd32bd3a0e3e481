// SPDX-License-Identifier: GPL-2.0-only
/* Sends, copied and in place, and flushes. */
#include "rings.h"

#define WIDE_TAG	0xfedcba9876543210ULL

static void check_sizes(struct ring *ring, struct end *out, struct end *in)
{
	const long longest = scaled(70001, RENDEZVOUS_MIN - 1, RENDEZVOUS_MIN - 1);
	const long sizes[] = { 0, 1, COPY_MAX, COPY_MAX + 1, 20001, longest };

	/* A stream cannot show that nothing was sent. */
	for (int i = out->stream; i < COUNT(sizes); i++) {
		long len = sizes[i], lent = counter("bytes_lent");
		struct sluice_span from = ring_payload(ring, WIDE_TAG + i, len);
		struct sluice_span to = span_part(ring_space(ring, len + 1), 0, len);
		uint64_t received = ring_recv_span(ring, in, to, 0);
		uint64_t sent = ring_send_span(ring, out, WIDE_TAG + i, from, 0);
		struct sluice_cqe cqe;

		if (len <= COPY_MAX)
			CHECK(ring_done(ring, sent));
		cqe = GIVES(ring, sent, len);
		memset(ring_memory(ring, from.region, from.offset), 0, len);
		EQUAL(cqe.op, SLUICE_OP_SEND);
		EQUAL(cqe.socket, out->id);
		EQUAL(cqe.peer, out->peer);
		if (!ring->local)
			EQUAL(counter("bytes_lent") - lent, len > COPY_MAX ? len : 0);

		cqe = RECEIVED(ring, received, in, WIDE_TAG + i, len);
		EQUAL(cqe.flags, 0);
		CHECK(!len || (cqe.region == to.region && cqe.offset == to.offset));
		EQUAL(*ring_memory(ring, to.region, to.offset + len), 0);
	}
}

TEST(ring_send_sizes, CORE)
{
	on_all_paths(check_sizes);
}

static void gather(struct ring *ring, struct end *out, struct end *in, int spans, long longest)
{
	struct sluice_span list[SLUICE_MAX_SPANS] = {}, first;
	struct sluice_span whole = { .offset = (uintptr_t)list, .len = spans };
	struct sluice_cqe cqe;
	uint64_t sent;
	long len = 0;

	for (int i = 0; i < spans; i++) {
		/* Not random, since both guests must agree. */
		long part = 1 + (i + 1) * 7919 % longest;

		if (i == 2)
			continue;
		list[i] = ring_space(ring, part);
		if (i == 1)
			list[i] = (struct sluice_span){ SLUICE_REGION_SEND_POOL, 0, 5, part };
		memcpy(ring_memory(ring, list[i].region, list[i].offset), payload(7, len), part);
		len += part;
	}
	first = list[0];
	sent = ring_send_span(ring, out, 7, whole, SLUICE_SQE_GATHER);
	ring_submit(ring);
	explicit_bzero(list, sizeof(list));
	RECEIVED(ring, ring_recv(ring, in, len, 0), in, 7, len);
	cqe = GIVES(ring, sent, len);
	CHECK(cqe.region == first.region && cqe.offset == first.offset);
}

static void check_gather(struct ring *ring, struct end *out, struct end *in)
{
	gather(ring, out, in, SLUICE_MAX_SPANS, 20);
	gather(ring, out, in, SLUICE_MAX_SPANS, 1000);
	gather(ring, out, in, 4, 16000);
}

TEST(ring_send_gathers, ANY_HOST)
{
	on_all_paths(check_gather);
}

static void check_order(struct ring *ring, struct end *out, struct end *in)
{
	enum { SENDS = 12 };
	const long sizes[] = { 9000, 100, COPY_MAX, 300 };
	uint64_t received[SENDS];

	set_int(out->fd, SOL_SOCKET, SO_SNDBUF, 4 * KIB);
	set_timeout(out->fd, SO_SNDTIMEO, RING_WAIT_MS);
	for (int tag = 0; tag < SENDS; tag++)
		received[tag] = ring_recv(ring, in, sizes[tag % 4], 0);
	for (int tag = 0; tag < SENDS; tag++) {
		long len = sizes[tag % 4];

		if (tag % 4 != 3) {
			ring_send(ring, out, tag, len, SLUICE_SQE_QUIET);
			continue;
		}
		ring_submit(ring);
		EQUAL(out->stream ? send(out->fd, payload(tag, 0), len, 0) :
				    try_send_id(out->fd, NULL, out->peer, tag, len, 0), len);
	}
	for (int tag = 0; tag < SENDS; tag++)
		RECEIVED(ring, received[tag], in, tag, sizes[tag % 4]);
	ring_settle(ring, out);
}

TEST(ring_send_mixes_in_order, ANY_HOST)
{
	on_all_paths(check_order);
}

/* A gather list, since one span would go by rendezvous. */
TEST(ring_send_longest_message, SLUICE_ONLY)
{
	const long len = scaled(MIB, SLUICE_MAX_MESSAGE, SLUICE_MAX_MESSAGE), cut = 5000;
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = 2 });
	char *memory = map_pages(len, MAP_PRIVATE);
	struct sluice_span span = ring_register(ring, memory, len, SLUICE_ACCESS_WRITE);
	struct end end = ring_pair(ring, CONNECTIONLESS, 0);
	struct sluice_span list[17] = { span_part(span, 0, cut), span_part(span, cut, len - cut) };
	struct sluice_span whole = { .offset = (uintptr_t)list, .len = 2 };
	long lent = counter("bytes_lent"), fetched = counter("rendezvous"), start;

	if (server) {
		RECEIVED(ring, ring_recv_span(ring, &end, span, 0), &end, 1, len);
		EQUAL(counter("rendezvous"), fetched);
		return;
	}
	write_payload(memory, 1, len);
	start = now_ms();
	GIVES(ring, ring_send_span(ring, &end, 1, whole, SLUICE_SQE_GATHER), len);
	note("%ld KiB in place in %ld ms", len / KIB, now_ms() - start);
	EQUAL(counter("bytes_lent") - lent, len);

	for (int i = 1; i < COUNT(list); i++)
		list[i] = span_part(span, 0, SLUICE_MAX_MESSAGE / (COUNT(list) - 1));
	whole.len = COUNT(list);
	GIVES(ring, ring_send_span(ring, &end, 1, whole, SLUICE_SQE_GATHER), -EMSGSIZE);
}

static void check_waiting_sends(struct ring *ring, struct end *out, struct end *in)
{
	bool sends = ring->local || client, receives = ring->local || server;
	uint64_t first = 0, flushed = 0, behind = 0;

	narrow(in->fd);
	set_int(out->fd, SOL_SOCKET, SO_SNDBUF, 4 * KIB);
	GIVES(ring, ring_flush(ring, out, 0), 0);
	meet();
	if (sends) {
		uint64_t cancelled;

		first = ring_jam(ring, out);
		behind = ring_send(ring, out, 9, 10, 0);
		flushed = ring_flush(ring, out, 0);
		cancelled = ring_flush(ring, out, 0);
		GIVES(ring, ring_cancel(ring, out, first + JAM_MESSAGES - 1, EXACTLY), 0);
		GIVES(ring, ring_cancel(ring, out, cancelled, EXACTLY), !out->stream);
		if (!out->stream)
			GIVES(ring, cancelled, -ECANCELED);
	}
	meet();
	if (sends) {
		CHECK(!ring_done(ring, first + JAM_MESSAGES - 1));
		CHECK(!ring_done(ring, flushed));
	}
	meet();
	if (receives) {
		ring_unjam(ring, in);
		RECEIVED(ring, ring_recv(ring, in, 10, 0), in, 9, 10);
	}
	if (!sends)
		return;
	EQUAL(GIVES(ring, flushed, 0).op, SLUICE_OP_FLUSH);
	if (out->stream)
		GIVES(ring, flushed + 1, 0);
	for (int i = 0; i < JAM_MESSAGES; i++)
		GIVES(ring, first + i, JAM_SIZE);
	GIVES(ring, behind, 10);
}

TEST(ring_send_and_flush_wait_for_the_peer, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_waiting_sends);
}

/* SIGPIPE is left fatal. */
TEST(ring_send_errors, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct address closed = address(OTHER_IP, UNUSED_PORT);
	struct end end = ring_attach(ring, new_socket(OWN_IP, 0), 0);

	GIVES(ring, ring_send(ring, &end, 0, 10, 0), -EPIPE);
	GIVES(ring, ring_recv(ring, &end, 10, 0), -ENOTCONN);
	for (enum kind kind = STREAM; kind <= CONNECTED; kind++) {
		end = ring_pair(ring, kind, 0);
		if (kind == CONNECTED)
			GIVES(ring, PUSH(ring, .op = SLUICE_OP_SEND, .socket = end.id,
					 .peer = UNKNOWN_PEER), -EISCONN);
		OK(shutdown(end.fd, SHUT_WR));
		GIVES(ring, ring_send(ring, &end, 1, 10, SLUICE_SQE_QUIET), -EPIPE);
		GIVES(ring, ring_send(ring, &end, 1, 5000, 0), -EPIPE);
		GIVES_END(ring, ring_recv(ring, &end, 10, 0));
	}

	end = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	GIVES(ring, ring_send(ring, &end, 1, 10, 0), -EDESTADDRREQ);
	end.peer = UNKNOWN_PEER;
	GIVES(ring, ring_send(ring, &end, 1, 10, 0), -ENOENT);
	GIVES(ring, ring_flush(ring, &end, 0), -ENOENT);
	end.peer = add_peer(end.fd, &closed).id;
	GIVES(ring, ring_send(ring, &end, 1, 5000, 0), -ECONNREFUSED);
	GIVES(ring, ring_send(ring, &end, 1, 10, 0), -ECONNREFUSED);
	GIVES(ring, ring_flush(ring, &end, 0), -ECONNREFUSED);
	end.peer = 0;
	GIVES(ring, ring_flush(ring, &end, 0), -ECONNREFUSED);
	NOTHING(ring);
}
