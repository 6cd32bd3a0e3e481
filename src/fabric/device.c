// SPDX-License-Identifier: GPL-2.0-only
/* RDMA devices, as they come and go. */
#include <linux/types.h>
#include <xen/xen.h>

#include "internal.h"

/* Covers sluice_devices, and each device and CQ. Never held while waiting for rdma_cm. */
DEFINE_MUTEX(sluice_devices_lock);
/* While it is read-held, a listed device stays listed, and so rdma_cm has not begun to drop it. */
DECLARE_RWSEM(sluice_removal_lock);
LIST_HEAD(sluice_devices);
DECLARE_WAIT_QUEUE_HEAD(sluice_devices_wait);

/* Returns NULL for a device that Sluice cannot use, or that is being removed. */
struct sluice_device *sluice_device_find(const struct ib_device *ibdev)
{
	struct sluice_device *dev;

	lockdep_assert_held(&sluice_devices_lock);
	list_for_each_entry(dev, &sluice_devices, node) {
		if (dev->ibdev == ibdev)
			return dev;
	}
	return NULL;
}

bool sluice_device_is_listed(const struct ib_device *ibdev)
{
	bool listed;

	lockdep_assert_held(&sluice_removal_lock);
	mutex_lock(&sluice_devices_lock);
	listed = sluice_device_find(ibdev);
	mutex_unlock(&sluice_devices_lock);
	return listed;
}

/* The NUMA node that is nearest to the device's DMA. */
int sluice_device_node(const struct ib_device *ibdev)
{
	return ibdev->dma_device ? dev_to_node(ibdev->dma_device) : NUMA_NO_NODE;
}

static bool sluice_device_is_coherent(struct sluice_device *dev)
{
	struct ib_device *ibdev = dev->ibdev;
	bool coherent;
	u64 dma;

	/* Behind an IOMMU and under Xen, dma_need_sync() may say yes without looking. */
	if (ib_uses_virt_dma(ibdev) || device_iommu_mapped(ibdev->dma_device) || xen_domain())
		return true;
	dma = ib_dma_map_page(ibdev, virt_to_page(dev), offset_in_page(dev), 1, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(ibdev, dma))
		return false;
	coherent = !dma_need_sync(ibdev->dma_device, dma);
	ib_dma_unmap_page(ibdev, dma, 1, DMA_TO_DEVICE);
	return coherent && !dma_addressing_limited(ibdev->dma_device);
}

/*
 * Lets the links of a dead port fail over at once. RMA connections stay: the outcome of their
 * work would be lost, and the port may come back first.
 */
static void sluice_device_lose_port(struct sluice_device *dev, u32 port)
{
	struct sluice_qp *qp;

	mutex_lock(&sluice_devices_lock);
	list_for_each_entry(qp, &dev->qps, node) {
		if (qp->port == port && !qp->no_data && READ_ONCE(qp->live))
			sluice_conn_fail(&qp->conn, -ENOLINK, NULL, 0);
	}
	mutex_unlock(&sluice_devices_lock);
}

/* In units of 100 Mbit/s, for an enum ib_port_speed. Only newer kernels export this table. */
static u32 sluice_lane_rate(u16 speed)
{
	static const u16 rates[] = { 25, 50, 100, 100, 140, 250, 500, 1000, 2000 };

	return is_power_of_2(speed) && ilog2(speed) < ARRAY_SIZE(rates) ? rates[ilog2(speed)] : 0;
}

/* A work item asks, since a query may take the RTNL, under which events can come. */
static void sluice_device_read_rates(struct work_struct *work)
{
	struct sluice_device *dev = container_of(work, struct sluice_device, rates_work);
	struct ib_port_attr attr;
	u32 port, rate;

	rdma_for_each_port(dev->ibdev, port) {
		if (ib_query_port(dev->ibdev, port, &attr))
			continue;
		rate = sluice_lane_rate(attr.active_speed) *
		       max(ib_width_enum_to_int(attr.active_width), 0);
		WRITE_ONCE(dev->rates[port - rdma_start_port(dev->ibdev)], rate);
	}
}

