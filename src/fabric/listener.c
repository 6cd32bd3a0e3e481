// SPDX-License-Identifier: GPL-2.0-only
/* The rdma_cm listener on one address. */
#include <linux/module.h>
#include <rdma/ib_cache.h>

#include "internal.h"

/* Only iWARP honours the backlog. */
#define SLUICE_LISTEN_BACKLOG	1024

static unsigned short port = 1005;

static int sluice_port_set(const char *text, const struct kernel_param *param)
{
	u16 value;

	/* Peers trust whatever answers on this port, so users must be unable to bind it. */
	if (kstrtou16(text, 0, &value) || !value || value >= PROT_SOCK)
		return -EINVAL;
	port = value;
	return 0;
}

static const struct kernel_param_ops sluice_port_ops = {
	.set = sluice_port_set,
	.get = param_get_ushort,
};
module_param_cb(port, &sluice_port_ops, &port, 0444);
MODULE_PARM_DESC(port, "rdma_cm port for links, below 1024, the same on all hosts (default: 1005)");

struct sluice_listener {
	struct rdma_cm_id *id;
	struct net *net;
	struct in6_addr addr;
	int ifindex;
	bool lost;
};

u16 sluice_fabric_port(void)
{
	return port;
}

static int sluice_listener_request(struct sluice_listener *listener, struct rdma_cm_id *id,
				   struct rdma_cm_event *event)
{
	struct sockaddr_storage *from = &id->route.addr.dst_addr;
	struct sluice_request request = {
		.net = listener->net,
		.path.local = listener->addr,
		.ifindex = listener->ifindex,
		.cm_msg = event->param.conn.private_data,
		.cm_msg_len = event->param.conn.private_data_len,
	};
	struct in6_addr *remote = &request.path.remote;
	struct sluice_conn *conn;

	if (from->ss_family == AF_INET)
		ipv6_addr_set_v4mapped(((struct sockaddr_in *)from)->sin_addr.s_addr, remote);
	else if (from->ss_family == AF_INET6)
		*remote = ((struct sockaddr_in6 *)from)->sin6_addr;
	/* No peer may pass for localhost. */
	if (sluice_addr_is_any(remote) || sluice_addr_is_loopback(remote) ||
	    ipv6_addr_v4mapped(remote) != ipv6_addr_v4mapped(&listener->addr))
		return -EINVAL;
	/* On iWARP rdma_cm ignores the scope, and may pick another device with this address. */
	if (id->device != listener->id->device)
		return -ENODEV;
	sluice_path_set_scope(&request.path, listener->ifindex);

	conn = sluice_cm_adopt(id);
	if (!conn)
		return -ENOMEM;
	sluice_fabric_ops->request(conn, &request);
	return 0;
}

static int sluice_listener_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct sluice_listener *listener = id->context;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		/* On an error rdma_cm rejects the request and destroys its id. */
		return sluice_listener_request(listener, id, event);
	case RDMA_CM_EVENT_ADDR_CHANGE:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		WRITE_ONCE(listener->lost, true);
		sluice_fabric_ops->changed();
		return 0;
	default:
		return 0;
	}
}

/* Whether to listen on the device that rdma_cm has bound the address to. */
static int sluice_listener_check(const struct sluice_listener *listener)
{
	const struct rdma_cm_id *id = listener->id;

	/* Another interface has the address too, perhaps in another VRF. */
	if (id->route.addr.dev_addr.bound_dev_if != listener->ifindex)
		return -EADDRNOTAVAIL;
	if (sluice_device_quirks(id->device) & SLUICE_QUIRK_LISTENER_CRASH)
		return -EOPNOTSUPP;
	return 0;
}

/**
 * sluice_listener_open() - take requests on one address
 * @net: the namespace, which the listener keeps alive
 * @addr: the local address; neither a wildcard nor localhost
 * @ifindex: the interface that has @addr
 *
 * Call from a work item: binding the privileged port checks the current task's capabilities.
 *
 * Return: the listener or an ERR_PTR(): -ENODEV if no RDMA device has @addr, and
 * -EOPNOTSUPP if it is not safe to listen on the device that has @addr.
 */
