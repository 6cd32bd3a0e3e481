// SPDX-License-Identifier: GPL-2.0-only
/*
 * IPPROTO_SLUICE_TCP: socket() makes a fallback socket at once. A BPF program on the kernel's
 * update_socket_protocol() can change only a protocol's number, and `sluice enable` gives it this.
 *
 * The inet code allocates the socket through a copy of TCP's struct proto, and so from TCP's own
 * slab. The copy's init then turns the socket over to the real one.
 */
#include <linux/module.h>
#include <linux/security.h>
#include <net/protocol.h>

#include "internal.h"

/* For IPv4, and for IPv6. Without @tcp, the number is not offered. */
static struct sluice_fallback_protocol {
	struct proto *tcp;
	struct proto copy;
	struct inet_protosw entry;
} sluice_fallback_protocols[2];

static int sluice_fallback_protocol_create(struct sock *sk)
{
	struct proto *tcp = sluice_fallback_protocols[sk->sk_family == AF_INET6].tcp;
	int err;

	sk->sk_prot = tcp;
	sk->sk_protocol = IPPROTO_TCP;
	/* First in any case, since the caller destroys a TCP socket after a failure. */
	err = tcp->init(sk);
	if (!err && !sluice_setting(sluice_net(sock_net(sk)), SLUICE_SET_TCP))
		err = -EPERM;
	err = err ?: sluice_fallback_attach(sk, SLUICE_FALLBACK_FRESH);
	if (err)
		return err;

	/* The socket's reference to this module, for the copy, becomes that of the ULP. */
	__module_get(tcp->owner);
	sk->sk_prot_creator = tcp;
	inet_csk(sk)->icsk_ulp_ops = &sluice_tcp_ulp_ops;
	return 0;
}

/* SELinux takes a socket's class from the number, so it would not apply its rules for TCP. */
static bool sluice_sock_is_labelled(struct sock *sk)
{
	struct flowi_common flow = {};

	security_sk_classify_flow(sk, &flow);
	return flow.flowic_secid;
}

/* Not every kernel exports TCP's operations for IPv6, so they are taken from a socket. */
static int sluice_fallback_protocol_learn(struct sluice_fallback_protocol *protocol, int family)
{
	struct socket *sock;
	int err;

	err = sock_create_kern(&init_net, family, SOCK_STREAM, IPPROTO_TCP, &sock);
	if (err)
		return err;
	if (!sluice_sock_is_labelled(sock->sk))
		protocol->tcp = sock->sk->sk_prot;
	protocol->copy = *sock->sk->sk_prot;
	protocol->copy.owner = THIS_MODULE;
	protocol->copy.init = sluice_fallback_protocol_create;
	protocol->entry = (struct inet_protosw) {
		.type = SOCK_STREAM,
		.protocol = IPPROTO_SLUICE_TCP,
		.prot = &protocol->copy,
		.ops = sock->ops,
		.flags = INET_PROTOSW_ICSK,
	};
	sock_release(sock);
	return 0;
}

int sluice_fallback_protocol_init(void)
{
	int err = sluice_fallback_protocol_learn(&sluice_fallback_protocols[0], AF_INET);

	if (err || !ipv6_mod_enabled())
		return err;
	return sluice_fallback_protocol_learn(&sluice_fallback_protocols[1], AF_INET6);
}

void sluice_fallback_protocol_offer(bool offer)
{
	if (sluice_fallback_protocols[0].tcp)
		sluice_protosw_offer(&sluice_fallback_protocols[0].entry,
				     &sluice_fallback_protocols[1].entry, offer);
}

/* 1 is SOCK_STREAM. */
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET, IPPROTO_SLUICE_TCP, 1);
MODULE_ALIAS_NET_PF_PROTO_TYPE(PF_INET6, IPPROTO_SLUICE_TCP, 1);
