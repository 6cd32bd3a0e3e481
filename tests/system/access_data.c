// SPDX-License-Identifier: GPL-2.0-only
/* READ and WRITE: their data, their order, and what they need of the owner. */
#include <stddef.h>

#include "rings.h"

#define QUIET		SLUICE_SQE_QUIET
#define WIDE_TAG	0xfedcba9876543210ULL

/* Reads a part of a span that has the bytes of tag 1. */
static void read_part(struct ring *ring, const struct end *end, struct sluice_token token,
		      long offset, long len)
{
	struct sluice_span to = span_part(ring_space(ring, len + 2), 1, len);
	struct sluice_cqe cqe = GIVES(ring, ring_read(ring, end, to, token, offset, 0), len);
	const char *data = span_memory(ring, to);

	EQUAL(cqe.op, SLUICE_OP_READ);
	EQUAL(cqe.socket, end->id);
	EQUAL(cqe.peer, end->peer);
	span_verify(ring, to, 1, offset);
	CHECK(!data[-1] && !data[len]);
}

static void check_data(struct ring *ring, struct end *out, struct end *in)
{
	const long len = scaled(40001, 300001, 300001);
	long read = counter("bytes_read"), written = counter("bytes_written");
	long framed = counter("bytes_sent") + counter("bytes_received");
	long keys = counter("keys_registered");
	struct sluice_span own = ring_payload(ring, 1, len), from = ring_payload(ring, 2, len - 2);
	struct sluice_span pooled = { .region = SLUICE_REGION_SEND_POOL, .offset = 3, .len = 1 };
	struct sluice_token token = ring_share(ring, in, own, ALL_RIGHTS);
	const char *memory = span_memory(ring, own);
	uint64_t first;

	read_part(ring, out, token, 0, len);
	meet();
	CHECK(ring->local || counter("keys_registered") > keys);
	keys = counter("keys_registered");
	meet();
	read_part(ring, out, token, len - 1, 1);
	read_part(ring, out, token, PAGE - 1, PAGE + 2);
	meet();
	EQUAL(counter("keys_registered"), keys);
	meet();

	/* All but the first and the last byte. */
	*span_memory(ring, pooled) = *payload(2, 0);
	first = ring_write(ring, out, pooled, token, 1, 0);
	ring_write(ring, out, span_part(from, 1, len - 3), token, 2, 0);
	ring_write(ring, out, NO_SPAN, token, 0, 0);
	EQUAL(GIVES(ring, first, 1).op, SLUICE_OP_WRITE);
	GIVES(ring, first + 1, len - 3);
	GIVES(ring, first + 2, -EINVAL);
	meet();
	span_verify(ring, span_part(own, 1, len - 2), 2, 0);
	CHECK(memory[0] == *payload(1, 0) && memory[len - 1] == *payload(1, len - 1));
	if (ring->local)
		return;
	EQUAL(counter("bytes_read") - read, len + 1 + PAGE + 2);
	EQUAL(counter("bytes_written") - written, len - 2);
	BETWEEN(counter("bytes_sent") + counter("bytes_received") - framed, 0, 2 * KIB);
}

TEST(access_read_and_write, CORE | NEEDS_KEYS)
{
	on_all_paths(check_data);
}

/* Each is shorter than the one before, so any two out of order leave a trace. */
static void check_fence(struct ring *ring, const struct end *out, const struct end *in)
{
	enum { WRITES = 6, STEP = 2001 };
	struct sluice_span own = ring_space(ring, WRITES * STEP);
	struct sluice_token used = ring_share(ring, in, own, SLUICE_GRANT_WRITE);
	struct sluice_token fresh = ring_share(ring, in, own, SLUICE_GRANT_WRITE);
	uint64_t first, failed;

	/* A WRITE with the fresh token needs a round trip more, and must not be passed. */
	GIVES(ring, ring_write(ring, out, ring_space(ring, 1), used, 0, 0), 1);
	first = ring_write(ring, out, ring_payload(ring, 0, own.len), fresh, 0, 0);
	for (int i = 1; i < WRITES; i++)
		ring_write(ring, out, ring_payload(ring, i, own.len - i * STEP),
			   i % 2 ? used : fresh, 0, 0);
	failed = ring_write(ring, out, ring_space(ring, 1), used, own.len, 0);
	ring_send(ring, out, 7, 10, SLUICE_SQE_FENCE);
	ring_send(ring, out, 8, 20, 0);

	RECEIVED(ring, ring_recv(ring, in, 10, 0), in, 7, 10);
	for (int i = 0; i < WRITES; i++) {
		long at = own.len - (i + 1) * STEP;

		span_verify(ring, span_part(own, at, STEP), i, at);
	}
	RECEIVED(ring, ring_recv(ring, in, 20, 0), in, 8, 20);
	for (int i = 0; i < WRITES; i++)
		GIVES(ring, first + i, own.len - i * STEP);
	GIVES(ring, failed, -ERANGE);
	GIVES(ring, failed + 1, 10);
	GIVES(ring, failed + 2, 20);
}

