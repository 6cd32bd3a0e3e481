// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sending: members take turns to fill packets.
 *
 * Whoever finds nobody sending becomes the sender, and goes on until the link
 * can take no more; the others only queue their member. So an idle link sends
 * from the caller's context. Once a few packets are in flight, less than half a
 * packet waits for a completion, and what gathers meanwhile shares one send.
 *
 * Every send in the device's queue owns a struct sluice_send until it has
 * completed, whatever credits have come back, so the queue cannot overflow.
 */
#include "internal.h"

#define SLUICE_HEAD_SIZE	SLUICE_WIRE_MIN_PACKET
/* Packets in flight that make a link busy. */
#define SLUICE_BUSY		4
#define SLUICE_WORTH_SENDING	(SLUICE_BUFFER_SIZE / 2)
/* Posted sends cannot be overtaken, so members that share a link post only this much. */
#define SLUICE_SHARED_CAP	SZ_128K
#define SLUICE_SHARED_TIME	(HZ / 50)
#define SLUICE_SIGNAL_EVERY	8
/* Packets that one caller sends before it leaves the rest to a completion. */
#define SLUICE_SEND_BUDGET	SLUICE_CREDITS

static struct sluice_send *sluice_sender_slot(struct sluice_sender *tx, u32 seq)
{
	return &tx->ring[seq % SLUICE_CREDITS];
}

static bool sluice_send_is_complete(const struct sluice_sender *tx, const struct sluice_send *send)
{
	return send->post - tx->completed >= tx->posted - tx->completed;
}

static void sluice_send_drop_frags(struct sluice_send *send)
{
	while (send->packet.nr_frags)
		put_page(send->packet.frags[--send->packet.nr_frags].bv_page);
}

/* Lets go of what has been completed and acknowledged. */
void sluice_sender_reclaim(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_flow *flow = &link->flow;

	if (sluice_before(tx->flying, flow->acked))
		tx->flying = flow->acked;
	while (tx->flying != flow->next &&
	       sluice_send_is_complete(tx, sluice_sender_slot(tx, tx->flying)))
		tx->flying++;

	while (tx->oldest != flow->acked &&
	       sluice_send_is_complete(tx, sluice_sender_slot(tx, tx->oldest)))
		sluice_send_drop_frags(sluice_sender_slot(tx, tx->oldest++));
}

static bool sluice_sender_may_fill(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	u32 next = link->flow.next;

	if (list_empty(&tx->turns) || !sluice_flow_has_credit(&link->flow) ||
	    next - tx->oldest == SLUICE_CREDITS)
		return false;
	if (next - tx->flying < SLUICE_BUSY)
		return true;
	if (tx->waiting < SLUICE_WORTH_SENDING)
		return false;
	if (list_is_singular(&tx->turns) && time_after(jiffies, tx->shared_until))
		return true;
	return tx->offset - sluice_sender_slot(tx, tx->flying)->offset < SLUICE_SHARED_CAP;
}

void sluice_sender_forget(struct sluice_link *link, struct sluice_member *member)
{
	lockdep_assert_held(&link->lock);
	list_del_init(&member->turn);
	link->tx.waiting -= member->waiting;
	member->waiting = 0;
}

/* Gives out turns until the packet is full. Returns whether anything is in it. */
static bool sluice_sender_fill(struct sluice_link *link, struct sluice_packet *packet)
	__must_hold(&link->lock)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_writer writer = {
		.packet = packet,
		.room = tx->max_packet,
		.head_room = SLUICE_HEAD_SIZE,
		.max_frags = link->conn->max_frags,
		.mark = link->flow.next + 1,
	};
	struct sluice_member *member;

	packet->head_len = 0;
	packet->len = 0;
	sluice_writer_put(&writer, sizeof(struct sluice_header));

	while (writer.head_room >= SLUICE_TURN_ROOM && !list_empty(&tx->turns)) {
		member = list_first_entry(&tx->turns, struct sluice_member, turn);
		sluice_sender_forget(link, member);
		if (member != tx->last_member)
			tx->shared_until = jiffies + SLUICE_SHARED_TIME;
		tx->last_member = member;

		spin_unlock(&link->lock);
		sluice_link_ops->fill(member, &writer);
		spin_lock(&link->lock);
	}

	if (writer.precious)
		tx->precious = writer.mark;
	return packet->len > sizeof(struct sluice_header);
}

