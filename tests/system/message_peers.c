// SPDX-License-Identifier: GPL-2.0-only
/* Peers: their ids, their events, and how they are added, idle and forgotten. */
#include "messages.h"

#define RETURNING_PORT	5001
#define RESTARTING_PORT	5002

static int watchful_endpoint(int port)
{
	int fd = endpoint(OWN_IP, port);

	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, ALL_EVENTS);
	set_int(fd, SOL_SLUICE, SLUICE_SO_RECV_PEER, 1);
	return fd;
}

static bool is_idle(int fd, const struct address *addr)
{
	struct sluice_peer peer = PEER(fd, addr);

	return peer.state == SLUICE_PEER_IDLE && peer.read == peer.sent;
}

TEST(message_peer_ids, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);
	struct sluice_peer peer, by_id;
	uint64_t stale;

	FAILS(peer_ioctl(fd, SLUICE_IOC_GET_PEER, &other, 0, NULL), ENOENT);
	FAILS(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, NULL), ENOENT);
	FLUSH(fd);
	meet();

	/* Both open a channel at once, and each ends up with one peer. */
	SEND(fd, &other, 1, 10);
	EQUAL(RECV(fd, 1, 10).peer, 0);
	FLUSH(fd);
	peer = PEER(fd, &other);
	CHECK(peer.id && peer.instance && peer_is(&peer, &other));
	CHECK((uint64_t)exchange(peer.instance) != peer.instance);
	BETWEEN(SLUICE_PEER_INDEX(peer.id), 0, 1);
	EQUAL(peer.state, SLUICE_PEER_UP);
	EQUAL(peer.flags, 0);
	EQUAL(peer.error, 0);
	EQUAL(socket_entry(fd).peers, 1);
	OK(peer_ioctl(fd, SLUICE_IOC_GET_PEER, NULL, peer.id, &by_id));
	CHECK(peer_is(&by_id, &other));

	set_int(fd, SOL_SLUICE, SLUICE_SO_RECV_PEER, 1);
	FAILS(try_send_id(fd, &other, peer.id, 9, 10, 0), EINVAL);
	EQUAL(try_send_id(fd, NULL, peer.id, 2, 10, 0), 10);
	EQUAL(RECV(fd, 2, 10).peer, peer.id);
	OK(flush_peer(fd, peer.id, 0));
	EQUAL(add_peer(fd, &other).id, peer.id);
	/* Nobody asked for events. */
	NO_EVENT(fd);

	stale = peer.id + (1ULL << 32);
	FAILS(peer_ioctl(fd, SLUICE_IOC_GET_PEER, &other, stale, NULL), ENOENT);
	FAILS(peer_ioctl(fd, SLUICE_IOC_ADD_PEER, NULL, stale, NULL), ENOENT);
	FAILS(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, NULL, stale, NULL), ENOENT);
	FAILS(try_send_id(fd, NULL, stale, 9, 10, 0), ENOENT);
	FAILS(flush_peer(fd, stale, 0), ENOENT);

	FAILS(flush_peer(fd, 0, SLUICE_FLUSH_NOWAIT << 1), EINVAL);
	FAILS(ioctl(fd, SLUICE_IOC_FLUSH, &(struct sluice_flush_args){ .reserved = 1 }), EINVAL);
	by_id = (struct sluice_peer){ .id = peer.id, .flags = 1U << 31 };
	FAILS(ioctl(fd, SLUICE_IOC_GET_PEER, &by_id), EINVAL);
	by_id = (struct sluice_peer){ .id = peer.id, .reserved = 1 };
	FAILS(ioctl(fd, SLUICE_IOC_GET_PEER, &by_id), EINVAL);
	FAILS(ioctl(fd, SLUICE_IOC_GET_PEER, NULL), EFAULT);
	other = address(OTHER_IP, 0);
	FAILS(peer_ioctl(fd, SLUICE_IOC_ADD_PEER, &other, 0, NULL), EINVAL);
}

