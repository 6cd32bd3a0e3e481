// SPDX-License-Identifier: GPL-2.0-only
/* RDMA devices, as they come and go. */
#include "internal.h"

/* Covers sluice_devices, and each device and CQ. Never held while waiting for rdma_cm. */
DEFINE_MUTEX(sluice_devices_lock);
LIST_HEAD(sluice_devices);
DECLARE_WAIT_QUEUE_HEAD(sluice_devices_wait);

static void sluice_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	/* RoCE learns of an address some time after the network stack does. */
	if (event->event == IB_EVENT_GID_CHANGE || event->event == IB_EVENT_PORT_ACTIVE)
		sluice_fabric_ops->changed();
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

	dev = kzalloc(sizeof(*dev), GFP_KERNEL);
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
	INIT_LIST_HEAD(&dev->cqs);
	INIT_LIST_HEAD(&dev->qps);
	ib_set_client_data(ibdev, &sluice_client, dev);

	mutex_lock(&sluice_devices_lock);
	list_add(&dev->node, &sluice_devices);
	mutex_unlock(&sluice_devices_lock);

	INIT_IB_EVENT_HANDLER(&dev->events, ibdev, sluice_device_event);
	ib_register_event_handler(&dev->events);
	sluice_fabric_ops->changed();
	return 0;
}

static void sluice_device_remove(struct ib_device *ibdev, void *data)
{
	struct sluice_device *dev = data;
	struct sluice_qp *qp;

	ib_unregister_event_handler(&dev->events);

	mutex_lock(&sluice_devices_lock);
	list_del(&dev->node);
	list_for_each_entry(qp, &dev->qps, node)
		sluice_conn_fail(&qp->conn, -ENETDOWN, NULL, 0);
	mutex_unlock(&sluice_devices_lock);

	/* Owners close failed connections from work items, whatever programs do. */
	wait_event(sluice_devices_wait, list_empty_careful(&dev->qps));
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
	int err = sluice_cqs_check_parameters() ?: sluice_napi_init();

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
