// SPDX-License-Identifier: GPL-2.0-only
/* Large messages, which wait at their sender until the receiver's kernel READs them. */
#include <limits.h>

#include "rings.h"

#define LEN		RENDEZVOUS_MIN
#define WIDE_TAG	0xfedcba9876543210ULL

static long framed_bytes(void)
{
	return counter("bytes_sent") + counter("bytes_received");
}

static void take_in_order(struct ring *ring, const struct end *in)
{
	struct sluice_span to = ring_space(ring, LEN + 1);
	struct sluice_cqe cqe;
	uint64_t small;

	RECEIVED(ring, ring_recv(ring, in, 10, 0), in, 1, 10);
	/* Too short for it, and the message behind it may not pass. */
	small = ring_recv(ring, in, LEN - 1, 0);
	CHECK(!ring_done(ring, small));
	cqe = RECEIVED(ring, ring_recv_span(ring, in, to, 0), in, WIDE_TAG, LEN);
	CHECK(cqe.region == to.region && cqe.offset == to.offset);
	EQUAL(span_memory(ring, to)[LEN], 0);
	RECEIVED(ring, small, in, 3, 30);
}

static void check_rendezvous(struct ring *ring, struct end *out, struct end *in)
{
	bool sends = ring->local || client, receives = ring->local || server;
	long fetched = counter("rendezvous"), read = counter("bytes_read"), framed = framed_bytes();
	uint64_t sent = 0;

	meet();
	/* A stream has no messages, and so no rendezvous. */
	if (out->stream) {
		if (sends)
			sent = ring_send(ring, out, 0, LEN, 0);
		if (receives)
			RECEIVED(ring, ring_recv(ring, in, LEN, 0), in, 0, LEN);
		if (sends)
			GIVES(ring, sent, LEN);
		EQUAL(counter("rendezvous"), fetched);
		return;
	}
	if (sends) {
		ring_send(ring, out, 1, 10, SLUICE_SQE_QUIET);
		sent = ring_send(ring, out, WIDE_TAG, LEN, 0);
		ring_send(ring, out, 3, 30, SLUICE_SQE_QUIET);
		GIVES(ring, ring_flush(ring, out, 0), 0);
		GIVES(ring, ring_cancel(ring, out, sent, EXACTLY), 0);
		CHECK(!ring_done(ring, sent));
	}
	meet();
	if (receives)
		take_in_order(ring, in);
	if (sends)
		EQUAL(GIVES(ring, sent, LEN).peer, out->peer);
	if (ring->local)
		return;
	EQUAL(counter("rendezvous") - fetched, receives);
	EQUAL(counter("bytes_read") - read, receives * LEN);
	BETWEEN(framed_bytes() - framed, 0, 2 * KIB);
}

TEST(access_rendezvous_keeps_its_place, SLUICE_ONLY)
{
	on_all_paths(check_rendezvous);
}

/* A ring whose one pool buffer can take such a message. */
static struct ring *roomy_ring(void)
{
	struct ring *ring = ring_open((struct sluice_ring_args){
		.sq_entries = 16,
		.recv_buffers = 1,
		.recv_buffer_size = LEN,
	});

	ring->arena = ring_pages(ring, ARENA_SIZE);
	return ring;
}

enum taker { DISCARDED = 1, POOL, PLAIN_RECV, SHORT_RECV, TAKERS };

static void take_each_way(struct ring *ring, const struct end *end)
{
	long read = counter("bytes_read");
	struct sluice_cqe cqe = REPORT(ring, end, SLUICE_REPORT_UNCLAIMED, LEN);
	struct sluice_span to = ring_space(ring, 100);
	struct message message;

	CHECK(cqe.tag == DISCARDED && cqe.peer == end->peer);
	EQUAL(ioctl_int(end->fd, FIONREAD), LEN);
	meet();
	/* Another sender goes on meanwhile. */
	cqe = GIVES(ring, PUSH(ring, .op = SLUICE_OP_RECV, .socket = end->id,
			       .span = ring_space(ring, 10)), 10);
	CHECK(cqe.peer != end->peer);
	ring_consume(ring, &cqe, 9, 0);

	EQUAL(GIVES(ring, ring_recv(ring, end, 0, SLUICE_SQE_DISCARD), LEN).tag, DISCARDED);
	EQUAL(counter("bytes_read"), read);
	cqe = RECEIVED(ring, ring_recv(ring, end, 0, SLUICE_SQE_POOL), end, POOL, LEN);
	EQUAL(cqe.flags, SLUICE_CQE_BUFFER);

	EQUAL(recv(end->fd, NULL, 0, MSG_PEEK | MSG_TRUNC), LEN);
	FAILS(try_recv(end->fd, &message, MSG_DONTWAIT), EAGAIN);
	await_events(end->fd, POLLIN);
	EQUAL(try_recv(end->fd, &message, MSG_DONTWAIT), LEN);
	EQUAL(message.tag, PLAIN_RECV);
	EQUAL(recv(end->fd, span_memory(ring, to), to.len, MSG_TRUNC), LEN);
	span_verify(ring, to, SHORT_RECV, 0);
	NO_MESSAGE(end->fd);
}

