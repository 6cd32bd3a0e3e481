// SPDX-License-Identifier: GPL-2.0-only
/* Queue pairs fail under a multicast and a migration. */
#include "fault_storm.h"
#include "migrations.h"

static long rma_failures(void)
{
	return read_field(INJECT_FOLDER "break", "rma");
}

static void cast_through_failures(size_t size)
{
	struct sluice_cast_params params = { .block_size = 64 * KIB };
	char *data = patterned(server ? 0 : 1, size);

	if (server) {
		break_pair("send", "rma", 2, 0);
		break_pair("send", "link", 3, 0);
		DONE(sluice_cast_send(group, data, size, &params, sizeof(params), NULL, 0));
	} else {
		DONE(sluice_cast_receive(group, supply_given, data, NULL, 0));
		check_pattern(data, 0, size, true);
	}
	free(data);
}

/* A WRITE of the copy is interrupted, and then a READ of the dirty pages. */
static void migrate_through_failures(size_t size)
{
	struct sluice_object *object = NULL;

	if (server) {
		object = filled_object(size, 0);
		break_pair("send", "rma", 2, 0);
		DONE(sluice_migrate_start(object, 1));
		await_ready(object);
		refill(object, size, 5);
	}
	meet();
	if (client)
		break_pair("send", "rma", 2, 0);
	meet();
	if (server) {
		hand_over(object);
	} else {
		DONE(sluice_object_next(arena, &object, FOREVER));
		check_pattern(*sluice_object_root(object), 5, size, true);
	}
	DONE(sluice_migrate_wait(object, FOREVER));
	sluice_object_close(object);
}

TEST(fault_group_queue_pairs_fail, DEBUG_KERNEL | ANY_FABRIC)
{
	long rounds = scaled(1, 1, 10), before = rma_failures();

	open_group(server ? 0 : 1);
	open_arena();
	for (int i = 0; i < rounds; i++) {
		cast_through_failures(256 * KIB);
		migrate_through_failures(256 * KIB);
	}
	break_pair("send", "link", 0, 0);
	break_pair("send", "rma", 0, 0);
	EQUAL(rma_failures() - before, (server ? 2 : 1) * rounds);
	sluice_arena_close(arena);
	sluice_group_close(group);
}
