// SPDX-License-Identifier: GPL-2.0-only
/*
 * The RMA context of a queue pair: the acceptor registers memory (keys.c), and the dialer posts
 * READs and WRITEs.
 *
 * Any queue pair can use any key of its protection domain, and keys can be guessed. So each RMA
 * queue pair has a protection domain of its own.
 *
 * A long READ, and on iWARP any READ, first registers its sink (sinks.c). On iWARP a WRITE is
 * followed by a READ of the peer's flush byte, which shows that the data has been placed.
 */
#include "rma.h"

/* On iWARP a READ or WRITE takes two work requests, and registering the flush byte takes one. */
static_assert(2 * SLUICE_RMA_DEPTH + 1 <= SLUICE_CONN_DEPTH);

void sluice_sg_fill(struct scatterlist *sg, const struct bio_vec *pages, u32 offset, u32 len)
{
	u32 part;

	for (; len; sg = sg_next(sg), len -= part, offset = 0) {
		part = min_t(u32, len, PAGE_SIZE - offset);
		sg_set_page(sg, (pages++)->bv_page, part, offset);
	}
}

/* Returns how many entries of the slot's scatterlist have DMA addresses, or zero on failure. */
static int sluice_slot_map(struct sluice_qp *qp, struct sluice_rma_slot *slot,
			   const struct sluice_rma_wr *rma_wr, u32 len)
{
	slot->nents = DIV_ROUND_UP(rma_wr->offset + len, PAGE_SIZE);
	sg_init_table(slot->sg, slot->nents);
	if (rma_wr->dmabuf) {
		slot->direction = DMA_NONE;
		sluice_dmabuf_fill(slot->sg, qp->qp->device, rma_wr, len);
		return slot->nents;
	}
	slot->direction = rma_wr->write ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
	sluice_sg_fill(slot->sg, rma_wr->pages, rma_wr->offset, len);
	return ib_dma_map_sg(qp->qp->device, slot->sg, slot->nents, slot->direction);
}

static void sluice_slot_unmap(struct sluice_qp *qp, struct sluice_rma_slot *slot)
{
	if (slot->direction != DMA_NONE)
		ib_dma_unmap_sg(qp->qp->device, slot->sg, slot->nents, slot->direction);
	if (sluice_slot_is_long(slot))
		sluice_sinks_complete(&qp->rma_ctx->sinks);
}

/* Unmaps the READs and WRITEs that have ended, which are the first @count. */
void sluice_rma_ctx_unmap(struct sluice_qp *qp, u32 count)
{
	for (; qp->completed != count; qp->completed++) {
		sluice_slot_unmap(qp, &qp->rma_ctx->slots[qp->rma_oldest]);
		qp->rma_oldest = (qp->rma_oldest + 1) % SLUICE_RMA_DEPTH;
	}
}

static void sluice_rma_ctx_completed(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_rma_slot *slot = container_of(wc->wr_cqe, struct sluice_rma_slot, cqe);

	if (slot->qp->rma_ctx->witness.mr && wc->status == IB_WC_SUCCESS)
		sluice_witness_complete(slot, wc);
	else
		sluice_qp_complete(slot->qp, wc, slot->number + 1);
}

/* Reports only the failure of an iWARP WRITE. The flush READ behind it reports success. */
static void sluice_rma_ctx_write_done(struct ib_cq *ibcq, struct ib_wc *wc)
{
	if (wc->status != IB_WC_SUCCESS)
		sluice_qp_complete(wc->qp->qp_context, wc, 0);
}

/* Posts @wr, behind the flush byte's registration if that has not been posted yet. */
int sluice_rma_ctx_post_send(struct sluice_qp *qp, struct ib_send_wr *wr)
{
	struct sluice_flush_byte *flush = &qp->rma_ctx->flush;

	if (!flush->mr || flush->posted)
		return ib_post_send(qp->qp, wr, NULL);
	flush->posted = true;
	flush->reg.wr.wr_cqe = wr->wr_cqe;
	flush->reg.wr.next = wr;
	return ib_post_send(qp->qp, &flush->reg.wr, NULL);
}

/*
 * iWARP completes a WRITE as soon as TCP has the data, but answers a following READ only once
 * the data has been placed. The READ is of one byte, since siw answers an empty READ with the
 * length of the previous READ.
 */
