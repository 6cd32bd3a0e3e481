/* SPDX-License-Identifier: GPL-2.0-only */
/* The socket layer: what every socket has, and streams. The layers above it extend it. */
#ifndef SLUICE_SOCKET_H
#define SLUICE_SOCKET_H

#include <net/protocol.h>
#include <net/tcp.h>

#include "channel/message.h"
#include "core/interfaces.h"
#include "rules/rules.h"

/* The options that a socket remembers: TCP's, and then Sluice's own. */
enum sluice_option {
	SLUICE_OPT_NODELAY,
	SLUICE_OPT_CORK,
	SLUICE_OPT_USER_TIMEOUT,
	SLUICE_OPT_MAXSEG,
	SLUICE_OPT_KEEPIDLE,
	SLUICE_OPT_KEEPINTVL,
	SLUICE_OPT_KEEPCNT,
	SLUICE_OPT_SYNCNT,
	SLUICE_OPT_LINGER2,
	SLUICE_OPT_DEFER_ACCEPT,
	SLUICE_OPT_WINDOW_CLAMP,
	SLUICE_OPT_QUICKACK,
	SLUICE_OPT_FASTOPEN,
	SLUICE_OPT_NOTSENT_LOWAT,
	SLUICE_OPT_INQ,
	SLUICE_OPT_THIN_LINEAR_TIMEOUTS,
	SLUICE_OPT_THIN_DUPACK,
	SLUICE_OPT_FASTOPEN_NO_COOKIE,
	SLUICE_OPT_EVENTS,
	SLUICE_OPT_RECV_PEER,
	SLUICE_OPT_BATCH_BYTES,
	SLUICE_OPT_BATCH_USECS,
	SLUICE_OPT_ADDED_ONLY,
	SLUICE_OPT_KEEP_PEERS,
	SLUICE_NR_OPTIONS
};

/* The segment size that programs see: the most that one send carries. */
#define SLUICE_SEGMENT	(SLUICE_BUFFER_SIZE - sizeof(struct sluice_header) - \
			 sizeof(struct sluice_frame_header))

struct sluice_destinations;
struct sluice_msg_sock;
struct sluice_ring_hook;

/**
 * struct sluice_ring_hook_ops - how a socket notifies its ring
 * @alert: the socket's state may have changed. Called under RCU, with any lock held.
 * @data_ready: data has come. Bottom halves are off, and no spinlock is held.
 * @closed: the socket is closing, and locked. The callee must clear the socket's hook pointer.
 */
struct sluice_ring_hook_ops {
	void (*alert)(struct sluice_ring_hook *hook);
	void (*data_ready)(struct sluice_ring_hook *hook);
	void (*closed)(struct sluice_ring_hook *hook);
};

/**
 * struct sluice_ring_hook - a ring's hook on a socket; freed after RCU
 * @ops: the ring's callbacks; constant
 * @ring: the ring; constant, and only compared
 * @sk: the socket; constant
 * @takes_events: the ring consumes the socket's error queue; constant
 * @deferred: the ring found the socket locked, and is alerted at the unlock; under the socket's
 *	spinlock
 */
struct sluice_ring_hook {
	const struct sluice_ring_hook_ops *ops;
	const struct sluice_ring *ring;
	struct sock *sk;
	bool takes_events;
	bool deferred;
};

