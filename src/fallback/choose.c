// SPDX-License-Identifier: GPL-2.0-only
/* Choosing between the halves of a dual socket, and keeping the two alike. */
#include "internal.h"

/* Locks the socket and brings it up to date. Returns its state. */
enum sluice_fallback_state sluice_fallback_lock(struct sluice_fallback *fb)
{
	mutex_lock(&fb->lock);
	sluice_fallback_settle(fb);
	return fb->state;
}

/* The same, but leaves it unlocked. Sleeps only while a Sluice connect is being tried. */
enum sluice_fallback_state sluice_fallback_look(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_state(fb);

	if (unlikely(state == SLUICE_FALLBACK_TRYING)) {
		state = sluice_fallback_lock(fb);
		mutex_unlock(&fb->lock);
	}
	return state;
}

/* The generic code sets these on the TCP half, and tells nobody. */
void sluice_fallback_copy_options(struct sluice_fallback *fb)
{
	lock_sock(fb->own);
	sluice_options_copy(fb->own, fb->tcp);
	WRITE_ONCE(fb->own->sk_uid, READ_ONCE(fb->tcp->sk_uid));
	release_sock(fb->own);
}

/* Whether the program relies on something that Sluice would silently lack. */
bool sluice_fallback_needs_tcp(const struct sluice_fallback *fb)
{
	return sluice_tcp_has_keys(fb->tcp) || sock_flag(fb->tcp, SOCK_ZEROCOPY) ||
	       rcu_access_pointer(fb->tcp->sk_filter);
}

/**
 * sluice_fallback_show() - have SOL_SOCKET tell what the Sluice half is doing
 * @fb: does nothing unless it has chosen Sluice, so that it never uses TCP again
 * @closing: it is to look unused whatever it does
 *
 * The generic code answers SO_PROTOCOL, SO_ACCEPTCONN and the buffer sizes from the TCP half.
 * While the socket is unused that says TCP, so Landlock judges its next connect too.
 */
void sluice_fallback_show(struct sluice_fallback *fb, bool closing)
{
	struct sock *tcp = fb->tcp;
	bool listens, used;

	if (sluice_fallback_state(fb) != SLUICE_FALLBACK_SLUICE)
		return;
	lock_sock(tcp);
	listens = !closing && sluice_sk_state(fb->own) == TCP_LISTEN;
	used = listens || (!closing && READ_ONCE(fb->inner->state) != SS_UNCONNECTED);
	/* A call that had read TCP's operations before the conversion may have put it to use. */
	if (sk_unhashed(tcp) && (BIT(tcp->sk_state) & (TCPF_CLOSE | TCPF_LISTEN))) {
		WRITE_ONCE(tcp->sk_state, listens ? TCP_LISTEN : TCP_CLOSE);
		fb->sock->state = used ? SS_CONNECTED : SS_UNCONNECTED;
	} else {
		used = false;
	}
	WRITE_ONCE(tcp->sk_protocol, used ? IPPROTO_SLUICE : IPPROTO_TCP);
	WRITE_ONCE(tcp->sk_rcvbuf, sluice_sk_rcvbuf(fb->own));
	WRITE_ONCE(tcp->sk_sndbuf, sluice_sk_sndbuf(fb->own));
	release_sock(tcp);
}

/* Only in the program's own calls, since a program can hold a socket's lock for ever. */
void sluice_fallback_choose_sluice(struct sluice_fallback *fb)
{
	lock_sock(fb->own);
	sluice_sock_commit(fb->own);
	release_sock(fb->own);
	sluice_fallback_set_state(fb, SLUICE_FALLBACK_SLUICE);
	sluice_fallback_show(fb, false);
	/* The work item owes other threads a wake-up if the connection has ended already. */
	if (sluice_sk_state(fb->own) != TCP_CLOSE)
		cancel_delayed_work(&fb->work);
}

void sluice_fallback_choose_tcp(struct sluice_fallback *fb, enum sluice_counter reason)
{
	sluice_count(sluice_sk_net(fb->own), reason, 1);
	sluice_fallback_set_state(fb, SLUICE_FALLBACK_TCP);
}

/* Sets SLUICE_SO_TCP. */
int sluice_fallback_allow_tcp(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	int err = state == SLUICE_FALLBACK_FRESH ? 0 : -EINVAL;

	if (state == SLUICE_FALLBACK_STRICT && !fb->own->sk_num) {
		err = sluice_destinations_require(fb->own);
		if (!err)
			sluice_fallback_set_state(fb, SLUICE_FALLBACK_FRESH);
	}
	mutex_unlock(&fb->lock);
	return err;
}

/* The Sluice socket that any socket is, or uses for good; or NULL. It can no longer ask for TCP. */
struct sock *sluice_fallback_claim(struct socket *sock)
{
	struct sluice_fallback *fb;
	struct sock *own;

	if (READ_ONCE(sock->ops)->release != sluice_fallback_release)
		return sock->ops->connect == sluice_sock_connect ? sock->sk : NULL;
	fb = sluice_fallback_of(sock->sk);
	if (sluice_fallback_lock(fb) == SLUICE_FALLBACK_STRICT)
		sluice_fallback_choose_sluice(fb);
	own = fb->state == SLUICE_FALLBACK_SLUICE ? fb->own : NULL;
	mutex_unlock(&fb->lock);
	return own;
}
