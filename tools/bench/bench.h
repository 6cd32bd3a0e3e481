/* SPDX-License-Identifier: GPL-2.0-only */
/* sluice bench. Whatever returns no error ends the test with bench_fail() instead. */
#ifndef SLUICE_BENCH_H
#define SLUICE_BENCH_H

#include <json-c/json.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "../cli/cli.h"

#define BENCH_MAX_SIZE		SLUICE_MAX_MESSAGE
#define BENCH_MAX_OBJECT	(1 << 30)
#define BENCH_MAX_IDLE		1000000
#define BENCH_MAX_SPIN		1000000
#define BENCH_MAX_BUFFERS	(1 << 30)

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* The calls of one kind of socket. */
struct transport {
	const char *name;
	int (*socket)(int family, int type, int protocol);
	int (*bind)(int fd, const struct sockaddr *addr, socklen_t len);
	int (*listen)(int fd, int backlog);
	int (*accept)(int fd, struct sockaddr *addr, socklen_t *len);
	int (*connect)(int fd, const struct sockaddr *addr, socklen_t len);
	int (*getsockname)(int fd, struct sockaddr *addr, socklen_t *len);
	int (*setsockopt)(int fd, int level, int name, const void *value, socklen_t len);
	ssize_t (*send)(int fd, const void *data, size_t len, int flags);
	ssize_t (*recv)(int fd, void *data, size_t len, int flags);
	int (*shutdown)(int fd, int how);
	int (*close)(int fd);
};

struct bench;

struct test {
	const char *name;
	int type;			/* of its sockets */
	long size;			/* by default */
	bool sluice_only, connectionless, ring;
	bool group;			/* it runs only if it is named */
	void (*client)(struct bench *bench);
	void (*server)(struct bench *bench);
	const char *summary;
};

/* One run of one test, at either end. The client's settings are sent to the server. */
struct bench {
	const struct test *test;
	const struct transport *transport;
	long size, idle, buffers, spin, ms;
	bool verify;

	union address server;		/* with the port of the test's own socket */
	int listener;			/* that socket, at the server */
	char *pattern;			/* what every write or message holds */
	json_object *figures;
};

/* tests.c */
extern const struct test bench_tests[];
const struct test *test_find(const char *name);

/* session.c */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
long bench_check(long result, const char *what);
void *bench_alloc(size_t size);
_Noreturn void session_serve(const char *host, const char *port, int family);
json_object *session_run(struct bench *bench, const struct addrinfo *server);

/* transport.c */
const struct transport *transport_find(const char *name);
bool transport_is_sluice(const struct transport *transport);
void transport_load(const struct transport *transport);
socklen_t address_size(const union address *address);
int bench_socket(const struct bench *bench);
void bench_listen(struct bench *bench);
int bench_accept(const struct bench *bench);
int bench_connect(const struct bench *bench);
void bench_send(const struct bench *bench, int fd, const void *data, size_t len);
bool bench_recv(const struct bench *bench, int fd, void *data, size_t len);
void bench_finish(const struct bench *bench, int fd);

/* measure.c. A run starts with a warm-up, which is not counted. */

struct stopwatch {
	double warm, end;		/* when the warm-up and the run are over */
	double first, last;		/* when counting began, and the last count */
	double bytes;
	double *samples;
	size_t count, capacity;
};

void pattern_make(struct bench *bench);
void pattern_check(const struct bench *bench, const char *data, uint64_t offset, size_t len);
void figure_add(struct bench *bench, const char *name, double value);
struct stopwatch stopwatch_start(const struct bench *bench);
bool stopwatch_sample(struct stopwatch *watch, double start);
void stopwatch_count(struct stopwatch *watch, size_t bytes);
void report_latency(struct bench *bench, struct stopwatch *watch);
void report_throughput(struct bench *bench, const struct stopwatch *watch, bool with_rate);

/* sockets.c */
void latency_client(struct bench *bench);
void latency_server(struct bench *bench);
void flood_client(struct bench *bench);
void flood_server(struct bench *bench);
void connect_client(struct bench *bench);
void connect_server(struct bench *bench);
void shared_client(struct bench *bench);
void shared_server(struct bench *bench);
void datagram_client(struct bench *bench);
void datagram_server(struct bench *bench);

/* idle.c */
void idle_open(struct bench *bench);
void idle_accept(struct bench *bench);
void memory_client(struct bench *bench);
void memory_server(struct bench *bench);

/* groups.c */
extern const char *bench_secret_file;
void bench_admit(const struct bench *bench, bool serving, __u64 key);
void cast_client(struct bench *bench);
void cast_server(struct bench *bench);
void migrate_client(struct bench *bench);
void migrate_server(struct bench *bench);

/* rings.c */
void ring_latency_client(struct bench *bench);
void ring_latency_server(struct bench *bench);
void ring_rate_client(struct bench *bench);
void ring_rate_server(struct bench *bench);
void zero_copy_client(struct bench *bench);
void zero_copy_server(struct bench *bench);
void read_client(struct bench *bench);
void read_server(struct bench *bench);
void write_client(struct bench *bench);
void write_server(struct bench *bench);

#endif /* SLUICE_BENCH_H */
