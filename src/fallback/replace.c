// SPDX-License-Identifier: GPL-2.0-only
/* SLUICE_SO_TCP on a plain Sluice stream: a new fallback socket takes over the stream's file. */
#include <linux/nsproxy.h>

#include "internal.h"

/* An epoll that added the file before its socket was replaced still waits on the old socket. */
static int sluice_fallback_relay(wait_queue_entry_t *relay, unsigned int mode, int flags, void *key)
{
	__wake_up(relay->private, mode, 1, key);
	return 0;
}

/*
 * Gives the file of @old, which is locked, to @fb. A call that has already found the old
 * socket goes on there, and so never reaches TCP with checks that were made for another protocol.
 */
static void sluice_fallback_take_file(struct sluice_fallback *fb, struct socket *old)
{
	static struct lock_class_key relaying;
	struct socket *sock = fb->sock;

	sluice_options_copy(fb->tcp, old->sk);
	if (sluice_sk(old->sk)->destinations)
		swap(sluice_sk(fb->own)->destinations, sluice_sk(old->sk)->destinations);
	SOCK_INODE(sock)->i_uid = SOCK_INODE(old)->i_uid;
	fb->tcp->sk_uid = old->sk->sk_uid;
	sluice_socket_take_number(sock, old);
	sluice_socket_take_number(fb->inner, old);

	lockdep_set_class(&sock->wq.wait.lock, &relaying);
	init_waitqueue_func_entry(&fb->relay, sluice_fallback_relay);
	fb->relay.private = &old->wq.wait;
	add_wait_queue(&sock->wq.wait, &fb->relay);
	swap(sock->wq.fasync_list, old->wq.fasync_list);
	sock_valbool_flag(fb->tcp, SOCK_FASYNC, !!sock->wq.fasync_list);

	/* Older kernels keep a few options among these flags. */
	sock->flags |= old->flags;
	sock->file = old->file;
	sluice_sk(old->sk)->successor = sock;
	/* A reader of file->private_data must see the new socket fully set up. */
	smp_store_release(&old->file->private_data, sock);
}

/* A Sluice struct sock cannot become TCP's, so it is left unused. */
int sluice_fallback_replace(struct socket *old)
{
	struct sock *sk = old->sk;
	struct socket *sock;
	int err;

	if (!old->file)
		return -EOPNOTSUPP;
	/* A descriptor from another namespace must not give access to TCP in that namespace. */
	if (!net_eq(sock_net(sk), current->nsproxy->net_ns))
		return -EPERM;
	err = sock_create(sk->sk_family, SOCK_STREAM, IPPROTO_TCP, &sock);
	if (err)
		return err;
	err = sock->ops->setsockopt(sock, SOL_TCP, TCP_ULP, KERNEL_SOCKPTR(SLUICE_ULP_NAME),
				    strlen(SLUICE_ULP_NAME));
	err = err ?: sluice_fallback_allow_tcp(sluice_fallback_of(sock));
	err = err ?: sluice_options_replay(sk, sock, sock->ops);
	err = err ?: sluice_timestamp_replay(sk, sock);
	if (err)
		goto release;

	lock_sock(sk);
	if (!sluice_sock_is_fresh(sk) || sk->sk_num || rcu_access_pointer(sluice_sk(sk)->hook) ||
	    sluice_sock_has_own_rules(sk) || sluice_sock_needs_tcp(sk)) {
		err = -EINVAL;
	} else if (!sluice_sk(sk)->successor) {
		sluice_fallback_take_file(sluice_fallback_of(sock), old);
		sock = NULL;
	}
	release_sock(sk);
release:
	if (sock)
		sock_release(sock);
	return err;
}
