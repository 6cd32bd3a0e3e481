// SPDX-License-Identifier: GPL-2.0-only
/* The fuzzer's calls on the device and on rings. */
#include "fault_fuzz.h"

#define COOKIES	16

long fuzz_info(void)
{
	struct sluice_info info = {};

	return fuzz_ioctl(RING_FD(below(RINGS)), SLUICE_IOC_INFO, &info);
}

long fuzz_list(void)
{
	struct sluice_list_args args = {
		.kind = ONE_IN(12) ? odd_number() : below(SLUICE_LIST_COUNTERS + 1),
		.entry_size = ONE_IN(12) ? odd_number() : below(300),
		.capacity = ONE_IN(12) ? odd_number() : below(20),
		/* Near the end, so that some run into the guard page. */
		.entries = ONE_IN(20) ? 0 : (uintptr_t)fuzz.memory + FUZZ_MEMORY - below(8 * PAGE),
	};

	return fuzz_ioctl(RING_FD(below(RINGS)), SLUICE_IOC_LIST, &args);
}

/* Puts @fresh in a ring's place, and unmaps the old one. */
static void replace_ring(int index, struct fuzz_ring fresh)
{
	struct fuzz_ring old = fuzz.rings[index];

	fuzz.rings[index] = fresh;
	if (old.map)
		OK(CALL(munmap(old.map, old.args.map_size)));
}

long drop_ring(int index)
{
	long result;

	if (ONE_IN(2))
		replace_ring(index, (struct fuzz_ring){});
	result = CALL(close(RING_FD(index)));
	replace_ring(index, (struct fuzz_ring){});
	return result;
}

long fuzz_close_ring(void)
{
	return drop_ring(victim(READY_RINGS, RINGS));
}

long fuzz_new_ring(void)
{
	int index = victim(READY_RINGS, RINGS), fd = OK(open(SLUICE_DEVICE_PATH, O_RDWR));
	struct fuzz_ring ring = { .args = {
		.sq_entries = 1 + below(16),
		.cq_entries = below(8),
		.recv_buffers = below(4),
		.recv_buffer_size = some_length(),
		.send_pool_size = some_length(),
	} };
	long result;

	spoil(&ring.args, offsetof(struct sluice_ring_args, map_size));
	result = fuzz_ioctl(ONE_IN(16) ? RING_FD(index) : fd, SLUICE_IOC_RING, &ring.args);
	if (!result)
		result = CALL((long)mmap(NULL, ring.args.map_size, PROT_READ | PROT_WRITE,
					 MAP_SHARED, fd, 0));
	ring.map = result == -1 ? NULL : (char *)result;
	ring.fill_tail = ring.args.recv_buffers;
	/* If that failed, the place gets a device that is no ring. */
	CALL((move_fd(fd, RING_FD(index)), 0));
	replace_ring(index, ring);
	return ring.map ? 0 : -1;
}

/* A second mapping, which is pinned as a region now and then. */
long fuzz_mmap(void)
{
	int index = below(RINGS), rights = ONE_IN(4) ? below(8) : PROT_READ | PROT_WRITE;
	size_t len = ONE_IN(8) ? odd_number() : 1 + below(fuzz.rings[index].args.map_size);
	struct sluice_region_args args = { .len = len, .access = below(2) };
	long map = CALL((long)mmap(NULL, len, rights, ONE_IN(12) ? MAP_PRIVATE : MAP_SHARED,
				   RING_FD(index), ONE_IN(12) ? odd_number() * PAGE : 0));

	if (map == -1)
		return -1;
	args.address = map;
	if (ONE_IN(4))
		fuzz_ioctl(RING_FD(below(RINGS)), SLUICE_IOC_REGISTER, &args);
	return OK(CALL(munmap((void *)map, len)));
}

long fuzz_attach(void)
{
	int index = ONE_IN(4) ? (int)below(SOCKETS) : victim(READY_SOCKETS, SOCKETS);
	int ring = below(RINGS);
	struct sluice_attach_args args = {
		.fd = ONE_IN(20) ? ANY_OF(-1, RING_FD(ring)) : SOCKET_FD(index),
		.watch = ONE_IN(20) ? odd_number() : below(2 * SLUICE_WATCH_EVENTS),
	};
	long id = fuzz_ioctl(RING_FD(ring), SLUICE_IOC_ATTACH, &args);

	if (id >= 0) {
		fuzz.sockets[index].ring = ring;
		fuzz.sockets[index].id = id;
	}
	return id;
}

