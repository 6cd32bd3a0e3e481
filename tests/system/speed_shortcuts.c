// SPDX-License-Identifier: GPL-2.0-only
/* Small sends and receives take shortcuts when they come in crowds. Nobody may notice. */
#include <pthread.h>
#include <stddef.h>

#include "rings.h"

#define SMALL		64
#define WRITERS		3
#define RECORD_MAX	3000
#define CROWD		60

struct record {
	uint16_t writer, len;
	uint32_t number;
	char bytes[RECORD_MAX];
};

#define RECORD_HEAD	offsetof(struct record, bytes)

static int shared_fd;

static long records(void)
{
	return scaled(300, 3000, 4000);
}

/* The first writer's records are too large for the shortcut, and cross chunks. */
static void *write_records(void *arg)
{
	struct record record = { .writer = (long)arg };

	for (; record.number < records(); record.number++) {
		record.len = 1 + record.number * 37 % (record.writer ? 200 : RECORD_MAX);
		memcpy(record.bytes, pattern(record.number), record.len);
		EQUAL(send(shared_fd, &record, RECORD_HEAD + record.len, 0), RECORD_HEAD + record.len);
	}
	return NULL;
}

/* The send buffer holds them all, so no write has a reason to be split. */
TEST(speed_small_writes_of_threads_stay_whole, ANY_FABRIC)
{
	uint32_t next[WRITERS] = {};
	pthread_t threads[WRITERS];
	struct record record;

	shared_fd = pair();
	set_int(shared_fd, SOL_SOCKET, SO_SNDBUFFORCE, 8 * MIB);
	for (long i = 0; client && i < WRITERS; i++)
		EQUAL(pthread_create(&threads[i], NULL, write_records, (void *)i), 0);
	for (int i = 0; client && i < WRITERS; i++)
		EQUAL(pthread_join(threads[i], NULL), 0);
	for (int i = 0; server && i < WRITERS * records(); i++) {
		EQUAL(recv(shared_fd, &record, RECORD_HEAD, MSG_WAITALL), RECORD_HEAD);
		BETWEEN(record.writer, 0, WRITERS - 1);
		BETWEEN(record.len, 1, RECORD_MAX);
		EQUAL(record.number, next[record.writer]++);
		EQUAL(recv(shared_fd, record.bytes, record.len, MSG_WAITALL), record.len);
		verify(record.bytes, record.number, record.len);
	}
}

TEST(speed_small_writes_keep_the_rules, ANY_FABRIC)
{
	char *pages = map_pages(2 * PAGE, MAP_PRIVATE);
	int fd = pair(), unsent;
	long done = 0, part;

	set_int(fd, SOL_SOCKET, SO_SNDBUF, 20 * KIB);
	if (server) {
		done = exchange(0);
		EQUAL(recv_rest(fd, 0), done);
		return;
	}
	/* More than the first window, so that the rest waits. */
	for (; done < 40 * KIB; done += SMALL)
		send_pattern(fd, done, SMALL);
	OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
	FAILS(send(fd, pages + PAGE, SMALL, 0), EFAULT);

	while ((part = send(fd, pattern(done), SMALL, MSG_DONTWAIT)) > 0)
		done += part;
	FAILS(part, EAGAIN);
	unsent = ioctl_int(fd, SIOCOUTQNSD);
	BETWEEN(unsent, 0, get_int(fd, SOL_SOCKET, SO_SNDBUF));

	set_int(fd, SOL_SOCKET, SO_SNDBUF, 100 * KIB);
	for (int i = 0; i < 3; i++, done += SMALL)
		send_pattern(fd, done, SMALL);
	OK(shutdown(fd, SHUT_WR));
	FAILS(send(fd, pattern(done), SMALL, MSG_NOSIGNAL), EPIPE);
	exchange(done);
}

static long crowd_len(int number)
{
	return number % 20 == 19 ? COPY_MAX + 1 : 1 + number * 53 % 300;
}

