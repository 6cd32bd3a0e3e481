/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Channels that carry messages. Each message is a header and a payload in the channel's bytes,
 * so queues, windows and packing work as for a stream. A rendezvous is a message that carries
 * only a token, with which the receiver READs the payload from the sender's memory.
 */
#ifndef SLUICE_CHANNEL_MESSAGE_H
#define SLUICE_CHANNEL_MESSAGE_H

#include "framer.h"
#include "send_desc.h"

/* Window offered past a message's end, to cover SLUICE_FRAME_COST and the next header. */
#define SLUICE_MESSAGE_MARGIN	SZ_2K

/**
 * struct sluice_messages - the extra state of a message channel, under the channel's lock
 * @priv: the socket's private pointer, for its callbacks
 * @instance: identifies our socket among those that have had its port
 * @peer_instance: the instance of the peer's socket, once the channel has been open
 * @framer: counts the messages that have arrived
 * @read: messages that the socket has taken
 * @reserved: the size of the unread message that has a reservation, or zero
 * @reserved_for: what @read will be once the reserved message is taken
 * @written: messages that the socket has sent
 * @delivered: sent messages that the peer has reported as received, modulo 2^32
 * @peer_read: sent messages that the peer has reported as taken by its program, modulo 2^32
 * @reads: the socket's count of messages taken, at the last receipt
 * @unreported: rendezvous that the socket has taken since the last receipt
 * @held_bytes: bytes at the end of the send queue that wait for a batch
 * @held_until: when to send @held_bytes at the latest
 * @receipt_at: when to send a receipt, if @receipt_delayed
 * @connectionless: our socket is connectionless
 * @peer_connected: the peer's socket is a connected one
 * @peer_final: the peer takes no more messages, and its counts are final
 * @closed: the peer's CLOSE has come
 * @sent_rendezvous: we have sent a rendezvous
 * @rx_failed: a rendezvous of the peer's has failed, and nothing more can be read
 * @needs_reservation: the socket has been told that an announced message needs a reservation
 * @receipt_delayed: our counts have changed since the last receipt that we sent
 * @receipt_due: a receipt is due now
 * @ask_receipt: once the send queue is empty, ask the peer for a receipt
 * @awaited: the socket waits for the peer's next receipt
 * @polls: our next receipt asks for the peer's, to learn whether the peer's program reads
 * @evict_probe: an orphan has polled the peer before eviction, and waits until its deadline
 * @rx_loss: the channel has failed, and messages of the peer's were or may have been lost
 */
struct sluice_messages {
	void *priv;
	u64 instance;
	u64 peer_instance;
	struct sluice_framer framer;
	u32 read;
	u32 reserved;
	u32 reserved_for;
	u64 written;
	u32 delivered;
	u32 peer_read;
	u32 reads;
	u32 unreported;
	u32 held_bytes;
	unsigned long held_until;
	unsigned long receipt_at;
	bool connectionless, peer_connected, peer_final, closed, sent_rendezvous, rx_failed;
	bool needs_reservation, receipt_delayed, receipt_due, ask_receipt, awaited, polls,
	evict_probe, rx_loss;
};

/**
 * struct sluice_message - a received message, apart from its payload
 * @tag: the tag that the sender gave
 * @len: the size of the payload
 * @stored: the bytes that follow the message's header in the queue
 * @followers: later messages that are taken together with the first, and are counted in @stored
 * @rendezvous: the payload has stayed at the sender
 * @receipt_batch: how many rendezvous may share a receipt; the taker raises it if more will follow
 * @token: for the READ of a rendezvous's payload
 */
struct sluice_message {
	u64 tag;
	u64 len;
	u32 stored;
	u32 followers;
	bool rendezvous;
	u8 receipt_batch;
	struct sluice_wire_token token;
};

/**
 * struct sluice_msg_iter - an iterator over the messages that lie whole in a channel's first chunk
 * @next: the header of the next message
 * @left: bytes in the chunk from @next on
 * @tag: the tag of the current message, which sluice_msg_iter_next() has found
 * @len: the size of the current message's payload
 * @payload: the current message's payload
 */
