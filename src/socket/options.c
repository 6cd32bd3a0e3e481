// SPDX-License-Identifier: GPL-2.0-only
/*
 * Socket options. The common ones of TCP are checked and remembered as TCP does
 * it, so that programs need no change; only three have anything to act on here.
 */
#include <linux/tcp.h>
#include <net/ip.h>

#include "internal.h"

struct sluice_option_rule {
	int name;
	int initial;
	int min, max;
	bool boolean;
};

static const struct sluice_option_rule sluice_option_rules[SLUICE_NR_OPTIONS] = {
	[SLUICE_OPT_NODELAY] = { TCP_NODELAY, .boolean = true },
	[SLUICE_OPT_CORK] = { TCP_CORK, .boolean = true },
	[SLUICE_OPT_USER_TIMEOUT] = { TCP_USER_TIMEOUT, 0, 0, INT_MAX },
	[SLUICE_OPT_MAXSEG] = { TCP_MAXSEG, 0, 0, S16_MAX },
	[SLUICE_OPT_KEEPIDLE] = { TCP_KEEPIDLE, 7200, 1, S16_MAX },
	[SLUICE_OPT_KEEPINTVL] = { TCP_KEEPINTVL, 75, 1, S16_MAX },
	[SLUICE_OPT_KEEPCNT] = { TCP_KEEPCNT, 9, 1, S8_MAX },
	[SLUICE_OPT_SYNCNT] = { TCP_SYNCNT, 6, 1, S8_MAX },
	[SLUICE_OPT_LINGER2] = { TCP_LINGER2, 60, INT_MIN, INT_MAX },
	[SLUICE_OPT_DEFER_ACCEPT] = { TCP_DEFER_ACCEPT, 0, INT_MIN, INT_MAX },
	[SLUICE_OPT_WINDOW_CLAMP] = { TCP_WINDOW_CLAMP, 0, INT_MIN, INT_MAX },
	[SLUICE_OPT_QUICKACK] = { TCP_QUICKACK, 1, .boolean = true },
	[SLUICE_OPT_FASTOPEN] = { TCP_FASTOPEN, 0, 0, INT_MAX },
	[SLUICE_OPT_NOTSENT_LOWAT] = { TCP_NOTSENT_LOWAT, 0, INT_MIN, INT_MAX },
};

/* What TCP_MAXSEG reads as until it is set: the most that one send carries. */
#define SLUICE_SEGMENT	(SLUICE_BUFFER_SIZE - sizeof(struct sluice_header) - \
			 sizeof(struct sluice_frame_header))

static const int sluice_inherited_flags[] = { SOCK_KEEPOPEN, SOCK_LINGER, SOCK_URGINLINE };

void sluice_options_init(struct sock *sk)
{
	int i;

	for (i = 0; i < SLUICE_NR_OPTIONS; i++)
		sluice_sk(sk)->options[i] = sluice_option_rules[i].initial;
}

void sluice_options_inherit(struct sock *sk, const struct sock *listener)
{
	int i;

	memcpy(sluice_sk(sk)->options, sluice_sk(listener)->options,
	       sizeof(sluice_sk(sk)->options));
	for (i = 0; i < ARRAY_SIZE(sluice_inherited_flags); i++)
		sock_valbool_flag(sk, sluice_inherited_flags[i],
				  sock_flag(listener, sluice_inherited_flags[i]));
	sk->sk_lingertime = listener->sk_lingertime;
	sk->sk_rcvbuf = listener->sk_rcvbuf;
	sk->sk_sndbuf = listener->sk_sndbuf;
	sk->sk_userlocks = listener->sk_userlocks & ~SOCK_BINDPORT_LOCK;
	sk->sk_rcvlowat = listener->sk_rcvlowat;
	sk->sk_rcvtimeo = listener->sk_rcvtimeo;
	sk->sk_sndtimeo = listener->sk_sndtimeo;
	sk->sk_reuse = listener->sk_reuse;
	sk->sk_reuseport = listener->sk_reuseport;
	sk->sk_ipv6only = listener->sk_ipv6only;
	sk->sk_bound_dev_if = listener->sk_bound_dev_if;
	sk->sk_mark = listener->sk_mark;
	sk->sk_priority = listener->sk_priority;
	inet_sk(sk)->tos = inet_sk(listener)->tos;
	inet_sk(sk)->uc_ttl = inet_sk(listener)->uc_ttl;
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6) {
		inet_sk(sk)->pinet6->tclass = inet_sk(listener)->pinet6->tclass;
		inet_sk(sk)->pinet6->hop_limit = inet_sk(listener)->pinet6->hop_limit;
	}
#endif
}

static int sluice_option_find(int name)
{
	int i;

	for (i = 0; i < SLUICE_NR_OPTIONS; i++) {
		if (sluice_option_rules[i].name == name)
			return i;
	}
	return -ENOPROTOOPT;
}

static int sluice_set_tcp_option(struct sock *sk, int name, sockptr_t from, unsigned int len)
{
	int option = sluice_option_find(name), value;
	const struct sluice_option_rule *rule;
	struct sluice_channel *ch;

	if (len < sizeof(value))
		return -EINVAL;
	if (copy_from_sockptr(&value, from, sizeof(value)))
		return -EFAULT;
	if (option < 0)
		return option;
	rule = &sluice_option_rules[option];
	if (rule->boolean)
		value = !!value;
	else if (value < rule->min || value > rule->max)
		return -EINVAL;

	lock_sock(sk);
	WRITE_ONCE(sluice_sk(sk)->options[option], value);
	ch = sluice_sk_channel(sk);
	if (ch && option == SLUICE_OPT_USER_TIMEOUT)
		sluice_channel_set_timeout(ch, msecs_to_jiffies(value));
	else if (ch && option == (value ? SLUICE_OPT_NODELAY : SLUICE_OPT_CORK))
		sluice_channel_flush(ch);
	release_sock(sk);
	return 0;
}

static int sluice_get_tcp_option(struct sock *sk, int name, char __user *to, int __user *to_len)
{
	int option = sluice_option_find(name), value, len;
	struct tcp_info info = {};
	const void *from = &value;
	size_t size = sizeof(value);

	if (get_user(len, to_len))
		return -EFAULT;
	if (len < 0)
		return -EINVAL;
	if (option < 0 && name != TCP_INFO)
		return option;

	if (name == TCP_INFO) {
		info.tcpi_state = sluice_sk_state(sk);
		info.tcpi_snd_mss = SLUICE_SEGMENT;
		info.tcpi_rcv_mss = SLUICE_SEGMENT;
		from = &info;
		size = sizeof(info);
	} else {
		value = sluice_sk_option(sk, option);
		if (option == SLUICE_OPT_MAXSEG && !value)
			value = SLUICE_SEGMENT;
	}

	size = min_t(size_t, size, len);
	return put_user(size, to_len) || copy_to_user(to, from, size) ? -EFAULT : 0;
}

int sluice_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int len)
{
	struct sock *sk = sock->sk;

	if (level == SOL_TCP)
		return sluice_set_tcp_option(sk, name, value, len);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		return ipv6_setsockopt(sk, level, name, value, len);
	return ip_setsockopt(sk, level, name, value, len);
}

int sluice_getsockopt(struct socket *sock, int level, int name, char __user *value,
		      int __user *len)
{
	struct sock *sk = sock->sk;

	if (level == SOL_TCP)
		return sluice_get_tcp_option(sk, name, value, len);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		return ipv6_getsockopt(sk, level, name, value, len);
	return ip_getsockopt(sk, level, name, value, len);
}
