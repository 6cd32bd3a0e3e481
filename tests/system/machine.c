// SPDX-License-Identifier: GPL-2.0-only
/* Looking at, and changing, the guest that a test runs in. */
#include <grp.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>

#include "harness.h"

/* Returns the command's exit status. */
int shell(const char *format, ...)
{
	char command[1024];
	va_list args;
	int status;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	status = system(command);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

long shell_number(const char *format, ...)
{
	char command[1024];
	va_list args;
	FILE *output;
	long number;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	output = popen(command, "r");
	if (!output || fscanf(output, "%ld", &number) != 1)
		FAIL("no number from: %s", command);
	pclose(output);
	return number;
}

long read_number(const char *path)
{
	int fd = open(path, O_RDONLY);
	char text[32] = "";

	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		FAIL("%s: %s", path, strerror(errno));
	close(fd);
	return atol(text);
}

void write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		FAIL("%s: %s", path, strerror(errno));
	close(fd);
}

/* One of net.sluice, for the length of the test. */
void set_sysctl(const char *name, long value)
{
	char path[128], text[32];

	snprintf(path, sizeof(path), "/proc/sys/net/sluice/%s", name);
	snprintf(text, sizeof(text), "%ld", value);
	undo("echo %ld > %s", read_number(path), path);
	write_text(path, text);
}

/* Also a way to have no link. With NULL, the module stays unloaded for the test. */
void reload_module(const char *args)
{
	if (!args)
		undo("modprobe sluice $MODULE_ARGS");
	else if (*args)
		undo("rmmod sluice && modprobe sluice $MODULE_ARGS");
	RUN("rmmod sluice");
	if (args)
		RUN("modprobe sluice $MODULE_ARGS %s", args);
}

/*
 * What this guest sends on the first RDMA network gets lost. Not by netem: rxe
 * fails a queue pair that sends in the moment when a qdisc is being replaced.
 */
void go_silent(void)
{
	const char *other = server ? CLIENT_IP : SERVER_IP;

	undo("ip neighbour del %s dev eth0", other);
	RUN("ip neighbour replace %s dev eth0 lladdr " ABSENT_MAC, other);
}

void end_silence(void)
{
	RUN("ip neighbour replace %s dev eth0 lladdr 52:54:00:00:00:0%d",
	    server ? CLIENT_IP : SERVER_IP, server ? 2 : 1);
}

bool uses_siw(void)
{
	const char *driver = getenv("RDMA");

	return driver && !strcmp(driver, "siw");
}

void become(uid_t uid)
{
	OK(setgroups(0, NULL));
	OK(setresgid(uid, uid, uid));
	OK(setresuid(uid, uid, uid));
}

/* With only the loopback interface. */
void enter_new_namespace(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	OK(unshare(CLONE_NEWNET));
	fd = OK(socket(AF_INET, SOCK_DGRAM, 0));
	OK(ioctl(fd, SIOCSIFFLAGS, &request));
	close(fd);
}

void join_child(pid_t child)
{
	int status;

	OK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	EQUAL(status, 0);
}

/* The caller frees the array. */
void *list_state(enum sluice_list_kind kind, size_t entry_size, int *count)
{
	struct sluice_list_args args = { .kind = kind, .entry_size = entry_size };
	int device = OK(open(SLUICE_DEVICE_PATH, O_RDONLY));
	void *entries;

	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	args.capacity = args.count + 64;
	entries = calloc(args.capacity, entry_size);
	args.entries = (uintptr_t)entries;
	OK(ioctl(device, SLUICE_IOC_LIST, &args));
	BETWEEN(args.count, 0, args.capacity);
	close(device);
	*count = args.count;
	return entries;
}

long counter(const char *name)
{
	struct sluice_counter_entry *counters;
	long value = -1;
	int count;

	counters = list_state(SLUICE_LIST_COUNTERS, sizeof(*counters), &count);
	for (int i = 0; i < count; i++) {
		if (!strcmp(counters[i].name, name))
			value = counters[i].value;
	}
	free(counters);
	if (value < 0)
		FAIL("no counter %s", name);
	return value;
}

int links_up(void)
{
	struct sluice_link_entry *links;
	int count, up = 0;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		up += links[i].status == SLUICE_LINK_UP;
	free(links);
	return up;
}

/* By the RDMA core's own account. */
int queue_pairs(void)
{
	return shell_number("rdma resource show qp | grep -c 'type RC'");
}
