// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice status: which processes have each socket. The module does not say. As for ss,
 * /proc does, and so decides whose processes the caller may see.
 */
#include <ctype.h>
#include <fcntl.h>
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

struct scan {
	int pid;
	json_object *lists;	/* each socket's array of processes, by the text of its link */
	json_object *process;	/* NULL until the process is found to have one of the sockets */
};

static void scan_descriptor(const char *fd, const char *target, void *arg)
{
	struct scan *scan = arg;
	json_object *list;
	size_t count;

	(void)fd;
	if (!json_object_object_get_ex(scan->lists, target, &list))
		return;
	scan->process = scan->process ?: status_describe_process(scan->pid);
	count = json_object_array_length(list);
	if (!count || json_object_array_get_idx(list, count - 1) != scan->process)
		json_object_array_add(list, json_object_get(scan->process));
}

static void scan_process(int pid, void *lists)
{
	struct scan scan = { .pid = pid, .lists = lists };

	for_each_descriptor(pid, scan_descriptor, &scan);
	json_object_put(scan.process);
}

void status_add_processes(json_object *sockets)
{
	size_t count = json_object_array_length(sockets);
	json_object *lists = json_object_new_object();
	char target[64];

	for (size_t i = 0; i < count; i++) {
		json_object *socket = json_object_array_get_idx(sockets, i);
		json_object *list = json_object_new_array();

		snprintf(target, sizeof(target), "socket:[%s]",
			 json_object_get_string(json_object_object_get(socket, "inode")));
		json_object_object_add(socket, "processes", list);
		json_object_object_add(lists, target, json_object_get(list));
	}
	if (count)
		for_each_process(scan_process, lists);
	json_object_put(lists);
}
