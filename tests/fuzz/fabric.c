// SPDX-License-Identifier: GPL-2.0-only
/*
 * A fabric of mock connections, in place of rdma_cm and the queue pairs.
 *
 * Each end has three work items, which may run in any order: its wire, its
 * completion queue, and its connection manager. So a packet can be acknowledged
 * before its send completes, or be received after the failure has been reported.
 * The mock also holds its owner to the rules of fabric.h.
 */
#include <sanitizer/asan_interface.h>

#include "fuzz.h"

#define RETRY_TIME	msecs_to_jiffies(268)
#define SEND_DOUBT_TIME	(8 * RETRY_TIME)
#define ARP_DOUBT_TIME	(3 * HZ)
#define CM_RETRY_TIME	(4 * HZ)
#define CM_DOUBT_TIME	(16 * HZ)

enum word { REQUEST = 1, ACCEPT = 2, REJECT = 4, DISCONNECT = 8, FAILURE = 16, CLOSED = 32 };

struct send {
	const struct sluice_packet *packet;
	struct sluice_buffer *copy;
	unsigned long due;
	bool signal;
};

struct end {
	struct sluice_conn conn;	/* poisoned once it is closed */
	struct list_head node;
	struct end *peer;
	int id, host;
	struct sluice_path path;
	bool no_data, asking, may_send, broken, closed, crashed;
	bool dialing, has_queue_pair;
	u8 to_say, to_report;		/* enum word */
	int error;
	u8 cm_msg[SLUICE_CM_MSG_MAX], cm_msg_len;
	struct send sends[SLUICE_CONN_DEPTH];
	u32 posted, arrived, acked, signalled, completed;
	struct list_head inbox;
	unsigned int buffers;		/* in the inbox, or lent */
	unsigned long stalled_at;
	bool stalled;
	struct work_struct wire, queue, manager, retries;
};

struct fabric fabric;

static const struct sluice_conn_kind end_kind;
static LIST_HEAD(ends);
static int nr_ends;

static struct port *end_port(const struct end *end)
{
	return &ports[end->host][address_port(&end->path.local)];
}

static struct end *end_of(struct sluice_conn *conn)
{
	struct end *end = container_of(conn, struct end, conn);

	CHECK(!end->closed);
	return end;
}

static bool end_is_stranger(const struct end *end)
{
	return fabric.stranger && end->host;
}

/* Whether what it sends gets to the other host. */
static bool end_is_heard(const struct end *end)
{
	return !end->crashed && network_carries(end->host, &end->path);
}

static void end_note(const struct end *end, const char *what)
{
	note("host %d port %d conn %d: %s", end->host, address_port(&end->path.local), end->id,
	     what);
}

static void note_packet(const struct end *end, const char *what, const struct sluice_buffer *buf)
{
	const struct sluice_header *header = page_address(buf->page);

	if (!tracing || buf->len < sizeof(*header))
		return;
	note("host %d conn %d %s seq %d ack %d limit %d pure %u flags %u", end->host, end->id,
	     what, header->seq, header->ack, header->limit, header->pure_acks_seen, header->flags);
}

static void end_say(struct end *end, enum word word, const void *cm_msg, u8 len)
{
	const struct sluice_cm_msg *said = (void *)end->cm_msg;

	if (cm_msg) {
		CHECK(len <= SLUICE_CM_MSG_MAX);
		memcpy(end->cm_msg, cm_msg, len);
		end->cm_msg_len = len;
		note("host %d port %d conn %d: %s kind %u verdict %u serial %u seq %d slot %u",
		     end->host, address_port(&end->path.local), end->id,
		     word == REQUEST ? "dials" : word == ACCEPT ? "accepts" : "rejects",
		     said->kind, said->status, said->serial, said->first_seq, said->slot);
	}
	end->to_say |= word;
	work_queue(NULL, &end->wire, end_port(end)->delay + capacity_queue(end->host, len));
}

static void end_stop_dialing(struct end *end)
{
	if (xchg(&end->dialing, false))
		capacity_count_dial(end->host, -1);
}

static void end_report(struct end *end, enum word word)
{
	end->asking = false;
	end_stop_dialing(end);
	end->to_report |= word;
	work_queue(NULL, &end->manager, 0);
}

