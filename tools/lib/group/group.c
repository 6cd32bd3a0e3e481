// SPDX-License-Identifier: MIT
/* Opening and closing a group, and asking about it. */
#include <sodium.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "call.h"

#define DEFAULT_TIMEOUT_MS	30000
#define KNOWN_FLAGS		(SLUICE_GROUP_HAS_ID | SLUICE_GROUP_JOIN | SLUICE_GROUP_NO_SLOTS | \
				 SLUICE_GROUP_ORDERED)

static struct sluice_group *sluice_group_alloc(const struct sluice_group_params *params)
{
	struct sluice_group *group = calloc(1, sizeof(*group));

	if (!group)
		return NULL;
	group->key = params->key;
	group->ordered = params->flags & SLUICE_GROUP_ORDERED;
	group->timeout_ms = howmany(params->timeout_usecs, 1000) ?: DEFAULT_TIMEOUT_MS;
	group->program_socket = -1;
	group->listener.fd = -1;
	pthread_mutex_init(&group->lock, NULL);
	pthread_cond_init(&group->changed, NULL);
	TAILQ_INIT(&group->callers);
	TAILQ_INIT(&group->moves);
	TAILQ_INIT(&group->casts);
	TAILQ_INIT(&group->extents);
	TAILQ_INIT(&group->passed);
	sluice_entry_init(&group->entry);
	return group;
}

static void sluice_group_free(struct sluice_group *group)
{
	sluice_loop_stop(group);
	/* Offers may have come until the thread stopped. */
	sluice_casts_clear(group);
	sluice_extents_clear(group);
	sluice_door_close(group);
	sluice_conn_close(group, &group->entry.conn);
	for (__u32 i = 0; i < group->members; i++)
		sluice_node_put(group, group->nodes[i]);
	sluice_ring_close(group->ring);
	sluice_loop_close(group);
	pthread_cond_destroy(&group->changed);
	pthread_mutex_destroy(&group->lock);
	free(group->entry.hosts.addresses);
	free(group->nodes);
	free(group->view);
	free(group->call);
	sodium_memzero(&group->secret, sizeof(group->secret));
	free(group);
}

/* Waits for the first view, and until every member in it is reached or lost. */
static int sluice_group_enter(struct sluice_group *group, struct sluice_why why)
{
	int ret;

	pthread_mutex_lock(&group->lock);
	group->entry.deadline = sluice_deadline(group->timeout_ms * 1000ULL);
	ret = sluice_loop_start(group);
	while (!ret && !group->entry.error && (!group->epoch || group->meshing || group->entering))
		sluice_loop_wait(group, NEVER);
	if (ret)
		sluice_why(why, ret, "cannot start a thread: %m");
	else if (group->entry.error)
		ret = sluice_why(why, group->entry.error, "%s", group->entry.why);
	else if (group->self->error)
		ret = sluice_why(why, group->self->error, "cannot connect to every member: %m");
	pthread_mutex_unlock(&group->lock);
	return ret;
}

/* The environment serves programs that do not pass these on. An empty value is none. */
static int sluice_group_restrict(struct sluice_group *group,
				 const struct sluice_group_params *params, struct sluice_why why)
{
	const char *secret = params->secret_file ?: secure_getenv("SLUICE_SECRET_FILE") ?: "";
	const char *ports = params->ports ?: secure_getenv("SLUICE_PORTS") ?: "";
	int ret;

	if (sodium_init() < 0)
		return sluice_why(why, -ELIBBAD, "cannot start libsodium");
	ret = *secret ? sluice_secret_read(&group->secret, secret, why) : 0;
	return !ret && *ports ? sluice_ports_parse(&group->ports, ports, why) : ret;
}

static int sluice_group_set_up(struct sluice_group *group, const struct sluice_group_params *params,
			       struct sluice_why why)
{
	struct sluice_ring_params ring = { .sq_entries = SLUICE_GROUP_RING_ENTRIES };
	int ret = sluice_loop_open(group);

