// SPDX-License-Identifier: GPL-2.0-only
/*
 * The hosts' users, in place of the socket and memory layers.
 *
 * Each socket writes its own stretch of one pattern, and its number is its port. So
 * when both hosts are Sluice, a reader knows what must come, and how much at most.
 */
#include "fuzz.h"

#define PATTERN_PERIOD	65521
#define MAX_WRITE	(3 * SZ_64K)
#define MAX_ZC_PAGES	(MAX_WRITE / PAGE_SIZE + 2)
#define MAX_UNSENT	(2 * SZ_128K)
#define FIRST_PORT	1000

struct zc {
	struct sluice_zc_notify zc;
	struct sock *sk;
	u64 end;
	unsigned int nr_pages;
	struct bio_vec pages[MAX_ZC_PAGES];
};

enum policy { ADMIT, ADMIT_LATER, BACKLOG_FULL, REFUSE };

struct users users;

static u8 pattern[PATTERN_PERIOD + MAX_WRITE], scratch[MAX_WRITE];
static enum policy policies[MAX_HOSTS];
static struct {
	enum user_action action;
	u8 a, b;
} call;

static u8 *pattern_at(const struct sock *writer, u64 offset)
{
	return pattern + (offset + 997 * writer->id) % PATTERN_PERIOD;
}

/* From one byte to MAX_WRITE, evenly over the magnitudes. */
static u32 size_from(u8 byte)
{
	return min((16U + byte % 16) << (byte / 16) >> 3, (u32)MAX_WRITE + 1) - 1;
}

static struct sluice_channel_config sock_config(const struct sock *sk)
{
	return (struct sluice_channel_config) {
		.account = &users.account,
		.window = sk->id % 4 == 3 ? SLUICE_MIN_BUFFER : SLUICE_FIRST_WINDOW,
		.timeout = sock_timeout(sk) == users.timeouts[0] ? 0 : sock_timeout(sk),
		.type = sk->type,
		.instance = 1 + sk->id,
	};
}

static struct sock *sock_create(int host, u8 type)
{
	struct sock *sk = &users.socks[users.nr_socks];

	*sk = (struct sock) {
		.id = users.nr_socks++,
		.host = host,
		.type = type,
		.made_at = jiffies,
		.heard_at = jiffies,
		.may_fail = users.may_fail,
		.may_not_connect = users.may_not_connect,
	};
	return sk;
}

static void sock_give_cause(struct sock *sk)
{
	sk->may_fail = true;
	if (sk->peer)
		sk->peer->may_fail = true;
}

static void sock_pair(struct sock *sk, struct sock *opener)
{
	/* An OPEN comes again only after its link was lost for good. */
	if (opener->peer && opener->peer->admitted && !opener->peer->may_fail && !opener->may_fail)
		die("socket %d has been accepted twice", opener->id);
	sk->peer = opener;
	sk->local = opener->local;
	sk->may_fail |= opener->may_fail;
	opener->peer = sk;
}

static int sock_incoming(struct sluice_channel *ch)
{
	int host = ch->link->snet->net - nets;
	struct sock *opener = NULL, *sk;
	struct sluice_channel_config config;

	if (users.trusting)
		opener = &users.socks[ch->ends.remote_port - FIRST_PORT];
	if (policies[host] == BACKLOG_FULL)
		return -EBUSY;
	if (policies[host] == REFUSE || users.nr_socks == MAX_SOCKS) {
		if (opener)
			opener->may_not_connect = true;
		return -ECONNREFUSED;
	}

	sk = sock_create(host, ch->msgs ? SLUICE_OPEN_MESSAGES : SLUICE_OPEN_STREAM);
	note("host %d socket %d: incoming from %d", host, sk->id, opener ? opener->id : -1);
	sk->link = ch->link;
	if (opener)
		sock_pair(sk, opener);
	config = sock_config(sk);
	if (policies[host] == ADMIT_LATER)
		sluice_channel_get(ch);
	else
		sk->admitted = sluice_channel_admit(ch, &config);
	sk->closed = policies[host] != ADMIT_LATER && !sk->admitted;
	sk->ch = sk->closed ? NULL : ch;
	return 0;
}

static unsigned int sock_sync(struct sock *sk, const struct sluice_channel *ch, unsigned int events)
{
	if (ch->error && !sk->error)
		note("host %d socket %d: %s", sk->host, sk->id, strerror(-ch->error));
	sk->error = ch->error;
	return events;
}

static void sock_wake(struct sock *sk, unsigned int events)
{
}

