/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_QUEUE_H
#define SLUICE_QUEUE_H

#include <linux/list.h>

#include "payer.h"

/**
 * struct sluice_chunk - a piece of a queue
 * @node: in the queue
 * @page: a compound page that holds the bytes, or NULL if they follow here
 * @user: who was charged for it, or NULL
 * @start: of the bytes that are queued
 * @end: likewise; a writer may be copying in past it
 * @size: the room for bytes
 * @reserved: a writer is doing that, so the chunk stays even when it is empty
 * @bytes: see @page
 */
struct sluice_chunk {
	struct list_head node;
	struct page *page;
	struct sluice_user *user;
	u32 start;
	u32 end;
	u32 size;
	bool reserved;
	u8 bytes[] __aligned(8);
};

/*
 * A queue of bytes. Its owner provides the lock, which one producer and one
 * consumer may each drop while they copy. @bytes may be read without it.
 */
struct sluice_queue {
	struct list_head chunks;
	u32 bytes;
};

void *sluice_chunk_data(const struct sluice_chunk *chunk);
struct sluice_chunk *sluice_chunk_alloc(u32 want, const struct sluice_payer *payer, gfp_t gfp);
struct sluice_chunk *sluice_chunk_alloc_bare(void);
void sluice_chunk_free(struct sluice_chunk *chunk);

static inline void sluice_queue_init(struct sluice_queue *queue)
{
	INIT_LIST_HEAD(&queue->chunks);
	queue->bytes = 0;
}

struct sluice_chunk *sluice_queue_reserve(struct sluice_queue *queue);
void sluice_queue_commit(struct sluice_queue *queue, struct sluice_chunk *chunk, u32 len);
int sluice_queue_append(struct sluice_queue *queue, const void *data, u32 len,
			const struct sluice_payer *payer);
void sluice_queue_append_page(struct sluice_queue *queue, struct sluice_chunk *bare,
			      struct page *page, u32 offset, u32 len);
void sluice_queue_recharge(struct sluice_queue *queue, struct sluice_user *user);
u32 sluice_queue_peek(const struct sluice_queue *queue, u32 offset, const void **data);
void sluice_queue_consume(struct sluice_queue *queue, u32 len);

static inline struct sluice_chunk *sluice_queue_first(const struct sluice_queue *queue)
{
	return list_first_entry(&queue->chunks, struct sluice_chunk, node);
}

static inline void sluice_queue_purge(struct sluice_queue *queue)
{
	sluice_queue_consume(queue, queue->bytes);
}

#endif /* SLUICE_QUEUE_H */
