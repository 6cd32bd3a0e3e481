// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sending frames. A channel queues bytes but no frames: when the link gives the channel a turn,
 * the frames are built from the channel's state at that moment.
 */
#include "internal.h"

/* Held data is sent once it nearly fills a packet. */
#define SLUICE_CORKED_MAX	(SLUICE_BUFFER_SIZE - SLUICE_TURN_ROOM)
#define SLUICE_LAST_FRAME_MAX	(sizeof(struct sluice_frame_header) + sizeof(struct sluice_receipt))

static u32 sluice_channel_sendable(const struct sluice_channel *ch)
{
	if (ch->corked && ch->tx.bytes < SLUICE_CORKED_MAX)
		return 0;
	return min_t(u64, ch->tx.bytes - (ch->msgs ? ch->msgs->held_bytes : 0),
		     sluice_window_room(&ch->window));
}

static bool sluice_channel_window_is_due(const struct sluice_channel *ch)
{
	if (ch->eof || (ch->msgs && ch->orphan))
		return false;
	return sluice_window_is_due(&ch->window, ch->rx.bytes) ||
	       (sluice_link_ack_is_near(ch->link) &&
		sluice_window_may_piggyback(&ch->window, ch->rx.bytes)) ||
	       (ch->msgs && ch->msgs->framer.need && sluice_messages_offer_is_due(ch));
}

/* The frame, other than DATA, that is due on an open channel, or zero. */
static inline enum sluice_frame_type sluice_channel_due(const struct sluice_channel *ch)
{
	const struct sluice_messages *msgs = ch->msgs;

	if (msgs && (msgs->receipt_due || (msgs->ask_receipt && !ch->tx.bytes)))
		return SLUICE_FRAME_RECEIPT;
	if (!ch->tx.bytes && ch->orphan)
		return SLUICE_FRAME_CLOSE;
	if (!ch->tx.bytes && ch->tx_shut && !ch->fin_sent)
		return SLUICE_FRAME_FIN;
	if (!msgs && (ch->owes_window || ch->recalls || ch->yields))
		return SLUICE_FRAME_WINDOW;
	if (sluice_channel_window_is_due(ch))
		return msgs ? SLUICE_FRAME_RECEIPT : SLUICE_FRAME_WINDOW;
	return 0;
}

/* Asks the link for a turn if the channel has a frame to send. */
void sluice_channel_schedule(struct sluice_channel *ch)
{
	u32 bytes = 0;

	switch (ch->state) {
	case SLUICE_CHANNEL_OPENING:
		if (!ch->owes_handshake)
			return;
		break;
	case SLUICE_CHANNEL_OPEN:
		bytes = sluice_channel_sendable(ch);
		if (!bytes && !ch->owes_handshake && !sluice_channel_due(ch))
			return;
		break;
	case SLUICE_CHANNEL_RESETTING:
		break;
	default:
		return;
	}
	sluice_link_schedule(ch->link, &ch->source, bytes + sizeof(struct sluice_frame_header));
	ch->events |= SLUICE_CH_PUSH;
}

/* Fills in a frame's header, which the writer has made room for. */
static void sluice_channel_fill_header(struct sluice_channel *ch,
				       struct sluice_frame_header *header,
				       enum sluice_frame_type type, u8 flags, u32 len)
{
	struct sluice_frame frame = { .type = type, .flags = flags, .channel = ch->id, .len = len };

	if (type == SLUICE_FRAME_CLOSE) {
		frame.window = ch->window.received;
	} else if (type != SLUICE_FRAME_RESET) {
		if (ch->msgs)
			sluice_messages_extend_offer(ch);
		frame.window = sluice_window_offer(&ch->window, ch->rx.bytes);
	}
	trace_sluice_frame_out(ch->link, &frame);
	sluice_frame_encode(header, &frame);
}

static void sluice_channel_put_frame(struct sluice_channel *ch, struct sluice_writer *writer,
				     enum sluice_frame_type type, u8 flags, u32 len)
{
	sluice_channel_fill_header(ch,
				   sluice_writer_put(writer, sizeof(struct sluice_frame_header)),
				   type, flags, len);
}

static void sluice_channel_put_instance(struct sluice_channel *ch, struct sluice_writer *writer)
{
	struct sluice_open_instance *wire = sluice_writer_put(writer, sizeof(*wire));

	wire->instance = cpu_to_le64(ch->msgs->instance);
}

static void sluice_channel_put_accept(struct sluice_channel *ch, struct sluice_writer *writer)
{
	struct sluice_accept *accept;

	sluice_channel_put_frame(ch, writer, SLUICE_FRAME_ACCEPT, 0, sluice_accept_size(ch->msgs));
	accept = sluice_writer_put(writer, sizeof(*accept));
	accept->uid = cpu_to_le32(ch->uid);
	if (ch->msgs)
		sluice_channel_put_instance(ch, writer);
	ch->owes_handshake = false;
}

