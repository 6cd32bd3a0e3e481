/* SPDX-License-Identifier: GPL-2.0-only */
/* The socket layer, as the rest of the module sees it. */
#ifndef SLUICE_SOCKET_H
#define SLUICE_SOCKET_H

#include "channel/channel.h"

struct socket;

extern const struct sluice_channel_ops sluice_socket_channel_ops;

int sluice_mailboxes_init(void);
void sluice_mailboxes_exit(void);
int sluice_ports_init(void);
void sluice_ports_exit(void);
void sluice_ports_list(struct net *net, struct sluice_listing *listing);

/* @add_tcp does SLUICE_SO_TCP for a stream. */
int sluice_proto_init(int (*add_tcp)(struct socket *sock));
void sluice_proto_offer(bool offer);
void sluice_proto_exit(void);
bool sluice_proto_has_ipv6(void);

#endif /* SLUICE_SOCKET_H */
