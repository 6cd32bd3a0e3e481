// SPDX-License-Identifier: GPL-2.0-only
/*
 * A checked load, with a thread for each kind of traffic. A flow goes in rounds, in which
 * each guest sends a burst and then takes the other's, so something is always under way and
 * little is queued. Both guests draw the same sizes, and send different bytes.
 */
#include <limits.h>
#include <pthread.h>

#include "outages.h"

#define BURST		4
#define PIECE_MAX	(32 * KIB)
#define ROOM		(RENDEZVOUS_MIN + PIECE_MAX)
#define STUCK_MS	60000

struct flow {
	const char *name;
	void (*round)(struct flow *flow);
	enum kind kind;
	const char *ip;			/* of a stream that is not on SERVER_IP */
	bool grants;

	pthread_t thread;
	unsigned int seed;
	struct ring *ring;
	struct end end;
	struct sluice_span out, in, granted;
	struct sluice_token token;
	uint64_t position;		/* bytes, messages or the sum, so far */

	/* Under the lock. */
	long begun, done, limit;
	long since, longest;
	bool ending;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t limit_set = PTHREAD_COND_INITIALIZER;

static uint64_t own_tag(uint64_t number)
{
	return 2 * number + server;
}

static uint64_t other_tag(uint64_t number)
{
	return 2 * number + client;
}

static void stream_round(struct flow *flow)
{
	long len = draw_size(&flow->seed, BURST * PIECE_MAX);

	send_pattern(flow->end.fd, flow->position + 777 * server, len);
	recv_pattern(flow->end.fd, flow->position + 777 * client, len);
	flow->position += len;
}

/* RECV() is for one thread only. */
static void take_message(struct flow *flow, uint64_t tag, long len)
{
	char *buffer = span_memory(flow->ring, flow->in);
	struct message message;

	EQUAL(try_recv_into(flow->end.fd, &message, buffer, flow->in.len, 0), len);
	EQUAL(message.tag, tag);
	verify_payload(buffer, tag, len);
}

static void message_round(struct flow *flow)
{
	long lens[BURST];

	for (int i = 0; i < BURST; i++) {
		lens[i] = draw_size(&flow->seed, PIECE_MAX);
		EQUAL(try_send_id(flow->end.fd, NULL, flow->end.peer, own_tag(flow->position + i),
				  lens[i], 0), lens[i]);
	}
	for (int i = 0; i < BURST; i++)
		take_message(flow, other_tag(flow->position++), lens[i]);
}

/* The next round reuses the memory, so a send that completes too early shows. */
static void lend(struct flow *flow, long len)
{
	struct sluice_span out = span_part(flow->out, 0, len), in = span_part(flow->in, 0, len);
	struct ring *ring = flow->ring;
	uint64_t sent;

	write_payload(span_memory(ring, out), own_tag(flow->position), len);
	sent = ring_send_span(ring, &flow->end, own_tag(flow->position), out, 0);
	RECEIVED(ring, ring_recv_span(ring, &flow->end, in, 0), &flow->end,
		 other_tag(flow->position), len);
	GIVES(ring, sent, len);
	flow->position++;
}

static void zero_copy_round(struct flow *flow)
{
	lend(flow, COPY_MAX + draw_size(&flow->seed, BURST * PIECE_MAX));
}

static void rendezvous_round(struct flow *flow)
{
	lend(flow, RENDEZVOUS_MIN + draw_size(&flow->seed, PIECE_MAX));
}

static void atomic_round(struct flow *flow)
{
	for (int i = 0; i < BURST; i++) {
		long operand = draw_size(&flow->seed, 1000000);

		FINDS(flow->ring, ring_add(flow->ring, &flow->end, flow->token, 0, operand, 0),
		      flow->position);
		flow->position += operand;
	}
}

/* One that is interrupted says so, and can be repeated. */
static void move(struct flow *flow, int op, struct sluice_span span)
{
	long deadline = now_ms() + STUCK_MS, result;

	do {
		CHECK(now_ms() < deadline);
		result = AWAIT(flow->ring, PUSH(flow->ring, .op = op, .socket = flow->end.id,
						.span = span, .token = flow->token)).result;
	} while (result == -ECOMM);
	EQUAL(result, span.len);
}

static void access_round(struct flow *flow)
{
	long len = draw_size(&flow->seed, 2 * PIECE_MAX);
	struct sluice_span out = span_part(flow->out, 0, len), in = span_part(flow->in, 0, len);

	write_payload(span_memory(flow->ring, out), ++flow->position, len);
	move(flow, SLUICE_OP_WRITE, out);
	move(flow, SLUICE_OP_READ, in);
	span_verify(flow->ring, in, flow->position, 0);
}

static struct flow flows[] = {
	{ .name = "stream", .round = stream_round, .kind = STREAM },
	{ .name = "IPv6 stream", .round = stream_round, .kind = STREAM, .ip = "fd01::1" },
	{ .name = "connected", .round = message_round, .kind = CONNECTED },
	{ .name = "connectionless", .round = message_round, .kind = CONNECTIONLESS },
	{ .name = "zero-copy", .round = zero_copy_round, .kind = STREAM },
	{ .name = "rendezvous", .round = rendezvous_round, .kind = CONNECTED },
	{ .name = "atomic", .round = atomic_round, .kind = CONNECTED, .grants = true },
	{ .name = "access", .round = access_round, .kind = STREAM, .grants = true },
};

#define for_each_flow(flow) for (struct flow *flow = flows; flow < flows + COUNT(flows); flow++)

static void count_pause(struct flow *flow)
{
	long pause = now_ms() - flow->since;

	if (pause > flow->longest)
		flow->longest = pause;
}

static void *run_flow(void *arg)
{
	struct flow *flow = arg;

	pthread_mutex_lock(&lock);
	for (;;) {
		while (flow->begun == flow->limit && !flow->ending)
			pthread_cond_wait(&limit_set, &lock);
		if (flow->begun == flow->limit)
			break;
		flow->begun++;
		pthread_mutex_unlock(&lock);
		flow->round(flow);
		pthread_mutex_lock(&lock);
		flow->done++;
		count_pause(flow);
		flow->since = now_ms();
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void open_flow(struct flow *flow)
{
	long room = flow->round == rendezvous_round ? ROOM : COPY_MAX + BURST * PIECE_MAX;
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = 4 });
	struct sluice_span all = ring_pages(ring, (2 + flow->grants) * room);

	flow->ring = ring;
	flow->end = flow->ip ? ring_attach(ring, pair_at(flow->ip), 0) :
			       ring_pair(ring, flow->kind, 0);
	flow->out = span_part(all, 0, room);
	flow->in = span_part(all, room, room);
	flow->granted = span_part(all, 2 * room, room);
	if (flow->grants)
		flow->token = ring_share(ring, &flow->end, flow->granted, ALL_RIGHTS);
}

void background_start(unsigned int seed)
{
	for_each_flow(flow)
		open_flow(flow);
	for_each_flow(flow) {
		flow->seed = rand_r(&seed);
		flow->limit = LONG_MAX;
		flow->since = now_ms();
		EQUAL(pthread_create(&flow->thread, NULL, run_flow, flow), 0);
	}
	background_await();
	background_pause();
	meet();
}

static long locked_read(const long *field)
{
	long value;

	pthread_mutex_lock(&lock);
	value = *field;
	pthread_mutex_unlock(&lock);
	return value;
}

void background_await(void)
{
	long deadline = now_ms() + STUCK_MS, begun[COUNT(flows)] = {};

	for_each_flow(flow)
		begun[flow - flows] = locked_read(&flow->begun);
	for_each_flow(flow) {
		for (; locked_read(&flow->done) <= begun[flow - flows]; sleep_ms(20)) {
			if (now_ms() > deadline)
				FAIL("the %s flow is stuck", flow->name);
		}
	}
}

long background_pause(void)
{
	long longest = 0;

	pthread_mutex_lock(&lock);
	for_each_flow(flow) {
		count_pause(flow);
		longest = flow->longest > longest ? flow->longest : longest;
		flow->longest = 0;
	}
	pthread_mutex_unlock(&lock);
	return longest;
}

void background_hold(bool held)
{
	pthread_mutex_lock(&lock);
	for_each_flow(flow)
		flow->limit = held ? flow->begun : LONG_MAX;
	pthread_cond_broadcast(&limit_set);
	pthread_mutex_unlock(&lock);
}

/* Both guests end after the same round. */
static void end_flow(struct flow *flow)
{
	long own, other;

	pthread_mutex_lock(&lock);
	own = flow->limit = flow->begun;
	pthread_mutex_unlock(&lock);
	other = exchange(own);
	pthread_mutex_lock(&lock);
	flow->limit = own > other ? own : other;
	flow->ending = true;
	pthread_cond_broadcast(&limit_set);
	pthread_mutex_unlock(&lock);
}

static void check_nothing_more(struct flow *flow)
{
	char byte;

	FAILS(recv(flow->end.fd, &byte, 1, MSG_DONTWAIT), EAGAIN);
	EQUAL(events_now(flow->end.fd), POLLOUT);
	NOTHING(flow->ring);
	if (flow->round == atomic_round)
		EQUAL(*(uint64_t *)span_memory(flow->ring, flow->granted), flow->position);
}

void background_stop(void)
{
	meet();
	for_each_flow(flow)
		end_flow(flow);
	for_each_flow(flow)
		EQUAL(pthread_join(flow->thread, NULL), 0);
	meet();
	for_each_flow(flow)
		check_nothing_more(flow);
	meet();
	for_each_flow(flow) {
		close(flow->end.fd);
		ring_close(flow->ring);
	}
}
