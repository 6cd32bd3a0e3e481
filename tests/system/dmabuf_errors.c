// SPDX-License-Identifier: GPL-2.0-only
/* What a dma-buf region refuses, above all whatever would need the CPU. */
#include <linux/dma-heap.h>

#include "dmabufs.h"

/* Debian's 6.1 has neither exporter. */
#define WITH_DMABUFS	(NEWER_KERNEL | ANY_FABRIC)

static int read_only_dmabuf(void)
{
	struct dma_heap_allocation_data args = { .len = PAGE, .fd_flags = O_RDONLY };

	OK(ioctl(OK(open("/dev/dma_heap/system", O_RDONLY)), DMA_HEAP_IOCTL_ALLOC, &args));
	return args.fd;
}

TEST(dmabuf_registration, WITH_DMABUFS | LOCALHOST)
{
	struct sluice_region_args host = { .address = (uintptr_t)&host, .len = 1, .fd = 1 };
	struct ring *ring = ring_new(), *other = ring_new();
	int before = dmabuf_count(), read_only, shared;
	struct dmabuf dmabuf = dmabuf_new(UDMABUF, 2 * PAGE);
	struct sluice_share_args share = { .fd = ring->fd };

	FAILS(dmabuf_try_register(ring, -1, 0, 1, 0), EBADF);
	FAILS(dmabuf_try_register(ring, ring->fd, 0, 1, 0), EINVAL);
	FAILS(dmabuf_try_register(ring, dmabuf.fd, 0, 0, 0), EINVAL);
	FAILS(dmabuf_try_register(ring, dmabuf.fd, 0, 1, 2), EINVAL);
	FAILS(dmabuf_try_register(ring, dmabuf.fd, 1, 2 * PAGE, 0), EFAULT);
	FAILS(dmabuf_try_register(ring, dmabuf.fd, UINT64_MAX, 2, 0), EFAULT);
	FAILS(ioctl(ring->fd, SLUICE_IOC_REGISTER, &host), EINVAL);

	share.region = OK(dmabuf_try_register(ring, dmabuf.fd, 1, 2 * PAGE - 1, 0));
	shared = OK(ioctl(other->fd, SLUICE_IOC_SHARE, &share));
	dmabuf_close(dmabuf);
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, share.region));
	EQUAL(dmabuf_count(), before + 1);
	OK(ring_drop(other, SLUICE_IOC_UNREGISTER, shared));
	EQUAL(dmabuf_count(), before);

	read_only = read_only_dmabuf();
	FAILS(dmabuf_try_register(ring, read_only, 0, 1, SLUICE_ACCESS_WRITE), EACCES);
	OK(dmabuf_try_register(ring, read_only, 0, 1, 0));
}

static void check_refusals(struct ring *ring, struct end *out, struct end *in)
{
	struct sluice_span span = dmabuf_register(ring, dmabuf_new(SYSTEM_HEAP, PAGE), 0);
	struct sluice_span host = ring_payload(ring, 1, PAGE), parts[] = { host, span };
	struct sluice_token token = ring_share(ring, in, host, ALL_RIGHTS);
	uint64_t key, sent;

	FAILS(ring_try_grant(ring, in, span, ALL_RIGHTS, NULL), EOPNOTSUPP);
	FAILS(ring_try_grant_open(ring, span, SLUICE_GRANT_ATOMIC, 0, &key), EOPNOTSUPP);
	GIVES(ring, ring_send_span(ring, out, 0, span, 0), -EOPNOTSUPP);
	GIVES(ring, ring_send_span(ring, out, 0, (struct sluice_span){
		.offset = (uintptr_t)parts, .len = COUNT(parts) }, SLUICE_SQE_GATHER), -EOPNOTSUPP);
	GIVES(ring, ring_read(ring, out, span, token, 0, 0), -EOPNOTSUPP);
	GIVES(ring, ring_write(ring, out, span, token, 0, 0), -EOPNOTSUPP);

	token = ring_share(ring, in, span, SLUICE_GRANT_READ | SLUICE_GRANT_WRITE);
	GIVES(ring, ring_write(ring, out, host, token, 0, 0), -ENOBUFS);
	GIVES(ring, ring_add(ring, out, token, 0, 1, 0), -EACCES);

	sent = ring_send_span(ring, out, out->stream ? 0 : 1, host, SLUICE_SQE_RENDEZVOUS);
	GIVES(ring, ring_recv_span(ring, in, span, 0), -EOPNOTSUPP);
	if (!in->stream)
		RECEIVED(ring, ring_recv(ring, in, PAGE, 0), in, 1, PAGE);
	GIVES(ring, sent, out->stream ? -EINVAL : PAGE);
	CHECK(all_zero(span_memory(ring, span), PAGE));
	ring_round_trip(ring, out, in);
}

/* rxe and localhost copy with the CPU. */
TEST(dmabuf_is_refused_without_dma, WITH_DMABUFS)
{
	on_all_paths(check_refusals);
}

TEST(dmabuf_is_refused_by_a_device_that_bounces, ON_ADAPTER | DEBUG_KERNEL)
{
	struct sluice_span span;
	struct ring *ring;
	struct end end;

	use_adapter(server ? "mlx5" : "bounced", "");
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	span = dmabuf_register(ring, dmabuf_new(SYSTEM_HEAP, PAGE), 0);
	if (server) {
		write_payload(span_memory(ring, span), 1, PAGE);
		GIVES(ring, ring_send_span(ring, &end, 1, span, 0), PAGE);
	} else {
		GIVES(ring, ring_send_span(ring, &end, 1, span, 0), -EOPNOTSUPP);
		GIVES(ring, ring_recv_span(ring, &end, span, 0), -EOPNOTSUPP);
		RECEIVED(ring, ring_recv(ring, &end, PAGE, 0), &end, 1, PAGE);
	}
	meet();
}
