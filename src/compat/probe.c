// SPDX-License-Identifier: GPL-2.0-only
/*
 * Compile probes. Each block compiles only on kernels that have the feature, and Kbuild then
 * defines the matching SLUICE_HAVE_* in probed.h.
 */
#include <linux/bpf-cgroup.h>
#include <linux/dma-buf.h>
#include <net/inet_hashtables.h>
#include <net/sock.h>

#ifdef PROBE_ACCEPT_ARG
static_assert(sizeof(struct proto_accept_arg));
#endif

#ifdef PROBE_BH_WORKQUEUE
static_assert(sizeof(system_bh_wq));
#endif

#ifdef PROBE_CGROUP_ADDR_LEN
static_assert(sizeof(__cgroup_bpf_run_filter_sock_addr(NULL, NULL, NULL, 0, NULL, NULL)));
#endif

#ifdef PROBE_COPY_SPLICE_READ
static typeof(copy_splice_read) *probe __maybe_unused;
#endif

#ifdef PROBE_CUSTOM_SOCKOPT
static_assert(SOCK_CUSTOM_SOCKOPT);
#endif

#ifdef PROBE_INET_FLAGS
static_assert(INET_FLAGS_RECVERR6);
#endif

#ifdef PROBE_LOCAL_PORT_RANGE
static_assert(sizeof_field(struct inet_sock, local_port_range));
#endif

#ifdef PROBE_LOOKUP_HASHINFO
static_assert(sizeof(__inet_lookup_listener(NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0)));
#endif

#ifdef PROBE_IPV6_PINFO_OFFSET
static_assert(sizeof_field(struct proto, ipv6_pinfo_offset));
#endif

#ifdef PROBE_MOVE_NOTIFY
static_assert(sizeof_field(struct dma_buf_attach_ops, move_notify));
#endif

#ifdef PROBE_NETDEV_DUMMY
static typeof(alloc_netdev_dummy) *probe __maybe_unused;
#endif

#ifdef PROBE_NS_REF
static_assert(sizeof_field(struct ns_common, __ns_ref));
#endif

#ifdef PROBE_RCVPRIORITY
static_assert(SOCK_RCVPRIORITY);
#endif

#ifdef PROBE_SENDPAGE
static_assert(sizeof_field(const struct proto_ops, sendpage));
#endif

#ifdef PROBE_SOCKADDR_UNSIZED
static_assert(__same_type(kernel_bind, int (struct socket *, struct sockaddr_unsized *, int)));
#endif

#ifdef PROBE_SPLICE_EOF
static_assert(sizeof_field(const struct proto_ops, splice_eof));
#endif

#ifdef PROBE_SYSCTL_CONST
static_assert(__same_type(proc_dostring,
			  int (const struct ctl_table *, int, void *, size_t *, loff_t *)));
#endif

#ifdef PROBE_SYSCTL_SIZE
static typeof(register_net_sysctl_sz) *probe __maybe_unused;
#endif

#ifdef PROBE_SYSTEM_DFL_WQ
static_assert(sizeof(system_dfl_wq));
#endif

#ifdef PROBE_ZEROCOPY_DEVMEM
static_assert(sizeof(msg_zerocopy_realloc(NULL, 0, NULL, false)));
#endif
