/* SPDX-License-Identifier: GPL-2.0-only */
/* What the targets steer: the input, tasks and time, the fabric, and the hosts' users. */
#ifndef FUZZ_H
#define FUZZ_H

#include "kernel.h"

#include "channel/message.h"
#include "fabric/internal.h"
#include "link/internal.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const u8 *data, size_t size);
size_t LLVMFuzzerCustomMutator(u8 *data, size_t size, size_t max_size, unsigned int seed);

/* input.c */

void input_start(const u8 *data, size_t size);
size_t input_left(void);
/* The next @bytes of the input, at most 8, as a number. Zeroes follow its end. */
u64 take(unsigned int bytes);
size_t mutate_events(u8 *data, size_t size, size_t max_size, unsigned int seed, size_t width);

/* goals.c */

void goal_set(const char *name);
void goal_reach(const char *name);
void goals_see_packet(const struct sluice_buffer *buf);

/* kernel.c */

/* By TRACE in the environment: note() prints. */
extern bool tracing;
/* Starts the next note. */
extern const char *note_prefix;

/* After @skip more, @count allocations or calls of the fabric fail. */
void fail_calls(unsigned int skip, unsigned int count);
/* After @count more, all allocations that cannot sleep fail. */
void ration_atomic(int count);
bool calls_will_fail(void);
void stop_failing(void);
bool call_fails(void);

void kernel_start(u8 seed, int nr_hosts);
void kernel_check_clean(void);
void net_start(struct net *net);
void net_stop(struct net *net);

/* tasks.c */

/* How long synchronize_rcu() takes. */
extern unsigned long grace_period;
/* Called when time has passed, before what is then due runs. */
extern void (*clock_watcher)(void);

void tasks_start(unsigned long until_wrap);
void tasks_check_clean(void);
/* With a seed of zero, work runs in the order in which it was queued. */
void tasks_shuffle(u32 seed);
/* Whichever task passes the @nth lock or unlock from now stops there, as if its CPU were slow. */
void tasks_pause_at(unsigned int nth);
void tasks_unpause(void);
/* Runs at most @steps of what is ready. */
void tasks_run(unsigned int steps);
void tasks_settle(void);
void tasks_pass_time(unsigned long time);
/* Runs @function in a task until it returns or is paused. Such calls never overlap. */
void tasks_call(void (*function)(void));
void tasks_finish_call(void);
void softirq_enter(void);
void softirq_exit(void);
bool softirqs_are_off(void);

/* network.c */

enum { LOSE_INCOMING = 1, LOSE_OUTGOING = 2 };

struct port {
	u8 loses;
	bool removed;
	bool forbidden;			/* by the other host's allowed_prefixes */
	unsigned long delay;
};

/* By host and interface. */
extern struct port ports[MAX_HOSTS][2];

struct in6_addr port_address(int host, int port);

static inline int address_host(const struct in6_addr *addr)
{
	return (addr->s6_addr[14] << 8 | addr->s6_addr[15]) - 1;
}

static inline int address_port(const struct in6_addr *addr)
{
	return addr->s6_addr[13];
}

int port_number(int host, const struct in6_addr *addr);
bool network_has_route(int host, const struct sluice_path *path);
bool network_carries(int host, const struct sluice_path *path);
bool network_listens(int host, const struct in6_addr *addr);
void network_remove(int host, int port, bool removed);
bool network_is_whole(const struct port *except);
unsigned long network_round_trip(void);
void network_heal(void);

/* capacity.c: what host 0 can do, if it has limits */

struct capacity {
	unsigned int bytes_per_jiffy;	/* each way, or zero for no limits at all */
	unsigned int queue_pairs, most_queue_pairs;
	unsigned int dials, most_dials;	/* its own, which have had no answer */
	unsigned long all_dials;	/* so far, by any host */
};

extern struct capacity capacity;

