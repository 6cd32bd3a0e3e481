// SPDX-License-Identifier: GPL-2.0-only
/*
 * Usage, in the guests: sluice-test [OPTION]... debug|normal|full [WORD,...]
 * Runs the tests whose names contain a WORD at that size, and prints "ok" or "not ok" for each.
 *
 *   --tcp        adds the runs on TCP
 *   --fallback   runs those tests also on sockets that have both protocols
 *   --reset      takes only the RESETS test, which is otherwise left out
 *   --plan FILE  takes only the runs that are lines of FILE, such as "stream_splice [tcp]"
 *
 * sluice-test --list prints all runs for the kernel in $KERNEL, with the flags that choose passes.
 */
#include <getopt.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <time.h>

#include "harness.h"

#define CONTROL_IP	(REAL_HOSTS ? SERVER_IP : "10.0.0.1")
#define CONTROL_PORT	7000
#define PATIENCE_MS	20000
#define RXE_COUNTERS	"/sys/class/infiniband/%s/ports/1/hw_counters/"

bool server, client;
int protocol;
bool with_tcp;

static enum { SIZE_DEBUG, SIZE_NORMAL, SIZE_FULL } size;
static struct {
	int list, tcp, fallback, reset;
	const char *words;
	char *plan;
} options;
static struct test *tests, **last_test = &tests;
static int control = -1;
static const char *running = "harness";

/* What a test leaves for the harness, across the fork. */
static struct {
	atomic_long verified;
	int undos;
	struct {
		int (*function)(const char *text);
		char text[256];
	} undo[64];
} *shared;

void test_register(struct test *test)
{
	*last_test = test;
	last_test = &test->next;
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "# %s: %s:%d: %s\n", running, file, line, text);
	_exit(EXIT_FAILURE);
}

long check_ok(const char *file, int line, const char *what, long result)
{
	if (result < 0)
		fail_at(file, line, "%s: %s", what, strerrorname_np(errno));
	return result;
}

void check_fails(const char *file, int line, const char *what, long result, int error)
{
	if (result != -1)
		fail_at(file, line, "%s is %ld, not %s", what, result, strerrorname_np(error));
	if (errno != error)
		fail_at(file, line, "%s: %s, not %s", what, strerrorname_np(errno),
			strerrorname_np(error));
}

void check_range(const char *file, int line, const char *what, long value, long low, long high)
{
	if (value < low || value > high)
		fail_at(file, line, "%s is %ld%s%s, not from %ld to %ld", what, value,
			value == -1 ? " with " : "", value == -1 ? strerrorname_np(errno) : "", low,
			high);
}

void check_patience(const char *file, int line, const char *what, long *since)
{
	if (!*since)
		*since = now_ms();
	else if (now_ms() - *since > PATIENCE_MS)
		fail_at(file, line, "%s never came true", what);
	sleep_ms(10);
}

long exchange(long value)
{
	ssize_t len;

	if (TEMP_FAILURE_RETRY(send(control, &value, sizeof(value), MSG_NOSIGNAL)) < 0)
		FAIL("the other guest has given up");
	len = TEMP_FAILURE_RETRY(recv(control, &value, sizeof(value), MSG_WAITALL));
	if (len != sizeof(value))
		FAIL("the other guest has given up");
	return value;
}

long scaled(long debug, long normal, long full)
{
	return size == SIZE_DEBUG ? debug : size == SIZE_NORMAL ? normal : full;
}

bool on_debug_kernel(void)
{
	const char *kernel = getenv("KERNEL");

	return kernel && !strcmp(kernel, "debug");
}

unsigned int test_seed(void)
{
	const char *given = getenv("SEED");
	long own = given ? atol(given) : scaled(1, 1, time(NULL)), other = exchange(own);

	if (server)
		note("SEED=%ld", own);
	return server ? own : other;
}

static long read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

long now_ms(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

long tick_ms(void)
{
	return read_clock(CLOCK_MONOTONIC_COARSE);
}

void sleep_ms(long ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000 };

	TEMP_FAILURE_RETRY(nanosleep(&left, &left));
}

static const char *label_of(int which)
{
	return which == IPPROTO_TCP ? "tcp" : with_tcp ? "fallback" : "sluice";
}

void note(const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDOUT_FILENO, "note %s [%s]: %s\n", running, label_of(protocol), text);
}

static void add_undo(int (*function)(const char *text), const char *format, va_list args)
{
	CHECK(shared->undos < COUNT(shared->undo));
	shared->undo[shared->undos].function = function;
	vsnprintf(shared->undo[shared->undos].text, sizeof(shared->undo[0].text), format, args);
	shared->undos++;
}

