// SPDX-License-Identifier: GPL-2.0-only
/* The counters of a network namespace. Their names are part of the interface. */
#include <linux/cpumask.h>
#include <linux/percpu.h>
#include <linux/string.h>

#include "counters.h"

static const char * const sluice_counter_names[SLUICE_NR_COUNTERS] = {
	[SLUICE_COUNT_CONNECTS] = "connects",
	[SLUICE_COUNT_ACCEPTS] = "accepts",
	[SLUICE_COUNT_REFUSALS] = "refusals",
	[SLUICE_COUNT_BACKLOG_FULL] = "backlog_full",
	[SLUICE_COUNT_OPENS_DROPPED] = "opens_dropped",
	[SLUICE_COUNT_RESETS_SENT] = "resets_sent",
	[SLUICE_COUNT_RESETS_RECEIVED] = "resets_received",
	[SLUICE_COUNT_TIMEOUTS] = "timeouts",
	[SLUICE_COUNT_BYTES_SENT] = "bytes_sent",
	[SLUICE_COUNT_BYTES_RECEIVED] = "bytes_received",
	[SLUICE_COUNT_BYTES_HANDED_OVER] = "bytes_handed_over",
	[SLUICE_COUNT_LINKS_UP] = "links_up",
	[SLUICE_COUNT_LINKS_FAILED] = "links_failed",
	[SLUICE_COUNT_LINKS_IDLED] = "links_idled",
	[SLUICE_COUNT_LINKS_REFUSED] = "links_refused",
	[SLUICE_COUNT_LINKS_UNCONFIRMED] = "links_unconfirmed",
	[SLUICE_COUNT_DIAL_COLLISIONS] = "dial_collisions",
	[SLUICE_COUNT_SENDS] = "sends",
	[SLUICE_COUNT_BARE_SENDS] = "bare_sends",
	[SLUICE_COUNT_KEEPALIVES] = "keepalives",
	[SLUICE_COUNT_RECEIVE_STALLS] = "receive_stalls",
	[SLUICE_COUNT_PROTOCOL_ERRORS] = "protocol_errors",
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
