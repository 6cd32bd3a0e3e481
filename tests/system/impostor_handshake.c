// SPDX-License-Identifier: GPL-2.0-only
/* How the scripted peer makes, resumes and ends links. */
#include <sodium.h>

#include "impostor_internal.h"

#define INSTANCE	0x1234567890abcdefULL
/* The module must ignore it. */
#define UNKNOWN_FEATURE	0x8000U

static uint32_t serial;

struct cm_msg cm_msg_of(int kind)
{
	/* The numbers of its packets soon wrap. */
	return (struct cm_msg){ { 'S', 'L', 'C', 'E' }, .version = 2, .min_version = 2,
				.features = UNKNOWN_FEATURE,
				.kind = kind, .instance = INSTANCE, .first_seq = -3,
				.serial = kind <= WELCOME ? ++serial : 0,
				.max_packet = PACKET_MAX, .credits = CREDITS };
}

struct cm_msg cm_status_of(int cm_status)
{
	struct cm_msg cm_msg = cm_msg_of(REPLY);

	cm_msg.cm_status = cm_status;
	return cm_msg;
}

struct cm_msg impostor_refused(struct cm_msg cm_msg)
{
	LOCKED();
	struct connection *conn = connection_dial(&cm_msg);
	struct cm_msg reply = conn->heard;

	EQUAL(reply.kind, REPLY);
	connection_close(conn);
	return reply;
}

/* The earliest. On iWARP, one that the module has withdrawn still seems to ask. */
static bool take_request(const struct link *link, struct request *request)
{
	struct connection *first = NULL;

	for (struct connection *conn = connections; conn < connections + CONNECTIONS; conn++) {
		if (conn->state != ASKING || conn->heard.kind != (link ? RESUME : HELLO) ||
		    (link && link_named(&conn->heard) != link))
			continue;
		if (link && (int32_t)(conn->heard.serial - link->resumed) <= 0)
			connection_refuse(conn, cm_status_of(COLLISION));
		else if (!first || (int32_t)(conn->heard.serial - first->heard.serial) < 0)
			first = conn;
	}
	if (first) {
		first->state = TAKEN;
		*request = (struct request){ first->heard, first->heard_ms, first };
	}
	return first;
}

bool impostor_try_request(const struct link *link, struct request *request)
{
	LOCKED();

	return take_request(link, request);
}

struct request impostor_request(const struct link *link)
{
	LOCKED();
	struct request request;

	WAIT(take_request(link, &request));
	return request;
}

void request_refuse(struct request request, struct cm_msg cm_status)
{
	LOCKED();

	connection_refuse(request.connection, cm_status);
}

static void link_take_secret(struct link *link, const struct cm_msg *welcome)
{
	memcpy(link->secret, &welcome->nonce, 8);
	memcpy(link->secret + 8, &welcome->proof, 8);
}

struct cm_msg link_prove(const struct link *link, struct cm_msg cm_msg, const char *from,
			 const char *to)
{
	struct {
		struct cm_msg cm_msg;
		unsigned char ends[2][16];
	} text = { cm_msg, { { [10] = 0xff, 0xff }, { [10] = 0xff, 0xff } } };

	CHECK(inet_pton(AF_INET, from, text.ends[0] + 12) &&
	      inet_pton(AF_INET, to, text.ends[1] + 12));
	text.cm_msg.proof = 0;
	crypto_shorthash_siphash24((unsigned char *)&cm_msg.proof, (unsigned char *)&text,
				   sizeof(text), link->secret);
	return cm_msg;
}

static struct link *link_new(struct cm_msg own, uint64_t token)
{
	struct link *link = calloc(1, sizeof(*link));

	CHECK(link);
	link->own = own;
	link->token = token;
	link->acceptor = own.kind == WELCOME;
	link->next = own.first_seq;
	link->acked = own.first_seq;
	link->ended = true;
	link->older = impostor_links;
	impostor_links = link;
	return link;
}

void link_discard_from(struct link *link, uint32_t from)
{
	struct queued **at = &link->arrivals, *queued;

	while (*at && (int32_t)((*at)->arrival.seq - from) < 0)
		at = &(*at)->next;
	while ((queued = *at)) {
		*at = queued->next;
		free(queued);
	}
}

static uint64_t first_proof(const struct link *link, uint32_t generation, const char *from,
			    const char *to)
{
	return link_prove(link, (struct cm_msg){ .serial = generation }, from, to).proof;
}

static void link_send_proof(struct link *link, uint32_t generation)
{
	uint64_t proof = first_proof(link, generation, CLIENT_IP, SERVER_IP) + link->bluffs;
	struct packet packet = { .len = sizeof(proof), .pure_ack = true };

	memcpy(packet.frames, &proof, sizeof(proof));
	link_transmit(link, &packet);
}

/* The dialer sends first. */
static void link_attach(struct link *link, struct connection *conn, uint32_t from, bool dialed)
{
	CHECK(!link->connection);
	link_discard_from(link, from);
	link->connection = conn;
	conn->link = link;
	link->expected = from;
	link->done = from;
	link->told = from;
	link->pure_ack_sent = 0;
	link->pure_ack_returned = 0;
	link->pure_acks_seen = 0;
	link->pure_acks_told = 0;
	link->ended = conn->state == OVER;
	link->may_send = dialed;
	link->owes = dialed;
	link->awaits_proof = conn->heard.kind == RESUME;
	link->proof = first_proof(link, conn->heard.serial, SERVER_IP, CLIENT_IP);
	if (dialed)
		link->limit = link->next + conn->heard.credits;
	if (conn->heard.kind == RESUMED && !link->ended)
		link_send_proof(link, conn->heard.serial);
	link_respond(link);
}

