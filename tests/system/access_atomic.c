// SPDX-License-Identifier: GPL-2.0-only
/* Fetch-add and compare-swap. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "rings.h"

#define WIDE	0x81020304ffffffffULL
#define BATCH	50

static void check_atomics(struct ring *ring, struct end *out, struct end *in)
{
	struct sluice_span page = ring_pages(ring, PAGE), from = ring_space(ring, 8);
	uint64_t *words = (void *)span_memory(ring, page), first, stored = 1000;
	long before = counter("atomics");
	struct sluice_token token;

	words[1] = WIDE;
	memcpy(span_memory(ring, from), &stored, sizeof(stored));
	/* Not aligned, so that the word's place in memory counts, and not its offset. */
	token = ring_share(ring, in, span_part(page, 3, 28), ALL_RIGHTS);
	first = ring_add(ring, out, token, 5, 1, 0);
	ring_add(ring, out, token, 5, -2ULL, SLUICE_SQE_AFTER);
	/* A comparison that fails is no failure of the chain. */
	ring_swap(ring, out, token, 5, (uint32_t)(WIDE - 1), 5, SLUICE_SQE_AFTER);
	ring_swap(ring, out, token, 5, WIDE - 1, ~WIDE, SLUICE_SQE_AFTER);
	FINDS(ring, first, WIDE);
	FINDS(ring, first + 1, WIDE + 1);
	FINDS(ring, first + 2, WIDE - 1);
	FINDS(ring, first + 3, WIDE - 1);
	meet();
	EQUAL(counter("atomics") - before, 4);
	meet();

	first = ring_add(ring, out, token, 0, 1, 0);
	ring_swap(ring, out, token, 9, 0, 1, 0);
	/* The grant ends one byte short of this word's end. */
	ring_add(ring, out, token, 21, 1, 0);
	ring_write(ring, out, from, token, 13, SLUICE_SQE_QUIET);
	FINDS(ring, ring_add(ring, out, token, 13, 1, SLUICE_SQE_FENCE), stored);
	GIVES(ring, first, -EINVAL);
	GIVES(ring, first + 1, -EINVAL);
	GIVES(ring, first + 2, -ERANGE);
	meet();
	CHECK(!words[0] && words[1] == ~WIDE && words[2] == stored + 1 && !words[3]);
}

TEST(access_atomics, ANY_FABRIC | CORE | NEEDS_KEYS)
{
	on_all_paths(check_atomics);
}

static uint64_t push_short(struct ring *ring, const struct end *end, struct sluice_token token,
			   int op, int size, uint64_t offset, uint64_t operand, uint64_t compare)
{
	return PUSH(ring, .op = op, .socket = end->id, .peer = end->peer, .span.len = size,
		    .token = token, .remote_offset = offset, .operand = operand, .compare = compare);
}

#define ADD_SHORT(size, offset, operand) \
	push_short(ring, out, token, SLUICE_OP_FETCH_ADD, size, offset, operand, 0)
#define SWAP_SHORT(size, offset, compare, operand) \
	push_short(ring, out, token, SLUICE_OP_COMPARE_SWAP, size, offset, operand, compare)

static void check_short_atomics(struct ring *ring, struct end *out, struct end *in)
{
	struct sluice_span page = ring_pages(ring, PAGE);
	struct {
		uint8_t before, byte;
		uint16_t half;
		uint32_t between, last, after;
	} *words = (void *)span_memory(ring, page);
	struct sluice_token token;

	memset(words, 0xff, sizeof(*words));
	token = ring_share(ring, in, span_part(page, 1, 11), ALL_RIGHTS);
	/* No carry and no high bit of an operand reaches a neighbour. */
	FINDS(ring, ADD_SHORT(1, 0, 0x102), 0xff);
	FINDS(ring, ADD_SHORT(2, 1, 3), 0xffff);
	FINDS(ring, SWAP_SHORT(2, 1, 1, 7), 2);
	FINDS(ring, SWAP_SHORT(4, 7, -1ULL, WIDE - 1), 0xffffffff);
	FINDS(ring, ADD_SHORT(4, 7, 6), 0xfffffffe);
	GIVES(ring, ADD_SHORT(2, 0, 1), -EINVAL);
	GIVES(ring, ADD_SHORT(3, 3, 1), -EINVAL);
	GIVES(ring, ADD_SHORT(16, 7, 1), -EINVAL);
	GIVES(ring, ADD_SHORT(8, 7, 1), -ERANGE);
	GIVES(ring, ADD_SHORT(1, 11, 1), -ERANGE);
	meet();
	CHECK(words->byte == 1 && words->half == 2 && words->last == 4);
	CHECK(words->before == 0xff && words->between == ~0U && words->after == ~0U);
}

