// SPDX-License-Identifier: GPL-2.0-only
/* Entries and positions that make no sense, by mistake and at random. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "rings.h"

#define SEED	4

static void refused(int line, struct ring *ring, struct sluice_sqe sqe, int error)
{
	struct sluice_cqe cqe = ring_ends_at(__FILE__, line, ring, ring_push(ring, sqe), -error, 0);

	EQUAL(cqe.op, sqe.op);
	EQUAL(cqe.socket, sqe.socket);
}

#define REFUSED(error, operation, id, ...)						\
	refused(__LINE__, ring, (struct sluice_sqe){ .op = SLUICE_OP_##operation,	\
						     .socket = id, __VA_ARGS__ }, error)

static void check_fields(struct ring *ring, const struct end *end)
{
	struct sluice_span span = ring_space(ring, 10), dirty = span;
	uint32_t id = end->id;

	dirty.reserved = 1;
	GIVES(ring, PUSH(ring, .op = 0, .socket = id), -EINVAL);
	GIVES(ring, PUSH(ring, .op = 127, .socket = id), -EINVAL);
	GIVES(ring, PUSH(ring, .op = SLUICE_REPORT_ACCEPT, .socket = id), -EINVAL);
	REFUSED(EINVAL, SEND, id, .span = span, .flags = 1U << 15);
	REFUSED(EINVAL, SEND, id, .span = span, .flags = SLUICE_SQE_QUIET | SLUICE_SQE_WAITALL);
	REFUSED(EINVAL, SEND, id, .flags = SLUICE_SQE_POOL);
	REFUSED(EINVAL, SEND, id, .span = span, .mask = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .reserved[2] = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .token.bytes[15] = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .remote_offset = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .operand = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .compare = 1);
	REFUSED(EINVAL, SEND, id, .span = span, .flags = SLUICE_SQE_NOTIFY);
	REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_FENCE);
	REFUSED(EINVAL, SEND, id, .span = dirty);
	REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_FORWARD);
	REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_MULTISHOT);
	REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_POOL);
	REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_DISCARD);
	REFUSED(EINVAL, RECV, id, .flags = SLUICE_SQE_POOL | SLUICE_SQE_QUIET);
	REFUSED(EINVAL, RECV, id, .flags = SLUICE_SQE_POOL | SLUICE_SQE_DISCARD);
	REFUSED(EINVAL, FLUSH, id, .span = span);
	REFUSED(EINVAL, FLUSH, id, .tag = 1);
	REFUSED(EINVAL, CANCEL, id, .span = span);
	REFUSED(EINVAL, CANCEL, id, .peer = 1);
	if (end->stream) {
		REFUSED(EINVAL, SEND, id, .span = span, .tag = 1);
		REFUSED(EINVAL, RECV, id, .span = span, .mask = 1);
		REFUSED(EINVAL, RECV, id, .flags = SLUICE_SQE_DISCARD);
	} else {
		REFUSED(EINVAL, RECV, id, .span = span, .flags = SLUICE_SQE_WAITALL);
	}
	REFUSED(EBADF, SEND, UNKNOWN_ID, .span = span);
	REFUSED(EBADF, RECV, UNKNOWN_ID, .span = span);
	REFUSED(EBADF, FLUSH, UNKNOWN_ID, .flags = SLUICE_SQE_QUIET);
	REFUSED(EBADF, CANCEL, ~0U, .mask = 0);
}

static void check_access_fields(struct ring *ring, const struct end *end)
{
	struct sluice_span span = ring_space(ring, 8);
	uint32_t id = end->id;

	REFUSED(EINVAL, READ, id, .span = span_part(span, 0, 0));
	REFUSED(EINVAL, READ, id, .span = span, .flags = SLUICE_SQE_NOTIFY);
	REFUSED(EINVAL, READ, id, .span = span, .flags = SLUICE_SQE_FOLLOWS);
	REFUSED(EINVAL, READ, id, .span = span, .flags = SLUICE_SQE_FENCE);
	REFUSED(EINVAL, READ, id, .span = span, .operand = 1);
	REFUSED(EINVAL, WRITE, id, .span = span, .flags = SLUICE_SQE_FENCE);
	REFUSED(EINVAL, WRITE, id, .span = span, .tag = 1);
	REFUSED(EINVAL, WRITE, id, .span = span, .reserved[0] = 1);
	REFUSED(EINVAL, FETCH_ADD, id, .span = span);
	REFUSED(EINVAL, FETCH_ADD, id, .compare = 1);
	REFUSED(EINVAL, COMPARE_SWAP, id, .flags = SLUICE_SQE_NOTIFY);
	REFUSED(EINVAL, REVOKE, id, .span = span);
	REFUSED(EINVAL, REVOKE, id, .remote_offset = 1);
	if (end->stream)
		REFUSED(EINVAL, WRITE, id, .span = span, .flags = SLUICE_SQE_NOTIFY);
	REFUSED(EBADF, READ, UNKNOWN_ID, .span = span);
	REFUSED(EBADF, WRITE, UNKNOWN_ID, .span = span);
	REFUSED(EBADF, FETCH_ADD, UNKNOWN_ID, .operand = 1);
	REFUSED(EBADF, COMPARE_SWAP, UNKNOWN_ID, .operand = 1);
	REFUSED(EBADF, REVOKE, UNKNOWN_ID, .token.bytes[0] = 1);
}

static void check_spans(struct ring *ring, const struct end *end)
{
	char *pages = map_pages(2 * PAGE, MAP_PRIVATE);
	struct sluice_span page = ring_register(ring, pages, PAGE, 0);
	struct sluice_span list[SLUICE_MAX_SPANS + 1] = { page };
	const struct sluice_span outside[] = {
		{ .region = 0, .len = 1 },
		{ .region = UNKNOWN_ID, .len = 1 },
		{ .region = ring->arena.region, .offset = ARENA_SIZE, .len = 1 },
		{ .region = ring->arena.region, .offset = 1, .len = ARENA_SIZE },
		{ .region = ring->arena.region, .offset = ~0ULL, .len = 2 },
		{ .region = ring->arena.region, .offset = 1ULL << 32, .len = 1 },
		{ .region = SLUICE_REGION_SEND_POOL, .len = ring->args.send_pool_size + 1 },
		{ .region = SLUICE_REGION_RECV_POOL,
		  .len = ring->args.recv_buffers * BUFFER_SIZE + 1 },
	};
	struct sluice_span gather = { .offset = (uintptr_t)list, .len = 2 };
	uint32_t id = end->id;

	for (int i = 0; i < COUNT(outside); i++) {
		list[1] = outside[i];
		REFUSED(EFAULT, SEND, id, .span = outside[i]);
		REFUSED(EFAULT, RECV, id, .span = outside[i]);
		REFUSED(EFAULT, READ, id, .span = outside[i]);
		REFUSED(EFAULT, WRITE, id, .span = outside[i]);
		REFUSED(EFAULT, SEND, id, .span = gather, .flags = SLUICE_SQE_GATHER);
	}
	REFUSED(EACCES, RECV, id, .span = page);

	list[1] = page;
	gather.len = COUNT(list);
	REFUSED(EINVAL, SEND, id, .span = gather, .flags = SLUICE_SQE_GATHER);
	gather.len = 2;
	gather.region = page.region;
	REFUSED(EINVAL, SEND, id, .span = gather, .flags = SLUICE_SQE_GATHER);
	/* Only the first span of this list can be read. */
	OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
	gather.region = 0;
	gather.offset = (uintptr_t)pages + PAGE - sizeof(page);
	REFUSED(EFAULT, SEND, id, .span = gather, .flags = SLUICE_SQE_GATHER);
	/* None of these has kept a hold on it. */
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, page.region));
}

