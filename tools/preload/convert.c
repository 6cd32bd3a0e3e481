// SPDX-License-Identifier: MIT
/* See convert.h. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "convert.h"

#define FIRST_ACTIVATED_FD	3
/* Each try to load a missing module runs modprobe. */
#define RETRY_SECONDS		5

static int set_ulp(int fd, const char *name)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_ULP, name, strlen(name)) ? errno : 0;
}

/* TCP_ULP loads the module only for an administrator, and socket() does so for anybody. */
static int load_and_set_ulp(int fd, const char *name)
{
	socklen_t len = sizeof(int);
	int error = set_ulp(fd, name), domain, own;

	if (error != ENOENT || getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &len))
		return error;
	own = socket(domain, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_SLUICE);
	if (own < 0)
		return errno;
	close(own);
	return set_ulp(fd, name);
}

static int attach(int fd, bool strict)
{
	static _Atomic time_t retry_at;
	struct timespec now;
	int error;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	if (!strict && now.tv_sec < retry_at)
		return EPROTONOSUPPORT;
	error = load_and_set_ulp(fd, strict ? SLUICE_ULP_NAME : SLUICE_ULP_TCP_NAME);
	if (error == EPROTONOSUPPORT)
		retry_at = now.tv_sec + RETRY_SECONDS;
	return error;
}

int convert_socket(int fd, const struct conversion *conversion)
{
	const struct destinations *to = &conversion->destinations;
	int error = attach(fd, conversion->strict);

	if (error || (!conversion->strict && !to->count))
		return error;
	return setsockopt(fd, SOL_SLUICE, SLUICE_SO_DESTINATIONS, to->at,
			  to->count * sizeof(to->at[0])) ? errno : 0;
}

void convert_activated_listeners(void)
{
	const char *pid = getenv("LISTEN_PID"), *count = getenv("LISTEN_FDS");

	if (!pid || !count || atoi(pid) != getpid())
		return;
	for (int fd = FIRST_ACTIVATED_FD; fd - FIRST_ACTIVATED_FD < atoi(count); fd++) {
		struct tcp_info info;
		socklen_t len = sizeof(info);

		/* A listener's tcpi_sacked is its backlog. Sluice listens from the next listen(). */
		if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) &&
		    info.tcpi_state == TCP_LISTEN && !attach(fd, false))
			listen(fd, info.tcpi_sacked);
	}
}