static void sluice_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	struct sluice_device *dev = container_of(handler, struct sluice_device, events);

	if (event->event == IB_EVENT_PORT_ERR)
		sluice_device_lose_port(dev, event->element.port_num);
	/* RoCE learns of an address some time after the network stack does. */
	if (event->event == IB_EVENT_GID_CHANGE || event->event == IB_EVENT_PORT_ACTIVE) {
		queue_work(system_dfl_wq, &dev->rates_work);
		sluice_fabric_ops->changed();
	}
}

static struct ib_client sluice_client;

static int sluice_device_add(struct ib_device *ibdev)
{
	const struct ib_device_attr *attrs = &ibdev->attrs;
	struct sluice_device *dev;
	int err;

	if (attrs->max_send_sge < 2 || attrs->max_qp_wr < SLUICE_QUEUE_DEPTH ||
	    attrs->max_cqe < 2 * SLUICE_QUEUE_DEPTH)
		return -EOPNOTSUPP;

	dev = kzalloc(struct_size(dev, rates, ibdev->phys_port_cnt), GFP_KERNEL);
	if (!dev)
		return -ENOMEM;
	dev->pd = ib_alloc_pd(ibdev, 0);
	if (IS_ERR(dev->pd)) {
		err = PTR_ERR(dev->pd);
		kfree(dev);
		return err;
	}
	dev->ibdev = ibdev;
	dev->quirks = sluice_device_quirks(ibdev);
	dev->uses_srq = sluice_srq_probe(dev->pd);
	dev->is_coherent = sluice_device_is_coherent(dev);
	sluice_keys_probe(dev);
	INIT_LIST_HEAD(&dev->cqs);
	INIT_LIST_HEAD(&dev->qps);
	INIT_WORK(&dev->rates_work, sluice_device_read_rates);
	ib_set_client_data(ibdev, &sluice_client, dev);

	mutex_lock(&sluice_devices_lock);
	list_add(&dev->node, &sluice_devices);
	mutex_unlock(&sluice_devices_lock);

	INIT_IB_EVENT_HANDLER(&dev->events, ibdev, sluice_device_event);
	ib_register_event_handler(&dev->events);
	queue_work(system_dfl_wq, &dev->rates_work);
	sluice_fabric_ops->changed();
	return 0;
}

static void sluice_device_remove(struct ib_device *ibdev, void *data)
{
	struct sluice_device *dev = data;
	struct sluice_qp *qp;

	ib_unregister_event_handler(&dev->events);
	cancel_work_sync(&dev->rates_work);

	down_write(&sluice_removal_lock);
	mutex_lock(&sluice_devices_lock);
	list_del(&dev->node);
	list_for_each_entry(qp, &dev->qps, node)
		sluice_conn_fail(&qp->conn, -ENETDOWN, NULL, 0);
	mutex_unlock(&sluice_devices_lock);
	up_write(&sluice_removal_lock);

	/* Owners close failed connections from work items, whatever programs do. */
	wait_event(sluice_devices_wait, list_empty_careful(&dev->qps));
	sluice_dmabufs_detach(ibdev);
	mutex_lock(&sluice_devices_lock);
	ib_dealloc_pd(dev->pd);
	kfree(dev);
	mutex_unlock(&sluice_devices_lock);
}

static struct ib_client sluice_client = {
	.name = KBUILD_MODNAME,
	.add = sluice_device_add,
	.remove = sluice_device_remove,
};

int sluice_devices_init(void)
{
	int err = sluice_srq_check_parameters() ?: sluice_napi_init();

	if (err)
		return err;
	err = ib_register_client(&sluice_client);
	if (err)
		sluice_napi_exit();
	return err;
}

void sluice_devices_exit(void)
{
	ib_unregister_client(&sluice_client);
	sluice_napi_exit();
}
