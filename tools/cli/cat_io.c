// SPDX-License-Identifier: GPL-2.0-only
/* sluice cat: blocking reads and writes, also on descriptors that came non-blocking. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cat.h"

void *cat_buffer(size_t size)
{
	void *buffer = malloc(size);

	if (!buffer)
		cat_fail("buffer", strerror(ENOMEM));
	return buffer;
}

/* After a failed read or write: waits if the descriptor is non-blocking, or gives up. */
static void recover(int fd, short events, const char *name)
{
	struct pollfd ready = { .fd = fd, .events = events };

	if (errno == EAGAIN)
		poll(&ready, 1, -1);
	else if (errno != EINTR)
		cat_fail(name, strerror(errno));
}

/* Returns zero at the end. */
size_t cat_read(int fd, const char *name, char *buffer, size_t size)
{
	ssize_t len;

	while ((len = read(fd, buffer, size)) < 0)
		recover(fd, POLLIN, name);
	return len;
}

void cat_write(int fd, const char *name, const char *data, size_t len, atomic_ullong *count)
{
	while (len) {
		ssize_t part = write(fd, data, len);

		if (part < 0) {
			recover(fd, POLLOUT, name);
			continue;
		}
		data += part;
		len -= part;
		*count += part;
	}
}
