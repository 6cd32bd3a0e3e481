// SPDX-License-Identifier: GPL-2.0-only
/* Receiving on a message socket. */
#include "internal.h"

static int sluice_message_put_sender(struct sock *sk, struct msghdr *msg,
				     const struct sluice_msg_chan *mchan, u64 tag)
{
	int err;

	if (msg->msg_name) {
		sluice_sock_name(sk, &mchan->ch->ends, msg->msg_name);
		msg->msg_namelen = sluice_sock_name_size(sk);
	}
	/* A caller with no control buffer wants no tag, and must not see MSG_CTRUNC. */
	if (!msg->msg_controllen)
		return 0;
	err = put_cmsg(msg, SOL_SLUICE, SLUICE_CMSG_TAG, sizeof(tag), &tag);
	if (!err && mchan->mpeer && sluice_sk_option(sk, SLUICE_OPT_RECV_PEER))
		err = put_cmsg(msg, SOL_SLUICE, SLUICE_CMSG_PEER, sizeof(u64), &mchan->mpeer->id);
	return err;
}

static int sluice_message_fetch(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				const struct sluice_message *message, struct iov_iter *to, u32 len,
				int flags)
{
	int err = sluice_stage_copy(msk, mchan, to, len);

	if (err != -ENODATA)
		return err;
	if (flags & MSG_DONTWAIT)
		return sluice_stage_start(msk, mchan, message, len);
	return sluice_fetch_copy(msk->sk, mchan, message, to, len);
}

/* Returns -EAGAIN if a rendezvous was lost, and -EINPROGRESS if one is being staged. */
static int sluice_message_deliver(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  struct msghdr *msg, u32 len, int flags)
{
	struct sluice_message message;
	int err;

	err = sluice_channel_peek_message(mchan->ch, &message, &msg->msg_iter, len);
	if (message.rendezvous && len)
		err = sluice_message_fetch(msk, mchan, &message, &msg->msg_iter,
					   min_t(u64, len, message.len), flags);
	err = err ?: sluice_message_put_sender(msk->sk, msg, mchan, message.tag);
	if (err)
		return err;
	msg->msg_flags |= MSG_EOR | (message.len > len ? MSG_TRUNC : 0);

	if (!(flags & MSG_PEEK)) {
		sluice_count(sluice_sk_net(msk->sk), SLUICE_COUNT_RENDEZVOUS,
			     message.rendezvous && len);
		sluice_msg_chan_take(msk, mchan, &message);
		sluice_sk_alert(msk->sk);
		sluice_msg_sock_review(msk);
	}
	return min_t(u64, message.len, flags & MSG_TRUNC ? INT_MAX : len);
}

/* Whether nothing will come beyond the messages that are readable now. */
static bool sluice_message_has_ended(struct sock *sk)
{
	return (sluice_sk_shutdown(sk) & RCV_SHUTDOWN) && !sluice_msg_sock(sk)->fetches;
}

static bool sluice_message_has_come(struct sock *sk, u32 unused)
{
	return !sluice_msg_sock_is_empty(sluice_msg_sock(sk)) || sluice_message_has_ended(sk) ||
	       (sluice_msg_sock(sk)->open && READ_ONCE(sk->sk_err));
}

/* Returns zero if the socket can receive, as a connection or as an endpoint. */
static int sluice_message_may_receive(struct sock *sk)
{
	int err;

	if (sluice_msg_sock(sk)->mchan)
		return 0;
	err = sock_error(sk);
	if (err)
		return err;
	return sk->sk_state == TCP_LISTEN || !sk->sk_num ? -ENOTCONN : sluice_endpoint_start(sk);
}

static int sluice_message_receive(struct sock *sk, struct msghdr *msg, u32 len, int flags)
{
	long timeout = sock_rcvtimeo(sk, flags & MSG_DONTWAIT);
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_chan *mchan;
	bool ended;
	int err;

	for (;;) {
		err = sluice_message_may_receive(sk);
		if (err)
			return err;
		/* Sampled first: if the connection had ended, all its messages are queued. */
		ended = sluice_message_has_ended(sk);
		mchan = sluice_msg_sock_next(msk, true);
		if (mchan) {
			err = sluice_message_deliver(msk, mchan, msg, len, flags);
			/* Try no other sender: the buffer may be sized for the staged message. */
			if (err == -EINPROGRESS)
				return -EAGAIN;
			if (err != -EAGAIN)
				return err;
			continue;
		}
		if (ended)
			return msk->mchan && READ_ONCE(msk->mchan->ch->eof) ? 0 : sock_error(sk);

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
	sluice_sock_lock(sk);
	sluice_msg_sock_review(sluice_msg_sock(sk));
	if (flags & MSG_ERRQUEUE)
		ret = sluice_events_receive(sluice_msg_sock(sk), msg, len, flags);
	else
		ret = sluice_message_receive(sk, msg, min_t(size_t, len, INT_MAX), flags);
	if (flags & MSG_ERRQUEUE)
		WRITE_ONCE(sluice_msg_sock(sk)->errors_ignored, -1);
	else if (ret == -EAGAIN)
		sluice_endpoint_note_again(sluice_msg_sock(sk));
	release_sock(sk);
	return ret;
}

/* The size of the message that a receive would get now, or zero. */
int sluice_msg_sock_next_size(struct sluice_msg_sock *msk)
{
	struct sluice_msg_chan *mchan = sluice_msg_sock_next(msk, true);
	struct sluice_message message = {};

	if (mchan)
		sluice_channel_peek_message(mchan->ch, &message, NULL, 0);
	return min_t(u64, message.len, INT_MAX);
}
