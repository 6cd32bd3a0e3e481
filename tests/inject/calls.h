/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Included ahead of each file of src/, to make a site of every call that can fail.
 * tests/inject/unwrapped finds the calls that are missing here.
 *
 * The kernel's headers come first, so that their own inline functions stay as they are.
 */
#ifndef SLUICE_INJECT_CALLS_H
#define SLUICE_INJECT_CALLS_H

#include <linux/dma-buf.h>
#include <linux/file.h>
#include <linux/kthread.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/percpu_counter.h>
#include <linux/umh.h>
#include <linux/vmalloc.h>
#include <net/addrconf.h>
#include <net/inet6_hashtables.h>
#include <net/ip.h>
#include <net/ip6_route.h>
#include <net/route.h>
#include <net/sock.h>
#include <net/tcp.h>
#include <net/xfrm.h>
#include <rdma/ib_cm.h>

#include "inject.h"

/* The alignment keeps the compiler from padding the section, which is read as an array. */
#define SLUICE_FAILS(name) ({								\
	static struct sluice_site __site __section(".sluice_sites") __aligned(8) = {	\
		.file = __FILE__, .function = __func__, .call = name, .line = __LINE__,	\
	};										\
	sluice_site_fails(&__site, _RET_IP_);						\
})

#define SLUICE_OR(name, failure, call)	(SLUICE_FAILS(#name) ? (failure) : (call))
#define SLUICE_OR_NULL(name, ...)	(SLUICE_FAILS(#name) ? NULL : name(__VA_ARGS__))
#define SLUICE_OR_ERRNO(name, ...)	(SLUICE_FAILS(#name) ? -ENOMEM : name(__VA_ARGS__))
#define SLUICE_OR_ERR_PTR(name, ...)	(SLUICE_FAILS(#name) ? ERR_PTR(-ENOMEM) : name(__VA_ARGS__))
#define SLUICE_OR_ZERO(name, ...)	(SLUICE_FAILS(#name) ? 0 : name(__VA_ARGS__))
#define SLUICE_ALLOC(name, ...)		SLUICE_OR(name, NULL, name##_noprof(__VA_ARGS__))

#undef module_init
#undef module_exit
#define module_init(function)	__alias(function) int __init sluice_inject_load(void)
#define module_exit(function)	__alias(function) void __exit sluice_inject_unload(void)

/* Memory */

#undef __vmalloc
#undef alloc_page
#undef alloc_pages
#undef alloc_pages_node
#undef alloc_percpu
#undef kcalloc
#undef kcalloc_node
#undef kmalloc
#undef kmalloc_array
#undef kmemdup
#undef krealloc
#undef kthread_create
#undef kvcalloc
#undef kvmalloc
#undef kvmalloc_array
#undef kvzalloc
#undef kvzalloc_node
#undef kzalloc
#undef percpu_counter_init

#define __vmalloc(...)		SLUICE_ALLOC(__vmalloc, __VA_ARGS__)
#define alloc_pages(...)	SLUICE_ALLOC(alloc_pages, __VA_ARGS__)
#define alloc_pages_node(...)	SLUICE_ALLOC(alloc_pages_node, __VA_ARGS__)
#define kmalloc(...)		SLUICE_ALLOC(kmalloc, __VA_ARGS__)
#define kmalloc_array(...)	SLUICE_ALLOC(kmalloc_array, __VA_ARGS__)
#define kmemdup(...)		SLUICE_ALLOC(kmemdup, __VA_ARGS__)
#define krealloc(...)		SLUICE_ALLOC(krealloc, __VA_ARGS__)
#define kzalloc(...)		SLUICE_ALLOC(kzalloc, __VA_ARGS__)
#define alloc_page(gfp)		SLUICE_OR(alloc_page, NULL, alloc_pages_noprof(gfp, 0))
#define alloc_percpu(type) \
	SLUICE_OR(alloc_percpu, NULL, alloc_percpu_gfp(type, GFP_KERNEL))
#define kcalloc(n, size, gfp) \
	SLUICE_OR(kcalloc, NULL, kmalloc_array_noprof(n, size, (gfp) | __GFP_ZERO))
#define kcalloc_node(n, size, gfp, node) \
	SLUICE_OR(kcalloc_node, NULL, kmalloc_array_node(n, size, (gfp) | __GFP_ZERO, node))
