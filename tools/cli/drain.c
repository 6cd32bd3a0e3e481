// SPDX-License-Identifier: GPL-2.0-only
/* sluice drain: sends new connections to TCP, so that the module can be unloaded. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

#include "enable.h"
#include "status.h"

static const char help[] =
	"Usage: sluice drain [OPTION]...\n"
	"Send this host's new connections to TCP wherever their programs may use it, and\n"
	"show what still holds the module. Open connections go on. Draining lasts until\n"
	"the module is loaded again. It needs root.\n"
	"\n"
	"  -u, --undo  use Sluice for new connections again\n"
	"  -h, --help  show this text\n";

static void set_draining(bool on)
{
	int fd = open(DRAIN_PARAMETER, O_WRONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT && access("/sys/module/sluice", F_OK))
		errx(EXIT_NO_MODULE, "the module is not loaded");
	if (fd < 0 && errno == EACCES)
		errx(EXIT_FAILURE, "only root may drain the module");
	if (fd < 0 || write(fd, on ? "Y" : "N", 1) != 1)
		err(EXIT_FAILURE, DRAIN_PARAMETER);
	close(fd);
	hook_follow_module();
}

int drain_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "undo", no_argument, NULL, 'u' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	json_object *holders;
	bool undo = false;
	int option;

	while ((option = getopt_long(argc, argv, ":uh", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option != 'u')
			option_error("drain", option, argv);
		undo = true;
	}
	if (optind < argc)
		usage_error("drain", "unexpected argument '%s'", argv[optind]);
	set_draining(!undo);
	if (undo)
		return EXIT_SUCCESS;
	holders = status_collect_holders();
	status_print_holders(stdout, holders);
	json_object_put(holders);
	return EXIT_SUCCESS;
}
