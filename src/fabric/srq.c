// SPDX-License-Identifier: GPL-2.0-only
/*
 * A CQ's shared receive queue, and its size.
 *
 * An SRQ starts with srq_size buffers. Each queue pair on it raises its limit by an eighth of
 * that, which by default covers all the credits of a link. Below its limit the SRQ doubles when
 * the device reports that it is running low, so idle links cost no buffers. Above its limit, the
 * SRQ frees buffers as they complete.
 */
#include <linux/module.h>

#include "internal.h"

#define SLUICE_SRQ_MIN		4U
#define SLUICE_SRQ_MAX		4096U

static bool use_srq = true;
module_param(use_srq, bool, 0444);
MODULE_PARM_DESC(use_srq, "Share receive queues where the device can (default: Y)");

static unsigned int srq_size = 256;
module_param(srq_size, uint, 0444);
MODULE_PARM_DESC(srq_size, "First size of each shared receive queue, 4 to 4096 (default: 256)");

int sluice_srq_check_parameters(void)
{
	if (srq_size < SLUICE_SRQ_MIN || srq_size > SLUICE_SRQ_MAX) {
		pr_err("srq_size must be from %u to %u\n", SLUICE_SRQ_MIN, SLUICE_SRQ_MAX);
		return -EINVAL;
	}
	return 0;
}

/* Whether links on the device of @pd share receive queues. */
bool sluice_srq_probe(struct ib_pd *pd)
{
	struct ib_srq_init_attr attr = { .attr = { .max_wr = SLUICE_SRQ_MIN, .max_sge = 1 } };
	struct ib_device *ibdev = pd->device;
	struct ib_srq *srq;

	/* iWARP has no RNR retry, so it cannot use an SRQ, which may run empty. */
	if (!use_srq || ibdev->attrs.max_srq <= 0 || !ibdev->ops.create_srq ||
	    rdma_protocol_iwarp(ibdev, rdma_start_port(ibdev)))
		return false;
	/* pvrdma advertises SRQs, and gives them only to programs. */
	srq = ib_create_srq(pd, &attr);
	if (IS_ERR(srq))
		return PTR_ERR(srq) == -ENOMEM;
	ib_destroy_srq(srq);
	return true;
}

/* Asks for an event when three quarters of the buffers are taken. */
static int sluice_srq_arm(struct sluice_pool *pool)
{
	struct ib_srq_attr attr = { .srq_limit = READ_ONCE(pool->size) / 4 };

	return pool->srq->device->ops.modify_srq ? ib_modify_srq(pool->srq, &attr, IB_SRQ_LIMIT) :
						   -EOPNOTSUPP;
}

static void sluice_srq_work(struct work_struct *work)
{
	struct sluice_cq *cq = container_of(work, struct sluice_cq, srq_work);
	struct sluice_pool *pool = cq->pool;

	if (READ_ONCE(cq->stopping))
		return;
	if (xchg(&cq->srq_is_low, false))
		sluice_pool_grow(pool, 2 * READ_ONCE(pool->size));
	/* A device that cannot report gets the buffers at once. */
	if (READ_ONCE(pool->size) < READ_ONCE(pool->limit) && sluice_srq_arm(pool))
		sluice_pool_grow(pool, U32_MAX);
}

/* May run in a hard interrupt. The SRQ's errors need no handling: its queue pairs fail with it. */
static void sluice_srq_event(struct ib_event *event, void *context)
{
	struct sluice_cq *cq = context;

	if (event->event != IB_EVENT_SRQ_LIMIT_REACHED)
		return;
	WRITE_ONCE(cq->srq_is_low, true);
	queue_work(system_dfl_wq, &cq->srq_work);
}

/* Makes an SRQ that can grow to at most @most buffers. sluice_srq_destroy() cleans up. */
int sluice_srq_create(struct sluice_cq *cq, u32 most)
{
	struct ib_srq_init_attr attr = {
		.event_handler = sluice_srq_event,
		.srq_context = cq,
		.attr.max_sge = 1,
		.srq_type = IB_SRQT_BASIC,
	};
	struct ib_srq *srq;

	cq->srq_most = min3(most, SLUICE_SRQ_MAX, (u32)cq->dev->ibdev->attrs.max_srq_wr);
	attr.attr.max_wr = cq->srq_most;
	INIT_WORK(&cq->srq_work, sluice_srq_work);
	srq = ib_create_srq(cq->dev->pd, &attr);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	cq->pool = sluice_pool_create(cq->pages, cq->dev->pd, srq, NULL,
				      min(srq_size, cq->srq_most));
	if (!cq->pool) {
		ib_destroy_srq(srq);
		return -ENOMEM;
	}
	return sluice_pool_post(cq->pool);
}

/* Follows a change in the queue pairs on @cq. */
void sluice_srq_review(struct sluice_cq *cq)
{
	u32 limit = min(max(srq_size, cq->receivers * (srq_size / 8)), cq->srq_most);

	lockdep_assert_held(&sluice_devices_lock);
	if (!cq->pool)
		return;
	/* More buffers could take all of the host's bounce buffers. */
	if (!cq->dev->is_coherent)
		limit = min(limit, srq_size);
	/* Each queue pair may stall while it fills a buffer, so a batch cannot count on that. */
	sluice_pool_set_limit(cq->pool, limit, cq->users + cq->missing);
	if (READ_ONCE(cq->pool->size) < limit)
		queue_work(system_dfl_wq, &cq->srq_work);
}

void sluice_srq_destroy(struct sluice_cq *cq)
{
	if (!cq->pool)
		return;
	WRITE_ONCE(cq->stopping, true);
	cancel_work_sync(&cq->srq_work);
	ib_destroy_srq(cq->pool->srq);
	/* A last event may have queued the work again. */
	cancel_work_sync(&cq->srq_work);
	sluice_pool_destroy(cq->pool);
}
