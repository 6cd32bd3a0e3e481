// SPDX-License-Identifier: GPL-2.0-only
/*
 * One host, and a peer that the input plays. The peer follows the protocol well enough
 * to get anywhere, and an event may spoil any byte of what it says. Nothing may crash,
 * hang or leak.
 *
 * The input is eight bytes of options, and then eight for each event.
 */
#include "fuzz.h"

#define NR_LINES	6

/* A connection. The peer plays one link, on whichever came up last. */
struct line {
	struct sluice_conn *conn;
	struct sluice_path path;
	struct sluice_cm_msg said;
	struct sluice_packet packets[SLUICE_CONN_DEPTH];
	u32 posted, completed;
	bool awaits_proof;
};

static struct {
	struct line lines[NR_LINES], *line;
	struct sluice_flow flow;
	u32 serial, generation;
	u64 instance, nonce;
	struct sluice_link secret;	/* only that field is used */
	bool acceptor, quiet, stopping;
	struct event answer;		/* for the next request */
	u32 len;			/* of the packet */
} peer;

static u8 packet[SLUICE_BUFFER_SIZE];
static struct event event;

/* Returns the new length. */
static u32 spoil(void *data, u32 len, const struct event *how)
{
	if (how->spoil >= 248)
		return max(how->where % len, 1);
	if (how->spoil >= 216)
		((u8 *)data)[how->where % min(len, 64)] += how->spoil & 1 ? how->by : 1;
	return len;
}

static void line_post(struct line *line, const void *data, u32 len)
{
	struct sluice_packet *posted = &line->packets[line->posted % SLUICE_CONN_DEPTH];

	if (line->posted - line->completed == SLUICE_CONN_DEPTH)
		return;
	free(posted->head);
	*posted = (struct sluice_packet) { .head = malloc(len), .head_len = len, .len = len };
	memcpy(posted->head, data, len);
	line->posted++;
	sluice_conn_send(line->conn, posted, true);
}

static void peer_acknowledge(void)
{
	struct sluice_header header;

	peer.flow.answer |= sluice_flow_owes_ack(&peer.flow);
	if (peer.line && !peer.quiet && sluice_flow_wants_pure_ack(&peer.flow)) {
		sluice_flow_stamp(&peer.flow, &header, true);
		line_post(peer.line, &header, sizeof(header));
	}
}

/* Whatever it has been told, the host's own packets must be well formed. */
static void line_received(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	const struct sluice_header *header = page_address(buf->page);
	struct line *line = conn->owner;
	struct sluice_frame frame;
	bool pure_ack;

	if (xchg(&line->awaits_proof, false) && buf->len == sizeof(struct sluice_first_packet))
		buf->len = sizeof(*header);
	pure_ack = buf->len == sizeof(*header);
	for (u32 at = sizeof(*header); at != buf->len;) {
		CHECK(!sluice_frame_parse(&frame, (const u8 *)header + at, buf->len - at));
		frames_learn(&frame);
		at += sizeof(struct sluice_frame_header) + frame.len;
	}
	if (conn->owner == peer.line) {
		if (!sluice_flow_arrive(&peer.flow, header, pure_ack) && !pure_ack)
			sluice_flow_finish(&peer.flow, header);
		peer_acknowledge();
	}
	sluice_conn_recycle(conn, buf);
}

/* The CM messages have been exchanged. */
static void line_start(struct line *line, const struct sluice_cm_msg *heard)
{
	struct sluice_flow *flow = &peer.flow;

	if (heard->kind == SLUICE_HELLO || heard->kind == SLUICE_WELCOME) {
		peer.acceptor = heard->kind == SLUICE_HELLO;
		peer.nonce = peer.acceptor ? heard->nonce : line->said.nonce;
		sluice_link_take_secret(&peer.secret, peer.acceptor ? &line->said : heard);
		peer.generation = 0;
		sluice_flow_start(flow, line->said.first_seq, heard->first_seq, heard->credits);
	} else if (heard->kind == SLUICE_RESUME || heard->kind == SLUICE_RESUMED) {
		u32 next = heard->kind == SLUICE_RESUMED ? heard->first_seq : flow->next;

		peer.generation = heard->serial;
		sluice_flow_start(flow, next, flow->done, SLUICE_CREDITS);
	} else {
		return;
	}
	peer.line = line;
}

