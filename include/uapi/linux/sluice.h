/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Sluice: sockets over RDMA. See sockets.md, messages.md, rings.md, memory.md and
 * device.md in Documentation.
 *
 * Every structure has the same layout for 32-bit and 64-bit programs. Reserved
 * fields must be zero, and unknown flags are refused. An ioctl's argument only grows
 * at the end, and the ioctl's number carries the size its caller was built with.
 * Structures that lie within others or in a ring keep their size.
 */
#ifndef _UAPI_LINUX_SLUICE_H
#define _UAPI_LINUX_SLUICE_H

#include <linux/ioctl.h>
#include <linux/socket.h>
#include <linux/types.h>

#define SLUICE_DEVICE_PATH	"/dev/sluice"

/* socket(AF_INET or AF_INET6, SOCK_STREAM or SOCK_RDM, IPPROTO_SLUICE) */
#define IPPROTO_SLUICE		253
/* With SOCK_STREAM: a TCP socket that has SLUICE_ULP_TCP_NAME from the start. */
#define IPPROTO_SLUICE_TCP	254
/* The level of Sluice's socket options and control messages. */
#define SOL_SLUICE		253

/* Grows when the interface does; nothing is ever taken away. */
#define SLUICE_API_VERSION	2

/* What a kernel may lack. All else in this header is always there. */
#define SLUICE_FEATURE_IPV6	(1ULL << 0)

#define SLUICE_NAME_SIZE	64

/**
 * struct sluice_info - the module's version, features and limits
 * @api_version: SLUICE_API_VERSION, as the module was built
 * @wire_version: the newest wire protocol it speaks
 * @features: SLUICE_FEATURE_* bits
 * @max_user_memory: bytes of socket memory that one user may hold
 * @max_buffer: most bytes that one socket queues in each direction
 * @max_links_per_peer: the highest that net.sluice.links_per_peer can be
 * @service_port: the rdma_cm port that links are made on
 * @max_message: the longest message that send() takes
 * @max_user_rings: that one user may have; the next fails with EUSERS
 * @max_user_regions: likewise, with ENOSPC
 * @max_user_grants: likewise, with ETOOMANYREFS
 * @reserved: zero
 */
struct sluice_info {
	__u32 api_version;
	__u32 wire_version;
	__aligned_u64 features;
	__aligned_u64 max_user_memory;
	__aligned_u64 max_buffer;
	__u32 max_links_per_peer;
	__u32 service_port;
	__aligned_u64 max_message;
	__u32 max_user_rings;
	__u32 max_user_regions;
	__u32 max_user_grants;
	__u32 reserved;
};

#define SLUICE_SOCKET_CLOEXEC	(1U << 0)
#define SLUICE_SOCKET_NONBLOCK	(1U << 1)

/**
 * struct sluice_socket_args - the socket to open
 * @family: AF_INET or AF_INET6
 * @type: SOCK_STREAM or SOCK_RDM
 * @flags: SLUICE_SOCKET_* bits
 * @reserved: zero
 */
struct sluice_socket_args {
	__u32 family;
	__u32 type;
	__u32 flags;
	__u32 reserved;
};

enum sluice_list_kind {
	SLUICE_LIST_ADDRESSES,	/* struct sluice_address_entry */
	SLUICE_LIST_LINKS,	/* struct sluice_link_entry */
	SLUICE_LIST_SOCKETS,	/* struct sluice_socket_entry */
	SLUICE_LIST_COUNTERS,	/* struct sluice_counter_entry */
	SLUICE_LIST_PATHS,	/* struct sluice_path_entry */
};

/**
 * struct sluice_list_args - list state of the caller's network namespace
 * @kind: an enum sluice_list_kind
 * @entry_size: the size of one entry as the caller knows it; entries are cut
 *	or padded with zeros to fit
 * @entries: the address of an array of @capacity entries
 * @capacity: may be zero, to learn @count
 * @count: returns how many entries exist, which may be more than @capacity
 */
