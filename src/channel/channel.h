/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A channel is one conversation on a link. It has at most one user, a socket or
 * an accept queue, whose calls must not overlap. It outlives that user for as
 * long as it has something to deliver.
 */
#ifndef SLUICE_CHANNEL_H
#define SLUICE_CHANNEL_H

#include "link/link.h"
#include "queue.h"
#include "window.h"

enum sluice_channel_state {
	SLUICE_CHANNEL_NEW,		/* the peer's OPEN is being judged */
	SLUICE_CHANNEL_OPENING,
	SLUICE_CHANNEL_OPEN,
	SLUICE_CHANNEL_RESETTING,	/* stays only to send a RESET */
	SLUICE_CHANNEL_ENDED,		/* has left its link */
};

/* What a socket is woken for. */
#define SLUICE_CH_DATA		BIT(0)
#define SLUICE_CH_ROOM		BIT(1)
#define SLUICE_CH_STATE		BIT(2)
#define SLUICE_CH_ERROR		BIT(3)
/* For messages only. */
#define SLUICE_CH_TAKEN		BIT(4)	/* the user has read one */
#define SLUICE_CH_WINDOW	BIT(5)	/* the peer needs more room, or has given some back */
#define SLUICE_CH_RECEIPT	BIT(6)

/* How long a write that leaves less than a packet may wait for more. */
enum sluice_hold {
	SLUICE_HOLD_NONE,
	SLUICE_HOLD_BRIEFLY,		/* until the writer's next call, which is certain */
	SLUICE_HOLD_CORK,		/* 200 ms at most */
};

/**
 * struct sluice_channel_config - what a channel takes from its socket or listener
 * @account: whom to charge
 * @window: the most it may offer
 * @timeout: jiffies of silence that fail it, or zero for the host's setting
 * @type: an enum sluice_open_type
 * @uid: the socket's owner, in the initial user namespace
 * @converted: the socket is a TCP socket to its program
 * @fixed: it is bound to an interface
 * @instance: of the socket, for messages; not zero
 * @user: for the callbacks, likewise
 */
struct sluice_channel_config {
	const struct sluice_account *account;
	u32 window;
	unsigned long timeout;
	u8 type;
	u32 uid;
	bool converted;
	bool fixed;
	u64 instance;
	void *user;
};

struct sluice_access_queue;
struct sluice_messages;

/**
 * struct sluice_channel - see above
 * @ref: its user's, and its link's until it has ended
 * @id: its number on @link; has SLUICE_CHANNEL_YOURS if the peer opened it
 * @rcu: the link and the timer reach a channel without a reference
 * @link: referenced. A redirect changes it once, under @lock, before the channel is open.
 * @first_link: the one before that, or NULL; stays referenced for readers with no lock
 * @source: the link's
 * @link_breaks: how often the link had broken when the opener joined it
 * @ends: constant
 * @converted: its opener is a TCP socket to its program; constant
 * @uid: of the socket that opened or admitted it here
 * @peer_uid: the same at the other end, from its OPEN or ACCEPT
 * @msgs: constant; NULL for a stream
 * @account: its listener's and then its socket's; changes under @lock
 * @accept_node: the user's
 * @user_node: in a list of its payer's user, under that one's lock
 * @accesses: one-sided operations that go through it, which keep it from idling
 * @access_queue: where those wait, or NULL; the memory layer's, and freed with the channel
 * @lock: covers the rest, with bottom halves off
 * @state: changed by sluice_channel_set_state()
 * @events: what to do once @lock is dropped
 * @error: why it was aborted, or zero
 * @sk: the socket to wake, or NULL
 * @connected: it has been open; may be read without the lock
 * @owes_handshake: it has to send its OPEN or ACCEPT
 * @known: the peer has heard of it, or will
 * @eof: the peer has sent all that it will; may be read without the lock
 * @starved: the peer has run out of window; likewise
 * @unreported: a stream's user has read since the last WINDOW frame
 * @owes_window: such a frame is due, however little it offers
 * @recalls: the peer is to be asked for the window that it has not used
 * @yields: the peer has asked the same of us
 * @halved: the window has shrunk for lack of memory, and may still be offered
 * @rx_shut: the user has shut down reading
 * @tx_shut: the user has written all that it will
 * @fin_sent: and the peer has been told, or is gone
 * @held: less than a packet waits for more
 * @orphan: the user has closed it
 * @want_room: the user waits for the send queue to fall to @room_level
 * @reset_flags: why it was refused, at either end
 * @retries: of an OPEN that met a full backlog
 * @room_level: see @want_room
 * @mark: of the last packet with its data or its end, see sluice_link_is_acked()
 * @marked: @mark is set
 * @in_flight: at least as many bytes as were unacknowledged when @mark was set
 * @used: bytes received since the window was last sized, up to its size
 * @first_window: the size that the window had at first, and returns to
 * @kept_window: see sluice_channel_keep_window()
 * @charged: bytes of receive buffers in @rx that @sk has been charged for
 * @window: flow control
 * @rx: bytes for the user
 * @tx: bytes for the link
 * @tx_total: bytes that it has taken so far
 * @zc_list: those whose last byte it has not
 * @share: what it is counted as by its link, that one's remote address and its user
 * @timeout: see struct sluice_channel_config
 * @opened_at: when it opened, which showed that the peer was there
 * @active_at: when data last came; for an orphan, when the peer last read
 * @deadline: when to give up opening; once open, when to send what is @held; for an
 *	orphan that was asked to make way, when the peer's answer is due
 * @timer: for @deadline, @retries, the window, the last @mark, receipts and lingering
 */
