// SPDX-License-Identifier: MIT
/*
 * The destination of a migration.
 *
 * It gathers the copied pages in the shadow. At FROZEN it drops those that the source calls
 * dirty, and moves the rest to the object's address. At HANDOVER it owns the object, and the
 * program can have it. A dirty page is a hole, which nothing but the source's data ever fills:
 * so no stale byte can be seen. It asks the source to put such pages in a slot, and READs that.
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "migrate.h"

/* The rest are kept for pages that a thread waits for. */
#define BACKGROUND_SLOTS	2

static bool sluice_destination_owns(const struct sluice_transit *transit)
{
	return transit->object->state != SLUICE_OBJECT_GONE;
}

/* Tells the source. Unless it is owned, the object goes too. */
void sluice_destination_end(struct sluice_transit *transit, int error)
{
	struct sluice_object *object = transit->object;
	bool owned = sluice_destination_owns(transit);

	sluice_transit_send(transit, SLUICE_MSG_FINISHED, sluice_error_encode(error), NULL, 0);
	if (owned)
		sluice_faults_untrack(transit, object->base);
	else if (transit->frozen)
		sluice_map_reserve(object->base, object->size, true);
	sluice_transit_close(transit);
	if (!owned)
		sluice_object_remove(object);
}

/* The holes must stay tracked, so an object that is damaged keeps its transit. */
static void sluice_destination_fail(struct sluice_transit *transit, int error)
{
	struct sluice_object *object = transit->object;

	if (!sluice_destination_owns(transit)) {
		sluice_destination_end(transit, error);
	} else if (object->state == SLUICE_OBJECT_PULLING) {
		object->status.error = -error;
		sluice_object_enter(object, SLUICE_OBJECT_DAMAGED);
		sluice_transit_send(transit, SLUICE_MSG_FINISHED, sluice_error_encode(error), NULL,
				    0);
		sluice_faults_wake(transit, 0, object->pages);
	}
}

static void sluice_destination_fault(struct sluice_group *group, struct sluice_watch *watch,
				     __u32 events)
{
	struct sluice_transit *transit = container_of(watch, struct sluice_transit, faults);
	size_t page_size = transit->arena->page_size;
	struct sluice_object *object = transit->object;
	struct sluice_fault fault;
	__u32 page;

	(void)group, (void)events;
	if (!sluice_faults_next(transit, &fault))
		return;
	page = fault.page;
	if (!sluice_pageset_has(&transit->dirty, page)) {
		/* It was all zeros, or has come since. */
		if (sluice_faults_fill(transit, page, 1, NULL))
			sluice_faults_wake(transit, page, 1);
	} else if (object->state != SLUICE_OBJECT_DAMAGED) {
		sluice_pageset_put(&transit->touched, page,
				   sluice_pageset_has(&transit->unasked, page));
	} else if (sluice_map_poison(object->base + page * page_size, page_size)) {
		kill(getpid(), SIGBUS);
	} else {
		sluice_faults_wake(transit, page, 1);
	}
}

static bool sluice_destination_has_room(const struct sluice_arena *arena,
					const struct sluice_node *source)
{
	const struct sluice_object *object;
	unsigned int waiting = 0;

	TAILQ_FOREACH(object, &arena->objects, link)
		waiting += !object->claimed && object->status.partner_id == source->record.id;
	return waiting < MAX_WAITING_OBJECTS;
}

static int sluice_destination_check(const struct sluice_arena *arena,
				    const struct sluice_node *source,
				    const struct sluice_message *move)
{
	__u64 offset, size = move->move.size;

	if (!arena || arena->closing)
		return -ENXIO;
	offset = move->move.address - (uintptr_t)arena->base;
	if (move->move.arena != (uintptr_t)arena->base || move->move.share != arena->share ||
	    move->move.layout != sluice_transit_layout(arena) || offset >= arena->size ||
	    offset % arena->page_size || !size || size % arena->page_size ||
	    size > arena->share - offset % arena->share || !move->move.slot_pages)
		return -EINVAL;
	if (sluice_arena_occupant(arena, arena->base + offset, size) ||
	    !sluice_destination_has_room(arena, source))
		return -EBUSY;
	return 0;
}