/* Among them are a chain, invalid entries, sends that are not copied, and some across pages. */
static size_t send_crowd(struct ring *ring, struct end *out, uint64_t cookies[CROWD])
{
	uint64_t outside = 0, unsound = 0;
	size_t offset = 0;

	for (int i = 0; i < CROWD; offset += crowd_len(i++)) {
		struct sluice_span span = ring_space(ring, crowd_len(i));
		int flags = i == CROWD - 1 ? SLUICE_SQE_AFTER : i % 3 ? 0 : SLUICE_SQE_QUIET;

		memcpy(span_memory(ring, span), out->stream ? pattern(offset) : payload(i, 0),
		       span.len);
		if (i == 30)
			outside = ring_send_span(ring, out, 0, span_part(span, ARENA_SIZE, 1), 0);
		if (i == 45)
			unsound = PUSH(ring, .op = SLUICE_OP_SEND, .socket = out->id,
				       .peer = out->peer, .span = span, .mask = 1);
		cookies[i] = ring_send_span(ring, out, i, span, flags);
	}
	GIVES(ring, outside, -EFAULT);
	GIVES(ring, unsound, -EINVAL);
	return offset;
}

/* The multishot receive takes the tags below 32, and is stopped by the first other. */
static void receive_crowd(struct ring *ring, struct end *in)
{
	uint64_t pooled = PUSH(ring, .op = SLUICE_OP_RECV, .flags = POOLED, .socket = in->id,
			       .mask = 32);

	for (int i = 0; i < CROWD; i++)
		RECEIVED(ring, i < 32 ? pooled : ring_recv(ring, in, crowd_len(i), 0), in, i,
			 crowd_len(i));
	GIVES(ring, ring_cancel(ring, in, pooled, EXACTLY), 1);
	GIVES(ring, pooled, -ECANCELED);
}

static void check_crowd(struct ring *ring, struct end *out, struct end *in)
{
	uint64_t cookies[CROWD];
	size_t total;

	/* So that a connectionless socket's channel is open. */
	ring_round_trip(ring, out, in);
	total = send_crowd(ring, out, cookies);
	if (in->stream)
		recv_pattern(in->fd, 0, total);
	else
		receive_crowd(ring, in);
	for (int i = 0; i < CROWD; i++) {
		if (i % 3)
			EQUAL(GIVES(ring, cookies[i], crowd_len(i)).tag, out->stream ? 0 : i);
	}
}

TEST(speed_crowds_through_rings, ANY_FABRIC)
{
	on_all_paths(check_crowd);
}

#define LONE_ROUNDS	24

/* Every fourth is too long for the shortcut. Together they are more than the first window. */
static long lone_len(int number)
{
	return number % 4 == 3 ? COPY_MAX + 1 : number % 8 ? COPY_MAX : 0;
}

static bool peer_has_read_all(const struct end *end)
{
	struct sluice_peer peer;

	OK(peer_ioctl(end->fd, SLUICE_IOC_GET_PEER, NULL, end->peer, &peer));
	return peer.read == peer.sent;
}

static void check_lone_messages(struct ring *ring, struct end *out, struct end *in)
{
	uint64_t pooled, stray;

	if (in->stream)
		return;
	pooled = PUSH(ring, .op = SLUICE_OP_RECV, .flags = POOLED, .socket = in->id, .mask = 32);
	for (int i = 0; i < LONE_ROUNDS; i++) {
		GIVES(ring, ring_send(ring, out, i, lone_len(i), 0), lone_len(i));
		RECEIVED(ring, pooled, in, i, lone_len(i));
	}
	/* They count as read, although they were never queued. */
	EVENTUALLY(peer_has_read_all(out));

	/* One that the receive does not want holds up the next, which it does. */
	GIVES(ring, ring_send(ring, out, 32, SMALL, 0), SMALL);
	GIVES(ring, ring_flush(ring, out, 0), 0);
	GIVES(ring, ring_send(ring, out, 1, SMALL, 0), SMALL);
	ring_settle(ring, out);
	NOTHING(ring);
	stray = ring_recv(ring, in, SMALL, 0);
	RECEIVED(ring, stray, in, 32, SMALL);
	RECEIVED(ring, pooled, in, 1, SMALL);
	GIVES(ring, ring_cancel(ring, in, pooled, EXACTLY), 1);
	GIVES(ring, pooled, -ECANCELED);
}

TEST(speed_lone_messages_through_rings, ANY_FABRIC)
{
	on_all_paths(check_lone_messages);
}
