/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * How much a shared link may have posted, as plain arithmetic.
 *
 * Posted sends cannot be overtaken, so it posts little more than its path holds. The
 * limit is half as much again as that, so that a link which it holds back speeds up.
 */
#ifndef SLUICE_PACE_H
#define SLUICE_PACE_H

#include <linux/ktime.h>
#include <linux/math64.h>

#include "fabric/fabric.h"

/* One packet for the device to work on, while the completion of another comes back. */
#define SLUICE_PACE_MIN		(2 * SLUICE_BUFFER_SIZE)
/* For a completion's way to the sender, when the CPU is busy. */
#define SLUICE_PACE_SLACK_US	100
#define SLUICE_PACE_PERIOD_US	4000

/**
 * struct sluice_pace - see above; times are microseconds
 * @fastest: the least that a send has taken to complete, or zero
 * @timing: a send is being timed
 * @timed_post: its place among all sends
 * @timed_at: when it was posted
 * @since: when the period began in which bytes are being counted
 * @offset: the link's count of them at that time
 * @limit: from the period before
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

/* @offset is how many bytes the link has posted so far, modulo 2^32. */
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
