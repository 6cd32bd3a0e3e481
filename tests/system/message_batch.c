// SPDX-License-Identifier: GPL-2.0-only
/* Coalescing: by a busy link, and on request. The client holds, and the server watches. */
#include "messages.h"

/* Ten of these take the watermark. */
#define SIZE		(100 - SLUICE_MESSAGE_COST)
#define WATERMARK	1000

static int witness;

static void send_some(int fd, const struct address *to, int first, int count, int flags)
{
	for (int tag = first; client && tag < first + count; tag++)
		EQUAL(try_send(fd, to, tag, SIZE, flags), SIZE);
}

/* What was not held would have come during another socket's round trip. */
static void none_arrive(int fd)
{
	message_round_trip(witness, NULL);
	message_round_trip(witness, NULL);
	if (server)
		NO_MESSAGE(fd);
	meet();
}

static void all_arrive(int fd, int count)
{
	for (int tag = 0; server && tag < count; tag++)
		RECV(fd, tag, SIZE);
	meet();
}

static void hold(int fd, const struct address *to, int count, int flags)
{
	send_some(fd, to, 0, count, flags);
	none_arrive(fd);
}

static void prepare(int fd, const struct address *to, int watermark)
{
	message_round_trip(fd, to);
	FLUSH(fd);
	meet();
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, watermark);
}

static void release_in_every_way(int fd, const struct address *to)
{
	prepare(fd, to, WATERMARK);

	hold(fd, to, 9, 0);
	send_some(fd, to, 9, 1, 0);
	all_arrive(fd, 10);

	for (uint32_t flags = 0; flags <= SLUICE_FLUSH_NOWAIT; flags++) {
		hold(fd, to, 3, 0);
		OK(flush_peer(fd, 0, flags));
		all_arrive(fd, 3);
	}

	hold(fd, to, 3, 0);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, WATERMARK);
	all_arrive(fd, 3);

	hold(fd, to, 3, 0);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	all_arrive(fd, 3);

	hold(fd, to, 3, 0);
	if (client)
		OK(to ? close(fd) : shutdown(fd, SHUT_WR));
	all_arrive(fd, 3);
}

TEST(message_batch_watermark, ANY_FABRIC | ANY_HOST)
{
	int fd;

	witness = message_pair();
	on_both_kinds(release_in_every_way);

	fd = message_pair();
	prepare(fd, NULL, WATERMARK);
	hold(fd, NULL, 3, 0);
	if (client)
		close(fd);
	all_arrive(fd, 3);
	if (server)
		RECV_END(fd);
}

static void hold_by_flag(int fd, const struct address *to)
{
	enum { PACKETS_WORTH = 64 };

	prepare(fd, to, 0);
	hold(fd, to, 3, MSG_MORE);
	send_some(fd, to, 3, 1, 0);
	all_arrive(fd, 4);

	set_int(fd, IPPROTO_TCP, TCP_CORK, 1);
	hold(fd, to, 3, 0);
	set_int(fd, IPPROTO_TCP, TCP_CORK, 0);
	send_some(fd, to, 3, 1, 0);
	all_arrive(fd, 4);

	for (int tag = 0; client && tag < PACKETS_WORTH; tag++)
		EQUAL(try_send(fd, to, tag, KIB, MSG_MORE), KIB);
	if (server)
		RECV(fd, 0, KIB);
	meet();
	OK(flush_peer(fd, 0, SLUICE_FLUSH_NOWAIT));
	for (int tag = 1; server && tag < PACKETS_WORTH; tag++)
		RECV(fd, tag, KIB);
}

TEST(message_batch_more_and_cork, ANY_FABRIC | ANY_HOST)
{
	witness = message_pair();
	on_both_kinds(hold_by_flag);
}

TEST(message_batch_goes_before_buffer_is_full, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0), count;
	struct address other = other_end(fd);

	set_int(fd, SOL_SOCKET, SO_SNDBUF, 4 * KIB);
	count = (get_int(fd, SOL_SOCKET, SO_SNDBUF) / 3 * 2 - 1) / (SIZE + SLUICE_MESSAGE_COST) + 1;
	prepare(fd, &other, MIB);
	send_some(fd, &other, 0, count, MSG_DONTWAIT);
	all_arrive(fd, count);
}

/* Later messages must not put off the first one's time. */
TEST(message_batch_timeout, ANY_FABRIC)
{
	enum { HOLD_MS = 300 };
	int fd = endpoint(OWN_IP, 0), sent = 0;
	struct address other = other_end(fd);
	struct pollfd reply = { .fd = fd, .events = POLLIN };
	long start;

	if (server) {
		RECV(fd, 0, SIZE);
		SEND(fd, &other, 0, 0);
		sent = exchange(0);
		for (int tag = 1; tag < sent; tag++)
			RECV(fd, tag, SIZE);
		return;
	}
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, HOLD_MS * 1000);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, 100 * KIB);
	start = tick_ms();
	do {
		BETWEEN(sent, 0, 200);
		SEND(fd, &other, sent++, SIZE);
	} while (!OK(poll(&reply, 1, HOLD_MS / 5)));
	note("held for %d ms, answered after %ld ms", HOLD_MS, now_ms() - start);
	CHECK(now_ms() - start >= HOLD_MS * 9 / 10);
	RECV(fd, 0, 0);
	exchange(sent);
}

TEST(message_batch_options_are_inherited, ANY_FABRIC | ANY_HOST)
{
	int listener = message_listener(OWN_IP, 1), fd;
	struct address other;

	witness = message_pair();
	set_int(listener, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	set_int(listener, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, WATERMARK);
	other = other_end(listener);
	fd = client ? OK(accept(listener, NULL, NULL)) : message_dial(&other);
	if (client) {
		EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS), FOREVER_USECS);
		EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES), WATERMARK);
	}
	hold(fd, NULL, 9, 0);
	send_some(fd, NULL, 9, 1, 0);
	all_arrive(fd, 10);
}

/* Returns the RDMA sends that it took. */
static long send_burst(int fd, const struct address *to, int count)
{
	long sends = counter("sends");

	send_some(fd, to, 0, count, 0);
	FLUSH(fd);
	all_arrive(fd, count);
	return counter("sends") - sends;
}

TEST(message_small_ones_share_sends, SLUICE_ONLY)
{
	const int count = scaled(1500, 15000, 500000), trips = scaled(20, 100, 1000);
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);
	long start, unasked, batched;

	/* If an idle link held a message for the timeout, this would never end. */
	prepare(fd, &other, 0);
	start = now_ms();
	for (int i = 0; i < trips; i++)
		message_round_trip(fd, &other);
	if (client)
		note("a round trip takes %ld us", (now_ms() - start) * 1000 / trips);

	unasked = send_burst(fd, &other, count);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, 16 * KIB);
	batched = send_burst(fd, &other, count);
	if (server)
		return;
	note("%d messages in %ld sends, and in %ld with a watermark of 16 KiB", count, unasked,
	     batched);
	BETWEEN(unasked, 1, count * 3 / 4);
	BETWEEN(batched, 1, count / 8);
}
