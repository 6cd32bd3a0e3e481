// SPDX-License-Identifier: GPL-2.0-only
/*
 * Posting sends, and their completions.
 *
 * Mappings are costly behind an IOMMU. So a packet's head goes inline, or is copied into a page's
 * headroom or into memory that stays mapped, and a stream's full packets lie in pages that stay
 * mapped. Anything else is mapped when it is posted, and unmapped when it or a later send
 * completes.
 */
#include "internal.h"

#define SLUICE_SEND_SLOTS	64
#define SLUICE_SMALL_HEAD	256
#define SLUICE_HEADS_SIZE	(SLUICE_SEND_SLOTS * SLUICE_SMALL_HEAD)

static_assert(SLUICE_SEND_SLOTS >= SLUICE_CONN_DEPTH);

struct sluice_send_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	u16 nr_sges;
	u16 first_mapped;	/* the earlier SGEs need no unmapping */
	struct ib_sge sge[1 + SLUICE_PACKET_FRAGS];
};

static void sluice_qp_unmap(struct sluice_qp *qp, struct sluice_send_slot *slot)
{
	struct ib_device *ibdev = qp->qp->device;

	while (slot->nr_sges > slot->first_mapped) {
		struct ib_sge *sge = &slot->sge[--slot->nr_sges];

		ib_dma_unmap_page(ibdev, sge->addr, sge->length, DMA_TO_DEVICE);
	}
}

static int sluice_qp_map_frag(struct ib_device *ibdev, struct sluice_send_slot *slot,
			      struct page *page, u32 offset, u32 len)
{
	struct ib_sge *sge = &slot->sge[slot->nr_sges];

	sge->length = len;
	sge->addr = ib_dma_map_page(ibdev, page, offset, len, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(ibdev, sge->addr))
		return -ENOMEM;
	slot->nr_sges++;
	return 0;
}

/* Starts @slot with an SGE that needs no unmapping. */
static void sluice_slot_set_head(struct sluice_send_slot *slot, u64 addr, u32 len)
{
	slot->sge[0].addr = addr;
	slot->sge[0].length = len;
	slot->first_mapped = 1;
	slot->nr_sges = 1;
}

static int sluice_qp_map(struct sluice_qp *qp, struct sluice_send_slot *slot,
			 const struct sluice_packet *packet)
{
	u32 offset = (slot - qp->slots) * SLUICE_SMALL_HEAD;
	const struct bio_vec *frag = packet->frags;
	struct ib_device *ibdev = qp->qp->device;
	int err = 0;

	slot->first_mapped = 0;
	slot->nr_sges = 0;
	if (packet->has_headroom) {
		struct page *page = sluice_packet_join(packet);

		if (!sluice_page_pool_has(qp->cq->send_pages, page))
			return sluice_qp_map_frag(ibdev, slot, page, 0, packet->len);
		sluice_slot_set_head(slot, sluice_page_sync_for_device(page, packet->len),
				     packet->len);
		return 0;
	}

	if (packet->head_len <= SLUICE_SMALL_HEAD) {
		memcpy(qp->heads + offset, packet->head, packet->head_len);
		ib_dma_sync_single_for_device(ibdev, qp->heads_dma + offset, packet->head_len,
					      DMA_TO_DEVICE);
		sluice_slot_set_head(slot, qp->heads_dma + offset, packet->head_len);
	} else {
		err = sluice_qp_map_frag(ibdev, slot, virt_to_page(packet->head),
					 offset_in_page(packet->head), packet->head_len);
	}
	for (; frag < packet->frags + packet->nr_frags && !err; frag++)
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
		sluice_slot_set_head(slot, (uintptr_t)packet->head, packet->head_len);
		wr.send_flags |= IB_SEND_INLINE;
	} else {
		err = sluice_qp_map(qp, slot, packet);
		wr.num_sge = slot->nr_sges;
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

static int sluice_qp_map_heads(struct sluice_qp *qp)
{
	struct ib_device *ibdev = qp->qp->device;
	void *heads = kcalloc_node(SLUICE_SEND_SLOTS, SLUICE_SMALL_HEAD, GFP_KERNEL,
				   sluice_device_node(ibdev));

	if (!heads)
		return -ENOMEM;
	qp->heads_dma = ib_dma_map_page(ibdev, virt_to_page(heads), offset_in_page(heads),
					SLUICE_HEADS_SIZE, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(ibdev, qp->heads_dma)) {
		kfree(heads);
		return -ENOMEM;
	}
	qp->heads = heads;
	return 0;
}

int sluice_qp_alloc_slots(struct sluice_qp *qp)
{
	int i;

	qp->slots = kcalloc_node(SLUICE_SEND_SLOTS, sizeof(*qp->slots), GFP_KERNEL,
				 sluice_device_node(qp->qp->device));
	if (!qp->slots)
		return -ENOMEM;
	for (i = 0; i < SLUICE_SEND_SLOTS; i++) {
		struct sluice_send_slot *slot = &qp->slots[i];

		slot->cqe.done = sluice_qp_sent;
		slot->qp = qp;
		for (int j = 0; j < ARRAY_SIZE(slot->sge); j++)
			slot->sge[j].lkey = qp->qp->pd->local_dma_lkey;
	}
	return sluice_qp_map_heads(qp);
}

/* Also takes a queue pair whose sluice_qp_alloc_slots() has failed, or was never called. */
void sluice_qp_free_slots(struct sluice_qp *qp)
{
	if (qp->heads)
		ib_dma_unmap_page(qp->cq->dev->ibdev, qp->heads_dma, SLUICE_HEADS_SIZE,
				  DMA_TO_DEVICE);
	kfree(qp->heads);
	kfree(qp->slots);
}
