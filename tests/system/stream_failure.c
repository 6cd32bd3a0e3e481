// SPDX-License-Identifier: GPL-2.0-only
/* A peer that goes away, and memory that runs out. */
#include "harness.h"
#include "timing.h"

#define FAILSLAB	"/sys/kernel/debug/failslab/"
#define CACHE_FAILS	"/sys/kernel/slab/kmalloc-cg-256/failslab"

static char buffer[64 * KIB];

TEST(stream_silent_peer_times_out, BOTH_QUEUES)
{
	int port, idle, busy, patient, fresh;
	long start;

	/* Later tests get a link that has no retransmissions pending. */
	reload_afterwards();
	set_sysctl("links_per_peer", 1);
	idle = pair();
	busy = pair();
	patient = pair();
	serve(SERVER_IP, 1, &port);
	if (server)
		go_silent();
	meet();

	if (client) {
		set_sysctl("timeout_ms", 1500);
		set_int(busy, IPPROTO_TCP, TCP_USER_TIMEOUT, 700);
		set_int(patient, IPPROTO_TCP, TCP_USER_TIMEOUT, 60000);
		start = now_ms();
		fresh = new_socket(SERVER_IP, SOCK_NONBLOCK);
		FAILS(connect_to(fresh, SERVER_IP, port), EINPROGRESS);
		while (send(busy, buffer, sizeof(buffer), MSG_NOSIGNAL) == sizeof(buffer))
			;
		FAILS(send(busy, buffer, 1, MSG_NOSIGNAL), ETIMEDOUT);
		FAILS(recv(idle, buffer, 1, 0), ETIMEDOUT);
		BETWEEN(now_ms() - start, 1000, allow_stall(1500 + 2000));
		await_events(fresh, POLLOUT);
		EQUAL(get_int(fresh, SOL_SOCKET, SO_ERROR), ETIMEDOUT);
	}
	meet();

	/* The socket that was willing to wait goes on, and the peer hears of the others. */
	if (server) {
		end_silence();
		FAILS(recv(idle, buffer, 1, 0), ECONNRESET);
	}
	round_trip(patient);
}

TEST(stream_peer_unloads, BOTH_QUEUES | CORE)
{
	int fd = pair();
	long sent = 0;

	/* The closed socket leaves a channel that still has data. */
	if (server) {
		sent = fill(fd, 0);
		close(fd);
		reload_module("");
	}
	sent += exchange(sent);
	if (client) {
		long done = 0, part;

		for (; (part = recv(fd, buffer, sizeof(buffer), 0)) > 0; done += part)
			verify(buffer, done, part);
		FAILS(part, ECONNRESET);
		BETWEEN(done, 1, sent - 1);
	}
	round_trip(pair());
}

TEST(stream_no_memory_delays_data, DEBUG_KERNEL | BOTH_QUEUES)
{
	long stalls = counter("receive_stalls");
	int fd = pair(), second = pair();

	/* Only the cgroup's caches fail, so the network below keeps working. */
	if (server) {
		write_afterwards(CACHE_FAILS, "0");
		write_afterwards(FAILSLAB "probability", "0");
		write_text(FAILSLAB "verbose", "0");
		write_text(FAILSLAB "cache-filter", "Y");
		write_text(FAILSLAB "times", "-1");
		write_text(CACHE_FAILS, "1");
		write_text(FAILSLAB "probability", "100");
	}
	meet();
	for (int i = 0; client && i < 100; i++) {
		send_pattern(fd, 100 * i, 100);
		send_pattern(second, 7 * i, 7);
	}
	if (server) {
		EVENTUALLY(counter("receive_stalls") > stalls + 10);
		EQUAL(ioctl_int(fd, FIONREAD), 0);
		write_text(FAILSLAB "probability", "50");
		recv_pattern(fd, 0, 10000);
		recv_pattern(second, 0, 700);
	}
}
