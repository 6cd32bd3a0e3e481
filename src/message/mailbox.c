// SPDX-License-Identifier: GPL-2.0-only
/* A mailbox and its lines: their lives, and getting news from softirq to the socket lock. */
#include "internal.h"

struct workqueue_struct *sluice_mailbox_wq;

static void sluice_mailbox_count_stir(struct sluice_mailbox *box)
{
	lockdep_assert_held(&box->lock);
	/* Whoever sees the count also sees its cause. */
	smp_store_release(&box->stirs, box->stirs + 1);
}

void sluice_mailbox_kick(struct sluice_mailbox *box)
{
	queue_work(sluice_mailbox_wq, &box->work);
}

/* Keeps a line's place among those to be read. With @served, its source goes last. */
static void sluice_line_queue(struct sluice_mailbox *box, struct sluice_line *line, bool readable,
			      bool served)
{
	struct sluice_msg_sender *sender = sluice_line_sender(box, line);

	if (!readable)
		list_del_init(&line->ready);
	else if (list_empty(&line->ready))
		list_add_tail(&line->ready, &sender->lines);

	if (list_empty(&sender->lines) || sender->fetching)
		list_del_init(&sender->turn);
	else if (served || list_empty(&sender->turn))
		list_move_tail(&sender->turn, &box->ready);
}

void sluice_line_set_fetching(struct sluice_mailbox *box, struct sluice_line *line, bool fetching)
{
	spin_lock_bh(&box->lock);
	sluice_line_sender(box, line)->fetching = fetching ? line : NULL;
	sluice_line_queue(box, line, true, false);
	/* After a peek, the next receive must get the same message. */
	if (!fetching)
		list_move(&sluice_line_sender(box, line)->turn, &box->ready);
	spin_unlock_bh(&box->lock);
	box->fetches += fetching ? 1 : -1;
}

/* From the mirror callback. Returns the events to wake for. */
unsigned int sluice_mailbox_note(struct sock *sk, const struct sluice_channel *ch,
				 unsigned int events)
{
	unsigned int to_review = SLUICE_CH_STATE | SLUICE_CH_WINDOW;
	const struct sluice_messages *msgs = ch->msgs;
	struct sluice_mailbox *box = sluice_mailbox(sk);
	bool readable = sluice_messages_readable(msgs);
	struct sluice_line *line = msgs->user;

	if (sluice_sk_option(sk, SLUICE_OPT_EVENTS) & SLUICE_EVENT_ROOM)
		to_review |= SLUICE_CH_ROOM;
	if (events & SLUICE_CH_DATA)
		WRITE_ONCE(sluice_sk(sk)->napi_id, sluice_link_napi_id(ch->link));

	spin_lock(&box->lock);
	sluice_line_queue(box, line, readable, events & SLUICE_CH_TAKEN);
	if ((events & to_review) && list_empty(&line->changed)) {
		list_add_tail(&line->changed, &box->changed);
		sluice_mailbox_kick(box);
	}
	if (events & (SLUICE_CH_STATE | SLUICE_CH_ROOM | SLUICE_CH_RECEIPT))
		sluice_mailbox_count_stir(box);
	if (!msgs->hidden && ch->error && msgs->peer_read != (u32)msgs->written)
		WRITE_ONCE(box->lost, true);
	spin_unlock(&box->lock);

	events &= ~(SLUICE_CH_TAKEN | SLUICE_CH_WINDOW);
	/* recvmmsg() reports sk_err before it looks for messages. */
	if (readable || msgs->hidden)
		events &= ~SLUICE_CH_ERROR;
	/* An endpoint has no state, but somebody may wait for this line. */
	if (msgs->hidden && (events & SLUICE_CH_STATE))
		events = (events & ~SLUICE_CH_STATE) | SLUICE_CH_RECEIPT;
	return events;
}

/*
 * The line whose turn it is to be read, with @rewind among all. It keeps its
 * message while the socket is locked.
 */
struct sluice_line *sluice_mailbox_next(struct sluice_mailbox *box, bool rewind)
{
	struct sluice_msg_sender *sender;
	struct sluice_line *line;