static void line_prove(struct line *line, u32 generation)
{
	struct sluice_cm_msg text = { .serial = generation };
	struct sluice_first_packet first = {
		.proof = sluice_link_proof(&peer.secret, &text, &line->path.local,
					   &line->path.remote),
	};

	sluice_flow_stamp(&peer.flow, &first.header, true);
	line_post(line, &first, spoil(&first, sizeof(first), &event));
}

static void line_connected(struct sluice_conn *conn, const void *data, size_t len)
{
	struct sluice_cm_msg heard;

	CHECK(!sluice_cm_msg_parse(&heard, data, len));
	line_start(conn->owner, &heard);
	if (heard.kind == SLUICE_RESUMED)
		line_prove(conn->owner, heard.serial);
	peer.flow.answer = true;
	peer_acknowledge();
}

static void line_failed(struct sluice_conn *conn, int err, const void *data, size_t len)
{
}

static void line_sent(struct sluice_conn *conn, u32 count)
{
	((struct line *)conn->owner)->completed = count;
}

static const struct sluice_conn_ops line_ops = {
	line_connected, line_failed, line_received, line_sent,
};

static void line_close(struct line *line)
{
	struct sluice_conn *conn = line->conn;

	if (!conn)
		return;
	if (peer.line == line)
		peer.line = NULL;
	sluice_conn_close(conn);
	if (peer.line == line)
		peer.line = NULL;
	for (int i = 0; i < SLUICE_CONN_DEPTH; i++)
		free(line->packets[i].head);
	*line = (struct line) {};
}

static struct line *line_create(struct sluice_conn *conn)
{
	for (struct line *line = peer.lines; line < peer.lines + NR_LINES; line++) {
		if (!line->conn) {
			line->conn = conn;
			return line;
		}
	}
	sluice_conn_close(conn);
	return NULL;
}

static struct sluice_conn_params line_greet(struct line *line, u8 kind, u32 serial,
					    const struct event *how)
{
	struct sluice_cm_msg *said = &line->said;

	sluice_cm_msg_init(said, kind);
	said->instance = peer.instance;
	said->nonce = kind == SLUICE_HELLO ? get_random_u64() : peer.nonce;
	said->serial = serial;
	said->first_seq = peer.flow.done;
	said->max_packet = how->d & 1 ? SLUICE_WIRE_MIN_PACKET : SLUICE_BUFFER_SIZE;
	said->credits = how->d & 2 ? how->d * how->d : SLUICE_CREDITS;
	if (how->where >= 248)
		said->min_version = ++said->version;
	if (kind >= SLUICE_RMA_CONNECT) {
		said->flags = (peer.acceptor ? SLUICE_CM_MSG_ACCEPTOR : 0) |
			      (how->d & 4 ? SLUICE_CM_MSG_DOUBT : 0);
		said->proof = sluice_link_proof(&peer.secret, said, &line->path.local,
						&line->path.remote);
	}
	return (struct sluice_conn_params) {
		.ops = &line_ops,
		.owner = line,
		.cm_msg = said,
		.cm_msg_len = spoil(said, sizeof(*said), how),
	};
}

static void peer_answer(struct sluice_conn *conn, const struct sluice_request *request)
{
	struct event how = peer.answer;
	struct sluice_conn_params params;
	struct sluice_cm_msg heard;
	struct line refusal, *line;

	CHECK(!sluice_cm_msg_parse(&heard, request->cm_msg, request->cm_msg_len));
	if (how.c & 1)
		peer.answer = (struct event) {};
	if (how.a % 4 == 1 || peer.stopping || (heard.kind == SLUICE_QUERY && how.a < 128)) {
		params = line_greet(&refusal, SLUICE_REPLY, 0, &how);
		refusal.said.status = how.a % 4 == 1 ? how.b % 12 : SLUICE_CM_CONFIRMED;
		sluice_conn_reject(conn, params.cm_msg, params.cm_msg_len);
		return;
	}

	line = line_create(conn);
	/* Or else the request gets no answer. */
	if (!line || how.a % 8 == 2)
		return;
	line->path = request->path;
	line->awaits_proof = heard.kind == SLUICE_RESUME;
	if (heard.kind == SLUICE_RESUME)
		params = line_greet(line, SLUICE_RESUMED, heard.serial, &how);
	else
		params = line_greet(line, SLUICE_WELCOME, ++peer.serial, &how);
	if (!sluice_conn_accept(conn, &params))
		line_start(line, &heard);
}

