// SPDX-License-Identifier: GPL-2.0-only
/* Memory follows use, and one stuck socket leaves room for its user's others. */
#include "load.h"
#include "timing.h"

#define FIRST_WINDOW	(32 * KIB)
/* A client address has fewer ephemeral ports than the largest test has connections. */
#define LISTENERS	8
#define BATCH		40

/* The sum of the receive windows of this guest's connections. */
static long all_windows(void)
{
	struct sluice_socket_entry *sockets;
	long sum = 0;
	int count;

	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (int i = 0; i < count; i++)
		sum += sockets[i].window;
	free(sockets);
	return sum;
}

static void upload(int fd, long len)
{
	if (client)
		send_pattern(fd, 0, len);
	else
		recv_pattern(fd, 0, len);
}

static void write_then_read(int fd)
{
	set_timeout(fd, SO_SNDTIMEO, 20000);
	send_pattern(fd, 0, 64 * KIB);
	recv_pattern(fd, 0, 64 * KIB);
}

TEST(load_idle_windows_go_back, ANY_FABRIC)
{
	const int count = scaled(2, 8, 300);
	int port, listener = serve(SERVER_IP, 16, &port), fd = -1;
	long widest = 0, start;

	if (scaled(true, true, false))
		limit_users(count);
	enter_cgroup();
	for (int i = 0; i < count; i++) {
		fd = open_used(listener, port);
		upload(fd, scaled(MIB / 2, MIB, 2 * MIB));
		if ((long)socket_entry(fd).window > widest)
			widest = socket_entry(fd).window;
	}
	leave_cgroup();
	CHECK(client || widest > FIRST_WINDOW);
	meet();

	start = now_ms();
	EVENTUALLY(all_windows() <= count * FIRST_WINDOW);
	BETWEEN(now_ms() - start, 0, allow_stall(5000));
	/* Each CPU keeps up to 256 KiB of a cgroup's charge in stock. */
	EVENTUALLY(read_field(CGROUP "/memory.stat", "sock") <= 64 * KIB);
	write_then_read(pair());
	/* The window that was given back does not get in the way of more data. */
	upload(fd, MIB / 2);
}

TEST(load_server_lives_in_a_small_cgroup, ANY_FABRIC | DEBIAN_KERNEL)
{
	const long limit = scaled(16, 16, 128) * MIB, used = limit / 128 * 100;
	int port, listener = serve(SERVER_IP, 16, &port);
	char text[32];

	if (server) {
		enter_cgroup();
		snprintf(text, sizeof(text), "%ld", limit);
		write_text(CGROUP "/memory.max", text);
	}
	for (int i = 0; i < scaled(4, 4, 24); i++)
		upload(open_used(listener, port), scaled(2, 2, 8) * MIB);
	if (server) {
		memset(map_small_pages(used), 1, used);
		EQUAL(read_field(CGROUP "/memory.events", "oom_kill"), 0);
		leave_cgroup();
	}
	round_trip(open_used(listener, port));
}

/* The reader stops with a wide window, which cannot be charged to the cgroup. */
TEST(load_full_cgroup_loses_nothing, ANY_FABRIC | DEBIAN_KERNEL)
{
	int fds[6];
	long sent[COUNT(fds)] = {};

	if (server)
		enter_cgroup();
	for (int i = 0; i < COUNT(fds); i++) {
		fds[i] = pair();
		set_int(fds[i], SOL_SOCKET, SO_RCVLOWAT, 256 * KIB);
	}
	if (server) {
		leave_cgroup();
		write_text(CGROUP "/memory.max", "1M");
	}
	meet();
	for (int i = 0; i < COUNT(fds); i++) {
		sent[i] = client ? fill(fds[i], 0) : 0;
		sent[i] += exchange(sent[i]);
	}
	for (int i = 0; server && i < COUNT(fds); i++) {
		set_int(fds[i], SOL_SOCKET, SO_RCVLOWAT, 1);
		recv_pattern(fds[i], 0, sent[i]);
		close(fds[i]);
	}
	if (server)
		EVENTUALLY(read_number(CGROUP "/memory.current") < MIB);
}

TEST(load_unread_socket_spares_its_user, ANY_FABRIC)
{
	const long senders = scaled(200, 1000, 20000);
	struct address to;
	int hub;

	/* Less than 24 KiB for each sender, as with the default limit at full size. */
	if (server && scaled(true, true, false))
		limit_users(senders * 16 / KIB);
	hub = endpoint(OWN_IP, 0);
	to = other_end(hub);
	for (long i = 0; client && i < senders; i++) {
		/* A port of its own, or it would count as an earlier sender that has restarted. */
		int fd = endpoint(OWN_IP, 10000 + i);

		SEND(fd, &to, i, 8);
		if (i % 100 == 99)
			FLUSH(fd);
		close(fd);
	}
	meet();
	write_then_read(pair());
	message_round_trip(message_pair(), NULL);
	for (long i = 0; server && i < senders; i++)
		EQUAL(RECV_ANY(hub).len, 8);
}

