// SPDX-License-Identifier: MIT
/*
 * All-gather and barrier.
 *
 * The all-gather is Bruck's: in each round a member sends all that it has to the one that
 * is that many ranks below it, so what it has doubles. A barrier is the same with no data.
 */
#include "call.h"

struct gather {
	struct sluice_call call;
	/* This member's, and then those of the ranks above it, round the group. */
	unsigned char items[];
};

static struct sluice_exchange sluice_gather_plan(const struct sluice_call *call, __u32 step)
{
	unsigned char *items = container_of(call, struct gather, call)->items;
	__u32 have = 1U << step;

	return (struct sluice_exchange){
		.to = (call->rank + call->members - have) % call->members,
		.from = (call->rank + have) % call->members,
		.send = items,
		.receive = items + have * call->len,
		.len = MIN(have, call->members - have) * call->len,
	};
}

static int sluice_gather_finish(struct sluice_call *call, int result)
{
	const unsigned char *items = container_of(call, struct gather, call)->items;
	size_t below = call->rank * call->len, above = call->members * call->len - below;

	if (!result && call->len) {
		memcpy((char *)call->output + below, items, above);
		memcpy(call->output, items + above, below);
	}
	return result;
}

static int sluice_gather(struct sluice_group *group, __u64 kind, const void *own, size_t len,
			 void *all, bool blocking)
{
	static const struct sluice_call_ops ops[] = {
		[SLUICE_KIND_BARRIER] = { .name = "barrier", .plan = sluice_gather_plan },
		[SLUICE_KIND_ALLGATHER] = { .name = "all-gather", .plan = sluice_gather_plan,
					    .finish = sluice_gather_finish },
	};
	struct sluice_group_info info;
	struct gather *gather;

	sluice_group_get_info(group, &info, sizeof(info));
	gather = sluice_call_alloc(group, &ops[kind], sizeof(*gather), info.members, len);
	if (gather) {
		gather->call.kind = kind;
		gather->call.output = all;
		while (1U << gather->call.steps < info.members)
			gather->call.steps++;
		if (len)
			memcpy(gather->items, own, len);
	}
	return sluice_call_start(group, (struct sluice_call *)gather, blocking);
}

int sluice_group_barrier(struct sluice_group *group)
{
	return sluice_gather(group, SLUICE_KIND_BARRIER, NULL, 0, NULL, true);
}

int sluice_group_barrier_start(struct sluice_group *group)
{
	return sluice_gather(group, SLUICE_KIND_BARRIER, NULL, 0, NULL, false);
}

int sluice_group_allgather(struct sluice_group *group, const void *own, size_t len, void *all)
{
	return sluice_gather(group, SLUICE_KIND_ALLGATHER, own, len, all, true);
}

int sluice_group_allgather_start(struct sluice_group *group, const void *own, size_t len, void *all)
{
	return sluice_gather(group, SLUICE_KIND_ALLGATHER, own, len, all, false);
}
