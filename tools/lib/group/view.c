// SPDX-License-Identifier: MIT
/* Views, which are the lists of an epoch's members: drafting one, and beginning its epoch. */
#include <stdlib.h>
#include <sys/ioctl.h>

#include "group.h"

bool sluice_record_same_place(const struct sluice_record *a, const struct sluice_record *b)
{
	return a->port == b->port && !memcmp(&a->ip, &b->ip, sizeof(a->ip));
}

bool sluice_record_equal(const struct sluice_record *a, const struct sluice_record *b)
{
	return a->id == b->id && a->serial == b->serial && a->share == b->share &&
	       sluice_record_same_place(a, b);
}

/* It starts with the members that are still there, or with the founder. The caller frees it. */
struct sluice_draft *sluice_draft_begin(const struct sluice_group *group, __u32 limit)
{
	struct sluice_draft *draft = malloc(sizeof(*draft));

	if (!draft)
		return NULL;
	draft->count = 0;
	draft->limit = limit;
	draft->next_id = group->next_id;
	draft->next_serial = group->next_serial;
	draft->first_serial = group->next_serial;
	draft->voters = sluice_epoch_voters(group);
	draft->shares = SLUICE_GROUP_MAX_MEMBERS;
	for (__u32 i = 0; i < group->members; i++) {
		if (!group->nodes[i]->error)
			draft->records[draft->count++] = group->nodes[i]->record;
	}
	if (!group->epoch) {
		draft->records[draft->count] = group->own;
		draft->records[draft->count++].serial = draft->next_serial++;
	}
	return draft;
}

static bool sluice_draft_has(const struct sluice_draft *draft, __u32 id,
			     const struct sluice_record *place)
{
	for (__u32 i = 0; i < draft->count; i++) {
		if (place ? sluice_record_same_place(&draft->records[i], place) :
			    draft->records[i].id == id)
			return true;
	}
	return false;
}

static bool sluice_draft_has_share(const struct sluice_draft *draft, __u32 share)
{
	for (__u32 i = 0; i < draft->count; i++) {
		if (draft->records[i].share == share)
			return true;
	}
	return false;
}

/*
 * A share is the serial while there are new ones, and then that of a member that has gone. If
 * all are taken, it is beyond the arena. Only one that equals its serial has never been used.
 */
static __u32 sluice_draft_find_share(const struct sluice_draft *draft, __u32 serial)
{
	__u32 share;

	for (__u32 i = 0; i < draft->shares; i++) {
		share = (serial % draft->shares + i) % draft->shares;
		if (!sluice_draft_has_share(draft, share))
			return share;
	}
	for (share = draft->shares; sluice_draft_has_share(draft, share); share++)
		;
	return share;
}

/*
 * Adds those of the encoded @records that ask for an id, or those that do not, which must
 * come second. One whose id or address is a living member's is left to wait.
 */
void sluice_draft_admit(struct sluice_draft *draft, const void *records, size_t count,
			bool with_id)
{
	struct sluice_record record;

	for (size_t i = 0; i < count && draft->count < draft->limit; i++) {
		if (sluice_record_decode(&record, records, i) ||
		    with_id != (record.id != SLUICE_NO_MEMBER) ||
		    sluice_draft_has(draft, 0, &record))
			continue;
		if (!with_id) {
			while (sluice_draft_has(draft, draft->next_id, NULL))
				draft->next_id++;
			record.id = draft->next_id;
		}
		if (record.id == SLUICE_NO_MEMBER || sluice_draft_has(draft, record.id, NULL))
			continue;
		record.serial = draft->next_serial++;
		record.share = sluice_draft_find_share(draft, record.serial);
		draft->records[draft->count++] = record;
	}
}

static int sluice_record_compare(const void *a, const void *b)
{
	const struct sluice_record *first = a, *second = b;

	return (first->id > second->id) - (first->id < second->id);
}

/* The message's data stays in the draft. */
struct sluice_message sluice_draft_finish(struct sluice_draft *draft, __u64 nonce, __u64 epoch)
{
	qsort(draft->records, draft->count, sizeof(draft->records[0]), sluice_record_compare);
	for (__u32 i = 0; i < draft->count; i++)
		sluice_record_encode(&draft->records[i], draft->encoded, i);
	return (struct sluice_message){
		.type = SLUICE_MSG_VIEW,
		.view = { nonce, epoch,
			  MAX(draft->next_id, draft->records[draft->count - 1].id + 1),
			  draft->next_serial, draft->first_serial, draft->voters },
		.data = draft->encoded,
		.len = draft->count * SLUICE_WIRE_RECORD,
	};
}

