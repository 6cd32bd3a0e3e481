// SPDX-License-Identifier: GPL-2.0-only
/* Sending and receiving messages: boundaries, tags, sizes, flags and bad arguments. */
#include <pthread.h>
#include <sys/mman.h>

#include "messages.h"

static char buffer[128 * KIB];

/* Small sizes are as likely as large ones, and both guests compute the same. */
static long size_for(uint64_t tag, long max)
{
	uint64_t mixed = (tag + 1) * 0x9e3779b97f4a7c15ULL;

	return (mixed >> 20) % ((max >> (mixed >> 60)) + 1);
}

static void echo_edge_cases(int fd, const struct address *to)
{
	/* Around the cost of a message, the first windows and a packet. */
	static const long sizes[] = {
		0, 1, 0, 0, 15, 16, 17, 4079, 4080, 4081, 4096, 32751, 32752, 32753, 32768, 0,
		100001, 1,
	};
	static const uint64_t tags[] = { 0, 1, UINT64_MAX, 1ULL << 63, 0x0123456789abcdefULL };

	for (int i = 0; client && i < COUNT(sizes); i++)
		SEND(fd, to, tags[i % COUNT(tags)], sizes[i]);
	for (int i = 0; i < COUNT(sizes); i++) {
		struct message message = RECV(fd, tags[i % COUNT(tags)], sizes[i]);

		CHECK(!to || same_address(&message.from, to));
		if (server)
			SEND(fd, to, message.tag, message.len);
	}
	NO_MESSAGE(fd);
}

TEST(message_boundaries_and_tags, CORE | ANY_HOST)
{
	on_both_kinds(echo_edge_cases);
}

static void both_ways_at_once(int fd, const struct address *to)
{
	const long count = scaled(100, 1500, 30000), max = 64 * KIB;
	long sent = counter("messages_sent"), received = counter("messages_received");
	pid_t child;

	meet();
	child = OK(fork());
	if (!child) {
		for (long i = 0; i < count; i++)
			SEND(fd, to, 2 * i + server, size_for(2 * i + server, max));
		FLUSH(fd);
		_exit(0);
	}
	for (long i = 0; i < count; i++)
		RECV(fd, 2 * i + client, size_for(2 * i + client, max));
	join_child(child);
	meet();
	NO_MESSAGE(fd);
	EQUAL(counter("messages_sent") - sent, count);
	EQUAL(counter("messages_received") - received, count);
	EQUAL(PEER(fd, to).sent, count);
	EQUAL(PEER(fd, to).delivered, count);
	EVENTUALLY((long)PEER(fd, to).read == count);
}

TEST(message_random_sizes_both_ways, BOTH_QUEUES | CORE)
{
	on_both_kinds(both_ways_at_once);
}

static void send_largest(int fd, const struct address *to)
{
	const long len = scaled(MIB, SLUICE_MAX_MESSAGE, SLUICE_MAX_MESSAGE);
	const struct sockaddr *name = to ? &to->any : NULL;
	long announced = counter("messages_announced");
	socklen_t name_len = to ? to->len : 0;
	char *data;

	set_int(fd, SOL_SOCKET, SO_SNDBUF, 1);
	set_int(fd, SOL_SOCKET, SO_RCVBUF, 1);
	meet();
	if (server) {
		EQUAL(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC), len);
		RECV(fd, 0, len);
		RECV(fd, 1, 1);
		CHECK(counter("messages_announced") > announced);
		return;
	}
	data = calloc(1, SLUICE_MAX_MESSAGE + 1);
	CHECK(data);
	for (long done = 0; done < len; done += PATTERN_MAX)
		memcpy(data + done, payload(0, done), PATTERN_MAX);
	EQUAL(sendto(fd, data, len, MSG_DONTWAIT, name, name_len), len);
	/* Not EAGAIN, although the buffer is full. */
	FAILS(sendto(fd, data, SLUICE_MAX_MESSAGE + 1, MSG_DONTWAIT, name, name_len), EMSGSIZE);
	free(data);
	SEND(fd, to, 1, 1);
}

TEST(message_largest_with_smallest_buffers, BOTH_QUEUES)
{
	on_both_kinds(send_largest);
}