#define kthread_create(function, data, name) \
	SLUICE_OR(kthread_create, ERR_PTR(-ENOMEM), \
		  kthread_create_on_node(function, data, NUMA_NO_NODE, name))
#define kvcalloc(n, size, gfp) \
	SLUICE_OR(kvcalloc, NULL, kvcalloc_node(n, size, gfp, NUMA_NO_NODE))
#define kvmalloc(size, gfp) \
	SLUICE_OR(kvmalloc, NULL, kvmalloc_node(size, gfp, NUMA_NO_NODE))
#define kvmalloc_array(n, size, gfp) \
	SLUICE_OR(kvmalloc_array, NULL, kvmalloc_array_node_noprof(n, size, gfp, NUMA_NO_NODE))
#define kvzalloc(size, gfp) \
	SLUICE_OR(kvzalloc, NULL, kvmalloc_node(size, (gfp) | __GFP_ZERO, NUMA_NO_NODE))
#define kvzalloc_node(size, gfp, node) \
	SLUICE_OR(kvzalloc_node, NULL, kvmalloc_node(size, (gfp) | __GFP_ZERO, node))
#define percpu_counter_init(counter, value, gfp) \
	SLUICE_OR(percpu_counter_init, -ENOMEM, percpu_counter_init_many(counter, value, gfp, 1))

#define __sk_mem_schedule(...)		SLUICE_OR_ZERO(__sk_mem_schedule, __VA_ARGS__)
#define iov_iter_get_pages2(...)	SLUICE_OR_ERRNO(iov_iter_get_pages2, __VA_ARGS__)
#define msg_zerocopy_realloc(...)	SLUICE_OR_NULL(msg_zerocopy_realloc, __VA_ARGS__)
#define pin_user_pages_fast(...)	SLUICE_OR_ERRNO(pin_user_pages_fast, __VA_ARGS__)
#define sg_alloc_table(...)		SLUICE_OR_ERRNO(sg_alloc_table, __VA_ARGS__)
#define vm_insert_page(...)		SLUICE_OR_ERRNO(vm_insert_page, __VA_ARGS__)

/* XArrays */

/* A slot that is taken or reserved needs no memory. */
static inline bool sluice_xa_lacks(struct xarray *array, unsigned long index)
{
	XA_STATE(state, array, index);
	bool lacks;

	rcu_read_lock();
	lacks = !xas_load(&state);
	rcu_read_unlock();
	return lacks;
}

#define SLUICE_XA_STORE(name, array, index, ...) ({					\
	struct xarray *__array = (array);						\
	unsigned long __index = (index);						\
											\
	sluice_xa_lacks(__array, __index) && SLUICE_FAILS(#name) ?			\
		XA_ERROR(-ENOMEM) : name(__array, __index, __VA_ARGS__);		\
})

#define xa_alloc(...)			SLUICE_OR_ERRNO(xa_alloc, __VA_ARGS__)
#define xa_alloc_cyclic(...)		SLUICE_OR_ERRNO(xa_alloc_cyclic, __VA_ARGS__)
#define xa_alloc_cyclic_bh(...)		SLUICE_OR_ERRNO(xa_alloc_cyclic_bh, __VA_ARGS__)
#define xa_insert(...)			SLUICE_OR_ERRNO(xa_insert, __VA_ARGS__)
#define xa_insert_bh(...)		SLUICE_OR_ERRNO(xa_insert_bh, __VA_ARGS__)
#define xa_reserve(...)			SLUICE_OR_ERRNO(xa_reserve, __VA_ARGS__)
#define xa_reserve_bh(...)		SLUICE_OR_ERRNO(xa_reserve_bh, __VA_ARGS__)
#define xa_store(...)			SLUICE_XA_STORE(xa_store, __VA_ARGS__)
#define xa_store_bh(...)		SLUICE_XA_STORE(xa_store_bh, __VA_ARGS__)

/* The kernel's objects */

#undef alloc_ordered_workqueue
#define alloc_ordered_workqueue(name, flags) \
	alloc_workqueue(name, WQ_UNBOUND | __WQ_ORDERED | (flags), 1)
