// SPDX-License-Identifier: GPL-2.0-only
/* The ends of a stream: shutdown, close, linger and reset. */
#include <sys/mman.h>

#include "harness.h"
#include "timing.h"

#define ALL_ENDED	(POLLIN | POLLOUT | POLLHUP | POLLRDHUP)

static volatile sig_atomic_t broken_pipes;
static char buffer[64 * KIB];

static void count_broken_pipe(int signal)
{
	(void)signal;
	broken_pipes++;
}

/* Reads what is there, which must be intact and short of @sent, and then the reset. */
static void recv_until_reset(int fd, long sent)
{
	long done = 0, part;

	for (; (part = recv(fd, buffer, sizeof(buffer), 0)) > 0; done += part)
		verify(buffer, done, part);
	FAILS(part, ECONNRESET);
	BETWEEN(done, 0, sent - 1);
}

TEST(stream_half_close, TCP_TOO | CORE | ANY_HOST)
{
	int fd = pair();

	if (client) {
		send_pattern(fd, 0, 200 * KIB);
		OK(shutdown(fd, SHUT_WR));
		FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
		EQUAL(recv_rest(fd, 9), 300 * KIB);
	} else {
		EQUAL(recv_rest(fd, 0), 200 * KIB);
		EQUAL(events_now(fd), POLLIN | POLLOUT | POLLRDHUP);
		EQUAL(tcp_state(fd), TCP_CLOSE_WAIT);
		send_pattern(fd, 9, 300 * KIB);
		OK(shutdown(fd, SHUT_WR));
	}
	EVENTUALLY(tcp_state(fd) == TCP_CLOSE);
	EQUAL(events_now(fd), ALL_ENDED);
	recv_eof(fd);
	FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
}

TEST(stream_shutdown_read, TCP_TOO | ANY_FABRIC)
{
	int fd = pair();
	pid_t child;

	if (server) {
		meet();
		send_pattern(fd, 0, 10);
		recv_pattern(fd, 0, 10);
		return;
	}
	child = OK(fork());
	if (!child) {
		recv_eof(fd);
		_exit(0);
	}
	sleep_ms(100);
	OK(shutdown(fd, SHUT_RD));
	join_child(child);
	EQUAL(events_now(fd), POLLIN | POLLOUT | POLLRDHUP);
	meet();

	/* Linux still delivers what comes afterwards. */
	EVENTUALLY(ioctl_int(fd, FIONREAD) == 10);
	recv_pattern(fd, 0, 10);
	send_pattern(fd, 0, 10);
}

TEST(stream_data_after_full_shutdown_resets, TCP_TOO | ANY_HOST)
{
	int fd = pair();

	if (client) {
		OK(shutdown(fd, SHUT_RDWR));
	} else {
		recv_eof(fd);
		send_pattern(fd, 0, 10);
	}
	EVENTUALLY(events_now(fd) & POLLERR);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), client ? ECONNRESET : EPIPE);
}

TEST(stream_write_after_peer_closed, TCP_TOO | ANY_HOST)
{
	int fd = pair();

	if (server) {
		close(fd);
		return;
	}
	signal(SIGPIPE, count_broken_pipe);
	recv_eof(fd);
	EQUAL(events_now(fd), POLLIN | POLLOUT | POLLRDHUP);
	EQUAL(send(fd, "x", 1, 0), 1);
	EQUAL(await_events(fd, 0), ALL_ENDED | POLLERR);
	recv_eof(fd);
	FAILS(send(fd, "x", 1, 0), EPIPE);
	EQUAL(broken_pipes, 1);
	FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
	FAILS(write(fd, "x", 1), EPIPE);
	EQUAL(broken_pipes, 2);
}

