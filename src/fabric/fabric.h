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
/* The most uncompleted sends of a connection, and the number of receives that it keeps posted. */
#define SLUICE_CONN_DEPTH	40
/* Enough to fill a packet from scattered 4 KiB pages. */
#define SLUICE_PACKET_FRAGS	9
/* Room in front of a fragment for a packet's header and one frame's. */
#define SLUICE_HEADROOM		32
/* The most uncompleted READs and WRITEs of a connection. */
#define SLUICE_RMA_DEPTH	16
/* The bytes of a long READ, give or take a page. */
#define SLUICE_LONG_READ_MAX	SZ_1M
/* The private data that rdma_cm can carry in a connection request on every transport. */
#define SLUICE_CM_MSG_MAX	56

/**
 * struct sluice_packet - the data of one send, which must not change until the send completes
 * @head: the first bytes, in kmalloc() memory
 * @head_len: the size of @head
 * @len: the size of @head and @frags together, which must fit one receive buffer
 * @nr_frags: the number of @frags; at most the connection's max_frags
 * @own_frags: a bit for each of @frags whose reference is for sluice_page_put()
 * @has_headroom: the one fragment's page belongs to the packet alone, and has just room for @head
 *	in front of the fragment
 * @frags: the bytes after @head; each fragment is physically contiguous
 */
struct sluice_packet {
	void *head;
	u32 head_len;
	u32 len;
	u32 nr_frags;
	u16 own_frags;
	bool has_headroom;
	struct bio_vec frags[SLUICE_PACKET_FRAGS];
};

/**
 * struct sluice_buffer - a received packet, which the owner holds until sluice_conn_recycle()
 * @node: for the use of the connection's owner
 * @page: a compound page that starts with the packet
 * @len: the packet's size
 */
struct sluice_buffer {
	struct list_head node;
	struct page *page;
	u32 len;
};

/**
 * struct sluice_key - how a peer names registered memory
 * @key: the rkey
 * @flush_key: on iWARP, the rkey of the flush byte, which the peer may always READ
 * @address: the remote address of the start of the first page
 */
struct sluice_key {
	u32 key;
	u32 flush_key;
	u64 address;
};

struct sluice_dmabuf;

/**
 * struct sluice_rma_wr - local memory to READ into, WRITE from or register
 * @pages: one entry for each whole page, unless the memory is in @dmabuf
 * @dmabuf: the dma-buf that has the memory, or NULL
 * @first_page: the index of the memory's first page in @dmabuf
 * @offset: where the memory starts in the first page
 * @len: the size in bytes
 * @in_flight: for a READ, the earlier READs and WRITEs that have not completed
 * @remote: for a READ or WRITE, the peer's key, with the address of the first byte
 * @write: a WRITE and not a READ; in a registration, the peer may write
 * @read: in a registration, the peer may read
 * @may_be_long: a READ may take up to SLUICE_LONG_READ_MAX in one work request
 */
struct sluice_rma_wr {
	const struct bio_vec *pages;
	struct sluice_dmabuf *dmabuf;
	unsigned long first_page;
	u32 offset;
	u32 len;
	u32 in_flight;
	struct sluice_key remote;
	bool write;
	bool read;
	bool may_be_long;
};

struct sluice_conn;
struct sluice_page_pool;

/**
 * struct sluice_conn_ops - the events of a connection, called with bottom halves off
 * @connected: the peer has accepted a dial, with the CM message @cm_msg
 * @failed: the connection is unusable. -ECONNREFUSED means that the peer rejected a dial with a CM
 *	message, -ENOLINK that the port went down, and -EILSEQ that the peer's device garbled a
 *	send. The event comes once, except that -EMSGSIZE (the peer sent too much) and -EBADMSG
 *	(the peer sent something other than a packet) may follow another error.
 * @received: a packet has arrived; packets come one at a time, in order
 * @sent: the first @count sends or RMA work requests, modulo 2^32, have completed
 * @is_silent: asks whether the peer has stopped answering, while a registration or invalidation has
 *	taken @seconds; only for the end that registers memory
 */
struct sluice_conn_ops {
	void (*connected)(struct sluice_conn *conn, const void *cm_msg, size_t len);
	void (*failed)(struct sluice_conn *conn, int err, const void *cm_msg, size_t len);
	void (*received)(struct sluice_conn *conn, struct sluice_buffer *buf);
	void (*sent)(struct sluice_conn *conn, u32 count);
	bool (*is_silent)(struct sluice_conn *conn, int seconds);
};

