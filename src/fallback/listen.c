// SPDX-License-Identifier: GPL-2.0-only
/*
 * A fallback socket's bind(), listen() and accept(). A socket that may use TCP holds its port in
 * both TCP's and Sluice's port space or in neither, and has an accept queue in each half.
 */
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <net/inet_common.h>
#include <net/inet_connection_sock.h>
#include <net/ip.h>

#include "internal.h"

/* TCP picks the port, and rarely picks one that is taken only in Sluice's port space. */
#define SLUICE_PORT_TRIES	64

/* Binds the Sluice half to the address and port of the TCP half. */
static int sluice_fallback_copy_name(struct sluice_fallback *fb)
{
	struct sock *own = fb->own;
	struct sluice_tuple ends;
	int err = 0;

	sluice_sock_get_ends(fb->tcp, &ends);
	sluice_fallback_copy_options(fb);
	lock_sock(own);
	if (!own->sk_num) {
		own->sk_userlocks &= ~SLUICE_BIND_LOCKS;
		sluice_sock_set_local(own, &ends.path.local);
		err = ends.local_port ? sluice_port_bind(own, ends.local_port) : 0;
		if (err)
			sluice_port_disconnect(own);
		else
			own->sk_userlocks |= fb->tcp->sk_userlocks & SLUICE_BIND_LOCKS;
	}
	release_sock(own);
	return err;
}

/* Releases the port of a locked TCP socket, unless another thread has begun to use the socket. */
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

/* Binds the Sluice half to TCP's port. With @any, TCP picks another port after a conflict. */
static int sluice_fallback_share_port(struct sluice_fallback *fb, bool any)
{
	int tries = any ? SLUICE_PORT_TRIES : 1, err;

	while ((err = sluice_fallback_copy_name(fb)) && --tries) {
		if (sluice_tcp_pick_port(fb->tcp))
			break;
	}
	return err;
}

int sluice_fallback_bind(struct socket *sock, struct sockaddr_unsized *addr, int len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	struct socket *tcp = sluice_tcp_socket(fb);
	int err = -EINVAL;

	if (sluice_fallback_is_sluice(state)) {
		sluice_fallback_copy_options(fb);
		err = fb->inner->ops->bind(fb->inner, addr, len);
	} else if (state != SLUICE_FALLBACK_TRYING) {
		err = sluice_tcp_ops(fb, tcp)->bind(tcp, addr, len);
	}
	if (!err && sluice_fallback_is_both(state)) {
		err = sluice_fallback_share_port(fb, !(fb->tcp->sk_userlocks & SOCK_BINDPORT_LOCK));
		if (err)
			sluice_tcp_unbind(fb->tcp);
	}
	mutex_unlock(&fb->lock);
	return err;
}

void sluice_fallback_stop_listening(struct sluice_fallback *fb)
{
	if (sluice_sk_state(fb->own) == TCP_LISTEN)
		sluice_sock_shutdown(fb->inner, SHUT_RD);
}

/* Sluice listens first, or a client that Sluice has just refused could get in by TCP. */
static int sluice_fallback_listen_both(struct sluice_fallback *fb, int backlog)
{
	bool unbound = !fb->tcp->sk_num;
	int err;

	WRITE_ONCE(sluice_sk(fb->own)->has_tcp, true);
	err = unbound ? sluice_tcp_pick_port(fb->tcp) : 0;
	err = err ?: sluice_fallback_share_port(fb, unbound);
	err = err ?: sluice_sock_listen(fb->inner, backlog);
	err = err ?: fb->tcp_ops->listen(fb->sock, backlog);
	if (!err)
		sluice_fallback_set_state(fb, SLUICE_FALLBACK_LISTENING);
	else if (sluice_sk_state(fb->tcp) != TCP_LISTEN)
		sluice_fallback_stop_listening(fb);
	return err;
}

