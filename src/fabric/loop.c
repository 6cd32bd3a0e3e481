// SPDX-License-Identifier: GPL-2.0-only
/*
 * Connections in memory, for localhost.
 *
 * A send only queues the packet, and NAPI delivers it, so a sender never recurses into a receiver.
 * A packet that has headroom is delivered in its own page, and any other is copied into the one
 * buffer of that direction. A READ or WRITE is copied at once, and only its completion is left to
 * NAPI.
 */
#include "internal.h"

#define SLUICE_LOOP_SLOTS	64

static_assert(SLUICE_LOOP_SLOTS >= SLUICE_CONN_DEPTH);

enum sluice_loop_state {
	SLUICE_LOOP_FREE,
	SLUICE_LOOP_DELIVERING,
	SLUICE_LOOP_HELD,	/* the receiver keeps the buffer, and delivery has stopped */
};

/**
 * struct sluice_loop_end - one end of a localhost connection, and the packets that it has sent
 * @conn: the connection as the link layer sees it
 * @loop: the state that both ends share
 * @other: the opposite end
 * @packets: a circular queue of the sends from @completed to @posted
 * @signalled: for each of @packets, whether the sender wants to hear of its completion
 * @posted: counts the sends or RMA work requests posted; written by the caller that posts
 * @completed: counts the completed ones among @posted; written by @napi
 * @buf: the packet that is being delivered to @other, in @page or in a page that @buf references
 * @page: takes the copies of packets
 * @state: the enum sluice_loop_state of @buf
 * @one_sided: this end posts READs and WRITEs, and no packets
 * @napi: delivers the packets and reports completions
 */
struct sluice_loop_end {
	struct sluice_conn conn;
	struct sluice_loop *loop;
	struct sluice_loop_end *other;
	const struct sluice_packet *packets[SLUICE_LOOP_SLOTS];
	bool signalled[SLUICE_LOOP_SLOTS];
	u32 posted;
	u32 completed;
	struct sluice_buffer buf;
	struct page *page;
	u32 state;
	bool one_sided;
	struct napi_struct napi;
};

struct sluice_loop {
	struct sluice_loop_end ends[2];
	struct net *net;
	refcount_t open_ends;
	struct xarray keys;	/* xa_lock covers halted, and each READ or WRITE's copy */
	u32 next_key;
	bool halted;
	struct sluice_page_pool *pages;
	struct rcu_head rcu;
};

struct sluice_loop_key {
	struct sluice_key key;
	struct sluice_rma_wr rma_wr;
};

static struct sluice_loop_end *sluice_loop_end_of(struct sluice_conn *conn)
{
	return container_of(conn, struct sluice_loop_end, conn);
}

static struct page *sluice_loop_copy(struct page *page, const struct sluice_packet *packet)
{
	void *to = page_address(page) + packet->head_len;
	const struct bio_vec *frag;

	memcpy(page_address(page), packet->head, packet->head_len);
	for (frag = packet->frags; frag < packet->frags + packet->nr_frags; to += frag++->bv_len)
		memcpy(to, page_address(frag->bv_page) + frag->bv_offset, frag->bv_len);
	return page;
}

static void sluice_loop_pass(struct sluice_loop_end *end, const struct sluice_conn_ops *receiver)
{
	const struct sluice_packet *packet = end->packets[end->completed % SLUICE_LOOP_SLOTS];

	if (packet->has_headroom) {
		end->buf.page = sluice_packet_join(packet);
		sluice_page_get(end->buf.page);
	} else {
		end->buf.page = sluice_loop_copy(end->page, packet);
	}
	end->buf.len = packet->len;
	WRITE_ONCE(end->state, SLUICE_LOOP_DELIVERING);
	receiver->received(&end->other->conn, &end->buf);
	cmpxchg(&end->state, SLUICE_LOOP_DELIVERING, SLUICE_LOOP_HELD);
}

