// SPDX-License-Identifier: GPL-2.0-only
/* Registers Sluice as a stream and message protocol of IPv4 and IPv6. */
#include <linux/module.h>
#include <net/inet_common.h>
#include <net/protocol.h>

#include "message/message.h"

/* Pages that all sockets together may be charged as socket memory. */
static long sluice_memory_limits[3];
static atomic_long_t sluice_memory_allocated;
static DEFINE_PER_CPU(int, sluice_memory_reserve);
static int sluice_no_minimum;

int (*sluice_add_tcp)(struct socket *sock) __read_mostly;

static void sluice_sock_unhash(struct sock *sk)
{
	/* Closing has given up the port already. */
}

static struct proto sluice_proto = {
	.name = "SLUICE",
	.owner = THIS_MODULE,
	.obj_size = sizeof(struct sluice_sock),
	.init = sluice_sock_init,
	.close = sluice_sock_close,
	.destroy = sluice_sock_destroy,
	.disconnect = sluice_sock_disconnect,
	.release_cb = sluice_sock_unlocking,
	.get_port = sluice_port_bind,
	.put_port = sluice_port_release,
	.unhash = sluice_sock_unhash,
	.no_autobind = true,
	.memory_allocated = &sluice_memory_allocated,
	.per_cpu_fw_alloc = &sluice_memory_reserve,
	.sysctl_mem = sluice_memory_limits,
	.sysctl_rmem = &sluice_no_minimum,
	.sysctl_wmem = &sluice_no_minimum,
};

SLUICE_DEFINE_ACCEPT_OP(sluice_sock_accept)

static int sluice_sock_bind(struct socket *sock, struct sockaddr_unsized *addr, int len)
{
	struct sock *sk = sock->sk;
	int err;

	err = sluice_cgroup_bind(sluice_sk_front(sk), addr, len);
	if (err)
		return err;
	sluice_port_expire(sk);
	if (IS_ENABLED(CONFIG_IPV6) && sk->sk_family == AF_INET6)
		err = inet6_bind(sock, addr, len);
	else
		err = inet_bind(sock, addr, len);
	if (err || sk->sk_type == SOCK_STREAM)
		return err;

	lock_sock(sk);
	err = sluice_endpoint_resume(sk);
	release_sock(sk);
	return err;
}

#define SLUICE_COMMON_OPS				\
	.owner = THIS_MODULE,				\
	.bind = sluice_sock_bind,			\
	.connect = sluice_sock_connect,			\
	.socketpair = sock_no_socketpair,		\
	.accept = sluice_sock_accept_op,		\
	.gettstamp = sock_gettstamp,			\
	.listen = sluice_sock_listen,			\
	.shutdown = sluice_sock_shutdown,		\
	.setsockopt = sluice_setsockopt,		\
	.getsockopt = sluice_getsockopt,		\
	.mmap = sock_no_mmap,				\
	SLUICE_SPLICE_EOF_OP(sluice_stream_splice_eof)

#define SLUICE_STREAM_OPS				\
	.poll = sluice_stream_poll,			\
	.ioctl = sluice_stream_ioctl,			\
	.sendmsg = sluice_stream_sendmsg,		\
	.recvmsg = sluice_stream_recvmsg,		\
	.set_rcvlowat = sluice_set_rcvlowat,		\
	SLUICE_COMMON_OPS

#ifdef CONFIG_COMPAT
#define SLUICE_COMPAT_IOCTL_OP	.compat_ioctl = sluice_message_compat_ioctl,
#else
#define SLUICE_COMPAT_IOCTL_OP
#endif

#define SLUICE_MESSAGE_OPS				\
	.poll = sluice_message_poll,			\
	.ioctl = sluice_message_ioctl,			\
	.sendmsg = sluice_message_sendmsg,		\
	.recvmsg = sluice_message_recvmsg,		\
	SLUICE_COMPAT_IOCTL_OP				\
	SLUICE_COMMON_OPS

#define SLUICE_PROTOSW(sock_type, proto, proto_ops) \
	{ .type = sock_type, .protocol = IPPROTO_SLUICE, .prot = proto, .ops = proto_ops }

static const struct proto_ops sluice_stream_ops = {
	.family = PF_INET,
	.release = inet_release,
	.getname = inet_getname,
	SLUICE_STREAM_OPS
};

