// SPDX-License-Identifier: GPL-2.0-only
/*
 * A queue pair: posting, completions and draining.
 *
 * A send is mapped when it is posted and unmapped when it, or a later one,
 * completes. A small one goes inline and is never mapped.
 *
 * Completions name their queue pair, so it must outlive them all. To end it:
 * move it to the error state, wait until it has let go of the SRQ, and push a
 * marker through the same completion queue. ib_drain_qp() would poll that queue
 * beside the softirq, which reorders other links' packets, and has no time limit.
 */
#include <linux/wait_bit.h>

#include "internal.h"

#define SLUICE_SEND_SLOTS	64
/* Some software devices never report the last WQE, and a broken one flushes nothing. */
#define SLUICE_LAST_WQE_WAIT	HZ
#define SLUICE_DRAIN_WAIT	(10 * HZ)
#define SLUICE_SEAL_SHIFT	20

static_assert(SLUICE_SEND_SLOTS >= SLUICE_CONN_DEPTH);
static_assert(SLUICE_BUFFER_SIZE < 1 << SLUICE_SEAL_SHIFT);

struct sluice_send_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	u32 nr_mapped;
	struct ib_sge sge[1 + SLUICE_PACKET_FRAGS];
};

static void sluice_qp_fail(struct sluice_qp *qp, const struct ib_wc *wc)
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

static void sluice_qp_unmap(struct sluice_qp *qp, struct sluice_send_slot *slot)
{
	struct ib_device *ibdev = qp->qp->device;

	while (slot->nr_mapped) {
		struct ib_sge *sge = &slot->sge[--slot->nr_mapped];

		ib_dma_unmap_page(ibdev, sge->addr, sge->length, DMA_TO_DEVICE);
	}
}

static int sluice_qp_map_piece(struct ib_device *ibdev, struct sluice_send_slot *slot,
			       struct page *page, u32 offset, u32 len)
{
	struct ib_sge *sge = &slot->sge[slot->nr_mapped];

	sge->length = len;
	sge->addr = ib_dma_map_page(ibdev, page, offset, len, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(ibdev, sge->addr))
		return -ENOMEM;
	slot->nr_mapped++;
	return 0;
}

static int sluice_qp_map(struct sluice_qp *qp, struct sluice_send_slot *slot,
			 const struct sluice_packet *packet)
{
	struct ib_device *ibdev = qp->qp->device;
	const struct bio_vec *frag;
	int err;

	err = sluice_qp_map_piece(ibdev, slot, virt_to_page(packet->head),
				  offset_in_page(packet->head), packet->head_len);
	for (frag = packet->frags; frag < packet->frags + packet->nr_frags && !err; frag++)
		err = sluice_qp_map_piece(ibdev, slot, frag->bv_page, frag->bv_offset,
					  frag->bv_len);
	return err;
}

static void sluice_qp_retire(struct sluice_qp *qp, u32 count)
{
	if (qp->mover)
		sluice_mover_retire(qp, count);
	for (; qp->completed != count; qp->completed++)
		sluice_qp_unmap(qp, &qp->slots[qp->completed % SLUICE_SEND_SLOTS]);
}

/* A completion says that the first @count sends or moves have ended. */
void sluice_qp_complete(struct sluice_qp *qp, const struct ib_wc *wc, u32 count)
{
	const struct sluice_conn_ops *ops;

	trace_sluice_completion(&qp->conn, false, wc->status, count);
	if (unlikely(wc->status != IB_WC_SUCCESS)) {
		sluice_qp_fail(qp, wc);
		return;
	}

	rcu_read_lock();
	ops = rcu_dereference(qp->conn.ops);
	if (likely(ops)) {
		sluice_qp_retire(qp, count);
		ops->sent(&qp->conn, qp->completed);
	}
	rcu_read_unlock();
}

static void sluice_qp_sent(struct ib_cq *cq, struct ib_wc *wc)
{
	struct sluice_send_slot *slot = container_of(wc->wr_cqe, struct sluice_send_slot, cqe);

	sluice_qp_complete(slot->qp, wc, slot->number + 1);
}

/*
 * rxe's requester can lose count when it retries a send that was acknowledged during the
 * retry before. Its peer then takes one of its packets twice, even within a send. So on
 * rxe each send has its number and length as immediate data.
 */
static __be32 sluice_qp_seal(u32 number, u32 len)
{
	return cpu_to_be32(number << SLUICE_SEAL_SHIFT | len);
}

