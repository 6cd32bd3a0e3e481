// SPDX-License-Identifier: GPL-2.0-only
/*
 * Making and ending RDMA connections with rdma_cm.
 *
 * A dial resolves the address and the route, and then connect_work creates the queue pair and
 * connects. A failure at any step is reported to the owner, who closes the connection. When the
 * last reference is gone, close_work destroys the id and then the queue pair.
 *
 * The event handler never blocks for long, since rdma_cm shares its threads between all its
 * users. Connecting can block (siw opens a TCP connection there), and so can destroying an id,
 * hence the work items. A slow dial (slow.c) is destroyed on the dial workqueue, where it cannot
 * delay the closing of other connections.
 */
#include <rdma/ib_cm.h>

#include "internal.h"

/*
 * rdma_resolve_addr() can miss a quick ARP reply, and then looks again only at its timeout. So the
 * timeout starts short, and doubles until the tries add up to neighbour discovery's default of 3 s.
 */
#define SLUICE_ADDR_FIRST_MS	24
#define SLUICE_ADDR_TRIES	7
#define SLUICE_ROUTE_MS		3000
/* An ACK timeout is 4.096 us shifted left. The adapter tries eight times, and then fails. */
#define SLUICE_ACK_UNIT_NS	4096
#define SLUICE_LONG_ACK_TIMEOUT	16
#define SLUICE_RETRIES		7
/* A shared receive queue may be empty for a moment: retry soon, and for ever. */
#define SLUICE_RNR_TIMER	IB_RNR_TIMER_000_32
#define SLUICE_RNR_FOREVER	7

#define SLUICE_READ_DEPTH	16

/* With this many closed connections waiting to be destroyed, links put off resuming. */
#define SLUICE_MAX_CLOSING	48

static struct workqueue_struct *sluice_dial_wq, *sluice_close_wq;
static atomic_t sluice_closing;
static unsigned long sluice_closed_at;

/* Whether queue pairs are being closed faster than they can be destroyed. */
bool sluice_fabric_is_behind(void)
{
	/* Waiting does not help if none is destroyed, as on a device that has hung. */
	return atomic_read(&sluice_closing) >= SLUICE_MAX_CLOSING &&
	       jiffies - READ_ONCE(sluice_closed_at) < HZ;
}

static struct sluice_net *sluice_cm_net(const struct rdma_cm_id *id)
{
	return sluice_net(id->route.addr.dev_addr.net);
}

/* Counts @id in its namespace's cm_ids, until sluice_cm_destroy_id(). */
void sluice_cm_count_id(struct rdma_cm_id *id)
{
	atomic_inc(&sluice_cm_net(id)->cm_ids);
}

void sluice_cm_destroy_id(struct rdma_cm_id *id)
{
	atomic_dec(&sluice_cm_net(id)->cm_ids);
	rdma_destroy_id(id);
}

static void sluice_cm_put(struct sluice_qp *qp)
{
	if (!refcount_dec_and_test(&qp->users))
		return;
	qp->closing = qp->qp && list_empty_careful(&qp->slow_node);
	if (qp->closing && atomic_inc_return(&sluice_closing) == 1)
		WRITE_ONCE(sluice_closed_at, jiffies);
	queue_work(list_empty_careful(&qp->slow_node) ? sluice_close_wq : sluice_dial_wq,
		   &qp->close_work);
}

/*
 * Queues one of @qp's work items with a reference, which the item drops. A closed connection gets
 * none, since the workqueue may be going. sluice_conn_close() waits for this read section.
 */
static void sluice_cm_queue(struct sluice_qp *qp, struct work_struct *work)
{
	rcu_read_lock();
	if (rcu_access_pointer(qp->conn.ops)) {
		refcount_inc(&qp->users);
		if (!queue_work(sluice_dial_wq, work))
			refcount_dec(&qp->users);
	}
	rcu_read_unlock();
}

static void sluice_cm_fail(struct work_struct *work)
{
	struct sluice_qp *qp = container_of(work, struct sluice_qp, fail_work);

	sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);
	sluice_cm_put(qp);
}

void sluice_cm_fail_later(struct sluice_qp *qp)
{
	sluice_cm_queue(qp, &qp->fail_work);
}

void sluice_cm_sockaddr(struct sockaddr_storage *storage, const struct in6_addr *addr, int scope,
			u16 port)
{
	struct sockaddr_in6 *sin6 = (struct sockaddr_in6 *)storage;
	struct sockaddr_in *sin = (struct sockaddr_in *)storage;

	memset(storage, 0, sizeof(*storage));
	if (ipv6_addr_v4mapped(addr)) {
		sin->sin_family = AF_INET;
		sin->sin_port = htons(port);
		sin->sin_addr.s_addr = addr->s6_addr32[3];
	} else {
		sin6->sin6_family = AF_INET6;
		sin6->sin6_port = htons(port);
		sin6->sin6_addr = *addr;
		sin6->sin6_scope_id = sluice_addr_is_scoped(addr) ? scope : 0;
	}
}

