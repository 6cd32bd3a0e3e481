// SPDX-License-Identifier: MIT
/*
 * Converts the TCP sockets of a program to use Sluice. All else is the kernel's, so this keeps
 * nothing about a socket, and fork, exec and passed descriptors need no care.
 */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "convert.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int (*next_socket)(int domain, int type, int protocol);
static struct conversion conversion;
static bool misconfigured;

static void read_environment(void)
{
	const char *to = getenv(VARIABLE_TO), *wanted = getenv(VARIABLE_STRICT), *why, *bad;
	int len;

	next_socket = dlsym(RTLD_NEXT, "socket");
	conversion.strict = wanted && *wanted && strcmp(wanted, "0");
	why = to ? destinations_parse(&conversion.destinations, to, &bad, &len) : NULL;
	if (why)
		dprintf(STDERR_FILENO, "sluice: " VARIABLE_TO ": '%.*s' %s\n", len, bad, why);
	misconfigured = why;
}

/* Early, since servers overwrite their environment. Another library may be earlier still. */
static void __attribute__((constructor)) start(void)
{
	int error = errno;

	pthread_once(&once, read_environment);
	convert_activated_listeners();
	errno = error;
}

static bool is_tcp(int domain, int type, int protocol)
{
	return (domain == AF_INET || domain == AF_INET6) &&
	       (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM &&
	       (!protocol || protocol == IPPROTO_TCP);
}

static void complain_once(int error)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&said))
		dprintf(STDERR_FILENO, "sluice: %s cannot use Sluice (%s), and %s\n",
			program_invocation_short_name,
			error == EPROTONOSUPPORT ? "the module is not loaded" : strerror(error),
			conversion.strict ? "may not use TCP" : "uses TCP");
}

__attribute__((visibility("default"))) int socket(int domain, int type, int protocol)
{
	int fd, error;

	pthread_once(&once, read_environment);
	if (!is_tcp(domain, type, protocol))
		return next_socket(domain, type, protocol);
	if (misconfigured) {
		errno = EINVAL;
		return -1;
	}
	/* A failure here, as by a sandbox, is the one that the program would have had anyway. */
	fd = next_socket(domain, type, protocol);
	error = fd < 0 ? 0 : convert_socket(fd, &conversion);
	/* With EEXIST, `sluice enable` has had the socket converted already. */
	if (!error || (!conversion.strict && (error == EEXIST || error == ESHUTDOWN)))
		return fd;
	close(fd);
	complain_once(error);
	if (!conversion.strict)
		return next_socket(domain, type, protocol);
	errno = error;
	return -1;
}
