// SPDX-License-Identifier: GPL-2.0-only
/* A ring's grants: those that its program makes, and those that carry a rendezvous. */
#include "internal.h"

#define SLUICE_GRANT_ALL	(2 * SLUICE_GRANT_ATOMIC - 1)
#define SLUICE_KEY_COST		SZ_4K
#define SLUICE_KEY_PAGE_COST	64

static_assert(sizeof(struct sluice_token) == sizeof(struct sluice_wire_token));

/**
 * struct sluice_ring_grant - a grant of memory in one of a ring's regions
 * @grant: holds its range's region in use and counts towards the quota, except for a rendezvous
 * @rcu: for freeing
 * @ring: the ring; referenced
 * @att: the attachment that made the grant; only compared, never dereferenced
 * @node: in the attachment's grants until revoked, under the socket lock
 * @job: the job that finishes when the grant has ended, or NULL
 * @result: the result for @job
 * @number: a rendezvous's message number on its channel
 */
struct sluice_ring_grant {
	struct sluice_grant grant;
	struct rcu_head rcu;
	struct sluice_ring *ring;
	const struct sluice_attachment *att;
	struct list_head node;
	struct sluice_job *job;
	s64 result;
	u64 number;
};

/* A work item makes a grant's keys later, when the peer asks, so they are charged in advance. */
static long sluice_ring_grant_cost(const struct sluice_grant *grant)
{
	return SLUICE_KEY_COST + (grant->range.len >> PAGE_SHIFT) * SLUICE_KEY_PAGE_COST;
}

static void sluice_ring_grant_done(struct sluice_grant *grant)
{
	struct sluice_ring_grant *ours = container_of(grant, struct sluice_ring_grant, grant);
	struct sluice_ring *ring = ours->ring;

	/* First, so that a program that sees the completion has room for its next grant. */
	if (grant->range.owner)
		sluice_quota_return(ring->account.user, SLUICE_QUOTA_GRANTS);
	sluice_region_unuse(&grant->range);
	sluice_user_charge(ring->account.user,
			   -(long)sizeof(*ours) - sluice_ring_grant_cost(grant));
	if (ours->job)
		sluice_job_finish(ours->job, ours->result);
	kfree_rcu(ours, rcu);
	sluice_ring_put(ring);
}

/* Opens a copy of @model. Returns the grant or an ERR_PTR(). */
static struct sluice_ring_grant *sluice_ring_grant_open(struct sluice_attachment *att,
							const struct sluice_grant *model)
{
	struct sluice_ring *ring = att->ring;
	struct sluice_ring_grant *ours = sluice_account_zalloc(&ring->account, sizeof(*ours));
	int err;

	if (!ours)
		return ERR_PTR(-ENOMEM);
	ours->grant = *model;
	ours->grant.done = sluice_ring_grant_done;
	ours->ring = ring;
	ours->att = att;
	INIT_LIST_HEAD(&ours->node);
	err = sluice_grant_open(&ours->grant);
	if (err) {
		sluice_account_free(&ring->account, ours, sizeof(*ours));
		return ERR_PTR(err);
	}
	sluice_user_charge(ring->account.user, sluice_ring_grant_cost(model));
	refcount_inc(&ring->ref);
	return ours;
}

/* Revokes a grant. Once its memory is out of reach, @job, if not NULL, finishes with @result. */
static void sluice_ring_grant_end(struct sluice_ring_grant *ours, struct sluice_job *job,
				  s64 result)
{
	list_del_init(&ours->node);
	ours->job = job;
	ours->result = result;
	sluice_grant_revoke(&ours->grant);
}

/* Makes a grant on a locked socket. On success the grant takes over the range of @model. */
static int sluice_att_grant(struct sluice_attachment *att, struct sluice_grant *model,
			    struct sluice_grant_args *args)
{
	struct sluice_user *user = att->ring->account.user;
	struct sluice_ring_grant *ours;
	int err;

