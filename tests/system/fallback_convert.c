// SPDX-License-Identifier: GPL-2.0-only
/* TCP sockets that are converted in place, and streams that ask for TCP. */
#include "fallback.h"
#include "messages.h"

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
	FAILS(convert(converted_socket(SERVER_IP, false)), ENOPROTOOPT);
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
