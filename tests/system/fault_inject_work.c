// SPDX-License-Identifier: GPL-2.0-only
/* Workloads in which any call may give an error, and none may give wrong data. */
#include <sched.h>
#include <sys/resource.h>

#include "dmabufs.h"
#include "fault_inject.h"
#include "rules.h"
#include "stripes.h"

#define PREFIXES	"/proc/sys/net/sluice/allowed_prefixes"
#define ACCESS_SIZE	(20 * KIB)

/* What is sent on @out comes to the other guest's @in, or on localhost to this one's. */
struct path {
	int out, in;
	struct address to;
};

static bool local, on_device;
static int other_guest;

static _Noreturn void deserted(void)
{
	CHECK(!local);
	_exit(DESERTED);
}

static long try_at(int line, long result)
{
	if (result >= 0)
		return result;
	/* A grant ends with its owner. */
	if (errno == ENOKEY)
		deserted();
	/* These would blame the program, or the peer. */
	if (errno == EFAULT || errno == EINVAL || errno == EPROTO)
		check_ok(__FILE__, line, "a call", result);
	if (getenv("SITES"))
		note("line %d: %s", line, strerrorname_np(errno));
	_exit(GOT_ERROR);
}

#define TRY(call)	try_at(__LINE__, call)

static long trade(long value)
{
	if (local)
		return value;
	if (send(other_guest, &value, sizeof(value), MSG_NOSIGNAL) < 0 ||
	    recv(other_guest, &value, sizeof(value), MSG_WAITALL) != sizeof(value))
		deserted();
	return value;
}

static int bound_socket(const char *ip, int type)
{
	int fd = TRY(socket(address(ip, 0).any.sa_family, type, IPPROTO_SLUICE));

	if (on_device)
		TRY(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "eth0", 4));
	TRY(bind_to(fd, ip, 0));
	return fd;
}

static struct path connected_at(const char *ip, int type)
{
	struct path path = { .out = -1, .in = -1 };
	int listener = -1, port = 0;

	if (server || local) {
		listener = bound_socket(ip, type);
		TRY(listen(listener, 1));
		port = local_port(listener);
	}
	port = trade(port);
	if (client || local) {
		path.out = TRY(socket(address(ip, 0).any.sa_family, type, IPPROTO_SLUICE));
		TRY(connect_to(path.out, ip, port));
	}
	if (server || local)
		path.in = TRY(accept(listener, NULL, NULL));
	if (!local)
		path.in = path.out = server ? path.in : path.out;
	return path;
}

static struct path connected(int type)
{
	return connected_at(local ? "127.0.0.1" : SERVER_IP, type);
}

static void put_bytes(const struct path *path, size_t offset, size_t len)
{
	for (size_t end = offset + len; offset < end;)
		offset += TRY(send(path->out, pattern(offset), end - offset, MSG_NOSIGNAL));
}

static void get_bytes(const struct path *path, size_t offset, size_t len)
{
	static char buffer[128 * KIB];

	for (size_t part; len; offset += part, len -= part) {
		part = TRY(recv(path->in, buffer, len < sizeof(buffer) ? len : sizeof(buffer), 0));
		if (!part)
			deserted();
		CHECK(!memcmp(buffer, pattern(offset), part));
	}
}

static void pass_bytes(const struct path *path, size_t offset, size_t len)
{
	put_bytes(path, offset, len);
	get_bytes(path, offset, len);
}

static void short_stream(void)
{
	struct path path = connected(SOCK_STREAM);

	pass_bytes(&path, 0, 200);
}

static void bound_listener(void)
{
	on_device = true;
	short_stream();
}

static void rules(void)
{
	be_in_cgroup(true);
	short_stream();
}

/* Enough for the window to grow, and for receive buffers to be handed over. */
static void stream(void)
{
	struct path path = connected_at(local ? "::1" : "fd01::1", SOCK_STREAM);

	pass_bytes(&path, 0, 100);
	pass_bytes(&path, 100, 3000);
	trade(0);
	if (client || local)
		put_bytes(&path, 3100, 400 * KIB);
	if (server || local)
		get_bytes(&path, 3100, 400 * KIB);
}

