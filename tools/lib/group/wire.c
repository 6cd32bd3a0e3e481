// SPDX-License-Identifier: MIT
/* Encoding messages, and checking all that does not depend on the receiver's state. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "wire.h"

#define TOKEN		sizeof(struct sluice_token)
#define RECORD		SLUICE_WIRE_RECORD
#define PAGE		SLUICE_WIRE_PAGE
#define ALL		SLUICE_WIRE_DATA_MAX

_Static_assert(SLUICE_GROUP_MAX_MEMBERS * RECORD <= ALL, "a view must fit in a message");

/* The data is from @least to @most bytes, in items of @unit. Unknown types have no @unit. */
static const struct shape {
	__u32 words, unit, least, most;
} shapes[SLUICE_MSG_TYPES] = {
	[SLUICE_MSG_JOIN] = { 4, RECORD, RECORD, RECORD },
	[SLUICE_MSG_REFUSE] = { 3, 1, 0, 0 },
	[SLUICE_MSG_VIEW] = { 6, RECORD, RECORD, ALL },
	[SLUICE_MSG_HELLO] = { 1, RECORD, RECORD, RECORD },
	[SLUICE_MSG_PROPOSE] = { 1, RECORD, 0, ALL },
	[SLUICE_MSG_FAULT] = { 2, 1, 0, 0 },
	[SLUICE_MSG_BYE] = { 1, 1, 0, 0 },
	[SLUICE_MSG_PART] = { 3, 1, 0, ALL },
	[SLUICE_MSG_CHALLENGE] = { 0, 1, SLUICE_WIRE_NONCE, SLUICE_WIRE_NONCE },
	[SLUICE_MSG_PROOF] = { 0, 1, SLUICE_WIRE_PROOF, SLUICE_WIRE_PROOF },
	[SLUICE_MSG_CREDIT] = { 1, 1, 0, 0 },
	[SLUICE_MSG_ROLL_CALL] = { 1, 1, 0, 0 },
	[SLUICE_MSG_PRESENT] = { 1, 1, 0, 0 },
	[SLUICE_MSG_ENTERED] = { 0, 1, 0, 0 },
	[SLUICE_MSG_OFFER] = { 6, 1, 0, 0 },
	[SLUICE_MSG_ASK] = { 4, TOKEN, 0, TOKEN },
	[SLUICE_MSG_LANDED] = { 4, 1, 0, 0 },
	[SLUICE_MSG_DATA] = { 3, 1, 1, ALL },
	[SLUICE_MSG_REPORT] = { 2, 1, 0, 0 },
	[SLUICE_MSG_COMMIT] = { 2, 1, 0, 0 },
	[SLUICE_MSG_CANCEL] = { 4, 1, 0, 0 },
	[SLUICE_MSG_ORDER] = { 2, 1, 0, 0 },
	[SLUICE_MSG_TAKEN] = { 2, 1, 0, 0 },
	[SLUICE_MSG_QUERY] = { 1, 1, 0, 0 },
	[SLUICE_MSG_ANSWER] = { 1, SLUICE_WIRE_PAIR, 0, ALL },
	[SLUICE_MSG_MOVE] = { 7, TOKEN, 0, TOKEN },
	[SLUICE_MSG_FILLED] = { 2, PAGE, PAGE, ALL },
	[SLUICE_MSG_DIRTY] = { 1, PAGE, PAGE, ALL },
	[SLUICE_MSG_FROZEN] = { 1, 1, 0, 0 },
	[SLUICE_MSG_HANDOVER] = { 1, 1, 0, 0 },
	[SLUICE_MSG_STAGED] = { 2, 1, 0, 0 },
	[SLUICE_MSG_ABORT] = { 1, 1, 0, 0 },
	[SLUICE_MSG_PAGES] = { 3, 1, 1, ALL },
	[SLUICE_MSG_ACCEPT] = { 2, TOKEN, 0, TOKEN },
	[SLUICE_MSG_EMPTIED] = { 2, 1, 0, 0 },
	[SLUICE_MSG_PREPARED] = { 1, 1, 0, 0 },
	[SLUICE_MSG_OWNED] = { 1, 1, 0, 0 },
	[SLUICE_MSG_PULL] = { 2, PAGE, PAGE, ALL },
	[SLUICE_MSG_FINISHED] = { 2, 1, 0, 0 },
	[SLUICE_MSG_UNREAD] = { 2, 1, 0, 0 },
	[SLUICE_MSG_RELEASE] = { 3, 1, 0, 0 },
	[SLUICE_MSG_HELD] = { 2, 1, 0, 0 },
};

/* Architectures number their errors differently, so the wire has the place in this list. */
static const int errors[] = {
	0, EREMOTEIO, ECONNRESET, ETIMEDOUT, ECANCELED, EHOSTDOWN, EPROTO, EINVAL, EACCES, EEXIST,
	ENOMEM, EDQUOT, ENXIO, EBUSY, EFAULT, ECONNREFUSED, EHOSTUNREACH, EPIPE, ENOLINK,
};