struct sluice_msg_iter {
	const void *next;
	u32 left;
	u64 tag;
	u32 len;
	const void *payload;
};

/* Steps to the next message. Returns false at a rendezvous, or if no whole message is left. */
static inline bool sluice_msg_iter_next(struct sluice_msg_iter *iter)
{
	struct sluice_message_header header;

	if (iter->left < sizeof(header))
		return false;
	memcpy(&header, iter->next, sizeof(header));
	iter->tag = le64_to_cpu(header.tag);
	iter->len = le32_to_cpu(header.len);
	if (header.flags || iter->len > iter->left - sizeof(header))
		return false;
	iter->payload = iter->next + sizeof(header);
	iter->next = iter->payload + iter->len;
	iter->left -= sizeof(header) + iter->len;
	return true;
}

/* Adds the next message, of @len bytes, to what sluice_channel_take() will drop for @message. */
static inline void sluice_message_extend(struct sluice_message *message, u32 len)
{
	message->stored += sizeof(struct sluice_message_header) + len;
	message->followers++;
}

/**
 * struct sluice_msg_status - a snapshot of a message channel
 * @written: messages that the socket has sent
 * @peer_instance: the instance of the peer's socket; zero until the channel has been open
 * @undelivered: messages that the peer may lack
 * @unread: messages that the peer's program may not have taken
 * @error: why the channel was aborted, or zero
 * @refusal: why the peer will get no more messages, or zero
 * @ended: nothing more will arrive or leave
 * @closed: the peer closed the channel, after all its messages
 * @peer_final: @undelivered and @unread are exact
 * @rx_loss: the channel has failed, and messages of the peer's were or may have been lost
 * @readable: a whole message waits
 * @may_idle: both sockets are connectionless, and nothing is under way
 */
struct sluice_msg_status {
	u64 written;
	u64 peer_instance;
	u32 undelivered;
	u32 unread;
	int error;
	int refusal;
	bool ended, closed, peer_final, rx_loss, readable, may_idle;
};

/* Whether a whole message waits. Needs the channel's lock, as the sync callback has. */
static inline bool sluice_messages_readable(const struct sluice_messages *msgs)
{
	return msgs->read != msgs->framer.count && !msgs->rx_failed;
}

static inline int sluice_messages_refusal(const struct sluice_channel *ch)
{
	return ch->msgs->peer_final ? -EPIPE : ch->error;
}

/* message.c */
int sluice_channel_peek_message(struct sluice_channel *ch, struct sluice_message *message,
				struct iov_iter *to, u32 max);
bool sluice_channel_peek_rendezvous(struct sluice_channel *ch, u32 skip,
				    struct sluice_message *message);
bool sluice_channel_next_token(struct sluice_channel *ch, const struct sluice_wire_token *token,
			       struct sluice_wire_token *next);
void sluice_channel_iter_init(struct sluice_channel *ch, struct sluice_msg_iter *iter);
void sluice_channel_take(struct sluice_channel *ch, const struct sluice_message *message);
void sluice_channel_fail_rx(struct sluice_channel *ch, bool untold);
void sluice_channel_wake_socket(struct sluice_channel *ch);
void sluice_channel_status(struct sluice_channel *ch, struct sluice_msg_status *status);
void sluice_channel_disown(struct sluice_channel *ch);

/* reservation.c */
u32 sluice_channel_announced(struct sluice_channel *ch);
bool sluice_channel_reserve(struct sluice_channel *ch, u32 size);
u32 sluice_channel_bytes_awaited(struct sluice_channel *ch);
u32 sluice_channel_committed(struct sluice_channel *ch);

static inline bool sluice_channel_has_reservation(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->msgs->reserved);
}

/* receipt.c */
u64 sluice_channel_request_receipt(struct sluice_channel *ch);
int sluice_channel_await_receipt(struct sluice_channel *ch, u64 written, bool read);

#endif /* SLUICE_CHANNEL_MESSAGE_H */
