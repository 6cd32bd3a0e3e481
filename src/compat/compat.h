/* SPDX-License-Identifier: GPL-2.0-only */
/* Everything that differs between the kernels Sluice builds for. */
#ifndef SLUICE_COMPAT_H
#define SLUICE_COMPAT_H

#include <linux/bpf-cgroup.h>
#include <linux/tcp.h>
#include <linux/timer.h>
#include <net/ip.h>
#include <net/sock.h>

#include "probed.h"

#ifndef SLUICE_HAVE_SOCKADDR_UNSIZED
#define sockaddr_unsized	sockaddr
#endif

#ifndef SLUICE_HAVE_SYSTEM_DFL_WQ
#define system_dfl_wq		system_unbound_wq
#endif

/* Work that runs in softirq: a BH workqueue, or a tasklet before Linux 6.9. */
#ifdef SLUICE_HAVE_BH_WORKQUEUE
#define sluice_bh_work			work_struct
#define sluice_bh_work_init		INIT_WORK
#define sluice_bh_work_queue(work)	queue_work(system_bh_wq, work)
#define sluice_bh_work_cancel		cancel_work_sync
#else
#define sluice_bh_work			tasklet_struct
#define sluice_bh_work_init		tasklet_setup
#define sluice_bh_work_queue		tasklet_schedule
#define sluice_bh_work_cancel		tasklet_kill
#endif

/* Older kernels demand a callback for a dma-buf's move even from an importer that pins it. */
#ifdef SLUICE_HAVE_MOVE_NOTIFY
struct dma_buf_attachment;

static inline void sluice_dmabuf_moves(struct dma_buf_attachment *attachment)
{
}

#define SLUICE_DMABUF_NEVER_MOVES	.move_notify = sluice_dmabuf_moves,
#else
#define SLUICE_DMABUF_NEVER_MOVES
#endif

#ifndef SLUICE_HAVE_NETDEV_DUMMY
#define alloc_netdev_dummy(size)	alloc_netdev(size, "dummy#", NET_NAME_UNKNOWN, ether_setup)
#endif

/*
 * Wraps accept(sock, newsock, flags, kern) in the signature that struct proto_ops wants. The
 * wrapper's name is that of @accept with the suffix _op.
 */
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

static inline int sluice_call_accept(const struct proto_ops *ops, struct socket *sock,
				     struct socket *newsock, int flags)
{
#ifdef SLUICE_HAVE_ACCEPT_ARG
	return ops->accept(sock, newsock, &(struct proto_accept_arg) { .flags = flags });
#else
	return ops->accept(sock, newsock, flags, false);
#endif
}

#ifdef SLUICE_HAVE_SPLICE_EOF
#define SLUICE_SPLICE_EOF_OP(...)	.splice_eof = __VA_ARGS__,
#else
#define SLUICE_SPLICE_EOF_OP(...)
#endif

static inline void sluice_call_splice_eof(const struct proto_ops *ops, struct socket *sock)
{
#ifdef SLUICE_HAVE_SPLICE_EOF
	ops->splice_eof(sock);
#endif
}

#ifndef SLUICE_HAVE_COPY_SPLICE_READ
#define copy_splice_read	generic_file_splice_read
#endif

#ifndef MSG_SPLICE_PAGES
#define MSG_SPLICE_PAGES	0x8000000
#endif

/* Before Linux 6.5 sendfile() and splice() call sendpage, even if the flag has been backported. */
#ifndef SLUICE_HAVE_SENDPAGE
#define SLUICE_SENDPAGE_OP
#else
#define SLUICE_SENDPAGE_OP	.sendpage = sluice_sendpage,

