// SPDX-License-Identifier: MIT
/*
 * Agreeing on the next view.
 *
 * The leader is the living member that joined first. Each member that calls sends it a
 * proposal, with those that wait at its own door. With one from every living member, the
 * leader makes the view and sends it to all.
 *
 * A leader may die when only some have the view. So each member gives a new leader the view
 * that it has, before any proposal. If that is the next one, the leader adopts it. It cannot
 * have made another, for lack of that member's proposal. Members take views only from their
 * leader, so no two that are still together have different views of one epoch.
 */
#include <stdlib.h>

#include "group.h"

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

int sluice_reform_receive(struct sluice_group *group, struct sluice_node *node,
			  const struct sluice_message *message)
{
	const struct sluice_node *leader;

	if (message->type == SLUICE_MSG_PROPOSE) {
		if (message->epoch < group->epoch) {
			sluice_view_send(group, node);
			return 0;
		}
		free(node->proposal);
		node->proposal = sluice_parcel_make(message);
		return node->proposal ? 0 : -ENOMEM;
	}
	if (!group->reforming || message->view.epoch != group->epoch + 1)
		return 0;
	if (message->view.nonce != group->nonce || sluice_view_check(message))
		return -EPROTO;
	leader = sluice_reform_leader(group);
	if (leader == node || leader == group->self)
		sluice_reform_conclude(group, message);
	return 0;
}

/* The leader keeps its own proposal as it does the others'. */
static int sluice_reform_propose(struct sluice_group *group, struct sluice_node *leader)
{
	struct sluice_message proposal = {
		.type = SLUICE_MSG_PROPOSE,
		.epoch = group->epoch,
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

static int sluice_reform_lead(struct sluice_group *group)
{
	struct sluice_message view;
	struct sluice_draft *draft;

	for (__u32 i = 0; i < group->members; i++) {
		if (!group->nodes[i]->error && !group->nodes[i]->proposal)
			return 0;
	}
	draft = sluice_draft_begin(group, SLUICE_GROUP_MAX_MEMBERS);
	if (!draft)
		return -ENOMEM;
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
	if (!group->proposed)
		ret = sluice_reform_propose(group, leader);
	if (!ret && leader == group->self)
		ret = sluice_reform_lead(group);
	if (ret)
		sluice_node_lose(group, group->self, ret);
}

int sluice_group_reform(struct sluice_group *group, __u32 members)
{
	int ret;

	if (members > SLUICE_GROUP_MAX_MEMBERS)
		return -EINVAL;
	pthread_mutex_lock(&group->lock);
	ret = sluice_call_begin(group);
	if (ret)
		goto unlock;
	group->reforming = true;
	group->proposed = false;
	group->wanted = members;
	group->reform_by = sluice_deadline(group->timeout_ms * 1000ULL);
	sluice_loop_kick(group);
	while (!group->self->error && (group->reforming || group->meshing))
		sluice_loop_wait(group, NEVER);
	ret = group->self->error ? -ECONNABORTED : (int)group->members;
	group->in_call = false;
unlock:
	pthread_mutex_unlock(&group->lock);
	return ret;
}
