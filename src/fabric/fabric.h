/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The fabric gives the link layer reliable, ordered connections that carry
 * packets: RDMA queue pairs, or a pair of queues in memory for localhost.
 */
#ifndef SLUICE_FABRIC_H
#define SLUICE_FABRIC_H

#include <linux/bvec.h>
#include <linux/sizes.h>

#include "core/net.h"

/* The size of a receive buffer, and so of the largest packet. */
#define SLUICE_BUFFER_SIZE	SZ_32K
/* Most sends a connection may have uncompleted, and the receives it keeps posted. */
#define SLUICE_CONN_DEPTH	40
/* Enough to fill a packet from scattered 4 KiB pages. */
#define SLUICE_PACKET_FRAGS	9
/* Most READs and WRITEs that it may have uncompleted. */
#define SLUICE_RMA_DEPTH	16
/* What rdma_cm carries in a connection request on every transport. */
#define SLUICE_CM_MSG_MAX	56

/**
 * struct sluice_packet - what fills one receive buffer; it must not change until it has completed
 * @head: its first bytes, in kmalloc() memory
 * @head_len: how many
 * @len: the size of head and fragments together
 * @nr_frags: at most the connection's max_frags
 * @frags: the rest, each physically contiguous
 */
struct sluice_packet {
	void *head;
	u32 head_len;
	u32 len;
	u32 nr_frags;
	struct bio_vec frags[SLUICE_PACKET_FRAGS];
};

/**
 * struct sluice_buffer - a received packet, on loan until sluice_conn_recycle()
 * @node: for the borrower
 * @page: a compound page that starts with the packet
 * @len: the packet's size
 */
struct sluice_buffer {
	struct list_head node;
	struct page *page;
	u32 len;
};

/**
 * struct sluice_key - how a peer names exposed memory
 * @key: the remote key
 * @flush_key: on iWARP, of a byte that may always be read
 * @address: of the start of its first page
 */
struct sluice_key {
	u32 key;
	u32 flush_key;
	u64 address;
};

/**
 * struct sluice_rma_wr - local memory, to READ into, WRITE from or expose
 * @pages: one entry for each whole page
 * @offset: in the first
 * @len: bytes
 * @remote: for a READ or WRITE; its address is that of the first byte
 * @write: it is a WRITE; or the peer may write to what is exposed
 * @read: the peer may read that
 */
struct sluice_rma_wr {
	const struct bio_vec *pages;
	u32 offset;
	u32 len;
	struct sluice_key remote;
	bool write;
	bool read;
};

struct sluice_conn;

/**
 * struct sluice_conn_ops - events of a connection, with bottom halves off
 * @connected: the peer accepted a dial, with this greeting
 * @failed: the connection is useless; comes once. A peer that rejects a dial
 *	with a greeting gives -ECONNREFUSED. One that sends too much gives
 *	-EMSGSIZE, and something other than a packet -EBADMSG; these may follow
 *	another error. A send that its device garbled gives -EILSEQ.
 * @received: packets come one at a time, in order
 * @sent: the first @count sends or moves, modulo 2^32, have completed
 * @is_silent: asks whether the peer is, while a request about a key is slow; only for
 *	the end that exposes memory
 */
struct sluice_conn_ops {
	void (*connected)(struct sluice_conn *conn, const void *cm_msg, size_t len);
	void (*failed)(struct sluice_conn *conn, int err, const void *cm_msg, size_t len);
	void (*received)(struct sluice_conn *conn, struct sluice_buffer *buf);
	void (*sent)(struct sluice_conn *conn, u32 count);
	bool (*is_silent)(struct sluice_conn *conn);
};

/**
 * struct sluice_conn_params - who owns a connection and what it is for
 * @ops: its events
 * @owner: for @ops to find their state
 * @vector_hint: connections that differ in this prefer different completion vectors
 * @cm_msg: goes to the peer with the request or the acceptance
 * @cm_msg_len: at most SLUICE_CM_MSG_MAX
 * @no_data: no packets are exchanged, so no receive buffers are needed
 * @one_sided: it is for moves by its dialer, to what the other end exposes
 */
struct sluice_conn_params {
	const struct sluice_conn_ops *ops;
	void *owner;
	u32 vector_hint;
	const void *cm_msg;
	u8 cm_msg_len;
	bool no_data;
	bool one_sided;
};

