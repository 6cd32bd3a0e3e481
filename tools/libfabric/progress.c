// SPDX-License-Identifier: MIT
/*
 * A domain's lock and ring: submitting, taking completions and sleeping.
 *
 * Code under the lock only queues entries and notes changes. Unlocking submits the entries and
 * wakes the sleepers, so a completion that its own reader has made costs no system call.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <time.h>

#include "provider.h"

#define NS_PER_MS	1000000
#define NS_PER_SECOND	1000000000
/* Completions that one call takes, so that a flood does not keep the program from its own. */
#define PROGRESS_BUDGET	256
/* A user at the memory limit is not told when the kernel would take entries again. */
#define RESUBMIT_MS	10
/* Ranks spin on every core, and Sluice's work items need one of those. */
#define POLLS_PER_YIELD	64

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* A negative timeout never ends. */
int64_t sfi_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? SFI_NO_DEADLINE : now_ns() + (int64_t)timeout_ms * NS_PER_MS;
}

/* A timeout for poll(). */
int sfi_ms_until(int64_t deadline)
{
	int64_t left;

	if (deadline == SFI_NO_DEADLINE)
		return -1;
	left = deadline - now_ns();
	return left > 0 ? (left + NS_PER_MS - 1) / NS_PER_MS : 0;
}

/* For a failure that loses a message or a completion, and has no operation to be reported by. */
void sfi_domain_fail(struct sfi_domain *domain, int err)
{
	if (domain->error)
		return;
	SFI_WARN(FI_LOG_DOMAIN, "the domain has failed: %s\n", fi_strerror(-err));
	domain->error = sfi_errno(err);
	domain->changed = true;
}

/* Queues a ring operation. Without @job, it is quiet and its failure is ignored. */
void sfi_queue(struct sfi_domain *domain, const struct sluice_sqe *sqe, struct sfi_job *job)
{
	struct sluice_sqe *sqes = domain->sqes;

	if (domain->nr_sqes == domain->max_sqes) {
		sqes = reallocarray(sqes, 2 * domain->max_sqes + 16, sizeof(*sqes));
		if (!sqes) {
			sfi_domain_fail(domain, -ENOMEM);
			return;
		}
		domain->sqes = sqes;
		domain->max_sqes = 2 * domain->max_sqes + 16;
	}
	sqes[domain->nr_sqes] = *sqe;
	sqes[domain->nr_sqes].cookie = (uintptr_t)job;
	sqes[domain->nr_sqes++].flags |= job ? 0 : SLUICE_SQE_QUIET;
	domain->unsubmitted = true;
}

/* Moves entries from @first on to the submission queue, in whole chains. Returns how many. */
static size_t move_entries(struct sfi_domain *domain, size_t first)
{
	const struct sluice_sqe *sqes = domain->sqes + first;
	size_t left = domain->nr_sqes - first;
	size_t count = MIN(left, sluice_sqe_available(domain->ring));

	while (count && count < left && (sqes[count].flags & SLUICE_SQE_AFTER))
		count--;
	for (size_t i = 0; i < count; i++)
		*sluice_sqe_get(domain->ring) = sqes[i];
	return count;
}

void sfi_submit(struct sfi_domain *domain)
{
	size_t moved = 0;
	int taken;

	if (!domain->unsubmitted)
		return;
	/* Zero means that the submission queue was empty. */
	do {
		moved += move_entries(domain, moved);
		taken = sluice_ring_submit(domain->ring);
	} while (taken > 0);
	domain->nr_sqes -= moved;
	memmove(domain->sqes, domain->sqes + moved, domain->nr_sqes * sizeof(*domain->sqes));
	/* A sleeper has to wake, and shorten its timeout. */
	domain->changed |= taken && !domain->refused;
	domain->unsubmitted = taken;
	domain->refused = taken;
	if (taken && taken != -EBUSY && taken != -ENOMEM && taken != -EINTR)
		sfi_domain_fail(domain, taken);
}

