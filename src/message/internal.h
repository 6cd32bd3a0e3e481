/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A message socket has a mailbox, and each of its channels is a line of that. A
 * connected socket has one line. A connectionless one, an endpoint, has any
 * number, and keeps a contact for each peer.
 *
 * Softirq only puts lines on lists. All decisions are made under the socket lock,
 * by the next call or else by the mailbox's work item: see sluice_msg_sock_settle().
 */
#ifndef SLUICE_MESSAGE_INTERNAL_H
#define SLUICE_MESSAGE_INTERNAL_H

#include <linux/rbtree.h>

#include "core/abi.h"
#include "message.h"

struct sluice_stage;

/* The window that every sender to an endpoint has. */
#define SLUICE_ENDPOINT_WINDOW	SZ_4K
#define SLUICE_EVENT_TYPES	5
#define SLUICE_RESERVES		2

/**
 * struct sluice_reserve - memory for announced messages of one class
 * @waiters: lines, in order of arrival
 * @holders: lines that have room
 * @bytes: how much
 * @count: how many
 */
struct sluice_reserve {
	struct list_head waiters;
	struct list_head holders;
	u32 bytes;
	u32 count;
};

/**
 * struct sluice_msg_sender - a sender, to the reader; under the mailbox's own lock
 * @turn: in the mailbox's @ready or @passed
 * @mchans: its lines that have a whole message. After a failure there may be two,
 *	and the one that had a message first has the earlier ones.
 * @fetching: the one whose first message is being fetched; then it has no turn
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
 * struct sluice_msg_chan - a channel of a message socket
 * @ch: referenced
 * @node: in the mailbox's lines, under both locks
 * @ready: in its source's lines
 * @changed: in the mailbox's list of that name, under its own lock
 * @sharer: among the lines that want more than the least window
 * @claim: in a list of @reserve
 * @reserve: the one that it waits for, or has room from
 * @paid: bytes of window, past the least, that count against SO_RCVBUF
 * @reserved: bytes that are paid for its announced message
 * @lacked: of that message, at the last look
 * @advanced_at: when that last changed
 * @used_at: when a message was last sent or read
 * @stage: its first message, if that is a rendezvous which a recv() could not wait for
 * @mpeer: its peer, on an endpoint; constant
 * @sibling: in the contact's lines, while it is open to the peer's present socket
 * @overdrawn: its message is the one past the user's limit
 * @passed: a ring has reported that it has no place for its first message
 * @opened: the contact knows that it has been open
 * @retired: it will not be used for sending again
 */
