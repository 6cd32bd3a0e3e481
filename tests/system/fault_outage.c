// SPDX-License-Identifier: GPL-2.0-only
/* A network that loses packets, a port that flaps, and a path that drops everything. */
#include "fault_storm.h"
#include "outages.h"
#include "timing.h"

#define FAILOVER_MS	2000

static void load_for(long ms)
{
	long end = now_ms() + ms;

	do
		background_await();
	while (now_ms() < end);
	meet();
}

static long packets_dropped(void)
{
	const char *text = strstr(shell_output(NULL, "tc -s qdisc show dev eth0"), "dropped ");

	CHECK(text);
	return atol(text + strlen("dropped "));
}

/* Each names the chance of reordering, which netem would otherwise keep from the one before. */
TEST(fault_outage_loss_reordering_and_duplication, ANY_FABRIC)
{
	static const char * const treatments[] = {
		"loss 1% duplicate 2% delay 1ms reorder 2%",
		"loss 3% delay 1ms reorder 0%",
		"delay 2ms reorder 10%",
		"duplicate 20% delay 1ms reorder 0%",
	};
	long dropped = packets_dropped();

	reload_afterwards();
	/* Or the links might escape. */
	set_sysctl("failover", 0);
	path_prepare(0);
	background_start(test_seed());
	for (int i = 0; i < scaled(1, 1, COUNT(treatments)); i++) {
		path_shape(0, treatments[i]);
		load_for(scaled(1000, 1000, 20000));
		note("%s: paused for %ld ms at most; %ld sends garbled so far", treatments[i],
		     background_pause(), counter("sends_garbled"));
	}
	background_stop();
	CHECK(packets_dropped() > dropped);
	EQUAL(counter("protocol_errors"), 0);
}

/* rxe does this by itself under loss, but seldom. */
TEST(fault_outage_device_garbles_sends, DEBUG_KERNEL | ANY_FABRIC)
{
	static const char * const ways[] = { "repeat", "empty", "stretch", "overrun" };

	reload_afterwards();
	background_start(test_seed());
	for (int i = 0; i < COUNT(ways) * scaled(1, 1, 4); i++) {
		bool garbles = (i + i / COUNT(ways)) % 2 == server;
		long before = counter("sends_garbled");

		meet();
		if (garbles)
			write_text(INJECT_FOLDER "garble", ways[i % COUNT(ways)]);
		else
			EVENTUALLY(counter("sends_garbled") > before);
		meet();
		background_await();
	}
	background_stop();
	EQUAL(counter("protocol_errors"), 0);
}

static void flap(bool failover)
{
	unsigned int seed = test_seed();
	long failovers = counter("failovers");

	reload_afterwards();
	set_sysctl("failover", failover);
	background_start(seed);
	for (int i = 0; i < scaled(1, 1, 6); i++) {
		bool flaps = (i + failover) % 2 == server;
		long down_ms = 500 + rand_r(&seed) % scaled(500, 500, 4000);

		port_down(flaps);
		if (failover) {
			background_await();
			EVENTUALLY(links_run_on(1));
		} else {
			sleep_ms(down_ms);
		}
		port_up(flaps);
		background_await();
		note("paused for %ld ms at most", background_pause());
		/* The next flap must find them there. */
		if (!failover || scaled(false, false, true))
			await_primary_paths();
		meet();
	}
	background_stop();
	failovers = counter("failovers") - failovers;
	EQUAL(failovers + exchange(failovers) > 0, failover);
}

TEST(fault_outage_port_flaps_with_failover, SLUICE_ONLY)
{
	flap(true);
}

TEST(fault_outage_port_flaps_without_failover, ANY_FABRIC)
{
	flap(false);
}

/* Writes the bytes of @tag to the other guest, and reads them back. */
static void use_grant(struct ring *ring, const struct end *end, struct sluice_token token, int tag)
{
	struct sluice_span to = ring_space(ring, PAGE);

	GIVES(ring, ring_write(ring, end, ring_payload(ring, tag, PAGE), token, 0, 0), PAGE);
	GIVES(ring, ring_read(ring, end, to, token, 0, 0), PAGE);
	span_verify(ring, to, tag, 0);
}

static void check_pause(const char *when)
{
	long pause = background_pause();

	note("%s: paused for %ld ms at most", when, pause);
	if (!on_debug_kernel())
		BETWEEN(pause, 0, allow_stall(FAILOVER_MS));
}

/* A slot that is free would need a new link, on the dead path. */
static void connect_while_away(void)
{
	int fd;

	set_sysctl("links_per_peer", 16);
	fd = pair();
	round_trip(fd);
	close(fd);
}

TEST(fault_outage_path_drops_everything, SLUICE_ONLY)
{
	struct ring *ring = ring_new();
	struct sluice_token token;
	struct end end;

	reload_afterwards();
	path_prepare(0);
	end = ring_pair(ring, CONNECTED, 0);
	token = ring_share(ring, &end, ring_pages(ring, PAGE), ALL_RIGHTS);
	use_grant(ring, &end, token, 1);
	background_start(test_seed());

	for (int i = 0; i < scaled(1, 1, 6); i++) {
		/* In one direction is enough. */
		if (i % 3 != 1 + server)
			path_cut(0);
		meet();
		background_await();
		check_pause("leaving");
		EVENTUALLY(links_run_on(1));
		use_grant(ring, &end, token, 2 * i + 2);
		connect_while_away();
		meet();

		path_mend(0);
		/* That takes 10 s. */
		if (scaled(true, false, false))
			break;
		await_primary_paths();
		background_await();
		check_pause("going home");
		use_grant(ring, &end, token, 2 * i + 3);
		meet();
	}
	background_stop();
}

/* Its key comes after the failover, when the RMA connection is still on the dead path. */
TEST(fault_outage_first_write_waits_for_the_failover, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct sluice_token used, unused;
	struct end end;

	reload_afterwards();
	path_prepare(0);
	end = ring_pair(ring, CONNECTED, 0);
	used = ring_share(ring, &end, ring_pages(ring, PAGE), ALL_RIGHTS);
	unused = ring_share(ring, &end, ring_pages(ring, PAGE), ALL_RIGHTS);
	use_grant(ring, &end, used, 1);
	meet();
	path_cut(0);
	meet();
	use_grant(ring, &end, unused, 2);
}

/* rxe reports success for a READ that it fails, if a WRITE's acknowledgment comes late into it. */
TEST(fault_outage_read_behind_a_late_acknowledgment, ANY_FABRIC | NEEDS_KEYS)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span span = ring_pages(ring, 32 * KIB), flag = ring_space(ring, 8);
	struct sluice_token to_read = ring_share(ring, &end, span, SLUICE_GRANT_READ);
	struct sluice_token to_write = ring_share(ring, &end, flag, SLUICE_GRANT_WRITE);
	long failed = 0, result;

	path_prepare(0);
	set_sysctl("failover", 0);
	write_payload(span_memory(ring, span), server, span.len);
	if (server)
		path_shape(0, "delay 3ms reorder 30%");
	meet();
	for (int i = 0; client && i < scaled(12, 12, 100); i++) {
		uint64_t read;

		memset(span_memory(ring, span), 0, span.len);
		ring_write(ring, &end, flag, to_write, 0, 0);
		read = ring_read(ring, &end, span, to_read, 0, 0);
		AWAIT(ring, read - 1);
		result = AWAIT(ring, read).result;
		failed += result == -ECOMM;
		if (result == -ECOMM)
			continue;
		EQUAL(result, span.len);
		span_verify(ring, span, true, 0);
	}
	if (client)
		note("%ld READs ended with ECOMM", failed);
	meet();
}
