/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A link carries the frames of many channels between two addresses, over one connection at a
 * time. The two addresses are the link's primary path; after a failure the connection may take
 * another path.
 *
 * Frames come from sources, which take turns to fill packets: the channels, the RMA source for
 * the memory layer's calls, and the address source for ADDRESSES frames.
 */
#ifndef SLUICE_LINK_H
#define SLUICE_LINK_H

#include <linux/xarray.h>

#include "fabric/fabric.h"
#include "wire.h"

/* The most bytes that a link leaves unacknowledged. */
#define SLUICE_MAX_UNACKED	SZ_1M

/* How long a peer may be outside allowed_prefixes, which may be written line by line. */
#define SLUICE_PREFIX_GRACE	(2 * HZ)

struct sluice_link;
struct sluice_writer;

/**
 * struct sluice_rtt - a link's round-trip time, in microseconds; all zero before the first sample
 * @smoothed_us: the moving average
 * @deviation_us: the moving average of a sample's distance from @smoothed_us
 * @least_us: the least sample on the link's current connection, or zero
 */
struct sluice_rtt {
	u32 smoothed_us;
	u32 deviation_us;
	u32 least_us;
};

/**
 * struct sluice_tx_source - a source of frames for a link's packets
 * @fill: adds frames for one turn. Runs under RCU with bottom halves off, without the link's
 *	spinlock. A source that has more to send schedules itself again.
 * @turn: in the link's round-robin queue
 * @waiting: about how many bytes the source wants to send
 * @served: the source has had a turn
 *
 * The link's spinlock covers @turn, @waiting and @served.
 */
struct sluice_tx_source {
	void (*fill)(struct sluice_tx_source *source, struct sluice_writer *writer);
	struct list_head turn;
	u32 waiting;
	bool served;
};

/**
 * struct sluice_zc_notify - reports when the link no longer needs bytes that were sent in place
 * @node: in the channel's list until the bytes are in packets, and then in the link's list
 * @end: the position after the last byte, in the channel's count of sent bytes
 * @channel: the channel's number
 * @timeout: the channel's timeout, or zero for the namespace's; applies once the channel has
 *	left the link
 * @mark: of the last packet with the bytes
 * @error: zero if the peer's kernel has the bytes
 * @holds_sock: the notification is for a socket's error queue, and holds that socket
 * @done: called with bottom halves off and locks held, so it may take only leaf locks
 */
struct sluice_zc_notify {
	struct list_head node;
	u64 end;
	u32 channel;
	unsigned long timeout;
	u32 mark;
	int error;
	bool holds_sock;
	void (*done)(struct sluice_zc_notify *zc);
};

/**
 * struct sluice_rma_dial - what the proofs of an RMA connection are bound to
 * @slot: zero for the link's main RMA connection, and otherwise a stripe
 * @serial: counts the RMA connections that the dialer has dialed in @slot
 * @path: the RMA connection's addresses
 */
struct sluice_rma_dial {
	u8 slot;
	u32 serial;
	struct sluice_path path;
};

/**
 * struct sluice_writer - a packet that sources are adding frames to
 * @link: the link that sends @packet
 * @packet: the packet being built
 * @room: bytes that @packet may still grow by
 * @head_room: the part of @room that can be copied into the packet's head
 * @max_frags: the most fragments that the connection allows
 * @mark: the packet's sequence number plus one, for sluice_link_is_acked()
 * @must_ack: set by a source whose frames must be acknowledged before an idle close
 */
struct sluice_writer {
	struct sluice_link *link;
	struct sluice_packet *packet;
	u32 room;
	u32 head_room;
	u32 max_frags;
	u32 mark;
	bool must_ack;
};

/* A source's turn starts with at least this much head room. */
#define SLUICE_TURN_ROOM	128

/* Reserves @len bytes of the packet's head. The caller has checked head_room. */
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

/*
 * Adds bytes by reference, if a fragment is free. Nothing can be copied in after them. With @own,
 * Sluice has allocated @page.
 */
static inline bool sluice_writer_attach(struct sluice_writer *writer, struct page *page,
					u32 offset, u32 len, bool own)
{
	struct sluice_packet *packet = writer->packet;

	if (packet->nr_frags == writer->max_frags)
		return false;
	if (own)
		sluice_page_get(page);
	else
		get_page(page);
	packet->own_frags |= own << packet->nr_frags;
	packet->frags[packet->nr_frags++] =
		(struct bio_vec) { .bv_page = page, .bv_len = len, .bv_offset = offset };
	packet->len += len;
	writer->room -= len;
	writer->head_room = 0;
	return true;
}

