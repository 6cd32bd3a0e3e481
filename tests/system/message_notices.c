// SPDX-License-Identifier: GPL-2.0-only
/* No silent loss. SIGPIPE is left fatal, since none of these sends may raise it. */
#include "messages.h"

#define CLOSING_PORT	5011
#define FINISHING_PORT	5012

TEST(message_notice_of_refusal, ANY_HOST)
{
	struct address closed = address(OTHER_IP, UNUSED_PORT);
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);
	struct sluice_peer peer;

	for (int i = 0; i < 2; i++) {
		SEND(fd, &closed, 1, 10);
		EQUAL(await_events(fd, 0) & ~POLLIN, POLLOUT | POLLERR);
		FAILS(try_send(fd, &closed, 2, 10, 0), ECONNREFUSED);
		FAILS(try_send(fd, &closed, 2, 10, 0), ECONNREFUSED);
		peer = PEER(fd, &closed);
		EQUAL(peer.state, SLUICE_PEER_GONE);
		EQUAL(peer.error, ECONNREFUSED);
		FAILS(flush_peer(fd, peer.id, 0), ECONNREFUSED);

		/* It is nothing to the other peer, for which a flush of all still waits. */
		EQUAL(get_int(fd, SOL_SOCKET, SO_ERROR), 0);
		SEND(fd, &other, 3, 20 * KIB);
		FAILS(flush_peer(fd, 0, 0), ECONNREFUSED);
		EQUAL(PEER(fd, &other).delivered, i + 1);
		OK(flush_peer(fd, PEER(fd, &other).id, 0));
		RECV(fd, 3, 20 * KIB);

		peer = NOTICE(fd, ECONNREFUSED, 1, 0);
		CHECK(peer_is(&peer, &closed));
		EQUAL(peer.delivered, 0);
		EQUAL(events_now(fd) & ~POLLIN, POLLOUT);
		NO_EVENT(fd);
		FLUSH(fd);
		CHECK(!knows_peer(fd, &closed));
	}
}

TEST(message_notice_of_missing_device, ANY_FABRIC)
{
	struct address plain_network = address(server ? "10.0.0.2" : "10.0.0.1", UNUSED_PORT);
	int fd = message_socket("0.0.0.0");

	SEND(fd, &plain_network, 1, 10);
	NOTICE(fd, ENODEV, 1, 0);
}

TEST(message_notice_of_close, CORE | ANY_HOST)
{
	int fd = endpoint(OWN_IP, server ? CLOSING_PORT : 0);
	struct address other = other_end(fd);
	struct sluice_peer peer;

	if (server) {
		meet();
		RECV(fd, 1, 10);
		RECV(fd, 2, 10);
		/* Looking is not reading. */
		EQUAL(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC), 10);
		SEND(fd, &other, 7, 10);
		close(fd);
		fd = endpoint(OWN_IP, CLOSING_PORT);
		meet();
		RECV(fd, 8, 10);
		return;
	}
	for (int tag = 1; tag <= 5; tag++)
		SEND(fd, &other, tag, 10);
	FLUSH(fd);
	meet();
	meet();
	await_events(fd, 0);
	/* A socket has the port again, but the gap is not known yet. */
	FAILS(try_send(fd, &other, 6, 10, 0), EPIPE);
	RECV(fd, 7, 10);
	NO_MESSAGE(fd);
	peer = NOTICE(fd, EPIPE, 5, 2);
	CHECK(peer_is(&peer, &other));
	EQUAL(peer.delivered, 5);

	SEND(fd, &other, 8, 10);
	FLUSH(fd);
	EQUAL(PEER(fd, &other).sent, 1);
	CHECK(PEER(fd, &other).instance != peer.instance);
	NO_EVENT(fd);
}

TEST(message_notice_without_loss_is_withdrawn, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, server ? FINISHING_PORT : 0);
	struct address other = other_end(fd);

	if (server) {
		RECV(fd, 1, 10);
		close(fd);
		fd = endpoint(OWN_IP, FINISHING_PORT);
		meet();
		RECV(fd, 2, 10);
		return;
	}
	SEND(fd, &other, 1, 10);
	await_events(fd, 0);
	FLUSH(fd);
	meet();
	SEND(fd, &other, 2, 10);
	EQUAL(events_now(fd), POLLOUT);
	FLUSH(fd);
	NO_EVENT(fd);
}

