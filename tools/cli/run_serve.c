// SPDX-License-Identifier: GPL-2.0-only
/* sluice run: the supervisor's work. It borrows a stopped call's socket, and converts it. */
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <syslog.h>
#include <unistd.h>

#include "run.h"

/* From Linux 6.6: the program and its supervisor hand one CPU back and forth. */
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS		SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP	1UL
#endif

/* A notification names a thread, and pidfd_open() wants its process. */
static pid_t process_of(pid_t thread)
{
	char path[32], line[128];
	pid_t process = 0;
	FILE *status;

	snprintf(path, sizeof(path), "/proc/%d/status", thread);
	status = fopen(path, "re");
	while (status && !process && fgets(line, sizeof(line), status))
		sscanf(line, "Tgid: %d", &process);
	if (status)
		fclose(status);
	return process ?: thread;
}

static int copy_descriptor(int pidfd, const struct seccomp_notif *request)
{
	int fd = syscall(SYS_pidfd_getfd, pidfd, (int)request->data.args[0], 0);

	return fd < 0 ? -errno : fd;
}

/* Returns a copy of the descriptor in the call's first argument, or a negative errno. */
static int borrow_socket(int listener, struct seccomp_notif *request)
{
	/* The last caller is kept, since the next call is most often its too. */
	static int pidfd = -1;
	static pid_t process;
	int fd;

	if (pidfd >= 0 && !tgkill(process, request->pid, 0)) {
		fd = copy_descriptor(pidfd, request);
		if (fd != -ESRCH)
			return fd;
	}
	if (pidfd >= 0)
		close(pidfd);
	process = process_of(request->pid);
	pidfd = syscall(SYS_pidfd_open, process, 0);
	/* While the call still waits, its process's number has not gone to another. */
	if (pidfd < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request->id))
		return -errno;
	return copy_descriptor(pidfd, request);
}

static bool has_option(int fd, int name, int wanted)
{
	socklen_t len = sizeof(int);
	int value;

	return !getsockopt(fd, SOL_SOCKET, name, &value, &len) && value == wanted;
}

/* Returns zero if the call may go on as it is, or the errno that has left its socket on TCP. */
static int convert_call(int listener, struct seccomp_notif *request,
			const struct conversion *conversion)
{
	int fd = borrow_socket(listener, request), error;

	/* The call has a bad descriptor, or has been given up. */
	if (fd < 0)
		return fd == -EBADF || fd == -ENOENT ? 0 : -fd;
	error = convert_socket(fd, conversion);
	/* Other kinds of socket refuse in their own ways, and stay as they are. */
	if (error && !(has_option(fd, SO_PROTOCOL, IPPROTO_TCP) && has_option(fd, SO_TYPE, SOCK_STREAM)))
		error = 0;
	close(fd);
	/* The socket has been converted before, or came from elsewhere in use; or the module drains. */
	return error == EEXIST || error == EINVAL || error == ESHUTDOWN ? 0 : error;
}

static void answer(int listener, struct seccomp_notif *request, const struct conversion *conversion)
{
	struct seccomp_notif_resp response = { .id = request->id };
	int error = convert_call(listener, request, conversion);
	static bool complained;

	if (error && !complained)
		syslog(LOG_WARNING, "cannot convert a socket of process %u (%s), which %s",
		       request->pid, strerror(error),
		       conversion->strict ? "may not use TCP" : "uses TCP");
	complained |= error != 0;
	if (error && conversion->strict)
		response.error = -error;
	else
		response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/*
 * Returns true when no process has the filter any more, and false if the pidfd @watcher ends first.
 * @request is shared with successors, so that a call which a killed server has taken is answered.
 */
bool serve_notifications(int listener, int watcher, struct seccomp_notif *request,
			 const struct conversion *conversion)
{
	struct pollfd events[] = { { listener, POLLIN, 0 }, { watcher, POLLIN, 0 } };

	ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
	for (;;) {
		if (request->id)
			answer(listener, request, conversion);
		memset(request, 0, sizeof(*request));
		if (poll(events, 2, -1) < 0)
			continue;
		if (events[0].revents & POLLHUP)
			return true;
		if (events[1].revents)
			return false;
		if (events[0].revents & POLLIN)
			ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, request);
	}
}
