/* SPDX-License-Identifier: GPL-2.0-only */
/* The wire format, which Documentation/protocol.md explains. */
#ifndef SLUICE_WIRE_H
#define SLUICE_WIRE_H

#include <linux/build_bug.h>
#include <linux/types.h>

#define SLUICE_WIRE_MAGIC	0x45434c53	/* "SLCE" */
#define SLUICE_WIRE_VERSION	2
#define SLUICE_WIRE_MIN_VERSION	2
/* Optional parts of the protocol that this module has. */
#define SLUICE_WIRE_FEATURES	0

#define SLUICE_WIRE_SLOTS	32
/* Links from this slot on never leave their primary path. */
#define SLUICE_WIRE_FIXED_SLOT	16
/* Calls that each end of a link may have unanswered. */
#define SLUICE_WIRE_CALLS	64
/* Other addresses that an end may name, for resuming a link. */
#define SLUICE_WIRE_ADDRESSES	4
/* RMA connections that an end may dial for a link: the main one, and a stripe for each address. */
#define SLUICE_WIRE_RMA_SLOTS	(1 + SLUICE_WIRE_ADDRESSES)
#define SLUICE_WIRE_MIN_PACKET	4096
/* The most pure ACKs that the peer may not yet have counted, and how many force a header back. */
#define SLUICE_PURE_ACK_RESERVE	8
#define SLUICE_PURE_ACK_BATCH	4
/* What a data frame takes from the window beside its payload. */
#define SLUICE_FRAME_COST	64
#define SLUICE_WINDOW_MAX	0x40000000U
#define SLUICE_WIRE_MAX_MESSAGE	0x1000000U

enum sluice_cm_msg_kind {
	SLUICE_HELLO = 1,
	SLUICE_WELCOME,
	SLUICE_QUERY,
	SLUICE_REPLY,
	SLUICE_RMA_CONNECT,
	SLUICE_RESUME,
	SLUICE_RESUMED,
};

enum sluice_cm_status {
	SLUICE_CM_OK,
	SLUICE_CM_VERSION,
	SLUICE_CM_INVALID,
	SLUICE_CM_CONFIRMED,
	SLUICE_CM_UNKNOWN,
	SLUICE_CM_UNCONFIRMED,
	SLUICE_CM_COLLISION,
	SLUICE_CM_BUSY,
	SLUICE_CM_FORBIDDEN,
	SLUICE_CM_LIMIT,
};

/* In a CM message with a proof: the sender is the end that accepted the link's HELLO. */
#define SLUICE_CM_MSG_ACCEPTOR	0x01
/* RESUME: the sender's connection has not failed, and is only silent. */
#define SLUICE_CM_MSG_DOUBT	0x02

/*
 * A CM message, sent as rdma_cm private data. The first eight bytes are common to all versions.
 * A WELCOME has the link's secret in place of the nonce and the proof.
 */
struct sluice_cm_msg {
	__le32 magic;
	u8 version;
	u8 min_version;
	u8 kind;
	u8 status;
	__le64 instance;
	__le64 nonce;
	__le16 features;
	u8 traffic_class;
	u8 reserved;
	__le32 serial;
	__le32 first_seq;
	__le32 max_packet;
	__le16 credits;
	u8 slot;
	u8 flags;
	__le32 interface;
	__le64 proof;
} __packed;

/* Acknowledge at once. */
#define SLUICE_HEADER_ANSWER	0x01
/* The only flag of a pure ACK: the sender has forgotten the link. */
#define SLUICE_HEADER_BYE	0x02

/* Starts every packet. A packet that is only a header is a pure ACK, and is not numbered. */
struct sluice_header {
	__le32 seq;
	__le32 ack;
	__le32 limit;
	__le16 pure_acks_seen;
	u8 flags;
	u8 reserved;
} __packed;

/* The dialer's first packet after a RESUMED, which counts as a pure ACK. */
struct sluice_first_packet {
	struct sluice_header header;
	__le64 proof;
} __packed;

enum sluice_frame_type {
	SLUICE_FRAME_OPEN = 1,
	SLUICE_FRAME_ACCEPT,
	SLUICE_FRAME_DATA,
	SLUICE_FRAME_WINDOW,
	SLUICE_FRAME_FIN,
	SLUICE_FRAME_CLOSE,
	SLUICE_FRAME_RESET,
	SLUICE_FRAME_RECEIPT,
	/* The rest belong to the link, and to no channel. */
	SLUICE_FRAME_CALL,
	SLUICE_FRAME_ANSWER,
	SLUICE_FRAME_ADDRESSES,
	SLUICE_FRAME_RELEASE,
};