/*
 * A link outlives its queue pair, and so can afford a short timeout. READs and WRITEs in flight
 * do not, and on rxe every needless retry may garble a send.
 */
static int sluice_cm_set_ack_timeout(struct sluice_qp *qp)
{
	u64 ms = sluice_setting(sluice_cm_net(qp->id), SLUICE_SET_ACK_TIMEOUT);
	u8 timeout = order_base_2(ms * NSEC_PER_MSEC / SLUICE_ACK_UNIT_NS);

	if (qp->one_sided || (sluice_device_quirks(qp->id->device) & SLUICE_QUIRK_REPEATS_PACKETS))
		timeout = max_t(u8, timeout, SLUICE_LONG_ACK_TIMEOUT);
	return rdma_set_ack_timeout(qp->id, timeout);
}

static int sluice_cm_prepare(struct sluice_qp *qp, struct rdma_conn_param *param)
{
	const struct ib_device_attr *limits = &qp->id->device->attrs;

	*param = (struct rdma_conn_param) {
		.private_data = qp->cm_msg,
		.private_data_len = qp->cm_msg_len,
		.retry_count = SLUICE_RETRIES,
		.rnr_retry_count = SLUICE_RNR_FOREVER,
	};
	if (qp->one_sided) {
		param->initiator_depth = min(limits->max_qp_init_rd_atom,
					     qp->dialed ? SLUICE_READ_DEPTH : 1);
		param->responder_resources = min(limits->max_qp_rd_atom, SLUICE_READ_DEPTH);
	}
	/* On RoCE the path has the dialer's class at both ends, or else rdma_cm's default. */
	if (rdma_protocol_roce(qp->id->device, qp->id->port_num))
		qp->conn.traffic_class = qp->id->route.path_rec->traffic_class;
	return sluice_cm_set_ack_timeout(qp) ?:
	       rdma_set_min_rnr_timer(qp->id, SLUICE_RNR_TIMER) ?:
	       sluice_qp_setup(qp);
}

static int sluice_cm_request(struct sluice_qp *qp)
{
	struct rdma_conn_param param;
	int err = sluice_cm_prepare(qp, &param);

	if (err)
		return err;
	if (qp->quirks & SLUICE_QUIRK_BLOCKING_CONNECT)
		return sluice_qp_connect_in_thread(qp, &param);
	return rdma_connect(qp->id, &param);
}

static void sluice_cm_connect(struct work_struct *work)
{
	struct sluice_qp *qp = container_of(work, struct sluice_qp, connect_work);
	int err = rcu_access_pointer(qp->conn.ops) ? sluice_cm_request(qp) : 0;

	/* iWARP reports here that nothing listens on Sluice's TCP port at the peer. */
	if (err == -ECONNREFUSED)
		err = -EPROTONOSUPPORT;
	if (err)
		sluice_conn_fail(&qp->conn, err, NULL, 0);
	sluice_cm_put(qp);
}

static int sluice_cm_routed(struct sluice_qp *qp)
{
	if (rdma_cap_iw_cm(qp->id->device, qp->id->port_num) && !sluice_slow_begin(qp))
		return -EBUSY;
	sluice_cm_queue(qp, &qp->connect_work);
	return 0;
}

/* An iWARP adapter reports TCP's reset, for a port with no listener, as -ECONNRESET. */
static bool sluice_cm_has_no_listener(const struct sluice_qp *qp, int status)
{
	return status == IB_CM_REJ_INVALID_SERVICE_ID || status == -ECONNREFUSED ||
	       (status == -ECONNRESET && !(qp->quirks & SLUICE_QUIRK_REJECT_RESETS));
}

static int sluice_cm_resolve_addr(struct sluice_qp *qp, struct sockaddr_storage *local,
				  struct sockaddr_storage *remote)
{
	return rdma_resolve_addr(qp->id, (struct sockaddr *)local, (struct sockaddr *)remote,
				 SLUICE_ADDR_FIRST_MS << qp->resolves);
}

static int sluice_cm_resolve_errno(int status)
{
	if (status == -ENODEV || status == -ENETUNREACH || status == -ENOMEM)
		return status;
	return -EHOSTUNREACH;
}

