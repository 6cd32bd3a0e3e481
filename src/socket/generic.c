// SPDX-License-Identifier: GPL-2.0-only
/* SOL_SOCKET options. The generic code sets all but SO_ZEROCOPY and binding to an interface. */
#include "socket.h"

/* Returns the index of the interface that the option names, zero for none, or an errno. */
static int sluice_option_read_interface(struct net *net, int name, sockptr_t value,
					unsigned int len)
{
	char text[IFNAMSIZ] = {};
	struct net_device *dev;
	int ifindex;

	if (name == SO_BINDTOIFINDEX)
		return sluice_option_read_int(&ifindex, value, len) ?:
		       (ifindex < 0 ? -EINVAL : ifindex);

	if (copy_from_sockptr(text, value, min_t(size_t, len, sizeof(text) - 1)))
		return -EFAULT;
	if (!text[0])
		return 0;
	rcu_read_lock();
	dev = dev_get_by_name_rcu(net, text);
	ifindex = dev ? dev->ifindex : -ENODEV;
	rcu_read_unlock();
	return ifindex;
}

static bool sluice_sock_has_peers(struct sock *sk)
{
	if (sluice_sk_channel(sk))
		return sluice_sk_state(sk) != TCP_CLOSE;
	return sluice_sk_is_msg(sk) && sluice_message_ops->has_channels(sk);
}

/* An open channel shares a link that may fail over, so it cannot be tied to an interface. */
static int sluice_sock_bind_interface(struct sock *sk, int ifindex)
{
	struct sock *front = sluice_sk_front(sk);
	int err = -EISCONN;

	lock_sock(front);
	if (front != sk)
		lock_sock_nested(sk, SINGLE_DEPTH_NESTING);
	if (!ifindex || ifindex == front->sk_bound_dev_if || !sluice_sock_has_peers(sk))
		err = sock_bindtoindex(front, ifindex, false);
	if (front != sk)
		release_sock(sk);
	release_sock(front);
	return err;
}

/* @sock is the program's socket, and @sk the Sluice socket that carries its connections. */
int sluice_option_set_generic(struct socket *sock, struct sock *sk, int name, sockptr_t value,
			      unsigned int len)
{
	int ifindex;

	if (name == SO_ZEROCOPY && sk->sk_type == SOCK_STREAM)
		return sluice_zerocopy_set_option(sock->sk, value, len);
	if (name == SO_TIMESTAMP_OLD || name == SO_TIMESTAMPNS_OLD || name == SO_TIMESTAMP_NEW ||
	    name == SO_TIMESTAMPNS_NEW)
		return sluice_timestamp_set_option(sock, sk, name, value, len);
	if (name != SO_BINDTODEVICE && name != SO_BINDTOIFINDEX)
		return sock_setsockopt(sock, SOL_SOCKET, name, value, len);
	ifindex = sluice_option_read_interface(sock_net(sk), name, value, len);
	return ifindex < 0 ? ifindex : sluice_sock_bind_interface(sk, ifindex);
}
