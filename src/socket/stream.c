// SPDX-License-Identifier: GPL-2.0-only
/* Sending, receiving and polling on a stream, in the order of checks that TCP has. */
#include <asm/ioctls.h>
#include <linux/sched/signal.h>
#include <net/inet_common.h>

#include "socket.h"

/* The largest write that is copied through the stack to avoid the socket lock. */
#define SLUICE_SMALL_WRITE	256

/* Also true if the peer has filled our window, which must grow or two blocked writers deadlock. */
static bool sluice_stream_can_send(struct sock *sk, u32 unused)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	return (sluice_sk_shutdown(sk) & SEND_SHUTDOWN) || READ_ONCE(ch->starved) ||
	       sluice_send_is_ready(sk, ch);
}

static bool sluice_stream_is_corked(const struct sock *sk, const struct msghdr *msg)
{
	return (msg->msg_flags & MSG_MORE) || sluice_sk_option(sk, SLUICE_OPT_CORK);
}

/*
 * Queues all of @msg. Returns zero, or the errno that stopped that. If @lent is given, large pieces
 * go by reference, and *@lent is set if there is one.
 */
static int sluice_stream_queue(struct sock *sk, struct msghdr *msg, long timeout, bool *lent)
{
	enum sluice_hold hold = sluice_stream_is_corked(sk, msg) ? SLUICE_HOLD_CORK :
								   SLUICE_HOLD_NONE;
	struct iov_iter *from = &msg->msg_iter;
	struct sluice_channel *ch = sluice_sk_channel(sk);
	int ret;
	u32 room;

	for (;;) {
		if (!ch || (sluice_sk_shutdown(sk) & SEND_SHUTDOWN))
			return -EPIPE;
		if (!msg_data_left(msg))
			return 0;

		room = min_t(size_t, sluice_send_room(sk, ch), msg_data_left(msg));
		if (room) {
			if (lent)
				*lent |= sluice_channel_may_lend(from);
			ret = lent ? sluice_channel_lend(ch, from, room, hold, sk->sk_allocation) :
				     sluice_channel_write(ch, from, room, hold, sk->sk_allocation);
			if (!msg_data_left(msg))
				return 0;
			if (ret > 0)
				continue;
			sluice_channel_flush(ch);
			return ret;
		}

		sk_set_bit(SOCKWQ_ASYNC_NOSPACE, sk);
		sluice_channel_flush(ch);
		sluice_window_grow_if_exhausted(sk, ch);
		/* The test also arms the wake-up that edge-triggered polls need after EAGAIN. */
		if (sluice_send_is_ready(sk, ch))
			continue;
		ret = sluice_sock_wait(sk, &timeout, sluice_stream_can_send, 0);
		if (ret)
			return ret;
	}
}

/* Ends @zerocopy, unless that is NULL. */
static int sluice_stream_send(struct sock *sk, struct msghdr *msg, struct sluice_zerocopy *zerocopy)
{
	long timeout = sock_sndtimeo(sluice_sk_front(sk), msg->msg_flags & MSG_DONTWAIT);
	bool splice = (msg->msg_flags & MSG_SPLICE_PAGES) && iov_iter_is_bvec(&msg->msg_iter);
	int err = sluice_sock_await_connect(sk, &timeout);
	struct sluice_channel *ch = sluice_sk_channel(sk);
	size_t total = msg_data_left(msg);
	bool lent = false;

	if (!zerocopy)
		return err ?: sluice_stream_queue(sk, msg, timeout, splice ? &lent : NULL);

	/* Another thread may disconnect the socket while this one waits. */
	if (ch)
		sluice_channel_get(ch);
	err = err ?: sluice_stream_queue(sk, msg, timeout, &lent);
	sluice_zerocopy_end(zerocopy, msg_data_left(msg) < total ? ch : NULL, lent);
	if (ch)
		sluice_channel_put(ch);
	return err;
}

/*
 * Appends a small write to the unsent bytes without the socket lock. The shortcut saves 25% of the
 * instructions of a 64-byte write on localhost. Returns whether all of @msg was queued; if not,
 * nothing has changed.
 */
