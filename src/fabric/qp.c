// SPDX-License-Identifier: GPL-2.0-only
/*
 * Creating, draining and destroying a queue pair.
 *
 * Completions point to their queue pair, so the queue pair must outlive them all. Teardown puts
 * it in the error state, waits until it has let go of the SRQ, and then posts a marker that
 * completes behind all its other work. ib_drain_qp() would poll the shared CQ beside NAPI, which
 * reorders other links' packets, and has no time limit.
 */
#include <linux/wait_bit.h>

#include "internal.h"

/* Some software devices never report the last WQE, and a broken device flushes nothing. */
#define SLUICE_LAST_WQE_WAIT	HZ
#define SLUICE_DRAIN_WAIT	(10 * HZ)

/* Fails the connection for a work request that has completed with an error. */
void sluice_qp_fail(struct sluice_qp *qp, const struct ib_wc *wc)
{
	int err = -ECONNABORTED;

	if (wc->status == IB_WC_RETRY_EXC_ERR)
		err = -ETIMEDOUT;
	else if (wc->status == IB_WC_WR_FLUSH_ERR)
		err = -ECONNRESET;
	else
		pr_warn_ratelimited("%s: %s (vendor error %#x)\n", qp->conn.device,
				    ib_wc_status_msg(wc->status), wc->vendor_err);
	sluice_conn_fail(&qp->conn, err, NULL, 0);
}

/* May run in a hard interrupt. A queue pair with nothing posted fails only by an event. */
static void sluice_qp_event(struct ib_event *event, void *context)
{
	struct sluice_qp *qp = context;

	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		complete_all(&qp->last_wqe);
	else if (event->event == IB_EVENT_QP_FATAL || event->event == IB_EVENT_QP_REQ_ERR ||
		 event->event == IB_EVENT_QP_ACCESS_ERR)
		sluice_cm_fail_later(qp);
}

static void sluice_qp_drained(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_qp *qp = container_of(wc->wr_cqe, struct sluice_qp, drain_cqe);

	if (atomic_dec_and_test(&qp->markers))
		wake_up_var(&qp->markers);
}

