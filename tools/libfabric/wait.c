// SPDX-License-Identifier: MIT
/*
 * The descriptors of completion queues and counters. One is readable while its object is ready or
 * the ring has completions, so it also serves programs that never call fi_trywait().
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "provider.h"

int sfi_wait_check(enum fi_wait_obj type)
{
	if (type == FI_WAIT_NONE || type == FI_WAIT_UNSPEC || type == FI_WAIT_FD ||
	    type == FI_WAIT_YIELD)
		return 0;
	SFI_WARN(FI_LOG_CQ, "the only kind of wait object is FI_WAIT_FD\n");
	return -FI_ENOSYS;
}

void sfi_wait_init(struct sfi_wait *wait, enum fi_wait_obj type)
{
	*wait = (struct sfi_wait) {
		.type = type == FI_WAIT_UNSPEC ? FI_WAIT_FD : type,
		.epoll_fd = -1,
		.event_fd = -1,
	};
}

void sfi_wait_destroy(struct sfi_wait *wait)
{
	if (wait->epoll_fd >= 0)
		close(wait->epoll_fd);
	if (wait->event_fd >= 0)
		close(wait->event_fd);
	wait->epoll_fd = -1;
	wait->event_fd = -1;
}

static int wait_open(struct sfi_domain *domain, struct sfi_wait *wait)
{
	struct epoll_event event = { .events = EPOLLIN };
	int err;

	wait->shown = wait->ready;
	wait->event_fd = eventfd(wait->shown, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wait->event_fd >= 0)
		wait->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (wait->epoll_fd >= 0 &&
	    !epoll_ctl(wait->epoll_fd, EPOLL_CTL_ADD, wait->event_fd, &event) &&
	    !epoll_ctl(wait->epoll_fd, EPOLL_CTL_ADD, sluice_ring_fd(domain->ring), &event))
		return 0;
	err = -errno;
	sfi_wait_destroy(wait);
	return err;
}

int sfi_wait_control(struct sfi_domain *domain, struct sfi_wait *wait, int command, void *arg)
{
	int err;

	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = wait->type;
		return 0;
	}
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	if (wait->type != FI_WAIT_FD)
		return -FI_ENODATA;
	sfi_lock(domain);
	err = wait->epoll_fd < 0 ? wait_open(domain, wait) : 0;
	*(int *)arg = wait->epoll_fd;
	sfi_unlock(domain);
	return err;
}

/* Needs the domain's lock, and takes effect when that is dropped. */
void sfi_wait_set(struct sfi_domain *domain, struct sfi_wait *wait, bool ready)
{
	wait->ready = ready;
	domain->changed |= ready;
	if (wait->event_fd < 0 || wait->stale || ready == wait->shown)
		return;
	wait->stale = true;
	domain->changed = true;
	SLIST_INSERT_HEAD(&domain->stale, wait, link);
}

void sfi_waits_show(struct sfi_domain *domain)
{
	struct sfi_wait *wait;
	eventfd_t count;

	while ((wait = SLIST_FIRST(&domain->stale))) {
		SLIST_REMOVE_HEAD(&domain->stale, link);
		wait->stale = false;
		if (wait->ready && !wait->shown)
			eventfd_write(wait->event_fd, 1);
		else if (wait->shown && !wait->ready)
			eventfd_read(wait->event_fd, &count);
		wait->shown = wait->ready;
	}
}

/* @cq is NULL for a counter. A signal or a counter's change is reported only once. */
static int trywait_in_domain(struct sfi_domain *domain, struct sfi_wait *wait, struct sfi_cq *cq)
{
	bool ready;

	if (wait->type != FI_WAIT_FD)
		return -FI_EINVAL;
	sfi_lock(domain);
	sfi_progress(domain);
	sfi_submit(domain);
	ready = wait->ready || domain->unsubmitted || domain->error;
	if (cq)
		cq->signalled = false;
	sfi_wait_set(domain, wait, cq && cq->count);
	sfi_unlock(domain);
	return ready ? -FI_EAGAIN : 0;
}

static int trywait_one(struct fid *fid)
{
	struct sfi_counter *counter;
	struct sfi_cq *cq;

	switch (fid->fclass) {
	case FI_CLASS_CQ:
		cq = container_of(fid, struct sfi_cq, fid.fid);
		return trywait_in_domain(cq->domain, &cq->wait, cq);
	case FI_CLASS_CNTR:
		counter = container_of(fid, struct sfi_counter, fid.fid);
		return trywait_in_domain(counter->domain, &counter->wait, NULL);
	case FI_CLASS_EQ:
		return sfi_eq_trywait(container_of(fid, struct sfi_eq, fid.fid));
	default:
		return -FI_EINVAL;
	}
}

int sfi_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = trywait_one(fids[i]);
	return err;
}
