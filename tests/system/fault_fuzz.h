/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The fuzzer's calls, and the state that they share. A thread holds one lock over
 * all that state, except within CALL(), so the threads race only in the kernel.
 *
 * Each socket and ring has a fixed descriptor number, so a stale one is closed or
 * Sluice's. Addresses are never random: they name the test's own listeners.
 */
#ifndef SLUICE_TEST_FAULT_FUZZ_H
#define SLUICE_TEST_FAULT_FUZZ_H

#include <stddef.h>

#include "rings.h"

/* A round starts with these connected, attached and granted to; the others are the calls' own. */
#define READY_SOCKETS	(3 * KINDS)
#define SOCKETS		(READY_SOCKETS + 6)
#define READY_RINGS	2
#define RINGS		(READY_RINGS + 1)
#define REGIONS		4
#define SOCKET_FD(i)	(100 + (i))
#define RING_FD(i)	(200 + (i))
#define FUZZ_MEMORY	(512 * KIB)

struct fuzz_socket {
	bool v6, stream;
	int partner;			/* the other end, if it is in this guest, or -1 */
	int ring;
	uint32_t id;
	uint64_t peer;
	struct sluice_token given, held;
};

struct fuzz_ring {
	struct sluice_ring_args args;
	char *map;
	uint32_t sq_tail, cq_head, fill_tail;
	struct sluice_span regions[REGIONS];
};

struct fuzz_state {
	struct fuzz_socket sockets[SOCKETS];
	struct fuzz_ring rings[RINGS];
	/* Two listeners and a connectionless socket, which no call disturbs. */
	int anchors[KINDS], own_ports[KINDS], other_ports[KINDS];
	char *memory;			/* FUZZ_MEMORY bytes that the kernel may write */
	bool late;			/* in the round, so that what was ready may be broken */
	long completed[SLUICE_OP_REVOKE + 1];
};

extern struct fuzz_state fuzz;

/* fault_fuzz.c */

void call_begins(void);
long call_ends(long result);
#define CALL(call)	(call_begins(), call_ends(call))

uint32_t below(uint32_t bound);
#define ONE_IN(n)	(!below(n))
#define ANY_OF(...)	({ const long _all[] = { __VA_ARGS__ }; _all[below(COUNT(_all))]; })
uint64_t odd_number(void);
size_t some_length(void);
/* An index for a call that does harm: seldom one of the first @ready. */
int victim(int ready, int all);
/* Now and then puts an odd number somewhere in the bytes. */
void spoil(void *data, size_t size);
/* A copy of the bytes that lasts until the thread's next, or now and then a bad pointer. */
void *place(const void *data, size_t size);
/* @len bytes of the shared memory, or now and then a bad pointer. */
void *some_memory(size_t len);
/* Now and then with another size. On success the results are in @args. */
long fuzz_ioctl(int fd, unsigned long request, void *args);
void move_fd(int from, int to);

/* fault_fuzz_socket.c and fault_fuzz_ring.c. Each returns a negative number if it failed. */

long fuzz_socket(void), fuzz_bind(void), fuzz_listen(void), fuzz_connect(void), fuzz_accept(void);
long fuzz_shutdown(void), fuzz_close(void), fuzz_setsockopt(void), fuzz_getsockopt(void);
long fuzz_sendmsg(void), fuzz_recvmsg(void), fuzz_poll(void), fuzz_queue_ioctl(void);
long fuzz_peer_ioctl(void), fuzz_flush(void);

long fuzz_info(void), fuzz_list(void), fuzz_new_ring(void), fuzz_close_ring(void), fuzz_mmap(void);
long fuzz_attach(void), fuzz_detach(void), fuzz_register(void), fuzz_unregister(void);
long fuzz_grant(void), fuzz_submit(void), fuzz_wait(void), fuzz_positions(void);
long drop_ring(int index);

#endif /* SLUICE_TEST_FAULT_FUZZ_H */
