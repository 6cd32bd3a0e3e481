// SPDX-License-Identifier: GPL-2.0-only
/* Receiving and polling on a message socket. */
#include "internal.h"

static int sluice_message_put_source(struct sock *sk, struct msghdr *msg,
				     const struct sluice_line *line, u64 tag)
{
	int err;

	if (msg->msg_name) {
		sluice_sock_name(sk, &line->ch->ends, msg->msg_name);
		msg->msg_namelen = sluice_sock_name_size(sk);
	}
	/* A caller with no control buffer wants no tag, and has had nothing cut. */
	if (!msg->msg_controllen)
		return 0;
	err = put_cmsg(msg, SOL_SLUICE, SLUICE_CMSG_TAG, sizeof(tag), &tag);
	if (!err && line->contact && sluice_sk_option(sk, SLUICE_OPT_RECV_PEER))
		err = put_cmsg(msg, SOL_SLUICE, SLUICE_CMSG_PEER, sizeof(u64), &line->contact->id);
	return err;
}

static int sluice_message_fetch(struct sluice_mailbox *box, struct sluice_line *line,
				const struct sluice_message *message, struct iov_iter *to, u32 len,
				int flags)
{
	int err = sluice_stage_copy(box, line, to, len);

	if (err != -ENODATA)
		return err;
	if (flags & MSG_DONTWAIT)
		return sluice_stage_start(box, line, message, len);
	return sluice_fetch_copy(box->sk, line, message, to, len);
}

/* Returns -EAGAIN if the message has been lost on its way, and -EINPROGRESS if it is to come. */
static int sluice_message_deliver(struct sluice_mailbox *box, struct sluice_line *line,
				  struct msghdr *msg, u32 len, int flags)
{
	struct sluice_message message;
	int err;

	err = sluice_channel_look(line->ch, &message, &msg->msg_iter, len);
	if (message.remote && len)
		err = sluice_message_fetch(box, line, &message, &msg->msg_iter,
					   min_t(u64, len, message.len), flags);
	err = err ?: sluice_message_put_source(box->sk, msg, line, message.tag);
	if (err)
		return err;
	msg->msg_flags |= MSG_EOR | (message.len > len ? MSG_TRUNC : 0);

	if (!(flags & MSG_PEEK)) {
		sluice_count(sluice_sk_net(box->sk), SLUICE_COUNT_RENDEZVOUS,
			     message.remote && len);
		sluice_line_take(box, line, &message);
		sluice_sk_alert(box->sk);
		sluice_mailbox_settle(box);
	}
	return min_t(u64, message.len, flags & MSG_TRUNC ? INT_MAX : len);
}

/* Nothing will come but what is readable now. */
static bool sluice_message_has_ended(struct sock *sk)
{
	return (sluice_sk_shutdown(sk) & RCV_SHUTDOWN) && !sluice_mailbox(sk)->fetches;
}

static bool sluice_message_has_come(struct sock *sk, u32 unused)
{
	return !sluice_mailbox_is_empty(sluice_mailbox(sk)) || sluice_message_has_ended(sk) ||
	       (sluice_mailbox(sk)->open && READ_ONCE(sk->sk_err));
}

/* Returns zero if the socket can receive, as a connection or as an endpoint. */
static int sluice_message_may_receive(struct sock *sk)
{
	int err;

	if (sluice_mailbox(sk)->line)
		return 0;
	err = sock_error(sk);
	if (err)
		return err;
	return sk->sk_state == TCP_LISTEN || !sk->sk_num ? -ENOTCONN : sluice_endpoint_start(sk);
}

static int sluice_message_receive(struct sock *sk, struct msghdr *msg, u32 len, int flags)
{
	long timeout = sock_rcvtimeo(sk, flags & MSG_DONTWAIT);
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_line *line;
	bool ended;
	int err;

	for (;;) {
		err = sluice_message_may_receive(sk);
		if (err)
			return err;
		/* Looked at first: if the connection had ended, all its messages are there. */
		ended = sluice_message_has_ended(sk);
		line = sluice_mailbox_next(box, true);
		if (line) {
			err = sluice_message_deliver(box, line, msg, len, flags);
			/* Not another sender's: the buffer may have been sized for this one. */
			if (err == -EINPROGRESS)
				return -EAGAIN;
			if (err != -EAGAIN)
				return err;
			continue;
		}
		if (ended)
			return box->line && READ_ONCE(box->line->ch->eof) ? 0 : sock_error(sk);

		err = sluice_sock_wait_data(sk, &timeout, sluice_message_has_come, 0);
		if (err)
			return err;
	}
}

int sluice_message_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags)
{
	struct sock *sk = sock->sk;
	int ret;

	if (flags & MSG_OOB)
		return -EOPNOTSUPP;

	msg->msg_namelen = 0;
	lock_sock(sk);
	sluice_mailbox_settle(sluice_mailbox(sk));
	if (flags & MSG_ERRQUEUE)
		ret = sluice_events_receive(sluice_mailbox(sk), msg, len, flags);
	else
		ret = sluice_message_receive(sk, msg, min_t(size_t, len, INT_MAX), flags);
	release_sock(sk);
	return ret;
}

/* Of the message that a receive would get now, or zero. */
int sluice_mailbox_next_size(struct sluice_mailbox *box)
{
	struct sluice_line *line = sluice_mailbox_next(box, true);
	struct sluice_message message = {};

	if (line)
		sluice_channel_look(line->ch, &message, NULL, 0);
	return min_t(u64, message.len, INT_MAX);
}

__poll_t sluice_message_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sock *sk = sock->sk;
	struct sluice_mailbox *box = sluice_mailbox(sk);
	__poll_t mask = sluice_sock_poll(file, sock, wait);

	/* An endpoint is in TCP_CLOSE, and has not hung up. */
	if (!rcu_access_pointer(sluice_sk(sk)->channel) && sluice_sk_shutdown(sk) != SHUTDOWN_MASK)
		mask &= ~EPOLLHUP;
	/* Its error is for a receive to take, and nothing else would end POLLERR. */
	if ((mask & EPOLLERR) && READ_ONCE(box->open))
		mask = (mask & ~EPOLLERR) | EPOLLIN | EPOLLRDNORM;
	if (sluice_mailbox_is_readable(box))
		mask |= EPOLLIN | EPOLLRDNORM;
	if (sluice_events_are_readable(box))
		mask |= EPOLLERR;
	return mask;
}
