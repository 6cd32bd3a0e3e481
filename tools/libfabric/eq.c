// SPDX-License-Identifier: MIT
/*
 * Event queues. One watches its endpoints' sockets and not their rings, so a thread that waits for
 * events is not woken by messages.
 */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "endpoint.h"

struct sfi_event {
	TAILQ_ENTRY(sfi_event) link;
	uint32_t type;
	struct fi_eq_err_entry error;	/* of an error, whose data is in bytes */
	const struct fid *about;	/* NULL if the program wrote the event */
	size_t least;			/* a reader may leave out the rest: connection data */
	size_t len;
	char bytes[];
};

static struct sfi_eq *eq_of(struct fid_eq *fid)
{
	return container_of(fid, struct sfi_eq, fid);
}

/* Sets *@slot for an object that is bound to the event queue @fid. */
int sfi_eq_bind(struct sfi_eq **slot, struct fid *fid)
{
	if (fid->fclass != FI_CLASS_EQ || *slot)
		return -FI_EINVAL;
	*slot = container_of(fid, struct sfi_eq, fid.fid);
	(*slot)->users++;
	return 0;
}

/* Starts to watch @fd, or changes the events. */
int sfi_eq_watch(struct sfi_eq *eq, int fd, uint32_t events, struct sfi_watch *watch)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (!epoll_ctl(eq->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return 0;
	return errno != EEXIST || epoll_ctl(eq->epoll_fd, EPOLL_CTL_MOD, fd, &event) ? -errno : 0;
}

void sfi_eq_unwatch(struct sfi_eq *eq, int fd)
{
	epoll_ctl(eq->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

static struct sfi_event *eq_append(struct sfi_eq *eq, size_t len)
{
	struct sfi_event *event = calloc(1, sizeof(*event) + len);

	if (TAILQ_EMPTY(&eq->events))
		eventfd_write(eq->event_fd, 1);
	if (!event) {
		eq->error = -FI_ENOMEM;
		return NULL;
	}
	event->len = len;
	TAILQ_INSERT_TAIL(&eq->events, event, link);
	return event;
}

static void eq_remove(struct sfi_eq *eq, struct sfi_event *event)
{
	eventfd_t count;

	TAILQ_REMOVE(&eq->events, event, link);
	if (TAILQ_EMPTY(&eq->events) && !eq->error)
		eventfd_read(eq->event_fd, &count);
}

/* Adds an event of the provider's. @entry starts with the fid that it is about. */
void sfi_eq_add(struct sfi_eq *eq, uint32_t type, const void *entry, size_t entry_len,
		const void *data, size_t len)
{
	struct sfi_event *event = eq_append(eq, entry_len + len);

	if (!event)
		return;
	event->type = type;
	event->about = *(const fid_t *)entry;
	event->least = entry_len;
	memcpy(event->bytes, entry, entry_len);
	if (len)
		memcpy(event->bytes + entry_len, data, len);
}

void sfi_eq_add_error(struct sfi_eq *eq, struct fi_eq_err_entry entry, int err, const void *data,
		      size_t len)
{
	struct sfi_event *event = eq_append(eq, len);

	if (!event)
		return;
	event->about = entry.fid;
	event->error = entry;
	event->error.err = -sfi_errno(err);
	event->error.prov_errno = -err;
	if (len)
		memcpy(event->bytes, data, len);
}

static void eq_forget(struct sfi_eq *eq, const struct fid *fid)
{
	struct sfi_event *event, *next;
	struct fi_eq_cm_entry entry;

	for (event = TAILQ_FIRST(&eq->events); event; event = next) {
		next = TAILQ_NEXT(event, link);
		if (event->about != fid)
			continue;
		if (event->type == FI_CONNREQ) {
			memcpy(&entry, event->bytes, sizeof(entry));
			sfi_request_close(entry.info->handle);
			fi_freeinfo(entry.info);
		}
		eq_remove(eq, event);
		free(event);
	}
}

/* Ends the binding of an object that closes, with its unread events and the watch of any @fd. */
void sfi_eq_unbind(struct sfi_eq *eq, const struct fid *fid, int fd)
{
	pthread_mutex_lock(&eq->lock);
	if (fd >= 0)
		sfi_eq_unwatch(eq, fd);
	eq_forget(eq, fid);
	pthread_mutex_unlock(&eq->lock);
	eq->users--;
}

/* Returns the first event, if any. Sockets are served only while the program keeps up. */
static struct sfi_event *eq_first(struct sfi_eq *eq)
{
	struct epoll_event ready[16];
	struct sfi_watch *watch;
	int count = 0;

	if (TAILQ_EMPTY(&eq->events))
		count = epoll_wait(eq->epoll_fd, ready, sizeof(ready) / sizeof(*ready), 0);
	for (int i = 0; i < count; i++) {
		watch = ready[i].data.ptr;
		if (watch)
			watch->ready(watch);
	}
	return TAILQ_FIRST(&eq->events);
}

int sfi_eq_trywait(struct sfi_eq *eq)
{
	bool ready;

	if (eq->wait_type != FI_WAIT_FD)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->lock);
	ready = eq_first(eq) || eq->error;
	pthread_mutex_unlock(&eq->lock);
	return ready ? -FI_EAGAIN : 0;
}

static ssize_t eq_take(struct sfi_eq *eq, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct sfi_event *event = eq_first(eq);

	if (!event)
		return eq->error ?: -FI_EAGAIN;
	if (event->error.err)
		return -FI_EAVAIL;
	if (len < event->least)
		return -FI_ETOOSMALL;
	len = MIN(len, event->len);
	*type = event->type;
	memcpy(buf, event->bytes, len);
	if (!(flags & FI_PEEK)) {
		eq_remove(eq, event);
		free(event);
	}
	return len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct sfi_eq *eq = eq_of(fid);
	ssize_t ret;

	pthread_mutex_lock(&eq->lock);
	ret = eq_take(eq, type, buf, len, flags);
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct pollfd events = { .fd = eq_of(fid)->epoll_fd, .events = POLLIN };
	int64_t deadline = sfi_deadline(timeout);
	ssize_t ret;

	do {
		ret = eq_read(fid, type, buf, len, flags);
		timeout = sfi_ms_until(deadline);
	} while (ret == -FI_EAGAIN && timeout && poll(&events, 1, timeout) >= 0);
	return ret;
}

/* The program's structure ends where its version of the interface did. */
static void eq_give_error(struct sfi_eq *eq, struct sfi_event *event, struct fi_eq_err_entry *entry)
{
	bool sized = eq->fabric->fid.api_version >= FI_VERSION(1, 5);

	memcpy(entry, &event->error, offsetof(struct fi_eq_err_entry, err_data));
	if (sized && entry->err_data_size) {
		entry->err_data_size = MIN(entry->err_data_size, event->len);
		memcpy(entry->err_data, event->bytes, entry->err_data_size);
		return;
	}
	entry->err_data = event->len ? event->bytes : NULL;
	if (sized)
		entry->err_data_size = event->len;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct sfi_eq *eq = eq_of(fid);
	struct sfi_event *event;
	bool found;

	pthread_mutex_lock(&eq->lock);
	event = TAILQ_FIRST(&eq->events);
	found = event && event->error.err;
	if (found)
		eq_give_error(eq, event, entry);
	if (found && !(flags & FI_PEEK)) {
		eq_remove(eq, event);
		free(eq->last_error);
		eq->last_error = event;
	}
	pthread_mutex_unlock(&eq->lock);
	return found ? (ssize_t)sizeof(*entry) : -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct sfi_eq *eq = eq_of(fid);
	struct sfi_event *event;

	if (len > SSIZE_MAX)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->lock);
	event = eq_append(eq, len);
	if (event) {
		event->type = type;
		event->least = len;
		memcpy(event->bytes, buf, len);
	}
	pthread_mutex_unlock(&eq->lock);
	return event ? (ssize_t)len : -FI_ENOMEM;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return sfi_strerror(prov_errno, buf, len);
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	struct sfi_eq *eq = container_of(fid, struct sfi_eq, fid.fid);

	if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg = eq->wait_type;
	else if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	else if (eq->wait_type != FI_WAIT_FD)
		return -FI_ENODATA;
	else
		*(int *)arg = eq->epoll_fd;
	return 0;
}

static int eq_close(struct fid *fid)
{
	struct sfi_eq *eq = container_of(fid, struct sfi_eq, fid.fid);

	if (eq->users)
		return -FI_EBUSY;
	for (struct sfi_event *event = TAILQ_FIRST(&eq->events), *next; event; event = next) {
		next = TAILQ_NEXT(event, link);
		free(event);
	}
	if (eq->epoll_fd >= 0)
		close(eq->epoll_fd);
	if (eq->event_fd >= 0)
		close(eq->event_fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq->last_error);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = SFI_FID_OPS(eq_close, sfi_no_bind, eq_control);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(eq_ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int sfi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
		void *context)
{
	struct sfi_eq *eq;
	int err;

	if (!attr)
		return -FI_EINVAL;
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return -FI_EBADFLAGS;
	if (sfi_wait_check(attr->wait_obj))
		return -FI_ENOSYS;
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->fid.fid = (struct fid) { FI_CLASS_EQ, context, &eq_fid_ops };
	eq->fid.ops = &eq_ops;
	eq->fabric = container_of(fabric, struct sfi_fabric, fid);
	eq->fabric->users++;
	eq->wait_type = attr->wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : attr->wait_obj;
	pthread_mutex_init(&eq->lock, NULL);
	TAILQ_INIT(&eq->events);
	eq->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	eq->epoll_fd = eq->event_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
	err = eq->epoll_fd < 0 ? -errno : sfi_eq_watch(eq, eq->event_fd, EPOLLIN, NULL);
	if (err)
		eq_close(&eq->fid.fid);
	else
		*result = &eq->fid;
	return err;
}
