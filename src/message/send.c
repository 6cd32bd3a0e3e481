// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sending on a message socket. A sender waits for room before it copies anything,
 * and then queues its whole message under the socket lock.
 */
#include "internal.h"

/* Polled, since nothing signals that another socket of the user has freed memory. */
#define SLUICE_MEMORY_TICK	(HZ / 20)
#define SLUICE_CORK_BYTES	(SLUICE_BUFFER_SIZE / 4 * 3)

static_assert(SLUICE_MAX_MESSAGE == SLUICE_WIRE_MAX_MESSAGE);
static_assert(sizeof(struct sluice_message_header) == SLUICE_MESSAGE_COST);

/* A sendmsg() in progress. */
struct sluice_msg_send {
	struct msghdr *msg;
	struct sluice_send_desc desc;
	u64 peer;
	bool has_peer;
	long timeout;
};

static int sluice_msg_send_parse(struct sluice_msg_send *send)
{
	struct msghdr *msg = send->msg;
	struct cmsghdr *cmsg;

	for_each_cmsghdr(cmsg, msg) {
		if (!CMSG_OK(msg, cmsg))
			return -EINVAL;
		if (cmsg->cmsg_level != SOL_SLUICE)
			continue;
		if (cmsg->cmsg_len != CMSG_LEN(sizeof(u64)))
			return -EINVAL;
		if (cmsg->cmsg_type == SLUICE_CMSG_TAG) {
			memcpy(&send->desc.tag, CMSG_DATA(cmsg), sizeof(u64));
		} else if (cmsg->cmsg_type == SLUICE_CMSG_PEER) {
			memcpy(&send->peer, CMSG_DATA(cmsg), sizeof(u64));
			send->has_peer = true;
		} else {
			return -EINVAL;
		}
	}
	return send->has_peer && msg->msg_namelen ? -EINVAL : 0;
}

static bool sluice_msg_send_has_memory(struct sock *sk, const struct sluice_msg_send *send)
{
	return send->desc.len <= SLUICE_SEND_FLOOR ||
	       sluice_account_may_hold(&sluice_sk(sk)->account, send->desc.len);
}

static int sluice_msg_send_await_memory(struct sluice_msg_sock *msk, struct sluice_msg_send *send)
{
	long nap = min_t(long, send->timeout, SLUICE_MEMORY_TICK), left = nap;
	int err;

	if (!nap)
		return -ENOBUFS;
	err = sluice_msg_sock_wait(msk, sluice_msg_sock_wake_seq(msk), &left);
	if (send->timeout == MAX_SCHEDULE_TIMEOUT)
		return err == -EINTR ? -ERESTARTSYS : err;
	send->timeout -= nap - left;
	return err;
}

static void sluice_msg_chan_count_sent(struct sluice_msg_chan *mchan)
{
	mchan->used_at = jiffies;
	if (!mchan->mpeer)
		return;
	mchan->mpeer->sent++;
	sluice_event_withdraw(mchan->mpeer, SLUICE_EVENT_NOTICE);
}

static int sluice_msg_chan_send(struct sock *sk, struct sluice_msg_chan *mchan,
				struct sluice_send_desc *desc, bool more)
{
	u32 hold = sluice_sk_option(sk, SLUICE_OPT_BATCH_BYTES);
	int err;

	if (more || sluice_sk_option(sk, SLUICE_OPT_CORK))
		hold = max_t(u32, hold, SLUICE_CORK_BYTES);
	if (hold) {
		/* Hold no more than the writable level, or a blocked sender waits for the timer. */
		desc->hold_bytes = min(hold, sluice_send_level(sk));
		desc->hold_time = usecs_to_jiffies(sluice_sk_option(sk, SLUICE_OPT_BATCH_USECS));
	}
	err = sluice_channel_send(mchan->ch, desc, sk->sk_allocation);
	if (!err)
		sluice_msg_chan_count_sent(mchan);
	return err;
}

/* Returns 1 when the message is queued, or an errno. */
static int sluice_msg_send_post(struct sock *sk, struct sluice_msg_chan *mchan,
				struct sluice_msg_send *send)
{
	return sluice_msg_chan_send(sk, mchan, &send->desc, send->msg->msg_flags & MSG_MORE) ?: 1;
}

/* Sleeps once, if @ch is still full. On an endpoint, returns why @ch takes no more, if so. */
static int sluice_msg_send_await_room(struct sluice_msg_sock *msk, struct sluice_channel *ch,
				      struct sluice_msg_send *send)
{
	u32 wake_seq = sluice_msg_sock_wake_seq(msk);
	struct sluice_msg_status status;
	int err;

