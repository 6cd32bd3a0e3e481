// SPDX-License-Identifier: GPL-2.0-only
/*
 * The completion queue and the fill queue: using them, running out, and waiting.
 *
 *	kernel				program
 *	write entry, release cq_tail	acquire cq_tail, read entry
 *	acquire cq_head			release cq_head
 *	acquire fill_tail, read entry	write entry, release fill_tail
 *
 * Nothing tells the kernel when the program moves a position. So on finding a position
 * in its way, the kernel sets STALLED, issues a full barrier and looks again. The program
 * has the same barrier between moving a position and reading the flag, and one of
 * the two sees the other's store.
 */
#include <linux/sched/signal.h>

#include "core/trace.h"
#include "internal.h"

static void sluice_ring_wake(struct sluice_ring *ring)
{
	/* No barrier: a sleeper tests under the ring's lock, after joining the wait queue. */
	if (waitqueue_active(&ring->wait))
		wake_up_interruptible_poll(&ring->wait, EPOLLIN | EPOLLRDNORM);
}

/* Returns whether @can is true. If not, the ring is stalled, which asks the program to enter. */
static bool sluice_ring_can(struct sluice_ring *ring, bool (*can)(struct sluice_ring *, u32),
			    u32 arg)
{
	lockdep_assert_held(&ring->lock);
	if (can(ring, arg))
		return true;
	if (ring->stalled)
		return false;

	WRITE_ONCE(ring->state->flags, SLUICE_RING_STALLED);
	/* Pairs with the program's barrier between moving a position and reading the flags. */
	smp_mb();
	if (can(ring, arg)) {
		WRITE_ONCE(ring->state->flags, 0);
		return true;
	}
	ring->stalled = true;
	sluice_count(sluice_net(ring->net), SLUICE_COUNT_RING_STALLS, 1);
	sluice_ring_wake(ring);
	return false;
}

/* The completions that the program has not taken, going by the untrusted cq_head. */
static u32 sluice_ring_cq_used(struct sluice_ring *ring)
{
	lockdep_assert_held(&ring->lock);
	/* Pairs with the program's release: it has read the entries before we overwrite them. */
	return ring->cq_tail - smp_load_acquire(&ring->state->cq_head);
}

static bool sluice_ring_cq_has_room(struct sluice_ring *ring, u32 unused)
{
	return sluice_ring_cq_used(ring) < ring->layout.cq_entries - ring->cq_reserved;
}

bool sluice_ring_has_room(struct sluice_ring *ring)
{
	return sluice_ring_can(ring, sluice_ring_cq_has_room, 0);
}

/* Writes a completion. The caller has found room, which only a faulty program can take back. */
void sluice_ring_write(struct sluice_ring *ring, const struct sluice_cqe *cqe)
{
	lockdep_assert_held(&ring->lock);
	trace_sluice_ring_completion(cqe);
	ring->cqes[ring->cq_tail & (ring->layout.cq_entries - 1)] = *cqe;
	/* Publishes the entry, and the data that the entry names. */
	smp_store_release(&ring->state->cq_tail, ++ring->cq_tail);
	sluice_ring_wake(ring);
}

/*
 * Reserves a completion entry, for sluice_ring_post() or sluice_ring_unreserve_cqe(). If the queue
 * is full, returns false, and @att is served again when there is room.
 */
bool sluice_ring_reserve_cqe(struct sluice_attachment *att)
{
	struct sluice_ring *ring = att->ring;
	bool room;

	spin_lock_bh(&ring->lock);
	sluice_ring_write_finished(ring);
	room = list_empty(&ring->finished) && sluice_ring_has_room(ring);
	if (room)
		ring->cq_reserved++;
	else
		sluice_att_schedule(att);
	spin_unlock_bh(&ring->lock);
	return room;
}

void sluice_ring_unreserve_cqe(struct sluice_ring *ring)
{
	spin_lock_bh(&ring->lock);
	ring->cq_reserved--;
	/* Others may have found the queue full because of the reserved entry. */
	sluice_ring_write_finished(ring);
	if (!list_empty(&ring->pending))
		sluice_bh_work_queue(&ring->bh_work);
	spin_unlock_bh(&ring->lock);
}

