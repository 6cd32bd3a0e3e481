// SPDX-License-Identifier: GPL-2.0-only
/*
 * How much a channel may have in flight on an RMA connection. All functions need rma->lock.
 *
 * Posted work requests cannot be overtaken, and only their completion shows that the connection
 * works. So a channel posts short ones, and few, unless it has a fast connection to itself.
 */
#include <linux/module.h>

#include "internal.h"

#define SLUICE_NARROW_WINDOW	(128 * PAGE_SIZE)
#define SLUICE_WIDE_WINDOW	max_t(u32, 8 * SLUICE_LONG_READ_MAX, SLUICE_NARROW_WINDOW)
/* How long a connection counts as shared, after two channels have had accesses at once. */
#define SLUICE_SHARED_TIME	HZ
#define SLUICE_HALF_LIVES	4	/* in a second */
#define SLUICE_HALF_LIFE	(HZ / SLUICE_HALF_LIVES)

/* At this rate the wide window takes half a second. */
static unsigned int long_read_rate = 16;
module_param(long_read_rate, uint, 0644);
MODULE_PARM_DESC(long_read_rate, "MiB/s from which a lone socket posts long READs (default: 16)");

/* Returns the bytes that have completed, each halved for every SLUICE_HALF_LIFE of use since. */
static u64 sluice_rma_window_recent(const struct sluice_rma_window *window)
{
	unsigned long halvings = jiffies / SLUICE_HALF_LIFE - window->period;

	return window->recent >> min(halvings, 63UL);
}

/* Call when nothing is in flight. Idle time says nothing of the speed, so it does not count. */
void sluice_rma_window_resume(struct sluice_rma_window *window)
{
	window->period = jiffies / SLUICE_HALF_LIFE;
}

void sluice_rma_window_completed(struct sluice_rma_window *window, u32 len)
{
	window->recent = sluice_rma_window_recent(window) + len;
	window->period = jiffies / SLUICE_HALF_LIFE;
}

/* Whether a channel may post long READs, and have more in flight. */
bool sluice_initiator_is_wide(const struct sluice_initiator *out)
{
	u64 fast = mul_u32_u32(READ_ONCE(long_read_rate), SZ_1M / SLUICE_HALF_LIVES);

	return jiffies - out->rma->sched.shared_at >= SLUICE_SHARED_TIME &&
	       sluice_rma_window_recent(&out->window) >= fast;
}

bool sluice_initiator_is_full(const struct sluice_initiator *out,
			      const struct sluice_access_queue *queue)
{
	u32 in_flight = queue->in_flight[out->dial.slot];

	return in_flight >= SLUICE_NARROW_WINDOW &&
	       (in_flight >= SLUICE_WIDE_WINDOW || !sluice_initiator_is_wide(out));
}
