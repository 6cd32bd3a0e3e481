// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cat: joins standard input and output to a connection.
 *
 * Each direction has a thread and blocks, so neither can stall the other and the
 * flags of the standard descriptors, which others share, stay as they are.
 */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli.h"

#define BUFFER_SIZE	(256 * 1024)
#define PROGRESS_MS	250
#define DRAIN_POLL_MS	5

static const char help[] =
	"Usage: sluice cat [OPTION]... HOST PORT\n"
	"       sluice cat [OPTION]... --listen [ADDRESS] PORT\n"
	"Send standard input over a connection, and write what arrives to standard\n"
	"output, until both have ended. If standard input is a terminal and standard\n"
	"output is not, only receive.\n"
	"\n"
	"  -l, --listen           wait for one connection; port 0 picks a free port\n"
	"  -s, --source ADDRESS   connect from this address, and so through its adapter\n"
	"  -4, -6                 use only IPv4, or only IPv6\n"
	"  -t, --timeout SECONDS  fail if the other host is silent for this long\n"
	"  -q, --quiet            show no progress line on a terminal\n"
	"  -v, --verbose          say where it listens and who connected\n"
	"  -h, --help             show this text\n"
	"\n"
	"Example:  host-a$ sluice cat -l 5000 > copy\n"
	"          host-b$ sluice cat host-a 5000 < file\n";

struct options {
	const char *host, *port, *source;
	int family, timeout_ms;
	bool listen, quiet, verbose;
};

struct direction {
	int from, to;
	const char *from_name, *to_name;
	bool then_shut_down;
	atomic_ullong bytes;
	pthread_t thread;
};

static int connection = -1;
static atomic_bool progress_shown;

/* The connection is set to reset on exit, so the peer cannot take a failure for the end. */
static _Noreturn void fail(const char *what, int error)
{
	fprintf(stderr, "%ssluice: %s: %s\n", progress_shown ? "\n" : "", what, strerror(error));
	_exit(EXIT_FAILURE);
}

static void set_option(int fd, int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		err(EXIT_FAILURE, "cannot set a socket option");
}

static void reset_on_close(bool reset)
{
	struct linger linger = { .l_onoff = reset };

	if (setsockopt(connection, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)))
		err(EXIT_FAILURE, "cannot set a socket option");
}

static struct addrinfo *resolve(const char *host, const char *port, int family)
{
	struct addrinfo hints = {
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_PASSIVE | AI_NUMERICSERV,
	}, *found;
	int error = getaddrinfo(host, port, &hints, &found);

	if (error)
		errx(EXIT_FAILURE, "%s: %s", host ? host : port,
		     error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
	return found;
}

static void announce(const char *what, int fd, bool peer)
{
	char host[NI_MAXHOST], port[NI_MAXSERV];
	struct sockaddr_storage storage;
	struct sockaddr *addr = (struct sockaddr *)&storage;
	socklen_t len = sizeof(storage);

	if (!(peer ? getpeername(fd, addr, &len) : getsockname(fd, addr, &len)) &&
	    !getnameinfo(addr, len, host, sizeof(host), port, sizeof(port),
			 NI_NUMERICHOST | NI_NUMERICSERV))
		warnx("%s %s port %s", what, host, port);
}

static int listen_on(int fd, const struct addrinfo *addr, const struct options *options)
{
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (addr->ai_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, options->family == AF_INET6);
	return bind(fd, addr->ai_addr, addr->ai_addrlen) || listen(fd, 1);
}

static int connect_to(int fd, const struct addrinfo *addr, const struct options *options)
{
	if (options->source) {
		struct addrinfo *source = resolve(options->source, "0", addr->ai_family);

		if (bind(fd, source->ai_addr, source->ai_addrlen))
			err(EXIT_FAILURE, "cannot connect from %s", options->source);
		freeaddrinfo(source);
	}
	return connect(fd, addr->ai_addr, addr->ai_addrlen);
}

/* Without an address, listen on both families; with a source, keep to its family. */
static int choose_family(int device, const struct options *options)
{
	struct sluice_info info;

	if (options->family != AF_UNSPEC)
		return options->family;
	if (options->source) {
		struct addrinfo *source = resolve(options->source, "0", AF_UNSPEC);
		int family = source->ai_family;

		freeaddrinfo(source);
		return family;
	}
	if (options->host)
		return AF_UNSPEC;
	if (ioctl(device, SLUICE_IOC_INFO, &info))
		err(EXIT_FAILURE, SLUICE_DEVICE_PATH);
	return info.features & SLUICE_FEATURE_IPV6 ? AF_INET6 : AF_INET;
}

/* Listens on, or connects to, the first of the host's addresses that works. */
static int open_socket(const struct options *options)
{
	int device = device_open(), fd = -1, error = 0;
	struct addrinfo *found;

	found = resolve(options->host, options->port, choose_family(device, options));
	for (struct addrinfo *addr = found; addr && fd < 0; addr = addr->ai_next) {
		fd = device_socket(device, addr->ai_family);
		if (fd >= 0) {
			set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, options->timeout_ms);
			if (!(options->listen ? listen_on : connect_to)(fd, addr, options))
				break;
		}
		/* What a host said tells more than that another address has no route. */
		if (!error || error == ENODEV || error == ENETUNREACH)
			error = errno;
		if (fd >= 0)
			close(fd);
		fd = -1;
	}
	freeaddrinfo(found);
	close(device);

