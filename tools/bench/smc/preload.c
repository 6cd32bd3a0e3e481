// SPDX-License-Identifier: GPL-2.0-only
/* Puts a program's TCP sockets on SMC, as smc_run does, which Debian 12 lacks. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int domain, int type, int protocol)
{
	if ((domain != AF_INET && domain != AF_INET6) ||
	    (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) != SOCK_STREAM)
		return syscall(SYS_socket, domain, type, protocol);
	/* SMC's protocol is 0 for IPv4 and 1 for IPv6. */
	return syscall(SYS_socket, AF_SMC, type, domain == AF_INET6);
}