struct sluice_list_args {
	__u32 kind;
	__u32 entry_size;
	__aligned_u64 entries;
	__u32 capacity;
	__u32 count;
};

/**
 * struct sluice_ip - an IP address
 * @bytes: in network order; IPv4 appears as ::ffff:a.b.c.d
 */
struct sluice_ip {
	__u8 bytes[16];
};

enum sluice_transport {
	SLUICE_TRANSPORT_UNKNOWN,
	SLUICE_TRANSPORT_INFINIBAND,
	SLUICE_TRANSPORT_ROCE,
	SLUICE_TRANSPORT_IWARP,
};

/* The device's links share receive queues. */
#define SLUICE_ADDRESS_SRQ	(1U << 0)
/* Peers cannot READ or WRITE memory through the device. */
#define SLUICE_ADDRESS_NO_KEYS	(1U << 1)

/**
 * struct sluice_address_entry - a local address that an RDMA device serves
 * @device: the RDMA device's name
 * @address: the address
 * @ifindex: its network interface
 * @transport: an enum sluice_transport
 * @flags: SLUICE_ADDRESS_* bits
 * @error: zero, or the errno that keeps Sluice from listening there
 */
struct sluice_address_entry {
	char device[SLUICE_NAME_SIZE];
	struct sluice_ip address;
	__u32 ifindex;
	__u32 transport;
	__u32 flags;
	__u32 error;
};

enum sluice_link_state {
	SLUICE_LINK_CONNECTING,
	SLUICE_LINK_UP,
	SLUICE_LINK_CLOSING,
	SLUICE_LINK_RESUMING,	/* its queue pair is being replaced */
	SLUICE_LINK_FAILED,	/* it has ended, and is listed only to say why */
};

/**
 * struct sluice_link_entry - a link: one queue pair, shared by sockets
 * @device: the RDMA device's name; empty for localhost, and while it is not up
 * @reason: why it last failed, in words that may change; or empty
 * @local: this end's address
 * @remote: the other end's
 * @via_local: the address that it uses, which differs from @local after a failover
 * @via_remote: likewise
 * @id: names the link in struct sluice_socket_entry
 * @bytes_sent: with Sluice's headers
 * @bytes_received: likewise
 * @sends: packets posted
 * @receives: packets received
 * @resumes: times that its queue pair has been replaced
 * @state: an enum sluice_link_state
 * @slot: tells apart the links between these two addresses
 * @channels: connections that use it
 * @error: zero, or the errno it last failed with
 * @traffic_class: the TOS byte of its packets, while it is up
 * @rtt_us: its smoothed round-trip time in microseconds, or zero if unknown
 */
struct sluice_link_entry {
	char device[SLUICE_NAME_SIZE];
	char reason[SLUICE_NAME_SIZE];
	struct sluice_ip local;
	struct sluice_ip remote;
	struct sluice_ip via_local;
	struct sluice_ip via_remote;
	__aligned_u64 id;
	__aligned_u64 bytes_sent;
	__aligned_u64 bytes_received;
	__aligned_u64 sends;
	__aligned_u64 receives;
	__aligned_u64 resumes;
	__u32 state;
	__u32 slot;
	__u32 channels;
	__u32 error;
	__u32 traffic_class;
	__u32 rtt_us;
};

/**
 * struct sluice_path_entry - a path on which a link of this host READs and WRITEs
 * @device: the RDMA device's name; empty while the path is not connected
 * @local: this end's address
 * @remote: the other end's address
 * @link: the link's id
 * @bytes: what the path's READs and WRITEs have moved
 * @share: the path's part of the link's recent READs and WRITEs, in per cent
 * @error: zero if the path is connected, or else the errno that it last failed with
 */
struct sluice_path_entry {
	char device[SLUICE_NAME_SIZE];
	struct sluice_ip local;
	struct sluice_ip remote;
	__aligned_u64 link;
	__aligned_u64 bytes;
	__u32 share;
	__u32 error;
};

