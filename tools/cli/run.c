// SPDX-License-Identifier: GPL-2.0-only
/* sluice run: starts a program with the library that makes its TCP sockets Sluice's. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../preload/destinations.h"
#include "../preload/ulp.h"
#include "cli.h"
#include "program.h"

/* As shells have them. */
#define EXIT_CANNOT_RUN	126
#define EXIT_NOT_FOUND	127

#define LIBRARY		"libsluice-preload.so"

static const char help[] =
	"Usage: sluice run [OPTION]... PROGRAM [ARGUMENT]...\n"
	"Runs a program, and its children, with Sluice beside TCP. Its listeners take\n"
	"both kinds of client, and its connections use Sluice where they can.\n\n"
	"  -t, --to PREFIXES  where to try Sluice, as in 10.1.0.0/16,fd00::7,localhost;\n"
	"                     may be repeated (default: the RDMA interfaces' subnets)\n"
	"  -s, --strict       never use TCP: take no TCP client, and connect nowhere else\n"
	"  -h, --help         show this\n\n"
	"Only sockets made by libc's socket() are converted. 'sluice status' counts the\n"
	"connections that took TCP, by reason. Without the module, the program runs on\n"
	"TCP. The exit status is the program's; or 126 if it cannot be run this way, 127\n"
	"if it is not found, and 3 if --strict finds no module.\n";

static void set_variable(const char *name, const char *value)
{
	if (value ? setenv(name, value, true) : unsetenv(name))
		err(EXIT_FAILURE, "cannot set %s", name);
}

static void append_to_variable(const char *name, const char *separator, const char *value)
{
	const char *old = getenv(name) ?: "";
	char *joined;

	if (asprintf(&joined, "%s%s%s", old, *old ? separator : "", value) < 0)
		err(EXIT_FAILURE, "cannot set %s", name);
	set_variable(name, joined);
	free(joined);
}

static void add_destinations(const char *text)
{
	static struct destinations list;
	unsigned int before = list.count;
	const char *why, *bad;
	int len;

	why = destinations_parse(&list, text, &bad, &len);
	if (why)
		usage_error("run", "'%.*s' %s", len, bad, why);
	if (list.count == before)
		usage_error("run", "--to needs at least one prefix");
	append_to_variable(VARIABLE_TO, ",", text);
}

/* Returns whether the module is there. A sandbox may hide the device, so this uses only sockets. */
static bool check_module(bool strict)
{
	static const int on = 1;
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	/* If a sandbox forbids TCP sockets, the program is to find that out as it would anyway. */
	if (fd < 0)
		return true;
	if (ulp_attach(fd, socket)) {
		if (errno != EPROTONOSUPPORT)
			err(EXIT_FAILURE, "cannot convert a socket (see 'sluice doctor')");
		close(fd);
		return false;
	}
	if (!strict && setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &on, sizeof(on)))
		errx(EXIT_FAILURE, "cannot use TCP beside Sluice: %s",
		     errno == EPERM ? "net.sluice.tcp is 0, which leaves --strict" : strerror(errno));
	close(fd);
	return true;
}

static void warn_without_addresses(bool strict)
{
	struct sluice_list_args args = {
		.kind = SLUICE_LIST_ADDRESSES,
		.entry_size = sizeof(struct sluice_address_entry),
	};
	int device = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC);

	if (device < 0)
		return;
	if (!ioctl(device, SLUICE_IOC_LIST, &args) && !args.count)
		warnx("no interface has an RDMA device: until one has, connections %s",
		      strict ? "fail" : "use TCP");
	close(device);
}

/* It lies under the lib beside our bin, both in a checkout and once installed. */
static void preload_library(void)
{
	char *self = realpath("/proc/self/exe", NULL), *library;

	if (!self || asprintf(&library, "%s/lib/sluice/" LIBRARY, dirname(dirname(self))) < 0)
		err(EXIT_FAILURE, "cannot find " LIBRARY);
	if (access(library, R_OK))
		err(EXIT_FAILURE, "%s", library);
	if (strpbrk(library, " :"))
		errx(EXIT_FAILURE, "%s: the loader cannot preload from a path with ' ' or ':'",
		     library);
	if (!strstr(getenv("LD_PRELOAD") ?: "", library))
		append_to_variable("LD_PRELOAD", ":", library);
	free(library);
	free(self);
}

static _Noreturn void cannot_run(const char *name)
{
	err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "%s", name);
}

int run_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "to", required_argument, NULL, 't' },
		{ "strict", no_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool strict = false;
	char path[PATH_MAX];
	const char *why;
	int option;

	set_variable(VARIABLE_TO, NULL);
	while ((option = getopt_long(argc, argv, "+:t:sh", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 't')
			add_destinations(optarg);
		else if (option == 's')
			strict = true;
		else
			option_error("run", option, argv);
	}
	if (optind == argc)
		usage_error("run", "a program is needed");
	set_variable(VARIABLE_STRICT, strict ? "1" : NULL);

	if (!program_find(argv[optind], path))
		cannot_run(argv[optind]);
	why = program_obstacle(path);
	if (why)
		errx(EXIT_CANNOT_RUN, "%s %s, so its sockets cannot be converted", path, why);
	if (check_module(strict)) {
		if (!getenv(VARIABLE_TO))
			warn_without_addresses(strict);
		preload_library();
	} else if (strict) {
		errx(EXIT_NO_MODULE, "the module is not loaded, and --strict forbids TCP");
	} else {
		warnx("the module is not loaded, so %s uses TCP (see 'sluice doctor')", argv[optind]);
	}
	execvp(argv[optind], argv + optind);
	cannot_run(argv[optind]);
}
