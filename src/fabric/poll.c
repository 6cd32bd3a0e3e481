// SPDX-License-Identifier: GPL-2.0-only
/* Busy polling: running a lane's completions from a task that waits for them. */
#include "internal.h"

/* Lanes by number, under RCU, so that those who poll need hold nothing. */
static DEFINE_XARRAY_ALLOC1(sluice_pollers);

/* Does what the completion interrupt would, and returns whether there was such a lane. */
bool sluice_fabric_poll(u32 poller)
{
	struct sluice_lane *lane;

	rcu_read_lock_bh();
	lane = xa_load(&sluice_pollers, poller);
	/* ib_process_cq_direct() would poll beside the softirq, and so reorder packets. */
	if (lane)
		irq_poll_sched(&lane->cq->iop);
	rcu_read_unlock_bh();
	return lane;
}

/* The lane has its completion queue, and no queue pair yet. */
int sluice_poller_start(struct sluice_lane *lane)
{
	return xa_alloc(&sluice_pollers, &lane->poller, lane, xa_limit_31b, GFP_KERNEL);
}

void sluice_poller_stop(struct sluice_lane *lane)
{
	if (!lane->poller)
		return;
	xa_erase(&sluice_pollers, lane->poller);
	/* ib_free_cq() does not wait for a poll to arm the queue again. */
	synchronize_rcu();
}

void sluice_pollers_exit(void)
{
	xa_destroy(&sluice_pollers);
}
