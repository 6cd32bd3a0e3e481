// SPDX-License-Identifier: MIT
/* Opening a ring, and giving it sockets and regions. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "abi.h"
#include "internal.h"

/* As in the first release. */
#define MIN_PARAMS_SIZE	SIZE_UP_TO(struct sluice_ring_params, send_buffer_size)

static int sluice_params_copy(struct sluice_ring_params *to, const void *from, size_t size)
{
	return sluice_struct_import(to, sizeof(*to), MIN_PARAMS_SIZE, from, size) ?:
	       to->send_buffers && !to->send_buffer_size ? -EINVAL : 0;
}

static int sluice_ring_map(struct sluice_ring *ring)
{
	struct sluice_ring_params *params = &ring->params;
	struct sluice_ring_args args = {
		.sq_entries = params->sq_entries,
		.cq_entries = params->cq_entries,
		.recv_buffers = params->recv_buffers,
		.recv_buffer_size = params->recv_buffer_size,
		.send_pool_size = (__u64)params->send_buffers * params->send_buffer_size,
	};
	int ret = sluice_ring_ioctl(ring, SLUICE_IOC_RING, &args);
	void *map;

	if (ret < 0)
		return ret;
	ring->map_size = args.map_size;
	if (ring->map_size != args.map_size)
		return -ENOMEM;
	map = mmap(NULL, ring->map_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, 0);
	if (map == MAP_FAILED)
		return -errno;

	params->sq_entries = args.sq_entries;
	params->cq_entries = args.cq_entries;
	ring->fill_entries = args.fill_entries;
	ring->state = map;
	ring->sq = (void *)((char *)map + args.sq_offset);
	ring->cq = (void *)((char *)map + args.cq_offset);
	ring->fill = (void *)((char *)map + args.fill_offset);
	ring->recv_pool = (char *)map + args.recv_offset;
	ring->send_pool = (char *)map + args.send_offset;
	ring->sq_tail = ring->state->sq_tail;
	ring->cq_head = ring->state->cq_head;
	ring->fill_tail = ring->state->fill_tail;
	return 0;
}

int sluice_ring_open(struct sluice_ring **result, const struct sluice_ring_params *params,
		     size_t size)
{
	struct sluice_ring *ring = aligned_alloc(CACHE_LINE, sizeof(*ring));
	int ret;

	*result = NULL;
	if (!ring)
		return -ENOMEM;
	ret = sluice_params_copy(&ring->params, params, size);
	if (ret)
		goto free_ring;
	ring->fd = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	if (ring->fd < 0) {
		ret = -errno;
		goto free_ring;
	}
	ret = sluice_ring_map(ring);
	if (ret)
		goto close_device;
	ret = sluice_leases_init(&ring->leases, ring->params.send_buffers);
	if (ret)
		goto unmap;
	*result = ring;
	return 0;

unmap:
	munmap(ring->state, ring->map_size);
close_device:
	close(ring->fd);
free_ring:
	free(ring);
	return ret;
}

void sluice_ring_close(struct sluice_ring *ring)
{
	if (!ring)
		return;
	sluice_leases_destroy(&ring->leases);
	munmap(ring->state, ring->map_size);
	close(ring->fd);
	free(ring);
}

int sluice_ring_fd(const struct sluice_ring *ring)
{
	return ring->fd;
}

int sluice_socket_attach(struct sluice_ring *ring, int fd, __u32 watch, __u64 cookie)
{
	struct sluice_attach_args args = { .fd = fd, .watch = watch, .cookie = cookie };

	return sluice_ring_ioctl(ring, SLUICE_IOC_ATTACH, &args);
}

int sluice_socket_detach(struct sluice_ring *ring, __u32 socket)
{
	struct sluice_id_args args = { .id = socket };

	return sluice_ring_ioctl(ring, SLUICE_IOC_DETACH, &args);
}

/* For the failures that all types of memory share. */
static void sluice_region_explain(struct sluice_ring *ring, int err, size_t len, char *why,
				  size_t why_size)
{
	struct sluice_info info = {};

	if (err == -ENOSPC) {
		sluice_ring_ioctl(ring, SLUICE_IOC_INFO, &info);
		snprintf(why, why_size,
			 "cannot pin %zu bytes: this user has the %u regions that the module parameter user_regions allows",
			 len, info.max_user_regions);
	} else {
		/* Unlike strerror(), this is safe in threads with every C library. */
		errno = -err;
		snprintf(why, why_size, "cannot pin %zu bytes: %m", len);
	}
}

