/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_QUEUE_H
#define SLUICE_QUEUE_H

#include <linux/bvec.h>
#include <linux/list.h>
#include <linux/mm.h>

#include "core/account.h"

/**
 * struct sluice_chunk - a piece of a queue
 * @node: in the queue
 * @page: a compound page that holds the bytes, or NULL if they follow here
 * @borrowed: or else pages that are somebody else's, one entry for each
 * @account: who was charged for it, or NULL
 * @start: of the bytes that are queued
 * @end: likewise; a writer may be copying in past it
 * @size: the room for bytes
 * @reserved: a writer is doing that, so the chunk stays even when it is empty
 * @in_place: it is borrowed, and too large to be copied into a packet
 * @foreign: @page was a receive buffer, and no cgroup was charged when it was made
 * @bytes: see @page
 */
struct sluice_chunk {
	struct list_head node;
	struct page *page;
	const struct bio_vec *borrowed;
	const struct sluice_account *account;
	u32 start;
	u32 end;
	u32 size;
	bool reserved;
	bool in_place;
	bool foreign;
	u8 bytes[] __aligned(8);
};

/*
 * A queue of bytes. Its owner provides the lock, which one producer and one
 * consumer may each drop while they copy. @bytes may be read without it.
 * @foreign is the size of the chunks that are so marked.
 */
struct sluice_queue {
	struct list_head chunks;
	u64 bytes;
	u32 foreign;
};

/**
 * struct sluice_txn - bytes that will join a queue all at once, or not at all
 * @tail: the queue's reserved chunk, or NULL
 * @fresh: the chunks that follow it
 * @zc_list: borrowed chunks, which follow those
 * @len: how many bytes are copied
 * @chunk: where the next one is copied to
 * @offset: likewise
 */
struct sluice_txn {
	struct sluice_chunk *tail;
	struct list_head fresh;
	struct list_head zc_list;
	u32 len;
	struct sluice_chunk *chunk;
	u32 offset;
};

/* A larger copy out of a queue may sleep. */
#define SLUICE_ATOMIC_COPY_MAX	SZ_64K

struct iov_iter;

static inline void *sluice_chunk_data(const struct sluice_chunk *chunk)
{
	return chunk->page ? page_address(chunk->page) : (void *)chunk->bytes;
}

struct page *sluice_chunk_locate(const struct sluice_chunk *chunk, u32 *offset, u32 *len);
struct sluice_chunk *sluice_chunk_alloc(u32 want, const struct sluice_account *account, gfp_t gfp);
struct sluice_chunk *sluice_chunk_alloc_empty(void);
void sluice_chunk_free(struct sluice_chunk *chunk);

static inline void sluice_queue_init(struct sluice_queue *queue)
{
	INIT_LIST_HEAD(&queue->chunks);
	queue->bytes = 0;
	queue->foreign = 0;
}

struct sluice_chunk *sluice_queue_reserve(struct sluice_queue *queue);
void sluice_queue_commit(struct sluice_queue *queue, struct sluice_chunk *chunk, u32 len);
int sluice_queue_append(struct sluice_queue *queue, const void *data, u32 len,
			const struct sluice_account *account, gfp_t gfp);
void sluice_queue_append_page(struct sluice_queue *queue, struct sluice_chunk *chunk,
			      const struct bio_vec *bytes, const struct sluice_account *account);
long sluice_queue_cost(const struct sluice_queue *queue);
u32 sluice_queue_peek(const struct sluice_queue *queue, u32 offset, const void **data);
int sluice_queue_copy_out(const struct sluice_queue *queue, u32 offset, struct iov_iter *to,
			  u32 len);
void sluice_queue_consume(struct sluice_queue *queue, u64 len);
void sluice_queue_retract(struct sluice_queue *queue, u32 len);

int sluice_txn_alloc(struct sluice_txn *txn, u32 least, const struct sluice_account *account,
		     gfp_t gfp);
void sluice_txn_put(struct sluice_txn *txn, const void *data, u32 size);
int sluice_txn_copy(struct sluice_txn *txn, struct iov_iter *from);
int sluice_txn_borrow(struct sluice_txn *txn, const struct bio_vec *pages, u32 offset,
		      u32 len, const struct sluice_account *account, gfp_t gfp);
void sluice_txn_end(struct sluice_txn *txn, struct sluice_queue *queue, bool keep);

static inline struct sluice_chunk *sluice_queue_first(const struct sluice_queue *queue)
{
	return list_first_entry(&queue->chunks, struct sluice_chunk, node);
}

/* Adds @len bytes to the last chunk, for the caller to fill, or else returns NULL. */
static inline void *sluice_queue_extend(struct sluice_queue *queue, u32 len)
{
	struct sluice_chunk *tail = list_last_entry(&queue->chunks, struct sluice_chunk, node);

	if (!queue->bytes || tail->reserved || len > tail->size - tail->end)
		return NULL;
	WRITE_ONCE(tail->end, tail->end + len);
	WRITE_ONCE(queue->bytes, queue->bytes + len);
	return sluice_chunk_data(tail) + tail->end - len;
}

/* Starts a draft that will copy @len bytes. sluice_txn_end() must follow. */
static inline void sluice_txn_init(struct sluice_txn *txn, struct sluice_chunk *tail, u32 len)
{
	txn->tail = tail;
	INIT_LIST_HEAD(&txn->fresh);
	INIT_LIST_HEAD(&txn->zc_list);
	txn->len = len;
	txn->chunk = tail;
	txn->offset = tail ? tail->end : 0;
}

static inline void sluice_queue_purge(struct sluice_queue *queue)
{
	sluice_queue_consume(queue, queue->bytes);
}

#endif /* SLUICE_QUEUE_H */
