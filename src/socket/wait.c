// SPDX-License-Identifier: GPL-2.0-only
/* Waiting in a socket call: asleep, and with SO_BUSY_POLL by polling first. */
#include <linux/sched/signal.h>

#include "socket.h"

/**
 * sluice_sock_wait() - sleep once, without the socket lock
 * @sk: a locked socket
 * @timeout: the jiffies left; updated
 * @ready: the sleep is skipped if this function returns true
 * @arg: passed to @ready
 *
 * Return: zero if the caller should test its condition again, or else the errno for the call.
 */
int sluice_sock_wait(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
		     u32 arg)
{
	unsigned int disconnects = sluice_sk(sk)->disconnects;
	DEFINE_WAIT_FUNC(wait, woken_wake_function);

	if (!*timeout)
		return -EAGAIN;
	if (signal_pending(current))
		return sock_intr_errno(*timeout);

	add_wait_queue(sk_sleep(sk), &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	if (!ready(sk, arg)) {
		release_sock(sk);
		*timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, *timeout);
		sluice_sock_lock(sk);
	}
	remove_wait_queue(sk_sleep(sk), &wait);
	return disconnects == sluice_sk(sk)->disconnects ? 0 : -EPIPE;
}

/* The NAPI id of a locked socket's link, or else of the link that last brought a message. */
u32 sluice_sock_napi_id(struct sock *sk)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	return ch ? sluice_link_napi_id(ch->link) : READ_ONCE(sluice_sk(sk)->napi_id);
}

static u32 sluice_sock_spin_usecs(const struct sock *sk)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	return READ_ONCE(sluice_sk_front(sk)->sk_ll_usec);
#else
	return 0;
#endif
}

/* Busy-polls until @ready, or else returns -EAGAIN. A call that may not block polls once. */
static int sluice_sock_spin(struct sock *sk, long *timeout,
			    bool (*ready)(struct sock *sk, u32 arg), u32 arg)
{
	ktime_t end = ktime_add_us(ktime_get(), sluice_sock_spin_usecs(sk));
	unsigned int disconnects = sluice_sk(sk)->disconnects;
	unsigned long start = jiffies, spent;
	u32 napi_id;
	int err;

	do {
		napi_id = sluice_sock_napi_id(sk);
		/* Other threads may want to send meanwhile. */
		release_sock(sk);
		sluice_busy_poll(sluice_sk_net(sk), napi_id);
		sluice_sock_lock(sk);
		if (disconnects != sluice_sk(sk)->disconnects)
			return -EPIPE;
		err = ready(sk, arg) ? 0 : -EAGAIN;
		spent = jiffies - start;
	} while (err && spent < *timeout && !signal_pending(current) &&
		 ktime_before(ktime_get(), end));

	if (*timeout != MAX_SCHEDULE_TIMEOUT)
		*timeout -= min_t(unsigned long, spent, *timeout);
	return err;
}

/* Waits for data with sluice_sock_wait(), after busy polling if SO_BUSY_POLL is set. */
int sluice_sock_wait_data(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
			  u32 arg)
{
	int err = sluice_sock_spin_usecs(sk) ? sluice_sock_spin(sk, timeout, ready, arg) : -EAGAIN;

	if (err != -EAGAIN)
		return err;
	sk_set_bit(SOCKWQ_ASYNC_WAITDATA, sk);
	err = sluice_sock_wait(sk, timeout, ready, arg);
	sk_clear_bit(SOCKWQ_ASYNC_WAITDATA, sk);
	return err;
}
