// SPDX-License-Identifier: GPL-2.0-only
/*
 * The keys that the acceptor of an RMA connection gives its peer.
 *
 * Making and freeing an MR are firmware commands, so a connection keeps its MRs for reuse. Memory
 * is registered with IB_WR_REG_MR and invalidated with IB_WR_LOCAL_INV, and the caller waits for
 * the completion. If either fails or times out, the connection fails, and the queue pair is
 * halted before the MR is freed.
 */
#include <linux/module.h>

#include "rma.h"

#define SLUICE_KEY_BYTES_MAX	SZ_256M
#define SLUICE_REGISTER_SECONDS	10
/* With keys of 2 MiB, enough for 512 MiB in flight. */
#define SLUICE_IDLE_KEYS	256

/* More pages need large allocations on mlx5, and two-level page lists on irdma. */
static unsigned int key_pages = 512;
module_param(key_pages, uint, 0644);
MODULE_PARM_DESC(key_pages, "Most pages under one remote key (default: 512)");

/**
 * struct sluice_qp_key - an MR, and the memory that is registered in it
 * @key: what the peer is told
 * @node: in the RMA context's idle_keys, while nothing is registered
 * @mr: the MR
 * @pages: how many pages @mr can hold
 * @table: the DMA mapping of the registered memory
 * @direction: of @table; DMA_NONE for a dma-buf, which stays mapped
 */
struct sluice_qp_key {
	struct sluice_key key;
	struct list_head node;
	struct ib_mr *mr;
	u32 pages;
	struct sg_table table;
	enum dma_data_direction direction;
};

u32 sluice_key_pages(void)
{
	return clamp_t(u32, READ_ONCE(key_pages), 1, SLUICE_KEY_BYTES_MAX >> PAGE_SHIFT);
}

/* Finds the page size and capacity of the device's MRs, and whether peers can have keys. */
void sluice_keys_probe(struct sluice_device *dev)
{
	const struct ib_device_attr *attrs = &dev->ibdev->attrs;
	u32 sizes = (attrs->page_size_cap ?: PAGE_SIZE) & GENMASK(PAGE_SHIFT, 0);
	bool iwarp = rdma_protocol_iwarp(dev->ibdev, rdma_start_port(dev->ibdev));

	if (sizes && (attrs->device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS)) {
		dev->mr_page_shift = ilog2(sizes);
		dev->mr_pages = attrs->max_fast_reg_page_list_len >>
				(PAGE_SHIFT - dev->mr_page_shift);
	}
	/* The owner cannot know when a peer uses a key, so the memory cannot be synced. */
	dev->has_keys = dev->is_coherent && dev->mr_pages >= (iwarp ? SLUICE_RMA_PAGES : 1);
	if (!dev->has_keys)
		pr_info("%s has no fast registration or no coherent DMA, so peers get no keys\n",
			dev_name(&dev->ibdev->dev));
}

/* Makes an MR for @pages of the CPU's pages. */
struct ib_mr *sluice_mr_alloc(struct sluice_qp *qp, u32 pages)
{
	return ib_alloc_mr(qp->rma_ctx->pd, IB_MR_TYPE_MEM_REG,
			   pages << (PAGE_SHIFT - qp->cq->dev->mr_page_shift));
}

/* Prepares @wr to register the @mapped entries of @sg in @mr, under a new key. */
int sluice_mr_prepare(struct sluice_qp *qp, struct ib_reg_wr *wr, struct ib_mr *mr,
		      struct scatterlist *sg, int mapped, int access)
{
	if (ib_map_mr_sg(mr, sg, mapped, NULL, 1U << qp->cq->dev->mr_page_shift) != mapped)
		return -EIO;
	/* No peer sees a local MR's iova, and rdmavt checks local access against the mapped one. */
	if (access != IB_ACCESS_LOCAL_WRITE && !(qp->quirks & SLUICE_QUIRK_FIXED_IOVA))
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

static void sluice_key_done(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_qp *qp = wc->qp->qp_context;

	if (wc->status != IB_WC_SUCCESS)
		sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);
	complete(&qp->rma_ctx->key_done);
}