long fuzz_detach(void)
{
	const struct fuzz_socket *socket = &fuzz.sockets[victim(READY_SOCKETS, SOCKETS)];
	struct sluice_id_args args = { .id = socket->id };

	spoil(&args, sizeof(args));
	return fuzz_ioctl(RING_FD(socket->ring), SLUICE_IOC_DETACH, &args);
}

static long fuzz_share(int index)
{
	int from = below(RINGS);
	struct sluice_span span = fuzz.rings[from].regions[below(REGIONS)];
	struct sluice_share_args args = { RING_FD(from), span.region };
	long id;

	spoil(&args.region, sizeof(args.region));
	id = fuzz_ioctl(RING_FD(index), SLUICE_IOC_SHARE, &args);
	if (id >= 0)
		fuzz.rings[index].regions[victim(1, REGIONS)] =
			(struct sluice_span){ .region = id, .len = span.len };
	return id;
}

long fuzz_register(void)
{
	struct sluice_region_args args = { .len = some_length(), .access = !ONE_IN(4) };
	int index = below(RINGS);
	long id;

	if (ONE_IN(4))
		return fuzz_share(index);
	args.address = (uintptr_t)some_memory(args.len);
	spoil(&args.len, sizeof(args) - sizeof(args.address));
	id = fuzz_ioctl(RING_FD(index), SLUICE_IOC_REGISTER, &args);
	if (id >= 0)
		fuzz.rings[index].regions[victim(1, REGIONS)] =
			(struct sluice_span){ .region = id, .len = args.len };
	return id;
}

long fuzz_unregister(void)
{
	int index = below(RINGS);
	struct sluice_id_args args = { .id = fuzz.rings[index].regions[victim(1, REGIONS)].region };

	spoil(&args, sizeof(args));
	return fuzz_ioctl(RING_FD(index), SLUICE_IOC_UNREGISTER, &args);
}

static struct sluice_span some_span(const struct fuzz_ring *ring)
{
	struct sluice_span span = ring->regions[ONE_IN(5) ? below(REGIONS) : 0];
	size_t len = some_length();

	if (!span.region || ONE_IN(8))
		span = (struct sluice_span){ .region = SLUICE_REGION_SEND_POOL,
					     .len = ring->args.send_pool_size };
	if (ONE_IN(16))
		span = (struct sluice_span){ .region = SLUICE_REGION_RECV_POOL,
					     .len = ring->args.recv_buffer_size };
	return len < span.len ? span_part(span, below(span.len - len + 2), len) : span;
}

/* Replaces the open grant that @socket was given, whose key is the start of its token. */
static long fuzz_grant_open(struct fuzz_socket *socket)
{
	struct sluice_open_grant_args args = {
		.rights = ONE_IN(2) ? ALL_RIGHTS : below(ALL_RIGHTS + 1),
		.span = some_span(&fuzz.rings[socket->ring]),
		.base = ONE_IN(4) ? odd_number() : 0,
	};
	struct sluice_revoke_args old;

	memcpy(&old.key, &socket->given, sizeof(old.key));
	fuzz_ioctl(RING_FD(socket->ring), SLUICE_IOC_REVOKE_OPEN, &old);
	spoil(&args, sizeof(args));
	if (fuzz_ioctl(RING_FD(socket->ring), SLUICE_IOC_GRANT_OPEN, &args))
		return -1;
	socket->given = key_token(args.key);
	if (socket->partner >= 0)
		fuzz.sockets[socket->partner].held = socket->given;
	return 0;
}

long fuzz_grant(void)
{
	struct fuzz_socket *socket = &fuzz.sockets[below(SOCKETS)];
	struct sluice_grant_args args = {
		.socket = socket->id,
		.rights = ONE_IN(2) ? ALL_RIGHTS : below(ALL_RIGHTS + 1),
		.peer = socket->peer,
		.span = some_span(&fuzz.rings[socket->ring]),
	};

	if (ONE_IN(6) && !fuzz.late)
		return fuzz_grant_open(socket);
	spoil(&args, sizeof(args));
	if (fuzz_ioctl(RING_FD(socket->ring), SLUICE_IOC_GRANT, &args))
		return -1;
	/* Late in a round, revokes are to take the grant that the peer is using. */
	if (!fuzz.late)
		socket->given = args.token;
	if (socket->partner >= 0 && ONE_IN(4))
		fuzz.sockets[socket->partner].held = socket->given = args.token;
	return 0;
}