/* The socket has IPV6_V6ONLY. */
#define SLUICE_SOCKET_ENTRY_V6ONLY	(1U << 0)

/**
 * struct sluice_socket_entry - a socket that has a port
 * @local: its address
 * @remote: its peer's, or zero
 * @inode: as in /proc/PID/fd
 * @link: its link's id, or zero
 * @receive_queue: bytes unread; for a listener, connections to accept
 * @send_queue: bytes the peer's kernel may lack; for a listener, the backlog
 * @window: the size of its receive window, or the sum of them
 * @uid: its owner
 * @local_port: in host order
 * @remote_port: in host order
 * @family: AF_INET or AF_INET6
 * @type: SOCK_STREAM or SOCK_RDM
 * @state: TCP_ESTABLISHED, TCP_LISTEN and so on, from <netinet/tcp.h>; a
 *	connectionless socket has TCP_CLOSE
 * @peers: that a connectionless socket knows
 * @channels: its conversations that are open, or have messages unread
 * @bytes_sent: on its connection so far, with the headers of messages
 * @bytes_received: on its connection so far, read or not
 * @flags: SLUICE_SOCKET_ENTRY_* bits
 * @reserved: zero
 */
struct sluice_socket_entry {
	struct sluice_ip local;
	struct sluice_ip remote;
	__aligned_u64 inode;
	__aligned_u64 link;
	__aligned_u64 receive_queue;
	__aligned_u64 send_queue;
	__aligned_u64 window;
	__u32 uid;
	__u16 local_port;
	__u16 remote_port;
	__u16 family;
	__u16 type;
	__u32 state;
	__u32 peers;
	__u32 channels;
	__aligned_u64 bytes_sent;
	__aligned_u64 bytes_received;
	__u32 flags;
	__u32 reserved;
};

/**
 * struct sluice_counter_entry - a counter; look it up by name, not by position
 * @name: ends with a NUL
 * @value: since the module was loaded or the namespace made
 */
struct sluice_counter_entry {
	char name[SLUICE_NAME_SIZE];
	__aligned_u64 value;
};

/**
 * struct sluice_kill_args - end a link or a connection of the caller's network namespace
 * @id: the link's id, or the inode of the connection's socket
 * @kind: SLUICE_LIST_LINKS or SLUICE_LIST_SOCKETS
 * @local_port: the socket's, in host order; zero for a link
 * @reserved: zero
 */
struct sluice_kill_args {
	__aligned_u64 id;
	__u32 kind;
	__u16 local_port;
	__u16 reserved;
};

/* The value of TCP_ULP that makes an unused TCP socket a stream of Sluice's. */
#define SLUICE_ULP_NAME		"sluice"
/* The same with SLUICE_SO_TCP in one step, which a listening socket can take too. */
#define SLUICE_ULP_TCP_NAME	"sluice-tcp"

/* Options of a stream that has neither connected nor listened. They cannot be read back. */
#define SLUICE_SO_TCP		1	/* an int, 1: it also uses TCP; before bind() */
#define SLUICE_SO_DESTINATIONS	2	/* an array of struct sluice_destination */

#define SLUICE_MAX_DESTINATIONS	256

/**
 * struct sluice_destination - addresses that a stream connects to by Sluice
 * @address: with zeros past the prefix
 * @prefix_len: in bits of the 128, so 96 more than the length of an IPv4 prefix
 * @reserved: zero
 */
struct sluice_destination {
	struct sluice_ip address;
	__u32 prefix_len;
	__u32 reserved;
};

/* Can only be read: a __u32, or a struct sluice_peer_uid for a connectionless socket. */
#define SLUICE_SO_PEER_UID	7

/**
 * struct sluice_peer_uid - who owns the socket at the other end, as its kernel says
 * @uid: returns the user id; (__u32)-1 if the caller's user namespace lacks it
 * @reserved: zero
 * @peer: the peer's id, or zero on a connected socket
 */
struct sluice_peer_uid {
	__u32 uid;
	__u32 reserved;
	__aligned_u64 peer;
};