	if (ret)
		return sluice_why(why, ret, "cannot open a group: %m");
	ret = sluice_ring_open(&group->ring, &ring, sizeof(ring));
	if (ret)
		return sluice_why(why, ret, ret == -ENOENT ? "the sluice module is not loaded" :
							     "cannot open a ring: %m");
	return sluice_group_restrict(group, params, why) ?:
	       sluice_place_find(group, params, why) ?: sluice_group_enter(group, why);
}

int sluice_group_open(struct sluice_group **result, const struct sluice_group_params *given,
		      size_t size, char *why_text, size_t why_size)
{
	struct sluice_why why = { why_text, why_size };
	struct sluice_group_params params;
	struct sluice_group *group;
	int ret;

	*result = NULL;
	ret = sluice_struct_import(&params, sizeof(params),
				   SIZE_UP_TO(struct sluice_group_params, timeout_usecs), given,
				   size);
	if (!ret && ((params.flags & ~KNOWN_FLAGS) || params.reserved ||
		     params.timeout_usecs > INT_MAX * 1000ULL ||
		     (params.flags & SLUICE_GROUP_HAS_ID ? params.id > INT_MAX : params.id)))
		ret = -EINVAL;
	if (ret)
		return sluice_why(why, ret, "the group's parameters: %m");
	group = sluice_group_alloc(&params);
	if (!group)
		return sluice_why(why, -ENOMEM, "cannot open a group: %m");
	ret = sluice_group_set_up(group, &params, why);
	if (ret) {
		sluice_group_free(group);
		return ret;
	}
	/* Places that were tried in vain have left their reasons. */
	sluice_why(why, 0, "%s", "");
	*result = group;
	return 0;
}

static bool sluice_group_has_unsent(const struct sluice_group *group)
{
	for (__u32 i = 0; i < group->members; i++) {
		if (!TAILQ_EMPTY(&group->nodes[i]->conn.outbox))
			return true;
	}
	return false;
}

void sluice_group_close(struct sluice_group *group)
{
	__u64 deadline;

	if (!group)
		return;
	pthread_mutex_lock(&group->lock);
	sluice_casts_clear(group);
	while (group->windows)
		sluice_loop_wait(group, NEVER);
	sluice_nodes_send(group, (struct sluice_message){
		.type = SLUICE_MSG_BYE, .bye = { group->calls } });
	deadline = sluice_deadline(group->timeout_ms * 1000ULL);
	while (sluice_group_has_unsent(group) && !sluice_loop_wait(group, deadline))
		;
	pthread_mutex_unlock(&group->lock);
	sluice_group_free(group);
}

int sluice_group_get_info(struct sluice_group *group, struct sluice_group_info *result, size_t size)
{
	const struct sluice_node *lost;
	struct sluice_group_info info;

	if (size < SIZE_UP_TO(struct sluice_group_info, rounds))
		return -EINVAL;
	pthread_mutex_lock(&group->lock);
	lost = sluice_nodes_lost(group, NEVER);
	info = (struct sluice_group_info){
		.epoch = group->epoch,
		.members = group->members,
		.rank = group->self->rank,
		.id = group->self->record.id,
		.lost_id = lost ? lost->record.id : SLUICE_NO_MEMBER,
		.waiting = sluice_door_applicants(group, NULL),
		.rounds = group->rounds,
	};
	pthread_mutex_unlock(&group->lock);
	sluice_struct_export(result, size, &info, sizeof(info));
	return 0;
}

