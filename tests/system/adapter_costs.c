// SPDX-License-Identifier: GPL-2.0-only
/* What Sluice asks of an adapter for each message: posts, mappings, doorbells and buffers. */
#include <sched.h>

#include "adapters.h"

#define INTERRUPT_US	"/sys/module/strict_rxe/parameters/interrupt_us"
#define SPIN_MS		200

/* Keepalives and acknowledgments that a stalled guest adds, of which some are signalled. */
static long other_sends(void)
{
	return counter("bare_sends") + counter("keepalives");
}

TEST(adapter_small_message_is_one_inline_post, ON_ADAPTER)
{
	long posts, mapped, signalled, not_inline, others, sends;
	const int count = 320;
	int fd;

	use_adapter("mlx5", "");
	fd = message_pair();
	message_round_trip(fd, NULL);
	others = other_sends();
	sends = counter("sends");
	posts = strict_counter("posts");
	not_inline = strict_counter("not_inline");
	signalled = strict_counter("signalled");
	mapped = strict_counter("maps_to_device");
	for (int i = 0; i < count; i++)
		message_round_trip(fd, NULL);
	posts = strict_counter("posts") - posts;
	signalled = strict_counter("signalled") - signalled;
	others = other_sends() - others;
	sends = counter("sends") - sends;

	note("%d messages: %ld posts, %ld signalled", count, posts, signalled);
	/* A receipt goes by itself only if a guest stalls for 25 ms. */
	BETWEEN(sends, count, count + count / 4);
	BETWEEN(posts, count, sends + others);
	BETWEEN(signalled, 1, posts / 16 + 1 + others);
	EQUAL(strict_counter("not_inline"), not_inline);
	EQUAL(strict_counter("maps_to_device"), mapped);
}

/* The sender's interrupts are late by a second, as if moderated. */
TEST(adapter_small_writes_wait_for_no_completion, ON_ADAPTER)
{
	const int count = 12;
	long sends;
	int fd;

	use_adapter("mlx5", "");
	fd = pair();
	round_trip(fd);
	if (server) {
		recv_pattern(fd, 0, count * 64);
		return;
	}
	write_afterwards(INTERRUPT_US, "16");
	write_text(INTERRUPT_US, "1000000");
	sends = counter("sends");
	for (int i = 0; i < count; i++)
		send_pattern(fd, i * 64, 64);
	EQUAL(ioctl_int(fd, SIOCOUTQNSD), 0);
	EQUAL(counter("sends") - sends, count);
}

TEST(adapter_inline_size_suits_bnxt_re, ON_ADAPTER)
{
	int fd;

	use_adapter("bnxt_re", "");
	fd = message_pair();
	for (int len = 40; len <= 260; len += 4) {
		SEND(fd, NULL, len, len);
		RECV(fd, len, len);
	}
	EQUAL(counter("links_interrupted"), 0);
}

static void carry(int fd, long offset, long len)
{
	if (client)
		send_pattern(fd, offset, len);
	else
		recv_pattern(fd, offset, len);
	meet();
}

TEST(adapter_steady_bulk_reuses_mappings, ON_ADAPTER | DEBIAN_KERNEL)
{
	const long len = 16 * MIB;
	long to, from, sends, kept;
	int fd;

	use_adapter("mlx5", "");
	fd = pair();
	carry(fd, 0, len);
	/* A reader that falls behind takes more pages than it will need below. */
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 512 * KIB);
	meet();
	if (server)
		await_events(fd, POLLIN);
	carry(fd, 0, 512 * KIB);
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, 1);

	to = strict_counter("maps_to_device");
	from = strict_counter("maps_from_device");
	sends = counter("sends");
	kept = counter("bytes_handed_over");
	for (long done = 0; done < len; done += 256 * KIB)
		carry(fd, done, 256 * KIB);
	EQUAL(strict_counter("maps_from_device"), from);
	/* The sender maps only the packets that end a write, or that a full window has split. */
	note("%ld sends, %ld mappings", counter("sends") - sends,
	     strict_counter("maps_to_device") - to);
	BETWEEN(strict_counter("maps_to_device") - to, 0, (counter("sends") - sends) / 4);
	if (server)
		BETWEEN(counter("bytes_handed_over") - kept, len / 2, len);
}