static void check_notify(struct ring *ring, const struct end *out, const struct end *in)
{
	enum { LEN = 20000 };
	struct sluice_span own = ring_space(ring, LEN), from = ring_payload(ring, 3, LEN);
	struct sluice_token token = ring_share(ring, in, own, SLUICE_GRANT_WRITE);
	uint64_t written;

	/* Its message would come first, if it had one. */
	GIVES(ring, ring_write_notify(ring, out, from, token, 1, 9), -ERANGE);
	written = ring_write_notify(ring, out, from, token, 0, WIDE_TAG);
	RECEIVED(ring, ring_recv(ring, in, 10, 0), in, WIDE_TAG, 0);
	span_verify(ring, own, 3, 0);
	GIVES(ring, written, LEN);
}

static void check_chain(struct ring *ring, const struct end *out, const struct end *in)
{
	enum { LEN = 5000 };
	struct sluice_token token = ring_share(ring, in, ring_space(ring, LEN), ALL_RIGHTS);
	struct sluice_span to = ring_space(ring, LEN);
	uint64_t first = ring_write(ring, out, ring_payload(ring, 4, LEN), token, 0, QUIET);

	ring_read(ring, out, to, token, 0, SLUICE_SQE_AFTER);
	ring_read(ring, out, to, token, 1, SLUICE_SQE_AFTER);
	ring_write(ring, out, to, token, 0, SLUICE_SQE_AFTER);
	/* It has started. */
	GIVES(ring, ring_cancel(ring, out, first, EXACTLY), 0);
	GIVES(ring, first + 1, LEN);
	GIVES(ring, first + 2, -ERANGE);
	GIVES(ring, first + 3, -ECANCELED);
	span_verify(ring, to, 4, 0);
}

static void check_order(struct ring *ring, struct end *out, struct end *in)
{
	check_fence(ring, out, in);
	if (!out->stream)
		check_notify(ring, out, in);
	check_chain(ring, out, in);
}

TEST(access_order, ANY_HOST)
{
	on_all_paths(check_order);
}

/* What the stopped owner grants on one socket. */
struct exposed {
	uint64_t word;
	char source[9000], target[9000];
};

static _Noreturn void own_and_stop(struct ring *ring, const struct end ends[KINDS])
{
	struct sluice_span all = ring_pages(ring, KINDS * sizeof(struct exposed));
	struct exposed *exposed = (void *)span_memory(ring, all);

	for (int i = 0; i < KINDS; i++) {
		exposed[i].word = 40;
		write_payload(exposed[i].source, i, sizeof(exposed->source));
		ring_share(ring, &ends[i], span_part(all, i * sizeof(*exposed), sizeof(*exposed)),
			   ALL_RIGHTS);
	}
	raise(SIGSTOP);
	for (int i = 0; i < KINDS; i++) {
		EQUAL(exposed[i].word, 7);
		ring_verify(ring, exposed[i].target, 10 + i, 0, sizeof(exposed->target));
		if (i != STREAM)
			RECEIVED(ring, ring_recv(ring, &ends[i], 0, 0), &ends[i], WIDE_TAG, 0);
	}
	_exit(0);
}

