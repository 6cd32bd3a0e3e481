// SPDX-License-Identifier: GPL-2.0-only
/* Plays each schedule through, and checks what it promises. */
#include <sluice_cast.h>

#include "unit.h"

#define NOBODY	SLUICE_NO_MEMBER

static __u32 log2_ceil(__u32 n)
{
	__u32 log = 0;

	while (1U << log < n)
		log++;
	return log;
}

static __s64 promised_steps(__u32 schedule, __u32 n, __u32 k)
{
	return schedule == SLUICE_SCHEDULE_SEQUENTIAL ? k * (n - 1) :
	       schedule == SLUICE_SCHEDULE_CHAIN ? k + n - 2 :
	       schedule == SLUICE_SCHEDULE_TREE ? k * log2_ceil(n) : k + log2_ceil(n) - 1;
}

/* Both ends of each transfer must agree on it. Returns how many there are. */
static __u32 play_step(const struct sluice_step *steps, bool *has, __u32 n, __u32 k)
{
	__u32 transfers = 0;

	for (__u32 i = 0; i < n; i++) {
		const struct sluice_step *step = &steps[i];

		if (step->to == NOBODY)
			continue;
		CHECK(step->to < n && step->send_block < k && has[i * k + step->send_block]);
		CHECK(steps[step->to].from == i && steps[step->to].recv_block == step->send_block);
	}
	for (__u32 i = 0; i < n; i++) {
		const struct sluice_step *step = &steps[i];

		if (step->from == NOBODY)
			continue;
		CHECK(step->from < n && steps[step->from].to == i);
		CHECK(!has[i * k + step->recv_block]);
		has[i * k + step->recv_block] = true;
		transfers++;
	}
	return transfers;
}

static void play(__u32 schedule, __u32 n, __u32 k)
{
	__s64 count = sluice_schedule_steps(schedule, n, k);
	struct sluice_step *steps = calloc(n, sizeof(*steps));
	__u32 transfers = 0, root_sends = 0;
	bool *has = calloc(n, k);

	CASE("%s, n = %u, k = %u", sluice_schedule_name(schedule), n, k);
	CHECK(steps && has && count == promised_steps(schedule, n, k));
	memset(has, true, k);
	for (__s64 number = 0; number < count; number++) {
		__u32 made;

		for (__u32 i = 0; i < n; i++)
			CHECK(!sluice_schedule_step(schedule, n, k, i, number, &steps[i],
						    sizeof(steps[i])));
		made = play_step(steps, has, n, k);
		CHECK(made);
		transfers += made;
		root_sends += steps[0].to != NOBODY;
	}
	/* None came twice, so all have come. */
	CHECK(transfers == (n - 1) * k);
	CHECK(schedule != SLUICE_SCHEDULE_PIPELINE || root_sends < k + log2_ceil(n));
	CHECK(sluice_schedule_step(schedule, n, k, 0, count, steps, sizeof(*steps)) == -EINVAL);
	CHECK(sluice_schedule_step(schedule, n, k, n, 0, steps, sizeof(*steps)) == -EINVAL);
	free(has);
	free(steps);
}

static void check_extremes(__u32 schedule)
{
	__s64 count = sluice_schedule_steps(schedule, INT32_MAX, UINT32_MAX);
	struct sluice_step step;

	CASE("the extremes of %s", sluice_schedule_name(schedule));
	CHECK(sluice_schedule_steps(schedule, 1, 1) == -EINVAL);
	CHECK(sluice_schedule_steps(schedule, 2, 0) == -EINVAL);
	CHECK(count >= UINT32_MAX);
	CHECK(!sluice_schedule_step(schedule, INT32_MAX, UINT32_MAX, INT32_MAX - 1, count - 1,
				    &step, sizeof(step)));
	CHECK(step.from < INT32_MAX && step.recv_block >= UINT32_MAX - 2);
}

int main(void)
{
	static const __u32 blocks[] = { 1, 2, 3, 4, 5, 6, 7, 8, 13, 32 };
	__u32 schedule;

	for (schedule = 0; sluice_schedule_name(schedule); schedule++) {
		for (__u32 n = 2; n <= 64; n++) {
			for (size_t i = 0; i < COUNT(blocks); i++)
				play(schedule, n, blocks[i]);
		}
		play(schedule, 1024, schedule == SLUICE_SCHEDULE_SEQUENTIAL ? 2 : 23);
		check_extremes(schedule);
	}
	play(SLUICE_SCHEDULE_PIPELINE, 1023, 23);
	play(SLUICE_SCHEDULE_PIPELINE, 1025, 23);
	CHECK(schedule == 4 && sluice_schedule_steps(schedule, 2, 1) == -EINVAL);
	return 0;
}
