/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A link carries the frames of many channels between two addresses, over one
 * connection at a time. To the link, a channel is a "member".
 */
#ifndef SLUICE_LINK_H
#define SLUICE_LINK_H

#include <linux/siphash.h>
#include <linux/xarray.h>

#include "core/host.h"
#include "fabric/fabric.h"
#include "flow.h"
#include "pace.h"

/* An answer that takes this long is late. It is the least that puts a connection in doubt. */
#define SLUICE_DOUBT		(2 * HZ / 5)

enum sluice_link_phase {
	SLUICE_LINK_S_IDLE,		/* has no connection */
	SLUICE_LINK_S_DIALING,
	SLUICE_LINK_S_ACCEPTING,	/* waits for the dialer's first packet */
	SLUICE_LINK_S_UP,
	SLUICE_LINK_S_INTERRUPTED,	/* its connection waits to be replaced */
	SLUICE_LINK_S_SUSPENDED,	/* has none, and remembers where it stopped */
	SLUICE_LINK_S_RESUMING,		/* waits for the first packet on the peer's new one */
	SLUICE_LINK_S_BROKEN,		/* its connection waits to be closed */
	SLUICE_LINK_S_DEAD,		/* has left the host's table */
};

struct sluice_link;
struct sluice_writer;

/**
 * struct sluice_member - something that takes turns to add frames to a link's packets
 * @fill: takes a turn, under RCU with bottom halves off and no link lock held. A member that
 *	has more to send schedules itself again.
 * @turn: in the link's queue; the link's lock covers this field and the rest
 * @waiting: about how many bytes the member wants to send
 * @served: the member has had a turn
 */
struct sluice_member {
	void (*fill)(struct sluice_member *member, struct sluice_writer *writer);
	struct list_head turn;
	u32 waiting;
	bool served;
};

/**
 * struct sluice_loan - waits until the packets with somebody's bytes are not needed any more
 * @node: in its channel's list, and then in its link's
 * @end: the channel's
 * @channel: its number
 * @timeout: that channel's, or zero for the host's; for when it has left the link
 * @mark: of the last of those packets
 * @error: zero if the peer's kernel has the bytes
 * @done: comes with bottom halves off and locks held, so it may take only leaf locks
 */
struct sluice_loan {
	struct list_head node;
	u64 end;
	u32 channel;
	unsigned long timeout;
	u32 mark;
	int error;
	void (*done)(struct sluice_loan *loan);
};

/**
 * struct sluice_send - a packet, kept until it is both completed and acknowledged
 * @packet: holds a reference to each fragment's page
 * @post: its place among all the sends of the connection
 * @offset: bytes of numbered packets before it
 */
struct sluice_send {
	struct sluice_packet packet;
	u32 post;
	u32 offset;
};

/**
 * struct sluice_sender - the sending half of a link
 * @turns: members that have something to send
 * @loans: those that wait for packets, in their order
 * @waiting: the sum of their bytes
 * @running: somebody is sending, and owns the packet being built
 * @proof: owed in the first packet, on a connection that we have dialed to resume
 * @owes_proof: that packet has not been sent
 * @ring: numbered packets, from @oldest to the flow's top
 * @bare: bare packets, and then one for BYE
 * @oldest: the first packet that is still kept
 * @flying: the first that is neither completed nor acknowledged
 * @posted: sends of both kinds
 * @completed: how many of them have completed
 * @unsignalled: sends since the last that asked for a completion
 * @offset: bytes of numbered packets so far
 * @max_packet: what the peer can take
 * @precious: the mark of the last packet that cannot simply be sent again
 * @last_member: who had the last turn; never dereferenced
 * @shared_until: when to stop assuming that several members are active
 * @pace: how much to post while they are
 */
struct sluice_sender {
	struct list_head turns;
	struct list_head loans;
	unsigned long waiting;
	bool running;
	bool owes_proof;
	__le64 proof;
	struct sluice_send *ring;
	struct sluice_send *bare;
	u32 oldest;
	u32 flying;
	u32 posted;
	u32 completed;
	u32 unsignalled;
	u32 offset;
	u32 max_packet;
	u32 precious;
	const struct sluice_member *last_member;
	unsigned long shared_until;
	struct sluice_pace pace;
};

/**
 * struct sluice_receiver - the receiving half of a link
 * @backlog: packets held back for lack of memory; while any is, all wait here
 * @offset: where the first one's next frame starts
 * @retry_work: works off @backlog
 * @ack_timer: acknowledges what no other packet has
 * @ack_for: the flow's told, when that was set
 * @heard: when the last packet came
 */