/* What follows is for SOCK_RDM. */

/* No release takes less; struct sluice_info has the module's own limit. */
#define SLUICE_MAX_MESSAGE	(16U << 20)
/* What a message takes of a buffer beside its payload. */
#define SLUICE_MESSAGE_COST	16

/* Control messages. Each holds a __u64. */
#define SLUICE_CMSG_TAG		1
#define SLUICE_CMSG_PEER	2

/* Socket options. Each is an int. */
#define SLUICE_SO_EVENTS	3	/* SLUICE_EVENT_* bits to report */
#define SLUICE_SO_RECV_PEER	4	/* give SLUICE_CMSG_PEER with each message */
#define SLUICE_SO_BATCH_BYTES	5	/* hold messages until this much has gathered */
#define SLUICE_SO_BATCH_USECS	6	/* but no longer than this */
#define SLUICE_SO_ADDED_ONLY	8	/* a sender waits until it is an added peer */
#define SLUICE_SO_KEEP_PEERS	9	/* watch every peer, and keep its id when it has gone */

/* A peer's id is never zero. Its index is small, and is reused for later peers with new ids. */
#define SLUICE_PEER_INDEX(id)	((__u32)(id))

enum sluice_peer_state {
	SLUICE_PEER_CONNECTING,
	SLUICE_PEER_UP,
	SLUICE_PEER_IDLE,
	SLUICE_PEER_GONE,
};

/* It was added, so it is watched and never forgotten. */
#define SLUICE_PEER_F_ADDED	(1U << 0)
/* It has closed in order, so the count of what it read is final. */
#define SLUICE_PEER_F_FINAL	(1U << 1)

/**
 * struct sluice_peer - a peer of a message socket
 * @address: a struct sockaddr_in or sockaddr_in6, of the socket's family
 * @id: names the peer in a request, unless it is zero: then @address does
 * @instance: random for each of its sockets; zero until it has been reached
 * @sent: the number of the last message sent to it
 * @delivered: of the last that is known to have reached its socket
 * @read: of the last that its program is known to have read
 * @room: bytes that may be sent to it now; any message fits unless this is zero
 * @state: an enum sluice_peer_state
 * @flags: SLUICE_PEER_F_* bits; zero in a request
 * @error: zero, or the errno with which it has gone
 * @reserved: zero
 *
 * The ioctls read @address, @id, @flags and @reserved, and fill in everything.
 */
struct sluice_peer {
	struct __kernel_sockaddr_storage address;
	__aligned_u64 id;
	__aligned_u64 instance;
	__aligned_u64 sent;
	__aligned_u64 delivered;
	__aligned_u64 read;
	__aligned_u64 room;
	__u32 state;
	__u32 flags;
	__u32 error;
	__u32 reserved;
};

/* A notice says that messages to a peer may be lost, and which. It is always reported. */
#define SLUICE_EVENT_NOTICE	(1U << 0)
#define SLUICE_EVENT_JOIN	(1U << 1)
#define SLUICE_EVENT_LEAVE	(1U << 2)
#define SLUICE_EVENT_RESTART	(1U << 3)
#define SLUICE_EVENT_ROOM	(1U << 4)

/**
 * struct sluice_event - the data of recvmsg() with MSG_ERRQUEUE
 * @type: one SLUICE_EVENT_* bit
 * @error: the errno of a notice or a leave; zero for an orderly leave
 * @reserved: zero
 * @peer: whom it is about, as of the call; in a notice, the numbers and
 *	SLUICE_PEER_F_FINAL are as of the failure. It stays last, and may grow.
 */
struct sluice_event {
	__u32 type;
	__u32 error;
	__aligned_u64 reserved;
	struct sluice_peer peer;
};

/* Only send what is held for a batch. */
#define SLUICE_FLUSH_NOWAIT	(1U << 0)

/**
 * struct sluice_flush_args - wait until the peers' kernels hold what was sent
 * @peer: a peer's id, or zero for all
 * @flags: SLUICE_FLUSH_* bits
 * @reserved: zero
 */