/*
 * Waits for a registration or invalidation, and gives up early if the peer is silent. On siw the
 * request queues behind READ responses, which a dead peer does not take.
 */
static bool sluice_key_await(struct sluice_qp *qp)
{
	const struct sluice_conn_ops *ops;
	bool silent = false;
	int seconds;

	for (seconds = 0; seconds < SLUICE_REGISTER_SECONDS && !silent; seconds++) {
		if (wait_for_completion_timeout(&qp->rma_ctx->key_done, HZ))
			return true;
		rcu_read_lock_bh();
		ops = rcu_dereference_bh(qp->conn.ops);
		silent = !ops || ops->is_silent(&qp->conn, seconds + 1);
		rcu_read_unlock_bh();
	}
	return false;
}

/* Posts a registration or invalidation, and waits. On failure the queue pair is halted. */
static int sluice_key_run(struct sluice_qp *qp, struct ib_send_wr *wr)
{
	struct sluice_rma_ctx *rma_ctx = qp->rma_ctx;
	int err;

	wr->wr_cqe = &rma_ctx->key_cqe;
	wr->send_flags = IB_SEND_SIGNALED;
	reinit_completion(&rma_ctx->key_done);
	if (sluice_rma_ctx_post_send(qp, wr) || !sluice_key_await(qp))
		sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);

	/* The request must be out of the queue before its key can go. */
	err = READ_ONCE(qp->conn.error);
	if (err)
		sluice_qp_halt_rma(&qp->conn);
	return err;
}

static void sluice_key_free(struct sluice_qp_key *key)
{
	ib_dereg_mr(key->mr);
	kfree(key);
}

static struct sluice_qp_key *sluice_key_take(struct sluice_rma_ctx *rma_ctx,
					     struct sluice_qp_key *key)
{
	list_del(&key->node);
	rma_ctx->nr_idle_keys--;
	return key;
}

/* MRs come in powers of two, so that a small grant does not take a large MR. */
static struct sluice_qp_key *sluice_key_get(struct sluice_qp *qp, u32 pages)
{
	struct sluice_qp_key *key;
	struct ib_mr *mr;

	pages = min_t(u32, roundup_pow_of_two(max(pages, SLUICE_RMA_PAGES)), qp->conn.key_pages);
	list_for_each_entry(key, &qp->rma_ctx->idle_keys, node) {
		if (key->pages == pages)
			return sluice_key_take(qp->rma_ctx, key);
	}
	key = kzalloc(sizeof(*key), GFP_KERNEL);
	if (!key)
		return ERR_PTR(-ENOMEM);
	mr = sluice_mr_alloc(qp, pages);
	if (IS_ERR(mr)) {
		kfree(key);
		return ERR_CAST(mr);
	}
	key->mr = mr;
	key->pages = pages;
	return key;
}

static void sluice_keys_trim(struct sluice_rma_ctx *rma_ctx, unsigned int most)
{
	struct sluice_qp_key *oldest;

	while (rma_ctx->nr_idle_keys > most) {
		oldest = list_last_entry(&rma_ctx->idle_keys, struct sluice_qp_key, node);
		sluice_key_free(sluice_key_take(rma_ctx, oldest));
	}
}

/*
 * Grants may overlap or share a cache line. The DMA API allows such mappings only to a caller that
 * syncs them itself.
 */
