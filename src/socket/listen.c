// SPDX-License-Identifier: GPL-2.0-only
/*
 * listen() and accept().
 *
 * A connection is accepted on the wire, and takes data, as soon as it is in the
 * accept queue. Until accept() it is only a channel, so softirq allocates no socket.
 * With TCP_DEFER_ACCEPT it first waits for data, in a second list.
 */
#include <linux/moduleparam.h>
#include <linux/sched/signal.h>

#include "socket.h"

/* About what TCP's 255 retransmissions come to. */
#define SLUICE_MAX_DEFER_SECONDS	30000

bool sluice_draining __read_mostly;
module_param_named(drain, sluice_draining, bool, 0644);
MODULE_PARM_DESC(drain, "Send new connections to TCP if their sockets may use it (default: N)");

static void sluice_listener_set_state(struct sock *sk, int state)
{
	spin_lock_bh(&sluice_sk(sk)->accept_lock);
	WRITE_ONCE(sk->sk_state, state);
	spin_unlock_bh(&sluice_sk(sk)->accept_lock);
}

static int sluice_listener_start(struct sock *sk)
{
	int err;

	sluice_listener_set_state(sk, TCP_LISTEN);
	err = sluice_port_listen(sk);
	if (err)
		sluice_listener_set_state(sk, TCP_CLOSE);
	else if (sluice_sk_is_msg(sk))
		sluice_message_ops->listen(sk);
	return err;
}

int sluice_sock_listen(struct socket *sock, int backlog)
{
	struct sock *sk = sock->sk;
	int err = -EINVAL;

	if (sluice_sock_needs_tcp(sluice_sk_front(sk)))
		return -EOPNOTSUPP;
	/* In a new namespace, the first socket has only just asked for RDMA listeners. */
	sluice_listeners_flush(sluice_sk_net(sk));

	lock_sock(sk);
	if (sock->state == SS_UNCONNECTED &&
	    !(sluice_sk_is_msg(sk) && sluice_message_ops->is_used(sk))) {
		WRITE_ONCE(sk->sk_max_ack_backlog, backlog);
		err = sk->sk_state == TCP_LISTEN ? 0 : sluice_listener_start(sk);
	}
	release_sock(sk);
	return err;
}

static struct sluice_channel *sluice_listener_dequeue(struct sock *sk)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	struct sluice_channel *ch;

	spin_lock_bh(&ssk->accept_lock);
	ch = list_first_entry_or_null(&ssk->accept_queue, struct sluice_channel, accept_node);
	if (ch) {
		list_del(&ch->accept_node);
		sk_acceptq_removed(sk);
	}
	spin_unlock_bh(&ssk->accept_lock);
	return ch;
}

void sluice_sock_stop_listening(struct sock *sk)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	struct sluice_channel *ch;

	sluice_port_unlisten(sk);
	sluice_listener_set_state(sk, TCP_CLOSE);
	spin_lock_bh(&ssk->accept_lock);
	list_splice_tail_init(&ssk->deferred, &ssk->accept_queue);
	WRITE_ONCE(sk->sk_ack_backlog, sk->sk_ack_backlog + ssk->nr_deferred);
	ssk->nr_deferred = 0;
	list_for_each_entry(ch, &ssk->accept_queue, accept_node)
		ch->deferred = false;
	spin_unlock_bh(&ssk->accept_lock);
	while ((ch = sluice_listener_dequeue(sk))) {
		sluice_channel_close(ch, -ECONNRESET);
		sluice_channel_put(ch);
		cond_resched();
	}
}

static void sluice_listener_enqueue(struct sock *sk, struct sluice_channel *ch)
{
	list_add_tail(&ch->accept_node, &sluice_sk(sk)->accept_queue);
	sk_acceptq_added(sk);
	sluice_sk(sk)->arrivals++;
}

/* Adds a channel that is open already to the accept queue, and takes over the reference. */
void sluice_listener_take(struct sock *sk, struct sluice_channel *ch)
{
	spin_lock_bh(&sluice_sk(sk)->accept_lock);
	sluice_listener_enqueue(sk, ch);
	spin_unlock_bh(&sluice_sk(sk)->accept_lock);
}

static void sluice_listener_wake(struct sock *sk)
{
	sk->sk_data_ready(sk);
	sluice_sk_alert(sk);
}

/* The ready callback of a channel. */
void sluice_listener_ready(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	bool deferred;

	spin_lock_bh(&ssk->accept_lock);
	deferred = ch->deferred;
	if (deferred) {
		ch->deferred = false;
		ssk->nr_deferred--;
		list_del(&ch->accept_node);
		sluice_listener_enqueue(sk, ch);
	}
	spin_unlock_bh(&ssk->accept_lock);
	if (deferred)
		sluice_listener_wake(sk);
}

/*
 * Lists an admitted channel, and returns for how many seconds it is to wait for data. Past the
 * backlog it does not wait, as with TCP's SYN cookies, so silent clients keep nobody out.
 */
static int sluice_listener_add(struct sock *sk, struct sluice_channel *ch)
{
	int seconds = sluice_sk_option(sk, SLUICE_OPT_DEFER_ACCEPT);
	struct sluice_sock *ssk = sluice_sk(sk);

	if (seconds <= 0 || ssk->nr_deferred > READ_ONCE(sk->sk_max_ack_backlog)) {
		sluice_listener_enqueue(sk, ch);
		return 0;
	}
	list_add_tail(&ch->accept_node, &ssk->deferred);
	ssk->nr_deferred++;
	ch->deferred = true;
	return min(seconds, SLUICE_MAX_DEFER_SECONDS);
}

