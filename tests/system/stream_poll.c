// SPDX-License-Identifier: GPL-2.0-only
/* Readiness: epoll in its modes, and SIGIO. */
#include "harness.h"

static char buffer[64 * KIB];

static int watch(int epoll, int fd, int events)
{
	struct epoll_event event = { .events = events, .data.fd = fd };

	if (epoll < 0)
		epoll = OK(epoll_create1(0));
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	return epoll;
}

/* The events of the one descriptor that is ready, which must be @fd. */
static int next_events(int epoll, int fd)
{
	struct epoll_event events[2];

	EQUAL(epoll_wait(epoll, events, COUNT(events), 40000), 1);
	EQUAL(events[0].data.fd, fd);
	return events[0].events;
}

static void expect_quiet(int epoll)
{
	struct epoll_event event;

	EQUAL(epoll_wait(epoll, &event, 1, 100), 0);
}

/* The client's half of the tests below: ten bytes after each meeting. */
static void feed(int fd, int times)
{
	for (int i = 0; i < times; i++) {
		meet();
		send_pattern(fd, 10 * i, 10);
	}
}

TEST(stream_epoll_level, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair(), epoll = watch(-1, fd, EPOLLIN | EPOLLRDHUP);

	if (client) {
		feed(fd, 1);
		meet();
		OK(shutdown(fd, SHUT_WR));
		return;
	}
	expect_quiet(epoll);
	meet();
	for (int i = 0; i < 10; i++) {
		EQUAL(next_events(epoll, fd), EPOLLIN);
		recv_pattern(fd, i, 1);
	}
	expect_quiet(epoll);
	meet();
	EQUAL(next_events(epoll, fd), EPOLLIN | EPOLLRDHUP);
	OK(shutdown(fd, SHUT_WR));
	EQUAL(next_events(epoll, fd), EPOLLIN | EPOLLRDHUP | EPOLLHUP);
}

TEST(stream_epoll_edge, TCP_TOO | ANY_FABRIC | CORE | ANY_HOST)
{
	int fd = pair(), epoll = watch(-1, fd, EPOLLIN | EPOLLRDHUP | EPOLLET);

	if (client) {
		feed(fd, 2);
		meet();
		close(fd);
		return;
	}
	/* Each arrival is an edge, also while older data is unread. */
	for (int i = 0; i < 2; i++) {
		meet();
		EQUAL(next_events(epoll, fd), EPOLLIN);
		expect_quiet(epoll);
	}
	meet();
	EQUAL(next_events(epoll, fd), EPOLLIN | EPOLLRDHUP);
	EQUAL(recv_rest(fd, 0), 20);
}

TEST(stream_epoll_edge_writable, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	const long len = scaled(3, 16, 64) * MIB;
	int fd = pair(), epoll;
	long done, part;

	if (server) {
		meet();
		recv_pattern(fd, 0, len);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 64 * KIB);
	epoll = watch(-1, fd, EPOLLOUT | EPOLLET);
	EQUAL(next_events(epoll, fd), EPOLLOUT);
	done = fill(fd, 0);
	expect_quiet(epoll);
	meet();
	while (done < len) {
		EQUAL(next_events(epoll, fd), EPOLLOUT);
		/* A short write is taken for "full", as servers do. */
		do {
			part = len - done < 50000 ? len - done : 50000;
			part = send(fd, pattern(done), part, MSG_DONTWAIT);
			CHECK(part >= 0 || errno == EAGAIN);
			done += part > 0 ? part : 0;
		} while (part == 50000);
	}
}

TEST(stream_epoll_oneshot, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	struct epoll_event again = { .events = EPOLLIN | EPOLLONESHOT };
	int fd = pair(), epoll = watch(-1, fd, again.events);

	if (client) {
		feed(fd, 2);
		return;
	}
	meet();
	EQUAL(next_events(epoll, fd), EPOLLIN);
	recv_pattern(fd, 0, 10);
	meet();
	await_events(fd, POLLIN);
	expect_quiet(epoll);
	again.data.fd = fd;
	OK(epoll_ctl(epoll, EPOLL_CTL_MOD, fd, &again));
	EQUAL(next_events(epoll, fd), EPOLLIN);
	recv_pattern(fd, 10, 10);
}

TEST(stream_epoll_nested_beside_pipe, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair(), inner = watch(-1, fd, EPOLLIN), outer = watch(-1, inner, EPOLLIN), ends[2];

	if (client) {
		feed(fd, 1);
		return;
	}
	OK(pipe(ends));
	watch(inner, ends[0], EPOLLIN);
	EQUAL(write(ends[1], "x", 1), 1);
	EQUAL(next_events(outer, inner), EPOLLIN);
	EQUAL(next_events(inner, ends[0]), EPOLLIN);
	EQUAL(read(ends[0], buffer, 1), 1);
	expect_quiet(outer);

	meet();
	EQUAL(next_events(outer, inner), EPOLLIN);
	EQUAL(next_events(inner, fd), EPOLLIN);
	recv_pattern(fd, 0, 10);
	expect_quiet(outer);
}

/* Registered before connect(), as event loops do, so no edge may fall in between. */
TEST(stream_epoll_across_connect, TCP_TOO | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port);
	int epoll = server ? watch(-1, listener, EPOLLIN | EPOLLET) : OK(epoll_create1(0));

	for (long i = 0; i < scaled(30, 300, 3000); i++) {
		int fd;

		if (server) {
			EQUAL(next_events(epoll, listener), EPOLLIN);
			fd = OK(accept(listener, NULL, NULL));
			recv_eof(fd);
		} else {
			fd = new_socket(SERVER_IP, SOCK_NONBLOCK);
			watch(epoll, fd, EPOLLOUT | EPOLLET);
			EQUAL(next_events(epoll, fd), EPOLLOUT | EPOLLHUP);
			FAILS(connect_to(fd, SERVER_IP, port), EINPROGRESS);
			EQUAL(next_events(epoll, fd), EPOLLOUT);
		}
		close(fd);
		meet();
	}
}

/* Requests come in bursts and are read in pieces, and one missed wake-up would hang. */
TEST(stream_epoll_pipelining, TCP_TOO)
{
	const long total = scaled(500, 5000, 30000) * 40;
	int fd = pair(), epoll = watch(-1, fd, EPOLLIN | EPOLLET);
	long done = 0, part;

	set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	while (client && done < total) {
		long burst = 40 * (1 + random() % 16);

		if (burst > total - done)
			burst = total - done;
		for (part = 0; part < burst; part += 40)
			send_pattern(fd, done + part, 40);
		recv_pattern(fd, done, burst);
		done += burst;
	}
	while (server && done < total) {
		EQUAL(next_events(epoll, fd), EPOLLIN);
		while ((part = recv(fd, buffer, 1 + random() % 100, MSG_DONTWAIT)) > 0) {
			verify(buffer, done, part);
			send_pattern(fd, done, part);
			done += part;
		}
		FAILS(part, EAGAIN);
	}
}

TEST(stream_sigio, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	struct timespec patience = { .tv_sec = 40 };
	int fd = pair();
	sigset_t io;

	if (client) {
		feed(fd, 1);
		return;
	}
	sigemptyset(&io);
	sigaddset(&io, SIGIO);
	OK(sigprocmask(SIG_BLOCK, &io, NULL));
	OK(fcntl(fd, F_SETOWN, getpid()));
	OK(fcntl(fd, F_SETFL, O_ASYNC));
	meet();
	EQUAL(sigtimedwait(&io, NULL, &patience), SIGIO);
	recv_pattern(fd, 0, 10);
}
