// SPDX-License-Identifier: GPL-2.0-only
/* Grants that are refused, and operations that fail alone and touch nothing. */
#include "rings.h"

#define LEN		(2 * PAGE)
#define RESTART_PORT	5003

#define NO_GRANT(end, span, rights, error) \
	FAILS(ring_try_grant(ring, end, span, rights, NULL), error)

TEST(access_grant_errors, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0), wrong = end;
	struct sluice_span span = ring_pages(ring, PAGE);
	struct sluice_span readable = ring_register(ring, map_pages(PAGE, MAP_PRIVATE), PAGE, 0);
	struct sluice_span nowhere = { .region = UNKNOWN_ID, .len = 1 }, dirty = span;
	struct address closed = address(OTHER_IP, UNUSED_PORT);

	dirty.reserved = 1;
	FAILS(ioctl(ring->fd, SLUICE_IOC_GRANT, NULL), EFAULT);
	NO_GRANT(&end, nowhere, ALL_RIGHTS, EFAULT);
	NO_GRANT(&end, span_part(span, 1, PAGE), ALL_RIGHTS, EFAULT);
	NO_GRANT(&end, span_part(span, SIZE_MAX, 2), ALL_RIGHTS, EFAULT);
	NO_GRANT(&end, span_part(span, 0, 0), ALL_RIGHTS, EINVAL);
	NO_GRANT(&end, dirty, ALL_RIGHTS, EINVAL);
	NO_GRANT(&end, span, 0, EINVAL);
	NO_GRANT(&end, span, SLUICE_GRANT_READ | 1U << 31, EINVAL);
	NO_GRANT(&end, readable, SLUICE_GRANT_WRITE, EACCES);
	NO_GRANT(&end, readable, SLUICE_GRANT_READ | SLUICE_GRANT_ATOMIC, EACCES);
	wrong.peer = UNKNOWN_PEER;
	NO_GRANT(&wrong, span, ALL_RIGHTS, EISCONN);
	DENIED(ring, &wrong, NO_TOKEN, 0, EISCONN);
	wrong = (struct end){ .id = UNKNOWN_ID };
	NO_GRANT(&wrong, span, ALL_RIGHTS, EBADF);

	wrong = ring_attach(ring, new_socket(OWN_IP, 0), 0);
	NO_GRANT(&wrong, span, ALL_RIGHTS, ENOTCONN);
	DENIED(ring, &wrong, NO_TOKEN, 0, ENOTCONN);
	wrong = ring_attach(ring, listen_on(OWN_IP, 0, 1), 0);
	NO_GRANT(&wrong, span, ALL_RIGHTS, ENOTCONN);

	wrong = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	NO_GRANT(&wrong, span, ALL_RIGHTS, EDESTADDRREQ);
	DENIED(ring, &wrong, NO_TOKEN, 0, EDESTADDRREQ);
	wrong.peer = UNKNOWN_PEER;
	NO_GRANT(&wrong, span, ALL_RIGHTS, ENOENT);
	DENIED(ring, &wrong, NO_TOKEN, 0, ENOENT);
	wrong.peer = add_peer(wrong.fd, &closed).id;
	NO_GRANT(&wrong, span, ALL_RIGHTS, ENOTCONN);
	DENIED(ring, &wrong, NO_TOKEN, 0, ECONNREFUSED);

	/* None of these has kept a hold. */
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region));
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, readable.region));
	NOTHING(ring);
}

/* The middle of three parts, so that a stray access on either side shows. */
static struct sluice_span guarded(struct ring *ring)
{
	struct sluice_span all = ring_pages(ring, 3 * LEN);

	write_payload(span_memory(ring, all), 1, all.len);
	return span_part(all, LEN, LEN);
}

static void untouched(const struct ring *ring, struct sluice_span own)
{
	meet();
	CHECK(!memcmp(span_memory(ring, own) - LEN, payload(1, 0), 3 * LEN));
}

static void still_reads(struct ring *ring, const struct end *end, struct sluice_token token)
{
	struct sluice_span to = ring_space(ring, LEN);

	GIVES(ring, ring_read(ring, end, to, token, 0, 0), LEN);
	span_verify(ring, to, 1, LEN);
}

static void check_rights(struct ring *ring, const struct end *out, const struct end *in,
			 struct sluice_span own)
{
	struct sluice_token no_read = ring_share(ring, in, own, ALL_RIGHTS & ~SLUICE_GRANT_READ);
	struct sluice_token no_write = ring_share(ring, in, own, ALL_RIGHTS & ~SLUICE_GRANT_WRITE);
	struct sluice_token no_atom = ring_share(ring, in, own, ALL_RIGHTS & ~SLUICE_GRANT_ATOMIC);
	struct sluice_span readable = ring_register(ring, map_pages(PAGE, MAP_PRIVATE), PAGE, 0);
	struct sluice_span to = ring_space(ring, 8);
	uint64_t first, word;