TEST(access_rendezvous_is_taken_in_any_way, CORE | NEEDS_KEYS)
{
	struct ring *ring = roomy_ring();
	struct end end = ring_pair(ring, CONNECTIONLESS, SLUICE_WATCH_UNCLAIMED);
	struct address other = other_end(end.fd);
	uint64_t sent[TAKERS];

	if (server) {
		meet();
		take_each_way(ring, &end);
		return;
	}
	for (int tag = DISCARDED; tag < TAKERS; tag++) {
		char *memory = map_pages(LEN, MAP_PRIVATE);

		write_payload(memory, tag, LEN);
		sent[tag] = ring_send_span(ring, &end, tag, ring_register(ring, memory, LEN, 0), 0);
	}
	ring_settle(ring, &end);
	meet();
	SEND(endpoint(OWN_IP, 0), &other, 9, 10);
	for (int tag = DISCARDED; tag < TAKERS; tag++)
		GIVES(ring, sent[tag], LEN);
}

static void withdraw(struct ring *ring, const struct end *end, bool detach)
{
	struct sluice_span span = ring_pages(ring, LEN);
	uint64_t sent = ring_send_span(ring, end, 1, span, 0);

	ring_send(ring, end, 2, 10, SLUICE_SQE_QUIET);
	GIVES(ring, ring_flush(ring, end, 0), 0);
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region), EBUSY);
	OK(detach ? ring_drop(ring, SLUICE_IOC_DETACH, end->id) : close(end->fd));
	GIVES(ring, sent, -ECANCELED);
	EVENTUALLY(!ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region));
}

static void miss(struct ring *ring, const struct end *end, bool pooled)
{
	struct sluice_cqe cqe = AWAIT(ring, pooled ? ring_recv(ring, end, 0, SLUICE_SQE_POOL) :
						     ring_recv(ring, end, LEN, 0));

	EQUAL(cqe.result, -ECONNRESET);
	EQUAL(cqe.flags, pooled ? SLUICE_CQE_BUFFER : 0);
	if (pooled)
		ring_give(ring, cqe.buffer);
	/* Nothing follows the gap. */
	if (end->peer)
		NO_MESSAGE(end->fd);
	else
		GIVES(ring, ring_recv(ring, end, 10, 0), -ECONNRESET);
}

TEST(access_rendezvous_is_cancelled_by_its_sender, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = roomy_ring();

	for (enum kind kind = CONNECTED; kind < KINDS; kind++) {
		for (int detach = 0; detach < 2; detach++) {
			struct end end = ring_pair(ring, kind, 0);

			if (client)
				withdraw(ring, &end, detach);
			meet();
			if (server)
				miss(ring, &end, detach);
			NOTHING(ring);
		}
	}
}

static void check_receiver_closes(struct ring *ring, struct end *out, struct end *in)
{
	bool sends = ring->local || client;
	uint64_t sent = 0;
	long result;

	if (out->stream)
		return;
	if (sends) {
		sent = ring_send(ring, out, 1, LEN, 0);
		GIVES(ring, ring_flush(ring, out, 0), 0);
	}
	meet();
	if (ring->local || server) {
		close(in->fd);
		in->fd = -1;
	}
	if (!sends)
		return;
	result = AWAIT(ring, sent).result;
	CHECK(result == -EPIPE || result == -ECONNRESET);
}

TEST(access_rendezvous_fails_if_never_taken, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_receiver_closes);
}

