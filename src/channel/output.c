// SPDX-License-Identifier: GPL-2.0-only
/* A channel's turn: deciding from its state which frames to send. */
#include "internal.h"

/* Up to here, copying into the packet is cheaper than mapping and a completion. */
#define SLUICE_COPY_MAX		2048U
/* Held data goes once it nearly fills a packet. */
#define SLUICE_HELD_MAX		(SLUICE_BUFFER_SIZE - SLUICE_TURN_ROOM)

static u32 sluice_channel_sendable(const struct sluice_channel *ch)
{
	if (ch->held && ch->tx.bytes < SLUICE_HELD_MAX)
		return 0;
	return min(ch->tx.bytes, sluice_window_room(&ch->window));
}

/* The frame, other than DATA, that is due on an open channel, or zero. */
static enum sluice_frame_type sluice_channel_due(const struct sluice_channel *ch)
{
	if (!ch->tx.bytes && ch->orphan)
		return SLUICE_FRAME_CLOSE;
	if (!ch->tx.bytes && ch->tx_shut && !ch->fin_sent)
		return SLUICE_FRAME_FIN;
	if (!ch->eof && sluice_window_is_due(&ch->window, ch->rx.bytes))
		return SLUICE_FRAME_WINDOW;
	return 0;
}

/* Asks for a turn if the channel has anything to say. */
void sluice_channel_schedule(struct sluice_channel *ch)
{
	u32 bytes = 0;

	switch (ch->state) {
	case SLUICE_CHANNEL_OPENING:
		if (!ch->greet)
			return;
		break;
	case SLUICE_CHANNEL_OPEN:
		bytes = sluice_channel_sendable(ch);
		if (!bytes && !ch->greet && !sluice_channel_due(ch))
			return;
		break;
	case SLUICE_CHANNEL_RESETTING:
		break;
	default:
		return;
	}
	sluice_link_schedule(ch->link, &ch->member, bytes + sizeof(struct sluice_frame_header));
	ch->events |= SLUICE_EVENT_PUSH;
}

/* Fills in a frame's header, which the writer has made room for. */
static void sluice_channel_head(struct sluice_channel *ch, struct sluice_frame_header *header,
				enum sluice_frame_type type, u8 flags, u32 len)
{
	struct sluice_frame frame = { .type = type, .flags = flags, .channel = ch->id, .len = len };

	if (type == SLUICE_FRAME_CLOSE)
		frame.window = ch->window.received;
	else if (type != SLUICE_FRAME_RESET)
		frame.window = sluice_window_offer(&ch->window, ch->rx.bytes);
	sluice_frame_encode(header, &frame);
}

static void sluice_channel_put_frame(struct sluice_channel *ch, struct sluice_writer *writer,
				     enum sluice_frame_type type, u8 flags, u32 len)
{
	sluice_channel_head(ch, sluice_writer_put(writer, sizeof(struct sluice_frame_header)),
			    type, flags, len);
}

static void sluice_channel_put_open(struct sluice_channel *ch, struct sluice_writer *writer)
{
	bool loopback = sluice_link_is_loopback(ch->link);
	struct sluice_open_addresses *addresses;
	struct sluice_open *open;

	sluice_channel_put_frame(ch, writer, SLUICE_FRAME_OPEN, 0,
				 sizeof(*open) + (loopback ? sizeof(*addresses) : 0));
	open = sluice_writer_put(writer, sizeof(*open));
	*open = (struct sluice_open) {
		.src_port = cpu_to_le16(ch->ends.local_port),
		.dst_port = cpu_to_le16(ch->ends.remote_port),
		.type = SLUICE_OPEN_STREAM,
	};
	if (loopback) {
		addresses = sluice_writer_put(writer, sizeof(*addresses));
		memcpy(addresses->src, &ch->ends.path.local, sizeof(addresses->src));
		memcpy(addresses->dst, &ch->ends.path.remote, sizeof(addresses->dst));
	}
	ch->greet = false;
	ch->known = true;
}

