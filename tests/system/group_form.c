// SPDX-License-Identifier: GPL-2.0-only
/* Forming a group, and its collective calls. */
#include "groups.h"

#define HOST_FILE	"/run/group-hosts"
#define SHARE		(100 * KIB + 3)

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void check_allgather(size_t len)
{
	struct sluice_group_info info = group_info();
	char *all = malloc(info.members * len + 1);

	CHECK(all);
	DONE(sluice_group_allgather(group, pattern(info.rank * len), len, all));
	check_pattern(all, 0, info.members * len, false);
	count_verified(info.rank < 2 ? len : 0);
	free(all);
}

static void check_own_socket(void)
{
	struct sluice_group_info info = group_info();
	int fd = sluice_group_socket(group);
	unsigned int heard = 1U << info.rank;

	for (__u32 rank = 0; rank < info.members; rank++) {
		struct sluice_peer peer = { .id = member_at(rank).peer };

		if (rank == info.rank)
			continue;
		OK(ioctl(fd, SLUICE_IOC_GET_PEER, &peer));
		OK(sendto(fd, &info.rank, sizeof(info.rank), 0, (void *)&peer.address,
			  sizeof(struct sockaddr_in)));
	}
	for (__u32 i = 1, rank; i < info.members; i++) {
		EQUAL(recv(fd, &rank, sizeof(rank), 0), sizeof(rank));
		heard |= 1U << rank;
	}
	EQUAL(heard, (1U << info.members) - 1);
}

static void complete(struct sluice_ring *ring, long result)
{
	OK(sluice_ring_submit_and_wait(ring, 1, 0, FOREVER));
	EQUAL(sluice_cqe_peek(ring, 0)->result, result);
	DONE(sluice_cqe_consume(ring, 1));
}

/* Each member READs from all the others, but for member 1, which grants nothing. */
static void check_grants(void)
{
	struct sluice_ring_params params = { .sq_entries = 4 };
	struct sluice_group_info info = group_info();
	char *memory = patterned(info.rank * KIB, 8 * KIB);
	struct sluice_group_grant grants[8];
	struct sluice_span own, landing;
	struct sluice_ring *ring;
	int socket, region;

	DONE(sluice_ring_open(&ring, &params, sizeof(params)));
	socket = OK(sluice_socket_attach(ring, sluice_group_socket(group), 0, 0));
	region = OK(sluice_region_register(ring, memory, 8 * KIB, SLUICE_ACCESS_WRITE, NULL, 0));
	own = sluice_region_span(region, 0, info.rank == 1 ? 0 : 4 * KIB);
	landing = sluice_region_span(own.region, 4 * KIB, 4 * KIB);
	DONE(sluice_group_exchange_grants(group, ring, socket, own, SLUICE_GRANT_READ, grants,
					  sizeof(grants[0])));
	for (__u32 rank = 0; rank < info.members; rank++) {
		struct sluice_sqe *sqe;

		EQUAL(grants[rank].len, rank == info.rank || rank == 1 ? 0 : 4 * KIB);
		if (!grants[rank].len)
			continue;
		sqe = sluice_sqe_get(ring);
		sluice_prep_read(sqe, socket, landing, grants[rank].token, 0, 0, 0);
		sqe->peer = grants[rank].peer;
		complete(ring, 4 * KIB);
		check_pattern(memory + 4 * KIB, rank * KIB, 4 * KIB, false);
	}
	DONE(sluice_group_barrier(group));
	for (__u32 rank = 0; own.len && rank < info.members; rank++) {
		if (rank == info.rank)
			continue;
		sluice_prep_revoke(sluice_sqe_get(ring), socket, grants[rank].given, 0, 0);
		complete(ring, 0);
	}
	DONE(sluice_region_unregister(ring, own.region));

	/* One that cannot grant fails the call for all, and leaves the group whole. */
	own.len = info.rank == 2 ? 4 * KIB : 0;
	EQUAL(sluice_group_exchange_grants(group, ring, socket, own, SLUICE_GRANT_READ, grants,
					   sizeof(grants[0])),
	      info.rank == 2 ? -EFAULT : -EREMOTEIO);
	DONE(sluice_group_exchange_grants_start(group, ring, socket, own, SLUICE_GRANT_READ, grants,
						sizeof(grants[0])));
	EQUAL(sluice_group_wait(group, FOREVER), info.rank == 2 ? -EFAULT : -EREMOTEIO);
	sluice_ring_close(ring);
}

