/* SPDX-License-Identifier: MIT */
/*
 * Endpoints, their peers, and what travels between them. The domain's lock covers all of it.
 *
 * An endpoint is a message socket: connectionless for FI_EP_RDM, and connected for FI_EP_MSG. It
 * sends with sendmsg(), which copies from any memory, and receives into the ring's pool. Matching
 * is done here, so no message waits in the kernel for a receive. send.c has the protocol.
 *
 * Each send, read, write or atomic operation is a struct sfi_op, and each message that arrives is a
 * struct sfi_message. Both stay until the last of their ring operations, or jobs, has completed.
 */
#ifndef SFI_ENDPOINT_H
#define SFI_ENDPOINT_H

#include "provider.h"

/* A flag of fi_inject() and its like: only a failure has a completion. */
#define SFI_QUIET	(1ULL << 60)
#define SFI_INJECTED	(FI_INJECT | SFI_QUIET)

/* A program's buffer. */
struct sfi_buffer {
	struct iovec iov[SFI_IOV_MAX];
	size_t count;
	size_t len;
	void *desc;			/* of the first part */
	struct sfi_pin *dmabuf;		/* has the one part, which the CPU must not touch */
};

/* The kinds of operation that libfabric's orders tell apart. */
enum sfi_class {
	SFI_SEND,
	SFI_READ,
	SFI_WRITE,
	SFI_ATOMIC,
	SFI_CLASSES
};

TAILQ_HEAD(sfi_ops, sfi_op);

struct sfi_op {
	struct sfi_peer *peer;
	TAILQ_ENTRY(sfi_op) link;	/* in the peer's ops */
	TAILQ_ENTRY(sfi_op) turn;	/* in queue */
	struct sfi_ops *queue;		/* one of the peer's, while step has more to do */
	/* Hands data to the kernel. Returns zero when done, or -EAGAIN to be called again. */
	int (*step)(struct sfi_op *op);

	enum sfi_class class;
	void *context;
	uint64_t flags;			/* of the operation */
	uint64_t kind;			/* the flags of its completion */
	uint64_t tag;
	uint64_t data;
	uint64_t key;
	uint64_t address;
	struct sfi_buffer buffer;

	uint64_t id;
	size_t handed;			/* bytes that the kernel has been given */
	struct sfi_pin *pin;
	struct sfi_job transfer;
	struct sfi_job flush;
	unsigned int jobs;
	unsigned int repeats;
	int error;
	bool answers;			/* the peer's FETCH, and is not the program's */
	bool running;			/* counted in the peer's running */
	bool begun;			/* the peer has been sent a header */
	bool chained;			/* a chain waits in the kernel for READY */
	bool awaits_match;		/* or, in a read, the rest of FETCHED */
	bool awaits_ack;
	bool notifies;			/* WRITTEN is to follow the data */
	bool unconfirmed;		/* nothing shows yet that the peer has the last message */
	bool finished;
	uint64_t extra[];		/* injected data, or an atomic operation's elements */
};

/* A posted receive. */
struct sfi_receive {
	TAILQ_ENTRY(sfi_receive) link;
	void *context;
	uint64_t kind;			/* FI_MSG or FI_TAGGED */
	uint64_t flags;
	uint64_t tag;
	uint64_t ignore;
	union sfi_address source;	/* no family if any source matches */
	struct sfi_buffer buffer;
	size_t used;			/* of a multi-receive buffer */
	unsigned int messages;		/* matched, and not completed */
	bool posted;
	int error;			/* why a multi-receive ends, once its messages have */
};

TAILQ_HEAD(sfi_messages, sfi_message);

struct sfi_message {
	struct sfi_peer *peer;
	TAILQ_ENTRY(sfi_message) link;	/* in list */
	struct sfi_messages *list;	/* of unexpected or claimed messages, or NULL */
	TAILQ_ENTRY(sfi_message) arrival; /* in the peer's inbound, if inbound */
	union sfi_address source;
	unsigned int flags;		/* SFI_F_* */
	uint64_t id;
	uint64_t tag;
	uint64_t data;
	size_t len;
	size_t got;
	size_t cost;			/* while it is unexpected */
	void *claim;			/* the context that has claimed it */

