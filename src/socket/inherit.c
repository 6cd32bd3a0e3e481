// SPDX-License-Identifier: GPL-2.0-only
/* Passing options on: from a listener to its accepted sockets, and between TCP and Sluice. */
#include "compat/options.h"
#include "socket.h"

/* The flags that are options. SOCK_TIMESTAMP is not, since it holds a reference to a static key. */
#define SLUICE_OPTION_FLAGS								\
	(BIT(SOCK_URGINLINE) | BIT(SOCK_KEEPOPEN) | BIT(SOCK_LINGER) | BIT(SOCK_BROADCAST) |	\
	 BIT(SOCK_DBG) | BIT(SOCK_RCVTSTAMP) | BIT(SOCK_RCVTSTAMPNS) | BIT(SOCK_TSTAMP_NEW) |	\
	 BIT(SOCK_LOCALROUTE) | BIT(SOCK_RXQ_OVFL) | BIT(SOCK_ZEROCOPY) |			\
	 BIT(SOCK_WIFI_STATUS) | BIT(SOCK_NOFCS) | BIT(SOCK_FILTER_LOCKED) |			\
	 BIT(SOCK_SELECT_ERR_QUEUE) | BIT(SOCK_TXTIME) | BIT(SOCK_RCVMARK) | SLUICE_RCVPRIORITY)

static void sluice_options_copy_socket(struct sock *sk, const struct sock *from)
{
	sk->sk_flags = (sk->sk_flags & ~SLUICE_OPTION_FLAGS) |
		       (from->sk_flags & SLUICE_OPTION_FLAGS);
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
	sk->sk_mark = from->sk_mark;
	sk->sk_priority = from->sk_priority;
	sk->sk_peek_off = from->sk_peek_off;
	sk->sk_no_check_tx = from->sk_no_check_tx;
	sk->sk_txrehash = from->sk_txrehash;
	sk->sk_clockid = from->sk_clockid;
	sk->sk_txtime_deadline_mode = from->sk_txtime_deadline_mode;
	sk->sk_txtime_report_errors = from->sk_txtime_report_errors;
#ifdef CONFIG_NET_RX_BUSY_POLL
	sk->sk_ll_usec = from->sk_ll_usec;
	sk->sk_prefer_busy_poll = from->sk_prefer_busy_poll;
	sk->sk_busy_poll_budget = from->sk_busy_poll_budget;
#endif
}

static void sluice_options_copy_ip(struct inet_sock *inet, const struct inet_sock *from)
{
	inet->tos = from->tos;
	inet->uc_ttl = from->uc_ttl;
	inet->mc_ttl = from->mc_ttl;
	inet->pmtudisc = from->pmtudisc;
	inet->uc_index = from->uc_index;
	sluice_copy_inet_flags(inet, from);
}

static void __maybe_unused sluice_options_copy_ipv6(struct ipv6_pinfo *np,
						    const struct ipv6_pinfo *from)
{
	np->tclass = from->tclass;
	np->hop_limit = from->hop_limit;
	np->mcast_hops = from->mcast_hops;
	np->pmtudisc = from->pmtudisc;
	np->frag_size = from->frag_size;
	np->ucast_oif = from->ucast_oif;
	np->srcprefs = from->srcprefs;
	np->rxopt.all = from->rxopt.all;
	np->sticky_pktinfo = from->sticky_pktinfo;
	sluice_copy_ipv6_flags(np, from);
}

/* Copies the options of the socket and IP levels. @sk or @from may be a TCP socket. */
void sluice_options_copy(struct sock *sk, const struct sock *from)
{
	struct sluice_tuple ends;

	sluice_options_copy_socket(sk, from);
	sluice_options_copy_ip(inet_sk(sk), inet_sk(from));
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6 && from->sk_family == AF_INET6)
		sluice_options_copy_ipv6(inet_sk(sk)->pinet6, inet_sk(from)->pinet6);
