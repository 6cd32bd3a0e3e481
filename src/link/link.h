/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A link carries the frames of many channels between two addresses, over one
 * connection at a time. To the link, a channel is a "member".
 */
#ifndef SLUICE_LINK_H
#define SLUICE_LINK_H

#include <linux/xarray.h>

#include "fabric/fabric.h"
#include "wire.h"

/* The most bytes that a link leaves unacknowledged. */
#define SLUICE_MAX_UNACKED	SZ_1M

struct sluice_link;
struct sluice_writer;

/**
 * struct sluice_tx_source - something that takes turns to add frames to a link's packets
 * @fill: takes a turn, under RCU with bottom halves off and no link lock held. A member that
 *	has more to send schedules itself again.
 * @turn: in the link's queue; the link's lock covers this field and the rest
 * @waiting: about how many bytes the member wants to send
 * @served: the member has had a turn
 */
struct sluice_tx_source {
	void (*fill)(struct sluice_tx_source *source, struct sluice_writer *writer);
	struct list_head turn;
	u32 waiting;
	bool served;
};

/**
 * struct sluice_zc_notify - waits until the packets with somebody's bytes are not needed any more
 * @node: in its channel's list, and then in its link's
 * @end: the channel's
 * @channel: its number
 * @timeout: that channel's, or zero for the host's; for when it has left the link
 * @mark: of the last of those packets
 * @error: zero if the peer's kernel has the bytes
 * @done: comes with bottom halves off and locks held, so it may take only leaf locks
 */
struct sluice_zc_notify {
	struct list_head node;
	u64 end;
	u32 channel;
	unsigned long timeout;
	u32 mark;
	int error;
	void (*done)(struct sluice_zc_notify *zc);
};

/**
 * struct sluice_rma_dial - what the proofs of a side connection are bound to
 * @serial: counts the dials of its end
 * @path: its addresses
 */
struct sluice_rma_dial {
	u32 serial;
	struct sluice_path path;
};

/**
 * struct sluice_writer - a packet that members are adding frames to
 * @link: that sends the packet
 * @packet: the packet
 * @room: bytes it may still grow by
 * @head_room: of those, bytes that can be copied in
 * @max_frags: what the connection allows
 * @mark: see sluice_link_is_acked()
 * @must_ack: set by a member whose frames a new connection would not repeat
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
 * struct sluice_rma_ops - the memory layer, likewise
 * @request: the peer dials its side connection. Unless it returns a refusal, the
 *	callee owns @conn. Bottom halves are off.
 * @changed: the link has a new connection, or has been fenced. Bottom halves are off.
 * @broken: the link's channels have failed with @err, and it has let go of @rma_source. May sleep.
 */
struct sluice_rma_ops {
	enum sluice_cm_status (*request)(struct sluice_link *link, struct sluice_conn *conn,
					 const struct sluice_rma_dial *dial);
	void (*changed)(struct sluice_tx_source *rma_source);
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
struct page *sluice_link_take_page(struct sluice_link *link, struct sluice_buffer *buf);
struct xarray *sluice_link_channels(struct sluice_link *link);
int sluice_link_alloc_id(struct sluice_link *link, u32 *id, void *entry);
wait_queue_head_t *sluice_link_waitqueue(struct sluice_link *link);

int sluice_links_init(const struct sluice_link_ops *ops);
void sluice_links_exit(void);

void sluice_net_use(struct sluice_net *snet);
void sluice_net_unuse(struct sluice_net *snet);
void sluice_net_list_links(struct sluice_net *snet, struct sluice_listing *listing);

void sluice_listeners_settle(struct sluice_net *snet);
int sluice_listeners_try_lookup(struct sluice_net *snet, const struct sluice_path *path);
void sluice_listeners_list(struct sluice_net *snet, struct sluice_listing *listing);

struct sluice_link *sluice_link_join(struct sluice_net *snet, const struct sluice_path *path,
				     u32 hash, bool fixed);
void sluice_link_join_this(struct sluice_link *link);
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

/* Whether a frame ends its packet, and is so large that keeping the page wastes little. */
static inline bool sluice_frame_fills(const struct sluice_frame *frame,
				      const struct sluice_buffer *buf)
{
	return frame->len >= SLUICE_BUFFER_SIZE / 4 * 3 &&
	       frame->payload + frame->len == page_address(buf->page) + buf->len;
}

#endif /* SLUICE_LINK_H */
