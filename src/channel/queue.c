// SPDX-License-Identifier: GPL-2.0-only
/*
 * Queues of bytes.
 *
 * A chunk is filled before the next is allocated, and chunks grow with their queue. So a few
 * bytes take little memory, an empty queue takes none, and bulk data lies in large pages that a
 * packet can refer to without a copy.
 */
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uio.h>

#include "send_desc.h"

#define SLUICE_CHUNK_MIN	256U
#define SLUICE_CHUNK_SLAB_MAX	2048U

/*
 * Returns the page of a chunk's first byte, or NULL if the data is inline, and sets *@offset.
 * Shortens *@len to what is contiguous from there.
 */
struct page *sluice_chunk_locate(const struct sluice_chunk *chunk, u32 *offset, u32 *len)
{
	const struct bio_vec *first;
	u32 pages = 1;

	*offset = chunk->start;
	if (!chunk->borrowed)
		return chunk->page;

	first = chunk->borrowed + (chunk->start >> PAGE_SHIFT);
	*offset = offset_in_page(chunk->start);
	/* Stay within one folio, so that one reference and one mapping cover all the pages. */
	while (pages * PAGE_SIZE < *offset + *len &&
	       page_to_pfn(first[pages].bv_page) == page_to_pfn(first->bv_page) + pages &&
	       page_folio(first[pages].bv_page) == page_folio(first->bv_page))
		pages++;
	*len = min_t(u32, *len, pages * PAGE_SIZE - *offset);
	return first->bv_page;
}

static long sluice_chunk_cost(const struct sluice_chunk *chunk)
{
	return sizeof(*chunk) + (chunk->borrowed ? 0 : chunk->size);
}

static struct sluice_chunk *sluice_chunk_new(u32 size, gfp_t gfp)
{
	struct sluice_chunk *chunk = kmalloc(struct_size(chunk, bytes, size), gfp);

	if (chunk) {
		memset(chunk, 0, sizeof(*chunk));
		INIT_LIST_HEAD(&chunk->node);
		chunk->size = size;
	}
	return chunk;
}

static void sluice_chunk_charge(struct sluice_chunk *chunk, const struct sluice_account *account)
{
	chunk->account = account;
	sluice_account_charge(account, sluice_chunk_cost(chunk));
}

static struct sluice_chunk *sluice_chunk_new_paged(u32 want, gfp_t gfp)
{
	unsigned int order = get_order(min_t(u32, want, SLUICE_BUFFER_SIZE));
	struct sluice_chunk *chunk = sluice_chunk_new(0, gfp);

	if (!chunk)
		return NULL;
	/* A high-order page is worth neither direct reclaim nor the emergency reserves. */
	if (order)
		chunk->page = alloc_pages((gfp & ~(__GFP_DIRECT_RECLAIM | __GFP_HIGH)) |
					  __GFP_COMP | __GFP_NOMEMALLOC, order);
	if (!chunk->page)
		chunk->page = alloc_page(gfp);
	if (!chunk->page) {
		kfree(chunk);
		return NULL;
	}
	chunk->own_page = true;
	chunk->size = page_size(chunk->page);
	return chunk;
}

/**
 * sluice_chunk_alloc() - make an empty chunk
 * @want: the preferred size; the chunk may be smaller or larger
 * @account: the account to charge, which outlives the chunk; or NULL if the memory is precharged
 * @gfp: with GFP_ATOMIC, even a cgroup that is at its limit is charged
 *
 * Return: the chunk, or NULL.
 */
struct sluice_chunk *sluice_chunk_alloc(u32 want, const struct sluice_account *account, gfp_t gfp)
{
	u32 slab = max_t(u32, sizeof(struct sluice_chunk) + want, SLUICE_CHUNK_MIN);
	struct mem_cgroup *old = NULL;
	struct sluice_chunk *chunk;

	gfp |= __GFP_NOWARN;
	if (account) {
		gfp |= __GFP_ACCOUNT;
		old = set_active_memcg(account->memcg);
	}
	if (slab <= SLUICE_CHUNK_SLAB_MAX)
		chunk = sluice_chunk_new(roundup_pow_of_two(slab) - sizeof(*chunk), gfp);
	else
		chunk = sluice_chunk_new_paged(want, gfp);
	if (!account)
		return chunk;