	sk_set_bit(SOCKWQ_ASYNC_NOSPACE, msk->sk);
	sluice_channel_flush(ch);
	/* The test also arms the wake-up that edge-triggered polls need after EAGAIN. */
	if (sluice_send_is_ready(msk->sk, ch))
		return 0;

	sluice_channel_get(ch);
	err = sluice_msg_sock_wait(msk, wake_seq, &send->timeout);
	sluice_channel_status(ch, &status);
	sluice_channel_put(ch);
	/* A connection reports its error once, through the socket. */
	if (err || !status.refusal || msk->mchan)
		return err;
	sluice_msg_sock_review(msk);
	return status.refusal;
}

static int sluice_connection_send(struct sluice_msg_sock *msk, struct sluice_msg_send *send)
{
	struct sock *sk = msk->sk;
	struct sluice_channel *ch;
	struct sluice_msg_status status;
	int err;

	if (send->has_peer || send->msg->msg_namelen)
		return -EISCONN;
	err = sluice_sock_await_connect(sk, &send->timeout);
	while (!err) {
		ch = msk->mchan->ch;
		if (sluice_sk_shutdown(sk) & SEND_SHUTDOWN)
			err = -EPIPE;
		else if (!sluice_send_room(sk, ch))
			err = sluice_msg_send_await_room(msk, ch, send);
		else if (!sluice_msg_send_has_memory(sk, send))
			err = sluice_msg_send_await_memory(msk, send);
		else
			err = sluice_msg_send_post(sk, msk->mchan, send);
	}
	if (err != -EPIPE || !msk->mchan)
		return sk_stream_error(sk, send->msg->msg_flags, min(err, 0));

	/* sk_err is not set until the last message has been read, so ask the channel. */
	sluice_channel_status(msk->mchan->ch, &status);
	if (status.readable && status.error)
		err = status.error;
	return sk_stream_error(sk, send->msg->msg_flags, err);
}

/* Gives a looked-up peer an outbound channel. @mpeer and the result may each be an ERR_PTR(). */
static struct sluice_msg_peer *sluice_endpoint_ready(struct sluice_msg_sock *msk,
						     struct sluice_msg_peer *mpeer)
{
	int err;

	if (IS_ERR(mpeer))
		return mpeer;
	err = sluice_msg_peer_loss(mpeer) ?: sluice_peer_reach(msk, mpeer);
	msk->used |= !err;
	return err ? ERR_PTR(err) : mpeer;
}

static struct sluice_msg_peer *sluice_msg_send_address(struct sluice_msg_sock *msk,
						       struct sluice_msg_send *send)
{
	struct msghdr *msg = send->msg;

	if (sluice_sk_shutdown(msk->sk) & SEND_SHUTDOWN)
		return ERR_PTR(-EPIPE);
	if (send->has_peer)
		return sluice_msg_peer_by_id(msk, send->peer);
	return sluice_msg_peer_by_address(msk, msg->msg_name, msg->msg_namelen, true);
}

/* Returns 1 when the message is queued, zero to be called again, or an errno. */
static int sluice_endpoint_try_send(struct sluice_msg_sock *msk, struct sluice_msg_send *send)
{
	struct sluice_msg_peer *mpeer;
	struct sluice_msg_chan *mchan;
	u32 wake_seq;

	mpeer = sluice_endpoint_ready(msk, sluice_msg_send_address(msk, send));
	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	mchan = mpeer->out;
	if (!sluice_send_room(msk->sk, mchan->ch)) {
		if (send->timeout)
			return sluice_msg_send_await_room(msk, mchan->ch, send);
		wake_seq = sluice_msg_sock_wake_seq(msk);
		sluice_channel_flush(mchan->ch);
		sluice_peer_want_room(msk, mpeer);
		if (mpeer->wants_room)
			sluice_endpoint_block(msk, wake_seq);
		sk_set_bit(SOCKWQ_ASYNC_NOSPACE, msk->sk);
		return -EAGAIN;
	}
	if (!sluice_msg_send_has_memory(msk->sk, send))
		return sluice_msg_send_await_memory(msk, send);
	return sluice_msg_send_post(msk->sk, mchan, send);
}

static int sluice_endpoint_send(struct sluice_msg_sock *msk, struct sluice_msg_send *send)
{
	int ret;

	if (!send->has_peer && !send->msg->msg_namelen)
		return -EDESTADDRREQ;
	WRITE_ONCE(msk->blocked, false);
	ret = sluice_endpoint_start(msk->sk);
	while (!ret)
		ret = sluice_endpoint_try_send(msk, send);
	return min(ret, 0);
}