/* DATA: the frame used up the window. */
#define SLUICE_DATA_STARVED	0x01
/* RESET of an OPEN: the listener's backlog is full, so ask again later. */
#define SLUICE_RESET_BUSY	0x01
/* RESET of an OPEN: the opener's address has reached a limit. */
#define SLUICE_RESET_LIMIT	0x02
/* RESET of an OPEN: a rule on the listener's host refuses the connection. */
#define SLUICE_RESET_DENIED	0x04
/* RESET of an OPEN: only TCP can take the connection to its destination. */
#define SLUICE_RESET_DIVERTED	0x08
/* RESET of an OPEN: the listener is bound to an interface, so ask again on a fixed link. */
#define SLUICE_RESET_FIXED	0x10
/* RESET of a message channel: the sender's kernel has dropped messages that it had accepted. */
#define SLUICE_RESET_CUT	0x20
/* WINDOW: give up the unused window. */
#define SLUICE_WINDOW_RECALL	0x01
/* OPEN of a message channel: the opener gave up waiting to be admitted, and a RESET follows. */
#define SLUICE_OPEN_CUT		0x02
/* OPEN: the opener is a converted TCP socket, so the OPEN is for whoever has the TCP port. */
#define SLUICE_OPEN_CONVERTED	0x01
/* ADDRESSES: the sender no longer has its address of the primary path. */
#define SLUICE_ADDRESSES_LOST	0x01
/* ADDRESSES: the sender accepts no stripes. */
#define SLUICE_ADDRESSES_NO_STRIPES 0x02
/* RECEIPT: send a receipt back at once. */
#define SLUICE_RECEIPT_ASK	0x01
/* RECEIPT: the socket is closed, so these counts are the last. */
#define SLUICE_RECEIPT_FINAL	0x02
/* RECEIPT: give up the unused window. */
#define SLUICE_RECEIPT_RECALL	0x04
/* RECEIPT: the socket is a connected one, so the channel must not close for being idle. */
#define SLUICE_RECEIPT_CONNECTED 0x08
/* RECEIPT: the program has read some sender's message since the channel's last receipt. */
#define SLUICE_RECEIPT_READING	0x10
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

enum sluice_open_type {
	SLUICE_OPEN_STREAM = 1,
	SLUICE_OPEN_MESSAGES,
	SLUICE_OPEN_CONNECTIONLESS,	/* messages, from a connectionless socket */
};

/* The payload of OPEN. */
struct sluice_open {
	__le16 src_port;
	__le16 dst_port;
	u8 type;
	u8 reserved[3];
	__le32 uid;
} __packed;

/* The payload of ACCEPT. */
struct sluice_accept {
	__le32 uid;
} __packed;

/* Follows struct sluice_open or struct sluice_accept on a message channel. */
struct sluice_open_instance {
	__le64 instance;
} __packed;

/* Ends the payload of OPEN on the localhost link, which serves every local address pair. */
struct sluice_open_addresses {
	u8 src[16];
	u8 dst[16];
} __packed;

/* The payload of a WINDOW that answers SLUICE_WINDOW_RECALL. */
struct sluice_yield {
	__le32 spent;
} __packed;

/* The payload of RECEIPT. */
struct sluice_receipt {
	__le32 received;
	__le32 read;
	__le32 spent;
} __packed;

/* The message's body is a struct sluice_wire_rendezvous. */
#define SLUICE_MESSAGE_RENDEZVOUS	0x01

/* Precedes each message, among the bytes of DATA frames. */
struct sluice_message_header {
	__le32 len;
	__le32 flags;
	__le64 tag;
} __packed;

/* Names a grant. Opaque to all but the grant's owner. */
struct sluice_wire_token {
	__le32 id;
	u8 secret[12];
} __packed;

struct sluice_wire_rendezvous {
	struct sluice_wire_token token;
	__le64 len;
} __packed;

