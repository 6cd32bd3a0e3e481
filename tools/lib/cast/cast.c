// SPDX-License-Identifier: MIT
/* The calls of multicast. */
#include "../migrate/migrate.h"
#include "cast.h"

#define MIN_STATUS_SIZE	SIZE_UP_TO(struct sluice_cast_status, failed_id)

/* The group's thread could not serve the faults that it would take there itself. */
static int sluice_cast_check_memory(const struct sluice_group *group, const void *memory,
				    size_t len)
{
	return len && (!memory || sluice_arena_overlaps(group->arena, memory, len)) ? -EFAULT : 0;
}

static int sluice_cast_begin(struct sluice_group *group, struct sluice_cast **cast,
			     const void *data, size_t len, const struct sluice_cast_params *params)
{
	struct sluice_message offer = {
		.offer = {
			.root = group->self->rank,
			.size = len,
			.block_size = params->block_size ?: SLUICE_CAST_BLOCK_SIZE,
			.schedule = params->schedule,
			.tag = params->tag,
		},
	};
	int ret = sluice_cast_check_memory(group, data, len) ?:
		  sluice_cast_create(group, &offer, cast);

	if (ret)
		return ret;
	(*cast)->data = (char *)data;
	(*cast)->handles = 1;
	/* The root of an ordered group is a receiver too. */
	(*cast)->taken = !group->ordered;
	(*cast)->accepted = !group->ordered;
	/* If a member has gone, the thread fails it, and its status says for whom. */
	sluice_offers_send(group);
	sluice_loop_kick(group);
	return 0;
}

int sluice_cast_start(struct sluice_group *group, struct sluice_cast **result, const void *data,
		      size_t len, const struct sluice_cast_params *given, size_t size)
{
	struct sluice_cast_params params = { 0 };
	struct sluice_cast *cast = NULL;
	int ret = 0;

	if (given)
		ret = sluice_struct_import(&params, sizeof(params),
					   SIZE_UP_TO(struct sluice_cast_params, schedule), given,
					   size);
	pthread_mutex_lock(&group->lock);
	ret = ret ?: sluice_cast_begin(group, &cast, data, len, &params);
	pthread_mutex_unlock(&group->lock);
	*result = cast;
	return ret;
}

int sluice_cast_next(struct sluice_group *group, struct sluice_cast **result, __u64 timeout_usecs)
{
	__u64 deadline = sluice_deadline(timeout_usecs);
	struct sluice_cast *cast = NULL;
	int ret = 0;

	pthread_mutex_lock(&group->lock);
	while (!ret && !(cast = sluice_offer_take(group)))
		ret = sluice_nodes_check(group, NEVER) ?: sluice_loop_wait(group, deadline);
	pthread_mutex_unlock(&group->lock);
	*result = cast;
	return ret;
}

/* At the root. The sender's memory stays until the copy is done, and only till it has failed. */
static void sluice_cast_copy_own(struct sluice_cast *cast, void *buffer)
{
	struct sluice_group *group = cast->group;

	if (cast->decided)
		return;
	cast->copying = true;
	pthread_mutex_unlock(&group->lock);
	if (cast->status.size && buffer != cast->data)
		memmove(buffer, cast->data, cast->status.size);
	pthread_mutex_lock(&group->lock);
	cast->copying = false;
	cast->status.received = cast->status.size;
	group->news = true;
}

int sluice_cast_accept(struct sluice_cast *cast, void *buffer, size_t len)
{
	struct sluice_group *group = cast->group;
	int ret;

	pthread_mutex_lock(&group->lock);
	if (cast->accepted)
		ret = -EALREADY;
	else if (!cast->taken)
		ret = -EINVAL;
	else if (len < cast->status.size)
		ret = -EMSGSIZE;
	else
		ret = sluice_cast_check_memory(group, buffer, cast->status.size);
	if (!ret) {
		cast->accepted = true;
		if (sluice_cast_is_own(cast))
			sluice_cast_copy_own(cast, buffer);
		else
			cast->data = buffer;
		sluice_loop_kick(group);
	}
	pthread_mutex_unlock(&group->lock);
	return ret;
}