/**
 * struct sluice_sock - a socket
 * @inet: must come first. sk_state and sk_shutdown are written under the channel's lock while there
 *	is a channel, and a listener's sk_state under @accept_lock.
 * @front: the socket that the generic code sees, which holds the pending error and the SOL_SOCKET
 *	options: this socket, or a referenced TCP socket that was converted. Constant.
 * @successor: the fallback socket that has taken over this socket's file, or NULL
 * @tentative: TCP will be tried if the connect fails, so a failure is hidden from the program
 * @has_tcp: a listener's port is TCP's too, for the same program; under no lock
 * @early_shutdown: a stream's shutdown bits from before its connect, which stay set as in TCP
 * @destinations: where a stream may connect, or NULL for anywhere
 * @channel: the connection, from connect or accept until disconnect or close
 * @disconnects: counts disconnects, so that a sleeper can tell that its connection has gone
 * @msk: a message socket's state, or NULL; constant until the socket is destroyed
 * @hook: the hook of the ring that the socket is attached to, or NULL
 * @connects: counts connects, so that a ring reports each once
 * @connect_result: the result of the last connect, once its channel has gone
 * @lock_waiters: work items that found the socket free, and are about to lock it
 * @backed_up: a stream's last write has left bytes unsent; a hint, under no lock
 * @precharged: bytes that are charged in advance for announced messages
 * @account: who is charged for the socket's memory; constant
 * @options: values by enum sluice_option; may be read without the socket lock
 * @congestion: the name that TCP_CONGESTION was set to, or empty; only to be read back
 * @port_node: in a port bucket's bound list, under the bucket's mutex
 * @listen_node: in a port bucket's listening list, under both of the bucket's locks
 * @shares_port: connect chose the port, so other connects may choose the same port
 * @accept_lock: covers the fields after it, and sk_ack_backlog, with bottom halves off
 * @accept_queue: channels that wait for accept
 * @arrivals: counts the channels that have entered @accept_queue
 * @nr_deferred: the length of @deferred
 * @deferred: channels that wait for data before they enter @accept_queue
 *
 * The socket lock covers the rest.
 */
struct sluice_sock {
	struct inet_sock inet;
	struct sock *front;
	struct socket *successor;
	bool tentative;
	bool has_tcp;
	u8 early_shutdown;
	struct sluice_destinations *destinations;
	struct sluice_channel __rcu *channel;
	unsigned int disconnects;
	struct sluice_msg_sock *msk;
	struct sluice_ring_hook __rcu *hook;
	unsigned int connects;
	int connect_result;
	atomic_t lock_waiters;
	bool backed_up;
	u32 precharged;
	struct sluice_account account;
	int options[SLUICE_NR_OPTIONS];
	char congestion[TCP_CA_NAME_MAX];
	struct hlist_node port_node;
	struct hlist_node listen_node;
	bool shares_port;
	spinlock_t accept_lock; /* covers the fields below, and sk_ack_backlog */
	struct list_head accept_queue;
	unsigned int arrivals;
	unsigned int nr_deferred;
	struct list_head deferred;
};

/**
 * struct sluice_message_ops - what src/message adds to a socket of type SOCK_RDM
 * @calls: the socket's operations for IPv4, and then those for IPv6
 * @init: allocates the socket's struct sluice_msg_sock
 * @destroy: frees the socket's struct sluice_msg_sock
 * @unlocking: called as the socket lock is released
 * @note: records a channel's events, from the sync callback; returns the events to wake for
 * @reads: returns a count that rises when the program takes messages; needs no lock
 * @describe: fills in a listing's entry for an endpoint (a connectionless socket); needs no lock
 * @queue_open: queues a peer's OPEN, or returns the errno to refuse with; under the accept lock
 * @prepare: completes the configuration of the one channel of a connected socket
 * @connect: attaches a connected socket's channel, after @prepare
 * @disconnect: undoes @prepare and @connect
 * @start: makes the socket an endpoint, if it is bound and neither connected nor listening
 * @stop: stops an endpoint, and closes its channels with @err; @closed gets their references
 * @listen: stops an endpoint, and moves its channels to the accept queue
 * @is_used: whether the socket has acted as an endpoint, and so must stay one
 * @has_channels: whether the socket is an endpoint with a channel
 * @peer_uid: returns the uid that owns the socket of an endpoint's peer, or an errno
 * @set_timeout: gives all of the socket's channels a new TCP_USER_TIMEOUT
 * @push: sends the messages that wait for a batch
 *
 * The callbacks from @prepare on need the socket lock.
 */
