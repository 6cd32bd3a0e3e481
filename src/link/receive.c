// SPDX-License-Identifier: GPL-2.0-only
/*
 * Receiving: check a packet, pass each frame to its handler, and repost the buffer.
 *
 * This runs from the receive completion with bottom halves off, and never waits for a send.
 *
 * When a frame finds no memory, its packet and all later packets wait unacknowledged in a
 * backlog, which a work item retries. Their headers still take effect at once. The credits that
 * the peer has been given bound the backlog.
 */
#include "internal.h"

#define SLUICE_ACK_DELAY	(HZ / 50)
#define SLUICE_RETRY_DELAY	(HZ / 100)

sluice_frame_handler *sluice_frame_handlers[U8_MAX + 1] __read_mostly;

/* Every type that sluice_frame_parse() accepts needs a handler before the first link comes up. */
void sluice_frame_register(enum sluice_frame_type type, sluice_frame_handler *handler)
{
	sluice_frame_handlers[type] = handler;
}

static void sluice_receiver_recycle(struct sluice_link *link, struct sluice_buffer *buf)
{
	if (sluice_conn_recycle(link->conn, buf))
		sluice_link_interrupt(link, -ECONNABORTED, "a receive could not be posted");
}

/* Delivers the frames from rx.offset on. One caller at a time, with no lock. */
static enum sluice_fault sluice_receiver_deliver(struct sluice_link *link,
						 struct sluice_buffer *buf)
{
	const void *packet = page_address(buf->page);
	struct sluice_receiver *rx = &link->rx;
	struct sluice_frame frame;
	enum sluice_fault fault;
	u32 len = buf->len;

	while (rx->offset < len) {
		fault = sluice_frame_parse(&frame, packet + rx->offset, len - rx->offset);
		if (fault)
			return fault;
		trace_sluice_frame_in(link, &frame);
		fault = sluice_frame_handlers[frame.type](link, &frame, buf);
		if (fault)
			return fault;
		rx->offset += sizeof(struct sluice_frame_header) + frame.len;
	}
	rx->offset = sizeof(struct sluice_header);
	return SLUICE_OK;
}

/* A held packet cannot be acknowledged, but is still answered to show that we are alive. */
static void sluice_receiver_hold(struct sluice_link *link, struct sluice_buffer *buf)
{
	const struct sluice_header *header = page_address(buf->page);

	list_add_tail(&buf->node, &link->rx.backlog);
	link->flow.answer |= header->flags & SLUICE_HEADER_ANSWER;
}

/*
 * Delivers the next numbered packet, which heads the backlog if there is a backlog. Drops the
 * link's lock meanwhile. Returns false if the packet must wait for memory.
 */
static bool sluice_receiver_consume(struct sluice_link *link, struct sluice_buffer *buf)
	__must_hold(&link->lock)
{
	struct sluice_header header = *(struct sluice_header *)page_address(buf->page);
	struct sluice_receiver *rx = &link->rx;
	enum sluice_fault fault;

	spin_unlock(&link->lock);
	fault = sluice_receiver_deliver(link, buf);
	spin_lock(&link->lock);

	if (fault == SLUICE_FAULT_NO_MEMORY) {
		sluice_count(link->snet, SLUICE_COUNT_RECEIVE_STALLS, 1);
		if (list_empty(&buf->node))
			sluice_receiver_hold(link, buf);
		queue_delayed_work(sluice_link_wq, &rx->retry_work, SLUICE_RETRY_DELAY);
		return false;
	}

	list_del(&buf->node);
	sluice_receiver_recycle(link, buf);
	if (fault)
		sluice_link_fault(link, fault);
	else
		sluice_flow_finish(&link->flow, &header);
	return true;
}

static void sluice_receiver_respond(struct sluice_link *link)
{
	sluice_sender_run(link);
	if (link->state == SLUICE_LINK_S_UP && sluice_flow_owes_ack(&link->flow) &&
	    !timer_pending(&link->rx.ack_timer)) {
		link->rx.ack_for = link->flow.told;
		mod_timer(&link->rx.ack_timer, jiffies + SLUICE_ACK_DELAY);
	}
}

/* The fault's name alone would not say which end has miscounted. */
static void sluice_receiver_show_numbers(const struct sluice_flow *flow,
					 const struct sluice_header *header)
{
	pr_warn_ratelimited("got seq %u ack %u limit %u pure %u, against seq %u ack %u-%u limit %u pure %u-%u\n",
			    le32_to_cpu(header->seq), le32_to_cpu(header->ack),
			    le32_to_cpu(header->limit), le16_to_cpu(header->pure_acks_seen),
			    flow->expected, flow->acked, flow->next, flow->limit,
			    flow->pure_acks_returned, flow->pure_acks_sent);
}

/* A packet that only crossed the probe is no round trip: the path may work in one direction. */
static void sluice_receiver_time_probe(struct sluice_link *link, u32 old_acked)
{
	if (link->state == SLUICE_LINK_S_UP && link->flow.acked == old_acked &&
	    !sluice_flow_probe_arrived(&link->flow))
		return;
	sluice_peer_port_sample(link->port, link->trip_since);
	link->trip_since = 0;
}

static enum sluice_fault sluice_receiver_check(struct sluice_link *link, struct sluice_buffer *buf)
{
	u32 acked = link->flow.acked;
	enum sluice_fault fault;

	if (link->state == SLUICE_LINK_S_DIALING)
		return SLUICE_FAULT_EARLY;
	if (buf->len < sizeof(struct sluice_header))
		return SLUICE_FAULT_TRUNCATED;
	fault = sluice_flow_arrive(&link->flow, page_address(buf->page),
				   buf->len == sizeof(struct sluice_header));
	if (fault) {
		sluice_receiver_show_numbers(&link->flow, page_address(buf->page));
		return fault;
	}

