// SPDX-License-Identifier: GPL-2.0-only
/* Objects for the tests of migration. */
#include "migrations.h"

struct sluice_arena *arena;

void open_arena(void)
{
	DONE(sluice_arena_open(group, &arena, NULL, 0));
	DONE(sluice_group_barrier(group));
}

struct sluice_object_status object_status(struct sluice_object *object)
{
	struct sluice_object_status status;

	DONE(sluice_object_get_status(object, &status, sizeof(status)));
	return status;
}

void refill(struct sluice_object *object, size_t len, size_t offset)
{
	char *data = patterned(offset, len);

	memcpy(*sluice_object_root(object), data, len);
	free(data);
}

struct sluice_object *filled_object(size_t len, size_t offset)
{
	struct sluice_object *object;

	DONE(sluice_object_create(arena, &object, len + KIB + 48));
	*sluice_object_root(object) = sluice_object_alloc(object, len);
	CHECK(*sluice_object_root(object));
	refill(object, len, offset);
	return object;
}

void await_ready(struct sluice_object *object)
{
	DONE(sluice_migrate_wait_ready(object, FOREVER));
	CHECK(object_status(object).flags & SLUICE_OBJECT_F_READY);
}

void hand_over(struct sluice_object *object)
{
	int ret;

	while ((ret = sluice_migrate_stop_writing(object, 0)) == -ETIME)
		await_news();
	DONE(ret);
	while ((ret = sluice_migrate_stop_reading(object, 0)) == -ETIME)
		await_news();
	DONE(ret);
}
