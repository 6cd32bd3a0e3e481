// SPDX-License-Identifier: GPL-2.0-only
/* The wire format: its bytes, and what the parsers refuse. */
#include <kunit/test.h>

#include "link/wire.h"

static const u8 data_frame[] = {
	3, 1, 0, 0, 0x04, 0x03, 0x02, 0x81, 0x08, 0x07, 0x06, 0x05, 2, 0, 0, 0, 'h', 'i',
};

static void stream_wire_frame_bytes(struct kunit *test)
{
	struct sluice_frame_header header;
	struct sluice_frame frame;

	KUNIT_ASSERT_EQ(test, sluice_frame_parse(&frame, data_frame, sizeof(data_frame)),
			SLUICE_OK);
	KUNIT_EXPECT_EQ(test, frame.type, SLUICE_FRAME_DATA);
	KUNIT_EXPECT_EQ(test, frame.flags, SLUICE_DATA_STARVED);
	KUNIT_EXPECT_EQ(test, frame.channel, 0x81020304);
	KUNIT_EXPECT_EQ(test, frame.window, 0x05060708);
	KUNIT_EXPECT_EQ(test, frame.len, 2);
	KUNIT_EXPECT_MEMEQ(test, frame.payload, "hi", 2);

	sluice_frame_encode(&header, &frame);
	KUNIT_EXPECT_MEMEQ(test, &header, data_frame, sizeof(header));
}

static void stream_wire_bad_frames(struct kunit *test)
{
	static const struct {
		u8 offset, value;
		enum sluice_fault fault;
	} cases[] = {
		{ 0, 0, SLUICE_FAULT_FRAME_TYPE },
		{ 0, SLUICE_FRAME_RELEASE + 1, SLUICE_FAULT_FRAME_TYPE },
		{ 0, SLUICE_FRAME_FIN, SLUICE_FAULT_RESERVED },
		{ 0, SLUICE_FRAME_RESET, SLUICE_FAULT_FRAME_SIZE },
		{ 1, 2, SLUICE_FAULT_RESERVED },
		{ 3, 1, SLUICE_FAULT_RESERVED },
		{ 12, 0, SLUICE_FAULT_FRAME_SIZE },
		{ 12, 3, SLUICE_FAULT_TRUNCATED },
		{ 15, 0xff, SLUICE_FAULT_TRUNCATED },
	};
	u8 bytes[sizeof(data_frame)];
	struct sluice_frame frame;
	int i;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(bytes, data_frame, sizeof(bytes));
		bytes[cases[i].offset] = cases[i].value;
		KUNIT_EXPECT_EQ_MSG(test, sluice_frame_parse(&frame, bytes, sizeof(bytes)),
				    cases[i].fault, "case %d", i);
	}
	for (i = 0; i < sizeof(data_frame); i++)
		KUNIT_EXPECT_EQ(test, sluice_frame_parse(&frame, data_frame, i),
				SLUICE_FAULT_TRUNCATED);
}

static void stream_wire_cm_msgs(struct kunit *test)
{
	static const u8 hello[56] = {
		'S', 'L', 'C', 'E', 2, 2, SLUICE_HELLO, [37] = 0x10, [40] = 1, [42] = 31,
	};
	static const struct {
		u8 offset, value;
		enum sluice_cm_status status;
	} cases[] = {
		{ 0, 's', SLUICE_CM_INVALID },
		{ 4, 0, SLUICE_CM_INVALID },
		{ 4, 200, SLUICE_CM_OK },	/* newer, and still speaks ours */
		{ 6, 0, SLUICE_CM_INVALID },
		{ 24, 0xff, SLUICE_CM_OK },	/* features that we lack */
		{ 37, 0x0f, SLUICE_CM_INVALID },
		{ 40, 0, SLUICE_CM_INVALID },
		{ 42, 32, SLUICE_CM_INVALID },
		{ 47, 1, SLUICE_CM_OK },		/* any interface */
	};
	struct sluice_cm_msg cm_msg;
	u8 bytes[sizeof(hello)];
	int i;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		memcpy(bytes, hello, sizeof(bytes));
		bytes[cases[i].offset] = cases[i].value;
		KUNIT_EXPECT_EQ_MSG(test, sluice_cm_msg_parse(&cm_msg, bytes, sizeof(bytes)),
				    cases[i].status, "case %d", i);
	}
	for (i = 0; i < sizeof(cm_msg); i++)
		KUNIT_EXPECT_EQ(test, sluice_cm_msg_parse(&cm_msg, hello, i), SLUICE_CM_INVALID);

	/* Eight bytes are enough to tell that the versions do not meet. */
	memcpy(bytes, "SLCE\x04\x03\x00", 8);
	KUNIT_EXPECT_EQ(test, sluice_cm_msg_parse(&cm_msg, bytes, 8), SLUICE_CM_VERSION);
	KUNIT_EXPECT_EQ(test, cm_msg.min_version, 3);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(stream_wire_frame_bytes),
	KUNIT_CASE(stream_wire_bad_frames),
	KUNIT_CASE(stream_wire_cm_msgs),
	{}
};

static struct kunit_suite suite = { .name = "sluice_wire", .test_cases = cases };

kunit_test_suite(suite);
