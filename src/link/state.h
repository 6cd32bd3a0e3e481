/* SPDX-License-Identifier: GPL-2.0-only */
/* struct sluice_link and its parts, which only the link layer sees. */
#ifndef SLUICE_LINK_STATE_H
#define SLUICE_LINK_STATE_H

#include <linux/siphash.h>

#include "flow.h"
#include "link.h"
#include "pace.h"
#include "rtt.h"

/* An answer that takes this long is late. No shorter silence puts a connection in doubt. */
#define SLUICE_LATE_TIME	(2 * HZ / 5)

enum sluice_link_phase {
	SLUICE_LINK_S_IDLE,		/* has no connection */
	SLUICE_LINK_S_DIALING,
	SLUICE_LINK_S_ACCEPTING,	/* waits for the dialer's first packet */
	SLUICE_LINK_S_UP,
	SLUICE_LINK_S_INTERRUPTED,	/* the connection waits to be replaced */
	SLUICE_LINK_S_SUSPENDED,	/* has no connection, and keeps packets for a replay */
	SLUICE_LINK_S_RESUMING,		/* sent RESUMED, and waits for the first packet */
	SLUICE_LINK_S_BROKEN,		/* has ended, and waits for sluice_link_clear() */
	SLUICE_LINK_S_DEAD,		/* has left the namespace's table */
};

/**
 * struct sluice_send - a packet, kept until it is both completed and acknowledged
 * @packet: holds a reference to each fragment's page
 * @post: the packet's index among all the sends of the connection
 * @offset: total bytes of the numbered packets before @packet
 */
struct sluice_send {
	struct sluice_packet packet;
	u32 post;
	u32 offset;
};

/**
 * struct sluice_sender - the sending half of a link, under the link's lock
 * @turns: round-robin queue of the sources that have something to send
 * @zc_list: zero-copy notifications that wait for kept packets, sorted by mark
 * @waiting: about how many bytes the sources in @turns want to send
 * @running: a caller is in sluice_sender_run(), and owns the packet being built
 * @corked: small amounts wait for the next completion
 * @backed_up: the last completion found sources waiting
 * @more: another packet was certain to follow the last, which may therefore be unsignalled
 * @proof: goes in the first packet of a connection that we dialed with a RESUME
 * @owes_proof: @proof has yet to be sent
 * @ring: numbered packets, from @oldest up to flow.max_sent
 * @pure_ack: SLUICE_PURE_ACK_RESERVE packets for pure ACKs, and then one for BYE
 * @oldest: sequence number of the first packet that is still kept
 * @first_in_flight: sequence number of the first packet that is neither completed nor acknowledged
 * @posted: sends posted on the current connection, pure ACKs included
 * @completed: sends completed on the current connection
 * @unsignalled: sends since the last signalled send
 * @offset: total bytes of numbered packets so far
 * @max_packet: the largest packet that the peer can receive
 * @must_ack: mark of the last packet that must be acknowledged before an idle close
 * @last_source: the source that had the last turn; never dereferenced
 * @shared_until: until when the link counts as shared by several sources
 * @pace: limits the bytes in flight while the link is shared
 */
