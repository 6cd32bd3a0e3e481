// SPDX-License-Identifier: MIT
/*
 * userfaultfd, as Linux 6.1 has it: writes at the source, and missing pages at both ends.
 * Each migration has its own, so that one's handover does not stall another.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "migrate.h"

static int sluice_faults_ioctl(const struct sluice_transit *transit, unsigned long request,
			       void *args)
{
	return ioctl(transit->faults.fd, request, args) ? -errno : 0;
}

static struct uffdio_range sluice_faults_range(const struct sluice_transit *transit, __u32 page,
					       __u32 count)
{
	size_t page_size = transit->arena->page_size;

	return (struct uffdio_range){ (uintptr_t)transit->object->base + page * page_size,
				      count * page_size };
}

int sluice_faults_open(struct sluice_transit *transit, sluice_ready_fn *ready)
{
	/* Without the event, the kernel would move the source's pages one by one. */
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = transit->object->incoming ? 0 : UFFD_FEATURE_EVENT_REMAP,
	};
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);

	/* An ordinary user does not get the faults that system calls take. */
	if (fd < 0 && errno == EPERM)
		fd = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (fd < 0)
		return -errno;
	transit->faults = (struct sluice_watch){ .fd = fd, .ready = ready };
	return sluice_faults_ioctl(transit, UFFDIO_API, &api) ?:
	       sluice_watch_set(transit->arena->group, &transit->faults, EPOLLIN);
}

/* Tracks the holes at the object's address, and perhaps the writes. */
int sluice_faults_track(struct sluice_transit *transit, bool writes)
{
	struct uffdio_register args = {
		.range = sluice_faults_range(transit, 0, transit->object->pages),
		.mode = UFFDIO_REGISTER_MODE_MISSING | (writes ? UFFDIO_REGISTER_MODE_WP : 0),
	};

	return sluice_faults_ioctl(transit, UFFDIO_REGISTER, &args);
}

/* For @pages that stay in use. Closing would do it, unless a child has the descriptor. */
void sluice_faults_untrack(struct sluice_transit *transit, char *pages)
{
	struct uffdio_range range = { (uintptr_t)pages, transit->object->size };

	sluice_faults_ioctl(transit, UFFDIO_UNREGISTER, &range);
}

/* Wakes all who wait. */
void sluice_faults_close(struct sluice_transit *transit)
{
	if (transit->faults.fd < 0)
		return;
	sluice_faults_wake(transit, 0, transit->object->pages);
	sluice_watch_close(transit->arena->group, &transit->faults);
}

/* Finds a page that a thread waits for. Reading the event of a move lets that go on. */
bool sluice_faults_next(struct sluice_transit *transit, struct sluice_fault *fault)
{
	struct uffd_msg message;
	__u64 offset;

	if (read(transit->faults.fd, &message, sizeof(message)) != sizeof(message) ||
	    message.event != UFFD_EVENT_PAGEFAULT)
		return false;
	offset = message.arg.pagefault.address - (uintptr_t)transit->object->base;
	fault->page = offset / transit->arena->page_size;
	fault->hole = !(message.arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WP);
	fault->writes = message.arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WRITE;
	return offset < transit->object->size;
}

int sluice_faults_protect(struct sluice_transit *transit, __u32 page, __u32 count, bool on)
{
	struct uffdio_writeprotect args = {
		.range = sluice_faults_range(transit, page, count),
		.mode = on ? UFFDIO_WRITEPROTECT_MODE_WP : 0,
	};

	return sluice_faults_ioctl(transit, UFFDIO_WRITEPROTECT, &args);
}

/* Gives missing pages their data, or zeros if @from is NULL, and wakes those who wait. */
int sluice_faults_fill(struct sluice_transit *transit, __u32 page, __u32 count, const void *from)
{
	struct uffdio_range range = sluice_faults_range(transit, page, count);
	struct uffdio_copy copy = { .dst = range.start, .src = (uintptr_t)from, .len = range.len };

	if (!from)
		return sluice_faults_ioctl(transit, UFFDIO_ZEROPAGE,
					   &(struct uffdio_zeropage){ .range = range });
	return sluice_faults_ioctl(transit, UFFDIO_COPY, &copy);
}

void sluice_faults_wake(struct sluice_transit *transit, __u32 page, __u32 count)
{
	struct uffdio_range range = sluice_faults_range(transit, page, count);

	sluice_faults_ioctl(transit, UFFDIO_WAKE, &range);
}
