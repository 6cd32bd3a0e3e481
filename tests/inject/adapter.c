// SPDX-License-Identifier: GPL-2.0-only
/*
 * Faults that only an adapter or its fabric would show. debugfs has these files in sluice_inject:
 *
 * addr_misses	so many address resolutions time out, as when the RDMA core misses an ARP reply
 * route_errors	so many route resolutions fail, as under a slow subnet manager
 * skip_syncs	while set, no received packet is synced for the CPU
 */
#include <linux/debugfs.h>
#include <linux/delay.h>

#include "inject.h"

static atomic_t sluice_addr_misses, sluice_route_errors;
bool sluice_skip_syncs;

/* A request that times out leaves its id bound, and with its destination set. */
int sluice_adapter_resolve_addr(struct rdma_cm_id *id, struct sockaddr *local,
				const struct sockaddr *remote, unsigned long timeout_ms)
{
	struct rdma_cm_event event = { .event = RDMA_CM_EVENT_ADDR_ERROR, .status = -ETIMEDOUT };
	int err;

	if (atomic_dec_if_positive(&sluice_addr_misses) < 0)
		return rdma_resolve_addr(id, local, remote, timeout_ms);
	err = id->device ? 0 : rdma_bind_addr(id, local);
	if (err)
		return err;
	memcpy(&id->route.addr.dst_addr, remote, rdma_addr_size(remote));
	msleep(timeout_ms);
	return id->event_handler(id, &event);
}

/* The SA client either refuses a query at once, or reports its timeout in an event. */
int sluice_adapter_resolve_route(struct rdma_cm_id *id, unsigned long timeout_ms)
{
	struct rdma_cm_event event = { .event = RDMA_CM_EVENT_ROUTE_ERROR, .status = -ETIMEDOUT };
	int left = atomic_dec_if_positive(&sluice_route_errors);

	if (left < 0)
		return rdma_resolve_route(id, timeout_ms);
	return left % 2 ? -EAGAIN : id->event_handler(id, &event);
}

void sluice_adapter_init(struct dentry *folder)
{
	debugfs_create_atomic_t("addr_misses", 0600, folder, &sluice_addr_misses);
	debugfs_create_atomic_t("route_errors", 0600, folder, &sluice_route_errors);
	debugfs_create_bool("skip_syncs", 0600, folder, &sluice_skip_syncs);
}
