// SPDX-License-Identifier: GPL-2.0-only
/* Making a ring, attaching sockets to it, and its limits. */
#include <sys/resource.h>

#include "rings.h"

#define USER_LIMIT	"/sys/module/sluice/parameters/user_memory_mb"
#define MAX_UNFINISHED	65536

#define TRY_RING(fd, ...) ioctl(fd, SLUICE_IOC_RING, &((struct sluice_ring_args){ __VA_ARGS__ }))

static void check_layout(const struct sluice_ring_args *args)
{
	const uint64_t parts[][2] = {
		{ 0, sizeof(struct sluice_ring_state) },
		{ args->sq_offset, args->sq_entries * sizeof(struct sluice_sqe) },
		{ args->cq_offset, args->cq_entries * sizeof(struct sluice_cqe) },
		{ args->fill_offset, args->fill_entries * sizeof(uint32_t) },
		{ args->recv_offset, (uint64_t)args->recv_buffers * args->recv_buffer_size },
		{ args->send_offset, args->send_pool_size },
	};

	for (int i = 0; i < COUNT(parts); i++) {
		CHECK(parts[i][0] + parts[i][1] <= args->map_size);
		for (int j = 0; j < i; j++)
			CHECK(parts[i][0] >= parts[j][0] + parts[j][1] ||
			      parts[j][0] >= parts[i][0] + parts[i][1]);
	}
}

TEST(ring_setup, ANY_FABRIC)
{
	struct ring plain = { .fd = OK(open(SLUICE_DEVICE_PATH, O_RDWR)) }, *ring;
	int fd = endpoint(OWN_IP, 0);
	struct sluice_info info;
	unsigned int seen = 0;

	OK(ioctl(plain.fd, SLUICE_IOC_INFO, &info));
	FAILS(TRY_RING(plain.fd, .sq_entries = 0), EINVAL);
	FAILS(TRY_RING(plain.fd, .sq_entries = SLUICE_MAX_ENTRIES + 1), EINVAL);
	FAILS(TRY_RING(plain.fd, .sq_entries = 1, .cq_entries = ~0U), EINVAL);
	FAILS(TRY_RING(plain.fd, .sq_entries = 1, .flags = 1U << 31), EINVAL);
	EQUAL(TRY_RING(plain.fd, .sq_entries = 1, .send_pool_size = ~0ULL), -1);
	EQUAL(TRY_RING(plain.fd, .sq_entries = 1, .recv_buffers = 65536,
		       .recv_buffer_size = 1U << 31), -1);
	FAILS(ioctl(plain.fd, SLUICE_IOC_RING, NULL), EFAULT);

	FAILS(ring_enter(&plain, 0, 0), ENXIO);
	FAILS(ring_try_attach(&plain, fd, 0), ENXIO);
	FAILS(ring_try_register(&plain, &info, sizeof(info), 0), ENXIO);
	FAILS(ring_drop(&plain, SLUICE_IOC_DETACH, 1), ENXIO);
	FAILS(ring_drop(&plain, SLUICE_IOC_UNREGISTER, 3), ENXIO);
	CHECK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, plain.fd, 0) == MAP_FAILED);
	OK(TRY_RING(plain.fd, .sq_entries = 1));
	EQUAL(TRY_RING(plain.fd, .sq_entries = 1), -1);
	EQUAL(ring_enter(&plain, 0, 0), 0);

	ring = ring_open((struct sluice_ring_args){
		.sq_entries = 5,
		.recv_buffers = 3,
		.recv_buffer_size = 1000,
		.send_pool_size = 5000,
	});
	EQUAL(ring->args.sq_entries, 8);
	EQUAL(ring->args.cq_entries, 16);
	CHECK(ring->args.fill_entries >= 3 && __builtin_popcount(ring->args.fill_entries) == 1);
	check_layout(&ring->args);
	CHECK(mmap(NULL, ring->args.map_size + PAGE, PROT_READ, MAP_SHARED, ring->fd, 0) ==
	      MAP_FAILED);
	EQUAL(ring->state->sq_tail, ring->state->sq_head);
	EQUAL(ring_ready(ring), 0);
	EQUAL(ring->state->flags, 0);
	EQUAL(ring->state->fill_tail - ring->state->fill_head, 3);
	for (uint32_t at = ring->state->fill_head; at != ring->state->fill_tail; at++)
		seen |= 1U << ring->fill[at % ring->args.fill_entries];
	EQUAL(seen, 7);
	ring = ring_open((struct sluice_ring_args){ .sq_entries = 2, .cq_entries = 33 });
	EQUAL(ring->args.cq_entries, 64);
}