/* From the client's memory to the server's. */
static void carry(char *memory, long len)
{
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = 2 });
	struct sluice_span span = ring_register(ring, memory, len, SLUICE_ACCESS_WRITE);
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct pollfd done = { .fd = ring->fd, .events = POLLIN };
	long read = counter("bytes_read"), start = now_ms();
	uint64_t cookie = client ? ring_send_span(ring, &end, 1, span, 0) :
				   ring_recv_span(ring, &end, span, 0);

	/* GIVES() has too little patience for gigabytes. */
	ring_submit(ring);
	EQUAL(poll(&done, 1, scaled(60, 60, 800) * 1000), 1);
	GIVES(ring, cookie, len);
	EQUAL(counter("bytes_read") - read, server ? len : 0);
	if (server)
		note("%ld MiB in %ld ms", len / MIB, now_ms() - start);
	meet();
	close(end.fd);
	ring_close(ring);
}

/*
 * TheHPXProject/hpx#6637. A guest has too little memory, so every MiB is the same file, but
 * for its first page. Those pages and the tail show that each part went to its own place.
 */
static void carry_more_than_int_max(void)
{
	const long tiles = (INT_MAX + 1L) / MIB, tail = 12345, shared = MIB - PAGE;
	char *memory = map_pages(tiles * MIB + tail, MAP_PRIVATE | MAP_NORESERVE);
	int file = OK(memfd_create("tile", 0));

	OK(ftruncate(file, shared));
	for (long i = 0; i < tiles; i++)
		CHECK(mmap(memory + i * MIB + PAGE, shared, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
	if (client) {
		write_payload(memory + PAGE, 1, shared);
		for (long i = 0; i <= tiles; i++)
			write_payload(memory + i * MIB, 2 + i, i < tiles ? PAGE : tail);
	}
	carry(memory, tiles * MIB + tail);
	if (client)
		return;
	for (long i = 0; i < tiles; i++) {
		verify_payload(memory + i * MIB, 2 + i, PAGE);
		verify_payload(memory + i * MIB + PAGE, 1, shared);
	}
	verify_payload(memory + tiles * MIB, 2 + tiles, tail);
}

TEST(access_rendezvous_of_any_length, DEBIAN_KERNEL)
{
	const long len = SLUICE_MAX_MESSAGE + 12345;
	char *memory = map_pages(len + 1, MAP_PRIVATE) + 1;

	if (client)
		write_payload(memory, 1, len);
	carry(memory, len);
	if (server)
		verify_payload(memory, 1, len);
	if (scaled(false, false, true))
		carry_more_than_int_max();
}

TEST(access_rendezvous_keeps_its_turn_after_a_peek, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTIONLESS, 0);
	struct address other = other_end(end.fd);
	char start[100];

	if (client) {
		uint64_t sent = ring_send(ring, &end, 1, LEN, 0);
		int second = endpoint(OWN_IP, 0);

		GIVES(ring, ring_flush(ring, &end, 0), 0);
		SEND(second, &other, 2, 10);
		FLUSH(second);
		meet();
		GIVES(ring, sent, LEN);
		return;
	}
	meet();
	EQUAL(recv(end.fd, start, sizeof(start), MSG_PEEK | MSG_TRUNC), LEN);
	RECV(end.fd, 1, LEN);
	RECV(end.fd, 2, 10);
}

/* A peek at the whole message gives its key up, so the last receive has to ask for it again. */
static void check_revokes(bool peeks, long taken, int releases, int revokes)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span to = ring_space(ring, LEN);

	start_tracing("sluice_frame_in/");
	meet();
	if (client) {
		GIVES(ring, ring_send(ring, &end, 1, LEN, 0), LEN);
	} else {
		if (peeks)
			EQUAL(recv(end.fd, span_memory(ring, to), LEN, MSG_PEEK), LEN);
		memset(span_memory(ring, to), 0, LEN);
		EQUAL(recv(end.fd, span_memory(ring, to), taken, MSG_TRUNC), LEN);
		span_verify(ring, span_part(to, 0, taken), 1, 0);
	}
	meet();
	/* The only call that a rendezvous's sender makes is REVOKE. */
	EQUAL(count_lines(read_text(TRACING "trace"), client ? " RELEASE " : " CALL "),
	      client ? releases : revokes);
}

TEST(access_rendezvous_is_revoked_only_if_its_key_is_held, ANY_FABRIC | NEEDS_KEYS)
{
	check_revokes(false, LEN, 1, 0);
	check_revokes(false, 100, 0, 1);
	check_revokes(true, LEN, 2, 0);
	check_revokes(true, 100, 1, 1);
}