struct sluice_message_ops {
	const struct proto_ops *calls;
	int (*init)(struct sock *sk);
	void (*destroy)(struct sock *sk);
	void (*unlocking)(struct sock *sk);
	unsigned int (*note)(struct sock *sk, const struct sluice_channel *ch, unsigned int events);
	u32 (*reads)(struct sock *sk);
	void (*describe)(struct sock *sk, struct sluice_socket_entry *entry);
	int (*queue_open)(struct sock *sk, struct sluice_channel *ch);
	int (*prepare)(struct sock *sk, struct sluice_channel_config *config);
	void (*connect)(struct sock *sk, struct sluice_channel *ch);
	void (*disconnect)(struct sock *sk);
	int (*start)(struct sock *sk);
	void (*stop)(struct sock *sk, int err, struct list_head *closed);
	void (*listen)(struct sock *sk);
	bool (*is_used)(struct sock *sk);
	bool (*has_channels)(struct sock *sk);
	s64 (*peer_uid)(struct sock *sk, u64 peer);
	void (*set_timeout)(struct sock *sk, unsigned long timeout);
	void (*push)(struct sock *sk);
};

struct sluice_sock6 {
	struct sluice_sock sock;
	struct ipv6_pinfo inet6;
};

static inline struct sluice_sock *sluice_sk(const struct sock *sk)
{
	return (struct sluice_sock *)sk;
}

static inline bool sluice_sk_is_msg(const struct sock *sk)
{
	return sluice_sk(sk)->msk;
}

static inline struct sock *sluice_sk_front(const struct sock *sk)
{
	return sluice_sk(sk)->front;
}

/* TCP's default buffer size does not suit Sluice, so the front's counts only if explicitly set. */
static inline int sluice_sk_rcvbuf(const struct sock *sk)
{
	const struct sock *front = sluice_sk_front(sk);

	return READ_ONCE((front->sk_userlocks & SOCK_RCVBUF_LOCK ? front : sk)->sk_rcvbuf);
}

static inline int sluice_sk_sndbuf(const struct sock *sk)
{
	const struct sock *front = sluice_sk_front(sk);

	return READ_ONCE((front->sk_userlocks & SOCK_SNDBUF_LOCK ? front : sk)->sk_sndbuf);
}

static inline struct sluice_channel *sluice_sk_channel(const struct sock *sk)
{
	return rcu_dereference_protected(sluice_sk(sk)->channel, lockdep_sock_is_held(sk));
}

static inline struct sluice_net *sluice_sk_net(const struct sock *sk)
{
	return sluice_net(sock_net(sk));
}

static inline int sluice_sk_option(const struct sock *sk, enum sluice_option option)
{
	return READ_ONCE(sluice_sk(sk)->options[option]);
}

/* An acquire: whoever sees a state also sees the error and the data that came before. */
static inline int sluice_sk_state(const struct sock *sk)
{
	return inet_sk_state_load(sk);
}

static inline u8 sluice_sk_shutdown(const struct sock *sk)
{
	/* Orders later reads of the error and the data; pairs with sluice_sock_sync(). */
	return smp_load_acquire(&sk->sk_shutdown);
}

/* Tells the socket's ring, if there is one, that the socket's state may have changed. */
static inline void sluice_sk_alert(struct sock *sk)
{
	struct sluice_ring_hook *hook;

	rcu_read_lock();
	hook = rcu_dereference(sluice_sk(sk)->hook);
	if (hook)
		hook->ops->alert(hook);
	rcu_read_unlock();
}

/* Tells the generic code that the socket takes zero-copy sends, and handles SOL_SOCKET. */
static inline void sluice_sock_set_flags(struct sock *sk)
{
	set_bit(SOCK_SUPPORT_ZC, &sk->sk_socket->flags);
	sluice_take_sol_socket(sk->sk_socket);
}

/* proto.c */

/* The operations that streams and message sockets share. */
#define SLUICE_SOCKET_CALLS					\
	.owner = THIS_MODULE,					\
	.bind = sluice_sock_bind,				\
	.connect = sluice_sock_connect,				\
	.socketpair = sock_no_socketpair,			\
	.accept = sluice_sock_accept_op,			\
	.gettstamp = sock_gettstamp,				\
	.listen = sluice_sock_listen,				\
	.shutdown = sluice_sock_shutdown,			\
	.setsockopt = sluice_setsockopt,			\
	.getsockopt = sluice_getsockopt,			\
	.show_fdinfo = sluice_sock_show_fdinfo,			\
	.mmap = sock_no_mmap
