// SPDX-License-Identifier: GPL-2.0-only
/* Regions: pinning a program's memory, or holding its dma-buf. */
#include <linux/cred.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "memlock.h"
#include "region.h"

#define SLUICE_PIN_BATCH	64
#define SLUICE_MAX_PAGES	(INT_MAX / sizeof(struct bio_vec))

static struct sluice_region *sluice_region_alloc(unsigned long pages)
{
	struct sluice_region *region = kzalloc(sizeof(*region), GFP_KERNEL_ACCOUNT);

	if (!region)
		return NULL;
	refcount_set(&region->ref, 1);
	if (!pages)
		return region;
	region->pages = kvmalloc_array(pages, sizeof(*region->pages),
				       GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (region->pages)
		return region;
	kfree(region);
	return NULL;
}

static void sluice_region_add_page(struct sluice_region *region, struct page *page)
{
	region->pages[region->nr_pages++] = (struct bio_vec) { page, PAGE_SIZE, 0 };
}

/* A page's file system would not see our writes, but kernels before 6.5 still pin the page. */
static bool sluice_page_is_of_file(struct page *page)
{
	struct folio *folio = page_folio(page);

	return READ_ONCE(folio->mapping) && !folio_test_anon(folio) &&
	       !folio_test_swapbacked(folio) && !folio_test_hugetlb(folio) &&
	       !folio_is_zone_device(folio);
}

/* Pins up to @count pages of one mapping. */
static int sluice_pin_batch(unsigned long address, int count, bool write, struct page **pages)
{
	struct vm_area_struct *vma;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	vma = vma_lookup(current->mm, address);
	if (vma) {
		/* Break COW now, or the program's next write would go to a copy of the page. */
		write |= (vma->vm_flags & (VM_SHARED | VM_WRITE)) == VM_WRITE;
		count = min_t(unsigned long, count, (vma->vm_end - address) >> PAGE_SHIFT);
	}
	mmap_read_unlock(current->mm);

	if (!vma)
		return -EFAULT;
	return pin_user_pages_fast(address, count, FOLL_LONGTERM | (write ? FOLL_WRITE : 0), pages);
}

/* Charging follows pinning, since only a pinned page shows whether it is part of a huge page. */
static int sluice_region_charge(struct sluice_region *region)
{
	int err;

	for (; region->cred && region->charged < region->nr_pages; region->charged++) {
		err = sluice_memlock_charge(region->cred->user, region->pages, region->charged);
		if (err)
			return err;
	}
	return 0;
}

static int sluice_region_pin_pages(struct sluice_region *region, unsigned long address,
				   unsigned long pages)
{
	struct page *batch[SLUICE_PIN_BATCH];
	int count, i, err = 0;

	while (region->nr_pages < pages && !err) {
		count = min_t(unsigned long, pages - region->nr_pages, SLUICE_PIN_BATCH);
		count = sluice_pin_batch(address + region->nr_pages * PAGE_SIZE, count,
					 region->writable, batch);
		if (count <= 0)
			return count ?: -EFAULT;
		for (i = 0; i < count; i++) {
			sluice_region_add_page(region, batch[i]);
			/* Copies use the kernel's own mapping. */
			if (PageHighMem(batch[i]))
				err = -EOPNOTSUPP;
			/* Check the page and not the VMA, which may have been replaced. */
			if (region->writable && sluice_page_is_of_file(batch[i]))
				err = -EFAULT;
		}
		err = err ?: sluice_region_charge(region);
		cond_resched();
	}
	return err;
}

static struct sluice_region *sluice_region_over_limit(struct sluice_region_args *args)
{
	args->limit = rlimit(RLIMIT_MEMLOCK);
	args->pinned = (u64)atomic_long_read(&current_user()->locked_vm) << PAGE_SHIFT;
	return ERR_PTR(-EDQUOT);
}

static struct sluice_region *sluice_region_pin(struct sluice_region_args *args)
{
	bool limited = !ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK);
	u32 start = offset_in_page(args->address);
	struct sluice_region *region;
	unsigned long pages;
	int err;

	if (args->address > ULONG_MAX || args->len > ULONG_MAX - 2 * PAGE_SIZE ||
	    !access_ok(u64_to_user_ptr(args->address), args->len))
		return ERR_PTR(-EFAULT);
	pages = DIV_ROUND_UP((unsigned long)(start + args->len), PAGE_SIZE);
	if (limited && pages > rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT)
		return sluice_region_over_limit(args);

	region = pages <= SLUICE_MAX_PAGES ? sluice_region_alloc(pages) : NULL;
	if (!region)
		return ERR_PTR(-ENOMEM);
	region->start = start;
	region->len = args->len;
	region->writable = args->access & SLUICE_ACCESS_WRITE;
	region->mm = current->mm;
	mmgrab(region->mm);
	/* The credentials hold the user, since early releases of 6.1 do not export free_uid(). */
	region->cred = limited ? get_current_cred() : NULL;
	err = sluice_region_pin_pages(region, untagged_addr(args->address) - start, pages);
	atomic64_add(region->nr_pages, &region->mm->pinned_vm);
	if (!err)
		return region;

