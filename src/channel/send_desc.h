/* SPDX-License-Identifier: GPL-2.0-only */
/* Sends that are queued whole or not at all: a message, or stream bytes from a ring. */
#ifndef SLUICE_DESC_H
#define SLUICE_DESC_H

#include <linux/uio.h>

#include "channel.h"

/* Up to this size, copying is cheaper than a DMA mapping and a completion. */
#define SLUICE_COPY_MAX		2048U

/**
 * struct sluice_mem_range - a range of pinned pages in the kernel's mapping, or of a dma-buf
 * @pages: one entry for each whole page, or NULL in a dma-buf
 * @offset: of the first byte, from the start of @pages or @dmabuf
 * @len: the size in bytes
 * @owner: private to whoever made the range, such as the region that it lies in
 * @dmabuf: the dma-buf, which only READs, WRITEs and keys can reach; or NULL
 */
struct sluice_mem_range {
	const struct bio_vec *pages;
	u64 offset;
	u64 len;
	void *owner;
	struct sluice_dmabuf *dmabuf;
};

/* Points @rma_wr to the byte of @range's memory that has @offset, as range->offset counts. */
static inline void sluice_mem_range_locate(const struct sluice_mem_range *range, u64 offset,
					   struct sluice_rma_wr *rma_wr)
{
	rma_wr->dmabuf = range->dmabuf;
	rma_wr->first_page = offset >> PAGE_SHIFT;
	rma_wr->pages = range->dmabuf ? NULL : range->pages + rma_wr->first_page;
	rma_wr->offset = offset_in_page(offset);
}

/* Sets up @iter for @len bytes of @range, from @skip on. */
static inline void sluice_mem_range_iter(struct iov_iter *iter, unsigned int direction,
					 const struct sluice_mem_range *range, u64 skip, u32 len)
{
	u64 offset = range->offset + skip;
	u32 start = offset_in_page(offset);

	iov_iter_bvec(iter, direction, range->pages + (offset >> PAGE_SHIFT),
		      DIV_ROUND_UP(start + len, PAGE_SIZE), start + len);
	iov_iter_advance(iter, start);
}

/**
 * struct sluice_send_desc - a send descriptor; one of @iter, @bytes and @ranges gives the payload
 * @len: the size of the payload
 * @tag: a message's tag
 * @iter: the payload as an iterator, or NULL
 * @bytes: the payload in kernel memory, at most SLUICE_COPY_MAX bytes; or NULL
 * @ranges: the payload as memory ranges
 * @nr_ranges: the number of @ranges
 * @zc: if set, @ranges are sent in place, and @zc completes when they may be reused
 * @rendezvous: the payload is a struct sluice_wire_rendezvous
 * @hold_bytes: hold messages back until this many bytes are held; zero sends all of them now
 * @hold_time: the most jiffies to hold messages back, counted from the first
 */
struct sluice_send_desc {
	u64 len;
	u64 tag;
	struct iov_iter *iter;
	const void *bytes;
	const struct sluice_mem_range *ranges;
	unsigned int nr_ranges;
	struct sluice_zc_notify *zc;
	bool rendezvous;
	u32 hold_bytes;
	unsigned long hold_time;
};

int sluice_channel_send(struct sluice_channel *ch, const struct sluice_send_desc *desc, gfp_t gfp);
void sluice_channel_await_ack(struct sluice_channel *ch, struct sluice_zc_notify *zc, bool uncork);

#endif /* SLUICE_DESC_H */
