// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice status: which processes have each socket. The module does not say. As for ss,
 * /proc does, and so decides whose processes the caller may see.
 */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "status.h"

/* A process chooses its own name, which must not steer the reader's terminal. */
json_object *status_describe_process(int pid)
{
	json_object *process = json_object_new_object();
	char path[32], name[64] = "";
	ssize_t len = 0;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		len = read(fd, name, sizeof(name)) - 1;
		close(fd);
	}
	for (ssize_t i = 0; i < len; i++)
		name[i] = isprint((unsigned char)name[i]) ? name[i] : '?';
	json_object_object_add(process, "pid", json_object_new_int(pid));
	json_object_object_add(process, "name", json_object_new_string_len(name, len > 0 ? len : 0));
	return process;
}

/* @lists has each socket's array of processes, by the text of a link to it in /proc. */
static void scan_process(int pid, json_object *lists)
{
	json_object *process = NULL, *list;
	char path[32], target[64];
	struct dirent *entry;
	ssize_t len;
	size_t count;
	DIR *fds;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	fds = opendir(path);
	if (!fds)
		return;
	while ((entry = readdir(fds))) {
		len = readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1);
		target[len > 0 ? len : 0] = '\0';
		if (!json_object_object_get_ex(lists, target, &list))
			continue;
		process = process ?: status_describe_process(pid);
		count = json_object_array_length(list);
		if (!count || json_object_array_get_idx(list, count - 1) != process)
			json_object_array_add(list, json_object_get(process));
	}
	json_object_put(process);
	closedir(fds);
}

void status_add_processes(json_object *sockets)
{
	size_t count = json_object_array_length(sockets);
	json_object *lists = json_object_new_object();
	DIR *proc = count ? opendir("/proc") : NULL;
	struct dirent *entry;
	char target[64];

	for (size_t i = 0; i < count; i++) {
		json_object *socket = json_object_array_get_idx(sockets, i);
		json_object *list = json_object_new_array();

		snprintf(target, sizeof(target), "socket:[%s]",
			 json_object_get_string(json_object_object_get(socket, "inode")));
		json_object_object_add(socket, "processes", list);
		json_object_object_add(lists, target, json_object_get(list));
	}
	while (proc && (entry = readdir(proc))) {
		if (isdigit((unsigned char)entry->d_name[0]))
			scan_process(atoi(entry->d_name), lists);
	}
	if (proc)
		closedir(proc);
	json_object_put(lists);
}