struct sluice_flush_args {
	__aligned_u64 peer;
	__u32 flags;
	__u32 reserved;
};

/* What follows is for rings. */

#define SLUICE_MAX_ENTRIES	65536	/* in each queue, and buffers in the receive pool */
#define SLUICE_MAX_SPANS	64	/* in one gather */

/**
 * struct sluice_ring_args - make the open device a ring
 * @sq_entries: at least 1; returns the power of two that it was rounded up to
 * @cq_entries: likewise, or zero for twice @sq_entries
 * @recv_buffers: in the receive pool; may be zero
 * @recv_buffer_size: bytes in each
 * @send_pool_size: bytes; may be zero
 * @flags: zero
 * @fill_entries: returns the size of the fill queue, a power of two
 * @map_size: returns how much to map, shared, at offset zero. The mapping
 *	starts with a struct sluice_ring_state.
 * @sq_offset: returns where its array of struct sluice_sqe is
 * @cq_offset: and that of struct sluice_cqe
 * @fill_offset: and the fill queue, an array of __u32 buffer numbers
 * @recv_offset: and the receive pool
 * @send_offset: and the send pool
 */
struct sluice_ring_args {
	__u32 sq_entries;
	__u32 cq_entries;
	__u32 recv_buffers;
	__u32 recv_buffer_size;
	__aligned_u64 send_pool_size;
	__u32 flags;
	__u32 fill_entries;
	__aligned_u64 map_size;
	__aligned_u64 sq_offset;
	__aligned_u64 cq_offset;
	__aligned_u64 fill_offset;
	__aligned_u64 recv_offset;
	__aligned_u64 send_offset;
};

/* Work is held back. After taking completions or returning buffers, call SLUICE_IOC_ENTER. */
#define SLUICE_RING_STALLED	(1U << 0)

/**
 * struct sluice_ring_state - the positions in a ring's queues
 * @sq_head: the kernel has taken the submissions before this
 * @cq_tail: it has written the completions before this
 * @fill_head: it has taken the buffers before this
 * @flags: SLUICE_RING_* bits
 * @kernel_reserved: keeps the two writers in separate cache lines
 * @sq_tail: the program has written the submissions before this
 * @cq_head: it has taken the completions before this
 * @fill_tail: it has returned the buffers before this
 * @user_reserved: likewise
 *
 * Positions only rise, and wrap. An entry is at its position modulo the queue's size.
 */
struct sluice_ring_state {
	__u32 sq_head;
	__u32 cq_tail;
	__u32 fill_head;
	__u32 flags;
	__u32 kernel_reserved[28];
	__u32 sq_tail;
	__u32 cq_head;
	__u32 fill_tail;
	__u32 user_reserved[29];
};

/* The regions that every ring has. */
#define SLUICE_REGION_RECV_POOL	1
#define SLUICE_REGION_SEND_POOL	2

/**
 * struct sluice_span - a part of a region
 * @region: its id; may be zero if @len is
 * @reserved: zero
 * @offset: from its start
 * @len: bytes
 */
struct sluice_span {
	__u32 region;
	__u32 reserved;
	__aligned_u64 offset;
	__aligned_u64 len;
};

/**
 * struct sluice_token - names a grant; it can travel in any message
 * @bytes: opaque, and the same on every kind of host
 */
struct sluice_token {
	__u8 bytes[16];
};

enum sluice_op {
	SLUICE_OP_SEND = 1,
	SLUICE_OP_RECV,
	SLUICE_OP_FLUSH,
	SLUICE_OP_CANCEL,
	SLUICE_OP_READ,
	SLUICE_OP_WRITE,
	SLUICE_OP_FETCH_ADD,
	SLUICE_OP_COMPARE_SWAP,
	SLUICE_OP_REVOKE,

	/* Reports, which answer no submission. */
	SLUICE_REPORT_ACCEPT = 128,
	SLUICE_REPORT_CONNECT,
	SLUICE_REPORT_UNCLAIMED,
	SLUICE_REPORT_EVENT,
};

