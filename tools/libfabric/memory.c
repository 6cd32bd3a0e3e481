// SPDX-License-Identifier: MIT
/*
 * Memory regions, and pinning a buffer for one operation.
 *
 * Only a region that peers may use is pinned, and it is an open grant. There is no cache: a pin
 * ends with its region, or with the last operation on its buffer. A region that peers only read
 * stays unpinned if its user is at a limit, and fetch.c serves it.
 *
 * A dma-buf's region always has a pin, since nothing else reaches its bytes. See dmabuf.c.
 */
#include "provider.h"

#define REMOTE_ACCESS	(FI_REMOTE_READ | FI_REMOTE_WRITE)
#define WRITING_ACCESS	(FI_RECV | FI_READ | FI_REMOTE_WRITE)

struct sfi_region {
	struct fid_mr fid;
	struct sfi_domain *domain;
	struct sfi_pin *pin;		/* also the descriptor; NULL unless granted or a dma-buf */
	bool granted;
	LIST_ENTRY(sfi_region) link;	/* in the domain's unpinned or dmabufs, if memory is set */
	struct iovec memory;
};

/* Takes over @region, which is the result of registering the memory that @iov names. */
static int pin_new(struct sfi_domain *domain, int region, const struct iovec *iov, bool write,
		   struct sfi_pin **result)
{
	struct sfi_pin *pin;

	if (region < 0)
		return region;
	pin = malloc(sizeof(*pin));
	if (!pin) {
		sluice_region_unregister(domain->ring, region);
		return -ENOMEM;
	}
	*pin = (struct sfi_pin) {
		.users = 1,
		.start = iov->iov_base,
		.len = iov->iov_len,
		.writable = write,
		.region = region,
	};
	*result = pin;
	return 0;
}

static int pin_open(struct sfi_domain *domain, const struct iovec *iov, bool write, char *why,
		    size_t why_size, struct sfi_pin **result)
{
	int region = sluice_region_register(domain->ring, iov->iov_base, iov->iov_len,
					    write ? SLUICE_ACCESS_WRITE : 0, why, why_size);

	return pin_new(domain, region, iov, write, result);
}

bool sfi_pin_covers(const struct sfi_pin *pin, const struct iovec *iov, bool write)
{
	size_t offset = (uintptr_t)iov->iov_base - (uintptr_t)pin->start;

	return (pin->writable || !write) && offset <= pin->len && iov->iov_len <= pin->len - offset;
}

/* Gives a pin that covers @iov, or NULL if its bytes have to be copied. */
struct sfi_pin *sfi_pin_get(struct sfi_domain *domain, const struct iovec *iov, void *desc,
			    bool write)
{
	struct sfi_pin *pin = domain->grants ? desc : NULL;

	if (pin && sfi_pin_covers(pin, iov, write)) {
		pin->users++;
		return pin;
	}
	/* An operation keeps only its own bytes from being remapped, so these must be equal. */
	LIST_FOREACH(pin, &domain->pins, link) {
		if (pin->len == iov->iov_len && sfi_pin_covers(pin, iov, write)) {
			pin->users++;
			return pin;
		}
	}
	if (pin_open(domain, iov, write, NULL, 0, &pin))
		return NULL;
	pin->listed = true;
	LIST_INSERT_HEAD(&domain->pins, pin, link);
	return pin;
}

/* @pin may be NULL. */
void sfi_pin_put(struct sfi_domain *domain, struct sfi_pin *pin)
{
	if (!pin || --pin->users)
		return;
	if (pin->listed)
		LIST_REMOVE(pin, link);
	sluice_region_unregister(domain->ring, pin->region);
	free(pin);
}

/* For when an operation outlasts its endpoint, so that the program may remap its buffer. */
void sfi_pins_unlist(struct sfi_domain *domain)
{
	struct sfi_pin *pin;

	LIST_FOREACH(pin, &domain->pins, link)
		pin->listed = false;
	LIST_INIT(&domain->pins);
}

struct sluice_span sfi_pin_span(const struct sfi_pin *pin, const void *start, size_t len)
{
	return sluice_region_span(pin->region, (const char *)start - pin->start, len);
}

static int region_close(struct fid *fid)
{
	struct sfi_region *region = container_of(fid, struct sfi_region, fid.fid);
	struct sfi_domain *domain = region->domain;

	/* This waits for peers, so it must not hold up the domain's other threads. */
	if (region->granted)
		sluice_region_revoke_open(domain->ring, region->fid.key);
	sfi_lock(domain);
	if (region->memory.iov_len)
		LIST_REMOVE(region, link);
	sfi_pin_put(domain, region->pin);
	domain->users--;
	sfi_unlock(domain);
	free(region);
	return 0;
}

