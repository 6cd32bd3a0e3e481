// SPDX-License-Identifier: GPL-2.0-only
/* Members that die, leave, are removed and join. */
#include "groups.h"
#include "timing.h"

static unsigned int seed;

/* @ids has a digit for each member. They must all agree on that, and be able to talk. */
static void check_membership(int epoch, const char *ids)
{
	struct sluice_group_info info = group_info();
	char own = '0' + info.id, all[16] = "";

	EQUAL(info.epoch, epoch);
	EQUAL(info.members, strlen(ids));
	EQUAL(ids[info.rank], own);
	for (__u32 rank = 0; rank < info.members; rank++)
		EQUAL(member_at(rank).id, ids[rank] - '0');
	for (int id = 0; id < 10; id++) {
		const char *at = strchr(ids, '0' + id);

		EQUAL(sluice_group_rank_of(group, id), at ? at - ids : -ENOENT);
	}
	DONE(sluice_group_allgather(group, &own, 1, all));
	CHECK(!strcmp(all, ids));
	count_verified(1);
}

/* A death fails calls that are still under way, so the victim waits until all are through. */
static void gather_at(int rank)
{
	struct sluice_group_info info = group_info();
	struct sluice_peer peer = { .id = member_at(rank).peer };
	int fd = sluice_group_socket(group);
	char byte = 0;

	if ((int)info.rank == rank) {
		for (__u32 i = 1; i < info.members; i++)
			EQUAL(recv(fd, &byte, 1, 0), 1);
		return;
	}
	OK(ioctl(fd, SLUICE_IOC_GET_PEER, &peer));
	OK(sendto(fd, &byte, 1, 0, (void *)&peer.address, sizeof(struct sockaddr_in)));
}

static void lose_member(int rank)
{
	int id = member_at(rank).id;

	gather_at(rank);
	if ((int)group_info().rank == rank)
		raise(SIGKILL);
	EQUAL(sluice_group_barrier(group), -EHOSTDOWN);
	check_lost(id, "has died");
	EQUAL(sluice_group_allgather(group, "x", 1, group_why), -EHOSTDOWN);
}

static void outlive_two(int id)
{
	(void)id;
	lose_member(3);
	EQUAL(sluice_group_reform(group, 0), 4);
	check_membership(2, "0124");
	/* The leader. */
	lose_member(0);
	EQUAL(sluice_group_reform(group, 0), 3);
	check_membership(3, "124");
}

TEST(group_survivors_go_on, CORE)
{
	run_members(5, outlive_two);
}

static void die_in_a_moment(int number)
{
	(void)number;
	raise(SIGKILL);
}

/* The leader waits for a sixth member that never comes. */
static void outlive_leader(int id)
{
	if (!id) {
		gather_at(0);
		signal(SIGALRM, die_in_a_moment);
		ualarm(200000, 0);
		sluice_group_reform(group, 6);
		FAIL("the leader has not waited");
	}
	gather_at(0);
	EQUAL(sluice_group_reform(group, 0), 4);
	check_membership(2, "1234");
}

TEST(group_leader_dies_while_reforming, SLUICE_ONLY)
{
	run_members(5, outlive_leader);
}

#define MEMBERS_AT_FIRST	8

/* Each leader dies at some point of a reform, perhaps when only some have the next view. */
static void reform_without_end(int id)
{
	struct sluice_group_info info, all[MEMBERS_AT_FIRST];
	bool doomed = false;

	srandom(seed + id);
	signal(SIGALRM, die_in_a_moment);
	do {
		OK(sluice_group_reform(group, 0));
		info = group_info();
		if (!info.rank && info.members > 2 && !doomed) {
			ualarm(1 + random() % 40000, 0);
			doomed = true;
		}
		if (sluice_group_allgather(group, &info, sizeof(info), all)) {
			CHECK(group_info().lost_id < (__u32)id);
			continue;
		}
		for (__u32 rank = 0; rank < info.members; rank++) {
			CHECK(all[rank].epoch == info.epoch && all[rank].members == info.members);
			EQUAL(all[rank].id, MEMBERS_AT_FIRST - info.members + rank);
		}
	} while (info.members > 2);
	check_membership(info.epoch, "67");
}

