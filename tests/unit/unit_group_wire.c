// SPDX-License-Identifier: GPL-2.0-only
/* The messages between members: their bytes, and what is refused. */
#include "group/wire.h"
#include "unit.h"

/* From a copy of the exact size, so that reading past it is seen. */
static int decode(struct sluice_message *message, const void *bytes, size_t len)
{
	unsigned char *copy = malloc(len ?: 1), head[SLUICE_WIRE_HEAD_MAX];
	int ret;

	CHECK(copy);
	ret = sluice_message_decode(message, memcpy(copy, bytes, len), len);
	if (!ret) {
		size_t head_len = sluice_message_encode(message, head);

		CHECK(head_len + message->len == len && !memcmp(head, bytes, head_len));
		CHECK(message->data == copy + head_len);
		if (message->type == SLUICE_MSG_VIEW)
			ret = sluice_view_check(message);
	}
	free(copy);
	return ret;
}

static const unsigned char view[] = {
	'S', 'G', 'R', 'P', 2, 0, 3, 0, 6, 0, 0, 0, 0, 0, 0, 0,
	1, 2, 3, 4, 5, 6, 7, 8, 7, 0, 0, 0, 0, 0, 0, 0,
	3, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0,
	4, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0,
	/* 64 */ 0, 0, 0, 0, 4, 0, 0, 0,
	0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 1, 0, 1, 0x4e, 0x47, 1, 0, 1, 0, 0, 0,
	/* 96 */ 2, 0, 0, 0, 1, 0, 0, 0,
	0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 1, 0, 2, 9, 0, 1, 0, 0, 0, 0, 0,
};

static void check_known_bytes(void)
{
	unsigned char again[SLUICE_WIRE_RECORD];
	struct sluice_message message;
	struct sluice_record record;

	CASE("a view");
	CHECK(!decode(&message, view, sizeof(view)));
	CHECK(message.type == SLUICE_MSG_VIEW && message.epoch == 6 && message.view.epoch == 7);
	CHECK(message.view.nonce == 0x0807060504030201 && message.view.next_id == 3);
	CHECK(!sluice_record_decode(&record, view + 64, 0));
	CHECK(record.id == 0 && record.serial == 4 && record.port == 18254 &&
	      record.ip.bytes[15] == 1 && record.share == 1);
	sluice_record_encode(&record, again, 0);
	CHECK(!memcmp(again, view + 64, sizeof(again)));
}

static void check_spoiled_views(void)
{
	static const struct {
		int offset, value, error;
	} changes[] = {
		{ 0, 'X', -EPROTO }, { 4, 1, -EPROTONOSUPPORT }, { 6, 0, -EPROTO },
		{ 6, 9, -EPROTO },   { 7, 1, -EPROTO },		 { 24, 0, -EPROTO },
		{ 32, 2, -EPROTO },  { 36, 1, -EPROTO },	 { 40, 4, -EPROTO },
		{ 48, 6, -EPROTO },  { 58, 1, -EPROTO },	 { 92, 0, -EPROTO },
		{ 96, 0, -EPROTO },  { 100, 4, -EPROTO },	 { 120, 0, -EPROTO },
	};
	unsigned char bytes[sizeof(view)];
	struct sluice_message message;

	for (size_t i = 0; i < COUNT(changes); i++) {
		CASE("a view with %d at %d", changes[i].value, changes[i].offset);
		memcpy(bytes, view, sizeof(view));
		bytes[changes[i].offset] = changes[i].value;
		CHECK(decode(&message, bytes, sizeof(bytes)) == changes[i].error);
	}
	for (size_t len = 0; len < sizeof(view); len++) {
		CASE("%zu bytes of a view", len);
		CHECK(decode(&message, view, len) == (len == 96 ? 0 : -EPROTO));
	}
}

/* Whatever is accepted must encode to the same bytes. */
static void check_every_shape(void)
{
	static unsigned char bytes[SLUICE_WIRE_HEAD_MAX + SLUICE_WIRE_DATA_MAX + 1];
	struct sluice_message message;
	int types = 0;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i < 8 ? view[i] : random();
	for (int type = 0; type < 256; type++) {
		bool known = false;

		bytes[6] = type;
		CASE("type %d", type);
		for (size_t len = 0; len < 200; len++)
			known |= !decode(&message, bytes, len);
		types += known;
		CHECK(decode(&message, bytes, sizeof(bytes)) == -EPROTO);
	}
	/* All but VIEW, which random records do not make. */
	CHECK(types == 41);
}

int main(void)
{
	check_known_bytes();
	check_spoiled_views();
	check_every_shape();
	CASE("errors");
	CHECK(!sluice_error_encode(0) && sluice_error_encode(-ETIMEDOUT) == 3);
	CHECK(sluice_error_decode(sluice_error_encode(-ECANCELED)) == -ECANCELED);
	CHECK(sluice_error_decode(sluice_error_encode(-ENOTTY)) == -EREMOTEIO);
	CHECK(sluice_error_decode(~0ULL) == -EREMOTEIO);
	return 0;
}
