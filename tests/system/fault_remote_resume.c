// SPDX-License-Identifier: GPL-2.0-only
/* Handshakes and resumes, as a scripted peer sees them. */
#include <sched.h>
#include <sys/klog.h>

#include "impostor.h"
#include "rings.h"
#include "timing.h"

#define PORT		(UNUSED_PORT + 1)
#define CHANNEL		1
#define PART		1000
/* Several packets, and less than their credit. */
#define BURST		(20 * KIB)
/* Far below the sockets' timeout. */
#define AT_ONCE_MS	3000
#define SYSLOG_READ_ALL	3

/* One stream: the server has its socket, and the client the rest. */
struct talk {
	int fd;
	struct link *link;
	uint32_t channel;
	size_t up, down;		/* bytes so far, to the server and from it */
};

static int listener;

static void start(void)
{
	impostor_start();
	if (server)
		listener = listen_on(SERVER_IP, PORT, 1);
	meet();
}

/*
 * The module sends ADDRESSES from a work item, at no fixed time. If that packet were in flight when
 * a script drops the link, the script would not know the number of the module's last packet.
 */
static void await_addresses(struct link *link)
{
	EXPECT(link, ADDRESSES, 0);
}

static struct talk talk_dialed_by_impostor(void)
{
	struct talk talk = { .channel = CHANNEL };

	if (server) {
		talk.fd = OK(accept(listener, NULL, NULL));
	} else {
		talk.link = link_dial();
		link_open(talk.link, CHANNEL, OPEN_STREAM, PORT);
		await_addresses(talk.link);
	}
	return talk;
}

static struct talk talk_dialed_by_module(void)
{
	struct talk talk = {};
	struct packet packet = {};

	if (server) {
		talk.fd = dial(CLIENT_IP, PORT);
		return talk;
	}
	talk.link = link_accept(impostor_request(NULL), cm_msg_of(WELCOME));
	talk.channel = EXPECT(talk.link, OPEN, ANY_CHANNEL).frame.channel | YOURS;
	ADD(&packet, NULL, ACCEPT, .channel = talk.channel, .window = OFFER,
	    .len = sizeof(uint32_t));
	link_send(talk.link, &packet);
	await_addresses(talk.link);
	return talk;
}

/* The impostor's next DATA frame, which must go on with the stream. */
static struct arrival take_data(struct talk *talk)
{
	struct arrival data = EXPECT(talk->link, DATA, talk->channel ^ YOURS);

	verify(data.payload, talk->down, data.frame.len);
	talk->down += data.frame.len;
	return data;
}

/* A part in each direction, and nothing else. */
static void talk_goes_on(struct talk *talk)
{
	size_t end = talk->down + PART;

	if (server) {
		recv_pattern(talk->fd, talk->up, PART);
		send_pattern(talk->fd, talk->down, PART);
		talk->down = end;
	} else {
		link_send_data(talk->link, talk->channel, talk->up, PART);
		while (talk->down < end)
			take_data(talk);
		EQUAL(talk->down, end);
		link_settle(talk->link);
	}
	talk->up += PART;
	meet();
}

/* The client has just ended the link, or is about to. */
static void talk_fails(struct talk *talk, int error)
{
	long since = now_ms();
	char byte;

	if (server) {
		FAILS(recv(talk->fd, &byte, 1, 0), error);
		BETWEEN(now_ms() - since, 0, allow_stall(AT_ONCE_MS));
		close(talk->fd);
	} else {
		link_forget(talk->link);
	}
	meet();
}

/* By BYE. */
static void talk_end(struct talk *talk)
{
	talk_goes_on(talk);
	talk_fails(talk, ECONNRESET);
}

/* The module dials too, and its generations rise, so the impostor's is well ahead. */
static struct cm_msg resume_ahead(struct link *link, uint32_t from)
{
	struct cm_msg resume = link_resume_cm_msg(link);

	resume.serial += 100;
	return link_resume(link, resume, from);
}

static void check_log(const char *text)
{
	static char log[MIB];

	log[OK(klogctl(SYSLOG_READ_ALL, log, sizeof(log) - 1))] = '\0';
	if (!strstr(log, text))
		FAIL("the kernel's log lacks \"%s\"", text);
}

static struct cm_msg of_versions(struct cm_msg cm_msg, int oldest, int newest)
{
	cm_msg.min_version = oldest;
	cm_msg.version = newest;
	return cm_msg;
}

