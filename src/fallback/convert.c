// SPDX-License-Identifier: GPL-2.0-only
/* The life of a fallback socket: converting a TCP socket, giving it back to TCP, and closing. */
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <net/tcp.h>

#include "internal.h"

static struct tcp_ulp_ops sluice_ulp_ops;
static struct workqueue_struct *sluice_fallback_wq;

/* Listings name a socket by the inode that /proc shows for its file. */
void sluice_socket_take_number(struct socket *sock, struct socket *from)
{
	SOCK_INODE(sock)->i_ino = SOCK_INODE(from)->i_ino;
	/* Newer kernels keep a copy of the inode number in the struct sock. */
	sk_set_socket(sock->sk, sock);
}

/* After this, only the program's own calls can change the socket's state. */
static void sluice_fallback_stop_work(struct sluice_fallback *fb)
{
	write_lock_bh(&fb->own->sk_callback_lock);
	fb->own->sk_user_data = NULL;
	write_unlock_bh(&fb->own->sk_callback_lock);
	cancel_delayed_work_sync(&fb->work);
}

static void sluice_fallback_free(struct sluice_fallback *fb)
{
	sock_release(fb->inner);
	iput(SOCK_INODE(fb->sock));
	mutex_destroy(&fb->lock);
	kfree(fb);
}

static void sluice_fallback_free_late(struct work_struct *work)
{
	struct sluice_fallback *fb = container_of(work, struct sluice_fallback, free_work);

	sluice_fallback_stop_work(fb);
	sluice_fallback_free(fb);
}

/*
 * Makes @tcp, which is locked or new, a fallback socket in @state. The caller sees to the
 * references to the module.
 */
int sluice_fallback_attach(struct sock *tcp, enum sluice_fallback_state state)
{
	struct sluice_fallback *fb = kzalloc(sizeof(*fb), GFP_KERNEL_ACCOUNT);
	struct socket *sock = tcp->sk_socket;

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
	fb->state = state;
	mutex_init(&fb->lock);
	INIT_DELAYED_WORK(&fb->work, sluice_fallback_work);
	INIT_WORK(&fb->free_work, sluice_fallback_free_late);
	/* The inode holds the wait queue, which must outlast sluice_fallback_destroy(). */
	ihold(SOCK_INODE(sock));
	sluice_socket_take_number(fb->inner, sock);
	sluice_options_copy(fb->own, tcp);
	sluice_options_import(fb->own, tcp);
	if (state != SLUICE_FALLBACK_STRICT)
		sluice_destinations_require(fb->own);

	fb->own->sk_user_data = fb;
	fb->error_report = fb->own->sk_error_report;
	fb->state_change = fb->own->sk_state_change;
	fb->own->sk_error_report = sluice_fallback_error_report;
	fb->own->sk_state_change = sluice_fallback_state_change;

	rcu_assign_pointer(inet_csk(tcp)->icsk_ulp_data, fb);
	SOCK_INODE(sock)->i_private = fb;
	/* Pairs with sluice_fallback_of(). */
	smp_store_release(&sock->ops,
			  tcp->sk_family == AF_INET ? &sluice_fallback_ops : &sluice_fallback_ops6);
	sluice_sock_set_flags(tcp);
	return 0;
}

static bool sluice_tcp_is_unused(struct sock *tcp)
{
	return tcp->sk_state == TCP_CLOSE && tcp->sk_socket->state == SS_UNCONNECTED &&
	       !tcp->sk_num && !(tcp->sk_userlocks & SLUICE_BIND_LOCKS);
}

static int sluice_fallback_may_convert(struct sock *tcp, enum sluice_fallback_state state)
{
	/* The socket has been converted before, and has chosen TCP. */
	if (SOCK_INODE(tcp->sk_socket)->i_private)
		return -EEXIST;
	if (state != SLUICE_FALLBACK_LISTENING && !sluice_tcp_is_unused(tcp))
		return -EINVAL;
	/* A sockmap has the socket, and could not give it back past a ULP. */
	if (READ_ONCE(tcp->sk_prot) != tcp->sk_prot_creator)
		return -EINVAL;
	if (state == SLUICE_FALLBACK_STRICT)
		return sluice_tcp_has_own_needs(tcp) || sluice_sock_needs_tcp(tcp) ?
		       -EOPNOTSUPP : 0;
	if (!sluice_setting(sluice_net(sock_net(tcp)), SLUICE_SET_TCP))
		return -EPERM;
	/* A new fallback socket would keep the module from being unloaded. */
	return READ_ONCE(sluice_draining) ? -ESHUTDOWN : 0;
}

/* Handles setsockopt(TCP_ULP). @tcp is locked. */
static int sluice_fallback_convert(struct sock *tcp, enum sluice_fallback_state state)
{
	struct socket *sock = tcp->sk_socket;
	struct module *owner;
	int err;

	if (!sock)
		return -EINVAL;
	/* TCP has cleared this for the ULP, and leaves it cleared after a refusal. */
	set_bit(SOCK_SUPPORT_ZC, &sock->flags);
	owner = sock->ops->owner;
	err = sluice_fallback_may_convert(tcp, state) ?: sluice_fallback_attach(tcp, state);
	if (err)
		return err;
	/* A socket pins the module that owns its operations. This module in turn pins TCP's. */
	__module_get(THIS_MODULE);
	module_put(owner);
	return 0;
}

static int sluice_fallback_convert_strict(struct sock *tcp)
{
	return sluice_fallback_convert(tcp, SLUICE_FALLBACK_STRICT);
}

