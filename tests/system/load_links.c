// SPDX-License-Identifier: GPL-2.0-only
/* Hundreds of links between two hosts: busy, idle, cut off, and coming and going. */
#include <limits.h>
#include <stdarg.h>

#include "load.h"

#define SLOTS		16
#define ECHO_SIZE	(256 * KIB)
#define FIRST_HOST	100

struct crowd {
	int count, listener, port;
	int *fds;
};

static const char *crowd_ip(int link)
{
	static char ip[32];

	snprintf(ip, sizeof(ip), "10.1.0.%d", FIRST_HOST + link / SLOTS);
	return ip;
}

static void change_addresses(void (*run)(const char *format, ...), const char *verb, int links)
{
	run("seq -f 'address %s 10.1.0.%%g/24 dev eth0' %d %d | ip -batch -", verb, FIRST_HOST,
	    FIRST_HOST + (links - 1) / SLOTS);
}

static void __attribute__((format(printf, 1, 2))) run_now(const char *format, ...)
{
	char command[256];
	va_list args;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	RUN("%s", command);
}

/* Gives the server enough addresses for @links, and a listener on all of them. */
static struct crowd crowd_prepare(int links)
{
	struct crowd crowd = { .fds = calloc(links, sizeof(int)) };

	reload_module("");
	set_sysctl("links_per_peer", SLOTS);
	set_sysctl("remote_links", 2 * links);
	allow_descriptors(links);
	if (server) {
		change_addresses(undo, "del", links);
		change_addresses(run_now, "add", links);
		EVENTUALLY(STATUS_SHOWS("rxe0 .* %s ", crowd_ip(links - 1)));
	}
	reload_afterwards();
	crowd.listener = serve("0.0.0.0", links, &crowd.port);
	return crowd;
}

/* Each connection gets a link of its own. */
static void crowd_grow(struct crowd *crowd, int count)
{
	for (; crowd->count < count; crowd->count++) {
		int fd = server ? OK(accept(crowd->listener, NULL, NULL)) :
				  dial(crowd_ip(crowd->count), crowd->port);

		round_trip(crowd->fds[crowd->count] = fd);
	}
	meet();
	EQUAL(links_established(), count);
}

/* rxe fails its management queue pair if that sends a disconnect from a deleted address. */
static void crowd_close(const struct crowd *crowd)
{
	for (int i = 0; i < crowd->count; i++)
		close(crowd->fds[i]);
	close(crowd->listener);
	meet();
	reload_module("");
	meet();
}

static struct crowd crowd_open(int links)
{
	struct crowd crowd = crowd_prepare(links);

	crowd_grow(&crowd, links);
	return crowd;
}

struct echo {
	int fd;
	long sent, got;
};

/* The client sends a block once the last is back, and the server returns each whole block. */
static long echo_due(const struct echo *echo, bool more)
{
	long blocks = echo->got / ECHO_SIZE;

	if (client && (more || echo->sent > blocks * ECHO_SIZE))
		blocks++;
	return blocks * ECHO_SIZE - echo->sent;
}

/* Returns whether this connection is done. */
static bool echo_step(struct echo *echo, bool more)
{
	static char bytes[64 * KIB];
	long len;

	while ((len = recv(echo->fd, bytes, sizeof(bytes), MSG_DONTWAIT)) > 0) {
		verify(bytes, echo->got, len);
		echo->got += len;
	}
	if (!len)
		return true;
	FAILS(len, EAGAIN);
	while (echo_due(echo, more) &&
	       (len = send(echo->fd, pattern(echo->sent), echo_due(echo, more), MSG_DONTWAIT)) > 0)
		echo->sent += len;
	if (echo_due(echo, more))
		FAILS(len, EAGAIN);
	return client && echo->got == echo->sent;
}

/* Returns how many blocks came. */
static long echo_on_all(const struct crowd *crowd, long ms)
{
	struct echo *echoes = calloc(crowd->count, sizeof(*echoes));
	int poller = OK(epoll_create1(0)), left = crowd->count;
	long end = now_ms() + ms, blocks = 0;
	struct epoll_event event;

	for (int i = 0; i < crowd->count; i++) {
		echoes[i].fd = crowd->fds[i];
		event = (struct epoll_event){ EPOLLIN | EPOLLOUT | EPOLLET, { .ptr = &echoes[i] } };
		OK(epoll_ctl(poller, EPOLL_CTL_ADD, echoes[i].fd, &event));
	}
	while (left) {
		struct echo *echo;

		EQUAL(epoll_wait(poller, &event, 1, 40000), 1);
		echo = event.data.ptr;
		if (!echo_step(echo, now_ms() < end || !echo->got))
			continue;
		OK(epoll_ctl(poller, EPOLL_CTL_DEL, echo->fd, NULL));
		OK(shutdown(echo->fd, SHUT_WR));
		blocks += echo->got / ECHO_SIZE;
		left--;
	}
	free(echoes);
	return blocks;
}

TEST(load_busy_links_are_not_interrupted, SLUICE_ONLY | DEBIAN_KERNEL)
{
	struct crowd crowd = crowd_open(scaled(8, 60, 250));
	long blocks = echo_on_all(&crowd, scaled(1000, 4000, 60000));

	note("%d links echoed %ld blocks: %ld interrupted, %ld dials", crowd.count, blocks,
	     counter("links_interrupted"), counter("resume_attempts"));
	BETWEEN(blocks, crowd.count, LONG_MAX);
	EQUAL(counter("links_failed"), 0);
	BETWEEN(counter("links_interrupted"), 0, crowd.count / 10 - 1);
	crowd_close(&crowd);
}

