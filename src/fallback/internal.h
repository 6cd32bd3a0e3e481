/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A fallback socket is a real TCP socket for life, converted in place by a ULP, as in kernel
 * TLS. So the generic socket code, cgroup programs and security modules see TCP, and falling
 * back is only a connect on that socket.
 *
 * The socket has two halves: the TCP socket, and a Sluice stream that has no file and wakes the
 * TCP socket's waiters. The operations in ops.c replace TCP's, and pass each call to one half or
 * to both.
 *
 * The TCP half stays closed while Sluice carries the connection. The Sluice half keeps its
 * pending error in the TCP half, and reads the SOL_SOCKET options from the TCP half.
 *
 * Once TCP is chosen, the ULP is taken off again, and the TCP half gets a plain struct socket with
 * no file. Whatever then replaces that socket's operations, as kernel TLS does, leaves the file's
 * alone, so that the close still comes here.
 */
#ifndef SLUICE_FALLBACK_INTERNAL_H
#define SLUICE_FALLBACK_INTERNAL_H

#include <net/inet_connection_sock.h>

#include "fallback.h"
#include "socket/socket.h"

enum sluice_fallback_state {
	SLUICE_FALLBACK_STRICT,		/* unused, and SLUICE_SO_TCP is not set */
	SLUICE_FALLBACK_FRESH,		/* unused, and may use Sluice or TCP */
	SLUICE_FALLBACK_TRYING,		/* a Sluice connect is under way */
	SLUICE_FALLBACK_LISTENING,	/* listens, or has listened, on both halves */
	/* SLUICE_FALLBACK_TCP and SLUICE_FALLBACK_SLUICE are final. */
	SLUICE_FALLBACK_TCP,
	SLUICE_FALLBACK_SLUICE,
};

/**
 * struct sluice_fallback - the state of a fallback socket
 * @sock: the program's socket, which is the TCP half
 * @tcp: the struct sock of @sock
 * @tcp_ops: the operations that @sock had before the conversion
 * @inner: the Sluice half
 * @own: the struct sock of @inner
 * @error_report: the original sk_error_report of @own
 * @state_change: the original sk_state_change of @own
 * @relay: passes wake-ups on to the socket that @sock has replaced, if any
 * @tcp_turn: TCP's queue comes first in the next accept; under no lock
 * @work: falls back to TCP while the program makes no call
 * @free_work: frees this structure if the close bypasses sluice_fallback_release()
 * @lock: covers the fields from @state on; taken before the socket locks of both halves
 * @state: which half is in use; may be read without @lock
 * @plain: the socket that has taken over @tcp from @sock, or NULL; may be read without @lock
 * @to: the address of the connect, as the program gave it
 * @to_len: the size of @to
 * @path: the IP addresses of the connect
 * @since: when the connect began
 *
 * The fields before @tcp_turn are constant once the program can see the socket.
 */
struct sluice_fallback {
	struct socket *sock;
	struct sock *tcp;
	const struct proto_ops *tcp_ops;
	struct socket *inner;
	struct sock *own;
	void (*error_report)(struct sock *sk);
	void (*state_change)(struct sock *sk);
	wait_queue_entry_t relay;
	bool tcp_turn;
	struct delayed_work work;
	struct work_struct free_work;

	struct mutex lock; /* covers the fields below */
	enum sluice_fallback_state state;
	struct socket *plain;
	struct sockaddr_storage to;
	int to_len;
	struct sluice_path path;
	unsigned long since;
};

/* @sock must have the fallback operations. The result is valid until the socket's release. */
static inline struct sluice_fallback *sluice_fallback_of(struct socket *sock)
{
	/* The caller has read sock->ops. Pairs with the release in sluice_fallback_attach(). */
	smp_rmb();
	return SOCK_INODE(sock)->i_private;
}

/* The socket to give to TCP's operations. */
static inline struct socket *sluice_tcp_socket(const struct sluice_fallback *fb)
{
	/* Pairs with the release in sluice_fallback_hand_over(). */
	return smp_load_acquire(&fb->plain) ?: fb->sock;
}

/* TCP's operations for @tcp, which is from sluice_tcp_socket(). */
static inline const struct proto_ops *sluice_tcp_ops(const struct sluice_fallback *fb,
						     const struct socket *tcp)
{
	return tcp == fb->sock ? fb->tcp_ops : READ_ONCE(tcp->ops);
}