#define alloc_workqueue(...)		SLUICE_OR_NULL(alloc_workqueue, __VA_ARGS__)
#define alloc_netdev_dummy(...)		SLUICE_OR_NULL(alloc_netdev_dummy, __VA_ARGS__)
#define alloc_skb(...)			SLUICE_OR_NULL(alloc_skb, __VA_ARGS__)
#define call_usermodehelper_setup(...)	SLUICE_OR_NULL(call_usermodehelper_setup, __VA_ARGS__)
#define get_unused_fd_flags(...)	SLUICE_OR_ERRNO(get_unused_fd_flags, __VA_ARGS__)
#define ip6_dst_lookup_flow(...)	SLUICE_OR_ERR_PTR(ip6_dst_lookup_flow, __VA_ARGS__)
#define ip_route_connect(...)		SLUICE_OR_ERR_PTR(ip_route_connect, __VA_ARGS__)
#define misc_register(...)		SLUICE_OR_ERRNO(misc_register, __VA_ARGS__)
#define proto_register(...)		SLUICE_OR_ERRNO(proto_register, __VA_ARGS__)
#define register_net_sysctl_sz(...)	SLUICE_OR_NULL(register_net_sysctl_sz, __VA_ARGS__)
#define register_netdevice_notifier(...) SLUICE_OR_ERRNO(register_netdevice_notifier, __VA_ARGS__)
#define register_pernet_subsys(...)	SLUICE_OR_ERRNO(register_pernet_subsys, __VA_ARGS__)
#define sk_alloc(...)			SLUICE_OR_NULL(sk_alloc, __VA_ARGS__)
#define sock_alloc()			SLUICE_OR(sock_alloc, NULL, sock_alloc())
#define sock_create_kern(...)		SLUICE_OR_ERRNO(sock_create_kern, __VA_ARGS__)
#define sock_create(...)		SLUICE_OR_ERRNO(sock_create, __VA_ARGS__)
#define sock_alloc_file(sock, ...) ({							\
	struct socket *__sock = (sock);							\
											\
	SLUICE_OR(sock_alloc_file, (sock_release(__sock), ERR_PTR(-ENOMEM)),		\
		  sock_alloc_file(__sock, __VA_ARGS__));				\
})

/* dma-bufs */

#define dma_buf_dynamic_attach(...)	SLUICE_OR_ERR_PTR(dma_buf_dynamic_attach, __VA_ARGS__)
#define dma_buf_map_attachment(...)	SLUICE_OR_ERR_PTR(dma_buf_map_attachment, __VA_ARGS__)
#define dma_buf_pin(...)		SLUICE_OR_ERRNO(dma_buf_pin, __VA_ARGS__)

/* Verbs */

#undef ib_alloc_pd
#define ib_alloc_pd(...) \
	SLUICE_OR(ib_alloc_pd, ERR_PTR(-ENOMEM), __ib_alloc_pd(__VA_ARGS__, KBUILD_MODNAME))
#undef ib_create_cq
#define ib_create_cq(...) \
	SLUICE_OR(ib_create_cq, ERR_PTR(-ENOMEM), __ib_create_cq(__VA_ARGS__, KBUILD_MODNAME))
#define ib_alloc_mr(...)		SLUICE_OR_ERR_PTR(ib_alloc_mr, __VA_ARGS__)
#define ib_create_srq(...)		SLUICE_OR_ERR_PTR(ib_create_srq, __VA_ARGS__)
#define ib_map_mr_sg(...)		SLUICE_OR_ERRNO(ib_map_mr_sg, __VA_ARGS__)
#define ib_modify_srq(...)		SLUICE_OR_ERRNO(ib_modify_srq, __VA_ARGS__)
#define ib_modify_qp(...)		SLUICE_OR_ERRNO(ib_modify_qp, __VA_ARGS__)
#define ib_query_port(...)		SLUICE_OR_ERRNO(ib_query_port, __VA_ARGS__)
#define ib_register_client(...)		SLUICE_OR_ERRNO(ib_register_client, __VA_ARGS__)

#define ib_dma_map_sg(...)		SLUICE_OR_ZERO(ib_dma_map_sg, __VA_ARGS__)
#define ib_dma_map_sgtable_attrs(...)	SLUICE_OR_ERRNO(ib_dma_map_sgtable_attrs, __VA_ARGS__)
#define ib_dma_map_page(...) \
	SLUICE_OR(ib_dma_map_page, DMA_MAPPING_ERROR, ib_dma_map_page(__VA_ARGS__))

