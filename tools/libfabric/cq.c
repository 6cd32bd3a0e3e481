// SPDX-License-Identifier: MIT
/* Completion queues. One grows rather than overruns, and keeps errors in their place. */
#include "provider.h"

#define FIRST_SIZE	64

/* Each format starts with the fields of the one before it. */
static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

static struct sfi_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct sfi_cq, fid);
}

static struct sfi_completion *cq_at(const struct sfi_cq *cq, size_t index)
{
	return &cq->queue[(cq->first + index) & (cq->size - 1)];
}

static bool cq_grow(struct sfi_cq *cq)
{
	size_t size = cq->size ? 2 * cq->size : FIRST_SIZE;
	struct sfi_completion *queue = calloc(size, sizeof(*queue));

	if (!queue)
		return false;
	for (size_t i = 0; i < cq->count; i++)
		queue[i] = *cq_at(cq, i);
	free(cq->queue);
	cq->queue = queue;
	cq->size = size;
	cq->first = 0;
	return true;
}

/* Needs the domain's lock. An endpoint that only counts has no @cq. */
void sfi_cq_add(struct sfi_cq *cq, const struct sfi_completion *completion)
{
	if (!cq)
		return;
	if (cq->count == cq->size && !cq_grow(cq)) {
		sfi_domain_fail(cq->domain, -ENOMEM);
		return;
	}
	*cq_at(cq, cq->count++) = *completion;
	sfi_wait_set(cq->domain, &cq->wait, true);
}

static void cq_drop(struct sfi_cq *cq, size_t count)
{
	cq->first += count;
	cq->count -= count;
	if (!cq->count)
		sfi_wait_set(cq->domain, &cq->wait, cq->signalled);
}

static ssize_t cq_take(struct sfi_cq *cq, char *buf, size_t count, fi_addr_t *sources)
{
	const struct sfi_completion *completion;
	size_t taken;

	if (!cq->count)
		return cq->domain->error ?: -FI_EAGAIN;
	if (cq_at(cq, 0)->error)
		return -FI_EAVAIL;
	for (taken = 0; taken < MIN(count, cq->count); taken++) {
		completion = cq_at(cq, taken);
		if (completion->error)
			break;
		memcpy(buf + taken * cq->entry_size, &completion->entry, cq->entry_size);
		if (sources)
			sources[taken] = completion->source;
	}
	cq_drop(cq, taken);
	return taken;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	struct sfi_cq *cq = cq_of(fid);
	ssize_t ret;

	sfi_lock(cq->domain);
	sfi_progress(cq->domain);
	ret = cq_take(cq, buf, count, sources);
	/* A program that polls the descriptor has seen the signal, and would otherwise spin. */
	if (ret == -FI_EAGAIN && cq->wait.ready)
		sfi_wait_set(cq->domain, &cq->wait, false);
	sfi_unlock_idle(cq->domain, ret == -FI_EAGAIN);
	return ret;
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return cq_readfrom(fid, buf, count, NULL);
}

/* libfabric lets a provider ignore the threshold in @cond. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *cond, int timeout)
{
	int64_t deadline = sfi_deadline(timeout);
	struct sfi_cq *cq = cq_of(fid);
	unsigned int signals;
	ssize_t ret;

	sfi_lock(cq->domain);
	signals = cq->signals - cq->signalled;
	do {
		sfi_progress(cq->domain);
		ret = cq_take(cq, buf, count, sources);
	} while (ret == -FI_EAGAIN && cq->signals == signals && !sfi_sleep(cq->domain, deadline));
	if (ret == -FI_EAGAIN) {
		cq->signalled = false;
		sfi_wait_set(cq->domain, &cq->wait, cq->count);
	}
	sfi_unlock(cq->domain);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct sfi_completion completion = {};
	struct sfi_cq *cq = cq_of(fid);

	sfi_lock(cq->domain);
	if (cq->count && cq_at(cq, 0)->error) {
		completion = *cq_at(cq, 0);
		cq_drop(cq, 1);
	}
	sfi_unlock(cq->domain);
	if (!completion.error)
		return -FI_EAGAIN;

	/* The program's structure ends where its version of the interface did. */
	memcpy(entry, &completion.entry, sizeof(completion.entry));
	entry->olen = completion.overflow;
	entry->err = -sfi_errno(completion.error);
	entry->prov_errno = -completion.error;
	if (cq->domain->fabric->fid.api_version >= FI_VERSION(1, 5) && entry->err_data_size)
		entry->err_data_size = 0;
	else
		entry->err_data = NULL;
	return 1;
}

static int cq_signal(struct fid_cq *fid)
{
	struct sfi_cq *cq = cq_of(fid);

	sfi_lock(cq->domain);
	cq->signalled = true;
	cq->signals++;
	sfi_wait_set(cq->domain, &cq->wait, true);
	sfi_unlock(cq->domain);
	return 0;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return sfi_strerror(prov_errno, buf, len);
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	struct sfi_cq *cq = container_of(fid, struct sfi_cq, fid.fid);

	return sfi_wait_control(cq->domain, &cq->wait, command, arg);
}

static int cq_close(struct fid *fid)
{
	struct sfi_cq *cq = container_of(fid, struct sfi_cq, fid.fid);
	int err = sfi_domain_release(cq->domain, &cq->users);

	if (err)
		return err;
	sfi_wait_destroy(&cq->wait);
	free(cq->queue);
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = SFI_FID_OPS(cq_close, sfi_no_bind, cq_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(cq_ops),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int sfi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		void *context)
{
	struct sfi_cq *cq;

	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED)
		return -FI_EINVAL;
	if (attr->flags & ~FI_AFFINITY)
		return -FI_EBADFLAGS;
	if (sfi_wait_check(attr->wait_obj))
		return -FI_ENOSYS;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->fid.fid = (struct fid) { FI_CLASS_CQ, context, &cq_fid_ops };
	cq->fid.ops = &cq_ops;
	cq->domain = container_of(domain, struct sfi_domain, fid);
	cq->entry_size = entry_sizes[attr->format ?: FI_CQ_FORMAT_CONTEXT];
	sfi_wait_init(&cq->wait, attr->wait_obj);
	sfi_domain_hold(cq->domain);
	*result = &cq->fid;
	return 0;
}