/* rdma_cm would free the id under a request that races with the removal of its device. */
static void sluice_cm_resolve_again(struct work_struct *work)
{
	struct sluice_qp *qp = container_of(work, struct sluice_qp, resolve_work);
	struct sockaddr_storage local = qp->id->route.addr.src_addr;
	struct sockaddr_storage remote = qp->id->route.addr.dst_addr;
	int err;

	down_read(&sluice_removal_lock);
	if (!sluice_device_is_listed(qp->id->device)) {
		sluice_conn_fail(&qp->conn, -ENETDOWN, NULL, 0);
	} else if (rcu_access_pointer(qp->conn.ops)) {
		err = sluice_cm_resolve_addr(qp, &local, &remote);
		if (err)
			sluice_conn_fail(&qp->conn, sluice_cm_resolve_errno(err), NULL, 0);
	}
	up_read(&sluice_removal_lock);
	sluice_cm_put(qp);
}

static int sluice_cm_unresolved(struct sluice_qp *qp, int status)
{
	if (status != -ETIMEDOUT || ++qp->resolves == SLUICE_ADDR_TRIES)
		return sluice_cm_resolve_errno(status);
	sluice_cm_queue(qp, &qp->resolve_work);
	return 0;
}

/* A subnet manager that is slow or busy is like a silent peer, which the owner dials again. */
static int sluice_cm_route_errno(int status)
{
	if (status == -ETIMEDOUT || status == -EAGAIN || status == -EBUSY)
		return -ETIMEDOUT;
	return sluice_cm_resolve_errno(status);
}

static int sluice_cm_resolve_route(struct sluice_qp *qp)
{
	/* RoCE derives its timeouts from the ACK timeout when it resolves the route. */
	int err = sluice_cm_set_ack_timeout(qp) ?: rdma_resolve_route(qp->id, SLUICE_ROUTE_MS);

	return err ? sluice_cm_route_errno(err) : 0;
}

static void sluice_cm_rejected(struct sluice_qp *qp, struct rdma_cm_event *event)
{
	const void *cm_msg = event->param.conn.private_data;
	u8 len = event->param.conn.private_data_len;

	/*
	 * rdma_consumer_reject_data() will not do: it hides siw's CM messages, and returns the
	 * padding of a reject that rdma_cm itself sent after a failure.
	 */
	if (cm_msg && memchr_inv(cm_msg, 0, len))
		sluice_conn_fail(&qp->conn, -ECONNREFUSED, cm_msg, len);
	else if (sluice_cm_has_no_listener(qp, event->status))
		sluice_conn_fail(&qp->conn, -EPROTONOSUPPORT, NULL, 0);
	else
		sluice_conn_fail(&qp->conn, -ECONNRESET, NULL, 0);
}

static int sluice_cm_established(struct sluice_qp *qp, struct rdma_cm_event *event)
{
	int err;

	if (!qp->dialed)
		return 0;
	sluice_slow_end(qp);
	err = sluice_qp_start(qp);
	if (!err)
		sluice_conn_connected(&qp->conn, event->param.conn.private_data,
				      event->param.conn.private_data_len);
	return err;
}

static int sluice_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct sluice_qp *qp = id->context;
	int err = 0;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		err = sluice_cm_resolve_route(qp);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		err = sluice_cm_routed(qp);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		err = sluice_cm_established(qp, event);
		break;
	case RDMA_CM_EVENT_REJECTED:
		sluice_cm_rejected(qp, event);
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		err = sluice_cm_route_errno(event->status);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		err = sluice_cm_unresolved(qp, event->status);
		break;
	case RDMA_CM_EVENT_UNREACHABLE:
		err = -ETIMEDOUT;
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR:
		/* The queue pair may already have taken buffers from the SRQ. */
		qp->live |= qp->qp && qp->qp->srq;
		err = -ECONNABORTED;
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		err = -ECONNRESET;
		break;
	case RDMA_CM_EVENT_ADDR_CHANGE:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		err = -ENETDOWN;
		break;
	default:
		break;
	}
	if (err)
		sluice_conn_fail(&qp->conn, err, NULL, 0);
	return 0;
}

static void sluice_cm_configure(struct sluice_qp *qp, const struct sluice_conn_params *params)
{
	qp->vector_hint = params->vector_hint;
	qp->conn.traffic_class = params->traffic_class;
	qp->no_data = params->no_data;
	qp->one_sided = params->one_sided;
	qp->cm_msg_len = params->cm_msg_len;
	memcpy(qp->cm_msg, params->cm_msg, params->cm_msg_len);
}

static int sluice_cm_dial(struct sluice_conn *conn, const struct sluice_path *path,
			  const struct sluice_conn_params *params)
{
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sockaddr_storage local, remote;

	sluice_cm_configure(qp, params);
	qp->dialed = true;
	qp->remote = path->remote;
	if (params->traffic_class)
		rdma_set_service_type(qp->id, params->traffic_class);
	sluice_cm_sockaddr(&local, &path->local, path->scope, 0);
	sluice_cm_sockaddr(&remote, &path->remote, path->scope, sluice_fabric_port());
	return sluice_cm_resolve_addr(qp, &local, &remote);
}

