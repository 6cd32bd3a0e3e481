// SPDX-License-Identifier: GPL-2.0-only
/* TCP sockets that are converted in place, and streams that ask for TCP. */
#include <sys/syscall.h>

#include "fallback.h"
#include "messages.h"
#include "rules.h"

static int convert(int fd)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_NAME, strlen(SLUICE_ULP_NAME));
}

TEST(fallback_converted_socket_is_a_stream, ANY_FABRIC)
{
	int listener = converted_socket(SERVER_IP, false), fd = converted_socket(SERVER_IP, false);
	int port;

	EQUAL(get_int(listener, SOL_SOCKET, SO_ACCEPTCONN), 0);
	OK(listen(listener, 1));
	EQUAL(get_int(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
	EQUAL(socket_entry(listener).state, TCP_LISTEN);
	port = exchange(local_port(listener));
	/* Without SLUICE_SO_TCP it has nothing of TCP's. */
	FAILS(connect_to(OK(socket(AF_INET, SOCK_STREAM, 0)), OTHER_IP, port), ECONNREFUSED);

	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	talk_by(IPPROTO_SLUICE, fd);
	EQUAL(get_int(fd, SOL_SOCKET, SO_RCVBUF), read_number("/proc/sys/net/sluice/rcvbuf"));
	set_timeout(fd, SO_RCVTIMEO, 20);
	FAILS(recv(fd, &(char){ 0 }, 1, 0), EAGAIN);
	meet();
	if (server) {
		set_linger(fd, 0);
		close(fd);
	} else {
		CHECK(await_events(fd, POLLIN) & POLLERR);
		EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
		EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	}
	OK(shutdown(listener, SHUT_RD));
	EQUAL(get_int(listener, SOL_SOCKET, SO_ACCEPTCONN), 0);
}

TEST(fallback_only_an_unused_socket_is_converted, LOCALHOST | ANY_FABRIC)
{
	int listener = OK(socket(AF_INET, SOCK_STREAM, 0)), fd = OK(socket(AF_INET, SOCK_STREAM, 0));

	OK(bind_to(listener, "127.0.0.1", 0));
	FAILS(convert(listener), EINVAL);
	OK(listen(listener, 1));
	FAILS(convert(listener), EINVAL);
	OK(connect_to(fd, "127.0.0.1", local_port(listener)));
	FAILS(convert(fd), EINVAL);
	FAILS(convert(converted_socket(SERVER_IP, false)), EEXIST);
}

/* SLUICE_SO_TCP gives the descriptor another socket, which must keep what the first had. */
TEST(fallback_stream_keeps_its_waiters_and_options, ANY_FABRIC)
{
	int fd = new_socket(SERVER_IP, 0), copy = OK(dup(fd)), epoll = OK(epoll_create1(0)), port;
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	sigset_t io;

	sigemptyset(&io);
	sigaddset(&io, SIGIO);
	OK(sigprocmask(SIG_BLOCK, &io, NULL));
	OK(fcntl(fd, F_SETOWN, getpid()));
	OK(fcntl(fd, F_SETFL, O_ASYNC));
	set_int(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	set_int(fd, SOL_SLUICE, SLUICE_SO_TCP, 1);
	OK(listen(copy, 2));
	EQUAL(get_int(fd, SOL_SOCKET, SO_REUSEADDR), 1);
	EQUAL(socket_entry(fd).state, TCP_LISTEN);
	EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
	port = exchange(local_port(fd));

	for (int kind = IPPROTO_TCP; kind; kind = kind == IPPROTO_TCP ? IPPROTO_SLUICE : 0) {
		meet();
		if (server) {
			EQUAL(epoll_wait(epoll, &event, 1, 20000), 1);
			EQUAL(sigtimedwait(&io, NULL, &(struct timespec){ .tv_sec = 20 }), SIGIO);
		}
		talk_by(kind, server ? OK(accept(fd, NULL, NULL)) : dial_by(kind, SERVER_IP, port));
	}
}

/* Or it would get the IPv4 clients of a port that somebody else has. */
TEST(fallback_bound_socket_keeps_its_families, LOCALHOST | ANY_FABRIC)
{
	int owner = listen_on("0.0.0.0", 0, 1), fd = converted_socket("::", false);

	set_int(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	OK(bind_to(fd, "::", local_port(owner)));
	OK(listen(fd, 1));
	FAILS(setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)), EINVAL);
}

/* TCP keeps the connection for as long as the peer has data to read. */
TEST(fallback_closed_socket_does_not_hold_the_module, LOCALHOST | ANY_FABRIC)
{
	int port, listener = serve_by(IPPROTO_TCP, SERVER_IP, &port), fd;

	if (server) {
		OK(accept(listener, NULL, NULL));
	} else {
		OK(connect_to(fd = fallback_socket(SERVER_IP, 0), SERVER_IP, port));
		fill(fd, 0);
		close(fd);
		reload_module("");
	}
	meet();
}

/* As from socket activation: a TCP client is already waiting. */
TEST(fallback_listener_is_converted_in_use, ANY_FABRIC)
{
	int port, listener = serve_by(IPPROTO_TCP, SERVER_IP, &port);
	int early = client ? dial_by(IPPROTO_TCP, SERVER_IP, port) : -1;
	struct tcp_info info;

	if (server) {
		await_events(listener, POLLIN);
		OK(setsockopt(listener, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_TCP_NAME,
			      strlen(SLUICE_ULP_TCP_NAME)));
		OK(listen(listener, 8));
		OK(getsockopt(listener, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
		EQUAL(info.tcpi_unacked, 1);
		early = OK(accept(listener, NULL, NULL));
	}
	talk_by(IPPROTO_TCP, early);
	for (int kind = IPPROTO_TCP; kind; kind = kind == IPPROTO_TCP ? IPPROTO_SLUICE : 0)
		talk_by(kind, server ? OK(accept(listener, NULL, NULL)) :
				       dial_by(kind, SERVER_IP, port));
}

TEST(fallback_has_a_protocol_number, ANY_FABRIC)
{
	static const char *const ips[] = { SERVER_IP, "fd01::1", PLAIN_IP };

	set_sysctl("fallback_ms", 20000);
	for (int i = 0; i < COUNT(ips); i++) {
		int family = address(ips[i], 0).any.sa_family;
		int fd = OK(socket(family, SOCK_STREAM, IPPROTO_SLUICE_TCP)), listener = fd, port;

		EQUAL(get_int(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
		if (server)
			OK(listen(fd, 1));
		port = exchange(local_port(fd));
		if (server)
			fd = OK(accept(listener, NULL, NULL));
		else
			OK(connect_to(fd, ips[i], port));
		talk_by(i < 2 ? IPPROTO_SLUICE : IPPROTO_TCP, fd);
		close(fd);
		close(listener);
	}
	set_sysctl("tcp", 0);
	FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE_TCP), EPERM);
	meet();
	reload_module("");
}

TEST(fallback_listener_in_a_sockmap_is_not_converted, LOCALHOST | DEBIAN_KERNEL)
{
	union bpf_attr map = { .map_type = BPF_MAP_TYPE_SOCKMAP, .key_size = sizeof(int),
			       .value_size = sizeof(int), .max_entries = 1 }, entry = {};
	int listener = OK(socket(AF_INET, SOCK_STREAM, 0)), key = 0;

	OK(listen(listener, 1));
	entry.map_fd = OK(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)));
	entry.key = (uintptr_t)&key;
	entry.value = (uintptr_t)&listener;
	OK(syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &entry, sizeof(entry)));
	FAILS(setsockopt(listener, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_TCP_NAME,
			 strlen(SLUICE_ULP_TCP_NAME)), EINVAL);
}

/* The socket is refused after its conversion, and never has a file to close. */
TEST(fallback_refused_socket_does_not_hold_the_module, LOCALHOST | ANY_FABRIC)
{
	enter_new_cgroup();
	attach_verdict(BPF_CGROUP_INET_SOCK_CREATE, false);
	FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE_TCP), EPERM);
	FAILS(socket(AF_INET6, SOCK_STREAM, IPPROTO_SLUICE_TCP), EPERM);
	be_in_cgroup(false);
	EVENTUALLY(!read_number("/sys/module/sluice/refcnt"));
}
