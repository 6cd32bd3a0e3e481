// SPDX-License-Identifier: GPL-2.0-only
/* Queues of bytes. */
#include <linux/prandom.h>
#include <linux/sizes.h>

#include "channel/queue.h"
#include "helpers.h"

static int append(struct sluice_queue *queue, const void *data, u32 len)
{
	return sluice_queue_append(queue, data, len, NULL, GFP_ATOMIC);
}

static u32 queue_memory(struct sluice_queue *queue)
{
	struct sluice_chunk *chunk;
	u32 sum = 0;

	list_for_each_entry(chunk, &queue->chunks, node)
		sum += sizeof(*chunk) + chunk->size;
	return sum;
}

static void stream_queue_keeps_bytes_in_order(struct kunit *test)
{
	u8 *bytes = sluice_test_bytes(test, SZ_1M);
	u32 in = 0, out = 0, len, skip;
	struct sluice_queue queue;
	struct rnd_state random;
	const void *data;

	prandom_seed_state(&random, 1);
	sluice_queue_init(&queue);
	while (out < SZ_1M) {
		u32 pick = prandom_u32_state(&random);

		len = 1 + (pick >> 8) % (40000 >> (pick >> 4) % 16 ?: 1);
		if (pick & 1 && in < SZ_1M) {
			len = min(len, SZ_1M - in);
			KUNIT_ASSERT_EQ(test, append(&queue, bytes + in, len), 0);
			in += len;
		} else if (in > out) {
			len = min(len, in - out);
			for (skip = 0; skip < len;) {
				u32 range = sluice_queue_peek(&queue, skip, &data);

				KUNIT_ASSERT_GT(test, range, 0);
				KUNIT_ASSERT_EQ(test, memcmp(data, bytes + out + skip, range), 0);
				skip += range;
			}
			sluice_queue_consume(&queue, len);
			out += len;
		}
		KUNIT_ASSERT_EQ(test, queue.bytes, in - out);
		KUNIT_ASSERT_EQ(test, sluice_queue_peek(&queue, in - out, &data), 0);
	}
	KUNIT_EXPECT_TRUE(test, list_empty(&queue.chunks));
}

static void stream_queue_of_tiny_pieces_is_small(struct kunit *test)
{
	struct sluice_queue queue;

	sluice_queue_init(&queue);
	while (queue.bytes < 20000) {
		KUNIT_ASSERT_EQ(test, append(&queue, "x", 1), 0);
		KUNIT_ASSERT_LE(test, queue_memory(&queue), 3 * queue.bytes + 512);
	}
	sluice_queue_purge(&queue);
	KUNIT_EXPECT_EQ(test, queue_memory(&queue), 0);
}

/* The consumer drains the queue while the writer copies with the lock dropped. */
static void stream_queue_keeps_a_reserved_chunk(struct kunit *test)
{
	struct sluice_chunk *chunk;
	struct sluice_queue queue;
	const void *data;

	sluice_queue_init(&queue);
	KUNIT_EXPECT_NULL(test, sluice_queue_reserve(&queue));
	KUNIT_ASSERT_EQ(test, append(&queue, "old", 3), 0);
	chunk = sluice_queue_reserve(&queue);
	KUNIT_ASSERT_NOT_NULL(test, chunk);
	sluice_queue_purge(&queue);
	memcpy(sluice_chunk_data(chunk) + chunk->end, "new", 3);
	sluice_queue_commit(&queue, chunk, 3);
	KUNIT_ASSERT_EQ(test, sluice_queue_peek(&queue, 0, &data), 3);
	KUNIT_EXPECT_MEMEQ(test, data, "new", 3);

	/* This time the copy faults. */
	chunk = sluice_queue_reserve(&queue);
	sluice_queue_purge(&queue);
	sluice_queue_commit(&queue, chunk, 0);
	KUNIT_EXPECT_TRUE(test, list_empty(&queue.chunks));
}

static struct kunit_case cases[] = {
	KUNIT_CASE(stream_queue_keeps_bytes_in_order),
	KUNIT_CASE(stream_queue_of_tiny_pieces_is_small),
	KUNIT_CASE(stream_queue_keeps_a_reserved_chunk),
	{}
};

static struct kunit_suite suite = { .name = "sluice_queue", .test_cases = cases };

kunit_test_suite(suite);
