// SPDX-License-Identifier: GPL-2.0-only
/* All-reduce, collective calls with a deadline or in an event loop, and a large group. */
#include "groups.h"

#define LARGE_GROUP	32

static int wait_in_event_loop(void)
{
	int ret;

	while ((ret = sluice_group_wait(group, 0)) == -ETIME)
		await_news();
	return ret;
}

static void exclusive_or(void *into, const void *other, size_t len, void *thread)
{
	EQUAL(gettid(), *(pid_t *)thread);
	for (size_t i = 0; i < len; i++)
		((char *)into)[i] ^= ((const char *)other)[i];
}

static void check_sum_of_ids(long wanted)
{
	int64_t number = group_info().id;

	DONE(sluice_group_allreduce(group, &number, 1, &number, SLUICE_TYPE_INT64, SLUICE_REDUCE_SUM));
	EQUAL(number, wanted);
	count_verified(group_info().rank < 2);
}

static void reduce_in_all_ways(int id)
{
	/* More than one member may queue at another. */
	size_t len = scaled(64 * KIB, MIB + 100 * KIB, 8 * MIB);
	double own[] = { id - 1.5, -id }, least[2], most[2];
	char *data = patterned(id ? 5 : 0, len);
	pid_t thread = gettid();

	check_sum_of_ids(3);
	DONE(sluice_group_allreduce(group, own, 2, least, SLUICE_TYPE_DOUBLE, SLUICE_REDUCE_MIN));
	DONE(sluice_group_allreduce_start(group, own, 2, most, SLUICE_TYPE_DOUBLE, SLUICE_REDUCE_MAX));
	EQUAL(sluice_group_barrier(group), -EBUSY);
	DONE(wait_in_event_loop());
	CHECK(least[0] == -1.5 && least[1] == -2 && most[0] == 0.5 && most[1] == 0);
	/* The other two cancel out. */
	DONE(sluice_group_allreduce_with_start(group, data, len, data, exclusive_or, &thread));
	DONE(wait_in_event_loop());
	check_pattern(data, 0, len, id == 1);
	DONE(sluice_group_reform_start(group, 0));
	EQUAL(wait_in_event_loop(), 3);
	DONE(sluice_group_allgather_start(group, pattern(id * KIB), KIB, data));
	DONE(wait_in_event_loop());
	check_pattern(data, 0, 3 * KIB, false);
	/* Operations that differ fail, and give no result. */
	CHECK(sluice_group_allreduce(group, own, 2, own, SLUICE_TYPE_DOUBLE,
				     id ? SLUICE_REDUCE_MIN : SLUICE_REDUCE_MAX));
}

TEST(group_allreduce_and_event_loop, SLUICE_ONLY)
{
	run_members(3, reduce_in_all_ways);
}

/* Member 3 is stopped, and member 4's program is busy with something else. */
static void outwait_hung_members(int id)
{
	__u32 missing[3];
	int count;

	DONE(sluice_group_barrier(group));
	if (id == 3)
		raise(SIGSTOP);
	if (id == 4) {
		while (group_info().lost_id != 4)
			await_news();
	}
	if (id >= 3) {
		/* It may read of the other's removal before its own. */
		while (sluice_group_barrier(group) != -ECONNABORTED)
			await_news();
		return;
	}
	DONE(sluice_group_barrier_start(group));
	if (!id) {
		/* Members 1 and 2 may be slow, but they come. */
		do {
			EQUAL(sluice_group_wait(group, 300000), -ETIME);
			count = sluice_group_missing(group, missing, COUNT(missing));
			sluice_group_explain(group, group_why, sizeof(group_why));
		} while (count > 2 || count_lines(group_why, "nor have [23]"));
		CHECK(count == 2 && missing[0] == 3 && missing[1] == 4);
		CHECK(count_lines(group_why, "^member 3 at " CLIENT_IP
				  ":.* has not come to the barrier, nor have 1 more$"));
		DONE(sluice_group_remove(group, 3));
		DONE(sluice_group_remove(group, 4));
	}
	EQUAL(sluice_group_wait(group, FOREVER), -EHOSTDOWN);
	EQUAL(sluice_group_reform(group, 0), 3);
	check_sum_of_ids(3);
}

TEST(group_deadline_names_hung_members, SLUICE_ONLY)
{
	pid_t members[3];
	int count = 0;

	group_params.members = 5;
	for (int id = client; id < 5; id += 2)
		members[count++] = start_member(outwait_hung_members, id);
	if (client) {
		await_stop(members[1]);
		join_child(members[0]);
		OK(kill(members[1], SIGCONT));
	}
	while (count-- > client)
		join_child(members[count]);
}

static void reduce_and_reform(int id)
{
	int64_t sum = LARGE_GROUP * (LARGE_GROUP - 1) / 2;
	long start;
	int ret;

	EQUAL(group_info().members, LARGE_GROUP);
	check_sum_of_ids(sum);
	start = now_ms();
	check_sum_of_ids(sum);
	if (id == 1)
		note("%d members: an all-reduce took %ld ms", LARGE_GROUP, now_ms() - start);
	/* The leader dies once all are through. */
	ret = sluice_group_barrier(group);
	if (!id)
		raise(SIGKILL);
	CHECK(!ret || ret == -EHOSTDOWN);
	start = now_ms();
	EQUAL(sluice_group_reform(group, 0), LARGE_GROUP - 1);
	if (id == 1)
		note("the reform took %ld ms", now_ms() - start);
	check_sum_of_ids(sum);
}

TEST(group_of_32_reduces_and_reforms, DEBIAN_KERNEL)
{
	group_params.timeout_usecs = 60000000;
	run_members(LARGE_GROUP, reduce_and_reform);
}