static void lent_stream(void)
{
	struct path path = connected(SOCK_STREAM);

	set_int(path.out, SOL_SOCKET, SO_ZEROCOPY, 1);
	for (long sent = 0; sent < 20 * KIB;)
		sent += TRY(send(path.out, pattern(sent), 20 * KIB - sent,
				 MSG_ZEROCOPY | MSG_NOSIGNAL));
	get_bytes(&path, 0, 20 * KIB);
}

static void get_message(const struct path *path, uint64_t tag, long len)
{
	struct sluice_event event;
	struct message message;

	/* This is how a connectionless socket hears of an error. */
	if (!(await_events(path->in, POLLIN) & POLLIN) && try_event(path->in, &event) >= 0) {
		errno = event.error;
		TRY(-1);
	}
	TRY(try_recv(path->in, &message, 0));
	if (message.end)
		deserted();
	EQUAL(message.tag, tag);
	EQUAL(message.len, len);
}

static void pass_messages(const struct path *path)
{
	static const long sizes[] = { 100, 3000, 70 * KIB };

	for (int i = 0; i < COUNT(sizes); i++)
		EQUAL(TRY(try_send(path->out, path->to.len ? &path->to : NULL, i, sizes[i],
				   MSG_NOSIGNAL)), sizes[i]);
	for (int i = 0; i < COUNT(sizes); i++)
		get_message(path, i, sizes[i]);
	TRY(flush_peer(path->out, 0, 0));
}

static void messages(void)
{
	struct path path = connected(SOCK_RDM);

	pass_messages(&path);
}

static void connectionless(void)
{
	struct path path;

	path.in = path.out = bound_socket(OWN_IP, SOCK_RDM);
	path.to = address(OTHER_IP, trade(local_port(path.in)));
	pass_messages(&path);
}

static struct sluice_span try_pages(struct ring *ring, size_t len)
{
	char *start = map_pages(len, MAP_PRIVATE);

	return (struct sluice_span){
		.region = TRY(ring_try_register(ring, start, len, SLUICE_ACCESS_WRITE)),
		.len = len,
	};
}

static struct ring *try_ring(const struct path *path, struct end *out, struct end *in)
{
	static struct ring ring = {
		.args = { .sq_entries = 8, .recv_buffers = 2, .recv_buffer_size = BUFFER_SIZE,
			  .send_pool_size = PAGE },
		.local = true,
	};
	char *map;

	ring.fd = TRY(open(SLUICE_DEVICE_PATH, O_RDWR));
	TRY(ioctl(ring.fd, SLUICE_IOC_RING, &ring.args));
	map = mmap(NULL, ring.args.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, 0);
	TRY(map == MAP_FAILED ? -1 : 0);
	ring.state = (void *)map;
	ring.sqes = (void *)(map + ring.args.sq_offset);
	ring.cqes = (void *)(map + ring.args.cq_offset);
	ring.arena = try_pages(&ring, 128 * KIB);

	*out = (struct end){ .id = TRY(ring_try_attach(&ring, path->out, 0)) };
	*in = *out;
	if (local)
		in->id = TRY(ring_try_attach(&ring, path->in, 0));
	return &ring;
}

/* Returns the sum of the results of @count operations. */
static long complete(struct ring *ring, int count)
{
	long sum = 0;

	while (ring->state->sq_tail != ACQUIRE(ring->state->sq_head))
		TRY(ring_enter(ring, 0, 0));
	while (count--) {
		struct sluice_cqe cqe = NEXT(ring);

		errno = -cqe.result;
		sum += TRY(cqe.result);
		if (cqe.flags & SLUICE_CQE_END)
			deserted();
	}
	return sum;
}

static void ring_sends(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span small = ring_space(ring, 100), large = ring_space(ring, 20 * KIB);

	ring_send(ring, &out, 1, small.len, 0);
	ring_send(ring, &out, 2, large.len, SLUICE_SQE_AFTER);
	ring_flush(ring, &out, SLUICE_SQE_AFTER);
	ring_recv_span(ring, &in, small, 0);
	ring_recv_span(ring, &in, large, 0);
	EQUAL(complete(ring, 5), 2 * (small.len + large.len));
	span_verify(ring, small, 1, 0);
	span_verify(ring, large, 2, 0);
}