	if (fd < 0 && options->listen)
		errx(EXIT_FAILURE, "cannot listen on port %s: %s", options->port, strerror(error));
	if (fd < 0)
		errx(EXIT_FAILURE, "cannot connect to %s port %s: %s", options->host, options->port,
		     explain_errno(error));
	return fd;
}

static int accept_one(int listener, const struct options *options)
{
	int fd;

	if (options->verbose || !atoi(options->port))
		announce("listening on", listener, false);
	do {
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	} while (fd < 0 && errno == EINTR);
	if (fd < 0)
		err(EXIT_FAILURE, "cannot accept");
	close(listener);
	return fd;
}

/* After a failed read or write: waits if the descriptor is non-blocking, or gives up. */
static void recover(int fd, short events, const char *name)
{
	struct pollfd ready = { .fd = fd, .events = events };

	if (errno == EAGAIN)
		poll(&ready, 1, -1);
	else if (errno != EINTR)
		fail(name, errno);
}

static void *copy(void *arg)
{
	struct direction *way = arg;
	char *buffer = malloc(BUFFER_SIZE);
	ssize_t len, done, part;

	if (!buffer)
		fail("buffer", ENOMEM);
	while (way->from >= 0 && (len = read(way->from, buffer, BUFFER_SIZE))) {
		if (len < 0)
			recover(way->from, POLLIN, way->from_name);
		for (done = 0; done < len; done += part) {
			part = write(way->to, buffer + done, len - done);
			if (part < 0) {
				recover(way->to, POLLOUT, way->to_name);
				part = 0;
			}
			way->bytes += part;
		}
	}
	free(buffer);
	/* Some file systems report a failed write only here. */
	if (way->to != connection && close(dup(way->to)))
		fail(way->to_name, errno);
	if (way->then_shut_down)
		shutdown(connection, SHUT_WR);
	return NULL;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void show_progress(const struct direction *ways, double start)
{
	char sent[32], received[32], rate[32];
	double elapsed = now() - start;

	format_bytes(sent, sizeof(sent), ways[0].bytes);
	format_bytes(received, sizeof(received), ways[1].bytes);
	format_bytes(rate, sizeof(rate), (ways[0].bytes + ways[1].bytes) / (elapsed + 1e-6));
	fprintf(stderr, "\r%s sent, %s received in %.1f s, %s/s\033[K", sent, received, elapsed,
		rate);
	progress_shown = true;
}

static bool join_within(pthread_t thread, int ms)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += ms * 1000000L;
	until.tv_sec += until.tv_nsec / 1000000000;
	until.tv_nsec %= 1000000000;
	return !pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &until);
}

static void check_connection(void)
{
	socklen_t len = sizeof(int);
	int error;

	if (getsockopt(connection, SOL_SOCKET, SO_ERROR, &error, &len))
		error = errno;
	if (error)
		fail("connection", error);
}

/* Whether the other host's kernel has all that was written. */
static bool delivered(void)
{
	int left;

	if (ioctl(connection, SIOCOUTQ, &left))
		fail("connection", errno);
	check_connection();
	return !left;
}