struct sluice_receiver {
	struct list_head backlog;
	u32 offset;
	struct delayed_work retry_work;
	struct timer_list ack_timer;
	u32 ack_for;
	unsigned long heard;
};

/**
 * struct sluice_link_key - what names a link within its host
 * @path: ::1 at both ends on the localhost link
 * @slot: tells apart the links of one path
 * @mirror: the accepting end of a link whose two addresses are the same
 */
struct sluice_link_key {
	struct sluice_path path;
	u8 slot;
	bool mirror;
};

/* The last is for new members; see sluice_attempts_hurry(). */
#define SLUICE_ATTEMPTS		5
#define SLUICE_HURRIED		(SLUICE_ATTEMPTS - 1)

/**
 * struct sluice_attempt - a connection that may become a link's; see resume.c
 * @conn: NULL if this one is unused
 * @path: its addresses
 * @generation: its number
 * @since: when it was dialed
 * @again: it repeats the one before
 * @error: why it has failed, or zero
 * @greeting: what the peer has said, once its kind is set
 */
struct sluice_attempt {
	struct sluice_conn *conn;
	struct sluice_path path;
	u32 generation;
	unsigned long since;
	bool again;
	int error;
	struct sluice_greeting greeting;
};

/**
 * struct sluice_resume - replacing a link's connection; changed under its setup mutex
 * @attempts: our dials; their events come under the link's lock
 * @knock: the peer's, which comes under that lock too
 * @generation: of the link's last connection
 * @highest: that either end is known to have used
 * @heard: the highest that the peer has proved, taken or not; under the link's lock
 * @joined_at: when the link got that connection
 * @lost_at: when the peer last answered, or zero once a connection has proved itself
 * @acked: the flow's, when the link was last suspended
 * @done: likewise
 * @failures: attempts since a connection was last of use
 * @cursor: the next pair of addresses to try
 * @last: the pair of the last attempt
 * @insist: the peer was busy there, so it is tried once more
 * @attempt_at: no attempt before this time
 * @home_at: when a link that has moved tries its own addresses again
 * @hurries: how often it has tried them out of turn, since it was suspended
 */
struct sluice_resume {
	struct sluice_attempt attempts[SLUICE_ATTEMPTS];
	struct sluice_attempt knock;
	u32 generation;
	u32 highest;
	u32 heard;
	unsigned long joined_at;
	unsigned long lost_at;
	u32 acked;
	u32 done;
	unsigned int failures;
	unsigned int cursor;
	struct sluice_path last;
	bool insist;
	unsigned long attempt_at;
	unsigned long home_at;
	unsigned int hurries;
};

struct sluice_address_list {
	unsigned int count;
	struct in6_addr addrs[SLUICE_WIRE_ADDRESSES];
};

/**
 * struct sluice_link_address - changed under the link's lock, and read with or without it
 * @lost: this host no longer has the local address
 * @fenced: it was deleted from an interface that worked
 * @told: the peer has been told that it is lost
 * @peer_lost: the peer has said the same of its address
 * @retired: one of the last two has been true, so new members get another link
 */
struct sluice_link_address {
	bool lost;
	bool fenced;
	bool told;
	bool peer_lost;
	bool retired;
};

/**
 * struct sluice_side - what the proofs of a side connection are bound to
 * @serial: counts the dials of its end
 * @path: its addresses
 */
struct sluice_side {
	u32 serial;
	struct sluice_path path;
};

/**
 * struct sluice_dials - a link's part in its host's limit on dials; see throttle.c
 * @node: in the host's queue, under the host's lock
 * @held: slots that the link holds, under the host's lock
 * @again: the dial that it waits for follows a failed one; under the host's lock
 * @waits: this run of its work item has asked in vain
 * @active: it may hold a slot, or a place in the queue
 * @hello_at: when it last dialed with a HELLO
 */
struct sluice_dials {
	struct list_head node;
	unsigned int held;
	bool again;
	bool waits;
	bool active;
	unsigned long hello_at;
};

struct sluice_peer_port;

