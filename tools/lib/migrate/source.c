// SPDX-License-Identifier: MIT
/*
 * The source of a migration.
 *
 * It finds the pages that are in use, and tracks the holes between them so that it learns of
 * more. It write-protects a few pages, copies them to a slot and WRITEs that. A write to a page
 * that has been passed marks it dirty. When the program gives up writing, the destination
 * drops its copies of the dirty pages, and all pages move to the shadow. One that the program
 * still reads is copied back. When it gives up reading, only those have to be unmapped, and
 * only then does HANDOVER leave.
 *
 * Until that moment any failure leaves the source the owner. Afterwards only the
 * destination's own word does, or the program's.
 */
#include <sys/mman.h>

#include "migrate.h"

/* The address stays tracked until the pages are there, or a reader would see zeros. */
static int sluice_source_unseal(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	int ret;

	/* First, since a tracked move would wait for this thread. */
	sluice_faults_untrack(transit, transit->shadow);
	ret = sluice_map_move(transit->shadow, object->base, object->size);
	if (ret) {
		sluice_map_reserve(object->base, object->size, true);
		sluice_faults_wake(transit, 0, object->pages);
		sluice_object_enter(object, SLUICE_OBJECT_IN_DOUBT);
		return ret;
	}
	transit->shadow = NULL;
	return 0;
}

/* Makes the source the owner again. Fails only if the pages cannot be moved back. */
int sluice_source_restore(struct sluice_transit *transit, int error)
{
	struct sluice_object *object = transit->object;
	int ret = 0;

	if (transit->sealing) {
		transit->sealing_error = error;
		return 0;
	}
	if (transit->sealed)
		ret = sluice_source_unseal(transit);
	else
		sluice_faults_untrack(transit, object->base);
	if (ret)
		return ret;
	mprotect(object->base, object->size, PROT_READ | PROT_WRITE);
	object->status.error = -error;
	sluice_object_enter(object, SLUICE_OBJECT_OWNED);
	sluice_transit_send(transit, SLUICE_MSG_ABORT, 0, NULL, 0);
	sluice_transit_close(transit);
	return 0;
}

/* Drops the frozen pages. */
void sluice_source_let_go(struct sluice_transit *transit, int error)
{
	transit->object->status.error = -error;
	sluice_extent_pass(transit->object);
	sluice_object_enter(transit->object, SLUICE_OBJECT_GONE);
	sluice_transit_close(transit);
}

/* For a thread that reads a frozen page. Another may have asked for it too. */
static int sluice_source_lend(struct sluice_transit *transit, __u32 page)
{
	/* The shadow is tracked too, so reading one of its holes would wait for this thread. */
	int ret = sluice_faults_fill(transit, page, 1,
				     sluice_pageset_has(&transit->used, page) ?
				     transit->shadow + page * transit->arena->page_size : NULL);

	if (ret != -EEXIST)
		return ret;
	sluice_faults_wake(transit, page, 1);
	return 0;
}

static void sluice_source_dirty(struct sluice_transit *transit, __u32 page)
{
	sluice_pageset_put(&transit->dirty, page, page < transit->cursor);
	transit->object->status.pages_dirty = transit->dirty.count;
}

/* A hole gets the kernel's page of zeros, so that reading it takes no memory. */
static int sluice_source_fill_hole(struct sluice_transit *transit, const struct sluice_fault *fault)
{
	size_t page_size = transit->arena->page_size;
	int ret = sluice_faults_fill(transit, fault->page, 1, NULL);

	if (ret == -EEXIST)
		sluice_faults_wake(transit, fault->page, 1);
	if (ret)
		return ret == -EEXIST ? 0 : ret;
	sluice_pageset_put(&transit->used, fault->page, true);
	if (fault->page >= transit->cursor)
		return 0;
	if (!fault->writes)
		ret = sluice_faults_protect(transit, fault->page, 1, true);
	/* Another thread may have written before the protection. */
	if (fault->writes ||
	    !sluice_is_zero(transit->object->base + fault->page * page_size, page_size))
		sluice_source_dirty(transit, fault->page);
	return ret;
}

