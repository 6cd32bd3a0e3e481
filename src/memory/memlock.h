/* SPDX-License-Identifier: GPL-2.0-only */
/* Counting pinned pages against their user's RLIMIT_MEMLOCK. */
#ifndef SLUICE_MEMLOCK_H
#define SLUICE_MEMLOCK_H

#include <linux/bvec.h>
#include <linux/sched/user.h>

int sluice_memlock_charge(struct user_struct *user, const struct bio_vec *pages, unsigned long at);
void sluice_memlock_uncharge(struct user_struct *user, const struct bio_vec *pages,
			     unsigned long count);

#endif /* SLUICE_MEMLOCK_H */
