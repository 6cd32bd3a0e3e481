// SPDX-License-Identifier: GPL-2.0-only
/* A dual socket's port, in both spaces or in neither, and its two accept queues. */
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <net/inet_connection_sock.h>
#include <net/ip.h>

#include "internal.h"

/* TCP picks the port, and one that only Sluice has taken is rare. */
#define SLUICE_PORT_TRIES	64

/* Gives the Sluice half the address and port of TCP's. */
static int sluice_dual_copy_name(struct sluice_dual *dual)
{
	struct sock *own = dual->own;
	struct sluice_endpoints ends;
	int err = 0;

	sluice_sock_get_ends(dual->tcp, &ends);
	sluice_dual_copy_options(dual);
	lock_sock(own);
	if (!own->sk_num) {
		own->sk_userlocks &= ~SLUICE_BIND_LOCKS;
		sluice_sock_set_local(own, &ends.path.local);
		err = ends.local_port ? sluice_port_bind(own, ends.local_port) : 0;
		if (err)
			sluice_port_disconnect(own);
		else
			own->sk_userlocks |= dual->tcp->sk_userlocks & SLUICE_BIND_LOCKS;
	}
	release_sock(own);
	return err;
}

/* Takes away the port of a locked TCP socket, unless another thread has begun to use it. */
static bool sluice_tcp_drop_port(struct sock *tcp)
{
	if (tcp->sk_state != TCP_CLOSE)
		return false;
	if (inet_csk(tcp)->icsk_bind_hash)
		tcp->sk_prot->put_port(tcp);
	inet_sk(tcp)->inet_sport = 0;
	return true;
}

static int sluice_tcp_pick_port(struct sock *tcp)
{
	int err = -EINVAL;

	lock_sock(tcp);
	if (sluice_tcp_drop_port(tcp)) {
		err = tcp->sk_prot->get_port(tcp, 0) ? -EADDRINUSE : 0;
		inet_sk(tcp)->inet_sport = htons(tcp->sk_num);
	}
	release_sock(tcp);
	return err;
}

static void sluice_tcp_unbind(struct sock *tcp)
{
	lock_sock(tcp);
	if (sluice_tcp_drop_port(tcp)) {
		inet_reset_saddr(tcp);
		tcp->sk_userlocks &= ~SLUICE_BIND_LOCKS;
	}
	release_sock(tcp);
}

/* With @any, TCP has just picked its port, and may pick another. */
static int sluice_dual_share_port(struct sluice_dual *dual, bool any)
{
	int tries = any ? SLUICE_PORT_TRIES : 1, err;

	while ((err = sluice_dual_copy_name(dual)) && --tries) {
		if (sluice_tcp_pick_port(dual->tcp))
			break;
	}
	return err;
}

int sluice_dual_bind(struct socket *sock, struct sockaddr_unsized *addr, int len)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state = sluice_dual_lock(dual);
	int err = -EINVAL;

	if (sluice_dual_is_sluice(state)) {
		sluice_dual_copy_options(dual);
		err = dual->inner->ops->bind(dual->inner, addr, len);
	} else if (state != SLUICE_DUAL_TRYING) {
		err = dual->tcp_ops->bind(sock, addr, len);
	}
	if (!err && sluice_dual_is_both(state)) {
		err = sluice_dual_share_port(dual, !(dual->tcp->sk_userlocks & SOCK_BINDPORT_LOCK));
		if (err)
			sluice_tcp_unbind(dual->tcp);
	}
	mutex_unlock(&dual->lock);
	return err;
}

void sluice_dual_stop_listening(struct sluice_dual *dual)
{
	if (sluice_sk_state(dual->own) == TCP_LISTEN)
		sluice_sock_shutdown(dual->inner, SHUT_RD);
}

/* Sluice comes first, or a client that it has just refused could get in by TCP. */
static int sluice_dual_listen_both(struct sluice_dual *dual, int backlog)
{
	bool unbound = !dual->tcp->sk_num;
	int err;

	err = unbound ? sluice_tcp_pick_port(dual->tcp) : 0;
	err = err ?: sluice_dual_share_port(dual, unbound);
	err = err ?: sluice_sock_listen(dual->inner, backlog);
	err = err ?: dual->tcp_ops->listen(dual->sock, backlog);
	if (!err)
		sluice_dual_set_state(dual, SLUICE_DUAL_LISTENING);
	else if (sluice_sk_state(dual->tcp) != TCP_LISTEN)
		sluice_dual_stop_listening(dual);
	return err;
}