void undo_call(int (*function)(const char *text), const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_undo(function, format, args);
	va_end(args);
}

static int run_command(const char *command)
{
	return shell("%s", command);
}

void undo(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_undo(run_command, format, args);
	va_end(args);
}

void count_verified(size_t bytes)
{
	shared->verified += bytes;
}

long rxe_counter(const char *device, const char *name)
{
	char path[128];

	/* Or a short test would read the value cached at its start. */
	snprintf(path, sizeof(path), RXE_COUNTERS "lifespan", device);
	write_text(path, "0");
	snprintf(path, sizeof(path), RXE_COUNTERS "%s", device, name);
	return read_number(path);
}

/* At least as many bytes as the RDMA devices have received. siw has no counters of its own. */
static long device_bytes(void)
{
	if (uses_siw())
		return read_number("/sys/class/net/eth0/statistics/rx_bytes") +
		       read_number("/sys/class/net/eth1/statistics/rx_bytes");
	return 4096 * (rxe_counter("rxe0", "rcvd_pkts") + rxe_counter("rxe1", "rcvd_pkts"));
}

static _Noreturn void run_child(const struct test *test)
{
	setpgid(0, 0);
	srandom(server ? 1 : 2);
	meet();
	test->run();
	/* Sockets stay open until both are done, so that a close surprises nobody. */
	meet();
	_exit(EXIT_SUCCESS);
}

