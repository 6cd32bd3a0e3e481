// SPDX-License-Identifier: MIT
/* A program's buffer, in up to SFI_IOV_MAX parts. */
#include "endpoint.h"

/* @desc may be NULL. */
int sfi_buffer_init(struct sfi_buffer *buffer, const struct iovec *iov, void **desc, size_t count)
{
	*buffer = (struct sfi_buffer) { .count = count, .desc = desc && count ? desc[0] : NULL };
	if (count > SFI_IOV_MAX)
		return -FI_EINVAL;
	for (size_t i = 0; i < count; i++) {
		if (iov[i].iov_len > SSIZE_MAX - buffer->len)
			return -FI_EMSGSIZE;
		buffer->iov[i] = iov[i];
		buffer->len += iov[i].iov_len;
	}
	return 0;
}

/* Up to @len bytes from @offset on, as far as @buffer has them. */
struct sfi_buffer sfi_buffer_part(const struct sfi_buffer *buffer, size_t offset, size_t len)
{
	struct sfi_buffer part = { .desc = buffer->desc, .dmabuf = buffer->dmabuf };
	size_t skipped, taken;

	for (size_t i = 0; i < buffer->count && part.len < len; i++) {
		skipped = MIN(offset, buffer->iov[i].iov_len);
		taken = MIN(len - part.len, buffer->iov[i].iov_len - skipped);
		offset -= skipped;
		if (!taken)
			continue;
		part.iov[part.count].iov_base = (char *)buffer->iov[i].iov_base + skipped;
		part.iov[part.count++].iov_len = taken;
		part.len += taken;
	}
	return part;
}

void sfi_buffer_read(const struct sfi_buffer *buffer, size_t offset, void *to, size_t len)
{
	struct sfi_buffer part = sfi_buffer_part(buffer, offset, len);

	for (size_t i = 0; i < part.count; i++)
		to = mempcpy(to, part.iov[i].iov_base, part.iov[i].iov_len);
}

/* What does not fit is dropped. */
void sfi_buffer_write(const struct sfi_buffer *buffer, size_t offset, const void *from, size_t len)
{
	struct sfi_buffer part = sfi_buffer_part(buffer, offset, len);
	const char *next = from;

	for (size_t i = 0; i < part.count; i++) {
		memcpy(part.iov[i].iov_base, next, part.iov[i].iov_len);
		next += part.iov[i].iov_len;
	}
}
