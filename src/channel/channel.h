/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A channel is one stream, or one flow of messages, among the many that share a link. A channel
 * has at most one owner, a socket or an accept queue, whose calls must not overlap. A channel
 * that outlives its owner, to deliver what is still queued, is an orphan.
 *
 * In this layer, "user" means a user id (struct sluice_user), whose memory is limited.
 */
#ifndef SLUICE_CHANNEL_H
#define SLUICE_CHANNEL_H

#include "link/link.h"
#include "queue.h"
#include "window.h"

enum sluice_channel_state {
	SLUICE_CHANNEL_NEW,		/* the peer's OPEN is not yet admitted or refused */
	SLUICE_CHANNEL_OPENING,
	SLUICE_CHANNEL_OPEN,
	SLUICE_CHANNEL_RESETTING,	/* stays only to send a RESET */
	SLUICE_CHANNEL_ENDED,		/* has left its link */
};

/* Events that a socket is woken for. */
#define SLUICE_CH_DATA		BIT(0)
#define SLUICE_CH_ROOM		BIT(1)
#define SLUICE_CH_STATE		BIT(2)
#define SLUICE_CH_ERROR		BIT(3)
/* Events of message channels only. */
#define SLUICE_CH_TAKEN		BIT(4)	/* the socket has taken a message */
#define SLUICE_CH_WINDOW	BIT(5)	/* the peer needs more window, or has returned some */
#define SLUICE_CH_RECEIPT	BIT(6)

/* How long unsent bytes that do not fill a packet may wait for more. */
enum sluice_hold {
	SLUICE_HOLD_NONE,
	SLUICE_HOLD_BRIEFLY,		/* until the writer's next call, which is certain */
	SLUICE_HOLD_CORK,		/* 200 ms at most */
};

/**
 * struct sluice_channel_config - what a channel takes from its socket or listener
 * @account: the account to charge
 * @window: the largest first receive window, in bytes
 * @timeout: jiffies of silence that fail the channel, or zero for the namespace's setting
 * @keepalive: jiffies of silence that fail an idle stream with SO_KEEPALIVE, or zero
 * @timestamps: the socket wants to know when data arrives
 * @type: an enum sluice_open_type
 * @uid: the socket's user id, in the initial user namespace
 * @converted: the socket is a TCP socket to its program
 * @fixed: the socket is bound to an interface, so the link must not change its path
 * @traffic_class: the class that the socket has chosen for its link, or zero
 * @instance: identifies a message socket among those that have had its port; not zero
 * @priv: a message socket's private pointer, for its callbacks
 */
struct sluice_channel_config {
	const struct sluice_account *account;
	u32 window;
	unsigned long timeout;
	unsigned long keepalive;
	bool timestamps;
	u8 type;
	u32 uid;
	bool converted;
	bool fixed;
	u8 traffic_class;
	u64 instance;
	void *priv;
};

struct sluice_access_queue;
struct sluice_messages;
struct sluice_ring;

