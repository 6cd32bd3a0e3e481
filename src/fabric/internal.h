/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the fabric share. */
#ifndef SLUICE_FABRIC_INTERNAL_H
#define SLUICE_FABRIC_INTERNAL_H

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "compat/compat.h"
#include "core/trace.h"
#include "fabric.h"
#include "quirks.h"

/* conn.c */

extern const struct sluice_fabric_ops *sluice_fabric_ops;

void sluice_conn_connected(struct sluice_conn *conn, const void *cm_msg, size_t len);
void sluice_conn_fail(struct sluice_conn *conn, int err, const void *cm_msg, size_t len);
void sluice_conn_fail_protocol(struct sluice_conn *conn, int err);
struct page *sluice_buffer_alloc_page(int node, bool may_sleep);

/* Copies the head into the headroom, and returns the page, which now starts with the packet. */
static inline struct page *sluice_packet_join(const struct sluice_packet *packet)
{
	memcpy(page_address(packet->frags[0].bv_page), packet->head, SLUICE_HEADROOM);
	return packet->frags[0].bv_page;
}

/* loop.c */

struct sluice_conn *sluice_loop_create(struct net *net);

/* pages.c */

/* The size of a pool for sends, which is small because no cgroup is charged for its pages. */
#define SLUICE_SEND_PAGES	128

struct sluice_page_pool *sluice_page_pool_create(struct ib_device *ibdev,
						 enum dma_data_direction dir, unsigned int most);
bool sluice_page_pool_has(const struct sluice_page_pool *pool, struct page *page);
u64 sluice_page_sync_for_device(struct page *page, u32 len);
void sluice_page_pool_close(struct sluice_page_pool *pool);

/* pool.c */

/**
 * struct sluice_receive - a receive buffer and its work request
 * @buf: the buffer as the link layer sees it
 * @pool: the pool that owns the buffer
 * @node: in the pool's receives
 * @cqe: the completion handler of @wr
 * @wr: the work request that posts the buffer
 * @sge: the DMA mapping of the buffer's page
 * @number: the buffer's place in the order of posting
 * @posted: the buffer is posted and has not completed
 */
struct sluice_receive {
	struct sluice_buffer buf;
	struct sluice_pool *pool;
	struct list_head node;
	struct ib_cqe cqe;
	struct ib_recv_wr wr;
	struct ib_sge sge;
	u32 number;
	bool posted;
};

/**
 * struct sluice_pool - the buffers of one receive queue, shared or plain
 * @pd: the protection domain of the queue
 * @pages: supplies the buffers' pages
 * @srq: the SRQ that the buffers are posted to, or NULL
 * @qp: the queue pair that the buffers are posted to if there is no @srq
 * @lock: covers the fields below, except @newest
 * @idle: the chain of receives that wait to be posted
 * @nr_idle: the length of @idle
 * @batch: @idle is posted when it reaches this length
 * @size: the number of @receives; may be read without @lock
 * @limit: the most that @size should be; may be read without @lock
 * @held: buffers that may never complete
 * @posts: the number of the last receive that was posted
 * @newest: the highest receive number that has completed; written by the NAPI poll
 * @receives: every receive, posted or not, since a device may never complete some
 */
struct sluice_pool {
	struct ib_pd *pd;
	struct sluice_page_pool *pages;
	struct ib_srq *srq;
	struct sluice_qp *qp;
	spinlock_t lock; /* covers the fields below, except newest */
	struct ib_recv_wr *idle;
	u32 nr_idle;
	u32 batch;
	u32 size;
	u32 limit;
	u32 held;
	u32 posts;
	u32 newest;
	struct list_head receives;
};

struct sluice_pool *sluice_pool_create(struct sluice_page_pool *pages, struct ib_pd *pd,
				       struct ib_srq *srq, struct sluice_qp *qp, u32 size);
