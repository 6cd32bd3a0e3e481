// SPDX-License-Identifier: MIT
/*
 * A member's listener, and those who call at it.
 *
 * A caller's first message says what it is. JOIN comes from a process that wants to be
 * a member: it waits here for a view that has it. HELLO comes from a member, which may
 * have had the view that makes it one earlier than we do.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "group.h"

/* A listener that cannot accept stays readable. */
#define ACCEPT_PAUSE_USECS	100000

static struct sluice_caller *sluice_caller_of(struct sluice_conn *conn)
{
	return container_of(conn, struct sluice_caller, conn);
}

static void sluice_caller_free(struct sluice_group *group, struct sluice_caller *caller)
{
	if (caller->state == SLUICE_CALLER_APPLYING) {
		group->proposed = false;
		group->news = true;
	}
	TAILQ_REMOVE(&group->callers, caller, link);
	sluice_conn_close(group, &caller->conn);
	free(caller);
}

static void sluice_caller_refuse(struct sluice_group *group, struct sluice_caller *caller,
				 int error, __u32 id, __u32 count)
{
	sluice_conn_send(group, &caller->conn, (struct sluice_message){
		.type = SLUICE_MSG_REFUSE, .refuse = { sluice_error_encode(error), id, count } });
	sluice_caller_free(group, caller);
}

/* Hands its connection to its member, if that is known by now. */
static void sluice_caller_identify(struct sluice_group *group, struct sluice_caller *caller)
{
	struct sluice_node *node = sluice_node_find(group, caller->record.serial);

	if (!group->epoch || (caller->nonce == group->nonce &&
			      caller->record.serial >= group->next_serial))
		return;
	/* A leader that was lost may have given the same serial to another. */
	if (node && caller->nonce == group->nonce && node != group->self && !node->error &&
	    sluice_record_equal(&caller->record, &node->record) && node->conn.watch.fd < 0) {
		sluice_node_connect(group, node, caller->conn.watch.fd);
		caller->conn.watch.fd = -1;
	}
	sluice_caller_free(group, caller);
}

/* Why it can have no place in the group that is being formed, or zero. */
static int sluice_caller_check(const struct sluice_group *group, const struct sluice_caller *caller,
			       __u64 members)
{
	const struct sluice_caller *other;
	__u32 id = caller->record.id;

	if ((members && members != group->entry.members) ||
	    (id != SLUICE_NO_MEMBER && id >= group->entry.members))
		return -EINVAL;
	TAILQ_FOREACH(other, &group->callers, link) {
		if (other->state == SLUICE_CALLER_APPLYING && id != SLUICE_NO_MEMBER &&
		    other->record.id == id)
			return -EEXIST;
	}
	return id == group->own.id ? -EEXIST : 0;
}

static int sluice_caller_apply(struct sluice_group *group, struct sluice_caller *caller,
			       const struct sluice_message *join)
{
	int ret = sluice_record_decode(&caller->record, join->data, 0);

	if (ret || (!group->epoch && !group->entry.founder))
		return ret ?: -ECONNREFUSED;
	if (join->join.key != group->key || join->join.ordered != group->ordered) {
		sluice_caller_refuse(group, caller, -EACCES, 0,
				     join->join.key != group->key ? SLUICE_DENIED_KEY :
								    SLUICE_DENIED_ORDER);
		return 0;
	}
	if (!group->epoch)
		ret = sluice_caller_check(group, caller, join->join.members);
	if (ret) {
		sluice_caller_refuse(group, caller, ret, caller->record.id, group->entry.members);
		return 0;
	}
	caller->state = SLUICE_CALLER_APPLYING;
	caller->deadline = sluice_now() + MIN(join->join.patience_ms, UINT32_MAX) * 1000;
	group->proposed = false;
	group->news = true;
	return 0;
}

static int sluice_caller_received(struct sluice_group *group, struct sluice_conn *conn,
				  const struct sluice_message *message)
{
	struct sluice_caller *caller = sluice_caller_of(conn);

	if (caller->state != SLUICE_CALLER_SILENT)
		return -EPROTO;
	if (message->type == SLUICE_MSG_JOIN)
		return sluice_caller_apply(group, caller, message);
	if (message->type != SLUICE_MSG_HELLO ||
	    sluice_record_decode(&caller->record, message->data, 0))
		return -EPROTO;
	caller->state = SLUICE_CALLER_EARLY;
	caller->nonce = message->hello.nonce;
	/* What follows is for its member to read. */
	sluice_conn_stop(group, conn);
	sluice_caller_identify(group, caller);
	return 0;
}

static void sluice_caller_ended(struct sluice_group *group, struct sluice_conn *conn, int error)
{
	/* Any answer shows it our version. */
	if (error == -EPROTONOSUPPORT)
		sluice_caller_refuse(group, sluice_caller_of(conn), -EPROTO, 0, 0);
	else if (conn->admission.denial)
		sluice_caller_refuse(group, sluice_caller_of(conn), -EACCES, 0,
				     conn->admission.denial);
	else
		sluice_caller_free(group, sluice_caller_of(conn));
}