static char *forbidden_page(void)
{
	char *page = mmap(NULL, getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return page;
}

/* Five messages of @len, with the tags 1 to 5, are each read in another way. */
static void read_in_odd_ways(int fd, long len)
{
	struct iovec parts[] = { { buffer, 3 }, { buffer + 3, 0 }, { buffer + 3, 7 } };
	struct msghdr header = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	struct iovec torn[] = { { buffer, len - 1 }, { forbidden_page(), 1 } };
	struct message peeked;

	EQUAL(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC), len);
	EQUAL(ioctl_int(fd, FIONREAD), len);
	EQUAL(events_now(fd), POLLIN | POLLOUT);
	EQUAL(try_recv(fd, &peeked, MSG_PEEK), len);
	EQUAL(peeked.tag, 1);
	EQUAL(recv(fd, buffer, 10, MSG_PEEK), 10);
	RECV(fd, 1, len);

	buffer[10] = 'x';
	EQUAL(recvmsg(fd, &header, 0), 10);
	EQUAL(header.msg_flags & (MSG_EOR | MSG_TRUNC), MSG_EOR | MSG_TRUNC);
	verify_payload(buffer, 2, 10);
	EQUAL(buffer[10], 'x');

	EQUAL(recv(fd, buffer, 10, MSG_TRUNC), len);
	verify_payload(buffer, 3, 10);

	header = (struct msghdr){ .msg_iov = torn, .msg_iovlen = COUNT(torn) };
	FAILS(recvmsg(fd, &header, 0), EFAULT);
	FAILS(recv(fd, torn[1].iov_base, 1, 0), EFAULT);
	RECV(fd, 4, len);

	/* An exact fit is no truncation. */
	torn[1].iov_base = buffer + len - 1;
	EQUAL(recvmsg(fd, &header, 0), len);
	EQUAL(header.msg_flags & (MSG_EOR | MSG_TRUNC), MSG_EOR);
	verify_payload(buffer, 5, len);
}

static void truncate_and_peek(int fd, const struct address *to)
{
	static const long sizes[] = { 100, 40000 };

	for (int i = 0; i < COUNT(sizes); i++) {
		for (int tag = 1; client && tag <= 5; tag++)
			SEND(fd, to, tag, sizes[i]);
		if (server)
			read_in_odd_ways(fd, sizes[i]);
	}
	if (client) {
		SEND(fd, to, 6, 0);
		return;
	}
	/* An empty message is something to read. */
	EQUAL(await_events(fd, POLLIN), POLLIN | POLLOUT);
	EQUAL(ioctl_int(fd, FIONREAD), 0);
	RECV(fd, 6, 0);
	EQUAL(events_now(fd), POLLOUT);
	set_timeout(fd, SO_RCVTIMEO, 20);
	FAILS(recv(fd, buffer, 1, 0), EAGAIN);
}

TEST(message_truncation_and_peeking, ANY_FABRIC | ANY_HOST)
{
	on_both_kinds(truncate_and_peek);
}

static void many_in_one_call(int fd, const struct address *to)
{
	enum { MESSAGES = 12, STEP = 700 };
	union controls controls[MESSAGES] = {};
	struct mmsghdr batch[MESSAGES] = {};
	struct iovec data[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		struct msghdr *header = &batch[i].msg_hdr;

		header->msg_iov = &data[i];
		header->msg_iovlen = 1;
		header->msg_control = &controls[i];
		if (server) {
			data[i] = (struct iovec){ buffer + i * MESSAGES * STEP, MESSAGES * STEP };
			header->msg_controllen = sizeof(controls[i]);
		} else {
			data[i] = (struct iovec){ (void *)payload(50 + i, 0), i * STEP };
			header->msg_name = to ? (void *)&to->any : NULL;
			header->msg_namelen = to ? to->len : 0;
			add_control(header, SLUICE_CMSG_TAG, 50 + i);
		}
	}
	EQUAL(server ? recvmmsg(fd, batch, MESSAGES, 0, NULL) : sendmmsg(fd, batch, MESSAGES, 0),
	      MESSAGES);
	for (int i = 0; i < MESSAGES; i++) {
		struct message message = {};

		EQUAL(batch[i].msg_len, i * STEP);
		if (client)
			continue;
		EQUAL(batch[i].msg_hdr.msg_flags, MSG_EOR);
		read_controls(&batch[i].msg_hdr, &message);
		EQUAL(message.tag, 50 + i);
		verify_payload(data[i].iov_base, message.tag, i * STEP);
	}
}

TEST(message_sendmmsg_and_recvmmsg, ANY_FABRIC | ANY_HOST)
{
	on_both_kinds(many_in_one_call);
}

static void refuse_bad_sends(int fd, const struct address *to)
{
	const int last_type = to ? SLUICE_CMSG_PEER : SLUICE_CMSG_TAG;
	struct iovec torn[] = { { buffer, 100 }, { forbidden_page(), 1 } };
	union controls controls = {};
	struct msghdr header = {
		.msg_name = to ? (void *)&to->any : NULL,
		.msg_namelen = to ? to->len : 0,
		.msg_iov = torn,
		.msg_iovlen = COUNT(torn),
		.msg_control = &controls,
	};

	SEND(fd, to, 1, 10);
	FAILS(sendmsg(fd, &header, 0), EFAULT);
	torn[0].iov_len = sizeof(buffer);
	FAILS(sendmsg(fd, &header, 0), EFAULT);

	header.msg_iovlen = 1;
	add_control(&header, 99, 1);
	FAILS(sendmsg(fd, &header, 0), EINVAL);
	for (int type = SLUICE_CMSG_TAG; type <= last_type; type++) {
		header.msg_controllen = 0;
		add_control(&header, type, 1);
		((struct cmsghdr *)header.msg_control)->cmsg_len = CMSG_LEN(sizeof(uint32_t));
		FAILS(sendmsg(fd, &header, 0), EINVAL);
	}
	FAILS(try_send(fd, to, 9, 1, MSG_OOB), EOPNOTSUPP);
	FAILS(recv(fd, buffer, 1, MSG_OOB), EOPNOTSUPP);

	/* None of them took a number, or left a part behind. */
	SEND(fd, to, 2, 10);
	EQUAL(PEER(fd, to).sent, 2);
	RECV(fd, 1, 10);
	RECV(fd, 2, 10);
}

