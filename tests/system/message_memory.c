// SPDX-License-Identifier: GPL-2.0-only
/* What a receiving socket holds, who gets its room, and the user's limit. */
#include <sys/resource.h>

#include "messages.h"

#define USER_LIMIT	"/sys/module/sluice/parameters/user_memory_mb"
#define QUEUEING_PORT	5100

/* Returns the SO_RCVBUF that the socket ends up with. */
static long modest_hub(int *fd, struct address *other)
{
	*fd = endpoint(OWN_IP, 0);
	set_int(*fd, SOL_SOCKET, SO_RCVBUF, 32 * KIB);
	*other = other_end(*fd);
	return get_int(*fd, SOL_SOCKET, SO_RCVBUF);
}

static void flush_times_out(int fd)
{
	set_timeout(fd, SO_SNDTIMEO, 200);
	FAILS(flush_peer(fd, 0, 0), EAGAIN);
	set_timeout(fd, SO_SNDTIMEO, 0);
}

TEST(message_large_ones_wait_in_order, ANY_FABRIC)
{
	enum { HELD = 3, LARGE = HELD + 2, MEDIUM = LARGE, SMALL, SENDERS };
	long links = read_number("/proc/sys/net/sluice/links_per_peer"), rcvbuf, sizes[SENDERS];
	unsigned int seen = 0;
	struct address other;
	int hub, fds[SENDERS];

	rcvbuf = modest_hub(&hub, &other);
	for (int i = 0; i < SENDERS; i++)
		sizes[i] = i == SMALL ? 100 : i == MEDIUM ? rcvbuf / 4 - 100 : 2 * rcvbuf;

	/* All on one link and already open, so that they arrive in the order of sending. */
	for (int i = 0; i < SENDERS; i++) {
		if (client) {
			fds[i] = endpoint(OWN_IP, QUEUEING_PORT + i * links);
			SEND(fds[i], &other, i, 0);
			FLUSH(fds[i]);
		} else {
			EQUAL(RECV_ANY(hub).len, 0);
		}
	}
	meet();
	for (int i = 0; client && i < SENDERS; i++) {
		SEND(fds[i], &other, i, sizes[i]);
		if (i < HELD || i >= LARGE)
			FLUSH(fds[i]);
		else
			flush_times_out(fds[i]);
	}
	meet();

	if (client) {
		/* Between these, the server has read just one of the three. */
		meet();
		FLUSH(fds[HELD]);
		flush_times_out(fds[HELD + 1]);
		meet();
		return;
	}
	for (int i = 0; i < SENDERS; i++) {
		struct message message = RECV_ANY(hub);

		BETWEEN(message.tag, 0, SENDERS - 1);
		EQUAL(message.len, sizes[message.tag]);
		if (message.tag < LARGE && !(seen & ((1U << LARGE) - 1))) {
			meet();
			meet();
		}
		seen |= 1U << message.tag;
	}
	EQUAL(seen, (1U << SENDERS) - 1);
}

TEST(message_medium_ones_are_bounded, ANY_FABRIC | ANY_HOST)
{
	enum { MESSAGES = 16 };
	struct address other;
	int fd;
	long rcvbuf = modest_hub(&fd, &other), size = rcvbuf / 4 - 100;

	for (int tag = 0; client && tag < MESSAGES; tag++)
		SEND(fd, &other, tag, size);
	if (client) {
		EVENTUALLY(PEER(fd, &other).delivered >= 2);
		flush_times_out(fd);
	}
	meet();
	if (client)
		return;
	BETWEEN(socket_entry(fd).receive_queue, 2 * size, BASE_WINDOW + 2 * rcvbuf);
	for (int tag = 0; tag < MESSAGES; tag++)
		RECV(fd, tag, size);
}

/* One sender after another is busy, and then quiet. */
TEST(message_windows_grow_and_return, ANY_FABRIC)
{
	enum { MESSAGES = 100, SIZE = 2000, MOST_SENDERS = 20 };
	long recalled = counter("windows_recalled"), widest = 0, rcvbuf;
	struct address other;
	bool done = false;
	int hub;

	rcvbuf = modest_hub(&hub, &other);
	for (int senders = 1; !done; senders++) {
		int fd = client ? message_socket(OWN_IP) : hub;
		long window;

		BETWEEN(senders, 1, MOST_SENDERS);
		for (int tag = 0; tag < MESSAGES; tag++) {
			if (client)
				SEND(fd, &other, tag, SIZE);
			else
				RECV(fd, tag, SIZE);
		}
		if (client) {
			done = exchange(0);
			continue;
		}
		window = socket_entry(hub).window - senders * BASE_WINDOW;
		BETWEEN(window, 0, rcvbuf);
		widest = window > widest ? window : widest;
		done = widest && counter("windows_recalled") > recalled;
		exchange(done);
	}
}

