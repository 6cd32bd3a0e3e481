/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A link carries the frames of many channels between two addresses, over one
 * connection at a time. To the link, a channel is a "member".
 */
#ifndef SLUICE_LINK_H
#define SLUICE_LINK_H

#include <linux/xarray.h>

#include "fabric/fabric.h"
#include "flow.h"
#include "host.h"

enum sluice_link_state {
	SLUICE_LINK_S_IDLE,		/* has no connection */
	SLUICE_LINK_S_DIALING,
	SLUICE_LINK_S_ACCEPTING,	/* waits for the dialer's first packet */
	SLUICE_LINK_S_UP,
	SLUICE_LINK_S_BROKEN,		/* its connection waits to be closed */
	SLUICE_LINK_S_DEAD,		/* has left the host's table */
};

/* Under the link's lock. */
struct sluice_member {
	struct list_head turn;
	u32 waiting;		/* about how many bytes it wants to send */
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
 * @waiting: the sum of their bytes
 * @running: somebody is sending, and owns the packet being built
 * @ring: numbered packets, from @oldest to the flow's next
 * @bare: bare packets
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
 */
struct sluice_sender {
	struct list_head turns;
	unsigned long waiting;
	bool running;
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
};

/**
 * struct sluice_receiver - the receiving half of a link
 * @backlog: packets held back for lack of memory; while any is, all wait here
 * @offset: where the first one's next frame starts
 * @retry_work: works off @backlog
 * @ack_timer: acknowledges what no other packet has
 * @heard: when the last packet came
 */
struct sluice_receiver {
	struct list_head backlog;
	u32 offset;
	struct delayed_work retry_work;
	struct timer_list ack_timer;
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

/**
 * struct sluice_link - see above
 * @ref: keeps the memory only; @host is valid until the link is dead
 * @rcu: for freeing
 * @host: the link holds its namespace until it is dead
 * @node: in the host's table
 * @key: constant
 * @id: constant, for listings
 * @channels: the channel layer's table of members
 * @next_channel: its allocation cursor
 * @resets: how many of them exist only to send a RESET
 * @acked_wait: woken when the flow's acked advances
 * @setup: held to make or close a connection; covers the fields down to @lock
 * @work: does that, and keeps time
 * @ifindex: the interface of the local address
 * @peer_instance: of the last greeting accepted
 * @peer_serial: likewise
 * @redial_at: no dial before this time
 * @probed_at: when the peer was first asked for an answer that has not come
 * @progress: how much the peer had acknowledged at the last look
 * @progress_at: when it last took something, or there was nothing to take
 * @lock: covers the rest, with bottom halves off
 * @state: changed by sluice_link_set_state()
 * @since: when it last changed
 * @conn: changes under @setup too; valid under RCU for whoever saw the link up
 * @error: why it last broke
 * @retry: whether channels that are still opening should wait for another dial
 * @abrupt: it broke while in use
 * @failures: connections in a row that did not last
 * @nonce: of the current dial
 * @welcome: the answer to it, once its kind is set
 * @members: channels on it
 * @pins: requests that are about to give it a connection
 * @empty_since: when the last member left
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
	struct sluice_link_key key;
	u64 id;
	struct xarray channels;
	u32 next_channel;
	atomic_t resets;
	wait_queue_head_t acked_wait;

	struct mutex setup; /* see above */
	struct delayed_work work;
	int ifindex;
	u64 peer_instance;
	u32 peer_serial;
	unsigned long redial_at;
	unsigned long probed_at;
	u32 progress;
	unsigned long progress_at;

	spinlock_t lock; /* see above */
	enum sluice_link_state state;
	unsigned long since;
	struct sluice_conn *conn;
	int error;
	bool retry;
	bool abrupt;
	unsigned int failures;
	u64 nonce;
	struct sluice_greeting welcome;
	unsigned int members;
	unsigned int pins;
	unsigned long empty_since;
	struct sluice_flow flow;
	struct sluice_sender tx;
	struct sluice_receiver rx;
	struct {
		u64 bytes_sent, bytes_received, sends, receives;
	} stats;
};

/**
 * struct sluice_writer - a packet that members are adding frames to
 * @packet: the packet
 * @room: bytes it may still grow by
 * @head_room: of those, bytes that can be copied in
 * @max_frags: what the connection allows
 * @mark: see sluice_link_is_acked()
 * @precious: set by a member whose frames a new connection would not repeat
 */
struct sluice_writer {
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

/**
 * struct sluice_link_ops - the channel layer, called with no link lock held
 * @fill: a member's turn, under RCU with bottom halves off. It schedules
 *	itself again if it has more.
 * @frame: a frame arrived in @buf; same context. After SLUICE_FAULT_NO_MEMORY
 *	it comes again.
 * @broken: every member must fail with @err and leave, except that with @retry
 *	those still opening stay and start again. May sleep.
 * @silent: the peer has owed an answer for @silence jiffies. Returns whether an
 *	open member still waits for it. May sleep.
 */
struct sluice_link_ops {
	void (*fill)(struct sluice_member *member, struct sluice_writer *writer);
	enum sluice_fault (*frame)(struct sluice_link *link, const struct sluice_frame *frame,
				   struct sluice_buffer *buf);
	void (*broken)(struct sluice_link *link, int err, bool retry);
	bool (*silent)(struct sluice_link *link, unsigned long silence);
};

static inline bool sluice_link_is_loopback(const struct sluice_link *link)
{
	return ipv6_addr_loopback(&link->key.path.local);
}

/*
 * Whether the peer has the packet that had this writer's @mark, or never will.
 * Needs no lock: only the last SLUICE_CREDITS packets can be unacknowledged.
 */
static inline bool sluice_link_is_acked(const struct sluice_link *link, u32 mark)
{
	return mark - 1 - READ_ONCE(link->flow.acked) >= SLUICE_CREDITS;
}

static inline void sluice_link_get(struct sluice_link *link)
{
	refcount_inc(&link->ref);
}

int sluice_links_init(const struct sluice_link_ops *ops);
void sluice_links_exit(void);

struct sluice_link *sluice_link_join(struct sluice_host *host, const struct sluice_path *path);
void sluice_link_join_this(struct sluice_link *link);
void sluice_link_leave(struct sluice_link *link, struct sluice_member *member);
void sluice_link_put(struct sluice_link *link);

void sluice_link_schedule(struct sluice_link *link, struct sluice_member *member, u32 bytes);
void sluice_link_push(struct sluice_link *link);

/* Whether a frame ends its packet, and is so large that keeping the page wastes little. */
static inline bool sluice_frame_fills(const struct sluice_frame *frame,
				      const struct sluice_buffer *buf)
{
	return frame->len >= SLUICE_BUFFER_SIZE / 4 * 3 &&
	       frame->payload + frame->len == page_address(buf->page) + buf->len;
}

/* Keeps the page of such a frame, if there is a spare. The callback may not fail after it. */
static inline struct page *sluice_link_take_page(struct sluice_link *link,
						 struct sluice_buffer *buf)
{
	return sluice_conn_take_page(link->conn, buf);
}

#endif /* SLUICE_LINK_H */
