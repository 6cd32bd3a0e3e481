// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of an endpoint: starting, admitting peers' channels, timed tasks and stopping.
 *
 * A message socket is an endpoint from bind() on, since nothing tells whether listen() or connect()
 * will follow. Either call still works until the socket has been used as an endpoint.
 */
#include "internal.h"

/* An OPEN past these limits is refused as busy, and its sender tries again. */
#define SLUICE_MAX_QUEUED_OPENS	1024
#define SLUICE_MAX_PEER_CHANS	8
#define SLUICE_RECONNECT_STEPS	5U

void sluice_endpoint_config(const struct sluice_msg_sock *msk, struct sluice_channel_config *config)
{
	sluice_sock_config(msk->sk, config);
	config->type = SLUICE_OPEN_CONNECTIONLESS;
	config->instance = msk->instance;
	config->window = min_t(u32, config->window, SLUICE_ENDPOINT_WINDOW);
}

static void sluice_endpoint_set_open(struct sluice_msg_sock *msk, bool open)
{
	spin_lock_bh(&sluice_sk(msk->sk)->accept_lock);
	WRITE_ONCE(msk->open, open);
	spin_unlock_bh(&sluice_sk(msk->sk)->accept_lock);
}

/* Makes an endpoint of a locked socket that is neither connected nor listening. */
int sluice_endpoint_start(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	int err;

	if (msk->open)
		return 0;
	sluice_endpoint_set_open(msk, true);
	err = sluice_port_listen(sk);
	if (err)
		sluice_endpoint_set_open(msk, false);
	return err;
}

/* Makes an endpoint of a locked socket, but only if it is bound, unconnected and not listening. */
int sluice_endpoint_start_if_bound(struct sock *sk)
{
	if (!sk->sk_num || sk->sk_state != TCP_CLOSE || sluice_sk_channel(sk))
		return 0;
	return sluice_endpoint_start(sk);
}

bool sluice_endpoint_is_open(struct sock *sk)
{
	return sluice_msg_sock(sk) && sluice_msg_sock(sk)->open;
}

bool sluice_endpoint_is_used(struct sock *sk)
{
	return sluice_msg_sock(sk)->used;
}

bool sluice_endpoint_has_channels(struct sock *sk)
{
	if (!sluice_endpoint_is_open(sk))
		return false;
	sluice_msg_sock_review(sluice_msg_sock(sk));
	return sluice_msg_sock(sk)->nr_chans;
}

/* Returns the owner of a peer's socket, or an errno. */
s64 sluice_endpoint_peer_uid(struct sock *sk, u64 peer)
{
	struct sluice_msg_peer *mpeer;

	sluice_msg_sock_review(sluice_msg_sock(sk));
	mpeer = sluice_msg_peer_by_id(sluice_msg_sock(sk), peer);
	if (IS_ERR(mpeer))
		return PTR_ERR(mpeer);
	if (!mpeer->instance)
		return -ENOTCONN;
	return mpeer->uid;
}

/*
 * Some sender's messages are missing, so one receive fails. An event instead would keep POLLERR set
 * for a program that never reads the error queue.
 */
void sluice_endpoint_report_loss(struct sock *sk)
{
	WRITE_ONCE(sk->sk_err, ECONNRESET);
	sk->sk_data_ready(sk);
	sluice_sk_alert(sk);
}

/* Queues a peer's OPEN for admission under the socket lock. Called under the accept lock. */
int sluice_endpoint_queue_open(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);

	if (!msk->open)
		return -ECONNREFUSED;
	if (ch->msgs->rx_loss) {
		/* A socket that takes only the peers that it has added misses nothing. */
		if (!sluice_sk_option(sk, SLUICE_OPT_ADDED_ONLY))
			sluice_endpoint_report_loss(sk);
		return -ECONNREFUSED;
	}
	if (msk->nr_opens >= SLUICE_MAX_QUEUED_OPENS)
		return -EBUSY;
	sluice_channel_get(ch);
	list_add_tail(&ch->accept_node, &msk->opens);
	msk->nr_opens++;
	sluice_msg_sock_kick(msk);
	return 0;
}

