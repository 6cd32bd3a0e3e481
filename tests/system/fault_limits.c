// SPDX-License-Identifier: GPL-2.0-only
/* One user reaches each of its limits, while another goes on across the device. */
#include <pthread.h>
#include <sluice.h>
#include <sys/resource.h>

#include "rings.h"

#define PARAMETERS	"/sys/module/sluice/parameters/"
#define NEIGHBOUR	(NOBODY - 1)
#define FEW		4
#define MEMLOCK		(2 * MIB)

static const struct sluice_ring_args small = { .sq_entries = 8 };

/* Returns the file, through which the limit can be changed after root has been given up. */
static int set_limit(const char *name, long value)
{
	char path[128], text[32];
	int fd;

	snprintf(path, sizeof(path), PARAMETERS "%s", name);
	snprintf(text, sizeof(text), "%ld", read_number(path));
	write_afterwards(path, text);
	fd = OK(open(path, O_WRONLY));
	OK(dprintf(fd, "%ld", value));
	return fd;
}

static struct sluice_info device_info(void)
{
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY));
	struct sluice_info info;

	OK(ioctl(device, SLUICE_IOC_INFO, &info));
	close(device);
	return info;
}

/* Needs one of everything that is limited. */
static void work_across_device(void)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span to = ring_space(ring, 3 * PAGE);
	struct sluice_token token;

	token = ring_share(ring, &end, ring_payload(ring, 7, to.len), SLUICE_GRANT_READ);
	GIVES(ring, ring_read(ring, &end, to, token, 0, 0), to.len);
	span_verify(ring, to, 7, 0);
	ring_round_trip(ring, &end, &end);
	meet();
}

