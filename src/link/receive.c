// SPDX-License-Identifier: GPL-2.0-only
/*
 * Receiving: check a packet, hand its frames to the channels, repost its buffer.
 *
 * It all happens in the completion's softirq, and never waits for a send. When a
 * frame finds no memory, its packet and those behind it are held unacknowledged
 * and tried again later; their headers still count at once. The peer's credits
 * bound that backlog.
 */
#include "internal.h"

#define SLUICE_ACK_DELAY	(HZ / 50)
#define SLUICE_RETRY_DELAY	(HZ / 100)

static void sluice_receiver_fault(struct sluice_link *link, enum sluice_fault fault)
{
	if (link->state == SLUICE_LINK_S_BROKEN)
		return;
	sluice_count(link->host, SLUICE_COUNT_PROTOCOL_ERRORS, 1);
	pr_warn_ratelimited("closing the link to %pI6c: %s\n", &link->key.path.remote,
			    sluice_fault_name(fault));
	sluice_link_break_locked(link, -EPROTO, false);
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
		fault = sluice_frame_parse(&frame, packet + rx->offset, len - rx->offset) ?:
			sluice_link_ops->frame(link, &frame, buf);
		if (fault)
			return fault;
		rx->offset += sizeof(struct sluice_frame_header) + frame.len;
	}
	rx->offset = sizeof(struct sluice_header);
	return SLUICE_OK;
}

/*
 * Deals with the numbered packet whose turn it is, which is first in the backlog
 * if there is one. Returns false if it has to wait.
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
		sluice_count(link->host, SLUICE_COUNT_RECEIVE_STALLS, 1);
		if (list_empty(&buf->node))
			list_add(&buf->node, &rx->backlog);
		queue_delayed_work(sluice_link_wq, &rx->retry_work, SLUICE_RETRY_DELAY);
		return false;
	}

	list_del(&buf->node);
	if (sluice_conn_recycle(link->conn, buf))
		sluice_link_break_locked(link, -ECONNABORTED, true);
	if (fault)
		sluice_receiver_fault(link, fault);
	else
		sluice_flow_finish(&link->flow, &header);
	return true;
}

static void sluice_receiver_respond(struct sluice_link *link)
{
	sluice_sender_run(link);
	if (link->state == SLUICE_LINK_S_UP && sluice_flow_owes_ack(&link->flow) &&
	    !timer_pending(&link->rx.ack_timer))
		mod_timer(&link->rx.ack_timer, jiffies + SLUICE_ACK_DELAY);
}

static enum sluice_fault sluice_receiver_admit(struct sluice_link *link, struct sluice_buffer *buf)
{
	u32 acked = link->flow.acked;
	enum sluice_fault fault;

	if (link->state == SLUICE_LINK_S_ACCEPTING)
		sluice_link_set_state(link, SLUICE_LINK_S_UP);
	if (link->state != SLUICE_LINK_S_UP)
		return SLUICE_FAULT_EARLY;
	if (buf->len < sizeof(struct sluice_header))
		return SLUICE_FAULT_TRUNCATED;
	fault = sluice_flow_arrive(&link->flow, page_address(buf->page),
				   buf->len == sizeof(struct sluice_header));
	if (fault)
		return fault;

	WRITE_ONCE(link->rx.heard, jiffies);
	link->stats.receives++;
	link->stats.bytes_received += buf->len;
	if (link->flow.acked != acked) {
		sluice_sender_reclaim(link);
		if (wq_has_sleeper(&link->acked_wait))
			wake_up_all(&link->acked_wait);
	}
	return SLUICE_OK;
}

void sluice_receiver_packet(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_link *link = conn->owner;
	enum sluice_fault fault;

	INIT_LIST_HEAD(&buf->node);
	spin_lock(&link->lock);
	fault = sluice_receiver_admit(link, buf);
	if (unlikely(fault))
		sluice_receiver_fault(link, fault);

	if (fault || buf->len == sizeof(struct sluice_header)) {
		if (sluice_conn_recycle(conn, buf))
			sluice_link_break_locked(link, -ECONNABORTED, true);
	} else if (unlikely(!list_empty(&link->rx.backlog))) {
		list_add_tail(&buf->node, &link->rx.backlog);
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
	link->flow.answer |= sluice_flow_owes_ack(&link->flow);
	sluice_sender_run(link);
	spin_unlock(&link->lock);
}

void sluice_receiver_init(struct sluice_link *link)
{
	INIT_LIST_HEAD(&link->rx.backlog);
	link->rx.offset = sizeof(struct sluice_header);
	INIT_DELAYED_WORK(&link->rx.retry_work, sluice_receiver_retry);
	timer_setup(&link->rx.ack_timer, sluice_receiver_ack_timer, 0);
}

/* The link is broken, and nobody who saw it up is still running. */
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
	rx->offset = sizeof(struct sluice_header);
	spin_unlock_bh(&link->lock);
}
