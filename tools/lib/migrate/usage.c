// SPDX-License-Identifier: MIT
/*
 * Finding the pages of an object that are in use, without touching the others.
 *
 * mincore() is the quickest, and needs no permission, but takes a page that is swapped out for
 * one that was never used. So a host with swap reads the pagemap.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "migrate.h"

#define BATCH_PAGES	4096
/* Present, or swapped out. */
#define PAGEMAP_USED	(3ULL << 62)

static bool sluice_host_has_swap(void)
{
	struct sysinfo info;

	return sysinfo(&info) || info.totalswap;
}

static int sluice_usage_by_mincore(const struct sluice_object *object, struct sluice_pageset *used)
{
	size_t page_size = object->arena->page_size;
	unsigned char resident[BATCH_PAGES];

	for (__u32 first = 0; first < object->pages; first += BATCH_PAGES) {
		__u32 count = MIN(BATCH_PAGES, object->pages - first);

		if (mincore(object->base + first * page_size, count * page_size, resident))
			return -errno;
		if (sluice_is_zero(resident, count))
			continue;
		for (__u32 i = 0; i < count; i++)
			sluice_pageset_put(used, first + i, resident[i] & 1);
	}
	return 0;
}

static int sluice_usage_by_pagemap(const struct sluice_object *object, struct sluice_pageset *used)
{
	off_t start = (uintptr_t)object->base / object->arena->page_size;
	int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC), ret = 0;
	__u64 entries[BATCH_PAGES];

	if (fd < 0)
		return -errno;
	for (__u32 first = 0; !ret && first < object->pages; first += BATCH_PAGES) {
		__u32 count = MIN(BATCH_PAGES, object->pages - first);
		ssize_t len = count * sizeof(entries[0]);

		if (pread(fd, entries, len, (start + first) * sizeof(entries[0])) != len)
			ret = -EIO;
		else if (!sluice_is_zero(entries, len))
			for (__u32 i = 0; i < count; i++)
				sluice_pageset_put(used, first + i, entries[i] & PAGEMAP_USED);
	}
	close(fd);
	return ret;
}

/* Fails if the host has swap and the process may not read its pagemap, as after setuid(). */
int sluice_usage_find(const struct sluice_object *object, struct sluice_pageset *used)
{
	/* Swap may also be switched on meanwhile. */
	if (!sluice_host_has_swap() && !sluice_usage_by_mincore(object, used) &&
	    !sluice_host_has_swap())
		return 0;
	return sluice_usage_by_pagemap(object, used);
}
