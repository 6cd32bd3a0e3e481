// SPDX-License-Identifier: GPL-2.0-only
/*
 * kill -9 at random moments. Two parts play against each other on one socket until one of
 * them, the victim, is killed. The other must come to an end that fits what the victim did.
 */
#include "outages.h"

#define IN_FLIGHT	3
#define SMALL_MAX	(64 * KIB)
#define SLOT		(RENDEZVOUS_MIN + SMALL_MAX)
#define GRANT_LEN	(64 * KIB)
/* The grant has these one after the other. */
#define READ_TAG	1
#define WRITTEN_TAG	2
#define WORD_OFFSET	(2 * GRANT_LEN)

/* In bytes of a stream, messages, or additions. It outlives the victim. */
static struct progress {
	long begun, done;
	bool orderly;		/* the end that a receiver saw */
} *progress;

struct part {
	struct ring *ring;
	struct end end;
	struct sluice_span memory;
	unsigned int seed;
};

static void open_ring(struct part *part)
{
	part->ring = ring_open((struct sluice_ring_args){ .sq_entries = 8 });
	part->memory = ring_pages(part->ring, IN_FLIGHT * SLOT);
	part->end.id = ring_attach(part->ring, part->end.fd, 0).id;
}

static void check_gone(long result)
{
	/* The last is from dialing an added peer again. */
	if (result != -EPIPE && result != -ECONNRESET && result != -ECONNREFUSED)
		FAIL("the end came as %ld", result);
}

static const char *next_data(const struct part *part, long position)
{
	return part->end.stream ? pattern(position) : payload(position, 0);
}

static void send_plainly(struct part *part)
{
	for (;;) {
		long len = draw_size(&part->seed, 4 * SMALL_MAX), at = progress->done;

		progress->begun += part->end.stream ? len : 1;
		if (part->end.stream)
			send_pattern(part->end.fd, at, len);
		else
			EQUAL(try_send_id(part->end.fd, NULL, part->end.peer, at, len, 0), len);
		progress->done = progress->begun;
	}
}

static void receive_plainly(struct part *part)
{
	for (;;) {
		long len = part->end.stream ? draw_size(&part->seed, SMALL_MAX) : 1;

		if (part->end.stream)
			recv_pattern(part->end.fd, progress->done, len);
		else
			EQUAL(RECV_ANY(part->end.fd).tag, progress->done);
		progress->done += len;
	}
}

/* Copied, zero-copy and by rendezvous. */
static void send_by_ring(struct part *part)
{
	long lens[IN_FLIGHT], failure = 0;
	uint64_t cookies[IN_FLIGHT];

	while (!failure) {
		for (int i = 0; i < IN_FLIGHT; i++) {
			struct sluice_span span;

			lens[i] = draw_size(&part->seed, SMALL_MAX);
			lens[i] += rand_r(&part->seed) % 4 ? 0 : RENDEZVOUS_MIN;
			span = span_part(part->memory, i * SLOT, lens[i]);
			memcpy(span_memory(part->ring, span), next_data(part, progress->begun),
			       lens[i]);
			cookies[i] = ring_send_span(part->ring, &part->end, progress->begun, span, 0);
			progress->begun += part->end.stream ? lens[i] : 1;
		}
		for (int i = 0; i < IN_FLIGHT; i++) {
			long result = AWAIT(part->ring, cookies[i]).result;

			if (result != lens[i])
				check_gone(failure = result);
			else if (!failure)
				progress->done += part->end.stream ? result : 1;
		}
	}
}

/* Returns false at the end of the connection, or of the peer. */
static bool take(struct part *part, struct sluice_span span, struct sluice_cqe *cqe)
{
	*cqe = AWAIT(part->ring, PUSH(part->ring, .op = SLUICE_OP_RECV, .socket = part->end.id,
				      .peer = part->end.peer, .span = span));
	if (cqe->result > 0)
		return true;
	if (!(cqe->flags & SLUICE_CQE_END))
		check_gone(cqe->result);
	progress->orderly = !cqe->result ||
			    (part->end.peer && (cqe->result == -EPIPE || cqe->result == -ECONNREFUSED));
	return false;
}

static void receive_by_ring(struct part *part)
{
	struct sluice_cqe cqe;

	while (take(part, span_part(part->memory, 0, SLOT), &cqe)) {
		if (part->end.stream) {
			ring_consume(part->ring, &cqe, 0, progress->done);
			progress->done += cqe.result;
		} else {
			EQUAL(cqe.tag, progress->done);
			ring_consume(part->ring, &cqe, progress->done++, 0);
		}
	}
}

