// SPDX-License-Identifier: GPL-2.0-only
/* sluice ping: shows round trips to a host. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli.h"

static const char help[] =
	"Usage: sluice ping [OPTION]... HOST\n"
	"Show round trips over RDMA to a host's kernel, until interrupted. The host needs\n"
	"only the module. The exit status is 0 if every probe was answered.\n"
	"\n"
	"  -c, --count COUNT       stop after this many probes\n"
	"  -i, --interval SECONDS  from one probe to the next; 1 by default\n"
	"  -t, --timeout SECONDS   wait this long for each answer; 5 by default\n"
	"  -s, --source ADDRESS    probe from this address, and so through its adapter\n"
	"  -4, -6                  use only IPv4, or only IPv6\n"
	"  -q, --quiet             show only failures and the summary\n"
	"  -h, --help              show this text\n";

struct ping {
	const char *host;
	int family, interval_ms;
	long count;		/* zero for no end */
	bool quiet;

	struct probe probe;
	size_t probes, answers;
	double *times_ms;	/* of the answers */
};

static bool cannot_leave_host(int error)
{
	return error == ENODEV || error == ENETUNREACH || error == EAFNOSUPPORT ||
	       error == ESOCKTNOSUPPORT;
}

/* A probe that may have to open the link, and so is no round trip. The first picks the address. */
static int reach(struct ping *ping)
{
	char address[ADDRESS_TEXT_SIZE];
	double ms = 0;
	int error;

	while (cannot_leave_host(error = probe_run(&ping->probe, &ms)) && !ping->probes) {
		ping->probe.addr = ping->probe.addr->ai_next;
		if (!ping->probe.addr)
			errx(EXIT_FAILURE, "cannot reach %s: %s", ping->host, explain_errno(error));
	}
	if (!error && !ping->quiet)
		printf("%s: reached in %.3f ms\n",
		       format_address(address, ping->probe.addr->ai_addr), ms);
	return error;
}

static void record(struct ping *ping, int error, double ms)
{
	char address[ADDRESS_TEXT_SIZE];

	format_address(address, ping->probe.addr->ai_addr);
	ping->probes++;
	if (error) {
		warnx("%s: probe %zu: %s", address, ping->probes, explain_errno(error));
		return;
	}
	if (!ping->quiet)
		printf("%s: probe %zu: %.3f ms\n", address, ping->probes, ms);
	ping->times_ms = reallocarray(ping->times_ms, ping->answers + 1, sizeof(ms));
	if (!ping->times_ms)
		err(EXIT_FAILURE, "cannot keep the times");
	ping->times_ms[ping->answers++] = ms;
}

static void run(struct ping *ping)
{
	bool reached = false;
	double next;

	do {
		int error = reached ? 0 : reach(ping);
		double ms = 0;

		next = now() + ping->interval_ms / 1e3;
		if (!error)
			error = probe_run(&ping->probe, &ms);
		if (error == EINTR)
			return;
		record(ping, error, ms);
		reached = !error;
	} while (ping->probes != (size_t)ping->count &&
		 probe_wait(&ping->probe, -1, next) != EINTR);
}

static void summarize(struct ping *ping)
{
	double *times = ping->times_ms;
	size_t count = ping->answers;

	printf("%s: %zu of %zu answered", ping->host, count, ping->probes);
	if (count) {
		qsort(times, count, sizeof(*times), compare_doubles);
		printf(", min/median/max %.3f/%.3f/%.3f ms", times[0],
		       (times[(count - 1) / 2] + times[count / 2]) / 2, times[count - 1]);
	}
	putchar('\n');
}

static int catch_signals(void)
{
	sigset_t set;
	int fd;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	fd = signalfd(-1, &set, SFD_CLOEXEC);
	if (fd < 0 || sigprocmask(SIG_BLOCK, &set, NULL))
		err(EXIT_FAILURE, "cannot catch signals");
	return fd;
}

int ping_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "count", required_argument, NULL, 'c' },
		{ "interval", required_argument, NULL, 'i' },
		{ "timeout", required_argument, NULL, 't' },
		{ "source", required_argument, NULL, 's' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	/* The timeout is longer than the 3 s after which an absent host is named as such. */
	struct ping ping = { .family = AF_UNSPEC, .interval_ms = 1000, .probe.timeout_ms = 5000 };
	struct addrinfo *found;
	int option;

	while ((option = getopt_long(argc, argv, ":c:i:t:s:46qh", long_options, NULL)) != -1) {
		switch (option) {
		case 'c':
			ping.count = parse_number("ping", "count", optarg, 1, INT_MAX);
			break;
		case 'i':
			ping.interval_ms = parse_ms("ping", "interval", optarg);
			break;
		case 't':
			ping.probe.timeout_ms = parse_ms("ping", "timeout", optarg);
			break;
		case 's':
			ping.probe.source = optarg;
			break;
		case '4':
		case '6':
			ping.family = option == '4' ? AF_INET : AF_INET6;
			break;
		case 'q':
			ping.quiet = true;
			break;
		case 'h':
			fputs(help, stdout);
			return EXIT_SUCCESS;
		default:
			option_error("ping", option, argv);
		}
	}
	if (argc - optind != 1)
		usage_error("ping", "expected HOST");
	ping.host = parse_host(argv[optind]);

	close(device_open());
	found = resolve(ping.host, "0", source_family(ping.probe.source, ping.family));
	ping.probe.addr = found;
	ping.probe.stop = catch_signals();
	setlinebuf(stdout);
	run(&ping);
	summarize(&ping);
	freeaddrinfo(found);
	free(ping.times_ms);
	return ping.answers && ping.answers == ping.probes ? EXIT_SUCCESS : EXIT_FAILURE;
}
