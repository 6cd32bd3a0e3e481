// SPDX-License-Identifier: GPL-2.0-only
/* Connected message sockets, and how they meet connectionless ones. */
#include "messages.h"

static volatile sig_atomic_t broken_pipes;

static void count_broken_pipe(int signal)
{
	(void)signal;
	broken_pipes++;
}

static struct address peer_address(int fd)
{
	struct address addr = { .len = sizeof(addr.v6) };

	OK(getpeername(fd, &addr.any, &addr.len));
	return addr;
}

TEST(message_connected_has_one_peer, ANY_FABRIC | ANY_HOST)
{
	int fd = message_pair();
	struct address other = other_end(fd), name = peer_address(fd);
	struct sluice_peer peer;
	char text[8];

	CHECK(same_address(&name, &other));
	EQUAL(tcp_state(fd), TCP_ESTABLISHED);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, ALL_EVENTS);
	FAILS(connect(fd, &other.any, other.len), EISCONN);
	FAILS(listen(fd, 1), EINVAL);
	FAILS(try_send(fd, &other, 1, 1, 0), EISCONN);
	FAILS(try_send_id(fd, NULL, 1, 1, 1, 0), EISCONN);
	FAILS(peer_ioctl(fd, SLUICE_IOC_ADD_PEER, &other, 0, NULL), EISCONN);
	FAILS(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, NULL), EISCONN);

	EQUAL(write(fd, payload(0, 0), 5), 5);
	EQUAL(write(fd, payload(0, 0), 3), 3);
	FLUSH(fd);
	peer = PEER(fd, NULL);
	CHECK(peer_is(&peer, &other) && peer.instance);
	EQUAL(peer.id, 0);
	EQUAL(peer.state, SLUICE_PEER_UP);
	EQUAL(peer.sent, 2);
	EQUAL(peer.delivered, 2);
	EQUAL(peer.read, 0);
	meet();
	EQUAL(read(fd, text, sizeof(text)), 5);
	verify_payload(text, 0, 5);
	RECV(fd, 0, 3);

	/* A full buffer shows in poll, and its emptying is no event. */
	narrow(fd);
	meet();
	if (client) {
		jam(fd, NULL);
		FAILS(try_send(fd, NULL, 9, 0, MSG_DONTWAIT), EAGAIN);
		EQUAL(PEER(fd, NULL).room, 0);
		EQUAL(events_now(fd), 0);
	}
	meet();
	if (server)
		unjam(fd);
	else
		EQUAL(await_events(fd, POLLOUT), POLLOUT);
	NO_EVENT(fd);
}

TEST(message_connected_half_close, CORE | ANY_HOST)
{
	int fd = message_pair();

	if (client) {
		SEND(fd, NULL, 1, 50 * KIB);
		SEND(fd, NULL, 2, 0);
		OK(shutdown(fd, SHUT_WR));
		FAILS(try_send(fd, NULL, 3, 1, MSG_NOSIGNAL), EPIPE);
		RECV(fd, 4, 50 * KIB);
		RECV(fd, 0, 0);
		RECV_END(fd);
	} else {
		RECV(fd, 1, 50 * KIB);
		RECV(fd, 2, 0);
		RECV_END(fd);
		EQUAL(events_now(fd), POLLIN | POLLOUT | POLLRDHUP);
		SEND(fd, NULL, 4, 50 * KIB);
		EQUAL(send(fd, "", 0, 0), 0);
		OK(shutdown(fd, SHUT_WR));
	}
	EVENTUALLY(tcp_state(fd) == TCP_CLOSE);
	RECV_END(fd);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	NO_EVENT(fd);
}

TEST(message_connected_send_after_close, ANY_FABRIC | ANY_HOST)
{
	int fd = message_pair();

	message_round_trip(fd, NULL);
	if (server) {
		close(fd);
		return;
	}
	signal(SIGPIPE, count_broken_pipe);
	RECV_END(fd);
	FAILS(try_send(fd, NULL, 1, 1, 0), EPIPE);
	EQUAL(broken_pipes, 1);
	FAILS(try_send(fd, NULL, 1, 1, MSG_NOSIGNAL), EPIPE);
	EQUAL(broken_pipes, 1);
	NO_EVENT(fd);
}

TEST(message_connected_close_with_unread, ANY_FABRIC | ANY_HOST)
{
	int fd = message_pair();
	struct sluice_event notice;
	struct message message;

	if (client) {
		narrow(fd);
		SEND(fd, NULL, 1, 10);
		SEND(fd, NULL, 2, 10);
		FLUSH(fd);
	}
	meet();
	if (server) {
		RECV(fd, 1, 10);
		jam(fd, NULL);
		close(fd);
	}
	meet();
	if (server)
		return;
	unjam(fd);
	FAILS(try_recv(fd, &message, 0), ECONNRESET);
	notice = EVENTS(fd, SLUICE_EVENT_NOTICE).notice;
	CHECK(notice.error == EPIPE || notice.error == ECONNRESET);
	CHECK(notice.peer.flags & SLUICE_PEER_F_FINAL);
	EQUAL(notice.peer.sent, 2);
	EQUAL(notice.peer.delivered, 2);
	EQUAL(notice.peer.read, 1);
	NO_EVENT(fd);
}

