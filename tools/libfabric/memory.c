// SPDX-License-Identifier: MIT
/*
 * Memory regions, and pinning a buffer for one operation.
 *
 * Only a region that peers may use is pinned, and it is an open grant. There is no cache: a pin
 * ends with its region, or with the last operation on its buffer. A region that peers only read
 * stays unpinned if its user is at a limit, and fetch.c serves it.
 */
#include "provider.h"

#define REMOTE_ACCESS	(FI_REMOTE_READ | FI_REMOTE_WRITE)

struct sfi_region {
	struct fid_mr fid;
	struct sfi_domain *domain;
	struct sfi_pin *pin;		/* also the descriptor; NULL unless the region is granted */
	LIST_ENTRY(sfi_region) link;	/* in the domain's unpinned, if memory is not empty */
	struct iovec memory;
};

static int pin_open(struct sfi_domain *domain, const struct iovec *iov, bool write, char *why,
		    size_t why_size, struct sfi_pin **result)
{
	struct sfi_pin *pin = malloc(sizeof(*pin));
	int region;

	if (!pin)
		return -ENOMEM;
	region = sluice_region_register(domain->ring, iov->iov_base, iov->iov_len,
					write ? SLUICE_ACCESS_WRITE : 0, why, why_size);
	if (region < 0) {
		free(pin);
		return region;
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

static bool pin_covers(const struct sfi_pin *pin, const struct iovec *iov, bool write)
{
	size_t offset = (uintptr_t)iov->iov_base - (uintptr_t)pin->start;

	return (pin->writable || !write) && offset <= pin->len && iov->iov_len <= pin->len - offset;
}

/* Gives a pin that covers @iov, or NULL if its bytes have to be copied. */
struct sfi_pin *sfi_pin_get(struct sfi_domain *domain, const struct iovec *iov, void *desc,
			    bool write)
{
	struct sfi_pin *pin = domain->grants ? desc : NULL;

	if (pin && pin_covers(pin, iov, write)) {
		pin->users++;
		return pin;
	}
	/* An operation keeps only its own bytes from being remapped, so these must be equal. */
	LIST_FOREACH(pin, &domain->pins, link) {
		if (pin->len == iov->iov_len && pin_covers(pin, iov, write)) {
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
	if (region->pin)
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

static int region_grant(struct sfi_region *region, const struct iovec *iov, uint64_t access)
{
	struct sfi_domain *domain = region->domain;
	uint32_t rights = (access & FI_REMOTE_READ ? SLUICE_GRANT_READ : 0) |
			  (access & FI_REMOTE_WRITE ? SLUICE_GRANT_WRITE | SLUICE_GRANT_ATOMIC : 0);
	char why[SLUICE_WHY_SIZE] = "cannot grant the memory";
	__u64 key = 0;
	int err;

	err = pin_open(domain, iov, access & FI_REMOTE_WRITE, why, sizeof(why), &region->pin) ?:
	      sluice_region_grant_open(domain->ring,
				       sfi_pin_span(region->pin, iov->iov_base, iov->iov_len),
				       rights, region_base(domain, iov), &key);
	if (err) {
		sfi_pin_put(domain, region->pin);
		if (is_limit(err) && !(access & FI_REMOTE_WRITE))
			return region_list_unpinned(region, iov);
		SFI_WARN(FI_LOG_MR, "%s (%s)\n", why, fi_strerror(-err));
		return sfi_errno(err);
	}
	region->fid.key = key;
	region->fid.mem_desc = region->pin;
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
	region = calloc(1, sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	region->fid.fid = (struct fid) { FI_CLASS_MR, context, &region_fid_ops };
	region->fid.key = domain->grants ? 0 : requested_key;
	region->domain = domain;
	if (domain->grants && (access & REMOTE_ACCESS) && count && iov->iov_len)
		err = region_grant(region, iov, access);
	if (err) {
		free(region);
		return err;
	}
	sfi_domain_hold(domain);
	*result = &region->fid;
	return 0;
}

static int region_reg(struct fid *fid, const void *buf, size_t len, uint64_t access,
		      uint64_t offset, uint64_t requested_key, uint64_t flags,
		      struct fid_mr **result, void *context)
{
	struct iovec iov = { (void *)buf, len };

	return region_regv(fid, &iov, 1, access, offset, requested_key, flags, result, context);
}

/* The later fields count only with capabilities that the provider does not offer. */
static int region_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
			  struct fid_mr **result)
{
	return region_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
			   attr->requested_key, flags, result, attr->context);
}

struct fi_ops_mr sfi_mr_ops = {
	.size = sizeof(sfi_mr_ops),
	.reg = region_reg,
	.regv = region_regv,
	.regattr = region_regattr,
};
