// SPDX-License-Identifier: MIT
/*
 * The calls that all members make together. They run in the caller's thread.
 *
 * The all-gather is Bruck's: in each round a member sends all that it has to the one that
 * is that many ranks below it, so what it has doubles. A barrier is the same with no data.
 * A member that cannot do its part puts itself out, or the others would wait for ever.
 */
#include <stdlib.h>

#include "group.h"

/* The kernel tells only the program's socket when a peer is reached, so we must look. */
#define REACH_POLL_USECS	1000
/* A length, an error and a token. */
#define GRANT_SIZE		32

enum { KIND_BARRIER = 1, KIND_ALLGATHER, KIND_GRANTS };

struct call {
	struct sluice_group *group;
	__u64 number, kind, len;
};

int sluice_call_begin(struct sluice_group *group)
{
	if (group->in_call)
		return -EBUSY;
	group->in_call = true;
	return 0;
}

/* On success the group is locked until sluice_call_close(). */
static int sluice_call_open(struct call *call, struct sluice_group *group, __u64 kind, __u64 len)
{
	int ret;

	pthread_mutex_lock(&group->lock);
	*call = (struct call){ group, group->calls + 1, kind, len };
	ret = sluice_nodes_check(group, call->number) ?: sluice_call_begin(group);
	if (ret)
		pthread_mutex_unlock(&group->lock);
	return ret;
}

static int sluice_call_close(const struct call *call, int ret)
{
	struct sluice_group *group = call->group;

	if (!ret)
		group->calls++;
	else if (ret != -EHOSTDOWN)
		sluice_node_lose(group, group->self, ret);
	group->in_call = false;
	pthread_mutex_unlock(&group->lock);
	return ret;
}

static void sluice_call_send(const struct call *call, __u32 rank, const unsigned char *data,
			     size_t len)
{
	size_t done = 0;

	do {
		struct sluice_message part = {
			.type = SLUICE_MSG_PART,
			.part = { call->number, call->kind, call->len },
			.data = data + done,
			.len = MIN(len - done, SLUICE_WIRE_DATA_MAX),
		};

		sluice_node_send(call->group, call->group->nodes[rank], part);
		done += part.len;
	} while (done < len);
}

static int sluice_call_receive(const struct call *call, __u32 rank, unsigned char *data, size_t len)
{
	struct sluice_parcels *parts = &call->group->nodes[rank]->parts;
	struct sluice_message part;
	size_t done = 0;

	do {
		while (TAILQ_EMPTY(parts)) {
			int ret = sluice_nodes_check(call->group, call->number);

			if (ret)
				return ret;
			sluice_loop_wait(call->group, NEVER);
		}
		part = sluice_parcel_message(TAILQ_FIRST(parts));
		if (part.part.call != call->number || part.part.kind != call->kind ||
		    part.part.len != call->len || part.len != MIN(len - done, SLUICE_WIRE_DATA_MAX))
			return -EPROTO;
		memcpy(data + done, part.data, part.len);
		done += part.len;
		sluice_parcel_drop(parts, TAILQ_FIRST(parts));
	} while (done < len);
	return 0;
}

/* @items starts with this member's, and gets those of the ranks above it, round the group. */
static int sluice_call_gather(const struct call *call, unsigned char *items)
{
	__u32 members = call->group->members, rank = call->group->self->rank;
	int ret = 0;

	for (__u32 have = 1; !ret && have < members; have *= 2) {
		size_t len = MIN(have, members - have) * call->len;

		call->group->rounds++;
		sluice_call_send(call, (rank + members - have) % members, items, len);
		ret = sluice_call_receive(call, (rank + have) % members, items + have * call->len,
					  len);
	}
	return ret;
}

int sluice_group_barrier(struct sluice_group *group)
{
	unsigned char nothing = 0;
	struct call call;

	return sluice_call_open(&call, group, KIND_BARRIER, 0) ?:
	       sluice_call_close(&call, sluice_call_gather(&call, &nothing));
}

