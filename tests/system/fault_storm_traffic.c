// SPDX-License-Identifier: GPL-2.0-only
/*
 * A thread for each kind of traffic in each direction. Everything is numbered, and
 * the only error allowed is ECOMM for a READ or WRITE.
 */
#include <pthread.h>

#include "fault_storm.h"
#include "stripes.h"

#define SECOND_SERVER_IP	"10.2.0.1"
#define LARGEST			(STRIPE_MIN + 40 * KIB)
#define ACCESS_SIZE		(48 * KIB)
#define ADDS_AT_ONCE		4
/* In place of a number: nothing follows. */
#define LAST			0

struct worker {
	const char *name;
	void (*run)(struct worker *worker);
	int fd;
	struct ring *ring;
	struct end end;
	struct sluice_span granted;
	struct sluice_token token;
	struct address to;
	bool large;		/* every third message is a rendezvous, every sixth striped */
	bool new_links;		/* each connection waits for the link of the last to go */
	bool sends;		/* the next worker of the other guest receives that */
	unsigned int seed;
	atomic_long done;
	long seen;
	pthread_t thread;
};

static struct worker workers[20];
static int hired;
static atomic_bool stopping;
static atomic_long unknown_outcomes;

/* Pauses leave the guests time to resume, and let links be idle as well as busy. */
static bool goes_on(struct worker *worker)
{
	if (rand_r(&worker->seed) % 2)
		sleep_ms(rand_r(&worker->seed) % 300);
	return !stopping;
}

static size_t size_of(const struct worker *worker, uint64_t number)
{
	uint32_t mixed = number * 2654435761U;

	if (number == LAST)
		return 0;
	if (worker->large && number % 3 == 0)
		return (number % 2 ? RENDEZVOUS_MIN : STRIPE_MIN) + mixed % (LARGEST - STRIPE_MIN);
	return (worker->large ? COPY_MAX + 1 : 0) + (mixed >> 8) % (40 * KIB >> mixed % 8);
}

static void write_stream(struct worker *worker)
{
	for (uint64_t number = 1; goes_on(worker); number++) {
		send_pattern(worker->fd, worker->done, size_of(worker, number));
		worker->done += size_of(worker, number);
	}
	OK(shutdown(worker->fd, SHUT_WR));
}

static void read_stream(struct worker *worker)
{
	char buffer[64 * KIB];
	long len;

	while ((len = OK(recv(worker->fd, buffer, sizeof(buffer), 0)))) {
		verify(buffer, worker->done, len);
		worker->done += len;
	}
}

static void send_messages(struct worker *worker)
{
	const struct address *to = worker->to.len ? &worker->to : NULL;

	for (; goes_on(worker); worker->done++)
		SEND(worker->fd, to, worker->done + 1, size_of(worker, worker->done + 1));
	SEND(worker->fd, to, LAST, 0);
}

static bool take_message(struct worker *worker, const char *data, uint64_t tag, long len)
{
	EQUAL(len, size_of(worker, tag));
	if (tag == LAST)
		return false;
	EQUAL(tag, worker->done + 1);
	verify_payload(data, tag, len);
	worker->done++;
	return true;
}

static void receive_messages(struct worker *worker)
{
	char *buffer = map_pages(LARGEST, MAP_PRIVATE);
	struct message message;

	do {
		OK(try_recv_into(worker->fd, &message, buffer, LARGEST, 0));
		CHECK(!message.end);
	} while (take_message(worker, buffer, message.tag, message.len));
}

/* One span serves them all, so a send that completes too early shows as wrong data. */
static void send_from_ring(struct worker *worker)
{
	struct ring *ring = worker->ring;
	struct sluice_span span = ring_pages(ring, LARGEST);

	for (; goes_on(worker); worker->done++) {
		uint64_t tag = worker->done + 1, cookie;

		span.len = size_of(worker, tag);
		write_payload(span_memory(ring, span), tag, span.len);
		cookie = ring_send_span(ring, &worker->end, tag, span, 0);
		ring_submit(ring);
		if (span.len >= RENDEZVOUS_MIN) {
			sleep_ms(rand_r(&worker->seed) % 100);
			if (!ring_done(ring, cookie))
				storm_enter(IN_RENDEZVOUS, &worker->seed);
		}
		GIVES(ring, cookie, span.len);
	}
	GIVES(ring, ring_send_span(ring, &worker->end, LAST, NO_SPAN, 0), 0);
}

