// SPDX-License-Identifier: GPL-2.0-only
/*
 * How an endpoint's peers come and go, as their lines show it.
 *
 * Any of a peer's lines may bring messages, but only one, its "out", takes ours.
 * So two endpoints that open channels to each other at once need settle nothing:
 * each uses its own. An out is given up in two ways. When all of it has been read
 * it may idle, and its successor has nothing to overtake. Or it fails, and then a
 * notice stops further sends until the program has read it.
 */
#include "internal.h"

static void sluice_peer_notify(struct sluice_mailbox *box, struct sluice_contact *contact, int err,
			       const struct sluice_tally *tally)
{
	bool news = !contact->told || contact->removed;
	bool due = contact->sent || (contact->added && news);

	contact->told = true;
	/* Nothing has been sent since a notice that is still unread. */
	if (!due || sluice_contact_loss(contact) ||
	    (!news && sluice_event_is_pending(contact, SLUICE_EVENT_NOTICE)))
		return;
	contact->notice.error = err;
	contact->notice.undelivered = tally->undelivered;
	contact->notice.unread = tally->unread;
	contact->notice.final = tally->deaf;
	sluice_event_raise(box, contact, SLUICE_EVENT_NOTICE);
}

static void sluice_peer_lose_out(struct sluice_mailbox *box, struct sluice_contact *contact,
				 int err)
{
	struct sluice_tally tally;

	sluice_channel_tally(contact->out->ch, &tally);
	if (contact->out->met)
		box->backoff = 0;
	contact->out->retired = true;
	contact->out = NULL;
	contact->wants_room = false;
	contact->error = tally.refusal ?: err;
	sluice_peer_notify(box, contact, contact->error, &tally);
	/* The local address may be what has failed. */
	if (list_empty(&contact->lines) || tally.error)
		contact->ends.local_port = 0;
}

/* The old socket's lines stay, since it may have closed with messages on their way. */
static void sluice_peer_restart(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	struct sluice_line *line, *next;

	if (contact->out && contact->out->met) {
		sluice_peer_lose_out(box, contact, -ECONNRESET);
		sluice_mailbox_stir(box);
	}
	list_for_each_entry_safe(line, next, &contact->lines, sibling)
		list_del_init(&line->sibling);
	contact->cut = 0;
	sluice_event_raise(box, contact, SLUICE_EVENT_RESTART);
}

/* A line has opened, to the peer's socket @instance. */
static void sluice_peer_meet(struct sluice_mailbox *box, struct sluice_line *line, u64 instance)
{
	struct sluice_contact *contact = line->contact;
	bool known = contact->present || (contact->added && contact->instance);

	if (known && contact->instance != instance)
		sluice_peer_restart(box, contact);
	else if (!contact->present)
		sluice_event_raise(box, contact, SLUICE_EVENT_JOIN);

	contact->instance = instance;
	contact->uid = line->ch->peer_uid;
	contact->present = true;
	contact->told = false;
	contact->error = 0;
	contact->ends = line->ch->ends;
	line->met = true;
	list_add_tail(&line->sibling, &contact->lines);
	if (contact->added && !contact->out && !line->retired)
		contact->out = line;
}

/* If our own line has opened, that came before whatever is about to be admitted. */
void sluice_peer_catch_up(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	struct sluice_tally tally;

	if (!contact->out || contact->out->met)
		return;
	sluice_channel_tally(contact->out->ch, &tally);
	if (tally.peer_instance)
		sluice_peer_meet(box, contact->out, tally.peer_instance);
}

static bool sluice_peer_is_reachable(const struct sluice_contact *contact)
{
	struct sluice_tally tally;
	struct sluice_line *line;

	list_for_each_entry(line, &contact->lines, sibling) {
		sluice_channel_tally(line->ch, &tally);
		if (!tally.refusal)
			return true;
	}
	return false;
}

static void sluice_peer_report_leave(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	/* An unread leave must not lose its error to an orderly one. */
	if (contact->cut || !sluice_event_is_pending(contact, SLUICE_EVENT_LEAVE))
		contact->left_with = contact->cut;
	contact->cut = 0;
	sluice_event_raise(box, contact, SLUICE_EVENT_LEAVE);
}

/* The last line to the peer's socket has ended, and not by idling. */
static void sluice_peer_leave(struct sluice_mailbox *box, struct sluice_contact *contact,
			      const struct sluice_tally *tally)
{
	/* If nothing is being sent, all that was has been read. */
	struct sluice_tally rest = { .deaf = tally->deaf };

	if (!contact->out) {
		contact->error = contact->error ?: tally->refusal;
		contact->ends.local_port = 0;
		sluice_peer_notify(box, contact, contact->error, &rest);
	}
	if (!contact->present)
		return;
	contact->present = false;
	sluice_peer_report_leave(box, contact);
}

static void sluice_peer_detach(struct sluice_mailbox *box, struct sluice_line *line, int err)
{
	struct sluice_channel *ch = line->ch;

	line->contact->nr_lines--;
	sluice_channel_close(ch, err);
	sluice_line_free(box, line);
	sluice_channel_put(ch);
}

