// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a ring, and the memory that a ring shares with its program.
 *
 * A ring outlives its file for as long as a send reads from its memory. Such a ring holds no
 * reference to the module: unloading resets the channels, which ends the sends.
 */
#include <linux/nsproxy.h>
#include <linux/vmalloc.h>

#include "internal.h"

#define SLUICE_MAX_POOL	SZ_1G

struct workqueue_struct *sluice_ring_wq;

static u64 sluice_layout_add(struct sluice_ring_args *layout, u32 count, u64 size)
{
	layout->map_size += count * size;
	return layout->map_size - count * size;
}

static u64 sluice_layout_recv_size(const struct sluice_ring_args *layout)
{
	return (u64)layout->recv_buffers * layout->recv_buffer_size;
}

static int sluice_layout_plan(struct sluice_ring_args *layout)
{
	u64 recv_size = sluice_layout_recv_size(layout);

	if (layout->flags || !layout->sq_entries || layout->sq_entries > SLUICE_MAX_ENTRIES ||
	    layout->cq_entries > SLUICE_MAX_ENTRIES || layout->recv_buffers > SLUICE_MAX_ENTRIES ||
	    (layout->recv_buffers && !layout->recv_buffer_size))
		return -EINVAL;
	if (recv_size > SLUICE_MAX_POOL || layout->send_pool_size > SLUICE_MAX_POOL)
		return -ENOBUFS;

	layout->sq_entries = roundup_pow_of_two(layout->sq_entries);
	if (!layout->cq_entries)
		layout->cq_entries = min_t(u32, 2 * layout->sq_entries, SLUICE_MAX_ENTRIES);
	layout->cq_entries = roundup_pow_of_two(layout->cq_entries);
	layout->fill_entries = roundup_pow_of_two(layout->recv_buffers ?: 1);

	layout->map_size = sizeof(struct sluice_ring_state);
	layout->sq_offset = sluice_layout_add(layout, layout->sq_entries,
					      sizeof(struct sluice_sqe));
	layout->cq_offset = sluice_layout_add(layout, layout->cq_entries,
					      sizeof(struct sluice_cqe));
	layout->fill_offset = sluice_layout_add(layout, layout->fill_entries, sizeof(u32));
	layout->map_size = PAGE_ALIGN(layout->map_size);
	layout->recv_offset = sluice_layout_add(layout, 1, PAGE_ALIGN(recv_size));
	layout->send_offset = sluice_layout_add(layout, 1, PAGE_ALIGN(layout->send_pool_size));
	return 0;
}

