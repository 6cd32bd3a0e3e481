// SPDX-License-Identifier: GPL-2.0-only
/* Many sockets, many links, and what they cost. */
#include <sys/resource.h>
#include <sys/stat.h>

#include "load.h"

#define USER_LIMIT	"/sys/module/sluice/parameters/user_memory_mb"

long kernel_bytes(void)
{
	static const char * const others[] = { "MemFree:", "Buffers:", "Cached:", "AnonPages:" };
	long kib;

	/* No test uses a debug kernel's figure, and it would take seconds to refill the caches. */
	if (scaled(true, false, false))
		return 0;
	write_text("/proc/sys/vm/drop_caches", "2");
	write_text("/proc/sys/vm/stat_refresh", "1");
	kib = read_field("/proc/meminfo", "MemTotal:");
	for (int i = 0; i < COUNT(others); i++)
		kib -= read_field("/proc/meminfo", others[i]);
	/* Free pages on the lists of each CPU. */
	for (const char *at = read_text("/proc/zoneinfo"); (at = strstr(at, " count:")); at++)
		kib -= 4 * atol(at + strlen(" count:"));
	return kib * KIB;
}

void allow_descriptors(long count)
{
	struct rlimit limit = { count + 100, count + 100 };

	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

int open_used(int listener, int port)
{
	int fd = server ? OK(accept(listener, NULL, NULL)) : dial(SERVER_IP, port);

	round_trip(fd);
	return fd;
}

void limit_users(long mib)
{
	char text[32];

	snprintf(text, sizeof(text), "%ld", mib);
	write_afterwards(USER_LIMIT, "0");
	write_text(USER_LIMIT, text);
}

void enter_cgroup(void)
{
	undo_call(rmdir, CGROUP);
	write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory");
	OK(mkdir(CGROUP, 0755));
	write_text(CGROUP "/cgroup.procs", "0");
}

void leave_cgroup(void)
{
	write_text("/sys/fs/cgroup/cgroup.procs", "0");
}
