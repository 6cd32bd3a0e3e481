// SPDX-License-Identifier: GPL-2.0-only
/*
 * The lanes that the queue pairs of a device share.
 *
 * A lane is made when a queue pair first needs its completion vector, and goes
 * with its last queue pair. A lane takes no queue pairs while its completion
 * queue could overrun, or while dying ones may have cost its SRQ many buffers.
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

/* iWARP cannot ask a sender to retry, so its receive queue may never run dry. */
bool sluice_device_uses_srq(struct ib_device *ibdev)
{
	return use_srq && ibdev->attrs.max_srq > 0 && ibdev->ops.create_srq &&
	       !rdma_protocol_iwarp(ibdev, rdma_start_port(ibdev));
}

static void sluice_lane_srq_event(struct ib_event *event, void *context)
{
	/* Nothing to do: on an error the queue pairs that use the SRQ fail too. */
}

static int sluice_lane_create_srq(struct sluice_lane *lane, u32 size)
{
	struct ib_srq_init_attr attr = {
		.event_handler = sluice_lane_srq_event,
		.attr = { .max_wr = size, .max_sge = 1 },
		.srq_type = IB_SRQT_BASIC,
	};
	struct ib_srq *srq;

	srq = ib_create_srq(lane->dev->pd, &attr);
	if (IS_ERR(srq))
		return PTR_ERR(srq);
	lane->pool = sluice_pool_create(lane->dev->pd, srq, NULL, size);
	if (!lane->pool) {
		ib_destroy_srq(srq);
		return -ENOMEM;
	}
	return sluice_pool_post(lane->pool);
}

static void sluice_lane_destroy(struct sluice_lane *lane)
{
	sluice_poller_stop(lane);
	if (lane->pool) {
		ib_destroy_srq(lane->pool->srq);
		sluice_pool_destroy(lane->pool);
	}
	list_del(&lane->node);
	kfree(lane);
}

static struct sluice_lane *sluice_lane_create(struct sluice_device *dev, u32 vector)
{
	const struct ib_device_attr *attrs = &dev->ibdev->attrs;
	u32 cq_size = min(attrs->max_cqe, SLUICE_CQ_SIZE), shared;
	struct sluice_lane *lane;
	int err;

	lane = kzalloc(sizeof(*lane), GFP_KERNEL);
	if (!lane)
		return ERR_PTR(-ENOMEM);
	lane->dev = dev;
	lane->vector = vector;
	err = sluice_poller_start(lane, cq_size);
	if (err) {
		kfree(lane);
		return ERR_PTR(err);
	}
	list_add(&lane->node, &dev->lanes);

	if (sluice_device_uses_srq(dev->ibdev)) {
		shared = min3(srq_size, (u32)attrs->max_srq_wr, cq_size - SLUICE_QUEUE_DEPTH);
		lane->max_users = (cq_size - shared) / SLUICE_QUEUE_DEPTH;
		err = sluice_lane_create_srq(lane, shared);
	} else {
		lane->max_users = cq_size / (2 * SLUICE_QUEUE_DEPTH);
	}
	if (err) {
		sluice_lane_destroy(lane);
		return ERR_PTR(err);
	}
	return lane;
}

static bool sluice_lane_has_room(struct sluice_lane *lane)
{
	if (lane->users >= lane->max_users)
		return false;
	sluice_lane_recover(lane);
	return !lane->pool || lane->missing < lane->pool->size / 4;
}

static struct sluice_lane *sluice_lane_find(struct ib_device *ibdev, u32 spread)
{
	u32 vectors = clamp_t(u32, ibdev->num_comp_vectors, 1, num_online_cpus());
	struct sluice_device *dev;
	struct sluice_lane *lane;

	list_for_each_entry(dev, &sluice_devices, node) {
		if (dev->ibdev != ibdev)
			continue;
		list_for_each_entry(lane, &dev->lanes, node) {
			if (lane->vector == spread % vectors && sluice_lane_has_room(lane))
				return lane;
		}
		return sluice_lane_create(dev, spread % vectors);
	}
	return ERR_PTR(-ENODEV);
}

/* Each user may be cut off while it fills a buffer. */
static void sluice_lane_set_batch(struct sluice_lane *lane)
{
	lockdep_assert_held(&sluice_devices_lock);
	if (lane->pool)
		sluice_pool_set_batch(lane->pool, lane->users + lane->missing);
}

/* Until it leaves again, @qp keeps its device from being removed. */
int sluice_lane_join(struct sluice_qp *qp)
{
	struct sluice_lane *lane;

	mutex_lock(&sluice_devices_lock);
	lane = sluice_lane_find(qp->id->device, qp->spread);
	if (!IS_ERR(lane)) {
		lane->users++;
		sluice_lane_set_batch(lane);
		list_add(&qp->node, &lane->dev->qps);
		qp->lane = lane;
		qp->last_buffer = lane->pool ? READ_ONCE(lane->pool->newest) : 0;
		qp->conn.poller = lane->napi.napi_id;
	}
	mutex_unlock(&sluice_devices_lock);
	return PTR_ERR_OR_ZERO(lane);
}

void sluice_lane_leave(struct sluice_qp *qp)
{
	struct sluice_lane *lane = qp->lane;

	mutex_lock(&sluice_devices_lock);
	if (--lane->users) {
		sluice_lane_recover(lane);
		if (qp->live && !qp->one_sided &&
		    (lane->dev->quirks & SLUICE_QUIRK_LOSES_BUFFERS)) {
			lane->deaths++;
			lane->missing++;
		}
		sluice_lane_set_batch(lane);
	} else {
		sluice_lane_destroy(lane);
	}
	list_del(&qp->node);
	mutex_unlock(&sluice_devices_lock);
	wake_up(&sluice_devices_wait);
}

int sluice_lanes_check_parameters(void)
{
	if (srq_size < SLUICE_SRQ_MIN || srq_size > SLUICE_SRQ_MAX) {
		pr_err("srq_size must be from %u to %u\n", SLUICE_SRQ_MIN, SLUICE_SRQ_MAX);
		return -EINVAL;
	}
	return 0;
}
