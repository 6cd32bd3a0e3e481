// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of an endpoint, and its chores.
 *
 * A socket is one from its bind on, since it cannot be known whether listen() or
 * connect() will follow. Until it has been used as one, either may.
 */
#include "internal.h"

/* Senders past these are told to come again. */
#define SLUICE_MAX_QUEUED_OPENS	1024
#define SLUICE_MAX_PEER_LINES	8
#define SLUICE_RECONTACT_STEPS	5U

void sluice_endpoint_config(const struct sluice_mailbox *box, struct sluice_channel_config *config)
{
	sluice_sock_config(box->sk, config);
	config->type = SLUICE_OPEN_HIDDEN;
	config->instance = box->instance;
	config->window = min_t(u32, config->window, SLUICE_ENDPOINT_WINDOW);
}

static void sluice_endpoint_set_open(struct sluice_mailbox *box, bool open)
{
	spin_lock_bh(&sluice_sk(box->sk)->accept_lock);
	WRITE_ONCE(box->open, open);
	spin_unlock_bh(&sluice_sk(box->sk)->accept_lock);
}

/* Has a locked socket, which is neither connected nor listening, take messages. */
int sluice_endpoint_start(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	int err;

	if (box->open)
		return 0;
	sluice_endpoint_set_open(box, true);
	err = sluice_port_listen(sk);
	if (err)
		sluice_endpoint_set_open(box, false);
	return err;
}

/* The same for any locked socket, if it is now bound and nothing more. */
int sluice_endpoint_resume(struct sock *sk)
{
	if (!sk->sk_num || sk->sk_state != TCP_CLOSE || sluice_sk_channel(sk))
		return 0;
	return sluice_endpoint_start(sk);
}

bool sluice_endpoint_is_open(struct sock *sk)
{
	return sluice_mailbox(sk) && sluice_mailbox(sk)->open;
}

bool sluice_endpoint_is_used(struct sock *sk)
{
	return sluice_mailbox(sk)->used;
}

bool sluice_endpoint_has_channels(struct sock *sk)
{
	if (!sluice_endpoint_is_open(sk))
		return false;
	sluice_mailbox_settle(sluice_mailbox(sk));
	return sluice_mailbox(sk)->nr_lines;
}

/* Returns the owner of a peer's socket, or an errno. */
s64 sluice_endpoint_peer_uid(struct sock *sk, u64 peer)
{
	struct sluice_contact *contact;

	sluice_mailbox_settle(sluice_mailbox(sk));
	contact = sluice_contact_by_id(sluice_mailbox(sk), peer);
	if (IS_ERR(contact))
		return PTR_ERR(contact);
	if (!contact->instance)
		return -ENOTCONN;
	return contact->uid;
}

/*
 * Some sender's messages are missing, so one receive fails. An event would keep POLLERR up
 * for a loop that never reads the error queue.
 */
void sluice_endpoint_report_loss(struct sock *sk)
{
	WRITE_ONCE(sk->sk_err, ECONNRESET);
	sk->sk_data_ready(sk);
	sluice_sk_alert(sk);
}

/* From the incoming callback, under the accept lock. */
int sluice_endpoint_queue_open(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	if (!box->open)
		return -ECONNREFUSED;
	if (ch->msgs->cut) {
		/* A socket that takes only the peers that it has added misses nothing. */
		if (!sluice_sk_option(sk, SLUICE_OPT_ADDED_ONLY))
			sluice_endpoint_report_loss(sk);
		return -ECONNREFUSED;
	}
	if (box->nr_opens >= SLUICE_MAX_QUEUED_OPENS)
		return -EBUSY;
	sluice_channel_get(ch);
	list_add_tail(&ch->accept_node, &box->opens);
	box->nr_opens++;
	sluice_mailbox_kick(box);
	return 0;
}

/* Has @answer admit each channel that has knocked so far, or return its refusal. */
static void sluice_endpoint_answer(struct sluice_mailbox *box,
				   int (*answer)(struct sock *sk, struct sluice_channel *ch))
{
	struct sluice_channel *ch, *next;
	LIST_HEAD(opens);
	int err;

	spin_lock_bh(&sluice_sk(box->sk)->accept_lock);
	list_splice_init(&box->opens, &opens);
	box->nr_opens = 0;
	spin_unlock_bh(&sluice_sk(box->sk)->accept_lock);

	list_for_each_entry_safe(ch, next, &opens, accept_node) {
		list_del(&ch->accept_node);
		err = answer(box->sk, ch);
		if (err)
			sluice_channel_refuse(ch, err);
		sluice_channel_push(ch);
		sluice_channel_put(ch);
		cond_resched();
	}
}

static bool sluice_endpoint_is_full(struct sluice_mailbox *box)
{
	unsigned int peers = sluice_mailbox_setting(box, SLUICE_SET_MAX_PEERS);

	return box->nr_lines >= 2 * peers + SLUICE_MAX_PEER_LINES ||
	       !sluice_account_may_open(&sluice_sk(box->sk)->account);
}

static bool sluice_endpoint_may_admit(const struct sluice_contact *contact, u64 instance)
{
	struct sluice_line *line;
	unsigned int lines = 0;

	list_for_each_entry(line, &contact->lines, sibling)
		lines++;
	return lines < SLUICE_MAX_PEER_LINES || contact->instance != instance;
}

