// SPDX-License-Identifier: GPL-2.0-only
/* What consumers have asked of the strict devices, as lines of a name and a number. */
#include <linux/debugfs.h>
#include <linux/tracepoint.h>

#include "strict.h"

static const char *const strict_counter_names[STRICT_NR_COUNTERS] = {
	"posts", "sends", "not_inline", "signalled", "arms", "interrupts", "mrs", "maps_to_device",
	"maps_from_device", "vectors", "traffic_class", "ack_timeout",
};

atomic_long_t strict_counters[STRICT_NR_COUNTERS];

static int strict_counters_show(struct seq_file *file, void *unused)
{
	for (int i = 0; i < STRICT_NR_COUNTERS; i++)
		seq_printf(file, "%s %ld\n", strict_counter_names[i],
			   atomic_long_read(&strict_counters[i]));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(strict_counters);

/* The guests' virtio devices bypass the DMA API, so every mapping is for a strict device. */
static void strict_page_mapped(void *unused, struct device *dev, phys_addr_t phys, dma_addr_t dma,
			       size_t size, enum dma_data_direction direction, unsigned long attrs)
{
	strict_count(direction == DMA_TO_DEVICE ? STRICT_MAPS_TO_DEVICE : STRICT_MAPS_FROM_DEVICE);
}

static void strict_attach(struct tracepoint *tracepoint, void *err)
{
	if (!strcmp(tracepoint->name, "dma_map_page"))
		*(int *)err = tracepoint_probe_register(tracepoint, strict_page_mapped, NULL);
}

int strict_counters_init(void)
{
	int err = -ENOENT;

	for_each_kernel_tracepoint(strict_attach, &err);
	if (!err)
		debugfs_create_file("counters", 0444, debugfs_create_dir(KBUILD_MODNAME, NULL),
				    NULL, &strict_counters_fops);
	return err;
}
