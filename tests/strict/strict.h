/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * strict_rxe makes an rxe device behave as an adapter does towards kernel consumers. It stands
 * between the RDMA core and rxe's verbs. Documentation/testing.md describes its use.
 */
#ifndef STRICT_H
#define STRICT_H

#include <rdma/ib_verbs.h>

/**
 * struct strict_profile - the limits and habits of one kind of adapter
 * @name: selects the profile
 * @vendor: the PCI vendor id
 * @max_inline: the most bytes in an inline send
 * @accepts_any_inline: creating a queue pair does not check @max_inline, and only posting does
 * @max_sge: the most SGEs in a send, a READ or a WRITE
 * @mr_pages: the most pages in an MR, or zero without fast registration
 * @page_sizes: a bit for each page size that an MR may have
 * @has_srq: the device advertises SRQs
 * @refuses_srq: creating an SRQ fails all the same
 * @bounced: all DMA goes through swiotlb
 * @misses_arms: some calls to arm a CQ report a missed completion, and do not arm
 */
struct strict_profile {
	const char *name;
	u32 vendor;
	u32 max_inline;
	bool accepts_any_inline;
	u32 max_sge;
	u32 mr_pages;
	u64 page_sizes;
	bool has_srq;
	bool refuses_srq;
	bool bounced;
	bool misses_arms;
};

#define STRICT_MAX_SGE	32

/* What debugfs shows in strict_rxe/counters. The last three are not sums. */
enum strict_counter {
	STRICT_POSTS,
	STRICT_SENDS,
	STRICT_NOT_INLINE,
	STRICT_SIGNALLED,
	STRICT_ARMS,
	STRICT_INTERRUPTS,
	STRICT_MRS,
	STRICT_MAPS_TO_DEVICE,
	STRICT_MAPS_FROM_DEVICE,
	STRICT_VECTORS,
	STRICT_TRAFFIC_CLASS,
	STRICT_ACK_TIMEOUT,
	STRICT_NR_COUNTERS
};

/* counters.c */
extern atomic_long_t strict_counters[];
int strict_counters_init(void);

static inline void strict_count(enum strict_counter which)
{
	atomic_long_inc(&strict_counters[which]);
}

/* device.c */
extern typeof_member(struct ib_device, ops) strict_rxe_ops;

static inline const struct strict_profile *strict_profile_of(const struct ib_device *ibdev)
{
	return dev_get_drvdata(ibdev->dma_device);
}

/* cq.c, mr.c and qp.c */
void strict_wrap_cq_ops(struct ib_device *ibdev);
void strict_wrap_mr_ops(struct ib_device *ibdev);
void strict_wrap_qp_ops(struct ib_device *ibdev);

/* Turns a DMA address into the kernel address that rxe expects. The guests have no IOMMU. */
static inline u64 strict_translate(u64 dma)
{
	WARN_ONCE(dma >> MAX_PHYSMEM_BITS || !pfn_valid(PHYS_PFN(dma)),
		  "%#llx is not a DMA address\n", dma);
	return (uintptr_t)phys_to_virt(dma);
}

#endif /* STRICT_H */
