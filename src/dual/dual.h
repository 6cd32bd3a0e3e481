/* SPDX-License-Identifier: GPL-2.0-only */
/* Streams that may also use TCP, as the rest of the module sees them. */
#ifndef SLUICE_DUAL_H
#define SLUICE_DUAL_H

#include <linux/net.h>

/* What every stream starts with, for IPv4 and IPv6. */
extern const struct proto_ops sluice_dual_ops, sluice_dual_ops6;

bool sluice_dual_claim(struct socket *sock);
void sluice_absentees_exit(void);

#endif /* SLUICE_DUAL_H */
