// SPDX-License-Identifier: GPL-2.0-only
/* A link on a mock connection, for orders of events that no device gives on demand. */
#include "rig.h"

static void rig_log(struct rig *rig, const struct sluice_packet *packet)
{
	u32 offset = sizeof(struct sluice_header);
	struct sluice_frame frame;

	while (offset < packet->len) {
		/* Frame headers always lie in the head. */
		if (sluice_frame_parse(&frame, packet->head + offset, packet->len - offset))
			return;
		offset += sizeof(struct sluice_frame_header) + frame.len;
		if (frame.type == SLUICE_FRAME_DATA)
			rig->bytes += frame.len;
		if (rig->nr_frames < RIG_LOG_SIZE)
			rig->frames[rig->nr_frames++] = frame;
	}
}

static int rig_conn_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal)
{
	struct rig *rig = container_of(conn, struct rig, conn);
	bool pure_ack = packet->len == sizeof(struct sluice_header);

	/* Nobody would complete it. */
	if (((struct sluice_header *)packet->head)->flags == SLUICE_HEADER_BYE) {
		rig->told_bye = true;
		return -EIO;
	}
	spin_lock(&rig->lock);
	rig->most_pending = max(rig->most_pending, ++rig->posted - rig->completed);
	WARN_ON(((struct sluice_header *)packet->head)->reserved);
	WARN_ON(sluice_flow_arrive(&rig->flow, packet->head, pure_ack));
	if (!pure_ack) {
		sluice_flow_finish(&rig->flow, packet->head);
		rig->numbered++;
		rig_log(rig, packet);
	}
	spin_unlock(&rig->lock);
	return 0;
}

static int rig_conn_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	return 0;
}

static struct page *rig_conn_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return NULL;
}

static int rig_conn_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return 0;
}

static void rig_conn_close(struct sluice_conn *conn)
{
}

static const struct sluice_conn_kind rig_kind = {
	.accept = rig_conn_accept,
	.send = rig_conn_send,
	.take_page = rig_conn_take_page,
	.recycle = rig_conn_recycle,
	.close = rig_conn_close,
};

static void rig_deliver(struct rig *rig, u32 len)
{
	const struct sluice_conn_ops *ops;

	rig->buf.len = len;
	local_bh_disable();
	rcu_read_lock();
	ops = rcu_dereference(rig->conn.ops);
	if (ops)
		ops->received(&rig->conn, &rig->buf);
	rcu_read_unlock();
	local_bh_enable();
}

static void *rig_stamp(struct rig *rig, bool pure_ack)
{
	struct sluice_header *header = page_address(rig->buf.page);

	spin_lock_bh(&rig->lock);
	sluice_flow_stamp(&rig->flow, header, pure_ack);
	spin_unlock_bh(&rig->lock);
	le32_add_cpu(&header->limit, rig->extra_credits);
	header->reserved = rig->reserved;
	return header + 1;
}

void rig_raw(struct rig *rig, const void *packet, u32 len)
{
	memcpy(page_address(rig->buf.page), packet, len);
	rig_deliver(rig, len);
}

void rig_frame(struct rig *rig, const struct sluice_frame *frame)
{
	struct sluice_frame_header *header = rig_stamp(rig, false);

	sluice_frame_encode(header, frame);
	if (frame->payload)
		memcpy(header + 1, frame->payload, frame->len);
	rig_deliver(rig, sizeof(struct sluice_header) + sizeof(*header) + frame->len);
}

/* Acknowledges all that the link has sent, if a pure ACK is allowed. */
void rig_ack(struct rig *rig)
{
	bool allowed;

	spin_lock_bh(&rig->lock);
	rig->flow.answer = true;
	allowed = sluice_flow_wants_pure_ack(&rig->flow);
	spin_unlock_bh(&rig->lock);
	if (allowed) {
		rig_stamp(rig, true);
		rig_deliver(rig, sizeof(struct sluice_header));
	}
}