	set_active_memcg(old);
	if (chunk)
		sluice_chunk_charge(chunk, account);
	return chunk;
}

/* Makes a chunk of @page, or else drops the reference to @page. */
static struct sluice_chunk *sluice_chunk_wrap(struct page *page,
					      const struct sluice_account *account, gfp_t gfp)
{
	struct sluice_chunk *chunk = sluice_chunk_new(0, gfp | __GFP_NOWARN);

	if (!chunk) {
		sluice_page_put(page);
		return NULL;
	}
	chunk->page = page;
	chunk->own_page = true;
	chunk->size = SLUICE_BUFFER_SIZE;
	sluice_chunk_charge(chunk, account);
	return chunk;
}

/*
 * As sluice_chunk_alloc(), but a chunk of a packet's size leaves room for the packet's head.
 * Consumes @page, which is from sluice_link_get_page() or NULL.
 */
struct sluice_chunk *sluice_chunk_alloc_for_stream(u32 want, struct page *page,
						   const struct sluice_account *account, gfp_t gfp)
{
	struct sluice_chunk *chunk = page ? sluice_chunk_wrap(page, account, gfp) :
					    sluice_chunk_alloc(want, account, gfp);

	if (chunk && chunk->size == SLUICE_BUFFER_SIZE) {
		chunk->has_headroom = true;
		chunk->start = SLUICE_HEADROOM;
		chunk->end = SLUICE_HEADROOM;
	}
	return chunk;
}

/* A chunk for sluice_queue_append_page(). Does not sleep. */
struct sluice_chunk *sluice_chunk_alloc_empty(void)
{
	return sluice_chunk_new(0, GFP_NOWAIT | __GFP_NOWARN);
}

void sluice_chunk_free(struct sluice_chunk *chunk)
{
	list_del(&chunk->node);
	if (chunk->account)
		sluice_account_charge(chunk->account, -sluice_chunk_cost(chunk));
	if (chunk->own_page)
		sluice_page_put(chunk->page);
	else if (chunk->page)
		put_page(chunk->page);
	kfree(chunk);
}

static struct sluice_chunk *sluice_queue_open_tail(const struct sluice_queue *queue)
{
	struct sluice_chunk *tail = list_last_entry(&queue->chunks, struct sluice_chunk, node);

	return !list_empty(&queue->chunks) && tail->end < tail->size ? tail : NULL;
}

/* Chunks grow with their queue, but a chunk behind lent pages may be cut short by the next. */
u32 sluice_queue_next_size(const struct sluice_queue *queue)
{
	if (!queue->bytes || list_last_entry(&queue->chunks, struct sluice_chunk, node)->in_place)
		return 0;
	return min_t(u64, queue->bytes, SLUICE_BUFFER_SIZE);
}

/* Reserves the last chunk if it has room, or returns NULL. sluice_queue_commit() must follow. */
struct sluice_chunk *sluice_queue_reserve(struct sluice_queue *queue)
{
	struct sluice_chunk *tail = sluice_queue_open_tail(queue);

	if (tail)
		tail->reserved = true;
	return tail;
}

/* Queues the @len bytes, perhaps none, past the end of a reserved or a new chunk. */
void sluice_queue_commit(struct sluice_queue *queue, struct sluice_chunk *chunk, u32 len)
{
	if (list_empty(&chunk->node))
		list_add_tail(&chunk->node, &queue->chunks);
	chunk->reserved = false;
	WRITE_ONCE(chunk->end, chunk->end + len);
	WRITE_ONCE(queue->bytes, queue->bytes + len);
	if (chunk->start == chunk->end)
		sluice_chunk_free(chunk);
}

/* Allocates room for the transaction's bytes, preferably in chunks of @least bytes or more. */
int sluice_txn_alloc(struct sluice_txn *txn, u32 least, const struct sluice_account *account,
		     gfp_t gfp)
{
	u32 room = txn->tail ? txn->tail->size - txn->tail->end : 0;
	struct sluice_chunk *chunk;

	for (; room < txn->len; room += chunk->size) {
		chunk = sluice_chunk_alloc(max(txn->len - room, least), account, gfp);
		if (!chunk)
			return -ENOMEM;
		list_add_tail(&chunk->node, &txn->fresh);
	}
	return 0;
}

