/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Members of a group in one thread, on a simulated network. They run libsluice's own membership,
 * collective calls and multicast. Their sockets, threads and pinned memory are replaced.
 */
#ifndef SLUICE_TEST_SIM_H
#define SLUICE_TEST_SIM_H

#include "cast/cast.h"
#include "unit.h"

#define SIM_MAX	32

struct sim_member {
	struct sluice_group *group;
	bool dead, paused;
	bool due;			/* its thread has a turn to take */
};

extern struct sim_member sim_members[SIM_MAX];
/* Called after each message has been sent. */
extern void (*sim_sent)(int from, int to, __u16 type);

static inline int sim_random(int bound)
{
	return random() % bound;
}

void sim_open(int count, __u32 flags);
/* Delivers a message or the end of a connection, or gives a thread its turn. False if none can. */
bool sim_step(void);
void sim_run(void);
void sim_pass_time(__u64 usecs);
/* As a member that ignores the protocol would. */
void sim_inject(int from, int to, struct sluice_message message);
/* Some of what is under way between the two is lost, and each learns of it in its own time. */
void sim_cut(int a, int b);
/* The same, and all of that is lost. */
void sim_sever(int a, int b);
void sim_kill(int id);
/* In order, unless it is dead. */
void sim_leave(int id);
void sim_close(void);

#endif /* SLUICE_TEST_SIM_H */
