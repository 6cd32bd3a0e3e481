// SPDX-License-Identifier: GPL-2.0-only
/* The tests that make plain socket calls. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench.h"

#define BULK_SIZE	(64 << 10)
/* How much a stream's reader asks for, at least. */
#define READ_SIZE	(256 << 10)
/* Bytes between two looks at the clock, which costs as much as a small write. */
#define CLOCK_BYTES	4096
/* More than a peer can have links. */
#define LINK_TRIES	256

static void ask(const struct bench *bench, int fd, char *reply)
{
	bench_send(bench, fd, bench->pattern, bench->size);
	if (!bench_recv(bench, fd, reply, bench->size))
		bench_fail("the connection has ended early");
	pattern_check(bench, reply, 0, bench->size);
}

/* Returns false at the end. */
static bool answer(const struct bench *bench, int fd, char *request)
{
	if (!bench_recv(bench, fd, request, bench->size))
		return false;
	bench_send(bench, fd, request, bench->size);
	return true;
}

static void time_round_trips(struct bench *bench, int fd)
{
	struct stopwatch watch = stopwatch_start(bench);
	char *reply = bench_alloc(bench->size);
	double start;

	do {
		start = now();
		ask(bench, fd, reply);
	} while (stopwatch_sample(&watch, start));
	bench_finish(bench, fd);
	report_latency(bench, &watch);
	free(reply);
}

static void echo(const struct bench *bench, int fd)
{
	char *request = bench_alloc(bench->size);

	while (answer(bench, fd, request))
		;
	free(request);
}

void latency_client(struct bench *bench)
{
	time_round_trips(bench, bench_connect(bench));
}

void latency_server(struct bench *bench)
{
	echo(bench, bench_accept(bench));
}

/* Until the time is up, or with @stop until that is set. */
static void flood(const struct bench *bench, int fd, const atomic_bool *stop)
{
	struct stopwatch watch = stopwatch_start(bench);

	do {
		for (long sent = 0; sent < CLOCK_BYTES; sent += bench->size)
			bench_send(bench, fd, bench->pattern, bench->size);
	} while (stop ? !*stop : now() < watch.end);
	bench_finish(bench, fd);
}

/* The receiver measures, since a sender may only be filling a buffer. */
static struct stopwatch drain(const struct bench *bench, int fd)
{
	size_t room = bench->size > READ_SIZE ? bench->size : READ_SIZE;
	struct stopwatch watch = stopwatch_start(bench);
	uint64_t offset = 0, counted = 0;
	char *data = bench_alloc(room);
	long len;

	while ((len = bench_check(bench->transport->recv(fd, data, room, 0), "cannot receive"))) {
		pattern_check(bench, data, offset, len);
		offset += len;
		if (offset - counted < CLOCK_BYTES)
			continue;
		stopwatch_count(&watch, offset - counted);
		counted = offset;
	}
	free(data);
	return watch;
}

void flood_client(struct bench *bench)
{
	flood(bench, bench_connect(bench), NULL);
}

void flood_server(struct bench *bench)
{
	struct stopwatch watch = drain(bench, bench_accept(bench));

	report_throughput(bench, &watch, true);
}

/* The close is not in a sample, but it is in the rate. */
void connect_client(struct bench *bench)
{
	/* It holds the link up. */
	int first = bench_connect(bench), fd;
	struct stopwatch watch = stopwatch_start(bench);
	char *reply = bench_alloc(bench->size);
	bool more = true;

	while (more) {
		double start = now();

		fd = bench_connect(bench);
		ask(bench, fd, reply);
		more = stopwatch_sample(&watch, start);
		bench->transport->close(fd);
	}
	bench_finish(bench, bench_connect(bench));
	bench_finish(bench, first);
	report_latency(bench, &watch);
	free(reply);
}

