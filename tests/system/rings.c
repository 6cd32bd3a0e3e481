// SPDX-License-Identifier: GPL-2.0-only
/* Rings on the bare UAPI, and checked data for them. */
#include "rings.h"

#define LOCAL_IP	"127.0.0.1"
/* So that every cookie needs all its bits. */
#define COOKIE_BASE	0xc00c1e5000000000ULL
#define REPORT_BASE	0x4e90475000000000ULL

static void remember_region(struct ring *ring, uint32_t id, char *start)
{
	CHECK(ring->regions < COUNT(ring->region));
	ring->region[ring->regions].id = id;
	ring->region[ring->regions++].start = start;
}

struct ring *ring_open(struct sluice_ring_args args)
{
	struct ring *ring = calloc(1, sizeof(*ring));
	char *map;

	CHECK(ring);
	ring->fd = OK(open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC));
	OK(ioctl(ring->fd, SLUICE_IOC_RING, &args));
	map = mmap(NULL, args.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->fd, 0);
	CHECK(map != MAP_FAILED);
	ring->args = args;
	ring->state = (void *)map;
	ring->sqes = (void *)(map + args.sq_offset);
	ring->cqes = (void *)(map + args.cq_offset);
	ring->fill = (void *)(map + args.fill_offset);
	remember_region(ring, SLUICE_REGION_RECV_POOL, map + args.recv_offset);
	remember_region(ring, SLUICE_REGION_SEND_POOL, map + args.send_offset);
	return ring;
}

struct ring *ring_sized(int completions, int buffers)
{
	struct ring *ring = ring_open((struct sluice_ring_args){
		.sq_entries = completions < 64 ? completions : 64,
		.cq_entries = completions,
		.recv_buffers = buffers,
		.recv_buffer_size = BUFFER_SIZE,
		.send_pool_size = 16 * KIB,
	});

	ring->arena = ring_register(ring, map_pages(ARENA_SIZE, MAP_PRIVATE), ARENA_SIZE,
				    SLUICE_ACCESS_WRITE);
	return ring;
}

void ring_close(struct ring *ring)
{
	OK(munmap(ring->state, ring->args.map_size));
	OK(close(ring->fd));
	free(ring);
}

int ring_try_attach(const struct ring *ring, int fd, uint32_t watch)
{
	struct sluice_attach_args args = { .fd = fd, .watch = watch, .cookie = REPORT_BASE + fd };

	return ioctl(ring->fd, SLUICE_IOC_ATTACH, &args);
}

int ring_try_register(struct ring *ring, void *start, size_t len, uint32_t access)
{
	struct sluice_region_args args = {
		.address = (uintptr_t)start,
		.len = len,
		.access = access,
		.type = SLUICE_MEMORY_HOST,
	};
	int id = ioctl(ring->fd, SLUICE_IOC_REGISTER, &args);

	if (id >= 0)
		remember_region(ring, id, start);
	return id;
}

int ring_drop(const struct ring *ring, unsigned long request, uint32_t id)
{
	struct sluice_id_args args = { .id = id };

	return ioctl(ring->fd, request, &args);
}

int ring_enter(const struct ring *ring, uint32_t wait_for, uint64_t timeout_usecs)
{
	struct sluice_enter_args args = { .wait_for = wait_for, .timeout_usecs = timeout_usecs };

	return ioctl(ring->fd, SLUICE_IOC_ENTER, &args);
}

struct end ring_attach(const struct ring *ring, int fd, uint32_t watch)
{
	return (struct end){
		.fd = fd,
		.id = OK(ring_try_attach(ring, fd, watch)),
		.cookie = REPORT_BASE + fd,
		.stream = get_int(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM,
	};
}

struct end ring_pair(const struct ring *ring, enum kind kind, uint32_t watch)
{
	struct address other;
	struct end end;

