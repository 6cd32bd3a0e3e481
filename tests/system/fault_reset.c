// SPDX-License-Identifier: GPL-2.0-only
/*
 * The client is reset, and comes back with the same addresses and ports. The link on path 0
 * is busy, and the one on path 1 is idle.
 */
#include "outages.h"
#include "timing.h"

#define IDLE_IP		"10.2.0.1"
#define STREAM_PORT	5400
#define MESSAGE_PORT	5401
#define TIMEOUT_MS	2000
/* Longer than a boot, so that it is the restart that ends these sockets. */
#define PATIENT_MS	600000
/* The longest that an idle link waits before it probes its peer. A boot may take less. */
#define KEEPALIVE_MS	15000
#define BEFORE_RESET	(256 * KIB)

static char buffer[64 * KIB];

/* What the server has with one life of the client. */
struct old {
	int idle, hasty, inbound, outbound, late;
	struct ring *ring;
	struct end end;
	uint64_t lent;
	long gone_ms;
};

static long at_once_ms(void)
{
	return on_debug_kernel() ? 5000 : 2000;
}

static struct old open_sockets(void)
{
	struct old old = { .ring = ring_new() };

	old.idle = pair_at(IDLE_IP);
	old.hasty = pair_at(IDLE_IP);
	old.inbound = pair();
	old.outbound = pair();
	old.late = message_pair();
	old.end = ring_pair(old.ring, CONNECTED, 0);
	meet();
	return old;
}

static _Noreturn void reset_in_mid_send(const struct old *old)
{
	if (!OK(fork())) {
		send_pattern(old->inbound, 0, 1024 * MIB);
		_exit(EXIT_FAILURE);
	}
	recv_pattern(old->outbound, 0, BEFORE_RESET);
	meet();
	reset_client();
}

/* valkey-io/valkey#916 */
static void see_it_go(struct old *old)
{
	old->lent = ring_send(old->ring, &old->end, 1, RENDEZVOUS_MIN, 0);
	ring_submit(old->ring);
	send_pattern(old->outbound, 0, BEFORE_RESET + 256 * KIB);
	recv_pattern(old->inbound, 0, BEFORE_RESET);
	set_int(old->hasty, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
	meet();
	old->gone_ms = now_ms();
	FAILS(recv(old->hasty, buffer, 1, 0), ETIMEDOUT);
	BETWEEN(now_ms() - old->gone_ms, TIMEOUT_MS / 2, allow_stall(TIMEOUT_MS + at_once_ms()));
	close(old->hasty);
}

/* ofiwg/libfabric#8314 */
static void see_busy_sockets_fail(const struct old *old)
{
	long done = BEFORE_RESET, part;

	for (; (part = recv(old->inbound, buffer, sizeof(buffer), 0)) > 0; done += part)
		verify(buffer, done, part);
	FAILS(part, ECONNRESET);
	await_events(old->outbound, 0);
	FAILS(send(old->outbound, buffer, 1, MSG_NOSIGNAL), ECONNRESET);
	FAILS(flush_peer(old->late, 0, 0), ECONNRESET);
	GIVES(old->ring, old->lent, -ECONNRESET);

	ring_close(old->ring);
	close(old->inbound);
	close(old->outbound);
	close(old->late);
	close(old->end.fd);
}

static void see_idle_socket_fail(const struct old *old, long back_ms)
{
	long probe_ms = old->gone_ms + KEEPALIVE_MS;

	FAILS(recv(old->idle, buffer, 1, 0), ECONNRESET);
	BETWEEN(now_ms(), back_ms,
		(probe_ms > back_ms ? probe_ms : back_ms) + allow_stall(2 * at_once_ms()));
	close(old->idle);
}

/* Both guests call it. The server has not heard of the restart on path 0 when the client dials. */
static void connect_anew(int listener)
{
	long start = now_ms();
	int fd;

	fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, STREAM_PORT);
	round_trip(fd);
	close(fd);
	fd = client ? OK(accept(listener, NULL, NULL)) : dial(CLIENT_IP, STREAM_PORT);
	round_trip(fd);
	close(fd);
	note("two new connections took %ld ms", now_ms() - start);
	BETWEEN(now_ms() - start, 0, allow_stall(at_once_ms()));
}

static void outlive_client(int listener, int hub, const struct address *other)
{
	struct message message;
	struct old old;
	long start;

	message_round_trip(hub, other);
	EVENTUALLY(PEER(hub, other).read == 1);
	old = open_sockets();
	see_it_go(&old);
	/* These are accepted, and must be reported as lost. */
	SEND(old.late, NULL, 1, 100);
	SEND(hub, other, 2, 100);
	path_cut(0);

	await_client();
	path_mend(0);
	meet();
	start = now_ms();
	connect_anew(listener);
	see_busy_sockets_fail(&old);
	NOTICE(hub, ECONNRESET, 2, 1);
	/* The client had a channel open, and so may have had more to send. */
	FAILS(try_recv(hub, &message, MSG_DONTWAIT), ECONNRESET);
	note("the busy sockets had failed after %ld ms", now_ms() - start);
	BETWEEN(now_ms() - start, 0, allow_stall(2 * at_once_ms()));
	see_idle_socket_fail(&old, start);
	meet();
}

TEST(fault_reset_of_a_guest, RESETS)
{
	const int resets = scaled(1, 1, 3);
	struct address other = address(OTHER_IP, MESSAGE_PORT);
	int listener = listen_on(OWN_IP, STREAM_PORT, 1), hub = endpoint(OWN_IP, MESSAGE_PORT);

	if (server) {
		reload_afterwards();
		set_sysctl("timeout_ms", PATIENT_MS);
		set_sysctl("failover", 0);
		path_prepare(0);
		meet();
		for (int i = 0; i < resets; i++)
			outlive_client(listener, hub, &other);
	} else {
		meet();
		if (boots() > 1) {
			connect_anew(listener);
			meet();
			NO_MESSAGE(hub);
		}
	}
	message_round_trip(hub, &other);
	if (client && boots() <= resets) {
		struct old old = open_sockets();

		reset_in_mid_send(&old);
	}
}
