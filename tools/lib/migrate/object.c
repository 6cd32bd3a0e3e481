// SPDX-License-Identifier: MIT
/* An object's life on one member, and the calls that use it. */
#include <stdlib.h>

#include "heap.h"
#include "migrate.h"

/* It starts with nothing of it here. */
struct sluice_object *sluice_object_add(struct sluice_arena *arena, char *base, size_t size)
{
	struct sluice_object *object = calloc(1, sizeof(*object));

	if (!object)
		return NULL;
	object->arena = arena;
	object->base = base;
	object->size = size;
	object->pages = size / arena->page_size;
	object->state = SLUICE_OBJECT_GONE;
	object->source_serial = NEVER;
	object->status.partner_id = SLUICE_NO_MEMBER;
	if (sluice_index_add(object)) {
		free(object);
		return NULL;
	}
	pthread_mutex_init(&object->heap_lock, NULL);
	TAILQ_INSERT_TAIL(&arena->objects, object, link);
	return object;
}

/* It has no transit. */
void sluice_object_remove(struct sluice_object *object)
{
	sluice_index_remove(object);
	TAILQ_REMOVE(&object->arena->objects, object, link);
	pthread_mutex_destroy(&object->heap_lock);
	free(object);
}

/* Ends its migration from here, but for one whose new owner needs the pages. */
static void sluice_object_settle(struct sluice_object *object)
{
	while (object->state == SLUICE_OBJECT_HANDED_OVER || object->state == SLUICE_OBJECT_SERVING)
		sluice_loop_wait(object->arena->group, NEVER);
	if (object->state == SLUICE_OBJECT_COPYING || object->state == SLUICE_OBJECT_READ_ONLY)
		sluice_source_restore(object->transit, -ECANCELED);
	if (object->state == SLUICE_OBJECT_IN_DOUBT) {
		/* A destination that wakes up later must not wait for pages. */
		sluice_transit_send(object->transit, SLUICE_MSG_ABORT, 0, NULL, 0);
		sluice_source_let_go(object->transit, -ECOMM);
	}
}

/* May give up the lock. */
void sluice_object_destroy(struct sluice_object *object)
{
	if (object->transit && object->state == SLUICE_OBJECT_GONE) {
		/* It is still on its way here, and goes with its transit. */
		sluice_destination_end(object->transit, -ECANCELED);
		return;
	}
	if (!object->incoming)
		sluice_object_settle(object);
	if (object->state != SLUICE_OBJECT_GONE) {
		sluice_map_reserve(object->base, object->size, true);
		if (object->transit)
			sluice_destination_end(object->transit, 0);
		sluice_extent_release(object->arena, object->base,
				      sluice_node_find(object->arena->group, object->source_serial));
	}
	sluice_object_remove(object);
}

static int sluice_object_make(struct sluice_arena *arena, struct sluice_object **result,
			      size_t size)
{
	struct sluice_object *object;
	char *base;
	int ret = sluice_extent_allot(arena, size, &base);

	if (ret)
		return ret;
	ret = sluice_map_fresh(base, size);
	object = ret ? NULL : sluice_object_add(arena, base, size);
	if (!object) {
		sluice_map_reserve(base, size, true);
		sluice_extent_release(arena, base, NULL);
		return ret ?: -ENOMEM;
	}
	sluice_heap_init((struct sluice_heap *)base, size);
	object->state = SLUICE_OBJECT_OWNED;
	__atomic_store_n(&object->claimed, true, __ATOMIC_RELAXED);
	*result = object;
	return 0;
}

int sluice_object_create(struct sluice_arena *arena, struct sluice_object **result, size_t size)
{
	struct sluice_object *object = NULL;
	int ret = !size ? -EINVAL : size > arena->share ? -ENOSPC : 0;

	pthread_mutex_lock(&arena->group->lock);
	ret = ret ?: sluice_object_make(arena, &object, roundup(size, arena->page_size));
	pthread_mutex_unlock(&arena->group->lock);
	*result = object;
	return ret;
}

