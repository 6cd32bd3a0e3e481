/* SPDX-License-Identifier: GPL-2.0-only */
/* The port table, shared by port.c and diag.c. */
#ifndef SLUICE_PORT_H
#define SLUICE_PORT_H

#include "socket.h"

#define SLUICE_PORT_BUCKETS	8192

/**
 * struct sluice_bucket - the sockets whose ports hash to one slot
 * @mutex: covers the three lists, and the addresses and ports of the sockets in them
 * @bound: all sockets of the bucket, which for a server may be very many
 * @cursors: the positions of listings in @bound
 * @lock: lets softirq read @listening; writers take @mutex too
 * @listening: the sockets that take connections; their addresses do not change while here
 */
struct sluice_bucket {
	struct mutex mutex; /* covers the lists, and their sockets' addresses and ports */
	struct hlist_head bound;
	struct hlist_head cursors;
	spinlock_t lock; /* covers listening, with bottom halves off */
	struct hlist_head listening;
};

/* Lets a listing drop the bucket's mutex between two sockets. */
struct sluice_port_cursor {
	struct hlist_node node;
	struct hlist_node *next;
};

extern struct sluice_bucket *sluice_buckets;

struct sluice_bucket *sluice_bucket_lock(const struct net *net, u16 port);

#endif /* SLUICE_PORT_H */
