// SPDX-License-Identifier: GPL-2.0-only
/* listen(), accept() and connect(), and every way in which they fail. */
#include "harness.h"
#include "timing.h"

#define CLOSED_PORT	9

static int start_connect(const char *ip, int port)
{
	int fd = new_socket(ip, SOCK_NONBLOCK);

	FAILS(connect_to(fd, ip, port), EINPROGRESS);
	return fd;
}

TEST(stream_unconnected_calls, TCP_TOO | ANY_FABRIC)
{
	int fd = new_socket("0.0.0.0", 0), value;
	struct address addr = address("127.0.0.1", 1);
	char byte = 0;

	EQUAL(events_now(fd), POLLOUT | POLLHUP);
	FAILS(recv(fd, &byte, 1, 0), ENOTCONN);
	FAILS(send(fd, &byte, 1, MSG_NOSIGNAL), EPIPE);
	FAILS(getpeername(fd, &addr.any, &addr.len), ENOTCONN);
	FAILS(accept(fd, NULL, NULL), EINVAL);
	FAILS(shutdown(fd, 3), EINVAL);
	FAILS(connect(fd, &addr.any, 4), EINVAL);
	FAILS(connect_to(fd, "::1", 1), EAFNOSUPPORT);
	FAILS(connect_to(fd, "224.0.0.1", 1), ENETUNREACH);
	FAILS(connect_to(new_socket("::", 0), "fe80::1", 1), EINVAL);
	FAILS(shutdown(new_socket("::", 0), SHUT_RDWR), ENOTCONN);
	EQUAL(ioctl_int(fd, FIONREAD), 0);
	EQUAL(local_port(fd), 0);

	OK(listen(fd, 1));
	CHECK(local_port(fd));
	EQUAL(get_int(fd, SOL_SOCKET, SO_ACCEPTCONN), 1);
	EQUAL(events_now(fd), 0);
	FAILS(recv(fd, &byte, 1, 0), ENOTCONN);
	FAILS(send(fd, &byte, 1, MSG_NOSIGNAL), EPIPE);
	FAILS(ioctl(fd, FIONREAD, &value), EINVAL);
	FAILS(connect_to(fd, "127.0.0.1", 1), EISCONN);
}

TEST(stream_connect_names, TCP_TOO | ANY_HOST)
{
	struct address from = { .len = sizeof(from.v6) };
	int port, listener = serve("0.0.0.0", 1, &port), fd;

	fd = server ? OK(accept(listener, &from.any, &from.len)) : dial(SERVER_IP, port);
	CHECK(!strcmp(local_ip(fd), server ? SERVER_IP : CLIENT_IP));
	CHECK(!strcmp(peer_ip(fd), server ? CLIENT_IP : SERVER_IP));
	EQUAL(exchange(local_port(fd)), server ? ntohs(from.v4.sin_port) : port);
	EQUAL(tcp_state(fd), TCP_ESTABLISHED);
	FAILS(connect_to(fd, SERVER_IP, port), EISCONN);
	FAILS(listen(fd, 1), EINVAL);
	round_trip(fd);
}