static void sock_connect(u8 a, u8 b)
{
	int host = users.trusting && a & 1, port = (a & 6) == 6;
	struct sluice_channel_config config;
	struct sluice_tuple ends = {
		.path = { port_address(host, port), port_address(!host, port) },
		.local_port = FIRST_PORT + users.nr_socks,
		.remote_port = 1,
	};
	struct sluice_channel *ch;
	struct sock *sk;

	if (users.nr_socks >= MAX_SOCKS - 4)
		return;
	if (a >= 0xf8)
		ends.path = (struct sluice_path) { IN6ADDR_LOOPBACK_INIT, IN6ADDR_LOOPBACK_INIT };
	sk = sock_create(host, b % 4 < 2 ? SLUICE_OPEN_STREAM : b % 4);
	sk->opener = true;
	sk->admitted = true;
	sk->adopted = true;
	sk->local = a >= 0xf8;
	note("host %d socket %d: connects, type %u, on port %d", host, sk->id, sk->type, port);
	config = sock_config(sk);
	ch = sluice_channel_connect(sluice_net(&nets[host]), sk, &ends, &config);
	if (IS_ERR(ch)) {
		sk->error = PTR_ERR(ch);
		sk->closed = true;
	} else {
		sk->ch = ch;
		sk->link = ch->link;
	}
}

/* Returns whether the socket has a channel that it may use. */
static bool sock_accept(struct sock *sk)
{
	struct sluice_channel_config config = sock_config(sk);
	struct sluice_channel *ch = sk->ch;

	if (ch && !sk->admitted) {
		sk->admitted = sluice_channel_admit(ch, &config);
		sk->heard_at = jiffies;
		if (sk->admitted)
			sluice_link_push(ch->link);
		sk->closed = !sk->admitted;
		sk->ch = sk->closed ? NULL : ch;
		sluice_channel_put(ch);
	}
	if (sk->ch && !xchg(&sk->adopted, true))
		sluice_channel_adopt(ch, sk, &config);
	return sk->ch;
}

/* The program reuses its memory at once. */
static void zc_done(struct sluice_zc_notify *done)
{
	struct zc *zc = container_of(done, struct zc, zc);
	const struct sock *peer = zc->sk->peer;

	note("host %d socket %d: a loan ends with %d", zc->sk->host, zc->sk->id, done->error);
	if (!done->error && peer && !peer->may_fail && peer->ch && !peer->ch->msgs)
		CHECK(peer->ch->window.received >= zc->end);
	for (unsigned int i = 0; i < zc->nr_pages; i++) {
		memset(page_address(zc->pages[i].bv_page), 0xee, PAGE_SIZE);
		put_page(zc->pages[i].bv_page);
	}
	zc->sk->zc_list--;
	free(zc);
}

static int sock_lend(struct sock *sk, struct sluice_send_desc *desc)
{
	struct zc *zc = calloc(1, sizeof(*zc));
	struct sluice_mem_range range = { .offset = sk->written % PAGE_SIZE, .len = desc->len };
	struct iov_iter iter;
	int err;

	CHECK(zc);
	zc->zc.done = zc_done;
	zc->sk = sk;
	zc->end = sk->written + range.len;
	while (zc->nr_pages * PAGE_SIZE < range.offset + range.len)
		zc->pages[zc->nr_pages++].bv_page = page_create(PAGE_SIZE);
	range.pages = zc->pages;
	sluice_mem_range_iter(&iter, ITER_DEST, &range, 0, range.len);
	copy_to_iter(pattern_at(sk, sk->written), range.len, &iter);

	sk->zc_list++;
	*desc = (struct sluice_send_desc) {
		.len = range.len, .tag = desc->tag, .ranges = &range, .nr_ranges = 1,
		.zc = &zc->zc,
	};
	err = sluice_channel_send(sk->ch, desc, GFP_KERNEL);
	if (err) {
		zc->zc.error = err;
		zc_done(&zc->zc);
	}
	return err;
}

