// SPDX-License-Identifier: GPL-2.0-only
/* Failing or reopening the channels of a link that breaks or falls silent; the layer's setup. */
#include "internal.h"

const struct sluice_channel_ops *sluice_channel_ops __read_mostly;
struct workqueue_struct *sluice_channel_wq __read_mostly;

/* The link's next channel from *@next on, with a reference. */
static struct sluice_channel *sluice_channel_next(struct sluice_link *link, u64 *next)
{
	struct sluice_channel *ch;

	cond_resched();
	rcu_read_lock();
	do {
		ch = sluice_link_next_id(link, next);
	} while (ch && !refcount_inc_not_zero(&ch->ref));
	rcu_read_unlock();
	return ch;
}

/* Calls @visit on each channel of @link, under the channel's lock. Returns the results ORed. */
static bool sluice_channels_visit(struct sluice_link *link,
				  bool (*visit)(struct sluice_channel *ch, long arg), long arg)
{
	struct sluice_channel *ch;
	bool any = false;
	u64 next = 0;

	while ((ch = sluice_channel_next(link, &next))) {
		sluice_channel_lock(ch);
		if (ch->state != SLUICE_CHANNEL_ENDED && ch->link == link)
			any |= visit(ch, arg);
		sluice_channel_unlock(ch);
		sluice_channel_put(ch);
	}
	return any;
}

static bool sluice_channel_link_failed(struct sluice_channel *ch, long err)
{
	/* A receipt that cannot be sent is the peer's loss, and no error here. */
	if (ch->msgs) {
		ch->msgs->receipt_due = false;
		ch->msgs->receipt_delayed = false;
		sluice_messages_lose_peer(ch);
	}
	if (ch->state != SLUICE_CHANNEL_OPEN || !sluice_channel_try_finish(ch))
		sluice_channel_abort(ch, err, false);
	return false;
}

/* An opening channel can start again, since it has sent nothing but the OPEN. */
static bool sluice_channel_fail_or_reopen(struct sluice_channel *ch, long err)
{
	if (ch->state != SLUICE_CHANNEL_OPENING)
		return sluice_channel_link_failed(ch, err);
	sluice_channel_send_open(ch);
	return true;
}

/* A connect that began after the break gets a new dial, and not the failed dial's error. */
static bool sluice_channel_fail_if_older(struct sluice_channel *ch, long err)
{
	if (ch->link_breaks == sluice_link_breaks(ch->link))
		return sluice_channel_fail_or_reopen(ch, err);
	return sluice_channel_link_failed(ch, err);
}

static void sluice_channels_broken(struct sluice_link *link, int err, bool retry)
{
	sluice_channels_visit(link, retry ? sluice_channel_fail_or_reopen :
					    sluice_channel_fail_if_older, err);
}

/* The silence that fails an open channel. As in TCP, keepalive applies only while it is idle. */
static unsigned long sluice_channel_silence_limit(const struct sluice_channel *ch)
{
	if (ch->keepalive && !ch->timeout && ch->sk && sluice_channel_ops->keeps_alive(ch->sk) &&
	    !ch->tx.bytes && (!ch->marked || sluice_link_is_acked(ch->link, ch->mark)))
		return min(ch->keepalive, sluice_channel_timeout(ch));
	return sluice_channel_timeout(ch);
}

static bool sluice_channel_check_timeout(struct sluice_channel *ch, long silence)
{
	if (ch->state == SLUICE_CHANNEL_RESETTING && silence >= sluice_channel_timeout(ch))
		sluice_link_fail_zc(ch->link, ch->id, -ETIMEDOUT);
	/* A channel that is opening has its own deadline. */
	if (ch->state != SLUICE_CHANNEL_OPEN)
		return ch->state == SLUICE_CHANNEL_OPENING && ch->known;
	if (min_t(unsigned long, silence, jiffies - ch->opened_at) <
	    sluice_channel_silence_limit(ch))
		return true;
	if (ch->msgs)
		sluice_messages_lose_peer(ch);
	sluice_channel_time_out(ch);
	return false;
}

static bool sluice_channels_silent(struct sluice_link *link, unsigned long silence)
{
	return sluice_channels_visit(link, sluice_channel_check_timeout, silence);
}

static const struct sluice_link_ops sluice_channel_link_ops = {
	.broken = sluice_channels_broken,
	.silent = sluice_channels_silent,
};

int sluice_channels_init(const struct sluice_channel_ops *ops)
{
	int err;

	sluice_channel_ops = ops;
	sluice_channel_wq = alloc_ordered_workqueue("sluice_channel", 0);
	if (!sluice_channel_wq)
		return -ENOMEM;
	sluice_reclaim_register(sluice_channel_wq, sluice_reclaim_work);
	sluice_channel_frames_register();
	err = sluice_links_init(&sluice_channel_link_ops);
	if (err)
		destroy_workqueue(sluice_channel_wq);
	return err;
}

void sluice_channels_exit(void)
{
	sluice_links_exit();
	destroy_workqueue(sluice_channel_wq);
	/* A channel's timer callback may still be running. */
	synchronize_rcu();
}
