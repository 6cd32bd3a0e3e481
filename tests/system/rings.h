/* SPDX-License-Identifier: GPL-2.0-only */
/* Rings on the bare UAPI, and checked data for them. As in messages.h, bytes follow from a tag. */
#ifndef SLUICE_TEST_RINGS_H
#define SLUICE_TEST_RINGS_H

#include <sys/mman.h>

#include "messages.h"

#define PAGE		(4 * KIB)
#define ARENA_SIZE	MIB
#define BUFFER_SIZE	(4 * KIB)
/* The longest send that is copied. */
#define COPY_MAX	(2 * KIB)
#define RENDEZVOUS_MIN	(256 * KIB)
#define RING_WAIT_MS	40000
#define UNKNOWN_ID	0x7654321
#define UNKNOWN_PEER	0x700004321ULL
#define EXACTLY		(~0ULL)
#define NO_SPAN		((struct sluice_span){})
#define POOLED		(SLUICE_SQE_POOL | SLUICE_SQE_MULTISHOT)
#define ALL_RIGHTS	(SLUICE_GRANT_READ | SLUICE_GRANT_WRITE | SLUICE_GRANT_ATOMIC)
#define NO_TOKEN	((struct sluice_token){})

#define ACQUIRE(field)		__atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define RELEASE(field, value)	__atomic_store_n(&(field), value, __ATOMIC_RELEASE)

struct ring {
	int fd;
	struct sluice_ring_args args;
	struct sluice_ring_state *state;
	struct sluice_sqe *sqes;
	struct sluice_cqe *cqes;
	uint32_t *fill;
	uint32_t serial;
	bool local;			/* its data crosses no device */
	struct sluice_span arena;	/* what ring_space() has left */
	int regions, early;
	struct {
		uint32_t id;
		char *start;
	} region[32];
	struct sluice_cqe aside[256];	/* came while another was awaited */
};

/* An attached socket. */
struct end {
	int fd;
	uint32_t id;
	uint64_t peer;			/* of a connectionless socket */
	uint64_t cookie;		/* of its reports */
	bool stream;
};

enum kind { STREAM, CONNECTED, CONNECTIONLESS, KINDS };

/* Setting up */

struct ring *ring_open(struct sluice_ring_args args);
/* With buffers of BUFFER_SIZE, and a writable region for ring_space(). */
struct ring *ring_sized(int completions, int buffers);
#define ring_new()	ring_sized(128, 8)
void ring_close(struct ring *ring);

/* These return what the ioctl does. */
int ring_try_attach(const struct ring *ring, int fd, uint32_t watch);
int ring_try_register(struct ring *ring, void *start, size_t len, uint32_t access);
int ring_drop(const struct ring *ring, unsigned long request, uint32_t id);
int ring_enter(const struct ring *ring, uint32_t wait_for, uint64_t timeout_usecs);

struct end ring_attach(const struct ring *ring, int fd, uint32_t watch);
/* Both guests call it, and get a socket that talks to the other's. */
struct end ring_pair(const struct ring *ring, enum kind kind, uint32_t watch);

/*
 * What is sent on @out comes to the other guest's @in, which is the same socket, or on localhost
 * to this guest's. A check leaves no operation unfinished, and sets to -1 an fd that it closes.
 */
typedef void path_check(struct ring *ring, struct end *out, struct end *in);
void on_device_paths(path_check *check);
void on_all_paths(path_check *check);

/* Memory */

char *map_pages(size_t len, int flags);
/* For exact sums against the memlock limit, where a huge page would count whole. */
char *map_small_pages(size_t len);
void write_payload(char *to, uint64_t tag, size_t len);
struct sluice_span span_part(struct sluice_span span, size_t offset, size_t len);
struct sluice_span ring_register(struct ring *ring, void *start, size_t len, uint32_t access);
char *ring_memory(const struct ring *ring, uint32_t region, uint64_t offset);
char *span_memory(const struct ring *ring, struct sluice_span span);
/* A writable region of its own, aligned and zeroed. */
struct sluice_span ring_pages(struct ring *ring, size_t len);
struct sluice_span ring_space(struct ring *ring, size_t len);
struct sluice_span ring_payload(struct ring *ring, uint64_t tag, size_t len);
void ring_verify(const struct ring *ring, const char *data, uint64_t tag, size_t offset,
		 size_t len);
/* The whole span has the bytes of @tag from @offset on. */
void span_verify(const struct ring *ring, struct sluice_span span, uint64_t tag, size_t offset);
bool all_zero(const char *data, size_t len);

/* Submitting. These only queue an entry, and return its cookie, which is one above the last. */

uint64_t ring_push(struct ring *ring, struct sluice_sqe sqe);
#define PUSH(ring, ...)	ring_push(ring, (struct sluice_sqe){ __VA_ARGS__ })
uint64_t ring_send_span(struct ring *ring, const struct end *end, uint64_t tag,
			struct sluice_span span, int flags);
uint64_t ring_send(struct ring *ring, const struct end *end, uint64_t tag, size_t len, int flags);
uint64_t ring_recv_span(struct ring *ring, const struct end *end, struct sluice_span span,
			int flags);
/* A message of up to @len bytes, or just that much of a stream. */
uint64_t ring_recv(struct ring *ring, const struct end *end, size_t len, int flags);
uint64_t ring_flush(struct ring *ring, const struct end *end, int flags);
uint64_t ring_cancel(struct ring *ring, const struct end *end, uint64_t cookie, uint64_t mask);
void ring_submit(const struct ring *ring);