static void check_position(struct ring *ring, uint32_t *position, uint32_t impossible)
{
	uint32_t was = *position;

	RELEASE(*position, impossible);
	FAILS(ring_enter(ring, 0, 0), EINVAL);
	RELEASE(*position, was);
	NOTHING(ring);
}

TEST(ring_invalid_entries_and_positions, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct sluice_ring_state *state = ring->state;
	struct sluice_enter_args flagged = { .flags = 1U << 31 }, reserved = { .reserved = 1 };

	for (enum kind kind = STREAM; kind <= CONNECTED; kind++) {
		struct end end = ring_pair(ring, kind, 0);

		check_fields(ring, &end);
		check_access_fields(ring, &end);
		check_spans(ring, &end);
		check_position(ring, &state->sq_tail, state->sq_head + ring->args.sq_entries + 1);
		check_position(ring, &state->sq_tail, state->sq_head - 1);
		check_position(ring, &state->cq_head, state->cq_tail + 1);
		check_position(ring, &state->cq_head, state->cq_tail - ring->args.cq_entries - 1);
		check_position(ring, &state->fill_tail,
			       state->fill_head + ring->args.fill_entries + 1);
		/* Nothing of all that was sent, or waits to receive. */
		ring_round_trip(ring, &end, &end);
	}
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, &flagged), EINVAL);
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, &reserved), EINVAL);
	FAILS(ioctl(ring->fd, SLUICE_IOC_ENTER, NULL), EFAULT);
}

struct scribbler {
	struct ring *ring;
	unsigned int seed;
	atomic_bool positions_too, stop;
};

static long failed_entries, failed_calls;

static void scribble_on(struct scribbler *scribbler, size_t offset, size_t len)
{
	volatile char *map = (char *)scribbler->ring->state;
	size_t at = offset + rand_r(&scribbler->seed) % len;

	map[at] = rand_r(&scribbler->seed);
}

