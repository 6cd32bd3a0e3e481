// SPDX-License-Identifier: MIT
/*
 * Usage: ring_dmabuf receive PORT
 *        ring_dmabuf send IPV4-ADDRESS PORT TEXT
 *
 * Sends a text from one dma-buf to another, and the receiver prints it. The buffers come
 * from the kernel's system heap, and a GPU's driver would export its memory in their place.
 * Both hosts need an adapter that does DMA, so not rxe or siw.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define HEAP		"/dev/dma_heap/system"
#define BUFFER_SIZE	(1 << 20)

static struct sluice_ring *ring;
static int dmabuf;
/* Only for this program to fill and print the buffer. Sluice needs no mapping. */
static char *mapping;

static long long must(long long result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
	return result;
}

static void open_dmabuf(void)
{
	struct dma_heap_allocation_data wanted = { .len = BUFFER_SIZE, .fd_flags = O_RDWR };
	int heap = open(HEAP, O_RDONLY);

	if (heap < 0 || ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &wanted))
		err(1, "cannot allocate from %s", HEAP);
	close(heap);
	dmabuf = wanted.fd;
	mapping = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
	if (mapping == MAP_FAILED)
		err(1, "cannot map the dma-buf");
}

/* The exporter must be told when the CPU starts and ends its access. */
static void cpu_access(__u64 flags)
{
	struct dma_buf_sync sync = { flags };

	if (ioctl(dmabuf, DMA_BUF_IOCTL_SYNC, &sync))
		err(1, "DMA_BUF_IOCTL_SYNC");
}

static struct sluice_span pin(size_t len, __u32 access)
{
	char why[SLUICE_WHY_SIZE];
	int region = sluice_region_register_dmabuf(ring, dmabuf, 0, len, access, why, sizeof(why));

	if (region < 0)
		errx(1, "%s", why);
	return sluice_region_span(region, 0, len);
}

/* Submits the one entry, and returns its result. */
static long long complete(const char *what)
{
	int ready;

	do {
		ready = sluice_ring_submit_and_wait(ring, 1, 0, SLUICE_WAIT_FOREVER);
	} while (ready == -EINTR || !ready);
	must(ready, "wait");
	return must(sluice_cqe_peek(ring, 0)->result, what);
}

static void receive_text(int listener, const struct sockaddr_in *address)
{
	struct sluice_span span = pin(BUFFER_SIZE, SLUICE_ACCESS_WRITE);
	int on = 1, fd, socket, len;

	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, (const struct sockaddr *)address, sizeof(*address)) ||
	    listen(listener, 1))
		err(1, "cannot listen");
	fd = accept(listener, NULL, NULL);
	if (fd < 0)
		err(1, "accept");
	socket = must(sluice_socket_attach(ring, fd, 0, 0), "attach");
	sluice_prep_recv(sluice_sqe_get(ring), socket, span, 0, 0);
	len = complete("receive");
	if (!len)
		errx(1, "the sender has left without sending a text");

	cpu_access(DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ);
	printf("%.*s\n", len, mapping);
	cpu_access(DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ);
}

static void send_text(int fd, const struct sockaddr_in *address, const char *text)
{
	size_t len = strlen(text);
	/* This also refuses a text that is empty, or longer than the buffer. */
	struct sluice_span span = pin(len, 0);
	int socket;

	cpu_access(DMA_BUF_SYNC_START | DMA_BUF_SYNC_WRITE);
	memcpy(mapping, text, len);
	cpu_access(DMA_BUF_SYNC_END | DMA_BUF_SYNC_WRITE);

	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)))
		err(1, "cannot connect");
	socket = must(sluice_socket_attach(ring, fd, 0, 0), "attach");
	/* A send from a dma-buf is a rendezvous, so it completes when the receiver has the data. */
	sluice_prep_send(sluice_sqe_get(ring), socket, span, 0, 0);
	complete("send");
}

int main(int argc, char **argv)
{
	struct sluice_ring_params params = { .sq_entries = 1 };
	struct sockaddr_in address = { .sin_family = AF_INET };
	int receives = argc == 3 && !strcmp(argv[1], "receive"), port = 0, fd;

	if (receives)
		port = atoi(argv[2]);
	else if (argc == 5 && !strcmp(argv[1], "send") && inet_aton(argv[2], &address.sin_addr))
		port = atoi(argv[3]);
	if (port < 1 || port > 65535)
		errx(2, "usage: ring_dmabuf receive PORT | send IPV4-ADDRESS PORT TEXT");
	address.sin_port = htons(port);
	fd = socket(AF_INET, SOCK_RDM, IPPROTO_SLUICE);
	if (fd < 0)
		err(1, "cannot open a Sluice socket");
	must(sluice_ring_open(&ring, &params, sizeof(params)), "cannot open a ring");
	open_dmabuf();
	if (receives)
		receive_text(fd, &address);
	else
		send_text(fd, &address, argv[4]);
	return 0;
}
