// SPDX-License-Identifier: GPL-2.0-only
/* Many messages: with stalls, with threads, and with no system call. */
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "rings.h"

#define BUFFERS		64
#define COMPLETIONS	256

/* One in sixteen is sent in place. */
static long size_of(long tag)
{
	return tag % 16 ? 1 + tag * 37 % 200 : COPY_MAX + 1 + tag % 1000;
}

static void send_many(struct ring *ring, const struct end *end, long messages)
{
	const struct sluice_span arena = ring->arena;

	for (long done = 0, batch; done < messages; done += batch) {
		uint64_t first = ring_send(ring, end, done, size_of(done), 0);

		for (batch = 1; batch < 128 && done + batch < messages; batch++)
			ring_send(ring, end, done + batch, size_of(done + batch), 0);
		for (long i = 0; i < batch; i++)
			GIVES(ring, first + i, size_of(done + i));
		ring->arena = arena;
	}
	NOTHING(ring);
}

/* The pool alone cannot fill the completion queue, so cancels that find nothing do. */
static void force_stall(struct ring *ring, const struct end *end, bool of_completions)
{
	for (int i = 0; of_completions && i <= COMPLETIONS; i++)
		ring_cancel(ring, end, 0, EXACTLY);
	ring_submit(ring);
	EVENTUALLY(ring_stalled(ring) &&
		   ring_ready(ring) == (of_completions ? COMPLETIONS : BUFFERS));
}

TEST(ring_load_with_stalls, SLUICE_ONLY)
{
	const long messages = scaled(1000, 10000, 100000), stalls = scaled(4, 10, 100);
	struct ring *ring = ring_sized(COMPLETIONS, BUFFERS);
	struct end end = ring_pair(ring, CONNECTIONLESS, 0);
	long before = counter("ring_stalls"), start = now_ms(), cancels = 0;
	uint64_t pooled;

	if (client) {
		send_many(ring, &end, messages);
		return;
	}
	pooled = ring_recv(ring, &end, 0, POOLED);
	for (long tag = 0, forced = 0; tag < messages || cancels;) {
		struct sluice_cqe cqe;

		if (!cancels && forced < stalls && tag >= forced * (messages / stalls) &&
		    messages - tag > BUFFERS) {
			force_stall(ring, &end, forced % 2);
			cancels = forced++ % 2 ? COMPLETIONS + 1 : 0;
		}
		cqe = NEXT(ring);
		if (cqe.op == SLUICE_OP_CANCEL) {
			CHECK(!cqe.result && cancels > 0);
			cancels--;
			continue;
		}
		CHECK(cqe.cookie == pooled && cqe.peer == end.peer);
		EQUAL(cqe.flags, SLUICE_CQE_BUFFER | SLUICE_CQE_MORE);
		EQUAL(cqe.tag, tag);
		EQUAL(cqe.result, size_of(tag));
		ring_consume(ring, &cqe, tag++, 0);
	}
	NOTHING(ring);
	note("%ld messages in %ld ms, with %ld stalls", messages, now_ms() - start,
	     counter("ring_stalls") - before);
	CHECK(counter("ring_stalls") > before);
}

struct crew {
	struct ring *ring;
	struct end end;
	long messages;
	int used[2];		/* a pipe of buffer numbers */
};

static void *submit_receives(void *arg)
{
	struct crew *crew = arg;

	for (long i = 1; i < crew->messages; i++) {
		ring_recv(crew->ring, &crew->end, 0, SLUICE_SQE_POOL);
		if (i % 8 == 0)
			ring_submit(crew->ring);
	}
	ring_submit(crew->ring);
	return NULL;
}

static void *return_buffers(void *arg)
{
	struct crew *crew = arg;
	uint32_t buffer;

	while (OK(read(crew->used[0], &buffer, sizeof(buffer)))) {
		ring_give(crew->ring, buffer);
		ring_resume(crew->ring);
	}
	return NULL;
}

