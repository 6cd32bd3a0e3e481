// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice status: the processes that keep the module from being unloaded, in every namespace. They
 * have a socket, which says so in its fdinfo, or have the device open or mapped.
 */
#include <ctype.h>
#include <dirent.h>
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

static void count_descriptors(int pid, int *sockets, int *devices)
{
	char path[PATH_MAX], target[64];
	struct dirent *entry;
	ssize_t len;
	DIR *fds;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	fds = opendir(path);
	if (!fds)
		return;
	while ((entry = readdir(fds))) {
		len = readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1);
		target[len > 0 ? len : 0] = '\0';
		snprintf(path, sizeof(path), "fdinfo/%s", entry->d_name);
		*devices += !strcmp(target, SLUICE_DEVICE_PATH);
		*sockets += !strncmp(target, SOCKET_LINK, strlen(SOCKET_LINK)) &&
			    has_line(pid, path, "sluice:");
	}
	closedir(fds);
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

static void add_holder(json_object *holders, int pid)
{
	int sockets = 0, devices = 0;
	json_object *row;

	count_descriptors(pid, &sockets, &devices);
	/* A ring's mapping holds its file after the descriptor has been closed. */
	devices = devices ?: has_line(pid, "maps", " " SLUICE_DEVICE_PATH "\n");
	if (!sockets && !devices)
		return;
	row = status_describe_process(pid);
	json_object_object_add(row, "cgroup", describe_cgroup(pid));
	json_object_object_add(row, "sockets", json_object_new_int(sockets));
	json_object_object_add(row, "device_files", json_object_new_int(devices));
	json_object_array_add(holders, row);
}

json_object *status_collect_holders(void)
{
	json_object *holders = json_object_new_array();
	DIR *proc = opendir("/proc");
	struct dirent *entry;

	while (proc && (entry = readdir(proc))) {
		if (isdigit((unsigned char)entry->d_name[0]) && atoi(entry->d_name) != getpid())
			add_holder(holders, atoi(entry->d_name));
	}
	if (proc)
		closedir(proc);
	return holders;
}
