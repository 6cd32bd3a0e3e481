// SPDX-License-Identifier: MIT
/*
 * A multicast's end, while its root lives. settle.c has the rest.
 *
 * Each member reports to the root when it has done its part, and with all reports the root
 * commits. Until a member has reported it may cancel, and the root may until it commits.
 * Whoever cancels, or hears of that, tells all the others once. So a member that has not said
 * so to another has not cancelled, and nobody needs to remember a multicast that is over.
 */
#include "cast.h"

void sluice_cast_decide(struct sluice_cast *cast, int result, __u32 failed_id)
{
	cast->decided = true;
	cast->result = result;
	cast->failed_id = result ? failed_id : SLUICE_NO_MEMBER;
	cast->queried = false;
	sluice_relay_stop(cast);
	/* One that was never offered is in nobody's order. */
	cast->taken |= !cast->number;
	if (!cast->group->ordered || !cast->number)
		sluice_cast_settle(cast);
	sluice_loop_kick(cast->group);
}

void sluice_cast_cancel(struct sluice_cast *cast, int error, __u32 failed_id)
{
	/* Any other error is this member's own, and would mislead the rest. */
	int told = error == -EHOSTDOWN || error == -ECANCELED ? error : -EREMOTEIO;

	if (cast->decided)
		return;
	if (cast->number)
		sluice_nodes_send(cast->group, (struct sluice_message){
			.type = SLUICE_MSG_CANCEL,
			.outcome = { cast->status.root_rank, cast->number,
				     sluice_error_encode(told), failed_id } });
	sluice_cast_decide(cast, error, failed_id);
}

/* Cancels it if this member still may. */
void sluice_cast_give_up(struct sluice_cast *cast, int error)
{
	if (!cast->decided && (!cast->reported || sluice_cast_is_own(cast)))
		sluice_cast_cancel(cast, error, cast->group->self->record.id);
}

/* A member that has left in order may have done its part, which only the root can know. */
void sluice_cast_cancel_if_lost(struct sluice_cast *cast)
{
	struct sluice_group *group = cast->group;
	const struct sluice_node *lost = cast->decided ? NULL : sluice_nodes_lost(group, NEVER);

	if (lost && (sluice_cast_is_own(cast) ||
		     (!cast->reported &&
		      (!lost->left_epoch || group->nodes[cast->status.root_rank]->error))))
		sluice_cast_cancel(cast, sluice_nodes_check(group, NEVER), lost->record.id);
}

static void sluice_cast_advance(struct sluice_cast *cast)
{
	struct sluice_message report = { .cast = { cast->status.root_rank, cast->number } };
	struct sluice_group *group = cast->group;
	bool own = sluice_cast_is_own(cast);
	int ret = 0;

	/* Its root might wait for this member, while that waits for the root. */
	if (group->reforming && !cast->reported)
		ret = -ECANCELED;
	else if (cast->number && (own || cast->accepted))
		ret = sluice_relay_advance(cast);
	if (ret) {
		sluice_cast_give_up(cast, ret);
		return;
	}
	if (cast->number && cast->accepted && !cast->copying && !cast->reported &&
	    sluice_relay_is_done(cast)) {
		cast->reported = true;
		report.type = SLUICE_MSG_REPORT;
		sluice_node_send(group, group->nodes[cast->status.root_rank], report);
	}
	if (own && cast->reported && cast->reports == group->members - 1) {
		report.type = SLUICE_MSG_COMMIT;
		sluice_nodes_send(group, report);
		sluice_cast_decide(cast, 0, 0);
	}
}

void sluice_casts_advance(struct sluice_group *group)
{
	struct sluice_cast *cast;

	sluice_offers_send(group);
	TAILQ_FOREACH(cast, &group->casts, link) {
		sluice_cast_cancel_if_lost(cast);
		if (!cast->decided)
			sluice_cast_advance(cast);
	}
	sluice_casts_settle(group);
}

/* The epoch is ending, or the group closing. */
void sluice_casts_clear(struct sluice_group *group)
{
	struct sluice_cast *cast;

	for_each_safe(cast, &group->casts) {
		sluice_cast_give_up(cast, -ECANCELED);
		if (!cast->decided)
			sluice_cast_decide(cast, -ECANCELED, group->self->record.id);
		sluice_cast_settle(cast);
		cast->taken = true;
		if (!cast->handles)
			sluice_cast_free(cast);
	}
	group->sequence = 0;
	/* Those that are in the next epoch do not answer. */
	group->querying = false;
}

/* Of several for one multicast that has not been offered here yet, the first is kept. */
static int sluice_cast_keep_cancel(struct sluice_node *root, const struct sluice_message *message)
{
	const struct sluice_parcel *parcel;

	TAILQ_FOREACH(parcel, &root->cancels, link) {
		if (sluice_parcel_message(parcel).outcome.number == message->outcome.number)
			return 0;
	}
	return sluice_parcel_keep(&root->cancels, message, NULL);
}

static int sluice_cast_receive_early(struct sluice_group *group, struct sluice_node *node,
				     const struct sluice_message *message)
{
	struct sluice_node *root = group->nodes[message->cast.root];

	if (root == group->self || !sluice_offer_may_come(root, message->cast.number))
		return -EPROTO;
	if (message->type == SLUICE_MSG_ASK)
		return sluice_node_keep(group, node, &node->asks, message);
	return message->type == SLUICE_MSG_CANCEL ? sluice_cast_keep_cancel(root, message) : -EPROTO;
}

static int sluice_cast_hear(struct sluice_cast *cast, struct sluice_node *node,
			    const struct sluice_message *message)
{
	switch (message->type) {
	case SLUICE_MSG_ASK:
		return sluice_node_keep(cast->group, node, &node->asks, message);
	case SLUICE_MSG_REPORT:
		if (!sluice_cast_is_own(cast) || cast->has_reported[node->rank])
			return -EPROTO;
		cast->has_reported[node->rank] = true;
		cast->reports++;
		return 0;
	case SLUICE_MSG_COMMIT:
		if (node->rank != cast->status.root_rank || !cast->reported)
			return -EPROTO;
		sluice_cast_decide(cast, 0, 0);
		return 0;
	case SLUICE_MSG_CANCEL:
		sluice_cast_cancel(cast, sluice_error_decode(message->outcome.error),
				   message->outcome.id);
		return 0;
	default:
		return sluice_relay_land(cast, node, message);
	}
}

int sluice_casts_receive(struct sluice_group *group, struct sluice_node *node,
			 const struct sluice_message *message)
{
	__u64 root = message->cast.root, number = message->cast.number;
	__u16 type = message->type;
	struct sluice_cast *cast;

	if (type == SLUICE_MSG_QUERY || type == SLUICE_MSG_ANSWER)
		return sluice_query_receive(group, node, message);
	/* Every other type starts with the root and the number. */
	if (root >= group->members || !number ||
	    (type == SLUICE_MSG_CANCEL && !message->outcome.error))
		return -EPROTO;
	if (type == SLUICE_MSG_OFFER || type == SLUICE_MSG_ORDER || type == SLUICE_MSG_TAKEN)
		return sluice_offer_receive(group, node, message);
	if (number > group->nodes[root]->offered)
		return sluice_cast_receive_early(group, node, message);
	cast = sluice_cast_find(group, root, number);
	return cast && !cast->decided ? sluice_cast_hear(cast, node, message) : 0;
}