static int sluice_destination_open(struct sluice_arena *arena, struct sluice_node *node,
				   const struct sluice_message *move)
{
	struct sluice_object *object =
		sluice_object_add(arena, (char *)(uintptr_t)move->move.address, move->move.size);
	struct sluice_transit *transit;
	int ret;

	if (!object)
		return -ENOMEM;
	object->incoming = true;
	object->source_serial = node->record.serial;
	ret = sluice_transit_open(object, node, move->move.number,
				  MIN(move->move.slot_pages, MAX_SLOT_PAGES));
	if (ret)
		goto remove;
	transit = object->transit;
	ret = sluice_map_fresh(transit->shadow, object->size) ?:
	      sluice_faults_open(transit, sluice_destination_fault);
	if (ret)
		goto close;
	sluice_transit_meet(transit, move);
	sluice_transit_send(transit, SLUICE_MSG_ACCEPT, transit->slot_pages, &transit->window.token,
			    transit->direct ? sizeof(transit->window.token) : 0);
	return 0;

close:
	sluice_transit_close(transit);
remove:
	sluice_object_remove(object);
	return ret;
}

void sluice_destination_start(struct sluice_group *group, struct sluice_node *node,
			      const struct sluice_message *move)
{
	int ret = sluice_destination_check(group->arena, node, move) ?:
		  sluice_destination_open(group->arena, node, move);

	if (ret)
		sluice_node_send(group, node, (struct sluice_message){
			.type = SLUICE_MSG_FINISHED,
			.transit = { move->move.number, sluice_error_encode(ret) } });
}

static int sluice_destination_empty(struct sluice_transit *transit,
				    const struct sluice_message *filled)
{
	const struct sluice_slot *slot =
		sluice_transit_slot(transit, filled->transit.value, filled);
	size_t page_size = transit->arena->page_size;

	if (!slot || transit->dirty.count)
		return -EPROTO;
	for (__u32 i = 0; i < slot->count; i++)
		memcpy(transit->shadow + sluice_page_at(slot->pages, i) * page_size,
		       sluice_slot_page(slot, i), page_size);
	transit->object->status.pages_copied += slot->count;
	sluice_transit_send(transit, SLUICE_MSG_EMPTIED, filled->transit.value, NULL, 0);
	return 0;
}

static int sluice_destination_note_dirty(struct sluice_transit *transit,
					 const struct sluice_message *list)
{
	for (size_t i = 0; i < list->len / SLUICE_WIRE_PAGE; i++) {
		__u32 page = sluice_page_at(list->data, i);

		if (page >= transit->object->pages)
			return -EPROTO;
		sluice_pageset_put(&transit->dirty, page, true);
		sluice_pageset_put(&transit->unasked, page, true);
	}
	return 0;
}

static int sluice_destination_drop_dirty(struct sluice_transit *transit)
{
	const struct sluice_pageset *dirty = &transit->dirty;
	size_t page_size = transit->arena->page_size;
	__u32 page = 0, run;

	for (; (page = sluice_pageset_next(dirty, page)) < dirty->pages; page += run) {
		run = sluice_pageset_run(dirty, page, UINT32_MAX);
		if (madvise(transit->shadow + page * page_size, run * page_size, MADV_DONTNEED))
			return -errno;
	}
	return 0;
}

static void sluice_destination_prepare(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;
	int ret;

	/* Now, since even a move that fails may take the reservation. */
	transit->frozen = true;
	/* The READs land in these slots, and memory must not be mapped for DMA twice. */
	sluice_window_revoke(transit->arena->group, &transit->window);
	object->status.pages_dirty = transit->dirty.count;
	ret = sluice_destination_drop_dirty(transit) ?:
	      sluice_map_move(transit->shadow, object->base, object->size);
	if (!ret) {
		transit->shadow = NULL;
		ret = sluice_faults_track(transit, false);
	}
	if (ret)
		sluice_destination_end(transit, ret);
	else
		sluice_transit_send(transit, SLUICE_MSG_PREPARED, 0, NULL, 0);
}

/* The source is the owner again. If the program has the object, it must stop using it. */
static void sluice_destination_yield(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;

	if (transit->frozen)
		sluice_map_reserve(object->base, object->size, true);
	object->status.error = ECANCELED;
	sluice_object_enter(object, SLUICE_OBJECT_GONE);
	sluice_transit_close(transit);
	if (!object->claimed)
		sluice_object_remove(object);
}

