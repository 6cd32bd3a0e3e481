// SPDX-License-Identifier: GPL-2.0-only
/*
 * The RMA context of a queue pair: the acceptor registers memory, and the dialer posts READs and
 * WRITEs.
 *
 * Any queue pair can use any key of its protection domain, and keys can be guessed. So each RMA
 * queue pair has a protection domain of its own.
 *
 * Memory is registered with IB_WR_REG_MR, and the caller waits for the completion. On iWARP a
 * READ first registers its sink, and a WRITE is followed by a READ of the peer's flush byte,
 * which shows that the data has been placed.
 *
 * If a registration or invalidation fails or times out, the connection fails, and the queue pair
 * is halted before the MR is freed.
 */
#include <linux/module.h>
#include <xen/xen.h>

#include "internal.h"

#define SLUICE_RMA_PAGES	16
#define SLUICE_KEY_BYTES_MAX	SZ_256M
#define SLUICE_REGISTER_SECONDS	10
/* The iova of every key, since a DMA address is a kernel pointer on software devices. */
#define SLUICE_KEY_ADDRESS	BIT_ULL(32)

/* On iWARP a READ or WRITE takes two work requests, and registering the flush byte takes one. */
static_assert(2 * SLUICE_RMA_DEPTH + 1 <= SLUICE_CONN_DEPTH);

/* More pages need large allocations on mlx5, and two-level page lists on irdma. */
static unsigned int key_pages = 512;
module_param(key_pages, uint, 0644);
MODULE_PARM_DESC(key_pages, "Most pages under one remote key (default: 512)");

struct sluice_rma_slot {
	struct ib_cqe cqe;
	struct sluice_qp *qp;
	u32 number;
	int nents;
	enum dma_data_direction direction;
	struct ib_mr *sink;		/* for a READ's data, on iWARP only */
	struct scatterlist sg[SLUICE_RMA_PAGES];
};

/* One byte at each end, for the READ that follows a WRITE on iWARP. */
struct sluice_flush_byte {
	struct scatterlist sg;
	struct ib_mr *mr;
	struct ib_reg_wr reg;
	bool mapped;
	bool posted;
};

struct sluice_rma_ctx {
	struct ib_pd *pd;
	struct sluice_flush_byte flush;
	bool iwarp;
	u32 write_pages;
	u32 read_pages;
	struct ib_cqe write_cqe;
	struct ib_cqe register_cqe;
	struct completion registered;
	struct sluice_rma_slot slots[SLUICE_RMA_DEPTH];
};

struct sluice_qp_key {
	struct sluice_key key;
	struct ib_mr *mr;
	struct sg_table table;
	enum dma_data_direction direction;
};

u32 sluice_key_pages(void)
{
	return clamp_t(u32, READ_ONCE(key_pages), 1, SLUICE_KEY_BYTES_MAX >> PAGE_SHIFT);
}

static void sluice_sg_fill(struct scatterlist *sg, const struct bio_vec *pages, u32 offset, u32 len)
{
	u32 part;

	for (; len; sg = sg_next(sg), len -= part, offset = 0) {
		part = min_t(u32, len, PAGE_SIZE - offset);
		sg_set_page(sg, (pages++)->bv_page, part, offset);
	}
}

/* Prepares @wr to register the @mapped entries of @sg in @mr, under a new key. */
static int sluice_mr_prepare(struct ib_reg_wr *wr, struct ib_mr *mr, struct scatterlist *sg,
			     int mapped, int access)
{
	if (ib_map_mr_sg(mr, sg, mapped, NULL, PAGE_SIZE) != mapped)
		return -EIO;
	if (!(sluice_device_quirks(mr->device) & SLUICE_QUIRK_FIXED_IOVA))
		mr->iova = SLUICE_KEY_ADDRESS | offset_in_page(mr->iova);
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	*wr = (struct ib_reg_wr) {
		.wr.opcode = IB_WR_REG_MR,
		.mr = mr,
		.key = mr->rkey,
		.access = access,
	};
	return 0;
}

static void sluice_slot_unmap(struct sluice_qp *qp, struct sluice_rma_slot *slot)
{
	ib_dma_unmap_sg(qp->qp->device, slot->sg, slot->nents, slot->direction);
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

	sluice_qp_complete(slot->qp, wc, slot->number + 1);
}