/* Passes each queued OPEN to @answer, which admits the channel or returns why to refuse it. */
static void sluice_endpoint_answer(struct sluice_msg_sock *msk,
				   int (*answer)(struct sock *sk, struct sluice_channel *ch))
{
	struct sluice_channel *ch, *next;
	LIST_HEAD(opens);
	int err;

	spin_lock_bh(&sluice_sk(msk->sk)->accept_lock);
	list_splice_init(&msk->opens, &opens);
	msk->nr_opens = 0;
	spin_unlock_bh(&sluice_sk(msk->sk)->accept_lock);

	list_for_each_entry_safe(ch, next, &opens, accept_node) {
		list_del(&ch->accept_node);
		err = answer(msk->sk, ch);
		if (err)
			sluice_channel_refuse(ch, err);
		sluice_link_push(ch->link);
		sluice_channel_put(ch);
		cond_resched();
	}
}

static bool sluice_endpoint_is_full(struct sluice_msg_sock *msk)
{
	unsigned int peers = sluice_msg_sock_setting(msk, SLUICE_SET_MAX_PEERS);

	return msk->nr_chans >= 2 * peers + SLUICE_MAX_PEER_CHANS ||
	       !sluice_account_may_open(&sluice_sk(msk->sk)->account);
}

static bool sluice_endpoint_may_admit(const struct sluice_msg_peer *mpeer, u64 instance)
{
	struct sluice_msg_chan *mchan;
	unsigned int mchans = 0;

	list_for_each_entry(mchan, &mpeer->mchans, sibling)
		mchans++;
	return mchans < SLUICE_MAX_PEER_CHANS || mpeer->instance != instance;
}

static int sluice_endpoint_admit_one(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_channel_config config;
	struct sluice_msg_peer *mpeer;
	struct sluice_msg_chan *mchan = NULL;
	struct sluice_msg_status status;

	/* The socket may have been bound to an interface since the OPEN was queued. */
	if (sluice_sock_is_fixed(sk) && !sluice_link_is_fixed(ch->link))
		return -EXDEV;
	if (sluice_endpoint_is_full(msk))
		return -EBUSY;
	mpeer = sluice_msg_peer_get(msk, &ch->ends);
	if (IS_ERR(mpeer))
		return -EBUSY;
	sluice_peer_catch_up(msk, mpeer);
	/* Refused as busy, so a peer that is about to be added gets in on its next try. */
	if ((mpeer->added || !sluice_sk_option(sk, SLUICE_OPT_ADDED_ONLY)) &&
	    sluice_endpoint_may_admit(mpeer, ch->msgs->peer_instance))
		mchan = sluice_msg_chan_alloc(msk, mpeer);

	sluice_endpoint_config(msk, &config);
	config.priv = mchan;
	if (!mchan || !sluice_channel_admit(ch, &config)) {
		if (mchan)
			sluice_msg_chan_free(msk, mchan);
		sluice_msg_peer_requeue(msk, mpeer);
		return -EBUSY;
	}
	sluice_peer_attach(msk, mchan, ch);
	sluice_channel_adopt(ch, sk, &config);
	/* The peer joins before its first message can be read. */
	sluice_channel_status(ch, &status);
	sluice_peer_review(msk, mchan, &status);
	return 0;
}

void sluice_endpoint_admit(struct sluice_msg_sock *msk)
{
	sluice_endpoint_answer(msk, sluice_endpoint_admit_one);
}

void sluice_endpoint_retry(struct sluice_msg_sock *msk)
{
	struct sluice_msg_peer *mpeer, *next;
	LIST_HEAD(retries);

	msk->backoff = min(msk->backoff + 1, SLUICE_RECONNECT_STEPS);
	list_splice_init(&msk->retries, &retries);
	list_for_each_entry_safe(mpeer, next, &retries, queue) {
		list_del_init(&mpeer->queue);
		sluice_peer_reach(msk, mpeer);
		cond_resched();
	}
}

