/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A message socket's state is a struct sluice_msg_sock, with a struct sluice_msg_chan (a message
 * channel) for each of its channels. A connected socket has one channel. A connectionless socket,
 * called an endpoint, has any number, and keeps a struct sluice_msg_peer for each peer.
 *
 * Softirq only puts message channels on two lists: those with a whole message, whose senders are
 * read round robin, and those that have changed. All decisions are made under the socket lock, by
 * the next call or else by the socket's work item: see sluice_msg_sock_review().
 *
 * A message that is larger than its window is announced by its header, and waits for a reservation
 * (reserve.c). A rendezvous is a message whose payload stays at the sender until the receiver READs
 * it (fetch.c, stage.c). When a channel fails, a notice in the error queue tells the program which
 * of its messages may be lost (peer.c, events.c).
 */
#ifndef SLUICE_MESSAGE_INTERNAL_H
#define SLUICE_MESSAGE_INTERNAL_H

#include <linux/rbtree.h>

#include "core/abi.h"
#include "message.h"

struct sluice_stage;

/* The least window, which every sender to an endpoint has. */
#define SLUICE_ENDPOINT_WINDOW	SZ_4K
#define SLUICE_EVENT_TYPES	5
#define SLUICE_RESERVES		2

/**
 * struct sluice_reserve - the reservations for announced messages of one size class
 * @waiters: message channels that wait for a reservation, in order of arrival
 * @holders: message channels that have a reservation
 * @bytes: the sum of the holders' reservations
 * @count: the number of @holders
 */
struct sluice_reserve {
	struct list_head waiters;
	struct list_head holders;
	u32 bytes;
	u32 count;
};

/**
 * struct sluice_msg_sender - one sender in the readers' round robin; under the msk's lock
 * @turn: in the msk's @ready or @passed list
 * @mchans: the sender's message channels that have a whole message. After a failure there may be
 *	two, and the channel that had a message first has the earlier messages.
 * @fetching: the channel whose first message is being fetched, or NULL. The sender has no turn
 *	meanwhile.
 */
struct sluice_msg_sender {
	struct list_head turn;
	struct list_head mchans;
	struct sluice_msg_chan *fetching;
};

static inline void sluice_msg_sender_init(struct sluice_msg_sender *sender)
{
	INIT_LIST_HEAD(&sender->turn);
	INIT_LIST_HEAD(&sender->mchans);
}

/**
 * struct sluice_msg_chan - a message channel: a message socket's state for one channel
 * @ch: the channel; referenced
 * @node: in the msk's @mchans; written under both the socket lock and the msk's lock
 * @ready: in the sender's @mchans, under the msk's lock
 * @changed: in the msk's @changed list, under the msk's lock
 * @sharer: in the msk's @sharers, while the channel wants more than the least window
 * @claim: in the waiters or the holders of @reserve
 * @reserve: the size class in which the channel waits for a reservation or has one, or NULL
 * @promised: bytes of window, past the least, that count against SO_RCVBUF
 * @reserved: bytes that are precharged for the channel's announced message
 * @lacked: bytes of the announced message that had yet to arrive at the last check
 * @advanced_at: when the announced message last made progress
 * @used_at: when a message was last sent or read
 * @stage: the first message, if it is a rendezvous that a recv() could not wait for; or NULL
 * @mpeer: the peer on an endpoint, or NULL on a connected socket; constant
 * @sibling: in the peer's @mchans, while the channel is open to the peer's present socket
 * @overdrawn: the reservation is the one message that the user may have past its memory limit
 * @passed: a ring has found no receive for the first message, and need not report that again
 * @opened: the peer's record has been updated for the channel's opening
 * @retired: the channel will not be used for sending again
 */
