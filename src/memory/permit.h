/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_PERMIT_H
#define SLUICE_PERMIT_H

#include "internal.h"

/* An owner that never revokes must not fill our memory. Keys can be asked for again. */
#define SLUICE_MAX_KEYS		65536
/* No more keys than this are freed with bottom halves off. */
#define SLUICE_FEW_KEYS		64

/**
 * struct sluice_permit - what the owner has told us of a grant; under the bridge's lock
 * @token: of the grant
 * @channel: the last one that the owner accepted it from
 * @rights: SLUICE_GRANT_* bits
 * @len: its size
 * @segment_size: what one key covers
 * @shift: where the grant starts in its first segment
 * @keys: a struct sluice_key for each segment that has been asked for
 * @nr_keys: how many those are
 * @users: accesses that hold it
 * @revoked: it has left the table, and stays only for those
 * @slot: of the owner's call, which is answered when they have ended
 * @work: frees a permit that has many keys
 */
struct sluice_permit {
	struct sluice_wire_token token;
	u32 channel;
	u32 rights;
	u64 len;
	u32 segment_size;
	u32 shift;
	struct xarray keys;
	unsigned int nr_keys;
	unsigned int users;
	bool revoked;
	u32 slot;
	struct work_struct work;
};

struct sluice_permit *sluice_permit_find(struct sluice_rma *rma,
					 const struct sluice_wire_token *token);
enum sluice_fault sluice_permit_learn(struct sluice_rma *rma, const struct sluice_call *call,
				      const struct sluice_wire_answer *answer);
bool sluice_permit_locate(struct sluice_permit *permit, u64 offset, struct sluice_rma_wr *rma_wr);
void sluice_permit_put(struct sluice_rma *rma, struct sluice_permit *permit);
void sluice_permit_revoke(struct sluice_rma *rma, u32 slot);
void sluice_permits_evict(struct sluice_rma *rma);
void sluice_permits_trim(struct sluice_rma *rma);

#endif /* SLUICE_PERMIT_H */