int sluice_fallback_listen(struct socket *sock, int backlog)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	struct socket *tcp;
	int err;

	if (state == SLUICE_FALLBACK_TRYING) {
		err = -EINVAL;
	} else if (sluice_fallback_is_sluice(state)) {
		if (state == SLUICE_FALLBACK_STRICT)
			sluice_fallback_choose_sluice(fb);
		sluice_fallback_copy_options(fb);
		err = sluice_sock_listen(fb->inner, backlog);
		sluice_fallback_sync_tcp(fb, false);
	} else if (state != SLUICE_FALLBACK_TCP && !sluice_fallback_needs_tcp(fb)) {
		err = sluice_fallback_listen_both(fb, backlog);
	} else {
		if (state != SLUICE_FALLBACK_TCP)
			sluice_fallback_leave_to_tcp(fb);
		tcp = sluice_tcp_socket(fb);
		err = sluice_tcp_ops(fb, tcp)->listen(tcp, backlog);
	}
	mutex_unlock(&fb->lock);
	return err;
}

/* Chooses TCP for good, because the program uses a feature that Sluice would bypass. */
void sluice_fallback_leave_to_tcp(struct sluice_fallback *fb)
{
	sluice_fallback_stop_listening(fb);
	sluice_fallback_choose_tcp(fb, SLUICE_COUNT_FALLBACK_OPTION);
}

/* The new socket is plain TCP, and so pins TCP's module in place of this module. */
static int sluice_fallback_accept_tcp(struct sluice_fallback *fb, struct socket *newsock)
{
	const struct proto_ops *ops = fb->tcp_ops;
	int err = sluice_call_accept(ops, fb->sock, newsock, O_NONBLOCK);

	if (err)
		return err;
	/* IPV6_ADDRFORM may have made the listener an IPv4 socket. */
	if (newsock->sk->sk_family == AF_INET)
		ops = &inet_stream_ops;
	__module_get(ops->owner);
	newsock->ops = ops;
	module_put(THIS_MODULE);
	WRITE_ONCE(fb->tcp_turn, false);
	sluice_count(sluice_sk_net(fb->own), SLUICE_COUNT_TCP_ACCEPTS, 1);
	return 0;
}

static int sluice_fallback_accept_own(struct sluice_fallback *fb, struct socket *newsock)
{
	if (!READ_ONCE(fb->own->sk_ack_backlog))
		return -EAGAIN;
	WRITE_ONCE(fb->tcp_turn, true);
	return sluice_sock_accept(fb->inner, newsock, O_NONBLOCK, false);
}

/* The two accept queues take turns, so that neither can starve the other. */
static int sluice_fallback_accept_now(struct sluice_fallback *fb, struct socket *newsock)
{
	int err = READ_ONCE(fb->tcp_turn) ? sluice_fallback_accept_tcp(fb, newsock) : -EAGAIN;

	if (err == -EAGAIN)
		err = sluice_fallback_accept_own(fb, newsock);
	return err == -EAGAIN ? sluice_fallback_accept_tcp(fb, newsock) : err;
}

static int sluice_fallback_accept_either(struct sluice_fallback *fb, struct socket *newsock,
					 long timeout)
{
	struct socket *sock = fb->sock;
	DEFINE_WAIT(wait);
	int err;

	while ((err = sluice_fallback_accept_now(fb, newsock)) == -EAGAIN && timeout) {
		if (signal_pending(current))
			return sock_intr_errno(timeout);
		prepare_to_wait_exclusive(&sock->wq.wait, &wait, TASK_INTERRUPTIBLE);
		if (!sluice_fallback_poll(NULL, sock, NULL))
			timeout = schedule_timeout(timeout);
		finish_wait(&sock->wq.wait, &wait);
	}
	return err;
}

int sluice_fallback_accept(struct socket *sock, struct socket *newsock, int flags, bool kern)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state = sluice_fallback_state(fb);

	if (state < SLUICE_FALLBACK_LISTENING)
		return -EINVAL;
	/* Older kernels read sock->ops twice, and may have pinned TCP's module for @newsock. */
	if (!kern && newsock->ops != READ_ONCE(sock->ops))
		return -EINVAL;
	/* kernel_accept() would put the fallback operations on the new socket. */
	if (kern)
		return -EOPNOTSUPP;
	newsock->ops = fb->inner->ops;
	if (state == SLUICE_FALLBACK_SLUICE)
		return sluice_sock_accept(fb->inner, newsock, flags, false);
	return sluice_fallback_accept_either(fb, newsock,
					     sock_rcvtimeo(fb->tcp, flags & O_NONBLOCK));
}
