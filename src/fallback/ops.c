// SPDX-License-Identifier: GPL-2.0-only
/* The operations of a fallback socket that only pass a call to one half, or to both. */
#include <linux/module.h>
#include <net/inet_common.h>

#include "internal.h"

/* Whether the Sluice half describes the connection. TCP has none while Sluice is being tried. */
static bool sluice_fallback_has_connection(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_get_state(fb);

	return sluice_fallback_is_sluice(state) || state == SLUICE_FALLBACK_TRYING;
}

static int sluice_fallback_getname(struct socket *sock, struct sockaddr *addr, int peer)
{
	struct sluice_fallback *fb;

	/* accept() calls the listener's getname on the new socket, which is no fallback socket. */
	if (sock->ops->getname != sluice_fallback_getname)
		return sock->ops->getname(sock, addr, peer);
	fb = sluice_fallback_of(sock->sk);
	if (sluice_fallback_has_connection(fb))
		return fb->inner->ops->getname(fb->inner, addr, peer);
	return fb->tcp_ops->getname(sock, addr, peer);
}

__poll_t sluice_fallback_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);
	enum sluice_fallback_state state;

	sock_poll_wait(file, sock, wait);
	state = sluice_fallback_get_state(fb);
	if (sluice_fallback_is_sluice(state))
		return sluice_stream_poll(file, fb->inner, NULL);
	if (state == SLUICE_FALLBACK_TRYING)
		return 0;
	return fb->tcp_ops->poll(file, sock, NULL) |
	       (READ_ONCE(fb->own->sk_ack_backlog) ? EPOLLIN | EPOLLRDNORM : 0);
}

static int sluice_fallback_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);

	if (sluice_fallback_is_sluice(sluice_fallback_get_state(fb)))
		return sluice_stream_ioctl(fb->inner, cmd, arg);
	return fb->tcp_ops->ioctl(sock, cmd, arg);
}

/*
 * IPV6_ADDRFORM and TCP_ULP would replace the fallback operations, and TCP_FASTOPEN_CONNECT puts
 * a connect off until a send.
 */
static bool sluice_tcp_option_is_barred(int level, int name)
{
	if (level == SOL_IPV6)
		return name == IPV6_ADDRFORM;
	return level == SOL_TCP && (name == TCP_ULP || name == TCP_FASTOPEN_CONNECT);
}

/* The IP options that the Sluice half needs when it binds without the TCP half. */
static bool sluice_ip_option_is_for_bind(int level, int name)
{
	if (level == SOL_IPV6)
		return name == IPV6_FREEBIND || name == IPV6_TRANSPARENT;
	return level == SOL_IP &&
	       (name == IP_FREEBIND || name == IP_TRANSPARENT || name == IP_BIND_ADDRESS_NO_PORT);
}

static int sluice_fallback_set_option(struct sluice_fallback *fb, int level, int name,
				      sockptr_t value, unsigned int len)
{
	bool needs_tcp = level == SOL_TCP && !sluice_option_is_known(name);
	int err;

	if (level == SOL_SLUICE && fb->state > SLUICE_FALLBACK_FRESH &&
	    name == SLUICE_SO_DESTINATIONS)
		return -EINVAL;
	/* A bound socket must refuse IPV6_V6ONLY, but the TCP half may be unbound. */
	if (level == SOL_IPV6 && name == IPV6_V6ONLY && fb->own->sk_num)
		return -EINVAL;
	if (level == SOL_SLUICE || (level == SOL_TCP && sluice_fallback_is_sluice(fb->state)))
		return sluice_setsockopt(fb->inner, level, name, value, len);
	if (needs_tcp && fb->state == SLUICE_FALLBACK_TRYING)
		return -ENOPROTOOPT;

	/* TCP validates the option. If the Sluice half cannot apply it, the socket takes TCP. */
	err = fb->tcp_ops->setsockopt(fb->sock, level, name, value, len);
	if (err || fb->state == SLUICE_FALLBACK_TCP)
		return err;
	if (needs_tcp)
		sluice_fallback_leave_to_tcp(fb);
	else if (level == SOL_TCP || sluice_ip_option_is_for_bind(level, name))
		return sluice_setsockopt(fb->inner, level, name, value, len);
	return 0;
}

static int sluice_fallback_setsockopt(struct socket *sock, int level, int name, sockptr_t value,
				      unsigned int len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);
	int err;

	if (level == SOL_SOCKET)
		return sluice_option_set_generic(sock, fb->own, name, value, len);
	if (sluice_tcp_option_is_barred(level, name))
		return -ENOPROTOOPT;
	if (level == SOL_SLUICE && name == SLUICE_SO_TCP)
		return sluice_option_check_tcp(fb->own, value, len) ?:
		       sluice_fallback_allow_tcp(fb);
	sluice_fallback_lock(fb);
	err = sluice_fallback_set_option(fb, level, name, value, len);
	mutex_unlock(&fb->lock);
	return err;
}

