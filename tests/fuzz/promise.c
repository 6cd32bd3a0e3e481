// SPDX-License-Identifier: GPL-2.0-only
/*
 * Holding two hosts to Sluice's promise. users.c checks what is read, and this the rest:
 *
 * - A socket fails only with cause: its users' doing, a restart, or an outage that leaves
 *   too little of the timeout to recover in. Neither host sees a protocol error.
 * - When no packet has come for its timeout and 2 s, it has failed, and its zero-copy
 *   notifications have completed.
 * - Once the faults stop, it soon has all that is due to it, or else its error.
 */
#include "fuzz.h"

#define SLACK		(2 * HZ)
/* For the mock's connection manager to give up on all that it has begun. */
#define CM_DRAIN	(20 * HZ)

static struct {
	bool troubled, excused;
	unsigned long since, until;	/* the outage */
	unsigned long round_trip;	/* the longest since it was calm */
	unsigned long short_at;		/* when memory last was, which cancelling zero copy needs */
	unsigned long last_tick;
	const struct port *spared;
} state;

/* What a link may take to work again, after the last fault. */
static unsigned long recovery_time(void)
{
	return (fabric.slow_cm ? 7 * HZ : 3 * HZ) + 6 * state.round_trip;
}

static unsigned long longest_timeout(void)
{
	return max(users.timeouts[0], users.timeouts[1]);
}

/* A connect, unlike a connection, may fail at once. */
void promise_excuse_connects(void)
{
	users.may_not_connect = true;
	for (int i = 0; i < users.nr_socks; i++)
		users.socks[i].may_not_connect = true;
}

void promise_excuse_sockets(void)
{
	state.excused = true;
	for (int i = 0; i < users.nr_socks; i++)
		users.socks[i].may_fail = true;
}

/* Faults that leave no time to recover between them are one outage. */
void promise_note_fault(void)
{
	promise_excuse_connects();
	if (!xchg(&state.troubled, true))
		state.since = jiffies;
	state.until = jiffies;
}

/* The links know a way round this interface, so it is no outage if it stays down. */
void promise_spare(const struct port *port)
{
	state.spared = port;
}

bool promise_is_calm(void)
{
	return !users.may_not_connect;
}

/* The CM message that accepts a resume is an answer too, if it acknowledges anything. */
static void note_progress(struct sock *sk)
{
	if ((sk->ch || sk->zc_list) &&
	    xchg(&sk->acked, sk->link->flow.acked) != sk->link->flow.acked)
		sk->heard_at = state.last_tick;
}

static void check_deadline(const struct sock *sk)
{
	const struct sluice_channel *ch = sk->ch;
	bool waits = ch && sk->admitted && !ch->error && ch->state != SLUICE_CHANNEL_ENDED;
	unsigned long since = waits && !ch->connected ? sk->made_at : sk->heard_at;

	/* The localhost link's packets do not pass the mock. */
	if (jiffies - since <= sock_timeout(sk) + SLACK || sk->local)
		return;
	if (waits)
		die("socket %d has not timed out", sk->id);
	if (sk->zc_list && jiffies - state.short_at > SLACK)
		die("a loan of socket %d has not timed out", sk->id);
}

static void watch_clock(void)
{
	state.round_trip = max(state.round_trip, network_round_trip());
	if (calls_will_fail())
		state.short_at = jiffies;
	if (calls_will_fail() || !network_is_whole(state.spared))
		promise_note_fault();

	if (state.troubled && state.until - state.since + recovery_time() >
			      min(users.timeouts[0], users.timeouts[1])) {
		promise_excuse_sockets();
		users.may_fail = true;
	} else if (jiffies - state.until > recovery_time()) {
		state.troubled = false;
	}
	for (int i = 0; i < users.nr_socks; i++) {
		note_progress(&users.socks[i]);
		check_deadline(&users.socks[i]);
	}
	state.last_tick = jiffies;
}

void promise_start(void)
{
	state = (typeof(state)) { .short_at = jiffies, .last_tick = jiffies };
	clock_watcher = watch_clock;
}

static bool failed_to_connect(const struct sock *sk)
{
	return sk && sk->opener && sk->error && (!sk->ch || !sk->ch->connected);
}

void promise_check_errors(void)
{
	for (int host = 0; host < 2; host++)
		CHECK(!host_counter(host, SLUICE_COUNT_PROTOCOL_ERRORS));
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		if (failed_to_connect(sk) && sk->may_not_connect) {
			sk->may_fail = true;
			if (sk->peer)
				sk->peer->may_fail = true;
		}
	}
	for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
		if (sk->error && !sk->may_fail)
			die("socket %d has failed without cause: %s", sk->id, strerror(-sk->error));
	}
}

/* What the socket still waits for, or NULL. */
static const char *sock_awaits(const struct sock *sk)
{
	const struct sock *peer = sk->peer;

	if (sk->zc_list)
		return "its loans";
	if (!sk->ch || sk->error)
		return NULL;
	if (!sk->ch->connected)
		return "an answer";
	if (peer->peer != sk || peer->error || peer->aborted)
		return sk->eof ? NULL : "an error";
	if (sk->read != peer->written)
		return "data";
	if (peer->shut && !sk->eof)
		return "the end of file";
	return sluice_channel_undelivered(sk->ch) ? "an acknowledgment" : NULL;
}

/* The users read until no socket waits for anything, which may take as long as @limit. */
void promise_await(unsigned long limit)
{
	unsigned long start = jiffies, spent;
	u64 progress, last = -1;

	for (;; last = progress) {
		const struct sock *waiter = NULL;

		users_drain();
		tasks_settle();
		promise_check_errors();
		progress = 0;
		for (struct sock *sk = users.socks; sk < users.socks + users.nr_socks; sk++) {
			progress += sk->read;
			if (sock_awaits(sk))
				waiter = sk;
		}
		if (!waiter)
			return;
		if (progress != last)
			continue;
		spent = jiffies - start;
		if (spent >= limit)
			die("socket %d still waits for %s", waiter->id, sock_awaits(waiter));
		tasks_pass_time(min3(HZ / 50 + spent / 4, limit / 32, limit - spent));
		tasks_settle();
	}
}

void promise_await_recovery(void)
{
	promise_await(state.excused ? longest_timeout() + SLACK : 15 * HZ);
}

/* The faults have stopped. After this, they are no excuse. */
void promise_calm_down(void)
{
	if (promise_is_calm())
		return;
	tasks_pass_time(CM_DRAIN + (state.excused ? longest_timeout() : 0));
	promise_await_recovery();
	state = (typeof(state)) { .short_at = state.short_at, .last_tick = jiffies };
	users.may_fail = false;
	users.may_not_connect = false;
}
