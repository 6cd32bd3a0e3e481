// SPDX-License-Identifier: GPL-2.0-only
/*
 * Queueing a send descriptor's payload, whole or not at all.
 *
 * A zero-copy notification waits in its channel until the last byte before it has been put in a
 * packet, or dropped. The notification then waits in the link until that packet is no longer
 * needed.
 */
#include "internal.h"

/* A chunk's offsets have 32 bits. */
#define SLUICE_ZC_CHUNK_MAX	SZ_1G

/*
 * Hands to the link, or completes, the zero-copy notifications whose bytes have all left the
 * send queue. With @err the queue has been purged, so all the notifications go.
 */
void sluice_channel_pass_zc(struct sluice_channel *ch, int err)
{
	struct sluice_zc_notify *zc, *next;

	list_for_each_entry_safe(zc, next, &ch->zc_list, node) {
		if (!err && zc->end > ch->tx_total)
			break;
		list_del(&zc->node);
		zc->error = err;
		zc->channel = ch->id;
		zc->timeout = ch->timeout;
		if (!ch->marked || !sluice_link_hold_zc(ch->link, zc, ch->mark))
			zc->done(zc);
		else
			ch->events |= SLUICE_CH_PUSH;
	}
}

/* Nobody can read a closed socket's notifications, and they would keep its namespace. */
void sluice_channel_release_zc(struct sluice_channel *ch)
{
	struct sluice_zc_notify *zc, *next;

	list_for_each_entry_safe(zc, next, &ch->zc_list, node) {
		if (zc->holds_sock) {
			list_del(&zc->node);
			zc->done(zc);
		}
	}
}

static void sluice_channel_add_zc(struct sluice_channel *ch, struct sluice_zc_notify *zc, int err)
{
	zc->end = ch->tx_total + ch->tx.bytes;
	list_add_tail(&zc->node, &ch->zc_list);
	sluice_channel_pass_zc(ch, err);
}

/* Completes @zc when the peer's kernel has all that was written to the stream so far. */
void sluice_channel_await_ack(struct sluice_channel *ch, struct sluice_zc_notify *zc, bool uncork)
{
	sluice_channel_lock(ch);
	if (uncork)
		sluice_channel_uncork(ch);
	sluice_channel_add_zc(ch, zc, ch->error);
	sluice_channel_schedule(ch);
	sluice_channel_unlock(ch);
}

static int sluice_send_desc_copy(const struct sluice_send_desc *desc, struct sluice_txn *txn,
				 bool with_header)
{
	struct sluice_message_header header = {
		.len = cpu_to_le32(desc->len),
		.flags = cpu_to_le32(desc->rendezvous ? SLUICE_MESSAGE_RENDEZVOUS : 0),
		.tag = cpu_to_le64(desc->tag),
	};
	struct iov_iter iter;
	unsigned int i;

	if (with_header)
		sluice_txn_put(txn, &header, sizeof(header));
	if (desc->iter)
		return sluice_txn_copy(txn, desc->iter);
	if (desc->bytes)
		sluice_txn_put(txn, desc->bytes, desc->len);
	for (i = 0; !desc->zc && i < desc->nr_ranges; i++) {
		sluice_mem_range_iter(&iter, ITER_SOURCE, &desc->ranges[i], 0, desc->ranges[i].len);
		sluice_txn_copy(txn, &iter);
	}
	return 0;
}

static int sluice_send_desc_attach(const struct sluice_send_desc *desc, struct sluice_txn *txn,
				   const struct sluice_account *account, gfp_t gfp)
{
	const struct sluice_mem_range *range;
	u64 done, offset;
	u32 len;

	for (range = desc->ranges; range < desc->ranges + desc->nr_ranges; range++) {
		for (done = 0; done < range->len; done += len) {
			len = min_t(u64, range->len - done, SLUICE_ZC_CHUNK_MAX);
			offset = range->offset + done;
			if (sluice_txn_borrow(txn, range->pages + (offset >> PAGE_SHIFT),
					      offset_in_page(offset), len, account, gfp))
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
 * sluice_channel_send() - queue the payload of a send descriptor
 * @ch: a channel that the socket has not shut down; it may still be opening
 * @desc: what to send; not empty, on a stream. On success its zero-copy notification completes
 *	sooner or later, perhaps before this function returns.
 * @gfp: for the queue's memory
 *
 * If the peer takes no more, a connectionless socket's channel counts the message and drops it,
 * as if it had been sent a moment earlier: the socket has yet to hear of the failure. But if an
 * earlier message has been lost, whose notification may have reported the failure, the send
 * fails with the channel's errno.
 *
 * Return: zero, -ENOMEM, -EFAULT, the channel's errno, or -EPIPE if the peer of a connected
 * socket takes no more.
 */
int sluice_channel_send(struct sluice_channel *ch, const struct sluice_send_desc *desc, gfp_t gfp)
{
	u32 queued = sluice_channel_unsent(ch), size = desc->zc ? 0 : desc->len;
	struct sluice_chunk *tail = NULL;
	struct sluice_txn txn;
	int err, refusal;

	if (queued) {
		spin_lock_bh(&ch->lock);
		tail = sluice_queue_reserve(&ch->tx);
		spin_unlock_bh(&ch->lock);
	}
	size += ch->msgs ? sizeof(struct sluice_message_header) : 0;
	sluice_txn_init(&txn, tail, size);
	/* Borrowed chunks follow a zero-copy send's header, so a larger chunk would be wasted. */
	err = sluice_txn_alloc(&txn, desc->zc ? 0 : queued, &ch->account, gfp) ?:
	      sluice_send_desc_copy(desc, &txn, ch->msgs);
	if (!err && desc->zc)
		err = sluice_send_desc_attach(desc, &txn, &ch->account, gfp);

	sluice_channel_lock(ch);
	refusal = sluice_channel_refusal(ch);
	if (!err && refusal && !(ch->msgs && ch->msgs->connectionless))
		err = -EPIPE;
	else if (!err && refusal && ch->msgs->peer_read != (u32)ch->msgs->written)
		err = refusal;
	sluice_txn_end(&txn, &ch->tx, !err && !refusal);
	if (!err) {
		ch->corked = false;
		if (ch->msgs)
			sluice_messages_wrote(ch, desc, refusal);
		if (desc->zc)
			sluice_channel_add_zc(ch, desc->zc, refusal);
		sluice_channel_schedule(ch);
	}
	sluice_channel_unlock(ch);
	return err;
}