static noinline_for_stack bool sluice_stream_append(struct sock *sk, struct msghdr *msg, u32 len)
{
	u8 data[SLUICE_SMALL_WRITE] __uninitialized;
	u32 copied = copy_from_iter(data, len, &msg->msg_iter);
	struct sluice_channel *ch;
	bool done;

	rcu_read_lock();
	ch = rcu_dereference(sluice_sk(sk)->channel);
	done = ch && copied == len &&
	       sluice_channel_append(ch, 0, data, len, sluice_append_limit(sk));
	rcu_read_unlock();
	if (!done)
		iov_iter_revert(&msg->msg_iter, copied);
	return done;
}

int sluice_stream_sendmsg(struct socket *sock, struct msghdr *msg, size_t len)
{
	struct sluice_zerocopy *zerocopy = NULL;
	size_t total = msg_data_left(msg);
	struct sock *sk = sock->sk;
	struct sluice_channel *ch;
	int ret;

	if (msg->msg_flags & (MSG_OOB | MSG_FASTOPEN))
		return -EOPNOTSUPP;
	if (READ_ONCE(sluice_sk(sk)->backed_up) && total && total <= SLUICE_SMALL_WRITE &&
	    !(msg->msg_flags & MSG_ZEROCOPY) && !sluice_stream_is_corked(sk, msg) &&
	    sluice_stream_append(sk, msg, total))
		return total;

	if (msg->msg_flags & MSG_ZEROCOPY)
		zerocopy = sluice_zerocopy_begin(sk, msg);
	if (IS_ERR(zerocopy))
		return PTR_ERR(zerocopy);

	sluice_sock_lock(sk);
	sk_clear_bit(SOCKWQ_ASYNC_NOSPACE, sk);
	ret = sluice_stream_send(sk, msg, zerocopy);
	if (msg_data_left(msg) < total)
		ret = total - msg_data_left(msg);
	else if (ret)
		ret = sk_stream_error(sluice_sk_front(sk), msg->msg_flags, ret);
	else if (!sluice_stream_is_corked(sk, msg))
		sluice_channel_flush(sluice_sk_channel(sk));
	ch = sluice_sk_channel(sk);
	WRITE_ONCE(sluice_sk(sk)->backed_up, ch && sluice_channel_unsent(ch));
	release_sock(sk);
	return ret;
}

/* sendfile() and splice() have said MSG_MORE, and then found that there is no more. */
void sluice_stream_splice_eof(struct socket *sock)
{
	struct sock *sk = sock->sk;

	sluice_sock_lock(sk);
	if (sluice_sk_channel(sk) && !sluice_sk_option(sk, SLUICE_OPT_CORK))
		sluice_channel_flush(sluice_sk_channel(sk));
	release_sock(sk);
}

static bool sluice_stream_has_more(struct sock *sk, u32 seen)
{
	return (sluice_sk_shutdown(sk) & RCV_SHUTDOWN) ||
	       sluice_channel_unread(sluice_sk_channel(sk)) > seen;
}

/* Receives from a socket that has a channel. */
static int sluice_stream_receive(struct sock *sk, struct msghdr *msg, u32 len, int flags)
{
	struct iov_iter *to = flags & MSG_TRUNC ? NULL : &msg->msg_iter;
	struct sock *front = sluice_sk_front(sk);
	u32 target = sock_rcvlowat(front, flags & MSG_WAITALL, len), done = 0;
	long timeout = sock_rcvtimeo(front, flags & MSG_DONTWAIT);
	struct sluice_channel *ch = sluice_sk_channel(sk);
	u32 skip = max(sk_peek_offset(front, flags), 0);
	bool peek = flags & MSG_PEEK, ended;
	int ret;

	if (peek)
		sluice_window_fit(sk, max_t(u32, skip + target, READ_ONCE(front->sk_rcvlowat)));

	for (;;) {
		/* Sampled first: if the stream had ended, the read below finds all its data. */
		ended = sluice_sk_shutdown(sk) & RCV_SHUTDOWN;
		if (!len && sluice_channel_unread(ch))
			return 0;
		ret = sluice_channel_unread(ch) > skip ?
		      sluice_channel_read(ch, to, len - done, skip, !peek) : 0;
		if (ret < 0)
			break;
		done += ret;
		if (peek)
			skip += ret;
		else
			sluice_window_tune(sk, ch, ret);
		if (done >= target)
			break;
		if (ended) {
			ret = done || READ_ONCE(ch->eof) ? 0 : sock_error(front);
			break;
		}

		ret = sluice_sock_wait_data(sk, &timeout, sluice_stream_has_more, skip);
		if (ret)
			break;
	}
	if (peek)
		sluice_window_fit(sk, READ_ONCE(front->sk_rcvlowat));
	sk_peek_offset_bwd(front, peek ? -done : done);
	return done ?: ret;
}

