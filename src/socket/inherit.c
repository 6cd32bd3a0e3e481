// SPDX-License-Identifier: GPL-2.0-only
/* Passing options on: from a listener to its accepted sockets, and between TCP and Sluice. */
#include "socket.h"

static const int sluice_inherited_flags[] = {
	SOCK_KEEPOPEN, SOCK_LINGER, SOCK_URGINLINE, SOCK_ZEROCOPY,
};

/* Copies the options of the socket and IP levels. @sk or @from may be a TCP socket. */
void sluice_options_copy(struct sock *sk, const struct sock *from)
{
	struct sluice_tuple ends;
	int i;

	for (i = 0; i < ARRAY_SIZE(sluice_inherited_flags); i++)
		sock_valbool_flag(sk, sluice_inherited_flags[i],
				  sock_flag(from, sluice_inherited_flags[i]));
	sk->sk_lingertime = from->sk_lingertime;
	if (from->sk_userlocks & SOCK_RCVBUF_LOCK)
		WRITE_ONCE(sk->sk_rcvbuf, from->sk_rcvbuf);
	if (from->sk_userlocks & SOCK_SNDBUF_LOCK)
		WRITE_ONCE(sk->sk_sndbuf, from->sk_sndbuf);
	sk->sk_userlocks |= from->sk_userlocks & ~SLUICE_BIND_LOCKS;
	WRITE_ONCE(sk->sk_rcvlowat, from->sk_rcvlowat);
	sk->sk_rcvtimeo = from->sk_rcvtimeo;
	sk->sk_sndtimeo = from->sk_sndtimeo;
	sk->sk_reuse = from->sk_reuse;
	sk->sk_reuseport = from->sk_reuseport;
	/* A bound socket would get addresses that its port has not been checked for. */
	if (!sk->sk_num)
		sk->sk_ipv6only = from->sk_ipv6only;
	/* Keep an interface that a bind or a connect to a link-local address has set. */
	sluice_sock_get_ends(sk, &ends);
	if (from->sk_bound_dev_if || !ends.path.scope)
		WRITE_ONCE(sk->sk_bound_dev_if, from->sk_bound_dev_if);
	sk->sk_mark = from->sk_mark;
	sk->sk_priority = from->sk_priority;
#ifdef CONFIG_NET_RX_BUSY_POLL
	sk->sk_ll_usec = from->sk_ll_usec;
#endif
	inet_sk(sk)->tos = inet_sk(from)->tos;
	inet_sk(sk)->uc_ttl = inet_sk(from)->uc_ttl;
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6) {
		inet_sk(sk)->pinet6->tclass = inet_sk(from)->pinet6->tclass;
		inet_sk(sk)->pinet6->hop_limit = inet_sk(from)->pinet6->hop_limit;
	}
#endif
}

void sluice_options_inherit(struct sock *sk, const struct sock *listener)
{
	memcpy(sluice_sk(sk)->options, sluice_sk(listener)->options,
	       sizeof(sluice_sk(sk)->options));
	memcpy(sluice_sk(sk)->congestion, sluice_sk(listener)->congestion, TCP_CA_NAME_MAX);
	sk->sk_rcvbuf = listener->sk_rcvbuf;
	sk->sk_sndbuf = listener->sk_sndbuf;
	sk->sk_userlocks = listener->sk_userlocks & SOCK_BINDADDR_LOCK;
	sluice_options_copy(sk, sluice_sk_front(listener));
	sk->sk_bound_dev_if = sk->sk_bound_dev_if ?: listener->sk_bound_dev_if;
}