TEST(message_peer_index_is_reused, ANY_FABRIC | ANY_HOST)
{
	int fd = endpoint(OWN_IP, 0), target = endpoint(OWN_IP, 0);
	struct address other = other_end(target);
	uint64_t ids[20];

	for (int i = 0; i < COUNT(ids); i++) {
		ids[i] = add_peer(fd, &other).id;
		BETWEEN(SLUICE_PEER_INDEX(ids[i]), 0, 2);
		for (int old = 0; old < i; old++)
			FAILS(peer_ioctl(fd, SLUICE_IOC_GET_PEER, NULL, ids[old], NULL), ENOENT);
		OK(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, NULL, ids[i], NULL));
		EQUAL(NOTICE(fd, ECANCELED, 0, 0).id, ids[i]);
	}
}

static void come_and_go(void)
{
	long refusals = counter("refusals");
	struct address from;
	int fd;

	meet();
	/* It is asked again and again. */
	EVENTUALLY(counter("refusals") >= refusals + 3);
	meet();
	meet();
	fd = endpoint(SERVER_IP, RETURNING_PORT);
	from = RECV(fd, 2, 10).from;
	OK(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &from, 0, NULL));
	meet();
	close(fd);
	meet();
	RECV(endpoint(SERVER_IP, RETURNING_PORT), 3, 10);
}

TEST(message_added_peer_comes_and_goes, ANY_FABRIC)
{
	struct address to = address(SERVER_IP, RETURNING_PORT);
	struct sluice_peer first, peer;
	struct events events;
	long start;
	int fd;

	if (server) {
		come_and_go();
		return;
	}
	fd = watchful_endpoint(0);
	meet();
	first = add_peer(fd, &to);
	EQUAL(first.instance, 0);
	EQUAL(NOTICE(fd, ECONNREFUSED, 0, 0).id, first.id);
	meet();

	/* It stays away, which is news only if it is sent to. */
	NO_EVENT(fd);
	peer = add_peer(fd, &to);
	EQUAL(peer.id, first.id);
	EQUAL(peer.state, SLUICE_PEER_GONE);
	EQUAL(peer.error, ECONNREFUSED);
	SEND(fd, &to, 1, 10);
	NOTICE(fd, ECONNREFUSED, 1, 0);
	meet();

	start = now_ms();
	peer = EVENTS(fd, SLUICE_EVENT_JOIN).join.peer;
	note("reached %ld ms after it had bound", now_ms() - start);
	BETWEEN(now_ms() - start, 0, 1600 + 5000);
	CHECK(peer.id == first.id && peer.instance);
	EQUAL(peer.state, SLUICE_PEER_UP);
	EQUAL(peer.error, 0);
	first = peer;

	/* It removes this socket, which comes back to the same instance. */
	SEND(fd, &to, 2, 10);
	events = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_LEAVE | SLUICE_EVENT_JOIN);
	EQUAL(events.notice.error, EPIPE);
	EQUAL(events.notice.peer.read, 1);
	CHECK(events.join.peer.id == first.id && events.join.peer.instance == first.instance);
	meet();

	events = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_LEAVE);
	EQUAL(events.notice.error, EPIPE);
	EQUAL(events.leave.error, 0);
	EQUAL(PEER(fd, &to).state, SLUICE_PEER_GONE);
	meet();

	peer = EVENTS(fd, SLUICE_EVENT_RESTART).restart.peer;
	CHECK(peer.id == first.id && peer.instance && peer.instance != first.instance);
	EQUAL(peer.state, SLUICE_PEER_UP);
	SEND(fd, &to, 3, 10);
	FLUSH(fd);
	EQUAL(PEER(fd, &to).delivered, 1);
	NO_EVENT(fd);
}

