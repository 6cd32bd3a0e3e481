// SPDX-License-Identifier: GPL-2.0-only
/* Busy polling: it runs beside the interrupts, and must not reorder or outlast anything. */
#include "rings.h"

#define SPIN_USECS	10000000
#define SHORT_MS	50

TEST(speed_busy_poll_keeps_order, BOTH_QUEUES | CORE)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd;
	long polls = counter("busy_polls");

	if (server)
		set_int(listener, SOL_SOCKET, SO_BUSY_POLL, 200);
	meet();
	fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);
	if (client)
		set_int(fd, SOL_SOCKET, SO_BUSY_POLL, 200);
	EQUAL(get_int(fd, SOL_SOCKET, SO_BUSY_POLL), 200);
	for (int i = 0; i < 10; i++)
		round_trip(fd);
	transfer_both_ways(fd, scaled(256 * KIB, 2 * MIB, 64 * MIB), 4 * KIB);
	CHECK(counter("busy_polls") > polls);
}

static void check_spin_ends(int fd)
{
	long polls = counter("busy_polls"), start = now_ms();
	char byte;

	set_int(fd, SOL_SOCKET, SO_BUSY_POLL, SPIN_USECS);
	FAILS(recv(fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
	EQUAL(counter("busy_polls"), polls + 1);

	set_timeout(fd, SO_RCVTIMEO, SHORT_MS);
	FAILS(recv(fd, &byte, 1, 0), EAGAIN);
	BETWEEN(now_ms() - start, SHORT_MS / 2, SPIN_USECS / 2000);

	set_timeout(fd, SO_RCVTIMEO, 0);
	interrupt_every(SHORT_MS);
	FAILS(recv(fd, &byte, 1, 0), EINTR);
	interrupt_every(0);
	BETWEEN(now_ms() - start, SHORT_MS, SPIN_USECS / 2000);
}

TEST(speed_busy_poll_ends_as_a_sleep_does, ANY_FABRIC)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	check_spin_ends(pair());
	check_spin_ends(message_pair());
	/* A connectionless socket polls where its last message came. */
	SEND(fd, &other, 1, 10);
	RECV(fd, 1, 10);
	check_spin_ends(fd);
}

TEST(speed_busy_poll_by_a_ring, ANY_FABRIC)
{
	struct sluice_enter_args spin = { 1, SHORT_MS * 1000, SHORT_MS * 1000, 0, 0 };
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	long polls = counter("busy_polls");

	ring_round_trip(ring, &end, &end);
	EQUAL(counter("busy_polls"), polls);
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, &spin), ETIME);
	CHECK(counter("busy_polls") > polls);
}