#define NR_ERRORS	(sizeof(errors) / sizeof(errors[0]))
#define OTHER_ERROR	1

void sluice_put_le(void *to, __u64 value, size_t size)
{
	value = htole64(value);
	memcpy(to, &value, size);
}

__u64 sluice_get_le(const void *from, size_t size)
{
	__u64 value = 0;

	memcpy(&value, from, size);
	return le64toh(value);
}

/* Returns the length of @head, which the data follows. */
size_t sluice_message_encode(const struct sluice_message *message,
			     unsigned char head[SLUICE_WIRE_HEAD_MAX])
{
	__u32 words = shapes[message->type].words;

	sluice_put_le(head, SLUICE_WIRE_MAGIC, 4);
	sluice_put_le(head + 4, SLUICE_WIRE_VERSION, 2);
	sluice_put_le(head + 6, message->type, 2);
	sluice_put_le(head + 8, message->epoch, 8);
	for (__u32 i = 0; i < words; i++)
		sluice_put_le(head + SLUICE_WIRE_HEADER + 8 * i, message->words[i], 8);
	return SLUICE_WIRE_HEADER + 8 * words;
}

/* The message's data stays in @bytes. Another version gives -EPROTONOSUPPORT. */
int sluice_message_decode(struct sluice_message *message, const void *bytes, size_t len)
{
	const unsigned char *head = bytes;
	const struct shape *shape;
	size_t head_len;

	if (len < SLUICE_WIRE_HEADER || sluice_get_le(head, 4) != SLUICE_WIRE_MAGIC)
		return -EPROTO;
	if (sluice_get_le(head + 4, 2) != SLUICE_WIRE_VERSION)
		return -EPROTONOSUPPORT;
	*message = (struct sluice_message){
		.type = sluice_get_le(head + 6, 2),
		.epoch = sluice_get_le(head + 8, 8),
	};
	if (message->type >= SLUICE_MSG_TYPES || !shapes[message->type].unit)
		return -EPROTO;
	shape = &shapes[message->type];
	head_len = SLUICE_WIRE_HEADER + 8 * shape->words;
	if (len < head_len + shape->least || len > head_len + shape->most ||
	    (len - head_len) % shape->unit)
		return -EPROTO;
	for (__u32 i = 0; i < shape->words; i++)
		message->words[i] = sluice_get_le(head + SLUICE_WIRE_HEADER + 8 * i, 8);
	message->data = head + head_len;
	message->len = len - head_len;
	return 0;
}

void sluice_record_encode(const struct sluice_record *record, void *records, size_t index)
{
	unsigned char *to = (unsigned char *)records + index * RECORD;

	sluice_put_le(to, record->id, 4);
	sluice_put_le(to + 4, record->serial, 4);
	memcpy(to + 8, &record->ip, 16);
	sluice_put_le(to + 24, record->port, 2);
	sluice_put_le(to + 26, record->program_port, 2);
	sluice_put_le(to + 28, record->share, 4);
}

int sluice_record_decode(struct sluice_record *record, const void *records, size_t index)
{
	const unsigned char *from = (const unsigned char *)records + index * RECORD;

	record->id = sluice_get_le(from, 4);
	record->serial = sluice_get_le(from + 4, 4);
	memcpy(&record->ip, from + 8, 16);
	record->port = sluice_get_le(from + 24, 2);
	record->program_port = sluice_get_le(from + 26, 2);
	record->share = sluice_get_le(from + 28, 4);
	return record->port && record->program_port ? 0 : -EPROTO;
}

/* Ids must rise, and serials and shares differ. */
int sluice_view_check(const struct sluice_message *view)
{
	__u32 serials[SLUICE_GROUP_MAX_MEMBERS], shares[SLUICE_GROUP_MAX_MEMBERS];
	struct sluice_record record;
	__u64 least_id = 0;

	if (!view->view.epoch || view->view.next_id > SLUICE_NO_MEMBER ||
	    view->view.next_serial > UINT32_MAX || view->view.first_serial > view->view.next_serial ||
	    view->view.voters > SLUICE_GROUP_MAX_MEMBERS)
		return -EPROTO;
	for (size_t i = 0; i < view->len / RECORD; i++) {
		if (sluice_record_decode(&record, view->data, i) || record.id < least_id ||
		    record.id >= view->view.next_id || record.serial >= view->view.next_serial)
			return -EPROTO;
		for (size_t j = 0; j < i; j++) {
			if (serials[j] == record.serial || shares[j] == record.share)
				return -EPROTO;
		}
		serials[i] = record.serial;
		shares[i] = record.share;
		least_id = record.id + 1ULL;
	}
	return 0;
}

/* Both take or give a negative errno, or zero. */
__u64 sluice_error_encode(int error)
{
	for (size_t code = 0; code < NR_ERRORS; code++) {
		if (errors[code] == -error)
			return code;
	}
	return OTHER_ERROR;
}

int sluice_error_decode(__u64 code)
{
	return -errors[code < NR_ERRORS ? code : OTHER_ERROR];
}
