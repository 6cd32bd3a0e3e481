// SPDX-License-Identifier: GPL-2.0-only
/*
 * Giving each new rxe device a profile, and a DMA device.
 *
 * The driver core announces a device after the RDMA core has queried it, and before any consumer
 * has seen it. The driver id stays rxe's, since rxe's bugs stay too. The module cannot unload.
 */
#include <linux/module.h>
#include <linux/pci_ids.h>
#include <linux/platform_device.h>

#include "strict.h"

#define STRICT_VECTORS_EACH	8

#define STRICT_MLX5	.vendor = PCI_VENDOR_ID_MELLANOX, .max_inline = 188, .max_sge = 30, \
			.page_sizes = ~(SZ_4K - 1ULL), .has_srq = true
#define STRICT_IRDMA	.vendor = PCI_VENDOR_ID_INTEL, .max_inline = 101, .max_sge = 13, \
			.mr_pages = SZ_256K

static const struct strict_profile strict_profiles[] = {
	{ "mlx5", STRICT_MLX5, .mr_pages = SZ_64K },
	{ "bounced", STRICT_MLX5, .mr_pages = SZ_64K, .bounced = true },
	{ "no_fast_reg", STRICT_MLX5 },
	{ "refused_srq", STRICT_MLX5, .mr_pages = SZ_64K, .refuses_srq = true },
	{ "irdma", STRICT_IRDMA, .page_sizes = SZ_4K | SZ_2M | SZ_1G },
	/* Stands for irdma on a host whose pages are larger than 4 KiB. */
	{ "small_pages", STRICT_IRDMA, .page_sizes = SZ_1K | SZ_2M | SZ_1G },
	{ "bnxt_re", PCI_VENDOR_ID_BROADCOM, .max_inline = 96, .accepts_any_inline = true,
	  .max_sge = 6, .mr_pages = 512, .page_sizes = ~(SZ_4K - 1ULL), .has_srq = true,
	  .misses_arms = true },
};

static char profile[16];
module_param_string(profile, profile, sizeof(profile), 0644);
MODULE_PARM_DESC(profile, "For rxe devices that are added from now on; none leaves them alone");

typeof_member(struct ib_device, ops) strict_rxe_ops;
static struct device *strict_dma_devices[ARRAY_SIZE(strict_profiles)];

static void strict_apply(struct ib_device *ibdev, struct device *dma_device)
{
	const struct strict_profile *wanted = dev_get_drvdata(dma_device);
	struct ib_device_attr *attrs = &ibdev->attrs;

	WARN(wanted->bounced && !dma_device->dma_io_tlb_mem, "bouncing needs swiotlb\n");
	ibdev->dma_device = dma_device;
	ibdev->num_comp_vectors = STRICT_VECTORS_EACH;
	attrs->vendor_id = wanted->vendor;
	attrs->max_send_sge = wanted->max_sge;
	attrs->max_sge_rd = wanted->max_sge;
	attrs->max_fast_reg_page_list_len = wanted->mr_pages;
	attrs->page_size_cap = wanted->page_sizes;
	if (!wanted->mr_pages)
		attrs->device_cap_flags &= ~IB_DEVICE_MEM_MGT_EXTENSIONS;
	if (!wanted->has_srq)
		attrs->max_srq = 0;

	strict_rxe_ops = ibdev->ops;
	strict_wrap_cq_ops(ibdev);
	strict_wrap_mr_ops(ibdev);
	strict_wrap_qp_ops(ibdev);
}

static int strict_device_added(struct device *dev)
{
	struct ib_device *ibdev = rdma_device_to_ibdev(dev);

	/* A device has a copy in each namespace, and a reference once consumers can see it. */
	if (dev != &ibdev->dev || refcount_read(&ibdev->refcount) ||
	    ibdev->ops.driver_id != RDMA_DRIVER_RXE || sysfs_streq(profile, "none"))
		return 0;
	for (int i = 0; i < ARRAY_SIZE(strict_profiles); i++) {
		if (sysfs_streq(profile, strict_profiles[i].name)) {
			strict_apply(ibdev, strict_dma_devices[i]);
			return 0;
		}
	}
	WARN(true, "there is no profile %s\n", profile);
	return 0;
}

static struct class_interface strict_interface = { .add_dev = strict_device_added };

static struct device *strict_add_dma_device(int index)
{
	struct platform_device *pdev;

	pdev = platform_device_register_simple(KBUILD_MODNAME, index, NULL, 0);
	if (IS_ERR(pdev))
		return ERR_CAST(pdev);
	dev_set_drvdata(&pdev->dev, (void *)&strict_profiles[index]);
	set_dev_node(&pdev->dev, first_online_node);
	/* With swiotlb=force every device bounces that has a pool. */
	if (!strict_profiles[index].bounced)
		pdev->dev.dma_io_tlb_mem = NULL;
	dma_set_max_seg_size(&pdev->dev, UINT_MAX);
	WARN_ON(dma_coerce_mask_and_coherent(&pdev->dev, DMA_BIT_MASK(64)));
	return &pdev->dev;
}

static int __init strict_init(void)
{
	/* The core does not export its class, but every device names it. */
	struct ib_device *sample = _ib_alloc_device(sizeof(*sample));

	if (!sample)
		return -ENOMEM;
	strict_interface.class = sample->dev.class;
	ib_dealloc_device(sample);

	for (int i = 0; i < ARRAY_SIZE(strict_profiles); i++) {
		strict_dma_devices[i] = strict_add_dma_device(i);
		if (IS_ERR(strict_dma_devices[i]))
			return PTR_ERR(strict_dma_devices[i]);
	}
	return strict_counters_init() ?: class_interface_register(&strict_interface);
}
module_init(strict_init);

MODULE_DESCRIPTION("Gives rxe the limits and the DMA of an adapter, for tests");
MODULE_LICENSE("GPL");
