// SPDX-License-Identifier: GPL-2.0-only
/* A dual socket's connect(): choosing what to try, and waiting for that. */
#include <linux/sched/signal.h>

#include "internal.h"

static bool sluice_dual_is_trying(struct socket *sock)
{
	bool locked = sluice_dual_lock(sock);
	struct sluice_dual *dual = sluice_dual_of(sock);
	bool trying = locked && dual && dual->state == SLUICE_DUAL_TRYING;

	sluice_dual_unlock(sock, locked);
	return trying;
}

/* Returns zero once the socket is not trying Sluice. */
int sluice_dual_await(struct socket *sock, long timeout)
{
	DEFINE_WAIT_FUNC(wait, woken_wake_function);
	int err = 0;

	add_wait_queue(&sock->wq.wait, &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	while (!err && sluice_dual_is_trying(sock)) {
		if (!timeout)
			err = -EAGAIN;
		else if (signal_pending(current))
			err = sock_intr_errno(timeout);
		else
			timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, timeout);
	}
	remove_wait_queue(&sock->wq.wait, &wait);
	return err;
}

/* Returns the errno of a bad address, or else whether it is among the destinations. */
static int sluice_dual_find_path(struct sluice_dual *dual, const struct sockaddr_unsized *addr,
				 int len, struct sluice_path *path)
{
	struct sluice_endpoints ends;
	bool routed;
	int err;

	lock_sock(dual->own);
	if (sluice_dual_is_tcp(dual))
		sluice_dual_copy_options(dual->own, dual->tcp);
	err = sluice_sock_parse(dual->own, addr, len, &ends);
	routed = !err && !sluice_sock_route(dual->own, &ends);
	release_sock(dual->own);
	*path = ends.path;
	return err ?: routed && sluice_destinations_cover(dual, path);
}

/* Returns -EINPROGRESS if Sluice is being tried, zero if TCP has been chosen, or an errno. */
static int sluice_dual_start(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len)
{
	int ret = sluice_dual_find_path(dual, addr, len, &dual->path);

	if (ret < 0)
		return ret;
	if (!ret)
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_OUTSIDE);
	else if (sluice_dual_needs_tcp(dual))
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_OPTION);
	else if (sluice_is_absentee(sluice_sk_host(dual->own), &dual->path))
		sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_REMEMBERED);
	else
		return sluice_dual_try(dual, addr, len);
	return 0;
}

/* Returns zero if the state is now final. For the rest, a connect has begun or had before. */
static int sluice_dual_begin(struct socket *sock, struct sockaddr_unsized *addr, int len)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	if (sluice_dual_is_tcp(dual) && dual->state == SLUICE_DUAL_FRESH)
		return sluice_dual_start(dual, addr, len);
	if (sluice_dual_is_tcp(dual))
		return -EALREADY;
	sluice_dual_choose_sluice(sock);
	return 0;
}

/* For a socket that cannot take TCP, or no longer. Sluice's own connect reports a bad address. */
static bool sluice_dual_forbids(struct socket *sock, const struct sockaddr_unsized *addr, int len)
{
	struct sluice_dual *dual = sluice_dual_of(sock);
	struct sluice_path path;

	if (!dual || dual->state != SLUICE_DUAL_SLUICE || sock->state != SS_UNCONNECTED ||
	    sluice_sk_state(dual->own) != TCP_CLOSE ||
	    sluice_dual_find_path(dual, addr, len, &path))
		return false;
	sluice_count(sluice_sk_host(dual->own), SLUICE_COUNT_CONNECTS_FORBIDDEN, 1);
	return true;
}

static int sluice_dual_disconnect(struct socket *sock, struct sockaddr_unsized *addr, int len,
				  int flags)
{
	struct sluice_dual *dual = sluice_dual_lock_both(sock);
	int err;

	if (dual)
		sluice_dual_give_up(dual);
	err = sluice_dual_front(sock)->connect(sock, addr, len, flags);
	sluice_dual_unlock(sock, true);
	return err;
}

/* Before a shutdown or a disconnect of the half in front, which must end all that goes on. */
void sluice_dual_give_up(struct sluice_dual *dual)
{
	if (dual->state == SLUICE_DUAL_TRYING)
		sluice_dual_choose_sluice(dual->sock);
	else
		sluice_dual_stop_listening(dual);
}

int sluice_dual_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags)
{
	int pending = 0, err;
	long timeout;

	if (len < (int)sizeof(addr->sa_family) || len > sizeof(struct sockaddr_storage))
		return -EINVAL;
	if (addr->sa_family == AF_UNSPEC)
		return sluice_dual_disconnect(sock, addr, len, flags);
	if (sluice_dual_lock(sock)) {
		pending = sluice_dual_begin(sock, addr, len);
		timeout = sock_sndtimeo(sock->sk, flags & O_NONBLOCK);
		sluice_dual_unlock(sock, true);
		if (pending && (!timeout || (pending != -EINPROGRESS && pending != -EALREADY)))
			return pending;
		err = pending ? sluice_dual_await(sock, timeout) : 0;
		if (err)
			return err == -EAGAIN ? pending : err;
		/* Another thread has ended it. */
		if (pending && sock->state == SS_UNCONNECTED)
			return sock_error(sock->sk) ?: -ECONNABORTED;
	}
	if (sluice_dual_forbids(sock, addr, len))
		return -ENETUNREACH;
	/* For a connect that is under way, this waits for its end. */
	err = sluice_dual_front(sock)->connect(sock, addr, len, flags);
	return err == -EALREADY && pending ? pending : err;
}
