/* SPDX-License-Identifier: GPL-2.0-only */
/* The wire format, which Documentation/protocol.md explains. */
#ifndef SLUICE_WIRE_H
#define SLUICE_WIRE_H

#include <linux/build_bug.h>
#include <linux/types.h>

#define SLUICE_WIRE_MAGIC	0x45434c53	/* "SLCE" */
#define SLUICE_WIRE_VERSION	1
#define SLUICE_WIRE_MIN_VERSION	1
/* Optional parts of the protocol that this module has. */
#define SLUICE_WIRE_FEATURES	0

#define SLUICE_WIRE_SLOTS	16
#define SLUICE_WIRE_MIN_PACKET	4096
/* Bare sends that may be unreturned, and how many of them are worth returning. */
#define SLUICE_BARE_RESERVE	8
#define SLUICE_BARE_BATCH	4
/* What a data frame takes from the window beside its payload. */
#define SLUICE_FRAME_COST	64
#define SLUICE_WINDOW_MAX	0x40000000U

enum sluice_greeting_kind {
	SLUICE_HELLO = 1,
	SLUICE_WELCOME,
	SLUICE_QUERY,
	SLUICE_VERDICT,
};

enum sluice_verdict {
	SLUICE_VERDICT_NONE,
	SLUICE_VERDICT_VERSION,
	SLUICE_VERDICT_INVALID,
	SLUICE_VERDICT_CONFIRMED,
	SLUICE_VERDICT_UNKNOWN,
	SLUICE_VERDICT_UNCONFIRMED,
	SLUICE_VERDICT_COLLISION,
	SLUICE_VERDICT_BUSY,
};

/* rdma_cm private data. The first eight bytes mean the same in every version. */
struct sluice_greeting {
	__le32 magic;
	u8 version;
	u8 min_version;
	u8 kind;
	u8 verdict;
	__le64 instance;
	__le64 nonce;
	__le32 features;
	__le32 serial;
	__le32 first_seq;
	__le32 max_packet;
	__le16 credits;
	u8 slot;
	u8 reserved[5];
} __packed;

/* Acknowledge at once. */
#define SLUICE_HEADER_ANSWER	0x01

/* Starts every packet. A packet with nothing else in it is "bare". */
struct sluice_header {
	__le32 seq;
	__le32 ack;
	__le32 limit;
	__le16 bare_seen;
	u8 flags;
	u8 reserved;
} __packed;

enum sluice_frame_type {
	SLUICE_FRAME_OPEN = 1,
	SLUICE_FRAME_ACCEPT,
	SLUICE_FRAME_DATA,
	SLUICE_FRAME_WINDOW,
	SLUICE_FRAME_FIN,
	SLUICE_FRAME_CLOSE,
	SLUICE_FRAME_RESET,
};

/* DATA: the frame used up the window. */
#define SLUICE_DATA_STARVED	0x01
/* RESET of an OPEN: the listener's backlog is full, so ask again later. */
#define SLUICE_RESET_BUSY	0x01
/* In a channel number: the frame's receiver opened the channel. */
#define SLUICE_CHANNEL_YOURS	0x80000000U

struct sluice_frame_header {
	u8 type;
	u8 flags;
	__le16 reserved;
	__le32 channel;
	__le32 window;
	__le32 len;
} __packed;

#define SLUICE_OPEN_STREAM	1

/* The payload of OPEN. */
struct sluice_open {
	__le16 src_port;
	__le16 dst_port;
	u8 type;
	u8 reserved[3];
} __packed;

/* Follows it on the localhost link only, which serves every address pair. */
struct sluice_open_addresses {
	u8 src[16];
	u8 dst[16];
} __packed;

static_assert(sizeof(struct sluice_greeting) == 48);
static_assert(sizeof(struct sluice_header) == 16);
static_assert(sizeof(struct sluice_frame_header) == 16);
static_assert(sizeof(struct sluice_open) == 8);

/* Why input was not taken. All but the first two end the link. */
enum sluice_fault {
	SLUICE_OK,
	SLUICE_FAULT_NO_MEMORY,
	SLUICE_FAULT_EARLY,
	SLUICE_FAULT_TRUNCATED,
	SLUICE_FAULT_RESERVED,
	SLUICE_FAULT_SEQUENCE,
	SLUICE_FAULT_CREDIT,
	SLUICE_FAULT_ACK,
	SLUICE_FAULT_FRAME_TYPE,
	SLUICE_FAULT_FRAME_SIZE,
	SLUICE_FAULT_CHANNEL,
	SLUICE_FAULT_STATE,
	SLUICE_FAULT_WINDOW,
	SLUICE_NR_FAULTS
};

/**
 * struct sluice_frame - a frame whose form has been checked
 * @type: an enum sluice_frame_type
 * @flags: those of its type
 * @channel: as its sender numbers it
 * @window: the channel's limit; in CLOSE, how much of the window was used
 * @len: the size of @payload
 * @payload: inside the packet
 */
struct sluice_frame {
	u8 type;
	u8 flags;
	u32 channel;
	u32 window;
	u32 len;
	const void *payload;
};

/* Sequence numbers and window positions wrap. */
static inline bool sluice_before(u32 a, u32 b)
{
	return (s32)(a - b) < 0;
}

const char *sluice_fault_name(enum sluice_fault fault);
void sluice_greeting_init(struct sluice_greeting *greeting, enum sluice_greeting_kind kind);
enum sluice_verdict sluice_greeting_parse(struct sluice_greeting *greeting, const void *data,
					  size_t len);
enum sluice_fault sluice_frame_parse(struct sluice_frame *frame, const void *data, u32 len);
void sluice_frame_encode(struct sluice_frame_header *header, const struct sluice_frame *frame);

#endif /* SLUICE_WIRE_H */