/* Reports only the failure of an iWARP WRITE. The flush READ behind it reports success. */
static void sluice_rma_ctx_write_done(struct ib_cq *ibcq, struct ib_wc *wc)
{
	if (wc->status != IB_WC_SUCCESS)
		sluice_qp_complete(wc->qp->qp_context, wc, 0);
}

/* iWARP places a READ's response through a local key, which the READ then invalidates. */
static int sluice_rma_ctx_post_iwarp_read(struct sluice_qp *qp, struct sluice_rma_slot *slot,
					  int mapped, struct ib_rdma_wr *read)
{
	struct ib_reg_wr reg;
	int err;

	err = sluice_mr_prepare(&reg, slot->sink, slot->sg, mapped,
				IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE);
	if (err)
		return err;
	reg.wr.wr_cqe = &slot->cqe;
	reg.wr.next = &read->wr;
	read->wr.opcode = IB_WR_RDMA_READ_WITH_INV;
	read->wr.num_sge = 1;
	*read->wr.sg_list = (struct ib_sge) { slot->sink->iova, slot->sink->length,
					      slot->sink->lkey };
	return ib_post_send(qp->qp, &reg.wr, NULL);
}

/* Posts @wr, behind the flush byte's registration if that has not been posted yet. */
static int sluice_rma_ctx_post_send(struct sluice_qp *qp, struct ib_send_wr *wr)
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
	int i;

	for_each_sg(slot->sg, sg, mapped, i)
		sges[i] = (struct ib_sge) { sg_dma_address(sg), sg_dma_len(sg),
					    qp->rma_ctx->pd->local_dma_lkey };
	if (!qp->rma_ctx->iwarp)
		return ib_post_send(qp->qp, &wr.wr, NULL);
	return rma_wr->write ? sluice_rma_ctx_post_iwarp_write(qp, &wr, rma_wr->remote.flush_key) :
			       sluice_rma_ctx_post_iwarp_read(qp, slot, mapped, &wr);
}

int sluice_rma_ctx_post(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sluice_rma_ctx *rma_ctx = qp->rma_ctx;
	struct sluice_rma_slot *slot = &rma_ctx->slots[qp->rma_next];
	u32 pages = rma_wr->write ? rma_ctx->write_pages : rma_ctx->read_pages;
	u32 len = min_t(u32, rma_wr->len, pages * PAGE_SIZE - rma_wr->offset);
	int mapped, err;

	slot->number = qp->posted;
	slot->direction = rma_wr->write ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
	slot->nents = DIV_ROUND_UP(rma_wr->offset + len, PAGE_SIZE);
	sg_init_table(slot->sg, slot->nents);
	sluice_sg_fill(slot->sg, rma_wr->pages, rma_wr->offset, len);
	mapped = ib_dma_map_sg(qp->qp->device, slot->sg, slot->nents, slot->direction);
	if (!mapped)
		return -ENOMEM;

	/* Counted even if the post fails, since the first of two requests may have been posted. */
	qp->posted++;
	qp->rma_next = (qp->rma_next + 1) % SLUICE_RMA_DEPTH;
	err = sluice_rma_ctx_post_slot(qp, slot, mapped, rma_wr);
	return err ? -ECONNABORTED : len;
}

static void sluice_rma_ctx_registered(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_qp *qp = wc->qp->qp_context;

	if (wc->status != IB_WC_SUCCESS)
		sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);
	complete(&qp->rma_ctx->registered);
}

/*
 * Waits for a registration or invalidation, and gives up early if the peer is silent. On siw the
 * request queues behind READ responses, which a dead peer does not take.
 */
static bool sluice_rma_ctx_await(struct sluice_qp *qp)
{
	const struct sluice_conn_ops *ops;
	bool silent = false;
	int seconds;

	for (seconds = 0; seconds < SLUICE_REGISTER_SECONDS && !silent; seconds++) {
		if (wait_for_completion_timeout(&qp->rma_ctx->registered, HZ))
			return true;
		rcu_read_lock_bh();
		ops = rcu_dereference_bh(qp->conn.ops);
		silent = !ops || ops->is_silent(&qp->conn);
		rcu_read_unlock_bh();
	}
	return false;
}

