/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The flow control of one channel, as plain arithmetic. Each direction counts
 * the payload of its data frames plus SLUICE_FRAME_COST for each, modulo 2^32.
 */
#ifndef SLUICE_WINDOW_H
#define SLUICE_WINDOW_H

#include <linux/minmax.h>

#include "link/wire.h"

/**
 * struct sluice_window - the flow control counts of both directions of a channel
 * @size: bytes that we are willing to hold unread
 * @received: the count of what has arrived
 * @offered: the limit that the peer was last given
 * @sent: the count of what we have sent, or given up
 * @data_end: @sent after the last data frame
 * @limit: the limit that the peer last gave
 */
struct sluice_window {
	u32 size;
	u32 received;
	u32 offered;
	u32 sent;
	u32 data_end;
	u32 limit;
};

/* The largest payload that the next frame may have. */
static inline u32 sluice_window_room(const struct sluice_window *window)
{
	u32 left = window->limit - window->sent;

	return left > SLUICE_FRAME_COST ? left - SLUICE_FRAME_COST : 0;
}

static inline void sluice_window_spend(struct sluice_window *window, u32 len)
{
	window->sent += len + SLUICE_FRAME_COST;
	window->data_end = window->sent;
}

/* Whether a peer whose count is @received has all our data, if perhaps not a later yield. */
static inline bool sluice_window_has_arrived(const struct sluice_window *window, u32 received)
{
	return received - window->data_end <= window->sent - window->data_end;
}

/* What the peer may still send. */
static inline u32 sluice_window_unused(const struct sluice_window *window)
{
	return window->offered - window->received;
}

/* Whether the peer has too little window left for a frame. */
static inline bool sluice_window_is_spent(const struct sluice_window *window)
{
	return sluice_window_unused(window) <= SLUICE_FRAME_COST;
}

/* Takes the peer's new limit. Returns false if @limit has fallen, or is too far ahead. */
static inline bool sluice_window_raise(struct sluice_window *window, u32 limit)
{
	if (limit - window->sent > SLUICE_WINDOW_MAX || sluice_before(limit, window->limit))
		return false;
	window->limit = limit;
	return true;
}

static inline bool sluice_window_admits(const struct sluice_window *window, u32 len)
{
	return len + SLUICE_FRAME_COST <= window->offered - window->received;
}

static inline void sluice_window_receive(struct sluice_window *window, u32 len)
{
	window->received += len + SLUICE_FRAME_COST;
}

/* Gives up the rest of the peer's offer. The caller must tell the peer the new count. */
static inline void sluice_window_yield(struct sluice_window *window)
{
	window->sent = window->limit;
}

/* The peer has given up our offer as far as @spent. Returns false if @spent is out of range. */
static inline bool sluice_window_take_back(struct sluice_window *window, u32 spent)
{
	if (spent - window->received > window->offered - window->received)
		return false;
	window->received = spent;
	return true;
}

/* Makes the next offer leave the peer at least @room, even beyond the window's size. */
static inline void sluice_window_extend(struct sluice_window *window, u32 room)
{
	window->offered = window->received + max(room, window->offered - window->received);
}

/* By how much the offer could rise while @queued bytes are unread. */
static inline u32 sluice_window_slack(const struct sluice_window *window, u32 queued)
{
	u32 taken = queued + (window->offered - window->received);

	return window->size - min(taken, window->size);
}

/*
 * Whether a new offer is worth a frame of its own: the offer must add a quarter of the window,
 * and double what the peer has left.
 */
static inline bool sluice_window_is_due(const struct sluice_window *window, u32 queued)
{
	return sluice_window_slack(window, queued) >=
	       max(window->size / 4, window->offered - window->received);
}

/* Whether a new offer is worth adding to a packet that would otherwise be a pure ACK. */
static inline bool sluice_window_may_piggyback(const struct sluice_window *window, u32 queued)
{
	return sluice_window_slack(window, queued) >= window->size / 8;
}

/* Raises the offer, and returns the limit for a frame that is about to be sent. */
static inline u32 sluice_window_offer(struct sluice_window *window, u32 queued)
{
	window->offered += sluice_window_slack(window, queued);
	return window->offered;
}

#endif /* SLUICE_WINDOW_H */
