/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_REGION_H
#define SLUICE_REGION_H

#include <linux/sluice.h>

#include "channel/send_desc.h"

/**
 * struct sluice_region - memory that can be reached from any context
 * @pages: one entry for each whole page
 * @nr_pages: the number of @pages
 * @dmabuf: the dma-buf that stands in place of @pages, or NULL; referenced by the origin
 * @start: the region's offset in the first page, or in @dmabuf
 * @len: the region's size in bytes
 * @writable: Sluice may write to the region
 * @users: memory ranges in the region that are in use
 * @ref: without @origin, one for the region's ring and one for each region that shares @pages
 * @origin: the region that has pinned @pages, referenced; or NULL if this region owns them. The
 *	fields below are set only in a region that owns its pages.
 * @mm: of the program that has registered the region, or NULL for a pool
 * @cred: of the user whose RLIMIT_MEMLOCK the pages count against, or NULL
 * @charged: how many of @pages have been charged to @cred's user
 */
struct sluice_region {
	struct bio_vec *pages;
	unsigned long nr_pages;
	struct sluice_dmabuf *dmabuf;
	u64 start;
	u64 len;
	bool writable;
	atomic_t users;
	refcount_t ref;
	struct sluice_region *origin;
	struct mm_struct *mm;
	const struct cred *cred;
	unsigned long charged;
};

struct sluice_region *sluice_region_create(struct sluice_region_args *args);
struct sluice_region *sluice_region_wrap(void *vmalloc_area, size_t len);
struct sluice_region *sluice_region_share(struct sluice_region *region);
void sluice_region_put(struct sluice_region *region);
int sluice_region_use(struct sluice_region *region, u64 offset, u64 len,
		      struct sluice_mem_range *range);

static inline bool sluice_region_holds(const struct sluice_region *region, u64 offset, u64 len)
{
	return offset <= region->len && len <= region->len - offset;
}

/* The kernel address of a non-empty range, or NULL unless it lies within one page of @region. */
static inline void *sluice_region_address(const struct sluice_region *region, u64 offset, u64 len)
{
	u64 start = region->start + offset;

	if (region->dmabuf || !sluice_region_holds(region, offset, len) ||
	    offset_in_page(start) + len > PAGE_SIZE)
		return NULL;
	return page_address(region->pages[start >> PAGE_SHIFT].bv_page) + offset_in_page(start);
}

static inline void sluice_region_unuse(const struct sluice_mem_range *range)
{
	struct sluice_region *region = range->owner;

	/* Pairs with the acquire in sluice_region_is_used(). */
	if (region)
		atomic_dec_return_release(&region->users);
}

static inline bool sluice_region_is_used(const struct sluice_region *region)
{
	return atomic_read_acquire(&region->users);
}

#endif /* SLUICE_REGION_H */
