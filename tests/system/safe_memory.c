// SPDX-License-Identifier: GPL-2.0-only
/* Memory that a user must not get: more than its limits, or the kernel's own bytes. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "groups.h"
#include "rings.h"

#define HUGE_PAGE	(2 * MIB)
#define HUGE_PAGES	"/proc/sys/vm/nr_hugepages"
#define THP_POLICY	"/sys/kernel/mm/transparent_hugepage/enabled"

/* Before it gives up root. */
static char *map_huge_pages(int count)
{
	char *memory, text[16];

	sprintf(text, "%ld", read_number(HUGE_PAGES));
	write_afterwards(HUGE_PAGES, text);
	sprintf(text, "%d", count);
	write_text(HUGE_PAGES, text);
	memory = mmap(NULL, count * HUGE_PAGE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	CHECK(memory != MAP_FAILED);
	return memory;
}

static void check_over_limit(const struct ring *ring, char *start, long len, long pinned)
{
	struct sluice_region_args args = { .address = (uintptr_t)start, .len = len };

	FAILS(ioctl(ring->fd, SLUICE_IOC_REGISTER, &args), EDQUOT);
	EQUAL(args.pinned, pinned);
}

TEST(safe_huge_pages_count_whole_and_once, LOCALHOST | ANY_FABRIC)
{
	const struct sluice_ring_args small = { .sq_entries = 1 };
	struct ring *ring = ring_open(small), *second = ring_open(small);
	char *memory = map_huge_pages(3);
	int first, other;

	limit_memlock(MIB);
	become(NOBODY);
	check_over_limit(ring, memory, 1, 0);

	limit_memlock(2 * HUGE_PAGE);
	first = OK(ring_try_register(ring, memory + HUGE_PAGE - 1, 2, 0));
	other = OK(ring_try_register(second, memory + 1, HUGE_PAGE - 1, 0));
	check_over_limit(ring, memory + 2 * HUGE_PAGE, 1, 2 * HUGE_PAGE);
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, first));
	check_over_limit(ring, memory + 2 * HUGE_PAGE - 1, 2, HUGE_PAGE);
	OK(ring_drop(second, SLUICE_IOC_UNREGISTER, other));
	OK(ring_try_register(ring, memory + HUGE_PAGE, 2 * HUGE_PAGE, 0));
}

#define OBJECT_SIZE	(12 * MIB)

static char *map_transparent(size_t len)
{
	char *memory = aligned_alloc(HUGE_PAGE, len);

	CHECK(memory);
	OK(madvise(memory, len, MADV_HUGEPAGE));
	memset(memory, 1, len);
	CHECK(read_field("/proc/self/smaps_rollup", "AnonHugePages:"));
	return memory;
}

static void cast_huge_pages(int id)
{
	char *data = map_transparent(OBJECT_SIZE);
	struct sluice_cast_status status;

	if (id) {
		DONE(sluice_cast_receive(group, supply_given, data, &status, sizeof(status)));
		check_pattern(data, 0, OBJECT_SIZE, id == 1);
		return;
	}
	memcpy(data, patterned(0, OBJECT_SIZE), OBJECT_SIZE);
	DONE(sluice_cast_send(group, data, OBJECT_SIZE, NULL, 0, &status, sizeof(status)));
}

static void migrate_huge_pages(int id)
{
	struct sluice_object *object;
	struct sluice_arena *arena;

	DONE(sluice_arena_open(group, &arena, NULL, 0));
	if (!id) {
		DONE(sluice_object_create(arena, &object, OBJECT_SIZE + 4 * KIB));
		*sluice_object_root(object) = memcpy(sluice_object_alloc(object, OBJECT_SIZE),
						     patterned(0, OBJECT_SIZE), OBJECT_SIZE);
		DONE(sluice_migrate_start(object, 1));
		DONE(sluice_migrate_stop_writing(object, FOREVER));
		DONE(sluice_migrate_stop_reading(object, FOREVER));
		DONE(sluice_migrate_wait(object, FOREVER));
		sluice_object_close(object);
	} else if (id == 1) {
		DONE(sluice_object_next(arena, &object, FOREVER));
		DONE(sluice_migrate_wait(object, FOREVER));
		check_pattern(*sluice_object_root(object), 0, OBJECT_SIZE, true);
		sluice_object_close(object);
	}
	DONE(sluice_group_barrier(group));
	sluice_arena_close(arena);
}

static void use_huge_pages(int id)
{
	cast_huge_pages(id);
	migrate_huge_pages(id);
}

/* Two members on each host share a limit of 8 MiB. */
TEST(safe_huge_pages_leave_room_for_groups, DEBIAN_KERNEL)
{
	long written = counter("bytes_written");

	write_afterwards(THP_POLICY, strstr(read_text(THP_POLICY), "[always]") ? "always" :
			 strstr(read_text(THP_POLICY), "[never]") ? "never" : "madvise");
	write_text(THP_POLICY, "always");
	run_members(4, use_huge_pages);
	if (server)
		CHECK(counter("bytes_written") > written);
}

/* The debug kernel fills the stack with a pattern, which a field that is not set would show. */
TEST(safe_events_have_no_stale_bytes, DEBUG_KERNEL | ANY_FABRIC)
{
	struct address nobody = address(OTHER_IP, UNUSED_PORT);
	int fd = endpoint(OWN_IP, 0);
	struct sluice_event event;

	SEND(fd, &nobody, 1, 10);
	await_events(fd, POLLERR);
	memset(&event, 0xff, sizeof(event));
	EQUAL(recv(fd, &event, sizeof(event), MSG_ERRQUEUE), sizeof(event));
	EQUAL(event.error, ECONNREFUSED);
	CHECK(all_zero((char *)&event.reserved, sizeof(event.reserved)));
	EQUAL(event.peer.reserved, 0);
	CHECK(all_zero((char *)&event.peer.address + offsetof(struct sockaddr_in, sin_zero),
		       sizeof(event.peer.address) - offsetof(struct sockaddr_in, sin_zero)));
}

/* Older kernels take the option for any socket that has a memory cgroup. */
TEST(safe_nobody_reserves_the_protocols_memory, ANY_FABRIC)
{
	int fd = pair(), bytes = MIB;

	CHECK(setsockopt(fd, SOL_SOCKET, SO_RESERVE_MEM, &bytes, sizeof(bytes)));
	EQUAL(get_int(fd, SOL_SOCKET, SO_RESERVE_MEM), 0);
	transfer_both_ways(fd, MIB, 64 * KIB);
}