	struct sfi_receive *receive;
	struct sfi_buffer buffer;	/* the receive's, or else payload */
	struct sfi_pin *pin;
	struct sfi_job transfer;
	unsigned int jobs;
	int error;
	bool announced;
	bool inbound;
	bool direct;			/* a receive waits in the kernel for DATA */
	bool landed;			/* no more data will come */
	char payload[];
};

enum sfi_peer_state {
	SFI_PEER_NEW,			/* has never answered */
	SFI_PEER_UP,
	SFI_PEER_LEAVING,		/* its socket has closed, and messages may follow */
	SFI_PEER_CLOSING,		/* has said BYE */
	SFI_PEER_CLOSED,
	SFI_PEER_DEAD,			/* has gone without BYE */
};

struct sfi_peer {
	struct sfi_ep *ep;
	uint64_t id;			/* the kernel's; zero on a connection */
	union sfi_address address;
	enum sfi_peer_state state;
	uint64_t successor;		/* the socket that was up by the time of a notice */

	struct sfi_ops ops;		/* all, in the order of posting */
	struct sfi_ops waiting;		/* the operations that have yet to start, in order */
	struct sfi_ops resumed;		/* those that have more to send, after an answer */
	unsigned int running[SFI_CLASSES];
	bool flushing;			/* the endpoint's flushed job will come for this peer */
	bool full;			/* sends wait for that job */
	bool broken;			/* a write has failed, on a connection */
	bool starved;
	TAILQ_ENTRY(sfi_peer) starving;
	bool throttled;			/* the peer takes only announcements */
	bool trusted;			/* a send has completed with nothing to show delivery */
	bool lost;			/* and the kernel reports an undelivered message */

	struct sfi_messages inbound;	/* messages whose data is coming, by id */
	size_t unexpected;		/* bytes */
	bool throttles;			/* we take only announcements from the peer */
};

enum sfi_ep_state {
	SFI_EP_NEW,
	SFI_EP_ENABLED,			/* a connection that has not been asked for or accepted */
	SFI_EP_CONNECTING,
	SFI_EP_UP,
	SFI_EP_DOWN,
};

enum { SFI_COUNT_SEND, SFI_COUNT_RECV, SFI_COUNT_READ, SFI_COUNT_WRITE, SFI_COUNTERS };

/* An endpoint, or a shared receive context, which has only the queues for matching. */
struct sfi_ep {
	struct fid_ep fid;
	struct sfi_domain *domain;
	enum fi_ep_type type;
	enum sfi_ep_state state;
	bool was_up;
	bool closing;
	uint64_t first_write;		/* the id of its first write of any bytes, or 0 */
	uint64_t caps;
	uint64_t order;
	uint64_t tx_flags;
	uint64_t rx_flags;
	size_t min_multi_recv;

	struct sfi_av *av;
	struct sfi_eq *eq;
	struct sfi_cq *tx_cq;
	struct sfi_cq *rx_cq;
	bool tx_selective;
	bool rx_selective;
	struct sfi_counter *counters[SFI_COUNTERS];

	int fd;
	uint32_t socket;		/* the id of fd in the ring, or zero */
	LIST_ENTRY(sfi_ep) attachment;	/* in the domain's attached, while there is a socket */
	struct sfi_job received;	/* the multishot receive, and the ring's reports */
	struct sfi_job flushed;
	unsigned int jobs;		/* these two, and those of operations and messages */
	size_t nr_ops;
	size_t max_ops;
	struct sfi_peer **peers;	/* by the index in their id */
	size_t nr_peers;
	uint64_t *peer_ids;		/* by fi_addr_t; only hints */
	size_t nr_peer_ids;

	/* A connection. */
	struct sfi_request *request;	/* that it was made from, or NULL */
	struct sfi_watch watch;
	struct sfi_job requested;
	uint32_t request_buffer;
	int connect_error;

	/* Matching. Each pair is for untagged and tagged messages. */
	struct sfi_ep *rx;		/* has the queues: the endpoint, or its shared context */
	LIST_HEAD(, sfi_ep) members;	/* of a shared context */
	LIST_ENTRY(sfi_ep) link;	/* in members, or in the domain's closed */
	TAILQ_HEAD(sfi_receives, sfi_receive) posted[2];
	struct sfi_messages unexpected[2];
	struct sfi_messages claimed;
	size_t unexpected_bytes;
	size_t unexpected_limit;
};

