// SPDX-License-Identifier: MIT
/*
 * The arena: addresses that every member keeps free for objects.
 *
 * A member creates objects only in the share of its serial. That is new each time it joins,
 * so no agreement is needed, and its objects may outlive it. Whoever destroys an object
 * tells its creator, which may then use the addresses again.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "migrate.h"

/* Far from where Linux puts programs, heaps and mappings, and from what sanitizers take. */
#define DEFAULT_ADDRESS	(32ULL << 40)
#define DEFAULT_SIZE	(32ULL << 40)
#define DEFAULT_SHARE	(16ULL << 30)

static bool sluice_ranges_overlap(const void *a, size_t a_size, const void *b, size_t b_size)
{
	return (uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size;
}

bool sluice_arena_overlaps(const struct sluice_arena *arena, const void *memory, size_t len)
{
	return arena && sluice_ranges_overlap(arena->base, arena->size, memory, len);
}

/* An object that has any of those addresses here, or may get them. */
const struct sluice_object *sluice_arena_occupant(const struct sluice_arena *arena,
						  const char *base, size_t size)
{
	const struct sluice_object *object;

	TAILQ_FOREACH(object, &arena->objects, link) {
		if ((object->state != SLUICE_OBJECT_GONE || object->transit) &&
		    sluice_ranges_overlap(object->base, object->size, base, size))
			break;
	}
	return object;
}

/* Finds the first gap in this member's share. */
int sluice_arena_allot(struct sluice_arena *arena, size_t size, char **base)
{
	size_t alignment = size < TABLE_SPAN ? arena->page_size : TABLE_SPAN, offset = 0;
	struct sluice_group *group = arena->group;
	struct sluice_extent *next, *extent;
	char *share;

	if (group->self->record.serial >= arena->size / arena->share)
		return -ENOSPC;
	share = arena->base + group->self->record.serial * arena->share;
	TAILQ_FOREACH(next, &group->extents, link) {
		if (!sluice_ranges_overlap(next->base, next->size, share, arena->share))
			continue;
		if (share + offset + size <= next->base)
			break;
		offset = roundup(next->base + next->size - share, alignment);
	}
	if (offset > arena->share || size > arena->share - offset)
		return -ENOSPC;
	/* Word that an object is destroyed can overtake the end of its migration from here. */
	if (sluice_arena_occupant(arena, share + offset, size))
		return -EBUSY;
	extent = malloc(sizeof(*extent));
	if (!extent)
		return -ENOMEM;
	*extent = (struct sluice_extent){ .base = share + offset, .size = size };
	if (next)
		TAILQ_INSERT_BEFORE(next, extent, link);
	else
		TAILQ_INSERT_TAIL(&group->extents, extent, link);
	*base = extent->base;
	return 0;
}

/* With @all, whatever their address. */
static void sluice_extents_forget(struct sluice_group *group, __u64 address, bool all)
{
	struct sluice_extent *extent;

	for_each_safe(extent, &group->extents) {
		if (all || (uintptr_t)extent->base == address) {
			TAILQ_REMOVE(&group->extents, extent, link);
			free(extent);
		}
	}
}

/* The object at @base has been destroyed. */
void sluice_arena_release(struct sluice_arena *arena, const char *base)
{
	struct sluice_group *group = arena->group;
	struct sluice_node *creator = sluice_node_find(group, (base - arena->base) / arena->share);

	if (creator == group->self)
		sluice_extents_forget(group, (uintptr_t)base, false);
	else if (creator)
		sluice_node_send(group, creator, (struct sluice_message){
			.type = SLUICE_MSG_RELEASE, .release = { (uintptr_t)base } });
}

static struct sluice_transit *sluice_arena_find(const struct sluice_arena *arena,
						const struct sluice_node *node, __u64 number,
						bool incoming)
{
	const struct sluice_object *object;

	if (!arena)
		return NULL;
	TAILQ_FOREACH(object, &arena->objects, link) {
		if (object->transit && object->incoming == incoming &&
		    object->transit->node == node && object->transit->number == number)
			return object->transit;
	}
	return NULL;
}

static int sluice_arena_receive(struct sluice_group *group, struct sluice_node *node,
				const struct sluice_message *message)
{
	bool incoming = message->type < SLUICE_MSG_ACCEPT;
	struct sluice_transit *transit;

	if (message->type == SLUICE_MSG_RELEASE) {
		sluice_extents_forget(group, message->release.address, false);
		return 0;
	}
	transit = sluice_arena_find(group->arena, node, message->transit.number, incoming);
	if (message->type == SLUICE_MSG_MOVE) {
		if (transit)
			return -EPROTO;
		sluice_destination_start(group, node, message);
		return 0;
	}
	/* It has ended here, and the other end had yet to hear that. */
	if (!transit)
		return 0;
	return incoming ? sluice_destination_receive(transit, message) :
			  sluice_source_receive(transit, message);
}

static void sluice_arena_advance(struct sluice_group *group)
{
	struct sluice_object *object;

	if (!group->arena || !group->arena->transits)
		return;
	for_each_safe(object, &group->arena->objects) {
		if (object->transit && object->incoming)
			sluice_destination_advance(object->transit);
		else if (object->transit)
			sluice_source_advance(object->transit);
	}
}

static void sluice_extents_clear(struct sluice_group *group)
{
	sluice_extents_forget(group, 0, true);
}

const struct sluice_service sluice_migration = {
	.receive = sluice_arena_receive,
	.advance = sluice_arena_advance,
	.clear = sluice_extents_clear,
};

static int sluice_arena_plan(struct sluice_arena *arena, const struct sluice_arena_params *given,
			     size_t size)
{
	struct sluice_arena_params params = { 0 };
	int ret = 0;

	if (given)
		ret = sluice_struct_import(&params, sizeof(params),
					   SIZE_UP_TO(struct sluice_arena_params, share), given,
					   size);
	if (ret)
		return ret;
	params.address = params.address ?: DEFAULT_ADDRESS;
	params.size = params.size ?: DEFAULT_SIZE;
	params.share = params.share ?: MIN(DEFAULT_SHARE, params.size);
	arena->page_size = sysconf(_SC_PAGESIZE);
	if ((params.address | params.size | params.share) % TABLE_SPAN ||
	    params.share > params.size || params.size > UINTPTR_MAX ||
	    params.address > UINTPTR_MAX - params.size ||
	    params.share / arena->page_size > INT32_MAX)
		return -EINVAL;
	arena->base = (char *)(uintptr_t)params.address;
	arena->size = params.size - params.size % params.share;
	arena->share = params.share;
	return 0;
}

int sluice_arena_open(struct sluice_group *group, struct sluice_arena **result,
		      const struct sluice_arena_params *params, size_t size)
{
	struct sluice_arena *arena = calloc(1, sizeof(*arena));
	int ret = arena ? sluice_arena_plan(arena, params, size) : -ENOMEM;

	pthread_mutex_lock(&group->lock);
	if (!ret)
		ret = group->arena ? -EBUSY : sluice_map_reserve(arena->base, arena->size, false);
	if (!ret) {
		arena->group = group;
		TAILQ_INIT(&arena->objects);
		group->arena = arena;
	}
	pthread_mutex_unlock(&group->lock);
	if (ret)
		free(arena);
	*result = ret ? NULL : arena;
	return ret;
}

void sluice_arena_close(struct sluice_arena *arena)
{
	struct sluice_group *group;

	if (!arena)
		return;
	group = arena->group;
	pthread_mutex_lock(&group->lock);
	arena->closing = true;
	while (!TAILQ_EMPTY(&arena->objects))
		sluice_object_destroy(TAILQ_FIRST(&arena->objects));
	while (arena->transits)
		sluice_loop_wait(group, NEVER);
	group->arena = NULL;
	pthread_mutex_unlock(&group->lock);
	munmap(arena->base, arena->size);
	free(arena);
}
