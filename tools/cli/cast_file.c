// SPDX-License-Identifier: GPL-2.0-only
/* sluice cast: the file that is read, and the one that gets its name only when it is whole. */
#define XXH_INLINE_ALL
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "cast.h"

static char dest[PATH_MAX], temporary[PATH_MAX];
static volatile sig_atomic_t dest_fd = -1;

int cast_source_open(const char *path, __u64 *size, mode_t *mode)
{
	/* Opening a pipe would wait for its writer. */
	int fd = open(path, O_RDONLY | O_NONBLOCK);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		cast_fail("%s: %m", path);
	if (!S_ISREG(status.st_mode))
		cast_fail("%s is not a regular file", path);
	*size = status.st_size;
	*mode = status.st_mode;
	return fd;
}

void cast_source_read(int fd, const char *path, char *buffer, size_t len)
{
	for (ssize_t part; len; buffer += part, len -= part) {
		part = read(fd, buffer, len);
		if (part <= 0)
			cast_fail(part ? "%s: %m" : "%s has shrunk while it was read", path);
	}
}

void cast_dest_discard(void)
{
	if (dest_fd >= 0)
		unlink(temporary);
}

static void discard_and_die(int number)
{
	cast_dest_discard();
	signal(number, SIG_DFL);
	raise(number);
}

/* A hash of the directory and the name, which is the same however the path is spelled. */
__u64 cast_file_place(const char *path)
{
	const char *name = basename(path);
	char directory[PATH_MAX + 1];
	struct stat status;

	snprintf(directory, sizeof(directory), "%.*s.", (int)(name - path), path);
	if (stat(directory, &status))
		cast_fail("%s: %m", path);
	return XXH64(name, strlen(name),
		     XXH64(&status.st_ino, sizeof(status.st_ino), status.st_dev));
}

/* Returns the name that the copy will have. */
const char *cast_dest_choose(const char *path, const char *source)
{
	struct stat status;
	bool directory = !stat(path, &status) && S_ISDIR(status.st_mode);

	if (snprintf(dest, sizeof(dest), "%s%s%s", path, directory ? "/" : "",
		     directory ? basename(source) : "") >= (int)sizeof(dest))
		cast_fail("%s: %s", path, strerror(ENAMETOOLONG));
	/* The rename would replace a device such as /dev/null. */
	if (!stat(dest, &status) && !S_ISREG(status.st_mode))
		cast_fail("%s is not a regular file", dest);
	return dest;
}

/* The copy gets the source's permissions, less the umask. */
void cast_dest_create(mode_t mode)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM, SIGPIPE };
	mode_t mask = umask(0);

	umask(mask);
	if (snprintf(temporary, sizeof(temporary), "%.*s.sluice-XXXXXX",
		     (int)(basename(dest) - dest), dest) >= (int)sizeof(temporary))
		cast_fail("%s: %s", dest, strerror(ENAMETOOLONG));
	for (size_t i = 0; i < sizeof(signals) / sizeof(signals[0]); i++) {
		if (signal(signals[i], discard_and_die) == SIG_IGN)
			signal(signals[i], SIG_IGN);
	}
	signal(SIGXFSZ, SIG_IGN);
	dest_fd = mkstemp(temporary);
	if (dest_fd < 0 || fchmod(dest_fd, mode & ACCESSPERMS & ~mask))
		cast_fail("%s: %m", dest);
}

void cast_dest_write(const char *data, size_t len)
{
	for (ssize_t part; len; data += part, len -= part) {
		part = write(dest_fd, data, len);
		if (part < 0)
			cast_fail("%s: %m", dest);
	}
}

/* Or a crash could leave the name with less than the data. */
void cast_dest_sync(void)
{
	if (fsync(dest_fd))
		cast_fail("%s: %m", dest);
}

void cast_dest_commit(void)
{
	if (close(dest_fd) || rename(temporary, dest))
		cast_fail("%s: %m", dest);
	dest_fd = -1;
}
