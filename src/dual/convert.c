// SPDX-License-Identifier: GPL-2.0-only
/* The life of a dual socket: converting a TCP socket, making one for SLUICE_SO_TCP, and closing. */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <net/tcp.h>

#include "internal.h"

/* Listings name a socket by the inode that /proc shows for its file. */
static void sluice_socket_take_number(struct socket *sock, struct socket *from)
{
	SOCK_INODE(sock)->i_ino = SOCK_INODE(from)->i_ino;
	/* Newer kernels keep a copy in the struct sock. */
	sk_set_socket(sock->sk, sock);
}

static void sluice_dual_free(struct sluice_dual *dual)
{
	write_lock_bh(&dual->own->sk_callback_lock);
	dual->own->sk_user_data = NULL;
	write_unlock_bh(&dual->own->sk_callback_lock);
	cancel_delayed_work_sync(&dual->work);
	sock_release(dual->inner);
	iput(SOCK_INODE(dual->sock));
	mutex_destroy(&dual->lock);
	kfree(dual);
}

static void sluice_dual_free_late(struct work_struct *work)
{
	sluice_dual_free(container_of(work, struct sluice_dual, free_work));
}

/* TCP_ULP, on a locked socket. */
static int sluice_dual_convert(struct sock *tcp)
{
	struct socket *sock = tcp->sk_socket;
	struct sluice_dual *dual;

	if (!sock || tcp->sk_state != TCP_CLOSE || sock->state != SS_UNCONNECTED || tcp->sk_num ||
	    sluice_tcp_has_keys(tcp))
		return -EINVAL;
	dual = kzalloc(sizeof(*dual), GFP_KERNEL_ACCOUNT);
	if (!dual)
		return -ENOMEM;
	dual->inner = sluice_sock_create_behind(tcp);
	if (!dual->inner) {
		kfree(dual);
		return -ENOMEM;
	}
	dual->sock = sock;
	dual->tcp = tcp;
	dual->tcp_ops = sock->ops;
	dual->own = dual->inner->sk;
	mutex_init(&dual->lock);
	INIT_DELAYED_WORK(&dual->work, sluice_dual_work);
	INIT_WORK(&dual->free_work, sluice_dual_free_late);
	/* For its wait queue; see sluice_dual_destroy(). */
	ihold(SOCK_INODE(sock));
	sluice_socket_take_number(dual->inner, sock);
	sluice_options_copy(dual->own, tcp);

	dual->own->sk_user_data = dual;
	dual->error_report = dual->own->sk_error_report;
	dual->state_change = dual->own->sk_state_change;
	dual->own->sk_error_report = sluice_dual_error_report;
	dual->own->sk_state_change = sluice_dual_state_change;

	rcu_assign_pointer(inet_csk(tcp)->icsk_ulp_data, dual);
	/* A socket holds the owner of its operations, and this module holds TCP's. */
	__module_get(THIS_MODULE);
	module_put(dual->tcp_ops->owner);
	/* Pairs with sluice_dual_of(). */
	smp_store_release(&sock->ops,
			  tcp->sk_family == AF_INET ? &sluice_dual_ops : &sluice_dual_ops6);
	sluice_sock_set_flags(tcp);
	return 0;
}

/* TCP may go on for minutes after a close, and must not hold the module for that. */
static void sluice_dual_detach(struct sock *tcp)
{
	lock_sock(tcp);
	WRITE_ONCE(inet_csk(tcp)->icsk_ulp_ops, NULL);
	RCU_INIT_POINTER(inet_csk(tcp)->icsk_ulp_data, NULL);
	release_sock(tcp);
	/* The ULP's reference. The socket has one of its own until the release has returned. */
	module_put(THIS_MODULE);
}

int sluice_dual_release(struct socket *sock)
{
	const struct proto_ops *tcp_ops;
	struct sluice_dual *dual;

	/* An accept() has failed. */
	if (!sock->sk)
		return 0;
	dual = sluice_dual_of(sock->sk);
	tcp_ops = dual->tcp_ops;
	if (dual->relay.func)
		remove_wait_queue(&sock->wq.wait, &dual->relay);
	/* The options say whether to linger. */
	sluice_dual_copy_options(dual);
	sluice_dual_show(dual, true);
	sluice_dual_detach(sock->sk);
	sluice_dual_free(dual);
	return tcp_ops->release(sock);
}

