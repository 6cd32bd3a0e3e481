// SPDX-License-Identifier: GPL-2.0-only
/* One of two paths is cut under a striped transfer. */
#include "stripes.h"

#define SIZE		(16 * MIB)
/* Slow enough for the cut to come in mid-transfer. */
#define SLOW		"rate 40mbit"
#define RETURN_MS	30000

static struct bulk open_and_cut(int path, enum transfer transfer)
{
	struct bulk bulk = bulk_open(STRIPE_MIN);
	long before;

	path_prepare(0);
	path_prepare(1);
	bulk_await_stripe(&bulk);
	bulk = bulk_on(bulk.ring, bulk.end, ring_pages(bulk.ring, SIZE));
	path_shape(0, SLOW);
	path_shape(1, SLOW);
	before = counter("bytes_striped");
	bulk_start(&bulk, transfer);
	if (client)
		EVENTUALLY(counter("bytes_striped") > before + MIB / 2);
	meet();
	path_cut(path);
	CHECK(!bulk.cookie || !ring_done(bulk.ring, bulk.cookie));
	path_shape(!path, "rate 0");
	return bulk;
}

/* A dial that has gone unanswered has to time out first. */
static void mend_and_await_share(struct bulk *bulk, int path)
{
	long until = now_ms() + RETURN_MS;

	meet();
	path_shape(path, "loss 0% rate 0");
	bulk->memory.len = STRIPE_MIN;
	while (!bulk_run(bulk, BY_READ)) {
		CHECK(now_ms() < until);
		sleep_ms(100);
	}
	if (client)
		CHECK(!path_entry(bulk, 0).error && !path_entry(bulk, 1).error);
	meet();
}

static void check_survives(int path, enum transfer transfer)
{
	struct bulk bulk = open_and_cut(path, transfer);
	long ms = bulk_finish(&bulk, transfer);

	if (client) {
		note("the %s took %ld ms", transfer_names[transfer], ms);
		EQUAL(path_entry(&bulk, path).share, 0);
	}
	mend_and_await_share(&bulk, path);
	await_primary_paths();
}

TEST(stripe_rendezvous_survives_a_cut_of_the_main_path, NEEDS_KEYS)
{
	check_survives(0, BY_RENDEZVOUS);
}

TEST(stripe_rendezvous_survives_a_cut_of_a_stripe, NEEDS_KEYS)
{
	check_survives(1, BY_RENDEZVOUS);
}

/* The stripe must be given up before the READ is. */
TEST(stripe_read_survives_a_cut_of_a_stripe, ANY_FABRIC | NEEDS_KEYS)
{
	set_sysctl("timeout_ms", 8000);
	check_survives(1, BY_READ);
}

TEST(stripe_write_that_is_cut_cancels_its_followers, NEEDS_KEYS)
{
	struct bulk bulk = open_and_cut(1, BY_WRITE);
	struct sluice_span flag = ring_pages(bulk.ring, PAGE);
	struct sluice_token token = ring_share(bulk.ring, &bulk.end, flag, SLUICE_GRANT_WRITE);
	uint64_t follower;

	if (client) {
		follower = ring_write(bulk.ring, &bulk.end, ring_payload(bulk.ring, 1, 8), token, 0,
				      SLUICE_SQE_FOLLOWS);
		GIVES(bulk.ring, bulk.cookie, -ECOMM);
		GIVES(bulk.ring, follower, -ECANCELED);
	}
	meet();
	CHECK(all_zero(span_memory(bulk.ring, flag), PAGE));
	EQUAL(bulk_run(&bulk, BY_WRITE), 0);
	mend_and_await_share(&bulk, 1);
}