/* The peer is not told. */
static void end_break(struct end *end, int err)
{
	if (end->broken)
		return;
	end->broken = true;
	end->error = err;
	end_report(end, FAILURE);
}

static void buffer_free(struct sluice_buffer *buf)
{
	if (buf && buf->page)
		put_page(buf->page);
	free(buf);
}

/* Copies a packet to @to, or checks that it still is the same as that. */
static void packet_copy(const struct sluice_packet *packet, u8 *to, bool check)
{
	const void *from = packet->head;
	u32 len = packet->head_len, done = 0;

	for (u32 i = 0;; i++) {
		if (!check)
			memcpy(to + done, from, len);
		else if (memcmp(to + done, from, len))
			die("a packet has changed while the device could read it");
		done += len;
		if (i == packet->nr_frags)
			break;
		from = (u8 *)page_address(packet->frags[i].bv_page) + packet->frags[i].bv_offset;
		len = packet->frags[i].bv_len;
	}
	CHECK(done == packet->len);
}

static void end_run_manager(struct work_struct *work);
static void end_run_queue(struct work_struct *work);
static void end_run_wire(struct work_struct *work);

static void end_run_out_of_retries(struct work_struct *work)
{
	end_break(container_of(work, struct end, retries), -ETIMEDOUT);
}

static struct end *end_create(int host)
{
	struct end *end = calloc(1, sizeof(*end));

	CHECK(end);
	end->conn.kind = &end_kind;
	end->conn.max_frags = fabric.max_frags;
	/* The stand-in for sluice_page_pool_get() does not look at its pool. */
	end->conn.send_pages = fabric.max_frags > 1 ? (void *)end : NULL;
	end->id = nr_ends++;
	end->host = host;
	INIT_LIST_HEAD(&end->inbox);
	INIT_WORK(&end->wire, end_run_wire);
	INIT_WORK(&end->queue, end_run_queue);
	INIT_WORK(&end->manager, end_run_manager);
	INIT_WORK(&end->retries, end_run_out_of_retries);
	list_add(&end->node, &ends);
	return end;
}

static void end_take_request(struct end *end)
{
	struct sluice_request request = {
		.net = &nets[end->host],
		.path = end->path,
		.ifindex = 2 + address_port(&end->path.local),
		.cm_msg = end->peer->cm_msg,
		.cm_msg_len = end->peer->cm_msg_len,
	};

	if (!end_is_stranger(end) && !network_listens(end->host, &end->path.local)) {
		end->closed = true;
		end_break(end->peer, -EPROTONOSUPPORT);
	} else if (end_is_stranger(end)) {
		fabric.stranger(&end->conn, &request);
	} else {
		end_note(end, "gets a request");
		sluice_fabric_ops->request(&end->conn, &request);
	}
}

static void end_run_manager(struct work_struct *work)
{
	struct end *end = container_of(work, struct end, manager);
	u8 word = end->to_report & -end->to_report;

	end->to_report &= ~word;
	if (end->closed) {
		ASAN_POISON_MEMORY_REGION(&end->conn, sizeof(end->conn));
		return;
	}
	if (end->to_report)
		work_queue(NULL, work, 0);

	if (word == REQUEST) {
		end_take_request(end);
	} else if (word == ACCEPT) {
		end_note(end, "is connected");
		end->may_send = true;
		work_queue(NULL, &end->queue, 0);
		sluice_conn_connected(&end->conn, end->peer->cm_msg, end->peer->cm_msg_len);
	} else if (word == REJECT) {
		end_note(end, "is rejected");
		sluice_conn_fail(&end->conn, -ECONNREFUSED, end->peer->cm_msg,
				 end->peer->cm_msg_len);
	} else if (word == FAILURE) {
		end_note(end, strerror(-end->error));
		sluice_conn_fail(&end->conn, end->error, NULL, 0);
	}
}

