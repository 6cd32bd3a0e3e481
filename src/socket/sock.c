// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a socket, and how a socket follows its channel.
 *
 * The channel holds the connection's state. sluice_sock_sync() copies that state into sk_state,
 * sk_shutdown and sk_err, with the values that TCP would have there, for the generic socket code
 * and for readers that hold no lock.
 */
#include <linux/module.h>
#include <linux/security.h>
#include <net/inet_common.h>
#include <net/transp_v6.h>

#include "socket.h"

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

static unsigned int sluice_sock_sync(struct sock *sk, const struct sluice_channel *ch,
				     unsigned int events)
{
	u8 shutdown = sluice_sk(sk)->early_shutdown;

	if (ch->msgs)
		events = sluice_message_ops->note(sk, ch, events);
	if (!(events & SLUICE_CH_STATE))
		return events;

	if (ch->error || ch->eof || ch->rx_shut)
		shutdown |= RCV_SHUTDOWN;
	if (ch->error || ch->tx_shut)
		shutdown |= SEND_SHUTDOWN;

	if ((events & SLUICE_CH_ERROR) && !READ_ONCE(sluice_sk(sk)->tentative))
		WRITE_ONCE(sluice_sk_front(sk)->sk_err, -ch->error);
	/* Release, or a reader could take a reset, or unread data, for the end of the stream. */
	smp_store_release(&sk->sk_shutdown, shutdown);
	/* Publishes sk_err and sk_shutdown; pairs with sluice_sk_state(). */
	smp_store_release(&sk->sk_state, sluice_sock_tcp_state(ch));
	return events;
}

static void sluice_sock_wake(struct sock *sk, unsigned int events)
{
	struct sluice_ring_hook *hook = rcu_dereference_bh(sluice_sk(sk)->hook);

	if (hook && (events & ~SLUICE_CH_ROOM))
		(events == SLUICE_CH_DATA ? hook->ops->data_ready : hook->ops->alert)(hook);
	if (events & SLUICE_CH_ERROR)
		sk_error_report(sk);
	if (events & SLUICE_CH_STATE) {
		u8 shutdown = sluice_sk_shutdown(sk);

		sk->sk_state_change(sk);
		if (!shutdown)
			sk_wake_async(sk, SOCK_WAKE_IO, POLL_OUT);
		else if (!(events & SLUICE_CH_ERROR) && (shutdown & RCV_SHUTDOWN))
			sk_wake_async(sk, SOCK_WAKE_WAITD,
				      shutdown == SHUTDOWN_MASK ? POLL_HUP : POLL_IN);
	} else if (events & SLUICE_CH_RECEIPT) {
		sk->sk_state_change(sk);
	}
	if (events & SLUICE_CH_DATA)
		sk->sk_data_ready(sk);
	if (events & SLUICE_CH_ROOM)
		sk->sk_write_space(sk);
}

static u32 sluice_sock_reads(struct sock *sk)
{
	return sluice_message_ops->reads(sk);
}

static bool sluice_sock_keeps_alive(struct sock *sk)
{
	return sock_flag(sluice_sk_front(sk), SOCK_KEEPOPEN);
}

static const struct sluice_ring *sluice_sock_ring(struct sock *sk)
{
	const struct sluice_ring_hook *hook;
	const struct sluice_ring *ring;

	rcu_read_lock();
	hook = rcu_dereference(sluice_sk(sk)->hook);
	ring = hook ? hook->ring : NULL;
	rcu_read_unlock();
	return ring;
}

