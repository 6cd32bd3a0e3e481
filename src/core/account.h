/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_ACCOUNT_H
#define SLUICE_ACCOUNT_H

#include <linux/sizes.h>
#include <linux/types.h>
#include <linux/uidgid.h>

/*
 * A channel's first receive window: the usual size, and the size when its user has many
 * channels.
 */
#define SLUICE_FIRST_WINDOW	SZ_32K
#define SLUICE_LEAST_WINDOW	SZ_4K
/* The bytes that a channel may always queue for sending while its user is below the limit. */
#define SLUICE_SEND_FLOOR	SZ_16K

struct mem_cgroup;
struct sluice_usage;
struct sluice_user;

/* The objects whose number is limited for each user. */
enum sluice_quota {
	SLUICE_QUOTA_RINGS,
	SLUICE_QUOTA_REGIONS,
	SLUICE_QUOTA_GRANTS,
	SLUICE_NR_QUOTAS
};

/**
 * struct sluice_account - who is charged for a channel, also after its socket is gone
 * @user: the user's record, or NULL if the account is unset
 * @memcg: the memory cgroup, or NULL
 * @usage: the socket's own total, for a socket that can have many channels; otherwise NULL
 */
struct sluice_account {
	struct sluice_user *user;
	struct mem_cgroup *memcg;
	struct sluice_usage *usage;
};

int sluice_account_init_for(struct sluice_account *account, kuid_t uid, struct mem_cgroup *memcg);
int sluice_account_init(struct sluice_account *account);
int sluice_account_track(struct sluice_account *account);
void sluice_account_copy(struct sluice_account *to, const struct sluice_account *from);
void sluice_account_release(struct sluice_account *account);
void sluice_account_charge(const struct sluice_account *account, long bytes);
void *sluice_account_zalloc(const struct sluice_account *account, size_t size);
void sluice_account_free(const struct sluice_account *account, void *object, size_t size);
void sluice_user_charge(struct sluice_user *user, long bytes);

/* allowance.c */
u64 sluice_user_limit(void);
u32 sluice_account_cap(const struct sluice_account *account, u32 wanted);
bool sluice_account_may_hold(const struct sluice_account *account, u64 bytes);
bool sluice_account_may_promise(const struct sluice_account *account, u32 window);
bool sluice_account_may_open(const struct sluice_account *account);
u32 sluice_user_first_window(struct sluice_user *user);
bool sluice_user_try_grow(struct sluice_user *user, long bytes);
bool sluice_user_may_reserve(struct sluice_user *user);
bool sluice_user_overdraw(struct sluice_user *user);
void sluice_user_end_overdraft(struct sluice_user *user);

int sluice_quota_take(struct sluice_user *user, enum sluice_quota quota);
void sluice_quota_return(struct sluice_user *user, enum sluice_quota quota);
unsigned int sluice_quota_limit(enum sluice_quota quota);

#endif /* SLUICE_ACCOUNT_H */