static int sluice_rma_ctx_post_iwarp_write(struct sluice_qp *qp, struct ib_rdma_wr *write,
					   u32 flush_key)
{
	struct ib_sge sink = { SLUICE_KEY_ADDRESS, 1, qp->rma_ctx->flush.mr->lkey };
	struct ib_rdma_wr read = *write;

	read.wr.opcode = IB_WR_RDMA_READ;
	read.wr.sg_list = &sink;
	read.wr.num_sge = 1;
	read.remote_addr = SLUICE_KEY_ADDRESS;
	read.rkey = flush_key;
	if (!(qp->quirks & SLUICE_QUIRK_LENDS_PAGES))
		write->wr.send_flags = 0;
	write->wr.wr_cqe = &qp->rma_ctx->write_cqe;
	write->wr.next = &read.wr;
	return sluice_rma_ctx_post_send(qp, &write->wr);
}

static int sluice_rma_ctx_post_slot(struct sluice_qp *qp, struct sluice_rma_slot *slot, int mapped,
				    const struct sluice_rma_wr *rma_wr)
{
	struct ib_sge sges[SLUICE_RMA_PAGES];
	struct ib_rdma_wr wr = {
		.wr.wr_cqe = &slot->cqe,
		.wr.sg_list = sges,
		.wr.num_sge = mapped,
		.wr.opcode = rma_wr->write ? IB_WR_RDMA_WRITE : IB_WR_RDMA_READ,
		.wr.send_flags = IB_SEND_SIGNALED,
		.remote_addr = rma_wr->remote.address,
		.rkey = rma_wr->remote.key,
	};
	struct scatterlist *sg;
	int i, err;

	if (sluice_slot_is_long(slot))
		return sluice_sinks_add_read(qp, slot, mapped, &wr);
	err = sluice_sinks_post(qp);
	if (err)
		return err;
	if (qp->rma_ctx->iwarp && !rma_wr->write)
		return sluice_sinks_add_read(qp, slot, mapped, &wr) ?: sluice_sinks_post(qp);

	for_each_sg(slot->sg, sg, mapped, i)
		sges[i] = (struct ib_sge) { sg_dma_address(sg), sg_dma_len(sg),
					    qp->rma_ctx->pd->local_dma_lkey };
	if (qp->rma_ctx->iwarp)
		return sluice_rma_ctx_post_iwarp_write(qp, &wr, rma_wr->remote.flush_key);
	return ib_post_send(qp->qp, &wr.wr, NULL);
}

int sluice_rma_ctx_post(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sluice_rma_ctx *rma_ctx = qp->rma_ctx;
	struct sluice_rma_slot *slot = &rma_ctx->slots[qp->rma_next];
	u32 pages = rma_wr->write ? rma_ctx->write_pages : rma_ctx->read_pages;
	struct scatterlist *long_sg = sluice_sinks_long_list(qp, rma_wr);
	int mapped, err;
	u32 len;

	if (IS_ERR(long_sg))
		return PTR_ERR(long_sg);
	slot->sg = long_sg ?: slot->short_sg;
	if (long_sg)
		pages = rma_ctx->sinks.pages;
	len = min_t(u32, rma_wr->len, pages * PAGE_SIZE - rma_wr->offset);
	slot->number = qp->posted;
	slot->is_doubtful = !rma_wr->write && len > ib_mtu_enum_to_int(IB_MTU_256);
	mapped = sluice_slot_map(qp, slot, rma_wr, len);
	if (!mapped)
		return -ENOMEM;

	/* Counted even if the post fails, since the first of two requests may have been posted. */
	WRITE_ONCE(qp->posted, qp->posted + 1);
	qp->rma_next = (qp->rma_next + 1) % SLUICE_RMA_DEPTH;
	err = sluice_rma_ctx_post_slot(qp, slot, mapped, rma_wr);
	return err ? -ECONNABORTED : len;
}

int sluice_rma_ctx_flush(struct sluice_conn *conn)
{
	return sluice_sinks_post(sluice_qp_of(conn)) ? -ECONNABORTED : 0;
}