/* Any part of it may have been moved, but nothing else. */
static void check_partly(const char *data, uint64_t tag)
{
	const char *wanted = payload(tag, 0);

	for (long i = 0; i < GRANT_LEN; i++) {
		if (data[i] && data[i] != wanted[i])
			FAIL("a wrong byte at %ld of tag %d", i, (int)tag);
	}
}

static void own_grant(struct part *part)
{
	struct sluice_span granted = span_part(part->memory, 0, WORD_OFFSET + 8);
	struct sluice_span letter = span_part(part->memory, SLOT, sizeof(struct sluice_token));
	char *memory = span_memory(part->ring, granted);
	struct sluice_token token;
	struct sluice_cqe cqe;
	long result;

	write_payload(memory, READ_TAG, GRANT_LEN);
	/* The user may be gone already. */
	if (ring_try_grant(part->ring, &part->end, granted, ALL_RIGHTS, &token)) {
		EQUAL(errno, ENOTCONN);
		return;
	}
	memcpy(span_memory(part->ring, letter), &token, sizeof(token));
	result = AWAIT(part->ring, ring_send_span(part->ring, &part->end, 0, letter, 0)).result;
	if (result != sizeof(token))
		check_gone(result);
	CHECK(!take(part, letter, &cqe));

	GIVES(part->ring, ring_revoke(part->ring, &part->end, token), 0);
	check_partly(memory + GRANT_LEN, WRITTEN_TAG);
	progress->done = *(long *)(memory + WORD_OFFSET);
}

static bool owner_is_there(long result, long wanted)
{
	if (result != wanted && result != -ENOKEY && result != -ECONNREFUSED)
		check_gone(result);
	return result == wanted;
}

static void use_grant(struct part *part)
{
	struct sluice_span in = span_part(part->memory, 0, GRANT_LEN);
	struct sluice_span out = span_part(part->memory, SLOT, GRANT_LEN);
	struct ring *ring = part->ring;
	struct sluice_token token;
	struct sluice_cqe cqe;
	bool there = true;

	if (!take(part, in, &cqe))
		return;
	EQUAL(cqe.result, sizeof(token));
	memcpy(&token, span_memory(ring, in), sizeof(token));
	write_payload(span_memory(ring, out), WRITTEN_TAG, GRANT_LEN);
	while (there) {
		uint64_t read, written, added;

		memset(span_memory(ring, in), 0, GRANT_LEN);
		read = ring_read(ring, &part->end, in, token, 0, 0);
		written = ring_write(ring, &part->end, out, token, GRANT_LEN, 0);
		added = ring_add(ring, &part->end, token, WORD_OFFSET, 1, 0);
		progress->begun++;

		there = owner_is_there(AWAIT(ring, read).result, GRANT_LEN);
		if (there)
			span_verify(ring, in, READ_TAG, 0);
		else
			check_partly(span_memory(ring, in), READ_TAG);
		there &= owner_is_there(AWAIT(ring, written).result, GRANT_LEN);
		cqe = AWAIT(ring, added);
		there &= owner_is_there(cqe.result, 0);
		if (!cqe.result)
			EQUAL(cqe.value, progress->done++);
	}
}

struct play {
	void (*victim)(struct part *part);
	void (*survivor)(struct part *part);
	bool ring;		/* the victim has one */
	bool gives;		/* all that the victim finished must arrive */
};

