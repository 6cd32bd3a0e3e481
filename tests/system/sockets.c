// SPDX-License-Identifier: GPL-2.0-only
/* Sockets of the protocol under test, and checked data for them. */
#include <net/if.h>
#include <pthread.h>

#include "harness.h"

/* Prime, so that data which is out of place by any buffer size differs. */
#define PATTERN_PERIOD	1000003
#define FILL_QUIET_MS	400
#define FILL_STEP_MS	50

/* @ip may end in %interface. */
/* On a real network any other address may be a stranger's. */
static bool is_ours(const char *ip)
{
	static const char *const ours[] = { SERVER_IP, CLIENT_IP, "127.0.0.1", "0.0.0.0" };

	for (int i = 0; i < COUNT(ours); i++) {
		if (!strcmp(ip, ours[i]))
			return true;
	}
	return false;
}

struct address address(const char *ip, int port)
{
	struct address addr = {};
	char text[64], *scope;

	CHECK(!REAL_HOSTS || is_ours(ip));
	snprintf(text, sizeof(text), "%s", ip);
	if (!strchr(text, ':')) {
		addr.v4.sin_family = AF_INET;
		addr.v4.sin_port = htons(port);
		addr.len = sizeof(addr.v4);
		EQUAL(inet_pton(AF_INET, text, &addr.v4.sin_addr), 1);
		return addr;
	}
	scope = strchr(text, '%');
	if (scope) {
		*scope = '\0';
		addr.v6.sin6_scope_id = if_nametoindex(scope + 1);
	}
	addr.v6.sin6_family = AF_INET6;
	addr.v6.sin6_port = htons(port);
	addr.len = sizeof(addr.v6);
	EQUAL(inet_pton(AF_INET6, text, &addr.v6.sin6_addr), 1);
	return addr;
}

/* A socket of @ip's family. */
int new_socket(const char *ip, int type_flags)
{
	static const struct sluice_destination everywhere[] = {
		{ .address.bytes = { [10] = 0xff, 0xff }, .prefix_len = 96 }, { .prefix_len = 0 },
	};
	int fd = OK(socket(strchr(ip, ':') ? AF_INET6 : AF_INET, SOCK_STREAM | type_flags, protocol));

	if (with_tcp && protocol == IPPROTO_SLUICE) {
		set_int(fd, SOL_SLUICE, SLUICE_SO_TCP, 1);
		OK(setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, everywhere, sizeof(everywhere)));
	}
	return fd;
}

int bind_to(int fd, const char *ip, int port)
{
	struct address addr = address(ip, port);

	return bind(fd, &addr.any, addr.len);
}

int connect_to(int fd, const char *ip, int port)
{
	struct address addr = address(ip, port);

	return connect(fd, &addr.any, addr.len);
}

int listen_on(const char *ip, int port, int backlog)
{
	int fd = new_socket(ip, SOCK_CLOEXEC);

	OK(bind_to(fd, ip, port));
	OK(listen(fd, backlog));
	return fd;
}

int dial(const char *ip, int port)
{
	int fd = new_socket(ip, SOCK_CLOEXEC);

	OK(connect_to(fd, ip, port));
	return fd;
}

static struct address name_of(int fd, bool peer)
{
	struct address addr = { .len = sizeof(addr.v6) };

	OK(peer ? getpeername(fd, &addr.any, &addr.len) : getsockname(fd, &addr.any, &addr.len));
	return addr;
}

static const char *ip_of(struct address addr)
{
	static char text[INET6_ADDRSTRLEN + IF_NAMESIZE + 1];

	if (addr.any.sa_family == AF_INET)
		return inet_ntop(AF_INET, &addr.v4.sin_addr, text, sizeof(text));
	inet_ntop(AF_INET6, &addr.v6.sin6_addr, text, sizeof(text));
	if (addr.v6.sin6_scope_id) {
		strcat(text, "%");
		if_indextoname(addr.v6.sin6_scope_id, text + strlen(text));
	}
	return text;
}

int local_port(int fd)
{
	return ntohs(name_of(fd, false).v4.sin_port);
}

const char *local_ip(int fd)
{
	return ip_of(name_of(fd, false));
}

const char *peer_ip(int fd)
{
	return ip_of(name_of(fd, true));
}

int serve(const char *ip, int backlog, int *port)
{
	int listener = server ? listen_on(ip, 0, backlog) : -1;

	*port = server ? local_port(listener) : 0;
	*port += exchange(*port);
	return listener;
}

int pair_at(const char *ip)
{
	int port, fd, listener = serve(ip, 1, &port);

	fd = server ? OK(accept4(listener, NULL, NULL, SOCK_CLOEXEC)) : dial(ip, port);
	if (server)
		close(listener);
	meet();
	return fd;
}

int pair(void)
{
	return pair_at(SERVER_IP);
}

void set_int(int fd, int level, int name, int value)
{
	OK(setsockopt(fd, level, name, &value, sizeof(value)));
}

int get_int(int fd, int level, int name)
{
	socklen_t len = sizeof(int);
	int value;

	OK(getsockopt(fd, level, name, &value, &len));
	return value;
}

void set_timeout(int fd, int name, long ms)
{
	struct timeval time = { ms / 1000, ms % 1000 * 1000 };

	OK(setsockopt(fd, SOL_SOCKET, name, &time, sizeof(time)));
}

