// SPDX-License-Identifier: GPL-2.0-only
/* Multicast. */
#include <sys/mman.h>
#include <sys/prctl.h>

#include "groups.h"

#define TX_BYTES	"/sys/class/net/eth0/statistics/tx_bytes"
#define GUARD		0x5a

static char *room;

/* Not aligned, and with a guard on each side. */
static void *supply(__u64 size, __u64 tag, void *wanted)
{
	EQUAL(size, *(size_t *)wanted);
	EQUAL(tag, size + 7);
	room = malloc(size + 2);
	CHECK(room);
	room[0] = room[size + 1] = GUARD;
	return room + 1;
}

/* All members call it. The data must come whole. */
static struct sluice_cast_status cast_from(int root, size_t size, __u32 schedule, __u32 block_size)
{
	struct sluice_cast_params params = { size + 7, block_size, schedule };
	struct sluice_cast_status status;
	int rank = group_info().rank;

	if (rank == root) {
		room = patterned(root, size);
		DONE(sluice_cast_send(group, room, size, &params, sizeof(params), &status,
				      sizeof(status)));
	} else {
		DONE(sluice_cast_receive(group, supply, &size, &status, sizeof(status)));
		check_pattern(room + 1, root, size, rank == 1 && !root);
		CHECK(room[0] == GUARD && room[size + 1] == GUARD);
	}
	free(room);
	EQUAL(status.root_rank, root);
	EQUAL(status.received, rank == root ? 0 : size);
	EQUAL(status.failed_id, SLUICE_NO_MEMBER);
	/* Or the next root's offer might overtake this one's verdict. */
	DONE(sluice_group_barrier(group));
	return status;
}

static bool is_root(int id)
{
	return !id;
}

/* 32 blocks at any scale. The root is alone in its guest, so the interface can vouch for it. */
static void cast_large(int id)
{
	long size = scaled(1, 1, 32) * MIB, before = read_number(TX_BYTES);
	long start = now_ms();
	struct sluice_cast_status status;
	long on_wire;

	/* Seven members cannot each pin a huge page within one memlock limit. */
	OK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	status = cast_from(0, size, SLUICE_SCHEDULE_PIPELINE, scaled(size / 32, size / 32, 0));
	on_wire = read_number(TX_BYTES) - before;
	EQUAL(status.copied, 0);
	if (id)
		return;
	note("%u members, %ld MiB, %ld ms: the root sent %.3f copies, and its interface %.3f",
	     group_info().members, size / MIB, now_ms() - start, (double)status.sent / size,
	     (double)on_wire / size);
	BETWEEN(status.sent, size, size * 5 / 4 - 1);
	/* rxe sends packets again after a stall, so only the lower bound is promised. */
	CHECK(on_wire >= (long)status.sent);
}

TEST(group_cast_to_many, DEBIAN_KERNEL)
{
	static const int counts[] = { 2, 3, 5, 8 };

	for (int i = 0; i < COUNT(counts); i++) {
		run_members_placed(counts[i], cast_large, is_root);
		meet();
	}
}

static void cast_in_all_ways(int id)
{
	static const size_t sizes[] = { 0, 1, 8 * KIB + 1 };
	static const int root_copies[] = {
		[SLUICE_SCHEDULE_SEQUENTIAL] = 4,
		[SLUICE_SCHEDULE_CHAIN] = 1,
		[SLUICE_SCHEDULE_TREE] = 3,
	};
	size_t size = 100 * KIB + 1;

	for (int i = 0; i < COUNT(sizes); i++)
		cast_from(i, sizes[i], SLUICE_SCHEDULE_PIPELINE, 0);
	cast_from(4, 20, SLUICE_SCHEDULE_PIPELINE, 3);
	for (int schedule = 0; sluice_schedule_name(schedule); schedule++) {
		struct sluice_cast_status status = cast_from(schedule, size, schedule, 20 * KIB);

		if (id == schedule && root_copies[schedule])
			EQUAL(status.sent, root_copies[schedule] * size);
	}
}

TEST(group_cast_sizes_roots_and_schedules, CORE)
{
	run_members(5, cast_in_all_ways);
}

static void cast_past_the_limit(int id)
{
	size_t size = scaled(2, 2, 20) * MIB + 5;

	/* One block is more than the limit. */
	limit_memlock(scaled(1, 1, 8) * MIB);
	EQUAL(sluice_group_reform(group, 0), 2);
	EQUAL(cast_from(0, size, SLUICE_SCHEDULE_PIPELINE, 16 * MIB).copied, 0);
	/* Each end in turn can pin nothing at all. */
	for (int poor = 0; poor < 2; poor++) {
		limit_memlock(id == poor ? 0 : MEMLOCK);
		EQUAL(cast_from(0, 700 * KIB, SLUICE_SCHEDULE_PIPELINE, 0).copied, 700 * KIB);
	}
}

TEST(group_cast_under_memlock_limits, SLUICE_ONLY)
{
	run_members(2, cast_past_the_limit);
}

static struct sluice_cast_status status_of(struct sluice_cast *cast)
{
	struct sluice_cast_status status;

	DONE(sluice_cast_get_status(cast, &status, sizeof(status)));
	return status;
}

