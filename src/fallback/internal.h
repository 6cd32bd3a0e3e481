/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A dual socket is a real TCP socket for life, converted in place as by kernel TLS. So the
 * generic socket code, cgroup programs and security modules see TCP, and falling back is only
 * a connect on it. Its operations are replaced by those of ops.c, which pass each call to
 * TCP, or to a Sluice stream that has no file and wakes the TCP socket's waiters.
 *
 * The TCP half stays closed while Sluice carries the connection. The Sluice half keeps its
 * pending error there, and reads the options of SOL_SOCKET from there.
 */
#ifndef SLUICE_FALLBACK_INTERNAL_H
#define SLUICE_FALLBACK_INTERNAL_H

#include <net/inet_connection_sock.h>

#include "fallback.h"
#include "socket/socket.h"

enum sluice_fallback_state {
	SLUICE_FALLBACK_STRICT,	/* unused, and has not asked for TCP */
	SLUICE_FALLBACK_FRESH,	/* unused, and may take either */
	SLUICE_FALLBACK_TRYING,	/* a Sluice connect is under way */
	SLUICE_FALLBACK_LISTENING,	/* on both, or it has been */
	/* These two are final. */
	SLUICE_FALLBACK_TCP,
	SLUICE_FALLBACK_SLUICE,
};

/**
 * struct sluice_fallback - see above
 * @sock: the program's, which is the TCP half
 * @tcp: its struct sock
 * @tcp_ops: the operations that it had
 * @inner: the Sluice half
 * @own: its struct sock
 * @error_report: the callback that @own had
 * @state_change: the other one that it had
 * @relay: passes wake-ups on to the socket that this one has replaced, if any
 * @tcp_turn: TCP's queue comes first in the next accept; under no lock
 * @work: falls back while the program makes no call
 * @free_work: frees it if the release is not ours
 * @lock: covers the rest, and comes before the locks of both halves
 * @state: may be read without the lock
 * @to: of the connect, as the program gave it
 * @to_len: its size
 * @path: its addresses
 * @since: when it began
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

	struct mutex lock; /* see above */
	enum sluice_fallback_state state;
	struct sockaddr_storage to;
	int to_len;
	struct sluice_path path;
	unsigned long since;
};

/* For a socket that has our operations. The state lasts until their release. */
static inline struct sluice_fallback *sluice_fallback_of(const struct sock *tcp)
{
	/* The caller has read sock->ops. Pairs with the release in sluice_fallback_convert(). */
	smp_rmb();
	return rcu_dereference_raw(inet_csk(tcp)->icsk_ulp_data);
}

static inline enum sluice_fallback_state sluice_fallback_state(const struct sluice_fallback *fb)
{
	/* Whoever sees a state also sees what has been done to the halves for it. */
	return smp_load_acquire(&fb->state);
}

static inline void sluice_fallback_set_state(struct sluice_fallback *fb,
					     enum sluice_fallback_state state)
{
	lockdep_assert_held(&fb->lock);
	/* Pairs with sluice_fallback_state(). */
	smp_store_release(&fb->state, state);
}

/* Whether only the Sluice half has a say. */
static inline bool sluice_fallback_is_sluice(enum sluice_fallback_state state)
{
	return state == SLUICE_FALLBACK_STRICT || state == SLUICE_FALLBACK_SLUICE;
}

/* Whether both have. */
static inline bool sluice_fallback_is_both(enum sluice_fallback_state state)
{
	return !sluice_fallback_is_sluice(state) && state != SLUICE_FALLBACK_TCP;
}

/* ops.c */
extern const struct proto_ops sluice_fallback_ops, sluice_fallback_ops6;
__poll_t sluice_fallback_poll(struct file *file, struct socket *sock,
			      struct poll_table_struct *wait);

/* convert.c */
int sluice_fallback_release(struct socket *sock);

/* dual.c */
enum sluice_fallback_state sluice_fallback_lock(struct sluice_fallback *fb);
enum sluice_fallback_state sluice_fallback_look(struct sluice_fallback *fb);
void sluice_fallback_copy_options(struct sluice_fallback *fb);
bool sluice_fallback_needs_tcp(const struct sluice_fallback *fb);
void sluice_fallback_show(struct sluice_fallback *fb, bool closing);
void sluice_fallback_choose_sluice(struct sluice_fallback *fb);
void sluice_fallback_choose_tcp(struct sluice_fallback *fb, enum sluice_counter reason);
int sluice_fallback_allow_tcp(struct sluice_fallback *fb);

/* fallback.c */
int sluice_fallback_try(struct sluice_fallback *fb, struct sockaddr_unsized *addr, int len);
void sluice_fallback_settle(struct sluice_fallback *fb);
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

/* absent.c */
void sluice_fallback_cache_add(const struct sluice_net *snet, const struct sluice_path *path);
bool sluice_fallback_cache_has(const struct sluice_net *snet, const struct sluice_path *path);
void sluice_fallback_cache_exit(void);

#endif /* SLUICE_FALLBACK_INTERNAL_H */
