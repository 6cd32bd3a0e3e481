// SPDX-License-Identifier: GPL-2.0-only
/*
 * The initiator's RMA connection, which the work item dials when an access needs it.
 *
 * The RMA connection is not failed together with the link's connection, since the outcome of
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

void sluice_initiator_fail(struct sluice_rma *rma, int err)
{
	rma->out.up = false;
	rma->out.error = rma->out.error ?: err;
	sluice_rma_kick(rma);
}

static bool sluice_initiator_is_suspect(const struct sluice_rma *rma)
{
	return rma->out.generation != sluice_link_generation(rma->link);
}

/* Whether the link has moved to another path, so that the RMA connection's path is likely dead. */
bool sluice_initiator_path_is_stale(struct sluice_rma *rma)
{
	struct sluice_path via;

	if (!sluice_initiator_is_suspect(rma))
		return false;
	via = sluice_link_via(rma->link);
	return !sluice_path_equal(&via, &rma->out.dial.path);
}

/* Called before a READ or WRITE is queued, to replace an idle suspect connection or dial one. */
void sluice_initiator_wake(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out;

	if (!sluice_initiator_is_busy(out)) {
		out->advanced_at = jiffies;
		if (out->up && sluice_initiator_is_suspect(rma))
			sluice_initiator_fail(rma, -ECONNRESET);
	}
	sluice_rma_watch(rma);
	if (!READ_ONCE(out->conn))
		sluice_rma_kick(rma);
}

static void sluice_initiator_connected(struct sluice_conn *conn, const void *cm_msg, size_t len)
{
	struct sluice_rma *rma = conn->owner;

	spin_lock_bh(&rma->lock);
	if (!sluice_link_is_rma_reply(rma->link, &rma->out.dial, cm_msg, len))
		sluice_initiator_fail(rma, -EPROTO);
	rma->out.up = !rma->out.error;
	sluice_initiator_post_pending(rma);
	sluice_rma_unlock(rma);
}

static void sluice_initiator_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_rma *rma = conn->owner;

	spin_lock(&rma->lock);
	sluice_initiator_fail(rma, err);
	spin_unlock(&rma->lock);
}

static const struct sluice_conn_ops sluice_initiator_conn_ops = {
	.connected = sluice_initiator_connected,
	.failed = sluice_initiator_failed,
	.sent = sluice_initiator_completed,
};

/* Closes the RMA connection, which has failed. If @err is set, waiting accesses fail with it. */
static void sluice_initiator_close(struct sluice_rma *rma, int err)
{
	struct sluice_initiator *out = &rma->out;

	if (out->conn)
		sluice_conn_close(out->conn);
	sluice_initiator_interrupt(rma, err);
	spin_lock_bh(&rma->lock);
	/* Accesses that are queued now came after the failure, and get a full timeout. */
	if (err)
		out->advanced_at = jiffies;
	out->conn = NULL;
	out->error = 0;
	sluice_rma_unlock(rma);
}

static void sluice_initiator_dial(struct sluice_rma *rma)
{
	struct sluice_conn_params params = { .ops = &sluice_initiator_conn_ops, .owner = rma };
	struct sluice_initiator *out = &rma->out;
	bool due;
	int err;

	spin_lock_bh(&rma->lock);
	due = !out->conn && out->waiting && sluice_link_is_connected(rma->link) &&
	      (out->failures < SLUICE_QUICK_DIALS ||
	       time_after_eq(jiffies, out->dialed_at + SLUICE_DIAL_PAUSE));
	if (due) {
		out->dial.serial++;
		out->failures++;
		out->generation = sluice_link_generation(rma->link);
		out->dial.path = sluice_link_via(rma->link);
		out->dialed_at = jiffies;
		out->waits_since = jiffies;
	}
	spin_unlock_bh(&rma->lock);

	err = due ? sluice_link_dial_rma(rma->link, &out->conn, &out->dial, &params) : 0;
	if (err) {
		spin_lock_bh(&rma->lock);
		sluice_initiator_fail(rma, err);
		spin_unlock_bh(&rma->lock);
	}
}

/* The RMA connection's other end may have vanished unnoticed, and rxe would retry for ever. */
static bool sluice_initiator_is_stalled(struct sluice_rma *rma)
{
	const struct sluice_initiator *out = &rma->out;

	if (!out->conn || (out->up && !out->in_flight) || !sluice_link_is_connected(rma->link))
		return false;
	if (sluice_initiator_is_suspect(rma))
		return time_after(jiffies, out->waits_since + SLUICE_STALL_SUSPECT);
	return !sluice_link_is_late(rma->link) &&
	       time_after(jiffies, out->waits_since + SLUICE_STALL);
}

/* Returns whether anything still waits for the peer. */
bool sluice_initiator_work(struct sluice_rma *rma)
{
	struct sluice_initiator *out = &rma->out;
	bool late;
	int err;

	sluice_transfers_expire(rma);
	spin_lock_bh(&rma->lock);
	late = sluice_initiator_is_busy(out) && sluice_rma_is_unanswered(rma, out->advanced_at);
	if (late || sluice_initiator_is_stalled(rma))
		sluice_initiator_fail(rma, -ETIMEDOUT);
	if (out->conn && sluice_link_is_fenced(rma->link))
		sluice_initiator_fail(rma, -EADDRNOTAVAIL);
	err = out->error;
	sluice_rma_unlock(rma);

	if (late)
		sluice_initiator_close(rma, -ETIMEDOUT);
	else if (err)
		sluice_initiator_close(rma, err == -EOPNOTSUPP ? err : 0);
	sluice_initiator_dial(rma);
	/* Whoever queues an access meanwhile calls sluice_rma_watch() itself. */
	return data_race(sluice_initiator_is_busy(out));
}

/* Called when the link has broken and the work item has stopped. */
void sluice_initiator_stop(struct sluice_rma *rma, int err)
{
	spin_lock_bh(&rma->lock);
	sluice_initiator_fail(rma, err);
	spin_unlock_bh(&rma->lock);
	sluice_initiator_close(rma, err);
}
