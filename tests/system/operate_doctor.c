// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor. Where a test can, it runs the commands that it gives, and asks again. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "harness.h"

#define PEER_IP	(server ? CLIENT_IP : SERVER_IP)

static char said[8192];

/* @line is a pattern for one finding. */
static void examine(const char *command, int wanted, const char *line)
{
	int status;

	snprintf(said, sizeof(said), "%s", shell_output(&status, "%s", command));
	if (status != wanted || !count_lines(said, "^%s", line))
		FAIL("status %d, and no '%s' in: %s", status, line, said);
}

/* Runs all the commands that it last gave. */
static void take_advice(void)
{
	int commands = 0;

	for (char *line = strstr(said, "  $ "); line; line = strstr(line + 1, "  $ "), commands++)
		RUN("sudo() { \"$@\"; }; { %.*s\n} > /dev/null", (int)strcspn(line + 4, "\n"),
		    line + 4);
	CHECK(commands);
}

TEST(operate_doctor_finds_nothing, ANY_FABRIC | CORE | NEEDS_KEYS)
{
	char command[64];

	become(NOBODY);
	snprintf(command, sizeof(command), "sluice doctor %s", PEER_IP);
	examine(command, 0, "ok *path .* answers in .* on eth0");
	CHECK(count_lines(said, "^ok *port *rxe1/1 is active, on eth1"));
	CHECK(count_lines(said, "^ok *address .* 10.2.0.[12], by rxe1"));
	EQUAL(count_lines(said, "^ok"), count_lines(said, "."));
	RUN("sluice doctor --json | jq -e '[.[].check] | unique == "
	    "[\"address\", \"class\", \"memlock\", \"module\", \"permissions\", \"port\"]' "
	    "> /dev/null");
}

TEST(operate_doctor_mends_module, DEBIAN_KERNEL)
{
	reload_module(NULL);
	examine("sluice doctor " SERVER_IP, 3, "problem *module *it is installed, but not loaded");
	CHECK(count_lines(said, "^warning *path .* was not tried"));
	examine("sluice doctor", 3, "ok *port");
	if (server)
		take_advice();
	meet();
	if (server)
		examine("sluice doctor " CLIENT_IP, 1, " *$ sudo modprobe sluice .*# there");
	meet();
	if (client)
		take_advice();
	examine("sluice doctor", 0, "ok *module");
}

TEST(operate_doctor_mends_permissions, DEBIAN_KERNEL)
{
	const char *doctor = "setpriv --reuid nobody sluice doctor";

	undo("chmod 666 " SLUICE_DEVICE_PATH);
	OK(chmod(SLUICE_DEVICE_PATH, 0600));
	examine(doctor, 1, "problem *permissions *this user may not open");
	take_advice();
	examine(doctor, 0, "ok *permissions");

	/* A node of our own making would not go with the module. */
	OK(rename(SLUICE_DEVICE_PATH, SLUICE_DEVICE_PATH ".away"));
	undo("mv " SLUICE_DEVICE_PATH ".away " SLUICE_DEVICE_PATH);
	examine(doctor, 1, "problem *permissions .* is missing");
	take_advice();
	examine(doctor, 0, "ok *permissions");
}

TEST(operate_doctor_warns_of_memlock, DEBIAN_KERNEL)
{
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 8 * MIB }));
	examine("sluice doctor", 0, "warning *memlock *regions may pin 64.0 KiB");
	CHECK(strstr(said, "$ ulimit -Sl $(ulimit -Hl)\n"));
	examine("ulimit -Sl $(ulimit -Hl); sluice doctor", 0, "ok *memlock *regions may pin 8.0 MiB");
	examine("ulimit -l 64; sluice doctor", 0, " *$ echo 'root - memlock unlimited'");
}

