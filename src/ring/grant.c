// SPDX-License-Identifier: GPL-2.0-only
/* A ring's grants: its program's, for one peer or open to all, and those of a rendezvous. */
#include "internal.h"

#define SLUICE_GRANT_ALL	(2 * SLUICE_GRANT_ATOMIC - 1)

static_assert(sizeof(struct sluice_token) == sizeof(struct sluice_wire_token));

/**
 * struct sluice_ring_grant - a grant of memory in one of a ring's regions
 * @grant: holds its range's region in use and counts towards the quota, except for a rendezvous
 * @rcu: for freeing
 * @ring: the ring; referenced
 * @att: the attachment that made the grant, or NULL if the grant is open; only compared
 * @node: until revoked, in the attachment's grants under the socket lock, or in the ring's open
 *	grants under the submit lock
 * @job: the job that finishes when the grant has ended, or NULL
 * @result: the result for @job
 * @ended: completed when an open grant has ended, unless NULL; under the ring's lock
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
	struct completion *ended;
	u64 number;
};

static void sluice_ring_grant_done(struct sluice_grant *grant)
{
	struct sluice_ring_grant *ours = container_of(grant, struct sluice_ring_grant, grant);
	struct sluice_ring *ring = ours->ring;

	/* First, so that a program that sees the completion has room for its next grant. */
	if (grant->range.owner)
		sluice_quota_return(ring->account.user, SLUICE_QUOTA_GRANTS);
	sluice_region_unuse(&grant->range);
	sluice_user_charge(ring->account.user,
			   -(long)sizeof(*ours) - sluice_keys_cost(grant->range.len));
	if (ours->job)
		sluice_job_finish(ours->job, ours->result);
	if (!ours->att) {
		spin_lock_bh(&ring->lock);
		if (ours->ended)
			complete(ours->ended);
		spin_unlock_bh(&ring->lock);
	}
	kfree_rcu(ours, rcu);
	sluice_ring_put(ring);
}