/* A line has ended, and its last message has been read. */
static void sluice_peer_end_line(struct sluice_mailbox *box, struct sluice_line *line,
				 const struct sluice_tally *tally)
{
	struct sluice_contact *contact = line->contact;
	bool met = line->met, counts = !met || !list_empty(&line->sibling);
	bool last;

	sluice_peer_detach(box, line, 0);
	/* A program that takes leaves hears of it there. */
	if (tally->cut && !(sluice_sk_option(box->sk, SLUICE_OPT_EVENTS) & SLUICE_EVENT_LEAVE))
		sluice_endpoint_report_loss(box->sk);
	last = list_empty(&contact->lines);
	if (!tally->refusal) {
		sluice_count(sluice_sk_net(box->sk), SLUICE_COUNT_CHANNELS_IDLED, 1);
		return;
	}
	if (counts && contact->present && !tally->closed && (met || last))
		contact->cut = contact->cut ?: tally->error;
	if (counts && last) {
		sluice_peer_leave(box, contact, tally);
	} else if (contact->cut && sluice_peer_is_reachable(contact)) {
		/* It is back already, but the program must hear of the gap. */
		sluice_peer_report_leave(box, contact);
		sluice_event_raise(box, contact, SLUICE_EVENT_JOIN);
	}
}

/* Has SLUICE_EVENT_ROOM raised when the out has room, which may be now. */
void sluice_peer_want_room(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	contact->wants_room = !sluice_send_is_ready(box->sk, contact->out->ch);
	if (!contact->wants_room)
		sluice_event_raise(box, contact, SLUICE_EVENT_ROOM);
}

void sluice_peer_review(struct sluice_mailbox *box, struct sluice_line *line,
			const struct sluice_tally *tally)
{
	struct sluice_contact *contact = line->contact;

	if (tally->peer_instance && !line->met)
		sluice_peer_meet(box, line, tally->peer_instance);

	if (line == contact->out && tally->refusal)
		sluice_peer_lose_out(box, contact, tally->refusal);
	else if (line == contact->out && contact->wants_room)
		sluice_peer_want_room(box, contact);
	line->retired |= tally->refusal;

	if (tally->ended && !tally->readable)
		sluice_peer_end_line(box, line, tally);
	sluice_contact_tidy(box, contact);
}

/* @ch has been given @line as its user. */
void sluice_peer_attach(struct sluice_mailbox *box, struct sluice_line *line,
			struct sluice_channel *ch)
{
	line->contact->nr_lines++;
	sluice_line_attach(box, line, ch);
	sluice_endpoint_plan_idle(box);
}

static int sluice_peer_open(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	struct sluice_endpoints ends = contact->ends, bound;
	struct sluice_channel_config config;
	bool routed = ends.local_port;
	struct sock *sk = box->sk;
	struct sluice_channel *ch;
	int err;

	/* A peer that knows us by one of several addresses must hear from that one. */
	if (!routed) {
		sluice_sock_get_ends(sk, &bound);
		ends.path.local = bound.path.local;
		ends.local_port = bound.local_port;
		if (!sluice_addr_is_scoped(&ends.path.remote))
			ends.path.scope = 0;
	}
	err = sluice_policy_route(sk, &ends, routed) ?: sluice_policy_connect(sk, &ends);
	if (err)
		return err;

	sluice_endpoint_config(box, &config);
	config.user = sluice_line_alloc(box, contact);
	if (!config.user)
		return -ENOMEM;
	ch = sluice_channel_connect(sluice_sk_net(sk), sk, &ends, &config);
	if (IS_ERR(ch)) {
		sluice_line_free(box, config.user);
		return PTR_ERR(ch);
	}
	contact->out = config.user;
	sluice_peer_attach(box, contact->out, ch);
	if (!contact->added)
		contact->error = 0;
	return 0;
}

/* Gives a contact an out. If that fails, the contact may have been freed. */
int sluice_peer_reach(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	struct sluice_line *line;
	int err;

	if (contact->out)
		return 0;
	list_for_each_entry(line, &contact->lines, sibling) {
		if (!line->retired) {
			contact->out = line;
			contact->error = 0;
			break;
		}
	}
	err = contact->out ? 0 : sluice_peer_open(box, contact);
	sluice_contact_tidy(box, contact);
	return err;
}

int sluice_peer_add(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	int err = contact->added ? 0 : sluice_peer_reach(box, contact);

	if (err || contact->added)
		return err;
	contact->added = true;
	box->backoff = 0;
	return 0;
}

/* The contact stays valid until sluice_contact_tidy(). */
void sluice_peer_remove(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	static const struct sluice_tally all_read;
	struct sluice_line *out = contact->out, *line, *next;

	sluice_contact_unlist(box, contact);
	sluice_event_withdraw(contact, ~SLUICE_EVENT_NOTICE);
	if (out) {
		sluice_peer_lose_out(box, contact, -ECANCELED);
		sluice_peer_detach(box, out, -ECANCELED);
	} else {
		sluice_peer_notify(box, contact, -ECANCELED, &all_read);
	}

	list_for_each_entry_safe(line, next, &contact->lines, sibling)
		sluice_peer_detach(box, line, -ECANCELED);
	/* Those of its earlier sockets. */
	list_for_each_entry_safe(line, next, &box->lines, node) {
		if (!contact->nr_lines)
			break;
		if (line->contact == contact)
			sluice_peer_detach(box, line, -ECANCELED);
		cond_resched();
	}

	contact->error = -ECANCELED;
	contact->added = false;
	contact->present = false;
	sluice_mailbox_stir(box);
}
