/* SPDX-License-Identifier: MIT */
/* A collective call that is under way. The group's lock covers it. */
#ifndef SLUICE_GROUP_CALL_H
#define SLUICE_GROUP_CALL_H

#include "group.h"

/* Members that reform may have finished different numbers of calls. */
#define SLUICE_REFORM_CALL	UINT64_MAX

/* The low byte of a PART's kind. */
enum { SLUICE_KIND_BARRIER = 1, SLUICE_KIND_ALLGATHER, SLUICE_KIND_GRANTS, SLUICE_KIND_ALLREDUCE };

/* What a member sends and receives in one step. Either rank may be SLUICE_NO_MEMBER. */
struct sluice_exchange {
	__u32 to, from;
	unsigned char *send, *receive;
	size_t len;
	bool merges;
};

struct sluice_call;

struct sluice_call_ops {
	const char *name;
	/* No step sends what an earlier one has received, so all are one round. */
	bool one_round;
	struct sluice_exchange (*plan)(const struct sluice_call *call, __u32 step);
	/* After a step that merges. */
	void (*merge)(struct sluice_call *call, const struct sluice_exchange *exchange);
	/* Without the lock: gives the results to the program, and returns the call's. */
	int (*finish)(struct sluice_call *call, int result);
};

struct sluice_progress {
	__u32 step;
	size_t done;		/* bytes of that step */
	bool whole;		/* all have come, and wait to be merged */
};

/* The start of an allocation that has the rest of its kind's state. */
struct sluice_call {
	const struct sluice_call_ops *ops;
	struct sluice_group *group;
	__u64 number, kind;
	size_t len;		/* of one member's part */
	__u32 members, rank, steps;
	void *output;		/* the program's */

	struct sluice_progress in, out;
	bool program_merges;	/* so that its function runs in its own thread, without the lock */
	bool running, merging, awaited, done;
	int result;
	__u64 roll_at;		/* when to ask who has come, or NEVER */
	bool rolled;		/* that has been asked once */
};

/* call.c */
void *sluice_call_alloc(struct sluice_group *group, const struct sluice_call_ops *ops, size_t size,
			size_t items, size_t len);
int sluice_call_open(struct sluice_group *group, struct sluice_call *call);
int sluice_call_launch(struct sluice_call *call, bool blocking);
int sluice_call_start(struct sluice_group *group, struct sluice_call *call, bool blocking);

/* roll.c */
void sluice_roll_expect(struct sluice_call *call, __u64 patience_usecs);

#endif /* SLUICE_GROUP_CALL_H */