static void peer_dial(void)
{
	static const u8 kinds[] = {
		SLUICE_HELLO, SLUICE_HELLO, SLUICE_HELLO, SLUICE_RESUME, SLUICE_RESUME,
		SLUICE_RESUME, SLUICE_QUERY, SLUICE_RMA_CONNECT,
	};
	u8 kind = kinds[event.a % 8];
	struct sluice_path path = {
		port_address(1, event.b % 4 == 3), port_address(0, event.b % 4 == 3),
	};
	struct line *line = line_create(sluice_conn_create(&nets[1], &path));
	struct sluice_conn_params params;
	u32 serial = ++peer.serial;

	if (!line)
		return;
	if (kind == SLUICE_RESUME)
		serial = ((peer.generation + 2) & ~1) + peer.acceptor;
	line->path = path;
	peer.instance += event.c >= 240;
	params = line_greet(line, kind, serial, &event);
	sluice_conn_dial(line->conn, &path, &params);
}

static void peer_send(const struct event *how)
{
	u32 len = xchg(&peer.len, 0) ?: sizeof(struct sluice_header);

	local_bh_disable();
	sluice_flow_stamp(&peer.flow, (void *)packet, len == sizeof(struct sluice_header));
	len = spoil(packet, len, how);
	if (peer.line)
		line_post(peer.line, packet, len);
	local_bh_enable();
}

static void peer_send_pure_ack(void)
{
	struct sluice_header bye = { .flags = SLUICE_HEADER_BYE };

	if (event.b >= 224 && peer.line) {
		local_bh_disable();
		line_post(peer.line, &bye, sizeof(bye));
		local_bh_enable();
		return;
	}
	/* A flood outruns the credits. */
	for (int times = event.b < 160 ? 1 : event.b - 160; times; times--) {
		peer.flow.ask = event.a & 1;
		peer_send(&event);
	}
}

static void peer_add_frame(void)
{
	static const u8 types[] = {
		SLUICE_FRAME_OPEN, SLUICE_FRAME_OPEN, SLUICE_FRAME_OPEN, SLUICE_FRAME_ACCEPT,
		SLUICE_FRAME_ACCEPT, SLUICE_FRAME_DATA, SLUICE_FRAME_DATA, SLUICE_FRAME_DATA,
		SLUICE_FRAME_DATA, SLUICE_FRAME_WINDOW, SLUICE_FRAME_FIN, SLUICE_FRAME_CLOSE,
		SLUICE_FRAME_RESET, SLUICE_FRAME_RECEIPT, SLUICE_FRAME_CALL, SLUICE_FRAME_ADDRESSES,
	};
	struct sluice_frame frame = { .type = types[event.a % 16] };
	u32 at = peer.len ?: sizeof(struct sluice_header);
	struct sluice_frame_header *header = (void *)(packet + at);

	frames_make(&frame, header + 1, sizeof(packet) - at - sizeof(*header), &event);
	sluice_frame_encode(header, &frame);
	peer.len = at + spoil(header, sizeof(*header) + frame.len, &event);
	if (event.a < 192 || peer.len > sizeof(packet) - 256)
		peer_send(&(struct event) {});
}

