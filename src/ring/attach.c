// SPDX-License-Identifier: GPL-2.0-only
/* The life of an attachment. An attachment does not keep its socket open, and ends at the close. */
#include <linux/file.h>

#include "fallback/fallback.h"
#include "internal.h"

#define SLUICE_WATCH_ALL	(2 * SLUICE_WATCH_EVENTS - 1)

static struct sluice_attachment *sluice_att_of(struct sluice_ring_hook *hook)
{
	return container_of(hook, struct sluice_attachment, hook);
}

void sluice_att_put(struct sluice_attachment *att)
{
	if (!refcount_dec_and_test(&att->ref))
		return;
	/* The socket goes last, since it holds the module. */
	sluice_ring_put(att->ring);
	sock_put(att->hook.sk);
	kfree_rcu(att, rcu);
}

/* Schedules the ring's BH work to serve @att. */
void sluice_att_schedule(struct sluice_attachment *att)
{
	lockdep_assert_held(&att->ring->lock);
	if (att->gone)
		return;
	if (list_empty(&att->pending))
		list_add_tail(&att->pending, &att->ring->pending);
	sluice_bh_work_queue(&att->ring->bh_work);
}

/* Schedules the ring's work item, which may sleep, to serve @att. */
void sluice_att_schedule_slow(struct sluice_attachment *att)
{
	lockdep_assert_held(&att->ring->lock);
	if (att->gone || !list_empty(&att->slow))
		return;
	list_add_tail(&att->slow, &att->ring->slow);
	queue_work(sluice_ring_wq, &att->ring->work);
}

static void sluice_att_alert(struct sluice_ring_hook *hook)
{
	struct sluice_attachment *att = sluice_att_of(hook);

	spin_lock_bh(&att->ring->lock);
	/* Starts and notices need the work item, which may have found the socket locked. */
	if (list_empty(&att->starts) && list_empty(&att->notifies))
		sluice_att_schedule(att);
	else
		sluice_att_schedule_slow(att);
	spin_unlock_bh(&att->ring->lock);
}

/* Detaches a locked socket: cancels the attachment's jobs and revokes its grants. */
static void sluice_att_end(struct sluice_ring_hook *hook)
{
	struct sluice_attachment *att = sluice_att_of(hook);
	struct sluice_ring *ring = att->ring;

	RCU_INIT_POINTER(sluice_sk(hook->sk)->hook, NULL);
	/* Wake poll(): the events that the ring has not taken are the program's again. */
	if (hook->takes_events)
		hook->sk->sk_state_change(hook->sk);
	spin_lock_bh(&ring->lock);
	att->gone = true;
	list_del_init(&att->pending);
	list_del_init(&att->slow);
	list_del_init(&att->notice_wait);
	spin_unlock_bh(&ring->lock);
	sluice_ring_leave_buffer_wait(att);
	sluice_jobs_cancel(att, 0, 0);
	sluice_rma_job_abandon(att);
	sluice_grants_revoke_all(&att->grants);

	xa_erase(&ring->attachments, att->id);
	sluice_att_put(att);
}

static const struct sluice_ring_hook_ops sluice_att_hook_ops = {
	.alert = sluice_att_alert,
	.data_ready = sluice_att_serve_bh,
	.closed = sluice_att_end,
};

static struct sluice_attachment *sluice_att_alloc(struct sluice_ring *ring, struct sock *sk,
						  const struct sluice_attach_args *args)
{
	struct sluice_attachment *att = kzalloc(sizeof(*att), GFP_KERNEL_ACCOUNT);

	if (!att)
		return NULL;
	att->hook.ops = &sluice_att_hook_ops;
	att->hook.ring = ring;
	att->hook.sk = sk;
	att->hook.takes_events = args->watch & SLUICE_WATCH_EVENTS;
	sock_hold(sk);
	refcount_set(&att->ref, 1);
	att->ring = ring;
	refcount_inc(&ring->ref);
	att->watch = args->watch;
	att->cookie = args->cookie;
	INIT_LIST_HEAD(&att->submitted);
	INIT_LIST_HEAD(&att->pending);
	INIT_LIST_HEAD(&att->slow);
	INIT_LIST_HEAD(&att->buffer_wait);
	INIT_LIST_HEAD(&att->notice_wait);
	INIT_LIST_HEAD(&att->waiting);
	INIT_LIST_HEAD(&att->starts);
	INIT_LIST_HEAD(&att->writes);
	INIT_LIST_HEAD(&att->notifies);
	INIT_LIST_HEAD(&att->fetched);
	INIT_LIST_HEAD(&att->receives);
	INIT_LIST_HEAD(&att->flushes);
	INIT_LIST_HEAD(&att->opening);
	INIT_LIST_HEAD(&att->grants);
	return att;
}

/* The socket is locked, so nobody serves or ends the attachment before it is whole. */
static int sluice_att_start(struct sluice_attachment *att)
{
	struct sluice_ring *ring = att->ring;
	int err;

	if (rcu_access_pointer(sluice_sk(att->hook.sk)->hook))
		return -EBUSY;
	err = xa_alloc_cyclic(&ring->attachments, &att->id, att, xa_limit_31b,
			      &ring->next_attachment, GFP_KERNEL);
	if (err < 0)
		return err;
	rcu_assign_pointer(sluice_sk(att->hook.sk)->hook, &att->hook);
	sluice_msg_sock_forget_passes(att->hook.sk);
	sluice_att_serve(att, true);
	return att->id;
}

/* Returns the attachment's id. */
int sluice_ring_attach(struct sluice_ring *ring, const struct sluice_attach_args *args)
{
	struct sluice_attachment *att;
	struct socket *sock;
	struct sock *sk;
	int ret;

	if (args->watch & ~SLUICE_WATCH_ALL)
		return -EINVAL;
	sock = sockfd_lookup(args->fd, &ret);
	if (!sock)
		return ret;
	ret = -EPROTONOSUPPORT;
	sk = sluice_fallback_claim(sock);
	if (!sk)
		goto put_socket;
	ret = -ENOMEM;
	att = sluice_att_alloc(ring, sk, args);
	if (!att)
		goto put_socket;

	lock_sock(sk);
	ret = sluice_att_start(att);
	release_sock(sk);
	if (ret < 0)
		sluice_att_put(att);
put_socket:
	sockfd_put(sock);
	return ret;
}

/* Returns an attachment with a reference, or NULL. The caller must check att->gone. */
struct sluice_attachment *sluice_att_find(struct sluice_ring *ring, u32 id)
{
	struct sluice_attachment *att;

	rcu_read_lock();
	att = xa_load(&ring->attachments, id);
	if (att && !refcount_inc_not_zero(&att->ref))
		att = NULL;
	rcu_read_unlock();
	return att;
}

int sluice_ring_detach(struct sluice_ring *ring, u32 id)
{
	struct sluice_attachment *att = sluice_att_find(ring, id);
	int err = -ENOENT;

	if (!att)
		return err;
	lock_sock(att->hook.sk);
	if (!att->gone) {
		sluice_att_end(&att->hook);
		err = 0;
	}
	release_sock(att->hook.sk);
	sluice_att_put(att);
	return err;
}
