/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Message sockets, as the layers above them see them. Nothing here waits for a peer.
 *
 * Calls need the socket lock. Those that do not say that they may sleep also work under
 * its spinlock alone, while nobody owns the socket.
 */
#ifndef SLUICE_MESSAGE_H
#define SLUICE_MESSAGE_H

#include "memory/access.h"
#include "socket/socket.h"

/**
 * struct sluice_msg_head - the message whose turn it is
 * @mchan: where it is; valid while the socket stays locked
 * @peer: its source's id, or zero
 * @message: its tag and size
 * @passed: it has been passed over before
 */
struct sluice_msg_head {
	struct sluice_msg_chan *mchan;
	u64 peer;
	struct sluice_message message;
	bool passed;
};

struct sluice_awaited;

/**
 * struct sluice_flush - a flush of a message socket, under way
 * @awaited: its channels
 * @user: who pays for that array
 * @size: its size
 * @count: how many it has
 * @done: how many of them are settled
 * @loss: the first error
 */
struct sluice_flush {
	struct sluice_awaited *awaited;
	struct sluice_user *user;
	u32 size;
	unsigned int count;
	unsigned int done;
	int loss;
};

/* ops.c */
extern const struct sluice_message_ops sluice_message_socket_ops;

/* mailbox.c and endpoint.c */
int sluice_msg_socks_init(void);
void sluice_msg_socks_exit(void);
bool sluice_endpoint_is_open(struct sock *sk);

/* send.c; these may sleep */
struct sluice_channel *sluice_message_channel(struct sock *sk, u64 peer);
int sluice_message_send_desc(struct sock *sk, u64 peer, struct sluice_send_desc *desc);
bool sluice_message_send_small(struct sock *sk, u64 peer, struct sluice_send_desc *desc);

/* tap.c */
bool sluice_hook_peek(struct sock *sk, struct sluice_msg_head *head);
bool sluice_hook_iter_init(struct sock *sk, const struct sluice_msg_head *head,
			   struct sluice_msg_iter *iter);
void sluice_hook_take(struct sock *sk, struct sluice_msg_head *head, struct iov_iter *to);
void sluice_hook_pass(struct sock *sk, const struct sluice_msg_head *head, bool told);
void sluice_hook_rewind(struct sock *sk, u64 peer);
bool sluice_hook_has_message(struct sock *sk);
bool sluice_hook_has_departures(struct sock *sk);
int sluice_hook_take_loss(struct sock *sk);
int sluice_hook_peer_ending(struct sock *sk, u64 peer);
/* These may sleep. */
void sluice_msg_sock_forget_passes(struct sock *sk);
int sluice_endpoint_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee);
void sluice_hook_settle(struct sock *sk);

/* events.c; the last two need an event, and may sleep */
bool sluice_events_are_pending(struct sluice_msg_sock *msk);
void sluice_events_peek(struct sluice_msg_sock *msk, struct sluice_event *event);
void sluice_events_drop(struct sluice_msg_sock *msk, u32 type);

/* fetch.c */
enum sluice_fetch_outcome {
	SLUICE_FETCH_TAKE,
	SLUICE_FETCH_KEEP,
	SLUICE_FETCH_FAIL,	/* see sluice_channel_fail_rx() */
	SLUICE_FETCH_LOSE,	/* the same, where no failed receive tells the program */
};

struct sluice_channel *sluice_fetch_begin(struct sock *sk, struct sluice_msg_chan *mchan);
bool sluice_fetch_end(struct sock *sk, struct sluice_channel *ch,
		      enum sluice_fetch_outcome outcome);

/* flush.c; the first may sleep */
int sluice_flush_start(struct sluice_flush *flush, struct sock *sk, u64 peer);
int sluice_flush_check(struct sluice_flush *flush);
void sluice_flush_end(struct sluice_flush *flush);

#endif /* SLUICE_MESSAGE_H */
