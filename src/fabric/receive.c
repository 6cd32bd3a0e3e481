// SPDX-License-Identifier: GPL-2.0-only
/* Receive completions, which pass each buffer to the owner of its queue pair. */
#include "internal.h"

static void sluice_qp_fail_receive(struct sluice_qp *qp, const struct ib_wc *wc)
{
	bool overlong = wc->status == IB_WC_LOC_LEN_ERR || wc->status == IB_WC_REM_INV_REQ_ERR ||
			(wc->status == IB_WC_LOC_QP_OP_ERR &&
			 (qp->quirks & SLUICE_QUIRK_OVERRUN_STATUS));

	if (!overlong)
		sluice_qp_fail(qp, wc);
	else if (qp->peer_seals)
		sluice_conn_fail(&qp->conn, -EILSEQ, NULL, 0);
	else
		sluice_conn_fail_protocol(&qp->conn, -EMSGSIZE);
}

void sluice_qp_received(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_receive *receive = container_of(wc->wr_cqe, struct sluice_receive, cqe);
	struct sluice_qp *qp = receive->pool->qp ?: wc->qp->qp_context;
	const struct sluice_conn_ops *ops;
	bool lent = false;

	trace_sluice_completion(&qp->conn, true, wc->status, wc->status ? 0 : wc->byte_len);
	sluice_pool_completed(receive, qp);
	rcu_read_lock();
	ops = rcu_dereference(qp->conn.ops);
	if (unlikely(wc->status != IB_WC_SUCCESS)) {
		sluice_qp_fail_receive(qp, wc);
	} else if (unlikely(!sluice_qp_check_seal(qp, wc))) {
		sluice_conn_fail(&qp->conn, -EILSEQ, NULL, 0);
	} else if (unlikely(wc->opcode != IB_WC_RECV || !wc->byte_len)) {
		/* A write with immediate data takes a buffer and leaves it unwritten. */
		sluice_conn_fail_protocol(&qp->conn, -EBADMSG);
	} else if (likely(ops)) {
		sluice_pool_sync_for_cpu(receive, wc->byte_len);
		lent = true;
		ops->received(&qp->conn, &receive->buf);
	}
	rcu_read_unlock();

	/* A plain receive queue has failed or closed by now, and would only flush the buffer. */
	if (!lent && receive->pool->srq)
		sluice_pool_recycle(receive);
}

int sluice_qp_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_receive *receive = container_of(buf, struct sluice_receive, buf);
	bool shared = receive->pool->srq;
	int err = sluice_pool_recycle(receive);

	/* An SRQ tries again with its next buffer, and senders retry meanwhile. */
	return shared ? 0 : err;
}
