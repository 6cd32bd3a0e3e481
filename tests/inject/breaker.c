// SPDX-License-Identifier: GPL-2.0-only
/*
 * Fails queue pairs as an adapter does: the error state, and then a fatal event.
 * debugfs has sluice_inject/break, which takes one of these:
 *
 * now KIND N		the Nth of that kind, counting round; ENOENT if there is none
 * send KIND N		the one that posts the Nth send of that kind from now
 * cm KIND N MS		the next N, that long after their rdma_connect() or rdma_accept()
 *
 * N = 0 withdraws the last two. Reading gives the failures by kind and by moment.
 */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "inject.h"
#include "link/wire.h"

/* A queue pair has one of the first four kinds until it has posted a send. */
enum sluice_victim_kind {
	SLUICE_VICTIM_HELLO,
	SLUICE_VICTIM_RESUME,
	SLUICE_VICTIM_QUERY,
	SLUICE_VICTIM_NEW_RMA,
	SLUICE_VICTIM_LINK,
	SLUICE_VICTIM_RMA,
	SLUICE_VICTIM_KINDS,
};

enum sluice_moment { SLUICE_AT_ONCE, SLUICE_AT_SEND, SLUICE_AT_CM_MSG, SLUICE_MOMENTS };

static const char *const sluice_kind_names[] = {
	"hello", "resume", "query", "new_rma", "link", "rma",
};

static const char *const sluice_moment_names[] = { "now", "send", "cm" };

struct sluice_victim {
	struct list_head node;
	struct ib_qp *qp;
	enum sluice_victim_kind kind;	/* SLUICE_VICTIM_KINDS until its CM message */
	enum sluice_moment moment;	/* that queued the work */
	struct delayed_work work;
};

/* Keeps queue pairs from being destroyed, and covers the counts of failures. */
static DEFINE_MUTEX(sluice_breaker_mutex);
static unsigned int sluice_by_kind[SLUICE_VICTIM_KINDS], sluice_by_moment[SLUICE_MOMENTS];

/* Covers the victims and the orders. Changing the list takes both locks. */
static DEFINE_SPINLOCK(sluice_breaker_lock);
static LIST_HEAD(sluice_victims);
static struct sluice_order {
	unsigned int sends, cm_msgs, delay_ms;
} sluice_orders[SLUICE_VICTIM_KINDS];

static struct sluice_victim *sluice_victim_find(const struct ib_qp *qp)
{
	struct sluice_victim *victim;

	list_for_each_entry(victim, &sluice_victims, node) {
		if (victim->qp == qp)
			return victim;
	}
	return NULL;
}

static bool sluice_victim_works(const struct sluice_victim *victim)
{
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;

	return !ib_query_qp(victim->qp, &attr, IB_QP_STATE, &init) && attr.qp_state != IB_QPS_ERR;
}

/* One that has failed already, or is being closed, does not count. */
static bool sluice_victim_break(struct sluice_victim *victim, enum sluice_moment moment)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	struct ib_qp *qp = victim->qp;
	struct ib_event event = {
		.device = qp->device,
		.element.qp = qp,
		.event = IB_EVENT_QP_FATAL,
	};

	lockdep_assert_held(&sluice_breaker_mutex);
	if (!sluice_victim_works(victim) || ib_modify_qp(qp, &attr, IB_QP_STATE))
		return false;
	sluice_by_kind[READ_ONCE(victim->kind)]++;
	sluice_by_moment[moment]++;

	/* Adapters report from their interrupt handlers. */
	local_irq_disable();
	qp->event_handler(&event, qp->qp_context);
	local_irq_enable();
	return true;
}

static void sluice_victim_work(struct work_struct *work)
{
	struct sluice_victim *victim = container_of(work, struct sluice_victim, work.work);

	mutex_lock(&sluice_breaker_mutex);
	if (!list_empty(&victim->node))
		sluice_victim_break(victim, READ_ONCE(victim->moment));
	mutex_unlock(&sluice_breaker_mutex);
}

static void sluice_victim_doom(struct sluice_victim *victim, enum sluice_moment moment,
			       unsigned int delay_ms)
{
	WRITE_ONCE(victim->moment, moment);
	queue_delayed_work(system_highpri_wq, &victim->work, msecs_to_jiffies(delay_ms));
}

/* This and the other hooks come after a call, and pass on its result. */
int sluice_breaker_adopt(struct rdma_cm_id *id, int err)
{
	struct sluice_victim *victim = err ? NULL : kzalloc(sizeof(*victim), GFP_KERNEL);

	if (!victim)
		return err;
	victim->qp = id->qp;
	victim->kind = SLUICE_VICTIM_KINDS;
	INIT_DELAYED_WORK(&victim->work, sluice_victim_work);
	mutex_lock(&sluice_breaker_mutex);
	spin_lock_bh(&sluice_breaker_lock);
	list_add(&victim->node, &sluice_victims);
	spin_unlock_bh(&sluice_breaker_lock);
	mutex_unlock(&sluice_breaker_mutex);
	return 0;
}

void sluice_breaker_forget(struct ib_qp *qp)
{
	struct sluice_victim *victim;

	mutex_lock(&sluice_breaker_mutex);
	spin_lock_bh(&sluice_breaker_lock);
	victim = sluice_victim_find(qp);
	if (victim)
		list_del_init(&victim->node);
	spin_unlock_bh(&sluice_breaker_lock);
	mutex_unlock(&sluice_breaker_mutex);
	if (victim)
		cancel_delayed_work_sync(&victim->work);
	kfree(victim);
}

