/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Channels that carry messages. Each message is a header and a payload in the
 * channel's bytes, so queues, windows and packing are those of a stream.
 */
#ifndef SLUICE_CHANNEL_MESSAGE_H
#define SLUICE_CHANNEL_MESSAGE_H

#include "framer.h"
#include "send_desc.h"

/* Offered past the end of a message, for the cost of its frames and the next header. */
#define SLUICE_MESSAGE_MARGIN	SZ_2K

/**
 * struct sluice_messages - what such a channel has in addition, under its lock
 * @user: for the socket's callbacks
 * @instance: of our socket
 * @peer_instance: of the peer's, once the channel has been open
 * @framer: counts what has arrived
 * @read: how many of those the user has taken
 * @reserved: the size of the unread message that has room beside the window, or zero
 * @reserved_for: what @read will be once that is taken
 * @written: messages that the user has sent
 * @delivered: how many of them the peer has said it has, modulo 2^32
 * @peer_read: and has said its user has taken
 * @reads: the socket's count of messages taken, at the last receipt
 * @held: bytes at the end of the send queue that wait for a batch
 * @held_until: at the latest
 * @receipt_at: when to send a receipt, if @delaying
 * @hidden: its socket is connectionless
 * @peer_connected: the peer's is not
 * @peer_final: the peer takes no more, and its counts are final
 * @closed: the peer's CLOSE has come
 * @lent: we have sent a rendezvous
 * @rx_failed: one of the peer's has failed, and nothing more can be read
 * @wants: the user has been told of an announced message
 * @delaying: the peer's counts are out of date
 * @owes: a receipt is due now
 * @asks: a receipt is wanted for all that has been written
 * @awaited: the user waits for a receipt
 * @polls: the next receipt asks for one, to learn whether the peer's program reads
 * @evict_probe: an orphan has asked so for a user that is full, and waits until its deadline
 * @cut: the channel has failed with messages of the peer's undelivered, or perhaps so
 */
struct sluice_messages {
	void *user;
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
	u32 held;
	unsigned long held_until;
	unsigned long receipt_at;
	bool hidden, peer_connected, peer_final, closed, lent, rx_failed;
	bool wants, delaying, owes, asks, awaited, polls, evict_probe, cut;
};

/**
 * struct sluice_message - what is known of a message beside its payload
 * @tag: the sender's
 * @len: of the payload
 * @stored: the bytes that follow its header in the queue
 * @followers: messages that are taken with it, and are counted in @stored
 * @rendezvous: the payload has stayed at the sender
 * @token: and this reads it
 */
struct sluice_message {
	u64 tag;
	u64 len;
	u32 stored;
	u32 followers;
	bool rendezvous;
	struct sluice_wire_token token;
};

/**
 * struct sluice_msg_iter - the messages that lie whole in a channel's first chunk
 * @next: the header of the next one
 * @left: bytes from there on
 * @tag: of the one that sluice_msg_iter_next() has found
 * @len: likewise
 * @payload: likewise
 */
struct sluice_msg_iter {
	const void *next;
	u32 left;
	u64 tag;
	u32 len;
	const void *payload;
};

/* Finds the next, unless it is a rendezvous. */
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

/* Makes @message, which has been looked at, take a follower of @len bytes with it. */
static inline void sluice_message_extend(struct sluice_message *message, u32 len)
{
	message->stored += sizeof(struct sluice_message_header) + len;
	message->followers++;
}

/**
 * struct sluice_msg_status - a snapshot of a message channel
 * @written: see struct sluice_messages
 * @peer_instance: likewise; zero until the channel has been open
 * @undelivered: messages that the peer may lack
 * @unread: those that its user may not have taken
 * @error: why it was aborted, or zero
 * @refusal: why the peer will get no more than it has, or zero
 * @ended: nothing more will arrive or leave
 * @closed: the peer closed it, after all its messages
 * @peer_final: @undelivered and @unread are exact
 * @cut: see struct sluice_messages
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
	bool ended, closed, peer_final, cut, readable, may_idle;
};

/* For the mirror callback, which has the lock. */
static inline bool sluice_messages_readable(const struct sluice_messages *msgs)
{
	return msgs->read != msgs->framer.count && !msgs->rx_failed;
}

static inline int sluice_messages_refusal(const struct sluice_channel *ch)
{
	return ch->msgs->peer_final ? -EPIPE : ch->error;
}

/* message.c */
int sluice_channel_look(struct sluice_channel *ch, struct sluice_message *message,
			struct iov_iter *to, u32 max);
void sluice_channel_iter_init(struct sluice_channel *ch, struct sluice_msg_iter *iter);
void sluice_channel_take(struct sluice_channel *ch, const struct sluice_message *message);
void sluice_channel_fail_rx(struct sluice_channel *ch, bool untold);
void sluice_channel_ask_review(struct sluice_channel *ch);
void sluice_channel_status(struct sluice_channel *ch, struct sluice_msg_status *status);
void sluice_channel_disown(struct sluice_channel *ch);

/* grant.c */
u32 sluice_channel_announced(struct sluice_channel *ch);
bool sluice_channel_reserve(struct sluice_channel *ch, u32 size);
u32 sluice_channel_lacks(struct sluice_channel *ch);
u32 sluice_channel_committed(struct sluice_channel *ch);

static inline bool sluice_channel_has_reservation(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->msgs->reserved);
}

/* receipt.c */
u64 sluice_channel_ask(struct sluice_channel *ch);
int sluice_channel_await_receipt(struct sluice_channel *ch, u64 written, bool read);

#endif /* SLUICE_CHANNEL_MESSAGE_H */
