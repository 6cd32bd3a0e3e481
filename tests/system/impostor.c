// SPDX-License-Identifier: GPL-2.0-only
/*
 * The scripted peer's end of the protocol, on librdmacm and libibverbs.
 *
 * One thread takes all events and completions, so that a link lives while the script waits for
 * the other guest. One lock covers everything.
 */
#include "impostor_internal.h"

#define SERVICE_PORT	1005
#define CLOSED_PORT	9
#define RECEIVES	(CREDITS + PURE_ACK_RESERVE + 1)
#define SENDS		64

pthread_mutex_t impostor_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t impostor_news = PTHREAD_COND_INITIALIZER;
static struct rdma_event_channel *events;
static struct ibv_comp_channel *completions;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
struct connection connections[CONNECTIONS];
struct link *impostor_links;

static struct buffers {
	char receive[RECEIVES][PACKET_MAX];
	char send[SENDS][PACKET_MAX];
} buffers[CONNECTIONS + 1];		/* an oversized send runs on into what follows */

/* Connections */

static struct connection *connection_new(struct rdma_cm_id *id)
{
	static uint32_t last_number;

	for (struct connection *conn = connections; conn < connections + CONNECTIONS; conn++) {
		if (!conn->id) {
			*conn = (struct connection){ .id = id, .number = ++last_number };
			id->context = conn;
			return conn;
		}
	}
	FAIL("the impostor has too many connections");
}

void connection_close(struct connection *conn)
{
	if (conn->link) {
		conn->link->connection = NULL;
		conn->link->ended = true;
	}
	if (conn->id->qp)
		rdma_destroy_qp(conn->id);
	OK(rdma_destroy_id(conn->id));
	*conn = (struct connection){};
}

void connection_fail(struct connection *conn)
{
	if (conn->state == ASKING) {
		connection_close(conn);
		return;
	}
	conn->state = OVER;
	if (conn->link)
		conn->link->ended = true;
}

/* The module may have withdrawn its request, and then there is nobody to tell. */
void connection_refuse(struct connection *conn, struct cm_msg cm_status)
{
	rdma_reject(conn->id, &cm_status, sizeof(cm_status));
	connection_close(conn);
}

static void post_receive(struct connection *conn, unsigned int index)
{
	struct ibv_sge sge = { (uintptr_t)buffers[conn - connections].receive[index], PACKET_MAX,
			       mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = (uint64_t)conn->number << 32 | index,
					.sg_list = &sge, .num_sge = 1 };

	if (ibv_post_recv(conn->id->qp, &wr, &bad))
		connection_fail(conn);
}

static void post_send(struct connection *conn, struct header header, const struct packet *packet)
{
	char *bytes = buffers[conn - connections].send[conn->posted++ % SENDS];
	struct ibv_sge sge = { (uintptr_t)bytes, sizeof(header) + packet->len, mr->lkey };
	struct ibv_send_wr *bad, wr = { .wr_id = (uint64_t)conn->number << 32, .sg_list = &sge,
					.num_sge = !!sge.length, .opcode = IBV_WR_SEND };

	memcpy(bytes, &header, sizeof(header));
	memcpy(bytes + sizeof(header), packet->frames, sizeof(packet->frames));
	if (ibv_post_send(conn->id->qp, &wr, &bad))
		connection_fail(conn);
}

/* Gives it a queue pair, and returns the parameters that carry @cm_msg. */
struct rdma_conn_param connection_prepare(struct connection *conn, const struct cm_msg *cm_msg)
{
	struct ibv_qp_init_attr queues = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
					   .cap = { SENDS, RECEIVES, 1, 1, 0 }, .sq_sig_all = 1 };

	OK(rdma_create_qp(conn->id, mr->pd, &queues));
	for (int i = 0; i < RECEIVES; i++)
		post_receive(conn, i);
	return (struct rdma_conn_param){ .private_data = cm_msg, .retry_count = 7,
					 .private_data_len = sizeof(*cm_msg),
					 .rnr_retry_count = 7 };
}

/* Returns once the module has accepted or refused. */
struct connection *connection_dial(const struct cm_msg *cm_msg)
{
	struct address from = address(CLIENT_IP, 0), to = address(SERVER_IP, SERVICE_PORT);
	struct rdma_conn_param param;
	struct connection *conn;
	struct rdma_cm_id *id;

