// SPDX-License-Identifier: MIT
/*
 * The three queues that are shared with the kernel.
 *
 * Each side raises its positions with release stores, and reads the other's with
 * acquire loads. So an entry is whole before it is read, and read before it is
 * overwritten.
 *
 * The shared sq_tail is raised only by a submit, so the kernel never sees half an
 * entry or half a chain.
 */
#include <string.h>
#include <time.h>

#include "internal.h"

/* Completions after which a resume is due, though others keep coming. */
#define RESUME_EVERY	64

/* For the threads that do not submit. */
static int sluice_ring_enter(struct sluice_ring *ring, __u32 wait_for, __u32 spin_usecs,
			     __u64 timeout_usecs)
{
	struct sluice_enter_args args = {
		.wait_for = wait_for,
		.spin_usecs = spin_usecs,
		.timeout_usecs = timeout_usecs,
		.flags = SLUICE_ENTER_NO_SUBMIT,
	};

	return sluice_ring_ioctl(ring, SLUICE_IOC_ENTER, &args);
}

static bool sluice_ring_stalled(const struct sluice_ring *ring)
{
	return __atomic_load_n(&ring->state->flags, __ATOMIC_RELAXED) & SLUICE_RING_STALLED;
}

/*
 * After raising cq_head or fill_tail. Unless it is @due, it can wait until the completions that
 * are left have been taken, or else a ring that has fallen behind would cost a call for each.
 */
static int sluice_ring_resume(struct sluice_ring *ring, bool due)
{
	/* Either the kernel sees the new position after setting the flag, or this sees the flag. */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!sluice_ring_stalled(ring))
		return 0;
	due = due || load_acquire(&ring->state->cq_head) == load_acquire(&ring->state->cq_tail);
	return due ? sluice_ring_enter(ring, 0, 0, 0) : 0;
}

unsigned int sluice_sqe_available(const struct sluice_ring *ring)
{
	return ring->params.sq_entries - (ring->sq_tail - load_acquire(&ring->state->sq_head));
}

struct sluice_sqe *sluice_sqe_get(struct sluice_ring *ring)
{
	struct sluice_sqe *sqe;

	if (!sluice_sqe_available(ring))
		return NULL;
	sqe = &ring->sq[ring->sq_tail++ & (ring->params.sq_entries - 1)];
	memset(sqe, 0, sizeof(*sqe));
	return sqe;
}

/* Returns whether the kernel has any to take. */
static bool sluice_sqe_publish(struct sluice_ring *ring)
{
	if (ring->sq_tail == load_acquire(&ring->state->sq_head))
		return false;
	store_release(&ring->state->sq_tail, ring->sq_tail);
	return true;
}

int sluice_ring_submit(struct sluice_ring *ring)
{
	struct sluice_enter_args args = { 0 };

	return sluice_sqe_publish(ring) ? sluice_ring_ioctl(ring, SLUICE_IOC_ENTER, &args) : 0;
}

static unsigned int sluice_cqe_count(const struct sluice_ring *ring)
{
	return load_acquire(&ring->state->cq_tail) - ring->cq_head;
}

const struct sluice_cqe *sluice_cqe_peek(const struct sluice_ring *ring, unsigned int index)
{
	if (index >= sluice_cqe_count(ring))
		return NULL;
	return &ring->cq[(ring->cq_head + index) & (ring->params.cq_entries - 1)];
}

int sluice_cqe_consume(struct sluice_ring *ring, unsigned int count)
{
	if (count > sluice_cqe_count(ring))
		return -EINVAL;
	if (!count)
		return 0;
	ring->cq_head += count;
	store_release(&ring->state->cq_head, ring->cq_head);
	return sluice_ring_resume(ring, ring->cq_head % RESUME_EVERY < count);
}

int sluice_recvbuf_return(struct sluice_ring *ring, __u32 buffer)
{
	if (buffer >= ring->params.recv_buffers)
		return -EINVAL;
	/* The queue has a place for every buffer, so it cannot be full. */
	ring->fill[ring->fill_tail++ & (ring->fill_entries - 1)] = buffer;
	store_release(&ring->state->fill_tail, ring->fill_tail);
	return sluice_ring_resume(ring, false);
}

static __u64 now_usecs(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

/* A stalled ring may write no more completions until some are taken. */
static bool sluice_wait_over(const struct sluice_ring *ring, unsigned int count)
{
	unsigned int ready = sluice_cqe_count(ring);

	return ready >= count || (ready && sluice_ring_stalled(ring));
}

int sluice_ring_wait(struct sluice_ring *ring, unsigned int count, __u32 spin_usecs,
		     __u64 timeout_usecs)
{
	bool forever = timeout_usecs == SLUICE_WAIT_FOREVER, timed = spin_usecs || !forever;
	__u64 start, spent = 0;
	int ret = 0;

	if (count > ring->params.cq_entries)
		return -EINVAL;
	/* Its resume may have been put off. */
	if (sluice_ring_stalled(ring) && sluice_cqe_count(ring) < count)
		ret = sluice_ring_enter(ring, 0, 0, 0);
	if (ret < 0)
		return ret;
	if (sluice_wait_over(ring, count))
		return sluice_cqe_count(ring);

	start = timed ? now_usecs() : 0;
	for (; !sluice_wait_over(ring, count); spent = timed ? now_usecs() - start : 0) {
		if (spent >= timeout_usecs)
			return -ETIME;
		ret = sluice_ring_enter(ring, count, spent < spin_usecs ? spin_usecs - spent : 0,
					timeout_usecs - (forever ? 0 : spent));
		if (ret < 0)
			return ret;
		/* It may have been woken by a stall that has passed since. */
		if (sluice_cqe_count(ring))
			break;
	}
	return sluice_cqe_count(ring);
}

int sluice_ring_submit_and_wait(struct sluice_ring *ring, unsigned int count, __u32 spin_usecs,
				__u64 timeout_usecs)
{
	struct sluice_enter_args args = {
		.wait_for = count,
		.spin_usecs = spin_usecs,
		.timeout_usecs = timeout_usecs,
	};
	__u64 start = timeout_usecs == SLUICE_WAIT_FOREVER ? 0 : now_usecs();
	int ret;

	if (!sluice_sqe_publish(ring))
		return sluice_ring_wait(ring, count, spin_usecs, timeout_usecs);
	ret = sluice_ring_ioctl(ring, SLUICE_IOC_ENTER, &args);
	if (ret < 0)
		return ret;
	if (sluice_wait_over(ring, count))
		return sluice_cqe_count(ring);
	/* The number of entries taken has hidden why the wait ended. */
	if (now_usecs() - start >= timeout_usecs)
		return -ETIME;
	/* With some there, it may have been a stall that has passed since. */
	return (int)sluice_cqe_count(ring) ?: -EINTR;
}