/* Sends JAM_MESSAGES of JAM_SIZE, tagged from 1. A narrow socket cannot hold the last. */
uint64_t ring_jam(struct ring *ring, const struct end *end);
void ring_unjam(struct ring *ring, const struct end *end);

/* Completing. The first four make no system call. */

uint32_t ring_ready(const struct ring *ring);
bool ring_stalled(const struct ring *ring);
bool ring_take(struct ring *ring, struct sluice_cqe *cqe);
void ring_give(struct ring *ring, uint32_t buffer);
/* Enters if the kernel asks for it. */
void ring_resume(const struct ring *ring);
/* Whether an operation has completed, without waiting. */
bool ring_done(struct ring *ring, uint64_t cookie);
/* Checks the data of a receive, and returns its buffer if it has one. */
void ring_consume(struct ring *ring, const struct sluice_cqe *cqe, uint64_t tag, size_t offset);

struct sluice_cqe ring_next_at(const char *file, int line, struct ring *ring);
struct sluice_cqe ring_await_at(const char *file, int line, struct ring *ring, uint64_t cookie);
struct sluice_cqe ring_ends_at(const char *file, int line, struct ring *ring, uint64_t cookie,
			       long result, int flags);
struct sluice_cqe ring_received_at(const char *file, int line, struct ring *ring, uint64_t cookie,
				   const struct end *end, uint64_t tag, long len);
struct sluice_cqe ring_report_at(const char *file, int line, struct ring *ring,
				 const struct end *end, int op, long result);
void ring_nothing_at(const char *file, int line, struct ring *ring);

/* All of these submit what is queued. NEXT() does not see what the others have put aside. */
#define NEXT(ring)		ring_next_at(__FILE__, __LINE__, ring)
#define AWAIT(ring, cookie)	ring_await_at(__FILE__, __LINE__, ring, cookie)
#define GIVES(ring, cookie, result) ring_ends_at(__FILE__, __LINE__, ring, cookie, result, 0)
#define GIVES_END(ring, cookie)	ring_ends_at(__FILE__, __LINE__, ring, cookie, 0, SLUICE_CQE_END)
#define RECEIVED(ring, cookie, end, tag, len) \
	ring_received_at(__FILE__, __LINE__, ring, cookie, end, tag, len)
#define REPORT(ring, end, op, result) ring_report_at(__FILE__, __LINE__, ring, end, op, result)
#define NOTHING(ring)		ring_nothing_at(__FILE__, __LINE__, ring)

/* Returns once the other guest's kernel holds what this one sent, and the reverse. */
void ring_settle(struct ring *ring, const struct end *end);
void ring_round_trip(struct ring *ring, const struct end *out, const struct end *in);

/* Grants */

/* Returns what the ioctl does. @token may be NULL. */
int ring_try_grant(const struct ring *ring, const struct end *end, struct sluice_span span,
		   uint32_t rights, struct sluice_token *token);
/* First waits until a connectionless socket has reached its peer. */
struct sluice_token ring_grant(const struct ring *ring, const struct end *end,
			       struct sluice_span span, uint32_t rights);
/* Both guests call these. They give the other's token, or on localhost this guest's own. */
struct sluice_token ring_trade(const struct ring *ring, struct sluice_token token);
struct sluice_token ring_share(const struct ring *ring, const struct end *end,
			       struct sluice_span span, uint32_t rights);

/* These two return what the ioctl does. */
int ring_try_grant_open(const struct ring *ring, struct sluice_span span, uint32_t rights,
			uint64_t base, uint64_t *key);
int ring_revoke_open(const struct ring *ring, uint64_t key);
struct sluice_token key_token(uint64_t key);

/* These only queue an entry, too. */
uint64_t ring_read(struct ring *ring, const struct end *end, struct sluice_span span,
		   struct sluice_token token, uint64_t offset, int flags);
uint64_t ring_write(struct ring *ring, const struct end *end, struct sluice_span span,
		    struct sluice_token token, uint64_t offset, int flags);
uint64_t ring_write_notify(struct ring *ring, const struct end *end, struct sluice_span span,
			   struct sluice_token token, uint64_t offset, uint64_t tag);
uint64_t ring_add(struct ring *ring, const struct end *end, struct sluice_token token,
		  uint64_t offset, uint64_t operand, int flags);
uint64_t ring_swap(struct ring *ring, const struct end *end, struct sluice_token token,
		   uint64_t offset, uint64_t compare, uint64_t operand, int flags);
uint64_t ring_revoke(struct ring *ring, const struct end *end, struct sluice_token token);

/* An atomic operation succeeds, and has found @old. */
#define FINDS(ring, cookie, old)	EQUAL(GIVES(ring, cookie, 0).value, old)

/* Each operation fails with @error at @offset, and the READ leaves its span alone. */
void ring_denied_at(const char *file, int line, struct ring *ring, const struct end *end,
		    struct sluice_token token, uint64_t offset, int error);
#define DENIED(ring, end, token, offset, error) \
	ring_denied_at(__FILE__, __LINE__, ring, end, token, offset, error)

void join_stopped_child(pid_t child);

#endif /* SLUICE_TEST_RINGS_H */