/* Makes this process NOBODY's. The child is another user's, and waits for neighbour_works(). */
static pid_t two_users(void)
{
	const struct rlimit memlock = { MEMLOCK, MEMLOCK };
	pid_t child;
	int status;

	OK(setrlimit(RLIMIT_MEMLOCK, &memlock));
	child = OK(fork());
	become(child ? NOBODY : NEIGHBOUR);
	if (!child) {
		raise(SIGSTOP);
		work_across_device();
		_exit(0);
	}
	OK(waitpid(child, &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
	return child;
}

/* SIGCONT may go to any user in the session. */
static void neighbour_works(pid_t child)
{
	meet();
	OK(kill(child, SIGCONT));
	join_child(child);
}

/* Returns the ring's descriptor, or fails as the ioctl does. */
static int try_ring(long pool)
{
	struct sluice_ring_args args = { .sq_entries = 1, .send_pool_size = pool };
	int fd = OK(open(SLUICE_DEVICE_PATH, O_RDWR));

	if (!ioctl(fd, SLUICE_IOC_RING, &args))
		return fd;
	close(fd);
	return -1;
}

TEST(fault_limits_defaults, ANY_FABRIC | CORE)
{
	struct sluice_info info = device_info();

	EQUAL(info.max_user_rings, 4096);
	EQUAL(info.max_user_regions, 262144);
	EQUAL(info.max_user_grants, 65536);
}

TEST(fault_limits_rings, ANY_FABRIC)
{
	int limit = set_limit("user_rings", FEW), last = -1;
	pid_t neighbour = two_users(), child;
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, STREAM, 0);

	EQUAL(device_info().max_user_rings, FEW);
	FAILS(try_ring(1024 * MIB), ENOBUFS);
	for (int i = 1; i < FEW; i++)
		last = OK(try_ring(0));
	FAILS(try_ring(0), EUSERS);
	neighbour_works(neighbour);

	/* The user's processes share the limit, and one that exits gives its part back. */
	close(last);
	child = OK(fork());
	if (!child) {
		OK(try_ring(0));
		FAILS(try_ring(0), EUSERS);
		_exit(0);
	}
	join_child(child);
	OK(try_ring(0));
	FAILS(try_ring(0), EUSERS);

	/* A lower limit takes nothing away, and a higher one acts at once. */
	OK(dprintf(limit, "0"));
	FAILS(try_ring(0), EUSERS);
	ring_round_trip(ring, &end, &end);
	OK(dprintf(limit, "%d", FEW + 1));
	OK(try_ring(0));
	FAILS(try_ring(0), EUSERS);
}

static void *ask_for_pool(void *start)
{
	pthread_barrier_wait(start);
	return (void *)(long)try_ring(3 * MIB);
}

TEST(fault_limits_pool_memory, ANY_FABRIC)
{
	pthread_barrier_t start;
	pthread_t threads[FEW];
	int rings = 0, last = -1;
	pid_t neighbour;
	void *fd;

	set_limit("user_memory_mb", 16);
	neighbour = two_users();
	EQUAL(device_info().max_user_memory, 16 * MIB);

	/* Half of it is for pools, also if all ask at once. */
	pthread_barrier_init(&start, NULL, FEW);
	for (int i = 0; i < FEW; i++)
		EQUAL(pthread_create(&threads[i], NULL, ask_for_pool, &start), 0);
	for (int i = 0; i < FEW; i++) {
		EQUAL(pthread_join(threads[i], &fd), 0);
		rings += (long)fd >= 0;
		last = (long)fd >= 0 ? (long)fd : last;
	}
	BETWEEN(rings, 1, 2);
	if (rings == 1)
		OK(try_ring(3 * MIB));
	FAILS(try_ring(3 * MIB), ENOBUFS);
	while (try_ring(PAGE << 4) >= 0)
		BETWEEN(++rings, 0, 64);
	EQUAL(errno, ENOBUFS);
	neighbour_works(neighbour);

	close(last);
	OK(try_ring(2 * MIB));
}

/* Neither a WRITE's notice nor a rendezvous' announcement can pile up for a stopped reader. */
TEST(fault_limits_messages_past_the_send_buffer, ANY_FABRIC)
{
	int limit = set_limit("user_memory_mb", 64);
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span own = ring_pages(ring, PAGE), large = ring_pages(ring, RENDEZVOUS_MIN);
	struct sluice_token token;
	uint64_t noticed;

	narrow(end.fd);
	set_int(end.fd, SOL_SOCKET, SO_SNDBUF, 4 * KIB);
	token = ring_share(ring, &end, own, ALL_RIGHTS);
	if (server) {
		meet();
		ring_unjam(ring, &end);
		RECEIVED(ring, ring_recv(ring, &end, 0, 0), &end, 9, 0);
		span_verify(ring, span_part(own, 0, 100), 9, 0);
		meet();
		return;
	}

	ring_jam(ring, &end);
	noticed = ring_write_notify(ring, &end, ring_payload(ring, 9, 100), token, 0, 9);
	/* A fence starts when the notice has been queued. */
	FINDS(ring, ring_add(ring, &end, token, PAGE - 8, 1, SLUICE_SQE_FENCE), 0);
	CHECK(!ring_done(ring, noticed));

	OK(try_ring(8 * MIB));
	OK(dprintf(limit, "1"));
	GIVES(ring, ring_send_span(ring, &end, 10, large, 0), -ENOBUFS);
	OK(dprintf(limit, "64"));
	meet();
	GIVES(ring, noticed, 100);
	meet();
}

TEST(fault_limits_pinned_memory, ANY_FABRIC)
{
	pid_t neighbour = two_users();
	struct ring *first = ring_open(small), *second = ring_open(small);
	char *memory = map_small_pages(MEMLOCK);

	/* An earlier test's regions may still be on their way out. */
	EVENTUALLY(ring_try_register(first, memory, MEMLOCK, 0) >= 0);
	FAILS(ring_try_register(second, memory, 1, 0), EDQUOT);
	neighbour_works(neighbour);
	ring_close(first);
	ring_register(second, memory, MEMLOCK, 0);
}

TEST(fault_limits_regions, ANY_FABRIC)
{
	const struct sluice_ring_params params = { .sq_entries = 1 };
	char *page = map_pages(PAGE, MAP_PRIVATE), why[SLUICE_WHY_SIZE];
	struct sluice_ring *library;
	struct ring *ring;
	pid_t neighbour;
	int id = 0;

	set_limit("user_regions", FEW);
	neighbour = two_users();
	EQUAL(device_info().max_user_regions, FEW);
	ring = ring_open(small);
	EQUAL(sluice_ring_open(&library, &params, sizeof(params)), 0);

	/* Neither pools nor failures count. */
	FAILS(ring_try_register(ring, NULL, 1, 0), EFAULT);
	FAILS(ring_try_register(ring, page, 2 * MEMLOCK, 0), EDQUOT);
	for (int i = 0; i < FEW; i++)
		id = OK(ring_try_register(ring, page, 1, 0));
	FAILS(ring_try_register(ring, page, 1, 0), ENOSPC);
	EQUAL(sluice_region_register(library, page, 1, 0, why, sizeof(why)), -ENOSPC);
	EQUAL(count_lines(why, " %d regions .* user_regions", FEW), 1);
	neighbour_works(neighbour);

	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, id));
	ring_register(ring, page, 1, 0);
	FAILS(ring_try_register(ring, page, 1, 0), ENOSPC);
	ring_close(ring);
	for (int i = 0; i < FEW; i++)
		OK(sluice_region_register(library, page, 1, 0, NULL, 0));
	EQUAL(sluice_region_register(library, page, 1, 0, NULL, 0), -ENOSPC);
}

