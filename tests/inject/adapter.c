// SPDX-License-Identifier: GPL-2.0-only
/*
 * Faults that only an adapter or its fabric would show. debugfs has two files in sluice_inject:
 *
 * route_errors	so many route resolutions fail, as under a slow subnet manager
 * skip_syncs	while set, no received packet is synced for the CPU
 */
#include <linux/debugfs.h>

#include "inject.h"

static atomic_t sluice_route_errors;
bool sluice_skip_syncs;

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
	debugfs_create_atomic_t("route_errors", 0600, folder, &sluice_route_errors);
	debugfs_create_bool("skip_syncs", 0600, folder, &sluice_skip_syncs);
}
