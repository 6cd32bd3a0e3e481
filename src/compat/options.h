/* SPDX-License-Identifier: GPL-2.0-only */
/* Copying those socket options whose fields differ between kernels. */
#ifndef SLUICE_COMPAT_OPTIONS_H
#define SLUICE_COMPAT_OPTIONS_H

#include <linux/ipv6.h>

#include "compat.h"

#ifdef SLUICE_HAVE_RCVPRIORITY
#define SLUICE_RCVPRIORITY	BIT(SOCK_RCVPRIORITY)
#else
#define SLUICE_RCVPRIORITY	0
#endif

static inline void sluice_copy_inet_flags(struct inet_sock *to, const struct inet_sock *from)
{
#ifdef SLUICE_HAVE_INET_FLAGS
	/* These describe the socket's state, and are no options. */
	unsigned long own = BIT(INET_FLAGS_IS_ICSK) | BIT(INET_FLAGS_DEFER_CONNECT);

	WRITE_ONCE(to->inet_flags, (to->inet_flags & own) | (READ_ONCE(from->inet_flags) & ~own));
#else
	to->cmsg_flags = from->cmsg_flags;
	to->recverr = from->recverr;
	to->recverr_rfc4884 = from->recverr_rfc4884;
	to->freebind = from->freebind;
	to->transparent = from->transparent;
	to->mc_loop = from->mc_loop;
	to->mc_all = from->mc_all;
	to->bind_address_no_port = from->bind_address_no_port;
#endif
#ifdef SLUICE_HAVE_LOCAL_PORT_RANGE
	to->local_port_range = from->local_port_range;
#endif
}

/* Newer kernels have these among the flags of struct inet_sock. */
static inline void sluice_copy_ipv6_flags(struct ipv6_pinfo *to, const struct ipv6_pinfo *from)
{
#ifndef SLUICE_HAVE_INET_FLAGS
	to->recverr = from->recverr;
	to->recverr_rfc4884 = from->recverr_rfc4884;
	to->sndflow = from->sndflow;
	to->repflow = from->repflow;
	to->dontfrag = from->dontfrag;
	to->autoflowlabel = from->autoflowlabel;
	to->autoflowlabel_set = from->autoflowlabel_set;
	to->mc_loop = from->mc_loop;
	to->mc_all = from->mc_all;
	to->rtalert_isolate = from->rtalert_isolate;
#endif
}

#endif /* SLUICE_COMPAT_OPTIONS_H */
