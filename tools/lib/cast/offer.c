// SPDX-License-Identifier: MIT
/*
 * A multicast's beginning.
 *
 * The root offers it to all, but holds it back while any member has a window of its offers that
 * the program has not taken. In an ordered group, rank 0 tells all in which order it has had the
 * offers, and every program takes them in that order. No member does its part before that, so a
 * multicast that is delivered anywhere has its place everywhere.
 */
#include <stdlib.h>

#include "cast.h"

#define SEQUENCER	0

int sluice_cast_create(struct sluice_group *group, const struct sluice_message *offer,
		       struct sluice_cast **result)
{
	__u64 size = offer->offer.size, block_size = offer->offer.block_size, blocks;
	struct sluice_cast *cast;

	if (!block_size || block_size > UINT32_MAX || offer->offer.schedule > UINT32_MAX ||
	    !sluice_schedule_name(offer->offer.schedule))
		return -EINVAL;
	blocks = size / block_size + !!(size % block_size);
	if (blocks >= UINT32_MAX)
		return -EINVAL;
	cast = calloc(1, sizeof(*cast) + group->members * sizeof(cast->has_reported[0]));
	if (!cast)
		return -ENOMEM;
	cast->group = group;
	cast->number = offer->offer.number;
	cast->status.size = size;
	cast->status.tag = offer->offer.tag;
	cast->status.root_rank = offer->offer.root;
	cast->status.failed_id = SLUICE_NO_MEMBER;
	cast->block_size = block_size;
	cast->blocks = blocks;
	cast->schedule = offer->offer.schedule;
	if (blocks && group->members > 1)
		cast->steps = sluice_schedule_steps(cast->schedule, group->members, blocks);
	TAILQ_INIT(&cast->pieces);
	TAILQ_INSERT_TAIL(&group->casts, cast, link);
	group->nr_casts++;
	*result = cast;
	return 0;
}

/* It has no pieces. */
void sluice_cast_free(struct sluice_cast *cast)
{
	TAILQ_REMOVE(&cast->group->casts, cast, link);
	cast->group->nr_casts--;
	free(cast);
}

/* One of this epoch that is still to be taken or settled. */
struct sluice_cast *sluice_cast_find(const struct sluice_group *group, __u64 root, __u64 number)
{
	struct sluice_cast *cast;

	TAILQ_FOREACH(cast, &group->casts, link) {
		if (cast->status.root_rank == root && cast->number == number &&
		    !(cast->taken && cast->settled))
			break;
	}
	return cast;
}

/* Another member may have had an offer earlier than we do, but not one beyond the window. */
bool sluice_offer_may_come(const struct sluice_node *root, __u64 number)
{
	return number > root->offered && number - root->offers_taken <= SLUICE_OFFER_WINDOW;
}

/* The offer has come, or has been made here. */
static void sluice_offer_record(struct sluice_cast *cast)
{
	struct sluice_group *group = cast->group;
	struct sluice_message order = {
		.type = SLUICE_MSG_ORDER,
		.cast = { cast->status.root_rank, cast->number },
	};

	group->nodes[cast->status.root_rank]->offered = cast->number;
	group->news = true;
	if (!group->ordered || group->self->rank != SEQUENCER)
		return;
	sluice_nodes_send(group, order);
	if (sluice_parcel_keep(&group->self->orders, &order, NULL))
		sluice_node_lose(group, group->self, -ENOMEM);
}

static void sluice_offer_apply_early_cancel(struct sluice_cast *cast, struct sluice_node *root)
{
	struct sluice_parcel *parcel;

	for_each_safe(parcel, &root->cancels) {
		struct sluice_message cancel = sluice_parcel_message(parcel);

		if (cancel.outcome.number != cast->number)
			continue;
		sluice_cast_cancel(cast, sluice_error_decode(cancel.outcome.error),
				   cancel.outcome.id);
		sluice_parcel_drop(&root->cancels, parcel);
	}
}

