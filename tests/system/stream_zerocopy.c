// SPDX-License-Identifier: GPL-2.0-only
/* Streams that send pages by reference: sendfile(), splice() and MSG_ZEROCOPY. */
#include <time.h>
#include <linux/errqueue.h>
#include <sys/sendfile.h>

#include "rings.h"

static bool is_on_sluice(void)
{
	return protocol == IPPROTO_SLUICE;
}

TEST(stream_sendfile_copies_nothing, TCP_TOO | CORE)
{
	const long len = scaled(300, 900, 900) * KIB, start = 1000;
	int fd = pair(), file = OK(memfd_create("cached", 0)), ends[2];
	long lent = counter("bytes_lent");
	off_t offset = start;

	if (server) {
		EQUAL(recv_rest(fd, start), len - start + 3 * PAGE);
		return;
	}
	EQUAL(write(file, pattern(0), len), len);
	while (offset < len)
		CHECK(OK(sendfile(fd, file, &offset, len - offset)));
	OK(pipe(ends));
	EQUAL(write(ends[1], pattern(len), 3 * PAGE), 3 * PAGE);
	for (long left = 3 * PAGE; left;)
		left -= OK(splice(ends[0], NULL, fd, NULL, left, 0));
	/* The queue's references keep the pages. */
	OK(ftruncate(file, 0));
	OK(shutdown(fd, SHUT_WR));
	if (is_on_sluice())
		EVENTUALLY(counter("bytes_lent") - lent == len - start + 3 * PAGE);
}

/* Takes notifications up to number @last, which must follow on from *@next. */
static void await_notifications(int fd, uint32_t *next, uint32_t last)
{
	while (*next <= last) {
		char control[128] __attribute__((aligned(8)));
		struct msghdr header = { .msg_control = control, .msg_controllen = sizeof(control) };
		struct sock_extended_err error;

		CHECK(await_events(fd, 0) & POLLERR);
		OK(recvmsg(fd, &header, MSG_ERRQUEUE));
		CHECK(header.msg_controllen >= CMSG_LEN(sizeof(error)));
		EQUAL(((struct cmsghdr *)control)->cmsg_level, SOL_IP);
		EQUAL(((struct cmsghdr *)control)->cmsg_type, IP_RECVERR);
		memcpy(&error, CMSG_DATA((struct cmsghdr *)control), sizeof(error));
		EQUAL(error.ee_errno, 0);
		EQUAL(error.ee_origin, SO_EE_ORIGIN_ZEROCOPY);
		EQUAL(error.ee_info, *next);
		*next = error.ee_data + 1;
	}
	EQUAL(*next, last + 1);
}

TEST(stream_zerocopy_notifies_when_pages_are_free, TCP_TOO | NEWER_KERNEL)
{
	const long len = 100 * KIB, rounds = scaled(3, 10, 200);
	char *buffer = map_pages(len + PAGE, MAP_PRIVATE) + 7;
	long lent = counter("bytes_lent"), done = 0;
	uint32_t next = 0;
	int fd = pair();

	if (server) {
		EQUAL(recv_rest(fd, 0), 10 + rounds * len + 10);
		return;
	}
	/* Without the option the flag is ignored. */
	done += OK(send(fd, pattern(done), 10, MSG_ZEROCOPY));
	FAILS(setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &(int){ 2 }, sizeof(int)), EINVAL);
	set_int(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	EQUAL(get_int(fd, SOL_SOCKET, SO_ZEROCOPY), 1);
	/* A send that fails uses up no number. */
	FAILS(send(fd, NULL, len, MSG_ZEROCOPY), EFAULT);
	for (int i = 0; i < rounds; i++, done += len) {
		memcpy(buffer, pattern(done), len);
		EQUAL(send(fd, buffer, len, MSG_ZEROCOPY), len);
		await_notifications(fd, &next, i);
		memset(buffer, 0, len);
	}
	EQUAL(send(fd, pattern(done), 10, MSG_ZEROCOPY), 10);
	await_notifications(fd, &next, rounds);
	FAILS(recv(fd, NULL, 0, MSG_ERRQUEUE), EAGAIN);
	CHECK(!(events_now(fd) & POLLERR));
	OK(shutdown(fd, SHUT_WR));
	if (is_on_sluice())
		BETWEEN(counter("bytes_lent") - lent, rounds * (len - COPY_MAX), rounds * len);
}

/* The reader is stopped, so that all the notifications are pending. TCP's sends would block. */
TEST(stream_zerocopy_sends_share_notifications, NEWER_KERNEL)
{
	const long sends = 600, len = 256;
	uint32_t next = 0;
	int fd = pair();

	if (server) {
		meet();
		EQUAL(recv_rest(fd, 0), sends * len);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	set_int(fd, SOL_SOCKET, SO_SNDBUF, 200 * KIB);
	for (int i = 0; i < sends; i++)
		EQUAL(send(fd, pattern(i * len), len, MSG_ZEROCOPY), len);
	meet();
	await_notifications(fd, &next, sends - 1);
	OK(shutdown(fd, SHUT_WR));
}

TEST(stream_zerocopy_keeps_the_cork, TCP_TOO | NEWER_KERNEL | ANY_FABRIC | DEBIAN_KERNEL)
{
	int fd = pair();

	if (server) {
		recv_pattern(fd, 0, 100);
		return;
	}
	set_int(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
	set_int(fd, SOL_TCP, TCP_CORK, 1);
	EQUAL(send(fd, pattern(0), 100, MSG_ZEROCOPY), 100);
	EQUAL(ioctl_int(fd, SIOCOUTQNSD), 100);
}

TEST(stream_zerocopy_lets_a_closed_socket_go, NEWER_KERNEL | ANY_FABRIC)
{
	const long len = 200 * KIB;
	long users;
	int fd;

	reload_module("");
	users = read_number("/sys/module/sluice/refcnt");
	meet();
	fd = pair();
	if (client) {
		set_int(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
		EQUAL(send(fd, pattern(0), len, MSG_ZEROCOPY), len);
		close(fd);
		EVENTUALLY(read_number("/sys/module/sluice/refcnt") == users);
	}
	meet();
	if (server)
		EQUAL(recv_rest(fd, 0), len);
}

/* With a chunk of 32 KiB for each header, the user's limit would shrink the send buffer. */
TEST(stream_headers_between_lent_pages_take_little, ANY_FABRIC)
{
	const long header = 16, rounds = 60, len = rounds * (header + PAGE);
	int fd, file = OK(memfd_create("cached", 0));

	if (server) {
		fd = pair();
		meet();
		EQUAL(recv_rest(fd, 0), len);
		return;
	}
	write_afterwards("/sys/module/sluice/parameters/user_memory_mb", "0");
	write_text("/sys/module/sluice/parameters/user_memory_mb", "8");
	fd = pair();
	set_nonblocking(fd);
	EQUAL(write(file, pattern(0), len), len);
	for (off_t offset = 0; offset < len;) {
		EQUAL(send(fd, pattern(offset), header, 0), header);
		offset += header;
		EQUAL(sendfile(fd, file, &offset, PAGE), PAGE);
	}
	meet();
	OK(shutdown(fd, SHUT_WR));
}