static bool sluice_loop_may_deliver(struct sluice_loop_end *end)
{
	/* Pairs with the release in sluice_loop_send(). */
	return end->completed != smp_load_acquire(&end->posted) &&
	       /* Pairs with the exchange in sluice_loop_recycle(). */
	       smp_load_acquire(&end->state) == SLUICE_LOOP_FREE;
}

static int sluice_loop_deliver(struct napi_struct *napi, int budget)
{
	struct sluice_loop_end *end = container_of(napi, struct sluice_loop_end, napi);
	const struct sluice_conn_ops *sender, *receiver;
	bool signal = false;
	int count;

	rcu_read_lock();
	sender = rcu_dereference(end->conn.ops);
	receiver = rcu_dereference(end->other->conn.ops);
	for (count = 0; count < budget && sender && receiver && sluice_loop_may_deliver(end);
	     count++) {
		if (!end->one_sided)
			sluice_loop_pass(end, receiver);
		signal |= end->signalled[end->completed++ % SLUICE_LOOP_SLOTS];
	}
	if (signal)
		sender->sent(&end->conn, end->completed);
	rcu_read_unlock();
	if (count < budget)
		napi_complete_done(napi, count);
	return count;
}

static int sluice_loop_send(struct sluice_conn *conn, const struct sluice_packet *packet,
			    bool signal)
{
	struct sluice_loop_end *end = sluice_loop_end_of(conn);

	end->packets[end->posted % SLUICE_LOOP_SLOTS] = packet;
	end->signalled[end->posted % SLUICE_LOOP_SLOTS] = signal;
	/* Publishes the packet to sluice_loop_deliver(). */
	smp_store_release(&end->posted, end->posted + 1);
	napi_schedule(&end->napi);
	return 0;
}

static struct page *sluice_loop_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_loop_end *sender = sluice_loop_end_of(conn)->other;
	struct page *page = buf->page;

	if (page == sender->page) {
		struct page *fresh = sluice_buffer_alloc_page(NUMA_NO_NODE, false);

		if (!fresh)
			return NULL;
		sender->page = fresh;
	} else if (!sluice_page_pool_has(sender->loop->pages, page)) {
		/* The sender's cgroup would stay charged for as long as the data is unread. */
		return NULL;
	}
	buf->page = sender->page;
	return page;
}

static int sluice_loop_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct sluice_loop_end *sender = sluice_loop_end_of(conn)->other;

	if (buf->page != sender->page)
		sluice_page_put(buf->page);
	if (xchg(&sender->state, SLUICE_LOOP_FREE) == SLUICE_LOOP_HELD)
		napi_schedule(&sender->napi);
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
		sluice_napi_del(&loop->ends[i].napi);
	for (i = 0; i < ARRAY_SIZE(loop->ends); i++) {
		if (loop->ends[i].page)
			put_page(loop->ends[i].page);
	}
	sluice_page_pool_close(loop->pages);
	kfree_rcu(loop, rcu);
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
	loop->pages = sluice_page_pool_create(NULL, DMA_NONE, SLUICE_SEND_PAGES);
	refcount_set(&loop->open_ends, 1);
	xa_init_flags(&loop->keys, XA_FLAGS_ALLOC | XA_FLAGS_LOCK_BH);
	for (i = 0; i < ARRAY_SIZE(loop->ends); i++) {
		struct sluice_loop_end *end = &loop->ends[i];

		end->conn.kind = &sluice_loop_kind;
		end->conn.max_frags = SLUICE_PACKET_FRAGS;
		end->conn.key_pages = sluice_key_pages();
		end->conn.send_pages = loop->pages;
		end->loop = loop;
		end->other = &loop->ends[!i];
		end->page = sluice_buffer_alloc_page(NUMA_NO_NODE, true);
		sluice_napi_add(&end->napi, sluice_loop_deliver);
	}
	if (!loop->pages || !loop->ends[0].page || !loop->ends[1].page) {
		sluice_loop_free(loop);
		return ERR_PTR(-ENOMEM);
	}
	return &loop->ends[0].conn;
}