const struct sluice_channel_ops sluice_socket_channel_ops = {
	.incoming = sluice_sock_incoming,
	.sync = sluice_sock_sync,
	.wake = sluice_sock_wake,
	.charge = sluice_sock_charge,
	.reads = sluice_sock_reads,
	.keeps_alive = sluice_sock_keeps_alive,
	.ring = sluice_sock_ring,
	.ready = sluice_listener_ready,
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

/* The initialization that created and accepted sockets share; undone by sluice_sock_destroy(). */
static void sluice_sock_setup(struct sock *sk)
{
	struct sluice_net *snet = sluice_sk_net(sk);
	struct sluice_sock *ssk = sluice_sk(sk);

	ssk->front = sk;
	spin_lock_init(&ssk->accept_lock);
	INIT_LIST_HEAD(&ssk->accept_queue);
	INIT_LIST_HEAD(&ssk->deferred);
	sk->sk_write_space = sluice_sock_write_space;
	sk->sk_rcvbuf = sluice_setting(snet, SLUICE_SET_RCVBUF);
	sk->sk_sndbuf = sluice_setting(snet, SLUICE_SET_SNDBUF);
	sluice_options_init(sk);
	sluice_net_use(snet);
	sock_prot_inuse_add(sock_net(sk), sk->sk_prot, 1);
}

int sluice_sock_init(struct sock *sk)
{
	sluice_sock_setup(sk);
	sluice_sock_set_flags(sk);
	return sluice_account_init(&sluice_sk(sk)->account) ?:
	       sk->sk_type == SOCK_RDM ? sluice_message_ops->init(sk) : 0;
}

static void sluice_sock_destruct(struct sock *sk)
{
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		inet6_sock_destruct(sk);
	else
		inet_sock_destruct(sk);
	if (sluice_sk_front(sk) != sk)
		sock_put(sluice_sk_front(sk));
}

/* The memory cgroup that @sk charges for its buffers, or NULL. */
static struct mem_cgroup *sluice_sock_memcg(const struct sock *sk)
{
#ifdef CONFIG_MEMCG
	return sk->sk_memcg;
#else
	return NULL;
#endif
}

static void sluice_sock_copy_memcg(struct sock *sk, const struct sock *from)
{
#ifdef CONFIG_MEMCG
	if (!from->sk_memcg)
		return;
	css_get(&from->sk_memcg->css);
	mem_cgroup_put(sk->sk_memcg);
	sk->sk_memcg = from->sk_memcg;
#endif
}

/*
 * Makes a socket with the family and type of @parent, or returns NULL. It is charged to whoever
 * opened @owner, which is the file of @parent, or with no file to the caller.
 */
struct sock *sluice_sock_alloc(const struct sock *parent, const struct file *owner, bool kern)
{
	struct sluice_account account;
	struct sock *sk;

	if (sluice_account_init_for(&account, owner ? owner->f_cred->uid : current_uid(),
				    owner ? sluice_sock_memcg(parent) : NULL))
		return NULL;
	sk = sk_alloc(sock_net(parent), parent->sk_family, GFP_KERNEL, sluice_proto_of(parent),
		      kern);
	if (!sk) {
		sluice_account_release(&account);
		return NULL;
	}
	if (owner)
		sluice_sock_copy_memcg(sk, parent);
	sock_init_data(NULL, sk);
	sk->sk_type = parent->sk_type;
	sk->sk_protocol = IPPROTO_SLUICE;
	sk->sk_destruct = sluice_sock_destruct;
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6)
		inet_sk(sk)->pinet6 = &((struct sluice_sock6 *)sk)->inet6;
#endif
	sluice_sock_setup(sk);
	sluice_sk(sk)->account = account;
	security_sk_clone(parent, sk);
	return sk;
}

/*
 * Makes the Sluice stream that carries the connections of @front, a TCP socket, and shares its wait
 * queue. Avoids sock_create(), since a security module would judge a call that the program has not
 * made. The caller may be another process, such as the supervisor of `sluice run`.
 *
 * Returns the socket, which must be released before @front is, or NULL.
 */
struct socket *sluice_sock_create_behind(struct sock *front)
{
	struct socket *sock = sock_alloc();
	struct sock *sk;

	if (!sock)
		return NULL;
	sk = sluice_sock_alloc(front, front->sk_socket->file, false);
	if (!sk) {
		sock_release(sock);
		return NULL;
	}
	__module_get(THIS_MODULE);
	sock->ops = sluice_stream_ops_of(sk);
	sock->type = SOCK_STREAM;
	sock->sk = sk;
	sk_set_socket(sk, sock);
	RCU_INIT_POINTER(sk->sk_wq, &front->sk_socket->wq);
	/* Set now, since O_ASYNC may come later. Until then there is nobody to signal. */
	sock_set_flag(sk, SOCK_FASYNC);
	sock_hold(front);
	sluice_sk(sk)->front = front;
	return sock;
}

/* Makes a locked socket's tentative connect final, so that the program learns of any error. */
void sluice_sock_commit(struct sock *sk)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	WRITE_ONCE(sluice_sk(sk)->tentative, false);
	if (!ch)
		return;
	/* The channel's lock orders this store with the one in sluice_sock_sync(). */
	spin_lock_bh(&ch->lock);
	if (ch->error)
		WRITE_ONCE(sluice_sk_front(sk)->sk_err, -ch->error);
	spin_unlock_bh(&ch->lock);
	sluice_window_fit(sk, READ_ONCE(sluice_sk_front(sk)->sk_rcvlowat));
}

/*
 * Locks @sk for a work item, which must not wait for a program: a program can keep the lock through
 * a page fault. If @sk is owned, returns false and sets *@deferred, in time for the owner's
 * release_cb. A call that takes the lock just after the check gives way, in sluice_sock_lock().
 */
