// SPDX-License-Identifier: GPL-2.0-only
/* What sockets cost, and who is charged. */
#include "load.h"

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

/* Each of these has a window of 1 MiB, which is only a promise. */
TEST(stream_memory_windows_spare_cgroup, ANY_FABRIC)
{
	enter_cgroup();
	write_text(CGROUP "/memory.max", "16M");
	for (int i = 0; i < 20; i++) {
		int fd = pair();

		set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 512 * KIB);
		EQUAL(socket_entry(fd).window, MIB);
	}
	leave_cgroup();
	BETWEEN(read_number(CGROUP "/memory.current"), 1, 2 * MIB);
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
	leave_cgroup();

	before = charged("kernel");
	meet();
	for (int i = 1; i < COUNT(fds); i++) {
		if (client)
			send_pattern(fds[i], 0, 100 * KIB);
		else
			EVENTUALLY(ioctl_int(fds[i], FIONREAD) > 30 * KIB);
	}
	EVENTUALLY(charged("kernel") - before > (COUNT(fds) - 1) * (client ? 60 : 28) * KIB);

	/* A larger window keeps receive buffers, which count as socket memory. */
	if (server)
		set_int(fds[0], SOL_SOCKET, SO_RCVLOWAT, 512 * KIB);
	else
		sent = fill(fds[0], 0);
	sent += exchange(sent);
	if (server) {
		EVENTUALLY(charged("sock") >= MIB / 2);
		set_int(fds[0], SOL_SOCKET, SO_RCVLOWAT, 1);
		recv_pattern(fds[0], 0, sent);
		close(fds[0]);
		EVENTUALLY(charged("sock") < 64 * KIB);
	}
}

/* Nor by opening first and writing later: each connection is promised 4 KiB at least. */
TEST(stream_memory_limit_counts_connections, ANY_FABRIC)
{
	int port, opened = 0;

	serve(SERVER_IP, 1000, &port);
	if (server)
		return;
	limit_users(1);
	become(NOBODY);
	while (opened < 1000 && !connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port))
		opened++;
	EQUAL(errno, ENOBUFS);
	EQUAL(opened, MIB / (4 * KIB));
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
			recv_pattern(OK(accept(listener, NULL, NULL)), 0, 16 * KIB);
		return;
	}

	limit_users(2);
	child = OK(fork());
	if (!child) {
		int fd;

		become(NOBODY);
		for (; fd = new_socket(SERVER_IP, 0), !connect_to(fd, SERVER_IP, port); opened++) {
			long sent = 0, part;

			/* The peer's window, and less than the smallest send buffer. */
			send_pattern(fd, 0, 33 * KIB);
			EVENTUALLY(ioctl_int(fd, SIOCOUTQNSD) < 4 * KIB);
			while ((part = send(fd, pattern(33 * KIB + sent), 16 * KIB, MSG_DONTWAIT)) > 0)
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

/* On localhost each read brings more data at once, so the reader never finds its queue empty. */
TEST(stream_window_grows_on_a_short_path, ANY_FABRIC | LOCALHOST)
{
	int listener, writer, reader;

	if (server)
		return;
	listener = listen_on("127.0.0.1", 0, 1);
	writer = dial("127.0.0.1", local_port(listener));
	reader = OK(accept(listener, NULL, NULL));
	send_pattern(writer, 0, 256 * KIB);
	recv_pattern(reader, 0, 64 * KIB);
	BETWEEN(socket_entry(reader).window, 64 * KIB, 256 * KIB);
}
