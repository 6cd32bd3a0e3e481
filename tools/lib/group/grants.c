// SPDX-License-Identifier: MIT
/* Exchanging grants. If any member cannot grant, all still finish the call, and learn of it. */
#include "call.h"

/* The kernel tells only the program's socket when a peer is reached, so we must look. */
#define REACH_POLL_USECS	1000
/* A length, an error and a token. */
#define ITEM_SIZE		32

struct grants {
	struct sluice_call call;
	size_t size;			/* of an entry in the output */
	int refusal;			/* why this member cannot grant */
	struct {
		struct sluice_group_grant grant;
		unsigned char sent[ITEM_SIZE], received[ITEM_SIZE];
	} members[];
};

struct offer {
	struct sluice_ring *ring;
	__u32 socket, rights;
	struct sluice_span span;
};

/* A peer can be granted to only once its socket has answered. */
static int sluice_grants_give(const struct sluice_call *call, const struct offer *offer,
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

static void sluice_grants_prepare(struct grants *grants, const struct offer *offer)
{
	const struct sluice_call *call = &grants->call;

	for (__u32 i = 0; i < call->members; i++) {
		grants->members[i].grant.peer = call->group->nodes[i]->peer;
		if (i != call->rank && offer->span.len && !grants->refusal)
			grants->refusal = sluice_grants_give(call, offer, &grants->members[i].grant);
	}
	for (__u32 i = 0; i < call->members; i++) {
		unsigned char *item = grants->members[i].sent;

		sluice_put_le(item, offer->span.len, 8);
		sluice_put_le(item + 8, sluice_error_encode(grants->refusal), 8);
		memcpy(item + 16, &grants->members[i].grant.given, sizeof(struct sluice_token));
	}
}

static struct sluice_exchange sluice_grants_plan(const struct sluice_call *call, __u32 step)
{
	struct grants *grants = container_of(call, struct grants, call);
	__u32 rank = step + (step >= call->rank);

	return (struct sluice_exchange){
		.to = rank,
		.from = rank,
		.send = grants->members[rank].sent,
		.receive = grants->members[rank].received,
		.len = ITEM_SIZE,
	};
}

/* Also after a failure, so that what was given can be revoked. */
static int sluice_grants_finish(struct sluice_call *call, int result)
{
	struct grants *grants = container_of(call, struct grants, call);

	result = result ?: grants->refusal;
	for (__u32 i = 0; i < call->members; i++) {
		struct sluice_group_grant *grant = &grants->members[i].grant;
		const unsigned char *item = grants->members[i].received;

		if (sluice_get_le(item + 8, 8)) {
			result = result ?: -EREMOTEIO;
		} else {
			grant->len = sluice_get_le(item, 8);
			memcpy(&grant->token, item + 16, sizeof(grant->token));
		}
		sluice_struct_export((char *)call->output + i * grants->size, grants->size, grant,
				     sizeof(*grant));
	}
	return result;
}

static int sluice_grants_exchange(struct sluice_group *group, const struct offer *offer,
				  struct sluice_group_grant *output, size_t size, bool blocking)
{
	static const struct sluice_call_ops ops = {
		.name = "exchange of grants",
		.one_round = true,
		.plan = sluice_grants_plan,
		.finish = sluice_grants_finish,
	};
	struct sluice_group_info info;
	struct grants *grants;
	int ret;

	if (size < SIZE_UP_TO(struct sluice_group_grant, given))
		return -EINVAL;
	sluice_group_get_info(group, &info, sizeof(info));
	memset(output, 0, info.members * size);
	grants = sluice_call_alloc(group, &ops, sizeof(*grants), info.members,
				   sizeof(grants->members[0]));
	ret = sluice_call_open(group, (struct sluice_call *)grants);
	if (ret)
		return ret;
	grants->call.kind = SLUICE_KIND_GRANTS;
	grants->call.len = ITEM_SIZE;
	grants->call.steps = info.members - 1;
	grants->call.output = output;
	grants->size = size;
	sluice_grants_prepare(grants, offer);
	return sluice_call_launch(&grants->call, blocking);
}

int sluice_group_exchange_grants(struct sluice_group *group, struct sluice_ring *ring, __u32 socket,
				 struct sluice_span span, __u32 rights,
				 struct sluice_group_grant *grants, size_t size)
{
	return sluice_grants_exchange(group, &(struct offer){ ring, socket, rights, span }, grants,
				      size, true);
}

int sluice_group_exchange_grants_start(struct sluice_group *group, struct sluice_ring *ring,
				       __u32 socket, struct sluice_span span, __u32 rights,
				       struct sluice_group_grant *grants, size_t size)
{
	return sluice_grants_exchange(group, &(struct offer){ ring, socket, rights, span }, grants,
				      size, false);
}