/* A connection that ends without a request is the last. */
void connect_server(struct bench *bench)
{
	char *request = bench_alloc(bench->size);
	int fd;

	bench_accept(bench);
	while (answer(bench, fd = bench_accept(bench), request)) {
		answer(bench, fd, request);
		bench->transport->close(fd);
	}
	free(request);
}

struct bulk {
	struct bench bench;
	int fd;
	pthread_t thread;
	atomic_bool stop;
	struct stopwatch watch;
};

static void *bulk_send(void *arg)
{
	struct bulk *bulk = arg;

	flood(&bulk->bench, bulk->fd, &bulk->stop);
	return NULL;
}

static void *bulk_receive(void *arg)
{
	struct bulk *bulk = arg;

	bulk->watch = drain(&bulk->bench, bulk->fd);
	return NULL;
}

static void bulk_start(struct bulk *bulk, void *(*run)(void *))
{
	int error;

	bulk->bench.size = BULK_SIZE;
	pattern_make(&bulk->bench);
	error = pthread_create(&bulk->thread, NULL, run, bulk);
	if (error)
		bench_fail("cannot start a thread: %s", strerror(error));
}

static uint64_t link_of(int fd)
{
	int device = device_open();
	struct sluice_socket_entry *sockets;
	struct stat status;
	uint64_t link = 0;
	size_t count;

	bench_check(fstat(fd, &status), "fstat");
	sockets = device_list(device, SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (size_t i = 0; i < count; i++)
		link = sockets[i].inode == status.st_ino ? sockets[i].link : link;
	free(sockets);
	close(device);
	return link;
}

/* The server knows the one that is chosen by its first byte. */
static int connect_beside(const struct bench *bench, int neighbour)
{
	for (int i = 0; i < LINK_TRIES; i++) {
		int fd = bench_connect(bench);

		if (!transport_is_sluice(bench->transport) || link_of(fd) == link_of(neighbour)) {
			bench_send(bench, fd, "", 1);
			return fd;
		}
		bench_finish(bench, fd);
	}
	bench_fail("cannot get two connections onto one link");
}

void shared_client(struct bench *bench)
{
	struct bulk bulk = { .bench = *bench, .fd = bench_connect(bench) };
	int fd = connect_beside(bench, bulk.fd);

	bulk_start(&bulk, bulk_send);
	time_round_trips(bench, fd);
	bulk.stop = true;
	pthread_join(bulk.thread, NULL);
}

void shared_server(struct bench *bench)
{
	struct bulk bulk = { .bench = *bench, .fd = bench_accept(bench) };
	char chosen;
	int fd;

	while (!bench_recv(bench, fd = bench_accept(bench), &chosen, 1))
		;
	bulk_start(&bulk, bulk_receive);
	echo(bench, fd);
	pthread_join(bulk.thread, NULL);
	report_throughput(bench, &bulk.watch, false);
}

static void send_to_server(const struct bench *bench, int fd, size_t len)
{
	bench_check(sendto(fd, bench->pattern, len, 0, &bench->server.any,
			   address_size(&bench->server)), "cannot send");
}

/* An empty message is the last. */
void datagram_client(struct bench *bench)
{
	struct stopwatch watch = stopwatch_start(bench);
	char *reply = bench_alloc(bench->size);
	int fd = bench_socket(bench);
	double start;

	do {
		start = now();
		send_to_server(bench, fd, bench->size);
		bench_recv(bench, fd, reply, bench->size);
		pattern_check(bench, reply, 0, bench->size);
	} while (stopwatch_sample(&watch, start));
	send_to_server(bench, fd, 0);
	report_latency(bench, &watch);
	free(reply);
}

void datagram_server(struct bench *bench)
{
	char *request = bench_alloc(bench->size);
	union address from;
	socklen_t from_len = sizeof(from);
	long len;

	while ((len = bench_check(recvfrom(bench->listener, request, bench->size, 0, &from.any,
					   &from_len), "cannot receive")))
		bench_check(sendto(bench->listener, request, len, 0, &from.any, from_len),
			    "cannot send");
	free(request);
}
