// SPDX-License-Identifier: GPL-2.0-only
/* The effects of TCP's options on streams. stream_sweep.c covers which are taken. */
#include <time.h>

#include "fallback.h"
#include "timing.h"

#define LOWAT		(16 * KIB)

/* The SOL_TCP options with an int that the manual says a stream takes. */
static const int taken[] = {
	TCP_NODELAY, TCP_MAXSEG, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_SYNCNT,
	TCP_LINGER2, TCP_DEFER_ACCEPT, TCP_WINDOW_CLAMP, TCP_QUICKACK, TCP_THIN_LINEAR_TIMEOUTS,
	TCP_THIN_DUPACK, TCP_USER_TIMEOUT, TCP_FASTOPEN, TCP_NOTSENT_LOWAT, TCP_FASTOPEN_NO_COOKIE,
	TCP_INQ,
};

/* Returns zero, or the errno. */
static int try_option(int fd, int name, int value)
{
	return setsockopt(fd, IPPROTO_TCP, name, &value, sizeof(value)) ? errno : 0;
}

/* TCP rounds these to what its own timers and segments allow. */
static bool is_rounded(int name)
{
	return name == TCP_MAXSEG || name == TCP_DEFER_ACCEPT || name == TCP_WINDOW_CLAMP ||
	       name == TCP_FASTOPEN;
}

static void compare_option(int name, int value)
{
	int tcp = OK(socket(AF_INET, SOCK_STREAM, 0)), own = new_socket(SERVER_IP, 0);
	int wanted, got;

	if (!is_rounded(name))
		EQUAL(get_int(own, IPPROTO_TCP, name), get_int(tcp, IPPROTO_TCP, name));
	wanted = try_option(tcp, name, value);
	got = try_option(own, name, value);
	if (got != wanted)
		FAIL("option %d, value %d: errno %d, and TCP's %d", name, value, got, wanted);
	if (!is_rounded(name) && get_int(own, IPPROTO_TCP, name) != get_int(tcp, IPPROTO_TCP, name))
		FAIL("option %d, value %d: reads back otherwise than TCP's", name, value);
	close(tcp);
	close(own);
}

TEST(stream_tcp_options_have_the_limits_of_tcp, LOCALHOST | ANY_FABRIC)
{
	static const int values[] = { -1, 0, 1, 2, 100, 127, 128, 32767, 32768 };

	for (int option = 0; option < COUNT(taken); option++) {
		for (int i = 0; i < COUNT(values); i++)
			compare_option(taken[option], values[i]);
	}
}

/* The listener wants each client's SYN, which only TCP has. */
TEST(fallback_listener_with_an_option_that_needs_tcp, LOCALHOST | ANY_FABRIC)
{
	int fd = converted_socket(SERVER_IP, true), port = 0;
	socklen_t len = 200;
	char syn[200];

	set_sysctl("fallback_ms", 20000);
	if (server) {
		set_int(fd, IPPROTO_TCP, TCP_SAVE_SYN, 1);
		OK(listen(fd, 1));
		port = local_port(fd);
	}
	port = exchange(port);
	if (server) {
		fd = OK(accept(fd, NULL, NULL));
		OK(getsockopt(fd, IPPROTO_TCP, TCP_SAVED_SYN, syn, &len));
		BETWEEN(len, 40, sizeof(syn));
	} else {
		OK(connect_to(fd, SERVER_IP, port));
	}
	talk_by(IPPROTO_TCP, fd);
}

static bool uses_algorithm(int fd, const char *wanted)
{
	char name[32] = "";
	socklen_t len = sizeof(name);

	OK(getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &len));
	EQUAL(len, 16);
	return !strcmp(name, wanted);
}

TEST(stream_congestion_reads_back, TCP_TOO | ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 1, &port);
	int fd = server ? listener : new_socket(SERVER_IP, 0);
	char usual[16];

	EQUAL(sscanf(read_text("/proc/sys/net/ipv4/tcp_congestion_control"), "%15s", usual), 1);
	CHECK(uses_algorithm(fd, usual));
	OK(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
	FAILS(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "unheard-of", 10), ENOENT);
	meet();
	if (server)
		fd = OK(accept(listener, NULL, NULL));
	else
		OK(connect_to(fd, SERVER_IP, port));
	CHECK(uses_algorithm(fd, "reno"));
	round_trip(fd);
}

/* Receives @len bytes at @offset, and returns what TCP_INQ says is left. */
static int recv_and_ask(int fd, size_t offset, size_t len)
{
	char data[1000], control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8)));
	struct iovec vector = { data, len ?: 1 };
	struct msghdr header = { .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control,
				 .msg_controllen = sizeof(control) };
	int left;

	EQUAL(recvmsg(fd, &header, 0), len);
	verify(data, offset, len);
	EQUAL(header.msg_controllen, sizeof(control));
	EQUAL(((struct cmsghdr *)control)->cmsg_level, SOL_TCP);
	EQUAL(((struct cmsghdr *)control)->cmsg_type, TCP_CM_INQ);
	memcpy(&left, CMSG_DATA((struct cmsghdr *)control), sizeof(left));
	return left;
}

