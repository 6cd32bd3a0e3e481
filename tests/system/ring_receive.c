// SPDX-License-Identifier: GPL-2.0-only
/* Which receive gets what, how receives end, and cancelling them. */
#include "rings.h"

static uint64_t recv_some(struct ring *ring, const struct end *end, size_t len)
{
	return PUSH(ring, .op = SLUICE_OP_RECV, .socket = end->id, .span = ring_space(ring, len));
}

static uint64_t recv_tagged(struct ring *ring, const struct end *end, uint64_t tag, uint64_t mask,
			    size_t len)
{
	return PUSH(ring, .op = SLUICE_OP_RECV, .socket = end->id, .peer = end->peer, .tag = tag,
		    .mask = mask, .span = ring_space(ring, len));
}

static void stream_part(struct ring *ring, uint64_t cookie, size_t offset, long len)
{
	struct sluice_cqe cqe = AWAIT(ring, cookie);

	EQUAL(cqe.result, len);
	CHECK(!(cqe.flags & SLUICE_CQE_MORE));
	ring_consume(ring, &cqe, 0, offset);
}

static void deliver(struct ring *ring, const struct end *end, size_t offset, size_t len)
{
	meet();
	EQUAL(send(end->fd, payload(0, offset), len, 0), len);
	ring_settle(ring, end);
}

TEST(ring_receive_stream, ANY_FABRIC | CORE | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, STREAM, 0);
	uint64_t first, second;

	deliver(ring, &end, 0, 300);
	first = recv_some(ring, &end, 100);
	second = recv_some(ring, &end, 1000);
	stream_part(ring, first, 0, 100);
	stream_part(ring, second, 100, 200);

	/* One that waits for all keeps those behind it waiting. */
	first = ring_recv(ring, &end, 500, 0);
	second = recv_some(ring, &end, 1);
	ring_submit(ring);
	deliver(ring, &end, 300, 499);
	NOTHING(ring);
	deliver(ring, &end, 799, 101);
	stream_part(ring, first, 300, 500);
	stream_part(ring, second, 800, 1);

	/* Cut short by a cancel, a detach and the end, it loses no byte. */
	first = ring_recv(ring, &end, 500, 0);
	GIVES(ring, ring_cancel(ring, &end, first, EXACTLY), 1);
	stream_part(ring, first, 801, 99);
	deliver(ring, &end, 900, 50);
	first = ring_recv(ring, &end, 500, 0);
	ring_submit(ring);
	OK(ring_drop(ring, SLUICE_IOC_DETACH, end.id));
	stream_part(ring, first, 900, 50);
	end = ring_attach(ring, end.fd, 0);
	deliver(ring, &end, 950, 50);
	first = ring_recv(ring, &end, 500, 0);
	second = ring_recv(ring, &end, 500, 0);
	ring_submit(ring);
	OK(shutdown(end.fd, SHUT_WR));
	stream_part(ring, first, 950, 50);
	GIVES_END(ring, second);

	/* And by an error. */
	end = ring_pair(ring, STREAM, 0);
	deliver(ring, &end, 0, 70);
	if (server) {
		set_linger(end.fd, 0);
		close(end.fd);
		return;
	}
	stream_part(ring, ring_recv(ring, &end, 500, 0), 0, 70);
	GIVES(ring, ring_recv(ring, &end, 500, 0), -ECONNRESET);
	NOTHING(ring);
}