static void sluice_door_accept(struct sluice_group *group, struct sluice_watch *watch, __u32 events)
{
	struct sluice_caller *caller = calloc(1, sizeof(*caller));
	int fd = caller ? accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;

	(void)events;
	if (fd < 0) {
		if (errno != EAGAIN && errno != ECONNABORTED) {
			sluice_watch_set(group, watch, 0);
			group->listen_at = sluice_deadline(ACCEPT_PAUSE_USECS);
		}
		free(caller);
		return;
	}
	sluice_conn_init(&caller->conn, sluice_caller_received, sluice_caller_ended);
	caller->deadline = sluice_deadline(group->timeout_ms * 1000ULL);
	TAILQ_INSERT_TAIL(&group->callers, caller, link);
	if (sluice_conn_adopt(group, &caller->conn, fd, group->timeout_ms))
		sluice_caller_free(group, caller);
}

/* As bind(). It goes down the range, since the lines of a host file take theirs from the start. */
static int sluice_door_take_port(const struct sluice_group *group, int fd,
				 union sluice_address address)
{
	socklen_t len = sluice_address_len(&address);

	if (sluice_address_port(&address) || !group->ports.first)
		return bind(fd, &address.any, len);
	for (int port = group->ports.last; port >= group->ports.first; port--) {
		sluice_address_set_port(&address, port);
		if (!bind(fd, &address.any, len))
			return 0;
		if (errno != EADDRINUSE)
			return -1;
	}
	/* Not EADDRINUSE, which says that another member has this place. */
	errno = ENOSPC;
	return -1;
}

/* Returns the socket, and fills in the port of @address. */
static int sluice_door_bind(const struct sluice_group *group, union sluice_address *address,
			    int flags)
{
	static const int on = 1;
	int fd = sluice_message_socket(address->any.sa_family, flags), ret;
	socklen_t len = sluice_address_len(address);

	/* Only members are added, so no stranger's message reaches the program. */
	if (fd < 0 || (!setsockopt(fd, SOL_SLUICE, SLUICE_SO_ADDED_ONLY, &on, sizeof(on)) &&
		       !sluice_door_take_port(group, fd, *address) &&
		       !getsockname(fd, &address->any, &len)))
		return fd;
	ret = -errno;
	close(fd);
	return ret;
}

/* Makes @address this member's. If that fails, another may be tried. */
int sluice_door_open(struct sluice_group *group, const union sluice_address *address)
{
	union sluice_address own = *address, program = *address;
	int fd = sluice_door_bind(group, &own, SOCK_NONBLOCK), ret;

	if (fd < 0)
		return fd;
	sluice_address_set_port(&program, 0);
	ret = listen(fd, SLUICE_GROUP_MAX_MEMBERS) ? -errno : sluice_door_bind(group, &program, 0);
	if (ret < 0) {
		close(fd);
		return ret;
	}
	group->listener = (struct sluice_watch){ .fd = fd, .ready = sluice_door_accept };
	group->program_socket = ret;
	group->address = own;
	group->own.ip = sluice_address_ip(&own);
	group->own.port = sluice_address_port(&own);
	group->own.program_port = sluice_address_port(&program);
	return 0;
}

/* Counts those that want to join, and encodes their records unless @records is NULL. */
__u32 sluice_door_applicants(const struct sluice_group *group, void *records)
{
	const struct sluice_caller *caller;
	__u32 count = 0;

	TAILQ_FOREACH(caller, &group->callers, link) {
		if (caller->state != SLUICE_CALLER_APPLYING || count == SLUICE_GROUP_MAX_MEMBERS)
			continue;
		if (records)
			sluice_record_encode(&caller->record, records, count);
		count++;
	}
	return count;
}

void sluice_door_refuse_all(struct sluice_group *group, int error, __u32 id, __u32 count)
{
	struct sluice_caller *caller;

	for_each_safe(caller, &group->callers)
		sluice_caller_refuse(group, caller, error, id, count);
}

/* @view has been installed. Its members from @first_serial on are new. */
void sluice_door_admit(struct sluice_group *group, const struct sluice_message *view,
		       __u32 first_serial)
{
	struct sluice_caller *caller;

	for_each_safe(caller, &group->callers) {
		if (caller->state == SLUICE_CALLER_EARLY) {
			sluice_caller_identify(group, caller);
			continue;
		}
		for (__u32 i = 0; caller->state == SLUICE_CALLER_APPLYING && i < group->members;
		     i++) {
			const struct sluice_record *record = &group->nodes[i]->record;

			if (record->serial < first_serial ||
			    !sluice_record_same_place(record, &caller->record))
				continue;
			/* An empty socket takes any message, and delivers it after a close. */
			sluice_conn_send(group, &caller->conn, *view);
			sluice_caller_free(group, caller);
			break;
		}
	}
}

void sluice_door_advance(struct sluice_group *group)
{
	struct sluice_caller *caller;

	if (!group->listener.events && sluice_loop_is_due(group, group->listen_at) &&
	    sluice_watch_set(group, &group->listener, EPOLLIN)) {
		group->listen_at = sluice_deadline(ACCEPT_PAUSE_USECS);
		sluice_loop_kick(group);
	}
	/* One that applies gives up by itself. */
	for_each_safe(caller, &group->callers) {
		if (caller->state != SLUICE_CALLER_APPLYING &&
		    sluice_loop_is_due(group, caller->deadline))
			sluice_caller_free(group, caller);
	}
}

void sluice_door_close(struct sluice_group *group)
{
	struct sluice_caller *caller;

	sluice_watch_close(group, &group->listener);
	for_each_safe(caller, &group->callers)
		sluice_caller_free(group, caller);
	if (group->program_socket >= 0)
		close(group->program_socket);
}