static struct fi_ops region_fid_ops = SFI_FID_OPS(region_close, sfi_no_bind, sfi_no_control);

static uint64_t region_base(const struct sfi_domain *domain, const struct iovec *iov)
{
	return domain->virtual_addresses ? (uintptr_t)iov->iov_base : 0;
}

/* Gives the bytes that a peer names in an unpinned region, or NULL. */
void *sfi_region_find(struct sfi_domain *domain, uint64_t key, uint64_t address, size_t len)
{
	struct sfi_region *region;

	LIST_FOREACH(region, &domain->unpinned, link) {
		const struct iovec *memory = &region->memory;
		uint64_t offset = address - region_base(domain, memory);

		if (region->fid.key == key && offset <= memory->iov_len &&
		    len <= memory->iov_len - offset)
			return (char *)memory->iov_base + offset;
	}
	return NULL;
}

static int region_list_unpinned(struct sfi_region *region, const struct iovec *iov)
{
	uint64_t key;

	if (getentropy(&key, sizeof(key)))
		return -errno;
	/* A key of all ones is libfabric's FI_KEY_NOTAVAIL. */
	region->fid.key = SLUICE_KEY_PRIVATE | (key & ~1ULL);
	region->pin = NULL;
	region->memory = *iov;
	sfi_lock(region->domain);
	LIST_INSERT_HEAD(&region->domain->unpinned, region, link);
	sfi_unlock(region->domain);
	return 0;
}

static bool is_limit(int err)
{
	return err == -EDQUOT || err == -ENOSPC || err == -ENOBUFS || err == -ETOOMANYREFS;
}

/* @writing has the rights that FI_REMOTE_WRITE stands for. */
static int region_grant_pin(struct sfi_region *region, const struct iovec *iov, uint64_t access,
			    uint32_t writing)
{
	struct sfi_domain *domain = region->domain;
	uint32_t rights = (access & FI_REMOTE_READ ? SLUICE_GRANT_READ : 0) |
			  (access & FI_REMOTE_WRITE ? writing : 0);
	__u64 key;
	int err;

	err = sluice_region_grant_open(domain->ring,
				       sfi_pin_span(region->pin, iov->iov_base, iov->iov_len),
				       rights, region_base(domain, iov), &key);
	if (err)
		return err;
	region->granted = true;
	region->fid.key = key;
	return 0;
}

static int region_grant(struct sfi_region *region, const struct iovec *iov, uint64_t access)
{
	struct sfi_domain *domain = region->domain;
	char why[SLUICE_WHY_SIZE] = "cannot grant the memory";
	int err;

	err = pin_open(domain, iov, access & FI_REMOTE_WRITE, why, sizeof(why), &region->pin) ?:
	      region_grant_pin(region, iov, access, SLUICE_GRANT_WRITE | SLUICE_GRANT_ATOMIC);
	if (err) {
		sfi_pin_put(domain, region->pin);
		if (is_limit(err) && !(access & FI_REMOTE_WRITE))
			return region_list_unpinned(region, iov);
		SFI_WARN(FI_LOG_MR, "%s (%s)\n", why, fi_strerror(-err));
		return sfi_errno(err);
	}
	region->fid.mem_desc = region->pin;
	return 0;
}

static struct sfi_region *region_alloc(struct sfi_domain *domain, uint64_t requested_key,
				       void *context)
{
	struct sfi_region *region = calloc(1, sizeof(*region));

	if (!region)
		return NULL;
	region->fid.fid = (struct fid) { FI_CLASS_MR, context, &region_fid_ops };
	region->fid.key = domain->grants ? 0 : requested_key;
	region->domain = domain;
	return region;
}

/* Hands the program a region whose setup has given @err, or frees it. */
static int region_finish(struct sfi_region *region, int err, struct fid_mr **result)
{
	if (err) {
		free(region);
		return err;
	}
	sfi_domain_hold(region->domain);
	*result = &region->fid;
	return 0;
}

static int region_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		       uint64_t offset, uint64_t requested_key, uint64_t flags,
		       struct fid_mr **result, void *context)
{
	struct sfi_domain *domain = container_of(fid, struct sfi_domain, fid.fid);
	struct sfi_region *region;
	int err = 0;

