// SPDX-License-Identifier: GPL-2.0-only
/* The counters of a network namespace. Their names are part of the interface. */
#include <linux/cpumask.h>
#include <linux/percpu.h>
#include <linux/string.h>

#include "counters.h"

static const char * const sluice_counter_names[SLUICE_NR_COUNTERS] = {
#define SLUICE_COUNTER(id, name) \
	[SLUICE_COUNT_##id] = name,
#include "counter_list.h"
#undef SLUICE_COUNTER
};

u64 sluice_counters_read(struct sluice_counters __percpu *counters, enum sluice_counter which)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(counters, cpu)->value[which]);
	return sum;
}

void sluice_counters_list(struct sluice_counters __percpu *counters,
			  struct sluice_listing *listing)
{
	struct sluice_counter_entry *entry;
	int i;

	for (i = 0; i < SLUICE_NR_COUNTERS; i++) {
		entry = sluice_listing_add(listing);
		if (!entry)
			continue;
		strscpy(entry->name, sluice_counter_names[i], sizeof(entry->name));
		entry->value = sluice_counters_read(counters, i);
	}
}
