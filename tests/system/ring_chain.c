// SPDX-License-Identifier: GPL-2.0-only
/* Operations that the kernel starts when others have succeeded. */
#include "rings.h"

#define AFTER	SLUICE_SQE_AFTER
#define BESIDE	SLUICE_SQE_BESIDE
#define FORWARD	SLUICE_SQE_FORWARD
#define QUIET	SLUICE_SQE_QUIET

static void check_steps(struct ring *ring, struct end *out, struct end *in)
{
	bool chains = ring->local || server, answers = ring->local || client;
	uint64_t first = 0;

	if (chains) {
		first = ring_recv(ring, in, 10, 0);
		ring_recv(ring, in, 20, BESIDE);
		ring_send(ring, in, 3, 3000, AFTER);
		ring_send(ring, in, 4, 40, BESIDE | QUIET);
		ring_flush(ring, in, AFTER);
	}
	if (answers)
		GIVES(ring, ring_send(ring, out, 1, 10, 0), 10);
	if (chains) {
		RECEIVED(ring, first, in, 1, 10);
		/* Half a step starts nothing, so this passes the chain. */
		GIVES(ring, ring_send(ring, in, 5, 50, 0), 50);
		NOTHING(ring);
	}
	meet();
	if (answers) {
		RECEIVED(ring, ring_recv(ring, out, 50, 0), out, 5, 50);
		ring_send(ring, out, 2, 20, QUIET);
		RECEIVED(ring, ring_recv(ring, out, 3000, 0), out, 3, 3000);
		RECEIVED(ring, ring_recv(ring, out, 40, 0), out, 4, 40);
	}
	if (chains) {
		RECEIVED(ring, first + 1, in, 2, 20);
		GIVES(ring, first + 2, 3000);
		GIVES(ring, first + 4, 0);
	}
}

TEST(ring_chain_runs_in_steps, ANY_FABRIC | CORE | ANY_HOST)
{
	on_all_paths(check_steps);
}

static void cancelled(struct ring *ring, uint64_t first, int count)
{
	for (int i = 0; i < count; i++)
		GIVES(ring, first + i, -ECANCELED);
	NOTHING(ring);
}

TEST(ring_chain_fails, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0), stream = ring_pair(ring, STREAM, 0);
	struct sluice_span outside = { .region = UNKNOWN_ID, .len = 1 };
	uint64_t first;

	/* A chain does not reach back into an earlier call. */
	GIVES(ring, ring_send(ring, &end, 9, 10, AFTER), -EINVAL);
	GIVES(ring, ring_send(ring, &end, 9, 10, BESIDE), -EINVAL);
	GIVES(ring, ring_send(ring, &end, 0, 10, FORWARD), -EINVAL);
	first = ring_flush(ring, &end, 0);
	GIVES(ring, ring_send(ring, &end, 9, 10, AFTER | BESIDE), -EINVAL);
	AWAIT(ring, first);
	first = ring_flush(ring, &end, 0);
	GIVES(ring, ring_recv(ring, &end, 0, POOLED | AFTER), -EINVAL);
	AWAIT(ring, first);

	first = ring_send_span(ring, &end, 9, outside, QUIET);
	ring_send(ring, &end, 9, 10, AFTER | QUIET);
	ring_send(ring, &stream, 9, 10, BESIDE);
	ring_recv(ring, &end, 10, AFTER);
	GIVES(ring, first, -EFAULT);
	cancelled(ring, first + 1, 3);

	/* A cancel reaches the step that runs, and a send that waits on another socket. */
	first = ring_recv(ring, &stream, 10, 0);
	ring_send(ring, &end, 9, 10, AFTER);
	GIVES(ring, ring_cancel(ring, &stream, first, EXACTLY), 1);
	cancelled(ring, first, 2);
	first = ring_recv(ring, &stream, 10, 0);
	ring_send(ring, &end, 9, 10, AFTER);
	ring_send(ring, &stream, 9, 10, AFTER);
	GIVES(ring, ring_cancel(ring, &end, first + 1, EXACTLY), 1);
	meet();
	ring_send(ring, &stream, 1, 10, QUIET);
	RECEIVED(ring, first, &stream, 1, 10);
	cancelled(ring, first + 1, 2);

	first = ring_recv(ring, &stream, 10, 0);
	ring_send(ring, &end, 9, 10, AFTER);
	ring_submit(ring);
	OK(shutdown(stream.fd, SHUT_WR));
	GIVES_END(ring, first);
	cancelled(ring, first + 1, 1);
	/* No cancelled send has left. */
	ring_round_trip(ring, &end, &end);
}

/* Longer than a kernel stack could take, if each step started the next by a call. */
TEST(ring_chain_of_many_steps, ANY_FABRIC | ANY_HOST)
{
	const int steps = scaled(500, 4000, 30000);
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = steps + 1 });
	struct end end = ring_attach(ring, endpoint(OWN_IP, 0), 0);

	ring_flush(ring, &end, QUIET);
	for (int i = 1; i < steps; i++)
		ring_flush(ring, &end, AFTER | QUIET);
	GIVES(ring, ring_flush(ring, &end, AFTER), 0);
	NOTHING(ring);
}

static const long block_sizes[] = { 1, COPY_MAX, 5000, 70000 };

#define BLOCK_TAG(i)	(0xb10c000000000000ULL + (i))

static _Noreturn void relay(int from, const int to[KINDS], const struct address *other)
{
	struct ring *ring = ring_new();
	struct end source = ring_attach(ring, from, 0), ends[KINDS];
	uint64_t received[COUNT(block_sizes)];

	for (int i = 0; i < KINDS; i++)
		ends[i] = ring_attach(ring, to[i], 0);
	ends[CONNECTIONLESS].peer = add_peer(to[CONNECTIONLESS], other).id;
	for (int block = 0; block < COUNT(block_sizes); block++) {
		struct sluice_span span = ring_space(ring, 100 * KIB);

		received[block] = ring_recv_span(ring, &source, span, QUIET);
		for (int i = 0; i < KINDS; i++)
			ring_send_span(ring, &ends[i], 0, span, FORWARD | (i ? BESIDE : AFTER));
	}
	ring_submit(ring);
	raise(SIGSTOP);

	for (int block = 0; block < COUNT(block_sizes); block++) {
		for (int i = 0; i < KINDS; i++)
			GIVES(ring, received[block] + 1 + i, block_sizes[block]);
	}
	NOTHING(ring);
	_exit(0);
}

TEST(ring_chain_relays_while_stopped, ANY_HOST)
{
	int from = message_pair(), to[KINDS];
	struct address other;
	pid_t child;

	to[STREAM] = pair();
	to[CONNECTED] = message_pair();
	to[CONNECTIONLESS] = endpoint(OWN_IP, 0);
	other = other_end(to[CONNECTIONLESS]);
	if (server) {
		child = OK(fork());
		if (!child)
			relay(from, to, &other);
		join_stopped_child(child);
		return;
	}
	set_timeout(to[STREAM], SO_RCVTIMEO, RING_WAIT_MS);
	meet();
	for (int block = 0; block < COUNT(block_sizes); block++) {
		static char bytes[100 * KIB];
		long len = block_sizes[block];

		SEND(from, NULL, BLOCK_TAG(block), len);
		RECV(to[CONNECTED], BLOCK_TAG(block), len);
		RECV(to[CONNECTIONLESS], BLOCK_TAG(block), len);
		EQUAL(recv(to[STREAM], bytes, len, MSG_WAITALL), len);
		verify_payload(bytes, BLOCK_TAG(block), len);
	}
	meet();
}
