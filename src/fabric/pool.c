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

static struct page *sluice_pool_unmap(struct sluice_receive *receive)
{
	ib_dma_unmap_page(receive->pool->ibdev, receive->sge.addr, SLUICE_BUFFER_SIZE,
			  DMA_FROM_DEVICE);
	return receive->buf.page;
}

/* Adds a receive to the chain that waits to be posted. The caller holds pool->lock. */
void sluice_pool_add_idle(struct sluice_pool *pool, struct ib_recv_wr *wr)
{
	wr->next = pool->idle;
	pool->idle = wr;
	pool->nr_idle++;
}

static int sluice_receive_init(struct sluice_receive *receive, struct sluice_pool *pool,
			       struct ib_pd *pd)
{
	if (sluice_pool_map(pool, true, &receive->buf.page, &receive->sge.addr))
		return -ENOMEM;
	receive->pool = pool;
	receive->cqe.done = sluice_qp_received;
	receive->sge.length = SLUICE_BUFFER_SIZE;
	receive->sge.lkey = pd->local_dma_lkey;
	receive->wr.wr_cqe = &receive->cqe;
	receive->wr.sg_list = &receive->sge;
	receive->wr.num_sge = 1;
	sluice_pool_add_idle(pool, &receive->wr);
	return 0;
}

/* Makes @size receives for @srq, or else for @qp. sluice_pool_post() posts them. */
struct sluice_pool *sluice_pool_create(struct ib_pd *pd, struct ib_srq *srq, struct sluice_qp *qp,
				       u32 size)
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
	/* On a plain queue a credit promises a posted buffer, so receives are not batched. */
	pool->batch = 1;

	for (; pool->size < size; pool->size++) {
		if (sluice_receive_init(&pool->receives[pool->size], pool, pd)) {
			sluice_pool_destroy(pool);
			return NULL;
		}
	}
	return pool;
}

/* The caller has destroyed the queue that the buffers were posted to. */
void sluice_pool_destroy(struct sluice_pool *pool)
{
	for (u32 i = 0; i < pool->size; i++)
		put_page(sluice_pool_unmap(&pool->receives[i]));
	kvfree(pool);
}

/* Receives that the device refuses stay idle, for the next attempt. */
static int sluice_pool_post_locked(struct sluice_pool *pool)
{
	const struct ib_recv_wr *bad = pool->idle;
	struct sluice_receive *receive;
	struct ib_recv_wr *wr;
	int err;

	for (wr = pool->idle; wr; wr = wr->next) {
		receive = container_of(wr, struct sluice_receive, wr);
		receive->number = ++pool->posts;
		WRITE_ONCE(receive->posted, true);
	}
	if (pool->srq)
		err = ib_post_srq_recv(pool->srq, pool->idle, &bad);
	else
		err = ib_post_recv(pool->qp->qp, pool->idle, &bad);

	pool->idle = err ? (struct ib_recv_wr *)bad : NULL;
	pool->nr_idle = 0;
	for (wr = pool->idle; wr; wr = wr->next) {
		WRITE_ONCE(container_of(wr, struct sluice_receive, wr)->posted, false);
		pool->nr_idle++;
	}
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

/*
 * Sizes an SRQ's batch, given that @held of its buffers may never complete. A batch that needed
 * one of the held buffers would never fill, and the SRQ would stay empty.
 */
void sluice_pool_set_batch(struct sluice_pool *pool, u32 held)
{
	spin_lock_bh(&pool->lock);
	pool->batch = clamp((pool->size - min(held, pool->size)) / 4, 1U, SLUICE_POOL_BATCH);
	if (pool->nr_idle >= pool->batch)
		sluice_pool_post_locked(pool);
	spin_unlock_bh(&pool->lock);
}

/* Called from the NAPI poll for every receive completion, successful or not. */
void sluice_pool_completed(struct sluice_receive *receive, struct sluice_qp *qp)
{
	struct sluice_pool *pool = receive->pool;

	WRITE_ONCE(receive->posted, false);
	/*
	 * Pairs with sluice_cq_recover(), which must see @posted cleared on every buffer of @qp
	 * up to this number.
	 */
	smp_store_release(&qp->last_buffer, receive->number);
	if ((s32)(receive->number - pool->newest) > 0)
		/* Pairs with the acquire of pool->newest in sluice_cq_recover(). */
		smp_store_release(&pool->newest, receive->number);
}

/* Hands the buffer's first @len bytes to the CPU. */
void sluice_pool_sync_for_cpu(struct sluice_receive *receive, u32 len)
{
	receive->buf.len = len;
	ib_dma_sync_single_for_cpu(receive->pool->ibdev, receive->sge.addr, len, DMA_FROM_DEVICE);
}

/* Returns a buffer to its pool, and posts a full batch. Call with bottom halves off. */
int sluice_pool_recycle(struct sluice_receive *receive)
{
	struct sluice_pool *pool = receive->pool;
	int err = 0;

	if (receive->buf.len)
		ib_dma_sync_single_for_device(pool->ibdev, receive->sge.addr, receive->buf.len,
					      DMA_FROM_DEVICE);
	receive->buf.len = 0;

	spin_lock(&pool->lock);
	sluice_pool_add_idle(pool, &receive->wr);
	if (pool->nr_idle >= pool->batch)
		err = sluice_pool_post_locked(pool);
	spin_unlock(&pool->lock);
	return err;
}

/* Implements sluice_conn_take_page(). Call with bottom halves off. */
struct page *sluice_pool_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_receive *receive = container_of(buf, struct sluice_receive, buf);
	struct page *fresh, *page;
	u64 dma;

	if (sluice_pool_map(receive->pool, false, &fresh, &dma))
		return NULL;
	page = sluice_pool_unmap(receive);
	receive->buf.page = fresh;
	receive->buf.len = 0;
	receive->sge.addr = dma;
	return page;
}
