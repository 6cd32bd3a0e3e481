// SPDX-License-Identifier: GPL-2.0-only
/* The socket operations that only pick a half, or both. */
#include <linux/module.h>
#include <net/inet_common.h>

#include "internal.h"

/* Whom to ask about the connection: while Sluice is being tried, TCP knows of none. */
static struct socket *sluice_dual_informant(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	return dual && dual->state == SLUICE_DUAL_TRYING ? dual->spare : sock;
}

/* The two protocols have the same one. accept() also calls this for its new socket. */
static int sluice_dual_getname(struct socket *sock, struct sockaddr *addr, int peer)
{
	bool locked = sluice_dual_lock(sock);
	int ret = sluice_stream_ops_of(sock->sk)->getname(sluice_dual_informant(sock), addr, peer);

	sluice_dual_unlock(sock, locked);
	return ret;
}

/* Sleeps only while the state is not final. */
__poll_t sluice_dual_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sluice_dual *dual;
	__poll_t mask = 0;
	bool locked;

	sock_poll_wait(file, sock, wait);
	locked = sluice_dual_lock(sock);
	dual = sluice_dual_of(sock);
	if (!dual || dual->state != SLUICE_DUAL_TRYING)
		mask = sluice_dual_front(sock)->poll(file, sock, NULL);
	if (sluice_dual_is_tcp(dual) && READ_ONCE(dual->own->sk_ack_backlog))
		mask |= EPOLLIN | EPOLLRDNORM;
	sluice_dual_unlock(sock, locked);
	return mask;
}

static int sluice_dual_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	bool locked = sluice_dual_lock(sock);
	int err = sluice_dual_front(sock)->ioctl(sock, cmd, arg);

	sluice_dual_unlock(sock, locked);
	return err;
}

static int sluice_dual_shutdown(struct socket *sock, int how)
{
	struct sluice_dual *dual = sluice_dual_lock_both(sock);
	int err;

	if (dual && (how == SHUT_RD || how == SHUT_RDWR ||
		     (how == SHUT_WR && dual->state == SLUICE_DUAL_TRYING)))
		sluice_dual_give_up(dual);
	err = sluice_dual_front(sock)->shutdown(sock, how);
	sluice_dual_unlock(sock, true);
	return err;
}

/* The first two would replace our operations, and the third puts a connect off until a send. */
static bool sluice_tcp_option_is_barred(int level, int name)
{
	if (level == SOL_IPV6)
		return name == IPV6_ADDRFORM;
	return level == SOL_TCP && (name == TCP_ULP || name == TCP_FASTOPEN_CONNECT);
}

/* TCP judges an option, and Sluice takes what it can. Those of IP are copied when needed. */
static void sluice_dual_share_option(struct sluice_dual *dual, int name, sockptr_t value,
				     unsigned int len)
{
	sluice_setsockopt(dual->spare, SOL_TCP, name, value, len);
	dual->signs |= sluice_tcp_option_signs(name);
	if (dual->signs && dual->state == SLUICE_DUAL_LISTENING)
		sluice_dual_leave_to_tcp(dual);
}

static int sluice_dual_setsockopt(struct socket *sock, int level, int name, sockptr_t value,
				  unsigned int len)
{
	struct sluice_dual *dual;
	int err = -ENOPROTOOPT;

	if (sluice_option_is_dual(level, name))
		return sluice_dual_configure(sock, name, value, len);

	dual = sluice_dual_lock_both(sock);
	if (!sluice_dual_is_tcp(sluice_dual_of(sock)) || !sluice_tcp_option_is_barred(level, name))
		err = sluice_dual_front(sock)->setsockopt(sock, level, name, value, len);
	if (dual && !err && level == SOL_TCP)
		sluice_dual_share_option(dual, name, value, len);
	sluice_dual_unlock(sock, true);
	return err;
}

static int sluice_dual_getsockopt(struct socket *sock, int level, int name, char __user *value,
				  int __user *len)
{
	bool locked = sluice_dual_lock(sock);
	struct socket *informant = sluice_dual_informant(sock);
	int err;

	if (informant != sock && level == SOL_TCP && name == TCP_INFO)
		err = sluice_getsockopt(informant, level, name, value, len);
	else
		err = sluice_dual_front(sock)->getsockopt(sock, level, name, value, len);
	sluice_dual_unlock(sock, locked);
	return err;
}

/* Under the lock, the half in front is not connected, and so neither of these two waits. */
static int sluice_dual_sendmsg(struct socket *sock, struct msghdr *msg, size_t len)
{
	struct sluice_dual *dual;
	bool locked;
	int ret = 0;

	if (!sluice_dual_is_final(sock))
		ret = sluice_dual_await(sock, sock_sndtimeo(READ_ONCE(sock->sk),
							    msg->msg_flags & MSG_DONTWAIT));
	if (ret)
		return ret;

	locked = sluice_dual_lock(sock);
	dual = sluice_dual_of(sock);
	if (locked && sluice_dual_is_tcp(dual) && (msg->msg_flags & MSG_FASTOPEN)) {
		ret = dual->state == SLUICE_DUAL_FRESH ? 0 : -EALREADY;
		if (!ret)
			sluice_dual_leave_to_tcp(dual);
		sluice_dual_unlock(sock, true);
		locked = false;
	}
	ret = ret ?: sluice_dual_front(sock)->sendmsg(sock, msg, len);
	sluice_dual_unlock(sock, locked);
	return ret;
}

static int sluice_dual_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	bool locked;
	int ret = 0;

	if (!sluice_dual_is_final(sock))
		ret = sluice_dual_await(sock, sock_rcvtimeo(READ_ONCE(sock->sk),
							    flags & (MSG_DONTWAIT | MSG_ERRQUEUE)));
	if (ret)
		return ret;

	locked = sluice_dual_lock(sock);
	ret = sluice_dual_front(sock)->recvmsg(sock, msg, len, flags);
	sluice_dual_unlock(sock, locked);
	return ret;
}

static void __maybe_unused sluice_dual_splice_eof(struct socket *sock)
{
	if (sluice_dual_is_final(sock))
		sluice_call_splice_eof(sluice_dual_front(sock), sock);
}

/* @sk is locked, and may be either half. */
static int sluice_dual_set_rcvlowat(struct sock *sk, int bytes)
{
	return sk->sk_protocol == IPPROTO_TCP ? inet_stream_ops.set_rcvlowat(sk, bytes) :
						sluice_set_rcvlowat(sk, bytes);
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
