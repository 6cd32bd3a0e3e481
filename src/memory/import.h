/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_IMPORT_H
#define SLUICE_IMPORT_H

#include "internal.h"

/* A peer that never revokes must not fill our memory. Evicted keys can be asked for again. */
#define SLUICE_MAX_KEYS		65536
/* No more keys than this are freed with bottom halves off. */
#define SLUICE_FEW_KEYS		64

/**
 * struct sluice_import - the initiator's copy of a grant's keys; under the RMA state's lock
 * @out: the RMA connection that the keys are for
 * @token: names the grant
 * @channel: the number of the last channel from which the grant's owner accepted @token
 * @earlier: a value entry for the number of each earlier such channel
 * @rights: SLUICE_GRANT_* bits
 * @base: the offset that names the grant's first byte
 * @len: the size of the grant
 * @segment_size: bytes that one key covers
 * @shift: where the grant starts in its first segment
 * @keys: a struct sluice_key for each segment that has been asked for
 * @nr_keys: the number of entries in @keys and @earlier
 * @answers: how many of the owner's answers the keys came from
 * @users: work requests in flight under the import's keys
 * @revoked: the import has left the table, and stays only for @users
 * @slot: of the owner's REVOKE call, which is answered when @users falls to zero
 * @node: in the scheduler's @releases, from leaving the table until RELEASE is sent
 * @work: frees an import that has many keys
 */
struct sluice_import {
	struct sluice_initiator *out;
	struct sluice_wire_token token;
	u32 channel;
	struct xarray earlier;
	u32 rights;
	u64 base;
	u64 len;
	u32 segment_size;
	u32 shift;
	struct xarray keys;
	unsigned int nr_keys;
	u32 answers;
	unsigned int users;
	bool revoked;
	u32 slot;
	struct list_head node;
	struct work_struct work;
};

/* Whether the grant's owner has accepted the token from the channel with this number. */
static inline bool sluice_import_is_for(struct sluice_import *import, u32 channel)
{
	return import->channel == channel || xa_load(&import->earlier, channel);
}

/* Where the byte that programs name by @offset lies, counted through the segments. */
static inline u64 sluice_import_position(const struct sluice_import *import, u64 offset)
{
	return offset - import->base + import->shift;
}

static inline bool sluice_import_has_key(struct sluice_import *import, u64 offset)
{
	return xa_load(&import->keys,
		       div_u64(sluice_import_position(import, offset), import->segment_size));
}

/* A wrong key or range would break the queue pair for all channels, so check before posting. */
static inline int sluice_import_check(const struct sluice_import *import,
				      const struct sluice_access *access)
{
	u32 right = access->op == SLUICE_OP_READ ? SLUICE_GRANT_READ : SLUICE_GRANT_WRITE;
	u64 offset = access->offset - import->base;

	if (!(import->rights & right))
		return -EACCES;
	return offset > import->len || access->local.len > import->len - offset ? -ERANGE : 0;
}

struct sluice_import *sluice_import_find(struct sluice_initiator *out,
					 const struct sluice_wire_token *token);
enum sluice_fault sluice_import_learn(struct sluice_rma *rma, const struct sluice_call *call,
				      const struct sluice_wire_answer *answer);
bool sluice_import_locate(struct sluice_import *import, u64 offset, struct sluice_rma_wr *rma_wr);
void sluice_import_put(struct sluice_import *import);
void sluice_import_release(struct sluice_import *import);
void sluice_imports_evict(struct sluice_initiator *out);
void sluice_imports_trim(struct sluice_initiator *out);

#endif /* SLUICE_IMPORT_H */
