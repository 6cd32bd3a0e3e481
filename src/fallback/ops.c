// SPDX-License-Identifier: GPL-2.0-only
/* The operations of a fallback socket that only pass a call to one half, or to both. */
#include <linux/module.h>
#include <net/inet_common.h>

#include "internal.h"

static int sluice_fallback_getname(struct socket *sock, struct sockaddr *addr, int peer)
{
	struct sluice_fallback *fb;
	struct socket *tcp;

	/* accept() calls the listener's getname on the new socket, which is no fallback socket. */
	if (sock->ops->getname != sluice_fallback_getname)
		return sock->ops->getname(sock, addr, peer);
	fb = sluice_fallback_of(sock);
	if (sluice_fallback_has_connection(fb))
		return fb->inner->ops->getname(fb->inner, addr, peer);
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->getname(tcp, addr, peer);
}

__poll_t sluice_fallback_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state;
	struct socket *tcp;

	sock_poll_wait(file, sock, wait);
	state = sluice_fallback_get_state(fb);
	if (sluice_fallback_is_sluice(state))
		return sluice_stream_poll(file, fb->inner, NULL);
	if (state == SLUICE_FALLBACK_TRYING)
		return 0;
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->poll(file, tcp, NULL) |
	       (READ_ONCE(fb->own->sk_ack_backlog) ? EPOLLIN | EPOLLRDNORM : 0);
}

static int sluice_fallback_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	struct socket *tcp;

	if (sluice_fallback_is_sluice(sluice_fallback_get_state(fb)))
		return sluice_stream_ioctl(fb->inner, cmd, arg);
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->ioctl(tcp, cmd, arg);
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
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	enum sluice_fallback_state state;
	struct socket *tcp;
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
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->sendmsg(tcp, msg, len);
}

static int sluice_fallback_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	bool at_once = flags & (MSG_DONTWAIT | MSG_ERRQUEUE);
	struct socket *tcp;
	int err;

	err = sluice_fallback_await(fb, sock_rcvtimeo(sock->sk, at_once));
	if (err)
		return err;
	if (sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		return sluice_stream_recvmsg(fb->inner, msg, len, flags);
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->recvmsg(tcp, msg, len, flags);
}

static void __maybe_unused sluice_fallback_splice_eof(struct socket *sock)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	struct socket *tcp = sluice_tcp_socket(fb);

	if (sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		sluice_stream_splice_eof(fb->inner);
	else
		sluice_call_splice_eof(sluice_tcp_ops(fb, tcp), tcp);
}

static ssize_t sluice_fallback_splice_read(struct socket *sock, loff_t *offset,
					   struct pipe_inode_info *pipe, size_t len,
					   unsigned int flags)
{
	struct socket *tcp = sluice_tcp_socket(sluice_fallback_of(sock));

	if (tcp == sock)
		return copy_splice_read(sock->file, offset, pipe, len, flags);
	return READ_ONCE(tcp->ops)->splice_read(tcp, offset, pipe, len, flags);
}

static int sluice_fallback_mmap(struct file *file, struct socket *sock, struct vm_area_struct *vma)
{
	struct socket *tcp = sluice_tcp_socket(sluice_fallback_of(sock));

	return tcp == sock ? -ENODEV : READ_ONCE(tcp->ops)->mmap(file, tcp, vma);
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
	.splice_read = sluice_fallback_splice_read,	\
	.mmap = sluice_fallback_mmap,			\
	.show_fdinfo = sluice_sock_show_fdinfo,		\
	.set_peek_off = sluice_stream_set_peek_off,	\
	.set_rcvlowat = sluice_fallback_set_rcvlowat,	\
	SLUICE_SENDPAGE_OP				\
	SLUICE_SPLICE_EOF_OP(sluice_fallback_splice_eof)

const struct proto_ops sluice_fallback_ops = { .family = PF_INET, SLUICE_FALLBACK_OPS };
const struct proto_ops sluice_fallback_ops6 = { .family = PF_INET6, SLUICE_FALLBACK_OPS };