static void sluice_source_fault(struct sluice_group *group, struct sluice_watch *watch,
				__u32 events)
{
	struct sluice_transit *transit = container_of(watch, struct sluice_transit, faults);
	struct sluice_object *object = transit->object;
	struct sluice_fault fault;
	int ret = 0;

	(void)group, (void)events;
	/* Each step ends by waking all who wait. */
	if (!sluice_faults_next(transit, &fault) || transit->sealing)
		return;
	if (object->state == SLUICE_OBJECT_READ_ONLY) {
		ret = sluice_source_lend(transit, fault.page);
	} else if (object->state == SLUICE_OBJECT_COPYING && fault.hole) {
		ret = sluice_source_fill_hole(transit, &fault);
	} else if (object->state == SLUICE_OBJECT_COPYING) {
		sluice_source_dirty(transit, fault.page);
		ret = sluice_faults_protect(transit, fault.page, 1, false);
	}
	if (ret)
		sluice_source_restore(transit, ret);
}

/* Holes are tracked first, so that none is filled behind the search. */
static int sluice_source_track(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	int ret = sluice_faults_track(transit, true);

	transit->unsure = !ret && sluice_usage_find(object, &transit->used);
	for (__u32 page = 0; transit->unsure && page < object->pages; page++)
		sluice_pageset_put(&transit->used, page, true);
	return ret;
}

int sluice_source_start(struct sluice_object *object, struct sluice_node *node)
{
	struct sluice_arena *arena = object->arena;
	struct sluice_transit *transit;
	int ret;

	object->incoming = false;
	ret = sluice_transit_open(object, node, ++arena->group->migrations, MAX_SLOT_PAGES);
	if (ret)
		return ret;
	transit = object->transit;
	ret = sluice_faults_open(transit, sluice_source_fault) ?: sluice_source_track(transit);
	if (ret) {
		sluice_faults_untrack(transit, object->base);
		sluice_transit_close(transit);
		return ret;
	}
	sluice_object_enter(object, SLUICE_OBJECT_COPYING);
	sluice_node_send(arena->group, node, (struct sluice_message){
		.type = SLUICE_MSG_MOVE,
		.move = { transit->number, transit->slot_pages, (uintptr_t)object->base,
			  object->size, (uintptr_t)arena->base, arena->share,
			  sluice_transit_layout(arena) },
		.data = &transit->window.token,
		.len = transit->pinned ? sizeof(transit->window.token) : 0,
	});
	return 0;
}

static void sluice_source_written(struct sluice_group *group, struct sluice_move *move, int error)
{
	struct sluice_slot *slot = container_of(move, struct sluice_slot, move);

	(void)group;
	if (sluice_move_lost_peer(error))
		return;
	if (error) {
		slot->transit->direct = false;
		sluice_slot_copy(slot);
	}
	sluice_slot_send(slot, SLUICE_MSG_FILLED);
}

/* Fills the holes among the next @count pages, since reading one would wait for this thread. */
static int sluice_source_make_sure(struct sluice_transit *transit, __u32 count)
{
	if (!transit->unsure || !sluice_faults_fill(transit, transit->cursor, count, NULL))
		return 0;
	for (__u32 i = 0; i < count; i++) {
		int ret = sluice_faults_fill(transit, transit->cursor + i, 1, NULL);

		if (ret && ret != -EEXIST)
			return ret;
	}
	return 0;
}

/* Copies the next @count pages, but for those of zeros, which the destination has anyway. */
static int sluice_source_copy_run(struct sluice_transit *transit, struct sluice_slot *slot,
				  __u32 count)
{
	size_t page_size = transit->arena->page_size;
	const char *page = transit->object->base + transit->cursor * page_size;
	int ret = sluice_source_make_sure(transit, count) ?:
		  sluice_faults_protect(transit, transit->cursor, count, true);

	for (; !ret && count--; transit->cursor++, page += page_size) {
		if (sluice_is_zero(page, page_size))
			continue;
		memcpy(sluice_slot_page(slot, slot->count), page, page_size);
		sluice_slot_add(slot, transit->cursor);
	}
	return ret;
}

static int sluice_source_copy(struct sluice_transit *transit, struct sluice_slot *slot)
{
	const struct sluice_pageset *used = &transit->used;
	__u32 budget = transit->slot_pages, count;
	int ret = 0;

	for (slot->count = 0; !ret; budget -= count) {
		transit->cursor = sluice_pageset_next(used, transit->cursor);
		count = sluice_pageset_run(used, transit->cursor, budget);
		if (!count)
			break;
		ret = sluice_source_copy_run(transit, slot, count);
	}
	if (ret || !slot->count) {
		sluice_loop_kick(transit->arena->group);
	} else if (transit->direct) {
		sluice_slot_move(slot, SLUICE_OP_WRITE, sluice_source_written);
	} else {
		sluice_slot_copy(slot);
		sluice_slot_send(slot, SLUICE_MSG_FILLED);
	}
	return ret;
}

