// SPDX-License-Identifier: GPL-2.0-only
/* Bad packets from a scripted peer, and the tracepoints. */
#include "impostor.h"
#include "rings.h"

#define STREAM_PORT	(UNUSED_PORT + 1)
#define MESSAGE_PORT	(UNUSED_PORT + 2)
#define PATH_MTU	4096
#define GOOD_BYTES	3000
#define BYSTANDER_BYTES	(4 * KIB)

/* The impostor's channels. */
enum { BYTES = 1, MESSAGES, SPARE };

static void overrun_packets(struct link *link, struct packet *packet)
{
	ADD(packet, NULL, WINDOW, .channel = BYTES, .window = OFFER);
	packet->skew.flags = HEADER_ANSWER;
	/* Credit comes back in headers, until the module has no pure ACK left for them. */
	link->hoards = true;
	for (int i = 0; (uint16_t)(link->pure_acks_seen - link->pure_acks_told) < PURE_ACK_RESERVE - 1; i++) {
		BETWEEN(i, 0, 100);
		link_send(link, packet);
		EVENTUALLY(link->acked == link->next ||
			   (uint16_t)(link->pure_acks_seen -
				      link->pure_acks_told) >= PURE_ACK_RESERVE -
			   1);
	}
	link->reckless = true;
	for (int left = link->limit - link->next + 2; left; left--)
		link_send(link, packet);
}

static void overrun_pure_ack(struct link *link, struct packet *packet)
{
	packet->skew.flags = HEADER_ANSWER;
	link->hoards = true;
	link->reckless = true;
	/* It gets some back, until the module has spent its own. */
	for (int i = 0; i < 4 * PURE_ACK_RESERVE; i++)
		link_send(link, packet);
}

/* On a channel that nobody accepts, so that its window stays. */
static void overrun_window(struct link *link, struct packet *packet)
{
	long left = link_open(link, SPARE, OPEN_STREAM, MESSAGE_PORT) - FRAME_COST;

	for (; left >= GOOD_BYTES + FRAME_COST; left -= GOOD_BYTES + FRAME_COST)
		link_send_data(link, SPARE, 0, GOOD_BYTES);
	link_settle(link);
	CHECK(!link->ended);
	packet_add_data(packet, SPARE, 0, left + 1);
}

static void exceed_buffer(struct link *link, struct packet *packet)
{
	packet->len = link->peer.max_packet - sizeof(struct header) + 1;
}

static void after_fin(struct link *link, struct packet *packet)
{
	link_open(link, SPARE, OPEN_STREAM, MESSAGE_PORT);
	ADD(packet, NULL, FIN, .channel = SPARE, .window = OFFER);
}

static void within_message(struct link *link, struct packet *packet)
{
	const struct message_header header = { .len = 100 };

	(void)link;
	ADD(packet, &header, DATA, .channel = MESSAGES, .window = OFFER, .len = sizeof(header));
}

#define FRAME(kind, ...) .frame = { .type = kind, .window = OFFER, __VA_ARGS__ }
#define WITH(type, ...)	.payload = &(const struct type){ __VA_ARGS__ }, .frame.len = sizeof(struct type)
#define SOUND_FRAME	FRAME(WINDOW, .channel = BYTES)

