// SPDX-License-Identifier: GPL-2.0-only
/*
 * The client's container is deleted as a runtime does it: its processes are killed and its
 * name is dropped, and nobody removes its RDMA device. The server's container is its peer.
 */
#include <pthread.h>

#include "containers.h"
#include "timing.h"

#define SETTINGS	"/proc/sys/net/sluice/"
#define PIECE		(32 * KIB)
#define ROUNDS		scaled(2, 4, 200)
#define TIMEOUT_MS	1000

/* What a guest has while it has no container. */
struct holdings {
	long cm_ids, pinned;
};

/* One kind of traffic, which goes on until it fails. */
struct flow {
	const char *name;
	enum kind kind;
	int (*round)(struct flow *flow);	/* returns an errno, or zero */

	pthread_t thread;
	struct ring *ring;
	struct end end;
	struct sluice_span out, in;
	struct sluice_token token;
	long rounds, ended_at;
	int error;
};

static struct holdings take_stock(void)
{
	return (struct holdings) {
		.cm_ids = count_lines(shell_output(NULL, "rdma resource show cm_id"), "sluice"),
		.pinned = pinned_pages(),
	};
}

static void check_released(const struct container *container, struct holdings before)
{
	EVENTUALLY(container_is_gone(container));
	EQUAL(take_stock().cm_ids, before.cm_ids);
	EVENTUALLY(pinned_pages() <= before.pinned);
	EQUAL(queue_pairs(), 0);
	EQUAL(read_number("/sys/module/sluice/refcnt"), 0);
	/* Unloading waits for the kernel to finish with the namespace and its interfaces. */
	reload_module("");
}

/* Both guests call it. The peer's container goes last, and must leave nothing either. */
static void finish(const struct container *container, struct holdings before)
{
	if (client)
		check_released(container, before);
	meet();
	if (server) {
		container_delete(container);
		check_released(container, before);
	}
}

/* A stream whose peer was killed may end in end of file, and then the next send fails. */
static int stream_round(struct flow *flow)
{
	char *in = span_memory(flow->ring, flow->in);
	size_t offset = flow->rounds * PIECE;
	long len;

	if (send(flow->end.fd, pattern(offset + server), PIECE, MSG_NOSIGNAL) < 0)
		return errno;
	len = recv(flow->end.fd, in, PIECE, MSG_WAITALL);
	if (len < 0)
		return errno;
	verify(in, offset + client, len);
	return 0;
}

static int message_round(struct flow *flow)
{
	char *in = span_memory(flow->ring, flow->in);
	struct message message;

	if (try_send(flow->end.fd, NULL, 2 * flow->rounds + server, PIECE, MSG_NOSIGNAL) < 0 ||
	    try_recv_into(flow->end.fd, &message, in, PIECE, 0) < 0)
		return errno;
	if (!message.end) {
		EQUAL(message.len, PIECE);
		verify_payload(in, 2 * flow->rounds + client, PIECE);
	}
	return 0;
}

static int access_round(struct flow *flow)
{
	struct ring *ring = flow->ring;
	long result;

	write_payload(span_memory(ring, flow->out), flow->rounds, PIECE);
	result = AWAIT(ring, ring_write(ring, &flow->end, flow->out, flow->token, 0, 0)).result;
	if (result == PIECE)
		result = AWAIT(ring, ring_read(ring, &flow->end, flow->in, flow->token, 0, 0)).result;
	/* That is the operation's failure, and the next one shows whether the peer is gone. */
	if (result == -ECOMM)
		return 0;
	if (result < 0)
		return -result;
	EQUAL(result, PIECE);
	span_verify(ring, flow->in, flow->rounds, 0);
	return 0;
}

static struct flow flows[] = {
	{ .name = "stream", .kind = STREAM, .round = stream_round },
	{ .name = "message", .kind = CONNECTED, .round = message_round },
	{ .name = "access", .kind = CONNECTED, .round = access_round },
};

#define for_each_flow(flow) for (struct flow *flow = flows; flow < flows + COUNT(flows); flow++)

static void *run_flow(void *arg)
{
	struct flow *flow = arg;
	int error;

	while (!(error = flow->round(flow)))
		RELEASE(flow->rounds, flow->rounds + 1);
	flow->ended_at = now_ms();
	RELEASE(flow->error, error);
	return NULL;
}

/* Both guests call it. Returns once all flows are well under way. */
static void start_load(void)
{
	for_each_flow(flow) {
		flow->ring = ring_new();
		flow->end = ring_pair(flow->ring, flow->kind, 0);
		flow->out = ring_space(flow->ring, PIECE);
		flow->in = ring_space(flow->ring, PIECE);
		flow->token = ring_share(flow->ring, &flow->end, ring_pages(flow->ring, PIECE),
					 ALL_RIGHTS);
	}
	for_each_flow(flow)
		EQUAL(pthread_create(&flow->thread, NULL, run_flow, flow), 0);
	for_each_flow(flow) {
		EVENTUALLY(ACQUIRE(flow->rounds) >= ROUNDS || ACQUIRE(flow->error));
		EQUAL(ACQUIRE(flow->error), 0);
	}
	meet();
}

