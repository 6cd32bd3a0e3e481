// SPDX-License-Identifier: GPL-2.0-only
/* Waiting for completions: in the ioctl, spinning, and in poll. */
#include <sys/resource.h>

#include "rings.h"

#define WAIT_USECS	(RING_WAIT_MS * 1000L)

/* How often a wait that times out has slept. */
static long sleeps(const struct ring *ring, uint32_t spin_usecs)
{
	struct sluice_enter_args args = {
		.wait_for = 1,
		.spin_usecs = spin_usecs,
		.timeout_usecs = 30000,
	};
	struct rusage before, after;
	long start = now_ms();

	OK(getrusage(RUSAGE_THREAD, &before));
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, &args), ETIME);
	OK(getrusage(RUSAGE_THREAD, &after));
	BETWEEN(now_ms() - start, 25, RING_WAIT_MS);
	return after.ru_nvcsw - before.ru_nvcsw;
}

TEST(ring_wait_times_out_or_is_interrupted, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct end end = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	struct sluice_enter_args spin = { 1, WAIT_USECS, WAIT_USECS, 0, 0 };

	EQUAL(ring_enter(ring, 0, WAIT_USECS), 0);
	FAILS(ring_enter(ring, 1, 0), ETIME);
	/* A busy machine may spoil any one try. */
	EVENTUALLY(sleeps(ring, 0));
	EVENTUALLY(sleeps(ring, 1000));
	EVENTUALLY(!sleeps(ring, 30000));
	ring_recv(ring, &end, 10, 0);
	ring_recv(ring, &end, 10, 0);
	EQUAL(ring_enter(ring, 1, 1000), 2);

	interrupt_every(50);
	FAILS(ring_enter(ring, 1, SLUICE_WAIT_FOREVER), EINTR);
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, &spin), EINTR);
	ring_recv(ring, &end, 10, 0);
	EQUAL(ring_enter(ring, 1, SLUICE_WAIT_FOREVER), 1);
	interrupt_every(0);

	ring_flush(ring, &end, 0);
	EQUAL(ring_enter(ring, 1, WAIT_USECS), 1);
	EQUAL(ring_enter(ring, 1, 0), 0);
	FAILS(ring_enter(ring, 2, 1000), ETIME);
}

TEST(ring_wait_is_woken, ANY_FABRIC | ANY_HOST)
{
	enum { BUFFERS = 4 };
	struct ring *ring = ring_sized(16, BUFFERS);
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_enter_args spin = { 1, WAIT_USECS, WAIT_USECS, 0, 0 };
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = OK(epoll_create1(0)), tag = 0;
	const int bursts[] = { 3, 1, 1, 1, BUFFERS + 1 };
	uint64_t pooled;

	for (int i = 0; client && i < COUNT(bursts); i++) {
		meet();
		for (int n = 0; n < bursts[i]; n++) {
			SEND(end.fd, NULL, tag++, 10);
			FLUSH(end.fd);
		}
	}
	if (client)
		return;
	pooled = ring_recv(ring, &end, 0, POOLED);
	ring_submit(ring);
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, ring->fd, &event));
	for (int i = 0; i < COUNT(bursts); i++) {
		CHECK(!(events_now(ring->fd) & POLLIN));
		EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
		meet();
		if (i == 1)
			EQUAL(ioctl(ring->fd, SLUICE_IOC_ENTER, &spin), 0);
		else if (i == 2 || i == 3)
			EQUAL(epoll_wait(epoll, &event, 1, RING_WAIT_MS), 1);
		else
			EQUAL(ring_enter(ring, bursts[i], WAIT_USECS), 0);
		/* The last wait cannot be met, and ends because of the stall. */
		EQUAL(ring_ready(ring), bursts[i] < BUFFERS ? bursts[i] : BUFFERS);
		CHECK(bursts[i] < BUFFERS || ring_stalled(ring));
		CHECK(events_now(ring->fd) & POLLIN);
		for (int n = 0; n < bursts[i]; n++)
			RECEIVED(ring, pooled, &end, tag++, 10);
	}
}

static long busy_ticks(long *idle)
{
	FILE *file = fopen("/proc/stat", "r");
	long user, nice, system, iowait, irq, softirq;

	CHECK(file);
	EQUAL(fscanf(file, "cpu %ld %ld %ld %ld %ld %ld %ld", &user, &nice, &system, idle, &iowait,
		     &irq, &softirq), 7);
	fclose(file);
	return user + nice + system + irq + softirq;
}

static bool idles(const struct ring *ring)
{
	long before, after, busy = -busy_ticks(&before);

	FAILS(ring_enter(ring, 1, scaled(500, 500, 4000) * 1000), ETIME);
	busy += busy_ticks(&after);
	note("%ld busy and %ld idle ticks", busy, after - before);
	return busy * 10 <= after - before;
}

TEST(ring_wait_uses_no_cpu, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct ring *ring = ring_new();

	for (enum kind kind = STREAM; kind < KINDS; kind++) {
		struct end end = ring_pair(ring, kind, 0);

		ring_round_trip(ring, &end, &end);
		ring_recv(ring, &end, 0, POOLED);
	}
	ring_submit(ring);
	/* What earlier tests have left may still be being freed. */
	EVENTUALLY(idles(ring));
}
