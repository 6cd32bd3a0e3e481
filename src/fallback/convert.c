// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a fallback socket: converting a TCP socket, making one for SLUICE_SO_TCP, and
 * closing.
 */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <net/tcp.h>

#include "internal.h"

/* Listings name a socket by the inode that /proc shows for its file. */
static void sluice_socket_take_number(struct socket *sock, struct socket *from)
{
	SOCK_INODE(sock)->i_ino = SOCK_INODE(from)->i_ino;
	/* Newer kernels keep a copy of the inode number in the struct sock. */
	sk_set_socket(sock->sk, sock);
}

static void sluice_fallback_free(struct sluice_fallback *fb)
{
	write_lock_bh(&fb->own->sk_callback_lock);
	fb->own->sk_user_data = NULL;
	write_unlock_bh(&fb->own->sk_callback_lock);
	cancel_delayed_work_sync(&fb->work);
	sock_release(fb->inner);
	iput(SOCK_INODE(fb->sock));
	mutex_destroy(&fb->lock);
	kfree(fb);
}

static void sluice_fallback_free_late(struct work_struct *work)
{
	sluice_fallback_free(container_of(work, struct sluice_fallback, free_work));
}

/* Handles setsockopt(TCP_ULP). @tcp is locked. */
static int sluice_fallback_convert(struct sock *tcp)
{
	struct socket *sock = tcp->sk_socket;
	struct sluice_fallback *fb;

	if (!sock || tcp->sk_state != TCP_CLOSE || sock->state != SS_UNCONNECTED || tcp->sk_num ||
	    sluice_tcp_has_keys(tcp))
		return -EINVAL;
	fb = kzalloc(sizeof(*fb), GFP_KERNEL_ACCOUNT);
	if (!fb)
		return -ENOMEM;
	fb->inner = sluice_sock_create_behind(tcp);
	if (!fb->inner) {
		kfree(fb);
		return -ENOMEM;
	}
	fb->sock = sock;
	fb->tcp = tcp;
	fb->tcp_ops = sock->ops;
	fb->own = fb->inner->sk;
	mutex_init(&fb->lock);
	INIT_DELAYED_WORK(&fb->work, sluice_fallback_work);
	INIT_WORK(&fb->free_work, sluice_fallback_free_late);
	/* The inode holds the wait queue, which must outlast sluice_fallback_destroy(). */
	ihold(SOCK_INODE(sock));
	sluice_socket_take_number(fb->inner, sock);
	sluice_options_copy(fb->own, tcp);

	fb->own->sk_user_data = fb;
	fb->error_report = fb->own->sk_error_report;
	fb->state_change = fb->own->sk_state_change;
	fb->own->sk_error_report = sluice_fallback_error_report;
	fb->own->sk_state_change = sluice_fallback_state_change;

	rcu_assign_pointer(inet_csk(tcp)->icsk_ulp_data, fb);
	/* A socket pins the module that owns its operations. This module in turn pins TCP's. */
	__module_get(THIS_MODULE);
	module_put(fb->tcp_ops->owner);
	/* Pairs with sluice_fallback_of(). */
	smp_store_release(&sock->ops,
			  tcp->sk_family == AF_INET ? &sluice_fallback_ops : &sluice_fallback_ops6);
	sluice_sock_set_flags(tcp);
	return 0;
}

/* TCP may go on for minutes after a close, and must not pin this module meanwhile. */
static void sluice_fallback_detach(struct sock *tcp)
{
	lock_sock(tcp);
	WRITE_ONCE(inet_csk(tcp)->icsk_ulp_ops, NULL);
	RCU_INIT_POINTER(inet_csk(tcp)->icsk_ulp_data, NULL);
	release_sock(tcp);
	/* Drops the ULP's reference. The socket keeps its own until the release has returned. */
	module_put(THIS_MODULE);
}

int sluice_fallback_release(struct socket *sock)
{
	const struct proto_ops *tcp_ops;
	struct sluice_fallback *fb;

	/* The new socket of a failed accept() has no struct sock. */
	if (!sock->sk)
		return 0;
	fb = sluice_fallback_of(sock->sk);
	tcp_ops = fb->tcp_ops;
	if (fb->relay.func)
		remove_wait_queue(&sock->wq.wait, &fb->relay);
	/* The options say whether to linger. */
	sluice_fallback_copy_options(fb);
	sluice_fallback_sync_tcp(fb, true);
	sluice_fallback_detach(sock->sk);
	sluice_fallback_free(fb);
	return tcp_ops->release(sock);
}

/*
 * An IPV6_ADDRFORM that read TCP's operations before the conversion can replace the fallback
 * operations afterwards. The close then bypasses sluice_fallback_release(), and the module stays
 * pinned, so a work item can safely free the state.
 */
static void sluice_fallback_destroy(struct sock *tcp)
{
	struct sluice_fallback *fb = sluice_fallback_of(tcp);

	if (fb)
		queue_work(system_dfl_wq, &fb->free_work);
}

/* A connection that arrives by TCP gets a plain TCP socket. */
static void sluice_fallback_clone(const struct request_sock *request, struct sock *child,
				  const gfp_t gfp)
{
	inet_csk(child)->icsk_ulp_ops = NULL;
	RCU_INIT_POINTER(inet_csk(child)->icsk_ulp_data, NULL);
}

static struct tcp_ulp_ops sluice_ulp_ops __read_mostly = {
	.name = SLUICE_ULP_NAME,
	.owner = THIS_MODULE,
	.init = sluice_fallback_convert,
	.release = sluice_fallback_destroy,
	.clone = sluice_fallback_clone,
};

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

	sock->file = old->file;
	sluice_sk(old->sk)->successor = sock;
	/* A reader of file->private_data must see the new socket fully set up. */
	smp_store_release(&old->file->private_data, sock);
}

/*
 * Handles SLUICE_SO_TCP on a plain Sluice stream. A Sluice struct sock cannot become TCP's, so a
 * new fallback socket takes over the file.
 */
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
	err = sock->ops->setsockopt(sock, SOL_TCP, TCP_ULP, KERNEL_SOCKPTR(sluice_ulp_ops.name),
				    strlen(SLUICE_ULP_NAME));
	err = err ?: sluice_fallback_allow_tcp(sluice_fallback_of(sock->sk));
	if (err)
		goto release;

	lock_sock(sk);
	if (!sluice_sock_is_fresh(sk) || sk->sk_num || rcu_access_pointer(sluice_sk(sk)->hook) ||
	    sluice_sock_has_own_rules(sk)) {
		err = -EINVAL;
	} else if (!sluice_sk(sk)->successor) {
		sluice_fallback_take_file(sluice_fallback_of(sock->sk), old);
		sock = NULL;
	}
	release_sock(sk);
release:
	if (sock)
		sock_release(sock);
	return err;
}

void sluice_fallback_init(void)
{
	/* Registration fails only if the name is taken. */
	WARN_ON(tcp_register_ulp(&sluice_ulp_ops));
}

void sluice_fallback_exit(void)
{
	tcp_unregister_ulp(&sluice_ulp_ops);
	sluice_fallback_cache_exit();
}

MODULE_ALIAS_TCP_ULP(SLUICE_ULP_NAME);
