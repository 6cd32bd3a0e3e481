// SPDX-License-Identifier: GPL-2.0-only
/* Making and deleting containers, and checked traffic for them. */
#include <net/if.h>
#include <sched.h>
#include <sys/mount.h>

#include "containers.h"

#define NAMESPACES	"/run/netns/"
#define ARP_IGNORE	"/proc/sys/net/ipv4/conf/all/arp_ignore"
#define GONE_MS		20000
#define TRAFFIC		scaled(128 * KIB, 256 * KIB, 16 * MIB)
#define MESSAGE_SIZE	(16 * KIB)

static int guest_namespace = -1;

static struct container container_numbered(int number)
{
	struct container container;

	snprintf(container.name, sizeof(container.name), "box%d", number);
	snprintf(container.witness, sizeof(container.witness), "witness%d", number);
	return container;
}

static const char *path_of(const struct container *container)
{
	static char path[64];

	snprintf(path, sizeof(path), NAMESPACES "%s", container->name);
	return path;
}

void container_enter(const struct container *container)
{
	int fd = OK(open(path_of(container), O_RDONLY));

	OK(setns(fd, CLONE_NEWNET));
	close(fd);
}

void container_leave(void)
{
	OK(setns(guest_namespace, CLONE_NEWNET));
}

void container_delete(const struct container *container)
{
	RUN("ip netns del %s", container->name);
}

bool container_is_gone(const struct container *container)
{
	char device[64];

	snprintf(device, sizeof(device), "/sys/class/infiniband/%s", container->name);
	return !if_nametoindex(container->witness) && access(device, F_OK);
}

/* The next test needs the names. */
static int clean_up(const char *number)
{
	struct container container = container_numbered(atoi(number));
	long deadline = now_ms() + GONE_MS;

	if (!umount2(path_of(&container), MNT_DETACH))
		unlink(path_of(&container));
	while (!container_is_gone(&container) && now_ms() < deadline)
		sleep_ms(10);
	return !container_is_gone(&container);
}

struct container container_create(int number, const char *parent)
{
	struct container container = container_numbered(number);
	int guest = server ? 1 : 2;

	if (guest_namespace < 0) {
		guest_namespace = OK(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
		/* Or the guest would answer for the container, whose addresses it has too. */
		write_afterwards(ARP_IGNORE, "0");
		write_text(ARP_IGNORE, "1");
	}
	undo_call(clean_up, "%d is the container that stays", number);
	RUN("ip -batch - << END\nnetns add %1$s\n"
	    "link add " CONTAINER_NETDEV " link %2$s netns %1$s type macvlan mode bridge\n"
	    "link add %3$s type veth peer name witness netns %1$s\nEND",
	    container.name, parent, container.witness);

	container_enter(&container);
	/* rdma_cm finds no IPv6 neighbour without a link-local address to ask from. */
	RUN("ip -batch - << END\nlink set lo up\n"
	    "link set " CONTAINER_NETDEV " addrgenmode none\nlink set " CONTAINER_NETDEV " up\n"
	    "address add 10.%1$d.0.%2$d/24 dev " CONTAINER_NETDEV "\n"
	    "address add fd0%1$d::%2$d/64 dev " CONTAINER_NETDEV " nodad\n"
	    "address add fe80::%1$d:%2$d/64 dev " CONTAINER_NETDEV " nodad\nEND",
	    number + 1, guest);
	RUN("rdma link add %s type rxe netdev " CONTAINER_NETDEV, container.name);
	container_leave();
	return container;
}

static void carry_streams(void)
{
	int v4 = pair(), v6 = pair_at("fd01::1");

	transfer_both_ways(v4, TRAFFIC / 2, 64 * KIB);
	transfer_both_ways(v6, TRAFFIC / 2, 64 * KIB);
}

static void trade_messages(int fd, const struct address *to)
{
	for (long i = 0; i < TRAFFIC / 2 / MESSAGE_SIZE; i++) {
		SEND(fd, to, 2 * i + server, MESSAGE_SIZE);
		RECV(fd, 2 * i + client, MESSAGE_SIZE);
	}
}

static void carry_messages(void)
{
	on_both_kinds(trade_messages);
}

/* The data of both READ and WRITE arrives in @to. */
static void carry_access(int op)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	long len = TRAFFIC < MIB ? TRAFFIC : MIB, moved = 0;
	struct sluice_span from = ring_pages(ring, len), to = ring_pages(ring, len);
	struct sluice_token token = ring_share(ring, &end, op == SLUICE_OP_READ ? from : to,
					       ALL_RIGHTS);

	for (int i = 0; moved < TRAFFIC; i++, moved += len) {
		write_payload(span_memory(ring, from), 2 * i + server, len);
		meet();
		GIVES(ring, op == SLUICE_OP_READ ? ring_read(ring, &end, to, token, 0, 0) :
						   ring_write(ring, &end, from, token, 0, 0), len);
		meet();
		span_verify(ring, to, 2 * i + client, 0);
	}
}

static void carry_reads(void)
{
	carry_access(SLUICE_OP_READ);
}

static void carry_writes(void)
{
	carry_access(SLUICE_OP_WRITE);
}

void container_check_traffic(const struct container *container)
{
	static const struct {
		const char *name;
		void (*carry)(void);
	} kinds[] = {
		{ "streams", carry_streams }, { "messages", carry_messages },
		{ "READs", carry_reads }, { "WRITEs", carry_writes },
	};
	long before = rxe_counter(container->name, "rcvd_bytes"), after;

	for (int i = 0; i < COUNT(kinds); i++, before = after) {
		meet();
		kinds[i].carry();
		after = rxe_counter(container->name, "rcvd_bytes");
		if (after - before < TRAFFIC)
			FAIL("%s received only %ld bytes for %ld of %s", container->name,
			     after - before, TRAFFIC, kinds[i].name);
	}
}
