/* SPDX-License-Identifier: GPL-2.0-only */
/* Fallback sockets (TCP sockets converted to use Sluice), as the rest of the module sees them. */
#ifndef SLUICE_FALLBACK_H
#define SLUICE_FALLBACK_H

#include <linux/net.h>

int sluice_fallback_init(void);
void sluice_fallback_offer(bool offer);
void sluice_fallback_exit(void);
int sluice_fallback_replace(struct socket *old);
struct sock *sluice_fallback_claim(struct socket *sock);

#endif /* SLUICE_FALLBACK_H */
