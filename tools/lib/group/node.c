// SPDX-License-Identifier: MIT
/*
 * The other members: connecting to them, their messages, and their going.
 *
 * Of two members, the one that joined later dials. A member is lost when its connection
 * ends without a BYE, or when another says so. Whoever learns of a loss tells all the rest
 * before anything else. So all agree on who is out, and nobody blames a member that has
 * only left because of another's death.
 */
#include <stdlib.h>

#include "group.h"

/* More than all the messages that one member sends to another for a multicast and that wait. */
#define KEPT_PER_CAST	512

static struct sluice_node *sluice_node_of(struct sluice_conn *conn)
{
	return container_of(conn, struct sluice_node, conn);
}

struct sluice_node *sluice_node_find(const struct sluice_group *group, __u64 serial)
{
	for (__u32 i = 0; i < group->members; i++) {
		if (group->nodes[i]->record.serial == serial)
			return group->nodes[i];
	}
	return NULL;
}

union sluice_address sluice_node_address(const struct sluice_group *group,
					 const struct sluice_node *node)
{
	return sluice_address_make(node->record.ip, node->record.port,
				   group->address.v6.sin6_scope_id);
}

void sluice_node_send(struct sluice_group *group, struct sluice_node *node,
		      struct sluice_message message)
{
	if (node != group->self && !node->error)
		sluice_conn_send(group, &node->conn, message);
}

void sluice_nodes_send(struct sluice_group *group, struct sluice_message message)
{
	for (__u32 i = 0; i < group->members; i++)
		sluice_node_send(group, group->nodes[i], message);
}

/* Keeps a message of @node for later. One that respects the windows never reaches the limit. */
int sluice_node_keep(const struct sluice_group *group, struct sluice_node *node,
		     struct sluice_parcels *parcels, const struct sluice_message *message)
{
	size_t casts = group->nr_casts + (size_t)group->members * SLUICE_OFFER_WINDOW;

	if (node->kept > 2 * SLUICE_PART_WINDOW + KEPT_PER_CAST * casts)
		return -EPROTO;
	return sluice_parcel_keep(parcels, message, &node->kept);
}

static struct sluice_message sluice_node_fault(const struct sluice_node *node, int error)
{
	return (struct sluice_message){
		.type = SLUICE_MSG_FAULT,
		.fault = { node->record.serial, sluice_error_encode(error) },
	};
}

/* Tells nobody. */
void sluice_node_retire(struct sluice_group *group, struct sluice_node *node, int error)
{
	if (node->error)
		return;
	node->error = error;
	node->gone_order = ++group->departures;
	sluice_conn_stop(group, &node->conn);
	group->news = true;
	sluice_loop_kick(group);
}

/* If it is this member itself, that is out of the group. */
void sluice_node_lose(struct sluice_group *group, struct sluice_node *node, int error)
{
	if (node->error)
		return;
	/* That member is told too, in case it lives. */
	sluice_nodes_send(group, sluice_node_fault(node, error));
	sluice_node_retire(group, node, error);
	if (node != group->self)
		return;
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *other = group->nodes[i];

		sluice_node_retire(group, other, -ECONNABORTED);
		/* For those whose sockets had no room for the message. */
		if (other->conn.watch.fd >= 0)
			shutdown(other->conn.watch.fd, SHUT_WR);
	}
}

static int sluice_node_hear_fault(struct sluice_group *group, struct sluice_node *node,
				  const struct sluice_message *message)
{
	struct sluice_node *lost = sluice_node_find(group, message->fault.serial);
	int error = sluice_error_decode(message->fault.error);

	if (!error)
		return -EPROTO;
	if (lost)
		sluice_node_lose(group, lost, error);
	else if (message->epoch > group->epoch)
		return sluice_node_keep(group, node, &node->later, message);
	return 0;
}

/* HELLO, FAULT and BYE. */
int sluice_node_receive(struct sluice_group *group, struct sluice_node *node,
			const struct sluice_message *message)
{
	struct sluice_record record;

	switch (message->type) {
	case SLUICE_MSG_HELLO:
		if (message->hello.nonce != group->nonce ||
		    sluice_record_decode(&record, message->data, 0) ||
		    !sluice_record_equal(&record, &node->record))
			return -EPROTO;
		node->greet_by = 0;
		return 0;
	case SLUICE_MSG_FAULT:
		return sluice_node_hear_fault(group, node, message);
	default:
		node->left_epoch = message->epoch;
		node->left_calls = message->bye.calls;
		sluice_node_retire(group, node, -EPIPE);
		return 0;
	}
}

/* Deals with an error itself, since a view can take the last reference to its own sender. */
static void sluice_node_take(struct sluice_group *group, struct sluice_node *node,
			     const struct sluice_message *message)
{
	int ret;

	node->refs++;
	ret = sluice_group_dispatch(group, node, message);
	if (ret)
		sluice_node_lose(group, node, ret);
	sluice_node_put(group, node);
}

static int sluice_node_received(struct sluice_group *group, struct sluice_conn *conn,
				const struct sluice_message *message)
{
	sluice_node_take(group, sluice_node_of(conn), message);
	return 0;
}

static void sluice_node_ended(struct sluice_group *group, struct sluice_conn *conn, int error)
{
	sluice_node_lose(group, sluice_node_of(conn), error);
}