static bool tells_of_close(int error)
{
	return error == ECONNRESET || error == EPIPE || error == ENOKEY || error == ENOTCONN;
}

/* The peer's flows must all fail, and only a peer that was cut off may leave them to time out. */
static void see_load_fail(long since, bool cut_off)
{
	for_each_flow(flow) {
		EVENTUALLY(ACQUIRE(flow->error));
		EQUAL(pthread_join(flow->thread, NULL), 0);
		note("the %s flow got %s", flow->name, strerrorname_np(flow->error));
		CHECK(tells_of_close(flow->error) || (cut_off && flow->error == ETIMEDOUT));
		CHECK(flow->ended_at - since <= allow_stall(cut_off * TIMEOUT_MS + GRACE_MS));
	}
}

/* Runs @work in a process of the container, which has stopped using meet() when this returns. */
static pid_t start_inside(const struct container *container, void (*work)(void))
{
	int ready[2];
	pid_t child;
	char byte;

	OK(pipe2(ready, O_CLOEXEC));
	child = OK(fork());
	if (!child) {
		container_enter(container);
		work();
		OK(write(ready[1], "", 1));
		for (;;)
			pause();
	}
	close(ready[1]);
	EQUAL(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return child;
}

static void kill_inside(pid_t child)
{
	int status;

	OK(kill(child, SIGKILL));
	OK(waitpid(child, &status, 0));
	EQUAL(status, SIGKILL);
}

static void set_inside(const struct container *container, const char *path, long value)
{
	char text[32];

	snprintf(text, sizeof(text), "%ld", value);
	container_enter(container);
	write_text(path, text);
	container_leave();
}

static void outlive_load(const struct container *container, bool cut_off)
{
	long since;

	container_enter(container);
	start_load();
	container_leave();
	meet();
	since = now_ms();
	/* Not before, when a guest that stalled would have ended the load. */
	if (cut_off)
		set_inside(container, SETTINGS "timeout_ms", TIMEOUT_MS);
	see_load_fail(since, cut_off);
	for_each_flow(flow) {
		close(flow->end.fd);
		ring_close(flow->ring);
	}
}

static void delete_under_load(bool cut_off)
{
	struct container container;
	struct holdings before;
	pid_t child;

	reload_module("");
	before = take_stock();
	container = container_create(0, PLAIN_PARENT);
	if (server) {
		outlive_load(&container, cut_off);
	} else {
		child = start_inside(&container, start_load);
		CHECK(queue_pairs() && pinned_pages() > before.pinned);
		if (cut_off) {
			RUN("ip -netns %s link del " CONTAINER_NETDEV, container.name);
			set_inside(&container, SETTINGS "timeout_ms", TIMEOUT_MS);
		}
		kill_inside(child);
		container_delete(&container);
		meet();
	}
	finish(&container, before);
}

TEST(container_deleted_under_load, CONTAINER_TEST)
{
	delete_under_load(false);
}

/* A runtime may take the interface first, so that the container can say no goodbye. */
TEST(container_deleted_after_its_interface, CONTAINER_TEST)
{
	delete_under_load(true);
}

static void leave_data_unsent(void)
{
	exchange(fill(pair(), 0));
}

static void read_what_lingers(int fd, long sent, bool in_time)
{
	static char buffer[64 * KIB];
	long done = 0, part;

	if (in_time) {
		EQUAL(recv_rest(fd, 0), sent);
		return;
	}
	await_events(fd, 0);
	for (; (part = recv(fd, buffer, sizeof(buffer), 0)) > 0; done += part)
		verify(buffer, done, part);
	FAILS(part, ECONNRESET);
	BETWEEN(done, 1, sent - 1);
}

/* Unsent data keeps the namespace for two seconds, and not for its linger time. */
static void delete_with_data_unsent(bool read_in_time)
{
	struct container container;
	struct holdings before;
	long sent;
	int fd;

	reload_module("");
	before = take_stock();
	container = container_create(0, PLAIN_PARENT);
	if (server) {
		container_enter(&container);
		fd = pair();
		container_leave();
		sent = exchange(0);
		meet();
		read_what_lingers(fd, sent, read_in_time);
		close(fd);
	} else {
		kill_inside(start_inside(&container, leave_data_unsent));
		container_delete(&container);
		CHECK(!read_in_time || !container_is_gone(&container));
		meet();
	}
	finish(&container, before);
}

TEST(container_deleted_delivers_unsent_data, CONTAINER_TEST)
{
	delete_with_data_unsent(true);
}

TEST(container_deleted_gives_up_unsent_data, CONTAINER_TEST)
{
	delete_with_data_unsent(false);
}
