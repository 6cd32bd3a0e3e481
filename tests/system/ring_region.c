// SPDX-License-Identifier: GPL-2.0-only
/* Regions: what memory they take, what they cost, and what may happen to their mapping. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "rings.h"

#define WRITE		SLUICE_ACCESS_WRITE
#define HUGE_PAGE	(2 * MIB)
#define HUGE_PAGES	"/proc/sys/vm/nr_hugepages"
#define MEMLOCK		(8 * MIB)

static void unregister(const struct ring *ring, struct sluice_span span)
{
	OK(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region));
}

/* Both guests call it. Sends from the middle of the memory, and then receives there. */
static void use_memory(struct ring *ring, const struct end *end, char *start, long size, long len)
{
	struct sluice_span all = ring_register(ring, start, size, WRITE);
	struct sluice_span span = span_part(all, (size - len) / 2, len);
	uint64_t received = ring_recv(ring, end, len, 0), sent;

	write_payload(start + span.offset, 1, len);
	GIVES(ring, ring_send_span(ring, end, 1, span, 0), len);
	RECEIVED(ring, received, end, 1, len);
	sent = ring_send(ring, end, 2, len, 0);
	RECEIVED(ring, ring_recv_span(ring, end, span, 0), end, 2, len);
	GIVES(ring, sent, len);
	unregister(ring, all);
}

TEST(ring_region_errors, ANY_FABRIC)
{
	struct ring *ring = ring_new(), *other = ring_open((struct sluice_ring_args){
		.sq_entries = 1,
	});
	struct end end = ring_attach(ring, endpoint(OWN_IP, 0), 0);
	struct end stranger = ring_attach(other, endpoint(OWN_IP, 0), 0);
	char *pages = map_pages(5 * PAGE, MAP_PRIVATE);
	struct sluice_region_args typed = { .address = (uintptr_t)pages, .len = 1, .type = 99 };
	struct sluice_span span;
	uint64_t waiting;

	OK(mprotect(pages + PAGE, PAGE, PROT_READ));
	OK(mprotect(pages + 2 * PAGE, PAGE, PROT_NONE));
	OK(munmap(pages + 4 * PAGE, PAGE));
	FAILS(ring_try_register(ring, pages, 0, 0), EINVAL);
	FAILS(ring_try_register(ring, pages, 1, 1U << 31), EINVAL);
	FAILS(ioctl(ring->fd, SLUICE_IOC_REGISTER, &typed), EINVAL);
	EQUAL(ring_try_register(ring, pages, SIZE_MAX, 0), -1);
	FAILS(ring_try_register(ring, NULL, 1, 0), EFAULT);
	FAILS(ring_try_register(ring, pages, PAGE + 1, WRITE), EFAULT);
	FAILS(ring_try_register(ring, pages, 2 * PAGE + 1, 0), EFAULT);
	FAILS(ring_try_register(ring, pages + 3 * PAGE, PAGE + 1, 0), EFAULT);
	unregister(ring, ring_register(ring, pages, 2 * PAGE, 0));
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, UNKNOWN_ID), ENOENT);
	EQUAL(ring_drop(ring, SLUICE_IOC_UNREGISTER, SLUICE_REGION_RECV_POOL), -1);
	EQUAL(ring_drop(ring, SLUICE_IOC_UNREGISTER, SLUICE_REGION_SEND_POOL), -1);

	/* It is as long as was asked, whatever is pinned, and only its own ring's. */
	span = ring_register(ring, pages + 100, 100, WRITE);
	GIVES(ring, ring_recv_span(ring, &end, span_part(span, 0, 101), 0), -EFAULT);
	GIVES(other, ring_recv_span(other, &stranger, span, 0), -EFAULT);
	FAILS(ring_drop(other, SLUICE_IOC_UNREGISTER, span.region), ENOENT);

	/* An operation uses it even while it waits in a chain. */
	waiting = ring_recv(ring, &end, 10, 0);
	ring_recv_span(ring, &end, span, SLUICE_SQE_AFTER);
	ring_submit(ring);
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region), EBUSY);
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, ring->arena.region), EBUSY);
	GIVES(ring, ring_cancel(ring, &end, waiting, EXACTLY), 1);
	GIVES(ring, waiting, -ECANCELED);
	GIVES(ring, waiting + 1, -ECANCELED);
	unregister(ring, span);
	unregister(ring, ring->arena);
	FAILS(ring_drop(ring, SLUICE_IOC_UNREGISTER, span.region), ENOENT);
	GIVES(ring, ring_recv_span(ring, &end, span, 0), -EFAULT);
}