/**
 * struct sluice_link - see above
 * @ref: keeps the memory only; @host is valid until the link is dead
 * @rcu: for freeing
 * @host: the link holds its namespace until it is dead
 * @node: in the host's table
 * @token_node: in its table of tokens, while the link has a peer
 * @side_serial: the highest that the peer has proved; under the host's lock
 * @remote: constant, and referenced
 * @key: constant
 * @id: constant, for listings
 * @channels: the channel layer's table of members
 * @next_channel: its allocation cursor
 * @acked_wait: woken when the flow's acked advances, and while the link ails
 * @setup: held to make or close a connection; covers the fields down to @lock
 * @work: does that, and keeps time
 * @ifindex: the interface of the local address
 * @vrf: the VRF of that interface, or zero
 * @secret: from the WELCOME; constant while the link is in the table of tokens
 * @peer_instance: of the last greeting accepted
 * @peer_serial: of that greeting
 * @peer_features: the optional parts of the protocol that it named
 * @acceptor: that was a HELLO
 * @redial_at: no dial before this time
 * @probed_at: when the peer was first asked for an answer that has not come
 * @silent_since: from when that silence counts
 * @in_doubt: it has lasted longer than the peer's port explains; may be read without a lock
 * @deleted_at: when its namespace was found deleted, or zero
 * @dials: see above
 * @progress: how much the peer had acknowledged at the last look
 * @progress_at: when it last took something, or there was nothing to take
 * @silence: how long it had owed an answer at that look; may be read without a lock
 * @ailed_at: when it was last late with one; likewise
 * @forbidden_at: when it was found outside the allowed prefixes, or zero
 * @scans: the host's, when @ours was last made
 * @resume: see above
 * @lock: covers the rest, with bottom halves off
 * @state: changed by sluice_link_set_state()
 * @since: when it began to accept, or first came up
 * @conn: changes under @setup too; valid under RCU for whoever saw the link up
 * @via: the addresses of that; likewise
 * @port: the peer's, at the other end of @conn; set from the link's start until it is idle
 * @cwnd: its place among those that wait for the congestion window of @port, under that one's
 *	lock; whether its turn has come; and what it is charged there
 * @timeout: the shortest that a member has set for itself, or zero
 * @timeout_at: when that last became shorter
 * @timed: members that have set one
 * @expects_until: until when the peer counts as owing an answer, whatever it has acknowledged
 * @dozing: @work is not due for a long time, and a send must bring it forward
 * @moved: @via is not its own path; may be read without the lock
 * @poller: that of @conn when it was last up; likewise
 * @address: what has become of its own addresses; see address.c
 * @newcomer: a member has joined while it was suspended
 * @error: why it last broke
 * @breaks: how often it has; may be read without the lock
 * @farewell: the peer should be told of that
 * @failure: the last failure, even if it was survived
 * @retry: whether channels that are still opening should wait for another dial
 * @failures: connections in a row that did not last, since it had no member
 * @nonce: of the HELLO, whichever end sent it; from then on the link's token
 * @welcome: the answer to it, once its kind is set
 * @members: channels on it
 * @pins: requests that are about to give it a connection
 * @empty_since: when the last member left
 * @agent: the memory layer's member, or NULL
 * @herald: takes the turns that tell the peer of @ours
 * @ours: this host's other addresses
 * @theirs: the peer's
 * @flow: its numbers
 * @tx: sending
 * @rx: receiving
 * @stats: for listings
 */
struct sluice_link {
	refcount_t ref;
	struct rcu_head rcu;
	struct sluice_host *host;
	struct hlist_node node;
	struct hlist_node token_node;
	u32 side_serial;
	struct sluice_remote *remote;
	struct sluice_link_key key;
	u64 id;
	struct xarray channels;
	u32 next_channel;
	wait_queue_head_t acked_wait;

	struct mutex setup; /* see above */
	struct delayed_work work;
	int ifindex;
	int vrf;
	siphash_key_t secret;
	u64 peer_instance;
	u32 peer_serial;
	u32 peer_features;
	bool acceptor;
	unsigned long redial_at;
	unsigned long probed_at;
	unsigned long silent_since;
	bool in_doubt;
	unsigned long deleted_at;
	struct sluice_dials dials;
	u32 progress;
	unsigned long progress_at;
	unsigned long silence;
	unsigned long ailed_at;
	unsigned long forbidden_at;
	u32 scans;
	struct sluice_resume resume;

	spinlock_t lock; /* see above */
	enum sluice_link_phase state;
	unsigned long since;
	struct sluice_conn *conn;
	struct sluice_path via;
	struct sluice_peer_port *port;
	struct {
		struct list_head node;
		bool admitted;
		u32 charged;
	} cwnd;
	unsigned long timeout;
	unsigned long timeout_at;
	unsigned int timed;
	unsigned long expects_until;
	bool dozing;
	bool moved;
	u32 poller;
	struct sluice_link_address address;
	bool newcomer;
	int error;
	u32 breaks;
	bool farewell;
	struct {
		int error;
		const char *reason;
		bool fatal;
	} failure;
	bool retry;
	unsigned int failures;
	u64 nonce;
	struct sluice_greeting welcome;
	unsigned int members;
	unsigned int pins;
	unsigned long empty_since;
	struct sluice_member __rcu *agent;
	struct sluice_member herald;
	struct sluice_address_list ours;
	struct sluice_address_list theirs;
	struct sluice_flow flow;
	struct sluice_sender tx;
	struct sluice_receiver rx;
	struct {
		u64 bytes_sent, bytes_received, sends, receives, resumes;
	} stats;
};

