// SPDX-License-Identifier: MIT
/* The arena: addresses that every member keeps free for objects, and the messages about those. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "migrate.h"

/* Far from where Linux puts programs, heaps and mappings, and from what sanitizers take. */
#define DEFAULT_ADDRESS	(32ULL << 40)
#define DEFAULT_SIZE	(32ULL << 40)
#define DEFAULT_SHARE	(16ULL << 30)

bool sluice_arena_overlaps(const struct sluice_arena *arena, const void *memory, size_t len)
{
	return arena &&
	       sluice_ranges_overlap((uintptr_t)arena->base, arena->size, (uintptr_t)memory, len);
}

/* An object that has any of those addresses here, or may get them. */
const struct sluice_object *sluice_arena_occupant(const struct sluice_arena *arena,
						  const char *base, size_t size)
{
	const struct sluice_object *object;

	TAILQ_FOREACH(object, &arena->objects, link) {
		if (sluice_object_is_here(object) &&
		    sluice_ranges_overlap((uintptr_t)object->base, object->size, (uintptr_t)base,
					  size))
			break;
	}
	return object;
}

/* Zero without an arena. */
__u32 sluice_arena_shares(const struct sluice_group *group)
{
	return group->arena ? MIN(group->arena->size / group->arena->share, UINT32_MAX) : 0;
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

int sluice_arena_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message)
{
	bool incoming = message->type < SLUICE_MSG_ACCEPT;
	struct sluice_transit *transit;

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

void sluice_arena_advance(struct sluice_group *group)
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
