// SPDX-License-Identifier: MIT
/*
 * Usage: ring_raw IPV4-ADDRESS PORT TEXT
 *
 * Sends the text to an echo server (see ring_echo.c), and prints what comes back. It
 * uses a ring with linux/sluice.h alone, and so shows what libsluice hides.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sluice.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

static struct sluice_ring_args layout = {
	.sq_entries = 2,
	.recv_buffers = 4,
	.recv_buffer_size = 4096,
};

static struct sluice_ring_state *state;
static int ring;

static void *mapped(__u64 offset)
{
	return (char *)state + offset;
}

static void open_ring(void)
{
	ring = open(SLUICE_DEVICE_PATH, O_RDWR);
	if (ring < 0 || ioctl(ring, SLUICE_IOC_RING, &layout) < 0)
		err(1, "cannot open a ring");
	state = mmap(NULL, layout.map_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, 0);
	if (state == MAP_FAILED)
		err(1, "cannot map the ring");
}

static void enter(__u32 wait_for)
{
	struct sluice_enter_args args = {
		.wait_for = wait_for,
		.timeout_usecs = SLUICE_WAIT_FOREVER,
	};

	if (ioctl(ring, SLUICE_IOC_ENTER, &args) < 0 && errno != EINTR)
		err(1, "enter");
}

/* After making room in a queue. The kernel does not watch them. */
static void resume(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(&state->flags, __ATOMIC_RELAXED) & SLUICE_RING_STALLED)
		enter(0);
}

/* A program with more submissions than entries must check sq_head for room first. */
static void queue(struct sluice_sqe sqe)
{
	struct sluice_sqe *sq = mapped(layout.sq_offset);

	sq[state->sq_tail % layout.sq_entries] = sqe;
	__atomic_store_n(&state->sq_tail, state->sq_tail + 1, __ATOMIC_RELEASE);
}

static struct sluice_cqe take_completion(void)
{
	struct sluice_cqe *cq = mapped(layout.cq_offset), cqe;

	while (__atomic_load_n(&state->cq_tail, __ATOMIC_ACQUIRE) == state->cq_head)
		enter(1);
	cqe = cq[state->cq_head % layout.cq_entries];
	__atomic_store_n(&state->cq_head, state->cq_head + 1, __ATOMIC_RELEASE);
	resume();
	return cqe;
}

static void return_buffer(__u32 buffer)
{
	__u32 *fill = mapped(layout.fill_offset);

	fill[state->fill_tail % layout.fill_entries] = buffer;
	__atomic_store_n(&state->fill_tail, state->fill_tail + 1, __ATOMIC_RELEASE);
	resume();
}

static void echo(int fd, const char *text, size_t len)
{
	struct sluice_attach_args attach = { .fd = fd };
	struct sluice_region_args memory = { .address = (uintptr_t)text, .len = len };
	int socket, region;

	socket = ioctl(ring, SLUICE_IOC_ATTACH, &attach);
	if (socket < 0)
		err(1, "attach");
	region = ioctl(ring, SLUICE_IOC_REGISTER, &memory);
	if (region < 0)
		err(1, "register");

	queue((struct sluice_sqe){
		.op = SLUICE_OP_SEND,
		.flags = SLUICE_SQE_QUIET,
		.socket = socket,
		.span = { .region = region, .len = len },
	});
	queue((struct sluice_sqe){
		.op = SLUICE_OP_RECV,
		.flags = SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT,
		.socket = socket,
	});
	enter(0);

	for (size_t got = 0; got < len;) {
		struct sluice_cqe cqe = take_completion();

		/* The send is quiet, so only its failure comes here. */
		if (cqe.result < 0)
			errx(1, "connection: %s", strerror(-cqe.result));
		if (cqe.flags & SLUICE_CQE_END)
			errx(1, "the server has gone");
		fwrite(mapped(layout.recv_offset + cqe.offset), 1, cqe.result, stdout);
		got += cqe.result;
		return_buffer(cqe.buffer);
	}
	putchar('\n');
}

int main(int argc, char **argv)
{
	int fd, port = argc == 4 && argv[3][0] ? atoi(argv[2]) : 0;
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (port < 1 || port > 65535 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		errx(2, "usage: ring_raw IPV4-ADDRESS PORT TEXT");
	fd = socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE);
	if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof(to)))
		err(1, "cannot connect to %s port %d", argv[1], port);
	open_ring();
	echo(fd, argv[3], strlen(argv[3]));
	return 0;
}