static void check_versions(void)
{
	struct cm_msg reply;
	struct link *link;
	int fd;

	if (client) {
		reply = impostor_refused(of_versions(cm_msg_of(HELLO), 1, 1));
		EQUAL(reply.cm_status, VERSION);
		EQUAL(reply.min_version, 2);
		EQUAL(reply.version, 2);
		meet();
		request_refuse(impostor_request(NULL), of_versions(cm_status_of(VERSION), 1, 1));
		/* A peer that should have refused. */
		link = link_accept(impostor_request(NULL), of_versions(cm_msg_of(WELCOME), 3, 4));
		CHECK(link->ended);
		link_forget(link);
	} else {
		meet();
		check_log(CLIENT_IP " speaks protocol versions 1 to 1, and this host 2 to 2");
		fd = new_socket(CLIENT_IP, 0);
		FAILS(connect_to(fd, CLIENT_IP, PORT), EPROTO);
		fd = new_socket(CLIENT_IP, 0);
		FAILS(connect_to(fd, CLIENT_IP, PORT), EPROTO);
		check_log(CLIENT_IP " speaks protocol versions 3 to 4, and this host 2 to 2");
		CHECK(STATUS_SHOWS("failed .*no protocol version in common"));
	}
	meet();
}

/* The priority lets the second connect in while the link still fails its channels. */
TEST(fault_remote_refusal_misses_the_next_connect, ANY_FABRIC)
{
	start();
	if (client) {
		request_refuse(impostor_request(NULL), cm_status_of(FORBIDDEN));
		request_refuse(impostor_request(NULL), cm_status_of(LIMIT));
	} else {
		int first = new_socket(CLIENT_IP, 0), second = new_socket(CLIENT_IP, 0);

		set_sysctl("links_per_peer", 1);
		OK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param) { 1 }));
		FAILS(connect_to(first, CLIENT_IP, PORT), EACCES);
		FAILS(connect_to(second, CLIENT_IP, PORT), EUSERS);
	}
	meet();
}

/* On a busy host the dialer may doubt its connection before the first packet has arrived. */
TEST(fault_remote_resume_before_the_first_packet, BOTH_QUEUES)
{
	struct talk talk = { .channel = CHANNEL };

	start();
	if (client) {
		struct cm_msg resume;

		talk.link = link_dial_mutely();
		resume = link_resume_cm_msg(talk.link);
		resume.flags |= CM_MSG_DOUBT;
		link_resume(talk.link, resume, talk.link->expected);
		talk.link->hoards = false;
		link_open(talk.link, CHANNEL, OPEN_STREAM, PORT);
	} else {
		talk.fd = OK(accept(listener, NULL, NULL));
		EQUAL(counter("links_resumed"), 1);
		EQUAL(counter("resumes_refused"), 0);
	}
	talk_end(&talk);
}

static void refuse_strangers(struct link *link)
{
	struct cm_msg sound = link_resume_cm_msg(link), cm_msg = cm_msg_of(HELLO);

	/* It names the slot that is in use, and a host that has restarted. */
	cm_msg.instance++;
	EQUAL(impostor_refused(cm_msg).cm_status, UNCONFIRMED);
	cm_msg.kind = QUERY;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg.kind = 77;
	EQUAL(impostor_refused(cm_msg).cm_status, INVALID);

	cm_msg = sound;
	cm_msg.nonce ^= 1ULL << 63;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg = sound;
	cm_msg.instance++;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg = sound;
	cm_msg.serial = 2;
	cm_msg = impostor_refused(PROVED(link, cm_msg));
	EQUAL(cm_msg.cm_status, COLLISION);
	EQUAL(cm_msg.instance, link->peer.instance);
	CHECK(!link->ended);
}

TEST(fault_remote_refusals_disturb_nothing, BOTH_QUEUES)
{
	struct talk talk;

	start();
	check_versions();

	talk = talk_dialed_by_impostor();
	talk_goes_on(&talk);
	/* So that there are stale generations. */
	if (client) {
		link_drop(talk.link);
		resume_ahead(talk.link, talk.link->expected);
	}
	talk_goes_on(&talk);
	if (client) {
		meet();
		refuse_strangers(talk.link);
		talk_goes_on(&talk);
	} else {
		long interrupted = counter("links_interrupted"), refused = counter("resumes_refused");

		meet();
		talk_goes_on(&talk);
		EQUAL(counter("links_interrupted"), interrupted);
		EQUAL(counter("resumes_refused"), refused + 3);
		EQUAL(counter("links_unconfirmed"), 1);
		EQUAL(counter("links_resumed"), 1);
		EQUAL(counter("protocol_errors"), 0);
	}
	talk_end(&talk);
}