struct sluice_channel {
	refcount_t ref;
	u32 id;
	struct rcu_head rcu;
	struct sluice_link *link;
	struct sluice_link *first_link;
	struct sluice_tx_source source;
	u32 link_breaks;
	struct sluice_endpoints ends;
	bool converted;
	u32 uid;
	u32 peer_uid;
	struct sluice_messages *msgs;
	struct sluice_account account;
	struct list_head accept_node;
	struct list_head user_node;
	atomic_t accesses;
	struct sluice_access_queue *access_queue;

	spinlock_t lock; /* see above */
	enum sluice_channel_state state;
	unsigned int events;
	int error;
	struct sock *sk;
	bool connected, owes_handshake, known;
	bool eof, starved, rx_shut;
	bool unreported, owes_window, recalls, yields, halved;
	bool tx_shut, fin_sent, held, orphan;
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
	u64 tx_total;
	struct list_head zc_list;
	struct {
		u32 promised;
		u32 timeout;
		u32 growth;
		bool half_open, refusal, live, orphan;
	} share;
	unsigned long timeout;
	unsigned long opened_at;
	unsigned long active_at;
	unsigned long deadline;
	struct timer_list timer;
};

/**
 * struct sluice_channel_ops - the socket layer, called with bottom halves off
 * @incoming: a peer opens @ch. Returns zero after sluice_channel_admit(),
 *	or an errno for sluice_channel_refuse(). It may also return zero with a
 *	reference, and admit or refuse later.
 * @sync: copies the state of @ch to @sk, and returns the events to wake for.
 *	It runs under the channel's lock, so that changes land in order: it only
 *	stores, and queues work.
 * @wake: follows it with no lock held
 * @charge: charges the cgroup of @sk for whole pages, or with negative @bytes ends that;
 *	under the channel's lock. Returns whether it could.
 * @reads: counts the messages that the program has taken from @sk; under the channel's lock
 */
struct sluice_channel_ops {
	int (*incoming)(struct sluice_channel *ch);
	unsigned int (*sync)(struct sock *sk, const struct sluice_channel *ch, unsigned int events);
	void (*wake)(struct sock *sk, unsigned int events);
	bool (*charge)(struct sock *sk, int bytes);
	u32 (*reads)(struct sock *sk);
};

/* Ordered, so that redirected OPENs keep their order. Drained after the last link has gone. */
extern struct workqueue_struct *sluice_channel_wq;

int sluice_channels_init(const struct sluice_channel_ops *ops);
void sluice_channels_exit(void);

/* channel.c: opening and ending */
struct sluice_channel *sluice_channel_connect(struct sluice_net *snet, struct sock *sk,
					      const struct sluice_endpoints *ends,
					      const struct sluice_channel_config *config);
bool sluice_channel_admit(struct sluice_channel *ch, const struct sluice_channel_config *config);
void sluice_channel_refuse(struct sluice_channel *ch, int err);
void sluice_channel_adopt(struct sluice_channel *ch, struct sock *sk,
			  const struct sluice_channel_config *config);
void sluice_channel_set_timeout(struct sluice_channel *ch, unsigned long timeout);
void sluice_channel_shutdown(struct sluice_channel *ch, bool rx, bool tx);
void sluice_channel_close(struct sluice_channel *ch, int err);
long sluice_channel_linger(struct sluice_channel *ch, long timeout);
void sluice_channel_fail(struct sluice_channel *ch, int err);
void sluice_channel_put(struct sluice_channel *ch);

static inline void sluice_channel_get(struct sluice_channel *ch)
{
	refcount_inc(&ch->ref);
}

/* While its link has a host. */
static inline unsigned long sluice_channel_timeout(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->timeout) ?:
	       sluice_setting_jiffies(sluice_link_net(ch->link), SLUICE_SET_TIMEOUT);
}

/* Of a channel that is no longer opening. */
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

static inline u32 sluice_channel_unread(const struct sluice_channel *ch)
{
	return READ_ONCE(ch->rx.bytes);
}

static inline u32 sluice_channel_unsent(const struct sluice_channel *ch)
{
	return min_t(u64, READ_ONCE(ch->tx.bytes), INT_MAX);
}

#endif /* SLUICE_CHANNEL_H */
