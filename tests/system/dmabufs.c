// SPDX-License-Identifier: GPL-2.0-only
/* Making and registering dma-bufs. */
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>

#include "dmabufs.h"

#define BUFINFO	"/sys/kernel/debug/dma_buf/bufinfo"

static int udmabuf_new(size_t len)
{
	int memory = OK(memfd_create("dmabuf", MFD_ALLOW_SEALING)), fd;
	struct udmabuf_create args = { .memfd = memory, .size = len };
	int device = OK(open("/dev/udmabuf", O_RDWR));

	OK(ftruncate(memory, len));
	OK(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK));
	fd = OK(ioctl(device, UDMABUF_CREATE, &args));
	close(device);
	close(memory);
	return fd;
}

static int system_heap_new(size_t len)
{
	struct dma_heap_allocation_data args = { .len = len, .fd_flags = O_RDWR };
	int device = OK(open("/dev/dma_heap/system", O_RDONLY));

	OK(ioctl(device, DMA_HEAP_IOCTL_ALLOC, &args));
	close(device);
	return args.fd;
}

struct dmabuf dmabuf_new(enum exporter exporter, size_t len)
{
	struct dmabuf dmabuf = { .len = (len + PAGE - 1) / PAGE * PAGE };

	dmabuf.fd = exporter == UDMABUF ? udmabuf_new(dmabuf.len) : system_heap_new(dmabuf.len);
	dmabuf.map = mmap(NULL, dmabuf.len, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf.fd, 0);
	CHECK(dmabuf.map != MAP_FAILED);
	return dmabuf;
}

void dmabuf_close(struct dmabuf dmabuf)
{
	OK(munmap(dmabuf.map, dmabuf.len));
	OK(close(dmabuf.fd));
}

int dmabuf_try_register(const struct ring *ring, int fd, uint64_t offset, uint64_t len,
			uint32_t access)
{
	struct sluice_region_args args = {
		.type = SLUICE_MEMORY_DMABUF,
		.fd = fd,
		.address = offset,
		.len = len,
		.access = access,
	};

	return ioctl(ring->fd, SLUICE_IOC_REGISTER, &args);
}

struct sluice_span dmabuf_register(struct ring *ring, struct dmabuf dmabuf, size_t offset)
{
	struct sluice_span span = { .len = dmabuf.len - offset };

	span.region = OK(dmabuf_try_register(ring, dmabuf.fd, offset, span.len,
					     SLUICE_ACCESS_WRITE));
	CHECK(ring->regions < COUNT(ring->region));
	ring->region[ring->regions].id = span.region;
	ring->region[ring->regions++].start = dmabuf.map + offset;
	return span;
}

int dmabuf_count(void)
{
	return count_lines(read_text(BUFINFO), "Attached Devices:");
}

int dmabuf_attachments(void)
{
	return count_lines(read_text(BUFINFO), "^.strict_rxe");
}