/* What somebody could make of the CM messages that have crossed the fabric, without the secret. */
static void forge_and_replay(struct link *link, struct cm_msg used)
{
	struct cm_msg next = link_resume_cm_msg(link), cm_msg = used;

	EQUAL(impostor_refused(used).cm_status, COLLISION);
	cm_msg.serial = next.serial;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg = next;
	cm_msg.proof ^= 1;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	/* Sound, but for other addresses. */
	cm_msg = link_prove(link, next, "10.2.0.2", BYSTANDER_IP);
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg = link_prove(link, next, SERVER_IP, CLIENT_IP);
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	cm_msg = next;
	cm_msg.kind = RMA_CONNECT;
	EQUAL(impostor_refused(cm_msg).cm_status, UNKNOWN);
	CHECK(!link->ended);
}

/* An RMA connection's serial must rise too. */
static void replay_rma_connect(struct link *link)
{
	struct cm_msg rma = link_resume_cm_msg(link), reply;

	rma.kind = RMA_CONNECT;
	rma.serial = 1;
	rma = PROVED(link, rma);
	/* A REPLY with a status of zero accepts it. */
	reply = impostor_refused(rma);
	EQUAL(reply.cm_status, 0);
	EQUAL(reply.proof, link_prove(link, reply, SERVER_IP, CLIENT_IP).proof);
	EQUAL(impostor_refused(rma).cm_status, COLLISION);
}

TEST(fault_remote_forged_and_replayed_resumes, BOTH_QUEUES)
{
	struct talk talk;

	start();
	talk = talk_dialed_by_impostor();
	talk_goes_on(&talk);
	if (client) {
		struct cm_msg used = link_resume_cm_msg(talk.link);

		/* Only the WELCOME has had the secret. */
		CHECK(!memmem(&used, sizeof(used), talk.link->secret, 8));
		link_drop(talk.link);
		used.serial = resume_ahead(talk.link, talk.link->expected).serial;
		forge_and_replay(talk.link, PROVED(talk.link, used));
		replay_rma_connect(talk.link);
	}
	talk_goes_on(&talk);
	if (server)
		EQUAL(counter("links_resumed"), 1);
	talk_end(&talk);
}

/* Somebody has got a RESUME that never reached the module, and presents it as its own. */
TEST(fault_remote_intercepted_resume_gets_nothing, BOTH_QUEUES)
{
	struct talk talk;

	start();
	talk = talk_dialed_by_impostor();
	talk_goes_on(&talk);
	if (client) {
		struct link *link = talk.link;
		uint32_t expected = link->expected;

		link_drop(link);
		meet();
		meet();
		link->bluffs = true;
		resume_ahead(link, expected);
		link_await_end(link);
		EQUAL(link->expected, expected);
		link->bluffs = false;
		link_drop(link);
		resume_ahead(link, expected);
		take_data(&talk);
	} else {
		meet();
		send_pattern(talk.fd, talk.down++, 1);
		meet();
	}
	talk_goes_on(&talk);
	if (server)
		EQUAL(counter("links_resumed"), 1);
	talk_end(&talk);
}

/* Whoever has an address that the module tries gets neither the secret nor any data. */
TEST(fault_remote_forged_answer_gets_nothing, BOTH_QUEUES)
{
	struct talk talk;

	start();
	talk = talk_dialed_by_impostor();
	talk_goes_on(&talk);
	if (client) {
		struct link *link = talk.link;
		struct cm_msg resumed;
		struct request request;

		link_drop(link);
		request = impostor_request(link);
		CHECK(!memmem(&request.cm_msg, sizeof(request.cm_msg), link->secret, 8));
		CHECK(!memmem(&request.cm_msg, sizeof(request.cm_msg), link->secret + 8, 8));
		resumed = link_resumed_cm_msg(link, request, link->expected);
		resumed.proof = request.cm_msg.proof;
		link_accept_resume_with(link, request, resumed);
		CHECK(link->ended && !link->may_send);
		link_drop(link);
		link_accept_resume(link, impostor_request(link), link->expected);
	}
	talk_goes_on(&talk);
	if (server)
		EQUAL(counter("links_resumed"), 1);
	talk_end(&talk);
}