	if (kind != CONNECTIONLESS) {
		end = ring_attach(ring, kind == STREAM ? pair() : message_pair(), watch);
		set_timeout(end.fd, SO_RCVTIMEO, RING_WAIT_MS);
		return end;
	}
	end = ring_attach(ring, endpoint(OWN_IP, 0), watch);
	other = other_end(end.fd);
	end.peer = add_peer(end.fd, &other).id;
	return end;
}

static void local_pair(const struct ring *ring, enum kind kind, struct end ends[2])
{
	int listener;

	if (kind == CONNECTIONLESS) {
		for (int i = 0; i < 2; i++)
			ends[i] = ring_attach(ring, endpoint(LOCAL_IP, 0), 0);
		for (int i = 0; i < 2; i++) {
			struct address other = own_address(ends[!i].fd);

			ends[i].peer = add_peer(ends[i].fd, &other).id;
		}
		return;
	}
	listener = kind == STREAM ? listen_on(LOCAL_IP, 0, 1) : message_listener(LOCAL_IP, 1);
	ends[0] = ring_attach(ring, kind == STREAM ? new_socket(LOCAL_IP, 0) :
						     message_socket(LOCAL_IP), 0);
	OK(connect_to(ends[0].fd, LOCAL_IP, local_port(listener)));
	ends[1] = ring_attach(ring, OK(accept(listener, NULL, NULL)), 0);
	close(listener);
}

static void on_paths(path_check *check, int paths)
{
	struct ring *ring = ring_new();
	struct sluice_span arena = ring->arena;

	for (int path = 0; path < paths; path++) {
		struct end ends[2] = { { .fd = -1 }, { .fd = -1 } };

		ring->arena = arena;
		ring->local = path >= KINDS;
		if (ring->local)
			local_pair(ring, path - KINDS, ends);
		else
			ends[0] = ring_pair(ring, path, 0);
		check(ring, &ends[0], &ends[ring->local]);
		meet();
		NOTHING(ring);
		for (int i = 0; i < 2; i++) {
			if (ends[i].fd >= 0)
				close(ends[i].fd);
		}
	}
	ring_close(ring);
}

void on_device_paths(path_check *check)
{
	on_paths(check, KINDS);
}

void on_all_paths(path_check *check)
{
	on_paths(check, 2 * KINDS);
}

char *map_pages(size_t len, int flags)
{
	char *start = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

char *map_small_pages(size_t len)
{
	char *start = map_pages(len, MAP_PRIVATE);

	/* A kernel without transparent huge pages does not know the advice. */
	CHECK(!madvise(start, len, MADV_NOHUGEPAGE) || errno == EINVAL);
	return start;
}

static size_t one_pattern(size_t len)
{
	return len < PATTERN_MAX ? len : PATTERN_MAX;
}

void write_payload(char *to, uint64_t tag, size_t len)
{
	for (size_t done = 0; done < len; done += PATTERN_MAX)
		memcpy(to + done, payload(tag, done), one_pattern(len - done));
}

struct sluice_span span_part(struct sluice_span span, size_t offset, size_t len)
{
	span.offset += offset;
	span.len = len;
	return span;
}

struct sluice_span ring_register(struct ring *ring, void *start, size_t len, uint32_t access)
{
	return (struct sluice_span){
		.region = OK(ring_try_register(ring, start, len, access)),
		.len = len,
	};
}

char *ring_memory(const struct ring *ring, uint32_t region, uint64_t offset)
{
	/* The newest first, since an id may be used again. */
	for (int i = ring->regions - 1; i >= 0; i--) {
		if (ring->region[i].id == region)
			return ring->region[i].start + offset;
	}
	FAIL("no region %u", region);
}

char *span_memory(const struct ring *ring, struct sluice_span span)
{
	return ring_memory(ring, span.region, span.offset);
}

struct sluice_span ring_pages(struct ring *ring, size_t len)
{
	return ring_register(ring, map_pages(len, MAP_PRIVATE), len, SLUICE_ACCESS_WRITE);
}

/* Not aligned, and cleared so that old data cannot pass for new. */
struct sluice_span ring_space(struct ring *ring, size_t len)
{
	struct sluice_span span = span_part(ring->arena, 1, len);

	CHECK(len < ring->arena.len);
	ring->arena = span_part(ring->arena, len + 1, ring->arena.len - len - 1);
	memset(ring_memory(ring, span.region, span.offset), 0, len);
	return span;
}

struct sluice_span ring_payload(struct ring *ring, uint64_t tag, size_t len)
{
	struct sluice_span span = ring_space(ring, len);

	write_payload(ring_memory(ring, span.region, span.offset), tag, len);
	return span;
}

void ring_verify(const struct ring *ring, const char *data, uint64_t tag, size_t offset,
		 size_t len)
{
	for (size_t done = 0; done < len; done += PATTERN_MAX) {
		if (memcmp(data + done, payload(tag, offset + done), one_pattern(len - done)))
			FAIL("wrong data in the %zu bytes at %zu of tag %#llx", len, offset,
			     (unsigned long long)tag);
	}
	if (!ring->local)
		count_verified(len);
}

void span_verify(const struct ring *ring, struct sluice_span span, uint64_t tag, size_t offset)
{
	ring_verify(ring, span_memory(ring, span), tag, offset, span.len);
}

bool all_zero(const char *data, size_t len)
{
	return !len || (!*data && !memcmp(data, data + 1, len - 1));
}

uint64_t ring_push(struct ring *ring, struct sluice_sqe sqe)
{
	uint32_t tail = ring->state->sq_tail;

	if (tail - ACQUIRE(ring->state->sq_head) == ring->args.sq_entries)
		OK(ring_enter(ring, 0, 0));
	CHECK(tail - ACQUIRE(ring->state->sq_head) < ring->args.sq_entries);
	sqe.cookie = COOKIE_BASE + ++ring->serial;
	ring->sqes[tail % ring->args.sq_entries] = sqe;
	RELEASE(ring->state->sq_tail, tail + 1);
	return sqe.cookie;
}

uint64_t ring_send_span(struct ring *ring, const struct end *end, uint64_t tag,
			struct sluice_span span, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_SEND, .flags = flags, .socket = end->id,
		    .peer = end->peer, .tag = end->stream ? 0 : tag, .span = span);
}

uint64_t ring_send(struct ring *ring, const struct end *end, uint64_t tag, size_t len, int flags)
{
	return ring_send_span(ring, end, tag, ring_payload(ring, tag, len), flags);
}

uint64_t ring_recv_span(struct ring *ring, const struct end *end, struct sluice_span span,
			int flags)
{
	if (end->stream && span.len)
		flags |= SLUICE_SQE_WAITALL;
	return PUSH(ring, .op = SLUICE_OP_RECV, .flags = flags, .socket = end->id, .span = span);
}

uint64_t ring_recv(struct ring *ring, const struct end *end, size_t len, int flags)
{
	return ring_recv_span(ring, end, len ? ring_space(ring, len) : NO_SPAN, flags);
}

uint64_t ring_flush(struct ring *ring, const struct end *end, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_FLUSH, .flags = flags, .socket = end->id,
		    .peer = end->peer);
}

