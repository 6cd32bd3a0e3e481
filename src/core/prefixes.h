/* SPDX-License-Identifier: GPL-2.0-only */
/* net.sluice.allowed_prefixes: the addresses that a namespace may have links with. */
#ifndef SLUICE_PREFIXES_H
#define SLUICE_PREFIXES_H

#include <linux/in6.h>
#include <linux/mutex.h>
#include <linux/sizes.h>
#include <linux/sysctl.h>

#define SLUICE_MAX_PREFIXES	256
#define SLUICE_MAX_PREFIX_TEXT	SZ_32K

struct net;
struct sluice_prefix_list;

struct sluice_prefix {
	struct in6_addr addr;
	u8 bits;
};

bool sluice_prefix_covers(const struct sluice_prefix *prefix, const struct in6_addr *addr);

/**
 * struct sluice_prefixes - the allowed prefixes of one namespace; when zeroed, all are allowed
 * @list: the list in force, or NULL; read under RCU
 * @lock: covers @before, @text, @written and changes to @list
 * @before: the list that was in force until @text was begun
 * @text: the source of @list, kept because a further write may extend it
 * @written: the length of @text
 * @table: the sysctl
 * @header: the registration of @table
 */
struct sluice_prefixes {
	struct sluice_prefix_list __rcu *list;
	struct mutex lock; /* covers before, text, written and changes to list */
	struct sluice_prefix_list *before;
	char *text;
	size_t written;
	struct ctl_table table[2];
	struct ctl_table_header *header;
};

int sluice_prefixes_init(struct sluice_prefixes *prefixes, struct net *net);
int sluice_prefixes_copy(struct sluice_prefixes *prefixes, struct sluice_prefixes *from);
void sluice_prefixes_exit(struct sluice_prefixes *prefixes);
bool sluice_prefixes_allow(const struct sluice_prefixes *prefixes, const struct in6_addr *addr);

/* The sysctl's write and read. The caller holds prefixes->lock. */
int sluice_prefixes_write(struct sluice_prefixes *prefixes, const char *piece, size_t len,
			  loff_t offset);
char *sluice_prefixes_format(struct sluice_prefixes *prefixes);

#endif /* SLUICE_PREFIXES_H */
