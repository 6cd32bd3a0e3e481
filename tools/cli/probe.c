// SPDX-License-Identifier: GPL-2.0-only
/*
 * A round trip to a host's kernel. It connects a message socket to port 0, which that
 * kernel refuses after one round trip over the link.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

/* Returns zero once @fd is writable, ETIMEDOUT, or EINTR when told to stop. @fd may be -1. */
int probe_wait(const struct probe *probe, int fd, double deadline)
{
	struct pollfd ready[] = { { probe->stop, POLLIN, 0 }, { fd, POLLOUT, 0 } };
	double left = deadline - now();

	if (TEMP_FAILURE_RETRY(poll(ready, 2, left > 0 ? left * 1000 + 0.5 : 0)) < 0)
		err(EXIT_FAILURE, "cannot wait");
	return ready[0].revents ? EINTR : ready[1].revents ? 0 : ETIMEDOUT;
}

/* Connects a socket of that type, and closes it. Returns zero or an errno. */
int probe_connect(const struct probe *probe, int type, double *ms)
{
	int fd = open_sluice_socket(probe->addr->ai_family, type), error;
	double start;

	if (fd < 0)
		return errno;
	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		err(EXIT_FAILURE, "cannot set up a socket");
	set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, probe->timeout_ms);
	bind_source(fd, probe->source, probe->addr->ai_family);

	start = now();
	error = connect(fd, probe->addr->ai_addr, probe->addr->ai_addrlen) ? errno : 0;
	if (error == EINPROGRESS)
		error = probe_wait(probe, fd, start + probe->timeout_ms / 1e3) ?: take_error(fd);
	*ms = (now() - start) * 1000;
	close(fd);
	return error;
}

/* The address has port 0. Returns zero or an errno. */
int probe_run(const struct probe *probe, double *ms)
{
	int error = probe_connect(probe, SOCK_RDM, ms);

	return error == ECONNREFUSED ? 0 : error;
}
