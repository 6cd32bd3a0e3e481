// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor: whether the module is there, and what this user may do with it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "doctor.h"

/* What most distributions give. Groups and the benchmark are made to fit it. */
#define USUAL_MEMLOCK	(8 << 20)

static bool module_is_installed(const char *release)
{
	char path[PATH_MAX], *line = NULL;
	bool found = false;
	size_t size;
	FILE *index;

	snprintf(path, sizeof(path), "/lib/modules/%s/modules.dep", release);
	index = fopen(path, "re");
	if (!index)
		return false;
	while (!found && getline(&line, &size, index) > 0) {
		line[strcspn(line, ":")] = '\0';
		found = !strncmp(basename(line), "sluice.ko", strlen("sluice.ko"));
	}
	free(line);
	fclose(index);
	return found;
}

void check_module(struct doctor *doctor)
{
	char loaded[LINE_SIZE];
	struct utsname kernel;

	doctor->check = "module";
	uname(&kernel);
	doctor->no_module = !*read_line(loaded, "/sys/module/sluice/version");
	if (!strcmp(loaded, SLUICE_RELEASE)) {
		report(doctor, VERDICT_OK, "%s is loaded, on Linux %s", loaded, kernel.release);
	} else if (*loaded) {
		report(doctor, VERDICT_WARNING, "%s is loaded, and this command is of %s", loaded,
		       SLUICE_RELEASE);
		mend(doctor, "sudo modprobe -r sluice && sudo modprobe sluice   # when it is unused");
	} else if (module_is_installed(kernel.release)) {
		report(doctor, VERDICT_PROBLEM, "it is installed, but not loaded");
		mend(doctor, "sudo modprobe sluice");
	} else {
		report(doctor, VERDICT_PROBLEM, "it is not installed for Linux %s", kernel.release);
		if (access("/var/lib/dkms/sluice", F_OK))
			mend(doctor, "make && sudo make install   # in Sluice's source");
		else
			mend(doctor, "sudo apt-get install linux-headers-%s && sudo dkms autoinstall",
			     kernel.release);
		mend(doctor, "sudo modprobe sluice");
	}
}

/* The number changes when the module is loaded again, which leaves a hand-made node wrong. */
static bool check_node(struct doctor *doctor)
{
	unsigned int major = 0, minor = 0;
	char number[LINE_SIZE];
	struct stat node;

	if (sscanf(read_line(number, "/sys/class/misc/sluice/dev"), "%u:%u", &major, &minor) != 2)
		return true;
	if (!stat(SLUICE_DEVICE_PATH, &node) && node.st_rdev == makedev(major, minor))
		return true;
	report(doctor, VERDICT_PROBLEM, SLUICE_DEVICE_PATH " is missing, or is not the module's; "
	       "a container needs --device " SLUICE_DEVICE_PATH);
	mend(doctor, "sudo rm -f %1$s && sudo mknod -m 666 %1$s c %2$u %3$u", SLUICE_DEVICE_PATH,
	     major, minor);
	return false;
}

void check_permissions(struct doctor *doctor)
{
	int device, fd = -1;

	doctor->check = "permissions";
	if (doctor->no_module || !check_node(doctor))
		return;
	device = open(SLUICE_DEVICE_PATH, O_RDWR | O_CLOEXEC);
	if (device < 0 && errno == EACCES) {
		report(doctor, VERDICT_PROBLEM, "this user may not open " SLUICE_DEVICE_PATH);
		mend(doctor, "sudo chmod 666 " SLUICE_DEVICE_PATH);
		return;
	}
	if (device >= 0 && !ioctl(device, SLUICE_IOC_INFO, &doctor->info))
		fd = open_sluice_socket(AF_INET, SOCK_STREAM);
	if (fd < 0) {
		report(doctor, VERDICT_PROBLEM, "cannot %s: %s. A security policy may forbid it.",
		       device < 0 ? "open " SLUICE_DEVICE_PATH : "make a socket", strerror(errno));
		mend(doctor, "sudo dmesg | grep -iE 'denied|sluice'   # names the rule to change");
		return;
	}
	report(doctor, VERDICT_OK, "this user can open " SLUICE_DEVICE_PATH " and make sockets");

	/* In a new namespace, this waits until the addresses have been looked for. It stays open. */
	listen(fd, 0);
	doctor->device = device;
	doctor->addresses = device_list(device, SLUICE_LIST_ADDRESSES, sizeof(*doctor->addresses),
					&doctor->nr_addresses);
}

void check_memlock(struct doctor *doctor)
{
	const struct passwd *user = getpwuid(getuid());
	struct rlimit limit;
	char size[32];

	doctor->check = "memlock";
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY) {
		report(doctor, VERDICT_OK, "regions may pin any amount");
		return;
	}
	format_bytes(size, sizeof(size), limit.rlim_cur);
	report(doctor, limit.rlim_cur < USUAL_MEMLOCK ? VERDICT_WARNING : VERDICT_OK,
	       "regions may pin %s; sockets and rings need none", size);
	if (limit.rlim_cur >= USUAL_MEMLOCK)
		return;
	if (limit.rlim_max >= USUAL_MEMLOCK)
		mend(doctor, "ulimit -Sl $(ulimit -Hl)");
	else
		mend(doctor, "echo '%s - memlock unlimited' | sudo tee -a "
		     "/etc/security/limits.d/sluice.conf   # and log in again",
		     user ? user->pw_name : "*");
}