static int sluice_fallback_convert_with_tcp(struct sock *tcp)
{
	bool listens = tcp->sk_state == TCP_LISTEN;

	return sluice_fallback_convert(tcp, listens ? SLUICE_FALLBACK_LISTENING :
						      SLUICE_FALLBACK_FRESH);
}

/* Takes Sluice's ULP off a locked socket, if it is still there. */
static void sluice_fallback_detach(struct sock *tcp)
{
	const struct tcp_ulp_ops *ulp = inet_csk(tcp)->icsk_ulp_ops;

	if (ulp != &sluice_ulp_ops && ulp != &sluice_tcp_ulp_ops)
		return;
	WRITE_ONCE(inet_csk(tcp)->icsk_ulp_ops, NULL);
	RCU_INIT_POINTER(inet_csk(tcp)->icsk_ulp_data, NULL);
	/* Drops the ULP's reference. The socket keeps its own until the release has returned. */
	module_put(THIS_MODULE);
}

/*
 * Gives the TCP half, which is locked, to a plain socket. The wait queue stays the file's. Without
 * memory for that the socket still works, but cannot take another ULP.
 */
void sluice_fallback_hand_over(struct sluice_fallback *fb)
{
	struct socket *sock = fb->sock, *plain;
	struct mem_cgroup *old;

	lockdep_assert_held(&fb->lock);
	/* After the race that sluice_fallback_destroy() describes, only the ULP can free @fb. */
	if (fb->plain || READ_ONCE(sock->ops)->release != sluice_fallback_release)
		return;
	old = set_active_memcg(sluice_sk(fb->own)->account.memcg);
	plain = sock_alloc();
	set_active_memcg(old);
	if (!plain)
		return;
	plain->ops = fb->tcp_ops;
	plain->type = sock->type;
	plain->state = sock->state;
	plain->flags = sock->flags;
	/* Netfilter finds a socket's owner through the file. */
	plain->file = sock->file;
	plain->sk = fb->tcp;
	SOCK_INODE(plain)->i_uid = SOCK_INODE(sock)->i_uid;
	SOCK_INODE(plain)->i_private = fb;

	write_lock_bh(&fb->tcp->sk_callback_lock);
	sluice_socket_take_number(plain, sock);
	write_unlock_bh(&fb->tcp->sk_callback_lock);
	sluice_fallback_detach(fb->tcp);
	/* Pairs with sluice_tcp_socket(). */
	smp_store_release(&fb->plain, plain);
}

int sluice_fallback_release(struct socket *sock)
{
	const struct proto_ops *tcp_ops;
	struct sluice_fallback *fb;
	struct socket *tcp;
	int err;

	/* The new socket of a failed accept() has no struct sock. */
	if (!sock->sk)
		return 0;
	fb = sluice_fallback_of(sock);
	sluice_fallback_stop_work(fb);
	tcp = sluice_tcp_socket(fb);
	tcp_ops = sluice_tcp_ops(fb, tcp);
	if (fb->relay.func)
		remove_wait_queue(&sock->wq.wait, &fb->relay);
	/* The options say whether to linger. */
	sluice_fallback_copy_options(fb);
	sluice_fallback_sync_tcp(fb, true);
	/* TCP may go on for minutes after a close, and must not pin this module meanwhile. */
	lock_sock(fb->tcp);
	sluice_fallback_detach(fb->tcp);
	release_sock(fb->tcp);
	sluice_fallback_free(fb);

	err = tcp_ops->release(tcp);
	if (tcp != sock)
		iput(SOCK_INODE(tcp));
	return err;
}

/*
 * A socket can end without sluice_fallback_release(): a cgroup program may refuse a new socket, and
 * an IPV6_ADDRFORM that read TCP's operations before the conversion can replace the fallback
 * operations afterwards.
 */
static void sluice_fallback_destroy(struct sock *tcp)
{
	struct sluice_fallback *fb = rcu_dereference_raw(inet_csk(tcp)->icsk_ulp_data);

	if (fb)
		queue_work(sluice_fallback_wq, &fb->free_work);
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
	.init = sluice_fallback_convert_strict,
	.release = sluice_fallback_destroy,
	.clone = sluice_fallback_clone,
};

struct tcp_ulp_ops sluice_tcp_ulp_ops __read_mostly = {
	.name = SLUICE_ULP_TCP_NAME,
	.owner = THIS_MODULE,
	.init = sluice_fallback_convert_with_tcp,
	.release = sluice_fallback_destroy,
	.clone = sluice_fallback_clone,
};

int sluice_fallback_init(void)
{
	int err = sluice_fallback_protocol_init();

	if (err)
		return err;
	sluice_fallback_wq = alloc_workqueue("sluice_fallback", WQ_UNBOUND, 0);
	return sluice_fallback_wq ? 0 : -ENOMEM;
}

/* Lets programs make fallback sockets or, without @offer, stops that. */
void sluice_fallback_offer(bool offer)
{
	/* First, since socket() fails with this number from the start of an unloading. */
	sluice_fallback_protocol_offer(offer);
	if (offer) {
		/* Registration fails only if the name is taken. */
		WARN_ON(tcp_register_ulp(&sluice_ulp_ops));
		WARN_ON(tcp_register_ulp(&sluice_tcp_ulp_ops));
	} else {
		tcp_unregister_ulp(&sluice_tcp_ulp_ops);
		tcp_unregister_ulp(&sluice_ulp_ops);
	}
}

void sluice_fallback_exit(void)
{
	destroy_workqueue(sluice_fallback_wq);
	sluice_fallback_cache_exit();
}

MODULE_ALIAS_TCP_ULP(SLUICE_ULP_NAME);
MODULE_ALIAS_TCP_ULP(SLUICE_ULP_TCP_NAME);