/* A connection that a passive endpoint has accepted. */
struct sfi_request {
	struct fid fid;
	struct sfi_fabric *fabric;
	struct sfi_pep *pep;		/* until the program has been told */
	LIST_ENTRY(sfi_request) link;	/* in the list of pep, and then of fabric */
	struct sfi_watch watch;
	int fd;
	bool taken;			/* by an endpoint, which closes fd and frees the request */
};

static inline struct sfi_ep *sfi_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct sfi_ep, fid);
}

/* buffer.c */
int sfi_buffer_init(struct sfi_buffer *buffer, const struct iovec *iov, void **desc, size_t count);
struct sfi_buffer sfi_buffer_part(const struct sfi_buffer *buffer, size_t offset, size_t len);
void sfi_buffer_read(const struct sfi_buffer *buffer, size_t offset, void *to, size_t len);
void sfi_buffer_write(const struct sfi_buffer *buffer, size_t offset, const void *from, size_t len);

/* dmabuf.c */
int sfi_dmabuf_find(struct sfi_domain *domain, struct sfi_buffer *buffer, void **desc, bool write);
int sfi_dmabuf_refuse(const char *what);

/* Gives another hold on the pin of a buffer's dma-buf, or NULL for host memory. */
static inline struct sfi_pin *sfi_dmabuf_hold(const struct sfi_buffer *buffer)
{
	if (buffer->dmabuf)
		buffer->dmabuf->users++;
	return buffer->dmabuf;
}

/* As sfi_buffer_init(), for a call's arguments, and without the lock. @write: data lands there. */
static inline int sfi_buffer_import(struct sfi_domain *domain, struct sfi_buffer *buffer,
				    const struct iovec *iov, void **desc, size_t count, bool write)
{
	return sfi_buffer_init(buffer, iov, desc, count) ?:
	       domain->hmem ? sfi_dmabuf_find(domain, buffer, desc, write) : 0;
}

/* endpoint.c */
int sfi_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
		void *context);
int sfi_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
		 void *context);
int sfi_ep_enable(struct sfi_ep *ep);
void sfi_ep_await_first_write(struct sfi_ep *ep);
void sfi_ep_linger(struct sfi_ep *ep);
void sfi_ep_drain(struct sfi_ep *ep);
void sfi_ep_free(struct sfi_ep *ep);

/* options.c */
extern struct fi_ops_ep sfi_ep_ops;
int sfi_ep_control(struct fid *fid, int command, void *arg);

/* socket.c */
int sfi_socket_send(int fd, uint64_t peer, uint64_t tag, struct msghdr msg);
int sfi_socket_answer(int fd, enum sfi_kind kind, const void *data, size_t len);
ssize_t sfi_socket_take(int fd, enum sfi_kind *kind, void *data, size_t len);
void sfi_socket_queue(struct sfi_peer *peer, struct sluice_sqe sqe, struct sfi_job *job);
void sfi_socket_cancel(struct sfi_ep *ep, struct sfi_job *job);
void sfi_socket_tell(struct sfi_peer *peer, enum sfi_kind kind, uint64_t id);
void sfi_socket_end(struct sfi_ep *ep, int err);
int sfi_socket_attach(struct sfi_ep *ep);
void sfi_socket_receive(struct sfi_ep *ep);

/* connect.c */
extern struct fi_ops_cm sfi_cm_ops;

/* listen.c */
int sfi_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **result,
		 void *context);
int sfi_pep_take_socket(struct fid *fid);
int sfi_pep_setname(struct fid *fid, const union sfi_address *address);
int sfi_pep_getname(struct fid *fid, void *addr, size_t *addrlen);
int sfi_pep_listen(struct fid_pep *fid);
int sfi_pep_reject(struct fid_pep *fid, struct fid *handle, const void *param, size_t len);
struct sfi_request *sfi_request_take(struct fid *handle);
int sfi_request_close(struct fid *handle);

/* peer.c */
struct sfi_peer *sfi_peer_find(struct sfi_ep *ep, uint64_t id);
struct sfi_peer *sfi_peer_by_id(struct sfi_ep *ep, uint64_t id);
int sfi_peer_by_fi_addr(struct sfi_ep *ep, fi_addr_t fi_addr, struct sfi_peer **result);
bool sfi_peer_is_reached(const struct sfi_peer *peer);
void sfi_peer_answered(struct sfi_peer *peer);
void sfi_peer_watch(struct sfi_peer *peer);
void sfi_peer_flush(struct sfi_peer *peer);
void sfi_peer_flushed(struct sfi_job *job, const struct sluice_cqe *cqe);
void sfi_peer_fail(struct sfi_peer *peer, int err);
void sfi_peer_event(struct sfi_peer *peer, const struct sluice_cqe *cqe);
void sfi_peer_refused(struct sfi_peer *peer, uint64_t tag);