static void link_answer(struct link *link, struct connection *conn, struct cm_msg cm_msg,
			uint32_t from)
{
	struct rdma_conn_param param = connection_prepare(conn, &cm_msg);

	link_attach(link, conn, from, false);
	if (rdma_accept(conn->id, &param))
		connection_fail(conn);
	WAIT(link->may_send || link->ended);
}

static struct link *dial_link(int slot, bool stingy, bool mute)
{
	LOCKED();
	struct cm_msg hello = cm_msg_of(HELLO);
	struct connection *conn;
	struct link *link;

	hello.nonce = INSTANCE * hello.serial;
	hello.slot = slot;
	hello.credits = stingy ? 1 : CREDITS;
	link = link_new(hello, hello.nonce);
	link->withholds = stingy;
	link->hoards = mute;
	conn = connection_dial(&hello);
	link->peer = conn->heard;
	EQUAL(link->peer.cm_status, 0);
	EQUAL(link->peer.kind, WELCOME);
	link_take_secret(link, &link->peer);
	link_attach(link, conn, link->peer.first_seq, true);
	return link;
}

struct link *link_dial(void)
{
	return dial_link(0, false, false);
}

struct link *link_dial_mutely(void)
{
	return dial_link(0, false, true);
}

struct link *link_dial_stingily(int slot)
{
	return dial_link(slot, true, false);
}

struct link *link_accept(struct request hello, struct cm_msg welcome)
{
	LOCKED();
	struct link *link;

	welcome.slot = hello.cm_msg.slot;
	welcome.nonce = INSTANCE * welcome.serial;
	welcome.proof = ~welcome.nonce;
	link = link_new(welcome, hello.cm_msg.nonce);
	link_take_secret(link, &welcome);
	link->peer = hello.cm_msg;
	link_answer(link, hello.connection, welcome, link->peer.first_seq);
	return link;
}

void link_drop(struct link *link)
{
	LOCKED();

	if (link->connection)
		connection_close(link->connection);
}

void link_forget(struct link *link)
{
	struct link **at = &impostor_links;
	struct request request;

	link_send(link, &(struct packet){ .skew.flags = HEADER_BYE });
	link_await_end(link);
	link_drop(link);
	link_discard_arrivals(link);

	LOCKED();
	while (take_request(link, &request))
		connection_refuse(request.connection, cm_status_of(UNKNOWN));
	while (*at != link)
		at = &(*at)->older;
	*at = link->older;
	free(link);
}

struct cm_msg link_resume_cm_msg(const struct link *link)
{
	struct cm_msg resume = cm_msg_of(RESUME);

	resume.nonce = link->token;
	resume.slot = link->own.slot;
	resume.flags = link->acceptor ? CM_MSG_ACCEPTOR : 0;
	resume.serial = link->generation + 1;
	resume.serial += resume.serial % 2 != link->acceptor;
	return PROVED(link, resume);
}

struct cm_msg link_resume(struct link *link, struct cm_msg resume, uint32_t from)
{
	LOCKED();
	struct connection *conn;

	resume = PROVED(link, resume);
	conn = connection_dial(&resume);
	/* So says a module that has only just answered the last one. */
	if (conn->heard.cm_status == BUSY) {
		connection_close(conn);
		resume.serial += 2;
		resume = PROVED(link, resume);
		conn = connection_dial(&resume);
	}
	EQUAL(conn->heard.cm_status, 0);
	EQUAL(conn->heard.kind, RESUMED);
	EQUAL(conn->heard.serial, resume.serial);
	EQUAL(conn->heard.instance, link->peer.instance);
	EQUAL(conn->heard.proof, link_prove(link, conn->heard, SERVER_IP, CLIENT_IP).proof);
	BETWEEN(conn->heard.first_seq - link->acked, 0, link->next - link->acked);
	link->generation = resume.serial;
	link->resumed = resume.serial;
	link->next = conn->heard.first_seq;
	link->acked = link->next;
	if (link->connection)
		connection_close(link->connection);
	link_attach(link, conn, from, true);
	return conn->heard;
}

struct cm_msg link_resumed_cm_msg(const struct link *link, struct request resume, uint32_t from)
{
	struct cm_msg resumed = cm_msg_of(RESUMED);

	resumed.serial = resume.cm_msg.serial;
	resumed.slot = link->own.slot;
	resumed.first_seq = from;
	resumed.credits = link->own.credits;
	resumed.nonce = link->token;
	resumed.flags = link->acceptor ? CM_MSG_ACCEPTOR : 0;
	return PROVED(link, resumed);
}

void link_accept_resume_with(struct link *link, struct request resume, struct cm_msg resumed)
{
	LOCKED();

	link_answer(link, resume.connection, resumed, resumed.first_seq);
}

void link_accept_resume(struct link *link, struct request resume, uint32_t from)
{
	link_accept_resume_with(link, resume, link_resumed_cm_msg(link, resume, from));
}
