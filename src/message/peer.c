// SPDX-License-Identifier: GPL-2.0-only
/*
 * How an endpoint's peers join and leave, as their channels show.
 *
 * Any of a peer's channels may bring messages, but only one, the outbound channel (mpeer->out),
 * carries ours. So two endpoints that open channels to each other at once need not agree on one:
 * each sends on its own.
 *
 * The outbound channel is given up in two ways. Once the peer has read all its messages it may
 * close as idle, and the next channel has nothing to overtake. Or it fails; if messages may be
 * lost, a notice then stops further sends until the program has read the notice.
 */
#include "internal.h"

static void sluice_peer_notify(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer, int err,
			       const struct sluice_msg_status *status)
{
	bool news = !mpeer->told || mpeer->removed;
	bool due = mpeer->sent || (mpeer->added && news);

	mpeer->told = true;
	/* An unread notice is still accurate, since nothing has been sent after it. */
	if (!due || sluice_msg_peer_loss(mpeer) ||
	    (!news && sluice_event_is_pending(mpeer, SLUICE_EVENT_NOTICE)))
		return;
	mpeer->notice.error = err;
	mpeer->notice.undelivered = status->undelivered;
	mpeer->notice.unread = status->unread;
	mpeer->notice.final = status->peer_final;
	sluice_event_raise(msk, mpeer, SLUICE_EVENT_NOTICE);
}

static void sluice_peer_lose_out(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer,
				 int err)
{
	struct sluice_msg_status status;

	sluice_channel_status(mpeer->out->ch, &status);
	if (mpeer->out->opened)
		msk->backoff = 0;
	mpeer->out->retired = true;
	mpeer->out = NULL;
	mpeer->wants_room = false;
	mpeer->error = status.refusal ?: err;
	sluice_peer_notify(msk, mpeer, mpeer->error, &status);
	/* The local address may be what has failed, so the next channel is routed afresh. */
	if (list_empty(&mpeer->mchans) || status.error)
		mpeer->ends.local_port = 0;
}

/* The peer has a new socket. The old socket's channels stay, as they may yet bring messages. */
static void sluice_peer_restart(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	struct sluice_msg_chan *mchan, *next;

	if (mpeer->out && mpeer->out->opened) {
		sluice_peer_lose_out(msk, mpeer, -ECONNRESET);
		sluice_msg_sock_wake(msk);
	}
	list_for_each_entry_safe(mchan, next, &mpeer->mchans, sibling)
		list_del_init(&mchan->sibling);
	mpeer->rx_loss = 0;
	sluice_event_raise(msk, mpeer, SLUICE_EVENT_RESTART);
}

/* Records that @mchan has opened, to the peer's socket @instance. */
static void sluice_peer_opened(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			       u64 instance)
{
	struct sluice_msg_peer *mpeer = mchan->mpeer;
	bool known = mpeer->present || (mpeer->added && mpeer->instance);

	if (known && mpeer->instance != instance)
		sluice_peer_restart(msk, mpeer);
	else if (!mpeer->present)
		sluice_event_raise(msk, mpeer, SLUICE_EVENT_JOIN);

	mpeer->instance = instance;
	mpeer->uid = mchan->ch->peer_uid;
	mpeer->present = true;
	mpeer->told = false;
	mpeer->error = 0;
	mpeer->ends = mchan->ch->ends;
	mchan->opened = true;
	list_add_tail(&mchan->sibling, &mpeer->mchans);
	if (mpeer->added && !mpeer->out && !mchan->retired)
		mpeer->out = mchan;
}

/* Records that our outbound channel has opened, if it has, before a later channel is admitted. */
void sluice_peer_catch_up(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	struct sluice_msg_status status;

	if (!mpeer->out || mpeer->out->opened)
		return;
	sluice_channel_status(mpeer->out->ch, &status);
	if (status.peer_instance)
		sluice_peer_opened(msk, mpeer->out, status.peer_instance);
}

static bool sluice_peer_is_reachable(const struct sluice_msg_peer *mpeer)
{
	struct sluice_msg_status status;
	struct sluice_msg_chan *mchan;

	list_for_each_entry(mchan, &mpeer->mchans, sibling) {
		sluice_channel_status(mchan->ch, &status);
		if (!status.refusal)
			return true;
	}
	return false;
}

static void sluice_peer_report_leave(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	/* An unread leave must not lose its error to an orderly one. */
	if (mpeer->rx_loss || !sluice_event_is_pending(mpeer, SLUICE_EVENT_LEAVE))
		mpeer->left_with = mpeer->rx_loss;
	mpeer->rx_loss = 0;
	sluice_event_raise(msk, mpeer, SLUICE_EVENT_LEAVE);
}

/* The last channel to the peer's socket has ended, and not by idling. */
static void sluice_peer_leave(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer,
			      const struct sluice_msg_status *status)
{
	/* With no outbound channel, no message is undelivered or unread. */
	struct sluice_msg_status rest = { .peer_final = status->peer_final };

	if (!mpeer->out) {
		mpeer->error = mpeer->error ?: status->refusal;
		mpeer->ends.local_port = 0;
		sluice_peer_notify(msk, mpeer, mpeer->error, &rest);
	}
	if (!mpeer->present)
		return;
	mpeer->present = false;
	sluice_peer_report_leave(msk, mpeer);
}

static void sluice_peer_detach(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan, int err)
{
	struct sluice_channel *ch = mchan->ch;

	mchan->mpeer->nr_chans--;
	sluice_channel_close(ch, err);
	sluice_msg_chan_free(msk, mchan);
	sluice_channel_put(ch);
}

