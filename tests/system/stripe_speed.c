// SPDX-License-Identifier: GPL-2.0-only
/* Two limited paths against one. Each time is the best of a few, since a guest can stall. */
#include <limits.h>
#include <sys/param.h>

#include "stripes.h"

#define SPEED_TEST	(ANY_FABRIC | DEBIAN_KERNEL | NEEDS_KEYS | FULL_ONLY)
#define SIZE		(64 * MIB)
#define ROUNDS		2

static long best_ms(struct bulk *bulk, enum transfer transfer, bool striping)
{
	long best = LONG_MAX, ms;

	write_text("/proc/sys/net/sluice/striping", client && !striping ? "0" : "1");
	for (int i = 0; i < ROUNDS; i++) {
		bulk_start(bulk, transfer);
		ms = bulk_finish(bulk, transfer);
		best = MIN(best, ms);
	}
	return best;
}

static void limit(int path, long kbits)
{
	char netem[32];

	snprintf(netem, sizeof(netem), "rate %ldkbit", kbits);
	path_shape(path, netem);
	meet();
}

/* A link whose own path slows down abruptly may fail over and back, which takes seconds. */
static void renew_link(struct bulk *bulk)
{
	meet();
	close(bulk->end.fd);
	ring_close(bulk->ring);
	reload_module("");
	meet();
	*bulk = bulk_open(SIZE);
}

static void check_speeds(enum transfer transfer)
{
	long unlimited, kbits, one, two;
	struct bulk bulk;

	reload_module("");
	bulk = bulk_open(SIZE);
	path_prepare(0);
	path_prepare(1);
	set_sysctl("striping", 1);
	unlimited = best_ms(&bulk, transfer, false);
	kbits = SIZE * 8 / unlimited / 4;
	limit(0, kbits);
	limit(1, kbits);
	one = best_ms(&bulk, transfer, false);
	two = best_ms(&bulk, transfer, true);
	if (client)
		note("%s: %ld ms unlimited, %ld Mbit/s: %ld ms on one path, %.2f times on two",
		     transfer_names[transfer], unlimited, kbits / 1000, one, (double)one / two);
	BETWEEN(100 * one / two, 180, 210);

	for (int slow = 0; slow < 2; slow++) {
		limit(slow, kbits / 10);
		limit(!slow, kbits);
		renew_link(&bulk);
		two = best_ms(&bulk, transfer, true);
		if (client)
			note("with path %d ten times slower, %.2f times as fast; its share is %u%%",
			     slow, (double)one / two, path_entry(&bulk, slow).share);
		BETWEEN(100 * one / two, 90, 120);
		if (client)
			BETWEEN(path_entry(&bulk, slow).share, 1, 20);
	}
}

TEST(stripe_speed_of_read, SPEED_TEST)
{
	check_speeds(BY_READ);
}

TEST(stripe_speed_of_write, SPEED_TEST)
{
	check_speeds(BY_WRITE);
}

TEST(stripe_speed_of_rendezvous, SPEED_TEST)
{
	check_speeds(BY_RENDEZVOUS);
}
