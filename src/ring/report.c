// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reports: completions that no job has asked for. Each is made from the socket's state, so a report
 * that finds the completion queue full can be made later.
 */
#include "internal.h"

static struct sluice_cqe sluice_report(const struct sluice_attachment *att, enum sluice_op op,
				       s64 result)
{
	return (struct sluice_cqe) {
		.op = op,
		.socket = att->id,
		.cookie = att->cookie,
		.result = result,
	};
}

static bool sluice_report_post(struct sluice_attachment *att, const struct sluice_cqe *cqe)
{
	if (!sluice_ring_reserve_cqe(att))
		return false;
	sluice_ring_post(att->ring, cqe);
	return true;
}

/* Reports a message that no receive matches. Returns false if the report has to be tried again. */
bool sluice_report_unclaimed(struct sluice_attachment *att, const struct sluice_msg_head *head)
{
	struct sluice_cqe cqe = sluice_report(att, SLUICE_REPORT_UNCLAIMED, head->message.len);

	cqe.peer = head->peer;
	cqe.tag = head->message.tag;
	return head->passed || !(att->watch & SLUICE_WATCH_UNCLAIMED) ||
	       sluice_report_post(att, &cqe);
}

void sluice_report_connections(struct sluice_attachment *att)
{
	unsigned int arrivals = att->arrivals, connects = att->connects;
	struct sluice_cqe cqe;

	if (att->watch & SLUICE_WATCH_ACCEPT) {
		cqe = sluice_report(att, SLUICE_REPORT_ACCEPT,
				    sluice_hook_backlog(att->hook.sk, &arrivals));
		if (!cqe.result || sluice_report_post(att, &cqe))
			att->arrivals = arrivals;
	}
	if (att->watch & SLUICE_WATCH_CONNECT) {
		cqe = sluice_report(att, SLUICE_REPORT_CONNECT,
				    sluice_hook_connect_result(att->hook.sk, &connects));
		if (cqe.result != -EINPROGRESS && sluice_report_post(att, &cqe))
			att->connects = connects;
	}
}

/* Reports an event of the error queue. Returns whether the event counts as read. */
static bool sluice_report_event(struct sluice_attachment *att, const struct sluice_event *event)
{
	struct sluice_cqe cqe = sluice_report(att, SLUICE_REPORT_EVENT, -(s64)event->error);
	const struct sluice_peer *peer = &event->peer;
	bool loss = event->type == SLUICE_EVENT_NOTICE && peer->read != peer->sent;

	if (!loss || !peer->id || peer->id != att->notice_peer) {
		if (!sluice_ring_reserve_cqe(att))
			return false;
		cqe.flags = peer->flags & SLUICE_PEER_F_FINAL ? SLUICE_CQE_FINAL : 0;
		cqe.event = event->type;
		cqe.peer = peer->id;
		cqe.sent = peer->sent;
		cqe.delivered = peer->delivered;
		cqe.read = peer->read;
		att->notice_end = sluice_ring_post(att->ring, &cqe);
		att->notice_peer = loss ? peer->id : 0;
	}
	/*
	 * A notice of loss stays unread, and so stops sends, until the program takes its
	 * completion. Otherwise a send that is queued already would follow a gap that the program
	 * does not know of.
	 */
	if (att->notice_peer && !sluice_ring_is_taken(att, att->notice_end))
		return false;
	att->notice_peer = 0;
	return true;
}

void sluice_report_events(struct sluice_attachment *att, bool may_sleep)
{
	struct sluice_msg_sock *msk = sluice_sk(att->hook.sk)->msk;
	struct sluice_event event;

	if (!(att->watch & SLUICE_WATCH_EVENTS) || !sluice_att_has_messages(att))
		return;
	while (sluice_events_are_pending(msk)) {
		if (!may_sleep) {
			if (list_empty(&att->notice_wait))
				sluice_att_defer(att, true);
			return;
		}
		sluice_events_peek(msk, &event);
		if (!sluice_report_event(att, &event))
			return;
		sluice_events_drop(msk, event.type);
		cond_resched();
	}
}
