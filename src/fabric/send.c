// SPDX-License-Identifier: GPL-2.0-only
/*
 * Posting sends, and their completions.
 *
 * A send is DMA-mapped when it is posted, and unmapped when it or a later send completes. A
 * small send goes inline and is never mapped.
 */
#include "internal.h"

#define SLUICE_SEND_SLOTS	64

static_assert(SLUICE_SEND_SLOTS >= SLUICE_CONN_DEPTH);

struct sluice_send_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	u32 nr_mapped;
	struct ib_sge sge[1 + SLUICE_PACKET_FRAGS];
};

static void sluice_qp_unmap(struct sluice_qp *qp, struct sluice_send_slot *slot)
{
	struct ib_device *ibdev = qp->qp->device;

	while (slot->nr_mapped) {
		struct ib_sge *sge = &slot->sge[--slot->nr_mapped];

		ib_dma_unmap_page(ibdev, sge->addr, sge->length, DMA_TO_DEVICE);
	}
}

static int sluice_qp_map_frag(struct ib_device *ibdev, struct sluice_send_slot *slot,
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

	err = sluice_qp_map_frag(ibdev, slot, virt_to_page(packet->head),
				 offset_in_page(packet->head), packet->head_len);
	for (frag = packet->frags; frag < packet->frags + packet->nr_frags && !err; frag++)
		err = sluice_qp_map_frag(ibdev, slot, frag->bv_page, frag->bv_offset, frag->bv_len);
	return err;
}

void sluice_qp_unmap_sends(struct sluice_qp *qp, u32 count)
{
	if (qp->rma_ctx)
		sluice_rma_ctx_unmap(qp, count);
	for (; qp->completed != count; qp->completed++)
		sluice_qp_unmap(qp, &qp->slots[qp->completed % SLUICE_SEND_SLOTS]);
}

/* Handles a completion which says that the first @count sends or RMA requests have ended. */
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
		sluice_qp_unmap_sends(qp, count);
		ops->sent(&qp->conn, qp->completed);
	}
	rcu_read_unlock();
}

static void sluice_qp_sent(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_send_slot *slot = container_of(wc->wr_cqe, struct sluice_send_slot, cqe);

	sluice_qp_complete(slot->qp, wc, slot->number + 1);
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

	/* The packet may have been built for the device that had this address before. */
	if (unlikely(packet->nr_frags > conn->max_frags))
		return -EINVAL;
	slot->number = qp->posted;
	if (qp->quirks & SLUICE_QUIRK_REPEATS_PACKETS) {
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

int sluice_qp_alloc_slots(struct sluice_qp *qp)
{
	int i;

	qp->slots = kcalloc_node(SLUICE_SEND_SLOTS, sizeof(*qp->slots), GFP_KERNEL,
				 ibdev_to_node(qp->qp->device));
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
