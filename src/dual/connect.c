// SPDX-License-Identifier: GPL-2.0-only
/* A dual socket's connect(): choosing what to try, waiting for that, and giving it up. */
#include <linux/sched/signal.h>

#include "internal.h"

static noinline int sluice_dual_wait(struct sluice_dual *dual, long timeout)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	int err = 0;

	add_wait_queue(&dual->sock->wq.wait, &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	while (!err && sluice_dual_look(dual) == SLUICE_DUAL_TRYING) {
		if (!timeout)
			err = -EAGAIN;
		else if (signal_pending(current))
			err = sock_intr_errno(timeout);
		else
			timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, timeout);
	}
	remove_wait_queue(&dual->sock->wq.wait, &wait);
	return err;
}

/* Returns zero once the socket is not trying Sluice. */
int sluice_dual_await(struct sluice_dual *dual, long timeout)
{
	return sluice_dual_state(dual) == SLUICE_DUAL_TRYING ? sluice_dual_wait(dual, timeout) : 0;
}

/* Returns -EINPROGRESS if Sluice is being tried, zero if TCP has been chosen, or an errno. */
static int sluice_dual_start(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len)
{
	int ret = sluice_destinations_cover(dual->own, addr, len, &dual->path);

	if (ret < 0)
		return ret;
	if (!ret)
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_OUTSIDE);
	else if (sluice_dual_needs_tcp(dual))
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_OPTION);
	else if (sluice_is_absentee(sluice_sk_net(dual->own), &dual->path))
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_REMEMBERED);
	else
		return sluice_dual_try(dual, addr, len);
	return 0;
}

/* Returns zero if one half is to do the rest. Otherwise a connect has begun, or had, or failed. */
static int sluice_dual_begin(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len)
{
	enum sluice_dual_state state = sluice_dual_lock(dual);
	int ret = 0;

	if (state == SLUICE_DUAL_FRESH || sluice_dual_is_sluice(state))
		sluice_dual_copy_options(dual);
	if (state == SLUICE_DUAL_STRICT)
		sluice_dual_choose_sluice(dual);
	else if (state == SLUICE_DUAL_FRESH)
		ret = sluice_dual_start(dual, addr, len);
	else if (state == SLUICE_DUAL_TRYING)
		ret = -EALREADY;
	mutex_unlock(&dual->lock);
	return ret;
}

/* Before a shutdown or a disconnect, which must end all that goes on. */
static void sluice_dual_give_up(struct sluice_dual *dual)
{
	if (dual->state == SLUICE_DUAL_TRYING)
		sluice_dual_choose_sluice(dual);
	else if (dual->state == SLUICE_DUAL_LISTENING)
		sluice_dual_stop_listening(dual);
}

int sluice_dual_shutdown(struct socket *sock, int how)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state = sluice_dual_lock(dual);
	int err;

	if (how == SHUT_RD || how == SHUT_RDWR || (how == SHUT_WR && state == SLUICE_DUAL_TRYING))
		sluice_dual_give_up(dual);
	if (sluice_dual_is_sluice(dual->state))
		err = sluice_sock_shutdown(dual->inner, how);
	else
		err = dual->tcp_ops->shutdown(sock, how);
	sluice_dual_show(dual, false);
	mutex_unlock(&dual->lock);
	return err;
}

/* For a connect that is under way, this waits for its end. */
static int sluice_dual_connect_half(struct sluice_dual *dual, struct sockaddr_unsized *addr,
				    int len, int flags)
{
	int err;

	if (!sluice_dual_is_sluice(sluice_dual_state(dual)))
		return dual->tcp_ops->connect(dual->sock, addr, len, flags);
	err = sluice_sock_connect(dual->inner, addr, len, flags);
	sluice_dual_show(dual, false);
	return err;
}

static int sluice_dual_disconnect(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len,
				  int flags)
{
	int err;

	sluice_dual_lock(dual);
	sluice_dual_give_up(dual);
	err = sluice_dual_connect_half(dual, addr, len, flags);
	mutex_unlock(&dual->lock);
	return err;
}

int sluice_dual_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags)
{
	long timeout = sock_sndtimeo(sock->sk, flags & O_NONBLOCK);
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	struct socket *half;
	int pending, err;

	if (len < (int)sizeof(addr->sa_family) || len > sizeof(struct sockaddr_storage))
		return -EINVAL;
	if (addr->sa_family == AF_UNSPEC)
		return sluice_dual_disconnect(dual, addr, len, flags);

	pending = sluice_dual_begin(dual, addr, len);
	if (pending) {
		if (!timeout || (pending != -EINPROGRESS && pending != -EALREADY))
			return pending;
		err = sluice_dual_await(dual, timeout);
		if (err)
			return err == -EAGAIN ? pending : err;
		half = sluice_dual_state(dual) == SLUICE_DUAL_SLUICE ? dual->inner : sock;
		/* Another thread has ended it. */
		if (READ_ONCE(half->state) == SS_UNCONNECTED)
			return sock_error(sock->sk) ?: -ECONNABORTED;
	}
	err = sluice_dual_connect_half(dual, addr, len, flags);
	return err == -EALREADY && pending ? pending : err;
}
