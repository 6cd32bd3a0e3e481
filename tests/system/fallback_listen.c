// SPDX-License-Identifier: GPL-2.0-only
/* One listener for Sluice and TCP clients. */
#include "fallback.h"

#define PORT	5400

static const int kinds[] = { IPPROTO_SLUICE, IPPROTO_TCP };

static int fallback_listener(const char *ip, int *port)
{
	int fd = server ? fallback_socket(ip, 0) : -1;

	if (server) {
		OK(bind_to(fd, ip, 0));
		OK(listen(fd, 8));
	}
	*port = server ? local_port(fd) : 0;
	*port += exchange(*port);
	return fd;
}

TEST(fallback_listener_takes_both, ANY_FABRIC | CORE)
{
	static const char *const ips[] = { SERVER_IP, "fd01::1" };
	int port, listener = fallback_listener("::", &port);
	long before = counter("tcp_accepts");

	if (server) {
		set_int(listener, IPPROTO_TCP, TCP_KEEPIDLE, 77);
		set_int(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
	}
	meet();
	for (int i = 0; i < 4; i++) {
		struct address from = { .len = sizeof(from.v6) };
		int fd = server ? OK(accept(listener, &from.any, &from.len)) :
				  dial_by(kinds[i % 2], ips[i / 2], port);
		int source = exchange(local_port(fd));

		talk_by(kinds[i % 2], fd);
		if (client)
			continue;
		EQUAL(ntohs(from.v6.sin6_port), source);
		EQUAL(get_int(fd, IPPROTO_TCP, TCP_KEEPIDLE), 77);
		EQUAL(get_int(fd, SOL_SOCKET, SO_KEEPALIVE), 1);
	}
	EQUAL(counter("tcp_accepts") - before, server ? 2 : 0);
}

TEST(fallback_listener_polls_and_takes_turns, ANY_FABRIC)
{
	int port, listener = fallback_listener(SERVER_IP, &port), epoll = OK(epoll_create1(0));
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int last = 0;

	if (server) {
		set_nonblocking(listener);
		OK(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &event));
	}
	for (int i = 0; i < COUNT(kinds); i++) {
		if (server) {
			EQUAL(events_now(listener), 0);
			FAILS(accept(listener, NULL, NULL), EAGAIN);
		}
		meet();
		if (server)
			EQUAL(epoll_wait(epoll, &event, 1, 20000), 1);
		talk_by(kinds[i], server ? OK(accept(listener, NULL, NULL)) :
					   dial_by(kinds[i], SERVER_IP, port));
	}

	for (int i = 0; client && i < 6; i++)
		dial_by(kinds[i / 3], SERVER_IP, port);
	meet();
	if (client)
		return;
	/* Of a listener, that is the length of its two queues. */
	EVENTUALLY(({
		struct tcp_info info;

		OK(getsockopt(listener, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
		info.tcpi_unacked == 6;
	}));
	for (int i = 0; i < 6; i++) {
		int kind = get_int(OK(accept(listener, NULL, NULL)), SOL_SOCKET, SO_PROTOCOL);

		CHECK(kind != last);
		last = kind;
	}
}

TEST(fallback_tcp_client_needs_no_module, ANY_FABRIC)
{
	int port, listener = fallback_listener(SERVER_IP, &port);
	int fd = server ? OK(accept(listener, NULL, NULL)) : dial_by(IPPROTO_TCP, SERVER_IP, port);

	if (server) {
		FAILS(unload_module(), EWOULDBLOCK);
		close(listener);
		reload_module(NULL);
	}
	talk_by(IPPROTO_TCP, fd);
}

static int plain_socket(int kind)
{
	return OK(socket(AF_INET, SOCK_STREAM, kind));
}

TEST(fallback_binds_both_or_neither, ANY_FABRIC | LOCALHOST)
{
	for (int i = 0; i < COUNT(kinds); i++) {
		int holder = plain_socket(kinds[i]), other = plain_socket(kinds[!i]);
		int fd = fallback_socket("0.0.0.0", 0);

		OK(bind_to(holder, "0.0.0.0", PORT));
		FAILS(bind_to(fd, "127.0.0.1", PORT), EADDRINUSE);
		EQUAL(local_port(fd), 0);
		CHECK(!strcmp(local_ip(fd), "0.0.0.0"));
		OK(bind_to(other, "0.0.0.0", PORT));

		OK(bind_to(fd, "0.0.0.0", PORT + 1));
		FAILS(bind_to(plain_socket(kinds[i]), "127.0.0.1", PORT + 1), EADDRINUSE);
		close(holder);
		close(other);
		close(fd);
	}
}

/* Of four ephemeral ports, Sluice sockets hold three. */
TEST(fallback_picks_a_port_that_both_have, ANY_FABRIC | LOCALHOST)
{
	enter_new_namespace();
	write_text("/proc/sys/net/ipv4/ip_local_port_range", "40000 40003");
	for (int i = 0; i < 3; i++)
		OK(bind_to(plain_socket(IPPROTO_SLUICE), "0.0.0.0", 40000 + (i + 2) % 4));
	for (int i = 0; i < 4; i++) {
		int fd = fallback_socket("0.0.0.0", 0);

		if (i % 2)
			OK(bind_to(fd, "0.0.0.0", 0));
		OK(listen(fd, 1));
		EQUAL(local_port(fd), 40001);
		FAILS(bind_to(fallback_socket("0.0.0.0", 0), "0.0.0.0", 0), EADDRINUSE);
		close(fd);
	}
}

static void check_refused(int kind, int port)
{
	FAILS(connect_to(plain_socket(kind), SERVER_IP, port), ECONNREFUSED);
}

static void check_both_refuse(int port)
{
	meet();
	for (int i = 0; client && i < COUNT(kinds); i++)
		check_refused(kinds[i], port);
	meet();
}

TEST(fallback_listener_closes_both, ANY_FABRIC)
{
	int port, listener = fallback_listener(SERVER_IP, &port);

	close(listener);
	check_both_refuse(port);
	listener = fallback_listener(SERVER_IP, &port);
	if (server)
		OK(connect(listener, &(struct sockaddr){ AF_UNSPEC, {} }, sizeof(struct sockaddr)));
	check_both_refuse(port);
}

TEST(fallback_listener_signals, ANY_FABRIC)
{
	int port, listener = fallback_listener(SERVER_IP, &port);
	sigset_t io;

	sigemptyset(&io);
	sigaddset(&io, SIGIO);
	OK(sigprocmask(SIG_BLOCK, &io, NULL));
	if (server) {
		OK(fcntl(listener, F_SETOWN, getpid()));
		OK(fcntl(listener, F_SETFL, O_ASYNC));
	}
	for (int i = 0; i < COUNT(kinds); i++) {
		meet();
		if (server)
			EQUAL(sigtimedwait(&io, NULL, &(struct timespec){ .tv_sec = 20 }), SIGIO);
		talk_by(kinds[i], server ? OK(accept(listener, NULL, NULL)) :
					   dial_by(kinds[i], SERVER_IP, port));
	}
}

TEST(fallback_listener_shuts_both, ANY_FABRIC)
{
	int port, listener = fallback_listener(SERVER_IP, &port);

	if (server) {
		pid_t child;

		set_timeout(listener, SO_RCVTIMEO, 50);
		FAILS(accept(listener, NULL, NULL), EAGAIN);
		set_timeout(listener, SO_RCVTIMEO, 0);
		child = OK(fork());
		if (!child) {
			FAILS(accept(listener, NULL, NULL), EINVAL);
			_exit(EXIT_SUCCESS);
		}
		sleep_ms(100);
		OK(shutdown(listener, SHUT_RD));
		join_child(child);
	}
	check_both_refuse(port);

	if (server)
		OK(listen(listener, 1));
	port = server ? local_port(listener) : 0;
	port += exchange(port);
	for (int i = 0; i < COUNT(kinds); i++)
		talk_by(kinds[i], server ? OK(accept(listener, NULL, NULL)) :
					   dial_by(kinds[i], SERVER_IP, port));
}

/* A Sluice client would get in without the key. */
TEST(fallback_listener_with_keys_is_left_to_tcp, DEBIAN_KERNEL)
{
	struct tcp_md5sig key = { .tcpm_keylen = 3, .tcpm_key = "key" };
	struct address peer = address(ABSENT_IP, 0);
	int port, listener = fallback_listener(SERVER_IP, &port);
	long before = counter("fallback_option");

	memcpy(&key.tcpm_addr, &peer, peer.len);
	if (server)
		OK(setsockopt(listener, IPPROTO_TCP, TCP_MD5SIG, &key, sizeof(key)));
	meet();
	if (client)
		check_refused(IPPROTO_SLUICE, port);
	talk_by(IPPROTO_TCP, server ? OK(accept(listener, NULL, NULL)) :
				      dial_by(IPPROTO_TCP, SERVER_IP, port));
	EQUAL(counter("fallback_option") - before, server);
}

static int ask_for_tcp(int fd, int value)
{
	return setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &value, sizeof(value));
}

TEST(fallback_options_refuse_bad_input, ANY_FABRIC)
{
	static const struct sluice_destination many[SLUICE_MAX_DESTINATIONS + 1];
	int fd = new_socket(SERVER_IP, 0), on = 1;

	FAILS(ask_for_tcp(fd, 0), EINVAL);
	FAILS(ask_for_tcp(fd, 2), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &on, 1), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, NULL, sizeof(on)), EFAULT);
	FAILS(set_destination(fd, "10.1.0.1", 24), EINVAL);
	FAILS(set_destination(fd, "10.1.0.1", 33), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, many, 19), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, many, sizeof(many)), E2BIG);
	OK(bind_to(fd, "0.0.0.0", 0));
	FAILS(ask_for_tcp(fd, 1), EINVAL);
	FAILS(ask_for_tcp(pair(), 1), EINVAL);
	FAILS(ask_for_tcp(OK(socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE)), 1), ENOPROTOOPT);

	fd = fallback_socket("::", 0);
	OK(ask_for_tcp(fd, 1));
	FAILS(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", 3), ENOTCONN);
	FAILS(setsockopt(fd, IPPROTO_IPV6, IPV6_ADDRFORM, &(int){ AF_INET }, 4), ENOPROTOOPT);

	set_sysctl("tcp", 0);
	FAILS(ask_for_tcp(new_socket(SERVER_IP, 0), 1), EPERM);
}
