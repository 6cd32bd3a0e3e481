// SPDX-License-Identifier: MIT
/*
 * Running a collective call, which is a series of exchanges with other members.
 *
 * The group's thread takes the steps, so a call goes on while its program does something else.
 * A member sends only as much as the other has given credit for, since that one's program may
 * not have come yet. A member that cannot do its part puts itself out, or the others would wait
 * for ever.
 */
#include <stdlib.h>

#include "call.h"

/* What a part costs beside its data, so that empty ones are bounded too. */
#define PART_OVERHEAD	256

/* Without the lock. A call has @size bytes, and then room for @items times @len. */
void *sluice_call_alloc(struct sluice_group *group, const struct sluice_call_ops *ops, size_t size,
			size_t items, size_t len)
{
	struct sluice_group_info info;
	struct sluice_call *call;

	if (len > (SIZE_MAX / 2 - size) / items)
		return NULL;
	call = calloc(1, size + items * len);
	if (!call)
		return NULL;
	sluice_group_get_info(group, &info, sizeof(info));
	*call = (struct sluice_call){
		.ops = ops,
		.group = group,
		.len = len,
		.members = info.members,
		.rank = info.rank,
		.roll_at = NEVER,
	};
	return call;
}

/* Takes @call, which is NULL for lack of memory. On success, the lock is held until the launch. */
int sluice_call_open(struct sluice_group *group, struct sluice_call *call)
{
	int ret;

	pthread_mutex_lock(&group->lock);
	if (group->call)
		ret = -EBUSY;
	else if (call && call->number == SLUICE_REFORM_CALL)
		ret = sluice_self_check(group);
	else
		ret = sluice_nodes_check(group, group->calls + 1);
	if (!ret && !call) {
		ret = -ENOMEM;
		sluice_node_lose(group, group->self, ret);
	}
	if (ret) {
		pthread_mutex_unlock(&group->lock);
		free(call);
		return ret;
	}
	call->number = call->number ?: group->calls + 1;
	group->call = call;
	return 0;
}

/* With @blocking, it also waits. */
int sluice_call_launch(struct sluice_call *call, bool blocking)
{
	struct sluice_group *group = call->group;

	call->running = true;
	if (call->steps)
		group->rounds += call->ops->one_round ? 1 : call->steps;
	if (!blocking)
		sluice_roll_expect(call, NEVER);
	sluice_call_advance(group);
	if (group->roll_calls_owed || (call->done && !blocking))
		sluice_loop_kick(group);
	pthread_mutex_unlock(&group->lock);
	return blocking ? sluice_group_wait(group, SLUICE_WAIT_FOREVER) : 0;
}

int sluice_call_start(struct sluice_group *group, struct sluice_call *call, bool blocking)
{
	return sluice_call_open(group, call) ?: sluice_call_launch(call, blocking);
}

int sluice_call_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message)
{
	if (message->type == SLUICE_MSG_PART)
		return sluice_node_keep(group, node, &node->parts, message);
	if (message->credit.bytes > node->parts_sent)
		return -EPROTO;
	node->parts_sent -= message->credit.bytes;
	return 0;
}

/* Returns whether all of it has been sent. */
static bool sluice_call_put(struct sluice_call *call, const struct sluice_exchange *exchange)
{
	struct sluice_node *node = call->group->nodes[exchange->to];

	do {
		struct sluice_message part = {
			.type = SLUICE_MSG_PART,
			.part = { call->number, call->kind, call->len },
			.data = exchange->send + call->out.done,
			.len = MIN(exchange->len - call->out.done, SLUICE_WIRE_DATA_MAX),
		};

		if (node->parts_sent >= SLUICE_PART_WINDOW)
			return false;
		sluice_node_send(call->group, node, part);
		node->parts_sent += part.len + PART_OVERHEAD;
		call->out.done += part.len;
	} while (call->out.done < exchange->len);
	return true;
}

static void sluice_call_credit(struct sluice_group *group, struct sluice_node *node, size_t len)
{
	node->parts_taken += len + PART_OVERHEAD;
	if (node->parts_taken < SLUICE_PART_WINDOW / 2)
		return;
	sluice_node_send(group, node, (struct sluice_message){
		.type = SLUICE_MSG_CREDIT, .credit = { node->parts_taken } });
	node->parts_taken = 0;
}