	if (sluice_mailbox_is_empty(box))
		return NULL;
	spin_lock_bh(&box->lock);
	if (rewind)
		list_splice_init(&box->passed, &box->ready);
	sender = list_first_entry_or_null(&box->ready, struct sluice_msg_sender, turn);
	line = sender ? list_first_entry(&sender->lines, struct sluice_line, ready) : NULL;
	spin_unlock_bh(&box->lock);
	return line;
}

bool sluice_mailbox_is_readable(struct sluice_mailbox *box)
{
	bool readable;

	spin_lock_bh(&box->lock);
	readable = !list_empty(&box->ready) || !list_empty(&box->passed);
	spin_unlock_bh(&box->lock);
	return readable;
}

/* Drops a line's first message, which has been read. Does not sleep. */
void sluice_line_take(struct sluice_mailbox *box, struct sluice_line *line,
		      const struct sluice_message *message)
{
	box->used |= box->open;
	WRITE_ONCE(box->reads, box->reads + 1);
	line->passed = false;
	if (unlikely(line->stage))
		sluice_stage_drop(box, line);
	sluice_channel_take(line->ch, message);
	sluice_budget_after_read(box, line);
}

/* The reads callback of a channel. */
u32 sluice_mailbox_reads(struct sock *sk)
{
	return READ_ONCE(sluice_mailbox(sk)->reads);
}

struct sluice_line *sluice_line_alloc(struct sluice_mailbox *box, struct sluice_contact *contact)
{
	struct sluice_line *line;

	line = sluice_account_zalloc(&sluice_sk(box->sk)->account, sizeof(*line));
	if (!line)
		return NULL;
	INIT_LIST_HEAD(&line->node);
	INIT_LIST_HEAD(&line->ready);
	INIT_LIST_HEAD(&line->changed);
	INIT_LIST_HEAD(&line->sharer);
	INIT_LIST_HEAD(&line->claim);
	INIT_LIST_HEAD(&line->sibling);
	line->used_at = jiffies;
	line->contact = contact;
	return line;
}

/* @ch has been given the line as its user. */
void sluice_line_attach(struct sluice_mailbox *box, struct sluice_line *line,
			struct sluice_channel *ch)
{
	line->ch = ch;
	spin_lock_bh(&box->lock);
	list_add_tail(&line->node, &box->lines);
	box->nr_lines++;
	spin_unlock_bh(&box->lock);
}

/* Its channel, if it got one, has been closed or disowned. The caller keeps the reference. */
void sluice_line_free(struct sluice_mailbox *box, struct sluice_line *line)
{
	if (sluice_line_sender(box, line)->fetching == line)
		sluice_line_set_fetching(box, line, false);
	spin_lock_bh(&box->lock);
	box->nr_lines -= !list_empty(&line->node);
	if (box->cursor == &line->node)
		box->cursor = line->node.prev;
	list_del(&line->node);
	sluice_line_queue(box, line, false, false);
	list_del(&line->changed);
	spin_unlock_bh(&box->lock);

	list_del(&line->sibling);
	sluice_stage_drop(box, line);
	sluice_budget_release(box, line);
	sluice_account_free(&sluice_sk(box->sk)->account, line, sizeof(*line));
}

/* Acts on the state of a line's channel. That may free the line. */
void sluice_line_review(struct sluice_mailbox *box, struct sluice_line *line)
{
	struct sluice_tally tally;

	sluice_stage_review(box, line);
	sluice_budget_review(box, line);
	if (!line->contact)
		return;
	sluice_channel_tally(line->ch, &tally);
	/* A peer must not leave while a channel that it opened before this end is still to come. */
	if (tally.ended && !list_empty(&box->opens))
		sluice_endpoint_admit(box);
	sluice_peer_review(box, line, &tally);
}

static struct sluice_line *sluice_mailbox_next_changed(struct sluice_mailbox *box)
{
	struct sluice_line *line;

	spin_lock_bh(&box->lock);
	line = list_first_entry_or_null(&box->changed, struct sluice_line, changed);
	if (line)
		list_del_init(&line->changed);
	spin_unlock_bh(&box->lock);
	return line;
}

