// SPDX-License-Identifier: MIT
/* What both ends of a migration have: its staging region, and the slots in that. */
#include <stdlib.h>
#include <sys/mman.h>

#include "migrate.h"

static void sluice_transit_free(struct sluice_transit *transit)
{
	free(transit->used.words);
	free(transit->dirty.words);
	free(transit->unasked.words);
	free(transit->touched.words);
	if (transit->staging)
		munmap(transit->staging, transit->staging_size);
	free(transit);
}

static void sluice_transit_unpinned(struct sluice_group *group, struct sluice_window *window)
{
	struct sluice_transit *transit = container_of(window, struct sluice_transit, window);

	sluice_node_put(group, transit->node);
	transit->arena->transits--;
	sluice_transit_free(transit);
}

/* The source writes to the destination's slots, which reads from the source's. */
static bool sluice_transit_pin(struct sluice_transit *transit)
{
	struct sluice_arena *arena = transit->arena;
	int ret = -EDQUOT;

	transit->window.closed = sluice_transit_unpinned;
	/* Smaller slots are only slower. */
	for (__u32 pages = transit->slot_pages; ret == -EDQUOT && pages; pages /= 2) {
		ret = sluice_window_open(arena->group, &transit->window, transit->node,
					 transit->staging, NR_SLOTS * pages * arena->page_size,
					 SLUICE_ACCESS_WRITE,
					 transit->object->incoming ? SLUICE_GRANT_WRITE :
								     SLUICE_GRANT_READ);
		if (!ret)
			transit->slot_pages = pages;
	}
	return !ret;
}

static int sluice_transit_stage(struct sluice_transit *transit)
{
	size_t size = NR_SLOTS * transit->slot_pages * transit->arena->page_size;
	char *staging =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (staging == MAP_FAILED)
		return -errno;
	/* A huge page would count whole against the memlock limit, however small the slots. */
	madvise(staging, size, MADV_NOHUGEPAGE);
	transit->staging = staging;
	transit->staging_size = size;
	transit->pinned = sluice_transit_pin(transit);
	return 0;
}

/* Gives @object its transit, whose slots have at most @slot_pages. */
int sluice_transit_open(struct sluice_object *object, struct sluice_node *node, __u64 number,
			__u32 slot_pages)
{
	struct sluice_transit *transit = calloc(1, sizeof(*transit));
	struct sluice_arena *arena = object->arena;
	/* Each takes less than the last, so that many can run at once. */
	size_t fair = arena->group->piece / (1 + arena->transits) / NR_SLOTS / arena->page_size;
	int ret;

	if (!transit)
		return -ENOMEM;
	transit->arena = arena;
	transit->object = object;
	transit->node = node;
	transit->number = number;
	transit->faults.fd = -1;
	transit->slot_pages = MAX(MIN(slot_pages, fair), 1);
	for (int i = 0; i < NR_SLOTS; i++)
		transit->slots[i].transit = transit;
	ret = sluice_pageset_init(&transit->dirty, object->pages) ?:
	      sluice_pageset_init(&transit->used, object->pages) ?:
	      sluice_pageset_init(&transit->unasked, object->pages) ?:
	      sluice_pageset_init(&transit->touched, object->pages);
	if (!ret) {
		transit->shadow = sluice_map_shadow(object->size);
		ret = transit->shadow ? sluice_transit_stage(transit) : -ENOMEM;
	}
	if (ret) {
		if (transit->shadow)
			munmap(transit->shadow, object->size);
		sluice_transit_free(transit);
		return ret;
	}
	arena->transits++;
	node->refs++;
	object->transit = transit;
	object->status = (struct sluice_object_status){ .partner_id = node->record.id };
	return 0;
}

/* Drops what is in the shadow. The transit is freed when its grant has been revoked. */
void sluice_transit_close(struct sluice_transit *transit)
{
	struct sluice_object *object = transit->object;

	if (transit->shadow)
		munmap(transit->shadow, object->size);
	sluice_faults_close(transit);
	object->transit = NULL;
	transit->arena->group->news = true;
	if (!sluice_object_is_here(object))
		sluice_index_remove(object);
	if (transit->pinned)
		sluice_window_close(transit->arena->group, &transit->window);
	else
		sluice_transit_unpinned(transit->arena->group, &transit->window);
}

