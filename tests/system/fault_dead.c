// SPDX-License-Identifier: GPL-2.0-only
/* Peers that are dead, as far as the client can tell, and peers that only seem so. */
#include <pthread.h>

#include "outages.h"
#include "timing.h"

#define TIMEOUT_MS	1000
#define PATIENT_MS	60000
/* A peer may have owed an answer just before it was cut off. */
#define HEAD_START_MS	300
#define LENT_LEN	(16 * KIB)
#define LENT_TAG	1
#define WRITTEN_TAG	2
#define POISON		0xa5

static long cut_begun, cut_done;

static void prepare(int paths)
{
	reload_afterwards();
	set_sysctl("links_per_peer", 1);
	set_sysctl("failover", paths > 1);
	for (int path = 0; path < paths; path++)
		path_prepare(path);
	meet();
}

static void cut(int paths)
{
	cut_begun = now_ms();
	meet();
	for (int path = paths - 1; path >= 0; path--)
		path_cut(path);
	meet();
	cut_done = now_ms();
}

static void mend(int paths)
{
	meet();
	for (int path = 0; path < paths; path++)
		path_mend(path);
	meet();
}

static void check_not_late(const char *what, long ended, long timeout)
{
	if (ended - cut_done > allow_stall(timeout + GRACE_MS))
		FAIL("%s ended after %ld ms, with a timeout of %ld", what, ended - cut_done,
		     timeout);
}

/* Blocked calls. Each returns the errno that ended it. */

static int receive(int fd)
{
	char byte;

	return recv(fd, &byte, 1, 0) < 0 ? errno : 0;
}

static int await_error(int fd)
{
	CHECK(await_events(fd, POLLIN) & POLLERR);
	return get_int(fd, SOL_SOCKET, SO_ERROR);
}

static int receive_by_ring(int fd)
{
	struct ring *ring = ring_sized(2, 1);
	struct end end = ring_attach(ring, fd, 0);

	return -AWAIT(ring, ring_recv(ring, &end, 0, SLUICE_SQE_POOL)).result;
}

static int send_stream(int fd)
{
	long done = 0, part;

	while ((part = send(fd, pattern(done), 64 * KIB, MSG_NOSIGNAL)) > 0)
		done += part;
	return errno;
}

static int send_messages(int fd)
{
	for (int tag = 1; try_send(fd, NULL, tag, LENT_LEN, MSG_NOSIGNAL) > 0; tag++)
		;
	return errno;
}

/* In a thread that starts late, the timeout ends the send already. */
static int flush(int fd)
{
	return try_send(fd, NULL, 1, LENT_LEN, MSG_NOSIGNAL) < 0 || flush_peer(fd, 0, 0) ? errno : 0;
}

static int listening_port;

static int connect_anew(int fd)
{
	return connect_to(fd, SERVER_IP, listening_port) ? errno : 0;
}

/* ofiwg/librdmacm#1. As in TCP, close has no error to tell, so only its time counts. */
static int close_lingering(int fd)
{
	if (send(fd, pattern(0), LENT_LEN, MSG_NOSIGNAL) < 0)
		EQUAL(errno, ETIMEDOUT);
	set_linger(fd, PATIENT_MS / 1000);
	OK(close(fd));
	return ETIMEDOUT;
}

struct call {
	const char *name;
	int (*run)(int fd);
	enum kind kind;
	long timeout;

	pthread_t thread;
	int fd, error;
	long ended;
};