static void end_run_queue(struct work_struct *work)
{
	struct end *end = container_of(work, struct end, queue);
	const struct sluice_conn_ops *ops = end->closed ? NULL : end->conn.ops;
	struct sluice_buffer *buf = list_first_entry_or_null(&end->inbox, typeof(*buf), node);

	if (!ops || (!buf && end->completed == end->signalled))
		return;
	work_queue(NULL, work, 0);
	softirq_enter();
	/* Either kind of completion may be first. */
	if (buf && (end->completed == end->signalled || get_random_u64() & 1)) {
		list_del(&buf->node);
		end->may_send = true;
		note_packet(end, "receives", buf);
		if (!end_is_stranger(end)) {
			goals_see_packet(buf);
			users_hear(end->conn.owner);
		}
		ops->received(&end->conn, buf);
	} else {
		end->completed = end->signalled;
		ops->sent(&end->conn, end->completed);
	}
	softirq_exit();
}

/* Each of these returns false if something has to be tried again. */
static bool end_carry_words(struct end *end)
{
	struct end *peer = end->peer;
	u8 words = end->to_say;

	if (words && !end_is_heard(end))
		return false;
	end->to_say = 0;
	if (words & REQUEST) {
		peer = end_create(address_host(&end->path.remote));
		end->peer = peer;
		peer->peer = end;
		end->asking = true;
		peer->path = (struct sluice_path) { end->path.remote, end->path.local };
		end_report(peer, REQUEST);
	}
	if ((words & ACCEPT) && peer->broken)
		end_break(end, -ECONNRESET);
	else if (words & (ACCEPT | REJECT) && !peer->broken)
		end_report(peer, words & (ACCEPT | REJECT));
	if ((words & DISCONNECT) && peer)
		end_break(peer, -ECONNRESET);
	return true;
}

static bool end_carry_packets(struct end *end)
{
	struct end *peer = end->peer;

	if (end->broken || end->acked == end->posted)
		return true;
	if (!end_is_heard(end) || peer->broken)
		return false;

	if (end->arrived != end->posted) {
		struct send *send = &end->sends[end->arrived % SLUICE_CONN_DEPTH];

		if (time_before(jiffies, send->due)) {
			work_queue(NULL, &end->wire, send->due - jiffies);
			return true;
		}
		if (peer->buffers >= SLUICE_PURE_ACK_RESERVE + SLUICE_CREDITS || peer->no_data) {
			CHECK(fabric.stranger);
			return false;
		}
		packet_copy(send->packet, page_address(send->copy->page), true);
		list_add_tail(&send->copy->node, &peer->inbox);
		peer->buffers++;
		end->arrived++;
		work_queue(NULL, &peer->queue, 0);
		work_queue(NULL, &end->wire, 0);
	}

	if (!end_is_heard(peer))
		return false;
	while (end->acked != end->arrived) {
		if (end->sends[end->acked++ % SLUICE_CONN_DEPTH].signal)
			end->signalled = end->acked;
	}
	work_queue(NULL, &end->queue, 0);
	return true;
}

static void end_run_wire(struct work_struct *work)
{
	struct end *end = container_of(work, struct end, wire);
	unsigned long doubt_time = end->to_say || fabric.patient ? CM_DOUBT_TIME : SEND_DOUBT_TIME;
	bool arp = (end->to_say & REQUEST) &&
		   (fabric.quick_to_give_up || !network_has_route(end->host, &end->path));

	if (end_carry_words(end) && end_carry_packets(end)) {
		end->stalled = false;
		return;
	}
	if (!xchg(&end->stalled, true))
		end->stalled_at = jiffies;
	/* Nothing is repeated for a connection that is gone. */
	if (!end->closed && jiffies - end->stalled_at < (arp ? ARP_DOUBT_TIME : doubt_time)) {
		work_queue(NULL, work, end->to_say && fabric.slow_cm ? CM_RETRY_TIME : RETRY_TIME);
		return;
	}
	/* A dialer that never hears the answer asks again. */
	if (end->peer && end->peer->asking && !end->peer->broken && end->peer->peer == end) {
		end->peer->to_say |= REQUEST;
		work_queue(NULL, &end->peer->wire, CM_RETRY_TIME);
	}
	end->to_say = 0;
	end_break(end, arp ? -EHOSTUNREACH : -ETIMEDOUT);
}

static bool end_call_fails(const struct end *end)
{
	return !end_is_stranger(end) && call_fails();
}

