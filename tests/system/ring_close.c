// SPDX-License-Identifier: GPL-2.0-only
/* Sockets, rings and processes that end with operations unfinished. */
#include "rings.h"

#define WAITING	4

/* Receives of each sort, and a send that waits for the last of them. */
static uint64_t start_waiting(struct ring *ring, const struct end *end)
{
	uint64_t first = PUSH(ring, .op = SLUICE_OP_RECV, .flags = POOLED, .socket = end->id,
			      .peer = end->peer);

	PUSH(ring, .op = SLUICE_OP_RECV, .flags = SLUICE_SQE_POOL, .socket = end->id,
	     .peer = end->peer);
	PUSH(ring, .op = SLUICE_OP_RECV, .flags = SLUICE_SQE_QUIET, .socket = end->id,
	     .peer = end->peer, .span = ring_space(ring, 10));
	ring_send(ring, end, 9, 10, SLUICE_SQE_AFTER | SLUICE_SQE_QUIET);
	return first;
}

static void leave_unfinished(struct ring *ring, struct end *end, bool detach)
{
	uint64_t sent, waiting;

	narrow(end->fd);
	meet();
	if (server) {
		meet();
		ring_unjam(ring, end);
		if (!detach && !end->peer)
			GIVES_END(ring, ring_recv(ring, end, 10, 0));
		return;
	}
	sent = ring_jam(ring, end);
	waiting = start_waiting(ring, end);
	ring_submit(ring);
	if (detach) {
		OK(ring_drop(ring, SLUICE_IOC_DETACH, end->id));
	} else {
		close(end->fd);
		end->fd = -1;
	}
	for (int i = 0; i < WAITING; i++)
		GIVES(ring, waiting + i, -ECANCELED);
	GIVES(ring, ring_flush(ring, end, 0), -EBADF);
	/* Its memory is still in use. */
	CHECK(!ring_done(ring, sent + JAM_MESSAGES - 1));
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, ring->arena.region), EBUSY);
	meet();
	for (int i = 0; i < JAM_MESSAGES; i++)
		GIVES(ring, sent + i, JAM_SIZE);
}

static void check_close(struct ring *ring, struct end *out, struct end *in)
{
	(void)in;
	leave_unfinished(ring, out, false);
}

TEST(ring_close_ends_each_operation_once, ANY_FABRIC | CORE | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, STREAM, 0);

	leave_unfinished(ring, &end, true);
	NOTHING(ring);
	on_device_paths(check_close);
}

/* A message socket's peer that closes leaves EPIPE, unless the reset is seen first. */
static bool peer_failed(const struct end *end, struct sluice_cqe cqe)
{
	EQUAL(cqe.flags, 0);
	return cqe.result == -ECONNRESET || (!end->stream && cqe.result == -EPIPE);
}

static void check_reset(struct ring *ring, struct end *out, struct end *in)
{
	bool sends = ring->local || client, resets = ring->local || server;
	uint64_t sent = 0, waiting = 0, flushed = 0;

	narrow(in->fd);
	meet();
	if (sends) {
		sent = ring_jam(ring, out);
		flushed = ring_flush(ring, out, 0);
		waiting = start_waiting(ring, out);
		ring_submit(ring);
	}
	meet();
	if (resets) {
		await_events(in->fd, POLLIN);
		set_linger(in->fd, 0);
		close(in->fd);
		in->fd = -1;
	}
	if (!sends)
		return;
	for (int i = 0; i < JAM_MESSAGES; i++) {
		struct sluice_cqe cqe = AWAIT(ring, sent + i);

		CHECK(peer_failed(out, cqe) || (cqe.result == JAM_SIZE && i < JAM_MESSAGES - 1));
	}
	CHECK(peer_failed(out, AWAIT(ring, flushed)));
	for (int i = 0; i < WAITING - 1; i++)
		CHECK(peer_failed(out, AWAIT(ring, waiting + i)));
	GIVES(ring, waiting + WAITING - 1, -ECANCELED);
	/* Unlike SO_ERROR, the error is not used up. */
	CHECK(peer_failed(out, AWAIT(ring, ring_send(ring, out, 9, 10, 0))));
}

TEST(ring_failure_ends_each_operation_once, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_reset);
}

enum ending { RING_CLOSED, EXITED, KILLED };

static _Noreturn void send_and_go(int fd, enum ending ending)
{
	struct ring *ring = ring_new();
	struct end end = ring_attach(ring, fd, 0);
	char *arena = ring_memory(ring, ring->arena.region, 0);

	ring_jam(ring, &end);
	start_waiting(ring, &end);
	ring_submit(ring);
	if (ending == KILLED)
		raise(SIGKILL);
	if (ending == RING_CLOSED) {
		ring_close(ring);
		OK(munmap(arena, ARENA_SIZE));
	}
	_exit(0);
}

TEST(ring_sends_outlive_ring_and_process, ANY_HOST)
{
	struct ring *ring = ring_new();

	for (enum ending ending = RING_CLOSED; ending <= KILLED; ending++) {
		int fd = ending == EXITED ? pair() : message_pair(), status;
		struct end end;
		pid_t child;

		narrow(fd);
		meet();
		if (server) {
			end = ring_attach(ring, fd, 0);
			meet();
			ring_unjam(ring, &end);
			GIVES_END(ring, ring_recv(ring, &end, 10, 0));
			continue;
		}
		child = OK(fork());
		if (!child)
			send_and_go(fd, ending);
		close(fd);
		OK(waitpid(child, &status, 0));
		EQUAL(status, ending == KILLED ? SIGKILL : 0);
		/* Pages that were freed too early would be among these. */
		memset(map_pages(ARENA_SIZE, MAP_PRIVATE), 0xff, ARENA_SIZE);
		meet();
	}
}