/* SO_PEEK_OFF works on the kernels on which it works for TCP. */
int sluice_stream_set_peek_off(struct sock *front, int offset)
{
	return inet_stream_ops.set_peek_off ? sk_set_peek_off(front, offset) : -EOPNOTSUPP;
}

/* For TCP_INQ and io_uring. As in TCP, the end of the stream counts as one byte. */
static void sluice_stream_report_unread(struct sock *sk, struct msghdr *msg)
{
	bool wants_cmsg = sluice_sk_option(sk, SLUICE_OPT_INQ);
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (!ch || (!wants_cmsg && !msg->msg_get_inq))
		return;
	msg->msg_inq = sluice_channel_unread(ch) ?: READ_ONCE(ch->eof);
	if (wants_cmsg)
		put_cmsg(msg, SOL_TCP, TCP_CM_INQ, sizeof(msg->msg_inq), &msg->msg_inq);
}

int sluice_stream_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	struct sock *sk = sock->sk;
	int ret;

	if (flags & MSG_ERRQUEUE)
		return sluice_zerocopy_recv_error(sk, msg, len);

	sluice_sock_lock(sk);
	if (sk->sk_state == TCP_LISTEN)
		ret = -ENOTCONN;
	else if (flags & MSG_OOB)
		ret = -EINVAL;
	else if (sluice_sk_channel(sk))
		ret = sluice_stream_receive(sk, msg, min_t(size_t, len, INT_MAX), flags);
	else
		ret = sock_error(sluice_sk_front(sk)) ?:
		      (sk->sk_shutdown & RCV_SHUTDOWN ? 0 : -ENOTCONN);
	if (ret > 0 && sock_flag(sluice_sk_front(sk), SOCK_RCVTSTAMP) && sluice_sk_channel(sk))
		sluice_timestamp_put(sluice_sk_front(sk), sluice_sk_channel(sk), msg);
	if (ret >= 0)
		sluice_stream_report_unread(sk, msg);
	release_sock(sk);
	msg->msg_namelen = 0;
	return ret;
}

static bool sluice_stream_is_readable(struct sock *sk, struct sluice_channel *ch)
{
	/* The window may be too small for the low-water mark; half a window is then enough. */
	u32 target = min_t(u32, READ_ONCE(sluice_sk_front(sk)->sk_rcvlowat),
			   READ_ONCE(ch->window.size) / 2);

	return sluice_channel_unread(ch) >= target;
}

__poll_t sluice_stream_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	__poll_t mask = sluice_sock_poll(file, sock, wait);
	struct sluice_channel *ch;

	rcu_read_lock();
	ch = rcu_dereference(sluice_sk(sock->sk)->channel);
	if (ch)
		sluice_sock_mark_napi(sock->sk, ch);
	if (ch && sluice_stream_is_readable(sock->sk, ch))
		mask |= EPOLLIN | EPOLLRDNORM;
	rcu_read_unlock();
	if (!skb_queue_empty_lockless(&sluice_sk_front(sock->sk)->sk_error_queue))
		mask |= EPOLLERR;
	return mask;
}

int sluice_stream_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	struct sock *sk = sock->sk;
	struct sluice_channel *ch;
	int value = 0;

	if (cmd != SIOCINQ && cmd != SIOCOUTQ && cmd != SIOCOUTQNSD && cmd != SIOCATMARK)
		return sluice_sock_ioctl(sock, cmd, arg);
	if (cmd != SIOCATMARK && sluice_sk_state(sk) == TCP_LISTEN)
		return -EINVAL;

	sluice_sock_lock(sk);
	ch = sluice_sk_channel(sk);
	if (ch && cmd == SIOCINQ) {
		value = sluice_channel_unread(ch);
		if (sluice_sk_front(sk)->sk_userlocks & SOCK_RCVBUF_LOCK)
			sluice_window_grow_if_exhausted(sk, ch);
	} else if (ch && cmd == SIOCOUTQ) {
		value = sluice_channel_undelivered(ch);
	} else if (ch && cmd == SIOCOUTQNSD) {
		value = sluice_channel_unsent(ch);
	}
	release_sock(sk);
	return put_user(value, (int __user *)arg);
}