#define SLUICE_INET_CALLS					\
	.family = PF_INET, .release = inet_release, .getname = inet_getname, SLUICE_SOCKET_CALLS
#define SLUICE_INET6_CALLS					\
	.release = IS_ENABLED(CONFIG_IPV6) ? inet6_release : NULL, \
	.getname = IS_ENABLED(CONFIG_IPV6) ? inet6_getname : NULL, \
	.family = PF_INET6, SLUICE_SOCKET_CALLS

int sluice_sock_bind(struct socket *sock, struct sockaddr_unsized *addr, int len);
extern int (*sluice_add_tcp)(struct socket *sock);
extern const struct sluice_message_ops *sluice_message_ops;
int sluice_proto_init(const struct sluice_message_ops *ops, int (*add_tcp)(struct socket *sock));
void sluice_protosw_offer(struct inet_protosw *ipv4, struct inet_protosw *ipv6, bool offer);
void sluice_proto_offer(bool offer);
void sluice_proto_exit(void);
const struct proto_ops *sluice_stream_ops_of(const struct sock *sk);
struct proto *sluice_proto_of(const struct sock *sk);

/* sock.c */
extern const struct sluice_channel_ops sluice_socket_channel_ops;
int sluice_sock_init(struct sock *sk);
struct sock *sluice_sock_alloc(const struct sock *parent, const struct file *owner, bool kern);
struct socket *sluice_sock_create_behind(struct sock *front);
void sluice_sock_commit(struct sock *sk);
void sluice_sock_close(struct sock *sk, long timeout);
bool sluice_sock_lock_if_free(struct sock *sk, bool *deferred);
void sluice_sock_lock(struct sock *sk);
void sluice_sock_unlocking(struct sock *sk);
void sluice_sock_destroy(struct sock *sk);
void sluice_sock_config(const struct sock *sk, struct sluice_channel_config *config);
int sluice_sock_disconnect(struct sock *sk, int flags);
int sluice_sock_shutdown(struct socket *sock, int how);
__poll_t sluice_sock_poll(struct file *file, struct socket *sock, poll_table *wait);
int sluice_sock_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
void sluice_sock_put_channels(struct list_head *closed, long linger);

/* wait.c */
void sluice_sock_mark_napi(struct sock *sk, const struct sluice_channel *ch);
u32 sluice_sock_napi_id(struct sock *sk);
int sluice_sock_wait(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
		     u32 arg);
int sluice_sock_wait_data(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
			  u32 arg);

/* address.c */
void sluice_sock_get_ends(const struct sock *sk, struct sluice_tuple *ends);
void sluice_sock_set_local(struct sock *sk, const struct in6_addr *addr);
void sluice_sock_set_remote(struct sock *sk, const struct in6_addr *addr, u16 port);
void sluice_sock_name(const struct sock *sk, const struct sluice_tuple *ends, void *name);
int sluice_sock_parse(struct sock *sk, const struct sockaddr_unsized *addr, int len,
		      struct sluice_tuple *ends);
int sluice_sock_route(struct sock *sk, struct sluice_tuple *ends);