#define ib_dma_sync_single_for_cpu(...) \
	(READ_ONCE(sluice_skip_syncs) ? (void)0 : ib_dma_sync_single_for_cpu(__VA_ARGS__))

/* On a software device the kernel's own never sees an error. */
static inline bool sluice_mapping_error(struct ib_device *device, u64 address)
{
	return address == DMA_MAPPING_ERROR || ib_dma_mapping_error(device, address);
}

#define ib_dma_mapping_error(...)	sluice_mapping_error(__VA_ARGS__)

#define SLUICE_POST(name, post, type, queue, wr, bad) ({				\
	const struct type *__wr = (wr), **__bad = (bad);				\
	bool __fails = SLUICE_FAILS(name);						\
											\
	if (__fails && __bad)								\
		*__bad = __wr;								\
	__fails ? -ENOMEM : post(queue, __wr, __bad);					\
})

#define SLUICE_POST_RECV(post, ...)	SLUICE_POST(#post, post, ib_recv_wr, __VA_ARGS__)
#define ib_post_recv(...)		SLUICE_POST_RECV(ib_post_recv, __VA_ARGS__)
#define ib_post_srq_recv(...)		SLUICE_POST_RECV(ib_post_srq_recv, __VA_ARGS__)
#define ib_post_send(qp, first, bad) ({							\
	const struct ib_send_wr *__first = (first);					\
	struct ib_qp *__qp = (qp);							\
											\
	sluice_breaker_posted(__qp, __first,						\
			      SLUICE_POST("ib_post_send", sluice_garbler_post,		\
					  ib_send_wr, __qp, __first, bad));		\
})

static inline int sluice_destroy_qp(struct ib_qp *qp)
{
	sluice_breaker_forget(qp);
	return ib_destroy_qp(qp);
}

#define ib_destroy_qp(...)		sluice_destroy_qp(__VA_ARGS__)

/* rdma_cm */

#undef rdma_create_id
#define rdma_create_id(...)								\
	SLUICE_OR(rdma_create_id, ERR_PTR(-ENOMEM),					\
		  __rdma_create_kernel_id(__VA_ARGS__, KBUILD_MODNAME))
#define rdma_bind_addr(...)		SLUICE_OR_ERRNO(rdma_bind_addr, __VA_ARGS__)
#define rdma_listen(...)		SLUICE_OR_ERRNO(rdma_listen, __VA_ARGS__)
#define rdma_reject(...)		SLUICE_OR_ERRNO(rdma_reject, __VA_ARGS__)
#define rdma_resolve_addr(...) \
	SLUICE_OR(rdma_resolve_addr, -ENOMEM, sluice_adapter_resolve_addr(__VA_ARGS__))
#define rdma_resolve_route(...) \
	SLUICE_OR(rdma_resolve_route, -ENOMEM, sluice_adapter_resolve_route(__VA_ARGS__))
#define rdma_set_ack_timeout(...)	SLUICE_OR_ERRNO(rdma_set_ack_timeout, __VA_ARGS__)
#define rdma_set_min_rnr_timer(...)	SLUICE_OR_ERRNO(rdma_set_min_rnr_timer, __VA_ARGS__)

#define rdma_create_qp(id, ...) ({							\
	struct rdma_cm_id *__id = (id);							\
											\
	sluice_breaker_adopt(__id, SLUICE_OR_ERRNO(rdma_create_qp, __id, __VA_ARGS__));	\
})

#define SLUICE_CM_CALL(name, id, param) ({						\
	struct rdma_conn_param *__param = (param);					\
	struct rdma_cm_id *__id = (id);							\
											\
	sluice_breaker_sent_cm_msg(__id, __param, SLUICE_OR_ERRNO(name, __id, __param));	\
})

#define rdma_accept(...)		SLUICE_CM_CALL(rdma_accept, __VA_ARGS__)
#define rdma_connect(...)		SLUICE_CM_CALL(rdma_connect, __VA_ARGS__)

#endif /* SLUICE_INJECT_CALLS_H */
