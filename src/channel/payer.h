/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_PAYER_H
#define SLUICE_PAYER_H

#include <linux/sizes.h>
#include <linux/types.h>

/* What a channel may always queue each way, whatever else its user holds. */
#define SLUICE_FIRST_WINDOW	SZ_32K
#define SLUICE_SEND_FLOOR	SZ_16K

struct mem_cgroup;
struct sluice_user;

/* What a user may have only so many of. */
enum sluice_quota {
	SLUICE_QUOTA_RINGS,
	SLUICE_QUOTA_REGIONS,
	SLUICE_QUOTA_GRANTS,
	SLUICE_NR_QUOTAS
};

/**
 * struct sluice_payer - who is charged for a channel, also after its socket is gone
 * @user: the ledger of a user, or NULL if this payer is unset
 * @memcg: a memory cgroup, or NULL
 */
struct sluice_payer {
	struct sluice_user *user;
	struct mem_cgroup *memcg;
};

int sluice_payer_init(struct sluice_payer *payer);
void sluice_payer_copy(struct sluice_payer *to, const struct sluice_payer *from);
void sluice_payer_release(struct sluice_payer *payer);
void *sluice_payer_zalloc(const struct sluice_payer *payer, size_t size);
void sluice_payer_free(const struct sluice_payer *payer, void *object, size_t size);
u64 sluice_payer_cgroup(const struct sluice_payer *payer);
bool sluice_payer_may_promise(const struct sluice_payer *payer, long bytes);

void sluice_user_add_channel(struct sluice_user *user, long size);
void sluice_user_drop_channel(struct sluice_user *user, long size);
void sluice_user_charge(struct sluice_user *user, long bytes);
bool sluice_user_try_grow(struct sluice_user *user, long bytes);
bool sluice_user_may_grow(struct sluice_user *user, long bytes);
bool sluice_user_may_send_large(struct sluice_user *user);
bool sluice_user_may_reserve(struct sluice_user *user);
bool sluice_user_overdraw(struct sluice_user *user);
void sluice_user_repay(struct sluice_user *user);
bool sluice_user_may_open(struct sluice_user *user);
u64 sluice_user_limit(void);

int sluice_quota_take(struct sluice_user *user, enum sluice_quota quota);
void sluice_quota_return(struct sluice_user *user, enum sluice_quota quota);
unsigned int sluice_quota_limit(enum sluice_quota quota);

#endif /* SLUICE_PAYER_H */