/**
 * struct sluice_writer - a packet that members are adding frames to
 * @link: that sends the packet
 * @packet: the packet
 * @room: bytes it may still grow by
 * @head_room: of those, bytes that can be copied in
 * @max_frags: what the connection allows
 * @mark: see sluice_link_is_acked()
 * @precious: set by a member whose frames a new connection would not repeat
 */
struct sluice_writer {
	struct sluice_link *link;
	struct sluice_packet *packet;
	u32 room;
	u32 head_room;
	u32 max_frags;
	u32 mark;
	bool precious;
};

/* A member's turn starts with at least this much head room. */
#define SLUICE_TURN_ROOM	128

/* The caller has checked head_room. */
static inline void *sluice_writer_put(struct sluice_writer *writer, u32 len)
{
	struct sluice_packet *packet = writer->packet;
	void *place = packet->head + packet->head_len;

	packet->head_len += len;
	packet->len += len;
	writer->room -= len;
	writer->head_room -= len;
	return place;
}

void sluice_writer_put_frame(struct sluice_writer *writer, const struct sluice_frame *frame);

/* Adds bytes by reference, if a fragment is free. Nothing can be copied in after them. */
static inline bool sluice_writer_attach(struct sluice_writer *writer, struct page *page,
					u32 offset, u32 len)
{
	struct sluice_packet *packet = writer->packet;

	if (packet->nr_frags == writer->max_frags)
		return false;
	get_page(page);
	packet->frags[packet->nr_frags++] =
		(struct bio_vec) { .bv_page = page, .bv_len = len, .bv_offset = offset };
	packet->len += len;
	writer->room -= len;
	writer->head_room = 0;
	return true;
}

/*
 * Takes one type of frame, which lies in @buf. It runs under RCU, with bottom halves off and no
 * link lock held. After SLUICE_FAULT_NO_MEMORY the frame comes again.
 */
typedef enum sluice_fault sluice_frame_handler(struct sluice_link *link,
					       const struct sluice_frame *frame,
					       struct sluice_buffer *buf);

void sluice_frame_register(enum sluice_frame_type type, sluice_frame_handler *handler);

/**
 * struct sluice_link_ops - the channel layer, called with no link lock held
 * @broken: every member must fail with @err and leave, except that with @retry
 *	those still opening stay and start again. May sleep.
 * @silent: the peer has owed an answer for @silence jiffies. Returns whether a
 *	member that the peer knows still waits for it. May sleep.
 */
struct sluice_link_ops {
	void (*broken)(struct sluice_link *link, int err, bool retry);
	bool (*silent)(struct sluice_link *link, unsigned long silence);
};

/**
 * struct sluice_bridge_ops - the memory layer, likewise
 * @knock: the peer dials its side connection. Unless it returns a refusal, the
 *	callee owns @conn. Bottom halves are off.
 * @changed: the link has a new connection, or has been fenced. Bottom halves are off.
 * @broken: the link's channels have failed with @err, and it has let go of @agent. May sleep.
 */
struct sluice_bridge_ops {
	enum sluice_verdict (*knock)(struct sluice_link *link, struct sluice_conn *conn,
				     const struct sluice_side *side);
	void (*changed)(struct sluice_member *agent);
	void (*broken)(struct sluice_member *agent, int err);
};

extern const struct sluice_bridge_ops *sluice_bridge_ops;

static inline bool sluice_link_is_loopback(const struct sluice_link *link)
{
	return ipv6_addr_loopback(&link->key.path.local);
}

/* Whether the link never leaves its own addresses, and so its interface. */
static inline bool sluice_link_is_fixed(const struct sluice_link *link)
{
	return link->key.slot >= SLUICE_WIRE_FIXED_SLOT || sluice_link_is_loopback(link);
}

/* Whether it has been up, and has not ended. It need not have a connection. */
static inline bool sluice_link_is_established(const struct sluice_link *link)
{
	enum sluice_link_phase state = READ_ONCE(link->state);

	return state >= SLUICE_LINK_S_UP && state <= SLUICE_LINK_S_RESUMING;
}

