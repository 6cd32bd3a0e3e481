// SPDX-License-Identifier: GPL-2.0-only
/* Connects that may fall back to TCP. */
#include <linux/filter.h>

#include "fallback.h"
#include "rings.h"
#include "timing.h"

#define PATIENT_MS	20000

/* The first link may take a slow guest more than the usual second. */
static void be_patient(void)
{
	set_sysctl("fallback_ms", PATIENT_MS);
	set_sysctl("fallback_memory_ms", 0);
}

/* The client connects @fd, which must take @wanted, for the @reason that is counted. */
static void connect_by(int wanted, const char *reason, int fd, int listener, const char *ip,
		       int port)
{
	long before = counter(reason);

	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, ip, port));
	talk_by(wanted, fd);
	if (client)
		EQUAL(counter(reason) - before, 1);
	else
		recv_eof(fd);
	close(fd);
}

static int with_destination(const char *ip, int bits)
{
	int fd = fallback_socket(ip, 0);

	OK(set_destination(fd, ip, bits));
	return fd;
}

TEST(fallback_connect_chooses_by_destination, CORE)
{
	int listener = fallback_socket("::", 0), port, fd;

	be_patient();
	OK(listen(listener, 4));
	port = exchange(local_port(listener));
	connect_by(IPPROTO_SLUICE, "connects", fallback_socket(SERVER_IP, 0), listener, SERVER_IP,
		   port);
	connect_by(IPPROTO_SLUICE, "connects", fallback_socket("::", 0), listener, "fd01::1", port);
	connect_by(IPPROTO_TCP, "fallback_outside", fallback_socket(PLAIN_IP, 0), listener,
		   PLAIN_IP, port);
	connect_by(IPPROTO_SLUICE, "connects", with_destination("10.1.0.0", 30), listener,
		   SERVER_IP, port);
	connect_by(IPPROTO_TCP, "fallback_outside", with_destination("10.2.0.0", 16), listener,
		   SERVER_IP, port);
	connect_by(IPPROTO_TCP, "fallback_no_device", with_destination("0.0.0.0", 0), listener,
		   PLAIN_IP, port);

	/* Only TCP has packets for a filter to judge. */
	fd = fallback_socket(SERVER_IP, 0);
	OK(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER,
		      &(struct sock_fprog){ 1, &(struct sock_filter)BPF_STMT(BPF_RET, ~0U) },
		      sizeof(struct sock_fprog)));
	connect_by(IPPROTO_TCP, "fallback_option", fd, listener, SERVER_IP, port);
}

static void start_connect(int fd, int port)
{
	FAILS(connect_to(fd, SERVER_IP, port), EINPROGRESS);
	CHECK(local_port(fd));
}

/* As an event loop does it, with everything set up first. */
static int connect_in_a_loop(int port)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET };
	int fd = fallback_socket(SERVER_IP, SOCK_NONBLOCK), epoll = OK(epoll_create1(0));

	set_int(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 40000);
	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	start_connect(fd, port);
	set_int(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_int(fd, IPPROTO_TCP, TCP_KEEPCNT, 3);

	EQUAL(epoll_wait(epoll, &event, 1, PATIENT_MS), 1);
	EQUAL(event.events, EPOLLOUT);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	CHECK(!strcmp(peer_ip(fd), SERVER_IP));
	OK(connect_to(fd, SERVER_IP, port));
	FAILS(connect_to(fd, SERVER_IP, port), EISCONN);
	EQUAL(get_int(fd, IPPROTO_TCP, TCP_NODELAY), 1);
	EQUAL(get_int(fd, SOL_SOCKET, SO_SNDBUF), 80000);
	EQUAL(get_int(fd, SOL_SOCKET, SO_KEEPALIVE), 1);
	EQUAL(get_int(fd, IPPROTO_TCP, TCP_KEEPCNT), 3);

	meet();
	do
		EQUAL(epoll_wait(epoll, &event, 1, PATIENT_MS), 1);
	while (event.events == EPOLLOUT);
	EQUAL(event.events, EPOLLIN | EPOLLOUT);
	OK(fcntl(fd, F_SETFL, 0));
	return fd;
}

TEST(fallback_connect_without_blocking, ANY_FABRIC)
{
	static const int kinds[] = { IPPROTO_SLUICE, IPPROTO_TCP };
	long before = counter("fallback_refused");

	be_patient();
	for (int i = 0; i < COUNT(kinds); i++) {
		int port, listener = serve_by(kinds[i], SERVER_IP, &port);
		int fd = server ? OK(accept(listener, NULL, NULL)) : connect_in_a_loop(port);

		if (server)
			meet();
		talk_by(kinds[i], fd);

		/* The program makes no call until the server has it, and then one that blocks. */
		if (client)
			start_connect(fd = fallback_socket(SERVER_IP, SOCK_NONBLOCK), port);
		else
			fd = OK(accept(listener, NULL, NULL));
		meet();
		OK(fcntl(fd, F_SETFL, 0));
		talk_by(kinds[i], fd);

		/* Or it sends at once. */
		if (client)
			start_connect(fd = fallback_socket(SERVER_IP, SOCK_NONBLOCK), port);
		else
			fd = OK(accept(listener, NULL, NULL));
		OK(fcntl(fd, F_SETFL, 0));
		talk_by(kinds[i], fd);
	}
	EQUAL(counter("fallback_refused") - before, client ? 3 : 0);
}

