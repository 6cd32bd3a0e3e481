// SPDX-License-Identifier: GPL-2.0-only
/* RMA connections fail under striped transfers. In the storm, links resume too often for that. */
#include "fault_storm.h"
#include "stripes.h"

#define SIZE	(2 * STRIPE_MIN)

/* Returns whether the transfer has ended with an unknown outcome. */
static bool strike_and_check(struct bulk *bulk, enum transfer transfer)
{
	long before = counter("bytes_striped"), result = SIZE;
	bool is_source = client == (transfer == BY_WRITE);

	bulk_start(bulk, transfer);
	if (client)
		EVENTUALLY(counter("bytes_striped") > before ||
			   ring_done(bulk->ring, bulk->cookie));
	if (exchange(random() % 2) == client)
		break_pair("now", "rma", random(), 0);
	if (bulk->cookie)
		result = AWAIT(bulk->ring, bulk->cookie).result;
	CHECK(result == SIZE || (result == -ECOMM && transfer != BY_RENDEZVOUS));
	if (exchange(result) < 0 || result < 0)
		return true;
	if (!is_source)
		span_verify(bulk->ring, bulk->memory, bulk->tag, 0);
	return false;
}

TEST(fault_stripes_lose_their_queue_pairs, DEBUG_KERNEL | NEEDS_KEYS | ANY_FABRIC)
{
	long rounds = scaled(6, 6, 150), unknown = 0;
	struct bulk bulk;

	srandom(2 * test_seed() + server);
	reload_module("");
	bulk = bulk_open(SIZE);
	bulk_await_stripe(&bulk);
	for (int i = 0; i < rounds; i++)
		unknown += strike_and_check(&bulk, i % TRANSFERS);
	bulk_await_stripe(&bulk);
	if (client)
		note("%ld transfers, %ld with ECOMM, %ld MiB on stripes", rounds, unknown,
		     counter("bytes_striped") / MIB);
	EQUAL(counter("protocol_errors"), 0);
}
