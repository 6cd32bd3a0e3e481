// SPDX-License-Identifier: GPL-2.0-only
/* The sysctls of a network namespace. */
#include <net/inet_ecn.h>

#include "compat/compat.h"
#include "settings.h"

#define SLUICE_DAY_MS	(24 * 3600 * 1000)

static struct sluice_setting_rule {
	const char *name;
	unsigned int initial, min, max;
} sluice_setting_rules[SLUICE_NR_SETTINGS] __read_mostly = {
	[SLUICE_SET_TIMEOUT] = { "timeout_ms", 30000, 100, SLUICE_DAY_MS },
	[SLUICE_SET_LINGER] = { "linger_ms", 900000, 100, SLUICE_DAY_MS },
	[SLUICE_SET_LINK_IDLE] = { "link_idle_ms", 60000, 100, SLUICE_DAY_MS },
	[SLUICE_SET_LINKS_PER_PEER] = { "links_per_peer", 4, 1, SLUICE_MAX_LINKS },
	[SLUICE_SET_FAILOVER] = { "failover", 1, 0, 1 },
	[SLUICE_SET_STRIPING] = { "striping", 1, 0, 1 },
	[SLUICE_SET_MAX_LINKS] = { "max_links", 8192, 1, INT_MAX },
	[SLUICE_SET_REMOTE_LINKS] = { "remote_links", 256, 1, INT_MAX },
	[SLUICE_SET_REMOTE_HALF_OPEN] = { "remote_half_open", 8192, 1, INT_MAX },
	[SLUICE_SET_REMOTE_MEMORY] = { "remote_memory_mb", 8192, 1, INT_MAX },
	[SLUICE_SET_REMOTE_REFUSALS] = { "remote_refusals", 16384, 1, INT_MAX },
	[SLUICE_SET_CHANNEL_IDLE] = { "channel_idle_ms", 30000, 100, SLUICE_DAY_MS },
	[SLUICE_SET_MAX_PEERS] = { "max_peers", 65536, 1, SZ_16M },
	[SLUICE_SET_RCVBUF] = { "rcvbuf", SZ_2M, SLUICE_MIN_BUFFER, SLUICE_MAX_BUFFER },
	[SLUICE_SET_SNDBUF] = { "sndbuf", SZ_512K, SLUICE_MIN_BUFFER, SLUICE_MAX_BUFFER },
	[SLUICE_SET_TCP] = { "tcp", 1, 0, 1 },
	[SLUICE_SET_FALLBACK] = { "fallback_ms", 1000, 10, SLUICE_DAY_MS },
	[SLUICE_SET_FALLBACK_MEMORY] = { "fallback_memory_ms", 60000, 0, SLUICE_DAY_MS },
	[SLUICE_SET_ACK_TIMEOUT] = { "ack_timeout_ms", 67, 1, 10000 },
	[SLUICE_SET_TRAFFIC_CLASS] = { "traffic_class", 0, 0, SLUICE_NR_CLASSES - 1 },
};

/* People also put blanks between numbers, and the kernel's parser skips only runs of newlines. */
static int sluice_classes_handler(SLUICE_SYSCTL_TABLE *table, int write, void *buffer,
				  size_t *len, loff_t *offset)
{
	for (char *text = buffer; write && text < (char *)buffer + *len; text++) {
		if (*text && strchr(", \t\r", *text))
			*text = '\n';
	}
	return proc_do_large_bitmap(table, write, buffer, len, offset);
}

/* The listed class that has the DSCP of a socket's @tos, or zero for the default class. */
u8 sluice_settings_choose_class(const struct sluice_settings *settings, u8 tos)
{
	unsigned int first = tos & ~INET_ECN_MASK, end = first + INET_ECN_MASK + 1;
	unsigned int class = first ? find_next_bit(settings->class_bits, end, first) : end;

	if (class == end || class == READ_ONCE(settings->value[SLUICE_SET_TRAFFIC_CLASS]))
		return 0;
	return class;
}

int sluice_settings_init(struct sluice_settings *settings, struct net *net)
{
	unsigned int *links = &settings->value[SLUICE_SET_LINKS_PER_PEER];
	int i;

	for (i = 0; i < SLUICE_NR_SETTINGS; i++) {
		struct sluice_setting_rule *rule = &sluice_setting_rules[i];

		settings->value[i] = rule->initial;
		settings->table[i] = (struct ctl_table) {
			.procname = rule->name,
			.data = &settings->value[i],
			.maxlen = sizeof(settings->value[i]),
			.mode = 0644,
			.proc_handler = proc_douintvec_minmax,
			.extra1 = &rule->min,
			.extra2 = &rule->max,
		};
	}
	settings->classes = settings->class_bits;
	settings->table[i] = (struct ctl_table) {
		.procname = "traffic_classes",
		.data = &settings->classes,
		.maxlen = SLUICE_NR_CLASSES,
		.mode = 0644,
		.proc_handler = sluice_classes_handler,
	};
	/* More links than CPUs would only make packets less full. */
	*links = min(*links, num_online_cpus());

	settings->header = sluice_register_sysctl(net, "net/sluice", settings->table,
						  SLUICE_NR_SETTINGS + 1);
	return settings->header || !IS_ENABLED(CONFIG_SYSCTL) ? 0 : -ENOMEM;
}

void sluice_settings_copy(struct sluice_settings *settings, const struct sluice_settings *from)
{
	int i;

	for (i = 0; i < SLUICE_NR_SETTINGS; i++)
		WRITE_ONCE(settings->value[i], READ_ONCE(from->value[i]));
	bitmap_copy(settings->class_bits, from->class_bits, SLUICE_NR_CLASSES);
}

void sluice_settings_exit(struct sluice_settings *settings)
{
	unregister_net_sysctl_table(settings->header);
}
