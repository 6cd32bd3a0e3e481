// SPDX-License-Identifier: GPL-2.0-only
/* Keys on an adapter: MRs are reused, asked for ahead, and done without where there are none. */
#include "adapters.h"

#define LEN	RENDEZVOUS_MIN

/* One large message from the client to the server. */
static void carry(struct ring *ring, const struct end *end, struct sluice_span span, uint64_t tag)
{
	if (client) {
		write_payload(span_memory(ring, span), tag, span.len);
		GIVES(ring, ring_send_span(ring, end, tag, span, 0), span.len);
	} else {
		RECEIVED(ring, ring_recv_span(ring, end, span, 0), end, tag, span.len);
	}
}

TEST(adapter_steady_rendezvous_makes_no_mr, ON_ADAPTER)
{
	int rounds = scaled(4, 20, 300);
	struct sluice_span span;
	struct ring *ring;
	struct end end;
	long mrs;

	use_adapter("mlx5", "");
	ring = ring_new();
	span = ring_pages(ring, LEN);
	end = ring_pair(ring, CONNECTED, 0);
	carry(ring, &end, span, 0);
	mrs = strict_counter("mrs");
	for (int i = 1; i <= rounds; i++)
		carry(ring, &end, span, i);
	EQUAL(strict_counter("mrs"), mrs);
	EQUAL(counter(client ? "keys_registered" : "rendezvous"), rounds + 1);
}

/* The receiver takes only the first message, or only the start of a message of two keys. */
TEST(adapter_keys_are_asked_for_ahead, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	struct sluice_span large = ring_pages(ring, 3 * MIB);
	long keys = counter("keys_registered");
	uint64_t sent;
	char start[8];

	if (server) {
		meet();
		RECV(end.fd, 1, LEN);
		meet();
		EQUAL(recv(end.fd, start, sizeof(start), MSG_PEEK), sizeof(start));
		meet();
		RECEIVED(ring, ring_recv_span(ring, &end, large, 0), &end, 2, large.len);
		return;
	}
	write_payload(span_memory(ring, large), 2, large.len);
	ring_send(ring, &end, 1, LEN, SLUICE_SQE_QUIET);
	sent = ring_send_span(ring, &end, 2, large, 0);
	GIVES(ring, ring_flush(ring, &end, 0), 0);
	meet();
	EVENTUALLY(counter("keys_registered") == keys + 2);
	meet();
	EVENTUALLY(counter("keys_registered") == keys + 3);
	meet();
	GIVES(ring, sent, large.len);
	EQUAL(counter("keys_registered"), keys + 3);
}

TEST(adapter_keys_use_the_devices_page_size, ON_ADAPTER)
{
	struct ring *ring;
	struct end end;

	use_adapter("small_pages", "key_pages=32");
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	carry(ring, &end, span_part(ring_pages(ring, 2 * LEN), 1234, LEN + 4321), 1);
	EQUAL(counter(client ? "keys_registered" : "rendezvous"), client ? 3 : 1);
}

static void check_without_keys(const char *profile)
{
	struct ring *ring;
	struct sluice_token token;
	struct sluice_span span;
	struct end end;

	use_adapter(profile, "");
	CHECK(address_entry(OWN_IP).flags & SLUICE_ADDRESS_NO_KEYS);
	ring = ring_new();
	span = ring_pages(ring, LEN + 1);
	/* A connectionless socket sends before its link is up. */
	end = ring_pair(ring, CONNECTIONLESS, 0);
	carry(ring, &end, span, 1);
	carry(ring, &end, span, 2);
	EQUAL(counter("rendezvous"), 0);

	token = ring_share(ring, &end, span, SLUICE_GRANT_READ);
	GIVES(ring, ring_read(ring, &end, ring_space(ring, 10), token, 0, 0), -ENOBUFS);
	meet();
	ring_round_trip(ring, &end, &end);
	EQUAL(count_lines(shell_output(NULL, "sluice doctor"), "^warning.*cannot READ.*rxe0"), 2);
}

TEST(adapter_without_fast_registration_sends_large_messages, ON_ADAPTER)
{
	check_without_keys("no_fast_reg");
}

TEST(adapter_with_bounced_dma_sends_large_messages, ON_ADAPTER | DEBUG_KERNEL)
{
	check_without_keys("bounced");
}