static void one_sided(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span granted = try_pages(ring, ACCESS_SIZE + sizeof(uint64_t));
	struct sluice_span back = ring_space(ring, ACCESS_SIZE);
	struct sluice_token ours, theirs;
	long words[2];

	TRY(ring_try_grant(ring, &in, granted, ALL_RIGHTS, &ours));
	memcpy(words, &ours, sizeof(words));
	for (int i = 0; i < COUNT(words); i++)
		words[i] = trade(words[i]);
	memcpy(&theirs, words, sizeof(words));

	ring_write(ring, &out, ring_payload(ring, 1, ACCESS_SIZE), theirs, 0, 0);
	ring_read(ring, &out, back, theirs, 0, SLUICE_SQE_AFTER);
	ring_add(ring, &out, theirs, ACCESS_SIZE, 7, 0);
	EQUAL(complete(ring, 3), 2 * ACCESS_SIZE);
	span_verify(ring, back, 1, 0);
	trade(0);
	span_verify(ring, span_part(granted, 0, ACCESS_SIZE), 1, 0);
	EQUAL(*(uint64_t *)(span_memory(ring, granted) + ACCESS_SIZE), 7);
	ring_revoke(ring, &in, ours);
	complete(ring, 1);
}

/* More sockets than there are links read by one key, from a region that is shared. */
static void open_grant(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span span = ring_payload(ring, 1, 100), back = ring_space(ring, 100);
	struct sluice_share_args share = { ring->fd, span.region };
	struct sluice_token token;
	uint64_t key;

	span.region = TRY(ioctl(ring->fd, SLUICE_IOC_SHARE, &share));
	TRY(ring_try_grant_open(ring, span, SLUICE_GRANT_READ, 0, &key));
	token = key_token(trade(key));
	for (int i = 0; i < 6; i++) {
		memset(span_memory(ring, back), 0, back.len);
		ring_read(ring, &out, back, token, 0, 0);
		EQUAL(complete(ring, 1), back.len);
		span_verify(ring, back, 1, 0);
		path = connected(SOCK_RDM);
		out.id = TRY(ring_try_attach(ring, path.out, 0));
		trade(0);
	}
	TRY(ring_revoke_open(ring, key));
}

/* The server takes its message with a ring, and the client with recv(). */
static void rendezvous(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span from = try_pages(ring, RENDEZVOUS_MIN);

	write_payload(span_memory(ring, from), 1, from.len);
	ring_send_span(ring, &out, 1, from, 0);
	if (server) {
		struct sluice_span to = try_pages(ring, from.len);

		ring_recv_span(ring, &in, to, 0);
		EQUAL(complete(ring, 2), 2 * from.len);
		span_verify(ring, to, 1, 0);
	} else {
		complete(ring, 0);
		get_message(&path, 1, from.len);
		EQUAL(complete(ring, 1), from.len);
	}
}

/* The same for a recv() that may not block, and so has the message fetched into the kernel. */
static void staged_rendezvous(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span from = try_pages(ring, RENDEZVOUS_MIN);
	struct message message;

	write_payload(span_memory(ring, from), 1, from.len);
	ring_send_span(ring, &out, 1, from, 0);
	complete(ring, 0);
	await_events(path.in, POLLIN);
	if (try_recv(path.in, &message, MSG_DONTWAIT | MSG_PEEK) < 0 && errno != EAGAIN)
		TRY(-1);
	get_message(&path, 1, from.len);
	EQUAL(complete(ring, 1), from.len);
}

/* Rendezvous that are read ahead, with long READs. */
static void pipeline(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span span = try_pages(ring, 2 * RENDEZVOUS_MIN);
	int count = 3;

	if (client) {
		write_payload(span_memory(ring, span), 1, span.len);
		for (int i = 0; i < count; i++)
			ring_send_span(ring, &out, 1, span, 0);
		complete(ring, 0);
	}
	trade(0);
	for (int i = 0; server && i < count; i++)
		ring_recv_span(ring, &in, span, 0);
	EQUAL(complete(ring, count), count * span.len);
	span_verify(ring, span, 1, 0);
}