TEST(message_connected_reset, ANY_FABRIC | ANY_HOST)
{
	int fd = message_pair();
	struct message message;

	for (int tag = 1; tag <= 3; tag++)
		SEND(fd, NULL, tag, 10);
	FLUSH(fd);
	RECV(fd, 1, 10);
	EVENTUALLY(PEER(fd, NULL).read == 1);
	meet();
	if (server) {
		set_linger(fd, 0);
		close(fd);
		return;
	}
	CHECK(await_events(fd, 0) & POLLERR);
	RECV(fd, 2, 10);
	RECV(fd, 3, 10);
	FAILS(try_recv(fd, &message, 0), ECONNRESET);
	EQUAL(NOTICE(fd, ECONNRESET, 3, 1).delivered, 3);
	FAILS(try_send(fd, NULL, 4, 1, MSG_NOSIGNAL), EPIPE);
	NO_EVENT(fd);
}

TEST(message_connect_refused, ANY_FABRIC)
{
	int stream = listen_on(OWN_IP, 0, 1), port = exchange(local_port(stream));
	int fd = message_socket(OWN_IP), listener;
	long pings = counter("pings");

	meet();
	/* Streams and messages each have their own ports. */
	FAILS(connect_to(fd, OTHER_IP, port), ECONNREFUSED);
	FAILS(connect_to(message_socket(OWN_IP), OTHER_IP, 0), ECONNREFUSED);
	meet();
	CHECK(counter("pings") > pings);
	listener = endpoint(OWN_IP, local_port(stream));
	FAILS(bind_to(message_socket(OWN_IP), OWN_IP, local_port(stream)), EADDRINUSE);
	OK(listen(listener, 1));
	close(stream);
	meet();
	FAILS(connect_to(new_socket(OWN_IP, 0), OTHER_IP, port), ECONNREFUSED);

	/* The refused socket can be used again. */
	set_nonblocking(fd);
	FAILS(connect_to(fd, OTHER_IP, port), EINPROGRESS);
	EQUAL(await_events(fd, POLLOUT), POLLOUT);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
	SEND(fd, NULL, 1, 10);
	EQUAL(await_events(listener, POLLIN), POLLIN);
	RECV(OK(accept(listener, NULL, NULL)), 1, 10);
}

TEST(message_connect_to_connectionless, ANY_FABRIC | ANY_HOST)
{
	int hub = endpoint(OWN_IP, 0), fd;
	struct address other = other_end(hub);
	struct message message;

	if (server) {
		message = RECV(hub, 1, 10);
		EQUAL(port_of(&message.from), exchange(0));
		SEND(hub, &message.from, 2, 40 * KIB);
		close(hub);
		return;
	}
	fd = message_dial(&other);
	SEND(fd, NULL, 1, 10);
	exchange(local_port(fd));
	RECV(fd, 2, 40 * KIB);
	RECV_END(fd);
}

/* Two senders come before listen() and one after. Each one's tag is its port. */
TEST(message_listener_takes_over_senders, ANY_FABRIC | ANY_HOST)
{
	enum { SENDERS = 3, CONNECTED = 1 };
	int hub = endpoint(OWN_IP, 0), fds[SENDERS];
	struct address other = other_end(hub);

	for (int i = 0; i < SENDERS; i++) {
		if (i == SENDERS - 1) {
			meet();
			if (server)
				OK(listen(hub, SENDERS));
			meet();
		}
		if (server)
			continue;
		fds[i] = i == CONNECTED ? message_dial(&other) : endpoint(OWN_IP, 0);
		SEND(fds[i], i == CONNECTED ? NULL : &other, local_port(fds[i]), 10);
		FLUSH(fds[i]);
		SEND(fds[i], i == CONNECTED ? NULL : &other, local_port(fds[i]), 40 * KIB);
	}

	for (int i = 0; server && i < SENDERS; i++) {
		struct address from = { .len = sizeof(from.v6) };

		fds[i] = OK(accept(hub, &from.any, &from.len));
		RECV(fds[i], port_of(&from), 10);
		RECV(fds[i], port_of(&from), 40 * KIB);
		SEND(fds[i], NULL, port_of(&from), 20);
	}
	for (int i = 0; client && i < SENDERS; i++) {
		struct message reply = RECV(fds[i], local_port(fds[i]), 20);

		CHECK(i == CONNECTED || same_address(&reply.from, &other));
		NO_EVENT(fds[i]);
		close(fds[i]);
	}
	for (int i = 0; server && i < SENDERS; i++)
		RECV_END(fds[i]);
}

TEST(message_use_makes_a_socket_connectionless, ANY_FABRIC | ANY_HOST)
{
	int sender = message_socket(OWN_IP), receiver = endpoint(OWN_IP, 0);
	int fds[] = { sender, receiver, endpoint(OWN_IP, 0) };
	struct address other = other_end(receiver);

	SEND(sender, &other, 1, 10);
	RECV(receiver, 1, 10);
	add_peer(fds[2], &other);
	for (int i = 0; i < COUNT(fds); i++) {
		FAILS(listen(fds[i], 1), EINVAL);
		FAILS(connect(fds[i], &other.any, other.len), EINVAL);
		EQUAL(socket_entry(fds[i]).state, TCP_CLOSE);
	}
}