/* For every operation. */
#define SLUICE_SQE_QUIET	(1U << 0)	/* no completion if it succeeds */
#define SLUICE_SQE_AFTER	(1U << 1)	/* the next step of the entry before it */
#define SLUICE_SQE_BESIDE	(1U << 2)	/* in the same step as the entry before it */
/* For sends. */
#define SLUICE_SQE_GATHER	(1U << 3)	/* span.offset points to span.len spans */
#define SLUICE_SQE_FORWARD	(1U << 4)	/* the length and tag of the chain's last receive */
/* For receives. */
#define SLUICE_SQE_POOL		(1U << 5)	/* into a buffer of the receive pool */
#define SLUICE_SQE_MULTISHOT	(1U << 6)	/* and again, until it is cancelled */
#define SLUICE_SQE_WAITALL	(1U << 7)	/* on a stream, fill the span */
#define SLUICE_SQE_DISCARD	(1U << 8)	/* take a message of any size, and drop it */
/* For sends and atomics. */
#define SLUICE_SQE_FENCE	(1U << 9)	/* wait for the socket's earlier writes */
/* For writes. */
#define SLUICE_SQE_NOTIFY	(1U << 10)	/* then send an empty message with the tag */
#define SLUICE_SQE_FOLLOWS	(1U << 11)	/* only if the writes before it have not failed */
/* For sends of messages. */
#define SLUICE_SQE_RENDEZVOUS	(1U << 12)	/* by rendezvous, however short */

/**
 * struct sluice_sqe - a submission; what its operation does not use must be zero
 * @op: an enum sluice_op
 * @flags: SLUICE_SQE_* bits
 * @socket: from SLUICE_IOC_ATTACH
 * @cookie: comes back in the completion
 * @peer: a peer's id: where to send or whose memory to use, the only source to
 *	receive from, or the only peer to flush
 * @tag: to send, or to receive; for a cancel, the cookie to look for
 * @mask: the bits of @tag that must match, so that zero matches all
 * @span: the local memory. An atomic operation has none, but may set span.len to the size of
 *	its word: 1, 2 or 4 bytes in place of 8.
 * @token: the grant to use or to revoke
 * @remote_offset: from the start of the grant, plus an open grant's base
 * @operand: to add, or to store
 * @compare: what must be there for that store
 * @reserved: zero
 */
struct sluice_sqe {
	__u16 op;
	__u16 flags;
	__u32 socket;
	__aligned_u64 cookie;
	__aligned_u64 peer;
	__aligned_u64 tag;
	__aligned_u64 mask;
	struct sluice_span span;
	struct sluice_token token;
	__aligned_u64 remote_offset;
	__aligned_u64 operand;
	__aligned_u64 compare;
	__aligned_u64 reserved[3];
};

#define SLUICE_CQE_MORE		(1U << 0)	/* not the operation's last completion */
#define SLUICE_CQE_BUFFER	(1U << 1)	/* @buffer is the program's, until it returns it */
#define SLUICE_CQE_END		(1U << 2)	/* no data: the connection has ended in order */
#define SLUICE_CQE_FINAL	(1U << 3)	/* a notice has SLUICE_PEER_F_FINAL */

/**
 * struct sluice_cqe - a completion or a report
 * @op: an enum sluice_op
 * @flags: SLUICE_CQE_* bits
 * @socket: as submitted
 * @cookie: likewise; in a report, that of SLUICE_IOC_ATTACH
 * @result: a length or a count, or a negative errno
 * @peer: the source or destination on a connectionless socket, or zero
 * @tag: the message's
 * @offset: of the data in @region; of the first span, if there were several
 * @region: likewise
 * @buffer: its number in the receive pool, with SLUICE_CQE_BUFFER
 * @value: what an atomic operation found
 * @sent: in an event, as in struct sluice_peer
 * @delivered: likewise
 * @read: likewise
 * @event: in an event, its SLUICE_EVENT_* bit
 * @reserved: zero
 */
