// SPDX-License-Identifier: MIT
/*
 * Getting the first view.
 *
 * Member 0 founds the group: it waits for the others to apply, and makes the view. They
 * call it until it is there. Only it knows who is missing, so it gives up for all when the
 * first would, and tells them. One that joins late calls any member in the same way.
 */
#include <stdlib.h>
#include <sys/random.h>

#include "group.h"

#define FIRST_PAUSE_USECS	10000
#define LONGEST_PAUSE_USECS	320000
/* For the founder to say who is missing. */
#define GRACE_USECS		2000000
/* For each of several contacts, so that a dead one leaves time for the rest. */
#define CONTACT_TIMEOUT_MS	4000

#define ENTRY_WHY(group)	((struct sluice_why){ (group)->entry.why, SLUICE_WHY_SIZE })
#define ENTRY_FAIL(group, ...) \
	((group)->news = true, (group)->entry.error = sluice_why(ENTRY_WHY(group), __VA_ARGS__))

static void sluice_entry_name_missing(struct sluice_group *group, __u64 id, __u64 count)
{
	const struct sluice_hosts *hosts = &group->entry.hosts;
	char text[SLUICE_ADDRESS_TEXT], place[sizeof(text) + 4] = "", others[48] = "";

	if (id < hosts->count)
		snprintf(place, sizeof(place), " at %s",
			 sluice_address_format(&hosts->addresses[id], text));
	if (count > 1)
		snprintf(others, sizeof(others), ", nor have %llu more", count - 1);
	ENTRY_FAIL(group, -ETIMEDOUT, "member %llu%s has not come in time%s", id, place, others);
}

static bool sluice_founder_is_out_of_time(struct sluice_group *group)
{
	__u64 deadline = group->entry.deadline;
	const struct sluice_caller *caller;

	TAILQ_FOREACH(caller, &group->callers, link) {
		if (caller->state == SLUICE_CALLER_APPLYING)
			deadline = MIN(deadline, caller->deadline);
	}
	return sluice_loop_is_due(group, deadline);
}

static int sluice_founder_decide(struct sluice_group *group, struct sluice_draft *draft)
{
	__u32 count = sluice_door_applicants(group, draft->encoded), missing;
	struct sluice_message view;
	__u64 nonce;

	sluice_draft_admit(draft, draft->encoded, count, true);
	sluice_draft_admit(draft, draft->encoded, count, false);
	if (getrandom(&nonce, sizeof(nonce), 0) < 0)
		return -errno;
	view = sluice_draft_finish(draft, nonce, 1);
	if (draft->count == draft->limit)
		return sluice_view_install(group, &view);
	if (!sluice_founder_is_out_of_time(group))
		return 0;
	for (missing = 0; missing < draft->count && draft->records[missing].id == missing;
	     missing++)
		;
	sluice_door_refuse_all(group, -ETIMEDOUT, missing, draft->limit - draft->count);
	sluice_entry_name_missing(group, missing, draft->limit - draft->count);
	return 0;
}

static void sluice_founder_advance(struct sluice_group *group)
{
	struct sluice_draft *draft;
	int ret;

	if (sluice_door_applicants(group, NULL) + 1 < group->entry.members &&
	    !sluice_founder_is_out_of_time(group))
		return;
	draft = sluice_draft_begin(group, group->entry.members);
	ret = draft ? sluice_founder_decide(group, draft) : -ENOMEM;
	if (ret)
		ENTRY_FAIL(group, ret, "cannot form the group: %m");
	free(draft);
}

static const char *sluice_entry_contact(const struct sluice_entry *entry,
					char text[SLUICE_ADDRESS_TEXT])
{
	return sluice_address_format(&entry->hosts.addresses[entry->contact], text);
}

static void sluice_entry_denied(struct sluice_group *group, __u64 denial, const char *contact)
{
	static const char *const reasons[] = {
		[0] = "cannot be called: a firewall rule or allowed_prefixes there forbids it",
		[SLUICE_DENIED_KEY] = "has another key",
		[SLUICE_DENIED_USER] = "is another user's, and members of two users need a secret",
		[SLUICE_DENIED_SECRET] = "has another secret, or only one of the two has any",
		[SLUICE_DENIED_ADDRESS] = "has a host file without the address that this member calls from",
		[SLUICE_DENIED_ORDER] = "differs from this member in SLUICE_GROUP_ORDERED",
	};

	ENTRY_FAIL(group, -EACCES, "the group at %s %s", contact,
		   denial <= SLUICE_DENIED_ORDER ? reasons[denial] : "refuses this member");
}