static bool input_is_null(void)
{
	struct stat input, null;

	return !fstat(STDIN_FILENO, &input) && !stat("/dev/null", &null) &&
	       S_ISCHR(input.st_mode) && input.st_rdev == null.st_rdev;
}

static void transfer(const struct options *options)
{
	bool receive_only = input_is_null() || (isatty(STDIN_FILENO) && !isatty(STDOUT_FILENO));
	/* Such a listener ends its half last, which tells the sender that all was written. */
	bool confirm = receive_only && options->listen;
	struct direction ways[] = {
		{ .from = receive_only ? -1 : STDIN_FILENO, .from_name = "standard input",
		  .to = connection, .to_name = "connection", .then_shut_down = !confirm },
		{ .from = connection, .from_name = "connection",
		  .to = STDOUT_FILENO, .to_name = "standard output", .then_shut_down = confirm },
	};
	/* A line that redraws itself would garble what is typed or printed there. */
	bool progress = !options->quiet && isatty(STDERR_FILENO) &&
			!(isatty(STDIN_FILENO) && isatty(STDOUT_FILENO));
	double start = now();

	for (int i = 0; i < 2; i++) {
		int error = pthread_create(&ways[i].thread, NULL, copy, &ways[i]);

		if (error)
			fail("thread", error);
	}
	for (int i = 1; i >= 0; i--) {
		while (!join_within(ways[i].thread, PROGRESS_MS)) {
			/* With the receiver done, nobody else would notice while input is idle. */
			if (!i)
				check_connection();
			if (ways[1].bytes && isatty(STDOUT_FILENO))
				progress = false;
			if (progress)
				show_progress(ways, start);
		}
	}
	for (int waited = 0; !delivered(); waited += DRAIN_POLL_MS) {
		poll(NULL, 0, DRAIN_POLL_MS);
		if (progress && waited % PROGRESS_MS == 0)
			show_progress(ways, start);
	}
	if (progress && !(ways[1].bytes && isatty(STDOUT_FILENO)))
		show_progress(ways, start);
	if (progress_shown)
		fputc('\n', stderr);
}

static int parse_timeout(const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0.001 && seconds <= 2000000))
		usage_error("cat", "the timeout '%s' is not from 0.001 to 2000000 seconds", text);
	return seconds * 1000;
}

static void parse_operands(struct options *options, int count, char **operands)
{
	char *end;
	long port;

	if (count != 2 && !(options->listen && count == 1))
		usage_error("cat", options->listen ? "expected [ADDRESS] PORT" : "expected HOST PORT");
	if (options->listen && options->source)
		usage_error("cat", "--source is for connecting; name the address before the port");

	options->port = operands[count - 1];
	port = strtol(options->port, &end, 10);
	if (end == options->port || *end || port < !options->listen || port > 65535)
		usage_error("cat", "the port '%s' is not a number from %d to 65535", options->port,
			    !options->listen);

	if (count == 2) {
		char *host = operands[0];
		size_t len = strlen(host);

		if (len > 2 && host[0] == '[' && host[len - 1] == ']') {
			host[len - 1] = '\0';
			host++;
		}
		options->host = host;
	}
}

int cat_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "listen", no_argument, NULL, 'l' },
		{ "source", required_argument, NULL, 's' },
		{ "timeout", required_argument, NULL, 't' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { .family = AF_UNSPEC };
	int option;

	while ((option = getopt_long(argc, argv, ":ls:46t:qvh", long_options, NULL)) != -1) {
		switch (option) {
		case 'l':
			options.listen = true;
			break;
		case 's':
			options.source = optarg;
			break;
		case '4':
		case '6':
			options.family = option == '4' ? AF_INET : AF_INET6;
			break;
		case 't':
			options.timeout_ms = parse_timeout(optarg);
			break;
		case 'q':
			options.quiet = true;
			break;
		case 'v':
			options.verbose = true;
			break;
		case 'h':
			fputs(help, stdout);
			return EXIT_SUCCESS;
		default:
			option_error("cat", option, argv);
		}
	}
	parse_operands(&options, argc - optind, argv + optind);

	signal(SIGPIPE, SIG_IGN);
	connection = open_socket(&options);
	if (options.listen)
		connection = accept_one(connection, &options);
	if (options.verbose)
		announce("connected with", connection, true);

	reset_on_close(true);
	transfer(&options);
	reset_on_close(false);
	close(connection);
	return EXIT_SUCCESS;
}
