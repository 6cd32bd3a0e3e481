// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cat: lines or blocks as messages.
 *
 * Unless --bare is given, the messages put end to end are the input, so a file
 * arrives unchanged and the receiver need not know how it was cut.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cat.h"

static const char *socket_name(const struct cat *cat)
{
	return cat->mode == &sendto_mode ? "receiver" :
	       cat->mode == &collect_mode ? "socket" : "connection";
}

static void send_message(struct cat *cat, const char *data, size_t len)
{
	const struct sockaddr *to = cat->mode->connected ? NULL : (void *)&cat->peer.address;

	if (len > SLUICE_MAX_MESSAGE)
		cat_fail("standard input", "a line is longer than a message's 16 MiB: use --block");
	if (TEMP_FAILURE_RETRY(sendto(cat->fd, data, len, 0, to,
				      to ? sizeof(cat->peer.address) : 0)) < 0)
		cat_fail(socket_name(cat), strerror(errno));
	cat->sent += len;
}

/* Returns how many bytes it has used. The first @old have no newline. */
static size_t send_lines(struct cat *cat, const char *data, size_t old, size_t len)
{
	const char *line = data, *end;

	for (end = data + old; (end = memchr(end, '\n', data + len - end)); line = ++end)
		send_message(cat, line, end - line + !cat->options.bare);
	return line - data;
}

static size_t send_blocks(struct cat *cat, const char *data, size_t len)
{
	size_t used = 0;

	for (; len - used >= cat->options.block; used += cat->options.block)
		send_message(cat, data + used, cat->options.block);
	return used;
}

void cat_send_messages(struct cat *cat)
{
	char *buffer = cat_buffer(SLUICE_MAX_MESSAGE + READ_SIZE);
	size_t held = 0, len;

	while (held <= SLUICE_MAX_MESSAGE &&
	       (len = cat_read(STDIN_FILENO, "standard input", buffer + held, READ_SIZE))) {
		size_t used = cat->options.block ? send_blocks(cat, buffer, held + len) :
						   send_lines(cat, buffer, held, held + len);

		held = held + len - used;
		if (used)
			memmove(buffer, buffer + used, held);
	}
	/* A short block, a line with no newline, or the start of one that is too long. */
	if (held)
		send_message(cat, buffer, held);
	free(buffer);
}

/* Writes one message out. Returns false at the end, or if MSG_DONTWAIT finds none. */
bool cat_receive_message(struct cat *cat, char *buffer, int flags)
{
	struct iovec data = { buffer, SLUICE_MAX_MESSAGE };
	struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };
	ssize_t len = TEMP_FAILURE_RETRY(recvmsg(cat->fd, &message, flags));

	if (len < 0 && errno != EAGAIN)
		cat_fail(socket_name(cat), strerror(errno));
	if (len < 0 || !(len || (message.msg_flags & MSG_EOR)))
		return false;
	if (message.msg_flags & MSG_TRUNC)
		cat_fail(socket_name(cat), "a message is longer than 16 MiB");
	if (cat->options.bare)
		buffer[len++] = '\n';
	cat_write(STDOUT_FILENO, "standard output", buffer, len, &cat->received);
	return true;
}

void cat_flush(struct cat *cat)
{
	struct sluice_flush_args all = { 0 };

	if (TEMP_FAILURE_RETRY(ioctl(cat->fd, SLUICE_IOC_FLUSH, &all)))
		cat_fail(socket_name(cat), strerror(errno));
	cat->mode->check(cat);
}

/* Returns false if there is none. */
bool cat_next_event(struct cat *cat, struct sluice_event *event)
{
	if (recv(cat->fd, event, sizeof(*event), MSG_ERRQUEUE) >= 0)
		return true;
	if (errno != EAGAIN)
		cat_fail("error queue", strerror(errno));
	return false;
}

static void receive_messages(struct cat *cat)
{
	char *buffer = cat_buffer(MESSAGE_BUFFER_SIZE);

	while (cat_receive_message(cat, buffer, 0))
		;
	free(buffer);
}

const struct cat_mode message_mode = {
	.type = SOCK_RDM,
	.connected = true,
	.send = cat_send_messages,
	.receive = receive_messages,
	.check = cat_check_connection,
	.drain = cat_flush,
};
