// SPDX-License-Identifier: GPL-2.0-only
/* SOCK_RDM sockets, and checked messages for them. */
#include <sys/stat.h>
#include <sys/time.h>

#include "messages.h"

#define DEFAULT_SNDBUF	(512 * KIB)

int message_socket(const char *ip)
{
	int family = strchr(ip, ':') ? AF_INET6 : AF_INET;
	int fd = OK(socket(family, SOCK_RDM | SOCK_CLOEXEC, IPPROTO_SLUICE));

	/* So that a lost message fails with a line number, before the harness gives up. */
	set_timeout(fd, SO_RCVTIMEO, scaled(40, 40, 300) * 1000);
	return fd;
}

int endpoint(const char *ip, int port)
{
	int fd = message_socket(ip);

	OK(bind_to(fd, ip, port));
	return fd;
}

int message_listener(const char *ip, int backlog)
{
	int fd = endpoint(ip, 0);

	OK(listen(fd, backlog));
	return fd;
}

int message_dial(const struct address *to)
{
	int fd = message_socket(to->any.sa_family == AF_INET6 ? "::" : "0.0.0.0");

	OK(connect(fd, &to->any, to->len));
	return fd;
}

struct address own_address(int fd)
{
	struct address addr = { .len = sizeof(addr.v6) };

	OK(getsockname(fd, &addr.any, &addr.len));
	return addr;
}

bool same_address(const struct address *a, const struct address *b)
{
	return a->len == b->len && !memcmp(a, b, a->len);
}

int port_of(const struct address *addr)
{
	return ntohs(addr->v4.sin_port);
}

struct sluice_socket_entry socket_entry(int fd)
{
	struct sluice_socket_entry *sockets, found = {};
	struct stat file;
	int count;

	OK(fstat(fd, &file));
	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (int i = 0; i < count; i++) {
		if (sockets[i].inode == file.st_ino)
			found = sockets[i];
	}
	free(sockets);
	EQUAL(found.type, get_int(fd, SOL_SOCKET, SO_TYPE));
	return found;
}

struct address other_end(int fd)
{
	return address(OTHER_IP, exchange(local_port(fd)));
}

int message_pair(void)
{
	int listener = server ? message_listener(SERVER_IP, 1) : -1, fd;
	struct address to = address(SERVER_IP, exchange(server ? local_port(listener) : 0));

	fd = server ? OK(accept4(listener, NULL, NULL, SOCK_CLOEXEC)) : message_dial(&to);
	if (server)
		close(listener);
	meet();
	return fd;
}

void on_both_kinds(void (*check)(int fd, const struct address *to))
{
	int fd = endpoint(OWN_IP, 0);
	struct address other = other_end(fd);

	check(message_pair(), NULL);
	meet();
	check(fd, &other);
	meet();
}

static size_t payload_start(uint64_t tag)
{
	return tag % 999983 * 4099;
}

const char *payload(uint64_t tag, size_t offset)
{
	return pattern(payload_start(tag) + offset);
}

static size_t part_at(size_t offset, size_t len)
{
	return len - offset < PATTERN_MAX ? len - offset : PATTERN_MAX;
}

static void compare_payload(const char *data, uint64_t tag, size_t len)
{
	for (size_t done = 0; done < len; done += PATTERN_MAX) {
		if (memcmp(data + done, payload(tag, done), part_at(done, len)))
			FAIL("wrong data in the message of %zu bytes with tag %#llx", len,
			     (unsigned long long)tag);
	}
}

void verify_payload(const void *data, uint64_t tag, size_t len)
{
	compare_payload(data, tag, len);
	count_verified(len);
}

void add_control(struct msghdr *header, int type, uint64_t value)
{
	struct cmsghdr *control = (void *)((char *)header->msg_control + header->msg_controllen);

	control->cmsg_level = SOL_SLUICE;
	control->cmsg_type = type;
	control->cmsg_len = CMSG_LEN(sizeof(value));
	memcpy(CMSG_DATA(control), &value, sizeof(value));
	header->msg_controllen += CMSG_SPACE(sizeof(value));
}

void read_controls(struct msghdr *header, struct message *message)
{
	int tags = 0;

	for (struct cmsghdr *c = CMSG_FIRSTHDR(header); c; c = CMSG_NXTHDR(header, c)) {
		bool is_tag = c->cmsg_type == SLUICE_CMSG_TAG;

		EQUAL(c->cmsg_level, SOL_SLUICE);
		EQUAL(c->cmsg_len, CMSG_LEN(sizeof(uint64_t)));
		CHECK(is_tag || c->cmsg_type == SLUICE_CMSG_PEER);
		memcpy(is_tag ? &message->tag : &message->peer, CMSG_DATA(c), sizeof(uint64_t));
		tags += is_tag;
	}
	EQUAL(tags, 1);
}