static void *scribble(void *arg)
{
	struct scribbler *scribbler = arg;
	const struct sluice_ring_args *args = &scribbler->ring->args;
	const size_t state = sizeof(struct sluice_ring_state);

	while (!scribbler->stop) {
		for (int i = 0; i < 4; i++) {
			scribble_on(scribbler, state, args->map_size - state);
			scribble_on(scribbler, args->sq_offset,
				    args->sq_entries * sizeof(struct sluice_sqe));
			if (scribbler->positions_too)
				scribble_on(scribbler, 0, state);
		}
		sched_yield();
	}
	return NULL;
}

/* Sound entries, so that one wrong byte gets far. It trusts nothing that it reads. */
static bool work_blindly(struct ring *ring, const struct end *out, const struct end *in)
{
	struct sluice_span span = { .region = SLUICE_REGION_SEND_POOL, .len = 1 + random() % 3000 };
	const struct sluice_sqe entries[] = {
		{ .op = SLUICE_OP_RECV, .socket = in->id, .flags = POOLED },
		{ .op = SLUICE_OP_SEND, .socket = out->id, .peer = out->peer, .span = span },
		{ .op = SLUICE_OP_FLUSH, .socket = out->id, .flags = SLUICE_SQE_BESIDE },
		{ .op = SLUICE_OP_RECV, .socket = in->id, .span = span },
		{ .op = SLUICE_OP_SEND, .socket = out->id, .peer = out->peer, .span = span,
		  .flags = SLUICE_SQE_AFTER | SLUICE_SQE_FORWARD },
		{ .op = SLUICE_OP_CANCEL, .socket = in->id, .tag = random() % 8, .mask = 7 },
	};
	struct sluice_ring_state *state = ring->state;
	int result;

	for (int i = 0; i < COUNT(entries); i++) {
		uint32_t tail = ACQUIRE(state->sq_tail);

		ring->sqes[tail % ring->args.sq_entries] = entries[i];
		ring->sqes[tail % ring->args.sq_entries].cookie = random();
		RELEASE(state->sq_tail, tail + 1);
	}
	/* With one CPU, this is the other thread's chance. */
	sched_yield();
	result = ring_enter(ring, 0, 0);
	if (result < 0)
		FAILS(result, EINVAL);

	for (uint32_t i = 0; i < ring->args.cq_entries && ring_ready(ring); i++) {
		uint32_t head = ACQUIRE(state->cq_head);
		long error = -ring->cqes[head % ring->args.cq_entries].result;

		failed_entries += error == EINVAL || error == EBADF || error == EFAULT;
		RELEASE(state->cq_head, head + 1);
	}
	for (uint32_t i = state->fill_tail - state->fill_head; i < ring->args.recv_buffers; i++)
		ring_give(ring, random() % ring->args.recv_buffers);
	failed_calls += result < 0;
	return result >= 0;
}

static void check_scribbling(struct ring *ring, struct end *out, struct end *in)
{
	static unsigned int paths;
	struct ring *victim = ring_open((struct sluice_ring_args){
		.sq_entries = 8,
		.cq_entries = 16,
		.recv_buffers = 4,
		.recv_buffer_size = BUFFER_SIZE,
		.send_pool_size = PAGE,
	});
	struct scribbler scribbler = { .ring = victim, .seed = SEED + paths };
	long rounds = scaled(20, 100, 2000), before = failed_entries;
	pthread_t thread;

	paths++;
	OK(ring_drop(ring, SLUICE_IOC_DETACH, out->id));
	out->id = OK(ring_try_attach(victim, out->fd, SLUICE_WATCH_UNCLAIMED));
	if (in != out) {
		OK(ring_drop(ring, SLUICE_IOC_DETACH, in->id));
		in->id = OK(ring_try_attach(victim, in->fd, SLUICE_WATCH_UNCLAIMED));
	}
	EQUAL(pthread_create(&thread, NULL, scribble, &scribbler), 0);
	for (long i = 0; i < rounds; i++)
		work_blindly(victim, out, in);
	EVENTUALLY(work_blindly(victim, out, in) && failed_entries > before);

	/* Last, since a ring is of little use once its positions are lost. */
	scribbler.positions_too = true;
	for (long i = 0; i < rounds / 4; i++)
		work_blindly(victim, out, in);
	EVENTUALLY(!work_blindly(victim, out, in));
	scribbler.stop = true;
	EQUAL(pthread_join(thread, NULL), 0);
	ring_close(victim);
	set_linger(out->fd, 0);
	set_linger(in->fd, 0);
}

TEST(ring_survives_random_bytes, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct end bystander = ring_pair(ring, CONNECTED, 0);

	on_all_paths(check_scribbling);
	note("seed %d: %ld entries and %ld calls failed", SEED, failed_entries, failed_calls);
	ring_round_trip(ring, &bystander, &bystander);
}
