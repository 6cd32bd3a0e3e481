// SPDX-License-Identifier: MIT
/*
 * Usage: group_map [HOST-FILE]      on each host; without the file, under mpiexec or srun
 *
 * A std::unordered_map goes from member to member, and each adds to it.
 */
#include <cstdio>
#include <cstring>
#include <err.h>
#include <scoped_allocator>
#include <sluice_allocator.hpp>
#include <unordered_map>
#include <vector>

static const unsigned long KEYS_EACH = 5000;

/* The adaptor hands the map's allocator on to the vectors in it. */
using Digits = std::vector<char, sluice::allocator<char>>;
using Entry = std::pair<const unsigned long, Digits>;
using Map = std::unordered_map<unsigned long, Digits, std::hash<unsigned long>,
			       std::equal_to<unsigned long>,
			       std::scoped_allocator_adaptor<sluice::allocator<Entry>>>;

static void must(int ret, const char *what)
{
	if (ret)
		errx(1, "%s: %s", what, strerror(-ret));
}

/* The map itself must be in the object too. */
static void make_map(sluice_object *object)
{
	sluice::allocator<Map> allocator(object);

	*sluice_object_root(object) = new (allocator.allocate(1)) Map(Map::allocator_type(allocator));
}

static void add_keys(Map &map)
{
	for (unsigned long key = map.size(), end = key + KEYS_EACH; key < end; key++) {
		for (unsigned long rest = key; rest; rest /= 10)
			map[key].push_back(rest % 10);
		map[key].shrink_to_fit();
	}
}

static void report(const Map &map)
{
	unsigned long sum = 0;

	for (unsigned long key = 0; key < map.size(); key++) {
		for (char digit : map.at(key))
			sum += digit;
	}
	printf("%zu keys, whose digits add up to %lu\n", map.size(), sum);
}

int main(int argc, char **argv)
{
	sluice_group_params params = {};
	char why[SLUICE_WHY_SIZE];
	sluice_group_info info;
	sluice_object *object;
	sluice_arena *arena;
	sluice_group *group;

	params.host_file = argc > 1 ? argv[1] : nullptr;
	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	sluice_group_get_info(group, &info, sizeof(info));
	must(sluice_arena_open(group, &arena, nullptr, 0), "arena");
	must(sluice_group_barrier(group), "barrier");
	if (info.rank) {
		must(sluice_object_next(arena, &object, SLUICE_WAIT_FOREVER), "receive");
	} else {
		must(sluice_object_create(arena, &object, 1UL << 30), "object");
		make_map(object);
	}

	Map &map = *static_cast<Map *>(*sluice_object_root(object));

	add_keys(map);
	if (info.rank)
		must(sluice_migrate_wait(object, SLUICE_WAIT_FOREVER), "arrival");
	if (info.rank == info.members - 1) {
		report(map);
	} else {
		must(sluice_migrate_start(object, info.rank + 1), "start");
		must(sluice_migrate_stop_writing(object, SLUICE_WAIT_FOREVER), "stop writing");
		must(sluice_migrate_stop_reading(object, SLUICE_WAIT_FOREVER), "stop reading");
		must(sluice_migrate_wait(object, SLUICE_WAIT_FOREVER), "handover");
	}
	sluice_arena_close(arena);
	sluice_group_close(group);
	return 0;
}
