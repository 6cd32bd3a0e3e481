/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of the socket layer share. */
#ifndef SLUICE_SOCKET_INTERNAL_H
#define SLUICE_SOCKET_INTERNAL_H

#include <net/inet_sock.h>
#include <net/tcp_states.h>

#include "compat/compat.h"
#include "socket.h"

/* The TCP options that a socket remembers. */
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
	SLUICE_NR_OPTIONS
};

/**
 * struct sluice_sock - a socket
 * @inet: comes first. While there is a channel, sk_state and sk_shutdown are
 *	written under its lock; for a listener, under @accept_lock.
 * @channel: from connect or accept until disconnect or close
 * @disconnects: tells a sleeper that its connection has gone
 * @window_paid: bytes of receive window that are charged
 * @payer: constant
 * @options: may be read without the socket lock
 * @port_node: in the port table, under its bucket's lock
 * @listen_node: likewise
 * @shares_port: connect chose the port, so other such sockets may have it too
 * @accept_lock: covers @accept_queue and sk_ack_backlog, with bottom halves off
 * @accept_queue: channels that wait for accept
 *
 * The socket lock covers the rest.
 */
struct sluice_sock {
	struct inet_sock inet;
	struct sluice_channel __rcu *channel;
	unsigned int disconnects;
	u32 window_paid;
	struct sluice_payer payer;
	int options[SLUICE_NR_OPTIONS];
	struct hlist_node port_node;
	struct hlist_node listen_node;
	bool shares_port;
	spinlock_t accept_lock; /* see above */
	struct list_head accept_queue;
};

struct sluice_sock6 {
	struct sluice_sock sock;
	struct ipv6_pinfo inet6;
};

static inline struct sluice_sock *sluice_sk(const struct sock *sk)
{
	return (struct sluice_sock *)sk;
}

static inline struct sluice_channel *sluice_sk_channel(const struct sock *sk)
{
	return rcu_dereference_protected(sluice_sk(sk)->channel, lockdep_sock_is_held(sk));
}

static inline struct sluice_host *sluice_sk_host(const struct sock *sk)
{
	return sluice_host(sock_net(sk));
}

static inline int sluice_sk_option(const struct sock *sk, enum sluice_option option)
{
	return READ_ONCE(sluice_sk(sk)->options[option]);
}

/* Whoever sees a state also sees the error and the data that came before it. */
static inline int sluice_sk_state(const struct sock *sk)
{
	return inet_sk_state_load(sk);
}

static inline u8 sluice_sk_shutdown(const struct sock *sk)
{
	/* Likewise; pairs with the release in sluice_sock_mirror(). */
	return smp_load_acquire(&sk->sk_shutdown);
}

/* sock.c */
void sluice_sock_setup(struct sock *sk);
int sluice_sock_init(struct sock *sk);
void sluice_sock_close(struct sock *sk, long timeout);
void sluice_sock_destroy(struct sock *sk);
void sluice_sock_config(const struct sock *sk, struct sluice_channel_config *config);
int sluice_sock_disconnect(struct sock *sk, int flags);
int sluice_sock_shutdown(struct socket *sock, int how);
int sluice_sock_wait(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
		     u32 arg);

/* address.c */
void sluice_sock_get_ends(const struct sock *sk, struct sluice_endpoints *ends);
void sluice_sock_set_local(struct sock *sk, const struct in6_addr *addr);
void sluice_sock_set_remote(struct sock *sk, const struct in6_addr *addr, u16 port);
int sluice_sock_route(struct sock *sk, const struct sockaddr *addr, int len,
		      struct sluice_endpoints *ends);

/* port.c */
int sluice_port_bind(struct sock *sk, unsigned short port);
int sluice_port_connect(struct sock *sk, struct sluice_endpoints *ends);
void sluice_port_inherit(struct sock *sk, const struct sluice_endpoints *ends);
int sluice_port_listen(struct sock *sk);
void sluice_port_unlisten(struct sock *sk);
void sluice_port_disconnect(struct sock *sk);
void sluice_port_release(struct sock *sk);
struct sock *sluice_port_find_listener(struct net *net, const struct sluice_endpoints *ends,
				       int ifindex);

/* connect.c */
int sluice_sock_connect(struct socket *sock, struct sockaddr *addr, int len, int flags);
int sluice_sock_await_connect(struct sock *sk, long *timeout);

/* listen.c */
int sluice_sock_listen(struct socket *sock, int backlog);
int sluice_sock_accept(struct socket *sock, struct socket *newsock, int flags, bool kern);
void sluice_sock_stop_listening(struct sock *sk);
int sluice_sock_incoming(struct sluice_channel *ch);

/* buffers.c */
void sluice_window_fit(struct sock *sk, u32 bytes);
void sluice_window_relieve(struct sock *sk, struct sluice_channel *ch);
void sluice_window_tune(struct sock *sk, struct sluice_channel *ch);
void sluice_window_refund(struct sock *sk);
u32 sluice_send_room(struct sock *sk, struct sluice_channel *ch);
bool sluice_send_is_ready(struct sock *sk, struct sluice_channel *ch);
int sluice_set_rcvlowat(struct sock *sk, int bytes);

/* stream.c */
int sluice_stream_sendmsg(struct socket *sock, struct msghdr *msg, size_t len);
int sluice_stream_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags);
void sluice_stream_splice_eof(struct socket *sock);
__poll_t sluice_stream_poll(struct file *file, struct socket *sock, poll_table *wait);
int sluice_stream_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);

/* options.c */
void sluice_options_init(struct sock *sk);
void sluice_options_inherit(struct sock *sk, const struct sock *listener);
int sluice_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int len);
int sluice_getsockopt(struct socket *sock, int level, int name, char __user *value,
		      int __user *len);

#endif /* SLUICE_SOCKET_INTERNAL_H */
