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

#ifndef IP_LOCAL_PORT_RANGE
#define IP_LOCAL_PORT_RANGE	51
#endif

#define KIB	1024L
#define MIB	(1024 * KIB)
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* The build for tests/hardware/run has other addresses, and runs only the ANY_HOST tests. */
#ifdef SERVER_IP
#define REAL_HOSTS	true
#else
#define REAL_HOSTS	false
#define SERVER_IP	"10.1.0.1"
#define CLIENT_IP	"10.1.0.2"
#endif
/* On the guests' network, and nobody's. */
#define ABSENT_IP	"10.1.0.99"
#define ABSENT_MAC	"52:54:00:00:00:99"
#define NOBODY		65534

enum test_flags {
	SLUICE_ONLY = 0,
	TCP_TOO = 1,		/* runs on TCP as well, with the same assertions */
	LOCALHOST = 2,		/* its data need not cross a device */
	DEBUG_KERNEL = 4,	/* needs fault injection */
	DEBIAN_KERNEL = 8,	/* a debug kernel would distort its figure, or only slow it */
	ANY_FABRIC = 16,	/* the kind of device and receive queue cannot matter */
	BOTH_QUEUES = 32,	/* runs with plain receive queues on rxe, and not only on siw */
	RESETS = 64,		/* resets the client, and so has a pass of its own */
	CORE = 128,		/* runs in `make check`, and in every pass that can run it */
	FULL_ONLY = 256,	/* runs a large program, for which `make test` has no time */
	LATEST_KERNEL = 512,	/* needs what only the newest kernel has */
	NEWER_KERNEL = 1024,	/* needs what 6.1 lacks */
	OLDEST_KERNEL = 2048,	/* needs what only 6.1 does */
	STRICT_DEVICE = 4096,	/* needs the strict device, which is built for 6.12 */
	NEEDS_KEYS = 8192,	/* cannot run on a device that gives peers no keys */
	TWO_NODES = 16384,	/* needs two NUMA nodes, and so has a pass of its own */
	ANY_HOST = 32768,	/* needs no privilege, and only SERVER_IP, CLIENT_IP and localhost */
	NEEDS_CX16 = 65536,	/* runs a program with cmpxchg16b, and so has a pass of its own */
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
/* In this run, new_socket() gives sockets that may also use TCP. */
extern bool with_tcp;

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
/*
 * For the one test with RESETS. After reset_client() the client boots, and starts the test
 * again with boots() one higher. The server goes on, and meets it with await_client().
 */
_Noreturn void reset_client(void);
void await_client(void);
int boots(void);

/* The size for the debug kernel, for `make test` on Debian's, and for `make test-full`. */
long scaled(long debug, long normal, long full);
/* Whatever the size: `make test-full` runs the fault_* tests there too. It is ten times slower. */
bool on_debug_kernel(void);
/* Both guests call it, and get the same: $SEED, or else 1, but a new one at full size. */
unsigned int test_seed(void);
long now_ms(void);
/* When the last tick was. Kernel timers count from that, and in a guest it can be long ago. */
long tick_ms(void);
void sleep_ms(long ms);
/* Prints a measurement. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Runs a shell command when the test has ended, however it ends; the last first. */
void undo(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The same without a process: calls @function with the text, and it must return 0. */
void undo_call(int (*function)(const char *text), const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Tells the harness of data that the device's counters must account for. */
void count_verified(size_t bytes);

/* machine.c */

/* A process takes a debug guest up to 0.3 s, so prefer the functions below to a pipeline. */
int shell(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define RUN(...)	EQUAL(shell(__VA_ARGS__), 0)
long shell_number(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The command's output and errors, or the file. The text lasts until the next call of either. */
const char *shell_output(int *status, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
const char *read_text(const char *path);
/* How many lines of @text match a basic regular expression, as grep -c says. */
int count_lines(const char *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define STATUS_SHOWS(...)	count_lines(shell_output(NULL, "sluice status"), __VA_ARGS__)
long read_number(const char *path);
/* The number after the @name that starts a line of the file. */
long read_field(const char *path, const char *name);
void write_text(const char *path, const char *text);
void write_afterwards(const char *path, const char *text);
#define TRACING		"/sys/kernel/tracing/"
/* Until the test ends. An event is named as "name/", and all of them as "". */
void start_tracing(const char *event);
void set_sysctl(const char *name, long value);
/* These two return what the system call does. */
int unload_module(void);
int load_module(const char *args);
void reload_module(const char *args);
void reload_afterwards(void);
/* Unloads the module, and keeps the kernel from loading it, for the length of the test. */
#define MODULE_LOADER	"/proc/sys/kernel/modprobe"
void lose_module(void);
void install_netem(void);
/* Keeps the kernel's timestamps on until the test ends, so that it patches its code only once. */
void hold_timestamps(void);
/* What this guest sends to @ip on eth0 gets lost, for the length of the test. */
void lose_packets_to(const char *ip);
void go_silent(void);
void end_silence(void);
/* Once more, after those two. */
void renew_silence(void);
bool uses_siw(void);
long rxe_counter(const char *device, const char *name);
void become(uid_t uid);
void enter_new_namespace(void);
void await_stop(pid_t child);
void join_child(pid_t child);
void *list_state(enum sluice_list_kind kind, size_t entry_size, int *count);
long counter(const char *name);
int links_up(void);
int links_established(void);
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
