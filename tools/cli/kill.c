// SPDX-License-Identifier: GPL-2.0-only
/* sluice kill: ends links and connections. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "cli.h"

static const char help[] =
	"Usage: sluice kill OPTION...\n"
	"End links or connections of this network namespace, as root. Their sockets fail\n"
	"with ECONNABORTED, and the peers' with ECONNRESET. To choose connections by\n"
	"address or port, use 'sluice ss -K FILTER'.\n"
	"\n"
	"  -l, --link ID       a link from 'sluice status', with all its connections\n"
	"  -s, --socket INODE  the connection of a socket from 'sluice ss -e'\n"
	"  -h, --help          show this text\n";

static int kill_object(int device, struct sluice_kill_args args)
{
	if (!ioctl(device, SLUICE_IOC_KILL, &args))
		return 0;
	if (errno == EPERM)
		errx(EXIT_FAILURE, "only root may end links and connections");
	return errno;
}

int kill_socket(int device, const struct sluice_socket_entry *socket)
{
	return kill_object(device, (struct sluice_kill_args){ .id = socket->inode,
							      .kind = SLUICE_LIST_SOCKETS,
							      .local_port = socket->local_port });
}

static int kill_inode(int device, uint64_t inode)
{
	struct sluice_socket_entry *sockets;
	int error = ENOENT;
	size_t count;

	sockets = device_list(device, SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	for (size_t i = 0; i < count; i++) {
		if (sockets[i].inode == inode)
			error = kill_socket(device, &sockets[i]);
	}
	free(sockets);
	return error;
}

static bool kill_named(int device, const struct sluice_kill_args *named)
{
	bool link = named->kind == SLUICE_LIST_LINKS;
	int error = link ? kill_object(device, *named) : kill_inode(device, named->id);

	if (error)
		warnx("%s %llu: %s", link ? "link" : "socket", (unsigned long long)named->id,
		      error == ENOENT ? "Sluice has none with that number" :
		      error == ENOTCONN ? "it has no connection" : strerror(error));
	return !error;
}

int kill_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "link", required_argument, NULL, 'l' },
		{ "socket", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct sluice_kill_args named[argc];
	int option, count = 0, device;
	bool all = true;

	while ((option = getopt_long(argc, argv, ":l:s:h", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option != 'l' && option != 's')
			option_error("kill", option, argv);
		named[count++] = (struct sluice_kill_args){
			.id = parse_number("kill", option == 'l' ? "link" : "inode", optarg, 1,
					   LONG_MAX),
			.kind = option == 'l' ? SLUICE_LIST_LINKS : SLUICE_LIST_SOCKETS,
		};
	}
	if (optind < argc || !count)
		usage_error("kill", "name what to end with --link or --socket");
	device = device_open();
	for (int i = 0; i < count; i++)
		all &= kill_named(device, &named[i]);
	return all ? EXIT_SUCCESS : EXIT_FAILURE;
}