void rig_complete(struct rig *rig)
{
	u32 count;

	local_bh_disable();
	spin_lock(&rig->lock);
	count = rig->posted;
	rig->completed = count;
	spin_unlock(&rig->lock);
	sluice_sender_completed(&rig->conn, count);
	local_bh_enable();
}

/* Waits for the link's work. A flush returns early if the link is kicked meanwhile. */
void rig_settle(struct rig *rig)
{
	struct delayed_work *work = &rig->link->work;
	unsigned int busy;

	do {
		flush_delayed_work(work);
		busy = work_busy(&work->work);
	} while ((busy & WORK_BUSY_RUNNING) || (busy && !timer_pending(&work->timer)));
}

void rig_send_open(struct rig *rig, u32 channel, u16 port, u32 window)
{
	struct sluice_open open = { cpu_to_le16(1000), cpu_to_le16(port), SLUICE_OPEN_STREAM };
	struct sluice_frame frame = { SLUICE_FRAME_OPEN, 0, channel, window, sizeof(open), &open };

	rig_frame(rig, &frame);
}

/* Opens a channel and accepts it, and leaves the link with nothing in flight. */
struct socket *rig_open(struct kunit *test, struct rig *rig, u32 channel, u32 window)
{
	rig_send_open(rig, channel, RIG_PORT, window);
	rig_complete(rig);
	rig_ack(rig);
	rig->nr_frames = 0;
	rig->numbered = 0;
	return sluice_test_accept(test, rig->listener);
}

static void rig_destroy(void *context)
{
	struct rig *rig = context;
	struct sluice_link *link = rig->link;

	mutex_lock(&link->setup);
	sluice_link_break(link, -ECONNABORTED, false, NULL);
	if (link->state == SLUICE_LINK_S_BROKEN)
		sluice_link_clear(link);
	mutex_unlock(&link->setup);
	sluice_link_unpin(link);
	put_page(rig->buf.page);
}

struct rig *rig_create(struct kunit *test)
{
	static u32 serial;
	struct rig *rig = kunit_kzalloc(test, sizeof(*rig), GFP_KERNEL);
	struct sluice_conn_params params;
	struct sluice_link_key key = {};
	struct sluice_cm_msg cm_msg;
	int err;

	KUNIT_ASSERT_NOT_NULL(test, rig);
	spin_lock_init(&rig->lock);
	rig->conn.kind = &rig_kind;
	rig->conn.max_frags = SLUICE_PACKET_FRAGS;
	rig->listener = sluice_test_listen(test, RIG_PORT);
	rig->buf.page = alloc_pages(GFP_KERNEL | __GFP_COMP, get_order(SLUICE_BUFFER_SIZE));
	KUNIT_ASSERT_NOT_NULL(test, rig->buf.page);

	/* The guest's 10.0.0.1 and an absent neighbour. The link is pinned, so it never dials. */
	ipv6_addr_set_v4mapped(htonl(0x0a000001), &key.path.local);
	ipv6_addr_set_v4mapped(htonl(0x0a000010 + serial++ % 200), &key.path.remote);
	rig->link = sluice_link_get_pinned(sluice_net(&init_net), &key);
	KUNIT_ASSERT_NOT_NULL(test, rig->link);

	mutex_lock(&rig->link->setup);
	spin_lock_bh(&rig->link->lock);
	rig->link->conn = &rig->conn;
	sluice_link_set_state(rig->link, SLUICE_LINK_S_ACCEPTING);
	spin_unlock_bh(&rig->link->lock);
	/* The peer is a mirror image. */
	sluice_link_init_cm_msg(rig->link, SLUICE_WELCOME, &rig->link->key.path, &cm_msg, &params);
	err = sluice_link_start(rig->link, &cm_msg) ?: sluice_conn_accept(&rig->conn, &params);
	rig->flow = rig->link->flow;
	mutex_unlock(&rig->link->setup);

	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, rig_destroy, rig), 0);
	KUNIT_ASSERT_EQ(test, err, 0);
	return rig;
}