static pid_t start_victim(const struct play *play, struct part *part)
{
	int ready[2];
	pid_t child;
	char byte;

	OK(ring_drop(part->ring, SLUICE_IOC_DETACH, part->end.id));
	OK(pipe(ready));
	child = OK(fork());
	if (!child) {
		if (play->ring)
			open_ring(part);
		EQUAL(write(ready[1], "", 1), 1);
		play->victim(part);
		FAIL("the victim came to an end by itself");
	}
	close(part->end.fd);
	close(ready[1]);
	EQUAL(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return child;
}

static void kill_after(pid_t child, long usecs)
{
	int status;

	usleep(usecs);
	OK(kill(child, SIGKILL));
	OK(waitpid(child, &status, 0));
	EQUAL(status, SIGKILL);
}

/* Pages that were freed too early would be among these. */
static void soil_free_pages(void)
{
	char *pages = map_pages(IN_FLIGHT * SLOT, MAP_PRIVATE);

	memset(pages, 0xff, IN_FLIGHT * SLOT);
	OK(munmap(pages, IN_FLIGHT * SLOT));
}

/* Returns whether the survivor got anything done. */
static bool perform(const struct play *play, enum kind kind, bool dies, unsigned int seed)
{
	struct part part = { .ring = ring_open((struct sluice_ring_args){ .sq_entries = 8 }) };
	const long longest_usecs = on_debug_kernel() ? 400000 : 60000;
	long begun, done;

	memset(progress, 0, sizeof(*progress));
	part.end = ring_pair(part.ring, kind, 0);
	part.seed = seed;
	if (kind == CONNECTIONLESS) {
		struct sluice_peer peer;

		EVENTUALLY(!peer_ioctl(part.end.fd, SLUICE_IOC_GET_PEER, NULL, part.end.peer, &peer) &&
			   peer.state == SLUICE_PEER_UP);
		meet();
	}
	if (dies) {
		pid_t child = start_victim(play, &part);

		kill_after(child, rand_r(&seed) % (longest_usecs >> rand_r(&part.seed) % 3));
		soil_free_pages();
	} else {
		part.memory = ring_pages(part.ring, IN_FLIGHT * SLOT);
		play->survivor(&part);
		NOTHING(part.ring);
		close(part.end.fd);
		OK(munmap(span_memory(part.ring, part.memory), part.memory.len));
	}
	ring_close(part.ring);

	begun = exchange(progress->begun);
	done = exchange(progress->done);
	if (!dies && play->gives)
		BETWEEN(progress->done, done, begun);
	/* The kernel delivers what it has accepted, and then the end. */
	if (!dies && play->victim == send_plainly)
		CHECK(progress->orderly);
	return dies ? done : progress->done;
}

static void kill_often(const struct play plays[2])
{
	const int rounds = scaled(1, 1, 15) * 2 * KINDS;
	long pinned = pinned_pages(), memory = 0, under_way = 0;
	unsigned int seed = test_seed();

	/* virtio-net's receive buffers grow with the packets, by 2.5 MiB in all, so do that first. */
	if (!on_debug_kernel()) {
		int fd = pair();

		transfer_both_ways(fd, 8 * MIB, 64 * KIB);
		meet();
		close(fd);
	}
	/* So few that traffic would stop if each death cost a receive buffer. */
	reload_module("srq_size=4");
	set_sysctl("links_per_peer", 1);
	progress = (void *)map_pages(sizeof(*progress), MAP_SHARED);
	meet();
	for (int i = 0; i < rounds; i++) {
		bool dies = rand_r(&seed) % 2 == server;

		under_way += perform(&plays[i % 2], i % KINDS, dies, rand_r(&seed));
		/* The link and its RMA connection are up by now. */
		if (i == 1)
			memory = kernel_memory();
	}
	EVENTUALLY(!channels_on_links());
	EVENTUALLY(pinned_pages() <= pinned);
	/* KASAN keeps what is freed, and kmemleak looks instead. */
	if (!on_debug_kernel())
		EVENTUALLY(kernel_memory() - memory < 2 * MIB);
	note("%ld of %d were under way; kernel memory changed by %ld KiB", under_way, rounds,
	     (kernel_memory() - memory) / KIB);
	EQUAL(counter("links_failed") + counter("protocol_errors"), 0);
	meet();
	transfer_both_ways(pair(), 256 * KIB, 64 * KIB);
}

TEST(fault_kill_senders_and_receivers, ANY_FABRIC)
{
	kill_often((struct play[]){
		{ .victim = send_plainly, .survivor = receive_by_ring, .gives = true },
		{ .victim = receive_plainly, .survivor = send_by_ring },
	});
}

TEST(fault_kill_ring_owners, ANY_FABRIC)
{
	kill_often((struct play[]){
		{ .victim = send_by_ring, .survivor = receive_by_ring, .ring = true, .gives = true },
		{ .victim = receive_by_ring, .survivor = send_by_ring, .ring = true },
	});
}

TEST(fault_kill_grant_owners_and_users, SLUICE_ONLY)
{
	kill_often((struct play[]){
		{ .victim = own_grant, .survivor = use_grant, .ring = true },
		{ .victim = use_grant, .survivor = own_grant, .ring = true, .gives = true },
	});
}
