// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running one test between client and server.
 *
 * They talk over TCP, in lines of JSON: the client's settings, the key for its admission,
 * the server's port, and in the end the server's figures. The server may send an error instead.
 * Each end runs a test in a process of its own, whose exit releases all that it opened.
 */
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define LINE_MAX_LEN	1024
/* For a client's settings, so that a stray connection does not hold up the server. */
#define REQUEST_WAIT_MS	10000
/* For the server's reason, when the client has only seen its sockets end. */
#define REASON_WAIT_MS	200

static int control = -1;
static bool serving;

static void line_write(int fd, json_object *object)
{
	dprintf(fd, "%s\n", json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN));
	json_object_put(object);
}

/* Returns NULL unless an object comes, with no pause longer than @wait_ms. */
static json_object *line_read(int fd, int wait_ms)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	char line[LINE_MAX_LEN];
	json_object *object;
	size_t len = 0;

	/* By the byte, so that the next line stays where it is. */
	while (!len || line[len - 1] != '\n') {
		if (len == sizeof(line) || poll(&input, 1, wait_ms) < 1 ||
		    read(fd, line + len++, 1) < 1)
			return NULL;
	}
	line[len - 1] = '\0';
	object = json_tokener_parse(line);
	return json_object_is_type(object, json_type_object) ? object : NULL;
}

static const char *text_of(json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key)) ?: "";
}

static json_object *object_of(const char *key, json_object *value)
{
	json_object *object = json_object_new_object();

	json_object_object_add(object, key, value);
	return object;
}

static void show_server_error(json_object *line)
{
	if (*text_of(line, "error"))
		warnx("the server says: %s", text_of(line, "error"));
}

void bench_fail(const char *format, ...)
{
	char text[LINE_MAX_LEN / 2];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	warnx("%s", text);
	if (serving)
		line_write(control, object_of("error", json_object_new_string(text)));
	else if (control >= 0)
		show_server_error(line_read(control, REASON_WAIT_MS));
	_exit(EXIT_FAILURE);
}

long bench_check(long result, const char *what)
{
	if (result < 0)
		bench_fail("%s: %m", what);
	return result;
}

void *bench_alloc(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		bench_fail("out of memory");
	return memory;
}

/* The server */

static long setting_of(json_object *request, const char *key, long low, long high)
{
	int64_t value = json_object_get_int64(json_object_object_get(request, key));

	if (value < low || value > high)
		bench_fail("the client's %s is not from %ld to %ld", key, low, high);
	return value;
}

static void read_request(struct bench *bench)
{
	json_object *request = line_read(control, REQUEST_WAIT_MS);

	if (!request)
		bench_fail("the client is not sluice bench");
	bench->test = test_find(text_of(request, "test"));
	bench->transport = transport_find(text_of(request, "transport"));
	if (!bench->test || !bench->transport ||
	    (bench->test->sluice_only && !transport_is_sluice(bench->transport)))
		bench_fail("this release lacks the client's test or transport");
	bench->size = setting_of(request, "size", 1,
				 bench->test->group ? BENCH_MAX_OBJECT : BENCH_MAX_SIZE);
	bench->idle = setting_of(request, "idle", 0, BENCH_MAX_IDLE);
	bench->buffers = setting_of(request, "buffers", 0, BENCH_MAX_BUFFERS);
	bench->spin = setting_of(request, "spin_us", 0, BENCH_MAX_SPIN);
	bench->ms = setting_of(request, "ms", 1, INT32_MAX);
	bench->verify = setting_of(request, "verify", 0, 1);
	json_object_put(request);
}

/* Not every transport takes an IPv4 address in the form that an IPv6 socket gives it. */
static void unmap(union address *address)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET };

	if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return;
	v4.sin_port = address->v6.sin6_port;
	v4.sin_addr.s_addr = address->v6.sin6_addr.s6_addr32[3];
	address->v4 = v4;
}

static _Noreturn void serve_test(void)
{
	struct bench bench = { .figures = json_object_new_object() };
	socklen_t len = sizeof(bench.server);
	int64_t key;

	read_request(&bench);
	bench_check(getsockname(control, &bench.server.any, &len), "getsockname");
	unmap(&bench.server);
	bench_check(getrandom(&key, sizeof(key), 0), "getrandom");
	line_write(control, object_of("key", json_object_new_int64(key)));
	bench_admit(&bench, true, key);
	transport_load(bench.transport);
	pattern_make(&bench);
	bench_listen(&bench);
	line_write(control, object_of("port", json_object_new_int(ntohs(bench.server.v4.sin_port))));
	idle_accept(&bench);
	bench.test->server(&bench);
	line_write(control, bench.figures);
	/* The client may still be using the sockets. */
	line_read(control, -1);
	_exit(EXIT_SUCCESS);
}