TEST(message_notice_wakes_send_and_flush, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);
	pid_t child;

	narrow(fd);
	meet();
	if (server) {
		await_events(fd, POLLIN);
		meet();
		/* Either order must work, but the one of interest has them asleep. */
		sleep_ms(100);
		close(fd);
		return;
	}
	jam(fd, &other);
	child = OK(fork());
	if (!child) {
		FAILS(flush_peer(fd, 0, 0), EPIPE);
		_exit(0);
	}
	meet();
	FAILS(try_send(fd, &other, 9, 10, 0), EPIPE);
	join_child(child);
	BETWEEN(NOTICE(fd, EPIPE, JAM_MESSAGES, 0).delivered, 0, 3);
}

TEST(message_notices_of_removal, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct sluice_peer peer, notice;
	struct address other;
	struct events events;

	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, ALL_EVENTS);
	set_int(fd, SOL_SLUICE, SLUICE_SO_RECV_PEER, 1);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	other = other_end(fd);
	/* In turn, so that one channel serves both: with two, a peer may be seen to leave twice. */
	if (server)
		RECV(fd, 1, 10);
	SEND(fd, &other, 1, 10);
	SEND(fd, &other, 2, 10);
	FLUSH(fd);
	if (client)
		RECV(fd, 1, 10);
	EVENTS(fd, SLUICE_EVENT_JOIN);
	EVENTUALLY(PEER(fd, &other).read == 1);
	meet();

	if (server) {
		meet();
		RECV(fd, 2, 10);
		events = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_LEAVE);
		EQUAL(events.notice.error, EPIPE);
		CHECK(events.notice.peer.flags & SLUICE_PEER_F_FINAL);
		EQUAL(events.notice.peer.sent, 2);
		EQUAL(events.notice.peer.read, 1);
		/* The third message is missing, so this was no orderly leave. */
		CHECK(events.leave.error);
		NO_MESSAGE(fd);
		SEND(fd, &other, 4, 10);
		return;
	}
	EQUAL(try_send(fd, &other, 3, 10, MSG_MORE), 10);
	OK(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, &peer));
	NO_MESSAGE(fd);
	notice = NOTICE(fd, ECANCELED, 3, 1);
	CHECK(notice.id == peer.id && peer_is(&notice, &other));
	EQUAL(notice.delivered, 2);
	NO_EVENT(fd);
	CHECK(!knows_peer(fd, &other));
	meet();

	CHECK(RECV(fd, 4, 10).peer != peer.id);
	EQUAL(EVENTS(fd, SLUICE_EVENT_JOIN).join.peer.instance, peer.instance);
	FAILS(try_send_id(fd, NULL, peer.id, 9, 10, 0), ENOENT);
}

static int reach_for_absent_host(void)
{
	struct address absent = address(ABSENT_IP, UNUSED_PORT);
	int fd = endpoint(OWN_IP, 0);

	set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 60000);
	SEND(fd, &absent, 1, 10);
	EQUAL(PEER(fd, &absent).state, SLUICE_PEER_CONNECTING);
	EQUAL(PEER(fd, &absent).instance, 0);
	return fd;
}