TEST(fallback_connect_refused_by_both, ANY_FABRIC)
{
	int fd = fallback_socket(OTHER_IP, 0);

	be_patient();
	FAILS(connect_to(fd, OTHER_IP, UNUSED_PORT), ECONNREFUSED);
	fd = fallback_socket(OTHER_IP, SOCK_NONBLOCK);
	FAILS(connect_to(fd, OTHER_IP, UNUSED_PORT), EINPROGRESS);
	CHECK(await_events(fd, POLLOUT) & POLLERR);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);

	fd = fallback_socket(OTHER_IP, 0);
	FAILS(connect_to(fd, "fd01::1", UNUSED_PORT), EAFNOSUPPORT);
	FAILS(recv(fd, &(char){ 0 }, 1, 0), ENOTCONN);
	FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	FAILS(connect_to(fd, "192.0.2.1", UNUSED_PORT), ENETUNREACH);
}

/* After @reason, the host is remembered until its time is up. */
static void fall_back_and_remember(const char *reason, long least_ms, long most_ms)
{
	int port, listener = serve_by(IPPROTO_TCP, SERVER_IP, &port);
	long start = now_ms(), tried;

	if (server) {
		for (int i = 0; i < 3; i++)
			talk_by(IPPROTO_TCP, OK(accept(listener, NULL, NULL)));
		return;
	}
	connect_by(IPPROTO_TCP, reason, fallback_socket(SERVER_IP, 0), -1, SERVER_IP, port);
	BETWEEN(now_ms() - start, least_ms, most_ms);
	tried = counter("connects");
	connect_by(IPPROTO_TCP, "fallback_remembered", fallback_socket(SERVER_IP, 0), -1, SERVER_IP,
		   port);
	EQUAL(counter("connects"), tried);
	set_sysctl("fallback_memory_ms", 0);
	connect_by(IPPROTO_TCP, reason, fallback_socket(SERVER_IP, 0), -1, SERVER_IP, port);
}

TEST(fallback_connect_to_a_host_without_the_module, SLUICE_ONLY)
{
	reload_afterwards();
	reload_module(server ? NULL : "");
	if (client)
		write_text("/proc/sys/net/sluice/fallback_ms", "20000");
	fall_back_and_remember("fallback_rejected", 0, PATIENT_MS / 2);
}

TEST(fallback_connect_to_a_silent_host, DEBIAN_KERNEL | LOCALHOST)
{
	reload_afterwards();
	reload_module("");
	if (server) {
		undo("rdma link add rxe0 type rxe netdev eth0");
		RUN("rdma link del rxe0");
	}
	fall_back_and_remember("fallback_silent", 990, allow_stall(2500));
}

static void give_up_connects(int port)
{
	long failed = counter("fallback_failed");
	int fd = fallback_socket(SERVER_IP, 0);
	pid_t child = OK(fork());

	if (!child) {
		FAILS(connect_to(fd, SERVER_IP, port), ECONNRESET);
		_exit(EXIT_SUCCESS);
	}
	EVENTUALLY(tcp_state(fd) == TCP_SYN_SENT);
	OK(shutdown(fd, SHUT_RDWR));
	join_child(child);

	start_connect(fd = fallback_socket(SERVER_IP, SOCK_NONBLOCK), port);
	close(fd);

	/* That is no silence, for which all would have to take TCP. */
	fd = fallback_socket(SERVER_IP, 0);
	set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 200);
	CHECK(connect_to(fd, SERVER_IP, port));
	EQUAL(counter("fallback_failed") - failed, 1);
}

/* The server's Sluice queue is full, and TCP has no listener. */
TEST(fallback_connect_waits_for_a_full_backlog, DEBIAN_KERNEL)
{
	int port, listener = serve(SERVER_IP, 0, &port), fd = -1;

	set_sysctl("links_per_peer", 1);
	set_sysctl("fallback_ms", 100);
	set_sysctl("fallback_memory_ms", 0);
	if (client) {
		dial(SERVER_IP, port);
		start_connect(fd = fallback_socket(SERVER_IP, SOCK_NONBLOCK), port);
		sleep_ms(300);
		EQUAL(events_now(fd), 0);
		EQUAL(tcp_state(fd), TCP_SYN_SENT);
		FAILS(connect_to(fd, SERVER_IP, port), EALREADY);
		FAILS(send(fd, "x", 1, 0), EAGAIN);
		FAILS(listen(fd, 1), EINVAL);
		FAILS(bind_to(fd, CLIENT_IP, 0), EINVAL);

		give_up_connects(port);
		OK(fcntl(fd, F_SETFL, 0));
		/* Its refusal comes when the server has dealt with those. */
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, UNUSED_PORT), ECONNREFUSED);
	}
	meet();
	for (int i = 0; server && i < 2; i++)
		fd = OK(accept(listener, NULL, NULL));
	talk_by(IPPROTO_SLUICE, fd);
}

TEST(fallback_destinations_alone_forbid_tcp, ANY_FABRIC)
{
	int port, tcp_port, listener = serve(SERVER_IP, 1, &port), fd = new_socket(SERVER_IP, 0);
	long before = counter("connects_forbidden");

	serve_by(IPPROTO_TCP, "0.0.0.0", &tcp_port);
	OK(setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, NULL, 0));
	if (client) {
		FAILS(connect_to(fd, PLAIN_IP, tcp_port), ENETUNREACH);
		EQUAL(counter("connects_forbidden") - before, 1);
		FAILS(connect_to(fd, SERVER_IP, tcp_port), ECONNREFUSED);
	}
	connect_by(IPPROTO_SLUICE, "connects", fd, listener, SERVER_IP, port);
}

TEST(fallback_ring_takes_only_a_sluice_connection, ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd = fallback_socket(SERVER_IP, 0);
	struct sluice_attach_args args = { .fd = fd };
	struct ring *ring = ring_new();
	struct end end;

	be_patient();
	FAILS(ioctl(ring->fd, SLUICE_IOC_ATTACH, &args), EPROTONOSUPPORT);
	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	end = ring_attach(ring, fd, 0);
	ring_round_trip(ring, &end, &end);
}
