// SPDX-License-Identifier: MIT
/*
 * Agreeing on the outcome of a multicast whose root has gone, and giving outcomes to the program.
 *
 * A member that has reported is then in doubt, since the root may have committed. It queries all
 * the living. The query follows its FAULTs, so each has stopped listening to the same members.
 * Each cancels what it has not reported, and then answers how many offers it has had from those
 * that are gone. If nobody objects in either way, all the living have the object and none of
 * them can ever cancel, so it is delivered. Any further loss starts a new round, because the lost
 * member may have told its objection to only some.
 *
 * An ordered group has a majority in every round, and two majorities share a member. There a
 * failure also waits for a round, after which no majority can deliver, and outcomes are given in
 * order. So even what a member delivers just before it is cut off is the start of what the
 * majority delivers.
 */
#include "cast.h"

#define WORD	(SLUICE_WIRE_PAIR / 2)

void sluice_cast_settle(struct sluice_cast *cast)
{
	cast->settled = true;
	cast->status.failed_id = cast->failed_id;
	cast->group->news = true;
}

static void sluice_query_answer(struct sluice_group *group, struct sluice_node *node, __u64 round)
{
	unsigned char pairs[SLUICE_GROUP_MAX_MEMBERS * SLUICE_WIRE_PAIR];
	struct sluice_cast *cast;
	size_t len = 0;

	TAILQ_FOREACH(cast, &group->casts, link)
		sluice_cast_cancel_if_lost(cast);
	for (__u32 rank = 0; rank < group->members; rank++) {
		if (!group->nodes[rank]->error)
			continue;
		sluice_put_le(pairs + len, rank, WORD);
		sluice_put_le(pairs + len + WORD, group->nodes[rank]->offered, WORD);
		len += SLUICE_WIRE_PAIR;
	}
	sluice_node_send(group, node, (struct sluice_message){
		.type = SLUICE_MSG_ANSWER, .query = { round }, .data = pairs, .len = len });
}

int sluice_query_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message)
{
	const unsigned char *pairs = message->data;
	struct sluice_cast *cast;

	if (message->type == SLUICE_MSG_QUERY) {
		sluice_query_answer(group, node, message->query.round);
		return 0;
	}
	for (size_t at = 0; at < message->len; at += SLUICE_WIRE_PAIR) {
		__u64 root = sluice_get_le(pairs + at, WORD);

		if (root >= group->members)
			return -EPROTO;
		TAILQ_FOREACH(cast, &group->casts, link) {
			if (cast->status.root_rank == root &&
			    cast->number > sluice_get_le(pairs + at + WORD, WORD))
				sluice_cast_cancel(cast, -EHOSTDOWN, group->nodes[root]->record.id);
		}
	}
	node->answered = message->query.round;
	return 0;
}

static bool sluice_cast_needs_query(const struct sluice_cast *cast)
{
	if (cast->decided)
		return cast->result && !cast->settled && !cast->confirmed;
	return cast->reported && cast->group->nodes[cast->status.root_rank]->error;
}

static bool sluice_query_is_answered(const struct sluice_group *group)
{
	for (__u32 i = 0; i < group->members; i++) {
		const struct sluice_node *node = group->nodes[i];

		if (node != group->self && !node->error && node->answered != group->query)
			return false;
	}
	return true;
}

/* Starts a round for all that need one, if there are any. */
static void sluice_query_start(struct sluice_group *group)
{
	struct sluice_cast *cast;

	group->querying = false;
	TAILQ_FOREACH(cast, &group->casts, link) {
		cast->queried = sluice_cast_needs_query(cast);
		group->querying |= cast->queried;
	}
	if (!group->querying)
		return;
	group->query_departures = group->departures;
	sluice_nodes_send(group, (struct sluice_message){
		.type = SLUICE_MSG_QUERY, .query = { ++group->query } });
}

static void sluice_query_advance(struct sluice_group *group)
{
	struct sluice_cast *cast;

	if (!group->querying || group->query_departures != group->departures)
		sluice_query_start(group);
	if (!group->querying || !sluice_query_is_answered(group))
		return;
	TAILQ_FOREACH(cast, &group->casts, link) {
		if (cast->queried && cast->decided)
			cast->confirmed = true;
		else if (cast->queried)
			sluice_cast_decide(cast, 0, 0);
	}
	sluice_query_start(group);
}

/* A member that is out cannot learn what the others make of it. */
static void sluice_cast_abandon(struct sluice_cast *cast)
{
	sluice_cast_decide(cast, sluice_self_check(cast->group), cast->group->self->record.id);
	sluice_cast_settle(cast);
}

void sluice_casts_settle(struct sluice_group *group)
{
	struct sluice_cast *cast;
	bool in_turn = true;

	if (TAILQ_EMPTY(&group->casts))
		return;
	if (!group->self->error)
		sluice_query_advance(group);
	for_each_safe(cast, &group->casts) {
		if (!cast->settled && group->self->error)
			sluice_cast_abandon(cast);
		if (!cast->settled && cast->decided && (!cast->result || cast->confirmed) &&
		    (in_turn || !cast->taken))
			sluice_cast_settle(cast);
		in_turn &= cast->settled || !cast->taken;
		if (cast->settled && cast->taken && !cast->handles && TAILQ_EMPTY(&cast->pieces))
			sluice_cast_free(cast);
	}
}

/* A member proposes the next view only then, so that all who enter it agree on every outcome. */
bool sluice_casts_are_settled(const struct sluice_group *group)
{
	const struct sluice_cast *cast;

	TAILQ_FOREACH(cast, &group->casts, link) {
		if (!cast->settled)
			return false;
	}
	return true;
}
