// SPDX-License-Identifier: GPL-2.0-only
/* sluice cat: gets its socket. */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cat.h"

/* While set, the peer cannot take a failure or a kill for the end. */
void cat_reset_on_close(struct cat *cat, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	if (setsockopt(cat->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)))
		err(EXIT_FAILURE, "cannot set a socket option");
}

static void announce(const char *what, int fd, bool peer)
{
	char text[ADDRESS_TEXT_SIZE];
	struct sockaddr_storage storage;
	struct sockaddr *addr = (struct sockaddr *)&storage;
	socklen_t len = sizeof(storage);

	if (!(peer ? getpeername(fd, addr, &len) : getsockname(fd, addr, &len)))
		warnx("%s %s", what, format_address(text, addr));
}

int cat_bind(struct cat *cat, const struct addrinfo *addr)
{
	if (addr->ai_family == AF_INET6)
		set_option(cat->fd, IPPROTO_IPV6, IPV6_V6ONLY, cat->options.family == AF_INET6);
	return bind(cat->fd, addr->ai_addr, addr->ai_addrlen);
}

static int attach(struct cat *cat, const struct addrinfo *addr)
{
	set_option(cat->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, cat->options.timeout_ms);
	bind_source(cat->fd, cat->options.source, addr->ai_family);
	if (cat->mode->attach)
		return cat->mode->attach(cat, addr);
	if (!cat->options.listen)
		return connect(cat->fd, addr->ai_addr, addr->ai_addrlen);
	set_option(cat->fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return cat_bind(cat, addr) || listen(cat->fd, 1);
}

/* Without an address, listen on both families. */
static int choose_family(int device, const struct cat_options *options)
{
	struct sluice_info info;

	if (options->host || options->family != AF_UNSPEC)
		return source_family(options->source, options->family);
	if (ioctl(device, SLUICE_IOC_INFO, &info))
		err(EXIT_FAILURE, SLUICE_DEVICE_PATH);
	return info.features & SLUICE_FEATURE_IPV6 ? AF_INET6 : AF_INET;
}

/* Listens on, or reaches, the first of the host's addresses that works. */
static void open_socket(struct cat *cat)
{
	const struct cat_options *options = &cat->options;
	int device = device_open(), error = 0;
	struct addrinfo *found;

	found = resolve(options->host, options->port, choose_family(device, options));
	for (struct addrinfo *addr = found; addr; addr = addr->ai_next) {
		cat->fd = open_sluice_socket(addr->ai_family, cat->mode->type);
		if (cat->fd >= 0 && !attach(cat, addr))
			break;
		/* What a host said tells more than that another address has no route. */
		if (!error || error == ENODEV || error == ENETUNREACH)
			error = errno;
		if (cat->fd >= 0)
			close(cat->fd);
		cat->fd = -1;
	}
	freeaddrinfo(found);
	close(device);

	if (cat->fd < 0 && options->listen)
		errx(EXIT_FAILURE, "cannot listen on port %s: %s", options->port, strerror(error));
	if (cat->fd < 0)
		errx(EXIT_FAILURE, "cannot %s %s port %s: %s",
		     cat->mode->connected ? "connect to" : "reach", options->host, options->port,
		     explain_errno(error));
}

static int accept_one(int listener)
{
	int fd = TEMP_FAILURE_RETRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC));

	if (fd < 0)
		err(EXIT_FAILURE, "cannot accept");
	close(listener);
	return fd;
}

void cat_open(struct cat *cat)
{
	const struct cat_options *options = &cat->options;

	open_socket(cat);
	if (options->listen && (options->verbose || !atoi(options->port)))
		announce("listening on", cat->fd, false);
	if (options->listen && cat->mode->connected)
		cat->fd = accept_one(cat->fd);
	cat_reset_on_close(cat, true);
	if (options->verbose && cat->mode->connected)
		announce("connected with", cat->fd, true);
}