/* A new epoch has begun. */
void sluice_node_catch_up(struct sluice_group *group, struct sluice_node *node)
{
	struct sluice_parcels kept = TAILQ_HEAD_INITIALIZER(kept);
	struct sluice_parcel *parcel;

	TAILQ_CONCAT(&kept, &node->later, link);
	for_each_safe(parcel, &kept) {
		struct sluice_message message = sluice_parcel_message(parcel);

		sluice_node_take(group, node, &message);
		sluice_parcel_drop(&kept, parcel);
	}
}

struct sluice_node *sluice_node_create(const struct sluice_record *record)
{
	struct sluice_node *node = calloc(1, sizeof(*node));

	if (!node)
		return NULL;
	node->record = *record;
	node->refs = 1;
	node->socket = -1;
	sluice_conn_init(&node->conn, sluice_node_received, sluice_node_ended);
	TAILQ_INIT(&node->later);
	TAILQ_INIT(&node->parts);
	TAILQ_INIT(&node->asks);
	TAILQ_INIT(&node->orders);
	TAILQ_INIT(&node->cancels);
	return node;
}

void sluice_node_forget_epoch(struct sluice_node *node)
{
	sluice_parcels_clear(&node->parts);
	sluice_parcels_clear(&node->asks);
	sluice_parcels_clear(&node->orders);
	sluice_parcels_clear(&node->cancels);
	free(node->proposal);
	node->proposal = NULL;
	node->entered = false;
	node->parts_sent = 0;
	node->parts_taken = 0;
	node->roll = (struct sluice_roll){ 0 };
	node->offered = 0;
	node->offers_taken = 0;
	node->has_taken = 0;
}

void sluice_node_put(struct sluice_group *group, struct sluice_node *node)
{
	if (--node->refs)
		return;
	sluice_conn_close(group, &node->conn);
	sluice_node_forget_epoch(node);
	sluice_parcels_clear(&node->later);
	free(node);
}

/* Queues what a new member is told first: who we are, and who has been lost. */
void sluice_node_greet(struct sluice_group *group, struct sluice_node *node)
{
	unsigned char record[SLUICE_WIRE_RECORD];

	sluice_record_encode(&group->self->record, record, 0);
	node->greet_by = sluice_deadline(group->timeout_ms * 1000ULL);
	group->meshing = true;
	sluice_node_send(group, node, (struct sluice_message){
		.type = SLUICE_MSG_HELLO, .hello = { group->nonce },
		.data = record, .len = sizeof(record) });
	for (__u32 i = 0; group->departures && i < group->members; i++) {
		const struct sluice_node *other = group->nodes[i];

		if (other->error)
			sluice_node_send(group, node, sluice_node_fault(other, other->error));
	}
}

/* Takes @fd, on which the member has greeted us. With -1, dials it. */
void sluice_node_connect(struct sluice_group *group, struct sluice_node *node, int fd)
{
	union sluice_address address = sluice_node_address(group, node);
	int ret;

	if (fd < 0) {
		ret = sluice_conn_dial(group, &node->conn, &address, group->timeout_ms);
	} else {
		node->conn.admission.stage = SLUICE_ADMITTED;
		ret = sluice_conn_adopt(group, &node->conn, fd, group->timeout_ms);
		node->greet_by = 0;
	}
	/* Not that member's fault. */
	if (ret == -EMFILE || ret == -ENFILE || ret == -ENOMEM)
		sluice_node_lose(group, group->self, ret);
	else if (ret)
		sluice_node_lose(group, node, ret);
}

/* One that left in order has done its part in the collective calls that it had finished. */
static bool sluice_node_fails(const struct sluice_group *group, const struct sluice_node *node,
			      __u64 call)
{
	if (!node->error || !node->left_epoch || call == NEVER)
		return node->error;
	return node->left_epoch < group->epoch ||
	       (node->left_epoch == group->epoch && node->left_calls < call);
}

/* Whom to blame in that collective call, or in any other with NEVER: the first to die, or leave. */
const struct sluice_node *sluice_nodes_lost(const struct sluice_group *group, __u64 call)
{
	const struct sluice_node *lost = NULL;

	if (group->self->error)
		return group->self;
	for (__u32 i = 0; group->departures && i < group->members; i++) {
		const struct sluice_node *node = group->nodes[i];

		if (!sluice_node_fails(group, node, call))
			continue;
		if (!lost || (!lost->left_epoch == !node->left_epoch ?
			      node->gone_order < lost->gone_order : !node->left_epoch))
			lost = node;
	}
	return lost;
}

/* Fails if this member is out of the group. */
int sluice_self_check(const struct sluice_group *group)
{
	int error = group->self->error;

	return !error || error == -ENOLINK ? error : -ECONNABORTED;
}

int sluice_nodes_check(const struct sluice_group *group, __u64 call)
{
	return sluice_self_check(group) ?: sluice_nodes_lost(group, call) ? -EHOSTDOWN : 0;
}

void sluice_nodes_advance(struct sluice_group *group)
{
	if (!group->meshing)
		return;
	group->meshing = false;
	for (__u32 i = 0; i < group->members; i++) {
		struct sluice_node *node = group->nodes[i];

		if (node->error || !node->greet_by)
			continue;
		if (sluice_loop_is_due(group, node->greet_by))
			sluice_node_lose(group, node, -ETIMEDOUT);
		else
			group->meshing = true;
	}
	group->news |= !group->meshing;
}
