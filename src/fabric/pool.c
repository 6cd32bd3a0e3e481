// SPDX-License-Identifier: GPL-2.0-only
/* Receive buffers: their pages, their DMA mappings, and posting them in batches. */
#include "internal.h"

#define SLUICE_POOL_BATCH	16U

/* Maps *@page, or a new one if that is NULL. */
static int sluice_pool_map(struct sluice_pool *pool, bool may_sleep, struct page **page, u64 *dma)
{
	if (!*page)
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
	ib_dma_unmap_page(pbuf->receive->pool->ibdev, pbuf->sge->addr, SLUICE_BUFFER_SIZE,
			  DMA_FROM_DEVICE);
	return pbuf->buf.page;
}

static void sluice_pool_park(struct sluice_pool *pool, struct ib_recv_wr *wr)
{
	wr->next = pool->idle;
	pool->idle = wr;
	pool->nr_idle++;
}

static int sluice_receive_init(struct sluice_receive *receive, struct sluice_pool *pool,
			       struct ib_pd *pd)
{
	struct ib_recv_wr *wr = &receive->wr;

	receive->pool = pool;
	receive->cqe.done = sluice_qp_received;
	wr->wr_cqe = &receive->cqe;
	wr->sg_list = receive->sges;
	for (; wr->num_sge < pool->cars; wr->num_sge++) {
		struct sluice_pool_buffer *pbuf = &receive->buffers[wr->num_sge];

		pbuf->receive = receive;
		pbuf->sge = &receive->sges[wr->num_sge];
		pbuf->sge->length = SLUICE_BUFFER_SIZE;
		pbuf->sge->lkey = pd->local_dma_lkey;
		if (sluice_pool_map(pool, true, &pbuf->buf.page, &pbuf->sge->addr))
			return -ENOMEM;
	}
	sluice_pool_park(pool, wr);
	return 0;
}

/* Makes @size receives of @cars buffers for @srq or else @qp. They wait for sluice_pool_post(). */
struct sluice_pool *sluice_pool_create(struct ib_pd *pd, struct ib_srq *srq, struct sluice_qp *qp,
				       u32 size, u32 cars)
{
	struct sluice_pool *pool;

	pool = kvzalloc_node(struct_size(pool, receives, size), GFP_KERNEL,
			     ibdev_to_node(pd->device));
	if (!pool)
		return NULL;
	pool->ibdev = pd->device;
	pool->srq = srq;
	pool->qp = qp;
	spin_lock_init(&pool->lock);
	/*
	 * On a plain queue a credit promises a posted buffer, so none may wait. One for trains
	 * may lose so many of its few receives that a batch would never fill.
	 */
	pool->batch = srq && cars == 1 ? clamp(size / 4, 1U, SLUICE_POOL_BATCH) : 1;
	pool->size = size;
	pool->cars = cars;

	for (u32 i = 0; i < size; i++) {
		if (sluice_receive_init(&pool->receives[i], pool, pd)) {
			sluice_pool_destroy(pool);
			return NULL;
		}
	}
	return pool;
}

/* The queue that the buffers were posted to is gone. */
void sluice_pool_destroy(struct sluice_pool *pool)
{
	struct sluice_receive *receive;

	for (receive = pool->receives; receive < pool->receives + pool->size; receive++) {
		while (receive->wr.num_sge)
			put_page(sluice_pool_unmap(&receive->buffers[--receive->wr.num_sge]));
	}
	sluice_spares_drop(&pool->spares);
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

/* Hands the buffers with the first @len bytes to the CPU. Returns how many, at least one. */
u32 sluice_pool_lend(struct sluice_receive *receive, u32 len)
{
	struct sluice_pool_buffer *pbuf = receive->buffers;

	for (; len; len -= pbuf++->buf.len) {
		pbuf->buf.len = min_t(u32, len, SLUICE_BUFFER_SIZE);
		ib_dma_sync_single_for_cpu(receive->pool->ibdev, pbuf->sge->addr, pbuf->buf.len,
					   DMA_FROM_DEVICE);
	}
	receive->lent = pbuf - receive->buffers ?: 1;
	return receive->lent;
}

/* With bottom halves off. */
int sluice_pool_recycle(struct sluice_pool_buffer *pbuf)
{
	struct sluice_receive *receive = pbuf->receive;
	struct sluice_pool *pool = receive->pool;
	int err = 0;

	if (pbuf->buf.len)
		ib_dma_sync_single_for_device(pool->ibdev, pbuf->sge->addr, pbuf->buf.len,
					      DMA_FROM_DEVICE);
	pbuf->buf.len = 0;

	spin_lock(&pool->lock);
	if (!--receive->lent)
		sluice_pool_park(pool, &receive->wr);
	if (pool->nr_idle >= pool->batch)
		err = sluice_pool_post_locked(pool);
	spin_unlock(&pool->lock);
	return err;
}

/* With bottom halves off. */
struct page *sluice_pool_take_page(struct sluice_pool_buffer *pbuf)
{
	struct sluice_pool *pool = pbuf->receive->pool;
	struct page *spare, *page;
	u64 dma;

	spin_lock(&pool->lock);
	spare = sluice_spares_take(&pool->spares);
	sluice_spares_add(&pool->spares, pbuf->buf.page);
	spin_unlock(&pool->lock);

	if (sluice_pool_map(pool, false, &spare, &dma))
		return NULL;
	page = sluice_pool_unmap(pbuf);
	pbuf->buf.page = spare;
	pbuf->buf.len = 0;
	pbuf->sge->addr = dma;
	return page;
}