TEST(message_memory_limit_of_a_user, ANY_FABRIC)
{
	enum { LAST = 3 * MIB / 2 };
	int limit = OK(open(USER_LIMIT, O_WRONLY)), fd, slow;
	struct address other, full;

	if (client) {
		write_afterwards(USER_LIMIT, "0");
		EQUAL(pwrite(limit, "8", 1, 0), 1);
		become(NOBODY);
	}
	fd = endpoint(OWN_IP, 0);
	slow = endpoint(OWN_IP, 0);
	narrow(slow);
	other = other_end(fd);
	full = other_end(slow);
	message_round_trip(fd, &other);

	if (server) {
		RECV(fd, 1, 16 * KIB);
		meet();
		SEND(fd, &other, 2, 10);
		FLUSH(fd);
		SEND(fd, &other, 3, 100 * KIB);
		FLUSH(fd);
		SEND(fd, &full, 5, 100 * KIB);
		flush_times_out(fd);
		meet();
		for (int tag = 1; tag <= JAM_MESSAGES; tag++)
			RECV(slow, tag, tag < JAM_MESSAGES ? JAM_SIZE : LAST);
		RECV(fd, 4, 16 * KIB + 1);
		return;
	}
	/* The last two stay here, as in jam(). */
	for (int tag = 1; tag <= JAM_MESSAGES; tag++)
		SEND(fd, &full, tag, tag < JAM_MESSAGES ? JAM_SIZE : LAST);

	/* Now it is over the limit, and takes one message at a time that needs room. */
	EQUAL(pwrite(limit, "1", 1, 0), 1);
	FAILS(try_send(fd, &other, 9, 16 * KIB + 1, MSG_DONTWAIT), ENOBUFS);
	EQUAL(try_send(fd, &other, 1, 16 * KIB, MSG_DONTWAIT), 16 * KIB);
	meet();
	RECV(fd, 2, 10);
	meet();
	SEND(fd, &other, 4, 16 * KIB + 1);
	RECV(fd, 3, 100 * KIB);
	RECV(slow, 5, 100 * KIB);
}

TEST(message_memory_capped_as_peers_multiply, ANY_FABRIC)
{
	enum { MESSAGES = 12, SIZE = 2000 };
	const long half = scaled(10, 200, 2000), peers = 2 * half;
	struct rlimit descriptors = { peers + 100, peers + 100 };
	int *fds = calloc(peers, sizeof(*fds)), *next = calloc(peers, sizeof(*next)), hub;
	long memory[2], rcvbuf, links = links_up();
	struct sluice_socket_entry entry;
	struct address other;

	OK(setrlimit(RLIMIT_NOFILE, &descriptors));
	rcvbuf = modest_hub(&hub, &other);
	/* The first half pays for the links, and fills the holes in the slabs. */
	for (int round = 0; round < 2; round++) {
		for (long i = round * half; client && i < (round + 1) * half; i++) {
			fds[i] = message_socket(OWN_IP);
			for (int n = 0; n < MESSAGES; n++)
				SEND(fds[i], &other, n * peers + i, SIZE);
		}
		for (long i = round * half; client && i < (round + 1) * half; i++)
			EVENTUALLY(PEER(fds[i], &other).delivered);
		meet();
		memory[round] = kernel_memory();
		meet();
	}

	if (server) {
		entry = socket_entry(hub);
		EQUAL(entry.peers, peers);
		EQUAL(entry.channels, peers);
		BETWEEN(entry.window, peers * BASE_WINDOW, peers * BASE_WINDOW + rcvbuf);
		BETWEEN(entry.receive_queue, peers * SIZE, peers * BASE_WINDOW + 2 * rcvbuf);
		CHECK(links_up() - links <= read_number("/proc/sys/net/sluice/links_per_peer"));
		/* A debug kernel pads every object. */
		if (scaled(false, true, true)) {
			note("%ld peers with full windows, %ld bytes each", peers,
			     (memory[1] - memory[0]) / half);
			CHECK(memory[1] - memory[0] < half * 3 * BASE_WINDOW + MIB);
		}
	}
	meet();
	for (long i = 0; client && i < peers; i++)
		close(fds[i]);
	for (long i = 0; server && i < peers * MESSAGES; i++) {
		struct message message = RECV_ANY(hub);

		EQUAL(message.tag / peers, next[message.tag % peers]++);
		EQUAL(message.len, SIZE);
	}
	EVENTUALLY(!socket_entry(hub).peers);
	free(fds);
	free(next);
}
