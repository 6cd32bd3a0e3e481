// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sending: sources take turns to fill packets.
 *
 * A caller that finds nobody sending becomes the sender, and goes on until the link can take no
 * more; other callers only queue their source. So an idle link sends from the caller's context.
 * Once a few KiB are in flight, the link corks: sending waits for the next completion unless
 * half a packet is queued, and all that is queued meanwhile shares one send. While completions
 * keep finding data queued, the link corks behind every packet.
 *
 * After a resume, the kept packets (replay.c) are sent again before any new packet.
 *
 * Every send in the device's queue owns a struct sluice_send until it has completed, whatever
 * credits have come back, so the send queue cannot overflow.
 */
#include "internal.h"

/* A link corks with this much in flight. SLUICE_WORTH_SENDING bytes pass the cork. */
#define SLUICE_BUSY_PACKETS	4
#define SLUICE_BUSY_BYTES	SZ_4K
#define SLUICE_WORTH_SENDING	(SLUICE_BUFFER_SIZE / 2)
/* How long a link counts as shared, and so is paced, after two sources have taken turns. */
#define SLUICE_SHARED_TIME	(HZ / 4)
/* Small packets are signalled this rarely, and so many in flight cork the link too. */
#define SLUICE_SIGNAL_EVERY	16
/* Packets that one caller sends before it leaves the rest to a completion. */
#define SLUICE_SEND_BUDGET	SLUICE_CREDITS
#define SLUICE_BYE_WAIT		(HZ / 4)

/* Copies in a whole frame. The caller has checked head_room. */
void sluice_writer_put_frame(struct sluice_writer *writer, const struct sluice_frame *frame)
{
	trace_sluice_frame_out(writer->link, frame);
	sluice_frame_encode(sluice_writer_put(writer, sizeof(struct sluice_frame_header)), frame);
	memcpy(sluice_writer_put(writer, frame->len), frame->payload, frame->len);
}

static bool sluice_sender_is_shared(const struct sluice_sender *tx)
{
	return !list_is_singular(&tx->turns) || !time_after(jiffies, tx->shared_until);
}

/* Bytes that have been posted and have not completed. */
static u32 sluice_sender_in_flight(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;

	return link->flow.next == tx->first_in_flight ? 0 :
	       tx->offset - sluice_sender_slot(tx, tx->first_in_flight)->offset;
}

/* Whether a shared link has reached its pacing limit. */
static bool sluice_sender_at_pace_limit(struct sluice_link *link)
{
	u32 posted = sluice_sender_in_flight(link);
	struct sluice_sender *tx = &link->tx;

	if (posted < SLUICE_PACE_MIN || !sluice_sender_is_shared(tx))
		return false;
	return posted >= sluice_pace_limit(&tx->pace, tx->offset, ktime_to_us(ktime_get()));
}

static bool sluice_sender_is_busy(struct sluice_link *link)
{
	u32 packets = link->flow.next - link->tx.first_in_flight;

	return link->tx.backed_up || packets >= SLUICE_SIGNAL_EVERY ||
	       (packets >= SLUICE_BUSY_PACKETS &&
		sluice_sender_in_flight(link) >= SLUICE_BUSY_BYTES);
}

/* A peer may give more credits than the ring has slots. */
static bool sluice_sender_has_room(const struct sluice_link *link)
{
	return sluice_flow_has_credit(&link->flow) &&
	       link->flow.next - link->tx.oldest < SLUICE_CREDITS;
}

static bool sluice_sender_may_fill(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;

	if (list_empty(&tx->turns) || !sluice_sender_has_room(link))
		return false;
	if ((tx->corked && tx->waiting < SLUICE_WORTH_SENDING) ||
	    (!tx->more && sluice_sender_at_pace_limit(link)))
		return false;
	return !sluice_link_has_cwnd(link) || sluice_cwnd_admit(link);
}

void sluice_sender_forget(struct sluice_link *link, struct sluice_tx_source *source)
{
	lockdep_assert_held(&link->lock);
	list_del_init(&source->turn);
	link->tx.waiting -= source->waiting;
	source->waiting = 0;
}

