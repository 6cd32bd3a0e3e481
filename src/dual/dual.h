/* SPDX-License-Identifier: GPL-2.0-only */
/* TCP sockets that are converted to use Sluice, as the rest of the module sees them. */
#ifndef SLUICE_DUAL_H
#define SLUICE_DUAL_H

#include <linux/net.h>

void sluice_dual_init(void);
void sluice_dual_exit(void);
int sluice_dual_replace(struct socket *old);
struct sock *sluice_dual_claim(struct socket *sock);

#endif /* SLUICE_DUAL_H */