/* Takes all of the user's grants, once others have ended, and has the peer use the last. */
static struct sluice_token use_up_grants(struct ring *ring, const struct end *end)
{
	struct sluice_span span = ring_payload(ring, 5, 100), to = ring_space(ring, 100);
	struct sluice_token token;

	for (int i = 0; i < FEW; i++)
		EVENTUALLY(!ring_try_grant(ring, end, span, SLUICE_GRANT_READ, &token));
	FAILS(ring_try_grant(ring, end, span, SLUICE_GRANT_READ, NULL), ETOOMANYREFS);
	GIVES(ring, ring_read(ring, end, to, ring_trade(ring, token), 0, 0), to.len);
	span_verify(ring, to, 5, 0);
	meet();
	return token;
}

static void grant_without_room_for_token(const struct ring *ring, const struct end *end)
{
	struct sluice_grant_args *args = (void *)map_pages(PAGE, MAP_PRIVATE);

	*args = (struct sluice_grant_args){
		.socket = end->id,
		.rights = SLUICE_GRANT_READ,
		.span = ring->arena,
	};
	OK(mprotect(args, PAGE, PROT_READ));
	FAILS(ioctl(ring->fd, SLUICE_IOC_GRANT, args), EFAULT);
}

TEST(fault_limits_grants, ANY_FABRIC)
{
	struct sluice_token token;
	struct ring *ring;
	pid_t neighbour;
	struct end end;
	uint64_t sent;

	set_limit("user_grants", FEW);
	neighbour = two_users();
	EQUAL(device_info().max_user_grants, FEW);
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	grant_without_room_for_token(ring, &end);
	token = use_up_grants(ring, &end);
	neighbour_works(neighbour);

	/* A rendezvous needs none of them, and gives none back. */
	sent = ring_send(ring, &end, 1, RENDEZVOUS_MIN, 0);
	RECEIVED(ring, ring_recv(ring, &end, RENDEZVOUS_MIN, 0), &end, 1, RENDEZVOUS_MIN);
	GIVES(ring, sent, RENDEZVOUS_MIN);
	FAILS(ring_try_grant(ring, &end, ring->arena, ALL_RIGHTS, NULL), ETOOMANYREFS);

	GIVES(ring, ring_revoke(ring, &end, token), 0);
	OK(ring_try_grant(ring, &end, ring->arena, ALL_RIGHTS, NULL));
	FAILS(ring_try_grant(ring, &end, ring->arena, ALL_RIGHTS, NULL), ETOOMANYREFS);

	meet();
	close(end.fd);
	end = ring_pair(ring, STREAM, 0);
	use_up_grants(ring, &end);
	ring_close(ring);
	ring = ring_new();
	end = ring_attach(ring, end.fd, 0);
	use_up_grants(ring, &end);
}