static void check_matching(struct ring *ring, struct end *out, struct end *in)
{
	const uint64_t high = 1ULL << 63;
	uint64_t small, exact, masked, any, later;

	if (in->stream)
		return;
	small = recv_tagged(ring, in, 0, 0, 99);
	exact = recv_tagged(ring, in, high | 0x15, EXACTLY, 100);
	masked = recv_tagged(ring, in, 0xf1f, 0xf0, 100);
	any = recv_tagged(ring, in, 0, 0, 5000);
	later = recv_tagged(ring, in, 0, 0, 5000);
	ring_submit(ring);
	meet();
	ring_send(ring, out, 0x25, 100, SLUICE_SQE_QUIET);
	ring_send(ring, out, 0x15, 100, SLUICE_SQE_QUIET);
	ring_send(ring, out, high | 0x15, 100, SLUICE_SQE_QUIET);
	ring_send(ring, out, 1, 99, SLUICE_SQE_QUIET);
	ring_send(ring, out, 2, 98, SLUICE_SQE_QUIET);
	RECEIVED(ring, any, in, 0x25, 100);
	RECEIVED(ring, masked, in, 0x15, 100);
	RECEIVED(ring, exact, in, high | 0x15, 100);
	RECEIVED(ring, small, in, 1, 99);
	RECEIVED(ring, later, in, 2, 98);
}

TEST(ring_receive_matches_tag_and_size, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_matching);
}

static void unclaimed(struct ring *ring, const struct end *end, uint64_t tag, long len)
{
	struct sluice_cqe cqe = REPORT(ring, end, SLUICE_REPORT_UNCLAIMED, len);

	EQUAL(cqe.tag, tag);
	EQUAL(cqe.peer, end->peer);
}

static void check_unclaimed(struct ring *ring, const struct end *end)
{
	uint64_t pooled = ring_recv(ring, end, 0, POOLED), other_tag;
	struct sluice_cqe cqe;

	ring_submit(ring);
	meet();
	ring_send(ring, end, 1, BUFFER_SIZE + 1, SLUICE_SQE_QUIET);
	ring_send(ring, end, 2, BUFFER_SIZE, SLUICE_SQE_QUIET);
	ring_send(ring, end, 3, 70000, SLUICE_SQE_QUIET);
	ring_send(ring, end, 4, 70000, SLUICE_SQE_QUIET);
	ring_send(ring, end, 5, 10, SLUICE_SQE_QUIET);
	unclaimed(ring, end, 1, BUFFER_SIZE + 1);
	/* It is not reported again, and the next does not pass it. */
	other_tag = recv_tagged(ring, end, 99, EXACTLY, 5000);
	NOTHING(ring);
	RECEIVED(ring, recv_tagged(ring, end, 1, EXACTLY, 5000), end, 1, BUFFER_SIZE + 1);
	RECEIVED(ring, pooled, end, 2, BUFFER_SIZE);

	unclaimed(ring, end, 3, 70000);
	cqe = GIVES(ring, ring_recv(ring, end, 0, SLUICE_SQE_DISCARD), 70000);
	CHECK(cqe.tag == 3 && cqe.peer == end->peer);
	unclaimed(ring, end, 4, 70000);
	RECEIVED(ring, ring_recv(ring, end, 70000, 0), end, 4, 70000);
	RECEIVED(ring, pooled, end, 5, 10);

	GIVES(ring, ring_cancel(ring, end, 0, 0), 2);
	GIVES(ring, pooled, -ECANCELED);
	GIVES(ring, other_tag, -ECANCELED);
	ring_settle(ring, end);
	NOTHING(ring);
}

TEST(ring_receive_claims_or_discards, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();

	for (enum kind kind = CONNECTED; kind < KINDS; kind++) {
		struct end end = ring_pair(ring, kind, SLUICE_WATCH_UNCLAIMED);

		check_unclaimed(ring, &end);
	}
}

