// SPDX-License-Identifier: GPL-2.0-only
/*
 * Polling a completion queue from NAPI, as IPoIB does. NAPI runs one poll at a time, which keeps
 * packets in order, and lets a waiting task busy-poll in place of the interrupt.
 */
#include <net/busy_poll.h>

#include "internal.h"

/* NAPI needs a network device, so all CQs share a dummy that is never registered. */
static struct net_device *sluice_napi_dev;
/* Covers the dummy's list of NAPI instances; a leaf. */
static DEFINE_MUTEX(sluice_napi_lock);

void sluice_napi_add(struct napi_struct *napi, int (*poll)(struct napi_struct *napi, int budget))
{
	mutex_lock(&sluice_napi_lock);
	netif_napi_add(sluice_napi_dev, napi, poll);
	mutex_unlock(&sluice_napi_lock);
	napi_enable(napi);
}

/* A grace period must follow, which also waits for a poll that has only just completed. */
void sluice_napi_del(struct napi_struct *napi)
{
	napi_disable(napi);
	mutex_lock(&sluice_napi_lock);
	__netif_napi_del(napi);
	mutex_unlock(&sluice_napi_lock);
}

/*
 * Returns whether completions may have been missed. Arming rings a doorbell, and poll() ends a
 * busy poll for every socket that it looks at, so a CQ that is still armed is left alone.
 */
static bool sluice_cq_arm(struct sluice_cq *cq)
{
	int ret;

	if (READ_ONCE(cq->armed))
		return false;
	WRITE_ONCE(cq->armed, true);
	ret = ib_req_notify_cq(cq->ibcq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
	/* bnxt_re does not arm a CQ that has completions. */
	if (ret)
		WRITE_ONCE(cq->armed, false);
	return ret > 0;
}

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

	if (done < budget && napi_complete_done(napi, done) && sluice_cq_arm(cq))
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

	/* Scheduling NAPI orders this store before the next sluice_cq_arm(). */
	WRITE_ONCE(cq->armed, false);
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

	sluice_bh_work_init(&cq->kick_work, sluice_cq_kick);
	cq->ibcq = ib_create_cq(cq->dev->ibdev, sluice_cq_interrupt, NULL, cq, &attr);
	if (IS_ERR(cq->ibcq))
		return PTR_ERR(cq->ibcq);
	sluice_napi_add(&cq->napi, sluice_cq_poll);
	sluice_cq_arm(cq);
	return 0;
}

/* Destroys cq->ibcq, which must have no queue pair left. */
void sluice_cq_stop(struct sluice_cq *cq)
{
	sluice_napi_del(&cq->napi);
	synchronize_net();
	ib_destroy_cq(cq->ibcq);
	sluice_bh_work_cancel(&cq->kick_work);
}

/*
 * Handles the completions of @napi_id until @is_over, which runs with preemption off, or only once
 * if @is_over is NULL. The CQ is not armed meanwhile.
 */
void sluice_busy_poll(struct sluice_net *snet, u32 napi_id,
		      bool (*is_over)(void *arg, unsigned long unused), void *arg)
{
	/* napi_busy_loop() returns early if the CQ has gone. */
	do {
#ifdef CONFIG_NET_RX_BUSY_POLL
		if (napi_id)
			napi_busy_loop(napi_id, is_over, arg, false, NAPI_POLL_WEIGHT);
#endif
		cpu_relax();
		cond_resched();
	} while (is_over && !is_over(arg, 0));
	sluice_count(snet, SLUICE_COUNT_BUSY_POLLS, !!napi_id);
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
