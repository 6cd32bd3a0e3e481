// SPDX-License-Identifier: GPL-2.0-only
/* Addresses that are deleted, lost with their port, or taken over by another host. */
#include <sched.h>

#include "containers.h"
#include "rules.h"
#include "timing.h"

#define MOVING_IP	"10.1.0.50"
#define QUIET_MS	scaled(1000, 1000, 5000)
/* TCP takes a round trip, or a second if its first SYN goes to the old owner. */
#define TAKEOVER_MS	2000

static void add_address(const char *ip)
{
	RUN("ip address add %s/%d dev eth0", ip, strchr(ip, ':') ? 64 : 24);
}

static void delete_address(const char *ip)
{
	RUN("ip address del %s/%d dev eth0", ip, strchr(ip, ':') ? 64 : 24);
}

static void give_server(const char *ip)
{
	reload_afterwards();
	if (!server)
		return;
	undo("ip address flush dev eth0 to %s", ip);
	add_address(ip);
	EVENTUALLY(STATUS_SHOWS("%s", ip));
}

static void check_quiet(int fd)
{
	EQUAL(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, QUIET_MS), 0);
}

/* Whether it is refused or hangs, it must not reach the server's @listener. */
static void check_unreachable(int listener, const char *ip)
{
	if (client) {
		int fd = new_socket(ip, 0);

		set_timeout(fd, SO_SNDTIMEO, QUIET_MS);
		CHECK(connect_to(fd, ip, RULE_PORT));
		close(fd);
	}
	meet();
	if (server)
		EQUAL(events_now(listener), 0);
}

static int pair_on(int listener, const char *ip)
{
	int fd;

	meet();
	fd = server ? OK(accept(listener, NULL, NULL)) : dial(ip, RULE_PORT);
	round_trip(fd);
	return fd;
}

/* The second network is there, so the link could have moved. */
static void check_fencing(const char *ip)
{
	int listener = -1, fd;

	give_server(ip);
	if (server) {
		set_int(listener = new_socket(ip, 0), SOL_SOCKET, SO_REUSEADDR, 1);
		OK(bind_to(listener, ip, RULE_PORT));
		OK(listen(listener, 4));
	}
	fd = pair_on(listener, ip);
	meet();
	if (server)
		delete_address(ip);
	meet();
	send_pattern(fd, 0, 100);
	/* TCP goes on sending from an IPv6 address that has gone. */
	if (server || protocol != IPPROTO_TCP || !strchr(ip, ':'))
		check_quiet(fd);
	check_unreachable(listener, ip);

	/* An address that is only applied anew costs no connection. */
	if (server)
		add_address(ip);
	recv_pattern(fd, 0, 100);
}

TEST(safe_deleted_address_stops_its_connections, TCP_TOO)
{
	set_sysctl("fallback_ms", 20000);
	check_fencing(MOVING_IP);
	check_fencing("fd01::50");
}

/* As when its prefix is changed. */
TEST(safe_address_with_a_second_copy_stays, ANY_FABRIC)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1, fd;
	long interrupted;

	give_server(MOVING_IP);
	fd = pair_on(listener, MOVING_IP);
	interrupted = counter("links_interrupted");
	if (server) {
		RUN("ip address add " MOVING_IP "/25 dev eth0");
		delete_address(MOVING_IP);
		EQUAL(counter("links_interrupted"), interrupted);
	}
	meet();
	round_trip(fd);
	pair_on(listener, MOVING_IP);
}