struct sluice_msg_chan {
	struct sluice_channel *ch;
	struct list_head node;
	struct list_head ready;
	struct list_head changed;
	struct list_head sharer;
	struct list_head claim;
	struct sluice_reserve *reserve;
	u32 paid;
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

/* An event lives in its contact, so raising one needs no memory and cannot fail. */
struct sluice_report {
	struct list_head node;
	u8 index;
};

/**
 * struct sluice_msg_peer - a peer of an endpoint
 * @node: in the mailbox's tree, unless @removed
 * @ends: its address and port; the local address is the one it knows, if any
 * @id: its index, and a generation
 * @instance: of its socket, when last heard from
 * @uid: the owner of that socket
 * @sent: messages since its last notice was read
 * @out: the one line that is used for sending, which keeps them in order
 * @mchans: see struct sluice_msg_chan
 * @nr_chans: all that point here
 * @sender: its turn to be read
 * @queue: in the mailbox's @lru or @retries
 * @reports: its events, by the bit number of their type
 * @notice: what its notice will say
 * @error: why it has gone, or zero
 * @cut: why some of its messages may be missing, or zero
 * @left_with: that, when it last left
 * @added: the program has added it
 * @removed: it stays only for its notice
 * @present: it has joined, and not left
 * @told: its present absence has had a notice
 * @wants_room: the program has found no room for it
 */
struct sluice_msg_peer {
	struct rb_node node;
	struct sluice_endpoints ends;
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
	int cut;
	int left_with;
	bool added, removed, present, told, wants_room;
};

/* What a mailbox does by the clock. */
enum sluice_msg_task {
	SLUICE_TASK_BUDGET,
	SLUICE_TASK_RESERVE,
	SLUICE_TASK_STAGE,
	SLUICE_TASK_RETRY,
	SLUICE_TASK_IDLE,
	SLUICE_NR_TASKS
};

/**
 * struct sluice_msg_sock - see above
 * @sk: its socket
 * @instance: random; tells this socket from the port's others
 * @work: settles it
 * @deferred: that found the socket locked; under the socket's spinlock
 * @timer: for the next chore
 * @timer_fired: it has run
 * @lock: covers the fields down to @opens; taken under a channel's
 * @mchans: all of them
 * @cursor: the next one that a listing will look at
 * @ready: sources that have a whole message, in the order of their turns
 * @passed: those whose message a ring has no place for
 * @sender: a connected socket's
 * @changed: lines to be looked at
 * @wake_seq: counts the changes that a blocked sender or flush may wait for
 * @lost: a connected socket has a notice
 * @opens: channels that wait to be admitted, under the socket's accept_lock
 * @nr_opens: likewise
 * @open: it is an endpoint that takes them; written under that lock too
 * @used: it has acted as one, and can no longer become anything else
 * @lost_told: a connected socket's notice has been read
 * @reads: counts the messages that the program has taken; may be read without a lock
 * @departed: a peer has gone since a ring last looked
 * @mchan: a connected socket's
 * @nr_chans: how many lines there are
 * @fetches: how many sources are @fetching
 * @tasks: a bit for each that is planned
 * @task_at: for when
 * @sharers: see struct sluice_msg_chan
 * @nr_sharers: how many
 * @promised: the sum of the lines' @paid
 * @balanced_at: when windows were last evened out
 * @reserves: for medium and for large messages
 * @stage_queue: stages that wait for memory
 * @nr_stages: those that have it
 * @tree: contacts by address
 * @index: and by index
 * @generation: of the newest
 * @nr_peers: contacts in those two
 * @nr_mpeers: and with the removed ones
 * @lru: those that may be forgotten, the oldest first
 * @retries: added ones that have no line for sending
 * @backoff: how often those have been tried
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

	spinlock_t lock; /* with bottom halves off */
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

/* For a locked socket. Only its owner takes lines off these lists, and a wake-up follows an add. */
static inline bool sluice_msg_sock_is_empty(const struct sluice_msg_sock *msk)
{
	return list_empty(&msk->ready) && list_empty(&msk->passed);
}

/* mailbox.c */
int sluice_msg_sock_create(struct sock *sk);
void sluice_msg_sock_destroy(struct sock *sk);
void sluice_msg_sock_resume(struct sock *sk);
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

/* Read before a condition is tested, for sluice_msg_sock_wait(). */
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

/* contact.c */
struct sluice_msg_peer *sluice_msg_peer_find(struct sluice_msg_sock *msk,
					     const struct sluice_endpoints *ends);
struct sluice_msg_peer *sluice_msg_peer_by_id(struct sluice_msg_sock *msk, u64 id);
struct sluice_msg_peer *sluice_msg_peer_get(struct sluice_msg_sock *msk,
					    const struct sluice_endpoints *ends);
struct sluice_msg_peer *sluice_msg_peer_by_address(struct sluice_msg_sock *msk,
						   const struct sockaddr_unsized *addr, int len,
						   bool create);
void sluice_msg_peer_unlist(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_msg_peer_requeue(struct sluice_msg_sock *msk, struct sluice_msg_peer *mpeer);
void sluice_msg_peers_clear(struct sluice_msg_sock *msk);

/* endpoint.c */
int sluice_endpoint_start(struct sock *sk);
int sluice_endpoint_resume(struct sock *sk);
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
__poll_t sluice_message_poll(struct file *file, struct socket *sock, poll_table *wait);
int sluice_message_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
int sluice_message_compat_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
int sluice_msg_sock_next_size(struct sluice_msg_sock *msk);

/*
 * Catches up with what softirq has noted so far. Calls do this themselves, because a
 * busy program could keep the socket lock from the work item.
 */
static inline void sluice_msg_sock_settle(struct sluice_msg_sock *msk)
{
	lockdep_assert(lockdep_sock_is_held(msk->sk));
	if (!list_empty(&msk->opens) || !list_empty(&msk->changed) ||
	    atomic_read(&msk->timer_fired))
		sluice_msg_sock_catch_up(msk);
}

#endif /* SLUICE_MESSAGE_INTERNAL_H */