static int sluice_offer_hear(struct sluice_group *group, struct sluice_node *node,
			     const struct sluice_message *offer)
{
	struct sluice_cast *cast;
	int ret;

	if (offer->offer.root != node->rank || offer->offer.number != node->offered + 1 ||
	    !sluice_offer_may_come(node, offer->offer.number))
		return -EPROTO;
	ret = sluice_cast_create(group, offer, &cast);
	if (ret == -EINVAL)
		return -EPROTO;
	if (ret) {
		sluice_node_lose(group, group->self, ret);
		return 0;
	}
	sluice_offer_record(cast);
	sluice_offer_apply_early_cancel(cast, node);
	return 0;
}

int sluice_offer_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message)
{
	if (message->type == SLUICE_MSG_OFFER)
		return sluice_offer_hear(group, node, message);
	if (message->type == SLUICE_MSG_ORDER) {
		if (!group->ordered || node->rank != SEQUENCER)
			return -EPROTO;
		group->news = true;
		return sluice_node_keep(group, node, &node->orders, message);
	}
	if (message->cast.root != group->self->rank || message->cast.number > group->self->offered)
		return -EPROTO;
	node->has_taken = message->cast.number;
	return 0;
}

static bool sluice_offers_have_room(const struct sluice_group *group)
{
	for (__u32 i = 0; i < group->members; i++) {
		const struct sluice_node *node = group->nodes[i];

		if ((node != group->self || group->ordered) &&
		    group->self->offered - node->has_taken >= SLUICE_OFFER_WINDOW)
			return false;
	}
	return true;
}

/* Offers this member's own multicasts, as far as it may. */
void sluice_offers_send(struct sluice_group *group)
{
	struct sluice_cast *cast;

	TAILQ_FOREACH(cast, &group->casts, link) {
		if (cast->number || cast->decided)
			continue;
		if (group->reforming || group->entering || sluice_nodes_lost(group, NEVER) ||
		    !sluice_offers_have_room(group))
			return;
		cast->number = group->self->offered + 1;
		sluice_nodes_send(group, (struct sluice_message){
			.type = SLUICE_MSG_OFFER,
			.offer = { group->self->rank, cast->number, cast->status.size,
				   cast->block_size, cast->schedule, cast->status.tag } });
		sluice_offer_record(cast);
	}
}

static struct sluice_cast *sluice_offer_take_in_order(struct sluice_group *group)
{
	struct sluice_parcels *orders = &group->nodes[SEQUENCER]->orders;
	struct sluice_message order;
	struct sluice_cast *cast;

	if (TAILQ_EMPTY(orders))
		return NULL;
	order = sluice_parcel_message(TAILQ_FIRST(orders));
	cast = sluice_cast_find(group, order.cast.root, order.cast.number);
	if (!cast || cast->taken || !cast->number)
		return NULL;
	sluice_parcel_drop(orders, TAILQ_FIRST(orders));
	cast->status.sequence = ++group->sequence;
	/* Those that have been taken are settled in the order of the list. */
	TAILQ_REMOVE(&group->casts, cast, link);
	TAILQ_INSERT_TAIL(&group->casts, cast, link);
	return cast;
}

static struct sluice_cast *sluice_offer_take_first(const struct sluice_group *group)
{
	struct sluice_cast *cast;

	TAILQ_FOREACH(cast, &group->casts, link) {
		if (!cast->taken)
			break;
	}
	return cast;
}

/* The next multicast for the program, or NULL. */
struct sluice_cast *sluice_offer_take(struct sluice_group *group)
{
	struct sluice_cast *cast = group->ordered ? sluice_offer_take_in_order(group) :
						    sluice_offer_take_first(group);
	struct sluice_node *root;

	if (!cast)
		return NULL;
	cast->taken = true;
	cast->handles++;
	root = group->nodes[cast->status.root_rank];
	root->offers_taken = cast->number;
	if (root == group->self) {
		root->has_taken = cast->number;
		sluice_offers_send(group);
		sluice_loop_kick(group);
	} else if (!(cast->number % (SLUICE_OFFER_WINDOW / 2))) {
		sluice_node_send(group, root, (struct sluice_message){
			.type = SLUICE_MSG_TAKEN, .cast = { root->rank, cast->number } });
	}
	return cast;
}
