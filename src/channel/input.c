// SPDX-License-Identifier: GPL-2.0-only
/* Frames from the peer: checking each against its channel's state, and acting on it. */
#include "internal.h"

/* A peer that lets this many refusals pile up gets no answer to further OPENs. */
#define SLUICE_MAX_RESETS	16384

static enum sluice_fault sluice_open_parse(struct sluice_link *link,
					   const struct sluice_frame *frame,
					   struct sluice_endpoints *ends)
{
	const struct sluice_open *open = frame->payload;
	const struct sluice_open_addresses *addresses = (const void *)(open + 1);
	bool loopback = sluice_link_is_loopback(link);

	if (frame->channel & SLUICE_CHANNEL_YOURS)
		return SLUICE_FAULT_CHANNEL;
	if (frame->len != sizeof(*open) + (loopback ? sizeof(*addresses) : 0))
		return SLUICE_FAULT_FRAME_SIZE;
	if (memchr_inv(open->reserved, 0, sizeof(open->reserved)))
		return SLUICE_FAULT_RESERVED;
	if (frame->window > SLUICE_WINDOW_MAX)
		return SLUICE_FAULT_WINDOW;

	ends->path = link->key.path;
	ends->local_port = le16_to_cpu(open->dst_port);
	ends->remote_port = le16_to_cpu(open->src_port);
	if (loopback) {
		memcpy(&ends->path.local, addresses->dst, sizeof(addresses->dst));
		memcpy(&ends->path.remote, addresses->src, sizeof(addresses->src));
	}
	return SLUICE_OK;
}

static void sluice_channel_refuse(struct sluice_channel *ch, int err)
{
	sluice_channel_lock(ch);
	ch->busy = err == -EBUSY;
	sluice_channel_count(ch, ch->busy ? SLUICE_COUNT_BACKLOG_FULL : SLUICE_COUNT_REFUSALS, 1);
	sluice_channel_abort(ch, err, true);
	sluice_channel_unlock_quietly(ch);
}

static enum sluice_fault sluice_channel_on_open(struct sluice_link *link,
						const struct sluice_frame *frame)
{
	const struct sluice_open *open = frame->payload;
	struct sluice_endpoints ends;
	struct sluice_channel *ch;
	enum sluice_fault fault;
	int err;

	fault = sluice_open_parse(link, frame, &ends);
	if (fault)
		return fault;
	if (atomic_read(&link->resets) >= SLUICE_MAX_RESETS) {
		sluice_count(link->host, SLUICE_COUNT_OPENS_DROPPED, 1);
		return SLUICE_OK;
	}

	ch = sluice_channel_alloc(GFP_ATOMIC | __GFP_NOWARN);
	if (!ch)
		return SLUICE_FAULT_NO_MEMORY;
	ch->link = link;
	ch->id = frame->channel ^ SLUICE_CHANNEL_YOURS;
	ch->ends = ends;
	ch->known = true;
	ch->window.limit = frame->window;
	err = xa_insert(&link->channels, ch->id, ch, GFP_ATOMIC | __GFP_NOWARN);
	if (err) {
		kfree(ch);
		return err == -EBUSY ? SLUICE_FAULT_CHANNEL : SLUICE_FAULT_NO_MEMORY;
	}
	sluice_link_join_this(link);

	err = open->type == SLUICE_OPEN_STREAM && ends.remote_port ?
	      sluice_channel_ops->incoming(ch) : -ECONNREFUSED;
	if (err)
		sluice_channel_refuse(ch, err);
	return SLUICE_OK;
}

static enum sluice_fault sluice_channel_on_answer(struct sluice_channel *ch,
						  const struct sluice_frame *frame)
{
	if (!ch->known)
		return SLUICE_FAULT_STATE;

	if (frame->type == SLUICE_FRAME_ACCEPT) {
		if (!sluice_window_raise(&ch->window, frame->window))
			return SLUICE_FAULT_WINDOW;
		sluice_channel_set_state(ch, SLUICE_CHANNEL_OPEN);
	} else if (frame->type != SLUICE_FRAME_RESET) {
		return SLUICE_FAULT_STATE;
	} else if (frame->flags & SLUICE_RESET_BUSY) {
		sluice_channel_retry_open(ch);
	} else {
		sluice_channel_abort(ch, -ECONNREFUSED, false);
	}
	return SLUICE_OK;
}

/* Queues a large payload without copying it, if it can. */
static bool sluice_channel_take_page(struct sluice_channel *ch, const struct sluice_frame *frame,
				     struct sluice_buffer *buf)
{
	u32 offset = frame->payload - page_address(buf->page);
	struct sluice_chunk *chunk;
	struct page *page;

