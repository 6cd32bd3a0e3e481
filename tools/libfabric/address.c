// SPDX-License-Identifier: MIT
/* Socket addresses, in the form that compares, and sockets that are bound to them. */
#include <netdb.h>

#include "provider.h"

socklen_t sfi_address_len(const union sfi_address *address)
{
	return address->any.sa_family == AF_INET6 ? sizeof(address->in6) : sizeof(address->in);
}

/* @from has at most @len bytes, and need not be aligned. */
int sfi_address_set(union sfi_address *address, const void *from, size_t len)
{
	union sfi_address given = {};

	memset(address, 0, sizeof(*address));
	if (!from || len < sizeof(given.in))
		return -FI_EINVAL;
	memcpy(&given, from, sizeof(given.in));
	if (given.any.sa_family == AF_INET) {
		memcpy(address, &given, offsetof(struct sockaddr_in, sin_zero));
		return 0;
	}
	if (given.any.sa_family != AF_INET6 || len < sizeof(given.in6))
		return -FI_EINVAL;
	memcpy(address, from, sizeof(address->in6));
	address->in6.sin6_flowinfo = 0;
	if (!IN6_IS_ADDR_LINKLOCAL(&address->in6.sin6_addr))
		address->in6.sin6_scope_id = 0;
	return 0;
}

/* Gives the program as much as fits in *@len bytes, and the whole length. */
int sfi_address_get(const union sfi_address *address, void *to, size_t *len)
{
	size_t room = *len;

	*len = sfi_address_len(address);
	if (room)
		memcpy(to, address, MIN(room, *len));
	return room < *len ? -FI_ETOOSMALL : 0;
}

/* Replaces an address in a struct fi_info. */
int sfi_address_dup(const union sfi_address *address, void **to, size_t *len)
{
	free(*to);
	*len = sfi_address_len(address);
	*to = malloc(*len);
	return *to ? sfi_address_get(address, *to, len) : -FI_ENOMEM;
}

/* @flags are those of getaddrinfo(). A name with both kinds of address gives IPv4. */
int sfi_address_resolve(union sfi_address *address, const char *node, const char *service,
			int family, int flags)
{
	struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM };
	struct addrinfo *all, *best;
	int err;

	hints.ai_flags = flags;
	err = getaddrinfo(node, service, &hints, &all);
	if (err) {
		SFI_WARN(FI_LOG_CORE, "cannot resolve node '%s' and service '%s': %s\n", node ?: "",
			 service ?: "", gai_strerror(err));
		return -FI_ENODATA;
	}
	for (best = all; best && best->ai_family != AF_INET;)
		best = best->ai_next;
	best = best ?: all;
	err = sfi_address_set(address, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(all);
	return err;
}

int sfi_address_of_socket(union sfi_address *address, int fd, bool remote)
{
	union sfi_address name;
	socklen_t len = sizeof(name);

	if ((remote ? getpeername : getsockname)(fd, &name.any, &len))
		return -errno;
	return sfi_address_set(address, &name, len);
}

/* For fi_getname() and fi_getpeer(). */
int sfi_address_give(int fd, bool remote, void *to, size_t *len)
{
	union sfi_address address;

	if (fd < 0)
		return -FI_EOPBADSTATE;
	return sfi_address_of_socket(&address, fd, remote) ?: sfi_address_get(&address, to, len);
}

/* Returns a message socket that is bound to @address, and does not block. */
int sfi_socket_open(const union sfi_address *address, bool listens)
{
	int fd, err, reuse = listens;

	fd = socket(address->any.sa_family, SOCK_RDM | SOCK_NONBLOCK | SOCK_CLOEXEC,
		    IPPROTO_SLUICE);
	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) &&
	    !bind(fd, &address->any, sfi_address_len(address)))
		return fd;
	err = -errno;
	SFI_WARN(FI_LOG_EP_CTRL, "cannot %s a socket: %s\n", fd < 0 ? "open" : "bind",
		 fi_strerror(-err));
	if (fd >= 0)
		close(fd);
	return sfi_errno(err);
}

/* Gives *@fd, which may be -1, a socket with another address. A failure leaves the old one. */
int sfi_socket_replace(int *fd, const union sfi_address *address, bool listens)
{
	union sfi_address old;
	int new;

	if (*fd >= 0 && !sfi_address_of_socket(&old, *fd, false) &&
	    sfi_address_equal(&old, address))
		return 0;
	new = sfi_socket_open(address, listens);
	if (new < 0)
		return new;
	if (*fd >= 0)
		close(*fd);
	*fd = new;
	return 0;
}