/* Long enough for a stripe to be dialed and probed. */
static void striped_read(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span span = try_pages(ring, STRIPE_MIN);
	uint64_t key = 0;

	if (server) {
		write_payload(span_memory(ring, span), 1, span.len);
		TRY(ring_try_grant_open(ring, span, SLUICE_GRANT_READ, 0, &key));
	}
	key = trade(key);
	if (client) {
		ring_read(ring, &out, span, key_token(key), 0, 0);
		EQUAL(complete(ring, 1), span.len);
		span_verify(ring, span, 1, 0);
	}
}

/* The server's dma-bufs are attached by a send, by a READ, and for a key. */
static void dmabufs(void)
{
	struct path path = connected(SOCK_RDM);
	struct end out, in;
	struct ring *ring = try_ring(&path, &out, &in);
	struct sluice_span spans[3] = {};
	struct dmabuf dmabuf[3];
	uint64_t key;

	for (int i = 0; i < COUNT(spans); i++) {
		dmabuf[i] = dmabuf_new(SYSTEM_HEAP, PAGE);
		write_payload(dmabuf[i].map, i, PAGE);
		spans[i].len = PAGE;
		spans[i].region = TRY(dmabuf_try_register(ring, dmabuf[i].fd, 0, PAGE,
							  SLUICE_ACCESS_WRITE));
	}
	ring_send_span(ring, &out, 0, spans[0], 0);
	ring_recv_span(ring, &in, spans[1], 0);
	EQUAL(complete(ring, 2), 2 * PAGE);
	verify_payload(dmabuf[1].map, 0, PAGE);

	TRY(ring_try_grant_open(ring, spans[2], SLUICE_GRANT_READ, 0, &key));
	ring_read(ring, &out, spans[1], key_token(trade(key)), 0, 0);
	EQUAL(complete(ring, 1), PAGE);
	verify_payload(dmabuf[1].map, 2, PAGE);
}

/* Root is charged for no pinned page. */
static void huge_region(void)
{
	struct path path = connected(SOCK_RDM);
	char *page = aligned_alloc(2 * MIB, 2 * MIB);
	struct end out, in;

	OK(madvise(page, 2 * MIB, MADV_HUGEPAGE));
	OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 8 * MIB, 8 * MIB }));
	become(40000 + getpid() % 20000);
	TRY(ring_try_register(try_ring(&path, &out, &in), page, PAGE, SLUICE_ACCESS_WRITE));
}

static void device_file(void)
{
	struct sluice_socket_args wanted = { .family = AF_INET, .type = SOCK_STREAM };
	struct sluice_counter_entry entries[4];
	struct sluice_list_args list = {
		.kind = SLUICE_LIST_COUNTERS,
		.entry_size = sizeof(*entries),
		.entries = (uintptr_t)entries,
		.capacity = COUNT(entries),
	};
	int fd = TRY(open(SLUICE_DEVICE_PATH, O_RDWR));

	/* A user's first socket makes its account. */
	become(40000 + getpid() % 20000);
	TRY(ioctl(fd, SLUICE_IOC_SOCKET, &wanted));
	TRY(ioctl(fd, SLUICE_IOC_LIST, &list));
}

static void namespace(void)
{
	static const char list[] = "10.0.0.0/8\n";
	char text[64] = "";

	/* A list to inherit, which keeps nobody out. */
	TRY(dprintf(OK(open(PREFIXES, O_WRONLY)), "0.0.0.0/0 ::/0\n"));
	TRY(unshare(CLONE_NEWNET));
	TRY(write(OK(open(PREFIXES, O_WRONLY)), list, strlen(list)));
	TRY(read(OK(open(PREFIXES, O_RDONLY)), text, sizeof(text) - 1));
	CHECK(!strcmp(text, list));
}

static void resume(void)
{
	struct path path = connected(SOCK_STREAM);

	pass_bytes(&path, 0, 200);
	trade(0);
	put_bytes(&path, 200, 100 * KIB);
	if (client)
		break_pair("now", "link", 0, 0);
	get_bytes(&path, 200, 100 * KIB);
	trade(0);
	pass_bytes(&path, 7, 200);
}

