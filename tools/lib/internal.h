/* SPDX-License-Identifier: MIT */
#ifndef SLUICE_LIB_INTERNAL_H
#define SLUICE_LIB_INTERNAL_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/ioctl.h>

#include "sluice.h"

#define CACHE_LINE		64

#define load_acquire(p)		__atomic_load_n(p, __ATOMIC_ACQUIRE)
#define store_release(p, value)	__atomic_store_n(p, value, __ATOMIC_RELEASE)

/* The send pool's free buffers. They are a stack, so that the warmest goes first. */
struct sluice_leases {
	pthread_mutex_t lock;	/* covers the rest, but @available may be read without it */
	__u32 available;
	__u32 *stack;
	bool *leased;
};

/* Each role's position has a cache line, since the roles may be different threads. */
struct sluice_ring {
	/* Constant once it is open. */
	int fd;
	struct sluice_ring_params params;	/* with the queues' real sizes */
	__u32 fill_entries;
	size_t map_size;
	struct sluice_ring_state *state;	/* the start of the mapping */
	struct sluice_sqe *sq;
	const struct sluice_cqe *cq;
	__u32 *fill;
	char *recv_pool;
	char *send_pool;

	_Alignas(CACHE_LINE) __u32 sq_tail;	/* ahead of the shared one until a submit */
	_Alignas(CACHE_LINE) __u32 cq_head;
	_Alignas(CACHE_LINE) __u32 fill_tail;
	_Alignas(CACHE_LINE) struct sluice_leases leases;
};

static inline int sluice_ring_ioctl(const struct sluice_ring *ring, unsigned long request,
				    void *args)
{
	int ret = ioctl(ring->fd, request, args);

	return ret < 0 ? -errno : ret;
}

int sluice_leases_init(struct sluice_leases *leases, __u32 count);
void sluice_leases_destroy(struct sluice_leases *leases);

#endif /* SLUICE_LIB_INTERNAL_H */