int sluice_message_sendmsg(struct socket *sock, struct msghdr *msg, size_t len)
{
	struct sluice_msg_send send = { .msg = msg };
	struct sock *sk = sock->sk;
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	int err;

	if (msg->msg_flags & (MSG_OOB | MSG_FASTOPEN))
		return -EOPNOTSUPP;
	len = msg_data_left(msg);
	if (len > SLUICE_MAX_MESSAGE)
		return -EMSGSIZE;
	send.desc.len = len;
	send.desc.iter = &msg->msg_iter;
	err = sluice_msg_send_parse(&send);
	if (err)
		return err;

	sluice_sock_lock(sk);
	send.timeout = sock_sndtimeo(sk, msg->msg_flags & MSG_DONTWAIT);
	sluice_msg_sock_review(msk);
	if (sk->sk_state == TCP_LISTEN)
		err = -ENOTCONN;
	else if (msk->mchan)
		err = sluice_connection_send(msk, &send);
	else
		err = sluice_endpoint_send(msk, &send);
	release_sock(sk);
	return err ?: len;
}

/* The outbound channel to @peer, or with zero a connected socket's channel; or an ERR_PTR(). */
static struct sluice_msg_chan *sluice_message_mchan(struct sock *sk, u64 peer)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_peer *mpeer;

	if (sk->sk_state == TCP_LISTEN)
		return ERR_PTR(-ENOTCONN);
	if (msk->mchan)
		return peer ? ERR_PTR(-EISCONN) : msk->mchan;
	if (!peer)
		return ERR_PTR(-EDESTADDRREQ);
	mpeer = sluice_endpoint_ready(msk, sluice_msg_peer_by_id(msk, peer));
	if (IS_ERR(mpeer))
		return ERR_CAST(mpeer);
	mpeer->out->used_at = jiffies;
	return mpeer->out;
}

/* A message socket's part of sluice_hook_channel(). */
struct sluice_channel *sluice_message_channel(struct sock *sk, u64 peer)
{
	struct sluice_msg_chan *mchan = sluice_message_mchan(sk, peer);

	return IS_ERR(mchan) ? ERR_CAST(mchan) : mchan->ch;
}

/* A message socket's part of sluice_hook_send(). */
int sluice_message_send_desc(struct sock *sk, u64 peer, struct sluice_send_desc *desc)
{
	struct sluice_msg_chan *mchan;

	if (desc->len > SLUICE_MAX_MESSAGE)
		return -EMSGSIZE;
	mchan = sluice_message_mchan(sk, peer);
	if (IS_ERR(mchan))
		return PTR_ERR(mchan);
	if (sluice_sk_shutdown(sk) & SEND_SHUTDOWN)
		return -EPIPE;
	/* A queued rendezvous outlives a cancelled job, so the limit on jobs is no bound here. */
	if (desc->rendezvous && !sluice_send_room(sk, mchan->ch) &&
	    !sluice_user_may_reserve(mchan->ch->account.user))
		return -ENOBUFS;
	sluice_send_choose_copy(sk, mchan->ch, desc);
	return sluice_msg_chan_send(sk, mchan, desc, false);
}

/* The existing channel for sending to @peer, or NULL. Opens none, and reports no error. */
static struct sluice_msg_chan *sluice_message_open_mchan(struct sluice_msg_sock *msk, u64 peer)
{
	struct sluice_msg_peer *mpeer;

	if (msk->mchan || !peer)
		return peer ? NULL : msk->mchan;
	mpeer = sluice_msg_peer_by_id(msk, peer);
	if (IS_ERR(mpeer) || !mpeer->out || sluice_msg_peer_loss(mpeer))
		return NULL;
	msk->used = true;
	return mpeer->out;
}

/* A message socket's part of sluice_hook_send_small(). */
bool sluice_message_send_small(struct sock *sk, u64 peer, struct sluice_send_desc *desc)
{
	struct sluice_msg_chan *mchan = sluice_message_open_mchan(sluice_msg_sock(sk), peer);

	if (!mchan)
		return false;
	if (!sluice_sk_option(sk, SLUICE_OPT_BATCH_BYTES) &&
	    !sluice_sk_option(sk, SLUICE_OPT_CORK) && sluice_send_append(sk, mchan->ch, desc)) {
		sluice_msg_chan_count_sent(mchan);
		return true;
	}
	return sluice_send_room(sk, mchan->ch) && !sluice_msg_chan_send(sk, mchan, desc, false);
}