/**
 * struct sluice_channel - one end of a stream, or of a flow of messages, on a link
 * @ref: one for the owner, one for the link until the channel has ended, and temporary ones
 * @id: the channel's number on @link; has SLUICE_CHANNEL_YOURS if the peer opened the channel
 * @rcu: delays freeing, since the link and the timer reach a channel without a reference
 * @link: referenced. A redirect changes @link once, under @lock, before the channel is open.
 * @first_link: the link before a redirect, or NULL; stays referenced for readers with no lock
 * @source: the channel's place in the round robin of @link
 * @link_breaks: how often @link had broken when the opener joined it
 * @ends: the addresses and ports; constant
 * @converted: the opening socket is a TCP socket to its program; constant
 * @deferred: @accept_node is in a listener's list of channels without data; under its lock
 * @uid: user id of the local socket that opened or admitted the channel
 * @peer_uid: user id of the peer's socket, from its OPEN or ACCEPT
 * @msgs: the state of a message channel, or NULL for a stream; constant
 * @account: the listener's account and then the socket's; changes under @lock
 * @accept_node: for the owner's lists, such as an accept queue
 * @user_node: in the orphans or wide list of @account's user, under that user's lock
 * @accesses: one-sided operations under way, which keep the channel from closing as idle
 * @access_queue: where @accesses wait, or NULL; the memory layer's, but freed with the channel
 * @lock: covers the fields below, with bottom halves off
 * @state: changed by sluice_channel_set_state()
 * @events: what to do once @lock is dropped
 * @error: why the channel was aborted, or zero
 * @sk: the socket to wake, or NULL
 * @listener: the listener that keeps the channel from accept() until there is data, or NULL
 * @connected: the channel has been open; may be read without @lock
 * @owes_handshake: our OPEN or ACCEPT has yet to be sent
 * @known: the peer has heard of the channel, or will
 * @eof: the peer will send no more data; may be read without @lock
 * @starved: the peer has run out of window; may be read without @lock
 * @unreported: a stream's socket has read since the last WINDOW frame
 * @owes_window: a WINDOW frame is due, however little it offers
 * @recalls: the peer is to be asked to return the window that it has not used
 * @yields: the peer has asked us to return the window that we have not used
 * @halved: the window has shrunk for lack of memory, but the larger offer may still stand
 * @rx_shut: the socket has shut down reading
 * @tx_shut: the socket has shut down writing
 * @fin_sent: the peer has been told of @tx_shut, or is gone
 * @corked: unsent bytes that do not fill a packet wait for more
 * @orphan: the owner has closed the channel
 * @want_room: the socket waits for the send queue to fall to @room_level
 * @reset_flags: SLUICE_RESET_* flags of the RESET to send, or of the peer's refusal
 * @retries: backoff step of an OPEN that met a full backlog
 * @room_level: unsent bytes at which SLUICE_CH_ROOM is raised, if @want_room
 * @mark: of the last packet with the channel's DATA, FIN or CLOSE; see sluice_link_is_acked()
 * @marked: @mark is valid
 * @in_flight: an upper bound on the bytes that were unacknowledged when @mark was set
 * @used: bytes received since the window was last sized, up to its size
 * @first_window: the size that the window had at first, and returns to
 * @kept_window: an idle window does not shrink below this size
 * @charged: bytes of receive buffers in @rx that @sk has been charged for
 * @window: flow control
 * @rx: received bytes that the socket has not read
 * @tx: written bytes that are not yet in a packet
 * @rx_total: bytes that have come into @rx so far
 * @tx_total: bytes that have gone from @tx into packets so far
 * @rx_time: the real time at which data last came, or zero while no socket has asked for that
 * @zc_list: zero-copy notifications whose last byte is still in @tx
 * @share: what the channel now adds to the counts of its link, remote address and user:
 *	its window (promised), the part of the window past the first size (growth), and its state
 * @timeout: jiffies of silence that fail the channel, or zero for the namespace's setting
 * @keepalive: jiffies of silence that fail an idle stream with SO_KEEPALIVE, or zero; @timeout
 *	overrides it
 * @opened_at: when the channel opened, which showed that the peer was alive
 * @active_at: when data last came; for an orphan, when the peer last read
 * @deadline: when to give up opening; once open, when to send what is @corked, or when @listener
 *	stops waiting; for an orphan that may be evicted, when the peer's answer is due
 * @timer: for @deadline, @retries, the window, the last @mark, receipts and lingering
 *
 * On 64 bits without lock debugging this just fits the slab of 512 bytes.
 */
struct sluice_channel {
	refcount_t ref;
	u32 id;
	struct rcu_head rcu;
	struct sluice_link *link;
	struct sluice_link *first_link;
	struct sluice_tx_source source;
	u32 link_breaks;
	struct sluice_tuple ends;
	bool converted;
	bool deferred;
	u32 uid;
	u32 peer_uid;
	struct sluice_messages *msgs;
	struct sluice_account account;
	struct list_head accept_node;
	struct list_head user_node;
	atomic_t accesses;
	struct sluice_access_queue *access_queue;

	spinlock_t lock; /* covers the fields below */
	enum sluice_channel_state state;
	unsigned int events;
	int error;
	struct sock *sk;
	struct sock *listener;
	bool connected, owes_handshake, known;
	bool eof, starved, rx_shut;
	bool unreported, owes_window, recalls, yields, halved;
	bool tx_shut, fin_sent, corked, orphan;
	bool want_room, marked;
	u8 reset_flags;
	u8 retries;
	u32 room_level;
	u32 mark;
	u32 in_flight;
	u32 used;
	u32 first_window;
	u32 kept_window;
	u32 charged;
	struct sluice_window window;
	struct sluice_queue rx;
	struct sluice_queue tx;
	u64 rx_total;
	u64 tx_total;
	ktime_t rx_time;
	struct list_head zc_list;
	struct {
		u32 promised;
		u32 timeout;
		u32 growth;
		bool half_open, refusal, live, orphan;
	} share;
	unsigned long timeout;
	unsigned long keepalive;
	unsigned long opened_at;
	unsigned long active_at;
	unsigned long deadline;
	struct timer_list timer;
};

/**
 * struct sluice_channel_stats - what a channel has carried, with the headers of messages
 * @sent: bytes that have been put in packets
 * @acked: a lower bound on the bytes that the peer's kernel has
 * @received: bytes that have arrived, read or not
 */
struct sluice_channel_stats {
	u64 sent;
	u64 acked;
	u64 received;
};

