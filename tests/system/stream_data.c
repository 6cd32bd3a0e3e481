// SPDX-License-Identifier: GPL-2.0-only
/* Moving data: flags, buffer sizes, options, sendfile() and splice(). */
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "harness.h"
#include "timing.h"

#define CORK_MS	200

static char buffer[PATTERN_MAX];

TEST(stream_bulk_both_ways, TCP_TOO | BOTH_QUEUES | CORE)
{
	long len = scaled(4, 32, 256) * MIB, start;
	int fd = pair();

	start = now_ms();
	transfer_both_ways(fd, len, 512 * KIB);
	note("%ld MiB each way in %ld ms", len / MIB, now_ms() - start);
	OK(shutdown(fd, SHUT_WR));
	recv_eof(fd);
}

TEST(stream_every_size, TCP_TOO | BOTH_QUEUES | ANY_HOST)
{
	static const long edges[] = { 1, 160, 208, 2000, 2048, 4064, 4096, 24576, 32736, 65536 };
	int fd = pair();

	set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	for (int i = 0; i < COUNT(edges); i++) {
		for (long len = edges[i] - 1; len <= edges[i] + 1; len++) {
			if (client)
				send_pattern(fd, len, len);
			recv_pattern(fd, len, len);
			if (server)
				send_pattern(fd, len, len);
		}
	}
}

TEST(stream_peek_and_fionread, TCP_TOO | ANY_HOST)
{
	int fd = pair();

	if (client) {
		send_pattern(fd, 0, 100);
		meet();
		send_pattern(fd, 100, 50 * KIB);
		return;
	}
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 100);
	EQUAL(recv(fd, buffer, 1000, MSG_PEEK), 100);
	verify(buffer, 0, 100);
	EQUAL(recv(fd, buffer, 0, 0), 0);
	recv_pattern(fd, 0, 30);
	EQUAL(ioctl_int(fd, FIONREAD), 70);
	EQUAL(recv(fd, NULL, 20, MSG_TRUNC), 20);
	meet();

	/* More than a new connection's window. */
	EQUAL(recv(fd, buffer, 50 * KIB + 50, MSG_PEEK | MSG_WAITALL), 50 * KIB + 50);
	CHECK(!memcmp(buffer, pattern(50), 50 * KIB + 50));
	recv_pattern(fd, 50, 50 * KIB + 50);
	EQUAL(ioctl_int(fd, FIONREAD), 0);
}

TEST(stream_waitall, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair();

	if (client) {
		send_pattern(fd, 0, 10);
		sleep_ms(100);
		send_pattern(fd, 10, 600 * KIB);
		close(fd);
		return;
	}
	EQUAL(recv(fd, buffer, 600 * KIB, MSG_WAITALL), 600 * KIB);
	verify(buffer, 0, 600 * KIB);
	EQUAL(recv(fd, buffer, 100, MSG_WAITALL), 10);
	recv_eof(fd);
}

TEST(stream_dontwait, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair();
	long sent = 0;

	FAILS(recv(fd, buffer, 1, MSG_DONTWAIT), EAGAIN);
	FAILS(recv(fd, buffer, 1, MSG_ERRQUEUE), EAGAIN);
	FAILS(recv(fd, buffer, 1, MSG_OOB), EINVAL);
	EQUAL(send(fd, buffer, 0, 0), 0);
	meet();
	if (client) {
		sent = fill(fd, 0);
		EQUAL(events_now(fd), 0);
		BETWEEN(ioctl_int(fd, SIOCOUTQ), 1, sent);
	}
	sent += exchange(sent);
	if (server)
		recv_pattern(fd, 0, sent);
	else
		EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
}

TEST(stream_timeouts, TCP_TOO | ANY_FABRIC)
{
	int fd = pair();
	long start;

	set_timeout(fd, SO_RCVTIMEO, 300);
	set_timeout(fd, SO_SNDTIMEO, 300);
	start = tick_ms();
	FAILS(recv(fd, buffer, 1, 0), EAGAIN);
	BETWEEN(now_ms() - start, 290, allow_stall(2000));
	meet();

	if (server) {
		send_pattern(fd, 0, 5);
		return;
	}
	await_events(fd, POLLIN);
	EQUAL(recv(fd, buffer, 10, MSG_WAITALL), 5);
	verify(buffer, 0, 5);
	fill(fd, 0);
	start = tick_ms();
	FAILS(send(fd, buffer, 100 * KIB, 0), EAGAIN);
	BETWEEN(now_ms() - start, 290, allow_stall(2000));
}

static void check_held(int fd, long since)
{
	CHECK(ioctl_int(fd, SIOCOUTQNSD) == 10 || now_ms() - since >= CORK_MS - 10);
}

