// SPDX-License-Identifier: GPL-2.0-only
/*
 * Polling a completion queue from NAPI, as IPoIB does. NAPI runs one poll at a time, which keeps
 * packets in order, and lets a waiting task busy-poll in place of the interrupt.
 */
#include <net/busy_poll.h>

#include "internal.h"

/* NAPI needs a network device, so all CQs share a dummy that is never registered. */
static struct net_device *sluice_napi_dev;

static int sluice_cq_poll(struct napi_struct *napi, int budget)
{
	struct sluice_cq *cq = container_of(napi, struct sluice_cq, napi);
	int done = 0, wanted, got;
	struct ib_wc *wc;

	do {
		wanted = min_t(int, budget - done, ARRAY_SIZE(cq->wcs));
		got = max(ib_poll_cq(cq->ibcq, wanted, cq->wcs), 0);
		for (wc = cq->wcs; wc < cq->wcs + got; wc++) {
			if (likely(wc->wr_cqe))
				wc->wr_cqe->done(cq->ibcq, wc);
		}
		done += got;
	} while (got == wanted && done < budget);

	if (done < budget && napi_complete_done(napi, done) &&
	    ib_req_notify_cq(cq->ibcq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) > 0)
		napi_schedule(napi);
	return done;
}

static void sluice_cq_kick(struct sluice_bh_work *work)
{
	napi_schedule(&container_of(work, struct sluice_cq, kick_work)->napi);
}

static void sluice_cq_interrupt(struct ib_cq *ibcq, void *context)
{
	struct sluice_cq *cq = context;

	/* A softirq raised from a task with bottom halves on can wait for the next tick. */
	if (!hardirq_count() && !softirq_count())
		sluice_bh_work_queue(&cq->kick_work);
	else
		napi_schedule(&cq->napi);
}

/* Creates cq->ibcq with @size entries, and arms it. */
int sluice_cq_start(struct sluice_cq *cq, u32 size)
{
	struct ib_cq_init_attr attr = { .cqe = size, .comp_vector = cq->vector };

	lockdep_assert_held(&sluice_devices_lock);
	sluice_bh_work_init(&cq->kick_work, sluice_cq_kick);
	cq->ibcq = ib_create_cq(cq->dev->ibdev, sluice_cq_interrupt, NULL, cq, &attr);
	if (IS_ERR(cq->ibcq))
		return PTR_ERR(cq->ibcq);
	netif_napi_add(sluice_napi_dev, &cq->napi, sluice_cq_poll);
	napi_enable(&cq->napi);
	ib_req_notify_cq(cq->ibcq, IB_CQ_NEXT_COMP);
	return 0;
}

/* Destroys cq->ibcq, which must have no queue pair left. */
void sluice_cq_stop(struct sluice_cq *cq)
{
	napi_disable(&cq->napi);
	/* netif_napi_del()'s grace period also waits for a poll that is still arming the CQ. */
	netif_napi_del(&cq->napi);
	ib_destroy_cq(cq->ibcq);
	sluice_bh_work_cancel(&cq->kick_work);
}

/* One step of busy polling: handles the completions of @napi_id, unless NAPI is running. */
void sluice_busy_poll(struct sluice_net *snet, u32 napi_id)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	if (napi_id) {
		napi_busy_loop(napi_id, NULL, NULL, false, NAPI_POLL_WEIGHT);
		sluice_count(snet, SLUICE_COUNT_BUSY_POLLS, 1);
	}
#endif
	cpu_relax();
	cond_resched();
}

int sluice_napi_init(void)
{
	sluice_napi_dev = alloc_netdev_dummy(0);
	return sluice_napi_dev ? 0 : -ENOMEM;
}

void sluice_napi_exit(void)
{
	free_netdev(sluice_napi_dev);
}