TEST(load_stuck_destinations_spare_their_user, ANY_FABRIC)
{
	const long size = scaled(256 * KIB, 512 * KIB, 16 * MIB);
	int stopped = endpoint(OWN_IP, 0), healthy = endpoint(OWN_IP, 0), queued = 0;
	struct address stuck, to;

	narrow(stopped);
	stuck = other_end(stopped);
	to = other_end(healthy);
	if (server) {
		RECV(healthy, 1, 64 * KIB);
	} else {
		if (scaled(true, true, false))
			limit_users(32 * size / MIB);
		for (int i = 0; i < 50; i++) {
			long len = try_send(message_socket(OWN_IP), &stuck, 2, size, MSG_DONTWAIT);

			if (len < 0)
				FAILS(len, ENOBUFS);
			queued += len == size;
		}
		BETWEEN(queued, 16, 49);
		EQUAL(try_send(healthy, &to, 1, 64 * KIB, MSG_DONTWAIT), 64 * KIB);
	}
	write_then_read(pair());
	queued += exchange(queued);
	while (server && queued--)
		RECV(stopped, 2, size);
}

/* Returns how many connections it has filled and closed before the user was at its limit. */
static int pile_up(int port)
{
	for (int opened = 0;; opened++) {
		int fd = new_socket(SERVER_IP, 0);

		if (connect_to(fd, SERVER_IP, port)) {
			EQUAL(errno, ENOBUFS);
			return opened;
		}
		/* Frames cost window too, so that some stays here. */
		send_pattern(fd, 0, FIRST_WINDOW);
		for (long sent = FIRST_WINDOW, part = 0; part >= 0; sent += part)
			part = send(fd, pattern(sent), 16 * KIB, MSG_DONTWAIT);
		close(fd);
		if (counter("closed_dropped"))
			return opened + 1;
	}
}

static bool ends_in_reset(int fd)
{
	char bytes[16 * KIB];
	long done = 0, part;

	for (; (part = recv(fd, bytes, sizeof(bytes), 0)) > 0; done += part)
		verify(bytes, done, part);
	if (part)
		FAILS(part, ECONNRESET);
	else
		BETWEEN(done, FIRST_WINDOW, MIB);
	return part;
}

TEST(load_longest_stalled_make_way, ANY_FABRIC)
{
	long opened = 0, dropped = 0;
	int port, listener, fd;

	reload_module("");
	listener = serve(SERVER_IP, 1000, &port);
	if (client) {
		limit_users(1);
		opened = pile_up(port);
		/* Nothing is dropped that a reader may still be about to take. */
		fd = new_socket(SERVER_IP, 0);
		EVENTUALLY(!connect_to(fd, SERVER_IP, port));
		dropped = counter("closed_dropped");
		BETWEEN(dropped, 1, opened / 2);
	}
	opened += exchange(opened);
	dropped += exchange(dropped);
	for (int i = 0; server && i < opened; i++)
		EQUAL(ends_in_reset(OK(accept(listener, NULL, NULL))), i < dropped);
}

static long time_status(void)
{
	long start = now_ms();

	RUN("sluice status > /dev/null");
	return now_ms() - start;
}

/* The server reads from each in turn, so that their windows grow side by side. */
static void burst_on_batch(const int listeners[], const int ports[], long burst)
{
	int fds[BATCH];

	for (int i = 0; i < BATCH; i++) {
		fds[i] = server ? OK(accept(listeners[i % LISTENERS], NULL, NULL)) :
				  dial(SERVER_IP, ports[i % LISTENERS]);
		if (client)
			send_pattern(fds[i], 0, burst);
	}
	for (long done = 0; server && done < burst; done += burst / 4) {
		for (int i = 0; i < BATCH; i++)
			recv_pattern(fds[i], done, burst / 4);
	}
	meet();
}

/* The burst is larger than the first window, which is 4 KiB for most at full size. */
TEST(load_many_connections_return_to_idle, ANY_FABRIC | DEBIAN_KERNEL)
{
	const long count = scaled(400, 400, 100000), burst = scaled(40, 40, 8) * KIB;
	long before = 0, each, few = 0, all;
	int ports[LISTENERS], listeners[LISTENERS];

	allow_descriptors(count);
	for (int i = 0; i < LISTENERS; i++)
		listeners[i] = serve(SERVER_IP, 128, &ports[i]);
	for (long i = 0; i < count; i += BATCH) {
		if (i == count / 10) {
			EVENTUALLY(all_windows() <= i * FIRST_WINDOW);
			few = time_status();
			before = kernel_bytes();
			meet();
		}
		burst_on_batch(listeners, ports, burst);
	}
	EVENTUALLY(all_windows() <= count * FIRST_WINDOW);
	each = (kernel_bytes() - before) / (count - count / 10);
	all = time_status();
	note("%ld connections hold %ld bytes each; status takes %ld ms, and %ld ms for a tenth", count,
	     each, all, few);
	/* A few hundred cannot be told from the pages that links keep for reuse. */
	BETWEEN(each, -32 * KIB, scaled(32, 32, 4) * KIB);
	BETWEEN(all, 0, 12 * few);
}