/* -EAGAIN means that more is to come. */
static int sluice_call_get(struct sluice_call *call, const struct sluice_exchange *exchange)
{
	struct sluice_node *node = call->group->nodes[exchange->from];
	struct sluice_message part;

	do {
		if (TAILQ_EMPTY(&node->parts))
			return -EAGAIN;
		part = sluice_parcel_message(TAILQ_FIRST(&node->parts));
		if (part.part.call != call->number || part.part.kind != call->kind ||
		    part.part.len != call->len ||
		    part.len != MIN(exchange->len - call->in.done, SLUICE_WIRE_DATA_MAX))
			return -EPROTO;
		memcpy(exchange->receive + call->in.done, part.data, part.len);
		call->in.done += part.len;
		sluice_parcel_drop(&node->parts, TAILQ_FIRST(&node->parts));
		sluice_call_credit(call->group, node, part.len);
	} while (call->in.done < exchange->len);
	return 0;
}

static void sluice_progress_step(struct sluice_progress *progress)
{
	*progress = (struct sluice_progress){ .step = progress->step + 1 };
}

static void sluice_call_send_more(struct sluice_call *call)
{
	while (call->out.step < call->steps &&
	       (call->out.step <= call->in.step || call->ops->one_round)) {
		struct sluice_exchange exchange = call->ops->plan(call, call->out.step);

		if (exchange.to != SLUICE_NO_MEMBER && !sluice_call_put(call, &exchange))
			return;
		sluice_progress_step(&call->out);
	}
}

static int sluice_call_take_step(struct sluice_call *call)
{
	struct sluice_exchange exchange = call->ops->plan(call, call->in.step);
	int ret = 0;

	if (exchange.from != SLUICE_NO_MEMBER && !call->in.whole)
		ret = sluice_call_get(call, &exchange);
	if (ret)
		return ret;
	if (exchange.merges) {
		call->in.whole = true;
		/* The merge changes what this step sends. */
		if (call->out.step == call->in.step)
			return -EAGAIN;
		if (call->program_merges) {
			call->merging = true;
			call->group->news = true;
			return -EAGAIN;
		}
		call->ops->merge(call, &exchange);
	}
	sluice_progress_step(&call->in);
	return 0;
}

static int sluice_call_exchange(struct sluice_call *call)
{
	int ret;

	do {
		sluice_call_send_more(call);
		if (call->in.step < call->steps)
			ret = sluice_call_take_step(call);
		else if (call->out.step < call->steps)
			ret = -EAGAIN;
		else
			return 0;
	} while (!ret);
	if (ret == -EPROTO)
		sluice_node_lose(call->group, call->group->self, ret);
	if (ret == -EPROTO || call->merging)
		return ret;
	return sluice_nodes_check(call->group, call->number) ?: -EAGAIN;
}

void sluice_call_advance(struct sluice_group *group)
{
	struct sluice_call *call = group->call;
	int ret;

	if (!call || !call->running || call->merging || call->done)
		return;
	ret = call->number == SLUICE_REFORM_CALL ? sluice_reform_result(group) :
						   sluice_call_exchange(call);
	if (ret == -EAGAIN)
		return;
	/* A reform returns the number of members, and is not counted. */
	group->calls += !ret;
	call->result = ret;
	call->done = true;
	group->news = true;
}

static void sluice_call_merge_unlocked(struct sluice_call *call)
{
	struct sluice_exchange exchange = call->ops->plan(call, call->in.step);
	struct sluice_group *group = call->group;

	pthread_mutex_unlock(&group->lock);
	call->ops->merge(call, &exchange);
	pthread_mutex_lock(&group->lock);
	call->merging = false;
	sluice_progress_step(&call->in);
	sluice_call_advance(group);
	if (group->roll_calls_owed)
		sluice_loop_kick(group);
}

static int sluice_call_await(struct sluice_call *call, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	int ret = 0;

	if (deadline && deadline != NEVER && !call->done)
		sluice_roll_expect(call, timeout_usecs);
	call->awaited = true;
	while (!ret && !call->done) {
		if (call->merging)
			sluice_call_merge_unlocked(call);
		else
			ret = sluice_loop_wait(call->group, deadline);
	}
	call->awaited = false;
	return ret;
}

int sluice_group_wait(struct sluice_group *group, __u64 timeout_usecs)
{
	struct sluice_call *call;
	int ret;

	pthread_mutex_lock(&group->lock);
	call = group->call;
	ret = !call ? -EINVAL : call->awaited ? -EBUSY : sluice_call_await(call, timeout_usecs);
	if (!ret)
		group->call = NULL;
	pthread_mutex_unlock(&group->lock);
	if (ret)
		return ret;
	ret = call->ops->finish ? call->ops->finish(call, call->result) : call->result;
	free(call);
	return ret;
}
