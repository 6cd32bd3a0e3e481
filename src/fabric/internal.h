/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the fabric share. */
#ifndef SLUICE_FABRIC_INTERNAL_H
#define SLUICE_FABRIC_INTERNAL_H

#include <linux/irq_work.h>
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
void sluice_conn_blame_peer(struct sluice_conn *conn, int err);
struct page *sluice_buffer_alloc_page(int node, bool may_sleep);

/* loop.c */

struct sluice_conn *sluice_loop_create(struct net *net);
int sluice_loop_init(void);
void sluice_loop_exit(void);

/* pool.c */

/**
 * struct sluice_receive - a receive buffer and its work request
 * @buf: what the link layer borrows
 * @pool: where it belongs
 * @cqe: its completion
 * @wr: posts it
 * @sge: the mapping of its page
 * @number: its place in the order of posting
 * @posted: it has been posted, and has not completed
 */
struct sluice_receive {
	struct sluice_buffer buf;
	struct sluice_pool *pool;
	struct ib_cqe cqe;
	struct ib_recv_wr wr;
	struct ib_sge sge;
	u32 number;
	bool posted;
};

/**
 * struct sluice_pool - the buffers of one receive queue, shared or plain
 * @ibdev: what they are mapped for
 * @srq: where they are posted, or NULL
 * @qp: where they are posted if there is no @srq
 * @lock: covers @idle, @nr_idle, @batch and @posts
 * @idle: a chain of receives that wait to be posted
 * @nr_idle: its length
 * @batch: the length at which it is posted
 * @size: the number of @receives
 * @posts: the number of the last receive that was posted
 * @newest: the highest number that has completed; the poller writes it
 * @receives: all of them, wherever they are: a device may never return some
 */
struct sluice_pool {
	struct ib_device *ibdev;
	struct ib_srq *srq;
	struct sluice_qp *qp;
	spinlock_t lock; /* see above */
	struct ib_recv_wr *idle;
	u32 nr_idle;
	u32 batch;
	u32 size;
	u32 posts;
	u32 newest;
	struct sluice_receive receives[];
};

struct sluice_pool *sluice_pool_create(struct ib_pd *pd, struct ib_srq *srq, struct sluice_qp *qp,
				       u32 size);
void sluice_pool_destroy(struct sluice_pool *pool);
int sluice_pool_post(struct sluice_pool *pool);
void sluice_pool_set_batch(struct sluice_pool *pool, u32 held);
void sluice_pool_park(struct sluice_pool *pool, struct ib_recv_wr *wr);
void sluice_pool_completed(struct sluice_receive *receive, struct sluice_qp *qp);
void sluice_pool_lend(struct sluice_receive *receive, u32 len);
int sluice_pool_recycle(struct sluice_receive *receive);
struct page *sluice_pool_take_page(struct sluice_conn *conn, struct sluice_buffer *buf);

/* device.c */

/* Under sluice_devices_lock. */
struct sluice_device {
	struct list_head node;
	struct ib_device *ibdev;
	u32 quirks;
	struct ib_pd *pd;
	struct ib_event_handler events;
	struct list_head cqs;
	struct list_head qps;
};

extern struct mutex sluice_devices_lock;
extern struct list_head sluice_devices;
extern wait_queue_head_t sluice_devices_wait;

int sluice_devices_init(void);
void sluice_devices_exit(void);

/* lane.c */

/**
 * struct sluice_cq - a completion queue, and an SRQ if the device has them
 * @node: in the device's lanes
 * @dev: the device
 * @ibcq: for sends and receives alike
 * @pool: the SRQ and its buffers, or NULL
 * @napi: polls @ibcq
 * @raise: schedules @napi for an event that comes in a task
 * @wcs: the completions that @napi is working on
 * @vector: the completion vector
 * @users: queue pairs on it
 * @max_users: how many the completion queue has room for
 * @deaths: queue pairs that have ended since a buffer last completed, so that one may have
 *	taken a buffer unnoticed
 * @deaths_at: the pool's newest at the last of those
 * @missing: the most buffers that may be lost, at the last look
 */
