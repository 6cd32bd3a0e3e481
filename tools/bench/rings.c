// SPDX-License-Identifier: GPL-2.0-only
/* The tests that go through rings. */
#include <errno.h>
#include <sluice.h>
#include <string.h>
#include <sys/mman.h>

#include "bench.h"

/* Messages that one submission sends. */
#define BATCH		256
#define POOL_BUFFERS	4096
#define POOL_BYTES	(64 << 20)
/* Large operations in flight. At 1 MiB they fit the usual memlock limit. */
#define DEPTH		4

struct end {
	struct bench *bench;
	struct sluice_ring *ring;
	int fd;
	__u32 socket;
	struct sluice_span span;	/* the pattern in the send pool, or all of the region */
	char *memory;			/* of the region */
};

static long long must(long long result, const char *what)
{
	if (result < 0)
		bench_fail("%s: %s", what, strerror(-result));
	return result;
}

static struct end end_open(struct bench *bench, int fd, struct sluice_ring_params params)
{
	struct end end = { .bench = bench, .fd = fd };

	must(sluice_ring_open(&end.ring, &params, sizeof(params)), "cannot open a ring");
	end.socket = must(sluice_socket_attach(end.ring, fd, 0, 0), "cannot attach a socket");
	return end;
}

static void submit(const struct end *end)
{
	must(sluice_ring_submit(end->ring), "cannot submit");
}

/* Submits, and returns how many completions there are. */
static int await(const struct end *end)
{
	int ready;

	do {
		ready = sluice_ring_submit_and_wait(end->ring, 1, end->bench->spin, SLUICE_WAIT_FOREVER);
	} while (ready == -EINTR);
	return must(ready, "cannot wait");
}

static struct sluice_cqe next(const struct end *end)
{
	struct sluice_cqe cqe;

	await(end);
	cqe = *sluice_cqe_peek(end->ring, 0);
	must(sluice_cqe_consume(end->ring, 1), "cannot take a completion");
	must(cqe.result, "an operation has failed");
	return cqe;
}

/* Small messages, through the pools */

static struct end end_with_pools(struct bench *bench, int fd)
{
	__u32 buffers = POOL_BYTES / bench->size < POOL_BUFFERS ? POOL_BYTES / bench->size :
								  POOL_BUFFERS;
	struct end end = end_open(bench, fd, (struct sluice_ring_params){
		.sq_entries = BATCH, .cq_entries = 2 * POOL_BUFFERS, .recv_buffers = buffers,
		.recv_buffer_size = bench->size, .send_buffers = 1, .send_buffer_size = bench->size });
	__u32 buffer;

	must(sluice_sendbuf_lease(end.ring, &buffer, 1), "cannot lease a buffer");
	end.span = sluice_sendbuf_span(end.ring, buffer, bench->size);
	memcpy(sluice_span_data(end.ring, end.span), bench->pattern, bench->size);
	sluice_prep_recv(sluice_sqe_get(end.ring), end.socket, sluice_no_span(),
			 SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT, 0);
	submit(&end);
	return end;
}

/* Returns false at the end. */
static bool take_message(const struct end *end, const struct sluice_cqe *cqe)
{
	if (cqe->flags & SLUICE_CQE_END)
		return false;
	if (must(cqe->result, "cannot receive") != end->bench->size)
		bench_fail("a message has the wrong size");
	pattern_check(end->bench, sluice_span_data(end->ring, sluice_cqe_span(cqe)), 0, cqe->result);
	must(sluice_recvbuf_return(end->ring, cqe->buffer), "cannot return a buffer");
	return true;
}

static bool receive_one(const struct end *end)
{
	struct sluice_cqe cqe = next(end);

	return take_message(end, &cqe);
}

/* It goes with the next wait. */
static void send_one(const struct end *end)
{
	sluice_prep_send(sluice_sqe_get(end->ring), end->socket, end->span, SLUICE_SQE_QUIET, 0);
}

void ring_latency_client(struct bench *bench)
{
	struct end end = end_with_pools(bench, bench_connect(bench));
	struct stopwatch watch = stopwatch_start(bench);
	double start;

	do {
		start = now();
		send_one(&end);
		if (!receive_one(&end))
			bench_fail("the connection has ended early");
	} while (stopwatch_sample(&watch, start));
	bench_finish(bench, end.fd);
	report_latency(bench, &watch);
}

void ring_latency_server(struct bench *bench)
{
	struct end end = end_with_pools(bench, bench_accept(bench));

	while (receive_one(&end))
		send_one(&end);
}

/* Sends end in order, so the last of a batch speaks for all. */
void ring_rate_client(struct bench *bench)
{
	struct end end = end_with_pools(bench, bench_connect(bench));
	struct stopwatch watch = stopwatch_start(bench);

	do {
		for (int i = 1; i <= BATCH; i++)
			sluice_prep_send(sluice_sqe_get(end.ring), end.socket, end.span,
					 i < BATCH ? SLUICE_SQE_QUIET : 0, 0);
		next(&end);
	} while (now() < watch.end);
	bench_finish(bench, end.fd);
}