TEST(stream_more_and_cork, TCP_TOO)
{
	int fd = pair();
	long start = tick_ms();

	set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	if (server) {
		recv_pattern(fd, 0, 20);
		meet();
		recv_pattern(fd, 20, 10);
		meet();
		/* Nothing follows this one, and still it comes. */
		recv_pattern(fd, 30, 10);
		return;
	}
	EQUAL(send(fd, pattern(0), 10, MSG_MORE), 10);
	check_held(fd, start);
	EQUAL(send(fd, pattern(10), 10, 0), 10);
	meet();

	set_int(fd, IPPROTO_TCP, TCP_CORK, 1);
	EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
	start = tick_ms();
	send_pattern(fd, 20, 10);
	check_held(fd, start);
	set_int(fd, IPPROTO_TCP, TCP_CORK, 0);
	meet();
	EQUAL(send(fd, pattern(30), 10, MSG_MORE), 10);
}

TEST(stream_cork_has_its_own_time, ANY_FABRIC)
{
	int fd = pair();
	long start;

	if (server) {
		recv_pattern(fd, 0, 30);
		return;
	}
	EQUAL(send(fd, pattern(0), 10, MSG_MORE), 10);
	send_pattern(fd, 10, 10);
	sleep_ms(CORK_MS / 2);
	start = tick_ms();
	EQUAL(send(fd, pattern(20), 10, MSG_MORE), 10);
	EVENTUALLY(!ioctl_int(fd, SIOCOUTQNSD));
	CHECK(now_ms() - start >= CORK_MS - 10);
}

TEST(stream_rcvlowat, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair();

	if (client) {
		send_pattern(fd, 0, 99);
		meet();
		send_pattern(fd, 99, 1);
		meet();
		send_pattern(fd, 100, 100 * KIB);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 100);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 99);
	EQUAL(events_now(fd), POLLOUT);
	meet();
	await_events(fd, POLLIN);
	recv_pattern(fd, 0, 100);

	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 100 * KIB);
	meet();
	/* TCP never returns from a receive that starts when only a part is there. */
	await_events(fd, POLLIN);
	EQUAL(recv(fd, buffer, sizeof(buffer), 0), 100 * KIB);
	verify(buffer, 100, 100 * KIB);
}

/* What the call has already copied counts towards the mark. */
TEST(stream_rcvlowat_in_parts, ANY_FABRIC | ANY_HOST)
{
	int fd = pair();
	pid_t reader;

	if (client) {
		send_pattern(fd, 0, 60);
		meet();
		send_pattern(fd, 60, 40);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 100);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 60);
	reader = OK(fork());
	if (!reader) {
		EQUAL(recv(fd, buffer, sizeof(buffer), 0), 100);
		verify(buffer, 0, 100);
		_exit(0);
	}
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 0);
	meet();
	join_child(reader);
}

TEST(stream_vectors_and_bad_buffers, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	char *hole = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = pair();

	if (client) {
		struct iovec parts[] = { { (char *)pattern(0), 7 }, { NULL, 0 },
					 { (char *)pattern(7), 5000 } };

		FAILS(send(fd, hole, 100, 0), EFAULT);
		EQUAL(writev(fd, parts, COUNT(parts)), 5007);
	} else {
		struct iovec parts[] = { { buffer, 3000 }, { buffer + 3000, 2007 } };
		struct address from;
		struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts),
					  .msg_name = &from, .msg_namelen = sizeof(from.v6) };

		FAILS(recv(fd, hole, 100, 0), EFAULT);
		EQUAL(recvmsg(fd, &message, MSG_WAITALL), 5007);
		EQUAL(message.msg_namelen, 0);
		verify(buffer, 0, 5007);
	}
}

TEST(stream_urgent_data_refused, ANY_FABRIC | ANY_HOST)
{
	int fd = pair();

	FAILS(send(fd, "x", 1, MSG_OOB), EOPNOTSUPP);
	EQUAL(ioctl_int(fd, SIOCATMARK), 0);
	round_trip(fd);
}

static int pair_with_buffers(int receive, int send)
{
	int port, listener = serve(SERVER_IP, 1, &port);
	int fd = server ? listener : new_socket(SERVER_IP, 0);

	set_int(fd, SOL_SOCKET, SO_RCVBUF, receive);
	set_int(fd, SOL_SOCKET, SO_SNDBUF, send);
	meet();
	if (server)
		return OK(accept(listener, NULL, NULL));
	OK(connect_to(fd, SERVER_IP, port));
	return fd;
}

TEST(stream_buffer_sizes, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair_with_buffers(16 * KIB, 16 * KIB);
	long sent = 0;

	EQUAL(get_int(fd, SOL_SOCKET, SO_RCVBUF), 32 * KIB);
	EQUAL(get_int(fd, SOL_SOCKET, SO_SNDBUF), 32 * KIB);

	/* Use does not grow them past what was asked for. */
	transfer_both_ways(fd, 512 * KIB, 64 * KIB);
	meet();
	if (client) {
		sent = fill(fd, 0);
		BETWEEN(sent, 16 * KIB, 96 * KIB);
	}
	sent += exchange(sent);
	if (server)
		recv_pattern(fd, 0, sent);
}

