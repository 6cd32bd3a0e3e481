// SPDX-License-Identifier: MIT
/*
 * Roll calls, which find out who has not come to a collective call.
 *
 * The member whose part is overdue may itself be waiting for another. So a member that waits
 * with a time limit asks all the others, and each one's thread answers once its program has
 * come. The question is repeated, to notice a process that is stopped after it has answered.
 */
#include "call.h"

/* Most calls are over sooner, and cost no message. */
#define FIRST_ROLL_USECS	100000
#define ROLL_USECS		1000000

/* The program will want to know within @patience_usecs. */
void sluice_roll_expect(struct sluice_call *call, __u64 patience_usecs)
{
	__u64 at = sluice_now() + MIN(patience_usecs / 2, FIRST_ROLL_USECS);

	if (call->rolled || at >= call->roll_at)
		return;
	call->roll_at = at;
	sluice_loop_kick(call->group);
}

int sluice_roll_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message)
{
	if (!message->roll.call)
		return -EPROTO;
	if (message->type == SLUICE_MSG_ROLL_CALL) {
		node->roll.owed = message->roll.call;
		group->roll_calls_owed = true;
	} else if (message->roll.call == node->roll.asked) {
		node->roll.present = node->roll.asked;
		node->roll.asked_at = 0;
	}
	return 0;
}

static bool sluice_roll_has_come(const struct sluice_group *group, __u64 number)
{
	const struct sluice_call *call = group->call;

	return number <= group->calls ||
	       (call && call->number == number && call->running && !call->merging && !call->done);
}

static void sluice_roll_answer(struct sluice_group *group)
{
	group->roll_calls_owed = false;
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *node = group->nodes[i];

		if (node->roll.owed && sluice_roll_has_come(group, node->roll.owed)) {
			sluice_node_send(group, node, (struct sluice_message){
				.type = SLUICE_MSG_PRESENT, .roll = { node->roll.owed } });
			node->roll.owed = 0;
		}
		group->roll_calls_owed |= node->roll.owed;
	}
}

static void sluice_roll_ask(struct sluice_call *call)
{
	struct sluice_group *group = call->group;
	__u64 now = sluice_now();

	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *node = group->nodes[i];

		if (node->roll.asked == call->number && node->roll.asked_at)
			continue;
		node->roll.asked = call->number;
		node->roll.asked_at = now;
		sluice_node_send(group, node, (struct sluice_message){
			.type = SLUICE_MSG_ROLL_CALL, .roll = { call->number } });
	}
	call->rolled = true;
	call->roll_at = now + ROLL_USECS;
}

/* Once a reform has its view, the members' own messages say who has come. */
static bool sluice_roll_is_past_view(const struct sluice_call *call)
{
	return call->number == SLUICE_REFORM_CALL && !call->group->reforming;
}

void sluice_roll_advance(struct sluice_group *group)
{
	struct sluice_call *call = group->call;

	if (group->roll_calls_owed)
		sluice_roll_answer(group);
	if (!call || call->done || call->roll_at == NEVER || sluice_roll_is_past_view(call))
		return;
	while (sluice_loop_is_due(group, call->roll_at))
		sluice_roll_ask(call);
}

/* Whether the call that is under way waits for that member's program, as far as is known. */
bool sluice_roll_misses(const struct sluice_group *group, const struct sluice_node *node)
{
	const struct sluice_call *call = group->call;

	if (!call || call->done || call->roll_at == NEVER || node == group->self || node->error)
		return false;
	if (sluice_roll_is_past_view(call))
		return node->greet_by || (sluice_node_is_veteran(group, node) && !node->entered);
	return node->roll.present != call->number ||
	       (node->roll.asked_at && sluice_now() - node->roll.asked_at > ROLL_USECS);
}

int sluice_group_missing(struct sluice_group *group, __u32 *ids, __u32 capacity)
{
	__u32 found[SLUICE_GROUP_MAX_MEMBERS], count = 0;

	pthread_mutex_lock(&group->lock);
	for (__u32 i = 0; i < group->members; i++) {
		if (sluice_roll_misses(group, group->nodes[i]))
			found[count++] = group->nodes[i]->record.id;
	}
	pthread_mutex_unlock(&group->lock);
	if (count && capacity)
		memcpy(ids, found, MIN(count, capacity) * sizeof(*ids));
	return count;
}
