// SPDX-License-Identifier: GPL-2.0-only
/* The error queue, and what programs are told about a peer. */
#include "internal.h"

static_assert(BIT(SLUICE_EVENT_TYPES - 1) == SLUICE_EVENT_ROOM);

void sluice_event_raise(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer, u32 type)
{
	if (!(type & (SLUICE_EVENT_NOTICE | sluice_sk_option(msk->sk, SLUICE_OPT_EVENTS))))
		return;
	list_move_tail(&mpeer->reports[__ffs(type)].node, &msk->reports);
	sk_error_report(msk->sk);
	sluice_sk_alert(msk->sk);
}

void sluice_event_withdraw(struct sluice_msg_peer *mpeer, u32 types)
{
	int i;

	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		if (types & BIT(i))
			list_del_init(&mpeer->reports[i].node);
	}
}

bool sluice_event_is_pending(const struct sluice_msg_peer *mpeer, u32 types)
{
	int i;

	for (i = 0; i < SLUICE_EVENT_TYPES; i++) {
		if ((types & BIT(i)) && !list_empty(&mpeer->reports[i].node))
			return true;
	}
	return false;
}

static struct sluice_report *sluice_events_first_report(struct sluice_msg_sock *msk)
{
	return list_first_entry(&msk->reports, struct sluice_report, node);
}

/* The peer that the first event is about. The error queue must not be empty. */
struct sluice_msg_peer *sluice_events_first(struct sluice_msg_sock *msk)
{
	struct sluice_report *report = sluice_events_first_report(msk);

	return container_of(report - report->index, struct sluice_msg_peer, reports[0]);
}

static void sluice_peer_set_numbers(struct sluice_peer *peer, u64 sent, u32 undelivered,
				    u32 unread, bool final)
{
	peer->sent = sent;
	peer->delivered = sent - undelivered;
	peer->read = sent - unread;
	peer->flags |= final ? SLUICE_PEER_F_FINAL : 0;
}

static enum sluice_peer_state sluice_msg_peer_state(const struct sluice_msg_peer *mpeer)
{
	if (mpeer->error)
		return SLUICE_PEER_GONE;
	if (!list_empty(&mpeer->mchans))
		return SLUICE_PEER_UP;
	if (mpeer->out)
		return SLUICE_PEER_CONNECTING;
	return mpeer->present ? SLUICE_PEER_IDLE : SLUICE_PEER_GONE;
}

void sluice_msg_peer_describe(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer,
			      struct sluice_peer *peer)
{
	struct sluice_msg_status status = {};

	*peer = (struct sluice_peer) {
		.id = mpeer->id,
		.instance = mpeer->instance,
		.state = sluice_msg_peer_state(mpeer),
		.flags = mpeer->added ? SLUICE_PEER_F_ADDED : 0,
		.error = -mpeer->error,
	};
	sluice_sock_name(msk->sk, &mpeer->ends, &peer->address);

	if (mpeer->out)
		sluice_channel_status(mpeer->out->ch, &status);
	if (sluice_event_is_pending(mpeer, SLUICE_EVENT_NOTICE))
		sluice_peer_set_numbers(peer, mpeer->sent, mpeer->notice.undelivered,
					mpeer->notice.unread, mpeer->notice.final);
	else
		sluice_peer_set_numbers(peer, mpeer->sent, status.undelivered, status.unread,
					false);

	if (!mpeer->removed && !sluice_msg_peer_loss(mpeer))
		peer->room = mpeer->out ? sluice_send_room(msk->sk, mpeer->out->ch) :
					  sluice_send_limit(msk->sk);
}

void sluice_connection_describe(struct sluice_msg_sock *msk, struct sluice_peer *peer)
{
	struct sluice_channel *ch = msk->mchan->ch;
	struct sluice_msg_status status;

	sluice_channel_status(ch, &status);
	*peer = (struct sluice_peer) {
		.instance = status.peer_instance,
		.state = status.peer_instance ? SLUICE_PEER_UP : SLUICE_PEER_CONNECTING,
		.error = -(status.error ?: status.refusal),
	};
	if (status.ended || status.refusal)
		peer->state = SLUICE_PEER_GONE;
	else if (!(sluice_sk_shutdown(msk->sk) & SEND_SHUTDOWN))
		peer->room = sluice_send_room(msk->sk, ch);
	sluice_sock_name(msk->sk, &ch->ends, &peer->address);
	sluice_peer_set_numbers(peer, status.written, status.undelivered, status.unread,
				status.peer_final);
}

void sluice_events_peek(struct sluice_msg_sock *msk, struct sluice_event *event)
{
	struct sluice_msg_peer *mpeer;

	memset(event, 0, sizeof(*event));
	if (msk->mchan) {
		sluice_connection_describe(msk, &event->peer);
		event->type = SLUICE_EVENT_NOTICE;
		event->error = event->peer.error;
		return;
	}
	mpeer = sluice_events_first(msk);
	sluice_msg_peer_describe(msk, mpeer, &event->peer);
	event->type = BIT(sluice_events_first_report(msk)->index);
	if (event->type == SLUICE_EVENT_NOTICE)
		event->error = -mpeer->notice.error;
	else
		event->error = event->type == SLUICE_EVENT_LEAVE ? -mpeer->left_with : 0;
}

void sluice_events_drop(struct sluice_msg_sock *msk, u32 type)
{
	struct sluice_msg_peer *mpeer;

	if (msk->mchan) {
		WRITE_ONCE(msk->lost_told, true);
		return;
	}
	mpeer = sluice_events_first(msk);
	sluice_event_withdraw(mpeer, type);
	if (type == SLUICE_EVENT_NOTICE) {
		mpeer->sent = 0;
		memset(&mpeer->notice, 0, sizeof(mpeer->notice));
	}
	sluice_msg_peer_requeue(msk, mpeer);
}

bool sluice_events_are_pending(struct sluice_msg_sock *msk)
{
	return !list_empty(&msk->reports) || (READ_ONCE(msk->lost) && !READ_ONCE(msk->lost_told));
}

/* Whether recvmsg() would find an event: one is pending, and no ring takes events. Lockless. */
bool sluice_events_are_readable(struct sluice_msg_sock *msk)
{
	struct sluice_ring_hook *hook;
	bool readable;

	rcu_read_lock();
	hook = rcu_dereference(sluice_sk(msk->sk)->hook);
	readable = sluice_events_are_pending(msk) && !(hook && hook->takes_events);
	rcu_read_unlock();
	return readable;
}

/* recvmsg() with MSG_ERRQUEUE. */
int sluice_events_receive(struct sluice_msg_sock *msk, struct msghdr *msg, size_t len, int flags)
{
	struct sluice_event event;

	if (len < SLUICE_EVENT_MIN)
		return -EINVAL;
	if (!sluice_events_are_readable(msk))
		return -EAGAIN;

	sluice_events_peek(msk, &event);
	len = min(len, sizeof(event));
	if (copy_to_iter(&event, len, &msg->msg_iter) != len)
		return -EFAULT;
	if (msg->msg_name) {
		msg->msg_namelen = sluice_sock_name_size(msk->sk);
		memcpy(msg->msg_name, &event.peer.address, msg->msg_namelen);
	}
	msg->msg_flags |= MSG_ERRQUEUE | MSG_EOR;
	if (!(flags & MSG_PEEK))
		sluice_events_drop(msk, event.type);
	return len;
}
