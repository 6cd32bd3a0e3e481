// SPDX-License-Identifier: GPL-2.0-only
/* Collective calls in simulated groups of every size, and what one member may queue at another. */
#include <math.h>

#include "sim.h"

#define GROUP(id)	sim_members[id].group
#define EACH(id)	for (int id = 0; id < members; id++)
#define SECOND		1000000

static int members;

static void open_members(int count)
{
	members = count;
	CASE("%d members", count);
	sim_open(count, 0);
}

/* A call with the program's function goes on only while that waits. */
static void finish_calls(int result)
{
	bool done[SIM_MAX] = { 0 };

	for (int left = members, rounds = 0; left; rounds++) {
		CHECK(rounds < 20);
		sim_run();
		EACH(id) {
			int ret = done[id] ? -ETIME : sluice_group_wait(GROUP(id), 0);

			CHECK(ret == -ETIME || ret == result);
			done[id] |= ret != -ETIME;
			left -= ret != -ETIME;
		}
	}
}

#define CHECK_NUMBERS(type, code, value)							\
	for (__u32 op = 0; op <= SLUICE_REDUCE_MAX; op++) {					\
		type got[SIM_MAX][2], wanted[2] = { 0 };					\
												\
		EACH(id) {									\
			for (int i = 0; i < 2; i++) {						\
				type own = got[id][i] = (value);				\
												\
				if (op == SLUICE_REDUCE_SUM)					\
					wanted[i] = id ? wanted[i] + own : own;			\
				else if (!id || (op == SLUICE_REDUCE_MIN) == (own < wanted[i]))	\
					wanted[i] = own;					\
			}									\
			CHECK(!sluice_group_allreduce_start(GROUP(id), got[id], 2, got[id],	\
							    code, op));				\
		}										\
		finish_calls(0);								\
		EACH(id)									\
			CHECK(got[id][0] == wanted[0] && got[id][1] == wanted[1]);		\
	}

static void check_numbers(void)
{
	CHECK_NUMBERS(int32_t, SLUICE_TYPE_INT32, sim_random(2000) - 1000);
	CHECK_NUMBERS(uint32_t, SLUICE_TYPE_UINT32, 2 * random());
	CHECK_NUMBERS(int64_t, SLUICE_TYPE_INT64, (random() - RAND_MAX / 2) * 1000);
	CHECK_NUMBERS(uint64_t, SLUICE_TYPE_UINT64, (uint64_t)random() << 33 | 1);
	CHECK_NUMBERS(float, SLUICE_TYPE_FLOAT, (sim_random(2000) - 1000) / 4.0);
	CHECK_NUMBERS(double, SLUICE_TYPE_DOUBLE, (random() - RAND_MAX / 2) / 8.0);
}

/* Rounding must not differ between members, and no NaN may be lost. */
static void check_rounding(void)
{
	for (__u32 op = 0; op <= SLUICE_REDUCE_MAX; op++) {
		int odd_one = sim_random(members);
		double got[SIM_MAX][2];

		EACH(id) {
			got[id][0] = 1.0 / (1 + random());
			got[id][1] = id == odd_one ? NAN : id;
			CHECK(!sluice_group_allreduce_start(GROUP(id), got[id], 2, got[id],
							    SLUICE_TYPE_DOUBLE, op));
		}
		finish_calls(0);
		EACH(id)
			CHECK(got[id][0] == got[0][0] && isnan(got[id][1]));
	}
}

static void concatenate(void *into, const void *other, size_t len, void *calls)
{
	CHECK(len == SIM_MAX + 1 && !((uintptr_t)into % 64) && !((uintptr_t)other % 64));
	strcat(into, other);
	++*(int *)calls;
}

static void check_order_of_ranks(void)
{
	char got[SIM_MAX][SIM_MAX + 1] = { 0 }, wanted[SIM_MAX + 1] = "";
	int calls = 0;

	EACH(id) {
		wanted[id] = got[id][0] = 'A' + id;
		CHECK(!sluice_group_allreduce_with_start(GROUP(id), got[id], sizeof(got[id]), got[id],
							 concatenate, &calls));
	}
	sim_run();
	CHECK(!calls);
	finish_calls(0);
	EACH(id)
		CHECK(!strcmp(got[id], wanted));
}

static void check_allgather(void)
{
	int all[SIM_MAX][SIM_MAX];

	EACH(id)
		CHECK(!sluice_group_allgather_start(GROUP(id), &id, sizeof(id), all[id]));
	finish_calls(0);
	EACH(id) {
		EACH(other)
			CHECK(all[id][other] == other);
	}
}

static void check_missing(int id, int count, const char *words)
{
	char why[SLUICE_WHY_SIZE];
	__u32 ids[2] = { 0, 77 };

	CHECK(sluice_group_wait(GROUP(id), 0) == -ETIME);
	CHECK(sluice_group_missing(GROUP(id), ids, 1) == count && ids[1] == 77);
	CHECK(strstr(sluice_group_explain(GROUP(id), why, sizeof(why)), words));
	CHECK(ids[0] == strtoul(why + strlen("member "), NULL, 10));
}

