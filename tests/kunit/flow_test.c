// SPDX-License-Identifier: GPL-2.0-only
/* Credits and windows: two ends of each, driven against one another at random. */
#include <kunit/test.h>
#include <linux/prandom.h>

#include "channel/window.h"
#include "link/flow.h"
#include "link/pace.h"

/* What a plain receive queue holds. */
#define BUFFERS	(SLUICE_CREDITS + SLUICE_PURE_ACK_RESERVE)

struct end {
	struct sluice_flow flow;
	struct {
		struct sluice_header header;
		bool pure_ack;
	} inbox[BUFFERS];
	u32 head, tail;
	u32 to_send, received;
};

static bool end_send(struct kunit *test, struct end *from, struct end *to)
{
	bool pure_ack = !from->to_send || !sluice_flow_has_credit(&from->flow);

	if (pure_ack && !sluice_flow_wants_pure_ack(&from->flow))
		return false;
	KUNIT_ASSERT_LT(test, to->tail - to->head, BUFFERS);
	to->inbox[to->tail % BUFFERS].pure_ack = pure_ack;
	sluice_flow_stamp(&from->flow, &to->inbox[to->tail++ % BUFFERS].header, pure_ack);
	from->to_send -= !pure_ack;
	return true;
}

static bool end_receive(struct kunit *test, struct end *end)
{
	struct sluice_header *header = &end->inbox[end->head % BUFFERS].header;
	bool pure_ack = end->inbox[end->head % BUFFERS].pure_ack;

	if (end->head == end->tail)
		return false;
	end->head++;
	KUNIT_ASSERT_EQ(test, sluice_flow_arrive(&end->flow, header, pure_ack), SLUICE_OK);
	if (!pure_ack) {
		sluice_flow_finish(&end->flow, header);
		end->received++;
	}
	return true;
}

static void flow_run(struct kunit *test, struct end *ends, u32 seed)
{
	u32 totals[2] = { 300, seed % 3 ? 300 : 0 }, step, i;
	struct rnd_state random;
	bool moved = true;

	prandom_seed_state(&random, seed);
	memset(ends, 0, 2 * sizeof(*ends));
	sluice_flow_start(&ends[0].flow, -100, 5, SLUICE_CREDITS);
	sluice_flow_start(&ends[1].flow, 5, -100, SLUICE_CREDITS);
	for (i = 0; i < 2; i++)
		ends[i].to_send = totals[i];

	/* Runs of one action let queues fill; asking for answers drains the reserve. */
	for (step = 0; step < 200; step++) {
		u32 pick = prandom_u32_state(&random), side = pick & 1;

		for (i = 0; i < (pick >> 8) % 24; i++) {
			ends[side].flow.ask |= (pick & 6) == 6;
			if (pick & 4)
				end_send(test, &ends[side], &ends[!side]);
			else
				end_receive(test, &ends[side]);
		}
	}

	/* Left alone, the two finish their work and then fall silent. */
	for (step = 0; moved; step++) {
		KUNIT_ASSERT_LT(test, step, 2000);
		moved = false;
		for (i = 0; i < 2; i++) {
			moved |= end_send(test, &ends[i], &ends[!i]);
			moved |= end_receive(test, &ends[i]);
		}
	}
	for (i = 0; i < 2; i++) {
		KUNIT_EXPECT_EQ_MSG(test, ends[!i].received, totals[i], "seed %u", seed);
		KUNIT_EXPECT_FALSE(test, ends[i].flow.ask || ends[i].flow.answer);
	}
}

static void stream_flow_never_overruns_or_stalls(struct kunit *test)
{
	struct end *ends = kunit_kcalloc(test, 2, sizeof(*ends), GFP_KERNEL);
	u32 seed;

	KUNIT_ASSERT_NOT_NULL(test, ends);
	for (seed = 1; seed <= 200; seed++)
		flow_run(test, ends, seed);
}

static enum sluice_fault arrive(struct sluice_flow *flow, u32 seq, u32 ack, u32 limit, u16 seen,
				bool pure_ack)
{
	struct sluice_header header = {
		cpu_to_le32(seq), cpu_to_le32(ack), cpu_to_le32(limit), cpu_to_le16(seen),
	};

	return sluice_flow_arrive(flow, &header, pure_ack);
}

static void stream_flow_refuses_lies(struct kunit *test)
{
	struct sluice_flow flow;
	u32 i;

	sluice_flow_start(&flow, 10, 0, 4);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 1, 10, 14, 0, false), SLUICE_FAULT_SEQUENCE);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 11, 14, 0, false), SLUICE_FAULT_ACK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 9, 14, 0, false), SLUICE_FAULT_ACK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 10, 13, 0, false), SLUICE_FAULT_ACK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 10, 1 << 20, 0, false), SLUICE_FAULT_ACK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 10, 14, 1, false), SLUICE_FAULT_ACK);

	for (i = 0; i < SLUICE_PURE_ACK_RESERVE; i++)
		KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 10, 14, 0, true), SLUICE_OK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, 0, 10, 14, 0, true), SLUICE_FAULT_CREDIT);
	for (i = 0; i < SLUICE_CREDITS; i++)
		KUNIT_EXPECT_EQ(test, arrive(&flow, i, 10, 14, 0, false), SLUICE_OK);
	KUNIT_EXPECT_EQ(test, arrive(&flow, i, 10, 14, 0, false), SLUICE_FAULT_CREDIT);
}

