// SPDX-License-Identifier: GPL-2.0-only
/* Choosing between the halves of a fallback socket, and keeping their state in step. */
#include "internal.h"

/*
 * Takes fb->lock, acts on the outcome of a Sluice connect if there is one, and returns the
 * state.
 */
enum sluice_fallback_state sluice_fallback_lock(struct sluice_fallback *fb)
{
	mutex_lock(&fb->lock);
	sluice_fallback_update(fb);
	return fb->state;
}

/* Returns the up-to-date state, with fb->lock not held. Sleeps only in SLUICE_FALLBACK_TRYING. */
enum sluice_fallback_state sluice_fallback_get_state(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_state(fb);

	if (unlikely(state == SLUICE_FALLBACK_TRYING)) {
		state = sluice_fallback_lock(fb);
		mutex_unlock(&fb->lock);
	}
	return state;
}

/* Whether the Sluice half describes the connection. TCP has none while Sluice is being tried. */
bool sluice_fallback_has_connection(struct sluice_fallback *fb)
{
	return sluice_fallback_may_be_sluice(sluice_fallback_get_state(fb));
}

/* Copies the options of the socket and IP levels, which are set only on the TCP half. */
void sluice_fallback_copy_options(struct sluice_fallback *fb)
{
	lock_sock(fb->own);
	sluice_options_copy(fb->own, fb->tcp);
	WRITE_ONCE(fb->own->sk_uid, READ_ONCE(fb->tcp->sk_uid));
	release_sock(fb->own);
}

/* Whether a TCP socket has a SOL_TCP option that Sluice lacks, from before its conversion. */
bool sluice_tcp_has_own_needs(const struct sock *tcp)
{
	const struct tcp_sock *tp = (const struct tcp_sock *)tcp;

	return sluice_tcp_has_keys(tcp) || tp->save_syn || tp->repair || tp->tcp_tx_delay ||
	       tp->fastopen_connect ||
	       rcu_access_pointer(inet_csk(tcp)->icsk_accept_queue.fastopenq.ctx);
}

/* Whether the program relies on something that Sluice would silently lack. */
bool sluice_fallback_needs_tcp(const struct sluice_fallback *fb)
{
	return sluice_tcp_has_own_needs(fb->tcp) || sluice_sock_needs_tcp(fb->tcp) ||
	       rcu_access_pointer(fb->tcp->sk_filter);
}

/**
 * sluice_fallback_sync_tcp() - make SOL_SOCKET options report the state of the Sluice half
 * @fb: the socket; left alone unless it has chosen Sluice, and so will never use TCP
 * @closing: make the TCP half look unused, whatever the Sluice half is doing
 *
 * The generic code answers SO_PROTOCOL, SO_ACCEPTCONN and the buffer sizes from the TCP half. An
 * unused socket reports IPPROTO_TCP, so that Landlock checks its next connect too.
 */
void sluice_fallback_sync_tcp(struct sluice_fallback *fb, bool closing)
{
	struct sock *tcp = fb->tcp;
	bool listens, used;

	if (sluice_fallback_state(fb) != SLUICE_FALLBACK_SLUICE)
		return;
	lock_sock(tcp);
	listens = !closing && sluice_sk_state(fb->own) == TCP_LISTEN;
	used = listens || (!closing && READ_ONCE(fb->inner->state) != SS_UNCONNECTED);
	/* A call that read TCP's operations before the conversion may be using the TCP half. */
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

/*
 * Call only from the program's own system calls: this takes socket locks, which a program can
 * hold for ever.
 */
void sluice_fallback_choose_sluice(struct sluice_fallback *fb)
{
	lock_sock(fb->own);
	sluice_sock_commit(fb->own);
	release_sock(fb->own);
	sluice_fallback_set_state(fb, SLUICE_FALLBACK_SLUICE);
	sluice_fallback_sync_tcp(fb, false);
	/* If the connection has already ended, the work item must still wake other threads. */
	if (sluice_sk_state(fb->own) != TCP_CLOSE)
		cancel_delayed_work(&fb->work);
}

/* The TCP half must have been handed over, as far as there was memory for that. */
void sluice_fallback_commit_tcp(struct sluice_fallback *fb, enum sluice_counter reason)
{
	sluice_count(sluice_sk_net(fb->own), reason, 1);
	sluice_fallback_set_state(fb, SLUICE_FALLBACK_TCP);
}

/* Like sluice_fallback_choose_sluice(), only for the program's own system calls. */
void sluice_fallback_choose_tcp(struct sluice_fallback *fb, enum sluice_counter reason)
{
	lock_sock(fb->tcp);
	sluice_fallback_hand_over(fb);
	release_sock(fb->tcp);
	sluice_fallback_commit_tcp(fb, reason);
}

/* Sets SLUICE_SO_TCP. */
int sluice_fallback_allow_tcp(struct sluice_fallback *fb)
{
	enum sluice_fallback_state state = sluice_fallback_lock(fb);
	int err = state == SLUICE_FALLBACK_FRESH ? 0 : -EINVAL;

	if (state == SLUICE_FALLBACK_STRICT && !fb->own->sk_num) {
		err = sluice_options_replay(fb->own, fb->sock, fb->tcp_ops);
		if (!err) {
			sluice_destinations_require(fb->own);
			sluice_fallback_set_state(fb, SLUICE_FALLBACK_FRESH);
		}
	}
	mutex_unlock(&fb->lock);
	return err;
}

/*
 * Returns the Sluice socket behind @sock, which may be any socket, or NULL. A fallback socket
 * qualifies only if it uses Sluice for good; an unused one without SLUICE_SO_TCP is committed to
 * Sluice here.
 */
struct sock *sluice_fallback_claim(struct socket *sock)
{
	struct sluice_fallback *fb;
	struct sock *own;

	if (READ_ONCE(sock->ops)->release != sluice_fallback_release)
		return sock->ops->connect == sluice_sock_connect ? sock->sk : NULL;
	fb = sluice_fallback_of(sock);
	if (sluice_fallback_lock(fb) == SLUICE_FALLBACK_STRICT)
		sluice_fallback_choose_sluice(fb);
	own = fb->state == SLUICE_FALLBACK_SLUICE ? fb->own : NULL;
	mutex_unlock(&fb->lock);
	return own;
}
