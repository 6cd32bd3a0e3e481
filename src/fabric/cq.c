// SPDX-License-Identifier: GPL-2.0-only
/*
 * The completion queues, each with its SRQ, that the queue pairs of a device share.
 *
 * A CQ is created when a queue pair finds none with room on its completion vector, and is
 * destroyed with its last queue pair. A CQ takes no more queue pairs while it could overrun, or
 * while dead queue pairs may have lost many of its SRQ's buffers.
 */
#include <linux/module.h>

#include "internal.h"

#define SLUICE_CQ_SIZE		8191
#define SLUICE_SRQ_MIN		4U
#define SLUICE_SRQ_MAX		4096U

static bool use_srq = true;
module_param(use_srq, bool, 0444);
MODULE_PARM_DESC(use_srq, "Share receive queues where the device can (default: Y)");

static unsigned int srq_size = 256;
module_param(srq_size, uint, 0444);
MODULE_PARM_DESC(srq_size, "Size of each shared receive queue, 4 to 4096 (default: 256)");

/* iWARP has no RNR retry, so it cannot use an SRQ, which may run empty. */
bool sluice_device_uses_srq(struct ib_device *ibdev)
{
	return use_srq && ibdev->attrs.max_srq > 0 && ibdev->ops.create_srq &&
	       !rdma_protocol_iwarp(ibdev, rdma_start_port(ibdev));
}

/* The SRQ needs no event handler, since its queue pairs fail with it. */
static int sluice_cq_create_srq(struct sluice_cq *cq, u32 size)
{
	struct ib_srq_init_attr attr = {
		.attr = { .max_wr = size, .max_sge = 1 },
		.srq_type = IB_SRQT_BASIC,
	};
	struct ib_srq *srq;

	srq = ib_create_srq(cq->dev->pd, &attr);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	cq->pool = sluice_pool_create(cq->dev->pd, srq, NULL, size);
	if (!cq->pool) {
		ib_destroy_srq(srq);
		return -ENOMEM;
	}
	return sluice_pool_post(cq->pool);
}

static void sluice_cq_destroy(struct sluice_cq *cq)
{
	sluice_cq_stop(cq);
	if (cq->pool) {
		ib_destroy_srq(cq->pool->srq);
		sluice_pool_destroy(cq->pool);
	}
	list_del(&cq->node);
	kfree(cq);
}

static struct sluice_cq *sluice_cq_create(struct sluice_device *dev, u32 vector)
{
	const struct ib_device_attr *attrs = &dev->ibdev->attrs;
	u32 cq_size = min(attrs->max_cqe, SLUICE_CQ_SIZE), shared;
	struct sluice_cq *cq;
	int err;

	cq = kzalloc(sizeof(*cq), GFP_KERNEL);
	if (!cq)
		return ERR_PTR(-ENOMEM);
	cq->dev = dev;
	cq->vector = vector;
	err = sluice_cq_start(cq, cq_size);
	if (err) {
		kfree(cq);
		return ERR_PTR(err);
	}
	list_add(&cq->node, &dev->cqs);

	if (sluice_device_uses_srq(dev->ibdev)) {
		shared = min3(srq_size, (u32)attrs->max_srq_wr, cq_size - SLUICE_QUEUE_DEPTH);
		cq->max_users = (cq_size - shared) / SLUICE_QUEUE_DEPTH;
		err = sluice_cq_create_srq(cq, shared);
	} else {
		cq->max_users = cq_size / (2 * SLUICE_QUEUE_DEPTH);
	}
	if (err) {
		sluice_cq_destroy(cq);
		return ERR_PTR(err);
	}
	return cq;
}

static bool sluice_cq_has_room(struct sluice_cq *cq)
{
	if (cq->users >= cq->max_users)
		return false;
	sluice_cq_recover(cq);
	return !cq->pool || cq->missing < cq->pool->size / 4;
}

static struct sluice_cq *sluice_cq_find(struct ib_device *ibdev, u32 vector_hint)
{
	u32 vectors = clamp_t(u32, ibdev->num_comp_vectors, 1, num_online_cpus());
	struct sluice_device *dev;
	struct sluice_cq *cq;

	list_for_each_entry(dev, &sluice_devices, node) {
		if (dev->ibdev != ibdev)
			continue;
		list_for_each_entry(cq, &dev->cqs, node) {
			if (cq->vector == vector_hint % vectors && sluice_cq_has_room(cq))
				return cq;
		}
		return sluice_cq_create(dev, vector_hint % vectors);
	}
	return ERR_PTR(-ENODEV);
}

/* Each queue pair may stall while it fills a buffer, so a batch cannot count on that buffer. */
static void sluice_cq_set_batch(struct sluice_cq *cq)
{
	lockdep_assert_held(&sluice_devices_lock);
	if (cq->pool)
		sluice_pool_set_batch(cq->pool, cq->users + cq->missing);
}

/* Gives @qp a CQ. Removal of the device then waits for sluice_cq_leave(). */
int sluice_cq_join(struct sluice_qp *qp)
{
	struct sluice_cq *cq;

	mutex_lock(&sluice_devices_lock);
	cq = sluice_cq_find(qp->id->device, qp->vector_hint);
	if (!IS_ERR(cq)) {
		cq->users++;
		sluice_cq_set_batch(cq);
		list_add(&qp->node, &cq->dev->qps);
		qp->cq = cq;
		qp->last_buffer = cq->pool ? READ_ONCE(cq->pool->newest) : 0;
		qp->conn.napi_id = cq->napi.napi_id;
	}
	mutex_unlock(&sluice_devices_lock);
	return PTR_ERR_OR_ZERO(cq);
}

void sluice_cq_leave(struct sluice_qp *qp)
{
	struct sluice_cq *cq = qp->cq;

	mutex_lock(&sluice_devices_lock);
	if (--cq->users) {
		sluice_cq_recover(cq);
		if (qp->live && !qp->one_sided && (cq->dev->quirks & SLUICE_QUIRK_LOSES_BUFFERS)) {
			cq->dead_qps++;
			cq->missing++;
		}
		sluice_cq_set_batch(cq);
	} else {
		sluice_cq_destroy(cq);
	}
	list_del(&qp->node);
	mutex_unlock(&sluice_devices_lock);
	wake_up(&sluice_devices_wait);
}

int sluice_cqs_check_parameters(void)
{
	if (srq_size < SLUICE_SRQ_MIN || srq_size > SLUICE_SRQ_MAX) {
		pr_err("srq_size must be from %u to %u\n", SLUICE_SRQ_MIN, SLUICE_SRQ_MAX);
		return -EINVAL;
	}
	return 0;
}
