// SPDX-License-Identifier: MIT
/* The mappings of arenas and objects. */
#include <sys/mman.h>
#include <unistd.h>

#include "migrate.h"

#define ANONYMOUS	(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define READ_WRITE	(PROT_READ | PROT_WRITE)

/* Keeps the addresses from other uses. Touching them is a segmentation fault. */
int sluice_map_reserve(char *address, size_t size, bool replace)
{
	int flags = ANONYMOUS | (replace ? MAP_FIXED : MAP_FIXED_NOREPLACE);

	return mmap(address, size, PROT_NONE, flags, -1, 0) == MAP_FAILED ? -errno : 0;
}

/* Puts zeros in place of a reservation. */
int sluice_map_fresh(char *address, size_t size)
{
	if (mmap(address, size, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		return -errno;
	/* Huge pages, where the kernel has them, would fill the holes left for dirty pages. */
	madvise(address, size, MADV_NOHUGEPAGE);
	/* A child would see zeros in those holes, and be a second owner. */
	return madvise(address, size, MADV_DONTFORK) ? -errno : 0;
}

/* A reservation that starts a page table, as large objects do. NULL if there is no room. */
char *sluice_map_shadow(size_t size)
{
	char *area = mmap(NULL, size + TABLE_SPAN, PROT_NONE, ANONYMOUS, -1, 0);
	size_t skip = -(uintptr_t)area % TABLE_SPAN;

	if (area == MAP_FAILED)
		return NULL;
	if (skip)
		munmap(area, skip);
	munmap(area + skip + size, TABLE_SPAN - skip);
	return area + skip;
}

/* Leaves nothing mapped at @from. */
int sluice_map_move(char *from, char *to, size_t size)
{
	if (mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED)
		return -errno;
	return 0;
}

/* Leaves @from mapped, and tracked if it was, but with no pages. */
int sluice_map_drain(char *from, char *to, size_t size)
{
	int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

	return mremap(from, size, size, flags, to) == MAP_FAILED ? -errno : 0;
}

/* Touching it gives SIGBUS, as past the end of any file. Linux 6.1 lacks UFFDIO_POISON. */
int sluice_map_poison(char *address, size_t size)
{
	int fd = memfd_create("sluice-lost-page", MFD_CLOEXEC), ret = 0;

	if (fd < 0)
		return -errno;
	if (mmap(address, size, READ_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
		ret = -errno;
	close(fd);
	return ret;
}