/* Frees a channel that has ended, and whose last message has been read. */
static void sluice_peer_end_mchan(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  const struct sluice_msg_status *status)
{
	struct sluice_msg_peer *mpeer = mchan->mpeer;
	bool opened = mchan->opened, counts = !opened || !list_empty(&mchan->sibling);
	bool last;

	sluice_peer_detach(msk, mchan, 0);
	/* A program that asks for SLUICE_EVENT_LEAVE learns of the loss from that event. */
	if (status->rx_loss && !(sluice_sk_option(msk->sk, SLUICE_OPT_EVENTS) & SLUICE_EVENT_LEAVE))
		sluice_endpoint_report_loss(msk->sk);
	last = list_empty(&mpeer->mchans);
	if (!status->refusal) {
		sluice_count(sluice_sk_net(msk->sk), SLUICE_COUNT_CHANNELS_IDLED, 1);
		return;
	}
	if (counts && mpeer->present && !status->closed && (opened || last))
		mpeer->rx_loss = mpeer->rx_loss ?: status->error;
	if (counts && last) {
		sluice_peer_leave(msk, mpeer, status);
	} else if (mpeer->rx_loss && sluice_peer_is_reachable(mpeer)) {
		/* The peer is back already, but the program must hear of the gap. */
		sluice_peer_report_leave(msk, mpeer);
		sluice_event_raise(msk, mpeer, SLUICE_EVENT_JOIN);
	}
}

/* Raises SLUICE_EVENT_ROOM as soon as the outbound channel has room, which may be now. */
void sluice_peer_want_room(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	mpeer->wants_room = !sluice_send_is_ready(msk->sk, mpeer->out->ch);
	if (!mpeer->wants_room)
		sluice_event_raise(msk, mpeer, SLUICE_EVENT_ROOM);
}

void sluice_peer_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			const struct sluice_msg_status *status)
{
	struct sluice_msg_peer *mpeer = mchan->mpeer;

	if (status->peer_instance && !mchan->opened)
		sluice_peer_opened(msk, mchan, status->peer_instance);

	if (mchan == mpeer->out && status->refusal)
		sluice_peer_lose_out(msk, mpeer, status->refusal);
	else if (mchan == mpeer->out && mpeer->wants_room)
		sluice_peer_want_room(msk, mpeer);
	mchan->retired |= status->refusal;

	if (status->ended && !status->readable)
		sluice_peer_end_mchan(msk, mchan, status);
	sluice_msg_peer_requeue(msk, mpeer);
}

/* Counts and lists an endpoint's @mchan, which has been made the user of @ch. */
void sluice_peer_attach(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			struct sluice_channel *ch)
{
	mchan->mpeer->nr_chans++;
	sluice_msg_chan_attach(msk, mchan, ch);
	sluice_endpoint_plan_idle(msk);
}

static int sluice_peer_open(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	struct sluice_tuple ends = mpeer->ends, bound;
	struct sluice_channel_config config;
	bool routed = ends.local_port;
	struct sock *sk = msk->sk;
	struct sluice_channel *ch;
	int err;

	/* A peer that knows us by one of several addresses must hear from the same address. */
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

	sluice_endpoint_config(msk, &config);
	config.priv = sluice_msg_chan_alloc(msk, mpeer);
	if (!config.priv)
		return -ENOMEM;
	ch = sluice_channel_connect(sluice_sk_net(sk), sk, &ends, &config);
	if (IS_ERR(ch)) {
		sluice_msg_chan_free(msk, config.priv);
		return PTR_ERR(ch);
	}
	mpeer->out = config.priv;
	sluice_peer_attach(msk, mpeer->out, ch);
	if (!mpeer->added)
		mpeer->error = 0;
	return 0;
}

/* Gives a peer an outbound channel. On failure, @mpeer may have been freed. */
int sluice_peer_reach(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	struct sluice_msg_chan *mchan;
	int err;

	if (mpeer->out)
		return 0;
	list_for_each_entry(mchan, &mpeer->mchans, sibling) {
		if (!mchan->retired) {
			mpeer->out = mchan;
			mpeer->error = 0;
			break;
		}
	}
	err = mpeer->out ? 0 : sluice_peer_open(msk, mpeer);
	sluice_msg_peer_requeue(msk, mpeer);
	return err;
}

int sluice_peer_add(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	int err = mpeer->added ? 0 : sluice_peer_reach(msk, mpeer);

	if (err || mpeer->added)
		return err;
	mpeer->added = true;
	mpeer->told = false;
	msk->backoff = 0;
	return 0;
}

/* Unlists a peer and aborts its channels. @mpeer is valid until sluice_msg_peer_requeue(). */
void sluice_peer_remove(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer)
{
	static const struct sluice_msg_status all_read;
	struct sluice_msg_chan *out = mpeer->out, *mchan, *next;

	sluice_msg_peer_unlist(msk, mpeer);
	sluice_event_withdraw(mpeer, ~SLUICE_EVENT_NOTICE);
	if (out) {
		sluice_peer_lose_out(msk, mpeer, -ECANCELED);
		sluice_peer_detach(msk, out, -ECANCELED);
	} else {
		sluice_peer_notify(msk, mpeer, -ECANCELED, &all_read);
	}

	list_for_each_entry_safe(mchan, next, &mpeer->mchans, sibling)
		sluice_peer_detach(msk, mchan, -ECANCELED);
	/* The remaining channels go to the peer's earlier sockets, or never opened. */
	list_for_each_entry_safe(mchan, next, &msk->mchans, node) {
		if (!mpeer->nr_chans)
			break;
		if (mchan->mpeer == mpeer)
			sluice_peer_detach(msk, mchan, -ECANCELED);
		cond_resched();
	}

	mpeer->error = -ECANCELED;
	mpeer->added = false;
	mpeer->present = false;
	sluice_msg_sock_wake(msk);
}