/* Has a chore done after @delay, or sooner if that is planned already. */
void sluice_mailbox_plan(struct sluice_mailbox *box, enum sluice_chore chore, unsigned long delay)
{
	unsigned long when = jiffies + delay;

	if (__test_and_set_bit(chore, &box->chores) && !time_before(when, box->chore_at[chore]))
		return;
	box->chore_at[chore] = when;
	timer_reduce(&box->timer, when);
}

static void sluice_mailbox_timer(struct timer_list *timer)
{
	struct sluice_mailbox *box = container_of(timer, struct sluice_mailbox, timer);

	atomic_set(&box->rang, 1);
	sluice_mailbox_kick(box);
}

static void sluice_mailbox_do_chores(struct sluice_mailbox *box)
{
	static void (* const chores[SLUICE_NR_CHORES])(struct sluice_mailbox *box) = {
		[SLUICE_CHORE_BUDGET] = sluice_budget_chore,
		[SLUICE_CHORE_RESERVE] = sluice_reserves_chore,
		[SLUICE_CHORE_STAGE] = sluice_stages_chore,
		[SLUICE_CHORE_RETRY] = sluice_endpoint_retry,
		[SLUICE_CHORE_IDLE] = sluice_endpoint_idle,
	};
	int chore;

	for_each_set_bit(chore, &box->chores, SLUICE_NR_CHORES) {
		if (time_before(jiffies, box->chore_at[chore])) {
			timer_reduce(&box->timer, box->chore_at[chore]);
		} else {
			__clear_bit(chore, &box->chores);
			chores[chore](box);
		}
	}
}

/* For sluice_mailbox_settle(). What comes meanwhile has kicked the work item again. */
void sluice_mailbox_catch_up(struct sluice_mailbox *box)
{
	struct sluice_line *line;
	unsigned int left;

	if (!list_empty(&box->opens))
		sluice_endpoint_admit(box);
	left = box->nr_lines;
	while (left-- && !list_empty(&box->changed) && (line = sluice_mailbox_next_changed(box))) {
		sluice_line_review(box, line);
		cond_resched();
	}
	if (atomic_read(&box->rang) && atomic_xchg(&box->rang, 0))
		sluice_mailbox_do_chores(box);
}

/* A program can hold its lock through a page fault, and must not hold up other sockets' work. */
static void sluice_mailbox_work(struct work_struct *work)
{
	struct sluice_mailbox *box = container_of(work, struct sluice_mailbox, work);

	if (!sluice_sock_lock_if_free(box->sk, &box->deferred))
		return;
	sluice_mailbox_settle(box);
	release_sock(box->sk);
}

/* The socket is being unlocked. */
void sluice_mailbox_resume(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	if (!box->deferred)
		return;
	box->deferred = false;
	sluice_mailbox_kick(box);
}

/* Has blocked calls look again, for a reason that no channel reports. */
void sluice_mailbox_stir(struct sluice_mailbox *box)
{
	spin_lock_bh(&box->lock);
	sluice_mailbox_count_stir(box);
	spin_unlock_bh(&box->lock);
	box->sk->sk_state_change(box->sk);
	sluice_sk_alert(box->sk);
}

static bool sluice_mailbox_has_stirred(struct sock *sk, u32 stirs)
{
	return sluice_mailbox_stirs(sluice_mailbox(sk)) != stirs;
}

/* As sluice_sock_wait(). Lines and contacts may go meanwhile. */
int sluice_mailbox_wait(struct sluice_mailbox *box, u32 stirs, long *timeout)
{
	int err = sluice_sock_wait(box->sk, timeout, sluice_mailbox_has_stirred, stirs);

	sluice_mailbox_settle(box);
	return err;
}

/* Makes the line of a socket that is about to be connected. */
int sluice_mailbox_prepare(struct sock *sk, struct sluice_channel_config *config)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	box->line = sluice_line_alloc(box, NULL);
	config->user = box->line;
	return box->line ? 0 : -ENOMEM;
}

void sluice_mailbox_connect(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	sluice_line_attach(box, box->line, ch);
	if (sluice_budget_inherit(box, box->line))
		sluice_channel_fail(ch, -ENOBUFS);
	sluice_mailbox_stir(box);
}