long try_send_id(int fd, const struct address *to, uint64_t id, uint64_t tag, size_t len,
		 int flags)
{
	struct iovec parts[SLUICE_MAX_MESSAGE / PATTERN_MAX + 1];
	union controls controls = {};
	struct msghdr header = {
		.msg_name = to ? (void *)&to->any : NULL,
		.msg_namelen = to ? to->len : 0,
		.msg_iov = parts,
		.msg_control = &controls,
	};

	for (size_t done = 0; done < len; done += PATTERN_MAX) {
		parts[header.msg_iovlen].iov_base = (void *)payload(tag, done);
		parts[header.msg_iovlen++].iov_len = part_at(done, len);
	}
	add_control(&header, SLUICE_CMSG_TAG, tag);
	if (id)
		add_control(&header, SLUICE_CMSG_PEER, id);
	return sendmsg(fd, &header, flags);
}

long try_send(int fd, const struct address *to, uint64_t tag, size_t len, int flags)
{
	return try_send_id(fd, to, 0, tag, len, flags);
}

static bool from_own_guest(const struct address *from)
{
	return from->any.sa_family == AF_INET && from->v4.sin_addr.s_addr == inet_addr(OWN_IP);
}

long try_recv_into(int fd, struct message *message, void *buffer, size_t size, int flags)
{
	struct iovec all = { buffer, size };
	union controls controls;
	struct msghdr header = {
		.msg_name = &message->from.any,
		.msg_namelen = sizeof(message->from.v6),
		.msg_iov = &all,
		.msg_iovlen = 1,
		.msg_control = &controls,
		.msg_controllen = sizeof(controls),
	};

	memset(message, 0, sizeof(*message));
	message->len = TEMP_FAILURE_RETRY(recvmsg(fd, &header, flags));
	if (message->len < 0)
		return -1;
	message->end = !message->len && !(header.msg_flags & MSG_EOR);
	if (message->end)
		return 0;

	EQUAL(header.msg_flags, MSG_EOR);
	message->from.len = header.msg_namelen;
	read_controls(&header, message);
	return message->len;
}

/* For one thread at a time. */
long try_recv(int fd, struct message *message, int flags)
{
	static char buffer[SLUICE_MAX_MESSAGE + 1];

	if (try_recv_into(fd, message, buffer, sizeof(buffer), flags) < 0 || message->end)
		return message->len;
	compare_payload(buffer, message->tag, message->len);
	/* The device's counters see each byte once, and on siw only the other guest's. */
	if (!(flags & MSG_PEEK) && !from_own_guest(&message->from))
		count_verified(message->len);
	return message->len;
}

struct message recv_at(const char *file, int line, int fd, uint64_t tag, long len)
{
	struct message message;

	check_ok(file, line, "recvmsg", try_recv(fd, &message, 0));
	if (message.end)
		fail_at(file, line, "the end came in place of a message");
	check_range(file, line, "the tag", message.tag, tag, tag);
	check_range(file, line, "the length", message.len, len, len);
	return message;
}

void message_round_trip(int fd, const struct address *to)
{
	if (client)
		SEND(fd, to, 1001, 64);
	RECV(fd, server ? 1001 : 1002, 64);
	if (server)
		SEND(fd, to, 1002, 64);
}

void narrow(int fd)
{
	set_int(fd, SOL_SOCKET, SO_RCVBUF, 8 * KIB);
}

static long jam_size(int tag)
{
	return tag < JAM_MESSAGES ? JAM_SIZE : DEFAULT_SNDBUF;
}

void jam(int fd, const struct address *to)
{
	EQUAL(get_int(fd, SOL_SOCKET, SO_SNDBUF), DEFAULT_SNDBUF);
	for (int tag = 1; tag <= JAM_MESSAGES; tag++)
		EQUAL(try_send(fd, to, tag, jam_size(tag), MSG_DONTWAIT), jam_size(tag));
}

void unjam(int fd)
{
	for (int tag = 1; tag <= JAM_MESSAGES; tag++)
		RECV(fd, tag, jam_size(tag));
}

int peer_ioctl(int fd, unsigned long request, const struct address *addr, uint64_t id,
	       struct sluice_peer *peer)
{
	struct sluice_peer args = { .id = id };
	int result;