static void use_whole_group(int unused)
{
	int descriptors = open_descriptors();
	struct sluice_group_info info;

	(void)unused;
	open_group(-1);
	info = group_info();
	CHECK(info.epoch == 1 && info.members == 5 && info.rank == info.id);
	DONE(sluice_group_barrier(group));
	EQUAL(group_info().rounds, 3);
	EQUAL(sluice_group_get_info(group, &(struct sluice_group_info){}, sizeof(void *)), -EINVAL);
	check_allgather(1);
	EQUAL(group_info().rounds, 6);
	check_allgather(0);
	check_allgather(SHARE);
	check_own_socket();
	check_grants();
	/* Those that are through may leave while the others are still in it. */
	DONE(sluice_group_barrier(group));
	sluice_group_close(group);
	EQUAL(open_descriptors(), descriptors);
}

TEST(group_forms_at_rendezvous, CORE | NEEDS_KEYS)
{
	pid_t members[3];
	int count = server ? 2 : 3;

	group_params.members = 5;
	/* Member 0 is most likely the last to start. */
	if (server)
		meet();
	for (int i = 0; i < count; i++)
		members[i] = start_process(use_whole_group, 0);
	if (client)
		meet();
	while (count--)
		join_child(members[count]);
}

/* Members 1 and 3 are on the client. 3 comes last, and leaves a mark just before it does. */
static void wait_in_barrier(int id)
{
	if (id == 3) {
		sleep_ms(200);
		write_file("/run/group-mark/3", "", 0);
	}
	DONE(sluice_group_barrier(group));
	if (id == 1)
		OK(access("/run/group-mark/3", F_OK));
	check_allgather(16 * KIB);
}

TEST(group_barrier_waits_for_all, SLUICE_ONLY)
{
	RUN("mkdir -m 777 /run/group-mark");
	undo("rm -r /run/group-mark");
	run_members(4, wait_in_barrier);
}

static void find_own_line(int unused)
{
	static const int ports[] = { 18254, 18254, 4100, 18255, 18254 };
	struct sluice_group_info info;

	(void)unused;
	open_group(-1);
	info = group_info();
	EQUAL(info.members, COUNT(ports));
	EQUAL(info.id % 2 == 0, server);
	for (int rank = 0; rank < COUNT(ports); rank++) {
		struct sluice_member member = member_at(rank);

		EQUAL(ntohs(((struct sockaddr_in *)&member.address)->sin_port), ports[rank]);
		EQUAL(member.address.ss_family, rank == 2 || rank == 4 ? AF_INET6 : AF_INET);
	}
	check_allgather(16 * KIB);
	sluice_group_close(group);
}

TEST(group_forms_from_host_file_and_names, SLUICE_ONLY)
{
	static const char hosts[] = "\xef\xbb\xbf# the job\r\nalpha\r\n\r\n  " CLIENT_IP
				    " # two here\r\n"
				    "[fd01::1]:4100\r\nbeta\r\nfd01::1";
	pid_t members[3];
	int count = server ? 3 : 2;

	/* As on Debian, a host knows its own name as a loopback address. */
	undo("sed -i /group-test/d /etc/hosts");
	RUN("printf '%s alpha group-test\\n%s beta group-test\\n' >> /etc/hosts",
	    server ? "127.0.1.1" : SERVER_IP, CLIENT_IP);
	write_file(HOST_FILE, hosts, strlen(hosts));
	group_params.rendezvous = NULL;
	group_params.host_file = HOST_FILE;
	for (int i = 0; i < count; i++)
		members[i] = start_process(find_own_line, 0);
	while (count--)
		join_child(members[count]);

	group_params = (struct sluice_group_params){ .rendezvous = "alpha:4000", .members = 2 };
	open_group(-1);
	EQUAL(group_info().id, client);
	check_allgather(KIB);
	sluice_group_close(group);
}