static const struct offence {
	const char *counter, *what;
	void (*prepare)(struct link *link, struct packet *packet);
	struct header skew;
	struct frame frame;		/* none if it is all zero */
	const void *payload;
	int cut;			/* bytes that the packet lacks */
} offences[] = {
	{ "truncated", "a payload", FRAME(DATA, .channel = BYTES, .len = 100), .cut = 1 },
	{ "truncated", "a header", .cut = 1 },
	{ "truncated", "an empty send", .cut = sizeof(struct header) },
	{ "truncated", "a frame's header", SOUND_FRAME, .cut = 1 },
	{ "oversized", "a byte more than the buffers", .prepare = exceed_buffer },
	{ "sequence", "a gap", FRAME(DATA, .channel = BYTES, .len = 100), .skew.seq = 1 },
	{ "sequence", "a repeat", FRAME(DATA, .channel = BYTES, .len = 100), .skew.seq = -1 },
	{ "sequence", "a pure acknowledgment", .skew.seq = 1U << 31 },
	{ "credit", "numbered packets", .prepare = overrun_packets },
	{ "credit", "pure acknowledgments", .prepare = overrun_pure_ack },
	{ "ack", "of what was never sent", .skew = { .ack = 100, .limit = 100 } },
	{ "ack", "one that falls", .skew.ack = -100 },
	{ "ack", "a limit that falls", .skew.limit = -CREDITS },
	{ "ack", "a limit too far", .skew.limit = 65536 - CREDITS },
	{ "ack", "of pure acknowledgments never sent", .skew.pure_acks_seen = 100 },
	{ "reserved", "a header's flag", .skew.flags = 0x80 },
	{ "reserved", "a frame's flag", FRAME(DATA, .flags = 2, .channel = BYTES, .len = 1) },
	{ "reserved", "a frame's bytes", FRAME(WINDOW, .reserved = 1, .channel = BYTES) },
	{ "reserved", "in OPEN", FRAME(OPEN, .channel = SPARE),
	  WITH(open, .type = OPEN_MESSAGES, .reserved[2] = 1) },
	{ "reserved", "a message's flag", FRAME(DATA, .channel = MESSAGES),
	  WITH(message_header, .flags = 2) },
	{ "reserved", "a release's RMA slot", FRAME(RELEASE, .channel = RMA_SLOTS, .len = 16) },
	{ "frame_type", "one past the last", FRAME(RELEASE + 1, .channel = BYTES) },
	{ "frame_type", "zero", FRAME(0, .channel = BYTES) },
	{ "frame_size", "empty DATA", FRAME(DATA, .channel = BYTES) },
	{ "frame_size", "FIN with a payload", FRAME(FIN, .channel = BYTES, .len = 1) },
	{ "frame_size", "a stream's OPEN with an instance", FRAME(OPEN, .channel = SPARE),
	  WITH(open, .type = OPEN_STREAM) },
	{ "frame_size", "a release of no token", .frame.type = RELEASE },
	{ "frame_size", "five addresses", .frame = { .type = ADDRESSES, .len = 5 * 16 } },
	{ "channel", "opened twice", FRAME(OPEN, .channel = BYTES),
	  WITH(open, .type = OPEN_MESSAGES) },
	{ "channel", "the other end's number", FRAME(OPEN, .channel = SPARE | YOURS),
	  WITH(open, .type = OPEN_MESSAGES) },
	{ "state", "DATA after FIN", .prepare = after_fin, FRAME(DATA, .channel = SPARE, .len = 1) },
	{ "state", "ACCEPT from the opener", FRAME(ACCEPT, .channel = BYTES, .len = 4) },
	{ "state", "a receipt on a stream", FRAME(RECEIPT, .channel = BYTES), WITH(receipt) },
	{ "window", "a byte too many", .prepare = overrun_window },
	{ "window", "a limit that falls",
	  .frame = { .type = WINDOW, .channel = BYTES, .window = OFFER - 1 } },
	{ "window", "a limit too far",
	  .frame = { .type = WINDOW, .channel = BYTES, .window = (1 << 30) + 1 } },
	{ "message", "too long", FRAME(DATA, .channel = MESSAGES),
	  WITH(message_header, .len = (1 << 24) + 1) },
	{ "message", "a rendezvous of a wrong size", FRAME(DATA, .channel = MESSAGES),
	  WITH(message_header, .len = 23, .flags = 1) },
	{ "message", "FIN within one", .prepare = within_message, FRAME(FIN, .channel = MESSAGES) },
	{ "receipt", "for what was never sent", FRAME(RECEIPT, .channel = MESSAGES),
	  WITH(receipt, .received = 1) },
	{ "receipt", "read but not received", FRAME(RECEIPT, .channel = MESSAGES),
	  WITH(receipt, .read = 1) },
	{ "call", "an answer to nothing", .frame.type = ANSWER, WITH(answer) },
	{ "call", "an unknown kind", .frame.type = CALL, WITH(call, .kind = CALL_PROBE + 1) },
	{ "call", "an RMA slot too high", .frame.type = CALL,
	  WITH(call, .kind = CALL_PROBE, .rma_slot = RMA_SLOTS) },
	{ "call", "a close of no stripe", .frame.type = CALL, WITH(call, .kind = CALL_CLOSE) },
	{ "call", "a slot too high", .frame = { .type = CALL, .window = 64 },
	  WITH(call, .kind = CALL_FETCH_ADD, .size = 8) },
	{ "call", "a word of no size", .frame.type = CALL, WITH(call, .kind = CALL_FETCH_ADD) },
	{ "call", "a word too long", .frame.type = CALL,
	  WITH(call, .kind = CALL_FETCH_ADD, .size = 16) },
	{ "call", "a key with a size", .frame.type = CALL, WITH(call, .kind = 1, .size = 8) },
	{ "address", "the wildcard", .frame = { .type = ADDRESSES, .len = 16 } },
};