/* Posts a registration or invalidation, and waits. On failure the queue pair is halted. */
static int sluice_rma_ctx_run(struct sluice_qp *qp, struct ib_send_wr *wr)
{
	struct sluice_rma_ctx *rma_ctx = qp->rma_ctx;
	int err;

	wr->wr_cqe = &rma_ctx->register_cqe;
	wr->send_flags = IB_SEND_SIGNALED;
	reinit_completion(&rma_ctx->registered);
	if (sluice_rma_ctx_post_send(qp, wr) || !sluice_rma_ctx_await(qp))
		sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);

	/* The request must be out of the queue before its key can go. */
	err = READ_ONCE(qp->conn.error);
	if (err)
		sluice_qp_halt_rma(&qp->conn);
	return err;
}

/*
 * The owner cannot know when a peer uses a key, so the memory cannot be synced and must be
 * coherent. The check is skipped behind an IOMMU and under Xen, where dma_need_sync() may say
 * yes without looking.
 */
static int sluice_key_check_coherence(struct ib_device *ibdev, struct sg_table *table)
{
	struct scatterlist *sg;
	int i;

	if (ib_uses_virt_dma(ibdev) || device_iommu_mapped(ibdev->dma_device) || xen_domain())
		return 0;
	for_each_sgtable_dma_sg(table, sg, i) {
		if (dma_need_sync(ibdev->dma_device, sg_dma_address(sg))) {
			pr_warn_once("%s: DMA is bounced or not coherent, so peers get no keys\n",
				     dev_name(&ibdev->dev));
			return -EOPNOTSUPP;
		}
	}
	return 0;
}

struct sluice_key *sluice_rma_ctx_reg_mr(struct sluice_conn *conn,
					 const struct sluice_rma_wr *rma_wr)
{
	int access = rma_wr->read ? IB_ACCESS_REMOTE_READ : 0, err = -ENOMEM;
	u32 pages = DIV_ROUND_UP(rma_wr->offset + rma_wr->len, PAGE_SIZE);
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sluice_qp_key *key;
	struct ib_reg_wr reg;

	key = kzalloc(sizeof(*key), GFP_KERNEL);
	if (!key)
		return ERR_PTR(err);
	if (sg_alloc_table(&key->table, pages, GFP_KERNEL))
		goto free_key;
	sluice_sg_fill(key->table.sgl, rma_wr->pages, rma_wr->offset, rma_wr->len);
	key->direction = rma_wr->write ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE;
	err = ib_dma_map_sgtable_attrs(qp->qp->device, &key->table, key->direction, 0);
	if (err)
		goto free_table;
	err = sluice_key_check_coherence(qp->qp->device, &key->table);
	if (err)
		goto unmap;
	key->mr = ib_alloc_mr(qp->rma_ctx->pd, IB_MR_TYPE_MEM_REG, pages);
	err = PTR_ERR_OR_ZERO(key->mr);
	if (err)
		goto unmap;

	if (rma_wr->write)
		access |= IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;
	err = sluice_mr_prepare(&reg, key->mr, key->table.sgl, key->table.nents, access) ?:
	      sluice_rma_ctx_run(qp, &reg.wr);
	if (err)
		goto free_mr;
	key->key.key = key->mr->rkey;
	key->key.flush_key = qp->rma_ctx->flush.mr ? qp->rma_ctx->flush.mr->rkey : 0;
	key->key.address = key->mr->iova - rma_wr->offset;
	return &key->key;

free_mr:
	ib_dereg_mr(key->mr);
unmap:
	ib_dma_unmap_sgtable_attrs(qp->qp->device, &key->table, key->direction, 0);
free_table:
	sg_free_table(&key->table);
free_key:
	kfree(key);
	return ERR_PTR(err);
}