/**
 * struct sluice_channel_ops - callbacks into the socket layer, made with bottom halves off
 * @incoming: a peer opens @ch. Returns zero after sluice_channel_admit(), or an errno for
 *	sluice_channel_refuse(). The callee may also take a reference, return zero, and admit or
 *	refuse later.
 * @sync: copies the state of @ch to @sk, and returns the events to wake for. Runs under the
 *	channel's lock, so that changes land in order, and may only store and queue work.
 * @wake: wakes @sk for @events, after any @sync and without the channel's lock. For SLUICE_CH_DATA
 *	no spinlock at all is held.
 * @charge: charges the cgroup of @sk for whole pages, or uncharges it if @bytes is negative;
 *	under the channel's lock. Returns whether the charge succeeded.
 * @reads: returns how many messages the program has taken from @sk; under the channel's lock
 * @keeps_alive: returns whether @sk has SO_KEEPALIVE; under the channel's lock
 * @ring: returns the ring that @sk is attached to, or NULL; under the channel's lock
 * @ready: @ch has data, has ended, or has kept @listener waiting for long enough; without the
 *	channel's lock. @listener may have closed @ch meanwhile.
 */
struct sluice_channel_ops {
	int (*incoming)(struct sluice_channel *ch);
	unsigned int (*sync)(struct sock *sk, const struct sluice_channel *ch, unsigned int events);
	void (*wake)(struct sock *sk, unsigned int events);
	bool (*charge)(struct sock *sk, int bytes);
	u32 (*reads)(struct sock *sk);
	bool (*keeps_alive)(struct sock *sk);
	const struct sluice_ring *(*ring)(struct sock *sk);
	void (*ready)(struct sock *listener, struct sluice_channel *ch);
};

/* An ordered workqueue, so that redirected OPENs keep their order. Outlives the last link. */
extern struct workqueue_struct *sluice_channel_wq;

int sluice_channels_init(const struct sluice_channel_ops *ops);
void sluice_channels_exit(void);

/* channel.c: opening and ending */
struct sluice_channel *sluice_channel_connect(struct sluice_net *snet, struct sock *sk,
					      const struct sluice_tuple *ends,
					      const struct sluice_channel_config *config);
bool sluice_channel_admit(struct sluice_channel *ch, const struct sluice_channel_config *config);
void sluice_channel_defer(struct sluice_channel *ch, struct sock *listener, unsigned long timeout);
void sluice_channel_refuse(struct sluice_channel *ch, int err);
void sluice_channel_adopt(struct sluice_channel *ch, struct sock *sk,
			  const struct sluice_channel_config *config);
const struct sluice_ring *sluice_channel_ring(struct sluice_channel *ch);
void sluice_channel_set_timeout(struct sluice_channel *ch, unsigned long timeout);
void sluice_channel_set_keepalive(struct sluice_channel *ch, unsigned long keepalive);
void sluice_channel_shutdown(struct sluice_channel *ch, bool rx, bool tx);
void sluice_channel_close(struct sluice_channel *ch, int err);
long sluice_channel_linger(struct sluice_channel *ch, long timeout);
void sluice_channel_fail(struct sluice_channel *ch, int err);
void sluice_channel_put(struct sluice_channel *ch);

static inline void sluice_channel_get(struct sluice_channel *ch)
{
	refcount_inc(&ch->ref);
}

/* The timeout in jiffies. An ended channel has a copy, since its namespace may be gone. */
static inline unsigned long sluice_channel_timeout(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->timeout) ?:
	       sluice_setting_jiffies(sluice_link_net(ch->link), SLUICE_SET_TIMEOUT);
}

/* The result for connect(), once the channel is no longer opening. */
static inline int sluice_channel_connect_result(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->connected) ? 0 : READ_ONCE(ch->error);
}

/* share.c: the limits of a remote address and of a user */
bool sluice_channel_may_grow(struct sluice_channel *ch, u32 window);

/* sizing.c: the receive window */
void sluice_channel_resize(struct sluice_channel *ch, u32 window);
void sluice_channel_keep_window(struct sluice_channel *ch, u32 window);
void sluice_channel_recall(struct sluice_channel *ch);

/* data.c: reading and writing */
int sluice_channel_read(struct sluice_channel *ch, struct iov_iter *to, u32 len, u32 skip,
			bool consume);
int sluice_channel_write(struct sluice_channel *ch, struct iov_iter *from, u32 len,
			 enum sluice_hold hold, gfp_t gfp);
bool sluice_channel_append(struct sluice_channel *ch, u64 tag, const void *data, u32 len,
			   u32 limit);
void sluice_channel_flush(struct sluice_channel *ch);
bool sluice_channel_await_room(struct sluice_channel *ch, u32 level);
u32 sluice_channel_undelivered(struct sluice_channel *ch);
struct sluice_channel_stats sluice_channel_stats(struct sluice_channel *ch);
ktime_t sluice_channel_arrival_time(struct sluice_channel *ch);

/* lend.c: writing by page reference */
bool sluice_channel_may_lend(const struct iov_iter *from);
int sluice_channel_lend(struct sluice_channel *ch, struct iov_iter *from, u32 len,
			enum sluice_hold hold, gfp_t gfp);

static inline u32 sluice_channel_unread(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->rx.bytes);
}

static inline u32 sluice_channel_unsent(const struct sluice_channel *ch)
{
	return min_t(u64, READ_ONCE(ch->tx.bytes), INT_MAX);
}

#endif /* SLUICE_CHANNEL_H */