uint64_t ring_cancel(struct ring *ring, const struct end *end, uint64_t cookie, uint64_t mask)
{
	return PUSH(ring, .op = SLUICE_OP_CANCEL, .socket = end->id, .tag = cookie, .mask = mask);
}

void ring_submit(const struct ring *ring)
{
	if (ACQUIRE(ring->state->sq_head) != ACQUIRE(ring->state->sq_tail))
		OK(ring_enter(ring, 0, 0));
}

uint64_t ring_jam(struct ring *ring, const struct end *end)
{
	uint64_t first = ring_send(ring, end, 1, JAM_SIZE, 0);

	for (int tag = 2; tag <= JAM_MESSAGES; tag++)
		ring_send(ring, end, tag, JAM_SIZE, 0);
	return first;
}

void ring_unjam(struct ring *ring, const struct end *end)
{
	struct sluice_span span = ring_space(ring, JAM_SIZE);

	/* Or a narrow stream would take a round trip for every few pages. */
	set_int(end->fd, SOL_SOCKET, SO_RCVBUF, 128 * KIB);
	for (int tag = 1; tag <= JAM_MESSAGES; tag++)
		RECEIVED(ring, ring_recv_span(ring, end, span, 0), end, tag, JAM_SIZE);
}

uint32_t ring_ready(const struct ring *ring)
{
	return ACQUIRE(ring->state->cq_tail) - ring->state->cq_head;
}