void sfi_progress(struct sfi_domain *domain)
{
	const struct sluice_cqe *cqe;
	struct sfi_job *job;

	for (int i = 0; i < PROGRESS_BUDGET && !domain->error; i++) {
		cqe = sluice_cqe_peek(domain->ring, 0);
		if (!cqe)
			break;
		job = (struct sfi_job *)(uintptr_t)cqe->cookie;
		if (job)
			job->done(job, cqe);
		if (cqe->flags & SLUICE_CQE_BUFFER)
			sluice_recvbuf_return(domain->ring, cqe->buffer);
		/* A flush that starts after a notice has been taken would not show that loss. */
		if (cqe->op == SLUICE_REPORT_EVENT)
			sfi_submit(domain);
		sluice_cqe_consume(domain->ring, 1);
		domain->changed = true;
	}
}

static void publish(struct sfi_domain *domain)
{
	sfi_submit(domain);
	if (!domain->changed)
		return;
	domain->changed = false;
	domain->idle_polls = 0;
	sfi_waits_show(domain);
	if (domain->followers)
		pthread_cond_broadcast(&domain->wake);
	if (domain->polling && !domain->woken)
		domain->woken = !eventfd_write(domain->wake_fd, 1);
}

void sfi_lock(struct sfi_domain *domain)
{
	if (!pthread_mutex_trylock(&domain->lock))
		return;
	domain->contenders++;
	pthread_mutex_lock(&domain->lock);
	domain->contenders--;
}

void sfi_unlock(struct sfi_domain *domain)
{
	publish(domain);
	pthread_mutex_unlock(&domain->lock);
}

/* Unlocks after a call that programs spin on. @idle: the call had nothing to give. */
void sfi_unlock_idle(struct sfi_domain *domain, bool idle)
{
	bool yields = idle && !domain->changed && !(++domain->idle_polls % POLLS_PER_YIELD);

	sfi_unlock(domain);
	if (yields)
		sched_yield();
}

/* A thread that never sleeps, because completions keep coming, would lock the others out. */
static void let_contenders_in(struct sfi_domain *domain)
{
	if (!domain->contenders)
		return;
	pthread_mutex_unlock(&domain->lock);
	sched_yield();
	sfi_lock(domain);
}

static void sleep_behind(struct sfi_domain *domain, int64_t deadline)
{
	struct timespec until = { deadline / NS_PER_SECOND, deadline % NS_PER_SECOND };

	domain->followers++;
	if (deadline == SFI_NO_DEADLINE)
		pthread_cond_wait(&domain->wake, &domain->lock);
	else
		pthread_cond_clockwait(&domain->wake, &domain->lock, CLOCK_MONOTONIC, &until);
	domain->followers--;
}

static int sleep_on_ring(struct sfi_domain *domain, int timeout_ms)
{
	struct pollfd fds[] = {
		{ .fd = sluice_ring_fd(domain->ring), .events = POLLIN },
		{ .fd = domain->wake_fd, .events = POLLIN },
	};
	eventfd_t count;
	int err;

	if (domain->unsubmitted && (timeout_ms < 0 || timeout_ms > RESUBMIT_MS))
		timeout_ms = RESUBMIT_MS;
	domain->polling = true;
	pthread_mutex_unlock(&domain->lock);
	err = poll(fds, 2, timeout_ms) < 0 ? -errno : 0;
	pthread_mutex_lock(&domain->lock);
	domain->polling = false;
	if (domain->woken)
		eventfd_read(domain->wake_fd, &count);
	domain->woken = false;
	/* This thread may not come back, so another has to take its place. */
	if (domain->followers)
		pthread_cond_broadcast(&domain->wake);
	return err;
}

/*
 * Sleeps without the lock until there may be progress to make, or another thread has made some.
 * Returns zero, -ETIMEDOUT if the deadline had passed already, -EINTR, or the domain's error.
 */
int sfi_sleep(struct sfi_domain *domain, int64_t deadline)
{
	int timeout_ms = sfi_ms_until(deadline);

	publish(domain);
	if (domain->error || !timeout_ms)
		return domain->error ?: -ETIMEDOUT;
	if (sluice_cqe_peek(domain->ring, 0)) {
		let_contenders_in(domain);
		return 0;
	}
	if (!domain->polling)
		return sleep_on_ring(domain, timeout_ms);
	sleep_behind(domain, deadline);
	return 0;
}
