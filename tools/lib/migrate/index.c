// SPDX-License-Identifier: MIT
/*
 * Finding an object from a pointer into it. The index is the whole process's, since an allocator
 * within an object can hold nothing but addresses.
 */
#include <search.h>

#include "migrate.h"

/* Taken within a group's lock, and on its own. */
static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static void *index_root;

/* The objects in the index never overlap, so one that does is equal. */
static int sluice_index_compare(const void *a, const void *b)
{
	const struct sluice_object *first = a, *second = b;

	if (sluice_ranges_overlap((uintptr_t)first->base, first->size, (uintptr_t)second->base,
				  second->size))
		return 0;
	return (uintptr_t)first->base < (uintptr_t)second->base ? -1 : 1;
}

int sluice_index_add(struct sluice_object *object)
{
	pthread_mutex_lock(&index_lock);
	object->indexed = tsearch(object, &index_root, sluice_index_compare);
	pthread_mutex_unlock(&index_lock);
	return object->indexed ? 0 : -ENOMEM;
}

/* Its addresses may be another's from now on. */
void sluice_index_remove(struct sluice_object *object)
{
	if (!object->indexed)
		return;
	pthread_mutex_lock(&index_lock);
	tdelete(object, &index_root, sluice_index_compare);
	object->indexed = false;
	pthread_mutex_unlock(&index_lock);
}

struct sluice_object *sluice_object_find(const void *pointer)
{
	const struct sluice_object key = { .base = (char *)pointer, .size = 1 };
	struct sluice_object **found, *object;

	pthread_mutex_lock(&index_lock);
	found = tfind(&key, &index_root, sluice_index_compare);
	object = found && __atomic_load_n(&(*found)->claimed, __ATOMIC_RELAXED) ? *found : NULL;
	pthread_mutex_unlock(&index_lock);
	return object;
}
