// SPDX-License-Identifier: GPL-2.0-only
/* The regions of a ring, by id: its two pools, and what its program registers or shares. */
#include "internal.h"

#define SLUICE_FIRST_REGION	16

int sluice_ring_add_pool(struct sluice_ring *ring, u32 id, u64 offset, u64 len)
{
	struct sluice_region *region = sluice_region_wrap((void *)ring->state + offset, len);
	int err;

	if (!region)
		return -ENOMEM;
	err = xa_insert(&ring->regions, id, region, GFP_KERNEL);
	if (err)
		sluice_region_put(region);
	return err;
}

/* Destroys the ring's regions: @all of them, or else only those that are not in use. */
void sluice_ring_drop_regions(struct sluice_ring *ring, bool all)
{
	struct sluice_region *region;
	unsigned long id;

	xa_for_each(&ring->regions, id, region) {
		if (!all && sluice_region_is_used(region))
			continue;
		xa_erase(&ring->regions, id);
		sluice_region_put(region);
		if (id >= SLUICE_FIRST_REGION)
			sluice_quota_return(ring->account.user, SLUICE_QUOTA_REGIONS);
	}
}

/* Resolves @span, under the submit lock. On success @range needs sluice_region_unuse(). */
int sluice_ring_use_span(struct sluice_ring *ring, const struct sluice_span *span, bool write,
			 struct sluice_mem_range *range)
{
	struct sluice_region *region = xa_load(&ring->regions, span->region);

	if (span->reserved)
		return -EINVAL;
	if (!region)
		return -EFAULT;
	if (write && !region->writable)
		return -EACCES;
	return sluice_region_use(region, span->offset, span->len, range);
}

/* Gives @region, which may be an ERR_PTR(), an id. A failure returns the region's quota. */
static int sluice_ring_add_region(struct sluice_ring *ring, struct sluice_region *region)
{
	int err = PTR_ERR_OR_ZERO(region);
	u32 id;

	if (err)
		goto return_quota;
	mutex_lock(&ring->submit_lock);
	err = xa_alloc_cyclic(&ring->regions, &id, region, XA_LIMIT(SLUICE_FIRST_REGION, INT_MAX),
			      &ring->next_region, GFP_KERNEL);
	mutex_unlock(&ring->submit_lock);
	if (err >= 0)
		return id;
	sluice_region_put(region);
return_quota:
	sluice_quota_return(ring->account.user, SLUICE_QUOTA_REGIONS);
	return err;
}

/* Returns the region's id. */
int sluice_ring_register(struct sluice_ring *ring, struct sluice_region_args *args)
{
	return sluice_quota_take(ring->account.user, SLUICE_QUOTA_REGIONS) ?:
	       sluice_ring_add_region(ring, sluice_region_create(args));
}

/* Returns an id in @ring for the region that has @id in the ring @from. */
int sluice_ring_share(struct sluice_ring *ring, struct sluice_ring *from, u32 id)
{
	struct sluice_region *region;
	int err;

	err = sluice_quota_take(ring->account.user, SLUICE_QUOTA_REGIONS);
	if (err)
		return err;
	mutex_lock(&from->submit_lock);
	region = xa_load(&from->regions, id);
	region = region ? sluice_region_share(region) : ERR_PTR(-ENOENT);
	mutex_unlock(&from->submit_lock);
	return sluice_ring_add_region(ring, region);
}

int sluice_ring_unregister(struct sluice_ring *ring, u32 id)
{
	struct sluice_region *region;
	int err = 0;

	mutex_lock(&ring->submit_lock);
	region = xa_load(&ring->regions, id);
	if (!region)
		err = -ENOENT;
	else if (id < SLUICE_FIRST_REGION)
		err = -EINVAL;
	else if (sluice_region_is_used(region))
		err = -EBUSY;
	else
		xa_erase(&ring->regions, id);
	mutex_unlock(&ring->submit_lock);
	if (err)
		return err;
	sluice_region_put(region);
	sluice_quota_return(ring->account.user, SLUICE_QUOTA_REGIONS);
	return 0;
}
