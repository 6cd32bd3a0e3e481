// SPDX-License-Identifier: GPL-2.0-only
/* How many rings, regions and grants each user may have. */
#include <linux/module.h>

#include "user.h"

static struct {
	unsigned int limit;
	int refusal;
} sluice_quotas[SLUICE_NR_QUOTAS] __read_mostly = {
	[SLUICE_QUOTA_RINGS] = { 4096, -EUSERS },
	[SLUICE_QUOTA_REGIONS] = { 262144, -ENOSPC },
	[SLUICE_QUOTA_GRANTS] = { 65536, -ETOOMANYREFS },
};

module_param_named(user_rings, sluice_quotas[SLUICE_QUOTA_RINGS].limit, uint, 0644);
MODULE_PARM_DESC(user_rings, "Rings for each user (default: 4096)");
module_param_named(user_regions, sluice_quotas[SLUICE_QUOTA_REGIONS].limit, uint, 0644);
MODULE_PARM_DESC(user_regions, "Registered regions for each user (default: 262144)");
module_param_named(user_grants, sluice_quotas[SLUICE_QUOTA_GRANTS].limit, uint, 0644);
MODULE_PARM_DESC(user_grants, "Grants for each user (default: 65536)");

unsigned int sluice_quota_limit(enum sluice_quota quota)
{
	return READ_ONCE(sluice_quotas[quota].limit);
}

/* Returns zero, or the errno that names the quota. */
int sluice_quota_take(struct sluice_user *user, enum sluice_quota quota)
{
	int taken = atomic_read(&user->taken[quota]);

	do {
		if ((unsigned int)taken >= sluice_quota_limit(quota))
			return sluice_quotas[quota].refusal;
	} while (!atomic_try_cmpxchg(&user->taken[quota], &taken, taken + 1));
	return 0;
}

void sluice_quota_return(struct sluice_user *user, enum sluice_quota quota)
{
	atomic_dec(&user->taken[quota]);
}