struct sluice_cqe {
	__u16 op;
	__u16 flags;
	__u32 socket;
	__aligned_u64 cookie;
	__s64 result;
	__aligned_u64 peer;
	union {
		struct {
			__aligned_u64 tag;
			__aligned_u64 offset;
			__u32 region;
			__u32 buffer;
		};
		__aligned_u64 value;
		struct {
			__aligned_u64 sent;
			__aligned_u64 delivered;
			__aligned_u64 read;
		};
	};
	__u32 event;
	__u32 reserved;
};

#define SLUICE_WAIT_FOREVER	(~0ULL)
/* Leave the submission queue to its own thread. */
#define SLUICE_ENTER_NO_SUBMIT	(1U << 0)

/**
 * struct sluice_enter_args - submit all that is queued, and perhaps wait
 * @wait_for: until the completion queue has this many entries
 * @spin_usecs: of that time, how long not to sleep
 * @timeout_usecs: at most this long, or SLUICE_WAIT_FOREVER
 * @flags: SLUICE_ENTER_* bits
 * @reserved: zero
 */
struct sluice_enter_args {
	__u32 wait_for;
	__u32 spin_usecs;
	__aligned_u64 timeout_usecs;
	__u32 flags;
	__u32 reserved;
};

#define SLUICE_WATCH_ACCEPT	(1U << 0)
#define SLUICE_WATCH_CONNECT	(1U << 1)
#define SLUICE_WATCH_UNCLAIMED	(1U << 2)
#define SLUICE_WATCH_EVENTS	(1U << 3)

/**
 * struct sluice_attach_args - let a ring serve a socket
 * @fd: the socket
 * @watch: SLUICE_WATCH_* bits: the reports to make
 * @cookie: for those
 */
struct sluice_attach_args {
	__s32 fd;
	__u32 watch;
	__aligned_u64 cookie;
};

/* Sluice may write to the region. It may always read. */
#define SLUICE_ACCESS_WRITE	(1U << 0)

enum sluice_memory_type {
	SLUICE_MEMORY_HOST,
	SLUICE_MEMORY_DMABUF,
};

/**
 * struct sluice_region_args - pin a program's memory, or a part of a dma-buf
 * @address: in the program, or the offset in the dma-buf; need not be aligned
 * @len: more than zero
 * @access: SLUICE_ACCESS_* bits
 * @type: an enum sluice_memory_type
 * @limit: with EDQUOT, returns RLIMIT_MEMLOCK in bytes
 * @pinned: and how much of it the user had taken already
 * @fd: the dma-buf, or zero for SLUICE_MEMORY_HOST
 * @reserved: zero
 */
struct sluice_region_args {
	__aligned_u64 address;
	__aligned_u64 len;
	__u32 access;
	__u32 type;
	__aligned_u64 limit;
	__aligned_u64 pinned;
	__s32 fd;
	__u32 reserved;
};

#define SLUICE_GRANT_READ	(1U << 0)
#define SLUICE_GRANT_WRITE	(1U << 1)
#define SLUICE_GRANT_ATOMIC	(1U << 2)

/**
 * struct sluice_grant_args - let one peer use a part of a region
 * @socket: from SLUICE_IOC_ATTACH
 * @rights: SLUICE_GRANT_* bits; at least one
 * @peer: its id, on a connectionless socket
 * @span: not empty
 * @token: returns what the peer needs
 */
struct sluice_grant_args {
	__u32 socket;
	__u32 rights;
	__aligned_u64 peer;
	struct sluice_span span;
	struct sluice_token token;
};

/* No grant has a key from this one up, so programs may give those a meaning of their own. */
#define SLUICE_KEY_PRIVATE	0xff00000000000000ULL

