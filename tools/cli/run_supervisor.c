// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice run: starting the supervisor, and keeping it alive.
 *
 * The program takes this process's place, so its process id, signals and exit status are as without
 * Sluice. The supervisor is no child of it, and ends with the last process that has the filter.
 *
 * If nobody held the filter's descriptor, the calls that it stops would fail with ENOSYS. So the
 * supervisor is two processes, a server and its watcher, and each replaces the other if that dies.
 */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "run.h"

static bool send_number(int channel, int number)
{
	return send(channel, &number, sizeof(number), MSG_NOSIGNAL) == sizeof(number);
}

/* Returns -1 if the other end has gone. */
static int receive_number(int channel)
{
	int number;

	return TEMP_FAILURE_RETRY(recv(channel, &number, sizeof(number), 0)) > 0 ? number : -1;
}

/* The supervisor's half of offer(). Returns its copy, or ends the process. */
static int take(int channel, int program)
{
	int theirs = receive_number(channel);
	int fd = syscall(SYS_pidfd_getfd, program, theirs, 0);

	if (!send_number(channel, fd < 0 ? errno : 0) || fd < 0)
		_exit(EXIT_FAILURE);
	return fd;
}

/* Has the supervisor copy a descriptor, in the way that it will copy sockets. Returns an errno. */
static int offer(int channel, int fd)
{
	int error = send_number(channel, fd) ? receive_number(channel) : -1;

	return error < 0 ? ECHILD : error;
}

/* Holds nothing that the program's pipes, terminal or mounts would wait for. */
static void detach(int kept)
{
	sigset_t all;

	/* A signal for the whole service must leave the program time to shut down. */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);
	setsid();
	if (chdir("/"))
		_exit(EXIT_FAILURE);
	close_range(0, kept - 1, 0);
	close_range(kept + 1, ~0U, 0);
	prctl(PR_SET_NAME, "sluice-run");
	openlog("sluice", LOG_PID, LOG_USER);
}

/* Returns in a new server, with a pidfd of its watcher; or in this process, with -1. */
static int watch(void)
{
	int self = syscall(SYS_pidfd_open, getpid(), 0), status;
	pid_t server;

	while ((server = fork()) > 0) {
		if (waitpid(server, &status, 0) == server && !status)
			_exit(EXIT_SUCCESS);
	}
	if (server == 0)
		return self;
	close(self);
	return -1;
}

static _Noreturn void supervise(int channel, pid_t program, const struct conversion *conversion)
{
	struct seccomp_notif *request;
	int pidfd, listener, watcher;

	detach(channel);
	request = mmap(NULL, sizeof(*request), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	pidfd = syscall(SYS_pidfd_open, program, 0);
	if (request == MAP_FAILED || !send_number(channel, getpid()))
		_exit(EXIT_FAILURE);
	close(take(channel, pidfd));
	listener = take(channel, pidfd);
	close(pidfd);
	close(channel);
	while (!serve_notifications(listener, watcher = watch(), request, conversion))
		close(watcher);
	_exit(EXIT_SUCCESS);
}

static int hand_over(int channel, bool strict)
{
	int supervisor = receive_number(channel), listener, error;

	if (supervisor < 0)
		return ECHILD;
	/* For Yama, and it fails without that. */
	prctl(PR_SET_PTRACER, supervisor, 0, 0, 0);
	/* A trial first, since a filter cannot be taken back. */
	error = offer(channel, channel);
	if (error)
		return error;
	listener = filter_install(strict);
	if (listener < 0)
		return errno;
	error = offer(channel, listener);
	close(listener);
	if (error)
		errx(EXIT_FAILURE, "the supervisor has failed: %s", strerror(error));
	return 0;
}

int supervisor_start(const struct conversion *conversion)
{
	pid_t program = getpid(), child;
	int channel[2], error;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel))
		return errno;
	child = fork();
	if (!child) {
		if (!fork())
			supervise(channel[1], program, conversion);
		_exit(EXIT_SUCCESS);
	}
	error = child < 0 ? errno : 0;
	close(channel[1]);
	if (!error) {
		waitpid(child, NULL, 0);
		error = hand_over(channel[0], conversion->strict);
	}
	close(channel[0]);
	return error;
}
