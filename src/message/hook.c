// SPDX-License-Identifier: GPL-2.0-only
/* What a ring needs of a message socket: choosing among senders, and events. */
#include "internal.h"

/* Finds the next message of a sender that has not been passed over. */
bool sluice_hook_peek(struct sock *sk, struct sluice_msg_head *head)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_line *line = sluice_mailbox_next(box, false);

	if (!line)
		return false;
	sluice_channel_look(line->ch, &head->message, NULL, 0);
	head->line = line;
	head->peer = line->contact ? line->contact->id : 0;
	head->passed = line->passed;
	return true;
}

/* Shows it and those behind it. Returns whether no other sender waits for a turn. */
bool sluice_hook_iter_init(struct sock *sk, const struct sluice_msg_head *head, struct sluice_msg_iter *iter)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	sluice_channel_iter_init(head->line->ch, iter);
	/* A sender that comes just now waits for one run. */
	return data_race(list_is_singular(&box->ready)) && list_empty(&box->passed);
}

/* Copies it to @to, unless that is NULL, and drops it. May sleep above SLUICE_ATOMIC_COPY_MAX. */
void sluice_hook_take(struct sock *sk, struct sluice_msg_head *head, struct iov_iter *to)
{
	if (to)
		sluice_channel_look(head->line->ch, &head->message, to, head->message.len);
	sluice_line_take(sluice_mailbox(sk), head->line, &head->message);
}

/* Leaves it, and its sender, until sluice_hook_rewind(). */
void sluice_hook_pass(struct sock *sk, const struct sluice_msg_head *head, bool told)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	head->line->passed |= told;
	spin_lock_bh(&box->lock);
	list_move_tail(&sluice_line_sender(box, head->line)->turn, &box->passed);
	spin_unlock_bh(&box->lock);
}

/* Gives one peer, or with zero all that were passed over, the next turns. */
void sluice_hook_rewind(struct sock *sk, u64 peer)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_contact *contact = peer ? sluice_contact_by_id(box, peer) : NULL;

	if (IS_ERR(contact))
		return;
	spin_lock_bh(&box->lock);
	if (!contact)
		list_splice_init(&box->passed, &box->ready);
	else if (!list_empty(&contact->sender.turn))
		list_move(&contact->sender.turn, &box->ready);
	spin_unlock_bh(&box->lock);
}

/* For a new ring, which has seen nothing yet. */
void sluice_mailbox_forget_passes(struct sock *sk)
{
	struct sluice_line *line;

	if (!sluice_mailbox(sk))
		return;
	list_for_each_entry(line, &sluice_mailbox(sk)->lines, node)
		line->passed = false;
	sluice_hook_rewind(sk, 0);
}

bool sluice_hook_has_message(struct sock *sk)
{
	return sluice_mailbox(sk)->fetches || sluice_mailbox_is_readable(sluice_mailbox(sk));
}

/* Whether sluice_hook_peer_ending() may have changed for anybody since the last call. */
bool sluice_hook_has_departures(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	bool departed = box->departed;

	box->departed = false;
	return departed;
}

/* Takes the error that says that some sender was cut off, or returns zero. */
int sluice_hook_take_loss(struct sock *sk)
{
	return sluice_endpoint_is_open(sk) ? sock_error(sk) : 0;
}

/* Why no more will come from a peer, or zero. */
int sluice_hook_peer_ending(struct sock *sk, u64 peer)
{
	struct sluice_contact *contact = sluice_contact_by_id(sluice_mailbox(sk), peer);

	if (IS_ERR(contact))
		return PTR_ERR(contact);
	if (!list_empty(&contact->lines) || !list_empty(&contact->sender.lines))
		return 0;
	return contact->error;
}

/* A grant names the two sockets, since their channels come and go. */
int sluice_endpoint_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_contact *contact;

	sluice_mailbox_settle(box);
	contact = sluice_contact_by_id(box, peer);
	if (IS_ERR(contact))
		return PTR_ERR(contact);
	if (!contact->present)
		return -ENOTCONN;
	box->used = true;
	grantee->ends = contact->ends;
	grantee->peer_instance = contact->instance;
	grantee->instance = box->instance;
	return 0;
}

bool sluice_hook_has_event(struct sock *sk)
{
	return sluice_events_are_pending(sluice_mailbox(sk));
}

void sluice_hook_settle(struct sock *sk)
{
	sluice_mailbox_settle(sluice_mailbox(sk));
}

/* There is one. */
void sluice_hook_peek_event(struct sock *sk, struct sluice_event *event)
{
	sluice_events_peek(sluice_mailbox(sk), event);
}

void sluice_hook_drop_event(struct sock *sk, const struct sluice_event *event)
{
	sluice_events_drop(sluice_mailbox(sk), event->type);
}
