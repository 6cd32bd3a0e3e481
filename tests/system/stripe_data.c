// SPDX-License-Identifier: GPL-2.0-only
/* Striped transfers keep their data and their order. */
#include <sys/param.h>

#include "stripes.h"

#define SIZE	(STRIPE_MIN + 300 * KIB + 77)

static struct bulk odd_bulk(void)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span memory = ring_pages(ring, SIZE + PAGE);

	return bulk_on(ring, end, span_part(memory, server ? 1001 : 13, SIZE));
}

TEST(stripe_transfers_use_both_paths, NEEDS_KEYS)
{
	struct bulk bulk = odd_bulk();

	for (int transfer = 0; transfer < TRANSFERS; transfer++)
		EVENTUALLY(bulk_run(&bulk, transfer));
	if (client) {
		CHECK(path_entry(&bulk, 0).bytes && path_entry(&bulk, 1).bytes);
		CHECK(strcmp(path_entry(&bulk, 0).device, path_entry(&bulk, 1).device));
	}
	meet();
}

TEST(stripe_shares_are_in_status, ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS)
{
	struct bulk bulk;

	reload_module("");
	bulk = bulk_open(STRIPE_MIN);
	while (bulk_run(&bulk, BY_READ) < MIB)
		;
	if (client) {
		BETWEEN(path_entry(&bulk, 0).share + path_entry(&bulk, 1).share, 99, 101);
		CHECK(path_entry(&bulk, 1).share);
		EQUAL(STATUS_SHOWS("rxe1 *10.2.0.2 *10.2.0.1 *%u%% ",
				   path_entry(&bulk, 1).share), 1);
		EQUAL(count_lines(shell_output(NULL, "sluice status --json"), "\"share\": "), 2);
	}
	meet();
}

TEST(stripe_plain_recv_uses_both_paths, ANY_FABRIC | NEEDS_KEYS)
{
	struct bulk bulk = odd_bulk();
	struct message message;
	long before;

	bulk_await_stripe(&bulk);
	before = counter("bytes_striped");
	do {
		char *data = span_memory(bulk.ring, bulk.memory);

		bulk.tag++;
		if (server) {
			write_payload(data, bulk.tag, SIZE);
			GIVES(bulk.ring, ring_send_span(bulk.ring, &bulk.end, bulk.tag, bulk.memory,
							0), SIZE);
		} else {
			OK(try_recv_into(bulk.end.fd, &message, data, SIZE, 0));
			EQUAL(message.len, SIZE);
		}
	} while (exchange(counter("bytes_striped") - before) + counter("bytes_striped") == before);
}

/* The stripe's packets come late, so whatever does not wait for them overtakes them. */
static struct bulk open_with_late_stripe(void)
{
	struct bulk bulk = odd_bulk();

	path_prepare(1);
	bulk_await_stripe(&bulk);
	if (client)
		path_shape(1, "delay 120ms");
	meet();
	return bulk;
}

/* A READ and a second WRITE follow a WRITE at once, and a notice and a fenced send follow those. */
static void post_in_order(struct bulk *bulk, struct sluice_span other)
{
	struct ring *ring = bulk->ring;
	struct sluice_span first = span_part(bulk->memory, 0, SIZE);
	uint64_t last;

	write_payload(span_memory(ring, first), ++bulk->tag, SIZE);
	ring_write(ring, &bulk->end, first, bulk->token, 0, 0);
	last = ring_read(ring, &bulk->end, other, bulk->token, 0, 0);
	GIVES(ring, last - 1, SIZE);
	GIVES(ring, last, SIZE);
	span_verify(ring, other, bulk->tag, 0);

	write_payload(span_memory(ring, other), ++bulk->tag, SIZE);
	ring_write(ring, &bulk->end, first, bulk->token, 0, SLUICE_SQE_QUIET);
	for (long done = 0; done < SIZE; done += MIB)
		ring_write(ring, &bulk->end, span_part(other, done, MIN(MIB, SIZE - done)),
			   bulk->token, done, SLUICE_SQE_QUIET | SLUICE_SQE_FOLLOWS);
	GIVES(ring, ring_send(ring, &bulk->end, 1, 8, SLUICE_SQE_FENCE), 8);
	meet();

	write_payload(span_memory(ring, first), ++bulk->tag, SIZE);
	GIVES(ring, ring_write_notify(ring, &bulk->end, first, bulk->token, 0, 2), SIZE);
	meet();
}

static void check_in_order(struct bulk *bulk)
{
	struct ring *ring = bulk->ring;

	bulk->tag++;
	for (int tag = 1; tag <= 2; tag++) {
		EQUAL(AWAIT(ring, ring_recv(ring, &bulk->end, 8, 0)).tag, tag);
		span_verify(ring, bulk->memory, ++bulk->tag, 0);
		meet();
	}
}

TEST(stripe_order_holds, NEEDS_KEYS)
{
	struct bulk bulk = open_with_late_stripe();
	long before = counter("bytes_striped");

	if (server) {
		check_in_order(&bulk);
	} else {
		post_in_order(&bulk, ring_pages(bulk.ring, SIZE));
		CHECK(counter("bytes_striped") > before);
	}
}

TEST(stripe_revoke_waits_for_every_path, NEEDS_KEYS)
{
	struct bulk bulk = open_with_late_stripe();
	struct sluice_token ours = ring_trade(bulk.ring, bulk.token);
	char *data = span_memory(bulk.ring, bulk.memory);
	long result = 0;

	if (server)
		memset(data, 0, SIZE);
	meet();
	while (client && result >= 0)
		result = AWAIT(bulk.ring, ring_write(bulk.ring, &bulk.end, bulk.memory, bulk.token,
						     0, 0)).result;
	if (server) {
		EVENTUALLY(!all_zero(data, 8));
		GIVES(bulk.ring, ring_revoke(bulk.ring, &bulk.end, ours), 0);
		memset(data, 0, SIZE);
	} else {
		EQUAL(result, -ENOKEY);
	}
	meet();
	CHECK(client || all_zero(data, SIZE));
}

TEST(stripe_on_adapters, ON_ADAPTER)
{
	struct bulk bulk;

	use_two_adapters("mlx5");
	bulk = odd_bulk();
	for (int transfer = 0; transfer < TRANSFERS; transfer++)
		EVENTUALLY(bulk_run(&bulk, transfer));
}
