/* SPDX-License-Identifier: GPL-2.0-only */
/* What is sent all at once: a message, or bytes from memory that stays in place. */
#ifndef SLUICE_DESC_H
#define SLUICE_DESC_H

#include <linux/uio.h>

#include "channel.h"

/* Up to here, copying is cheaper than mapping and a completion. */
#define SLUICE_COPY_MAX		2048U

/**
 * struct sluice_mem_range - a range of pages that are pinned, and in the kernel's mapping
 * @pages: one entry for each whole page
 * @offset: from the start of the first
 * @len: bytes
 * @owner: for whoever made it
 */
struct sluice_mem_range {
	const struct bio_vec *pages;
	u64 offset;
	u64 len;
	void *owner;
};

/* For @len bytes of it, from @skip on. */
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
 * struct sluice_send_desc - see above
 * @len: the size of the payload
 * @tag: of a message
 * @iter: the payload, or NULL
 * @bytes: or else this is, up to SLUICE_COPY_MAX
 * @ranges: or else these are
 * @nr_ranges: how many
 * @zc: if it is set, @ranges are not copied, and this tells when they are free
 * @rendezvous: the payload is a struct sluice_wire_rendezvous
 * @hold_bytes: a message waits until this many are held; zero sends it, and them, now
 * @hold_time: or for this many jiffies from the first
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
void sluice_channel_await_ack(struct sluice_channel *ch, struct sluice_zc_notify *zc);

#endif /* SLUICE_DESC_H */
