// SPDX-License-Identifier: GPL-2.0-only
/* sluice bench: its options and its output. */
#include <err.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../cli/table.h"
#include "bench.h"

#define DEFAULT_PORT	"18253"

static const char help[] =
	"Usage: sluice bench --listen [OPTION]... [ADDRESS]\n"
	"       sluice bench [OPTION]... HOST [TEST]...\n"
	"Measure latency, rates, bandwidth and memory between two hosts. The client runs the\n"
	"tests that are named, or else all that its transport can. The server serves its own\n"
	"user, until interrupted. HOST is an RDMA interface's address.\n"
	"\n"
	"  -l, --listen            be the server\n"
	"  -p, --port PORT         its TCP port; " DEFAULT_PORT " by default\n"
	"      --secret FILE       at both ends: serve whoever has it, in place of this user\n"
	"  -4, -6                  use only IPv4, or only IPv6\n"
	"  -T, --transport NAME    sluice, or to compare: tcp, smc or rsockets\n"
	"  -t, --time SECONDS      for each test, after a warm-up of a quarter of it; 2 by default\n"
	"  -s, --size BYTES        of a write, message or object: 512 or 64K\n"
	"  -b, --buffers BYTES     set SO_SNDBUF and SO_RCVBUF\n"
	"  -i, --idle COUNT        keep this many more connections or peers open\n"
	"      --spin MICROSECONDS busy-poll this long before sleeping, with Sluice\n"
	"      --verify            check every byte, and not only the ends of each read\n"
	"  -j, --json              print JSON in place of a table\n"
	"  -h, --help              show this text\n"
	"\n"
	"Tests, with their sizes. Those with a star are for Sluice alone. Those of groups,\n"
	"cast-* and migrate, run only if they are named.\n";

static void show_help(void)
{
	fputs(help, stdout);
	for (const struct test *test = bench_tests; test->name; test++)
		printf("%c %-17s %8ld  %s\n", test->sluice_only ? '*' : ' ', test->name, test->size,
		       test->summary);
}

static void format_size(char *cell, size_t size, json_object *row, json_object *value)
{
	double bytes = json_object_get_double(value);

	(void)row;
	/* Other programs may have freed memory meanwhile. */
	format_bytes(cell, size, bytes > 0 ? bytes : 0);
}

static void format_whole(char *cell, size_t size, json_object *row, json_object *value)
{
	(void)row;
	snprintf(cell, size, "%.0f", json_object_get_double(value));
}

static const struct column columns[] = {
	{ "TEST", "test", NULL },
	{ "SIZE", "size", format_size },
	{ "P50 US", "p50_us", NULL },
	{ "P90 US", "p90_us", NULL },
	{ "P99 US", "p99_us", NULL },
	{ "MAX US", "max_us", NULL },
	{ "OPS/S", "per_second", format_whole },
	{ "ROOT COPIES", "root_copies", NULL },
	{ "BYTES/S", "bytes_per_second", format_size },
	{ "MEMORY", "bytes_each", format_size },
	{ 0 },
};

static bool can_run(const struct bench *settings, const struct test *test)
{
	return !test->sluice_only || transport_is_sluice(settings->transport);
}

/* Ends with NULL. */
static const struct test **choose_tests(const struct bench *settings, char **names, int count)
{
	const struct test **tests, *test;
	int all = 0, chosen = 0;

	while (bench_tests[all].name)
		all++;
	tests = bench_alloc((count + all + 1) * sizeof(*tests));
	for (int i = 0; i < (count ?: all); i++) {
		test = count ? test_find(names[i]) : &bench_tests[i];
		if (!test)
			usage_error("bench", "unknown test '%s'", names[i]);
		if (test->group && !count)
			continue;
		if (!test->group && settings->size > BENCH_MAX_SIZE)
			usage_error("bench", "the test '%s' takes a size of at most %uM",
				    test->name, BENCH_MAX_SIZE >> 20);
		if (can_run(settings, test))
			tests[chosen++] = test;
		else if (count)
			usage_error("bench", "the test '%s' is for Sluice alone", names[i]);
	}
	return tests;
}

