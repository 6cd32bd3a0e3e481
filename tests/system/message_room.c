// SPDX-License-Identifier: GPL-2.0-only
/* Each destination has its own send buffer, and a full one holds up no other. */
#include "messages.h"

TEST(message_full_destination_blocks_only_itself, ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0), slow = endpoint(OWN_IP, 0);
	struct address other, full;
	pid_t child;

	narrow(slow);
	other = other_end(fd);
	full = other_end(slow);
	if (server) {
		message_round_trip(fd, &other);
		RECV(fd, 7, 100 * KIB);
		meet();
		unjam(slow);
		RECV(slow, 8, 10);
		return;
	}
	jam(fd, &full);
	FAILS(try_send(fd, &full, 9, 0, MSG_DONTWAIT), EAGAIN);

	interrupt_every(50);
	FAILS(try_send(fd, &full, 9, 10, 0), EINTR);
	FAILS(flush_peer(fd, 0, 0), EINTR);
	interrupt_every(0);
	set_timeout(fd, SO_SNDTIMEO, 50);
	FAILS(try_send(fd, &full, 9, 10, 0), EAGAIN);
	set_timeout(fd, SO_SNDTIMEO, 0);
	EQUAL(PEER(fd, &full).sent, JAM_MESSAGES);

	/* Not even a sender that sleeps in the same socket. */
	child = OK(fork());
	if (!child) {
		SEND(fd, &full, 8, 10);
		_exit(0);
	}
	message_round_trip(fd, &other);
	SEND(fd, &other, 7, 100 * KIB);
	OK(flush_peer(fd, PEER(fd, &other).id, 0));
	EQUAL(waitpid(child, NULL, WNOHANG), 0);
	meet();
	join_child(child);
	/* It did not ask to be told of room. */
	NO_EVENT(fd);
}

static void flush_waits_for_reader(int fd, const struct address *to)
{
	long start;

	narrow(fd);
	meet();
	if (server) {
		meet();
		unjam(fd);
		return;
	}
	jam(fd, to);
	set_nonblocking(fd);
	OK(flush_peer(fd, 0, SLUICE_FLUSH_NOWAIT));
	set_timeout(fd, SO_SNDTIMEO, 100);
	start = tick_ms();
	FAILS(flush_peer(fd, 0, 0), EAGAIN);
	CHECK(now_ms() - start >= 80);
	BETWEEN(PEER(fd, to).delivered, 0, 3);
	set_timeout(fd, SO_SNDTIMEO, 0);
	meet();
	FLUSH(fd);
	EQUAL(PEER(fd, to).delivered, JAM_MESSAGES);
}

TEST(message_flush_waits_for_room, ANY_FABRIC)
{
	on_both_kinds(flush_waits_for_reader);
}

/* Both guests call it. The client learns of the lack of room by sending, by asking, or not. */
static void fill_and_empty(int fd, const struct address *to, bool sends, bool asks)
{
	if (client) {
		jam(fd, to);
		if (sends)
			FAILS(try_send(fd, to, 9, 10, MSG_DONTWAIT), EAGAIN);
		if (asks)
			EQUAL(PEER(fd, to).room, 0);
	}
	meet();
	if (server)
		unjam(fd);
	else
		FLUSH(fd);
}

TEST(message_room_events, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0), second = endpoint(OWN_IP, 0);
	int size = get_int(fd, SOL_SOCKET, SO_SNDBUF);
	struct address other, newcomer;
	struct sluice_peer peer;

	narrow(fd);
	other = other_end(fd);
	newcomer = other_end(second);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_ROOM);
	fill_and_empty(fd, &other, false, false);
	NO_EVENT(fd);

	fill_and_empty(fd, &other, true, false);
	if (client) {
		await_events(fd, 0);
		set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_ROOM | SLUICE_EVENT_JOIN);
		add_peer(fd, &newcomer);
		EVENTUALLY(PEER(fd, &newcomer).state == SLUICE_PEER_UP);
	}

	/* The first event is unread, so it moves behind the newcomer's. */
	fill_and_empty(fd, &other, false, true);
	if (server)
		return;
	peer = EVENTS(fd, SLUICE_EVENT_JOIN).join.peer;
	CHECK(peer_is(&peer, &newcomer));
	peer = EVENTS(fd, SLUICE_EVENT_ROOM).room.peer;
	CHECK(peer_is(&peer, &other));
	BETWEEN(peer.room, size / 3, size);
	NO_EVENT(fd);
}

/* Held messages stay in the buffer, where they can be counted. */
TEST(message_takes_its_size_and_cost, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0), second = endpoint(OWN_IP, 0);
	struct address other = other_end(fd), untouched = other_end(second);
	long size = get_int(fd, SOL_SOCKET, SO_SNDBUF);

	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, FOREVER_USECS);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES, 100 * KIB);
	EQUAL(add_peer(fd, &other).room, size);
	SEND(fd, &other, 1, 0);
	EQUAL(PEER(fd, &other).room, size - SLUICE_MESSAGE_COST);
	SEND(fd, &other, 2, 1001);
	EQUAL(PEER(fd, &other).room, size - 1001 - 2 * SLUICE_MESSAGE_COST);
	EQUAL(add_peer(fd, &untouched).room, size);
	FLUSH(fd);
	EQUAL(PEER(fd, &other).room, size);
	RECV(fd, 1, 0);
	RECV(fd, 2, 1001);
}

/* Receipts and the opening of the channel may wake a sender once, so it tries again as a loop does. */
static void send_until_unwritable(int fd, const struct address *to)
{
	struct pollfd writable = { .fd = fd, .events = POLLOUT };
	int wakes = 0;

	do
		FAILS(try_send(fd, to, 9, 0, MSG_DONTWAIT), EAGAIN);
	while (OK(poll(&writable, 1, 200)) && ++wakes < 20);
	BETWEEN(wakes, 0, 19);
}

TEST(message_event_loop_sleeps, ANY_FABRIC)
{
	int fd = endpoint(OWN_IP, 0), wakes = 0;
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	struct sluice_event event;
	struct address other;

	if (server)
		narrow(fd);
	other = other_end(fd);
	if (server) {
		meet();
		unjam(fd);
		close(fd);
		return;
	}
	jam(fd, &other);
	send_until_unwritable(fd, &other);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_ROOM);
	EQUAL(events_now(fd), POLLOUT);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, 0);
	meet();
	CHECK(await_events(fd, POLLOUT) & POLLOUT);

	/* The peer closes. A loop that only receives is woken a few times, and the notice stays. */
	CHECK(await_events(fd, 0) & POLLERR);
	while (OK(poll(&readable, 1, 0)) && ++wakes < 10)
		NO_MESSAGE(fd);
	BETWEEN(wakes, 1, 3);
	OK(try_event(fd, &event));
	EQUAL(event.error, EPIPE);
}