TEST(stream_connect_nonblocking, TCP_TOO | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd;

	if (server) {
		set_nonblocking(listener);
		FAILS(accept(listener, NULL, NULL), EAGAIN);
	}
	meet();
	if (server) {
		EQUAL(await_events(listener, POLLIN), POLLIN);
		fd = OK(accept(listener, NULL, NULL));
		EQUAL(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
		EQUAL(events_now(listener), 0);
	} else {
		fd = start_connect(SERVER_IP, port);
		EQUAL(await_events(fd, POLLOUT), POLLOUT);
		EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
		OK(connect_to(fd, SERVER_IP, port));
		FAILS(connect_to(fd, SERVER_IP, port), EISCONN);
		OK(fcntl(fd, F_SETFL, 0));
	}
	round_trip(fd);
}

TEST(stream_connect_refused, TCP_TOO | CORE | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd;

	if (server) {
		round_trip(OK(accept(listener, NULL, NULL)));
		return;
	}
	fd = start_connect(SERVER_IP, CLOSED_PORT);
	EQUAL(await_events(fd, POLLOUT), POLLIN | POLLOUT | POLLERR | POLLHUP | POLLRDHUP);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	FAILS(connect_to(fd, SERVER_IP, CLOSED_PORT), ECONNABORTED);

	fd = start_connect(SERVER_IP, CLOSED_PORT);
	await_events(fd, POLLOUT);
	FAILS(send(fd, "x", 1, 0), ECONNREFUSED);

	/* The socket can be used again. */
	fd = new_socket(SERVER_IP, 0);
	FAILS(connect_to(fd, SERVER_IP, CLOSED_PORT), ECONNREFUSED);
	OK(connect_to(fd, SERVER_IP, port));
	round_trip(fd);
}

TEST(stream_connect_no_route, TCP_TOO | ANY_FABRIC)
{
	FAILS(connect_to(new_socket("192.0.2.1", 0), "192.0.2.1", 1), ENETUNREACH);
	FAILS(connect_to(new_socket("::", SOCK_NONBLOCK), "2001:db8::1", 1), ENETUNREACH);
}

TEST(stream_connect_absent_host, TCP_TOO)
{
	FAILS(connect_to(new_socket(ABSENT_IP, 0), "10.1.0.98", 1), EHOSTUNREACH);
}

TEST(stream_connect_no_device, SLUICE_ONLY)
{
	long start = now_ms();

	FAILS(connect_to(new_socket("10.0.0.1", 0), "10.0.0.1", 1), ENODEV);
	FAILS(connect_to(new_socket("fd00::2", 0), "fd00::2", 1), ENODEV);
	BETWEEN(now_ms() - start, 0, allow_stall(3000));
}

TEST(stream_connect_no_module, SLUICE_ONLY)
{
	int fd = pair();
	long start;

	round_trip(fd);
	close(fd);
	meet();
	if (server)
		reload_module(NULL);
	meet();
	start = now_ms();
	if (client)
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, 1), EPROTONOSUPPORT);
	BETWEEN(now_ms() - start, 0, allow_stall(4000));
}

/* Connecting to a dead host must not hold up anything else. */
TEST(stream_connect_dead_host, TCP_TOO)
{
	int fd = new_socket(ABSENT_IP, SOCK_NONBLOCK);
	long start;
	char byte;

	lose_packets_to(ABSENT_IP);
	set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 3000);
	start = now_ms();
	FAILS(connect_to(fd, ABSENT_IP, 1), EINPROGRESS);
	FAILS(connect_to(fd, ABSENT_IP, 1), EALREADY);
	FAILS(send(fd, "x", 1, 0), EAGAIN);
	FAILS(recv(fd, &byte, 1, 0), EAGAIN);
	EQUAL(events_now(fd), 0);

	round_trip(pair());
	EQUAL(tcp_state(fd), TCP_SYN_SENT);

	await_events(fd, POLLOUT);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ETIMEDOUT);
	BETWEEN(now_ms() - start, 2900, allow_stall(5000));
}

/* On iWARP a dial outlives its socket, and holds a worker and a queue pair. */
TEST(stream_connect_abandoned_dials_are_bounded, SLUICE_ONLY)
{
	int before = queue_pairs();

	lose_packets_to(ABSENT_IP);
	for (int i = 0; client && i < 50; i++) {
		int fd = start_connect(ABSENT_IP, 1);

		sleep_ms(scaled(60, 20, 20));
		close(fd);
		sleep_ms(scaled(30, 10, 10));
	}
	BETWEEN(queue_pairs(), 0, before + 33);
	round_trip(pair_at("fd02::1"));
}

static void ignore(int signal)
{
	(void)signal;
}

TEST(stream_connect_interrupted, TCP_TOO | ANY_FABRIC)
{
	struct sigaction action = { .sa_handler = ignore };
	int fd = new_socket(ABSENT_IP, 0);

	lose_packets_to(ABSENT_IP);
	set_timeout(fd, SO_SNDTIMEO, 100);
	FAILS(connect_to(fd, ABSENT_IP, 1), EINPROGRESS);
	FAILS(connect_to(fd, ABSENT_IP, 1), EALREADY);

	set_timeout(fd, SO_SNDTIMEO, 0);
	OK(sigaction(SIGALRM, &action, NULL));
	ualarm(200000, 200000);
	FAILS(connect_to(fd, ABSENT_IP, 1), EINTR);
	ualarm(0, 0);

	OK(shutdown(fd, SHUT_RDWR));
	EQUAL(tcp_state(fd), TCP_CLOSE);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
}