struct sluice_msg_chan {
	struct sluice_channel *ch;
	struct list_head node;
	struct list_head ready;
	struct list_head changed;
	struct list_head sharer;
	struct list_head claim;
	struct sluice_reserve *reserve;
	u32 promised;
	u32 reserved;
	u32 lacked;
	unsigned long advanced_at;
	unsigned long used_at;
	struct sluice_stage *stage;
	struct sluice_msg_peer *mpeer;
	struct list_head sibling;
	bool overdrawn;
	bool passed;
	bool opened;
	bool retired;
};

/* An entry of the error queue. Embedded in the peer, so that raising an event cannot fail. */
struct sluice_report {
	struct list_head node;
	u8 index;
};

/**
 * struct sluice_msg_peer - a peer of an endpoint
 * @node: in the msk's @tree, unless @removed
 * @ends: the peer's address and port, and ours as the peer knows them unless local_port is zero
 * @id: the peer's index, with a generation in the upper half
 * @instance: the instance of the peer's socket, when last heard from
 * @uid: the owner of the peer's socket
 * @sent: messages sent to the peer since the program last read a notice about the peer
 * @out: the outbound channel, or NULL. Sending on only one channel keeps messages in order.
 * @mchans: the message channels that have opened to the peer's present socket
 * @nr_chans: the message channels that point to this peer, whether in @mchans or not
 * @sender: the peer's place in the readers' round robin
 * @queue: in the msk's @lru or @retries
 * @reports: the peer's entries for the error queue, by the bit number of the event type
 * @notice: the contents of the peer's unread notice
 * @error: why the peer has gone, or zero
 * @rx_loss: why some of the peer's messages may be missing, or zero
 * @left_with: the error that the peer's leave event reports
 * @added: the program has added the peer, so the endpoint keeps reconnecting
 * @removed: the peer can no longer be looked up, and stays only for its notice
 * @present: the peer has joined, and not left
 * @told: the peer's present absence has had its notice, if one was due
 * @wants_room: the program has found the send queue full, and is owed SLUICE_EVENT_ROOM
 */
struct sluice_msg_peer {
	struct rb_node node;
	struct sluice_tuple ends;
	u64 id;
	u64 instance;
	u32 uid;
	u64 sent;
	struct sluice_msg_chan *out;
	struct list_head mchans;
	unsigned int nr_chans;
	struct sluice_msg_sender sender;
	struct list_head queue;
	struct sluice_report reports[SLUICE_EVENT_TYPES];
	struct {
		u32 undelivered, unread;
		int error;
		bool final;
	} notice;
	int error;
	int rx_loss;
	int left_with;
	bool added, removed, present, told, wants_room;
};

/* A message socket's timed tasks. */
enum sluice_msg_task {
	SLUICE_TASK_BUDGET,
	SLUICE_TASK_RESERVE,
	SLUICE_TASK_STAGE,
	SLUICE_TASK_RETRY,
	SLUICE_TASK_IDLE,
	SLUICE_NR_TASKS
};

