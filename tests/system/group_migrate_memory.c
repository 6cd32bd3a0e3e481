// SPDX-License-Identifier: GPL-2.0-only
/* What a migration costs in time and in locked memory, and allocating within an object. */
#include <limits.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/swap.h>

#include "adapters.h"
#include "migrations.h"

#define PAGE	(4 * KIB)
#define GIB	(1024 * MIB)
#define ROUNDS	5

/* Nearly all of it is one allocation, which the root points to. */
static struct sluice_object *sparse_object(size_t size)
{
	struct sluice_object *object;

	DONE(sluice_object_create(arena, &object, size));
	*sluice_object_root(object) = sluice_object_alloc_aligned(object, PAGE, size - 4 * PAGE);
	CHECK(*sluice_object_root(object));
	return object;
}

static struct sluice_object *receive_whole(void)
{
	struct sluice_object *object;

	DONE(sluice_object_next(arena, &object, FOREVER));
	DONE(sluice_migrate_wait(object, FOREVER));
	return object;
}

/* The shortest of some rounds, since a guest may stall. */
static long time_one_page(int id, size_t size)
{
	long best = LONG_MAX, start;

	for (int round = 0; round < ROUNDS; round++) {
		struct sluice_object *object = id ? receive_whole() : sparse_object(size);
		char *page = (char *)*sluice_object_root(object) + size / 2;

		if (id) {
			check_pattern(page, round, PAGE, true);
			CHECK(!page[-1] && !page[PAGE]);
		} else {
			memcpy(page, pattern(round), PAGE);
			start = now_ms();
			DONE(sluice_migrate_start(object, 1));
			hand_over(object);
			DONE(sluice_migrate_wait(object, FOREVER));
			best = MIN(best, now_ms() - start);
		}
		sluice_object_close(object);
		DONE(sluice_group_barrier(group));
	}
	return best;
}

