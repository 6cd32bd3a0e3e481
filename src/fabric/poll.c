// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running a lane's completions from a task that waits for them.
 *
 * An adapter reports completions in an interrupt, and the softirq follows at once.
 * rxe reports them from a thread, where raising a softirq wakes ksoftirqd. So there
 * one receiver that sleeps on the lane is woken in its place, and polls. It may be
 * slow to get a CPU, and others depend on the lane, so the next tick polls if it has not.
 */
#include <linux/sched/signal.h>

#include "internal.h"

/* Lanes by number, under RCU, so that those who poll need hold nothing. */
static DEFINE_XARRAY_ALLOC1(sluice_pollers);

/* ib_process_cq_direct() would poll beside the softirq, and so reorder packets. */
static void sluice_lane_poll(struct sluice_lane *lane)
{
	WRITE_ONCE(lane->handed_over, false);
	/* A completion that is handed over after this is either seen below, or sets it again. */
	smp_mb();
	irq_poll_sched(&lane->cq->iop);
}

/* Does what the completion interrupt would, and returns whether there was such a lane. */
bool sluice_fabric_poll(u32 poller)
{
	struct sluice_lane *lane;

	rcu_read_lock_bh();
	lane = xa_load(&sluice_pollers, poller);
	if (lane)
		sluice_lane_poll(lane);
	rcu_read_unlock_bh();
	return lane;
}

static void sluice_lane_tick(struct irq_work *work)
{
	struct sluice_lane *lane = container_of(work, struct sluice_lane, tick);

	if (READ_ONCE(lane->handed_over))
		sluice_lane_poll(lane);
}

static void sluice_lane_notify(struct ib_cq *cq, void *context)
{
	struct sluice_lane *lane = context;
	struct task_struct *sleeper;

	/* It may leave once it is taken, but a task is freed only after a grace period. */
	rcu_read_lock();
	sleeper = in_interrupt() ? NULL : xchg(&lane->sleeper, NULL);
	if (sleeper) {
		WRITE_ONCE(lane->handed_over, true);
		irq_work_queue(&lane->tick);
		wake_up_process(sleeper);
	} else {
		irq_poll_sched(&cq->iop);
	}
	rcu_read_unlock();
}

/* Returns whether the lane wants a sleeper, and had @old, which is now @new. */
static bool sluice_lane_swap_sleeper(u32 poller, struct task_struct *old, struct task_struct *new)
{
	struct sluice_lane *lane;
	bool done;

	rcu_read_lock();
	lane = xa_load(&sluice_pollers, poller);
	done = lane && lane->cq->comp_handler == sluice_lane_notify &&
	       cmpxchg(&lane->sleeper, old, new) == old;
	rcu_read_unlock();
	return done;
}

/**
 * sluice_fabric_wait() - wait_woken(), for a receiver
 * @poller: where its data will probably complete, or zero
 * @wait: on a queue, with woken_wake_function()
 * @timeout: not zero
 *
 * It polls at most once, so the traffic of others does not keep waking it.
 *
 * Return: the time left.
 */
long sluice_fabric_wait(u32 poller, struct wait_queue_entry *wait, long timeout)
{
	set_current_state(TASK_INTERRUPTIBLE);
	if (!(READ_ONCE(wait->flags) & WQ_FLAG_WOKEN) &&
	    sluice_lane_swap_sleeper(poller, NULL, current)) {
		timeout = schedule_timeout(timeout);
		if (!sluice_lane_swap_sleeper(poller, current, NULL))
			sluice_fabric_poll(poller);
	}
	return timeout ? wait_woken(wait, TASK_INTERRUPTIBLE, timeout) : 0;
}

/* The lane has its completion queue, and no queue pair yet. */
int sluice_poller_start(struct sluice_lane *lane)
{
	lane->tick = IRQ_WORK_INIT_LAZY(sluice_lane_tick);
	if (sluice_device_is_rxe(lane->dev->ibdev))
		lane->cq->comp_handler = sluice_lane_notify;
	return xa_alloc(&sluice_pollers, &lane->poller, lane, xa_limit_31b, GFP_KERNEL);
}

/* It has no queue pair any more, so nothing wakes a sleeper that it still names. */
void sluice_poller_stop(struct sluice_lane *lane)
{
	if (!lane->poller)
		return;
	xa_erase(&sluice_pollers, lane->poller);
	irq_work_sync(&lane->tick);
	/* ib_free_cq() does not wait for a poll to arm the queue again. */
	synchronize_rcu();
}

void sluice_pollers_exit(void)
{
	xa_destroy(&sluice_pollers);
}
