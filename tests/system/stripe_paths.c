// SPDX-License-Identifier: GPL-2.0-only
/* Which paths get stripes: the settings, the host's rules, and the ports. */
#include <linux/ethtool.h>
#include <net/if.h>

#include "stripes.h"

#define PATH_TEST	(ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS)
#define PREFIXES	"/proc/sys/net/sluice/allowed_prefixes"
/* Several times as long as a stripe takes to carry its first bytes. */
#define WATCH_MS	1000

static void check_not_striped(struct bulk *bulk)
{
	long until = now_ms() + WATCH_MS;

	do {
		EQUAL(bulk_run(bulk, BY_READ), 0);
		EQUAL(bulk_run(bulk, BY_WRITE), 0);
	} while (({ bool early = now_ms() < until; exchange(early) | early; }));
}

static void await_no_stripe(struct bulk *bulk)
{
	EVENTUALLY(!bulk_run(bulk, BY_READ) &&
		   ({ int paths = paths_connected(bulk); exchange(paths) + paths; }) == 1);
}

static struct bulk fresh_bulk(void)
{
	reload_module("");
	meet();
	return bulk_open(STRIPE_MIN);
}

static void check_setting(const char *name)
{
	struct bulk bulk = fresh_bulk();

	for (int at_server = 0; at_server < 2; at_server++) {
		bulk_await_stripe(&bulk);
		set_sysctl(name, server != at_server);
		meet();
		await_no_stripe(&bulk);
		check_not_striped(&bulk);
		set_sysctl(name, 1);
	}
}

TEST(stripe_setting_turns_it_off_at_either_end, PATH_TEST)
{
	check_setting("striping");
}

TEST(stripe_needs_failover_at_both_ends, PATH_TEST)
{
	check_setting("failover");
}

TEST(stripe_keeps_to_allowed_prefixes, PATH_TEST)
{
	struct bulk bulk = fresh_bulk();

	write_afterwards(PREFIXES, "\n");
	for (int at_server = 0; at_server < 2; at_server++) {
		bulk_await_stripe(&bulk);
		write_text(PREFIXES, server == at_server ? "10.1.0.0/16\n" : "\n");
		meet();
		await_no_stripe(&bulk);
		check_not_striped(&bulk);
		write_text(PREFIXES, "\n");
	}
}

TEST(stripe_spares_short_transfers, PATH_TEST)
{
	struct bulk bulk = bulk_open(STRIPE_MIN);

	bulk_await_stripe(&bulk);
	bulk.memory.len--;
	check_not_striped(&bulk);
}

TEST(stripe_spares_bound_sockets, PATH_TEST)
{
	int listener = server ? message_listener(SERVER_IP, 1) : -1, fd;
	int port = exchange(server ? local_port(listener) : 0);
	struct ring *ring = ring_new();
	struct bulk bulk;

	fd = server ? OK(accept(listener, NULL, NULL)) : message_socket(SERVER_IP);
	if (client) {
		OK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", 4));
		OK(connect_to(fd, SERVER_IP, port));
	}
	bulk = bulk_on(ring, ring_attach(ring, fd, 0), ring_pages(ring, STRIPE_MIN));
	check_not_striped(&bulk);
}

/* rxe reports its interface's speed, which virtio lets a guest set. @text has the name first. */
static int set_speed(const char *text)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	struct ifreq request = { .ifr_data = (void *)&settings };
	int fd = OK(socket(AF_INET, SOCK_DGRAM, 0)), speed, err;

	EQUAL(sscanf(text, "%15s %d", request.ifr_name, &speed), 2);
	OK(ioctl(fd, SIOCETHTOOL, &request));
	settings.cmd = ETHTOOL_SSET;
	ethtool_cmd_speed_set(&settings, speed);
	err = ioctl(fd, SIOCETHTOOL, &request);
	close(fd);
	return err;
}

TEST(stripe_spares_a_management_network, PATH_TEST)
{
	struct bulk bulk;

	reload_afterwards();
	undo_call(set_speed, "eth0 %d", SPEED_UNKNOWN);
	undo_call(set_speed, "eth1 %d", SPEED_UNKNOWN);
	OK(set_speed("eth0 100000"));
	/* The client's port is slow, then the server's, and then neither. */
	for (int round = 0; round < 3; round++) {
		OK(set_speed(round == (server ? 1 : 0) ? "eth1 10000" : "eth1 40000"));
		bulk = fresh_bulk();
		if (round < 2)
			check_not_striped(&bulk);
		else
			bulk_await_stripe(&bulk);
		meet();
		close(bulk.end.fd);
		ring_close(bulk.ring);
	}
}

TEST(stripe_spares_a_vlan_of_the_same_port, PATH_TEST)
{
	char ip[16];
	struct bulk bulk;

	snprintf(ip, sizeof(ip), "10.5.0.%d", server ? 1 : 2);
	reload_module("");
	undo("ip link del eth0.5");
	RUN("ip link add eth0.5 link eth0 type vlan id 5 && ip address add %s/24 dev eth0.5 && "
	    "ip link set eth0.5 up", ip);
	EVENTUALLY(!strcmp(address_entry(ip).device, "rxe0"));
	meet();
	bulk = bulk_open(STRIPE_MIN);
	bulk_await_stripe(&bulk);
	if (client) {
		EQUAL(paths_connected(&bulk), 2);
		CHECK(!path_entry(&bulk, 4).link);
	}
	meet();
}

/* The filter stands for a switch whose MTU is too small. */
TEST(stripe_spares_a_path_that_drops_full_packets, PATH_TEST)
{
	struct bulk bulk;

	undo("nft delete table inet mtu");
	RUN("nft 'table inet mtu { chain in { type filter hook input priority 0; "
	    "iifname eth1 meta length > 1000 drop; }; }'");
	bulk = fresh_bulk();
	check_not_striped(&bulk);
	if (client)
		CHECK(path_entry(&bulk, 1).error);
	meet();
}
