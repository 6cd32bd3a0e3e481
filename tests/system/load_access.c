// SPDX-License-Identifier: GPL-2.0-only
/* One channel's READs and rendezvous hold up neither the link's other channels nor a poll loop. */
#include <limits.h>

#include "load.h"
#include "timing.h"

#define SLICE		(64 * KIB)
#define SLICES		100
#define LARGE		(16 * MIB)
#define LARGE_READS	64

/* Two connections on one link, and a grant through each. */
struct neighbours {
	struct ring *ring;
	struct end busy, quiet;
	struct sluice_span large, small;
	struct sluice_token granted, large_token, small_token;
};

static struct neighbours neighbours_open(const char *module_args)
{
	struct neighbours two;

	reload_module(module_args);
	reload_afterwards();
	set_sysctl("links_per_peer", 1);
	meet();
	two.ring = ring_sized(1024, 8);
	two.busy = ring_pair(two.ring, CONNECTED, 0);
	two.quiet = ring_pair(two.ring, CONNECTED, 0);
	two.large = ring_pages(two.ring, LARGE);
	two.small = ring_space(two.ring, 64);
	two.granted = ring_grant(two.ring, &two.busy, two.large, SLUICE_GRANT_READ |
				 SLUICE_GRANT_ATOMIC);
	two.large_token = ring_trade(two.ring, two.granted);
	two.small_token = ring_share(two.ring, &two.quiet, ring_payload(two.ring, 1, 64),
				     SLUICE_GRANT_READ);
	GIVES(two.ring, ring_read(two.ring, &two.quiet, two.small, two.small_token, 0, 0), 64);
	return two;
}

/* Returns how many of the @queued operations complete while a small READ waits, and the rest. */
static int count_overtakers(struct neighbours *two, int *queued)
{
	uint64_t cookie;
	int overtakers;

	memset(span_memory(two->ring, two->small), 0, 64);
	cookie = ring_read(two->ring, &two->quiet, two->small, two->small_token, 0, 0);
	ring_submit(two->ring);
	overtakers = -(int)ring_ready(two->ring);
	for (; NEXT(two->ring).cookie != cookie; --*queued)
		overtakers++;
	span_verify(two->ring, two->small, 1, 0);
	return overtakers;
}

/* The server's revoke ends what the client has still queued. */
static void neighbours_close(struct neighbours *two, int queued)
{
	meet();
	if (server)
		GIVES(two->ring, ring_revoke(two->ring, &two->busy, two->granted), 0);
	while (queued--) {
		struct sluice_cqe cqe = NEXT(two->ring);

		CHECK(cqe.result >= 0 || cqe.result == -ENOKEY);
	}
	meet();
	ring_close(two->ring);
}

TEST(load_small_read_passes_a_backlog, SLUICE_ONLY)
{
	struct neighbours two = neighbours_open("");
	struct sluice_span slice = span_part(two.large, 0, SLICE);
	int queued = client ? SLICES + LARGE_READS : 0, slices;

	if (client) {
		GIVES(two.ring, ring_read(two.ring, &two.busy, slice, two.large_token, 0, 0), SLICE);
		for (int i = 0; i < queued; i++)
			ring_read(two.ring, &two.busy, i < SLICES ? slice : two.large,
				  two.large_token, 0, 0);
		slices = count_overtakers(&two, &queued);
		note("a small READ beside 1 GiB waited for %d slices", slices);
		BETWEEN(slices, INT_MIN, 10);
		BETWEEN(queued, LARGE_READS, INT_MAX);
	}
	neighbours_close(&two, queued);
}

/* Each page needs a key of its own, so that READ spends its time waiting for keys. */
TEST(load_wait_for_a_key_holds_up_only_its_own, SLUICE_ONLY)
{
	struct neighbours two = neighbours_open("key_pages=1");
	int queued = client;

	if (client) {
		ring_read(two.ring, &two.busy, two.large, two.large_token, 0, 0);
		count_overtakers(&two, &queued);
		EQUAL(queued, 1);
	}
	neighbours_close(&two, queued);
}