static void check_lost_with_port(bool server_dials)
{
	int listener = server ? listen_anywhere(RULE_PORT) : -1, fd;

	set_sysctl("links_per_peer", 1);
	give_server(MOVING_IP);
	meet();
	if (server && server_dials) {
		fd = new_socket(MOVING_IP, 0);
		OK(bind_to(fd, MOVING_IP, 0));
		FAILS(connect_to(fd, CLIENT_IP, UNUSED_PORT), ECONNREFUSED);
	}
	fd = pair_on(listener, MOVING_IP);

	port_down(server);
	if (server)
		delete_address(MOVING_IP);
	meet();
	round_trip(fd);
	check_unreachable(listener, MOVING_IP);
	/* By now the client has heard, and dials whoever has the address. */
	check_unreachable(listener, MOVING_IP);
	if (server)
		BETWEEN(counter("opens_no_address"), 0, 1);
	round_trip(fd);

	port_up(server);
	if (server)
		add_address(MOVING_IP);
	pair_on(listener, MOVING_IP);
	round_trip(fd);
}

TEST(safe_lost_address_fails_over_but_takes_nothing_new, ANY_FABRIC)
{
	check_lost_with_port(false);
}

TEST(safe_lost_address_of_the_dialer, DEBIAN_KERNEL)
{
	check_lost_with_port(true);
}

/* The old owner's connection stays open meanwhile, and keeps its link. */
static void check_takeover(int old, int fresh, int fd, int wanted)
{
	long start;

	meet();
	if (client)
		RUN("ip neighbour flush to " MOVING_IP);
	start = now_ms();
	if (server)
		fd = OK(accept(fresh, NULL, NULL));
	else
		OK(connect_to(fd, MOVING_IP, RULE_PORT));
	if (client)
		note("the new owner was reached in %ld ms", now_ms() - start);
	BETWEEN(now_ms() - start, 0, allow_stall(TAKEOVER_MS));
	talk_by(wanted, fd);
	if (server)
		EQUAL(events_now(old), 0);
}

/* The new owner is a namespace that has no RDMA device. */
TEST(safe_address_moves_to_a_host_without_sluice, DEBIAN_KERNEL)
{
	int old = server ? listen_anywhere(RULE_PORT) : -1, fresh = -1;

	give_server(MOVING_IP);
	pair_on(old, MOVING_IP);
	meet();
	undo("ip neighbour flush to " MOVING_IP);
	if (server) {
		delete_address(MOVING_IP);
		OK(unshare(CLONE_NEWNET));
		RUN("nsenter -t 1 -n ip link add taker link eth0 netns %d type macvlan && "
		    "ip address add " MOVING_IP "/24 dev taker && ip link set taker up", getpid());
		fresh = listen_by_tcp(RULE_PORT);
	}
	check_takeover(old, fresh, fallback_socket(MOVING_IP, 0), IPPROTO_TCP);
	/* The namespace ends only some time after the test. */
	if (server)
		RUN("ip link del taker");
}

/* The server's two containers are on one network, and each has a device. */
TEST(safe_address_moves_to_a_host_with_sluice, CONTAINER_TEST)
{
	struct container first, second;
	int old = -1, fresh = -1;

	/* A connection whose peer has gone keeps its container for that long. */
	set_sysctl("timeout_ms", 8000);
	second = first = container_create(0, PLAIN_PARENT);
	if (server) {
		second = container_create(1, PLAIN_PARENT);
		container_enter(&second);
		fresh = listen_anywhere(RULE_PORT);
	}
	container_enter(&first);
	if (server) {
		old = listen_anywhere(RULE_PORT);
		RUN("ip address add " MOVING_IP "/24 dev " CONTAINER_NETDEV);
		EVENTUALLY(STATUS_SHOWS(MOVING_IP));
	}
	pair_on(old, MOVING_IP);
	meet();
	if (server) {
		RUN("ip address del " MOVING_IP "/24 dev " CONTAINER_NETDEV);
		/* So that the client's attempts to resume are all under way. */
		sleep_ms(3000);
		container_enter(&second);
		RUN("ip address add " MOVING_IP "/24 dev " CONTAINER_NETDEV);
	}
	check_takeover(old, fresh, new_socket(MOVING_IP, 0), IPPROTO_SLUICE);
}
