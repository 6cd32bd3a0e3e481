// SPDX-License-Identifier: GPL-2.0-only
/*
 * Socket options. A TCP option is checked and remembered as in TCP if Sluice honours it or can
 * safely ignore it, and is refused otherwise. Message sockets also have SOL_SLUICE options.
 */
#include <net/ip.h>

#include "socket.h"

struct sluice_option_rule {
	int name;
	int min, max;
	bool boolean;
};

static const struct sluice_option_rule sluice_option_rules[SLUICE_NR_OPTIONS] = {
	[SLUICE_OPT_NODELAY] = { TCP_NODELAY, .boolean = true },
	[SLUICE_OPT_CORK] = { TCP_CORK, .boolean = true },
	[SLUICE_OPT_USER_TIMEOUT] = { TCP_USER_TIMEOUT, 0, INT_MAX },
	[SLUICE_OPT_MAXSEG] = { TCP_MAXSEG, 0, S16_MAX },
	[SLUICE_OPT_KEEPIDLE] = { TCP_KEEPIDLE, 1, S16_MAX },
	[SLUICE_OPT_KEEPINTVL] = { TCP_KEEPINTVL, 1, S16_MAX },
	[SLUICE_OPT_KEEPCNT] = { TCP_KEEPCNT, 1, S8_MAX },
	[SLUICE_OPT_SYNCNT] = { TCP_SYNCNT, 1, S8_MAX },
	[SLUICE_OPT_LINGER2] = { TCP_LINGER2, INT_MIN, INT_MAX },
	[SLUICE_OPT_DEFER_ACCEPT] = { TCP_DEFER_ACCEPT, INT_MIN, INT_MAX },
	[SLUICE_OPT_WINDOW_CLAMP] = { TCP_WINDOW_CLAMP, INT_MIN, INT_MAX },
	[SLUICE_OPT_QUICKACK] = { TCP_QUICKACK, .boolean = true },
	[SLUICE_OPT_FASTOPEN] = { TCP_FASTOPEN, 0, INT_MAX },
	[SLUICE_OPT_NOTSENT_LOWAT] = { TCP_NOTSENT_LOWAT, INT_MIN, INT_MAX },
	[SLUICE_OPT_INQ] = { TCP_INQ, 0, 1 },
	[SLUICE_OPT_THIN_LINEAR_TIMEOUTS] = { TCP_THIN_LINEAR_TIMEOUTS, 0, 1 },
	[SLUICE_OPT_THIN_DUPACK] = { TCP_THIN_DUPACK, 0, 1 },
	[SLUICE_OPT_FASTOPEN_NO_COOKIE] = { TCP_FASTOPEN_NO_COOKIE, 0, 1 },
	[SLUICE_OPT_EVENTS] = { SLUICE_SO_EVENTS, 0, 2 * SLUICE_EVENT_ROOM - 1 },
	[SLUICE_OPT_RECV_PEER] = { SLUICE_SO_RECV_PEER, .boolean = true },
	[SLUICE_OPT_BATCH_BYTES] = { SLUICE_SO_BATCH_BYTES, 0, INT_MAX },
	[SLUICE_OPT_BATCH_USECS] = { SLUICE_SO_BATCH_USECS, 1, INT_MAX },
	[SLUICE_OPT_ADDED_ONLY] = { SLUICE_SO_ADDED_ONLY, .boolean = true },
	[SLUICE_OPT_KEEP_PEERS] = { SLUICE_SO_KEEP_PEERS, .boolean = true },
};

/* A new socket's values. */
static const int sluice_option_defaults[SLUICE_NR_OPTIONS] = {
	[SLUICE_OPT_QUICKACK] = 1,
	[SLUICE_OPT_BATCH_USECS] = 200000,
};

/* Returns zero, -EINVAL or -EFAULT. */
int sluice_option_read_int(int *number, sockptr_t value, unsigned int len)
{
	if (len < sizeof(*number))
		return -EINVAL;
	return copy_from_sockptr(number, value, sizeof(*number)) ? -EFAULT : 0;
}

void sluice_options_init(struct sock *sk)
{
	memcpy(sluice_sk(sk)->options, sluice_option_defaults, sizeof(sluice_option_defaults));
}

static int sluice_option_lookup(int level, int name)
{
	int i;

	for (i = 0; i < SLUICE_NR_OPTIONS; i++) {
		if (sluice_option_rules[i].name == name &&
		    level == (i < SLUICE_OPT_EVENTS ? SOL_TCP : SOL_SLUICE))
			return i;
	}
	return -ENOPROTOOPT;
}

static int sluice_option_find(const struct sock *sk, int level, int name)
{
	int option = sluice_option_lookup(level, name);

	if (sk->sk_type == SOCK_RDM ? option == SLUICE_OPT_INQ : level == SOL_SLUICE)
		return -ENOPROTOOPT;
	return option;
}

/* Whether a Sluice stream takes this SOL_TCP option. */
bool sluice_option_is_known(int tcp_name)
{
	return tcp_name == TCP_CONGESTION || sluice_option_lookup(SOL_TCP, tcp_name) >= 0;
}