/* Writes a completion into a reserved entry. Returns the new tail. */
u32 sluice_ring_post(struct sluice_ring *ring, const struct sluice_cqe *cqe)
{
	u32 tail;

	spin_lock_bh(&ring->lock);
	ring->cq_reserved--;
	sluice_ring_write(ring, cqe);
	tail = ring->cq_tail;
	spin_unlock_bh(&ring->lock);
	return tail;
}

static bool sluice_ring_cq_is_taken(struct sluice_ring *ring, u32 end)
{
	return sluice_ring_cq_used(ring) <= ring->cq_tail - end;
}

/* Whether the program has taken the completions before @end. If not, @att is served when it has. */
bool sluice_ring_is_taken(struct sluice_attachment *att, u32 end)
{
	struct sluice_ring *ring = att->ring;
	bool taken;

	spin_lock_bh(&ring->lock);
	taken = sluice_ring_can(ring, sluice_ring_cq_is_taken, end);
	if (!taken)
		list_move_tail(&att->notice_wait, &ring->notice_wait);
	spin_unlock_bh(&ring->lock);
	return taken;
}

static u32 sluice_fill_count(struct sluice_ring *ring)
{
	/* The program is done with the buffers, and has written their numbers. */
	return smp_load_acquire(&ring->state->fill_tail) - ring->fill_head;
}

static bool sluice_fill_has_buffer(struct sluice_ring *ring, u32 unused)
{
	return sluice_fill_count(ring) - 1 < ring->layout.fill_entries;
}

static struct sluice_attachment *sluice_ring_first_waiter(struct sluice_ring *ring)
{
	return list_first_entry_or_null(&ring->buffer_wait, struct sluice_attachment, buffer_wait);
}

static void sluice_ring_wake_waiter(struct sluice_ring *ring)
{
	if (sluice_ring_first_waiter(ring) && sluice_ring_can(ring, sluice_fill_has_buffer, 0))
		sluice_att_schedule(sluice_ring_first_waiter(ring));
}

static bool sluice_ring_is_turn_of(struct sluice_attachment *att)
{
	struct sluice_ring *ring = att->ring;

	if (list_empty(&att->buffer_wait))
		list_add_tail(&att->buffer_wait, &ring->buffer_wait);
	return sluice_ring_first_waiter(ring) == att &&
	       sluice_ring_can(ring, sluice_fill_has_buffer, 0);
}

/* Whether @att would get a pool buffer now. Either way, @att is left among the waiters for one. */
bool sluice_ring_may_get_buffer(struct sluice_attachment *att)
{
	bool may;

	spin_lock_bh(&att->ring->lock);
	may = sluice_ring_is_turn_of(att);
	spin_unlock_bh(&att->ring->lock);
	return may;
}

static u32 sluice_fill_first(struct sluice_ring *ring)
{
	return READ_ONCE(ring->fill[ring->fill_head & (ring->layout.fill_entries - 1)]);
}

static void sluice_fill_advance(struct sluice_ring *ring)
{
	/* The entry has been read, and the program may overwrite it. */
	smp_store_release(&ring->state->fill_head, ++ring->fill_head);
}

/*
 * Takes a pool buffer and returns its number. Returns -EINVAL for a bad number in the fill queue,
 * or -EAGAIN, and then @att is served in its turn.
 */
int sluice_ring_get_buffer(struct sluice_attachment *att)
{
	struct sluice_ring *ring = att->ring;
	int ret = -EAGAIN;
	u32 buffer;

	spin_lock_bh(&ring->lock);
	if (sluice_ring_is_turn_of(att)) {
		buffer = sluice_fill_first(ring);
		sluice_fill_advance(ring);
		ret = buffer < ring->layout.recv_buffers ? buffer : -EINVAL;
		list_del_init(&att->buffer_wait);
		sluice_ring_wake_waiter(ring);
	}
	spin_unlock_bh(&ring->lock);
	att->needs_buffer = ret == -EAGAIN;
	return ret;
}

/* Takes a pool buffer if nobody waits and a completion can be written at once, or gives -EAGAIN. */
int sluice_ring_try_get_buffer(struct sluice_ring *ring)
{
	u32 buffer;

	lockdep_assert_held(&ring->lock);
	if (!list_empty(&ring->finished) || !list_empty(&ring->buffer_wait) ||
	    !sluice_ring_cq_has_room(ring, 0) || !sluice_fill_has_buffer(ring, 0))
		return -EAGAIN;
	buffer = sluice_fill_first(ring);
	if (buffer >= ring->layout.recv_buffers)
		return -EAGAIN;
	sluice_fill_advance(ring);
	return buffer;
}