enum sluice_call_kind {
	SLUICE_CALL_READ = 1,		/* READ and WRITE ask for a key */
	SLUICE_CALL_WRITE,
	SLUICE_CALL_FETCH_ADD,
	SLUICE_CALL_COMPARE_SWAP,
	SLUICE_CALL_REVOKE,
	SLUICE_CALL_CLOSE,		/* ends a stripe */
	SLUICE_CALL_PROBE,		/* asks for the key to a stripe's scratch memory */
};

/* The payload of CALL. */
struct sluice_wire_call {
	u8 kind;
	u8 size;			/* of an atomic operation's word, in bytes */
	u8 rma_slot;			/* of the RMA connection that the call is about */
	u8 reserved;
	__le32 serial;
	struct sluice_wire_token token;
	__le64 offset;
	__le64 operand;
	__le64 compare;
} __packed;

enum sluice_call_status {
	SLUICE_STATUS_OK,
	SLUICE_STATUS_NO_GRANT,
	SLUICE_STATUS_NO_RIGHT,
	SLUICE_STATUS_RANGE,
	SLUICE_STATUS_ALIGNMENT,
	SLUICE_STATUS_NO_KEY,
	SLUICE_STATUS_NO_CONN,
	SLUICE_STATUS_BUSY,
};

/* The payload of ANSWER. */
struct sluice_wire_answer {
	u8 status;
	u8 rights;
	__le16 reserved;
	__le32 key;
	__le32 segment_size;
	__le32 shift;
	__le64 value;
	__le64 address;
	__le64 base;
	__le32 flush_key;
} __packed;

static_assert(sizeof(struct sluice_cm_msg) == 56);
static_assert(sizeof(struct sluice_header) == 16);
static_assert(sizeof(struct sluice_frame_header) == 16);
static_assert(sizeof(struct sluice_open) == 12);
static_assert(sizeof(struct sluice_receipt) == 12);
static_assert(sizeof(struct sluice_message_header) == 16);
static_assert(sizeof(struct sluice_wire_rendezvous) == 24);
static_assert(sizeof(struct sluice_wire_call) == 48);
static_assert(sizeof(struct sluice_wire_answer) == 44);

/* Why input was not taken. Every fault from SLUICE_FAULT_EARLY on ends the link. */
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
	SLUICE_FAULT_MESSAGE,
	SLUICE_FAULT_RECEIPT,
	SLUICE_FAULT_CALL,
	SLUICE_FAULT_ADDRESS,
	SLUICE_FAULT_OVERSIZED,
	SLUICE_NR_FAULTS
};

/**
 * struct sluice_frame - a parsed frame, in host byte order
 * @type: an enum sluice_frame_type
 * @flags: depend on @type
 * @channel: the channel's number, as the frame's sender gives it; in RELEASE, the slot of the RMA
 *	connection
 * @window: the channel's window limit; in CLOSE, how much of the window was used; in CALL and
 *	ANSWER, the call's slot; in RELEASE, the number of answers whose keys are given up
 * @len: the size of @payload
 * @payload: points into the packet, in a received frame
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

static inline bool sluice_open_is_for_messages(u8 type)
{
	return type == SLUICE_OPEN_MESSAGES || type == SLUICE_OPEN_CONNECTIONLESS;
}

static inline u32 sluice_open_size(u8 type, bool loopback)
{
	return sizeof(struct sluice_open) +
	       (sluice_open_is_for_messages(type) ? sizeof(struct sluice_open_instance) : 0) +
	       (loopback ? sizeof(struct sluice_open_addresses) : 0);
}

static inline u32 sluice_accept_size(bool messages)
{
	return sizeof(struct sluice_accept) + (messages ? sizeof(struct sluice_open_instance) : 0);
}

static inline bool sluice_call_is_atomic(const struct sluice_wire_call *call)
{
	return call->kind == SLUICE_CALL_FETCH_ADD || call->kind == SLUICE_CALL_COMPARE_SWAP;
}

const char *sluice_fault_name(enum sluice_fault fault);
void sluice_cm_msg_init(struct sluice_cm_msg *cm_msg, enum sluice_cm_msg_kind kind);
enum sluice_cm_status sluice_cm_msg_parse(struct sluice_cm_msg *cm_msg, const void *data,
					  size_t len);
enum sluice_fault sluice_frame_parse(struct sluice_frame *frame, const void *data, u32 len);
void sluice_frame_encode(struct sluice_frame_header *header, const struct sluice_frame *frame);

#endif /* SLUICE_WIRE_H */