TEST(ring_attach_and_detach, ANY_FABRIC | ANY_HOST)
{
	struct ring *first = ring_new(), *second = ring_new();
	struct end end = ring_pair(first, CONNECTED, 0);
	uint64_t waiting;

	EQUAL(ring_try_attach(first, -1, 0), -1);
	EQUAL(ring_try_attach(first, second->fd, 0), -1);
	EQUAL(ring_try_attach(first, OK(socket(AF_INET, SOCK_STREAM, 0)), 0), -1);
	FAILS(ring_try_attach(first, new_socket(OWN_IP, 0), 1U << 31), EINVAL);
	FAILS(ring_try_attach(first, end.fd, 0), EBUSY);
	FAILS(ring_try_attach(second, end.fd, 0), EBUSY);
	FAILS(ring_drop(first, SLUICE_IOC_DETACH, UNKNOWN_ID), ENOENT);
	FAILS(ring_drop(second, SLUICE_IOC_DETACH, end.id), ENOENT);
	ring_round_trip(first, &end, &end);
	message_round_trip(end.fd, NULL);

	OK(ring_drop(first, SLUICE_IOC_DETACH, end.id));
	FAILS(ring_drop(first, SLUICE_IOC_DETACH, end.id), ENOENT);
	GIVES(first, ring_flush(first, &end, 0), -EBADF);
	end = ring_attach(second, end.fd, 0);

	/* The mapping alone keeps a ring at work. */
	waiting = ring_recv(second, &end, 100, 0);
	ring_submit(second);
	close(second->fd);
	FAILS(ring_try_attach(first, end.fd, 0), EBUSY);
	meet();
	SEND(end.fd, NULL, 1, 100);
	EVENTUALLY(ring_ready(second));
	RECEIVED(second, waiting, &end, 1, 100);
	OK(munmap(second->state, second->args.map_size));
	EVENTUALLY(ring_try_attach(first, end.fd, 0) >= 0);
	message_round_trip(end.fd, NULL);
}

TEST(ring_counts_towards_user_limit, ANY_FABRIC)
{
	const struct sluice_ring_args args = { .sq_entries = 1, .send_pool_size = 5 * MIB / 4 };
	const struct rlimit none = {};
	struct ring *ring;
	int fd;

	if (server)
		return;
	undo("echo 0 > " USER_LIMIT);
	write_text(USER_LIMIT, "4");
	OK(setrlimit(RLIMIT_MEMLOCK, &none));
	become(NOBODY);
	fd = OK(open(SLUICE_DEVICE_PATH, O_RDWR));
	FAILS(TRY_RING(fd, .sq_entries = 32768), ENOBUFS);
	ring = ring_open(args);
	FAILS(TRY_RING(fd, .sq_entries = 1, .recv_buffers = 1, .recv_buffer_size = MIB), ENOBUFS);
	ring_close(ring);
	EVENTUALLY(!TRY_RING(fd, .sq_entries = 1, .recv_buffers = 1, .recv_buffer_size = MIB));
}

TEST(ring_limits_unfinished_operations, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct ring *ring = ring_open((struct sluice_ring_args){
		.sq_entries = 1024,
		.recv_buffers = 1,
		.recv_buffer_size = 64,
	});
	struct end end = ring_pair(ring, STREAM, 0);
	uint64_t first = ring_recv(ring, &end, 0, SLUICE_SQE_POOL), left;
	static bool seen[MAX_UNFINISHED + 3];
	struct sluice_cqe cqe;

	for (int i = 1; i < MAX_UNFINISHED; i++)
		ring_recv(ring, &end, 0, SLUICE_SQE_POOL);
	NOTHING(ring);
	GIVES(ring, ring_cancel(ring, &end, first, EXACTLY), 1);
	GIVES(ring, first, -ECANCELED);

	ring_recv(ring, &end, 0, SLUICE_SQE_POOL);
	left = ring_recv(ring, &end, 0, SLUICE_SQE_POOL);
	EQUAL(ring_enter(ring, 0, 0), 1);
	FAILS(ring_enter(ring, 0, 0), EBUSY);

	OK(ring_drop(ring, SLUICE_IOC_DETACH, end.id));
	for (int i = 0; i <= MAX_UNFINISHED; i++) {
		/* The entry that was left fits only once others have completed. */
		while (!ring_take(ring, &cqe))
			CHECK(ring_enter(ring, 1, RING_WAIT_MS * 1000L) >= 0 ||
			      (errno == EBUSY && ring_ready(ring)));
		BETWEEN(cqe.cookie - first, 1, COUNT(seen) - 1);
		CHECK(!seen[cqe.cookie - first]);
		seen[cqe.cookie - first] = true;
		EQUAL(cqe.result, cqe.cookie == left ? -EBADF : -ECANCELED);
	}
	NOTHING(ring);
}
