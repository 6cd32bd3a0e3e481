/* SPDX-License-Identifier: MIT */
/* The inside of a multicast. The group's lock covers all of it. */
#ifndef SLUICE_CAST_CAST_H
#define SLUICE_CAST_CAST_H

#include "../group/group.h"
#include "sluice_cast.h"

/* A member's place in its sends, or in its receives. */
struct sluice_cursor {
	__u64 step;
	__u32 done;		/* bytes of that step's block */
	unsigned int pieces;	/* that are under way */
};

struct sluice_cast {
	TAILQ_ENTRY(sluice_cast) link;
	struct sluice_group *group;
	__u64 number;		/* among its root's, in this epoch */
	struct sluice_cast_status status;
	__u32 block_size, blocks, schedule;
	__u64 steps;
	char *data;

	bool claimed;		/* the program has it */
	bool accepted;		/* and has given its memory */
	bool reported;		/* this member has done its part */
	bool decided;		/* @result is final. Until then it is of the group's epoch. */
	int result;

	struct sluice_cursor in, out;
	TAILQ_HEAD(, sluice_piece) pieces;

	/* At the root. */
	__u32 reports;
	bool has_reported[];
};

/* relay.c */
int sluice_relay_advance(struct sluice_cast *cast);
bool sluice_relay_is_done(const struct sluice_cast *cast);
int sluice_relay_land(struct sluice_cast *cast, const struct sluice_node *node,
		      const struct sluice_message *message);
void sluice_relay_stop(struct sluice_cast *cast);

/* outcome.c */
int sluice_cast_create(struct sluice_group *group, const struct sluice_message *offer,
		       struct sluice_cast **cast);
void sluice_cast_free(struct sluice_cast *cast);
void sluice_cast_give_up(struct sluice_cast *cast, int error);

#endif /* SLUICE_CAST_CAST_H */
