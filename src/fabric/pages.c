// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pools of packet-sized pages, which stay DMA-mapped while sockets hold them and are then reused.
 * Reuse also saves zeroing each page, which distributions' kernels do on every allocation.
 *
 * page_pool would do the same, but cannot unmap the pages that are out when their device is
 * removed, and a socket may leave its data unread for ever.
 */
#include "internal.h"

/* Twice the pages that one stream's default receive buffer holds. */
#define SLUICE_IDLE_PAGES	128

/**
 * struct sluice_page_pool - pages that are mapped for one device and direction
 * @lock: covers the other fields, with bottom halves off; a leaf
 * @ibdev: the device; NULL for localhost, and once the pool is closed
 * @dir: the direction of the mappings
 * @most: the size from which the pool grows only for a caller that may sleep
 * @size: the number of @used and @idle pages
 * @closed: the pages are unmapped, and the last to return frees the pool
 * @used: pages that are posted, or held by sockets or packets
 * @idle: pages for reuse, the most recently used first
 * @nr_idle: the length of @idle
 */
struct sluice_page_pool {
	spinlock_t lock; /* covers the other fields */
	struct ib_device *ibdev;
	enum dma_data_direction dir;
	unsigned int most;
	unsigned int size;
	bool closed;
	struct list_head used;
	struct list_head idle;
	unsigned int nr_idle;
};

/* What page_private() of a pool's page points to. */
struct sluice_pool_page {
	struct list_head node;
	struct sluice_page_pool *pool;
	struct page *page;
	u64 dma;
	refcount_t users;
};

static struct sluice_pool_page *sluice_pool_page_of(struct page *page)
{
	return (struct sluice_pool_page *)page_private(page);
}

struct sluice_page_pool *sluice_page_pool_create(struct ib_device *ibdev,
						 enum dma_data_direction dir, unsigned int most)
{
	struct sluice_page_pool *pool = kzalloc(sizeof(*pool), GFP_KERNEL);

	if (!pool)
		return NULL;
	spin_lock_init(&pool->lock);
	pool->ibdev = ibdev;
	pool->dir = dir;
	pool->most = most;
	INIT_LIST_HEAD(&pool->used);
	INIT_LIST_HEAD(&pool->idle);
	return pool;
}

static struct sluice_pool_page *sluice_page_map(struct sluice_page_pool *pool, bool may_sleep)
{
	struct ib_device *ibdev = pool->ibdev;
	struct sluice_pool_page *entry;

	entry = kzalloc(sizeof(*entry), may_sleep ? GFP_KERNEL : GFP_NOWAIT | __GFP_NOWARN);
	if (!entry)
		return NULL;
	entry->page = sluice_buffer_alloc_page(ibdev ? sluice_device_node(ibdev) : NUMA_NO_NODE,
					       may_sleep);
	if (!entry->page)
		goto free;
	if (ibdev) {
		entry->dma = ib_dma_map_page(ibdev, entry->page, 0, SLUICE_BUFFER_SIZE, pool->dir);
		if (ib_dma_mapping_error(ibdev, entry->dma))
			goto put_page;
	}
	entry->pool = pool;
	set_page_private(entry->page, (unsigned long)entry);
	return entry;

put_page:
	put_page(entry->page);
free:
	kfree(entry);
	return NULL;
}

/* A sync would overwrite bytes that a socket has appended to the page. */
static void sluice_page_unmap(struct sluice_pool_page *entry)
{
	struct ib_device *ibdev = entry->pool->ibdev;

	if (ibdev && !ib_uses_virt_dma(ibdev))
		dma_unmap_page_attrs(ibdev->dma_device, entry->dma, SLUICE_BUFFER_SIZE,
				     entry->pool->dir, DMA_ATTR_SKIP_CPU_SYNC);
}