/* Whether the next of the two steps need not wait. */
bool sluice_source_is_ready(const struct sluice_object *object)
{
	const struct sluice_transit *transit = object->transit;

	if (object->state != SLUICE_OBJECT_COPYING)
		return object->state == SLUICE_OBJECT_READ_ONLY && transit->frozen &&
		       !transit->sealing;
	for (int i = 0; i < NR_SLOTS; i++) {
		if (transit->slots[i].state != SLOT_FREE)
			return false;
	}
	return transit->cursor == object->pages;
}

static void sluice_source_list_dirty(struct sluice_transit *transit)
{
	unsigned char list[1024 * SLUICE_WIRE_PAGE];
	__u32 page = sluice_pageset_next(&transit->dirty, 0);

	while (page < transit->dirty.pages) {
		size_t len = 0;

		for (; page < transit->dirty.pages && len < sizeof(list); len += SLUICE_WIRE_PAGE) {
			sluice_put_le(list + len, page, SLUICE_WIRE_PAGE);
			page = sluice_pageset_next(&transit->dirty, page + 1);
		}
		sluice_transit_send(transit, SLUICE_MSG_DIRTY, 0, list, len);
	}
}

/* All other pages are protected still, or are holes. */
static int sluice_source_protect_dirty(struct sluice_transit *transit)
{
	const struct sluice_pageset *dirty = &transit->dirty;
	__u32 page = 0, run;
	int ret = 0;

	for (; !ret && (page = sluice_pageset_next(dirty, page)) < dirty->pages; page += run) {
		run = sluice_pageset_run(dirty, page, UINT32_MAX);
		ret = sluice_faults_protect(transit, page, run, true);
	}
	return ret;
}

/* Gives up the lock, because the move waits for the group's thread. */
static int sluice_source_seal(struct sluice_transit *transit)
{
	struct sluice_group *group = transit->arena->group;
	struct sluice_object *object = transit->object;
	int ret;

	transit->sealing = true;
	pthread_mutex_unlock(&group->lock);
	ret = sluice_map_drain(object->base, transit->shadow, object->size);
	pthread_mutex_lock(&group->lock);
	transit->sealing = false;
	transit->sealed = !ret;
	group->news = true;
	/* A program that breaks its word gets the fault of any read-only memory. */
	if (!ret && mprotect(object->base, object->size, PROT_READ))
		ret = -errno;
	sluice_faults_wake(transit, 0, object->pages);
	return ret ?: transit->sealing_error;
}

static int sluice_source_fail_step(struct sluice_transit *transit, int error)
{
	return sluice_source_restore(transit, error) ? -ECOMM : error;
}

/* The first step. Both ends move their pages at the same time. */
int sluice_source_freeze(struct sluice_transit *transit)
{
	int ret = sluice_source_protect_dirty(transit);

	if (!ret) {
		sluice_object_enter(transit->object, SLUICE_OBJECT_READ_ONLY);
		sluice_source_list_dirty(transit);
		sluice_transit_send(transit, SLUICE_MSG_FROZEN, 0, NULL, 0);
		ret = sluice_source_seal(transit);
	}
	return ret ? sluice_source_fail_step(transit, ret) : 0;
}

/* The second step. */
int sluice_source_hand_over(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	int ret;

	transit->given_up_at = sluice_now();
	ret = transit->node->error ? -EHOSTDOWN :
				     sluice_map_reserve(object->base, object->size, true);
	if (ret)
		return sluice_source_fail_step(transit, ret);
	sluice_object_enter(object, SLUICE_OBJECT_HANDED_OVER);
	sluice_transit_send(transit, SLUICE_MSG_HANDOVER, 0, NULL, 0);
	sluice_faults_wake(transit, 0, object->pages);
	transit->answer_by = sluice_deadline(transit->arena->group->timeout_ms * 1000ULL);
	return 0;
}

static void sluice_source_offer_slot(const struct sluice_slot *slot)
{
	if (!slot->transit->direct)
		sluice_slot_copy(slot);
	sluice_transit_send(slot->transit, SLUICE_MSG_STAGED, slot - slot->transit->slots, NULL, 0);
}