TEST(group_leaders_die_at_random, SLUICE_ONLY)
{
	seed = test_seed();
	for (int round = 0; round < scaled(1, 1, 30); round++, seed += MEMBERS_AT_FIRST) {
		run_members(MEMBERS_AT_FIRST, reform_without_end);
		meet();
	}
}

#define HOST_FILE	"/run/group-hosts"

/* From epoch 2 on, in which member 0 is back. */
static void grow_and_shrink(int id)
{
	if (id != 3) {
		check_membership(2, "012");
		if (id == 1)
			meet();
		EQUAL(sluice_group_reform(group, 4), 4);
	}
	check_membership(3, "0123");

	gather_at(1);
	if (id == 1)
		DONE(sluice_group_remove(group, 2));
	if (id == 2) {
		EQUAL(sluice_group_barrier(group), -ECONNABORTED);
		check_lost(2, "was removed");
		EQUAL(sluice_group_reform(group, 0), -ECONNABORTED);
		return;
	}
	EQUAL(sluice_group_barrier(group), -EHOSTDOWN);
	check_lost(2, "was removed");
	EQUAL(sluice_group_reform(group, 0), 3);
	check_membership(4, "013");

	if (id == 1)
		return;
	EQUAL(sluice_group_barrier(group), -EHOSTDOWN);
	check_lost(1, "has left");
	EQUAL(sluice_group_reform(group, 0), 2);
	check_membership(5, "03");
}

static void see_crash_and_return(int id)
{
	lose_member(0);
	EQUAL(sluice_group_reform(group, 3), 3);
	grow_and_shrink(id);
}

static void join_as_new(int unused)
{
	(void)unused;
	group_params = (struct sluice_group_params){
		.rendezvous = SERVER_IP ":4002",
		.flags = SLUICE_GROUP_JOIN,
	};
	open_group(-1);
	EQUAL(group_info().id, 3);
	grow_and_shrink(3);
	sluice_group_close(group);
}

TEST(group_members_come_and_go, SLUICE_ONLY)
{
	static const char hosts[] = MEETING "\n" CLIENT_IP "\n" SERVER_IP ":4002\n";
	pid_t second, again;

	write_file(HOST_FILE, hosts, strlen(hosts));
	group_params.rendezvous = NULL;
	group_params.host_file = HOST_FILE;
	if (client) {
		join_child(start_member(see_crash_and_return, 1));
		return;
	}
	second = start_member(see_crash_and_return, 2);
	await_signal(start_member(see_crash_and_return, 0), SIGKILL);
	group_params.flags = SLUICE_GROUP_JOIN;
	again = start_member(grow_and_shrink, 0);
	meet();
	join_child(start_process(join_as_new, 0));
	join_child(again);
	join_child(second);
}

#define SILENT_TIMEOUT_MS	4000

/* Each half takes the other for dead, in the middle of a multicast, and goes on by itself. */
TEST(group_silent_host_is_named_in_time, DEBIAN_KERNEL)
{
	char *data = patterned(0, 4 * MIB);
	struct sluice_cast_status status;
	struct sluice_cast *cast;
	long start;

	set_sysctl("failover", 0);
	group_params.timeout_usecs = SILENT_TIMEOUT_MS * 1000;
	open_group(server ? 0 : 1);
	DONE(server ? sluice_cast_start(group, &cast, data, 4 * MIB, NULL, 0) :
		      sluice_cast_next(group, &cast, FOREVER));
	meet();
	start = now_ms();
	go_silent();
	meet();
	if (client)
		DONE(sluice_cast_accept(cast, data, 4 * MIB));
	EQUAL(sluice_group_barrier(group), -EHOSTDOWN);
	EQUAL(sluice_cast_wait(cast, FOREVER), -EHOSTDOWN);
	note("failed after %ld ms", now_ms() - start);
	BETWEEN(now_ms() - start, 0, allow_stall(SILENT_TIMEOUT_MS + 1000));
	DONE(sluice_cast_get_status(cast, &status, sizeof(status)));
	EQUAL(status.failed_id, server ? 1 : 0);
	check_lost(server ? 1 : 0, "is lost");
	sluice_cast_close(cast);
	EQUAL(sluice_group_reform(group, 0), 1);
	check_membership(2, server ? "0" : "1");
	sluice_group_close(group);
	reload_afterwards();
}