static int flag_if(int one_in, int flag)
{
	return ONE_IN(one_in) ? flag : 0;
}

static void make_send(struct sluice_sqe *sqe, const struct fuzz_socket *socket, bool may_forward)
{
	/* The kernel reads these while other threads write them. */
	static struct sluice_span gathered[SLUICE_MAX_SPANS + 1];
	const struct fuzz_ring *ring = &fuzz.rings[socket->ring];

	sqe->flags = flag_if(8, SLUICE_SQE_FENCE);
	sqe->span = some_span(ring);
	if (may_forward && ONE_IN(2)) {
		sqe->flags |= SLUICE_SQE_FORWARD;
		return;
	}
	sqe->tag = socket->stream ? 0 : below(4);
	if (!ONE_IN(5))
		return;
	sqe->flags |= SLUICE_SQE_GATHER;
	sqe->span = (struct sluice_span){
		.offset = ONE_IN(20) ? 0 : (uintptr_t)gathered,
		.len = ONE_IN(20) ? SLUICE_MAX_SPANS + below(2) : below(5),
	};
	for (size_t i = 0; i < sqe->span.len; i++)
		gathered[i] = i < 5 ? some_span(ring) : NO_SPAN;
	spoil(gathered, sizeof(gathered[0]));
}

static void make_receive(struct sluice_sqe *sqe, const struct fuzz_socket *socket)
{
	sqe->flags = ANY_OF(0, 0, 0, SLUICE_SQE_POOL, ONE_IN(3) ? POOLED : 0,
			    socket->stream ? SLUICE_SQE_WAITALL : SLUICE_SQE_DISCARD);
	if (!(sqe->flags & (SLUICE_SQE_POOL | SLUICE_SQE_DISCARD)))
		sqe->span = some_span(&fuzz.rings[socket->ring]);
	if (ONE_IN(2))
		sqe->peer = 0;
	if (!socket->stream && ONE_IN(3)) {
		sqe->tag = below(4);
		sqe->mask = below(4);
	}
}

static void make_access(struct sluice_sqe *sqe, const struct fuzz_socket *socket)
{
	sqe->token = socket->held;
	sqe->remote_offset = 8 * below(ONE_IN(4) ? FUZZ_MEMORY / 8 : 8) + ONE_IN(16);
	if (sqe->op == SLUICE_OP_READ || sqe->op == SLUICE_OP_WRITE) {
		sqe->span = some_span(&fuzz.rings[socket->ring]);
		if (sqe->op == SLUICE_OP_WRITE)
			sqe->flags = flag_if(4, SLUICE_SQE_NOTIFY) | flag_if(4, SLUICE_SQE_FOLLOWS);
		return;
	}
	sqe->flags = flag_if(4, SLUICE_SQE_FENCE);
	sqe->span.len = ONE_IN(2) ? below(10) : 0;
	sqe->operand = odd_number();
	sqe->compare = sqe->op == SLUICE_OP_COMPARE_SWAP ? below(2) : 0;
}

static struct sluice_sqe some_entry(const struct fuzz_socket *socket, bool may_forward)
{
	struct sluice_sqe sqe = {
		.op = ONE_IN(2) ? ANY_OF(SLUICE_OP_SEND, SLUICE_OP_RECV) :
				  SLUICE_OP_SEND + below(SLUICE_OP_REVOKE),
		.socket = socket->id,
		.cookie = below(COOKIES),
		.peer = socket->peer,
	};

	if (sqe.op == SLUICE_OP_SEND) {
		make_send(&sqe, socket, may_forward);
	} else if (sqe.op == SLUICE_OP_RECV) {
		make_receive(&sqe, socket);
	} else if (sqe.op == SLUICE_OP_CANCEL) {
		sqe.peer = 0;
		sqe.tag = below(COOKIES);
		sqe.mask = below(COOKIES);
	} else if (sqe.op == SLUICE_OP_REVOKE) {
		sqe.peer = 0;
		sqe.token = fuzz.late || ONE_IN(3) ? socket->given : socket->held;
	} else if (sqe.op != SLUICE_OP_FLUSH) {
		make_access(&sqe, socket);
	}
	sqe.flags |= flag_if(10, SLUICE_SQE_QUIET) | flag_if(40, 1 << below(16));
	spoil(&sqe, sizeof(sqe));
	return sqe;
}

