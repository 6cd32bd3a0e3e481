// SPDX-License-Identifier: MIT
/*
 * A group's thread.
 *
 * Handlers of events only record what has happened. After them, each part of the group
 * looks at its state and does what has become possible. Times are in microseconds.
 */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "group.h"

#define EVENT_BATCH	32

__u64 sluice_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

__u64 sluice_deadline(__u64 timeout_usecs)
{
	if (!timeout_usecs)
		return 0;
	/* Anything longer would overflow a time_t of 32 bits. */
	return timeout_usecs >> 50 ? NEVER : sluice_now() + timeout_usecs;
}

struct timespec sluice_timespec(__u64 time)
{
	return (struct timespec){ time / 1000000, time % 1000000 * 1000 };
}

/* Signals are for the program's own threads. */
int sluice_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, before;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -error;
}

/* Only beginning to watch can fail. */
int sluice_watch_set(struct sluice_group *group, struct sluice_watch *watch, __u32 events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	int op = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == watch->events)
		return 0;
	if (epoll_ctl(group->epoll, op, watch->fd, &event) && op == EPOLL_CTL_ADD)
		return -errno;
	watch->events = events;
	group->unwatched += !events;
	return 0;
}

void sluice_watch_close(struct sluice_group *group, struct sluice_watch *watch)
{
	if (watch->fd < 0)
		return;
	sluice_watch_set(group, watch, 0);
	close(watch->fd);
	watch->fd = -1;
}

/* For the thread. If @time has not come, there will be a turn when it does. */
bool sluice_loop_is_due(struct sluice_group *group, __u64 time)
{
	if (time <= sluice_now())
		return true;
	group->due = MIN(group->due, time);
	return false;
}

/* Asks for another turn. */
void sluice_loop_kick(struct sluice_group *group)
{
	if (group->running && pthread_equal(pthread_self(), group->thread))
		group->due = 0;
	else
		eventfd_write(group->kick.fd, 1);
}

/* For the program's threads: gives up the lock until there is news, or fails with -ETIME. */
int sluice_loop_wait(struct sluice_group *group, __u64 deadline)
{
	struct timespec time = sluice_timespec(deadline);

	if (deadline == NEVER)
		pthread_cond_wait(&group->changed, &group->lock);
	else if (deadline > sluice_now())
		pthread_cond_clockwait(&group->changed, &group->lock, CLOCK_MONOTONIC, &time);
	else
		return -ETIME;
	return 0;
}

static void sluice_loop_kicked(struct sluice_group *group, struct sluice_watch *watch, __u32 events)
{
	eventfd_t count;

	(void)group, (void)events;
	eventfd_read(watch->fd, &count);
}

/* Without the lock, which those that it wakes need at once. */
static int sluice_loop_sleep(struct sluice_group *group, struct epoll_event *events)
{
	bool news = group->news, raise = news && group->event_fd_used;
	__u64 due = group->due, now = due == NEVER ? 0 : sluice_now();
	int count, ms = due == NEVER ? -1 : 0;

	if (due != NEVER && due > now)
		ms = MIN((due - now) / 1000 + 1, INT_MAX);
	group->news = false;
	pthread_mutex_unlock(&group->lock);
	if (news)
		pthread_cond_broadcast(&group->changed);
	if (raise)
		eventfd_write(group->event_fd, 1);
	count = epoll_wait(group->epoll, events, EVENT_BATCH, ms);
	pthread_mutex_lock(&group->lock);
	return count;
}

static void *sluice_loop_run(void *argument)
{
	struct sluice_group *group = argument;
	struct epoll_event events[EVENT_BATCH];

	pthread_mutex_lock(&group->lock);
	while (!group->stopping) {
		unsigned int unwatched;
		int count;

		group->due = NEVER;
		sluice_group_advance(group);
		unwatched = group->unwatched;
		count = sluice_loop_sleep(group, events);
		/* Once any watch has ended the rest may be stale. Those that are not come again. */
		for (int i = 0; i < count && unwatched == group->unwatched; i++) {
			struct sluice_watch *watch = events[i].data.ptr;

			watch->ready(group, watch, events[i].events);
		}
	}
	pthread_mutex_unlock(&group->lock);
	return NULL;
}

/* Needs sluice_loop_close() even if it fails. */
int sluice_loop_open(struct sluice_group *group)
{
	group->epoll = epoll_create1(EPOLL_CLOEXEC);
	group->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	group->kick.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (group->epoll < 0 || group->event_fd < 0 || group->kick.fd < 0)
		return -errno;
	group->kick.ready = sluice_loop_kicked;
	return sluice_watch_set(group, &group->kick, EPOLLIN);
}

/* With the lock. */
int sluice_loop_start(struct sluice_group *group)
{
	int ret;

	group->completions.fd = sluice_ring_fd(group->ring);
	group->completions.ready = sluice_windows_complete;
	ret = sluice_watch_set(group, &group->completions, EPOLLIN) ?:
	      sluice_thread_start(&group->thread, sluice_loop_run, group);
	group->running = !ret;
	return ret;
}

/* Without the lock. */
void sluice_loop_stop(struct sluice_group *group)
{
	if (!group->running)
		return;
	pthread_mutex_lock(&group->lock);
	group->stopping = true;
	sluice_loop_kick(group);
	pthread_mutex_unlock(&group->lock);
	pthread_join(group->thread, NULL);
	group->running = false;
}

void sluice_loop_close(struct sluice_group *group)
{
	sluice_watch_close(group, &group->kick);
	if (group->event_fd >= 0)
		close(group->event_fd);
	if (group->epoll >= 0)
		close(group->epoll);
}
