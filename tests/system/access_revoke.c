// SPDX-License-Identifier: GPL-2.0-only
/* How grants end: by a revoke, with their socket or their owner, and with a silent peer. */
#include "rings.h"

#define IN_FLIGHT	4

static int unregister(const struct ring *ring, struct sluice_span span)
{
	return ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region);
}

static struct sluice_span filled_pages(struct ring *ring, uint64_t tag, long len)
{
	struct sluice_span span = ring_pages(ring, len);

	write_payload(span_memory(ring, span), tag, len);
	return span;
}

static void reads_page(struct ring *ring, const struct end *end, struct sluice_token token)
{
	struct sluice_span to = ring_space(ring, PAGE);

	GIVES(ring, ring_read(ring, end, to, token, 0, 0), PAGE);
	span_verify(ring, to, 1, 0);
}

/* Of three grants of one span, one is revoked unused, one used, and one ends with a detach. */
static void check_revoke(struct ring *ring, struct end *out, struct end *in)
{
	enum { UNUSED, USED, KEPT, GRANTS };
	struct end stranger = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	struct sluice_span own = filled_pages(ring, 1, PAGE);
	struct sluice_token granted[GRANTS], tokens[GRANTS];
	bool owns = ring->local || server, uses = ring->local || client;

	for (int i = 0; i < GRANTS; i++) {
		granted[i] = ring_grant(ring, in, own, ALL_RIGHTS);
		tokens[i] = ring_trade(ring, granted[i]);
	}
	GIVES(ring, ring_revoke(ring, in, NO_TOKEN), -ENOKEY);
	GIVES(ring, ring_revoke(ring, &stranger, granted[USED]), -ENOKEY);
	GIVES(ring, ring_revoke(ring, out, tokens[USED]), -ENOKEY);
	close(stranger.fd);
	reads_page(ring, out, tokens[USED]);
	meet();
	for (int i = UNUSED; i <= USED; i++) {
		EQUAL(GIVES(ring, ring_revoke(ring, in, granted[i]), 0).op, SLUICE_OP_REVOKE);
		GIVES(ring, ring_revoke(ring, in, granted[i]), -ENOKEY);
	}
	meet();
	DENIED(ring, out, tokens[UNUSED], 0, ENOKEY);
	DENIED(ring, out, tokens[USED], 0, ENOKEY);
	reads_page(ring, out, tokens[KEPT]);
	FAILS(unregister(ring, own), EBUSY);
	meet();

	if (owns) {
		OK(ring_drop(ring, SLUICE_IOC_DETACH, in->id));
		EVENTUALLY(!unregister(ring, own));
		in->id = OK(ring_try_attach(ring, in->fd, 0));
	}
	meet();
	if (uses)
		DENIED(ring, out, tokens[KEPT], 0, ENOKEY);
	ring_round_trip(ring, out, in);
	CHECK(!memcmp(span_memory(ring, own), payload(1, 0), PAGE));
}

TEST(access_revoke_and_detach, ANY_FABRIC | CORE | NEEDS_KEYS)
{
	on_all_paths(check_revoke);
}

/* A READ that has failed may have brought any part of tag 1, but nothing else. */
static void verify_partial(const char *data, long len)
{
	for (long done = 0; done < len; done += PAGE) {
		const char *wanted = payload(1, done);

		for (int i = 0; i < PAGE; i++) {
			if (data[done + i] && data[done + i] != wanted[i])
				FAIL("a failed READ has brought a wrong byte at %ld", done + i);
		}
	}
}

/* The end of the connection may be seen before that of the grant. */
static bool owner_has_gone(long result)
{
	return result == -ENOKEY || result == -EPIPE || result == -ECONNRESET ||
	       result == -ECONNREFUSED;
}

/* Of one operation. The grant has @len bytes of tag 1 to read, and then as many to write. */
static long busy_len(void)
{
	return scaled(64 * KIB, 512 * KIB, 16 * MIB);
}

/* Keeps READs, or READs and WRITEs, in flight until they fail. Meets once it is under way. */
static void use_until_it_ends(struct ring *ring, const struct end *end, struct sluice_token token,
			      bool revoked)
{
	const long len = busy_len(), deadline = now_ms() + RING_WAIT_MS;
	struct sluice_span all = ring_pages(ring, IN_FLIGHT * len);
	uint64_t cookies[IN_FLIGHT] = {};
	int failed = 0;

	for (long turn = 0; failed < IN_FLIGHT; turn++) {
		int i = turn % IN_FLIGHT;
		struct sluice_span span = span_part(all, i * len, len);
		char *data = span_memory(ring, span);
		bool writes = revoked && i % 2;

		CHECK(now_ms() < deadline);
		if (turn >= IN_FLIGHT) {
			long result;

			if (!cookies[i])
				continue;
			result = AWAIT(ring, cookies[i]).result;
			if (result != len) {
				if (revoked ? result != -ENOKEY : !owner_has_gone(result))
					FAIL("operation %ld gave %ld", turn - IN_FLIGHT, result);
				CHECK(turn > IN_FLIGHT + 1);
				if (!writes)
					verify_partial(data, len);
				cookies[i] = 0;
				failed++;
				continue;
			}
			if (!writes)
				span_verify(ring, span, 1, 0);
		}
		if (writes) {
			write_payload(data, 2, len);
			cookies[i] = ring_write(ring, end, span, token, len, 0);
		} else {
			memset(data, 0, len);
			cookies[i] = ring_read(ring, end, span, token, 0, 0);
		}
		ring_submit(ring);
		if (turn == IN_FLIGHT + 1)
			meet();
	}
	OK(unregister(ring, all));
}

