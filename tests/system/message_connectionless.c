// SPDX-License-Identifier: GPL-2.0-only
/* Sockets that only bind: addresses, replies, turns, and what outlives the sender. */
#include "messages.h"

/* The server answers whoever asks, and the client checks who answered. */
static void ask(int fd, const char *ip, int port, const char *seen_as)
{
	struct address to = address(ip, port), from;

	if (server) {
		from = RECV(fd, 1, 5000).from;
		to = address(seen_as, exchange(0));
		CHECK(same_address(&from, &to));
		SEND(fd, &from, 2, 5000);
		return;
	}
	fd = message_socket(ip);
	SEND(fd, &to, 1, 5000);
	exchange(local_port(fd));
	from = RECV(fd, 2, 5000).from;
	CHECK(same_address(&from, &to));
}

TEST(message_ipv6_and_fallback_stack, SLUICE_ONLY)
{
	int fallback = endpoint("::", 0), only = message_socket("::");
	int port = exchange(local_port(fallback));
	struct address to;

	ask(fallback, SERVER_IP, port, "::ffff:" CLIENT_IP);
	ask(fallback, "::ffff:10.2.0.1", port, "::ffff:10.2.0.2");
	ask(fallback, "fd01::1", port, "fd01::2");

	set_int(only, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	OK(bind_to(only, "::", 0));
	port = exchange(local_port(only));
	ask(only, "fd01::1", port, "fd01::2");
	if (client) {
		int fd = message_socket(SERVER_IP);

		to = address(SERVER_IP, port);
		SEND(fd, &to, 1, 1);
		NOTICE(fd, ECONNREFUSED, 1, 0);
		to = address("fd01::1", port);
		SEND(message_dial(&to), NULL, 3, 10);
	} else {
		RECV(only, 3, 10);
	}
}

static void within_the_host(const char *ip)
{
	int fd = endpoint(ip, 0), second = endpoint(ip, 0), listener = message_listener(ip, 1);
	struct address own = own_address(fd), to = own_address(listener), from;

	/* To itself, with the last one announced. */
	for (long len = 0; len <= 40000; len += 20000)
		SEND(fd, &own, len, len);
	for (long len = 0; len <= 40000; len += 20000) {
		from = RECV(fd, len, len).from;
		CHECK(same_address(&from, &own));
	}
	FLUSH(fd);
	EQUAL(PEER(fd, &own).delivered, 3);
	EQUAL(socket_entry(fd).peers, 1);

	SEND(second, &own, 1, 100 * KIB);
	from = RECV(fd, 1, 100 * KIB).from;
	EQUAL(port_of(&from), local_port(second));
	SEND(fd, &from, 2, 10);
	RECV(second, 2, 10);
	NO_EVENT(fd);

	fd = message_dial(&to);
	SEND(fd, NULL, 3, 100 * KIB);
	close(fd);
	fd = OK(accept(listener, NULL, NULL));
	RECV(fd, 3, 100 * KIB);
	RECV_END(fd);
}

TEST(message_to_own_adapter, LOCALHOST)
{
	within_the_host(OWN_IP);
}

TEST(message_localhost, LOCALHOST | ANY_FABRIC)
{
	struct address to, from;
	int hub, fd;

	enter_new_namespace();
	within_the_host("127.0.0.1");
	within_the_host("::1");

	/* The route back would choose 127.0.0.1. */
	hub = endpoint("0.0.0.0", 0);
	fd = endpoint("127.0.0.1", 0);
	to = address("127.0.0.5", local_port(hub));
	SEND(fd, &to, 1, 10);
	from = RECV(hub, 1, 10).from;
	SEND(hub, &from, 2, 10);
	from = RECV(fd, 2, 10).from;
	CHECK(same_address(&from, &to));
}

TEST(message_bad_destinations, ANY_FABRIC)
{
	struct address to = address(OTHER_IP, 0);
	int fd;

	/* It has no route but to itself. */
	enter_new_namespace();
	fd = endpoint("0.0.0.0", 0);
	EQUAL(events_now(fd), POLLOUT);
	NO_MESSAGE(fd);
	FAILS(try_send(fd, NULL, 1, 1, 0), EDESTADDRREQ);
	FAILS(write(fd, "x", 1), EDESTADDRREQ);
	FAILS(try_send_id(fd, NULL, 1ULL << 32 | 7, 1, 1, 0), ENOENT);
	to = address(OTHER_IP, UNUSED_PORT);
	FAILS(try_send(fd, &to, 1, 1, 0), ENETUNREACH);
	to = address("127.0.0.1", 0);
	FAILS(try_send(fd, &to, 1, 1, 0), EINVAL);
	to = address("::1", UNUSED_PORT);
	FAILS(try_send(fd, &to, 1, 1, 0), EAFNOSUPPORT);
	to = address("127.0.0.1", UNUSED_PORT);
	to.len--;
	FAILS(try_send(fd, &to, 1, 1, 0), EINVAL);

	NO_EVENT(fd);
	EQUAL(socket_entry(fd).peers, 0);
}

TEST(message_senders_take_turns, ANY_FABRIC | ANY_HOST)
{
	enum { SENDERS = 4, EACH = 5 };
	int hub = endpoint(OWN_IP, 0);
	struct address other = other_end(hub);

	for (int i = 0; client && i < SENDERS; i++) {
		int fd = message_socket(OWN_IP);

		for (int turn = 0; turn < EACH; turn++)
			SEND(fd, &other, turn * SENDERS + i, 1 + 200 * i);
		FLUSH(fd);
	}
	meet();
	for (int turn = 0; server && turn < EACH; turn++) {
		unsigned int served = 0;

		for (int i = 0; i < SENDERS; i++) {
			struct message message = RECV_ANY(hub);

			EQUAL(message.tag / SENDERS, turn);
			EQUAL(message.len, 1 + 200 * (message.tag % SENDERS));
			served |= 1U << message.tag % SENDERS;
		}
		EQUAL(served, (1U << SENDERS) - 1);
	}
}

TEST(message_send_and_exit, CORE | ANY_HOST)
{
	int hub = endpoint(OWN_IP, 0);
	struct address other = other_end(hub);

	narrow(hub);
	set_int(hub, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_LEAVE);
	/* First it is gone before its channel has opened, then with most of it still to send. */
	for (int much = 0; much < 2; much++) {
		meet();
		if (client) {
			pid_t child = OK(fork());

			if (!child) {
				int fd = message_socket(OWN_IP);

				if (much)
					jam(fd, &other);
				else
					SEND(fd, &other, 7, 10);
				_exit(0);
			}
			join_child(child);
		}
		meet();
		if (client)
			continue;
		if (much)
			unjam(hub);
		else
			RECV(hub, 7, 10);
		EQUAL(EVENTS(hub, SLUICE_EVENT_LEAVE).leave.error, 0);
		NO_MESSAGE(hub);
	}
}

TEST(message_sends_finish_while_sender_is_stopped, ANY_FABRIC | ANY_HOST)
{
	int hub = endpoint(OWN_IP, 0), status;
	struct address other = other_end(hub);
	pid_t child;

	narrow(hub);
	meet();
	if (server) {
		meet();
		unjam(hub);
		meet();
		return;
	}
	child = OK(fork());
	if (!child) {
		jam(message_socket(OWN_IP), &other);
		raise(SIGSTOP);
		_exit(0);
	}
	OK(waitpid(child, &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
	meet();
	meet();
	OK(kill(child, SIGCONT));
	join_child(child);
}

static void linger_for_reader(int fd, const struct address *to)
{
	long start;

	narrow(fd);
	meet();
	if (client) {
		jam(fd, to);
		set_linger(fd, 1);
		start = now_ms();
		OK(close(fd));
		CHECK(now_ms() - start >= 900);
	}
	/* When the time runs out, the messages still go. */
	meet();
	if (server)
		unjam(fd);
}

static void linger_for_kernel(int fd, const struct address *to)
{
	long start = now_ms();
	struct message message;

	if (client) {
		SEND(fd, to, 1, 100 * KIB);
		set_linger(fd, 100);
		OK(close(fd));
		CHECK(now_ms() - start < 50000);
	}
	meet();
	if (server)
		EQUAL(try_recv(fd, &message, MSG_DONTWAIT), 100 * KIB);
}

TEST(message_close_lingers, ANY_FABRIC)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	linger_for_reader(fd, &other);
	on_both_kinds(linger_for_kernel);
}

TEST(message_bound_socket_receives_after_failed_connect, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, UNUSED_PORT + 6);
	struct address other = other_end(fd);

	if (server)
		FAILS(connect_to(fd, OTHER_IP, UNUSED_PORT), ECONNREFUSED);
	meet();
	if (client) {
		SEND(fd, &other, 1, 10);
		FLUSH(fd);
	}
	meet();
	if (server)
		RECV(fd, 1, 10);
}

TEST(message_shutdown_sends_what_is_held, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	if (server) {
		RECV(fd, 1, 10);
		return;
	}
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	EQUAL(try_send(fd, &other, 1, 10, MSG_MORE), 10);
	FAILS(shutdown(fd, SHUT_WR), ENOTCONN);
	FAILS(try_send(fd, &other, 2, 10, 0), EPIPE);
}