static bool sluice_cast_uses_memory(const struct sluice_cast *cast)
{
	return cast->copying || !TAILQ_EMPTY(&cast->pieces);
}

static int sluice_cast_await(struct sluice_cast *cast, __u64 deadline)
{
	while (!cast->settled || sluice_cast_uses_memory(cast)) {
		if (sluice_loop_wait(cast->group, deadline))
			return -ETIME;
	}
	return cast->result;
}

int sluice_cast_wait(struct sluice_cast *cast, __u64 timeout_usecs)
{
	int ret;

	pthread_mutex_lock(&cast->group->lock);
	ret = sluice_cast_await(cast, sluice_deadline(timeout_usecs));
	pthread_mutex_unlock(&cast->group->lock);
	return ret;
}

int sluice_cast_get_status(struct sluice_cast *cast, struct sluice_cast_status *result, size_t size)
{
	struct sluice_cast_status status;

	if (size < MIN_STATUS_SIZE)
		return -EINVAL;
	pthread_mutex_lock(&cast->group->lock);
	status = cast->status;
	pthread_mutex_unlock(&cast->group->lock);
	sluice_struct_export(result, size, &status, sizeof(status));
	return 0;
}

void sluice_cast_close(struct sluice_cast *cast)
{
	struct sluice_group *group;

	if (!cast)
		return;
	group = cast->group;
	pthread_mutex_lock(&group->lock);
	sluice_cast_give_up(cast, -ECANCELED);
	while (sluice_cast_uses_memory(cast))
		sluice_loop_wait(group, NEVER);
	/* The thread frees one that still has a part in the agreement. */
	if (!--cast->handles && cast->taken && cast->settled)
		sluice_cast_free(cast);
	pthread_mutex_unlock(&group->lock);
}

/* @cast is NULL if none has begun. */
static int sluice_cast_finish(struct sluice_group *group, struct sluice_cast *cast, int ret,
			      struct sluice_cast_status *status, size_t size)
{
	struct sluice_cast_status none = { .root_rank = SLUICE_NO_MEMBER };
	struct sluice_group_info info;

	if (cast) {
		ret = ret ?: sluice_cast_wait(cast, SLUICE_WAIT_FOREVER);
		if (status)
			sluice_cast_get_status(cast, status, size);
		sluice_cast_close(cast);
	} else if (status) {
		sluice_group_get_info(group, &info, sizeof(info));
		none.failed_id = info.lost_id;
		sluice_struct_export(status, size, &none, sizeof(none));
	}
	return ret;
}

int sluice_cast_send(struct sluice_group *group, const void *data, size_t len,
		     const struct sluice_cast_params *params, size_t params_size,
		     struct sluice_cast_status *status, size_t status_size)
{
	struct sluice_cast *cast;
	int ret;

	if (status && status_size < MIN_STATUS_SIZE)
		return -EINVAL;
	ret = sluice_cast_start(group, &cast, data, len, params, params_size);
	return sluice_cast_finish(group, cast, ret, status, status_size);
}

int sluice_cast_receive(struct sluice_group *group,
			void *(*supply)(__u64 size, __u64 tag, void *context), void *context,
			struct sluice_cast_status *status, size_t status_size)
{
	struct sluice_cast *cast;
	int ret;

	if (status && status_size < MIN_STATUS_SIZE)
		return -EINVAL;
	ret = sluice_cast_next(group, &cast, SLUICE_WAIT_FOREVER);
	/* One that has failed already needs no room. Its size and tag never change. */
	if (!ret && sluice_cast_wait(cast, 0) == -ETIME) {
		__u64 size = cast->status.size;
		void *buffer = supply(size, cast->status.tag, context);

		ret = buffer || !size ? sluice_cast_accept(cast, buffer, size) : -ECANCELED;
		if (ret) {
			pthread_mutex_lock(&group->lock);
			sluice_cast_give_up(cast, ret);
			pthread_mutex_unlock(&group->lock);
		}
	}
	return sluice_cast_finish(group, cast, ret, status, status_size);
}
