// SPDX-License-Identifier: GPL-2.0-only
/* Walking the processes and descriptors that /proc lets the caller see. */
#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

void for_each_process(void (*visit)(int pid, void *arg), void *arg)
{
	DIR *proc = opendir("/proc");
	struct dirent *entry;

	if (!proc)
		return;
	while ((entry = readdir(proc))) {
		if (isdigit((unsigned char)entry->d_name[0]))
			visit(atoi(entry->d_name), arg);
	}
	closedir(proc);
}

void for_each_descriptor(int pid, void (*visit)(const char *fd, const char *target, void *arg),
			 void *arg)
{
	char path[32], target[64];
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
		visit(entry->d_name, target, arg);
	}
	closedir(fds);
}
