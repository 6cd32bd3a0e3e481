// SPDX-License-Identifier: GPL-2.0-only
/* Memory regions, which are slow to make and take DMA addresses in the profile's page sizes. */
#include <linux/delay.h>

#include "strict.h"

/* A firmware command. */
#define STRICT_MR_USECS	2000

static struct ib_mr *strict_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	if (pages > strict_profile_of(pd->device)->mr_pages)
		return ERR_PTR(-EINVAL);
	strict_count(STRICT_MRS);
	fsleep(STRICT_MR_USECS);
	return strict_rxe_ops.alloc_mr(pd, type, pages);
}

static int strict_map_mr_sg(struct ib_mr *mr, struct scatterlist *sgl, int nents,
			    unsigned int *offset)
{
	struct scatterlist *sg;
	int i, mapped;

	/* irdma would take the size for 4 KiB, and move the wrong bytes. */
	if (WARN_ONCE(!(mr->page_size & strict_profile_of(mr->device)->page_sizes),
		      "the device has no pages of %u bytes\n", mr->page_size))
		return -EINVAL;

	for_each_sg(sgl, sg, nents, i)
		sg_dma_address(sg) = strict_translate(sg_dma_address(sg));
	mapped = strict_rxe_ops.map_mr_sg(mr, sgl, nents, offset);
	for_each_sg(sgl, sg, nents, i)
		sg_dma_address(sg) = virt_to_phys(ib_virt_dma_to_ptr(sg_dma_address(sg)));
	if (mapped > 0)
		mr->iova = virt_to_phys(ib_virt_dma_to_ptr(mr->iova));
	return mapped;
}

void strict_wrap_mr_ops(struct ib_device *ibdev)
{
	ibdev->ops.alloc_mr = strict_alloc_mr;
	ibdev->ops.map_mr_sg = strict_map_mr_sg;
}
