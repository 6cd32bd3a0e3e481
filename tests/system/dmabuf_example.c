// SPDX-License-Identifier: GPL-2.0-only
/* libsluice's call for dma-bufs, and the example that uses it. */
#include <linux/dma-heap.h>
#include <sluice.h>

#include "adapters.h"
#include "dmabufs.h"

#define EXAMPLE_PORT	5000
#define EXAMPLE		"$TOP/build/examples/ring_dmabuf"
#define TEXT_LEN	(3 * PAGE + 5)

static void refuses(struct sluice_ring *ring, int fd, uint64_t offset, size_t len, uint32_t access,
		    int error, const char *cause)
{
	char why[SLUICE_WHY_SIZE] = "";

	EQUAL(sluice_region_register_dmabuf(ring, fd, offset, len, access, why, sizeof(why)),
	      -error);
	if (!strstr(why, cause))
		FAIL("'%s' does not say '%s'", why, cause);
	EQUAL(sluice_region_register_dmabuf(ring, fd, offset, len, access, NULL, 0), -error);
}

TEST(dmabuf_library_explains_failures, NEWER_KERNEL | ANY_FABRIC | LOCALHOST)
{
	struct dma_heap_allocation_data read_only = { .len = PAGE, .fd_flags = O_RDONLY };
	struct dmabuf dmabuf = dmabuf_new(SYSTEM_HEAP, 2 * PAGE);
	struct sluice_ring_params params = { .sq_entries = 1 };
	struct sluice_ring *ring;
	int region;

	OK(ioctl(OK(open("/dev/dma_heap/system", O_RDONLY)), DMA_HEAP_IOCTL_ALLOC, &read_only));
	EQUAL(sluice_ring_open(&ring, &params, sizeof(params)), 0);
	refuses(ring, -1, 0, PAGE, 0, EBADF, "descriptor -1: the descriptor is not open");
	refuses(ring, sluice_ring_fd(ring), 0, PAGE, 0, EINVAL, "not a dma-buf");
	refuses(ring, dmabuf.fd, 0, 0, 0, EINVAL, "cannot be empty");
	refuses(ring, dmabuf.fd, 0, PAGE, 1U << 31, EINVAL, "unknown bits");
	refuses(ring, dmabuf.fd, PAGE + 1, PAGE, 0, EFAULT, "outside the dma-buf");
	refuses(ring, read_only.fd, 0, PAGE, SLUICE_ACCESS_WRITE, EACCES, "reading and writing");

	region = sluice_region_register_dmabuf(ring, dmabuf.fd, PAGE, PAGE, SLUICE_ACCESS_WRITE,
					       NULL, 0);
	CHECK(region > 0);
	EQUAL(sluice_region_unregister(ring, region), 0);
	sluice_ring_close(ring);
}

static bool example_listens(void)
{
	struct sluice_socket_entry *sockets;
	bool found = false;
	int count;

	sockets = list_state(SLUICE_LIST_SOCKETS, sizeof(*sockets), &count);
	while (count--)
		found |= sockets[count].local_port == EXAMPLE_PORT &&
			 sockets[count].state == TCP_LISTEN;
	free(sockets);
	return found;
}

TEST(dmabuf_example, ON_ADAPTER)
{
	static char text[TEXT_LEN + 1], printed[TEXT_LEN + 2];
	char command[128];
	FILE *receiver;

	use_adapter("mlx5", "");
	for (int i = 0; i < TEXT_LEN; i++)
		text[i] = 'a' + (*pattern(i) & 15);
	if (client) {
		OK(setenv("TEXT", text, true));
		meet();
		RUN("exec " EXAMPLE " send " SERVER_IP " %d $TEXT", EXAMPLE_PORT);
		return;
	}
	snprintf(command, sizeof(command), "exec " EXAMPLE " receive %d", EXAMPLE_PORT);
	receiver = popen(command, "r");
	CHECK(receiver);
	EVENTUALLY(example_listens());
	meet();
	EQUAL(fread(printed, 1, sizeof(printed), receiver), TEXT_LEN + 1);
	EQUAL(pclose(receiver), 0);
	CHECK(!memcmp(printed, text, TEXT_LEN));
}