/* The share of one CPU, in thousandths, that the guest uses while the test sleeps. */
static long idle_cost(long ms)
{
	long start = now_ms(), idle = 0, spent;
	int cpus = sysconf(_SC_NPROCESSORS_ONLN);

	for (int sign = -1; sign <= 1; sign += 2) {
		double seconds;

		EQUAL(sscanf(read_text("/proc/uptime"), "%*f %lf", &seconds), 1);
		idle += sign * (long)(seconds * 1000);
		if (sign < 0)
			sleep_ms(ms);
	}
	spent = now_ms() - start;
	return 1000 * (cpus * spent - idle) / spent;
}

static void note_most_queue_pairs(int *most)
{
	int now = queue_pairs();

	*most = now > *most ? now : *most;
}

/* Returns the most queue pairs that there were meanwhile. */
static int await_all_answers(const struct crowd *crowd, long deadline, int most)
{
	for (int i = 0; i < crowd->count; i++) {
		while (!events_now(crowd->fds[i]) || ioctl_int(crowd->fds[i], FIONREAD) < 64) {
			CHECK(!(events_now(crowd->fds[i]) & POLLERR) && now_ms() < deadline);
			note_most_queue_pairs(&most);
			sleep_ms(100);
		}
		recv_pattern(crowd->fds[i], 0, 64);
	}
	while (links_up() < crowd->count || queue_pairs() > crowd->count) {
		CHECK(now_ms() < deadline);
		note_most_queue_pairs(&most);
		sleep_ms(100);
	}
	return most;
}

/* Both paths are cut while every link has data to send. */
static void check_outage(const struct crowd *crowd, long ms)
{
	int most = 0;
	long back;

	for (int path = 0; path < 2; path++) {
		path_prepare(path);
		path_cut(path);
	}
	meet();
	for (int i = 0; i < crowd->count; i++)
		send_pattern(crowd->fds[i], 0, 64);
	for (long end = now_ms() + ms; now_ms() < end; sleep_ms(100))
		note_most_queue_pairs(&most);
	path_mend(0);
	path_mend(1);
	back = now_ms();
	most = await_all_answers(crowd, back + 60000, most);
	note("all were back after %ld ms, with at most %d queue pairs and %ld dials", now_ms() - back,
	     most, counter("resume_attempts"));
	BETWEEN(most, crowd->count, crowd->count + scaled(100, 100, 200));
}

TEST(load_idle_links_are_quiet, SLUICE_ONLY | DEBIAN_KERNEL)
{
	struct crowd crowd = crowd_open(scaled(16, 96, 800));
	long ms = scaled(4000, 4000, 20000), probes, cost;

	EVENTUALLY(queue_pairs() == crowd.count);
	meet();
	probes = counter("keepalives");
	cost = idle_cost(ms);
	probes = counter("keepalives") - probes;
	note("%d idle links take %ld.%ld%% of a CPU, and sent %ld probes in %ld s", crowd.count,
	     cost / 10, cost % 10, probes, ms / 1000);
	BETWEEN(cost, -20, 200);
	/* The default timeout needs one in 3.75 s. */
	BETWEEN(probes, 0, crowd.count * (ms / 3750 + 1));
	EVENTUALLY(queue_pairs() == crowd.count);
	check_outage(&crowd, scaled(2000, 2000, 5000));
	crowd_close(&crowd);
}

/* Unlike a cut path, this ends every queue pair, as an adapter does when it runs out of retries. */
TEST(load_links_resume_in_turn, SLUICE_ONLY | DEBIAN_KERNEL | LOCALHOST)
{
	struct crowd crowd = crowd_open(scaled(16, 96, 800));
	long start = now_ms();
	int most;

	if (client)
		device_remove();
	meet();
	for (int i = 0; i < crowd.count; i++)
		send_pattern(crowd.fds[i], 0, 64);
	most = await_all_answers(&crowd, start + 60000, 0);
	note("%d links moved in %ld ms, with at most %d queue pairs and %ld dials", crowd.count,
	     now_ms() - start, most, counter("resume_attempts"));
	BETWEEN(most, 0, crowd.count + scaled(100, 100, 200));
	EQUAL(counter("links_failed"), 0);
	crowd_close(&crowd);
	if (client)
		device_add();
}

/* One more link stays in each round, and would keep a receive queue that had been given up. */
TEST(load_link_churn_leaves_memory_flat, SLUICE_ONLY | DEBIAN_KERNEL)
{
	/* One link stays on each CPU's receive queue from the start. */
	const int rounds = scaled(2, 3, 12), passing = 65, first = 4;
	struct crowd crowd = crowd_prepare(SLOTS + passing);
	long before = 0, growth;
	int fds[passing];

	set_sysctl("link_idle_ms", 100);
	for (int round = 0; round < rounds; round++) {
		crowd_grow(&crowd, first + round);
		for (int i = 0; i < passing; i++) {
			fds[i] = server ? OK(accept(crowd.listener, NULL, NULL)) :
					  dial(crowd_ip(SLOTS + i), crowd.port);
			round_trip(fds[i]);
		}
		meet();
		for (int i = 0; i < passing; i++)
			close(fds[i]);
		EVENTUALLY(queue_pairs() == first + round);
		before = before ?: kernel_bytes();
		meet();
	}
	/* A receive queue has 8 MiB, and a link 0.2. */
	EVENTUALLY((growth = kernel_bytes() - before) < 6 * MIB);
	note("%d links came and went, and kernel memory grew by %ld KiB", rounds * passing,
	     growth / KIB);
	crowd_close(&crowd);
}
