/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_COUNTERS_H
#define SLUICE_COUNTERS_H

#include "listing.h"

enum sluice_counter {
#define SLUICE_COUNTER(id, ...)	SLUICE_COUNT_##id,
#include "counter_list.h"
#undef SLUICE_COUNTER
	SLUICE_NR_COUNTERS
};

struct sluice_counters {
	u64 value[SLUICE_NR_COUNTERS];
};

u64 sluice_counters_read(struct sluice_counters __percpu *counters, enum sluice_counter which);
void sluice_counters_list(struct sluice_counters __percpu *counters,
			  struct sluice_listing *listing);

#endif /* SLUICE_COUNTERS_H */
