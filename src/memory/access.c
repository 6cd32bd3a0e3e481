// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running operations on a peer's memory.
 *
 * READs and WRITEs are posted in the order of their start, a slice at a time, by
 * whoever has made that possible: the caller, a completion or an answer. An
 * atomic operation is only a call.
 */
#include "permit.h"

static struct sluice_access *sluice_initiator_first(struct sluice_initiator *out)
{
	return list_first_entry_or_null(&out->queue, struct sluice_access, node);
}

static void sluice_access_drop_permit(struct sluice_bridge *bridge, struct sluice_access *access)
{
	if (access->permit)
		sluice_permit_put(bridge, access->permit);
	access->permit = NULL;
}

static void sluice_access_end(struct sluice_access *access, int err)
{
	atomic_dec(&access->ch->accesses);
	sluice_channel_put(access->ch);
	access->done(access, err);
}

/* Ends a READ or WRITE that has nothing left to post, if it has nothing in flight either. */
static void sluice_access_settle(struct sluice_bridge *bridge, struct sluice_access *access)
{
	if (access->flying || !list_empty(&access->node))
		return;
	sluice_access_drop_permit(bridge, access);
	if (!access->error)
		sluice_count(bridge->link->host, access->op == SLUICE_OP_READ ?
			     SLUICE_COUNT_BYTES_READ : SLUICE_COUNT_BYTES_WRITTEN, access->posted);
	sluice_access_end(access, access->error);
}

static void sluice_access_dequeue(struct sluice_bridge *bridge, struct sluice_access *access,
				  int err)
{
	/* Only a revoke says by itself that it may come midway. */
	bool midway = access->posted && !access->repeatable && err != -ENOKEY;

	access->error = err && midway ? -ECOMM : err;
	list_del_init(&access->node);
	sluice_access_settle(bridge, access);
}

static void sluice_access_word(const struct sluice_access *access, struct sluice_call *call,
			       u8 kind)
{
	call->channel = access->ch->id;
	call->wire = (struct sluice_wire_call) {
		.kind = kind,
		.token = access->token,
		.offset = cpu_to_le64(access->offset + access->posted),
		.operand = cpu_to_le64(access->operand),
		.compare = cpu_to_le64(access->compare),
	};
}

static enum sluice_fault sluice_initiator_resolved(struct sluice_bridge *bridge,
						   struct sluice_call *call,
						   const struct sluice_wire_answer *answer)
{
	enum sluice_fault fault = answer->status ? 0 : sluice_permit_learn(bridge, call, answer);
	struct sluice_access *access = sluice_initiator_first(&bridge->out);

	if (fault)
		return fault;
	bridge->out.resolving = false;
	if (answer->status && answer->status != SLUICE_STATUS_NO_SIDE)
		bridge->out.advanced_at = jiffies;
	if (answer->status == SLUICE_STATUS_NO_SIDE)
		sluice_initiator_fail(bridge, -ECONNRESET);
	else if (answer->status == SLUICE_STATUS_NO_KEY && access->refusals < access->retries)
		access->refusals++;
	else if (answer->status)
		sluice_access_dequeue(bridge, access, sluice_status_errno(answer->status));
	else
		access->refusals = 0;
	sluice_initiator_pump(bridge);
	return SLUICE_OK;
}

static int sluice_initiator_resolve(struct sluice_bridge *bridge, struct sluice_access *access)
{
	struct sluice_call *call = &bridge->out.resolve;

	sluice_access_word(access, call,
			   access->op == SLUICE_OP_READ ? SLUICE_CALL_READ : SLUICE_CALL_WRITE);
	call->wire.operand = cpu_to_le64(access->local.len - access->posted);
	call->wire.side = cpu_to_le32(bridge->out.side.serial);
	call->answered = sluice_initiator_resolved;
	bridge->out.resolving = true;
	sluice_call_start(bridge, call);
	return -EAGAIN;
}

/* A wrong key or range would cost everybody the queue pair, so nothing unchecked is posted. */
static int sluice_access_take_permit(struct sluice_bridge *bridge, struct sluice_access *access)
{
	u32 right = access->op == SLUICE_OP_READ ? SLUICE_GRANT_READ : SLUICE_GRANT_WRITE;
	struct sluice_permit *permit = sluice_permit_find(bridge, &access->token);

	if (!permit || permit->channel != access->ch->id)
		return sluice_initiator_resolve(bridge, access);
	if (!(permit->rights & right))
		return -EACCES;
	if (access->offset > permit->len || access->local.len > permit->len - access->offset)
		return -ERANGE;
	permit->users++;
	access->permit = permit;
	return 0;
}