static void peer_act(void)
{
	u8 kind = event.kind % 32;

	for (struct line *line = peer.lines; line < peer.lines + NR_LINES; line++) {
		if (line->conn && line->conn->error)
			line_close(line);
	}
	if (kind < 9) {
		peer_add_frame();
	} else if (kind < 12) {
		peer_dial();
	} else if (kind == 12) {
		peer_send_pure_ack();
	} else if (kind == 13) {
		/* The next events, as they are. */
		peer.len = event.a & 1 ? sizeof(struct sluice_header) : 0;
		for (int i = event.b % 8; i >= 0; i--, peer.len += sizeof(u64))
			memcpy(packet + peer.len, &(u64) { take(8) }, sizeof(u64));
		peer_send(&event);
	} else if (kind == 14) {
		peer.answer = event;
	} else if (event.a & 1) {
		line_close(&peer.lines[event.b % NR_LINES]);
	} else {
		peer.quiet = event.b & 1;
	}
}

static void peer_stop(void)
{
	peer.stopping = true;
	for (int i = 0; i < NR_LINES; i++)
		line_close(&peer.lines[i]);
}

static void run_event(void)
{
	static const int errors[] = {
		-ETIMEDOUT, -ECONNRESET, -ETIMEDOUT, -EILSEQ, -ECONNABORTED, -EPROTO,
		-EMSGSIZE, -EBADMSG,
	};
	u8 kind = event.kind % 32, a = event.a, b = event.b;

	if (kind < 16)
		tasks_call(peer_act);
	else if (kind < 24)
		users_act(kind - 16, a, b);
	else if (kind < 26)
		tasks_pass_time(1 + (a << (b < 224 ? b % 3 : b % 7)) / 2);
	else if (kind == 26)
		fabric_break(a, errors[b % 8]);
	else if (kind == 27 && a >= 192)
		ration_atomic(b % 8 - 4);
	else if (kind == 27)
		fail_calls(a % 64, 1 + b % 4);
	else if (kind == 28)
		tasks_pause_at(a >> b % 4);
	else if (kind == 29)
		tasks_shuffle(a);
	else if (kind == 30)
		ports[a & 1][a >> 7] = (struct port) {
			.loses = b & 4 ? b % 4 : 0, .delay = b / 64, .forbidden = event.c >= 192,
			.removed = ports[a & 1][a >> 7].removed,
		};
	else if (a & 1)
		grace_period = b % 8;
	else
		network_remove(0, a >> 7, b & 1);

	if (event.kind < 192)
		tasks_settle();
	else
		tasks_run(event.kind < 224 ? 3 : 0);
}

/* Most of the code is behind a link with channels, which chance would seldom give. */
static void give_head_start(u8 how_far)
{
	static const struct event opening[] = {
		{ .kind = 9 },					/* HELLO */
		{ .c = 0, .by = 1, .d = 1 },			/* OPEN of a stream */
		{ .c = 1, .by = 1, .d = 2 },			/* and of messages */
	};

	for (int i = 0; i < how_far % 4; i++) {
		event = opening[i];
		run_event();
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const char * const goals[] = {
		"resume", "replay", "failover", "unknown token", "BYE", "ADDRESSES", "timeout",
	};

	for (int i = 0; i < ARRAY_SIZE(goals); i++)
		goal_set(goals[i]);
	for (int fault = SLUICE_FAULT_EARLY; fault < SLUICE_NR_FAULTS; fault++)
		goal_set(sluice_fault_name(fault));
	return 0;
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	input_start(data, size);
	kernel_start(take(1), 1);
	fabric_start(take(1));
	fabric.stranger = peer_answer;
	hosts_start(take(1), 1);
	memset(&peer, 0, sizeof(peer));
	frames_start();
	peer.instance = take(1) << 56;
	peer.flow.done = take(3) << 8;
	give_head_start(take(1));

	while (input_left()) {
		tasks_finish_call();
		memcpy(&event, &(u64) { take(8) }, sizeof(event));
		run_event();
	}

	hosts_stop();
	grace_period = 0;
	tasks_pass_time(HZ);
	tasks_call(peer_stop);
	fabric_stop();
	kernel_check_clean();
	return 0;
}

size_t LLVMFuzzerCustomMutator(u8 *data, size_t size, size_t max_size, unsigned int seed)
{
	return mutate_events(data, size, max_size, seed, sizeof(event));
}
