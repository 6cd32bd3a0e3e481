// SPDX-License-Identifier: MIT
/*
 * Which addresses of this member's share are in use.
 *
 * A member creates objects only in its own share, so that needs no agreement. Whoever destroys
 * an object tells the member that has its share. The word goes by way of the object's last
 * source, so that it cannot free addresses which that member is in doubt about and may reclaim.
 *
 * An object also ends with its owner. So on entering an epoch, each member names the objects
 * that it has had at any time since it began to reform. The view was made within that time for
 * all of them, so an object that moves meanwhile is named too. What nobody names is free: a
 * member that is outside the view may have it still, but can never again send to one inside.
 * The same names tell a newcomer what is left in a share that it has inherited.
 */
#include <stdlib.h>

#include "migrate.h"

static __u32 sluice_share_of(const struct sluice_arena *arena, const char *base)
{
	return (base - arena->base) / arena->share;
}

static struct sluice_node *sluice_share_holder(const struct sluice_group *group, __u64 share)
{
	for (__u32 i = 0; i < group->members; i++) {
		if (group->nodes[i]->record.share == share)
			return group->nodes[i];
	}
	return NULL;
}

static bool sluice_share_is_known(const struct sluice_group *group)
{
	return group->share_known || group->self->record.share == group->self->record.serial;
}

static int sluice_extent_add(struct sluice_extents *extents, struct sluice_extent given)
{
	struct sluice_extent *extent = malloc(sizeof(*extent)), *before;

	if (!extent)
		return -ENOMEM;
	*extent = given;
	TAILQ_FOREACH_REVERSE(before, extents, sluice_extents, link) {
		if (before->address <= given.address)
			break;
	}
	if (before)
		TAILQ_INSERT_AFTER(extents, before, extent, link);
	else
		TAILQ_INSERT_HEAD(extents, extent, link);
	return 0;
}

static void sluice_extent_drop(struct sluice_extents *extents, struct sluice_extent *extent)
{
	TAILQ_REMOVE(extents, extent, link);
	free(extent);
}

/* Finds the first gap in this member's share. */
int sluice_extent_allot(struct sluice_arena *arena, size_t size, char **base)
{
	size_t alignment = size < TABLE_SPAN ? arena->page_size : TABLE_SPAN, offset = 0;
	struct sluice_group *group = arena->group;
	const struct sluice_extent *next;
	char *share;

	if (group->self->record.share >= sluice_arena_shares(group))
		return -ENOSPC;
	if (!sluice_share_is_known(group))
		return -EHOSTDOWN;
	share = arena->base + group->self->record.share * arena->share;
	TAILQ_FOREACH(next, &group->extents, link) {
		__u64 start = next->address - (uintptr_t)share;

		/* It may be from an earlier arena with other parameters. */
		if (!sluice_ranges_overlap(next->address, next->size, (uintptr_t)share, arena->share))
			continue;
		if ((uintptr_t)share + offset + size <= next->address)
			break;
		offset = MAX(offset, roundup(start + next->size, alignment));
	}
	if (offset > arena->share || size > arena->share - offset)
		return -ENOSPC;
	*base = share + offset;
	/* Word that an object is destroyed can overtake the end of its migration from here. */
	if (sluice_arena_occupant(arena, *base, size))
		return -EBUSY;
	return sluice_extent_add(&group->extents, (struct sluice_extent){
		.address = (uintptr_t)*base, .size = size, .epoch = group->epoch });
}

/* Sends @message on, unless it is about this member's share. */
static bool sluice_share_forward(struct sluice_group *group, __u64 share,
				 const struct sluice_message *message)
{
	struct sluice_node *holder = sluice_share_holder(group, share);

	if (holder)
		sluice_node_send(group, holder, *message);
	return holder != group->self;
}

