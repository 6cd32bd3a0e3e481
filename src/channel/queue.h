/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_QUEUE_H
#define SLUICE_QUEUE_H

#include <linux/bvec.h>
#include <linux/list.h>
#include <linux/mm.h>

#include "core/account.h"

/**
 * struct sluice_chunk - one buffer of a byte queue
 * @node: in the queue
 * @page: a compound page that holds the data, or NULL
 * @borrowed: the sender's own pages that hold the data, one entry for each; or NULL
 * @account: the account that was charged for the chunk, or NULL
 * @start: offset of the first queued byte
 * @end: offset past the last queued byte; a writer may be copying in from there on
 * @size: the limit of @end
 * @reserved: a writer is copying in, so the chunk stays even when empty
 * @in_place: the data is the sender's own, and too large to be copied into a packet
 * @has_headroom: @page is one packet's size, and its first SLUICE_HEADROOM bytes are unused
 * @own_page: Sluice has allocated @page, and the reference is for sluice_page_put()
 * @foreign: @page was a receive buffer, and its socket is charged for it
 * @bytes: the data, if neither @page nor @borrowed is set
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
	bool has_headroom;
	bool own_page;
	bool foreign;
	u8 bytes[] __aligned(8);
};

/*
 * A queue of bytes. The channel provides the lock, which one producer and one consumer may each
 * drop while they copy. @bytes may be read without the lock. @foreign is the total size of the
 * chunks that are marked foreign.
 */
struct sluice_queue {
	struct list_head chunks;
	u64 bytes;
	u32 foreign;
};

/**
 * struct sluice_txn - a transaction: bytes that will join a queue all at once, or not at all
 * @tail: the queue's last chunk, whose free room is filled first; or NULL
 * @fresh: new chunks, which follow @tail
 * @borrowed: chunks of the sender's own pages, which follow @fresh
 * @len: bytes to copy into @tail and @fresh
 * @chunk: the chunk that is being filled
 * @offset: where in @chunk the next byte goes
 */
struct sluice_txn {
	struct sluice_chunk *tail;
	struct list_head fresh;
	struct list_head borrowed;
	u32 len;
	struct sluice_chunk *chunk;
	u32 offset;
};

/* sluice_queue_copy_out() may sleep if it copies more than this. */
#define SLUICE_ATOMIC_COPY_MAX	SZ_64K

struct iov_iter;

static inline void *sluice_chunk_data(const struct sluice_chunk *chunk)
{
	return chunk->page ? page_address(chunk->page) : (void *)chunk->bytes;
}

struct page *sluice_chunk_locate(const struct sluice_chunk *chunk, u32 *offset, u32 *len);
struct sluice_chunk *sluice_chunk_alloc(u32 want, const struct sluice_account *account, gfp_t gfp);
struct sluice_chunk *sluice_chunk_alloc_for_stream(u32 want, struct page *page,
						   const struct sluice_account *account, gfp_t gfp);
struct sluice_chunk *sluice_chunk_alloc_empty(void);
void sluice_chunk_free(struct sluice_chunk *chunk);

static inline void sluice_queue_init(struct sluice_queue *queue)
{
	INIT_LIST_HEAD(&queue->chunks);
	queue->bytes = 0;
	queue->foreign = 0;
}

u32 sluice_queue_next_size(const struct sluice_queue *queue);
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
int sluice_txn_add_page(struct sluice_txn *txn, const struct bio_vec *bytes,
			const struct sluice_account *account, gfp_t gfp);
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

/* Starts a transaction that will copy @len bytes. sluice_txn_end() must follow. */
static inline void sluice_txn_init(struct sluice_txn *txn, struct sluice_chunk *tail, u32 len)
{
	txn->tail = tail;
	INIT_LIST_HEAD(&txn->fresh);
	INIT_LIST_HEAD(&txn->borrowed);
	txn->len = len;
	txn->chunk = tail;
	txn->offset = tail ? tail->end : 0;
}

static inline void sluice_queue_purge(struct sluice_queue *queue)
{
	sluice_queue_consume(queue, queue->bytes);
}

#endif /* SLUICE_QUEUE_H */