/* One kind of connection. Use the sluice_conn_*() wrappers. */
struct sluice_conn_kind {
	int (*dial)(struct sluice_conn *conn, const struct sluice_path *path,
		    const struct sluice_conn_params *params);
	int (*accept)(struct sluice_conn *conn, const struct sluice_conn_params *params);
	void (*reject)(struct sluice_conn *conn, const void *cm_msg, u8 len);
	int (*send)(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal);
	struct page *(*take_page)(struct sluice_conn *conn, struct sluice_buffer *buf);
	int (*recycle)(struct sluice_conn *conn, struct sluice_buffer *buf);
	int (*post_rma)(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
	struct sluice_key *(*reg_mr)(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
	void (*dereg_mr)(struct sluice_conn *conn, struct sluice_key *key);
	void (*halt)(struct sluice_conn *conn);
	void (*close)(struct sluice_conn *conn);
};

/**
 * struct sluice_conn - a connection
 * @kind: RDMA or memory
 * @ops: NULL until it has an owner, and again once closed; read under RCU
 * @owner: from struct sluice_conn_params
 * @error: why it failed; set once
 * @max_frags: fragments that a packet may have; known once connected or accepted
 * @key_pages: pages that one key may have, likewise
 * @napi_id: for sluice_busy_poll(), likewise; zero if there is nothing to poll
 * @device: the RDMA device's name, likewise
 */
struct sluice_conn {
	const struct sluice_conn_kind *kind;
	const struct sluice_conn_ops __rcu *ops;
	void *owner;
	int error;
	u32 max_frags;
	u32 key_pages;
	u32 napi_id;
	char device[SLUICE_NAME_SIZE];
};

/**
 * struct sluice_request - a peer that wants a connection
 * @net: the namespace it called
 * @path: the remote address is only what the peer claims
 * @ifindex: the interface of the local address
 * @cm_msg: what it said, perhaps padded
 * @cm_msg_len: how much
 */
struct sluice_request {
	struct net *net;
	struct sluice_path path;
	int ifindex;
	const void *cm_msg;
	size_t cm_msg_len;
};

/**
 * struct sluice_fabric_ops - events that belong to no connection
 * @request: the callee owns @conn, and must close it in the end; may sleep
 * @changed: devices or their addresses may have come or gone
 */
struct sluice_fabric_ops {
	void (*request)(struct sluice_conn *conn, const struct sluice_request *request);
	void (*changed)(void);
};

int sluice_fabric_init(const struct sluice_fabric_ops *ops);
void sluice_fabric_exit(void);
u16 sluice_fabric_port(void);
void sluice_busy_poll(struct sluice_net *snet, u32 napi_id);
bool sluice_fabric_is_behind(void);

struct sluice_conn *sluice_conn_create(struct net *net, const struct sluice_path *path);
int sluice_conn_dial(struct sluice_conn *conn, const struct sluice_path *path,
		     const struct sluice_conn_params *params);
int sluice_conn_accept(struct sluice_conn *conn, const struct sluice_conn_params *params);
void sluice_conn_reject(struct sluice_conn *conn, const void *cm_msg, u8 len);
void sluice_conn_close(struct sluice_conn *conn);

/*
 * One caller at a time, with bottom halves off. Without @signal the send's
 * completion may be reported only with that of a later one.
 */
static inline int sluice_conn_send(struct sluice_conn *conn, const struct sluice_packet *packet,
				   bool signal)
{
	return conn->kind->send(conn, packet, signal);
}

/* Gives the caller @buf's page and puts a new one there. NULL if there is no memory. */
static inline struct page *sluice_conn_take_page(struct sluice_conn *conn,
						 struct sluice_buffer *buf)
{
	return conn->kind->take_page(conn, buf);
}

/*
 * With bottom halves off, and before the connection is closed. Raises no event:
 * an error means that the connection cannot go on.
 */
static inline int sluice_conn_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return conn->kind->recycle(conn, buf);
}

/*
 * Posts the start of a READ or WRITE, and returns how many bytes that is. A WRITE
 * completes when its data has landed. One caller at a time, with bottom halves off.
 * After -ENOMEM nothing has happened. After another errno the move counts as
 * posted, and the connection must be closed.
 */
static inline int sluice_conn_post_rma(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	return conn->kind->post_rma(conn, rma_wr);
}

/* Lets the peer reach memory of at most key_pages pages. Sleeps; one caller at a time. */
static inline struct sluice_key *sluice_conn_reg_mr(struct sluice_conn *conn,
						    const struct sluice_rma_wr *rma_wr)
{
	return conn->kind->reg_mr(conn, rma_wr);
}

/* Undoes that, before the close, when the peer has stopped or the connection is halted. */
static inline void sluice_conn_dereg_mr(struct sluice_conn *conn, struct sluice_key *key)
{
	conn->kind->dereg_mr(conn, key);
}

/* Afterwards the peer can reach nothing. Sleeps. */
static inline void sluice_conn_halt(struct sluice_conn *conn)
{
	conn->kind->halt(conn);
}

struct sluice_listener;

struct sluice_listener *sluice_listener_open(struct net *net, const struct in6_addr *addr,
					     int ifindex);
void sluice_listener_close(struct sluice_listener *listener);
bool sluice_listener_is_lost(const struct sluice_listener *listener);
void sluice_listener_describe(const struct sluice_listener *listener,
			      struct sluice_address_entry *entry);

#endif /* SLUICE_FABRIC_H */
