// SPDX-License-Identifier: GPL-2.0-only
/* libsluice, and the examples that use rings. */
#include <linux/capability.h>
#include <pthread.h>
#include <sluice.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "messages.h"

#define EXAMPLE_PORT	5000
#define PORT		"5000"
#define PATIENCE_USECS	20000000
/* Too long to be copied. */
#define BUFFER		(4 * KIB)

/* The library's failures are negative errnos. */
#define DONE(call)	({ long _r = (call); errno = -_r; check_ok(__FILE__, __LINE__, #call, _r); })

static struct sluice_ring *open_ring(struct sluice_ring_params params)
{
	struct sluice_ring *ring;

	DONE(sluice_ring_open(&ring, &params, sizeof(params)));
	return ring;
}

static struct sluice_cqe take(struct sluice_ring *ring)
{
	struct sluice_cqe cqe;

	CHECK(DONE(sluice_ring_wait(ring, 1, 20, PATIENCE_USECS)) >= 1);
	cqe = *sluice_cqe_peek(ring, 0);
	DONE(sluice_cqe_consume(ring, 1));
	return cqe;
}

static void expect(struct sluice_ring *ring, __u64 cookie, long result)
{
	struct sluice_cqe cqe = take(ring);

	EQUAL(cqe.cookie, cookie);
	EQUAL(cqe.result, result);
}

static void limit_memlock(long bytes)
{
	struct rlimit limit = { bytes, bytes };

	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
}

TEST(ring_library_parameters, ANY_FABRIC | ANY_HOST)
{
	struct {
		struct sluice_ring_params known;
		__u32 later;
	} newer = { .known.sq_entries = 3, .later = 1 };
	struct sluice_ring *ring;

	EQUAL(sluice_ring_open(&ring, &newer.known, sizeof(newer)), -E2BIG);
	CHECK(!ring);
	EQUAL(sluice_ring_open(&ring, &newer.known, sizeof(__u32)), -EINVAL);
	newer.later = 0;
	newer.known.send_buffers = 1;
	EQUAL(sluice_ring_open(&ring, &newer.known, sizeof(newer)), -EINVAL);
	newer.known.send_buffers = 0;
	DONE(sluice_ring_open(&ring, &newer.known, sizeof(newer)));

	EQUAL(sluice_sqe_available(ring), 4);
	for (int i = 0; i < 4; i++)
		CHECK(sluice_sqe_get(ring));
	CHECK(!sluice_sqe_get(ring));
	EQUAL(sluice_ring_submit(ring), 4);
	EQUAL(sluice_sqe_available(ring), 4);
	EQUAL(sluice_ring_wait(ring, 9, 0, 0), -EINVAL);
	EQUAL(sluice_ring_wait(ring, 4, 0, PATIENCE_USECS), 4);
	EQUAL(sluice_cqe_peek(ring, 3)->result, -EINVAL);
	CHECK(!sluice_cqe_peek(ring, 4));
	EQUAL(sluice_cqe_consume(ring, 5), -EINVAL);
	DONE(sluice_cqe_consume(ring, 4));
	EQUAL(sluice_recvbuf_return(ring, 0), -EINVAL);
	EQUAL(sluice_sendbuf_release(ring, 0), -EINVAL);
	sluice_ring_close(ring);
}

