// SPDX-License-Identifier: GPL-2.0-only
/*
 * The initiator's side connection: dialing it, and replacing it.
 *
 * It does not fail with the link's connection, since that would make the outcome of
 * its moves unknown. But once the link has had to resume, it is suspect: it is not
 * used again after it has fallen idle, and it gets little time to show that it works.
 */
#include "internal.h"

/* How long it may do nothing while the link works: if it is suspect, and if not. */
#define SLUICE_STALL_SUSPECT	HZ
#define SLUICE_STALL		(10 * HZ)
/* Dials that may follow each other at once. After these they are spaced. */
#define SLUICE_QUICK_DIALS	3
#define SLUICE_DIAL_PAUSE	(HZ / 2)

void sluice_initiator_fail(struct sluice_bridge *bridge, int err)
{
	bridge->out.up = false;
	bridge->out.error = bridge->out.error ?: err;
	sluice_bridge_kick(bridge);
}

static bool sluice_initiator_is_suspect(const struct sluice_bridge *bridge)
{
	return bridge->out.generation != sluice_link_generation(bridge->link);
}

/* Whether the link has moved to another path, so that this one is likely dead. */
bool sluice_initiator_is_left_behind(struct sluice_bridge *bridge)
{
	struct sluice_path via;

	if (!sluice_initiator_is_suspect(bridge))
		return false;
	via = sluice_link_via(bridge->link);
	return !sluice_path_equal(&via, &bridge->out.side.path);
}

/* Before an access is queued. */
void sluice_initiator_wake(struct sluice_bridge *bridge)
{
	struct sluice_initiator *out = &bridge->out;

	if (!sluice_initiator_is_busy(out)) {
		out->advanced_at = jiffies;
		if (out->up && sluice_initiator_is_suspect(bridge))
			sluice_initiator_fail(bridge, -ECONNRESET);
	}
	sluice_bridge_watch(bridge);
	if (!READ_ONCE(out->conn))
		sluice_bridge_kick(bridge);
}

static void sluice_initiator_connected(struct sluice_conn *conn, const void *cm_msg, size_t len)
{
	struct sluice_bridge *bridge = conn->owner;

	spin_lock_bh(&bridge->lock);
	if (!sluice_link_is_side_reply(bridge->link, &bridge->out.side, cm_msg, len))
		sluice_initiator_fail(bridge, -EPROTO);
	bridge->out.up = !bridge->out.error;
	sluice_initiator_pump(bridge);
	sluice_bridge_unlock(bridge);
}

static void sluice_initiator_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
	struct sluice_bridge *bridge = conn->owner;

	spin_lock(&bridge->lock);
	sluice_initiator_fail(bridge, err);
	spin_unlock(&bridge->lock);
}

static const struct sluice_conn_ops sluice_initiator_conn_ops = {
	.connected = sluice_initiator_connected,
	.failed = sluice_initiator_failed,
	.sent = sluice_initiator_completed,
};

/* Ends the side connection, which has failed. Accesses that wait fail with @err, if it is set. */
static void sluice_initiator_close(struct sluice_bridge *bridge, int err)
{
	struct sluice_initiator *out = &bridge->out;

	if (out->conn)
		sluice_conn_close(out->conn);
	sluice_initiator_interrupt(bridge, err);
	spin_lock_bh(&bridge->lock);
	/* What is queued now has come since the others failed. */
	if (err)
		out->advanced_at = jiffies;
	out->conn = NULL;
	out->error = 0;
	sluice_bridge_unlock(bridge);
}

static void sluice_initiator_dial(struct sluice_bridge *bridge)
{
	struct sluice_conn_params params = { .ops = &sluice_initiator_conn_ops, .owner = bridge };
	struct sluice_initiator *out = &bridge->out;
	bool due;
	int err;

	spin_lock_bh(&bridge->lock);
	due = !out->conn && out->waiting && sluice_link_is_connected(bridge->link) &&
	      (out->failures < SLUICE_QUICK_DIALS ||
	       time_after_eq(jiffies, out->dialed_at + SLUICE_DIAL_PAUSE));
	if (due) {
		out->side.serial++;
		out->failures++;
		out->generation = sluice_link_generation(bridge->link);
		out->side.path = sluice_link_via(bridge->link);
		out->dialed_at = jiffies;
		out->waits_since = jiffies;
	}
	spin_unlock_bh(&bridge->lock);

	err = due ? sluice_link_dial_side(bridge->link, &out->conn, &out->side, &params) : 0;
	if (err) {
		spin_lock_bh(&bridge->lock);
		sluice_initiator_fail(bridge, err);
		spin_unlock_bh(&bridge->lock);
	}
}

/* Its other end may have gone unheard, and rxe would send to that for ever. */
static bool sluice_initiator_is_stalled(struct sluice_bridge *bridge)
{
	const struct sluice_initiator *out = &bridge->out;

	if (!out->conn || (out->up && !out->flying) || !sluice_link_is_connected(bridge->link))
		return false;
	if (sluice_initiator_is_suspect(bridge))
		return time_after(jiffies, out->waits_since + SLUICE_STALL_SUSPECT);
	return !sluice_link_is_ailing(bridge->link) &&
	       time_after(jiffies, out->waits_since + SLUICE_STALL);
}

/* Returns whether anything still waits for the peer. */
bool sluice_initiator_work(struct sluice_bridge *bridge)
{
	struct sluice_initiator *out = &bridge->out;
	bool late;
	int err;

	sluice_transfers_expire(bridge);
	spin_lock_bh(&bridge->lock);
	late = sluice_initiator_is_busy(out) && sluice_bridge_is_ignored(bridge, out->advanced_at);
	if (late || sluice_initiator_is_stalled(bridge))
		sluice_initiator_fail(bridge, -ETIMEDOUT);
	if (out->conn && sluice_link_is_fenced(bridge->link))
		sluice_initiator_fail(bridge, -EADDRNOTAVAIL);
	err = out->error;
	sluice_bridge_unlock(bridge);

	if (late)
		sluice_initiator_close(bridge, -ETIMEDOUT);
	else if (err)
		sluice_initiator_close(bridge, err == -EOPNOTSUPP ? err : 0);
	sluice_initiator_dial(bridge);
	/* Whoever makes it busy meanwhile sets the watch itself. */
	return data_race(sluice_initiator_is_busy(out));
}

/* The bridge is dead, and its work item has stopped. */
void sluice_initiator_stop(struct sluice_bridge *bridge, int err)
{
	spin_lock_bh(&bridge->lock);
	sluice_initiator_fail(bridge, err);
	spin_unlock_bh(&bridge->lock);
	sluice_initiator_close(bridge, err);
}