/* The impostor has had a burst, acknowledged none of it, and claims to have only the start. */
static void check_replay(struct talk talk, bool impostor_dials)
{
	long resent = counter("packets_resent"), packets = 0;
	struct link *link = talk.link;
	struct arrival data, lost;
	size_t end, kept;

	talk_goes_on(&talk);
	end = talk.down + BURST;
	if (client)
		link->withholds = true;
	meet();
	if (server) {
		send_pattern(talk.fd, talk.down, BURST);
		talk.down = end;
	} else {
		take_data(&talk);
		kept = talk.down;
		lost = take_data(&talk);
		while (talk.down < end)
			take_data(&talk);
		link_drop(link);
		packets = link->expected - lost.seq;

		link->withholds = false;
		if (impostor_dials)
			resume_ahead(link, lost.seq);
		else
			link_accept_resume(link, impostor_request(link), lost.seq);
		talk.down = kept;
		data = take_data(&talk);
		EQUAL(data.seq, lost.seq);
		CHECK(!memcmp(&data.frame, &lost.frame, sizeof(data.frame)));
		while (talk.down < end)
			take_data(&talk);
		EQUAL(link->acked, link->next);
	}
	packets = exchange(packets);
	if (server)
		EQUAL(counter("packets_resent") - resent, packets);
	talk_end(&talk);
}

/* Each end's RESUME is out when the other's arrives. */
static void check_both_at_once(struct talk talk)
{
	struct link *link = talk.link;
	struct cm_msg resume;
	struct request theirs;

	talk_goes_on(&talk);
	/* From a generation that leaves room below it. */
	if (client) {
		link_drop(link);
		resume_ahead(link, link->expected);
	}
	talk_goes_on(&talk);
	if (client) {
		link_drop(link);
		request_refuse(impostor_request(link), cm_status_of(BUSY));
		theirs = impostor_request(link);
		resume = link_resume_cm_msg(link);
		resume.serial = theirs.cm_msg.serial - 1;
		/* The lower one serves until the higher one is accepted. */
		link_resume(link, resume, link->expected);
		link_drop(link);
		link_accept_resume(link, theirs, link->expected);
	}
	talk_goes_on(&talk);
	if (client) {
		link_drop(link);
		theirs = impostor_request(link);
		resume = link_resume_cm_msg(link);
		EQUAL(resume.serial, theirs.cm_msg.serial + 1);
		link_resume(link, resume, link->expected);
		request_refuse(theirs, cm_status_of(COLLISION));
	}
	talk_end(&talk);
}

static void check_forgotten(struct talk talk)
{
	talk_goes_on(&talk);
	if (client) {
		link_drop(talk.link);
		request_refuse(impostor_request(talk.link), cm_status_of(UNKNOWN));
		/* So that no second refusal can come to the first one's aid. */
		meet();
		link_forget(talk.link);
		return;
	}
	talk_fails(&talk, ECONNRESET);
}

static void check_impossible_number(struct talk talk, int error)
{
	long bad = counter("bad_ack");

	talk_goes_on(&talk);
	/* It acknowledges the module's last packet, so the module has let go of that one. */
	if (client) {
		link_send_data(talk.link, CHANNEL + 1, 0, 1);
		link_settle(talk.link);
		link_drop(talk.link);
		link_accept_resume(talk.link, impostor_request(talk.link),
				   talk.link->expected + error);
		CHECK(talk.link->ended);
	}
	talk_fails(&talk, EPROTO);
	if (server)
		EQUAL(counter("bad_ack"), bad + 1);
}

static void send_addition(const struct talk *talk, struct sluice_token token, uint64_t operand)
{
	struct call call = { CALL_FETCH_ADD, .size = 8, .token = token, .operand = operand };
	struct packet packet = {};

	ADD(&packet, &call, CALL, .channel = talk->channel, .len = sizeof(call));
	link_send(talk->link, &packet);
}

/* Returns the number of the answer's packet. */
static uint32_t expect_answer(struct link *link, uint64_t found)
{
	struct arrival arrival = EXPECT(link, ANSWER, ANY_CHANNEL);
	struct answer answer;

	memcpy(&answer, arrival.payload, sizeof(answer));
	EQUAL(answer.status, 0);
	EQUAL(answer.value, found);
	return arrival.seq;
}