/* An option's value as a program reads it. As in TCP, some follow a sysctl until they are set. */
static int sluice_option_value(const struct sock *sk, enum sluice_option option)
{
	const struct netns_ipv4 *ipv4 = &sock_net(sk)->ipv4;
	int value = sluice_sk_option(sk, option);

	switch (option) {
	case SLUICE_OPT_MAXSEG:
		return value ?: SLUICE_SEGMENT;
	case SLUICE_OPT_KEEPIDLE:
		return value ?: READ_ONCE(ipv4->sysctl_tcp_keepalive_time) / HZ;
	case SLUICE_OPT_KEEPINTVL:
		return value ?: READ_ONCE(ipv4->sysctl_tcp_keepalive_intvl) / HZ;
	case SLUICE_OPT_KEEPCNT:
		return value ?: READ_ONCE(ipv4->sysctl_tcp_keepalive_probes);
	case SLUICE_OPT_SYNCNT:
		return value ?: READ_ONCE(ipv4->sysctl_tcp_syn_retries);
	case SLUICE_OPT_LINGER2:
		return value ? clamp_t(int, value, -1, TCP_FIN_TIMEOUT_MAX / HZ) :
			       READ_ONCE(ipv4->sysctl_tcp_fin_timeout) / HZ;
	case SLUICE_OPT_THIN_DUPACK:
		return 0;
	default:
		return value;
	}
}

/*
 * The jiffies in which TCP's keepalive would give up on a stream's peer, or zero if the namespace's
 * timeout comes first. SO_KEEPALIVE is left for the channel to check, since it may change unseen.
 */
unsigned long sluice_option_keepalive(const struct sock *sk)
{
	u64 time = HZ * (sluice_option_value(sk, SLUICE_OPT_KEEPIDLE) +
			 (u64)sluice_option_value(sk, SLUICE_OPT_KEEPINTVL) *
			 sluice_option_value(sk, SLUICE_OPT_KEEPCNT));

	if (sk->sk_type != SOCK_STREAM ||
	    time >= sluice_setting_jiffies(sluice_sk_net(sk), SLUICE_SET_TIMEOUT))
		return 0;
	return time;
}

static void sluice_option_apply(struct sock *sk, enum sluice_option option, int value)
{
	bool push = option == (value ? SLUICE_OPT_NODELAY : SLUICE_OPT_CORK) ||
		    option == SLUICE_OPT_BATCH_BYTES || option == SLUICE_OPT_BATCH_USECS;
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (option == SLUICE_OPT_USER_TIMEOUT && ch)
		sluice_channel_set_timeout(ch, msecs_to_jiffies(value));
	else if (option == SLUICE_OPT_USER_TIMEOUT && sluice_sk_is_msg(sk))
		sluice_message_ops->set_timeout(sk, msecs_to_jiffies(value));
	else if (option >= SLUICE_OPT_KEEPIDLE && option <= SLUICE_OPT_KEEPCNT && ch)
		sluice_channel_set_keepalive(ch, sluice_option_keepalive(sk));
	else if (option == SLUICE_OPT_NOTSENT_LOWAT && ch && sluice_send_is_ready(sk, ch))
		sk->sk_write_space(sk);
	else if (push && ch)
		sluice_channel_flush(ch);
	else if (push && sluice_sk_is_msg(sk))
		sluice_message_ops->push(sk);
}

static int sluice_option_set(struct sock *sk, int level, int name, sockptr_t from, unsigned int len)
{
	int option = sluice_option_find(sk, level, name), value;
	int err = sluice_option_read_int(&value, from, len);
	const struct sluice_option_rule *rule;

	if (err)
		return err;
	if (option < 0)
		return option;
	rule = &sluice_option_rules[option];
	if (rule->boolean)
		value = !!value;
	else if (value < rule->min || value > rule->max)
		return -EINVAL;
	if (option == SLUICE_OPT_MAXSEG && value && value < TCP_MIN_MSS)
		return -EINVAL;

	lock_sock(sk);
	WRITE_ONCE(sluice_sk(sk)->options[option], value);
	sluice_option_apply(sk, option, value);
	release_sock(sk);
	return 0;
}

static int sluice_option_get(struct sock *sk, int level, int name, char __user *to,
			     int __user *to_len)
{
	int option = sluice_option_find(sk, level, name), len;
	union {
		int number;
		char name[TCP_CA_NAME_MAX];
		struct tcp_info info;
	} value;
	size_t size;

	if (get_user(len, to_len))
		return -EFAULT;
	if (len < 0)
		return -EINVAL;

	if (level == SOL_TCP && name == TCP_INFO) {
		sluice_sock_get_info(sk, &value.info);
		size = sizeof(value.info);
	} else if (level == SOL_TCP && name == TCP_CONGESTION) {
		sluice_congestion_get(sk, value.name);
		size = sizeof(value.name);
	} else if (sluice_option_is_mtu(sk, level, name)) {
		value.number = sluice_sock_get_mtu(sk);
		if (value.number < 0)
			return value.number;
		size = sizeof(value.number);
	} else if (option >= 0) {
		value.number = sluice_option_value(sk, option);
		size = sizeof(value.number);
	} else {
		return option;
	}

	size = min_t(size_t, size, len);
	return put_user(size, to_len) || copy_to_user(to, &value, size) ? -EFAULT : 0;
}