TEST(ring_library_waiting, ANY_FABRIC)
{
	int fd = pair(), socket;
	struct sluice_ring *ring;
	struct sluice_cqe cqe;
	long start;

	if (client) {
		meet();
		send_pattern(fd, 0, 1);
		return;
	}
	ring = open_ring((struct sluice_ring_params){
		.sq_entries = 2, .recv_buffers = 1, .recv_buffer_size = BUFFER });
	socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	sluice_prep_recv(sluice_sqe_get(ring), socket, sluice_no_span(), SLUICE_SQE_POOL, 1);
	EQUAL(sluice_ring_submit(ring), 1);

	/* Spinning counts towards the timeout, and does not outlast it. */
	start = now_ms();
	EQUAL(sluice_ring_wait(ring, 1, 0, 0), -ETIME);
	EQUAL(sluice_ring_wait(ring, 1, 10000, 30000), -ETIME);
	EQUAL(sluice_ring_wait(ring, 1, PATIENCE_USECS, 30000), -ETIME);
	BETWEEN(now_ms() - start, 59, 5000);
	CHECK(!sluice_cqe_peek(ring, 0));
	meet();
	CHECK(await_events(sluice_ring_fd(ring), POLLIN) & POLLIN);
	cqe = take(ring);
	EQUAL(cqe.result, 1);
	verify(sluice_span_data(ring, sluice_cqe_span(&cqe)), 0, 1);
	DONE(sluice_recvbuf_return(ring, cqe.buffer));

	sluice_prep_recv(sluice_sqe_get(ring), socket, sluice_no_span(), SLUICE_SQE_POOL, 2);
	sluice_prep_cancel(sluice_sqe_get(ring), socket, 2, ~0ULL, SLUICE_SQE_QUIET, 3);
	EQUAL(sluice_ring_submit(ring), 2);
	expect(ring, 2, -ECANCELED);
	DONE(sluice_socket_detach(ring, socket));
	EQUAL(sluice_socket_detach(ring, socket), -ENOENT);
	sluice_ring_close(ring);
}

TEST(ring_library_submits_and_waits, ANY_FABRIC | ANY_HOST)
{
	int fd = pair(), socket;
	struct sluice_ring *ring;

	if (client) {
		meet();
		send_pattern(fd, 0, 1);
		return;
	}
	ring = open_ring((struct sluice_ring_params){
		.sq_entries = 2, .recv_buffers = 1, .recv_buffer_size = BUFFER });
	socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	sluice_prep_recv(sluice_sqe_get(ring), socket, sluice_no_span(), SLUICE_SQE_POOL, 1);
	EQUAL(sluice_ring_submit_and_wait(ring, 1000, 0, 0), -EINVAL);
	EQUAL(sluice_sqe_available(ring), 1);
	EQUAL(sluice_ring_submit_and_wait(ring, 1, 0, 10000), -ETIME);
	EQUAL(sluice_sqe_available(ring), 2);
	EQUAL(sluice_ring_submit_and_wait(ring, 1, 0, 0), -ETIME);

	sluice_prep_flush(sluice_sqe_get(ring), socket, SLUICE_SQE_QUIET, 2);
	interrupt_every(50);
	EQUAL(sluice_ring_submit_and_wait(ring, 1, 0, SLUICE_WAIT_FOREVER), -EINTR);
	interrupt_every(0);
	EQUAL(sluice_sqe_available(ring), 2);

	meet();
	sluice_prep_flush(sluice_sqe_get(ring), socket, 0, 3);
	EQUAL(sluice_ring_submit_and_wait(ring, 2, 0, PATIENCE_USECS), 2);
	EQUAL(sluice_cqe_peek(ring, 0)->cookie + sluice_cqe_peek(ring, 1)->cookie, 1 + 3);
	EQUAL(sluice_cqe_peek(ring, 0)->result + sluice_cqe_peek(ring, 1)->result, 1);
	sluice_ring_close(ring);
}

