// SPDX-License-Identifier: GPL-2.0-only
/*
 * Connections in memory, for localhost.
 *
 * A send only queues the packet. A work item copies the packet into the one buffer of that
 * direction and delivers it, so a sender never recurses into a receiver. A READ or WRITE is
 * copied at once, and only its completion is left to the work item.
 */
#include "internal.h"

#define SLUICE_LOOP_SLOTS	64

static_assert(SLUICE_LOOP_SLOTS >= SLUICE_CONN_DEPTH);

/**
 * struct sluice_loop_end - one end of a localhost connection, and the packets that it has sent
 * @conn: the connection as the link layer sees it
 * @loop: the state that both ends share
 * @other: the opposite end
 * @packets: a circular queue of the sends from @completed to @posted
 * @posted: counts the sends or RMA work requests posted; written by the caller that posts
 * @completed: counts the completed ones among @posted; written by @work
 * @buf: holds the packet that is being delivered to @other
 * @lent: @other has not recycled @buf yet
 * @one_sided: this end posts READs and WRITEs, and no packets
 * @work: delivers the packets and reports completions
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
	bool one_sided;
	struct work_struct work;
};

struct sluice_loop {
	struct sluice_loop_end ends[2];
	struct net *net;
	refcount_t open_ends;
	struct xarray keys;	/* xa_lock covers halted, and each READ or WRITE's copy */
	u32 next_key;
	bool halted;
};

struct sluice_loop_key {
	struct sluice_key key;
	struct sluice_rma_wr rma_wr;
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

	if (!end->one_sided) {
		sluice_loop_copy(&end->buf, end->packets[end->completed % SLUICE_LOOP_SLOTS]);
		WRITE_ONCE(end->lent, true);
		receiver->received(&end->other->conn, &end->buf);
	}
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

	/* The receiver's reads come before sluice_loop_deliver_one() refills the buffer. */
	smp_store_release(&sender->lent, false);
	queue_work(sluice_loop_wq, &sender->work);
	return 0;
}

static void *sluice_loop_byte(const struct bio_vec *pages, u32 offset)
{
	return page_address(pages[offset >> PAGE_SHIFT].bv_page) + offset_in_page(offset);
}

static void sluice_loop_copy_pages(const struct bio_vec *to, u32 to_offset,
				   const struct bio_vec *from, u32 from_offset, u32 len)
{
	u32 part;

	for (; len; len -= part, to_offset += part, from_offset += part) {
		part = PAGE_SIZE - max(offset_in_page(to_offset), offset_in_page(from_offset));
		part = min(part, len);
		memmove(sluice_loop_byte(to, to_offset), sluice_loop_byte(from, from_offset), part);
	}
}

/* Both ends are this module, which has checked the range. The key may be deregistered by now. */
static int sluice_loop_post_rma(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	struct sluice_loop *loop = sluice_loop_end_of(conn)->loop;
	u32 len = min_t(u32, rma_wr->len, SLUICE_BUFFER_SIZE), there = rma_wr->remote.address;
	struct sluice_loop_key *key;

	xa_lock(&loop->keys);
	key = loop->halted ? NULL : xa_load(&loop->keys, rma_wr->remote.key);
	if (key && rma_wr->write)
		sluice_loop_copy_pages(key->rma_wr.pages, there, rma_wr->pages, rma_wr->offset,
				       len);
	else if (key)
		sluice_loop_copy_pages(rma_wr->pages, rma_wr->offset, key->rma_wr.pages, there,
				       len);
	xa_unlock(&loop->keys);
	if (!key)
		return -ECONNRESET;
	sluice_loop_send(conn, NULL, true);
	return len;
}

static struct sluice_key *sluice_loop_reg_mr(struct sluice_conn *conn,
					     const struct sluice_rma_wr *rma_wr)
{
	struct sluice_loop *loop = sluice_loop_end_of(conn)->loop;
	struct sluice_loop_key *key = kzalloc(sizeof(*key), GFP_KERNEL);

	if (!key)
		return ERR_PTR(-ENOMEM);
	key->rma_wr = *rma_wr;
	if (xa_alloc_cyclic_bh(&loop->keys, &key->key.key, key, xa_limit_32b, &loop->next_key,
			       GFP_KERNEL) >= 0)
		return &key->key;
	kfree(key);
	return ERR_PTR(-ENOMEM);
}

static void sluice_loop_dereg_mr(struct sluice_conn *conn, struct sluice_key *key)
{
	kfree(xa_erase_bh(&sluice_loop_end_of(conn)->loop->keys, key->key));
}

static void sluice_loop_halt(struct sluice_conn *conn)
{
	struct sluice_loop *loop = sluice_loop_end_of(conn)->loop;

	xa_lock_bh(&loop->keys);
	loop->halted = true;
	xa_unlock_bh(&loop->keys);
}

static int sluice_loop_dial(struct sluice_conn *conn, const struct sluice_path *path,
			    const struct sluice_conn_params *params)
{
	struct sluice_loop_end *end = sluice_loop_end_of(conn);
	struct sluice_request request = {
		.net = end->loop->net,
		.path = { .local = path->remote, .remote = path->local },
		.ifindex = LOOPBACK_IFINDEX,
		.cm_msg = params->cm_msg,
		.cm_msg_len = params->cm_msg_len,
	};

	end->one_sided = params->one_sided;
	refcount_inc(&end->loop->open_ends);
	sluice_fabric_ops->request(&end->other->conn, &request);
	return 0;
}

static int sluice_loop_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	sluice_conn_connected(&sluice_loop_end_of(conn)->other->conn, params->cm_msg,
			      params->cm_msg_len);
	return 0;
}

static void sluice_loop_reject(struct sluice_conn *conn, const void *cm_msg, u8 len)
{
	sluice_conn_fail(&sluice_loop_end_of(conn)->other->conn, -ECONNREFUSED, cm_msg, len);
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
	.post_rma = sluice_loop_post_rma,
	.reg_mr = sluice_loop_reg_mr,
	.dereg_mr = sluice_loop_dereg_mr,
	.halt = sluice_loop_halt,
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
	xa_init_flags(&loop->keys, XA_FLAGS_ALLOC | XA_FLAGS_LOCK_BH);
	for (i = 0; i < ARRAY_SIZE(loop->ends); i++) {
		struct sluice_loop_end *end = &loop->ends[i];

		end->conn.kind = &sluice_loop_kind;
		end->conn.max_frags = SLUICE_PACKET_FRAGS;
		end->conn.key_pages = sluice_key_pages();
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
	sluice_loop_wq = alloc_workqueue("sluice_loop", WQ_PERCPU | WQ_CPU_INTENSIVE, 0);
	return sluice_loop_wq ? 0 : -ENOMEM;
}

void sluice_loop_exit(void)
{
	destroy_workqueue(sluice_loop_wq);
}