/**
 * struct sluice_conn_params - the owner and purpose of a connection
 * @ops: the owner's event handlers
 * @owner: lets @ops find their state
 * @vector_hint: connections with different hints prefer different completion vectors
 * @traffic_class: the TOS byte for both directions of a dial, or zero for rdma_cm's default
 * @cm_msg: the CM message that goes to the peer with the request or the acceptance
 * @cm_msg_len: the size of @cm_msg; at most SLUICE_CM_MSG_MAX
 * @no_data: no packets are exchanged, so no receive buffers are needed
 * @one_sided: an RMA connection: the dialer READs and WRITEs memory that the acceptor registers
 */
struct sluice_conn_params {
	const struct sluice_conn_ops *ops;
	void *owner;
	u32 vector_hint;
	u8 traffic_class;
	const void *cm_msg;
	u8 cm_msg_len;
	bool no_data;
	bool one_sided;
};

/* The operations of RDMA or localhost connections. Use the sluice_conn_*() wrappers. */
struct sluice_conn_kind {
	int (*dial)(struct sluice_conn *conn, const struct sluice_path *path,
		    const struct sluice_conn_params *params);
	int (*accept)(struct sluice_conn *conn, const struct sluice_conn_params *params);
	void (*reject)(struct sluice_conn *conn, const void *cm_msg, u8 len);
	int (*send)(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal);
	struct page *(*take_page)(struct sluice_conn *conn, struct sluice_buffer *buf);
	int (*recycle)(struct sluice_conn *conn, struct sluice_buffer *buf);
	int (*post_rma)(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
	int (*flush_rma)(struct sluice_conn *conn);
	struct sluice_key *(*reg_mr)(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr);
	void (*dereg_mr)(struct sluice_conn *conn, struct sluice_key *key);
	int (*attach)(struct sluice_conn *conn, struct sluice_dmabuf *dmabuf);
	bool (*is_attached)(struct sluice_conn *conn, const struct sluice_dmabuf *dmabuf);
	void (*halt)(struct sluice_conn *conn);
	void (*close)(struct sluice_conn *conn);
};

/**
 * struct sluice_conn - a connection
 * @kind: the operations for RDMA or for localhost
 * @ops: the owner's handlers; NULL before a dial or accept, and after the close; read under RCU
 * @owner: from struct sluice_conn_params
 * @error: why the connection failed; set once
 * @max_frags: the most fragments in a packet
 * @key_pages: the most pages under one key
 * @napi_id: for sluice_busy_poll(); zero if there is nothing to poll
 * @numa_node: the node that is nearest to the device, or NUMA_NO_NODE
 * @send_pages: pages that are cheap to send on the connection, or NULL
 * @no_keys: the device cannot give the peer keys
 * @traffic_class: the class in force, as far as rdma_cm shows it
 * @device: the RDMA device's name
 *
 * The fields from @max_frags on are valid once connected or accepted.
 */
struct sluice_conn {
	const struct sluice_conn_kind *kind;
	const struct sluice_conn_ops __rcu *ops;
	void *owner;
	int error;
	u32 max_frags;
	u32 key_pages;
	u32 napi_id;
	int numa_node;
	struct sluice_page_pool *send_pages;
	bool no_keys;
	u8 traffic_class;
	char device[SLUICE_NAME_SIZE];
};

/**
 * struct sluice_request - a peer's request for a connection
 * @net: the listener's namespace
 * @path: the addresses; the remote address is only what the peer claims
 * @ifindex: the interface of the local address
 * @cm_msg: the peer's CM message, perhaps padded
 * @cm_msg_len: the size of @cm_msg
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
 * @request: a peer asks to connect; the callee owns @conn, must close it, and may sleep
 * @changed: devices or their addresses may have come or gone
 */
struct sluice_fabric_ops {
	void (*request)(struct sluice_conn *conn, const struct sluice_request *request);
	void (*changed)(void);
};

int sluice_fabric_init(const struct sluice_fabric_ops *ops);
void sluice_fabric_exit(void);
u16 sluice_fabric_port(void);
void sluice_busy_poll(struct sluice_net *snet, u32 napi_id,
		      bool (*is_over)(void *arg, unsigned long unused), void *arg);
bool sluice_fabric_is_behind(void);

struct sluice_conn *sluice_conn_create(struct net *net, const struct sluice_path *path);
int sluice_conn_dial(struct sluice_conn *conn, const struct sluice_path *path,
		     const struct sluice_conn_params *params);
int sluice_conn_accept(struct sluice_conn *conn, const struct sluice_conn_params *params);
void sluice_conn_reject(struct sluice_conn *conn, const void *cm_msg, u8 len);
void sluice_conn_close(struct sluice_conn *conn);

/*
 * Posts a send. One caller at a time, with bottom halves off. Without @signal the completion may
 * be reported only with that of a later send.
 */
static inline int sluice_conn_send(struct sluice_conn *conn, const struct sluice_packet *packet,
				   bool signal)
{
	return conn->kind->send(conn, packet, signal);
}

struct page *sluice_page_pool_get(struct sluice_page_pool *pool, bool may_sleep);
void sluice_page_get(struct page *page);
void sluice_page_put(struct page *page);

/* Takes @buf's page, for sluice_page_put(). Returns NULL if the data must be copied. */
static inline struct page *sluice_conn_take_page(struct sluice_conn *conn,
						 struct sluice_buffer *buf)
{
	return conn->kind->take_page(conn, buf);
}

/*
 * Gives a received buffer back. Call with bottom halves off, before the connection is closed. An
 * error means that the connection cannot go on, and raises no event.
 */
static inline int sluice_conn_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return conn->kind->recycle(conn, buf);
}

