// SPDX-License-Identifier: GPL-2.0-only
/* sluice run: starts a program with a library, or a supervisor, that converts its TCP sockets. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli.h"
#include "program.h"
#include "run.h"

/* As shells have them. */
#define EXIT_CANNOT_RUN	126
#define EXIT_NOT_FOUND	127

static const char help[] =
	"Usage: sluice run [OPTION]... PROGRAM [ARGUMENT]...\n"
	"Runs a program, and its children, with Sluice beside TCP. Its listeners take\n"
	"both kinds of client, and its connections use Sluice where they can.\n\n"
	"  -t, --to PREFIXES  where to try Sluice, as in 10.1.0.0/16,fd00::7,localhost;\n"
	"                     may be repeated (default: the RDMA interfaces' subnets)\n"
	"  -s, --strict       never use TCP: take no TCP client, and connect nowhere else\n"
	"  -a, --all          also convert descendants that are static, are written in Go,\n"
	"                     or have a cleared environment\n"
	"  -h, --help         show this\n\n"
	"With --all, or in a static or Go program, only root can start set-user-ID\n"
	"programs with their privileges. 'sluice status' counts the connections that took\n"
	"TCP, by reason. Without the module, the program runs on TCP. The exit status is\n"
	"the program's; or 126 if it cannot be run this way, 127 if it is not found, and\n"
	"3 if --strict finds no module.\n";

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

static void add_destinations(struct destinations *list, const char *text)
{
	unsigned int before = list->count;
	const char *why, *bad;
	int len;

	why = destinations_parse(list, text, &bad, &len);
	if (why)
		usage_error("run", "'%.*s' %s", len, bad, why);
	if (list->count == before)
		usage_error("run", "--to needs at least one prefix");
	append_to_variable(VARIABLE_TO, ",", text);
}

/* Returns whether the module is there. A sandbox may hide the device, so this uses only sockets. */
static bool check_module(const struct conversion *conversion)
{
	/* Not socket(), which under an outer `sluice run` converts the socket itself. */
	int fd = syscall(SYS_socket, AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), error;

	/* If a sandbox forbids TCP sockets, the program is to find that out as it would anyway. */
	if (fd < 0)
		return true;
	error = convert_socket(fd, conversion);
	close(fd);
	if (error == EPERM && !conversion->strict)
		errx(EXIT_FAILURE, "cannot use TCP beside Sluice: net.sluice.tcp is 0, which leaves "
		     "--strict");
	if (error == EEXIST && conversion->strict)
		errx(EXIT_FAILURE, "--strict cannot forbid TCP in a unit that 'sluice enable' has moved");
	if (error && error != EPROTONOSUPPORT && error != EEXIST && error != ESHUTDOWN)
		errx(EXIT_FAILURE, "cannot convert a socket: %s (see 'sluice doctor')",
		     strerror(error));
	return error != EPROTONOSUPPORT;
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

static void preload_library(void)
{
	const char *library = preload_path();

	if (!strstr(getenv("LD_PRELOAD") ?: "", library))
		append_to_variable("LD_PRELOAD", ":", library);
}

static void supervise(const struct conversion *conversion, const char *name)
{
	int error = supervisor_start(conversion);
	const char *why = strerror(error);

	if (error == EBUSY)
		why = "another supervisor, perhaps of an outer 'sluice run', already has it";
	else if (error == EPERM)
		why = "this host or sandbox forbids ptrace access";
	if (error && conversion->strict)
		errx(EXIT_CANNOT_RUN, "cannot supervise %s: %s", name, why);
	if (error)
		warnx("cannot supervise %s: %s. Sockets that bypass libc may use TCP", name, why);
}

/* Yama lets a process name who may reach it, but that does not pass to its children. */
static void warn_of_yama(void)
{
	char scope[LINE_SIZE];

	if (geteuid() && atoi(read_line(scope, "/proc/sys/kernel/yama/ptrace_scope")) == 1)
		warnx("kernel.yama.ptrace_scope is 1, so without root the supervisor reaches no "
		      "child process");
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
		{ "all", no_argument, NULL, 'a' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	static struct conversion conversion;
	enum program_kind kind;
	char path[PATH_MAX];
	bool all = false;
	int option;

	set_variable(VARIABLE_TO, NULL);
	while ((option = getopt_long(argc, argv, "+:t:sah", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 't')
			add_destinations(&conversion.destinations, optarg);
		else if (option == 's')
			conversion.strict = true;
		else if (option == 'a')
			all = true;
		else
			option_error("run", option, argv);
	}
	if (optind == argc)
		usage_error("run", "a program is needed");
	set_variable(VARIABLE_STRICT, conversion.strict ? "1" : NULL);

	if (!program_find(argv[optind], path))
		cannot_run(argv[optind]);
	kind = program_examine(path);
	if (kind == PROGRAM_FOREIGN || kind == PROGRAM_PRIVILEGED)
		errx(EXIT_CANNOT_RUN, "%s %s, so its sockets cannot be converted", path,
		     program_obstacle(kind));
	if (check_module(&conversion)) {
		if (!conversion.destinations.count)
			warn_without_addresses(conversion.strict);
		preload_library();
		convert_activated_listeners();
		if (conversion.strict && getenv("LISTEN_FDS"))
			warnx("listeners from socket activation take TCP clients even with --strict");
		if (all || (conversion.strict && kind != PROGRAM_DYNAMIC))
			warn_of_yama();
		if (all || kind != PROGRAM_DYNAMIC)
			supervise(&conversion, argv[optind]);
	} else if (conversion.strict) {
		errx(EXIT_NO_MODULE, "the module is not loaded, and --strict forbids TCP");
	} else {
		warnx("the module is not loaded, so %s uses TCP (see 'sluice doctor')", argv[optind]);
	}
	execvp(argv[optind], argv + optind);
	cannot_run(argv[optind]);
}
