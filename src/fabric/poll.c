// SPDX-License-Identifier: GPL-2.0-only
/*
 * Polling a lane's completion queue from NAPI, as IPoIB does. NAPI runs one poller at a time,
 * which keeps packets in order, and lets a task that waits take the place of the interrupt.
 */
#include <net/busy_poll.h>

#include "internal.h"

/* NAPI needs a network device. This one is never registered. */
static struct net_device *sluice_napi_dev;

static int sluice_lane_poll(struct napi_struct *napi, int budget)
{
	struct sluice_lane *lane = container_of(napi, struct sluice_lane, napi);
	int done = 0, wanted, got;
	struct ib_wc *wc;

	do {
		wanted = min_t(int, budget - done, ARRAY_SIZE(lane->wcs));
		got = max(ib_poll_cq(lane->cq, wanted, lane->wcs), 0);
		for (wc = lane->wcs; wc < lane->wcs + got; wc++) {
			if (likely(wc->wr_cqe))
				wc->wr_cqe->done(lane->cq, wc);
		}
		done += got;
	} while (got == wanted && done < budget);

	if (done < budget && napi_complete_done(napi, done) &&
	    ib_req_notify_cq(lane->cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0)
		napi_schedule(napi);
	return done;
}

static void sluice_lane_raise(struct sluice_bh_work *work)
{
	napi_schedule(&container_of(work, struct sluice_lane, raise)->napi);
}

static void sluice_lane_interrupt(struct ib_cq *cq, void *context)
{
	struct sluice_lane *lane = context;

	/* Software devices call from a task, where older kernels leave NAPI to the next tick. */
	if (in_task())
		sluice_bh_work_queue(&lane->raise);
	else
		napi_schedule(&lane->napi);
}

/* Gives the lane a completion queue of @size entries, and arms it. */
int sluice_poller_start(struct sluice_lane *lane, u32 size)
{
	struct ib_cq_init_attr attr = { .cqe = size, .comp_vector = lane->vector };

	lockdep_assert_held(&sluice_devices_lock);
	sluice_bh_work_init(&lane->raise, sluice_lane_raise);
	lane->cq = ib_create_cq(lane->dev->ibdev, sluice_lane_interrupt, NULL, lane, &attr);
	if (IS_ERR(lane->cq))
		return PTR_ERR(lane->cq);
	netif_napi_add(sluice_napi_dev, &lane->napi, sluice_lane_poll);
	napi_enable(&lane->napi);
	ib_req_notify_cq(lane->cq, IB_CQ_NEXT_COMP);
	return 0;
}

/* The lane has no queue pair left. */
void sluice_poller_stop(struct sluice_lane *lane)
{
	napi_disable(&lane->napi);
	/* The grace period here also waits for a poll that is still arming the queue. */
	netif_napi_del(&lane->napi);
	ib_destroy_cq(lane->cq);
	sluice_bh_work_cancel(&lane->raise);
}

/* One step of a spin: runs the completions of @poller, unless somebody else is doing so. */
void sluice_busy_poll(struct sluice_net *snet, u32 poller)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	if (poller) {
		napi_busy_loop(poller, NULL, NULL, false, NAPI_POLL_WEIGHT);
		sluice_count(snet, SLUICE_COUNT_BUSY_POLLS, 1);
	}
#endif
	cpu_relax();
	cond_resched();
}

int sluice_pollers_init(void)
{
	sluice_napi_dev = alloc_netdev_dummy(0);
	return sluice_napi_dev ? 0 : -ENOMEM;
}

void sluice_pollers_exit(void)
{
	free_netdev(sluice_napi_dev);
}