/* operation.c */
int sfi_op_alloc(const struct sfi_buffer *buffer, uint64_t flags, size_t extra,
		 struct sfi_op **result);
ssize_t sfi_op_post(struct sfi_ep *ep, struct sfi_op *op, fi_addr_t to);
struct sfi_op *sfi_op_find(const struct sfi_peer *peer, uint64_t id);
void sfi_op_queue(struct sfi_op *op, struct sluice_sqe sqe, struct sfi_job *job);
void sfi_op_resume(struct sfi_op *op, int (*step)(struct sfi_op *op));
void sfi_op_fail(struct sfi_op *op, int err);
void sfi_op_job_done(struct sfi_op *op);
void sfi_op_advance(struct sfi_op *op);
void sfi_ops_start(struct sfi_peer *peer);
void sfi_ops_fail(struct sfi_peer *peer, int err);
bool sfi_ops_hold_injected(const struct sfi_peer *peer);
void sfi_ops_free(struct sfi_peer *peer);

/* send.c */
ssize_t sfi_send(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t kind,
		 uint64_t flags);
int sfi_send_part(struct sfi_op *op, enum sfi_kind kind, size_t room);
int sfi_send_written(struct sfi_op *op);
void sfi_send_unchain(struct sfi_op *op);
void sfi_send_answered(struct sfi_peer *peer, enum sfi_kind kind, uint64_t id);

/* fetch.c */
int sfi_fetch_start(struct sfi_op *op);
void sfi_fetch_piece(struct sfi_peer *peer, uint64_t id, const char *data, size_t len);
void sfi_fetch_arrived(struct sfi_peer *peer, uint64_t id, const char *data, size_t len);

/* message.c */
void sfi_message_arrived(struct sfi_peer *peer, uint64_t tag, const char *data, size_t len);
void sfi_message_piece(struct sfi_peer *peer, uint64_t id, const char *data, size_t len);
void sfi_message_aborted(struct sfi_peer *peer, uint64_t id);
void sfi_message_start(struct sfi_message *message, const struct sfi_buffer *buffer);
void sfi_messages_fail(struct sfi_peer *peer, int err);

/* match.c */
struct sfi_receive *sfi_match_find(const struct sfi_message *message);
bool sfi_match_give(struct sfi_receive *receive, struct sfi_message *message);
fi_addr_t sfi_match_source(const struct sfi_message *message);
void sfi_match_keep(struct sfi_message *message, size_t cost);
void sfi_match_complete(struct sfi_message *message);
ssize_t sfi_receive(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t kind,
		    uint64_t flags);
void sfi_receive_cancel(struct sfi_ep *ep, void *context);
void sfi_receives_fail(struct sfi_ep *rx, const union sfi_address *source, int err);
void sfi_unexpected_drop(struct sfi_ep *ep);

/* bounce.c */
int sfi_bounce_take(struct sfi_peer *peer);
int sfi_bounce_await(struct sfi_domain *domain, uint32_t *buffer);
void sfi_bounce_forget(struct sfi_peer *peer);
void sfi_bounce_release(struct sfi_domain *domain, uint32_t buffer);

/* calls.c, rma.c and atomic.c */
extern struct fi_ops_msg sfi_msg_ops;
extern struct fi_ops_tagged sfi_tagged_ops;
extern struct fi_ops_rma sfi_rma_ops;
extern struct fi_ops_atomic sfi_atomic_ops;
int sfi_atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);

/* arithmetic.c */
size_t sfi_atomic_size(enum fi_datatype type, enum fi_op op);
bool sfi_atomic_is_real(enum fi_datatype type);
uint64_t sfi_atomic_load(const struct sfi_buffer *buffer, size_t index, size_t size);
void sfi_atomic_store(const struct sfi_buffer *buffer, size_t index, size_t size, uint64_t bits);
uint64_t sfi_atomic_apply(enum fi_datatype type, enum fi_op op, uint64_t old, uint64_t operand,
			  uint64_t compare);

#endif /* SFI_ENDPOINT_H */
