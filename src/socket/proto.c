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

static struct proto_ops sluice_stream_ops __ro_after_init = {
	.family = PF_INET,
	.owner = THIS_MODULE,
	.release = inet_release,
	.bind = inet_bind,
	.connect = sluice_sock_connect,
	.socketpair = sock_no_socketpair,
	.accept = sluice_sock_accept,
	.getname = inet_getname,
	.poll = sluice_stream_poll,
	.ioctl = sluice_stream_ioctl,
	.gettstamp = sock_gettstamp,
	.listen = sluice_sock_listen,
	.shutdown = sluice_sock_shutdown,
	.setsockopt = sluice_setsockopt,
	.getsockopt = sluice_getsockopt,
	.sendmsg = sluice_stream_sendmsg,
	.recvmsg = sluice_stream_recvmsg,
	.mmap = sock_no_mmap,
	.set_rcvlowat = sluice_set_rcvlowat,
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
/* Copies of the IPv4 ones, with what differs filled in. */
static struct proto sluice_proto6;
static struct proto_ops sluice_stream_ops6 __ro_after_init;

static struct inet_protosw sluice_protosw6 = {
	.type = SOCK_STREAM,
	.protocol = IPPROTO_SLUICE,
	.prot = &sluice_proto6,
	.ops = &sluice_stream_ops6,
};

static int __init sluice_proto6_init(void)
{
	int err;

	if (!sluice_proto_has_ipv6())
		return 0;

	sluice_proto6 = sluice_proto;
	strscpy(sluice_proto6.name, "SLUICEv6", sizeof(sluice_proto6.name));
	sluice_proto6.obj_size = sizeof(struct sluice_sock6);
	sluice_proto_set_pinfo(&sluice_proto6, offsetof(struct sluice_sock6, inet6));
	BUILD_BUG_ON(offsetofend(struct sluice_sock6, inet6) != sizeof(struct sluice_sock6));

	sluice_stream_ops6 = sluice_stream_ops;
	sluice_stream_ops6.family = PF_INET6;
	sluice_stream_ops6.release = inet6_release;
	sluice_stream_ops6.bind = inet6_bind;
	sluice_stream_ops6.getname = inet6_getname;

	err = proto_register(&sluice_proto6, true);
	if (err)
		return err;
	err = inet6_register_protosw(&sluice_protosw6);
	if (err)
		proto_unregister(&sluice_proto6);
	return err;
}

static void sluice_proto6_exit(void)
{
	if (!sluice_proto_has_ipv6())
		return;
	inet6_unregister_protosw(&sluice_protosw6);
	proto_unregister(&sluice_proto6);
}
#else
static int __init sluice_proto6_init(void)
{
	return 0;
}

static void sluice_proto6_exit(void)
{
}
#endif

int __init sluice_proto_init(void)
{
	int i, err;

	for (i = 0; i < ARRAY_SIZE(sluice_memory_limits); i++)
		sluice_memory_limits[i] = totalram_pages() / 4;
	sluice_ops_set_splice_eof(&sluice_stream_ops, sluice_stream_splice_eof);

	err = proto_register(&sluice_proto, true);
	if (err)
		return err;
	err = sluice_proto6_init();
	if (err) {
		proto_unregister(&sluice_proto);
		return err;
	}
	inet_register_protosw(&sluice_protosw);
	return 0;
}

void sluice_proto_exit(void)
{
	inet_unregister_protosw(&sluice_protosw);
	sluice_proto6_exit();
	proto_unregister(&sluice_proto);
}

/* The last argument is SOCK_STREAM, which is no macro and so cannot be spelled. */
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE, 1);