static void receive_in_ring(struct worker *worker)
{
	struct ring *ring = worker->ring;
	struct sluice_span span = ring_pages(ring, LARGEST);
	struct sluice_cqe cqe;

	do {
		cqe = AWAIT(ring, ring_recv_span(ring, &worker->end, span, 0));
		BETWEEN(cqe.result, 0, LARGEST);
		EQUAL(cqe.flags, 0);
	} while (take_message(worker, span_memory(ring, span), cqe.tag, cqe.result));
}

/* Nobody else adds to the word, so each value must be found exactly once. */
static void add(struct worker *worker)
{
	for (; goes_on(worker); worker->done += ADDS_AT_ONCE) {
		unsigned int found = 0;

		for (int i = 0; i < ADDS_AT_ONCE; i++)
			ring_add(worker->ring, &worker->end, worker->token, 0, 1, 0);
		for (int i = 0; i < ADDS_AT_ONCE; i++) {
			struct sluice_cqe cqe = NEXT(worker->ring);

			EQUAL(cqe.result, 0);
			BETWEEN(cqe.value - worker->done, 0, ADDS_AT_ONCE - 1);
			found |= 1 << (cqe.value - worker->done);
		}
		EQUAL(found, (1 << ADDS_AT_ONCE) - 1);
	}
}

static bool has_moved(struct worker *worker, uint64_t cookie)
{
	long result = AWAIT(worker->ring, cookie).result;

	if (result == -ECOMM)
		unknown_outcomes++;
	else
		EQUAL(result, ACCESS_SIZE);
	return result > 0;
}

static void write_and_read(struct worker *worker)
{
	struct ring *ring = worker->ring;
	struct sluice_span from = ring_space(ring, ACCESS_SIZE), to = ring_space(ring, ACCESS_SIZE);

	for (; goes_on(worker); worker->done++) {
		write_payload(span_memory(ring, from), worker->done + 1, ACCESS_SIZE);
		EVENTUALLY(has_moved(worker, ring_write(ring, &worker->end, from, worker->token, 0,
							0)));
		EVENTUALLY(has_moved(worker, ring_read(ring, &worker->end, to, worker->token, 0,
						       0)));
		span_verify(ring, to, worker->done + 1, 0);
	}
}

static bool has_link_to(const struct address *to)
{
	struct sluice_link_entry *links;
	bool found = false;
	int count;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++)
		found |= links[i].state != SLUICE_LINK_FAILED &&
			 !memcmp(links[i].remote.bytes + 12, &to->v4.sin_addr, 4);
	free(links);
	return found;
}

/* Odd connections close with their data under way, and even ones have it sent back. */
static void call_once(struct worker *worker, uint64_t number)
{
	int fd = new_socket(SERVER_IP, 0);

	OK(connect(fd, &worker->to.any, worker->to.len));
	EQUAL(send(fd, &number, sizeof(number), MSG_NOSIGNAL), sizeof(number));
	send_pattern(fd, number, size_of(worker, number));
	if (number % 2 == 0) {
		OK(shutdown(fd, SHUT_WR));
		EQUAL(recv_rest(fd, number), size_of(worker, number));
	}
	OK(close(fd));
	storm_enter(IN_CLOSE, &worker->seed);
}

static void call(struct worker *worker)
{
	while (goes_on(worker)) {
		if (worker->new_links && has_link_to(&worker->to))
			continue;
		call_once(worker, worker->done + 1);
		worker->done++;
	}
	call_once(worker, LAST);
}

static void answer(struct worker *worker)
{
	uint64_t number;

	do {
		int fd = OK(accept(worker->fd, NULL, NULL));

		EQUAL(recv(fd, &number, sizeof(number), MSG_WAITALL), sizeof(number));
		if (number != LAST)
			EQUAL(number, ++worker->done);
		EQUAL(recv_rest(fd, number), size_of(worker, number));
		if (number % 2 == 0)
			send_pattern(fd, number, size_of(worker, number));
		OK(close(fd));
		storm_enter(IN_CLOSE, &worker->seed);
	} while (number != LAST);
}

