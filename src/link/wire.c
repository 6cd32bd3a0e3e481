// SPDX-License-Identifier: GPL-2.0-only
/* Encoding and parsing of CM messages and frames. These functions keep no state. */
#include <linux/kernel.h>
#include <linux/string.h>

#include "wire.h"

static const char * const sluice_fault_names[SLUICE_NR_FAULTS] = {
	[SLUICE_OK] = "no fault",
	[SLUICE_FAULT_NO_MEMORY] = "out of memory",
	[SLUICE_FAULT_EARLY] = "packet before the handshake ended",
	[SLUICE_FAULT_TRUNCATED] = "truncated packet",
	[SLUICE_FAULT_RESERVED] = "reserved bits set",
	[SLUICE_FAULT_SEQUENCE] = "packet out of sequence",
	[SLUICE_FAULT_CREDIT] = "packet without credit",
	[SLUICE_FAULT_ACK] = "impossible acknowledgment or credit",
	[SLUICE_FAULT_FRAME_TYPE] = "unknown frame type",
	[SLUICE_FAULT_FRAME_SIZE] = "wrong frame size",
	[SLUICE_FAULT_CHANNEL] = "bad channel number",
	[SLUICE_FAULT_STATE] = "frame in the wrong state",
	[SLUICE_FAULT_WINDOW] = "window violated",
	[SLUICE_FAULT_MESSAGE] = "message of a wrong size, or cut short",
	[SLUICE_FAULT_RECEIPT] = "impossible receipt",
	[SLUICE_FAULT_CALL] = "bad call or answer",
	[SLUICE_FAULT_ADDRESS] = "bad list of addresses",
	[SLUICE_FAULT_OVERSIZED] = "oversized packet",
};

static const struct {
	u8 flags;
	u32 min_len, max_len;
} sluice_frame_forms[] = {
	[SLUICE_FRAME_OPEN] = { SLUICE_OPEN_CONVERTED | SLUICE_OPEN_CUT, sizeof(struct sluice_open),
				sizeof(struct sluice_open) + sizeof(struct sluice_open_instance) +
				sizeof(struct sluice_open_addresses) },
	[SLUICE_FRAME_ACCEPT] = { 0, sizeof(struct sluice_accept),
				  sizeof(struct sluice_accept) +
				  sizeof(struct sluice_open_instance) },
	[SLUICE_FRAME_DATA] = { SLUICE_DATA_STARVED, 1, SLUICE_WINDOW_MAX },
	[SLUICE_FRAME_WINDOW] = { SLUICE_WINDOW_RECALL, 0, sizeof(struct sluice_yield) },
	[SLUICE_FRAME_FIN] = { 0, 0, 0 },
	[SLUICE_FRAME_CLOSE] = { 0, 0, 0 },
	[SLUICE_FRAME_RESET] = { SLUICE_RESET_BUSY | SLUICE_RESET_LIMIT | SLUICE_RESET_DENIED |
				 SLUICE_RESET_DIVERTED | SLUICE_RESET_FIXED | SLUICE_RESET_CUT,
				 0, 0 },
	[SLUICE_FRAME_RECEIPT] = { SLUICE_RECEIPT_ASK | SLUICE_RECEIPT_FINAL |
				   SLUICE_RECEIPT_RECALL | SLUICE_RECEIPT_CONNECTED |
				   SLUICE_RECEIPT_READING,
				   sizeof(struct sluice_receipt), sizeof(struct sluice_receipt) },
	[SLUICE_FRAME_CALL] = { 0, sizeof(struct sluice_wire_call),
				sizeof(struct sluice_wire_call) },
	[SLUICE_FRAME_ANSWER] = { 0, sizeof(struct sluice_wire_answer),
				  sizeof(struct sluice_wire_answer) },
	[SLUICE_FRAME_ADDRESSES] = { SLUICE_ADDRESSES_LOST | SLUICE_ADDRESSES_NO_STRIPES, 0,
				     16 * SLUICE_WIRE_ADDRESSES },
	[SLUICE_FRAME_RELEASE] = { 0, sizeof(struct sluice_wire_token),
				   sizeof(struct sluice_wire_token) },
};

