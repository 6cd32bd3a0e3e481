// SPDX-License-Identifier: GPL-2.0-only
/*
 * A message socket and its message channels: their lifetimes, the readers' round robin, timed
 * tasks, and passing events from softirq to the holder of the socket lock.
 */
#include "internal.h"

struct workqueue_struct *sluice_msg_sock_wq;

static void sluice_msg_sock_bump_wake_seq(struct sluice_msg_sock *msk)
{
	lockdep_assert_held(&msk->lock);
	/* Whoever sees the new count also sees its cause; pairs with sluice_msg_sock_wake_seq(). */
	smp_store_release(&msk->wake_seq, msk->wake_seq + 1);
}

void sluice_msg_sock_kick(struct sluice_msg_sock *msk)
{
	queue_work(sluice_msg_sock_wq, &msk->work);
}

/* Updates the round robin for whether @mchan is @readable. With @served, its sender goes last. */
static void sluice_msg_chan_queue(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  bool readable, bool served)
{
	struct sluice_msg_sender *sender = sluice_msg_chan_sender(msk, mchan);

	if (!readable)
		list_del_init(&mchan->ready);
	else if (list_empty(&mchan->ready))
		list_add_tail(&mchan->ready, &sender->mchans);

	if (list_empty(&sender->mchans) || sender->fetching)
		list_del_init(&sender->turn);
	else if (served || list_empty(&sender->turn))
		list_move_tail(&sender->turn, &msk->ready);
}

void sluice_msg_chan_set_fetching(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  bool fetching)
{
	spin_lock_bh(&msk->lock);
	sluice_msg_chan_sender(msk, mchan)->fetching = fetching ? mchan : NULL;
	sluice_msg_chan_queue(msk, mchan, true, false);
	/* After a peek, the next receive must get the same message. */
	if (!fetching)
		list_move(&sluice_msg_chan_sender(msk, mchan)->turn, &msk->ready);
	spin_unlock_bh(&msk->lock);
	msk->fetches += fetching ? 1 : -1;
}

/* Records a channel's events from the sync callback, under its lock. Returns those to wake for. */
unsigned int sluice_msg_sock_note(struct sock *sk, const struct sluice_channel *ch,
				  unsigned int events)
{
	unsigned int to_review = SLUICE_CH_STATE | SLUICE_CH_WINDOW;
	const struct sluice_messages *msgs = ch->msgs;
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	bool readable = sluice_messages_readable(msgs);
	struct sluice_msg_chan *mchan = msgs->priv;

	if (sluice_sk_option(sk, SLUICE_OPT_EVENTS) & SLUICE_EVENT_ROOM)
		to_review |= SLUICE_CH_ROOM;
	if (events & (SLUICE_CH_DATA | SLUICE_CH_STATE))
		sluice_sock_mark_napi(sk, ch);

	spin_lock(&msk->lock);
	sluice_msg_chan_queue(msk, mchan, readable, events & SLUICE_CH_TAKEN);
	if ((events & to_review) && list_empty(&mchan->changed)) {
		list_add_tail(&mchan->changed, &msk->changed);
		sluice_msg_sock_kick(msk);
	}
	if (events & (SLUICE_CH_STATE | SLUICE_CH_ROOM | SLUICE_CH_RECEIPT))
		sluice_msg_sock_bump_wake_seq(msk);
	if (!msgs->connectionless && ch->error && msgs->peer_read != (u32)msgs->written)
		WRITE_ONCE(msk->lost, true);
	spin_unlock(&msk->lock);

	events &= ~(SLUICE_CH_TAKEN | SLUICE_CH_WINDOW);
	/* Hold the error back behind unread messages: recvmmsg() reports sk_err first. */
	if (readable || msgs->connectionless)
		events &= ~SLUICE_CH_ERROR;
	/* An endpoint's state does not follow a channel's, but a send or flush may be waiting. */
	if (msgs->connectionless && (events & SLUICE_CH_STATE))
		events = (events & ~SLUICE_CH_STATE) | SLUICE_CH_RECEIPT;
	return events;
}

/*
 * Returns the message channel whose turn it is to be read, or NULL. With @rewind, senders that a
 * ring has passed over count too. The channel keeps its first message while the socket is locked.
 */
struct sluice_msg_chan *sluice_msg_sock_next(struct sluice_msg_sock *msk, bool rewind)
{
	struct sluice_msg_sender *sender;
	struct sluice_msg_chan *mchan;

