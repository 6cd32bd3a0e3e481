/* SPDX-License-Identifier: GPL-2.0-only WITH Linux-syscall-note */
/*
 * Sluice: sockets over RDMA. See Documentation/sockets.md and device.md.
 *
 * Every structure has the same layout for 32-bit and 64-bit programs. Reserved
 * fields must be zero, and unknown flags are refused. Structures only grow at
 * the end: an ioctl's number carries the size its caller was built with.
 */
#ifndef _UAPI_LINUX_SLUICE_H
#define _UAPI_LINUX_SLUICE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SLUICE_DEVICE_PATH	"/dev/sluice"

/* socket(AF_INET or AF_INET6, SOCK_STREAM, IPPROTO_SLUICE) */
#define IPPROTO_SLUICE		253

/* Grows when the interface does; nothing is ever taken away. */
#define SLUICE_API_VERSION	1

#define SLUICE_FEATURE_STREAM	(1ULL << 0)
#define SLUICE_FEATURE_IPV6	(1ULL << 1)

#define SLUICE_NAME_SIZE	64

/**
 * struct sluice_info - the module's version, features and limits
 * @api_version: SLUICE_API_VERSION, as the module was built
 * @wire_version: the newest wire protocol it speaks
 * @features: SLUICE_FEATURE_* bits
 * @max_user_memory: bytes of socket memory that one user may hold
 * @max_buffer: most bytes that one socket queues in each direction
 * @max_links_per_peer: most links between one pair of addresses
 * @service_port: the rdma_cm port that links are made on
 */
struct sluice_info {
	__u32 api_version;
	__u32 wire_version;
	__aligned_u64 features;
	__aligned_u64 max_user_memory;
	__aligned_u64 max_buffer;
	__u32 max_links_per_peer;
	__u32 service_port;
};

#define SLUICE_SOCKET_CLOEXEC	(1U << 0)
#define SLUICE_SOCKET_NONBLOCK	(1U << 1)

/**
 * struct sluice_socket_args - the socket to open
 * @family: AF_INET or AF_INET6
 * @type: SOCK_STREAM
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
	SLUICE_TRANSPORT_MEMORY,
	SLUICE_TRANSPORT_INFINIBAND,
	SLUICE_TRANSPORT_ROCE,
	SLUICE_TRANSPORT_IWARP,
};

/* The device's links share receive queues. */
#define SLUICE_ADDRESS_SRQ	(1U << 0)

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

enum sluice_link_status {
	SLUICE_LINK_CONNECTING,
	SLUICE_LINK_UP,
	SLUICE_LINK_CLOSING,
};

/**
 * struct sluice_link_entry - a link: one queue pair, shared by sockets
 * @device: the RDMA device's name, or empty for localhost or until it is up
 * @local: this end's address
 * @remote: the other end's
 * @id: names the link in struct sluice_socket_entry
 * @bytes_sent: with Sluice's headers
 * @bytes_received: likewise
 * @sends: RDMA sends posted
 * @receives: RDMA sends received
 * @status: an enum sluice_link_status
 * @slot: tells apart the links between these two addresses
 * @channels: connections that use it
 * @error: zero, or the errno it last failed with
 */
struct sluice_link_entry {
	char device[SLUICE_NAME_SIZE];
	struct sluice_ip local;
	struct sluice_ip remote;
	__aligned_u64 id;
	__aligned_u64 bytes_sent;
	__aligned_u64 bytes_received;
	__aligned_u64 sends;
	__aligned_u64 receives;
	__u32 status;
	__u32 slot;
	__u32 channels;
	__u32 error;
};

/**
 * struct sluice_socket_entry - a socket that has a port
 * @local: its address
 * @remote: its peer's, or zero
 * @inode: as in /proc/PID/fd
 * @link: its link's id, or zero
 * @receive_queue: bytes unread; for a listener, connections to accept
 * @send_queue: bytes the peer's kernel may lack; for a listener, the backlog
 * @window: the size of its receive window
 * @uid: its owner
 * @local_port: in host order
 * @remote_port: in host order
 * @family: AF_INET or AF_INET6
 * @type: SOCK_STREAM
 * @state: TCP_ESTABLISHED, TCP_LISTEN and so on, from <netinet/tcp.h>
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

#define SLUICE_IOC_TYPE		0xB9

#define SLUICE_IOC_INFO		_IOR(SLUICE_IOC_TYPE, 0x40, struct sluice_info)
/* Returns the new descriptor. */
#define SLUICE_IOC_SOCKET	_IOW(SLUICE_IOC_TYPE, 0x41, struct sluice_socket_args)
#define SLUICE_IOC_LIST		_IOWR(SLUICE_IOC_TYPE, 0x42, struct sluice_list_args)

#endif /* _UAPI_LINUX_SLUICE_H */