int sluice_dual_listen(struct socket *sock, int backlog)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state = sluice_dual_lock(dual);
	int err;

	if (state == SLUICE_DUAL_TRYING) {
		err = -EINVAL;
	} else if (sluice_dual_is_sluice(state)) {
		if (state == SLUICE_DUAL_STRICT)
			sluice_dual_choose_sluice(dual);
		sluice_dual_copy_options(dual);
		err = sluice_sock_listen(dual->inner, backlog);
		sluice_dual_show(dual, false);
	} else if (state != SLUICE_DUAL_TCP && !sluice_dual_needs_tcp(dual)) {
		err = sluice_dual_listen_both(dual, backlog);
	} else {
		if (state != SLUICE_DUAL_TCP)
			sluice_dual_leave_to_tcp(dual);
		err = dual->tcp_ops->listen(sock, backlog);
	}
	mutex_unlock(&dual->lock);
	return err;
}

/* The program has set an option that Sluice's clients would bypass. */
void sluice_dual_leave_to_tcp(struct sluice_dual *dual)
{
	sluice_dual_stop_listening(dual);
	sluice_dual_choose_tcp(dual, SLUICE_COUNT_FALLBACK_OPTION);
}

/* The new socket is TCP's alone, and so holds TCP's module in place of ours. */
static int sluice_dual_accept_tcp(struct sluice_dual *dual, struct socket *newsock)
{
	const struct proto_ops *ops = dual->tcp_ops;
	int err = sluice_call_accept(ops, dual->sock, newsock, O_NONBLOCK);

	if (err)
		return err;
	__module_get(ops->owner);
	newsock->ops = ops;
	module_put(THIS_MODULE);
	WRITE_ONCE(dual->tcp_turn, false);
	sluice_count(sluice_sk_net(dual->own), SLUICE_COUNT_TCP_ACCEPTS, 1);
	return 0;
}

static int sluice_dual_accept_own(struct sluice_dual *dual, struct socket *newsock)
{
	if (!READ_ONCE(dual->own->sk_ack_backlog))
		return -EAGAIN;
	WRITE_ONCE(dual->tcp_turn, true);
	return sluice_sock_accept(dual->inner, newsock, O_NONBLOCK, false);
}

/* The two take turns, so that neither can starve the other. */
static int sluice_dual_accept_now(struct sluice_dual *dual, struct socket *newsock)
{
	int err = READ_ONCE(dual->tcp_turn) ? sluice_dual_accept_tcp(dual, newsock) : -EAGAIN;

	if (err == -EAGAIN)
		err = sluice_dual_accept_own(dual, newsock);
	return err == -EAGAIN ? sluice_dual_accept_tcp(dual, newsock) : err;
}

static int sluice_dual_accept_either(struct sluice_dual *dual, struct socket *newsock, long timeout)
{
	struct socket *sock = dual->sock;
	DEFINE_WAIT(wait);
	int err;

	while ((err = sluice_dual_accept_now(dual, newsock)) == -EAGAIN && timeout) {
		if (signal_pending(current))
			return sock_intr_errno(timeout);
		prepare_to_wait_exclusive(&sock->wq.wait, &wait, TASK_INTERRUPTIBLE);
		if (!sluice_dual_poll(NULL, sock, NULL))
			timeout = schedule_timeout(timeout);
		finish_wait(&sock->wq.wait, &wait);
	}
	return err;
}

int sluice_dual_accept(struct socket *sock, struct socket *newsock, int flags, bool kern)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state = sluice_dual_state(dual);

	if (state < SLUICE_DUAL_LISTENING)
		return -EINVAL;
	/* Older kernels read the operations twice, and may have taken TCP's module for it. */
	if (!kern && newsock->ops != READ_ONCE(sock->ops))
		return -EINVAL;
	/* kernel_accept() would put our operations on the new socket. */
	if (kern)
		return -EOPNOTSUPP;
	newsock->ops = dual->inner->ops;
	if (state == SLUICE_DUAL_SLUICE)
		return sluice_sock_accept(dual->inner, newsock, flags, false);
	return sluice_dual_accept_either(dual, newsock,
					 sock_rcvtimeo(dual->tcp, flags & O_NONBLOCK));
}