/* Posts its next slice. Returns zero, -EAGAIN if it has to wait, or why it fails. */
static int sluice_access_post(struct sluice_bridge *bridge, struct sluice_access *access)
{
	u64 local = access->local.offset + access->posted;
	struct sluice_initiator *out = &bridge->out;
	struct sluice_move move = {
		.pages = access->local.pages + (local >> PAGE_SHIFT),
		.offset = offset_in_page(local),
		.len = min_t(u64, access->local.len - access->posted, SZ_1G),
		.write = access->op == SLUICE_OP_WRITE,
	};
	unsigned int slot;
	int ret;

	if (!out->flying && sluice_initiator_is_left_behind(bridge)) {
		sluice_initiator_fail(bridge, -ECONNRESET);
		return -EAGAIN;
	}
	ret = access->permit ? 0 : sluice_access_take_permit(bridge, access);
	if (ret)
		return ret;
	if (access->permit->revoked)
		return -ENOKEY;
	if (!sluice_permit_locate(access->permit, access->offset + access->posted, &move))
		return sluice_initiator_resolve(bridge, access);
	if (out->flying == SLUICE_MOVE_DEPTH)
		return -EAGAIN;

	ret = sluice_conn_move(out->conn, &move);
	if (ret == -ENOMEM)
		return ret;
	if (!out->flying)
		out->waits_since = jiffies;
	slot = (out->oldest + out->flying++) % SLUICE_MOVE_DEPTH;
	out->moves[slot].access = access;
	out->moves[slot].len = max(ret, 0);
	access->flying++;
	if (ret < 0) {
		sluice_initiator_fail(bridge, ret);
		return -EAGAIN;
	}
	access->posted += ret;
	return 0;
}

void sluice_initiator_pump(struct sluice_bridge *bridge)
{
	struct sluice_initiator *out = &bridge->out;
	struct sluice_access *access;
	int err;

	while (out->up && !out->resolving && (access = sluice_initiator_first(out))) {
		err = sluice_access_post(bridge, access);
		if (err == -EAGAIN)
			return;
		if (err || access->posted == access->local.len)
			sluice_access_dequeue(bridge, access, err);
	}
}

void sluice_initiator_revoke(struct sluice_bridge *bridge, u32 slot)
{
	sluice_permit_revoke(bridge, slot);
	sluice_initiator_pump(bridge);
}

/* Takes the oldest move off the side connection. */
static struct sluice_access *sluice_initiator_land(struct sluice_initiator *out, bool completed)
{
	struct sluice_access *access = out->moves[out->oldest].access;

	if (completed)
		access->landed += out->moves[out->oldest].len;
	out->oldest = (out->oldest + 1) % SLUICE_MOVE_DEPTH;
	out->flying--;
	out->completed++;
	access->flying--;
	return access;
}

void sluice_initiator_moved(struct sluice_conn *conn, u32 count)
{
	struct sluice_bridge *bridge = conn->owner;
	struct sluice_initiator *out = &bridge->out;

	spin_lock_bh(&bridge->lock);
	out->advanced_at = jiffies;
	out->waits_since = jiffies;
	out->failures = 0;
	while (out->completed != count)
		sluice_access_settle(bridge, sluice_initiator_land(out, true));
	sluice_initiator_pump(bridge);
	sluice_bridge_unlock(bridge);
}

/* A WRITE is never repeated: it could undo what the owner has written since. */
static void sluice_access_interrupt(struct sluice_bridge *bridge, struct sluice_access *access,
				    struct list_head *again)
{
	list_del_init(&access->node);
	if (!access->repeatable || access->error) {
		access->error = -ECOMM;
		sluice_access_settle(bridge, access);
		return;
	}
	access->posted = access->landed;
	sluice_access_drop_permit(bridge, access);
	list_add_tail(&access->node, again);
}

