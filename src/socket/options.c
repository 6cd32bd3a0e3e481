// SPDX-License-Identifier: GPL-2.0-only
/*
 * Socket options. TCP's common options are checked and remembered as in TCP, so that programs need
 * no change; only TCP_NODELAY, TCP_CORK and TCP_USER_TIMEOUT have any effect. Message sockets also
 * have SOL_SLUICE options.
 */
#include <linux/tcp.h>
#include <net/ip.h>

#include "socket.h"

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
	[SLUICE_OPT_EVENTS] = { SLUICE_SO_EVENTS, 0, 0, 2 * SLUICE_EVENT_ROOM - 1 },
	[SLUICE_OPT_RECV_PEER] = { SLUICE_SO_RECV_PEER, .boolean = true },
	[SLUICE_OPT_BATCH_BYTES] = { SLUICE_SO_BATCH_BYTES, 0, 0, INT_MAX },
	[SLUICE_OPT_BATCH_USECS] = { SLUICE_SO_BATCH_USECS, 200000, 1, INT_MAX },
	[SLUICE_OPT_ADDED_ONLY] = { SLUICE_SO_ADDED_ONLY, .boolean = true },
};

void sluice_options_init(struct sock *sk)
{
	int i;

	for (i = 0; i < SLUICE_NR_OPTIONS; i++)
		sluice_sk(sk)->options[i] = sluice_option_rules[i].initial;
}

static int sluice_option_find(const struct sock *sk, int level, int name)
{
	int i;

	if (level == SOL_SLUICE && sk->sk_type != SOCK_RDM)
		return -ENOPROTOOPT;
	for (i = 0; i < SLUICE_NR_OPTIONS; i++) {
		if (sluice_option_rules[i].name == name &&
		    level == (i < SLUICE_OPT_EVENTS ? SOL_TCP : SOL_SLUICE))
			return i;
	}
	return -ENOPROTOOPT;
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
	else if (push && ch)
		sluice_channel_flush(ch);
	else if (push && sluice_sk_is_msg(sk))
		sluice_message_ops->push(sk);
}

static int sluice_option_set(struct sock *sk, int level, int name, sockptr_t from, unsigned int len)
{
	int option = sluice_option_find(sk, level, name), value;
	const struct sluice_option_rule *rule;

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
	sluice_option_apply(sk, option, value);
	release_sock(sk);
	return 0;
}

static int sluice_option_get(struct sock *sk, int level, int name, char __user *to,
			     int __user *to_len)
{
	int option = sluice_option_find(sk, level, name), value, len;
	bool wants_info = level == SOL_TCP && name == TCP_INFO;
	size_t size = sizeof(value);
	const void *from = &value;
	struct tcp_info info;

	if (get_user(len, to_len))
		return -EFAULT;
	if (len < 0)
		return -EINVAL;
	if (option < 0 && !wants_info)
		return option;

	if (wants_info) {
		sluice_sock_get_info(sk, &info);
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

/* Checks a request for SLUICE_SO_TCP. */
int sluice_option_check_tcp(struct sock *sk, sockptr_t value, unsigned int len)
{
	int wanted;

	if (len < sizeof(wanted))
		return -EINVAL;
	if (copy_from_sockptr(&wanted, value, sizeof(wanted)))
		return -EFAULT;
	if (wanted != 1)
		return -EINVAL;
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

	if (level == SOL_SOCKET)
		return sluice_option_set_generic(sock, sk, name, value, len);
	if (sk->sk_type == SOCK_STREAM && level == SOL_SLUICE && name == SLUICE_SO_TCP)
		return sluice_option_check_tcp(sk, value, len) ?: sluice_add_tcp(sock);
	if (sk->sk_type == SOCK_STREAM && level == SOL_SLUICE && name == SLUICE_SO_DESTINATIONS)
		return sluice_destinations_set(sk, value, len);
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
	if (level == SOL_TCP || level == SOL_SLUICE)
		return sluice_option_get(sk, level, name, value, len);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		return ipv6_getsockopt(sk, level, name, value, len);
	return ip_getsockopt(sk, level, name, value, len);
}