/* Both guests have the same bytes in the file. */
static void send_file(struct ring *ring, const struct end *end, int fd, int flags, long len)
{
	char *file = mmap(NULL, len, PROT_READ, flags, fd, 0), *copy = malloc(len);
	long lent = counter("bytes_lent");
	struct sluice_span span;
	uint64_t sent;

	CHECK(file != MAP_FAILED && copy);
	FAILS(ring_try_register(ring, file, len, WRITE), EFAULT);
	span = ring_register(ring, file, len, 0);
	sent = ring_send_span(ring, end, 0, span, 0);
	ring_submit(ring);
	EQUAL(recv(end->fd, copy, len, MSG_WAITALL), len);
	GIVES(ring, sent, len);
	EQUAL(counter("bytes_lent") - lent, len);
	CHECK(!memcmp(copy, file, len));
	count_verified(len);
	unregister(ring, span);
	free(copy);
}

TEST(ring_region_kinds_of_memory, SLUICE_ONLY)
{
	enum { LEN = 20000 };
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, STREAM, 0);
	int shared = OK(memfd_create("region", 0));
	char path[] = "/var/tmp/sluice-XXXXXX", stack[LEN] = "", *memory;
	int file = OK(mkstemp(path));

	OK(ftruncate(shared, LEN));
	memory = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
	CHECK(memory != MAP_FAILED);
	use_memory(ring, &end, memory, LEN, LEN);
	use_memory(ring, &end, map_pages(LEN, MAP_SHARED), LEN, LEN);
	use_memory(ring, &end, map_pages(LEN + PAGE, MAP_PRIVATE) + PAGE - 1, LEN, LEN);
	use_memory(ring, &end, stack, LEN, LEN);

	EQUAL(write(file, pattern(0), LEN), LEN);
	file = OK(open(path, O_RDONLY));
	OK(unlink(path));
	send_file(ring, &end, file, MAP_SHARED, LEN);
	/* A guest's new files are in tmpfs, and this one is not. */
	send_file(ring, &end, OK(open("/proc/self/exe", O_RDONLY)), MAP_PRIVATE, LEN);
}

/* Of the guests' file systems only ramfs is writable, and wants to hear of writes. */
TEST(ring_region_of_a_writable_file, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	char *shared, *private;
	int file;

	OK(unshare(CLONE_NEWNS));
	OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("ramfs", "/var/tmp", "ramfs", 0, NULL));
	file = OK(open("/var/tmp/file", O_RDWR | O_CREAT, 0600));
	OK(ftruncate(file, PAGE));
	shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	private = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
	CHECK(shared != MAP_FAILED && private != MAP_FAILED);

	FAILS(ring_try_register(ring, shared, PAGE, WRITE), EFAULT);
	OK(ring_try_register(ring, shared, PAGE, 0));
	OK(ring_try_register(ring, private, PAGE, WRITE));
}

TEST(ring_region_of_huge_pages, DEBIAN_KERNEL)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	char *memory = map_pages(3 * HUGE_PAGE, MAP_PRIVATE);

	/* Each transfer crosses from one huge page to the next. */
	memory += -(uintptr_t)memory % HUGE_PAGE;
	OK(madvise(memory, 2 * HUGE_PAGE, MADV_HUGEPAGE));
	use_memory(ring, &end, memory + 1, 2 * HUGE_PAGE - 1, 200001);

	if (!access(HUGE_PAGES, W_OK)) {
		undo("echo %ld > " HUGE_PAGES, read_number(HUGE_PAGES));
		write_text(HUGE_PAGES, "2");
	}
	memory = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	if (exchange(memory == MAP_FAILED) || memory == MAP_FAILED) {
		note("no hugetlb pages, so only transparent ones were tried");
		return;
	}
	use_memory(ring, &end, memory + 1, 2 * HUGE_PAGE - 1, 200001);
}

static void over_limit(const struct ring *ring, char *start, long len, long pinned)
{
	struct sluice_region_args args = { .address = (uintptr_t)start, .len = len };

	FAILS(ioctl(ring->fd, SLUICE_IOC_REGISTER, &args), EDQUOT);
	EQUAL(args.limit, MEMLOCK);
	EQUAL(args.pinned, pinned);
}