static inline bool sluice_link_is_connected(const struct sluice_link *link)
{
	enum sluice_link_phase state = READ_ONCE(link->state);

	return state == SLUICE_LINK_S_UP || state == SLUICE_LINK_S_RESUMING;
}

static inline bool sluice_link_is_ailing(const struct sluice_link *link)
{
	return READ_ONCE(link->silence) >= SLUICE_DOUBT;
}

static inline bool sluice_link_is_in_doubt(const struct sluice_link *link)
{
	return READ_ONCE(link->in_doubt);
}

/*
 * Whether the peer has the packet that had this writer's @mark, or never will.
 * Needs no lock: only the last SLUICE_CREDITS packets can be unacknowledged.
 */
static inline bool sluice_link_is_acked(const struct sluice_link *link, u32 mark)
{
	return mark - 1 - READ_ONCE(link->flow.acked) >= SLUICE_CREDITS;
}

/* Whether one more packet will make the link send something anyway. */
static inline bool sluice_link_ack_is_near(const struct sluice_link *link)
{
	/* A wrong answer costs one frame at most. */
	return data_race(link->flow.done + 1 - link->flow.told >= SLUICE_ACK_BATCH);
}

static inline void sluice_link_get(struct sluice_link *link)
{
	refcount_inc(&link->ref);
}

/* One step of a spin. Runs the completions that @poller has, unless somebody is doing so. */
static inline void sluice_busy_poll(struct sluice_host *host, u32 poller)
{
	if (sluice_fabric_poll(poller))
		sluice_count(host, SLUICE_COUNT_BUSY_POLLS, 1);
	cpu_relax();
	cond_resched();
}

int sluice_links_init(const struct sluice_link_ops *ops);
void sluice_links_exit(void);

void sluice_host_use(struct sluice_host *host);
void sluice_host_unuse(struct sluice_host *host);
void sluice_host_list_links(struct sluice_host *host, struct sluice_listing *listing);

void sluice_service_settle(struct sluice_host *host);
int sluice_service_try_lookup(struct sluice_host *host, const struct sluice_path *path);
void sluice_service_list(struct sluice_host *host, struct sluice_listing *listing);

struct sluice_link *sluice_link_join(struct sluice_host *host, const struct sluice_path *path,
				     u32 hash, bool fixed);
void sluice_link_join_this(struct sluice_link *link);
void sluice_link_leave(struct sluice_link *link, struct sluice_member *member);
void sluice_link_put(struct sluice_link *link);
void sluice_link_change_timeout(struct sluice_link *link, unsigned long from, unsigned long to);
void sluice_link_expect_answers(struct sluice_link *link);
unsigned long sluice_jitter(unsigned long delay);

void sluice_link_schedule(struct sluice_link *link, struct sluice_member *member, u32 bytes);
void sluice_link_unschedule(struct sluice_link *link, struct sluice_member *member);
bool sluice_link_hold_loan(struct sluice_link *link, struct sluice_loan *loan, u32 mark);
void sluice_link_forsake_loans(struct sluice_link *link, u32 channel, int err);
void sluice_link_push(struct sluice_link *link);

struct sluice_member *sluice_link_agent(struct sluice_link *link);
struct sluice_member *sluice_link_set_agent(struct sluice_link *link, struct sluice_member *agent);
struct sluice_path sluice_link_via(struct sluice_link *link);
int sluice_link_dial_side(struct sluice_link *link, struct sluice_conn **conn,
			  const struct sluice_side *side, struct sluice_conn_params *params);
bool sluice_link_is_side_reply(struct sluice_link *link, const struct sluice_side *side,
			       const void *data, size_t len);
int sluice_link_accept_side(struct sluice_link *link, struct sluice_conn *conn,
			    const struct sluice_side *side, struct sluice_conn_params *params);

/* Whether a frame ends its packet, and is so large that keeping the page wastes little. */
static inline bool sluice_frame_fills(const struct sluice_frame *frame,
				      const struct sluice_buffer *buf)
{
	return frame->len >= SLUICE_BUFFER_SIZE / 4 * 3 &&
	       frame->payload + frame->len == page_address(buf->page) + buf->len;
}

/* Keeps the page of such a frame, if a new one can be had. The callback may not fail after it. */
static inline struct page *sluice_link_take_page(struct sluice_link *link,
						 struct sluice_buffer *buf)
{
	return sluice_conn_take_page(link->conn, buf);
}

#endif /* SLUICE_LINK_H */