static void check_roll_call(void)
{
	open_members(6);
	CHECK(sluice_group_wait(GROUP(0), 0) == -EINVAL && !sluice_group_missing(GROUP(0), NULL, 0));
	CHECK(sluice_group_allreduce_start(GROUP(0), "", 0, NULL, 6, 0) == -EINVAL);
	CHECK(sluice_group_allreduce_start(GROUP(0), "", 0, NULL, 0, 3) == -EINVAL);
	CHECK(sluice_group_allreduce_start(GROUP(0), "", SIZE_MAX / 2, NULL, 0, 0) == -EINVAL);
	CHECK(sluice_group_allreduce_with_start(GROUP(0), "", 0, NULL, NULL, NULL) == -EINVAL);
	EACH(id)
		CHECK(id == 3 || id == 4 || !sluice_group_barrier_start(GROUP(id)));
	CHECK(sluice_group_barrier_start(GROUP(0)) == -EBUSY);
	sim_pass_time(SECOND / 5);
	check_missing(0, 2, "has not come to the barrier, nor have 1 more");
	CHECK(!sluice_group_barrier_start(GROUP(3)));
	sim_run();
	check_missing(5, 1, "member 4 ");
	/* One that has answered is stopped. */
	sim_members[1].paused = true;
	sim_pass_time(2 * SECOND);
	sim_pass_time(2 * SECOND);
	check_missing(0, 2, "member 1 ");
	sim_members[1].paused = false;
	CHECK(!sluice_group_barrier_start(GROUP(4)));
	finish_calls(0);

	EACH(id)
		CHECK(id == 2 || !sluice_group_reform_start(GROUP(id), 0));
	sim_pass_time(SECOND / 5);
	check_missing(4, 1, "has not come to the reform");
	CHECK(!sluice_group_reform_start(GROUP(2), 0));
	finish_calls(members);
	sim_close();
}

static void check_parts_are_bounded(void)
{
	size_t count = 5 * SLUICE_PART_WINDOW / sizeof(__u32);
	__u32 *numbers = calloc(count, sizeof(__u32));

	open_members(2);
	CHECK(numbers);
	numbers[count - 1] = 21;
	CHECK(!sluice_group_allreduce_start(GROUP(0), numbers, count, numbers, SLUICE_TYPE_UINT32, 0));
	sim_run();
	CHECK(GROUP(1)->nodes[0]->kept < SLUICE_PART_WINDOW + 2 * SLUICE_WIRE_DATA_MAX);
	CHECK(!sluice_group_allreduce_start(GROUP(1), numbers, count, numbers, SLUICE_TYPE_UINT32, 0));
	finish_calls(0);
	CHECK(numbers[count - 1] == 42);
	/* Empty parts use up the window too, so they must be credited. */
	for (int i = 0; i < 10000; i++) {
		EACH(id)
			CHECK(!sluice_group_allreduce_start(GROUP(id), NULL, 0, NULL, 0, 0));
		finish_calls(0);
	}
	/* A member that ignores the window is put out. */
	for (int i = 0; i < 100; i++)
		sim_inject(0, 1, (struct sluice_message){ .type = SLUICE_MSG_PART, .epoch = 2,
							  .data = numbers,
							  .len = SLUICE_WIRE_DATA_MAX });
	sim_run();
	CHECK(GROUP(1)->nodes[0]->error == -EPROTO &&
	      GROUP(1)->nodes[0]->kept < 3 * SLUICE_PART_WINDOW);
	free(numbers);
	sim_close();
}

static void check_offers_are_bounded(void)
{
	static struct sluice_cast *sent[4 * SLUICE_OFFER_WINDOW], *taken[COUNT(sent)];
	struct sluice_cast_params params = { 0 };
	struct sluice_cast_status status;

	open_members(2);
	for (; params.tag < COUNT(sent); params.tag++)
		CHECK(!sluice_cast_start(GROUP(0), &sent[params.tag], NULL, 0, &params,
					 sizeof(params)));
	sim_run();
	CHECK(GROUP(1)->nr_casts == SLUICE_OFFER_WINDOW);
	/* A program may take them all before it accepts any. */
	for (size_t i = 0; i < COUNT(sent); i++) {
		CHECK(!sluice_cast_next(GROUP(1), &taken[i], 0));
		CHECK(!sluice_cast_get_status(taken[i], &status, sizeof(status)) && status.tag == i);
		sim_run();
	}
	for (size_t i = 0; i < COUNT(sent); i++)
		CHECK(!sluice_cast_accept(taken[i], NULL, 0));
	sim_run();
	for (size_t i = 0; i < COUNT(sent); i++) {
		CHECK(!sluice_cast_wait(sent[i], 0) && !sluice_cast_wait(taken[i], 0));
		sluice_cast_close(sent[i]);
		sluice_cast_close(taken[i]);
	}
	CHECK(!GROUP(0)->nr_casts && !GROUP(1)->nr_casts);
	for (__u64 i = 1; i <= SLUICE_OFFER_WINDOW + 1; i++)
		sim_inject(0, 1, (struct sluice_message){ .type = SLUICE_MSG_OFFER, .epoch = 1,
							  .offer = { 0, COUNT(sent) + i, 0, 1, 0, 0 } });
	sim_run();
	CHECK(GROUP(1)->nodes[0]->error == -EPROTO && GROUP(1)->nr_casts == SLUICE_OFFER_WINDOW);
	sim_close();
}

int main(void)
{
	for (int count = 1; count <= SIM_MAX; count++) {
		open_members(count);
		check_numbers();
		check_rounding();
		check_order_of_ranks();
		check_allgather();
		sim_close();
	}
	check_roll_call();
	check_parts_are_bounded();
	check_offers_are_bounded();
	return 0;
}