void sluice_pool_destroy(struct sluice_pool *pool);
int sluice_pool_post(struct sluice_pool *pool);
void sluice_pool_set_limit(struct sluice_pool *pool, u32 limit, u32 held);
void sluice_pool_grow(struct sluice_pool *pool, u32 size);
void sluice_pool_add_idle(struct sluice_pool *pool, struct ib_recv_wr *wr);
void sluice_pool_completed(struct sluice_receive *receive, struct sluice_qp *qp);
void sluice_pool_sync_for_cpu(struct sluice_receive *receive, u32 len);
int sluice_pool_recycle(struct sluice_receive *receive);
struct page *sluice_pool_take_page(struct sluice_conn *conn, struct sluice_buffer *buf);

/* device.c */

/**
 * struct sluice_device - an RDMA device; sluice_devices_lock covers the lists
 * @node: in sluice_devices
 * @ibdev: the device
 * @quirks: enum sluice_quirk flags
 * @uses_srq: links share receive queues
 * @is_coherent: DMA needs no syncs, and so is not bounced
 * @has_keys: peers can be given keys to our memory
 * @mr_page_shift: the page size of MRs, which may be smaller than the CPU's
 * @mr_pages: the most of the CPU's pages in an MR, or zero without fast registration
 * @pd: the protection domain of links
 * @events: the handler of the device's own events
 * @cqs: the device's CQs
 * @qps: the queue pairs on @cqs
 * @rates_work: updates @rates
 * @rates: the speed of each port, from the first on, as in struct sluice_rdma_port
 */
struct sluice_device {
	struct list_head node;
	struct ib_device *ibdev;
	u32 quirks;
	bool uses_srq;
	bool is_coherent;
	bool has_keys;
	u32 mr_page_shift;
	u32 mr_pages;
	struct ib_pd *pd;
	struct ib_event_handler events;
	struct list_head cqs;
	struct list_head qps;
	struct work_struct rates_work;
	u32 rates[];
};

extern struct mutex sluice_devices_lock;
extern struct rw_semaphore sluice_removal_lock;
extern struct list_head sluice_devices;
extern wait_queue_head_t sluice_devices_wait;

struct sluice_device *sluice_device_find(const struct ib_device *ibdev);
bool sluice_device_is_listed(const struct ib_device *ibdev);
int sluice_device_node(const struct ib_device *ibdev);
int sluice_devices_init(void);
void sluice_devices_exit(void);

/* cq.c */

/**
 * struct sluice_cq - a completion queue, with an SRQ if the device uses SRQs
 * @node: in the device's cqs
 * @dev: the device
 * @ibcq: takes the completions of both sends and receives
 * @pages: the pages of all receive buffers that complete on @ibcq
 * @send_pages: the pages that streams fill for the queue pairs on @ibcq
 * @pool: the SRQ and its buffers, or NULL
 * @srq_most: the most buffers that the SRQ can take
 * @srq_is_low: the device has reported that the SRQ is running low
 * @srq_work: grows the SRQ
 * @stopping: @srq_work must leave the SRQ alone
 * @armed: the next completion raises an event
 * @napi: polls @ibcq
 * @kick_work: schedules @napi for a completion event that comes in task context
 * @wcs: the completions that @napi is working on
 * @vector: the completion vector
 * @users: the number of queue pairs on the CQ
 * @receivers: those of @users that receive packets
 * @max_users: the number of queue pairs that @ibcq has room for
 * @dead_qps: queue pairs that have ended since a receive last completed, each of which may have
 *	lost an SRQ buffer unnoticed
 * @dead_qps_at: the value of @pool->newest when @dead_qps began to count
 * @missing: the most SRQ buffers that may be lost, as of the last check
 *
 * sluice_devices_lock covers @node, @users, @receivers, @dead_qps, @dead_qps_at and @missing.
 */
struct sluice_cq {
	struct list_head node;
	struct sluice_device *dev;
	struct ib_cq *ibcq;
	struct sluice_page_pool *pages;
	struct sluice_page_pool *send_pages;
	struct sluice_pool *pool;
	u32 srq_most;
	u32 srq_is_low;
	struct work_struct srq_work;
	bool stopping;
	bool armed;
	struct napi_struct napi;
	struct sluice_bh_work kick_work;
	struct ib_wc wcs[16];
	u32 vector;
	u32 users;
	u32 receivers;
	u32 max_users;
	u32 dead_qps;
	u32 dead_qps_at;
	u32 missing;
};

