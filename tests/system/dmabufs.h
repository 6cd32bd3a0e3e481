/* SPDX-License-Identifier: GPL-2.0-only */
/* dma-bufs from the exporters that the guests have. Only the strict device can reach them. */
#ifndef SLUICE_TEST_DMABUFS_H
#define SLUICE_TEST_DMABUFS_H

#include "adapters.h"

enum exporter { UDMABUF, SYSTEM_HEAP, EXPORTERS };

struct dmabuf {
	int fd;
	char *map;			/* for the test's own checks */
	size_t len;
};

/* Zeroed, and of whole pages. */
struct dmabuf dmabuf_new(enum exporter exporter, size_t len);
void dmabuf_close(struct dmabuf dmabuf);
/* Returns what the ioctl does. */
int dmabuf_try_register(const struct ring *ring, int fd, uint64_t offset, uint64_t len,
			uint32_t access);
/* A writable region from @offset to the end, which span_memory() finds in the mapping. */
struct sluice_span dmabuf_register(struct ring *ring, struct dmabuf dmabuf, size_t offset);
/* These count over all of the guest's dma-bufs. */
int dmabuf_count(void);
int dmabuf_attachments(void);

#endif /* SLUICE_TEST_DMABUFS_H */
