// SPDX-License-Identifier: GPL-2.0-only
/* A locked socket of either type, as a ring uses it. Nothing here waits for a peer. */
#include "internal.h"

/* The accept backlog if a connection has come since *@arrivals, or zero. Updates *@arrivals. */
int sluice_hook_backlog(struct sock *sk, unsigned int *arrivals)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	int backlog;

	if (sk->sk_state != TCP_LISTEN)
		return 0;
	spin_lock_bh(&ssk->accept_lock);
	backlog = *arrivals == ssk->arrivals ? 0 : sk->sk_ack_backlog;
	*arrivals = ssk->arrivals;
	spin_unlock_bh(&ssk->accept_lock);
	return backlog;
}

/* The result of a connect that is newer than *@connects, which is then updated; or -EINPROGRESS. */
int sluice_hook_connect_result(struct sock *sk, unsigned int *connects)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);
	struct sluice_sock *ssk = sluice_sk(sk);

	if (*connects == ssk->connects || sluice_sk_state(sk) == TCP_SYN_SENT)
		return -EINPROGRESS;
	*connects = ssk->connects;
	return ch ? sluice_channel_connect_result(ch) : ssk->connect_result;
}

/*
 * What follows the queued data: zero if more may come, SLUICE_HOOK_END, or an errno. Call this
 * before looking at the queue, so that no data is missed.
 */
int sluice_hook_ending(struct sock *sk)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (!ch && !sluice_endpoint_is_open(sk))
		return -ENOTCONN;
	if (!(sluice_sk_shutdown(sk) & RCV_SHUTDOWN))
		return 0;
	return ch && !READ_ONCE(ch->eof) ? READ_ONCE(ch->error) ?:
	       SLUICE_HOOK_END : SLUICE_HOOK_END;
}

u32 sluice_hook_unread(struct sock *sk)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	return ch ? sluice_channel_unread(ch) : 0;
}

/* Reads from a stream that has unread bytes. @to is kernel memory, so the copy cannot fault. */
u32 sluice_hook_read(struct sock *sk, struct iov_iter *to)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);
	u32 len = sluice_channel_read(ch, to, iov_iter_count(to), 0, true);

	sluice_window_tune(sk, ch, len);
	return len;
}

/**
 * sluice_hook_send() - queue a send, even if the send buffer is full
 * @sk: the socket
 * @peer: the destination's id, or zero
 * @desc: the send descriptor; its zc is cleared if the payload has been copied
 *
 * Return: zero or an errno.
 */
int sluice_hook_send(struct sock *sk, u64 peer, struct sluice_send_desc *desc)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);
	int err;

	if (sk->sk_type == SOCK_RDM) {
		err = sluice_message_send_desc(sk, peer, desc);
	} else if (!ch || (sluice_sk_shutdown(sk) & SEND_SHUTDOWN)) {
		err = -EPIPE;
	} else if (!desc->len) {
		desc->zc = NULL;
		err = 0;
	} else {
		sluice_send_choose_copy(sk, ch, desc);
		err = sluice_channel_send(ch, desc, sk->sk_allocation);
	}
	return err == -EPIPE && ch ? READ_ONCE(ch->error) ?: err : err;
}

/* A send batch's shortcut for @desc->bytes. Returns whether it worked; if not, nothing is sent. */
bool sluice_hook_send_small(struct sock *sk, u64 peer, struct sluice_send_desc *desc)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (sluice_sk_shutdown(sk) & SEND_SHUTDOWN)
		return false;
	if (sk->sk_type == SOCK_RDM)
		return sluice_message_send_small(sk, peer, desc);
	if (!ch || peer || desc->tag)
		return false;
	return sluice_send_append(sk, ch, desc) ||
	       (sluice_send_room(sk, ch) && !sluice_channel_send(ch, desc, sk->sk_allocation));
}

/* The channel to a peer, which may be opening, or an ERR_PTR(). Valid while @sk stays locked. */
struct sluice_channel *sluice_hook_channel(struct sock *sk, u64 peer)
{
	if (sk->sk_type == SOCK_RDM)
		return sluice_message_channel(sk, peer);
	return sluice_sk_channel(sk) ?: ERR_PTR(-ENOTCONN);
}

int sluice_hook_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee)
{
	grantee->ch = sluice_sk_channel(sk);
	if (grantee->ch)
		return peer ? -EISCONN : 0;
	if (sk->sk_type != SOCK_RDM || sk->sk_state == TCP_LISTEN)
		return -ENOTCONN;
	return peer ? sluice_endpoint_grantee(sk, peer, grantee) : -EDESTADDRREQ;
}

/* Flushes a stream: @zc is done when the peer's kernel has all that was written so far. */
int sluice_hook_await_ack(struct sock *sk, struct sluice_zc_notify *zc)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (!ch)
		return -ENOTCONN;
	sluice_channel_await_ack(ch, zc, true);
	return 0;
}
