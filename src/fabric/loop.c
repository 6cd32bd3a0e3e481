// SPDX-License-Identifier: GPL-2.0-only
/*
 * Connections in memory, for localhost.
 *
 * A send only queues the packet. A work item copies it into the other end's one
 * buffer and delivers it, so a sender never recurses into a receiver.
 */
#include "internal.h"

#define SLUICE_LOOP_SLOTS	64

static_assert(SLUICE_LOOP_SLOTS >= SLUICE_CONN_DEPTH);

/**
 * struct sluice_loop_end - one end, and the packets that it has sent
 * @conn: what the link layer sees
 * @loop: both ends
 * @other: the other one
 * @packets: from @completed to @posted
 * @posted: written by the sender
 * @completed: written by @work
 * @buf: where the packet being delivered lies
 * @lent: the other end has not recycled @buf yet
 * @work: delivers
 */
struct sluice_loop_end {
	struct sluice_conn conn;
	struct sluice_loop *loop;
	struct sluice_loop_end *other;
	const struct sluice_packet *packets[SLUICE_LOOP_SLOTS];
	u32 posted;
	u32 completed;
	struct sluice_buffer buf;
	bool lent;
	struct work_struct work;
};

struct sluice_loop {
	struct sluice_loop_end ends[2];
	struct net *net;
	refcount_t open_ends;
};

static struct workqueue_struct *sluice_loop_wq;

static struct sluice_loop_end *sluice_loop_end_of(struct sluice_conn *conn)
{
	return container_of(conn, struct sluice_loop_end, conn);
}

static void sluice_loop_copy(struct sluice_buffer *buf, const struct sluice_packet *packet)
{
	void *to = page_address(buf->page);
	u32 i;

	memcpy(to, packet->head, packet->head_len);
	buf->len = packet->head_len;
	for (i = 0; i < packet->nr_frags; i++) {
		const struct bio_vec *frag = &packet->frags[i];

		memcpy(to + buf->len, page_address(frag->bv_page) + frag->bv_offset, frag->bv_len);
		buf->len += frag->bv_len;
	}
}

static bool sluice_loop_deliver_one(struct sluice_loop_end *end)
{
	const struct sluice_conn_ops *sender = rcu_dereference_bh(end->conn.ops);
	const struct sluice_conn_ops *receiver = rcu_dereference_bh(end->other->conn.ops);

	if (!sender || !receiver)
		return false;
	/* Pair with the releases in sluice_loop_send() and sluice_loop_recycle(). */
	if (end->completed == smp_load_acquire(&end->posted) || smp_load_acquire(&end->lent))
		return false;

	sluice_loop_copy(&end->buf, end->packets[end->completed % SLUICE_LOOP_SLOTS]);
	WRITE_ONCE(end->lent, true);
	receiver->received(&end->other->conn, &end->buf);
	sender->sent(&end->conn, ++end->completed);
	return true;
}

static void sluice_loop_deliver(struct work_struct *work)
{
	struct sluice_loop_end *end = container_of(work, struct sluice_loop_end, work);
	bool delivered = true;
	int budget;

	/* Each delivery recycles the buffer, which queues this work again. */
	for (budget = SLUICE_CONN_DEPTH; budget && delivered; budget--) {
		rcu_read_lock_bh();
		delivered = sluice_loop_deliver_one(end);
		rcu_read_unlock_bh();
		cond_resched();
	}
}

static int sluice_loop_send(struct sluice_conn *conn, const struct sluice_packet *packet,
			    bool signal)
{
	struct sluice_loop_end *end = sluice_loop_end_of(conn);

	end->packets[end->posted % SLUICE_LOOP_SLOTS] = packet;
	/* Publishes the packet to sluice_loop_deliver_one(). */
	smp_store_release(&end->posted, end->posted + 1);
	queue_work(sluice_loop_wq, &end->work);
	return 0;
}