static bool sluice_qp_check_seal(struct sluice_qp *qp, const struct ib_wc *wc)
{
	if (wc->opcode != IB_WC_RECV)
		return true;
	if (!(wc->wc_flags & IB_WC_WITH_IMM))
		return !qp->peer_seals;
	qp->peer_seals = true;
	if (wc->ex.imm_data != sluice_qp_seal(qp->received, wc->byte_len))
		return false;
	qp->received++;
	return true;
}

int sluice_qp_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal)
{
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sluice_send_slot *slot = &qp->slots[qp->posted % SLUICE_SEND_SLOTS];
	struct ib_send_wr wr = {
		.wr_cqe = &slot->cqe,
		.sg_list = slot->sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = signal ? IB_SEND_SIGNALED : 0,
	};
	int err = 0;

	/* It may have been made for the device that had this address before. */
	if (unlikely(packet->nr_frags > conn->max_frags))
		return -EINVAL;
	slot->number = qp->posted;
	if (qp->seals) {
		wr.opcode = IB_WR_SEND_WITH_IMM;
		wr.ex.imm_data = sluice_qp_seal(qp->posted, packet->len);
	}
	if (!packet->nr_frags && packet->head_len <= qp->max_inline) {
		/* The driver copies an inline send, so it takes a CPU address. */
		slot->sge[0].addr = (uintptr_t)packet->head;
		slot->sge[0].length = packet->head_len;
		wr.send_flags |= IB_SEND_INLINE;
	} else {
		err = sluice_qp_map(qp, slot, packet);
		wr.num_sge = slot->nr_mapped;
	}
	if (likely(!err))
		err = ib_post_send(qp->qp, &wr, NULL);
	if (unlikely(err)) {
		sluice_qp_unmap(qp, slot);
		return err;
	}
	qp->posted++;
	return 0;
}

static void sluice_qp_fail_receive(struct sluice_qp *qp, const struct ib_wc *wc)
{
	/* The last two are how rxe says that the buffer was too small. */
	bool overlong = wc->status == IB_WC_LOC_LEN_ERR || wc->status == IB_WC_REM_INV_REQ_ERR ||
			(wc->status == IB_WC_LOC_QP_OP_ERR &&
			 ib_uses_virt_dma(qp->lane->dev->ibdev));

	if (!overlong)
		sluice_qp_fail(qp, wc);
	else if (qp->peer_seals)
		sluice_conn_fail(&qp->conn, -EILSEQ, NULL, 0);
	else
		sluice_conn_blame_peer(&qp->conn, -EMSGSIZE);
}

void sluice_qp_received(struct ib_cq *cq, struct ib_wc *wc)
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
		sluice_conn_blame_peer(&qp->conn, -EBADMSG);
	} else if (likely(ops)) {
		sluice_pool_lend(receive, wc->byte_len);
		lent = true;
		ops->received(&qp->conn, &receive->buf);
	}
	rcu_read_unlock();

	/* A plain queue is finished by now, and would only flush the buffer again. */
	if (!lent && receive->pool->srq)
		sluice_pool_recycle(receive);
}

struct page *sluice_qp_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return sluice_pool_take_page(container_of(buf, struct sluice_receive, buf));
}

int sluice_qp_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_receive *receive = container_of(buf, struct sluice_receive, buf);
	int err = sluice_pool_recycle(receive);

	/* An SRQ tries again with its next buffer, and senders retry meanwhile. */
	return receive->pool->srq ? 0 : err;
}

/* May run in a hard interrupt. A queue pair with nothing posted has no other way to fail. */
static void sluice_qp_event(struct ib_event *event, void *context)
{
	struct sluice_qp *qp = context;

	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		complete_all(&qp->last_wqe);
	else if (event->event == IB_EVENT_QP_FATAL || event->event == IB_EVENT_QP_REQ_ERR ||
		 event->event == IB_EVENT_QP_ACCESS_ERR)
		sluice_cm_fail_later(qp);
}

static void sluice_qp_drained(struct ib_cq *cq, struct ib_wc *wc)
{
	struct sluice_qp *qp = container_of(wc->wr_cqe, struct sluice_qp, drain_cqe);

	if (atomic_dec_and_test(&qp->markers))
		wake_up_var(&qp->markers);
}