/* Takes @att off the waiters for a pool buffer, and passes the turn on. */
void sluice_ring_leave_buffer_wait(struct sluice_attachment *att)
{
	struct sluice_ring *ring = att->ring;

	/* The unlocked test is safe: only the holder of the socket's lock adds @att to the list. */
	if (list_empty(&att->buffer_wait))
		return;
	spin_lock_bh(&ring->lock);
	list_del_init(&att->buffer_wait);
	sluice_ring_wake_waiter(ring);
	spin_unlock_bh(&ring->lock);
}

/*
 * Checks the program's positions, and resumes the work that was stalled. The attachments that wait
 * for a notice to be taken move to @notified, for sluice_ring_serve_notified().
 */
int sluice_ring_unstall(struct sluice_ring *ring, struct list_head *notified)
{
	bool sound;

	spin_lock_bh(&ring->lock);
	sound = sluice_ring_cq_used(ring) <= ring->layout.cq_entries &&
		sluice_fill_count(ring) <= ring->layout.fill_entries;
	if (ring->stalled) {
		ring->stalled = false;
		WRITE_ONCE(ring->state->flags, 0);
		sluice_ring_write_finished(ring);
		sluice_ring_wake_waiter(ring);
		list_splice_init(&ring->notice_wait, notified);
		if (!list_empty(&ring->pending))
			sluice_bh_work_queue(&ring->bh_work);
	}
	spin_unlock_bh(&ring->lock);
	return sound ? 0 : -EINVAL;
}

/* Whether @wanted completions wait. One will do if the ring is stalled, since more may not come. */
bool sluice_ring_has_enough(struct sluice_ring *ring, u32 wanted)
{
	bool enough;

	spin_lock_bh(&ring->lock);
	enough = sluice_ring_cq_used(ring) >= (ring->stalled ? 1 : wanted);
	spin_unlock_bh(&ring->lock);
	return enough;
}

/* A busy poll, which lasts until @wanted completions wait, or until @end. */
struct sluice_ring_spin {
	struct sluice_ring *ring;
	u32 wanted;
	ktime_t end;
};

static bool sluice_ring_spin_is_over(void *arg, unsigned long unused)
{
	const struct sluice_ring_spin *spin = arg;

	return sluice_ring_has_enough(spin->ring, spin->wanted) || signal_pending(current) ||
	       !ktime_before(ktime_get(), spin->end);
}

static int sluice_ring_wait_timed(struct sluice_ring *ring, const struct sluice_enter_args *args)
{
	u64 usecs = min_t(u64, args->timeout_usecs, KTIME_MAX / NSEC_PER_USEC / 2);
	ktime_t start = ktime_get(), left = KTIME_MAX;
	struct sluice_ring_spin spin = {
		ring, args->wait_for, ktime_add_us(start, min_t(u64, args->spin_usecs, usecs)),
	};

	if (!sluice_ring_spin_is_over(&spin, 0))
		sluice_busy_poll(sluice_net(ring->net), READ_ONCE(ring->napi_id),
				 sluice_ring_spin_is_over, &spin);
	if (sluice_ring_has_enough(ring, args->wait_for))
		return 0;
	if (args->timeout_usecs != SLUICE_WAIT_FOREVER)
		left = ktime_sub(ktime_add_us(start, usecs), ktime_get());
	if (left <= 0)
		return -ETIME;
	return wait_event_interruptible_hrtimeout(ring->wait,
						  sluice_ring_has_enough(ring, args->wait_for),
						  left);
}

int sluice_ring_wait(struct sluice_ring *ring, const struct sluice_enter_args *args)
{
	int err;

	if (args->spin_usecs || args->timeout_usecs != SLUICE_WAIT_FOREVER)
		err = sluice_ring_wait_timed(ring, args);
	else
		err = wait_event_interruptible(ring->wait,
					       sluice_ring_has_enough(ring, args->wait_for));
	/* A restart would begin the timeout again. */
	return err == -ERESTARTSYS ? -EINTR : err;
}