	/* The page belongs to no cgroup, so only a prepaid window can hold it. */
	if (!ch->prepaid || !sluice_frame_fills(frame, buf))
		return false;
	chunk = sluice_chunk_alloc_bare();
	if (!chunk)
		return false;
	page = sluice_link_take_page(ch->link, buf);
	if (!page) {
		sluice_chunk_free(chunk);
		return false;
	}
	sluice_queue_append_page(&ch->rx, chunk, page, offset, frame->len);
	sluice_channel_count(ch, SLUICE_COUNT_BYTES_HANDED_OVER, frame->len);
	return true;
}

static enum sluice_fault sluice_channel_on_data(struct sluice_channel *ch,
						const struct sluice_frame *frame,
						struct sluice_buffer *buf)
{
	if (!sluice_window_admits(&ch->window, frame->len))
		return SLUICE_FAULT_WINDOW;
	/* Nobody will read it, and the peer must learn that. */
	if (ch->rx_shut && ch->tx_shut) {
		sluice_channel_abort(ch, -ECONNRESET, true);
		return SLUICE_OK;
	}

	if (!sluice_channel_take_page(ch, frame, buf) &&
	    sluice_queue_append(&ch->rx, frame->payload, frame->len,
				ch->prepaid ? NULL : &ch->payer))
		return SLUICE_FAULT_NO_MEMORY;

	sluice_window_receive(&ch->window, frame->len);
	ch->used = min(ch->used + frame->len, ch->window.size);
	/* Growth costs us memory, so the peer's word alone is not enough. */
	if ((frame->flags & SLUICE_DATA_STARVED) && ch->used >= ch->window.size / 4)
		WRITE_ONCE(ch->starved, true);
	sluice_channel_count(ch, SLUICE_COUNT_BYTES_RECEIVED, frame->len);
	ch->events |= SLUICE_EVENT_DATA;
	return SLUICE_OK;
}

static void sluice_channel_on_fin(struct sluice_channel *ch)
{
	WRITE_ONCE(ch->eof, true);
	ch->events |= SLUICE_EVENT_STATE;
}

static void sluice_channel_on_reset(struct sluice_channel *ch)
{
	sluice_channel_abort(ch, ch->eof && !ch->tx_shut ? -EPIPE : -ECONNRESET, false);
}

/* The peer has forgotten the channel, so whatever it had not received is lost. */
static void sluice_channel_on_close(struct sluice_channel *ch, u32 received)
{
	sluice_channel_on_fin(ch);
	if (ch->tx.bytes || received != ch->window.sent) {
		sluice_channel_on_reset(ch);
		return;
	}
	ch->fin_sent = ch->tx_shut;
	sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
}

static enum sluice_fault sluice_channel_on_frame(struct sluice_channel *ch,
						 const struct sluice_frame *frame,
						 struct sluice_buffer *buf)
{
	enum sluice_fault fault = SLUICE_OK;

	switch (frame->type) {
	case SLUICE_FRAME_RESET:
		sluice_channel_count(ch, SLUICE_COUNT_RESETS_RECEIVED, 1);
		sluice_channel_on_reset(ch);
		return SLUICE_OK;
	case SLUICE_FRAME_CLOSE:
		sluice_channel_on_close(ch, frame->window);
		return SLUICE_OK;
	case SLUICE_FRAME_ACCEPT:
		return SLUICE_FAULT_STATE;
	}

	if (ch->eof && frame->type != SLUICE_FRAME_WINDOW)
		return SLUICE_FAULT_STATE;
	if (!sluice_window_raise(&ch->window, frame->window))
		return SLUICE_FAULT_WINDOW;

	if (frame->type == SLUICE_FRAME_DATA) {
		fault = sluice_channel_on_data(ch, frame, buf);
	} else if (frame->type == SLUICE_FRAME_FIN) {
		sluice_channel_on_fin(ch);
		sluice_channel_try_finish(ch);
	}
	sluice_channel_schedule(ch);
	return fault;
}

enum sluice_fault sluice_channel_frame(struct sluice_link *link, const struct sluice_frame *frame,
				       struct sluice_buffer *buf)
{
	enum sluice_fault fault = SLUICE_OK;
	struct sluice_channel *ch;

	if (frame->type == SLUICE_FRAME_OPEN)
		return sluice_channel_on_open(link, frame);

	/* Frames for a channel that we have ended crossed our last word. */
	ch = xa_load(&link->channels, frame->channel ^ SLUICE_CHANNEL_YOURS);
	if (!ch)
		return SLUICE_OK;

	sluice_channel_lock(ch);
	if (ch->state == SLUICE_CHANNEL_OPEN)
		fault = sluice_channel_on_frame(ch, frame, buf);
	else if (ch->state == SLUICE_CHANNEL_OPENING)
		fault = sluice_channel_on_answer(ch, frame);
	sluice_channel_unlock_quietly(ch);
	return fault;
}