bool ring_stalled(const struct ring *ring)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	return ACQUIRE(ring->state->flags) & SLUICE_RING_STALLED;
}

bool ring_take(struct ring *ring, struct sluice_cqe *cqe)
{
	uint32_t head = ring->state->cq_head, ready = ring_ready(ring);

	if (!ready)
		return false;
	CHECK(ready <= ring->args.cq_entries);
	*cqe = ring->cqes[head % ring->args.cq_entries];
	RELEASE(ring->state->cq_head, head + 1);
	EQUAL(cqe->reserved, 0);
	return true;
}

void ring_give(struct ring *ring, uint32_t buffer)
{
	uint32_t tail = ring->state->fill_tail;

	ring->fill[tail % ring->args.fill_entries] = buffer;
	RELEASE(ring->state->fill_tail, tail + 1);
}

void ring_resume(const struct ring *ring)
{
	if (ring_stalled(ring))
		OK(ring_enter(ring, 0, 0));
}

static void put_aside(struct ring *ring, struct sluice_cqe cqe)
{
	CHECK(ring->early < COUNT(ring->aside));
	ring->aside[ring->early++] = cqe;
}

static struct sluice_cqe *find_aside(struct ring *ring, uint64_t cookie)
{
	for (int i = 0; i < ring->early; i++) {
		if (ring->aside[i].cookie == cookie)
			return &ring->aside[i];
	}
	return NULL;
}

bool ring_done(struct ring *ring, uint64_t cookie)
{
	ring_submit(ring);
	while (ring_ready(ring))
		put_aside(ring, NEXT(ring));
	return find_aside(ring, cookie);
}

void ring_consume(struct ring *ring, const struct sluice_cqe *cqe, uint64_t tag, size_t offset)
{
	EQUAL(cqe->op, SLUICE_OP_RECV);
	CHECK(cqe->result >= 0 && !(cqe->flags & SLUICE_CQE_END));
	if (cqe->result)
		ring_verify(ring, ring_memory(ring, cqe->region, cqe->offset), tag, offset,
			    cqe->result);
	if (!(cqe->flags & SLUICE_CQE_BUFFER))
		return;
	EQUAL(cqe->region, SLUICE_REGION_RECV_POOL);
	BETWEEN(cqe->buffer, 0, ring->args.recv_buffers - 1L);
	BETWEEN(cqe->result, 0, ring->args.recv_buffer_size);
	ring_give(ring, cqe->buffer);
	ring_resume(ring);
}

/* Sleeps in poll, since entering would hide a stall that the kernel has failed to flag. */
struct sluice_cqe ring_next_at(const char *file, int line, struct ring *ring)
{
	struct pollfd readable = { .fd = ring->fd, .events = POLLIN };
	struct sluice_cqe cqe;

	ring_submit(ring);
	if (!ring_ready(ring) && poll(&readable, 1, RING_WAIT_MS) != 1)
		fail_at(file, line, "no completion came; the flags are %#x", ring->state->flags);
	if (!ring_take(ring, &cqe))
		fail_at(file, line, "poll gave %#x for an empty queue", readable.revents);
	ring_resume(ring);
	return cqe;
}

struct sluice_cqe ring_await_at(const char *file, int line, struct ring *ring, uint64_t cookie)
{
	struct sluice_cqe *found, cqe;

	ring_submit(ring);
	while (!(found = find_aside(ring, cookie)))
		put_aside(ring, ring_next_at(file, line, ring));
	cqe = *found;
	ring->early--;
	memmove(found, found + 1, (ring->aside + ring->early - found) * sizeof(cqe));
	return cqe;
}