int sluice_group_allgather(struct sluice_group *group, const void *own, size_t len, void *all)
{
	struct sluice_group_info info;
	unsigned char *items;
	struct call call;
	size_t above;
	int ret;

	sluice_group_get_info(group, &info, sizeof(info));
	items = calloc(info.members, len ?: 1);
	if (items && len)
		memcpy(items, own, len);
	ret = sluice_call_open(&call, group, KIND_ALLGATHER, len) ?:
	      sluice_call_close(&call, items ? sluice_call_gather(&call, items) : -ENOMEM);
	if (!ret && len) {
		above = (info.members - info.rank) * len;
		memcpy((char *)all + info.rank * len, items, above);
		memcpy(all, items + above, info.rank * len);
	}
	free(items);
	return ret;
}

struct offer {
	struct sluice_ring *ring;
	__u32 socket, rights;
	struct sluice_span span;
};

/* A peer can be granted to only once its socket has answered. */
static int sluice_call_grant(const struct call *call, const struct offer *offer,
			     struct sluice_group_grant *grant)
{
	__u64 deadline = sluice_deadline(call->group->timeout_ms * 1000ULL);
	int ret;

	if (!grant->peer)
		return -EAFNOSUPPORT;
	for (;;) {
		ret = sluice_region_grant(offer->ring, offer->socket, grant->peer, offer->span,
					  offer->rights, &grant->given);
		if (ret != -ENOTCONN || sluice_nodes_check(call->group, call->number) ||
		    sluice_now() > deadline)
			return ret;
		sluice_loop_wait(call->group, sluice_deadline(REACH_POLL_USECS));
	}
}

/* If any member cannot grant, all still finish the call, and learn of it in @refusal. */
static int sluice_call_swap(const struct call *call, const struct offer *offer,
			    struct sluice_group_grant *grants, int *refusal)
{
	const struct sluice_node *self = call->group->self;
	__u32 members = call->group->members;
	unsigned char item[GRANT_SIZE];
	int ret;

	for (__u32 i = 0; i < members; i++) {
		grants[i].peer = call->group->nodes[i]->peer;
		if (i != self->rank && offer->span.len && !*refusal)
			*refusal = sluice_call_grant(call, offer, &grants[i]);
	}
	ret = sluice_nodes_check(call->group, call->number);
	call->group->rounds++;
	for (__u32 i = 0; !ret && i < members; i++) {
		sluice_put_le(item, offer->span.len, 8);
		sluice_put_le(item + 8, sluice_error_encode(*refusal), 8);
		memcpy(item + 16, &grants[i].given, sizeof(grants[i].given));
		sluice_call_send(call, i, item, sizeof(item));
	}
	for (__u32 i = 0; !ret && i < members; i++) {
		if (i == self->rank)
			continue;
		ret = sluice_call_receive(call, i, item, sizeof(item));
		if (ret)
			break;
		if (sluice_get_le(item + 8, 8)) {
			*refusal = *refusal ?: -EREMOTEIO;
			continue;
		}
		grants[i].len = sluice_get_le(item, 8);
		memcpy(&grants[i].token, item + 16, sizeof(grants[i].token));
	}
	return ret;
}

int sluice_group_exchange_grants(struct sluice_group *group, struct sluice_ring *ring, __u32 socket,
				 struct sluice_span span, __u32 rights,
				 struct sluice_group_grant *grants, size_t size)
{
	const struct offer offer = { ring, socket, rights, span };
	struct sluice_group_grant *found;
	struct sluice_group_info info;
	int ret, refusal = 0;
	struct call call;

	if (size < SIZE_UP_TO(struct sluice_group_grant, given))
		return -EINVAL;
	sluice_group_get_info(group, &info, sizeof(info));
	memset(grants, 0, info.members * size);
	found = calloc(info.members, sizeof(*found));
	ret = sluice_call_open(&call, group, KIND_GRANTS, GRANT_SIZE) ?:
	      sluice_call_close(&call,
				found ? sluice_call_swap(&call, &offer, found, &refusal) : -ENOMEM);
	/* Also after a failure, so that what was given can be revoked. */
	for (__u32 i = 0; found && i < info.members; i++)
		sluice_struct_export((char *)grants + i * size, size, &found[i], sizeof(found[i]));
	free(found);
	return ret ?: refusal;
}
