// SPDX-License-Identifier: GPL-2.0-only
/* The life of a dual socket: getting its TCP half, choosing between the two, and closing. */
#include <linux/nsproxy.h>

#include "internal.h"

static bool sluice_dual_has_ops(struct socket *sock)
{
	return READ_ONCE(sock->ops)->release == sluice_dual_release;
}

bool sluice_dual_is_final(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	return dual ? sluice_dual_state(dual) >= SLUICE_DUAL_LISTENING : !sluice_dual_has_ops(sock);
}

/* Locks the socket and brings it up to date. Returns the dual if both halves have a say. */
struct sluice_dual *sluice_dual_lock_both(struct socket *sock)
{
	struct sluice_dual *dual;

	inode_lock(SOCK_INODE(sock));
	dual = sluice_dual_of(sock);
	if (dual)
		sluice_dual_settle(dual);
	return sluice_dual_is_tcp(dual) && dual->state != SLUICE_DUAL_TCP ? dual : NULL;
}

/* The same, but a socket whose state is final is left unlocked. Returns whether it is locked. */
bool sluice_dual_lock(struct socket *sock)
{
	if (sluice_dual_is_final(sock))
		return false;
	sluice_dual_lock_both(sock);
	if (!sluice_dual_is_final(sock))
		return true;
	inode_unlock(SOCK_INODE(sock));
	return false;
}

void sluice_dual_unlock(struct socket *sock, bool locked)
{
	if (locked)
		inode_unlock(SOCK_INODE(sock));
}

/* The generic code sets these on the one in front, and tells nobody. @to is locked. */
void sluice_dual_copy_options(struct sock *to, const struct sock *from)
{
	sluice_options_copy(to, from);
	/* O_ASYNC may come later. Without it, the wait queue has nobody to signal. */
	sock_set_flag(to, SOCK_FASYNC);
	WRITE_ONCE(to->sk_uid, from->sk_uid);
}

/* Whether the program relies on something that Sluice would silently lack. */
bool sluice_dual_needs_tcp(const struct sluice_dual *dual)
{
	return dual->signs || sock_flag(dual->tcp, SOCK_ZEROCOPY) ||
	       rcu_access_pointer(dual->tcp->sk_filter);
}

static void sluice_dual_swap(struct sluice_dual *dual)
{
	struct sock *front = dual->sock->sk;

	/* The generic code reads it with no lock. */
	smp_store_release(&dual->sock->sk, dual->spare->sk);
	dual->spare->sk = front;
}

/*
 * Makes Sluice final for a locked socket that has no TCP half, or is trying. Only in the
 * program's own calls, so that no option which it sets can land on the wrong half.
 */
void sluice_dual_choose_sluice(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	if (!dual) {
		WRITE_ONCE(sock->ops, sluice_stream_ops_of(sock->sk));
		return;
	}
	if (dual->tcp) {
		lock_sock(dual->own);
		sluice_dual_copy_options(dual->own, dual->tcp);
		sluice_window_fit(dual->own, dual->own->sk_rcvlowat);
		sock->state = dual->spare->state;
		sluice_dual_swap(dual);
		release_sock(dual->own);
	}
	sluice_dual_set_state(dual, SLUICE_DUAL_SLUICE);
	/* The work item owes other threads a wake-up if the connection has ended already. */
	if (sluice_sk_state(dual->own) != TCP_CLOSE)
		cancel_delayed_work(&dual->work);
}

void sluice_dual_choose_tcp(struct sluice_dual *dual, enum sluice_counter reason)
{
	sluice_count(sluice_sk_host(dual->own), reason, 1);
	sluice_dual_set_state(dual, SLUICE_DUAL_TCP);
}

/* Whether any socket is Sluice's for good. One that has yet to ask for TCP now cannot. */
bool sluice_dual_claim(struct socket *sock)
{
	bool locked, own;

	if (!sluice_dual_has_ops(sock))
		return sluice_is_socket(sock);
	locked = sluice_dual_lock(sock);
	own = !sluice_dual_is_tcp(sluice_dual_of(sock));
	if (locked && own)
		sluice_dual_choose_sluice(sock);
	sluice_dual_unlock(sock, locked);
	return own;
}

static struct sluice_dual *sluice_dual_get(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	if (dual)
		return dual;
	dual = kzalloc(sizeof(*dual), GFP_KERNEL_ACCOUNT);
	if (!dual)
		return NULL;
	dual->sock = sock;
	dual->own = sock->sk;
	INIT_DELAYED_WORK(&dual->work, sluice_dual_work);
	/* Pairs with sluice_dual_of(). */
	smp_store_release(&SOCK_INODE(sock)->i_private, dual);
	return dual;
}

