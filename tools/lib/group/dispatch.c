// SPDX-License-Identifier: MIT
/* Which part of a group takes each message of a member, and the order of the parts' turns. */
#include "group.h"

/* Those that count only in the epoch that they were sent in. */
static int sluice_dispatch_in_epoch(struct sluice_group *group, struct sluice_node *node,
				    const struct sluice_message *message)
{
	if (message->epoch > group->epoch)
		return sluice_node_keep(group, node, &node->later, message);
	if (message->type == SLUICE_MSG_PROPOSE)
		return sluice_reform_receive(group, node, message);
	if (message->epoch < group->epoch)
		return 0;
	switch (message->type) {
	case SLUICE_MSG_ENTERED:
		node->entered = true;
		return 0;
	case SLUICE_MSG_PART:
	case SLUICE_MSG_CREDIT:
		return sluice_call_receive(group, node, message);
	case SLUICE_MSG_ROLL_CALL:
	case SLUICE_MSG_PRESENT:
		return sluice_roll_receive(group, node, message);
	default:
		return sluice_casts_receive(group, node, message);
	}
}

/* An error puts @node out of the group. */
int sluice_group_dispatch(struct sluice_group *group, struct sluice_node *node,
			  const struct sluice_message *message)
{
	switch (message->type) {
	case SLUICE_MSG_HELLO:
	case SLUICE_MSG_FAULT:
	case SLUICE_MSG_BYE:
		return sluice_node_receive(group, node, message);
	case SLUICE_MSG_VIEW:
		return sluice_reform_receive(group, node, message);
	case SLUICE_MSG_PROPOSE:
	case SLUICE_MSG_PART:
	case SLUICE_MSG_CREDIT ... SLUICE_MSG_ENTERED:
	case SLUICE_MSG_OFFER ... SLUICE_MSG_ANSWER:
		return sluice_dispatch_in_epoch(group, node, message);
	case SLUICE_MSG_MOVE ... SLUICE_MSG_UNREAD:
		return sluice_arena_receive(group, node, message);
	case SLUICE_MSG_RELEASE:
	case SLUICE_MSG_HELD:
		return sluice_extents_receive(group, message);
	default:
		return -EPROTO;
	}
}

void sluice_group_advance(struct sluice_group *group)
{
	sluice_door_advance(group);
	sluice_entry_advance(group);
	sluice_nodes_advance(group);
	/* A minority must be out before it decides anything. */
	sluice_epoch_advance(group);
	sluice_casts_advance(group);
	sluice_reform_advance(group);
	sluice_arena_advance(group);
	sluice_call_advance(group);
	sluice_roll_advance(group);
	sluice_windows_submit(group);
}
