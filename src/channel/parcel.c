// SPDX-License-Identifier: GPL-2.0-only
/*
 * Queueing a parcel, whole or not at all.
 *
 * A loan waits in its channel until the last byte before it has been put in a
 * packet, or dropped, and then in the link until that packet is no longer needed.
 */
#include "internal.h"

/* A chunk counts in 32 bits. */
#define SLUICE_LOAN_CHUNK_MAX	SZ_1G

/* Passes on the loans whose bytes have all left the queue. */
void sluice_channel_pass_loans(struct sluice_channel *ch, int err)
{
	struct sluice_loan *loan, *next;

	list_for_each_entry_safe(loan, next, &ch->loans, node) {
		if (!err && loan->end > ch->tx_total)
			break;
		list_del(&loan->node);
		loan->error = err;
		loan->channel = ch->id;
		loan->timeout = ch->timeout;
		if (!ch->marked || !sluice_link_hold_loan(ch->link, loan, ch->mark))
			loan->done(loan);
		else
			ch->events |= SLUICE_CH_PUSH;
	}
}

static void sluice_channel_add_loan(struct sluice_channel *ch, struct sluice_loan *loan, int err)
{
	loan->end = ch->tx_total + ch->tx.bytes;
	list_add_tail(&loan->node, &ch->loans);
	sluice_channel_let_go(ch);
	sluice_channel_pass_loans(ch, err);
}

/* Has @loan done when the peer's kernel holds what a stream has been given so far. */
void sluice_channel_await_ack(struct sluice_channel *ch, struct sluice_loan *loan)
{
	sluice_channel_lock(ch);
	sluice_channel_add_loan(ch, loan, ch->error);
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

static int sluice_parcel_copy(const struct sluice_parcel *parcel, struct sluice_draft *draft,
			      bool with_header)
{
	struct sluice_message_header header = {
		.len = cpu_to_le32(parcel->len),
		.flags = cpu_to_le32(parcel->rendezvous ? SLUICE_MESSAGE_RENDEZVOUS : 0),
		.tag = cpu_to_le64(parcel->tag),
	};
	struct iov_iter iter;
	unsigned int i;

	if (with_header)
		sluice_draft_put(draft, &header, sizeof(header));
	if (parcel->iter)
		return sluice_draft_copy(draft, parcel->iter);
	if (parcel->bytes)
		sluice_draft_put(draft, parcel->bytes, parcel->len);
	for (i = 0; !parcel->loan && i < parcel->nr_pieces; i++) {
		sluice_piece_iter(&iter, ITER_SOURCE, &parcel->pieces[i], 0, parcel->pieces[i].len);
		sluice_draft_copy(draft, &iter);
	}
	return 0;
}

static int sluice_parcel_lend(const struct sluice_parcel *parcel, struct sluice_draft *draft,
			      const struct sluice_payer *payer, gfp_t gfp)
{
	const struct sluice_piece *piece;
	u64 done, offset;
	u32 len;

	for (piece = parcel->pieces; piece < parcel->pieces + parcel->nr_pieces; piece++) {
		for (done = 0; done < piece->len; done += len) {
			len = min_t(u64, piece->len - done, SLUICE_LOAN_CHUNK_MAX);
			offset = piece->offset + done;
			if (sluice_draft_borrow(draft, piece->pages + (offset >> PAGE_SHIFT),
						offset_in_page(offset), len, payer, gfp))
				return -ENOMEM;
		}
	}
	return 0;
}

/* Why the peer will not get what is written now, or zero. */
static int sluice_channel_refusal(struct sluice_channel *ch)
{
	if (ch->msgs)
		return sluice_messages_refusal(ch);
	/* The peer has closed. */
	if (ch->state == SLUICE_CHANNEL_ENDED)
		sluice_channel_abort(ch, -EPIPE, false);
	return ch->error;
}

/**
 * sluice_channel_send() - queue a parcel
 * @ch: a channel that the user has not shut down; it may still be opening
 * @parcel: not empty, on a stream. On success its loan is done sooner or later,
 *	perhaps before this returns.
 * @gfp: for the queue's memory
 *
 * If the peer takes no more, a hidden channel counts the message and drops it, as
 * if it had gone a moment earlier. Its user has yet to hear of the failure. But it
 * gives the reason if it has lost a message already, whose loan may have told of that.
 *
 * Return: zero, -ENOMEM, -EFAULT, that reason, or -EPIPE if the peer takes no more.
 */
int sluice_channel_send(struct sluice_channel *ch, const struct sluice_parcel *parcel, gfp_t gfp)
{
	u32 queued = sluice_channel_unsent(ch), size = parcel->loan ? 0 : parcel->len;
	struct sluice_chunk *tail = NULL;
	struct sluice_draft draft;
	int err, refusal;

	if (queued) {
		spin_lock_bh(&ch->lock);
		tail = sluice_queue_reserve(&ch->tx);
		spin_unlock_bh(&ch->lock);
	}
	size += ch->msgs ? sizeof(struct sluice_message_header) : 0;
	sluice_draft_init(&draft, tail, size);
	/* Nothing can share the chunk of a loan's header. */
	err = sluice_draft_alloc(&draft, parcel->loan ? 0 : queued, &ch->payer, gfp) ?:
	      sluice_parcel_copy(parcel, &draft, ch->msgs);
	if (!err && parcel->loan)
		err = sluice_parcel_lend(parcel, &draft, &ch->payer, gfp);

	sluice_channel_lock(ch);
	refusal = sluice_channel_refusal(ch);
	if (!err && refusal && !(ch->msgs && ch->msgs->hidden))
		err = -EPIPE;
	else if (!err && refusal && ch->msgs->peer_read != (u32)ch->msgs->written)
		err = refusal;
	sluice_draft_end(&draft, &ch->tx, !err && !refusal);
	if (!err) {
		ch->held = false;
		if (ch->msgs)
			sluice_messages_wrote(ch, parcel, refusal);
		if (parcel->loan)
			sluice_channel_add_loan(ch, parcel->loan, refusal);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
	return err;
}