/* Returns the place for the transaction's next bytes, and shortens *@len to what fits there. */
static void *sluice_txn_next(struct sluice_txn *txn, u32 *len)
{
	if (!txn->chunk || txn->offset == txn->chunk->size) {
		txn->chunk = txn->chunk == txn->tail ?
			     list_first_entry(&txn->fresh, struct sluice_chunk, node) :
			     list_next_entry(txn->chunk, node);
		txn->offset = 0;
	}
	*len = min(*len, txn->chunk->size - txn->offset);
	txn->offset += *len;
	return sluice_chunk_data(txn->chunk) + txn->offset - *len;
}

void sluice_txn_put(struct sluice_txn *txn, const void *data, u32 size)
{
	void *place;
	u32 len;

	for (; size; data += len, size -= len) {
		len = size;
		place = sluice_txn_next(txn, &len);
		memcpy(place, data, len);
	}
}

/* Copies in all that is left of @from. May sleep. */
int sluice_txn_copy(struct sluice_txn *txn, struct iov_iter *from)
{
	void *place;
	u32 len;

	while ((len = iov_iter_count(from))) {
		place = sluice_txn_next(txn, &len);
		if (copy_from_iter(place, len, from) != len)
			return -EFAULT;
		if (iov_iter_count(from))
			cond_resched();
	}
	return 0;
}

/* Adds a chunk for @bytes, which lie in @pages if that is set, and otherwise in their own page. */
static int sluice_txn_refer(struct sluice_txn *txn, const struct bio_vec *pages,
			    const struct bio_vec *bytes, const struct sluice_account *account,
			    gfp_t gfp)
{
	struct mem_cgroup *old = set_active_memcg(account->memcg);
	struct sluice_chunk *chunk = sluice_chunk_new(0, gfp | __GFP_ACCOUNT);

	set_active_memcg(old);
	if (!chunk)
		return -ENOMEM;
	chunk->borrowed = pages;
	chunk->page = bytes->bv_page;
	chunk->in_place = !pages || bytes->bv_len > SLUICE_COPY_MAX;
	chunk->start = bytes->bv_offset;
	chunk->end = bytes->bv_offset;
	chunk->size = bytes->bv_offset + bytes->bv_len;
	sluice_chunk_charge(chunk, account);
	list_add_tail(&chunk->node, &txn->borrowed);
	return 0;
}

/* Adds @len bytes at @offset in @pages by reference, behind all the transaction's copied bytes. */
int sluice_txn_borrow(struct sluice_txn *txn, const struct bio_vec *pages, u32 offset,
		      u32 len, const struct sluice_account *account, gfp_t gfp)
{
	return sluice_txn_refer(txn, pages, &(struct bio_vec) { NULL, len, offset }, account, gfp);
}

/* Adds contiguous @bytes in the same way. On success the transaction has their page reference. */
int sluice_txn_add_page(struct sluice_txn *txn, const struct bio_vec *bytes,
			const struct sluice_account *account, gfp_t gfp)
{
	return sluice_txn_refer(txn, NULL, bytes, account, gfp);
}

static u32 sluice_txn_commit(struct sluice_queue *queue, struct sluice_chunk *chunk, u32 left)
{
	u32 len = min(left, chunk->size - chunk->end);

	sluice_queue_commit(queue, chunk, len);
	return left - len;
}

/* Queues the transaction's bytes if @keep, and otherwise drops them. */
void sluice_txn_end(struct sluice_txn *txn, struct sluice_queue *queue, bool keep)
{
	struct sluice_chunk *chunk, *next;
	u32 left = keep ? txn->len : 0;

	if (txn->tail)
		left = sluice_txn_commit(queue, txn->tail, left);
	list_for_each_entry_safe(chunk, next, &txn->fresh, node) {
		list_del_init(&chunk->node);
		left = sluice_txn_commit(queue, chunk, left);
	}
	list_for_each_entry_safe(chunk, next, &txn->borrowed, node) {
		list_del_init(&chunk->node);
		sluice_txn_commit(queue, chunk, keep ? U32_MAX : 0);
	}
}

