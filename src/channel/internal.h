/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the channel layer share. Nearly all of it needs the channel's lock. */
#ifndef SLUICE_CHANNEL_INTERNAL_H
#define SLUICE_CHANNEL_INTERNAL_H

#include "channel.h"

#define SLUICE_EVENTS_OF_SOCKET	GENMASK(3, 0)
#define SLUICE_EVENT_PUSH	BIT(4)	/* it has asked for a turn */
#define SLUICE_EVENT_LEFT	BIT(5)	/* the link's reference is to be dropped */

extern const struct sluice_channel_ops *sluice_channel_ops;

/* channel.c */
struct sluice_channel *sluice_channel_alloc(gfp_t gfp);
void sluice_channel_set_state(struct sluice_channel *ch, enum sluice_channel_state state);
void sluice_channel_abort(struct sluice_channel *ch, int err, bool tell_peer);
void sluice_channel_retry_open(struct sluice_channel *ch);
bool sluice_channel_try_finish(struct sluice_channel *ch);
void sluice_channel_extend_linger(struct sluice_channel *ch);

static inline void sluice_channel_lock(struct sluice_channel *ch)
	__acquires(&ch->lock)
{
	spin_lock_bh(&ch->lock);
}

void sluice_channel_unlock(struct sluice_channel *ch) __releases(&ch->lock);

/* For the link's callbacks, after which it sends by itself. */
static inline void sluice_channel_unlock_quietly(struct sluice_channel *ch)
	__releases(&ch->lock)
{
	ch->events &= ~SLUICE_EVENT_PUSH;
	sluice_channel_unlock(ch);
}

static inline void sluice_channel_count(struct sluice_channel *ch, enum sluice_counter which,
					u64 amount)
{
	sluice_count(ch->link->host, which, amount);
}

/* output.c */
void sluice_channel_schedule(struct sluice_channel *ch);
void sluice_channel_fill(struct sluice_member *member, struct sluice_writer *writer);

/* input.c */
enum sluice_fault sluice_channel_frame(struct sluice_link *link, const struct sluice_frame *frame,
				       struct sluice_buffer *buf);

#endif /* SLUICE_CHANNEL_INTERNAL_H */