int sluice_group_get_member(struct sluice_group *group, __u32 rank, struct sluice_member *result,
			    size_t size)
{
	struct sluice_member member = { 0 };
	const struct sluice_node *node;
	union sluice_address address;

	if (size < SIZE_UP_TO(struct sluice_member, error))
		return -EINVAL;
	pthread_mutex_lock(&group->lock);
	node = rank < group->members ? group->nodes[rank] : NULL;
	if (node) {
		address = sluice_node_address(group, node);
		memcpy(&member.address, &address, sizeof(address));
		member.peer = node->peer;
		member.id = node->record.id;
		member.error = -node->error;
	}
	pthread_mutex_unlock(&group->lock);
	if (!node)
		return -EINVAL;
	sluice_struct_export(result, size, &member, sizeof(member));
	return 0;
}

int sluice_group_rank_of(struct sluice_group *group, __u32 id)
{
	int ret = -ENOENT;

	pthread_mutex_lock(&group->lock);
	for (__u32 rank = 0; ret < 0 && rank < group->members; rank++) {
		if (group->nodes[rank]->record.id == id)
			ret = rank;
	}
	pthread_mutex_unlock(&group->lock);
	return ret;
}

/* With the lock. Returns false if nobody is missing. */
static bool sluice_group_explain_missing(const struct sluice_group *group, struct sluice_why why)
{
	char place[SLUICE_ADDRESS_TEXT], others[48] = "";
	const struct sluice_node *first = NULL;
	union sluice_address address;
	__u32 count = 0;

	for (__u32 i = 0; i < group->members; i++) {
		if (sluice_roll_misses(group, group->nodes[i]) && !count++)
			first = group->nodes[i];
	}
	if (!first)
		return false;
	if (count > 1)
		snprintf(others, sizeof(others), ", nor have %u more", count - 1);
	address = sluice_node_address(group, first);
	sluice_why(why, 0, "member %u at %s has not come to the %s%s", first->record.id,
		   sluice_address_format(&address, place), group->call->ops->name, others);
	return true;
}

/* With the lock. */
static void sluice_group_explain_lost(const struct sluice_group *group, struct sluice_why why)
{
	const struct sluice_node *lost = sluice_nodes_lost(group, NEVER);
	char place[SLUICE_ADDRESS_TEXT];
	union sluice_address address;

	if (!lost) {
		sluice_why(why, 0, "no member is lost");
		return;
	}
	address = sluice_node_address(group, lost);
	sluice_why(why, lost->error,
		   lost->error == -EPIPE      ? "member %u at %s has left" :
		   lost->error == -ECANCELED  ? "member %u at %s was removed" :
		   lost->error == -ECONNRESET ? "member %u at %s has died" :
		   lost->error == -ENOLINK    ? "member %u at %s is not with a majority" :
						"member %u at %s is lost: %m",
		   lost->record.id, sluice_address_format(&address, place));
}

char *sluice_group_explain(struct sluice_group *group, char *text, size_t size)
{
	char line[SLUICE_WHY_SIZE];
	struct sluice_why why = { line, sizeof(line) };

	pthread_mutex_lock(&group->lock);
	if (!sluice_group_explain_missing(group, why))
		sluice_group_explain_lost(group, why);
	pthread_mutex_unlock(&group->lock);
	snprintf(text, size, "%s", line);
	return text;
}

int sluice_group_socket(const struct sluice_group *group)
{
	return group->program_socket;
}

int sluice_group_fd(struct sluice_group *group)
{
	pthread_mutex_lock(&group->lock);
	/* It has not been raised for what came before. */
	if (!group->event_fd_used)
		eventfd_write(group->event_fd, 1);
	group->event_fd_used = true;
	pthread_mutex_unlock(&group->lock);
	return group->event_fd;
}

int sluice_group_remove(struct sluice_group *group, __u32 rank)
{
	int ret = 0;

	pthread_mutex_lock(&group->lock);
	if (group->self->error)
		ret = sluice_self_check(group);
	else if (rank >= group->members || rank == group->self->rank)
		ret = -EINVAL;
	else
		sluice_node_lose(group, group->nodes[rank], -ECANCELED);
	pthread_mutex_unlock(&group->lock);
	return ret;
}
