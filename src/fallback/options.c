// SPDX-License-Identifier: GPL-2.0-only
/*
 * The options of a fallback socket. The TCP half has those of the socket and IP levels. While
 * either half may yet be chosen, an option of the level SOL_TCP is set on both.
 */
#include "internal.h"

/* OpenSSL offers TLS to every new socket, so this must fail as on TCP, and must not choose TCP. */
static int sluice_fallback_set_ulp(struct sluice_fallback *fb, sockptr_t value, unsigned int len)
{
	char name[TCP_ULP_NAME_MAX] = {};

	if (strncpy_from_sockptr(name, value, min_t(size_t, len, sizeof(name) - 1)) < 0)
		return -EFAULT;
	if (!strcmp(name, SLUICE_ULP_NAME) || !strcmp(name, SLUICE_ULP_TCP_NAME))
		return -EEXIST;
	/* SMC's ULP would take the file away, and with it the close. */
	if (sluice_fallback_is_sluice(fb->state) ||
	    (strcmp(name, "tls") && strcmp(name, "espintcp")))
		return -ENOPROTOOPT;
	if (!fb->plain)
		return -ENOTCONN;
	return READ_ONCE(fb->plain->ops)->setsockopt(fb->plain, SOL_TCP, TCP_ULP,
						     KERNEL_SOCKPTR(name), strlen(name));
}

static int sluice_fallback_set_option(struct sluice_fallback *fb, int level, int name,
				      sockptr_t value, unsigned int len)
{
	bool unknown = level == SOL_TCP && !sluice_option_is_known(name);
	struct socket *tcp = sluice_tcp_socket(fb);
	int err;

	/* These two replace a socket's operations, which only the plain socket can allow. */
	if (level == SOL_TCP && name == TCP_ULP)
		return sluice_fallback_set_ulp(fb, value, len);
	if (level == SOL_IPV6 && name == IPV6_ADDRFORM && !fb->plain)
		return -ENOPROTOOPT;
	if (level == SOL_SLUICE && fb->state > SLUICE_FALLBACK_FRESH &&
	    name == SLUICE_SO_DESTINATIONS)
		return -EINVAL;
	/* A bound socket must refuse IPV6_V6ONLY, but the TCP half may be unbound. */
	if (level == SOL_IPV6 && name == IPV6_V6ONLY && fb->own->sk_num)
		return -EINVAL;
	if (level == SOL_SLUICE || (level == SOL_TCP && sluice_fallback_is_sluice(fb->state)))
		return sluice_setsockopt(fb->inner, level, name, value, len);
	if (sluice_fallback_may_be_sluice(fb->state) &&
	    (unknown || sluice_option_needs_tcp(level, name, value, len)))
		return -ENOPROTOOPT;
	if (level == SOL_SOCKET)
		return sluice_option_set_generic(fb->sock, fb->own, name, value, len);

	/* TCP validates the option. If the Sluice half cannot apply it, the socket takes TCP. */
	err = sluice_tcp_ops(fb, tcp)->setsockopt(tcp, level, name, value, len);
	if (err || level != SOL_TCP || fb->state == SLUICE_FALLBACK_TCP)
		return err;
	if (!unknown)
		return sluice_setsockopt(fb->inner, level, name, value, len);
	sluice_fallback_leave_to_tcp(fb);
	return 0;
}

int sluice_fallback_setsockopt(struct socket *sock, int level, int name, sockptr_t value,
			       unsigned int len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	int err;

	if (level == SOL_SLUICE && name == SLUICE_SO_TCP)
		return sluice_option_check_tcp(fb->own, value, len) ?:
		       sluice_fallback_allow_tcp(fb);
	sluice_fallback_lock(fb);
	err = sluice_fallback_set_option(fb, level, name, value, len);
	mutex_unlock(&fb->lock);
	return err;
}

int sluice_fallback_getsockopt(struct socket *sock, int level, int name, char __user *value,
			       int __user *len)
{
	struct sluice_fallback *fb = sluice_fallback_of(sock);
	bool own = level == SOL_SLUICE;
	struct socket *tcp;

	if (level == SOL_TCP && name == TCP_INFO)
		own = sluice_fallback_has_connection(fb) || sluice_sk_state(fb->own) == TCP_LISTEN;
	else if (level == SOL_TCP || sluice_option_is_mtu(fb->own, level, name))
		own = sluice_fallback_is_sluice(sluice_fallback_get_state(fb));
	if (own)
		return sluice_getsockopt(fb->inner, level, name, value, len);
	tcp = sluice_tcp_socket(fb);
	return sluice_tcp_ops(fb, tcp)->getsockopt(tcp, level, name, value, len);
}

/* @tcp is locked. */
int sluice_fallback_set_rcvlowat(struct sock *tcp, int bytes)
{
	struct sluice_fallback *fb = sluice_fallback_of(tcp->sk_socket);
	int err;

	if (!sluice_fallback_is_sluice(sluice_fallback_state(fb)))
		return fb->tcp_ops->set_rcvlowat(tcp, bytes);
	lock_sock_nested(fb->own, SINGLE_DEPTH_NESTING);
	err = sluice_set_rcvlowat(fb->own, bytes);
	release_sock(fb->own);
	return err;
}
