// SPDX-License-Identifier: MIT
/* Usage: ring_hello ADDRESS      hello.c, with the greeting sent from a ring's pool. */
#include <arpa/inet.h>
#include <err.h>
#include <sluice.h>
#include <stdio.h>
#include <string.h>

static int check(int ret, const char *what)
{
	if (ret < 0)
		errx(1, "%s: %s", what, strerror(-ret));
	return ret;
}

static void send_text(struct sluice_ring *ring, __u32 socket, const char *text, size_t len)
{
	struct sluice_span span;
	__u32 buffer;

	check(sluice_sendbuf_lease(ring, &buffer, 1), "lease");
	span = sluice_sendbuf_span(ring, buffer, len);
	memcpy(sluice_span_data(ring, span), text, len);
	sluice_prep_send(sluice_sqe_get(ring), socket, span, 0, buffer);
}

static void complete(struct sluice_ring *ring)
{
	const struct sluice_cqe *cqe;

	check(sluice_ring_submit_and_wait(ring, 1, 0, SLUICE_WAIT_FOREVER), "wait");
	cqe = sluice_cqe_peek(ring, 0);
	if (cqe->op == SLUICE_OP_SEND)
		sluice_sendbuf_release(ring, cqe->cookie);
	check(cqe->result, "send");
	sluice_cqe_consume(ring, 1);
}

int main(int argc, char **argv)
{
	struct sluice_ring_params params = { .sq_entries = 8, .send_buffers = 8,
					     .send_buffer_size = 4096 };
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(5000) };
	int fd = socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE);
	struct sluice_ring *ring;
	char answer[7] = "";

	if (argc != 2 || !inet_pton(AF_INET, argv[1], &to.sin_addr))
		errx(2, "usage: ring_hello ADDRESS");
	if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof(to)))
		err(1, "%s", argv[1]);
	check(sluice_ring_open(&ring, &params, sizeof(params)), "ring");
	send_text(ring, check(sluice_socket_attach(ring, fd, 0, 0), "attach"), "hello\n", 6);
	complete(ring);
	sluice_ring_close(ring);
	if (recv(fd, answer, 6, MSG_WAITALL) < 0)
		err(1, "%s", argv[1]);
	return fputs(answer, stdout) < 0;
}
