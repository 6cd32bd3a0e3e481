// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice enable: what systemd runs as an enabled unit starts and stops. The way is chosen at each
 * start, since the host may have booted another kernel: the BPF hook, or else a file that sets
 * LD_PRELOAD in the unit's environment.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "enable.h"
#include "program.h"

#define CGROUPS		"/sys/fs/cgroup"

/* Units start in parallel. Returns a descriptor, which holds the lock until it is closed. */
int lock_state(void)
{
	int folder;

	if (mkdir(STATE_FOLDER, 0700) && errno != EEXIST)
		err(EXIT_FAILURE, STATE_FOLDER);
	folder = open(STATE_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0 || flock(folder, LOCK_EX))
		err(EXIT_FAILURE, STATE_FOLDER);
	return folder;
}

/* Returns zero, or the errno of making a socket. */
static int try_protocol(int protocol)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, protocol);

	if (fd < 0)
		return errno;
	close(fd);
	return 0;
}

/* Installs the hook and returns NULL, or else returns why this host cannot use it. */
const char *hook_obstacle(void)
{
	static char text[LINE_SIZE];
	struct statfs cgroups;
	int error;

	if (statfs(CGROUPS, &cgroups) || cgroups.f_type != CGROUP2_SUPER_MAGIC)
		return "this host does not use cgroup v2 alone";
	if (try_protocol(IPPROTO_SLUICE_TCP) == EPROTONOSUPPORT && !try_protocol(IPPROTO_SLUICE))
		return "SELinux would not apply its rules for TCP to the BPF hook's sockets";
	error = hook_install();
	if (!error)
		return NULL;
	snprintf(text, sizeof(text), "this kernel's BPF hook is missing or unusable (%s)",
		 strerror(error));
	return text;
}

/* systemd may run this command in a subgroup of a unit that has Delegate=. Returns zero if unknown. */
static uint64_t find_own_cgroup(void)
{
	char *line = NULL, path[PATH_MAX] = "";
	FILE *list = fopen("/proc/self/cgroup", "re");
	struct stat status;
	size_t size = 0;

	while (list && getline(&line, &size, list) > 0) {
		if (!strncmp(line, "0::", 3))
			snprintf(path, sizeof(path), CGROUPS "%s", strtok(line + 3, "\n"));
	}
	if (list)
		fclose(list);
	free(line);
	if (!strcmp(basename(strdupa(path)), ".control"))
		dirname(path);
	return stat(path, &status) ? 0 : status.st_ino;
}

static const char *environment_file(const char *unit)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), STATE_FOLDER "/%s.env", unit);
	return path;
}

/* This process has the unit's environment, and so any libraries that the unit preloads itself. */
static void write_environment(const char *unit)
{
	const char *path = environment_file(unit), *own = getenv("LD_PRELOAD") ?: "";
	const char *library = preload_path();
	FILE *file = fopen(path, "we");

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	if (strstr(own, library))
		fprintf(file, "LD_PRELOAD='%s'\n", own);
	else
		fprintf(file, "LD_PRELOAD='%s%s%s'\n", own, *own ? ":" : "", library);
	if (fclose(file))
		err(EXIT_FAILURE, "%s", path);
}

void unit_starts(const char *unit)
{
	int error = try_protocol(IPPROTO_SLUICE_TCP);
	uint64_t cgroup = find_own_cgroup();

	unit_stops(unit);
	if (error == EPERM)
		errx(EXIT_FAILURE, "net.sluice.tcp is 0, so %s uses only TCP", unit);
	if (try_protocol(IPPROTO_SLUICE) == EPROTONOSUPPORT)
		warnx("the module is not loaded, so %s uses TCP (see 'sluice doctor')", unit);
	if (hook_obstacle()) {
		if (!unit_is_socket(unit))
			write_environment(unit);
		return;
	}
	error = cgroup ? hook_add(unit, cgroup) : ENOENT;
	if (error)
		errx(EXIT_FAILURE, "cannot list the cgroup of %s, which uses TCP: %s", unit,
		     strerror(error));
}

void unit_stops(const char *unit)
{
	hook_remove(unit);
	unlink(environment_file(unit));
}