static void sock_write(struct sock *sk, u32 len, bool lend, bool hold)
{
	struct kvec vec = { pattern_at(sk, sk->written), len };
	int how = hold ? SLUICE_HOLD_CORK : SLUICE_HOLD_NONE;
	struct sluice_channel *ch = sk->ch;
	struct iov_iter iter;
	struct sluice_send_desc desc = {
		.len = len, .tag = (u64)sk->sent << 32 | len, .iter = &iter,
		.hold_bytes = hold ? SZ_4K : 0, .hold_time = HZ / 10,
	};
	int err;

	if (sk->shut || ch->error || sluice_channel_unsent(ch) > MAX_UNSENT ||
	    (!ch->connected && sk->type != SLUICE_OPEN_CONNECTIONLESS))
		return;
	note("host %d socket %d: %s %u", sk->host, sk->id, lend ? "lends" : "writes", len);
	if (sk->peer && sk->peer->closed)
		sock_give_cause(sk);
	iov_iter_kvec(&iter, ITER_SOURCE, &vec, 1, len);

	if (!lend && !hold && len && len <= SLUICE_COPY_MAX &&
	    sluice_channel_append(ch, desc.tag, vec.iov_base, len, U32_MAX)) {
		sk->written += len;
		sk->sent += !!ch->msgs;
		return;
	}
	if (lend || ch->msgs) {
		/* It may be delivered before the call returns. */
		sk->writing = len;
		err = lend ? sock_lend(sk, &desc) : sluice_channel_send(ch, &desc, GFP_KERNEL);
		sk->writing = 0;
		if (err)
			return;
		sk->written += len;
		sk->sent++;
		return;
	}
	while (iov_iter_count(&iter)) {
		if (sluice_channel_write(ch, &iter, iov_iter_count(&iter), how, GFP_KERNEL) < 0) {
			sluice_channel_flush(ch);
			break;
		}
	}
	sk->written += len - iov_iter_count(&iter);
}

static void sock_check_bytes(struct sock *sk, const void *data, u32 len)
{
	if (users.trusting && len &&
	    (sk->read + len > sk->peer->written + sk->peer->writing ||
	     memcmp(data, pattern_at(sk->peer, sk->read), len)))
		die("socket %d has read wrong bytes among the %u at %llu", sk->id, len, sk->read);
	sk->read += len;
}

static void sock_check_message(struct sock *sk, u64 tag, const void *data, u32 len)
{
	CHECK(!users.trusting || tag == ((u64)sk->taken << 32 | len));
	sock_check_bytes(sk, data, len);
	sk->taken++;
}

static bool sock_charge(struct sock *sk, int bytes)
{
	if (bytes > 0 && call_fails())
		return false;
	sk->charged += bytes;
	CHECK(sk->charged >= 0);
	return true;
}

static u32 sock_reads(struct sock *sk)
{
	return sk->taken;
}

const struct sluice_channel_ops users_ops = {
	sock_incoming, sock_sync, sock_wake, sock_charge, sock_reads,
};

/* Returns whether it got anything. */
static bool sock_read(struct sock *sk, u32 len)
{
	struct sluice_channel *ch = sk->ch;
	struct kvec vec = { scratch, sizeof(scratch) };
	struct sluice_message message;
	bool eof = ch->eof, got = false;
	struct iov_iter iter;

	iov_iter_kvec(&iter, ITER_DEST, &vec, 1, sizeof(scratch));
	if (!ch->msgs) {
		len = sluice_channel_read(ch, &iter, len, 0, true);
		sock_check_bytes(sk, scratch, len);
		got = len;
	} else if (sluice_messages_readable(ch->msgs)) {
		got = true;
		CHECK(!sluice_channel_peek_message(ch, &message, &iter, sizeof(scratch)));
		sock_check_message(sk, message.tag, scratch, message.len);
		if (message.rendezvous && message.tag & 1)
			sluice_channel_fail_rx(ch, message.tag & 2);
		else
			sluice_channel_take(ch, &message);
	} else {
		len = sluice_channel_announced(ch);
		if (len)
			sluice_channel_reserve(ch, len);
	}

	if (!got && eof && !xchg(&sk->eof, true) && users.trusting &&
	    (!sk->peer->shut || sk->read != sk->peer->written))
		die("socket %d has a false end of file at %llu", sk->id, sk->read);
	return got;
}

static void sock_shutdown(struct sock *sk)
{
	if (!sk->ch->connected || sk->ch->error || xchg(&sk->shut, true))
		return;
	note("host %d socket %d: shuts down", sk->host, sk->id);
	sluice_channel_shutdown(sk->ch, false, true);
}