TEST(access_revoke_in_flight, SLUICE_ONLY)
{
	const long len = busy_len();
	struct ring *ring = ring_new();
	struct end bystander = ring_pair(ring, CONNECTED, 0);
	struct sluice_token spared = ring_share(ring, &bystander, filled_pages(ring, 1, PAGE),
						SLUICE_GRANT_READ);

	for (int kind = 0; kind < KINDS; kind++) {
		struct end end = ring_pair(ring, kind, 0);
		struct sluice_span own = filled_pages(ring, 1, 2 * len);
		struct sluice_token granted = ring_grant(ring, &end, own, ALL_RIGHTS);
		struct sluice_token token = ring_trade(ring, granted);
		char *memory = span_memory(ring, own);

		if (client) {
			use_until_it_ends(ring, &end, token, true);
		} else {
			meet();
			span_verify(ring, span_part(own, len, len), 2, 0);
			GIVES(ring, ring_revoke(ring, &end, granted), 0);
			/* A late WRITE would undo the first, and a late READ show the second. */
			memset(memory + len, 0, len);
			write_payload(memory, 3, len);
			OK(unregister(ring, own));
		}
		meet();
		ring_round_trip(ring, &end, &end);
		CHECK(client || all_zero(memory + len, len));
	}
	reads_page(ring, &bystander, spared);
	NOTHING(ring);
}

static _Noreturn void own_until_killed(enum kind kind, int ready)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, kind, 0);

	ring_share(ring, &end, filled_pages(ring, 1, busy_len()), SLUICE_GRANT_READ);
	EQUAL(write(ready, "", 1), 1);
	for (;;)
		pause();
}

static void kill_owner(enum kind kind)
{
	int ready[2], status;
	pid_t child;
	char byte;

	OK(pipe(ready));
	child = OK(fork());
	if (!child)
		own_until_killed(kind, ready[1]);
	close(ready[1]);
	EQUAL(read(ready[0], &byte, 1), 1);
	meet();
	OK(kill(child, SIGKILL));
	OK(waitpid(child, &status, 0));
	EQUAL(status, SIGKILL);
	/* Pages that were freed too early would be among these. */
	memset(map_pages(2 * busy_len(), MAP_PRIVATE), 0xff, 2 * busy_len());
}

TEST(access_owner_killed_in_mid_read, SLUICE_ONLY)
{
	struct ring *ring = ring_new();
	struct end bystander = ring_pair(ring, CONNECTED, 0);
	struct sluice_token spared = ring_share(ring, &bystander, filled_pages(ring, 1, PAGE),
						SLUICE_GRANT_READ);

	for (int kind = 0; kind < KINDS; kind++) {
		if (server) {
			kill_owner(kind);
		} else {
			struct end end = ring_pair(ring, kind, 0);

			use_until_it_ends(ring, &end, ring_trade(ring, NO_TOKEN), false);
		}
		/* The server's READs share the link with those that are failing. */
		reads_page(ring, &bystander, spared);
		meet();
	}
	ring_round_trip(ring, &bystander, &bystander);
	NOTHING(ring);
}

static void check_close(struct ring *ring, struct end *out, struct end *in)
{
	struct sluice_span own = filled_pages(ring, 1, PAGE);
	struct sluice_token token = ring_share(ring, in, own, ALL_RIGHTS);

	reads_page(ring, out, token);
	meet();
	if (ring->local || server) {
		close(in->fd);
		in->fd = -1;
		EVENTUALLY(!unregister(ring, own));
	}
	meet();
	if (ring->local || client) {
		uint64_t written = ring_write(ring, out, ring_space(ring, PAGE), token, 0, 0);

		CHECK(owner_has_gone(AWAIT(ring, written).result));
	}
	meet();
	CHECK(!memcmp(span_memory(ring, own), payload(1, 0), PAGE));
}

TEST(access_close_revokes, ANY_FABRIC)
{
	on_all_paths(check_close);
}

/* The sockets are willing to wait, so only the revoke runs out of time. */
TEST(access_revoke_from_a_silent_peer, ANY_FABRIC)
{
	const long seconds_worth = scaled(8, 64, 64) * MIB;
	struct sluice_token granted, token, kept;
	struct sluice_span own, other;
	struct ring *ring;
	struct end end;

	/*
	 * When a neighbour changes, rdma_cm fails what was dialed: here the RMA connection, not
	 * the link.
	 */
	reload_module("");
	meet();
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	set_int(end.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 60000);
	own = filled_pages(ring, 1, PAGE);
	other = ring_pages(ring, seconds_worth);
	write_payload(span_memory(ring, other), 1, PAGE);
	granted = ring_grant(ring, &end, own, ALL_RIGHTS);
	token = ring_trade(ring, granted);
	kept = ring_share(ring, &end, other, ALL_RIGHTS);

	if (server) {
		uint64_t cut;

		reads_page(ring, &end, token);
		reads_page(ring, &end, kept);
		cut = ring_write(ring, &end, other, kept, 0, 0);
		ring_submit(ring);
		go_silent();
		GIVES(ring, cut, -ECOMM);
	}
	meet();
	if (client) {
		set_sysctl("timeout_ms", 1000);
		GIVES(ring, ring_revoke(ring, &end, granted), 0);
		OK(unregister(ring, own));
		set_sysctl("timeout_ms", RING_WAIT_MS);
	}
	meet();
	if (server)
		end_silence();
	ring_round_trip(ring, &end, &end);
	/* The WRITE was not sent again, and its grant has outlived the cut. */
	if (server) {
		reads_page(ring, &end, kept);
		DENIED(ring, &end, token, 0, ENOKEY);
		EQUAL(counter("bytes_written"), 0);
	}
}
