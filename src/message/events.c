// SPDX-License-Identifier: GPL-2.0-only
/* The error queue, and what programs are told about a peer. */
#include "internal.h"

static_assert(BIT(SLUICE_EVENT_TYPES - 1) == SLUICE_EVENT_ROOM);

void sluice_event_raise(struct sluice_mailbox *box, struct sluice_contact *contact, u32 type)
{
	if (!(type & (SLUICE_EVENT_NOTICE | sluice_sk_option(box->sk, SLUICE_OPT_EVENTS))))
		return;
	list_move_tail(&contact->reports[__ffs(type)].node, &box->reports);
	sk_error_report(box->sk);
	sluice_sk_alert(box->sk);
}

void sluice_event_withdraw(struct sluice_contact *contact, u32 types)
{
	int i;

	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		if (types & BIT(i))
			list_del_init(&contact->reports[i].node);
	}
}

bool sluice_event_is_pending(const struct sluice_contact *contact, u32 types)
{
	int i;

	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		if ((types & BIT(i)) && !list_empty(&contact->reports[i].node))
			return true;
	}
	return false;
}

static struct sluice_report *sluice_events_first_report(struct sluice_mailbox *box)
{
	return list_first_entry(&box->reports, struct sluice_report, node);
}

/* Whom the first event is about. There is one. */
struct sluice_contact *sluice_events_first(struct sluice_mailbox *box)
{
	struct sluice_report *report = sluice_events_first_report(box);

	return container_of(report - report->index, struct sluice_contact, reports[0]);
}

static void sluice_peer_set_numbers(struct sluice_peer *peer, u64 sent, u32 undelivered,
				    u32 unread, bool final)
{
	peer->sent = sent;
	peer->delivered = sent - undelivered;
	peer->read = sent - unread;
	peer->flags |= final ? SLUICE_PEER_F_FINAL : 0;
}

static enum sluice_peer_state sluice_contact_state(const struct sluice_contact *contact)
{
	if (contact->error)
		return SLUICE_PEER_GONE;
	if (!list_empty(&contact->lines))
		return SLUICE_PEER_UP;
	if (contact->out)
		return SLUICE_PEER_CONNECTING;
	return contact->present ? SLUICE_PEER_IDLE : SLUICE_PEER_GONE;
}

void sluice_contact_describe(struct sluice_mailbox *box, struct sluice_contact *contact,
			     struct sluice_peer *peer)
{
	struct sluice_tally tally = {};

	*peer = (struct sluice_peer) {
		.id = contact->id,
		.instance = contact->instance,
		.state = sluice_contact_state(contact),
		.flags = contact->added ? SLUICE_PEER_F_ADDED : 0,
		.error = -contact->error,
	};
	sluice_sock_name(box->sk, &contact->ends, &peer->address);

	if (contact->out)
		sluice_channel_tally(contact->out->ch, &tally);
	if (sluice_event_is_pending(contact, SLUICE_EVENT_NOTICE))
		sluice_peer_set_numbers(peer, contact->sent, contact->notice.undelivered,
					contact->notice.unread, contact->notice.final);
	else
		sluice_peer_set_numbers(peer, contact->sent, tally.undelivered, tally.unread,
					false);

	if (!contact->removed && !sluice_contact_loss(contact))
		peer->room = contact->out ? sluice_send_room(box->sk, contact->out->ch) :
					    sluice_send_limit(box->sk);
}

void sluice_connection_describe(struct sluice_mailbox *box, struct sluice_peer *peer)
{
	struct sluice_channel *ch = box->line->ch;
	struct sluice_tally tally;

	sluice_channel_tally(ch, &tally);
	*peer = (struct sluice_peer) {
		.instance = tally.peer_instance,
		.state = tally.peer_instance ? SLUICE_PEER_UP : SLUICE_PEER_CONNECTING,
		.error = -(tally.error ?: tally.refusal),
	};
	if (tally.ended || tally.refusal)
		peer->state = SLUICE_PEER_GONE;
	else if (!(sluice_sk_shutdown(box->sk) & SEND_SHUTDOWN))
		peer->room = sluice_send_room(box->sk, ch);
	sluice_sock_name(box->sk, &ch->ends, &peer->address);
	sluice_peer_set_numbers(peer, tally.written, tally.undelivered, tally.unread, tally.deaf);
}

void sluice_events_peek(struct sluice_mailbox *box, struct sluice_event *event)
{
	struct sluice_contact *contact;

	memset(event, 0, sizeof(*event));
	if (box->line) {
		sluice_connection_describe(box, &event->peer);
		event->type = SLUICE_EVENT_NOTICE;
		event->error = event->peer.error;
		return;
	}
	contact = sluice_events_first(box);
	sluice_contact_describe(box, contact, &event->peer);
	event->type = BIT(sluice_events_first_report(box)->index);
	if (event->type == SLUICE_EVENT_NOTICE)
		event->error = -contact->notice.error;
	else
		event->error = event->type == SLUICE_EVENT_LEAVE ? -contact->left_with : 0;
}

void sluice_events_drop(struct sluice_mailbox *box, u32 type)
{
	struct sluice_contact *contact;

	if (box->line) {
		WRITE_ONCE(box->lost_told, true);
		return;
	}
	contact = sluice_events_first(box);
	sluice_event_withdraw(contact, type);
	if (type == SLUICE_EVENT_NOTICE) {
		contact->sent = 0;
		memset(&contact->notice, 0, sizeof(contact->notice));
	}
	sluice_contact_tidy(box, contact);
}

/* Whether the error queue has something, which a ring does not take. Needs no lock. */
bool sluice_events_are_readable(struct sluice_mailbox *box)
{
	struct sluice_ring_hook *hook;
	bool readable;

	rcu_read_lock();
	hook = rcu_dereference(sluice_sk(box->sk)->hook);
	readable = sluice_events_are_pending(box) && !(hook && hook->takes_events);
	rcu_read_unlock();
	return readable;
}

/* recvmsg() with MSG_ERRQUEUE. */
int sluice_events_receive(struct sluice_mailbox *box, struct msghdr *msg, size_t len, int flags)
{
	struct sluice_event event;

	if (len < SLUICE_EVENT_MIN)
		return -EINVAL;
	if (!sluice_events_are_readable(box))
		return -EAGAIN;

	sluice_events_peek(box, &event);
	len = min(len, sizeof(event));
	if (copy_to_iter(&event, len, &msg->msg_iter) != len)
		return -EFAULT;
	if (msg->msg_name) {
		msg->msg_namelen = sluice_sock_name_size(box->sk);
		memcpy(msg->msg_name, &event.peer.address, msg->msg_namelen);
	}
	msg->msg_flags |= MSG_ERRQUEUE | MSG_EOR;
	if (!(flags & MSG_PEEK))
		sluice_events_drop(box, event.type);
	return len;
}