TEST(message_peer_leaves_after_its_last_message, ANY_FABRIC | ANY_HOST)
{
	int fd = watchful_endpoint(0);
	struct address other = other_end(fd);
	struct sluice_event leave;
	struct sluice_peer peer;

	if (client) {
		SEND(fd, &other, 1, 10);
		SEND(fd, &other, 2, 0);
		set_linger(fd, 60);
		close(fd);
	}
	meet();
	if (client)
		return;
	EQUAL(events_now(fd), POLLIN | POLLOUT | POLLERR);
	FAILS(recv(fd, &leave, sizeof(leave) - 1, MSG_ERRQUEUE), EINVAL);
	peer = EVENTS(fd, SLUICE_EVENT_JOIN).join.peer;
	CHECK(peer_is(&peer, &other) && peer.instance);
	EQUAL(RECV(fd, 1, 10).peer, peer.id);
	NO_EVENT(fd);
	EQUAL(events_now(fd), POLLIN | POLLOUT);
	EQUAL(RECV(fd, 2, 0).peer, peer.id);

	await_events(fd, 0);
	EQUAL(PEER(fd, &other).state, SLUICE_PEER_GONE);
	leave = EVENTS(fd, SLUICE_EVENT_LEAVE).leave;
	EQUAL(leave.error, 0);
	EQUAL(leave.peer.id, peer.id);
	/* Nothing was sent to it, so there is no notice; and its end is not the socket's. */
	NO_EVENT(fd);
	NO_MESSAGE(fd);
	EVENTUALLY(!knows_peer(fd, &other));
	FAILS(try_send_id(fd, NULL, peer.id, 3, 10, 0), ENOENT);
}

/* Of four peers, only the first has no reason to keep its channel. */
static void idle_unless_needed(void)
{
	enum { PLAIN, ADDED, CONNECTED, UNREAD, PEERS };
	int hub = watchful_endpoint(0), fds[PEERS];
	struct address other = other_end(hub), from[PEERS];
	long idled = counter("channels_idled");
	uint64_t id;

	if (client) {
		for (int i = 0; i < PEERS; i++) {
			fds[i] = i == CONNECTED ? message_dial(&other) : endpoint(OWN_IP, 0);
			if (i == ADDED)
				add_peer(fds[i], &other);
			SEND(fds[i], i == CONNECTED ? NULL : &other, i, 10);
		}
		for (int tag = 1; tag <= 2; tag++)
			RECV(fds[PLAIN], tag, 10);
		exchange(counter("channels_idled") - idled);
		EQUAL(PEER(fds[ADDED], &other).state, SLUICE_PEER_UP);
		EQUAL(tcp_state(fds[CONNECTED]), TCP_ESTABLISHED);
		RECV(fds[UNREAD], 9, 10);
		for (int i = 0; i < PEERS; i++)
			NO_EVENT(fds[i]);
		return;
	}

	for (int i = 0; i < PEERS; i++) {
		struct message message = RECV_ANY(hub);

		BETWEEN(message.tag, 0, PEERS - 1);
		from[message.tag] = message.from;
		EVENTS(hub, SLUICE_EVENT_JOIN);
	}
	id = PEER(hub, &from[PLAIN]).id;
	SEND(hub, &from[UNREAD], 9, 10);
	FLUSH(hub);
	for (int tag = 1; tag <= 2; tag++) {
		SEND(hub, &from[PLAIN], tag, 10);
		EVENTUALLY(is_idle(hub, &from[PLAIN]));
		EQUAL(PEER(hub, &from[PLAIN]).sent, tag);
		EQUAL(PEER(hub, &from[PLAIN]).id, id);
	}
	for (int i = ADDED; i < PEERS; i++)
		EQUAL(PEER(hub, &from[i]).state, SLUICE_PEER_UP);
	EQUAL(socket_entry(hub).peers, PEERS);
	EVENTUALLY(socket_entry(hub).channels == PEERS - 1);
	NO_EVENT(hub);
	idled = counter("channels_idled") - idled;
	CHECK(idled + exchange(0) > 0);
}

/* The pauses aim messages at the moment when their channel closes. */
static void send_into_idle_closes(void)
{
	const long count = scaled(5, 10, 300);
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	for (long i = 0; i < count; i++) {
		sleep_ms(100 + random() % 120);
		SEND(fd, &other, 2 * i, 100);
		SEND(fd, &other, 2 * i + 1, 5000);
		RECV(fd, 2 * i, 100);
		RECV(fd, 2 * i + 1, 5000);
	}
	EVENTUALLY(is_idle(fd, &other));
	EQUAL(PEER(fd, &other).sent, 2 * count);
	NO_MESSAGE(fd);
	NO_EVENT(fd);
}

