// SPDX-License-Identifier: GPL-2.0-only
/* sluice enable and sluice disable: a drop-in file for each systemd unit that is to use Sluice. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "enable.h"
#include "program.h"

#define UNITS		"/etc/systemd/system"
#define PATH_LABEL	"path="
#define PATIENCE_SECONDS 30

static const char enable_help[] =
	"Usage: sluice enable [OPTION]... UNIT...\n"
	"Have systemd services use Sluice beside TCP from their next start on, with the\n"
	"sockets that activate them. Their commands and sandboxes stay as they are. It\n"
	"needs root.\n"
	"\n"
	"  -n, --now    also restart the units that are running\n"
	"      --start  for systemd, as an enabled unit starts\n"
	"      --stop   for systemd, when an enabled unit has stopped\n"
	"  -h, --help   show this text\n";

static const char disable_help[] =
	"Usage: sluice disable [OPTION]... UNIT...\n"
	"Undo 'sluice enable'. Open sockets keep using Sluice until the unit is restarted.\n"
	"\n"
	"  -n, --now   also restart the units that are running\n"
	"  -h, --help  show this text\n";

static char *drop_in_path(char path[PATH_MAX], const char *unit)
{
	snprintf(path, PATH_MAX, UNITS "/%s.d/sluice.conf", unit);
	return path;
}

/* With "-" a failure keeps no service down, and "+" runs the command outside the sandbox. */
static void write_drop_in(const char *unit)
{
	char path[PATH_MAX], draft[PATH_MAX + sizeof(".new")];
	const char *self = own_path();
	FILE *file;

	if (strpbrk(self, " \t\n\"'\\%$"))
		errx(EXIT_FAILURE, "%s: a unit cannot name this path; install Sluice first", self);
	umask(022);
	if (mkdir(dirname(drop_in_path(path, unit)), 0755) && errno != EEXIST)
		err(EXIT_FAILURE, "%s", path);
	snprintf(draft, sizeof(draft), "%s.new", drop_in_path(path, unit));
	file = fopen(draft, "we");
	if (!file)
		err(EXIT_FAILURE, "%s", draft);
	fprintf(file, "# Written by 'sluice enable', and removed by 'sluice disable'.\n[%s]\n"
		"ExecStartPre=-+%s enable --start -- %%n\nExecStopPost=-+%s enable --stop -- %%n\n"
		"EnvironmentFile=-" STATE_FOLDER "/%%n.env\n",
		unit_is_socket(unit) ? "Socket" : "Service", self, self);
	if (fclose(file) || rename(draft, path))
		err(EXIT_FAILURE, "%s", path);
}

/* Returns whether there was one. */
static bool remove_drop_in(const char *unit)
{
	char path[PATH_MAX];

	if (unlink(drop_in_path(path, unit))) {
		if (errno != ENOENT)
			err(EXIT_FAILURE, "%s", path);
		return false;
	}
	rmdir(dirname(path));
	return true;
}

/* Whether one of the paths in a property of @unit has @file below it. */
static bool property_covers(const char *unit, const char *name, const char *file)
{
	char *list = unit_property(unit, name);
	bool covers = false;

	for (char *rest = list, *word; (word = strsep(&rest, " "));) {
		word += strspn(word, "-+");
		covers |= *word && !strncmp(file, word, strlen(word));
	}
	free(list);
	return covers;
}

static void explain_preloaded_service(const char *unit)
{
	char *start = unit_property(unit, "ExecStart"), *at = strstr(start, PATH_LABEL);
	const char *library = preload_path(), *why = NULL;
	char program[PATH_MAX];

	if (at && program_find(strtok(at + strlen(PATH_LABEL), " "), program))
		why = program_obstacle(program_examine(program));
	if (why)
		warnx("%s stays on TCP: %s %s. Try 'sluice run' in its command", unit, program, why);
	else if (property_covers(unit, "NoExecPaths", library) &&
		 !property_covers(unit, "ExecPaths", library))
		warnx("%s stays on TCP: its NoExecPaths= forbids %s. Install Sluice in /usr", unit,
		      library);
	free(start);
}

static void explain_preloaded_socket(const char *unit)
{
	char *accepts = unit_property(unit, "Accept");

	if (!strcmp(accepts, "yes"))
		warnx("%s stays on TCP, since systemd accepts its connections itself", unit);
	else
		warnx("%s takes Sluice clients only once its service has started", unit);
	free(accepts);
}

static void explain_limits(const struct units *units)
{
	const char *why = hook_obstacle();

	if (!why)
		return;
	warnx("%s, so a library is preloaded. Static and Go programs stay on TCP", why);
	for (int i = 0; i < units->count; i++) {
		if (unit_is_socket(units->names[i]))
			explain_preloaded_socket(units->names[i]);
		else
			explain_preloaded_service(units->names[i]);
	}
}

static void enable(const struct units *units)
{
	for (int i = 0; i < units->count; i++) {
		write_drop_in(units->names[i]);
		printf("Enabled %s.\n", units->names[i]);
	}
	fflush(stdout);
	explain_limits(units);
}

static void disable(const struct units *units)
{
	for (int i = 0; i < units->count; i++) {
		bool was = remove_drop_in(units->names[i]);

		printf(was ? "Disabled %s.\n" : "%s was not enabled.\n", units->names[i]);
		unit_stops(units->names[i]);
	}
	hook_remove_if_unused();
}

static int change_units(bool on, bool now, char **given)
{
	static struct units units;
	int lock;

	for (; *given; given++)
		units_add_with_partners(&units, on ? "enable" : "disable", *given, on);
	lock = lock_state();
	(on ? enable : disable)(&units);
	/* A unit that restarts takes the lock. */
	close(lock);
	if (!systemctl("daemon-reload", NULL))
		return EXIT_FAILURE;
	if (now)
		return units_restart(&units) ? EXIT_SUCCESS : EXIT_FAILURE;
	puts("A unit that is running changes over when it is restarted.");
	return EXIT_SUCCESS;
}

static int enable_or_disable(bool on, int argc, char **argv)
{
	const struct option long_options[] = {
		{ "now", no_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ on ? "start" : NULL, no_argument, NULL, 'A' },
		{ "stop", no_argument, NULL, 'Z' },
		{ 0 },
	};
	const char *command = on ? "enable" : "disable";
	int option, event = 0;
	bool now = false;

	while ((option = getopt_long(argc, argv, ":nh", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(on ? enable_help : disable_help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 'n')
			now = true;
		else if (option == 'A' || option == 'Z')
			event = option;
		else
			option_error(command, option, argv);
	}
	if (optind == argc)
		usage_error(command, "a unit is needed");
	if (geteuid())
		errx(EXIT_FAILURE, "only root may change systemd's units");
	if (!event)
		return change_units(on, now, argv + optind);

	/* By hand, this would move the caller's whole login session over. */
	if (!getenv("INVOCATION_ID") || optind + 1 < argc || strchr(argv[optind], '/'))
		usage_error(command, "--start and --stop are only for systemd");
	/* systemd excuses this command's failure, but not the start timeout that a wait would cause. */
	alarm(PATIENCE_SECONDS);
	lock_state();
	(event == 'A' ? unit_starts : unit_stops)(argv[optind]);
	return EXIT_SUCCESS;
}

int enable_main(int argc, char **argv)
{
	return enable_or_disable(true, argc, argv);
}

int disable_main(int argc, char **argv)
{
	return enable_or_disable(false, argc, argv);
}
