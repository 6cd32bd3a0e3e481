// SPDX-License-Identifier: GPL-2.0-only
/*
 * A container whose macvlan lies over an interface that has an rxe device too.
 *
 * Both devices then have the container's addresses. rdma_cm binds an address to the oldest
 * device that has it, but rxe gives a packet to the device of the interface that it arrived
 * on. So the container's device must be the older.
 */
#include "containers.h"

#define BUSY_PARENT	"eth1"
#define PARENT_DEVICE	"rxe1"

static bool listens_through(const char *device)
{
	struct sluice_address_entry *entries;
	int count, there = 0;

	entries = list_state(SLUICE_LIST_ADDRESSES, sizeof(*entries), &count);
	for (int i = 0; i < count; i++)
		there += !entries[i].error && !strcmp(entries[i].device, device);
	free(entries);
	return count && there == count;
}

/* The doctor needs the container's own /sys. */
static void examine(const struct container *container, int wanted, const char *finding)
{
	int status;
	const char *said = shell_output(&status, "ip netns exec %s sluice doctor", container->name);

	if (status != wanted || !count_lines(said, "^%s", finding) || strstr(said, "is down"))
		FAIL("status %d, and no '%s' in: %s", status, finding, said);
}

TEST(container_macvlan_needs_the_older_device, CONTAINER_TEST)
{
	struct container container;
	int port, listener;

	/* Later tests get no link that has lost its device. */
	reload_afterwards();
	container = container_create(0, BUSY_PARENT);
	container_enter(&container);
	listener = serve(SERVER_IP, 1, &port);
	EVENTUALLY(listens_through(PARENT_DEVICE));
	if (client)
		FAILS(connect_to(new_socket(SERVER_IP, 0), SERVER_IP, port), EPROTONOSUPPORT);
	examine(&container, 1, "problem *address *10.1.0.[12] is bound to " PARENT_DEVICE);
	meet();

	container_leave();
	undo("rdma link show " PARENT_DEVICE "/1 > /dev/null || "
	     "rdma link add " PARENT_DEVICE " type rxe netdev " BUSY_PARENT);
	RUN("rdma link del " PARENT_DEVICE);
	RUN("rdma link add " PARENT_DEVICE " type rxe netdev " BUSY_PARENT);
	container_enter(&container);
	EVENTUALLY(listens_through(container.name));
	examine(&container, 0, "ok *address .* 10.1.0.[12], by box0");
	meet();
	round_trip(server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port));
	container_check_traffic(&container);
}
