// SPDX-License-Identifier: GPL-2.0-only
/* The socket operations that only pick a half, or both. */
#include <linux/module.h>
#include <net/inet_common.h>

#include "internal.h"

/* Whether to ask Sluice about the connection: while that is being tried, TCP knows of none. */
static bool sluice_dual_has_connection(struct sluice_dual *dual)
{
	enum sluice_dual_state state = sluice_dual_look(dual);

	return sluice_dual_is_sluice(state) || state == SLUICE_DUAL_TRYING;
}

static int sluice_dual_getname(struct socket *sock, struct sockaddr *addr, int peer)
{
	struct sluice_dual *dual;

	/* accept() calls the listener's for its new socket, which is not dual. */
	if (sock->ops->getname != sluice_dual_getname)
		return sock->ops->getname(sock, addr, peer);
	dual = sluice_dual_of(sock->sk);
	if (sluice_dual_has_connection(dual))
		return dual->inner->ops->getname(dual->inner, addr, peer);
	return dual->tcp_ops->getname(sock, addr, peer);
}

__poll_t sluice_dual_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state;

	sock_poll_wait(file, sock, wait);
	state = sluice_dual_look(dual);
	if (sluice_dual_is_sluice(state))
		return sluice_stream_poll(file, dual->inner, NULL);
	if (state == SLUICE_DUAL_TRYING)
		return 0;
	return dual->tcp_ops->poll(file, sock, NULL) |
	       (READ_ONCE(dual->own->sk_ack_backlog) ? EPOLLIN | EPOLLRDNORM : 0);
}

static int sluice_dual_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);

	if (sluice_dual_is_sluice(sluice_dual_look(dual)))
		return sluice_stream_ioctl(dual->inner, cmd, arg);
	return dual->tcp_ops->ioctl(sock, cmd, arg);
}

/* The first two would replace our operations, and the third puts a connect off until a send. */
static bool sluice_tcp_option_is_barred(int level, int name)
{
	if (level == SOL_IPV6)
		return name == IPV6_ADDRFORM;
	return level == SOL_TCP && (name == TCP_ULP || name == TCP_FASTOPEN_CONNECT);
}

/* Those of IP that the Sluice half needs if it binds alone. */
static bool sluice_ip_option_is_for_bind(int level, int name)
{
	if (level == SOL_IPV6)
		return name == IPV6_FREEBIND || name == IPV6_TRANSPARENT;
	return level == SOL_IP &&
	       (name == IP_FREEBIND || name == IP_TRANSPARENT || name == IP_BIND_ADDRESS_NO_PORT);
}

static int sluice_dual_set_option(struct sluice_dual *dual, int level, int name, sockptr_t value,
				  unsigned int len)
{
	int err;

	if (level == SOL_SLUICE && dual->state > SLUICE_DUAL_FRESH &&
	    name == SLUICE_SO_DESTINATIONS)
		return -EINVAL;
	/* TCP would take it, if only the Sluice half is bound. */
	if (level == SOL_IPV6 && name == IPV6_V6ONLY && dual->own->sk_num)
		return -EINVAL;
	if (level == SOL_SLUICE || (level == SOL_TCP && sluice_dual_is_sluice(dual->state)))
		return sluice_setsockopt(dual->inner, level, name, value, len);

	/* TCP judges an option, and Sluice takes what it can. */
	err = dual->tcp_ops->setsockopt(dual->sock, level, name, value, len);
	if (err || dual->state == SLUICE_DUAL_TCP)
		return err;
	if (level == SOL_TCP || sluice_ip_option_is_for_bind(level, name))
		sluice_setsockopt(dual->inner, level, name, value, len);
	if (dual->state == SLUICE_DUAL_LISTENING && sluice_tcp_has_keys(dual->tcp))
		sluice_dual_leave_to_tcp(dual);
	return 0;
}

static int sluice_dual_setsockopt(struct socket *sock, int level, int name, sockptr_t value,
				  unsigned int len)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	int err;

	if (level == SOL_SOCKET)
		return sluice_option_set_generic(sock, dual->own, name, value, len);
	if (sluice_tcp_option_is_barred(level, name))
		return -ENOPROTOOPT;
	if (level == SOL_SLUICE && name == SLUICE_SO_TCP)
		return sluice_option_check_tcp(dual->own, value, len) ?:
		       sluice_dual_allow_tcp(dual);
	sluice_dual_lock(dual);
	err = sluice_dual_set_option(dual, level, name, value, len);
	mutex_unlock(&dual->lock);
	return err;
}