static void restart_and_leave_while_idle(void)
{
	int fd = watchful_endpoint(client ? RESTARTING_PORT : 0);
	struct address other = other_end(fd);
	struct sluice_peer first = {}, peer;
	struct events events;

	for (int life = 0; life < 2; life++) {
		if (client) {
			SEND(fd, &other, life, 10);
		} else if (!life) {
			RECV(fd, life, 10);
			first = EVENTS(fd, SLUICE_EVENT_JOIN).join.peer;
		} else {
			EQUAL(RECV(fd, life, 10).peer, first.id);
			peer = EVENTS(fd, SLUICE_EVENT_RESTART).restart.peer;
			CHECK(peer.id == first.id && peer.instance != first.instance);
		}
		EVENTUALLY(is_idle(fd, &other));
		meet();
		if (client) {
			close(fd);
			fd = life ? -1 : endpoint(OWN_IP, RESTARTING_PORT);
		}
	}
	meet();
	if (client)
		return;
	/* Nothing watches an idle peer. */
	NO_EVENT(fd);
	CHECK(is_idle(fd, &other));
	SEND(fd, &other, 2, 10);
	events = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_LEAVE);
	EQUAL(events.notice.error, ECONNREFUSED);
	EQUAL(events.notice.peer.sent, 1);
	EQUAL(events.notice.peer.delivered, 0);
}

/* Whether the new instance gets the message is open, but its sender must know. */
static void send_to_restarted_idle_peer(void)
{
	int fd = watchful_endpoint(server ? RESTARTING_PORT : 0);
	struct address other = other_end(fd);
	struct sluice_peer notice;
	bool arrived = false;

	message_round_trip(fd, &other);
	EVENTS(fd, SLUICE_EVENT_JOIN);
	EVENTUALLY(is_idle(fd, &other));
	meet();
	if (server) {
		close(fd);
		fd = endpoint(OWN_IP, RESTARTING_PORT);
	}
	meet();
	if (server) {
		if (exchange(0))
			RECV(fd, 5, 10);
		return;
	}
	SEND(fd, &other, 5, 10);
	if (!flush_peer(fd, 0, 0)) {
		struct sluice_event event;

		arrived = true;
		OK(try_event(fd, &event));
		if (event.type == SLUICE_EVENT_NOTICE) {
			EQUAL(event.peer.read, event.peer.sent);
			OK(try_event(fd, &event));
		}
		EQUAL(event.type, SLUICE_EVENT_RESTART);
	} else {
		EQUAL(errno, ECONNRESET);
		notice = EVENTS(fd, SLUICE_EVENT_NOTICE | SLUICE_EVENT_RESTART).notice.peer;
		EQUAL(notice.sent, 2);
		EQUAL(notice.read, 1);
	}
	exchange(arrived);
}

TEST(message_idle_channels, ANY_FABRIC)
{
	set_sysctl("channel_idle_ms", 100);
	idle_unless_needed();
	send_into_idle_closes();
	restart_and_leave_while_idle();
	send_to_restarted_idle_peer();
}

TEST(message_kept_peers, ANY_FABRIC)
{
	struct sluice_peer peer;
	struct message message = {};
	struct address other;
	int fd;

	set_sysctl("channel_idle_ms", 100);
	fd = endpoint(OWN_IP, 0);
	set_int(fd, SOL_SLUICE, SLUICE_SO_KEEP_PEERS, 1);
	set_int(fd, SOL_SLUICE, SLUICE_SO_RECV_PEER, 1);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, SLUICE_EVENT_LEAVE);
	other = other_end(fd);
	if (client)
		SEND(fd, &other, 1, 10);
	else
		message = RECV(fd, 1, 10);
	sleep_ms(500);
	EQUAL(PEER(fd, &other).state, SLUICE_PEER_UP);
	meet();
	if (client) {
		close(fd);
		meet();
		fd = endpoint(OWN_IP, exchange(0));
		/* Unlike an added peer, a kept one is not called back. */
		sleep_ms(300);
		CHECK(!knows_peer(fd, &other));
		SEND(fd, &other, 2, 10);
		FLUSH(fd);
		close(fd);
		return;
	}
	EVENTS(fd, SLUICE_EVENT_LEAVE);
	OK(peer_ioctl(fd, SLUICE_IOC_GET_PEER, NULL, message.peer, &peer));
	CHECK(peer.state == SLUICE_PEER_GONE && peer_is(&peer, &other));
	meet();
	exchange(port_of(&other));
	EQUAL(RECV(fd, 2, 10).peer, message.peer);

	/* Adding a kept peer that has gone raises a notice, as adding an unknown one does. */
	EVENTS(fd, SLUICE_EVENT_LEAVE);
	add_peer(fd, &other);
	NOTICE(fd, ECONNREFUSED, 0, 0);
	OK(peer_ioctl(fd, SLUICE_IOC_REMOVE_PEER, &other, 0, NULL));
	CHECK(!knows_peer(fd, &other));
}

