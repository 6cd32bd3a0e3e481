/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Containers: network namespaces that have an interface and an rxe device of their own.
 * Container 0 has the IP addresses of its guest's eth0, and container 1 those of eth1. So the
 * other helpers work inside them, and any mix-up with the guest shows. The harness looks only
 * at the guest's own devices, so these tests need LOCALHOST.
 */
#ifndef SLUICE_TEST_CONTAINERS_H
#define SLUICE_TEST_CONTAINERS_H

#include "outages.h"

#define CONTAINER_TEST	(LATEST_KERNEL | LOCALHOST | ANY_FABRIC)
/* The guest's interface that has no RDMA device. */
#define PLAIN_PARENT	"eth2"
/* In each container, the interface under its RDMA device. The guest has one of that name too. */
#define CONTAINER_NETDEV "eth1"

struct container {
	char name[16];		/* of its namespace, and of its RDMA device */
	char witness[16];	/* an interface of the guest that goes with the namespace */
};

/* Its interface is a macvlan over @parent. It is deleted when the test ends, if not before. */
struct container container_create(int number, const char *parent);
/* The calling thread moves there. */
void container_enter(const struct container *container);
void container_leave(void);
/* Only drops the name, as `ip netns del` does, and so leaves the rest to the kernel. */
void container_delete(const struct container *container);
/* Whether its namespace and its RDMA device both are. */
bool container_is_gone(const struct container *container);

/* Both guests call it, each in its container. Every kind of traffic must cross the device. */
void container_check_traffic(const struct container *container);

#endif /* SLUICE_TEST_CONTAINERS_H */