struct sluice_cq {
	struct list_head node;
	struct sluice_device *dev;
	struct ib_cq *ibcq;
	struct sluice_pool *pool;
	struct napi_struct napi;
	struct irq_work raise;
	struct ib_wc wcs[16];
	u32 vector;
	u32 users;
	u32 max_users;
	u32 deaths;
	u32 deaths_at;
	u32 missing;
};

bool sluice_device_uses_srq(struct ib_device *ibdev);
int sluice_cq_join(struct sluice_qp *qp);
void sluice_cq_leave(struct sluice_qp *qp);
int sluice_cqs_check_parameters(void);

/* poll.c */

int sluice_cq_start(struct sluice_cq *cq, u32 size);
void sluice_cq_stop(struct sluice_cq *cq);
int sluice_napi_init(void);
void sluice_napi_exit(void);

/* qp.c */

/* Each queue also takes the marker that drains it. */
#define SLUICE_QUEUE_DEPTH	(SLUICE_CONN_DEPTH + 1)

struct sluice_rma_ctx;
struct sluice_send_slot;

/**
 * struct sluice_qp - a connection over RDMA
 * @conn: what the link layer sees
 * @id: its rdma_cm id
 * @cq: where it completes, once it has a queue pair
 * @node: in the device's qps, likewise
 * @qp: the queue pair
 * @pool: its own receive buffers, where the lane has none
 * @slots: its uncompleted sends
 * @rma_ctx: what it has instead if it is @one_sided
 * @rma_next: the slot there for the next move; the poster's
 * @rma_oldest: and that of the first uncompleted one; as @completed
 * @posted: sends posted; the sender's alone
 * @completed: sends completed; the poller's, and after the close the closer's
 * @received: sealed sends that have come; the poller's
 * @last_buffer: the number of the last buffer that it completed; it can hold no earlier one
 * @quirks: of its device
 * @max_inline: the largest send that needs no mapping
 * @vector_hint: see struct sluice_conn_params
 * @no_data: likewise
 * @one_sided: likewise
 * @dialed: this end asked for the connection
 * @live: the queue pair may have reached a state in which it receives
 * @halted: by sluice_conn_halt()
 * @closing: it is counted among those that wait to be destroyed
 * @peer_seals: the sends that it receives carry a seal; the poller's
 * @cm_msg_len: the size of @cm_msg
 * @cm_msg: what to say when the route is known
 * @remote: the address that was dialed
 * @slow_node: in the list of slow dials, under its lock
 * @dial_over: a slow dial has returned, or is no longer wanted
 * @users: the owner, and the next two while they are queued or running
 * @connect_work: says it
 * @fail_work: reports an error that came in a hard interrupt
 * @close_work: frees everything, after the last user
 * @drain_cqe: marks the end of a queue
 * @markers: those that have not come out yet
 * @last_wqe: the queue pair will take no more from the SRQ
 */
struct sluice_qp {
	struct sluice_conn conn;
	struct rdma_cm_id *id;
	struct sluice_cq *cq;
	struct list_head node;
	struct ib_qp *qp;
	struct sluice_pool *pool;
	struct sluice_send_slot *slots;
	struct sluice_rma_ctx *rma_ctx;
	u32 rma_next;
	u32 rma_oldest;
	u32 posted;
	u32 completed;
	u32 received;
	u32 last_buffer;
	u32 quirks;
	u32 max_inline;
	u32 vector_hint;
	bool no_data;
	bool one_sided;
	bool dialed;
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
int sluice_qp_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal);
void sluice_qp_complete(struct sluice_qp *qp, const struct ib_wc *wc, u32 count);
void sluice_qp_retire(struct sluice_qp *qp, u32 count);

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

/* mover.c */

u32 sluice_key_pages(void);
struct ib_pd *sluice_rma_ctx_create(struct sluice_qp *qp, struct ib_qp_init_attr *attr);
void sluice_rma_ctx_destroy(struct sluice_qp *qp);
int sluice_rma_ctx_post(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
void sluice_rma_ctx_retire(struct sluice_qp *qp, u32 count);
struct sluice_key *sluice_rma_ctx_reg_mr(struct sluice_conn *conn,
					 const struct sluice_rma_wr *rma_wr);
void sluice_rma_ctx_dereg_mr(struct sluice_conn *conn, struct sluice_key *key);

#endif /* SLUICE_FABRIC_INTERNAL_H */
