// SPDX-License-Identifier: GPL-2.0-only
/*
 * The completion queues, each with its SRQ, that the queue pairs of a device share.
 *
 * A CQ is created when a queue pair finds none with room on its completion vector, and is
 * destroyed with its last queue pair. A CQ takes no more queue pairs while it could overrun, or
 * while dead queue pairs may have lost many of its SRQ's buffers.
 */
#include "internal.h"

#define SLUICE_CQ_SIZE		16383
/* Each mapped page takes bounce buffers, which all devices share, and of which there are few. */
#define SLUICE_BOUNCED_PAGES	512

static void sluice_cq_destroy(struct sluice_cq *cq)
{
	sluice_cq_stop(cq);
	sluice_srq_destroy(cq);
	sluice_page_pool_close(cq->pages);
	sluice_page_pool_close(cq->send_pages);
	list_del(&cq->node);
	kfree(cq);
}

static struct sluice_cq *sluice_cq_create(struct sluice_device *dev, u32 vector)
{
	u32 size = min(dev->ibdev->attrs.max_cqe, SLUICE_CQ_SIZE);
	struct sluice_cq *cq;
	int err;

	cq = kzalloc(sizeof(*cq), GFP_KERNEL);
	if (!cq)
		return ERR_PTR(-ENOMEM);
	cq->dev = dev;
	cq->vector = vector;
	err = sluice_cq_start(cq, size);
	if (err) {
		kfree(cq);
		return ERR_PTR(err);
	}
	list_add(&cq->node, &dev->cqs);

	cq->pages = sluice_page_pool_create(dev->ibdev, DMA_FROM_DEVICE,
					    dev->is_coherent ? UINT_MAX : SLUICE_BOUNCED_PAGES);
	cq->send_pages = sluice_page_pool_create(dev->ibdev, DMA_TO_DEVICE, SLUICE_SEND_PAGES);
	if (!cq->pages || !cq->send_pages)
		err = -ENOMEM;
	else if (dev->uses_srq)
		err = sluice_srq_create(cq, size / 2);
	if (err) {
		sluice_cq_destroy(cq);
		return ERR_PTR(err);
	}
	/* Half of the entries are for sends, and half for receives. */
	cq->max_users = size / (2 * SLUICE_QUEUE_DEPTH);
	return cq;
}

static bool sluice_cq_has_room(struct sluice_cq *cq)
{
	if (cq->users >= cq->max_users)
		return false;
	sluice_cq_recover(cq);
	return !cq->pool || cq->missing < READ_ONCE(cq->pool->size) / 4;
}

/*
 * How many completion vectors to use. Drivers spread their vectors with cpumask_local_spread(), so
 * the first ones interrupt the CPUs of the adapter's own node, where the buffers are.
 */
static u32 sluice_local_vectors(const struct ib_device *ibdev)
{
	int node = sluice_device_node(ibdev);
	u32 cpus = node == NUMA_NO_NODE ? 0 : cpumask_weight(cpumask_of_node(node));

	return clamp_t(u32, ibdev->num_comp_vectors, 1, cpus ?: num_online_cpus());
}

static struct sluice_cq *sluice_cq_find(struct ib_device *ibdev, u32 vector_hint)
{
	struct sluice_device *dev = sluice_device_find(ibdev);
	u32 vector = vector_hint % sluice_local_vectors(ibdev);
	struct sluice_cq *cq;

	if (!dev)
		return ERR_PTR(-ENODEV);
	list_for_each_entry(cq, &dev->cqs, node) {
		if (cq->vector == vector && sluice_cq_has_room(cq))
			return cq;
	}
	return sluice_cq_create(dev, vector);
}

/* Gives @qp a CQ. Removal of the device then waits for sluice_cq_leave(). */
int sluice_cq_join(struct sluice_qp *qp)
{
	struct sluice_cq *cq;

	mutex_lock(&sluice_devices_lock);
	cq = sluice_cq_find(qp->id->device, qp->vector_hint);
	if (!IS_ERR(cq)) {
		cq->users++;
		cq->receivers += !qp->no_data;
		sluice_srq_review(cq);
		list_add(&qp->node, &cq->dev->qps);
		qp->cq = cq;
		qp->last_buffer = cq->pool ? READ_ONCE(cq->pool->newest) : 0;
		qp->conn.send_pages = cq->send_pages;
		qp->conn.no_keys = !cq->dev->has_keys;
		qp->conn.numa_node = sluice_device_node(cq->dev->ibdev);
		qp->conn.napi_id = cq->napi.napi_id;
	}
	mutex_unlock(&sluice_devices_lock);
	return PTR_ERR_OR_ZERO(cq);
}

void sluice_cq_leave(struct sluice_qp *qp)
{
	struct sluice_cq *cq = qp->cq;

	mutex_lock(&sluice_devices_lock);
	cq->receivers -= !qp->no_data;
	if (--cq->users) {
		sluice_cq_recover(cq);
		if (qp->live && !qp->one_sided && (cq->dev->quirks & SLUICE_QUIRK_LOSES_BUFFERS)) {
			cq->dead_qps++;
			cq->missing++;
		}
		sluice_srq_review(cq);
	} else {
		sluice_cq_destroy(cq);
	}
	list_del(&qp->node);
	mutex_unlock(&sluice_devices_lock);
	wake_up(&sluice_devices_wait);
}
