// SPDX-License-Identifier: GPL-2.0-only
/* Sockets that only stay open during a test, and what they cost. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bench.h"

/* Few enough for the transports that give each connection a queue pair and its buffers. */
#define MEMORY_SOCKETS	1000
#define AT_ONCE		100

static void allow_descriptors(void)
{
	struct rlimit limit;

	bench_check(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
	limit.rlim_cur = limit.rlim_max;
	bench_check(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

/* An added peer keeps its channel. */
static int open_peer(const struct bench *bench)
{
	struct sluice_peer peer = {};
	int fd = bench_socket(bench);

	memcpy(&peer.address, &bench->server, sizeof(bench->server));
	bench_check(ioctl(fd, SLUICE_IOC_ADD_PEER, &peer), "cannot add a peer");
	bench_check(sendto(fd, "", 1, 0, &bench->server.any, address_size(&bench->server)),
		    "cannot send");
	return fd;
}

/* Sluice's connects overlap, or many thousands would take long. */
static int start_connect(const struct bench *bench)
{
	int fd;

	if (!transport_is_sluice(bench->transport))
		return bench_connect(bench);
	fd = bench_socket(bench);
	bench_check(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
	if (connect(fd, &bench->server.any, address_size(&bench->server)) && errno != EINPROGRESS)
		bench_fail("cannot connect: %s", explain_errno(errno));
	return fd;
}

static void finish_connect(const struct bench *bench, int fd)
{
	int error;

	if (!transport_is_sluice(bench->transport))
		return;
	bench_check(poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1), "cannot wait");
	error = take_error(fd);
	if (error)
		bench_fail("cannot connect: %s", explain_errno(error));
}

static void open_sockets(const struct bench *bench, long count)
{
	bool peers = bench->test->connectionless;
	int fds[AT_ONCE];
	char byte;

	allow_descriptors();
	for (long part; count; count -= part) {
		part = count < AT_ONCE ? count : AT_ONCE;
		for (int i = 0; i < part; i++)
			fds[i] = peers ? open_peer(bench) : start_connect(bench);
		for (int i = 0; i < part; i++) {
			if (peers)
				bench_recv(bench, fds[i], &byte, 1);
			else
				finish_connect(bench, fds[i]);
		}
	}
}

static void greet_peer(const struct bench *bench)
{
	union address from;
	socklen_t len = sizeof(from);
	char byte;

	bench_check(recvfrom(bench->listener, &byte, 1, 0, &from.any, &len), "cannot receive");
	bench_check(sendto(bench->listener, &byte, 1, 0, &from.any, len), "cannot send");
}

static void accept_sockets(const struct bench *bench, long count)
{
	allow_descriptors();
	while (count--) {
		if (bench->test->connectionless)
			greet_peer(bench);
		else
			bench_accept(bench);
	}
}

void idle_open(struct bench *bench)
{
	open_sockets(bench, bench->idle);
}

void idle_accept(struct bench *bench)
{
	accept_sockets(bench, bench->idle);
}

/* Of the numbers that follow @name at the start of a line. */
static double sum_of(const char *path, const char *name)
{
	FILE *file = fopen(path, "re");
	char line[256], word[64];
	double sum = 0, number;

	if (!file)
		bench_fail("%s: %m", path);
	while (fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%63s %lf", word, &number) == 2 && !strcmp(word, name))
			sum += number;
	}
	fclose(file);
	return sum;
}

/* Programs count too, since rsockets keep their buffers there. Each CPU has free pages aside. */
static double unused_memory(void)
{
	const char *info = "/proc/meminfo";

	return 1024 * (sum_of(info, "MemFree:") + sum_of(info, "Buffers:") + sum_of(info, "Cached:")) +
	       getpagesize() * sum_of("/proc/zoneinfo", "count:");
}

/* The first ones bring the links up, and fill holes in the allocators. */
void memory_client(struct bench *bench)
{
	double before;

	open_sockets(bench, MEMORY_SOCKETS / 2);
	before = unused_memory();
	open_sockets(bench, MEMORY_SOCKETS);
	figure_add(bench, "bytes_each", (before - unused_memory()) / MEMORY_SOCKETS);
	json_object_object_add(bench->figures, "count", json_object_new_int64(MEMORY_SOCKETS));
}

void memory_server(struct bench *bench)
{
	accept_sockets(bench, MEMORY_SOCKETS / 2 + MEMORY_SOCKETS);
}