/* Gives sources turns until the packet is full. Returns whether the packet has any frame. */
static bool sluice_sender_fill(struct sluice_link *link, struct sluice_packet *packet)
	__must_hold(&link->lock)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_writer writer = {
		.link = link,
		.packet = packet,
		.room = min_t(u32, tx->max_packet, SLUICE_BUFFER_SIZE),
		.head_room = SLUICE_HEAD_SIZE,
		.max_frags = link->conn->max_frags,
		.mark = link->flow.next + 1,
	};
	struct sluice_tx_source *source;

	packet->head_len = 0;
	packet->len = 0;
	sluice_writer_put(&writer, sizeof(struct sluice_header));

	while (writer.head_room >= SLUICE_TURN_ROOM && !list_empty(&tx->turns)) {
		source = list_first_entry(&tx->turns, struct sluice_tx_source, turn);
		sluice_sender_forget(link, source);
		if (source != tx->last_source && source->served)
			tx->shared_until = jiffies + SLUICE_SHARED_TIME;
		source->served = true;
		tx->last_source = source;

		spin_unlock(&link->lock);
		source->fill(source, &writer);
		spin_lock(&link->lock);
	}

	if (writer.must_ack)
		tx->must_ack = writer.mark;
	return packet->len > sizeof(struct sluice_header);
}

static void sluice_sender_post(struct sluice_link *link, struct sluice_send *send, bool pure_ack)
	__must_hold(&link->lock)
{
	struct sluice_packet *packet = &send->packet;
	struct sluice_sender *tx = &link->tx;
	bool signal = link->flow.ask, busy;
	int err;

	if (!pure_ack && sluice_rtt_sending(&link->rtt_timer, link->flow.next))
		link->flow.ask = true;
	sluice_flow_stamp(&link->flow, packet->head, pure_ack);
	send->post = tx->posted++;
	link->stats.sends++;
	link->stats.bytes_sent += packet->len;
	if (unlikely(link->long_sleep) && !pure_ack)
		sluice_link_shorten_sleep(link);
	sluice_count(link->snet, pure_ack ? SLUICE_COUNT_BARE_SENDS : SLUICE_COUNT_SENDS, 1);

	/* A pure ACK's slot is used again once a later send has completed. */
	signal |= pure_ack && !(link->flow.pure_acks_sent % (SLUICE_PURE_ACK_RESERVE / 2));
	/* Signal the last send of a burst, if pages or corked data depend on its completion. */
	busy = !pure_ack && sluice_sender_is_busy(link);
	tx->more = tx->waiting >= SLUICE_WORTH_SENDING && sluice_sender_has_room(link) &&
		   !sluice_sender_is_shared(tx);
	signal |= ++tx->unsignalled == SLUICE_SIGNAL_EVERY ||
		  (!tx->more && (busy || packet->nr_frags));
	tx->corked |= signal && busy;
	if (!pure_ack && sluice_link_has_cwnd(link)) {
		sluice_cwnd_charge(link, sluice_sender_in_flight(link));
		signal = true;
	}
	if (signal)
		tx->unsignalled = 0;
	if (signal && !tx->pace.timing)
		sluice_pace_time(&tx->pace, send->post, ktime_to_us(ktime_get()));

	spin_unlock(&link->lock);
	err = sluice_conn_send(link->conn, packet, signal);
	spin_lock(&link->lock);
	if (unlikely(err))
		sluice_link_interrupt(link, -ECONNABORTED, "a send could not be posted");
}

static bool sluice_sender_post_pure_ack(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_send *send =
		&tx->pure_ack[link->flow.pure_acks_sent % SLUICE_PURE_ACK_RESERVE];
	struct sluice_first_packet *first = send->packet.head;

	if (!sluice_send_is_complete(tx, send))
		return false;
	send->packet.len = sizeof(first->header);
	if (unlikely(tx->owes_proof)) {
		tx->owes_proof = false;
		first->proof = tx->proof;
		send->packet.len = sizeof(*first);
	}
	send->packet.head_len = send->packet.len;
	sluice_sender_post(link, send, true);
	return true;
}

/* Sends at most one packet. Returns false when there is nothing to do. */
static bool sluice_sender_step(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_send *send = sluice_sender_slot(tx, link->flow.next);

	if (unlikely(tx->owes_proof))
		return sluice_sender_post_pure_ack(link);
	if (unlikely(link->flow.next != link->flow.max_sent)) {
		if (sluice_sender_has_room(link)) {
			/* Zero-copy notifications may wait for a lost answer, so ask again. */
			link->flow.ask |= link->flow.next + 1 == link->flow.max_sent;
			sluice_count(link->snet, SLUICE_COUNT_PACKETS_RESENT, 1);
			sluice_sender_post(link, send, false);
			return true;
		}
	} else if (sluice_sender_may_fill(link)) {
		if (sluice_sender_fill(link, &send->packet)) {
			send->offset = tx->offset;
			tx->offset += send->packet.len;
			sluice_sender_post(link, send, false);
		}
		return true;
	}

	return sluice_flow_wants_pure_ack(&link->flow) && sluice_sender_post_pure_ack(link);
}