static void refused(int id, int error, const char *words)
{
	int ret = try_group(id);

	if (ret != -error || group || !strstr(group_why, words))
		FAIL("member %d got %d: %s", id, ret, group_why);
}

TEST(group_names_missing_member, DEBIAN_KERNEL)
{
	static const char hosts[] = SERVER_IP "\n" CLIENT_IP "\n" CLIENT_IP "\n" SERVER_IP ":9000";
	long start = now_ms();

	write_file(HOST_FILE, hosts, strlen(hosts));
	group_params = (struct sluice_group_params){ .host_file = HOST_FILE,
						     .timeout_usecs = 300000 };
	if (client)
		refused(1, ETIMEDOUT, "member 0 at " SERVER_IP ":18254 has not come");
	meet();
	/* The one that would wait longer is told too. */
	group_params.timeout_usecs = server ? 20000000 : 2500000;
	refused(server ? 0 : 1, ETIMEDOUT,
		"member 2 at " CLIENT_IP ":18255 has not come in time, nor have 1 more");
	BETWEEN(now_ms() - start, 2000, 15000);
}

static void check_bad_parameters(void)
{
	struct {
		struct sluice_group_params known;
		__u64 unknown;
	} newer = { group_params, 1 };
	struct sluice_group_params good = group_params;

	EQUAL(sluice_group_open(&group, &newer.known, sizeof(newer), NULL, 0), -E2BIG);
	EQUAL(sluice_group_open(&group, &good, 8, NULL, 0), -EINVAL);
	group_params.flags = 1U << 31;
	refused(1, EINVAL, "parameters");
	group_params = (struct sluice_group_params){ 0 };
	refused(-1, ENOTCONN, "no launcher");
	group_params.rendezvous = MEETING;
	refused(1, EINVAL, "number of members");
	group_params.members = 2;
	refused(0, EADDRNOTAVAIL, "cannot listen on " MEETING);
	group_params.rendezvous = "10.0.0.1";
	refused(1, ENODEV, "no RDMA device");
	write_file(HOST_FILE, SERVER_IP, strlen(SERVER_IP));
	group_params = (struct sluice_group_params){ .host_file = HOST_FILE };
	refused(-1, EADDRNOTAVAIL, "no line of " HOST_FILE);
	refused(1, EINVAL, "has no member 1");
	group_params = good;
}

/* The door shuts on it, after a refusal if it has only the wrong version. */
static void call_as_stranger(const char *bytes, size_t len, bool answered)
{
	int fd = OK(socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE));
	char answer[128];

	OK(connect_to(fd, SERVER_IP, MEETING_PORT));
	OK(send(fd, bytes, len, 0));
	EQUAL(recv(fd, answer, sizeof(answer), 0) > 0, answered);
	close(fd);
}

TEST(group_refuses_strangers, SLUICE_ONLY)
{
	if (client) {
		check_bad_parameters();
		group_params.key = 1;
		refused(1, EACCES, "has another key");
		group_params.key = 0;
		refused(2, EINVAL, "has 2 members");
		group_params.members = 3;
		refused(1, EINVAL, "has 2 members");
		group_params.members = 2;
		call_as_stranger("GET / HTTP/1.0\r\n\r\n", 18, false);
		call_as_stranger("SGRP\x01\0\x01\0\0\0\0\0\0\0\0", 16, true);
		call_as_stranger(pattern(0), 200 * KIB, false);
	}
	open_group(server ? 0 : 1);
	check_allgather(16 * KIB);
	/* Calls that do not match fail, and do not hang. */
	CHECK(server ? sluice_group_barrier(group) :
		       sluice_group_allgather(group, "x", 1, group_why));
	CHECK(group_info().lost_id != SLUICE_NO_MEMBER);
	sluice_group_close(group);
}