static int end_dial(struct sluice_conn *conn, const struct sluice_path *path,
		    const struct sluice_conn_params *params)
{
	struct end *end = end_of(conn);

	might_sleep();
	if (port_number(end->host, &path->local) < 0)
		return -EADDRNOTAVAIL;
	end->path = *path;
	end->no_data = params->no_data;
	if (end_port(end)->removed)
		return -ENODEV;
	if (end_call_fails(end))
		return -ENOMEM;
	end->has_queue_pair = true;
	end->dialing = true;
	capacity_count_dial(end->host, 1);
	capacity_set_up(end->host, 1);
	end_say(end, REQUEST, params->cm_msg, params->cm_msg_len);
	return 0;
}

static int end_accept(struct sluice_conn *conn, const struct sluice_conn_params *params)
{
	struct end *end = end_of(conn);

	might_sleep();
	if (end_call_fails(end))
		return -ENOMEM;
	end->no_data = params->no_data;
	end->has_queue_pair = true;
	capacity_set_up(end->host, 1);
	end_say(end, ACCEPT, params->cm_msg, params->cm_msg_len);
	return 0;
}

static void end_reject(struct sluice_conn *conn, const void *cm_msg, u8 len)
{
	end_say(end_of(conn), REJECT, cm_msg, len);
}

static struct sluice_buffer *buffer_create(const struct sluice_packet *packet)
{
	struct sluice_buffer *copy = calloc(1, sizeof(*copy));

	CHECK(copy && packet->len <= SLUICE_BUFFER_SIZE);
	/* Reading past the end is caught, unless a channel could keep the page. */
	copy->page = page_create(packet->len < SLUICE_BUFFER_SIZE / 2 ? packet->len :
									SLUICE_BUFFER_SIZE);
	copy->len = packet->len;
	packet_copy(packet, page_address(copy->page), false);
	return copy;
}

static int end_send(struct sluice_conn *conn, const struct sluice_packet *packet, bool signal)
{
	struct end *end = end_of(conn);
	struct send *send = &end->sends[end->posted % SLUICE_CONN_DEPTH];
	unsigned long waits;

	CHECK(softirqs_are_off() && end->posted - end->completed < SLUICE_CONN_DEPTH);
	/* An acceptor may not send before it has received. */
	CHECK(end->may_send || end_is_stranger(end));
	if (end_call_fails(end))
		return -ENOMEM;

	CHECK(packet->nr_frags <= conn->max_frags);
	/* The device gives up on a packet that waits too long, which takes its turn all the same. */
	waits = capacity_queue(end->host, packet->len);
	if (waits > SEND_DOUBT_TIME && !work_pending(&end->retries))
		work_queue(NULL, &end->retries, SEND_DOUBT_TIME);
	*send = (struct send) {
		.packet = packet,
		.copy = buffer_create(packet),
		.due = jiffies + end_port(end)->delay + waits,
		.signal = signal,
	};
	note_packet(end, "posts", send->copy);
	end->posted++;
	work_queue(NULL, &end->wire, 0);
	return 0;
}

static struct page *end_take_page(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	return end_call_fails(end_of(conn)) ? NULL : xchg(&buf->page, NULL);
}

static int end_recycle(struct sluice_conn *conn, struct sluice_buffer *buf)
{
	struct end *end = end_of(conn);

	CHECK(softirqs_are_off() && end->buffers--);
	buffer_free(buf);
	return end_call_fails(end) ? -ENOMEM : 0;
}

static void end_close(struct sluice_conn *conn)
{
	struct end *end = end_of(conn);
	struct sluice_buffer *buf, *next;

	might_sleep();
	end_note(end, "closes");
	for (u32 i = end->arrived; i != end->posted; i++) {
		struct send *send = &end->sends[i % SLUICE_CONN_DEPTH];

		if (!end->broken)
			packet_copy(send->packet, page_address(send->copy->page), true);
		buffer_free(send->copy);
	}
	list_for_each_entry_safe(buf, next, &end->inbox, node) {
		buffer_free(buf);
		end->buffers--;
	}
	CHECK(!end->buffers);
	INIT_LIST_HEAD(&end->inbox);
	end->closed = true;
	end->broken = true;
	end_say(end, DISCONNECT, NULL, 0);
	end_report(end, CLOSED);
	cancel_work(&end->retries);
	if (end->has_queue_pair)
		capacity_set_up(end->host, -1);
}