TEST(ring_load_from_three_threads, ANY_FABRIC | ANY_HOST)
{
	struct crew crew = { .ring = ring_sized(128, 16), .messages = scaled(300, 2000, 30000) };
	struct ring *ring = crew.ring;
	pthread_t submitter, returner;
	static bool seen[30000];
	uint64_t first;

	crew.end = ring_pair(ring, CONNECTED, 0);
	if (client) {
		send_many(ring, &crew.end, crew.messages);
		return;
	}
	OK(pipe(crew.used));
	first = ring_recv(ring, &crew.end, 0, SLUICE_SQE_POOL);
	EQUAL(pthread_create(&submitter, NULL, submit_receives, &crew), 0);
	EQUAL(pthread_create(&returner, NULL, return_buffers, &crew), 0);
	for (long i = 0; i < crew.messages; i++) {
		struct sluice_cqe cqe = NEXT(ring);

		EQUAL(cqe.flags, SLUICE_CQE_BUFFER);
		EQUAL(cqe.tag, cqe.cookie - first);
		BETWEEN(cqe.tag, 0, crew.messages - 1);
		CHECK(!seen[cqe.tag]);
		seen[cqe.tag] = true;
		EQUAL(cqe.result, size_of(cqe.tag));
		verify_payload(ring_memory(ring, cqe.region, cqe.offset), cqe.tag, cqe.result);
		EQUAL(write(crew.used[1], &cqe.buffer, sizeof(cqe.buffer)), sizeof(cqe.buffer));
	}
	close(crew.used[1]);
	EQUAL(pthread_join(submitter, NULL), 0);
	EQUAL(pthread_join(returner, NULL), 0);
	NOTHING(ring);
}

/* Bursts leave half the pool free, so the receiver keeps up however it is scheduled. */
#define BURST_MESSAGES	24
#define BURST_BYTES	10000

struct progress {
	atomic_bool ready;
	atomic_long messages, bytes;
};

/* Strict seccomp kills it for any call but read, write and exit, and it makes only the last. */
static _Noreturn void receive_confined(int messages_fd, int stream_fd, long bursts,
				       struct progress *progress)
{
	struct ring *ring = ring_sized(COMPLETIONS, BUFFERS);
	struct end messages = ring_attach(ring, messages_fd, 0);
	struct end stream = ring_attach(ring, stream_fd, 0);
	struct sluice_cqe cqe;

	ring_recv(ring, &messages, 0, POOLED);
	ring_recv(ring, &stream, 0, POOLED);
	ring_submit(ring);
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	progress->ready = true;

	while (progress->messages < bursts * BURST_MESSAGES ||
	       progress->bytes < bursts * BURST_BYTES) {
		if (!ring_take(ring, &cqe))
			continue;
		EQUAL(cqe.flags, SLUICE_CQE_BUFFER | SLUICE_CQE_MORE);
		if (cqe.socket == stream.id) {
			ring_consume(ring, &cqe, 0, progress->bytes);
			progress->bytes += cqe.result;
			continue;
		}
		EQUAL(cqe.tag, progress->messages);
		EQUAL(cqe.result, size_of(cqe.tag));
		ring_consume(ring, &cqe, cqe.tag, 0);
		progress->messages++;
	}
	/* _exit() is exit_group, which is not allowed. */
	for (;;)
		syscall(SYS_exit, 0);
}

/* The debug kernel has no seccomp. */
TEST(ring_load_without_system_calls, ANY_FABRIC | DEBIAN_KERNEL)
{
	struct progress *progress = (void *)map_pages(PAGE, MAP_SHARED);
	const long bursts = scaled(20, 20, 400), stalls = counter("ring_stalls");
	int messages = endpoint(OWN_IP, 0), stream = pair();
	struct address other = other_end(messages);
	pid_t child;

	for (long i = 0; client && i < bursts; i++) {
		meet();
		for (long tag = i * BURST_MESSAGES; tag < (i + 1) * BURST_MESSAGES; tag++)
			SEND(messages, &other, tag, size_of(tag));
		EQUAL(send(stream, payload(0, i * BURST_BYTES), BURST_BYTES, 0), BURST_BYTES);
	}
	if (client)
		return;
	child = OK(fork());
	if (!child)
		receive_confined(messages, stream, bursts, progress);
	EVENTUALLY(progress->ready);
	for (long i = 1; i <= bursts; i++) {
		meet();
		EVENTUALLY(progress->messages == i * BURST_MESSAGES &&
			   progress->bytes == i * BURST_BYTES);
	}
	join_child(child);
	EQUAL(counter("ring_stalls"), stalls);
	note("%ld messages and %ld bytes of a stream, and no system call", bursts * BURST_MESSAGES,
	     bursts * BURST_BYTES);
}