static void sluice_channel_put_receipt(struct sluice_channel *ch, struct sluice_writer *writer)
{
	struct sluice_frame_header *header = sluice_writer_put(writer, sizeof(*header));
	struct sluice_receipt *receipt = sluice_writer_put(writer, sizeof(*receipt));

	sluice_channel_fill_header(ch, header, SLUICE_FRAME_RECEIPT,
				   sluice_messages_make_receipt(ch, receipt), sizeof(*receipt));
	/* The link must stay until the receipt is acknowledged, though the channel may end now. */
	writer->must_ack = true;
}

static void sluice_channel_put_window(struct sluice_channel *ch, struct sluice_writer *writer)
{
	struct sluice_yield *yield;

	sluice_channel_put_frame(ch, writer, SLUICE_FRAME_WINDOW,
				 ch->recalls ? SLUICE_WINDOW_RECALL : 0,
				 ch->yields ? sizeof(*yield) : 0);
	if (ch->yields) {
		sluice_window_yield(&ch->window);
		yield = sluice_writer_put(writer, sizeof(*yield));
		yield->spent = cpu_to_le32(ch->window.sent);
	}
	ch->unreported = false;
	ch->owes_window = false;
	ch->recalls = false;
	ch->yields = false;
}

static void sluice_channel_put_open(struct sluice_channel *ch, struct sluice_writer *writer)
{
	bool loopback = sluice_link_is_loopback(ch->link);
	struct sluice_open_addresses *addresses;
	u8 type = SLUICE_OPEN_STREAM;
	struct sluice_open *open;

	if (ch->msgs)
		type = ch->msgs->connectionless ? SLUICE_OPEN_CONNECTIONLESS : SLUICE_OPEN_MESSAGES;
	sluice_channel_put_frame(ch, writer, SLUICE_FRAME_OPEN,
				 (ch->converted ? SLUICE_OPEN_CONVERTED : 0) |
				 (ch->error ? SLUICE_OPEN_CUT : 0),
				 sluice_open_size(type, loopback));
	open = sluice_writer_put(writer, sizeof(*open));
	*open = (struct sluice_open) {
		.src_port = cpu_to_le16(ch->ends.local_port),
		.dst_port = cpu_to_le16(ch->ends.remote_port),
		.type = type,
		.uid = cpu_to_le32(ch->uid),
	};
	if (ch->msgs)
		sluice_channel_put_instance(ch, writer);
	if (loopback) {
		addresses = sluice_writer_put(writer, sizeof(*addresses));
		memcpy(addresses->src, &ch->ends.path.local, sizeof(addresses->src));
		memcpy(addresses->dst, &ch->ends.path.remote, sizeof(addresses->dst));
	}
	ch->owes_handshake = false;
	ch->known = true;
}

/* Notes that the packet carries DATA, FIN or CLOSE of the channel, and must be acknowledged. */
static void sluice_channel_mark(struct sluice_channel *ch, struct sluice_writer *writer, u32 len)
{
	if (sluice_link_is_acked(ch->link, ch->mark))
		ch->in_flight = 0;
	ch->in_flight = min_t(u32, ch->in_flight + len, SLUICE_MAX_UNACKED);
	ch->mark = writer->mark;
	ch->marked = true;
	writer->must_ack = true;
}

/* Whether nothing of @chunk has been sent, and it could be a packet by itself. */
static bool sluice_chunk_is_whole(const struct sluice_chunk *chunk)
{
	return chunk->has_headroom && chunk->start == SLUICE_HEADROOM;
}

static bool sluice_chunk_fills_packet(const struct sluice_chunk *chunk)
{
	return sluice_chunk_is_whole(chunk) && chunk->end == chunk->size;
}

/* Puts up to @max bytes of the send queue's first chunk in the packet. Returns how many. */
static u32 sluice_channel_put_chunk(struct sluice_channel *ch, struct sluice_writer *writer,
				    u32 max)
{
	struct sluice_chunk *chunk = sluice_queue_first(&ch->tx);
	u32 len = min3(max, chunk->end - chunk->start, writer->room), offset;
	struct page *page = sluice_chunk_locate(chunk, &offset, &len);

	if (!page || (!chunk->in_place && len <= min(SLUICE_COPY_MAX, writer->head_room))) {
		len = min(len, writer->head_room);
		memcpy(sluice_writer_put(writer, len),
		       (page ? page_address(page) : chunk->bytes) + offset, len);
	} else if (!len || !sluice_writer_attach(writer, page, offset, len, chunk->own_page)) {
		return 0;
	} else if (chunk->borrowed || chunk->in_place) {
		sluice_channel_count(ch, SLUICE_COUNT_BYTES_LENT, len);
	} else if (sluice_chunk_is_whole(chunk) && offset + len == chunk->end && !chunk->reserved &&
		   writer->packet->nr_frags == 1) {
		sluice_writer_give_page(writer);
	}
	sluice_queue_consume(&ch->tx, len);
	return len;
}