TEST(message_refused_senders_are_not_kept, ANY_FABRIC | LOCALHOST)
{
	int fd = endpoint("127.0.0.1", 0), stranger = endpoint("127.0.0.1", 0);
	struct address to = own_address(fd), from = own_address(stranger);
	long refused = counter("backlog_full");

	set_int(fd, SOL_SLUICE, SLUICE_SO_KEEP_PEERS, 1);
	set_int(fd, SOL_SLUICE, SLUICE_SO_ADDED_ONLY, 1);
	SEND(stranger, &to, 1, 10);
	EVENTUALLY(counter("backlog_full") > refused);
	CHECK(!knows_peer(fd, &from));
}

/* Gone peers keep their places while their notices of loss are unread. */
static void fill_with_losses(int limit)
{
	struct address to = address(OTHER_IP, UNUSED_PORT + limit);
	int fd = endpoint(OWN_IP, 0);

	for (int i = 0; i < limit; i++) {
		struct address closed = address(OTHER_IP, UNUSED_PORT + i);

		SEND(fd, &closed, 1, 10);
		EVENTUALLY(PEER(fd, &closed).state == SLUICE_PEER_GONE);
	}
	FAILS(try_send(fd, &to, 1, 10, 0), ENOBUFS);
	NOTICE(fd, ECONNREFUSED, 1, 0);
	SEND(fd, &to, 1, 10);
}

TEST(message_peer_limit, ANY_FABRIC)
{
	enum { ADDED, FIRST, SECOND, LIMIT, CALLER = LIMIT, LATE, PEERS };
	long forgotten = counter("peers_forgotten"), waits = counter("backlog_full");
	int hub = endpoint(OWN_IP, 0), fds[PEERS];
	struct address other = other_end(hub), to[PEERS];

	set_sysctl("channel_idle_ms", 100);
	for (int i = 0; i < PEERS; i++) {
		fds[i] = endpoint(OWN_IP, 0);
		to[i] = other_end(fds[i]);
	}
	if (client) {
		meet();
		SEND(fds[CALLER], &other, CALLER, 10);
		meet();
		EQUAL(PEER(fds[CALLER], &other).state, SLUICE_PEER_CONNECTING);
		RECV(fds[FIRST], FIRST, 10);
		meet();
		RECV(fds[SECOND], SECOND, 10);
		RECV(fds[LATE], LATE, 10);
		NO_EVENT(fds[CALLER]);
		return;
	}

	/* Unread messages keep their channels from idling. */
	set_sysctl("max_peers", LIMIT);
	add_peer(hub, &to[ADDED]);
	SEND(hub, &to[FIRST], FIRST, 10);
	SEND(hub, &to[SECOND], SECOND, 10);
	FLUSH(hub);
	FAILS(try_send(hub, &to[LATE], LATE, 10, 0), ENOBUFS);
	FAILS(peer_ioctl(hub, SLUICE_IOC_ADD_PEER, &to[LATE], 0, NULL), ENOBUFS);
	meet();
	EVENTUALLY(counter("backlog_full") > waits);
	NO_MESSAGE(hub);
	meet();

	RECV(hub, CALLER, 10);
	CHECK(!knows_peer(hub, &to[FIRST]));
	EVENTUALLY(is_idle(hub, &to[CALLER]));
	meet();
	EVENTUALLY(is_idle(hub, &to[SECOND]));
	SEND(hub, &to[LATE], LATE, 10);
	CHECK(!knows_peer(hub, &to[CALLER]));
	CHECK(knows_peer(hub, &to[SECOND]) && knows_peer(hub, &to[ADDED]));
	EQUAL(socket_entry(hub).peers, LIMIT);
	EQUAL(counter("peers_forgotten") - forgotten, 2);

	fill_with_losses(LIMIT);
}
