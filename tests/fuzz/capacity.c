// SPDX-License-Identifier: GPL-2.0-only
/* Host 0's bandwidth and CPU, which all its connections share, and what it has in flight. */
#include "fuzz.h"

/* What a packet costs beside its bytes, as so many more of them. */
#define PACKET_COST	1000
#define SET_UP_TIME	1

struct capacity capacity;

/* For each direction, in bytes since the start. */
static u64 busy_until[2];
static unsigned long started;
static unsigned long cpu_free_at;

void capacity_start(unsigned int bytes_per_jiffy)
{
	capacity = (struct capacity) { .bytes_per_jiffy = bytes_per_jiffy };
	memset(busy_until, 0, sizeof(busy_until));
	started = jiffies;
	cpu_free_at = jiffies;
}

unsigned long capacity_queue(int host, u32 len)
{
	u64 now = (u64)(jiffies - started) * capacity.bytes_per_jiffy, *until = &busy_until[!host];

	if (!capacity.bytes_per_jiffy)
		return 0;
	*until = max(*until, now) + len + PACKET_COST;
	return (*until - now) / capacity.bytes_per_jiffy;
}

void capacity_set_up(int host, int change)
{
	if (host || !capacity.bytes_per_jiffy)
		return;
	if (time_before(cpu_free_at, jiffies))
		cpu_free_at = jiffies;
	cpu_free_at += SET_UP_TIME;
	task_sleep(NULL, cpu_free_at - jiffies);
	capacity.queue_pairs += change;
	capacity.most_queue_pairs = max(capacity.most_queue_pairs, capacity.queue_pairs);
}

void capacity_count_dial(int host, int change)
{
	capacity.all_dials += change > 0;
	if (host)
		return;
	capacity.dials += change;
	capacity.most_dials = max(capacity.most_dials, capacity.dials);
}