#endif
	/* A bound socket would get addresses that its port has not been checked for. */
	if (!sk->sk_num)
		sk->sk_ipv6only = from->sk_ipv6only;
	if (sk->sk_bound_dev_if == from->sk_bound_dev_if)
		return;
	/* Keep an interface that a bind or a connect to a link-local address has set. */
	sluice_sock_get_ends(sk, &ends);
	if (from->sk_bound_dev_if || !ends.path.scope)
		WRITE_ONCE(sk->sk_bound_dev_if, from->sk_bound_dev_if);
}

/* Gives a new Sluice socket the SOL_TCP options that a locked TCP socket has been set to. */
void sluice_options_import(struct sock *sk, const struct sock *tcp)
{
	const struct inet_connection_sock *icsk = inet_csk(tcp);
	const struct request_sock_queue *queue = &icsk->icsk_accept_queue;
	const struct tcp_sock *tp = (const struct tcp_sock *)tcp;
	int *options = sluice_sk(sk)->options;

	options[SLUICE_OPT_NODELAY] = !!(tp->nonagle & TCP_NAGLE_OFF);
	options[SLUICE_OPT_CORK] = !!(tp->nonagle & TCP_NAGLE_CORK);
	options[SLUICE_OPT_USER_TIMEOUT] = icsk->icsk_user_timeout;
	options[SLUICE_OPT_MAXSEG] = tp->rx_opt.user_mss;
	options[SLUICE_OPT_KEEPIDLE] = tp->keepalive_time / HZ;
	options[SLUICE_OPT_KEEPINTVL] = tp->keepalive_intvl / HZ;
	options[SLUICE_OPT_KEEPCNT] = tp->keepalive_probes;
	options[SLUICE_OPT_SYNCNT] = icsk->icsk_syn_retries;
	options[SLUICE_OPT_LINGER2] = tp->linger2 < 0 ? -1 : tp->linger2 / HZ;
	/* TCP keeps a number of retransmissions, whose intervals start at a second and double. */
	options[SLUICE_OPT_DEFER_ACCEPT] = BIT(min_t(u8, queue->rskq_defer_accept, 12)) - 1;
	options[SLUICE_OPT_WINDOW_CLAMP] = tp->window_clamp;
	options[SLUICE_OPT_QUICKACK] = !inet_csk_in_pingpong_mode((struct sock *)tcp);
	options[SLUICE_OPT_FASTOPEN] = queue->fastopenq.max_qlen;
	options[SLUICE_OPT_NOTSENT_LOWAT] = tp->notsent_lowat;
	options[SLUICE_OPT_INQ] = tp->recvmsg_inq;
	options[SLUICE_OPT_THIN_LINEAR_TIMEOUTS] = tp->thin_lto;
	options[SLUICE_OPT_FASTOPEN_NO_COOKIE] = tp->fastopen_no_cookie;
	if (icsk->icsk_ca_setsockopt)
		strscpy_pad(sluice_sk(sk)->congestion, icsk->icsk_ca_ops->name, TCP_CA_NAME_MAX);
}

void sluice_options_inherit(struct sock *sk, const struct sock *listener)
{
	struct sluice_sock *ssk = sluice_sk(sk);

	memcpy(ssk->options, sluice_sk(listener)->options, sizeof(ssk->options));
	/* As in TCP, these two stay with the listener. */
	ssk->options[SLUICE_OPT_DEFER_ACCEPT] = 0;
	ssk->options[SLUICE_OPT_FASTOPEN] = 0;
	memcpy(ssk->congestion, sluice_sk(listener)->congestion, TCP_CA_NAME_MAX);
	sk->sk_rcvbuf = listener->sk_rcvbuf;
	sk->sk_sndbuf = listener->sk_sndbuf;
	sk->sk_userlocks = listener->sk_userlocks & SOCK_BINDADDR_LOCK;
	sluice_options_copy(sk, sluice_sk_front(listener));
	sk->sk_bound_dev_if = sk->sk_bound_dev_if ?: listener->sk_bound_dev_if;
}
