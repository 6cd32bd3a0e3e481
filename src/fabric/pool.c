// SPDX-License-Identifier: GPL-2.0-only
/* The buffers of a receive queue, and posting them in batches. */
#include "internal.h"

#define SLUICE_POOL_BATCH	16U

/* Adds a receive to the chain that waits to be posted. The caller holds pool->lock. */
void sluice_pool_add_idle(struct sluice_pool *pool, struct ib_recv_wr *wr)
{
	wr->next = pool->idle;
	pool->idle = wr;
	pool->nr_idle++;
}

static int sluice_pool_add(struct sluice_pool *pool)
{
	struct sluice_receive *receive = kzalloc(sizeof(*receive), GFP_KERNEL);

	if (!receive)
		return -ENOMEM;
	receive->buf.page = sluice_page_pool_get(pool->pages, true);
	if (!receive->buf.page) {
		kfree(receive);
		return -ENOMEM;
	}
	receive->pool = pool;
	receive->sge.addr = sluice_page_sync_for_device(receive->buf.page, SLUICE_BUFFER_SIZE);
	receive->cqe.done = sluice_qp_received;
	receive->sge.length = SLUICE_BUFFER_SIZE;
	receive->sge.lkey = pool->pd->local_dma_lkey;
	receive->wr.wr_cqe = &receive->cqe;
	receive->wr.sg_list = &receive->sge;
	receive->wr.num_sge = 1;

	spin_lock_bh(&pool->lock);
	list_add_tail(&receive->node, &pool->receives);
	WRITE_ONCE(pool->size, pool->size + 1);
	sluice_pool_add_idle(pool, &receive->wr);
	spin_unlock_bh(&pool->lock);
	return 0;
}

static void sluice_pool_remove(struct sluice_pool *pool, struct sluice_receive *receive)
{
	list_del(&receive->node);
	WRITE_ONCE(pool->size, pool->size - 1);
	sluice_page_put(receive->buf.page);
	kfree(receive);
}

/* Makes @size receives for @srq, or else for @qp. sluice_pool_post() posts them. */
struct sluice_pool *sluice_pool_create(struct sluice_page_pool *pages, struct ib_pd *pd,
				       struct ib_srq *srq, struct sluice_qp *qp, u32 size)
{
	struct sluice_pool *pool = kzalloc(sizeof(*pool), GFP_KERNEL);

	if (!pool)
		return NULL;
	pool->pd = pd;
	pool->pages = pages;
	pool->srq = srq;
	pool->qp = qp;
	spin_lock_init(&pool->lock);
	/* On a plain queue a credit promises a posted buffer, so receives are not batched. */
	pool->batch = 1;
	pool->limit = size;
	INIT_LIST_HEAD(&pool->receives);

	while (pool->size < size) {
		if (sluice_pool_add(pool)) {
			sluice_pool_destroy(pool);
			return NULL;
		}
	}
	return pool;
}

/* The caller has destroyed the queue that the buffers were posted to. */
void sluice_pool_destroy(struct sluice_pool *pool)
{
	struct sluice_receive *receive, *next;

	list_for_each_entry_safe(receive, next, &pool->receives, node)
		sluice_pool_remove(pool, receive);
	kfree(pool);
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

/* A batch that needed one of the held buffers would never fill, and the SRQ would stay empty. */
static void sluice_pool_size_batch(struct sluice_pool *pool)
{
	u32 size = min(pool->size, pool->limit);

	pool->batch = clamp((size - min(pool->held, size)) / 4, 1U, SLUICE_POOL_BATCH);
	if (pool->nr_idle >= pool->batch)
		sluice_pool_post_locked(pool);
}

/* Sets the most buffers that an SRQ should have, of which @held may never complete. */
void sluice_pool_set_limit(struct sluice_pool *pool, u32 limit, u32 held)
{
	spin_lock_bh(&pool->lock);
	WRITE_ONCE(pool->limit, limit);
	pool->held = held;
	sluice_pool_size_batch(pool);
	spin_unlock_bh(&pool->lock);
}

/* Grows an SRQ towards @size, as far as its limit and memory allow. One caller at a time. */
void sluice_pool_grow(struct sluice_pool *pool, u32 size)
{
	while (READ_ONCE(pool->size) < min(size, READ_ONCE(pool->limit))) {
		if (sluice_pool_add(pool))
			return;
		spin_lock_bh(&pool->lock);
		sluice_pool_size_batch(pool);
		spin_unlock_bh(&pool->lock);
	}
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
	ib_dma_sync_single_for_cpu(receive->pool->pd->device, receive->sge.addr, len,
				   DMA_FROM_DEVICE);
}

/* Returns a buffer to its pool or frees it, and posts a full batch. Call with bottom halves off. */
int sluice_pool_recycle(struct sluice_receive *receive)
{
	struct sluice_pool *pool = receive->pool;
	int err = 0;

	if (receive->buf.len)
		ib_dma_sync_single_for_device(pool->pd->device, receive->sge.addr, receive->buf.len,
					      DMA_FROM_DEVICE);
	receive->buf.len = 0;

	spin_lock(&pool->lock);
	if (unlikely(pool->size > pool->limit))
		sluice_pool_remove(pool, receive);
	else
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
	struct page *page = sluice_page_pool_get(receive->pool->pages, false);

	if (page) {
		receive->sge.addr = sluice_page_sync_for_device(page, SLUICE_BUFFER_SIZE);
		swap(page, buf->page);
		buf->len = 0;
	}
	return page;
}