static void sluice_page_free(struct sluice_pool_page *entry)
{
	entry->pool->size--;
	sluice_page_unmap(entry);
	list_del(&entry->node);
	set_page_private(entry->page, 0);
	put_page(entry->page);
	kfree(entry);
}

static struct sluice_pool_page *sluice_page_pool_grow(struct sluice_page_pool *pool, bool may_sleep)
	__must_hold(&pool->lock)
{
	struct sluice_pool_page *entry;

	pool->size++;
	spin_unlock_bh(&pool->lock);
	entry = sluice_page_map(pool, may_sleep);
	spin_lock_bh(&pool->lock);
	if (entry)
		list_add(&entry->node, &pool->used);
	else
		pool->size--;
	return entry;
}

/* Returns a page for sluice_page_put(), or NULL. The pool must stay open during the call. */
struct page *sluice_page_pool_get(struct sluice_page_pool *pool, bool may_sleep)
{
	struct sluice_pool_page *entry;

	spin_lock_bh(&pool->lock);
	entry = list_first_entry_or_null(&pool->idle, struct sluice_pool_page, node);
	if (entry) {
		list_move(&entry->node, &pool->used);
		pool->nr_idle--;
	} else if (may_sleep || pool->size < pool->most) {
		entry = sluice_page_pool_grow(pool, may_sleep);
	}
	spin_unlock_bh(&pool->lock);
	if (!entry)
		return NULL;
	refcount_set(&entry->users, 1);
	return entry->page;
}

/* Whether @page, which Sluice has allocated, is from @pool. */
bool sluice_page_pool_has(const struct sluice_page_pool *pool, struct page *page)
{
	return sluice_pool_page_of(page) && sluice_pool_page_of(page)->pool == pool;
}

/* Gives the first @len bytes of an open pool's @page to the device. Returns the DMA address. */
u64 sluice_page_sync_for_device(struct page *page, u32 len)
{
	struct sluice_pool_page *entry = sluice_pool_page_of(page);

	ib_dma_sync_single_for_device(entry->pool->ibdev, entry->dma, len, entry->pool->dir);
	return entry->dma;
}

/* Takes a reference to a page that Sluice has allocated, in a pool or not. */
void sluice_page_get(struct page *page)
{
	if (sluice_pool_page_of(page))
		refcount_inc(&sluice_pool_page_of(page)->users);
	else
		get_page(page);
}

/* Drops such a reference, even after the page's connection or device has gone. */
void sluice_page_put(struct page *page)
{
	struct sluice_pool_page *entry = sluice_pool_page_of(page);
	struct sluice_page_pool *pool;
	bool last;

	if (!entry) {
		put_page(page);
		return;
	}
	if (!refcount_dec_and_test(&entry->users))
		return;
	pool = entry->pool;
	spin_lock_bh(&pool->lock);
	/* siw lends a send's pages to TCP, which may keep them after the queue pair has gone. */
	if (!pool->closed && pool->nr_idle < SLUICE_IDLE_PAGES && page_ref_count(page) == 1) {
		list_move(&entry->node, &pool->idle);
		pool->nr_idle++;
	} else {
		sluice_page_free(entry);
	}
	last = pool->closed && list_empty(&pool->used);
	spin_unlock_bh(&pool->lock);
	if (last)
		kfree(pool);
}

/* Unmaps all pages, of which none may be posted any more. Also takes NULL. */
void sluice_page_pool_close(struct sluice_page_pool *pool)
{
	struct sluice_pool_page *entry, *next;
	bool last;

	if (!pool)
		return;
	spin_lock_bh(&pool->lock);
	list_for_each_entry_safe(entry, next, &pool->idle, node)
		sluice_page_free(entry);
	list_for_each_entry(entry, &pool->used, node)
		sluice_page_unmap(entry);
	pool->ibdev = NULL;
	pool->closed = true;
	last = list_empty(&pool->used);
	spin_unlock_bh(&pool->lock);
	if (last)
		kfree(pool);
}
