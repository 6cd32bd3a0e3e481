/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Each test is one function that runs in both guests at once, in a process of its
 * own. Guest 1 is the server. The two keep in step with meet(), which goes over
 * TCP on the network that has no RDMA.
 */
#ifndef SLUICE_TEST_HARNESS_H
#define SLUICE_TEST_HARNESS_H

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sluice.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB	1024L
#define MIB	(1024 * KIB)
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define SERVER_IP	"10.1.0.1"
#define CLIENT_IP	"10.1.0.2"
/* On the guests' network, and nobody's. */
#define ABSENT_IP	"10.1.0.99"
#define ABSENT_MAC	"52:54:00:00:00:99"
#define NOBODY		65534

enum test_flags {
	SLUICE_ONLY = 0,
	TCP_TOO = 1,		/* runs on TCP as well, with the same assertions */
	LOCALHOST = 2,		/* its data need not cross a device */
	DEBUG_KERNEL = 4,	/* needs fault injection */
	DEBIAN_KERNEL = 8,	/* measures what a debug kernel would distort */
	ANY_FABRIC = 16,	/* the kind of device and receive queue cannot matter */
};

struct test {
	const char *name;
	void (*run)(void);
	unsigned int flags;
	struct test *next;
};

void test_register(struct test *test);

#define TEST(name, flags)						\
	static void name(void);						\
	static void __attribute__((constructor)) register_##name(void)	\
	{								\
		static struct test test = { #name, name, flags, NULL };	\
		test_register(&test);					\
	}								\
	static void name(void)

/* harness.c */

extern bool server, client;
extern int protocol;

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
long check_ok(const char *file, int line, const char *what, long result);
void check_fails(const char *file, int line, const char *what, long result, int error);
void check_range(const char *file, int line, const char *what, long value, long low, long high);
void check_patience(const char *file, int line, const char *what, long *since);

#define FAIL(...)		fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition)	((condition) ? (void)0 : FAIL("%s is false", #condition))
/* The value of a call, which must not be negative. */
#define OK(call)		check_ok(__FILE__, __LINE__, #call, call)
#define FAILS(call, error)	check_fails(__FILE__, __LINE__, #call, call, error)
#define BETWEEN(value, low, high) check_range(__FILE__, __LINE__, #value, value, low, high)
#define EQUAL(value, wanted)	({ long _w = (wanted); BETWEEN(value, _w, _w); })
/* For what happens by itself and wakes nobody. */
#define EVENTUALLY(condition)							\
	({									\
		for (long _since = 0; !(condition);)				\
			check_patience(__FILE__, __LINE__, #condition, &_since);\
	})

/* Waits for the other guest, and returns the value that it gave. */
long exchange(long value);
#define meet()	((void)exchange(0))

/* The size for the debug kernel, for `make test` on Debian's, and for `make test-full`. */
long scaled(long debug, long normal, long full);
long now_ms(void);
void sleep_ms(long ms);
/* Prints a measurement. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs a shell command when the test has ended, however it ends; the last first. */
void undo(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Tells the harness of data that the device's counters must account for. */
void count_verified(size_t bytes);

/* machine.c */

int shell(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define RUN(...)	EQUAL(shell(__VA_ARGS__), 0)
long shell_number(const char *format, ...) __attribute__((format(printf, 1, 2)));
long read_number(const char *path);
void write_text(const char *path, const char *text);
void set_sysctl(const char *name, long value);
void reload_module(const char *args);
void go_silent(void);
void end_silence(void);
bool uses_siw(void);
void become(uid_t uid);
void enter_new_namespace(void);
void join_child(pid_t child);
void *list_state(enum sluice_list_kind kind, size_t entry_size, int *count);
long counter(const char *name);
int links_up(void);
int queue_pairs(void);

/* sockets.c */

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	};
	socklen_t len;
};

struct address address(const char *ip, int port);
int new_socket(const char *ip, int type_flags);
int bind_to(int fd, const char *ip, int port);
int connect_to(int fd, const char *ip, int port);
int listen_on(const char *ip, int port, int backlog);
int dial(const char *ip, int port);
int local_port(int fd);
const char *local_ip(int fd);
const char *peer_ip(int fd);
/* Both guests call these. The server gets a listener, and both learn its port. */
int serve(const char *ip, int backlog, int *port);
int pair_at(const char *ip);
int pair(void);

void set_int(int fd, int level, int name, int value);
int get_int(int fd, int level, int name);
void set_timeout(int fd, int name, long ms);
void set_linger(int fd, int seconds);
void set_nonblocking(int fd);
int ioctl_int(int fd, unsigned long request);
int tcp_state(int fd);
/* All poll events now; or once one of @events, an error or a hang-up has come. */
int events_now(int fd);
int await_events(int fd, int events);

/* Every stream carries the same pseudo-random bytes; @offset is the position in them. */
#define PATTERN_MAX	MIB
const char *pattern(size_t offset);
void verify(const void *data, size_t offset, size_t len);
void send_pattern(int fd, size_t offset, size_t len);
void recv_pattern(int fd, size_t offset, size_t len);
/* Until end of file; returns how much came. */
size_t recv_rest(int fd, size_t offset);
/* Until the sender makes no progress for a while; returns how much it took. */
size_t fill(int fd, size_t offset);
void recv_eof(int fd);
void round_trip(int fd);
void transfer_both_ways(int fd, size_t len, size_t max_write);

#endif /* SLUICE_TEST_HARNESS_H */