/* Undoes either of those. The channel has been closed. */
void sluice_mailbox_disconnect(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	if (!box->line)
		return;
	sluice_line_free(box, box->line);
	box->line = NULL;
	WRITE_ONCE(box->lost, false);
	WRITE_ONCE(box->lost_told, false);
}

void sluice_mailbox_set_timeout(struct sock *sk, unsigned long timeout)
{
	struct sluice_line *line;

	list_for_each_entry(line, &sluice_mailbox(sk)->lines, node) {
		sluice_channel_set_timeout(line->ch, timeout);
		cond_resched();
	}
}

/* Sends what is held for batches. */
void sluice_mailbox_push(struct sock *sk)
{
	struct sluice_line *line;

	list_for_each_entry(line, &sluice_mailbox(sk)->lines, node) {
		if (sluice_channel_unsent(line->ch))
			sluice_channel_flush(line->ch);
		cond_resched();
	}
}

/* For an endpoint, without the socket lock. Its port's mutex keeps other listings out. */
void sluice_mailbox_describe(struct sock *sk, struct sluice_socket_entry *entry)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);
	struct sluice_line *line;

	spin_lock_bh(&box->lock);
	entry->peers = READ_ONCE(box->nr_peers);
	entry->channels = box->nr_lines;
	/* Backwards, so that lines which come meanwhile do not prolong it. */
	box->cursor = box->lines.prev;
	while (box->cursor != &box->lines) {
		line = list_entry(box->cursor, struct sluice_line, node);
		box->cursor = line->node.prev;
		entry->receive_queue += sluice_channel_unread(line->ch);
		entry->send_queue += sluice_channel_unsent(line->ch);
		entry->window += READ_ONCE(line->ch->window.size);
		spin_unlock_bh(&box->lock);
		cond_resched();
		spin_lock_bh(&box->lock);
	}
	spin_unlock_bh(&box->lock);
}

int sluice_mailbox_create(struct sock *sk)
{
	struct sluice_mailbox *box;

	if (sluice_account_track(&sluice_sk(sk)->account))
		return -ENOMEM;
	box = kzalloc(sizeof(*box), GFP_KERNEL_ACCOUNT);
	if (!box)
		return -ENOMEM;
	box->sk = sk;
	box->instance = get_random_u64() ?: 1;
	INIT_WORK(&box->work, sluice_mailbox_work);
	timer_setup(&box->timer, sluice_mailbox_timer, 0);
	spin_lock_init(&box->lock);
	INIT_LIST_HEAD(&box->lines);
	INIT_LIST_HEAD(&box->ready);
	INIT_LIST_HEAD(&box->passed);
	sluice_msg_sender_init(&box->sender);
	INIT_LIST_HEAD(&box->changed);
	INIT_LIST_HEAD(&box->opens);
	sluice_budget_init(box);
	INIT_LIST_HEAD(&box->stage_queue);
	xa_init_flags(&box->index, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&box->spare);
	INIT_LIST_HEAD(&box->retries);
	INIT_LIST_HEAD(&box->reports);
	sluice_sk(sk)->mailbox = box;
	return 0;
}

/* The socket is not locked, and has no line and no port. Its work finds nothing to do. */
void sluice_mailbox_destroy(struct sock *sk)
{
	struct sluice_mailbox *box = sluice_mailbox(sk);

	/* A peer's OPEN, or a ring, may still have a reference to the socket. */
	lock_sock(sk);
	box->chores = 0;
	spin_lock_bh(&sluice_sk(sk)->accept_lock);
	sluice_sk(sk)->mailbox = NULL;
	spin_unlock_bh(&sluice_sk(sk)->accept_lock);
	release_sock(sk);

	timer_delete_sync(&box->timer);
	cancel_work_sync(&box->work);
	xa_destroy(&box->index);
	kfree(box);
}

int sluice_mailboxes_init(void)
{
	sluice_mailbox_wq = alloc_workqueue("sluice_mailbox", WQ_UNBOUND, 0);
	return sluice_mailbox_wq ? 0 : -ENOMEM;
}

void sluice_mailboxes_exit(void)
{
	destroy_workqueue(sluice_mailbox_wq);
}
