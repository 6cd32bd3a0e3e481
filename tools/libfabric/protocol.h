/* SPDX-License-Identifier: MIT */
/* What providers send each other; see libfabric-protocol.md in Documentation. */
#ifndef SFI_PROTOCOL_H
#define SFI_PROTOCOL_H

#include <stdint.h>

#define SFI_PROTOCOL_VERSION	1

/* The longest message for a buffer of the receive pool, with its header. */
#define SFI_BUFFER_SIZE		16384
/* A longer payload is announced, and stays with its sender until it has a receive. */
#define SFI_EAGER_MAX		65536
#define SFI_CM_DATA_MAX		256

enum sfi_kind {
	SFI_HELLO = 1,
	SFI_BYE,
	SFI_EAGER,
	SFI_ANNOUNCE,
	SFI_PIECE,
	SFI_PULL,
	SFI_DROP,
	SFI_ABORT,
	SFI_FAIL,
	SFI_ACK,
	SFI_WRITTEN,
	SFI_THROTTLE,
	SFI_RESUME,
	SFI_REQUEST,
	SFI_ACCEPT,
	SFI_REJECT,
	SFI_FETCH,
	SFI_FETCHED,

	/* These go to receives of their own, and not to the receive pool. */
	SFI_DIRECT = 0x80,
	SFI_READY,
	SFI_DATA,
};

enum sfi_header_flags {
	SFI_F_TAGGED = 1,
	SFI_F_CQ_DATA = 2,
	SFI_F_WANTS_ACK = 4,
	SFI_F_CHAINED = 8,	/* the sender's kernel waits for READY */
};

/* Starts EAGER, ANNOUNCE, WRITTEN and FETCH. It is little-endian. */
struct sfi_header {
	uint64_t tag;
	uint64_t data;
	uint64_t len;
};

/* The tag in the header of WRITTEN, which is zero for a plain write. */
#define SFI_WRITTEN_ATOMICALLY	1

/* A Sluice message's tag has the kind, the version, the flags and the id of a transfer. */
#define SFI_KIND_SHIFT		56
#define SFI_VERSION_SHIFT	52
#define SFI_FLAGS_SHIFT		48
#define SFI_ID_MASK		((1ULL << SFI_FLAGS_SHIFT) - 1)

static inline uint64_t sfi_tag(enum sfi_kind kind, unsigned int flags, uint64_t id)
{
	return (uint64_t)kind << SFI_KIND_SHIFT | (uint64_t)flags << SFI_FLAGS_SHIFT | id |
	       (uint64_t)SFI_PROTOCOL_VERSION << SFI_VERSION_SHIFT;
}

/* Zero for a message of another version, or from another kind of program. */
static inline enum sfi_kind sfi_tag_kind(uint64_t tag)
{
	return (tag >> SFI_VERSION_SHIFT & 0xf) == SFI_PROTOCOL_VERSION ? tag >> SFI_KIND_SHIFT : 0;
}

static inline unsigned int sfi_tag_flags(uint64_t tag)
{
	return tag >> SFI_FLAGS_SHIFT & 0xf;
}

#endif /* SFI_PROTOCOL_H */