const char *sluice_fault_name(enum sluice_fault fault)
{
	return sluice_fault_names[fault];
}

void sluice_cm_msg_init(struct sluice_cm_msg *cm_msg, enum sluice_cm_msg_kind kind)
{
	*cm_msg = (struct sluice_cm_msg) {
		.magic = cpu_to_le32(SLUICE_WIRE_MAGIC),
		.version = SLUICE_WIRE_VERSION,
		.min_version = SLUICE_WIRE_MIN_VERSION,
		.kind = kind,
		.features = cpu_to_le16(SLUICE_WIRE_FEATURES),
	};
}

/**
 * sluice_cm_msg_parse() - copy a CM message and check its form
 * @cm_msg: the copy; its versions are valid even after SLUICE_CM_VERSION
 * @data: rdma_cm private data, perhaps padded
 * @len: the size of @data
 *
 * Return: SLUICE_CM_OK, SLUICE_CM_VERSION or SLUICE_CM_INVALID.
 */
enum sluice_cm_status sluice_cm_msg_parse(struct sluice_cm_msg *cm_msg, const void *data,
					  size_t len)
{
	if (!data || len < offsetofend(struct sluice_cm_msg, status))
		return SLUICE_CM_INVALID;
	memset(cm_msg, 0, sizeof(*cm_msg));
	memcpy(cm_msg, data, min(len, sizeof(*cm_msg)));

	if (le32_to_cpu(cm_msg->magic) != SLUICE_WIRE_MAGIC ||
	    cm_msg->min_version > cm_msg->version)
		return SLUICE_CM_INVALID;
	if (cm_msg->min_version > SLUICE_WIRE_VERSION || cm_msg->version < SLUICE_WIRE_MIN_VERSION)
		return SLUICE_CM_VERSION;
	if (len < sizeof(*cm_msg) || cm_msg->slot >= SLUICE_WIRE_SLOTS)
		return SLUICE_CM_INVALID;

	switch (cm_msg->kind) {
	case SLUICE_HELLO:
	case SLUICE_WELCOME:
		if (!cm_msg->credits || le32_to_cpu(cm_msg->max_packet) < SLUICE_WIRE_MIN_PACKET)
			return SLUICE_CM_INVALID;
		return SLUICE_CM_OK;
	case SLUICE_RESUMED:
		return cm_msg->credits ? SLUICE_CM_OK : SLUICE_CM_INVALID;
	case SLUICE_RESUME:
	case SLUICE_QUERY:
	case SLUICE_REPLY:
	case SLUICE_RMA_CONNECT:
		return SLUICE_CM_OK;
	default:
		return SLUICE_CM_INVALID;
	}
}

/* Reads the frame at @data, where @len bytes of the packet are left. */
enum sluice_fault sluice_frame_parse(struct sluice_frame *frame, const void *data, u32 len)
{
	const struct sluice_frame_header *header = data;

	if (len < sizeof(*header))
		return SLUICE_FAULT_TRUNCATED;
	frame->type = header->type;
	frame->flags = header->flags;
	frame->channel = le32_to_cpu(header->channel);
	frame->window = le32_to_cpu(header->window);
	frame->len = le32_to_cpu(header->len);
	frame->payload = header + 1;

	if (!frame->type || frame->type >= ARRAY_SIZE(sluice_frame_forms))
		return SLUICE_FAULT_FRAME_TYPE;
	if (header->reserved || (frame->flags & ~sluice_frame_forms[frame->type].flags))
		return SLUICE_FAULT_RESERVED;
	if (frame->len > len - sizeof(*header))
		return SLUICE_FAULT_TRUNCATED;
	if (frame->len < sluice_frame_forms[frame->type].min_len ||
	    frame->len > sluice_frame_forms[frame->type].max_len)
		return SLUICE_FAULT_FRAME_SIZE;
	return SLUICE_OK;
}

void sluice_frame_encode(struct sluice_frame_header *header, const struct sluice_frame *frame)
{
	header->type = frame->type;
	header->flags = frame->flags;
	header->reserved = 0;
	header->channel = cpu_to_le32(frame->channel);
	header->window = cpu_to_le32(frame->window);
	header->len = cpu_to_le32(frame->len);
}
