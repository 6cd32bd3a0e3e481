/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A link's round-trip time, for programs and administrators to read.
 *
 * At most once a second, a packet asks for an answer and is timed until its acknowledgment. A
 * send's completion would not do, since on iWARP that does not show that the peer has the packet.
 */
#ifndef SLUICE_RTT_H
#define SLUICE_RTT_H

#include <linux/jiffies.h>
#include <linux/ktime.h>

#include "link.h"

/**
 * struct sluice_rtt_timer - takes the samples of a link's round-trip time
 * @rtt: the estimates
 * @timing: a packet is being timed
 * @seq: that packet's number
 * @sent_us: when that packet was sent, in microseconds
 * @sent_at: the same time, in jiffies
 */
struct sluice_rtt_timer {
	struct sluice_rtt rtt;
	bool timing;
	u32 seq;
	s64 sent_us;
	unsigned long sent_at;
};

/* Starts afresh on a new connection, whose path may be another. Its first packet is timed. */
static inline void sluice_rtt_restart(struct sluice_rtt_timer *timer)
{
	timer->timing = false;
	timer->sent_at = jiffies - HZ;
	timer->rtt.least_us = 0;
}

/* Returns whether the packet @seq, which is about to be sent, is timed. */
static inline bool sluice_rtt_sending(struct sluice_rtt_timer *timer, u32 seq)
{
	if (likely(jiffies - timer->sent_at < HZ) || timer->timing)
		return false;
	timer->timing = true;
	timer->seq = seq;
	timer->sent_us = ktime_to_us(ktime_get());
	timer->sent_at = jiffies;
	return true;
}

/* Samples are rare, so each weighs a quarter where TCP gives it an eighth. */
static inline void sluice_rtt_add(struct sluice_rtt *rtt, u32 sample)
{
	u32 error = max(sample, rtt->smoothed_us) - min(sample, rtt->smoothed_us);

	if (!rtt->least_us) {
		*rtt = (struct sluice_rtt) { sample, sample / 2, sample };
		return;
	}
	rtt->deviation_us = DIV_ROUND_UP(3 * rtt->deviation_us + error, 4);
	rtt->smoothed_us = (3 * rtt->smoothed_us + sample + 2) / 4;
	rtt->least_us = min(rtt->least_us, sample);
}

/* The peer has acknowledged the packets before @acked. */
static inline void sluice_rtt_acked(struct sluice_rtt_timer *timer, u32 acked)
{
	if (likely(!timer->timing) || !sluice_before(timer->seq, acked))
		return;
	timer->timing = false;
	sluice_rtt_add(&timer->rtt,
		       clamp_t(s64, ktime_to_us(ktime_get()) - timer->sent_us, 1, INT_MAX / 4));
}

#endif /* SLUICE_RTT_H */