static int sluice_qp_create(struct sluice_qp *qp)
{
	/* Devices tell their limit only by refusing; bnxt_re grants more than its 96. */
	static const u32 inline_sizes[] = { 96, 48, 0 };
	struct sluice_lane *lane = qp->lane;
	struct ib_qp_init_attr wanted = {
		.event_handler = sluice_qp_event,
		.qp_context = qp,
		.send_cq = lane->cq,
		.recv_cq = lane->cq,
		.srq = lane->pool ? lane->pool->srq : NULL,
		.cap = {
			.max_send_wr = SLUICE_QUEUE_DEPTH,
			.max_recv_wr = lane->pool ? 0 : SLUICE_QUEUE_DEPTH,
			.max_send_sge = 1 + qp->conn.max_frags,
			.max_recv_sge = lane->pool ? 0 : 1,
		},
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_pd *pd = qp->one_sided ? sluice_mover_create(qp, &wanted) : lane->dev->pd;
	int i, err;

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	for (i = 0; i < ARRAY_SIZE(inline_sizes); i++) {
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

/* The id has its device. sluice_qp_teardown() undoes this, also after a failure. */
int sluice_qp_setup(struct sluice_qp *qp)
{
	struct ib_device *ibdev = qp->id->device;
	int i, err;

	qp->seals = sluice_device_is_rxe(ibdev);
	qp->conn.max_frags = min(ibdev->attrs.max_send_sge - 1, SLUICE_PACKET_FRAGS);
	strscpy(qp->conn.device, dev_name(&ibdev->dev), sizeof(qp->conn.device));
	qp->drain_cqe.done = sluice_qp_drained;
	init_completion(&qp->last_wqe);

	err = sluice_lane_join(qp) ?: sluice_qp_create(qp);
	if (err || qp->no_data)
		return err;

	qp->slots = kcalloc_node(SLUICE_SEND_SLOTS, sizeof(*qp->slots), GFP_KERNEL,
				 ibdev_to_node(ibdev));
	if (!qp->slots)
		return -ENOMEM;
	for (i = 0; i < SLUICE_SEND_SLOTS; i++) {
		struct sluice_send_slot *slot = &qp->slots[i];

		slot->cqe.done = sluice_qp_sent;
		slot->qp = qp;
		for (int j = 0; j < ARRAY_SIZE(slot->sge); j++)
			slot->sge[j].lkey = qp->qp->pd->local_dma_lkey;
	}
	return 0;
}

/* Comes as late as it can: until then there are no buffers, and nothing to drain. */
int sluice_qp_start(struct sluice_qp *qp)
{
	qp->live = true;
	if (qp->lane->pool || qp->no_data)
		return 0;
	qp->pool = sluice_pool_create(qp->qp->pd, NULL, qp, SLUICE_CONN_DEPTH);
	return qp->pool ? sluice_pool_post(qp->pool) : -ENOMEM;
}

/* Waits until the send queue, or else the plain receive queue, has been flushed. */
static void sluice_qp_flush(struct sluice_qp *qp, bool sends)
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

/* Afterwards the device reads none of the packets that were posted. */
void sluice_qp_stop_sends(struct sluice_qp *qp)
{
	if (qp->completed == qp->posted)
		return;
	sluice_qp_halt(qp);
	sluice_qp_flush(qp, true);
	sluice_qp_retire(qp, qp->posted);
}

void sluice_qp_halt_moves(struct sluice_conn *conn)
{
	struct sluice_qp *qp = sluice_qp_of(conn);

	if (!qp->live || qp->halted)
		return;
	qp->halted = true;
	sluice_qp_halt(qp);
	sluice_qp_flush(qp, true);
}

static void sluice_qp_drain(struct sluice_qp *qp)
{
	sluice_qp_halt(qp);
	if (qp->qp->srq)
		wait_for_completion_timeout(&qp->last_wqe, SLUICE_LAST_WQE_WAIT);
	else
		sluice_qp_flush(qp, false);
	sluice_qp_flush(qp, true);
}

/*
 * rxe's receive softirq goes on using a queue pair after it has queued the packet that
 * holds the reference. A reset keeps new packets out, and the second drops the stragglers.
 */
static void sluice_qp_deafen(struct sluice_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	if (!sluice_device_is_rxe(qp->qp->device))
		return;
	ib_modify_qp(qp->qp, &attr, IB_QP_STATE);
	synchronize_rcu();
	ib_modify_qp(qp->qp, &attr, IB_QP_STATE);
}

/* The id is gone, so nothing changes the queue pair's state any more. */
void sluice_qp_teardown(struct sluice_qp *qp)
{
	if (qp->live) {
		sluice_qp_drain(qp);
		sluice_qp_deafen(qp);
	}
	if (qp->qp)
		ib_destroy_qp(qp->qp);
	/* The poller may be in the middle of a batch, the more so if the drain failed. */
	if (qp->live)
		synchronize_rcu();
	if (qp->pool)
		sluice_pool_destroy(qp->pool);
	sluice_mover_destroy(qp);
	kfree(qp->slots);
	if (qp->lane)
		sluice_lane_leave(qp);
}