static void use_stopped(struct ring *ring, const struct end *end, struct sluice_token token,
			int tag)
{
	const long len = sizeof((struct exposed){}.source), half = len / 2;
	const long target = offsetof(struct exposed, target);
	struct sluice_span to = ring_space(ring, len), from = ring_payload(ring, 10 + tag, len);
	uint64_t first = ring_read(ring, end, to, token, offsetof(struct exposed, source), 0);

	ring_write(ring, end, span_part(from, 0, half), token, target, 0);
	if (end->stream)
		ring_write(ring, end, span_part(from, half, half), token, target + half, 0);
	else
		ring_write_notify(ring, end, span_part(from, half, half), token, target + half,
				  WIDE_TAG);
	FINDS(ring, ring_add(ring, end, token, 0, 2, 0), 40);
	FINDS(ring, ring_swap(ring, end, token, 0, 42, 7, 0), 42);
	GIVES(ring, first, len);
	GIVES(ring, first + 1, half);
	GIVES(ring, first + 2, half);
	span_verify(ring, to, tag, 0);
}

TEST(access_while_the_owner_is_stopped, ANY_HOST)
{
	pid_t child = server ? OK(fork()) : 0;
	struct sluice_token tokens[KINDS];
	struct end ends[KINDS];
	struct ring *ring;

	if (child) {
		join_stopped_child(child);
		return;
	}
	ring = ring_new();
	for (int i = 0; i < KINDS; i++)
		ends[i] = ring_pair(ring, i, 0);
	if (server)
		own_and_stop(ring, ends);
	for (int i = 0; i < KINDS; i++)
		tokens[i] = ring_trade(ring, NO_TOKEN);
	meet();
	for (int i = 0; i < KINDS; i++)
		use_stopped(ring, &ends[i], tokens[i], i);
	meet();
}

TEST(access_region_of_many_keys, SLUICE_ONLY)
{
	enum { KEY = 4 * PAGE };
	const long len = scaled(6, 20, 20) * KEY + 123;
	struct sluice_token granted, token;
	struct sluice_span own;
	struct ring *ring;
	struct end end;
	uint64_t sent;

	reload_module("key_pages=4");
	meet();
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	own = span_part(ring_pages(ring, len + PAGE), PAGE - 1, len);
	write_payload(span_memory(ring, own), 1, len);
	granted = ring_grant(ring, &end, own, ALL_RIGHTS);
	token = ring_trade(ring, granted);

	/* The last key first, and then across the end of one. */
	read_part(ring, &end, token, len - 10, 10);
	read_part(ring, &end, token, KEY - PAGE, PAGE + 2);
	read_part(ring, &end, token, 0, len);
	meet();
	CHECK(counter("keys_registered") > len / KEY);
	sent = ring_write_notify(ring, &end, ring_payload(ring, 2, len), token, 0, 2);
	RECEIVED(ring, ring_recv(ring, &end, 0, 0), &end, 2, 0);
	span_verify(ring, own, 2, 0);
	GIVES(ring, sent, len);
	meet();

	GIVES(ring, ring_revoke(ring, &end, granted), 0);
	meet();
	DENIED(ring, &end, token, 1, ENOKEY);
	DENIED(ring, &end, token, 5 * KEY + 1, ENOKEY);
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, own.region));

	if (client)
		GIVES(ring, ring_send(ring, &end, 3, RENDEZVOUS_MIN + 1, 0), RENDEZVOUS_MIN + 1);
	else
		RECEIVED(ring, ring_recv(ring, &end, RENDEZVOUS_MIN + 1, 0), &end, 3,
			 RENDEZVOUS_MIN + 1);
}

static void await_idle(const struct end *end, const struct address *other)
{
	meet();
	EVENTUALLY(PEER(end->fd, other).state == SLUICE_PEER_IDLE);
	meet();
}

/* The peer is not added, or its channel would stay open. */
TEST(access_after_the_channel_has_idled, ANY_FABRIC)
{
	enum { LEN = 5000 };
	struct ring *ring = ring_new();
	struct sluice_span own = ring_payload(ring, 1, LEN);
	struct sluice_token granted, token;
	struct address other;
	struct end end;

	set_sysctl("channel_idle_ms", 100);
	end = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	other = other_end(end.fd);
	message_round_trip(end.fd, &other);
	end.peer = PEER(end.fd, &other).id;
	granted = ring_grant(ring, &end, own, SLUICE_GRANT_READ);
	token = ring_trade(ring, granted);
	for (int i = 0; i < 2; i++) {
		read_part(ring, &end, token, i, LEN - i);
		await_idle(&end, &other);
	}
	GIVES(ring, ring_revoke(ring, &end, granted), 0);
	meet();
	DENIED(ring, &end, token, 0, ENOKEY);
}