/* A chain sends the first buffer twice, and then the other two as a gather list. */
TEST(ring_library_leases, ANY_FABRIC | ANY_HOST)
{
	struct sluice_span spans[3];
	int fd = pair(), socket;
	struct sluice_ring *ring;
	__u32 buffers[3], more[4];

	if (server) {
		recv_pattern(fd, 0, BUFFER);
		recv_pattern(fd, 0, 3 * BUFFER);
		return;
	}
	ring = open_ring((struct sluice_ring_params){
		.sq_entries = 4, .send_buffers = 4, .send_buffer_size = BUFFER });
	socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	DONE(sluice_sendbuf_lease(ring, buffers, 3));
	EQUAL(sluice_sendbuf_lease(ring, more, 2), -ENOBUFS);
	EQUAL(sluice_sendbuf_available(ring), 1);
	for (int i = 0; i < 3; i++) {
		spans[i] = sluice_sendbuf_span(ring, buffers[i], BUFFER);
		memcpy(sluice_span_data(ring, spans[i]), pattern(i * BUFFER), BUFFER);
	}

	sluice_prep_send(sluice_sqe_get(ring), socket, spans[0], SLUICE_SQE_QUIET, 1);
	sluice_prep_send(sluice_sqe_get(ring), socket, spans[0], SLUICE_SQE_AFTER, 2);
	sluice_prep_send(sluice_sqe_get(ring), socket, sluice_gather_span(spans + 1, 2),
			 SLUICE_SQE_AFTER | SLUICE_SQE_GATHER, 3);
	sluice_prep_flush(sluice_sqe_get(ring), socket, SLUICE_SQE_AFTER, 4);
	EQUAL(sluice_ring_submit(ring), 4);
	expect(ring, 2, BUFFER);
	expect(ring, 3, 2 * BUFFER);
	expect(ring, 4, 0);

	spans[0] = sluice_sendbuf_span(ring, buffers[0], BUFFER + 1);
	CHECK(!sluice_span_data(ring, spans[0]));
	sluice_prep_send(sluice_sqe_get(ring), socket, spans[0], 0, 5);
	EQUAL(sluice_ring_submit(ring), 1);
	expect(ring, 5, -EFAULT);

	for (int i = 0; i < 3; i++)
		DONE(sluice_sendbuf_release(ring, buffers[i]));
	EQUAL(sluice_sendbuf_release(ring, buffers[0]), -EINVAL);
	DONE(sluice_sendbuf_lease(ring, more, 4));
	EQUAL(1 << more[0] | 1 << more[1] | 1 << more[2] | 1 << more[3], 0xf);
	EQUAL(sluice_sendbuf_available(ring), 0);
	sluice_ring_close(ring);
}

static long stall_buffers(void)
{
	return scaled(32, 500, 20000);
}

static void *release_sent(void *ring)
{
	for (long i = 0; i < stall_buffers(); i++) {
		struct sluice_cqe cqe = take(ring);

		EQUAL(cqe.result, BUFFER);
		DONE(sluice_sendbuf_release(ring, cqe.cookie));
	}
	return NULL;
}

/* One thread leases and submits, and another takes completions and releases. */
static void send_leased(int fd)
{
	struct sluice_ring *ring = open_ring((struct sluice_ring_params){
		.sq_entries = 1, .send_buffers = 64, .send_buffer_size = BUFFER });
	int socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	pthread_t thread;

	EQUAL(pthread_create(&thread, NULL, release_sent, ring), 0);
	for (long i = 0; i < stall_buffers(); i++) {
		struct sluice_span span;
		__u32 buffer;

		EVENTUALLY(!sluice_sendbuf_lease(ring, &buffer, 1));
		span = sluice_sendbuf_span(ring, buffer, BUFFER);
		memcpy(sluice_span_data(ring, span), pattern(i * BUFFER), BUFFER);
		EVENTUALLY(sluice_sqe_available(ring));
		sluice_prep_send(sluice_sqe_get(ring), socket, span, 0, buffer);
		DONE(sluice_ring_submit(ring));
	}
	EQUAL(pthread_join(thread, NULL), 0);
	EQUAL(sluice_sendbuf_available(ring), 64);
	sluice_ring_close(ring);
}

/* It never sleeps in the ioctl, which would end a stall that the library had missed. */
static void receive_stalling(int fd, __u32 cq_entries, __u32 recv_buffers)
{
	struct sluice_ring *ring = open_ring((struct sluice_ring_params){
		.sq_entries = 1, .cq_entries = cq_entries,
		.recv_buffers = recv_buffers, .recv_buffer_size = BUFFER });
	int socket = DONE(sluice_socket_attach(ring, fd, 0, 0));

	EVENTUALLY(ioctl_int(fd, FIONREAD) >= 4 * BUFFER);
	sluice_prep_recv(sluice_sqe_get(ring), socket, sluice_no_span(),
			 SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT, 0);
	EQUAL(sluice_ring_submit(ring), 1);
	/* No more than two can come, and a wait for more must not hang. */
	BETWEEN(sluice_ring_wait(ring, cq_entries, 0, PATIENCE_USECS), 1, 2);

	for (long got = 0; got < stall_buffers() * BUFFER;) {
		struct sluice_cqe cqe;

		await_events(sluice_ring_fd(ring), POLLIN);
		cqe = take(ring);
		EQUAL(cqe.flags, SLUICE_CQE_MORE | SLUICE_CQE_BUFFER);
		verify(sluice_span_data(ring, sluice_cqe_span(&cqe)), got, cqe.result);
		got += cqe.result;
		/* Keeping the first buffers leaves it to the consuming to end those stalls. */
		if (recv_buffers == 2 || got > 4 * BUFFER)
			DONE(sluice_recvbuf_return(ring, cqe.buffer));
	}
	sluice_ring_close(ring);
}