/* Our own positions are the truth, unless fuzz_positions() has let the kernel pass them. */
static void take_completions(struct fuzz_ring *ring)
{
	struct sluice_ring_state *state = (void *)ring->map;
	const struct sluice_cqe *cqes = (void *)(ring->map + ring->args.cq_offset);
	uint32_t *fill = (void *)(ring->map + ring->args.fill_offset);
	uint32_t tail = ACQUIRE(state->cq_tail), fill_head = ACQUIRE(state->fill_head);

	if (tail - ring->cq_head > ring->args.cq_entries)
		ring->cq_head = tail;
	if (ring->fill_tail - fill_head > ring->args.fill_entries)
		ring->fill_tail = fill_head;
	while (ring->cq_head != tail) {
		struct sluice_cqe cqe = cqes[ring->cq_head++ % ring->args.cq_entries];

		if (cqe.result >= 0 && cqe.op < COUNT(fuzz.completed))
			fuzz.completed[cqe.op]++;
		if (cqe.flags & SLUICE_CQE_BUFFER)
			fill[ring->fill_tail++ % ring->args.fill_entries] =
				ONE_IN(50) ? odd_number() : cqe.buffer;
	}
	RELEASE(state->cq_head, ring->cq_head);
	RELEASE(state->fill_tail, ring->fill_tail);
}

static const struct fuzz_socket *socket_of_ring(int ring)
{
	const struct fuzz_socket *socket;
	int tries = 8;

	do
		socket = &fuzz.sockets[below(SOCKETS)];
	while ((socket->ring != ring || !socket->id) && --tries);
	return socket;
}

static void queue_entries(int index)
{
	struct fuzz_ring *ring = &fuzz.rings[index];
	struct sluice_ring_state *state = (void *)ring->map;
	struct sluice_sqe *sqes = (void *)(ring->map + ring->args.sq_offset);
	uint32_t head = ACQUIRE(state->sq_head), count = 1 + below(5);
	bool chain = ONE_IN(3), received = false;

	if (ring->sq_tail - head > ring->args.sq_entries)
		ring->sq_tail = head;
	for (uint32_t i = 0; i < count && ring->sq_tail - head < ring->args.sq_entries; i++) {
		struct sluice_sqe sqe = some_entry(socket_of_ring(index), chain && received);

		if (chain && i)
			sqe.flags |= ONE_IN(3) ? SLUICE_SQE_BESIDE : SLUICE_SQE_AFTER;
		received |= sqe.op == SLUICE_OP_RECV;
		sqes[ring->sq_tail++ % ring->args.sq_entries] = sqe;
	}
	RELEASE(state->sq_tail, ring->sq_tail);
}

long fuzz_submit(void)
{
	int index = ONE_IN(8) ? RINGS - 1 : below(READY_RINGS);
	struct sluice_enter_args args = {};

	if (fuzz.rings[index].map) {
		if (!ONE_IN(4))
			take_completions(&fuzz.rings[index]);
		queue_entries(index);
	}
	return fuzz_ioctl(RING_FD(index), SLUICE_IOC_ENTER, &args);
}

long fuzz_wait(void)
{
	struct sluice_enter_args args = {
		.wait_for = below(3),
		.spin_usecs = below(100),
		.timeout_usecs = ONE_IN(8) ? SLUICE_WAIT_FOREVER : below(2000),
		.flags = flag_if(2, SLUICE_ENTER_NO_SUBMIT),
	};

	spoil(&args, sizeof(args));
	return fuzz_ioctl(RING_FD(below(RINGS)), SLUICE_IOC_ENTER, &args);
}

/* Lies about one of the program's positions, until the next submission. */
long fuzz_positions(void)
{
	int index = below(RINGS);
	struct sluice_ring_state *state = (void *)fuzz.rings[index].map;
	struct sluice_enter_args args = {};
	uint32_t *position;

	if (!state)
		return -1;
	position = ONE_IN(3) ? &state->sq_tail : ONE_IN(2) ? &state->cq_head : &state->fill_tail;
	RELEASE(*position, ONE_IN(3) ? odd_number() : *position + below(9) - 4);
	return fuzz_ioctl(RING_FD(index), SLUICE_IOC_ENTER, &args);
}