static const struct {
	const char *counter, *reason;
} reasons[] = {
	{ "truncated", "truncated packet" },
	{ "oversized", "oversized packet" },
	{ "sequence", "out of sequence" },
	{ "credit", "without credit" },
	{ "ack", "impossible acknowledgment" },
	{ "reserved", "reserved bits" },
	{ "frame_type", "unknown frame type" },
	{ "frame_size", "wrong frame size" },
	{ "channel", "bad channel number" },
	{ "state", "in the wrong state" },
	{ "window", "window violated" },
	{ "message", "message of a wrong size" },
	{ "receipt", "impossible receipt" },
	{ "call", "bad call or answer" },
	{ "address", "address" },
};

static int kind_of(const struct offence *offence)
{
	for (int kind = 0; kind < COUNT(reasons); kind++) {
		if (!strcmp(reasons[kind].counter, offence->counter))
			return kind;
	}
	FAIL("no reason for %s", offence->counter);
}

static void commit(const struct offence *offence)
{
	struct link *link = link_dial();
	struct packet packet = {};

	packet_add_open(&packet, MESSAGES, OPEN_MESSAGES, MESSAGE_PORT);
	link_send(link, &packet);
	link_open(link, BYTES, OPEN_STREAM, STREAM_PORT);
	EXPECT(link, ACCEPT, MESSAGES | YOURS);
	link_send_data(link, BYTES, 0, GOOD_BYTES);
	meet();

	packet = (struct packet){ .skew = offence->skew };
	if (offence->prepare)
		offence->prepare(link, &packet);
	if (offence->frame.type || offence->frame.channel)
		packet_add(&packet, offence->frame, offence->payload);
	packet.len -= offence->cut;
	link_send(link, &packet);
	/* Nothing behind it may be delivered, or counted as a second fault. */
	link->reckless = true;
	link_send_data(link, BYTES, GOOD_BYTES, 1);
	link_await_end(link);
	link_forget(link);
}

/* Adds up the bad_* counters, and gives the value of the one for @name. */
static long count_faults(const char *name, long *value)
{
	struct sluice_counter_entry *counters;
	long sum = 0;
	int count;

	counters = list_state(SLUICE_LIST_COUNTERS, sizeof(*counters), &count);
	for (int i = 0; i < count; i++) {
		if (strncmp(counters[i].name, "bad_", 4))
			continue;
		sum += counters[i].value;
		if (name && !strcmp(counters[i].name + 4, name))
			*value = counters[i].value;
	}
	free(counters);
	return sum;
}

static uint64_t link_to_impostor(void)
{
	struct in_addr impostor = address(CLIENT_IP, 0).v4.sin_addr;
	struct sluice_link_entry *links;
	uint64_t id = 0;
	int count;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++) {
		if (links[i].state != SLUICE_LINK_FAILED && links[i].channels &&
		    !memcmp((char *)&links[i].remote + 12, &impostor, sizeof(impostor)))
			id = links[i].id;
	}
	free(links);
	CHECK(id);
	return id;
}

