// SPDX-License-Identifier: MIT
/* Counters of completed and failed operations. */
#include "provider.h"

static struct sfi_counter *counter_of(struct fid_cntr *fid)
{
	return container_of(fid, struct sfi_counter, fid);
}

static void counter_changed(struct sfi_counter *counter)
{
	counter->changes++;
	sfi_wait_set(counter->domain, &counter->wait, true);
}

/* Needs the domain's lock. @counter may be NULL. */
void sfi_counter_count(struct sfi_counter *counter, int error)
{
	if (!counter)
		return;
	if (error)
		counter->errors++;
	else
		counter->value++;
	counter_changed(counter);
}

static uint64_t counter_get(struct sfi_counter *counter, const uint64_t *field)
{
	uint64_t value;
	bool idle;

	sfi_lock(counter->domain);
	sfi_progress(counter->domain);
	/* Operations of a failed domain never complete. */
	value = *field + (field == &counter->errors && counter->domain->error);
	idle = !counter->wait.ready;
	sfi_wait_set(counter->domain, &counter->wait, false);
	sfi_unlock_idle(counter->domain, idle);
	return value;
}

static int counter_put(struct sfi_counter *counter, uint64_t *field, uint64_t value, bool adds)
{
	sfi_lock(counter->domain);
	*field = value + (adds ? *field : 0);
	counter_changed(counter);
	sfi_unlock(counter->domain);
	return 0;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	return counter_get(counter_of(fid), &counter_of(fid)->value);
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	return counter_get(counter_of(fid), &counter_of(fid)->errors);
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	return counter_put(counter_of(fid), &counter_of(fid)->value, value, true);
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	return counter_put(counter_of(fid), &counter_of(fid)->errors, value, true);
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	return counter_put(counter_of(fid), &counter_of(fid)->value, value, false);
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	return counter_put(counter_of(fid), &counter_of(fid)->errors, value, false);
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct sfi_counter *counter = counter_of(fid);
	int64_t deadline = sfi_deadline(timeout);
	uint64_t errors;
	int err;

	sfi_lock(counter->domain);
	errors = counter->errors;
	do {
		sfi_progress(counter->domain);
		err = 0;
		if (counter->value >= threshold)
			break;
		err = counter->errors != errors ? -FI_EAVAIL : sfi_sleep(counter->domain, deadline);
	} while (!err);
	sfi_unlock(counter->domain);
	return err;
}

static int counter_control(struct fid *fid, int command, void *arg)
{
	struct sfi_counter *counter = container_of(fid, struct sfi_counter, fid.fid);

	return sfi_wait_control(counter->domain, &counter->wait, command, arg);
}

static int counter_close(struct fid *fid)
{
	struct sfi_counter *counter = container_of(fid, struct sfi_counter, fid.fid);
	int err = sfi_domain_release(counter->domain, &counter->users);

	if (err)
		return err;
	sfi_wait_destroy(&counter->wait);
	free(counter);
	return 0;
}

static struct fi_ops counter_fid_ops = SFI_FID_OPS(counter_close, sfi_no_bind, counter_control);

static struct fi_ops_cntr counter_ops = {
	.size = sizeof(counter_ops),
	.read = counter_read,
	.readerr = counter_readerr,
	.add = counter_add,
	.set = counter_set,
	.wait = counter_wait,
	.adderr = counter_adderr,
	.seterr = counter_seterr,
};

int sfi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		     struct fid_cntr **result, void *context)
{
	struct sfi_counter *counter;

	if (!attr)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	if (attr->events != FI_CNTR_EVENTS_COMP || sfi_wait_check(attr->wait_obj))
		return -FI_ENOSYS;
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	counter->fid.fid = (struct fid) { FI_CLASS_CNTR, context, &counter_fid_ops };
	counter->fid.ops = &counter_ops;
	counter->domain = container_of(domain, struct sfi_domain, fid);
	sfi_wait_init(&counter->wait, attr->wait_obj);
	sfi_domain_hold(counter->domain);
	*result = &counter->fid;
	return 0;
}