	memcpy(&word, payload(1, LEN), sizeof(word));
	/* Once a grant has its key, that must not give more than the grant does. */
	still_reads(ring, out, no_write);
	first = ring_read(ring, out, to, no_read, 0, 0);
	ring_write(ring, out, readable, no_write, 0, 0);
	ring_add(ring, out, no_atom, 0, 1, 0);
	ring_swap(ring, out, no_atom, 0, word, 1, 0);
	ring_read(ring, out, readable, no_write, 0, 0);
	for (int i = 0; i < 5; i++)
		GIVES(ring, first + i, -EACCES);
	CHECK(all_zero(span_memory(ring, to), to.len));
	CHECK(all_zero(span_memory(ring, readable), PAGE));
}

/* Even those that begin inside the grant move nothing. */
static void check_ranges(struct ring *ring, const struct end *end, struct sluice_token token)
{
	const uint64_t offsets[] = { 1, LEN - 1, LEN, 1ULL << 32, 1ULL << 63, -1ULL, -LEN };
	struct sluice_span to = ring_space(ring, LEN), from = ring_payload(ring, 2, LEN);
	uint64_t first = ring_add(ring, end, token, LEN, 1, 0);

	ring_swap(ring, end, token, -8ULL, 0, 1, 0);
	for (int i = 0; i < COUNT(offsets); i++) {
		ring_read(ring, end, to, token, offsets[i], 0);
		ring_write(ring, end, from, token, offsets[i], 0);
	}
	for (int i = 0; i < 2 + 2 * COUNT(offsets); i++)
		GIVES(ring, first + i, -ERANGE);
	CHECK(all_zero(span_memory(ring, to), LEN));
}

static void check_failures(struct ring *ring, struct end *out, struct end *in)
{
	struct sluice_span own = guarded(ring);
	struct sluice_token token = ring_share(ring, in, own, ALL_RIGHTS);

	/* Before the grant's first use, and after it. */
	check_ranges(ring, out, token);
	still_reads(ring, out, token);
	check_ranges(ring, out, token);
	for (int i = 0; i < COUNT(token.bytes); i += COUNT(token.bytes) - 1) {
		struct sluice_token unknown = token;

		unknown.bytes[i] ^= 0x80;
		DENIED(ring, out, unknown, 0, ENOKEY);
	}
	check_rights(ring, out, in, own);
	untouched(ring, own);
	ring_round_trip(ring, out, in);
}

TEST(access_failures_touch_nothing, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_failures);
}

TEST(access_token_is_one_sockets, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct sluice_span own = guarded(ring);
	struct sluice_token tokens[KINDS];
	struct end ends[KINDS], stranger;
	struct address other;

	/* In use, so that this host holds their keys. */
	for (int i = 0; i < KINDS; i++) {
		ends[i] = ring_pair(ring, i, 0);
		tokens[i] = ring_share(ring, &ends[i], own, ALL_RIGHTS);
		still_reads(ring, &ends[i], tokens[i]);
	}
	for (int i = 0; i < KINDS; i++)
		DENIED(ring, &ends[i], tokens[(i + 1) % KINDS], 0, ENOKEY);

	/* Another socket of the right host, to the right socket. */
	other = other_end(ends[CONNECTIONLESS].fd);
	stranger = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	stranger.peer = add_peer(stranger.fd, &other).id;
	DENIED(ring, &stranger, tokens[CONNECTIONLESS], 0, ENOKEY);

	/* The right socket, to another one of the right host. */
	other = other_end(stranger.fd);
	stranger = ends[CONNECTIONLESS];
	stranger.peer = add_peer(stranger.fd, &other).id;
	DENIED(ring, &stranger, tokens[CONNECTIONLESS], 0, ENOKEY);

	/* One that is still connecting can have no token, but waits to be told so. */
	stranger = ring_attach(ring, new_socket(OWN_IP, SOCK_NONBLOCK), 0);
	FAILS(connect_to(stranger.fd, OTHER_IP, exchange(local_port(listen_on(OWN_IP, 0, 1)))),
	      EINPROGRESS);
	DENIED(ring, &stranger, tokens[STREAM], 0, ENOKEY);

	for (int i = 0; i < KINDS; i++)
		still_reads(ring, &ends[i], tokens[i]);
	untouched(ring, own);
	NOTHING(ring);
}

TEST(access_token_ends_with_a_restart, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct sluice_span own = guarded(ring);
	struct end end = ring_attach(ring, endpoint(OWN_IP, client ? RESTART_PORT : 0), 0);
	struct address other = other_end(end.fd);
	struct sluice_token token;

	end.peer = add_peer(end.fd, &other).id;
	token = ring_share(ring, &end, own, ALL_RIGHTS);
	if (client) {
		still_reads(ring, &end, token);
		close(end.fd);
		end = ring_attach(ring, message_socket(OWN_IP), 0);
		EVENTUALLY(!bind_to(end.fd, OWN_IP, RESTART_PORT));
		end.peer = add_peer(end.fd, &other).id;
		DENIED(ring, &end, token, 0, ENOKEY);
	}
	untouched(ring, own);
}
