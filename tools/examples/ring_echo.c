// SPDX-License-Identifier: MIT
/*
 * Usage: ring_echo PORT
 *
 * Sends back what comes on any number of streams, from the buffer that it came in.
 * Each connection receives and sends by turns, so a client that does not read holds
 * only one buffer of the pool.
 */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <sluice.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define SPIN_USECS	50

/* A cookie has all the state there is: the connection, and the buffer that a send uses. */
#define COOKIE(fd, buffer)	((__u64)(buffer) << 32 | (fd))
#define COOKIE_FD(cookie)	((int)(__u32)(cookie))
#define COOKIE_BUFFER(cookie)	((__u32)((cookie) >> 32))

static struct sluice_ring *ring;

static int must(int result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
	return result;
}

static struct sluice_sqe *next_sqe(void)
{
	if (!sluice_sqe_available(ring))
		must(sluice_ring_submit(ring), "submit");
	return sluice_sqe_get(ring);
}

static void receive(__u32 socket, int fd)
{
	sluice_prep_recv(next_sqe(), socket, sluice_no_span(), SLUICE_SQE_POOL, COOKIE(fd, 0));
}

static void accept_all(int listener)
{
	int fd;

	while ((fd = accept(listener, NULL, NULL)) >= 0)
		receive(must(sluice_socket_attach(ring, fd, 0, 0), "attach"), fd);
	if (errno != EAGAIN)
		warn("accept");
}

static void handle(const struct sluice_cqe *cqe)
{
	int fd = COOKIE_FD(cqe->cookie);

	switch (cqe->op) {
	case SLUICE_REPORT_ACCEPT:
		accept_all(fd);
		break;
	case SLUICE_OP_RECV:
		if (cqe->flags & SLUICE_CQE_BUFFER)
			sluice_prep_send(next_sqe(), cqe->socket, sluice_cqe_span(cqe), 0,
					 COOKIE(fd, cqe->buffer));
		else
			close(fd);	/* which detaches it too */
		break;
	case SLUICE_OP_SEND:
		must(sluice_recvbuf_return(ring, COOKIE_BUFFER(cqe->cookie)), "return");
		if (cqe->result >= 0)
			receive(cqe->socket, fd);
		else
			close(fd);
		break;
	}
}

int main(int argc, char **argv)
{
	struct sluice_ring_params params = {
		.sq_entries = 64,
		.recv_buffers = 64,
		.recv_buffer_size = 64 << 10,
	};
	int listener, on = 1, port = argc == 2 ? atoi(argv[1]) : 0;
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (port < 1 || port > 65535)
		errx(2, "usage: ring_echo PORT");
	listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_SLUICE);
	if (listener < 0)
		err(1, "cannot open a Sluice socket");
	must(sluice_ring_open(&ring, &params, sizeof(params)), "cannot open a ring");
	must(sluice_socket_attach(ring, listener, SLUICE_WATCH_ACCEPT, COOKIE(listener, 0)),
	     "attach");
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		err(1, "cannot listen on port %d", port);

	for (;;) {
		int ready = sluice_ring_wait(ring, 1, SPIN_USECS, SLUICE_WAIT_FOREVER);

		if (ready == -EINTR)
			continue;
		must(ready, "wait");
		for (int i = 0; i < ready; i++)
			handle(sluice_cqe_peek(ring, i));
		must(sluice_cqe_consume(ring, ready), "consume");
		must(sluice_ring_submit(ring), "submit");
	}
}
