// SPDX-License-Identifier: GPL-2.0-only
/* Registers Sluice as a stream and message protocol of IPv4 and IPv6. */
#include <linux/module.h>
#include <net/inet_common.h>
#include <net/protocol.h>

#include "socket.h"

/* Pages that all sockets together may be charged as socket memory. */
static long sluice_memory_limits[3];
static atomic_long_t sluice_memory_allocated;
static DEFINE_PER_CPU(int, sluice_memory_reserve);
static int sluice_no_minimum;

int (*sluice_add_tcp)(struct socket *sock) __read_mostly;
const struct sluice_message_ops *sluice_message_ops __read_mostly;

static void sluice_sock_unhash(struct sock *sk)
{
	/* sluice_sock_close() has released the port already. */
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

int sluice_sock_bind(struct socket *sock, struct sockaddr_unsized *addr, int len)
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
	err = sluice_message_ops->start(sk);
	release_sock(sk);
	return err;
}

#define SLUICE_STREAM_CALLS					\
	.poll = sluice_stream_poll,				\
	.ioctl = sluice_stream_ioctl,				\
	.sendmsg = sluice_stream_sendmsg,			\
	.recvmsg = sluice_stream_recvmsg,			\
	.set_rcvlowat = sluice_set_rcvlowat,			\
	.set_peek_off = sluice_stream_set_peek_off,		\
	SLUICE_SENDPAGE_OP					\
	SLUICE_SPLICE_EOF_OP(sluice_stream_splice_eof)

static const struct proto_ops sluice_stream_ops[] = {
	{ SLUICE_INET_CALLS, SLUICE_STREAM_CALLS },
	{ SLUICE_INET6_CALLS, SLUICE_STREAM_CALLS },
};

/* A copy of sluice_proto, filled in at load time. */
static struct proto sluice_proto6;
static struct inet_protosw sluice_streams[2], sluice_datagrams[2];

/* Sluice's stream operations for the family of @sk, which may be a TCP socket. */
const struct proto_ops *sluice_stream_ops_of(const struct sock *sk)
{
	return &sluice_stream_ops[sk->sk_family == AF_INET6];
}

struct proto *sluice_proto_of(const struct sock *sk)
{
	return sk->sk_family == AF_INET6 ? &sluice_proto6 : &sluice_proto;
}

static void sluice_protosw_init(struct inet_protosw *entry, int type, bool ipv6)
{
	entry->type = type;
	entry->protocol = IPPROTO_SLUICE;
	entry->prot = ipv6 ? &sluice_proto6 : &sluice_proto;
	entry->ops = (type == SOCK_STREAM ? sluice_stream_ops : sluice_message_ops->calls) + ipv6;
}

/* @add_tcp implements SLUICE_SO_TCP for a stream. */
int sluice_proto_init(const struct sluice_message_ops *ops, int (*add_tcp)(struct socket *sock))
{
	int ipv6, err;

	sluice_message_ops = ops;
	sluice_add_tcp = add_tcp;
	for (ipv6 = 0; ipv6 < ARRAY_SIZE(sluice_streams); ipv6++) {
		sluice_protosw_init(&sluice_streams[ipv6], SOCK_STREAM, ipv6);
		sluice_protosw_init(&sluice_datagrams[ipv6], SOCK_RDM, ipv6);
	}
	sluice_memory_limits[0] = totalram_pages() / 2;
	/* Older kernels let SO_RESERVE_MEM take up to the pressure threshold, so allow nothing. */
	sluice_memory_limits[1] = LONG_MIN;
	sluice_memory_limits[2] = sluice_memory_limits[0];

	sluice_proto6 = sluice_proto;
	strscpy(sluice_proto6.name, "SLUICEv6", sizeof(sluice_proto6.name));
	sluice_proto6.obj_size = sizeof(struct sluice_sock6);
	sluice_proto_set_pinfo(&sluice_proto6, offsetof(struct sluice_sock6, inet6));
	BUILD_BUG_ON(offsetofend(struct sluice_sock6, inet6) != sizeof(struct sluice_sock6));

	err = proto_register(&sluice_proto, true);
	if (err || !ipv6_mod_enabled())
		return err;
	err = proto_register(&sluice_proto6, true);
	if (err)
		proto_unregister(&sluice_proto);
	return err;
}

/*
 * Registers a protocol for both families or, without @offer, unregisters it. IPv4's entry comes
 * last and goes first, since the BPF program of `sluice enable` follows it for both.
 */
void sluice_protosw_offer(struct inet_protosw *ipv4, struct inet_protosw *ipv6, bool offer)
{
	if (!offer)
		inet_unregister_protosw(ipv4);
#if IS_ENABLED(CONFIG_IPV6)
	/* Registering fails only for an unknown type, or for TCP's own protocol number. */
	if (ipv6_mod_enabled() && offer)
		WARN_ON(inet6_register_protosw(ipv6));
	else if (ipv6_mod_enabled())
		inet6_unregister_protosw(ipv6);
#endif
	if (offer)
		inet_register_protosw(ipv4);
}

/* Registers the socket types with the inet code or, without @offer, unregisters them. */
void sluice_proto_offer(bool offer)
{
	sluice_protosw_offer(&sluice_streams[0], &sluice_streams[1], offer);
	sluice_protosw_offer(&sluice_datagrams[0], &sluice_datagrams[1], offer);
}

void sluice_proto_exit(void)
{
	if (ipv6_mod_enabled())
		proto_unregister(&sluice_proto6);
	proto_unregister(&sluice_proto);
}

/* 1 is SOCK_STREAM and 4 is SOCK_RDM. Both are enum constants, which would stringify as names. */
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 4);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 4);
