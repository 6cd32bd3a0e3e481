// SPDX-License-Identifier: GPL-2.0-only
/* TCP_CONGESTION. A socket only remembers the name, since the adapter controls congestion. */
#include "socket.h"

/* A TCP socket judges the name, so that a program gets the same errors as on TCP. */
int sluice_congestion_set(struct sock *sk, sockptr_t value, unsigned int len)
{
	struct socket *tcp;
	int err;

	err = sock_create_kern(sock_net(sk), AF_INET, SOCK_STREAM, IPPROTO_TCP, &tcp);
	if (err)
		return err;
	err = tcp->ops->setsockopt(tcp, SOL_TCP, TCP_CONGESTION, value, len);
	if (!err) {
		lock_sock(sk);
		strscpy_pad(sluice_sk(sk)->congestion, inet_csk(tcp->sk)->icsk_ca_ops->name,
			    TCP_CA_NAME_MAX);
		release_sock(sk);
	}
	sock_release(tcp);
	return err;
}

void sluice_congestion_get(struct sock *sk, char name[TCP_CA_NAME_MAX])
{
	const char *chosen = sluice_sk(sk)->congestion;

	lock_sock(sk);
	rcu_read_lock();
	if (!*chosen)
		chosen = rcu_dereference(sock_net(sk)->ipv4.tcp_congestion_control)->name;
	strscpy_pad(name, chosen, TCP_CA_NAME_MAX);
	rcu_read_unlock();
	release_sock(sk);
}
