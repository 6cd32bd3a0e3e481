// SPDX-License-Identifier: GPL-2.0-only
/* What sockets cost, and who is charged. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "outages.h"

#define CGROUP	"/sys/fs/cgroup/sluice-test"

/* All memory that is neither free nor a program's own. */
static long kernel_bytes(void)
{
	static const char * const others[] = { "MemFree:", "Buffers:", "Cached:", "AnonPages:" };
	long kib;

	/* No test uses a debug kernel's figure, and it would take seconds to refill the caches. */
	if (scaled(true, false, false))
		return 0;
	write_text("/proc/sys/vm/drop_caches", "2");
	write_text("/proc/sys/vm/stat_refresh", "1");
	kib = read_field("/proc/meminfo", "MemTotal:");
	for (int i = 0; i < COUNT(others); i++)
		kib -= read_field("/proc/meminfo", others[i]);
	/* Free pages on the lists of each CPU. */
	for (const char *at = read_text("/proc/zoneinfo"); (at = strstr(at, " count:")); at++)
		kib -= 4 * atol(at + strlen(" count:"));
	return kib * KIB;
}

static void allow_descriptors(long count)
{
	struct rlimit limit = { count + 100, count + 100 };

	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static int open_used(int listener, int port)
{
	int fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);

	round_trip(fd);
	return fd;
}

/* Brings up every link, whose cost does not depend on the number of sockets. */
static void warm_up(int listener, int port)
{
	for (int i = 0; i < 4; i++)
		open_used(listener, port);
	EVENTUALLY(links_up() == 4 && queue_pairs() <= 4);
	meet();
}

TEST(stream_many_connections, SLUICE_ONLY)
{
	const long count = scaled(100, 1500, 10000);
	int port, listener, *fds = calloc(count, sizeof(*fds));
	long before = 0, each;

	reload_module("");
	set_sysctl("links_per_peer", 4);
	allow_descriptors(count);
	listener = serve(SERVER_IP, 128, &port);
	warm_up(listener, port);

	/* The first third fills the holes that the slabs had, and would look cheap. */
	kernel_bytes();
	for (long i = 0; i < count; i++) {
		if (i == count / 3)
			before = kernel_bytes();
		fds[i] = open_used(listener, port);
	}
	each = (kernel_bytes() - before) / (count - count / 3);
	BETWEEN(links_established(), 1, 4);
	EVENTUALLY(queue_pairs() <= 4);
	/* A debug kernel pads every object. */
	if (scaled(false, true, true)) {
		note("%ld connections on 4 queue pairs, %ld bytes each", count, each);
		BETWEEN(each, 1, 4 * KIB);
	}
	meet();
	for (long i = 0; i < count; i++)
		round_trip(fds[i]);
	free(fds);
}

static void churn(int listener, int port, long cycles)
{
	while (cycles--) {
		int fd = open_used(listener, port);

		/* Each end is the first to close, in turn. */
		if (cycles % 2 == server)
			recv_eof(fd);
		close(fd);
	}
	meet();
}

TEST(stream_churn_leaves_memory_flat, ANY_FABRIC)
{
	const long cycles = scaled(100, 1500, 10000);
	int port, listener;
	long before, growth;

	reload_module("");
	set_sysctl("links_per_peer", 4);
	listener = serve(SERVER_IP, 128, &port);
	warm_up(listener, port);
	churn(listener, port, cycles / 5);
	before = kernel_bytes();
	churn(listener, port, cycles);
	EVENTUALLY(channels_on_links() == 4);

	/* There, KASAN's quarantine keeps what is freed, and kmemleak looks instead. */
	if (scaled(true, false, false))
		return;
	/* RCU frees a little later. A leaked channel alone would be 512 bytes a cycle. */
	EVENTUALLY((growth = kernel_bytes() - before) < 512 * KIB);
	note("%ld cycles changed kernel memory by %ld KiB", cycles, growth / KIB);
}

static void enter_cgroup(void)
{
	undo_call(rmdir, CGROUP);
	write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
	OK(mkdir(CGROUP, 0755));
	write_text(CGROUP "/cgroup.procs", "0");
}