	/* Nothing has been written, so do not dirty the pages. */
	region->writable = false;
	sluice_region_put(region);
	return err == -EDQUOT ? sluice_region_over_limit(args) : ERR_PTR(err);
}

/* The exporter has charged whoever allocated the memory, so it counts against no limit here. */
static struct sluice_region *sluice_region_import(const struct sluice_region_args *args)
{
	bool writable = args->access & SLUICE_ACCESS_WRITE;
	struct sluice_dmabuf *dmabuf;
	struct sluice_region *region;

	dmabuf = sluice_dmabuf_open(args->fd, args->address, args->len, writable);
	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);
	region = sluice_region_alloc(0);
	if (!region) {
		sluice_dmabuf_put(dmabuf);
		return ERR_PTR(-ENOMEM);
	}
	region->dmabuf = dmabuf;
	region->start = args->address;
	region->len = args->len;
	region->writable = writable;
	region->mm = current->mm;
	mmgrab(region->mm);
	return region;
}

/**
 * sluice_region_create() - make a region of the current task's memory, or of its dma-buf
 * @args: from the program; on -EDQUOT, its limit and pinned fields are filled in
 *
 * Return: the region or an ERR_PTR().
 */
struct sluice_region *sluice_region_create(struct sluice_region_args *args)
{
	if (!args->len || (args->access & ~SLUICE_ACCESS_WRITE) || args->reserved)
		return ERR_PTR(-EINVAL);
	if (args->type == SLUICE_MEMORY_DMABUF)
		return sluice_region_import(args);
	if (args->type != SLUICE_MEMORY_HOST || args->fd)
		return ERR_PTR(-EINVAL);
	return sluice_region_pin(args);
}

/* Makes a region of a page-aligned vmalloc area, which must outlive the region. NULL on failure. */
struct sluice_region *sluice_region_wrap(void *vmalloc_area, size_t len)
{
	unsigned long pages = DIV_ROUND_UP(len, PAGE_SIZE), i;
	struct sluice_region *region = sluice_region_alloc(pages);

	if (!region)
		return NULL;
	for (i = 0; i < pages; i++)
		sluice_region_add_page(region, vmalloc_to_page(vmalloc_area + i * PAGE_SIZE));
	region->len = len;
	region->writable = true;
	return region;
}

/* Makes another region of the pages of @region, which must be the current task's memory. */
struct sluice_region *sluice_region_share(struct sluice_region *region)
{
	struct sluice_region *origin = region->origin ?: region, *share;

	if (!origin->mm)
		return ERR_PTR(-EINVAL);
	if (origin->mm != current->mm)
		return ERR_PTR(-EPERM);
	share = kzalloc(sizeof(*share), GFP_KERNEL_ACCOUNT);
	if (!share)
		return ERR_PTR(-ENOMEM);
	share->pages = origin->pages;
	share->nr_pages = origin->nr_pages;
	share->dmabuf = origin->dmabuf;
	share->start = origin->start;
	share->len = origin->len;
	share->writable = origin->writable;
	share->origin = origin;
	refcount_inc(&origin->ref);
	return share;
}

static void sluice_region_destroy(struct sluice_region *region)
{
	unsigned long i;

	if (region->cred) {
		sluice_memlock_uncharge(region->cred->user, region->pages, region->charged);
		put_cred(region->cred);
	}
	if (region->mm) {
		for (i = 0; i < region->nr_pages; i++) {
			unpin_user_pages_dirty_lock(&region->pages[i].bv_page, 1, region->writable);
			cond_resched();
		}
		atomic64_sub(region->nr_pages, &region->mm->pinned_vm);
		mmdrop(region->mm);
	}
	if (region->dmabuf)
		sluice_dmabuf_put(region->dmabuf);
	kvfree(region->pages);
	kfree(region);
}

/* Ends an unused region. Its pages stay pinned while other regions share them. May sleep. */
void sluice_region_put(struct sluice_region *region)
{
	struct sluice_region *origin = region->origin ?: region;

	if (origin != region)
		kfree(region);
	if (refcount_dec_and_test(&origin->ref))
		sluice_region_destroy(origin);
}

/* Fills in @range, which then needs sluice_region_unuse(), or returns -EFAULT. */
int sluice_region_use(struct sluice_region *region, u64 offset, u64 len,
		      struct sluice_mem_range *range)
{
	if (!sluice_region_holds(region, offset, len))
		return -EFAULT;
	atomic_inc(&region->users);
	*range = (struct sluice_mem_range) {
		region->pages, region->start + offset, len, region, region->dmabuf
	};
	return 0;
}