/* First the completion queue runs out, and then the receive pool. */
TEST(ring_library_stalls, ANY_FABRIC | ANY_HOST)
{
	for (int pool = 0; pool < 2; pool++) {
		int fd = pair();

		if (client)
			send_leased(fd);
		else
			receive_stalling(fd, pool ? 16 : 2, pool ? 2 : 64);
		meet();
		close(fd);
	}
}

/* A program that takes one message at a time must not resume the ring for each. */
TEST(ring_library_catches_up_in_batches, ANY_FABRIC)
{
	const int buffers = 32, messages = 5 * buffers;
	struct sluice_ring *ring;
	int fd = message_pair();
	struct sluice_cqe cqe;
	long stalls;

	for (int i = 0; client && i < messages; i++)
		send_pattern(fd, i, 8);
	if (client)
		FLUSH(fd);
	meet();
	if (client)
		return;
	stalls = counter("ring_stalls");
	ring = open_ring((struct sluice_ring_params){
		.sq_entries = 1, .cq_entries = 2 * buffers, .recv_buffers = buffers,
		.recv_buffer_size = 8 });
	sluice_prep_recv(sluice_sqe_get(ring), DONE(sluice_socket_attach(ring, fd, 0, 0)),
			 sluice_no_span(), SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT, 0);
	EQUAL(sluice_ring_submit_and_wait(ring, buffers, 0, PATIENCE_USECS), buffers);

	/* A wait for more resumes it at once. */
	DONE(sluice_recvbuf_return(ring, sluice_cqe_peek(ring, 0)->buffer));
	EVENTUALLY(sluice_ring_wait(ring, buffers + 1, 0, PATIENCE_USECS) == buffers + 1);
	DONE(sluice_cqe_consume(ring, 1));
	for (int i = 1; i < messages; i++) {
		cqe = take(ring);
		verify(sluice_span_data(ring, sluice_cqe_span(&cqe)), i, 8);
		DONE(sluice_recvbuf_return(ring, cqe.buffer));
	}
	BETWEEN(counter("ring_stalls") - stalls, 1, messages / 8);
	sluice_ring_close(ring);
}

/* The queue is never empty, and nothing is submitted. */
TEST(ring_library_resumes_though_more_are_left, ANY_FABRIC | ANY_HOST)
{
	const int entries = 128;
	struct sluice_ring *ring = open_ring((struct sluice_ring_params){
		.sq_entries = 2 * entries, .cq_entries = entries });

	/* Invalid ones, which complete at once. */
	for (int i = 0; i < entries + 1; i++)
		CHECK(sluice_sqe_get(ring));
	EQUAL(sluice_ring_submit(ring), entries + 1);
	for (int i = 0; i < entries / 2; i++)
		DONE(sluice_cqe_consume(ring, 1));
	CHECK(sluice_cqe_peek(ring, entries / 2));
	sluice_ring_close(ring);
}

