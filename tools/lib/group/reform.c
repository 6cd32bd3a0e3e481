// SPDX-License-Identifier: MIT
/*
 * Agreeing on the next view.
 *
 * The leader is the living member that joined first. Each member that calls settles its
 * multicasts, and sends the leader a proposal with those that wait at its own door. With one
 * from every living member, the leader makes the view and sends it to all.
 *
 * A leader may die when only some have the view. So each member gives a new leader the view
 * that it has, before any proposal. If that is the next one, the leader adopts it. It cannot
 * have made another, for lack of that member's proposal. Members take views only from their
 * leader, so no two that are still together have different views of one epoch.
 */
#include <stdlib.h>

#include "call.h"

static struct sluice_node *sluice_reform_leader(const struct sluice_group *group)
{
	struct sluice_node *leader = group->self;

	for (__u32 i = 0; i < group->members; i++) {
		if (!group->nodes[i]->error &&
		    group->nodes[i]->record.serial < leader->record.serial)
			leader = group->nodes[i];
	}
	return leader;
}

static void sluice_reform_conclude(struct sluice_group *group, const struct sluice_message *view)
{
	int ret;

	if (sluice_reform_leader(group) == group->self)
		sluice_nodes_send(group, *view);
	ret = sluice_view_install(group, view);
	if (ret)
		sluice_node_lose(group, group->self, ret);
}

static int sluice_reform_keep(struct sluice_node *node, const struct sluice_message *message)
{
	free(node->proposal);
	node->proposal = sluice_parcel_make(message);
	return node->proposal ? 0 : -ENOMEM;
}

int sluice_reform_receive(struct sluice_group *group, struct sluice_node *node,
			  const struct sluice_message *message)
{
	const struct sluice_node *leader;

	if (message->type == SLUICE_MSG_PROPOSE) {
		if (message->epoch < group->epoch) {
			sluice_view_send(group, node);
			return 0;
		}
		return sluice_reform_keep(node, message);
	}
	if (!group->reforming || message->view.epoch != group->epoch + 1)
		return 0;
	if (message->view.nonce != group->nonce || sluice_view_check(message))
		return -EPROTO;
	leader = sluice_reform_leader(group);
	/* The sender may have had the leader's BYE earlier than we do, and take us for the next. */
	if (leader != node && leader != group->self)
		return sluice_reform_keep(node, message);
	sluice_reform_conclude(group, message);
	return 0;
}

/* The leader keeps its own proposal as it does the others'. */
static int sluice_reform_propose(struct sluice_group *group, struct sluice_node *leader)
{
	struct sluice_message proposal = {
		.type = SLUICE_MSG_PROPOSE,
		.epoch = group->epoch,
		.propose = { sluice_arena_shares(group) },
		.data = group->buffer,
		.len = sluice_door_applicants(group, group->buffer) * SLUICE_WIRE_RECORD,
	};

	group->proposed = true;
	sluice_node_send(group, leader, proposal);
	return leader == group->self ? sluice_reform_receive(group, leader, &proposal) : 0;
}

static void sluice_reform_admit(const struct sluice_group *group, struct sluice_draft *draft,
				bool with_id)
{
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_message proposal;

		if (group->nodes[i]->error)
			continue;
		proposal = sluice_parcel_message(group->nodes[i]->proposal);
		sluice_draft_admit(draft, proposal.data, proposal.len / SLUICE_WIRE_RECORD,
				   with_id);
	}
}

/* Adopts a view that a member has given in place of a proposal, if there is one. */
static bool sluice_reform_adopt(struct sluice_group *group)
{
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *node = group->nodes[i];
		struct sluice_parcel *kept = node->proposal;
		struct sluice_message view;

		if (node->error || !kept)
			continue;
		view = sluice_parcel_message(kept);
		if (view.type != SLUICE_MSG_VIEW)
			continue;
		/* The new epoch would free it while it is in use. */
		node->proposal = NULL;
		sluice_reform_conclude(group, &view);
		free(kept);
		return true;
	}
	return false;
}

static int sluice_reform_lead(struct sluice_group *group)
{
	struct sluice_message view;
	struct sluice_draft *draft;
	__u64 shares = 0;

	for (__u32 i = 0; i < group->members; i++) {
		if (group->nodes[i]->error)
			continue;
		if (!group->nodes[i]->proposal)
			return 0;
		shares = shares ?: sluice_parcel_message(group->nodes[i]->proposal).propose.shares;
	}
	draft = sluice_draft_begin(group, SLUICE_GROUP_MAX_MEMBERS);
	if (!draft)
		return -ENOMEM;
	draft->shares = MIN(shares ?: draft->shares, UINT32_MAX);
	sluice_reform_admit(group, draft, true);
	sluice_reform_admit(group, draft, false);
	if (draft->count >= group->wanted || sluice_loop_is_due(group, group->reform_by)) {
		view = sluice_draft_finish(draft, group->nonce, group->epoch + 1);
		sluice_reform_conclude(group, &view);
	}
	free(draft);
	return 0;
}

void sluice_reform_advance(struct sluice_group *group)
{
	struct sluice_node *leader;
	int ret = 0;

	if (!group->epoch || group->self->error || (!group->reforming && !group->departures))
		return;
	leader = sluice_reform_leader(group);
	if (leader->record.serial != group->leader_serial) {
		group->leader_serial = leader->record.serial;
		group->proposed = false;
		sluice_view_send(group, leader);
	}
	if (!group->reforming)
		return;
	group->settled = group->settled || sluice_casts_are_settled(group);
	if (!group->settled)
		return;
	if (!group->proposed)
		ret = sluice_reform_propose(group, leader);
	if (!ret && leader == group->self && !sluice_reform_adopt(group))
		ret = sluice_reform_lead(group);
	if (ret)
		sluice_node_lose(group, group->self, ret);
}

/* The number of members, an error, or -EAGAIN. */
int sluice_reform_result(const struct sluice_group *group)
{
	if (group->self->error)
		return sluice_self_check(group);
	return group->reforming || group->meshing || group->entering ? -EAGAIN : (int)group->members;
}

static int sluice_reform(struct sluice_group *group, __u32 members, bool blocking)
{
	static const struct sluice_call_ops ops = { .name = "reform" };
	struct sluice_call *call;
	int ret;

	if (members > SLUICE_GROUP_MAX_MEMBERS)
		return -EINVAL;
	call = sluice_call_alloc(group, &ops, sizeof(*call), 1, 0);
	if (call)
		call->number = SLUICE_REFORM_CALL;
	ret = sluice_call_open(group, call);
	if (ret)
		return ret;
	group->reforming = true;
	group->settled = false;
	group->proposed = false;
	group->wanted = members;
	group->reform_by = sluice_deadline(group->timeout_ms * 1000ULL);
	sluice_loop_kick(group);
	return sluice_call_launch(call, blocking);
}

int sluice_group_reform(struct sluice_group *group, __u32 members)
{
	return sluice_reform(group, members, true);
}

int sluice_group_reform_start(struct sluice_group *group, __u32 members)
{
	return sluice_reform(group, members, false);
}