/* Returns the read end of a pipe, whose write end the child gets in *@out. */
static int start_child(pid_t *child, int *out)
{
	int ends[2];

	fflush(NULL);
	if (pipe(ends) || (*child = fork()) < 0)
		err(EXIT_FAILURE, "cannot start a process");
	close(ends[!!*child]);
	if (!*child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	*out = ends[1];
	return ends[0];
}

/* Until the test has ended or its client has gone. */
static void serve_client(void)
{
	struct pollfd ends[] = { { control, POLLRDHUP, 0 }, { -1, POLLIN, 0 } };
	pid_t child;
	int out;

	set_option(control, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(control, SOL_SOCKET, SO_KEEPALIVE, 1);
	ends[1].fd = start_child(&child, &out);
	if (!child)
		serve_test();
	TEMP_FAILURE_RETRY(poll(ends, 2, -1));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	close(ends[1].fd);
}

static int open_listener(const struct addrinfo *addr)
{
	int fd = socket(addr->ai_family, SOCK_STREAM, 0);

	if (fd < 0)
		return -1;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (bind(fd, addr->ai_addr, addr->ai_addrlen) || listen(fd, SOMAXCONN)) {
		char text[ADDRESS_TEXT_SIZE];

		err(EXIT_FAILURE, "cannot listen on %s", format_address(text, addr->ai_addr));
	}
	return fd;
}

/* Serves one client at a time, so that tests do not disturb each other. @host may be NULL. */
void session_serve(const char *host, const char *port, int family)
{
	int listener = -1;

	/* An IPv6 socket takes IPv4 too. */
	if (!host && family == AF_UNSPEC)
		listener = open_listener(resolve(NULL, port, AF_INET6));
	if (listener < 0)
		listener = open_listener(resolve(host, port, family));
	if (listener < 0)
		err(EXIT_FAILURE, "cannot open a socket");
	printf("Serving on port %s\n", port);
	fflush(stdout);
	serving = true;
	for (;;) {
		control = accept(listener, NULL, NULL);
		if (control < 0 && errno != ECONNABORTED && errno != EINTR)
			err(EXIT_FAILURE, "cannot accept");
		if (control < 0)
			continue;
		serve_client();
		close(control);
	}
}

/* The client */

static void dial_control(struct bench *bench, const struct addrinfo *addr)
{
	char text[ADDRESS_TEXT_SIZE];

	for (;; addr = addr->ai_next) {
		int fd = socket(addr->ai_family, SOCK_STREAM, 0), error;

		if (fd >= 0 && !connect(fd, addr->ai_addr, addr->ai_addrlen)) {
			control = fd;
			break;
		}
		error = errno;
		if (!addr->ai_next)
			bench_fail("cannot reach 'sluice bench --listen' at %s: %s",
				   format_address(text, addr->ai_addr), strerror(error));
		close(fd);
	}
	set_option(control, IPPROTO_TCP, TCP_NODELAY, 1);
	memcpy(&bench->server, addr->ai_addr, addr->ai_addrlen);
}

static json_object *read_reply(void)
{
	json_object *reply = line_read(control, -1);

	if (!reply)
		bench_fail("the server has gone, or is not sluice bench");
	show_server_error(reply);
	if (*text_of(reply, "error"))
		_exit(EXIT_FAILURE);
	return reply;
}

static json_object *describe(const struct bench *bench)
{
	json_object *row = object_of("test", json_object_new_string(bench->test->name));

	json_object_object_add(row, "transport", json_object_new_string(bench->transport->name));
	json_object_object_add(row, "size", json_object_new_int64(bench->size));
	json_object_object_add(row, "idle", json_object_new_int64(bench->idle));
	json_object_object_add(row, "buffers", json_object_new_int64(bench->buffers));
	json_object_object_add(row, "spin_us", json_object_new_int64(bench->spin));
	json_object_object_add(row, "ms", json_object_new_int64(bench->ms));
	json_object_object_add(row, "verify", json_object_new_boolean(bench->verify));
	return row;
}

static void run_test(struct bench *bench, const struct addrinfo *server)
{
	json_object_iter figure;
	json_object *theirs;

	transport_load(bench->transport);
	pattern_make(bench);
	bench->figures = describe(bench);
	dial_control(bench, server);
	line_write(control, describe(bench));
	bench_admit(bench, false, json_object_get_int64(json_object_object_get(read_reply(), "key")));
	bench->server.v4.sin_port =
		htons(json_object_get_int(json_object_object_get(read_reply(), "port")));
	idle_open(bench);
	bench->test->client(bench);
	theirs = read_reply();
	json_object_object_foreachC(theirs, figure) {
		json_object_object_add(bench->figures, figure.key, json_object_get(figure.val));
	}
}

/* Returns the settings and the figures, or NULL after saying why not. */
json_object *session_run(struct bench *bench, const struct addrinfo *server)
{
	json_object *row;
	int in, out, status;
	pid_t child;

	in = start_child(&child, &out);
	if (!child) {
		run_test(bench, server);
		line_write(out, bench->figures);
		_exit(EXIT_SUCCESS);
	}
	row = line_read(in, -1);
	close(in);
	if (waitpid(child, &status, 0) > 0 && WIFSIGNALED(status))
		warnx("%s", strsignal(WTERMSIG(status)));
	return row;
}