static struct worker *hire(const char *name, void (*run)(struct worker *), struct worker worker)
{
	CHECK(hired < COUNT(workers));
	worker.name = name;
	worker.run = run;
	workers[hired] = worker;
	return &workers[hired++];
}

/* Each guest gets a sender and a receiver. */
static void hire_pair(const char *name, void (*sender)(struct worker *), struct worker out,
		      void (*receiver)(struct worker *), struct worker in)
{
	hire(name, sender, out)->sends = true;
	hire(name, receiver, in);
}

static struct worker with_ring(int fd)
{
	struct worker worker = { .fd = fd, .ring = ring_new(), .large = true };

	worker.end = ring_attach(worker.ring, fd, 0);
	return worker;
}

static struct worker with_grant(size_t len)
{
	struct worker worker = with_ring(pair());

	worker.granted = ring_pages(worker.ring, len);
	worker.token = ring_share(worker.ring, &worker.end, worker.granted, ALL_RIGHTS);
	return worker;
}

static void hire_callers(const char *name, const char *ip, bool new_links)
{
	struct worker worker = { .new_links = new_links };
	int port;

	worker.fd = serve(ip, 64, &port);
	worker.to = address(ip, port);
	hire(name, server ? answer : call, worker);
}

static void *work(void *arg)
{
	struct worker *worker = arg;

	worker->run(worker);
	return NULL;
}

void traffic_start(unsigned int seed)
{
	struct worker stream = { .fd = pair() }, connected = { .fd = message_pair() };
	struct worker unconnected = { .fd = endpoint(OWN_IP, 0) };
	int first = message_pair(), second = message_pair();

	unconnected.to = other_end(unconnected.fd);
	hire_pair("stream bytes", write_stream, stream, read_stream, stream);
	hire_pair("messages", send_messages, connected, receive_messages, connected);
	hire_pair("connectionless", send_messages, unconnected, receive_messages, unconnected);
	/* A rendezvous is fetched in one way for a ring, and in another for recv(). */
	if (server)
		hire_pair("ring sends", send_from_ring, with_ring(first), receive_in_ring,
			  with_ring(second));
	else
		hire_pair("ring sends", send_from_ring, with_ring(second), receive_messages,
			  (struct worker){ .fd = first, .large = true });
	hire("adds", add, with_grant(sizeof(uint64_t)));
	hire("writes and reads", write_and_read, with_grant(ACCESS_SIZE));
	hire_callers("connections", SERVER_IP, false);
	hire_callers("new links", SECOND_SERVER_IP, true);

	for (int i = 0; i < hired; i++) {
		workers[i].seed = seed * COUNT(workers) + i;
		EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
}

void traffic_await_progress(void)
{
	for (struct worker *worker = workers; worker < workers + hired; worker++) {
		/* Its pace is that of idle links closing. */
		if (worker->new_links)
			continue;
		for (long since = 0; worker->done == worker->seen;)
			check_patience(__FILE__, __LINE__, worker->name, &since);
		worker->seen = worker->done;
	}
}

void traffic_finish(void)
{
	char text[240] = "";

	meet();
	stopping = true;
	for (int i = 0; i < hired; i++)
		EQUAL(pthread_join(workers[i].thread, NULL), 0);

	for (struct worker *worker = workers; worker < workers + hired; worker++) {
		long theirs = exchange(worker->done);

		if (worker->sends)
			EQUAL(worker[1].done, theirs);
		else if (worker->run == answer)
			EQUAL(worker->done, theirs);
		else if (worker->run == add)
			EQUAL(*(uint64_t *)span_memory(worker->ring, worker->granted), theirs);
		else if (worker->run == write_and_read)
			span_verify(worker->ring, worker->granted, theirs, 0);
		if (worker == workers || !worker[-1].sends)
			sprintf(text + strlen(text), "%s %ld, ", worker->name, (long)worker->done);
	}
	note("%sECOMM %ld", text, (long)unknown_outcomes);
}
