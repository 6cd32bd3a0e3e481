// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice ss: has ss print Sluice's sockets, from a dump in $TCPDIAG_FILE.
 *
 * ss applies its filters and formats to such a dump, but expects the kernel to have chosen the
 * states and families. So those arguments are read here too.
 */
#include <err.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "ss.h"

#define BIT(number)	(1U << (number))
#define ALL_STATES	(~0U)
#define UNCONNECTED	(BIT(TCP_LISTEN) | BIT(TCP_CLOSE))
/* Without TIME-WAIT and SYN-RECV, which Sluice lacks. */
#define CONNECTED	(~UNCONNECTED)
#define ONLY_LONG	256

static const char help[] =
	"Usage: sluice ss [OPTION]... [FILTER]\n"
	"List Sluice's sockets in this network namespace, as 'ss -t' lists TCP's. The\n"
	"options and filters are those of ss(8), such as 'state established dport = :80'.\n"
	"\n"
	"  -a, --all        also list listeners and connectionless sockets\n"
	"  -l, --listening  list only those\n"
	"  -n, --numeric    do not look up the names of ports\n"
	"  -p, --processes  show the processes that have each socket\n"
	"  -i, --info       show the link's round trip, the window and the bytes carried\n"
	"  -K, --kill       as root, end the connections, and list those that were ended\n"
	"  -h, --help       show this text\n";

static const struct {
	const char *name;
	unsigned int states;
} state_names[] = {
	{ "all", ALL_STATES },
	{ "big", ALL_STATES },
	{ "bucket", 0 },
	{ "connected", CONNECTED },
	{ "synchronized", CONNECTED & ~BIT(TCP_SYN_SENT) },
	{ "established", BIT(TCP_ESTABLISHED) },
	{ "syn-sent", BIT(TCP_SYN_SENT) },
	{ "fin-wait-1", BIT(TCP_FIN_WAIT1) },
	{ "fin-wait-2", BIT(TCP_FIN_WAIT2) },
	{ "close-wait", BIT(TCP_CLOSE_WAIT) },
	{ "last-ack", BIT(TCP_LAST_ACK) },
	{ "listening", BIT(TCP_LISTEN) },
	{ "close", BIT(TCP_CLOSE) },
	{ "closed", BIT(TCP_CLOSE) },
	{ "unconnected", BIT(TCP_CLOSE) },
};

/* Any other name is a state that Sluice lacks, or a mistake that ss reports. */
static unsigned int states_named(const char *name)
{
	for (size_t i = 0; i < sizeof(state_names) / sizeof(state_names[0]); i++) {
		if (!strcasecmp(name, state_names[i].name))
			return state_names[i].states;
	}
	return 0;
}

/* A filter may begin with "state NAME" and "exclude NAME", which override -a and -l. */
static void select_states(struct ss_selection *selection, char **words)
{
	for (bool first = true; words[0] && words[1]; words += 2, first = false) {
		if (!strcmp(words[0], "state"))
			selection->states = (first ? 0 : selection->states) | states_named(words[1]);
		else if (!strcmp(words[0], "exclude") || !strcmp(words[0], "excl"))
			selection->states = (first ? ALL_STATES : selection->states) &
					    ~states_named(words[1]);
		else
			break;
	}
}

static unsigned int family_named(const char *name)
{
	if (strcmp(name, "inet") && strcmp(name, "inet6"))
		usage_error("ss", "the family must be inet or inet6");
	return BIT(strcmp(name, "inet") ? AF_INET6 : AF_INET);
}