static void sock_close(struct sock *sk, bool abort)
{
	struct sluice_channel *ch = sk->ch;

	note("host %d socket %d: %s", sk->host, sk->id, abort ? "aborts" : "closes");
	sk->aborted = abort || ch->error || (!ch->msgs && ch->rx.bytes) || !ch->connected;
	if (sk->aborted || !sk->peer || sk->read != sk->peer->written)
		sock_give_cause(sk);
	sk->shut |= !abort;
	sk->closed = true;
	sk->ch = NULL;
	sluice_channel_close(ch, abort ? -ECONNRESET : 0);
	CHECK(!sk->charged);
	sluice_channel_put(ch);
}

static void sock_tune(struct sock *sk, u8 how)
{
	struct sluice_channel *ch = sk->ch;
	u32 window = SLUICE_MIN_BUFFER << (how >> 1) % 8;
	struct sluice_msg_status status;

	note("host %d socket %d: tunes %u", sk->host, sk->id, how);
	if (!ch->connected)
		return;
	if (how & 1 && sluice_channel_may_grow(ch, window))
		sluice_channel_resize(ch, window);
	else
		sluice_channel_flush(ch);
	sluice_channel_await_room(ch, how * 64);
	if (!users.trusting && how >= 0xf0) {
		sluice_channel_set_timeout(ch, how % 16 * HZ / 4);
		sluice_channel_shutdown(ch, how & 2, false);
	}
	if (how & 32)
		sluice_channel_recall(ch);
	if (!ch->msgs)
		return;

	sluice_channel_await_receipt(ch, sluice_channel_request_receipt(ch), how & 64);
	sluice_channel_committed(ch);
	sluice_channel_bytes_awaited(ch);
	sluice_channel_status(ch, &status);
	CHECK(!sk->peer || sk->sent - status.unread <= sk->peer->taken);
}

/* One of the sockets that are open, counted from the newest. */
struct sock *sock_choose(unsigned int which)
{
	struct sock *open[MAX_SOCKS];
	unsigned int count = 0;

	for (int i = users.nr_socks; i--;) {
		if (users.socks[i].ch)
			open[count++] = &users.socks[i];
	}
	return count ? open[which % count] : NULL;
}

static void user_act(void)
{
	struct sock *sk = sock_choose(call.a % 32);

	if (call.action == USER_CONNECT) {
		sock_connect(call.a, call.b);
		return;
	}
	if (!sk || !sock_accept(sk))
		return;
	if (call.action == USER_WRITE || call.action == USER_LEND) {
		/* Several at once put several packets in flight. */
		for (int times = call.a & 64 ? 6 : 1; times; times--)
			sock_write(sk, size_from(call.b), call.action == USER_LEND, call.a >= 0xe0);
	} else if (call.action == USER_READ) {
		note("host %d socket %d: reads", sk->host, sk->id);
		while (sock_read(sk, size_from(call.b)) && call.a & 64 && call.b > 64)
			;
	} else if (call.action == USER_SHUTDOWN) {
		sock_shutdown(sk);
	} else if (call.action == USER_CLOSE) {
		sock_close(sk, call.b % 4 == 3);
	} else {
		sock_tune(sk, call.b);
	}
}

void users_act(enum user_action action, u8 a, u8 b)
{
	tasks_finish_call();
	if (action == USER_LISTEN) {
		policies[a & 1] = b % 8 < 4 ? b % 8 : ADMIT;
		note("host %d listens with policy %d", a & 1, policies[a & 1]);
		return;
	}
	call = (typeof(call)) { action, a, b };
	tasks_call(user_act);
}

static void user_drain(void)
{
	users_arrive(0);
	users_arrive(1);
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		while (sock_accept(sk) && sock_read(sk, MAX_WRITE))
			;
	}
}

/* Every socket is accepted, and reads all that it has. */
void users_drain(void)
{
	tasks_call(user_drain);
}

static void user_shut_down(void)
{
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		if (sock_accept(sk))
			sock_shutdown(sk);
	}
}

void users_shut_down(void)
{
	tasks_call(user_shut_down);
}

/* A packet has come for this link. */
void users_hear(const void *link)
{
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		if (sk->link == link)
			sk->heard_at = jiffies;
	}
}

/* In a task. */
void users_leave(int host)
{
	policies[host] = REFUSE;
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		if (sk->host == host && sock_accept(sk))
			sock_close(sk, sk->id & 1);
	}
}

void users_arrive(int host)
{
	policies[host] = ADMIT;
}

void users_start(bool trusting)
{
	if (!pattern[1]) {
		for (size_t i = 0; i < sizeof(pattern); i++) {
			u32 at = i % PATTERN_PERIOD;

			pattern[i] = at * at * 2654435761U >> 24;
		}
	}
	users = (struct users) { .trusting = trusting };
}
