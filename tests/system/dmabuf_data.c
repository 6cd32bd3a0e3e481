// SPDX-License-Identifier: GPL-2.0-only
/* dma-buf regions carry data, on the strict device. */
#include "dmabufs.h"
#include "stripes.h"

/* More than one key's worth, and more than one of the system heap's chunks. */
#define SIZE	(2 * MIB + 300 * KIB)

static struct bulk dmabuf_bulk(struct dmabuf dmabuf)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span span = dmabuf_register(ring, dmabuf, server ? PAGE + 11 : 2000);

	return bulk_on(ring, end, span_part(span, 0, dmabuf.len - 2 * PAGE));
}

static void check_transfers(enum exporter exporter)
{
	struct dmabuf dmabuf = dmabuf_new(exporter, SIZE);
	struct bulk bulk = dmabuf_bulk(dmabuf);
	const long sizes[] = { 1, 100, 3 * PAGE, 70 * KIB + 1, bulk.memory.len };

	OK(close(dmabuf.fd));
	EQUAL(dmabuf_attachments(), 0);
	for (int i = 0; i < COUNT(sizes); i++) {
		bulk.memory.len = sizes[i];
		for (int transfer = 0; transfer < TRANSFERS; transfer++)
			bulk_run(&bulk, transfer);
	}
	EQUAL(dmabuf_attachments(), 1);
	meet();
}

TEST(dmabuf_of_udmabuf_carries_data, ON_ADAPTER)
{
	use_adapter("mlx5", "");
	check_transfers(UDMABUF);
}

/* The chunks of this heap are larger than the device's pages, and the READs are long ones. */
TEST(dmabuf_of_system_heap_carries_data, ON_ADAPTER)
{
	use_adapter("small_pages", "long_read_rate=0");
	check_transfers(SYSTEM_HEAP);
}

TEST(dmabuf_exchanges_messages_with_host_memory, ON_ADAPTER)
{
	struct sluice_span span;
	struct sluice_cqe cqe;
	struct ring *ring;
	struct end end;

	use_adapter("irdma", "");
	ring = ring_new();
	end = ring_pair(ring, CONNECTIONLESS, 0);
	if (server) {
		GIVES(ring, ring_send(ring, &end, 1, 100, 0), 100);
		GIVES(ring, ring_send(ring, &end, 2, 0, 0), 0);
		GIVES(ring, ring_send(ring, &end, 3, 100, SLUICE_SQE_RENDEZVOUS), 100);
		RECEIVED(ring, ring_recv(ring, &end, 100, 0), &end, 3, 100);
		RECEIVED(ring, ring_recv(ring, &end, 100, 0), &end, 4, 0);
		meet();
		return;
	}
	span = span_part(dmabuf_register(ring, dmabuf_new(SYSTEM_HEAP, PAGE), 0), 50, 100);
	cqe = GIVES(ring, ring_recv_span(ring, &end, span, 0), -EOPNOTSUPP);
	EQUAL(cqe.tag, 1);
	EQUAL(cqe.peer, end.peer);
	CHECK(all_zero(span_memory(ring, span), span.len));
	RECEIVED(ring, ring_recv(ring, &end, 100, 0), &end, 1, 100);
	RECEIVED(ring, ring_recv_span(ring, &end, span, 0), &end, 2, 0);
	RECEIVED(ring, ring_recv_span(ring, &end, span, 0), &end, 3, 100);
	GIVES(ring, ring_send_span(ring, &end, 3, span, 0), 100);
	GIVES(ring, ring_send_span(ring, &end, 4, span_part(span, 7, 0), 0), 0);
	meet();
}

/* The debug kernel would warn that the two devices' mappings overlap. */
TEST(dmabuf_is_attached_to_each_device, ON_ADAPTER | DEBIAN_KERNEL)
{
	struct bulk bulk;

	use_two_adapters("mlx5");
	bulk = dmabuf_bulk(dmabuf_new(SYSTEM_HEAP, STRIPE_MIN + 2 * PAGE));
	for (int transfer = 0; transfer < TRANSFERS; transfer++)
		EVENTUALLY(bulk_run(&bulk, transfer));
	EQUAL(dmabuf_attachments(), 2);
	meet();
}

TEST(dmabuf_survives_a_failover, ON_ADAPTER | DEBIAN_KERNEL)
{
	struct bulk bulk;
	long before;

	use_two_adapters("mlx5");
	path_prepare(0);
	bulk = dmabuf_bulk(dmabuf_new(UDMABUF, SIZE));
	path_shape(0, "rate 8mbit");
	before = counter("rma_posts");
	bulk_start(&bulk, BY_RENDEZVOUS);
	if (client)
		EVENTUALLY(counter("rma_posts") > before);
	meet();
	EQUAL(dmabuf_attachments(), 1);
	if (server)
		device_remove();
	bulk_finish(&bulk, BY_RENDEZVOUS);
	bulk_run(&bulk, BY_READ);
	bulk_run(&bulk, BY_WRITE);
	CHECK(links_run_on(1));
	EQUAL(dmabuf_attachments(), server ? 1 : 2);
	meet();
}

TEST(dmabuf_is_released_when_its_owner_dies, ON_ADAPTER)
{
	int before = dmabuf_count(), status;
	pid_t child;

	use_adapter("mlx5", "");
	path_prepare(0);
	child = OK(fork());
	if (!child) {
		struct bulk bulk = dmabuf_bulk(dmabuf_new(SYSTEM_HEAP, SIZE));

		bulk_run(&bulk, BY_READ);
		path_shape(0, "rate 40mbit");
		bulk_start(&bulk, BY_READ);
		meet();
		EQUAL(dmabuf_count(), before + 1);
		raise(SIGKILL);
	}
	OK(waitpid(child, &status, 0));
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	EVENTUALLY(dmabuf_count() == before);
	meet();
}
