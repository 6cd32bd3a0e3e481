// SPDX-License-Identifier: GPL-2.0-only
/*
 * Queues of bytes.
 *
 * A chunk is filled before the next is made, and chunks grow with their queue.
 * So a few bytes take a few bytes of memory, an empty queue takes none, and bulk
 * data lies in large pages that a send can name without copying them.
 */
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "fabric/fabric.h"
#include "queue.h"

#define SLUICE_CHUNK_MIN	256U
#define SLUICE_CHUNK_SLAB_MAX	2048U

void *sluice_chunk_data(const struct sluice_chunk *chunk)
{
	return chunk->page ? page_address(chunk->page) : (void *)chunk->bytes;
}

static long sluice_chunk_cost(const struct sluice_chunk *chunk)
{
	return sizeof(*chunk) + chunk->size;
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

static struct sluice_chunk *sluice_chunk_new_paged(u32 want, gfp_t gfp)
{
	unsigned int order = get_order(min_t(u32, want, SLUICE_BUFFER_SIZE));
	struct sluice_chunk *chunk = sluice_chunk_new(0, gfp);

	if (!chunk)
		return NULL;
	/* Large pages are worth neither waiting nor the reserves. */
	if (order)
		chunk->page = alloc_pages((gfp & ~(__GFP_DIRECT_RECLAIM | __GFP_HIGH)) |
					  __GFP_COMP | __GFP_NOMEMALLOC, order);
	if (!chunk->page)
		chunk->page = alloc_page(gfp);
	if (!chunk->page) {
		kfree(chunk);
		return NULL;
	}
	chunk->size = page_size(chunk->page);
	return chunk;
}

/**
 * sluice_chunk_alloc() - make an empty chunk
 * @want: the size that would suit; the chunk may be smaller or larger
 * @payer: whom to charge, or NULL if the memory is paid for already
 * @gfp: with GFP_ATOMIC a cgroup at its limit is charged all the same
 *
 * Return: the chunk, or NULL.
 */
struct sluice_chunk *sluice_chunk_alloc(u32 want, const struct sluice_payer *payer, gfp_t gfp)
{
	u32 slab = max_t(u32, sizeof(struct sluice_chunk) + want, SLUICE_CHUNK_MIN);
	struct mem_cgroup *old = NULL;
	struct sluice_chunk *chunk;

	gfp |= __GFP_NOWARN;
	if (payer) {
		gfp |= __GFP_ACCOUNT;
		old = set_active_memcg(payer->memcg);
	}
	if (slab <= SLUICE_CHUNK_SLAB_MAX)
		chunk = sluice_chunk_new(roundup_pow_of_two(slab) - sizeof(*chunk), gfp);
	else
		chunk = sluice_chunk_new_paged(want, gfp);
	if (!payer)
		return chunk;

	set_active_memcg(old);
	if (chunk) {
		chunk->user = payer->user;
		sluice_user_charge(chunk->user, sluice_chunk_cost(chunk));
	}
	return chunk;
}

/* A chunk for sluice_queue_append_page(). Does not sleep. */
struct sluice_chunk *sluice_chunk_alloc_bare(void)
{
	return sluice_chunk_new(0, GFP_NOWAIT | __GFP_NOWARN);
}

void sluice_chunk_free(struct sluice_chunk *chunk)
{
	list_del(&chunk->node);
	if (chunk->user)
		sluice_user_charge(chunk->user, -sluice_chunk_cost(chunk));
	if (chunk->page)
		put_page(chunk->page);
	kfree(chunk);
}

static struct sluice_chunk *sluice_queue_open_tail(const struct sluice_queue *queue)
{
	struct sluice_chunk *tail = list_last_entry(&queue->chunks, struct sluice_chunk, node);

	return !list_empty(&queue->chunks) && tail->end < tail->size ? tail : NULL;
}

/* The last chunk, if it has room. sluice_queue_commit() must follow. */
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
	chunk->end += len;
	WRITE_ONCE(queue->bytes, queue->bytes + len);
	if (chunk->start == chunk->end)
		sluice_chunk_free(chunk);
}

static u32 sluice_queue_copy_in(struct sluice_queue *queue, struct sluice_chunk *chunk,
				const void *data, u32 len)
{
	len = min(len, chunk->size - chunk->end);
	memcpy(sluice_chunk_data(chunk) + chunk->end, data, len);
	sluice_queue_commit(queue, chunk, len);
	return len;
}

/* Copies in all of @data, which is not empty, or none of it. Does not sleep. */
int sluice_queue_append(struct sluice_queue *queue, const void *data, u32 len,
			const struct sluice_payer *payer)
{
	struct sluice_chunk *tail = sluice_queue_open_tail(queue), *chunk, *next;
	u32 room = tail ? tail->size - tail->end : 0, done = 0;
	u32 least = min_t(u32, queue->bytes, PAGE_SIZE);
	LIST_HEAD(fresh);

	for (; room < len; room += chunk->size) {
		chunk = sluice_chunk_alloc(max(len - room, least), payer, GFP_ATOMIC);
		if (!chunk)
			goto free_fresh;
		list_add_tail(&chunk->node, &fresh);
	}

	if (tail)
		done = sluice_queue_copy_in(queue, tail, data, len);
	list_for_each_entry_safe(chunk, next, &fresh, node) {
		list_del_init(&chunk->node);
		done += sluice_queue_copy_in(queue, chunk, data + done, len - done);
	}
	return 0;

free_fresh:
	list_for_each_entry_safe(chunk, next, &fresh, node)
		sluice_chunk_free(chunk);
	return -ENOMEM;
}

/* Queues @len bytes at @offset in @page, and takes over the reference. */
void sluice_queue_append_page(struct sluice_queue *queue, struct sluice_chunk *bare,
			      struct page *page, u32 offset, u32 len)
{
	bare->page = page;
	bare->size = page_size(page);
	bare->start = offset;
	bare->end = offset;
	sluice_queue_commit(queue, bare, len);
}

/* Moves what was charged for the queue to another user. */
void sluice_queue_recharge(struct sluice_queue *queue, struct sluice_user *user)
{
	struct sluice_chunk *chunk;

	list_for_each_entry(chunk, &queue->chunks, node) {
		if (!chunk->user)
			continue;
		sluice_user_charge(chunk->user, -sluice_chunk_cost(chunk));
		sluice_user_charge(user, sluice_chunk_cost(chunk));
		chunk->user = user;
	}
}

/* Finds the bytes from @offset on. Returns how many of them lie together at *@data. */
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

/* Drops the first @len bytes, which exist. */
void sluice_queue_consume(struct sluice_queue *queue, u32 len)
{
	WRITE_ONCE(queue->bytes, queue->bytes - len);
	while (len) {
		struct sluice_chunk *chunk = sluice_queue_first(queue);
		u32 part = min(len, chunk->end - chunk->start);

		chunk->start += part;
		len -= part;
		if (chunk->start == chunk->end && !chunk->reserved)
			sluice_chunk_free(chunk);
	}
}
