// SPDX-License-Identifier: MIT
/*
 * The beginning of an epoch, and the quorum of an ordered group.
 *
 * The veterans of a view are the members that were in the last one too. Each tells all that it
 * has entered, and a reform ends when every living veteran has.
 *
 * In a split, two leaders can count the same member's proposal, and make different views of one
 * epoch. That member enters only one of them. So an ordered group uses a view only when a
 * majority of the last epoch has entered it, which no other view can then have.
 */
#include "group.h"

/* Those that have left in order are in no other part of a split, and so do not count. */
__u32 sluice_epoch_voters(const struct sluice_group *group)
{
	__u32 voters = 0;

	for (__u32 i = 0; i < group->members; i++)
		voters += !group->nodes[i]->left_epoch || group->nodes[i]->left_epoch > group->epoch;
	return voters;
}

static bool sluice_epoch_has_quorum(const struct sluice_group *group)
{
	__u32 living = 0;

	for (__u32 i = 0; i < group->members; i++)
		living += !group->nodes[i]->error;
	return 2 * living > sluice_epoch_voters(group);
}

bool sluice_node_is_veteran(const struct sluice_group *group, const struct sluice_node *node)
{
	return node->record.serial < group->first_serial;
}

/* @view has been installed. */
void sluice_epoch_enter(struct sluice_group *group, const struct sluice_message *view)
{
	group->first_serial = view->view.first_serial;
	group->last_voters = view->view.voters;
	group->entering = true;
	if (!sluice_node_is_veteran(group, group->self))
		return;
	sluice_extents_report(group);
	group->self->entered = true;
	sluice_nodes_send(group, (struct sluice_message){ .type = SLUICE_MSG_ENTERED });
}

static void sluice_epoch_establish(struct sluice_group *group)
{
	__u32 veterans = 0, entered = 0, left = 0;

	for (__u32 i = 0; i < group->members; i++) {
		const struct sluice_node *node = group->nodes[i];

		if (!sluice_node_is_veteran(group, node))
			continue;
		if (!node->entered && !node->error)
			return;
		veterans++;
		entered += node->entered;
		/* After its proposal, so the leader may have counted it. */
		left += node->left_epoch && node->left_epoch < group->epoch;
	}
	if (group->ordered && veterans && 2 * entered + left <= group->last_voters)
		sluice_node_lose(group, group->self, -ENOLINK);
	else if (entered == veterans)
		sluice_extents_sweep(group);
	group->entering = false;
	group->news = true;
}

void sluice_epoch_advance(struct sluice_group *group)
{
	if (group->ordered && group->departures && !sluice_epoch_has_quorum(group))
		sluice_node_lose(group, group->self, -ENOLINK);
	if (group->entering)
		sluice_epoch_establish(group);
}
