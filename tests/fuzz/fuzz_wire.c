// SPDX-License-Identifier: GPL-2.0-only
/* The parsers that keep no state or little: CM messages, frames, headers and the framer. */
#include "fuzz.h"

static void check_cm_msg(const u8 *data, size_t size)
{
	struct sluice_cm_msg cm_msg, again;

	if (sluice_cm_msg_parse(&cm_msg, data, size))
		return;
	CHECK(size >= sizeof(cm_msg) && !memcmp(&cm_msg, data, sizeof(cm_msg)));
	CHECK(cm_msg.min_version <= SLUICE_WIRE_VERSION && cm_msg.slot < SLUICE_WIRE_SLOTS);
	if (cm_msg.kind == SLUICE_HELLO || cm_msg.kind == SLUICE_WELCOME)
		CHECK(cm_msg.credits && cm_msg.max_packet >= SLUICE_WIRE_MIN_PACKET);
	CHECK(sluice_cm_msg_parse(&again, data, sizeof(again) - 1) == SLUICE_CM_INVALID);
}

/* Chance would not find the magic, so the input is also tried as changes to a sound CM message. */
static void check_changed_cm_msg(const u8 *data, size_t size)
{
	struct sluice_cm_msg cm_msg;

	sluice_cm_msg_init(&cm_msg, SLUICE_HELLO);
	cm_msg.max_packet = SLUICE_WIRE_MIN_PACKET;
	cm_msg.credits = 1;
	for (size_t at = 0; at + 1 < min(size, 8); at += 2)
		((u8 *)&cm_msg)[data[at] % sizeof(cm_msg)] = data[at + 1];
	check_cm_msg((const u8 *)&cm_msg, sizeof(cm_msg));
}

static void check_frames(const u8 *data, size_t size)
{
	struct sluice_frame_header header;
	struct sluice_frame frame;
	enum sluice_fault fault;

	while (!(fault = sluice_frame_parse(&frame, data, size))) {
		CHECK(frame.payload == data + sizeof(header) && frame.len <= size - sizeof(header));
		sluice_frame_encode(&header, &frame);
		CHECK(!memcmp(&header, data, sizeof(header)));
		data += sizeof(header) + frame.len;
		size -= sizeof(header) + frame.len;
	}
	CHECK(fault != SLUICE_FAULT_NO_MEMORY && sluice_fault_name(fault));
}

/* Where frames split the bytes must make no difference. */
static void check_framer(const u8 *data, size_t size, u32 step)
{
	struct sluice_framer whole = {}, split = {};
	enum sluice_fault expected = sluice_framer_feed(&whole, data, size), fault = SLUICE_OK;

	for (size_t at = 0; at < size && !fault; at += step)
		fault = sluice_framer_feed(&split, data + at, min(size - at, step));
	CHECK(fault == expected && split.count == whole.count && split.need == whole.need);
	CHECK(split.have == whole.have && split.rendezvous == whole.rendezvous);
	CHECK(whole.count <= size / sizeof(whole.header) && whole.need <= SLUICE_WIRE_MAX_MESSAGE);
}

/* Headers are given as differences from the expected one, or few would be taken. */
static void check_headers(void)
{
	struct sluice_header header;
	struct sluice_flow flow, before;
	u32 first = take(4);

	sluice_flow_start(&flow, first, ~first, 1 + take(1));
	while (input_left()) {
		u8 what = take(1);
		bool pure_ack = what & 1;

		if (what & 2) {
			if (pure_ack ? sluice_flow_wants_pure_ack(&flow) :
			    sluice_flow_has_credit(&flow))
				sluice_flow_stamp(&flow, &header, pure_ack);
			continue;
		}
		header = (struct sluice_header) {
			flow.expected, flow.acked, flow.limit, flow.pure_acks_returned,
		};
		for (int i = 0; i < what >> 6; i++) {
			u8 *byte = (u8 *)&header + take(1) % sizeof(header);

			*byte += take(1);
		}
		memcpy(&before, &flow, sizeof(flow));
		if (sluice_flow_arrive(&flow, &header, pure_ack)) {
			CHECK(!memcmp(&before, &flow, sizeof(flow)));
			continue;
		}
		CHECK(flow.acked - before.acked <= flow.next - before.acked);
		CHECK(!sluice_before(flow.limit, before.limit));
		CHECK(flow.expected - flow.told <= SLUICE_CREDITS);
		CHECK((u16)(flow.pure_acks_seen - flow.pure_acks_told) <= SLUICE_PURE_ACK_RESERVE);
		CHECK((u16)(flow.pure_acks_sent -
			    flow.pure_acks_returned) <= SLUICE_PURE_ACK_RESERVE);
		if (!pure_ack)
			sluice_flow_finish(&flow, &header);
	}
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	check_cm_msg(data, size);
	check_changed_cm_msg(data, size);
	check_frames(data, size);
	check_framer(data, size, size ? 1 + data[size - 1] % 40 : 1);
	input_start(data, size);
	check_headers();
	return 0;
}