bool sluice_sock_lock_if_free(struct sock *sk, bool *deferred)
{
	bool owned;

	spin_lock_bh(&sk->sk_lock.slock);
	owned = sock_owned_by_user_nocheck(sk);
	if (owned)
		*deferred = true;
	else
		atomic_inc(&sluice_sk(sk)->lock_waiters);
	spin_unlock_bh(&sk->sk_lock.slock);
	if (owned)
		return false;
	lock_sock(sk);
	if (atomic_dec_and_test(&sluice_sk(sk)->lock_waiters))
		wake_up_var(&sluice_sk(sk)->lock_waiters);
	return true;
}

/* Locks @sk for a call that may touch the program's memory, after any work item that waits. */
void sluice_sock_lock(struct sock *sk)
{
	lock_sock(sk);
	while (unlikely(atomic_read(&sluice_sk(sk)->lock_waiters))) {
		release_sock(sk);
		wait_var_event(&sluice_sk(sk)->lock_waiters,
			       !atomic_read(&sluice_sk(sk)->lock_waiters));
		lock_sock(sk);
	}
}

/* The release_cb: resumes the work that found the socket locked. */
void sluice_sock_unlocking(struct sock *sk)
{
	struct sluice_ring_hook *hook = rcu_dereference_bh(sluice_sk(sk)->hook);

	if (sluice_sk_is_msg(sk))
		sluice_message_ops->unlocking(sk);
	if (hook && hook->deferred) {
		hook->deferred = false;
		hook->ops->alert(hook);
	}
}

void sluice_sock_destroy(struct sock *sk)
{
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->destroy(sk);
	/* sluice_sock_charge() does not balance sk_forward_alloc, and the destructor would warn. */
	WRITE_ONCE(sk->sk_forward_alloc, 0);
	sluice_destinations_free(sluice_sk(sk)->destinations);
	sluice_account_release(&sluice_sk(sk)->account);
	sock_prot_inuse_add(sock_net(sk), sk->sk_prot, -1);
	sluice_net_unuse(sluice_sk_net(sk));
}

/* An IPv6 socket may talk to both families, and its IPV6_TCLASS goes before its IP_TOS. */
static u8 sluice_sock_tos(const struct sock *front)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (front->sk_family == AF_INET6 && READ_ONCE(inet_sk(front)->pinet6->tclass))
		return READ_ONCE(inet_sk(front)->pinet6->tclass);
#endif
	return READ_ONCE(inet_sk(front)->tos);
}

void sluice_sock_config(const struct sock *sk, struct sluice_channel_config *config)
{
	const struct sock *front = sluice_sk_front(sk);

	*config = (struct sluice_channel_config) {
		.account = &sluice_sk(sk)->account,
		.window = sluice_sk_rcvbuf(sk),
		.timeout = msecs_to_jiffies(sluice_sk_option(sk, SLUICE_OPT_USER_TIMEOUT)),
		.keepalive = sluice_option_keepalive(sk),
		.timestamps = sock_flag(front, SOCK_RCVTSTAMP),
		.type = SLUICE_OPEN_STREAM,
		.uid = from_kuid(&init_user_ns, READ_ONCE(front->sk_uid)),
		.converted = front != sk,
		.fixed = sluice_sock_is_fixed(sk),
		.traffic_class = sluice_settings_choose_class(&sluice_sk_net(sk)->settings,
							      sluice_sock_tos(front)),
	};
	if (sk->sk_type == SOCK_RDM) {
		config->type = SLUICE_OPEN_MESSAGES;
		config->instance = get_random_u64() ?: 1;
	}
}

/* Stops listening, and closes the socket's channels with @err. @closed gets their references. */
static void sluice_sock_stop(struct sock *sk, int err, struct list_head *closed)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (sk->sk_state == TCP_LISTEN)
		sluice_sock_stop_listening(sk);
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->stop(sk, err, closed);
	if (ch) {
		sluice_channel_close(ch, err);
		sluice_sk(sk)->connect_result = sluice_channel_connect_result(ch);
		list_add(&ch->accept_node, closed);
		RCU_INIT_POINTER(sluice_sk(sk)->channel, NULL);
		WRITE_ONCE(sk->sk_state, TCP_CLOSE);
	}
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->disconnect(sk);
	sluice_sock_uncharge(sk, sluice_sk(sk)->precharged);
}

/* Drops the references of closed channels, after waiting up to @linger for them to deliver. */
void sluice_sock_put_channels(struct list_head *closed, long linger)
{
	struct sluice_channel *ch, *next;

	list_for_each_entry_safe(ch, next, closed, accept_node) {
		if (linger > 0)
			linger = sluice_channel_linger(ch, linger);
		sluice_channel_put(ch);
		cond_resched();
	}
}