/*
 * Posts as much of a READ or WRITE as one request can take, and returns the number of bytes. A
 * WRITE completes when its data is in the peer's memory. One caller at a time, with bottom
 * halves off. A dma-buf must be attached.
 *
 * After -ENOMEM, or -EAGAIN for a request that must wait for a completion, nothing has been posted.
 * After another errno the request counts as posted, and the connection must be closed.
 */
static inline int sluice_conn_post_rma(struct sluice_conn *conn, const struct sluice_rma_wr *rma_wr)
{
	return conn->kind->post_rma(conn, rma_wr);
}

/* Must follow a run of sluice_conn_post_rma(). An errno means that the connection has failed. */
static inline int sluice_conn_flush_rma(struct sluice_conn *conn)
{
	return conn->kind->flush_rma ? conn->kind->flush_rma(conn) : 0;
}

/*
 * Registers at most key_pages pages for the peer to access. A dma-buf must be attached. Sleeps; one
 * caller at a time.
 */
static inline struct sluice_key *sluice_conn_reg_mr(struct sluice_conn *conn,
						    const struct sluice_rma_wr *rma_wr)
{
	return conn->kind->reg_mr(conn, rma_wr);
}

/*
 * Deregisters @key. Call before the close, and only when the peer has stopped using the key or
 * the connection is halted.
 */
static inline void sluice_conn_dereg_mr(struct sluice_conn *conn, struct sluice_key *key)
{
	conn->kind->dereg_mr(conn, key);
}

/*
 * Lets the connection's device reach @dmabuf. Sleeps. Returns zero, -ENOMEM, -EOPNOTSUPP if the
 * device cannot, or -ENETDOWN if the device is being removed.
 */
static inline int sluice_conn_attach(struct sluice_conn *conn, struct sluice_dmabuf *dmabuf)
{
	return conn->kind->attach ? conn->kind->attach(conn, dmabuf) : -EOPNOTSUPP;
}

static inline bool sluice_conn_is_attached(struct sluice_conn *conn,
					   const struct sluice_dmabuf *dmabuf)
{
	return conn->kind->is_attached && conn->kind->is_attached(conn, dmabuf);
}

struct ib_device;

int sluice_dmabuf_attach_and_put(struct sluice_dmabuf *dmabuf, struct ib_device *ibdev);
struct sluice_dmabuf *sluice_dmabuf_open(int fd, u64 offset, u64 len, bool write);
void sluice_dmabuf_put(struct sluice_dmabuf *dmabuf);

/* Cuts off the peer's access to all memory registered on @conn. Sleeps. */
static inline void sluice_conn_halt(struct sluice_conn *conn)
{
	conn->kind->halt(conn);
}

struct sluice_listener;

/**
 * struct sluice_rdma_port - a port of an RDMA device
 * @device: tells devices apart; never dereferenced
 * @number: the port's number on @device
 * @rate: the port's speed in units of 100 Mbit/s, or zero if unknown
 */
struct sluice_rdma_port {
	const void *device;
	u32 number;
	u32 rate;
};

struct sluice_listener *sluice_listener_open(struct net *net, const struct in6_addr *addr,
					     int ifindex);
void sluice_listener_close(struct sluice_listener *listener);
bool sluice_listener_is_lost(const struct sluice_listener *listener);
bool sluice_listener_has_keys(const struct sluice_listener *listener);
struct sluice_rdma_port sluice_listener_port(const struct sluice_listener *listener);
struct ib_device *sluice_listener_get_device(const struct sluice_listener *listener);
void sluice_listener_describe(const struct sluice_listener *listener,
			      struct sluice_address_entry *entry);

#endif /* SLUICE_FABRIC_H */
