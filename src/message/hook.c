// SPDX-License-Identifier: GPL-2.0-only
/* What a ring needs of a message socket: choosing among senders, and learning that peers left. */
#include "internal.h"

/* Finds the next message of a sender that has not been passed over. */
bool sluice_hook_peek(struct sock *sk, struct sluice_msg_head *head)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_chan *mchan = sluice_msg_sock_next(msk, false);

	if (!mchan)
		return false;
	sluice_channel_peek_message(mchan->ch, &head->message, NULL, 0);
	head->mchan = mchan;
	head->peer = mchan->mpeer ? mchan->mpeer->id : 0;
	head->passed = mchan->passed;
	return true;
}

/* Starts @iter at the message of @head. Returns whether no other sender waits for a turn. */
bool sluice_hook_iter_init(struct sock *sk, const struct sluice_msg_head *head,
			   struct sluice_msg_iter *iter)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	sluice_channel_iter_init(head->mchan->ch, iter);
	/* The race is harmless: a sender that arrives just now waits for one receive batch. */
	return data_race(list_is_singular(&msk->ready)) && list_empty(&msk->passed);
}

/*
 * Copies the message of @head to @to, unless @to is NULL, and drops the message. May sleep for more
 * than SLUICE_ATOMIC_COPY_MAX bytes.
 */
void sluice_hook_take(struct sock *sk, struct sluice_msg_head *head, struct iov_iter *to)
{
	if (to)
		sluice_channel_peek_message(head->mchan->ch, &head->message, to, head->message.len);
	sluice_msg_chan_take(sluice_msg_sock(sk), head->mchan, &head->message);
}

/* Skips the sender of @head until sluice_hook_rewind(). @told: no receive matches the message. */
void sluice_hook_pass(struct sock *sk, const struct sluice_msg_head *head, bool told)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	head->mchan->passed |= told;
	spin_lock_bh(&msk->lock);
	list_move_tail(&sluice_msg_chan_sender(msk, head->mchan)->turn, &msk->passed);
	spin_unlock_bh(&msk->lock);
}

/* Gives the next turn to @peer, or with zero to all senders that were passed over. */
void sluice_hook_rewind(struct sock *sk, u64 peer)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_peer *mpeer = peer ? sluice_msg_peer_by_id(msk, peer) : NULL;

	if (IS_ERR(mpeer))
		return;
	spin_lock_bh(&msk->lock);
	if (!mpeer)
		list_splice_init(&msk->passed, &msk->ready);
	else if (!list_empty(&mpeer->sender.turn))
		list_move(&mpeer->sender.turn, &msk->ready);
	spin_unlock_bh(&msk->lock);
}

/* A newly attached ring must see the messages that an earlier ring passed over. */
void sluice_msg_sock_forget_passes(struct sock *sk)
{
	struct sluice_msg_chan *mchan;

	if (!sluice_msg_sock(sk))
		return;
	list_for_each_entry(mchan, &sluice_msg_sock(sk)->mchans, node)
		mchan->passed = false;
	sluice_hook_rewind(sk, 0);
}

bool sluice_hook_has_message(struct sock *sk)
{
	return sluice_msg_sock(sk)->fetches || sluice_msg_sock_is_readable(sluice_msg_sock(sk));
}

/* Whether sluice_hook_peer_ending() may have changed for anybody since the last call. */
bool sluice_hook_take_departures(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	bool departed = msk->departed;

	msk->departed = false;
	return departed;
}

/* Takes the error that sluice_endpoint_report_loss() has set, or returns zero. */
int sluice_hook_take_loss(struct sock *sk)
{
	return sluice_endpoint_is_open(sk) ? sock_error(sk) : 0;
}

/* Why no more messages will come from @peer, or zero. */
int sluice_hook_peer_ending(struct sock *sk, u64 peer)
{
	struct sluice_msg_peer *mpeer = sluice_msg_peer_by_id(sluice_msg_sock(sk), peer);

	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	if (!list_empty(&mpeer->mchans) || !list_empty(&mpeer->sender.mchans))
		return 0;
	return mpeer->error;
}

/* An endpoint's grant names the two sockets, since the channels between them come and go. */
int sluice_endpoint_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_peer *mpeer;

	sluice_msg_sock_review(msk);
	mpeer = sluice_msg_peer_by_id(msk, peer);
	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	if (!mpeer->present)
		return -ENOTCONN;
	msk->used = true;
	grantee->ends = mpeer->ends;
	grantee->peer_instance = mpeer->instance;
	grantee->instance = msk->instance;
	return 0;
}

void sluice_hook_settle(struct sock *sk)
{
	sluice_msg_sock_review(sluice_msg_sock(sk));
}
