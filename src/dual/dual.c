// SPDX-License-Identifier: GPL-2.0-only
/* Choosing between the halves of a dual socket, and keeping the two alike. */
#include "internal.h"

/* Locks the socket and brings it up to date. Returns its state. */
enum sluice_dual_state sluice_dual_lock(struct sluice_dual *dual)
{
	mutex_lock(&dual->lock);
	sluice_dual_settle(dual);
	return dual->state;
}

/* The same, but leaves it unlocked. Sleeps only while a Sluice connect is being tried. */
enum sluice_dual_state sluice_dual_look(struct sluice_dual *dual)
{
	enum sluice_dual_state state = sluice_dual_state(dual);

	if (unlikely(state == SLUICE_DUAL_TRYING)) {
		state = sluice_dual_lock(dual);
		mutex_unlock(&dual->lock);
	}
	return state;
}

/* The generic code sets these on the TCP half, and tells nobody. */
void sluice_dual_copy_options(struct sluice_dual *dual)
{
	lock_sock(dual->own);
	sluice_options_copy(dual->own, dual->tcp);
	WRITE_ONCE(dual->own->sk_uid, READ_ONCE(dual->tcp->sk_uid));
	release_sock(dual->own);
}

/* Whether the program relies on something that Sluice would silently lack. */
bool sluice_dual_needs_tcp(const struct sluice_dual *dual)
{
	return sluice_tcp_has_keys(dual->tcp) || sock_flag(dual->tcp, SOCK_ZEROCOPY) ||
	       rcu_access_pointer(dual->tcp->sk_filter);
}

/**
 * sluice_dual_show() - have SOL_SOCKET tell what the Sluice half is doing
 * @dual: does nothing unless it has chosen Sluice, so that it never uses TCP again
 * @closing: it is to look unused whatever it does
 *
 * The generic code answers SO_PROTOCOL, SO_ACCEPTCONN and the buffer sizes from the TCP half.
 * While the socket is unused that says TCP, so Landlock judges its next connect too.
 */
void sluice_dual_show(struct sluice_dual *dual, bool closing)
{
	struct sock *tcp = dual->tcp;
	bool listens, used;

	if (sluice_dual_state(dual) != SLUICE_DUAL_SLUICE)
		return;
	lock_sock(tcp);
	listens = !closing && sluice_sk_state(dual->own) == TCP_LISTEN;
	used = listens || (!closing && READ_ONCE(dual->inner->state) != SS_UNCONNECTED);
	/* A call that had read TCP's operations before the conversion may have put it to use. */
	if (sk_unhashed(tcp) && (BIT(tcp->sk_state) & (TCPF_CLOSE | TCPF_LISTEN))) {
		WRITE_ONCE(tcp->sk_state, listens ? TCP_LISTEN : TCP_CLOSE);
		dual->sock->state = used ? SS_CONNECTED : SS_UNCONNECTED;
	} else {
		used = false;
	}
	WRITE_ONCE(tcp->sk_protocol, used ? IPPROTO_SLUICE : IPPROTO_TCP);
	WRITE_ONCE(tcp->sk_rcvbuf, sluice_sk_rcvbuf(dual->own));
	WRITE_ONCE(tcp->sk_sndbuf, sluice_sk_sndbuf(dual->own));
	release_sock(tcp);
}

/* Only in the program's own calls, since a program can hold a socket's lock for ever. */
void sluice_dual_choose_sluice(struct sluice_dual *dual)
{
	lock_sock(dual->own);
	sluice_sock_commit(dual->own);
	release_sock(dual->own);
	sluice_dual_set_state(dual, SLUICE_DUAL_SLUICE);
	sluice_dual_show(dual, false);
	/* The work item owes other threads a wake-up if the connection has ended already. */
	if (sluice_sk_state(dual->own) != TCP_CLOSE)
		cancel_delayed_work(&dual->work);
}

void sluice_dual_choose_tcp(struct sluice_dual *dual, enum sluice_counter reason)
{
	sluice_count(sluice_sk_net(dual->own), reason, 1);
	sluice_dual_set_state(dual, SLUICE_DUAL_TCP);
}

/* Sets SLUICE_SO_TCP. */
int sluice_dual_allow_tcp(struct sluice_dual *dual)
{
	enum sluice_dual_state state = sluice_dual_lock(dual);
	int err = state == SLUICE_DUAL_FRESH ? 0 : -EINVAL;

	if (state == SLUICE_DUAL_STRICT && !dual->own->sk_num) {
		err = sluice_destinations_require(dual->own);
		if (!err)
			sluice_dual_set_state(dual, SLUICE_DUAL_FRESH);
	}
	mutex_unlock(&dual->lock);
	return err;
}

/* The Sluice socket that any socket is, or uses for good; or NULL. It can no longer ask for TCP. */
struct sock *sluice_dual_claim(struct socket *sock)
{
	struct sluice_dual *dual;
	struct sock *own;

	if (READ_ONCE(sock->ops)->release != sluice_dual_release)
		return sluice_is_socket(sock) ? sock->sk : NULL;
	dual = sluice_dual_of(sock->sk);
	if (sluice_dual_lock(dual) == SLUICE_DUAL_STRICT)
		sluice_dual_choose_sluice(dual);
	own = dual->state == SLUICE_DUAL_SLUICE ? dual->own : NULL;
	mutex_unlock(&dual->lock);
	return own;
}
