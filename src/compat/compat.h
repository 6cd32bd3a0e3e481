/* SPDX-License-Identifier: GPL-2.0-only */
/* Everything that differs between the kernels Sluice builds for. */
#ifndef SLUICE_COMPAT_H
#define SLUICE_COMPAT_H

#include <linux/timer.h>
#include <net/sock.h>

#include "probed.h"

/* Defines accept_op(), for struct proto_ops, from accept(sock, newsock, flags, kern). */
#ifdef SLUICE_HAVE_ACCEPT_ARG
#define SLUICE_DEFINE_ACCEPT_OP(accept)						\
static int accept##_op(struct socket *sock, struct socket *newsock,		\
		       struct proto_accept_arg *arg)				\
{										\
	return accept(sock, newsock, arg->flags, arg->kern);			\
}
#else
#define SLUICE_DEFINE_ACCEPT_OP(accept)						\
static int accept##_op(struct socket *sock, struct socket *newsock,		\
		       int flags, bool kern)					\
{										\
	return accept(sock, newsock, flags, kern);				\
}
#endif

#ifdef SLUICE_HAVE_SPLICE_EOF
#define SLUICE_SPLICE_EOF_OP	.splice_eof = sluice_stream_splice_eof,
#else
#define SLUICE_SPLICE_EOF_OP
#endif

/* Older kernels look for ipv6_pinfo at the very end of the socket. */
static inline void sluice_proto_set_pinfo(struct proto *proto, unsigned int offset)
{
#ifdef SLUICE_HAVE_IPV6_PINFO_OFFSET
	proto->ipv6_pinfo_offset = offset;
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
