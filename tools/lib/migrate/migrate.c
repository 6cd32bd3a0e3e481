// SPDX-License-Identifier: MIT
/* The calls that steer a migration. */
#include "migrate.h"

static struct sluice_group *sluice_migrate_lock(const struct sluice_object *object)
{
	pthread_mutex_lock(&object->arena->group->lock);
	return object->arena->group;
}

/* Other threads may wait for what the call has changed. */
static int sluice_migrate_unlock(struct sluice_group *group, int ret)
{
	if (group->news)
		sluice_loop_kick(group);
	pthread_mutex_unlock(&group->lock);
	return ret;
}

int sluice_migrate_start(struct sluice_object *object, __u32 rank)
{
	struct sluice_group *group = sluice_migrate_lock(object);
	int ret;

	if (rank >= group->members || rank == group->self->rank)
		ret = -EINVAL;
	else if (object->state == SLUICE_OBJECT_GONE)
		ret = -EPERM;
	else if (object->state == SLUICE_OBJECT_DAMAGED)
		ret = -EIO;
	else if (group->nodes[rank]->error)
		ret = -EHOSTDOWN;
	else if (object->state != SLUICE_OBJECT_OWNED || group->nodes[rank]->greet_by)
		ret = -EBUSY;
	else
		ret = sluice_source_start(object, group->nodes[rank]);
	return sluice_migrate_unlock(group, ret);
}

/* Waits until the step that follows @state can be taken. */
static int sluice_migrate_await_step(struct sluice_object *object, __u32 state, __u64 deadline)
{
	while (object->state == state) {
		if (sluice_source_is_ready(object))
			return 0;
		if (sluice_loop_wait(object->arena->group, deadline))
			return -ETIME;
	}
	if (object->state == SLUICE_OBJECT_OWNED && object->status.error)
		return -(int)object->status.error;
	return -EINVAL;
}

int sluice_migrate_wait_ready(struct sluice_object *object, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_group *group = sluice_migrate_lock(object);
	__u32 state = object->state == SLUICE_OBJECT_READ_ONLY ? SLUICE_OBJECT_READ_ONLY :
								 SLUICE_OBJECT_COPYING;

	return sluice_migrate_unlock(group, sluice_migrate_await_step(object, state, deadline));
}

int sluice_migrate_stop_writing(struct sluice_object *object, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_group *group = sluice_migrate_lock(object);
	int ret = sluice_migrate_await_step(object, SLUICE_OBJECT_COPYING, deadline);

	return sluice_migrate_unlock(group, ret ?: sluice_source_freeze(object->transit));
}

int sluice_migrate_stop_reading(struct sluice_object *object, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_group *group = sluice_migrate_lock(object);
	int ret = sluice_migrate_await_step(object, SLUICE_OBJECT_READ_ONLY, deadline);

	return sluice_migrate_unlock(group, ret ?: sluice_source_hand_over(object->transit));
}

static bool sluice_migrate_is_over(const struct sluice_object *object)
{
	return !object->transit || object->state == SLUICE_OBJECT_IN_DOUBT ||
	       object->state == SLUICE_OBJECT_DAMAGED;
}

int sluice_migrate_wait(struct sluice_object *object, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_group *group = sluice_migrate_lock(object);
	int ret = object->status.partner_id == SLUICE_NO_MEMBER ? -EINVAL : 0;

	while (!ret && !sluice_migrate_is_over(object))
		ret = sluice_loop_wait(group, deadline);
	if (!ret)
		ret = object->state == SLUICE_OBJECT_IN_DOUBT ? -ECOMM : -(int)object->status.error;
	return sluice_migrate_unlock(group, ret);
}

int sluice_migrate_abort(struct sluice_object *object)
{
	struct sluice_group *group = sluice_migrate_lock(object);
	int ret;

	while (object->transit && object->transit->sealing)
		sluice_loop_wait(group, NEVER);
	if (object->state == SLUICE_OBJECT_OWNED)
		ret = 0;
	else if (object->state == SLUICE_OBJECT_COPYING || object->state == SLUICE_OBJECT_READ_ONLY)
		ret = sluice_source_restore(object->transit, -ECANCELED);
	else
		ret = -EPERM;
	return sluice_migrate_unlock(group, ret);
}

int sluice_migrate_reclaim(struct sluice_object *object)
{
	struct sluice_group *group = sluice_migrate_lock(object);

	return sluice_migrate_unlock(group, object->state != SLUICE_OBJECT_IN_DOUBT ? -EPERM :
				     sluice_source_restore(object->transit, -ECANCELED));
}
