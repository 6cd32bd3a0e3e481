// SPDX-License-Identifier: GPL-2.0-only
/* Reports of connections and events. Those of unclaimed messages are in ring_receive.c. */
#include "rings.h"

#define WATCH_ALL	(SLUICE_WATCH_ACCEPT | SLUICE_WATCH_CONNECT | SLUICE_WATCH_UNCLAIMED | \
			 SLUICE_WATCH_EVENTS)

static struct end start_connect(struct ring *ring, enum kind kind, int port, uint32_t watch)
{
	int fd = kind == STREAM ? new_socket(OWN_IP, 0) : message_socket(OWN_IP);
	struct end end = ring_attach(ring, fd, watch);

	set_nonblocking(fd);
	FAILS(connect_to(fd, OTHER_IP, port), EINPROGRESS);
	return end;
}

static void check_connections(struct ring *ring, enum kind kind)
{
	int fd = kind == STREAM ? listen_on(OWN_IP, 0, 4) : message_listener(OWN_IP, 4);
	struct end listener = ring_attach(ring, fd, SLUICE_WATCH_ACCEPT), end;
	int port = exchange(local_port(fd));
	uint64_t sent;

	set_nonblocking(fd);
	for (int i = 1; i <= 2; i++) {
		/* The second watches for nothing, and so gets no report. */
		end = start_connect(ring, kind, port, i == 1 ? SLUICE_WATCH_CONNECT : 0);
		ring_send(ring, &end, 1, 10, SLUICE_SQE_QUIET);
		sent = ring_send(ring, &end, 2, 3000, 0);
		if (i == 1)
			REPORT(ring, &end, SLUICE_REPORT_CONNECT, 0);
		REPORT(ring, &listener, SLUICE_REPORT_ACCEPT, i);
		GIVES(ring, sent, 3000);
		NOTHING(ring);
		meet();
	}
	for (int i = 0; i < 2; i++) {
		end = ring_attach(ring, OK(accept(fd, NULL, NULL)), 0);
		RECEIVED(ring, ring_recv(ring, &end, 10, 0), &end, 1, 10);
		RECEIVED(ring, ring_recv(ring, &end, 3000, 0), &end, 2, 3000);
	}
	FAILS(accept(fd, NULL, NULL), EAGAIN);
	NOTHING(ring);

	end = start_connect(ring, kind, UNUSED_PORT, SLUICE_WATCH_CONNECT);
	sent = ring_send(ring, &end, 1, 3000, 0);
	REPORT(ring, &end, SLUICE_REPORT_CONNECT, -ECONNREFUSED);
	GIVES(ring, sent, -ECONNREFUSED);
	NOTHING(ring);
}

TEST(ring_reports_connections, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();

	check_connections(ring, STREAM);
	check_connections(ring, CONNECTED);
}

static struct sluice_cqe event(struct ring *ring, const struct end *end, int type, int error)
{
	struct sluice_cqe cqe = REPORT(ring, end, SLUICE_REPORT_EVENT, -error);

	EQUAL(cqe.event, type);
	return cqe;
}

TEST(ring_reports_events, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	int sender = endpoint(OWN_IP, 0);
	struct end end = ring_attach(ring, endpoint(OWN_IP, 0), WATCH_ALL);
	struct address other, from;
	uint64_t waiting;

	set_int(end.fd, SOL_SLUICE, SLUICE_SO_EVENTS, ALL_EVENTS);
	other = other_end(end.fd);
	from = other_end(sender);
	waiting = ring_recv(ring, &end, 10, 0);
	ring_submit(ring);
	meet();
	SEND(sender, &other, 1, 10);
	end.peer = event(ring, &end, SLUICE_EVENT_JOIN, 0).peer;
	EQUAL(end.peer, PEER(end.fd, &from).id);
	RECEIVED(ring, waiting, &end, 1, 10);
	NO_EVENT(end.fd);
	NOTHING(ring);
	meet();
	close(sender);
	EQUAL(event(ring, &end, SLUICE_EVENT_LEAVE, 0).peer, end.peer);
	NO_EVENT(end.fd);
	NOTHING(ring);
}

TEST(ring_reports_loss_before_more_is_sent, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end end = ring_attach(ring, endpoint(OWN_IP, 0), SLUICE_WATCH_EVENTS);
	struct address other = other_end(end.fd), closed = address(OTHER_IP, UNUSED_PORT);
	struct sluice_cqe cqe;
	uint64_t refused;

	if (server) {
		meet();
		RECV(end.fd, 1, 10);
		close(end.fd);
		return;
	}
	for (int tag = 1; tag <= 3; tag++)
		SEND(end.fd, &other, tag, 10);
	FLUSH(end.fd);
	end.peer = PEER(end.fd, &other).id;
	meet();

	/* The notice is in the queue, where entering does not make it read. */
	await_events(ring->fd, POLLIN);
	EVENTUALLY(ring_stalled(ring));
	OK(ring_enter(ring, 0, 0));
	NO_EVENT(end.fd);
	FAILS(try_send(end.fd, &other, 4, 10, 0), EPIPE);
	SEND(end.fd, &closed, 1, 10);
	EVENTUALLY(PEER(end.fd, &closed).state == SLUICE_PEER_GONE);
	refused = ring_send(ring, &end, 4, 10, 0);
	ring_submit(ring);
	EQUAL(ring_ready(ring), 2);
	CHECK(ring_stalled(ring));

	cqe = event(ring, &end, SLUICE_EVENT_NOTICE, EPIPE);
	EQUAL(cqe.peer, end.peer);
	CHECK(cqe.sent == 3 && cqe.delivered == 3 && cqe.read == 1);
	CHECK(cqe.flags & SLUICE_CQE_FINAL);
	GIVES(ring, refused, -EPIPE);
	cqe = event(ring, &end, SLUICE_EVENT_NOTICE, ECONNREFUSED);
	CHECK(cqe.sent == 1 && !cqe.delivered && !cqe.read);
	NOTHING(ring);
	CHECK(!ring_stalled(ring));

	/* A notice that has been taken stops no send, once the program has entered. */
	for (int i = 0; i < 20; i++) {
		SEND(end.fd, &other, 4, 10);
		EVENTUALLY(ring_stalled(ring));
		EQUAL(event(ring, &end, SLUICE_EVENT_NOTICE, ECONNREFUSED).sent, 1);
		OK(ring_enter(ring, 0, 0));
	}
}
