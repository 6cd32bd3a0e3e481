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
#ifndef SLUICE_DUAL_INTERNAL_H
#define SLUICE_DUAL_INTERNAL_H

#include <net/inet_connection_sock.h>

#include "dual.h"
#include "socket/socket.h"

enum sluice_dual_state {
	SLUICE_DUAL_STRICT,	/* unused, and has not asked for TCP */
	SLUICE_DUAL_FRESH,	/* unused, and may take either */
	SLUICE_DUAL_TRYING,	/* a Sluice connect is under way */
	SLUICE_DUAL_LISTENING,	/* on both, or it has been */
	/* These two are final. */
	SLUICE_DUAL_TCP,
	SLUICE_DUAL_SLUICE,
};

/**
 * struct sluice_dual - see above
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
struct sluice_dual {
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
	enum sluice_dual_state state;
	struct sockaddr_storage to;
	int to_len;
	struct sluice_path path;
	unsigned long since;
};

/* For a socket that has our operations. The state lasts until their release. */
static inline struct sluice_dual *sluice_dual_of(const struct sock *tcp)
{
	/* The caller has read sock->ops. Pairs with the release in sluice_dual_convert(). */
	smp_rmb();
	return rcu_dereference_raw(inet_csk(tcp)->icsk_ulp_data);
}

static inline enum sluice_dual_state sluice_dual_state(const struct sluice_dual *dual)
{
	/* Whoever sees a state also sees what has been done to the halves for it. */
	return smp_load_acquire(&dual->state);
}

static inline void sluice_dual_set_state(struct sluice_dual *dual, enum sluice_dual_state state)
{
	lockdep_assert_held(&dual->lock);
	/* Pairs with sluice_dual_state(). */
	smp_store_release(&dual->state, state);
}

/* Whether only the Sluice half has a say. */
static inline bool sluice_dual_is_sluice(enum sluice_dual_state state)
{
	return state == SLUICE_DUAL_STRICT || state == SLUICE_DUAL_SLUICE;
}

/* Whether both have. */
static inline bool sluice_dual_is_both(enum sluice_dual_state state)
{
	return !sluice_dual_is_sluice(state) && state != SLUICE_DUAL_TCP;
}

/* ops.c */
extern const struct proto_ops sluice_dual_ops, sluice_dual_ops6;
__poll_t sluice_dual_poll(struct file *file, struct socket *sock, struct poll_table_struct *wait);

/* convert.c */
int sluice_dual_release(struct socket *sock);

/* dual.c */
enum sluice_dual_state sluice_dual_lock(struct sluice_dual *dual);
enum sluice_dual_state sluice_dual_look(struct sluice_dual *dual);
void sluice_dual_copy_options(struct sluice_dual *dual);
bool sluice_dual_needs_tcp(const struct sluice_dual *dual);
void sluice_dual_show(struct sluice_dual *dual, bool closing);
void sluice_dual_choose_sluice(struct sluice_dual *dual);
void sluice_dual_choose_tcp(struct sluice_dual *dual, enum sluice_counter reason);
int sluice_dual_allow_tcp(struct sluice_dual *dual);

/* fallback.c */
int sluice_dual_try(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len);
void sluice_dual_settle(struct sluice_dual *dual);
void sluice_dual_work(struct work_struct *work);
void sluice_dual_error_report(struct sock *own);
void sluice_dual_state_change(struct sock *own);

/* connect.c */
int sluice_dual_await(struct sluice_dual *dual, long timeout);
int sluice_dual_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags);
int sluice_dual_shutdown(struct socket *sock, int how);

/* listen.c */
int sluice_dual_bind(struct socket *sock, struct sockaddr_unsized *addr, int len);
int sluice_dual_listen(struct socket *sock, int backlog);
void sluice_dual_stop_listening(struct sluice_dual *dual);
void sluice_dual_leave_to_tcp(struct sluice_dual *dual);
int sluice_dual_accept(struct socket *sock, struct socket *newsock, int flags, bool kern);

/* absent.c */
void sluice_absentee_add(const struct sluice_net *snet, const struct sluice_path *path);
bool sluice_is_absentee(const struct sluice_net *snet, const struct sluice_path *path);
void sluice_absentees_exit(void);

#endif /* SLUICE_DUAL_INTERNAL_H */