	OK(rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	conn = connection_new(id);
	OK(rdma_resolve_addr(id, &from.any, &to.any, PATIENCE_S * 1000));
	WAIT(conn->state == ROUTED);
	param = connection_prepare(conn, cm_msg);
	OK(rdma_connect(id, &param));
	WAIT(conn->state != ROUTED);
	CHECK(!memcmp(conn->heard.magic, "SLCE", 4));
	return conn;
}

/* Packets on a link */

uint16_t link_pure_ack_left(const struct link *link)
{
	return PURE_ACK_RESERVE - (uint16_t)(link->pure_ack_sent - link->pure_ack_returned);
}

bool link_has_room(const struct link *link)
{
	return link->may_send && link->connection->posted - link->connection->completed < SENDS;
}

void link_transmit(struct link *link, const struct packet *packet)
{
	const struct header *skew = &packet->skew;

	if (!link->withholds)
		link->done = link->expected;
	if (!link->hoards)
		link->pure_acks_told = link->pure_acks_seen;
	link->told = link->done;
	link->owes = false;
	post_send(link->connection, (struct header){
		link->next + skew->seq, link->done + skew->ack,
		link->done + link->own.credits + skew->limit, link->pure_acks_told + skew->pure_acks_seen,
		skew->flags, skew->reserved }, packet);
	if (packet->len && !packet->pure_ack)
		link->next++;
	else
		link->pure_ack_sent++;
}

void link_respond(struct link *link)
{
	static const struct packet pure_ack;
	bool due = link->owes || (!link->withholds && link->told != link->expected);

	if (link->ended || link->hoards || !link_has_room(link))
		return;
	if ((uint16_t)(link->pure_acks_seen - link->pure_acks_told) >= PURE_ACK_RESERVE / 2 ?
	    link_pure_ack_left(link) > 0 : due && link_pure_ack_left(link) > 1)
		link_transmit(link, &pure_ack);
}

static void queue_frames(struct link *link, const char *at, const char *end)
{
	struct queued **last = &link->arrivals;

	while (at < end) {
		struct queued *queued = calloc(1, sizeof(*queued));
		struct frame *frame = &queued->arrival.frame;

		CHECK(queued);
		BETWEEN(end - at, sizeof(*frame), PACKET_MAX);
		memcpy(frame, at, sizeof(*frame));
		at += sizeof(*frame);
		BETWEEN(frame->len, 0, end - at);
		memcpy(queued->arrival.payload, at, frame->len);
		at += frame->len;
		queued->arrival.seq = link->expected;
		while (*last)
			last = &(*last)->next;
		*last = queued;
	}
}

static void receive(struct link *link, const char *bytes, size_t len)
{
	struct header header;

	BETWEEN(len, sizeof(header), PACKET_MAX);
	memcpy(&header, bytes, sizeof(header));
	if (header.flags & HEADER_BYE) {
		link->ended = true;
		return;
	}
	if (link->awaits_proof) {
		EQUAL(len, sizeof(header) + sizeof(link->proof));
		CHECK(!memcmp(bytes + sizeof(header), &link->proof, sizeof(link->proof)));
		link->awaits_proof = false;
		len = sizeof(header);
	}
	EQUAL(header.seq, link->expected);
	BETWEEN(header.ack - link->acked, 0, link->next - link->acked);
	link->acked = header.ack;
	link->limit = header.limit;
	EQUAL(header.reserved, 0);
	link->pure_ack_returned = header.pure_acks_seen;
	link->owes |= header.flags & HEADER_ANSWER;
	link->may_send = true;
	if (len == sizeof(header)) {
		link->pure_acks_seen++;
		return;
	}
	queue_frames(link, bytes + sizeof(header), bytes + len);
	link->expected++;
}

/* The thread */

static void on_completion(const struct ibv_wc *wc)
{
	for (struct connection *conn = connections; conn < connections + CONNECTIONS; conn++) {
		uint32_t index = wc->wr_id;

		if (conn->number != wc->wr_id >> 32 || !conn->link)
			continue;
		if (wc->status) {
			connection_fail(conn);
		} else if (wc->opcode == IBV_WC_RECV) {
			receive(conn->link, buffers[conn - connections].receive[index],
				wc->byte_len);
			post_receive(conn, index);
		} else {
			conn->completed++;
		}
	}
}

static void take_completions(void)
{
	struct ibv_cq *unused;
	struct ibv_wc wc;
	void *context;

	if (!ibv_get_cq_event(completions, &unused, &context)) {
		ibv_ack_cq_events(cq, 1);
		EQUAL(ibv_req_notify_cq(cq, 0), 0);
	}
	while (OK(ibv_poll_cq(cq, 1, &wc)))
		on_completion(&wc);
}

struct link *link_named(const struct cm_msg *cm_msg)
{
	struct link *link = impostor_links;