	if (att->gone)
		return -EBADF;
	if (!sluice_user_may_reserve(user))
		return -ENOBUFS;
	err = sluice_hook_grantee(att->hook.sk, args->peer, &model->grantee) ?:
	      sluice_quota_take(user, SLUICE_QUOTA_GRANTS);
	if (err)
		return err;
	ours = sluice_ring_grant_open(att, model);
	if (IS_ERR(ours)) {
		sluice_quota_return(user, SLUICE_QUOTA_GRANTS);
		return PTR_ERR(ours);
	}
	list_add_tail(&ours->node, &att->grants);
	memcpy(&args->token, &ours->grant.token, sizeof(args->token));
	return 0;
}

/* SLUICE_IOC_GRANT. */
int sluice_ring_grant(struct sluice_ring *ring, struct sluice_grant_args *args)
{
	struct sluice_grant model = { .rights = args->rights };
	struct sluice_attachment *att;
	int err;

	if (!args->rights || (args->rights & ~SLUICE_GRANT_ALL) || !args->span.len)
		return -EINVAL;
	mutex_lock(&ring->submit_lock);
	err = sluice_ring_use_span(ring, &args->span, args->rights & ~SLUICE_GRANT_READ,
				   &model.range);
	mutex_unlock(&ring->submit_lock);
	if (err)
		return err;

	err = -EBADF;
	att = sluice_att_find(ring, args->socket);
	if (att) {
		lock_sock(att->hook.sk);
		err = sluice_att_grant(att, &model, args);
		release_sock(att->hook.sk);
		sluice_att_put(att);
	}
	if (err)
		sluice_region_unuse(&model.range);
	return err;
}

void sluice_revoke_start(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_grant *grant = sluice_grant_find(&job->rma->access.token);
	struct sluice_ring_grant *ours = container_of(grant, struct sluice_ring_grant, grant);

	if (grant && ours->att == att && !list_empty(&ours->node))
		sluice_ring_grant_end(ours, job, 0);
	else
		sluice_job_finish(job, -ENOKEY);
	if (grant)
		sluice_grant_put(grant);
}

/* Revokes the program's grants on an attachment that is ending. */
void sluice_att_revoke_all(struct sluice_attachment *att)
{
	struct sluice_ring_grant *ours, *next;

	list_for_each_entry_safe(ours, next, &att->grants, node) {
		sluice_ring_grant_end(ours, NULL, 0);
		cond_resched();
	}
}

/* Sends a token in place of the job's message. On success the job waits in att->flushes. */
int sluice_rendezvous_start(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_grant model = { .range = job->ranges[0], .rights = SLUICE_GRANT_READ };
	struct sluice_wire_rendezvous wire = { .len = cpu_to_le64(job->len) };
	struct kvec vec = { &wire, sizeof(wire) };
	struct sluice_ring_grant *ours;
	struct iov_iter iter;
	struct sluice_send_desc desc = {
		.len = sizeof(wire),
		.tag = job->cqe.tag,
		.iter = &iter,
		.rendezvous = true,
	};
	int err;

	/* The job, and not the grant, keeps the region in use. */
	model.range.owner = NULL;
	model.grantee.ch = sluice_hook_channel(att->hook.sk, job->cqe.peer);
	if (IS_ERR(model.grantee.ch))
		return PTR_ERR(model.grantee.ch);
	ours = sluice_ring_grant_open(att, &model);
	if (IS_ERR(ours))
		return PTR_ERR(ours);

	wire.token = ours->grant.token;
	iov_iter_kvec(&iter, ITER_SOURCE, &vec, 1, sizeof(wire));
	err = sluice_hook_send(att->hook.sk, job->cqe.peer, &desc);
	if (err) {
		sluice_ring_grant_end(ours, job, err);
		return 0;
	}
	ours->number = model.grantee.ch->msgs->written;
	job->rendezvous = ours;
	list_add_tail(&job->node, &att->flushes);
	return 0;
}

/*
 * Ends a send by rendezvous if the peer has taken the message or never will. If the message still
 * waits and @otherwise is not zero, ends the job with @otherwise.
 */
void sluice_rendezvous_check(struct sluice_job *job, int otherwise)
{
	struct sluice_ring_grant *ours = job->rendezvous;
	int err = sluice_channel_await_receipt(ours->grant.grantee.ch, ours->number, true);

	if (err == -EAGAIN && !otherwise)
		return;
	list_del_init(&job->node);
	sluice_ring_grant_end(ours, job, err == -EAGAIN ? otherwise : err ?: (s64)job->len);
}