	if (sluice_msg_sock_is_empty(msk))
		return NULL;
	spin_lock_bh(&msk->lock);
	if (rewind)
		list_splice_init(&msk->passed, &msk->ready);
	sender = list_first_entry_or_null(&msk->ready, struct sluice_msg_sender, turn);
	mchan = sender ? list_first_entry(&sender->mchans, struct sluice_msg_chan, ready) : NULL;
	spin_unlock_bh(&msk->lock);
	return mchan;
}

bool sluice_msg_sock_is_readable(struct sluice_msg_sock *msk)
{
	bool readable;

	spin_lock_bh(&msk->lock);
	readable = !list_empty(&msk->ready) || !list_empty(&msk->passed);
	spin_unlock_bh(&msk->lock);
	return readable;
}

/* Drops a channel's first message, which has been read. Does not sleep. */
void sluice_msg_chan_take(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			  const struct sluice_message *message)
{
	msk->used |= msk->open;
	WRITE_ONCE(msk->reads, msk->reads + 1);
	mchan->passed = false;
	if (unlikely(mchan->stage))
		sluice_stage_drop(msk, mchan);
	sluice_channel_take(mchan->ch, message);
	sluice_budget_after_read(msk, mchan);
}

/* The reads callback of a channel. */
u32 sluice_msg_sock_reads(struct sock *sk)
{
	return READ_ONCE(sluice_msg_sock(sk)->reads);
}

struct sluice_msg_chan *sluice_msg_chan_alloc(struct sluice_msg_sock *msk,
					      struct sluice_msg_peer *mpeer)
{
	struct sluice_msg_chan *mchan;

	mchan = sluice_account_zalloc(&sluice_sk(msk->sk)->account, sizeof(*mchan));
	if (!mchan)
		return NULL;
	INIT_LIST_HEAD(&mchan->node);
	INIT_LIST_HEAD(&mchan->ready);
	INIT_LIST_HEAD(&mchan->changed);
	INIT_LIST_HEAD(&mchan->sharer);
	INIT_LIST_HEAD(&mchan->claim);
	INIT_LIST_HEAD(&mchan->sibling);
	mchan->used_at = jiffies;
	mchan->mpeer = mpeer;
	return mchan;
}

/* Lists @mchan, which has been made the user of @ch. */
void sluice_msg_chan_attach(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			    struct sluice_channel *ch)
{
	mchan->ch = ch;
	spin_lock_bh(&msk->lock);
	list_add_tail(&mchan->node, &msk->mchans);
	msk->nr_chans++;
	spin_unlock_bh(&msk->lock);
}

/* Frees @mchan. Its channel, if any, is closed or disowned, and the caller keeps the reference. */
void sluice_msg_chan_free(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	if (sluice_msg_chan_sender(msk, mchan)->fetching == mchan)
		sluice_msg_chan_set_fetching(msk, mchan, false);
	spin_lock_bh(&msk->lock);
	msk->nr_chans -= !list_empty(&mchan->node);
	if (msk->cursor == &mchan->node)
		msk->cursor = mchan->node.prev;
	list_del(&mchan->node);
	sluice_msg_chan_queue(msk, mchan, false, false);
	list_del(&mchan->changed);
	spin_unlock_bh(&msk->lock);

	list_del(&mchan->sibling);
	sluice_stage_drop(msk, mchan);
	sluice_budget_release(msk, mchan);
	sluice_account_free(&sluice_sk(msk->sk)->account, mchan, sizeof(*mchan));
}

/* Acts on the state of the channel of @mchan. May free @mchan. */
void sluice_msg_chan_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan)
{
	struct sluice_msg_status status;

	sluice_stage_review(msk, mchan);
	sluice_budget_review(msk, mchan);
	if (!mchan->mpeer)
		return;
	sluice_channel_status(mchan->ch, &status);
	/* Admit queued OPENs first, or a peer that has opened a new channel would seem to leave. */
	if (status.ended && !list_empty(&msk->opens))
		sluice_endpoint_admit(msk);
	sluice_peer_review(msk, mchan, &status);
}

static struct sluice_msg_chan *sluice_msg_sock_next_changed(struct sluice_msg_sock *msk)
{
	struct sluice_msg_chan *mchan;

	spin_lock_bh(&msk->lock);
	mchan = list_first_entry_or_null(&msk->changed, struct sluice_msg_chan, changed);
	if (mchan)
		list_del_init(&mchan->changed);
	spin_unlock_bh(&msk->lock);
	return mchan;
}

