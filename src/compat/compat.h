/* SPDX-License-Identifier: GPL-2.0-only */
/* Everything that differs between the kernels Sluice builds for. */
#ifndef SLUICE_COMPAT_H
#define SLUICE_COMPAT_H

#include <linux/timer.h>
#include <net/sock.h>

#include "probed.h"

#ifdef SLUICE_HAVE_ACCEPT_ARG
#define SLUICE_ACCEPT_PARAMS	struct proto_accept_arg *arg
#define SLUICE_ACCEPT_FLAGS	(arg->flags)
#define SLUICE_ACCEPT_KERN	(arg->kern)
#else
#define SLUICE_ACCEPT_PARAMS	int flags, bool kern
#define SLUICE_ACCEPT_FLAGS	(flags)
#define SLUICE_ACCEPT_KERN	(kern)
#endif

/* Older kernels look for ipv6_pinfo at the very end of the socket. */
static inline void sluice_proto_set_pinfo(struct proto *proto, unsigned int offset)
{
#ifdef SLUICE_HAVE_IPV6_PINFO_OFFSET
	proto->ipv6_pinfo_offset = offset;
#endif
}

static inline void sluice_ops_set_splice_eof(struct proto_ops *ops,
					     void (*splice_eof)(struct socket *sock))
{
#ifdef SLUICE_HAVE_SPLICE_EOF
	ops->splice_eof = splice_eof;
#endif
}

/* @table has @count entries and then an empty one, which older kernels need. */
static inline struct ctl_table_header *
sluice_register_sysctl(struct net *net, const char *path, struct ctl_table *table, size_t count)
{
#ifdef SLUICE_HAVE_SYSCTL_SIZE
	return register_net_sysctl_sz(net, path, table, count);
#else
	return register_net_sysctl(net, path, table);
#endif
}

#endif /* SLUICE_COMPAT_H */