TEST(message_bad_sends_leave_nothing, ANY_FABRIC | ANY_HOST)
{
	on_both_kinds(refuse_bad_sends);
}

enum { THREADS = 4 };

struct sender {
	pthread_t thread;
	const struct address *to;
	long count, interrupted;
	int fd, index;
};

static void *send_through_signals(void *arg)
{
	struct sender *sender = arg;

	for (long i = 0; i < sender->count; i++) {
		uint64_t tag = i * THREADS + sender->index;
		long len = size_for(tag, 128 * KIB), result;

		while ((result = try_send(sender->fd, sender->to, tag, len, 0)) < 0 &&
		       errno == EINTR)
			sender->interrupted++;
		EQUAL(result, len);
	}
	return NULL;
}

static void send_from_threads(int fd, const struct address *to)
{
	const long count = scaled(20, 200, 4000);
	long next[THREADS] = {}, interrupted = 0;
	struct sender senders[THREADS];
	sigset_t alarm;

	if (server) {
		for (long i = 0; i < THREADS * count; i++) {
			struct message message = RECV_ANY(fd);

			EQUAL(message.tag / THREADS, next[message.tag % THREADS]++);
			EQUAL(message.len, size_for(message.tag, 128 * KIB));
		}
		meet();
		NO_MESSAGE(fd);
		return;
	}

	set_int(fd, SOL_SOCKET, SO_SNDBUF, 8 * KIB);
	for (int i = 0; i < THREADS; i++) {
		struct sender *sender = &senders[i];

		*sender = (struct sender){ .to = to, .count = count, .fd = fd, .index = i };
		EQUAL(pthread_create(&sender->thread, NULL, send_through_signals, sender), 0);
	}
	/* Or this thread would take all the signals. */
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	EQUAL(pthread_sigmask(SIG_BLOCK, &alarm, NULL), 0);
	interrupt_every(scaled(20, 2, 2));
	for (int i = 0; i < THREADS; i++) {
		EQUAL(pthread_join(senders[i].thread, NULL), 0);
		interrupted += senders[i].interrupted;
	}
	interrupt_every(0);
	EQUAL(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL), 0);
	FLUSH(fd);
	EQUAL(PEER(fd, to).sent, THREADS * count);
	note("%ld messages from %d threads, %ld sends interrupted", THREADS * count, THREADS,
	     interrupted);
	meet();
}

TEST(message_whole_under_threads_and_signals, ANY_FABRIC | ANY_HOST)
{
	on_both_kinds(send_from_threads);
}

TEST(message_device_and_options, ANY_FABRIC)
{
	struct sluice_socket_args args = { .family = AF_INET6, .type = SOCK_RDM };
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY)), fd, value;
	struct sluice_info info = {};

	OK(ioctl(device, SLUICE_IOC_INFO, &info));
	EQUAL(info.max_message, 16 * MIB);
	fd = OK(ioctl(device, SLUICE_IOC_SOCKET, &args));
	EQUAL(get_int(fd, SOL_SOCKET, SO_TYPE), SOCK_RDM);
	EQUAL(get_int(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_SLUICE);

	EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS) & ALL_EVENTS, 0);
	EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_RECV_PEER), 0);
	EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_BYTES), 0);
	EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS), 200000);
	set_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS, ALL_EVENTS);
	set_int(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, 1);

	value = SLUICE_EVENT_ROOM << 1;
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_EVENTS, &value, sizeof(value)), EINVAL);
	value = 0;
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_EVENTS, &value, 1), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, SLUICE_SO_BATCH_USECS, &value, sizeof(value)), EINVAL);
	FAILS(setsockopt(fd, SOL_SLUICE, 99, &value, sizeof(value)), ENOPROTOOPT);
	EQUAL(get_int(fd, SOL_SLUICE, SLUICE_SO_EVENTS) & ALL_EVENTS, ALL_EVENTS);

	EQUAL(read_number("/proc/sys/net/sluice/channel_idle_ms"), 30000);
	EQUAL(read_number("/proc/sys/net/sluice/max_peers"), 65536);
}