static inline int sluice_sock_name_size(const struct sock *sk)
{
	return sk->sk_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

/* destinations.c */
int sluice_destinations_set(struct sock *sk, sockptr_t value, unsigned int len);
void sluice_destinations_require(struct sock *sk);
void sluice_destinations_free(struct sluice_destinations *list);
int sluice_destinations_cover(struct sock *sk, const struct sockaddr_unsized *addr, int len,
			      struct sluice_path *path);

/* policy.c */
int sluice_policy_route(struct sock *sk, struct sluice_tuple *ends, bool routed);
int sluice_policy_connect(struct sock *sk, const struct sluice_tuple *ends);
int sluice_policy_accept(struct sock *listener, struct sluice_channel *ch);
int sluice_policy_count(struct sock *sk, int err);

/* Whether the socket is bound to an interface, and not only to a VRF. */
static inline bool sluice_sock_is_fixed(const struct sock *sk)
{
	int ifindex = READ_ONCE(sluice_sk_front(sk)->sk_bound_dev_if) ?:
		      READ_ONCE(sk->sk_bound_dev_if);

	return ifindex && !netif_index_is_l3_master(sock_net(sk), ifindex);
}

/* Whether a locked stream is not listening, and has never had a connection. */
static inline bool sluice_sock_is_fresh(const struct sock *sk)
{
	return sk->sk_state == TCP_CLOSE && !sluice_sk(sk)->connects && !sluice_sk_channel(sk);
}

/* port.c */
int sluice_ports_init(void);
void sluice_ports_exit(void);
int sluice_port_bind(struct sock *sk, unsigned short port);
int sluice_port_connect(struct sock *sk, struct sluice_tuple *ends);
void sluice_port_inherit(struct sock *sk, const struct sluice_tuple *ends);
int sluice_port_listen(struct sock *sk);
void sluice_port_unlisten(struct sock *sk);
void sluice_port_disconnect(struct sock *sk);
void sluice_port_expire(struct sock *sk);
void sluice_port_release(struct sock *sk);
struct sock *sluice_port_find_listener(struct net *net, int type,
				       const struct sluice_tuple *ends, int ifindex, int vrf);

/* diag.c */
void sluice_ports_list(struct net *net, struct sluice_listing *listing);
int sluice_port_kill(struct net *net, u16 port, u64 inode);
void sluice_sock_show_fdinfo(struct seq_file *seq, struct socket *sock);

/* info.c */
void sluice_sock_get_info(struct sock *sk, struct tcp_info *info);
int sluice_sock_get_mtu(struct sock *sk);

static inline bool sluice_option_is_mtu(const struct sock *sk, int level, int name)
{
	return (level == SOL_IP && name == IP_MTU) ||
	       (level == SOL_IPV6 && name == IPV6_MTU && sk->sk_family == AF_INET6);
}

/* congestion.c */
int sluice_congestion_set(struct sock *sk, sockptr_t value, unsigned int len);
void sluice_congestion_get(struct sock *sk, char name[TCP_CA_NAME_MAX]);

/* connect.c */
int sluice_sock_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags);
int sluice_sock_await_connect(struct sock *sk, long *timeout);

/* listen.c */
extern bool sluice_draining;
int sluice_sock_listen(struct socket *sock, int backlog);
int sluice_sock_accept(struct socket *sock, struct socket *newsock, int flags, bool kern);
void sluice_sock_stop_listening(struct sock *sk);
int sluice_sock_incoming(struct sluice_channel *ch);
int sluice_listener_offer(struct sock *sk, struct sluice_channel *ch);
void sluice_listener_ready(struct sock *sk, struct sluice_channel *ch);
void sluice_listener_take(struct sock *sk, struct sluice_channel *ch);

/* buffers.c */
static inline u32 sluice_buffer_limit(int size)
{
	return min(size, SLUICE_MAX_BUFFER);
}

/* The send queue's limit without the account's cap, for writes that need no new memory. */
static inline u32 sluice_sndbuf_limit(const struct sock *sk)
{
	return sluice_buffer_limit(sluice_sk_sndbuf(sk));
}

/* The unsent bytes at which a stream takes no more, by TCP_NOTSENT_LOWAT or its sysctl. */
static inline u32 sluice_notsent_lowat(const struct sock *sk)
{
	if (sk->sk_type != SOCK_STREAM)
		return U32_MAX;
	return sluice_sk_option(sk, SLUICE_OPT_NOTSENT_LOWAT) ?:
	       READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_notsent_lowat) ?: 1;
}

static inline u32 sluice_append_limit(const struct sock *sk)
{
	return min(sluice_sndbuf_limit(sk), sluice_notsent_lowat(sk));
}

