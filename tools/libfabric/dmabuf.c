// SPDX-License-Identifier: MIT
/*
 * Telling a dma-buf from host memory in the arguments of a call.
 *
 * Only the adapter can move a dma-buf's bytes, by READ, WRITE or rendezvous. Its address is just a
 * name, so each path that copies refuses a buffer whose field dmabuf is set. An operation or a
 * receive holds that pin from its posting on, and so may outlast the program's region.
 */
#include "endpoint.h"

int sfi_dmabuf_refuse(const char *what)
{
	SFI_WARN(FI_LOG_EP_DATA, "a dma-buf cannot be copied, which %s would need\n", what);
	return -FI_EOPNOTSUPP;
}

static int dmabuf_take(struct sfi_buffer *buffer, struct sfi_pin *pin, bool write)
{
	if (buffer->count > 1)
		return sfi_dmabuf_refuse("a buffer of several parts");
	if (!sfi_pin_covers(pin, buffer->iov, false)) {
		SFI_WARN(FI_LOG_EP_DATA, "the buffer is outside its descriptor's dma-buf region\n");
		return -FI_EINVAL;
	}
	if (write && !pin->writable) {
		SFI_WARN(FI_LOG_EP_DATA, "the dma-buf region has neither FI_RECV nor FI_READ\n");
		return -FI_EACCES;
	}
	buffer->dmabuf = pin;
	return 0;
}

/* fi_inject() takes no descriptor, so only the address can show its buffer to be a dma-buf. */
static int dmabuf_exclude(struct sfi_domain *domain, const struct iovec *iov)
{
	bool found;

	sfi_lock(domain);
	found = sfi_dmabufs_overlap(domain, iov);
	sfi_unlock(domain);
	return found ? sfi_dmabuf_refuse("a call without its descriptor") : 0;
}

/* Sets @buffer's dmabuf if it is in one. @desc is NULL, or has an entry for each part. */
int sfi_dmabuf_find(struct sfi_domain *domain, struct sfi_buffer *buffer, void **desc, bool write)
{
	int err = 0;

	for (size_t i = 0; !err && i < buffer->count; i++) {
		struct sfi_pin *pin = desc ? desc[i] : NULL;

		if (!buffer->iov[i].iov_len)
			continue;
		if (!pin)
			err = dmabuf_exclude(domain, &buffer->iov[i]);
		else if (pin->dmabuf)
			err = dmabuf_take(buffer, pin, write);
	}
	return err;
}
