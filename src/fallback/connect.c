// SPDX-License-Identifier: GPL-2.0-only
/* A fallback socket's connect(): choosing a half, waiting for the outcome, and giving up. */
#include <linux/sched/signal.h>

#include "internal.h"

static noinline int sluice_fallback_wait(struct sluice_fallback *fb, long timeout)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	int err = 0;

	add_wait_queue(&fb->sock->wq.wait, &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	while (!err && sluice_fallback_get_state(fb) == SLUICE_FALLBACK_TRYING) {
		if (!timeout)
			err = -EAGAIN;
		else if (signal_pending(current))
			err = sock_intr_errno(timeout);
		else
			timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, timeout);
	}
	remove_wait_queue(&fb->sock->wq.wait, &wait);
	return err;
}

/* Waits until the socket is not trying Sluice. Returns zero, -EAGAIN or a signal's errno. */
int sluice_fallback_await(struct sluice_fallback *fb, long timeout)
{
	return sluice_fallback_state(fb) == SLUICE_FALLBACK_TRYING ?
	       sluice_fallback_wait(fb, timeout) : 0;
}

/* Returns -EINPROGRESS if Sluice is being tried, zero if TCP has been chosen, or an errno. */
static int sluice_fallback_start(struct sluice_fallback *fb, struct sockaddr_unsized *addr, int len)
{
	int ret = sluice_destinations_cover(fb->own, addr, len, &fb->path);

	if (ret < 0)
		return ret;
	if (!ret)
		sluice_fallback_choose_tcp(fb, SLUICE_COUNT_FALLBACK_OUTSIDE);
	else if (READ_ONCE(sluice_draining))
		sluice_fallback_choose_tcp(fb, SLUICE_COUNT_FALLBACK_DRAINING);
	else if (sluice_fallback_needs_tcp(fb))
		sluice_fallback_choose_tcp(fb, SLUICE_COUNT_FALLBACK_OPTION);
	else if (sluice_fallback_cache_has(sluice_sk_net(fb->own), &fb->path))
		sluice_fallback_choose_tcp(fb, SLUICE_COUNT_FALLBACK_REMEMBERED);
	else
		return sluice_fallback_try(fb, addr, len);
	return 0;
}

/*
 * Returns zero if one half is to handle the connect, -EINPROGRESS if a Sluice connect has just
 * begun, -EALREADY if one was under way, or another errno.
 */
static int sluice_fallback_begin(struct sluice_fallback *fb, struct sockaddr_unsized *addr, int len)
{
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	int ret = 0;

	if (state == SLUICE_FALLBACK_FRESH || sluice_fallback_is_sluice(state))
		sluice_fallback_copy_options(fb);
	if (state == SLUICE_FALLBACK_STRICT)
		sluice_fallback_choose_sluice(fb);
	else if (state == SLUICE_FALLBACK_FRESH)
		ret = sluice_fallback_start(fb, addr, len);
	else if (state == SLUICE_FALLBACK_TRYING)
		ret = -EALREADY;
	mutex_unlock(&fb->lock);
	return ret;
}

/* Prepares for a shutdown or disconnect, which must also end a Sluice connect or listen. */
static void sluice_fallback_give_up(struct sluice_fallback *fb)
{
	if (fb->state == SLUICE_FALLBACK_TRYING)
		sluice_fallback_choose_sluice(fb);
	else if (fb->state == SLUICE_FALLBACK_LISTENING)
		sluice_fallback_stop_listening(fb);
}

int sluice_fallback_shutdown(struct socket *sock, int how)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	struct socket *tcp = sluice_tcp_socket(fb);
	int err;

	if (how == SHUT_RD || how == SHUT_RDWR ||
	    (how == SHUT_WR && state == SLUICE_FALLBACK_TRYING))
		sluice_fallback_give_up(fb);
	if (sluice_fallback_is_sluice(fb->state))
		err = sluice_sock_shutdown(fb->inner, how);
	else
		err = sluice_tcp_ops(fb, tcp)->shutdown(tcp, how);
	sluice_fallback_sync_tcp(fb, false);
	mutex_unlock(&fb->lock);
	return err;
}

/* Calls connect() on the chosen half. A blocking call also waits for a connect under way. */
static int sluice_fallback_connect_half(struct sluice_fallback *fb, struct sockaddr_unsized *addr,
					int len, int flags)
{
	struct socket *tcp;
	int err;

	if (!sluice_fallback_is_sluice(sluice_fallback_state(fb))) {
		tcp = sluice_tcp_socket(fb);
		return sluice_tcp_ops(fb, tcp)->connect(tcp, addr, len, flags);
	}
	err = sluice_sock_connect(fb->inner, addr, len, flags);
	sluice_fallback_sync_tcp(fb, false);
	return err;
}

static int sluice_fallback_disconnect(struct sluice_fallback *fb, struct sockaddr_unsized *addr,
				      int len, int flags)
{
	int err;

	sluice_fallback_lock(fb);
	sluice_fallback_give_up(fb);
	err = sluice_fallback_connect_half(fb, addr, len, flags);
	mutex_unlock(&fb->lock);
	return err;
}

int sluice_fallback_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags)
{
	long timeout = sock_sndtimeo(sock->sk, flags & O_NONBLOCK);
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	struct socket *half;
	int pending, err;

	if (len < (int)sizeof(addr->sa_family) || len > sizeof(struct sockaddr_storage))
		return -EINVAL;
	if (addr->sa_family == AF_UNSPEC)
		return sluice_fallback_disconnect(fb, addr, len, flags);

	pending = sluice_fallback_begin(fb, addr, len);
	if (pending) {
		if (!timeout || (pending != -EINPROGRESS && pending != -EALREADY))
			return pending;
		err = sluice_fallback_await(fb, timeout);
		if (err)
			return err == -EAGAIN ? pending : err;
		half = sluice_fallback_state(fb) == SLUICE_FALLBACK_SLUICE ? fb->inner :
									     sluice_tcp_socket(fb);
		/* Another thread has ended the connect. */
		if (READ_ONCE(half->state) == SS_UNCONNECTED)
			return sock_error(sock->sk) ?: -ECONNABORTED;
	}
	err = sluice_fallback_connect_half(fb, addr, len, flags);
	return err == -EALREADY && pending ? pending : err;
}
