// SPDX-License-Identifier: MIT
/*
 * The pools' memory, and leases of send buffers.
 *
 * Only the program ends a lease. Completions could not: a quiet send has none, and
 * that of a gathered send names only its first buffer.
 */
#include <stdlib.h>

#include "internal.h"

int sluice_leases_init(struct sluice_leases *leases, __u32 count)
{
	*leases = (struct sluice_leases){ .lock = PTHREAD_MUTEX_INITIALIZER, .available = count };
	if (!count)
		return 0;
	leases->stack = calloc(count, sizeof(*leases->stack));
	leases->leased = calloc(count, sizeof(*leases->leased));
	if (!leases->stack || !leases->leased) {
		sluice_leases_destroy(leases);
		return -ENOMEM;
	}
	for (__u32 i = 0; i < count; i++)
		leases->stack[i] = count - 1 - i;
	return 0;
}

void sluice_leases_destroy(struct sluice_leases *leases)
{
	free(leases->leased);
	free(leases->stack);
	pthread_mutex_destroy(&leases->lock);
}

int sluice_sendbuf_lease(struct sluice_ring *ring, __u32 *buffers, unsigned int count)
{
	struct sluice_leases *leases = &ring->leases;
	int ret = -ENOBUFS;

	pthread_mutex_lock(&leases->lock);
	if (count <= leases->available) {
		for (unsigned int i = 0; i < count; i++) {
			buffers[i] = leases->stack[leases->available - 1 - i];
			leases->leased[buffers[i]] = true;
		}
		store_release(&leases->available, leases->available - count);
		ret = 0;
	}
	pthread_mutex_unlock(&leases->lock);
	return ret;
}

int sluice_sendbuf_release(struct sluice_ring *ring, __u32 buffer)
{
	struct sluice_leases *leases = &ring->leases;
	int ret = -EINVAL;

	pthread_mutex_lock(&leases->lock);
	if (buffer < ring->params.send_buffers && leases->leased[buffer]) {
		leases->leased[buffer] = false;
		leases->stack[leases->available] = buffer;
		store_release(&leases->available, leases->available + 1);
		ret = 0;
	}
	pthread_mutex_unlock(&leases->lock);
	return ret;
}

unsigned int sluice_sendbuf_available(const struct sluice_ring *ring)
{
	return load_acquire(&ring->leases.available);
}

struct sluice_span sluice_sendbuf_span(const struct sluice_ring *ring, __u32 buffer, size_t len)
{
	__u64 size = ring->params.send_buffer_size;

	/* Its send must fail, and not take in the next buffer. */
	if (buffer >= ring->params.send_buffers || len > size)
		return sluice_region_span(0, 0, len);
	return sluice_region_span(SLUICE_REGION_SEND_POOL, buffer * size, len);
}

void *sluice_span_data(const struct sluice_ring *ring, struct sluice_span span)
{
	const struct sluice_ring_params *params = &ring->params;
	char *pool;
	__u64 size;

	switch (span.region) {
	case SLUICE_REGION_RECV_POOL:
		pool = ring->recv_pool;
		size = (__u64)params->recv_buffers * params->recv_buffer_size;
		break;
	case SLUICE_REGION_SEND_POOL:
		pool = ring->send_pool;
		size = (__u64)params->send_buffers * params->send_buffer_size;
		break;
	default:
		return NULL;
	}
	return span.offset <= size && span.len <= size - span.offset ? pool + span.offset : NULL;
}
