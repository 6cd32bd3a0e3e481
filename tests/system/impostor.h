/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A scripted peer. It takes the client's place on the first RDMA network, and talks to the
 * server's module. The client's own module goes on serving the second network.
 *
 * The formats are those of Documentation/protocol.md, and on purpose not from the module's headers.
 */
#ifndef SLUICE_TEST_IMPOSTOR_H
#define SLUICE_TEST_IMPOSTOR_H

#include "harness.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

/* The server, as the client's real module still reaches it. */
#define BYSTANDER_IP	"10.2.0.1"

#define PACKET_MAX	4096
#define CREDITS		32
#define PURE_ACK_RESERVE	8
#define FRAME_COST	64
#define YOURS		0x80000000U
#define ANY_CHANNEL	0xffffffffU
/* The impostor offers this much on every channel, and never more. */
#define OFFER		(1024 * 1024)

enum { HELLO = 1, WELCOME, QUERY, REPLY, RMA_CONNECT, RESUME, RESUMED };
enum { VERSION = 1, INVALID, CONFIRMED, UNKNOWN, UNCONFIRMED, COLLISION, BUSY, FORBIDDEN, LIMIT };
enum { CM_MSG_ACCEPTOR = 1, CM_MSG_DOUBT = 2 };
enum { HEADER_ANSWER = 1, HEADER_BYE = 2 };
enum {
	OPEN = 1, ACCEPT, DATA, WINDOW, FIN, CLOSE, RESET, RECEIPT, CALL, ANSWER, ADDRESSES,
	RELEASE,
};
enum { OPEN_STREAM = 1, OPEN_MESSAGES };
enum { CALL_FETCH_ADD = 3, CALL_CLOSE = 6, CALL_PROBE };
#define RMA_SLOTS	5

struct cm_msg {
	char magic[4];
	uint8_t version, min_version, kind, cm_status;
	uint64_t instance, nonce;
	uint32_t features, serial, first_seq, max_packet;
	uint16_t credits;
	uint8_t slot, flags;
	uint32_t interface;
	uint64_t proof;
};

struct header {
	uint32_t seq, ack, limit;
	uint16_t pure_acks_seen;
	uint8_t flags, reserved;
};

struct frame {
	uint8_t type, flags;
	uint16_t reserved;
	uint32_t channel, window, len;
};

struct open {
	uint16_t from, to;
	uint8_t type, reserved[3];
	uint32_t uid;
	uint64_t instance;		/* only for messages */
} __attribute__((packed));

struct message_header {
	uint32_t len, flags;
	uint64_t tag;
};

struct receipt {
	uint32_t received, read, spent;
};

struct call {
	uint8_t kind, size, rma_slot, reserved;
	uint32_t rma;
	struct sluice_token token;
	uint64_t offset, operand, compare;
};

struct answer {
	uint8_t status, rights;
	uint16_t reserved;
	uint32_t key, segment_size, shift;
	uint64_t value, address, base;
	uint32_t probe_key;
} __attribute__((packed));

/* Zeroed, it is a sound pure ACK. */
struct packet {
	struct header skew;		/* added to the fields of the right header */
	char frames[PACKET_MAX - sizeof(struct header)];
	int len;			/* of the frames: below zero cuts the header short */
	bool pure_ack;			/* it has a proof in place of frames */
};

/* A frame from the module. */
struct arrival {
	uint32_t seq;			/* of its packet */
	struct frame frame;
	char payload[PACKET_MAX];
};

/* A thread keeps each link alive: it acknowledges, answers probes and checks the numbering. */
struct link {
	struct cm_msg own, peer;	/* the HELLO and WELCOME */
	uint64_t token;
	unsigned char secret[16];
	bool acceptor;
	_Atomic uint32_t generation;	/* the highest that either end has named */
	uint32_t resumed;		/* that of the impostor's last RESUME to be accepted */

	_Atomic bool withholds;		/* acknowledges nothing more */
	_Atomic bool hoards;		/* returns no pure ACKs, and sends none by itself */
	_Atomic bool bluffs;		/* resumes with a wrong proof in its first packet */
	_Atomic bool reckless;		/* sends without credit */

