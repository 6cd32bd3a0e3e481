/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Message sockets, as the layers above them see them. Nothing here waits for a peer.
 *
 * These functions need the socket lock. Unless marked as sleeping, they also work under the
 * socket's spinlock alone, while nobody owns the socket.
 */
#ifndef SLUICE_MESSAGE_H
#define SLUICE_MESSAGE_H

#include "memory/access.h"
#include "socket/socket.h"

/**
 * struct sluice_msg_head - the first message of the sender whose turn it is
 * @mchan: the message channel that holds the message; valid while the socket stays locked
 * @peer: the sender's peer id, or zero on a connected socket
 * @message: the message's tag and size
 * @passed: a ring has already found no receive for the message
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
 * @awaited: the channels to wait for, each with its count of messages written
 * @user: the user that is charged for @awaited
 * @size: the size of @awaited in bytes
 * @count: the entries of @awaited that are in use
 * @done: the entries of @awaited whose result is known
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

/* msg_sock.c and endpoint.c */
int sluice_msg_socks_init(void);
void sluice_msg_socks_exit(void);
bool sluice_endpoint_is_open(struct sock *sk);

/* send.c; these may sleep */
struct sluice_channel *sluice_message_channel(struct sock *sk, u64 peer);
int sluice_message_send_desc(struct sock *sk, u64 peer, struct sluice_send_desc *desc);
bool sluice_message_send_small(struct sock *sk, u64 peer, struct sluice_send_desc *desc);

/* hook.c */
bool sluice_hook_peek(struct sock *sk, struct sluice_msg_head *head);
bool sluice_hook_iter_init(struct sock *sk, const struct sluice_msg_head *head,
			   struct sluice_msg_iter *iter);
void sluice_hook_take(struct sock *sk, struct sluice_msg_head *head, struct iov_iter *to);
void sluice_hook_pass(struct sock *sk, const struct sluice_msg_head *head, bool told);
void sluice_hook_rewind(struct sock *sk, u64 peer);
bool sluice_hook_has_message(struct sock *sk);
bool sluice_hook_take_departures(struct sock *sk);
int sluice_hook_take_loss(struct sock *sk);
int sluice_hook_peer_ending(struct sock *sk, u64 peer);
/* The next three may sleep. */
void sluice_msg_sock_forget_passes(struct sock *sk);
int sluice_endpoint_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee);
void sluice_hook_settle(struct sock *sk);

/* events.c; peek and drop need a pending event, and may sleep */
bool sluice_events_are_pending(struct sluice_msg_sock *msk);
void sluice_events_peek(struct sluice_msg_sock *msk, struct sluice_event *event);
void sluice_events_drop(struct sluice_msg_sock *msk, u32 type);

/* fetch.c */
enum sluice_fetch_outcome {
	SLUICE_FETCH_TAKE,
	SLUICE_FETCH_KEEP,
	SLUICE_FETCH_FAIL,	/* fail the channel; the caller reports the error */
	SLUICE_FETCH_LOSE,	/* fail the channel, and report the loss later */
};

struct sluice_channel *sluice_fetch_begin(struct sock *sk, struct sluice_msg_chan *mchan);
bool sluice_fetch_take(struct sock *sk, struct sluice_channel *ch, u8 receipt_batch);
bool sluice_fetch_end(struct sock *sk, struct sluice_channel *ch,
		      enum sluice_fetch_outcome outcome);

/* flush.c; sluice_flush_start() may sleep */
int sluice_flush_start(struct sluice_flush *flush, struct sock *sk, u64 peer);
int sluice_flush_check(struct sluice_flush *flush);
void sluice_flush_end(struct sluice_flush *flush);

#endif /* SLUICE_MESSAGE_H */
