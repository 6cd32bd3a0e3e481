/* SPDX-License-Identifier: GPL-2.0-only */
/* Grants of our memory, and access to a peer's. */
#ifndef SLUICE_ACCESS_H
#define SLUICE_ACCESS_H

#include <linux/sluice.h>

#include "channel/message.h"

/**
 * struct sluice_grantee - the one socket that may use a grant
 * @ch: whoever is at the other end of this channel; referenced by the grant
 * @ends: or, without that, whoever has this remote address and port
 * @peer_instance: and this instance
 * @instance: and talks to our socket with this one
 */
struct sluice_grantee {
	struct sluice_channel *ch;
	struct sluice_endpoints ends;
	u64 peer_instance;
	u64 instance;
};

/**
 * struct sluice_grant - see above
 * @range: the memory
 * @rights: SLUICE_GRANT_* bits
 * @grantee: who has them
 * @done: it is revoked and nothing can reach the memory. Comes in any context,
 *	with locks held. The grant may be freed after RCU.
 * @token: set by sluice_grant_open(), as are the rest
 * @ref: the table's, one for each binding, and one for each call
 * @lock: covers the rest, with bottom halves off; comes before a bridge's
 * @revoked: it has left the table
 * @exports: to the bridges where it has keys
 */
struct sluice_grant {
	struct sluice_mem_range range;
	u32 rights;
	struct sluice_grantee grantee;
	void (*done)(struct sluice_grant *grant);

	struct sluice_wire_token token;
	refcount_t ref;
	spinlock_t lock; /* see above */
	bool revoked;
	struct list_head exports;
};

struct sluice_rma;

/**
 * struct sluice_call - a question to the peer's kernel
 * @node: in its bridge's queue, until it is sent
 * @channel: the asker's
 * @since: when it was started
 * @wire: what is asked
 * @answered: under the bridge's lock
 */
struct sluice_call {
	struct list_head node;
	u32 channel;
	unsigned long since;
	struct sluice_wire_call wire;
	enum sluice_fault (*answered)(struct sluice_rma *rma, struct sluice_call *call,
				      const struct sluice_wire_answer *answer);
};

struct sluice_import;

/**
 * struct sluice_access - one READ, WRITE or atomic operation
 * @op: an enum sluice_op
 * @token: of the grant
 * @offset: in that
 * @local: our memory; not empty, for a READ or WRITE
 * @operand: of an atomic operation, which leaves the old word here
 * @compare: likewise
 * @retries: how often to ask again if the owner cannot make a key
 * @repeatable: it goes on if the side connection fails under it
 * @done: comes once, in any context, with locks held
 * @ch: referenced. This and the rest are the bridge's.
 * @node: in its channel's queue, until everything has been posted or answered
 * @refusals: keys in a row that the owner could not make
 * @import: that it holds
 * @posted: bytes so far
 * @landed: those whose moves have completed
 * @flying: moves that have not completed
 * @error: what it will end with
 * @call: of an atomic operation, or for a key
 */
struct sluice_access {
	u16 op;
	struct sluice_wire_token token;
	u64 offset;
	struct sluice_mem_range local;
	u64 operand;
	u64 compare;
	unsigned int retries;
	bool repeatable;
	void (*done)(struct sluice_access *access, int err);

	struct sluice_channel *ch;
	struct list_head node;
	unsigned int refusals;
	struct sluice_import *import;
	u64 posted;
	u64 landed;
	unsigned int flying;
	int error;
	struct sluice_call call;
};

#define SLUICE_RENDEZVOUS_RETRIES	3

/* bridge.c */
int sluice_rma_init(void);
void sluice_rma_exit(void);

/* grant.c */
int sluice_grant_open(struct sluice_grant *grant);
struct sluice_grant *sluice_grant_find(const struct sluice_wire_token *token);
void sluice_grant_put(struct sluice_grant *grant);
void sluice_grant_revoke(struct sluice_grant *grant);

/* access.c */
void sluice_access_start(struct sluice_access *access, struct sluice_channel *ch);

#endif /* SLUICE_ACCESS_H */