/* Plans a timed task for @delay from now, unless the task is due sooner already. */
void sluice_msg_sock_plan(struct sluice_msg_sock *msk, enum sluice_msg_task task,
			  unsigned long delay)
{
	unsigned long when = jiffies + delay;

	if (__test_and_set_bit(task, &msk->tasks) && !time_before(when, msk->task_at[task]))
		return;
	msk->task_at[task] = when;
	timer_reduce(&msk->timer, when);
}

static void sluice_msg_sock_timer(struct timer_list *timer)
{
	struct sluice_msg_sock *msk = container_of(timer, struct sluice_msg_sock, timer);

	atomic_set(&msk->timer_fired, 1);
	sluice_msg_sock_kick(msk);
}

static void sluice_msg_sock_run_tasks(struct sluice_msg_sock *msk)
{
	static void (* const tasks[SLUICE_NR_TASKS])(struct sluice_msg_sock *msk) = {
		[SLUICE_TASK_BUDGET] = sluice_budget_rebalance,
		[SLUICE_TASK_RESERVE] = sluice_reserves_review,
		[SLUICE_TASK_STAGE] = sluice_stages_start,
		[SLUICE_TASK_RETRY] = sluice_endpoint_retry,
		[SLUICE_TASK_IDLE] = sluice_endpoint_idle,
	};
	int task;

	for_each_set_bit(task, &msk->tasks, SLUICE_NR_TASKS) {
		if (time_before(jiffies, msk->task_at[task])) {
			timer_reduce(&msk->timer, msk->task_at[task]);
		} else {
			__clear_bit(task, &msk->tasks);
			tasks[task](msk);
		}
	}
}

/* The slow path of sluice_msg_sock_review(). Events that come meanwhile requeue the work item. */
void sluice_msg_sock_catch_up(struct sluice_msg_sock *msk)
{
	struct sluice_msg_chan *mchan;
	unsigned int left;

	if (!list_empty(&msk->opens))
		sluice_endpoint_admit(msk);
	left = msk->nr_chans;
	while (left-- && !list_empty(&msk->changed) &&
	       (mchan = sluice_msg_sock_next_changed(msk))) {
		sluice_msg_chan_review(msk, mchan);
		cond_resched();
	}
	if (atomic_read(&msk->timer_fired) && atomic_xchg(&msk->timer_fired, 0))
		sluice_msg_sock_run_tasks(msk);
}

/* Does not wait for the socket lock: an owner in a page fault would hold up other sockets' work. */
static void sluice_msg_sock_work(struct work_struct *work)
{
	struct sluice_msg_sock *msk = container_of(work, struct sluice_msg_sock, work);

	if (!sluice_sock_lock_if_free(msk->sk, &msk->deferred))
		return;
	sluice_msg_sock_review(msk);
	release_sock(msk->sk);
}

/* Requeues the work item at the socket's unlock, if the work item found the socket locked. */
void sluice_msg_sock_unlocking(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	if (!msk->deferred)
		return;
	msk->deferred = false;
	sluice_msg_sock_kick(msk);
}

/* Wakes blocked calls, for a change that no channel reports. */
void sluice_msg_sock_wake(struct sluice_msg_sock *msk)
{
	spin_lock_bh(&msk->lock);
	sluice_msg_sock_bump_wake_seq(msk);
	spin_unlock_bh(&msk->lock);
	msk->sk->sk_state_change(msk->sk);
	sluice_sk_alert(msk->sk);
}

static bool sluice_msg_sock_was_woken(struct sock *sk, u32 wake_seq)
{
	return sluice_msg_sock_wake_seq(sluice_msg_sock(sk)) != wake_seq;
}

/* Sleeps once with sluice_sock_wait(). Message channels and peers may be freed meanwhile. */
int sluice_msg_sock_wait(struct sluice_msg_sock *msk, u32 wake_seq, long *timeout)
{
	int err = sluice_sock_wait(msk->sk, timeout, sluice_msg_sock_was_woken, wake_seq);

	sluice_msg_sock_review(msk);
	return err;
}

/* Allocates the message channel of a socket that is about to be connected. */
int sluice_msg_sock_prepare(struct sock *sk, struct sluice_channel_config *config)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	msk->mchan = sluice_msg_chan_alloc(msk, NULL);
	config->priv = msk->mchan;
	return msk->mchan ? 0 : -ENOMEM;
}

void sluice_msg_sock_connect(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	sluice_msg_chan_attach(msk, msk->mchan, ch);
	if (sluice_budget_inherit(msk, msk->mchan))
		sluice_channel_fail(ch, -ENOBUFS);
	sluice_msg_sock_wake(msk);
}