static int sluice_flush_byte_create(struct sluice_qp *qp)
{
	int access = qp->dialed ? IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE :
				  IB_ACCESS_REMOTE_READ;
	struct sluice_flush_byte *flush = &qp->rma_ctx->flush;
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	struct ib_mr *mr;

	if (!page)
		return -ENOMEM;
	sg_init_table(&flush->sg, 1);
	sg_set_page(&flush->sg, page, 1, 0);
	flush->mapped = ib_dma_map_sg(qp->id->device, &flush->sg, 1, DMA_BIDIRECTIONAL);
	if (!flush->mapped)
		return -ENOMEM;
	mr = sluice_mr_alloc(qp, 1);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	flush->mr = mr;
	return sluice_mr_prepare(qp, &flush->reg, mr, &flush->sg, 1, access);
}

/* Also takes a flush byte that was created only in part, or not at all. */
static void sluice_flush_byte_destroy(struct sluice_flush_byte *flush, struct ib_pd *pd)
{
	if (flush->mr)
		ib_dereg_mr(flush->mr);
	if (flush->mapped)
		ib_dma_unmap_sg(pd->device, &flush->sg, 1, DMA_BIDIRECTIONAL);
	if (flush->sg.length)
		put_page(sg_page(&flush->sg));
}

static int sluice_rma_ctx_prepare_iwarp(struct sluice_qp *qp)
{
	if (qp->cq->dev->mr_pages < SLUICE_RMA_PAGES)
		return -EOPNOTSUPP;
	return sluice_flush_byte_create(qp);
}

/*
 * Creates the RMA context, sets the queue limits in @attr, and returns the protection domain.
 * sluice_rma_ctx_destroy() cleans up, also after a failure.
 */
struct ib_pd *sluice_rma_ctx_create(struct sluice_qp *qp, struct ib_qp_init_attr *attr)
{
	struct ib_device *ibdev = qp->id->device;
	const struct ib_device_attr *limits = &ibdev->attrs;
	struct sluice_rma_ctx *rma_ctx;
	struct ib_pd *pd;
	int i, err;

	rma_ctx = kvzalloc_node(sizeof(*rma_ctx), GFP_KERNEL, sluice_device_node(ibdev));
	if (!rma_ctx)
		return ERR_PTR(-ENOMEM);
	pd = ib_alloc_pd(ibdev, 0);
	if (IS_ERR(pd)) {
		kvfree(rma_ctx);
		return pd;
	}
	qp->rma_ctx = rma_ctx;
	qp->conn.key_pages = min_not_zero(sluice_key_pages(), qp->cq->dev->mr_pages);
	rma_ctx->pd = pd;
	rma_ctx->iwarp = rdma_protocol_iwarp(ibdev, qp->id->port_num);
	rma_ctx->write_pages = min_t(u32, limits->max_send_sge, SLUICE_RMA_PAGES);
	rma_ctx->read_pages = rma_ctx->iwarp ? SLUICE_RMA_PAGES :
			      min_not_zero(rma_ctx->write_pages, (u32)limits->max_sge_rd);
	rma_ctx->write_cqe.done = sluice_rma_ctx_write_done;
	sluice_keys_init(rma_ctx);

	for (i = 0; i < SLUICE_RMA_DEPTH; i++) {
		rma_ctx->slots[i].cqe.done = sluice_rma_ctx_completed;
		rma_ctx->slots[i].qp = qp;
	}
	err = rma_ctx->iwarp ? sluice_rma_ctx_prepare_iwarp(qp) : 0;
	if (!err && qp->dialed)
		err = sluice_sinks_create(qp) ?: sluice_witness_create(qp);
	if (err)
		return ERR_PTR(err);

	/* An RMA queue pair receives no sends. Its receive queue is for the drain marker. */
	attr->srq = NULL;
	attr->cap.max_recv_wr = 1;
	attr->cap.max_recv_sge = 1;
	attr->cap.max_send_sge = rma_ctx->write_pages;
	return pd;
}

/* The caller has destroyed the queue pair. */
void sluice_rma_ctx_destroy(struct sluice_qp *qp)
{
	if (!qp->rma_ctx)
		return;
	sluice_sinks_destroy(qp->rma_ctx);
	sluice_keys_destroy(qp->rma_ctx);
	if (qp->rma_ctx->witness.mr)
		ib_dereg_mr(qp->rma_ctx->witness.mr);
	sluice_flush_byte_destroy(&qp->rma_ctx->flush, qp->rma_ctx->pd);
	ib_dealloc_pd(qp->rma_ctx->pd);
	kvfree(qp->rma_ctx);
}