/**
 * struct sluice_msg_sock - the state of a message socket, "msk" for short
 * @sk: the socket
 * @instance: random; tells this socket from others that have had its port
 * @work: calls sluice_msg_sock_review()
 * @deferred: @work found the socket locked; under the socket's spinlock
 * @timer: fires for the next timed task
 * @timer_fired: @timer has fired since the tasks were last run
 * @lock: covers the fields from @mchans to @lost; nests inside a channel's lock
 * @mchans: all message channels of the socket
 * @cursor: the next entry of @mchans that a listing will look at
 * @ready: senders that have a whole message, in the order of their turns
 * @passed: senders that a ring has passed over, having no receive or no buffer for them
 * @sender: the only sender of a connected socket
 * @changed: message channels that wait for sluice_msg_chan_review()
 * @wake_seq: counts the changes that a blocked send or flush may wait for
 * @lost: a connected socket has a notice
 * @opens: channels that wait to be admitted, under the socket's accept_lock
 * @nr_opens: the length of @opens, under the socket's accept_lock
 * @open: the socket is an endpoint; written under both the socket lock and the accept_lock
 * @used: the socket has acted as an endpoint, and can no longer listen or connect
 * @lost_told: a connected socket's notice has been read
 * @blocked: the last send of an endpoint gave EAGAIN; may be read without a lock
 * @blocked_seq: @wake_seq before that send found its destination full; likewise
 * @error_polled: poll has reported EPOLLERR since the last call that gave EAGAIN; under no lock
 * @errors_ignored: how often the program has answered EPOLLERR with such a call, or -1 once it
 *	has read the error queue; may be read without a lock
 * @reads: rises when the program takes messages; may be read without a lock
 * @departed: a peer has gone since a ring last looked
 * @mchan: the only message channel of a connected socket, or NULL
 * @nr_chans: the length of @mchans; written under @lock too
 * @fetches: the number of senders whose first message is being fetched
 * @tasks: a bit for each timed task that is planned
 * @task_at: when each planned task is due
 * @sharers: the message channels that want more than the least window
 * @nr_sharers: the length of @sharers
 * @promised: the sum of struct sluice_msg_chan's field of that name
 * @balanced_at: when windows were last evened out
 * @reserves: the reservations for medium and for large messages
 * @stage_queue: stages that wait for memory
 * @nr_stages: the number of stages that have left @stage_queue, and been charged
 * @tree: peers by address
 * @index: peers by index
 * @generation: the generation in the newest peer's id
 * @nr_peers: the number of peers in @tree
 * @nr_mpeers: the number of peers, including removed ones that stay for a notice
 * @lru: peers that may be forgotten, the oldest first
 * @retries: added peers that have no outbound channel
 * @backoff: the exponent of the delay before @retries are tried again
 * @reports: the error queue; may be tested for emptiness without a lock
 *
 * The socket lock covers the rest.
 */
struct sluice_msg_sock {
	struct sock *sk;
	u64 instance;
	struct work_struct work;
	bool deferred;
	struct timer_list timer;
	atomic_t timer_fired;

	spinlock_t lock; /* covers mchans to lost, with bottom halves off */
	struct list_head mchans;
	struct list_head *cursor;
	struct list_head ready;
	struct list_head passed;
	struct sluice_msg_sender sender;
	struct list_head changed;
	u32 wake_seq;
	bool lost;

	struct list_head opens;
	unsigned int nr_opens;
	bool open;

	bool used;
	bool lost_told;
	bool blocked;
	u32 blocked_seq;
	bool error_polled;
	int errors_ignored;
	u32 reads;
	bool departed;
	struct sluice_msg_chan *mchan;
	unsigned int nr_chans;
	unsigned int fetches;
	unsigned long tasks;
	unsigned long task_at[SLUICE_NR_TASKS];

	struct list_head sharers;
	unsigned int nr_sharers;
	u32 promised;
	unsigned long balanced_at;
	struct sluice_reserve reserves[SLUICE_RESERVES];
	struct list_head stage_queue;
	unsigned int nr_stages;

	struct rb_root tree;
	struct xarray index;
	u32 generation;
	unsigned int nr_peers;
	unsigned int nr_mpeers;
	struct list_head lru;
	struct list_head retries;
	unsigned int backoff;
	struct list_head reports;
};

static inline struct sluice_msg_sock *sluice_msg_sock(const struct sock *sk)
{
	return sluice_sk(sk)->msk;
}

static inline unsigned int sluice_msg_sock_setting(const struct sluice_msg_sock *msk,
						   enum sluice_setting which)
{
	return sluice_setting(sluice_sk_net(msk->sk), which);
}

static inline struct sluice_msg_sender *sluice_msg_chan_sender(struct sluice_msg_sock *msk,
							       struct sluice_msg_chan *mchan)
{
	return mchan->mpeer ? &mchan->mpeer->sender : &msk->sender;
}

/*
 * Whether no sender has a message. The socket lock suffices: only its owner takes senders off these
 * lists, and a wake-up follows each addition.
 */
static inline bool sluice_msg_sock_is_empty(const struct sluice_msg_sock *msk)
{
	return list_empty(&msk->ready) && list_empty(&msk->passed);
}

