/* SPDX-License-Identifier: GPL-2.0-only */
/* Grants of our memory, and access to a peer's. */
#ifndef SLUICE_ACCESS_H
#define SLUICE_ACCESS_H

#include <linux/sluice.h>

#include "channel/message.h"

/**
 * struct sluice_grantee - who may use a grant: one socket, unless the grant is open
 * @ring: if set, the grant is open to the peers of all this ring's sockets; only compared
 * @ch: if set, the grantee is the socket at the other end of @ch; referenced by the grant
 * @ends: without @ch, the grantee's address and port are the remote ones in @ends
 * @peer_instance: without @ch, the instance of the grantee's socket
 * @instance: without @ch, the instance of our socket that the grantee must be talking to
 */
struct sluice_grantee {
	const struct sluice_ring *ring;
	struct sluice_channel *ch;
	struct sluice_tuple ends;
	u64 peer_instance;
	u64 instance;
};

/**
 * struct sluice_grant - the right of peer sockets to access a range of our memory
 * @range: the memory
 * @base: the offset by which peers name the first byte of @range
 * @rights: SLUICE_GRANT_* bits
 * @grantee: who has @rights
 * @user: charged for the keys that were not paid for in advance; see export.c
 * @done: called when the grant is revoked and nothing can reach the memory; in any context, with
 *	locks held. The grant may be freed after an RCU grace period.
 * @token: names the grant to the peer; sluice_grant_add() sets up @token, @ref, @lock and @exports
 * @ref: the table's, one for each export, and one for each call that is being served
 * @lock: covers @revoked and @exports, with bottom halves off; taken before an RMA state's lock
 * @revoked: the grant has left the table; the creator must clear this field
 * @exports: one export for each RMA connection on which the grant has keys
 */
struct sluice_grant {
	struct sluice_mem_range range;
	u64 base;
	u32 rights;
	struct sluice_grantee grantee;
	struct sluice_user *user;
	void (*done)(struct sluice_grant *grant);

	struct sluice_wire_token token;
	refcount_t ref;
	spinlock_t lock; /* covers revoked and exports */
	bool revoked;
	struct list_head exports;
};

/* What the keys to @len bytes of a grant count as, on one link. */
static inline long sluice_keys_cost(u64 len)
{
	return SZ_4K + (len >> PAGE_SHIFT) * 64;
}

/* The token of the open grant that has @key. */
static inline struct sluice_wire_token sluice_key_token(u64 key)
{
	struct sluice_wire_token token = { .id = cpu_to_le32(lower_32_bits(key)) };
	__le32 secret = cpu_to_le32(upper_32_bits(key));

	memcpy(token.secret, &secret, sizeof(secret));
	return token;
}

struct sluice_call;
struct sluice_rma;

typedef enum sluice_fault sluice_answer_handler(struct sluice_rma *rma, struct sluice_call *call,
						const struct sluice_wire_answer *answer);

/**
 * struct sluice_call - a request to the peer's kernel, sent as a CALL frame
 * @node: in the RMA state's @unsent, until the call is sent
 * @channel: the number of the calling channel
 * @since: when the call was started
 * @wire: the frame's payload
 * @answered: called with the answer, under the RMA state's lock
 */
struct sluice_call {
	struct list_head node;
	u32 channel;
	unsigned long since;
	struct sluice_wire_call wire;
	sluice_answer_handler *answered;
};

struct sluice_import;

/**
 * struct sluice_access - one READ, WRITE or atomic operation
 * @op: an enum sluice_op
 * @token: names the peer's grant
 * @size: of an atomic operation's word, in bytes
 * @offset: where in the grant the operation starts, plus the grant's base
 * @local: our memory; not empty, for a READ or WRITE
 * @operand: what an atomic operation adds or stores; returns the old word
 * @compare: the word that a compare-and-swap expects
 * @retries: how often to ask again if the grant's owner cannot make a key
 * @repeatable: the READ of a rendezvous, which continues if the RMA connection fails under it
 * @follows: a WRITE that is cancelled if one before it has failed
 * @done: called once, in any context, with locks held
 * @ch: the channel, referenced. @ch and the fields below are private to the memory layer.
 * @node: in the channel's access queue, until everything has been posted or answered
 * @refusals: keys in a row that the grant's owner could not make
 * @posted: bytes posted so far
 * @begun: a work request has been posted, even if @posted has gone back to zero since
 * @shunned: a bit for the slot of each stripe whose device cannot reach the access's dma-buf
 * @in_flight: work requests that have not completed
 * @error: the result that the access will end with
 * @next_token: of the rendezvous behind the one that the access READs, if @has_next_token
 * @has_next_token: @next_token is valid
 * @key_asked: a lookahead has been tried for the access's first key
 * @call: the call that runs an atomic operation, or asks for a key
 */
struct sluice_access {
	u16 op;
	struct sluice_wire_token token;
	u8 size;
	u64 offset;
	struct sluice_mem_range local;
	u64 operand;
	u64 compare;
	unsigned int retries;
	bool repeatable;
	bool follows;
	void (*done)(struct sluice_access *access, int err);

	struct sluice_channel *ch;
	struct list_head node;
	unsigned int refusals;
	u64 posted;
	bool begun;
	u8 shunned;
	unsigned int in_flight;
	int error;
	struct sluice_wire_token next_token;
	bool has_next_token;
	bool key_asked;
	struct sluice_call call;
};

#define SLUICE_RENDEZVOUS_RETRIES	3

/* rma.c */
int sluice_rma_init(void);
void sluice_rma_exit(void);

/* grant.c */
int sluice_grant_add(struct sluice_grant *grant, u64 *key);
struct sluice_grant *sluice_grant_find(const struct sluice_wire_token *token);
void sluice_grant_put(struct sluice_grant *grant);
void sluice_grant_revoke(struct sluice_grant *grant);

/* access.c */
void sluice_access_start(struct sluice_access *access, struct sluice_channel *ch);

#endif /* SLUICE_ACCESS_H */
