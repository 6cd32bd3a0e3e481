/* SPDX-License-Identifier: MIT */
/*
 * The messages between members. Documentation/group-protocol.md describes them.
 *
 * Each is a header, as many 64-bit words as its type has, and perhaps data. All is
 * little-endian. The structures here are the decoded forms.
 */
#ifndef SLUICE_GROUP_WIRE_H
#define SLUICE_GROUP_WIRE_H

#include <stdbool.h>

#include "sluice_group.h"

#define SLUICE_WIRE_MAGIC	0x50524753	/* "SGRP" */
#define SLUICE_WIRE_VERSION	2
#define SLUICE_WIRE_HEADER	16
#define SLUICE_WIRE_WORDS	8
#define SLUICE_WIRE_HEAD_MAX	(SLUICE_WIRE_HEADER + 8 * SLUICE_WIRE_WORDS)
#define SLUICE_WIRE_DATA_MAX	65536
#define SLUICE_WIRE_RECORD	32
#define SLUICE_WIRE_PAGE	4
#define SLUICE_WIRE_PAIR	16
#define SLUICE_WIRE_NONCE	16
#define SLUICE_WIRE_PROOF	32

enum sluice_message_type {
	SLUICE_MSG_JOIN = 1,
	SLUICE_MSG_REFUSE,
	SLUICE_MSG_VIEW,
	SLUICE_MSG_HELLO,
	SLUICE_MSG_PROPOSE,
	SLUICE_MSG_FAULT,
	SLUICE_MSG_BYE,
	SLUICE_MSG_PART,
	SLUICE_MSG_CHALLENGE,
	SLUICE_MSG_PROOF,
	SLUICE_MSG_CREDIT,
	SLUICE_MSG_ROLL_CALL,
	SLUICE_MSG_PRESENT,
	SLUICE_MSG_ENTERED,

	SLUICE_MSG_OFFER = 16,
	SLUICE_MSG_ASK,
	SLUICE_MSG_LANDED,
	SLUICE_MSG_DATA,
	SLUICE_MSG_REPORT,
	SLUICE_MSG_COMMIT,
	SLUICE_MSG_CANCEL,
	SLUICE_MSG_ORDER,
	SLUICE_MSG_TAKEN,
	SLUICE_MSG_QUERY,
	SLUICE_MSG_ANSWER,

	/* From the source of a migration. */
	SLUICE_MSG_MOVE = 32,
	SLUICE_MSG_FILLED,
	SLUICE_MSG_DIRTY,
	SLUICE_MSG_FROZEN,
	SLUICE_MSG_HANDOVER,
	SLUICE_MSG_STAGED,
	SLUICE_MSG_ABORT,
	SLUICE_MSG_PAGES,

	/* From its destination. */
	SLUICE_MSG_ACCEPT = 48,
	SLUICE_MSG_EMPTIED,
	SLUICE_MSG_PREPARED,
	SLUICE_MSG_OWNED,
	SLUICE_MSG_PULL,
	SLUICE_MSG_FINISHED,
	SLUICE_MSG_UNREAD,

	SLUICE_MSG_RELEASE = 64,
	SLUICE_MSG_HELD,
	SLUICE_MSG_TYPES,
};

/* The count in a REFUSE with EACCES. */
enum sluice_denial {
	SLUICE_DENIED_KEY = 1,
	SLUICE_DENIED_USER,
	SLUICE_DENIED_SECRET,
	SLUICE_DENIED_ADDRESS,
	SLUICE_DENIED_ORDER,
};

struct sluice_message {
	__u16 type;
	__u64 epoch;		/* the sender's */
	union {
		__u64 words[SLUICE_WIRE_WORDS];
		struct { __u64 key, members, patience_ms, ordered; } join;
		struct { __u64 error, id, count; } refuse;
		struct { __u64 nonce, epoch, next_id, next_serial, first_serial, voters; } view;
		struct { __u64 nonce; } hello;
		struct { __u64 shares; } propose;
		struct { __u64 serial, error; } fault;
		struct { __u64 calls; } bye;
		struct { __u64 call, kind, len; } part;
		struct { __u64 bytes; } credit;
		struct { __u64 call; } roll;
		struct { __u64 root, number, size, block_size, schedule, tag; } offer;
		/* REPORT, COMMIT, ORDER and TAKEN, and the start of the others of a multicast */
		struct { __u64 root, number; } cast;
		/* ASK, LANDED and DATA */
		struct { __u64 root, number, offset, len; } piece;
		struct { __u64 root, number, error, id; } outcome;
		struct { __u64 round; } query;
		struct { __u64 number, slot_pages, address, size, arena, share, layout; } move;
		/* The other messages of a migration. @value is a slot, its size, or an error. */
		struct { __u64 number, value; } transit;
		struct { __u64 number, slot, offset; } pages;
		struct { __u64 address, share, epoch; } release;
		struct { __u64 address, size; } held;
	};
	const void *data;
	size_t len;
};

/* A member, or one that wants to be. Its @serial is new each time that it joins. */
struct sluice_record {
	__u32 id;
	__u32 serial;
	struct sluice_ip ip;
	__u16 port;
	__u16 program_port;
	__u32 share;		/* of an arena */
};

size_t sluice_message_encode(const struct sluice_message *message,
			     unsigned char head[SLUICE_WIRE_HEAD_MAX]);
int sluice_message_decode(struct sluice_message *message, const void *bytes, size_t len);
void sluice_record_encode(const struct sluice_record *record, void *records, size_t index);
int sluice_record_decode(struct sluice_record *record, const void *records, size_t index);
int sluice_view_check(const struct sluice_message *view);
__u64 sluice_error_encode(int error);
int sluice_error_decode(__u64 code);
void sluice_put_le(void *to, __u64 value, size_t size);
__u64 sluice_get_le(const void *from, size_t size);

#endif /* SLUICE_GROUP_WIRE_H */