/* The pages of unread data are still the device's when it goes. */
TEST(adapter_unread_data_outlives_its_device, ON_ADAPTER | DEBUG_KERNEL)
{
	const long unread = 100 * KIB + 1;
	long kept;
	int fd;

	use_adapter("bounced", "");
	fd = pair();
	/* A window that has grown takes the pages of full packets. */
	set_int(fd, SOL_SOCKET, SO_RCVLOWAT, unread);
	kept = counter("bytes_handed_over");
	meet();
	if (client)
		send_pattern(fd, 0, unread);
	else
		EVENTUALLY(ioctl_int(fd, FIONREAD) == unread);
	meet();
	if (server) {
		CHECK(counter("bytes_handed_over") > kept);
		device_remove();
		recv_pattern(fd, 0, unread);
	}
}

TEST(adapter_busy_poll_does_not_arm, ON_ADAPTER)
{
	long polls, arms;
	char byte;
	int fd;

	use_adapter("mlx5", "");
	fd = pair();
	round_trip(fd);
	set_int(fd, SOL_SOCKET, SO_BUSY_POLL, SPIN_MS * 1000);
	set_timeout(fd, SO_RCVTIMEO, SPIN_MS);
	polls = counter("busy_polls");
	arms = strict_counter("arms");
	FAILS(recv(fd, &byte, 1, 0), EAGAIN);
	for (int i = 0; i < 100; i++)
		FAILS(recv(fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
	EQUAL(counter("busy_polls") - polls, 101);
	/* Only acknowledgments and keepalives end in an arm. */
	BETWEEN(strict_counter("arms") - arms, 0, 10);
}

/* With interrupts late by seconds, only a busy poll can find the data in time. */
TEST(adapter_busy_poll_serves_poll_and_epoll, ON_ADAPTER | DEBIAN_KERNEL)
{
	struct epoll_event event = { .events = EPOLLIN };
	int fd, epoll = OK(epoll_create1(0));
	long interrupts;

	use_adapter("mlx5", "");
	fd = pair();
	round_trip(fd);
	if (server) {
		write_afterwards("/proc/sys/net/core/busy_poll", "0");
		write_text("/proc/sys/net/core/busy_poll", "4000000");
		set_int(fd, SOL_SOCKET, SO_BUSY_POLL, 1);
		OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
		write_afterwards(INTERRUPT_US, "16");
		write_text(INTERRUPT_US, "4000000");
		/* rxe's threads need the CPU too. */
		OK(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){}));
	}
	meet();
	interrupts = strict_counter("interrupts");
	for (int i = 0; i < 2; i++) {
		meet();
		if (client) {
			send_pattern(fd, i, 1);
			continue;
		}
		if (i) {
			EQUAL(epoll_wait(epoll, &event, 1, 3000), 1);
		} else {
			struct pollfd readable = { fd, POLLIN, 0 };

			/* poll() gives up spinning when another task has run. */
			EVENTUALLY(OK(poll(&readable, 1, 10)));
		}
		EQUAL(strict_counter("interrupts"), interrupts);
		recv_pattern(fd, i, 1);
	}
}

static void use_one_cpu(void)
{
	if (sysconf(_SC_NPROCESSORS_ONLN) == 1)
		return;
	write_afterwards("/sys/devices/system/cpu/cpu1/online", "1");
	write_text("/sys/devices/system/cpu/cpu1/online", "0");
}

/* Links burst at a receiver whose interrupts are late. With one CPU they share one SRQ. */
TEST(adapter_srq_grows_with_its_links, ON_ADAPTER | DEBIAN_KERNEL)
{
	int fds[16];
	long before;

	use_one_cpu();
	use_adapter("mlx5", "srq_size=64");
	write_text("/proc/sys/net/sluice/links_per_peer", "16");
	for (int i = 0; i < COUNT(fds); i++) {
		fds[i] = pair();
		round_trip(fds[i]);
	}
	before = strict_counter("maps_from_device");
	if (server) {
		write_afterwards(INTERRUPT_US, "16");
		write_text(INTERRUPT_US, "300000");
	}
	meet();
	for (int i = 0; client && i < 8 * COUNT(fds); i++)
		send_pattern(fds[i % COUNT(fds)], i / COUNT(fds), 1);
	for (int i = 0; server && i < COUNT(fds); i++)
		recv_pattern(fds[i], 0, 8);
	meet();
	/* Each link adds an eighth of srq_size. */
	if (server)
		EVENTUALLY(strict_counter("maps_from_device") - before == 64);
}

TEST(adapter_vectors_are_on_its_node, ON_ADAPTER | TWO_NODES)
{
	use_adapter("mlx5", "");
	write_text("/proc/sys/net/sluice/links_per_peer", "4");
	for (int i = 0; i < 4; i++)
		round_trip(pair());
	EQUAL(links_established(), 4);
	EQUAL(sysconf(_SC_NPROCESSORS_ONLN), 2);
	EQUAL(strict_counter("vectors"), 1);
}