int sluice_cq_join(struct sluice_qp *qp);
void sluice_cq_leave(struct sluice_qp *qp);

/* srq.c */

int sluice_srq_check_parameters(void);
bool sluice_srq_probe(struct ib_pd *pd);
int sluice_srq_create(struct sluice_cq *cq, u32 most);
void sluice_srq_review(struct sluice_cq *cq);
void sluice_srq_destroy(struct sluice_cq *cq);

/* napi.c */

void sluice_napi_add(struct napi_struct *napi, int (*poll)(struct napi_struct *napi, int budget));
void sluice_napi_del(struct napi_struct *napi);
int sluice_cq_start(struct sluice_cq *cq, u32 size);
void sluice_cq_stop(struct sluice_cq *cq);
int sluice_napi_init(void);
void sluice_napi_exit(void);

/* qp.c */

/* Each work queue has one more entry, for the marker that drains it. */
#define SLUICE_QUEUE_DEPTH	(SLUICE_CONN_DEPTH + 1)

struct sluice_rma_ctx;
struct sluice_send_slot;

/**
 * struct sluice_qp - a connection over RDMA
 * @conn: the connection as the link layer sees it
 * @id: the rdma_cm id
 * @cq: the completion queue; set by sluice_qp_setup()
 * @node: in the device's qps while @cq is set, under sluice_devices_lock
 * @qp: the queue pair
 * @pool: the queue pair's own receive buffers, if @cq has no SRQ
 * @slots: the uncompleted sends
 * @heads: a small buffer for each of @slots, which stays DMA-mapped
 * @heads_dma: the mapping of @heads
 * @rma_ctx: the RMA context, if @one_sided
 * @rma_next: the slot of @rma_ctx for the next READ or WRITE; written by the caller that posts
 * @rma_oldest: the slot of the oldest uncompleted READ or WRITE; advances with @completed
 * @posted: counts the sends or RMA work requests posted; written by the caller that posts
 * @completed: counts the completed ones among @posted; written by the NAPI poll, and then by the
 *	close
 * @received: counts the sealed sends received; written by the NAPI poll
 * @last_buffer: the number of the last receive that completed on @qp, which can hold no earlier
 *	buffer
 * @quirks: the device's enum sluice_quirk flags
 * @port: the device's port
 * @max_inline: the largest send that needs no DMA mapping
 * @vector_hint: chooses the completion vector
 * @no_data: the connection carries no packets
 * @one_sided: the connection is for RMA
 * @dialed: this end asked for the connection
 * @resolves: how many calls of rdma_resolve_addr() have timed out
 * @live: the queue pair may have reached a state in which it receives
 * @halted: sluice_qp_halt_rma() has put the queue pair in the error state
 * @closing: the connection is counted in sluice_closing, as waiting to be destroyed
 * @peer_seals: the peer's sends carry a seal (see quirks.c); written by the NAPI poll
 * @cm_msg_len: the size of @cm_msg
 * @cm_msg: the CM message for rdma_connect() or rdma_accept()
 * @remote: the address that was dialed
 * @slow_node: in the list of slow dials, under sluice_slow_lock
 * @dial_over: completes when a blocking rdma_connect() returns, or the connection is closed
 * @users: one for the owner, and one for each of the next three work items while queued or running
 * @resolve_work: calls rdma_resolve_addr() again, which the event handler may not do
 * @connect_work: creates the queue pair and calls rdma_connect(), once the route is resolved
 * @fail_work: reports an error that may have come in a hard interrupt
 * @close_work: frees the connection when @users reaches zero
 * @drain_cqe: the completion handler of the markers that drain the work queues
 * @markers: counts the drain markers that have not completed
 * @last_wqe: completes when the queue pair will take no more buffers from the SRQ
 */
