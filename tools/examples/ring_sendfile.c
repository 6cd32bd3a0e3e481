// SPDX-License-Identifier: MIT
/*
 * Usage: ring_sendfile IPV4-ADDRESS PORT FILE
 *
 * Sends a file to `sluice cat --listen PORT`. The adapter reads it straight from the
 * page cache. Only a window of it is pinned at a time, so a file of any size fits the
 * usual RLIMIT_MEMLOCK of 8 MiB.
 */
#define _FILE_OFFSET_BITS 64
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sluice.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_SIZE	(1 << 20)
#define WINDOW_PIECES	4

static struct sluice_ring *ring;

static long long must(long long result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
	return result;
}

static void start_piece(__u32 socket, int file, off_t offset, size_t len)
{
	void *piece = mmap(NULL, len, PROT_READ, MAP_SHARED, file, offset);
	char why[SLUICE_WHY_SIZE];
	int region;

	if (piece == MAP_FAILED)
		err(1, "cannot map the file");
	region = sluice_region_register(ring, piece, len, 0, why, sizeof(why));
	if (region < 0)
		errx(1, "%s", why);
	/* The region keeps the pages. */
	munmap(piece, len);
	sluice_prep_send(sluice_sqe_get(ring), socket, sluice_region_span(region, 0, len), 0,
			 region);
	must(sluice_ring_submit(ring), "submit");
}

static void finish_piece(void)
{
	const struct sluice_cqe *cqe;
	int ready;

	do {
		ready = sluice_ring_wait(ring, 1, 0, SLUICE_WAIT_FOREVER);
	} while (ready == -EINTR);
	must(ready, "wait");
	cqe = sluice_cqe_peek(ring, 0);
	must(cqe->result, "send");
	must(sluice_region_unregister(ring, cqe->cookie), "unregister");
	must(sluice_cqe_consume(ring, 1), "consume");
}

static void send_file(int fd, int file, off_t size)
{
	struct sluice_ring_params params = { .sq_entries = WINDOW_PIECES };
	int socket, pinned = 0;

	must(sluice_ring_open(&ring, &params, sizeof(params)), "cannot open a ring");
	socket = must(sluice_socket_attach(ring, fd, 0, 0), "attach");
	for (off_t offset = 0; offset < size || pinned;) {
		if (offset < size && pinned < WINDOW_PIECES) {
			size_t len = size - offset < PIECE_SIZE ? size - offset : PIECE_SIZE;

			start_piece(socket, file, offset, len);
			offset += len;
			pinned++;
		} else {
			finish_piece();
			pinned--;
		}
	}
	sluice_ring_close(ring);
}

static void reset_on_exit(int fd, int on)
{
	struct linger linger = { .l_onoff = on };

	if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger)))
		err(1, "SO_LINGER");
}

int main(int argc, char **argv)
{
	int fd, file, port = argc == 4 ? atoi(argv[2]) : 0;
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct stat status;
	char byte;

	if (port < 1 || port > 65535 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		errx(2, "usage: ring_sendfile IPV4-ADDRESS PORT FILE");
	file = open(argv[3], O_RDONLY);
	if (file < 0 || fstat(file, &status))
		err(1, "%s", argv[3]);
	if (!S_ISREG(status.st_mode))
		errx(1, "%s is not a regular file", argv[3]);
	fd = socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE);
	if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof(to)))
		err(1, "cannot connect to %s port %d", argv[1], port);

	/* Or the receiver would take a failure here for the end of the file. */
	reset_on_exit(fd, 1);
	send_file(fd, file, status.st_size);
	reset_on_exit(fd, 0);
	/* The receiver ends its half when it has written everything. */
	if (shutdown(fd, SHUT_WR) || read(fd, &byte, 1) < 0)
		err(1, "connection");
	return 0;
}
