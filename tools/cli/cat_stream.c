// SPDX-License-Identifier: GPL-2.0-only
/* sluice cat: bytes over a stream. */
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cat.h"

#define DRAIN_POLL_MS	5

static void copy(int from, const char *from_name, int to, const char *to_name, atomic_ullong *count)
{
	char *buffer = cat_buffer(READ_SIZE);
	size_t len;

	while ((len = cat_read(from, from_name, buffer, READ_SIZE)))
		cat_write(to, to_name, buffer, len, count);
	free(buffer);
}

static void send_bytes(struct cat *cat)
{
	copy(STDIN_FILENO, "standard input", cat->fd, "connection", &cat->sent);
}

static void receive_bytes(struct cat *cat)
{
	copy(cat->fd, "connection", STDOUT_FILENO, "standard output", &cat->received);
}

static void drain(struct cat *cat)
{
	for (;;) {
		int left;

		if (ioctl(cat->fd, SIOCOUTQ, &left))
			cat_fail("connection", strerror(errno));
		cat_check_connection(cat);
		if (!left)
			return;
		poll(NULL, 0, DRAIN_POLL_MS);
	}
}

const struct cat_mode stream_mode = {
	.type = SOCK_STREAM,
	.connected = true,
	.send = send_bytes,
	.receive = receive_bytes,
	.check = cat_check_connection,
	.drain = drain,
};