	if (addr)
		memcpy(&args.address, addr, addr->len);
	result = ioctl(fd, request, &args);
	if (peer)
		*peer = args;
	return result;
}

struct sluice_peer add_peer(int fd, const struct address *addr)
{
	struct sluice_peer peer;

	OK(peer_ioctl(fd, SLUICE_IOC_ADD_PEER, addr, 0, &peer));
	CHECK(peer.id && (peer.flags & SLUICE_PEER_F_ADDED) && peer_is(&peer, addr));
	return peer;
}

bool knows_peer(int fd, const struct address *addr)
{
	int result = peer_ioctl(fd, SLUICE_IOC_GET_PEER, addr, 0, NULL);

	if (result)
		FAILS(result, ENOENT);
	return !result;
}

bool peer_is(const struct sluice_peer *peer, const struct address *addr)
{
	return addr->len && !memcmp(&peer->address, addr, addr->len);
}

int flush_peer(int fd, uint64_t id, uint32_t flags)
{
	struct sluice_flush_args args = { .peer = id, .flags = flags };

	return ioctl(fd, SLUICE_IOC_FLUSH, &args);
}

long try_event(int fd, struct sluice_event *event)
{
	struct address name = { .len = sizeof(name.v6) };
	long len = recvfrom(fd, event, sizeof(*event), MSG_ERRQUEUE, &name.any, &name.len);

	if (len < 0)
		return len;
	EQUAL(len, sizeof(*event));
	CHECK(peer_is(&event->peer, &name));
	return len;
}

struct events events_at(const char *file, int line, int fd, unsigned int types)
{
	struct events events = {};
	struct sluice_event event;

	for (; types; types &= ~event.type) {
		struct pollfd error = { .fd = fd };

		if (poll(&error, 1, 40000) != 1 || !(error.revents & POLLERR))
			fail_at(file, line, "none of the events %#x came", types);
		check_ok(file, line, "MSG_ERRQUEUE", try_event(fd, &event));
		if (!(event.type & types) || __builtin_popcount(event.type) != 1)
			fail_at(file, line, "event %#x with error %u, and none of %#x", event.type,
				event.error, types);

		if (event.type == SLUICE_EVENT_NOTICE)
			events.notice = event;
		else if (event.type == SLUICE_EVENT_JOIN)
			events.join = event;
		else if (event.type == SLUICE_EVENT_LEAVE)
			events.leave = event;
		else if (event.type == SLUICE_EVENT_RESTART)
			events.restart = event;
		else
			events.room = event;
	}
	return events;
}

struct sluice_peer notice_at(const char *file, int line, int fd, int error, long sent, long read)
{
	struct sluice_event notice = events_at(file, line, fd, SLUICE_EVENT_NOTICE).notice;

	check_range(file, line, "the notice's error", notice.error, error, error);
	check_range(file, line, "sent", notice.peer.sent, sent, sent);
	check_range(file, line, "delivered", notice.peer.delivered, read, sent);
	check_range(file, line, "read", notice.peer.read, read, read);
	if (error == EPIPE && !(notice.peer.flags & SLUICE_PEER_F_FINAL))
		fail_at(file, line, "the notice of a close is not final");
	return notice.peer;
}

static void do_nothing(int signal)
{
	(void)signal;
}

void interrupt_every(long ms)
{
	struct timeval period = { ms / 1000, ms % 1000 * 1000 };
	struct sigaction action = { .sa_handler = do_nothing };
	struct itimerval timer = { period, period };

	OK(sigaction(SIGALRM, &action, NULL));
	OK(setitimer(ITIMER_REAL, &timer, NULL));
}

/* Over the lines whose first word is among @names, which has a space around each. */
static long sum_fields(const char *path, const char *names)
{
	FILE *file = fopen(path, "r");
	char line[256], word[64], key[68];
	long sum = 0, value;

	CHECK(file);
	while (fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%63s %ld", word, &value) != 2)
			continue;
		snprintf(key, sizeof(key), " %s ", word);
		if (strstr(names, key))
			sum += value;
	}
	fclose(file);
	return sum;
}

long kernel_memory(void)
{
	long kib = sum_fields("/proc/meminfo", " MemTotal: ") -
		   sum_fields("/proc/meminfo", " MemFree: Buffers: Cached: AnonPages: ");

	/* Free pages on the per-CPU lists are not in MemFree. */
	return kib * KIB - sum_fields("/proc/zoneinfo", " count: ") * getpagesize();
}
