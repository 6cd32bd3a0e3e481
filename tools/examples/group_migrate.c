// SPDX-License-Identifier: MIT
/*
 * Usage: group_migrate [HOST-FILE]      on each host; without the file, under mpiexec
 *
 * A linked list travels from the first member to the last. Each adds to it, also while it
 * is being copied to the next.
 */
#include <err.h>
#include <errno.h>
#include <sluice_migrate.h>
#include <stdio.h>
#include <string.h>

#define OBJECT_SIZE	(16 << 20)
#define ITEMS_EACH	1000

struct item {
	struct item *next;
	__u32 author;
};

static void must(int ret, const char *what)
{
	if (ret)
		errx(1, "%s: %s", what, strerror(-ret));
}

static void add_items(struct sluice_object *object, __u32 author, int count)
{
	void **head = sluice_object_root(object);

	while (count--) {
		struct item *item = sluice_object_alloc(object, sizeof(*item));

		must(item ? 0 : -ENOMEM, "item");
		*item = (struct item){ *head, author };
		*head = item;
	}
}

static void pass_on(struct sluice_object *object, const struct sluice_group_info *info)
{
	must(sluice_migrate_start(object, info->rank + 1), "start");
	add_items(object, info->id, ITEMS_EACH / 2);
	must(sluice_migrate_stop_writing(object, SLUICE_WAIT_FOREVER), "stop writing");
	/* It may still be read here. */
	must(sluice_migrate_stop_reading(object, SLUICE_WAIT_FOREVER), "stop reading");
	must(sluice_migrate_wait(object, SLUICE_WAIT_FOREVER), "handover");
}

static void show(const struct sluice_object *object)
{
	unsigned long items = 0, sum = 0;

	for (const struct item *item = *sluice_object_root(object); item;
	     item = item->next, items++)
		sum += item->author;
	printf("the list has %lu items, whose authors add up to %lu\n", items, sum);
}

int main(int argc, char **argv)
{
	struct sluice_group_params params = { .host_file = argc > 1 ? argv[1] : NULL };
	struct sluice_group_info info;
	struct sluice_object *object;
	struct sluice_arena *arena;
	struct sluice_group *group;
	char why[SLUICE_WHY_SIZE];

	if (sluice_group_open(&group, &params, sizeof(params), why, sizeof(why)))
		errx(1, "%s", why);
	sluice_group_get_info(group, &info, sizeof(info));
	must(sluice_arena_open(group, &arena, NULL, 0), "arena");
	/* A member takes objects only once its arena is open. */
	must(sluice_group_barrier(group), "barrier");

	must(info.rank ? sluice_object_next(arena, &object, SLUICE_WAIT_FOREVER) :
			 sluice_object_create(arena, &object, OBJECT_SIZE), "object");
	/* It is usable at once, but can move on only when it is whole. */
	add_items(object, info.id, ITEMS_EACH / 2);
	if (info.rank)
		must(sluice_migrate_wait(object, SLUICE_WAIT_FOREVER), "pull");
	if (info.rank + 1 < info.members) {
		pass_on(object, &info);
	} else {
		add_items(object, info.id, ITEMS_EACH / 2);
		show(object);
	}
	sluice_arena_close(arena);
	sluice_group_close(group);
	return 0;
}
