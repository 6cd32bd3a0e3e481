// SPDX-License-Identifier: GPL-2.0-only
/*
 * Usage: uring-echo PORT [ADDRESS]
 * A TCP echo server, or clients that check it, on io_uring. It knows nothing of Sluice.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLIENTS	4
#define ROUNDS	8
#define BLOCK	40000

struct connection {
	int fd;
	bool sending;
	char data[BLOCK];
};

struct outcome {
	void *cookie;
	int res;
	unsigned int flags;
};

static struct io_uring ring;

static int check(int result, const char *what)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", what, strerror(-result));
	return result;
}

static struct io_uring_sqe *entry(void *cookie)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);

	io_uring_sqe_set_data(sqe, cookie);
	return sqe;
}

static struct outcome next(void)
{
	struct io_uring_cqe *cqe;
	struct outcome copy;

	check(io_uring_submit(&ring), "submit");
	check(io_uring_wait_cqe(&ring, &cqe), "wait");
	copy = (struct outcome){ io_uring_cqe_get_data(cqe), cqe->res, cqe->flags };
	io_uring_cqe_seen(&ring, cqe);
	return copy;
}

static void step(struct connection *one, int result)
{
	one->sending = !one->sending;
	if (!one->sending) {
		io_uring_prep_recv(entry(one), one->fd, one->data, BLOCK, 0);
	} else if (result) {
		io_uring_prep_send(entry(one), one->fd, one->data, result, MSG_WAITALL);
	} else {
		close(one->fd);
		free(one);
	}
}

static _Noreturn void serve(struct sockaddr_in *address)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(listener, (struct sockaddr *)address, sizeof(*address)) || listen(listener, 8))
		err(EXIT_FAILURE, "listen");
	io_uring_prep_multishot_accept(entry(NULL), listener, NULL, NULL, 0);
	for (;;) {
		struct outcome cqe = next();
		struct connection *one = cqe.cookie;

		check(cqe.res, one ? "echo" : "accept");
		if (!one) {
			one = malloc(sizeof(*one));
			if (!one)
				err(EXIT_FAILURE, "accept");
			one->fd = cqe.res;
			one->sending = true;
		}
		step(one, cqe.res);
	}
}

/* Every other one connects by itself, and has the ring only poll for the end of that. */
static int call(const struct sockaddr_in *address, bool polls)
{
	int fd = socket(AF_INET, SOCK_STREAM | (polls ? SOCK_NONBLOCK : 0), 0);

	if (!polls)
		io_uring_prep_connect(entry(NULL), fd, (struct sockaddr *)address, sizeof(*address));
	else if (connect(fd, (struct sockaddr *)address, sizeof(*address)) && errno != EINPROGRESS)
		err(EXIT_FAILURE, "connect");
	else
		io_uring_prep_poll_add(entry(NULL), fd, POLLOUT);
	if (check(next().res, "connect") != (polls ? POLLOUT : 0))
		errx(EXIT_FAILURE, "connect: a wrong result");
	return fd;
}

static void round_trip(int fd, bool zero_copy)
{
	static char sent[BLOCK], echoed[BLOCK];

	for (int i = 0; i < BLOCK; i++)
		sent[i] = random();
	if (zero_copy)
		io_uring_prep_send_zc(entry(NULL), fd, sent, BLOCK, MSG_WAITALL, 0);
	else
		io_uring_prep_send(entry(NULL), fd, sent, BLOCK, MSG_WAITALL);
	io_uring_prep_recv(entry(NULL), fd, echoed, BLOCK, MSG_WAITALL);
	for (int i = 0; i < 2 + zero_copy; i++) {
		struct outcome cqe = next();

		if (!(cqe.flags & IORING_CQE_F_NOTIF) && check(cqe.res, "transfer") != BLOCK)
			errx(EXIT_FAILURE, "a short transfer");
	}
	if (memcmp(sent, echoed, BLOCK))
		errx(EXIT_FAILURE, "wrong data");
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	if (argc < 2 || (argc > 2 && inet_pton(AF_INET, argv[2], &address.sin_addr) != 1))
		errx(2, "usage: uring-echo PORT [ADDRESS]");
	address.sin_port = htons(atoi(argv[1]));
	check(io_uring_queue_init(64, &ring, 0), "io_uring");
	if (argc == 2)
		serve(&address);

	for (int i = 0; i < CLIENTS; i++) {
		int fd = call(&address, i % 2);

		for (int round = 0; round < ROUNDS; round++)
			round_trip(fd, round % 2);
		close(fd);
	}
	return EXIT_SUCCESS;
}
