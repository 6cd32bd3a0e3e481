// SPDX-License-Identifier: GPL-2.0-only
/* The sluice command: finds the subcommand. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

static const struct {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "bench", bench_main, "measure speed between two hosts" },
	{ "cast", cast_main, "copy a file to many hosts" },
	{ "cat", cat_main, "copy standard input and output over a connection" },
	{ "disable", disable_main, "move a systemd service back to TCP" },
	{ "doctor", doctor_main, "find what keeps Sluice from working, and how to mend it" },
	{ "drain", drain_main, "send new connections to TCP, before an upgrade" },
	{ "enable", enable_main, "move a systemd service over to Sluice" },
	{ "kill", kill_main, "end a link or a connection" },
	{ "ping", ping_main, "show round trips to a host" },
	{ "run", run_main, "run a program with Sluice beside TCP" },
	{ "ss", ss_main, "list sockets, with the options and format of ss" },
	{ "status", status_main, "show devices, links, sockets and counters" },
};

#define NR_COMMANDS (sizeof(commands) / sizeof(commands[0]))

static void usage(FILE *to)
{
	fputs("Usage: sluice COMMAND [OPTION]...\n       sluice --version\nSockets over RDMA.\n\n", to);
	for (size_t i = 0; i < NR_COMMANDS; i++)
		fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].summary);
	fputs("\nEach command has --help. The exit status is 0 on success, 1 on failure,\n"
	      "2 for wrong usage and 3 if the module is not loaded.\n", to);
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		usage(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "help") && argc == 3)
		return dispatch(3, (char *[]){ argv[0], argv[2], "--help", NULL });
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
		usage(stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[1], "--version")) {
		puts("sluice " SLUICE_RELEASE);
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < NR_COMMANDS; i++) {
		if (!strcmp(argv[1], commands[i].name))
			return commands[i].main(argc - 1, argv + 1);
	}
	usage_error(NULL, "unknown command '%s'", argv[1]);
}

/* Or a socket would get the number of a closed one, and be read as input or get messages. */
static void fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		/* Read-only, so that output which has nowhere to go is an error. */
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
			err(EXIT_FAILURE, "/dev/null");
	}
}

int main(int argc, char **argv)
{
	int status;

	fill_standard_descriptors();
	status = dispatch(argc, argv);
	if (fflush(stdout) || ferror(stdout))
		err(EXIT_FAILURE, "standard output");
	return status;
}