TEST(stream_inq_tells_what_is_left, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair();

	if (client) {
		send_pattern(fd, 0, 1000);
		meet();
		OK(shutdown(fd, SHUT_WR));
		return;
	}
	set_int(fd, IPPROTO_TCP, TCP_INQ, 1);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 1000);
	EQUAL(recv_and_ask(fd, 0, 100), 900);
	EQUAL(recv_and_ask(fd, 100, 900), 0);
	meet();
	EQUAL(recv_and_ask(fd, 1000, 0), 1);
}

/* Writes small pieces for as long as the socket is writable, or becomes so. */
static long write_while_writable(int fd)
{
	struct pollfd writable = { .fd = fd, .events = POLLOUT };
	long sent = 0;

	while (OK(poll(&writable, 1, 500))) {
		send_pattern(fd, sent, KIB);
		sent += KIB;
	}
	return sent;
}

TEST(stream_notsent_lowat_limits_unsent_bytes, TCP_TOO | ANY_FABRIC)
{
	struct epoll_event event = { .events = EPOLLOUT | EPOLLET };
	int fd = pair(), epoll = OK(epoll_create1(0));
	long sent;

	if (server) {
		meet();
		BETWEEN(recv_rest(fd, 0), MIB, 8 * MIB);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 200 * KIB);
	set_int(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, LOWAT);
	sent = write_while_writable(fd);
	BETWEEN(ioctl_int(fd, SIOCOUTQNSD), 0, LOWAT);
	sent += fill(fd, sent);
	BETWEEN(ioctl_int(fd, SIOCOUTQNSD), LOWAT, LOWAT + 64 * KIB);

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
	EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
	set_int(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, MIB);
	EQUAL(epoll_wait(epoll, &event, 1, 0), 1);

	/* The least limit must still let a blocking write through. */
	set_int(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
	meet();
	send_pattern(fd, sent, MIB);
	OK(shutdown(fd, SHUT_WR));
}

static int pair_with_keepalive(bool on)
{
	int fd = pair();

	if (client) {
		set_int(fd, IPPROTO_TCP, TCP_KEEPIDLE, 1);
		set_int(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
		set_int(fd, IPPROTO_TCP, TCP_KEEPCNT, 2);
		set_int(fd, SOL_SOCKET, SO_KEEPALIVE, on);
	}
	return fd;
}

TEST(stream_keepalive_finds_a_dead_peer, TCP_TOO | ANY_FABRIC)
{
	int idle, busy, without;
	long start;
	char byte;

	reload_afterwards();
	idle = pair_with_keepalive(true);
	busy = pair_with_keepalive(true);
	without = pair_with_keepalive(false);
	meet();
	if (server)
		go_silent();
	meet();

	if (client) {
		start = now_ms();
		send_pattern(busy, 0, 100);
		FAILS(recv(idle, &byte, 1, 0), ETIMEDOUT);
		note("the error came after %ld ms", now_ms() - start);
		BETWEEN(now_ms() - start, 1000, allow_stall(3000 + 2000));
		EQUAL(events_now(busy) & POLLERR, 0);
		EQUAL(events_now(without) & POLLERR, 0);
	}
	meet();

	if (server) {
		end_silence();
		recv_pattern(busy, 0, 100);
	}
	round_trip(without);
}

static long real_us(void)
{
	struct timespec time;

	clock_gettime(CLOCK_REALTIME, &time);
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

/* Receives a byte, and returns its timestamp in microseconds. */
static long recv_stamped(int fd, int name)
{
	char byte, control[CMSG_SPACE(sizeof(struct timespec))] __attribute__((aligned(8)));
	struct iovec vector = { &byte, 1 };
	struct msghdr header = { .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control,
				 .msg_controllen = sizeof(control) };
	struct timespec stamp;

	EQUAL(recvmsg(fd, &header, 0), 1);
	verify(&byte, 0, 1);
	EQUAL(header.msg_controllen, sizeof(control));
	EQUAL(((struct cmsghdr *)control)->cmsg_type, name);
	memcpy(&stamp, CMSG_DATA((struct cmsghdr *)control), sizeof(stamp));
	return stamp.tv_sec * 1000000 + stamp.tv_nsec / (name == SO_TIMESTAMP ? 1 : 1000);
}

TEST(stream_timestamp_is_the_arrival, TCP_TOO | ANY_FABRIC)
{
	static const int names[] = { SO_TIMESTAMP, SO_TIMESTAMPNS };

	hold_timestamps();
	for (int i = 0; i < COUNT(names); i++) {
		int port, listener = serve(SERVER_IP, 1, &port), fd;
		long before, after;

		if (server)
			set_int(listener, SOL_SOCKET, names[i], 1);
		meet();
		fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);
		before = real_us();
		meet();
		if (client) {
			send_pattern(fd, 0, 1);
			continue;
		}
		await_events(fd, POLLIN);
		after = real_us();
		sleep_ms(20);
		BETWEEN(recv_stamped(fd, names[i]), before, after);
	}
}

TEST(stream_defer_accept_waits_for_data, TCP_TOO | ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 4, &port), fd;
	long start;

	if (server)
		set_int(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, 100);
	meet();
	if (client) {
		dial(SERVER_IP, port);
		fd = dial(SERVER_IP, port);
		meet();
		meet();
		send_pattern(fd, 0, 10);
		meet();
		close(dial(SERVER_IP, port));
	} else {
		meet();
		EQUAL(events_now(listener), 0);
		meet();
		fd = OK(accept(listener, NULL, NULL));
		EQUAL(ioctl_int(fd, FIONREAD), 10);
		recv_pattern(fd, 0, 10);
		EQUAL(events_now(listener), 0);
		meet();
		recv_eof(OK(accept(listener, NULL, NULL)));
		/* With the first client still waiting. */
		close(listener);
	}

	/* A client that stays silent is accepted in the end. */
	listener = serve(SERVER_IP, 4, &port);
	if (server)
		set_int(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
	start = now_ms();
	meet();
	fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);
	if (server)
		BETWEEN(now_ms() - start, 500, allow_stall(3000));
	meet();
	round_trip(fd);
}

TEST(stream_peek_offset_moves_on, TCP_TOO | ANY_FABRIC | NEWER_KERNEL)
{
	int fd = pair();
	char data[100];

	if (client) {
		send_pattern(fd, 0, 250);
		meet();
		return;
	}
	set_int(fd, SOL_SOCKET, SO_PEEK_OFF, 0);
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 250);
	for (int at = 0; at < 250; at += 100) {
		EQUAL(recv(fd, data, 100, MSG_PEEK), at < 200 ? 100 : 50);
		CHECK(!memcmp(data, pattern(at), 50));
	}
	FAILS(recv(fd, data, 100, MSG_PEEK | MSG_DONTWAIT), EAGAIN);
	recv_pattern(fd, 0, 200);
	EQUAL(get_int(fd, SOL_SOCKET, SO_PEEK_OFF), 50);
	meet();
}

