// SPDX-License-Identifier: MIT
/*
 * A multicast's beginning and end.
 *
 * The root offers it to all. Each member reports when it has done its part, or cannot, and
 * the root then gives all its verdict. A member that has reported success waits for that,
 * so that it is not misled by others who have had theirs and left.
 */
#include <stdlib.h>

#include "cast.h"

static bool sluice_cast_is_own(const struct sluice_cast *cast)
{
	return cast->status.root_rank == cast->group->self->rank;
}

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
	group->nodes[cast->status.root_rank]->offered = cast->number;
	*result = cast;
	return 0;
}

/* It has no pieces. */
void sluice_cast_free(struct sluice_cast *cast)
{
	TAILQ_REMOVE(&cast->group->casts, cast, link);
	free(cast);
}

static struct sluice_message sluice_cast_outcome(const struct sluice_cast *cast, __u16 type,
						 int error, __u32 id)
{
	/* Any other error is this member's own, and would mislead the rest. */
	if (error && error != -EHOSTDOWN && error != -ECANCELED)
		error = -EREMOTEIO;
	return (struct sluice_message){
		.type = type,
		.outcome = { cast->status.root_rank, cast->number, sluice_error_encode(error), id },
	};
}

static void sluice_cast_decide(struct sluice_cast *cast, int result, __u32 failed)
{
	cast->decided = true;
	cast->result = result;
	cast->status.failed_id = result ? failed : SLUICE_NO_MEMBER;
	if (sluice_cast_is_own(cast))
		sluice_nodes_send(cast->group,
				  sluice_cast_outcome(cast, SLUICE_MSG_VERDICT, result, failed));
	sluice_relay_stop(cast);
	cast->group->news = true;
	sluice_loop_kick(cast->group);
}

static void sluice_cast_report(struct sluice_cast *cast, int error)
{
	struct sluice_group *group = cast->group;

	if (!cast->reported)
		sluice_node_send(group, group->nodes[cast->status.root_rank],
				 sluice_cast_outcome(cast, SLUICE_MSG_REPORT, error, 0));
	cast->reported = true;
}

void sluice_cast_give_up(struct sluice_cast *cast, int error)
{
	if (cast->decided)
		return;
	sluice_cast_report(cast, error);
	sluice_cast_decide(cast, error, cast->group->self->record.id);
}

/* The epoch is ending. */
static void sluice_casts_cancel(struct sluice_group *group)
{
	struct sluice_cast *cast;

	for_each_safe(cast, &group->casts) {
		sluice_cast_give_up(cast, -ECANCELED);
		if (!cast->claimed)
			sluice_cast_free(cast);
	}
}

/* Whose going ends it here. Of one that has left in order, the root is the judge. */
static const struct sluice_node *sluice_cast_lost(const struct sluice_cast *cast)
{
	const struct sluice_node *lost = sluice_nodes_lost(cast->group, NEVER);

	if (!lost || sluice_cast_is_own(cast) || cast->group->nodes[cast->status.root_rank]->error)
		return lost;
	return cast->reported || lost->left_epoch ? NULL : lost;
}

static void sluice_cast_advance(struct sluice_cast *cast)
{
	const struct sluice_node *lost = sluice_cast_lost(cast);
	struct sluice_group *group = cast->group;
	int ret = 0;

	if (lost) {
		sluice_cast_decide(cast, sluice_nodes_check(group, NEVER), lost->record.id);
		return;
	}
	/* Its root might wait for this member, while that waits for the root. */
	if (group->reforming && !cast->reported)
		ret = -ECANCELED;
	else if (cast->accepted)
		ret = sluice_relay_advance(cast);
	if (ret) {
		sluice_cast_give_up(cast, ret);
		return;
	}
	if (cast->accepted && sluice_relay_is_done(cast))
		sluice_cast_report(cast, 0);
	if (sluice_cast_is_own(cast) && cast->reported && cast->reports == group->members - 1)
		sluice_cast_decide(cast, 0, 0);
}

static void sluice_casts_advance(struct sluice_group *group)
{
	struct sluice_cast *cast;

	TAILQ_FOREACH(cast, &group->casts, link) {
		if (!cast->decided)
			sluice_cast_advance(cast);
	}
}

static int sluice_cast_hear_offer(struct sluice_group *group, const struct sluice_node *node,
				  const struct sluice_message *offer)
{
	struct sluice_cast *cast;
	int ret;

	if (offer->offer.root != node->rank || offer->offer.number != node->offered + 1)
		return -EPROTO;
	ret = sluice_cast_create(group, offer, &cast);
	if (ret == -ENOMEM)
		sluice_node_lose(group, group->self, ret);
	group->news = true;
	return ret == -EINVAL ? -EPROTO : 0;
}

static int sluice_cast_hear_outcome(struct sluice_cast *cast, const struct sluice_node *node,
				    const struct sluice_message *message)
{
	int error = sluice_error_decode(message->outcome.error);

	if (message->type == SLUICE_MSG_VERDICT) {
		if (node->rank != cast->status.root_rank || (!error && !cast->reported))
			return -EPROTO;
		sluice_cast_decide(cast, error, message->outcome.id);
		return 0;
	}
	if (!sluice_cast_is_own(cast) || cast->has_reported[node->rank])
		return -EPROTO;
	cast->has_reported[node->rank] = true;
	cast->reports++;
	if (error)
		sluice_cast_decide(cast, error, node->record.id);
	return 0;
}

/* Every type starts with the root and the number. */
static int sluice_casts_receive(struct sluice_group *group, struct sluice_node *node,
				const struct sluice_message *message)
{
	__u64 root = message->piece.root, number = message->piece.number;
	struct sluice_cast *cast;

	if (root >= group->members)
		return -EPROTO;
	if (message->type == SLUICE_MSG_OFFER)
		return sluice_cast_hear_offer(group, node, message);
	TAILQ_FOREACH(cast, &group->casts, link) {
		if (!cast->decided && cast->status.root_rank == root && cast->number == number)
			break;
	}
	/* Another member may have had the offer earlier than we do. */
	if (message->type == SLUICE_MSG_ASK)
		return cast || number > group->nodes[root]->offered ?
		       sluice_parcel_keep(&node->asks, message) : 0;
	if (!cast)
		return 0;
	if (message->type == SLUICE_MSG_LANDED || message->type == SLUICE_MSG_DATA)
		return sluice_relay_land(cast, node, message);
	return sluice_cast_hear_outcome(cast, node, message);
}

const struct sluice_service sluice_multicast = {
	.receive = sluice_casts_receive,
	.advance = sluice_casts_advance,
	.clear = sluice_casts_cancel,
};
