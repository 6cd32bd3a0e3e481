// SPDX-License-Identifier: MIT
/*
 * Usage: sender IPV4-ADDRESS PORT TEXT...
 *
 * Sends each text to a collector (see collector.c) as a message, tagged with its
 * number. It never connects, and still learns if any may not have arrived.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/sluice.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

static ssize_t send_tagged(int fd, struct sockaddr_in *to, __u64 tag, char *text)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(tag))];
	} control = { .header = {
		.cmsg_len = CMSG_LEN(sizeof(tag)),
		.cmsg_level = SOL_SLUICE,
		.cmsg_type = SLUICE_CMSG_TAG,
	} };
	struct iovec data = { text, strlen(text) };
	struct msghdr msg = {
		.msg_name = to,
		.msg_namelen = sizeof(*to),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&msg)), &tag, sizeof(tag));
	return sendmsg(fd, &msg, 0);
}

/* If messages may have been lost, a notice on the error queue says which. */
static _Noreturn void fail(int fd, const char *call)
{
	struct sluice_event notice;
	int error = errno;

	if (recv(fd, &notice, sizeof(notice), MSG_ERRQUEUE) < 0)
		errx(1, "%s: %s", call, strerror(error));
	errx(1, "%s: %llu sent, at least %llu delivered and %llu read", strerror(notice.error),
	     (unsigned long long)notice.peer.sent, (unsigned long long)notice.peer.delivered,
	     (unsigned long long)notice.peer.read);
}

int main(int argc, char **argv)
{
	int fd, port = argc > 3 ? atoi(argv[2]) : 0;
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sluice_flush_args all = { 0 };

	if (port < 1 || port > 65535 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		errx(2, "usage: sender IPV4-ADDRESS PORT TEXT...");
	fd = socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE);
	if (fd < 0)
		err(1, "cannot open a Sluice socket");

	for (int i = 3; i < argc; i++) {
		if (send_tagged(fd, &to, i - 2, argv[i]) < 0)
			fail(fd, "sendmsg");
	}
	/* Exiting would deliver them too, but nobody would hear of a failure. */
	if (ioctl(fd, SLUICE_IOC_FLUSH, &all))
		fail(fd, "flush");
	return 0;
}