/* Each of these would like a window of 1 MiB, which nothing could reclaim. */
TEST(stream_memory_windows_spare_cgroup, ANY_FABRIC)
{
	enter_cgroup();
	write_text(CGROUP "/memory.max", "16M");
	for (int i = 0; i < 20; i++) {
		int fd = pair();

		set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 512 * KIB);
		set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
		round_trip(fd);
	}
	write_text("/sys/fs/cgroup/cgroup.procs", "0");
	BETWEEN(read_number(CGROUP "/memory.current"), 2 * MIB, 10 * MIB);
}

static long charged(const char *kind)
{
	return read_field(CGROUP "/memory.stat", kind);
}

TEST(stream_memory_charged_to_cgroup, ANY_FABRIC)
{
	long before, sent = 0;
	int fds[32], port, listener;

	/* Whoever accepts is charged, and not whoever made the listener. */
	listener = serve(SERVER_IP, 1, &port);
	enter_cgroup();
	for (int i = 0; i < COUNT(fds); i++)
		fds[i] = open_used(listener, port);
	/* The charge follows the socket, and not whoever uses it. */
	write_text("/sys/fs/cgroup/cgroup.procs", "0");

	before = charged("kernel");
	meet();
	for (int i = 1; i < COUNT(fds); i++) {
		if (client)
			send_pattern(fds[i], 0, 100 * KIB);
		else
			EVENTUALLY(ioctl_int(fds[i], FIONREAD) > 30 * KIB);
	}
	EVENTUALLY(charged("kernel") - before > (COUNT(fds) - 1) * (client ? 60 : 28) * KIB);

	/* A larger window is paid for before anything is in it. */
	if (server) {
		set_int(fds[0], SOL_SOCKET, SO_RCVLOWAT, 512 * KIB);
		EVENTUALLY(charged("sock") >= MIB);
	} else {
		sent = fill(fds[0], 0);
	}
	sent += exchange(sent);
	if (server) {
		set_int(fds[0], SOL_SOCKET, SO_RCVLOWAT, 1);
		recv_pattern(fds[0], 0, sent);
		close(fds[0]);
		EVENTUALLY(charged("sock") < 64 * KIB);
	}
}

static void limit_users(const char *mib)
{
	write_afterwards("/sys/module/sluice/parameters/user_memory_mb", "0");
	write_text("/sys/module/sluice/parameters/user_memory_mb", mib);
}

/* Nor by opening first and writing later: each connection is promised 48 KiB. */
TEST(stream_memory_limit_counts_connections, ANY_FABRIC)
{
	int port, opened = 0;

	serve(SERVER_IP, 1000, &port);
	if (server)
		return;
	limit_users("1");
	become(NOBODY);
	while (opened < 100 && !connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port))
		opened++;
	EQUAL(errno, ENOBUFS);
	EQUAL(opened, 2 * MIB / (48 * KIB) + 1);
}

/* A user cannot pile up memory by writing and closing, and stops nobody else. */
TEST(stream_memory_limit_of_a_user, ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 1000, &port), opened = 0;
	pid_t child;

	if (server) {
		opened = exchange(0);
		round_trip(pair());
		while (opened--)
			CHECK(recv_rest(OK(accept(listener, NULL, NULL)), 0) >= 16 * KIB);
		return;
	}

	limit_users("2");
	child = OK(fork());
	if (!child) {
		int fd;

		become(NOBODY);
		for (; fd = new_socket(SERVER_IP, 0), !connect_to(fd, SERVER_IP, port); opened++) {
			long sent = 0, part;

			/* More than the peer's window, so that some stays here. */
			send_pattern(fd, 0, 40 * KIB);
			EVENTUALLY(ioctl_int(fd, SIOCOUTQNSD) < 10 * KIB);
			while ((part = send(fd, pattern(40 * KIB + sent), 16 * KIB, MSG_DONTWAIT)) > 0)
				sent += part;
			close(fd);
			BETWEEN(opened, 0, 200);
		}
		EQUAL(errno, ENOBUFS);
		BETWEEN(opened, 4, 200);
		exchange(opened);
		_exit(0);
	}
	join_child(child);
	round_trip(pair());
}