static enum sluice_victim_kind sluice_kind_of(const struct sluice_cm_msg *cm_msg)
{
	switch (cm_msg->kind) {
	case SLUICE_HELLO:
	case SLUICE_WELCOME:
		return SLUICE_VICTIM_HELLO;
	case SLUICE_QUERY:
		return SLUICE_VICTIM_QUERY;
	case SLUICE_RMA_CONNECT:
	case SLUICE_REPLY:
		return SLUICE_VICTIM_NEW_RMA;
	default:
		return SLUICE_VICTIM_RESUME;
	}
}

int sluice_breaker_sent_cm_msg(struct rdma_cm_id *id, const struct rdma_conn_param *param, int err)
{
	enum sluice_victim_kind kind = sluice_kind_of(param->private_data);
	struct sluice_order *order = &sluice_orders[kind];
	struct sluice_victim *victim;
	bool at_once = false;

	if (err)
		return err;
	mutex_lock(&sluice_breaker_mutex);
	spin_lock_bh(&sluice_breaker_lock);
	victim = sluice_victim_find(id->qp);
	if (victim)
		victim->kind = kind;
	if (victim && order->cm_msgs) {
		order->cm_msgs--;
		at_once = !order->delay_ms;
		if (!at_once)
			sluice_victim_doom(victim, SLUICE_AT_CM_MSG, order->delay_ms);
	}
	spin_unlock_bh(&sluice_breaker_lock);
	if (at_once)
		sluice_victim_break(victim, SLUICE_AT_CM_MSG);
	mutex_unlock(&sluice_breaker_mutex);
	return 0;
}

int sluice_breaker_posted(struct ib_qp *qp, const struct ib_send_wr *wr, int err)
{
	struct sluice_victim *victim;
	struct sluice_order *order;

	/* A marker that drains the last victim must not use up the order for the next. */
	if (wr->opcode == IB_WR_RDMA_WRITE && !wr->num_sge)
		return err;
	spin_lock_bh(&sluice_breaker_lock);
	victim = sluice_victim_find(qp);
	if (victim && victim->kind != SLUICE_VICTIM_KINDS) {
		if (victim->kind == SLUICE_VICTIM_NEW_RMA)
			WRITE_ONCE(victim->kind, SLUICE_VICTIM_RMA);
		else if (victim->kind <= SLUICE_VICTIM_RESUME)
			WRITE_ONCE(victim->kind, SLUICE_VICTIM_LINK);
		order = &sluice_orders[victim->kind];
		if (order->sends && !--order->sends)
			sluice_victim_doom(victim, SLUICE_AT_SEND, 0);
	}
	spin_unlock_bh(&sluice_breaker_lock);
	return err;
}

static int sluice_break_now(enum sluice_victim_kind kind, unsigned int nth)
{
	struct sluice_victim *victim, *found[64];
	unsigned int count = 0;
	bool broken;

	mutex_lock(&sluice_breaker_mutex);
	list_for_each_entry(victim, &sluice_victims, node) {
		if (count < ARRAY_SIZE(found) && READ_ONCE(victim->kind) == kind &&
		    sluice_victim_works(victim))
			found[count++] = victim;
	}
	broken = count && sluice_victim_break(found[nth % count], SLUICE_AT_ONCE);
	mutex_unlock(&sluice_breaker_mutex);
	return broken ? 0 : -ENOENT;
}

static ssize_t sluice_break_write(struct file *file, const char __user *from, size_t len,
				  loff_t *at)
{
	char text[64] = "", moment_name[16], kind_name[16];
	unsigned int number, delay_ms = 0;
	int moment, kind;

	if (len >= sizeof(text) || copy_from_user(text, from, len) ||
	    sscanf(text, "%15s %15s %u %u", moment_name, kind_name, &number, &delay_ms) < 3)
		return -EINVAL;
	moment = match_string(sluice_moment_names, SLUICE_MOMENTS, moment_name);
	kind = match_string(sluice_kind_names, SLUICE_VICTIM_KINDS, kind_name);
	if (moment < 0 || kind < 0)
		return -EINVAL;
	if (moment == SLUICE_AT_ONCE)
		return sluice_break_now(kind, number) ?: len;

	spin_lock_bh(&sluice_breaker_lock);
	if (moment == SLUICE_AT_SEND) {
		sluice_orders[kind].sends = number;
	} else {
		sluice_orders[kind].cm_msgs = number;
		sluice_orders[kind].delay_ms = delay_ms;
	}
	spin_unlock_bh(&sluice_breaker_lock);
	return len;
}

static int sluice_break_show(struct seq_file *file, void *unused)
{
	int i;

	mutex_lock(&sluice_breaker_mutex);
	for (i = 0; i < SLUICE_VICTIM_KINDS; i++)
		seq_printf(file, "%s %u\n", sluice_kind_names[i], sluice_by_kind[i]);
	for (i = 0; i < SLUICE_MOMENTS; i++)
		seq_printf(file, "%s %u\n", sluice_moment_names[i], sluice_by_moment[i]);
	mutex_unlock(&sluice_breaker_mutex);
	return 0;
}
DEFINE_SHOW_STORE_ATTRIBUTE(sluice_break);

void sluice_breaker_init(struct dentry *folder)
{
	debugfs_create_file("break", 0600, folder, NULL, &sluice_break_fops);
}

void sluice_breaker_exit(void)
{
	WARN(!list_empty(&sluice_victims), "a queue pair was never destroyed");
}