/* Sends what can be sent. Drops the link's lock meanwhile; bottom halves stay off. */
void sluice_sender_run(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	u64 start = link->stats.sends;

	lockdep_assert_held(&link->lock);
	if (tx->running || (list_empty(&tx->turns) && link->flow.next == link->flow.max_sent &&
			    !sluice_flow_wants_pure_ack(&link->flow)))
		return;
	tx->running = true;
	rcu_read_lock();
	while (link->state == SLUICE_LINK_S_UP && sluice_sender_step(link)) {
		/* Other CPUs could feed us for ever. Stop where a completion will follow. */
		if (link->stats.sends - start >= SLUICE_SEND_BUDGET && !tx->unsignalled &&
		    tx->completed != tx->posted)
			break;
	}
	rcu_read_unlock();
	tx->running = false;
}

void sluice_sender_completed(struct sluice_conn *conn, u32 count)
{
	struct sluice_link *link = conn->owner;
	u32 queued_us;

	spin_lock(&link->lock);
	WRITE_ONCE(link->tx.completed, count);
	link->tx.corked = false;
	link->tx.backed_up = !list_empty(&link->tx.turns);
	if (link->tx.pace.timing && sluice_before(link->tx.pace.timed_post, count)) {
		queued_us = sluice_pace_timed(&link->tx.pace, ktime_to_us(ktime_get()));
		if (unlikely(link->cwnd.charged))
			sluice_cwnd_adjust(link, queued_us);
	}
	sluice_sender_reclaim(link);
	if (unlikely(link->state == SLUICE_LINK_S_BROKEN))
		wake_up_all(&link->acked_wait);
	if (unlikely(link->cwnd.charged)) {
		sluice_cwnd_charge(link, min(link->cwnd.charged, sluice_sender_in_flight(link)));
		sluice_cwnd_wake_waiters(link);
	}
	sluice_sender_run(link);
	spin_unlock(&link->lock);
}

/**
 * sluice_link_schedule() - queue a source for a turn
 * @link: the source's link
 * @source: keeps its place if it is queued already
 * @bytes: about how much @source could send
 *
 * Call with bottom halves off. Outside the link's own callbacks, sluice_link_push()
 * must follow.
 */
void sluice_link_schedule(struct sluice_link *link, struct sluice_tx_source *source, u32 bytes)
{
	spin_lock(&link->lock);
	if (list_empty(&source->turn))
		list_add_tail(&source->turn, &link->tx.turns);
	link->tx.waiting -= source->waiting;
	link->tx.waiting += bytes;
	source->waiting = bytes;
	spin_unlock(&link->lock);
}

void sluice_link_unschedule(struct sluice_link *link, struct sluice_tx_source *source)
{
	spin_lock_bh(&link->lock);
	sluice_sender_forget(link, source);
	spin_unlock_bh(&link->lock);
}

/* Sends now, if the link can. The caller holds no channel's lock. */
void sluice_link_push(struct sluice_link *link)
{
	spin_lock_bh(&link->lock);
	sluice_sender_run(link);
	spin_unlock_bh(&link->lock);
}

/* Sends BYE so that the peer does not resume, and waits briefly. Nobody else may be sending. */
void sluice_sender_say_bye(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_packet *packet = &tx->pure_ack[SLUICE_PURE_ACK_RESERVE].packet;
	int err = -EAGAIN;

	*(struct sluice_header *)packet->head =
		(struct sluice_header) { .flags = SLUICE_HEADER_BYE };
	spin_lock_bh(&link->lock);
	if (tx->posted - tx->completed < SLUICE_CONN_DEPTH) {
		tx->posted++;
		spin_unlock(&link->lock);
		err = sluice_conn_send(link->conn, packet, true);
		spin_lock(&link->lock);
	}
	spin_unlock_bh(&link->lock);
	if (!err)
		wait_event_timeout(link->acked_wait, READ_ONCE(tx->completed) == tx->posted,
				   SLUICE_BYE_WAIT);
}