static void open_control(void)
{
	static int listener = -1;

	protocol = IPPROTO_TCP;
	if (server) {
		if (listener < 0) {
			listener = new_socket(CONTROL_IP, SOCK_CLOEXEC);
			set_int(listener, SOL_SOCKET, SO_REUSEADDR, 1);
			OK(bind_to(listener, CONTROL_IP, CONTROL_PORT));
			OK(listen(listener, 1));
		}
		control = OK(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	} else {
		control = new_socket(CONTROL_IP, SOCK_CLOEXEC);
		EVENTUALLY(!connect_to(control, CONTROL_IP, CONTROL_PORT));
	}
	set_int(control, IPPROTO_TCP, TCP_NODELAY, 1);
	meet();
}

void reset_client(void)
{
	char path[64];

	snprintf(path, sizeof(path), "%s/guest2.reset", getenv("SHARED"));
	close(OK(creat(path, 0644)));
	write_text("/proc/sysrq-trigger", "b");
	FAIL("the guest is still running");
}

void await_client(void)
{
	close(control);
	open_control();
	protocol = IPPROTO_SLUICE;
	meet();
}

int boots(void)
{
	return atoi(getenv("BOOT") ?: "1");
}

/* A process that has left the test's group, as MPI's ranks do, falls to this subreaper. */
static void kill_orphans(void)
{
	pid_t ended;

	while ((ended = waitpid(-1, NULL, WNOHANG)) >= 0) {
		if (!ended)
			shell("pkill -KILL --parent %d", getpid());
	}
}

/* Returns once nothing of the test is left, since its sockets would hold ports and the module. */
static bool await_test(const struct test *test, pid_t child)
{
	struct pollfd ends[] = {
		{ .fd = OK(pidfd_open(child, 0)), .events = POLLIN },
		{ .fd = server && (test->flags & RESETS) ? -1 : control, .events = POLLRDHUP },
	};
	const int full_s = on_debug_kernel() ? 3600 : 900;
	/* A large program cannot be scaled down. */
	int status, limit_s = test->flags & FULL_ONLY ? full_s : scaled(120, 120, full_s);

	/* A test whose other half has ended will not wait long for anything that comes. */
	if (!OK(poll(ends, 2, limit_s * 1000)) || !OK(poll(ends, 1, 10000)))
		printf("# %s: out of time\n", running);
	close(ends[0].fd);
	close(control);
	kill(-child, SIGKILL);
	OK(waitpid(child, &status, 0));
	while (waitpid(-child, NULL, 0) > 0)
		;
	if (!REAL_HOSTS)
		kill_orphans();
	return !status;
}

static bool run_test(const struct test *test, int test_protocol)
{
	const char *label = label_of(test_protocol);
	long start = now_ms(), before;
	pid_t child;
	bool ok;

	open_control();
	protocol = test_protocol;
	running = test->name;
	memset(shared, 0, sizeof(*shared));
	before = REAL_HOSTS ? 0 : device_bytes();
	child = OK(fork());
	if (!child)
		run_child(test);

	ok = await_test(test, child);
	if (ok && protocol == IPPROTO_SLUICE && !(test->flags & LOCALHOST) && !REAL_HOSTS &&
	    device_bytes() - before < shared->verified) {
		printf("# %s: its data did not cross the RDMA device\n", running);
		ok = false;
	}
	while (shared->undos--) {
		const char *text = shared->undo[shared->undos].text;

		if (shared->undo[shared->undos].function(text)) {
			printf("# %s: undoing failed: %s\n", running, text);
			ok = false;
		}
	}
	printf("%s %s [%s] %ld ms\n", ok ? "ok" : "not ok", test->name, label, now_ms() - start);
	return ok;
}

static bool is_chosen(const char *name, const char *words)
{
	for (;;) {
		size_t len = strcspn(words, ",");

		if (memmem(name, strlen(name), words, len))
			return true;
		if (!words[len])
			return false;
		words += len + 1;
	}
}

static bool suits_kernel(const struct test *test)
{
	const char *kernel = getenv("KERNEL") ?: "";

	if (REAL_HOSTS)
		return test->flags & ANY_HOST;
	return !(test->flags & (on_debug_kernel() ? DEBIAN_KERNEL : DEBUG_KERNEL)) &&
	       (on_debug_kernel() || !strcmp(kernel, "6.12") || !(test->flags & STRICT_DEVICE)) &&
	       (!strcmp(kernel, "latest") || !(test->flags & LATEST_KERNEL)) &&
	       !(test->flags & (strcmp(kernel, "6.1") ? OLDEST_KERNEL : NEWER_KERNEL));
}

static bool is_wanted(const struct test *test, int test_protocol)
{
	char line[128];

	if (options.list)
		return true;
	snprintf(line, sizeof(line), "\n%s [%s]\n", test->name, label_of(test_protocol));
	if (options.plan)
		return strstr(options.plan, line);
	if ((test_protocol == IPPROTO_TCP && !options.tcp) || (with_tcp && !options.fallback))
		return false;
	return is_chosen(test->name, options.words) && !(test->flags & RESETS) == !options.reset &&
	       (size == SIZE_FULL || !(test->flags & FULL_ONLY));
}

#define FLAG_NAME(test, flag)	((test)->flags & (flag) ? " " #flag : "")

static bool run_if_wanted(const struct test *test, int test_protocol, bool fallback)
{
	with_tcp = fallback;
	if (!is_wanted(test, test_protocol))
		return true;
	if (!options.list)
		return run_test(test, test_protocol);
	printf("%s [%s]:%s%s%s%s%s%s%s%s\n", test->name, label_of(test_protocol),
	       FLAG_NAME(test, ANY_FABRIC), FLAG_NAME(test, BOTH_QUEUES), FLAG_NAME(test, CORE),
	       FLAG_NAME(test, FULL_ONLY), FLAG_NAME(test, RESETS), FLAG_NAME(test, NEEDS_KEYS),
	       FLAG_NAME(test, TWO_NODES), FLAG_NAME(test, NEEDS_CX16));
	return true;
}

static void parse_arguments(int argc, char **argv)
{
	static const struct option known[] = {
		{ "list", no_argument, &options.list, 1 },
		{ "tcp", no_argument, &options.tcp, 1 },
		{ "fallback", no_argument, &options.fallback, 1 },
		{ "reset", no_argument, &options.reset, 1 },
		{ "plan", required_argument, NULL, 'p' },
		{},
	};
	int option;

	while ((option = getopt_long(argc, argv, "", known, NULL)) != -1 && option != '?') {
		if (option == 'p')
			OK(asprintf(&options.plan, "\n%s", read_text(optarg)));
	}
	if (option == '?' || (!options.list && (optind == argc || !getenv("GUEST"))))
		FAIL("usage, in a guest: sluice-test [OPTION]... SIZE [WORD,...]");
	if (optind == argc)
		return;
	size = !strcmp(argv[optind], "debug") ? SIZE_DEBUG :
	       !strcmp(argv[optind], "full") ? SIZE_FULL : SIZE_NORMAL;
	options.words = argv[optind + 1] ?: "";
}

int main(int argc, char **argv)
{
	bool ok = true;

	parse_arguments(argc, argv);
	server = !strcmp(getenv("GUEST") ?: "", "1");
	client = !server;

	setlinebuf(stdout);
	OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	CHECK(shared != MAP_FAILED);
	pattern(0);
	if (!options.list && !REAL_HOSTS)
		install_netem();

	for (const struct test *test = tests; test; test = test->next) {
		if (!suits_kernel(test))
			continue;
		if (test->flags & TCP_TOO) {
			ok &= run_if_wanted(test, IPPROTO_TCP, false);
			ok &= run_if_wanted(test, IPPROTO_SLUICE, true);
		}
		ok &= run_if_wanted(test, IPPROTO_SLUICE, false);
	}
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
