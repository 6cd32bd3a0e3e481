// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a socket, and how it follows its channel.
 *
 * The channel is the truth. Its state is mirrored into sk_state, sk_shutdown and
 * sk_err with the values that TCP would have there, for the generic socket code
 * and for readers that hold no lock.
 */
#include <linux/sched/signal.h>

#include "internal.h"

static int sluice_sock_tcp_state(const struct sluice_channel *ch)
{
	if (ch->error || (ch->state == SLUICE_CHANNEL_ENDED && ch->fin_sent))
		return TCP_CLOSE;
	if (!ch->connected)
		return TCP_SYN_SENT;
	if (ch->eof)
		return ch->tx_shut ? TCP_LAST_ACK : TCP_CLOSE_WAIT;
	if (ch->tx_shut)
		return ch->fin_sent ? TCP_FIN_WAIT2 : TCP_FIN_WAIT1;
	return TCP_ESTABLISHED;
}

static void sluice_sock_mirror(struct sock *sk, const struct sluice_channel *ch,
			       unsigned int events)
{
	u8 shutdown = 0;

	if (ch->error || ch->eof || ch->rx_shut)
		shutdown |= RCV_SHUTDOWN;
	if (ch->error || ch->tx_shut)
		shutdown |= SEND_SHUTDOWN;

	if (events & SLUICE_EVENT_ERROR)
		WRITE_ONCE(sk->sk_err, -ch->error);
	/* Or a reader could take a reset, or unread data, for the end of the stream. */
	smp_store_release(&sk->sk_shutdown, shutdown);
	/* Likewise; pairs with sluice_sk_state(). */
	smp_store_release(&sk->sk_state, sluice_sock_tcp_state(ch));
}

static void sluice_sock_wake(struct sock *sk, unsigned int events)
{
	if (events & SLUICE_EVENT_ERROR)
		sk_error_report(sk);
	if (events & SLUICE_EVENT_STATE) {
		u8 shutdown = sluice_sk_shutdown(sk);

		sk->sk_state_change(sk);
		if (!shutdown)
			sk_wake_async(sk, SOCK_WAKE_IO, POLL_OUT);
		else if (!(events & SLUICE_EVENT_ERROR) && (shutdown & RCV_SHUTDOWN))
			sk_wake_async(sk, SOCK_WAKE_WAITD,
				      shutdown == SHUTDOWN_MASK ? POLL_HUP : POLL_IN);
	}
	if (events & SLUICE_EVENT_DATA)
		sk->sk_data_ready(sk);
	if (events & SLUICE_EVENT_ROOM)
		sk->sk_write_space(sk);
}

const struct sluice_channel_ops sluice_socket_channel_ops = {
	.incoming = sluice_sock_incoming,
	.mirror = sluice_sock_mirror,
	.wake = sluice_sock_wake,
};

static void sluice_sock_write_space(struct sock *sk)
{
	struct socket_wq *wq;

	rcu_read_lock();
	wq = rcu_dereference(sk->sk_wq);
	if (skwq_has_sleeper(wq))
		wake_up_interruptible_poll(&wq->wait, EPOLLOUT | EPOLLWRNORM | EPOLLWRBAND);
	sk_wake_async(sk, SOCK_WAKE_SPACE, POLL_OUT);
	rcu_read_unlock();
}

/* What both new and accepted sockets need. sluice_sock_destroy() undoes it. */
void sluice_sock_setup(struct sock *sk)
{
	struct sluice_sock *ssk = sluice_sk(sk);

	spin_lock_init(&ssk->accept_lock);
	INIT_LIST_HEAD(&ssk->accept_queue);
	sk->sk_write_space = sluice_sock_write_space;
	sluice_host_use(sluice_sk_host(sk));
	sock_prot_inuse_add(sock_net(sk), sk->sk_prot, 1);
}

int sluice_sock_init(struct sock *sk)
{
	struct sluice_host *host = sluice_sk_host(sk);

	sluice_sock_setup(sk);
	sluice_options_init(sk);
	sk->sk_rcvbuf = sluice_setting(host, SLUICE_SET_RCVBUF);
	sk->sk_sndbuf = sluice_setting(host, SLUICE_SET_SNDBUF);
	return sluice_payer_init(&sluice_sk(sk)->payer);
}

