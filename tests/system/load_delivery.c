// SPDX-License-Identifier: GPL-2.0-only
/* What a closed socket has accepted reaches a slow reader, or the reader is told. */
#include "load.h"
#include "timing.h"

#define LINGER_MS	1500
/* Longer than a linger time of two minutes would allow. */
#define LONG_PAUSE_MS	135000
#define SENDERS		8
#define MESSAGES	400

static void shorten_linger(void)
{
	EQUAL(read_number("/proc/sys/net/sluice/linger_ms"), 15 * 60 * 1000);
	if (scaled(true, true, false))
		set_sysctl("linger_ms", LINGER_MS);
}

/* Both guests call it. The client's end is closed, with most of @len unsent. */
static int leave_stream(long len)
{
	int fd = pair();

	if (client) {
		set_int(fd, SOL_SOCKET, SO_SNDBUFFORCE, len);
		send_pattern(fd, 0, len);
		close(fd);
	}
	meet();
	return fd;
}

/* Likewise for connectionless senders. Returns the receiver. */
static int leave_messages(int senders, int messages)
{
	int hub = endpoint(OWN_IP, 0);
	struct address to;

	narrow(hub);
	to = other_end(hub);
	for (int i = 0; client && i < senders; i++) {
		int fd = message_socket(OWN_IP);

		for (int n = 0; n < messages; n++)
			SEND(fd, &to, n * SENDERS + i, KIB);
		close(fd);
	}
	meet();
	return hub;
}

static void take_in_order(int hub, int next[SENDERS])
{
	struct message message = RECV_ANY(hub);

	EQUAL(message.len, KIB);
	EQUAL(message.tag / SENDERS, next[message.tag % SENDERS]++);
}

/* Each read is far less than a window, and together they take longer than the linger time. */
TEST(load_slowest_reader_gets_the_stream, ANY_FABRIC)
{
	const long len = scaled(100 * KIB, 400 * KIB, 4000 * 1000), step = scaled(10, 10, 750);
	long done = 0;
	int fd;

	shorten_linger();
	fd = leave_stream(len);
	if (client)
		return;
	for (long end = now_ms() + scaled(2 * LINGER_MS, 2 * LINGER_MS, LONG_PAUSE_MS);
	     now_ms() < end; done += step) {
		recv_pattern(fd, done, step);
		sleep_ms(250);
	}
	EQUAL(recv_rest(fd, done), len - done);
}

/* A sender's own turn comes round only after its linger time. */
TEST(load_slowest_reader_gets_all_senders, ANY_FABRIC)
{
	const int messages = scaled(20, 100, MESSAGES), slowly = SENDERS + 2;
	int next[SENDERS] = {}, hub;

	set_sysctl("linger_ms", scaled(3 * LINGER_MS, LINGER_MS, LINGER_MS));
	hub = leave_messages(SENDERS, messages);
	for (int i = 0; server && i < SENDERS * messages; i++) {
		take_in_order(hub, next);
		if (i < slowly)
			sleep_ms(scaled(900, 300, 300));
	}
	NO_MESSAGE(hub);
}

TEST(load_late_reader_gets_everything, ANY_FABRIC | DEBIAN_KERNEL)
{
	int fd = leave_stream(400 * KIB), hub = leave_messages(SENDERS, MESSAGES);
	int next[SENDERS] = {};

	if (client)
		return;
	sleep_ms(scaled(500, 500, LONG_PAUSE_MS));
	EQUAL(recv_rest(fd, 0), 400 * KIB);
	for (int i = 0; i < SENDERS * MESSAGES; i++)
		take_in_order(hub, next);
	NO_MESSAGE(hub);
}

/* The loop is that of a program which knows nothing of events, and must not spin. */
TEST(load_receiver_hears_of_a_lost_sender, ANY_FABRIC)
{
	long timeouts = counter("timeouts"), got = 0;
	struct message message;
	int hub;

	set_sysctl("linger_ms", 300);
	hub = leave_messages(1, 100);
	if (client)
		EVENTUALLY(counter("timeouts") > timeouts);
	meet();
	if (client)
		return;
	for (;; got++) {
		EQUAL(await_events(hub, POLLIN) & (POLLIN | POLLERR | POLLHUP), POLLIN);
		if (try_recv(hub, &message, MSG_DONTWAIT) < 0)
			break;
		EQUAL(message.tag, got * SENDERS);
	}
	EQUAL(errno, ECONNRESET);
	BETWEEN(got, 1, 99);
	EQUAL(events_now(hub) & (POLLIN | POLLERR | POLLHUP), 0);
	NO_MESSAGE(hub);
}

TEST(load_little_room_is_offered, ANY_FABRIC)
{
	long sent = 0, unsent = 0, start;
	int fd = pair();

	if (client) {
		sent = fill(fd, 0);
		unsent = ioctl_int(fd, SIOCOUTQNSD);
	}
	sent += exchange(sent);
	if (server)
		recv_pattern(fd, 0, 1000);
	meet();
	if (client) {
		start = now_ms();
		EVENTUALLY(ioctl_int(fd, SIOCOUTQNSD) < unsent);
		BETWEEN(now_ms() - start, 0, allow_stall(1000));
	}
	meet();
	if (server)
		recv_pattern(fd, 1000, sent - 1000);
}

/* The receiver has no room for a second peer, so it has never had a channel from this one. */
TEST(load_receiver_hears_of_a_sender_that_never_got_in, ANY_FABRIC)
{
	int hub, first;
	struct address to;

	set_sysctl(server ? "max_peers" : "linger_ms", server ? 1 : 300);
	hub = endpoint(OWN_IP, 0);
	to = other_end(hub);
	if (client) {
		int second = message_socket(OWN_IP);

		first = message_socket(OWN_IP);
		SEND(first, &to, 1, 8);
		FLUSH(first);
		SEND(second, &to, 2, 8);
		close(second);
	} else {
		RECV(hub, 1, 8);
		FAILS(recv(hub, NULL, 0, 0), ECONNRESET);
		NO_MESSAGE(hub);
	}
	meet();
}

/* The reader is busy with other senders, so most of these have made no progress for seconds. */
TEST(load_full_user_spares_senders_that_are_read, ANY_FABRIC | DEBIAN_KERNEL)
{
	int next[SENDERS] = {}, hub, fd;

	reload_module("");
	hub = leave_messages(SENDERS, MESSAGES / 2);
	if (client) {
		limit_users(1);
		fd = message_socket(OWN_IP);
		for (long end = now_ms() + 4500; now_ms() < end; sleep_ms(100))
			FAILS(connect_to(fd, SERVER_IP, UNUSED_PORT), ENOBUFS);
		EQUAL(counter("closed_dropped"), 0);
	}
	for (int i = 0; server && i < SENDERS * MESSAGES / 2; i++) {
		take_in_order(hub, next);
		if (i < 12)
			sleep_ms(500);
	}
}