int sluice_region_register(struct sluice_ring *ring, const void *address, size_t len, __u32 access,
			   char *why, size_t why_size)
{
	struct sluice_region_args args = {
		.address = (uintptr_t)address,
		.len = len,
		.access = access,
		.type = SLUICE_MEMORY_HOST,
	};
	int ret = sluice_ring_ioctl(ring, SLUICE_IOC_REGISTER, &args);

	if (ret == -EDQUOT) {
		snprintf(why, why_size,
			 "cannot pin %zu bytes: RLIMIT_MEMLOCK (ulimit -l) is %llu KiB, and this user has %llu KiB pinned",
			 len, (unsigned long long)args.limit / 1024,
			 (unsigned long long)args.pinned / 1024);
	} else if (ret < 0) {
		sluice_region_explain(ring, ret, len, why, why_size);
	}
	return ret;
}

/* NULL for an error that says nothing about the dma-buf or the arguments. */
static const char *sluice_dmabuf_cause(int err, size_t len, __u32 access)
{
	switch (-err) {
	case EBADF:
		return "the descriptor is not open";
	case EINVAL:
		if (!len)
			return "a region cannot be empty";
		if (access & ~SLUICE_ACCESS_WRITE)
			return "the access has unknown bits";
		return "the descriptor is not a dma-buf";
	case EFAULT:
		return "the range is outside the dma-buf";
	case EACCES:
		return access ? "the descriptor is not open for both reading and writing" :
				"the descriptor is not open for reading";
	case E2BIG:
		return "the loaded module is too old for dma-bufs";
	default:
		return NULL;
	}
}

int sluice_region_register_dmabuf(struct sluice_ring *ring, int fd, __u64 offset, size_t len,
				  __u32 access, char *why, size_t why_size)
{
	struct sluice_region_args args = {
		.address = offset,
		.len = len,
		.access = access,
		.type = SLUICE_MEMORY_DMABUF,
		.fd = fd,
	};
	int ret = sluice_ring_ioctl(ring, SLUICE_IOC_REGISTER, &args);
	const char *cause;

	if (ret >= 0)
		return ret;
	cause = sluice_dmabuf_cause(ret, len, access);
	if (cause)
		snprintf(why, why_size, "cannot pin %zu bytes at offset %llu of descriptor %d: %s",
			 len, (unsigned long long)offset, fd, cause);
	else
		sluice_region_explain(ring, ret, len, why, why_size);
	return ret;
}

int sluice_region_unregister(struct sluice_ring *ring, __u32 region)
{
	struct sluice_id_args args = { .id = region };

	return sluice_ring_ioctl(ring, SLUICE_IOC_UNREGISTER, &args);
}

int sluice_region_grant(struct sluice_ring *ring, __u32 socket, __u64 peer, struct sluice_span span,
			__u32 rights, struct sluice_token *token)
{
	struct sluice_grant_args args = {
		.socket = socket,
		.rights = rights,
		.peer = peer,
		.span = span,
	};
	int ret = sluice_ring_ioctl(ring, SLUICE_IOC_GRANT, &args);

	if (ret < 0)
		return ret;
	*token = args.token;
	return 0;
}

int sluice_region_grant_open(struct sluice_ring *ring, struct sluice_span span, __u32 rights,
			     __u64 base, __u64 *key)
{
	struct sluice_open_grant_args args = { .rights = rights, .span = span, .base = base };
	int ret = sluice_ring_ioctl(ring, SLUICE_IOC_GRANT_OPEN, &args);

	if (ret < 0)
		return ret;
	*key = args.key;
	return 0;
}

int sluice_region_revoke_open(struct sluice_ring *ring, __u64 key)
{
	struct sluice_revoke_args args = { .key = key };

	return sluice_ring_ioctl(ring, SLUICE_IOC_REVOKE_OPEN, &args);
}

int sluice_region_share(struct sluice_ring *ring, const struct sluice_ring *from, __u32 region)
{
	struct sluice_share_args args = { .fd = from->fd, .region = region };

	return sluice_ring_ioctl(ring, SLUICE_IOC_SHARE, &args);
}
