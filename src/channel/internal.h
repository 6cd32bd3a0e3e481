/* SPDX-License-Identifier: GPL-2.0-only */
/* Private to the channel layer. Nearly every function here needs the channel's lock. */
#ifndef SLUICE_CHANNEL_INTERNAL_H
#define SLUICE_CHANNEL_INTERNAL_H

#include "core/trace.h"
#include "core/user.h"
#include "message.h"

#define SLUICE_CH_FOR_SOCKET	GENMASK(6, 0)
#define SLUICE_CH_PUSH		BIT(7)	/* the channel has asked its link for a turn */
#define SLUICE_CH_LEFT		BIT(8)	/* the link's reference is to be dropped */

extern const struct sluice_channel_ops *sluice_channel_ops;

/* channel.c */
struct sluice_channel *sluice_channel_alloc(u8 type, gfp_t gfp);
void sluice_channel_set_state(struct sluice_channel *ch, enum sluice_channel_state state);
void sluice_channel_abort(struct sluice_channel *ch, int err, bool tell_peer);
void sluice_channel_give_up(struct sluice_channel *ch, int err);
void sluice_channel_time_out(struct sluice_channel *ch);
void sluice_channel_send_open(struct sluice_channel *ch);
void sluice_channel_retry_open(struct sluice_channel *ch);
bool sluice_channel_try_finish(struct sluice_channel *ch);
void sluice_channel_detach(struct sluice_channel *ch);
void sluice_channel_opened(struct sluice_channel *ch);

static inline void sluice_channel_lock(struct sluice_channel *ch)
	__acquires(&ch->lock)
{
	spin_lock_bh(&ch->lock);
}

void sluice_channel_unlock(struct sluice_channel *ch) __releases(&ch->lock);

/* Unlocks without pushing the link: for the link's callbacks, after which the link sends anyway. */
static inline void sluice_channel_unlock_quietly(struct sluice_channel *ch)
	__releases(&ch->lock)
{
	ch->events &= ~SLUICE_CH_PUSH;
	sluice_channel_unlock(ch);
}

static inline void sluice_channel_count(struct sluice_channel *ch, enum sluice_counter which,
					u64 amount)
{
	sluice_count(sluice_link_net(ch->link), which, amount);
}

/* Releases the bytes and messages that were held back to be sent with later ones. */
static inline void sluice_channel_uncork(struct sluice_channel *ch)
{
	ch->corked = false;
	if (ch->msgs)
		ch->msgs->held_bytes = 0;
}

/*
 * The hash that picks a link. Message channels between two ports get the same link, so that a
 * new socket's OPEN cannot overtake the close of the port's previous socket.
 */
static inline u32 sluice_channel_hash(const struct sluice_channel *ch,
				      const struct sluice_tuple *ends)
{
	return ch->msgs ? ends->local_port + ends->remote_port : 0;
}

/* data.c */
void sluice_channel_wrote(struct sluice_channel *ch, enum sluice_hold hold);

/* orphan.c */
void sluice_orphan_advance(struct sluice_channel *ch);
bool sluice_orphan_evict(struct sluice_channel *ch);
void sluice_orphan_arm(struct sluice_channel *ch);
void sluice_orphan_tick(struct sluice_channel *ch);
void sluice_orphan_await_admission(struct sluice_channel *ch, unsigned long pause);

/* sizing.c */
void sluice_channel_watch_window(struct sluice_channel *ch);
void sluice_channel_window_tick(struct sluice_channel *ch);
void sluice_channel_narrow(struct sluice_channel *ch);
void sluice_channel_halve_window(struct sluice_channel *ch);
enum sluice_fault sluice_channel_on_yield(struct sluice_channel *ch, u32 spent);

/* A quick test for the data path, before sluice_channel_watch_window(). */
static inline bool sluice_channel_window_needs_watch(const struct sluice_channel *ch)
{
	return (ch->share.growth && !timer_pending(&ch->timer)) ||
	       sluice_window_is_spent(&ch->window);
}

/* reclaim.c */
void sluice_reclaim_orphans(struct sluice_user *user);
void sluice_reclaim_work(struct work_struct *work);

/* redirect.c */
enum sluice_fault sluice_channel_redirect(struct sluice_channel *ch);

/* share.c */
void sluice_channel_recount(struct sluice_channel *ch);
void sluice_channel_recount_user(struct sluice_channel *ch, bool live);
bool sluice_link_may_answer(struct sluice_link *link);
bool sluice_link_may_admit(struct sluice_link *link);

/* send_desc.c */
void sluice_channel_release_zc(struct sluice_channel *ch);
void sluice_channel_pass_zc(struct sluice_channel *ch, int err);

static inline void sluice_channel_drop_unsent(struct sluice_channel *ch, int err)
{
	sluice_channel_uncork(ch);
	sluice_queue_purge(&ch->tx);
	sluice_channel_pass_zc(ch, err);
}

/* output.c */
void sluice_channel_schedule(struct sluice_channel *ch);
void sluice_channel_fill(struct sluice_tx_source *source, struct sluice_writer *writer);

/* input.c */
void sluice_channel_frames_register(void);

/* message.c */
void sluice_messages_wrote(struct sluice_channel *ch, const struct sluice_send_desc *desc,
			   bool dropped);
void sluice_messages_arrived(struct sluice_channel *ch, const struct sluice_framer *framer);
void sluice_messages_lose_peer(struct sluice_channel *ch);
void sluice_messages_drop_half(struct sluice_channel *ch);

/* reservation.c */
bool sluice_messages_offer_is_due(const struct sluice_channel *ch);
void sluice_messages_extend_offer(struct sluice_channel *ch);
void sluice_messages_check_wants(struct sluice_channel *ch);

/* receipt.c */
void sluice_messages_arm(struct sluice_channel *ch);
void sluice_messages_set_connected(struct sluice_channel *ch);
bool sluice_messages_may_end(const struct sluice_channel *ch);
void sluice_messages_tick(struct sluice_channel *ch);
void sluice_messages_delay_receipt(struct sluice_channel *ch);
void sluice_messages_hasten_receipt(struct sluice_messages *msgs);
u8 sluice_messages_make_receipt(struct sluice_channel *ch, struct sluice_receipt *receipt);
enum sluice_fault sluice_messages_on_receipt(struct sluice_channel *ch,
					     const struct sluice_frame *frame);

#endif /* SLUICE_CHANNEL_INTERNAL_H */