struct sluice_cqe ring_ends_at(const char *file, int line, struct ring *ring, uint64_t cookie,
			       long result, int flags)
{
	struct sluice_cqe cqe = ring_await_at(file, line, ring, cookie);

	check_range(file, line, "the result", cqe.result, result, result);
	check_range(file, line, "the flags", cqe.flags, flags, flags);
	return cqe;
}

struct sluice_cqe ring_received_at(const char *file, int line, struct ring *ring, uint64_t cookie,
				   const struct end *end, uint64_t tag, long len)
{
	struct sluice_cqe cqe = ring_await_at(file, line, ring, cookie);
	long wanted = end->stream ? 0 : tag;

	check_range(file, line, "the result", cqe.result, len, len);
	check_range(file, line, "the tag", cqe.tag, wanted, wanted);
	check_range(file, line, "the socket", cqe.socket, end->id, end->id);
	check_range(file, line, "the peer", cqe.peer, end->peer, end->peer);
	ring_consume(ring, &cqe, tag, 0);
	return cqe;
}

struct sluice_cqe ring_report_at(const char *file, int line, struct ring *ring,
				 const struct end *end, int op, long result)
{
	struct sluice_cqe cqe = ring_await_at(file, line, ring, end->cookie);

	check_range(file, line, "the report", cqe.op, op, op);
	check_range(file, line, "the result", cqe.result, result, result);
	check_range(file, line, "the socket", cqe.socket, end->id, end->id);
	return cqe;
}

void ring_nothing_at(const char *file, int line, struct ring *ring)
{
	struct sluice_cqe cqe = ring->aside[0];

	check_ok(file, line, "SLUICE_IOC_ENTER", ring_enter(ring, 0, 0));
	if (ring->early || ring_take(ring, &cqe))
		fail_at(file, line, "a stray completion: op %u, cookie %#llx, result %lld", cqe.op,
			cqe.cookie, cqe.result);
}

void ring_settle(struct ring *ring, const struct end *end)
{
	GIVES(ring, ring_flush(ring, end, 0), 0);
	meet();
}

void ring_round_trip(struct ring *ring, const struct end *out, const struct end *in)
{
	uint64_t sent = ring_send(ring, out, 1003, 3000, 0);

	RECEIVED(ring, ring_recv(ring, in, 3000, 0), in, 1003, 3000);
	GIVES(ring, sent, 3000);
}

int ring_try_grant(const struct ring *ring, const struct end *end, struct sluice_span span,
		   uint32_t rights, struct sluice_token *token)
{
	struct sluice_grant_args args = {
		.socket = end->id,
		.rights = rights,
		.peer = end->peer,
		.span = span,
	};
	int result = ioctl(ring->fd, SLUICE_IOC_GRANT, &args);

	if (token)
		*token = args.token;
	return result;
}

static bool has_reached(const struct end *end)
{
	struct sluice_peer peer;

	OK(peer_ioctl(end->fd, SLUICE_IOC_GET_PEER, NULL, end->peer, &peer));
	return peer.state == SLUICE_PEER_UP || peer.state == SLUICE_PEER_IDLE;
}

struct sluice_token ring_grant(const struct ring *ring, const struct end *end,
			       struct sluice_span span, uint32_t rights)
{
	struct sluice_token token;

	if (end->peer)
		EVENTUALLY(has_reached(end));
	OK(ring_try_grant(ring, end, span, rights, &token));
	return token;
}

int ring_try_grant_open(const struct ring *ring, struct sluice_span span, uint32_t rights,
			uint64_t base, uint64_t *key)
{
	struct sluice_open_grant_args args = { .rights = rights, .span = span, .base = base };
	int result = ioctl(ring->fd, SLUICE_IOC_GRANT_OPEN, &args);

	*key = args.key;
	return result;
}