/* Publishes a copy of @model: for @att, or else as an open grant with @key. Or an ERR_PTR(). */
static struct sluice_ring_grant *sluice_ring_grant_add(struct sluice_ring *ring,
						       const struct sluice_attachment *att,
						       const struct sluice_grant *model, u64 *key)
{
	struct sluice_ring_grant *ours = sluice_account_zalloc(&ring->account, sizeof(*ours));
	int err;

	if (!ours)
		return ERR_PTR(-ENOMEM);
	ours->grant = *model;
	ours->grant.user = ring->account.user;
	ours->grant.done = sluice_ring_grant_done;
	ours->ring = ring;
	ours->att = att;
	INIT_LIST_HEAD(&ours->node);
	err = sluice_grant_add(&ours->grant, key);
	if (err) {
		sluice_account_free(&ring->account, ours, sizeof(*ours));
		return ERR_PTR(err);
	}
	/* A work item makes the keys later, when a peer asks, so they are charged in advance. */
	sluice_user_charge(ring->account.user, sluice_keys_cost(model->range.len));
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

/* As sluice_ring_grant_add(), within the user's limits. The grant takes over @model's range. */
static struct sluice_ring_grant *sluice_ring_grant_admit(struct sluice_ring *ring,
							 const struct sluice_attachment *att,
							 const struct sluice_grant *model, u64 *key)
{
	struct sluice_user *user = ring->account.user;
	struct sluice_ring_grant *ours;
	int err;

	err = sluice_user_may_reserve(user) ? sluice_quota_take(user, SLUICE_QUOTA_GRANTS) :
					      -ENOBUFS;
	if (err)
		return ERR_PTR(err);
	ours = sluice_ring_grant_add(ring, att, model, key);
	if (IS_ERR(ours))
		sluice_quota_return(user, SLUICE_QUOTA_GRANTS);
	return ours;
}

/* Gives @model its rights and range, under the submit lock. The range is then in use. */
static int sluice_grant_describe(struct sluice_ring *ring, struct sluice_grant *model, u32 rights,
				 const struct sluice_span *span)
{
	int err;

	if (!rights || (rights & ~SLUICE_GRANT_ALL) || !span->len)
		return -EINVAL;
	model->rights = rights;
	err = sluice_ring_use_span(ring, span, rights & ~SLUICE_GRANT_READ, &model->range);
	if (err || !model->range.dmabuf || !(rights & SLUICE_GRANT_ATOMIC))
		return err;
	/* The CPU runs atomic operations. */
	sluice_region_unuse(&model->range);
	return -EOPNOTSUPP;
}

/* Makes a grant on a locked socket. On success the grant takes over the range of @model. */
static int sluice_att_grant(struct sluice_attachment *att, struct sluice_grant *model,
			    struct sluice_grant_args *args)
{
	struct sluice_ring_grant *ours;
	int err;

	err = att->gone ? -EBADF : sluice_hook_grantee(att->hook.sk, args->peer, &model->grantee);
	if (err)
		return err;
	ours = sluice_ring_grant_admit(att->ring, att, model, NULL);
	if (IS_ERR(ours))
		return PTR_ERR(ours);
	list_add_tail(&ours->node, &att->grants);
	memcpy(&args->token, &ours->grant.token, sizeof(args->token));
	return 0;
}

/* SLUICE_IOC_GRANT. */
int sluice_ring_grant(struct sluice_ring *ring, struct sluice_grant_args *args)
{
	struct sluice_grant model = {};
	struct sluice_attachment *att;
	int err;

	mutex_lock(&ring->submit_lock);
	err = sluice_grant_describe(ring, &model, args->rights, &args->span);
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

/* SLUICE_IOC_GRANT_OPEN. */
int sluice_ring_grant_open(struct sluice_ring *ring, struct sluice_open_grant_args *args)
{
	struct sluice_grant model = {
		.base = args->base,
		.grantee.ring = ring,
	};
	struct sluice_ring_grant *ours;
	int err;

	if (args->reserved || args->span.len > U64_MAX - args->base)
		return -EINVAL;
	mutex_lock(&ring->submit_lock);
	err = sluice_grant_describe(ring, &model, args->rights, &args->span);
	if (err)
		goto unlock;
	ours = sluice_ring_grant_admit(ring, NULL, &model, &args->key);
	err = PTR_ERR_OR_ZERO(ours);
	if (err)
		sluice_region_unuse(&model.range);
	else
		list_add_tail(&ours->node, &ring->open_grants);
unlock:
	mutex_unlock(&ring->submit_lock);
	return err;
}

/* Finds a grant that the program has made on @att, or an open one, and has not revoked. */
static struct sluice_ring_grant *sluice_ring_grant_find(const struct sluice_ring *ring,
							const struct sluice_attachment *att,
							const struct sluice_wire_token *token)
{
	struct sluice_grant *grant = sluice_grant_find(token);
	struct sluice_ring_grant *ours;

	if (!grant)
		return NULL;
	ours = container_of(grant, struct sluice_ring_grant, grant);
	if (ours->ring != ring || ours->att != att || list_empty(&ours->node))
		ours = NULL;
	/* The caller's lock keeps a listed grant from being revoked, so the table holds it. */
	sluice_grant_put(grant);
	return ours;
}

void sluice_revoke_start(struct sluice_attachment *att, struct sluice_job *job)
{
	struct sluice_ring_grant *ours;

	ours = sluice_ring_grant_find(att->ring, att, &job->rma->access.token);
	if (ours)
		sluice_ring_grant_end(ours, job, 0);
	else
		sluice_job_finish(job, -ENOKEY);
}

/* SLUICE_IOC_REVOKE_OPEN. */
int sluice_ring_revoke_open(struct sluice_ring *ring, u64 key)
{
	struct sluice_wire_token token = sluice_key_token(key);
	DECLARE_COMPLETION_ONSTACK(ended);
	struct sluice_ring_grant *ours;

	mutex_lock(&ring->submit_lock);
	ours = sluice_ring_grant_find(ring, NULL, &token);
	if (ours) {
		ours->ended = &ended;
		sluice_ring_grant_end(ours, NULL, 0);
	}
	mutex_unlock(&ring->submit_lock);
	if (!ours)
		return -ENOKEY;
	if (!wait_for_completion_killable(&ended))
		return 0;

	spin_lock_bh(&ring->lock);
	/* The grant is freed only after it has completed @ended under this lock. */
	if (!completion_done(&ended))
		ours->ended = NULL;
	spin_unlock_bh(&ring->lock);
	return -EINTR;
}

/* Revokes the grants on the list of an attachment that is ending, or of a ring that is closing. */
void sluice_grants_revoke_all(struct list_head *grants)
{
	struct sluice_ring_grant *ours, *next;

	list_for_each_entry_safe(ours, next, grants, node) {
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
	/* Attached now, since a receiver that cannot fetch the message resets the channel. */
	if (model.range.dmabuf) {
		err = sluice_link_attach(READ_ONCE(model.grantee.ch->link), model.range.dmabuf);
		if (err)
			return err;
	}
	ours = sluice_ring_grant_add(att->ring, att, &model, NULL);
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
