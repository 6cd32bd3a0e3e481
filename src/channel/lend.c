// SPDX-License-Identifier: GPL-2.0-only
/* Writing to a stream by page reference, for sendfile(), splice() and MSG_ZEROCOPY. */
#include <linux/net.h>

#include "internal.h"

#define SLUICE_LEND_PAGES	16

/* Whether the next segment of @from is worth lending, and in pages that a reference can hold. */
bool sluice_channel_may_lend(const struct iov_iter *from)
{
	size_t len = iov_iter_single_seg_count(from);

	/* Packets are also read through the kernel's own mapping. */
	if (IS_ENABLED(CONFIG_HIGHMEM))
		return false;
	if (user_backed_iter(from))
		return len > SLUICE_COPY_MAX;
	if (!len || !iov_iter_is_bvec(from) || !sendpage_ok(from->bvec->bv_page))
		return false;
	/* A full send buffer can leave a short rest of a page that was lent in part. */
	return len > SLUICE_COPY_MAX ||
	       PAGE_ALIGNED(from->bvec->bv_offset + from->iov_offset + len);
}

/* Joins @page to @run if it follows in the same folio, so that one mapping covers both. */
static bool sluice_run_extend(struct bio_vec *run, struct page *page, u32 len)
{
	if (page_folio(page) != page_folio(run->bv_page) ||
	    page_to_pfn(page) != page_to_pfn(run->bv_page) + PHYS_PFN(run->bv_offset + run->bv_len))
		return false;
	run->bv_len += len;
	put_page(page);
	return true;
}

/* Turns @len bytes from @offset on in @pages into @runs, which take over the references. */
static int sluice_runs_fill(struct bio_vec *runs, struct page **pages, u32 offset, u32 len)
{
	int count = 0;
	u32 part;

	for (; len; len -= part, offset = 0, pages++) {
		part = min_t(u32, len, PAGE_SIZE - offset);
		if (!count || !sluice_run_extend(&runs[count - 1], *pages, part))
			runs[count++] = (struct bio_vec) { *pages, part, offset };
	}
	return count;
}

/**
 * sluice_channel_lend() - queue some bytes without copying them, unless they are too few
 * @ch: a stream that has been open
 * @from: what is left of the program's write
 * @len: the most bytes to take; not zero
 * @hold: as for sluice_channel_write()
 * @gfp: for the queue's memory
 *
 * Return: the number of bytes taken, -ENOMEM or -EFAULT.
 */
int sluice_channel_lend(struct sluice_channel *ch, struct iov_iter *from, u32 len,
			enum sluice_hold hold, gfp_t gfp)
{
	struct bio_vec runs[SLUICE_LEND_PAGES];
	struct page *pages[SLUICE_LEND_PAGES];
	struct sluice_txn txn;
	int count, i, err = 0;
	size_t offset;
	ssize_t got;

	len = min_t(size_t, len, iov_iter_single_seg_count(from) ?: len);
	if (!sluice_channel_may_lend(from))
		return sluice_channel_write(ch, from, len, hold, gfp);
	got = iov_iter_get_pages2(from, pages, len, ARRAY_SIZE(pages), &offset);
	if (got <= 0)
		return got == -ENOMEM ? got : -EFAULT;

	sluice_txn_init(&txn, NULL, 0);
	count = sluice_runs_fill(runs, pages, offset, got);
	for (i = 0; i < count; i++) {
		err = err ?: sluice_txn_add_page(&txn, &runs[i], &ch->account, gfp);
		if (err)
			put_page(runs[i].bv_page);
	}
	if (err)
		iov_iter_revert(from, got);

	sluice_channel_lock(ch);
	sluice_txn_end(&txn, &ch->tx, !err);
	if (!err)
		sluice_channel_wrote(ch, iov_iter_count(from) ? SLUICE_HOLD_BRIEFLY : hold);
	sluice_channel_unlock(ch);
	return err ?: got;
}