/* Sorts @argv, with the options first. Options that are not named here are left to ss. */
static struct ss_selection read_arguments(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "all", no_argument, NULL, 'a' },
		{ "listening", no_argument, NULL, 'l' },
		{ "ipv4", no_argument, NULL, '4' },
		{ "ipv6", no_argument, NULL, '6' },
		{ "family", required_argument, NULL, 'f' },
		{ "filter", required_argument, NULL, 'F' },
		{ "help", no_argument, NULL, 'h' },
		{ "tcp", no_argument, NULL, 't' },
		{ "kill", no_argument, NULL, 'K' },
		{ "net", required_argument, NULL, 'N' },
		{ "diag", required_argument, NULL, 'D' },
		{ "events", no_argument, NULL, 'E' },
		{ "summary", no_argument, NULL, 's' },
		{ "query", required_argument, NULL, 'A' },
		{ "socket", required_argument, NULL, 'A' },
		{ "udp", no_argument, NULL, 'u' },
		{ "unix", no_argument, NULL, 'x' },
		{ "raw", no_argument, NULL, 'w' },
		{ "packet", no_argument, NULL, '0' },
		{ "dccp", no_argument, NULL, 'd' },
		{ "sctp", no_argument, NULL, 'S' },
		{ "mptcp", no_argument, NULL, 'M' },
		{ "tipc", no_argument, NULL, ONLY_LONG },
		{ "vsock", no_argument, NULL, ONLY_LONG },
		{ "xdp", no_argument, NULL, ONLY_LONG },
		{ 0 },
	};
	struct ss_selection selection = { .states = CONNECTED };
	int option;

	while ((option = getopt_long(argc, argv, ":al46f:F:htKN:D:EsA:uxw0dSM", long_options,
				     NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			exit(EXIT_SUCCESS);
		}
		if (option == 'a' || option == 'l')
			selection.states = option == 'a' ? ALL_STATES : UNCONNECTED;
		else if (option == '4' || option == '6')
			selection.families |= BIT(option == '4' ? AF_INET : AF_INET6);
		else if (option == 'f')
			selection.families |= family_named(optarg);
		else if (option == 'F')
			selection.filter_file = optarg;
		else if (option == 'K')
			selection.kill = true;
		else if (option == 'N')
			usage_error("ss", "for another namespace, run 'ip netns exec %s sluice ss'",
				    optarg);
		else if (option == ONLY_LONG || strchr("Auxw0dSM", option))
			usage_error("ss", "only Sluice's sockets are listed: use ss for other kinds");
		else if (strchr("DEs", option))
			usage_error("ss", "-%c would not reach Sluice's sockets", option);
	}
	selection.families = selection.families ?: BIT(AF_INET) | BIT(AF_INET6);
	select_states(&selection, argv + optind);
	return selection;
}

/* Turns -K into -t, which is given anyway, so that ss can never end a TCP connection. */
static void drop_kill_option(char **options, int count)
{
	for (int i = 0; i < count; i++) {
		char *word = options[i];

		if (!strncmp(word, "--k", 3))
			options[i] = "--tcp";
		/* What follows -f or -F is that option's value. */
		for (size_t at = 1; word[0] == '-' && word[at] && !strchr("-fF", word[at]); at++)
			word[at] = word[at] == 'K' ? 't' : word[at];
	}
}

static size_t keep_selected(struct sluice_socket_entry *sockets, size_t count,
			    const struct ss_selection *selection)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		if ((selection->states & BIT(sockets[i].state)) &&
		    (selection->families & BIT(sockets[i].family)))
			sockets[kept++] = sockets[i];
	}
	return kept;
}

int ss_main(int argc, char **argv)
{
	struct ss_selection selection = read_arguments(argc, argv);
	struct sluice_socket_entry *sockets;
	int device = device_open();
	char *command[argc + 2];
	size_t count;

	sockets = device_list(device, SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	count = keep_selected(sockets, count, &selection);
	if (selection.kill)
		count = ss_kill(device, sockets, count, &selection, argv + optind);
	ss_dump(device, sockets, count);

	drop_kill_option(argv + 1, optind - 1);
	command[0] = "ss";
	command[1] = "--tcp";
	memcpy(command + 2, argv + 1, argc * sizeof(*command));
	execvp(command[0], command);
	err(EXIT_FAILURE, "cannot run ss, which is in iproute2");
}