/* Sets on @to, through @ops, each SOL_TCP option that the program has set on @sk. */
int sluice_options_replay(struct sock *sk, struct socket *to, const struct proto_ops *ops)
{
	char name[TCP_CA_NAME_MAX];
	int i, value, err = 0;

	for (i = 0; !err && i < SLUICE_OPT_EVENTS; i++) {
		value = sluice_sk_option(sk, i);
		if (value != sluice_option_defaults[i])
			err = ops->setsockopt(to, SOL_TCP, sluice_option_rules[i].name,
					      KERNEL_SOCKPTR(&value), sizeof(value));
	}
	if (err || !READ_ONCE(sluice_sk(sk)->congestion[0]))
		return err;
	sluice_congestion_get(sk, name);
	return ops->setsockopt(to, SOL_TCP, TCP_CONGESTION, KERNEL_SOCKPTR(name), strlen(name));
}

/* Checks a request for SLUICE_SO_TCP. */
int sluice_option_check_tcp(struct sock *sk, sockptr_t value, unsigned int len)
{
	int wanted, err = sluice_option_read_int(&wanted, value, len);

	if (err || wanted != 1)
		return err ?: -EINVAL;
	return sluice_setting(sluice_sk_net(sk), SLUICE_SET_TCP) ? 0 : -EPERM;
}

/* Returns the uid at the other end of a locked socket, as sent on the wire, or an errno. */
static s64 sluice_option_peer_uid(struct sock *sk, u64 peer)
{
	struct sluice_channel *ch = sluice_sk_channel(sk);

	if (!ch && peer && sk->sk_type == SOCK_RDM)
		return sluice_message_ops->peer_uid(sk, peer);
	if (peer)
		return -ENOENT;
	/* Pairs with the release in sluice_channel_set_state(). */
	if (!ch || smp_load_acquire(&ch->state) == SLUICE_CHANNEL_OPENING ||
	    !READ_ONCE(ch->connected))
		return -ENOTCONN;
	return ch->peer_uid;
}

static int sluice_option_get_peer_uid(struct sock *sk, char __user *to, int __user *to_len)
{
	struct sluice_peer_uid args = {};
	s64 uid;
	int len;

	if (get_user(len, to_len))
		return -EFAULT;
	if (len < (int)sizeof(args.uid))
		return -EINVAL;
	len = len < sizeof(args) ? sizeof(args.uid) : sizeof(args);
	if (copy_from_user(&args, to, len))
		return -EFAULT;
	if (args.reserved)
		return -EINVAL;

	lock_sock(sk);
	uid = sluice_option_peer_uid(sk, args.peer);
	release_sock(sk);
	if (uid < 0)
		return uid;
	/* Not from_kuid_munged(): the overflow uid may be a real user's. */
	args.uid = from_kuid(current_user_ns(), make_kuid(&init_user_ns, uid));
	return put_user(len, to_len) || copy_to_user(to, &args, len) ? -EFAULT : 0;
}

int sluice_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int len)
{
	struct sock *sk = sock->sk;

	if (sluice_option_needs_tcp(level, name, value, len))
		return -ENOPROTOOPT;
	if (level == SOL_SOCKET)
		return sluice_option_set_generic(sock, sk, name, value, len);
	if (sk->sk_type == SOCK_STREAM && level == SOL_SLUICE && name == SLUICE_SO_TCP)
		return sluice_option_check_tcp(sk, value, len) ?: sluice_add_tcp(sock);
	if (sk->sk_type == SOCK_STREAM && level == SOL_SLUICE && name == SLUICE_SO_DESTINATIONS)
		return sluice_destinations_set(sk, value, len);
	if (level == SOL_TCP && name == TCP_CONGESTION)
		return sluice_congestion_set(sk, value, len);
	if (level == SOL_TCP || level == SOL_SLUICE)
		return sluice_option_set(sk, level, name, value, len);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		return ipv6_setsockopt(sk, level, name, value, len);
	return ip_setsockopt(sk, level, name, value, len);
}

int sluice_getsockopt(struct socket *sock, int level, int name, char __user *value, int __user *len)
{
	struct sock *sk = sock->sk;

	if (level == SOL_SLUICE && name == SLUICE_SO_PEER_UID)
		return sluice_option_get_peer_uid(sk, value, len);
	if (level == SOL_TCP || level == SOL_SLUICE || sluice_option_is_mtu(sk, level, name))
		return sluice_option_get(sk, level, name, value, len);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		return ipv6_getsockopt(sk, level, name, value, len);
	return ip_getsockopt(sk, level, name, value, len);
}
