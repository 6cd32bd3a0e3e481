// SPDX-License-Identifier: GPL-2.0-only
/* Loans, which tell the owner of bytes that were sent in place when they are free again. */
#include "internal.h"

static bool sluice_sender_keeps(const struct sluice_sender *tx, u32 mark)
{
	return mark - 1 - tx->oldest < SLUICE_CREDITS;
}

/* Ends the loans whose packets are no longer kept, or with @err all of them. */
void sluice_sender_end_loans(struct sluice_sender *tx, int err)
{
	struct sluice_loan *loan, *next;

	list_for_each_entry_safe(loan, next, &tx->loans, node) {
		if (!err && sluice_sender_keeps(tx, loan->mark))
			break;
		list_del(&loan->node);
		loan->error = loan->error ?: err;
		loan->done(loan);
	}
}

/*
 * Takes a loan if the packet with @mark is still kept, and then hastens its end.
 * With bottom halves off; outside a turn, sluice_link_push() must follow.
 */
bool sluice_link_hold_loan(struct sluice_link *link, struct sluice_loan *loan, u32 mark)
{
	struct sluice_loan *before;
	bool kept;

	spin_lock(&link->lock);
	kept = sluice_sender_keeps(&link->tx, mark);
	if (kept) {
		loan->mark = mark;
		list_for_each_entry_reverse(before, &link->tx.loans, node) {
			if (!sluice_before(mark, before->mark))
				break;
		}
		list_add(&loan->node, &before->node);
		link->flow.ask = true;
	}
	spin_unlock(&link->lock);
	return kept;
}

/* The channel has failed, so its loans should not wait long for a silent peer. */
void sluice_link_forsake_loans(struct sluice_link *link, u32 channel, int err)
{
	struct sluice_loan *loan;

	spin_lock(&link->lock);
	list_for_each_entry(loan, &link->tx.loans, node) {
		if (loan->channel == channel)
			loan->error = loan->error ?: err;
	}
	spin_unlock(&link->lock);
}

/*
 * Ends the loans of failed channels. Their bytes may yet be sent, among those of
 * others, so first the device must let go of them, and then they are copied.
 */
void sluice_sender_cut_loans(struct sluice_link *link)
{
	unsigned long timeout = sluice_setting_jiffies(link->snet, SLUICE_SET_TIMEOUT);
	struct sluice_loan *loan, *next;
	bool any = false;

	spin_lock_bh(&link->lock);
	list_for_each_entry(loan, &link->tx.loans, node) {
		if (link->silence >= (loan->timeout ?: timeout) &&
		    !xa_load(&link->channels, loan->channel))
			loan->error = loan->error ?: -ETIMEDOUT;
		any |= !!loan->error;
	}
	if (any)
		sluice_link_interrupt(link, -ETIMEDOUT, "the peer was silent");
	any = any && link->state == SLUICE_LINK_S_SUSPENDED;
	spin_unlock_bh(&link->lock);
	if (!any || sluice_sender_flatten(link, 0))
		return;

	spin_lock_bh(&link->lock);
	list_for_each_entry_safe(loan, next, &link->tx.loans, node) {
		if (loan->error) {
			list_del(&loan->node);
			loan->done(loan);
		}
	}
	spin_unlock_bh(&link->lock);
}