	if (unlikely(link->trip_since))
		sluice_receiver_time_probe(link, acked);
	WRITE_ONCE(link->rx.heard, jiffies);
	link->stats.receives++;
	link->stats.bytes_received += buf->len;
	if (unlikely(link->state != SLUICE_LINK_S_UP)) {
		sluice_sender_rewind(link, link->flow.acked, link->flow.limit);
		sluice_link_set_state(link, SLUICE_LINK_S_UP);
		sluice_link_kick(link);
	} else if (link->flow.acked != acked) {
		sluice_peer_port_answered(link->port);
		sluice_rtt_acked(&link->rtt_timer, link->flow.acked);
		sluice_sender_reclaim(link);
		if (wq_has_sleeper(&link->acked_wait))
			wake_up_all(&link->acked_wait);
	}
	return SLUICE_OK;
}

/* Checks the proof in the first packet after our RESUMED, and trims the packet to a pure ACK. */
static bool sluice_receiver_take_proof(struct sluice_link *link, struct sluice_buffer *buf)
{
	const struct sluice_first_packet *first = page_address(buf->page);

	if (buf->len != sizeof(*first) || first->proof != sluice_link_first_proof(link, false)) {
		sluice_count(link->snet, SLUICE_COUNT_RESUMES_REFUSED, 1);
		sluice_link_interrupt(link, -ECONNABORTED, "a resume was not the peer's");
		return false;
	}
	buf->len = sizeof(first->header);
	return true;
}

/* Checks and applies a packet's header. Returns whether the packet has frames to deliver. */
static bool sluice_receiver_admit(struct sluice_link *link, struct sluice_buffer *buf)
{
	const struct sluice_header *header = page_address(buf->page);
	enum sluice_fault fault;
	bool pure_ack;

	if (unlikely(link->state == SLUICE_LINK_S_RESUMING) &&
	    !sluice_receiver_take_proof(link, buf))
		return false;
	pure_ack = buf->len == sizeof(*header);
	/* Honour a BYE even if the disconnect event came first and interrupted the link. */
	if (unlikely(pure_ack && header->flags == SLUICE_HEADER_BYE))
		sluice_link_break_locked(link, -ECONNRESET, true,
					 link->nr_channels ? "closed by the peer" : NULL);
	if (link->state == SLUICE_LINK_S_BROKEN || link->state == SLUICE_LINK_S_INTERRUPTED)
		return false;
	fault = sluice_receiver_check(link, buf);
	if (unlikely(fault))
		sluice_link_fault(link, fault);
	return !fault && !pure_ack;
}

void sluice_receiver_packet(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_link *link = conn->owner;

	INIT_LIST_HEAD(&buf->node);
	spin_lock(&link->lock);
	if (unlikely(conn != link->conn)) {
		/* The acceptor of one of our attempts may not send first. */
		sluice_attempts_event(link, conn, -EPROTO, NULL, 0);
		sluice_conn_recycle(conn, buf);
	} else if (!sluice_receiver_admit(link, buf)) {
		sluice_receiver_recycle(link, buf);
	} else if (unlikely(!list_empty(&link->rx.backlog))) {
		sluice_receiver_hold(link, buf);
	} else {
		sluice_receiver_consume(link, buf);
	}
	sluice_receiver_respond(link);
	spin_unlock(&link->lock);
}

static void sluice_receiver_retry(struct work_struct *work)
{
	struct sluice_link *link = container_of(to_delayed_work(work), struct sluice_link,
						rx.retry_work);
	struct sluice_buffer *buf;
	bool more = true;

	while (more) {
		rcu_read_lock();
		spin_lock_bh(&link->lock);
		buf = list_first_entry_or_null(&link->rx.backlog, struct sluice_buffer, node);
		more = buf && link->state == SLUICE_LINK_S_UP &&
		       sluice_receiver_consume(link, buf) && !list_empty(&link->rx.backlog);
		sluice_receiver_respond(link);
		spin_unlock_bh(&link->lock);
		rcu_read_unlock();
		cond_resched();
	}
}

static void sluice_receiver_ack_timer(struct timer_list *timer)
{
	struct sluice_link *link = container_of(timer, struct sluice_link, rx.ack_timer);

	spin_lock(&link->lock);
	/* If traffic has carried an acknowledgment meanwhile, it will likely carry the next. */
	link->flow.answer |= sluice_flow_owes_ack(&link->flow) &&
			     link->flow.told == link->rx.ack_for;
	sluice_receiver_respond(link);
	spin_unlock(&link->lock);
}

void sluice_receiver_init(struct sluice_link *link)
{
	INIT_LIST_HEAD(&link->rx.backlog);
	INIT_DELAYED_WORK(&link->rx.retry_work, sluice_receiver_retry);
	timer_setup(&link->rx.ack_timer, sluice_receiver_ack_timer, 0);
}

/*
 * Call before the connection is closed, when nobody who saw the link up is still running.
 * rx.offset stays, since a partly delivered packet will be replayed unchanged.
 */
void sluice_receiver_stop(struct sluice_link *link)
{
	struct sluice_receiver *rx = &link->rx;
	struct sluice_buffer *buf, *next;

	timer_delete_sync(&rx->ack_timer);
	cancel_delayed_work_sync(&rx->retry_work);

	spin_lock_bh(&link->lock);
	list_for_each_entry_safe(buf, next, &rx->backlog, node) {
		list_del(&buf->node);
		sluice_conn_recycle(link->conn, buf);
	}
	spin_unlock_bh(&link->lock);
}