/**
 * struct sluice_open_grant_args - let all the peers of a ring's sockets use a part of a region
 * @rights: SLUICE_GRANT_* bits; at least one
 * @reserved: zero
 * @span: not empty
 * @base: the remote offset that names the span's first byte
 * @key: returns what the peers need, which is random, not zero, and below SLUICE_KEY_PRIVATE. The
 *	token for a key has the key's 8 bytes, the lowest first, and then zeros.
 */
struct sluice_open_grant_args {
	__u32 rights;
	__u32 reserved;
	struct sluice_span span;
	__aligned_u64 base;
	__aligned_u64 key;
};

/**
 * struct sluice_revoke_args - end an open grant, and wait until no access can reach its memory
 * @key: from SLUICE_IOC_GRANT_OPEN
 */
struct sluice_revoke_args {
	__aligned_u64 key;
};

/**
 * struct sluice_share_args - use a region of another ring, without pinning it again
 * @fd: the other ring
 * @region: the region's id in that ring
 */
struct sluice_share_args {
	__s32 fd;
	__u32 region;
};

/**
 * struct sluice_id_args - the socket to detach, or the region to unregister
 * @id: its id
 * @reserved: zero
 */
struct sluice_id_args {
	__u32 id;
	__u32 reserved;
};

#define SLUICE_IOC_TYPE		0xB9

/* On the device. */
#define SLUICE_IOC_INFO		_IOR(SLUICE_IOC_TYPE, 0x40, struct sluice_info)
/* Returns the new descriptor. */
#define SLUICE_IOC_SOCKET	_IOW(SLUICE_IOC_TYPE, 0x41, struct sluice_socket_args)
#define SLUICE_IOC_LIST		_IOWR(SLUICE_IOC_TYPE, 0x42, struct sluice_list_args)
#define SLUICE_IOC_RING		_IOWR(SLUICE_IOC_TYPE, 0x43, struct sluice_ring_args)
/* Needs CAP_NET_ADMIN. */
#define SLUICE_IOC_KILL		_IOW(SLUICE_IOC_TYPE, 0x4a, struct sluice_kill_args)

/* On a ring. The first returns how many entries it took, and the next two an id. */
#define SLUICE_IOC_ENTER	_IOW(SLUICE_IOC_TYPE, 0x44, struct sluice_enter_args)
#define SLUICE_IOC_ATTACH	_IOW(SLUICE_IOC_TYPE, 0x45, struct sluice_attach_args)
#define SLUICE_IOC_REGISTER	_IOWR(SLUICE_IOC_TYPE, 0x46, struct sluice_region_args)
#define SLUICE_IOC_DETACH	_IOW(SLUICE_IOC_TYPE, 0x47, struct sluice_id_args)
#define SLUICE_IOC_UNREGISTER	_IOW(SLUICE_IOC_TYPE, 0x48, struct sluice_id_args)
#define SLUICE_IOC_GRANT	_IOWR(SLUICE_IOC_TYPE, 0x49, struct sluice_grant_args)
#define SLUICE_IOC_GRANT_OPEN	_IOWR(SLUICE_IOC_TYPE, 0x4b, struct sluice_open_grant_args)
#define SLUICE_IOC_REVOKE_OPEN	_IOW(SLUICE_IOC_TYPE, 0x4c, struct sluice_revoke_args)
/* Returns the region's id in this ring. */
#define SLUICE_IOC_SHARE	_IOW(SLUICE_IOC_TYPE, 0x4d, struct sluice_share_args)

/* On a message socket. */
#define SLUICE_IOC_ADD_PEER	_IOWR(SLUICE_IOC_TYPE, 0x50, struct sluice_peer)
#define SLUICE_IOC_REMOVE_PEER	_IOWR(SLUICE_IOC_TYPE, 0x51, struct sluice_peer)
#define SLUICE_IOC_GET_PEER	_IOWR(SLUICE_IOC_TYPE, 0x52, struct sluice_peer)
#define SLUICE_IOC_FLUSH	_IOW(SLUICE_IOC_TYPE, 0x53, struct sluice_flush_args)

#endif /* _UAPI_LINUX_SLUICE_H */