static inline enum sluice_fallback_state sluice_fallback_state(const struct sluice_fallback *fb)
{
	/* Pairs with sluice_fallback_set_state(), which publishes the changes to the halves. */
	return smp_load_acquire(&fb->state);
}

static inline void sluice_fallback_set_state(struct sluice_fallback *fb,
					     enum sluice_fallback_state state)
{
	lockdep_assert_held(&fb->lock);
	/* Pairs with sluice_fallback_state(). */
	smp_store_release(&fb->state, state);
}

/* Whether only the Sluice half is in use. */
static inline bool sluice_fallback_is_sluice(enum sluice_fallback_state state)
{
	return state == SLUICE_FALLBACK_STRICT || state == SLUICE_FALLBACK_SLUICE;
}

/* Whether the socket has, or may come to have, a connection that only Sluice can carry. */
static inline bool sluice_fallback_may_be_sluice(enum sluice_fallback_state state)
{
	return sluice_fallback_is_sluice(state) || state == SLUICE_FALLBACK_TRYING;
}

/* Whether both halves are in use, or either may yet be chosen. */
static inline bool sluice_fallback_is_both(enum sluice_fallback_state state)
{
	return !sluice_fallback_is_sluice(state) && state != SLUICE_FALLBACK_TCP;
}

/* ops.c */
extern const struct proto_ops sluice_fallback_ops, sluice_fallback_ops6;
__poll_t sluice_fallback_poll(struct file *file, struct socket *sock,
			      struct poll_table_struct *wait);

/* convert.c */
extern struct tcp_ulp_ops sluice_tcp_ulp_ops;
void sluice_socket_take_number(struct socket *sock, struct socket *from);
int sluice_fallback_attach(struct sock *tcp, enum sluice_fallback_state state);
void sluice_fallback_hand_over(struct sluice_fallback *fb);
int sluice_fallback_release(struct socket *sock);

/* protocol.c */
int sluice_fallback_protocol_init(void);
void sluice_fallback_protocol_offer(bool offer);

/* options.c */
int sluice_fallback_setsockopt(struct socket *sock, int level, int name, sockptr_t value,
			       unsigned int len);
int sluice_fallback_getsockopt(struct socket *sock, int level, int name, char __user *value,
			       int __user *len);
int sluice_fallback_set_rcvlowat(struct sock *tcp, int bytes);

/* choose.c */
enum sluice_fallback_state sluice_fallback_lock(struct sluice_fallback *fb);
enum sluice_fallback_state sluice_fallback_get_state(struct sluice_fallback *fb);
bool sluice_fallback_has_connection(struct sluice_fallback *fb);
void sluice_fallback_copy_options(struct sluice_fallback *fb);
bool sluice_tcp_has_own_needs(const struct sock *tcp);
bool sluice_fallback_needs_tcp(const struct sluice_fallback *fb);
void sluice_fallback_sync_tcp(struct sluice_fallback *fb, bool closing);
void sluice_fallback_choose_sluice(struct sluice_fallback *fb);
void sluice_fallback_commit_tcp(struct sluice_fallback *fb, enum sluice_counter reason);
void sluice_fallback_choose_tcp(struct sluice_fallback *fb, enum sluice_counter reason);
int sluice_fallback_allow_tcp(struct sluice_fallback *fb);

/* try.c */
int sluice_fallback_try(struct sluice_fallback *fb, struct sockaddr_unsized *addr, int len);
void sluice_fallback_update(struct sluice_fallback *fb);
void sluice_fallback_work(struct work_struct *work);
void sluice_fallback_error_report(struct sock *own);
void sluice_fallback_state_change(struct sock *own);

/* connect.c */
int sluice_fallback_await(struct sluice_fallback *fb, long timeout);
int sluice_fallback_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags);
int sluice_fallback_shutdown(struct socket *sock, int how);

/* listen.c */
int sluice_fallback_bind(struct socket *sock, struct sockaddr_unsized *addr, int len);
int sluice_fallback_listen(struct socket *sock, int backlog);
void sluice_fallback_stop_listening(struct sluice_fallback *fb);
void sluice_fallback_leave_to_tcp(struct sluice_fallback *fb);
int sluice_fallback_accept(struct socket *sock, struct socket *newsock, int flags, bool kern);

/* cache.c */
void sluice_fallback_cache_add(const struct sluice_net *snet, const struct sluice_path *path);
bool sluice_fallback_cache_has(const struct sluice_net *snet, const struct sluice_path *path);
void sluice_fallback_cache_exit(void);

#endif /* SLUICE_FALLBACK_INTERNAL_H */
