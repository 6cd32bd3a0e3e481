// SPDX-License-Identifier: GPL-2.0-only
/* sluice cat: joins standard input and output to a socket. This file has its arguments. */
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "cat.h"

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
	"Messages in place of a stream, at both ends; each of these implies -m:\n"
	"  -m, --messages         send each line as a message, and write messages as\n"
	"                         they are\n"
	"  -b, --block SIZE       send blocks of SIZE bytes, not lines; up to 16M\n"
	"      --bare             send lines without their newline, and write one after\n"
	"                         each message\n"
	"  -u, --connectionless   only send; with -l, only receive, from any number of\n"
	"                         senders\n"
	"  -n, --senders COUNT    with -u and -l, end when this many have come and gone\n"
	"\n"
	"Examples:  host-a$ sluice cat -l 5000 > copy\n"
	"           host-b$ sluice cat host-a 5000 < file\n"
	"\n"
	"           host-a$ sluice cat -ul 5000 > all.log\n"
	"           others$ tail -f log | sluice cat -u host-a 5000\n";

enum { OPTION_BARE = 256 };

static void parse_operands(struct cat_options *options, int count, char **operands)
{
	if (count != 2 && !(options->listen && count == 1))
		usage_error("cat", "expected %s PORT", options->listen ? "[ADDRESS]" : "HOST");

	options->port = operands[count - 1];
	parse_number("cat", "port", options->port, !options->listen, 65535);
	if (count == 2)
		options->host = parse_host(operands[0]);
}

static const struct cat_mode *choose_mode(const struct cat_options *options)
{
	if (options->listen && options->source)
		usage_error("cat", "--source is for connecting; name the address before the port");
	if (options->block && options->bare)
		usage_error("cat", "--bare is for lines, so it does not go with --block");
	if (options->senders && !(options->connectionless && options->listen))
		usage_error("cat", "--senders needs --connectionless and --listen");

	if (options->connectionless)
		return options->listen ? &collect_mode : &sendto_mode;
	return options->messages || options->block || options->bare ? &message_mode : &stream_mode;
}

int cat_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "listen", no_argument, NULL, 'l' },
		{ "source", required_argument, NULL, 's' },
		{ "timeout", required_argument, NULL, 't' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "messages", no_argument, NULL, 'm' },
		{ "block", required_argument, NULL, 'b' },
		{ "bare", no_argument, NULL, OPTION_BARE },
		{ "connectionless", no_argument, NULL, 'u' },
		{ "senders", required_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct cat cat = { .options.family = AF_UNSPEC };
	struct cat_options *options = &cat.options;
	int option;

	while ((option = getopt_long(argc, argv, ":ls:46t:qvmb:un:h", long_options, NULL)) != -1) {
		switch (option) {
		case 'l':
			options->listen = true;
			break;
		case 's':
			options->source = optarg;
			break;
		case '4':
		case '6':
			options->family = option == '4' ? AF_INET : AF_INET6;
			break;
		case 't':
			options->timeout_ms = parse_ms("cat", "timeout", optarg);
			break;
		case 'q':
			options->quiet = true;
			break;
		case 'v':
			options->verbose = true;
			break;
		case 'm':
			options->messages = true;
			break;
		case 'b':
			options->block = parse_size("cat", "block size", optarg, SLUICE_MAX_MESSAGE);
			break;
		case OPTION_BARE:
			options->bare = true;
			break;
		case 'u':
			options->connectionless = true;
			break;
		case 'n':
			options->senders = parse_number("cat", "count", optarg, 1, INT_MAX);
			break;
		case 'h':
			fputs(help, stdout);
			return EXIT_SUCCESS;
		default:
			option_error("cat", option, argv);
		}
	}
	parse_operands(options, argc - optind, argv + optind);
	cat.mode = choose_mode(options);

	signal(SIGPIPE, SIG_IGN);
	cat_open(&cat);
	cat_transfer(&cat);
	cat_reset_on_close(&cat, false);
	close(cat.fd);
	return EXIT_SUCCESS;
}