TEST(stream_connect_unspec_dissolves, TCP_TOO | ANY_HOST)
{
	struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
	int port, listener = serve(SERVER_IP, 2, &port), fd;
	char byte;

	fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);
	round_trip(fd);
	if (server) {
		FAILS(recv(fd, &byte, 1, 0), ECONNRESET);
		fd = OK(accept(listener, NULL, NULL));
	} else {
		OK(connect(fd, &nowhere, sizeof(nowhere)));
		OK(connect_to(fd, SERVER_IP, port));
	}
	round_trip(fd);
}

/* Data, and the end of it, come before the server has accepted. */
TEST(stream_data_at_once, TCP_TOO | ANY_HOST)
{
	enum { CONNECTIONS = 20 };
	int port, listener = serve(SERVER_IP, CONNECTIONS, &port);

	for (int i = 0; client && i < CONNECTIONS; i++) {
		int fd = dial(SERVER_IP, port);

		send_pattern(fd, 0, 5000);
		close(fd);
	}
	meet();
	for (int i = 0; server && i < CONNECTIONS; i++)
		EQUAL(recv_rest(OK(accept(listener, NULL, NULL)), 0), 5000);

	/* And the other way: the server speaks first. */
	for (int i = 0; i < CONNECTIONS; i++) {
		int fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);

		if (server)
			send_pattern(fd, i, 5000);
		else
			EQUAL(recv_rest(fd, i), 5000);
		close(fd);
	}
}

TEST(stream_backlog, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	enum { BACKLOG = 2 };
	int port, listener = serve(SERVER_IP, BACKLOG, &port), extra = -1;

	if (client) {
		/* Linux queues one more than it is asked to. */
		for (int i = 0; i <= BACKLOG; i++) {
			int fd = dial(SERVER_IP, port);

			send_pattern(fd, 0, 1);
			EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
		}
		extra = start_connect(SERVER_IP, port);
		sleep_ms(500);
		EQUAL(events_now(extra), 0);
	}
	meet();
	for (int i = 0; server && i <= BACKLOG + 1; i++)
		recv_pattern(OK(accept(listener, NULL, NULL)), 0, 1);
	if (client) {
		EQUAL(await_events(extra, POLLOUT), POLLOUT);
		send_pattern(extra, 0, 1);
	}
}

TEST(stream_listener_close_resets_queue, TCP_TOO | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd = -1;
	char byte;

	if (client)
		fd = dial(SERVER_IP, port);
	else
		await_events(listener, POLLIN);
	meet();
	if (server)
		close(listener);
	else
		FAILS(recv(fd, &byte, 1, 0), ECONNRESET);
}

TEST(stream_accept_after_reset, TCP_TOO | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd;
	char byte;

	if (client) {
		fd = dial(SERVER_IP, port);
		set_linger(fd, 0);
		close(fd);
	}
	meet();
	if (server)
		FAILS(recv(OK(accept(listener, NULL, NULL)), &byte, 1, 0), ECONNRESET);
}

TEST(stream_accept_timeout_and_shutdown, TCP_TOO | ANY_FABRIC)
{
	int listener = listen_on("0.0.0.0", 0, 1);
	long start = tick_ms();
	pid_t child;

	set_timeout(listener, SO_RCVTIMEO, 200);
	FAILS(accept(listener, NULL, NULL), EAGAIN);
	BETWEEN(now_ms() - start, 190, allow_stall(2000));
	set_timeout(listener, SO_RCVTIMEO, 0);

	child = OK(fork());
	if (!child) {
		FAILS(accept(listener, NULL, NULL), EINVAL);
		_exit(0);
	}
	sleep_ms(200);
	OK(shutdown(listener, SHUT_WR));
	EQUAL(tcp_state(listener), TCP_LISTEN);
	OK(shutdown(listener, SHUT_RD));
	join_child(child);
	OK(listen(listener, 1));
}