static void call_across_resumes(const struct talk *talk, struct sluice_token token)
{
	struct link *link = talk->link;
	uint32_t call = link->next, answer;

	/* As if nothing had come back: neither the acknowledgment nor the answer. */
	link->withholds = true;
	send_addition(talk, token, 1);
	answer = expect_answer(link, 0);
	link_drop(link);
	EQUAL(resume_ahead(link, answer).first_seq, call + 1);
	EQUAL(expect_answer(link, 0), answer);

	link->withholds = false;
	call = link->next;
	send_addition(talk, token, 10);
	expect_answer(link, 1);

	/* A peer that sends it again all the same. */
	link_drop(link);
	resume_ahead(link, link->expected);
	link->hoards = true;
	link->next = call;
	send_addition(talk, token, 10);
	link_await_end(link);
}

static void answer_after_resume(struct link *link)
{
	struct packet packet = {};
	struct arrival call;

	link->withholds = true;
	meet();
	call = EXPECT(link, CALL, ANY_CHANNEL);
	link_drop(link);
	link->withholds = false;
	link_accept_resume(link, impostor_request(link), link->expected);
	ADD(&packet, &(struct answer){ .value = 77 }, ANSWER, .window = call.frame.window,
	    .len = sizeof(struct answer));
	link_send(link, &packet);
	meet();
	CHECK(!link_take(link, CALL, ANY_CHANNEL, &call));
}

static void check_atomics(struct talk talk)
{
	struct ring *ring = ring_new();
	struct sluice_span word = ring_pages(ring, 8);
	struct sluice_token token = {};
	struct end end;

	if (server) {
		end = ring_attach(ring, talk.fd, 0);
		token = ring_grant(ring, &end, word, SLUICE_GRANT_ATOMIC);
	}
	token = ring_trade(ring, token);
	if (client) {
		answer_after_resume(talk.link);
		call_across_resumes(&talk, token);
		link_forget(talk.link);
		meet();
		return;
	}
	meet();
	FINDS(ring, ring_add(ring, &end, token, 0, 1, 0), 77);
	meet();
	meet();
	EQUAL(*(uint64_t *)span_memory(ring, word), 11);
	EQUAL(counter("atomics"), 2);
	EQUAL(counter("bad_sequence"), 1);
}

/* Accepts each resume, and drops it before a packet has crossed. */
static void tease(struct link *link, long until)
{
	long attempts = 0, last = 0, gap = 0;
	struct request request;

	link_drop(link);
	while (now_ms() < until) {
		if (!impostor_try_request(link, &request)) {
			sleep_ms(5);
			continue;
		}
		gap = request.at_ms - last;
		last = request.at_ms;
		attempts++;
		link->hoards = true;
		link_accept_resume(link, request, link->expected);
		link_drop(link);
	}
	note("%ld attempts, the last two %ld ms apart", attempts, gap);
	/* Pauses of 50, 100, 200, 400, 800 and 1000 ms, less any that are shortened by chance. */
	BETWEEN(attempts, 3, 10);
	BETWEEN(gap, 300, 2000);
}

static void check_backoff(struct talk talk)
{
	const long timeout = 2500;
	long since;
	char byte;

	if (server)
		set_int(talk.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout);
	talk_goes_on(&talk);
	since = now_ms();
	if (server) {
		FAILS(recv(talk.fd, &byte, 1, 0), ETIMEDOUT);
		BETWEEN(now_ms() - since, timeout - 500, allow_stall(timeout + 2000));
	} else {
		tease(talk.link, since + timeout);
	}
	meet();
}

TEST(fault_remote_resume, BOTH_QUEUES | CORE)
{
	start();
	check_replay(talk_dialed_by_impostor(), true);
	check_replay(talk_dialed_by_module(), false);
	check_both_at_once(talk_dialed_by_impostor());
	if (scaled(false, true, true)) {
		check_replay(talk_dialed_by_impostor(), false);
		check_replay(talk_dialed_by_module(), true);
		check_both_at_once(talk_dialed_by_module());
		check_impossible_number(talk_dialed_by_impostor(), -1);
	}
	check_impossible_number(talk_dialed_by_impostor(), 1);
	check_forgotten(talk_dialed_by_impostor());
	check_atomics(talk_dialed_by_impostor());
	check_backoff(talk_dialed_by_impostor());
}