static int sluice_ring_alloc_mapping(struct sluice_ring *ring)
{
	const struct sluice_ring_args *layout = &ring->layout;
	void *area;
	u32 i;

	if (!sluice_user_try_grow(ring->account.user, layout->map_size))
		return -ENOBUFS;
	area = __vmalloc(layout->map_size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	if (!area) {
		sluice_user_charge(ring->account.user, -layout->map_size);
		return -ENOMEM;
	}
	ring->state = area;
	ring->sqes = area + layout->sq_offset;
	ring->cqes = area + layout->cq_offset;
	ring->fill = area + layout->fill_offset;
	for (i = 0; i < layout->recv_buffers; i++)
		ring->fill[i] = i;
	ring->state->fill_tail = layout->recv_buffers;

	return sluice_ring_add_pool(ring, SLUICE_REGION_RECV_POOL, layout->recv_offset,
				    sluice_layout_recv_size(layout)) ?:
	       sluice_ring_add_pool(ring, SLUICE_REGION_SEND_POOL, layout->send_offset,
				    layout->send_pool_size);
}

static void sluice_ring_free(struct work_struct *work)
{
	struct sluice_ring *ring = container_of(work, struct sluice_ring, free_work);

	/* Whoever dropped a job's reference may not have dropped the lock yet. */
	spin_lock_bh(&ring->lock);
	spin_unlock_bh(&ring->lock);
	sluice_bh_work_cancel(&ring->bh_work);
	cancel_work_sync(&ring->work);
	sluice_ring_drop_regions(ring, true);
	xa_destroy(&ring->regions);
	xa_destroy(&ring->attachments);
	if (ring->state)
		sluice_user_charge(ring->account.user, -ring->layout.map_size);
	vfree(ring->state);
	sluice_account_release(&ring->account);
	put_net(ring->net);
	kfree_rcu(ring, rcu);
}

/* Works in any context, since a work item frees the ring. */
void sluice_ring_put(struct sluice_ring *ring)
{
	if (refcount_dec_and_test(&ring->ref))
		queue_work(sluice_ring_wq, &ring->free_work);
}

/* Fills in the results of @args. Returns the ring, for sluice_ring_close(), or an ERR_PTR(). */
struct sluice_ring *sluice_ring_create(struct sluice_ring_args *args)
{
	struct sluice_ring *ring;
	int err;

	err = sluice_layout_plan(args);
	if (err)
		return ERR_PTR(err);
	ring = kzalloc(sizeof(*ring), GFP_KERNEL_ACCOUNT);
	if (!ring)
		return ERR_PTR(-ENOMEM);
	refcount_set(&ring->ref, 1);
	ring->net = get_net(current->nsproxy->net_ns);
	ring->layout = *args;
	xa_init_flags(&ring->attachments, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	init_waitqueue_head(&ring->wait);
	sluice_bh_work_init(&ring->bh_work, sluice_ring_bh_work);
	INIT_WORK(&ring->work, sluice_ring_work);
	INIT_WORK(&ring->free_work, sluice_ring_free);
	mutex_init(&ring->submit_lock);
	xa_init_flags(&ring->regions, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&ring->open_grants);
	spin_lock_init(&ring->lock);
	INIT_LIST_HEAD(&ring->finished);
	INIT_LIST_HEAD(&ring->pending);
	INIT_LIST_HEAD(&ring->slow);
	INIT_LIST_HEAD(&ring->buffer_wait);
	INIT_LIST_HEAD(&ring->notice_wait);

	err = sluice_account_init(&ring->account) ?:
	      sluice_quota_take(ring->account.user, SLUICE_QUOTA_RINGS);
	if (err)
		goto free;
	err = sluice_ring_alloc_mapping(ring);
	if (err)
		goto return_quota;
	return ring;

return_quota:
	sluice_quota_return(ring->account.user, SLUICE_QUOTA_RINGS);
free:
	sluice_ring_free(&ring->free_work);
	return ERR_PTR(err);
}

/* Called when nobody has the ring's file or its mapping any more. */
void sluice_ring_close(struct sluice_ring *ring)
{
	struct sluice_attachment *att;
	unsigned long id;

	spin_lock_bh(&ring->lock);
	ring->closed = true;
	sluice_ring_write_finished(ring);
	spin_unlock_bh(&ring->lock);

	xa_for_each(&ring->attachments, id, att)
		sluice_ring_detach(ring, id);
	sluice_grants_revoke_all(&ring->open_grants);
	/* Unpin idle regions now, so that they do not count against the program's next ones. */
	sluice_ring_drop_regions(ring, false);
	/* From here on, only the user's memory limit bounds a ring that sends keep alive. */
	sluice_quota_return(ring->account.user, SLUICE_QUOTA_RINGS);
	if (refcount_dec_and_test(&ring->ref))
		sluice_ring_free(&ring->free_work);
}

int sluice_rings_init(void)
{
	sluice_ring_wq = alloc_workqueue("sluice_ring", WQ_UNBOUND, 0);
	return sluice_ring_wq ? 0 : -ENOMEM;
}

/* The channels have gone, so every ring has lost its last job. */
void sluice_rings_exit(void)
{
	destroy_workqueue(sluice_ring_wq);
}
