// SPDX-License-Identifier: GPL-2.0-only
/* The packets that a script builds and sends, and the frames that it waits for. */
#include "impostor_internal.h"

void packet_add(struct packet *packet, struct frame frame, const void *payload)
{
	char *at = packet->frames + packet->len;

	packet->len += sizeof(frame) + frame.len;
	BETWEEN(packet->len, 0, sizeof(packet->frames));
	memcpy(at, &frame, sizeof(frame));
	if (payload)
		memcpy(at + sizeof(frame), payload, frame.len);
}

void packet_add_open(struct packet *packet, uint32_t channel, int type, int port)
{
	struct open open = { .from = 1 + channel % 60000, .to = port, .type = type, .instance = 1 };

	ADD(packet, &open, OPEN, .channel = channel, .window = OFFER,
	    .len = type == OPEN_STREAM ? offsetof(struct open, instance) : sizeof(open));
}

void packet_add_data(struct packet *packet, uint32_t channel, size_t offset, size_t len)
{
	ADD(packet, pattern(offset), DATA, .channel = channel, .window = OFFER, .len = len);
}

static bool has_credit(const struct link *link, const struct packet *packet)
{
	if (link->reckless || (packet->skew.flags & HEADER_BYE))
		return true;
	return packet->len ? (int32_t)(link->limit - link->next) > 0 : link_pure_ack_left(link) > 1;
}

void link_send(struct link *link, const struct packet *packet)
{
	LOCKED();

	WAIT(link->ended || (link_has_room(link) && has_credit(link, packet)));
	if (!link->ended)
		link_transmit(link, packet);
}

void link_send_data(struct link *link, uint32_t channel, size_t offset, size_t len)
{
	struct packet packet = { .skew.flags = HEADER_ANSWER };

	packet_add_data(&packet, channel, offset, len);
	link_send(link, &packet);
}

void link_settle(struct link *link)
{
	LOCKED();

	WAIT(link->ended || link->acked == link->next);
}

void link_await_end(struct link *link)
{
	LOCKED();

	WAIT(link->ended);
}

static bool take_arrival(struct link *link, int type, uint32_t channel, struct arrival *arrival)
{
	for (struct queued **at = &link->arrivals, *queued; (queued = *at); at = &queued->next) {
		const struct frame *frame = &queued->arrival.frame;

		if (frame->type == type && (channel == ANY_CHANNEL || frame->channel == channel)) {
			*arrival = queued->arrival;
			*at = queued->next;
			free(queued);
			return true;
		}
	}
	return false;
}

bool link_take(struct link *link, int type, uint32_t channel, struct arrival *arrival)
{
	LOCKED();

	return take_arrival(link, type, channel, arrival);
}

bool link_await(struct link *link, int type, uint32_t channel, struct arrival *arrival)
{
	LOCKED();
	bool found;

	WAIT((found = take_arrival(link, type, channel, arrival)) || link->ended);
	return found;
}

void link_discard_arrivals(struct link *link)
{
	LOCKED();

	if (link->arrivals)
		link_discard_from(link, link->arrivals->arrival.seq);
}

uint32_t link_open(struct link *link, uint32_t channel, int type, int port)
{
	struct packet packet = {};

	packet_add_open(&packet, channel, type, port);
	link_send(link, &packet);
	return EXPECT(link, ACCEPT, channel | YOURS).frame.window;
}