static const struct proto_ops sluice_message_ops = {
	.family = PF_INET,
	.release = inet_release,
	.getname = inet_getname,
	SLUICE_MESSAGE_OPS
};

static struct inet_protosw sluice_protosw[] = {
	SLUICE_PROTOSW(SOCK_STREAM, &sluice_proto, &sluice_stream_ops),
	SLUICE_PROTOSW(SOCK_RDM, &sluice_proto, &sluice_message_ops),
};

bool sluice_is_socket(const struct socket *sock)
{
	return sock->ops->connect == sluice_sock_connect;
}

bool sluice_proto_has_ipv6(void)
{
	return ipv6_mod_enabled();
}

#if IS_ENABLED(CONFIG_IPV6)
/* A copy of the IPv4 one, with what differs filled in. */
static struct proto sluice_proto6;

static const struct proto_ops sluice_stream_ops6 = {
	.family = PF_INET6,
	.release = inet6_release,
	.getname = inet6_getname,
	SLUICE_STREAM_OPS
};

static const struct proto_ops sluice_message_ops6 = {
	.family = PF_INET6,
	.release = inet6_release,
	.getname = inet6_getname,
	SLUICE_MESSAGE_OPS
};

static struct inet_protosw sluice_protosw6[ARRAY_SIZE(sluice_protosw)] = {
	SLUICE_PROTOSW(SOCK_STREAM, &sluice_proto6, &sluice_stream_ops6),
	SLUICE_PROTOSW(SOCK_RDM, &sluice_proto6, &sluice_message_ops6),
};

static int sluice_proto6_init(void)
{
	if (!sluice_proto_has_ipv6())
		return 0;

	sluice_proto6 = sluice_proto;
	strscpy(sluice_proto6.name, "SLUICEv6", sizeof(sluice_proto6.name));
	sluice_proto6.obj_size = sizeof(struct sluice_sock6);
	sluice_proto_set_pinfo(&sluice_proto6, offsetof(struct sluice_sock6, inet6));
	BUILD_BUG_ON(offsetofend(struct sluice_sock6, inet6) != sizeof(struct sluice_sock6));

	return proto_register(&sluice_proto6, true);
}

static void sluice_proto6_exit(void)
{
	if (sluice_proto_has_ipv6())
		proto_unregister(&sluice_proto6);
}

static void sluice_proto6_offer(int i, bool offer)
{
	if (!sluice_proto_has_ipv6())
		return;
	/* This fails only for an unknown type, or for TCP's own protocol number. */
	if (offer)
		WARN_ON(inet6_register_protosw(&sluice_protosw6[i]));
	else
		inet6_unregister_protosw(&sluice_protosw6[i]);
}
#else
static int sluice_proto6_init(void)
{
	return 0;
}

static void sluice_proto6_exit(void)
{
}

static void sluice_proto6_offer(int i, bool offer)
{
}
#endif

/* Sluice's stream operations for the family of @sk, which may be TCP's. */
const struct proto_ops *sluice_stream_ops_of(const struct sock *sk)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6)
		return &sluice_stream_ops6;
#endif
	return &sluice_stream_ops;
}

/* Sluice's protocol for that family. */
struct proto *sluice_proto_of(const struct sock *sk)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6)
		return &sluice_proto6;
#endif
	return &sluice_proto;
}

int sluice_proto_init(int (*add_tcp)(struct socket *sock))
{
	int err;

	sluice_add_tcp = add_tcp;
	sluice_memory_limits[0] = totalram_pages() / 2;
	/* The pressure mark has one other use: older kernels let SO_RESERVE_MEM take up to it. */
	sluice_memory_limits[1] = LONG_MIN;
	sluice_memory_limits[2] = sluice_memory_limits[0];

	err = proto_register(&sluice_proto, true);
	if (err)
		return err;
	err = sluice_proto6_init();
	if (err)
		proto_unregister(&sluice_proto);
	return err;
}

/* Lets programs make sockets, or stops that. */
void sluice_proto_offer(bool offer)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(sluice_protosw); i++) {
		if (offer)
			inet_register_protosw(&sluice_protosw[i]);
		else
			inet_unregister_protosw(&sluice_protosw[i]);
		sluice_proto6_offer(i, offer);
	}
}

void sluice_proto_exit(void)
{
	sluice_proto6_exit();
	proto_unregister(&sluice_proto);
}

/* The last argument is SOCK_STREAM or SOCK_RDM, which are no macros and cannot be spelled. */
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 4);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 4);