/* Notes that the packet has something of this channel that the peer must get. */
static void sluice_channel_mark(struct sluice_channel *ch, struct sluice_writer *writer, u32 len)
{
	if (sluice_link_is_acked(ch->link, ch->mark))
		ch->in_flight = 0;
	ch->in_flight = min_t(u32, ch->in_flight + len, SLUICE_CREDITS * SLUICE_BUFFER_SIZE);
	ch->mark = writer->mark;
	ch->marked = true;
	writer->precious = true;
}

/* Moves bytes from the head of the send queue. Returns how many, at most @max. */
static u32 sluice_channel_put_piece(struct sluice_channel *ch, struct sluice_writer *writer,
				    u32 max)
{
	struct sluice_chunk *chunk = sluice_queue_first(&ch->tx);
	u32 len = min3(max, chunk->end - chunk->start, writer->room);

	if (!chunk->page || len <= min(SLUICE_COPY_MAX, writer->head_room)) {
		len = min(len, writer->head_room);
		memcpy(sluice_writer_put(writer, len), sluice_chunk_data(chunk) + chunk->start,
		       len);
	} else if (!sluice_writer_attach(writer, chunk->page, chunk->start, len)) {
		return 0;
	}
	sluice_queue_consume(&ch->tx, len);
	return len;
}

static void sluice_channel_put_data(struct sluice_channel *ch, struct sluice_writer *writer,
				    u32 max)
{
	struct sluice_frame_header *header = sluice_writer_put(writer, sizeof(*header));
	u32 len = 0, piece;

	do {
		piece = sluice_channel_put_piece(ch, writer, max - len);
		len += piece;
	} while (piece && len < max);

	sluice_window_spend(&ch->window, len);
	sluice_channel_head(ch, header, SLUICE_FRAME_DATA,
			    sluice_window_room(&ch->window) ? 0 : SLUICE_DATA_STARVED, len);
	sluice_channel_mark(ch, writer, len);
	sluice_channel_count(ch, SLUICE_COUNT_BYTES_SENT, len);

	if (ch->orphan)
		sluice_channel_extend_linger(ch);
	if (ch->want_room && ch->tx.bytes <= ch->room_level) {
		ch->want_room = false;
		ch->events |= SLUICE_EVENT_ROOM;
	}
}

static void sluice_channel_fill_open(struct sluice_channel *ch, struct sluice_writer *writer)
{
	u32 sendable = sluice_channel_sendable(ch);
	enum sluice_frame_type type;

	if (ch->greet) {
		sluice_channel_put_frame(ch, writer, SLUICE_FRAME_ACCEPT, 0, 0);
		ch->greet = false;
	}
	if (sendable)
		sluice_channel_put_data(ch, writer, sendable);

	type = sluice_channel_due(ch);
	if (!type || writer->head_room < sizeof(struct sluice_frame_header))
		return;
	sluice_channel_put_frame(ch, writer, type, 0, 0);
	if (type == SLUICE_FRAME_WINDOW)
		return;

	sluice_channel_mark(ch, writer, 0);
	ch->fin_sent = true;
	ch->events |= SLUICE_EVENT_STATE;
	if (type == SLUICE_FRAME_CLOSE)
		sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
	else
		sluice_channel_try_finish(ch);
}

void sluice_channel_fill(struct sluice_member *member, struct sluice_writer *writer)
{
	struct sluice_channel *ch = container_of(member, struct sluice_channel, member);

	sluice_channel_lock(ch);
	switch (ch->state) {
	case SLUICE_CHANNEL_OPENING:
		if (ch->greet)
			sluice_channel_put_open(ch, writer);
		break;
	case SLUICE_CHANNEL_OPEN:
		sluice_channel_fill_open(ch, writer);
		sluice_channel_schedule(ch);
		break;
	case SLUICE_CHANNEL_RESETTING:
		/* The peer's connect succeeds first, as it would have with more luck. */
		if (ch->greet && ch->connected)
			sluice_channel_put_frame(ch, writer, SLUICE_FRAME_ACCEPT, 0, 0);
		sluice_channel_put_frame(ch, writer, SLUICE_FRAME_RESET,
					 ch->busy ? SLUICE_RESET_BUSY : 0, 0);
		if (ch->connected)
			sluice_channel_count(ch, SLUICE_COUNT_RESETS_SENT, 1);
		sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
		break;
	default:
		break;
	}
	sluice_channel_unlock_quietly(ch);
}