static int sluice_dual_getsockopt(struct socket *sock, int level, int name, char __user *value,
				  int __user *len)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	bool own = level == SOL_SLUICE;

	if (level == SOL_TCP)
		own = name == TCP_INFO ? sluice_dual_has_connection(dual) :
					 sluice_dual_is_sluice(sluice_dual_look(dual));
	return own ? sluice_getsockopt(dual->inner, level, name, value, len) :
		     dual->tcp_ops->getsockopt(sock, level, name, value, len);
}

/* A send with MSG_FASTOPEN is a connect, which only TCP can make. */
static int sluice_dual_prepare_fastopen(struct sluice_dual *dual)
{
	enum sluice_dual_state state = sluice_dual_lock(dual);

	if (state == SLUICE_DUAL_FRESH)
		sluice_dual_leave_to_tcp(dual);
	mutex_unlock(&dual->lock);
	return state == SLUICE_DUAL_TRYING ? -EALREADY : 0;
}

static int sluice_dual_sendmsg(struct socket *sock, struct msghdr *msg, size_t len)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	enum sluice_dual_state state;
	int err;

	err = sluice_dual_await(dual, sock_sndtimeo(sock->sk, msg->msg_flags & MSG_DONTWAIT));
	if (!err && unlikely(msg->msg_flags & MSG_FASTOPEN))
		err = sluice_dual_prepare_fastopen(dual);
	if (err)
		return err;
	state = sluice_dual_state(dual);
	if (sluice_dual_is_sluice(state))
		return sluice_stream_sendmsg(dual->inner, msg, len);
	/* Another thread has only just let it use TCP. */
	if (unlikely(msg->msg_flags & MSG_FASTOPEN) && state < SLUICE_DUAL_LISTENING)
		return -EOPNOTSUPP;
	return dual->tcp_ops->sendmsg(sock, msg, len);
}

static int sluice_dual_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);
	bool at_once = flags & (MSG_DONTWAIT | MSG_ERRQUEUE);
	int err;

	err = sluice_dual_await(dual, sock_rcvtimeo(sock->sk, at_once));
	if (err)
		return err;
	if (sluice_dual_is_sluice(sluice_dual_state(dual)))
		return sluice_stream_recvmsg(dual->inner, msg, len, flags);
	return dual->tcp_ops->recvmsg(sock, msg, len, flags);
}

static void __maybe_unused sluice_dual_splice_eof(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock->sk);

	if (sluice_dual_is_sluice(sluice_dual_state(dual)))
		sluice_stream_splice_eof(dual->inner);
	else
		sluice_call_splice_eof(dual->tcp_ops, sock);
}

/* @tcp is locked. */
static int sluice_dual_set_rcvlowat(struct sock *tcp, int bytes)
{
	struct sluice_dual *dual = sluice_dual_of(tcp);
	int err;

	if (!sluice_dual_is_sluice(sluice_dual_state(dual)))
		return dual->tcp_ops->set_rcvlowat(tcp, bytes);
	lock_sock_nested(dual->own, SINGLE_DEPTH_NESTING);
	err = sluice_set_rcvlowat(dual->own, bytes);
	release_sock(dual->own);
	return err;
}

SLUICE_DEFINE_ACCEPT_OP(sluice_dual_accept)

#define SLUICE_DUAL_OPS					\
	.owner = THIS_MODULE,				\
	.release = sluice_dual_release,			\
	.bind = sluice_dual_bind,			\
	.connect = sluice_dual_connect,			\
	.socketpair = sock_no_socketpair,		\
	.accept = sluice_dual_accept_op,		\
	.getname = sluice_dual_getname,			\
	.poll = sluice_dual_poll,			\
	.ioctl = sluice_dual_ioctl,			\
	.gettstamp = sock_gettstamp,			\
	.listen = sluice_dual_listen,			\
	.shutdown = sluice_dual_shutdown,		\
	.setsockopt = sluice_dual_setsockopt,		\
	.getsockopt = sluice_dual_getsockopt,		\
	.sendmsg = sluice_dual_sendmsg,			\
	.recvmsg = sluice_dual_recvmsg,			\
	.mmap = sock_no_mmap,				\
	.set_rcvlowat = sluice_dual_set_rcvlowat,	\
	SLUICE_SPLICE_EOF_OP(sluice_dual_splice_eof)

const struct proto_ops sluice_dual_ops = { .family = PF_INET, SLUICE_DUAL_OPS };
const struct proto_ops sluice_dual_ops6 = { .family = PF_INET6, SLUICE_DUAL_OPS };
