/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A dual socket has two struct socks, TCP's and Sluice's, which share the wait queue of
 * the program's struct socket. That socket points to one of them, and a spare to the other.
 *
 * TCP's is in front until a Sluice connect has succeeded, so the generic socket code and
 * security modules deal with a real TCP socket, and falling back is only a connect on it.
 * Both live until the close, since that code may still be using the one that was in front.
 *
 * A call into either protocol needs sock->sk to hold still. So until the choice is final,
 * calls hold the inode's lock, and never wait under it. Every stream starts with these
 * operations, and one that connects or listens without having asked for TCP leaves them.
 */
#ifndef SLUICE_DUAL_INTERNAL_H
#define SLUICE_DUAL_INTERNAL_H

#include "dual.h"
#include "socket/internal.h"

enum sluice_dual_state {
	SLUICE_DUAL_FRESH,
	SLUICE_DUAL_TRYING,	/* a Sluice connect is under way */
	/* The rest are final. */
	SLUICE_DUAL_LISTENING,	/* on both, or it has been */
	SLUICE_DUAL_TCP,
	SLUICE_DUAL_SLUICE,
};

/**
 * struct sluice_dual - see above; under the inode's lock, and constant once @state is final
 * @sock: the program's
 * @spare: holds the struct sock that is not in front, and has TCP's operations
 * @own: Sluice's
 * @tcp: TCP's; this and @spare are NULL if the socket has only @destinations
 * @state: may be read without the lock
 * @signs: TCP has keys for its segments, which Sluice would bypass
 * @tcp_turn: TCP's queue comes first in the next accept; under no lock
 * @destinations: where to use Sluice; none stands for the subnets of RDMA interfaces
 * @nr_destinations: how many
 * @to: of the connect, as the program gave it
 * @to_len: its size
 * @path: its addresses
 * @since: when it began
 * @work: falls back while the program makes no call
 * @error_report: the original one of @own
 * @state_change: likewise
 */
struct sluice_dual {
	struct socket *sock;
	struct socket *spare;
	struct sock *own;
	struct sock *tcp;
	enum sluice_dual_state state;
	bool signs;
	bool tcp_turn;
	struct sluice_prefix *destinations;
	unsigned int nr_destinations;
	struct sockaddr_storage to;
	int to_len;
	struct sluice_path path;
	unsigned long since;
	struct delayed_work work;
	void (*error_report)(struct sock *sk);
	void (*state_change)(struct sock *sk);
};

/* NULL if the socket has had neither option. */
static inline struct sluice_dual *sluice_dual_of(struct socket *sock)
{
	/* Pairs with the release in sluice_dual_get(). */
	return smp_load_acquire(&SOCK_INODE(sock)->i_private);
}

static inline enum sluice_dual_state sluice_dual_state(const struct sluice_dual *dual)
{
	/* Whoever sees a final state also sees which struct sock is in front. */
	return smp_load_acquire(&dual->state);
}

static inline void sluice_dual_set_state(struct sluice_dual *dual, enum sluice_dual_state state)
{
	/* Pairs with sluice_dual_state(). */
	smp_store_release(&dual->state, state);
}

/* Whether TCP's struct sock is in front. The socket is locked, or its state is final. */
static inline bool sluice_dual_is_tcp(const struct sluice_dual *dual)
{
	return dual && dual->tcp && READ_ONCE(dual->state) != SLUICE_DUAL_SLUICE;
}

/* The operations for the one in front; likewise. */
static inline const struct proto_ops *sluice_dual_front(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	return sluice_dual_is_tcp(dual) ? dual->spare->ops : sluice_stream_ops_of(sock->sk);
}

/* ops.c */
__poll_t sluice_dual_poll(struct file *file, struct socket *sock, struct poll_table_struct *wait);

/* dual.c */
bool sluice_dual_is_final(struct socket *sock);
bool sluice_dual_lock(struct socket *sock);
struct sluice_dual *sluice_dual_lock_both(struct socket *sock);
void sluice_dual_unlock(struct socket *sock, bool locked);
void sluice_dual_copy_options(struct sock *to, const struct sock *from);
bool sluice_dual_needs_tcp(const struct sluice_dual *dual);
void sluice_dual_choose_sluice(struct socket *sock);
void sluice_dual_choose_tcp(struct sluice_dual *dual, enum sluice_counter reason);
int sluice_dual_configure(struct socket *sock, int name, sockptr_t value, unsigned int len);
int sluice_dual_release(struct socket *sock);

/* fallback.c */
int sluice_dual_try(struct sluice_dual *dual, struct sockaddr_unsized *addr, int len);
void sluice_dual_settle(struct sluice_dual *dual);
void sluice_dual_work(struct work_struct *work);
void sluice_dual_error_report(struct sock *own);
void sluice_dual_state_change(struct sock *own);

/* connect.c */
void sluice_dual_give_up(struct sluice_dual *dual);
int sluice_dual_await(struct socket *sock, long timeout);
int sluice_dual_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags);

/* listen.c */
int sluice_dual_bind(struct socket *sock, struct sockaddr_unsized *addr, int len);
int sluice_dual_listen(struct socket *sock, int backlog);
void sluice_dual_stop_listening(struct sluice_dual *dual);
void sluice_dual_leave_to_tcp(struct sluice_dual *dual);
int sluice_dual_accept(struct socket *sock, struct socket *newsock, int flags, bool kern);

/* destinations.c */
struct sluice_prefix *sluice_destinations_read(sockptr_t value, unsigned int len);
bool sluice_destinations_cover(const struct sluice_dual *dual, const struct sluice_path *path);

/* absent.c */
void sluice_absentee_add(const struct sluice_host *host, const struct sluice_path *path);
bool sluice_is_absentee(const struct sluice_host *host, const struct sluice_path *path);

#endif /* SLUICE_DUAL_INTERNAL_H */
