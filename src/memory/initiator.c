// SPDX-License-Identifier: GPL-2.0-only
/*
 * The initiator's RMA connections, which the work item dials when an access needs them.
 *
 * An RMA connection is not failed together with the link's connection, since the outcome of
 * the READs and WRITEs in flight would then be unknown. But once the link has had to resume,
 * the RMA connection is "suspect": it is not used again after it has fallen idle, and it gets
 * little time to show progress. A failed connection is closed and dialed again.
 */
#include "internal.h"

/* How long an RMA connection may make no progress while the link works: if suspect, and if not. */
#define SLUICE_STALL_SUSPECT	HZ
#define SLUICE_STALL		(10 * HZ)
/* Dials that may follow each other at once. Later ones are SLUICE_DIAL_PAUSE apart. */
#define SLUICE_QUICK_DIALS	3
#define SLUICE_DIAL_PAUSE	(HZ / 2)

void sluice_initiator_fail(struct sluice_initiator *out, int err)
{
	out->up = false;
	out->error = out->error ?: err;
	out->rma->sched.stripes &= ~BIT(out->dial.slot);
	sluice_rma_kick(out->rma);
}

/* Whether the link has moved to another path, so that the main connection's path is likely dead. */
bool sluice_initiator_path_is_stale(struct sluice_initiator *out)
{
	struct sluice_path via;

	if (!sluice_initiator_is_suspect(out))
		return false;
	via = sluice_link_via(out->rma->link);
	return !sluice_path_equal(&via, &out->dial.path);
}

/* Called before a READ or WRITE is queued, to replace an idle suspect connection or dial one. */
void sluice_initiator_wake(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out[SLUICE_MAIN];

	if (!sluice_scheduler_is_busy(&rma->sched)) {
		rma->sched.advanced_at = jiffies;
		if (out->up && sluice_initiator_is_suspect(out))
			sluice_initiator_fail(out, -ECONNRESET);
	}
	sluice_rma_watch(rma);
	if (!READ_ONCE(out->conn))
		sluice_rma_kick(rma);
}

static void sluice_initiator_connected(struct sluice_conn *conn, const void *cm_msg, size_t len)
{
	struct sluice_initiator *out = conn->owner;
	struct sluice_rma *rma = out->rma;

	spin_lock_bh(&rma->lock);
	if (!sluice_link_is_rma_reply(rma->link, &out->dial, cm_msg, len))
		sluice_initiator_fail(out, -EPROTO);
	out->up = !out->error;
	out->was_up = out->up;
	if (out->up && out->dial.slot != SLUICE_MAIN)
		sluice_probe_start(out);
	sluice_transfers_post(rma);
	sluice_rma_unlock(rma);
}

static void sluice_initiator_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_initiator *out = conn->owner;

	spin_lock(&out->rma->lock);
	sluice_initiator_fail(out, err);
	spin_unlock(&out->rma->lock);
}

static const struct sluice_conn_ops sluice_initiator_conn_ops = {
	.connected = sluice_initiator_connected,
	.failed = sluice_initiator_failed,
	.sent = sluice_initiator_completed,
};

/* Closes an RMA connection that has failed. If @err is set, waiting accesses fail with it. */
static void sluice_initiator_close(struct sluice_initiator *out, int err)
{
	struct sluice_rma *rma = out->rma;

	if (out->conn)
		sluice_conn_close(out->conn);
	sluice_initiator_interrupt(out, err);
	spin_lock_bh(&rma->lock);
	/* Accesses that are queued now came after the failure, and get a full timeout. */
	if (err)
		rma->sched.advanced_at = jiffies;
	out->conn = NULL;
	out->was_up = false;
	if (out->dial.slot != SLUICE_MAIN)
		out->dialed_at = jiffies;
	out->last_error = out->error == -ECANCELED ? 0 : out->error;
	out->error = 0;
	sluice_transfers_post(rma);
	sluice_rma_unlock(rma);
}

/* Dials the connection of @out, which has none, on @path or else the link's. For the work item. */
void sluice_initiator_dial(struct sluice_initiator *out, const struct sluice_path *path)
{
	struct sluice_conn_params params = { .ops = &sluice_initiator_conn_ops, .owner = out };
	struct sluice_rma *rma = out->rma;
	int err;

	spin_lock_bh(&rma->lock);
	out->dial.serial++;
	out->failures++;
	out->generation = sluice_link_generation(rma->link);
	out->dial.path = path ? *path : sluice_link_via(rma->link);
	out->dialed_at = jiffies;
	out->waits_since = jiffies;
	spin_unlock_bh(&rma->lock);

	err = sluice_link_dial_rma(rma->link, &out->conn, &out->dial, &params);
	if (err) {
		spin_lock_bh(&rma->lock);
		sluice_initiator_fail(out, err);
		spin_unlock_bh(&rma->lock);
	}
}