static int sluice_key_map(struct ib_device *ibdev, struct sluice_qp_key *key,
			  const struct sluice_rma_wr *rma_wr)
{
	int err;

	if (rma_wr->dmabuf) {
		key->direction = DMA_NONE;
		sluice_dmabuf_fill(key->table.sgl, ibdev, rma_wr, rma_wr->len);
		return 0;
	}
	key->direction = rma_wr->write ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE;
	sluice_sg_fill(key->table.sgl, rma_wr->pages, rma_wr->offset, rma_wr->len);
	err = ib_dma_map_sgtable_attrs(ibdev, &key->table, key->direction, DMA_ATTR_SKIP_CPU_SYNC);
	if (!err && !ib_uses_virt_dma(ibdev))
		dma_sync_sgtable_for_device(ibdev->dma_device, &key->table, key->direction);
	return err;
}

static void sluice_key_unmap(struct ib_device *ibdev, struct sluice_qp_key *key)
{
	if (key->direction != DMA_NONE)
		ib_dma_unmap_sgtable_attrs(ibdev, &key->table, key->direction, 0);
}

struct sluice_key *sluice_key_register(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	u32 pages = DIV_ROUND_UP(rma_wr->offset + rma_wr->len, PAGE_SIZE);
	int access = rma_wr->read ? IB_ACCESS_REMOTE_READ : 0, err;
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct sluice_qp_key *key;
	struct ib_reg_wr reg;

	key = conn->no_keys ? ERR_PTR(-EOPNOTSUPP) : sluice_key_get(qp, pages);
	if (IS_ERR(key))
		return ERR_CAST(key);
	err = sg_alloc_table(&key->table, pages, GFP_KERNEL);
	if (err)
		goto free_key;
	err = sluice_key_map(qp->qp->device, key, rma_wr);
	if (err)
		goto free_table;

	if (rma_wr->write)
		access |= IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;
	err = sluice_mr_prepare(qp, &reg, key->mr, key->table.sgl, key->table.nents, access) ?:
	      sluice_key_run(qp, &reg.wr);
	if (err)
		goto unmap;
	key->key.key = key->mr->rkey;
	key->key.flush_key = qp->rma_ctx->flush.mr ? qp->rma_ctx->flush.mr->rkey : 0;
	key->key.address = key->mr->iova - rma_wr->offset;
	return &key->key;

unmap:
	sluice_key_unmap(qp->qp->device, key);
free_table:
	sg_free_table(&key->table);
free_key:
	sluice_key_free(key);
	return ERR_PTR(err);
}

void sluice_key_invalidate(struct sluice_conn *conn, struct sluice_key *given)
{
	struct sluice_qp_key *key = container_of(given, struct sluice_qp_key, key);
	struct sluice_qp *qp = sluice_qp_of(conn);
	struct ib_send_wr invalidate = {
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = key->mr->rkey,
	};
	bool was_halted = qp->halted, invalid;

	invalid = !was_halted && !(qp->quirks & SLUICE_QUIRK_EARLY_INVALIDATE) &&
		  !sluice_key_run(qp, &invalidate);
	/* The invalidation has waited behind a READ response, and RCU waits for a WRITE's copy. */
	if ((qp->quirks & SLUICE_QUIRK_EARLY_DEREG) && !was_halted &&
	    key->direction != DMA_TO_DEVICE)
		synchronize_rcu_expedited();
	if (!invalid)
		ib_dereg_mr(key->mr);
	sluice_key_unmap(qp->qp->device, key);
	sg_free_table(&key->table);
	if (!invalid) {
		kfree(key);
		return;
	}
	list_add(&key->node, &qp->rma_ctx->idle_keys);
	qp->rma_ctx->nr_idle_keys++;
	sluice_keys_trim(qp->rma_ctx, SLUICE_IDLE_KEYS);
}

void sluice_keys_init(struct sluice_rma_ctx *rma_ctx)
{
	rma_ctx->key_cqe.done = sluice_key_done;
	init_completion(&rma_ctx->key_done);
	INIT_LIST_HEAD(&rma_ctx->idle_keys);
}

void sluice_keys_destroy(struct sluice_rma_ctx *rma_ctx)
{
	sluice_keys_trim(rma_ctx, 0);
}