TEST(stream_link_local, TCP_TOO)
{
	int port, listener = serve("::", 1, &port), fd;

	if (uses_siw()) {
		undo("ip address del fe80::20%d/64 dev eth1", 1 + client);
		RUN("ip address add fe80::20%d/64 dev eth1", 1 + client);
		EVENTUALLY(STATUS_SHOWS("eth1 *fe80::20"));
	}
	meet();

	/* The same addresses on two networks are different peers, but not to rdma_cm on iWARP. */
	for (int net = 0; net < 2; net++) {
		int prefix = uses_siw() ? 2 * net : 0;
		char ours[32], theirs[32];

		snprintf(ours, sizeof(ours), "fe80::%x%%eth%d", prefix << 8 | (1 + client), net);
		snprintf(theirs, sizeof(theirs), "fe80::%x%%eth%d", prefix << 8 | (1 + server), net);
		fd = server ? OK(accept(listener, NULL, NULL)) : dial(theirs, port);
		CHECK(!strcmp(local_ip(fd), ours));
		CHECK(!strcmp(peer_ip(fd), theirs));
		transfer_both_ways(fd, 100 * KIB, 10 * KIB);
	}
	round_trip(pair_at("fe80::1%eth0"));
}

TEST(stream_listener_on_device, TCP_TOO)
{
	int port, listener = serve("0.0.0.0", 1, &port);

	if (server) {
		close(listener);
		listener = new_socket("0.0.0.0", 0);
		OK(setsockopt(listener, SOL_SOCKET, SO_BINDTODEVICE, "eth1", 4));
		OK(bind_to(listener, "0.0.0.0", port));
		OK(listen(listener, 1));
	}
	meet();
	if (client)
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port), ECONNREFUSED);
	round_trip(server ? OK(accept(listener, NULL, NULL)) : dial("10.2.0.1", port));
}

TEST(stream_localhost_source_is_true, ANY_FABRIC)
{
	int listener = listen_on("::", 0, 1), fd = new_socket("::", 0);

	set_int(fd, IPPROTO_IP, IP_FREEBIND, 1);
	OK(bind_to(fd, "2001:db8::5", 0));
	FAILS(connect_to(fd, "::1", local_port(listener)), ENETUNREACH);
	fd = new_socket("::", 0);
	OK(bind_to(fd, "::1", 0));
	FAILS(connect_to(fd, server ? "fd01::2" : "fd01::1", 1), ENETUNREACH);
}

TEST(stream_localhost, TCP_TOO | LOCALHOST | ANY_FABRIC | CORE)
{
	const char *own = server ? SERVER_IP : CLIENT_IP;
	const struct {
		const char *source, *target, *seen_source, *seen_target;
	} cases[] = {
		{ NULL, "127.0.0.1", "::ffff:127.0.0.1", "::ffff:127.0.0.1" },
		{ NULL, "0.0.0.0", "::ffff:127.0.0.1", "::ffff:127.0.0.1" },
		{ "127.0.0.7", "127.1.2.3", "::ffff:127.0.0.7", "::ffff:127.1.2.3" },
		{ NULL, "::1", "::1", "::1" },
		{ NULL, "::", "::1", "::1" },
		{ own, "127.0.0.1", NULL, "::ffff:127.0.0.1" },
		{ "127.0.0.1", own, "::ffff:127.0.0.1", NULL },
	};
	int listener = listen_on("::", 0, 1);

	for (int i = 0; i < COUNT(cases); i++) {
		int fd = new_socket(cases[i].target, 0), accepted;

		if (cases[i].source)
			OK(bind_to(fd, cases[i].source, 0));
		OK(connect_to(fd, cases[i].target, local_port(listener)));
		accepted = OK(accept(listener, NULL, NULL));
		CHECK(strstr(peer_ip(accepted), cases[i].seen_source ?: own));
		CHECK(strstr(local_ip(accepted), cases[i].seen_target ?: own));

		if (!OK(fork())) {
			send_pattern(fd, i, scaled(1, 8, 64) * MIB);
			_exit(0);
		}
		close(fd);
		EQUAL(recv_rest(accepted, i), scaled(1, 8, 64) * MIB);
	}
}