struct sluice_listener *sluice_listener_open(struct net *net, const struct in6_addr *addr,
					     int ifindex)
{
	u8 traffic_class = sluice_setting(sluice_net(net), SLUICE_SET_TRAFFIC_CLASS);
	struct sluice_listener *listener;
	struct sockaddr_storage local;
	int err;

	listener = kzalloc(sizeof(*listener), GFP_KERNEL);
	if (!listener)
		return ERR_PTR(-ENOMEM);
	listener->net = net;
	listener->addr = *addr;
	listener->ifindex = ifindex;
	listener->id = rdma_create_id(net, sluice_listener_event, listener, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(listener->id)) {
		err = PTR_ERR(listener->id);
		goto free_listener;
	}

	sluice_cm_count_id(listener->id);
	/* On iWARP an accepted connection has its listener's class. */
	if (traffic_class)
		rdma_set_service_type(listener->id, traffic_class);
	sluice_cm_sockaddr(&local, addr, ifindex, port);
	err = rdma_bind_addr(listener->id, (struct sockaddr *)&local) ?:
	      sluice_listener_check(listener) ?: rdma_listen(listener->id, SLUICE_LISTEN_BACKLOG);
	if (err)
		goto destroy_id;
	return listener;

destroy_id:
	sluice_cm_destroy_id(listener->id);
free_listener:
	kfree(listener);
	return ERR_PTR(err);
}

void sluice_listener_close(struct sluice_listener *listener)
{
	sluice_cm_destroy_id(listener->id);
	kfree(listener);
}

/* A bond's failover can move an address to another adapter, with no event for the listener. */
static bool sluice_listener_has_gid(const struct sluice_listener *listener)
{
	const struct ib_gid_attr *gid = listener->id->route.addr.dev_addr.sgid_attr;
	bool valid;

	if (!gid || !rdma_protocol_roce(gid->device, gid->port_num))
		return true;
	rcu_read_lock();
	valid = !IS_ERR(rdma_read_gid_attr_ndev_rcu(gid));
	rcu_read_unlock();
	return valid;
}

/* A lost listener must be closed soon: the removal of its device waits for the close. */
bool sluice_listener_is_lost(const struct sluice_listener *listener)
{
	return READ_ONCE(listener->lost) || !sluice_listener_has_gid(listener);
}

static u32 sluice_listener_flags(const struct sluice_listener *listener)
{
	struct sluice_device *dev;
	u32 flags = 0;

	mutex_lock(&sluice_devices_lock);
	dev = sluice_device_find(listener->id->device);
	if (dev && dev->uses_srq)
		flags |= SLUICE_ADDRESS_SRQ;
	if (dev && !dev->has_keys)
		flags |= SLUICE_ADDRESS_NO_KEYS;
	mutex_unlock(&sluice_devices_lock);
	return flags;
}

bool sluice_listener_has_keys(const struct sluice_listener *listener)
{
	return !(sluice_listener_flags(listener) & SLUICE_ADDRESS_NO_KEYS);
}

struct sluice_rdma_port sluice_listener_port(const struct sluice_listener *listener)
{
	const struct rdma_cm_id *id = listener->id;
	struct sluice_rdma_port found = { id->device, id->port_num };
	struct sluice_device *dev;

	mutex_lock(&sluice_devices_lock);
	dev = sluice_device_find(id->device);
	if (dev)
		found.rate = READ_ONCE(dev->rates[id->port_num - rdma_start_port(id->device)]);
	mutex_unlock(&sluice_devices_lock);
	return found;
}

/* Returns the listener's device for sluice_dmabuf_attach_and_put(), or NULL if that is leaving. */
struct ib_device *sluice_listener_get_device(const struct sluice_listener *listener)
{
	return ib_device_try_get(listener->id->device) ? listener->id->device : NULL;
}

void sluice_listener_describe(const struct sluice_listener *listener,
			      struct sluice_address_entry *entry)
{
	struct ib_device *ibdev = listener->id->device;

	strscpy(entry->device, dev_name(&ibdev->dev), sizeof(entry->device));
	if (rdma_protocol_iwarp(ibdev, listener->id->port_num))
		entry->transport = SLUICE_TRANSPORT_IWARP;
	else if (rdma_protocol_roce(ibdev, listener->id->port_num))
		entry->transport = SLUICE_TRANSPORT_ROCE;
	else
		entry->transport = SLUICE_TRANSPORT_INFINIBAND;
	entry->flags = sluice_listener_flags(listener);
}