static struct sluice_object *sluice_object_claim(struct sluice_arena *arena)
{
	struct sluice_object *object;

	TAILQ_FOREACH(object, &arena->objects, link) {
		if (!object->claimed && object->state != SLUICE_OBJECT_GONE) {
			__atomic_store_n(&object->claimed, true, __ATOMIC_RELAXED);
			break;
		}
	}
	return object;
}

/* One that has left in order sends nothing more, but others may. */
static int sluice_arena_check_senders(const struct sluice_group *group)
{
	const struct sluice_node *lost = sluice_nodes_lost(group, NEVER);

	for (__u32 i = 0; lost && lost->left_epoch && i < group->members; i++) {
		if (group->nodes[i] != group->self && !group->nodes[i]->error)
			return 0;
	}
	return sluice_nodes_check(group, NEVER);
}

int sluice_object_next(struct sluice_arena *arena, struct sluice_object **result,
		       __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_group *group = arena->group;
	struct sluice_object *object = NULL;
	int ret = 0;

	pthread_mutex_lock(&group->lock);
	while (!ret && !(object = sluice_object_claim(arena)))
		ret = sluice_arena_check_senders(group) ?: sluice_loop_wait(group, deadline);
	pthread_mutex_unlock(&group->lock);
	*result = object;
	return ret;
}

void sluice_object_close(struct sluice_object *object)
{
	struct sluice_group *group;

	if (!object)
		return;
	group = object->arena->group;
	pthread_mutex_lock(&group->lock);
	sluice_object_destroy(object);
	pthread_mutex_unlock(&group->lock);
}

int sluice_object_get_status(struct sluice_object *object, struct sluice_object_status *result,
			     size_t size)
{
	struct sluice_object_status status;

	if (size < SIZE_UP_TO(struct sluice_object_status, error))
		return -EINVAL;
	pthread_mutex_lock(&object->arena->group->lock);
	status = object->status;
	status.state = object->state;
	status.flags = sluice_source_is_ready(object) ? SLUICE_OBJECT_F_READY : 0;
	pthread_mutex_unlock(&object->arena->group->lock);
	status.address = (uintptr_t)object->base;
	status.size = object->size;
	sluice_struct_export(result, size, &status, sizeof(status));
	return 0;
}

void **sluice_object_root(const struct sluice_object *object)
{
	return &((struct sluice_heap *)object->base)->root;
}

static bool sluice_object_is_writable(const struct sluice_object *object)
{
	__u32 state = __atomic_load_n(&object->state, __ATOMIC_RELAXED);

	return state == SLUICE_OBJECT_OWNED || state == SLUICE_OBJECT_COPYING ||
	       state == SLUICE_OBJECT_PULLING;
}

void *sluice_object_alloc_aligned(struct sluice_object *object, size_t alignment, size_t size)
{
	void *memory = NULL;

	pthread_mutex_lock(&object->heap_lock);
	if (sluice_object_is_writable(object))
		memory = sluice_heap_alloc((struct sluice_heap *)object->base, alignment, size);
	pthread_mutex_unlock(&object->heap_lock);
	return memory;
}

void *sluice_object_alloc(struct sluice_object *object, size_t size)
{
	return sluice_object_alloc_aligned(object, 1, size);
}

void *sluice_object_realloc(struct sluice_object *object, void *memory, size_t size)
{
	void *moved = NULL;

	if (!memory)
		return sluice_object_alloc(object, size);
	pthread_mutex_lock(&object->heap_lock);
	if (sluice_object_is_writable(object))
		moved = sluice_heap_realloc((struct sluice_heap *)object->base, memory, size);
	pthread_mutex_unlock(&object->heap_lock);
	return moved;
}

int sluice_object_free(struct sluice_object *object, void *memory)
{
	int ret = -EROFS;

	if (!memory)
		return 0;
	pthread_mutex_lock(&object->heap_lock);
	if (sluice_object_is_writable(object))
		ret = sluice_heap_free((struct sluice_heap *)object->base, memory);
	pthread_mutex_unlock(&object->heap_lock);
	return ret;
}