/* Stops at the first failure, and prints what it has. */
static int run_tests(const struct bench *settings, const struct test **tests,
		     const struct addrinfo *server, bool json)
{
	json_object *rows = json_object_new_array(), *row;

	for (; *tests; tests++) {
		struct bench bench = *settings;

		bench.test = *tests;
		bench.size = settings->size ?: bench.test->size;
		row = session_run(&bench, server);
		if (!row) {
			warnx("the test %s has failed", bench.test->name);
			break;
		}
		json_object_array_add(rows, row);
	}
	if (json)
		puts(json_object_to_json_string_ext(rows, JSON_C_TO_STRING_PRETTY));
	else if (json_object_array_length(rows))
		table_print(stdout, settings->transport->name, rows, columns);
	json_object_put(rows);
	return *tests ? EXIT_FAILURE : EXIT_SUCCESS;
}

enum { OPTION_SPIN = 256, OPTION_VERIFY, OPTION_SECRET };

/* Returns false if @option is not one of the client's settings. */
static bool parse_setting(struct bench *settings, int option)
{
	switch (option) {
	case 'T':
		settings->transport = transport_find(optarg);
		if (!settings->transport)
			usage_error("bench", "unknown transport '%s'", optarg);
		return true;
	case 't':
		settings->ms = parse_ms("bench", "time", optarg);
		return true;
	case 's':
		settings->size = parse_size("bench", "size", optarg, BENCH_MAX_OBJECT);
		return true;
	case 'b':
		settings->buffers = parse_size("bench", "buffer size", optarg, BENCH_MAX_BUFFERS);
		return true;
	case 'i':
		settings->idle = parse_number("bench", "count", optarg, 0, BENCH_MAX_IDLE);
		return true;
	case OPTION_SPIN:
		settings->spin = parse_number("bench", "spin time", optarg, 0, BENCH_MAX_SPIN);
		return true;
	case OPTION_VERIFY:
		settings->verify = true;
		return true;
	default:
		return false;
	}
}

int bench_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "listen", no_argument, NULL, 'l' },
		{ "port", required_argument, NULL, 'p' },
		{ "secret", required_argument, NULL, OPTION_SECRET },
		{ "transport", required_argument, NULL, 'T' },
		{ "time", required_argument, NULL, 't' },
		{ "size", required_argument, NULL, 's' },
		{ "buffers", required_argument, NULL, 'b' },
		{ "idle", required_argument, NULL, 'i' },
		{ "spin", required_argument, NULL, OPTION_SPIN },
		{ "verify", no_argument, NULL, OPTION_VERIFY },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct bench settings = { .transport = transport_find("sluice"), .ms = 2000 };
	bool listens = false, json = false, has_settings = false;
	int option, family = AF_UNSPEC, status;
	const char *port = DEFAULT_PORT;
	const struct test **tests;
	struct addrinfo *server;

	while ((option = getopt_long(argc, argv, ":lp:46T:t:s:b:i:jh", long_options, NULL)) != -1) {
		if (parse_setting(&settings, option)) {
			has_settings = true;
		} else if (option == 'l') {
			listens = true;
		} else if (option == 'p') {
			parse_number("bench", "port", optarg, 1, UINT16_MAX);
			port = optarg;
		} else if (option == OPTION_SECRET) {
			bench_secret_file = optarg;
		} else if (option == '4' || option == '6') {
			family = option == '4' ? AF_INET : AF_INET6;
		} else if (option == 'j') {
			json = true;
		} else if (option == 'h') {
			show_help();
			return EXIT_SUCCESS;
		} else {
			option_error("bench", option, argv);
		}
	}
	signal(SIGPIPE, SIG_IGN);
	if (listens && (has_settings || json || argc - optind > 1))
		usage_error("bench", "the client chooses the tests, their settings and the output");
	if (listens) {
		close(device_open());
		session_serve(optind < argc ? parse_host(argv[optind]) : NULL, port, family);
	}
	if (optind == argc)
		usage_error("bench", "expected HOST, or --listen");

	tests = choose_tests(&settings, argv + optind + 1, argc - optind - 1);
	close(device_open());
	server = resolve(parse_host(argv[optind]), port, family);
	status = run_tests(&settings, tests, server, json);
	freeaddrinfo(server);
	free(tests);
	return status;
}