void ring_rate_server(struct bench *bench)
{
	struct end end = end_with_pools(bench, bench_accept(bench));
	struct stopwatch watch = stopwatch_start(bench);
	int ready, taken;

	do {
		ready = await(&end);
		for (taken = 0; taken < ready; taken++) {
			if (!take_message(&end, sluice_cqe_peek(end.ring, taken)))
				break;
		}
		must(sluice_cqe_consume(end.ring, ready), "cannot take completions");
		stopwatch_count(&watch, taken * bench->size);
	} while (taken == ready);
	report_throughput(bench, &watch, true);
}

/* Large transfers between regions, which have a slot for each operation in flight */

static char *slot_data(const struct end *end, int slot)
{
	return end->memory + slot * end->bench->size;
}

static struct end end_with_region(struct bench *bench, int fd, bool source)
{
	struct end end = end_open(bench, fd, (struct sluice_ring_params){ .sq_entries = DEPTH });
	size_t len = DEPTH * bench->size;
	char why[SLUICE_WHY_SIZE];
	int region;

	end.memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (end.memory == MAP_FAILED)
		bench_fail("cannot map memory: %m");
	for (int slot = 0; source && slot < DEPTH; slot++)
		memcpy(slot_data(&end, slot), bench->pattern, bench->size);
	region = sluice_region_register(end.ring, end.memory, len, SLUICE_ACCESS_WRITE, why,
					sizeof(why));
	if (region < 0)
		bench_fail("%s", why);
	end.span = sluice_region_span(region, 0, len);
	return end;
}

/* Spoils what the check looks at, so that the next transfer has to bring it again. */
static void slot_check(const struct end *end, int slot)
{
	const struct bench *bench = end->bench;
	char *data = slot_data(end, slot);

	pattern_check(bench, data, 0, bench->size);
	memset(data, 0, bench->verify ? bench->size : 1);
	data[bench->size - 1] = 0;
}

static void slot_start(const struct end *end, struct sluice_sqe model, int slot)
{
	struct sluice_sqe *sqe = sluice_sqe_get(end->ring);
	long size = end->bench->size;

	*sqe = model;
	sqe->socket = end->socket;
	sqe->cookie = slot;
	sqe->span = sluice_region_span(end->span.region, slot * size, size);
	if (model.op == SLUICE_OP_READ || model.op == SLUICE_OP_WRITE)
		sqe->remote_offset = slot * size;
	submit(end);
}

/* Keeps every slot busy until the time is up, or for receives until the end. */
static struct stopwatch pump(const struct end *end, struct sluice_sqe model)
{
	struct stopwatch watch = stopwatch_start(end->bench);
	int busy;

	for (busy = 0; busy < DEPTH; busy++)
		slot_start(end, model, busy);
	while (busy) {
		struct sluice_cqe cqe = next(end);

		if (cqe.flags & SLUICE_CQE_END)
			break;
		if (model.op == SLUICE_OP_RECV || model.op == SLUICE_OP_READ)
			slot_check(end, cqe.cookie);
		stopwatch_count(&watch, cqe.result);
		if (model.op == SLUICE_OP_RECV || watch.last < watch.end)
			slot_start(end, model, cqe.cookie);
		else
			busy--;
	}
	return watch;
}

void zero_copy_client(struct bench *bench)
{
	struct end end = end_with_region(bench, bench_connect(bench), true);

	pump(&end, (struct sluice_sqe){ .op = SLUICE_OP_SEND });
	bench_finish(bench, end.fd);
}

void zero_copy_server(struct bench *bench)
{
	struct end end = end_with_region(bench, bench_accept(bench), false);
	struct stopwatch watch = pump(&end, (struct sluice_sqe){ .op = SLUICE_OP_RECV });

	report_throughput(bench, &watch, true);
}

static void access_client(struct bench *bench, enum sluice_op op)
{
	struct end end = end_with_region(bench, bench_connect(bench), op == SLUICE_OP_WRITE);
	struct sluice_sqe model = { .op = op };
	struct stopwatch watch;

	if (!bench_recv(bench, end.fd, &model.token, sizeof(model.token)))
		bench_fail("the connection has ended early");
	watch = pump(&end, model);
	bench_finish(bench, end.fd);
	report_throughput(bench, &watch, true);
}

static void access_server(struct bench *bench, __u32 right)
{
	struct end end = end_with_region(bench, bench_accept(bench), right == SLUICE_GRANT_READ);
	struct sluice_token token;
	char byte;

	must(sluice_region_grant(end.ring, end.socket, 0, end.span, right, &token), "cannot grant");
	bench_send(bench, end.fd, &token, sizeof(token));
	bench_recv(bench, end.fd, &byte, 1);
	for (int slot = 0; slot < DEPTH; slot++)
		slot_check(&end, slot);
}

void read_client(struct bench *bench)
{
	access_client(bench, SLUICE_OP_READ);
}

void read_server(struct bench *bench)
{
	access_server(bench, SLUICE_GRANT_READ);
}

void write_client(struct bench *bench)
{
	access_client(bench, SLUICE_OP_WRITE);
}

void write_server(struct bench *bench)
{
	access_server(bench, SLUICE_GRANT_WRITE);
}
