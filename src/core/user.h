/* SPDX-License-Identifier: GPL-2.0-only */
/* The records of what users and sockets hold, for the files that update them. */
#ifndef SLUICE_USER_H
#define SLUICE_USER_H

#include <linux/percpu_counter.h>
#include <linux/refcount.h>
#include <linux/uidgid.h>
#include <linux/workqueue.h>

#include "account.h"

/**
 * struct sluice_user - what one real user id holds, in all namespaces
 * @node: in the table of users, under sluice_users_lock
 * @ref: one for each account, and one while @work is queued
 * @uid: the real user id; constant
 * @bytes: the memory in use
 * @promised: the total growth of receive windows, which is memory that peers may yet fill
 * @channels: counts the channels that are opening or open
 * @overdrawn: a message is being received past the limit
 * @taken: the objects counted against each quota
 * @work: reclaims memory when the user runs short; see channel/reclaim.c
 * @reclaimed_at: when @work was last queued
 * @lock: covers @orphans and @grown; taken with bottom halves off, and innermost
 * @orphans: closed channels that still deliver data, the longest stalled first
 * @grown: the channels whose windows count in @promised
 */
struct sluice_user {
	struct hlist_node node;
	refcount_t ref;
	kuid_t uid;
	struct percpu_counter bytes;
	atomic_long_t promised;
	atomic_t channels;
	atomic_t overdrawn;
	atomic_t taken[SLUICE_NR_QUOTAS];
	struct work_struct work;
	unsigned long reclaimed_at;
	spinlock_t lock; /* covers orphans and grown */
	struct list_head orphans;
	struct list_head grown;
};

/* One socket's part of its user's bytes. The socket's channels keep it alive after a close. */
struct sluice_usage {
	refcount_t ref;
	atomic_long_t bytes;
};

/* user.c */
struct sluice_user *sluice_user_get(kuid_t uid);
void sluice_user_put(struct sluice_user *user);
void sluice_reclaim_register(struct workqueue_struct *wq, work_func_t work);
void sluice_reclaim_soon(struct sluice_user *user);

/* allowance.c */
bool sluice_user_is_full(struct sluice_user *user);

#endif /* SLUICE_USER_H */