/* Sends the present view. */
void sluice_view_send(struct sluice_group *group, struct sluice_node *node)
{
	sluice_node_send(group, node, sluice_parcel_message(group->view));
}

/* Makes the member a peer of the program's socket. */
static void sluice_view_add_peer(struct sluice_group *group, struct sluice_node *node)
{
	union sluice_address address = sluice_node_address(group, node);
	struct sluice_peer peer = { 0 };

	if (address.any.sa_family != group->address.any.sa_family)
		return;
	sluice_address_set_port(&address, node->record.program_port);
	memcpy(&peer.address, &address, sizeof(address));
	if (!ioctl(group->program_socket, SLUICE_IOC_ADD_PEER, &peer))
		node->peer = peer.id;
	/* The socket cannot reach another of this host's networks, though the other calls can. */
	else if (errno != ENETUNREACH)
		sluice_node_lose(group, group->self, -errno);
}

/* Lets go of the last view's members, but for those that the present one has too. */
static void sluice_view_release(struct sluice_group *group, struct sluice_node **nodes, __u32 count)
{
	for (__u32 i = 0; i < count; i++) {
		struct sluice_node *node = nodes[i];

		if (node->rank >= group->members || group->nodes[node->rank] != node) {
			sluice_node_retire(group, node, -ECANCELED);
			if (node->peer)
				ioctl(group->program_socket, SLUICE_IOC_REMOVE_PEER,
				      &(struct sluice_peer){ .id = node->peer });
		}
		sluice_node_forget_epoch(node);
		sluice_node_put(group, node);
	}
	free(nodes);
}

/* Fills @nodes, and returns this member's rank among them. */
static int sluice_view_build(struct sluice_group *group, const struct sluice_message *view,
			     struct sluice_node **nodes, __u32 count)
{
	struct sluice_record record;
	int rank = -ECANCELED;
	__u32 built;

	for (built = 0; built < count; built++) {
		sluice_record_decode(&record, view->data, built);
		nodes[built] = sluice_node_find(group, record.serial);
		if (nodes[built])
			nodes[built]->refs++;
		else
			nodes[built] = sluice_node_create(&record);
		if (!nodes[built]) {
			rank = -ENOMEM;
			break;
		}
		if (group->self ? nodes[built] == group->self :
				  sluice_record_same_place(&record, &group->own))
			rank = built;
	}
	while (rank < 0 && built)
		sluice_node_put(group, nodes[--built]);
	return rank;
}

static void sluice_view_meet(struct sluice_group *group, __u32 first_serial)
{
	/* All are greeted first, because a loss must not be the first that they hear. */
	for (__u32 i = 0; i < group->members; i++) {
		if (group->nodes[i]->record.serial >= first_serial &&
		    group->nodes[i] != group->self)
			sluice_node_greet(group, group->nodes[i]);
	}
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *node = group->nodes[i];

		if (node->record.serial < first_serial || node == group->self)
			continue;
		sluice_view_add_peer(group, node);
		if (!node->error && node->record.serial < group->self->record.serial)
			sluice_node_connect(group, node, -1);
	}
}

/* Changes nothing if it fails. -ECANCELED means that the view lacks this member. */
int sluice_view_install(struct sluice_group *group, const struct sluice_message *view)
{
	__u32 count = view->len / SLUICE_WIRE_RECORD, old_count = group->members;
	struct sluice_node **nodes, **old_nodes = group->nodes;
	__u32 first_serial = group->next_serial;
	struct sluice_parcel *copy;
	int rank = sluice_view_check(view);

	if (rank)
		return rank;
	nodes = calloc(count, sizeof(*nodes));
	copy = sluice_parcel_make(view);
	rank = nodes && copy ? sluice_view_build(group, view, nodes, count) : -ENOMEM;
	if (rank < 0) {
		free(copy);
		free(nodes);
		return rank;
	}

	sluice_casts_clear(group);
	free(group->view);
	group->view = copy;
	group->nonce = view->view.nonce;
	group->epoch = view->view.epoch;
	group->next_id = view->view.next_id;
	group->next_serial = view->view.next_serial;
	group->nodes = nodes;
	group->members = count;
	group->self = nodes[rank];
	group->calls = 0;
	group->reforming = false;
	for (__u32 i = 0; i < count; i++)
		nodes[i]->rank = i;
	sluice_view_release(group, old_nodes, old_count);
	group->piece = sluice_window_share(group);

	sluice_view_meet(group, first_serial);
	sluice_door_admit(group, view, first_serial);
	sluice_epoch_enter(group, view);
	for (__u32 i = 0; i < count; i++)
		sluice_node_catch_up(group, nodes[i]);
	group->news = true;
	sluice_loop_kick(group);
	return 0;
}