/* Releasing a file reaches only its inode's socket, which must therefore release the successor. */
static void sluice_sock_release_successor(struct sock *sk)
{
	struct socket *successor = sluice_sk(sk)->successor;

	/* O_ASYNC may have been set on the old socket while the file was being handed over. */
	fasync_helper(-1, successor->file, 0, &sk->sk_socket->wq.fasync_list);
	WRITE_ONCE(successor->file, NULL);
	sock_release(successor);
}

void sluice_sock_close(struct sock *sk, long timeout)
{
	bool reset = sock_flag(sk, SOCK_LINGER) && !sk->sk_lingertime;
	struct sluice_ring_hook *hook;
	LIST_HEAD(closed);

	if (sluice_sk(sk)->successor)
		sluice_sock_release_successor(sk);
	lock_sock(sk);
	hook = rcu_dereference_protected(sluice_sk(sk)->hook, lockdep_sock_is_held(sk));
	if (hook)
		hook->ops->closed(hook);
	sluice_sock_stop(sk, reset ? -ECONNRESET : 0, &closed);
	sluice_port_release(sk);
	release_sock(sk);

	sluice_sock_put_channels(&closed, timeout);
	sk_common_release(sk);
}

/* Returns a locked socket to its state before listen or connect. */
int sluice_sock_disconnect(struct sock *sk, int flags)
{
	bool live = sk->sk_state != TCP_CLOSE && sluice_sk_channel(sk);
	/* TCP gives up an ephemeral port when it leaves a connection or stops listening. */
	bool only_bound = sk->sk_type == SOCK_STREAM && sk->sk_state == TCP_CLOSE && !sk->sk_dport;
	LIST_HEAD(closed);

	sluice_sock_stop(sk, -ECONNRESET, &closed);
	sluice_sock_put_channels(&closed, 0);
	if (!only_bound)
		sluice_port_disconnect(sk);
	WRITE_ONCE(sk->sk_shutdown, 0);
	sluice_sk(sk)->disconnects++;
	if (live && !sluice_sk(sk)->tentative)
		WRITE_ONCE(sluice_sk_front(sk)->sk_err, ECONNRESET);
	sk_error_report(sk);
	sk->sk_state_change(sk);
	sluice_sk_alert(sk);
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
		if (sock->state == SS_CONNECTING && sk->sk_type == SOCK_STREAM)
			sock->state = SS_DISCONNECTING;
		if (!ch)
			WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | (how + 1));
		if (tx && sluice_sk_is_msg(sk))
			sluice_message_ops->push(sk);
		sk->sk_state_change(sk);
		sluice_sk_alert(sk);
	} else if (ch) {
		sock->state = SS_CONNECTED;
		rx |= sluice_sk(sk)->early_shutdown & RCV_SHUTDOWN;
		sluice_channel_shutdown(ch, rx, tx);
	}
	release_sock(sk);
	return err;
}

/* The poll events that streams and message sockets share: all but those for queued data. */
__poll_t sluice_sock_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	struct sock *sk = sock->sk;
	struct sluice_channel *ch;
	__poll_t mask = 0;
	u8 shutdown;
	int state;

	sock_poll_wait(file, sock, wait);
	state = sluice_sk_state(sk);
	if (state == TCP_LISTEN)
		return READ_ONCE(sk->sk_ack_backlog) ? EPOLLIN | EPOLLRDNORM : 0;

	shutdown = sluice_sk_shutdown(sk);
	if (state == TCP_CLOSE || shutdown == SHUTDOWN_MASK)
		mask |= EPOLLHUP;
	if (shutdown & RCV_SHUTDOWN)
		mask |= EPOLLIN | EPOLLRDNORM | EPOLLRDHUP;
	if (state == TCP_CLOSE || (state != TCP_SYN_SENT && (shutdown & SEND_SHUTDOWN)))
		mask |= EPOLLOUT | EPOLLWRNORM;
	if (READ_ONCE(sluice_sk_front(sk)->sk_err))
		mask |= EPOLLERR;

	rcu_read_lock();
	ch = state == TCP_SYN_SENT ? NULL : rcu_dereference(sluice_sk(sk)->channel);
	if (ch && sluice_send_is_ready(sk, ch))
		mask |= EPOLLOUT | EPOLLWRNORM;
	else if (ch)
		sk_set_bit(SOCKWQ_ASYNC_NOSPACE, sk);
	rcu_read_unlock();
	return mask;
}

/* Passes the ioctls about interfaces and routes to the inet code. */
int sluice_sock_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg)
{
	if (IS_ENABLED(CONFIG_IPV6) && sock->sk->sk_family == AF_INET6)
		return inet6_ioctl(sock, cmd, arg);
	return inet_ioctl(sock, cmd, arg);
}