#define CALL(function, socket_kind, ms) \
	{ .name = #function " on " #socket_kind, .run = function, .kind = socket_kind, .timeout = ms }

static void open_call(struct call *call)
{
	if (call->run == connect_anew)
		call->fd = new_socket(SERVER_IP, 0);
	else
		call->fd = call->kind == STREAM ? pair() : message_pair();
	set_int(call->fd, SOL_SOCKET, SO_SNDBUF, 32 * KIB);
}

static void *run_call(void *arg)
{
	struct call *call = arg;

	call->error = call->run(call->fd);
	call->ended = now_ms();
	return NULL;
}

static void start_call(struct call *call)
{
	EQUAL(pthread_create(&call->thread, NULL, run_call, call), 0);
}

/* Returns how long after the timeout it ended. */
static long join_call(struct call *call)
{
	struct timespec limit = { .tv_sec = time(NULL) + 20 };

	if (pthread_timedjoin_np(call->thread, NULL, &limit))
		FAIL("%s hangs", call->name);
	if (call->error != ETIMEDOUT)
		FAIL("%s ended with %s", call->name, strerrorname_np(call->error));
	if (call->ended - cut_begun < call->timeout - HEAD_START_MS)
		FAIL("%s ended after only %ld ms", call->name, call->ended - cut_begun);
	check_not_late(call->name, call->ended, call->timeout);
	return call->ended - cut_done - call->timeout;
}

static void join_calls(struct call *calls, int count)
{
	long latest = -TIMEOUT_MS;

	for (int i = 0; i < count; i++) {
		long late = join_call(&calls[i]);

		latest = late > latest ? late : latest;
	}
	note("the last call ended %ld ms after its timeout", latest);
}

/* valkey-io/valkey#916. The longer timeout is the namespace's, and the others are their own. */
TEST(fault_dead_idle_peer, ANY_FABRIC)
{
	const long longer = TIMEOUT_MS + 500;
	struct call calls[] = {
		CALL(receive, STREAM, TIMEOUT_MS),
		CALL(receive, CONNECTED, longer),
		CALL(await_error, STREAM, longer),
		CALL(await_error, CONNECTED, TIMEOUT_MS),
		CALL(receive_by_ring, STREAM, TIMEOUT_MS),
		CALL(receive_by_ring, CONNECTED, longer),
	};
	struct address other;
	int fd;

	prepare(2);
	for (int i = 0; i < COUNT(calls); i++)
		open_call(&calls[i]);
	fd = endpoint(OWN_IP, 0);
	other = other_end(fd);
	if (client) {
		add_peer(fd, &other);
		EVENTUALLY(PEER(fd, &other).state == SLUICE_PEER_UP);
		set_sysctl("timeout_ms", longer);
		for (int i = 0; i < COUNT(calls); i++) {
			if (calls[i].timeout != longer)
				set_int(calls[i].fd, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
			start_call(&calls[i]);
		}
	}
	cut(2);
	if (client) {
		NOTICE(fd, ETIMEDOUT, 0, 0);
		check_not_late("an added peer", now_ms(), longer);
		join_calls(calls, COUNT(calls));
	}
}

/* The sender has window left, so nothing at the receiver hints at the message that is lost. */
TEST(fault_dead_sender_is_reported_to_its_receiver, ANY_FABRIC)
{
	struct message message;
	struct address other;
	int fd;

	prepare(1);
	fd = endpoint(OWN_IP, 0);
	other = other_end(fd);
	if (client) {
		SEND(fd, &other, 1, 8);
	} else {
		EQUAL(RECV_ANY(fd).tag, 1);
		set_int(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
	}
	cut(1);
	if (client) {
		SEND(fd, &other, 2, 8);
		return;
	}
	CHECK(await_events(fd, POLLIN) & POLLIN);
	check_not_late("the receiver's poll", now_ms(), TIMEOUT_MS);
	FAILS(try_recv(fd, &message, MSG_DONTWAIT), ECONNRESET);
	NO_MESSAGE(fd);
}

/* The connection was queued before the listener had its timeout. */
TEST(fault_dead_to_a_socket_with_its_listeners_timeout, ANY_FABRIC)
{
	int port, listener = serve(SERVER_IP, 1, &port);
	struct call call = CALL(receive, STREAM, TIMEOUT_MS);

	prepare(1);
	if (client)
		dial(SERVER_IP, port);
	meet();
	if (server) {
		set_int(listener, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
		call.fd = OK(accept(listener, NULL, NULL));
		start_call(&call);
	}
	cut(1);
	if (server)
		join_calls(&call, 1);
}

/* Pending operations, all on one socket. */

enum pending { LENT, SMALL, RENDEZVOUS, FLUSHED, AWAITED, READ, WRITTEN, ADDED, REVOKED, PENDING };

static const char * const pending_names[PENDING] = {
	"a zero-copy send", "a send", "a rendezvous", "a flush", "a receive", "a READ", "a WRITE",
	"an atomic", "a revoke",
};

struct batch {
	struct end end;
	struct sluice_span out, in, own;	/* own: a page to write, then a word to add to */
	struct sluice_token granted, token;
	uint64_t first;
	long results[PENDING];
};

static void open_batch(struct ring *ring, struct batch *batch, enum kind kind)
{
	batch->end = ring_pair(ring, kind, 0);
	set_int(batch->end.fd, SOL_SOCKET, SO_SNDBUF, 1);
	batch->out = ring_pages(ring, LENT_LEN + PAGE + RENDEZVOUS_MIN);
	batch->in = ring_space(ring, 2 * PAGE);
	batch->own = ring_pages(ring, 2 * PAGE);
	batch->granted = ring_grant(ring, &batch->end, batch->own, ALL_RIGHTS);
	batch->token = ring_trade(ring, batch->granted);
	/* So that both have keys: the WRITE is posted at once, and the revoke has to ask. */
	GIVES(ring, ring_read(ring, &batch->end, batch->in, batch->token, 0, 0), 2 * PAGE);
}

static struct sluice_span source_of(const struct batch *batch, enum pending op)
{
	return op == LENT ? span_part(batch->out, 0, LENT_LEN) :
	       op == WRITTEN ? span_part(batch->out, LENT_LEN, PAGE) :
			       span_part(batch->out, LENT_LEN + PAGE, RENDEZVOUS_MIN);
}

/* In the order of enum pending. A stream gets the pattern, and a message its tag's bytes. */
static void start_batch(struct ring *ring, struct batch *batch)
{
	const struct end *end = &batch->end;
	struct sluice_span lent = source_of(batch, LENT), written = source_of(batch, WRITTEN);
	struct sluice_span large = source_of(batch, RENDEZVOUS), small = ring_space(ring, COPY_MAX);
	const struct sluice_span sends[] = { lent, small, large };
	size_t offset = 0;

	for (int i = 0; i < COUNT(sends); offset += sends[i++].len) {
		uint64_t cookie;

		memcpy(span_memory(ring, sends[i]),
		       end->stream ? pattern(offset) : payload(LENT_TAG + i, 0), sends[i].len);
		cookie = ring_send_span(ring, end, LENT_TAG + i, sends[i], 0);
		batch->first = cookie - i;
	}
	ring_flush(ring, end, 0);
	PUSH(ring, .op = SLUICE_OP_RECV, .socket = end->id, .peer = end->peer,
	     .span = span_part(batch->in, PAGE, PAGE));
	ring_read(ring, end, span_part(batch->in, 0, PAGE), batch->token, 0, 0);
	write_payload(span_memory(ring, written), WRITTEN_TAG, PAGE);
	ring_write(ring, end, written, batch->token, 0, 0);
	ring_add(ring, end, batch->token, PAGE, 1, 0);
	ring_revoke(ring, end, batch->granted);
	ring_submit(ring);
}

static bool may_end_with(enum pending op, long result)
{
	/* A copied send is done when it is queued, and the flush tells of its fate. */
	if ((op == REVOKED && !result) || (op == SMALL && result == COPY_MAX))
		return true;
	return result == -ETIMEDOUT || (result == -ECOMM && op >= READ && op <= ADDED);
}

/* Each one's memory is the program's again at once, while the others may still be pending. */
static void finish_batches(struct ring *ring, struct batch batches[KINDS])
{
	for (int left = KINDS * PENDING; left; left--) {
		struct sluice_cqe cqe = NEXT(ring);
		long index = cqe.cookie - batches[0].first;
		struct batch *batch = &batches[index / PENDING];
		enum pending op = index % PENDING;

		BETWEEN(index, 0, KINDS * PENDING - 1);
		if (op == LENT || op == RENDEZVOUS || op == WRITTEN)
			memset(span_memory(ring, source_of(batch, op)), POISON,
			       source_of(batch, op).len);
		if (op == READ)
			memset(span_memory(ring, batch->in), POISON, PAGE);
		if (!may_end_with(op, cqe.result))
			FAIL("%s on kind %ld gave %lld", pending_names[op], index / PENDING,
			     cqe.result);
		check_not_late(pending_names[op], now_ms(), TIMEOUT_MS);
		batch->results[op] = cqe.result;
	}
	note("the last operation ended %ld ms after its timeout", now_ms() - cut_done - TIMEOUT_MS);
}

/* Whatever still comes from a socket that has given up is right, and has no orderly end. */
static void drain(int fd)
{
	static char buffer[64 * KIB];
	struct message message;
	long part;

	set_timeout(fd, SO_RCVTIMEO, 20000);
	if (get_int(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM) {
		for (long done = 0; (part = recv(fd, buffer, sizeof(buffer), 0)) > 0; done += part)
			verify(buffer, done, part);
	} else {
		for (int tag = 1; (part = try_recv(fd, &message, 0)) > 0; tag++)
			EQUAL(message.tag, tag);
	}
	FAILS(part, ECONNRESET);
}

/* The peer has been added, and so may be back at once. The gap is reported once, or not yet. */
static void drain_connectionless(int fd)
{
	struct message message;
	long len;

	for (int tag = LENT_TAG; (len = try_recv(fd, &message, MSG_DONTWAIT)) > 0; tag++)
		EQUAL(message.tag, tag);
	if (len < 0 && errno == ECONNRESET)
		len = try_recv(fd, &message, MSG_DONTWAIT);
	FAILS(len, EAGAIN);
}

/* An operation has touched the server's memory only if it gave ECOMM, and never with poison. */
static void check_memory(struct ring *ring, const struct batch *batch)
{
	bool maybe_written = exchange(batch->results[WRITTEN]) == -ECOMM;
	bool maybe_added = exchange(batch->results[ADDED]) == -ECOMM;
	const char *own = span_memory(ring, batch->own), *in = span_memory(ring, batch->in);

	for (int i = 0; i < PAGE; i++) {
		if (client)
			EQUAL(in[i], (char)POISON);
		else if (own[i])
			CHECK(maybe_written && own[i] == payload(WRITTEN_TAG, 0)[i]);
	}
	BETWEEN(*(const long *)(own + PAGE), 0, maybe_added);
}

static void die_while_busy(bool own_timeouts, bool keep_link)
{
	struct call calls[] = {
		CALL(send_stream, STREAM, TIMEOUT_MS),
		CALL(send_messages, CONNECTED, TIMEOUT_MS),
		CALL(receive, STREAM, TIMEOUT_MS),
		CALL(await_error, CONNECTED, TIMEOUT_MS),
		CALL(flush, CONNECTED, TIMEOUT_MS),
		CALL(close_lingering, STREAM, TIMEOUT_MS),
		CALL(connect_anew, STREAM, TIMEOUT_MS),
	};
	const int paths = keep_link ? 1 : 2;
	struct ring *ring = ring_new();
	struct batch batches[KINDS] = {};
	int patient = -1;

	prepare(paths);
	serve(SERVER_IP, 1, &listening_port);
	if (keep_link) {
		patient = pair();
		set_int(patient, IPPROTO_TCP, TCP_USER_TIMEOUT, PATIENT_MS);
	}
	for (int i = 0; i < COUNT(calls); i++)
		open_call(&calls[i]);
	for (int kind = 0; kind < KINDS; kind++)
		open_batch(ring, &batches[kind], kind);
	meet();
	for (int i = 0; client && own_timeouts && i < COUNT(calls) + KINDS; i++)
		set_int(i < KINDS ? batches[i].end.fd : calls[i - KINDS].fd, IPPROTO_TCP,
			TCP_USER_TIMEOUT, TIMEOUT_MS);
	if (client && !own_timeouts)
		set_sysctl("timeout_ms", TIMEOUT_MS);

	cut(paths);
	if (client) {
		for (int kind = 0; kind < KINDS; kind++)
			start_batch(ring, &batches[kind]);
		for (int i = 0; i < COUNT(calls); i++)
			start_call(&calls[i]);
		if (keep_link)
			send_pattern(patient, 0, LENT_LEN);
		finish_batches(ring, batches);
		join_calls(calls, COUNT(calls));
		set_sysctl("timeout_ms", PATIENT_MS);
	}
	mend(paths);

	if (server) {
		if (keep_link)
			recv_pattern(patient, 0, LENT_LEN);
		drain(batches[STREAM].end.fd);
		drain(batches[CONNECTED].end.fd);
		drain_connectionless(batches[CONNECTIONLESS].end.fd);
		/* All of the closed one may have been on its way, with its end. */
		for (int i = 0; i < COUNT(calls); i++) {
			if (calls[i].run != connect_anew && calls[i].run != close_lingering)
				drain(calls[i].fd);
		}
	}
	round_trip(keep_link ? patient : pair());
	for (int kind = 0; kind < KINDS; kind++)
		check_memory(ring, &batches[kind]);
	NOTHING(ring);
}

TEST(fault_dead_busy_peer, ANY_FABRIC)
{
	die_while_busy(false, false);
}

TEST(fault_dead_to_sockets_with_their_own_timeout, SLUICE_ONLY)
{
	die_while_busy(true, true);
}

TEST(fault_dead_to_all_but_a_patient_socket, ANY_FABRIC)
{
	die_while_busy(false, true);
}

/* The key was made, and the channel has ended, before the revoke learns of the timeout. */
TEST(fault_dead_to_sockets_that_have_ended, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct batch failed = {}, closed = {};
	uint64_t lent;

	prepare(1);
	set_int(pair(), IPPROTO_TCP, TCP_USER_TIMEOUT, PATIENT_MS);
	open_batch(ring, &failed, CONNECTED);
	open_batch(ring, &closed, STREAM);
	cut(1);
	if (server)
		return;
	set_int(failed.end.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
	set_int(closed.end.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, TIMEOUT_MS);
	lent = ring_send_span(ring, &closed.end, 0, source_of(&closed, LENT), 0);
	ring_submit(ring);
	close(closed.end.fd);

	GIVES(ring, lent, -ETIMEDOUT);
	EQUAL(await_error(failed.end.fd), ETIMEDOUT);
	GIVES(ring, ring_revoke(ring, &failed.end, failed.granted), 0);
	check_not_late("the send or the revoke", now_ms(), TIMEOUT_MS);
}

/* Sockets share the queue pair for READs, so a close during a silence must not end it. */
TEST(fault_dead_not_to_the_neighbour_of_a_closed_socket, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct batch closed = {}, open = {};
	uint64_t read;

	prepare(1);
	open_batch(ring, &closed, STREAM);
	open_batch(ring, &open, STREAM);
	cut(1);
	if (server)
		return;
	ring_read(ring, &closed.end, closed.in, closed.token, 0, 0);
	read = ring_read(ring, &open.end, open.in, open.token, 0, 0);
	ring_submit(ring);
	close(closed.end.fd);
	sleep_ms(TIMEOUT_MS + GRACE_MS);
	CHECK(!ring_done(ring, read));
}

/*
 * ceph/ceph#18053. More links die in the middle of a packet than the server's pool has
 * buffers. Its link to itself shares that pool, and must go on.
 */
TEST(fault_dead_senders_return_buffers, LOCALHOST | ANY_FABRIC)
{
	enum { SENDERS = 8 };
	int fds[SENDERS], listener, own[2], pairs;
	struct pollfd ready[SENDERS];
	long memory;

	reload_module("srq_size=4");
	prepare(1);
	set_sysctl("links_per_peer", SENDERS);
	listener = listen_on(OWN_IP, 0, 1);
	own[0] = dial(OWN_IP, local_port(listener));
	own[1] = OK(accept(listener, NULL, NULL));
	for (int i = 0; i < COUNT(own); i++)
		set_int(own[i], IPPROTO_TCP, TCP_USER_TIMEOUT, PATIENT_MS);
	pairs = queue_pairs();
	memory = kernel_memory();
	for (int i = 0; i < SENDERS; i++)
		ready[i] = (struct pollfd){ .fd = fds[i] = pair(), .events = POLLRDHUP };

	/* A packet is eight frames, and after one of them is lost all are. */
	if (client) {
		path_shape(0, "loss gemodel 10% 0% 100% 0%");
		for (int i = 0; i < SENDERS; i++)
			send_pattern(fds[i], 0, 128 * KIB);
	}
	meet();
	if (server)
		set_sysctl("timeout_ms", TIMEOUT_MS);
	for (int i = 0; server && i < SENDERS; i++) {
		EQUAL(poll(&ready[i], 1, 20000), 1);
		EQUAL(get_int(fds[i], SOL_SOCKET, SO_ERROR), ETIMEDOUT);
		close(fds[i]);
	}
	if (client)
		return;
	send_pattern(own[0], 0, 256 * KIB);
	recv_pattern(own[1], 0, 256 * KIB);
	EVENTUALLY(channels_on_links() == 2 && queue_pairs() <= pairs);
	/* KASAN keeps what is freed, and kmemleak looks instead. */
	if (!on_debug_kernel())
		EVENTUALLY(kernel_memory() - memory < 2 * MIB);
}

TEST(fault_dead_not_if_silent_for_less, ANY_FABRIC)
{
	const long timeout = on_debug_kernel() ? 8000 : 2500;
	long timeouts = counter("timeouts");

	prepare(1);
	background_start(test_seed());
	set_sysctl("timeout_ms", timeout);
	for (int i = 0; i < scaled(1, 1, 5); i++) {
		if (i % 2 == server) {
			long start = now_ms(), rest;

			path_cut(0);
			/* Mending takes as long as cutting, and the rest is for the answer. */
			rest = timeout * 3 / 4 - 2 * (now_ms() - start);
			sleep_ms(rest > 0 ? rest : 0);
			path_mend(0);
			note("silent for up to %ld ms of %ld", now_ms() - start, timeout);
		}
		meet();
		background_await();
		meet();
	}
	background_stop();
	EQUAL(counter("timeouts"), timeouts);
}

static _Noreturn void stop_and_then_read(const struct end *end, int fd)
{
	raise(SIGSTOP);
	recv_pattern(fd, 0, 200 * KIB);
	RECV(end->fd, 1, RENDEZVOUS_MIN);
	for (int tag = 1; tag <= JAM_MESSAGES; tag++)
		RECV(end->fd, tag, JAM_SIZE);
	_exit(0);
}

TEST(fault_dead_not_if_only_stopped, ANY_FABRIC)
{
	struct ring *ring = ring_new();
	struct end end = ring_pair(ring, CONNECTED, 0);
	uint64_t large, first, flushed;
	int fd = pair();

	narrow(end.fd);
	set_sysctl("timeout_ms", TIMEOUT_MS);
	if (server) {
		pid_t child = OK(fork());

		if (!child)
			stop_and_then_read(&end, fd);
		join_stopped_child(child);
		return;
	}
	meet();
	send_pattern(fd, 0, 200 * KIB);
	large = ring_send(ring, &end, 1, RENDEZVOUS_MIN, 0);
	first = ring_jam(ring, &end);
	flushed = ring_flush(ring, &end, 0);
	ring_submit(ring);
	sleep_ms(TIMEOUT_MS + scaled(GRACE_MS, GRACE_MS, 20000));
	CHECK(!ring_done(ring, large) && !ring_done(ring, flushed));
	CHECK(!(events_now(fd) & POLLERR));
	meet();
	GIVES(ring, large, RENDEZVOUS_MIN);
	for (int i = 0; i < JAM_MESSAGES; i++)
		GIVES(ring, first + i, JAM_SIZE);
	GIVES(ring, flushed, 0);
}
