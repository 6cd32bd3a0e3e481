// SPDX-License-Identifier: GPL-2.0-only
/* Choosing among a link's RMA connections, by their load and speed. */
#include <kunit/test.h>
#include <linux/sizes.h>

#include "memory/balance.h"

#define SLICE	SZ_64K

static struct sluice_load at_speed(u64 mib_per_ms)
{
	return (struct sluice_load) { .bytes = mib_per_ms * SZ_1M, .time = NSEC_PER_MSEC };
}

/* Deals @count slices that do not complete, and returns how many the second connection gets. */
static int deal(struct sluice_load *loads, bool second_is_far, int count)
{
	struct sluice_bid bids[] = { { &loads[0], SLICE }, { &loads[1], SLICE, second_is_far } };

	while (count--)
		loads[sluice_bids_choose(bids, 2, SZ_1G, true)].in_flight += SLICE;
	return loads[1].in_flight / SLICE;
}

static void stripe_shares_follow_speeds(struct kunit *test)
{
	struct sluice_load even[] = { at_speed(8), at_speed(8) };
	struct sluice_load uneven[] = { at_speed(2), at_speed(8) };

	KUNIT_EXPECT_EQ(test, deal(even, false, 20), 10);
	KUNIT_EXPECT_EQ(test, deal(uneven, false, 20), 16);
}

static void stripe_near_device_is_preferred(struct kunit *test)
{
	struct sluice_load loads[] = { at_speed(8), at_speed(8) }, unknown = {};
	struct sluice_bid bids[] = { { &unknown, SLICE, true }, { &unknown, SLICE } };

	KUNIT_EXPECT_EQ(test, deal(loads, true, 20), 8);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, SZ_1G, true), 1);
}

static void stripe_slow_path_gets_no_last_slices(struct kunit *test)
{
	struct sluice_load fast = at_speed(20), slow = at_speed(1);
	struct sluice_bid bids[] = { { &fast, SLICE, .full = true }, { &slow, SLICE } };

	fast.in_flight = 8 * SLICE;
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, 13 * SLICE, true), 1);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, 11 * SLICE, true), -1);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, 11 * SLICE, false), 1);
	slow.in_flight = SLICE;
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, SZ_1G, true), -1);
}

static void stripe_idle_path_is_measured_again(struct kunit *test)
{
	struct sluice_load fast = at_speed(20), slow = { .in_flight = SLICE };
	struct sluice_bid bids[] = { { &fast, SLICE }, { &slow, SLICE } };
	const u64 second = NSEC_PER_SEC;

	sluice_load_posted(&slow, second);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, SZ_1G, true), 0);
	slow.in_flight = 0;
	sluice_load_completed(&slow, SLICE, 2 * second);
	KUNIT_EXPECT_EQ(test, slow.time, second);
	sluice_load_age(&slow, 3 * second);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, SZ_1G, true), 0);
	sluice_load_age(&slow, 5 * second);
	KUNIT_EXPECT_EQ(test, sluice_bids_choose(bids, 2, SZ_1G, true), 1);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(stripe_shares_follow_speeds),
	KUNIT_CASE(stripe_near_device_is_preferred),
	KUNIT_CASE(stripe_slow_path_gets_no_last_slices),
	KUNIT_CASE(stripe_idle_path_is_measured_again),
	{}
};

static struct kunit_suite suite = {
	.name = "sluice_balance",
	.test_cases = cases,
};

kunit_test_suite(suite);
