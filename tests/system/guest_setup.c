// SPDX-License-Identifier: GPL-2.0-only
/* What tools/vm/run promises to the scripts that run in its guests. */
#include <sys/mman.h>

#include "harness.h"

TEST(guest_has_shared_memory, ANY_FABRIC | LOCALHOST | CORE)
{
	int fd;

	become(NOBODY);
	fd = OK(shm_open("/sluice-test", O_RDWR | O_CREAT | O_EXCL, 0600));
	EQUAL(write(fd, "42", 2), 2);
	EQUAL(read_number("/dev/shm/sluice-test"), 42);
	OK(shm_unlink("/sluice-test"));
}

TEST(guest_loads_stock_modules, DEBIAN_KERNEL | LOCALHOST)
{
	undo("modprobe -r nf_tables bonding tls");
	RUN("modprobe -a nf_tables tls");
	/* The kernel asks for this one itself. */
	RUN("ip link add bond9 type bond");
	EQUAL(count_lines(read_text("/proc/modules"), "^\\(nf_tables\\|bonding\\|tls\\) "), 3);
}
