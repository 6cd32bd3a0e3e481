// SPDX-License-Identifier: GPL-2.0-only
/*
 * The options of the socket and IP levels that only TCP can honour, and that a program may rely on.
 * A socket with such an option takes TCP if it may, and any other socket refuses the option.
 *
 * Linux 6.1 sets SOL_SOCKET options without asking the protocol, and a TCP socket may have options
 * from before its conversion. So connect and listen also look at the socket itself.
 */
#include <net/sock_reuseport.h>

#include "socket.h"

enum sluice_off_value {
	SLUICE_OFF_NEVER,
	SLUICE_OFF_EMPTY,
	SLUICE_OFF_ZERO,
	SLUICE_OFF_ONES,
};

static const struct {
	int level, name;
	enum sluice_off_value off;
} sluice_tcp_only_options[] = {
	{ SOL_SOCKET, SO_MAX_PACING_RATE, SLUICE_OFF_ONES },
	{ SOL_SOCKET, SO_TIMESTAMPING_OLD, SLUICE_OFF_ZERO },
	{ SOL_SOCKET, SO_TIMESTAMPING_NEW, SLUICE_OFF_ZERO },
	{ SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, SLUICE_OFF_NEVER },
	{ SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, SLUICE_OFF_NEVER },
	{ SOL_IP, IP_OPTIONS, SLUICE_OFF_EMPTY },
	{ SOL_IP, IP_MINTTL, SLUICE_OFF_ZERO },
	{ SOL_IPV6, IPV6_MINHOPCOUNT, SLUICE_OFF_ZERO },
	{ SOL_IPV6, IPV6_HOPOPTS, SLUICE_OFF_EMPTY },
	{ SOL_IPV6, IPV6_RTHDRDSTOPTS, SLUICE_OFF_EMPTY },
	{ SOL_IPV6, IPV6_RTHDR, SLUICE_OFF_EMPTY },
	{ SOL_IPV6, IPV6_DSTOPTS, SLUICE_OFF_EMPTY },
	{ SOL_IPV6, IPV6_2292PKTOPTIONS, SLUICE_OFF_EMPTY },
};

static bool sluice_value_is_off(enum sluice_off_value off, sockptr_t value, unsigned int len)
{
	int number;

	if (off == SLUICE_OFF_NEVER || off == SLUICE_OFF_EMPTY)
		return off == SLUICE_OFF_EMPTY && !len;
	return !sluice_option_read_int(&number, value, len) &&
	       number == (off == SLUICE_OFF_ZERO ? 0 : -1);
}

/* Whether this setsockopt() would turn on an option that needs TCP. */
bool sluice_option_needs_tcp(int level, int name, sockptr_t value, unsigned int len)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(sluice_tcp_only_options); i++) {
		if (sluice_tcp_only_options[i].level == level &&
		    sluice_tcp_only_options[i].name == name)
			return !sluice_value_is_off(sluice_tcp_only_options[i].off, value, len);
	}
	return false;
}

static bool sluice_sock_has_reuseport_program(const struct sock *sk)
{
	struct sock_reuseport *group;
	bool has;

	if (!rcu_access_pointer(sk->sk_reuseport_cb))
		return false;
	rcu_read_lock();
	group = rcu_dereference(sk->sk_reuseport_cb);
	has = group && rcu_access_pointer(group->prog);
	rcu_read_unlock();
	return has;
}

static bool sluice_sock_has_ipv6_checks(const struct sock *sk)
{
#if IS_ENABLED(CONFIG_IPV6)
	const struct ipv6_txoptions *headers;
	bool has;

	if (sk->sk_family != AF_INET6)
		return false;
	rcu_read_lock();
	headers = rcu_dereference(inet_sk(sk)->pinet6->opt);
	has = headers && (headers->opt_flen || headers->opt_nflen);
	rcu_read_unlock();
	return has || READ_ONCE(inet_sk(sk)->pinet6->min_hopcount);
#else
	return false;
#endif
}

static bool sluice_sock_has_ip_options(const struct sock *sk)
{
	const struct ip_options_rcu *options;
	bool has;

	if (!rcu_access_pointer(inet_sk(sk)->inet_opt))
		return false;
	rcu_read_lock();
	options = rcu_dereference(inet_sk(sk)->inet_opt);
	has = options && options->opt.optlen;
	rcu_read_unlock();
	return has;
}

/* Whether @sk, of either protocol, has an option that needs TCP. Needs no lock. */
bool sluice_sock_needs_tcp(const struct sock *sk)
{
	return READ_ONCE(sk->sk_max_pacing_rate) != ~0UL || READ_ONCE(sk->sk_tsflags) ||
	       READ_ONCE(inet_sk(sk)->min_ttl) || sluice_sock_has_ip_options(sk) ||
	       sluice_sock_has_reuseport_program(sk) || sluice_sock_has_ipv6_checks(sk);
}
