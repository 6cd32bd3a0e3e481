// SPDX-License-Identifier: GPL-2.0-only
/* A READ is posted in long slices only while its socket has a fast connection to itself. */
#include "adapters.h"
#include "fault_storm.h"

#define GRANT_SIZE	(4 * MIB)
#define SHORT_SLICE	(64 * KIB)
/* Enough to use every sink again, after its invalidation. */
#define LONG_ROUNDS	5
#define AT_ANY_SPEED	"long_read_rate=0"

struct reader {
	struct ring *ring;
	struct end end;
	struct sluice_span memory;
	struct sluice_token token;
};

/* The client reads the server's grant. */
static struct reader reader_open(struct ring *ring)
{
	struct reader reader = { .ring = ring, .end = ring_pair(ring, CONNECTED, 0) };

	reader.memory = ring_pages(ring, GRANT_SIZE);
	write_payload(span_memory(ring, reader.memory), server, GRANT_SIZE);
	reader.token = ring_share(ring, &reader.end, reader.memory, SLUICE_GRANT_READ);
	return reader;
}

/* Reads @len bytes @times at once, at odd offsets. Returns the mean length of their slices. */
static long read_slices(const struct reader *reader, long len, int times)
{
	struct sluice_span to = span_part(reader->memory, random() % PAGE, len);
	long posts = counter("rma_posts"), from = random() % PAGE;
	uint64_t last = 0;

	for (int i = 0; i < times; i++)
		last = ring_read(reader->ring, &reader->end, to, reader->token, from, 0);
	for (int i = times - 1; i >= 0; i--)
		GIVES(reader->ring, last - i, len);
	span_verify(reader->ring, to, true, from);
	return times * len / (counter("rma_posts") - posts);
}

static void check_long_slices(void)
{
	struct reader reader = reader_open(ring_new());

	srandom(test_seed());
	if (client)
		CHECK(read_slices(&reader, 2 * MIB + 1, LONG_ROUNDS) > 2 * SHORT_SLICE);
	meet();
}

TEST(access_lone_reader_has_long_slices, ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS)
{
	struct reader reader = reader_open(ring_new());

	if (client) {
		EVENTUALLY(read_slices(&reader, 3 * MIB, LONG_ROUNDS) > 2 * SHORT_SLICE);
		/* A pause does not make the link count as slow. */
		sleep_ms(1000);
		CHECK(read_slices(&reader, MIB, 1) > 2 * SHORT_SLICE);
	}
	meet();
}

TEST(access_long_slices_keep_the_data, NEEDS_KEYS)
{
	reload_module(AT_ANY_SPEED);
	check_long_slices();
}

TEST(adapter_long_slices_keep_the_rules, ON_ADAPTER)
{
	use_adapter("mlx5", AT_ANY_SPEED);
	check_long_slices();
}

TEST(access_shared_or_slow_link_has_short_slices, ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS)
{
	struct ring *ring;
	struct reader readers[2];
	uint64_t other;

	reload_module("");
	path_prepare(0);
	set_sysctl("links_per_peer", 1);
	ring = ring_new();
	for (int i = 0; i < COUNT(readers); i++)
		readers[i] = reader_open(ring);
	if (server)
		path_shape(0, "rate 24mbit");
	meet();
	if (client)
		BETWEEN(read_slices(readers, 3 * MIB, 2), 1, SHORT_SLICE);
	meet();
	if (server)
		path_shape(0, "rate 0");
	meet();
	if (client) {
		for (int i = 0; i < 3; i++)
			other = ring_read(ring, &readers[1].end, readers[1].memory,
					  readers[1].token, 0, i < 2 ? SLUICE_SQE_QUIET : 0);
		BETWEEN(read_slices(readers, 3 * MIB, 3), 1, SHORT_SLICE);
		GIVES(ring, other, GRANT_SIZE);
	}
	meet();
}

/* rxe fails a registration that it runs again, as it does behind any request that it retries. */
TEST(access_long_slices_survive_lost_packets, ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS)
{
	struct reader reader;
	long before, retries;

	reload_module(AT_ANY_SPEED);
	path_prepare(0);
	reader = reader_open(ring_new());
	before = rxe_counter("rxe0", "duplicate_request");
	if (server)
		path_shape(0, "loss 0.1%");
	do {
		meet();
		if (client)
			CHECK(read_slices(&reader, MIB, 4) > 2 * SHORT_SLICE);
		meet();
		retries = rxe_counter("rxe0", "duplicate_request") - before;
		retries += exchange(retries);
	} while (retries < 6);
}

/* Rendezvous, unlike READs, go on after their queue pair has failed. */
TEST(access_long_slices_outlive_their_queue_pair, DEBUG_KERNEL | NEEDS_KEYS)
{
	struct sluice_span span;
	struct ring *ring;
	struct end end;
	uint64_t cookie;

	reload_module(AT_ANY_SPEED);
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	span = ring_pages(ring, 2 * GRANT_SIZE);
	if (client) {
		write_payload(span_memory(ring, span), 1, span.len);
		GIVES(ring, ring_send_span(ring, &end, 1, span, 0), span.len);
		meet();
		return;
	}
	cookie = ring_recv_span(ring, &end, span, 0);
	ring_submit(ring);
	EVENTUALLY(counter("rma_posts") >= 2);
	CHECK(break_pair("now", "rma", 0, 0));
	RECEIVED(ring, cookie, &end, 1, span.len);
	meet();
}