static int sluice_cm_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct rdma_conn_param param;
	int err;

	sluice_cm_configure(qp, params);
	err = sluice_cm_prepare(qp, &param) ?: sluice_qp_start(qp);
	if (err)
		return err;
	rdma_lock_handler(qp->id);
	err = READ_ONCE(conn->error) ?: rdma_accept(qp->id, &param);
	rdma_unlock_handler(qp->id);
	return err;
}

static void sluice_cm_reject(struct sluice_conn *conn, const void *cm_msg, u8 len)
{
	rdma_reject(sluice_qp_of(conn)->id, cm_msg, len, IB_CM_REJ_CONSUMER_DEFINED);
}

static void sluice_cm_destroy(struct work_struct *work)
{
	struct sluice_qp *qp = container_of(work, struct sluice_qp, close_work);

	/* Destroying the id also disconnects, or withdraws the request. */
	sluice_cm_destroy_id(qp->id);
	sluice_slow_end(qp);
	sluice_qp_teardown(qp);
	if (qp->closing) {
		atomic_dec(&sluice_closing);
		WRITE_ONCE(sluice_closed_at, jiffies);
	}
	kfree(qp);
}

static void sluice_cm_close(struct sluice_conn *conn)
{
	struct sluice_qp *qp = sluice_qp_of(conn);

	complete_all(&qp->dial_over);
	sluice_qp_stop_sends(qp);
	sluice_cm_put(qp);
}

static int sluice_cm_attach(struct sluice_conn *conn, struct sluice_dmabuf *dmabuf)
{
	return sluice_dmabuf_attach(dmabuf, sluice_qp_of(conn)->id->device);
}

static bool sluice_cm_is_attached(struct sluice_conn *conn, const struct sluice_dmabuf *dmabuf)
{
	return sluice_dmabuf_is_attached(dmabuf, sluice_qp_of(conn)->id->device);
}

static const struct sluice_conn_kind sluice_cm_kind = {
	.dial = sluice_cm_dial,
	.accept = sluice_cm_accept,
	.reject = sluice_cm_reject,
	.send = sluice_qp_send,
	.take_page = sluice_pool_take_page,
	.recycle = sluice_qp_recycle,
	.post_rma = sluice_rma_ctx_post,
	.flush_rma = sluice_rma_ctx_flush,
	.reg_mr = sluice_key_register,
	.dereg_mr = sluice_key_invalidate,
	.attach = sluice_cm_attach,
	.is_attached = sluice_cm_is_attached,
	.halt = sluice_qp_halt_rma,
	.close = sluice_cm_close,
};

/* Takes over @id and its events. Returns NULL if there is no memory. */
struct sluice_conn *sluice_cm_adopt(struct rdma_cm_id *id)
{
	struct sluice_qp *qp = kzalloc(sizeof(*qp), GFP_KERNEL);

	if (!qp)
		return NULL;
	qp->conn.kind = &sluice_cm_kind;
	qp->id = id;
	sluice_cm_count_id(id);
	INIT_LIST_HEAD(&qp->slow_node);
	init_completion(&qp->dial_over);
	refcount_set(&qp->users, 1);
	INIT_WORK(&qp->resolve_work, sluice_cm_resolve_again);
	INIT_WORK(&qp->connect_work, sluice_cm_connect);
	INIT_WORK(&qp->fail_work, sluice_cm_fail);
	INIT_WORK(&qp->close_work, sluice_cm_destroy);
	id->context = qp;
	id->event_handler = sluice_cm_event;
	return &qp->conn;
}

struct sluice_conn *sluice_cm_create(struct net *net)
{
	struct sluice_conn *conn;
	struct rdma_cm_id *id;

	id = rdma_create_id(net, sluice_cm_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return ERR_CAST(id);
	conn = sluice_cm_adopt(id);
	if (!conn) {
		rdma_destroy_id(id);
		return ERR_PTR(-ENOMEM);
	}
	return conn;
}

int sluice_cm_init(void)
{
	sluice_close_wq = alloc_workqueue("sluice_close", WQ_UNBOUND, 0);
	if (!sluice_close_wq)
		return -ENOMEM;
	sluice_dial_wq = alloc_workqueue("sluice_dial", WQ_UNBOUND, 0);
	if (sluice_dial_wq)
		return 0;
	destroy_workqueue(sluice_close_wq);
	return -ENOMEM;
}

void sluice_cm_exit(void)
{
	/* The dial workqueue goes first, since its work may queue a close. */
	destroy_workqueue(sluice_dial_wq);
	destroy_workqueue(sluice_close_wq);
}