/* The small READ has to call for its key, and atomic operations are calls too. */
TEST(load_atomics_leave_calls_to_others, ANY_FABRIC)
{
	struct neighbours two = neighbours_open("");
	int queued = client ? 1000 : 0;

	two.small_token = ring_share(two.ring, &two.quiet, ring_payload(two.ring, 1, 64),
				     SLUICE_GRANT_READ);
	if (client) {
		path_prepare(0);
		path_shape(0, "delay 50ms");
		for (int i = 0; i < queued; i++)
			ring_add(two.ring, &two.busy, two.large_token, 0, 1, 0);
		count_overtakers(&two, &queued);
		BETWEEN(queued, 100, 1000);
		path_mend(0);
		for (; queued; queued--)
			EQUAL(NEXT(two.ring).result, 0);
	}
	meet();
	if (server)
		EQUAL(*(uint64_t *)span_memory(two.ring, two.large), 1000);
	neighbours_close(&two, 0);
}

/* An edge-triggered loop. Returns the next message's size, and how often it had to wait. */
static long recv_in_loop(int fd, char *buffer, long size, struct message *message, int *waits)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int poller = OK(epoll_create1(0));

	OK(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
	for (*waits = 0;; ++*waits) {
		long start;

		EQUAL(epoll_wait(poller, &event, 1, RING_WAIT_MS), 1);
		start = now_ms();
		if (try_recv_into(fd, message, buffer, size, MSG_DONTWAIT) >= 0)
			break;
		EQUAL(errno, EAGAIN);
		BETWEEN(now_ms() - start, 0, allow_stall(500));
	}
	close(poller);
	verify_payload(buffer, message->tag, message->len);
	return message->len;
}

TEST(load_nonblocking_recv_meets_a_rendezvous, SLUICE_ONLY)
{
	const long size = scaled(MIB, 4 * MIB, 40 * MIB);
	struct ring *ring = ring_new();
	struct sluice_span span = ring_pages(ring, size);
	struct message message;
	int fd = message_pair(), waits;
	struct end end;
	uint64_t sent;

	if (client) {
		end = ring_attach(ring, fd, 0);
		write_payload(span_memory(ring, span), 1, size);
		sent = ring_send_span(ring, &end, 1, span, 0);
		GIVES(ring, ring_send(ring, &end, 2, 10, 0), 10);
		GIVES(ring, sent, size);
		return;
	}
	EQUAL(recv_in_loop(fd, span_memory(ring, span), size, &message, &waits), size);
	BETWEEN(waits, 1, 3);
	EQUAL(recv_in_loop(fd, span_memory(ring, span), size, &message, &waits), 10);
}

/* More of them than a socket fetches at once, and one that nobody stays to read. */
TEST(load_nonblocking_recv_serves_many_rendezvous, ANY_FABRIC)
{
	enum { SENDERS = 6, SIZE = RENDEZVOUS_MIN };
	struct ring *ring = ring_new();
	int hub = endpoint(OWN_IP, 0), seen = 0, waits;
	struct address to = other_end(hub);
	struct sluice_span span = ring_pages(ring, (SENDERS + 1) * SIZE);
	uint64_t sent[SENDERS + 1];
	struct message message;
	struct end end;

	for (int i = 0; client && i <= SENDERS; i++) {
		struct sluice_span part = span_part(span, i * SIZE, SIZE);

		if (i == SENDERS)
			meet();
		end = ring_attach(ring, endpoint(OWN_IP, 0), 0);
		end.peer = add_peer(end.fd, &to).id;
		write_payload(span_memory(ring, part), i, SIZE);
		sent[i] = ring_send_span(ring, &end, i, part, 0);
		ring_submit(ring);
	}
	if (client) {
		for (int i = 0; i < SENDERS; i++)
			GIVES(ring, sent[i], SIZE);
		CHECK(AWAIT(ring, sent[SENDERS]).result < 0);
		return;
	}
	for (int i = 0; i < SENDERS; i++) {
		EQUAL(recv_in_loop(hub, span_memory(ring, span), SIZE, &message, &waits), SIZE);
		seen |= 1 << message.tag;
	}
	EQUAL(seen, (1 << SENDERS) - 1);
	meet();
	await_events(hub, POLLIN);
	FAILS(recv(hub, span_memory(ring, span), SIZE, MSG_DONTWAIT), EAGAIN);
	close(hub);
}