static const struct sluice_conn_kind end_kind = {
	.dial = end_dial,
	.accept = end_accept,
	.reject = end_reject,
	.send = end_send,
	.take_page = end_take_page,
	.recycle = end_recycle,
	.close = end_close,
};

struct sluice_conn *sluice_cm_create(struct net *net)
{
	might_sleep();
	if (!(fabric.stranger && net != &init_net) && call_fails())
		return ERR_PTR(-ENOMEM);
	return &end_create(net - nets)->conn;
}

struct page *sluice_page_pool_get(struct sluice_page_pool *pool, bool may_sleep)
{
	return call_fails() ? NULL : alloc_pages(GFP_NOWAIT, get_order(SLUICE_BUFFER_SIZE));
}

struct sluice_page_pool *sluice_page_pool_create(struct ib_device *ibdev,
						 enum dma_data_direction dir, unsigned int most)
{
	return kmalloc(1, GFP_KERNEL);
}

void sluice_page_pool_close(struct sluice_page_pool *pool)
{
	kfree(pool);
}

bool sluice_page_pool_has(const struct sluice_page_pool *pool, struct page *page)
{
	return !call_fails();
}

static void napi_run(struct work_struct *work)
{
	struct napi_struct *napi = container_of(work, struct napi_struct, work);

	softirq_enter();
	if (napi->poll(napi, 16) == 16)
		napi_schedule(napi);
	softirq_exit();
}

void sluice_napi_add(struct napi_struct *napi, int (*poll)(struct napi_struct *napi, int budget))
{
	INIT_WORK(&napi->work, napi_run);
	napi->poll = poll;
}

void sluice_napi_del(struct napi_struct *napi)
{
	cancel_work_sync(&napi->work);
}

void sluice_page_get(struct page *page)
{
	get_page(page);
}

void sluice_page_put(struct page *page)
{
	put_page(page);
}

u32 sluice_key_pages(void)
{
	return 1;
}

bool sluice_fabric_is_behind(void)
{
	return false;
}

int sluice_cm_init(void)
{
	return 0;
}

void sluice_cm_exit(void)
{
}

int sluice_devices_init(void)
{
	return 0;
}

void sluice_devices_exit(void)
{
}

/* Fails one of the ends that still work, counted from the newest. */
void fabric_break(unsigned int which, int err)
{
	unsigned int working = 0;
	struct end *end;

	list_for_each_entry(end, &ends, node)
		working += !end->broken;
	which %= working ?: 1;
	list_for_each_entry(end, &ends, node) {
		if (!end->broken && !which--) {
			end_note(end, "BREAKS");
			end_break(end, err);
		}
	}
}

void fabric_break_port(const struct port *port)
{
	struct end *end;

	list_for_each_entry(end, &ends, node) {
		if (end_port(end) == port)
			end_break(end, -ENETDOWN);
	}
}

/* Waits for the requests that the host is handling. */
void fabric_flush(int host)
{
	struct end *end;

	list_for_each_entry(end, &ends, node) {
		if (end->host == host && !end->closed)
			flush_work(&end->manager);
	}
}

/* Nothing more is heard of the host's connections. */
void fabric_crash(int host)
{
	struct end *end;

	list_for_each_entry(end, &ends, node)
		end->crashed |= end->host == host;
}

void fabric_start(u8 options)
{
	nr_ends = 0;
	memset(ports, 0, sizeof(ports));
	capacity_start(0);
	fabric = (struct fabric) {
		.max_frags = options & 1 ? 1 : SLUICE_PACKET_FRAGS,
		.routed = options & 2,
		.patient = options & 4,
		.quick_to_give_up = options & 8,
		.slow_cm = options & 16,
	};
}

void fabric_stop(void)
{
	struct end *end, *next;

	tasks_settle();
	list_for_each_entry_safe(end, next, &ends, node) {
		CHECK(end->closed);
		cancel_work(&end->wire);
		free(end);
	}
	INIT_LIST_HEAD(&ends);
}