/*
 * Ends the packet, whose only fragment lies behind SLUICE_HEADROOM bytes in a page that nobody
 * else will use. If the head fills that room, the fabric can treat the packet as one piece.
 */
static inline void sluice_writer_give_page(struct sluice_writer *writer)
{
	writer->packet->has_headroom = writer->packet->head_len == SLUICE_HEADROOM;
	writer->room = 0;
}

/*
 * Handles one type of frame. @frame lies in @buf. A handler runs under RCU with bottom halves
 * off, without the link's spinlock. After SLUICE_FAULT_NO_MEMORY the frame is delivered again.
 */
typedef enum sluice_fault sluice_frame_handler(struct sluice_link *link,
					       const struct sluice_frame *frame,
					       struct sluice_buffer *buf);

void sluice_frame_register(enum sluice_frame_type type, sluice_frame_handler *handler);

/**
 * struct sluice_link_ops - calls to the channel layer, made without the link's spinlock
 * @broken: every channel must fail with @err and leave, except that with @retry
 *	channels that are still opening stay and start again. May sleep.
 * @silent: the peer has owed an answer for @silence jiffies, so channels with a shorter
 *	timeout must fail. Returns whether a channel that the peer knows still waits. May sleep.
 */
struct sluice_link_ops {
	void (*broken)(struct sluice_link *link, int err, bool retry);
	bool (*silent)(struct sluice_link *link, unsigned long silence);
};

/**
 * struct sluice_rma_ops - calls to the memory layer, made without the link's spinlock
 * @request: the peer dials an RMA connection. The callee owns @conn if it returns
 *	SLUICE_CM_OK. Bottom halves are off.
 * @changed: the link has a new connection, or has lost its local address. Bottom halves are off.
 * @review: called every few seconds, so that idle stripes too are checked against the host's
 *	rules. Bottom halves are off.
 * @list: lists the paths of READs and WRITEs. Bottom halves are off.
 * @broken: the link's channels have failed with @err, and the link has dropped @rma_source.
 *	May sleep.
 */
struct sluice_rma_ops {
	enum sluice_cm_status (*request)(struct sluice_link *link, struct sluice_conn *conn,
					 const struct sluice_rma_dial *dial);
	void (*changed)(struct sluice_tx_source *rma_source);
	void (*review)(struct sluice_tx_source *rma_source);
	void (*list)(struct sluice_tx_source *rma_source, struct sluice_listing *listing);
	void (*broken)(struct sluice_tx_source *rma_source, int err);
};

extern const struct sluice_rma_ops *sluice_rma_ops;

/* state.c */
struct sluice_net *sluice_link_net(const struct sluice_link *link);
struct sluice_remote *sluice_link_remote(const struct sluice_link *link);
const struct sluice_path *sluice_link_path(const struct sluice_link *link);
u64 sluice_link_id(const struct sluice_link *link);
int sluice_link_ifindex(const struct sluice_link *link);
int sluice_link_vrf(const struct sluice_link *link);
u32 sluice_link_napi_id(const struct sluice_link *link);
u8 sluice_link_traffic_class(const struct sluice_link *link);
u32 sluice_link_breaks(const struct sluice_link *link);
u32 sluice_link_generation(const struct sluice_link *link);
unsigned long sluice_link_silence(const struct sluice_link *link);
unsigned long sluice_link_late_at(const struct sluice_link *link);
bool sluice_link_is_fenced(const struct sluice_link *link);
bool sluice_link_has_lost_address(const struct sluice_link *link);
bool sluice_link_is_up(const struct sluice_link *link);
bool sluice_link_is_to_self(const struct sluice_link *link);
bool sluice_link_is_loopback(const struct sluice_link *link);
bool sluice_link_is_fixed(const struct sluice_link *link);
bool sluice_link_is_established(const struct sluice_link *link);
bool sluice_link_is_connected(const struct sluice_link *link);
bool sluice_link_is_late(const struct sluice_link *link);
bool sluice_link_is_in_doubt(const struct sluice_link *link);
bool sluice_link_is_acked(const struct sluice_link *link, u32 mark);
bool sluice_link_ack_is_near(const struct sluice_link *link);
struct page *sluice_link_get_page(struct sluice_link *link);
struct page *sluice_link_take_page(struct sluice_link *link, struct sluice_buffer *buf);
int sluice_link_alloc_id(struct sluice_link *link, u32 *id, void *entry);
void sluice_link_fill_id(struct sluice_link *link, u32 id, void *entry);
int sluice_link_insert_id(struct sluice_link *link, u32 id, void *entry);
void sluice_link_erase_id(struct sluice_link *link, u32 id);
void *sluice_link_find_id(struct sluice_link *link, u32 id);
void *sluice_link_next_id(struct sluice_link *link, u64 *next);
wait_queue_head_t *sluice_link_waitqueue(struct sluice_link *link);

