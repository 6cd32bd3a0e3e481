// SPDX-License-Identifier: GPL-2.0-only
/*
 * The code that RDMA and localhost connections share.
 *
 * Events reach the owner inside an RCU read section, through conn->ops. Closing clears that
 * pointer and waits one grace period, so the owner gets no event afterwards and the data path
 * needs no lock or reference.
 */
#include "internal.h"

const struct sluice_fabric_ops *sluice_fabric_ops;

struct page *sluice_buffer_alloc_page(int node, bool may_sleep)
{
	gfp_t gfp = may_sleep ? GFP_KERNEL : GFP_NOWAIT;

	return alloc_pages_node(node, gfp | __GFP_COMP | __GFP_NOWARN,
				get_order(SLUICE_BUFFER_SIZE));
}

void sluice_conn_connected(struct sluice_conn *conn, const void *cm_msg, size_t len)
{
	const struct sluice_conn_ops *ops;

	rcu_read_lock_bh();
	ops = rcu_dereference_bh(conn->ops);
	if (ops)
		ops->connected(conn, cm_msg, len);
	rcu_read_unlock_bh();
}

static void sluice_conn_report(struct sluice_conn *conn, int err, const void *cm_msg, size_t len)
{
	const struct sluice_conn_ops *ops;

	trace_sluice_conn_error(conn, err);
	rcu_read_lock_bh();
	ops = rcu_dereference_bh(conn->ops);
	if (ops)
		ops->failed(conn, err, cm_msg, len);
	rcu_read_unlock_bh();
}

/* Reports a connection's first error to the owner. Not callable from a hard interrupt. */
void sluice_conn_fail(struct sluice_conn *conn, int err, const void *cm_msg, size_t len)
{
	if (!cmpxchg(&conn->error, 0, err))
		sluice_conn_report(conn, err, cm_msg, len);
}

/*
 * Reports bad input even after another error, since a device event or the peer's disconnect may
 * have come first.
 */
void sluice_conn_fail_protocol(struct sluice_conn *conn, int err)
{
	cmpxchg(&conn->error, 0, err);
	sluice_conn_report(conn, err, NULL, 0);
}

static int sluice_conn_set_owner(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	conn->owner = params->owner;
	rcu_assign_pointer(conn->ops, params->ops);
	/*
	 * Pairs with cmpxchg() in sluice_conn_fail(): an early failure is either reported
	 * through conn->ops or returned here.
	 */
	smp_mb();
	return READ_ONCE(conn->error);
}

/**
 * sluice_conn_create() - make a connection of the kind that a path needs
 * @net: the connection's namespace
 * @path: the addresses that will be dialed
 *
 * Return: the connection, or an ERR_PTR().
 */
struct sluice_conn *sluice_conn_create(struct net *net, const struct sluice_path *path)
{
	return sluice_path_is_loopback(path) ? sluice_loop_create(net) : sluice_cm_create(net);
}

/**
 * sluice_conn_dial() - start connecting to the listener at a remote address
 * @conn: from sluice_conn_create()
 * @path: the path that was given to sluice_conn_create()
 * @params: the owner and the CM message
 *
 * Return: zero if an event will follow, or a negative errno.
 */
int sluice_conn_dial(struct sluice_conn *conn, const struct sluice_path *path,
		     const struct sluice_conn_params *params)
{
	return sluice_conn_set_owner(conn, params) ?: conn->kind->dial(conn, path, params);
}

/**
 * sluice_conn_accept() - accept a request
 * @conn: from the request
 * @params: the owner and the CM message
 *
 * The owner must not send before it has received, as iWARP demands.
 *
 * Return: zero or a negative errno.
 */
int sluice_conn_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	return sluice_conn_set_owner(conn, params) ?: conn->kind->accept(conn, params);
}

/* Rejects a request with a CM message, and closes the connection. */
void sluice_conn_reject(struct sluice_conn *conn, const void *cm_msg, u8 len)
{
	conn->kind->reject(conn, cm_msg, len);
	sluice_conn_close(conn);
}

/**
 * sluice_conn_close() - end and free a connection
 * @conn: the connection; the caller has stopped sending and has recycled all buffers
 *
 * Sleeps. Afterwards no event comes, and no packet is in use.
 */
void sluice_conn_close(struct sluice_conn *conn)
{
	if (rcu_access_pointer(conn->ops)) {
		RCU_INIT_POINTER(conn->ops, NULL);
		synchronize_rcu();
	}
	conn->kind->close(conn);
}

int sluice_fabric_init(const struct sluice_fabric_ops *ops)
{
	int err;

	sluice_fabric_ops = ops;
	err = sluice_cm_init();
	if (err)
		return err;
	err = sluice_devices_init();
	if (err)
		sluice_cm_exit();
	return err;
}

/* The caller has closed all listeners and connections. */
void sluice_fabric_exit(void)
{
	sluice_cm_exit();
	sluice_devices_exit();
}