/* Frees a connected socket's message channel. The channel, if there was one, has been closed. */
void sluice_msg_sock_disconnect(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	if (!msk->mchan)
		return;
	sluice_msg_chan_free(msk, msk->mchan);
	msk->mchan = NULL;
	WRITE_ONCE(msk->lost, false);
	WRITE_ONCE(msk->lost_told, false);
}

void sluice_msg_sock_set_timeout(struct sock *sk, unsigned long timeout)
{
	struct sluice_msg_chan *mchan;

	list_for_each_entry(mchan, &sluice_msg_sock(sk)->mchans, node) {
		sluice_channel_set_timeout(mchan->ch, timeout);
		cond_resched();
	}
}

/* Sends the messages that wait for a batch. */
void sluice_msg_sock_push(struct sock *sk)
{
	struct sluice_msg_chan *mchan;

	list_for_each_entry(mchan, &sluice_msg_sock(sk)->mchans, node) {
		if (sluice_channel_unsent(mchan->ch))
			sluice_channel_flush(mchan->ch);
		cond_resched();
	}
}

/* Lists an endpoint without the socket lock. The port bucket's mutex keeps other listings out. */
void sluice_msg_sock_describe(struct sock *sk, struct sluice_socket_entry *entry)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_chan *mchan;

	spin_lock_bh(&msk->lock);
	entry->peers = READ_ONCE(msk->nr_peers);
	entry->channels = msk->nr_chans;
	/* Backwards, so that channels which are added meanwhile do not prolong the walk. */
	msk->cursor = msk->mchans.prev;
	while (msk->cursor != &msk->mchans) {
		mchan = list_entry(msk->cursor, struct sluice_msg_chan, node);
		msk->cursor = mchan->node.prev;
		entry->receive_queue += sluice_channel_unread(mchan->ch);
		entry->send_queue += sluice_channel_unsent(mchan->ch);
		entry->window += READ_ONCE(mchan->ch->window.size);
		spin_unlock_bh(&msk->lock);
		cond_resched();
		spin_lock_bh(&msk->lock);
	}
	spin_unlock_bh(&msk->lock);
}

int sluice_msg_sock_create(struct sock *sk)
{
	struct sluice_msg_sock *msk;

	if (sluice_account_track(&sluice_sk(sk)->account))
		return -ENOMEM;
	msk = kzalloc(sizeof(*msk), GFP_KERNEL_ACCOUNT);
	if (!msk)
		return -ENOMEM;
	msk->sk = sk;
	msk->instance = get_random_u64() ?: 1;
	INIT_WORK(&msk->work, sluice_msg_sock_work);
	timer_setup(&msk->timer, sluice_msg_sock_timer, 0);
	spin_lock_init(&msk->lock);
	INIT_LIST_HEAD(&msk->mchans);
	INIT_LIST_HEAD(&msk->ready);
	INIT_LIST_HEAD(&msk->passed);
	sluice_msg_sender_init(&msk->sender);
	INIT_LIST_HEAD(&msk->changed);
	INIT_LIST_HEAD(&msk->opens);
	sluice_budget_init(msk);
	INIT_LIST_HEAD(&msk->stage_queue);
	xa_init_flags(&msk->index, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&msk->lru);
	INIT_LIST_HEAD(&msk->retries);
	INIT_LIST_HEAD(&msk->reports);
	sluice_sk(sk)->msk = msk;
	return 0;
}

/* The socket is unlocked, and has no channel and no port, so the work item finds nothing to do. */
void sluice_msg_sock_destroy(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	/* A peer's OPEN, or a ring, may still have a reference to the socket. */
	lock_sock(sk);
	msk->tasks = 0;
	spin_lock_bh(&sluice_sk(sk)->accept_lock);
	sluice_sk(sk)->msk = NULL;
	spin_unlock_bh(&sluice_sk(sk)->accept_lock);
	release_sock(sk);

	timer_delete_sync(&msk->timer);
	cancel_work_sync(&msk->work);
	xa_destroy(&msk->index);
	kfree(msk);
}

int sluice_msg_socks_init(void)
{
	sluice_msg_sock_wq = alloc_workqueue("sluice_msg", WQ_UNBOUND, 0);
	return sluice_msg_sock_wq ? 0 : -ENOMEM;
}

void sluice_msg_socks_exit(void)
{
	destroy_workqueue(sluice_msg_sock_wq);
}
