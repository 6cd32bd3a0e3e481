/* SPDX-License-Identifier: MIT */
/*
 * libsluice: rings and regions. See library.md, rings.md and memory.md in Documentation.
 *
 * A call that returns an int fails with a negative errno.
 *
 * Threads: a ring has three roles, marked below. Each is for one thread at a
 * time, and they may be three different threads. Any thread may make the other
 * calls at any time, except sluice_ring_close().
 */
#ifndef SLUICE_H
#define SLUICE_H

#include <linux/sluice.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct sluice_ring;

/**
 * struct sluice_ring_params - the ring to open
 * @sq_entries: at least 1; rounded up to a power of two
 * @cq_entries: likewise, or zero for twice @sq_entries
 * @recv_buffers: in the receive pool; may be zero
 * @recv_buffer_size: bytes in each
 * @send_buffers: in the send pool; may be zero
 * @send_buffer_size: bytes in each
 *
 * It only grows at the end, and zero is the default of every later field.
 */
struct sluice_ring_params {
	__u32 sq_entries;
	__u32 cq_entries;
	__u32 recv_buffers;
	__u32 recv_buffer_size;
	__u32 send_buffers;
	__u32 send_buffer_size;
};

/* @size is sizeof(*params). */
int sluice_ring_open(struct sluice_ring **ring, const struct sluice_ring_params *params,
		     size_t size);
void sluice_ring_close(struct sluice_ring *ring);
/* Readable while there are completions. It stays the ring's to close. */
int sluice_ring_fd(const struct sluice_ring *ring);

/* Returns the socket's id. @watch has SLUICE_WATCH_* bits, and those reports carry @cookie. */
int sluice_socket_attach(struct sluice_ring *ring, int fd, __u32 watch, __u64 cookie);
int sluice_socket_detach(struct sluice_ring *ring, __u32 socket);

/* Enough for any message of the next two calls. */
#define SLUICE_WHY_SIZE	256

/* Returns the region's id. A failure is explained in @why, unless @why_size is zero. */
int sluice_region_register(struct sluice_ring *ring, const void *address, size_t len, __u32 access,
			   char *why, size_t why_size);
/* The same for a part of the dma-buf @fd, which may be closed afterwards. */
int sluice_region_register_dmabuf(struct sluice_ring *ring, int fd, __u64 offset, size_t len,
				  __u32 access, char *why, size_t why_size);
int sluice_region_unregister(struct sluice_ring *ring, __u32 region);
/* @rights has SLUICE_GRANT_* bits. @peer is zero unless the socket is connectionless. */
int sluice_region_grant(struct sluice_ring *ring, __u32 socket, __u64 peer, struct sluice_span span,
			__u32 rights, struct sluice_token *token);
/* Grants @span to the peers of all the ring's sockets, who name its first byte by @base. */
int sluice_region_grant_open(struct sluice_ring *ring, struct sluice_span span, __u32 rights,
			     __u64 base, __u64 *key);
/* Waits until no access can reach the memory of that grant. */
int sluice_region_revoke_open(struct sluice_ring *ring, __u64 key);
/* Returns an id in @ring for a region of the ring @from, without pinning the memory again. */
int sluice_region_share(struct sluice_ring *ring, const struct sluice_ring *from, __u32 region);

/* The role of submitting. */

/* How many entries sluice_sqe_get() has left. A chain must fit whole. */
unsigned int sluice_sqe_available(const struct sluice_ring *ring);
/* The next entry, zeroed, or NULL if the queue is full. */
struct sluice_sqe *sluice_sqe_get(struct sluice_ring *ring);
/* Hands over all entries that were got, and returns how many the kernel took in this call. */
int sluice_ring_submit(struct sluice_ring *ring);

/* The role of taking completions. */

/* Returns how many completions there are: at least @count, unless the ring is held back. */
int sluice_ring_wait(struct sluice_ring *ring, unsigned int count, __u32 spin_usecs,
		     __u64 timeout_usecs);
/* Submits first, in the same system call. For a thread that has both roles. */
int sluice_ring_submit_and_wait(struct sluice_ring *ring, unsigned int count, __u32 spin_usecs,
				__u64 timeout_usecs);
/* The completion @index places after the oldest, or NULL. Valid until it is consumed. */
const struct sluice_cqe *sluice_cqe_peek(const struct sluice_ring *ring, unsigned int index);
/* Is done with the oldest @count. */
int sluice_cqe_consume(struct sluice_ring *ring, unsigned int count);

/* The role of returning receive buffers. */

/* @buffer is from a completion with SLUICE_CQE_BUFFER. Return it once. */
int sluice_recvbuf_return(struct sluice_ring *ring, __u32 buffer);

/* The pools, for any thread. */