TEST(stream_close_with_unread_data_resets, TCP_TOO | ANY_HOST)
{
	int fd = pair();

	if (server) {
		send_pattern(fd, 0, 10);
		EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
		await_events(fd, POLLIN);
		close(fd);
		return;
	}
	send_pattern(fd, 0, 10);
	EQUAL(await_events(fd, 0), ALL_ENDED | POLLERR);
	recv_pattern(fd, 0, 10);
	FAILS(recv(fd, buffer, 1, 0), ECONNRESET);
	recv_eof(fd);
	FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(stream_reset_wakes_writer, TCP_TOO | ANY_FABRIC | ANY_HOST)
{
	int fd = pair();

	if (client)
		fill(fd, 0);
	meet();
	if (server) {
		sleep_ms(200);
		close(fd);
	} else {
		FAILS(send(fd, buffer, sizeof(buffer), 0), ECONNRESET);
	}
}

TEST(stream_linger_zero_resets, TCP_TOO | ANY_HOST)
{
	int fd = pair();
	long sent = 0;

	if (client) {
		sent = fill(fd, 0);
		set_linger(fd, 0);
		close(fd);
	}
	sent += exchange(sent);
	if (server)
		recv_until_reset(fd, sent);
}

TEST(stream_linger_waits, TCP_TOO | ANY_FABRIC)
{
	for (int patient = 0; patient < 2; patient++) {
		int fd = pair();
		long sent = client ? fill(fd, 0) : 0, start;

		sent += exchange(sent);
		start = now_ms();
		if (client) {
			set_linger(fd, patient ? 60 : 1);
			OK(close(fd));
			BETWEEN(now_ms() - start, 900, patient ? 30000 : allow_stall(3000));
		} else if (patient) {
			sleep_ms(1200);
		}
		/* When the time runs out, the data still goes. */
		if (!patient)
			meet();
		if (server)
			EQUAL(recv_rest(fd, 0), sent);
	}
}

TEST(stream_write_and_exit, TCP_TOO | CORE | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 1, &port), fd;
	long *sent = mmap(NULL, sizeof(*sent), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child;

	if (server) {
		fd = OK(accept(listener, NULL, NULL));
		*sent = exchange(0);
		EQUAL(recv_rest(fd, 0), *sent);
		return;
	}
	child = OK(fork());
	if (!child) {
		*sent = fill(dial(SERVER_IP, port), 0);
		_exit(0);
	}
	join_child(child);
	exchange(*sent);
}

/* What cannot be delivered in time ends in a reset, and never in a false end of file. */
TEST(stream_orphan_gives_up, ANY_FABRIC)
{
	long sent = 0, timeouts = counter("timeouts");
	int fd = pair();

	if (client) {
		set_sysctl("linger_ms", 500);
		sent = fill(fd, 0);
		close(fd);
		EVENTUALLY(counter("timeouts") > timeouts);
	}
	sent += exchange(sent);
	if (server)
		recv_until_reset(fd, sent);
}

TEST(stream_orphan_serves_slow_reader, ANY_FABRIC)
{
	int fd = pair();

	if (client) {
		set_sysctl("linger_ms", 1500);
		send_pattern(fd, 0, 256 * KIB);
		close(fd);
		return;
	}
	for (long done = 0; done < 256 * KIB; done += 16 * KIB) {
		sleep_ms(200);
		recv_pattern(fd, done, 16 * KIB);
	}
	recv_eof(fd);
}

/* Both ends close, shut down and reset in every order, with data on its way. */
TEST(stream_close_races, TCP_TOO | BOTH_QUEUES | ANY_HOST)
{
	int port, listener = serve(SERVER_IP, 16, &port);

	for (long i = 0; i < scaled(100, 500, 5000); i++) {
		int fd = server ? OK(accept(listener, NULL, NULL)) : new_socket(SERVER_IP, 0);
		long len;

		if (client && connect_to(fd, SERVER_IP, port))
			CHECK(errno == ECONNRESET || errno == EPIPE);
		if (random() % 2)
			send(fd, pattern(0), 1 + random() % 50000, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (random() % 3 == 0)
			shutdown(fd, random() % 3);
		len = random() % 2 ? recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT) : 0;
		if (len > 0)
			verify(buffer, 0, len);
		if (random() % 4 == 0)
			set_linger(fd, 0);
		close(fd);
		meet();
	}
	round_trip(pair());
}
