// SPDX-License-Identifier: GPL-2.0-only
/* Which devices have which quirks, and the workarounds that take more than a test of a flag. */
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/pci_ids.h>
#include <linux/sched/task.h>

#include "rma.h"

#define SLUICE_SEAL_SHIFT	20
#define SLUICE_VENDOR_RXE	0xffffff

static_assert(SLUICE_BUFFER_SIZE < 1 << SLUICE_SEAL_SHIFT);

static bool siw_mended;
module_param(siw_mended, bool, 0444);
MODULE_PARM_DESC(siw_mended, "This kernel's siw has no remote crash, so listen on it (default: N)");

static u32 sluice_driver_quirks(enum rdma_driver_id driver)
{
	switch (driver) {
	case RDMA_DRIVER_RXE:
		return SLUICE_QUIRK_REPEATS_PACKETS | SLUICE_QUIRK_LOSES_BUFFERS |
		       SLUICE_QUIRK_USES_FREED_QP | SLUICE_QUIRK_OVERRUN_STATUS |
		       SLUICE_QUIRK_REPEATS_REG_MR | SLUICE_QUIRK_FALSE_READS;
	case RDMA_DRIVER_SIW:
		return SLUICE_QUIRK_LENDS_PAGES | SLUICE_QUIRK_EARLY_DEREG |
		       SLUICE_QUIRK_BLOCKING_CONNECT | SLUICE_QUIRK_OVERRUN_STATUS |
		       SLUICE_QUIRK_REJECT_RESETS | (siw_mended ? 0 : SLUICE_QUIRK_LISTENER_CRASH);
	case RDMA_DRIVER_OCRDMA:
		return SLUICE_QUIRK_FIXED_IOVA;
	default:
		return 0;
	}
}

static u32 sluice_vendor_quirks(u32 vendor)
{
	switch (vendor) {
	case PCI_VENDOR_ID_BROADCOM:
		return SLUICE_QUIRK_INLINE_96;
	case SLUICE_VENDOR_RXE:
		return SLUICE_QUIRK_EARLY_INVALIDATE;
	default:
		return 0;
	}
}

u32 sluice_device_quirks(const struct ib_device *ibdev)
{
	return sluice_driver_quirks(ibdev->ops.driver_id) |
	       sluice_vendor_quirks(ibdev->attrs.vendor_id);
}

/*
 * rxe's requester can lose count when it retries a send that was acknowledged during the
 * previous retry. The responder then takes a packet twice, even within a send. So on rxe each
 * send carries a seal: its number and length, as immediate data.
 */
__be32 sluice_qp_seal(u32 number, u32 len)
{
	return cpu_to_be32(number << SLUICE_SEAL_SHIFT | len);
}

bool sluice_qp_check_seal(struct sluice_qp *qp, const struct ib_wc *wc)
{
	if (wc->opcode != IB_WC_RECV)
		return true;
	if (!(wc->wc_flags & IB_WC_WITH_IMM))
		return !qp->peer_seals;
	qp->peer_seals = true;
	if (wc->ex.imm_data != sluice_qp_seal(qp->received, wc->byte_len))
		return false;
	qp->received++;
	return true;
}

/**
 * sluice_pool_recover() - queue the SRQ buffers that rxe has lost to be posted again
 * @pool: the SRQ's pool
 * @oldest: no remaining queue pair can hold a buffer with a lower number
 *
 * rxe drops the buffer that a queue pair was filling when it died. Buffers are taken in the order
 * of their posting, and a queue pair fills one at a time.
 *
 * Return: the number of other posted buffers that a later buffer has overtaken, and that are
 * therefore being filled or lost too.
 */
u32 sluice_pool_recover(struct sluice_pool *pool, u32 oldest)
{
	struct sluice_receive *receive;
	u32 overtaken = 0;

	spin_lock_bh(&pool->lock);
	list_for_each_entry(receive, &pool->receives, node) {
		if (!READ_ONCE(receive->posted))
			continue;
		if ((s32)(receive->number - oldest) < 0) {
			WRITE_ONCE(receive->posted, false);
			sluice_pool_add_idle(pool, &receive->wr);
		} else if ((s32)(receive->number - READ_ONCE(pool->newest)) < 0) {
			overtaken++;
		}
	}
	spin_unlock_bh(&pool->lock);
	return overtaken;
}