static int sluice_source_stage(struct sluice_transit *transit, const struct sluice_message *pull)
{
	struct sluice_slot *slot = sluice_transit_slot(transit, pull->transit.value, pull);
	size_t page_size = transit->arena->page_size;

	if (!slot)
		return -EPROTO;
	for (__u32 i = 0; i < slot->count; i++) {
		__u32 page = sluice_page_at(slot->pages, i);

		if (!sluice_pageset_has(&transit->dirty, page))
			return -EPROTO;
		memcpy(sluice_slot_page(slot, i), transit->shadow + page * page_size, page_size);
	}
	transit->object->status.pages_pulled += slot->count;
	sluice_source_offer_slot(slot);
	return 0;
}

/* Before OWNED, this is the destination's word that it has never been the owner. */
static int sluice_source_hear_end(struct sluice_transit *transit, int error)
{
	if (transit->object->state == SLUICE_OBJECT_SERVING)
		sluice_source_let_go(transit, error);
	else if (error)
		sluice_source_restore(transit, error);
	else
		return -EPROTO;
	return 0;
}

int sluice_source_receive(struct sluice_transit *transit, const struct sluice_message *message)
{
	struct sluice_object *object = transit->object;
	__u64 value = message->transit.value;
	struct sluice_slot *slot;

	switch (message->type) {
	case SLUICE_MSG_ACCEPT:
		if (transit->accepted || !value || value > transit->slot_pages)
			return -EPROTO;
		transit->accepted = true;
		transit->slot_pages = value;
		sluice_transit_meet(transit, message);
		return 0;
	case SLUICE_MSG_EMPTIED:
		slot = sluice_transit_slot(transit, value, NULL);
		if (!slot || slot->state != SLOT_WAITING)
			return -EPROTO;
		slot->state = SLOT_FREE;
		object->status.pages_copied += slot->count;
		return 0;
	case SLUICE_MSG_PREPARED:
		if (object->state != SLUICE_OBJECT_READ_ONLY)
			return -EPROTO;
		transit->frozen = true;
		transit->arena->group->news = true;
		return 0;
	case SLUICE_MSG_OWNED:
		if (object->state != SLUICE_OBJECT_HANDED_OVER &&
		    object->state != SLUICE_OBJECT_IN_DOUBT)
			return -EPROTO;
		object->status.handover_usecs = sluice_now() - transit->given_up_at;
		sluice_object_enter(object, SLUICE_OBJECT_SERVING);
		return 0;
	case SLUICE_MSG_PULL:
		if (object->state != SLUICE_OBJECT_SERVING)
			return -EPROTO;
		return sluice_source_stage(transit, message);
	case SLUICE_MSG_UNREAD:
		slot = sluice_transit_slot(transit, value, NULL);
		if (!slot || object->state != SLUICE_OBJECT_SERVING)
			return -EPROTO;
		transit->direct = false;
		sluice_source_offer_slot(slot);
		return 0;
	default:
		return sluice_source_hear_end(transit, sluice_error_decode(value));
	}
}

static void sluice_source_copy_more(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	int ret = 0;

	for (int i = 0; !ret && i < NR_SLOTS && transit->cursor < object->pages; i++) {
		if (transit->slots[i].state == SLOT_FREE)
			ret = sluice_source_copy(transit, &transit->slots[i]);
	}
	if (ret) {
		sluice_source_restore(transit, ret);
	} else if (!transit->copied && sluice_source_is_ready(object)) {
		transit->copied = true;
		transit->arena->group->news = true;
	}
}

void sluice_source_advance(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	bool lost = transit->node->error;

	if (object->state == SLUICE_OBJECT_HANDED_OVER) {
		if (lost || sluice_loop_is_due(transit->arena->group, transit->answer_by))
			sluice_object_enter(object, SLUICE_OBJECT_IN_DOUBT);
	} else if (object->state == SLUICE_OBJECT_SERVING) {
		if (lost)
			sluice_source_let_go(transit, -EHOSTDOWN);
	} else if (lost && object->state != SLUICE_OBJECT_IN_DOUBT) {
		sluice_source_restore(transit, -EHOSTDOWN);
	} else if (object->state == SLUICE_OBJECT_COPYING && transit->accepted) {
		sluice_source_copy_more(transit);
	}
}
