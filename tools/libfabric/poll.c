// SPDX-License-Identifier: MIT
/* Poll sets, which say which of a domain's completion queues and counters have news. */
#include "provider.h"

/* Either cq or counter is set. */
struct member {
	TAILQ_ENTRY(member) link;
	struct fid *fid;
	struct sfi_cq *cq;
	struct sfi_counter *counter;
	uint64_t changes;		/* of the counter, when it was last reported */
};

struct poll_set {
	struct fid_poll fid;
	struct sfi_domain *domain;
	unsigned int count;
	TAILQ_HEAD(, member) members;
};

static struct poll_set *poll_set_of(struct fid_poll *fid)
{
	return container_of(fid, struct poll_set, fid);
}

static unsigned int *member_users(const struct member *member)
{
	return member->cq ? &member->cq->users : &member->counter->users;
}

static int poll_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = poll_set_of(fid);
	struct member *member;
	int found = 0;

	sfi_lock(set->domain);
	sfi_progress(set->domain);
	/* Members go to the back, so that a short array does not starve the later ones. */
	for (unsigned int i = 0; i < set->count && found < room; i++) {
		member = TAILQ_FIRST(&set->members);
		TAILQ_REMOVE(&set->members, member, link);
		TAILQ_INSERT_TAIL(&set->members, member, link);
		if (member->cq ? member->cq->count : member->changes != member->counter->changes)
			contexts[found++] = member->fid->context;
		if (member->counter)
			member->changes = member->counter->changes;
	}
	found = found ?: set->domain->error;
	sfi_unlock_idle(set->domain, !found);
	return found;
}

static int poll_add(struct fid_poll *fid, struct fid *added, uint64_t flags)
{
	struct member model = { .fid = added }, *member;
	struct poll_set *set = poll_set_of(fid);

	if (added->fclass == FI_CLASS_CQ)
		model.cq = container_of(added, struct sfi_cq, fid.fid);
	else if (added->fclass == FI_CLASS_CNTR)
		model.counter = container_of(added, struct sfi_counter, fid.fid);
	else
		return -FI_EINVAL;
	if ((model.cq ? model.cq->domain : model.counter->domain) != set->domain)
		return -FI_EDOMAIN;
	member = malloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	*member = model;

	sfi_lock(set->domain);
	++*member_users(member);
	TAILQ_INSERT_TAIL(&set->members, member, link);
	set->count++;
	sfi_unlock(set->domain);
	return 0;
}

static int poll_del(struct fid_poll *fid, struct fid *removed, uint64_t flags)
{
	struct poll_set *set = poll_set_of(fid);
	struct member *member;
	int err = -FI_EINVAL;

	sfi_lock(set->domain);
	TAILQ_FOREACH(member, &set->members, link) {
		if (member->fid != removed)
			continue;
		--*member_users(member);
		TAILQ_REMOVE(&set->members, member, link);
		set->count--;
		free(member);
		err = 0;
		break;
	}
	sfi_unlock(set->domain);
	return err;
}

static int poll_close(struct fid *fid)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid.fid);

	while (set->count)
		poll_del(&set->fid, TAILQ_FIRST(&set->members)->fid, 0);
	sfi_domain_release(set->domain, NULL);
	free(set);
	return 0;
}

static struct fi_ops poll_fid_ops = SFI_FID_OPS(poll_close, sfi_no_bind, sfi_no_control);

static struct fi_ops_poll poll_ops = {
	.size = sizeof(poll_ops),
	.poll = poll_poll,
	.poll_add = poll_add,
	.poll_del = poll_del,
};

int sfi_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result)
{
	struct poll_set *set;

	if (attr && attr->flags)
		return -FI_EBADFLAGS;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid.fid = (struct fid) { FI_CLASS_POLL, NULL, &poll_fid_ops };
	set->fid.ops = &poll_ops;
	set->domain = container_of(domain, struct sfi_domain, fid);
	TAILQ_INIT(&set->members);
	sfi_domain_hold(set->domain);
	*result = &set->fid;
	return 0;
}