/*
 * An IPV6_ADDRFORM that had read TCP's operations before the conversion can replace ours
 * afterwards. The release is then not ours, and the module stays held, so this may use it.
 */
static void sluice_dual_destroy(struct sock *tcp)
{
	struct sluice_dual *dual = sluice_dual_of(tcp);

	if (dual)
		queue_work(system_dfl_wq, &dual->free_work);
}

/* A TCP client's socket is TCP's alone. */
static void sluice_dual_clone(const struct request_sock *request, struct sock *child,
			      const gfp_t gfp)
{
	inet_csk(child)->icsk_ulp_ops = NULL;
	RCU_INIT_POINTER(inet_csk(child)->icsk_ulp_data, NULL);
}

static struct tcp_ulp_ops sluice_ulp_ops __read_mostly = {
	.name = SLUICE_ULP_NAME,
	.owner = THIS_MODULE,
	.init = sluice_dual_convert,
	.release = sluice_dual_destroy,
	.clone = sluice_dual_clone,
};

/* An epoll that was given the file before it changed hands waits on the old socket. */
static int sluice_dual_relay(wait_queue_entry_t *relay, unsigned int mode, int flags, void *key)
{
	__wake_up(relay->private, mode, 1, key);
	return 0;
}

/*
 * Gives the file of @old, which is locked, to @dual. A call that has already found the old
 * socket goes on there, and so never reaches TCP with checks that were made for another protocol.
 */
static void sluice_dual_take_file(struct sluice_dual *dual, struct socket *old)
{
	static struct lock_class_key relaying;
	struct socket *sock = dual->sock;

	sluice_options_copy(dual->tcp, old->sk);
	if (sluice_sk(old->sk)->destinations)
		swap(sluice_sk(dual->own)->destinations, sluice_sk(old->sk)->destinations);
	SOCK_INODE(sock)->i_uid = SOCK_INODE(old)->i_uid;
	dual->tcp->sk_uid = old->sk->sk_uid;
	sluice_socket_take_number(sock, old);
	sluice_socket_take_number(dual->inner, old);

	lockdep_set_class(&sock->wq.wait.lock, &relaying);
	init_waitqueue_func_entry(&dual->relay, sluice_dual_relay);
	dual->relay.private = &old->wq.wait;
	add_wait_queue(&sock->wq.wait, &dual->relay);
	swap(sock->wq.fasync_list, old->wq.fasync_list);
	sock_valbool_flag(dual->tcp, SOCK_FASYNC, !!sock->wq.fasync_list);

	sock->file = old->file;
	sluice_sk(old->sk)->successor = sock;
	/* Whoever finds the socket there sees all of it. */
	smp_store_release(&old->file->private_data, sock);
}

/* SLUICE_SO_TCP on a plain stream, whose struct sock cannot become TCP's. */
int sluice_dual_replace(struct socket *old)
{
	struct sock *sk = old->sk;
	struct socket *sock;
	int err;

	if (!old->file)
		return -EOPNOTSUPP;
	/* A descriptor from another namespace is no licence to use TCP there. */
	if (!net_eq(sock_net(sk), current->nsproxy->net_ns))
		return -EPERM;
	err = sock_create(sk->sk_family, SOCK_STREAM, IPPROTO_TCP, &sock);
	if (err)
		return err;
	err = sock->ops->setsockopt(sock, SOL_TCP, TCP_ULP, KERNEL_SOCKPTR(sluice_ulp_ops.name),
				    strlen(SLUICE_ULP_NAME));
	err = err ?: sluice_dual_allow_tcp(sluice_dual_of(sock->sk));
	if (err)
		goto release;

	lock_sock(sk);
	if (!sluice_sock_is_fresh(sk) || sk->sk_num || rcu_access_pointer(sluice_sk(sk)->hook) ||
	    sluice_sock_has_own_rules(sk)) {
		err = -EINVAL;
	} else if (!sluice_sk(sk)->successor) {
		sluice_dual_take_file(sluice_dual_of(sock->sk), old);
		sock = NULL;
	}
	release_sock(sk);
release:
	if (sock)
		sock_release(sock);
	return err;
}

void sluice_dual_init(void)
{
	/* This fails only if the name is taken. */
	WARN_ON(tcp_register_ulp(&sluice_ulp_ops));
}

void sluice_dual_exit(void)
{
	tcp_unregister_ulp(&sluice_ulp_ops);
	sluice_absentees_exit();
}

MODULE_ALIAS_TCP_ULP(SLUICE_ULP_NAME);