void sluice_transit_send(struct sluice_transit *transit, __u16 type, __u64 value, const void *data,
			 size_t len)
{
	sluice_node_send(transit->arena->group, transit->node, (struct sluice_message){
		.type = type, .transit = { transit->number, value }, .data = data, .len = len });
}

/* A MOVE or ACCEPT has a token if its sender has pinned its slots. */
void sluice_transit_meet(struct sluice_transit *transit, const struct sluice_message *message)
{
	transit->direct = transit->pinned && message->len;
	memcpy(&transit->remote, message->data, message->len);
}

/* What must be alike for an object's bytes to mean the same at both ends. */
__u64 sluice_transit_layout(const struct sluice_arena *arena)
{
	return (__u64)arena->page_size << 16 | sizeof(void *) << 8 | (BYTE_ORDER == BIG_ENDIAN);
}

/* The slot that the other end names, or NULL. With @list, it gets that message's pages. */
struct sluice_slot *sluice_transit_slot(struct sluice_transit *transit, __u64 index,
					const struct sluice_message *list)
{
	struct sluice_slot *slot;

	if (index >= NR_SLOTS)
		return NULL;
	slot = &transit->slots[index];
	if (!list)
		return slot;
	if (slot->state != SLOT_FREE || list->len / SLUICE_WIRE_PAGE > transit->slot_pages)
		return NULL;
	slot->count = list->len / SLUICE_WIRE_PAGE;
	memcpy(slot->pages, list->data, list->len);
	for (__u32 i = 0; i < slot->count; i++) {
		if (sluice_page_at(slot->pages, i) >= transit->object->pages)
			return NULL;
	}
	return slot;
}

char *sluice_slot_page(const struct sluice_slot *slot, __u32 index)
{
	const struct sluice_transit *transit = slot->transit;

	return transit->staging +
	       ((slot - transit->slots) * transit->slot_pages + index) * transit->arena->page_size;
}

void sluice_slot_add(struct sluice_slot *slot, __u32 page)
{
	sluice_put_le(slot->pages + slot->count++ * SLUICE_WIRE_PAGE, page, SLUICE_WIRE_PAGE);
}

/* Tells the other end of the slot's pages, and waits for its answer. */
void sluice_slot_send(struct sluice_slot *slot, __u16 type)
{
	slot->state = SLOT_WAITING;
	sluice_transit_send(slot->transit, type, slot - slot->transit->slots, slot->pages,
			    slot->count * SLUICE_WIRE_PAGE);
}

/* Sends the slot's data in messages, in place of a READ or WRITE. */
void sluice_slot_copy(const struct sluice_slot *slot)
{
	const struct sluice_transit *transit = slot->transit;
	struct sluice_message part = {
		.type = SLUICE_MSG_PAGES,
		.pages = { transit->number, slot - transit->slots, 0 },
	};
	size_t len = slot->count * transit->arena->page_size;

	for (; part.pages.offset < len; part.pages.offset += part.len) {
		part.data = sluice_slot_page(slot, 0) + part.pages.offset;
		part.len = MIN(len - part.pages.offset, SLUICE_WIRE_DATA_MAX);
		sluice_node_send(transit->arena->group, transit->node, part);
	}
}

int sluice_slot_land(struct sluice_transit *transit, const struct sluice_message *part)
{
	struct sluice_slot *slot = sluice_transit_slot(transit, part->pages.slot, NULL);
	size_t size = transit->slot_pages * transit->arena->page_size;

	if (!slot || part->pages.offset > size ||
	    part->len > size - part->pages.offset)
		return -EPROTO;
	memcpy(sluice_slot_page(slot, 0) + part->pages.offset, part->data, part->len);
	slot->landed = true;
	return 0;
}

/* To or from the same slot at the other end. */
void sluice_slot_move(struct sluice_slot *slot, __u16 op, sluice_moved_fn *done)
{
	struct sluice_transit *transit = slot->transit;
	size_t offset = sluice_slot_page(slot, 0) - transit->staging;

	slot->state = SLOT_MOVING;
	slot->move = (struct sluice_move){
		.op = op,
		.offset = offset,
		.len = slot->count * transit->arena->page_size,
		.token = transit->remote,
		.remote_offset = offset,
		.done = done,
	};
	sluice_window_move(transit->arena->group, &transit->window, &slot->move);
}