void set_linger(int fd, int seconds)
{
	struct linger linger = { .l_onoff = 1, .l_linger = seconds };

	OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)));
}

void set_nonblocking(int fd)
{
	OK(fcntl(fd, F_SETFL, O_NONBLOCK));
}

int ioctl_int(int fd, unsigned long request)
{
	int value;

	OK(ioctl(fd, request, &value));
	return value;
}

int tcp_state(int fd)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	OK(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len));
	return info.tcpi_state;
}

int events_now(int fd)
{
	struct pollfd all = { .fd = fd, .events = POLLIN | POLLOUT | POLLPRI | POLLRDHUP };

	OK(poll(&all, 1, 0));
	return all.revents;
}

int await_events(int fd, int events)
{
	struct pollfd some = { .fd = fd, .events = events };

	EQUAL(poll(&some, 1, 40000), 1);
	return events_now(fd);
}

/* PATTERN_MAX bytes can be read there. */
const char *pattern(size_t offset)
{
	static char bytes[PATTERN_PERIOD + PATTERN_MAX];
	static bool ready;

	if (!ready) {
		uint64_t state = 1;

		for (size_t i = 0; i < sizeof(bytes); i++) {
			state = state * 6364136223846793005ULL + 1;
			bytes[i] = i < PATTERN_PERIOD ? (char)(state >> 56) :
							bytes[i - PATTERN_PERIOD];
		}
		ready = true;
	}
	return bytes + offset % PATTERN_PERIOD;
}

void verify(const void *data, size_t offset, size_t len)
{
	if (memcmp(data, pattern(offset), len))
		FAIL("wrong data in the %zu bytes at %zu", len, offset);
	count_verified(len);
}

static size_t at_most(size_t len, size_t max)
{
	return len < max ? len : max;
}

void send_pattern(int fd, size_t offset, size_t len)
{
	for (size_t end = offset + len; offset < end;)
		offset += OK(send(fd, pattern(offset), at_most(end - offset, PATTERN_MAX),
				  MSG_NOSIGNAL));
}

static size_t recv_up_to(int fd, size_t offset, size_t len)
{
	char buffer[128 * KIB];
	size_t done = 0, part = 1;

	for (; done < len && part; done += part) {
		part = OK(recv(fd, buffer, at_most(len - done, sizeof(buffer)), 0));
		verify(buffer, offset + done, part);
	}
	return done;
}

void recv_pattern(int fd, size_t offset, size_t len)
{
	EQUAL(recv_up_to(fd, offset, len), len);
}

size_t recv_rest(int fd, size_t offset)
{
	return recv_up_to(fd, offset, SIZE_MAX);
}

/* The C library's struct tcp_info may end before tcpi_snd_wnd. */
static bool tcp_window_is_open(int fd)
{
	struct {
		char earlier_fields[228];
		uint32_t snd_wnd;
	} info;
	socklen_t len = sizeof(info);

	OK(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len));
	EQUAL(len, sizeof(info));
	return info.snd_wnd;
}

/*
 * Whether the send queue may yet shrink with nobody reading, however long it has been quiet.
 * TCP leaves the last of a window to its probe timer, which grows with the round trip.
 */
static bool may_drain(int fd)
{
	if (protocol == IPPROTO_TCP)
		return tcp_window_is_open(fd);
	return ioctl_int(fd, SIOCOUTQ) > ioctl_int(fd, SIOCOUTQNSD);
}

size_t fill(int fd, size_t offset)
{
	long progress = now_ms(), tried;
	size_t done = 0;
	ssize_t part;

	for (;; sleep_ms(FILL_STEP_MS)) {
		bool settled = !may_drain(fd);

		tried = now_ms();
		while ((part = send(fd, pattern(offset + done), 16 * KIB, MSG_DONTWAIT)) > 0) {
			done += part;
			progress = now_ms();
		}
		FAILS(part, EAGAIN);
		if (settled && tried - progress >= FILL_QUIET_MS)
			return done;
	}
}

void recv_eof(int fd)
{
	char byte;

	EQUAL(recv(fd, &byte, 1, 0), 0);
}

/* Both guests call it. */
void round_trip(int fd)
{
	if (client)
		send_pattern(fd, 0, 64);
	recv_pattern(fd, server ? 0 : 64, 64);
	if (server)
		send_pattern(fd, 64, 64);
}

struct writer {
	int fd;
	size_t len, max_write;
};

/* Small sizes are as likely as large ones. */
static void *write_randomly(void *arg)
{
	const struct writer *writer = arg;
	size_t done = 0, len, start = server ? 1234 : 56789;

	for (; done < writer->len; done += len) {
		len = 1 + random() % ((writer->max_write >> random() % 16) + 1);
		len = at_most(len, writer->len - done);
		send_pattern(writer->fd, start + done, len);
	}
	return NULL;
}

/* Both guests call it. */
void transfer_both_ways(int fd, size_t len, size_t max_write)
{
	struct writer writer = { fd, len, max_write };
	pthread_t thread;

	EQUAL(pthread_create(&thread, NULL, write_randomly, &writer), 0);
	recv_pattern(fd, server ? 56789 : 1234, len);
	EQUAL(pthread_join(thread, NULL), 0);
}