TEST(operate_doctor_mends_ports, DEBIAN_KERNEL)
{
	RUN("ip link add spare type veth peer other && ip link set other up");
	undo("ip link del spare");
	RUN("rdma link add rxe9 type rxe netdev spare");
	undo("rdma link del rxe9");
	examine("sluice doctor", 0, "warning *port *rxe9/1: its interface spare is down");
	take_advice();
	EVENTUALLY(strstr(read_text("/sys/class/infiniband/rxe9/ports/1/state"), "ACTIVE"));
	examine("sluice doctor", 0, " *$ sudo ip address add ADDRESS/LENGTH dev spare");
	RUN("ip address add 10.9.0.1/24 dev spare");
	EVENTUALLY(STATUS_SHOWS("rxe9 .* 10.9.0.1 "));
	examine("sluice doctor", 0, "ok *address .* 10.9.0.1, by rxe9");
	RUN("ip link set other down");
	EVENTUALLY(strstr(read_text("/sys/class/infiniband/rxe9/ports/1/state"), "DOWN"));
	examine("sluice doctor", 0, "warning *port *rxe9/1 has no link");
}

TEST(operate_doctor_gives_rxe, DEBIAN_KERNEL | LOCALHOST)
{
	reload_afterwards();
	undo("rdma link del rxe_eth0; rdma link add rxe0 type rxe netdev eth0 && "
	     "rdma link add rxe1 type rxe netdev eth1");
	RUN("rdma link del rxe0 && rdma link del rxe1");
	examine("sluice doctor", 1, "problem *device *there is no RDMA device");
	take_advice();
	EVENTUALLY(STATUS_SHOWS("rxe_eth0 .* 10.1.0.[12] "));
	meet();
	if (client)
		examine("sluice doctor " SERVER_IP, 0, "ok *path");
	meet();
}

TEST(operate_doctor_explains_paths, DEBIAN_KERNEL)
{
	const char *prefixes = "/proc/sys/net/sluice/allowed_prefixes";

	if (server)
		return;
	examine("sluice doctor 10.0.0.1", 1, "problem *path .* leaves by eth2, which has no RDMA");
	CHECK(strstr(said, "type rxe netdev eth2\n"));
	examine("sluice doctor 192.0.2.1", 1, " *$ sudo ip route add 192.0.2.1 ");
	examine("sluice doctor -t 0.5 " ABSENT_IP, 1, "problem *path *" ABSENT_IP);
	examine("sluice doctor -6 " SERVER_IP, 1, "problem *path *" SERVER_IP ": Address family");

	write_afterwards(prefixes, "\n");
	write_text(prefixes, "10.7.0.0/16");
	examine("sluice doctor 10.2.0.1", 1, "problem *path");
	take_advice();
	examine("sluice doctor 10.2.0.1", 0, "ok *path");
	CHECK(strstr(read_text(prefixes), "10.7.0.0/16"));
}

/* On this kernel, rxe fails its management queue pair if that sends while the interface is down. */
TEST(operate_doctor_names_a_failed_management_queue_pair, DEBIAN_KERNEL | STRICT_DEVICE | LOCALHOST)
{
	reload_afterwards();
	undo("ip link set eth0 up; rdma link del rxe0; for net in fd01 fe80; do ip address replace "
	     "$net::$GUEST/64 dev eth0; done; rdma link add rxe0 type rxe netdev eth0");
	close(pair());
	if (client) {
		RUN("ip link set eth0 down");
		EVENTUALLY(!shell("rdma resource show qp link rxe0/1 type GSI | grep -q ERR"));
		RUN("ip link set eth0 up");
		EVENTUALLY(!shell("rdma link show rxe0/1 | grep -q ACTIVE"));
		examine("sluice doctor --timeout 1 " SERVER_IP, 1, "problem *port .*management queue");
		CHECK(!strstr(said, "firewall"));
		examine("sluice doctor", 1, " *$ sudo rdma link del rxe0");
		take_advice();
		EVENTUALLY(!shell("sluice doctor " SERVER_IP " > /dev/null"));
	}
	meet();
}
