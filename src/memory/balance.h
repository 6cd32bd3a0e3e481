/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_BALANCE_H
#define SLUICE_BALANCE_H

#include <linux/types.h>

/**
 * struct sluice_load - how busy and how fast an RMA connection is; times are in nanoseconds
 * @in_flight: bytes that have been posted, and have not completed
 * @bytes: a decaying sum of the bytes that have been timed; zero if the speed is unknown
 * @time: how long the connection was busy with @bytes
 * @timing: the connection has been busy since @since
 * @since: when timing began, or the last bytes were timed
 */
struct sluice_load {
	u32 in_flight;
	u64 bytes;
	u64 time;
	bool timing;
	u64 since;
};

/**
 * struct sluice_bid - an RMA connection that could take the next work request of an access
 * @load: the connection's load
 * @len: about how many bytes the work request would have
 * @far: the connection's device is on another NUMA node than the memory
 * @full: the connection takes nothing now
 */
struct sluice_bid {
	const struct sluice_load *load;
	u32 len;
	bool far;
	bool full;
};

void sluice_load_age(struct sluice_load *load, u64 now);
void sluice_load_posted(struct sluice_load *load, u64 now);
void sluice_load_completed(struct sluice_load *load, u32 bytes, u64 now);
int sluice_bids_choose(const struct sluice_bid *bids, unsigned int count, u64 rest, bool may_wait);

#endif /* SLUICE_BALANCE_H */