void sluice_rma_ctx_dereg_mr(struct sluice_conn *conn, struct sluice_key *given)
{
	struct sluice_qp_key *key = container_of(given, struct sluice_qp_key, key);
	struct ib_send_wr invalidate = { .opcode = IB_WR_LOCAL_INV };
	struct sluice_qp *qp = sluice_qp_of(conn);

	/* The invalidation waits behind a READ response, and RCU waits for a WRITE's copy. */
	if ((qp->quirks & SLUICE_QUIRK_EARLY_DEREG) && !qp->halted) {
		invalidate.ex.invalidate_rkey = key->mr->rkey;
		sluice_rma_ctx_run(qp, &invalidate);
		if (key->direction == DMA_BIDIRECTIONAL)
			synchronize_rcu_expedited();
	}
	ib_dereg_mr(key->mr);
	ib_dma_unmap_sgtable_attrs(qp->qp->device, &key->table, key->direction, 0);
	sg_free_table(&key->table);
	kfree(key);
}

static int sluice_flush_byte_create(struct sluice_flush_byte *flush, struct ib_pd *pd, bool sink)
{
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	struct ib_mr *mr;

	if (!page)
		return -ENOMEM;
	sg_init_table(&flush->sg, 1);
	sg_set_page(&flush->sg, page, 1, 0);
	flush->mapped = ib_dma_map_sg(pd->device, &flush->sg, 1, DMA_BIDIRECTIONAL);
	if (!flush->mapped)
		return -ENOMEM;
	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	flush->mr = mr;
	return sluice_mr_prepare(&flush->reg, mr, &flush->sg, 1, !sink ? IB_ACCESS_REMOTE_READ :
				 IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE);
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

static int sluice_rma_ctx_prepare_iwarp(struct sluice_rma_ctx *rma_ctx, bool dialed)
{
	struct ib_mr *mr;
	int i;

	for (i = 0; dialed && i < SLUICE_RMA_DEPTH; i++) {
		mr = ib_alloc_mr(rma_ctx->pd, IB_MR_TYPE_MEM_REG, SLUICE_RMA_PAGES);
		if (IS_ERR(mr))
			return PTR_ERR(mr);
		rma_ctx->slots[i].sink = mr;
	}
	return sluice_flush_byte_create(&rma_ctx->flush, rma_ctx->pd, dialed);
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

	if (!(limits->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) ||
	    limits->max_fast_reg_page_list_len < SLUICE_RMA_PAGES)
		return ERR_PTR(-EOPNOTSUPP);
	rma_ctx = kvzalloc_node(sizeof(*rma_ctx), GFP_KERNEL, ibdev_to_node(ibdev));
	if (!rma_ctx)
		return ERR_PTR(-ENOMEM);
	pd = ib_alloc_pd(ibdev, 0);
	if (IS_ERR(pd)) {
		kvfree(rma_ctx);
		return pd;
	}
	qp->rma_ctx = rma_ctx;
	qp->conn.key_pages = min(sluice_key_pages(), limits->max_fast_reg_page_list_len);
	rma_ctx->pd = pd;
	rma_ctx->iwarp = rdma_protocol_iwarp(ibdev, qp->id->port_num);
	rma_ctx->write_pages = min(limits->max_send_sge, SLUICE_RMA_PAGES);
	rma_ctx->read_pages = rma_ctx->iwarp ? SLUICE_RMA_PAGES :
			      min_not_zero(rma_ctx->write_pages, (u32)limits->max_sge_rd);
	rma_ctx->write_cqe.done = sluice_rma_ctx_write_done;
	rma_ctx->register_cqe.done = sluice_rma_ctx_registered;
	init_completion(&rma_ctx->registered);

	for (i = 0; i < SLUICE_RMA_DEPTH; i++) {
		rma_ctx->slots[i].cqe.done = sluice_rma_ctx_completed;
		rma_ctx->slots[i].qp = qp;
	}
	err = rma_ctx->iwarp ? sluice_rma_ctx_prepare_iwarp(rma_ctx, qp->dialed) : 0;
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
	int i;

	if (!qp->rma_ctx)
		return;
	for (i = 0; i < SLUICE_RMA_DEPTH && qp->rma_ctx->slots[i].sink; i++)
		ib_dereg_mr(qp->rma_ctx->slots[i].sink);
	sluice_flush_byte_destroy(&qp->rma_ctx->flush, qp->rma_ctx->pd);
	ib_dealloc_pd(qp->rma_ctx->pd);
	kvfree(qp->rma_ctx);
}
