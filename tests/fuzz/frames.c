// SPDX-License-Identifier: GPL-2.0-only
/* What fuzz_peer's peer knows of its channels, and the frames that it makes for them. */
#include "fuzz.h"

#define NR_CHANNELS	8

struct channel {
	u32 id;
	bool messages;
	u32 limit, sent, received;
	u32 owed;			/* of the message that it has begun */
	struct sluice_framer framer;
};

static struct channel channels[NR_CHANNELS];
static u32 nr_channels;

void frames_start(void)
{
	memset(channels, 0, sizeof(channels));
	nr_channels = 0;
}

static struct channel *channel_add(u32 id, u8 type)
{
	struct channel *channel = &channels[nr_channels++ % NR_CHANNELS];

	*channel = (struct channel) { .id = id, .messages = sluice_open_is_for_messages(type) };
	return channel;
}

void frames_learn(const struct sluice_frame *frame)
{
	u32 id = frame->channel ^ SLUICE_CHANNEL_YOURS;

	if (frame->type == SLUICE_FRAME_OPEN)
		channel_add(id, ((const struct sluice_open *)frame->payload)->type);
	for (struct channel *ch = channels; ch < channels + NR_CHANNELS; ch++) {
		if (ch->id != id || frame->type > SLUICE_FRAME_RECEIPT)
			continue;
		ch->limit = frame->window;
		if (frame->type != SLUICE_FRAME_DATA)
			continue;
		ch->received += frame->len + SLUICE_FRAME_COST;
		if (ch->messages)
			sluice_framer_feed(&ch->framer, frame->payload, frame->len);
	}
}

/* Fills in the payload of a DATA frame, and returns its length. */
static u32 make_data(struct channel *ch, u8 *payload, u32 room, const struct event *event)
{
	u32 len = min((1U + event->c) << event->d % 8, room);
	u32 window = ch->limit - ch->sent;

	if (window > SLUICE_FRAME_COST && event->d < 240)
		len = min(len, window - SLUICE_FRAME_COST);
	memset(payload, 0, len);
	for (u32 at = 0, part; ch->messages && at < len; at += part, ch->owed -= part) {
		struct sluice_message_header header = { event->by << event->where % 10 };

		if (event->where % 16 == 15)
			header = (typeof(header)) { 24, SLUICE_MESSAGE_RENDEZVOUS };
		header.tag = event->c;
		if (event->where >= 224)
			header.len += SLUICE_WIRE_MAX_MESSAGE;
		if (!ch->owed) {
			memcpy(payload + at, &header, min(len - at, sizeof(header)));
			ch->owed = sizeof(header) + header.len;
			if (len - at > sizeof(header) + 16)
				payload[at + sizeof(header) + 16] = header.flags;
		}
		part = min(ch->owed, len - at);
	}
	ch->sent += len + SLUICE_FRAME_COST;
	return len;
}

static u32 make_addresses(u8 *payload, const struct event *event)
{
	u32 count = event->c % (SLUICE_WIRE_ADDRESSES + 1);

	for (u32 i = 0; i < count; i++) {
		struct in6_addr addr = port_address(event->d < 224, event->d >> i & 1);

		memcpy(payload + i * sizeof(addr), event->by < 224 ? &addr : &in6addr_loopback,
		       sizeof(addr));
	}
	return count * sizeof(struct in6_addr);
}

/* Fills in a frame that would be right for its channel, if that is in the right state. */
void frames_make(struct sluice_frame *frame, void *payload, u32 room, const struct event *event)
{
	u32 known = min(nr_channels, NR_CHANNELS) ?: 1;
	struct channel *ch = &channels[(nr_channels - 1 - event->b % known) % NR_CHANNELS];
	u8 type = event->c < 248 ? 1 + event->c % 3 : event->d;

	memset(payload, 0, 128);
	switch (frame->type) {
	case SLUICE_FRAME_OPEN:
		ch = channel_add(nr_channels - (event->where >= 240), type);
		*(struct sluice_open *)payload = (struct sluice_open) { event->d, event->by, type };
		frame->len = sluice_open_size(type, false);
		break;
	case SLUICE_FRAME_ACCEPT:
		frame->len = sluice_accept_size(ch->messages);
		break;
	case SLUICE_FRAME_DATA:
		frame->len = make_data(ch, payload, room, event);
		frame->flags = event->by & SLUICE_DATA_STARVED;
		break;
	case SLUICE_FRAME_RESET:
		frame->flags = event->c % 32;
		break;
	case SLUICE_FRAME_RECEIPT:
		ch->sent = event->d & 1 ? ch->limit : ch->sent;
		*(struct sluice_receipt *)payload = (struct sluice_receipt) {
			ch->framer.count + (event->by >= 192), ch->framer.count, ch->sent,
		};
		frame->flags = event->c % 16;
		frame->len = sizeof(struct sluice_receipt);
		break;
	case SLUICE_FRAME_CALL:
		frame->type += event->c & 1;
		frame->window = event->d / 2;
		frame->len = event->c & 1 ? sizeof(struct sluice_wire_answer) :
					   sizeof(struct sluice_wire_call);
		return;
	case SLUICE_FRAME_ADDRESSES:
		frame->flags = event->where % 16 == 7 ? SLUICE_ADDRESSES_LOST : 0;
		frame->len = make_addresses(payload, event);
		return;
	}
	frame->channel = ch->id;
	frame->window = ch->received;
	if (frame->type != SLUICE_FRAME_CLOSE)
		frame->window += SZ_4K << ch->id % 4 * 2;
	if (event->where % 64 == 32)
		frame->window += SLUICE_WINDOW_MAX;
}
