// SPDX-License-Identifier: GPL-2.0-only
/*
 * Which RMA connection gets the next work request of a striped access: the one that would complete
 * it first, going by measured speeds. So a connection's share follows its speed, and a slow one
 * gets nothing that would end after the others have done all the rest.
 */
#include <linux/bits.h>
#include <linux/limits.h>
#include <linux/math64.h>
#include <linux/minmax.h>
#include <linux/sizes.h>
#include <linux/time64.h>

#include "balance.h"

/* A lone work request of less than this shows a connection's latency, and not its speed. */
#define SLUICE_SAMPLE_MIN	SZ_16K
/* The sums of a load are halved when they reach either of these. */
#define SLUICE_SAMPLES_BYTES	SZ_16M
#define SLUICE_SAMPLES_TIME	(NSEC_PER_SEC / 4)
/* An idle connection's speed is forgotten, or one that was slow once would never get work again. */
#define SLUICE_SPEED_LIFE	(2 * NSEC_PER_SEC)
/*
 * Calls for keys may queue behind a slow connection's data, and so hold up the fast ones. So it
 * queues no more than it moves while they move SLUICE_SLOW_QUEUE.
 */
#define SLUICE_SLOW_RATIO	4
#define SLUICE_SLOW_QUEUE	SZ_1M

void sluice_load_age(struct sluice_load *load, u64 now)
{
	if (!load->in_flight && now - load->since > SLUICE_SPEED_LIFE) {
		load->bytes = 0;
		load->time = 0;
	}
}

void sluice_load_posted(struct sluice_load *load, u64 now)
{
	if (!load->timing)
		load->since = now;
	load->timing = true;
}

/* Call while @load->timing, when @bytes have left @load->in_flight. */
void sluice_load_completed(struct sluice_load *load, u32 bytes, u64 now)
{
	if (bytes >= SLUICE_SAMPLE_MIN || load->in_flight || !load->bytes) {
		if (load->bytes >= SLUICE_SAMPLES_BYTES || load->time >= SLUICE_SAMPLES_TIME) {
			load->bytes /= 2;
			load->time /= 2;
		}
		load->bytes += bytes;
		load->time += now - load->since;
	}
	load->since = now;
	load->timing = load->in_flight;
}

/* In bytes per millisecond. */
static u64 sluice_load_speed(const struct sluice_load *load)
{
	return div64_u64(load->bytes * NSEC_PER_MSEC, load->time ?: 1) ?: 1;
}

static u64 sluice_time_for(u64 bytes, u64 speed)
{
	return div64_u64(min(bytes, BIT_ULL(40)) * NSEC_PER_MSEC, speed);
}

/* When the bid's work request would complete. A far device counts as a third slower. */
static u64 sluice_bid_time(const struct sluice_bid *bid)
{
	u64 time = sluice_time_for(bid->load->in_flight + bid->len, sluice_load_speed(bid->load));

	return bid->far ? time + time / 2 : time;
}

/* By when @best must complete its work request, or the full connections would do better. */
static u64 sluice_bids_deadline(const struct sluice_bid *bids, unsigned int count,
				const struct sluice_bid *best, u64 rest)
{
	u64 speed = 0, first = U64_MAX, deadline;
	const struct sluice_bid *bid;

	for (bid = bids; bid < bids + count; bid++) {
		if (!bid->full || !bid->load->bytes)
			continue;
		speed += sluice_load_speed(bid->load);
		rest += bid->load->in_flight;
		first = min(first, sluice_bid_time(bid));
	}
	if (!speed)
		return U64_MAX;
	deadline = max(first, sluice_time_for(rest, speed));
	if (best->load->in_flight && sluice_load_speed(best->load) < speed / SLUICE_SLOW_RATIO)
		return min(deadline, sluice_time_for(SLUICE_SLOW_QUEUE, speed));
	return deadline;
}

/**
 * sluice_bids_choose() - choose the connection for a work request
 * @bids: the connections
 * @count: the number of @bids
 * @rest: the bytes that the access has yet to post
 * @may_wait: a completion will bring the access another turn
 *
 * A connection of unknown speed gets one work request at a time, which measures it.
 *
 * Return: an index in @bids, or -1 if the access should wait for a completion.
 */
int sluice_bids_choose(const struct sluice_bid *bids, unsigned int count, u64 rest, bool may_wait)
{
	u64 time, best_time = U64_MAX;
	int i, best = -1;

	for (i = 0; i < count; i++) {
		if (bids[i].full || (!bids[i].load->bytes && bids[i].load->timing))
			continue;
		time = bids[i].load->bytes ? sluice_bid_time(&bids[i]) : bids[i].far;
		if (time < best_time) {
			best_time = time;
			best = i;
		}
	}
	if (best < 0 || !may_wait)
		return best;
	return best_time > sluice_bids_deadline(bids, count, &bids[best], rest) ? -1 : best;
}