/* Recovers the SRQ buffers that are known to be lost, and counts those that may be lost. */
void sluice_cq_recover(struct sluice_cq *cq)
{
	struct sluice_qp *qp;
	u32 oldest, last;

	lockdep_assert_held(&sluice_devices_lock);
	if (!cq->pool || !(cq->dev->quirks & SLUICE_QUIRK_LOSES_BUFFERS))
		return;
	/* Pairs with the release of pool->newest in sluice_pool_completed(). */
	oldest = smp_load_acquire(&cq->pool->newest);
	if (cq->dead_qps_at != oldest)
		cq->dead_qps = 0;
	cq->dead_qps_at = oldest;
	list_for_each_entry(qp, &cq->dev->qps, node) {
		/* Pairs with the release of qp->last_buffer in sluice_pool_completed(). */
		last = smp_load_acquire(&qp->last_buffer);
		if (qp->cq == cq && !qp->one_sided && (s32)(last - oldest) < 0)
			oldest = last;
	}
	cq->missing = sluice_pool_recover(cq->pool, oldest) + cq->dead_qps;
}

/*
 * rxe's receive softirq goes on using a queue pair after it has queued the packet that holds the
 * reference. The first reset keeps new packets out, and the second drops those that were queued
 * during the grace period.
 */
void sluice_qp_quiesce(struct sluice_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_RESET };

	ib_modify_qp(qp->qp, &attr, IB_QP_STATE);
	synchronize_rcu();
	ib_modify_qp(qp->qp, &attr, IB_QP_STATE);
}

static void sluice_witness_done(struct ib_cq *ibcq, struct ib_wc *wc)
{
	struct sluice_qp *qp = wc->qp->qp_context;

	sluice_qp_complete(qp, wc, qp->rma_ctx->witness.count);
}

int sluice_witness_create(struct sluice_qp *qp)
{
	struct ib_mr *mr;

	if (!(qp->quirks & SLUICE_QUIRK_FALSE_READS) || !qp->cq->dev->mr_pages)
		return 0;
	mr = sluice_mr_alloc(qp, 1);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	qp->rma_ctx->witness.mr = mr;
	qp->rma_ctx->witness.cqe.done = sluice_witness_done;
	return 0;
}

/*
 * rxe fails a READ whose responses a late acknowledgment has interrupted, but completes it as a
 * success, and flushes only the requests behind it. So a READ counts as complete when a later
 * request has succeeded. If there is none, an unused MR is invalidated, which sends no packet.
 */
void sluice_witness_complete(struct sluice_rma_slot *slot, const struct ib_wc *wc)
{
	struct sluice_qp *qp = slot->qp;
	struct sluice_witness *witness = &qp->rma_ctx->witness;
	struct ib_send_wr wr = {
		.wr_cqe = &witness->cqe,
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_SIGNALED,
		.ex.invalidate_rkey = witness->mr->rkey,
	};
	bool doubtful = slot->is_doubtful;

	witness->count = slot->number + 1;
	sluice_qp_complete(qp, wc, witness->count - doubtful);

	/* Nothing may be posted behind the marker that drains a closed connection. */
	rcu_read_lock();
	if (doubtful && READ_ONCE(qp->posted) == witness->count &&
	    rcu_access_pointer(qp->conn.ops) && ib_post_send(qp->qp, &wr, NULL))
		sluice_conn_fail(&qp->conn, -ECONNABORTED, NULL, 0);
	rcu_read_unlock();
}

struct sluice_connect_call {
	struct sluice_qp *qp;
	struct rdma_conn_param *param;
};

static int sluice_connect_thread(void *data)
{
	struct sluice_connect_call *call = data;
	int err = rdma_connect(call->qp->id, call->param);

	complete_all(&call->qp->dial_over);
	return err;
}

/*
 * Calls rdma_connect() in a kthread, so that closing the connection can interrupt the call. Only
 * a signal ends siw's wait, and workqueue workers take no signals, so a dead path would
 * otherwise hold up device removal and unloading.
 */
int sluice_qp_connect_in_thread(struct sluice_qp *qp, struct rdma_conn_param *param)
{
	struct sluice_connect_call call = { qp, param };
	struct task_struct *thread;
	int err;

	thread = kthread_create(sluice_connect_thread, &call, "sluice_dial");
	if (IS_ERR(thread))
		return PTR_ERR(thread);
	get_task_struct(thread);
	wake_up_process(thread);
	/* Interruptible only so that a long wait is not taken for a hang. */
	wait_for_completion_interruptible(&qp->dial_over);
	err = kthread_stop(thread);
	put_task_struct(thread);
	return err;
}