static int sluice_destination_install(struct sluice_slot *slot)
{
	struct sluice_transit *transit = slot->transit;
	struct sluice_object_status *status = &transit->object->status;

	for (__u32 i = 0, run; i < slot->count; i += run) {
		__u32 page = sluice_page_at(slot->pages, i);
		int ret;

		for (run = 1; i + run < slot->count; run++) {
			if (sluice_page_at(slot->pages, i + run) != page + run)
				break;
		}
		ret = sluice_faults_fill(transit, page, run, sluice_slot_page(slot, i));
		if (ret)
			return ret;
		for (__u32 j = 0; j < run; j++)
			sluice_pageset_put(&transit->dirty, page + j, false);
		status->pages_pulled += run;
		status->pages_demanded += slot->demanded ? run : 0;
	}
	slot->state = SLOT_FREE;
	return 0;
}

static void sluice_destination_read(struct sluice_group *group, struct sluice_move *move, int error)
{
	struct sluice_slot *slot = container_of(move, struct sluice_slot, move);
	struct sluice_transit *transit = slot->transit;

	(void)group;
	if (transit->object->state != SLUICE_OBJECT_PULLING || sluice_move_lost_peer(error))
		return;
	if (error) {
		slot->state = SLOT_WAITING;
		sluice_transit_send(transit, SLUICE_MSG_UNREAD, slot - transit->slots, NULL, 0);
		return;
	}
	error = sluice_destination_install(slot);
	if (error)
		sluice_destination_fail(transit, error);
}

int sluice_destination_receive(struct sluice_transit *transit, const struct sluice_message *message)
{
	struct sluice_slot *slot;

	switch (message->type) {
	case SLUICE_MSG_FILLED:
		return transit->frozen ? -EPROTO : sluice_destination_empty(transit, message);
	case SLUICE_MSG_DIRTY:
		return transit->frozen ? -EPROTO : sluice_destination_note_dirty(transit, message);
	case SLUICE_MSG_FROZEN:
		if (transit->frozen)
			return -EPROTO;
		sluice_destination_prepare(transit);
		return 0;
	case SLUICE_MSG_HANDOVER:
		if (!transit->frozen || sluice_destination_owns(transit))
			return -EPROTO;
		sluice_object_enter(transit->object, SLUICE_OBJECT_PULLING);
		sluice_transit_send(transit, SLUICE_MSG_OWNED, 0, NULL, 0);
		return 0;
	case SLUICE_MSG_STAGED:
		slot = sluice_transit_slot(transit, message->transit.value, NULL);
		if (!slot || slot->state != SLOT_WAITING || (!slot->landed && !transit->direct))
			return -EPROTO;
		if (!slot->landed)
			sluice_slot_move(slot, SLUICE_OP_READ, sluice_destination_read);
		else
			sluice_destination_read(transit->arena->group, &slot->move, 0);
		return 0;
	case SLUICE_MSG_PAGES:
		return sluice_slot_land(transit, message);
	default:
		sluice_destination_yield(transit);
		return 0;
	}
}

/* Asks for the pages of @set from @page on, as many as fit. Returns where it has stopped. */
static __u32 sluice_destination_ask(struct sluice_slot *slot, const struct sluice_pageset *set,
				    __u32 page)
{
	struct sluice_transit *transit = slot->transit;

	slot->landed = false;
	slot->demanded = set == &transit->touched;
	for (slot->count = 0; slot->count < transit->slot_pages && set->count; page++) {
		page = sluice_pageset_next(set, page);
		sluice_slot_add(slot, page);
		sluice_pageset_put(&transit->unasked, page, false);
		sluice_pageset_put(&transit->touched, page, false);
	}
	sluice_slot_send(slot, SLUICE_MSG_PULL);
	return page;
}

static void sluice_destination_pull(struct sluice_transit *transit)
{
	for (int i = NR_SLOTS - 1; i >= 0; i--) {
		struct sluice_slot *slot = &transit->slots[i];

		if (slot->state != SLOT_FREE)
			continue;
		if (transit->touched.count)
			sluice_destination_ask(slot, &transit->touched, 0);
		else if (transit->unasked.count && i < BACKGROUND_SLOTS)
			transit->cursor = sluice_destination_ask(slot, &transit->unasked,
								 transit->cursor);
	}
}

void sluice_destination_advance(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;

	if (object->state == SLUICE_OBJECT_PULLING && !transit->dirty.count) {
		sluice_object_enter(object, SLUICE_OBJECT_OWNED);
		sluice_destination_end(transit, 0);
	} else if (transit->node->error) {
		sluice_destination_fail(transit, -EHOSTDOWN);
	} else if (object->state == SLUICE_OBJECT_PULLING && !transit->window.revoking) {
		sluice_destination_pull(transit);
	}
}
