// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeping sent packets for a replay.
 *
 * A numbered packet is kept until its send has completed and the peer's kernel has acknowledged
 * it. Kept packets outlive the connection, and after a resume their frames are sent again
 * unchanged.
 */
#include "internal.h"

/* The numbered packets, the pure ACKs, and BYE. */
#define SLUICE_SENDER_SIZE	(SLUICE_CREDITS + SLUICE_PURE_ACK_RESERVE + 1)

static void sluice_send_drop_frags(struct sluice_send *send)
{
	struct sluice_packet *packet = &send->packet;

	for (u32 i = 0; i < packet->nr_frags; i++) {
		if (packet->own_frags & BIT(i))
			sluice_page_put(packet->frags[i].bv_page);
		else
			put_page(packet->frags[i].bv_page);
	}
	packet->nr_frags = 0;
	packet->own_frags = 0;
	packet->has_headroom = false;
}

/* Releases the packets that are both completed and acknowledged. */
void sluice_sender_reclaim(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	struct sluice_flow *flow = &link->flow;

	if (sluice_before(tx->first_in_flight, flow->acked))
		tx->first_in_flight = flow->acked;
	while (tx->first_in_flight != flow->next &&
	       sluice_send_is_complete(tx, sluice_sender_slot(tx, tx->first_in_flight)))
		tx->first_in_flight++;

	while (tx->oldest != flow->acked &&
	       sluice_send_is_complete(tx, sluice_sender_slot(tx, tx->oldest)))
		sluice_send_drop_frags(sluice_sender_slot(tx, tx->oldest++));
	if (!list_empty(&tx->zc_list))
		sluice_sender_complete_zc(tx, 0);
}

static int sluice_send_flatten(struct sluice_send *send)
{
	struct sluice_packet *packet = &send->packet;
	u32 len = packet->len - packet->head_len, done = 0, i;
	struct page *page = alloc_pages(GFP_KERNEL | __GFP_COMP, get_order(len));

	if (!page)
		return -ENOMEM;
	for (i = 0; i < packet->nr_frags; done += packet->frags[i++].bv_len)
		memcpy(page_address(page) + done,
		       page_address(packet->frags[i].bv_page) + packet->frags[i].bv_offset,
		       packet->frags[i].bv_len);
	sluice_send_drop_frags(send);
	packet->frags[packet->nr_frags++] = (struct bio_vec) { .bv_page = page, .bv_len = len };
	return 0;
}

/*
 * Copies the fragments of each kept packet that has more than @max_frags into one new fragment.
 * The link must be suspended.
 */
int sluice_sender_flatten(struct sluice_link *link, u32 max_frags)
{
	struct sluice_sender *tx = &link->tx;
	u32 seq;

	lockdep_assert_held(&link->setup);
	for (seq = tx->oldest; seq != link->flow.max_sent; seq++) {
		if (sluice_sender_slot(tx, seq)->packet.nr_frags > max_frags &&
		    sluice_send_flatten(sluice_sender_slot(tx, seq)))
			return -ENOMEM;
	}
	return 0;
}

/* Makes every send count as completed, when no connection has any posted. */
static void sluice_sender_reset(struct sluice_sender *tx)
{
	int i;

	tx->posted = 0;
	tx->completed = 0;
	tx->unsignalled = 0;
	tx->corked = false;
	tx->owes_proof = false;
	tx->pace = (struct sluice_pace) { .offset = tx->offset };
	for (i = 0; i < SLUICE_SENDER_SIZE; i++)
		tx->ring[i].post = -1;
}

void sluice_sender_suspend(struct sluice_link *link)
{
	lockdep_assert_held(&link->lock);
	sluice_flow_suspend(&link->flow);
	sluice_sender_reset(&link->tx);
	sluice_sender_reclaim(link);
}

/* Prepares to replay from the packet @ack. Returns false if the peer cannot expect that packet. */
bool sluice_sender_rewind(struct sluice_link *link, u32 ack, u32 limit)
{
	lockdep_assert_held(&link->lock);
	if (!sluice_flow_rewind(&link->flow, ack, limit))
		return false;
	link->tx.first_in_flight = ack;
	sluice_sender_reclaim(link);
	wake_up_all(&link->acked_wait);
	return true;
}

int sluice_sender_start(struct sluice_link *link, u32 max_packet)
{
	struct sluice_sender *tx = &link->tx;
	int i;

	tx->first_in_flight = link->flow.next;
	tx->must_ack = link->flow.next;
	tx->max_packet = max_packet;
	tx->shared_until = jiffies;

	tx->ring = kcalloc(SLUICE_SENDER_SIZE, sizeof(*tx->ring), GFP_KERNEL);
	if (!tx->ring)
		return -ENOMEM;
	tx->pure_ack = tx->ring + SLUICE_CREDITS;
	sluice_sender_reset(tx);
	for (i = 0; i < SLUICE_SENDER_SIZE; i++) {
		struct sluice_packet *packet = &tx->ring[i].packet;

		packet->head_len = i < SLUICE_CREDITS ? SLUICE_HEAD_SIZE :
							sizeof(struct sluice_header);
		packet->len = packet->head_len;
		packet->head = kmalloc(max_t(size_t, packet->head_len,
					     sizeof(struct sluice_first_packet)), GFP_KERNEL);
		if (!packet->head)
			return -ENOMEM;
	}
	return 0;
}

/* Frees all packets once the connection is closed. Also undoes a failed sluice_sender_start(). */
void sluice_sender_stop(struct sluice_link *link)
{
	struct sluice_sender *tx = &link->tx;
	int i;

	for (i = 0; tx->ring && i < SLUICE_SENDER_SIZE; i++) {
		sluice_send_drop_frags(&tx->ring[i]);
		kfree(tx->ring[i].packet.head);
	}
	kfree(tx->ring);
	tx->ring = NULL;

	spin_lock_bh(&link->lock);
	link->flow.next = link->flow.max_sent;
	WRITE_ONCE(link->flow.acked, link->flow.max_sent);
	tx->oldest = link->flow.max_sent;
	sluice_sender_complete_zc(tx, link->error);
	spin_unlock_bh(&link->lock);
	wake_up_all(&link->acked_wait);
}