static void compare_sizes(int id)
{
	long small, large;

	open_arena();
	small = time_one_page(id, 16 * MIB);
	large = time_one_page(id, 4 * GIB);
	if (!id) {
		note("one written page: %ld ms in 16 MiB, and %ld ms in 4 GiB", small, large);
		BETWEEN(large, 0, 3 * small + 100);
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_time_follows_pages_in_use, DEBIAN_KERNEL)
{
	run_members(2, compare_sizes);
}

static char *page_of(struct sluice_object *object, int number)
{
	return (char *)*sluice_object_root(object) + number * 64 * PAGE;
}

/* Each page is first touched at another point of the migration. Only the odd ones are written. */
static void touch_holes(int id)
{
	struct sluice_object *object;
	long resident;

	open_arena();
	if (id) {
		object = receive_whole();
		for (int number = 0; number < 8; number++) {
			if (number % 2)
				check_pattern(page_of(object, number), number, PAGE, true);
			else
				CHECK(!*page_of(object, number));
		}
		/* The allocator's three, and those four. */
		BETWEEN(object_status(object).pages_copied + object_status(object).pages_pulled, 5, 8);
	} else {
		object = sparse_object(16 * MIB);
		memcpy(page_of(object, 1), pattern(1), PAGE);
		DONE(sluice_migrate_start(object, 1));
		memcpy(page_of(object, 3), pattern(3), PAGE);
		CHECK(!*(volatile char *)page_of(object, 2));
		DONE(sluice_migrate_wait_ready(object, FOREVER));
		memcpy(page_of(object, 5), pattern(5), PAGE);
		CHECK(!*(volatile char *)page_of(object, 4) && !*(volatile char *)page_of(object, 7));
		memcpy(page_of(object, 7), pattern(7), PAGE);
		/* Reading takes no memory. */
		resident = read_field("/proc/self/status", "RssAnon:");
		for (long offset = 8 * MIB; offset < 10 * MIB; offset += PAGE)
			CHECK(!*(volatile char *)(page_of(object, 0) + offset));
		BETWEEN(read_field("/proc/self/status", "RssAnon:") - resident, -KIB, KIB);
		DONE(sluice_migrate_stop_writing(object, 0));
		CHECK(!*(volatile char *)page_of(object, 6));
		check_pattern(page_of(object, 7), 7, PAGE, false);
		DONE(sluice_migrate_wait_ready(object, FOREVER));
		DONE(sluice_migrate_stop_reading(object, 0));
		EQUAL(sluice_migrate_wait_ready(object, 0), -EINVAL);
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_holes_touched_meanwhile, SLUICE_ONLY)
{
	run_members(2, touch_holes);
}

/* Once where the process may read its pagemap, and once where it may not. */
static void send_swapped_pages(int id)
{
	open_arena();
	for (int dumpable = 0; dumpable < 2; dumpable++) {
		struct sluice_object *object = id ? receive_whole() : sparse_object(4 * MIB);
		unsigned char resident;

		if (id) {
			check_pattern(page_of(object, 1), dumpable, 16 * PAGE, true);
		} else {
			OK(prctl(PR_SET_DUMPABLE, dumpable));
			memcpy(page_of(object, 1), pattern(dumpable), 16 * PAGE);
			EVENTUALLY(!madvise(page_of(object, 1), 16 * PAGE, MADV_PAGEOUT) &&
				   !mincore(page_of(object, 1), PAGE, &resident) && !resident);
			DONE(sluice_migrate_start(object, 1));
			hand_over(object);
		}
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_pages_in_swap, DEBIAN_KERNEL)
{
	if (server) {
		undo("swapoff /dev/zram0; rmmod zram");
		RUN("modprobe zram && echo 16M > /sys/block/zram0/disksize && mkswap -q /dev/zram0");
		OK(swapon("/dev/zram0", 0));
	}
	run_members(2, send_swapped_pages);
}

/* Half of the object is copied, and half is pulled. */
static void migrate_half_dirty(int source, int round)
{
	size_t size = scaled(300, 700, 8000) * KIB;
	struct sluice_object *object;

	DONE(sluice_group_barrier(group));
	if ((int)group_info().id != source) {
		object = receive_whole();
		check_pattern(*sluice_object_root(object), round, size / 2, true);
		check_pattern((char *)*sluice_object_root(object) + size / 2, size / 2, size / 2, true);
		CHECK(object_status(object).pages_pulled >= size / 2 / PAGE);
		return;
	}
	object = filled_object(size, 0);
	DONE(sluice_migrate_start(object, !source));
	await_ready(object);
	refill(object, size / 2, round);
	hand_over(object);
	DONE(sluice_migrate_wait(object, FOREVER));
	EQUAL(object_status(object).pages_pulled, object_status(object).pages_dirty);
}

/* The source can pin nothing, then the destination, and then neither. */
static void migrate_without_memlock(int id)
{
	open_arena();
	for (int poor = 1; poor <= 3; poor++) {
		limit_memlock(poor >> id & 1 ? 0 : MEMLOCK);
		migrate_half_dirty(0, poor);
	}
	sluice_arena_close(arena);
}

TEST(group_migrate_copies_without_memlock, SLUICE_ONLY)
{
	run_members(2, migrate_without_memlock);
}

/* The READs fail on the way there, and the WRITEs on the way back. */
static void migrate_without_keys(int id)
{
	(void)id;
	open_arena();
	migrate_half_dirty(0, 1);
	migrate_half_dirty(1, 2);
	sluice_arena_close(arena);
}

TEST(group_migrate_copies_without_keys, ON_ADAPTER)
{
	use_adapter(server ? "no_fast_reg" : "mlx5", "");
	run_members(2, migrate_without_keys);
}

/* The object goes there and back, while the first owner keeps its old handle. */
static void grow_at_each_owner(int id)
{
	struct sluice_object *old = NULL, *object;
	char *data;

	open_arena();
	if (!id) {
		DONE(sluice_object_create(arena, &old, 8 * MIB));
		CHECK(!sluice_object_alloc_aligned(old, 24, 1));
		data = sluice_object_alloc_aligned(old, 2 * MIB, 16 * KIB);
		CHECK(data && !((uintptr_t)data % (2 * MIB)));
		*sluice_object_root(old) = memcpy(data, pattern(0), 16 * KIB);
		CHECK(sluice_object_find(data + 1) == old && !sluice_object_find(&data));
		CHECK(!sluice_object_find((char *)sluice_object_root(old) + 8 * MIB));
		DONE(sluice_migrate_start(old, 1));
		hand_over(old);
		CHECK(!sluice_object_realloc(old, data, 1));
		DONE(sluice_migrate_wait(old, FOREVER));
		CHECK(!sluice_object_find(data));
		DONE(sluice_group_barrier(group));
	}
	object = receive_whole();
	data = *sluice_object_root(object);
	CHECK(sluice_object_find(data) == object && object != old);
	CHECK(!sluice_object_realloc(object, data, 8 * MIB));
	data = sluice_object_realloc(object, data, id ? 3 * MIB : 16 * KIB);
	CHECK(data && sluice_object_realloc(object, NULL, 1));
	check_pattern(data, 0, 16 * KIB, true);
	*sluice_object_root(object) = data;
	if (id) {
		DONE(sluice_group_barrier(group));
		DONE(sluice_migrate_start(object, 0));
		hand_over(object);
	}
	sluice_arena_close(arena);
	CHECK(!sluice_object_find(data));
}

TEST(group_migrate_realloc_and_find, SLUICE_ONLY)
{
	run_members(2, grow_at_each_owner);
}

#define WAITING_OBJECTS	256

static int send_small(void)
{
	struct sluice_object *object = filled_object(KIB, 0);
	int ret = sluice_migrate_start(object, 1) ?: sluice_migrate_stop_writing(object, FOREVER) ?:
		  sluice_migrate_stop_reading(object, FOREVER) ?: sluice_migrate_wait(object, FOREVER);

	sluice_object_close(object);
	return ret;
}

static void push_objects(int id)
{
	open_arena();
	for (int i = 0; !id && i <= WAITING_OBJECTS; i++)
		EQUAL(send_small(), i < WAITING_OBJECTS ? 0 : -EBUSY);
	DONE(sluice_group_barrier(group));
	if (id)
		check_pattern(*sluice_object_root(receive_whole()), 0, KIB, true);
	DONE(sluice_group_barrier(group));
	if (!id)
		DONE(send_small());
	DONE(sluice_group_barrier(group));
	sluice_arena_close(arena);
}

TEST(group_migrate_waiting_objects_are_bounded, DEBIAN_KERNEL)
{
	run_members(2, push_objects);
}
