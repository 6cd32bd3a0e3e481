// SPDX-License-Identifier: GPL-2.0-only
/* Addresses and socket options. Whatever returns no error exits with a message instead. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

struct addrinfo *resolve(const char *host, const char *port, int family)
{
	struct addrinfo hints = {
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_PASSIVE | AI_NUMERICSERV,
	}, *found;
	int error = getaddrinfo(host, port, &hints, &found);

	if (error)
		errx(EXIT_FAILURE, "%s: %s", host ? host : port,
		     error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error));
	return found;
}

/* The family that was asked for, or else that of @source, which may be NULL. */
int source_family(const char *source, int family)
{
	if (source && family == AF_UNSPEC) {
		struct addrinfo *found = resolve(source, "0", AF_UNSPEC);

		family = found->ai_family;
		freeaddrinfo(found);
	}
	return family;
}

/* Does nothing if @source is NULL. */
void bind_source(int fd, const char *source, int family)
{
	struct addrinfo *found;

	if (!source)
		return;
	found = resolve(source, "0", family);
	if (bind(fd, found->ai_addr, found->ai_addrlen))
		err(EXIT_FAILURE, "cannot connect from %s", source);
	freeaddrinfo(found);
}

void set_option(int fd, int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		err(EXIT_FAILURE, "cannot set a socket option");
}

int take_error(int fd)
{
	socklen_t len = sizeof(int);
	int error;

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len) ? errno : error;
}

const char *format_ip(char text[ADDRESS_TEXT_SIZE], const struct sluice_ip *ip)
{
	struct in6_addr addr;

	memcpy(&addr, ip, sizeof(addr));
	if (IN6_IS_ADDR_V4MAPPED(&addr))
		return inet_ntop(AF_INET, &addr.s6_addr[12], text, ADDRESS_TEXT_SIZE);
	return inet_ntop(AF_INET6, &addr, text, ADDRESS_TEXT_SIZE);
}

/* As "HOST", or "HOST port PORT" if it has one. An IPv4 peer of an IPv6 socket shows as IPv4. */
const char *format_address(char text[ADDRESS_TEXT_SIZE], const void *address)
{
	static const char mapped[] = "::ffff:";
	const struct sockaddr *addr = address;
	socklen_t len = addr->sa_family == AF_INET ? sizeof(struct sockaddr_in) :
						     sizeof(struct sockaddr_in6);
	char host[INET6_ADDRSTRLEN + IF_NAMESIZE], port[sizeof("65535")];
	const char *shown = host;

	if (getnameinfo(addr, len, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV))
		return strcpy(text, "an unknown address");
	if (!strncmp(host, mapped, strlen(mapped)) && strchr(host, '.'))
		shown += strlen(mapped);
	if (strcmp(port, "0"))
		snprintf(text, ADDRESS_TEXT_SIZE, "%s port %s", shown, port);
	else
		snprintf(text, ADDRESS_TEXT_SIZE, "%s", shown);
	return text;
}
