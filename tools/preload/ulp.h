/* SPDX-License-Identifier: MIT */
/* Converting a TCP socket, for the preloaded library and for `sluice run`. */
#ifndef SLUICE_PRELOAD_ULP_H
#define SLUICE_PRELOAD_ULP_H

#include <errno.h>
#include <linux/sluice.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static inline int ulp_set(int fd)
{
	return setsockopt(fd, IPPROTO_TCP, TCP_ULP, SLUICE_ULP_NAME, strlen(SLUICE_ULP_NAME));
}

/*
 * Returns zero, or -1 with errno set, which is EPROTONOSUPPORT if there is no module. TCP_ULP
 * loads the module only for an administrator, and @make_socket does so for anybody.
 */
static inline int ulp_attach(int fd, int (*make_socket)(int domain, int type, int protocol))
{
	socklen_t len = sizeof(int);
	int domain, own;

	if (!ulp_set(fd))
		return 0;
	if (errno != ENOENT || getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &len))
		return -1;
	own = make_socket(domain, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_SLUICE);
	if (own < 0)
		return -1;
	close(own);
	return ulp_set(fd);
}

#endif /* SLUICE_PRELOAD_ULP_H */