static void sluice_initiator_dial_main(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out[SLUICE_MAIN];
	bool due;

	spin_lock_bh(&rma->lock);
	due = !out->conn && rma->sched.waiting && sluice_link_is_connected(rma->link) &&
	      (out->failures < SLUICE_QUICK_DIALS ||
	       time_after_eq(jiffies, out->dialed_at + SLUICE_DIAL_PAUSE));
	spin_unlock_bh(&rma->lock);
	if (due)
		sluice_initiator_dial(out, NULL);
}

/* The RMA connection's other end may have vanished unnoticed, and rxe would retry for ever. */
static bool sluice_initiator_is_stalled(const struct sluice_initiator *out)
{
	struct sluice_link *link = out->rma->link;
	unsigned long stall = SLUICE_STALL;

	if ((out->up && !out->in_flight && !out->probing) || !sluice_link_is_connected(link))
		return false;
	if (sluice_initiator_is_suspect(out))
		return time_after(jiffies, out->waits_since + SLUICE_STALL_SUSPECT);
	/* The other connections need time to take over before the accesses time out. */
	if (out->dial.slot != SLUICE_MAIN)
		stall = min(stall, sluice_setting_jiffies(sluice_link_net(link),
							  SLUICE_SET_TIMEOUT) / 2);
	return !sluice_link_is_late(link) && time_after(jiffies, out->waits_since + stall);
}

/* Closes the connection of @out if it has failed, or must fail now. */
static void sluice_initiator_check(struct sluice_initiator *out, int err)
{
	bool is_main = out->dial.slot == SLUICE_MAIN, failed;
	struct sluice_rma *rma = out->rma;

	/* A dial that could make no connection leaves an error too. */
	if (!is_main && !out->conn && !data_race(out->error))
		return;
	spin_lock_bh(&rma->lock);
	if (err && (is_main || out->conn))
		sluice_initiator_fail(out, err);
	if (out->conn && sluice_initiator_is_stalled(out))
		sluice_initiator_fail(out, -ETIMEDOUT);
	if (out->conn && sluice_link_is_fenced(rma->link))
		sluice_initiator_fail(out, -EADDRNOTAVAIL);
	if (!is_main && out->up && !out->in_flight && !out->probing &&
	    !(rma->sched.stripes & BIT(out->dial.slot)))
		sluice_initiator_fail(out, -ECANCELED);
	if (!err && out->error == -EOPNOTSUPP)
		err = -EOPNOTSUPP;
	failed = out->error;
	sluice_rma_unlock(rma);
	if (failed)
		sluice_initiator_close(out, is_main ? err : 0);
}

/* The main connection comes last, since the others can put accesses back in their queues. */
static void sluice_initiators_check(struct sluice_rma *rma, int err)
{
	unsigned int slot = SLUICE_RMA_SLOTS;

	while (slot--)
		sluice_initiator_check(&rma->out[slot], err);
}

/* Returns whether anything still waits for the peer. */
bool sluice_initiators_work(struct sluice_rma *rma)
{
	struct sluice_scheduler *sched = &rma->sched;
	bool late;

	sluice_transfers_attach(rma);
	sluice_transfers_expire(rma);
	sluice_stripes_review(rma);
	spin_lock_bh(&rma->lock);
	/* A stripe that has work in flight is found to be stalled first. */
	late = sluice_scheduler_is_busy(sched) &&
	       sched->in_flight == rma->out[SLUICE_MAIN].in_flight &&
	       sluice_rma_is_unanswered(rma, sched->advanced_at);
	spin_unlock_bh(&rma->lock);
	sluice_initiators_check(rma, late ? -ETIMEDOUT : 0);
	sluice_initiator_dial_main(rma);
	/* Whoever queues an access meanwhile calls sluice_rma_watch() itself. */
	return data_race(sluice_scheduler_is_busy(sched));
}

/* Called when the link has broken and the work item has stopped. */
void sluice_initiators_stop(struct sluice_rma *rma, int err)
{
	sluice_initiators_check(rma, err ?: -ECONNRESET);
}