/* NVIDIA/nccl-tests#206 */
TEST(ring_region_memlock_limit, ANY_FABRIC)
{
	const struct sluice_ring_args small = { .sq_entries = 1 };
	struct rlimit limit = { 0, MEMLOCK };
	const long rest = MEMLOCK - ARENA_SIZE;
	char *memory = map_small_pages(MEMLOCK + PAGE);
	struct ring *ring = ring_open(small), *second;
	struct sluice_span span;
	struct end end;
	pid_t child;

	/* Root has CAP_IPC_LOCK. */
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	ring_register(ring, memory, PAGE, WRITE);
	ring_close(ring);
	limit.rlim_cur = MEMLOCK;
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
	become(NOBODY);

	ring = ring_new();
	second = ring_open(small);
	end = ring_pair(ring, CONNECTED, 0);
	over_limit(ring, memory, MEMLOCK + 1, ARENA_SIZE);
	over_limit(second, memory + 1, rest, ARENA_SIZE);
	span = ring_register(second, memory + PAGE - 1, 2, WRITE);
	over_limit(ring, memory, rest, ARENA_SIZE + 2 * PAGE);
	unregister(second, span);
	child = OK(fork());
	if (!child) {
		over_limit(ring_open(small), memory, rest + 1, ARENA_SIZE);
		_exit(0);
	}
	join_child(child);

	/* A failure leaves nothing charged, so the rest still fits exactly. */
	FAILS(ring_try_register(ring, NULL, PAGE, 0), EFAULT);
	ring_register(second, memory, rest, WRITE);
	over_limit(ring, memory + rest, 1, MEMLOCK);
	ring_round_trip(ring, &end, &end);
	ring_close(second);
	EVENTUALLY(ring_try_register(ring, memory + rest, 1, 0) >= 0);
}

/* ofi-cray/libfabric-cray#1350 */
TEST(ring_region_is_the_pages_it_had, SLUICE_ONLY)
{
	enum { LEN = 3 * PAGE };
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	char *memory = map_pages(LEN, MAP_PRIVATE);
	struct sluice_span old = ring_register(ring, memory, LEN, WRITE), fresh;
	uint64_t received = ring_recv_span(ring, &end, old, 0);

	/* The receive is under way when its memory goes. */
	ring_submit(ring);
	OK(munmap(memory, LEN));
	CHECK(mmap(memory, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == memory);
	write_payload(memory, 2, LEN);
	fresh = ring_register(ring, memory, LEN, 0);
	CHECK(fresh.region != old.region);
	meet();
	SEND(end.fd, NULL, 1, LEN);
	EQUAL(GIVES(ring, received, LEN).tag, 1);

	ring_send_span(ring, &end, 2, fresh, SLUICE_SQE_QUIET);
	ring_send_span(ring, &end, 1, old, SLUICE_SQE_QUIET);
	ring_submit(ring);
	OK(munmap(memory, LEN));
	RECV(end.fd, 2, LEN);
	RECV(end.fd, 1, LEN);
	ring_settle(ring, &end);
	NOTHING(ring);
}

/* linux-rdma/rdma-core#1222 */
TEST(ring_region_across_fork, ANY_FABRIC)
{
	enum { HALF = PAGE / 2 };
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	char *page = map_pages(PAGE, MAP_PRIVATE), *source = map_pages(PAGE, MAP_PRIVATE), byte;
	struct sluice_span readable;
	uint64_t received, sent;
	int go[2];
	pid_t child;

	write_payload(page, 5, PAGE);
	write_payload(source, 6, PAGE);
	readable = ring_register(ring, source, PAGE, 0);
	received = ring_recv_span(ring, &end, ring_register(ring, page, HALF, WRITE), 0);
	ring_submit(ring);
	OK(pipe(go));
	child = OK(fork());
	if (!child) {
		close(go[1]);
		EQUAL(read(go[0], &byte, 1), 1);
		CHECK(!memcmp(page, payload(5, 0), PAGE) && !memcmp(source, payload(6, 0), PAGE));
		memset(page, 0, PAGE);
		memset(source, 0, PAGE);
		_exit(0);
	}
	/* If the child shared the pages, these writes would part them from the regions. */
	page[PAGE - 1] = 1;
	write_payload(source, 2, PAGE);
	meet();
	SEND(end.fd, NULL, 1, HALF);
	RECEIVED(ring, received, &end, 1, HALF);
	EQUAL(write(go[1], "", 1), 1);
	join_child(child);

	CHECK(!memcmp(page, payload(1, 0), HALF));
	CHECK(!memcmp(page + HALF, payload(5, HALF), HALF - 1));
	sent = ring_send_span(ring, &end, 2, readable, 0);
	ring_submit(ring);
	RECV(end.fd, 2, PAGE);
	GIVES(ring, sent, PAGE);
}

/* Untouched memory is the zero page, which a pin for reading could keep. */
TEST(ring_region_registered_before_it_is_written, ANY_FABRIC)
{
	char *fresh = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span span = ring_register(ring, fresh, PAGE, 0);
	uint64_t sent;

	write_payload(fresh, 1, PAGE);
	sent = ring_send_span(ring, &end, 1, span, 0);
	ring_submit(ring);
	RECV(end.fd, 1, PAGE);
	GIVES(ring, sent, PAGE);
}
