// SPDX-License-Identifier: GPL-2.0-only
/*
 * Dials on iWARP, which last as long as TCP tries to connect.
 *
 * An adapter makes rdma_destroy_id() wait for that, so their number is limited. siw
 * waits in rdma_connect() instead, which a signal ends. Workers take no signals, so
 * that call gets a thread, or a dead path would hold up removal and unloading.
 */
#include <linux/kthread.h>
#include <linux/sched/task.h>

#include "internal.h"

#define SLUICE_MAX_SLOW		(WQ_DFL_ACTIVE - 16)
#define SLUICE_MAX_PEER_SLOW	32

struct sluice_slow_call {
	struct sluice_qp *qp;
	struct rdma_conn_param *param;
};

static DEFINE_SPINLOCK(sluice_slow_lock);
static LIST_HEAD(sluice_slow_dials);

/* A few dead addresses must leave room for a first dial to any other. */
bool sluice_slow_begin(struct sluice_qp *qp)
{
	unsigned int all = 0, same = 0;
	struct sluice_qp *other;
	bool fits;

	spin_lock(&sluice_slow_lock);
	list_for_each_entry(other, &sluice_slow_dials, slow_node) {
		all++;
		same += ipv6_addr_equal(&other->remote, &qp->remote);
	}
	fits = all < (same ? SLUICE_MAX_SLOW / 2 : SLUICE_MAX_SLOW) && same < SLUICE_MAX_PEER_SLOW;
	if (fits)
		list_add(&qp->slow_node, &sluice_slow_dials);
	spin_unlock(&sluice_slow_lock);
	return fits;
}

void sluice_slow_end(struct sluice_qp *qp)
{
	spin_lock(&sluice_slow_lock);
	list_del_init(&qp->slow_node);
	spin_unlock(&sluice_slow_lock);
}

static int sluice_slow_thread(void *data)
{
	struct sluice_slow_call *call = data;
	int err = rdma_connect(call->qp->id, call->param);

	complete_all(&call->qp->dial_over);
	return err;
}

/* As rdma_connect(), but the close of the connection ends it. */
int sluice_slow_connect(struct sluice_qp *qp, struct rdma_conn_param *param)
{
	struct sluice_slow_call call = { qp, param };
	struct task_struct *thread;
	int err;

	thread = kthread_create(sluice_slow_thread, &call, "sluice_dial");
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