/* The connection fails with packets and acknowledgments on their way, across the wrap. */
static void fault_flow_resumes_where_the_peer_stopped(struct kunit *test)
{
	struct end *from = kunit_kcalloc(test, 2, sizeof(*from), GFP_KERNEL), *to = from + 1;
	const u32 first = -5, sent = 12, taken = 7, total = 20;
	u32 i;

	KUNIT_ASSERT_NOT_NULL(test, from);
	sluice_flow_start(&from->flow, first, 0, SLUICE_CREDITS);
	sluice_flow_start(&to->flow, 0, first, SLUICE_CREDITS);
	from->to_send = total;
	for (i = 0; i < sent; i++)
		end_send(test, from, to);
	for (i = 0; i < taken; i++)
		end_receive(test, to);
	/* One more has arrived, and waits for memory. */
	KUNIT_ASSERT_EQ(test, sluice_flow_arrive(&to->flow, &to->inbox[taken].header, false),
			SLUICE_OK);

	to->head = to->tail;
	sluice_flow_suspend(&from->flow);
	sluice_flow_suspend(&to->flow);
	KUNIT_EXPECT_EQ(test, to->flow.expected, first + taken);
	KUNIT_EXPECT_FALSE(test, sluice_flow_rewind(&from->flow, first - 1, first));
	KUNIT_EXPECT_FALSE(test, sluice_flow_rewind(&from->flow, first + sent + 1, first));
	KUNIT_ASSERT_TRUE(test, sluice_flow_rewind(&from->flow, to->flow.done,
						   to->flow.done + SLUICE_CREDITS));

	from->to_send = total - taken;
	while (end_send(test, from, to))
		end_receive(test, to);
	KUNIT_EXPECT_EQ(test, to->received, total);
	KUNIT_EXPECT_EQ(test, from->flow.max_sent, first + total);
}

/* Across the wrap of its counts, a window bounds the queue and never shuts for good. */
static void stream_window_bounds_and_reopens(struct kunit *test)
{
	struct sluice_window tx = { .sent = -50000, .limit = -50000 };
	struct sluice_window rx = { .size = 2304, .received = -50000, .offered = -50000 };
	u32 queued = 0, most = rx.size, step, len;
	struct rnd_state random;

	prandom_seed_state(&random, 1);
	for (step = 0; step < 20000; step++) {
		u32 pick = prandom_u32_state(&random);

		if (pick % 500 == 0) {
			rx.size = 2304 << (pick >> 16) % 5;
			most = max(most, rx.size);
		}
		if (sluice_window_is_due(&rx, queued))
			sluice_window_offer(&rx, queued);
		KUNIT_ASSERT_TRUE(test, sluice_window_raise(&tx, rx.offered));
		if (!queued)
			KUNIT_ASSERT_GT(test, sluice_window_room(&tx), 0);

		len = min(sluice_window_room(&tx), 1 + (pick >> 8) % (pick & 1 ? 3 : 3000));
		KUNIT_ASSERT_FALSE(test, sluice_window_admits(&rx, sluice_window_room(&tx) + 1));
		if (len) {
			KUNIT_ASSERT_TRUE(test, sluice_window_admits(&rx, len));
			sluice_window_spend(&tx, len);
			sluice_window_receive(&rx, len);
			queued += len;
		}
		KUNIT_ASSERT_LE(test, queued, most);
		if (!(pick & 0x70))
			queued -= min(queued, (pick >> 12) % 20000);
	}
	KUNIT_EXPECT_LT(test, tx.sent, (u32)-50000);
	KUNIT_EXPECT_FALSE(test, sluice_window_raise(&tx, tx.limit - 1));
	KUNIT_EXPECT_FALSE(test, sluice_window_raise(&tx, tx.sent + SLUICE_WINDOW_MAX + 1));
}

/* The limit after a while, on a path of this delay and bandwidth that is kept full. */
static u32 pace_settles_at(u32 delay_us, u32 bytes_per_us)
{
	struct sluice_pace pace = {};
	u32 offset = 0, limit = 0;
	s64 now;

	sluice_pace_time(&pace, 0, 0);
	sluice_pace_timed(&pace, delay_us);
	/* One that has waited in a queue says nothing of the path. */
	sluice_pace_time(&pace, 1, 0);
	sluice_pace_timed(&pace, 10 * delay_us);
	for (now = 0; now < USEC_PER_SEC / 4; now += delay_us) {
		limit = sluice_pace_limit(&pace, offset, now);
		offset += min(limit, delay_us * bytes_per_us);
	}
	return limit;
}

static void speed_pace_follows_the_path(struct kunit *test)
{
	KUNIT_EXPECT_EQ(test, pace_settles_at(1000, 20), SLUICE_PACE_MIN);
	KUNIT_EXPECT_EQ(test, pace_settles_at(1000, 1000), 1600 * 1000);
	KUNIT_EXPECT_EQ(test, pace_settles_at(10, 5000), 115 * 5000);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(speed_pace_follows_the_path),
	KUNIT_CASE(stream_flow_never_overruns_or_stalls),
	KUNIT_CASE(stream_flow_refuses_lies),
	KUNIT_CASE(fault_flow_resumes_where_the_peer_stopped),
	KUNIT_CASE(stream_window_bounds_and_reopens),
	{}
};

static struct kunit_suite suite = { .name = "sluice_flow", .test_cases = cases };

kunit_test_suite(suite);