/* The side connection is closed. What was not in flight fails with @err, or waits for the next. */
void sluice_initiator_interrupt(struct sluice_bridge *bridge, int err)
{
	struct sluice_initiator *out = &bridge->out;
	struct sluice_access *access, *next;
	LIST_HEAD(again);

	lockdep_assert_held(&bridge->lock);
	sluice_call_withdraw(bridge, &out->resolve);
	out->resolving = false;
	while (out->flying) {
		access = sluice_initiator_land(out, false);
		if (!access->flying)
			sluice_access_interrupt(bridge, access, &again);
	}
	out->completed = 0;
	access = sluice_initiator_first(out);
	if (access)
		sluice_access_drop_permit(bridge, access);
	list_splice(&again, &out->queue);
	sluice_permits_clear(bridge);

	if (!err)
		return;
	list_for_each_entry_safe(access, next, &out->queue, node)
		sluice_access_dequeue(bridge, access, err);
}

static int sluice_access_cause(const struct sluice_access *access)
{
	return READ_ONCE(access->ch->error) ?: -ENOKEY;
}

/* Ends what waits on a silent link for a channel that has given up. */
void sluice_initiator_abandon(struct sluice_bridge *bridge)
{
	struct sluice_initiator *out = &bridge->out;
	struct sluice_access *access, *next;
	unsigned int i;

	lockdep_assert_held(&bridge->lock);
	list_for_each_entry_safe(access, next, &out->queue, node) {
		if (!sluice_bridge_is_given_up(bridge, access->ch))
			continue;
		if (access == sluice_initiator_first(out)) {
			sluice_call_withdraw(bridge, &out->resolve);
			out->resolving = false;
		}
		sluice_access_dequeue(bridge, access, sluice_access_cause(access));
	}
	/* A move cannot be taken back but with its queue pair. */
	for (i = 0; i < out->flying; i++) {
		access = out->moves[(out->oldest + i) % SLUICE_MOVE_DEPTH].access;
		if (sluice_bridge_is_given_up(bridge, access->ch)) {
			access->repeatable = false;
			sluice_initiator_fail(bridge, -ECONNABORTED);
		}
	}
	sluice_initiator_pump(bridge);
}

static enum sluice_fault sluice_atomic_answered(struct sluice_bridge *bridge,
						struct sluice_call *call,
						const struct sluice_wire_answer *answer)
{
	struct sluice_access *access = container_of(call, struct sluice_access, call);

	if (answer) {
		access->operand = le64_to_cpu(answer->value);
		sluice_access_end(access, sluice_status_errno(answer->status));
	} else {
		int err = READ_ONCE(access->ch->error) ?: -ETIMEDOUT;

		err = list_empty(&call->node) ? -ECOMM : err;
		list_del(&call->node);
		sluice_access_end(access, err);
	}
	return SLUICE_OK;
}

static void sluice_access_queue(struct sluice_bridge *bridge, struct sluice_access *access)
{
	if (access->op == SLUICE_OP_READ || access->op == SLUICE_OP_WRITE) {
		sluice_initiator_wake(bridge);
		list_add_tail(&access->node, &bridge->out.queue);
		sluice_initiator_pump(bridge);
		return;
	}
	sluice_access_word(access, &access->call, access->op == SLUICE_OP_FETCH_ADD ?
			   SLUICE_CALL_FETCH_ADD : SLUICE_CALL_COMPARE_SWAP);
	access->call.answered = sluice_atomic_answered;
	sluice_call_start(bridge, &access->call);
}

/* Starts it through @ch, which has been open. Its callback may come before this returns. */
void sluice_access_start(struct sluice_access *access, struct sluice_channel *ch)
{
	struct sluice_bridge *bridge;
	int err;

	sluice_channel_get(ch);
	atomic_inc(&ch->accesses);
	access->ch = ch;
	access->permit = NULL;
	access->refusals = 0;
	access->posted = 0;
	access->landed = 0;
	access->flying = 0;

	rcu_read_lock_bh();
	/* While the channel is open, the link has the peer that its number belongs to. */
	err = READ_ONCE(ch->state) == SLUICE_CHANNEL_OPEN ? 0 : sluice_access_cause(access);
	bridge = err ? ERR_PTR(err) : sluice_bridge_get(ch->link);
	err = PTR_ERR_OR_ZERO(bridge);
	if (!err) {
		spin_lock_bh(&bridge->lock);
		if (bridge->dead)
			err = -ECONNRESET;
		else
			sluice_access_queue(bridge, access);
		sluice_bridge_unlock(bridge);
	}
	rcu_read_unlock_bh();
	if (err)
		sluice_access_end(access, err);
}
