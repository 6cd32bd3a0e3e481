// SPDX-License-Identifier: GPL-2.0-only
/*
 * The cgroup programs that see a bind() or a connect().
 *
 * The programs are shown a temporary TCP socket in place of the Sluice socket, because they
 * select by protocol and their helpers may treat the socket as a struct tcp_sock.
 */
#include <linux/bpf-cgroup.h>

#include "rules.h"

#ifdef CONFIG_CGROUP_BPF

/* Returns -EREMOTE if the programs have changed the address, or bound the socket. */
static int sluice_cgroup_run(struct sock *sk, const struct sockaddr_unsized *addr, int len,
			     enum cgroup_bpf_attach_type type)
{
	int device = READ_ONCE(sk->sk_bound_dev_if), err;
	u32 mark = READ_ONCE(sk->sk_mark), flags = 0;
	struct sockaddr_storage copy = {};
	struct sock_cgroup_data cgroup;
	struct socket *stand_in;
	struct sock *tcp;

	if (!cgroup_bpf_sock_enabled(sk, type))
		return 0;
	err = sock_create_kern(sock_net(sk), sk->sk_family, SOCK_STREAM, IPPROTO_TCP, &stand_in);
	if (err)
		return err;
	len = min_t(int, len, sizeof(copy));
	memcpy(&copy, addr, len);

	tcp = stand_in->sk;
	lock_sock(tcp);
	tcp->sk_uid = sk->sk_uid;
	tcp->sk_mark = mark;
	tcp->sk_bound_dev_if = device;
	/* Use the socket's cgroup, not the caller's. @sk holds the cgroup meanwhile. */
	cgroup = tcp->sk_cgrp_data;
	tcp->sk_cgrp_data = sk->sk_cgrp_data;
	err = sluice_cgroup_run_sock_addr(tcp, &copy, len, type, &flags) ? -EPERM : 0;
	tcp->sk_cgrp_data = cgroup;

	if (!err && (memcmp(&copy, addr, len) || tcp->sk_rcv_saddr || tcp->sk_num ||
		     tcp->sk_bound_dev_if != device))
		err = -EREMOTE;
	if (!err && tcp->sk_mark != mark)
		WRITE_ONCE(sk->sk_mark, tcp->sk_mark);
	release_sock(tcp);
	sock_release(stand_in);
	return err;
}

/*
 * Takes only the verdict of the bind programs: inet_bind() runs them again, and lets them change
 * the address.
 */
int sluice_cgroup_bind(struct sock *sk, const struct sockaddr_unsized *addr, int len)
{
	int err = sluice_cgroup_run(sk, addr, len, sk->sk_family == AF_INET ? CGROUP_INET4_BIND :
									      CGROUP_INET6_BIND);

	return err == -EREMOTE ? 0 : err;
}

int sluice_cgroup_connect(struct sock *sk, const struct sockaddr_unsized *addr, int len)
{
	return sluice_cgroup_run(sk, addr, len, sk->sk_family == AF_INET ? CGROUP_INET4_CONNECT :
									   CGROUP_INET6_CONNECT);
}

#else

int sluice_cgroup_bind(struct sock *sk, const struct sockaddr_unsized *addr, int len)
{
	return 0;
}

int sluice_cgroup_connect(struct sock *sk, const struct sockaddr_unsized *addr, int len)
{
	return 0;
}

#endif
