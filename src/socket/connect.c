// SPDX-License-Identifier: GPL-2.0-only
/* connect(), and waiting for one that is under way. */
#include "socket.h"

static int sluice_sock_find_ends(struct sock *sk, const struct sockaddr_unsized *addr, int len,
				 struct sluice_tuple *ends)
{
	LIST_HEAD(closed);
	int err;

	err = sluice_sock_parse(sk, addr, len, ends);
	if (err)
		return err;
	if (ends->path.scope)
		WRITE_ONCE(sk->sk_bound_dev_if, ends->path.scope);
	err = sluice_policy_route(sk, ends, false);
	if (err)
		return err;

	if (sluice_sk_is_msg(sk))
		sluice_message_ops->stop(sk, -ECONNRESET, &closed);
	sluice_sock_put_channels(&closed, 0);
	err = sluice_port_connect(sk, ends);
	if (err)
		return err;
	err = sluice_policy_connect(sk, ends);
	if (err)
		sluice_port_disconnect(sk);
	return err;
}

static int sluice_sock_start_connect(struct sock *sk, const struct sockaddr_unsized *addr, int len)
{
	struct sluice_channel *ch = ERR_PTR(-ENOMEM);
	struct sluice_channel_config config;
	struct sluice_tuple ends;
	int err;

	if (sluice_sock_needs_tcp(sluice_sk_front(sk)))
		return -EOPNOTSUPP;
	err = sluice_sock_find_ends(sk, addr, len, &ends);
	if (err)
		return err;

	WRITE_ONCE(sluice_sk_front(sk)->sk_err, 0);
	sluice_sk(sk)->early_shutdown = sk->sk_type == SOCK_STREAM ? sk->sk_shutdown : 0;
	sluice_sock_config(sk, &config);
	if (!sluice_sk_is_msg(sk) || !sluice_message_ops->prepare(sk, &config))
		ch = sluice_channel_connect(sluice_sk_net(sk), sk, &ends, &config);
	if (IS_ERR(ch)) {
		if (sluice_sk_is_msg(sk))
			sluice_message_ops->disconnect(sk);
		sluice_port_disconnect(sk);
		return PTR_ERR(ch);
	}
	rcu_assign_pointer(sluice_sk(sk)->channel, ch);
	sluice_sk(sk)->connects++;
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->connect(sk, ch);
	sluice_window_fit(sk, READ_ONCE(sluice_sk_front(sk)->sk_rcvlowat));

	/* A poll that was woken before the channel pointer was set must be woken again. */
	smp_mb();
	if (sluice_sk_state(sk) != TCP_SYN_SENT)
		sk->sk_state_change(sk);
	return 0;
}

static bool sluice_sock_is_decided(struct sock *sk, u32 unused)
{
	return sluice_sk_state(sk) != TCP_SYN_SENT;
}

/* Returns zero once the locked socket is no longer connecting, whether or not it has connected. */
int sluice_sock_await_connect(struct sock *sk, long *timeout)
{
	int err = 0;

	while (!err && !sluice_sock_is_decided(sk, 0))
		err = sluice_sock_wait(sk, timeout, sluice_sock_is_decided, 0);
	return err;
}

/* @pending is the errno for a connect that has not ended in time. */
static int sluice_sock_finish_connect(struct socket *sock, long timeout, int pending)
{
	struct sock *sk = sock->sk;
	int err;

	err = sluice_sock_await_connect(sk, &timeout);
	if (err == -EAGAIN)
		return pending;
	/* Another thread has shut the socket down. */
	if (err == -EPIPE)
		return sock_error(sluice_sk_front(sk)) ?: -ECONNABORTED;
	if (err)
		return err;

	/* A stream that has connected and then been reset fails its connect, as in TCP. */
	if (sk->sk_type == SOCK_STREAM ? sluice_sk_state(sk) != TCP_CLOSE :
					 READ_ONCE(sluice_sk_channel(sk)->connected)) {
		sock->state = SS_CONNECTED;
		return 0;
	}
	err = sock_error(sluice_sk_front(sk)) ?: -ECONNABORTED;
	sluice_sock_disconnect(sk, 0);
	sock->state = SS_UNCONNECTED;
	return err;
}

static int sluice_sock_connect_locked(struct socket *sock, struct sockaddr_unsized *addr, int len,
				      long timeout)
{
	struct sock *sk = sock->sk;
	int err;

	if (sluice_sk_is_msg(sk) && sluice_message_ops->is_used(sk))
		return -EINVAL;
	if (addr->sa_family == AF_UNSPEC) {
		sock->state = SS_UNCONNECTED;
		return sluice_sock_disconnect(sk, 0);
	}
	if (sock->state == SS_CONNECTING)
		return sluice_sock_finish_connect(sock, timeout, -EALREADY);
	if (sock->state == SS_DISCONNECTING)
		return -EINVAL;
	if (sock->state != SS_UNCONNECTED || sk->sk_state != TCP_CLOSE)
		return -EISCONN;

	err = sluice_sock_start_connect(sk, addr, len);
	if (err)
		return err;
	sock->state = SS_CONNECTING;
	return timeout ? sluice_sock_finish_connect(sock, timeout, -EINPROGRESS) : -EINPROGRESS;
}

/* Whether a connect would start, to outside the socket's destinations. Bad addresses fail later. */
static bool sluice_sock_is_forbidden(struct socket *sock, struct sockaddr_unsized *addr, int len)
{
	struct sluice_sock *ssk = sluice_sk(sock->sk);
	struct sluice_path path;

	return READ_ONCE(ssk->destinations) && !READ_ONCE(ssk->tentative) &&
	       READ_ONCE(sock->state) == SS_UNCONNECTED && sluice_sk_state(sock->sk) == TCP_CLOSE &&
	       !sluice_destinations_cover(sock->sk, addr, len, &path);
}

int sluice_sock_connect(struct socket *sock, struct sockaddr_unsized *addr, int len, int flags)
{
	long timeout = sock_sndtimeo(sluice_sk_front(sock->sk), flags & O_NONBLOCK);
	struct sock *sk = sock->sk;
	int err;

	if (len < sizeof(addr->sa_family))
		return -EINVAL;
	if (sluice_sock_is_forbidden(sock, addr, len)) {
		sluice_count(sluice_sk_net(sk), SLUICE_COUNT_CONNECTS_FORBIDDEN, 1);
		return -ENETUNREACH;
	}
	lock_sock(sk);
	err = sluice_sock_connect_locked(sock, addr, len, timeout);
	if (sluice_sk_is_msg(sk))
		sluice_message_ops->start(sk);
	release_sock(sk);
	return err;
}