TEST(ring_library_regions, ANY_FABRIC)
{
	char *memory = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	__u32 access = server ? SLUICE_ACCESS_WRITE : 0;
	int fd = pair(), socket, region;
	const long len = 64 * KIB;
	char why[SLUICE_WHY_SIZE];
	struct sluice_ring *ring;
	struct sluice_span span;

	CHECK(memory != MAP_FAILED);
	if (client)
		memcpy(memory, pattern(0), len);
	limit_memlock(96 * KIB);
	become(NOBODY);
	ring = open_ring((struct sluice_ring_params){ .sq_entries = 1 });
	socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	EQUAL(sluice_region_register(ring, NULL, 1, access, why, sizeof(why)), -EFAULT);
	CHECK(strstr(why, strerror(EFAULT)));
	region = DONE(sluice_region_register(ring, memory, len, access, NULL, 0));
	EQUAL(sluice_region_register(ring, memory + len, len, access, NULL, 0), -EDQUOT);
	EQUAL(sluice_region_register(ring, memory + len, len, access, why, sizeof(why)), -EDQUOT);
	if (!strstr(why, "RLIMIT_MEMLOCK (ulimit -l) is 96 KiB, and this user has 64 KiB pinned"))
		FAIL("the message is '%s'", why);

	span = sluice_region_span(region, 0, len);
	if (server)
		sluice_prep_recv(sluice_sqe_get(ring), socket, span, SLUICE_SQE_WAITALL, 1);
	else
		sluice_prep_send(sluice_sqe_get(ring), socket, span, 0, 1);
	EQUAL(sluice_ring_submit(ring), 1);
	expect(ring, 1, len);
	if (server)
		verify(memory, 0, len);
	DONE(sluice_region_unregister(ring, region));
	DONE(sluice_region_register(ring, memory + len, len, access, NULL, 0));
	sluice_ring_close(ring);
}

/* Each guest works on the first two of the other's words, from its own last two. */
TEST(ring_library_grants, ANY_FABRIC | ANY_HOST)
{
	struct sluice_ring *ring = open_ring((struct sluice_ring_params){ .sq_entries = 4 });
	__u64 words[4] = { 1, 2, 40, 0 };
	const __u32 rights = SLUICE_GRANT_READ | SLUICE_GRANT_WRITE | SLUICE_GRANT_ATOMIC;
	int fd = pair(), socket = DONE(sluice_socket_attach(ring, fd, 0, 0));
	int region = DONE(sluice_region_register(ring, words, sizeof(words), SLUICE_ACCESS_WRITE,
						 NULL, 0));
	struct sluice_token own, other;

	EQUAL(sluice_region_grant(ring, socket, 0, sluice_region_span(region, 0, 16), 0, &own),
	      -EINVAL);
	DONE(sluice_region_grant(ring, socket, 0, sluice_region_span(region, 0, 16), rights, &own));
	EQUAL(send(fd, &own, sizeof(own), 0), sizeof(own));
	set_timeout(fd, SO_RCVTIMEO, PATIENCE_USECS / 1000);
	EQUAL(recv(fd, &other, sizeof(other), MSG_WAITALL), sizeof(other));

	sluice_prep_write(sluice_sqe_get(ring), socket, sluice_region_span(region, 16, 8), other, 8,
			  SLUICE_SQE_QUIET, 1);
	sluice_prep_fetch_add(sluice_sqe_get(ring), socket, other, 8, 2,
			      SLUICE_SQE_AFTER | SLUICE_SQE_QUIET, 2);
	sluice_prep_compare_swap(sluice_sqe_get(ring), socket, other, 8, 42, 7,
				 SLUICE_SQE_AFTER | SLUICE_SQE_QUIET, 3);
	sluice_prep_read(sluice_sqe_get(ring), socket, sluice_region_span(region, 24, 8), other, 8,
			 SLUICE_SQE_AFTER, 4);
	EQUAL(sluice_ring_submit(ring), 4);
	expect(ring, 4, 8);
	meet();
	CHECK(words[0] == 1 && words[1] == 7 && words[3] == 7);

	sluice_prep_revoke(sluice_sqe_get(ring), socket, own, 0, 5);
	EQUAL(sluice_ring_submit(ring), 1);
	expect(ring, 5, 0);
	DONE(sluice_region_unregister(ring, region));
	sluice_ring_close(ring);
}

/* Runs a program of the checkout. With no shell: starting a process is slow. */
static pid_t start(int output, const char *const argv[])
{
	pid_t child = OK(fork());

	if (child)
		return child;
	OK(chdir(getenv("TOP") ?: "."));
	OK(dup2(OK(open("/dev/null", O_RDONLY)), STDIN_FILENO));
	OK(dup2(output, STDOUT_FILENO));
	execv(argv[0], (char *const *)argv);
	FAIL("cannot run %s: %m", argv[0]);
}

#define START(output, ...)	start(output, (const char *const []){ __VA_ARGS__, NULL })

