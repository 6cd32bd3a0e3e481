/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A socket as a ring sees it. Nothing here waits for a peer.
 *
 * Calls need the socket lock. Those that do not say that they may sleep also work
 * under its spinlock alone, while nobody owns it: see sluice_tap_is_free().
 */
#ifndef SLUICE_TAP_H
#define SLUICE_TAP_H

#include <net/sock.h>

#include "memory/access.h"

struct sluice_tap;

/**
 * struct sluice_tap_ops - a socket's events
 * @alert: something may have changed. Comes under RCU, with any lock held.
 * @closed: the socket is locked, and the callee must call sluice_tap_detach()
 */
struct sluice_tap_ops {
	void (*alert)(struct sluice_tap *tap);
	void (*closed)(struct sluice_tap *tap);
};

/**
 * struct sluice_tap - a ring's hold on a socket; freed after RCU
 * @ops: constant
 * @sk: likewise
 * @takes_events: likewise; the error queue is left to it
 * @deferred: it found the socket locked, and is alerted when that ends
 */
struct sluice_tap {
	const struct sluice_tap_ops *ops;
	struct sock *sk;
	bool takes_events;
	bool deferred;
};

/**
 * struct sluice_head - the message whose turn it is
 * @line: where it is; valid while the socket stays locked
 * @peer: its source's id, or zero
 * @message: its tag and size
 * @passed: it has been passed over before
 */
struct sluice_head {
	struct sluice_line *line;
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

/* The end of what can be received, and no error. */
#define SLUICE_TAP_END	1

bool sluice_is_socket(const struct socket *sock);

/* tap.c */
bool sluice_tap_is_taken(struct sock *sk);
void sluice_tap_attach(struct sluice_tap *tap);
void sluice_tap_detach(struct sluice_tap *tap);
bool sluice_tap_is_free(struct sluice_tap *tap);
bool sluice_tap_try_own(struct sluice_tap *tap);
int sluice_tap_backlog(struct sock *sk, unsigned int *arrivals);
int sluice_tap_connect_result(struct sock *sk, unsigned int *connects);
int sluice_tap_ending(struct sock *sk);
u32 sluice_sock_poller(struct sock *sk);
u32 sluice_tap_unread(struct sock *sk);
u32 sluice_tap_read(struct sock *sk, struct iov_iter *to);
/* These may sleep. */
int sluice_tap_send(struct sock *sk, u64 peer, struct sluice_parcel *parcel);
bool sluice_tap_send_small(struct sock *sk, u64 peer, struct sluice_parcel *parcel);
struct sluice_channel *sluice_tap_channel(struct sock *sk, u64 peer);
int sluice_tap_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee);
int sluice_tap_await_ack(struct sock *sk, struct sluice_loan *loan);

/* message/tap.c */
bool sluice_tap_peek(struct sock *sk, struct sluice_head *head);
bool sluice_tap_run(struct sock *sk, const struct sluice_head *head, struct sluice_run *run);
void sluice_tap_take(struct sock *sk, struct sluice_head *head, struct iov_iter *to);
void sluice_tap_pass(struct sock *sk, const struct sluice_head *head, bool told);
void sluice_tap_rewind(struct sock *sk, u64 peer);
bool sluice_tap_has_message(struct sock *sk);
bool sluice_tap_has_departures(struct sock *sk);
int sluice_tap_take_loss(struct sock *sk);
int sluice_tap_peer_ending(struct sock *sk, u64 peer);
bool sluice_tap_has_event(struct sock *sk);
/* These may sleep. */
void sluice_tap_settle(struct sock *sk);
void sluice_tap_peek_event(struct sock *sk, struct sluice_event *event);
void sluice_tap_drop_event(struct sock *sk, const struct sluice_event *event);

/* message/fetch.c */
enum sluice_fetch_outcome {
	SLUICE_FETCH_TAKE,
	SLUICE_FETCH_KEEP,
	SLUICE_FETCH_SPOIL,	/* see sluice_channel_spoil() */
	SLUICE_FETCH_LOSE,	/* the same, where no failed receive tells the program */
};

struct sluice_channel *sluice_fetch_begin(struct sock *sk, struct sluice_line *line);
bool sluice_fetch_end(struct sock *sk, struct sluice_channel *ch,
		      enum sluice_fetch_outcome outcome);

/* message/flush.c; the first may sleep */
int sluice_flush_start(struct sluice_flush *flush, struct sock *sk, u64 peer);
int sluice_flush_check(struct sluice_flush *flush);
void sluice_flush_end(struct sluice_flush *flush);

#endif /* SLUICE_TAP_H */