/* Stores the numbers of @count send buffers, or takes none and fails with -ENOBUFS. */
int sluice_sendbuf_lease(struct sluice_ring *ring, __u32 *buffers, unsigned int count);
/* Ends a lease. Every send from the buffer must have completed. */
int sluice_sendbuf_release(struct sluice_ring *ring, __u32 buffer);
unsigned int sluice_sendbuf_available(const struct sluice_ring *ring);
/* The first @len bytes of a send buffer. If there are not so many, the span names no region. */
struct sluice_span sluice_sendbuf_span(const struct sluice_ring *ring, __u32 buffer, size_t len);
/* The address of a span of either pool, or NULL for any other. */
void *sluice_span_data(const struct sluice_ring *ring, struct sluice_span span);

#pragma GCC visibility pop

/* What follows is compiled into programs, so it relies on nothing but linux/sluice.h. */

static inline struct sluice_span sluice_region_span(__u32 region, __u64 offset, __u64 len)
{
	struct sluice_span span = { region, 0, offset, len };

	return span;
}

/* For SLUICE_SQE_GATHER. Keep @spans until the kernel has taken the entry. */
static inline struct sluice_span sluice_gather_span(const struct sluice_span *spans,
						    unsigned int count)
{
	return sluice_region_span(0, (uintptr_t)spans, count);
}

/* For SLUICE_SQE_POOL and SLUICE_SQE_DISCARD, and to send an empty message. */
static inline struct sluice_span sluice_no_span(void)
{
	return sluice_region_span(0, 0, 0);
}

/* The data of a receive that has succeeded. */
static inline struct sluice_span sluice_cqe_span(const struct sluice_cqe *cqe)
{
	return sluice_region_span(cqe->region, cqe->offset, (__u64)cqe->result);
}

/* The token for the key of an open grant. */
static inline struct sluice_token sluice_key_token(__u64 key)
{
	struct sluice_token token = { { 0 } };
	unsigned int i;

	for (i = 0; i < sizeof(key); i++)
		token.bytes[i] = (__u8)(key >> 8 * i);
	return token;
}

/* These fill in an entry from sluice_sqe_get(). Set its peer, tag and mask directly. */

static inline void sluice_prep_op(struct sluice_sqe *sqe, __u16 op, __u32 socket, __u16 flags,
				  __u64 cookie)
{
	sqe->op = op;
	sqe->flags = flags;
	sqe->socket = socket;
	sqe->cookie = cookie;
}

static inline void sluice_prep_send(struct sluice_sqe *sqe, __u32 socket, struct sluice_span span,
				    __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_SEND, socket, flags, cookie);
	sqe->span = span;
}

static inline void sluice_prep_recv(struct sluice_sqe *sqe, __u32 socket, struct sluice_span span,
				    __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_RECV, socket, flags, cookie);
	sqe->span = span;
}

static inline void sluice_prep_flush(struct sluice_sqe *sqe, __u32 socket, __u16 flags,
				     __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_FLUSH, socket, flags, cookie);
}

/* Cancels the operations whose cookie equals @target in the bits of @mask. */
static inline void sluice_prep_cancel(struct sluice_sqe *sqe, __u32 socket, __u64 target,
				      __u64 mask, __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_CANCEL, socket, flags, cookie);
	sqe->tag = target;
	sqe->mask = mask;
}

/*
 * In the next four, @offset counts from the start of the span that the peer has granted, plus an
 * open grant's base. For an atomic operation on 1, 2 or 4 bytes, set span.len directly.
 */

static inline void sluice_prep_read(struct sluice_sqe *sqe, __u32 socket, struct sluice_span span,
				    struct sluice_token token, __u64 offset, __u16 flags,
				    __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_READ, socket, flags, cookie);
	sqe->span = span;
	sqe->token = token;
	sqe->remote_offset = offset;
}

static inline void sluice_prep_write(struct sluice_sqe *sqe, __u32 socket, struct sluice_span span,
				     struct sluice_token token, __u64 offset, __u16 flags,
				     __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_WRITE, socket, flags, cookie);
	sqe->span = span;
	sqe->token = token;
	sqe->remote_offset = offset;
}

static inline void sluice_prep_fetch_add(struct sluice_sqe *sqe, __u32 socket,
					 struct sluice_token token, __u64 offset, __u64 operand,
					 __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_FETCH_ADD, socket, flags, cookie);
	sqe->token = token;
	sqe->remote_offset = offset;
	sqe->operand = operand;
}

/* Stores @operand if the word equals @compare. */
static inline void sluice_prep_compare_swap(struct sluice_sqe *sqe, __u32 socket,
					    struct sluice_token token, __u64 offset, __u64 compare,
					    __u64 operand, __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_COMPARE_SWAP, socket, flags, cookie);
	sqe->token = token;
	sqe->remote_offset = offset;
	sqe->compare = compare;
	sqe->operand = operand;
}

static inline void sluice_prep_revoke(struct sluice_sqe *sqe, __u32 socket,
				      struct sluice_token token, __u16 flags, __u64 cookie)
{
	sluice_prep_op(sqe, SLUICE_OP_REVOKE, socket, flags, cookie);
	sqe->token = token;
}

#ifdef __cplusplus
}
#endif

#endif /* SLUICE_H */
