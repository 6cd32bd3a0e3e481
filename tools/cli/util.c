// SPDX-License-Identifier: GPL-2.0-only
/* What the subcommands share: the device, arguments, and words for errors and sizes. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <time.h>

#include "cli.h"

int device_open(void)
{
	int device = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC);

	if (device < 0 && (errno == ENOENT || errno == ENODEV))
		errx(EXIT_NO_MODULE, "the module is not loaded: run 'modprobe sluice' as root");
	if (device < 0)
		errx(EXIT_FAILURE, SLUICE_DEVICE_PATH ": %s (see 'sluice doctor')",
		     strerror(errno));
	return device;
}

/* Returns -1, with errno set, on failure. Not by the device, which refuses under seccomp. */
int open_sluice_socket(int family, int type)
{
	return socket(family, type | SOCK_CLOEXEC, IPPROTO_SLUICE);
}

/* The caller frees the array. */
void *device_list(int device, enum sluice_list_kind kind, size_t entry_size, size_t *count)
{
	struct sluice_list_args args = { .kind = kind, .entry_size = entry_size };
	void *entries = NULL;

	do {
		free(entries);
		args.capacity = 2 * args.count + 64;
		entries = calloc(args.capacity, entry_size);
		args.entries = (uintptr_t)entries;
		if (!entries || ioctl(device, SLUICE_IOC_LIST, &args))
			err(EXIT_FAILURE, "cannot list the module's state");
	} while (args.count > args.capacity);
	*count = args.count;
	return entries;
}

static int compare_links(const void *a, const void *b)
{
	const struct sluice_link_entry *first = a, *second = b;

	return (first->id > second->id) - (first->id < second->id);
}

/* Sorted for find_link(). The caller frees the array. */
struct sluice_link_entry *device_list_links(int device, size_t *count)
{
	struct sluice_link_entry *links = device_list(device, SLUICE_LIST_LINKS, sizeof(*links), count);

	qsort(links, *count, sizeof(*links), compare_links);
	return links;
}

/* Returns NULL if there is no such link. */
const struct sluice_link_entry *find_link(const struct sluice_link_entry *links, size_t count,
					  uint64_t id)
{
	const struct sluice_link_entry wanted = { .id = id };

	return bsearch(&wanted, links, count, sizeof(wanted), compare_links);
}

/* As strerror(), but with the meaning that a failed connect gives to some errors. */
const char *explain_errno(int error)
{
	switch (error) {
	case ENODEV:
		return "no RDMA device serves the route to that address (see 'sluice doctor')";
	case EPROTONOSUPPORT:
		return "that host has RDMA, but Sluice is not loaded there";
	case EOPNOTSUPP:
		return "the RDMA device is siw, which Sluice leaves alone (see 'sluice doctor')";
	case EPROTO:
		return "that host's Sluice speaks another protocol (see the kernel's log)";
	case EACCES:
		return "that host does not allow it, by a firewall rule or by this host's address "
		       "(see 'sluice doctor HOST PORT')";
	case EPERM:
		return "not permitted by a rule of this host, or by net.sluice.allowed_prefixes";
	case EUSERS:
		return "this host has reached one of that host's net.sluice.remote_* limits";
	case ECONNREFUSED:
		return "nobody listens on that port";
	case ETIMEDOUT:
		return "no answer: the host is down, or has no RDMA device on that address";
	default:
		return strerror(error);
	}
}

void format_bytes(char *text, size_t size, double bytes)
{
	static const char * const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t unit = 0;

	for (; bytes >= 1024 && unit + 1 < sizeof(units) / sizeof(units[0]); unit++)
		bytes /= 1024;
	snprintf(text, size, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int compare_doubles(const void *a, const void *b)
{
	double first = *(const double *)a, second = *(const double *)b;

	return (first > second) - (first < second);
}

/* @text is in seconds. */
int parse_ms(const char *command, const char *what, const char *text)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0.001 && seconds <= 2000000))
		usage_error(command, "the %s '%s' is not from 0.001 to 2000000 seconds", what,
			    text);
	return seconds * 1000;
}

long parse_number(const char *command, const char *what, const char *text, long low, long high)
{
	char *end;
	long long number = strtoll(text, &end, 10);

	if (end == text || *end || number < low || number > high)
		usage_error(command, "the %s '%s' is not a number from %ld to %ld", what, text, low,
			    high);
	return number;
}

/* @most is whole MiB. */
long parse_size(const char *command, const char *what, const char *text, long most)
{
	char *end;
	long long size = strtoll(text, &end, 10);
	int shift = !strcasecmp(end, "K") ? 10 : !strcasecmp(end, "M") ? 20 : 0;

	if ((*end && !shift) || size < 1 || size > most >> shift)
		usage_error(command, "the %s '%s' is not from 1 to %ldM, as in 512 or 64K", what,
			    text, most >> 20);
	return size << shift;
}

/* Drops the brackets that an IPv6 address may have. */
char *parse_host(char *text)
{
	size_t len = strlen(text);

	if (len <= 2 || text[0] != '[' || text[len - 1] != ']')
		return text;
	text[len - 1] = '\0';
	return text + 1;
}

void usage_error(const char *command, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vwarnx(format, args);
	va_end(args);
	fprintf(stderr, "Try 'sluice %s%s--help'.\n", command ? command : "", command ? " " : "");
	exit(EXIT_USAGE);
}

/* @option is what getopt_long() returned, for a list that starts with a colon. */
void option_error(const char *command, int option, char **argv)
{
	if (option == ':')
		usage_error(command, "option '%s' needs a value", argv[optind - 1]);
	if (optopt && strncmp(argv[optind - 1], "--", 2))
		usage_error(command, "unknown option '-%c'", optopt);
	usage_error(command, "unknown option '%s'", argv[optind - 1]);
}
