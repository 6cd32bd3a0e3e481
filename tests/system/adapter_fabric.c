// SPDX-License-Identifier: GPL-2.0-only
/* Real fabrics and drivers: traffic classes, ports, bonds, subnet managers, and refused SRQs. */
#include "adapters.h"
#include "fault_inject.h"
#include "timing.h"

#define CLASSES		"/proc/sys/net/sluice/traffic_classes"
#define BOND_IP		"10.9.0.1"

/* Connects with a TOS byte, and checks the class that both devices were given for the new link. */
static void check_class(const char *ip, int tos, int wanted, bool new_link)
{
	int port, listener = serve(ip, 1, &port), fd, links = links_established();

	meet();
	fd = server ? OK(accept(listener, NULL, NULL)) : new_socket(ip, 0);
	if (client) {
		if (strchr(ip, ':'))
			set_int(fd, SOL_IPV6, IPV6_TCLASS, tos);
		else
			set_int(fd, SOL_IP, IP_TOS, tos);
		OK(connect_to(fd, ip, port));
	}
	round_trip(fd);
	EQUAL(link_of(fd).traffic_class, wanted);
	EQUAL(links_established() - links, new_link);
	if (new_link)
		EQUAL(strict_counter("traffic_class"), wanted);
}

TEST(adapter_traffic_class_is_chosen_at_connect, ON_ADAPTER)
{
	const char *findings;

	use_adapter("mlx5", "");
	write_text("/proc/sys/net/sluice/links_per_peer", "1");
	write_text("/proc/sys/net/sluice/traffic_class", "106");
	write_text(CLASSES, " 0x88,  162 106\r\n");
	CHECK(!strcmp(read_text(CLASSES), "106,136,162\n"));
	CHECK(shell("echo 256 > " CLASSES " 2> /dev/null"));
	CHECK(!strcmp(read_text(CLASSES), "106,136,162\n"));

	check_class(SERVER_IP, 0, 106, true);
	/* OpenSSH's mark for bulk transfers is not listed. */
	check_class(SERVER_IP, 0x20, 106, false);
	check_class(SERVER_IP, 104, 106, false);
	check_class(SERVER_IP, 136, 136, true);
	/* A stream cannot set the ECN bits, so only the DSCP has to match. */
	check_class("fd01::1", 160, 162, true);

	findings = shell_output(NULL, "sluice doctor");
	EQUAL(count_lines(findings, "new links get class 106 (DSCP 26)"), 1);
	EQUAL(count_lines(findings, "class 1.. (DSCP ..) is in force on 1 link$"), 3);
}

TEST(adapter_ack_timeout_is_a_setting, ON_ADAPTER)
{
	use_adapter("mlx5", "");
	write_text("/proc/sys/net/sluice/ack_timeout_ms", "1000");
	round_trip(pair());
	/* 4.096 us << 18 is 1,074 ms. */
	EQUAL(strict_counter("ack_timeout"), 18);
}

TEST(adapter_refused_srq_gives_plain_queues, ON_ADAPTER)
{
	use_adapter("refused_srq", "");
	CHECK(!(address_entry(OWN_IP).flags & SLUICE_ADDRESS_SRQ));
	transfer_both_ways(pair(), 200 * KIB, 64 * KIB);
}

TEST(adapter_missed_arp_reply_costs_little, ANY_FABRIC | DEBUG_KERNEL)
{
	long start;

	reload_module("");
	write_text(INJECT_FOLDER "addr_misses", "3");
	meet();
	start = now_ms();
	round_trip(pair());
	BETWEEN(now_ms() - start, 0, allow_stall(2900));
	EQUAL(read_number(INJECT_FOLDER "addr_misses"), 0);
}

/* Both the HELLO and the QUERY meet a slow subnet manager. */
TEST(adapter_route_errors_are_retried, ANY_FABRIC | DEBUG_KERNEL)
{
	reload_module("");
	write_text(INJECT_FOLDER "route_errors", "2");
	meet();
	round_trip(pair());
	EQUAL(read_number(INJECT_FOLDER "route_errors"), 0);
}

/* An idle link with so long a timeout sends no keepalive for 15 s. */
TEST(adapter_dead_port_moves_links_at_once, ANY_FABRIC)
{
	int fd;

	reload_module("");
	reload_afterwards();
	set_sysctl("timeout_ms", 600000);
	meet();
	fd = pair();
	round_trip(fd);
	EVENTUALLY(!ioctl_int(fd, SIOCOUTQ));
	meet();
	port_down(client);
	EVENTUALLY(links_run_on(1));
	if (client)
		EQUAL(link_of(fd).error, ENOLINK);
	round_trip(fd);
	port_up(client);
}

/* rxe cannot carry a bond's packets, so this test only watches the listener. */
TEST(adapter_listener_follows_a_bond, ANY_FABRIC | DEBIAN_KERNEL | LOCALHOST)
{
	if (client)
		return;
	undo("for i in bond9 slave0 slave1; do ip link del $i; done");
	undo("rdma link del bonded0 && rdma link del bonded1");
	RUN("modprobe bonding max_bonds=0 && ip link add bond9 type bond mode active-backup && "
	    "for i in 0 1; do ip link add slave$i type dummy && ip link set slave$i master bond9 && "
	    "rdma link add bonded$i type rxe netdev slave$i; done && ip link set bond9 up && "
	    "ip link set bond9 type bond active_slave slave0 && "
	    "ip address add " BOND_IP "/24 dev bond9");
	EVENTUALLY(!strcmp(address_entry(BOND_IP).device, "bonded0"));
	RUN("ip link set bond9 type bond active_slave slave1");
	EVENTUALLY(!strcmp(address_entry(BOND_IP).device, "bonded1"));
}

/* Tests the instrument: the bounced device must turn a missing sync into a failure. */
TEST(adapter_missing_sync_is_noticed, ON_ADAPTER | DEBUG_KERNEL)
{
	char byte;
	int fd;

	use_adapter("bounced", "");
	fd = pair();
	round_trip(fd);
	if (server)
		write_text(INJECT_FOLDER "skip_syncs", "1");
	meet();
	if (client)
		send(fd, "x", 1, MSG_NOSIGNAL);
	else
		FAILS(recv(fd, &byte, 1, 0), EPROTO);
}
