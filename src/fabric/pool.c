// SPDX-License-Identifier: GPL-2.0-only
/* Receive buffers: their pages, their DMA mappings, and posting them in batches. */
#include "internal.h"

#define SLUICE_POOL_BATCH	16U

static int sluice_pool_map(struct sluice_pool *pool, bool may_sleep, struct page **page, u64 *dma)
{
	*page = sluice_buffer_alloc_page(ibdev_to_node(pool->ibdev), may_sleep);
	if (!*page)
		return -ENOMEM;
	*dma = ib_dma_map_page(pool->ibdev, *page, 0, SLUICE_BUFFER_SIZE, DMA_FROM_DEVICE);
	if (ib_dma_mapping_error(pool->ibdev, *dma)) {
		put_page(*page);
		return -ENOMEM;
	}
	return 0;
}

static struct page *sluice_pool_unmap(struct sluice_pool_buffer *pbuf)
{
	ib_dma_unmap_page(pbuf->pool->ibdev, pbuf->sge.addr, SLUICE_BUFFER_SIZE, DMA_FROM_DEVICE);
	return pbuf->buf.page;
}

static void sluice_pool_park(struct sluice_pool *pool, struct ib_recv_wr *wr)
{
	wr->next = pool->idle;
	pool->idle = wr;
	pool->nr_idle++;
}

/* Makes @size buffers for @srq or else @qp. They wait for sluice_pool_post(). */
struct sluice_pool *sluice_pool_create(struct ib_pd *pd, struct ib_srq *srq, struct sluice_qp *qp,
				       u32 size)
{
	struct sluice_pool *pool;

	pool = kvzalloc_node(struct_size(pool, buffers, size), GFP_KERNEL,
			     ibdev_to_node(pd->device));
	if (!pool)
		return NULL;
	pool->ibdev = pd->device;
	pool->srq = srq;
	pool->qp = qp;
	spin_lock_init(&pool->lock);
	/* On a plain queue a credit promises a posted buffer, so none may wait. */
	pool->batch = srq ? clamp(size / 4, 1U, SLUICE_POOL_BATCH) : 1;

	for (; pool->size < size; pool->size++) {
		struct sluice_pool_buffer *pbuf = &pool->buffers[pool->size];

		if (sluice_pool_map(pool, true, &pbuf->buf.page, &pbuf->sge.addr)) {
			sluice_pool_destroy(pool);
			return NULL;
		}
		pbuf->pool = pool;
		pbuf->cqe.done = sluice_qp_received;
		pbuf->sge.length = SLUICE_BUFFER_SIZE;
		pbuf->sge.lkey = pd->local_dma_lkey;
		pbuf->wr.wr_cqe = &pbuf->cqe;
		pbuf->wr.sg_list = &pbuf->sge;
		pbuf->wr.num_sge = 1;
		sluice_pool_park(pool, &pbuf->wr);
	}
	return pool;
}

/* The queue that the buffers were posted to is gone. */
void sluice_pool_destroy(struct sluice_pool *pool)
{
	u32 i;

	for (i = 0; i < pool->size; i++)
		put_page(sluice_pool_unmap(&pool->buffers[i]));
	kvfree(pool);
}

/* What the device does not take stays idle, for the next attempt. */
static int sluice_pool_post_locked(struct sluice_pool *pool)
{
	const struct ib_recv_wr *bad = pool->idle;
	int err;

	if (pool->srq)
		err = ib_post_srq_recv(pool->srq, pool->idle, &bad);
	else
		err = ib_post_recv(pool->qp->qp, pool->idle, &bad);

	pool->idle = err ? (struct ib_recv_wr *)bad : NULL;
	pool->nr_idle = 0;
	for (bad = pool->idle; bad; bad = bad->next)
		pool->nr_idle++;
	return err;
}

int sluice_pool_post(struct sluice_pool *pool)
{
	int err;

	spin_lock_bh(&pool->lock);
	err = sluice_pool_post_locked(pool);
	spin_unlock_bh(&pool->lock);
	return err;
}

/* Hands the first @len bytes of a completed buffer to the CPU. */
void sluice_pool_lend(struct sluice_pool_buffer *pbuf, u32 len)
{
	pbuf->buf.len = len;
	ib_dma_sync_single_for_cpu(pbuf->pool->ibdev, pbuf->sge.addr, len, DMA_FROM_DEVICE);
}

/* With bottom halves off. */
int sluice_pool_recycle(struct sluice_pool_buffer *pbuf)
{
	struct sluice_pool *pool = pbuf->pool;
	int err = 0;

	if (pbuf->buf.len)
		ib_dma_sync_single_for_device(pool->ibdev, pbuf->sge.addr, pbuf->buf.len,
					      DMA_FROM_DEVICE);
	pbuf->buf.len = 0;

	spin_lock(&pool->lock);
	sluice_pool_park(pool, &pbuf->wr);
	if (pool->nr_idle >= pool->batch)
		err = sluice_pool_post_locked(pool);
	spin_unlock(&pool->lock);
	return err;
}

struct page *sluice_pool_take_page(struct sluice_pool_buffer *pbuf)
{
	struct page *spare, *page;
	u64 dma;

	if (sluice_pool_map(pbuf->pool, false, &spare, &dma))
		return NULL;
	page = sluice_pool_unmap(pbuf);
	pbuf->buf.page = spare;
	pbuf->buf.len = 0;
	pbuf->sge.addr = dma;
	return page;
}
