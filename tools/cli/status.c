// SPDX-License-Identifier: GPL-2.0-only
/* sluice status: its options, and showing the state once or again and again. */
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "status.h"

#define CURSOR_HOME	"\033[H"
#define CLEAR_LINE	"\033[K"
#define CLEAR_BELOW	"\033[J"

static const char help[] =
	"Usage: sluice status [OPTION]...\n"
	"Show the RDMA devices, links, sockets and counters of this network namespace.\n"
	"Only root sees the processes of other users' sockets.\n"
	"\n"
	"  -w, --watch             show it again and again, until interrupted\n"
	"  -i, --interval SECONDS  between two of those; 1 by default. Implies --watch.\n"
	"  -c, --count COUNT       stop after this many. Implies --watch.\n"
	"  -j, --json              print one JSON object, which also has the counters that\n"
	"                          are zero; with --watch, one on each line\n"
	"  -H, --holders           also show the processes that keep the module loaded,\n"
	"                          as it does anyway after 'sluice drain'\n"
	"  -p, --prometheus        print the counters and links once, for node_exporter's\n"
	"                          text collector\n"
	"  -h, --help              show this text\n";

/* Draws over the last screen, so that it does not flicker, and leaves out what does not fit. */
static void redraw(json_object *status, const struct winsize *screen)
{
	char *text, *line, *rest;
	size_t size;
	FILE *to = open_memstream(&text, &size);
	int rows = screen->ws_row ?: INT_MAX, columns = screen->ws_col ?: INT_MAX;

	if (!to)
		err(EXIT_FAILURE, "cannot draw the screen");
	status_print(to, status);
	if (fclose(to))
		err(EXIT_FAILURE, "cannot draw the screen");

	fputs(CURSOR_HOME, stdout);
	for (rest = text; --rows > 0 && *rest; ) {
		line = strsep(&rest, "\n");
		printf("%.*s" CLEAR_LINE "\n", columns - 1, rows == 1 && *rest ? "..." : line);
	}
	fputs(CLEAR_BELOW, stdout);
	free(text);
}

static void show(json_object *status, bool json, bool watch)
{
	int style = watch ? JSON_C_TO_STRING_PLAIN :
			    JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
	struct winsize screen;

	if (json) {
		puts(json_object_to_json_string_ext(status, style | JSON_C_TO_STRING_NOSLASHESCAPE));
	} else if (watch && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen)) {
		redraw(status, &screen);
	} else {
		status_print(stdout, status);
		fputs(watch ? "\n" : "", stdout);
	}
}

int status_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "watch", no_argument, NULL, 'w' },
		{ "interval", required_argument, NULL, 'i' },
		{ "count", required_argument, NULL, 'c' },
		{ "json", no_argument, NULL, 'j' },
		{ "holders", no_argument, NULL, 'H' },
		{ "prometheus", no_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool json = false, watch = false, prometheus = false, holders = false;
	struct link_sample sample = {};
	int option, interval_ms = 1000;
	long count = -1;

	while ((option = getopt_long(argc, argv, ":wi:c:jHph", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 'i')
			interval_ms = parse_ms("status", "interval", optarg);
		else if (option == 'c')
			count = parse_number("status", "count", optarg, 1, INT_MAX);
		else if (!strchr("wjHp", option))
			option_error("status", option, argv);
		json |= option == 'j';
		prometheus |= option == 'p';
		holders |= option == 'H';
		watch |= !strchr("jHp", option);
	}
	if (optind < argc)
		usage_error("status", "unexpected argument '%s'", argv[optind]);
	if (prometheus && (json || watch || holders))
		usage_error("status", "--prometheus goes with no other option");
	if (prometheus) {
		json_object *status = status_collect_counts();

		status_print_prometheus(status);
		json_object_put(status);
		return EXIT_SUCCESS;
	}

	for (long shown = 1;; shown++) {
		json_object *status = status_collect(&sample, holders);

		show(status, json, watch);
		json_object_put(status);
		if (fflush(stdout))
			err(EXIT_FAILURE, "standard output");
		if (!watch || shown == count)
			break;
		poll(NULL, 0, interval_ms);
	}
	free(sample.links);
	return EXIT_SUCCESS;
}
