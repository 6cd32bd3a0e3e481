/* SPDX-License-Identifier: GPL-2.0-only */
/* struct sluice_link and its parts, which only the link layer sees. */
#ifndef SLUICE_LINK_STATE_H
#define SLUICE_LINK_STATE_H

#include <linux/siphash.h>

#include "flow.h"
#include "link.h"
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
 * @zc_list: those that wait for packets, in their order
 * @waiting: the sum of their bytes
 * @running: somebody is sending, and owns the packet being built
 * @proof: owed in the first packet, on a connection that we have dialed to resume
 * @owes_proof: that packet has not been sent
 * @ring: numbered packets, from @oldest to the flow's top
 * @pure_ack: bare packets, and then one for BYE
 * @oldest: the first packet that is still kept
 * @flying: the first that is neither completed nor acknowledged
 * @posted: sends of both kinds
 * @completed: how many of them have completed
 * @unsignalled: sends since the last that asked for a completion
 * @offset: bytes of numbered packets so far
 * @max_packet: what the peer can take
 * @must_ack: the mark of the last packet that cannot simply be sent again
 * @last_source: who had the last turn; never dereferenced
 * @shared_until: when to stop assuming that several members are active
 * @pace: how much to post while they are
 */
struct sluice_sender {
	struct list_head turns;
	struct list_head zc_list;
	unsigned long waiting;
	bool running;
	bool owes_proof;
	__le64 proof;
	struct sluice_send *ring;
	struct sluice_send *pure_ack;
	u32 oldest;
	u32 flying;
	u32 posted;
	u32 completed;
	u32 unsignalled;
	u32 offset;
	u32 max_packet;
	u32 must_ack;
	const struct sluice_tx_source *last_source;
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
 * @passive: the accepting end of a link whose two addresses are the same
 */
struct sluice_link_key {
	struct sluice_path path;
	u8 slot;
	bool passive;
};

/* The last is for new members; see sluice_attempts_dial_extra(). */
#define SLUICE_ATTEMPTS		5
#define SLUICE_EXTRA_ATTEMPT		(SLUICE_ATTEMPTS - 1)

/**
 * struct sluice_attempt - a connection that may become a link's; see resume.c
 * @conn: NULL if this one is unused
 * @path: its addresses
 * @generation: its number
 * @since: when it was dialed
 * @again: it repeats the one before
 * @error: why it has failed, or zero
 * @cm_msg: what the peer has said, once its kind is set
 */
struct sluice_attempt {
	struct sluice_conn *conn;
	struct sluice_path path;
	u32 generation;
	unsigned long since;
	bool again;
	int error;
	struct sluice_cm_msg cm_msg;
};

/**
 * struct sluice_resume - replacing a link's connection; changed under its setup mutex
 * @attempts: our dials; their events come under the link's lock
 * @incoming: the peer's, which comes under that lock too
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
 * @retry_path: the peer was busy there, so it is tried once more
 * @attempt_at: no attempt before this time
 * @primary_at: when a link that has moved tries its own addresses again
 * @nr_extra: how often it has tried them out of turn, since it was suspended
 */
struct sluice_resume {
	struct sluice_attempt attempts[SLUICE_ATTEMPTS];
	struct sluice_attempt incoming;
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
	bool retry_path;
	unsigned long attempt_at;
	unsigned long primary_at;
	unsigned int nr_extra;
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
 * @ref: keeps the memory only; @snet is valid until the link is dead
 * @rcu: for freeing
 * @snet: the link holds its namespace until it is dead
 * @node: in the host's table
 * @nonce_node: in its table of tokens, while the link has a peer
 * @rma_serial: the highest that the peer has proved; under the host's lock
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
 * @late_at: when it was last late with one; likewise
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
 * @long_sleep: @work is not due for a long time, and a send must bring it forward
 * @moved: @via is not its own path; may be read without the lock
 * @napi_id: that of @conn when it was last up; likewise
 * @address: what has become of its own addresses; see address.c
 * @new_channel: a member has joined while it was suspended
 * @error: why it last broke
 * @breaks: how often it has; may be read without the lock
 * @send_bye: the peer should be told of that
 * @failure: the last failure, even if it was survived
 * @retry: whether channels that are still opening should wait for another dial
 * @failures: connections in a row that did not last, since it had no member
 * @nonce: of the HELLO, whichever end sent it; from then on the link's token
 * @welcome: the answer to it, once its kind is set
 * @nr_channels: channels on it
 * @pins: requests that are about to give it a connection
 * @empty_since: when the last member left
 * @rma_source: the memory layer's member, or NULL
 * @addr_source: takes the turns that tell the peer of @ours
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
	struct sluice_net *snet;
	struct hlist_node node;
	struct hlist_node nonce_node;
	u32 rma_serial;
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
	unsigned long late_at;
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
	bool long_sleep;
	bool moved;
	u32 napi_id;
	struct sluice_link_address address;
	bool new_channel;
	int error;
	u32 breaks;
	bool send_bye;
	struct {
		int error;
		const char *reason;
		bool fatal;
	} failure;
	bool retry;
	unsigned int failures;
	u64 nonce;
	struct sluice_cm_msg welcome;
	unsigned int nr_channels;
	unsigned int pins;
	unsigned long empty_since;
	struct sluice_tx_source __rcu *rma_source;
	struct sluice_tx_source addr_source;
	struct sluice_address_list ours;
	struct sluice_address_list theirs;
	struct sluice_flow flow;
	struct sluice_sender tx;
	struct sluice_receiver rx;
	struct {
		u64 bytes_sent, bytes_received, sends, receives, resumes;
	} stats;
};

#endif /* SLUICE_LINK_STATE_H */