static void sluice_dual_join(struct sluice_dual *dual)
{
	struct sock *own = dual->own, *tcp = dual->tcp;

	lock_sock(tcp);
	sluice_dual_copy_options(tcp, own);
	/* Not sock_graft(), which would also give it the security class of Sluice's inode. */
	write_lock_bh(&tcp->sk_callback_lock);
	rcu_assign_pointer(tcp->sk_wq, &dual->sock->wq);
	sk_set_socket(tcp, dual->sock);
	write_unlock_bh(&tcp->sk_callback_lock);
	release_sock(tcp);

	write_lock_bh(&own->sk_callback_lock);
	own->sk_user_data = dual;
	dual->error_report = own->sk_error_report;
	dual->state_change = own->sk_state_change;
	own->sk_error_report = sluice_dual_error_report;
	own->sk_state_change = sluice_dual_state_change;
	write_unlock_bh(&own->sk_callback_lock);
	sluice_dual_swap(dual);
}

static int sluice_dual_add_tcp(struct socket *sock, sockptr_t value, unsigned int len)
{
	struct sluice_dual *dual = sluice_dual_of(sock);
	struct socket *spare;
	int wanted, err;

	if (len < sizeof(wanted))
		return -EINVAL;
	if (copy_from_sockptr(&wanted, value, sizeof(wanted)))
		return -EFAULT;
	if (wanted != 1)
		return -EINVAL;
	if (sluice_dual_is_tcp(dual))
		return 0;
	if (sock->sk->sk_num)
		return -EINVAL;
	/* A descriptor from another namespace is no licence to use TCP there. */
	if (!sluice_setting(sluice_sk_host(sock->sk), SLUICE_SET_TCP) ||
	    !net_eq(sock_net(sock->sk), current->nsproxy->net_ns))
		return -EPERM;

	err = sock_create(sock->sk->sk_family, SOCK_STREAM, IPPROTO_TCP, &spare);
	if (err)
		return err;
	/* A BPF program may have made it MPTCP. */
	dual = spare->sk->sk_protocol == IPPROTO_TCP ? sluice_dual_get(sock) : ERR_PTR(-EPERM);
	if (IS_ERR_OR_NULL(dual)) {
		sock_release(spare);
		return PTR_ERR(dual) ?: -ENOMEM;
	}
	dual->spare = spare;
	dual->tcp = spare->sk;
	sluice_dual_join(dual);
	return 0;
}

static int sluice_dual_set_destinations(struct socket *sock, sockptr_t value, unsigned int len)
{
	struct sluice_prefix *list = sluice_destinations_read(value, len);
	struct sluice_dual *dual;

	if (IS_ERR(list))
		return PTR_ERR(list);
	dual = sluice_dual_get(sock);
	if (dual) {
		swap(dual->destinations, list);
		dual->nr_destinations = len / sizeof(struct sluice_destination);
	}
	kfree(list);
	return dual ? 0 : -ENOMEM;
}

/* Sets SLUICE_SO_TCP or SLUICE_SO_DESTINATIONS. */
int sluice_dual_configure(struct socket *sock, int name, sockptr_t value, unsigned int len)
{
	bool locked = sluice_dual_lock(sock);
	struct sluice_dual *dual = sluice_dual_of(sock);
	int err;

	if (!locked || (dual && dual->state != SLUICE_DUAL_FRESH))
		err = -EINVAL;
	else if (name == SLUICE_SO_TCP)
		err = sluice_dual_add_tcp(sock, value, len);
	else
		err = sluice_dual_set_destinations(sock, value, len);
	sluice_dual_unlock(sock, locked);
	return err;
}

static void sluice_dual_close_spare(struct sluice_dual *dual)
{
	struct socket *sock = dual->sock;
	struct sock *front;

	/* A connection that the program has not looked at yet must close by its options. */
	if (dual->state == SLUICE_DUAL_TRYING)
		sluice_dual_choose_sluice(sock);
	write_lock_bh(&dual->own->sk_callback_lock);
	dual->own->sk_user_data = NULL;
	write_unlock_bh(&dual->own->sk_callback_lock);
	cancel_delayed_work_sync(&dual->work);

	/* sk_common_release() takes the program's socket for that of the half that goes. */
	front = sock->sk;
	sock_release(dual->spare);
	sock->sk = front;
}

/* The two protocols have the same release. */
int sluice_dual_release(struct socket *sock)
{
	struct sluice_dual *dual = sluice_dual_of(sock);

	if (dual && dual->tcp)
		sluice_dual_close_spare(dual);
	if (dual)
		kfree(dual->destinations);
	kfree(dual);
	return sock->sk ? sluice_stream_ops_of(sock->sk)->release(sock) : 0;
}