int sluice_links_init(const struct sluice_link_ops *ops);
void sluice_links_exit(void);

void sluice_net_use(struct sluice_net *snet);
void sluice_net_unuse(struct sluice_net *snet);
void sluice_net_list_links(struct sluice_net *snet, struct sluice_listing *listing);
void sluice_net_list_paths(struct sluice_net *snet, struct sluice_listing *listing);
int sluice_net_kill_link(struct sluice_net *snet, u64 id);
struct sluice_rtt sluice_link_rtt(struct sluice_link *link);

void sluice_listeners_flush(struct sluice_net *snet);
int sluice_listeners_try_lookup(struct sluice_net *snet, const struct sluice_path *path);
bool sluice_link_has_keys(struct sluice_link *link);
int sluice_link_attach(struct sluice_link *link, struct sluice_dmabuf *dmabuf);
void sluice_listeners_list(struct sluice_net *snet, struct sluice_listing *listing);

struct sluice_link *sluice_link_join(struct sluice_net *snet, const struct sluice_path *path,
				     u32 hash, bool fixed, u8 traffic_class);
void sluice_link_add_channel(struct sluice_link *link);
void sluice_link_leave(struct sluice_link *link, struct sluice_tx_source *source);
void sluice_link_put(struct sluice_link *link);
void sluice_link_change_timeout(struct sluice_link *link, unsigned long from, unsigned long to);
void sluice_link_expect_answers(struct sluice_link *link);
unsigned long sluice_jitter(unsigned long delay);

void sluice_link_schedule(struct sluice_link *link, struct sluice_tx_source *source, u32 bytes);
void sluice_link_unschedule(struct sluice_link *link, struct sluice_tx_source *source);
bool sluice_link_hold_zc(struct sluice_link *link, struct sluice_zc_notify *zc, u32 mark);
void sluice_link_fail_zc(struct sluice_link *link, u32 channel, int err);
void sluice_link_push(struct sluice_link *link);

struct sluice_tx_source *sluice_link_rma_source(struct sluice_link *link);
struct sluice_tx_source *sluice_link_set_rma_source(struct sluice_link *link,
						    struct sluice_tx_source *rma_source);
struct sluice_path sluice_link_via(struct sluice_link *link);
int sluice_link_dial_rma(struct sluice_link *link, struct sluice_conn **conn,
			 const struct sluice_rma_dial *dial, struct sluice_conn_params *params);
bool sluice_link_is_rma_reply(struct sluice_link *link, const struct sluice_rma_dial *dial,
			      const void *data, size_t len);
int sluice_link_accept_rma(struct sluice_link *link, struct sluice_conn *conn,
			   const struct sluice_rma_dial *dial, struct sluice_conn_params *params);
void sluice_link_refuse_rma(struct sluice_link *link, struct sluice_conn *conn);

bool sluice_link_may_stripe(const struct sluice_link *link);
unsigned long sluice_link_find_stripes(struct sluice_link *link, struct sluice_path *paths);
bool sluice_link_allows_stripe(struct sluice_link *link, const struct sluice_path *path);
bool sluice_link_accepts_stripe(struct sluice_link *link, const struct sluice_path *path,
				const struct sluice_path *others, unsigned int nr_others);

/* Whether a frame ends its packet, and is so large that keeping @buf's page wastes little. */
static inline bool sluice_frame_fills(const struct sluice_frame *frame,
				      const struct sluice_buffer *buf)
{
	return frame->len >= SLUICE_BUFFER_SIZE / 4 * 3 &&
	       frame->payload + frame->len == page_address(buf->page) + buf->len;
}

#endif /* SLUICE_LINK_H */