TEST(message_notices_of_silent_hosts, ANY_FABRIC)
{
	int fd = endpoint(OWN_IP, 0), patient, absent;
	struct address other = other_end(fd);
	struct events events;

	/* This restores the settings too, and later tests get no pending retransmissions. */
	reload_afterwards();
	write_text("/proc/sys/net/sluice/links_per_peer", "1");
	patient = message_pair();
	set_int(patient, IPPROTO_TCP, TCP_USER_TIMEOUT, 60000);
	message_round_trip(fd, &other);
	SEND(fd, &other, 2, 10);
	FLUSH(fd);
	EVENTUALLY(PEER(fd, &other).read == 1);
	meet();

	if (server) {
		go_silent();
		meet();
		meet();
		end_silence();
		/* The patient socket kept the link, over which the other end's reset comes. */
		NOTICE(fd, ECONNRESET, 2, 1);
		meet();
		RECV(fd, 2, 10);
		message_round_trip(patient, NULL);
		return;
	}
	absent = reach_for_absent_host();
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_LEAVE);
	meet();
	write_text("/proc/sys/net/sluice/timeout_ms", "1500");
	SEND(fd, &other, 3, 10);
	FAILS(flush_peer(fd, 0, 0), ETIMEDOUT);
	meet();

	FAILS(try_send(fd, &other, 4, 10, 0), ETIMEDOUT);
	/* The reset may wait for the link, and then tells what has been read by that time. */
	meet();
	RECV(fd, 2, 10);
	events = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_LEAVE);
	EQUAL(events.leave.error, ETIMEDOUT);
	EQUAL(events.notice.error, ETIMEDOUT);
	EQUAL(events.notice.peer.sent, 3);
	EQUAL(events.notice.peer.delivered, 2);
	EQUAL(events.notice.peer.read, 1);
	EQUAL(events.notice.peer.flags & SLUICE_PEER_F_FINAL, 0);
	NOTICE(absent, EHOSTUNREACH, 1, 0);
	message_round_trip(patient, NULL);
}

/* The old channel still has messages unread when the new one brings more. */
TEST(message_order_holds_across_a_gap, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other;

	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, server ? ALL_EVENTS : 0);
	other = other_end(fd);
	for (int tag = 0; client && tag < 6; tag++) {
		SEND(fd, &other, tag, 10);
		FLUSH(fd);
		if (tag == 2)
			OK(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, NULL));
	}
	meet();
	if (client) {
		meet();
		close(fd);
		return;
	}
	EVENTS(fd, SLUICE_EVENT_JOIN);
	for (int tag = 0; tag < 6; tag++)
		RECV(fd, tag, 10);
	EQUAL(EVENTS(fd, SLUICE_EVENT_LEAVE).leave.error, ECONNRESET);
	EVENTS(fd, SLUICE_EVENT_JOIN);
	meet();
	EQUAL(EVENTS(fd, SLUICE_EVENT_LEAVE).leave.error, 0);
}

TEST(message_unread_leave_keeps_its_error, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other;

	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_LEAVE);
	other = other_end(fd);
	for (int tag = 0; tag < 2; tag++) {
		if (server) {
			RECV(fd, tag, 10);
			EVENTUALLY(PEER(fd, &other).state == SLUICE_PEER_GONE);
		} else {
			SEND(fd, &other, tag, 10);
			FLUSH(fd);
			OK(tag ? close(fd) :
				 peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, NULL));
		}
		meet();
	}
	if (server)
		EQUAL(EVENTS(fd, SLUICE_EVENT_LEAVE).leave.error, ECONNRESET);
}

TEST(message_notice_of_no_loss_is_replaced, ANY_FABRIC | ANY_HOST)
{
	struct address late = address(SERVER_IP, UNUSED_PORT + 5);
	int fd = client ? endpoint(OWN_IP, 0) : -1;

	if (server) {
		meet();
		fd = endpoint(OWN_IP, port_of(&late));
		meet();
		close(fd);
		return;
	}
	add_peer(fd, &late);
	CHECK(await_events(fd, 0) & POLLERR);
	meet();
	EVENTUALLY(PEER(fd, &late).state == SLUICE_PEER_UP);
	meet();
	EVENTUALLY(PEER(fd, &late).state == SLUICE_PEER_GONE);
	CHECK(NOTICE(fd, EPIPE, 0, 0).flags & SLUICE_PEER_F_FINAL);
	NO_EVENT(fd);
}

TEST(message_notice_of_abortive_close, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	message_round_trip(fd, &other);
	meet();
	if (server) {
		set_linger(fd, 0);
		close(fd);
		return;
	}
	EQUAL(NOTICE(fd, ECONNRESET, 1, 1).flags & SLUICE_PEER_F_FINAL, 0);
}