struct sluice_sender {
	struct list_head turns;
	struct list_head zc_list;
	unsigned long waiting;
	bool running, corked, backed_up, more, owes_proof;
	__le64 proof;
	struct sluice_send *ring;
	struct sluice_send *pure_ack;
	u32 oldest;
	u32 first_in_flight;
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
 * @backlog: the packet that found no memory, and all packets that came after it
 * @offset: of the next frame to deliver, in the oldest unfinished packet; used without a lock
 * @retry_work: delivers @backlog
 * @ack_timer: delayed acknowledgment
 * @ack_for: flow.told when @ack_timer was armed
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
 * struct sluice_link_key - identifies a link within its namespace
 * @path: the link's primary path; ::1 at both ends on the localhost link
 * @slot: tells apart the links of one path
 * @traffic_class: the class that sockets have chosen, or zero for each end's default
 * @passive: marks the accepting end of a link whose two addresses are equal
 */
struct sluice_link_key {
	struct sluice_path path;
	u8 slot;
	u8 traffic_class;
	bool passive;
};

/* The last attempt is reserved for new channels; see sluice_attempts_dial_extra(). */
#define SLUICE_ATTEMPTS		5
#define SLUICE_EXTRA_ATTEMPT	(SLUICE_ATTEMPTS - 1)

/**
 * struct sluice_attempt - a connection that may replace a link's connection; see resume.c
 * @conn: NULL if the attempt is unused
 * @path: the addresses of @conn
 * @generation: orders the link's connections
 * @since: when @conn was dialed
 * @again: the attempt retries a path on which the peer was busy
 * @error: why the attempt failed, or zero
 * @cm_msg: the peer's CM message; valid once its kind is set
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
 * struct sluice_resume - state for replacing a link's connection, under the link's setup mutex
 * @attempts: our dials; CM events update them under the link's lock
 * @incoming: the peer's attempt, queued under the link's lock
 * @generation: of the link's latest connection
 * @highest: the highest generation that we have dialed or taken
 * @peer_generation: the highest generation of a RESUME with a valid proof, even a refused one;
 *	under the link's lock
 * @connected_at: when the link got its latest connection
 * @lost_at: when the outage began, or zero once a connection has been seen to work
 * @acked: flow.acked when the link was last suspended
 * @done: flow.done when the link was last suspended
 * @failures: attempts since a connection last made progress or lasted a second
 * @cursor: selects the next path in sluice_paths_next()
 * @last: the path of the last attempt
 * @retry_path: the peer was busy on @last, so the next attempt goes there too
 * @attempt_at: no attempt before this time
 * @primary_at: when a link that has moved next tries its primary path
 * @nr_extra: extra attempts since the link was suspended
 */
struct sluice_resume {
	struct sluice_attempt attempts[SLUICE_ATTEMPTS];
	struct sluice_attempt incoming;
	u32 generation;
	u32 highest;
	u32 peer_generation;
	unsigned long connected_at;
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
	bool no_stripes;
	struct in6_addr addrs[SLUICE_WIRE_ADDRESSES];
};

/**
 * struct sluice_link_address - the state of the two addresses of a link's primary path
 * @lost: the namespace no longer has the local address
 * @fenced: the local address was deleted from a working interface
 * @told: @lost, as last sent to the peer
 * @peer_lost: the peer no longer has the remote address
 * @no_new_channels: @told or @peer_lost has been true, so new channels get another link
 *
 * Written under the link's lock, and read with or without that lock.
 */
struct sluice_link_address {
	bool lost;
	bool fenced;
	bool told;
	bool peer_lost;
	bool no_new_channels;
};

/**
 * struct sluice_dials - a link's part in the limits on dials; see throttle.c
 * @node: in snet->dial_queue; under snet->lock
 * @held: dial slots that the link holds; under snet->lock
 * @again: the wanted dial follows a failed dial; under snet->lock
 * @waits: the current run of the link's work item was refused a dial slot
 * @active: the link may hold a dial slot, or a place in the queue
 * @hello_at: when the link last dialed with a HELLO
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
 * struct sluice_link - a reliable packet stream between two addresses; see link.c
 * @ref: keeps only the memory; @snet is valid until the link is dead
 * @rcu: for kfree_rcu()
 * @snet: the link holds its namespace until it is dead
 * @node: in snet->links
 * @nonce_node: in snet->links_by_nonce, while the link has a peer
 * @rma_serials: for each slot, the highest serial of an RMA_CONNECT with a valid proof; under
 *	snet->lock
 * @remote: the remote address's record; constant, and referenced
 * @key: constant
 * @id: constant, for listings
 * @channels: the channels that this end has opened, and those that the peer has; see channels.c
 * @last_erased: for each of @channels, the index that was last erased
 * @next_channel: allocation cursor of this end's numbers
 * @acked_wait: woken when flow.acked advances, and while the peer is late
 * @setup: held to make or close a connection; covers the fields from @work to @resume
 * @work: makes and closes connections, and checks the timeouts
 * @ifindex: the interface of the primary local address
 * @vrf: the VRF of @ifindex, or zero
 * @secret: from the WELCOME; constant while @nonce_node is hashed
 * @peer_instance: from the peer's HELLO or WELCOME
 * @peer_serial: from the peer's HELLO or WELCOME
 * @acceptor: the peer sent the HELLO; either end may dial or accept a later RESUME
 * @redial_at: no dial before this time
 * @probed_at: when the wait for an answer began, with a probe or a new connection; or zero
 * @trip_since: the oldest @probed_at that the peer has not shown to have arrived; or zero
 * @silent_since: from when the peer counts as silent, once the answer to a probe is late
 * @in_doubt: the peer's silence is longer than load explains; may be read without a lock
 * @deleted_at: when the namespace was found deleted, or zero
 * @dials: the link's dial slots
 * @progress: flow.acked at the last run of @work
 * @progress_at: when the peer last acknowledged a packet, or there was nothing to send
 * @silence: how long the peer had owed an answer at the last run of @work; may be read
 *	without a lock
 * @late_at: when the peer was last found late; may be read without a lock
 * @forbidden_at: when the peer was found outside the allowed prefixes, or zero
 * @scans: snet->scans when @ours was last computed
 * @resume: state for replacing @conn
 * @lock: covers the fields from @state on; taken with bottom halves off
 * @state: changed by sluice_link_set_state()
 * @since: when the link began to accept, or first came up
 * @conn: changes under @setup too; valid under RCU for whoever saw the link up
 * @via: the addresses of @conn; changes under @setup too
 * @port: the peer's port at the other end of @conn; set from sluice_link_start() until the
 *	link is idle again
 * @cwnd: the link's part in the congestion window of @port
 * @cwnd.node: in the window's waiters, under the window's lock
 * @cwnd.admitted: the link's turn has come, for one packet
 * @cwnd.charged: the link's share of the window's bytes in flight
 * @timeout: the shortest timeout that a channel has set since @nr_timeouts was last zero, or zero
 * @timeout_at: when @timeout last became shorter
 * @nr_timeouts: channels that have a timeout of their own
 * @expects_until: until when the peer counts as owing an answer, whatever it has acknowledged
 * @long_sleep: @work is not due for a long time, and a send must bring it forward
 * @moved: @via is not the primary path; may be read without @lock
 * @napi_id: the NAPI id of @conn when the link last came up; may be read without @lock
 * @no_keys: of @conn when the link last came up; may be read without @lock
 * @address: the state of the primary addresses; see address.c
 * @new_channel: a channel joined the suspended link, so an extra attempt is due
 * @error: why the link last broke
 * @breaks: how often the link has broken; may be read without @lock
 * @send_bye: the peer should get a BYE for the last break
 * @failure: the last failure, even one that the link survived
 * @retry: channels that are still opening should wait for another dial
 * @failures: connections in a row that did not last; reset when the last channel leaves
 * @nonce: from the HELLO, whichever end sent it; names the link in later CM messages
 * @welcome: the answer to our HELLO; valid once its kind is set
 * @nr_channels: channels that have joined the link
 * @pins: connection requests that are about to give the link a connection
 * @empty_since: when the last channel left
 * @rma_source: the memory layer's source, or NULL
 * @addr_source: sends @ours to the peer, in ADDRESSES frames
 * @ours: other local addresses on which the link could resume
 * @theirs: other addresses of the peer, from its last ADDRESSES frame
 * @flow: sequence numbers and credits
 * @tx: the sending half
 * @rx: the receiving half
 * @rtt_timer: measures the round-trip time
 * @stats: for listings
 */
struct sluice_link {
	refcount_t ref;
	struct rcu_head rcu;
	struct sluice_net *snet;
	struct hlist_node node;
	struct hlist_node nonce_node;
	u32 rma_serials[SLUICE_WIRE_RMA_SLOTS];
	struct sluice_remote *remote;
	struct sluice_link_key key;
	u64 id;
	struct xarray channels[2];
	u32 last_erased[2];
	u32 next_channel;
	wait_queue_head_t acked_wait;

	struct mutex setup; /* covers the fields from work to resume */
	struct delayed_work work;
	int ifindex;
	int vrf;
	siphash_key_t secret;
	u64 peer_instance;
	u32 peer_serial;
	bool acceptor;
	unsigned long redial_at;
	unsigned long probed_at;
	unsigned long trip_since;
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

	spinlock_t lock; /* covers the fields from state on */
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
	unsigned int nr_timeouts;
	unsigned long expects_until;
	bool long_sleep;
	bool moved;
	u32 napi_id;
	bool no_keys;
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
	struct sluice_rtt_timer rtt_timer;
	struct {
		u64 bytes_sent, bytes_received, sends, receives, resumes;
	} stats;
};

#endif /* SLUICE_LINK_STATE_H */
