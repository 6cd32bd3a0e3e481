// SPDX-License-Identifier: GPL-2.0-only
/* Sluice and the sockets that it is compared with, behind one set of calls. */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

#define BACKLOG		1024
#define PATIENCE_S	30

static int sluice_socket(int family, int type, int protocol)
{
	(void)protocol;
	return socket(family, type, IPPROTO_SLUICE);
}

static int smc_socket(int family, int type, int protocol)
{
	(void)protocol;
	return socket(AF_SMC, type, family == AF_INET6);
}

/* The C library declares addresses as unions, which have the same calling convention. */
#define KERNEL_CALLS							\
	(void *)bind, listen, (void *)accept, (void *)connect,		\
	(void *)getsockname, setsockopt, send, recv, shutdown, close

static struct transport sluice = { "sluice", sluice_socket, KERNEL_CALLS };
static struct transport tcp = { "tcp", socket, KERNEL_CALLS };
static struct transport smc = { "smc", smc_socket, KERNEL_CALLS };
static struct transport rsockets = { .name = "rsockets" };

/* Returns NULL if there is none. */
const struct transport *transport_find(const char *name)
{
	const struct transport *all[] = { &sluice, &tcp, &smc, &rsockets };

	for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++) {
		if (!strcmp(name, all[i]->name))
			return all[i];
	}
	return NULL;
}

bool transport_is_sluice(const struct transport *transport)
{
	return transport == &sluice;
}

static void *find_call(void *library, const char *name)
{
	void *call = library ? dlsym(library, name) : NULL;

	if (!call)
		bench_fail("rsockets need librdmacm: %s", dlerror());
	return call;
}

/* librdmacm is loaded only now, so that nobody else needs it. */
void transport_load(const struct transport *transport)
{
	void *library;

	if (transport != &rsockets)
		return;
	library = dlopen("librdmacm.so.1", RTLD_NOW);
#define FIND(call) (rsockets.call = find_call(library, "r" #call))
	FIND(socket);
	FIND(bind);
	FIND(listen);
	FIND(accept);
	FIND(connect);
	FIND(getsockname);
	FIND(setsockopt);
	FIND(send);
	FIND(recv);
	FIND(shutdown);
	FIND(close);
#undef FIND
}

socklen_t address_size(const union address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

static void set(const struct bench *bench, int fd, int level, int name, int value)
{
	bench_check(bench->transport->setsockopt(fd, level, name, &value, sizeof(value)),
		    "cannot set a socket option");
}

int bench_socket(const struct bench *bench)
{
	int fd = bench->transport->socket(bench->server.any.sa_family, bench->test->type, 0);
	const struct timeval patience = { .tv_sec = PATIENCE_S };
	const int spin = bench->spin;

	if (fd < 0 && errno == EPROTONOSUPPORT && transport_is_sluice(bench->transport))
		bench_fail("the module is not loaded: run 'modprobe sluice' as root");
	if (fd < 0)
		bench_fail("cannot open a socket of %s: %m", bench->transport->name);
	if (bench->buffers) {
		set(bench, fd, SOL_SOCKET, SO_SNDBUF, bench->buffers);
		set(bench, fd, SOL_SOCKET, SO_RCVBUF, bench->buffers);
	}
	if (spin && transport_is_sluice(bench->transport) && !bench->test->ring &&
	    setsockopt(fd, SOL_SOCKET, SO_BUSY_POLL, &spin, sizeof(spin)))
		bench_fail("cannot set SO_BUSY_POLL, for which older kernels want CAP_NET_ADMIN: %m");
	/* No connection would tell it that its peer has gone. */
	if (bench->test->connectionless)
		bench_check(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)),
			    "cannot set a socket option");
	if (bench->transport == &tcp)
		set(bench, fd, IPPROTO_TCP, TCP_NODELAY, 1);
	return fd;
}

/* On the server's address, and fills in the port. */
void bench_listen(struct bench *bench)
{
	const struct transport *calls = bench->transport;
	socklen_t len = address_size(&bench->server);

	bench->server.v4.sin_port = 0;
	bench->listener = bench_socket(bench);
	bench_check(calls->bind(bench->listener, &bench->server.any, len), "cannot bind");
	if (!bench->test->connectionless)
		bench_check(calls->listen(bench->listener, BACKLOG), "cannot listen");
	bench_check(calls->getsockname(bench->listener, &bench->server.any, &len), "getsockname");
}

int bench_accept(const struct bench *bench)
{
	return bench_check(bench->transport->accept(bench->listener, NULL, NULL), "cannot accept");
}

int bench_connect(const struct bench *bench)
{
	int fd = bench_socket(bench);

	if (bench->transport->connect(fd, &bench->server.any, address_size(&bench->server)))
		bench_fail("cannot connect: %s", transport_is_sluice(bench->transport) ?
			   explain_errno(errno) : strerror(errno));
	return fd;
}

void bench_send(const struct bench *bench, int fd, const void *data, size_t len)
{
	const char *bytes = data;

	for (size_t done = 0; done < len;)
		done += bench_check(bench->transport->send(fd, bytes + done, len - done, 0),
				    "cannot send");
}

/* Returns false if the end comes in place of the first byte. */
bool bench_recv(const struct bench *bench, int fd, void *data, size_t len)
{
	char *bytes = data;

	for (size_t done = 0, part; done < len; done += part) {
		part = bench_check(bench->transport->recv(fd, bytes + done, len - done, 0),
				   "cannot receive");
		if (!part && done)
			bench_fail("the connection has ended early");
		if (!part)
			return false;
	}
	return true;
}

/* Ends this half of a connection. */
void bench_finish(const struct bench *bench, int fd)
{
	bench_check(bench->transport->shutdown(fd, SHUT_WR), "cannot shut down");
}