/* Every member is a root at once, and none ever blocks in the library but for the barrier. */
static void cast_from_event_loop(int id)
{
	struct sluice_cast_params params = { .block_size = 64 * KIB };
	size_t size = 300 * KIB;
	struct sluice_cast *casts[3], *cast;
	char *data[3];
	int ret;

	data[id] = patterned(id, size);
	DONE(sluice_cast_start(group, &casts[id], data[id], size, &params, sizeof(params)));
	for (int offers = 0; offers < 2; offers++) {
		while ((ret = sluice_cast_next(group, &cast, 0)) == -ETIME)
			await_news();
		DONE(ret);
		EQUAL(status_of(cast).size, size);
		casts[status_of(cast).root_rank] = cast;
	}
	/* Nothing leaves for a receiver that is not ready. */
	EQUAL(sluice_cast_wait(casts[id], 50000), -ETIME);
	EQUAL(status_of(casts[id]).sent, 0);
	DONE(sluice_group_barrier(group));
	for (int root = 0; root < 3; root++) {
		if (root == id)
			continue;
		data[root] = malloc(size);
		EQUAL(sluice_cast_accept(casts[root], data[root], size - 1), -EMSGSIZE);
		DONE(sluice_cast_accept(casts[root], data[root], size));
		EQUAL(sluice_cast_accept(casts[root], data[root], size), -EALREADY);
	}
	for (int root = 0; root < 3; root++) {
		while ((ret = sluice_cast_wait(casts[root], 0)) == -ETIME)
			await_news();
		DONE(ret);
		check_pattern(data[root], root, size, id == 1 && root != 1);
		sluice_cast_close(casts[root]);
	}
}

TEST(group_cast_in_event_loop, SLUICE_ONLY)
{
	run_members(3, cast_from_event_loop);
}

/*
 * The victim dies once its first data has come. The last member holds back its buffer, so
 * that the multicast cannot be over by then, however the others are delayed.
 */
static void lose_during_cast(__u32 schedule, int victim)
{
	struct sluice_cast_params params = { .block_size = 256 * KIB, .schedule = schedule };
	struct sluice_group_info info = group_info();
	size_t size = scaled(4, 4, 32) * MIB;
	int lost = member_at(victim).id, ret;
	char *data = malloc(size);
	struct sluice_cast *cast;

	if (!info.rank)
		DONE(sluice_cast_start(group, &cast, data, size, &params, sizeof(params)));
	else
		DONE(sluice_cast_next(group, &cast, FOREVER));
	/* The death may cut this short, but not before every member has the offer. */
	ret = sluice_group_barrier(group);
	CHECK(!ret || ret == -EHOSTDOWN);
	if (info.rank && info.rank < info.members - 1)
		DONE(sluice_cast_accept(cast, data, size));
	if ((int)info.rank == victim) {
		while (!status_of(cast).received && !status_of(cast).sent)
			await_news();
		raise(SIGKILL);
	}
	EQUAL(sluice_cast_wait(cast, FOREVER), -EHOSTDOWN);
	EQUAL(status_of(cast).failed_id, lost);
	check_lost(lost, "has died");
	sluice_cast_close(cast);
	free(data);
	EQUAL(sluice_group_reform(group, 0), info.members - 1);
}

static void outlive_casts(int id)
{
	(void)id;
	lose_during_cast(SLUICE_SCHEDULE_PIPELINE, 1);
	lose_during_cast(SLUICE_SCHEDULE_CHAIN, 2);
	lose_during_cast(SLUICE_SCHEDULE_PIPELINE, 0);
	cast_from(1, 200 * KIB, SLUICE_SCHEDULE_PIPELINE, 32 * KIB);
}

TEST(group_cast_member_killed_midway, SLUICE_ONLY)
{
	run_members(6, outlive_casts);
}

/* Member 1 supplies @bad. */
static void fail_for_one(void *bad, int own_error, int error)
{
	char *data = patterned(0, 256 * KIB);
	struct sluice_cast_status status;
	int rank = group_info().rank;

	EQUAL(rank ? sluice_cast_receive(group, supply_given, rank == 1 ? bad : data, &status,
					 sizeof(status)) :
		     sluice_cast_send(group, data, 256 * KIB, NULL, 0, &status, sizeof(status)),
	      rank == 1 ? -own_error : -error);
	EQUAL(status.failed_id, 1);
	free(data);
}

static void give_up_casts(int id)
{
	struct sluice_cast_params unknown = { .schedule = 4 };
	struct sluice_cast *cast;

	EQUAL(sluice_cast_start(group, &cast, "x", 1, &unknown, sizeof(unknown)), -EINVAL);
	EQUAL(sluice_cast_start(group, &cast, NULL, 1, NULL, 0), -EFAULT);
	fail_for_one(NULL, ECANCELED, ECANCELED);
	fail_for_one(mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EFAULT,
		     EREMOTEIO);
	if (id) {
		DONE(sluice_cast_next(group, &cast, FOREVER));
		EQUAL(sluice_cast_wait(cast, FOREVER), -ECANCELED);
		EQUAL(status_of(cast).failed_id, 0);
	} else {
		DONE(sluice_cast_start(group, &cast, pattern(0), MIB, NULL, 0));
	}
	sluice_cast_close(cast);
	cast_from(0, 256 * KIB, SLUICE_SCHEDULE_PIPELINE, 0);
}

TEST(group_cast_declined_or_cancelled, SLUICE_ONLY)
{
	run_members(3, give_up_casts);
}

static bool is_any(int id)
{
	(void)id;
	return true;
}

static void cast_on_one_host(int id)
{
	(void)id;
	EQUAL(cast_from(2, MIB, SLUICE_SCHEDULE_PIPELINE, 256 * KIB).copied, 0);
}

TEST(group_cast_on_localhost, LOCALHOST)
{
	group_params.rendezvous = "localhost";
	run_members_placed(3, cast_on_one_host, is_any);
}