void capacity_start(unsigned int bytes_per_jiffy);
/* Returns how long @len bytes that @host sends now wait for host 0's wire. */
unsigned long capacity_queue(int host, u32 len);
/* Makes or destroys a queue pair of @host, which takes time. */
void capacity_set_up(int host, int change);
void capacity_count_dial(int host, int change);

/* fabric.c */

struct fabric {
	u32 max_frags;
	bool routed;			/* interfaces of different numbers reach each other */
	bool patient;			/* sends never time out, as on iWARP */
	bool quick_to_give_up;		/* an unanswered dial ends as if ARP had failed */
	bool slow_cm;			/* lost CM messages are repeated only after seconds */
	/* If set, it takes the requests for host 1, which then keeps to no rules. */
	void (*stranger)(struct sluice_conn *conn, const struct sluice_request *request);
};

extern struct fabric fabric;

void fabric_start(u8 options);
void fabric_stop(void);
void fabric_break(unsigned int which, int err);
void fabric_break_port(const struct port *port);
void fabric_flush(int host);
void fabric_crash(int host);

/* users.c */

#define MAX_SOCKS	24

struct sock {
	struct sluice_channel *ch;	/* NULL once it is closed */
	struct sock *peer;
	const struct sluice_link *link;	/* valid while it has a channel or notifications */
	u32 acked;			/* the link's, when last looked at */
	unsigned long made_at, heard_at;
	int id, host;
	u8 type;
	bool opener, local, admitted, adopted;
	bool shut, closed, aborted, eof;
	bool may_fail;			/* its users or a fault have given cause */
	bool may_not_connect;
	int error;
	u64 written, writing, read;	/* bytes of payload */
	u32 sent, taken;		/* messages */
	unsigned int zc_list;
	int charged;
};

struct users {
	struct sock socks[MAX_SOCKS];
	int nr_socks;
	struct sluice_account account;
	unsigned long timeouts[2];	/* the hosts', and that of sockets with odd numbers */
	bool trusting;			/* the peer is Sluice too, so what arrives is checked */
	bool hasty;			/* idle links end long before the timeout */
	bool may_fail, may_not_connect;	/* for new sockets */
};

extern struct users users;
extern const struct sluice_channel_ops users_ops;

static inline unsigned long sock_timeout(const struct sock *sk)
{
	return users.timeouts[sk->id % 2];
}

enum user_action {
	USER_CONNECT,
	USER_WRITE,
	USER_LEND,
	USER_READ,
	USER_SHUTDOWN,
	USER_CLOSE,
	USER_TUNE,
	USER_LISTEN,
};

void users_start(bool trusting);
void users_arrive(int host);
void users_leave(int host);
void users_act(enum user_action action, u8 a, u8 b);
struct sock *sock_choose(unsigned int which);
void users_hear(const void *link);
void users_drain(void);
void users_shut_down(void);

/* hosts.c */

void hosts_start(u8 options, int count);
/* With the default settings, and other users than those of users.c. */
void hosts_start_with(const struct sluice_channel_ops *ops, int count);
void hosts_stop(void);
void host_restart(int host);
u64 host_counter(int host, enum sluice_counter which);

/* frames.c */

/* Of fuzz_peer. */
struct event {
	u8 kind, a, b, c;
	u8 spoil, where, by, d;
};

void frames_start(void);
void frames_learn(const struct sluice_frame *frame);
void frames_make(struct sluice_frame *frame, void *payload, u32 room, const struct event *event);

/* promise.c */

void promise_start(void);
void promise_excuse_connects(void);
void promise_excuse_sockets(void);
void promise_note_fault(void);
void promise_spare(const struct port *port);
bool promise_is_calm(void);
void promise_check_errors(void);
void promise_await(unsigned long limit);
void promise_await_recovery(void);
void promise_calm_down(void);

/* forger.c */

void forge_resume(u8 a, u8 b);

#endif /* FUZZ_H */