int ring_revoke_open(const struct ring *ring, uint64_t key)
{
	return ioctl(ring->fd, SLUICE_IOC_REVOKE_OPEN, &(struct sluice_revoke_args){ key });
}

struct sluice_token key_token(uint64_t key)
{
	struct sluice_token token = {};

	key = htole64(key);
	memcpy(&token, &key, sizeof(key));
	return token;
}

struct sluice_token ring_trade(const struct ring *ring, struct sluice_token token)
{
	long words[sizeof(token) / sizeof(long)];

	if (ring->local)
		return token;
	memcpy(words, &token, sizeof(token));
	for (int i = 0; i < COUNT(words); i++)
		words[i] = exchange(words[i]);
	memcpy(&token, words, sizeof(token));
	return token;
}

struct sluice_token ring_share(const struct ring *ring, const struct end *end,
			       struct sluice_span span, uint32_t rights)
{
	return ring_trade(ring, ring_grant(ring, end, span, rights));
}

uint64_t ring_read(struct ring *ring, const struct end *end, struct sluice_span span,
		   struct sluice_token token, uint64_t offset, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_READ, .flags = flags, .socket = end->id,
		    .peer = end->peer, .span = span, .token = token, .remote_offset = offset);
}

uint64_t ring_write(struct ring *ring, const struct end *end, struct sluice_span span,
		    struct sluice_token token, uint64_t offset, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_WRITE, .flags = flags, .socket = end->id,
		    .peer = end->peer, .span = span, .token = token, .remote_offset = offset);
}

uint64_t ring_write_notify(struct ring *ring, const struct end *end, struct sluice_span span,
			   struct sluice_token token, uint64_t offset, uint64_t tag)
{
	return PUSH(ring, .op = SLUICE_OP_WRITE, .flags = SLUICE_SQE_NOTIFY, .socket = end->id,
		    .peer = end->peer, .span = span, .token = token, .remote_offset = offset,
		    .tag = tag);
}

uint64_t ring_add(struct ring *ring, const struct end *end, struct sluice_token token,
		  uint64_t offset, uint64_t operand, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_FETCH_ADD, .flags = flags, .socket = end->id,
		    .peer = end->peer, .token = token, .remote_offset = offset, .operand = operand);
}

uint64_t ring_swap(struct ring *ring, const struct end *end, struct sluice_token token,
		   uint64_t offset, uint64_t compare, uint64_t operand, int flags)
{
	return PUSH(ring, .op = SLUICE_OP_COMPARE_SWAP, .flags = flags, .socket = end->id,
		    .peer = end->peer, .token = token, .remote_offset = offset, .compare = compare,
		    .operand = operand);
}

uint64_t ring_revoke(struct ring *ring, const struct end *end, struct sluice_token token)
{
	return PUSH(ring, .op = SLUICE_OP_REVOKE, .socket = end->id, .token = token);
}

void ring_denied_at(const char *file, int line, struct ring *ring, const struct end *end,
		    struct sluice_token token, uint64_t offset, int error)
{
	struct sluice_span to = ring_space(ring, 8);
	uint64_t first = ring_read(ring, end, to, token, offset, 0);

	ring_write(ring, end, ring_payload(ring, 99, 8), token, offset, SLUICE_SQE_QUIET);
	ring_add(ring, end, token, offset, 1, 0);
	ring_swap(ring, end, token, offset, 0, 1, SLUICE_SQE_QUIET);
	for (int i = 0; i < 4; i++)
		ring_ends_at(file, line, ring, first + i, -error, 0);
	if (!all_zero(span_memory(ring, to), to.len))
		fail_at(file, line, "a READ that failed has brought data");
}

/* Proves that @child, which stops itself, did not run between two meetings. */
void join_stopped_child(pid_t child)
{
	int status;

	OK(waitpid(child, &status, WUNTRACED));
	CHECK(WIFSTOPPED(status));
	meet();
	meet();
	EQUAL(waitpid(child, &status, WCONTINUED | WNOHANG), 0);
	OK(kill(child, SIGCONT));
	join_child(child);
}
