/* SPDX-License-Identifier: GPL-2.0-only */
/* The port table, for the files that change it and list it. */
#ifndef SLUICE_PORT_H
#define SLUICE_PORT_H

#include "socket.h"

#define SLUICE_PORT_BUCKETS	8192

/**
 * struct sluice_bucket - the sockets whose ports have one hash
 * @mutex: covers all of it, and the addresses and ports of those sockets
 * @bound: every one of them, which for a server may be very many
 * @cursors: the places of listings in @bound
 * @lock: softirq reads @listening under this instead, and writers take both
 * @listening: those that take connections; their addresses do not change meanwhile
 */
struct sluice_bucket {
	struct mutex mutex; /* see above */
	struct hlist_head bound;
	struct hlist_head cursors;
	spinlock_t lock; /* with bottom halves off */
	struct hlist_head listening;
};

/* Lets a listing drop the bucket's mutex between two sockets. */
struct sluice_port_cursor {
	struct hlist_node node;
	struct hlist_node *next;
};

extern struct sluice_bucket *sluice_buckets;

#endif /* SLUICE_PORT_H */
