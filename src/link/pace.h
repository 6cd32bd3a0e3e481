/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Pacing: how many bytes a link with several active sources may have posted.
 *
 * Posted sends cannot be overtaken, so a long send queue delays every source. The limit is about
 * 1.5 times the measured bandwidth-delay product. The excess lets a link that the limit holds
 * back speed up.
 */
#ifndef SLUICE_PACE_H
#define SLUICE_PACE_H

#include <linux/ktime.h>
#include <linux/math64.h>

#include "fabric/fabric.h"

/* One packet for the device to work on, while the completion of another comes back. */
#define SLUICE_PACE_MIN		(2 * SLUICE_BUFFER_SIZE)
/* Allows for a completion that is handled late, when the CPU is busy. */
#define SLUICE_PACE_SLACK_US	100
#define SLUICE_PACE_PERIOD_US	4000

/**
 * struct sluice_pace - measures a link's sending rate and latency; times are in microseconds
 * @fastest: the shortest time that a send has taken to complete, or zero
 * @timing: a send is being timed
 * @timed_post: the timed send's index among all sends
 * @timed_at: when the timed send was posted
 * @since: when the current period of counting bytes began
 * @offset: the link's count of posted bytes at @since
 * @limit: in bytes, from the rate of the previous period
 */
struct sluice_pace {
	u32 fastest;
	bool timing;
	u32 timed_post;
	s64 timed_at;
	s64 since;
	u32 offset;
	u32 limit;
};

static inline void sluice_pace_time(struct sluice_pace *pace, u32 post, s64 now)
{
	pace->timing = true;
	pace->timed_post = post;
	pace->timed_at = now;
}

/* The timed send has completed. Returns how much longer it took than the fastest. */
static inline u32 sluice_pace_timed(struct sluice_pace *pace, s64 now)
{
	u32 took = clamp_t(s64, now - pace->timed_at, 1, U32_MAX);

	pace->timing = false;
	pace->fastest = min_t(u32, took, pace->fastest ?: USEC_PER_SEC);
	return took - pace->fastest;
}

/* Returns how many bytes may be in flight. @offset counts the bytes posted so far, modulo 2^32. */
static inline u32 sluice_pace_limit(struct sluice_pace *pace, u32 offset, s64 now)
{
	u32 span = pace->fastest * 3 / 2 + SLUICE_PACE_SLACK_US;
	u64 sent = offset - pace->offset;

	if (now - pace->since >= max_t(u32, SLUICE_PACE_PERIOD_US, 2 * span)) {
		pace->limit = div64_u64(sent * span, now - pace->since);
		pace->offset = offset;
		pace->since = now;
	}
	return max_t(u32, pace->limit, SLUICE_PACE_MIN);
}

#endif /* SLUICE_PACE_H */
