/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef SLUICE_SETTINGS_H
#define SLUICE_SETTINGS_H

#include <linux/jiffies.h>
#include <linux/sizes.h>
#include <linux/sysctl.h>

#define SLUICE_MAX_LINKS	16
#define SLUICE_MIN_BUFFER	SZ_4K
#define SLUICE_MAX_BUFFER	SZ_256M

/* The files in /proc/sys/net/sluice. */
enum sluice_setting {
	SLUICE_SET_TIMEOUT,
	SLUICE_SET_LINGER,
	SLUICE_SET_LINK_IDLE,
	SLUICE_SET_LINKS_PER_PEER,
	SLUICE_SET_FAILOVER,
	SLUICE_SET_STRIPING,
	SLUICE_SET_MAX_LINKS,
	SLUICE_SET_REMOTE_LINKS,
	SLUICE_SET_REMOTE_HALF_OPEN,
	SLUICE_SET_REMOTE_MEMORY,
	SLUICE_SET_REMOTE_REFUSALS,
	SLUICE_SET_CHANNEL_IDLE,
	SLUICE_SET_MAX_PEERS,
	SLUICE_SET_RCVBUF,
	SLUICE_SET_SNDBUF,
	SLUICE_SET_TCP,
	SLUICE_SET_FALLBACK,
	SLUICE_SET_FALLBACK_MEMORY,
	SLUICE_SET_ACK_TIMEOUT,
	SLUICE_SET_TRAFFIC_CLASS,
	SLUICE_NR_SETTINGS
};

#define SLUICE_NR_CLASSES	256

/**
 * struct sluice_settings - the sysctls of one namespace, but for allowed_prefixes
 * @value: the numbers, by enum sluice_setting
 * @class_bits: the traffic classes that sockets may choose
 * @classes: points to @class_bits, as proc_do_large_bitmap() wants
 * @table: an entry for each of @value, one for @classes, and an empty one
 * @header: the registration of @table
 */
struct sluice_settings {
	unsigned int value[SLUICE_NR_SETTINGS];
	DECLARE_BITMAP(class_bits, SLUICE_NR_CLASSES);
	unsigned long *classes;
	struct ctl_table table[SLUICE_NR_SETTINGS + 2];
	struct ctl_table_header *header;
};

struct net;

int sluice_settings_init(struct sluice_settings *settings, struct net *net);
void sluice_settings_copy(struct sluice_settings *settings, const struct sluice_settings *from);
u8 sluice_settings_choose_class(const struct sluice_settings *settings, u8 tos);
void sluice_settings_exit(struct sluice_settings *settings);

/* sysctl.c */
int sluice_sysctl_apply(void);

#endif /* SLUICE_SETTINGS_H */