/*
 * Appends a small send to the unsent bytes. The shortcut saves 57% of the instructions of a ring's
 * 64-byte send on localhost.
 */
static inline bool sluice_send_append(const struct sock *sk, struct sluice_channel *ch,
				      const struct sluice_send_desc *desc)
{
	return sluice_channel_unsent(ch) &&
	       sluice_channel_append(ch, desc->tag, desc->bytes, desc->len,
				     sluice_append_limit(sk));
}

bool sluice_sock_charge(struct sock *sk, int bytes);
bool sluice_sock_precharge(struct sock *sk, u32 bytes);
bool sluice_sock_precharge_if_free(struct sock *sk, u32 bytes);
void sluice_sock_uncharge(struct sock *sk, u32 bytes);
void sluice_window_fit(struct sock *sk, u32 bytes);
void sluice_window_grow_if_exhausted(struct sock *sk, struct sluice_channel *ch);
void sluice_window_tune(struct sock *sk, struct sluice_channel *ch, u32 bytes);
u32 sluice_send_limit(struct sock *sk);
u32 sluice_send_level(struct sock *sk);
u32 sluice_send_room(struct sock *sk, struct sluice_channel *ch);
bool sluice_send_is_ready(struct sock *sk, struct sluice_channel *ch);
void sluice_send_choose_copy(struct sock *sk, struct sluice_channel *ch,
			     struct sluice_send_desc *desc);
int sluice_set_rcvlowat(struct sock *sk, int bytes);

/* stream.c */
int sluice_stream_sendmsg(struct socket *sock, struct msghdr *msg, size_t len);
int sluice_stream_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags);
int sluice_stream_set_peek_off(struct sock *front, int offset);
void sluice_stream_splice_eof(struct socket *sock);
__poll_t sluice_stream_poll(struct file *file, struct socket *sock, poll_table *wait);
int sluice_stream_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);

/* zerocopy.c */
struct sluice_zerocopy *sluice_zerocopy_begin(struct sock *sk, struct msghdr *msg);
void sluice_zerocopy_end(struct sluice_zerocopy *zerocopy, struct sluice_channel *ch, bool lent);
int sluice_zerocopy_set_option(struct sock *sk, sockptr_t value, unsigned int len);
int sluice_zerocopy_recv_error(struct sock *sk, struct msghdr *msg, size_t len);

/* timestamp.c */
int sluice_timestamp_set_option(struct socket *sock, struct sock *sk, int name, sockptr_t value,
				unsigned int len);
int sluice_timestamp_replay(const struct sock *from, struct socket *tcp);
void sluice_timestamp_put(const struct sock *front, struct sluice_channel *ch, struct msghdr *msg);

/* tcp_only.c */
bool sluice_option_needs_tcp(int level, int name, sockptr_t value, unsigned int len);
bool sluice_sock_needs_tcp(const struct sock *sk);

/* generic.c */
int sluice_option_set_generic(struct socket *sock, struct sock *sk, int name, sockptr_t value,
			      unsigned int len);

/* inherit.c */
#define SLUICE_BIND_LOCKS	(SOCK_BINDADDR_LOCK | SOCK_BINDPORT_LOCK)

void sluice_options_copy(struct sock *sk, const struct sock *from);
void sluice_options_import(struct sock *sk, const struct sock *tcp);
void sluice_options_inherit(struct sock *sk, const struct sock *listener);

/* options.c */
int sluice_option_read_int(int *number, sockptr_t value, unsigned int len);
bool sluice_option_is_known(int tcp_name);
int sluice_options_replay(struct sock *sk, struct socket *to, const struct proto_ops *ops);
unsigned long sluice_option_keepalive(const struct sock *sk);
int sluice_option_check_tcp(struct sock *sk, sockptr_t value, unsigned int len);
void sluice_options_init(struct sock *sk);
int sluice_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int len);
int sluice_getsockopt(struct socket *sock, int level, int name, char __user *value,
		      int __user *len);

#endif /* SLUICE_SOCKET_H */
