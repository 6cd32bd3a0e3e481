// SPDX-License-Identifier: GPL-2.0-only
/* A sender's next rendezvous are read while the first is, and still end in order. */
#include "fault_storm.h"

/* More than a pipeline holds, so that it is refilled. */
#define MESSAGES	40
#define SMALL_ONE	36
#define ROOM		(RENDEZVOUS_MIN + 16 * KIB)

struct flow {
	struct ring *ring;
	struct end end;
	struct sluice_span memory;
	uint64_t cookies[MESSAGES];
};

static long length_of(int tag)
{
	return tag == SMALL_ONE ? 100 : RENDEZVOUS_MIN + 401 * tag;
}

static struct sluice_span span_of(const struct flow *flow, int tag)
{
	return span_part(flow->memory, tag * (ROOM + 1), length_of(tag));
}

static struct flow flow_open(enum kind kind)
{
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = 64 });

	return (struct flow){
		.ring = ring,
		.end = ring_pair(ring, kind, 0),
		.memory = ring_pages(ring, MESSAGES * (ROOM + 1)),
	};
}

/* Both guests call it. It returns when the server's kernel knows of the client's messages. */
static void announce(struct flow *flow, int count)
{
	for (int tag = 0; client && tag < count; tag++) {
		struct sluice_span span = span_of(flow, tag);

		write_payload(span_memory(flow->ring, span), tag, span.len);
		flow->cookies[tag] = ring_send_span(flow->ring, &flow->end, tag, span, 0);
	}
	if (client)
		GIVES(flow->ring, ring_flush(flow->ring, &flow->end, 0), 0);
	meet();
}

/* The last message's receive comes first, so that the receives' order is not the messages'. */
static void post_receives(struct flow *flow, int count, uint64_t peer)
{
	for (int tag = count - 1; tag >= 0; tag--)
		flow->cookies[tag] = PUSH(flow->ring, .op = SLUICE_OP_RECV, .socket = flow->end.id,
					  .peer = peer, .tag = tag, .mask = EXACTLY,
					  .span = span_of(flow, tag));
}

static void finish(struct flow *flow, int count)
{
	for (int tag = 0; tag < count; tag++) {
		struct sluice_cqe cqe = client ? AWAIT(flow->ring, flow->cookies[tag]) :
						 NEXT(flow->ring);

		EQUAL(cqe.cookie, flow->cookies[tag]);
		EQUAL(cqe.result, length_of(tag));
		if (server)
			ring_consume(flow->ring, &cqe, tag, 0);
	}
	NOTHING(flow->ring);
	meet();
}

TEST(access_pipeline_keeps_the_order, NEEDS_KEYS)
{
	struct flow flow = flow_open(CONNECTIONLESS);
	long fetched = counter("rendezvous"), keys = counter("keys_registered");

	announce(&flow, MESSAGES);
	if (server)
		post_receives(&flow, MESSAGES, flow.end.peer);
	finish(&flow, MESSAGES);
	EQUAL(client ? counter("keys_registered") - keys : counter("rendezvous") - fetched,
	      MESSAGES - 1);
}

/* A receive that has begun to read cannot be cancelled, which shows whether it has. */
static void check_reads_ahead(enum kind kind, bool directed, bool expected)
{
	struct flow flow = flow_open(kind);
	uint64_t cancel;

	announce(&flow, 2);
	if (client) {
		finish(&flow, 2);
		return;
	}
	post_receives(&flow, 2, directed ? flow.end.peer : 0);
	cancel = ring_cancel(flow.ring, &flow.end, flow.cookies[1], EXACTLY);
	GIVES(flow.ring, cancel, !expected);
	RECEIVED(flow.ring, flow.cookies[0], &flow.end, 0, length_of(0));
	if (expected) {
		RECEIVED(flow.ring, flow.cookies[1], &flow.end, 1, length_of(1));
	} else {
		GIVES(flow.ring, flow.cookies[1], -ECANCELED);
		RECV(flow.end.fd, 1, length_of(1));
	}
	meet();
}

TEST(access_pipeline_takes_no_receive_of_other_senders, ANY_FABRIC | NEEDS_KEYS)
{
	check_reads_ahead(CONNECTED, true, true);
	check_reads_ahead(CONNECTIONLESS, true, true);
	check_reads_ahead(CONNECTIONLESS, false, false);
}

TEST(access_pipeline_loses_nothing_at_a_detach, ANY_FABRIC | NEEDS_KEYS)
{
	struct flow flow = flow_open(CONNECTED);
	int count = 12, taken = 0;

	announce(&flow, count);
	if (client) {
		finish(&flow, count);
		return;
	}
	post_receives(&flow, count, 0);
	ring_submit(flow.ring);
	OK(ring_drop(flow.ring, SLUICE_IOC_DETACH, flow.end.id));
	for (int tag = 0; tag < count; tag++) {
		struct sluice_cqe cqe = AWAIT(flow.ring, flow.cookies[tag]);

		if (cqe.result == -ECANCELED)
			continue;
		EQUAL(cqe.result, length_of(tag));
		ring_consume(flow.ring, &cqe, taken++, 0);
	}
	CHECK(taken < count);
	for (int tag = taken; tag < count; tag++)
		RECV(flow.end.fd, tag, length_of(tag));
	meet();
}

TEST(access_pipeline_fails_with_its_first_message, ANY_FABRIC | NEEDS_KEYS)
{
	for (enum kind kind = CONNECTED; kind < KINDS; kind++) {
		struct flow flow = flow_open(kind);
		int count = 6;

		announce(&flow, count);
		if (client)
			OK(ring_drop(flow.ring, SLUICE_IOC_DETACH, flow.end.id));
		for (int tag = 0; client && tag < count; tag++)
			GIVES(flow.ring, flow.cookies[tag], -ECANCELED);
		meet();
		if (server)
			post_receives(&flow, count, flow.end.peer);
		for (int tag = 0; server && tag < count; tag++)
			GIVES(flow.ring, flow.cookies[tag], -ECONNRESET);
		if (server && flow.end.peer)
			NO_MESSAGE(flow.end.fd);
		NOTHING(flow.ring);
		meet();
	}
}

TEST(access_pipeline_outlives_its_queue_pairs, DEBUG_KERNEL | NEEDS_KEYS)
{
	struct flow flow = flow_open(CONNECTED);
	long fetched = counter("rendezvous");

	announce(&flow, MESSAGES);
	if (server) {
		post_receives(&flow, MESSAGES, 0);
		ring_submit(flow.ring);
		for (int i = 1; i <= 3; i++) {
			EVENTUALLY(counter("rendezvous") - fetched >= 5 * i);
			CHECK(break_pair("now", i == 2 ? "link" : "rma", 0, 0));
		}
	}
	finish(&flow, MESSAGES);
}