static void sluice_channel_put_data(struct sluice_channel *ch, struct sluice_writer *writer,
				    u32 max)
{
	struct sluice_frame_header *header = sluice_writer_put(writer, sizeof(*header));
	u32 len = 0, piece;

	/* A full chunk waits for the next packet, or each later packet would straddle two. */
	do {
		piece = sluice_channel_put_chunk(ch, writer, max - len);
		len += piece;
	} while (piece && len < max && !sluice_chunk_fills_packet(sluice_queue_first(&ch->tx)));

	sluice_window_spend(&ch->window, len);
	sluice_channel_fill_header(ch, header, SLUICE_FRAME_DATA,
				   sluice_window_room(&ch->window) ? 0 : SLUICE_DATA_STARVED, len);
	sluice_channel_mark(ch, writer, len);
	sluice_channel_count(ch, SLUICE_COUNT_BYTES_SENT, len);
	ch->tx_total += len;
	if (!list_empty(&ch->zc_list))
		sluice_channel_pass_zc(ch, 0);

	if (ch->orphan)
		sluice_orphan_advance(ch);
	if (ch->want_room && ch->tx.bytes <= ch->room_level) {
		ch->want_room = false;
		ch->events |= SLUICE_CH_ROOM;
	}
}

static void sluice_channel_put_end(struct sluice_channel *ch, struct sluice_writer *writer,
				   enum sluice_frame_type type)
{
	sluice_channel_put_frame(ch, writer, type, 0, 0);
	sluice_channel_mark(ch, writer, 0);
	ch->fin_sent = true;
	ch->events |= SLUICE_CH_STATE;
	if (type == SLUICE_FRAME_CLOSE)
		sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
}

static void sluice_channel_fill_when_open(struct sluice_channel *ch, struct sluice_writer *writer)
{
	enum sluice_frame_type type;
	u32 sendable;

	if (ch->owes_handshake)
		sluice_channel_put_accept(ch, writer);
	if (ch->msgs)
		sluice_messages_hasten_receipt(ch->msgs);
	/* The receipt goes first, because data may leave no room behind it. */
	if (ch->msgs && ch->msgs->receipt_due)
		sluice_channel_put_receipt(ch, writer);
	sendable = sluice_channel_sendable(ch);
	if (sendable)
		sluice_channel_put_data(ch, writer, sendable);

	type = writer->head_room >= SLUICE_LAST_FRAME_MAX ? sluice_channel_due(ch) : 0;
	if (type == SLUICE_FRAME_RECEIPT)
		sluice_channel_put_receipt(ch, writer);
	else if (type == SLUICE_FRAME_WINDOW)
		sluice_channel_put_window(ch, writer);
	else if (type)
		sluice_channel_put_end(ch, writer, type);
	if (ch->state == SLUICE_CHANNEL_OPEN && ch->eof)
		sluice_channel_try_finish(ch);
}

void sluice_channel_fill(struct sluice_tx_source *source, struct sluice_writer *writer)
{
	struct sluice_channel *ch = container_of(source, struct sluice_channel, source);

	sluice_channel_lock(ch);
	/* A redirected channel may still get the turn that it had on its first link. */
	switch (likely(ch->link == writer->link) ? ch->state : SLUICE_CHANNEL_ENDED) {
	case SLUICE_CHANNEL_OPENING:
		if (ch->owes_handshake)
			sluice_channel_put_open(ch, writer);
		break;
	case SLUICE_CHANNEL_OPEN:
		sluice_channel_fill_when_open(ch, writer);
		sluice_channel_schedule(ch);
		break;
	case SLUICE_CHANNEL_RESETTING:
		/* An admitted channel sends ACCEPT first, so the peer's connect() succeeds. */
		if (ch->owes_handshake && ch->connected)
			sluice_channel_put_accept(ch, writer);
		else if (ch->owes_handshake && ch->reset_flags == SLUICE_RESET_CUT)
			sluice_channel_put_open(ch, writer);
		if (ch->msgs && ch->connected)
			sluice_channel_put_receipt(ch, writer);
		sluice_channel_put_frame(ch, writer, SLUICE_FRAME_RESET, ch->reset_flags, 0);
		if (ch->connected)
			sluice_channel_count(ch, SLUICE_COUNT_RESETS_SENT, 1);
		sluice_channel_set_state(ch, SLUICE_CHANNEL_ENDED);
		break;
	default:
		break;
	}
	sluice_channel_unlock_quietly(ch);
}