/* poll.c */
__poll_t sluice_message_poll(struct file *file, struct socket *sock,
			     struct poll_table_struct *wait);
void sluice_endpoint_block(struct sluice_msg_sock *msk, u32 wake_seq);
void sluice_endpoint_note_again(struct sluice_msg_sock *msk);

/* msg_sock.c */
int sluice_msg_sock_create(struct sock *sk);
void sluice_msg_sock_destroy(struct sock *sk);
void sluice_msg_sock_unlocking(struct sock *sk);
unsigned int sluice_msg_sock_note(struct sock *sk, const struct sluice_channel *ch,
				  unsigned int events);
void sluice_msg_sock_describe(struct sock *sk, struct sluice_socket_entry *entry);
void sluice_msg_sock_set_timeout(struct sock *sk, unsigned long timeout);
void sluice_msg_sock_push(struct sock *sk);
int sluice_msg_sock_prepare(struct sock *sk, struct sluice_channel_config *config);
void sluice_msg_sock_connect(struct sock *sk, struct sluice_channel *ch);
void sluice_msg_sock_disconnect(struct sock *sk);
u32 sluice_msg_sock_reads(struct sock *sk);
extern struct workqueue_struct *sluice_msg_sock_wq;
struct sluice_msg_chan *sluice_msg_chan_alloc(struct sluice_msg_sock *msk,
					      struct sluice_msg_peer *mpeer);