static void sluice_extents_release(struct sluice_group *group, const struct sluice_message *message)
{
	struct sluice_extent *extent;

	if (sluice_share_forward(group, message->release.share, message))
		return;
	/* A reform that has overtaken the word may have given the address to another object. */
	for_each_safe(extent, &group->extents) {
		if (extent->address == message->release.address &&
		    extent->epoch <= message->release.epoch)
			sluice_extent_drop(&group->extents, extent);
	}
}

static void sluice_extents_hold(struct sluice_group *group, const struct sluice_message *held)
{
	struct sluice_extent *extent;

	TAILQ_FOREACH(extent, &group->extents, link) {
		if (extent->address == held->held.address && extent->size == held->held.size) {
			extent->epoch = MAX(extent->epoch, held->epoch);
			return;
		}
	}
	/* In a share that is known, this object has been destroyed since it was named. */
	if (!sluice_share_is_known(group) &&
	    sluice_extent_add(&group->extents, (struct sluice_extent){
		.address = held->held.address, .size = held->held.size, .epoch = held->epoch }))
		sluice_node_lose(group, group->self, -ENOMEM);
}

int sluice_extents_receive(struct sluice_group *group, const struct sluice_message *message)
{
	if (message->type == SLUICE_MSG_RELEASE)
		sluice_extents_release(group, message);
	else
		sluice_extents_hold(group, message);
	return 0;
}

/* The object at @base has been destroyed. @source is where it came from, or NULL. */
void sluice_extent_release(struct sluice_arena *arena, const char *base, struct sluice_node *source)
{
	struct sluice_group *group = arena->group;
	struct sluice_message message = {
		.type = SLUICE_MSG_RELEASE,
		.release = { (uintptr_t)base, sluice_share_of(arena, base), group->epoch },
	};

	/* A source that this member has lost can reclaim only outside the group. */
	if (source && !source->error && message.release.share != group->self->record.share)
		sluice_node_send(group, source, message);
	else
		sluice_extents_release(group, &message);
}

static void sluice_extent_name(struct sluice_group *group, __u32 share, __u64 address, __u64 size)
{
	struct sluice_message message = {
		.type = SLUICE_MSG_HELD, .epoch = group->epoch, .held = { address, size },
	};

	if (!sluice_share_forward(group, share, &message))
		sluice_extents_hold(group, &message);
}

/* @object has gone to another member. */
void sluice_extent_pass(const struct sluice_object *object)
{
	struct sluice_group *group = object->arena->group;

	if (group->reforming &&
	    sluice_extent_add(&group->passed, (struct sluice_extent){
		.address = (uintptr_t)object->base, .size = object->size,
		.share = sluice_share_of(object->arena, object->base) }))
		sluice_node_lose(group, group->self, -ENOMEM);
}

/* An epoch has begun. */
void sluice_extents_report(struct sluice_group *group)
{
	const struct sluice_object *object;
	struct sluice_extent *extent;

	for_each_safe(extent, &group->passed) {
		sluice_extent_name(group, extent->share, extent->address, extent->size);
		sluice_extent_drop(&group->passed, extent);
	}
	if (!group->arena)
		return;
	TAILQ_FOREACH(object, &group->arena->objects, link) {
		if (sluice_object_is_here(object))
			sluice_extent_name(group, sluice_share_of(group->arena, object->base),
					   (uintptr_t)object->base, object->size);
	}
}

/* Every member has reported for this epoch. */
void sluice_extents_sweep(struct sluice_group *group)
{
	struct sluice_extent *extent;

	for_each_safe(extent, &group->extents) {
		if (extent->epoch < group->epoch)
			sluice_extent_drop(&group->extents, extent);
	}
	group->share_known = true;
}

void sluice_extents_clear(struct sluice_group *group)
{
	struct sluice_extent *extent;

	TAILQ_CONCAT(&group->extents, &group->passed, link);
	for_each_safe(extent, &group->extents)
		sluice_extent_drop(&group->extents, extent);
}
