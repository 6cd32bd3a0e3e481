// SPDX-License-Identifier: GPL-2.0-only
/* Registers Sluice as a stream protocol of IPv4 and IPv6. */
#include <linux/module.h>
#include <net/inet_common.h>
#include <net/protocol.h>

#include "internal.h"

/* Pages of receive window that all sockets together may be promised. */
static long sluice_memory_limits[3];
static atomic_long_t sluice_memory_allocated;
static DEFINE_PER_CPU(int, sluice_memory_reserve);
static int sluice_no_minimum;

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

#define SLUICE_STREAM_OPS				\
	.owner = THIS_MODULE,				\
	.connect = sluice_sock_connect,			\
	.socketpair = sock_no_socketpair,		\
	.accept = sluice_sock_accept_op,		\
	.poll = sluice_stream_poll,			\
	.ioctl = sluice_stream_ioctl,			\
	.gettstamp = sock_gettstamp,			\
	.listen = sluice_sock_listen,			\
	.shutdown = sluice_sock_shutdown,		\
	.setsockopt = sluice_setsockopt,		\
	.getsockopt = sluice_getsockopt,		\
	.sendmsg = sluice_stream_sendmsg,		\
	.recvmsg = sluice_stream_recvmsg,		\
	.mmap = sock_no_mmap,				\
	.set_rcvlowat = sluice_set_rcvlowat,		\
	SLUICE_SPLICE_EOF_OP

static const struct proto_ops sluice_stream_ops = {
	.family = PF_INET,
	.release = inet_release,
	.bind = inet_bind,
	.getname = inet_getname,
	SLUICE_STREAM_OPS
};

static struct inet_protosw sluice_protosw = {
	.type = SOCK_STREAM,
	.protocol = IPPROTO_SLUICE,
	.prot = &sluice_proto,
	.ops = &sluice_stream_ops,
};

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
	.bind = inet6_bind,
	.getname = inet6_getname,
	SLUICE_STREAM_OPS
};

static struct inet_protosw sluice_protosw6 = {
	.type = SOCK_STREAM,
	.protocol = IPPROTO_SLUICE,
	.prot = &sluice_proto6,
	.ops = &sluice_stream_ops6,
};

static int __init sluice_proto6_init(void)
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

static void sluice_proto6_offer(bool offer)
{
	if (!sluice_proto_has_ipv6())
		return;
	/* This fails only for an unknown type, or for TCP's own protocol number. */
	if (offer)
		WARN_ON(inet6_register_protosw(&sluice_protosw6));
	else
		inet6_unregister_protosw(&sluice_protosw6);
}
#else
static int __init sluice_proto6_init(void)
{
	return 0;
}

static void sluice_proto6_exit(void)
{
}

static void sluice_proto6_offer(bool offer)
{
}
#endif

int __init sluice_proto_init(void)
{
	int i, err;

	for (i = 0; i < ARRAY_SIZE(sluice_memory_limits); i++)
		sluice_memory_limits[i] = totalram_pages() / 4;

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
	if (offer)
		inet_register_protosw(&sluice_protosw);
	else
		inet_unregister_protosw(&sluice_protosw);
	sluice_proto6_offer(offer);
}

void sluice_proto_exit(void)
{
	sluice_proto6_exit();
	proto_unregister(&sluice_proto);
}

/* The last argument is SOCK_STREAM, which is no macro and so cannot be spelled. */
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 1);