static inline ssize_t sluice_sendpage(struct socket *sock, struct page *page, int offset,
				      size_t size, int flags)
{
	struct msghdr msg = { .msg_flags = flags | MSG_SPLICE_PAGES };
	struct socket *owner = READ_ONCE(sock->sk->sk_socket);
	struct bio_vec bytes = { page, size, offset };

	/* A fallback socket has given its connection to a plain socket, perhaps with kernel TLS. */
	if (owner != sock)
		return kernel_sendpage(owner, page, offset, size, flags);
	if (flags & MSG_SENDPAGE_NOTLAST)
		msg.msg_flags |= MSG_MORE;
	iov_iter_bvec(&msg.msg_iter, ITER_SOURCE, &bytes, 1, size);
	return sock->ops->sendmsg(sock, &msg, size);
}
#endif

static inline struct ubuf_info *sluice_zerocopy_realloc(struct sock *sk, size_t size,
							struct ubuf_info *last)
{
#ifdef SLUICE_HAVE_ZEROCOPY_DEVMEM
	return msg_zerocopy_realloc(sk, size, last, false);
#else
	return msg_zerocopy_realloc(sk, size, last);
#endif
}

/* Has setsockopt() pass SOL_SOCKET to the socket's operations, on kernels that can. */
static inline void sluice_take_sol_socket(struct socket *sock)
{
#ifdef SLUICE_HAVE_CUSTOM_SOCKOPT
	set_bit(SOCK_CUSTOM_SOCKOPT, &sock->flags);
#endif
}

/* The ephemeral ports of @sk, which IP_LOCAL_PORT_RANGE can narrow on kernels that have it. */
static inline void sluice_local_port_range(const struct sock *sk, int *low, int *high)
{
#ifdef SLUICE_HAVE_LOCAL_PORT_RANGE
	inet_sk_get_local_port_range(sk, low, high);
#else
	inet_get_local_port_range(sock_net(sk), low, high);
#endif
}

static inline unsigned int sluice_net_refs(struct net *net)
{
#ifdef SLUICE_HAVE_NS_REF
	return ns_ref_read(net);
#else
	return refcount_read(&net->ns.count);
#endif
}

/* Whether a TCP socket has keys for TCP-MD5 or TCP-AO. */
static inline bool sluice_tcp_has_keys(const struct sock *sk)
{
#ifdef CONFIG_TCP_AO
	if (rcu_access_pointer(tcp_sk(sk)->ao_info))
		return true;
#endif
#ifdef CONFIG_TCP_MD5SIG
	if (rcu_access_pointer(tcp_sk(sk)->md5sig_info))
		return true;
#endif
	return false;
}

/* Calls a TCP listener lookup, with the hashinfo argument on kernels that take one. */
#ifdef SLUICE_HAVE_LOOKUP_HASHINFO
#define sluice_tcp_lookup(function, where, ...) ({				\
	struct net *__net = (where);						\
	function(__net, __net->ipv4.tcp_death_row.hashinfo, __VA_ARGS__); })
#else
#define sluice_tcp_lookup(function, ...)	function(__VA_ARGS__)
#endif

#ifdef CONFIG_CGROUP_BPF
static inline int sluice_cgroup_run_sock_addr(struct sock *sk, void *addr, int len,
					      enum cgroup_bpf_attach_type type, u32 *flags)
{
#ifdef SLUICE_HAVE_CGROUP_ADDR_LEN
	return __cgroup_bpf_run_filter_sock_addr(sk, addr, &len, type, NULL, flags);
#else
	return __cgroup_bpf_run_filter_sock_addr(sk, addr, type, NULL, flags);
#endif
}
#endif

/* Older kernels look for ipv6_pinfo at the very end of the socket. */
static inline void sluice_proto_set_pinfo(struct proto *proto, unsigned int offset)
{
#ifdef SLUICE_HAVE_IPV6_PINFO_OFFSET
	proto->ipv6_pinfo_offset = offset;
#endif
}

/* What the first argument of a proc_handler points to. */
#ifdef SLUICE_HAVE_SYSCTL_CONST
#define SLUICE_SYSCTL_TABLE	const struct ctl_table
#else
#define SLUICE_SYSCTL_TABLE	struct ctl_table
#endif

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