	if (count > 1 || offset)
		return -FI_EINVAL;
	if (flags)
		return -FI_EBADFLAGS;
	region = region_alloc(domain, requested_key, context);
	if (!region)
		return -FI_ENOMEM;
	if (domain->grants && (access & REMOTE_ACCESS) && count && iov->iov_len)
		err = region_grant(region, iov, access);
	return region_finish(region, err, result);
}

static int region_reg(struct fid *fid, const void *buf, size_t len, uint64_t access,
		      uint64_t offset, uint64_t requested_key, uint64_t flags,
		      struct fid_mr **result, void *context)
{
	struct iovec iov = { (void *)buf, len };

	return region_regv(fid, &iov, 1, access, offset, requested_key, flags, result, context);
}

/* Whether @iov has bytes at the address of a registered dma-buf. */
bool sfi_dmabufs_overlap(const struct sfi_domain *domain, const struct iovec *iov)
{
	const struct sfi_region *region;

	LIST_FOREACH(region, &domain->dmabufs, link) {
		uintptr_t ours = (uintptr_t)region->memory.iov_base;
		uintptr_t theirs = (uintptr_t)iov->iov_base;

		if (theirs - ours < region->memory.iov_len || ours - theirs < iov->iov_len)
			return true;
	}
	return false;
}

static int region_pin_dmabuf(struct sfi_region *region, const struct fi_mr_dmabuf *dmabuf,
			     uint64_t access)
{
	uintptr_t start = (uintptr_t)dmabuf->base_addr + dmabuf->offset;
	struct iovec iov = { (void *)start, dmabuf->len };
	struct sfi_domain *domain = region->domain;
	char why[SLUICE_WHY_SIZE] = "cannot grant the dma-buf";
	bool write = access & WRITING_ACCESS;
	int id, err;

	id = sluice_region_register_dmabuf(domain->ring, dmabuf->fd, dmabuf->offset, dmabuf->len,
					   write ? SLUICE_ACCESS_WRITE : 0, why, sizeof(why));
	err = pin_new(domain, id, &iov, write, &region->pin);
	/* Atomic operations are the work of the owner's CPU, so peers get no right to them. */
	if (!err && domain->grants && (access & REMOTE_ACCESS))
		err = region_grant_pin(region, &iov, access, SLUICE_GRANT_WRITE);
	if (err) {
		sfi_pin_put(domain, region->pin);
		SFI_WARN(FI_LOG_MR, "%s (%s)\n", why, fi_strerror(-err));
		return sfi_errno(err);
	}
	region->pin->dmabuf = true;
	region->fid.mem_desc = region->pin;
	/* With no base, the addresses are offsets, and may equal those of host memory. */
	if (dmabuf->base_addr) {
		region->memory = iov;
		sfi_lock(domain);
		LIST_INSERT_HEAD(&domain->dmabufs, region, link);
		sfi_unlock(domain);
	}
	return 0;
}

static int region_reg_dmabuf(struct sfi_domain *domain, const struct fi_mr_attr *attr,
			     uint64_t flags, struct fid_mr **result)
{
	/* The field dmabuf shares its place with mr_iov, in the headers that have it. */
	const struct fi_mr_dmabuf *dmabuf = (const void *)attr->mr_iov;
	struct sfi_region *region;

	if (!domain->hmem) {
		SFI_WARN(FI_LOG_MR, "FI_MR_DMABUF needs a domain with FI_HMEM\n");
		return -FI_EBADFLAGS;
	}
	if (flags & ~(FI_MR_DMABUF | FI_HMEM_DEVICE_ONLY))
		return -FI_EBADFLAGS;
	if (!dmabuf || attr->iov_count != 1 || attr->offset)
		return -FI_EINVAL;
	region = region_alloc(domain, attr->requested_key, attr->context);
	if (!region)
		return -FI_ENOMEM;
	return region_finish(region, region_pin_dmabuf(region, dmabuf, attr->access), result);
}

static int region_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			  struct fid_mr **result)
{
	struct sfi_domain *domain = container_of(fid, struct sfi_domain, fid.fid);

	if (flags & FI_MR_DMABUF)
		return region_reg_dmabuf(domain, attr, flags, result);
	/* Without FI_HMEM, the program need not have set iface. */
	if (domain->hmem && attr->iface != FI_HMEM_SYSTEM) {
		SFI_WARN(FI_LOG_MR, "device memory must be registered with FI_MR_DMABUF\n");
		return -FI_EOPNOTSUPP;
	}
	return region_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
			   attr->requested_key, flags, result, attr->context);
}

struct fi_ops_mr sfi_mr_ops = {
	.size = sizeof(sfi_mr_ops),
	.reg = region_reg,
	.regv = region_regv,
	.regattr = region_regattr,
};