TEST(access_atomics_on_short_words, ANY_FABRIC | CORE | NEEDS_KEYS)
{
	on_all_paths(check_short_atomics);
}

/* Each kind of adder counts in its own bits of the word. */
enum { REMOTE_SHIFT = 0, LOCAL_SHIFT = 16, THREAD_SHIFT = 32 };

static uint64_t *sum;
static atomic_bool stop;
static atomic_long by_threads;

static void *add_directly(void *unused)
{
	while (!stop && by_threads < INT32_MAX) {
		for (int i = 0; i < 1000; i++)
			__atomic_fetch_add(sum, 1ULL << THREAD_SHIFT, __ATOMIC_RELAXED);
		by_threads += 1000;
		sched_yield();
	}
	return unused;
}

/* No two may find the same count. */
static void add_batch(struct ring *ring, const struct end *end, struct sluice_token token,
		      int shift, long done)
{
	uint64_t cookies[BATCH];
	bool seen[BATCH] = {};

	for (int i = 0; i < BATCH; i++)
		cookies[i] = ring_add(ring, end, token, 0, 1ULL << shift, 0);
	for (int i = 0; i < BATCH; i++) {
		long found = (uint16_t)(GIVES(ring, cookies[i], 0).value >> shift) - done;

		BETWEEN(found, 0, BATCH - 1);
		CHECK(!seen[found]);
		seen[found] = true;
	}
}

TEST(access_atomics_give_the_exact_sum, ANY_FABRIC | ANY_HOST)
{
	const uint64_t adds = scaled(6, 40, 1000) * BATCH;
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTIONLESS, 0), owner;
	struct sluice_span word = ring_pages(ring, 8);
	struct sluice_token token = ring_share(ring, &end, word, SLUICE_GRANT_ATOMIC);
	pthread_t threads[2];

	if (server) {
		int listener = listen_on("127.0.0.1", 0, 1);

		end = ring_attach(ring, dial("127.0.0.1", local_port(listener)), 0);
		owner = ring_attach(ring, OK(accept(listener, NULL, NULL)), 0);
		token = ring_grant(ring, &owner, word, SLUICE_GRANT_ATOMIC);
		sum = (void *)span_memory(ring, word);
		for (int i = 0; i < COUNT(threads); i++)
			EQUAL(pthread_create(&threads[i], NULL, add_directly, NULL), 0);
		EVENTUALLY(by_threads);
	}
	for (uint64_t done = 0; done < adds; done += BATCH) {
		/* Or localhost would be done before the other guest had begun. */
		meet();
		add_batch(ring, &end, token, server ? LOCAL_SHIFT : REMOTE_SHIFT, done);
	}
	meet();
	if (!server)
		return;
	stop = true;
	for (int i = 0; i < COUNT(threads); i++)
		EQUAL(pthread_join(threads[i], NULL), 0);
	EQUAL(*sum, adds << REMOTE_SHIFT | adds << LOCAL_SHIFT |
		    (uint64_t)by_threads << THREAD_SHIFT);
}

/* One socket gives up, and another keeps the link. */
TEST(access_atomic_to_a_silent_peer, ANY_FABRIC)
{
	struct sluice_token token, hasty_token;
	struct sluice_span word;
	struct end end, hasty;
	struct ring *ring;

	/* The link must be one that the client has dialed. */
	reload_module("");
	set_sysctl("links_per_peer", 1);
	meet();
	ring = ring_new();
	end = ring_pair(ring, CONNECTED, 0);
	hasty = ring_pair(ring, CONNECTED, 0);
	word = ring_pages(ring, 8);
	token = ring_share(ring, &end, word, SLUICE_GRANT_ATOMIC);
	hasty_token = ring_share(ring, &hasty, word, SLUICE_GRANT_ATOMIC);
	if (server) {
		FINDS(ring, ring_add(ring, &hasty, hasty_token, 0, 1, 0), 0);
		set_int(hasty.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000);
		go_silent();
		GIVES(ring, ring_add(ring, &hasty, hasty_token, 0, 10, 0), -ECOMM);
		end_silence();
		/* It arrives late and once, and its answer is not taken for the next one's. */
		FINDS(ring, ring_add(ring, &end, token, 0, 100, 0), 11);
	}
	meet();
	ring_round_trip(ring, &end, &end);
	NOTHING(ring);
	EQUAL(*(uint64_t *)span_memory(ring, word), client ? 111 : 0);
}