/* Offers a peer's OPEN to a listener or an endpoint. Returns zero, or the errno to refuse with. */
int sluice_listener_offer(struct sock *sk, struct sluice_channel *ch)
{
	struct sluice_sock *ssk = sluice_sk(sk);
	struct sluice_channel_config config;
	int seconds = 0, err = 0;
	bool admitted = false;

	spin_lock_bh(&ssk->accept_lock);
	if (sk->sk_state != TCP_LISTEN) {
		err = sluice_sk_is_msg(sk) ? sluice_message_ops->queue_open(sk, ch) : -ECONNREFUSED;
	} else if (sk_acceptq_is_full(sk) || !sluice_account_may_open(&ssk->account)) {
		err = -EBUSY;
	} else {
		sluice_sock_config(sk, &config);
		admitted = sluice_channel_admit(ch, &config);
		if (admitted)
			seconds = sluice_listener_add(sk, ch);
	}
	spin_unlock_bh(&ssk->accept_lock);
	if (seconds)
		sluice_channel_defer(ch, sk, seconds * HZ);
	else if (admitted)
		sluice_listener_wake(sk);
	return err;
}

/* Whether a listener leaves its clients to TCP, which those that can will fall back to. */
static bool sluice_listener_declines(const struct sock *sk)
{
	return (READ_ONCE(sluice_sk(sk)->has_tcp) && READ_ONCE(sluice_draining)) ||
	       sluice_sock_needs_tcp(sluice_sk_front(sk));
}

int sluice_sock_incoming(struct sluice_channel *ch)
{
	const struct sluice_link *link = ch->link;
	struct sock *sk;
	int err;

	/* An OPEN to port zero is a ping. */
	if (!ch->ends.local_port)
		return -ECONNREFUSED;
	sk = sluice_port_find_listener(sluice_link_net(link)->net, ch->msgs ? SOCK_RDM :
				       SOCK_STREAM, &ch->ends, sluice_link_ifindex(link),
				       sluice_link_vrf(link));
	if (sk && sluice_sock_is_fixed(sk) && !sluice_link_is_fixed(link))
		err = -EXDEV;
	else
		err = sluice_policy_accept(sk, ch);
	if (!sk)
		return err ?: -ECONNREFUSED;
	if (!err && sluice_listener_declines(sk))
		err = -ECONNREFUSED;
	err = err ?: sluice_listener_offer(sk, ch);
	sock_put(sk);
	return err;
}

/* Returns zero when the locked listener has a connection. One arrival wakes one waiter. */
static int sluice_listener_wait(struct sock *sk, long timeout)
{
	DEFINE_WAIT(wait);
	int err;

	for (;;) {
		prepare_to_wait_exclusive(sk_sleep(sk), &wait, TASK_INTERRUPTIBLE);
		if (sk->sk_state != TCP_LISTEN)
			err = -EINVAL;
		else if (READ_ONCE(sk->sk_ack_backlog))
			err = 0;
		else if (!timeout)
			err = -EAGAIN;
		else if (signal_pending(current))
			err = sock_intr_errno(timeout);
		else
			err = 1;
		if (err <= 0)
			break;
		release_sock(sk);
		timeout = schedule_timeout(timeout);
		finish_wait(sk_sleep(sk), &wait);
		lock_sock(sk);
	}
	finish_wait(sk_sleep(sk), &wait);
	return err;
}

/* Makes the socket for accept(). After a late failure, releasing @newsock frees the socket. */
static struct sock *sluice_listener_spawn(struct sock *listener, struct socket *newsock, bool kern,
					  struct sluice_channel_config *config)
{
	/* The accepting task is charged, since the listener may be a service manager's. */
	struct sock *sk = sluice_sock_alloc(sluice_sk_front(listener), NULL, kern);

	if (!sk)
		return NULL;
	sluice_options_inherit(sk, listener);
	sock_graft(sk, newsock);
	sluice_sock_set_flags(sk);
	sluice_sock_config(sk, config);
	if (sk->sk_type == SOCK_STREAM)
		return sk;
	return sluice_message_ops->init(sk) || sluice_message_ops->prepare(sk, config) ? NULL : sk;
}

int sluice_sock_accept(struct socket *sock, struct socket *newsock, int flags, bool kern)
{
	struct sock *listener = sock->sk, *sk = NULL;
	struct sluice_channel_config config;
	struct sluice_channel *ch = NULL;
	int err;

	lock_sock(listener);
	err = sluice_listener_wait(listener,
				   sock_rcvtimeo(sluice_sk_front(listener), flags & O_NONBLOCK));
	if (!err)
		sk = sluice_listener_spawn(listener, newsock, kern, &config);
	if (sk) {
		ch = sluice_listener_dequeue(listener);
	} else if (!err) {
		/* The connection stays queued, so pass the wake-up on to another waiter. */
		listener->sk_data_ready(listener);
		err = -ENOMEM;
	}
	release_sock(listener);
	if (err)
		return err;

	lock_sock(sk);
	/* The listener was bound to its interface only after this connection had arrived. */
	if (sluice_sock_is_fixed(sk) && !sluice_link_is_fixed(ch->link))
		sk->sk_bound_dev_if = 0;
	sk->sk_bound_dev_if = ch->ends.path.scope ?: sk->sk_bound_dev_if ?:
			      sluice_link_vrf(ch->link);
	rcu_assign_pointer(sluice_sk(sk)->channel, ch);
	sluice_channel_adopt(ch, sk, &config);
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->connect(sk, ch);
	sluice_port_inherit(sk, &ch->ends);
	sluice_window_fit(sk, sk->sk_rcvlowat);
	newsock->state = SS_CONNECTED;
	release_sock(sk);
	return 0;
}