static void sluice_entry_refused(struct sluice_group *group, const struct sluice_message *message)
{
	int error = sluice_error_decode(message->refuse.error) ?: -EPROTO;
	char text[SLUICE_ADDRESS_TEXT];

	sluice_entry_contact(&group->entry, text);
	if (error == -ETIMEDOUT)
		sluice_entry_name_missing(group, message->refuse.id, message->refuse.count);
	else if (error == -EEXIST)
		ENTRY_FAIL(group, error, "the group at %s has a member %u already", text,
			   group->own.id);
	else if (error == -EINVAL)
		ENTRY_FAIL(group, error, "the group at %s has %llu members, with ids from 0", text,
			   message->refuse.count);
	else if (error == -EACCES)
		sluice_entry_denied(group, message->refuse.count ?: UINT64_MAX, text);
	else
		ENTRY_FAIL(group, error, "the group at %s refuses: %m", text);
}

static int sluice_entry_received(struct sluice_group *group, struct sluice_conn *conn,
				 const struct sluice_message *message)
{
	int ret = 0;

	if (message->type == SLUICE_MSG_REFUSE)
		sluice_entry_refused(group, message);
	else
		ret = message->type == SLUICE_MSG_VIEW ? sluice_view_install(group, message) :
							 -EPROTO;
	if (!ret)
		sluice_conn_close(group, conn);
	return ret;
}

static void sluice_entry_ended(struct sluice_group *group, struct sluice_conn *conn, int error)
{
	enum sluice_denial denial = conn->admission.denial;
	struct sluice_entry *entry = &group->entry;
	char text[SLUICE_ADDRESS_TEXT];

	sluice_conn_close(group, conn);
	sluice_entry_contact(entry, text);
	if (error == -EPROTO)
		ENTRY_FAIL(group, error, "what listens at %s is not a group of this release", text);
	else if (error == -EACCES)
		sluice_entry_denied(group, denial, text);
	else if (error == -ENODEV)
		ENTRY_FAIL(group, error, "no RDMA device serves the route to %s", text);
	else if (error == -ENOMEM || error == -EMFILE || error == -EPERM)
		ENTRY_FAIL(group, error, "cannot join the group at %s: %m", text);
	entry->last_error = error;
	entry->pause = MIN(2 * entry->pause ?: FIRST_PAUSE_USECS, LONGEST_PAUSE_USECS);
	entry->retry_at = sluice_deadline(entry->pause);
	sluice_loop_kick(group);
}

static void sluice_entry_call(struct sluice_group *group)
{
	struct sluice_entry *entry = &group->entry;
	bool several = entry->late && entry->hosts.count > 1;
	unsigned char record[SLUICE_WIRE_RECORD];
	__u64 now = sluice_now();
	int ret;

	do {
		entry->contact = several ? (entry->contact + 1) % entry->hosts.count : 0;
	} while (several && entry->contact == group->own.id);
	sluice_record_encode(&group->own, record, 0);
	sluice_conn_send(group, &entry->conn, (struct sluice_message){
		.type = SLUICE_MSG_JOIN,
		.join = { group->key, entry->late ? 0 : entry->members,
			  (MAX(entry->deadline, now) - now) / 1000, group->ordered },
		.data = record, .len = sizeof(record) });
	ret = sluice_conn_dial(group, &entry->conn, &entry->hosts.addresses[entry->contact],
			       several ? MIN(group->timeout_ms, CONTACT_TIMEOUT_MS) :
					 group->timeout_ms);
	if (ret)
		sluice_entry_ended(group, &entry->conn, ret);
}

static void sluice_entry_give_up(struct sluice_group *group, bool reached)
{
	const struct sluice_entry *entry = &group->entry;
	char text[SLUICE_ADDRESS_TEXT], reason[80];

	sluice_entry_contact(entry, text);
	sluice_why((struct sluice_why){ reason, sizeof(reason) }, entry->last_error ?: -ETIMEDOUT,
		   entry->last_error == -EPROTONOSUPPORT ?
			   "it has another release of Sluice, or none" :
			   "%m");
	if (reached)
		ENTRY_FAIL(group, -ETIMEDOUT, "the group at %s has not let this member in", text);
	else if (entry->late)
		ENTRY_FAIL(group, -ETIMEDOUT, "no member answers at %s: %s", text, reason);
	else
		ENTRY_FAIL(group, -ETIMEDOUT, "member 0 at %s has not come in time: %s", text,
			   reason);
}

void sluice_entry_init(struct sluice_entry *entry)
{
	sluice_conn_init(&entry->conn, sluice_entry_received, sluice_entry_ended);
}

void sluice_entry_advance(struct sluice_group *group)
{
	struct sluice_entry *entry = &group->entry;
	bool calling = entry->conn.watch.fd >= 0;
	bool reached = calling && TAILQ_EMPTY(&entry->conn.outbox);

	if (group->epoch || entry->error)
		return;
	if (entry->founder)
		sluice_founder_advance(group);
	else if (sluice_loop_is_due(group,
				    entry->deadline + (reached && !entry->late) * GRACE_USECS))
		sluice_entry_give_up(group, reached);
	else if (!calling && sluice_loop_is_due(group, entry->retry_at))
		sluice_entry_call(group);
}