static bool is_listed_as_failed(uint64_t id, const char *reason)
{
	struct sluice_link_entry *links;
	bool found = false;
	int count;

	links = list_state(SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (int i = 0; i < count; i++) {
		if (links[i].id != id || links[i].state != SLUICE_LINK_FAILED)
			continue;
		EQUAL(links[i].error, EPROTO);
		if (!strstr(links[i].reason, reason))
			FAIL("the reason is \"%s\", not \"%s\"", links[i].reason, reason);
		found = true;
	}
	free(links);
	return found;
}

static void suffer(const struct offence *offence, int listener, int earlier, int of_its_kind)
{
	int fd = OK(accept(listener, NULL, NULL));
	uint64_t link = link_to_impostor();
	long value = -1, sum;
	char byte;

	/* An offence that fails the queue pair may overtake packets that are still in the CQ. */
	EVENTUALLY(ioctl_int(fd, FIONREAD) == GOOD_BYTES);
	meet();
	await_events(fd, 0);
	sum = count_faults(offence->counter, &value);
	if (sum != earlier + 1 || value != of_its_kind + 1)
		FAIL("%s, %s: its counter rose by %ld, and all by %ld", offence->counter,
		     offence->what, value - of_its_kind, sum - earlier);
	EQUAL(counter("protocol_errors"), sum);
	recv_pattern(fd, 0, GOOD_BYTES);
	FAILS(recv(fd, &byte, 1, 0), EPROTO);
	close(fd);
	EVENTUALLY(is_listed_as_failed(link, reasons[kind_of(offence)].reason));
}

static int listen_for_messages(void)
{
	int fd = endpoint(SERVER_IP, MESSAGE_PORT);

	OK(listen(fd, COUNT(offences)));
	return fd;
}

/* Some of its data is on the way in each direction while the other link fails. */
static void bystander_sends(int fd, int round)
{
	send_pattern(fd, round * BYSTANDER_BYTES, BYSTANDER_BYTES);
}

static void bystander_receives(int fd, int round)
{
	recv_pattern(fd, round * BYSTANDER_BYTES, BYSTANDER_BYTES);
}

TEST(fault_input_closes_only_its_link, BOTH_QUEUES | CORE)
{
	int listener = -1, bystander, done = 0, counts[COUNT(reasons)] = {};
	const char *text;

	impostor_start();
	if (server) {
		start_tracing("sluice_link_fault/");
		listener = listen_on(SERVER_IP, STREAM_PORT, 1);
		listen_on(SERVER_IP, MESSAGE_PORT, COUNT(offences));
		listen_for_messages();
	}
	bystander = pair_at(BYSTANDER_IP);

	for (int i = 0; i < COUNT(offences); i++) {
		const struct offence *offence = &offences[i];
		int kind = kind_of(offence);

		if (i && kind == kind_of(offence - 1) && scaled(true, false, false))
			continue;
		bystander_sends(bystander, done);
		if (server)
			suffer(offence, listener, done, counts[kind]);
		else
			commit(offence);
		bystander_receives(bystander, done++);
		counts[kind]++;
		if (server && scaled(false, false, true))
			CHECK(STATUS_SHOWS("failed .*%s", reasons[kind].reason));
		/* The next link takes the place of this one in the list. */
		meet();
	}
	if (client)
		return;

	EQUAL(counter("links_failed"), done);
	text = read_text(TRACING "trace");
	EQUAL(count_lines(text, "sluice_link_fault:"), done);
	for (int kind = 0; kind < COUNT(reasons); kind++)
		EQUAL(count_lines(text, "sluice_link_fault:.*%s", reasons[kind].reason),
		      counts[kind]);
	CHECK(STATUS_SHOWS("failed .*%s", reasons[COUNT(reasons) - 1].reason));
}

/* What arrives on eth0 is taken in bursts, and work items run before deferred softirqs. */
static void favour_work_items(void)
{
	undo("chrt --other -p 0 $(pgrep -x ksoftirqd/0)");
	RUN("chrt --idle -p 0 $(pgrep -x ksoftirqd/0)");
	write_afterwards("/sys/class/net/eth0/napi_defer_hard_irqs", "0");
	write_afterwards("/sys/class/net/eth0/gro_flush_timeout", "0");
	write_text("/sys/class/net/eth0/napi_defer_hard_irqs", "100");
	write_text("/sys/class/net/eth0/gro_flush_timeout", "30000000");
}

/* rdma_cm may report a disconnect before the completion that preceded it has been polled. */
TEST(fault_input_counts_behind_a_disconnect, OLDEST_KERNEL)
{
	int rounds = scaled(2, 6, 40);

	impostor_start();
	if (server) {
		listen_on(SERVER_IP, STREAM_PORT, rounds);
		favour_work_items();
	}
	meet();
	for (int round = 1; round <= rounds; round++) {
		struct packet packet = {};
		struct link *link;
		long sent;

		if (server) {
			EVENTUALLY(counter("bad_oversized") == round);
			meet();
			continue;
		}
		link = link_dial();
		link_open(link, BYTES, OPEN_STREAM, STREAM_PORT);
		link_settle(link);
		exceed_buffer(link, &packet);
		sent = rxe_counter("rxe0", "sent_pkts") + link->peer.max_packet / PATH_MTU;
		link_send(link, &packet);
		EVENTUALLY(rxe_counter("rxe0", "sent_pkts") > sent);
		link_drop(link);
		meet();
		link_forget(link);
	}
}

/* Sound frames for a stream and a message channel that have just opened, in a random order. */
static void compose(struct packet *packet, uint32_t stream, uint32_t messages)
{
	static const struct call calls[] = {
		{ .kind = 1 }, { .kind = 2 }, { .kind = 3, .size = 1 }, { .kind = 4, .size = 8 },
		{ .kind = 5 },
	};
	struct { struct message_header header; char bytes[24]; } message = { .header.len = 24 };
	uint32_t spent = 0, slot = 0, spare = messages;

	for (int frames = 1 + random() % 5; frames--;) {
		switch (random() % 7) {
		case 0:
			packet_add_data(packet, stream, 0, 1 + random() % 16);
			break;
		case 1:
			ADD(packet, &message, DATA, .channel = messages, .window = OFFER,
			    .len = sizeof(message));
			spent += sizeof(message) + FRAME_COST;
			break;
		case 2:
			ADD(packet, &(struct receipt){ .spent = spent }, RECEIPT, random() % 2,
			    .channel = messages, .window = OFFER, .len = sizeof(struct receipt));
			break;
		case 3:
			ADD(packet, NULL, WINDOW, .channel = stream, .window = OFFER);
			break;
		case 4:
			packet_add_open(packet, ++spare, OPEN_STREAM + random() % 2, 0);
			break;
		case 5:
			ADD(packet, &calls[random() % COUNT(calls)], CALL, .channel = stream,
			    .window = slot++, .len = sizeof(struct call));
			break;
		default:
			ADD(packet, NULL, ADDRESSES, .len = 0);
		}
	}
	if (random() % 2)
		ADD(packet, NULL, FIN, .channel = random() % 2 ? stream :
		    messages, .window = OFFER);
	else if (random() % 2)
		ADD(packet, NULL, random() % 2 ? CLOSE : RESET, .channel = stream);
}

static void mutate(struct packet *packet)
{
	static const unsigned char edges[] = { 0, 1, 0x7f, 0x80, 0xff };
	int size = sizeof(struct header) + packet->len;
	unsigned char *byte = (unsigned char *)packet + random() % size;

	switch (random() % 8) {
	case 0:
		packet->len -= random() % size;
		break;
	case 1:
		packet->len += random() % 20;
		break;
	case 2:
		*byte = edges[random() % COUNT(edges)];
		break;
	case 3:
		*byte += random() % 2 ? 1 : -1;
		break;
	case 4:
		*byte = random();
		break;
	default:
		*byte ^= 1 << random() % 8;
	}
	/* That would end the link with no fault. */
	packet->skew.flags &= ~HEADER_BYE;
}

/* Returns whether the link has survived. */
static bool send_mutant(struct link *link, int round)
{
	uint32_t stream = 16 * round + BYTES, messages = stream + 1, probe = 0x5a5a0000 + round;
	struct packet packet = {};
	struct arrival refusal;
	bool survived;

	link_discard_arrivals(link);
	packet_add_open(&packet, messages, OPEN_MESSAGES, MESSAGE_PORT);
	link_send(link, &packet);
	link_open(link, stream, OPEN_STREAM, STREAM_PORT);
	EXPECT(link, ACCEPT, messages | YOURS);
	link_send_data(link, stream, 0, GOOD_BYTES);

	packet = (struct packet){};
	compose(&packet, stream, messages);
	/* Some stay as they are, to show that they were sound. */
	for (int changes = round % 8 ? 1 + random() % 2 : 0; changes--;)
		mutate(&packet);
	link_send(link, &packet);

	packet = (struct packet){};
	ADD(&packet, NULL, RESET, .channel = stream);
	ADD(&packet, NULL, RESET, .channel = messages);
	packet_add_open(&packet, probe, OPEN_STREAM, 0);
	link_send(link, &packet);
	survived = link_await(link, RESET, probe | YOURS, &refusal);
	CHECK(survived || round % 8);
	return survived;
}

/* What follows the good bytes may be anything, but it must end. */
static void read_to_the_end(int listener, size_t good)
{
	int fd = OK(accept(listener, NULL, NULL)), reads = 0;
	char buffer[PACKET_MAX];
	long len;

	recv_pattern(fd, 0, good);
	while ((len = recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0)
		BETWEEN(++reads, 1, 10);
	CHECK(!len || errno == EPROTO || errno == ECONNRESET || errno == EPIPE);
	close(fd);
}

TEST(fault_input_mutations, ANY_FABRIC)
{
	int rounds = scaled(12, 60, 250);
	int streams = -1, messages = -1, bystander, closed = 0;
	unsigned int seed = test_seed();
	struct link *link = NULL;

	impostor_start();
	if (server) {
		/* A mutant may name any address, and the module is not to dial it. */
		set_sysctl("failover", 0);
		streams = listen_on(SERVER_IP, STREAM_PORT, 1);
		messages = listen_for_messages();
	} else {
		srandom(seed);
	}
	bystander = pair_at(BYSTANDER_IP);

	for (int round = 0; round < rounds; round++) {
		bystander_sends(bystander, round);
		if (client) {
			link = link ?: link_dial();
			if (!send_mutant(link, round)) {
				link_forget(link);
				link = NULL;
				closed++;
			}
			exchange(closed);
		} else {
			closed = exchange(0);
			if (count_faults(NULL, NULL) != closed)
				FAIL("round %d: %d links closed, and %ld faults", round, closed,
				     count_faults(NULL, NULL));
			EQUAL(counter("protocol_errors"), closed);
			read_to_the_end(streams, GOOD_BYTES);
			read_to_the_end(messages, 0);
		}
		bystander_receives(bystander, round);
		meet();
	}
	BETWEEN(closed, 1, rounds - 1);
	if (server)
		note("%d of %d packets closed their link", closed, rounds);
	if (link)
		link_forget(link);
}

TEST(fault_input_tracepoints_fire, ANY_FABRIC)
{
	static const char * const events[] = {
		"link_state", "link_error", "link_fault", "refusal", "attempt", "channel_state",
		"frame_in", "frame_out", "completion", "conn_error", "ring_completion",
	};
	int listener = -1;
	const char *text;

	impostor_start();
	if (server) {
		start_tracing("");
		listener = listen_on(SERVER_IP, STREAM_PORT, 1);
	}
	meet();
	if (client) {
		struct link *link = link_dial();

		link_open(link, BYTES, OPEN_STREAM, STREAM_PORT);
		link_send_data(link, BYTES, 0, GOOD_BYTES);
		link_settle(link);
		EQUAL(impostor_refused(cm_msg_of(HELLO)).cm_status, UNCONFIRMED);
		link_drop(link);
		link_accept_resume(link, impostor_request(link), link->expected);
		link_send(link, &(struct packet){ .len = -1 });
		link_await_end(link);
		link_forget(link);
	} else {
		struct ring *ring = ring_new();
		struct end end = ring_attach(ring, OK(accept(listener, NULL, NULL)), 0);
		struct sluice_span span = ring_space(ring, GOOD_BYTES);

		GIVES(ring, ring_recv_span(ring, &end, span, SLUICE_SQE_WAITALL), GOOD_BYTES);
		verify(span_memory(ring, span), 0, GOOD_BYTES);
		GIVES(ring, ring_recv_span(ring, &end, span, 0), -EPROTO);
	}
	meet();
	if (client)
		return;
	text = read_text(TRACING "trace");
	for (int i = 0; i < COUNT(events); i++) {
		if (!count_lines(text, " sluice_%s: ", events[i]))
			FAIL("sluice_%s has not fired", events[i]);
	}
	/* And there is no other. */
	EQUAL(count_lines(read_text(TRACING "set_event"), "^sluice:"), COUNT(events));
}
