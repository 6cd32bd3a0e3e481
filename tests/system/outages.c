// SPDX-License-Identifier: GPL-2.0-only
/* Outages of the guests' networks and devices, and what shows their effects. */
#include "outages.h"

#define PRIMARY_DELAY_MS	10000

long draw_size(unsigned int *seed, long max)
{
	long limit = max >> rand_r(seed) % 10;

	return 1 + rand_r(seed) % (limit ?: 1);
}

void path_prepare(int path)
{
	/* netem keeps a rate that a change does not name. */
	undo("tc qdisc change dev eth%d root netem limit 10000 rate 0", path);
}

void path_shape(int path, const char *netem)
{
	RUN("tc qdisc change dev eth%d root netem limit 10000 %s", path, netem);
}

static void set_cable(bool plugged)
{
	char path[64];

	snprintf(path, sizeof(path), "%s/guest%d.unplugged", getenv("SHARED"), server ? 1 : 2);
	if (plugged)
		unlink(path);
	else
		close(OK(creat(path, 0644)));
	EVENTUALLY(!strcmp(read_text("/sys/class/net/eth0/operstate"), "up\n") == plugged);
}

static int raise_port(const char *unused)
{
	int guest = server ? 1 : 2;

	(void)unused;
	if (!uses_siw()) {
		set_cable(true);
		return 0;
	}
	/* An interface that goes down loses its IPv6 addresses. */
	return shell("ip -batch - << END\nlink set eth0 up\n"
		     "address replace fd01::%d/64 dev eth0\n"
		     "address replace fe80::%d/64 dev eth0\nEND", guest, guest);
}

static const char *driver(void)
{
	return uses_siw() ? "siw" : "rxe";
}

static bool listens_on(const char *ip)
{
	struct address wanted = address(ip, 0);
	struct sluice_address_entry *entries;
	bool found = false;
	int count;

	entries = list_state(SLUICE_LIST_ADDRESSES, sizeof(*entries), &count);
	for (int i = 0; i < count; i++)
		found |= !entries[i].error && !memcmp(&entries[i].address, &wanted.v6.sin6_addr,
						      sizeof(entries[i].address));
	free(entries);
	return found;
}

static void await_listeners(void)
{
	EVENTUALLY(listens_on(server ? "::ffff:" SERVER_IP : "::ffff:" CLIENT_IP) &&
		   listens_on(server ? "fd01::1" : "fd01::2"));
}

/*
 * rxe never connects again, for anybody, once its interface has been taken down, or has
 * refused a packet of its management queue pair. An interface refuses them while its
 * carrier changes, but only packets for a neighbour that it knows get that far.
 */
void port_down(bool ours)
{
	static bool prepared, lowered;

	if (!prepared)
		path_prepare(0);
	prepared = true;
	if (!uses_siw())
		path_cut(0);
	meet();
	if (ours && !lowered)
		undo_call(raise_port, "raising eth0");
	lowered |= ours;
	if (ours && uses_siw()) {
		RUN("ip link set eth0 down");
	} else if (ours) {
		RUN("ip neighbour flush dev eth0 nud all");
		set_cable(false);
	}
	meet();
}

void port_up(bool ours)
{
	meet();
	if (ours) {
		EQUAL(raise_port(NULL), 0);
		await_listeners();
		path_mend(0);
	}
	meet();
	if (!ours)
		path_mend(0);
	meet();
}

static int restore_device(const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s", name);
	return access(path, F_OK) && shell("rdma link add %s type %s netdev eth0", name, driver());
}

long device_remove(void)
{
	static bool before;
	long start = now_ms();

	if (!before)
		undo_call(restore_device, "%s0", driver());
	before = true;
	RUN("rdma link del %s0", driver());
	return now_ms() - start;
}

void device_add(void)
{
	RUN("rdma link add %s0 type %s netdev eth0", driver(), driver());
	await_listeners();
}

static bool is_address_of(const struct sluice_ip *ip, int path, int guest)
{
	char text[INET6_ADDRSTRLEN], v4[32], v6[32];

	inet_ntop(AF_INET6, ip, text, sizeof(text));
	snprintf(v4, sizeof(v4), "::ffff:10.%d.0.%d", path + 1, guest);
	snprintf(v6, sizeof(v6), "fd0%d::%d", path + 1, guest);
	return !strcmp(text, v4) || !strcmp(text, v6);
}

static bool runs_on(const struct sluice_link_entry *link, int path)
{
	int own = server ? 1 : 2, other = 3 - own;
	char device[16];

	snprintf(device, sizeof(device), "%s%d", driver(), path);
	return link->state == SLUICE_LINK_UP && !strcmp(link->device, device) &&
	       is_address_of(&link->local, 0, own) && is_address_of(&link->remote, 0, other) &&
	       is_address_of(&link->via_local, path, own) &&
	       is_address_of(&link->via_remote, path, other);
}

bool links_run_on(int path)
{
	struct sluice_link_entry *links;
	int count, used = 0, there = 0;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++) {
		used += links[i].channels > 0;
		there += links[i].channels > 0 && runs_on(&links[i], path);
	}
	free(links);
	return used && there == used;
}

/* A link tries only every so often, and the usual patience is for the move itself. */
void await_primary_paths(void)
{
	const long tried_by = now_ms() + PRIMARY_DELAY_MS;

	while (now_ms() < tried_by && !links_run_on(0))
		sleep_ms(50);
	EVENTUALLY(links_run_on(0));
}

long channels_on_links(void)
{
	struct sluice_link_entry *links;
	long sum = 0;
	int count;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		sum += links[i].state == SLUICE_LINK_FAILED ? 0 : links[i].channels;
	free(links);
	return sum;
}

long pinned_pages(void)
{
	/* Or each CPU's latest changes would be missing. */
	write_text("/proc/sys/vm/stat_refresh", "1");
	return read_field("/proc/vmstat", "nr_foll_pin_acquired") -
	       read_field("/proc/vmstat", "nr_foll_pin_released");
}