TEST(ring_receive_from_named_peers, ANY_FABRIC | ANY_HOST)
{
	struct ring *ring = ring_new();
	struct end hub = ring_attach(ring, endpoint(OWN_IP, 0), 0), from[2];
	struct address other = other_end(hub.fd), closed = address(OTHER_IP, UNUSED_PORT);
	uint64_t waiting, any;
	int fds[2], error;

	for (int i = 0; i < 2; i++) {
		struct address sender;

		fds[i] = endpoint(OWN_IP, 0);
		sender = other_end(fds[i]);
		from[i] = hub;
		from[i].peer = add_peer(hub.fd, &sender).id;
	}
	waiting = recv_tagged(ring, &from[1], 0, 0, 100);
	ring_submit(ring);
	SEND(fds[0], &other, 1, 100);
	SEND(fds[0], &other, 2, 10);
	FLUSH(fds[0]);
	meet();
	NOTHING(ring);
	meet();

	/* The first sender's message fits neither receive, and holds up only its own next one. */
	SEND(fds[1], &other, 3, 100);
	SEND(fds[1], &other, 4, 10);
	any = ring_recv(ring, &hub, 10, 0);
	RECEIVED(ring, waiting, &from[1], 3, 100);
	RECEIVED(ring, any, &from[1], 4, 10);

	waiting = recv_tagged(ring, &from[1], 0, 0, 100);
	any = PUSH(ring, .op = SLUICE_OP_RECV, .socket = hub.id, .tag = 99, .mask = EXACTLY);
	NOTHING(ring);
	meet();
	close(fds[0]);
	close(fds[1]);
	GIVES(ring, waiting, -EPIPE);
	RECEIVED(ring, recv_tagged(ring, &from[0], 0, 0, 100), &from[0], 1, 100);
	RECEIVED(ring, recv_tagged(ring, &from[0], 0, 0, 100), &from[0], 2, 10);
	/* An added peer is tried again, and may have refused by now. */
	error = -AWAIT(ring, recv_tagged(ring, &from[0], 0, 0, 100)).result;
	CHECK(error == EPIPE || error == ECONNREFUSED);

	from[0].peer = UNKNOWN_PEER;
	GIVES(ring, recv_tagged(ring, &from[0], 0, 0, 100), -ENOENT);
	from[0].peer = add_peer(hub.fd, &closed).id;
	GIVES(ring, recv_tagged(ring, &from[0], 0, 0, 100), -ECONNREFUSED);
	/* One that names no peer fails because of none. */
	CHECK(!ring_done(ring, any));
}

static void check_cancel_and_end(struct ring *ring, struct end *out, struct end *in)
{
	struct end stranger = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	uint64_t cookies[4], spared = ring_recv(ring, &stranger, 10, 0);

	for (int i = 0; i < 4; i++)
		cookies[i] = i < 2 ? ring_recv(ring, in, 10, SLUICE_SQE_QUIET) :
				     ring_recv(ring, in, 0, POOLED);
	GIVES(ring, ring_cancel(ring, in, spared, EXACTLY), 0);
	GIVES(ring, ring_cancel(ring, in, cookies[0] ^ 1ULL << 63, EXACTLY), 0);
	EQUAL(GIVES(ring, ring_cancel(ring, in, cookies[0], 1), 2).op, SLUICE_OP_CANCEL);
	GIVES(ring, cookies[0], -ECANCELED);
	GIVES(ring, cookies[2], -ECANCELED);
	PUSH(ring, .op = SLUICE_OP_CANCEL, .socket = in->id, .flags = SLUICE_SQE_QUIET);
	GIVES(ring, cookies[1], -ECANCELED);
	GIVES(ring, cookies[3], -ECANCELED);
	NOTHING(ring);
	close(stranger.fd);
	GIVES(ring, spared, -ECANCELED);
	meet();
	ring_round_trip(ring, out, in);
	if (in->peer)
		return;

	cookies[0] = ring_recv(ring, in, 10, 0);
	cookies[1] = ring_recv(ring, in, 0, SLUICE_SQE_POOL);
	cookies[2] = ring_recv(ring, in, 0, POOLED);
	ring_submit(ring);
	OK(shutdown(out->fd, SHUT_WR));
	for (int i = 0; i < 3; i++)
		GIVES_END(ring, cookies[i]);
	GIVES_END(ring, ring_recv(ring, in, 10, 0));
	EQUAL(ring->state->fill_tail - ACQUIRE(ring->state->fill_head), ring->args.recv_buffers);
}

TEST(ring_receive_cancel_and_end, ANY_FABRIC | ANY_HOST)
{
	on_all_paths(check_cancel_and_end);
}
