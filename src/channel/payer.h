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
bool sluice_payer_may_promise(const struct sluice_payer *payer, long bytes);

void sluice_user_count_channel(struct sluice_user *user, long size);
void sluice_user_charge(struct sluice_user *user, long bytes);
bool sluice_user_may_grow(struct sluice_user *user, long bytes);
bool sluice_user_may_open(struct sluice_user *user);
u64 sluice_user_limit(void);

#endif /* SLUICE_PAYER_H */