struct sluice_qp {
	struct sluice_conn conn;
	struct rdma_cm_id *id;
	struct sluice_cq *cq;
	struct list_head node;
	struct ib_qp *qp;
	struct sluice_pool *pool;
	struct sluice_send_slot *slots;
	void *heads;
	u64 heads_dma;
	struct sluice_rma_ctx *rma_ctx;
	u32 rma_next;
	u32 rma_oldest;
	u32 posted;
	u32 completed;
	u32 received;
	u32 last_buffer;
	u32 quirks;
	u32 port;
	u32 max_inline;
	u32 vector_hint;
	bool no_data;
	bool one_sided;
	bool dialed;
	u8 resolves;
	bool live;
	bool halted;
	bool closing;
	bool peer_seals;
	u8 cm_msg_len;
	u8 cm_msg[SLUICE_CM_MSG_MAX];
	struct in6_addr remote;
	struct list_head slow_node;
	struct completion dial_over;
	refcount_t users;
	struct work_struct resolve_work;
	struct work_struct connect_work;
	struct work_struct fail_work;
	struct work_struct close_work;
	struct ib_cqe drain_cqe;
	atomic_t markers;
	struct completion last_wqe;
};

static inline struct sluice_qp *sluice_qp_of(struct sluice_conn *conn)
{
	return container_of(conn, struct sluice_qp, conn);
}

int sluice_qp_setup(struct sluice_qp *qp);
int sluice_qp_start(struct sluice_qp *qp);
void sluice_qp_stop_sends(struct sluice_qp *qp);
void sluice_qp_halt_rma(struct sluice_conn *conn);
void sluice_qp_fail(struct sluice_qp *qp, const struct ib_wc *wc);
void sluice_qp_teardown(struct sluice_qp *qp);

/* send.c */

int sluice_qp_alloc_slots(struct sluice_qp *qp);
void sluice_qp_free_slots(struct sluice_qp *qp);
int sluice_qp_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal);
void sluice_qp_complete(struct sluice_qp *qp, const struct ib_wc *wc, u32 count);
void sluice_qp_unmap_sends(struct sluice_qp *qp, u32 count);

/* receive.c */

void sluice_qp_received(struct ib_cq *ibcq, struct ib_wc *wc);
int sluice_qp_recycle(struct sluice_conn *conn, struct sluice_buffer *buf);

/* cm.c */

struct sluice_conn *sluice_cm_create(struct net *net);
struct sluice_conn *sluice_cm_adopt(struct rdma_cm_id *id);
void sluice_cm_count_id(struct rdma_cm_id *id);
void sluice_cm_destroy_id(struct rdma_cm_id *id);
void sluice_cm_fail_later(struct sluice_qp *qp);
void sluice_cm_sockaddr(struct sockaddr_storage *storage, const struct in6_addr *addr, int scope,
			u16 port);
int sluice_cm_init(void);
void sluice_cm_exit(void);

/* slow.c */

bool sluice_slow_begin(struct sluice_qp *qp);
void sluice_slow_end(struct sluice_qp *qp);

/* rma.c */

struct ib_pd *sluice_rma_ctx_create(struct sluice_qp *qp, struct ib_qp_init_attr *attr);
void sluice_rma_ctx_destroy(struct sluice_qp *qp);
int sluice_rma_ctx_post(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
int sluice_rma_ctx_flush(struct sluice_conn *conn);
void sluice_rma_ctx_unmap(struct sluice_qp *qp, u32 count);

/* dmabuf.c */

int sluice_dmabuf_attach(struct sluice_dmabuf *dmabuf, struct ib_device *ibdev);
bool sluice_dmabuf_is_attached(const struct sluice_dmabuf *dmabuf, const struct ib_device *ibdev);
void sluice_dmabufs_detach(const struct ib_device *ibdev);

/* keys.c */

u32 sluice_key_pages(void);
void sluice_keys_probe(struct sluice_device *dev);
struct sluice_key *sluice_key_register(struct sluice_conn *conn,
				       const struct sluice_rma_wr *rma_wr);
void sluice_key_invalidate(struct sluice_conn *conn, struct sluice_key *key);

#endif /* SLUICE_FABRIC_INTERNAL_H */
