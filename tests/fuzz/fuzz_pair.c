// SPDX-License-Identifier: GPL-2.0-only
/*
 * Two hosts, and faults between them, while promise.c watches. The input is three bytes
 * of options, and then three bytes for each event.
 */
#include "fuzz.h"

/* Traffic must flow again within 2 s. The rest is for the readers to catch up. */
#define FAILOVER_TIME	(2 * HZ)

static void stop_faults(void)
{
	note("THE FAULTS STOP");
	tasks_unpause();
	tasks_finish_call();
	stop_failing();
	grace_period = 0;
	network_heal();
	promise_spare(NULL);
	promise_await_recovery();
}

static void restart(int host, bool crash)
{
	tasks_unpause();
	tasks_finish_call();
	stop_failing();
	note("host %d %s", host, crash ? "CRASHES" : "RELOADS");
	promise_excuse_sockets();
	if (crash) {
		fabric_crash(host);
		ports[host][0].loses = LOSE_INCOMING;
		ports[host][1].loses = LOSE_INCOMING;
	}
	host_restart(host);
	promise_excuse_sockets();
	ports[host][0].loses = 0;
	ports[host][1].loses = 0;
}

/* One interface fails for good, and no socket may notice more than a pause. */
static void lose_one_path(u8 a, u8 b)
{
	int host = a & 1, port = (a & 6) == 6;

	stop_faults();
	promise_calm_down();
	/* For the links to tell each other of their addresses. */
	tasks_pass_time(HZ / 4);
	note("host %d port %d FAILS FOR GOOD", host, port);
	promise_note_fault();
	promise_spare(&ports[host][port]);
	if (b % 4)
		ports[host][port].loses = b % 4;
	else
		network_remove(host, port, true);
	users_act(USER_WRITE, a / 8, b);
	promise_await(FAILOVER_TIME);
}

static void upset_port(u8 kind, u8 a, u8 b)
{
	int host = a & 1, number = (a & 6) == 6;
	struct port *port = &ports[host][number];

	if (kind == 0) {
		port->loses = b % 8 < 4 ? b % 8 : b & 1 ? LOSE_INCOMING | LOSE_OUTGOING : 0;
		if (a >= 192)
			ports[host][!number].loses = port->loses;
		note("host %d: the ports LOSE %u and %u", host, ports[host][0].loses,
		     ports[host][1].loses);
	} else if (b < 96) {
		port->delay = b % 32 * (b < 64 ? 1 : 8);
		note("host %d port %d DELAYS by %lu jiffies", host, number, port->delay);
		return;
	} else if (b < 144) {
		grace_period = b % 16;
		note("a grace period takes %lu jiffies", grace_period);
		return;
	} else if (b < 224) {
		network_remove(host, number, b & 1);
	} else {
		restart(host, b & 1);
	}
	promise_spare(NULL);
}

static void cause_fault(u8 kind, u8 a, u8 b)
{
	static const int errors[] = { -ECONNRESET, -ETIMEDOUT, -ECONNABORTED, -ECONNRESET };

	promise_note_fault();
	if (kind < 4) {
		fabric_break(a, errors[b % 4]);
	} else if (kind != 6) {
		upset_port(kind == 7, a, b);
	} else if (a < 160) {
		note("%u calls will fail, after %u", 1 + b % 8 * (b / 64), a % 64);
		fail_calls(a % 64, 1 + b % 8 * (b / 64));
	} else {
		note("atomic allocations will fail, after %u", b % 4);
		ration_atomic(b % 4);
	}
}

static void run_rare_event(u8 a, u8 b)
{
	if (a < 64) {
		lose_one_path(a * 4 + b / 64, b);
	} else if (a < 128) {
		forge_resume(a, b);
	} else {
		stop_faults();
		if (a & 1)
			promise_calm_down();
	}
}

static void run_event(u8 event, u8 a, u8 b)
{
	static const u8 actions[] = {
		USER_CONNECT, USER_CONNECT, USER_WRITE, USER_WRITE, USER_WRITE, USER_WRITE,
		USER_WRITE, USER_LEND, USER_READ, USER_READ, USER_SHUTDOWN, USER_CLOSE, USER_TUNE,
		USER_LISTEN,
	};
	u8 kind = event % 32;

	if (kind < ARRAY_SIZE(actions)) {
		/* A listener that is slow is trouble too. */
		if (actions[kind] == USER_LISTEN)
			promise_excuse_connects();
		users_act(actions[kind], a, b);
	} else if (kind < 22) {
		cause_fault(kind - 14, a, b);
	} else if (kind < 26) {
		tasks_pass_time(1 + (a << (b < 240 ? b % 3 : b % 6)) / 2);
	} else if (kind < 28) {
		tasks_run(a % 32);
	} else if (kind == 28) {
		tasks_shuffle(a);
	} else if (kind < 31) {
		tasks_pause_at(a >> b % 4);
	} else {
		run_rare_event(a, b);
	}

	/* How far things get before the next event. */
	if (event >> 5 < 3)
		tasks_settle();
	else
		tasks_run((7 - (event >> 5)) * (7 - (event >> 5)));
	promise_check_errors();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const char * const goals[] = {
		"resume", "replay", "failover", "simultaneous resume", "resume within a packet",
		"unknown token", "forged token", "BYE", "ADDRESSES", "timeout",
	};

	for (int i = 0; i < ARRAY_SIZE(goals); i++)
		goal_set(goals[i]);
	return 0;
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	input_start(data, size);
	kernel_start(take(1), 2);
	fabric_start(take(1));
	hosts_start(take(1), 2);
	promise_start();

	while (input_left()) {
		u32 event = take(3);

		run_event(event, event >> 8, event >> 16);
	}
	stop_faults();
	users_shut_down();
	promise_await_recovery();

	hosts_stop();
	fabric_stop();
	kernel_check_clean();
	return 0;
}

size_t LLVMFuzzerCustomMutator(u8 *data, size_t size, size_t max_size, unsigned int seed)
{
	return mutate_events(data, size, max_size, seed, 3);
}
