/* SPDX-License-Identifier: GPL-2.0-only */
/* The ledgers of users and sockets, for the files that keep them. */
#ifndef SLUICE_USER_H
#define SLUICE_USER_H

#include <linux/percpu_counter.h>
#include <linux/refcount.h>
#include <linux/uidgid.h>
#include <linux/workqueue.h>

#include "account.h"

/**
 * struct sluice_user - what one real user id holds, in all namespaces
 * @node: in the table of users, under its lock
 * @ref: one for each payer, and one while @work is queued
 * @uid: constant
 * @bytes: memory that is in use
 * @promised: by how much receive windows have grown, which is memory that may yet be used
 * @channels: those that are opening or open
 * @overdrawn: a message is being received past the limit
 * @taken: of each quota
 * @work: takes memory back when the user is short of it; see reclaim.c
 * @reclaimed_at: when @work was last queued
 * @lock: covers the two lists, with bottom halves off; a leaf
 * @orphans: closed channels that still deliver, the one that has stalled longest first
 * @wide: channels that have a part in @promised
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
	spinlock_t lock; /* see above */
	struct list_head orphans;
	struct list_head wide;
};

/* The part of a user's bytes that is one socket's. It outlives the socket with its channels. */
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