void sluice_msg_chan_attach(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			    struct sluice_channel *ch);
void sluice_msg_chan_free(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_msg_chan_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_msg_chan_set_fetching(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
				  bool fetching);
void sluice_msg_chan_take(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			  const struct sluice_message *message);
struct sluice_msg_chan *sluice_msg_sock_next(struct sluice_msg_sock *msk, bool rewind);
bool sluice_msg_sock_is_readable(struct sluice_msg_sock *msk);
void sluice_msg_sock_kick(struct sluice_msg_sock *msk);
void sluice_msg_sock_catch_up(struct sluice_msg_sock *msk);
void sluice_msg_sock_plan(struct sluice_msg_sock *msk, enum sluice_msg_task task,
			  unsigned long delay);
void sluice_msg_sock_wake(struct sluice_msg_sock *msk);
int sluice_msg_sock_wait(struct sluice_msg_sock *msk, u32 wake_seq, long *timeout);

/* Sample this before testing a condition, and pass the value to sluice_msg_sock_wait(). */
static inline u32 sluice_msg_sock_wake_seq(const struct sluice_msg_sock *msk)
{
	/* Pairs with the release in sluice_msg_sock_bump_wake_seq(). */
	return smp_load_acquire(&msk->wake_seq);
}

/* reserve.c */
void sluice_reserves_init(struct sluice_msg_sock *msk);
void sluice_reserves_review(struct sluice_msg_sock *msk);
void sluice_reserve_claim(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan, u32 size);
void sluice_reserve_leave(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);

/* budget.c */
static inline u32 sluice_budget_total(const struct sluice_msg_sock *msk)
{
	return sluice_buffer_limit(READ_ONCE(msk->sk->sk_rcvbuf));
}

void sluice_budget_init(struct sluice_msg_sock *msk);
int sluice_budget_inherit(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_budget_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_budget_after_read(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_budget_release(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_budget_abandon(struct sluice_msg_sock *msk);
void sluice_budget_rebalance(struct sluice_msg_sock *msk);

/* peer_table.c */
struct sluice_msg_peer *sluice_msg_peer_by_id(struct sluice_msg_sock *msk, u64 id);
struct sluice_msg_peer *sluice_msg_peer_get(struct sluice_msg_sock *msk,
					    const struct sluice_tuple *ends);
struct sluice_msg_peer *sluice_msg_peer_by_address(struct sluice_msg_sock *msk,
						   const struct sockaddr_unsized *addr, int len,
						   bool create);
void sluice_msg_peer_unlist(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_msg_peer_requeue(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_msg_peers_clear(struct sluice_msg_sock *msk);

/* endpoint.c */
int sluice_endpoint_start(struct sock *sk);
int sluice_endpoint_start_if_bound(struct sock *sk);
int sluice_endpoint_queue_open(struct sock *sk, struct sluice_channel *ch);
bool sluice_endpoint_is_used(struct sock *sk);
bool sluice_endpoint_has_channels(struct sock *sk);
s64 sluice_endpoint_peer_uid(struct sock *sk, u64 peer);
void sluice_endpoint_stop(struct sock *sk, int err, struct list_head *closed);
void sluice_endpoint_hand_over(struct sock *sk);
void sluice_endpoint_config(const struct sluice_msg_sock *msk,
			    struct sluice_channel_config *config);
void sluice_endpoint_report_loss(struct sock *sk);
void sluice_endpoint_plan_idle(struct sluice_msg_sock *msk);
void sluice_endpoint_admit(struct sluice_msg_sock *msk);
void sluice_endpoint_retry(struct sluice_msg_sock *msk);
void sluice_endpoint_idle(struct sluice_msg_sock *msk);

/* peer.c */
void sluice_peer_attach(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			struct sluice_channel *ch);
void sluice_peer_catch_up(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_peer_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
			const struct sluice_msg_status *status);
int sluice_peer_reach(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
int sluice_peer_add(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_peer_remove(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_peer_want_room(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);

/* events.c */
void sluice_event_raise(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer, u32 type);
void sluice_event_withdraw(struct sluice_msg_peer *mpeer, u32 types);
bool sluice_event_is_pending(const struct sluice_msg_peer *mpeer, u32 types);
struct sluice_msg_peer *sluice_events_first(struct sluice_msg_sock *msk);
void sluice_msg_peer_describe(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer,
			      struct sluice_peer *peer);
void sluice_connection_describe(struct sluice_msg_sock *msk, struct sluice_peer *peer);
bool sluice_events_are_readable(struct sluice_msg_sock *msk);
int sluice_events_receive(struct sluice_msg_sock *msk, struct msghdr *msg, size_t len, int flags);

/* The errno of an unread notice which says that messages may be lost, or zero. */
static inline int sluice_msg_peer_loss(const struct sluice_msg_peer *mpeer)
{
	return mpeer->notice.unread ? mpeer->notice.error : 0;
}

/* fetch.c */
int sluice_fetch_copy_out(const struct bio_vec *pages, struct iov_iter *to, u32 len);
int sluice_fetch_copy(struct sock *sk, struct sluice_msg_chan *mchan,
		      const struct sluice_message *message, struct iov_iter *to, u32 len);

/* stage.c */
int sluice_stage_start(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
		       const struct sluice_message *message, u32 len);
int sluice_stage_copy(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan,
		      struct iov_iter *to, u32 len);
void sluice_stage_review(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_stage_drop(struct sluice_msg_sock *msk, struct sluice_msg_chan *mchan);
void sluice_stages_start(struct sluice_msg_sock *msk);

/* flush.c */
int sluice_msg_sock_flush(struct sluice_msg_sock *msk, const struct sluice_flush_args *args);

/* send.c, receive.c and ioctl.c */
int sluice_message_sendmsg(struct socket *sock, struct msghdr *msg, size_t len);
int sluice_message_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags);
int sluice_message_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
int sluice_message_compat_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
int sluice_msg_sock_next_size(struct sluice_msg_sock *msk);

/*
 * Acts on what softirq has noted so far. Socket calls do so themselves, because a busy program
 * could keep the socket lock from the work item.
 */
static inline void sluice_msg_sock_review(struct sluice_msg_sock *msk)
{
	lockdep_assert(lockdep_sock_is_held(msk->sk));
	if (!list_empty(&msk->opens) || !list_empty(&msk->changed) ||
	    atomic_read(&msk->timer_fired))
		sluice_msg_sock_catch_up(msk);
}

#endif /* SLUICE_MESSAGE_INTERNAL_H */
