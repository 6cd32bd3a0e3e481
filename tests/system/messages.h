/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * SOCK_RDM sockets, and checked messages for them. A message's bytes follow from its tag.
 * Wherever an address is passed, NULL means the peer of a connected socket.
 */
#ifndef SLUICE_TEST_MESSAGES_H
#define SLUICE_TEST_MESSAGES_H

#include "harness.h"

#define OWN_IP		(server ? SERVER_IP : CLIENT_IP)
#define OTHER_IP	(server ? CLIENT_IP : SERVER_IP)
/* This and the few after it are below the ephemeral range, and no test binds this one. */
#define UNUSED_PORT	5900
#define ALL_EVENTS	(SLUICE_EVENT_JOIN | SLUICE_EVENT_LEAVE | SLUICE_EVENT_RESTART | \
			 SLUICE_EVENT_ROOM)
/* A flush timeout that no test outlives. */
#define FOREVER_USECS	1000000000
/* What a connectionless socket always allows a sender. */
#define BASE_WINDOW	(4 * KIB)

/* Sockets */

int message_socket(const char *ip);
int endpoint(const char *ip, int port);
int message_listener(const char *ip, int backlog);
int message_dial(const struct address *to);
struct address own_address(int fd);
bool same_address(const struct address *a, const struct address *b);
int port_of(const struct address *addr);
struct sluice_socket_entry socket_entry(int fd);

/* Both guests call these. other_end() gives the address of the other guest's @fd. */
struct address other_end(int fd);
int message_pair(void);
/* Runs @check on a connected pair of sockets, and then on a connectionless one. */
void on_both_kinds(void (*check)(int fd, const struct address *to));

/* Messages */

struct message {
	long len;
	bool end;		/* of a connection, and no message */
	uint64_t tag, peer;
	struct address from;
};

/* Room for both control messages. */
union controls {
	char bytes[2 * CMSG_SPACE(sizeof(uint64_t))];
	size_t alignment;
};

/* PATTERN_MAX bytes can be read there. */
const char *payload(uint64_t tag, size_t offset);
void verify_payload(const void *data, uint64_t tag, size_t len);
void add_control(struct msghdr *header, int type, uint64_t value);
void read_controls(struct msghdr *header, struct message *message);
/* For any thread. The caller checks the bytes. */
long try_recv_into(int fd, struct message *message, void *buffer, size_t size, int flags);

/* These return what the system call does. An @id of zero is left out. */
long try_send(int fd, const struct address *to, uint64_t tag, size_t len, int flags);
long try_send_id(int fd, const struct address *to, uint64_t id, uint64_t tag, size_t len,
		 int flags);
long try_recv(int fd, struct message *message, int flags);

struct message recv_at(const char *file, int line, int fd, uint64_t tag, long len);

#define SEND(fd, to, tag, len)	EQUAL(try_send(fd, to, tag, len, 0), len)
#define RECV(fd, tag, len)	recv_at(__FILE__, __LINE__, fd, tag, len)
#define RECV_ANY(fd)		({ struct message _m; OK(try_recv(fd, &_m, 0)); _m; })
#define RECV_END(fd)		CHECK(RECV_ANY(fd).end)
#define NO_MESSAGE(fd)		FAILS(recv(fd, NULL, 0, MSG_DONTWAIT | MSG_PEEK), EAGAIN)

/* Both guests call it. */
void message_round_trip(int fd, const struct address *to);

/*
 * A narrow socket holds at most three messages of JAM_SIZE. jam() sends it a fourth, and behind
 * that one as large as the send buffer, which is then full until unjam() has read them all.
 */
#define JAM_SIZE	(64 * KIB)
#define JAM_MESSAGES	5
void narrow(int fd);
void jam(int fd, const struct address *to);
void unjam(int fd);

/* Peers */

/* With an @id of zero, @addr names the peer. @peer may be NULL. */
int peer_ioctl(int fd, unsigned long request, const struct address *addr, uint64_t id,
	       struct sluice_peer *peer);
struct sluice_peer add_peer(int fd, const struct address *addr);
bool knows_peer(int fd, const struct address *addr);
bool peer_is(const struct sluice_peer *peer, const struct address *addr);
int flush_peer(int fd, uint64_t id, uint32_t flags);

#define PEER(fd, addr)								\
	({									\
		struct sluice_peer _p;						\
		OK(peer_ioctl(fd, SLUICE_IOC_GET_PEER, addr, 0, &_p));		\
		_p;								\
	})
#define FLUSH(fd)	OK(flush_peer(fd, 0, 0))

/* Events */

struct events {
	struct sluice_event notice, join, leave, restart, room;
};

long try_event(int fd, struct sluice_event *event);
struct events events_at(const char *file, int line, int fd, unsigned int types);
struct sluice_peer notice_at(const char *file, int line, int fd, int error, long sent, long read);

/* Waits for one event of each of @types, in any order, and no other between them. */
#define EVENTS(fd, types)	events_at(__FILE__, __LINE__, fd, types)
#define NOTICE(fd, error, sent, read) notice_at(__FILE__, __LINE__, fd, error, sent, read)
#define NO_EVENT(fd)		({ struct sluice_event _e; FAILS(try_event(fd, &_e), EAGAIN); })

/* The guest */

/* SIGALRM interrupts system calls this often; zero ends that. */
void interrupt_every(long ms);
/* All memory that is neither free, cached nor a program's own. Cheap enough to sample. */
long kernel_memory(void);

#endif /* SLUICE_TEST_MESSAGES_H */