/* Copies in all of @data, which is not empty, or none of it. @gfp must not sleep. */
int sluice_queue_append(struct sluice_queue *queue, const void *data, u32 len,
			const struct sluice_account *account, gfp_t gfp)
{
	struct sluice_txn txn;
	int err;

	sluice_txn_init(&txn, sluice_queue_open_tail(queue), len);
	err = sluice_txn_alloc(&txn, min_t(u64, queue->bytes, PAGE_SIZE), account, gfp);
	if (!err)
		sluice_txn_put(&txn, data, len);
	sluice_txn_end(&txn, queue, !err);
	return err;
}

/* Queues @bytes of a receive buffer, and takes over the page reference. @account may be NULL. */
void sluice_queue_append_page(struct sluice_queue *queue, struct sluice_chunk *chunk,
			      const struct bio_vec *bytes, const struct sluice_account *account)
{
	chunk->page = bytes->bv_page;
	chunk->own_page = true;
	chunk->size = page_size(chunk->page);
	chunk->start = bytes->bv_offset;
	chunk->end = bytes->bv_offset;
	if (account) {
		sluice_chunk_charge(chunk, account);
		chunk->foreign = true;
		queue->foreign += chunk->size;
	}
	sluice_queue_commit(queue, chunk, bytes->bv_len);
}

/* The bytes that have been charged to an account for the queue's chunks. */
long sluice_queue_cost(const struct sluice_queue *queue)
{
	struct sluice_chunk *chunk;
	long cost = 0;

	list_for_each_entry(chunk, &queue->chunks, node)
		cost += chunk->account ? sluice_chunk_cost(chunk) : 0;
	return cost;
}

/* Points *@data at the byte at @offset. Returns how many bytes are contiguous from there. */
u32 sluice_queue_peek(const struct sluice_queue *queue, u32 offset, const void **data)
{
	struct sluice_chunk *chunk;

	list_for_each_entry(chunk, &queue->chunks, node) {
		u32 len = chunk->end - chunk->start;

		if (offset < len) {
			*data = sluice_chunk_data(chunk) + chunk->start + offset;
			return len - offset;
		}
		offset -= len;
	}
	return 0;
}

/*
 * Copies out @len bytes from @offset on, which must be queued. The consumer needs no lock,
 * because it steps past a chunk only when the producer has already done so.
 */
int sluice_queue_copy_out(const struct sluice_queue *queue, u32 offset, struct iov_iter *to,
			  u32 len)
{
	struct sluice_chunk *chunk = sluice_queue_first(queue);
	bool large = len > SLUICE_ATOMIC_COPY_MAX;
	u32 has, part;

	while (len) {
		has = READ_ONCE(chunk->end) - chunk->start;
		part = min(len, has - min(has, offset));
		if (part && copy_to_iter(sluice_chunk_data(chunk) + chunk->start + offset, part,
					 to) != part)
			return -EFAULT;
		offset -= min(has, offset);
		len -= part;
		if (len)
			chunk = list_next_entry(chunk, node);
		if (large)
			cond_resched();
	}
	return 0;
}

static void sluice_queue_drop(struct sluice_queue *queue, struct sluice_chunk *chunk)
{
	if (chunk->foreign)
		queue->foreign -= chunk->size;
	sluice_chunk_free(chunk);
}

/* Drops the first @len bytes, which must be queued. */
void sluice_queue_consume(struct sluice_queue *queue, u64 len)
{
	WRITE_ONCE(queue->bytes, queue->bytes - len);
	while (len) {
		struct sluice_chunk *chunk = sluice_queue_first(queue);
		u32 part = min_t(u64, len, chunk->end - chunk->start);

		chunk->start += part;
		len -= part;
		if (chunk->start == chunk->end && !chunk->reserved)
			sluice_queue_drop(queue, chunk);
	}
}

/* Drops the last @len bytes, which must be queued, and which the consumer must not be copying. */
void sluice_queue_retract(struct sluice_queue *queue, u32 len)
{
	WRITE_ONCE(queue->bytes, queue->bytes - len);
	while (len) {
		struct sluice_chunk *chunk;
		u32 part;

		chunk = list_last_entry(&queue->chunks, struct sluice_chunk, node);
		part = min(len, chunk->end - chunk->start);
		WRITE_ONCE(chunk->end, chunk->end - part);
		len -= part;
		if (chunk->start == chunk->end)
			sluice_queue_drop(queue, chunk);
	}
}