static int sluice_fallback_getsockopt(struct socket *sock, int level, int name, char __user *value,
				      int __user *len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);
	bool own = level == SOL_SLUICE;

	if (level == SOL_TCP)
		own = name == TCP_INFO ? sluice_fallback_has_connection(fb) :
					 sluice_fallback_is_sluice(sluice_fallback_get_state(fb));
	return own ? sluice_getsockopt(fb->inner, level, name, value, len) :
		     fb->tcp_ops->getsockopt(sock, level, name, value, len);
}

/* A send with MSG_FASTOPEN is a connect, which only TCP can make. */
static int sluice_fallback_prepare_fastopen(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_lock(fb);

	if (state == SLUICE_FALLBACK_FRESH)
		sluice_fallback_leave_to_tcp(fb);
	mutex_unlock(&fb->lock);
	return state == SLUICE_FALLBACK_TRYING ? -EALREADY : 0;
}

static int sluice_fallback_sendmsg(struct socket *sock, struct msghdr *msg, size_t len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);
	enum sluice_fallback_state state;
	int err;

	err = sluice_fallback_await(fb, sock_sndtimeo(sock->sk, msg->msg_flags & MSG_DONTWAIT));
	if (!err && unlikely(msg->msg_flags & MSG_FASTOPEN))
		err = sluice_fallback_prepare_fastopen(fb);
	if (err)
		return err;
	state = sluice_fallback_state(fb);
	if (sluice_fallback_is_sluice(state))
		return sluice_stream_sendmsg(fb->inner, msg, len);
	/* Another thread has only just set SLUICE_SO_TCP. */
	if (unlikely(msg->msg_flags & MSG_FASTOPEN) && state < SLUICE_FALLBACK_LISTENING)
		return -EOPNOTSUPP;
	return fb->tcp_ops->sendmsg(sock, msg, len);
}

static int sluice_fallback_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);
	bool at_once = flags & (MSG_DONTWAIT | MSG_ERRQUEUE);
	int err;

	err = sluice_fallback_await(fb, sock_rcvtimeo(sock->sk, at_once));
	if (err)
		return err;
	if (sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		return sluice_stream_recvmsg(fb->inner, msg, len, flags);
	return fb->tcp_ops->recvmsg(sock, msg, len, flags);
}

static void __maybe_unused sluice_fallback_splice_eof(struct socket *sock)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock->sk);

	if (sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		sluice_stream_splice_eof(fb->inner);
	else
		sluice_call_splice_eof(fb->tcp_ops, sock);
}

/* @tcp is locked. */
static int sluice_fallback_set_rcvlowat(struct sock *tcp, int bytes)
{
	struct sluice_fallback *fb = sluice_fallback_of(tcp);
	int err;

	if (!sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		return fb->tcp_ops->set_rcvlowat(tcp, bytes);
	lock_sock_nested(fb->own, SINGLE_DEPTH_NESTING);
	err = sluice_set_rcvlowat(fb->own, bytes);
	release_sock(fb->own);
	return err;
}

SLUICE_DEFINE_ACCEPT_OP(sluice_fallback_accept)

#define SLUICE_FALLBACK_OPS				\
	.owner = THIS_MODULE,				\
	.release = sluice_fallback_release,		\
	.bind = sluice_fallback_bind,			\
	.connect = sluice_fallback_connect,		\
	.socketpair = sock_no_socketpair,		\
	.accept = sluice_fallback_accept_op,		\
	.getname = sluice_fallback_getname,		\
	.poll = sluice_fallback_poll,			\
	.ioctl = sluice_fallback_ioctl,			\
	.gettstamp = sock_gettstamp,			\
	.listen = sluice_fallback_listen,		\
	.shutdown = sluice_fallback_shutdown,		\
	.setsockopt = sluice_fallback_setsockopt,	\
	.getsockopt = sluice_fallback_getsockopt,	\
	.sendmsg = sluice_fallback_sendmsg,		\
	.recvmsg = sluice_fallback_recvmsg,		\
	.mmap = sock_no_mmap,				\
	.set_rcvlowat = sluice_fallback_set_rcvlowat,	\
	SLUICE_SENDPAGE_OP				\
	SLUICE_SPLICE_EOF_OP(sluice_fallback_splice_eof)

const struct proto_ops sluice_fallback_ops = { .family = PF_INET, SLUICE_FALLBACK_OPS };
const struct proto_ops sluice_fallback_ops6 = { .family = PF_INET6, SLUICE_FALLBACK_OPS };