	_Atomic bool ended;		/* its queue pair has failed, or BYE has come */
	_Atomic uint32_t next, acked, limit, expected, done;
	_Atomic uint16_t pure_ack_sent, pure_ack_returned, pure_acks_seen, pure_acks_told;

	/* Not for scripts. */
	struct connection *connection;
	struct queued *arrivals;
	struct link *older;
	uint32_t told;
	bool owes, may_send, awaits_proof;
	uint64_t proof;			/* that the module's first packet must have */
};

/* A request of the module's that waits for an answer. */
struct request {
	struct cm_msg cm_msg;
	long at_ms;
	struct connection *connection;
};

/* Both guests call it. The server's module starts afresh, so its counters are zero. */
void impostor_start(void);

/* Handshakes. The impostor confirms a QUERY only for a link that it has made. */

struct cm_msg cm_msg_of(int kind);
/* Returns the module's REPLY to a CM message that it must refuse. */
struct cm_msg impostor_refused(struct cm_msg cm_msg);
/* Waits for a HELLO, or with a @link for its RESUME. One in DOUBT gets BUSY by itself. */
struct request impostor_request(const struct link *link);
bool impostor_try_request(const struct link *link, struct request *request);
void request_refuse(struct request request, struct cm_msg cm_status);
struct cm_msg cm_status_of(int cm_status);

struct link *link_dial(void);
/* With one credit, and withholding from the start. */
struct link *link_dial_stingily(int slot);
/* Hoarding from the start, so that the module gets no first packet. */
struct link *link_dial_mutely(void);
struct link *link_accept(struct request hello, struct cm_msg welcome);
/* Destroys the queue pair without a word, and keeps the link. */
void link_drop(struct link *link);
/* Says BYE if it still can, and frees the link. */
void link_forget(struct link *link);

/* Gives a CM message the proof of a sender at @from, for a receiver at @to. */
struct cm_msg link_prove(const struct link *link, struct cm_msg cm_msg, const char *from,
			 const char *to);
#define PROVED(link, cm_msg)	link_prove(link, cm_msg, CLIENT_IP, SERVER_IP)
/* A sound RESUME of the next generation that is the impostor's to use. */
struct cm_msg link_resume_cm_msg(const struct link *link);
/* Both resume a link, the second only after a drop, and ask for the module's packets from @from on. */
struct cm_msg link_resume(struct link *link, struct cm_msg resume, uint32_t from);
struct cm_msg link_resumed_cm_msg(const struct link *link, struct request resume, uint32_t from);
void link_accept_resume_with(struct link *link, struct request resume, struct cm_msg resumed);
void link_accept_resume(struct link *link, struct request resume, uint32_t from);

/* Packets */

/* Appends a frame. Without @payload its bytes are zero. */
void packet_add(struct packet *packet, struct frame frame, const void *payload);
#define ADD(packet, payload, ...) packet_add(packet, (struct frame){ __VA_ARGS__ }, payload)
void packet_add_open(struct packet *packet, uint32_t channel, int type, int port);
void packet_add_data(struct packet *packet, uint32_t channel, size_t offset, size_t len);

/* Waits for credit. Does nothing once the link has ended. */
void link_send(struct link *link, const struct packet *packet);
void link_send_data(struct link *link, uint32_t channel, size_t offset, size_t len);
/* Waits until the module has acknowledged everything, or the link has ended. */
void link_settle(struct link *link);
void link_await_end(struct link *link);

/* Takes the oldest frame of @type, with the module's number for its channel. */
bool link_take(struct link *link, int type, uint32_t channel, struct arrival *arrival);
/* The same, but waits. It is false if the link ends first. */
bool link_await(struct link *link, int type, uint32_t channel, struct arrival *arrival);
#define EXPECT(link, type, channel) \
	({ struct arrival _a; CHECK(link_await(link, type, channel, &_a)); _a; })
void link_discard_arrivals(struct link *link);
/* Opens a channel, and returns the window that it gets. */
uint32_t link_open(struct link *link, uint32_t channel, int type, int port);

#endif /* SLUICE_TEST_IMPOSTOR_H */