static bool example_listens(void)
{
	int count, i = 0;
	struct sluice_socket_entry *all = list_state(SLUICE_LIST_SOCKETS, sizeof(*all), &count);

	while (i < count && (all[i].local_port != EXAMPLE_PORT || all[i].state != TCP_LISTEN))
		i++;
	free(all);
	return i < count;
}

static char *map_file(int fd, long len)
{
	char *data = mmap(NULL, len, PROT_READ, MAP_SHARED, fd, 0);

	EQUAL(lseek(fd, 0, SEEK_END), len);
	CHECK(data != MAP_FAILED);
	return data;
}

/* More than the program's pool holds. */
static void echo_through(const char *program)
{
	static char text[20 * KIB + 1];
	int output = OK(memfd_create("echo", MFD_CLOEXEC));
	const long len = sizeof(text) - 1;

	for (int i = 0; i < len; i++)
		text[i] = 'a' + (*pattern(i) & 15);
	join_child(START(output, program, SERVER_IP, PORT, text));
	CHECK(!memcmp(map_file(output, len + 1), text, len));
	count_verified(len);
}

TEST(ring_example_echo, ANY_FABRIC | DEBIAN_KERNEL)
{
	pid_t echo = 0;

	if (server) {
		echo = START(STDOUT_FILENO, "build/examples/ring_echo", PORT);
		EVENTUALLY(example_listens());
	}
	meet();
	if (client) {
		int fds[] = { dial(SERVER_IP, EXAMPLE_PORT), dial(SERVER_IP, EXAMPLE_PORT) };

		for (int i = 0; i < COUNT(fds); i++) {
			send_pattern(fds[i], i, 100 * KIB);
			OK(shutdown(fds[i], SHUT_WR));
		}
		/* It serves these while the first two do not read. */
		echo_through("build/examples/ring_raw");
		echo_through("build/examples/ring_raw32");
		for (int i = 0; i < COUNT(fds); i++)
			EQUAL(recv_rest(fds[i], i), 100 * KIB);
	}
	meet();
	if (server) {
		EQUAL(waitpid(echo, NULL, WNOHANG), 0);
		OK(kill(echo, SIGKILL));
	}
}

/* "ad" and "bC" have the same hash, so one of them is found only by a second READ. */
TEST(ring_example_lookup, ANY_FABRIC | DEBIAN_KERNEL)
{
	static const char wanted[] = "bC=second\nnone is not there\nad=first\n";
	const char *program = "build/examples/ring_lookup";
	int output = OK(memfd_create("lookup", MFD_CLOEXEC));
	pid_t table;

	if (client) {
		meet();
		join_child(START(output, program, "get", SERVER_IP, PORT, "bC", "none", "ad"));
		CHECK(!memcmp(map_file(output, strlen(wanted)), wanted, strlen(wanted)));
		count_verified(strlen(wanted));
		meet();
		return;
	}
	table = START(STDOUT_FILENO, program, "serve", PORT, "ad=first", "bC=second");
	EVENTUALLY(example_listens());
	meet();
	meet();
	EQUAL(waitpid(table, NULL, WNOHANG), 0);
	OK(kill(table, SIGKILL));
}

static long piece(long offset, long len)
{
	return len - offset < PATTERN_MAX ? len - offset : PATTERN_MAX;
}

/* The file is larger than the sender may pin. */
TEST(ring_example_sendfile, ANY_FABRIC | DEBIAN_KERNEL)
{
	long limit = scaled(4, 8, 8) * MIB, len = limit + scaled(0, 1, 50) * MIB + 123;
	int file = OK(memfd_create("file", 0));
	const char *copy;
	char path[32];
	pid_t cat;

	if (client) {
		for (long at = 0; at < len; at += PATTERN_MAX)
			EQUAL(write(file, pattern(at), piece(at, len)), piece(at, len));
		snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
		limit_memlock(limit);
		OK(prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK));
		meet();
		join_child(START(STDOUT_FILENO, "build/examples/ring_sendfile", SERVER_IP, PORT,
				 path));
		return;
	}
	cat = START(file, "build/bin/sluice", "cat", "--quiet", "--listen", PORT);
	EVENTUALLY(example_listens());
	meet();
	join_child(cat);
	copy = map_file(file, len);
	for (long at = 0; at < len; at += PATTERN_MAX)
		verify(copy + at, at, piece(at, len));
}
