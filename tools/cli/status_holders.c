// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice status: the processes that keep the module from being unloaded, in every namespace. They
 * have a socket, which says so in its fdinfo, or have the device open or mapped.
 */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "status.h"

#define SOCKET_LINK	"socket:"

/* Returns the first line of /proc/PID/@name that has @text, for free(), or NULL. */
static char *find_line(int pid, const char *name, const char *text)
{
	char path[PATH_MAX], *line = NULL;
	bool found = false;
	size_t size = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	file = fopen(path, "re");
	if (!file)
		return NULL;
	while (!found && getline(&line, &size, file) > 0)
		found = strstr(line, text);
	fclose(file);
	if (found)
		return line;
	free(line);
	return NULL;
}

static bool has_line(int pid, const char *name, const char *text)
{
	char *line = find_line(pid, name, text);
	bool found = line;

	free(line);
	return found;
}

struct holdings {
	int pid, sockets, devices;
};

static void count_descriptor(const char *fd, const char *target, void *arg)
{
	struct holdings *held = arg;
	char info[32];

	snprintf(info, sizeof(info), "fdinfo/%s", fd);
	held->devices += !strcmp(target, SLUICE_DEVICE_PATH);
	held->sockets += !strncmp(target, SOCKET_LINK, strlen(SOCKET_LINK)) &&
			 has_line(held->pid, info, "sluice:");
}

/* The last part of the process's cgroup, which under systemd is the unit to restart. */
static json_object *describe_cgroup(int pid)
{
	char *line = find_line(pid, "cgroup", "0::/");
	json_object *name = NULL;

	for (char *at = line; at && *at; at++)
		*at = *at == '\n' ? '\0' : isprint((unsigned char)*at) ? *at : '?';
	if (line && strrchr(line, '/')[1])
		name = json_object_new_string(strrchr(line, '/') + 1);
	free(line);
	return name;
}

static void add_holder(int pid, void *holders)
{
	struct holdings held = { .pid = pid };
	json_object *row;

	if (pid == getpid())
		return;
	for_each_descriptor(pid, count_descriptor, &held);
	/* A ring's mapping holds its file after the descriptor has been closed. */
	held.devices = held.devices ?: has_line(pid, "maps", " " SLUICE_DEVICE_PATH "\n");
	if (!held.sockets && !held.devices)
		return;
	row = status_describe_process(pid);
	json_object_object_add(row, "cgroup", describe_cgroup(pid));
	json_object_object_add(row, "sockets", json_object_new_int(held.sockets));
	json_object_object_add(row, "device_files", json_object_new_int(held.devices));
	json_object_array_add(holders, row);
}

json_object *status_collect_holders(void)
{
	json_object *holders = json_object_new_array();

	for_each_process(add_holder, holders);
	return holders;
}
