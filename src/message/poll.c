// SPDX-License-Identifier: GPL-2.0-only
/*
 * Polling a message socket.
 *
 * An event loop that was written for UDP answers any event with a send or a receive, and spins if
 * that gives EAGAIN and the event stays. So an endpoint withdraws EPOLLOUT while the destination
 * of its last send is full, and withdraws EPOLLERR from a program that never reads the error queue.
 * A program that asks for events tells destinations apart by itself, and keeps both.
 */
#include "internal.h"

/* More than one, since epoll_ctl() polls a socket without telling the program what it found. */
#define SLUICE_ERRORS_IGNORED	3

/* A send has found its destination full. @wake_seq was read before that armed the wake-up. */
void sluice_endpoint_block(struct sluice_msg_sock *msk, u32 wake_seq)
{
	WRITE_ONCE(msk->blocked_seq, wake_seq);
	WRITE_ONCE(msk->blocked, true);
	sluice_endpoint_note_again(msk);
}

/* A send or a receive gives EAGAIN. */
void sluice_endpoint_note_again(struct sluice_msg_sock *msk)
{
	if (!READ_ONCE(msk->error_polled))
		return;
	WRITE_ONCE(msk->error_polled, false);
	if (msk->errors_ignored >= 0 && msk->errors_ignored < SLUICE_ERRORS_IGNORED)
		WRITE_ONCE(msk->errors_ignored, msk->errors_ignored + 1);
}

static __poll_t sluice_endpoint_quieten(struct sluice_msg_sock *msk, __poll_t mask)
{
	if (sluice_sk_option(msk->sk, SLUICE_OPT_EVENTS))
		return mask;
	if (READ_ONCE(msk->blocked) && !(sluice_sk_shutdown(msk->sk) & SEND_SHUTDOWN) &&
	    sluice_msg_sock_wake_seq(msk) == READ_ONCE(msk->blocked_seq))
		mask &= ~(EPOLLOUT | EPOLLWRNORM);
	if (READ_ONCE(msk->errors_ignored) == SLUICE_ERRORS_IGNORED)
		mask &= ~EPOLLERR;
	else if (mask & EPOLLERR)
		WRITE_ONCE(msk->error_polled, true);
	return mask;
}

__poll_t sluice_message_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sock *sk = sock->sk;
	struct sluice_msg_sock *msk = sluice_msg_sock(sk);
	__poll_t mask = sluice_sock_poll(file, sock, wait);
	bool endpoint = READ_ONCE(msk->open);

	/* An endpoint is always in TCP_CLOSE, which is no hang-up. */
	if (!rcu_access_pointer(sluice_sk(sk)->channel) && sluice_sk_shutdown(sk) != SHUTDOWN_MASK)
		mask &= ~EPOLLHUP;
	/* Only a receive clears an endpoint's sk_err, so report the error as readable. */
	if ((mask & EPOLLERR) && endpoint)
		mask = (mask & ~EPOLLERR) | EPOLLIN | EPOLLRDNORM;
	if (sluice_msg_sock_is_readable(msk))
		mask |= EPOLLIN | EPOLLRDNORM;
	if (sluice_events_are_readable(msk))
		mask |= EPOLLERR;
	return endpoint ? sluice_endpoint_quieten(msk, mask) : mask;
}