static unsigned long sluice_endpoint_idle_time(const struct sluice_msg_sock *msk)
{
	return sluice_setting_jiffies(sluice_sk_net(msk->sk), SLUICE_SET_CHANNEL_IDLE);
}

void sluice_endpoint_plan_idle(struct sluice_msg_sock *msk)
{
	sluice_msg_sock_plan(msk, SLUICE_TASK_IDLE, sluice_endpoint_idle_time(msk) / 2);
}

/* Shuts down sending on idle channels. A channel ends once the peer has shut down sending too. */
void sluice_endpoint_idle(struct sluice_msg_sock *msk)
{
	bool keeps = !msk->used || sluice_sk_option(msk->sk, SLUICE_OPT_KEEP_PEERS);
	unsigned long idle = sluice_endpoint_idle_time(msk);
	struct sluice_msg_peer *mpeer;
	struct sluice_msg_status status;
	struct sluice_msg_chan *mchan;

	if (!msk->open || !msk->nr_chans)
		return;
	list_for_each_entry(mchan, &msk->mchans, node) {
		mpeer = mchan->mpeer;
		cond_resched();
		/*
		 * An unused socket may yet listen, and one that keeps its peers watches them. So
		 * neither is the first to end a channel.
		 */
		if (!mchan->opened || time_before(jiffies, mchan->used_at + idle) ||
		    (keeps && !READ_ONCE(mchan->ch->eof)) ||
		    (mchan == mpeer->out && mpeer->added))
			continue;
		sluice_channel_status(mchan->ch, &status);
		if (!status.may_idle || status.refusal)
			continue;
		if (mchan == mpeer->out)
			mpeer->out = NULL;
		mchan->retired = true;
		sluice_channel_shutdown(mchan->ch, false, true);
	}
	sluice_endpoint_plan_idle(msk);
}

static int sluice_endpoint_refuse(struct sock *sk, struct sluice_channel *ch)
{
	return -ECONNREFUSED;
}

/**
 * sluice_endpoint_stop() - close the channels of a locked socket, if it is an endpoint
 * @sk: the socket
 * @err: zero to deliver what was written, or else an errno to abort with
 * @closed: gets the channels by their accept_node, with their references
 */
void sluice_endpoint_stop(struct sock *sk, int err, struct list_head *closed)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_chan *mchan, *next;

	if (!msk->open)
		return;
	sluice_port_unlisten(sk);
	sluice_endpoint_set_open(msk, false);
	sluice_endpoint_answer(msk, sluice_endpoint_refuse);

	/* Close all before freeing any, or a freed reservation would go to the next channel. */
	list_for_each_entry(mchan, &msk->mchans, node) {
		sluice_channel_close(mchan->ch, err);
		list_add_tail(&mchan->ch->accept_node, closed);
		cond_resched();
	}
	list_for_each_entry_safe(mchan, next, &msk->mchans, node)
		sluice_msg_chan_free(msk, mchan);
	sluice_msg_peers_clear(msk);
}

/* The socket has begun to listen, so the channels that came since bind() go to the accept queue. */
void sluice_endpoint_hand_over(struct sock *sk)
{
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	struct sluice_msg_chan *mchan, *next;

	if (!msk->open)
		return;
	sluice_endpoint_set_open(msk, false);
	sluice_budget_abandon(msk);
	list_for_each_entry_safe(mchan, next, &msk->mchans, node) {
		struct sluice_channel *ch = mchan->ch;

		sluice_channel_disown(ch);
		sluice_msg_chan_free(msk, mchan);
		if (ch->orphan)
			sluice_channel_put(ch);
		else
			sluice_listener_take(sk, ch);
	}
	sluice_msg_peers_clear(msk);
	sluice_endpoint_answer(msk, sluice_listener_offer);
	sluice_msg_sock_wake(msk);
}