TEST(stream_keeps_to_its_port_range, TCP_TOO | ANY_FABRIC | NEWER_KERNEL)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd = new_socket(SERVER_IP, 0);

	if (server) {
		fd = OK(accept(listener, NULL, NULL));
	} else {
		set_int(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, 32900U << 16 | 32800);
		OK(connect_to(fd, SERVER_IP, port));
		BETWEEN(local_port(fd), 32800, 32900);
	}
	round_trip(fd);
}

static int socket_with(bool converted, const char *ip, int level, int name)
{
	int fd = converted && protocol != IPPROTO_TCP ? converted_socket(ip, false) :
							new_socket(ip, 0);

	set_int(fd, level, name, 1);
	return fd;
}

TEST(stream_options_steer_bind_and_route, TCP_TOO | LOCALHOST | ANY_FABRIC)
{
	undo("ip route del 10.9.0.0/24");
	RUN("ip route add 10.9.0.0/24 via %s", ABSENT_IP);
	for (int converted = 0; converted < 2; converted++) {
		int fd = socket_with(converted, ABSENT_IP, SOL_SOCKET, SO_DONTROUTE);

		FAILS(bind_to(fd, ABSENT_IP, 0), EADDRNOTAVAIL);
		FAILS(connect_to(fd, "10.9.0.1", 9), ENETUNREACH);
		OK(bind_to(socket_with(converted, ABSENT_IP, SOL_IP, IP_FREEBIND), ABSENT_IP, 0));
		OK(bind_to(socket_with(converted, ABSENT_IP, SOL_IP, IP_TRANSPARENT), ABSENT_IP, 0));
		OK(bind_to(socket_with(converted, "::", SOL_IPV6, IPV6_FREEBIND), "fd01::99", 0));
		OK(bind_to(socket_with(converted, "::", SOL_IPV6, IPV6_TRANSPARENT), "fd01::99", 0));

		fd = socket_with(converted, "127.0.0.1", SOL_IP, IP_BIND_ADDRESS_NO_PORT);
		OK(bind_to(fd, "127.0.0.2", 0));
		EQUAL(local_port(fd), 0);
		CHECK(!strcmp(local_ip(fd), "127.0.0.2"));
	}
}