static void sluice_sender_post(struct sluice_link *link, struct sluice_send *send, bool bare)
	__must_hold(&link->lock)
{
	struct sluice_packet *packet = &send->packet;
	struct sluice_sender *tx = &link->tx;
	bool signal;
	int err;

	sluice_flow_stamp(&link->flow, packet->head, bare);
	send->post = tx->posted++;
	if (!bare) {
		send->offset = tx->offset;
		tx->offset += packet->len;
	}
	link->stats.sends++;
	link->stats.bytes_sent += packet->len;
	sluice_count(link->host, bare ? SLUICE_COUNT_BARE_SENDS : SLUICE_COUNT_SENDS, 1);

	/* Ask for a completion if pages, or packets held back, will wait for it. */
	signal = bare || packet->nr_frags || ++tx->unsignalled == SLUICE_SIGNAL_EVERY ||
		 link->flow.next - tx->flying >= SLUICE_BUSY;
	if (signal)
		tx->unsignalled = 0;

	spin_unlock(&link->lock);
	err = sluice_conn_send(link->conn, packet, signal);
	spin_lock(&link->lock);
	if (unlikely(err))
		sluice_link_break_locked(link, -ECONNABORTED, true);
}

/* Returns false when there is nothing to do. */
static bool sluice_sender_step(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_send *send;

	if (sluice_sender_may_fill(link)) {
		send = sluice_sender_slot(tx, link->flow.next);
		if (sluice_sender_fill(link, &send->packet))
			sluice_sender_post(link, send, false);
		return true;
	}

	if (!sluice_flow_wants_bare(&link->flow))
		return false;
	send = &tx->bare[link->flow.bare_sent % SLUICE_BARE_RESERVE];
	if (!sluice_send_is_complete(tx, send))
		return false;
	sluice_sender_post(link, send, true);
	return true;
}

/* Sends what can be sent. Drops the link's lock meanwhile; bottom halves stay off. */
void sluice_sender_run(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	u32 start = tx->posted;

	lockdep_assert_held(&link->lock);
	if (tx->running)
		return;
	tx->running = true;
	rcu_read_lock();
	while (link->state == SLUICE_LINK_S_UP && sluice_sender_step(link)) {
		/* Other CPUs could feed us for ever. Stop where a completion will follow. */
		if (tx->posted - start >= SLUICE_SEND_BUDGET && !tx->unsignalled &&
		    tx->completed != tx->posted)
			break;
	}
	rcu_read_unlock();
	tx->running = false;
}

void sluice_sender_completed(struct sluice_conn *conn, u32 count)
{
	struct sluice_link *link = conn->owner;

	spin_lock(&link->lock);
	link->tx.completed = count;
	sluice_sender_reclaim(link);
	sluice_sender_run(link);
	spin_unlock(&link->lock);
}

/**
 * sluice_link_schedule() - ask for a turn
 * @link: the member's link
 * @member: it keeps its place if it already has one
 * @bytes: about how much it could send
 *
 * With bottom halves off. Outside the link's own callbacks, sluice_link_push()
 * must follow.
 */
void sluice_link_schedule(struct sluice_link *link, struct sluice_member *member, u32 bytes)
{
	spin_lock(&link->lock);
	if (list_empty(&member->turn))
		list_add_tail(&member->turn, &link->tx.turns);
	link->tx.waiting -= member->waiting;
	link->tx.waiting += bytes;
	member->waiting = bytes;
	spin_unlock(&link->lock);
}

/* Sends now, if the link can. The caller holds no channel's lock. */
void sluice_link_push(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	sluice_sender_run(link);
	spin_unlock_bh(&link->lock);
}

int sluice_sender_start(struct sluice_link *link, u32 max_packet)
{
	struct sluice_sender *tx = &link->tx;
	int i;

	tx->oldest = link->flow.next;
	tx->flying = link->flow.next;
	tx->precious = link->flow.next;
	tx->posted = 0;
	tx->completed = 0;
	tx->unsignalled = 0;
	tx->max_packet = min_t(u32, max_packet, SLUICE_BUFFER_SIZE);
	tx->shared_until = jiffies;

	tx->ring = kcalloc(SLUICE_CREDITS + SLUICE_BARE_RESERVE, sizeof(*tx->ring), GFP_KERNEL);
	if (!tx->ring)
		return -ENOMEM;
	tx->bare = tx->ring + SLUICE_CREDITS;
	for (i = 0; i < SLUICE_CREDITS + SLUICE_BARE_RESERVE; i++) {
		struct sluice_packet *packet = &tx->ring[i].packet;

		packet->head_len = i < SLUICE_CREDITS ? SLUICE_HEAD_SIZE :
							sizeof(struct sluice_header);
		packet->len = packet->head_len;
		packet->head = kmalloc(packet->head_len, GFP_KERNEL);
		if (!packet->head)
			return -ENOMEM;
		tx->ring[i].post = -1;
	}
	return 0;
}

/* The connection is closed. Also undoes a start that failed. */
void sluice_sender_stop(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	int i;

	for (i = 0; tx->ring && i < SLUICE_CREDITS + SLUICE_BARE_RESERVE; i++) {
		sluice_send_drop_frags(&tx->ring[i]);
		kfree(tx->ring[i].packet.head);
	}
	kfree(tx->ring);
	tx->ring = NULL;

	spin_lock_bh(&link->lock);
	WRITE_ONCE(link->flow.acked, link->flow.next);
	spin_unlock_bh(&link->lock);
	wake_up_all(&link->acked_wait);
}