	while (link && (link->token != cm_msg->nonce || link->own.slot != cm_msg->slot))
		link = link->older;
	return link;
}

static void on_request(struct connection *conn)
{
	const struct cm_msg *cm_msg = &conn->heard;
	struct link *link = link_named(cm_msg);

	conn->state = ASKING;
	if (cm_msg->kind == HELLO)
		return;
	if (!link) {
		connection_refuse(conn, cm_status_of(UNKNOWN));
	} else if (cm_msg->kind == QUERY) {
		connection_refuse(conn, cm_status_of(CONFIRMED));
	} else {
		EQUAL(cm_msg->kind, RESUME);
		EQUAL(cm_msg->instance, link->peer.instance);
		EQUAL(cm_msg->flags & CM_MSG_ACCEPTOR, !link->acceptor);
		EQUAL(cm_msg->proof, link_prove(link, *cm_msg, SERVER_IP, CLIENT_IP).proof);
		EQUAL(cm_msg->serial % 2, !link->acceptor);
		if (cm_msg->serial > link->generation)
			link->generation = cm_msg->serial;
		/* A slow guest looks silent, and the script has not asked for that. */
		if (cm_msg->flags & CM_MSG_DOUBT)
			connection_refuse(conn, cm_status_of(BUSY));
	}
}

static void on_event(struct rdma_cm_event *event)
{
	enum rdma_cm_event_type type = event->event;
	struct connection *conn = type == RDMA_CM_EVENT_CONNECT_REQUEST ?
				  connection_new(event->id) : event->id->context;

	if (event->param.conn.private_data_len >= sizeof(conn->heard)) {
		memcpy(&conn->heard, event->param.conn.private_data, sizeof(conn->heard));
		conn->heard_ms = now_ms();
	}
	OK(rdma_ack_cm_event(event));

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		on_request(conn);
	else if (type == RDMA_CM_EVENT_ADDR_RESOLVED)
		OK(rdma_resolve_route(conn->id, PATIENCE_S * 1000));
	else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED)
		conn->state = ROUTED;
	else if (type != RDMA_CM_EVENT_ESTABLISHED)
		connection_fail(conn);
	else if (conn->state != OVER)
		conn->state = ESTABLISHED;
}

/* It ends with the test's process. */
static void *attend(void *unused)
{
	struct pollfd sources[] = { { events->fd, POLLIN, 0 }, { completions->fd, POLLIN, 0 } };
	struct rdma_cm_event *event;

	while (OK(TEMP_FAILURE_RETRY(poll(sources, COUNT(sources), -1)))) {
		LOCKED();

		take_completions();
		if (sources[0].revents && !rdma_get_cm_event(events, &event))
			on_event(event);
		for (struct link *link = impostor_links; link; link = link->older)
			link_respond(link);
		pthread_cond_broadcast(&impostor_news);
	}
	return unused;
}

/* rdma_resolve_addr() can miss an ARP reply that comes at once, and then waits for its timeout. */
static void resolve_neighbour(void)
{
	int fd = OK(socket(AF_INET, SOCK_STREAM, IPPROTO_TCP));

	FAILS(connect_to(fd, SERVER_IP, CLOSED_PORT), ECONNREFUSED);
	close(fd);
}

static void take_address(void)
{
	struct address own = address(CLIENT_IP, SERVICE_PORT);
	struct rdma_cm_id *listener;
	struct ibv_pd *pd;
	pthread_t thread;

	if (access("/dev/infiniband/rdma_cm", F_OK))
		RUN("modprobe rdma_ucm");
	CHECK((events = rdma_create_event_channel()));
	OK(rdma_create_id(events, &listener, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(listener, &own.any));
	OK(rdma_listen(listener, CONNECTIONS));

	CHECK((pd = ibv_alloc_pd(listener->verbs)));
	CHECK((mr = ibv_reg_mr(pd, buffers, sizeof(buffers), IBV_ACCESS_LOCAL_WRITE)));
	CHECK((completions = ibv_create_comp_channel(listener->verbs)));
	CHECK((cq = ibv_create_cq(listener->verbs, 2 * CONNECTIONS * (SENDS + RECEIVES), NULL,
				  completions, 0)));
	EQUAL(ibv_req_notify_cq(cq, 0), 0);
	set_nonblocking(events->fd);
	set_nonblocking(completions->fd);
	EQUAL(pthread_create(&thread, NULL, attend, NULL), 0);
}

void impostor_start(void)
{
	/* The module that comes second finds the port taken, and does without this address. */
	reload_module(NULL);
	meet();
	if (client) {
		resolve_neighbour();
		take_address();
	}
	RUN("modprobe sluice %s", getenv("MODULE_ARGS") ?: "");
	meet();
}
