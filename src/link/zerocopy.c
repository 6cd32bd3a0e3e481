// SPDX-License-Identifier: GPL-2.0-only
/*
 * Zero-copy notifications, which tell the owner of bytes that were sent in place when the link
 * no longer needs those bytes.
 *
 * A notification normally completes when its last packet is completed and acknowledged. If its
 * channel fails or times out while the peer is silent, sluice_sender_cancel_zc() completes it
 * early.
 */
#include "internal.h"

static bool sluice_sender_keeps(const struct sluice_sender *tx, u32 mark)
{
	return mark - 1 - tx->oldest < SLUICE_CREDITS;
}

/* Completes the notifications whose packets are no longer kept, or with @err all notifications. */
void sluice_sender_complete_zc(struct sluice_sender *tx, int err)
{
	struct sluice_zc_notify *zc, *next;

	list_for_each_entry_safe(zc, next, &tx->zc_list, node) {
		if (!err && sluice_sender_keeps(tx, zc->mark))
			break;
		list_del(&zc->node);
		zc->error = zc->error ?: err;
		zc->done(zc);
	}
}

/*
 * Queues @zc and asks for a prompt acknowledgment, if the packet with @mark is still kept.
 * Otherwise returns false, and the caller completes @zc. Call with bottom halves off; outside a
 * turn, sluice_link_push() must follow.
 */
bool sluice_link_hold_zc(struct sluice_link *link, struct sluice_zc_notify *zc, u32 mark)
{
	struct sluice_zc_notify *before;
	bool kept;

	spin_lock(&link->lock);
	kept = sluice_sender_keeps(&link->tx, mark);
	if (kept) {
		zc->mark = mark;
		list_for_each_entry_reverse(before, &link->tx.zc_list, node) {
			if (!sluice_before(mark, before->mark))
				break;
		}
		list_add(&zc->node, &before->node);
		link->flow.ask = true;
	}
	spin_unlock(&link->lock);
	return kept;
}

/* Marks a failed channel's notifications, so that they do not wait long for a silent peer. */
void sluice_link_fail_zc(struct sluice_link *link, u32 channel, int err)
{
	struct sluice_zc_notify *zc;

	spin_lock(&link->lock);
	list_for_each_entry(zc, &link->tx.zc_list, node) {
		if (zc->channel == channel)
			zc->error = zc->error ?: err;
	}
	spin_unlock(&link->lock);
}

/*
 * Completes the notifications of failed channels. Their packets may yet be replayed, for the
 * frames of other channels. So the connection is closed first, to make the device release the
 * pages, and then the kept packets get copies of the bytes.
 */
void sluice_sender_cancel_zc(struct sluice_link *link)
{
	unsigned long timeout = sluice_setting_jiffies(link->snet, SLUICE_SET_TIMEOUT);
	struct sluice_zc_notify *zc, *next;
	bool any = false;

	spin_lock_bh(&link->lock);
	list_for_each_entry(zc, &link->tx.zc_list, node) {
		if (link->silence >= (zc->timeout ?: timeout) &&
		    !sluice_link_find_id(link, zc->channel))
			zc->error = zc->error ?: -ETIMEDOUT;
		any |= !!zc->error;
	}
	if (any)
		sluice_link_interrupt(link, -ETIMEDOUT, "the peer was silent");
	any = any && link->state == SLUICE_LINK_S_SUSPENDED;
	spin_unlock_bh(&link->lock);
	if (!any || sluice_sender_flatten(link, 0))
		return;

	spin_lock_bh(&link->lock);
	list_for_each_entry_safe(zc, next, &link->tx.zc_list, node) {
		if (zc->error) {
			list_del(&zc->node);
			zc->done(zc);
		}
	}
	spin_unlock_bh(&link->lock);
}