/* The receive buffer that was asked for is there, also for a program that has not read yet. */
TEST(stream_rcvbuf_before_reading, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair_with_buffers(200 * KIB, 8 * KIB);

	send_pattern(fd, 0, 140 * KIB);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 140 * KIB);
	recv_pattern(fd, 0, 140 * KIB);
}

TEST(stream_smallest_buffers, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair_with_buffers(1, 1);

	/* TCP crawls with these. */
	transfer_both_ways(fd, (protocol == IPPROTO_TCP ? 4 : 256) * KIB, 8 * KIB);
}

TEST(stream_options, TCP_TOO | ANY_FABRIC)
{
	static const struct {
		int level, name, initial, value, invalid;
	} cases[] = {
		{ IPPROTO_TCP, TCP_NODELAY, 0, 1, 0 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, 7200, 60, 40000 },
		{ IPPROTO_TCP, TCP_KEEPINTVL, 75, 5, -1 },
		{ IPPROTO_TCP, TCP_KEEPCNT, 9, 3, 128 },
		{ IPPROTO_TCP, TCP_SYNCNT, 6, 2, 128 },
		{ IPPROTO_TCP, TCP_USER_TIMEOUT, 0, 50000, -1 },
		{ IPPROTO_TCP, TCP_NOTSENT_LOWAT, 0, 100000, 0 },
		{ SOL_SOCKET, SO_KEEPALIVE, 0, 1, 0 },
		{ SOL_SOCKET, SO_REUSEADDR, 0, 1, 0 },
		{ SOL_SOCKET, SO_RCVLOWAT, 1, 2, 0 },
	};
	int port, listener = serve(SERVER_IP, 1, &port), one = 1;
	int fd = server ? listener : new_socket(SERVER_IP, 0);

	for (int i = 0; i < COUNT(cases); i++) {
		EQUAL(get_int(fd, cases[i].level, cases[i].name), cases[i].initial);
		set_int(fd, cases[i].level, cases[i].name, cases[i].value);
		if (cases[i].invalid)
			FAILS(setsockopt(fd, cases[i].level, cases[i].name, &cases[i].invalid,
					 sizeof(int)), EINVAL);
	}
	FAILS(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, 1), EINVAL);
	FAILS(setsockopt(fd, IPPROTO_TCP, 999, &one, sizeof(one)), ENOPROTOOPT);
	FAILS(setsockopt(fd, 999, 1, &one, sizeof(one)), ENOPROTOOPT);
	set_int(fd, IPPROTO_TCP, TCP_QUICKACK, 1);
	set_int(fd, IPPROTO_IP, IP_TOS, 0x10);
	EQUAL(get_int(fd, IPPROTO_IP, IP_TOS), 0x10);
	meet();

	/* An accepted socket has its listener's. */
	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	for (int i = 0; i < COUNT(cases); i++)
		EQUAL(get_int(fd, cases[i].level, cases[i].name), cases[i].value);
	EQUAL(get_int(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
	BETWEEN(get_int(fd, IPPROTO_TCP, TCP_MAXSEG), 536, 65535);
	round_trip(fd);
}

TEST(stream_sendfile, TCP_TOO | ANY_HOST)
{
	const long len = 900 * KIB + 17;
	int fd = pair(), file;
	off_t offset = 5;

	if (server) {
		recv_pattern(fd, 5, len - 5);
		meet();
		return;
	}
	file = OK(memfd_create("data", 0));
	EQUAL(write(file, pattern(0), len), len);
	/* Asks for more than there is; the last bytes must not wait for the rest. */
	while (OK(sendfile(fd, file, &offset, 2 * len)))
		;
	EQUAL(offset, len);
	meet();
}

TEST(stream_splice, TCP_TOO | ANY_HOST)
{
	const long len = 700 * KIB;
	int fd = pair(), ends[2];
	long done, part;

	OK(pipe(ends));
	for (done = 0; client && done < len; done += part) {
		part = OK(write(ends[1], pattern(done), 20 * KIB));
		for (long left = part; left;)
			left -= OK(splice(ends[0], NULL, fd, NULL, left, 0));
	}
	if (client) {
		close(fd);
		return;
	}
	for (done = 0; (part = OK(splice(fd, NULL, ends[1], NULL, 50 * KIB, 0))); done += part) {
		EQUAL(read(ends[0], buffer, sizeof(buffer)), part);
		verify(buffer, done, part);
	}
	EQUAL(done, len);
}