void sluice_sock_destroy(struct sock *sk)
{
	sluice_payer_release(&sluice_sk(sk)->payer);
	sock_prot_inuse_add(sock_net(sk), sk->sk_prot, -1);
	sluice_host_unuse(sluice_sk_host(sk));
}

void sluice_sock_config(const struct sock *sk, struct sluice_channel_config *config)
{
	config->payer = &sluice_sk(sk)->payer;
	config->window = READ_ONCE(sk->sk_rcvbuf);
	config->timeout = msecs_to_jiffies(sluice_sk_option(sk, SLUICE_OPT_USER_TIMEOUT));
}

/* Stops listening, or closes the channel and returns it with its reference. */
static struct sluice_channel *sluice_sock_stop(struct sock *sk, bool reset)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (sk->sk_state == TCP_LISTEN)
		sluice_sock_stop_listening(sk);
	if (!ch)
		return NULL;
	sluice_channel_close(ch, reset);
	RCU_INIT_POINTER(sluice_sk(sk)->channel, NULL);
	WRITE_ONCE(sk->sk_state, TCP_CLOSE);
	sluice_window_refund(sk);
	return ch;
}

void sluice_sock_close(struct sock *sk, long timeout)
{
	struct sluice_channel *ch;

	lock_sock(sk);
	ch = sluice_sock_stop(sk, sock_flag(sk, SOCK_LINGER) && !sk->sk_lingertime);
	sluice_port_release(sk);
	release_sock(sk);

	if (ch) {
		if (timeout)
			sluice_channel_linger(ch, timeout);
		sluice_channel_put(ch);
	}
	sk_common_release(sk);
}

/* Takes a locked socket back to where it was before listen or connect. */
int sluice_sock_disconnect(struct sock *sk, int flags)
{
	bool live = sk->sk_state != TCP_CLOSE;
	struct sluice_channel *ch = sluice_sock_stop(sk, true);

	sluice_port_disconnect(sk);
	WRITE_ONCE(sk->sk_shutdown, 0);
	sluice_sk(sk)->disconnects++;
	if (ch) {
		sluice_channel_put(ch);
		if (live)
			WRITE_ONCE(sk->sk_err, ECONNRESET);
	}
	sk_error_report(sk);
	sk->sk_state_change(sk);
	return 0;
}

int sluice_sock_shutdown(struct socket *sock, int how)
{
	bool rx = how != SHUT_WR, tx = how != SHUT_RD;
	struct sock *sk = sock->sk;
	struct sluice_channel *ch;
	int state, err = 0;

	if (how < SHUT_RD || how > SHUT_RDWR)
		return -EINVAL;

	lock_sock(sk);
	ch = sluice_sk_channel(sk);
	state = sluice_sk_state(sk);
	if (state == TCP_SYN_SENT || (state == TCP_LISTEN && rx)) {
		sluice_sock_disconnect(sk, 0);
		sock->state = SS_UNCONNECTED;
	} else if (state == TCP_CLOSE) {
		err = -ENOTCONN;
		if (!ch)
			WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | (how + 1));
		sk->sk_state_change(sk);
	} else if (ch) {
		sock->state = SS_CONNECTED;
		sluice_channel_shutdown(ch, rx, tx);
	}
	release_sock(sk);
	return err;
}

/**
 * sluice_sock_wait() - sleep once, without the socket lock
 * @sk: a locked socket
 * @timeout: the time left
 * @ready: the sleep is skipped if this is true
 * @arg: for @ready
 *
 * Return: zero if the caller should look again, or else its errno.
 */
int sluice_sock_wait(struct sock *sk, long *timeout, bool (*ready)(struct sock *sk, u32 arg),
		     u32 arg)
{
	unsigned int disconnects = sluice_sk(sk)->disconnects;
	DEFINE_WAIT_FUNC(wait, woken_wake_function);

	if (!*timeout)
		return -EAGAIN;
	if (signal_pending(current))
		return sock_intr_errno(*timeout);

	add_wait_queue(sk_sleep(sk), &wait);
	/* Pairs with skwq_has_sleeper() in the wake-up. */
	smp_mb();
	if (!ready(sk, arg)) {
		release_sock(sk);
		*timeout = wait_woken(&wait, TASK_INTERRUPTIBLE, *timeout);
		lock_sock(sk);
	}
	remove_wait_queue(sk_sleep(sk), &wait);
	return disconnects == sluice_sk(sk)->disconnects ? 0 : -EPIPE;
}