static struct page *sluice_loop_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct page *page = sluice_buffer_alloc_page(NUMA_NO_NODE, false);

	if (page)
		swap(page, buf->page);
	return page;
}

static int sluice_loop_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_loop_end *sender = sluice_loop_end_of(conn)->other;

	/* Our reads of the buffer come before sluice_loop_deliver_one() refills it. */
	smp_store_release(&sender->lent, false);
	queue_work(sluice_loop_wq, &sender->work);
	return 0;
}

static int sluice_loop_dial(struct sluice_conn *conn, const struct sluice_path *path,
			    const struct sluice_conn_params *params)
{
	struct sluice_loop_end *end = sluice_loop_end_of(conn);
	struct sluice_request request = {
		.net = end->loop->net,
		.path = { .local = path->remote, .remote = path->local },
		.ifindex = LOOPBACK_IFINDEX,
		.greeting = params->greeting,
		.greeting_len = params->greeting_len,
	};

	refcount_inc(&end->loop->open_ends);
	sluice_fabric_ops->request(&end->other->conn, &request);
	return 0;
}

static int sluice_loop_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	sluice_conn_connected(&sluice_loop_end_of(conn)->other->conn, params->greeting,
			      params->greeting_len);
	return 0;
}

static void sluice_loop_reject(struct sluice_conn *conn, const void *greeting, u8 len)
{
	sluice_conn_fail(&sluice_loop_end_of(conn)->other->conn, -ECONNREFUSED, greeting, len);
}

static void sluice_loop_free(struct sluice_loop *loop)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(loop->ends); i++)
		cancel_work_sync(&loop->ends[i].work);
	for (i = 0; i < ARRAY_SIZE(loop->ends); i++) {
		if (loop->ends[i].buf.page)
			put_page(loop->ends[i].buf.page);
	}
	kfree(loop);
}

static void sluice_loop_close(struct sluice_conn *conn)
{
	struct sluice_loop_end *end = sluice_loop_end_of(conn);

	sluice_conn_fail(&end->other->conn, -ECONNRESET, NULL, 0);
	if (refcount_dec_and_test(&end->loop->open_ends))
		sluice_loop_free(end->loop);
}

static const struct sluice_conn_kind sluice_loop_kind = {
	.dial = sluice_loop_dial,
	.accept = sluice_loop_accept,
	.reject = sluice_loop_reject,
	.send = sluice_loop_send,
	.take_page = sluice_loop_take_page,
	.recycle = sluice_loop_recycle,
	.close = sluice_loop_close,
};

struct sluice_conn *sluice_loop_create(struct net *net)
{
	struct sluice_loop *loop = kzalloc(sizeof(*loop), GFP_KERNEL);
	int i;

	if (!loop)
		return ERR_PTR(-ENOMEM);
	loop->net = net;
	refcount_set(&loop->open_ends, 1);
	for (i = 0; i < ARRAY_SIZE(loop->ends); i++) {
		struct sluice_loop_end *end = &loop->ends[i];

		end->conn.kind = &sluice_loop_kind;
		end->conn.max_frags = SLUICE_PACKET_FRAGS;
		end->loop = loop;
		end->other = &loop->ends[!i];
		end->buf.page = sluice_buffer_alloc_page(NUMA_NO_NODE, true);
		INIT_WORK(&end->work, sluice_loop_deliver);
	}
	if (!loop->ends[0].buf.page || !loop->ends[1].buf.page) {
		sluice_loop_free(loop);
		return ERR_PTR(-ENOMEM);
	}
	return &loop->ends[0].conn;
}

int sluice_loop_init(void)
{
	sluice_loop_wq = alloc_workqueue("sluice_loop", WQ_CPU_INTENSIVE, 0);
	return sluice_loop_wq ? 0 : -ENOMEM;
}

void sluice_loop_exit(void)
{
	destroy_workqueue(sluice_loop_wq);
}
