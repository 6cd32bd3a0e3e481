// SPDX-License-Identifier: GPL-2.0-only
/* Waiting in a socket call: asleep, and with SO_BUSY_POLL by polling first. */
#include <linux/sched/signal.h>

#include "socket.h"

/* A busy poll, which lasts until the task is woken through @wait, or until @end. */
struct sluice_spin {
	const struct wait_queue_entry *wait;
	ktime_t end;
};

#ifdef CONFIG_NET_RX_BUSY_POLL
/* Has busy polling, also that of poll() and epoll, look at the CQ of @ch. Needs no lock. */
void sluice_sock_mark_napi(struct sock *sk, const struct sluice_channel *ch)
{
	u32 napi_id = sluice_link_napi_id(READ_ONCE(ch->link));

	if (READ_ONCE(sluice_sk_front(sk)->sk_napi_id) != napi_id)
		WRITE_ONCE(sluice_sk_front(sk)->sk_napi_id, napi_id);
}

/* The NAPI id of a locked socket's link, or else of the link that last brought a message. */
u32 sluice_sock_napi_id(struct sock *sk)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	return ch ? sluice_link_napi_id(ch->link) : READ_ONCE(sk->sk_napi_id);
}

static u32 sluice_sock_spin_usecs(const struct sock *sk)
{
	return READ_ONCE(sluice_sk_front(sk)->sk_ll_usec);
}
#else
void sluice_sock_mark_napi(struct sock *sk, const struct sluice_channel *ch)
{
}

u32 sluice_sock_napi_id(struct sock *sk)
{
	return 0;
}

static u32 sluice_sock_spin_usecs(const struct sock *sk)
{
	return 0;
}
#endif

static bool sluice_spin_is_over(void *arg, unsigned long unused)
{
	const struct sluice_spin *spin = arg;

	return (READ_ONCE(spin->wait->flags) & WQ_FLAG_WOKEN) || signal_pending(current) ||
	       !ktime_before(ktime_get(), spin->end);
}

/* Busy-polls a socket that is no longer locked. Returns what is left of @timeout. */
static long sluice_sock_spin(struct sock *sk, u32 napi_id, const struct wait_queue_entry *wait,
			     long timeout)
{
	u64 usecs = min_t(u64, sluice_sock_spin_usecs(sk),
			  jiffies64_to_msecs(min_t(long, timeout, INT_MAX)) * USEC_PER_MSEC);
	struct sluice_spin spin = { wait, ktime_add_us(ktime_get(), usecs) };
	unsigned long start = jiffies;

	sluice_busy_poll(sluice_sk_net(sk), napi_id, timeout ? sluice_spin_is_over : NULL, &spin);
	if (timeout == MAX_SCHEDULE_TIMEOUT)
		return timeout;
	return timeout - min_t(unsigned long, jiffies - start, timeout);
}

/* With @spin, a call that may not block polls once. */
static int sluice_sock_wait_once(struct sock *sk, long *timeout,
				 bool (*ready)(struct sock *sk, u32 arg), u32 arg, bool spin)
{
	unsigned int disconnects = sluice_sk(sk)->disconnects;
	u32 napi_id = spin ? sluice_sock_napi_id(sk) : 0;
	DEFINE_WAIT_FUNC(wait, woken_wake_function);

	if (!*timeout && !spin)
		return -EAGAIN;
	if (*timeout && signal_pending(current))
		return sock_intr_errno(*timeout);

	add_wait_queue(sk_sleep(sk), &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	if (!ready(sk, arg)) {
		release_sock(sk);
		if (spin)
			*timeout = sluice_sock_spin(sk, napi_id, &wait, *timeout);
		if (*timeout)
			*timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, *timeout);
		sluice_sock_lock(sk);
	}
	remove_wait_queue(sk_sleep(sk), &wait);
	if (disconnects != sluice_sk(sk)->disconnects)
		return -EPIPE;
	return spin && !*timeout && !ready(sk, arg) ? -EAGAIN : 0;
}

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
	return sluice_sock_wait_once(sk, timeout, ready, arg, false);
}

/* Waits for data as sluice_sock_wait() does, after busy polling if SO_BUSY_POLL is set. */
int sluice_sock_wait_data(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
			  u32 arg)
{
	int err;

	sk_set_bit(SOCKWQ_ASYNC_WAITDATA, sk);
	err = sluice_sock_wait_once(sk, timeout, ready, arg, sluice_sock_spin_usecs(sk));
	sk_clear_bit(SOCKWQ_ASYNC_WAITDATA, sk);
	return err;
}