static int sluice_endpoint_welcome(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_channel_config config;
	struct sluice_contact *contact;
	struct sluice_line *line = NULL;
	struct sluice_tally tally;

	/* The socket may have been bound to an interface since the channel was looked up. */
	if (sluice_sock_is_fixed(sk) && !sluice_link_is_fixed(ch->link))
		return -EXDEV;
	if (sluice_endpoint_is_full(box))
		return -EBUSY;
	contact = sluice_contact_get(box, &ch->ends);
	if (IS_ERR(contact))
		return -EBUSY;
	sluice_peer_catch_up(box, contact);
	/* A peer that is about to be added gets in when it asks again. */
	if ((contact->added || !sluice_sk_option(sk, SLUICE_OPT_ADDED_ONLY)) &&
	    sluice_endpoint_may_admit(contact, ch->msgs->peer_instance))
		line = sluice_line_alloc(box, contact);

	sluice_endpoint_config(box, &config);
	config.user = line;
	if (!line || !sluice_channel_admit(ch, &config)) {
		if (line)
			sluice_line_free(box, line);
		sluice_contact_tidy(box, contact);
		return -EBUSY;
	}
	sluice_peer_attach(box, line, ch);
	sluice_channel_adopt(ch, sk, &config);
	/* The peer joins before its first message can be read. */
	sluice_channel_tally(ch, &tally);
	sluice_peer_review(box, line, &tally);
	return 0;
}

void sluice_endpoint_admit(struct sluice_mailbox *box)
{
	sluice_endpoint_answer(box, sluice_endpoint_welcome);
}

void sluice_endpoint_retry(struct sluice_mailbox *box)
{
	struct sluice_contact *contact, *next;
	LIST_HEAD(retries);

	box->backoff = min(box->backoff + 1, SLUICE_RECONTACT_STEPS);
	list_splice_init(&box->retries, &retries);
	list_for_each_entry_safe(contact, next, &retries, queue) {
		list_del_init(&contact->queue);
		sluice_peer_reach(box, contact);
		cond_resched();
	}
}

static unsigned long sluice_endpoint_idle_time(const struct sluice_mailbox *box)
{
	return sluice_setting_jiffies(sluice_sk_net(box->sk), SLUICE_SET_CHANNEL_IDLE);
}

void sluice_endpoint_plan_idle(struct sluice_mailbox *box)
{
	sluice_mailbox_plan(box, SLUICE_CHORE_IDLE, sluice_endpoint_idle_time(box) / 2);
}

/* Ends our direction of unused lines. A line goes when the peer has done the same. */
void sluice_endpoint_idle(struct sluice_mailbox *box)
{
	unsigned long idle = sluice_endpoint_idle_time(box);
	struct sluice_contact *contact;
	struct sluice_tally tally;
	struct sluice_line *line;

	if (!box->open || !box->nr_lines)
		return;
	list_for_each_entry(line, &box->lines, node) {
		contact = line->contact;
		cond_resched();
		/* An unused socket may yet listen, so it is not the first to end a line. */
		if (!line->met || time_before(jiffies, line->used_at + idle) ||
		    (!box->used && !READ_ONCE(line->ch->eof)) ||
		    (line == contact->out && contact->added))
			continue;
		sluice_channel_tally(line->ch, &tally);
		if (!tally.may_idle || tally.refusal)
			continue;
		if (line == contact->out)
			contact->out = NULL;
		line->retired = true;
		sluice_channel_shutdown(line->ch, false, true);
	}
	sluice_endpoint_plan_idle(box);
}

static int sluice_endpoint_turn_away(struct sock *sk, struct sluice_channel *ch)
{
	return -ECONNREFUSED;
}

/**
 * sluice_endpoint_stop() - close the channels of a locked socket, if it is an endpoint
 * @sk: the socket
 * @err: as for sluice_channel_close()
 * @closed: gets them, with their references, by their accept_node
 */
void sluice_endpoint_stop(struct sock *sk, int err, struct list_head *closed)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_line *line, *next;

	if (!box->open)
		return;
	sluice_port_unlisten(sk);
	sluice_endpoint_set_open(box, false);
	sluice_endpoint_answer(box, sluice_endpoint_turn_away);

	/* All first, or the room of one would be granted to the next. */
	list_for_each_entry(line, &box->lines, node) {
		sluice_channel_close(line->ch, err);
		list_add_tail(&line->ch->accept_node, closed);
		cond_resched();
	}
	list_for_each_entry_safe(line, next, &box->lines, node)
		sluice_line_free(box, line);
	sluice_contacts_clear(box);
}

/* The socket has begun to listen, so those who came since its bind wait for accept(). */
void sluice_endpoint_hand_over(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_line *line, *next;

	if (!box->open)
		return;
	sluice_endpoint_set_open(box, false);
	sluice_budget_abandon(box);
	list_for_each_entry_safe(line, next, &box->lines, node) {
		struct sluice_channel *ch = line->ch;

		sluice_channel_disown(ch);
		sluice_line_free(box, line);
		if (ch->orphan)
			sluice_channel_put(ch);
		else
			sluice_listener_take(sk, ch);
	}
	sluice_contacts_clear(box);
	sluice_endpoint_answer(box, sluice_listener_offer);
	sluice_mailbox_stir(box);
}