/* A zero-copy send gives up while its link cannot resume, so its packets must be copied. */
static void abandon(void)
{
	struct end out, in;
	struct ring *ring;
	struct path path;
	long result;

	/* The last run may have ended in the middle. */
	break_pair("cm", "resume", 0, 0);
	path = connected(SOCK_STREAM);
	ring = try_ring(&path, &out, &in);
	pass_bytes(&path, 0, 200);
	break_pair("cm", "resume", INT32_MAX, 0);
	trade(0);
	if (client) {
		set_int(path.out, IPPROTO_TCP, TCP_USER_TIMEOUT, 500);
		break_pair("send", "link", 1, 0);
		ring_send_span(ring, &out, 0, ring_space(ring, 100 * KIB), 0);
		TRY(ring_enter(ring, 0, 0));
		result = NEXT(ring).result;
		errno = -result;
		TRY(result == -ETIMEDOUT ? 0 : -1);
	}
	trade(0);
	break_pair("cm", "resume", 0, 0);
	trade(0);
	short_stream();
}

/* The link that fails is remembered. */
static void no_device(void)
{
	const char *ip = server ? "10.0.0.2" : "10.0.0.1";

	CHECK(connect_to(TRY(socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE)), ip, UNUSED_PORT));
	TRY(errno == ENODEV ? 0 : -1);
}

/* The silent host is remembered, but for no time. Only Sluice has such large segments. */
static void fall_back(void)
{
	int fd = TRY(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_SLUICE));
	struct tcp_info info;

	write_text("/proc/sys/net/sluice/fallback_ms", "10");
	write_text("/proc/sys/net/sluice/fallback_memory_ms", "0");
	TRY(setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &(int){ 1 }, sizeof(int)));
	TRY(set_destination(fd, ABSENT_IP, 32));
	FAILS(connect_to(fd, ABSENT_IP, UNUSED_PORT), EINPROGRESS);
	EVENTUALLY(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) &&
		   info.tcpi_rcv_mss < 16 * KIB);
}

static void options(void)
{
	int fd = TRY(socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE));

	TRY(setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
	TRY(socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE_TCP));
}

const struct workload link_workload = { "link", short_stream, "", false };
const struct workload dmabuf_workload = { "dma-bufs", dmabufs, NULL, false };
const struct workload resume_workload = { "resume", resume, NULL, false };

const struct workload workloads[] = {
	{ "device file", device_file, NULL, true },
	{ "namespace", namespace, NULL, true },
	{ "stream", stream, NULL, false },
	{ "lent stream", lent_stream, NULL, false },
	{ "rules", rules, NULL, false },
	{ "bound listener", bound_listener, NULL, false },
	{ "messages", messages, NULL, false },
	{ "connectionless", connectionless, NULL, false },
	{ "ring", ring_sends, NULL, false },
	{ "one-sided", one_sided, NULL, false },
	{ "open grant", open_grant, NULL, false },
	{ "rendezvous", rendezvous, NULL, false },
	{ "staged rendezvous", staged_rendezvous, NULL, false },
	{ "pipeline", pipeline, "long_read_rate=0", false },
	{ "local stream", stream, NULL, true },
	{ "local one-sided", one_sided, NULL, true },
	{ "huge region", huge_region, NULL, true },
	{ "local link", short_stream, "", true },
	{ "link", short_stream, "", false },
	{ "rma", one_sided, "", false },
	{ "keys ahead", rendezvous, "key_pages=32", false },
	{ "stripes", striped_read, "", false },
	{ "resume", resume, NULL, false },
	{ "abandon", abandon, NULL, false },
	{ "no device", no_device, NULL, true },
	{ "fall back", fall_back, NULL, true },
	{ "options", options, NULL, true },
	{ "plain queues", resume, "use_srq=0", false },
	{},
};

void run_workload(const struct workload *workload, int line)
{
	other_guest = line;
	local = workload->local;
	workload->run();
	/* So that no close surprises the other guest. */
	trade(0);
	_exit(WORKED);
}