static int sluice_qp_create(struct sluice_qp *qp)
{
	/* A device tells its inline limit only by refusing. 184 bytes fit mlx5's WQE of 256. */
	static const u32 inline_sizes[] = { 184, 96, 48, 0 };
	struct sluice_cq *cq = qp->cq;
	struct ib_qp_init_attr wanted = {
		.event_handler = sluice_qp_event,
		.qp_context = qp,
		.send_cq = cq->ibcq,
		.recv_cq = cq->ibcq,
		.srq = cq->pool ? cq->pool->srq : NULL,
		.cap = {
			.max_send_wr = SLUICE_QUEUE_DEPTH,
			.max_recv_wr = cq->pool ? 0 : SLUICE_QUEUE_DEPTH,
			.max_send_sge = 1 + qp->conn.max_frags,
			.max_recv_sge = cq->pool ? 0 : 1,
		},
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_pd *pd = qp->one_sided ? sluice_rma_ctx_create(qp, &wanted) : cq->dev->pd;
	int i, err;

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	for (i = qp->quirks & SLUICE_QUIRK_INLINE_96 ? 1 : 0; i < ARRAY_SIZE(inline_sizes); i++) {
		struct ib_qp_init_attr attr = wanted;

		attr.cap.max_inline_data = inline_sizes[i];
		err = rdma_create_qp(qp->id, pd, &attr);
		if (!err) {
			qp->qp = qp->id->qp;
			qp->max_inline = min(inline_sizes[i], attr.cap.max_inline_data);
			break;
		}
	}
	return err;
}

/* Call once the id has a device. sluice_qp_teardown() cleans up, also after a failure. */
int sluice_qp_setup(struct sluice_qp *qp)
{
	struct ib_device *ibdev = qp->id->device;
	int err;

	qp->quirks = sluice_device_quirks(ibdev);
	qp->port = qp->id->port_num;
	qp->conn.max_frags = min(ibdev->attrs.max_send_sge - 1, SLUICE_PACKET_FRAGS);
	strscpy(qp->conn.device, dev_name(&ibdev->dev), sizeof(qp->conn.device));
	qp->drain_cqe.done = sluice_qp_drained;
	init_completion(&qp->last_wqe);

	err = sluice_cq_join(qp) ?: sluice_qp_create(qp);
	return err || qp->no_data ? err : sluice_qp_alloc_slots(qp);
}

/* Called as late as possible: until then the queue pair has no buffers and nothing to drain. */
int sluice_qp_start(struct sluice_qp *qp)
{
	WRITE_ONCE(qp->live, true);
	if (qp->cq->pool || qp->no_data)
		return 0;
	qp->pool = sluice_pool_create(qp->cq->pages, qp->qp->pd, NULL, qp, SLUICE_CONN_DEPTH);
	return qp->pool ? sluice_pool_post(qp->pool) : -ENOMEM;
}

/* Waits until the send queue, or else the plain receive queue, has been flushed. */
static void sluice_qp_drain_queue(struct sluice_qp *qp, bool sends)
{
	struct ib_recv_wr recv = { .wr_cqe = &qp->drain_cqe };
	struct ib_rdma_wr send = {
		.wr.wr_cqe = &qp->drain_cqe,
		.wr.opcode = IB_WR_RDMA_WRITE,
		.wr.send_flags = IB_SEND_SIGNALED,
	};
	int err;

	atomic_inc(&qp->markers);
	err = sends ? ib_post_send(qp->qp, &send.wr, NULL) : ib_post_recv(qp->qp, &recv, NULL);
	if (err)
		atomic_dec(&qp->markers);
	else if (!wait_var_event_timeout(&qp->markers, !atomic_read(&qp->markers),
					 SLUICE_DRAIN_WAIT))
		err = -ETIMEDOUT;
	if (err)
		pr_warn_ratelimited("%s did not drain a queue pair (%d)\n", qp->conn.device, err);
}

static void sluice_qp_halt(struct sluice_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };

	ib_modify_qp(qp->qp, &attr, IB_QP_STATE);
}

/* Flushes uncompleted sends and RMA, so that the device no longer accesses their memory. */
void sluice_qp_stop_sends(struct sluice_qp *qp)
{
	if (qp->completed == qp->posted)
		return;
	sluice_qp_halt(qp);
	sluice_qp_drain_queue(qp, true);
	sluice_qp_unmap_sends(qp, qp->posted);
}

void sluice_qp_halt_rma(struct sluice_conn *conn)
{
	struct sluice_qp *qp = sluice_qp_of(conn);

	if (!qp->live || qp->halted)
		return;
	qp->halted = true;
	sluice_qp_halt(qp);
	sluice_qp_drain_queue(qp, true);
}

static void sluice_qp_drain(struct sluice_qp *qp)
{
	sluice_qp_halt(qp);
	if (qp->qp->srq)
		wait_for_completion_timeout(&qp->last_wqe, SLUICE_LAST_WQE_WAIT);
	else
		sluice_qp_drain_queue(qp, false);
	sluice_qp_drain_queue(qp, true);
}

/* The caller has destroyed the id, so rdma_cm no longer changes the queue pair's state. */
void sluice_qp_teardown(struct sluice_qp *qp)
{
	if (qp->live) {
		sluice_qp_drain(qp);
		if (qp->quirks & SLUICE_QUIRK_USES_FREED_QP)
			sluice_qp_quiesce(qp);
	}
	if (qp->qp)
		ib_destroy_qp(qp->qp);
	/* The NAPI poll may be in the middle of a batch, above all if the drain failed. */
	if (qp->live)
		synchronize_rcu();
	if (qp->pool)
		sluice_pool_destroy(qp->pool);
	sluice_rma_ctx_destroy(qp);
	sluice_qp_free_slots(qp);
	if (qp->cq)
		sluice_cq_leave(qp);
}
